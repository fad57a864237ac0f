//! What a rollout knows of one target.

use super::DesiredRevision;

/// Which revision a target's App has.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum CurrentRevision {
    /// There is no App.
    #[default]
    Nothing,
    /// The revision that is being rolled out.
    Wanted,
    /// The last good revision, unless that is the wanted one.
    Good,
    /// A revision that is older than the good one, or was rolled back.
    OlderThanGood,
    /// A revision that is newer than the good one, and older than the wanted one.
    NewerThanGood,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum TargetHealth {
    Ready,
    /// The App is deploying, or does not exist yet.
    #[default]
    Progressing,
    Failed,
    /// It will soon be known whether the cluster answers.
    Pending,
    /// The cluster does not answer, or must be left alone.
    Unavailable,
    /// The App is paused or pinned, stands by for another, or waits for a dependency.
    Idle,
}

/// Whether a target's cluster answers, which decides if the target is lost.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Contact {
    /// The cluster answers, or has been removed and so is not expected to.
    #[default]
    Fine,
    /// The cluster does not answer. A rollout waits for it for this many milliseconds.
    Silent(i64),
    /// The cluster is being dialled, or is left alone.
    Unknown,
}

/// What a stage's checks say of one target.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Verdict {
    /// The checks have passed, or there are none.
    #[default]
    Passed,
    /// A check has no result that passes yet.
    Pending,
    Failed,
}

/// A target, as a rollout sees it. By default it can be given no revision.
#[derive(Clone, Copy, Debug, Default)]
pub struct RolloutTarget {
    /// Stays the same across a restart.
    pub id: u64,
    pub stage: usize,
    /// For a target that a stage's `cover` has taken, the later stage that it matches too.
    pub other_stage: Option<usize>,
    pub has: CurrentRevision,
    /// The revision that it has was rolled back.
    pub is_rolled_back: bool,
    pub health: TargetHealth,
    pub contact: Contact,
    /// Whether its App can be generated from that revision.
    pub can_have_wanted: bool,
    pub can_have_good: bool,
    /// The wanted and the good revision give the target the same App.
    pub unaffected: bool,
    /// The target joined when there was a good revision, and has not been ready since.
    pub newcomer: bool,
    /// The target's maintenance window is closed.
    pub is_closed: bool,
    /// For an upgrade that waits for a dependency, until when it keeps its place among those that `maxConcurrent` allows.
    pub blocked_until: Option<i64>,
    /// Counts only while the target is ready at the wanted revision.
    pub checks: Verdict,
}

impl RolloutTarget {
    /// Whether the wanted revision changes nothing for the target.
    pub fn is_untouched(&self) -> bool {
        self.unaffected && matches!(self.has, CurrentRevision::Wanted | CurrentRevision::Nothing)
    }

    pub(super) fn is_progressing(&self) -> bool {
        matches!(self.health, TargetHealth::Progressing | TargetHealth::Pending)
    }

    /// Whether the target is ready at the wanted revision, and its checks say this.
    pub(super) fn is_checked(&self, verdict: Verdict) -> bool {
        (self.has, self.health, self.checks) == (CurrentRevision::Wanted, TargetHealth::Ready, verdict)
    }

    /// Whether a closed window keeps the target at what it has. It holds no first install and no rollback.
    pub(super) fn is_held_from(&self, revision: DesiredRevision) -> bool {
        self.is_closed
            && match revision {
                DesiredRevision::Wanted => self.has != CurrentRevision::Nothing,
                DesiredRevision::Good => self.has == CurrentRevision::OlderThanGood && !self.is_rolled_back,
            }
    }

    pub fn can_be_updated(&self) -> bool {
        !matches!(self.health, TargetHealth::Unavailable | TargetHealth::Pending)
    }
}
