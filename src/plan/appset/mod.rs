//! From an AppSet and its clusters to Apps, and what to do with the Apps that exist.
//!
//! ```text
//! SetTemplate × Cluster ─▶ target_keys ─▶ expansion ─▶ generate    which Apps there should be
//! Observed ─▶ targets ─▶ rollout ─▶ Decision                       which target gets which revision now
//!          └▶ stale_apps ─▶ removal ──┘                            which Apps go, and how
//! ```
//!
//! Times are milliseconds since 1970.

pub mod checks;
mod content;
pub mod context;
mod counts;
mod cover;
mod crd_changes;
mod decide;
mod expansion;
mod failure_pattern;
mod generate;
mod history;
mod images;
pub mod names;
mod observed;
mod pins;
mod recreate;
mod rollout;
mod spread;
mod stale_apps;
mod status;
mod successors;
mod target_keys;
mod targets;
pub mod template;
#[cfg(test)]
mod tests;
mod when;
mod windows;

pub use self::content::Resolved;
pub use self::context::{context_set, set_of};
pub use self::decide::{Decision, DesiredApp, Memory, decide, decide_deletion};
pub use self::expansion::{AppSummary, ExpandedTarget, Expansion, Set};
pub use self::generate::{Generated, TemplateRevision, expand_spec};
pub use self::history::{AppSetHistory, AppSetRevision, AppSetState, Mode};
pub use self::images::{ImagePins, ImageTag, KbldSteps, ResolvedImage, ResolvedImages};
pub use self::names::{dependent_name, is_namespace, label_value, state_name};
pub use self::observed::*;
pub use self::pins::{Input, InputRef, Pins, pin_source, referenced_data, referenced_objects, take_immediate};
pub use self::rollout::{Rules, TargetHealth};
pub use self::stale_apps::{RemovalWrites, StaleApp, batch_window_of};
pub use self::status::Report;
pub use self::successors::{Succession, Successors, Unserved, unserved};
pub use self::target_keys::{
    NamespaceSnapshot, TargetKey, is_excluded, namespace_names, opts_out, selected, target_keys,
};
pub use self::template::*;
pub use self::when::{check_cluster_when, check_when};
use super::invalid;
use crate::api::Values;

/// The variable `instance`, if the field of that name is set.
pub fn instance_variable(field: &Values) -> Option<(String, serde_json::Value)> {
    (!field.is_empty()).then(|| ("instance".into(), field.clone().into()))
}
