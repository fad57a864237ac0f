//! Where and as whom an App deploys, and what the deploy engine needs from the hub or the command line.

use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::sync::Mutex;

use super::record::storage;
use super::{CrdWrites, Holder, Op, Owner, Revision, SealingKey};
use crate::model::{ObjectKey, ObjectRef};
pub use crate::plan::app::RemovalDecision;
use crate::util::admission;
use crate::{api::PendingRemoval, cluster::ClusterClient, error::Result};

/// One App's location on one cluster.
#[derive(Clone)]
pub struct DeployTarget {
    /// The client, which acts as the App's identity.
    pub api: ClusterClient,
    /// The owner that the objects' owner annotations name.
    pub owner: Owner,
    /// The namespace of the record.
    pub namespace: String,
    /// Tells apart the owner's records in one namespace.
    pub slot: String,
    pub create_namespace: bool,
    /// Whether data objects are deleted like any other.
    pub delete_data: bool,
    /// The kapp app to take over, if there is one in `namespace`.
    pub kapp: Option<KappApp>,
    pub key: Arc<SealingKey>,
    pub host: Arc<dyn Host>,
    pub crds: Arc<CrdWrites>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum KappApp {
    /// The App's annotation gives the name.
    Named(String),
    /// The name is the App's own, so a match may be a coincidence.
    Guessed(String),
}

impl DeployTarget {
    /// Which of its owner's Apps this is. Empty for an App without an AppSet.
    pub(super) fn member(&self) -> String {
        if self.owner.is_set() { member(&self.namespace, &self.slot) } else { String::new() }
    }

    /// The values that the objects of a stored revision have for the annotation `key`.
    pub async fn stored_annotations(&self, number: u32, parts: u32, key: &'static str) -> Result<Vec<String>> {
        let Some(revision) = storage::load_revision(self, number, parts).await? else { return Ok(Vec::new()) };
        let memory = revision.summaries.iter().map(|summary| summary.memory).max().unwrap_or_default();
        let read = move || {
            let objects = (0..revision.summaries.len()).map(|index| revision.object(index));
            objects.filter_map(|object| Some(object["metadata"]["annotations"][key].as_str()?.to_owned())).collect()
        };
        self.with_object(memory, storage::compute(read)).await
    }

    /// Runs `work` on an object that takes `memory`, once there is room for it as read, as sent and as answered.
    pub(super) async fn with_object<T>(&self, memory: usize, work: impl Future<Output = T>) -> T {
        admission::on_server(self.api.session().server(), memory * 3, work).await
    }

    /// Runs `work` once there is room for the few copies of a revision's text that storing it takes.
    pub(super) async fn with_text_of<T>(&self, revision: &Revision, work: impl Future<Output = T>) -> T {
        admission::on_server(self.api.session().server(), revision.size() * 4, work).await
    }
}

pub(super) fn member(namespace: &str, slot: &str) -> String {
    format!("{namespace}/{slot}")
}

/// Another App of the same AppSet on the same cluster.
pub struct Sibling {
    /// The client, which acts as the sibling's identity.
    pub api: ClusterClient,
    /// The namespace of the sibling's record.
    pub namespace: String,
    pub slot: String,
    /// The sibling's objects outside that namespace, as its recorded location lists them.
    pub external_objects: Arc<[ObjectRef]>,
    pub is_uninstalling: bool,
}

/// The hub or the command line, as one App on one deploy target sees it.
pub trait Host: Send + Sync {
    /// The writer that the record is to name.
    fn holder(&self) -> Holder;

    /// What may be done about a removal now.
    fn removal_decision(&self, removal: &PendingRemoval) -> RemovalDecision;

    /// Records that the App deploys here, with these objects outside the record's namespace. The engine calls this
    /// before any write.
    fn record_location(&self, external_objects: Vec<ObjectRef>) -> BoxFuture<'_, Result<()>>;

    fn siblings(&self) -> Vec<Sibling>;

    /// The lock that siblings hold while they decide on an object that they may share.
    fn sibling_lock(&self) -> Arc<Mutex<()>>;

    /// Tells the user something once.
    fn event(&self, reason: &'static str, message: String);

    /// Is told of each change as it is made. Status takes the changes from the record instead.
    fn changed(&self, _: Op, _: &ObjectKey) {}
}
