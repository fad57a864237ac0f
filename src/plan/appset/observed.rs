//! Everything that one reconcile of an AppSet has read, as plain data.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::{AppSetRevision, AppSetState, Expansion, InputRef, Mode, NamespaceSnapshot, Set, TemplateRevision};
use super::{rollout::Rules, successors::Successors, template::PreparedTemplate};
use crate::api::{AppSetSpec, Member};
use crate::error::{Failure, Result};
use crate::model::{ClusterPhase, StoredApp, StoredAppSet, SyncState};
use crate::plan::{Cluster, ClusterKey, ClusterPresence};

pub type AppsByCluster = HashMap<ClusterKey, Vec<Arc<StoredApp>>>;

pub struct Observed {
    pub set: Arc<StoredAppSet>,
    pub spec: Arc<AppSetSpec>,
    pub rules: Rules,
    /// The stored state, with any revision that this reconcile has created.
    pub state: AppSetState,
    pub revisions: ActiveRevisions,
    /// The inputs that cannot be read now.
    pub input_errors: BTreeMap<Arc<InputRef>, Failure>,
    /// The Secrets and ConfigMaps that Apps read themselves, and that have lost all their keys.
    pub emptied_inputs: BTreeMap<Arc<InputRef>, Failure>,
    pub clusters: BTreeMap<ClusterKey, ObservedCluster>,
    /// Set if a `clusterSelector` is in use.
    pub cluster_api: Option<SyncState>,
    pub apps: AppsByCluster,
    /// By App name, the writes that the cache does not show, each with its error. A failed write may have landed.
    pub unconfirmed: HashMap<String, (Member, Option<Failure>)>,
    /// The Apps that [`Self::stale_filter`] accepts, and what has become of their clusters.
    pub stale: Vec<(Arc<StoredApp>, ClusterPresence)>,
    /// With `windows`, what is known of the clusters that have stale Apps and are no longer selected.
    pub deselected: BTreeMap<ClusterKey, Cluster>,
    pub successors: Successors,
    /// The AppSet has just been restored or moved, so its clusters and its state may still be on their way.
    pub is_arriving: bool,
}

/// A selected cluster.
pub struct ObservedCluster {
    pub facts: Cluster,
    pub phase: ClusterPhase,
    /// Whether the cluster has answered, or why it has not.
    pub reachable: Result<bool>,
    /// Whether the cluster is running and has its Secret, so that its targets can be worked out.
    pub is_usable: bool,
    pub namespaces: Option<NamespaceSnapshot>,
    pub freshness: Freshness,
    /// The targets of the wanted revision. `None` if too little is known of the cluster.
    pub wanted: Option<Result<Arc<Expansion>>>,
    /// The targets of the good revision if that is another one, and else the same as `wanted`.
    pub good: Option<Result<Arc<Expansion>>>,
}

/// Whether a cluster's last list of namespaces is up to date.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Freshness {
    #[default]
    Current,
    Listing,
    Failed(Failure),
}

/// The revisions that Apps are given.
pub struct ActiveRevisions {
    pub wanted: ActiveRevision,
    pub mode: Mode,
    /// The last good revision, unless that is the wanted one.
    pub good: Option<ActiveRevision>,
    /// For an AppSet whose Apps follow their inputs themselves: the recorded revision that matches what they follow,
    /// and the time from which their health counts as that revision's.
    pub recorded: Option<(u32, i64)>,
    pub inputs: InputStatus,
}

#[derive(Default)]
pub struct InputStatus {
    /// An input is still being looked up, so there may be a newer revision in a moment.
    pub resolving: bool,
    /// The first input that cannot be read now.
    pub error: Option<Failure>,
}

pub struct ActiveRevision {
    pub template: Arc<PreparedTemplate>,
    /// The number and pins. `None` if the Apps follow their inputs themselves.
    pub revision: Option<(u32, Arc<AppSetRevision>)>,
    pub since: i64,
    id: String,
}

impl ActiveRevision {
    pub fn new(template: &Arc<PreparedTemplate>, revision: Option<(u32, Arc<AppSetRevision>)>, since: i64) -> Self {
        let number = revision.as_ref().map(|(number, _)| format!("-{number}")).unwrap_or_default();
        Self { id: template.digest.short(16) + &number, template: template.clone(), revision, since }
    }

    pub fn number(&self) -> Option<u32> {
        self.revision.as_ref().map(|(number, _)| *number)
    }

    pub fn as_template(&self) -> TemplateRevision<'_> {
        let revision = self.revision.as_ref().map(|(number, revision)| (*number, &revision.pins));
        TemplateRevision {
            template: &self.template.content,
            revision,
            id: &self.id,
            since: self.since,
            is_rollback: false,
        }
    }
}

impl ObservedCluster {
    /// Whether the cluster's targets are known, so that an App without a target has certainly stopped matching.
    pub fn is_certain(&self) -> bool {
        self.freshness == Freshness::Current && matches!((&self.wanted, &self.good), (Some(Ok(_)), Some(Ok(_))))
    }

    pub fn has_lost_its_secret(&self) -> bool {
        self.phase == ClusterPhase::Running && !self.is_usable && self.reachable.is_err()
    }
}

impl Observed {
    pub fn as_set(&self) -> Set<'_> {
        Set::new(&self.set.meta, &self.spec)
    }

    /// Tells by an App's cluster and name that no target of the wanted or the good revision has it.
    ///
    /// No App is stale on a selected cluster whose targets are not known.
    pub fn stale_filter(&self) -> impl Fn(&ClusterKey, &str) -> bool {
        let is_known = |cluster: &ObservedCluster| matches!(cluster.wanted, Some(Ok(_)));
        let known = self.clusters.values().filter(|cluster| is_known(cluster));
        let expansions = known.flat_map(|cluster| [&cluster.wanted, &cluster.good]).flatten().flatten();
        let names: HashSet<_> = expansions.flat_map(|expansion| expansion.targets.keys().map(String::as_str)).collect();
        move |key, name| {
            !names.contains(name)
                && self.clusters.get(key).is_none_or(|cluster| is_known(cluster) || cluster.has_lost_its_secret())
        }
    }
}
