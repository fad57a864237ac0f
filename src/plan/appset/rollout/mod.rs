//! Which targets get which revision now.

mod progress;
mod target;

use std::collections::BTreeSet;

pub use self::progress::RolloutProgress;
pub use self::target::{Contact, CurrentRevision, RolloutTarget, TargetHealth, Verdict};
use super::invalid;
use crate::api::{Amount, OnFailure, Rollout, Stage};
use crate::{error::Result, model::token};

/// The name shown for the stage of the targets that no listed stage matches.
const REST: &str = "rest";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DesiredRevision {
    Wanted,
    Good,
}

/// Where a rollout stands. A stage is given by its index.
#[derive(Clone, Debug, PartialEq)]
pub enum RolloutState {
    Progressing(usize),
    /// None of the stage's targets could be verified.
    Unverified(usize),
    /// The stage is ready, and must stay so until then.
    Soaking(usize, i64),
    /// The stage has soaked, and a check has yet to pass.
    Checking(usize),
    /// The stage needs this token, because it asks for approval or matches no target.
    AwaitingApproval(usize, String),
    /// This many targets have failed, which is more than `maxFailures`.
    Halted(usize, usize),
    /// Failed and lost targets together are more than `maxFailures`, or all that the stage has. This token goes past the
    /// lost ones.
    Lost(usize, String),
    Complete,
}

#[derive(Debug)]
pub struct Plan {
    pub phase: RolloutState,
    /// For each target. `None` leaves its App as it is.
    pub desired: Vec<Option<DesiredRevision>>,
}

/// A `rollout`, with its last stage added.
pub struct Rules {
    stages: Vec<Stage>,
    max_failures: Amount,
    /// Whether a halted rollout returns to the good revision.
    pub rolls_back: bool,
}

#[derive(Default)]
pub struct RolloutInputs<'a> {
    pub now: i64,
    pub seed: &'a str,
    /// The AppSet's approval annotation.
    pub approval: Option<&'a str>,
    /// The wanted revision is the good one, so every stage is open.
    pub is_good: bool,
    /// There is a last good revision, and so something that a stage without targets would leave unprotected.
    pub has_good: bool,
    /// There may be more targets than are known, in any stage, so none passes.
    pub is_partial: bool,
}

impl Rules {
    /// Fails if two stages have one name.
    pub fn new(rollout: Option<&Rollout>) -> Result<Self> {
        let Rollout { mut stages, max_failures, on_failure } = rollout.cloned().unwrap_or_default();
        let mut names = BTreeSet::new();
        if let Some(stage) = stages.iter().find(|stage| !names.insert(&stage.name)) {
            return Err(invalid(format!("rollout.stages: two are named {}", stage.name)));
        }
        stages.push(Stage::default());
        let (max_failures, rolls_back) =
            (max_failures.unwrap_or(Amount::Count(0)), on_failure == Some(OnFailure::Rollback));
        Ok(Self { stages, max_failures, rolls_back })
    }

    pub fn name(&self, stage: usize) -> &str {
        Some(self.stages[stage].name.as_str()).filter(|name| !name.is_empty()).unwrap_or(REST)
    }

    /// The index of the listed stage `name`, else of the last.
    pub fn find(&self, name: Option<&str>) -> usize {
        self.stages.iter().position(|stage| Some(stage.name.as_str()) == name).unwrap_or(self.stages.len() - 1)
    }

    /// Gives every target the wanted revision, whatever its stage. A first App waits until its cluster has answered or
    /// failed to, so that those of silent clusters are not in the way of the others.
    pub fn all_at_once(targets: &[RolloutTarget]) -> Plan {
        let is_due = |target: &RolloutTarget| {
            target.can_have_wanted
                && (target.has, target.health) != (CurrentRevision::Nothing, TargetHealth::Pending)
                && !target.is_held_from(DesiredRevision::Good)
        };
        let desired = targets.iter().map(|target| is_due(target).then_some(DesiredRevision::Wanted)).collect();
        Plan { phase: RolloutState::Complete, desired }
    }

    /// Moves `progress` on as far as `targets` allow. It must be stored before the plan is carried out.
    pub fn step(&self, progress: &mut RolloutProgress, targets: &[RolloutTarget], inputs: &RolloutInputs) -> Plan {
        let phase = if inputs.is_good { RolloutState::Complete } else { self.advance(progress, targets, inputs) };
        if phase == RolloutState::Complete {
            progress.forget_lost();
        }
        let open = match phase {
            RolloutState::Complete => self.stages.len(),
            RolloutState::Progressing(stage)
            | RolloutState::Unverified(stage)
            | RolloutState::Soaking(stage, _)
            | RolloutState::Checking(stage) => stage + 1,
            RolloutState::AwaitingApproval(stage, _) => stage,
            RolloutState::Halted(..) | RolloutState::Lost(..) => 0,
        };
        let is_open = |index: usize| {
            let stage = &self.stages[index];
            index < open
                && (!stage.approval || phase == RolloutState::Complete || progress.approved.contains(&stage.name))
        };

        // For each stage: its size, and how many are on their way to the wanted and to the good revision.
        let mut counts = vec![[0; 3]; self.stages.len()];
        for target in targets {
            let is_update = (target.is_progressing() || target.blocked_until > Some(inputs.now))
                && !(target.newcomer && (target.unaffected || target.has == CurrentRevision::Good));
            let [size, to_wanted, to_good] = &mut counts[target.stage];
            *size += 1;
            let is_affected = inputs.is_good || !target.unaffected;
            let is_unproven = phase != RolloutState::Complete
                && !progress.has_passed(&self.stages[target.stage].name)
                && (progress.waits_for(target, inputs.now) || target.is_checked(Verdict::Pending));
            let is_at_risk = ((is_update && target.has == CurrentRevision::Wanted) || is_unproven) && is_affected;
            *to_wanted += usize::from(is_at_risk);
            *to_good += usize::from(is_update && target.has == CurrentRevision::Good);
        }
        let desired = |target: &RolloutTarget| {
            let [size, to_wanted, to_good] = &mut counts[target.stage];
            let limit = self.stages[target.stage].max_concurrent.map_or(usize::MAX, |max| max.of(*size).max(1));
            let can_get = |revision| target.can_be_updated() && !target.is_held_from(revision);
            let is_due = is_open(target.stage) && target.can_have_wanted && can_get(DesiredRevision::Wanted);
            match target.has {
                _ if target.is_untouched() => Some(DesiredRevision::Good),
                CurrentRevision::Wanted => target.can_have_wanted.then_some(DesiredRevision::Wanted),
                CurrentRevision::Nothing if is_open(target.stage) && target.health == TargetHealth::Pending => None,
                _ if is_due && *to_wanted < limit => {
                    *to_wanted += 1;
                    Some(DesiredRevision::Wanted)
                }
                CurrentRevision::Nothing | CurrentRevision::Good => {
                    target.can_have_good.then_some(DesiredRevision::Good)
                }
                CurrentRevision::OlderThanGood
                    if target.can_have_good && can_get(DesiredRevision::Good) && *to_wanted + *to_good < limit =>
                {
                    *to_good += 1;
                    Some(DesiredRevision::Good)
                }
                CurrentRevision::OlderThanGood | CurrentRevision::NewerThanGood => None,
            }
        };
        Plan { desired: targets.iter().map(desired).collect(), phase }
    }

    fn advance(
        &self,
        progress: &mut RolloutProgress,
        targets: &[RolloutTarget],
        inputs: &RolloutInputs,
    ) -> RolloutState {
        if let Some(halted) = self.halt(progress, targets, inputs) {
            progress.soak = None;
            return halted;
        }
        for (index, stage) in self.stages.iter().enumerate() {
            if progress.has_passed(&stage.name) {
                continue;
            } else if let Some(state) = self.wait_in(index, progress, targets, inputs) {
                return state;
            }
            progress.passed.insert(stage.name.clone());
        }
        RolloutState::Complete
    }

    /// Counts the failed and the lost targets, and returns the state if they are too many.
    fn halt(
        &self,
        progress: &mut RolloutProgress,
        targets: &[RolloutTarget],
        inputs: &RolloutInputs,
    ) -> Option<RolloutState> {
        let concerned = targets.iter().filter(|target| !target.is_untouched());
        progress.track(concerned.map(|target| (target, self.stages[target.stage].name.as_str())), inputs.now);
        let (failures, allowed) = (progress.failed.len(), self.max_failures.of(targets.len()));
        let current = self.stages.iter().position(|stage| !progress.has_passed(&stage.name)).unwrap_or_default();
        if failures > allowed {
            return Some(RolloutState::Halted(current, failures));
        } else if failures + progress.timed_out(inputs.now).count() > allowed {
            return progress.skip_timed_out(inputs).map(|token| RolloutState::Lost(current, token));
        }
        None
    }

    /// What the stage at `index` waits for. `None` if it passes.
    fn wait_in(
        &self,
        index: usize,
        progress: &mut RolloutProgress,
        targets: &[RolloutTarget],
        inputs: &RolloutInputs,
    ) -> Option<RolloutState> {
        let (stage, now) = (&self.stages[index], inputs.now);
        let concerned = || targets.iter().filter(|target| !target.is_untouched());
        let own: Vec<_> = concerned().filter(|target| target.stage == index).collect();
        let later = || concerned().filter(|target| target.stage > index);
        let lacks_revision = |target: &RolloutTarget| target.has != CurrentRevision::Wanted;

        // A `when` with a typo must not let the later stages go untested.
        let is_unmatched = inputs.has_good
            && !(stage.optional || inputs.is_partial)
            && targets.iter().all(|target| target.stage != index && target.other_stage != Some(index))
            && later().any(lacks_revision);
        let needs_approval = is_unmatched || (stage.approval && own.iter().any(|target| lacks_revision(target)));
        if needs_approval && !progress.approved.contains(&stage.name) {
            let token = token(inputs.seed, ["stage", &progress.attempt.to_string(), &stage.name]);
            if inputs.approval != Some(&token) {
                return Some(RolloutState::AwaitingApproval(index, token));
            }
            progress.approved.insert(stage.name.clone());
        }

        let is_awaited = |target: &RolloutTarget| match (target.has, target.health) {
            (CurrentRevision::Wanted, _) => target.is_progressing(),
            (_, TargetHealth::Pending) => true,
            (_, TargetHealth::Idle) if target.is_closed => false,
            _ => target.can_have_wanted && target.can_be_updated(),
        };
        let verified = own.iter().any(|it| it.is_checked(Verdict::Passed) || it.is_checked(Verdict::Pending));
        let has_lost = own.iter().any(|target| progress.waits_for(target, now));
        if has_lost || own.iter().any(|target| is_awaited(target)) || inputs.is_partial || targets.is_empty() {
            // A reconnect or a newly added target does not restart the soak, nor does a loss while others soak.
            let disturbs = |target: &&RolloutTarget| {
                is_awaited(target) && target.health != TargetHealth::Pending && !target.newcomer
            };
            let is_all_lost = has_lost && !verified && own.iter().all(|target| target.health != TargetHealth::Pending);
            progress.soak.take_if(|_| is_all_lost || own.iter().any(disturbs));
            return Some(RolloutState::Progressing(index));
        }

        if verified {
            let soak = progress.soak.take().filter(|(name, _)| *name == stage.name);
            let since = soak.map_or(now, |(_, since)| since);
            let until = since.saturating_add(stage.soak_millis());
            if now < until || own.iter().any(|target| target.is_checked(Verdict::Pending)) {
                progress.soak = Some((stage.name.clone(), since));
                return Some(if now < until {
                    RolloutState::Soaking(index, until)
                } else {
                    RolloutState::Checking(index)
                });
            }
            progress.verified = true;
            return None;
        }
        // Losses within `maxFailures` need approval too, if they have left the stage with nothing to show.
        if later().next().is_some()
            && own.iter().any(|target| progress.lost_deadline(target).is_some())
            && let Some(token) = progress.skip_timed_out(inputs)
        {
            progress.soak = None;
            return Some(RolloutState::Lost(index, token));
        }
        // A revision is good only if some target has been ready with it, whatever has been approved.
        let can_pass = match later().next() {
            Some(_) => own.iter().any(|target| progress.skipped.contains(&target.id)),
            None => progress.verified,
        };
        if own.is_empty() || can_pass {
            return None;
        }
        progress.soak = None;
        Some(RolloutState::Unverified(index))
    }
}

#[cfg(test)]
mod tests;
