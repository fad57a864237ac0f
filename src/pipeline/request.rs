//! The App and the cluster that one render is for, and what its templates see of them. No I/O.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::json;

use super::{SetFacts, offline_cluster::OfflineCluster, target::LiveCluster};
use crate::api::{AppSpec, keys};
use crate::cluster::ClusterClient;
use crate::deploy::{Options, SealingKey, SetRevision};
use crate::plan::{appset::instance_variable, cluster::Cluster, helm_release::render::ReleaseFacts};
use crate::references::{References, Suppliers};
use crate::template;
use crate::util::{Digest, Hasher};
use crate::{fetch::Network, model::StoredApp};

pub struct RenderRequest {
    pub app: Arc<StoredApp>,
    pub spec: Arc<AppSpec>,
    pub options: Arc<Options>,
    pub cluster: Cluster,
    /// The default namespace on the target.
    pub namespace: String,
    pub target: TargetCluster,
    /// The digest of the inputs whose revision the target already has.
    pub known: Option<String>,
    /// What supplied the values and files of that revision.
    pub suppliers: Suppliers,
    /// Whether the App is already installed, which a chart sees as `.Release.IsUpgrade`.
    pub upgrade: bool,
    pub release: ReleaseFacts,
    /// The digests that `kbld` steps must give to tags, unless the App's AppSet has pinned those.
    pub images: BTreeMap<String, String>,
    /// Set for a generated App on the hub.
    pub set: Option<SetFacts>,
}

/// What answers a template's questions about the cluster, such as Helm's `lookup`.
pub enum TargetCluster {
    Live(ClusterClient),
    Offline(OfflineCluster),
}

impl RenderRequest {
    pub(super) fn template_context(&self, references: References, network: Network) -> template::Context {
        let (meta, member) = (&self.app.meta, self.app.member.as_ref());
        let variant = member.map(|member| member.variant.as_str());
        let mut variables = self.cluster.variables(&meta.namespace, Some(&self.namespace), variant);
        if let Some(member) = member {
            member.labels.iter().for_each(|labels| variables["ns"]["labels"] = json!(labels));
            variables.insert("vars".into(), member.vars.clone().into());
        }
        variables.extend(instance_variable(&self.spec.instance));
        let metadata = meta.annotations.get(keys::METADATA_ANNOTATION).and_then(|text| serde_json::from_str(text).ok());
        let (kubernetes_version, target): (_, Arc<dyn template::ClusterReader>) = match &self.target {
            TargetCluster::Live(api) => (api.session().version().into(), Arc::new(LiveCluster(api.clone()))),
            TargetCluster::Offline(cluster) => (cluster.version.clone(), Arc::new(cluster.clone())),
        };
        template::Context {
            references,
            network,
            variables,
            metadata: metadata.unwrap_or_else(|| json!({"name": meta.name, "namespace": meta.namespace, "uid": meta.uid, "labels": meta.labels, "annotations": meta.annotations})),
            release_name: self.app.release_name().into(),
            kubernetes_version,
            target,
            namespace: self.namespace.clone(),
            upgrade: self.upgrade,
        }
    }

    /// Whether the App belongs to an AppSet that pins its inputs.
    pub(super) fn has_pinned_inputs(&self) -> bool {
        self.app.app_set().is_some() && self.app.member.as_ref().is_some_and(|member| member.revision.is_some())
    }

    /// For a generated App, which revision of its AppSet is rendered, and from which shared inputs.
    pub(super) fn set_revision(&self, files: Digest, references: Digest, key: &SealingKey) -> Option<SetRevision> {
        let member = self.app.member.as_ref()?;
        // A Cluster's status changes all the time, and that is no new revision.
        let cluster = Cluster { object: None, ..self.cluster.clone() }.variables("", None, None);
        let inputs = key.sign([Hasher::default().add(files).add(references).add_json(&cluster).finish()]);
        Some(SetRevision {
            template: member.template.clone(),
            generation: member.generation,
            inputs,
            time: 0,
            rollback: member.rollback,
        })
    }
}
