//! What an installation reports after each step, for the App's status.

use tokio::time::Instant;

use super::Installation;
use crate::api::{Outcome, PendingRemoval, Reason, RevisionStatus};
use crate::deploy::{DriftReport, Options, StepResult};
use crate::{error::Failure, util::earliest};

#[derive(Clone, Debug)]
pub struct Progress {
    pub result: StepResult,
    /// Whether a failure is more than a first refusal, and no earlier revision is being deployed instead.
    pub is_settled: bool,
    /// Whether all the revision's objects have been applied.
    pub applied: bool,
    /// When to step again, unless a watch says so sooner.
    pub requeue_at: Option<Instant>,
    /// The revision that is deployed, or being deployed.
    pub revision: Option<u32>,
    pub history: Vec<RevisionStatus>,
    /// Drift that is not, or cannot be, corrected.
    pub drift: DriftReport,
    pub warnings: Vec<String>,
    /// How often in a row an object has been refused.
    pub attempts: u32,
    pub changes: String,
    /// The objects and their state, once a revision is being deployed.
    pub inspection: Option<String>,
    /// The data objects that have left the App and stay on the cluster, each with the reason.
    pub kept: Vec<String>,
    /// A prune that waits for the AppSet, or a change of CRDs that waits for approval.
    pub held: Option<PendingRemoval>,
    /// A digest of the names of the revision's objects, and of those that wait to be pruned.
    pub objects_digest: String,
}

impl Progress {
    /// Whether a deploy is under way. Objects that turn unready after the deploy has ended do not count.
    pub fn is_deploying(&self) -> bool {
        let ended = |entry: &RevisionStatus| Some(entry.number) == self.revision && entry.outcome == Outcome::Healthy;
        let is_held = self.held.as_ref().is_some_and(PendingRemoval::is_crd_change);
        matches!(self.result, StepResult::Waiting(_)) && !is_held && !(self.applied && self.history.iter().any(ended))
    }
}

impl Installation {
    pub(super) fn progress(&self, result: StepResult, options: &Options) -> Progress {
        let (history, active) = (&self.record.history, self.active.as_ref());
        let revision = active.map(|active| active.number);
        let attempts = active.map_or(0, |active| active.objects.attempts());
        let is_handling_failure = active.is_some_and(|active| active.is_handling_failure());
        let is_settled = attempts != 1 && !is_handling_failure && !matches!(result, StepResult::Waiting(_));
        let result = match (history.rejected(options), revision) {
            (Some((number, rejection)), Some(deployed)) => {
                let state = match result {
                    StepResult::Done => "is deployed instead".into(),
                    StepResult::Waiting(why) => format!("is being deployed instead, waiting for {why}"),
                    StepResult::Failed(failure) => format!("was to replace it, but: {failure}"),
                };
                let message = format!("revision {number} failed ({}); revision {deployed} {state}", rejection.error());
                StepResult::Failed(Failure::new(Reason::RolledBack, message))
            }
            _ => result,
        };
        let unstored = revision.and_then(|number| history.get(number)).is_some_and(|entry| entry.parts == 0);
        let namespace = &self.target.namespace;
        let warning = || {
            format!(
                "revisions are not stored, because Secrets may not be written in namespace {namespace}: there is no rollback, and a restarted hub renders again"
            )
        };
        let deadline = self.unready_since.map(|since| since + options.timeout);
        let deadline = deadline.filter(|at| *at > Instant::now() || matches!(result, StepResult::Waiting(_)));
        let deadline = earliest(deadline, self.held.as_ref().map(|held| held.recheck_at));
        let warnings = options.warnings.iter().chain(active.into_iter().flat_map(|active| &active.warnings));
        // The state of the revision that stays active says nothing of the one that is held.
        let awaits_approval = self.unapproved_crds().is_some();
        let result = if awaits_approval { StepResult::Waiting("approval of a change of CRDs".into()) } else { result };
        let stale = active.map(|active| active.stale(&self.record)).unwrap_or_default();
        // An object that is left over may be what keeps the new ones from becoming ready.
        let result = match (result, stale.first().filter(|_| history.is_applied() && history.is_unproven())) {
            (
                StepResult::Failed(Failure { reason: reason @ (Reason::Timeout | Reason::Unhealthy), message }),
                Some(left),
            ) => {
                let others = if stale.len() > 1 { format!(" and {} more", stale.len() - 1) } else { String::new() };
                let message = format!("{message}; not pruned until the revision is healthy: {}{others}", left.key);
                StepResult::Failed(Failure::new(reason, message))
            }
            (result, _) => result,
        };
        Progress {
            applied: active.is_some_and(|active| active.objects.is_applied())
                && history.is_applied()
                && !awaits_approval,
            requeue_at: earliest(active.and_then(|active| active.requeue_at(options)), deadline),
            history: history.status(),
            drift: active.map(|active| active.objects.drift()).unwrap_or_default(),
            warnings: unstored
                .then(warning)
                .into_iter()
                .chain(warnings.chain(&history.render_warnings).cloned())
                .chain(self.record.inventory.warnings())
                .chain(self.target.crds.warnings())
                .collect(),
            changes: history.changes.to_text(),
            inspection: active.map(|active| active.objects.inspection()),
            kept: self.record.inventory.kept().chain(history.kept_elsewhere.iter().cloned()).collect(),
            held: self.held_crds().or_else(|| active?.held.clone()),
            objects_digest: self.record.inventory.names_digest(&stale),
            attempts,
            is_settled,
            revision,
            result,
        }
    }
}
