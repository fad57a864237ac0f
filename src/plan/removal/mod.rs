//! The one decision on every removal of a set: targets that stop matching, the set's deletion, moves and mass prunes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::{RemovalAction::*, StaleReason::*};
use crate::api::{PendingRemoval, Removal, RemovalPolicy};
use crate::model::{deletion_token, token};

/// The time that `limit` counts uninstalls in, in milliseconds.
const WINDOW: i64 = 10 * 60 * 1000;
/// A burst is judged after this many times `after`, even if it goes on.
const MAX_BURST: i64 = 6;
/// A deleted set waits at most this long, in case a renamed copy of it is about to be created.
const DELETION_DELAY: i64 = 3000;

/// Something that a set has deployed and no longer wants.
#[derive(Clone, Debug, PartialEq)]
pub struct StaleTarget {
    /// No later target reuses this ID. `TARGET/PART` is a part of a target, which counts once however many parts it loses.
    pub id: String,
    pub cluster: String,
    pub reason: StaleReason,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StaleReason {
    /// Its cluster's targets could not be worked out, or the cluster must be left alone.
    Unknown,
    /// The target has stopped matching, or its App asks to move or to prune.
    Deselected,
    /// The target has stopped matching, and may share objects with a new target that has yet to deploy.
    Shared,
    /// As `Shared`, and the new target will not deploy without help.
    Blocked,
    /// Another owner has deployed the same objects, so the uninstall only removes owner annotations.
    Replaced,
    /// The target has not matched since the set came to this hub. Its Secret or labels may not be restored yet.
    NeverMatchedHere,
    /// The namespace that a selector matched has been deleted, or the uninstall has begun.
    NamespaceDeleted,
    /// Its Secret or Cluster does not exist.
    ClusterMissing,
    /// Its cluster is being deleted, or another App has taken over its location.
    NothingToUninstall,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RemovalAction {
    Keep,
    AwaitApproval,
    Uninstall,
    /// Drop the target, and leave its cluster untouched.
    Orphan,
}

/// The part of removal that survives a restart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Removals {
    /// When uninstalls were allowed without approval, and how many.
    recent: Vec<(i64, usize)>,
    /// Of those, the targets that have lost a part, and when they were counted.
    #[serde(rename = "wholes", skip_serializing_if = "BTreeMap::is_empty")]
    counted: BTreeMap<String, i64>,
    /// The stale targets whose removal has been allowed or approved.
    #[serde(rename = "cleared")]
    allowed: BTreeSet<String>,
    held: bool,
    /// The hold is for [`StaleReason::NeverMatchedHere`], however few targets that is.
    #[serde(rename = "suspected")]
    never_matched: bool,
    /// The hold is only for [`StaleReason::Blocked`].
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    blocked: bool,
    /// An edit has left the set with no target.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    emptied: bool,
    /// The set has lost all of its clusters, whatever others it has deployed to since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    elsewhere: bool,
    /// The most requests of Apps that the current hold has had.
    #[serde(rename = "heldRequests", skip_serializing_if = "Option::is_none")]
    held_requests: Option<usize>,
    /// Counts holds, so that a later one of the same targets has another token.
    holds: u64,
}

#[derive(Default)]
pub struct RemovalInputs<'a> {
    pub now: i64,
    pub seed: &'a str,
    /// The set's approval annotation.
    pub approval: Option<&'a str>,
    /// How many targets exist, wanted or not.
    pub existing: usize,
    /// The set has no target left, as far as its targets are known.
    pub is_empty: bool,
    /// The set has targets only on clusters where it has deployed nothing.
    pub has_only_new_clusters: bool,
    /// The set had targets before its last edit.
    pub is_edited: bool,
    /// New Apps are starting, which may take over what the stale targets have.
    pub settling: bool,
    /// For how long after the first stale target more are expected, as while Apps pick up a new commit one by one.
    pub batch_window: i64,
    /// How many of the targets are an App's own request to prune or to move.
    pub requests: usize,
    /// The set belongs to an instance, so what is within its own limit must be within its AppDefinition's too.
    pub asks_definition: bool,
    /// Set while the set is being deleted.
    pub deletion: Option<Deletion<'a>>,
}

impl<'a> RemovalInputs<'a> {
    /// For a set that is being deleted, and so loses all of its `existing` targets.
    pub fn of_deletion(deletion: Deletion<'a>, now: i64, approval: Option<&'a str>, existing: usize) -> Self {
        // The stored state may be gone, so tokens are seeded by the set's UID.
        let (seed, deletion) = (deletion.uid, Some(deletion));
        Self { now, seed, approval, existing, is_empty: true, deletion, ..Self::default() }
    }
}

#[derive(Clone, Copy)]
pub struct Deletion<'a> {
    pub uid: &'a str,
    /// Its namespace is being deleted too, and must not wait for anyone.
    pub with_namespace: bool,
}

/// Why a removal waits for approval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold {
    /// The Secrets or labels that selected some of the targets may not be restored on this hub yet.
    NeverMatchedHere,
    /// The targets are more than `limit` allows.
    Limit,
    /// An edit has left the set with no target.
    NoTarget,
    /// The set would lose all of its two or more clusters.
    AllClusters,
    /// The targets wait for new targets that will not deploy without help.
    Blocked,
}

impl Hold {
    pub fn describe(self, kind: &str, rules: &Removal) -> String {
        match self {
            Self::NeverMatchedHere => format!("some have not matched since the {kind} came to this hub"),
            Self::Limit => format!("removal.limit allows {} in ten minutes", rules.limit()),
            Self::NoTarget => format!("an edit has left the {kind} with no target"),
            Self::AllClusters => format!("those are all of the {kind}'s clusters"),
            Self::Blocked => "what may take over their objects is not deployed yet".into(),
        }
    }
}

#[derive(Debug, Default)]
pub struct Decision {
    /// For each stale target.
    pub actions: Vec<RemovalAction>,
    /// The token that releases the held targets.
    pub token: Option<String>,
    pub hold: Option<Hold>,
    /// The approval that the set asks its AppDefinition for.
    pub request: Option<String>,
    /// When to decide again.
    pub due: Option<i64>,
}

/// Since when each stale target has been in its state. A restart begins these times again, which only delays.
#[derive(Default)]
pub struct RemovalLimiter(BTreeMap<String, (StaleReason, i64)>);

impl RemovalLimiter {
    /// Since when the stale target's Secret or Cluster has been missing.
    pub fn missing_since(&self, id: &str) -> Option<i64> {
        self.0.get(id).filter(|(reason, _)| *reason == ClusterMissing).map(|(_, since)| *since)
    }

    /// Decides on `targets`. `state` must be stored before that is carried out.
    pub fn decide(
        &mut self,
        rules: &Removal,
        state: &mut Removals,
        targets: &[StaleTarget],
        inputs: &RemovalInputs,
    ) -> Decision {
        let (now, millis) = (inputs.now, |duration: Duration| duration.as_millis() as i64);
        let since = |StaleTarget { id, reason, .. }: &StaleTarget| {
            self.0.get(id).filter(|(old, _)| old == reason).map_or(now, |(_, since)| *since)
        };
        self.0 = targets.iter().map(|target| (target.id.clone(), (target.reason, since(target)))).collect();
        state.allowed.retain(|id| self.0.contains_key(id));
        let forget_at = |target: &StaleTarget| self.0[&target.id].1.saturating_add(millis(rules.forget_after()));

        let uninstalls = rules.policy != Some(RemovalPolicy::Orphan);
        let is_unwanted = |target: &StaleTarget| match target.reason {
            Deselected | NeverMatchedHere => true,
            Blocked => !uninstalls,
            // A deleted set wants nothing. The connection of a Secret lingers, for when both are deleted together.
            Unknown => inputs.deletion.is_some(),
            ClusterMissing => inputs.deletion.is_some() && now < forget_at(target),
            Shared | Replaced | NamespaceDeleted | NothingToUninstall => false,
        };
        let mut open: Vec<_> = targets.iter().filter(|target| !state.allowed.contains(&target.id)).collect();
        open.sort_by_key(|target| &target.id);
        let (waiting, mut delayed): (Vec<_>, Vec<_>) = open.into_iter().partition(|target| is_unwanted(target));
        delayed.retain(|target| matches!(target.reason, Shared | Blocked));
        state.emptied = inputs.is_empty && (inputs.is_edited || state.emptied) && !targets.is_empty();
        state.elsewhere =
            (inputs.has_only_new_clusters || state.elsewhere) && !(waiting.is_empty() && delayed.is_empty());

        let times = || waiting.iter().map(|target| self.0[&target.id].1);
        let (first, last) = (times().min().unwrap_or(now), times().max().unwrap_or(now));
        let after = match inputs.deletion {
            Some(deletion) if deletion.with_namespace => 0,
            Some(_) => millis(rules.after()).min(DELETION_DELAY),
            None => millis(rules.after()),
        };
        let batch_end = first.saturating_add(inputs.batch_window);
        let quiet = last.saturating_add(after).min(first.saturating_add(after.saturating_mul(MAX_BURST)));
        let hold =
            state.hold(rules, &waiting, &delayed, inputs).filter(|_| uninstalls && (state.held || batch_end <= now));
        let deletion_token = inputs.deletion.map(|deletion| deletion_token(deletion.uid));
        let must_ask = inputs.asks_definition && uninstalls && hold.is_none() && !waiting.is_empty();
        let request = must_ask.then(|| token("request", waiting.iter().map(|target| target.id.as_str())));
        let request = request.map(|token| format!("{}{token}", PendingRemoval::TARGETS));
        let mut decision =
            Decision { request: request.filter(|id| inputs.approval != Some(id)), ..Decision::default() };

        // The approval of a deletion is given beforehand, and so does not cover what turns out to be blocked.
        let mut held: Vec<&StaleTarget> = Vec::new();
        match hold {
            _ if deletion_token.is_some() && inputs.approval == deletion_token.as_deref() => state.allow(&waiting),
            Some(_) => held.extend(&waiting),
            None if waiting.is_empty() => {}
            None if now < quiet.max(batch_end) => decision.due = Some(quiet.max(batch_end)),
            None if inputs.settling || decision.request.is_some() => {}
            None => state.allow_within_limit(&waiting, uninstalls, now),
        }
        let hold = hold.filter(|_| !held.is_empty());
        let deletion_token = deletion_token.filter(|_| hold.is_some());
        held.extend(delayed.iter().filter(|target| target.reason == Blocked));
        if !held.is_empty() {
            (state.held, state.never_matched, state.blocked) =
                (true, hold == Some(Hold::NeverMatchedHere), hold.is_none());
            let (count, ids) = (state.holds.to_string(), held.iter().map(|target| target.id.as_str()));
            let token =
                deletion_token.unwrap_or_else(|| token(inputs.seed, ["removal", &count].into_iter().chain(ids)));
            if inputs.approval == Some(&token) {
                state.allow(&std::mem::take(&mut held));
            } else {
                (decision.token, decision.hold) = (Some(token), hold.or(Some(Hold::Blocked)));
            }
        }
        if decision.hold == Some(Hold::Limit) && inputs.requests > 0 {
            state.held_requests = state.held_requests.max(Some(inputs.requests));
        }
        // A restart that has yet to find the held targets again must not change their token.
        if state.held && decision.token.is_none() && !(waiting.is_empty() && inputs.settling) {
            (state.held, state.never_matched, state.blocked, state.holds) = (false, false, false, state.holds + 1);
            state.held_requests = None;
        }

        let held: BTreeSet<_> = held.into_iter().map(|target| &target.id).collect();
        let removal = if uninstalls { Uninstall } else { Orphan };
        for target in targets {
            let may_go = state.allowed.contains(&target.id) && !inputs.settling;
            if target.reason == ClusterMissing && now < forget_at(target) {
                decision.due = decision.due.into_iter().chain([forget_at(target)]).min();
            }
            decision.actions.push(match target.reason {
                _ if held.contains(&target.id) && inputs.deletion.is_some_and(|it| it.with_namespace) => Orphan,
                _ if held.contains(&target.id) => AwaitApproval,
                ClusterMissing if forget_at(target) <= now => Orphan,
                NothingToUninstall => Orphan,
                Replaced => Uninstall,
                NamespaceDeleted => removal,
                Blocked if may_go => removal,
                _ if may_go && is_unwanted(target) => removal,
                _ => Keep,
            });
        }
        decision
    }
}

impl Removals {
    /// Whether there is a hold for more than [`StaleReason::Blocked`] targets.
    pub fn is_held(&self) -> bool {
        self.held && !self.blocked
    }

    /// Why the uninstall of `waiting` needs approval, if it does. `delayed` may follow once a new target has deployed.
    fn hold(
        &self,
        rules: &Removal,
        waiting: &[&StaleTarget],
        delayed: &[&StaleTarget],
        inputs: &RemovalInputs,
    ) -> Option<Hold> {
        // What is held stays held, however long ago the uninstalls before it were.
        let counts = |at: &i64| self.is_held() || inputs.now - at < WINDOW;
        let recent: usize = self.recent.iter().filter(|(at, _)| counts(at)).map(|(_, count)| count).sum();
        let is_counted = |id: &str| target_of_part(id).and_then(|target| self.counted.get(target)).is_some_and(counts);
        // Apps take up a correction one by one, and the last few must not pass for a removal within the limit.
        let withdrawn =
            self.held_requests.filter(|_| inputs.requests > 0).map_or(0, |held| held.saturating_sub(inputs.requests));
        let further = withdrawn + waiting.iter().filter(|target| !is_counted(&target.id)).count();
        // While new targets are starting, it is not known yet whether there will be none.
        let loses_all = rules.limit.is_none() && (inputs.is_empty || self.elsewhere) && (self.held || !inputs.settling);
        match waiting {
            [] => None,
            _ if self.never_matched || waiting.iter().any(|target| target.reason == NeverMatchedHere) => {
                Some(Hold::NeverMatchedHere)
            }
            _ if recent + further > rules.limit().of(inputs.existing + recent) => Some(Hold::Limit),
            _ if loses_all && self.emptied => Some(Hold::NoTarget),
            [one, others @ ..] => (loses_all && others.iter().chain(delayed).any(|other| other.cluster != one.cluster))
                .then_some(Hold::AllClusters),
        }
    }

    fn allow(&mut self, targets: &[&StaleTarget]) {
        self.allowed.extend(targets.iter().map(|target| target.id.clone()));
    }

    /// Allows `targets` without approval. If that `uninstalls` them, they count towards the limit.
    fn allow_within_limit(&mut self, targets: &[&StaleTarget], uninstalls: bool, now: i64) {
        self.recent.retain(|(at, _)| now - at < WINDOW);
        self.counted.retain(|_, at| now - *at < WINDOW);
        let mut is_further = |id: &str| {
            target_of_part(id).is_none_or(|target| {
                !self.counted.contains_key(target) && self.counted.insert(target.into(), now).is_none()
            })
        };
        let further = targets.iter().filter(|target| uninstalls && is_further(&target.id)).count();
        self.recent.extend((further > 0).then_some((now, further)));
        self.allow(targets);
    }
}

/// Tells whether an edit is what has left a set with no target.
pub struct Edits(Option<i64>);

impl Edits {
    /// `generation` is the last one that is known to have had targets.
    pub fn since(generation: Option<i64>) -> Self {
        Self(generation)
    }

    /// Records the state at one reconcile, and returns [`RemovalInputs::is_edited`].
    pub fn observe(&mut self, generation: i64, is_empty: bool, is_known: bool) -> bool {
        let is_edited = self.0.is_some_and(|last| last != generation);
        if !is_empty {
            self.0 = Some(generation);
        } else if is_known {
            self.0 = None;
        }
        is_edited
    }
}

fn target_of_part(id: &str) -> Option<&str> {
    id.split_once('/').map(|(target, _)| target)
}

#[cfg(test)]
mod tests;
