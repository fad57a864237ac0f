//! Changes to a kustomization.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::Patch;

/// Fields of a kustomization. A string replaces the kustomization's own, and a map or a list is added to its own.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct KustomizeEdit {
    /// The namespace of every object.
    pub namespace: Option<String>,
    /// Text before every object's name.
    pub name_prefix: Option<String>,
    /// Text after every object's name.
    pub name_suffix: Option<String>,
    /// Other names, tags or digests for images. An entry changes the kustomization's entry of the same name.
    #[schemars(length(max = 256))]
    pub images: Option<Vec<KustomizeImage>>,
    /// Numbers of replicas. An entry replaces the kustomization's entry of the same name.
    #[schemars(length(max = 256))]
    pub replicas: Option<Vec<KustomizeReplicas>>,
    /// The folders of components, relative to the step's `path`.
    #[schemars(length(max = 64))]
    pub components: Option<Vec<String>>,
    /// Patches, which run after the kustomization's own, and before it changes names and images.
    #[schemars(length(max = 256))]
    pub patches: Option<Vec<Patch>>,
    /// Labels for objects, Pod templates and selectors.
    pub common_labels: Option<BTreeMap<String, String>>,
    /// Labels that stay out of selectors.
    #[schemars(length(max = 16))]
    pub labels: Option<Vec<KustomizeLabels>>,
    /// Annotations for objects and Pod templates.
    pub common_annotations: Option<BTreeMap<String, String>>,
}

/// A change to one image.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct KustomizeImage {
    /// The image's name in the manifests, without a tag.
    pub name: String,
    /// The name to use instead.
    pub new_name: Option<String>,
    /// The tag to use. Empty: the one in the manifests.
    pub new_tag: Option<String>,
    /// The digest to use.
    pub digest: Option<String>,
}

/// The replicas of one workload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KustomizeReplicas {
    /// The workload's name.
    pub name: String,
    /// How many replicas it has.
    pub count: u32,
}

/// Labels for every object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct KustomizeLabels {
    /// The labels.
    pub pairs: BTreeMap<String, String>,
    /// Whether Pod templates get them too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub include_templates: bool,
}
