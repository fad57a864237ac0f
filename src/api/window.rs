//! Maintenance windows: when a target may be changed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::GoDuration;

/// A recurring time in which changes are allowed, or denied.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Window {
    /// `Allow` or `Deny`, which wins. If any `Allow` applies to a cluster, all other times are closed there.
    pub kind: WindowKind,
    /// When the window begins, as the five fields of cron, such as `0 2 * * SAT`.
    #[schemars(length(min = 1, max = 256))]
    pub schedule: String,
    /// How long the window lasts, on the clock of its time zone.
    pub duration: GoDuration,
    /// An IANA name such as `Europe/Paris`. It may hold `${{ }}` expressions over `cluster`. Default: UTC.
    #[schemars(length(min = 1, max = 1024))]
    pub time_zone: Option<String>,
    /// CEL over `cluster`. A missing key means no match. Omitted: the window applies to every cluster.
    pub when: Option<String>,
}

/// What a window says of its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WindowKind {
    /// Changes may begin, unless a `Deny` is in force.
    Allow,
    /// No change may begin.
    Deny,
}
