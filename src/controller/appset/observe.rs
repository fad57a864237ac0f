//! Reads an AppSet's clusters, inputs, stored state and Apps into the plain data that it decides on.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::{ops::ControlFlow, sync::Arc, time::Duration};

use serde_json::json;

use super::AppSetReconciler;
use crate::api::{AppSetSpec, Reason};
use crate::error::{Failure, Result};
use crate::model::{ReconcileState, StoredApp, StoredAppSet, SyncState, Topic};
use crate::plan::{
    Cluster, ClusterKey, ClusterPresence,
    appset::{
        AppSetState, AppsByCluster, Freshness, Input, InputRef, NAMESPACE_LABELS, Observed, ObservedCluster, Report,
        Rules, Set,
    },
};
use crate::runtime::HubContext;

/// How long a restored or moved AppSet waits for its state and revisions to follow.
const ARRIVAL_WAIT: Duration = Duration::from_secs(30);
/// How long an AppSet that is new, or whose hub has just started, waits for all its clusters to answer.
pub const CLUSTER_WAIT: Duration = Duration::from_secs(2);

impl AppSetReconciler {
    /// Breaks, with any status to write, while too little is known to decide.
    pub(super) async fn observe(
        &mut self,
        set: &Arc<StoredAppSet>,
        spec: Arc<AppSetSpec>,
        rules: Rules,
        apps: AppsByCluster,
    ) -> Result<ControlFlow<Option<Report>, Observed>> {
        let (hub, meta, mut state) = (self.hub.clone(), &set.meta, self.store.load().await?);
        let waiting = |why: &str| {
            let state = ReconcileState::Working(Reason::Progressing, why.into());
            Ok(ControlFlow::Break(Some(Report::keeping(state, &set.status))))
        };
        let deployed = apps.iter().filter(|(_, apps)| apps.iter().any(|app| !app.locations.is_empty()));
        let deployed: HashSet<_> = deployed.map(|(key, _)| key.clone()).collect();
        self.clusters.selection.refresh(&hub, spec.clusters.as_deref(), &deployed).await?;
        self.requeue_by(self.clusters.selection.requeue_at());
        let cluster_api = self.clusters.selection.cluster_api.clone();
        // Until the Clusters are listed, a Secret may be taken for a cluster that has no Cluster.
        if cluster_api == Some(SyncState::Pending) {
            return Ok(ControlFlow::Break(None));
        }

        let is_arriving = self.memory.matched.is_some() && self.started.elapsed() < ARRIVAL_WAIT;
        self.requeue_by(is_arriving.then_some(self.started + ARRIVAL_WAIT));
        let template = self.variants.template(&hub, meta, &spec).await?;
        state.suppliers = state.suppliers.after(self.variants.config_maps.clone())?;
        let is_complete = self.load_revisions(meta, &mut state.history, is_arriving).await?;
        let has_arrived = !is_arriving || (is_complete && self.store.is_stored());
        if spec.pins_inputs() && !has_arrived {
            return waiting("waiting for its revisions to arrive on this hub");
        }
        let needs_namespaces = spec.namespaces.as_ref().is_some_and(|namespaces| namespaces.has_selector())
            || json!(spec.rollout).to_string().contains(NAMESPACE_LABELS)
            || template.reads_namespace_labels
            || (spec.pins_inputs() && self.revisions.values().any(|it| it.template.reads_namespace_labels));
        self.clusters.refresh(&Set::new(meta, &spec), meta.generation, needs_namespaces)?;

        // Revision numbers go on from those in use, even if the state has been lost.
        let numbers = apps.values().flatten().filter_map(|app| app.member.as_ref()?.revision);
        state.history.count = numbers.fold(state.history.count, u32::max);
        let revisions = match spec.pins_inputs() {
            true => self.pinned_revisions(set, &spec, &template, &apps, &mut state).await?,
            false => Some(self.unpinned_revision(set, &spec, &template, has_arrived.then_some(&mut state)).await?),
        };
        let active = revisions.iter().flat_map(|revisions| revisions.good.iter().chain([&revisions.wanted]));
        self.clusters.retain(&active.map(|it| it.template.digest).chain([template.digest]).collect::<Vec<_>>());
        let clusters = revisions.as_ref().map(|revisions| self.clusters.snapshot(revisions)).unwrap_or_default();
        let emptied_inputs = match revisions.is_some() && has_arrived {
            true => self.emptied_inputs(set, &spec, &clusters, &mut state).await?,
            false => BTreeMap::new(),
        };
        self.resolver.stop_unused();
        let Some(revisions) = revisions else { return waiting("resolving the sources") };

        // A new AppSet counts the namespaces of all clusters first, so that too many are refused before any App is made.
        let is_counting = apps.is_empty() && clusters.values().any(|cluster| cluster.freshness == Freshness::Listing);
        if is_counting && set.seen.elapsed() < CLUSTER_WAIT {
            self.requeue_by(Some(set.seen + CLUSTER_WAIT));
            return Ok(ControlFlow::Break(None));
        }
        let mut observed = Observed {
            set: set.clone(),
            input_errors: self.resolver.errors(),
            unconfirmed: self.writer.unconfirmed(&apps),
            stale: Vec::new(),
            deselected: BTreeMap::new(),
            successors: Default::default(),
            emptied_inputs,
            spec,
            rules,
            state,
            revisions,
            clusters,
            cluster_api,
            apps,
            is_arriving,
        };
        observed.choose_covers();
        observed.stale = self.with_presence(set, &observed.apps, observed.stale_filter());
        for (app, _) in observed.stale.iter().filter(|_| set.has_windows) {
            let key = ClusterKey::of(&meta.namespace, app.secret());
            if !observed.clusters.contains_key(&key) {
                observed.deselected.entry(key).or_insert_with(|| deselected_cluster(&hub, app));
            }
        }
        // This reads every App of the namespace, so it is done only when needed.
        if !observed.stale.is_empty() {
            observed.successors = self.unserved.successors(&hub, meta);
        }
        Ok(ControlFlow::Continue(observed))
    }

    async fn emptied_inputs(
        &mut self,
        set: &StoredAppSet,
        spec: &AppSetSpec,
        clusters: &BTreeMap<ClusterKey, ObservedCluster>,
        state: &mut AppSetState,
    ) -> Result<BTreeMap<Arc<InputRef>, Failure>> {
        let expansions = clusters.values().flat_map(|cluster| [&cluster.wanted, &cluster.good]).flatten().flatten();
        let mut inputs: BTreeSet<_> = expansions.flat_map(|expansion| &expansion.inputs).cloned().collect();
        inputs.retain(|it| matches!(it.input, Input::Data { .. }) && !(spec.pins_inputs() && it.can_be_pinned()));
        self.resolver.resolve(set, &state.seed, &inputs).await?;
        // A cluster whose targets are not known may still use any input.
        if clusters.values().all(ObservedCluster::is_certain) {
            state.inputs_with_keys =
                inputs.iter().filter_map(|input| state.inputs_with_keys.take(&input.key)).collect();
        }
        Ok(self.resolver.find_emptied(&inputs, &mut state.inputs_with_keys))
    }

    pub(super) fn apps(&self, set: &StoredAppSet) -> AppsByCluster {
        let (meta, mut apps) = (&set.meta, AppsByCluster::new());
        for app in self.hub.cache.apps.by_index(&Topic::Members(meta.namespace.clone(), meta.name.clone())) {
            apps.entry(ClusterKey::of(&meta.namespace, app.secret())).or_default().push(app);
        }
        apps
    }

    /// The Apps that `set` controls and `filter` accepts, each with what has become of its cluster.
    pub(super) fn with_presence(
        &self,
        set: &StoredAppSet,
        apps: &AppsByCluster,
        filter: impl Fn(&ClusterKey, &str) -> bool,
    ) -> Vec<(Arc<StoredApp>, ClusterPresence)> {
        let all = apps.iter().flat_map(|(key, apps)| apps.iter().map(move |app| (key, app)));
        let presence = |app: &StoredApp| {
            self.clusters.selection.presence(&self.hub, app.secret(), app.cluster_object().map(|(_, name)| name))
        };
        let accepted = all.filter(|(key, app)| app.meta.is_controlled_by(&set.meta) && filter(key, &app.meta.name));
        accepted.map(|(_, app)| (app.clone(), presence(app))).collect()
    }
}

/// What the hub's caches know of the cluster of `app`. The AppSet no longer has a connection to it.
fn deselected_cluster(hub: &HubContext, app: &StoredApp) -> Cluster {
    let secret = app.secret().and_then(|secret| hub.cache.secret(&app.meta.namespace, secret));
    let object = app.cluster_object().and_then(|(namespace, name)| hub.cache.cluster_api.clusters.get(namespace, name));
    let meta = object.as_ref().map(|object| &object.meta).or(secret.as_ref().map(|secret| &secret.meta));
    let (labels, annotations) = meta.map(|meta| (meta.labels.clone(), meta.annotations.clone())).unwrap_or_default();
    let object = object.map(|object| object.object.clone());
    Cluster { secret: app.secret().cloned(), object, labels, annotations, ..Cluster::default() }
}
