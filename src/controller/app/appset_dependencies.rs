//! An AppSet's `dependsOn`, which each generated App judges for its own cluster.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::json;

use super::dependencies::{Dependencies, UnmetDependency, unready};
use crate::api::{Reason, SetKind, keys};
use crate::cluster::{ApiError, ClusterClient};
use crate::controller::shards::has_copy;
use crate::error::{Failure, Result};
use crate::model::{ClusterId, ClusterIndexKey, Kind, StoredApp, StoredAppSet, Topic};
use crate::runtime::HubContext;

fn names_of(set: &StoredAppSet, kind: SetKind) -> Vec<String> {
    let all = set.spec.iter().flat_map(|spec| &spec.depends_on);
    all.filter(|named| named.kind.unwrap_or(SetKind::AppSet) == kind).map(|named| named.name.clone()).collect()
}

/// Creates the namespace of an App that waits for a copy there, which could otherwise never come.
pub(super) async fn create_namespace_for_copy(api: &ClusterClient, app: &StoredApp, namespace: &str) -> Result<()> {
    let namespaces = Kind::Namespace.resource();
    if app.member.as_ref().is_some_and(|member| member.selected) {
        return Ok(());
    }
    let failure = |error: ApiError| error.failure(Reason::ApplyFailed, format!("creating Namespace {namespace}"));
    match api.get(&namespaces, "", namespace).await {
        Ok(None) => match api.create(&namespaces.collection(""), &json!({"metadata": {"name": namespace}})).await {
            Err(error) if !error.is(409) => Err(failure(error)),
            _ => Ok(()),
        },
        Err(error) if !error.is(403) => Err(failure(error)),
        _ => Ok(()),
    }
}

impl Dependencies {
    /// The AppSets that `name` depends on. `None` if it does not exist.
    fn needed_by(&mut self, hub: &HubContext, namespace: &str, name: &str) -> Option<Vec<String>> {
        self.follow(hub, Topic::Spec(Kind::AppSet, namespace.into(), name.into()));
        hub.cache.app_sets.get(namespace, name).map(|set| names_of(&set, SetKind::AppSet))
    }

    fn set_path(&mut self, hub: &HubContext, namespace: &str, from: &str, goal: &str) -> Option<Vec<String>> {
        let first = self.needed_by(hub, namespace, from)?;
        super::dependencies::path(first, goal, |name| self.needed_by(hub, namespace, name).unwrap_or_default())
    }

    /// The Apps of the AppSet `set` on the cluster of `app`: those that use its Secret, else those that have reached the same cluster.
    fn apps_on_cluster(
        &mut self,
        hub: &HubContext,
        app: &StoredApp,
        cluster: Option<&ClusterId>,
        set: &str,
    ) -> Vec<Arc<StoredApp>> {
        let uid = cluster.and_then(|cluster| cluster.uid.clone()).map(ClusterIndexKey::Uid);
        let mut found = [app.address()].into_iter().chain(uid).map(|address| {
            let topic = Topic::MembersOn(app.meta.namespace.clone(), set.into(), address);
            self.follow(hub, topic.clone());
            hub.cache.apps.by_index(&topic)
        });
        found.find(|apps| !apps.is_empty()).unwrap_or_default()
    }

    pub fn unmet_app_set(&mut self, hub: &HubContext, app: &StoredApp, cluster: &ClusterId) -> Option<UnmetDependency> {
        let (namespace, own) = (&app.meta.namespace, &app.member.as_ref()?.app_set);
        if let Some(cycle) = self.set_path(hub, namespace, own, own) {
            let message = format!("dependsOn forms a cycle of AppSets: {own} -> {}", cycle.join(" -> "));
            return Some(UnmetDependency::Cycle(Failure::new(Reason::DependencyCycle, message)));
        }
        self.needed_by(hub, namespace, own)?.into_iter().find_map(|name| {
            if self.needed_by(hub, namespace, &name).is_none() {
                return Some(UnmetDependency::Missing(format!("waiting for AppSet {name}, which does not exist")));
            }
            let is_standing_by = |other: &StoredApp| other.has_reason(Reason::DuplicateTarget);
            let mut providers = self.apps_on_cluster(hub, app, Some(cluster), &name);
            if providers.iter().all(|other| is_standing_by(other)) {
                let topic = Topic::MembersOn(namespace.clone(), name.clone(), cluster.addresses().next()?);
                self.follow(hub, topic.clone());
                providers.extend(hub.cache.apps.by_index(&topic).into_iter().filter(|_| cluster.uid.is_some()));
            }
            providers.retain(|other| other.meta.deleted.is_none() && !is_standing_by(other));
            let describe = |other: &Arc<StoredApp>| {
                Some(format!("whose App {} is {}", other.meta.name, unready(other, self.awaits_windows)?))
            };
            let why = match providers.as_slice() {
                [] => "which has no App on this cluster".into(),
                providers => providers.iter().find_map(describe)?,
            };
            Some(UnmetDependency::Unready(format!("waiting for AppSet {name}, {why}")))
        })
    }

    /// The first SecretSet that has yet to reach `namespace` on `cluster`.
    pub(super) fn unmet_secret_set(
        &mut self,
        hub: &HubContext,
        app: &StoredApp,
        cluster: &ClusterId,
        namespace: &str,
    ) -> Option<UnmetDependency> {
        let hub_namespace = &app.meta.namespace;
        let own = hub.cache.app_sets.get(hub_namespace, &app.member.as_ref()?.app_set)?;
        names_of(&own, SetKind::SecretSet).into_iter().find_map(|name| {
            self.follow(hub, Topic::Spec(Kind::SecretSet, hub_namespace.clone(), name.clone()));
            self.follow(hub, Topic::Copy(hub_namespace.clone(), name.clone(), namespace.into()));
            if hub.cache.secret_sets.get(hub_namespace, &name).is_none() {
                return Some(UnmetDependency::Missing(format!("waiting for SecretSet {name}, which does not exist")));
            }
            let why = format!("waiting for SecretSet {name}, whose copy is not in place in namespace {namespace}");
            let is_copied = self.copies.has(hub_namespace, &name, cluster, namespace)
                || (hub.shard.is_some() && has_copy(hub, app, &name, cluster, namespace));
            (!is_copied).then_some(UnmetDependency::SecretNotCopied(why))
        })
    }

    /// The deployed Apps on the cluster of `app` whose AppSets depend on its own, unless one of its siblings stays there.
    pub(super) fn set_dependents(&mut self, hub: &HubContext, app: &StoredApp) -> Vec<String> {
        let (namespace, Some(member)) = (&app.meta.namespace, &app.member) else { return Vec::new() };
        let (own, cluster) = (&member.app_set, app.locations.last().map(|location| &location.cluster));
        let mut waiting = BTreeSet::new();
        for set in hub.cache.app_sets.find(namespace, |set| names_of(set, SetKind::AppSet).contains(own)) {
            let name = &set.meta.name;
            if self.needed_by(hub, namespace, name).is_some_and(|needed| needed.contains(own))
                && self.set_path(hub, namespace, own, name).is_none()
            {
                let apps = self.apps_on_cluster(hub, app, cluster, name);
                let deployed = apps.iter().filter(|other| other.meta.has_finalizer(keys::UNINSTALL_FINALIZER));
                waiting.extend(deployed.map(|other| other.meta.name.clone()));
            }
        }
        if waiting.is_empty()
            || self.apps_on_cluster(hub, app, cluster, own).iter().any(|sibling| sibling.meta.deleted.is_none())
        {
            return Vec::new();
        }
        Vec::from_iter(waiting)
    }
}
