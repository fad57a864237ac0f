//! Runs the measurements that an AppSet's decision finds due, each in a task of its own.
//!
//! The leader measures, also with `--shards`. It then has a connection of its own to each cluster that it needs to read,
//! for as long as that cluster's checks run.

mod measure;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};
use std::{panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use k8s_openapi::jiff::Timestamp;
use tokio::sync::{Notify, oneshot};
use tokio_util::task::AbortOnDropHandle;

use self::measure::{Job, Subject};
use crate::api::GoDuration;
use crate::error::Result;
use crate::plan::ClusterKey;
use crate::plan::appset::checks::{CheckKey, Measurement, Measurements, Reading, TargetCheck};
use crate::plan::appset::{Decision, Observed};
use crate::runtime::{ConnectionHandle, HubContext, TrackedReferences};
use crate::util::{Limiter, limiter::in_namespace};

const DEADLINE: Duration = Duration::from_secs(30);
static LIMITER: LazyLock<Limiter> = LazyLock::new(|| Limiter::new("checks", 8, 64));

struct Running {
    round: u64,
    outcome: oneshot::Receiver<Measurement>,
    _task: AbortOnDropHandle<()>,
}

pub struct CheckRunner {
    hub: Arc<HubContext>,
    wake: Arc<Notify>,
    running: HashMap<CheckKey, Running>,
    connections: HashMap<ClusterKey, ConnectionHandle>,
}

impl CheckRunner {
    pub fn new(hub: &Arc<HubContext>, wake: &Arc<Notify>) -> Self {
        Self { hub: hub.clone(), wake: wake.clone(), running: HashMap::new(), connections: HashMap::new() }
    }

    /// Ends every measurement, and forgets the passes. A failure may have yet to be stored, so it stays.
    pub fn stop(&mut self, measurements: &mut Measurements) {
        self.running.clear();
        self.connections.clear();
        measurements.retain(|_, last| matches!(last.reading, Reading::Failed(_)));
    }

    /// Takes the results of the tasks that have ended.
    pub fn collect(&mut self, measurements: &mut Measurements) {
        self.running.retain(|key, running| {
            let Ok(measurement) = running.outcome.try_recv() else { return true };
            measurements.insert(key.clone(), measurement);
            false
        });
    }

    /// Starts what is due at `now`, and ends what is no longer followed. `decision` must have been stored, since a new
    /// measurement replaces one that has failed.
    pub async fn run(
        &mut self,
        observed: &Observed,
        decision: &Decision<'_>,
        measurements: &mut Measurements,
        now: i64,
    ) -> Result<()> {
        let due = self.retain_followed(decision, measurements, now);
        let namespace = &observed.set.meta.namespace;
        self.hold_connections(namespace, decision);
        let handles: Vec<_> = self.connections.values_mut().collect();
        ConnectionHandle::refresh_all(&self.hub, handles).await?;
        if due.is_empty() {
            return Ok(());
        }
        // The measurements that start together share their sockets.
        let references = TrackedReferences::new(&self.hub, namespace, &self.wake);
        let network = references.network().await;
        for index in due {
            let check = &decision.checks[index];
            let row = &decision.rows[check.row];
            let session = self.connections.get(row.key).filter(|_| needs_cluster(check)).map(|it| it.session(false));
            // A connection that is being made wakes the AppSet.
            let Some(app) = row.app.filter(|_| !matches!(session, Some(Ok(None)))).cloned() else { continue };
            let subject = match check.check {
                Some(own) => Subject::Check(Box::new(own.clone()), observed.check_variables(row)),
                None => Subject::Restarts(decision.state.checks.watched_since(check.key.0).unwrap_or(now)),
            };
            let (session, key) = (session.and_then(Result::transpose), self.hub.key.clone());
            self.start(
                check,
                Job { subject, app, session, key, references: references.clone(), network: network.clone() },
            );
        }
        Ok(())
    }

    /// Returns the indices of the checks that are due and not running.
    fn retain_followed(&mut self, decision: &Decision, measurements: &mut Measurements, now: i64) -> Vec<usize> {
        let followed = decision.checks.iter().filter(|check| check.is_followed);
        let rounds: HashMap<_, _> = followed.map(|check| (&check.key, check.round)).collect();
        self.running.retain(|key, running| rounds.get(key) == Some(&running.round));
        measurements.retain(|key, last| rounds.get(key) == Some(&last.round));
        let is_due =
            |check: &TargetCheck| check.due.is_some_and(|due| due <= now) && !self.running.contains_key(&check.key);
        (0..decision.checks.len()).filter(|index| is_due(&decision.checks[*index])).collect()
    }

    /// Holds the connections that coming measurements need, and no others.
    fn hold_connections(&mut self, namespace: &str, decision: &Decision) {
        let mut needed = HashSet::new();
        for check in decision.checks.iter().filter(|check| check.due.is_some() && needs_cluster(check)) {
            let row = &decision.rows[check.row];
            if needed.insert(row.key) && !self.connections.contains_key(row.key) {
                let handle = ConnectionHandle::new(&self.hub, namespace, row.cluster.secret.clone(), &self.wake);
                self.connections.insert(row.key.clone(), handle);
            }
        }
        self.connections.retain(|key, _| needed.contains(key));
    }

    fn start(&mut self, check: &TargetCheck, job: Job) {
        let ((sender, outcome), round, wake) = (oneshot::channel(), check.round, self.wake.clone());
        let namespace = job.app.meta.namespace.as_str().into();
        let measure = async move {
            let started = Timestamp::now().as_millisecond();
            let work = AssertUnwindSafe(Box::pin(job.measure())).catch_unwind();
            let reading = match tokio::time::timeout(DEADLINE, work).await {
                Ok(Ok(reading)) => reading,
                Ok(Err(_)) => Reading::Unknown("hubcap has a fault in measuring; please report it".into()),
                Err(_) => Reading::Unknown(format!("there is no answer within {}", GoDuration(DEADLINE))),
            };
            drop(sender.send(Measurement { round, started, reading }));
            wake.notify_one();
        };
        let task = AbortOnDropHandle::new(tokio::spawn(in_namespace(namespace, LIMITER.run(measure))));
        self.running.insert(check.key.clone(), Running { round, outcome, _task: task });
    }
}

fn needs_cluster(check: &TargetCheck) -> bool {
    check.check.is_none_or(|check| check.service().is_some())
}
