//! An AppSet's clusters and their targets. A cluster is expanded again only when something of its own has changed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::json;
use tokio::sync::Notify;

use crate::api::Reason;
use crate::error::{Failure, Result};
use crate::plan::{
    Cluster, ClusterKey,
    appset::{
        ActiveRevision, ActiveRevisions, AppSummary, CLUSTER_FACTS, Expansion, Freshness, InputRef, NamespaceSnapshot,
        ObservedCluster, PreparedTemplate, Set, target_keys,
    },
};
use crate::runtime::{NamespaceWatch, RemoteConnection, Selected, Selection};
use crate::util::Digest;

/// What is known of the targets on one cluster.
#[derive(Default)]
struct ClusterTargets {
    watch: Option<NamespaceWatch>,
    /// The label selector of the ServiceAccounts in `namespaces`.
    account_selector: Option<String>,
    /// The last list, if the AppSet needs one.
    namespaces: Option<NamespaceSnapshot>,
    freshness: Freshness,
    /// The AppSet's generation and the cluster's facts that the expansions come from.
    generation: i64,
    facts: Cluster,
    /// By the template's digest, each with the namespaces that it comes from.
    expansions: HashMap<Digest, (Option<NamespaceSnapshot>, Result<Arc<Expansion>>)>,
}

pub struct Clusters {
    pub selection: Selection,
    /// Only the clusters whose targets can be worked out.
    targets: BTreeMap<ClusterKey, ClusterTargets>,
    wake: Arc<Notify>,
}

impl Clusters {
    pub fn new(namespace: &str, wake: &Arc<Notify>) -> Self {
        Self { selection: Selection::new(namespace, wake).via_shard(), targets: BTreeMap::new(), wake: wake.clone() }
    }

    /// Catches up with the selection, and with each cluster's namespaces if those are needed.
    pub fn refresh(&mut self, set: &Set, generation: i64, needs_namespaces: bool) -> Result<()> {
        let accounts = set.spec.namespaces.as_ref().and_then(|rules| rules.service_account_selector.as_ref());
        let accounts = accounts.map(ToString::to_string);
        let hub_account = set.spec.template.spec.get("serviceAccountName").and_then(|account| account.as_str());
        let viewer = set.spec.clusters.is_none().then_some((set.namespace, hub_account.unwrap_or("default")));
        if viewer.is_some() && accounts.is_some() {
            let message =
                "serviceAccountSelector needs `clusters`: on the hub, an App acts as an account of its own namespace";
            return Err(Failure::new(Reason::InvalidSpec, message));
        }
        self.targets.retain(|key, _| self.selection.clusters.get(key).is_some_and(|selected| selected.is_usable));
        for (key, selected) in self.selection.clusters.iter().filter(|(_, selected)| selected.is_usable) {
            let cluster = self.targets.entry(key.clone()).or_default();
            if cluster.generation != generation || cluster.facts != selected.facts {
                (cluster.generation, cluster.facts) = (generation, selected.facts.clone());
                cluster.expansions.clear();
            }
            if !needs_namespaces {
                (cluster.watch, cluster.namespaces, cluster.freshness) = (None, None, Freshness::Current);
                selected.remote().into_iter().for_each(RemoteConnection::cancel_query);
                continue;
            }
            if cluster.account_selector != accounts {
                (cluster.account_selector, cluster.namespaces) = (accounts.clone(), None);
            }
            let accounts = accounts.as_deref();
            let list = |session| NamespaceWatch::snapshot(&mut cluster.watch, &session, viewer, accounts, &self.wake);
            let listed = match selected.remote() {
                Some(remote) => selected.is_reachable().and(remote.query_namespaces(generation, accounts)),
                None => selected.session().and_then(|session| session.map_or(Ok(None), list)),
            };
            match listed {
                Ok(Some(listed)) => (cluster.namespaces, cluster.freshness) = (Some(listed), Freshness::Current),
                Ok(None) => cluster.freshness = Freshness::Listing,
                Err(failure) => cluster.freshness = Freshness::Failed(failure),
            }
        }
        Ok(())
    }

    /// Brings the targets of `template` up to date, and returns the inputs to pin. More than `max` targets are
    /// refused before any is expanded.
    pub async fn expand(
        &mut self,
        set: &Set<'_>,
        template: &PreparedTemplate,
        max: usize,
    ) -> Result<BTreeSet<Arc<InputRef>>> {
        let (mut count, mut outdated, digest) = (0, Vec::new(), template.digest);
        let placement = json!([set.spec.namespaces, set.spec.rollout]).to_string();
        let [server, version] = CLUSTER_FACTS.map(|fact| template.facts.contains(&fact) || placement.contains(fact));
        for cluster in self.targets.values_mut() {
            let ClusterTargets { facts, namespaces, freshness, expansions, .. } = cluster;
            match expansions.get(&digest) {
                _ if (server && facts.server.is_none()) || (version && facts.version.is_none()) => {}
                _ if namespaces.is_none() && *freshness != Freshness::Current => expansions.clear(),
                Some((listed, expansion)) if listed == namespaces => {
                    count += expansion.as_ref().map_or(0, |expansion| expansion.targets.len());
                }
                _ => {
                    let room = max.saturating_sub(count);
                    let keys = target_keys(set, &template.content, facts, namespaces.as_ref(), room);
                    let excess = |failure: &Failure| if failure.reason == Reason::TooManyApps { room + 1 } else { 0 };
                    count += keys.as_ref().map_or_else(excess, Vec::len);
                    outdated.push((cluster, keys));
                }
            }
            if count > max {
                let advice = "narrow its clusters, namespaces or variants, or raise `hubcap run --max-apps-per-set`";
                let message = format!("it would have more than {max} Apps, so none is made or changed; {advice}");
                return Err(Failure::new(Reason::TooManyApps, message));
            }
        }
        for (cluster, keys) in outdated {
            let earlier = cluster.expansions.remove(&digest).and_then(|(_, earlier)| Arc::into_inner(earlier.ok()?));
            let expand = |keys| set.expand(&template.content, &cluster.facts, keys, earlier.unwrap_or_default());
            cluster.expansions.insert(digest, (cluster.namespaces.clone(), keys.map(expand).map(Arc::new)));
            tokio::task::coop::consume_budget().await;
        }
        let expansions = self.targets.values().filter_map(|cluster| cluster.expansions.get(&digest)?.1.as_ref().ok());
        Ok(expansions.flat_map(|expansion| &expansion.inputs).filter(|input| input.can_be_pinned()).cloned().collect())
    }

    /// What each App of `template` depends on, as [`Self::expand`] has left it.
    pub fn summaries(&self, template: Digest) -> impl Iterator<Item = &AppSummary> {
        let expansions = self.targets.values().filter_map(move |it| it.expansions.get(&template)?.1.as_ref().ok());
        expansions.flat_map(|expansion| expansion.targets.values()).filter_map(|target| target.summary.as_ref().ok())
    }

    /// One of [`Self::summaries`].
    pub fn summary(&self, template: Digest, cluster: &ClusterKey, app: &str) -> Option<&AppSummary> {
        let expansion = self.targets.get(cluster)?.expansions.get(&template)?.1.as_ref().ok()?;
        expansion.targets.get(app)?.summary.as_ref().ok()
    }

    /// Forgets the targets of all other templates.
    pub fn retain(&mut self, templates: &[Digest]) {
        self.targets.values_mut().for_each(|cluster| cluster.expansions.retain(|digest, _| templates.contains(digest)));
    }

    pub fn snapshot(&self, revisions: &ActiveRevisions) -> BTreeMap<ClusterKey, ObservedCluster> {
        let observe = |(key, selected): (&ClusterKey, &Selected)| {
            let targets = self.targets.get(key);
            let expansion = |of: &ActiveRevision| Some(targets?.expansions.get(&of.template.digest)?.1.clone());
            let cluster = ObservedCluster {
                facts: selected.facts.clone(),
                phase: selected.phase(),
                reachable: selected.is_reachable(),
                is_usable: selected.is_usable,
                namespaces: targets.and_then(|targets| targets.namespaces.clone()),
                freshness: targets.map(|targets| targets.freshness.clone()).unwrap_or_default(),
                wanted: expansion(&revisions.wanted),
                good: expansion(revisions.good.as_ref().unwrap_or(&revisions.wanted)),
            };
            (key.clone(), cluster)
        };
        self.selection.clusters.iter().map(observe).collect()
    }
}
