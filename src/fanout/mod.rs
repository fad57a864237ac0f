//! From an AppSet and its clusters to Apps, and what to do with the Apps that exist. No I/O.
//!
//! ```text
//! Recipe × Cluster ─▶ slots ─▶ drafts ─+ pins─▶ Apps     which Apps there should be
//! targets, Position ─▶ rollout ─▶ Plan                   which get which revision now
//! leavers, Removals ─▶ removal ─▶ Fates                  which go, and how
//! ```
//!
//! Times that are stored are milliseconds since 1970.

mod cluster;
mod context;
mod draft;
mod expansion;
mod history;
mod names;
mod pins;
mod recipe;
pub mod removal;
pub mod rollout;
mod slots;
mod tally;

pub use cluster::{Cluster, ClusterKey};
pub use context::context_set;
pub use draft::{Edition, Generated, expand_spec};
pub use expansion::{Expansion, Outline, Set, Target};
pub use history::{Entry, History, Ledger, Mode, Revision};
pub use names::{DEFAULT_VARIANT, HUB_CLUSTER, dependent_name, is_namespace, label_value, state_name};
pub use pins::{Input, Need, Pins, referenced_objects};
pub use recipe::Recipe;
pub use slots::{Seen, Slot, is_excluded, matches_pattern, namespace_names, opts_out, selected, slots};
pub use tally::{Standing, Tally};

use crate::{
    api::{Reason, Values},
    failure::Failure,
};

fn invalid(message: impl Into<String>) -> Failure {
    Failure::new(Reason::InvalidSpec, message)
}

/// The variable `instance`, if the field of that name is set.
pub fn instance_variable(field: &Values) -> Option<(String, serde_json::Value)> {
    (!field.is_empty()).then(|| ("instance".into(), field.clone().into()))
}
