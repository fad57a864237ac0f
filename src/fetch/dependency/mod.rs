//! Fetches the sources that a chart or a kustomization names, as if each were an entry of `fetch`.

mod credentials;

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::fetcher::fetch_entry;
use super::{FetchRequest, Fetched, Fetcher, Files, Network, display_url, failed, invalid, limits};
use crate::api::{AppSpec, fetch::Fetch, template::Repository};
use crate::error::{Result, ResultExt};
use crate::util::{Digest, truncate_middle};
use crate::{manifest, plan::appset::pin_source, references::References};

/// A source that a fetched file names.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Dependency {
    /// `repository` is a URL, or `@NAME` for one of the step's `repositories`.
    Chart {
        repository: String,
        name: String,
        version: String,
    },
    /// One folder of a repository. `or_file` is the whole URL, if it may be that of a manifest instead.
    Git {
        url: String,
        reference: String,
        folder: String,
        or_file: Option<String>,
    },
    File {
        url: String,
    },
}

/// A dependency that has not been fetched yet.
#[derive(Clone)]
pub struct Missing {
    /// The file that names it.
    pub origin: String,
    pub dependency: Dependency,
}

#[derive(Clone)]
pub struct Download {
    pub files: Files,
    /// Whether `files` is the one file at a URL.
    pub is_file: bool,
}

/// Names the dependency without credentials. This text is its key in `pinnedDependencies`, so it must not change.
impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::Chart { repository, name, version } => {
                let repository =
                    if repository.starts_with('@') { repository.clone() } else { without_credentials(repository) };
                format!("{}/{name} {version}", repository.trim_end_matches('/'))
            }
            Self::Git { url, reference, .. } => format!("{} {reference}", without_credentials(url)),
            Self::File { url } => without_credentials(url),
        };
        f.write_str(text.trim_end())
    }
}

/// A query may hold a token, so a digest stands for it.
fn without_credentials(text: &str) -> String {
    let (address, query) = text.split_once('?').map_or((text, None), |(address, query)| (address, Some(query)));
    let shown = match Url::parse(address).ok().filter(Url::has_host) {
        Some(url) => display_url(&url),
        None => truncate_middle(address.rsplit('@').next().unwrap_or_default(), 300),
    };
    shown + &query.map(|query| format!("?{}", Digest::of([query]).short(8))).unwrap_or_default()
}

/// Fetches the dependencies of one App, within the limits that they share.
pub struct DependencyFetcher<'a> {
    request: FetchRequest<'a>,
    spec: &'a AppSpec,
    bytes: u64,
}

impl<'a> DependencyFetcher<'a> {
    pub fn new(
        fetcher: &'a Fetcher,
        spec: &'a AppSpec,
        references: &'a References,
        network: &'a Network,
        max_age: Duration,
    ) -> Self {
        Self { request: fetcher.request(references, network, max_age), spec, bytes: 0 }
    }

    /// Adds `missing` to `fetched`. `repositories` are those of the step that needs it.
    pub async fn add(&mut self, missing: Missing, repositories: &[Repository], fetched: &mut Fetched) -> Result<()> {
        let Missing { origin, dependency } = missing;
        if fetched.files.dependencies().contains_key(&dependency) {
            return Ok(());
        }
        if fetched.files.dependencies().len() >= limits::DEPENDENCIES {
            return Err(
                failed(format!("there are more than the limit of {} dependencies", limits::DEPENDENCIES)).at(origin)
            );
        }
        let download = self.download(&dependency, repositories, fetched).await;
        let download = download
            .at(format_args!("{origin}: {dependency}"))
            .map_err(|why| self.request.references.redact_failure(why))?;
        self.bytes += download.files.iter().map(|(path, content)| (path.len() + content.len()) as u64).sum::<u64>();
        if self.bytes > limits::SELECTED {
            let limit = limits::size(limits::SELECTED);
            return Err(failed(format!("the dependencies are larger than the limit of {limit}")).at(origin));
        }
        fetched.files.add_dependency(dependency, download);
        fetched.checked = fetched.checked.min(*self.request.oldest_check.lock());
        fetched.warnings.append(self.request.warnings.get_mut());
        Ok(())
    }

    async fn download(
        &self,
        dependency: &Dependency,
        repositories: &[Repository],
        fetched: &mut Fetched,
    ) -> Result<Download> {
        let first = self.resolve(dependency, repositories, fetched).await;
        let (Err(failure), Dependency::Git { or_file: Some(url), .. }) = (&first, dependency) else {
            return first.map(|files| Download { files, is_file: matches!(dependency, Dependency::File { .. }) });
        };
        // A git host whose repository is unavailable may still answer with a web page.
        let is_manifest = |files: &Files| {
            files
                .iter()
                .all(|(name, content)| manifest::objects(content, name).is_ok_and(|objects| !objects.is_empty()))
        };
        let Ok(files) = self.resolve(&Dependency::File { url: url.clone() }, repositories, fetched).await else {
            return Err(failure.clone());
        };
        let failure = failure.clone();
        super::blocking(move || if is_manifest(&files) { Ok(Download { files, is_file: true }) } else { Err(failure) })
            .await
    }

    /// Fetches `dependency` at its pin, if it has one, and records what it has resolved to.
    async fn resolve(
        &self,
        dependency: &Dependency,
        repositories: &[Repository],
        fetched: &mut Fetched,
    ) -> Result<Files> {
        let (key, entry) = (dependency.to_string(), self.entry(dependency, repositories)?);
        let (revision, files) = self.fetch(entry.clone(), self.spec.pinned_dependencies.get(&key)).await?;
        match fetched.dependencies.entry(key).or_insert_with(|| revision.clone()) {
            first if *first == revision => Ok(files),
            // The branch has moved since another folder of the repository was fetched.
            first => Ok(self.fetch(entry, Some(first)).await?.1),
        }
    }

    async fn fetch(&self, mut entry: Value, pin: Option<&String>) -> Result<(String, Files)> {
        pin.into_iter().for_each(|pin| pin_source(&mut entry, pin));
        let entry = Fetch::deserialize(entry).map_err(|error| invalid(error.to_string()))?;
        let (kind, part) = fetch_entry(&entry, &self.request).await?;
        Ok((format!("{kind} {}", part.revision), part.files))
    }

    /// The entry of `fetch` that stands for `dependency`.
    fn entry(&self, dependency: &Dependency, repositories: &[Repository]) -> Result<Value> {
        let secret = |url: &str, is_git| credentials::secret_for(url, is_git, repositories, &self.spec.fetch);
        Ok(match dependency {
            Dependency::Chart { repository, name, version } => {
                let url = match repository.strip_prefix('@') {
                    Some(alias) => {
                        let named = repositories.iter().find(|repository| repository.name.as_deref() == Some(alias));
                        &named
                            .ok_or_else(|| invalid(format!("the step's `repositories` has none named {alias:?}")))?
                            .url
                    }
                    None => repository,
                };
                json!({"helmChart": {"name": name, "version": version, "repository": {"url": url, "secretRef": secret(url, false)}}})
            }
            Dependency::Git { url, reference, folder, .. } => {
                json!({"git": {"url": url, "ref": reference, "subPath": folder, "secretRef": secret(url, true)}})
            }
            Dependency::File { url } => json!({"http": {"url": url, "secretRef": secret(url, false)}}),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dependency_is_named_without_its_credentials() {
        let chart = |repository: &str| Dependency::Chart {
            repository: repository.into(),
            name: "db".into(),
            version: "^1".into(),
        };
        let git =
            |url: &str| Dependency::Git { url: url.into(), reference: "v1".into(), folder: "a".into(), or_file: None };
        let file = |url: &str| Dependency::File { url: url.into() }.to_string();
        assert_eq!(chart("https://me:hunter2@a.test/charts/").to_string(), "https://a.test/charts/db ^1");
        assert_eq!(chart("oci://a.test:5000").to_string(), "oci://a.test:5000/db ^1");
        assert_eq!(git("git@a.test:team/base.git").to_string(), "a.test:team/base.git v1");
        assert_eq!(file("https://me:hun/ter2@a.test/a.yml"), "a.test/a.yml");
        let [one, other] = ["https://a.test/a.yml?token=hunter2", "https://a.test/a.yml?v=2"].map(file);
        assert!(one != other && !one.contains("hunter2"), "{one}");
    }
}
