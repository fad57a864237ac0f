//! Which targets get which revision now.

mod target;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub use self::target::{CurrentRevision, RolloutTarget, TargetHealth, Verdict};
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

/// How far the rollout of one revision has come. Stages go by name, as the list may be edited meanwhile.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RolloutProgress {
    pub revision: u32,
    /// Counts rollouts, so that one revision's second has other tokens than its first.
    pub attempt: u64,
    passed: BTreeSet<String>,
    approved: BTreeSet<String>,
    /// The targets that have failed and not been ready since. A target stays here while its cluster is unreachable.
    failed: BTreeSet<u64>,
    /// The stage that is soaking, and since when.
    soak: Option<(String, i64)>,
    /// Whether a stage has passed with a target that was ready.
    verified: bool,
}

/// Where a rollout stands. A stage is given by its index.
#[derive(Clone, Debug, PartialEq)]
pub enum RolloutState {
    Progressing(usize),
    /// None of the stage's targets could be verified.
    Unverified(usize),
    /// The stage is ready, and must stay so until then.
    Soaking(usize, i64),
    /// The stage needs this token.
    AwaitingApproval(usize, String),
    /// This many targets have failed, which is more than `maxFailures`.
    Halted(usize, usize),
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

pub struct RolloutInputs<'a> {
    pub now: i64,
    pub seed: &'a str,
    /// The AppSet's approval annotation.
    pub approval: Option<&'a str>,
    /// The wanted revision is the good one, so every stage is open.
    pub is_good: bool,
    /// There may be more targets than are known, in any stage, so none passes.
    pub is_partial: bool,
}

impl RolloutProgress {
    pub fn start(revision: u32, attempt: u64) -> Self {
        Self { revision, attempt, ..Self::default() }
    }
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
            target.can_have_wanted && (target.has, target.health) != (CurrentRevision::Nothing, TargetHealth::Pending)
        };
        let desired = targets.iter().map(|target| is_due(target).then_some(DesiredRevision::Wanted)).collect();
        Plan { phase: RolloutState::Complete, desired }
    }

    /// Moves `progress` on as far as `targets` allow. It must be stored before the plan is carried out.
    pub fn step(&self, progress: &mut RolloutProgress, targets: &[RolloutTarget], inputs: &RolloutInputs) -> Plan {
        let phase = if inputs.is_good { RolloutState::Complete } else { self.advance(progress, targets, inputs) };
        let open = match phase {
            RolloutState::Complete => self.stages.len(),
            RolloutState::Progressing(stage) | RolloutState::Unverified(stage) | RolloutState::Soaking(stage, _) => {
                stage + 1
            }
            RolloutState::AwaitingApproval(stage, _) => stage,
            RolloutState::Halted(..) => 0,
        };
        let is_open = |index: usize| {
            let stage = &self.stages[index];
            index < open
                && (!stage.approval || phase == RolloutState::Complete || progress.approved.contains(&stage.name))
        };

        // For each stage: its size, and how many are on their way to the wanted and to the good revision.
        let mut counts = vec![[0; 3]; self.stages.len()];
        for target in targets {
            let is_update = target.is_progressing()
                && !(target.newcomer && (target.unaffected || target.has == CurrentRevision::Good));
            let [size, to_wanted, to_good] = &mut counts[target.stage];
            *size += 1;
            let is_affected = inputs.is_good || !target.unaffected;
            *to_wanted += usize::from(is_update && target.has == CurrentRevision::Wanted && is_affected);
            *to_good += usize::from(is_update && target.has == CurrentRevision::Good);
        }
        let desired = |target: &RolloutTarget| {
            let [size, to_wanted, to_good] = &mut counts[target.stage];
            let limit = self.stages[target.stage].max_concurrent.map_or(usize::MAX, |max| max.of(*size).max(1));
            let is_due = is_open(target.stage) && target.can_have_wanted && target.can_be_updated();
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
                    if target.can_have_good && target.can_be_updated() && *to_wanted + *to_good < limit =>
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
        let concerned = || targets.iter().filter(|target| !target.is_untouched());
        let is_failure = |target: &&RolloutTarget| match target.health {
            TargetHealth::Failed => target.has == CurrentRevision::Wanted && !target.newcomer,
            TargetHealth::Ready => false,
            _ => progress.failed.contains(&target.id),
        };
        progress.failed = concerned().filter(is_failure).map(|target| target.id).collect();
        let failures = progress.failed.len();
        let last_with_targets = concerned().map(|target| target.stage).max();
        if failures > self.max_failures.of(targets.len()) {
            progress.soak = None;
            let current =
                self.stages.iter().position(|stage| !progress.passed.contains(&stage.name)).unwrap_or_default();
            return RolloutState::Halted(current, failures);
        }

        for (index, stage) in self.stages.iter().enumerate() {
            if progress.passed.contains(&stage.name) {
                continue;
            }
            let own: Vec<_> = concerned().filter(|target| target.stage == index).collect();
            let needs_approval = stage.approval && !progress.approved.contains(&stage.name);
            if needs_approval && own.iter().any(|target| target.has != CurrentRevision::Wanted) {
                let token = token(inputs.seed, ["stage", &progress.attempt.to_string(), &stage.name]);
                if inputs.approval != Some(&token) {
                    return RolloutState::AwaitingApproval(index, token);
                }
                progress.approved.insert(stage.name.clone());
            }

            let is_awaited = |target: &RolloutTarget| match target.has {
                CurrentRevision::Wanted => target.is_progressing(),
                _ => target.health == TargetHealth::Pending || (target.can_have_wanted && target.can_be_updated()),
            };
            let verified =
                own.iter().any(|target| target.has == CurrentRevision::Wanted && target.health == TargetHealth::Ready);
            if own.iter().any(|target| is_awaited(target)) || inputs.is_partial || targets.is_empty() {
                // A reconnect or a newly added target does not restart the soak.
                let disturbs = |target: &&RolloutTarget| {
                    is_awaited(target) && target.health != TargetHealth::Pending && !target.newcomer
                };
                progress.soak.take_if(|_| own.iter().any(disturbs));
                return RolloutState::Progressing(index);
            }
            if verified {
                let soak = progress.soak.take().filter(|(name, _)| *name == stage.name);
                let since = soak.map_or(inputs.now, |(_, since)| since);
                let until = since.saturating_add(stage.soak.map_or(0, |soak| soak.0.as_millis() as i64));
                if inputs.now < until {
                    progress.soak = Some((stage.name.clone(), since));
                    return RolloutState::Soaking(index, until);
                }
                progress.verified = true;
            } else if !(own.is_empty() || (progress.verified && last_with_targets == Some(index))) {
                progress.soak = None;
                return RolloutState::Unverified(index);
            }
            progress.passed.insert(stage.name.clone());
        }
        RolloutState::Complete
    }
}

#[cfg(test)]
mod tests;
