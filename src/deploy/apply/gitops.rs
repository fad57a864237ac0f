//! What Argo CD and Flux leave on an object: the fields of their manifest, and the keys by which they track the object.

use serde_json::{Value, json};

use super::field_set::{contains, cut, narrow, single, union};
use super::managed_fields::{applied_by, managers, unite};
use crate::deploy::text;
use crate::model::Metadata;
use crate::plan::prune::sync_options::{NEVER_BY_ARGO, SYNC_OPTIONS};

const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
const FLUX_NAME: &str = "kustomize.toolkit.fluxcd.io/name";
/// The label that Argo CD tracks by if it uses no annotation. Charts set it too.
const INSTANCE: &str = "app.kubernetes.io/instance";
/// The server gives every Namespace this label.
const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Section and key. Neither tool prunes or deletes an object that lacks them.
const TRACKING: [(&str, &str); 5] = [
    ("annotations", TRACKING_ID),
    ("annotations", "argocd.argoproj.io/installation-id"),
    ("labels", "argocd.argoproj.io/instance"),
    ("labels", FLUX_NAME),
    ("labels", "kustomize.toolkit.fluxcd.io/namespace"),
];

pub(super) fn metadata_key(section: &str, key: &str) -> [String; 3] {
    ["metadata", section, key].map(|name| format!("f:{name}"))
}

/// The set of the tracking keys that `live` has.
pub(super) fn tracking_set(live: &Value) -> Value {
    let mut set = json!({});
    for (section, key) in TRACKING.iter().filter(|(section, key)| live["metadata"][section][key].is_string()) {
        unite(&mut set, &single(&metadata_key(section, key)));
    }
    set
}

fn holds_tracking(entry: &Value) -> bool {
    let mut keys = TRACKING.iter().chain(&[("annotations", LAST_APPLIED), ("labels", INSTANCE)]);
    keys.any(|(section, key)| contains(&entry["fieldsV1"], &metadata_key(section, key)))
}

/// Whether an entry of `managedFields` holds what Argo CD or Flux has written from a manifest.
pub(super) fn is_tool(entry: &Value) -> bool {
    entry["subresource"].is_null()
        && match text(&entry["manager"]) {
            "argocd-controller" | "kustomize-controller" => true,
            // Argo CD creates and replaces objects under this name, but also writes its Applications' status.
            "argocd-application-controller" => holds_tracking(entry),
            _ => false,
        }
}

/// Whether an entry holds what Flux removes under `ssa: Override`.
pub(super) fn is_kubectl(entry: &Value) -> bool {
    let manager = text(&entry["manager"]);
    entry["subresource"].is_null() && (manager.starts_with("kubectl") || manager == "before-first-apply")
}

/// Whether a takeover has given the tool's fields to `manager`, and the apply that follows has not happened.
pub(super) fn is_half_taken(live: &Value, manager: &str) -> bool {
    applied_by(live, manager).is_some_and(holds_tracking)
}

/// The entries whose place a takeover takes. Argo CD and `kubectl apply` share one record of the last manifest.
pub(super) fn predecessors(live: &Value) -> Vec<&Value> {
    let is_argo = managers(live).any(|entry| is_tool(entry) && text(&entry["manager"]).starts_with("argocd"));
    let shares_manifest = is_argo && live.annotation(LAST_APPLIED).is_some();
    managers(live)
        .filter(|it| is_tool(it) || (shares_manifest && it["manager"] == "kubectl-client-side-apply"))
        .collect()
}

/// The set of the fields that the tool's manifest had.
pub(super) fn manifest_set(live: &Value) -> Value {
    let (applied, updated): (Vec<_>, Vec<_>) =
        predecessors(live).into_iter().partition(|it| it["operation"] == "Apply");
    let (mut set, mut updated) = (union(applied.into_iter()), union(updated.into_iter()));
    let is_secret = live["kind"] == "Secret";
    // A client-side apply also holds the server's defaults. Some would come back with another value, and restart Pods.
    match live.annotation(LAST_APPLIED).and_then(|manifest| serde_json::from_str(manifest).ok()) {
        Some(Value::Object(mut manifest)) => {
            if let Some(plain) = manifest.remove("stringData").filter(|_| is_secret) {
                json_patch::merge(manifest.entry("data").or_insert(Value::Null), &plain);
            }
            updated = narrow(&updated, &manifest.into());
            unite(&mut updated, &single(&metadata_key("annotations", LAST_APPLIED)));
        }
        _ => cut(&mut updated, &json!({"f:metadata": {"f:finalizers": {}, "f:ownerReferences": {}}})),
    }
    unite(&mut set, &updated);
    // The server has moved these keys to `data`.
    if let Some(plain) = set.as_object_mut().filter(|_| is_secret).and_then(|set| set.remove("f:stringData")) {
        unite(&mut set, &json!({"f:data": plain}));
    }
    set
}

/// Whether `rendered` has nothing in common with the manifest whose set is `held`. Such a render adds to the object, and
/// replaces no manifest. Labels and annotations decide only if one of the two has no content.
pub(super) fn only_adds(rendered: &Value, held: &Value) -> bool {
    const SECTIONS: [&str; 3] = ["data", "binaryData", "spec"];
    const NO_CONTENT: [&str; 6] = ["apiVersion", "kind", "metadata", "status", "type", "immutable"];
    fn names(set: &Value) -> impl Iterator<Item = &str> {
        set.as_object().into_iter().flatten().filter_map(|(key, _)| key.strip_prefix("f:"))
    }
    // For each field of the manifest, whether the render has it too.
    let (mut content, mut metadata) = (Vec::new(), Vec::new());
    for name in names(held).filter(|name| !NO_CONTENT.contains(name)) {
        match SECTIONS.contains(&name) {
            true => content.extend(names(&held[format!("f:{name}")]).map(|key| !rendered[name][key].is_null())),
            false => content.push(!rendered[name].is_null()),
        }
    }
    for section in ["labels", "annotations"] {
        let is_own = |key: &&str| {
            !TRACKING.contains(&(section, *key)) && ![LAST_APPLIED, INSTANCE, NAMESPACE_NAME].contains(key)
        };
        let keys = names(&held["f:metadata"][format!("f:{section}")]).filter(is_own);
        metadata.extend(keys.map(|key| !rendered["metadata"][section][key].is_null()));
    }
    let has_content = rendered.as_object().into_iter().flatten().any(|(name, _)| !NO_CONTENT.contains(&name.as_str()));
    let shared = if has_content && !content.is_empty() { content } else { [content, metadata].concat() };
    !shared.is_empty() && !shared.contains(&true)
}

/// If Argo CD would still track the object by a label that the render has too, tells it not to delete the object.
pub(super) fn forbid_deletion(desired: &mut Value, live: &Value, takes_over: bool) {
    let is_by_label = takes_over && live.annotation(TRACKING_ID).is_none() && live.label(FLUX_NAME).is_none();
    let is_forbidden = |object: &Value| object.annotation(SYNC_OPTIONS).is_some_and(|it| it.starts_with(NEVER_BY_ARGO));
    let is_tracked = live.label(INSTANCE).is_some() && live.label(INSTANCE) == desired.label(INSTANCE);
    if is_tracked && (is_by_label || is_forbidden(live)) && !is_forbidden(desired) {
        let options: Vec<_> = [NEVER_BY_ARGO].into_iter().chain(desired.annotation(SYNC_OPTIONS)).collect();
        desired["metadata"]["annotations"][SYNC_OPTIONS] = options.join(",").into();
    }
}

/// `live` as the tool no longer deletes it, and otherwise unchanged.
pub(super) fn untracked(live: &Value) -> Value {
    let mut object = live.clone();
    for (section, key) in TRACKING {
        object["metadata"].get_mut(section).and_then(Value::as_object_mut).map(|keys| keys.remove(key));
    }
    forbid_deletion(&mut object, live, true);
    object
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::prune::policy::Policy;

    #[test]
    fn the_manifest_of_a_client_side_apply_is_what_it_last_applied() {
        let set = json!({"f:data": {".": {}, "f:a": {}, "f:b": {}}, "f:type": {}, "f:metadata": {"f:finalizers": {}}});
        let entries = json!([{"manager": "argocd-controller", "operation": "Update", "fieldsV1": set}]);
        let mut live = json!({"kind": "Secret", "metadata": {"managedFields": entries}});
        assert_eq!(manifest_set(&live), json!({"f:data": set["f:data"], "f:type": {}}));
        live["metadata"]["annotations"][LAST_APPLIED] = json!({"stringData": {"a": ""}}).to_string().into();
        let annotation = &single(&metadata_key("annotations", LAST_APPLIED))["f:metadata"];
        assert_eq!(manifest_set(&live), json!({"f:data": {".": {}, "f:a": {}}, "f:metadata": annotation}));
    }

    #[test]
    fn a_render_without_any_of_the_tools_content_only_adds() {
        let held = json!({"f:data": {".": {}, "f:a": {}, "f:b": {}}});
        for (data, expected) in [(json!({"a": ""}), false), (json!({"c": ""}), true), (json!(null), true)] {
            assert_eq!(only_adds(&json!({"data": data}), &held), expected, "{data}");
        }
        let (labelled, tracked) = (single(&metadata_key("labels", "a")), single(&metadata_key("labels", FLUX_NAME)));
        let account = json!({"f:imagePullSecrets": {}, "f:metadata": labelled["f:metadata"]});
        for (rendered, held, expected) in [
            (json!({}), &tracked, false),
            (json!({}), &labelled, true),
            (json!({"metadata": {"labels": {"a": ""}}}), &labelled, false),
            (json!({"metadata": {"annotations": {"b": ""}}}), &account, true),
            (json!({"metadata": {"labels": {"a": ""}}}), &account, false),
            (json!({"imagePullSecrets": []}), &account, false),
            (json!({"secrets": [], "metadata": {"labels": {"a": ""}}}), &account, true),
        ] {
            assert_eq!(only_adds(&rendered, held), expected, "{rendered} {held}");
        }
    }

    #[test]
    fn argo_cd_is_told_to_keep_only_what_it_would_still_track() {
        let labelled = |app: &str| json!({"metadata": {"labels": {INSTANCE: app}}});
        let mut annotated = labelled("web");
        annotated["metadata"]["annotations"][TRACKING_ID] = "web".into();
        for (live, takes_over, expected) in [
            (labelled("web"), true, true),
            (labelled("web"), false, false),
            (labelled("other"), true, false),
            (annotated, true, false),
            (untracked(&labelled("web")), false, true),
        ] {
            let mut desired = labelled("web");
            forbid_deletion(&mut desired, &live, takes_over);
            assert_eq!(desired.annotation(SYNC_OPTIONS).is_some(), expected, "{live}");
            assert_eq!(Policy::of(&desired), Policy::default());
        }
    }
}
