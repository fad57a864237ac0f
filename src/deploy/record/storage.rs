//! Reading and writing the ConfigMaps and Secrets of a record. What does not fit one object is split into parts.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::seal::SealContext;
use crate::api::{Reason, keys::RECORD_LABEL};
use crate::cluster::{ApiError, Tolerate};
use crate::deploy::{DeployTarget, Revision};
use crate::error::{Failure, Result};
use crate::model::{ApiResource, Metadata};
use crate::util::admission;

/// An object holds 1 MiB of data.
pub(super) const PART_SIZE: usize = 900 << 10;
/// About how many times its stored size a revision takes while it is opened: its text, and one object as a tree.
const OPENING_FACTOR: usize = 20;

pub(crate) fn config_maps() -> ApiResource {
    ApiResource::known("v1", "ConfigMap", "configmaps", true)
}

pub(super) struct WriteError {
    pub failure: Failure,
    /// RBAC, a quota or a policy denies the write.
    is_denied: bool,
}

/// Seals and stores a revision. Returns the number of its parts: none where Secrets are forbidden.
pub(crate) async fn store_revision(target: &DeployTarget, number: u32, revision: &Arc<Revision>) -> Result<u32> {
    let store = async {
        let (context, revision) = (SealContext::of(target), revision.clone());
        let sealed = compute(move || context.seal(number, &revision)).await?;
        Result::<_>::Ok(Storage::secrets(target).write_parts(&format!("r{number}"), &sealed).await)
    };
    match target.with_text_of(revision, Box::pin(store)).await? {
        Err(WriteError { failure, is_denied: true }) => {
            target.host.event("RevisionNotStored", failure.message);
            Ok(0)
        }
        written => written.map_err(|error| error.failure),
    }
}

/// The stored revision, unless it is missing, unreadable or does not open.
pub(crate) async fn load_revision(target: &DeployTarget, number: u32, parts: u32) -> Result<Option<Revision>> {
    let sealed = match Storage::secrets(target).read_parts(&format!("r{number}"), parts).await {
        Err(failure) if failure.reason == Reason::Forbidden => None,
        read => read?,
    };
    let (context, Some(sealed)) = (SealContext::of(target), sealed) else { return Ok(None) };
    let bytes = sealed.len() * OPENING_FACTOR;
    admission::on_server(target.api.session().server(), bytes, compute(move || context.open(number, sealed))).await
}

pub(crate) async fn delete_revision(target: &DeployTarget, number: u32, parts: u32) -> Result<()> {
    match Storage::secrets(target).delete_parts(&format!("r{number}"), parts).await {
        Err(failure) if failure.reason == Reason::Forbidden => {
            target.host.event("RevisionNotDeleted", failure.message);
            Ok(())
        }
        deleted => deleted,
    }
}

pub(crate) async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Failure::new(Reason::InternalError, error.to_string()))
}

/// The objects of one kind that belong to a record.
pub(super) struct Storage<'a> {
    target: &'a DeployTarget,
    resource: ApiResource,
    /// The field that holds binary data.
    field: &'static str,
    /// The name of the index, with which the names of the parts begin.
    pub index: String,
}

impl<'a> Storage<'a> {
    /// The index, and the parts of a large inventory.
    pub(super) fn config_maps(target: &'a DeployTarget) -> Self {
        Self { target, resource: config_maps(), field: "binaryData", index: target.owner.record_name(&target.slot) }
    }

    /// The parts of the revisions.
    pub(super) fn secrets(target: &'a DeployTarget) -> Self {
        let resource = ApiResource::known("v1", "Secret", "secrets", true);
        Self { resource, field: "data", ..Self::config_maps(target) }
    }

    pub(super) async fn write_parts(&self, id: &str, bytes: &[u8]) -> Result<u32, WriteError> {
        for (number, chunk) in bytes.chunks(PART_SIZE).enumerate() {
            let mut part = json!({self.field: {"part": BASE64_STANDARD.encode(chunk)}});
            if self.resource.kind == "Secret" {
                part["type"] = "hubcap.dev/revision".into();
            }
            self.put(&format!("{}.{id}.{number}", self.index), part).await?;
        }
        Ok(bytes.len().div_ceil(PART_SIZE) as u32)
    }

    pub(super) async fn read_parts(&self, id: &str, count: u32) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        for number in 0..count {
            let part = self.get(&format!("{}.{id}.{number}", self.index)).await?.unwrap_or_default();
            let encoded = part[self.field]["part"].as_str();
            if encoded.is_none_or(|encoded| BASE64_STANDARD.decode_vec(encoded, &mut bytes).is_err()) {
                return Ok(None);
            }
        }
        Ok(Some(bytes))
    }

    /// The names of all parts. `None` if the list is forbidden.
    pub(super) async fn list_parts(&self) -> Result<Option<Vec<String>>> {
        let (Self { target, resource, index, .. }, mut names) = (self, Vec::new());
        let collect = |part: Value| {
            names.extend(part.name().starts_with(&format!("{index}.")).then(|| part.name().to_owned()));
            true
        };
        let selector = format!("{RECORD_LABEL}={index}");
        let listed = target.api.list_metadata(resource, &target.namespace, &selector, collect).await;
        Ok(listed.tolerate(403).map_err(|error| self.failed(&error, "listing the parts of", index))?.map(|()| names))
    }

    /// Deletes every part that a list finds. Returns false if the list is forbidden.
    pub(super) async fn delete_listed_parts(&self) -> Result<bool> {
        let Some(parts) = self.list_parts().await? else { return Ok(false) };
        for part in parts {
            self.remove(&part).await?;
        }
        Ok(true)
    }

    pub(super) async fn delete_parts(&self, id: &str, count: u32) -> Result<()> {
        for number in 0..count {
            self.remove(&format!("{}.{id}.{number}", self.index)).await?;
        }
        Ok(())
    }

    pub(super) async fn get(&self, name: &str) -> Result<Option<Value>> {
        let read = self.target.api.get(&self.resource, &self.target.namespace, name).await;
        read.map_err(|error| self.failed(&error, "reading", name))
    }

    pub(super) async fn remove(&self, name: &str) -> Result<()> {
        let deleted = self.target.api.delete(&self.resource.path(&self.target.namespace, name), &Value::Null).await;
        deleted.map(drop).map_err(|error| self.failed(&error, "deleting", name))
    }

    pub(super) async fn patch_index(&self, patch: &Value) -> Result<Value, ApiError> {
        let path = self.resource.path(&self.target.namespace, &self.index);
        self.target.api.merge(&format!("{path}?fieldManager=hubcap"), patch).await
    }

    /// `None` means that `object` names a resourceVersion, and the server has another.
    pub(super) async fn put(&self, name: &str, mut object: Value) -> Result<Option<Value>, WriteError> {
        let DeployTarget { api, namespace, create_namespace, .. } = self.target;
        object["apiVersion"] = "v1".into();
        object["kind"] = self.resource.kind.as_str().into();
        object["metadata"]["name"] = name.into();
        object["metadata"]["labels"] = json!({RECORD_LABEL: self.index});
        let path = self.resource.path(namespace, name);
        let write = || api.apply(&path, "fieldManager=hubcap&force=true", &object);
        let mut written = write().await;
        if *create_namespace && written.as_ref().is_err_and(|error| error.lacks("namespaces")) {
            let new = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
            if let Err(error) = api.create("/api/v1/namespaces", &new).await.tolerate(409) {
                let failure = error.failure(Reason::RecordFailed, format!("creating Namespace {namespace}"));
                return Err(WriteError { failure, is_denied: error.is_denied() });
            }
            written = write().await;
        }
        let has_version = object["metadata"]["resourceVersion"].is_string();
        let written = if has_version { written.tolerate(409) } else { written.map(Some) };
        written.map_err(|why| WriteError { failure: self.failed(&why, "writing", name), is_denied: why.is_denied() })
    }

    pub(super) fn failed(&self, error: &ApiError, action: &str, name: &str) -> Failure {
        error.failure(Reason::RecordFailed, format!("{action} {}", self.describe(name)))
    }

    pub(super) fn describe(&self, name: &str) -> String {
        format!("the record, {}", self.resource.key(&self.target.namespace, name))
    }
}
