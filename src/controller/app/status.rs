//! From the outcome of a reconcile to an App's status. No I/O.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::render_task::Attempt;
use crate::api::{AppStatus, PendingRemoval, Reason, StageStatus};
use crate::deploy::{Progress, StepResult};
use crate::error::Failure;
use crate::model::{Kind, ReconcileState, StoredApp, summarize};
use crate::plan::definition::limiting_crd;
use crate::plan::set_status::{approval_command, describe_definition_hold, describe_kept};
use crate::util::truncate_middle;

const MAX_KEPT: usize = 20;

pub struct AppOutcome {
    pub state: ReconcileState,
    /// The last fetch and template, if they count for this state.
    pub attempt: Option<Attempt>,
    /// The installation's last step, if it was stepped.
    pub progress: Option<Progress>,
    /// For [`AppStatus::set_revision`], if the record has been read.
    pub set_revision: Option<Option<u32>>,
    pub failures: u32,
    pub warnings: Vec<String>,
    /// A prune or a move that waits for the AppSet.
    pub held: Option<PendingRemoval>,
    /// The message of the `RemovalHeld` condition, which a generated App has only for a change of CRDs.
    pub hold: Option<String>,
    /// The message of the `AwaitingDependents` condition, which the AppSet reads.
    pub dependents: Option<String>,
    /// The message of the `WindowClosed` condition, and when the next window opens.
    pub window: Option<(String, Option<Time>)>,
    /// Whether the state is expected to end soon, and so is written only if it lasts.
    pub interim: bool,
    /// Whether the state is that of the deploy stage.
    pub deploying: bool,
}

impl AppOutcome {
    pub fn new(state: ReconcileState) -> Self {
        let deploying = matches!(state, ReconcileState::Deleting(_) | ReconcileState::DeleteFailed(_));
        Self {
            state,
            attempt: None,
            progress: None,
            set_revision: None,
            failures: 0,
            warnings: Vec::new(),
            held: None,
            hold: None,
            dependents: None,
            window: None,
            interim: false,
            deploying,
        }
    }

    pub fn interim(activity: &str) -> Self {
        Self { interim: true, ..Self::new(ReconcileState::Working(Reason::Progressing, activity.into())) }
    }

    pub fn deploying(progress: &Progress) -> Self {
        let state = match &progress.result {
            StepResult::Done => {
                ReconcileState::Ready(format!("revision {} is deployed", progress.revision.unwrap_or_default()))
            }
            StepResult::Waiting(why) => ReconcileState::Working(Reason::Progressing, format!("waiting for {why}")),
            StepResult::Failed(failure) => ReconcileState::Failed(failure.clone()),
        };
        let failures = if matches!(state, ReconcileState::Failed(_)) { progress.attempts.max(1) } else { 0 };
        Self { failures, deploying: true, ..Self::new(state) }
    }

    /// With a removal that waits for the AppSet or for approval, until which the App is not ready.
    pub fn holding(self, app: &StoredApp, held: Option<PendingRemoval>) -> Self {
        let is_limited = held.as_ref().is_some_and(|removal| limiting_crd(app, removal).is_some());
        let decider = if is_limited { Kind::AppDefinition } else { Kind::AppSet };
        let hold =
            held.as_ref().filter(|removal| app.app_set().is_none() || removal.is_crd_change()).and_then(|removal| {
                if is_limited {
                    return describe_definition_hold(Kind::App, &app.meta, removal);
                }
                let approve = approval_command(Kind::App, &app.meta, &removal.id);
                Some(format!("it would {}. Correct the mistake, or approve: {approve}", removal.action))
            });
        let state = match (self.state, &held, &hold) {
            (ReconcileState::Ready(_) | ReconcileState::Working(..), _, Some(hold)) => {
                ReconcileState::Working(Reason::RemovalHeld, hold.clone())
            }
            (ReconcileState::Ready(deployed), Some(PendingRemoval { action, .. }), _) => ReconcileState::Working(
                Reason::Progressing,
                format!("{deployed}, and its {decider} has yet to decide whether to {action}"),
            ),
            (state, ..) => state,
        };
        Self { state, held, hold, ..self }
    }

    /// The status to write. What has not changed since `previous` keeps its times.
    pub fn status(self, previous: &AppStatus, generation: i64) -> AppStatus {
        let state = self.state.clone();
        let drift = self.progress.as_ref().map(|progress| progress.drift.clone()).unwrap_or_default();
        let (window, next_window) = self.window.unzip();
        let extra = [
            (crate::api::keys::WINDOW_CLOSED_CONDITION, window),
            ("Drifted", drift.drifted),
            ("PersistentDrift", drift.persistent),
            ("RemovalHeld", self.hold.clone()),
            (crate::api::keys::AWAITING_DEPENDENTS_CONDITION, self.dependents),
        ];
        let extra: Vec<_> = extra.into_iter().filter_map(|(kind, message)| Some((kind, message?))).collect();
        let summary = summarize(&previous.summary, generation, &state, &extra);
        if state == ReconcileState::Paused {
            return AppStatus { summary, next_window: None, ..previous.clone() };
        }

        let mut status = AppStatus {
            summary,
            consecutive_reconcile_failures: Some(self.failures).filter(|failures| *failures > 0),
            revision: previous.revision,
            set_revision: self.set_revision.unwrap_or(previous.set_revision),
            history: previous.history.clone(),
            kept: previous.kept.clone(),
            objects_digest: previous.objects_digest.clone(),
            pending_approval: self.hold.and(self.held.as_ref()).map(|held| held.id.clone()),
            pending_removal: self.held,
            next_window: next_window.flatten(),
            warnings: self.warnings.iter().map(|warning| truncate_middle(warning, 1000)).collect(),
            ..AppStatus::default()
        };
        let mut changes = None;
        if let Some(progress) = self.progress {
            (status.revision, status.history) = (progress.revision, progress.history);
            status.warnings.extend(progress.warnings);
            status.warnings.extend(describe_kept(&progress.kept));
            status.kept = progress.kept.into_iter().take(MAX_KEPT).collect();
            // An App that is in conflict over an object has put its owner annotation on it too.
            if progress.applied || state.is_ownership_conflict() || previous.objects_digest.is_some() {
                status.objects_digest = Some(progress.objects_digest);
            }
            changes = Some(progress.changes);
            status.inspect = progress.inspection.map(|objects| {
                let begun = StageStatus { stdout: Some(objects), ..StageStatus::default() };
                stage(previous.inspect.as_ref(), &begun, (Some(0), None))
            });
        }
        let same_revision = status.revision == previous.revision;
        let outcome = |failure: Option<&Failure>| {
            (Some(i32::from(failure.is_some())), failure.map(|failure| truncate_middle(&failure.message, 1000)))
        };

        if let Some(Attempt { started, sources, unavailable, warnings, failure, unpinned_images }) = self.attempt {
            status.unpinned_images = unpinned_images;
            status.warnings.extend(warnings);
            status.sources = sources.clone().unwrap_or_default();
            let (same_sources, fetch_failure) = (
                status.sources == previous.sources,
                failure.as_ref().filter(|_| sources.is_none()).or(unavailable.as_ref()),
            );
            let begun = StageStatus { started_at: Some(started), ..StageStatus::default() };
            status.fetch =
                Some(stage(previous.fetch.as_ref().filter(|_| same_sources), &begun, outcome(fetch_failure)));
            if sources.is_some() && status.unpinned_images.is_none() {
                let earlier = previous.template.as_ref().filter(|_| same_sources && same_revision);
                status.template = Some(stage(earlier, &begun, outcome(failure.as_ref())));
            }
        }
        if self.deploying {
            let was_deleting =
                ["Deleting", "DeleteFailed"].iter().any(|kind| previous.summary.condition(kind).is_some());
            let is_deleting = matches!(state, ReconcileState::Deleting(_) | ReconcileState::DeleteFailed(_));
            let earlier = previous.deploy.as_ref().filter(|_| same_revision && was_deleting == is_deleting);
            let fresh = StageStatus { started_at: Some(crate::util::now()), ..StageStatus::default() };
            let mut begun = earlier.cloned().unwrap_or(fresh);
            begun.stdout = changes.or(begun.stdout);
            let outcome = match &self.state {
                ReconcileState::Ready(_) => outcome(None),
                ReconcileState::Failed(failure) | ReconcileState::DeleteFailed(failure) => outcome(Some(failure)),
                _ => (None, None),
            };
            status.deploy = Some(stage(earlier, &begun, outcome));
        }
        status
    }
}

fn stage(
    earlier: Option<&StageStatus>,
    begun: &StageStatus,
    (exit_code, error): (Option<i32>, Option<String>),
) -> StageStatus {
    match earlier {
        Some(earlier) if earlier.exit_code == exit_code && earlier.error == error && earlier.stdout == begun.stdout => {
            earlier.clone()
        }
        _ => StageStatus { updated_at: Some(crate::util::now()), exit_code, error, ..begun.clone() },
    }
}
