//! Objects that server-side apply refuses for their schema, and that Helm 3, kapp or `kubectl apply` deploy.

use serde_json::{Value, json};

use super::{checks::*, objects::*};
use crate::cli::user::User;
use crate::harness::{Test, config_map, until};
use crate::local::samples::{chart, resource};

const SPEC: &str = "{wait: false, cluster: {kubeconfigSecretRef: {name: target}}}";
const TWICE: &str = "env: [{name: TWICE, value: a}, {name: OTHER, value: b}, {name: TWICE, value: c}]";

fn running(name: &str, image: &str, fields: &str) -> Value {
    workload("Deployment", name, with(json!({"name": "main", "image": image}), fields))
}

#[test]
fn a_chart_with_unknown_fields_and_duplicates_is_deployed_with_lasting_warnings() {
    let t = Test::start();
    let ports = "ports: [{name: http, containerPort: 80}, {name: metrics, containerPort: 80}]";
    let objects = |image| {
        let unknown = with(running("env", image, TWICE), "{spec: {replica: 1, paussed: true}, metadata: {a.b/c: d}}");
        stream([unknown, running("ports", image, ports), with(secret("login", "{a: s3cret}"), "tipe: Opaque")])
    };
    let named = [".spec.replica ", ".spec.paussed", ".metadata.a.b/c", "TWICE", "containerPort=80", ".tipe"];
    for image in ["a", "b"] {
        t.hub.apply(chart("web", &objects(image), SPEC));
        assert_names(&t.ready("web")["status"]["warnings"].to_string(), &named);
        let [env, ports] = ["env", "ports"].map(|name| container(&t.target.get("Deployment", name)).clone());
        assert_eq!(env["env"], yaml("[{name: OTHER, value: b}, {name: TWICE, value: c}]"));
        assert_eq!(
            [&ports["ports"][0]["name"], &ports["ports"][1]["name"], &ports["image"]],
            ["http", "metrics", image]
        );
    }
    assert_no_writes(&t, || t.controller.start());
    assert_names(&t.ready("web")["status"]["warnings"].to_string(), &named);

    let mended = [running("env", "b", "{}"), running("ports", "b", "ports: [{name: http, containerPort: 80}]")];
    t.hub.apply(chart("web", &stream(mended), SPEC));
    assert_eq!(t.ready("web")["status"]["warnings"], Value::Null);
    assert_eq!(container(&t.target.get("Deployment", "ports"))["ports"][1], Value::Null);
}

#[test]
fn duplicates_that_are_already_deployed_restart_nothing_and_go_with_the_render() {
    let t = Test::start();
    t.target.kubectl(&["create", "--filename=-"], &running("web", "a", TWICE).to_string()).unwrap();
    let before = t.target.get("Deployment", "web");
    let unknown = with(config_map("web", "1"), "dta: {a: b}");
    t.deploy_with("web", [running("web", "a", TWICE), unknown.clone()], "{wait: false, deploy: [{kapp: {}}]}");
    assert_names(&t.ready("web")["status"]["warnings"].to_string(), &["TWICE", ".dta"]);
    assert_eq!(t.target.get("Deployment", "web")["spec"], before["spec"]);

    let unvalidated = annotated(unknown, "argocd.argoproj.io/sync-options", "Validate=false");
    t.deploy_with("web", [running("web", "a", "env: [{name: OTHER, value: b}]"), unvalidated], "wait: false");
    t.ready("web");
    assert_eq!(container(&t.target.get("Deployment", "web"))["env"], yaml("[{name: OTHER, value: b}]"));
}

#[test]
fn a_resource_moves_to_a_version_that_has_a_new_default() {
    let t = Test::start();
    let version = |name: &str, storage: bool, fields: &str| {
        let spec = json!({"type": "object", "properties": with(yaml("size: {type: integer}"), fields)});
        let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
        json!({"name": name, "served": true, "storage": storage, "schema": schema})
    };
    let define = |versions: Value| t.target.apply(with(widget_crd(), json!({"spec": {"versions": versions}})));
    define(json!([version("v1", true, "{}")]));
    t.target.apply(widget("served", 1));
    t.deploy("web", widget("w", 1));
    t.ready("web");
    t.target.patch(WIDGET, "w", "metadata: {labels: {theirs: a}}");
    define(json!([version("v1", false, "{}"), version("v2", true, "mode: {type: string, default: fast}")]));
    let moved = |name, size| with(widget(name, size), "apiVersion: $ID.example.com/v2");
    until("v2 to be stored", || t.target.try_apply(moved("probe", 1)));

    let (user, read) = (User::of(&t), ["get", "widgets.v2.$ID.example.com/w", "--output=jsonpath={.spec}"]);
    for size in [2, 3] {
        let app = resource("App", "web", moved("w", size), SPEC);
        user.write("app.yaml", &app);
        user.run("diff -f app.yaml").exits(1).has(&[&format!("+  size: {size}")]);
        t.hub.apply(app);
        t.ready("web");
        assert_eq!(yaml(t.target.kubectl(&read, "").unwrap()), json!({"mode": "fast", "size": size}));
    }
}
