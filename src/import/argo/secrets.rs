//! Argo CD's Secrets for clusters and repositories. Only their names are printed.

use serde_json::{Value, json};

use super::SECRET_TYPE_LABEL;
use crate::import::commands::DataRef;
use crate::import::inputs::{Resource, is_name};
use crate::import::{Context, Field};

/// The address and the usual name of the cluster that Argo CD runs in.
pub(super) const OWN_SERVER: &str = "https://kubernetes.default.svc";
pub(super) const OWN_NAME: &str = "in-cluster";

pub(super) fn of_type<'a>(context: Context<'a>, secret_type: &str) -> Vec<&'a Resource<'a>> {
    let mut secrets = context.inputs.of_kind("", "Secret");
    secrets.retain(|secret| {
        secret.value["metadata"]["labels"][SECRET_TYPE_LABEL] == secret_type
            && is_name(&secret.id.name)
            && is_name(&secret.id.namespace)
    });
    secrets
}

fn data_ref<'a>(secret: &'a Resource) -> DataRef<'a> {
    DataRef { kind: "Secret", namespace: &secret.id.namespace, name: &secret.id.name }
}

pub(super) fn is_own_cluster(secret: &Resource) -> bool {
    secret.data("server").is_some_and(|server| server.trim_end_matches('/') == OWN_SERVER)
}

/// The entries of `clusters` for an Application's destination. There is none for the cluster that Argo CD runs in.
pub(super) fn destination(context: Context, destination: &Field) -> Vec<Value> {
    let unknown = || vec![json!({"secretRef": {"name": "unknown"}})];
    let (key, wanted) = match (destination.get("server").text(), destination.get("name").text()) {
        (Some(server), None) => ("server", server.trim_end_matches('/')),
        (None, Some(name)) => ("name", name),
        _ => {
            destination.gap("it must have exactly one of server and name");
            return unknown();
        }
    };
    let mut secrets = of_type(context, "cluster");
    secrets.retain(|secret| secret.data(key).is_some_and(|value| value.trim_end_matches('/') == wanted));
    match secrets.as_slice() {
        [] if wanted == OWN_SERVER || wanted == OWN_NAME => Vec::new(),
        [secret, ..] if is_own_cluster(secret) => Vec::new(),
        [secret] => vec![json!({"secretRef": context.reach(data_ref(secret))})],
        [] => {
            destination.get(key).gap(format!(
                "the files have no cluster Secret for it. Add the output of `kubectl -n argocd get secrets -l \
                 {SECRET_TYPE_LABEL} -o yaml`, of which only names are printed"
            ));
            unknown()
        }
        _ => {
            destination.get(key).gap("several cluster Secrets of the files match it");
            unknown()
        }
    }
}

/// A reference to a Secret with the login that Argo CD has for the repository at `url`.
pub(super) fn login(context: Context, field: &Field, url: &str) -> Option<Value> {
    let plain = |url: &str| {
        url.to_lowercase().trim_start_matches("oci://").trim_end_matches('/').trim_end_matches(".git").to_owned()
    };
    let with_url = |secret_type: &str| {
        let secrets = of_type(context, secret_type).into_iter();
        secrets.filter_map(|secret| Some((plain(&secret.data("url")?), secret))).collect::<Vec<_>>()
    };
    let has_login = |secret: &Resource| {
        let keys = secret.data_keys();
        ["password", "sshPrivateKey", "githubAppPrivateKey", "bearerToken", "tlsClientCertKey"]
            .iter()
            .any(|key| keys.contains(key))
    };
    let exact = with_url("repository").into_iter().find(|(own, secret)| *own == plain(url) && has_login(secret));
    let prefixes = with_url("repo-creds").into_iter().filter(|(prefix, _)| plain(url).starts_with(prefix));
    let Some((_, secret)) = exact.or_else(|| prefixes.max_by_key(|(prefix, _)| prefix.len())) else {
        context.report.caveat(
            "A private repository needs a `secretRef`. import adds it if Argo CD's Secret for that repository is in the files.",
        );
        return None;
    };
    let keys = secret.data_keys();
    if keys.contains(&"sshPrivateKey") {
        let reference = context.reach_renamed(data_ref(secret), &[("sshPrivateKey", "ssh-privatekey")]);
        let hosts = r#"-o go-template='{{printf "stringData: {ssh-knownhosts: %q}" .data.ssh_known_hosts}}'"#;
        let command = format!(
            "{} get configmap argocd-ssh-known-hosts-cm {hosts} | kubectl -n {} patch secret {} --patch-file /dev/stdin",
            context.kubectl_in(&secret.id.namespace),
            context.hub_namespace(),
            reference["name"].as_str().unwrap_or_default(),
        );
        context.report.before("Add the SSH host keys to that copy:", [command]);
        Some(reference)
    } else if keys.contains(&"password") {
        let pairs =
            [("username", "username"), ("password", "password")].into_iter().filter(|(key, _)| keys.contains(key));
        Some(context.reach_renamed(data_ref(secret), &Vec::from_iter(pairs)))
    } else {
        field.refuse(format!("{} has neither a password nor an SSH key, and hubcap has no other login", secret.id))
    }
}
