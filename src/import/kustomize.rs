//! The settings of kustomize that Flux and Argo CD write alike.

use serde_json::{Value, json};

use super::field::Field;
use super::sources::set_any;

const TARGET: [&str; 7] = ["group", "version", "kind", "name", "namespace", "labelSelector", "annotationSelector"];

/// The `edit` of a `kustomize` step, from the fields that both tools have.
pub(super) fn edit(settings: &Field) -> Value {
    let mut edit = Value::from(settings.pick(&["namePrefix", "nameSuffix"]));
    set_any(&mut edit, "patches", patches(&settings.get("patches")));
    let components = settings.get("components").texts();
    if settings.get("ignoreMissingComponents").is_true() && !components.is_empty() {
        settings.get("ignoreMissingComponents").note("a missing component fails the App");
    }
    set_any(&mut edit, "components", components.into());
    edit
}

pub(super) fn patches(list: &Field) -> Value {
    let patch = |patch: &Field| {
        let mut converted = json!({"patch": patch.get("patch").required()?});
        if patch.get("target").exists() {
            converted["target"] = patch.get("target").pick(&TARGET).into();
        }
        Some(converted)
    };
    list.items().iter().filter_map(patch).collect()
}

/// Adds a patch to `edit` that keeps objects with Helm's hook annotation ordinary, as they are to Flux and Cluster API.
pub(super) fn without_hooks(mut edit: Value) -> Value {
    let patch = "- {op: remove, path: /metadata/annotations/helm.sh~1hook}";
    let mut patches = edit["patches"].as_array().cloned().unwrap_or_default();
    patches.push(json!({"target": {"annotationSelector": "helm.sh/hook"}, "patch": patch}));
    edit["patches"] = patches.into();
    edit
}
