//! The health of common add-ons' resources. A kind is listed if its controller always reports on it, so that a fresh
//! resource is awaited, or if the usual conditions would misjudge it.

use serde_json::Value;

use super::{Conditions, Health, gateway_api, items, require};
use crate::api::GoDuration;
use crate::deploy::text;
use crate::model::Metadata;

/// `None` for a kind that the usual conditions judge.
pub(super) fn assess((group, kind): (&str, &str), object: &Value) -> Option<Health> {
    let is_in = |domain: &str| group.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    match group {
        "cert-manager.io" => cert_manager(kind, object),
        "monitoring.coreos.com" => Some(prometheus_operator(kind, object)),
        "external-secrets.io" => external_secrets(kind, object),
        gateway_api::GROUP => gateway_api::assess(kind, object),
        "kyverno.io" => matches!(kind, "Policy" | "ClusterPolicy").then(|| kyverno_policy(object)),
        "policies.kyverno.io" => kyverno_cel_policy(kind, object),
        _ if is_in("cluster.x-k8s.io") => cluster_api((group, kind), object),
        _ if is_in("crossplane.io") || is_in("upbound.io") => crossplane((group, kind), object),
        _ => None,
    }
}

/// Failed if the condition is false for one of `reasons`.
fn failed_for(conditions: Conditions, kind: &str, reasons: &[&str]) -> Option<Health> {
    conditions.having(kind, "False").filter(|_| conditions.has_reason(kind, reasons)).map(Health::Failed)
}

fn cert_manager(kind: &str, object: &Value) -> Option<Health> {
    const ENDED: [&str; 3] = ["Failed", "Denied", "InvalidRequest"];
    let conditions = Conditions::of(object);
    let ready = conditions.all_true(&["Ready"]);
    match kind {
        // A certificate stays usable while it is renewed, and after a renewal has failed.
        "Certificate" if ready != Health::Ready => failed_for(conditions, "Issuing", &ENDED).or(Some(ready)),
        "CertificateRequest" => failed_for(conditions, "Ready", &ENDED).or(Some(ready)),
        "Certificate" | "Issuer" | "ClusterIssuer" => Some(ready),
        _ => None,
    }
}

fn prometheus_operator(kind: &str, object: &Value) -> Health {
    let conditions = Conditions::of(object);
    match kind {
        _ if object["spec"]["paused"] == true => Health::Ready,
        // The operator works `Available` out from StatefulSets, even for an agent that runs as a DaemonSet.
        "PrometheusAgent"
            if object["spec"]["mode"] == "DaemonSet"
                && conditions.has_reason("Available", &["StatefulSetNotFound"]) =>
        {
            conditions.all_true(&["Reconciled"])
        }
        "Prometheus" | "PrometheusAgent" | "Alertmanager" | "ThanosRuler" => {
            conditions.all_true(&["Reconciled", "Available"])
        }
        // A monitor or a rule has a status only behind a feature gate, with an entry for each workload that selects it.
        _ => Health::of_all(items(&object["status"]["bindings"]).iter().map(|binding| {
            Conditions::of_part(object, binding).none_is("False", &["Accepted"]).at(text(&binding["name"]))
        })),
    }
}

fn external_secrets(kind: &str, object: &Value) -> Option<Health> {
    let ready = Conditions::of(object).all_true(&["Ready"]);
    match kind {
        "ExternalSecret" => Some(ready.and(|| is_synced(object))),
        "SecretStore" | "ClusterSecretStore" | "ClusterExternalSecret" | "PushSecret" | "ClusterPushSecret" => {
            Some(ready)
        }
        _ => None,
    }
}

/// An ExternalSecret's conditions name no generation, but its `syncedResourceVersion` begins with one.
fn is_synced(object: &Value) -> Health {
    let (spec, policy) = (&object["spec"], text(&object["spec"]["refreshPolicy"]));
    let interval = text(&spec["refreshInterval"]);
    let has_no_interval = interval == "0" || interval.parse().is_ok_and(|it: GoDuration| it.0.is_zero());
    let syncs_once =
        policy == "CreatedOnce" || (policy != "OnChange" && has_no_interval) || spec["target"]["immutable"] == true;
    let synced = text(&object["status"]["syncedResourceVersion"]).split_once('-');
    let synced = synced.and_then(|(generation, _)| generation.parse::<i64>().ok());
    let is_behind = synced.is_some() && synced < object.generation();
    require([(syncs_once || !is_behind, "its current generation has not been synced yet".into())])
}

/// `Ready` says that Kyverno's webhook has the policy, and so never turns true for a policy that needs no webhook.
fn kyverno_policy(object: &Value) -> Health {
    let (spec, status) = (&object["spec"], &object["status"]);
    let needs_webhook = spec["admission"] != false
        && !items(&spec["rules"]).is_empty()
        && status["validatingadmissionpolicy"]["generated"] != true;
    let conditions = Conditions::of(object);
    let is_ready_by_field = conditions.get("Ready").is_none() && status["ready"] == true;
    if needs_webhook && !is_ready_by_field { conditions.all_true(&["Ready"]) } else { Health::Ready }
}

/// `conditionStatus.ready` is also false for a policy that is enforced, and only lacks the permissions for its reports.
fn kyverno_cel_policy(kind: &str, object: &Value) -> Option<Health> {
    let kinds = ["ValidatingPolicy", "ImageValidatingPolicy", "MutatingPolicy", "GeneratingPolicy"];
    let (evaluation, status) = (&object["spec"]["evaluation"], &object["status"]);
    let needs_webhook =
        evaluation["admission"]["enabled"] != false && evaluation["mode"] != "JSON" && status["generated"] != true;
    kinds.contains(&kind.trim_start_matches("Namespaced")).then(|| match &status["conditionStatus"] {
        _ if !needs_webhook => Health::Ready,
        Value::Null => Health::Waiting("Kyverno has not reported on it yet".into()),
        reported => Conditions::of_part(object, reported).none_is("False", &["WebhookConfigured"]),
    })
}

fn cluster_api(group_kind: (&str, &str), object: &Value) -> Option<Health> {
    let (conditions, phase) = (Conditions::of(object), text(&object["status"]["phase"]));
    let is_paused = object["spec"]["paused"] == true
        || object.annotation("cluster.x-k8s.io/paused").is_some()
        || conditions.having("Paused", "True").is_some();
    // v1beta1 sums up in `Ready`, and v1beta2 in `Available`.
    let summary = if conditions.get("Ready").is_some() { "Ready" } else { "Available" };
    Some(match group_kind {
        _ if is_paused => Health::Ready,
        ("cluster.x-k8s.io", _) if phase == "Failed" => Health::Failed("its phase is Failed".into()),
        // A pool does not report `Available`, and an external autoscaler keeps it in the phase `Scaling`.
        ("cluster.x-k8s.io", "MachinePool") => {
            require([(matches!(phase, "Running" | "Scaling"), "its phase is not Running yet".into())])
        }
        ("cluster.x-k8s.io", "Cluster" | "Machine" | "MachineDeployment")
        | ("controlplane.cluster.x-k8s.io", "KubeadmControlPlane") => {
            conditions.all_true(&[summary]).and(|| conditions.none_is("True", &["RollingOut"]))
        }
        // A set that selects no cluster has no condition.
        ("addons.cluster.x-k8s.io", "ClusterResourceSet") => conditions.none_is("False", &["ResourcesApplied"]),
        _ => return None,
    })
}

fn crossplane(group_kind: (&str, &str), object: &Value) -> Option<Health> {
    let (conditions, spec) = (Conditions::of(object), &object["spec"]);
    Some(match group_kind {
        _ if object.annotation("crossplane.io/paused") == Some("true") => Health::Ready,
        // An empty list of `managementPolicies` pauses a resource too.
        _ if conditions.has_reason("Synced", &["ReconcilePaused"]) => Health::Ready,
        // A package that waits for someone to activate its revision is as it should be.
        ("pkg.crossplane.io", _)
            if spec["revisionActivationPolicy"] == "Manual"
                && conditions.has_reason("Installed", &["InactivePackageRevision"]) =>
        {
            Health::Ready
        }
        ("pkg.crossplane.io", "Provider" | "Function" | "Configuration") => {
            conditions.all_true(&["Installed", "Healthy"])
        }
        ("apiextensions.crossplane.io", "CompositeResourceDefinition") => {
            let offered = spec["claimNames"].is_object().then_some("Offered");
            conditions.all_true(&["Established"]).and(|| conditions.all_true(offered.as_slice()))
        }
        // Only managed resources have this field. `Ready` stays true while a change of it is refused.
        _ if spec["forProvider"].is_object() => {
            conditions.all_true(&["Synced", "Ready"]).and(|| conditions.none_is("False", &["LastAsyncOperation"]))
        }
        _ => return None,
    })
}
