//! Converts hubcap's status to the shape of kapp-controller's.

use serde_json::{Value, json};

use crate::api::{AppStatus, Summary, Values};
use crate::{model::Kind, util::truncate_middle};

const CONDITIONS: [(&str, &str); 5] = [
    ("Reconciling", "Reconciling"),
    ("ReconcileSucceeded", "Reconcile succeeded"),
    ("ReconcileFailed", "Reconcile failed"),
    ("Deleting", "Deleting"),
    ("DeleteFailed", "Delete failed"),
];
const SEE_FULL_ERROR: &str = "Error (see .status.usefulErrorMessage for details)";
const CANCELED: &str = "Deploying: Process was canceled";

/// The status of a Carvel resource whose state is `summary`. `child` is the status of the hubcap resource that it owns,
/// if that status describes the current spec.
///
/// It has no field that kapp-controller's own CRD would drop.
pub fn mirror(kind: Kind, summary: &Summary, child: Option<&Value>, previous: &Value) -> Value {
    let mut status = match (kind, child) {
        (Kind::AppSet, _) => child.unwrap_or(previous).as_object().cloned().unwrap_or_default(),
        (Kind::App, Some(child)) => stages(child, summary),
        _ => Values::new(),
    };
    let full_error = summary.useful_error_message.as_deref();
    let stage_error = ["fetch", "template", "deploy"].iter().find_map(|stage| status.get(*stage)?["error"].as_str());
    let error =
        full_error.map(|full_error| stage_error.map_or_else(|| truncate_middle(full_error, 200), str::to_owned));

    let condition = CONDITIONS.into_iter().find(|(kind, _)| summary.condition(kind).is_some());
    let (conditions, description) = match (condition, error) {
        (None, _) => (previous["conditions"].clone(), "Canceled/paused".to_owned()),
        (Some((kind, prefix)), Some(error)) => {
            (json!([{"type": kind, "status": "True", "message": error}]), format!("{prefix}: {error}"))
        }
        (Some((kind, prefix)), None) => (json!([{"type": kind, "status": "True"}]), prefix.to_owned()),
    };
    if kind == Kind::App {
        status.extend(counts(&status, summary, child, previous));
    }
    let mut status = Value::Object(status);
    // The description of an AppSet or AppDefinition says what it waits for, and Carvel has no other field for that.
    let keeps_description = kind != Kind::App && condition.is_some();
    status["friendlyDescription"] =
        if keeps_description { json!(summary.friendly_description) } else { description.into() };
    status["conditions"] = conditions;
    status["observedGeneration"] = json!(summary.observed_generation);
    status["usefulErrorMessage"] = json!(full_error);
    // The API server would drop nulls, and the status would never equal the stored one.
    crate::manifest::drop_nulls(&mut status);
    status
}

/// Completes the [`mirror`] of an App that has `canceled`, so that it does not say `Reconciling` for ever.
///
/// A stopped App keeps the condition of its last outcome. If `child` has none, its run was cut short.
pub fn with_canceled_run(mut status: Value, child: &AppStatus) -> Value {
    let outcome = ["ReconcileSucceeded", "ReconcileFailed"].into_iter().find_map(|kind| child.summary.condition(kind));
    let shown = status["conditions"][0]["type"].as_str();
    match outcome {
        // The App was idle, and only the edit itself was shown as `Reconciling`.
        Some(outcome) if shown == Some("Reconciling") => {
            let message = (outcome.type_ == "ReconcileFailed").then(|| truncate_middle(&outcome.message, 200));
            status["conditions"] = json!([{"type": outcome.type_, "status": "True", "message": message}]);
        }
        None if shown.is_some() || child.deploy.is_some() => {
            status["conditions"] = json!([{"type": "ReconcileFailed", "status": "True", "message": CANCELED}]);
            status["usefulErrorMessage"] = CANCELED.into();
            (status["consecutiveReconcileSuccesses"], status["consecutiveReconcileFailures"]) = (Value::Null, 1.into());
            if let Some(Value::Object(deploy)) = status.get_mut("deploy").filter(|deploy| deploy["finished"] == false) {
                let ended = [("finished", json!(true)), ("exitCode", json!(-1)), ("error", json!(CANCELED))];
                deploy.extend(ended.map(|(field, value)| (field.to_owned(), value)));
            }
        }
        _ => {}
    }
    crate::manifest::drop_nulls(&mut status);
    status
}

fn stages(child: &Value, summary: &Summary) -> Values {
    let lines = |list: &Value, prefix: &str| -> String {
        let lines = list.as_array().into_iter().flatten().filter_map(Value::as_str);
        lines.map(|line| format!("{prefix}{line}\n")).collect()
    };
    let is_deleting = ["Deleting", "DeleteFailed"].iter().any(|kind| summary.condition(kind).is_some());
    let mut stages = Values::new();
    for name in ["fetch", "template", "deploy", "inspect"] {
        let Some(stage) = child.get(name).filter(|stage| stage.is_object()) else { continue };
        let error = stage["error"].as_str();
        let prefix = match name {
            "fetch" => "Fetching resources",
            "template" if error.is_some_and(|error| error.contains("helmTemplate")) => "Templating helm chart",
            "template" => "Templating dir",
            _ if is_deleting => "Deleting",
            _ => "Deploying",
        };
        let mut stderr =
            error.map(|error| summary.useful_error_message.as_deref().unwrap_or(error)).unwrap_or_default().to_owned();
        let mut mirrored = json!({
            "exitCode": stage["exitCode"].as_i64().unwrap_or_default(),
            "error": error.map(|_| format!("{prefix}: {SEE_FULL_ERROR}")),
            "updatedAt": stage["updatedAt"],
            "stdout": stage["stdout"],
        });
        match name {
            "fetch" => {
                mirrored["startedAt"] = stage["startedAt"].clone();
                mirrored["stdout"] = lines(&child["sources"], "").into();
            }
            "deploy" => {
                mirrored["startedAt"] = stage["startedAt"].clone();
                mirrored["finished"] = stage["exitCode"].is_number().into();
                stderr.insert_str(0, &lines(&child["warnings"], "Warning: "));
            }
            _ => {}
        }
        mirrored["stderr"] = stderr.into();
        // Go omits empty strings.
        mirrored.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| *value != ""));
        stages.insert(name.into(), mirrored);
    }
    stages
}

/// A sync that changes nothing writes nothing, so a success counts only when something was deployed or edited.
fn counts(stages: &Values, summary: &Summary, child: Option<&Value>, previous: &Value) -> [(String, Value); 2] {
    let names = ["consecutiveReconcileSuccesses", "consecutiveReconcileFailures"];
    let [successes, failures] = names.map(|name| previous[name].as_u64().unwrap_or_default());
    let is_same = previous["conditions"][0]["type"] == "ReconcileSucceeded"
        && previous["observedGeneration"].as_i64() == summary.observed_generation
        && previous["deploy"]["startedAt"] == stages.get("deploy").unwrap_or(&Value::Null)["startedAt"];
    let counts = match (summary.condition("ReconcileSucceeded"), summary.condition("ReconcileFailed")) {
        (Some(_), _) => [(successes + u64::from(!is_same)).max(1), 0],
        (_, Some(_)) => [0, child.and_then(|child| child[names[1]].as_u64()).unwrap_or(1)],
        _ => [successes, failures],
    };
    [0, 1].map(|index| (names[index].to_owned(), json!(Some(counts[index]).filter(|count| *count > 0))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_canceled_app_has_failed_only_if_its_run_was_cut_short() {
        for (shown, child, expected) in [
            (Some("Reconciling"), json!({}), Some("ReconcileFailed")),
            (Some("ReconcileSucceeded"), json!({"deploy": {}}), Some("ReconcileFailed")),
            (None, json!({"deploy": {}}), Some("ReconcileFailed")),
            (None, json!({}), None),
            (Some("Reconciling"), json!({"conditions": [{"type": "ReconcileSucceeded"}]}), Some("ReconcileSucceeded")),
        ] {
            let mut child = child;
            for condition in child.get_mut("conditions").and_then(Value::as_array_mut).into_iter().flatten() {
                condition["lastTransitionTime"] = "2030-01-01T00:00:00Z".into();
            }
            let child: AppStatus = serde_json::from_value(child).unwrap();
            let status = with_canceled_run(json!({"conditions": shown.map(|kind| [json!({"type": kind})])}), &child);
            assert_eq!(status["conditions"][0]["type"].as_str(), expected, "{shown:?} {child:?}");
            assert_eq!(with_canceled_run(status.clone(), &child), status);
        }
    }
}
