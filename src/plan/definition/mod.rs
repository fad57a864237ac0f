//! What an AppDefinition means: its CRD, and the App or AppSet that each instance owns.

mod crd;
mod instance;
mod lifecycle;
mod removals;
mod schema_change;

use serde_json::Value;

pub use self::crd::{custom_resource_definition, instance_kind, spec_schema};
pub use self::instance::{is_values_error, owned_name, owned_spec};
pub use self::lifecycle::{CrdAction, crd_action};
pub use self::removals::{
    awaited_crd, decide_removals, decides_for, forget_approved, is_instance_edit, limiting_crd, shown_hold,
};
pub use self::schema_change::{SchemaChange, mismatch, with_defaults};

/// Whether `value` is text that evaluation would change.
fn is_expression(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.contains("${{"))
}
