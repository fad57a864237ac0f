//! App: one piece of software in one namespace of one cluster.

use std::{collections::BTreeMap, time::Duration};

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use serde_with::skip_serializing_none;

use super::template::{Template, ValuesFrom};
use super::{AppStatus, Deploy, Drift, GoDuration, HealthCheck, Rollback, fetch::Fetch};

/// Free-form values.
pub type Values = Map<String, Value>;

/// The schema of [`Values`], for `#[schemars(schema_with = …)]`.
pub fn free_form(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// What to fetch, how to template it, and where to deploy it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "hubcap.dev",
    version = "v1alpha1",
    kind = "App",
    namespaced,
    status = "AppStatus",
    category = "hubcap",
    doc = "An App keeps one piece of software deployed in one namespace of one cluster.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.cluster.kubeconfigSecretRef.name"}"#,
    printcolumn = r#"{"name":"Description","type":"string","jsonPath":".status.friendlyDescription"}"#,
    printcolumn = r#"{"name":"Since-Deploy","type":"date","jsonPath":".status.deploy.startedAt"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!(has(self.cluster) && has(self.serviceAccountName))",
     "message": "set cluster or serviceAccountName, not both; cluster.serviceAccountName acts as an account on the target"},
    {"rule": "!has(self.context) || !(has(self.cluster) || has(self.serviceAccountName))", "message": "context excludes cluster and serviceAccountName"},
    {"rule": "!has(self.syncPeriod) || duration(self.syncPeriod) >= duration('1s')", "message": "syncPeriod must be at least 1s"},
]))]
pub struct AppSpec {
    /// The target cluster. Omitted: the hub itself, as `serviceAccountName`.
    pub cluster: Option<ClusterTarget>,
    /// Deploy to the cluster of each of these Secrets. This is shorthand for an AppSet of the same name. The App owns that AppSet and shows its status.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub context: Vec<Context>,
    /// Deploy to the hub with only the rights of this ServiceAccount of the App's namespace. Default: `default`.
    #[schemars(length(min = 1, max = 253))]
    pub service_account_name: Option<String>,
    /// The namespace for objects that name none. Changing it does not move the App's record. Default: the namespace of the record.
    #[schemars(regex(pattern = DNS_LABEL))]
    pub default_namespace: Option<String>,
    /// The sources of the files.
    #[schemars(length(min = 1, max = 32))]
    pub fetch: Vec<Fetch>,
    /// The steps that turn the files into objects, in order. Omitted: `[{expand: {}}]`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub template: Vec<Template>,
    /// What the dependencies of charts and kustomizations must resolve to. A rollout sets this. A dependency that is not listed follows its range or branch.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pinned_dependencies: BTreeMap<String, String>,
    /// Options for hubcap's deploy engine, in kapp's terms.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1))]
    pub deploy: Vec<Deploy>,
    /// Values for every step that takes values, before the step's own.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "free_form")]
    pub values: Values,
    /// More values, merged over `values` in order. A change to one of these sources redeploys at once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub values_from: Vec<ValuesFrom>,
    /// Set by an AppDefinition. Expressions see it as the variable `instance`. Its content is never evaluated.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "free_form")]
    pub instance: Values,
    /// How often the sources are checked for change. Default: 30s. At least 1s.
    pub sync_period: Option<GoDuration>,
    /// How long applying and becoming ready may take. Default: 5m.
    pub timeout: Option<GoDuration>,
    /// Whether the App waits for its objects to be ready before it is ready itself. Default: true.
    pub wait: Option<bool>,
    /// What happens when a deployed object is edited or deleted.
    pub drift: Option<Drift>,
    /// Readiness rules for kinds, in CEL. They replace the built-in rules.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub health_checks: Vec<HealthCheck>,
    /// Apps of this namespace that must be ready before this one deploys, and that are uninstalled after it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub depends_on: Vec<NameRef>,
    /// How many revisions are stored, and when to roll back to one.
    pub rollback: Option<Rollback>,
    /// When a new revision may begin. A first install, drift repair, an `Immediate` value, a rollback and a deletion never wait. Omitted: at any time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub windows: Vec<super::Window>,
    /// Start no new deploy and correct no drift. A running deploy finishes, and deletion still works.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// Like `paused`, but also stops a running deploy or uninstall, so it blocks deletion.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub canceled: bool,
    /// Deleting the App leaves its objects and its record on the target.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub noop_delete: bool,
    /// Let a prune, replacement or uninstall delete data objects: PersistentVolumeClaims, PersistentVolumes, snapshots, and objects that own one. The claims that a StatefulSet has made stay even then. Default: data objects stay.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub delete_data: bool,
}

/// The pattern of a namespace's name.
pub const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$";

impl AppSpec {
    /// `syncPeriod`, or its default.
    pub fn sync_period(&self) -> Duration {
        self.sync_period.map_or(Duration::from_secs(30), |period| period.0.max(Duration::from_secs(1)))
    }

    /// The default of `timeout`.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

    /// `timeout`, or its default.
    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(Self::DEFAULT_TIMEOUT, |timeout| timeout.0)
    }

    /// Whether `rollback.to` is set.
    pub fn is_pinned(&self) -> bool {
        self.rollback.as_ref().is_some_and(|rollback| rollback.to.is_some())
    }

    /// The ServiceAccount that is the App's identity on the hub.
    pub fn hub_account(&self) -> &str {
        self.service_account_name.as_deref().unwrap_or("default")
    }
}

/// A cluster reached through a kubeconfig.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClusterTarget {
    /// The Secret that holds the kubeconfig, or that is an Argo CD cluster Secret.
    pub kubeconfig_secret_ref: KubeconfigRef,
    /// The default namespace, which also holds the App's record. It is created if missing, and an uninstall leaves it. Default: the kubeconfig's namespace, else `default`.
    #[schemars(regex(pattern = DNS_LABEL))]
    pub namespace: Option<String>,
    /// Act as this ServiceAccount of that namespace. The kubeconfig's user must be allowed to impersonate it.
    #[schemars(length(min = 1, max = 253))]
    pub service_account_name: Option<String>,
}

/// A kubeconfig in a Secret.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KubeconfigRef {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The key. Default: the first present of `value`, `value.yaml`, `kubeconfig`, `config` and `admin.conf`.
    pub key: Option<String>,
    /// The Secret's namespace, if it is not this resource's own. Allowed only if the hub lists this resource's namespace with `--admin-namespace`.
    #[schemars(regex(pattern = DNS_LABEL))]
    pub namespace: Option<String>,
}

impl KubeconfigRef {
    /// The Secret's namespace, for a resource in `hub_namespace`.
    pub fn namespace_from<'a>(&'a self, hub_namespace: &'a str) -> &'a str {
        self.namespace.as_deref().unwrap_or(hub_namespace)
    }
}

/// Selects kubeconfig Secrets. The fields may be written inside `secretRef` or beside it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Context {
    /// The Secrets.
    pub secret_ref: Option<ContextRef>,
    /// The same as `secretRef.name`.
    pub name: Option<String>,
    /// The same as `secretRef.matchLabels`.
    pub match_labels: Option<BTreeMap<String, String>>,
    /// The same as `secretRef.subPath`.
    pub sub_path: Option<String>,
}

/// One kubeconfig Secret by name, or all with some labels.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ContextRef {
    /// One Secret's name.
    pub name: Option<String>,
    /// The labels of the Secrets.
    pub match_labels: Option<BTreeMap<String, String>>,
    /// The key that holds the kubeconfig. Default: the first present of `value`, `value.yaml`, `kubeconfig`, `config` and `admin.conf`.
    pub sub_path: Option<String>,
}

/// An object of the App's namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NameRef {
    /// The object's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}
