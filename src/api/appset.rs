//! AppSet: one App for each cluster, namespace and variant.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Map;
use serde_with::skip_serializing_none;

use super::{AppSetStatus, KubeconfigRef, LabelSelector, Removal, Rollout, SetRollback, Values, free_form};

/// The targets, and the App to deploy to each.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "hubcap.dev",
    version = "v1alpha1",
    kind = "AppSet",
    shortname = "aset",
    namespaced,
    status = "AppSetStatus",
    category = "hubcap",
    doc = "An AppSet keeps an App deployed in each of its namespaces on each of its clusters.",
    printcolumn = r#"{"name":"Targets","type":"integer","jsonPath":".status.targets"}"#,
    printcolumn = r#"{"name":"Ready","type":"integer","jsonPath":".status.ready"}"#,
    printcolumn = r#"{"name":"Updated","type":"integer","jsonPath":".status.updated"}"#,
    printcolumn = r#"{"name":"Failed","type":"integer","jsonPath":".status.failed"}"#,
    printcolumn = r#"{"name":"Unreachable","type":"integer","jsonPath":".status.unreachable"}"#,
    printcolumn = r#"{"name":"Description","type":"string","jsonPath":".status.friendlyDescription"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AppSetSpec {
    /// The target clusters: every cluster that any entry selects. Omitted: the hub itself, as the template's ServiceAccount.
    #[schemars(length(min = 1, max = 1000))]
    pub clusters: Option<Vec<ClusterSource>>,
    /// The target namespaces on each cluster: every namespace that any field selects. Omitted: the template's namespace, else the kubeconfig's.
    pub namespaces: Option<Namespaces>,
    /// Several Apps in each namespace, each with its own vars and values. Omitted: one, named `default`.
    #[schemars(length(min = 1, max = 100))]
    pub variants: Option<Vec<VariantSource>>,
    /// Like `values`, but for expressions only, so that a chart's schema never sees them.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "free_form")]
    pub vars: Values,
    /// Values merged over the template's. Strings may hold `${{ }}` expressions.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "free_form")]
    pub values: Values,
    /// Set by an AppDefinition. Expressions see it as the variable `instance`. Its content is never evaluated.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "free_form")]
    pub instance: Values,
    /// Changes for some targets. Settings apply in this order, and later ones win: the template, `values`, the variant, then each matching override.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub overrides: Vec<Override>,
    /// Sets of this namespace that this AppSet waits for. On each cluster, a listed AppSet's Apps must be ready before this AppSet's Apps deploy, and are uninstalled after them. For a SecretSet, each App waits for the copy in its own namespace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub depends_on: Vec<SetRef>,
    /// The App to make for each target.
    pub template: AppTemplate,
    /// Roll out every change in stages, including a new commit or a changed Secret. Omitted: all targets are updated at once.
    pub rollout: Option<Rollout>,
    /// When a new revision or an uninstall may begin on each cluster. A first install, drift repair, an `Immediate` value, a rollback and a deletion never wait. Omitted: at any time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub windows: Vec<super::Window>,
    /// How many revisions of the whole set are stored, and which one to roll back to.
    pub rollback: Option<SetRollback>,
    /// What happens to targets that are no longer selected.
    pub removal: Option<Removal>,
    /// Roll out no change, add and remove no target, and pause every App. Deletion still works.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
}

impl AppSetSpec {
    /// Whether Apps are given revisions. Otherwise they follow their inputs themselves, and revisions are only recorded.
    pub(crate) fn pins_inputs(&self) -> bool {
        self.rollout.is_some() || self.rollback.as_ref().is_some_and(|rollback| rollback.to.is_some())
    }
}

/// Clusters, by their kubeconfig Secrets or their Cluster API objects.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "(has(self.secretRef) ? 1 : 0) + (has(self.secretSelector) ? 1 : 0) + (has(self.clusterSelector) ? 1 : 0) == 1",
     "message": "set exactly one of secretRef, secretSelector and clusterSelector"},
    {"rule": "!(has(self.secretRef) && has(self.namespaceSelector))", "message": "namespaceSelector needs secretSelector or clusterSelector"},
]))]
pub struct ClusterSource {
    /// One Secret, by name.
    pub secret_ref: Option<KubeconfigRef>,
    /// Every Secret with these labels.
    pub secret_selector: Option<LabelSelector>,
    /// Every Cluster API Cluster with these labels, once its control plane is initialized.
    pub cluster_selector: Option<LabelSelector>,
    /// Look in the hub namespaces with these labels, instead of the set's own. Allowed only if the hub lists the set's namespace with `--admin-namespace`.
    pub namespace_selector: Option<LabelSelector>,
    /// The key that holds the kubeconfig. Default: the first present of `value`, `value.yaml`, `kubeconfig`, `config` and `admin.conf`.
    pub key: Option<String>,
}

/// The namespaces on each cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.names) || has(self.selector) || has(self.serviceAccountSelector)",
    "message": "set names, selector or serviceAccountSelector",
}]))]
pub struct Namespaces {
    /// Namespaces by name, created if missing. They may hold `${{ }}` expressions.
    #[schemars(length(min = 1))]
    pub names: Option<Vec<String>>,
    /// Every namespace with these labels, watched on each cluster. A namespace whose label `hubcap.dev/ignore` is `true` or `apps` is left out.
    pub selector: Option<LabelSelector>,
    /// The namespace of every ServiceAccount with these labels, watched on each cluster. The App acts as that account.
    pub service_account_selector: Option<LabelSelector>,
    /// Names to leave out. `*` matches any text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 128)))]
    pub exclude: Vec<String>,
}

impl Namespaces {
    /// Whether the namespaces of each cluster must be watched.
    pub fn has_selector(&self) -> bool {
        self.selector.is_some() || self.service_account_selector.is_some()
    }
}

/// A set of the same namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetRef {
    /// The set's kind. Default: `AppSet`.
    pub kind: Option<SetKind>,
    /// The set's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

/// A kind that covers many clusters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SetKind {
    /// An AppSet.
    AppSet,
    /// A SecretSet.
    SecretSet,
}

/// One named variant, or one variant for each selected ConfigMap.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.name) != has(self.configMapSelector)", "message": "set exactly one of name and configMapSelector",
}]))]
pub struct VariantSource {
    /// The variant's name.
    #[schemars(regex(pattern = super::DNS_LABEL))]
    pub name: Option<String>,
    /// One variant for each ConfigMap of the AppSet's namespace with these labels. The variant has the ConfigMap's name, and the ConfigMap's keys are its values.
    pub config_map_selector: Option<LabelSelector>,
    /// Merged over the AppSet's `vars`.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "free_form")]
    pub vars: Values,
    /// Merged over the AppSet's `values`.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "free_form")]
    pub values: Values,
}

/// A change for some targets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Override {
    /// CEL over `cluster`, `ns`, `variant` and `vars`. A missing key means no match.
    pub when: String,
    /// Merged over the vars of the AppSet, the variant and earlier overrides.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "free_form")]
    pub vars: Values,
    /// Merged over the values of the AppSet, the variant and earlier overrides.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "free_form")]
    pub values: Values,
    /// A JSON merge patch on the App's spec. It may not change a namespace that `namespaces` or the template has chosen.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "free_form")]
    pub patch: Values,
}

/// The App to make for each target.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AppTemplate {
    /// Labels and annotations for each App.
    #[serde(default, skip_serializing_if = "TemplateMetadata::is_empty")]
    pub metadata: TemplateMetadata,
    /// An App's spec. Any field may hold `${{ }}` expressions, except the bodies of inline files.
    #[schemars(schema_with = "free_form")]
    pub spec: Values,
}

/// Labels and annotations for each App.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TemplateMetadata {
    /// Labels. Their values may hold `${{ }}` expressions.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Annotations. Their values may hold `${{ }}` expressions.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

impl TemplateMetadata {
    fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.annotations.is_empty()
    }
}

/// The annotation that links a generated App to its AppSet. Owner references would not survive a restore.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    /// The AppSet's name.
    pub app_set: String,
    /// The variant's name.
    pub variant: String,
    /// A digest of the AppSet's template and inputs, the same for all its Apps.
    pub template: String,
    /// When the AppSet began to roll out that template, in milliseconds since 1970.
    pub generation: i64,
    /// A digest of the App as generated, so that an unchanged App is not written again.
    pub digest: String,
    /// Helm's release name, if it is not the AppSet's name.
    pub release: Option<String>,
    /// The name of the Cluster API Cluster that the App targets. The Cluster is in the namespace of the kubeconfig Secret.
    pub cluster: Option<String>,
    /// Whether a selector matched the App's namespace. Such a namespace is never created.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub selected: bool,
    /// The labels of the App's namespace, for the `expand` step.
    pub labels: Option<BTreeMap<String, String>>,
    /// The variable `vars`, for the `expand` step.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub vars: Values,
    /// The AppSet revision that the App has, if the AppSet keeps revisions.
    pub revision: Option<u32>,
    /// The digests that the revision pins the tags of the App's `kbld` steps to, by a digest of each tag.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub images: BTreeMap<String, String>,
    /// The App's rollout stage when it was last written. It is used while the App's cluster is unreachable.
    pub stage: Option<String>,
    /// Whether the App was added to a set that already had a good revision, and was not ready before it got this revision.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub newcomer: bool,
    /// Whether the AppSet has given the App this revision in a rollback.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rollback: bool,
    /// In a rollback, the `digest` that the App had while it followed its sources, as it does without a `rollout`.
    pub unpinned: Option<String>,
    /// In a rollback, the digests of the files that the revision has for the App's sources and dependencies.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<String>,
}
