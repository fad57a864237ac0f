//! The state of one object of the deployed revision: its pending task, last error, health and drift.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use crate::api::{DriftMode, keys::MANAGED_LABEL};
use crate::cluster::{Observation, Subscription};
use crate::deploy::apply::shared_object::SharedObject;
use crate::deploy::apply::sync_object::{SyncOutcome, Synced, Task, fingerprint};
use crate::deploy::{ApplyError, CRD, DeployTarget, Health, InventoryEntry, JOB, Options, Planned, Policy, health};
use crate::deploy::{drift::Drift, object_set::Turn, order::Gate};
use crate::util::{Backoff, Packed};
use crate::{metrics::METRICS, model::Metadata};

/// How often an unready object is read when it lacks the label that watches filter on.
const UNWATCHED_POLL: Duration = Duration::from_secs(5);

pub(super) struct ObservedState {
    pub uid: String,
    version: String,
    pub fingerprint: String,
    pub policy: Policy,
}

/// The latest error of an object, and how often in a row it has had an error of that kind.
pub(super) struct Retry {
    pub error: ApplyError,
    attempts: u32,
    backoff: Backoff,
}

pub(super) struct TrackedObject {
    pub planned: Planned,
    pub subscription: Option<Subscription>,
    pub shared: Option<SharedObject>,
    pub task: Option<Task>,
    pub not_before: Option<Instant>,
    pub retry: Option<Box<Retry>>,
    pub health: Health,
    /// A kapp wait rule lets the object's dependants go ahead before the object is ready.
    pub unblocks: bool,
    pub seen: Option<ObservedState>,
    pub drift: Drift,
    pub interrupted: bool,
    pub turn: Turn,
}

impl TrackedObject {
    pub(super) fn new(planned: Planned, subscription: Option<Subscription>, task: Task) -> Self {
        Self {
            planned,
            subscription,
            shared: None,
            task: Some(task),
            not_before: None,
            retry: None,
            health: Health::Waiting("it has not been applied yet".into()),
            unblocks: false,
            seen: None,
            drift: Drift::default(),
            interrupted: false,
            turn: Turn::Now,
        }
    }

    /// How often in a row the object has had a permanent error.
    pub(super) fn refusals(&self) -> u32 {
        self.retry.as_ref().filter(|retry| !retry.error.is_transient).map_or(0, |retry| retry.attempts)
    }

    /// Without `wait`, only a CRD is awaited, since its custom resources cannot be applied earlier.
    pub(super) fn is_awaited(&self, options: &Options) -> bool {
        (options.wait && !self.planned.summary().kapp.unawaited) || self.planned.is(CRD)
    }

    pub(super) fn gate(&self, options: &Options) -> Gate {
        match &self.health {
            _ if self.retry.is_some() => Gate::Stuck,
            _ if self.task == Some(Task::Deploy) => Gate::Pending,
            _ if !self.is_awaited(options) => Gate::Passed,
            Health::Ready => Gate::Passed,
            Health::Waiting(_) if self.unblocks => Gate::Passed,
            Health::Waiting(_) => Gate::Settling,
            Health::Failed(_) => Gate::Stuck,
        }
    }

    /// Handles a watch event. Returns whether the watch has lost a deployed object.
    pub(super) fn observe(
        &mut self,
        observation: &Observation,
        entry: &mut InventoryEntry,
        target: &DeployTarget,
        options: &Options,
    ) -> bool {
        let deployed = self.task != Some(Task::Deploy);
        let live = match observation {
            Observation::Seen { version, .. } if self.seen.as_ref().is_some_and(|old| *old.version == **version) => {
                return false;
            }
            Observation::Seen { object, .. } => &object.value(),
            Observation::Lost(last) => {
                let ours = |last: &Value| self.seen.as_ref().is_some_and(|seen| last.uid() == seen.uid);
                let job = last.as_ref().filter(|_| deployed && self.planned.is(JOB));
                if let Some(last) = job.map(Packed::value).filter(ours) {
                    entry.succeeded = health::job_result(&last);
                    self.interrupted = entry.succeeded.is_none();
                }
                self.check_again();
                return deployed;
            }
        };
        let (old, new) = (self.seen.as_ref(), ObservedState::of(live, &self.planned, target, options));
        // A list can be older than the answer to our own write. Only a read tells which is true.
        let number = |seen: &ObservedState| seen.version.parse::<u64>().ok();
        if old.is_some_and(|old| number(&new) < number(old)) {
            self.task.get_or_insert(Task::Check);
            return false;
        }
        let changed = old.is_none_or(|old| old.fingerprint != new.fingerprint);
        let off_baseline = entry.baseline.as_ref() != Some(&new.fingerprint);
        // Once another manager holds a field, further edits to the field leave the fingerprint as it is.
        let watched_closely = off_baseline && options.drift == DriftMode::Warn && !new.policy.drift_disabled;
        if (changed && (off_baseline || self.retry.is_some() || self.drift.reported.is_some())) || watched_closely {
            self.check_again();
        }
        if deployed {
            self.update_health(live, entry, options);
        }
        self.seen = Some(new);
        false
    }

    fn check_again(&mut self) {
        self.task.get_or_insert(Task::Check);
        if self.retry.is_some() {
            self.not_before = None;
        }
    }

    fn update_health(&mut self, live: &Value, entry: &mut InventoryEntry, options: &Options) {
        let rule = self.planned.kapp_rules.as_ref().and_then(|kapp_rules| kapp_rules.wait.as_ref());
        (self.health, self.unblocks) = health::assess_with(live, &options.checks, rule);
        if self.planned.is(JOB) {
            entry.succeeded = health::job_result(live);
        }
    }

    pub fn settle(&mut self, synced: Synced, target: &DeployTarget, options: &Options) -> InventoryEntry {
        let Synced { outcome, live, mut entry } = synced;
        let now = Instant::now();
        let reported = self.drift.reported.take();
        (self.task, self.not_before, self.retry) = (None, None, None);
        match &live {
            Some(live) => {
                self.update_health(live, &mut entry, options);
                (self.seen, self.interrupted) = (Some(ObservedState::of(live, &self.planned, target, options)), false);
            }
            None => {
                // The policy of a deleted object still counts, but a new object of that name must be checked.
                self.seen.iter_mut().for_each(|seen| seen.fingerprint.clear());
                self.health = match outcome {
                    SyncOutcome::Deferred => Health::Waiting("it was deleted, and waits to be restored".into()),
                    SyncOutcome::JobFinished if entry.succeeded == Some(false) => {
                        Health::Failed("it failed, and has been removed".into())
                    }
                    SyncOutcome::JobFinished | SyncOutcome::Foreign => Health::Ready,
                    _ => health::of_missing(self.planned.summary(), &options.checks),
                };
            }
        }
        match outcome {
            SyncOutcome::Corrected(change) => {
                if let Some(change) = &change {
                    METRICS.drift.with_label_values(&["corrected"]).inc();
                    target.host.event("DriftCorrected", format!("{change}, and has been restored"));
                }
                self.drift.corrected(change, now);
            }
            SyncOutcome::Drifted(how) => {
                METRICS.drift.with_label_values(&["reported"]).inc_by((reported.as_ref() != Some(&how)).into());
                target.host.event("DriftDetected", how.clone());
                self.drift.reported = Some(how);
            }
            SyncOutcome::Deferred => (self.task, self.not_before) = (Some(Task::Check), self.drift.held_until(now)),
            _ => {}
        }
        let unwatched = live.is_some_and(|live| live.label(MANAGED_LABEL).is_none());
        if unwatched && self.task.is_none() && self.health != Health::Ready && self.is_awaited(options) {
            (self.task, self.not_before) = (Some(Task::Check), Some(now + UNWATCHED_POLL));
        }
        entry
    }

    pub(super) fn back_off(&mut self, error: ApplyError, options: &Options) {
        let (attempts, mut backoff) = match self.retry.take() {
            Some(retry) if retry.error.is_transient == error.is_transient => (retry.attempts, retry.backoff),
            _ if error.is_transient => (0, Backoff::new(Duration::from_millis(200), Duration::from_secs(10))),
            _ => (0, Backoff::new(Duration::from_secs(1), options.max_retry)),
        };
        self.not_before = Some(Instant::now() + backoff.delay());
        self.retry = Some(Box::new(Retry { error, attempts: attempts + 1, backoff }));
    }
}

impl ObservedState {
    fn of(live: &Value, planned: &Planned, target: &DeployTarget, options: &Options) -> Self {
        let fingerprint = fingerprint(target, options, planned, live);
        Self { uid: live.uid().into(), version: live.resource_version().into(), fingerprint, policy: Policy::of(live) }
    }
}
