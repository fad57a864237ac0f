//! A ClusterResourceSet.

use serde_json::json;

use super::draft;
use crate::import::commands::DataRef;
use crate::import::draft::NO_PRUNE;
use crate::import::{Context, Draft, Field, Id, kustomize, sources};
use crate::manifest::to_yaml;

pub(in crate::import) fn cluster_resource_set(context: Context, object: &Field) -> Option<Vec<Draft>> {
    let (spec, namespace) = (object.get("spec"), &context.resource.id.namespace);
    let selector = sources::selector(&spec.get("clusterSelector"));
    if selector == json!({}) {
        return spec.get("clusterSelector").refuse("it is empty, so the ClusterResourceSet selects no cluster");
    }
    let mut draft = draft(context, selector, "default");

    let (mut suppliers, mut files) = (Vec::new(), Vec::new());
    for resource in spec.get("resources").items() {
        let data =
            DataRef::read(resource.get("kind").choice(&["ConfigMap", "Secret"]), namespace, &resource.get("name"))?;
        let folder = format!("{}/{}", data.kind.to_lowercase(), data.name);
        suppliers.push(json!({data.field(): {"name": data.name, "directoryPath": folder}}));
        match context.inputs.find(&Id::new("", data.kind, namespace, data.name)) {
            Some(found) => files.extend(found.data_keys().iter().map(|key| format!("{folder}/{key}"))),
            None => resource
                .gap(format!("{} {} is not in the files, and the AppSet has to know its keys", data.kind, data.name)),
        }
    }
    if suppliers.is_empty() {
        return spec.get("resources").refuse("it is empty");
    }
    let mut inline = json!({"pathsFrom": suppliers});
    // Cluster API reads every key, and hubcap only those with these endings, unless a kustomization lists them.
    let is_read =
        |file: &String| [".yaml", ".yml", ".json"].iter().any(|end| file.ends_with(end)) && !file.contains("/.");
    if files.iter().all(is_read) {
        spec.get("resources").note("a key that you add later is deployed only if it ends in .yaml, .yml or .json");
    } else {
        inline["paths"] = json!({"kustomization.yaml": to_yaml(&json!({"resources": files}))});
        spec.get("resources")
            .note("a key that you add later is deployed only once the AppSet's kustomization.yaml lists it");
    }
    draft.set("fetch", json!([{"inline": inline}]));
    draft.set("template", json!([{"kustomize": {"edit": kustomize::without_hooks(json!({}))}}]));

    // A ClusterResourceSet deletes nothing, waits for nothing and corrects no drift.
    let strategy = spec.get("strategy");
    if strategy.choice(&["ApplyOnce", "Reconcile"]) == "ApplyOnce" {
        draft.set_deploy_options(&[NO_PRUNE, "--apply-default-update-strategy=skip"]);
        strategy
            .note("as with ApplyOnce, no object is updated. But hubcap creates missing objects at each new revision");
    } else {
        draft.set_deploy_options(&[NO_PRUNE]);
    }
    draft.is_orphaned = true;
    draft.set("wait", false);
    draft.set_drift("Ignore", Vec::new());
    context.report.after(
        "Delete the ClusterResourceSet. It owns its ConfigMaps and Secrets, which the AppSet needs, so keep --cascade=orphan:",
        [format!("{} delete {} --cascade=orphan", context.kubectl(), context.kubectl_name())],
    );
    Some(vec![draft])
}
