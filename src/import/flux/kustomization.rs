//! A Flux Kustomization.

use serde_json::json;

use super::{HELM_GROUP, KUSTOMIZE_GROUP, common_metadata, draft, ignored_fields, images, sources};
use crate::import::draft::NO_PRUNE;
use crate::import::sources::{join, set_any, step_at};
use crate::import::{Context, Draft, Field, kustomize};

pub(in crate::import) fn kustomization(context: Context, object: &Field) -> Option<Vec<Draft>> {
    let spec = object.get("spec");
    let source = sources::files(context, &spec.get("sourceRef"))?;
    let namespace = spec.get("targetNamespace").text();
    let mut draft = draft(context, &spec, namespace.unwrap_or("default"), &source);
    draft.set("fetch", source.fetch);

    let mut edit = kustomize::without_hooks(kustomize::edit(&spec));
    set_any(&mut edit, "namespace", namespace.into());
    set_any(&mut edit, "images", images(&spec.get("images")));
    let mut step = step_at(&join(&[spec.get("path").text().unwrap_or_default()]));
    set_any(&mut step, "edit", edit);
    set_any(&mut step, "patches", common_metadata(&spec.get("commonMetadata")));
    draft.set("template", json!([{"kustomize": step}]));
    spec.get("postBuild").unsupported(
        "hubcap replaces no `${VAR}`. Write `${{ values.VAR }}` in the manifests, and add an `expand` step and the values",
    );
    spec.get("decryption").unsupported(
        "a `sops` step decrypts only files named *.sops.yaml. Rename them, and put that step before `kustomize`",
    );

    let (prunes, replaces) = (spec.get("prune").is_true(), spec.get("force").is_true());
    let options =
        [(!prunes).then_some(NO_PRUNE), replaces.then_some("--apply-default-update-strategy=fallback-on-replace")];
    draft.set_deploy_options(&Vec::from_iter(options.into_iter().flatten()));
    draft.is_orphaned =
        match spec.get("deletionPolicy").choice(&["MirrorPrune", "Delete", "WaitForTermination", "Orphan"]) {
            "MirrorPrune" => !prunes,
            policy => policy == "Orphan",
        };
    draft.set_drift("Correct", ignored_fields(&spec.get("ignore")));

    let has_checks = !spec.get("healthChecks").items().is_empty();
    spec.leave_out(&["healthChecks"], "hubcap waits for all objects of the App, and for no others");
    if !spec.get("wait").is_true() && !has_checks {
        draft.set("wait", false);
    }
    spec.leave_out(&["retryInterval"], "hubcap retries with a backoff of its own");
    check_nesting(context, &mut draft);
    Some(vec![draft])
}

/// An AppSet that deployed Flux's own resources would create them again after they have been imported and deleted.
fn check_nesting(context: Context, draft: &mut Draft) {
    const KINDS: [(&str, &str); 2] = [(HELM_GROUP, "HelmRelease"), (KUSTOMIZE_GROUP, "Kustomization")];
    let (id, inventory) = (&context.resource.id, &context.resource.value["status"]["inventory"]["entries"]);
    let ends = KINDS.map(|(group, kind)| format!("_{group}_{kind}"));
    let mut entries = inventory.as_array().into_iter().flatten().filter_map(|entry| entry["id"].as_str());
    if id.namespace == "flux-system" && id.name == "flux-system" {
        context.report.gap("spec.path", "it holds Flux itself, which the AppSet would go on deploying");
    } else if entries.any(|entry| ends.iter().any(|end| entry.ends_with(end.as_str()))) {
        context.report.gap(
            "spec.path",
            "it holds HelmReleases or Kustomizations, which the AppSet would create again for Flux. Move those first, \
             and remove them from the folder",
        );
    } else if inventory.is_null() {
        let kinds = KINDS.map(|(group, kind)| json!({"group": group, "kind": kind}));
        draft.forbid(json!({"kinds": kinds, "message": "import that resource first, and remove it from the folder"}));
    }
}
