//! An AppSet's status, from what a reconcile has observed and decided.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};

use super::checks;
use super::counts::{TargetCounts, TargetState};
use super::rollout::{CurrentRevision, RolloutState};
use super::spread::Spread;
use super::stale_apps::{StaleApp, StaleApps};
use super::{Decision, Mode, cover, failure_pattern, observed::Observed, targets::TargetRow, targets::is_written_from};
use crate::api::{
    AppSetStatus, Reason, Removal, RevisionStatus, RolloutPhase, RolloutStatus, StageCounts, TargetFailure,
};
use crate::error::Failure;
use crate::model::{HUB_CLUSTER, Kind, Meta, ReconcileState, StoredApp, SyncState};
use crate::plan::{RemovalAction, StaleReason, crd, removal::Hold, set_status};
use crate::util::{count, truncate_middle, whole_seconds};

pub type Report = set_status::Report<AppSetStatus>;

impl Report {
    pub fn of_decision(observed: &Observed, decision: &Decision) -> Self {
        let (rules, revisions, phase) = (&observed.rules, &observed.revisions, &decision.phase);
        let mut counts = TargetCounts::default();
        decision.rows.iter().for_each(|row| counts.add_row(row));
        count_stale(&mut counts, &decision.stale);
        counts.pattern = failure_pattern::describe(&decision.rows, &decision.state.progress);
        let (state, mut status) = (reconcile_state(observed, decision, &counts), counts.status);
        status.checks = checks::summarize(decision);
        status.warnings.extend(checks::describe_unwatched(decision));
        status.warnings.extend(describe_kept(&decision.rows));
        status.warnings.extend(describe_crd_warnings(&decision.rows));
        status.warnings.extend(describe_drift(&decision.rows));
        if observed.spec.rollout.is_some() {
            status.stages = count_stages(observed, &decision.rows);
        }
        if let Some(revision) = revisions.wanted.number() {
            let (shown, stage) = match (revisions.mode, phase) {
                (Mode::Pinned | Mode::RolledBack(_), _) if !Spread::of(&decision.rows, revision).is_whole() => {
                    (RolloutPhase::RollingBack, None)
                }
                (Mode::Pinned, _) => (RolloutPhase::Pinned, None),
                (Mode::RolledBack(_), _) => (RolloutPhase::RolledBack, None),
                (_, RolloutState::Progressing(stage) | RolloutState::Unverified(stage)) => {
                    (RolloutPhase::Progressing, Some(stage))
                }
                (_, RolloutState::Soaking(stage, _) | RolloutState::Checking(stage)) => {
                    (RolloutPhase::Soaking, Some(stage))
                }
                (_, RolloutState::AwaitingApproval(stage, _)) => (RolloutPhase::AwaitingApproval, Some(stage)),
                (_, RolloutState::Halted(stage, _) | RolloutState::Lost(stage, _)) => {
                    (RolloutPhase::Paused, Some(stage))
                }
                (_, RolloutState::Complete) => (RolloutPhase::Complete, None),
            };
            let soak_until = if let RolloutState::Soaking(_, until) = phase { Some(time(*until)) } else { None };
            let stage = stage.map(|stage| rules.name(*stage).into());
            status.rollout = Some(RolloutStatus { revision, phase: shown, stage, soak_until });
            status.resolving = revisions.inputs.resolving;
        }
        for entry in &decision.state.history.entries {
            let (number, source, outcome) = (entry.number, entry.source.clone(), entry.outcome);
            status.history.push(RevisionStatus { number, source, time: time(entry.time), outcome });
        }
        let (token, held) = decision.held().cloned().unzip();
        let stage_token = match phase {
            RolloutState::AwaitingApproval(_, token) | RolloutState::Lost(_, token) => Some(token.clone()),
            _ => None,
        };
        status.pending_approval = token.or(stage_token);
        status.pending_removal = decision.stale.request.clone();
        let mut report = Self { state, status, held };
        decision.windows.report(observed, decision, &mut report);
        report
    }

    pub fn of_deletion(stale: &StaleApps) -> Self {
        let mut counts = TargetCounts::default();
        count_stale(&mut counts, stale);
        let (pending_approval, held) = stale.held.clone().unzip();
        let waits = if stale.awaits_successor() { "; some wait for a new App to take over their objects" } else { "" };
        let lead = format!("{} targets are not uninstalled yet{waits}", stale.apps.len());
        let state = match (&held, counts.first_failure(&lead)) {
            (Some(held), _) => ReconcileState::Working(Reason::RemovalHeld, held.clone()),
            (None, Some(failure)) => ReconcileState::DeleteFailed(failure),
            (None, None) => ReconcileState::Deleting(lead),
        };
        Self { state, status: AppSetStatus { pending_approval, ..counts.status }, held }
    }
}

fn time(milliseconds: i64) -> Time {
    whole_seconds(Timestamp::from_millisecond(milliseconds).unwrap_or_default())
}

/// The `Ready` condition reports whatever most needs someone's attention.
fn reconcile_state(observed: &Observed, decision: &Decision, counts: &TargetCounts) -> ReconcileState {
    let (revisions, summary) = (&observed.revisions, counts.describe());
    let (revision, name) = (revisions.wanted.number().unwrap_or_default(), |stage: &usize| observed.rules.name(*stage));
    if let Mode::RolledBack(bad) = revisions.mode {
        let cause = decision.state.history.entry(bad).map(|entry| entry.cause()).unwrap_or_default();
        let spread = Spread::of(&decision.rows, revision);
        let lead = format!("revision {bad} failed, and is not tried again until something changes");
        let message = format!("{lead}; revision {revision} {}; {summary}; {cause}", spread.describe(true));
        let reason = if spread.is_whole() { Reason::RolledBack } else { Reason::RollingBack };
        return ReconcileState::Failed(Failure::new(reason, message));
    }
    let command = |token: &str| set_status::approval_command(Kind::AppSet, &observed.set.meta, token);
    let progress = match &decision.phase {
        RolloutState::Halted(stage, failures) => {
            let stopped = format!("revision {revision} stopped in stage {}", name(stage));
            let mut lead = format!("{stopped}: {failures} failed, more than maxFailures allows; {summary}");
            // A failure counts while its App tries again or its cluster is unreachable, and is then not listed.
            let mut failed = decision.rows.iter().filter(|row| decision.state.progress.has_failed(&row.rollout));
            if let Some(row) = failed.next().filter(|_| counts.status.failed == 0) {
                let cluster = row.cluster.name();
                lead += &format!("; App {} on cluster {cluster} has failed, and has not been ready since", row.name);
            }
            let message = counts.first_failure(&lead).map_or(lead, |failure| failure.message);
            return ReconcileState::Failed(Failure::new(Reason::RolloutPaused, message));
        }
        RolloutState::Lost(stage, token) => {
            let lost = describe_lost(decision).map(|(lost, _)| lost).unwrap_or("removed targets are lost".into());
            let pattern = counts.pattern.as_ref().map(|pattern| format!("; {pattern}")).unwrap_or_default();
            // Status has one token, and a held removal comes first.
            let way =
                decision.held().map_or_else(|| format!("To go on without them: {}", command(token)), |it| it.1.clone());
            let message = format!(
                "revision {revision} stopped in stage {}: {lost}; {summary}{pattern}. \
                 The rollout goes on when they return or are removed. {way}",
                name(stage)
            );
            return ReconcileState::Failed(Failure::new(Reason::RolloutPaused, message));
        }
        RolloutState::AwaitingApproval(stage, token) => {
            let is_unmatched = decision.rows.iter().all(|row| row.rollout.stage != *stage);
            let why = if is_unmatched { ", which matches no target and is not optional" } else { "" };
            Some(format!("waits for approval of stage {}{why}: {}", name(stage), command(token)))
        }
        // The revision waits for its first target, and nothing is wrong.
        RolloutState::Progressing(_) if counts.status.targets == 0 => None,
        RolloutState::Progressing(stage) => {
            let lost =
                describe_lost(decision).map(|(lost, until)| format!(", where {lost}, and waits until {}", until.0));
            Some(format!("is in stage {}{}", name(stage), lost.unwrap_or_default()))
        }
        RolloutState::Checking(stage) => Some(format!("waits for the checks of stage {}", name(stage))),
        RolloutState::Soaking(stage, _) => Some(format!("is soaking in stage {}", name(stage))),
        RolloutState::Unverified(stage) => {
            Some(format!("stays in stage {}, where no target could be verified", name(stage)))
        }
        RolloutState::Complete => {
            let spread = revisions.wanted.number().map(|number| Spread::of(&decision.rows, number));
            spread.filter(|spread| !spread.is_whole()).map(|spread| spread.describe(revisions.mode == Mode::Pinned))
        }
    };
    let waiting = match (&observed.cluster_api, progress) {
        (Some(SyncState::Failed(failure)), _) => return ReconcileState::Failed(failure.clone()),
        (Some(SyncState::NotInstalled), _) => Some(set_status::NO_CLUSTER_API.into()),
        (_, Some(progress)) => {
            Some(format!("revision {revision} {progress}{}", checks::describe_wait(decision).unwrap_or_default()))
        }
        (_, None) => revisions.inputs.resolving.then(|| "resolving the sources".into()),
    };
    let message = waiting.as_ref().map_or(summary.clone(), |waiting| format!("{summary}; {waiting}"));
    let awaits_approval = matches!(decision.phase, RolloutState::AwaitingApproval(..));
    let held = decision.stale.held.as_ref().filter(|_| awaits_approval || !is_hold_outdated(observed, decision));
    let held = held.or(decision.crds.held.as_ref().filter(|_| !revisions.inputs.resolving));
    match (&revisions.inputs.error, counts.first_failure(&message), held) {
        (Some(error), ..) if counts.status.failed == 0 => {
            ReconcileState::Failed(error.clone().at(format!("{summary}; no newer revision can be made")))
        }
        (_, Some(failure), _) if counts.status.failed > 0 => ReconcileState::Failed(failure),
        (.., Some((_, held))) => ReconcileState::Working(Reason::RemovalHeld, format!("{message}; {held}")),
        _ if awaits_approval => ReconcileState::Working(Reason::AwaitingApproval, message),
        (_, Some(failure), _) => ReconcileState::Failed(failure),
        _ if waiting.is_none() && counts.is_ready() => ReconcileState::Ready(message),
        _ => ReconcileState::Working(Reason::Progressing, message),
    }
}

/// Whether the hold is only for Apps that have yet to get the newest revision, which may be the correction.
fn is_hold_outdated(observed: &Observed, decision: &Decision) -> bool {
    let asks = |row: &TargetRow| {
        let member = row.app.filter(|app| app.status.pending_removal.is_some()).and_then(|app| app.member.as_ref());
        member.is_some_and(|member| is_written_from(member, &row.wanted))
    };
    decision.stale.apps.iter().all(|stale| stale.request.is_some())
        && (observed.revisions.inputs.resolving || !decision.rows.iter().any(asks))
}

/// Names the lost targets, and gives the time from which all of them count towards `maxFailures`.
fn describe_lost(decision: &Decision) -> Option<(String, Time)> {
    let lost = decision.rows.iter().filter_map(|row| Some((row, decision.state.progress.lost_deadline(&row.rollout)?)));
    let (rows, deadlines): (Vec<_>, Vec<_>) = lost.unzip();
    let clusters = BTreeSet::from_iter(rows.iter().map(|row| row.cluster.name()));
    let clusters = truncate_middle(&Vec::from_iter(clusters).join(", "), 200);
    let subject = count(rows.len(), "target");
    let has_wanted = rows.iter().all(|row| row.rollout.has == CurrentRevision::Wanted);
    let revision = if has_wanted { "the revision" } else { "this or an earlier revision" };
    let text = format!("{subject} stopped answering after getting {revision} ({clusters})");
    Some((text, time(deadlines.into_iter().max()?)))
}

fn count_stages(observed: &Observed, rows: &[TargetRow]) -> Vec<StageCounts> {
    let mut stages = BTreeMap::<usize, TargetCounts>::new();
    rows.iter().for_each(|row| stages.entry(row.rollout.stage).or_default().add_row(row));
    let stage_counts = |(stage, counts): (usize, TargetCounts)| {
        let AppSetStatus { targets, ready, pending, failed, unreachable, .. } = counts.status;
        let listed = observed.spec.rollout.as_ref().and_then(|rollout| rollout.stages.get(stage));
        let cover = listed.filter(|it| !it.cover.is_empty()).and_then(|listed| cover::describe(rows, stage, listed));
        StageCounts {
            name: observed.rules.name(stage).into(),
            targets,
            ready,
            pending,
            failed,
            unreachable,
            closed: None,
            cover,
        }
    };
    stages.into_iter().map(stage_counts).collect()
}

fn count_stale(counts: &mut TargetCounts, stale: &StaleApps) {
    // An App with a request is counted as the target that it still is.
    let is_going = |stale: &&StaleApp| stale.request.is_none() && !stale.waits_for_window;
    for StaleApp { app, reason, action, .. } in stale.apps.iter().filter(is_going) {
        let state = match (reason, action) {
            (StaleReason::Blocked, RemovalAction::AwaitApproval) => TargetState::Progressing,
            (_, RemovalAction::Orphan) => TargetState::Progressing,
            (_, RemovalAction::AwaitApproval) => continue,
            _ if app.meta.deleted.is_some() => TargetState::of(app),
            (StaleReason::ClusterMissing, RemovalAction::Keep) => {
                let message = set_status::describe_gone(&stale.rules, app.cluster_object().is_some());
                let state = TargetState::Failed(Failure::new(Reason::ReferenceNotFound, message));
                counts.add_target(&state, || describe_app(app));
                continue;
            }
            (StaleReason::Unknown, RemovalAction::Keep) => continue,
            _ => TargetState::Progressing,
        };
        counts.add_stale(&state, || describe_app(app));
    }
}

fn describe_app(app: &StoredApp) -> TargetFailure {
    let cluster = app.cluster_object().map(|(_, name)| name).or(app.secret().map(|secret| secret.name.as_str()));
    TargetFailure {
        cluster: cluster.unwrap_or(HUB_CLUSTER).into(),
        namespace: app.namespace_label().map(str::to_owned),
        app: Some(app.meta.name.clone()),
        ..TargetFailure::default()
    }
}

/// What a held removal would delete, why it is held, and how to approve it.
pub(super) fn describe_hold(set: &Meta, rules: &Removal, stale: &[StaleApp], hold: Hold, token: &str) -> String {
    let name = |StaleApp { app, .. }: &StaleApp| {
        let TargetFailure { cluster, namespace, .. } = describe_app(app);
        let variant = app.member.as_ref().filter(|it| it.release.is_some()).map(|member| member.variant.clone());
        [Some(cluster), namespace, variant].into_iter().flatten().collect::<Vec<_>>().join("/")
    };
    let held = || stale.iter().filter(|stale| stale.action == RemovalAction::AwaitApproval);
    let requests: Vec<_> = held().filter_map(|stale| stale.request.as_ref()).collect();
    let uninstalls: Vec<_> = held().filter(|stale| stale.request.is_none()).map(|stale| stale.app.address()).collect();
    let clusters = uninstalls.iter().collect::<HashSet<_>>().len();
    let losses = [
        (clusters > 0).then(|| format!("{} targets would be uninstalled from {clusters} clusters", uninstalls.len())),
        requests.first().map(|first| format!("{} targets would {}", requests.len(), first.action)),
    ];
    let loss = truncate_middle(&losses.into_iter().flatten().collect::<Vec<_>>().join(", and "), 500);
    let blocked_by = held().find_map(|stale| stale.blocked_by.as_ref()).map(|why| format!(" ({why})"));
    let why = hold.describe("AppSet", rules) + &blocked_by.unwrap_or_default();
    set_status::describe_hold(Kind::AppSet, set, &why, &loss, &held().map(name).collect::<Vec<_>>(), token)
}

/// The data objects that the targets keep, in one line.
fn describe_kept(rows: &[TargetRow]) -> Option<String> {
    let keeping: Vec<_> = rows.iter().filter_map(|row| Some((row, row.app?.status.kept.first()?))).collect();
    let ((row, object), count) = (keeping.first()?, keeping.len());
    let (cluster, app) = (row.cluster.name(), row.name);
    Some(format!(
        "{count} targets keep data that is no longer rendered, such as {object} on cluster {cluster}; App {app} says how to remove it"
    ))
}

/// The targets' warnings about their CRDs, in one line.
fn describe_crd_warnings(rows: &[TargetRow]) -> Option<String> {
    let warned =
        rows.iter().filter_map(|row| Some((row, row.app?.status.warnings.iter().find(|it| crd::is_warning(it))?)));
    let warned = Vec::from_iter(warned);
    let ((row, warning), count) = (warned.first()?, warned.len());
    Some(format!("{count} targets have a warning about a CRD, such as on cluster {}: {warning}", row.cluster.name()))
}

/// The targets whose objects differ from their revision, in one line.
fn describe_drift(rows: &[TargetRow]) -> Option<String> {
    let drifted: Vec<_> = rows.iter().filter_map(|row| Some((row, row.drift()?))).collect();
    let ((row, drift), count) = (drifted.first()?, drifted.len());
    let (cluster, message) = (row.cluster.name(), truncate_middle(&drift.message, 400));
    Some(format!("{count} targets have drifted, such as on cluster {cluster}: {}: {message}", drift.type_))
}
