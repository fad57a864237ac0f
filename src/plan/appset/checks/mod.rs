//! A stage's checks, and the built-in check of containers that keep restarting: what their measurements mean for each
//! target, and which measurements are due. `docs/reference/checks.md` has the rules.
//!
//! Failures are stored, and passes are not. So a hub that restarts forgets no failure, and measures again before a stage passes.

mod address;
mod answer;
mod promql;
mod report;
mod request;
mod state;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use serde_json::{Map, Value};

pub use self::answer::judge_answer;
pub(super) use self::report::{describe_unwatched, describe_wait, summarize};
pub use self::request::{Request, validate_check, validate_checks};
pub use self::state::CheckState;
use self::state::Version;
use super::rollout::{CurrentRevision, RolloutProgress, RolloutState, RolloutTarget, TargetHealth, Verdict};
use super::{AppSetState, Mode, Observed, counts::TargetState, generate::Generator, invalid, targets::TargetRow};
use crate::api::{Check, Reason, Stage};
use crate::{error::Failure, util::truncate_middle};

/// The name of the built-in check.
const RESTARTS: &str = "restarts";
/// A measurement without a result is repeated after this long at most. Pods are looked at as often.
const MAX_RETRY_DELAY: i64 = 30_000;

/// What one measurement has found, in words for status.
#[derive(Clone, Debug, PartialEq)]
pub enum Reading {
    Passed(String),
    Failed(String),
    /// An error or missing data, which says nothing about the revision.
    Unknown(String),
    /// The App's identity may not read its Pods. That holds no rollout.
    Forbidden,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Measurement {
    /// The [`TargetCheck::round`] that it was made for.
    pub round: u64,
    pub started: i64,
    pub reading: Reading,
}

/// A target's ID, and the name of a check.
pub type CheckKey = (u64, String);
/// The last measurement of each check that is being followed.
pub type Measurements = HashMap<CheckKey, Measurement>;

/// One check of one target.
#[derive(Debug)]
pub struct TargetCheck<'a> {
    /// The index of the target's row.
    pub row: usize,
    pub key: CheckKey,
    /// `None` for the built-in check.
    pub check: Option<&'a Check>,
    /// Changes with the rollout, an edit of the check and a request to sync. A measurement counts only in its own round.
    pub round: u64,
    /// Whether the target's measurement is still of use.
    pub is_followed: bool,
    pub due: Option<i64>,
    stage: &'a Stage,
    last: Option<Measurement>,
    can_be_measured: bool,
    /// The stage has yet to pass, and waits for this check.
    is_awaited: bool,
    /// Why the target has failed the check.
    failure: Option<String>,
    /// The failure is of an earlier round. It stands until a measurement passes.
    is_retried: bool,
    is_pending: bool,
}

/// What the checks of all targets have in common.
struct Context<'a> {
    stages: &'a [Stage],
    /// The wanted revision has yet to become the good one.
    is_under_way: bool,
    /// The AppSet's last request to sync.
    sync: Option<&'a str>,
    now: i64,
}

/// Stores new failures in `state`, and gives each row its verdict. This comes before the rollout's step.
pub(super) fn judge<'a>(
    observed: &'a Observed,
    rows: &mut [TargetRow],
    state: &mut AppSetState,
    measurements: &Measurements,
    now: i64,
) -> Vec<TargetCheck<'a>> {
    let number = observed.revisions.wanted.number().filter(|_| observed.revisions.mode == Mode::Newest);
    let Some(rollout) = observed.spec.rollout.as_ref().filter(|_| number.is_some()) else {
        state.checks = CheckState::default();
        return Vec::new();
    };
    let (is_under_way, sync) = (state.history.good != number, observed.set.sync.as_deref());
    let targets = rows.iter_mut().map(|row| &mut row.rollout);
    let context = Context { stages: &rollout.stages, is_under_way, sync, now };
    let checks = context.judge(targets, &state.progress, &mut state.checks, measurements);
    for (row, failure) in checks.iter().filter_map(|check| Some((check.row, check.as_failure()?))) {
        // An App's own failure, a pause or an outage says more than an earlier measurement does.
        if matches!(rows[row].state, TargetState::Ready | TargetState::Progressing) {
            rows[row].state = TargetState::Failed(failure);
        }
    }
    checks
}

impl<'a> Context<'a> {
    fn judge<'t>(
        &self,
        targets: impl Iterator<Item = &'t mut RolloutTarget>,
        progress: &RolloutProgress,
        state: &mut CheckState,
        measurements: &Measurements,
    ) -> Vec<TargetCheck<'a>> {
        state.begin(progress.attempt);
        let mut found = Vec::new();
        if !self.is_under_way && state.is_empty() {
            return found;
        }
        let versions = |stage: &'a Stage| -> Vec<_> {
            let built_in = (stage.soak_millis() > 0 && !stage.ignore_restarts).then_some(None);
            let checks = stage.checks.iter().map(Some).chain(built_in);
            checks.map(|check| (check, Version::of(check, progress.attempt, self.sync))).collect()
        };
        let by_stage: Vec<_> = self.stages.iter().map(versions).collect();
        for (row, target) in targets.enumerate().filter(|(_, target)| target.has == CurrentRevision::Wanted) {
            let (own, first) = (by_stage.get(target.stage).map_or(&[][..], Vec::as_slice), found.len());
            if matches!(target.health, TargetHealth::Ready | TargetHealth::Progressing) {
                state.retain_checks(target.id, |name| own.iter().any(|(check, _)| name_of(*check) == name));
            }
            for (check, version) in own {
                found.extend(self.judge_one((row, &*target), (*check, *version), progress, state, measurements));
            }
            if found[first..].iter().any(|check| check.failure.is_some()) {
                target.checks = Verdict::Failed;
                // An App is not ready while its containers crash, and the rollout would wait for its timeout.
                if target.health == TargetHealth::Progressing {
                    target.health = TargetHealth::Failed;
                }
            } else if found[first..].iter().any(|check| check.is_pending) {
                target.checks = Verdict::Pending;
            }
        }
        found
    }

    fn judge_one(
        &self,
        (row, target): (usize, &RolloutTarget),
        (check, version): (Option<&'a Check>, Version),
        progress: &RolloutProgress,
        state: &mut CheckState,
        measurements: &Measurements,
    ) -> Option<TargetCheck<'a>> {
        let (stage, key) = (&self.stages[target.stage], (target.id, name_of(check).to_owned()));
        let last = measurements.get(&key).filter(|last| last.round == version.round);
        let limit = check.and_then(|check| check.failure_limit).unwrap_or(0);
        let failure = state.record(&key, version, limit, last);
        let is_awaited = self.is_under_way && !progress.has_passed(&stage.name) && !target.is_untouched();
        if !is_awaited && failure.is_none() {
            state.stop_watching(&key);
            return None;
        }

        let is_watched = check.is_none() && state.watched_since(target.id).is_some();
        let has_begun = check.is_some() || is_watched || progress.soak_start(&stage.name).is_some();
        let has_passed = last.is_some_and(|last| {
            let is_before_the_end = soak_end(stage, progress).is_some_and(|end| last.started < end && end <= self.now);
            matches!(last.reading, Reading::Passed(_) | Reading::Forbidden) && !is_before_the_end
        });
        Some(TargetCheck {
            row,
            key,
            check,
            round: version.round,
            is_followed: false,
            due: None,
            stage,
            last: last.cloned(),
            can_be_measured: target.health == TargetHealth::Ready
                || (is_watched && target.health == TargetHealth::Progressing),
            is_awaited,
            is_retried: failure.as_ref().is_some_and(|(_, round)| *round != version.round),
            is_pending: failure.is_none() && has_begun && !has_passed,
            failure: failure.map(|(message, _)| message),
        })
    }
}

/// Says which checks are measured, and when. This comes after the rollout's step, which may have begun or passed a stage.
///
/// Returns when the next measurement is due, unless that is now.
pub(super) fn schedule(
    checks: &mut [TargetCheck],
    stages: &[Stage],
    phase: &RolloutState,
    state: &mut AppSetState,
    now: i64,
) -> Option<i64> {
    let AppSetState { progress, checks: state, .. } = state;
    let is_open = !matches!(phase, RolloutState::Complete | RolloutState::AwaitingApproval(..));
    let current = stages.iter().find(|stage| !progress.has_passed(&stage.name)).filter(|_| is_open);
    let is_paused = matches!(phase, RolloutState::Halted(..) | RolloutState::Lost(..));
    for check in checks.iter_mut().filter(|check| check.can_be_measured) {
        let (id, stage) = (check.key.0, check.stage);
        let is_current = check.is_awaited && current.is_some_and(|current| current.name == stage.name);
        if check.check.is_none() && is_current && progress.soak_start(&stage.name).is_some() {
            state.watch(id, now);
        }
        let has_begun = check.check.is_some() || state.watched_since(id).is_some();
        check.is_followed = has_begun && if check.failure.is_some() { check.is_retried } else { is_current };
        // A paused rollout may stay so for days. Each target is measured once, to show how far the failure reaches.
        let repeats = is_current && (check.is_retried || !is_paused);
        check.due = match &check.last {
            _ if !check.is_followed => None,
            None => Some(now),
            Some(last) if repeats => {
                let end = soak_end(stage, progress).filter(|end| last.started < *end);
                Some(last.started.saturating_add(check.delay_after(last)).min(end.unwrap_or(i64::MAX)))
            }
            Some(_) => None,
        };
    }
    state.finish(progress.attempt, *phase == RolloutState::Complete);
    checks.iter().filter_map(|check| check.due).filter(|due| *due > now).min()
}

impl TargetCheck<'_> {
    /// Whether a failure is being measured again, and the result is not in.
    pub fn awaits_retry(&self) -> bool {
        self.is_retried && self.is_followed && self.last.is_none()
    }

    fn delay_after(&self, last: &Measurement) -> i64 {
        match (self.check.map(|check| check.interval().as_millis() as i64), &last.reading) {
            (None, _) => (self.stage.soak_millis() / 4).clamp(1000, MAX_RETRY_DELAY),
            (Some(interval), Reading::Unknown(_)) => interval.min(MAX_RETRY_DELAY),
            (Some(interval), _) => interval,
        }
    }

    fn as_failure(&self) -> Option<Failure> {
        let message = self.failure_message()?;
        Some(match self.check {
            Some(check) => Failure::new(Reason::CheckFailed, format!("check {}: {message}", check.name)),
            None => Failure::new(Reason::ContainersRestarting, message),
        })
    }

    fn failure_message(&self) -> Option<String> {
        let message = self.failure.clone()?;
        Some(match self.last.as_ref().map(|last| &last.reading) {
            Some(Reading::Unknown(why)) => format!("{message}; measuring again gives no result: {why}"),
            _ => message,
        })
    }
}

impl Observed {
    /// What the expressions of a check see of a target: the same as a stage's `when`.
    pub fn check_variables(&self, row: &TargetRow) -> Map<String, Value> {
        let (set, template) = (self.as_set(), &self.revisions.wanted.template.content);
        row.target.map(|target| Generator::new(&set, template, row.cluster, &target.key).variables).unwrap_or_default()
    }
}

fn name_of(check: Option<&Check>) -> &str {
    check.map_or(RESTARTS, |check| &check.name)
}

/// `None` unless the stage has a soak, and has begun it.
fn soak_end(stage: &Stage, progress: &RolloutProgress) -> Option<i64> {
    let soak = Some(stage.soak_millis()).filter(|soak| *soak > 0)?;
    Some(progress.soak_start(&stage.name)?.saturating_add(soak))
}

fn quoted(value: &str) -> String {
    format!("{:?}", truncate_middle(value, 80))
}
