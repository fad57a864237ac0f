//! Taking over an object that another tool made.
//!
//! An apply only shares the fields whose values were already right, and a shared field outlives its
//! removal from the manifest. So adoption takes those fields from the earlier managers.

use serde_json::Value;

use super::field_set::{reassign, union};
use super::managed_fields::{applied_by, is_applied_by, managers, subtract, unite};
use crate::deploy::{owner, text};
use crate::model::ObjectKey;

/// What kapp leaves on an object when the manifest lacks it, as kind and path. It does the same with any `caBundle`.
const KEPT_BY_KAPP: [(&str, &str, &str); 10] = [
    ("", "metadata", "finalizers"),
    ("", "metadata", "ownerReferences"),
    ("Service", "spec", "clusterIP"),
    ("Service", "spec", "clusterIPs"),
    ("Service", "spec", "healthCheckNodePort"),
    ("Pod", "spec", "nodeName"),
    ("Namespace", "spec", "finalizers"),
    ("PersistentVolumeClaim", "spec", "storageClassName"),
    ("PersistentVolumeClaim", "spec", "volumeMode"),
    ("PersistentVolumeClaim", "spec", "volumeName"),
];

pub(crate) fn is_kapp(entry: &Value) -> bool {
    entry["manager"] == "kapp" && entry["subresource"].is_null()
}

/// The `managedFields` under which what kapp has written counts as applied by `manager`, if it has written anything.
pub(crate) fn from_kapp(live: &Value, key: &ObjectKey, manager: &str) -> Option<Vec<Value>> {
    fn drop_bundles(set: &mut Value) {
        let Some(set) = set.as_object_mut() else { return };
        set.remove("f:caBundle");
        set.values_mut().for_each(drop_bundles);
    }
    let mut set = union(managers(live).filter(|entry| is_kapp(entry)));
    for (_, parent, field) in KEPT_BY_KAPP.iter().filter(|(kind, ..)| kind.is_empty() || *kind == key.kind) {
        let parent = set.get_mut(format!("f:{parent}"));
        parent.and_then(Value::as_object_mut).map(|parent| parent.remove(&format!("f:{field}")));
    }
    if matches!(key.group.as_str(), "admissionregistration.k8s.io" | "apiregistration.k8s.io" | "apiextensions.k8s.io")
    {
        drop_bundles(&mut set);
    }
    reassign(live, is_kapp, &set, manager)
}

/// These managers' fields came from a manifest too, so ours replaces all of it, as another `kubectl apply` would.
pub(crate) fn is_predecessor(entry: &Value) -> bool {
    entry["manager"] == "kubectl-client-side-apply" || is_applied_by(entry, "kubectl")
}

/// The `managedFields` that `live` should have once `manager` has adopted it, if they differ from its own.
pub fn managed_fields(live: &Value, manager: &str) -> Option<Vec<Value>> {
    take_fields(live, manager, true)
}

/// As [`managed_fields`]. Without `replaces_kubectl`, a predecessor keeps the fields that `manager` has not applied.
pub(super) fn take_fields(live: &Value, manager: &str, replaces_kubectl: bool) -> Option<Vec<Value>> {
    let mut ours = applied_by(live, manager)?.clone();
    let applied = ours["fieldsV1"].clone();
    let (mut entries, mut changed) = (Vec::new(), false);
    for entry in managers(live).filter(|entry| !is_applied_by(entry, manager)) {
        let mut kept = entry.clone();
        let comparable = entry["apiVersion"] == ours["apiVersion"] && entry["subresource"].is_null();
        if comparable && replaces_kubectl && is_predecessor(entry) {
            unite(&mut ours["fieldsV1"], &entry["fieldsV1"]);
            changed = true;
            continue;
        }
        if comparable && !owner::is_owner(text(&entry["manager"])) {
            subtract(&mut kept["fieldsV1"], &applied);
            changed |= kept != *entry;
        }
        entries.push(kept);
    }
    entries.push(ours);
    changed.then_some(entries)
}
