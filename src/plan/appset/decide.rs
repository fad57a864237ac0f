//! The decisions of one reconcile of an AppSet: which App gets which revision, and which Apps go.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;

use super::checks::{self, Measurements, TargetCheck};
use super::counts::{TargetCounts, TargetState};
use super::crd_changes::CrdChanges;
use super::observed::{ActiveRevision, Observed};
use super::rollout::{Contact, DesiredRevision, RolloutInputs, RolloutState, Rules, TargetHealth};
use super::stale_apps::{self, StaleApp, StaleApps};
use super::targets::{TargetRow, TargetTable, target_id};
use super::windows::SetWindows;
use super::{AppSetState, ExpandedTarget, Mode, failure_pattern};
use crate::api::{Outcome, Reason, keys};
use crate::model::{StoredApp, StoredAppSet};
use crate::plan::{
    ClusterPresence, Deletion, Edits, RemovalAction, RemovalInputs, RemovalLimiter, Removals, StaleReason,
};
use crate::util::{count, earliest};

/// What decisions remember without storing it. Losing it in a restart only delays a stage or a removal, or holds a removal.
pub struct Memory {
    limiter: RemovalLimiter,
    edits: Edits,
    /// For an AppSet that has come from a backup or another hub: the Apps that have matched on this hub.
    pub matched: Option<HashSet<String>>,
    pub measurements: Measurements,
}

impl Memory {
    pub fn new(set: &StoredAppSet) -> Self {
        let generation = set.status.summary.observed_generation;
        let is_restored = generation.is_none() && set.meta.has_finalizer(keys::UNINSTALL_FINALIZER);
        let edits = Edits::since(generation.filter(|_| set.status.targets > 0));
        Self {
            limiter: RemovalLimiter::default(),
            edits,
            matched: is_restored.then(HashSet::new),
            measurements: Measurements::new(),
        }
    }
}

pub struct Decision<'a> {
    /// This must be stored before the rest is carried out.
    pub state: AppSetState,
    pub rows: Vec<TargetRow<'a>>,
    pub phase: RolloutState,
    pub checks: Vec<TargetCheck<'a>>,
    pub stale: StaleApps,
    pub crds: CrdChanges<'a>,
    pub windows: SetWindows,
    /// The Apps that someone has deleted while they are wanted. They go without an uninstall, to be created again.
    pub recreate: Vec<&'a Arc<StoredApp>>,
    /// The Apps to create only so that they can be removed. See [`super::recreate`].
    pub placeholders: Vec<Value>,
    pub requeue_at: Option<i64>,
}

/// An App to create, update or keep as it is.
pub struct DesiredApp<'a> {
    pub row: &'a TargetRow<'a>,
    pub revision: &'a ActiveRevision,
    pub target: &'a ExpandedTarget,
    pub digest: &'a str,
    pub newcomer: bool,
    pub is_rollback: bool,
}

impl Decision<'_> {
    /// The token and the message of the one hold that status shows.
    pub(super) fn held(&self) -> Option<&(String, String)> {
        self.stale.held.as_ref().or(self.crds.held.as_ref())
    }

    pub fn desired_apps<'a>(&'a self, observed: &'a Observed) -> Vec<DesiredApp<'a>> {
        let (wanted, good) = (&observed.revisions.wanted, observed.revisions.good.as_ref());
        let desired = |row: &'a TargetRow| {
            let (revision, (target, digest)) = match row.desired? {
                DesiredRevision::Wanted => (wanted, row.wanted.as_ref()?),
                DesiredRevision::Good => (good.unwrap_or(wanted), row.good.as_ref()?),
            };
            let newcomer = row.rollout.newcomer && revision.number().is_some();
            // An App may still have a revision that was rolled back when the next one begins.
            let current = row.app.and_then(|app| app.member.as_ref()?.revision);
            let is_rollback = observed.revisions.mode != Mode::Newest
                || current.zip(revision.number()).is_some_and(|(current, next)| next < current);
            Some(DesiredApp { row, revision, target, digest, newcomer, is_rollback })
        };
        self.rows.iter().filter_map(desired).collect()
    }
}

pub fn decide<'a>(observed: &'a Observed, memory: &mut Memory, now: i64) -> Decision<'a> {
    let (mut state, mut table) = (observed.state.clone(), observed.target_table());
    let windows = SetWindows::new(observed, &mut table.rows, &mut state.windows, now);
    let removed_at = stop_waiting_for_removed(observed, &mut table, &memory.limiter, now);
    let mut checks = checks::judge(observed, &mut table.rows, &mut state, &memory.measurements, now);
    let phase = roll_out(observed, &mut table, &mut state, now);
    let stages = observed.spec.rollout.as_ref().map_or(&[][..], |rollout| &rollout.stages);
    let measure_at = checks::schedule(&mut checks, stages, &phase, &mut state, now);
    let placeholders = match state.deleted_apps.is_empty() {
        true => Vec::new(),
        false => state.deleted_apps.update(&observed.set.meta, &observed.apps, observed.stale_filter()),
    };
    let recreate = state.deleted_apps.record(stale_apps::deleted_and_wanted(&table.rows));
    // An edit that leaves no target must still count as that once the placeholders exist.
    table.is_partial |= !placeholders.is_empty();
    let mut stale = remove(observed, &table, &phase, memory, &mut state.removals, now);
    windows.hold_uninstalls(observed, &mut stale.apps);
    let rows = table.rows;
    let crds = state.crd_approvals.decide(observed, &rows);
    let recorded_at =
        observed.revisions.recorded.and_then(|recorded| conclude_recorded(&mut state, &rows, recorded, now));
    let soak_until = if let RolloutState::Soaking(_, until) = phase { Some(until) } else { None };
    let lost_until = earliest(state.progress.next_deadline(now), removed_at);
    let opens_at = windows.requeue_at(&rows, &stale.apps);
    let blocked_until = rows.iter().filter_map(|row| row.rollout.blocked_until).filter(|until| *until > now).min();
    let requeue_at = [opens_at, soak_until, blocked_until, measure_at, lost_until, stale.requeue_at, recorded_at]
        .into_iter()
        .flatten()
        .min();
    Decision { state, recreate, placeholders, rows, phase, checks, stale, crds, windows, requeue_at }
}

/// A lost target whose Secret has been gone for `removal.after` is removed, although its App stays for longer. Returns
/// when the next one will be.
fn stop_waiting_for_removed(
    observed: &Observed,
    table: &mut TargetTable,
    limiter: &RemovalLimiter,
    now: i64,
) -> Option<i64> {
    let after = observed.spec.removal.clone().unwrap_or_default().after().as_millis() as i64;
    let gone = observed.stale.iter().filter(|(_, presence)| *presence == ClusterPresence::Gone);
    let since = |app: &StoredApp| limiter.missing_since(&stale_apps::stale_id(app)).unwrap_or(now);
    let removed_at: HashMap<_, _> =
        gone.map(|(app, _)| (target_id(&app.meta.name), since(app).saturating_add(after))).collect();
    let removed = table.departed.iter_mut().filter(|target| removed_at.get(&target.id).is_some_and(|at| *at <= now));
    removed.for_each(|target| target.contact = Contact::Fine);
    removed_at.into_values().filter(|at| *at > now).min()
}

/// Moves the rollout on, sets each row's desired revision, and records in the history how the rollout has ended.
fn roll_out(observed: &Observed, table: &mut TargetTable, state: &mut AppSetState, now: i64) -> RolloutState {
    let (rules, history) = (&observed.rules, &mut state.history);
    let mut targets: Vec<_> = table.rows.iter().map(|row| row.rollout).collect();
    let Some(number) = observed.revisions.wanted.number().filter(|_| observed.revisions.mode == Mode::Newest) else {
        let plan = Rules::all_at_once(&targets);
        targets.extend(&table.departed);
        state.progress.forget_returned(&targets);
        table.rows.iter_mut().zip(plan.desired).for_each(|(row, desired)| row.desired = desired);
        return RolloutState::Complete;
    };
    targets.extend(&table.departed);
    let (is_partial, has_good) = (observed.is_partial(table), history.good.is_some());
    let (approval, is_good) = (observed.set.meta.approval(), history.good == Some(number));
    let inputs = RolloutInputs { now, seed: &state.seed, approval, is_good, has_good, is_partial };
    let plan = rules.step(&mut state.progress, &targets, &inputs);
    table.rows.iter_mut().zip(plan.desired).for_each(|(row, desired)| row.desired = desired);
    match plan.phase {
        RolloutState::Complete if !is_good => history.conclude(number, Outcome::Healthy, String::new()),
        RolloutState::Halted(..) if rules.rolls_back && history.good.is_some() => {
            let mut counts = TargetCounts::default();
            let has_failed = |row: &&TargetRow| state.progress.has_failed(&row.rollout);
            counts.pattern = failure_pattern::describe(&table.rows, &state.progress);
            table.rows.iter().filter(has_failed).for_each(|row| counts.add_row(row));
            let cause =
                counts.first_failure(&format!("it failed on {}", count(counts.status.failed as usize, "target")));
            history.conclude(number, Outcome::Failed, cause.map(|cause| cause.message).unwrap_or_default());
        }
        _ => {}
    }
    plan.phase
}

fn remove(
    observed: &Observed,
    TargetTable { rows, is_partial, .. }: &TargetTable,
    phase: &RolloutState,
    memory: &mut Memory,
    removals: &mut Removals,
    now: i64,
) -> StaleApps {
    let mut stale = stale_apps::find(observed, rows, now);
    if let Some(matched) = &mut memory.matched {
        matched.extend(rows.iter().filter(|row| row.wanted.is_some()).map(|row| row.name.to_owned()));
    }
    let is_unmatched = |app: &StoredApp| memory.matched.as_ref().is_some_and(|it| !it.contains(&app.meta.name));
    for StaleApp { app, reason, request, .. } in &mut stale {
        *reason = match *reason {
            StaleReason::Deselected if request.is_none() && is_unmatched(app) => StaleReason::NeverMatchedHere,
            // Status shows one token, and approving the rollout may be what unblocks this App.
            StaleReason::Blocked if matches!(phase, RolloutState::AwaitingApproval(..) | RolloutState::Lost(..)) => {
                StaleReason::Shared
            }
            reason => reason,
        };
    }
    let (meta, rules) = (&observed.set.meta, observed.spec.removal.clone().unwrap_or_default());
    let is_empty = rows.iter().all(|row| row.wanted.is_none() && row.namespace.is_none());
    let could_exceed_limit = rows.len() > rules.limit().of(rows.len());
    let apps = rows.iter().filter_map(|row| row.app);
    let asking = stale.iter().filter(|stale| stale.request.is_some()).map(|stale| &stale.app);
    let inputs = RemovalInputs {
        now,
        seed: &observed.state.seed,
        approval: meta.approval(),
        existing: observed.apps.values().flatten().filter(|app| !stale_apps::is_uninstalling(app)).count(),
        is_empty,
        has_only_new_clusters: !is_empty && rows.iter().all(|row| observed.apps.get(row.key).is_none_or(Vec::is_empty)),
        is_edited: memory.edits.observe(meta.generation, is_empty, !is_partial),
        batch_window: if could_exceed_limit { stale_apps::batch_window_of(apps, asking) } else { 0 },
        requests: stale.iter().filter(|stale| stale.request.is_some()).count(),
        asks_definition: observed.set.instance_crd().is_some() && !meta.has_annotation(keys::INSTANCE_EDIT_ANNOTATION),
        deletion: None,
        settling: observed.revisions.inputs.resolving || rows.iter().any(is_starting),
    };
    StaleApps::limit(stale, meta, rules, &mut memory.limiter, removals, &inputs)
}

/// Decides on the Apps of an AppSet that is being deleted, `with_namespace` or alone.
pub fn decide_deletion(
    set: &StoredAppSet,
    apps: Vec<StaleApp>,
    with_namespace: bool,
    memory: &mut Memory,
    removals: &mut Removals,
    now: i64,
) -> StaleApps {
    let rules = set.spec.as_ref().ok().and_then(|spec| spec.removal.clone()).unwrap_or_default();
    if set.is_noop_delete() {
        let apps = apps.into_iter().map(|app| StaleApp { action: RemovalAction::Orphan, ..app }).collect();
        return StaleApps { apps, rules, held: None, request: None, requeue_at: None };
    }
    let deletion = Deletion { uid: &set.meta.uid, with_namespace };
    let inputs = RemovalInputs::of_deletion(deletion, now, set.meta.approval(), apps.len());
    StaleApps::limit(apps, &set.meta, rules, &mut memory.limiter, removals, &inputs)
}

/// Makes a recorded revision the good one once every target that answers is ready. If it is too early to tell, this
/// returns when to look again.
fn conclude_recorded(state: &mut AppSetState, rows: &[TargetRow], (number, from): (u32, i64), now: i64) -> Option<i64> {
    let is_ready = |row: &TargetRow| row.state == TargetState::Ready;
    let is_exempt = |row: &TargetRow| matches!(row.rollout.health, TargetHealth::Unavailable | TargetHealth::Idle);
    let is_healthy = rows.iter().any(is_ready) && rows.iter().all(|row| is_ready(row) || is_exempt(row));
    if state.history.good == Some(number) || !is_healthy {
        return None;
    } else if now < from {
        return Some(from);
    }
    state.history.conclude(number, Outcome::Healthy, String::new());
    None
}

/// Whether a target's App has yet to record its location, and so may be about to take over a stale App's objects.
fn is_starting(row: &TargetRow) -> bool {
    let is_new = |app: &Arc<StoredApp>| {
        app.locations.is_empty()
            && app.meta.deleted.is_none()
            && matches!(app.ready_reason(), None | Some(Reason::Progressing))
    };
    row.rollout.health == TargetHealth::Pending
        || (row.desired.is_some() && row.state == TargetState::Progressing && row.app.is_none_or(is_new))
}
