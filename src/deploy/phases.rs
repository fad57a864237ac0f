//! The deploy of one revision, phase by phase: first hooks, objects with the hooks of their waves, last hooks, pruning.

use std::collections::{HashMap, HashSet};
use std::{iter::repeat, sync::Arc};

use tokio::time::Instant;

use super::helm_release::BY_HELM;
use super::hooks::{Hooks, Stage};
use super::object_set::{ObjectSet, StepEnd, Turn};
use super::prune::Pruner;
use super::record::history::{Operation, Phase};
use super::{DeployTarget, Options, Planned, Record, RemovalDecision, Revision, StepResult};
use crate::api::{PendingRemoval, Reason};
use crate::cluster::{Inbox, Subscription};
use crate::error::{Failure, Result};
use crate::model::{ObjectKey, ObjectRef};
use crate::plan::prune::{self, PruneCause};

/// The revision that is deployed on the target, or is being deployed.
pub(super) struct ActiveDeploy {
    pub number: u32,
    pub revision: Arc<Revision>,
    pub objects: ObjectSet,
    pub warnings: Vec<String>,
    /// A prune that waits for the AppSet.
    pub held: Option<PendingRemoval>,
    /// The kept data that has been checked. Each object is watched, in case it is deleted or annotated for deletion.
    kept: HashMap<ObjectKey, Option<Subscription>>,
    /// The versions of versioned objects, and the generated names of hooks, that are not to be pruned.
    retained: HashSet<ObjectKey>,
    all_hooks: Vec<Planned>,
    hooks: Hooks,
    pruner: Option<Pruner>,
    /// Whether the objects that change rules delete before the applies are gone.
    is_way_clear: bool,
}

impl ActiveDeploy {
    pub(super) fn new(
        number: u32,
        revision: Arc<Revision>,
        mut objects: ObjectSet,
        all_hooks: Vec<Planned>,
        hooks: Hooks,
        retained: HashSet<ObjectKey>,
        warnings: Vec<String>,
    ) -> Self {
        objects.set_turns(repeat(Turn::Held));
        let (held, kept, pruner) = (None, HashMap::new(), None);
        Self {
            number,
            revision,
            objects,
            warnings,
            held,
            kept,
            retained,
            all_hooks,
            hooks,
            pruner,
            is_way_clear: false,
        }
    }

    /// Takes the run as far as it goes now, short of pruning. The result counts only with [`StepEnd::Idle`].
    pub(super) async fn step(
        &mut self,
        target: &DeployTarget,
        options: &Options,
        record: &mut Record,
    ) -> Result<(StepEnd, StepResult)> {
        if phase(record) == Phase::Preparing {
            match self.clear_the_way(target, record).await? {
                StepResult::Done => {}
                result => return Ok((StepEnd::Idle, result)),
            }
            let has_hooks = self.hooks.first(Stage::First).is_some();
            if has_hooks && let Some(unfinished) = self.run_among_objects(Stage::First, target, options, record).await?
            {
                return Ok(unfinished);
            }
            record.history.enter(Phase::Applying);
            if has_hooks {
                record.save(target).await?;
            }
        }
        while let Some(wave) = self.hooks.next_wave(record).filter(|_| phase(record) == Phase::Applying) {
            if let Some(unfinished) = self.run_among_objects(wave, target, options, record).await? {
                return Ok(unfinished);
            }
        }
        self.objects.set_turns(repeat(Turn::Now));
        let end = self.objects.step(target, options, record).await?;
        let mut result = self.objects.result(options);
        if end != StepEnd::Idle || !self.objects.is_applied() {
            return Ok((end, result));
        }
        if phase(record) == Phase::Applying {
            record.history.enter(Phase::Applied);
        }
        if phase(record) == Phase::Applied {
            if result != StepResult::Done && !self.hooks.is_under_way(Stage::Last) {
                return Ok((end, self.name_waiting_hook(result)));
            }
            match self.hooks.step(Stage::Last, target, &options.checks, record).await? {
                StepResult::Done => {
                    record.history.enter(Phase::Finished);
                    self.hooks.finish(record);
                }
                unfinished => result = unfinished,
            }
        }
        Ok((end, result))
    }

    /// Deletes the objects that a change rule deletes before the applies.
    async fn clear_the_way(&mut self, target: &DeployTarget, record: &mut Record) -> Result<StepResult> {
        if !self.is_way_clear && self.pruner.is_none() {
            let wanted: Vec<_> = self.objects.planned().map(Planned::node).collect();
            let mut pruner = Pruner::before(&wanted, self.stale(record), target).await?;
            if !pruner.is_empty() {
                let Some(cause) = self.ask_to_prune(target, record) else {
                    return Ok(StepResult::Waiting("its AppSet to allow a prune that must come first".into()));
                };
                pruner.cause = cause;
            }
            self.pruner = Some(pruner);
        }
        if let Some(pruner) = &mut self.pruner {
            match pruner.step(target, record).await? {
                StepResult::Done => (self.pruner, self.is_way_clear) = (None, true),
                result => return Ok(result),
            }
        }
        Ok(StepResult::Done)
    }

    /// Applies the objects that come before the hooks of `stage`, and runs those hooks. `None` once they have succeeded.
    async fn run_among_objects(
        &mut self,
        stage: Stage,
        target: &DeployTarget,
        options: &Options,
        record: &mut Record,
    ) -> Result<Option<(StepEnd, StepResult)>> {
        let is_install = record.history.run.is_some_and(|run| run.operation == Operation::Install);
        let turns = self.hooks.turns(stage, is_install, &self.objects.with_waves());
        self.objects.set_turns(turns);
        let end = Box::pin(self.objects.step(target, options, record)).await?;
        if end != StepEnd::Idle || !(self.objects.is_ready_for_hooks(options) || self.hooks.is_under_way(stage)) {
            return Ok(Some((end, self.objects.result(options))));
        }
        let result = self.hooks.step(stage, target, &options.checks, record).await?;
        Ok((result != StepResult::Done).then_some((end, result)))
    }

    /// Adds the hook that waits for the objects to their `result`, since their Pods may in turn wait for that hook.
    fn name_waiting_hook(&self, result: StepResult) -> StepResult {
        let Some(hook) = self.hooks.first(Stage::Last) else { return result };
        let hint =
            |why| format!("{why}; the {hook} runs once the objects are ready, so if they need it, set `wait: false`");
        match result {
            StepResult::Waiting(why) => StepResult::Waiting(hint(why)),
            StepResult::Failed(Failure { reason: Reason::Unhealthy, message }) => {
                StepResult::Failed(Failure::new(Reason::Unhealthy, hint(message)))
            }
            result => result,
        }
    }

    /// Runs the hooks for a deploy that `has_failed`. A failure after the deploy has finished has no hooks.
    pub(super) async fn handle_failure(
        &mut self,
        has_failed: bool,
        target: &DeployTarget,
        options: &Options,
        record: &mut Record,
    ) -> Result<()> {
        self.hooks.handle_failure(has_failed && phase(record) != Phase::Finished, target, options, record).await
    }

    pub(super) fn is_handling_failure(&self) -> bool {
        self.hooks.is_handling_failure()
    }

    /// How the objects that the revision no longer has may be removed. `None` while the AppSet holds the prune.
    fn ask_to_prune(&mut self, target: &DeployTarget, record: &Record) -> Option<PruneCause> {
        let (history, stale) = (&record.history, self.stale(record));
        let request = record.inventory.mass_prune(&stale, history.objects_before.unwrap_or_default()).zip(history.run);
        let request =
            request.map(|((prefix, action), run)| PendingRemoval { id: format!("{prefix}{}", run.id), action });
        let decision = request.as_ref().map_or(RemovalDecision::Delete, |it| target.host.removal_decision(it));
        self.held = request.filter(|_| decision == RemovalDecision::Wait);
        match decision {
            RemovalDecision::Wait => None,
            RemovalDecision::Delete => Some(PruneCause::Prune),
            RemovalDecision::Orphan => Some(PruneCause::Orphan),
        }
    }

    /// Deletes what the revision no longer has. `inbox` receives the watch events of kept data.
    pub(super) async fn prune(
        &mut self,
        target: &DeployTarget,
        options: &Options,
        record: &mut Record,
        inbox: &Arc<Inbox>,
    ) -> Result<StepResult> {
        if self.pruner.is_none() {
            let Some(cause) = self.ask_to_prune(target, record) else { return Ok(StepResult::Done) };
            let (changed, mut stale) = (inbox.take(), self.stale(record));
            let is_due = |key: &ObjectKey| changed.contains_key(key) || !self.kept.contains_key(key);
            stale.extend(record.inventory.refs(|key, entry| entry.kept.is_some() && is_due(key)));
            self.pruner = (!stale.is_empty()).then(|| Pruner::new(cause, stale, self.objects.uids()));
        }
        let Some(pruner) = &mut self.pruner else {
            record.history.objects_before = None;
            return Ok(StepResult::Done);
        };
        let unready: Vec<_> = self.objects.unready(options).map(Planned::node).collect();
        if let Some(why) = pruner.held_by(&unready, target).await? {
            return Ok(StepResult::Waiting(why));
        }
        let result = pruner.step(target, record).await?;
        if result == StepResult::Done {
            (self.pruner, record.history.objects_before) = (None, None);
            self.watch_kept(target, record, inbox).await;
        }
        Ok(result)
    }

    async fn watch_kept(&mut self, target: &DeployTarget, record: &Record, inbox: &Arc<Inbox>) {
        self.kept.retain(|key, _| record.inventory.0.contains_key(key));
        let unwatched = record.inventory.refs(|key, entry| entry.kept.is_some() && !self.kept.contains_key(key));
        for ObjectRef { key, api_version } in unwatched {
            let resource = target.api.resource_in_group(&api_version, &key.kind).await.ok().flatten();
            let subscription = resource.map(|resource| target.api.subscribe(&resource, &key, inbox));
            subscription.iter().for_each(Subscription::follow);
            self.kept.insert(key, subscription);
        }
    }

    /// Gives up the stale objects that another owner has claimed. Two Apps that swap objects would otherwise deadlock.
    pub(super) async fn hand_over(&self, target: &DeployTarget, record: &mut Record) -> Result<()> {
        Pruner::claimed(self.stale(record), target).await?.step(target, record).await.map(drop)
    }

    /// What the revision no longer has, apart from the data that is kept.
    pub(super) fn stale(&self, record: &Record) -> Vec<ObjectRef> {
        let mut stale = stale(&self.revision, &self.retained, self.objects.planned().chain(&self.all_hooks), record);
        stale.retain(|object| record.inventory.0[&object.key].kept.is_none());
        stale
    }

    /// Makes the next step retry whatever has failed. With `all`, it also checks every other object again.
    pub(super) fn reset_backoff(&mut self, all: bool) {
        self.objects.reset_backoff(all);
        self.hooks.reset_backoff();
        self.pruner.iter_mut().for_each(|pruner| pruner.requeue_at = None);
    }

    /// When to step again if no watch event comes first.
    pub(super) fn requeue_at(&self, options: &Options) -> Option<Instant> {
        let (objects, hooks) = (self.objects.requeue_at(options), self.hooks.requeue_at());
        [objects, hooks, self.pruner.as_ref().and_then(|pruner| pruner.requeue_at)].into_iter().flatten().min()
    }
}

fn phase(record: &Record) -> Phase {
    record.history.run.map_or(Phase::Finished, |run| run.phase)
}

/// The objects that the record lists and that a revision, whose objects and hooks are `planned`, no longer has.
pub(super) fn stale<'a>(
    revision: &Revision,
    retained: &HashSet<ObjectKey>,
    planned: impl Iterator<Item = &'a Planned>,
    record: &Record,
) -> Vec<ObjectRef> {
    // A rollback from a takeover leaves the objects that only Helm's release had.
    let is_rollback = record.history.run.is_some_and(|run| run.operation == Operation::Rollback);
    let is_spared =
        |applied: Option<&str>| is_rollback && revision.contents.release.is_none() && applied == Some(BY_HELM);
    let unwanted = record
        .inventory
        .refs(|key, entry| entry.wanted.is_none() && !retained.contains(key) && !is_spared(entry.applied.as_deref()));
    let undiscovered = planned.filter(|planned| planned.resource.is_none()).map(|planned| &planned.key);
    prune::stale(unwanted, undiscovered, revision.contents.helm, revision.contents.patch)
}
