//! When an App is ready, and what it says until then.

use serde_json::json;

use super::{checks::*, objects::*};
use crate::harness::{Test, config_map};

#[test]
fn status_says_which_object_is_awaited_and_stays_current_after_the_deploy() {
    let t = Test::start();
    t.deploy_with("web", deployment("web", "a"), "syncPeriod: 1h");
    says(&t, "web", "Progressing", &["Deployment $ID/web", "generation 1"]);
    for _ in 0..2 {
        roll_out(&t.target, "web", false);
        says(&t, "web", "Progressing", &["Deployment $ID/web", "0 of 1 replicas are ready"]);
        roll_out(&t.target, "web", true);
        t.ready("web");
    }
    let stuck = "conditions: [{type: Progressing, status: 'False', reason: ProgressDeadlineExceeded}]";
    t.target.patch_status("Deployment", "web", stuck);
    says(&t, "web", "Unhealthy", &["Deployment $ID/web", "ProgressDeadlineExceeded"]);
}

#[test]
fn a_pause_awaits_a_deploy_but_not_objects_that_turn_unready_later() {
    let t = Test::start();
    t.deploy("web", deployment("web", "a"));
    says(&t, "web", "Progressing", &["Deployment $ID/web"]);
    t.hub.patch("App", "web", "spec: {paused: true}");
    roll_out(&t.target, "web", false);
    says(&t, "web", "Progressing", &["0 of 1 replicas are ready"]);
    roll_out(&t.target, "web", true);
    t.reason("web", "Paused");

    t.hub.patch("App", "web", "spec: {paused: false}");
    t.ready("web");
    roll_out(&t.target, "web", false);
    says(&t, "web", "Progressing", &["0 of 1 replicas are ready"]);
    t.hub.patch("App", "web", "spec: {paused: true}");
    t.reason("web", "Paused");
}

#[test]
fn each_built_in_kind_is_awaited_by_its_own_rule() {
    let t = Test::start();
    t.target.present("ServiceAccount", "default");
    let main = json!({"name": "main", "image": "a"});
    let pod = with(object("v1", "Pod", "pod"), json!({"spec": {"containers": [main]}}));
    let cases = [
        (
            workload("StatefulSet", "set", main.clone()),
            "{observedGeneration: 1, replicas: 1, updatedReplicas: 1, readyReplicas: 0}",
            "readyReplicas: 1",
        ),
        (
            workload("DaemonSet", "daemons", main),
            "{observedGeneration: 1, desiredNumberScheduled: 2, updatedNumberScheduled: 2, numberUnavailable: 1}",
            "numberUnavailable: 0",
        ),
        (pod, "phase: Running", "phase: Succeeded"),
        (
            with(service("balanced", 80), "spec: {type: LoadBalancer}"),
            "loadBalancer: {}",
            "loadBalancer: {ingress: [{hostname: example.com}]}",
        ),
    ];
    for (object, unready, ready) in cases {
        let [kind, name] = [&object["kind"], &object["metadata"]["name"]].map(crate::harness::text);
        t.deploy(name, &object);
        t.target.present(kind, name);
        t.target.patch_status(kind, name, unready);
        says(&t, name, "Progressing", &[&format!("{kind} $ID/{name}")]);
        t.target.patch_status(kind, name, ready);
        t.ready(name);
    }
    t.deploy("at-once", [claim("unbound"), service("plain", 80)]);
    t.ready("at-once");
    t.deploy("job", job("job", "a"));
    finish(&t.target, "job", false);
    says(&t, "job", "Unhealthy", &["Job $ID/job", "Failed"]);
}

#[test]
fn a_custom_resource_is_judged_by_its_conditions_and_its_generation() {
    let t = Test::start();
    let report = |status: &str| t.target.patch_status(WIDGET, "w", status);
    t.deploy("web", [widget_crd(), widget("w", 1)]);
    t.ready("web");
    report("{observedGeneration: 1, conditions: [{type: Ready, status: 'False', message: warming up}]}");
    says(&t, "web", "Progressing", &["Widget $ID/w", "warming up"]);
    report("conditions: [{type: Ready, status: 'True'}]");
    t.ready("web");

    t.deploy("web", [widget_crd(), widget("w", 2)]);
    says(&t, "web", "Progressing", &["Widget $ID/w", "generation 2"]);
    report("{observedGeneration: null, conditions: [{type: Ready, status: 'True', observedGeneration: 1}]}");
    says(&t, "web", "Progressing", &["Widget $ID/w", "older generation"]);
    report("{observedGeneration: 2, conditions: [{type: Stalled, status: 'True', message: no disk}]}");
    says(&t, "web", "Unhealthy", &["Widget $ID/w", "no disk"]);
    report("conditions: [{type: Ready, status: 'True', observedGeneration: 2}]");
    t.ready("web");

    report("conditions: [{type: Available, status: 'False', reason: NoPodReady}]");
    says(&t, "web", "Progressing", &["Widget $ID/w", "Available is False: NoPodReady"]);
    report("conditions: [{type: Available, status: 'True'}]");
    t.ready("web");
}

#[test]
fn a_health_check_in_cel_decides_for_its_kind() {
    let t = Test::start();
    let check = |ready: &str| {
        let failed = "self.status.phase == 'Lost'";
        json!({"healthChecks": [{"apiVersion": "$ID.example.com/v1", "kind": "Widget", "ready": ready, "failed": failed}]})
    };
    let deploy = |ready| t.deploy_with("web", [widget_crd(), widget("w", 1)], check(ready));
    deploy("self.status.phase == 'Up'");
    says(&t, "web", "Progressing", &["Widget $ID/w", "self.status.phase == 'Up'"]);
    t.target.patch_status(WIDGET, "w", "phase: Lost");
    says(&t, "web", "Unhealthy", &["Widget $ID/w", "Lost"]);
    t.target.patch_status(WIDGET, "w", "phase: Up");
    t.ready("web");

    deploy("self.status.phase == 'Higher'");
    says(&t, "web", "Progressing", &["Higher"]);
    deploy("self.status.phase ==");
    says(&t, "web", "InvalidSpec", &["healthChecks[0]"]);
}

#[test]
fn a_timeout_names_the_object_and_ends_when_that_becomes_ready() {
    let t = Test::start();
    t.deploy_with("web", deployment("web", "a"), "timeout: 1s");
    let app = says(&t, "web", "Timeout", &["1s", "Deployment $ID/web"]);
    assert_eq!(app["status"]["history"][0]["outcome"], "Failed");
    roll_out(&t.target, "web", true);
    assert_eq!(t.ready("web")["status"]["history"][0]["outcome"], "Healthy");
}

#[test]
fn without_wait_an_app_is_ready_once_applied() {
    let t = Test::start();
    t.deploy_with("web", [deployment("web", "a"), widget_crd(), widget("w", 1)], "wait: false");
    t.ready("web");
    t.target.get(WIDGET, "w");
}

#[test]
fn canceling_stops_a_running_deploy_and_blocks_deletion() {
    let t = Test::start();
    let first = annotated(deployment("web", "a"), "kapp.k14s.io/change-group", "web");
    t.deploy(
        "web",
        [first, annotated(config_map("late", "1"), "kapp.k14s.io/change-rule", "upsert after upserting web")],
    );
    says(&t, "web", "Progressing", &["Deployment"]);
    t.hub.patch("App", "web", "spec: {canceled: true}");
    t.reason("web", "Paused");
    assert_no_writes(&t, || {
        roll_out(&t.target, "web", true);
        t.hub.delete("App", "web");
    });
    t.hub.patch("App", "web", "spec: {canceled: false}");
    t.hub.gone("App", "web");
    assert_eq!(t.target.find("Deployment", "web"), None);
}

#[test]
fn an_object_that_no_watch_shows_is_still_awaited() {
    let t = Test::start();
    t.target.apply(deployment("web", "theirs"));
    t.deploy_with("web", annotated(deployment("web", "ours"), "hubcap.dev/apply", "IfAbsent"), "syncPeriod: 1h");
    says(&t, "web", "Progressing", &["Deployment $ID/web"]);
    t.hub.reconciled("App", "web");
    roll_out(&t.target, "web", true);
    t.ready("web");
}

#[test]
fn an_api_service_is_awaited_until_it_is_available() {
    let t = Test::start();
    // An APIService that is down would hold up the deletion of other tests' namespaces.
    t.register("target", &t.private_cluster(), "{}");
    let local = with(
        object("apiregistration.k8s.io/v1", "APIService", "v1.example.com"),
        "spec: {group: example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 100}",
    );
    t.deploy("web", with(local.clone(), "spec: {service: {namespace: $ID, name: missing}}"));
    says(&t, "web", "Progressing", &["APIService v1.example.com", "ServiceNotFound"]);
    t.deploy("web", local);
    t.ready("web");
}

#[test]
fn a_health_check_that_fails_on_a_secret_shows_no_value() {
    let t = Test::start();
    let check = "healthChecks: [{apiVersion: v1, kind: Secret, ready: 'int(self.data.password) > 0'}]";
    t.deploy_with("web", secret("login", "password: first-s3cret"), check);
    let status = says(&t, "web", "Unhealthy", &["Secret $ID/login", "healthChecks"])["status"].to_string();
    assert!(!status.contains("Zmlyc3QtczNjcmV0"), "{status}");
}

#[test]
fn a_deleted_workload_that_is_not_restored_is_not_ready() {
    let t = Test::start();
    for (name, mode) in [("warned", "Warn"), ("ignored", "Ignore")] {
        t.deploy_with(name, deployment(name, "a"), json!({"drift": {"mode": mode}}));
        roll_out(&t.target, name, true);
        t.ready(name);
        t.target.delete("Deployment", name);
        says(&t, name, "Progressing", &[&format!("Deployment $ID/{name}"), "was deleted"]);
        t.deploy_with(name, [deployment(name, "a"), config_map(name, "1")], json!({"drift": {"mode": mode}}));
        roll_out(&t.target, name, true);
        t.ready(name);
    }
}
