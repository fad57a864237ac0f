//! Containers that keep restarting during a soak. The tests write the status that a kubelet would.

use serde_json::{Value, json};

use super::checks::{canary, cluster_role};
use super::sets::*;
use crate::harness::{Kube, Test, text};

/// Releases a Deployment, and makes it available. Returns it.
fn release_agent(t: &Test, location: &Kube, spec: Value) -> Value {
    let deployment = "
        apiVersion: apps/v1
        kind: Deployment
        metadata: {name: agent, annotations: {deployment.kubernetes.io/revision: '2'}}
        spec:
          selector: {matchLabels: {app: agent}}
          template:
            metadata: {labels: {app: agent}}
            spec: {containers: [{name: agent, image: agent}]}
        ";
    t.app_set("web", deployment, with(yaml(FLEET), spec));
    let generation = &location.present("Deployment", "agent")["metadata"]["generation"];
    let status = json!({
        "observedGeneration": generation,
        "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1,
        "conditions": [{"type": "Available", "status": "True"}],
    });
    location.patch_status("Deployment", "agent", status)
}

/// Creates the ReplicaSet `NAME-HASH` of `deployment` at a revision, and a Pod of it whose last run began at `started`.
fn restarted_pod(location: &Kube, deployment: &Value, (name, hash): (&str, &str), revision: &str, started: &str) {
    let metadata = |owner: &Value| {
        let (api_version, kind, owner) = (&owner["apiVersion"], &owner["kind"], &owner["metadata"]);
        json!({
            "name": format!("{name}-{hash}"),
            "labels": {"app": "agent", "pod-template-hash": hash},
            "annotations": {"deployment.kubernetes.io/revision": revision},
            "ownerReferences": [
                {"apiVersion": api_version, "kind": kind, "name": owner["name"], "uid": owner["uid"], "controller": true},
            ],
        })
    };
    let (selector, template) = (&deployment["spec"]["selector"], &deployment["spec"]["template"]);
    let spec = json!({"selector": selector, "template": template});
    let owner = location
        .apply(json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata(deployment), "spec": spec}));
    location.present("ServiceAccount", "default");
    location.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata(&owner), "spec": template["spec"]}));
    let last =
        json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "startedAt": started, "message": "hunter2"}});
    let container = json!({
        "name": "agent", "image": "agent", "imageID": "", "ready": true, "restartCount": 4,
        "state": {"running": {}}, "lastState": last,
    });
    location.patch_status(
        "Pod",
        &format!("{name}-{hash}"),
        json!({"phase": "Running", "containerStatuses": [container]}),
    );
}

const BEFORE: &str = "2001-01-01T00:00:00Z";
const DURING: &str = "2201-01-01T00:00:00Z";

#[test]
fn a_deployment_that_is_available_between_crashes_fails_its_canary() {
    let t = Test::start();
    let (dev, prod) = (join(&t, "dev", "dev"), join(&t, "prod", "prod"));
    let reads_of_pods = || t.target.requests().iter().filter(|request| request.resource == "pods").count();
    let soak = |time: &str| canary(json!({"soak": time}));
    let deployment = release_agent(&t, &dev, soak("1h"));
    rollout(&t, "phase: Soaking");
    restarted_pod(&dev, &deployment, ("agent", "new"), "2", DURING);
    // A new hub looks at once.
    t.controller.start();
    let set = t.hub.reason("AppSet", "web", "RolloutPaused");
    let message = format!(
        "container agent of Pod {}/agent-new has restarted 4 times, last with exit code 137 (OOMKilled)",
        dev.namespace
    );
    let failure = &set["status"]["failures"][0];
    assert_eq!((text(&failure["reason"]), text(&failure["message"])), ("ContainersRestarting", message.as_str()));
    assert_eq!(prod.find("Deployment", "agent"), None);

    // Earlier restarts, a Pod of an earlier template and a Pod of another workload do not count.
    restarted_pod(&dev, &deployment, ("agent", "new"), "2", BEFORE);
    restarted_pod(&dev, &deployment, ("agent", "old"), "1", DURING);
    restarted_pod(&dev, &deployment, ("agent-other", "new"), "2", DURING);
    t.hub.synced("AppSet", "web");
    rollout(&t, "phase: Soaking");
    release_agent(&t, &dev, soak("1s"));
    rollout(&t, "stage: rest");

    let reads = reads_of_pods();
    release_agent(&t, &prod, soak("1s"));
    t.hub.ready("AppSet", "web");
    t.all_reconciled();
    assert_eq!(reads_of_pods(), reads);
}

#[test]
fn an_app_that_may_not_list_pods_passes_its_soak_with_a_warning() {
    let t = Test::start();
    let dev = join(&t, "dev", "dev");
    let rules =
        json!([{"apiGroups": ["", "apps"], "resources": ["configmaps", "secrets", "deployments"], "verbs": ["*"]}]);
    t.target.apply(cluster_role("$ID-deploy", rules));
    dev.service_account("agent", &format!("{}-deploy", t.id));
    release_agent(
        &t,
        &dev,
        with(canary(json!({"soak": "1s"})), "template: {spec: {cluster: {serviceAccountName: agent}}}"),
    );
    let set = t.hub.ready("AppSet", "web");
    let warning = "1 targets were not checked for restarting containers, such as on cluster dev";
    assert!(text(&set["status"]["warnings"][0]).starts_with(warning), "{set}");
}
