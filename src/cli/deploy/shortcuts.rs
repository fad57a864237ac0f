//! Builds an App or AppSet from flags alone.

use std::{env, fs, io::ErrorKind, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::api::{LabelSelector, keys};
use crate::cli::terminal::{Terminal, some_of};
use crate::{manifest, status_view::text};

#[derive(Debug, clap::Args)]
#[group(conflicts_with = "files")]
pub(super) struct Shortcuts {
    /// A chart: REPO/CHART of a repository that your Helm knows, https://HOST/PATH/CHART or oci://HOST/PATH/CHART.
    /// With --git, its folder there
    #[arg(long, value_name = "CHART")]
    helm: Option<String>,
    /// The chart's version, or a range such as ^1.2 [default: the newest]
    #[arg(long, requires = "helm", conflicts_with = "git")]
    version: Option<String>,
    /// A git repository. Without a scheme, https
    #[arg(long, value_name = "URL")]
    git: Option<String>,
    /// Its branch, tag or commit [default: its default branch]
    #[arg(long = "ref", value_name = "REF", requires = "git")]
    reference: Option<String>,
    /// Take only this folder of it
    #[arg(long, value_name = "FOLDER", requires = "git")]
    path: Option<String>,
    /// Run ytt on this file or folder of the source. Repeatable
    #[arg(long, value_name = "PATH")]
    ytt_path: Vec<String>,
    /// A Secret on the hub with the source's credentials
    #[arg(long, value_name = "NAME")]
    source_secret: Option<String>,
    /// Make an AppSet for the clusters with these labels, such as env=prod or 'region in (eu,us)'
    #[arg(long, value_name = "SELECTOR")]
    clusters: Option<LabelSelector>,
    /// Make an App for this cluster [default: the hub itself]
    #[arg(long, value_name = "NAME", conflicts_with = "clusters")]
    cluster: Option<String>,
    /// The namespace to deploy to [default: that of the cluster's kubeconfig]
    #[arg(long, value_name = "NAMESPACE")]
    target_namespace: Option<String>,
    /// Deploy with the rights of this ServiceAccount [default: the kubeconfig's; on the hub, those of `default`]
    #[arg(long, value_name = "NAME")]
    service_account: Option<String>,
}

impl Shortcuts {
    /// The resource, as yet without a name and values.
    pub fn resource(&self) -> Result<Value> {
        let secret = self.source_secret.as_ref().map(|name| json!({"name": name}));
        let fetch = match (&self.git, &self.helm) {
            (Some(url), _) => {
                let reference = self.reference.as_deref().unwrap_or("origin/HEAD");
                json!({"git": {"url": git_url(url)?, "ref": reference, "subPath": self.path, "secretRef": secret}})
            }
            (None, Some(chart)) => {
                let Chart { repository, name, version, has_login } = Chart::locate(chart, helm_repositories)?;
                if has_login && secret.is_none() {
                    let advice = "which the hub does not get; put it in a Secret, and name that with --source-secret";
                    Terminal::stderr().say(format!("warning: your Helm has a login for that repository, {advice}"))?;
                }
                ensure!(version.is_none() || self.version.is_none(), "give the version in the URL or with --version");
                let (repository, version) =
                    (json!({"url": repository, "secretRef": secret}), version.or(self.version.clone()));
                json!({"helmChart": {"name": name, "version": version, "repository": repository}})
            }
            (None, None) => bail!("say what to deploy: -f FILE, or -a NAME with --helm or --git"),
        };
        let chart_folder = self.git.as_ref().and(self.helm.as_ref());
        let mut steps = Vec::from_iter(self.helm.is_some().then(|| json!({"helmTemplate": {"path": chart_folder}})));
        if !self.ytt_path.is_empty() {
            let paths = self.helm.iter().map(|_| "-").chain(self.ytt_path.iter().map(String::as_str));
            steps.push(json!({"ytt": {"paths": paths.collect::<Vec<_>>()}}));
        }

        let mut app = json!({"fetch": [fetch], "template": (!steps.is_empty()).then_some(steps)});
        let (namespace, account) = (&self.target_namespace, &self.service_account);
        let (kind, spec) = match (&self.clusters, &self.cluster) {
            (Some(selector), _) => {
                app["cluster"] = json!(account.as_ref().map(|account| json!({"serviceAccountName": account})));
                let namespaces = namespace.as_ref().map(|namespace| json!({"names": [namespace]}));
                let clusters = json!([{"secretSelector": selector}]);
                ("AppSet", json!({"clusters": clusters, "namespaces": namespaces, "template": {"spec": app}}))
            }
            (None, Some(name)) => {
                let secret = json!({"name": name});
                app["cluster"] =
                    json!({"kubeconfigSecretRef": secret, "namespace": namespace, "serviceAccountName": account});
                ("App", app)
            }
            (None, None) => {
                (app["defaultNamespace"], app["serviceAccountName"]) = (json!(namespace), json!(account));
                ("App", app)
            }
        };
        let mut resource = json!({"apiVersion": keys::API_VERSION, "kind": kind, "spec": spec});
        manifest::drop_nulls(&mut resource);
        Ok(resource)
    }
}

fn git_url(given: &str) -> Result<String> {
    let host = given.split('/').next().unwrap_or_default();
    let is_scp_style = host.split_once('@').is_some_and(|(user, rest)| !user.contains(':') && rest.contains(':'));
    let is_folder = host.is_empty() || host.starts_with(['.', '~']);
    match () {
        () if given.contains("://") => without_login(given),
        () if is_scp_style => Ok(given.into()),
        () if is_folder => bail!("--git needs a URL that the hub can reach, not a folder"),
        () => without_login(&format!("https://{given}")),
    }
}

/// Refuses a URL with credentials, which every reader of the App would see.
fn without_login(url: &str) -> Result<String> {
    ensure!(
        !crate::util::url_holds_credentials(url),
        "the URL holds a login, a token or a query, which everybody who may read the App would see; \
         put the credentials in a Secret, and name that with --source-secret"
    );
    Ok(url.into())
}

struct Chart {
    repository: String,
    name: String,
    version: Option<String>,
    /// Whether the user's Helm logs in to the repository.
    has_login: bool,
}

impl Chart {
    fn locate(given: &str, repositories: impl Fn() -> Result<Vec<Value>>) -> Result<Self> {
        let form = "--helm takes REPO/CHART, https://HOST/PATH/CHART or oci://HOST/PATH/CHART";
        if given.contains("://") {
            without_login(given)?;
        }
        let parts = given.trim_end_matches('/').rsplit_once('/');
        let (prefix, name) = parts.filter(|(prefix, _)| !prefix.ends_with('/')).context(form)?;
        ensure!(!name.ends_with(".tgz"), "{form}, with --version, and not the address of an archive");
        ensure!(
            !prefix.is_empty() && !prefix.starts_with(['.', '/', '~']),
            "{form}; the hub cannot read a folder here"
        );
        ensure!(!name.contains('@'), "{form}, with --version, and not a digest");
        let known = if prefix.contains("://") { Vec::new() } else { repositories()? };
        let entry = known.iter().find(|entry| entry["name"] == prefix);
        let repository = match entry {
            Some(entry) => text(&entry["url"]).to_owned(),
            None if prefix.contains("://") => prefix.to_owned(),
            None if prefix.contains(['.', ':', '@']) => format!("https://{prefix}"),
            None => {
                let names = some_of(known.iter().map(|entry| text(&entry["name"])), 20);
                bail!("your Helm has no repository {prefix:?}; it has [{names}]. Run `helm repo add`, or give a URL");
            }
        };
        let (name, version) = name.split_once(':').map_or((name, None), |(name, version)| (name, Some(version.into())));
        let has_login = entry.is_some_and(|entry| !text(&entry["username"]).is_empty());
        Ok(Self { repository: without_login(&repository)?, name: name.into(), version, has_login })
    }
}

/// The repositories that `helm repo add` has stored in Helm's configuration.
fn helm_repositories() -> Result<Vec<Value>> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let default = if cfg!(target_os = "macos") { "Library/Preferences" } else { ".config" };
    let configuration =
        variable("XDG_CONFIG_HOME").unwrap_or_else(|| env::home_dir().unwrap_or_default().join(default));
    let home = variable("HELM_CONFIG_HOME").unwrap_or_else(|| configuration.join("helm"));
    let file = variable("HELM_REPOSITORY_CONFIG").unwrap_or_else(|| home.join("repositories.yaml"));
    let name = file.display().to_string();
    let bytes = match fs::read(&file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        read => read.with_context(|| format!("reading {name}"))?,
    };
    let documents = manifest::documents(&bytes, &name)?;
    Ok(documents.iter().filter_map(|(_, file)| file["repositories"].as_array()).flatten().cloned().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_git_url_is_https_unless_it_says_otherwise() {
        assert_eq!(git_url("example.com:8443/a/b").unwrap(), "https://example.com:8443/a/b");
        for url in ["git@example.com:a/b.git", "ssh://git@example.com/a", "http://example.com/a"] {
            assert_eq!(git_url(url).unwrap(), url);
        }
        for url in [".", "../web", "/srv/web", "https://me:s3cret@example.com/a", "me:s3cret@example.com/a"] {
            assert!(!git_url(url).unwrap_err().to_string().contains("s3cret"));
        }
    }

    #[test]
    fn a_chart_is_in_a_known_repository_or_at_a_url() {
        let known = || Ok(vec![json!({"name": "my.repo", "url": "https://example.com/stable", "username": "me"})]);
        let locate = |given| match Chart::locate(given, known) {
            Ok(chart) => format!("{} {} {:?} {}", chart.repository, chart.name, chart.version, chart.has_login),
            Err(error) => error.to_string(),
        };
        for (given, expected) in [
            ("my.repo/web", "https://example.com/stable web None true"),
            ("example.com/charts/web", "https://example.com/charts web None false"),
            ("oci://example.com:5000/web:1.2.0", r#"oci://example.com:5000 web Some("1.2.0") false"#),
            ("other/web", r#"your Helm has no repository "other"; it has [my.repo]"#),
            ("https://example.com", "--helm takes"),
            ("web", "--helm takes"),
            ("oci://example.com/web@sha256:abcd", "not a digest"),
            ("./chart", "cannot read a folder"),
            ("https://example.com/web-1.0.0.tgz", "--version"),
        ] {
            assert!(locate(given).contains(expected), "{given}: {}", locate(given));
        }
    }
}
