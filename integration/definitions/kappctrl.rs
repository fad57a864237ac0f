//! Tests of `hubcap run --serve-kappctrl`.

use hubcap::api::kappctrl::{API_VERSION, FINALIZER};
use serde_json::{Value, json};

use super::shop::*;
use crate::{
    appset::sets::{FLEET, join, values},
    harness::{Document, Test, condition, config_map, items, text},
    hub::examples::read,
};

pub const APP: &str = "App.kappctrl.k14s.io";
pub const APP_SET: &str = "AppSet.kappctrl.k14s.io";

fn serving() -> Test {
    let t = Test::prepare();
    t.controller.arg("--serve-kappctrl").start();
    t
}

pub fn carvel(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// An App that deploys the ConfigMap of its name to `target`. `spec` is merged over that.
pub fn app(name: &str, spec: impl Document) -> Value {
    let base = json!({
        "cluster": {"kubeconfigSecretRef": {"name": "target"}},
        "fetch": inline(config_map(name, "1")),
        "template": [{"ytt": {}}],
        "deploy": [{"kapp": {}}],
    });
    carvel("App", name, with(base, spec))
}

/// The fetch and template of a chart whose ConfigMap `web` holds the release's name and namespace.
fn chart() -> Value {
    let files = json!({
        "Chart.yaml": "{apiVersion: v2, name: web, version: 1.0.0}",
        "templates/map.yaml": config_map("web", "{{ .Release.Name }} {{ .Release.Namespace }}").to_string(),
    });
    json!({"fetch": [{"inline": {"paths": files}}], "template": [{"helmTemplate": {}}], "deploy": [{"kapp": {}}]})
}

/// Waits until `condition_type` is the only condition at the current generation, and returns the status.
#[track_caller]
pub fn shows(t: &Test, kind: &str, name: &str, condition_type: &str) -> Value {
    let found = t.hub.wait(kind, name, |found| {
        found["status"]["observedGeneration"] == found["metadata"]["generation"]
            && condition(found, condition_type)["status"] == "True"
    });
    assert_eq!(items(&found["status"]["conditions"]).len(), 1);
    found["status"].clone()
}

#[track_caller]
pub fn uninstall(t: &Test, kind: &str, name: &str) {
    t.hub.delete(kind, name);
    t.hub.gone(kind, name);
}

#[test]
fn an_app_is_served_only_when_asked_and_has_carvels_status() {
    let t = Test::start();
    t.register("cluster-1", &t.target, "{}");
    t.hub.kubectl(&["apply", "--filename=-"], &read("kappctrl.yaml")).unwrap();
    t.deploy("later", config_map("later", "1"));
    t.ready("later");
    assert!(t.hub.requests().iter().all(|request| !request.uri.contains("kappctrl")));
    assert!(t.hub.get(APP, "simple")["status"].is_null() && t.hub.find("App", "simple").is_none());

    t.controller.arg("--serve-kappctrl").start();
    let status = shows(&t, APP, "simple", "ReconcileSucceeded");
    assert_eq!(t.target.get("ConfigMap", "simple")["data"]["value"], "HELLO");
    assert_eq!(status["conditions"], json!([{"type": "ReconcileSucceeded", "status": "True"}]));
    assert_eq!(
        (text(&status["friendlyDescription"]), &status["consecutiveReconcileSuccesses"]),
        ("Reconcile succeeded", &json!(1))
    );
    assert!(["fetch", "template", "deploy"].iter().all(|stage| status[stage]["exitCode"] == 0), "{status}");
    assert!(status["deploy"]["finished"] == true && status["deploy"]["startedAt"].is_string(), "{status}");
    assert!(["deploy", "inspect"].iter().all(|stage| text(&status[stage]["stdout"]).contains("ConfigMap")), "{status}");
    assert_eq!(t.hub.get(APP, "simple")["metadata"]["finalizers"], json!([FINALIZER]));

    t.hub.patch(APP, "simple", json!({"spec": {"fetch": inline("a: #@ nonsense\n")}}));
    let status = shows(&t, APP, "simple", "ReconcileFailed");
    let error = "Templating dir: Error (see .status.usefulErrorMessage for details)";
    assert_eq!(status["friendlyDescription"], format!("Reconcile failed: {error}"));
    assert_eq!([&status["conditions"][0]["message"], &status["template"]["error"]], [error; 2]);
    assert!(
        [&status["usefulErrorMessage"], &status["template"]["stderr"]]
            .iter()
            .all(|whole| text(whole).contains("nonsense"))
    );
    assert!(status["consecutiveReconcileSuccesses"].is_null() && status["consecutiveReconcileFailures"].is_number());

    t.hub.patch(APP, "simple", "spec: {paused: true}");
    // A pause lets a retry that is under way report its failure first.
    t.hub.wait(APP, "simple", |app| app["status"]["friendlyDescription"] == "Canceled/paused");
    shows(&t, APP, "simple", "ReconcileFailed");
    uninstall(&t, APP, "simple");
    assert_eq!((t.target.find("ConfigMap", "simple"), t.hub.find("App", "simple")), (None, None));
}

#[test]
fn an_app_that_is_canceled_during_a_deploy_has_failed() {
    let t = serving();
    t.hub.apply(app("web", json!({"fetch": inline(crate::deploy::objects::deployment("web", "a"))})));
    t.hub.wait(APP, "web", |app| app["status"]["deploy"]["finished"] == false);
    t.hub.patch(APP, "web", "spec: {canceled: true}");
    let status = shows(&t, APP, "web", "ReconcileFailed");
    let error = "Deploying: Process was canceled";
    assert_eq!([&status["conditions"][0]["message"], &status["deploy"]["error"]], [error; 2]);
    assert!(status["friendlyDescription"] == "Canceled/paused" && status["deploy"]["finished"] == true, "{status}");

    t.hub.patch(APP, "web", "spec: {canceled: false}");
    crate::deploy::objects::roll_out(&t.target, "web", true);
    shows(&t, APP, "web", "ReconcileSucceeded");
    t.hub.patch(APP, "web", "spec: {canceled: true}");
    assert_eq!(shows(&t, APP, "web", "ReconcileSucceeded")["friendlyDescription"], "Canceled/paused");
}

#[test]
fn a_carvel_app_keeps_carvels_defaults() {
    let t = serving();
    t.hub.apply(with(app("chart", chart()), "spec: {cluster: {namespace: $ID-there}, syncPeriod: 1s}"));
    t.target.within("$ID-there").holds("web", "chart $ID");
    assert_eq!(t.hub.get("App", "chart")["spec"]["syncPeriod"], "30s");

    t.hub.service_account("deployer", "admin");
    let facts =
        json!([{"name": "uid", "fieldPath": "metadata.uid"}, {"name": "team", "fieldPath": "metadata.labels.team"}]);
    let spec = json!({
        "serviceAccountName": "deployer",
        "fetch": inline(config_map("local", "${{ values.uid }} ${{ values.team }}")),
        "template": [{"expand": {"valuesFrom": [{"downwardAPI": {"items": facts}}]}}],
    });
    let local = t.hub.apply(with(app("local", spec), "metadata: {labels: {team: web}}"));
    t.hub.holds("local", &format!("{} web", text(&local["metadata"]["uid"])));
    assert_eq!(t.target.find("ConfigMap", "local"), None);

    // `noopDelete` counts even when the rest of the spec cannot be used.
    t.hub.patch(APP, "chart", "spec: {cluster: null, noopDelete: true}");
    assert!(text(&shows(&t, APP, "chart", "ReconcileFailed")["usefulErrorMessage"]).contains("set serviceAccountName"));
    uninstall(&t, APP, "chart");
    t.target.within("$ID-there").get("ConfigMap", "web");
}

#[test]
fn a_carvel_context_and_app_set_deploy_to_several_clusters() {
    let t = serving();
    let [a, b] = [("a", "dev"), ("b", "prod")].map(|(name, env)| join(&t, name, env));
    let context =
        json!([{"secretRef": {"name": "a", "subPath": "value"}}, {"secretRef": null, "matchLabels": {"env": "prod"}}]);
    t.hub.apply(carvel("App", "one", with(chart(), json!({"context": context}))));
    shows(&t, APP, "one", "ReconcileSucceeded");
    assert_eq!(values([&a, &b]), [0; 2].map(|_| format!("one {}", t.id)));
    let adopted = |set: &str| {
        let apps = t.hub.list("App", &format!("hubcap.dev/appset={set}"));
        Value::from_iter(apps.iter().map(|app| app["metadata"]["annotations"]["hubcap.dev/kapp-app"].clone()))
    };
    assert_eq!(adopted("one"), json!(["one.app", "one.app"]));
    uninstall(&t, APP, "one");
    assert_eq!(values([&a, &b]), [""; 2]);

    t.hub.apply(carvel("AppSet", "set", with(yaml(FLEET), json!({"template": {"spec": chart()}}))));
    let status = shows(&t, APP_SET, "set", "ReconcileSucceeded");
    assert_eq!([&status["targets"], &status["ready"]], [2; 2]);
    assert_eq!(values([&a, &b]), [0; 2].map(|_| format!("set {}", t.id)));
    assert_eq!(adopted("set"), json!(["set.app", "set.app"]));
    uninstall(&t, APP_SET, "set");
    assert_eq!(values([&a, &b]), [""; 2]);
}

#[test]
fn a_definition_serves_its_kind_and_stays_for_its_instances() {
    let (t, kind) = (serving(), "AppDefinition.kappctrl.k14s.io");
    t.hub.apply(with(definition(json!({"template": {"spec": chart()}})), json!({"apiVersion": API_VERSION})));
    shows(&t, kind, "$ID", "ReconcileSucceeded");
    create_instance(&t.hub, "a", "{}");
    t.target.holds("web", "a $ID");

    t.hub.delete(kind, "$ID");
    t.hub.wait(kind, "$ID", |found| text(&found["status"]["friendlyDescription"]).contains("until they are deleted"));
    t.hub.delete(SHOP, "a");
    t.hub.gone(kind, "$ID");
    assert_eq!(
        [t.hub.find(DEFINITION, "$ID"), t.hub.find(CRD.0, CRD.1), t.target.find("ConfigMap", "web")],
        [None, None, None]
    );
}
