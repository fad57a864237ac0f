//! Argo CD's Applications and ApplicationSets.

mod application;
mod environment;
mod helm;
mod secrets;
mod set;
mod source;

use serde_json::{Value, json};

pub(super) use self::set::application_set;
use super::inputs::{Resource, is_name};
use super::{Context, Draft, Field};

pub(super) const GROUP: &str = "argoproj.io";
pub(super) const SECRET_TYPE_LABEL: &str = "argocd.argoproj.io/secret-type";
const SKIP_RECONCILE: &str = "argocd.argoproj.io/skip-reconcile";

pub(super) fn application(context: Context, object: &Field) -> Option<Vec<Draft>> {
    let resource = context.resource;
    object.leave_out(&["operation"], "a sync is under way; let it end before you stop Argo CD");
    let application = application::Application {
        name: &resource.id.name,
        spec: object.get("spec"),
        status: &resource.value["status"],
        uninstalls: has_finalizer(&resource.value["metadata"]["finalizers"]),
    };
    let mut drafts = application.convert(context, secrets::destination(context, &object.get("spec.destination")))?;
    if resource.annotation(SKIP_RECONCILE) == Some("true") {
        context.report.note(
            "metadata.annotations",
            "Argo CD skips the Application, so the AppSet is paused until `hubcap resume`",
        );
        drafts.iter_mut().for_each(|draft| draft.is_paused = true);
    }

    for (_, set) in resource.owners().filter(|(kind, name)| *kind == "ApplicationSet" && is_name(name)) {
        let text =
            format!("Delete the ApplicationSet {set}, which would undo the next step. All its Applications stay:");
        context.report.before(text, [delete_set(context, set)]);
    }
    let (name, stop) = (context.kubectl_name(), context.patch(&context.kubectl_name(), &stop_patch()));
    context.report.before(STOP, [stop.clone()]);
    context.report.after(
        "Remove the Application from git, and delete it without its finalizer:",
        [format!("{stop} && {} delete {name}", context.kubectl())],
    );
    Some(drafts)
}

const STOP: &str =
    "Stop Argo CD. If another Application deploys this resource, stop that one first, or it restores the finalizer:";

/// Without finalizers, a deletion leaves the objects. The annotation keeps Argo CD from adding those of its delete hooks again.
fn stop_patch() -> Value {
    json!({
        "metadata": {"finalizers": null, "annotations": {SKIP_RECONCILE: "true"}},
        "spec": {"syncPolicy": {"automated": null}},
    })
}

/// Deletes an ApplicationSet and leaves its Applications. With a `deletionOrder`, its controller would delete them itself.
fn delete_set(context: Context, name: &str) -> String {
    let name = format!("applicationset.{GROUP}/{name}");
    let spec = json!({"strategy": {"deletionOrder": null}, "syncPolicy": {"preserveResourcesOnDeletion": true}});
    format!("{} && {} delete {name} --cascade=orphan", context.patch(&name, &json!({"spec": spec})), context.kubectl())
}

fn has_finalizer(finalizers: &Value) -> bool {
    let mut names = finalizers.as_array().into_iter().flatten().filter_map(Value::as_str);
    names.any(|name| name.starts_with("resources-finalizer.argocd.argoproj.io"))
}

/// Whether `resource` is an Application of the ApplicationSet `owner`.
pub(super) fn is_generated_by(resource: &Resource, owner: &Resource) -> bool {
    (owner.id.group.as_str(), owner.id.kind.as_str()) == (GROUP, "ApplicationSet")
        && (&resource.id.group, &resource.id.namespace) == (&owner.id.group, &owner.id.namespace)
        && resource.owners().any(|(kind, name)| kind == owner.id.kind && name == owner.id.name)
}
