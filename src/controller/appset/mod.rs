//! The AppSet's reconciler. [`reconcile`] has its four steps, and `plan::appset` its decisions.

mod amendments;
mod app_writer;
mod checks;
mod clusters;
mod finalize;
mod input_resolver;
mod observe;
mod propagate;
mod reconcile;
mod revisions;
mod source_check;
mod variants;

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::{sync::Notify, time::Instant};

use self::checks::CheckRunner;
use self::{app_writer::AppWriter, clusters::Clusters, input_resolver::InputResolver, variants::Variants};
use super::successors::UnservedTargets;
use crate::api::{AppSetStatus, Reason};
use crate::error::{Failure, Result};
use crate::model::{Kind, Meta, ReconcileState, StoredAppSet, Topic};
use crate::plan::Removals;
use crate::plan::appset::{AppSetRevision, Memory, Report};
use crate::runtime::{
    Action, Controller, HubContext, Panic, Reconciler, Requeue, StateStore, StatusAction, StatusReporter, StatusUpdate,
    supervise,
};
use crate::util::{Digest, earliest};

/// Changes within this time are reconciled together.
const BATCH: Duration = Duration::from_millis(50);
/// While targets are progressing, the counts are written this often at most.
const COUNTS_EVERY: Duration = Duration::from_secs(1);

struct AppSetReconciler {
    hub: Arc<HubContext>,
    unserved: Arc<UnservedTargets>,
    uid: String,
    clusters: Clusters,
    variants: Variants,
    resolver: InputResolver,
    store: StateStore,
    /// The history's revisions, by the name of their Secret.
    revisions: HashMap<String, Arc<AppSetRevision>>,
    writer: AppWriter,
    checks: CheckRunner,
    memory: Memory,
    /// While the AppSet is being deleted, its removals are kept here, since its namespace may take no more writes.
    deletion_removals: Option<Removals>,
    started: Instant,
    /// The generation that already had a status when the hub started, until its clusters have answered again.
    resumed_generation: Option<i64>,
    /// While Apps follow their inputs themselves: the template's digest, and since when Apps have been given it.
    unpinned_since: Option<(Digest, i64)>,
    requeue_at: Option<Instant>,
}

impl AppSetReconciler {
    fn new(hub: &Arc<HubContext>, unserved: Arc<UnservedTargets>, set: &StoredAppSet, wake: &Arc<Notify>) -> Self {
        Self {
            hub: hub.clone(),
            unserved,
            uid: set.meta.uid.clone(),
            clusters: Clusters::new(&set.meta.namespace, wake),
            variants: Variants::default(),
            resolver: InputResolver::new(hub, wake),
            store: StateStore::new(hub, &set.meta.namespace, &set.meta.name),
            revisions: HashMap::new(),
            writer: AppWriter::new(hub),
            checks: CheckRunner::new(hub, wake),
            memory: Memory::new(set),
            deletion_removals: None,
            started: Instant::now(),
            resumed_generation: set.status.summary.observed_generation,
            unpinned_since: None,
            requeue_at: None,
        }
    }

    fn requeue_by(&mut self, time: Option<Instant>) {
        self.requeue_at = earliest(self.requeue_at, time);
    }
}

impl Drop for AppSetReconciler {
    fn drop(&mut self) {
        self.unserved.0.lock().remove(&self.uid);
    }
}

/// Runs a loop for each AppSet of the hub's class.
pub async fn run_all(hub: Arc<HubContext>, unserved: Arc<UnservedTargets>) {
    let shared = hub.clone();
    let work = move |id, panic| run(shared.clone(), unserved.clone(), id, panic);
    supervise(&hub, &hub.cache.app_sets, |set| hub.has_class(&set.meta), work).await;
}

async fn run(hub: Arc<HubContext>, unserved: Arc<UnservedTargets>, id: Meta, panic: Option<Panic>) {
    let (store, wake) = (&hub.cache.app_sets, Arc::default());
    let new = |set: Arc<StoredAppSet>| AppSetReconciler::new(&hub, unserved, &set, &wake);
    let Some(reconciler) = store.current(&id).map(new) else { return };
    Controller::new(&hub, store, id, wake, reconciler, AppSetReporter::default()).run(panic).await;
}

impl Reconciler for AppSetReconciler {
    type Object = StoredAppSet;
    type Outcome = Report;

    fn subscriptions(&self, set: &Meta) -> Vec<Topic> {
        let namespace = || set.namespace.clone();
        vec![
            Topic::Namespace(Kind::ConfigMap, namespace()),
            Topic::Members(namespace(), set.name.clone()),
            self.store.topic(),
        ]
    }

    async fn reconcile(&mut self, set: &Arc<StoredAppSet>) -> Result<Action<Report>> {
        Ok(Action::new(self.reconcile_apps(set).await?, self.requeue_at.take()))
    }

    async fn finalize(&mut self, set: &Arc<StoredAppSet>) -> Result<Action<Report>> {
        Ok(Action::new(self.delete_apps(set).await?, self.requeue_at.take()))
    }

    fn error_policy(&mut self, failure: &Failure) -> Requeue {
        let requeue_at = self.requeue_at.take();
        if failure.reason == Reason::HubError { Requeue::Backoff } else { requeue_at.into() }
    }

    /// A large set takes longer to count, so it is counted less often.
    fn debounce(took: Duration) -> Duration {
        BATCH + took.min(Duration::from_millis(200))
    }
}

/// Puts off a status in which only counts have changed until [`COUNTS_EVERY`] after the last write.
#[derive(Default)]
struct AppSetReporter {
    written_at: Option<Instant>,
}

impl StatusReporter<AppSetReconciler> for AppSetReporter {
    type Status = AppSetStatus;

    fn cached(set: &StoredAppSet) -> &AppSetStatus {
        &set.status
    }

    fn report(&mut self, set: &StoredAppSet, result: Result<Report>, old: &AppSetStatus) -> StatusAction<AppSetStatus> {
        let report = result.unwrap_or_else(|failure| {
            let is_final = failure.reason != Reason::HubError;
            let mut report = Report::keeping(ReconcileState::Failed(failure), old);
            if is_final {
                report.status.observed_sync = set.sync.clone();
            }
            report
        });
        let mut status = report.status(old, set.meta.generation);
        status.observed_sync = status.observed_sync.or_else(|| old.observed_sync.clone());
        let headline = |status: &AppSetStatus| {
            let reason = status.summary.ready_at(Some(set.meta.generation)).map(|ready| ready.reason.clone());
            (reason, status.rollout.clone(), status.pending_approval.clone())
        };
        let is_only_counts = status != *old && headline(&status) == headline(old);
        let not_before = self.written_at.map(|at| at + COUNTS_EVERY);
        if let Some(due) = not_before.filter(|due| is_only_counts && *due > Instant::now()) {
            return StatusAction::Defer(due);
        } else if status != *old {
            self.written_at = Some(Instant::now());
        }
        StatusAction::Write(StatusUpdate::with_event(Kind::AppSet, old, status))
    }
}
