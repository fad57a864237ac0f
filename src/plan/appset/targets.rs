//! The table of an AppSet's targets: what each should have, what it has, and how that is going.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::observed::{ActiveRevision, Freshness, Observed, ObservedCluster};
use super::rollout::{self, Contact, CurrentRevision, DesiredRevision, TargetHealth};
use super::{ExpandedTarget, counts::TargetState};
use crate::api::{AppSpec, Member, Outcome, Reason, TargetFailure, keys};
use crate::error::{Failure, Result};
use crate::model::{ClusterPhase, StoredApp, SyncState};
use crate::plan::{Cluster, ClusterKey};

/// A target in one revision, and the digest of its App. `None` if the App cannot be generated from that revision now.
type Candidate<'a> = Option<(&'a ExpandedTarget, String)>;

/// A target. On a cluster whose targets are not known, each existing App has a row instead, or else the cluster has.
pub struct TargetRow<'a> {
    pub key: &'a ClusterKey,
    pub cluster: &'a Cluster,
    /// The App's name. Empty in a cluster's own row.
    pub name: &'a str,
    pub namespace: Option<&'a str>,
    pub app: Option<&'a Arc<StoredApp>>,
    /// `None` on a cluster whose targets are not known.
    pub target: Option<&'a ExpandedTarget>,
    pub wanted: Candidate<'a>,
    pub good: Candidate<'a>,
    pub rollout: rollout::RolloutTarget,
    pub state: TargetState,
    /// Whether the App has applied the wanted revision.
    pub updated: bool,
    /// What the rollout gives the target now. `None` leaves its App as it is.
    pub desired: Option<DesiredRevision>,
}

#[derive(Default)]
pub struct TargetTable<'a> {
    pub rows: Vec<TargetRow<'a>>,
    /// The Apps on clusters that have gone or stopped matching. Until they are removed, their stages are not empty.
    pub departed: Vec<rollout::RolloutTarget>,
    /// A cluster has yet to say which targets it has.
    pub is_partial: bool,
}

impl TargetRow<'_> {
    /// The App's condition `PersistentDrift`, else its `Drifted`.
    pub fn drift(&self) -> Option<&Condition> {
        keys::DRIFT_CONDITIONS.into_iter().rev().find_map(|kind| self.app?.status.summary.condition(kind))
    }

    /// Names the target in status.
    pub fn describe(&self) -> TargetFailure {
        let namespace = self.namespace.or_else(|| self.app?.namespace_label()).map(str::to_owned);
        let app = self.app.map(|app| app.meta.name.clone());
        TargetFailure { cluster: self.cluster.name().into(), namespace, app, ..TargetFailure::default() }
    }
}

impl Observed {
    pub(super) fn target_table(&self) -> TargetTable<'_> {
        let mut table = TargetTable::default();
        for (key, cluster) in &self.clusters {
            let apps = self.apps.get(key).map_or(&[][..], Vec::as_slice);
            let Some(Ok(wanted)) = &cluster.wanted else {
                self.add_unknown_rows(key, apps, &mut table);
                continue;
            };
            let apps: HashMap<_, _> = apps.iter().map(|app| (&app.meta.name, app)).collect();
            let row = |(name, target): (_, _)| self.row((key, cluster), name, target, apps.get(name).copied());
            table.rows.extend(wanted.targets.iter().map(row));
            // Namespaces that cannot be listed are a failure even where the cluster answers, or has no target so far.
            let needs_unknown_row = match cluster.freshness {
                Freshness::Current => false,
                Freshness::Listing => wanted.targets.is_empty(),
                Freshness::Failed(_) => wanted.targets.is_empty() || cluster.reachable.is_ok(),
            };
            if needs_unknown_row {
                self.add_unknown_rows(key, &[], &mut table);
            }
        }
        let mut present: HashSet<_> = table.rows.iter().map(|row| row.key).collect();
        present.extend(self.clusters.iter().filter(|(_, cluster)| cluster.is_certain()).map(|(key, _)| key));
        let departed = self.apps.iter().filter(|(key, _)| !present.contains(key)).flat_map(|(_, apps)| apps);
        let departed = departed.filter(|app| app.meta.deleted.is_none());
        table.departed = departed.map(|app| self.as_last_written(app, TargetHealth::Unavailable)).collect();
        table
    }

    /// Whether there may be more targets than `table` has.
    pub(super) fn is_partial(&self, table: &TargetTable) -> bool {
        table.is_partial || self.is_arriving || matches!(self.cluster_api, Some(SyncState::Failed(_)))
    }

    fn as_last_written(&self, app: &StoredApp, health: TargetHealth) -> rollout::RolloutTarget {
        let (member, id) = (app.member.as_ref(), target_id(&app.meta.name));
        let own = self.rules.find(member.and_then(|member| member.stage.as_deref()));
        let stage = (0..own).find(|stage| self.state.covers.has_taken(self.rules.name(*stage), id)).unwrap_or(own);
        let has = self.revision_by_number(member.and_then(|member| member.revision));
        rollout::RolloutTarget { id, stage, has, health, contact: Contact::Unknown, ..Default::default() }
    }

    /// Adds rows for a cluster whose targets are not known: its `apps`, or else one for the cluster.
    fn add_unknown_rows<'a>(&'a self, key: &'a ClusterKey, apps: &'a [Arc<StoredApp>], table: &mut TargetTable<'a>) {
        let cluster = &self.clusters[key];
        let failure = match (&cluster.wanted, &cluster.freshness) {
            (Some(Err(failure)), _) | (_, Freshness::Failed(failure)) => Some(failure),
            _ => None,
        };
        let state = match cluster.phase {
            // These Apps are counted as stale.
            _ if cluster.has_lost_its_secret() && !apps.is_empty() => return,
            ClusterPhase::Provisioning => TargetState::Provisioning,
            ClusterPhase::Paused | ClusterPhase::Deleting => TargetState::Paused,
            ClusterPhase::Running => missing_app_state(cluster, failure),
        };
        let health = if state == TargetState::Progressing { TargetHealth::Pending } else { TargetHealth::Unavailable };
        table.is_partial |= health == TargetHealth::Pending;
        let stage = self.as_set().stage_of(&cluster.facts);
        let unknown = rollout::RolloutTarget { stage, health, ..Default::default() };
        for app in apps.iter().map(Some).chain(apps.is_empty().then_some(None)) {
            let last = app.map_or(unknown, |app| self.as_last_written(app, health));
            table.rows.push(TargetRow {
                key,
                cluster: &cluster.facts,
                name: app.map_or("", |app| &app.meta.name),
                namespace: None,
                app,
                target: None,
                wanted: None,
                good: None,
                // The App's stage may have been renamed since it was written.
                rollout: rollout::RolloutTarget {
                    stage: last.stage.min(stage),
                    contact: contact(cluster, app),
                    ..last
                },
                state: state.clone(),
                updated: false,
                desired: None,
            });
        }
    }

    fn row<'a>(
        &self,
        (key, cluster): (&'a ClusterKey, &'a ObservedCluster),
        name: &'a String,
        target: &'a ExpandedTarget,
        app: Option<&'a Arc<StoredApp>>,
    ) -> TargetRow<'a> {
        let revisions = &self.revisions;
        // `None` while an input is being looked up.
        let candidate = |revision: &ActiveRevision, target: &'a ExpandedTarget| -> Option<Result<_>> {
            // An App's record says which inputs had keys. A new App has no record, and would deploy without their values.
            let is_new = app.is_none() && self.state.deleted_apps.locations(name).is_none();
            let mut inputs = target.summary.iter().filter(|_| is_new).flat_map(|summary| &summary.inputs);
            if let Some(failure) = inputs.find_map(|input| self.emptied_inputs.get(input)) {
                return Some(Err(failure.clone()));
            }
            let pins = revision.as_template().revision.map(|(_, pins)| pins);
            match target.summary.as_ref().map(|summary| summary.digest(pins)) {
                Ok(Ok(digest)) => Some(Ok((target, digest))),
                Ok(Err(input)) => self.input_errors.get(input).cloned().map(Err),
                Err(failure) => Some(Err(failure.clone())),
            }
        };
        let generated = candidate(&revisions.wanted, target);
        let wanted = generated.clone().and_then(Result::ok);
        let good_target = cluster.good.iter().flatten().find_map(|good| good.targets.get(name));
        let good = match revisions.good.as_ref().zip(good_target) {
            Some((revision, target)) => candidate(revision, target).and_then(Result::ok),
            None => wanted.clone().filter(|_| revisions.wanted.number() == self.state.history.good),
        };

        let unconfirmed = self.unconfirmed.get(name);
        let member = unconfirmed.map(|(member, _)| member).or_else(|| app?.member.as_ref());
        let has = member.map_or(CurrentRevision::Nothing, |member| self.current_revision(member, &wanted, &good));
        let is_current = member.is_some_and(|member| is_written_from(member, &wanted));
        let is_pinned_by_hand = |app: &StoredApp| {
            app.spec.as_ref().is_ok_and(|spec| spec.is_pinned())
                && !target.summary.as_ref().is_ok_and(|summary| summary.pins_app)
        };
        let (state, applied) = match (unconfirmed, app) {
            (Some((_, Some(error))), _) => (TargetState::Failed(error.clone()), false),
            (_, Some(app)) if is_pinned_by_hand(app) => (TargetState::Paused, false),
            (None, Some(app)) if app.meta.deleted.is_none() => (TargetState::of(app), has_applied(app)),
            _ => (TargetState::Progressing, false),
        };
        let health = match cluster.reachable {
            Err(_) => TargetHealth::Unavailable,
            Ok(false) => TargetHealth::Pending,
            _ if generated.is_none() => TargetHealth::Pending,
            // The App has the wanted revision by number, and can no longer be generated from it.
            _ if has == CurrentRevision::Wanted && wanted.is_none() => TargetHealth::Idle,
            _ if has == CurrentRevision::Wanted && !is_current => TargetHealth::Progressing,
            _ => health(&state, app),
        };
        let state = match (&generated, state) {
            (Some(Err(failure)), _) => missing_app_state(cluster, Some(failure)),
            (_, TargetState::Ready) if !is_current => TargetState::Progressing,
            (_, TargetState::Progressing) if app.is_none() => missing_app_state(cluster, None),
            (_, state) => state,
        };
        let (id, mut covers) = (target_id(name), target.covers.iter().map(|(stage, _)| *stage));
        let cover = covers.find(|stage| self.state.covers.has_taken(self.rules.name(*stage), id));
        let rollout = rollout::RolloutTarget {
            id,
            stage: cover.unwrap_or(target.stage),
            other_stage: cover.map(|_| covers.next().unwrap_or(target.stage)),
            has,
            is_rolled_back: member.and_then(|member| member.revision).is_some_and(|it| self.was_rolled_back(it)),
            health,
            contact: contact(cluster, app),
            can_have_wanted: wanted.is_some(),
            can_have_good: good.is_some(),
            unaffected: wanted.as_ref().zip(good.as_ref()).is_some_and(|(wanted, good)| wanted.1 == good.1),
            newcomer: member.map_or(good.is_some(), |it| it.newcomer && !app.is_some_and(|app| app.was_healthy())),
            blocked_until: app
                .filter(|_| (has, health) == (CurrentRevision::Wanted, TargetHealth::Idle))
                .and_then(|app| blocked_until(app)),
            ..Default::default()
        };
        let (cluster, updated) = (&cluster.facts, applied && is_current);
        let namespace = target.key.namespace.as_deref().or(cluster.default_namespace.as_deref());
        let target = Some(target);
        TargetRow { key, cluster, name, namespace, app, target, wanted, good, rollout, state, updated, desired: None }
    }

    fn current_revision(&self, member: &Member, wanted: &Candidate, good: &Candidate) -> CurrentRevision {
        let number = self.revisions.wanted.number();
        let good_was_last = self.revisions.good.as_ref().and_then(|good| Some(good.number()? + 1)) == number;
        // The AppSet has only just begun to roll out revisions, and this one merely pins what the App has.
        let only_pins = |candidate: &Candidate| {
            let unpinned = |(target, _): &(&ExpandedTarget, String)| target.summary.as_ref().ok()?.digest(None).ok();
            member.revision.is_none() && candidate.as_ref().and_then(unpinned).as_ref() == Some(&member.digest)
        };
        match () {
            () if is_written_from(member, wanted) => CurrentRevision::Wanted,
            () if is_written_from(member, good) && member.revision != number => CurrentRevision::Good,
            () if only_pins(good) && good_was_last => CurrentRevision::Good,
            () if only_pins(wanted) => CurrentRevision::Wanted,
            () => self.revision_by_number(member.revision),
        }
    }

    /// For an App that was written with `revision`, and differs from what that revision would give now.
    fn revision_by_number(&self, revision: Option<u32>) -> CurrentRevision {
        let history = &self.state.history;
        match revision {
            _ if revision == self.revisions.wanted.number() => CurrentRevision::Wanted,
            Some(_) if revision == history.good => CurrentRevision::Good,
            Some(number) if revision < history.good || self.was_rolled_back(number) => CurrentRevision::OlderThanGood,
            _ => CurrentRevision::NewerThanGood,
        }
    }

    fn was_rolled_back(&self, revision: u32) -> bool {
        self.state.history.entry(revision).is_some_and(|entry| entry.outcome == Outcome::Failed)
    }
}

pub(super) fn is_written_from(member: &Member, candidate: &Candidate) -> bool {
    candidate.as_ref().is_some_and(|(_, digest)| *digest == member.digest)
}

/// A generated App's name ends in a hash of its target.
pub(super) fn target_id(name: &str) -> u64 {
    name.rsplit('-').next().and_then(|hash| u64::from_str_radix(hash, 16).ok()).unwrap_or_default()
}

fn has_applied(app: &StoredApp) -> bool {
    use Reason::*;
    app.status.deploy.is_some() && matches!(app.ready_reason(), Some(Succeeded | Progressing | Timeout | Unhealthy))
}

/// Only a failure that the revision may have caused counts against the revision.
fn health(state: &TargetState, app: Option<&Arc<StoredApp>>) -> TargetHealth {
    // The kubeconfig Secret is the only reference that an App on a remote cluster needs before it fetches.
    let lacks_kubeconfig = app.is_some_and(|app| app.secret().is_some() && app.status.fetch.is_none());
    match state {
        TargetState::Ready => TargetHealth::Ready,
        TargetState::Paused | TargetState::Blocked => TargetHealth::Idle,
        TargetState::Progressing | TargetState::Provisioning => TargetHealth::Progressing,
        TargetState::Failed(failure) => match failure.reason {
            Reason::DuplicateTarget | Reason::Superseded => TargetHealth::Idle,
            // The AppSet has fetched this very revision, so the source is having trouble now.
            Reason::HubError | Reason::FetchFailed => TargetHealth::Progressing,
            Reason::ClusterUnreachable | Reason::Unauthorized | Reason::InvalidKubeconfig => TargetHealth::Unavailable,
            Reason::ReferenceNotFound if lacks_kubeconfig => TargetHealth::Unavailable,
            _ => TargetHealth::Failed,
        },
    }
}

/// A cluster that rejects the credentials is silent too, since the revision may have taken them away.
fn contact(cluster: &ObservedCluster, app: Option<&Arc<StoredApp>>) -> Contact {
    let is_cut_off = || app.is_some_and(|it| health(&TargetState::of(it), app) == TargetHealth::Unavailable);
    match cluster.reachable {
        _ if cluster.phase == ClusterPhase::Deleting => Contact::Fine,
        Ok(false) => Contact::Unknown,
        Ok(true) if !is_cut_off() => Contact::Fine,
        _ => Contact::Silent(timeout(app.map(|app| &**app))),
    }
}

/// If such Apps made room for the next, a whole stage would deploy at once when their dependency becomes ready.
fn blocked_until(app: &StoredApp) -> Option<i64> {
    let ready = app.ready_condition().filter(|_| app.has_reason(Reason::DependencyNotReady) && app.was_healthy())?;
    Some(ready.last_transition_time.0.as_millisecond().saturating_add(timeout(Some(app))))
}

fn timeout(app: Option<&StoredApp>) -> i64 {
    app.and_then(|app| app.spec.as_deref().ok()).map_or(AppSpec::DEFAULT_TIMEOUT, AppSpec::timeout).as_millis() as i64
}

/// Why a target has no App. An expression may fail only because the cluster has not answered yet.
fn missing_app_state(cluster: &ObservedCluster, failure: Option<&Failure>) -> TargetState {
    let lacks_facts = cluster.facts.version.is_none() && cluster.reachable != Ok(true);
    let failure = failure.filter(|failure| !(lacks_facts && failure.reason == Reason::ExpressionFailed));
    failure.or(cluster.reachable.as_ref().err()).cloned().map_or(TargetState::Progressing, TargetState::Failed)
}
