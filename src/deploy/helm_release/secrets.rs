//! Reading and writing the Secrets in which Helm stores a release, one for each revision.

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{document::Document, writer};
use crate::api::{Reason, keys::RELEASE_WRITER_ANNOTATION};
use crate::cluster::{ApiError, ClusterClient};
use crate::deploy::{DeployTarget, record::storage::compute, text};
use crate::error::{Failure, Result};
use crate::model::{Kind, Metadata};
use crate::plan::helm_release::{ReleaseId, ReleaseSecret, Status};

/// The most that a Secret holds.
const MAX_SIZE: usize = 1 << 20;

/// The release's revisions, oldest first. Their content is not transferred.
pub async fn list(api: &ClusterClient, id: &ReleaseId) -> Result<Vec<ReleaseSecret>> {
    let mut secrets = Vec::new();
    // The name becomes part of a label selector, and Helm allows no other characters.
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-.".contains(&byte);
    if id.name.is_empty() || id.name.len() > 53 || id.storage.is_empty() || !id.name.bytes().all(is_plain) {
        return Ok(secrets);
    }
    let collect = |secret: Value| {
        secrets.extend(summarize(id, &secret));
        true
    };
    let selector = format!("owner=helm,name={}", id.name);
    let listed = api.list_metadata(&Kind::Secret.resource(), &id.storage, &selector, collect).await;
    listed.map_err(|error| error.failure(Reason::RecordFailed, format!("listing the Secrets of {id}")))?;
    secrets.sort_by_key(|secret| secret.version);
    Ok(secrets)
}

fn summarize(id: &ReleaseId, secret: &Value) -> Option<ReleaseSecret> {
    let version = secret.label("version")?.parse().ok().filter(|version| secret.name() == name(id, *version))?;
    let stamp = |label| Timestamp::from_second(secret.label(label)?.parse().ok()?).ok();
    let created = || text(&secret["metadata"]["creationTimestamp"]).parse().ok();
    Some(ReleaseSecret {
        version,
        status: Status::deserialize(&secret["metadata"]["labels"]["status"]).unwrap_or(Status::Unknown),
        uid: secret.uid().into(),
        writer: secret.annotation(RELEASE_WRITER_ANNOTATION).map(str::to_owned),
        modified: stamp("modifiedAt").or_else(|| stamp("createdAt")).or_else(created).unwrap_or_default(),
    })
}

pub(super) fn name(id: &ReleaseId, version: u32) -> String {
    format!("sh.helm.release.v1.{}.v{version}", id.name)
}

/// One revision of a release on the target.
pub(super) struct StoredRevision<'a> {
    pub target: &'a DeployTarget,
    pub id: &'a ReleaseId,
    pub version: u32,
}

impl StoredRevision<'_> {
    /// `None` if the Secret is gone or damaged.
    pub(super) async fn read(&self) -> Result<Option<Document>> {
        let secret = self.get().await?.unwrap_or_default();
        compute(move || Document::decode(text(&secret["data"]["release"]))).await
    }

    /// Returns the UID of the new Secret. `None` if its namespace is yet to be applied.
    pub(super) async fn create(&self, document: Document, status: Status, is_dry_run: bool) -> Result<Option<String>> {
        let (id, version) = (self.id, self.version);
        let mut secret = self.patch(Some(document), status, "createdAt").await?;
        if secret.get("data").is_none() {
            let message = format!("{id} would take more than the 1 MiB that a Secret holds; set storeRelease: false");
            return Err(Failure::new(Reason::RecordFailed, message));
        }
        (secret["apiVersion"], secret["kind"], secret["type"]) =
            (json!("v1"), json!("Secret"), json!("helm.sh/release.v1"));
        secret["metadata"]["name"] = name(id, version).into();
        for (label, value) in [("owner", "helm"), ("name", id.name.as_str()), ("version", &version.to_string())] {
            secret["metadata"]["labels"][label] = value.into();
        }
        let query = if is_dry_run { "&dryRun=All" } else { "" };
        let path = format!("{}?fieldManager=hubcap{query}", Kind::Secret.resource().collection(&id.storage));
        match self.target.api.create(&path, &secret).await {
            Ok(created) => Ok(Some(created.uid().into())),
            Err(error) if is_dry_run && error.is(409) => Ok(None),
            Err(error) if error.lacks("namespaces") && status != Status::Deployed => Ok(None),
            Err(error) => Err(self.failed(&error, "writing")),
        }
    }

    /// A damaged Secret gets only the labels, which are what Helm selects by.
    pub(super) async fn set_status(&self, status: Status, description: Option<String>) -> Result<()> {
        let Some(secret) = self.get().await? else { return Ok(()) };
        let version = secret["metadata"]["resourceVersion"].clone();
        let has_writer = secret.annotation(RELEASE_WRITER_ANNOTATION).is_some();
        let edit = move || Some(Document::decode(text(&secret["data"]["release"]))?.with_status(status, description));
        let mut patch = self.patch(compute(edit).await?, status, "modifiedAt").await?;
        patch["metadata"]["resourceVersion"] = version;
        if has_writer {
            patch["metadata"]["annotations"] = json!({});
        }
        let patched = self.target.api.merge(&format!("{}?fieldManager=hubcap", self.path()), &patch).await;
        patched.map(drop).map_err(|error| self.failed(&error, "writing"))
    }

    pub(super) async fn delete(&self, uid: &str) -> Result<()> {
        let deleted = self.target.api.delete(&self.path(), &json!({"uid": uid})).await;
        deleted.map(drop).map_err(|error| self.failed(&error, "deleting"))
    }

    /// The part of the Secret that changes with its status, without a document that is too large. The label `stamp` gets
    /// the time.
    async fn patch(&self, document: Option<Document>, status: Status, stamp: &str) -> Result<Value> {
        let labels = json!({"status": status, stamp: Timestamp::now().as_second().to_string()});
        let annotations = json!({RELEASE_WRITER_ANNOTATION: writer(self.target)});
        let mut patch = json!({"metadata": {"labels": labels, "annotations": annotations}});
        let encoded = compute(move || document.map(|document| document.encode())).await?;
        if let Some(encoded) = encoded.filter(|encoded| encoded.len() / 4 * 3 <= MAX_SIZE) {
            patch["data"] = json!({"release": encoded});
        }
        Ok(patch)
    }

    async fn get(&self) -> Result<Option<Value>> {
        let (resource, name) = (Kind::Secret.resource(), name(self.id, self.version));
        self.target.api.get(&resource, &self.id.storage, &name).await.map_err(|error| self.failed(&error, "reading"))
    }

    fn path(&self) -> String {
        Kind::Secret.path(&self.id.storage, &name(self.id, self.version))
    }

    fn failed(&self, error: &ApiError, action: &str) -> Failure {
        error.failure(Reason::RecordFailed, format!("{action} revision {} of {}", self.version, self.id))
    }
}
