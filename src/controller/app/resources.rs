//! What an App holds in every state of its lifecycle: connections, its lock, what it has deployed, and its backoff.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::{sync::Notify, time::Instant};

use super::{dependencies::Dependencies, locations::Locations, locks::LocationLock, status::AppOutcome};
use super::{staged_store::StagedStore, uninstall::PendingUninstall};
use crate::api::{KubeconfigRef, Reason};
use crate::controller::owner::ChildResource;
use crate::deploy::{Installation, MAX_RETRY};
use crate::error::{Failure, Result};
use crate::model::{
    ClusterObject, ClusterPhase, Kind, Listener, Location, ReconcileState, StoredApp, SyncState, Topic,
};
use crate::plan::Cluster;
use crate::runtime::{ClusterApi, ConnectionHandle, HubContext, cascade};
use crate::util::{Backoff, earliest};

pub struct AppResources {
    pub hub: Arc<HubContext>,
    pub locations: Arc<Locations>,
    pub wake: Arc<Notify>,
    /// The App as of the last reconcile.
    pub app: Option<Arc<StoredApp>>,
    /// The connections, by kubeconfig Secret. The hub's is under `None`.
    pub connections: HashMap<Option<KubeconfigRef>, Box<ConnectionHandle>>,
    /// The lock on the wanted location. Only a generated App takes one.
    pub lock: Option<LocationLock>,
    pub dependencies: Dependencies,
    /// The AppSet of a `context` that the App has, or has had.
    pub child_set: Option<Box<ChildResource>>,
    /// What is deployed at the wanted location. It outlasts a pause, so that the record need not be read again.
    pub installation: Option<(Location, Installation)>,
    pub staged: StagedStore,
    pub uninstalls: Vec<PendingUninstall>,
    /// Whether the App has read its target since this hub began to work.
    pub has_started: bool,
    /// The last failure of a whole reconcile.
    pub retry: Option<RetryState>,
    /// The earliest time that this reconcile has asked to run again.
    pub requeue_at: Option<Instant>,
    /// Subscriptions to the Cluster API Cluster that has selected the App.
    cluster_listeners: Vec<Listener>,
    /// Whether the App has the ConfigMap by which `--cascade=orphan` is detected.
    has_dependent: bool,
}

/// A failure, and when to try again.
pub struct RetryState {
    pub failure: Failure,
    count: u32,
    backoff: Backoff,
    pub until: Instant,
}

impl RetryState {
    pub fn after(earlier: Option<Self>, failure: Failure, app: Option<&StoredApp>) -> Self {
        let period = app.and_then(|app| app.spec.as_ref().ok()).map_or(MAX_RETRY, |spec| spec.sync_period());
        let fresh = || (0, Backoff::new(Duration::from_secs(1), period.min(MAX_RETRY)));
        let (count, mut backoff) = earlier.map_or_else(fresh, |earlier| (earlier.count, earlier.backoff));
        Self { failure, count: count + 1, until: Instant::now() + backoff.delay(), backoff }
    }

    pub fn is_backing_off(&self) -> bool {
        self.until > Instant::now()
    }
}

impl AppResources {
    pub fn new(locations: &Arc<Locations>, wake: &Arc<Notify>) -> Self {
        Self {
            hub: locations.context.hub.clone(),
            locations: locations.clone(),
            wake: wake.clone(),
            app: None,
            connections: HashMap::new(),
            lock: None,
            dependencies: Dependencies::new(&locations.context.copies, wake),
            child_set: None,
            installation: None,
            staged: StagedStore::default(),
            uninstalls: Vec::new(),
            has_started: false,
            retry: None,
            requeue_at: None,
            cluster_listeners: Vec::new(),
            has_dependent: false,
        }
    }

    pub fn requeue_by(&mut self, time: Option<Instant>) {
        self.requeue_at = earliest(self.requeue_at, time);
    }

    pub fn reset_backoff(&mut self) {
        self.retry = None;
        self.uninstalls.iter_mut().for_each(PendingUninstall::reset_backoff);
        self.installation.iter_mut().for_each(|(_, installation)| installation.reset_backoff());
    }

    /// Gives up the location's lock and the watches of the deployed objects.
    pub fn stop(&mut self) {
        (self.lock, self.retry) = (None, None);
        self.installation.iter_mut().for_each(|(_, installation)| installation.stop());
    }

    /// What to report in place of deploying, if the App or its Cluster is paused, or that Cluster is not known.
    pub fn paused_outcome(&mut self, app: &StoredApp, is_running: bool) -> Option<AppOutcome> {
        let paused = || Some(AppOutcome::new(ReconcileState::Paused));
        match self.cluster_object(app) {
            _ if app.flags.canceled || (app.flags.paused && !is_running) => paused(),
            ClusterObject::Found(it) if matches!(it.phase, ClusterPhase::Paused | ClusterPhase::Deleting) => paused(),
            ClusterObject::Missing(failure) => Some(AppOutcome::new(ReconcileState::Failed(failure))),
            ClusterObject::Pending => Some(AppOutcome::interim("looking up its Cluster")),
            ClusterObject::Found(_) | ClusterObject::Unused => None,
        }
    }

    /// The sibling that writes the record at `location`, if not this App.
    pub fn conflicting_app(&mut self, location: &Location) -> Option<String> {
        let meta = &self.locations.meta;
        self.lock.take_if(|lock| !lock.is_for(location));
        location.app_set.as_ref()?;
        let owner = || location.owner(&meta.namespace, &meta.name);
        let lock = || self.locations.context.locks.enqueue(owner(), &meta.name, location, &self.wake);
        self.lock.get_or_insert_with(lock).conflicting_app()
    }

    /// Ensures the finalizer, recorded locations and dependent that a deletion needs, even if the App cannot deploy.
    pub async fn prepare_for_deletion(&mut self, app: &StoredApp) -> Result<()> {
        if app.is_inherited() { self.locations.ensure_finalizer().await } else { self.locations.restore().await }?;
        if !self.has_dependent && app.meta.controller.is_none() && !app.meta.is_moving() {
            cascade::add_dependent(&self.hub, Kind::App, &app.meta).await?;
            self.has_dependent = true;
        }
        Ok(())
    }

    /// Holds the connections of the spec and of every recorded location, and no others.
    pub async fn refresh_connections(&mut self, app: &StoredApp) -> Result<()> {
        let wanted = app.spec.iter().filter(|spec| spec.context.is_empty()).map(|_| app.secret().cloned());
        let needed: Vec<_> =
            wanted.chain(self.locations.recorded().into_iter().map(|location| location.secret)).collect();
        self.connections.retain(|secret, _| needed.contains(secret));
        for secret in needed {
            let entry = self.connections.entry(secret.clone());
            let open = || Box::new(ConnectionHandle::new(&self.hub, &app.meta.namespace, secret, &self.wake));
            let connection = entry.or_insert_with(open);
            connection.refresh(&self.hub).await?;
            self.requeue_at = earliest(self.requeue_at, connection.grace_period_end());
        }
        Ok(())
    }

    /// What expressions may know of the cluster that the App's spec names.
    pub fn cluster(&mut self, app: &StoredApp) -> Option<Cluster> {
        let object = if let ClusterObject::Found(object) = self.cluster_object(app) { Some(object) } else { None };
        self.connections.get(&app.secret().cloned())?.cluster(&self.hub, object.as_deref())
    }

    /// The Cluster API Cluster that selected the App, if one did. The App is woken when it changes.
    pub fn cluster_object(&mut self, app: &StoredApp) -> ClusterObject {
        let _earlier = std::mem::take(&mut self.cluster_listeners);
        let Some((namespace, name)) = app.cluster_object() else { return ClusterObject::Unused };
        // An App that may not use another namespace's Secret must not learn of that namespace's Clusters either.
        if namespace != app.meta.namespace && self.hub.require_admin(&app.meta.namespace, "").is_err() {
            return ClusterObject::Unused;
        }
        let (cache, topic) = (&self.hub.cache, Topic::Object(Kind::Cluster, namespace.into(), name.into()));
        self.cluster_listeners =
            [topic, ClusterApi::SYNC_STATE].map(|topic| cache.notifier.subscribe(topic, &self.wake)).into();
        match (cache.cluster_api.sync_state(), cache.cluster_api.clusters.get(namespace, name)) {
            (_, Some(object)) => ClusterObject::Found(object),
            (SyncState::Pending, None) => ClusterObject::Pending,
            (SyncState::Failed(failure), None) => ClusterObject::Missing(failure),
            (_, None) => ClusterObject::Missing(Failure::new(
                Reason::ReferenceNotFound,
                format!("kubeconfig Secret {name}-kubeconfig is not used while its Cluster does not exist"),
            )),
        }
    }

    /// Reports a failure of the whole reconcile, and sets the time for the next try.
    pub fn fail(&mut self, failure: Failure) -> AppOutcome {
        self.retry = Some(RetryState::after(self.retry.take(), failure, self.app.as_deref()));
        self.failure_outcome().unwrap_or_else(|| AppOutcome::interim(""))
    }

    pub fn failure_outcome(&mut self) -> Option<AppOutcome> {
        let RetryState { failure, count, until, .. } = self.retry.as_ref()?;
        self.requeue_at = earliest(self.requeue_at, Some(*until));
        // One lost request proves nothing. The connection probes, and then says whether the cluster is down.
        let interim = failure.is_outage() && *count < 3;
        let state = match &self.app {
            Some(app) => ReconcileState::failed(&app.meta, failure.clone()),
            None => ReconcileState::Failed(failure.clone()),
        };
        Some(AppOutcome { failures: *count, interim, deploying: true, ..AppOutcome::new(state) })
    }
}
