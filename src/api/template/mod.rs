//! An App's template steps and values.

mod decrypt;
mod dependencies;
mod forbid;
mod kustomize_edit;
mod values;

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

pub use self::{decrypt::*, dependencies::*, forbid::*, kustomize_edit::*, values::*};
use super::{DNS_LABEL, NameRef, Values, fetch::PathsFrom};

/// One template step. It names exactly one engine.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "[has(self.expand), has(self.ytt), has(self.helmTemplate), has(self.kustomize), has(self.cue), has(self.jsonnet), has(self.kbld), has(self.container), has(self.docker), has(self.sops), has(self.vault), has(self.forbid)].exists_one(x, x)",
     "message": "a step names exactly one of expand, ytt, helmTemplate, kustomize, cue, jsonnet, kbld, container, docker, sops, vault and forbid"},
]))]
pub struct Template {
    /// Evaluate `${{ }}` expressions in YAML and JSON manifests.
    pub expand: Option<Expand>,
    /// Run ytt.
    pub ytt: Option<Box<Ytt>>,
    /// Render a Helm chart.
    pub helm_template: Option<Box<HelmTemplate>>,
    /// Build a kustomization, or patch the previous step's output.
    pub kustomize: Option<Box<Kustomize>>,
    /// Export a CUE package. No step that gives output may come before it.
    pub cue: Option<Box<Cue>>,
    /// Evaluate Jsonnet. No step that gives output may come before it.
    pub jsonnet: Option<Box<Jsonnet>>,
    /// Pin images to digests.
    pub kbld: Option<Box<Kbld>>,
    /// Run an image in a Pod on the hub, and take what it prints. The hub's operator must allow the image.
    pub container: Option<Box<Container>>,
    /// Another name for `container`.
    pub docker: Option<Box<Container>>,
    /// Decrypt `*.sops.yml` and `*.sops.yaml` files for later steps.
    pub sops: Option<Box<Sops>>,
    /// Decrypt `*.vault` and `*.vault.*` files for later steps, with Vault's transit engine.
    pub vault: Option<Box<Vault>>,
    /// Fail if certain files were fetched or certain kinds were rendered. Otherwise pass on the previous step's output.
    pub forbid: Option<Box<Forbid>>,
}

impl Template {
    /// Whether the step is given the App's values, and so may copy them to its output.
    pub fn takes_values(&self) -> bool {
        let Self {
            expand,
            ytt,
            helm_template,
            cue,
            jsonnet,
            container,
            docker,
            kustomize,
            kbld: _,
            sops: _,
            vault: _,
            forbid: _,
        } = self;
        expand.is_some()
            || ytt.is_some()
            || helm_template.is_some()
            || cue.is_some()
            || jsonnet.is_some()
            || kustomize.as_ref().is_some_and(|step| step.jsonnet.is_some())
            || container.is_some()
            || docker.is_some()
    }
}

/// The `expand` step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Expand {
    /// Files and folders to read; `-` is the previous step's output. Default: that output, else all fetched files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub paths: Vec<String>,
    /// Values for this step, merged over the App's in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub values_from: Vec<ValuesFrom>,
}

/// The `ytt` step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Ytt {
    /// Files and folders to read; `-` is the previous step's output. Default: that output, else all fetched files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub paths: Vec<String>,
    /// More files and folders, read after `paths` if they exist.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub optional_paths: Vec<String>,
    /// More files, read last, and values.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inline: Option<YttInline>,
    /// ytt's file marks, each `glob:key=value`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub file_marks: Vec<String>,
    /// Values for this step, merged over the App's in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub values_from: Vec<ValuesFrom>,
    /// Allow plain `#` comments in templated files.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignore_unknown_comments: bool,
    /// Accept only ytt's strict subset of YAML.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub strict: bool,
}

/// Files and values given in the App.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct YttInline {
    /// File names and their contents.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub paths: BTreeMap<String, String>,
    /// Secrets and ConfigMaps whose keys are files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub paths_from: Vec<PathsFrom>,
    /// Data values, as a map or as a string of plain YAML. They come before the step's `valuesFrom`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "map_or_text")]
    pub values: Option<Value>,
}

fn map_or_text(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}

/// The `helmTemplate` step.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HelmTemplate {
    /// The chart's folder or archive. Default: the root of the fetched files.
    pub path: Option<String>,
    /// The release's name. Default: the AppSet's name, else the App's.
    #[schemars(length(min = 1, max = 53))]
    pub name: Option<String>,
    /// What the chart sees as `.Release.Namespace`. Default: the App's default namespace on the target.
    #[schemars(regex(pattern = DNS_LABEL))]
    pub namespace: Option<String>,
    /// Values for this step, merged over the App's in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub values_from: Vec<ValuesFrom>,
    /// Dotted paths of values that the chart gets as integers, as from Helm's `--set`. Any other number is a float, as from a values file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub integer_values: Vec<String>,
    /// Credentials and names for the repositories of the chart's dependencies.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub repositories: Vec<Repository>,
    /// Whether the chart's `crds/` folder is deployed. Default: true.
    #[serde(rename = "includeCRDs")]
    pub include_crds: Option<bool>,
    /// Whether Helm's release Secrets are written, so that helm's commands show the App. Default: true if a release was taken over, else false.
    pub store_release: Option<bool>,
    /// The namespace of the release's Secrets, as in Flux. Default: where the release was found, else the release's namespace.
    #[schemars(regex(pattern = DNS_LABEL))]
    pub storage_namespace: Option<String>,
    /// The Kubernetes version that the chart sees. Default: the target's.
    pub kubernetes_version: Option<Version>,
    /// The APIs that the chart sees. Default: the target's.
    #[serde(rename = "kubernetesAPIs")]
    pub kubernetes_apis: Option<KubernetesApis>,
    /// Helm flags from an allowed list, such as `--namespace x` or `--set a=b`. They win over the fields above.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub raw_options: Vec<String>,
}

/// The `kustomize` step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Kustomize {
    /// The folder to build. Default: the previous step's output, else the root of the fetched files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// Whether a folder without a kustomization is read with its subfolders. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recurse: Option<bool>,
    /// If set, the `*.jsonnet` files of a folder without a kustomization are evaluated too, with the App's values.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jsonnet: Option<KustomizeJsonnet>,
    /// Changes to the folder's kustomization, made before it is built.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edit: Option<Box<KustomizeEdit>>,
    /// Patches to apply to the result.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub patches: Vec<Patch>,
    /// Credentials for remote bases, remote files and the repositories of `helmCharts`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub repositories: Vec<Repository>,
}

/// How a `kustomize` step evaluates Jsonnet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct KustomizeJsonnet {
    /// Folders in which imports are searched. A later one wins.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub libraries: Vec<String>,
}

/// One kustomize patch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Patch {
    /// A strategic merge patch or a JSON patch, as YAML text.
    pub patch: String,
    /// The objects to patch. Default: the one that a strategic merge patch names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<PatchTarget>,
}

/// The objects that match every given field.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PatchTarget {
    /// The API group.
    pub group: Option<String>,
    /// The API version, without the group.
    pub version: Option<String>,
    /// The kind.
    pub kind: Option<String>,
    /// The name, as a regular expression.
    pub name: Option<String>,
    /// The namespace, as a regular expression.
    pub namespace: Option<String>,
    /// A label selector, such as `app=web`.
    pub label_selector: Option<String>,
    /// An annotation selector, with the syntax of a label selector.
    pub annotation_selector: Option<String>,
}

/// The `cue` step.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Cue {
    /// Packages and files to export. Default: the root of the fetched files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub paths: Vec<String>,
    /// Values for this step, merged over the App's in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub values_from: Vec<ValuesFrom>,
    /// Where the values go, such as `config:`. Default: the top level.
    pub input_expression: Option<String>,
    /// The expression that gives an object or a list of objects. Default: the top level.
    pub output_expression: Option<String>,
}

/// The `jsonnet` step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Jsonnet {
    /// The file to evaluate. A folder stands for its `main.jsonnet`, or else for each of its `*.jsonnet` files. Default: the root of the fetched files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// Folders in which imports are searched. A later one wins.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub libraries: Vec<String>,
    /// Values for this step, merged over the App's in order. The result is the top-level argument `values`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub values_from: Vec<ValuesFrom>,
}

/// The `container` step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Container {
    /// The image. Its command runs among the fetched files, and reads the previous step's output on stdin.
    #[schemars(length(min = 1))]
    pub image: String,
    /// The program and its first arguments. Default: the image's entrypoint, which is read from its registry.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// Further arguments. Without `command`, they replace the image's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    /// Values for this step, merged over the App's. The result is in `/hubcap/values.json`.
    #[serde(default, skip_serializing_if = "Values::is_empty")]
    #[schemars(schema_with = "super::free_form")]
    pub values: Values,
    /// Further values, merged over `values` in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub values_from: Vec<ValuesFrom>,
    /// A pull secret of type `kubernetes.io/dockerconfigjson`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<NameRef>,
}

/// The `kbld` step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Kbld {
    /// Files and folders to read; `-` is the previous step's output. Default: that output, else all fetched files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub paths: Vec<String>,
    /// Registry credentials for resolving tags. The Secret takes the same keys as that of an `image` source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<NameRef>,
}
