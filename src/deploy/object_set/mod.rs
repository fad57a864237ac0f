//! The objects of the deployed revision: applying them in order, then following their health and drift.

mod object;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, stream};
use tokio::time::Instant;

use self::object::TrackedObject;
use super::apply::shared_object::SharedObject;
use super::apply::sync_object::{ObjectSync, SyncOutcome, Synced, Task};
use super::order::{Gate, Graph};
use super::{DeployTarget, DriftReport, Health, Inventory, Options, Planned, REQUESTS_PER_APP, Record, Role};
use super::{StepResult, change_set, drift::Drift};
use crate::api::Reason;
use crate::cluster::{Inbox, Subscription};
use crate::error::{Failure, Result};
use crate::model::{Metadata, ObjectKey};

#[derive(PartialEq)]
pub(super) enum StepEnd {
    /// Nothing more can be done now.
    Idle,
    /// A kind has appeared, so the plan is out of date.
    Replan,
    /// The record has gone, because the namespace or the whole cluster was recreated.
    RecordGone,
}

/// When an object is applied, relative to the hooks that run next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Turn {
    /// The hooks need the object, so it is applied whatever else it would wait for, and must be ready.
    Early,
    /// The object must be ready before the hooks start.
    Before,
    /// The object must be applied before the hooks start, if there are any.
    Now,
    /// The object is left alone until the hooks have succeeded.
    Held,
}

pub(super) struct ObjectSet {
    items: Box<[TrackedObject]>,
    positions: HashMap<ObjectKey, usize>,
    graph: Graph,
    inbox: Arc<Inbox>,
    /// An object has gone missing, and the record has not been looked for since.
    must_check_record: bool,
}

impl ObjectSet {
    /// An object that `previous` knows to be in sync needs no request.
    pub(super) fn new(
        objects: Vec<Planned>,
        graph: Graph,
        target: &DeployTarget,
        inbox: &Arc<Inbox>,
        record: &Record,
        previous: Option<Self>,
    ) -> Self {
        let previous = previous.into_iter().flat_map(|objects| objects.items.into_vec());
        let mut previous: HashMap<_, _> = previous.map(|item| (item.planned.key.clone(), item)).collect();
        let item = |planned: Planned| {
            let entry = record.inventory.0.get(&planned.key);
            let entry = entry.filter(|entry| entry.applied.as_ref() == Some(&planned.summary().content));
            // Subscribing comes before applying, so that no event of a running watch is missed.
            let watched = planned.resource.as_ref().filter(|_| planned.summary().kapp.role == Role::Owned);
            let subscription = watched.map(|resource| target.api.subscribe(resource, &planned.key, inbox));
            let baseline = entry.and_then(|entry| entry.baseline.as_ref());
            let is_in_sync = |old: &TrackedObject| {
                (&old.planned.resource, &old.planned.kapp_rules) == (&planned.resource, &planned.kapp_rules)
                    && old.task.is_none()
                    && old.seen.as_ref().is_some_and(|seen| Some(&seen.fingerprint) == baseline)
            };
            let task = if record.history.is_applied() && entry.is_some() { Task::Check } else { Task::Deploy };
            let shared = SharedObject::of(target, &planned);
            match previous.remove(&planned.key).filter(is_in_sync) {
                Some(old) => TrackedObject { planned, subscription, shared, ..old },
                None => TrackedObject { shared, ..TrackedObject::new(planned, subscription, task) },
            }
        };
        let items: Box<[_]> = objects.into_iter().map(item).collect();
        let positions = items.iter().enumerate().map(|(index, item)| (item.planned.key.clone(), index)).collect();
        Self { items, positions, graph, inbox: inbox.clone(), must_check_record: false }
    }

    /// Makes the next step retry the failed objects. With `all`, it also checks every other object again.
    pub(super) fn reset_backoff(&mut self, all: bool) {
        for item in &mut self.items {
            item.not_before = None;
            if all {
                item.task.get_or_insert(Task::Check);
                item.drift = Drift::default();
            }
        }
    }

    /// Each object, with the wave in which it is applied.
    pub(super) fn with_waves(&self) -> Vec<(&Planned, i64)> {
        self.planned().enumerate().map(|(index, planned)| (planned, self.graph.wave(index))).collect()
    }

    /// `turns` is in the order of [`Self::planned`].
    pub(super) fn set_turns(&mut self, turns: impl IntoIterator<Item = Turn>) {
        self.items.iter_mut().zip(turns).for_each(|(item, turn)| item.turn = turn);
    }

    pub(super) fn is_ready_for_hooks(&self, options: &Options) -> bool {
        self.items.iter().all(|item| match item.turn {
            Turn::Early | Turn::Before => item.gate(options) == Gate::Passed,
            Turn::Now => item.task != Some(Task::Deploy),
            Turn::Held => true,
        })
    }

    /// Does all that can be done now. Only an outage is returned as an error. Any other error is kept with its object.
    pub async fn step(&mut self, target: &DeployTarget, options: &Options, record: &mut Record) -> Result<StepEnd> {
        loop {
            for (key, observation) in self.inbox.take() {
                if let (Some(&index), Some(entry)) = (self.positions.get(&key), record.inventory.0.get_mut(&key)) {
                    self.must_check_record |= self.items[index].observe(&observation, entry, target, options);
                }
            }
            if self.must_check_record && !record.still_exists(target).await? {
                return Ok(StepEnd::RecordGone);
            }
            self.must_check_record = false;

            let syncs = self.due(options, &record.inventory);
            if syncs.is_empty() {
                return Ok(StepEnd::Idle);
            }
            record.verify(target).await?;
            let Record { inventory, history, .. } = record;
            let deployed = history.deployed_set_revision();
            let (set_revision, changes) = (deployed.as_deref(), &mut history.changes);
            let run = |(index, sync): (usize, ObjectSync)| async move {
                let memory = sync.planned.summary().memory;
                (index, target.with_object(memory, Box::pin(sync.run(target, options, set_revision))).await)
            };
            let mut results = stream::iter(syncs).map(run).buffer_unordered(REQUESTS_PER_APP);
            let (mut replan, mut done) = (false, Vec::new());
            while let Some((index, result)) = results.next().await {
                let item = &mut self.items[index];
                match result {
                    Err(error) if error.failure.is_outage() => {
                        self.follow(&done);
                        return Err(error.failure);
                    }
                    Err(error) => {
                        // The object's namespace may have gone, and the record with it.
                        self.must_check_record |= error.is_missing_object;
                        done.extend((error.failure.reason == Reason::OwnershipConflict).then_some((index, None)));
                        item.back_off(error, options);
                    }
                    Ok(Synced { outcome: SyncOutcome::Discovered, .. }) => replan = true,
                    Ok(synced) => {
                        let mut written = None;
                        if let SyncOutcome::Deployed(Some(op)) = synced.outcome {
                            let version = synced.live.as_ref().and_then(|live| live.resource_version().parse().ok());
                            written = version.filter(|version| *version > 0);
                            changes.add(op, &item.planned.key);
                            target.host.changed(op, &item.planned.key);
                        }
                        let entry = item.settle(synced, target, options);
                        if item.planned.summary().kapp.role == Role::Owned {
                            inventory.0.insert(item.planned.key.clone(), entry);
                        }
                        done.push((index, written));
                    }
                }
            }
            self.follow(&done);
            if replan {
                return Ok(StepEnd::Replan);
            }
        }
    }

    /// Starts watches after a batch, from the resourceVersions of its writes or from a list that shows its objects.
    fn follow(&self, done: &[(usize, Option<u64>)]) {
        let watched = |&(index, written): &(usize, _)| Some((self.items[index].subscription.as_ref()?, written));
        Subscription::follow_all(done.iter().filter_map(watched));
    }

    /// Watches every synced object, for when a step was dropped between a batch and the start of its watches.
    pub(super) fn follow_settled(&self) {
        let settled = self.items.iter().filter(|item| item.task.is_none());
        settled.filter_map(|item| item.subscription.as_ref()).for_each(Subscription::follow);
    }

    /// For each object, whether it has a task that nothing but time holds back.
    fn unblocked(&self, options: &Options) -> Vec<bool> {
        if self.is_applied() {
            return self.items.iter().map(|item| item.task.is_some() && item.turn != Turn::Held).collect();
        }
        let gate = |item: &TrackedObject| match item.gate(options) {
            Gate::Pending if item.turn == Turn::Held => Gate::Stuck,
            gate => gate,
        };
        let open = self.graph.open(&self.items.iter().map(gate).collect::<Vec<_>>());
        let is_unblocked = |(item, open): (&TrackedObject, bool)| match item.turn {
            Turn::Early => item.task.is_some(),
            Turn::Before | Turn::Now => item.task.is_some_and(|task| open || task == Task::Check),
            Turn::Held => false,
        };
        self.items.iter().zip(open).map(is_unblocked).collect()
    }

    /// The syncs of the earliest stage that has any due.
    fn due(&self, options: &Options, inventory: &Inventory) -> Vec<(usize, ObjectSync)> {
        let (now, unblocked) = (Instant::now(), self.unblocked(options));
        let due = (0..self.items.len())
            .filter(|index| unblocked[*index] && self.items[*index].not_before.is_none_or(|at| at <= now));
        let stage = due.clone().map(|index| self.graph.stage(index)).min();
        let sync = |index: usize| {
            let item = &self.items[index];
            let sync = ObjectSync {
                task: item.task?,
                planned: item.planned.clone(),
                entry: inventory.0.get(&item.planned.key).cloned().unwrap_or_default(),
                remembered: item.seen.as_ref().map(|seen| seen.policy).unwrap_or_default(),
                interrupted: item.interrupted,
                shared: item.shared.clone(),
                throttled: item.drift.held_until(now).is_some(),
            };
            Some((index, sync))
        };
        due.filter(|index| Some(self.graph.stage(*index)) == stage).filter_map(sync).collect()
    }

    pub(super) fn is_applied(&self) -> bool {
        self.items.iter().all(|item| item.task != Some(Task::Deploy))
    }

    pub(super) fn result(&self, options: &Options) -> StepResult {
        let (mut failures, mut waits, mut blocked) = (Vec::new(), Vec::new(), Vec::new());
        for item in self.items.iter().filter(|item| item.turn != Turn::Held) {
            let key = &item.planned.key;
            match (&item.retry, &item.health) {
                (Some(retry), _) if retry.error.is_transient => waits.push(retry.error.failure.message.clone()),
                (Some(retry), _) => failures.push(retry.error.failure.clone()),
                _ if item.task == Some(Task::Deploy) => blocked.push(key),
                _ if !item.is_awaited(options) => {}
                (_, Health::Failed(why)) => failures.push(Failure::new(Reason::Unhealthy, format!("{key}: {why}"))),
                (_, Health::Waiting(why)) => waits.push(format!("{key}: {why}")),
                (_, Health::Ready) => {}
            }
        }
        let blocked = blocked.into_iter().map(|key| format!("{key}: it waits for earlier objects"));
        StepResult::of(&failures, waits.into_iter().chain(blocked))
    }

    /// When to step again if no watch event comes first.
    pub(super) fn requeue_at(&self, options: &Options) -> Option<Instant> {
        let (now, items) = (Instant::now(), self.items.iter().zip(self.unblocked(options)));
        let retries = items.filter_map(|(item, unblocked)| item.not_before.filter(|_| unblocked));
        retries.chain(self.items.iter().filter_map(|item| item.drift.persistent_until(now))).min()
    }

    /// The highest number of permanent errors in a row that any object has had.
    pub(super) fn attempts(&self) -> u32 {
        self.items.iter().map(TrackedObject::refusals).max().unwrap_or(0)
    }

    pub(super) fn drift(&self) -> DriftReport {
        DriftReport::of(self.items.iter().map(|item| &item.drift), Instant::now())
    }

    pub(super) fn inspection(&self) -> String {
        static REFUSED: Health = Health::Failed(String::new());
        let health = self.items.iter().map(|item| if item.refusals() > 0 { &REFUSED } else { &item.health });
        change_set::inspection(self.planned().map(|planned| &planned.key).zip(health))
    }

    pub(super) fn planned(&self) -> impl Iterator<Item = &Planned> {
        self.items.iter().map(|item| &item.planned)
    }

    /// The objects whose dependants must still wait.
    pub(super) fn unready(&self, options: &Options) -> impl Iterator<Item = &Planned> {
        self.items.iter().filter(|item| item.gate(options) != Gate::Passed).map(|item| &item.planned)
    }

    pub(super) fn uids(&self) -> HashSet<String> {
        self.items.iter().filter_map(|item| Some(item.seen.as_ref()?.uid.clone())).collect()
    }
}
