//! A resource's Apps: those that it would have, those that the hub has now, and running the pipeline for one.

use std::{sync::Arc, time::Duration};

use super::{Standalone, TargetName, clusters::SelectedCluster, lookup::AppNamespace, resources::InputResource};
use crate::api::{AppSpec, keys};
use crate::deploy::{Options, RenderResult, SealingKey};
use crate::error::Result;
use crate::model::{Cached, Kind, Metadata, StoredApp};
use crate::pipeline::{self, Environment, RenderDetails, RenderRequest, TargetCluster};
use crate::plan::appset::{self, Expansion, Set, TemplateRevision, label_value};
use crate::plan::cluster::Cluster;
use crate::references::{References, Suppliers};

/// The `max_age` with which a command checks each source once, so that all its targets get the same commit.
pub(super) const CHECK_ONCE: Duration = Duration::from_secs(3600);

/// An App whose spec is valid.
pub(super) struct ValidApp {
    pub app: Arc<StoredApp>,
    pub spec: Arc<AppSpec>,
    pub options: Arc<Options>,
}

impl ValidApp {
    pub fn new(app: StoredApp) -> Result<Self> {
        let spec = app.spec.clone()?;
        Ok(Self { options: Arc::new(Options::new(&spec)?), app: Arc::new(app), spec })
    }

    /// The request for a first install. `namespace` is the default namespace unless the spec has one.
    pub fn request(&self, cluster: &Cluster, target: TargetCluster, namespace: &str) -> RenderRequest {
        RenderRequest {
            app: self.app.clone(),
            spec: self.spec.clone(),
            options: self.options.clone(),
            cluster: cluster.clone(),
            namespace: self.spec.default_namespace.as_deref().unwrap_or(namespace).into(),
            target,
            known: None,
            suppliers: Suppliers::default(),
            upgrade: false,
            release: Default::default(),
            images: Default::default(),
            set: None,
        }
    }
}

impl Standalone {
    pub(super) async fn run_pipeline(
        &self,
        request: RenderRequest,
        key: &Arc<SealingKey>,
        max_age: Duration,
        details: &mut RenderDetails,
    ) -> Result<RenderResult> {
        let namespace = AppNamespace { lookup: self.lookup.clone(), name: request.app.meta.namespace.clone() };
        let env = Environment {
            fetcher: &self.fetcher,
            renderer: &self.renderer,
            key,
            references: References::new(Arc::new(namespace)),
            network: self.network.clone(),
            max_age,
            reference_versions: None,
            keep_manifests: true,
        };
        let result = Box::pin(pipeline::render(env, request, details)).await;
        details.warnings.iter().for_each(|warning| self.lookup.note(warning.clone()));
        result
    }

    /// The targets that the resource would have on the cluster, each with its App.
    pub(super) async fn desired_apps(
        &self,
        selected: &SelectedCluster<'_>,
    ) -> Result<Vec<(TargetName, Result<StoredApp>)>> {
        let (resource, cluster) = (selected.resource, &selected.cluster);
        let (Some(spec), Some(template)) = (resource.set_spec(), &selected.template) else {
            let app = StoredApp::of(&resource.object);
            return Ok(vec![(selected.target_of(&app), Ok(app))]);
        };
        let set = Set { namespace: resource.namespace(), name: resource.object.name(), uid: "", spec };
        let list = selected.namespaces(&self.lookup, spec.namespaces.as_ref());
        let namespaces = if selected.needs_namespaces() { Some(list.await?) } else { None };
        let keys = appset::target_keys(&set, template, cluster, namespaces.as_ref(), usize::MAX)?;
        let revision = TemplateRevision { template, revision: None, id: "", since: 0, is_rollback: false };
        let mut apps = Vec::new();
        for (name, target) in set.expand(template, cluster, keys, Expansion::default()).targets {
            apps.push(match set.generate(revision, cluster, &name, &target, false) {
                Ok(generated) => {
                    let mut app = StoredApp::of(&generated.object);
                    app.meta.namespace = set.namespace.into();
                    (selected.target_of(&app), Ok(app))
                }
                Err(failure) => {
                    let namespace = target.key.namespace.or(cluster.default_namespace.clone());
                    let variant = spec.variants.is_some().then_some(target.key.variant);
                    (TargetName { namespace, variant, app: Some(name), ..selected.target() }, Err(failure))
                }
            });
        }
        apps.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(apps)
    }

    /// The Apps that the hub has for the resource. An App with `context` counts only if it has deployed by itself.
    pub(super) async fn existing_apps(&self, resource: &InputResource) -> Result<Vec<StoredApp>> {
        let (kind, namespace, name) = (&resource.object["kind"], resource.namespace(), resource.object.name());
        let app = if kind == "App" { self.lookup.on_hub(Kind::App, namespace, name).await? } else { None };
        let app = app.map(|app| StoredApp::of(&app));
        let has_context = app.as_ref().is_some_and(|app| app.spec.as_ref().is_ok_and(|spec| !spec.context.is_empty()));
        let mut apps = Vec::from_iter(app.filter(|app| !has_context || !app.locations.is_empty()));
        if has_context || kind == "AppSet" {
            let selector = format!("{}={}", keys::APPSET_LABEL, label_value(name));
            let labelled = self.lookup.list_on_hub(Kind::App, namespace, &selector).await?;
            let is_member = |app: &StoredApp| app.member.as_ref().is_some_and(|member| member.app_set == name);
            apps.extend(labelled.iter().map(|app| StoredApp::of(app)).filter(is_member));
        }
        Ok(apps)
    }
}
