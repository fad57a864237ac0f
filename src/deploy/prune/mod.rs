//! Removing objects that the inventory lists, for a prune or an uninstall. `plan::prune` decides on each object.
//!
//! An object leaves the inventory only once it is gone or no longer ours. Data that a prune keeps stays listed.

pub(crate) mod action;
pub(crate) mod data;
mod emptiness;
pub(crate) mod passwords;
pub(crate) mod preexisting;

use std::{collections::HashSet, time::Duration};

use futures::{StreamExt, stream};
use serde_json::json;
use tokio::time::Instant;

use self::action::{LiveObject, PruneContext, find};
use self::data::DataCheck;
use super::order::{self, Change, Gate, Graph, Node, Rules};
use super::{DeployTarget, InventoryEntry, MAX_CONFLICT_RETRIES, Op, REQUESTS_PER_APP, Record, SECRET, StepResult};
use super::{health, join_limited, siblings};
use crate::api::Reason;
use crate::error::{Failure, Result};
use crate::manifest::Weight;
use crate::model::{CRD, Metadata, ObjectKey, ObjectRef};
use crate::plan::prune::{PruneAction, PruneCause, data::is_custom};
use crate::util::Backoff;

struct PruneItem {
    object: ObjectRef,
    rules: Rules,
    /// The live object, if it was read a moment ago.
    found: Option<LiveObject>,
    /// The memory that a large CRD takes. `found` then has only its metadata, and the attempt reads it again.
    memory: usize,
    /// The object did not exist when all objects were first read.
    is_absent: bool,
    /// `None` until the object has been tried.
    result: Option<StepResult>,
}

/// The deletion of a set of objects, in order.
pub(super) struct Pruner {
    pub cause: PruneCause,
    items: Vec<PruneItem>,
    graph: Option<Graph>,
    /// The UIDs of objects that this App has deployed anew from another location.
    redeployed: HashSet<String>,
    /// Whether objects of the revision are not ready, so that those with `PruneLast=true` stay for now.
    holds_last: bool,
    backoff: Backoff,
    pub requeue_at: Option<Instant>,
}

impl Pruner {
    pub(super) fn new(cause: PruneCause, refs: Vec<ObjectRef>, redeployed: HashSet<String>) -> Self {
        let item = |object| PruneItem {
            object,
            rules: Rules::default(),
            found: None,
            memory: 0,
            is_absent: false,
            result: None,
        };
        let backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(10));
        Self {
            cause,
            items: refs.into_iter().map(item).collect(),
            graph: None,
            redeployed,
            holds_last: false,
            backoff,
            requeue_at: None,
        }
    }

    /// A pruner for just the objects of `stale` that a change rule deletes before the applies.
    pub(super) async fn before(wanted: &[Node<'_>], stale: Vec<ObjectRef>, target: &DeployTarget) -> Result<Self> {
        let mut pruner = Self::new(PruneCause::Prune, stale, HashSet::new());
        pruner.read_all(target).await?;
        let mut first = order::tied(wanted, &pruner.nodes(), true).into_iter();
        pruner.items.retain(|_| first.next() == Some(true));
        Ok(pruner)
    }

    /// A pruner for just the objects of `stale` that another owner has claimed. Pruning hands them over.
    pub(super) async fn claimed(stale: Vec<ObjectRef>, target: &DeployTarget) -> Result<Self> {
        let mut pruner = Self::new(PruneCause::Prune, stale, HashSet::new());
        pruner.read_all(target).await?;
        let is_claimed = |found: &LiveObject| target.owner.others_on(&found.live).iter().any(|(_, other)| other.claim);
        pruner.items.retain(|item| item.found.as_ref().is_some_and(is_claimed));
        Ok(pruner)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// Says which deletion waits until one of `unready` is ready, if nothing else is to be pruned meanwhile.
    pub(super) async fn held_by(&mut self, unready: &[Node<'_>], target: &DeployTarget) -> Result<Option<String>> {
        self.holds_last = !unready.is_empty();
        if unready.is_empty() {
            return Ok(None);
        }
        self.graph = Some(self.take_graph(target).await?);
        let tied = order::tied(unready, &self.nodes(), false);
        let held = self.items.iter().zip(tied).find(|(item, tied)| *tied && item.result.is_none());
        let held = held.map(|(item, _)| format!("the deletion of {}: a change rule holds it back", item.object.key));
        let mut open = self.items.iter().filter(|item| !item.is_done());
        let last = open.clone().next().filter(|_| open.all(|item| item.rules.prune_last));
        let held = held.or(last.map(|item| format!("the deletion of {}: it has PruneLast=true", item.object.key)));
        if held.is_some() {
            (self.requeue_at, self.graph) = (None, None);
            self.items.iter_mut().for_each(|item| item.found = None);
        }
        Ok(held)
    }

    async fn take_graph(&mut self, target: &DeployTarget) -> Result<Graph> {
        if let Some(graph) = self.graph.take() {
            return Ok(graph);
        }
        self.read_all(target).await?;
        Graph::new(&self.nodes(), Change::Delete)
    }

    fn nodes(&self) -> Vec<Node<'_>> {
        self.items.iter().map(|item| Node(&item.object.key, &item.rules)).collect()
    }

    /// Reads every object, since their annotations give the order. An unreadable object fails later, when it is due.
    async fn read_all(&mut self, target: &DeployTarget) -> Result<()> {
        let results =
            join_limited(self.items.iter().map(|item| find_for_ordering(target, &item.object)).collect()).await;
        let has_secret = self.items.iter().any(|item| item.object.key.group_kind() == SECRET);
        for (item, result) in self.items.iter_mut().zip(results) {
            // Only the live custom resource tells whether its data needs one of the Secrets.
            let is_needed = has_secret && is_custom(&item.object.key);
            match result {
                Ok(Some((rules, found, memory))) => {
                    (item.rules, item.found, item.memory) = (rules, Some(found), memory)
                }
                Ok(None) => (item.is_absent, item.result) = (true, Some(StepResult::Done)),
                Err(failure) if failure.is_outage() => return Err(failure),
                Err(failure) if is_needed && failure.reason != Reason::Forbidden => return Err(failure),
                Err(_) => {}
            }
            item.rules.prune_last &= self.cause == PruneCause::Prune;
        }
        Ok(())
    }

    /// Deletes the objects that are due, and takes them out of the record's inventory.
    pub(super) async fn step(&mut self, target: &DeployTarget, record: &mut Record) -> Result<StepResult> {
        if self.requeue_at.is_some_and(|at| at > Instant::now()) {
            return Ok(self.result());
        }
        let open: HashSet<_> = self.items.iter().filter(|it| !it.is_done()).map(|it| it.object.key.clone()).collect();
        if !open.is_empty() {
            record.verify(target).await?;
        }
        // Two siblings that uninstall at once must not each leave a shared object to the other.
        let shared =
            open.iter().any(|key| key.namespace != target.namespace) || !siblings::concerned(target, &open).is_empty();
        let _lock =
            if shared && target.owner.is_set() { Some(target.host.sibling_lock().lock_owned().await) } else { None };
        let for_sibling = siblings::still_listed(target, &open).await?;

        let pruned = self.prune_in_order(target, record, &for_sibling).await;
        self.items.iter_mut().for_each(|item| item.found = None);
        pruned?;
        let result = self.result();
        self.requeue_at = (result != StepResult::Done).then(|| Instant::now() + self.backoff.delay());
        Ok(result)
    }

    /// Prunes each object when it is due, or leaves it to a sibling if it is in `for_sibling`.
    async fn prune_in_order(
        &mut self,
        target: &DeployTarget,
        record: &mut Record,
        for_sibling: &HashSet<ObjectKey>,
    ) -> Result<()> {
        let (graph, data) = (self.take_graph(target).await?, DataCheck::default());
        let found = self.items.iter().filter_map(|item| item.found.as_ref()).map(|found| (&found.key, &found.live));
        let found = found.filter(|(_, live)| target.owner.annotation_or_kept_on(live).is_some()).collect();
        let leaving = self.items.iter().map(|item| &item.object.key).collect();
        let is_changed = passwords::record_needed(target, &data, &leaving, &found, &mut record.inventory).await?;
        if is_changed && record.uid.is_some() {
            // The workloads are deleted first, and afterwards only the record tells which Secrets they used.
            record.save(target).await?;
        }
        for item in self.items.iter().filter(|item| item.is_absent) {
            record_outcome(record, &item.object.key, PruneOutcome::Left(Op::Delete), false);
        }
        let (mut tried, created) = (vec![false; self.items.len()], record.created.clone());
        loop {
            // A stage is over only when its objects are gone, since their finalizers may need later objects.
            let gate = |item: &PruneItem| if item.is_done() { Gate::Passed } else { Gate::Pending };
            let gates: Vec<_> = self.items.iter().map(gate).collect();
            let open = graph.open(&gates);
            let is_for_sibling = |index: &usize| {
                open[*index] && gates[*index] != Gate::Passed && for_sibling.contains(&self.items[*index].object.key)
            };
            let left: Vec<_> = (0..self.items.len()).filter(is_for_sibling).collect();
            if !left.is_empty() {
                self.leave_to_sibling(&left, target, record).await?;
                continue;
            }
            let context = &PruneContext::new(target, self.cause, &data, created.as_deref());
            let mut attempts = Vec::new();
            for (index, item) in self.items.iter_mut().enumerate() {
                let is_held = self.holds_last && item.rules.prune_last;
                if open[index] && !is_held && !item.is_done() && !std::mem::replace(&mut tried[index], true) {
                    let mut attempt = PruneAttempt {
                        entry: record.inventory.0.get(&item.object.key).cloned().unwrap_or_default(),
                        is_recorded: record.uid.is_some(),
                        object: item.object.clone(),
                        redeployed: &self.redeployed,
                        is_written: false,
                    };
                    let memory = item.memory;
                    let found = item.found.take().filter(|_| memory == 0);
                    let run = async move {
                        let result = target.with_object(memory, Box::pin(attempt.run(context, found))).await;
                        (index, result, attempt.is_written)
                    };
                    attempts.push(run);
                }
            }
            if attempts.is_empty() {
                self.graph = Some(graph);
                return Ok(());
            }
            let results: Vec<_> = stream::iter(attempts).buffer_unordered(REQUESTS_PER_APP).collect().await;
            for (index, result, is_written) in results {
                let item = &mut self.items[index];
                item.result = Some(match result {
                    Ok(outcome) => record_outcome(record, &item.object.key, outcome, is_written),
                    Err(failure) if failure.is_outage() => return Err(failure),
                    Err(failure) => StepResult::Failed(failure),
                });
                if item.is_done() {
                    self.backoff.reset();
                }
            }
        }
    }

    /// The objects count as done only once the record is saved, or the sibling might in turn leave them to us.
    async fn leave_to_sibling(&mut self, indices: &[usize], target: &DeployTarget, record: &mut Record) -> Result<()> {
        for index in indices {
            record.inventory.0.remove(&self.items[*index].object.key);
        }
        if record.uid.is_some() {
            record.save(target).await?;
        }
        indices.iter().for_each(|index| self.items[*index].result = Some(StepResult::Done));
        Ok(())
    }

    fn result(&self) -> StepResult {
        let (mut failures, mut waits, mut untried) = (Vec::new(), Vec::new(), Vec::new());
        for PruneItem { object: ObjectRef { key, .. }, result, .. } in &self.items {
            match result {
                Some(StepResult::Failed(failure)) => failures.push(failure.clone()),
                Some(StepResult::Waiting(why)) => waits.push(format!("the deletion of {key}: {why}")),
                Some(StepResult::Done) => {}
                None => untried.push(format!("the deletion of {key}")),
            }
        }
        StepResult::of(&failures, waits.into_iter().chain(untried))
    }
}

/// The live object with its rules. Of a large CRD it gives only the metadata, and the memory that the whole takes.
async fn find_for_ordering(target: &DeployTarget, object: &ObjectRef) -> Result<Option<(Rules, LiveObject, usize)>> {
    const LARGE: usize = 256 << 10;
    let Some(mut found) = find(target, object).await? else { return Ok(None) };
    let rules = Rules::of(&found.live).unwrap_or_default();
    let memory =
        (object.key.group_kind() == CRD).then(|| Weight::of(&found.live).memory).filter(|memory| *memory > LARGE);
    if memory.is_some() {
        found.live = json!({"metadata": found.live["metadata"].take()});
    }
    Ok(Some((rules, found, memory.unwrap_or(0))))
}

impl PruneItem {
    fn is_done(&self) -> bool {
        self.result == Some(StepResult::Done)
    }
}

enum PruneOutcome {
    /// The object is gone or no longer ours, through this attempt or an earlier one that was interrupted.
    Left(Op),
    /// The object is not this App's to remove.
    Foreign,
    /// The object stays for the sake of data, for this reason.
    Kept(String),
    /// The object has been deleted, and the text says what holds it up.
    Terminating(String),
}

/// Enters an outcome into the inventory and the run's changes. `is_written` says that this very attempt caused it.
fn record_outcome(record: &mut Record, key: &ObjectKey, outcome: PruneOutcome, is_written: bool) -> StepResult {
    let Record { inventory, history, .. } = record;
    // The baseline goes when the change is recorded, so a change is recorded once even if its attempt was dropped.
    let is_unrecorded = inventory.0.get_mut(key).is_some_and(|entry| entry.baseline.take().is_some()) || is_written;
    let (op, result) = match outcome {
        PruneOutcome::Terminating(why) => (Some(Op::Delete), StepResult::Waiting(why)),
        PruneOutcome::Kept(why) => {
            inventory.0.entry(key.clone()).and_modify(|entry| (entry.applied, entry.kept) = (None, Some(why)));
            (Some(Op::Orphan), StepResult::Done)
        }
        PruneOutcome::Left(op) => (inventory.0.remove(key).map(|_| op), StepResult::Done),
        PruneOutcome::Foreign => (inventory.0.remove(key).and(None), StepResult::Done),
    };
    op.filter(|_| is_unrecorded).into_iter().for_each(|op| history.changes.add(op, key));
    result
}

struct PruneAttempt<'a> {
    object: ObjectRef,
    entry: InventoryEntry,
    /// Without a record there is only the recorded location, which does not say what was applied.
    is_recorded: bool,
    redeployed: &'a HashSet<String>,
    is_written: bool,
}

impl PruneAttempt<'_> {
    async fn run(&mut self, context: &PruneContext<'_>, mut found: Option<LiveObject>) -> Result<PruneOutcome> {
        let (target, key) = (context.target, &self.object.key);
        let was_never_applied = self.is_recorded && self.entry.applied.is_none();
        for _ in 0..MAX_CONFLICT_RETRIES {
            if found.is_none() {
                found = match find(target, &self.object).await {
                    // Otherwise one object that the identity may not touch would block the App for ever.
                    Err(failure) if failure.reason == Reason::Forbidden && was_never_applied => {
                        let message = format!("{key} is not known to have been applied, and is left: {failure}");
                        target.host.event("Forgotten", message);
                        return Ok(PruneOutcome::Foreign);
                    }
                    found => found?,
                };
            }
            let Some(found) = found.take() else { return Ok(PruneOutcome::Left(Op::Delete)) };
            let live = &found.live;
            if self.redeployed.contains(live.uid()) {
                return Ok(PruneOutcome::Foreign);
            }
            let Some(annotation) = target.owner.annotation_or_kept_on(live) else {
                return Ok(PruneOutcome::Left(Op::Orphan));
            };
            if live.is_terminating() && target.owner.others_on(live).is_empty() {
                return Ok(PruneOutcome::Terminating(health::terminating(live)));
            }
            let action = context.decide(&found, &annotation, &self.entry).await?;
            let is_done = match context.carry_out(&action, &found, &annotation, &self.entry).await {
                Ok(is_done) => is_done,
                Err(error) if error.is(409) || error.is_not_found() => continue,
                Err(error) => {
                    let error = error.without_secrets_of([live]);
                    return Err(error.failure(Reason::DeleteFailed, format!("deleting {key}")));
                }
            };
            let op = if action == PruneAction::Delete { Op::Delete } else { Op::Orphan };
            if self.entry.kept.is_none() || op == Op::Delete {
                self.is_written = true;
                target.host.changed(op, key);
                let why = action.reason().filter(|_| !matches!(action, PruneAction::Shared(_)));
                why.into_iter().for_each(|why| target.host.event("Kept", format!("{key} stays: {why}")));
            }
            match action {
                PruneAction::KeepData(why) => return Ok(PruneOutcome::Kept(why)),
                _ if is_done => return Ok(PruneOutcome::Left(op)),
                _ => {}
            }
        }
        Err(Failure::new(Reason::DeleteFailed, format!("deleting {key}: it keeps changing")))
    }
}
