//! Helm's releases on a target: taking one over, storing one as Helm does, and giving the objects back to Helm.
//!
//! `plan::helm_release` has the decisions, and `docs/reference/helm-releases.md` the behaviour.

mod document;
mod fields;
mod hand_back;
mod probe;
mod secrets;
mod store;
mod takeover;

use serde::{Deserialize, Serialize};

pub use self::{hand_back::hand_back, probe::find_elsewhere, probe::probed, secrets::list};
pub(super) use self::{
    store::delete_all, store::leave_to_other_app, store::sync, takeover::BY_HELM, takeover::Takeover,
};
use super::{DeployPlan, DeployTarget, Record, text};
use crate::api::Reason;
use crate::error::{Failure, Result};
use crate::manifest::{HELM_HOOK, Manifest, is_kapp_config};
use crate::model::Metadata;
use crate::plan::helm_release::render::ReleaseFacts;
use crate::plan::helm_release::{ChartDescription, KnownRelease, ReleaseId, ReleaseSecret, has_helm_deployed};
use crate::util::Packed;

/// The release that a revision takes over or stores. It is part of the stored revision.
#[derive(Serialize, Deserialize)]
pub struct RenderedRelease {
    id: ReleaseId,
    /// `None` if the release is only taken over.
    stored: Option<StoredChart>,
    /// Whether the chart was rendered for a takeover. That matters only until the run begins, and so is not stored.
    #[serde(skip)]
    pub(super) takes_over: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredChart {
    chart: Packed,
    config: Packed,
}

impl RenderedRelease {
    /// With `chart` the release is stored, and those of `manifests` that Helm would count as its objects are marked.
    pub fn new(id: ReleaseId, takes_over: bool, chart: Option<ChartDescription>, manifests: &mut [Manifest]) -> Self {
        let Some(ChartDescription { chart, config, crds }) = chart else {
            return Self { id, stored: None, takes_over };
        };
        for Manifest { object, .. } in manifests {
            let is_from_crds = crds.contains(&(text(&object["kind"]).into(), object.name().into()));
            if !is_from_crds && !is_kapp_config(object) && object.annotation(HELM_HOOK).is_none() {
                id.mark(object);
            }
        }
        let [chart, config] = [chart, config].map(|value| Packed::of(&value));
        Self { id, stored: Some(StoredChart { chart, config }), takes_over }
    }

    pub(super) fn id(&self) -> &ReleaseId {
        &self.id
    }
}

/// The name by which a release's Secrets refer to the App's record.
fn writer(target: &DeployTarget) -> String {
    format!("{}/{}", target.namespace, target.owner.record_name(&target.slot))
}

fn conflict(message: String) -> Failure {
    Failure::new(Reason::ReleaseConflict, message)
}

pub(super) fn facts(target: &DeployTarget, record: &Record) -> ReleaseFacts {
    let history = &record.history;
    let latest = history.revisions.last().map(|entry| (entry.inputs.clone(), entry.helm_revision.unwrap_or(1)));
    ReleaseFacts {
        history: history.helm.clone(),
        writer: writer(target),
        last: last_number(record),
        latest,
        found_in: None,
    }
}

/// Helm's number for the last run. A history that has none counts its own revisions.
fn last_number(record: &Record) -> u32 {
    match (record.history.helm.revision, record.history.run) {
        (0, Some(run)) => run.revision,
        (0, None) => record.history.installed.into(),
        (number, _) => number,
    }
}

/// Fails if `plan` cannot take its release over. Nothing is written.
pub(super) async fn check(target: &DeployTarget, record: &Record, plan: &DeployPlan) -> Result<()> {
    Box::pin(Takeover::find(target, record, plan)).await.map(drop)
}

/// Takes over the release of a revision whose run is about to begin, and gives that run its number. `Some` is why the
/// revision is refused, with nothing changed.
pub(super) async fn begin(
    target: &DeployTarget,
    record: &mut Record,
    number: u32,
    plan: &DeployPlan,
) -> Result<Option<Failure>> {
    let takeover = match Box::pin(Takeover::find(target, record, plan)).await {
        Err(failure) if !failure.is_outage() => return Ok(Some(failure)),
        found => found?,
    };
    let mut last = last_number(record);
    if let Some(takeover) = takeover {
        last = last.max(takeover.newest.version);
        Box::pin(takeover.run(target, record)).await?;
    }
    let is_rollback = record.history.goes_back(number);
    let (helm, contents) = (&mut record.history.helm, &plan.revision.contents);
    let stored = contents.release.as_ref().filter(|release| release.stored.is_some()).map(|release| &release.id);
    // A rollback to before the takeover must not cost the release, with the revisions that Helm has made.
    let known =
        helm.release.as_ref().map(|known| known.id.clone()).filter(|_| is_rollback && contents.release.is_none());
    helm.store(stored.or(known.as_ref()));
    helm.handed_back = None;
    if contents.helm {
        helm.revision = last.saturating_add(1);
    }
    Ok(None)
}

/// Compares a record that has just been read with its release, and takes back the fields that were given to Helm.
pub(super) async fn resume(target: &DeployTarget, record: &mut Record) -> Result<()> {
    if let Some(id) = catch_up(target, record).await? {
        let message =
            format!("helm has deployed {id} since, so the stored revisions are dropped and it is taken over again");
        target.host.event("ReleaseChanged", message);
    } else if record.history.helm.handed_back.is_some() && record.history.run.is_some() {
        Box::pin(hand_back::undo(target, record)).await?;
    }
    Ok(())
}

/// Enters into `record` what has happened to its release. Returns the release if Helm has deployed it since: the App's
/// revisions are then dropped, since correcting drift would go back to one of them without any hook.
pub(super) async fn catch_up(target: &DeployTarget, record: &mut Record) -> Result<Option<ReleaseId>> {
    let history = &mut record.history;
    let stored = history.helm.release.as_ref().filter(|known| !known.newest.is_empty());
    let Some(known) = history.helm.handed_back.as_ref().or(stored).cloned() else { return Ok(None) };
    let secrets = match list(&target.api, &known.id).await {
        Err(failure) if failure.reason == Reason::Forbidden => return Ok(None),
        listed => listed?,
    };
    if has_helm_deployed(&known, &secrets) {
        (history.revisions, history.run, record.has_orphan_parts) = (Vec::new(), None, true);
        return Ok(Some(known.id));
    }
    // `helm uninstall` has deleted the Secret or changed its status.
    let is_untrue = |known: &&mut KnownRelease| {
        secrets.last().is_none_or(|it: &ReleaseSecret| it.uid == known.newest && Some(it.status) != known.status)
    };
    if let Some(known) = history.helm.release.as_mut().filter(is_untrue) {
        known.status = None;
    }
    Ok(None)
}
