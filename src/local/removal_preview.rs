//! Reads what `plan::removal_preview` needs to predict what applying the files would uninstall. It renders nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::{Standalone, clusters::SelectedCluster, lookup::referable_kind, resources::InputResource};
use crate::api::{Reason, SecretSetSpec, decode, keys};
use crate::error::{Failure, Result};
use crate::model::{Kind, Metadata, decode_data};
use crate::plan::removal_preview::{CopyChange, DesiredApps, Losses, copy_namespaces, is_placement_edited, uninstalls};
use crate::plan::{appset::AppSetState, cluster::ClusterKey, secretset::SecretSetState};
use crate::references::DataKind;
use crate::runtime::{PersistedState, state_store};

/// What one resource would lose.
#[derive(Default)]
pub struct RemovalPreview {
    /// The resource, as the files or the hub have it.
    pub resource: Value,
    /// The cluster of each target that would be uninstalled. For a SecretSet, each cluster that would lose copies.
    pub clusters: Vec<String>,
    /// Why the hub would hold the removal for approval, if it would.
    pub hold: Option<String>,
    /// The error that keeps `clusters` from being complete.
    pub incomplete: Option<String>,
}

impl Standalone {
    /// What the files' resources would lose. With `reselects`, also the hub's other resources, whose clusters may change.
    pub async fn preview_removals(&self, reselects: bool) -> Result<Vec<RemovalPreview>> {
        let is_secret_set = |object: &Value| object["kind"] == "SecretSet" && object["apiVersion"] == keys::API_VERSION;
        let in_files = || self.documents.iter().map(|document| &document.value);
        let mut resources = self.resources(true).await?;
        resources.extend(in_files().filter(|object| is_secret_set(object)).map(InputResource::of));
        let from_files = resources.len();
        let selectable = in_files().filter(|object| reselects && referable_kind(object).is_some());
        for namespace in selectable.map(Value::namespace).collect::<BTreeSet<_>>() {
            for kind in [Kind::AppSet, Kind::App, Kind::SecretSet] {
                let not_generated = format!("!{}", keys::APPSET_LABEL);
                for object in self.lookup.list_on_hub(kind, namespace, &not_generated).await.unwrap_or_default() {
                    let is_same = |InputResource { object: other, .. }: &InputResource| {
                        (other.namespace(), other.name()) == (object.namespace(), object.name())
                            && is_secret_set(other) == (kind == Kind::SecretSet)
                    };
                    if !resources.iter().any(is_same) && !object.is_terminating() {
                        resources.push(InputResource::of(&object));
                    }
                }
            }
        }
        let previews = resources.iter().enumerate().map(async |(index, resource)| {
            let is_edited = index < from_files && self.is_edited(resource).await;
            let preview = match is_secret_set(&resource.object) {
                _ if !is_edited && !reselects => return None,
                true => self.lost_copies(resource, is_edited).await,
                false => self.lost_targets(resource, is_edited).await,
            };
            // The hub changes nothing for a spec that it cannot use, so only a failed read is worth a warning.
            let preview = preview.unwrap_or_else(|failure: Failure| RemovalPreview {
                incomplete: (is_edited && failure.reason == Reason::HubError).then_some(failure.message),
                ..RemovalPreview::default()
            });
            let is_relevant = !preview.clusters.is_empty() || preview.incomplete.is_some();
            // Such a removal counts towards the limit of an AppDefinition that the files change.
            let is_redefined = resource.is_redefined && preview.hold.is_none() && !preview.clusters.is_empty();
            let kind = is_redefined.then(|| resource.written["kind"].to_string());
            is_relevant.then(|| (RemovalPreview { resource: resource.written.clone(), ..preview }, kind))
        });
        let (mut previews, kinds): (Vec<_>, Vec<_>) = join_all(previews).await.into_iter().flatten().unzip();
        let holds = Losses::holds_of_instances(kinds.iter().flatten().collect(), Timestamp::now());
        for (preview, kind) in previews.iter_mut().zip(&kinds) {
            if let Some((_, why)) = kind.as_ref().and_then(|kind| holds.get(&kind)) {
                preview.hold = Some(why.clone());
            }
        }
        Ok(previews)
    }

    /// The App, AppSet or SecretSet that the hub has for `resource`, if the user may read it.
    async fn stored(&self, resource: &InputResource) -> Option<Arc<Value>> {
        let kind = [Kind::AppSet, Kind::SecretSet].into_iter().find(|kind| resource.object["kind"] == kind.to_string());
        self.lookup.on_hub(kind.unwrap_or(Kind::App), resource.namespace(), resource.object.name()).await.ok()?
    }

    pub(super) async fn is_edited(&self, resource: &InputResource) -> bool {
        self.stored(resource).await.is_some_and(|old| is_placement_edited(&old["spec"], &resource.object["spec"]))
    }

    async fn stored_state<S: PersistedState>(&self, resource: &InputResource) -> Option<S> {
        let name = state_store::secret_name::<S>(resource.object.name());
        let secret = self.lookup.on_hub(Kind::Secret, resource.namespace(), &name).await.ok()??;
        state_store::unpack(&name, &decode_data(DataKind::Secret, &secret)).ok()
    }

    /// Why the hub would hold the `losses` of an AppSet for approval, if it would.
    pub(super) async fn appset_hold(&self, set: &InputResource, losses: &Losses, is_edited: bool) -> Option<String> {
        let state = self.stored_state::<AppSetState>(set).await.unwrap_or_default().removals;
        losses.hold(Kind::AppSet, &set.removal_rules(), state, is_edited, Timestamp::now())
    }

    async fn lost_targets(&self, resource: &InputResource, is_edited: bool) -> Result<RemovalPreview> {
        let mut existing = self.existing_apps(resource).await?;
        existing.retain(|app| app.meta.deleted.is_none());
        if !uninstalls(&resource.removal_rules()) || existing.iter().all(|app| app.locations.is_empty()) {
            return Ok(RemovalPreview::default());
        }
        let (namespace, mut selection) = (resource.namespace(), self.select(resource).await?);
        let connect = selection.clusters.iter().any(SelectedCluster::needs_namespaces);
        join_all(selection.clusters.iter_mut().map(|selected| self.resolve(selected, connect))).await;
        let new_rules = &resource.object["spec"]["namespaces"];
        let has_new_rules = self.stored(resource).await.is_some_and(|old| old["spec"]["namespaces"] != *new_rules);

        let (mut desired, mut incomplete) = (DesiredApps { unknown: selection.skipped, ..Default::default() }, None);
        for selected in &selection.clusters {
            desired.selected.insert(selected.key.clone());
            let apps = self.desired_apps(selected).await.unwrap_or_else(|failure| {
                desired.unknown.insert(selected.key.clone());
                if has_new_rules && selected.outage().is_some() {
                    incomplete = Some(format!("cluster {}: {failure}", selected.cluster.name()));
                }
                Vec::new()
            });
            for (target, app) in apps {
                match app {
                    Ok(app) => desired.apps.push((&selected.cluster, app)),
                    Err(_) => desired.failed.extend(target.app),
                }
            }
        }
        for secret in existing.iter().filter_map(|app| app.locations.last()?.secret.as_ref()) {
            if let Ok(None) = self.lookup.get(Kind::Secret, secret.namespace_from(namespace), &secret.name).await {
                desired.missing_secrets.insert(ClusterKey::of(namespace, Some(secret)));
            }
        }
        let losses = Losses::of_apps(&existing, &desired);
        let has_appset = existing.iter().any(|app| app.member.is_some());
        let hold = if has_appset { self.appset_hold(resource, &losses, is_edited).await } else { None };
        Ok(RemovalPreview { clusters: losses.clusters, hold, incomplete, ..RemovalPreview::default() })
    }

    async fn lost_copies(&self, resource: &InputResource, is_edited: bool) -> Result<RemovalPreview> {
        let spec_of = |object: &Value| decode::<SecretSetSpec>(&object["spec"], "spec").ok();
        let (old, new) = (self.stored(resource).await.as_deref().and_then(spec_of), spec_of(&resource.object));
        let rules = new.as_ref().and_then(|new| new.removal.clone()).unwrap_or_default();
        let state = self.stored_state::<SecretSetState>(resource).await.filter(|_| uninstalls(&rules));
        let (Some(old), Some(new), Some(state)) = (old, new, state) else { return Ok(RemovalPreview::default()) };

        let mut clusters = BTreeMap::new();
        for (key, (secret, object)) in self.find_clusters(resource, new.clusters.as_deref()).await? {
            clusters.insert(key, SelectedCluster::new(resource, secret, object.as_deref()));
        }
        let has_new_rules = old.namespace_rules() != new.namespace_rules();
        join_all(clusters.values_mut().map(|selected| self.resolve(selected, has_new_rules))).await;
        let namespaces = async |selected: &SelectedCluster<'_>, spec: &SecretSetSpec| {
            let rules = spec.namespace_rules();
            let snapshot = selected.namespaces(&self.lookup, Some(&rules)).await?;
            copy_namespaces(&rules, &snapshot, &selected.cluster, resource.namespace())
        };
        let (mut changes, mut incomplete) = (Vec::new(), None);
        for recorded in &state.clusters {
            let change = match clusters.get(&ClusterKey::of(resource.namespace(), recorded.secret.as_ref())) {
                None => CopyChange::Deselected,
                Some(_) if !has_new_rules => CopyChange::None,
                Some(selected) => match (namespaces(selected, &old).await, namespaces(selected, &new).await) {
                    (Ok(old), Ok(new)) => CopyChange::Namespaces { old, new },
                    (Err(failure), _) | (_, Err(failure)) => {
                        incomplete = Some(format!("cluster {}: {failure}", recorded.name()));
                        CopyChange::None
                    }
                },
            };
            changes.push((recorded.name(), change));
        }
        let losses = Losses::of_copies(&changes, !clusters.is_empty() && !has_new_rules, old.name != new.name);
        let hold = losses.hold(Kind::SecretSet, &rules, state.removals, is_edited, Timestamp::now());
        Ok(RemovalPreview { clusters: losses.clusters, hold, incomplete, ..RemovalPreview::default() })
    }
}
