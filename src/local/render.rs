//! `hubcap render`: the manifests of each target.

use std::sync::Arc;

use futures::{StreamExt, future::join_all, stream};
use serde::Serialize;
use serde_json::Value;

use super::apps::{CHECK_ONCE, ValidApp};
use super::{
    CONCURRENCY, Standalone, TargetName, clusters::SelectedCluster, reporter::Reporter, selection::retain_named,
};
use crate::model::{Location, StoredApp};
use crate::pipeline::{RenderDetails, TargetCluster, offline_cluster::OfflineCluster, sealing_key};
use crate::{deploy::DryRun, error::Result, manifest::is_kapp_config};

/// The objects that one target gets, or the error that it has instead.
#[derive(Serialize)]
pub struct Rendered {
    #[serde(flatten)]
    pub target: TargetName,
    pub objects: Vec<Value>,
    pub error: Option<String>,
}

impl Rendered {
    fn new(target: TargetName, objects: Result<Vec<Value>>) -> Self {
        let error = objects.as_ref().err().map(|failure| failure.message.clone());
        Self { target, objects: objects.unwrap_or_default(), error }
    }
}

impl Standalone {
    /// Renders every target, or those on the clusters of these `names`. `offline` replaces a cluster that is not asked.
    pub async fn render(
        &self,
        names: &[String],
        offline: &OfflineCluster,
        mut emit: impl FnMut(Rendered) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (resources, mut clusters) = (self.required_resources(false).await?, Vec::new());
        for resource in &resources {
            match self.select(resource).await.map(|selection| selection.clusters) {
                Ok(own) if own.is_empty() => self.lookup.note(format!("{} selects no cluster", resource.title)),
                Ok(own) => clusters.extend(own),
                Err(failure) => emit(Rendered::new(resource.target(), Err(failure)))?,
            }
        }
        retain_named(&mut clusters, names)?;
        self.in_batches(clusters, async |mut batch| {
            batch.iter_mut().for_each(|selected| self.fill_defaults(selected, &offline.version));
            let renders = join_all(batch.iter().map(|selected| async move {
                let apps = match &selected.session {
                    Some(Err(failure)) if selected.outage().is_none() => Err(failure.clone()),
                    _ => self.desired_apps(selected).await,
                };
                let apps = apps.unwrap_or_else(|failure| vec![(selected.target(), Err(failure))]);
                apps.into_iter().map(move |(target, app)| async move {
                    let objects = self.render_app(selected, &target, app, offline).await;
                    Rendered::new(target, objects)
                })
            }));
            let mut renders = stream::iter(renders.await.into_iter().flatten()).buffered(CONCURRENCY);
            while let Some(rendered) = renders.next().await {
                emit(rendered)?;
            }
            Ok(())
        })
        .await
    }

    /// Fills in the version and the default namespace of a cluster that has not given them.
    fn fill_defaults(&self, selected: &mut SelectedCluster<'_>, version: &str) {
        if let Some(why) = selected.outage() {
            let name = selected.cluster.name();
            self.lookup.note(format!("cluster {name} is taken to be an empty one with Kubernetes {version}: {why}"));
        }
        selected.cluster.version.get_or_insert_with(|| version.into());
        selected.cluster.default_namespace.get_or_insert("default".into());
    }

    async fn render_app(
        &self,
        selected: &SelectedCluster<'_>,
        target: &TargetName,
        app: Result<StoredApp>,
        offline: &OfflineCluster,
    ) -> Result<Vec<Value>> {
        let (valid, key) = (ValidApp::new(app?)?, sealing_key::throwaway()?);
        let namespace = target.namespace.as_deref().unwrap_or_default();
        let mut request = valid.request(&selected.cluster, TargetCluster::Offline(offline.clone()), namespace);
        if let Ok(api) = selected.api() {
            let (app, location) = (&valid.app, Location::wanted(&valid.app, &valid.spec, api.session()));
            let api = location.identity(api, &app.meta.namespace)?;
            request = valid.request(&selected.cluster, TargetCluster::Live(api.clone()), &location.namespace);
            // Only a chart tells an upgrade from an install.
            if valid.spec.template.iter().any(|step| step.helm_template.is_some()) {
                let target = location.deploy_target(&app.meta, Some(app), api, key.clone(), Arc::<Reporter>::default());
                let record = DryRun::open(target, &[], &[]).await?;
                (request.upgrade, request.release) = (record.is_installed(), record.release_facts());
            }
        }
        let mut details = RenderDetails::default();
        let result = self.run_pipeline(request, &key, CHECK_ONCE, &mut details).await;
        if details.uses_helm && selected.session.is_none() {
            self.lookup.note(format!("offline, a chart sees an empty cluster with Kubernetes {}", offline.version));
        }
        let objects = details.manifests.into_iter().map(|manifest| manifest.object);
        result.map(|_| objects.filter(|object| !is_kapp_config(object)).collect())
    }
}
