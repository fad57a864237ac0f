//! What a rollout stores: the stages that have passed, and the targets that count against it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Contact, CurrentRevision, RolloutInputs, RolloutTarget, TargetHealth, Verdict};
use crate::model::token;

/// How far the rollout of one revision has come. Stages go by name, as the list may be edited meanwhile.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RolloutProgress {
    pub revision: u32,
    /// Counts rollouts, so that one revision's second has other tokens than its first.
    pub attempt: u64,
    pub(super) passed: BTreeSet<String>,
    pub(super) approved: BTreeSet<String>,
    /// The targets that have failed and not been ready since. A target stays here while its cluster is unreachable.
    pub(super) failed: BTreeSet<u64>,
    /// The targets that stopped answering with a revision that is not good, and from when each counts as a failure.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) lost: BTreeMap<u64, i64>,
    /// The lost targets that an approval has let the rollout go past.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) skipped: BTreeSet<u64>,
    /// The stage that is soaking, and since when.
    pub(super) soak: Option<(String, i64)>,
    /// Whether a stage has passed with a target that was ready.
    pub(super) verified: bool,
}

impl RolloutProgress {
    pub fn start(revision: u32, attempt: u64) -> Self {
        Self { revision, attempt, ..Self::default() }
    }

    /// The rollout of `revision`. Its lost targets are those of this one, or each commit would cut off some more.
    pub fn next(&self, revision: u32) -> Self {
        Self { lost: self.lost.clone(), ..Self::start(revision, self.attempt + 1) }
    }

    /// For a rollback, in which a target stays lost until it answers, since it still runs what has cut it off.
    pub fn forget_returned(&mut self, targets: &[RolloutTarget]) {
        let silent = BTreeSet::from_iter(targets.iter().filter(|it| it.contact != Contact::Fine).map(|it| it.id));
        self.lost.retain(|id, _| silent.contains(id));
        self.skipped.retain(|id| silent.contains(id));
    }

    /// For a good revision, which no loss holds back.
    pub(super) fn forget_lost(&mut self) {
        self.lost.clear();
        self.skipped.clear();
    }

    pub fn has_passed(&self, stage: &str) -> bool {
        self.passed.contains(stage)
    }

    /// When the soak of `stage` began, if it is soaking or waits for its checks.
    pub fn soak_start(&self, stage: &str) -> Option<i64> {
        self.soak.as_ref().filter(|(name, _)| name == stage).map(|(_, since)| *since)
    }

    pub fn has_failed(&self, target: &RolloutTarget) -> bool {
        self.failed.contains(&target.id)
    }

    /// If the target is lost, from when it counts towards `maxFailures`.
    pub fn lost_deadline(&self, target: &RolloutTarget) -> Option<i64> {
        self.lost.get(&target.id).copied()
    }

    /// When the next lost target will count towards `maxFailures`.
    pub fn next_deadline(&self, now: i64) -> Option<i64> {
        self.lost.values().copied().filter(|deadline| *deadline > now).min()
    }

    /// Whether the target is lost, and still keeps its place among those that `maxConcurrent` allows.
    pub(super) fn waits_for(&self, target: &RolloutTarget, now: i64) -> bool {
        self.lost_deadline(target).is_some_and(|deadline| now < deadline)
    }

    /// Brings the failed and the lost targets up to date. Each target comes with the name of its stage.
    pub(super) fn track<'a>(&mut self, targets: impl Iterator<Item = (&'a RolloutTarget, &'a str)>, now: i64) {
        let (mut failed, mut lost, mut skipped) = (BTreeSet::new(), BTreeMap::new(), BTreeSet::new());
        for (target, stage) in targets {
            let has_failed = match target.health {
                TargetHealth::Failed => target.has == CurrentRevision::Wanted && !target.newcomer,
                TargetHealth::Ready => target.is_checked(Verdict::Failed),
                _ => self.failed.contains(&target.id),
            };
            // A revert to the good App must not wait for the target.
            let was_lost_with_earlier =
                !target.unaffected && (self.lost.contains_key(&target.id) || self.skipped.contains(&target.id));
            match (target.contact, self.lost_deadline(target)) {
                _ if has_failed => drop(failed.insert(target.id)),
                // A target is given a revision only while it answers, so one that lacks it was down before.
                _ if target.has != CurrentRevision::Wanted && !was_lost_with_earlier => {}
                (Contact::Fine, _) => {}
                _ if self.skipped.contains(&target.id) => drop(skipped.insert(target.id)),
                (_, Some(deadline)) => drop(lost.insert(target.id, deadline)),
                (Contact::Silent(timeout), None) if !self.has_passed(stage) => {
                    lost.insert(target.id, now.saturating_add(timeout));
                }
                (Contact::Silent(_) | Contact::Unknown, None) => {}
            }
        }
        (self.failed, self.lost, self.skipped) = (failed, lost, skipped);
    }

    /// The lost targets whose time is up, with their deadlines.
    pub(super) fn timed_out(&self, now: i64) -> impl Iterator<Item = (&u64, &i64)> {
        self.lost.iter().filter(move |(_, deadline)| **deadline <= now)
    }

    /// Goes past the targets that have timed out, if that has been approved. Otherwise it returns the token, which is
    /// good for no later loss of them.
    pub(super) fn skip_timed_out(
        &mut self,
        &RolloutInputs { now, seed, approval, .. }: &RolloutInputs,
    ) -> Option<String> {
        let losses: Vec<_> = self.timed_out(now).map(|(id, deadline)| format!("{id}@{deadline}")).collect();
        let token = token(seed, ["lost", &self.attempt.to_string(), &losses.join(" ")]);
        if approval != Some(&token) {
            return Some(token);
        }
        self.skipped.extend(self.lost.extract_if(.., |_, deadline| *deadline <= now).map(|(id, _)| id));
        None
    }
}
