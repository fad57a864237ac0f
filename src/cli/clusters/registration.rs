//! Reads a cluster's existing Secret, and describes how a change to it affects Apps.

use anyhow::{Context, Result};
use serde_json::Value;

use super::{account::Account, apps_of, kubeconfig_text, owners};
use crate::api::keys;
use crate::cli::resources::{HubClient, if_visible};
use crate::status_view::{HubObject, hubcap_kind, text};
use crate::{manifest, util::count};

/// A kubeconfig's server and default namespace.
#[derive(PartialEq)]
pub(super) struct Destination {
    pub server: String,
    pub namespace: String,
}

/// A kubeconfig Secret that exists.
pub(super) struct Registration {
    /// `None` if the kubeconfig is too damaged to tell.
    pub destination: Option<Destination>,
    /// `None` if `cluster add` did not make the Secret.
    pub account: Option<Account>,
    pub token: String,
}

impl Registration {
    /// This also reads a kubeconfig that names a credential plugin, which the hub may be allowed to run.
    pub fn of(secret: &HubObject) -> Result<Self> {
        let bytes = kubeconfig_text(secret);
        let bytes = bytes.with_context(|| format!("Secret {} exists, and holds no kubeconfig", secret.name()))?;
        let documents = bytes.and_then(|bytes| manifest::documents(&bytes, "")).unwrap_or_default();
        let file = documents.into_iter().map(|(_, file)| file).find(Value::is_object).unwrap_or_default();
        let context = entry(&file, "context", &file["current-context"]);
        let server = text(&entry(&file, "cluster", &context["cluster"])["server"]).trim().trim_end_matches('/');
        let namespace = Some(text(&context["namespace"])).filter(|name| !name.is_empty()).unwrap_or("default");
        Ok(Self {
            destination: (!server.is_empty())
                .then(|| Destination { server: server.into(), namespace: namespace.into() }),
            account: secret.annotation(keys::ACCOUNT_ANNOTATION).and_then(Account::named),
            token: text(&entry(&file, "user", &context["user"])["token"]).into(),
        })
    }

    /// A sentence for each thing that changes if the cluster `name` gets the destination `new`.
    pub async fn changes(&self, client: &HubClient, name: &str, new: &Destination) -> Result<Vec<String>> {
        let Some(old) = &self.destination else {
            let location = format!("namespace {} of {}", new.namespace, new.server);
            return Ok(vec![format!("Cluster {name} will lead to {location}. Its Apps move there.")]);
        };
        if old == new {
            return Ok(Vec::new());
        }
        let (mut apps, mut changes) = (apps_of(client, name).await?, Vec::new());
        if old.server != new.server {
            changes.push(format!("The server of cluster {name} changes from {} to {}.", old.server, new.server));
            changes.extend((!apps.is_empty()).then(|| {
                let (number, owners) = (count(apps.len(), "App"), owners(&apps));
                format!("If that is another cluster, this deploys {number} there, and leaves the old objects unmanaged: {owners}.")
            }));
        }
        if old.namespace != new.namespace {
            let (from, to) = (&old.namespace, &new.namespace);
            changes.push(format!("The default namespace of cluster {name} changes from {from} to {to}."));
            apps.retain(|app| app.spec()["cluster"]["namespace"].is_null());
            changes.extend((!apps.is_empty()).then(|| {
                let (number, owners) = (count(apps.len(), "App"), owners(&apps));
                format!("This moves {number}, with an uninstall from {}: {owners}.", old.namespace)
            }));
        }
        Ok(changes)
    }
}

/// Whether anything may deploy through the Secret `name`. Resources of other namespaces show in its ClusterConnection.
pub(super) async fn may_be_in_use(client: &HubClient, name: &str) -> Result<bool> {
    let connections = match client.list(&hubcap_kind("ClusterConnection"), &client.namespace, "").await {
        Err(error) if error.is(403) => return Ok(true),
        listed => if_visible(listed)?,
    };
    let is_connected = connections.iter().any(|connection| connection.spec()["secretRef"]["name"] == name);
    Ok(is_connected || !apps_of(client, name).await?.is_empty())
}

/// The cluster, user or context that has this name. An empty name matches if there is only one entry.
fn entry<'a>(file: &'a Value, section: &str, name: &Value) -> &'a Value {
    let entries = file[format!("{section}s")].as_array().map_or(&[][..], Vec::as_slice);
    let is_it = |entry: &&Value| entry["name"] == *name || (text(name).is_empty() && entries.len() == 1);
    entries.iter().find(is_it).map_or(&Value::Null, |entry| &entry[section])
}
