//! What happens to an App's objects when the App is deleted, moves, or has been taken over by another hub.

#[cfg(test)]
mod tests;

use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::definition::limiting_crd;
use crate::api::{PendingRemoval, Reason, keys};
use crate::error::Failure;
use crate::model::{ClusterId, ClusterObject, ClusterPhase, Meta, Metadata, StoredApp};

/// The longest that a deleted standalone App waits for another App that may be its new name.
const MAX_SUCCESSOR_WAIT: Duration = Duration::from_secs(60);
/// For how long `--take-over` also consents to going on without the sealing key. Its annotation is never removed.
const TAKE_OVER_CONSENT: SignedDuration = SignedDuration::from_hours(1);

/// What an App may do about a removal that counts towards a removal limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RemovalDecision {
    Wait,
    Delete,
    /// Remove the owner annotations, and leave the objects as they are.
    Orphan,
}

/// A standalone App is one target, and so within any limit, unless it prunes resources that have targets of their own
/// or drops part of a CRD. The Apps of a definition's instances are limited together.
pub fn removal_decision(app: &StoredApp, removal: &PendingRemoval) -> RemovalDecision {
    let is_standalone = app.app_set().is_none() && limiting_crd(app, removal).is_none();
    match app.meta.approval() {
        _ if is_standalone && !removal.always_needs_approval() => RemovalDecision::Delete,
        Some(token) if token == removal.id => RemovalDecision::Delete,
        Some(token) if token == removal.orphan_token() => RemovalDecision::Orphan,
        _ => RemovalDecision::Wait,
    }
}

/// The next step for an App that is being deleted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeletionStep {
    /// Remove the finalizer, and touch nothing else.
    Skip,
    /// Leave the objects running, also those of the AppSet of a `context`.
    Orphan,
    /// Wait, because the App has `canceled`.
    Canceled,
    AwaitUnpausedCluster,
    AwaitClusterList,
    /// Only its AppSet has a generated App uninstalled, so that no way of deleting Apps bypasses `removal.limit`.
    AwaitAppSet,
    AwaitSuccessor,
    Uninstall,
}

/// `has_starting_successor` tells whether another App is about to deploy to the same location, as in a rename.
pub fn deletion_step(
    app: &StoredApp,
    cluster: &ClusterObject,
    has_starting_successor: impl FnOnce() -> bool,
    now: Timestamp,
) -> DeletionStep {
    let may_be_renamed = app.member.is_none() && !is_deleted_for(&app.meta, MAX_SUCCESSOR_WAIT, now);
    match cluster {
        _ if app.meta.is_moving() => DeletionStep::Skip,
        _ if app.flags.noop_delete => DeletionStep::Orphan,
        _ if app.flags.canceled => DeletionStep::Canceled,
        ClusterObject::Found(cluster) if cluster.phase == ClusterPhase::Deleting => DeletionStep::Skip,
        ClusterObject::Found(cluster) if cluster.phase == ClusterPhase::Paused => DeletionStep::AwaitUnpausedCluster,
        ClusterObject::Pending => DeletionStep::AwaitClusterList,
        _ if app.app_set().is_some() && !app.meta.is_deletion_approved() => DeletionStep::AwaitAppSet,
        _ if may_be_renamed && has_starting_successor() => DeletionStep::AwaitSuccessor,
        _ => DeletionStep::Uninstall,
    }
}

/// Whether a deleted App keeps its objects because it, or the AppSet that it waited for, has `--cascade=orphan`.
pub fn is_orphaned(app: &Meta, has_awaited_app_set: bool) -> bool {
    app.orphan_dependents || (has_awaited_app_set && app.controller.is_none())
}

/// Whether the controller `uid` of a deleted object has been replaced by `owner`, or is moving to another hub.
pub fn has_owner_left(owner: &Value, uid: &str) -> bool {
    owner.uid() != uid || owner.annotation(keys::MOVING_ANNOTATION).is_some()
}

/// Objects outlive a CRD whose finalizer is cleared by hand, and come back as deleted when it is `installed` again.
pub fn was_deleted_before(object: &Meta, installed: Option<Timestamp>) -> bool {
    object.created < installed && object.deleted <= installed
}

/// Whether an uninstall is given up if the App's namespace is terminating, which takes away its Secrets and roles.
pub fn is_uninstall_stuck(failure: Option<&Failure>, is_overdue: bool) -> bool {
    is_overdue || failure.is_some_and(|failure| matches!(failure.reason, Reason::Forbidden | Reason::ReferenceNotFound))
}

pub fn is_deleted_for(object: &Meta, time: Duration, now: Timestamp) -> bool {
    object.deleted.is_some_and(|since| now.duration_since(since).try_into().is_ok_and(|taken: Duration| taken >= time))
}

/// Whether a kubeconfig certainly leads to another cluster than the `recorded` one, so that nothing there is the App's.
///
/// Without both UIDs, another address may be the same cluster. The record and the owner annotations decide then.
pub fn is_another_cluster(reached: &ClusterId, recorded: &ClusterId) -> bool {
    reached.uid.is_some() && recorded.uid.is_some() && !reached.is(recorded)
}

/// Since when this hub has had `app`, in milliseconds since 1970. Of two hubs, the later one writes the record.
///
/// A generated App is as old as its AppSet `set`, which may make it again at any time.
pub fn held_since(app: &StoredApp, set: Option<&Meta>) -> i64 {
    let is_told = app.meta.annotations.contains_key(keys::TAKE_OVER_ANNOTATION);
    match set {
        Some(set) if is_told => set.held_since().max(app.meta.held_since()),
        Some(set) => set.held_since(),
        None if app.app_set().is_none() => app.meta.held_since(),
        None => 0,
    }
}

/// Whether `object` was recently told to take over on this hub. An annotation that a restore has copied does not count.
pub fn has_take_over_consent(object: &Meta, now: Timestamp) -> bool {
    object.told_to_take_over().filter(|told| now.duration_since(*told) < TAKE_OVER_CONSENT) > object.created
}
