//! Whether a render takes a release over or stores one, and what its chart sees as `.Release`.

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::{HelmHistory, ReleaseId, ReleaseSecret, Status, current};
use crate::api::Reason;
use crate::error::{Failure, Result};

/// After this long, a pending revision is taken to be left by a helm that was killed. Its default timeout is 5 minutes.
const ABANDONED_AFTER: SignedDuration = SignedDuration::from_mins(15);

/// The release that a `helmTemplate` step names.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeclaredRelease {
    pub name: String,
    pub namespace: String,
    pub storage: Option<String>,
    pub store: Option<bool>,
}

/// What an App's record says about its charts.
#[derive(Clone, Debug, Default)]
pub struct ReleaseFacts {
    pub history: HelmHistory,
    /// The name by which a release's Secrets refer to the record.
    pub writer: String,
    /// Helm's number for the last run, or 0.
    pub last: u32,
    /// The inputs of the latest revision, and the `.Release.Revision` that it was rendered with.
    pub latest: Option<(String, u32)>,
    /// Where an earlier attempt at this render has found Flux's release.
    pub found_in: Option<String>,
}

/// What a chart is rendered as.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReleaseView {
    pub is_upgrade: bool,
    pub revision: u32,
    pub is_stored: bool,
    pub takes_over: bool,
}

impl Default for ReleaseView {
    fn default() -> Self {
        Self { is_upgrade: false, revision: 1, is_stored: false, takes_over: false }
    }
}

impl ReleaseFacts {
    pub fn id(&self, declared: &DeclaredRelease) -> ReleaseId {
        let DeclaredRelease { name, namespace, storage, .. } = declared;
        let mut known = self.history.releases().chain(self.history.handed_back.iter().map(|known| &known.id));
        let known = known.find(|id| id.name == *name && id.namespace == *namespace).map(|id| &id.storage);
        let storage = storage.as_ref().or(self.found_in.as_ref()).or(known).unwrap_or(namespace);
        ReleaseId { name: name.clone(), namespace: namespace.clone(), storage: storage.clone() }
    }

    /// Whether a release of Helm's may be taken over. An App that was installed beside one must ask for that.
    fn may_take_over(&self, declared: &DeclaredRelease, is_installed: bool) -> bool {
        let HelmHistory { taken_over, release, handed_back, .. } = &self.history;
        !is_installed || declared.store.is_some() || *taken_over || release.is_some() || handed_back.is_some()
    }

    /// Whether [`Self::view`] needs the release's Secrets. An App that has lost its history may have stored them.
    pub fn needs_secrets(&self, declared: &DeclaredRelease, is_installed: bool) -> bool {
        self.may_take_over(declared, is_installed) || self.latest.is_none()
    }

    pub fn view(
        &self,
        declared: &DeclaredRelease,
        is_installed: bool,
        inputs: &str,
        secrets: &[ReleaseSecret],
    ) -> ReleaseView {
        let is_new = |newest: &ReleaseSecret| match newest.writer {
            _ if self.history.knows(newest, &self.writer) => false,
            Some(_) => true,
            None => self.may_take_over(declared, is_installed),
        };
        let takes_over = current(secrets).is_some_and(is_new);
        let is_stored = declared.store.unwrap_or(takes_over || self.history.taken_over);
        let newest = current(secrets).filter(|_| takes_over || is_stored).map_or(0, |newest| newest.version);
        let revision = match &self.latest {
            // The same inputs must give the same objects, or a restarted hub would start a rollout.
            Some((known, revision)) if known == inputs && !takes_over => *revision,
            None if is_installed && !takes_over && self.history.revision > 0 => self.history.revision,
            None if is_installed && !takes_over => 1,
            _ => self.last.max(newest).saturating_add(1),
        };
        ReleaseView { is_upgrade: is_installed || takes_over, revision, is_stored, takes_over }
    }
}

/// Fails while Helm may be at work on the release whose newest revision is `newest`.
pub fn check_idle(id: &ReleaseId, newest: &ReleaseSecret, now: Timestamp) -> Result<()> {
    let is_recent = newest.writer.is_none() && now.duration_since(newest.modified) < ABANDONED_AFTER;
    let (state, advice) = match newest.status {
        Status::Uninstalling => ("uninstalling", "finish that with `helm uninstall`"),
        status if status.is_pending() && is_recent => {
            ("pending", "it is taken over when helm has finished, or has been silent for 15 minutes")
        }
        _ => return Ok(()),
    };
    let message = format!("revision {} of {id} is {state}, so nothing is changed; {advice}", newest.version);
    Err(Failure::new(Reason::ReleaseConflict, message))
}
