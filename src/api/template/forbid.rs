//! The `forbid` step.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The `forbid` step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Forbid {
    /// Files and folders that must not be among the fetched files. A `*` at the end stands for any rest of a path.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub paths: Vec<String>,
    /// Kinds that the previous step's output must not have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub kinds: Vec<ForbiddenKind>,
    /// What the error says after the name of the file or object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// A kind, in any version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ForbiddenKind {
    /// The API group. Default: the core group.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    /// The kind, such as `Application`.
    pub kind: String,
}
