//! `hubcap diff`: compares the files' resources with the Apps that the hub has, and dry-runs each target.

mod targets;
mod text;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;
use tokio::sync::Semaphore;

use self::targets::{DiffRun, ExistingApp, HubState};
use super::{CONCURRENCY, Standalone, TargetName};
use super::{clusters::SelectedCluster, resources::InputResource, selection::retain_named};
use crate::error::{Failure, Result};
use crate::model::{Metadata, ObjectKey};
use crate::pipeline::sealing_key;
use crate::plan::removal_preview::{Losses, uninstalls};
use crate::status_view;
use crate::{api::Reason, deploy::Effect};

/// Whether the hub would add, keep or remove a target's App. A target counts as kept if that is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Presence {
    Added,
    #[default]
    Kept,
    Removed,
}

/// What would happen to one object.
#[derive(Clone, Debug, Serialize)]
pub struct Change {
    pub effect: Effect,
    #[serde(flatten)]
    pub key: ObjectKey,
    /// The fields that change, as lines of YAML after `+`, `-` or a space. Secrets are masked.
    pub diff: Arc<str>,
    pub note: Option<String>,
}

/// What would happen on one target.
#[derive(Debug, Default, Serialize)]
pub struct TargetDiff {
    #[serde(flatten)]
    pub target: TargetName,
    pub presence: Presence,
    pub changes: Vec<Change>,
    pub notes: Vec<String>,
    /// Why `changes` is incomplete, or why the deploy would fail.
    pub errors: Vec<String>,
}

impl TargetDiff {
    fn failed(target: TargetName, failure: Failure) -> Self {
        Self { target, errors: vec![failure.message], ..Self::default() }
    }
}

impl Standalone {
    /// Compares every target, or those on the clusters of these `names`, and gives the results to `emit` in batches.
    ///
    /// The hub's sealing key is looked for in `hub_namespace`, and in each resource's namespace.
    pub async fn diff(
        &self,
        names: &[String],
        hub_namespace: &str,
        mut emit: impl FnMut(Vec<TargetDiff>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.lookup.api().await?;
        let (resources, mut clusters, mut states) = (self.required_resources(true).await?, Vec::new(), HashMap::new());
        for resource in &resources {
            match self.clusters_to_diff(resource, hub_namespace).await {
                Ok((own, state)) => {
                    clusters.extend(own);
                    states.insert(resource.title.as_str(), state);
                }
                Err(failure) => emit(vec![TargetDiff::failed(resource.target(), failure)])?,
            }
        }
        retain_named(&mut clusters, names)?;
        let (throwaway_key, permits) = (sealing_key::throwaway()?, Semaphore::new(CONCURRENCY));
        let run = DiffRun { standalone: self, states, throwaway_key, permits, texts: Mutex::default() };
        self.in_batches(clusters, async |batch| emit(run.diff_clusters(&batch).await)).await?;

        let mut instances = Vec::new();
        for resource in resources.iter().filter(|_| names.is_empty()) {
            let Some(state) = run.states.get(resource.title.as_str()) else { continue };
            let mut losses = std::mem::take(&mut *state.losses.lock());
            losses.existing = state.existing.values().map(Vec::len).sum();
            if let Some(why) = self.appset_hold(resource, &losses, self.is_edited(resource).await).await {
                let (title, count) = (&resource.title, losses.clusters.len());
                let note = format!("{title}: the removals on {count} targets would wait for approval, since {why}");
                self.lookup.note(note);
            } else if resource.is_redefined && losses.has_removal && uninstalls(&resource.removal_rules()) {
                instances.push(status_view::text(&resource.written["kind"]));
            }
        }
        for (kind, (count, why)) in Losses::holds_of_instances(instances, Timestamp::now()) {
            self.lookup.note(format!("{kind}: the removals in {count} instances would wait for approval, since {why}"));
        }
        Ok(())
    }

    /// The clusters that the resource selects or has Apps on, and what the hub has of the resource.
    async fn clusters_to_diff<'a>(
        &self,
        resource: &'a InputResource,
        hub_namespace: &str,
    ) -> Result<(Vec<SelectedCluster<'a>>, HubState)> {
        let mut selection = self.select(resource).await?;
        self.validate_on_hub(resource).await?;
        let selected: HashSet<_> = selection.clusters.iter().map(|selected| selected.key.clone()).collect();
        let mut state = HubState { selected, ..HubState::default() };
        for app in self.existing_apps(resource).await?.into_iter().map(Arc::new) {
            for location in app.locations.iter().cloned().map(Some).chain(app.locations.is_empty().then_some(None)) {
                let secret = location.as_ref().map_or(app.secret().cloned(), |location| location.secret.clone());
                let mut old = SelectedCluster::new(resource, secret, None);
                old.cluster.object = app.cluster_object().map(|(_, name)| json!({"metadata": {"name": name}}).into());
                if selection.skipped.contains(&old.key) {
                    continue;
                }
                let existing = state.existing.entry(old.key.clone()).or_default();
                if existing.is_empty() && !state.selected.contains(&old.key) {
                    selection.clusters.push(old);
                }
                existing.push(ExistingApp { app: app.clone(), location });
            }
        }
        for namespace in [hub_namespace, resource.namespace()] {
            state.keys.extend(self.lookup.sealing_key(namespace).await.ok().flatten());
        }
        Ok((selection.clusters, state))
    }

    /// Fails if the hub's API server finds the resource invalid. Whether the user may write it does not matter.
    async fn validate_on_hub(&self, resource: &InputResource) -> Result<()> {
        let (api, mut object) = (self.lookup.api().await?, resource.written.clone());
        let [api_version, kind] = ["apiVersion", "kind"].map(|field| status_view::text(&resource.written[field]));
        // The hub would check an instance against its old definition, and not against the one in the files.
        let served = api.resource(api_version, kind).await.ok().flatten().filter(|_| !resource.is_redefined);
        let Some(served) = served else { return Ok(()) };
        object["metadata"].as_object_mut().map(|metadata| metadata.remove("resourceVersion"));
        let path = format!("{}?dryRun=All&fieldValidation=Strict", served.collection(object.namespace()));
        let refusal = api.create(&path, &object).await.err().filter(|error| error.is(400) || error.is(422));
        refusal.map_or(Ok(()), |error| Err(error.failure(Reason::InvalidSpec, "the hub would refuse it")))
    }
}
