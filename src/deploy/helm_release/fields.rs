//! Moving fields between Helm's field manager and the App's. No I/O.
//!
//! A client-side Helm also holds the fields that the server has defaulted. An upgrade removes only what the last
//! manifest had, so only those fields become the App's. Defaulting the others again could restart Pods.

use serde_json::{Value, json};

use crate::deploy::apply::field_set::{narrow, reassign};
use crate::deploy::managed_fields::{applied_by, is_applied_by, managers, metadata_holders, unite};
use crate::deploy::{owner, text};
use crate::plan::helm_release::NAME_ANNOTATION;

pub(super) const HELM: &str = "helm";

/// Whether Helm wrote an entry of `managedFields`. A program that embeds Helm writes under its own name.
fn is_helms(entry: &Value, live: &Value) -> bool {
    let manager = text(&entry["manager"]);
    let markers = metadata_holders(live, "annotations", NAME_ANNOTATION);
    entry["subresource"].is_null()
        && !owner::is_owner(manager)
        && ([HELM, "helm-controller"].contains(&manager) || markers.iter().any(|marker| marker["manager"] == manager))
}

/// The `managedFields` under which `manager` has applied what Helm wrote from `manifests`, if Helm holds anything.
pub(super) fn from_helm(live: &Value, manifests: &[Value], manager: &str) -> Option<Vec<Value>> {
    let mut set = json!({});
    for entry in managers(live).filter(|entry| is_helms(entry, live)) {
        manifests.iter().for_each(|manifest| unite(&mut set, &narrow(&entry["fieldsV1"], manifest)));
    }
    reassign(live, |entry| is_helms(entry, live), &set, manager)
}

/// The `managedFields` under which `to` has applied what `from` has, if `from` has applied anything.
pub(super) fn renamed(live: &Value, from: &str, to: &str) -> Option<Vec<Value>> {
    reassign(live, |entry| is_applied_by(entry, from), &applied_by(live, from)?["fieldsV1"], to)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(manager: &str, operation: &str, spec: Value) -> Value {
        json!({"manager": manager, "operation": operation, "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": {"f:spec": spec}})
    }

    #[test]
    fn only_the_fields_of_helms_manifest_are_taken() {
        let item = |name: &str| format!(r#"k:{{"name":"{name}"}}"#);
        let manifests = [json!({"spec": {"old": 1, "shared": 1, "items": [{"name": "a"}, {"name": "b"}]}})];
        let named = json!({".": {}, "f:name": {}});
        let items = json!({item("a"): {".": {}, "f:name": {}, "f:default": {}}, item("b"): named});
        let helms = json!({"f:old": {}, "f:shared": {}, "f:default": {}, "f:items": items});
        let spec = json!({"old": 1, "shared": 1, "default": 1, "items": [{"name": "a", "default": 1}, {"name": "b"}]});
        let other = entry("operator", "Update", json!({"f:shared": {}}));
        for (manager, operation) in [("helm", "Update"), ("helm", "Apply"), ("helm-controller", "Update")] {
            let entries = [entry(manager, operation, helms.clone()), other.clone()];
            let taken = json!({"f:old": {}, "f:shared": {}, "f:items": {item("a"): named, item("b"): named}});
            let live = json!({"metadata": {"managedFields": entries}, "spec": spec});
            assert_eq!(from_helm(&live, &manifests, "app").unwrap(), [other.clone(), entry("app", "Apply", taken)]);
        }
    }
}
