//! Helm's and Argo CD's hooks, for one deploy or one uninstall.
//!
//! Helm's hooks run one at a time, and Argo CD's a wave at a time. How each has ended is stored in the record before
//! its object may go, so a hook that has succeeded does not run again, even after a restart.

mod annotations;
mod schedule;
mod task;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use self::task::Task;
pub(super) use self::{
    annotations::Hook, annotations::is_argo_run, schedule::Stage, schedule::of_event, schedule::predict, task::IN_PLACE,
};
use super::apply::ApplyError;
use super::health::{Check, Health};
use super::{DeployTarget, Options, Planned, Record, StepResult, object_set::Turn, record::history::Run};
use crate::api::Reason;
use crate::error::{Failure, Result};
use crate::util::{Backoff, earliest};

/// How long after a failure a hook is checked, or run, again.
const FAILED_HOOK_DELAY: Duration = Duration::from_secs(30);
const SYNC_FAIL_POLL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum HookState {
    /// The hook is about to be created.
    Pending,
    Started,
    Failed,
    Succeeded,
    /// The hook has succeeded, and its delete policy removes it.
    Removed,
    /// The hook has succeeded, and is removed because of a failure. It is created again if the deploy goes on.
    Undone,
}

pub(super) struct Hooks {
    /// In the order in which they start.
    tasks: Vec<Task>,
    /// The stage that was stepped last, and its result.
    latest: Option<(Stage, StepResult)>,
    backoff: Backoff,
    requeue_at: Option<Instant>,
    sync_fail: SyncFail,
}

#[derive(Clone, Copy)]
enum SyncFail {
    NotBegun,
    Running { deadline: Instant, requeue_at: Instant },
    Ended,
}

impl Hooks {
    /// The hooks among `all` that belong to a deploy.
    pub(super) fn of_run(all: &[Planned], run: Run, target: &DeployTarget) -> Result<Self> {
        let is_hook = |planned: &&Planned| run.has_argo_hooks || (planned.is_from_chart() && planned.hook().is_helm);
        let all: Vec<_> = all.iter().filter(is_hook).cloned().collect();
        Self::new(&all, &[&run.operation.events()[..], &["SyncFail"]].concat(), run.id, target)
    }

    /// The hooks among `all` that run for `events`. `run` tells their objects from those that an earlier run left.
    pub(super) fn new(all: &[Planned], events: &[&str], run: i64, target: &DeployTarget) -> Result<Self> {
        let mut tasks: Vec<Task> = Vec::new();
        for event in events {
            for planned in of_event(all, event) {
                let Some((stage, event)) = planned.hook().stage(event) else { continue };
                // Helm runs two hooks of one name in turn.
                let run = match tasks.iter().filter(|it| it.event == event && it.planned.key == planned.key).count() {
                    0 => format!("{event}-{run}"),
                    earlier => format!("{event}-{run}-{earlier}"),
                };
                tasks.push(Task::new(planned, (stage, event), run, target)?);
            }
        }
        let backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(3));
        Ok(Self { tasks, latest: None, backoff, requeue_at: None, sync_fail: SyncFail::NotBegun })
    }

    fn of(&self, stage: Stage) -> impl Iterator<Item = &Task> {
        self.tasks.iter().filter(move |task| task.stage == stage)
    }

    /// The event and object of the first hook of `stage`, if it has any.
    pub(super) fn first(&self, stage: Stage) -> Option<String> {
        self.of(stage).next().map(Task::title)
    }

    /// The earliest sync wave whose hooks have not all succeeded.
    pub(super) fn next_wave(&self, record: &Record) -> Option<Stage> {
        let open = self.tasks.iter().filter(|task| !has_succeeded(task, record));
        open.map(|task| task.stage).find(|stage| matches!(stage, Stage::Wave(_)))
    }

    /// When each of `objects` is applied, relative to the hooks of `stage`.
    pub(super) fn turns(&self, stage: Stage, is_install: bool, objects: &[(&Planned, i64)]) -> Vec<Turn> {
        let hooks: Vec<_> = self.of(stage).map(|task| &task.planned).collect();
        schedule::turns(stage, is_install, &hooks, objects)
    }

    /// Whether `stage` has been stepped. It then goes on even if the objects that it has waited for turn unready.
    pub(super) fn is_under_way(&self, stage: Stage) -> bool {
        self.latest.as_ref().is_some_and(|(latest, _)| *latest == stage)
    }

    /// Notes in the record that `stage` has begun.
    pub(super) fn begin(&mut self, stage: Stage, record: &mut Record) {
        for task in self.tasks.iter_mut().filter(|task| task.stage == stage) {
            if task.state(record).is_none() {
                task.set_state(record, HookState::Pending);
            }
        }
    }

    pub(super) fn has_begun(&self, stage: Stage, record: &Record) -> bool {
        self.of(stage).any(|task| task.state(record).is_some())
    }

    /// Runs the hooks of `stage` until one of them has to be waited for.
    pub(super) async fn step(
        &mut self,
        stage: Stage,
        target: &DeployTarget,
        checks: &[Check],
        record: &mut Record,
    ) -> Result<StepResult> {
        match &self.latest {
            Some((latest, result)) if *latest == stage && self.requeue_at > Some(Instant::now()) => {
                return Ok(result.clone());
            }
            _ => self.requeue_at = None,
        }
        let result = Box::pin(self.run_stage(stage, target, checks, record)).await?;
        self.requeue_at = match result {
            StepResult::Done => None,
            StepResult::Waiting(_) => Some(Instant::now() + self.backoff.delay()),
            StepResult::Failed(_) => Some(Instant::now() + FAILED_HOOK_DELAY),
        };
        self.latest = Some((stage, result.clone()));
        Ok(result)
    }

    /// Runs the `SyncFail` hooks once the deploy `has_failed`, for at most its timeout. Then `HookFailed` is carried out.
    pub(super) async fn handle_failure(
        &mut self,
        has_failed: bool,
        target: &DeployTarget,
        options: &Options,
        record: &mut Record,
    ) -> Result<()> {
        let now = Instant::now();
        if has_failed && matches!(self.sync_fail, SyncFail::NotBegun) {
            self.sync_fail = SyncFail::Running { deadline: now + options.timeout, requeue_at: now };
        }
        if let SyncFail::Running { deadline, requeue_at } = self.sync_fail
            && requeue_at <= now
        {
            self.sync_fail = match Box::pin(self.run_stage(Stage::Failure, target, &options.checks, record)).await? {
                StepResult::Done => SyncFail::Ended,
                StepResult::Waiting(_) if now < deadline => {
                    SyncFail::Running { deadline, requeue_at: Instant::now() + SYNC_FAIL_POLL }
                }
                StepResult::Waiting(message) | StepResult::Failed(Failure { message, .. }) => {
                    target.host.event("HookFailed", message);
                    SyncFail::Ended
                }
            };
        }
        // After a timeout a hook may still be running, and need the others.
        let is_running = self.tasks.iter().any(|task| task.state(record) == Some(HookState::Started));
        if has_failed && !is_running && !self.is_handling_failure() {
            self.mark(record, HookState::Undone, |_, hook| !hook.is_helm && hook.deletes.on_failure);
            Box::pin(self.tidy(target, record)).await?;
        }
        Ok(())
    }

    pub(super) fn is_handling_failure(&self) -> bool {
        matches!(self.sync_fail, SyncFail::Running { .. })
    }

    /// Forgets the hooks of a deploy that has finished.
    pub(super) fn finish(&mut self, record: &mut Record) {
        (self.tasks, self.requeue_at, self.sync_fail) = (Vec::new(), None, SyncFail::Ended);
        record.history.hooks.clear();
    }

    /// Makes the next step check or run a failed hook again.
    pub(super) fn reset_backoff(&mut self) {
        self.requeue_at = None;
    }

    pub(super) fn requeue_at(&self) -> Option<Instant> {
        match self.sync_fail {
            SyncFail::Running { requeue_at, .. } => earliest(self.requeue_at, Some(requeue_at)),
            _ => self.requeue_at,
        }
    }

    async fn run_stage(
        &mut self,
        stage: Stage,
        target: &DeployTarget,
        checks: &[Check],
        record: &mut Record,
    ) -> Result<StepResult> {
        for batch in self.batches(stage) {
            let result = self.run_batch(&batch, target, checks, record).await?;
            if matches!(result, StepResult::Waiting(_)) {
                return Ok(result);
            }
            if batch.iter().any(|index| self.tasks[*index].state(record) == Some(HookState::Failed)) {
                self.mark(record, HookState::Undone, |of, hook| of == stage && hook.is_helm && hook.deletes.on_success);
            }
            self.tidy(target, record).await?;
            if result != StepResult::Done {
                return Ok(result);
            }
        }
        // A later hook may need an earlier one's account. So Helm deletes hooks when their event is over, and Argo CD
        // when the whole sync is.
        self.mark(record, HookState::Removed, |of, hook| {
            hook.deletes.on_success
                && match stage {
                    Stage::Last => of == stage || !hook.is_helm,
                    Stage::First | Stage::Wave(_) => of == stage && hook.is_helm,
                    Stage::Failure | Stage::PreDelete | Stage::PostDelete => of == stage,
                }
        });
        self.tidy(target, record).await?;
        Ok(StepResult::Done)
    }

    /// The tasks of `stage`, grouped into those that run together.
    fn batches(&self, stage: Stage) -> Vec<Vec<usize>> {
        let indices: Vec<_> = (0..self.tasks.len()).filter(|index| self.tasks[*index].stage == stage).collect();
        let wave = |index: usize| Some(self.tasks[index].planned.hook()).filter(|it| !it.is_helm).map(|it| it.weight);
        indices.chunk_by(|a, b| wave(*a).is_some() && wave(*a) == wave(*b)).map(<[usize]>::to_vec).collect()
    }

    /// Advances hooks that run together. As in Argo CD, one's failure counts once the others have ended.
    async fn run_batch(
        &mut self,
        batch: &[usize],
        target: &DeployTarget,
        checks: &[Check],
        record: &mut Record,
    ) -> Result<StepResult> {
        let (mut failures, mut waits) = (Vec::new(), Vec::new());
        for &index in batch {
            if has_succeeded(&self.tasks[index], record) {
                continue;
            }
            let advanced = self.advance(index, target, checks, record).await;
            let task = &mut self.tasks[index];
            match advanced {
                Ok(Health::Ready) => {
                    task.set_state(record, HookState::Succeeded);
                    self.backoff.reset();
                }
                Ok(Health::Waiting(why)) => waits.push(format!("{}: {why}", task.title())),
                Ok(Health::Failed(why)) => {
                    task.set_state(record, HookState::Failed);
                    failures.push(Failure::new(Reason::HookFailed, format!("{}: {why}", task.title())));
                }
                Err(error) if error.failure.is_outage() => return Err(error.failure),
                Err(ApplyError { failure, is_transient: true, .. }) => {
                    waits.push(format!("{} hook {failure}", task.event));
                }
                Err(ApplyError { failure, .. }) => failures.push(failure.at(format!("{} hook", task.event))),
            }
        }
        failures.retain(|_| waits.is_empty());
        Ok(StepResult::of(&failures, waits.into_iter()))
    }

    async fn advance(
        &mut self,
        index: usize,
        target: &DeployTarget,
        checks: &[Check],
        record: &mut Record,
    ) -> Result<Health, ApplyError> {
        let task = &mut self.tasks[index];
        let (is_retry, is_sync_fail) = (task.state(record) == Some(HookState::Failed), task.stage == Stage::Failure);
        if is_retry && is_sync_fail {
            return Ok(Health::Failed("it has failed".into()));
        }
        let live = task.read(target).await?;
        if let Some(health) = task.observe(live.as_ref(), target, checks, record).await? {
            return Ok(health);
        }

        record.verify(target).await?;
        let mut must_save = is_retry || !record.inventory.0.contains_key(&task.planned.key);
        record.inventory.add([task.planned.object_ref()]);
        if is_retry {
            task.set_state(record, HookState::Pending);
        }
        // The hook may need an account or configuration that was deleted after a failure.
        for earlier in &mut self.tasks[..index] {
            if !is_sync_fail && !earlier.is_process() && earlier.state(record) == Some(HookState::Undone) {
                earlier.write(target, earlier.read(target).await?).await?;
                earlier.set_state(record, HookState::Succeeded);
                must_save = true;
            }
        }
        if must_save {
            record.save(target).await?;
        }
        self.tasks[index].launch(live, target, checks, record).await
    }

    /// Gives `state` to the hooks that have succeeded and that `is_chosen` accepts.
    fn mark(&mut self, record: &mut Record, state: HookState, is_chosen: impl Fn(Stage, &Hook) -> bool) {
        for task in &mut self.tasks {
            if task.state(record) == Some(HookState::Succeeded) && is_chosen(task.stage, task.planned.hook()) {
                task.set_state(record, state);
            }
        }
    }

    /// Stores how hooks have ended, and then lets their objects go. The order is Helm's: the failed hook and then the
    /// hooks before it, or after a success the last hook first.
    async fn tidy(&mut self, target: &DeployTarget, record: &mut Record) -> Result<()> {
        let mut due: Vec<_> = (0..self.tasks.len()).filter(|index| self.tasks[*index].needs_tidying(record)).collect();
        if due.is_empty() {
            return Ok(());
        }
        due.sort_by_key(|index| match self.tasks[*index].state(record) {
            Some(HookState::Removed) => (2, usize::MAX - index),
            state => (u8::from(state != Some(HookState::Failed)), *index),
        });
        record.save(target).await?;
        record.verify(target).await?;
        for index in due {
            self.tasks[index].tidy(target, record).await?;
        }
        Ok(())
    }
}

fn has_succeeded(task: &Task, record: &Record) -> bool {
    matches!(task.state(record), Some(HookState::Succeeded | HookState::Removed | HookState::Undone))
}
