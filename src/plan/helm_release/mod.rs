//! Helm's releases: what an App knows of one, and what becomes of its revisions when the App adds one.

pub mod render;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, fmt};

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::Metadata;

pub const NAME_ANNOTATION: &str = "meta.helm.sh/release-name";
pub const NAMESPACE_ANNOTATION: &str = "meta.helm.sh/release-namespace";
pub const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";
/// Helm's default for `--history-max`.
const MAX_HISTORY: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReleaseId {
    pub name: String,
    pub namespace: String,
    /// The namespace of the release's Secrets. Only Flux puts them outside the release's own.
    pub storage: String,
}

impl ReleaseId {
    /// The namespace of the release's Secrets and its name, which together identify it on a cluster.
    pub fn key(&self) -> String {
        format!("{}/{}", self.storage, self.name)
    }

    /// Whether `object` has the annotations by which Helm tells this release's objects.
    pub fn has_marked(&self, object: &Value) -> bool {
        object.annotation(NAME_ANNOTATION) == Some(&self.name)
            && object.annotation(NAMESPACE_ANNOTATION) == Some(&self.namespace)
    }

    /// Gives `object` those annotations and Helm's label. Malformed metadata is left for the checks to report.
    pub fn mark(&self, object: &mut Value) {
        for (section, key, value) in [
            ("labels", MANAGED_BY_LABEL, "Helm"),
            ("annotations", NAME_ANNOTATION, self.name.as_str()),
            ("annotations", NAMESPACE_ANNOTATION, self.namespace.as_str()),
        ] {
            let section = &mut object["metadata"][section];
            if section.is_object() || section.is_null() {
                section[key] = value.into();
            }
        }
    }
}

impl fmt::Display for ReleaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Helm release {}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Deployed,
    Superseded,
    Failed,
    PendingInstall,
    PendingUpgrade,
    PendingRollback,
    Uninstalling,
    Uninstalled,
    #[serde(other)]
    Unknown,
}

impl Status {
    pub fn is_pending(self) -> bool {
        matches!(self, Self::PendingInstall | Self::PendingUpgrade | Self::PendingRollback)
    }

    /// The status of such a revision once something else is deployed, if that differs.
    pub fn when_replaced(self) -> Option<Self> {
        if self == Self::Deployed { Some(Self::Superseded) } else { self.is_pending().then_some(Self::Failed) }
    }
}

/// One revision of a release, as the metadata of its Secret describes it.
#[derive(Clone, Debug, PartialEq)]
pub struct ReleaseSecret {
    pub version: u32,
    pub status: Status,
    pub uid: String,
    /// The record of the first App that wrote the Secret. `None` if Helm wrote it last.
    pub writer: Option<String>,
    pub modified: Timestamp,
}

/// What a release stores of a chart's render besides its objects.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChartDescription {
    /// The chart's `metadata` and default `values`.
    pub chart: Value,
    /// The values that the App gave.
    pub config: Value,
    /// The kind and name of each object from a `crds/` folder. Helm counts none of them as the release's.
    pub crds: BTreeSet<(String, String)>,
}

/// Helm's part of an App's history.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HelmHistory {
    /// Helm's number for the current run. 0 before the first run of a chart.
    pub revision: u32,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub taken_over: bool,
    /// The release that the App stores.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<KnownRelease>,
    /// The releases that no longer describe the App's objects. They are deleted when a run has finished.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub obsolete: Vec<ReleaseId>,
    /// The release that the objects' fields were given to when the App was deleted with `--orphan`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handed_back: Option<KnownRelease>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownRelease {
    pub id: ReleaseId,
    /// The UID of the newest Secret that the App has written or taken over. `helm test` drops the writer's annotation.
    pub newest: String,
    /// The status that the current run's Secret has. `None` until that Secret is written.
    pub status: Option<Status>,
}

impl HelmHistory {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether `secret` holds nothing that the App with the record `writer` has yet to take over.
    pub fn knows(&self, secret: &ReleaseSecret, writer: &str) -> bool {
        let is_known = |known: &KnownRelease| known.newest == secret.uid || secret.writer.as_deref() == Some(writer);
        self.release.as_ref().is_some_and(is_known)
    }

    /// The releases that the App is responsible for.
    pub fn releases(&self) -> impl Iterator<Item = &ReleaseId> {
        self.release.iter().map(|known| &known.id).chain(&self.obsolete)
    }

    /// Makes `id` the release that the App stores. Any other becomes obsolete.
    pub fn store(&mut self, id: Option<&ReleaseId>) {
        self.obsolete.extend(self.release.take_if(|known| Some(&known.id) != id).map(|known| known.id));
        self.obsolete.retain(|obsolete| Some(obsolete) != id);
        let newest = self.release.take().map(|known| known.newest).unwrap_or_default();
        self.release = id.map(|id| KnownRelease { id: id.clone(), newest, status: None });
    }
}

/// The newest of a release's `secrets`, unless the release is uninstalled. Every list of them is in order of version.
pub fn current(secrets: &[ReleaseSecret]) -> Option<&ReleaseSecret> {
    secrets.last().filter(|newest| newest.status != Status::Uninstalled)
}

/// The revisions whose objects may exist: the last that was deployed, and those that have failed since.
pub fn applied(secrets: &[ReleaseSecret]) -> &[ReleaseSecret] {
    let installed = secrets.rsplit(|secret| secret.status == Status::Uninstalled).next().unwrap_or_default();
    let last = |status| installed.iter().rposition(|secret| secret.status == status);
    // A failed rollback leaves no revision `deployed`.
    &installed[last(Status::Deployed).or(last(Status::Superseded)).unwrap_or(0)..]
}

/// Whether Helm has deployed a revision since the App last wrote the release.
pub fn has_helm_deployed(known: &KnownRelease, secrets: &[ReleaseSecret]) -> bool {
    let since = secrets.iter().rev().take_while(|secret| secret.uid != known.newest && secret.writer.is_none());
    current(secrets).is_some() && since.into_iter().any(|secret| secret.status == Status::Deployed)
}

/// Whether the App with the record `writer` may delete a release. Another App may have taken it over, as in a rename.
pub fn may_delete(secrets: &[ReleaseSecret], writer: &str) -> bool {
    secrets.last().and_then(|newest| newest.writer.as_deref()).is_none_or(|last| last == writer)
}

/// The revisions that the App `writer` takes with it when it leaves a release to another App: the newest, as long as
/// they are its own and were never deployed. `None` if no other App has written the release.
pub fn withdrawn<'a>(secrets: &'a [ReleaseSecret], writer: &str) -> Option<&'a [ReleaseSecret]> {
    secrets.iter().find(|secret| secret.writer.as_deref().is_some_and(|other| other != writer))?;
    let is_attempt = |secret: &ReleaseSecret| {
        secret.writer.as_deref() == Some(writer) && (secret.status == Status::Failed || secret.status.is_pending())
    };
    secrets.rsplit(|secret| !is_attempt(secret)).next()
}

#[derive(Debug, PartialEq)]
pub enum Change {
    Write(Status),
    Delete,
}

/// What becomes of the `earlier` revisions once a newer one has `status`. One that Helm wrote last is written once,
/// so that a rollback to it applies client-side.
pub fn changes(earlier: &[ReleaseSecret], status: Status) -> Vec<(&ReleaseSecret, Change)> {
    let is_replaced = status == Status::Deployed;
    let deployed = earlier.iter().rposition(|secret| secret.status == Status::Deployed).filter(|_| !is_replaced);
    let mut surplus = (earlier.len() + 1).saturating_sub(MAX_HISTORY);
    let mut changes = Vec::new();
    for (index, secret) in earlier.iter().enumerate() {
        let stays = secret.status == Status::Deployed && !is_replaced;
        let wanted = secret.status.when_replaced().filter(|_| !stays).unwrap_or(secret.status);
        if surplus > 0 && Some(index) != deployed {
            surplus -= 1;
            changes.push((secret, Change::Delete));
        } else if wanted != secret.status || secret.writer.is_none() {
            changes.push((secret, Change::Write(wanted)));
        }
    }
    changes
}
