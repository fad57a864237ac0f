//! The health of Kubernetes' own kinds.

use serde_json::Value;

use super::{Conditions, Health, require};
use crate::deploy::text;

pub(super) fn assess(group_kind: (&str, &str), object: &Value) -> Health {
    match group_kind {
        ("apps", "Deployment") => deployment(object),
        ("apps", "StatefulSet") => stateful_set(object),
        ("apps", "DaemonSet") => daemon_set(object),
        ("apps", "ReplicaSet") | ("", "ReplicationController") => replica_set(object),
        ("batch", "Job") => job(object),
        ("", "Pod") => pod(object),
        ("", "Service") => service(object),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => {
            Conditions::of(object).all_true(&["NamesAccepted", "Established"])
        }
        ("apiregistration.k8s.io", "APIService") => Conditions::of(object).all_true(&["Available"]),
        _ => Health::Ready,
    }
}

fn count(object: &Value, field: &str) -> i64 {
    object["status"][field].as_i64().unwrap_or(0)
}

fn deployment(object: &Value) -> Health {
    if let Some(why) = Conditions::of(object).having("Progressing", "False") {
        return Health::Failed(why);
    }
    if let Some(why) = Conditions::of(object).having("ReplicaFailure", "True") {
        return Health::Waiting(why);
    }
    let (desired, paused) = (object["spec"]["replicas"].as_i64().unwrap_or(1), object["spec"]["paused"] == true);
    let [total, updated, ready, unavailable] =
        ["replicas", "updatedReplicas", "readyReplicas", "unavailableReplicas"].map(|field| count(object, field));
    require([
        (paused || updated >= desired, format!("{updated} of {desired} replicas are updated")),
        (ready >= desired, format!("{ready} of {desired} replicas are ready")),
        (unavailable == 0, format!("{unavailable} replicas are unavailable")),
        (paused || total <= updated, format!("{} old replicas remain", total.saturating_sub(updated))),
    ])
}

fn stateful_set(object: &Value) -> Health {
    let (desired, strategy) = (object["spec"]["replicas"].as_i64().unwrap_or(1), &object["spec"]["updateStrategy"]);
    let to_update = desired.saturating_sub(strategy["rollingUpdate"]["partition"].as_i64().unwrap_or(0));
    let [total, updated, ready] = ["replicas", "updatedReplicas", "readyReplicas"].map(|field| count(object, field));
    let on_delete = strategy["type"] == "OnDelete";
    require([
        (on_delete || updated >= to_update, format!("{updated} of {to_update} replicas are updated")),
        (ready >= desired, format!("{ready} of {desired} replicas are ready")),
        (total <= desired, format!("{} surplus replicas remain", total.saturating_sub(desired))),
    ])
}

fn daemon_set(object: &Value) -> Health {
    let [desired, updated, unavailable] =
        ["desiredNumberScheduled", "updatedNumberScheduled", "numberUnavailable"].map(|field| count(object, field));
    let on_delete = object["spec"]["updateStrategy"]["type"] == "OnDelete";
    require([
        (on_delete || updated >= desired, format!("{updated} of {desired} Pods are updated")),
        (unavailable == 0, format!("{unavailable} of {desired} Pods are unavailable")),
    ])
}

fn replica_set(object: &Value) -> Health {
    if let Some(why) = Conditions::of(object).having("ReplicaFailure", "True") {
        return Health::Waiting(why);
    }
    let (desired, available) = (object["spec"]["replicas"].as_i64().unwrap_or(1), count(object, "availableReplicas"));
    require([(available >= desired, format!("{available} of {desired} replicas are available"))])
}

/// Whether a Job has succeeded, once it has ended.
pub(in crate::deploy) fn job_result(object: &Value) -> Option<bool> {
    let is = |kind| Conditions::of(object).having(kind, "True");
    is("Failed").map(|_| false).or_else(|| is("Complete").map(|_| true))
}

fn job(object: &Value) -> Health {
    let settled = job_result(object).is_some() || object["spec"]["suspend"] == true;
    Conditions::of(object)
        .failed_if(&["Failed"])
        .unwrap_or_else(|| require([(settled, "it has not completed".to_owned())]))
}

fn pod(object: &Value) -> Health {
    match text(&object["status"]["phase"]) {
        "Succeeded" => Health::Ready,
        "Running" => Conditions::of(object).all_true(&["PodScheduled", "Initialized", "Ready"]),
        phase @ ("Failed" | "Unknown") => Health::Failed(format!("its phase is {phase}")),
        _ => Health::Waiting(
            Conditions::of(object).having("PodScheduled", "False").unwrap_or_else(|| "it is pending".into()),
        ),
    }
}

fn service(object: &Value) -> Health {
    let (kind, has_address) = (&object["spec"]["type"], object["status"]["loadBalancer"]["ingress"].get(0).is_some());
    require([
        (kind == "ExternalName" || !text(&object["spec"]["clusterIP"]).is_empty(), "it has no cluster IP yet".into()),
        (kind != "LoadBalancer" || has_address, "its load balancer has no address yet".into()),
    ])
}
