//! What the page gets of each resource: a row, and the details that it asks for when the resource is opened.

use serde_json::{Map, Value, json};

use crate::api::{Member, keys};
use crate::model::{HUB_CLUSTER, Metadata, Projection};
use crate::{status_view::describe, util::truncate_middle};

/// There is a row for every App, so each carries only the start of its message.
const MAX_MESSAGE: usize = 240;

/// One resource, as JSON for the page. `assets/fleet.js` describes it.
#[derive(PartialEq)]
pub(super) struct Row(pub Value);

impl Projection for Row {
    fn of(object: &Value) -> Self {
        let mut row = match object["kind"].as_str() {
            Some("App") => app(object),
            Some("ClusterConnection") => connection(object),
            kind => set(kind.unwrap_or_default(), object),
        };
        row.extend(pick(&object["metadata"], &["namespace", "name"]));
        row.retain(|_, value| !value.is_null());
        Self(row.into())
    }
}

/// The parts of a resource's status that are too long for its row.
pub(super) fn details(kind: &str, object: &Value) -> Map<String, Value> {
    let fields = ["message", "warnings", "sources", "revision", "objects", "objectCount"];
    let mut shown = pick(&describe(kind, object), &fields);
    shown.extend(pick(&object["status"], &["history"]));
    shown.insert("changes".into(), object["status"]["deploy"]["stdout"].clone());
    shown
}

fn pick(object: &Value, fields: &[&str]) -> Map<String, Value> {
    fields.iter().filter_map(|field| Some((field.to_string(), object.get(field)?.clone()))).collect()
}

/// State, reason and message as the commands show them, and the `further` fields of the status report.
fn state_fields(kind: &str, object: &Value, further: &[&str]) -> Map<String, Value> {
    let report = describe(kind, object);
    let text = |field: &str| report[field].as_str().unwrap_or_default();
    let (state, message) = (text("state").to_lowercase(), truncate_middle(text("message"), MAX_MESSAGE));
    let mut row = pick(&report, further);
    row.extend(fields(json!({"state": state, "reason": text("reason"), "message": message})));
    row
}

fn fields(object: Value) -> Map<String, Value> {
    if let Value::Object(fields) = object { fields } else { Map::new() }
}

fn app(object: &Value) -> Map<String, Value> {
    let (spec, member) = (&object["spec"], object.annotation(keys::MEMBER_ANNOTATION));
    let member: Option<Member> = member.and_then(|text| serde_json::from_str(text).ok());
    let secret = &spec["cluster"]["kubeconfigSecretRef"];
    let secret_namespace = secret["namespace"].as_str().unwrap_or(object.namespace());
    let is_drift = |condition: &Value| condition["type"].as_str().is_some_and(|kind| kind.contains("Drift"));
    let mut row = state_fields("App", object, &["targetNamespace"]);
    row.extend(fields(json!({
        // An App with `context` deploys nothing itself. The Apps of its AppSet do.
        "cluster": match secret["name"].as_str() {
            Some(name) => Some(format!("{secret_namespace}/{name}")),
            None => spec["context"].is_null().then(|| HUB_CLUSTER.into()),
        },
        "clusterName": member.as_ref().and_then(|member| member.cluster.as_deref()),
        "drifted": object["status"]["conditions"].as_array().into_iter().flatten().any(is_drift).then_some(true),
    })));
    if let Some(Member { app_set, variant, revision, stage, .. }) = member {
        row.extend(fields(json!({"set": app_set, "variant": variant, "revision": revision, "stage": stage})));
    }
    row
}

/// The row of an AppSet or a SecretSet.
fn set(kind: &str, object: &Value) -> Map<String, Value> {
    let counts = ["targets", "ready", "failed", "unreachable", "wanted", "synced", "conflicting", "ignored"];
    let mut row = state_fields(kind, object, &["rollout", "stages", "pendingApproval", "closed", "nextWindow"]);
    row.extend(pick(&object["status"], &counts));
    row.extend(pick(&object["status"], &["failures", "expiresAt"]));
    row
}

fn connection(object: &Value) -> Map<String, Value> {
    let shown = ["reachable", "since", "reason", "message", "retryDelay", "server", "serverVersion"];
    let mut row = pick(&object["status"], &shown);
    row.insert("secret".into(), object["spec"]["secretRef"]["name"].clone());
    row
}
