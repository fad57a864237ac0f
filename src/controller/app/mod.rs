//! The App reconciler: its lifecycle, and the hand-over between shards that wraps its loop.

mod appset_dependencies;
mod context;
mod dependencies;
mod finalize;
mod hand_back;
mod locations;
mod locks;
mod reconcile;
mod render_task;
mod reporter;
mod resources;
mod staged_store;
mod startup_limit;
mod status;
mod status_delay;
mod uninstall;
mod window;

use std::sync::Arc;

use tokio::{sync::Notify, time::Instant};
use tracing::{Instrument, Span};

use self::status_delay::PendingCount;
use self::{finalize::Finalizing, locations::Locations, locks::LocationLocks, reconcile::Deploying};
use self::{reporter::AppReporter, resources::AppResources, startup_limit::StartupLimiter, status::AppOutcome};
use super::shards::{self, Placement};
use super::successors::UnservedTargets;
use crate::model::{CopyIndex, HUB_CLUSTER, Kind, Meta, ReconcileState, StoredApp};
use crate::runtime::{Action, Controller, HubContext, Panic, RECONCILING_DELAY, Reconciler, supervise, title};
use crate::util::wait;
use crate::{api::AppSpec, error::Result};

/// What the Apps share under one Lease.
struct AppContext {
    hub: Arc<HubContext>,
    locks: LocationLocks,
    pending: PendingCount,
    startup: StartupLimiter,
    copies: Arc<CopyIndex>,
    unserved: Arc<UnservedTargets>,
}

/// One App's reconciler. A reconcile may be dropped at any `await`, so no state is ever moved out across one.
struct AppReconciler {
    lifecycle: Lifecycle,
    resources: AppResources,
}

/// What an App is doing. Leaving a state drops its data, and so ends its work.
enum Lifecycle {
    /// The App is paused, has just been edited, or cannot use its spec or its cluster.
    Stopped,
    /// The App has `context`, and keeps the AppSet that it is shorthand for.
    Delegating,
    Deploying(Box<Deploying>),
    Finalizing(Finalizing),
}

/// Runs a loop for each App that is assigned to this shard, or to the leader.
pub async fn run_all(hub: Arc<HubContext>, copies: Arc<CopyIndex>, unserved: Arc<UnservedTargets>) {
    let (locks, pending, startup) = Default::default();
    let context = Arc::new(AppContext { hub: hub.clone(), locks, pending, startup, copies, unserved });
    let work = move |id: Meta, mut panic: Option<Panic>| {
        let context = context.clone();
        // An App that comes back from another shard starts afresh, since nothing that was known of it still holds.
        async move { while run(&context, &id, panic.take()).await {} }
    };
    supervise(&hub, &hub.cache.apps, |app| hub.runs(app), work).await;
}

/// Reconciles the App while it belongs here. Returns true when it has been handed over, and false when it has gone.
async fn run(context: &Arc<AppContext>, id: &Meta, panic: Option<Panic>) -> bool {
    let (hub, wake) = (&context.hub, Arc::new(Notify::new()));
    let locations = Locations::new(context.clone(), id.clone());
    let new_reconciler =
        || AppReconciler { lifecycle: Lifecycle::Stopped, resources: AppResources::new(&locations, &wake) };
    let reporter = AppReporter::new(context);
    let mut controller = Controller::new(hub, &hub.cache.apps, id.clone(), wake.clone(), new_reconciler(), reporter);
    controller.report_panic(panic).await;

    while let Some(app) = controller.object() {
        locations.writes.settled().await;
        let _listeners = shards::subscribe(hub, &app, &wake);
        match shards::placement(hub, &app) {
            Placement::Here => {
                let requeue_at = Box::pin(controller.reconcile(&app).instrument(span(&app))).await;
                controller.wait(requeue_at, Default::default()).await;
            }
            Placement::Pending => wake.notified().await,
            Placement::MoveTo(shard) => {
                controller.reconciler = new_reconciler();
                controller.writer.settled().await;
                // The next shard knows only what the hub has stored.
                if app.meta.deleted.is_none()
                    && let Err(failure) = Box::pin(locations.restore()).await
                {
                    tracing::warn!("{failure}");
                    wait(&wake, Some(Instant::now() + RECONCILING_DELAY)).await;
                } else if Box::pin(shards::hand_over(hub, &app, shard, &wake)).await {
                    return true;
                }
            }
        }
    }
    false
}

/// The fields of all that is logged for an App. Its cluster is called what the connection calls it.
fn span(app: &StoredApp) -> Span {
    let cluster = match app.secret() {
        Some(secret) => format!("{}/{}", secret.namespace_from(&app.meta.namespace), secret.name),
        None => HUB_CLUSTER.into(),
    };
    tracing::error_span!(parent: None, "app", kind = %Kind::App, app = %title(&app.meta), cluster = %cluster.escape_debug())
}

impl Reconciler for AppReconciler {
    type Object = StoredApp;
    /// An App reports its own failures, since its status says how often it has tried.
    type Outcome = AppOutcome;

    async fn reconcile(&mut self, app: &Arc<StoredApp>) -> Result<Action<AppOutcome>> {
        self.observe(app);
        let resources = &mut self.resources;
        let prepared = async {
            resources.prepare_for_deletion(app).await?;
            resources.refresh_connections(app).await
        };
        let outcome = match prepared.await {
            Ok(()) => self.deploy(app).await,
            Err(failure) => self.resources.fail(failure),
        };
        let installation = self.resources.installation.as_ref();
        let set_revision = installation.map(|(_, installation)| installation.set_revision(app.status.set_revision));
        Ok(Action::new(Some(AppOutcome { set_revision, ..outcome }), self.resources.requeue_at))
    }

    async fn finalize(&mut self, app: &Arc<StoredApp>) -> Result<Action<AppOutcome>> {
        self.observe(app);
        let resources = &mut self.resources;
        let outcome = match resources.refresh_connections(app).await {
            Ok(()) => self.lifecycle.finalizing().finalize(resources, app).await,
            Err(failure) => Some(resources.fail(failure)),
        };
        Ok(Action::new(outcome, resources.requeue_at))
    }

    /// Any edit, deletion or request to sync interrupts, except pausing.
    fn interrupts(old: &StoredApp, new: Option<&StoredApp>) -> bool {
        let Some(new) = new else { return true };
        let only_paused = |old: &AppSpec, new: &AppSpec| new.paused && AppSpec { paused: true, ..old.clone() } == *new;
        old.meta.deleted != new.meta.deleted
            || old.sync != new.sync
            || (old.meta.generation == new.meta.generation && old.member != new.member)
            || (old.meta.generation != new.meta.generation
                && !matches!((&old.spec, &new.spec), (Ok(old), Ok(new)) if only_paused(old, new)))
    }

    fn is_failure(outcome: &AppOutcome) -> bool {
        matches!(outcome.state, ReconcileState::Failed(_) | ReconcileState::DeleteFailed(_))
    }
}

impl AppReconciler {
    /// Takes in the App as it is now. An edit drops the render that is under way, and ends every backoff.
    fn observe(&mut self, app: &Arc<StoredApp>) {
        let resources = &mut self.resources;
        let old = resources.app.replace(app.clone());
        resources.requeue_at = None;
        if old.as_ref().is_some_and(|old| old.sync != app.sync) {
            resources.connections.values().for_each(|connection| connection.retry_now());
        }
        if old.is_none_or(|old| Self::interrupts(&old, Some(app))) {
            resources.reset_backoff();
            if let Lifecycle::Deploying(_) = self.lifecycle {
                self.lifecycle = Lifecycle::Stopped;
            }
        }
    }

    /// Chooses the state of an App that is not being deleted, and does the work of that state.
    async fn deploy(&mut self, app: &Arc<StoredApp>) -> AppOutcome {
        if let Some(spec) = app.spec.as_ref().ok().filter(|spec| !spec.context.is_empty()) {
            self.stop(Lifecycle::Delegating);
            let resources = &mut self.resources;
            resources.installation = None;
            return resources.delegate(app, spec).await.unwrap_or_else(|failure| resources.fail(failure));
        }
        let is_running = matches!(&self.lifecycle, Lifecycle::Deploying(deploying) if deploying.is_running);
        if let Some(outcome) = self.resources.paused_outcome(app, is_running) {
            self.stop(Lifecycle::Stopped);
            return outcome;
        }
        let deploying = self.lifecycle.deploying(&self.resources.wake);
        match deploying.prepare(&self.resources, app) {
            Ok(Some(prepared)) => deploying.run(&mut self.resources, app, prepared).await,
            Ok(None) => AppOutcome::interim("connecting to the cluster"),
            Err(failure) => {
                self.stop(Lifecycle::Stopped);
                AppOutcome::new(ReconcileState::Failed(failure))
            }
        }
    }

    /// Enters a state in which the App neither writes to its target nor watches it.
    fn stop(&mut self, state: Lifecycle) {
        self.lifecycle = state;
        self.resources.stop();
    }
}

impl Lifecycle {
    /// Enters `Deploying`, unless the App is in that state.
    fn deploying(&mut self, wake: &Arc<Notify>) -> &mut Deploying {
        if !matches!(self, Self::Deploying(_)) {
            *self = Self::Deploying(Box::new(Deploying::new(wake)));
        }
        let Self::Deploying(deploying) = self else { unreachable!() };
        deploying
    }

    /// Enters `Finalizing`, unless the App is in that state.
    fn finalizing(&mut self) -> &mut Finalizing {
        if !matches!(self, Self::Finalizing(_)) {
            *self = Self::Finalizing(Finalizing::default());
        }
        let Self::Finalizing(finalizing) = self else { unreachable!() };
        finalizing
    }
}
