//! Derives from a resource's status which state it is in, and whether that will change without a user's action.

use serde::Serialize;

use super::{HubObject, OwnerChain, text};
use crate::api::{PendingRemoval, Reason, RolloutPhase, RolloutStatus, StageCounts, Switch, keys};
use crate::model::Metadata;

/// The variants are ordered from the state that most needs attention to the state that least does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum ResourceState {
    Failed,
    Unreachable,
    /// A stage or a removal waits for approval, or a change for a window.
    Waiting,
    Deleting,
    Progressing,
    Paused,
    Ready,
}

impl ResourceState {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Unreachable)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Assessment {
    pub state: ResourceState,
    pub reason: String,
    pub message: String,
    /// Whether the hub has observed the last edit and the last request to sync.
    #[serde(skip)]
    pub is_observed: bool,
    /// Whether no target is in progress any more.
    #[serde(skip)]
    pub is_settled: bool,
}

impl OwnerChain {
    /// The assessment of the last resource, unless an owner is behind, paused, terminating, or has a failure of its own.
    pub fn assessment(&self) -> Assessment {
        let combine = |inner: Assessment, pair: &[HubObject]| {
            let (owner, owned, outer) = (&pair[0], &pair[1], pair[0].assessment());
            let has_own_failure = outer.state.is_failure() && !inner.state.is_failure();
            let has_invalid_values = Reason::parse(&outer.reason) == Some(Reason::Invalid);
            match () {
                () if !outer.is_observed || (owner.is_terminating() && !owned.is_terminating()) => outer,
                () if !inner.is_observed => inner,
                () if has_own_failure || has_invalid_values || owner.switch(Switch::Paused).is_some() => outer,
                // The owner has not yet observed that the owned resource is ready.
                () if inner.state == ResourceState::Ready && outer.state != ResourceState::Ready => {
                    Assessment { is_settled: false, ..outer }
                }
                () => inner,
            }
        };
        self.objects().windows(2).rev().fold(self.leaf().assessment(), combine)
    }
}

impl HubObject {
    pub fn assessment(&self) -> Assessment {
        let (status, ready) = (self.status(), self.condition("Ready"));
        let (working, progressing) = match self.is_terminating() {
            true => (ResourceState::Deleting, Reason::Deleting),
            false => (ResourceState::Progressing, Reason::Progressing),
        };
        if let Some(message) = self.unobserved_change() {
            let (reason, message) = (progressing.to_string(), message.into());
            return Assessment { state: working, reason, message, is_observed: false, is_settled: false };
        }
        // Carvel's kinds have no `Ready` condition.
        let description = text(&status["friendlyDescription"]);
        let (reason, error) = (text(&ready["reason"]), status["usefulErrorMessage"].as_str());
        let is = |reasons: &[Reason]| Reason::parse(reason).is_some_and(|reason| reasons.contains(&reason));
        let has_pending = !is(&[Reason::WindowClosed]) && self.has_pending_targets();
        let state = match () {
            () if description == "Canceled/paused" => ResourceState::Paused,
            () if error.is_some() && is(&[Reason::ClusterUnreachable]) => ResourceState::Unreachable,
            () if error.is_some() => ResourceState::Failed,
            () if self.is_terminating() && !is(&[Reason::RemovalHeld]) => ResourceState::Deleting,
            () if !self.condition("ReconcileSucceeded").is_null() => ResourceState::Ready,
            () if is(&[Reason::AwaitingApproval, Reason::RemovalHeld, Reason::WindowClosed]) => ResourceState::Waiting,
            () if self.field::<u32>("paused") > 0 && !has_pending => ResourceState::Paused,
            () => ResourceState::Progressing,
        };
        // A failure of the whole set does not update its counts.
        let has_fresh_counts = state == ResourceState::Waiting
            || is(&[Reason::RollingBack, Reason::RolledBack])
            || is(&[Reason::TargetsFailed, Reason::ClusterUnreachable, Reason::RolloutPaused]);
        let message = error.or(ready["message"].as_str()).unwrap_or(description).into();
        let is_settled = state != working && !(has_fresh_counts && has_pending);
        Assessment { state, reason: reason.into(), message, is_observed: true, is_settled }
    }

    /// A message for the edit or sync request that the hub has not observed yet, if any.
    fn unobserved_change(&self) -> Option<&'static str> {
        let deploys = self.is("AppSet") || (self.is("App") && self.spec()["context"].is_null());
        let is_active = deploys && !self.is_terminating() && self.switch(Switch::Paused).is_none();
        let request = self.annotation(keys::SYNC_ANNOTATION).filter(|_| is_active);
        if self.status()["observedGeneration"].as_i64() != self.value.generation() {
            Some("waiting for the hub")
        } else {
            request.filter(|token| self.status()["observedSync"] != *token).map(|_| "checking the sources")
        }
    }

    fn has_pending_targets(&self) -> bool {
        // Targets that wait for a held removal count as pending, and so do the targets that wait for them.
        let is_held = self.is("AppSet") && !self.condition(&Reason::RemovalHeld.to_string()).is_null();
        let finished = ["updated", "failed", "unreachable", "paused"].into_iter().map(|count| self.field::<u32>(count));
        // A target whose CRDs are held has not been updated, and will not be without approval.
        let holds_targets = text(&self.status()["pendingApproval"]).starts_with(PendingRemoval::CRD);
        if is_held
            && (holds_targets || finished.sum::<u32>() >= self.field("targets") || self.status()["rollout"].is_object())
        {
            return false;
        }
        let Some(rollout) = self.field::<Option<RolloutStatus>>("rollout") else {
            return self.field::<u32>("pending") > self.field::<u32>("closed");
        };
        let is_busy = |stage: &StageCounts| {
            Some(&stage.name) == rollout.stage.as_ref() && stage.pending > stage.closed.unwrap_or_default()
        };
        self.field("resolving")
            || match rollout.phase {
                RolloutPhase::AwaitingApproval | RolloutPhase::Paused => false,
                RolloutPhase::Soaking => true,
                RolloutPhase::Progressing => self.field::<Vec<StageCounts>>("stages").iter().any(is_busy),
                _ => self.field::<u32>("pending") > self.field::<u32>("closed"),
            }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::status_view::hubcap_kind;

    fn assess(reason: &str, failed: bool, mut status: Value) -> (ResourceState, bool) {
        status["observedGeneration"] = 1.into();
        status["conditions"] = json!([{"type": "Ready", "reason": reason}]);
        status["usefulErrorMessage"] = json!(failed.then_some("why"));
        let set = json!({"metadata": {"generation": 1}, "status": status});
        let assessment = HubObject::new(&hubcap_kind("AppSet"), set).assessment();
        (assessment.state, assessment.is_settled)
    }

    #[test]
    fn a_set_has_settled_when_nothing_more_will_happen_by_itself() {
        let stage = |name, pending| StageCounts { name: String::from(name), pending, ..StageCounts::default() };
        let rollout = |phase: &str, pending| {
            let rollout = json!({"revision": 2, "phase": phase, "stage": "canary"});
            json!({"pending": 9, "rollout": rollout, "stages": [stage("canary", pending), stage("rest", 8)]})
        };
        let mut resolving = rollout("Paused", 0);
        resolving["resolving"] = true.into();
        for (reason, failed, status, expected) in [
            ("TargetsFailed", true, json!({"pending": 1}), (ResourceState::Failed, false)),
            ("TargetsFailed", true, json!({"pending": 0}), (ResourceState::Failed, true)),
            ("TargetsFailed", true, json!({"pending": 2, "closed": 2}), (ResourceState::Failed, true)),
            ("WindowClosed", false, rollout("Progressing", 1), (ResourceState::Waiting, true)),
            ("InvalidSpec", true, json!({"pending": 1}), (ResourceState::Failed, true)),
            ("ClusterUnreachable", true, rollout("Progressing", 1), (ResourceState::Unreachable, false)),
            ("ClusterUnreachable", true, rollout("Progressing", 0), (ResourceState::Unreachable, true)),
            ("ClusterUnreachable", true, rollout("Soaking", 0), (ResourceState::Unreachable, false)),
            ("RolloutPaused", true, rollout("Paused", 1), (ResourceState::Failed, true)),
            ("RolloutPaused", true, resolving, (ResourceState::Failed, false)),
            ("RollingBack", true, rollout("RollingBack", 0), (ResourceState::Failed, false)),
            ("RolledBack", true, rollout("RolledBack", 0), (ResourceState::Failed, false)),
            ("AwaitingApproval", false, rollout("AwaitingApproval", 1), (ResourceState::Waiting, true)),
            ("Progressing", false, json!({"paused": 1}), (ResourceState::Paused, true)),
            ("Progressing", false, json!({"paused": 1, "pending": 1}), (ResourceState::Progressing, false)),
        ] {
            assert_eq!(assess(reason, failed, status.clone()), expected, "{reason} {status}");
        }
    }
}
