//! The SecretSet reconciler: it selects clusters, limits removals and writes status.
//!
//! ```text
//! source, ECR tokens ─┐                ┌─ SyncRequest ─▶ a task for each cluster: watches ─▶ plan ─▶ write queue
//! cluster selection ──┴─▶ reconcile ◀──┴─ SyncResult ──┘
//!                          └─▶ stored state, status
//! ```
//!
//! A cluster task writes only where the stored state says that copies may be, and removes only what has been approved.

mod cluster_task;
mod cluster_watches;
mod context;
mod ecr_tokens;
mod finalize;
mod reconcile;
mod shard_messages;
mod source;
mod write_queue;

use std::collections::{BTreeMap, BTreeSet};
use std::{sync::Arc, time::Duration};

use tokio::{sync::Notify, time::Instant};

use self::{cluster_task::ClusterTaskHandle, finalize::Finalizing, source::Source};
pub use self::{context::SecretSetContext, shard_messages::ShardServer};
use crate::api::{Reason, SecretSetStatus, keys};
use crate::error::{Failure, Result};
use crate::model::{Kind, Meta, ReconcileState, StoredSecretSet, Topic};
use crate::plan::ClusterKey;
use crate::plan::secretset::{RemovalPlanner, Report, SecretSetState};
use crate::runtime::{
    Action, Controller, HubContext, Panic, Reconciler, Requeue, Selection, StateStore, StatusAction, StatusReporter,
    StatusUpdate, supervise,
};
use crate::util::earliest;

const DEBOUNCE: Duration = Duration::from_millis(20);
/// Progress is shown once it has lasted this long, and counts are written this often at most.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

struct SecretSetReconciler {
    hub: Arc<HubContext>,
    context: Arc<SecretSetContext>,
    wake: Arc<Notify>,
    selection: Selection,
    source: Source,
    store: StateStore<SecretSetState>,
    removals: RemovalPlanner,
    tasks: BTreeMap<ClusterKey, ClusterTaskHandle>,
    /// Whether [`crate::runtime::cascade::add_dependent`] has succeeded.
    has_dependent: bool,
    /// The generation that already had a status when the hub started, until its clusters have answered again.
    resumed_generation: Option<i64>,
    /// For a SecretSet that has come from a backup or another hub: the clusters that have matched on this hub.
    matched: Option<BTreeSet<ClusterKey>>,
    finalizing: Finalizing,
    next_reconcile: Option<Instant>,
}

/// Runs a reconcile loop for each SecretSet of the hub's class.
pub async fn run_all(context: Arc<SecretSetContext>) {
    let hub = context.hub.clone();
    let work = move |id, panic| run(context.clone(), id, panic);
    supervise(&hub, &hub.cache.secret_sets, |set| hub.has_class(&set.meta), work).await;
}

async fn run(context: Arc<SecretSetContext>, id: Meta, panic: Option<Panic>) {
    let (hub, wake) = (&context.hub, Arc::<Notify>::default());
    let Some(set) = hub.cache.secret_sets.current(&id) else { return };
    let observed = set.status.summary.observed_generation;
    let reconciler = SecretSetReconciler {
        hub: hub.clone(),
        context: context.clone(),
        wake: wake.clone(),
        selection: Selection::new(&id.namespace, &wake).via_shard(),
        source: Source::default(),
        store: StateStore::new(hub, &id.namespace, &id.name),
        removals: RemovalPlanner::new(observed.filter(|_| set.status.wanted > 0)),
        tasks: BTreeMap::new(),
        has_dependent: false,
        resumed_generation: observed,
        matched: (observed.is_none() && set.meta.has_finalizer(keys::UNINSTALL_FINALIZER)).then(BTreeSet::new),
        finalizing: Finalizing::default(),
        next_reconcile: None,
    };
    Controller::new(hub, &hub.cache.secret_sets, id, wake, reconciler, SecretSetReporter::default()).run(panic).await;
}

impl SecretSetReconciler {
    fn requeue_at(&mut self, time: Option<Instant>) {
        self.next_reconcile = earliest(self.next_reconcile, time);
    }

    fn warn(&self, set: &Meta, reason: &str, message: &str) {
        self.hub.events.record(Kind::SecretSet, set, true, reason, message);
    }
}

impl Reconciler for SecretSetReconciler {
    type Object = StoredSecretSet;
    type Outcome = Report;

    fn subscriptions(&self, set: &Meta) -> Vec<Topic> {
        let any = |kind| Topic::Namespace(kind, set.namespace.clone());
        vec![any(Kind::Secret), any(Kind::ServiceAccount), self.store.topic()]
    }

    async fn reconcile(&mut self, set: &Arc<StoredSecretSet>) -> Result<Action<Report>> {
        Ok(Action::new(self.sync_copies(set).await?, self.next_reconcile.take()))
    }

    async fn finalize(&mut self, set: &Arc<StoredSecretSet>) -> Result<Action<Report>> {
        Ok(Action::new(self.remove_copies(set).await?, self.next_reconcile.take()))
    }

    fn error_policy(&mut self, failure: &Failure) -> Requeue {
        let requeue_at = self.next_reconcile.take();
        if failure.reason == Reason::HubError {
            return Requeue::Backoff;
        }
        self.tasks.clear();
        requeue_at.into()
    }

    /// A large SecretSet takes longer to reconcile, so it is reconciled less often.
    fn debounce(took: Duration) -> Duration {
        DEBOUNCE + (took * 4).min(Duration::from_millis(200))
    }
}

/// Defers a status that shows progress until the stored one has been out of date for [`PROGRESS_INTERVAL`].
#[derive(Default)]
struct SecretSetReporter {
    outdated_since: Option<Instant>,
}

impl StatusReporter<SecretSetReconciler> for SecretSetReporter {
    type Status = SecretSetStatus;

    fn cached(set: &StoredSecretSet) -> &SecretSetStatus {
        &set.status
    }

    fn report(
        &mut self,
        set: &StoredSecretSet,
        outcome: Result<Report>,
        old: &Self::Status,
    ) -> StatusAction<Self::Status> {
        let report = outcome.unwrap_or_else(|failure| Report::keeping(ReconcileState::failed(&set.meta, failure), old));
        let is_progress = report.status.pending > 0
            || matches!(report.state, ReconcileState::Working(Reason::Progressing, _) | ReconcileState::Deleting(_));
        let (status, now) = (report.status(old, set.meta.generation), Instant::now());
        let since = self.outdated_since.unwrap_or(now);
        self.outdated_since = (status != *old && is_progress && now < since + PROGRESS_INTERVAL).then_some(since);
        match self.outdated_since {
            Some(since) => StatusAction::Defer(since + PROGRESS_INTERVAL),
            None => StatusAction::Write(StatusUpdate::with_event(Kind::SecretSet, old, status)),
        }
    }
}
