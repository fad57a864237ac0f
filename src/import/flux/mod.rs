//! Flux's HelmReleases and Kustomizations, and the fields that both have.

mod helm_release;
mod kustomization;
mod sources;

use serde_json::{Value, json};

pub(super) use self::{helm_release::helm_release, kustomization::kustomization};
use super::commands::DataRef;
use super::sources::set_any;
use super::{Context, Draft, Field, Id};

pub(super) const HELM_GROUP: &str = "helm.toolkit.fluxcd.io";
pub(super) const KUSTOMIZE_GROUP: &str = "kustomize.toolkit.fluxcd.io";

/// A draft with the target, the dependencies and the timing of `spec`.
fn draft(context: Context, spec: &Field, namespace: &str, source: &sources::Source) -> Draft {
    let id = &context.resource.id;
    let mut draft = Draft::new(&id.name, namespace);
    draft.account = spec.get("serviceAccountName").text().map(str::to_owned);
    let kubeconfig = spec.get("kubeConfig.secretRef");
    if kubeconfig.exists()
        && let Some(secret) = DataRef::read("Secret", &id.namespace, &kubeconfig.get("name"))
    {
        context.require_one_cluster(&kubeconfig.get("name"));
        let mut reference = context.reach(secret);
        set_any(&mut reference, "key", kubeconfig.get("key").text().into());
        draft.clusters.push(json!({"secretRef": reference}));
    }
    for dependency in spec.get("dependsOn").items() {
        let namespace = dependency.get("namespace").text().unwrap_or(&id.namespace);
        draft
            .depends_on
            .extend(dependency.get("name").required().map(|name| Id::new(&id.group, &id.kind, namespace, name)));
        dependency.leave_out(&["readyExpr"], "a dependency counts as ready when its App is");
    }
    let interval = spec.get("interval").duration();
    draft.set("syncPeriod", source.interval.clone().or(interval));
    draft.set("timeout", spec.get("timeout").duration());
    draft.set("healthChecks", Vec::from_iter(spec.get("healthCheckExprs").items().iter().filter_map(health_check)));
    draft.is_paused = spec.get("suspend").is_true() || source.is_suspended;
    if draft.is_paused {
        spec.get("suspend")
            .note("the resource or its source is suspended, so the AppSet is paused until `hubcap resume`");
    }
    if context.resource.value["metadata"]["uid"].is_null() && spec.peek().to_string().replace("${{", "").contains("${")
    {
        spec.note("it holds `${…}`, which stays text. If a Kustomization's postBuild replaces that, import from `kubectl get`");
    }
    let_go(context);
    draft
}

fn health_check(check: &Field) -> Option<Value> {
    // Flux's expressions see the object's fields as variables, and hubcap's see `self`.
    let over_self = |cel: &str| {
        let paths = cel.split(|character: char| !character.is_alphanumeric() && !"._'\"".contains(character));
        let roots = Vec::from_iter(paths.filter_map(|path| path.split('.').next()));
        let used = ["apiVersion", "kind", "metadata", "spec", "status", "data"]
            .into_iter()
            .filter(|name| roots.contains(name));
        used.fold(format!("({})", cel.trim()), |inner, name| format!("[self.{name}].all({name}, {inner})"))
    };
    let mut converted = Value::from(check.pick(&["apiVersion", "kind"]));
    let (mut ready, mut failed) =
        (over_self(check.get("current").required()?), check.get("failed").text().map(over_self));
    if let Some(in_progress) = check.get("inProgress").text().map(over_self) {
        ready = format!("!{in_progress} && {ready}");
        failed = failed.map(|failed| format!("!{in_progress} && {failed}"));
    }
    converted["ready"] = ready.into();
    set_any(&mut converted, "failed", failed.into());
    Some(converted)
}

/// Entries of `drift.ignore`.
fn ignored_fields(rules: &Field) -> Vec<Value> {
    let rule = |rule: &Field| {
        let target = rule.get("target").pick(&["group", "kind", "namespace", "name"]);
        rule.get("target").accept(&["version"]);
        if target
            .values()
            .filter_map(Value::as_str)
            .any(|text| text.contains(['*', '+', '?', '(', '[', '|', '^', '$', '\\']))
        {
            rule.get("target").gap("`drift.ignore` selects by exact names, not by patterns");
        }
        let paths = rule.get("paths").items();
        let whole_object = "to ignore a whole object, annotate it `hubcap.dev/drift: disabled`";
        let paths = Vec::from_iter(paths.iter().filter_map(|path| path.text().or_else(|| path.refuse(whole_object))));
        let mut converted = json!({"paths": paths});
        set_any(&mut converted, "target", target.into());
        (!paths.is_empty()).then_some(converted)
    };
    rules.items().iter().filter_map(rule).collect()
}

fn images(list: &Field) -> Value {
    let image = |image: &Field| {
        image.get("name").required()?;
        Some(Value::from(image.pick(&["name", "newName", "newTag", "digest"])))
    };
    list.items().iter().filter_map(image).collect()
}

/// The `patches` of a `kustomize` step that do what `commonMetadata` does: they leave Pod templates and selectors alone.
fn common_metadata(common: &Field) -> Value {
    let mut metadata = json!({});
    for key in ["labels", "annotations"] {
        set_any(&mut metadata, key, common.get(key).text_map().into());
    }
    if metadata == json!({}) {
        return Value::Null;
    }
    metadata["name"] = "any".into();
    let patch = json!({"apiVersion": "v1", "kind": "Any", "metadata": metadata});
    json!([{"patch": crate::manifest::to_yaml(&patch), "target": {"name": ".*"}}])
}

/// Flux uninstalls nothing when a suspended resource is deleted. The annotation keeps a parent Kustomization from
/// resuming or pruning the resource.
fn let_go(context: Context) {
    let name = context.kubectl_name();
    let annotations = json!({"kustomize.toolkit.fluxcd.io/reconcile": "disabled"});
    let suspend = context.patch(&name, &json!({"metadata": {"annotations": annotations}, "spec": {"suspend": true}}));
    context.report.before("Stop Flux:", [suspend.clone()]);
    context.report.after(
        "Remove the resource from git, and delete it while it is suspended:",
        [format!("{suspend} && {} delete {name}", context.kubectl())],
    );
}
