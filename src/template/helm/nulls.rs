//! Gives the nulls in a chart's objects the meaning that they have when Helm creates the object.
//!
//! Helm sends them to the API server. A null field is absent there, but a null in a map of a built-in kind is a key with
//! the zero value. The server drops the nulls in the rest of a custom resource.

use serde_json::Value;

use crate::util::walk_mut;

/// The built-in API groups that have a dot in their name and such maps in their kinds.
const DOTTED_GROUPS: [&str; 6] = [
    "admissionregistration.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "rbac.authorization.k8s.io",
    "resource.k8s.io",
    "storage.k8s.io",
];

pub(super) fn fill(object: &mut Value) {
    let kind = object["kind"].as_str().unwrap_or_default().to_owned();
    if kind.ends_with("List")
        && let Some(Value::Array(items)) = object.get_mut("items")
    {
        return items.iter_mut().for_each(fill);
    }
    let group = object["apiVersion"].as_str().and_then(|version| version.split_once('/')).unwrap_or_default().0;
    let is_built_in = !group.contains('.') || DOTTED_GROUPS.contains(&group);
    let Some(scope) = (if is_built_in { Some(object) } else { object.get_mut("metadata") }) else { return };
    walk_mut(scope, &mut |node| {
        // A limit of zero below a request makes the object invalid.
        let requests = node["requests"].as_object().cloned().unwrap_or_default();
        for (field, map) in node.as_object_mut().into_iter().flatten() {
            let (Some(zero), Value::Object(map)) = (zero_value(&kind, field), map) else { continue };
            let is_requested = |key: &str| field == "limits" && requests.get(key).is_some_and(|it| !it.is_null());
            map.iter_mut()
                .filter(|(key, value)| value.is_null() && !is_requested(key))
                .for_each(|(_, value)| *value = zero.into());
        }
    });
}

/// The zero value of the items of `field`, if it is a map of strings or of quantities.
fn zero_value(kind: &str, field: &str) -> Option<&'static str> {
    match (kind, field) {
        (_, "labels" | "annotations" | "matchLabels" | "nodeSelector" | "volumeAttributes" | "options")
        | ("ConfigMap" | "Secret", "data" | "binaryData" | "stringData")
        | ("Service" | "ReplicationController", "selector")
        | ("StorageClass" | "VolumeAttributesClass", "parameters") => Some(""),
        (_, "limits" | "requests" | "overhead")
        | ("ResourceQuota", "hard")
        | ("LimitRange", "default" | "defaultRequest" | "max" | "min" | "maxLimitRequestRatio") => Some("0"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_nulls_in_maps_become_zero_values() {
        let limits = |cpu| json!({"limits": {"cpu": cpu, "memory": null}, "requests": {"memory": "1Gi"}});
        for (api_version, kind, field, given, expected) in [
            ("v1", "Secret", "data", json!({"a": null}), json!({"a": ""})),
            ("v1", "Secret", "data", json!(null), json!(null)),
            ("v1", "Service", "spec", json!({"selector": {"a": null}}), json!({"selector": {"a": ""}})),
            (
                "policy/v1",
                "PodDisruptionBudget",
                "spec",
                json!({"selector": {"matchLabels": null}}),
                json!({"selector": {"matchLabels": null}}),
            ),
            ("apps/v1", "Deployment", "spec", limits(json!(null)), limits(json!("0"))),
            ("a.io/v1", "Db", "metadata", json!({"labels": {"a": null}}), json!({"labels": {"a": ""}})),
            ("a.io/v1", "Db", "spec", json!({"labels": {"a": null}}), json!({"labels": {"a": null}})),
        ] {
            let mut list = json!({"kind": "List", "items": [{"apiVersion": api_version, "kind": kind, field: given}]});
            fill(&mut list);
            assert_eq!(list["items"][0][field], expected, "{kind}");
        }
    }
}
