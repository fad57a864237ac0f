//! Edits to deployed objects: which are undone, which are reported and which are left.

use serde_json::{Value, json};

use super::{checks::*, objects::*};
use crate::harness::{GitRepo, Test, condition, config_map, items, text, until};

fn condition_says(t: &Test, kind: &str, words: &[&str]) -> Value {
    t.hub.wait("App", "web", |app| words.iter().all(|word| text(&condition(app, kind)["message"]).contains(word)))
}

#[test]
fn an_edited_or_deleted_object_is_restored_without_fetching() {
    let t = Test::start();
    let repo = GitRepo::serve();
    repo.commit(&[("app.yml", &config_map("web", "1").to_string())]);
    t.app("web", json!({"fetch": [{"git": {"url": repo.url(), "ref": "origin/main"}}], "syncPeriod": "1h"}));
    t.ready("web");
    let (checks, original) = (repo.checks(), t.target.get("ConfigMap", "web"));

    for edit in ["data: {value: edited}", "data: null", "metadata: {labels: null, annotations: null}"] {
        t.target.patch("ConfigMap", "web", edit);
        let restored =
            t.target.wait("ConfigMap", "web", |found| found["data"]["value"] == "1" && owner_count(found) == 1);
        assert_eq!(restored["metadata"]["uid"], original["metadata"]["uid"]);
    }
    t.target.delete("ConfigMap", "web");
    t.target.holds("web", "1");
    assert_eq!(repo.checks(), checks);
    t.hub.event("App", "web", "/data/value by editor");
}

#[test]
fn an_edit_is_undone_even_when_it_wipes_the_managed_fields() {
    let t = Test::start();
    t.deploy("web", config_map("web", "1"));
    t.ready("web");
    t.target.patch("ConfigMap", "web", "{metadata: {managedFields: [{}]}, data: {value: edited}}");
    t.target.holds("web", "1");
}

#[test]
fn added_fields_defaults_and_status_are_not_drift() {
    let t = Test::start();
    let main =
        yaml("{name: main, image: a, resources: {requests: {cpu: 0.5}, limits: {}}, ports: [{containerPort: 80}]}");
    t.deploy_with(
        "web",
        [workload("Deployment", "web", main), service("web", 80), config_map("web", "1")],
        "wait: false",
    );
    t.ready("web");
    assert_edit_is_left_alone(&t, || roll_out(&t.target, "web", true));
    assert_edit_is_left_alone(&t, || {
        t.target.patch("Deployment", "web", "{metadata: {labels: {a: b}, annotations: {c: d}}, spec: {replicas: 4}}")
    });
    let sidecar = "[{op: add, path: /spec/template/spec/containers/0, value: {name: sidecar, image: b}}]";
    assert_edit_is_left_alone(&t, || t.target.patch("Deployment", "web", sidecar));
    assert_edit_is_left_alone(&t, || t.target.patch("Service", "web", "spec: {sessionAffinity: ClientIP}"));
    assert_edit_is_left_alone(&t, || t.target.patch("ConfigMap", "web", "data: {more: theirs}"));
}

#[test]
fn what_the_cluster_fills_in_is_left_to_it_although_it_is_rendered_empty() {
    let t = Test::start();
    t.target.apply(with(cluster_role("$ID-part", "get"), "metadata: {labels: {part-of: $ID}}"));
    let whole = "{aggregationRule: {clusterRoleSelectors: [{matchLabels: {part-of: $ID}}]}, rules: []}";
    let mut hook = super::webhook::Webhook::new().configuration();
    hook["webhooks"][0]["clientConfig"]["caBundle"] = json!("");
    let mut second = hook["webhooks"][0].clone();
    (second["name"], second["clientConfig"]["caBundle"]) = (json!("second.example.com"), json!("Cg=="));
    hook["webhooks"].as_array_mut().unwrap().push(second);
    t.deploy("web", [with(cluster_role("$ID", "get"), whole), hook, with(claim("data"), "spec: {volumeName: ''}")]);
    t.ready("web");
    assert_edit_is_left_alone(&t, || {
        t.target.apply(with(cluster_role("$ID-more", "list"), "metadata: {labels: {part-of: $ID}}"));
        t.target.wait("ClusterRole", "$ID", |role| items(&role["rules"]).len() == 2);
    });
    let inject =
        |index| json!({"op": "add", "path": format!("/webhooks/{index}/clientConfig/caBundle"), "value": "YQ=="});
    assert_edit_is_left_alone(&t, || {
        t.target.patch("ValidatingWebhookConfiguration", "$ID", json!([inject(0), inject(1)]))
    });
    assert_edit_is_left_alone(&t, || t.target.patch("PersistentVolumeClaim", "data", "spec: {volumeName: bound}"));
}

#[test]
fn warn_reports_object_and_fields_without_values_and_corrects_nothing() {
    let t = Test::start();
    let objects = [secret("login", "password: first-s3cret"), config_map("web", "1")];
    t.deploy_with("web", &objects, "drift: {mode: Warn}");
    t.ready("web");
    assert_no_writes(&t, || {
        t.target.patch("Secret", "login", "stringData: {password: other-s3cret}");
        t.target.delete("ConfigMap", "web");
        condition_says(&t, "Drifted", &["/login", "/data/password", "/web was deleted"]);
    });
    t.hub.event("App", "web", "DriftDetected: Secret $ID/login differs in /data/password");
    let told = format!("{} {:?} {}", t.ready("web")["status"], t.hub.events("App", "web"), t.controller.log());
    assert!(["s3cret", "Zmlyc3QtczNjcmV0", "b3RoZXItczNjcmV0"].iter().all(|value| !told.contains(value)), "{told}");

    t.target.patch("Secret", "login", "stringData: {password: first-s3cret}");
    t.hub.wait("App", "web", |app| !text(&condition(app, "Drifted")["message"]).contains("login"));
    t.deploy_with("web", &objects, "drift: {mode: Correct}");
    t.target.holds("web", "1");
    assert_eq!(*condition(&t.ready("web"), "Drifted"), Value::Null);
}

#[test]
fn ignore_neither_corrects_nor_reports_but_an_upgrade_still_applies() {
    let t = Test::start();
    t.deploy_with("web", config_map("web", "1"), "drift: {mode: Ignore}");
    t.ready("web");
    assert_edit_is_left_alone(&t, || t.target.patch("ConfigMap", "web", "data: {value: edited}"));
    assert_eq!(*condition(&t.ready("web"), "Drifted"), Value::Null);
    t.deploy_with("web", config_map("web", "2"), "drift: {mode: Ignore}");
    t.target.holds("web", "2");
}

#[test]
fn an_ignored_replica_count_stays_through_an_upgrade() {
    let t = Test::start();
    let spec = "{wait: false, drift: {ignore: [{target: {kind: Deployment, name: web}, paths: [/spec/replicas]}]}}";
    let objects = |image| ["web", "other"].map(|name| with(deployment(name, image), "spec: {replicas: 2}"));
    let scale = |name| t.target.patch_as("autoscaler", "Deployment", &format!("{name}/scale"), "spec: {replicas: 7}");
    t.deploy_with("web", objects("a"), spec);
    t.ready("web");
    assert_edit_is_left_alone(&t, || scale("web"));
    scale("other");
    t.target.wait("Deployment", "other", |found| found["spec"]["replicas"] == 2);

    t.deploy_with("web", objects("b"), spec);
    t.ready("web");
    let web = t.target.get("Deployment", "web");
    assert_eq!((&container(&web)["image"], &web["spec"]["replicas"]), (&json!("b"), &json!(7)));

    t.deploy_with("web", objects("b"), "wait: false");
    t.target.wait("Deployment", "web", |found| found["spec"]["replicas"] == 2);
}

#[test]
fn an_ignored_field_stays_although_it_is_not_rendered() {
    let t = Test::start();
    let spec = "{wait: false, drift: {ignore: [{paths: [/spec/replicas, /spec/selector/canary]}]}}";
    t.deploy_with("web", [with(deployment("web", "a"), "spec: {replicas: 3}"), service("web", 80)], spec);
    t.ready("web");
    // The server only ever replaces a selector whole.
    t.target.patch("Service", "web", "spec: {selector: {app: edited, canary: theirs}}");
    let expected = json!({"app": "web", "canary": "theirs"});
    t.target.wait("Service", "web", |found| found["spec"]["selector"] == expected);

    t.deploy_with("web", [deployment("web", "b"), service("web", 81)], spec);
    t.ready("web");
    assert_eq!(t.target.get("Service", "web")["spec"]["selector"], expected);
    assert_eq!(t.target.get("Deployment", "web")["spec"]["replicas"], 3);
}

#[test]
fn an_opt_out_on_the_live_object_keeps_an_edit_through_the_next_upgrade() {
    let t = Test::start();
    let opt_outs = [
        ("own", "annotations", "hubcap.dev/drift"),
        ("label", "labels", "hubcap.dev/drift"),
        ("helm", "annotations", "helm.toolkit.fluxcd.io/driftDetection"),
    ];
    let deploy = |port| {
        t.deploy("web", stream(opt_outs.iter().map(|(name, ..)| service(name, port)).chain([config_map("web", "1")])));
        t.ready("web");
    };
    deploy(80);
    for (name, section, key) in opt_outs {
        let edit = json!({"metadata": {section: {key: "disabled"}}, "spec": {"selector": {"app": "primary"}}});
        t.target.patch_as("flagger", "Service", name, edit);
    }
    t.target.patch("ConfigMap", "web", "data: {value: edited}");
    t.target.holds("web", "1");
    deploy(81);
    for (name, ..) in opt_outs {
        let spec = &t.target.get("Service", name)["spec"];
        assert_eq!((&spec["selector"]["app"], &spec["ports"][0]["port"]), (&json!("primary"), &json!(81)), "{name}");
    }

    t.target.patch("Service", "own", "metadata: {annotations: {hubcap.dev/drift: null}}");
    t.target.wait("Service", "own", |found| found["spec"]["selector"]["app"] == "own");
}

#[test]
fn if_absent_on_the_live_object_stops_repairs_and_upgrades() {
    let t = Test::start();
    t.deploy("web", config_map("web", "1"));
    t.ready("web");
    t.target.patch("ConfigMap", "web", annotated(yaml("data: {value: edited}"), "hubcap.dev/apply", "IfAbsent"));
    t.deploy("web", config_map("web", "2"));
    t.ready("web");
    assert_eq!(t.target.get("ConfigMap", "web")["data"]["value"], "edited");
    t.target.patch("ConfigMap", "web", "metadata: {annotations: null}");
    t.target.holds("web", "2");
}

#[test]
fn a_rendered_opt_out_ends_when_it_leaves_the_render() {
    let t = Test::start();
    let opted = |value| {
        let once = annotated(config_map("once", value), "hubcap.dev/apply", "IfAbsent");
        [once, annotated(config_map("free", "1"), "hubcap.dev/drift", "disabled")]
    };
    t.deploy("web", opted("1"));
    t.ready("web");
    for name in ["once", "free"] {
        assert_edit_is_left_alone(&t, || t.target.patch("ConfigMap", name, "data: {value: edited}"));
    }
    t.deploy("web", opted("2"));
    t.ready("web");
    assert_eq!(t.target.get("ConfigMap", "once")["data"]["value"], "edited");

    t.deploy("web", [config_map("once", "3"), config_map("free", "3")]);
    t.ready("web");
    for name in ["once", "free"] {
        assert_eq!(t.target.get("ConfigMap", name)["data"]["value"], "3", "{name}");
    }
}

#[test]
fn corrections_slow_down_against_a_controller_that_never_gives_up() {
    let t = Test::start();
    t.deploy("web", [config_map("contested", "1"), config_map("calm", "1")]);
    t.ready("web");
    let start = std::time::Instant::now();
    for _ in 0..7 {
        t.target.patch_as("stubborn", "ConfigMap", "contested", "data: {value: theirs}");
        t.target.holds("contested", "1");
    }
    // Load can only make this longer.
    assert!(start.elapsed().as_secs() >= 2, "seven corrections in {:?}", start.elapsed());
    condition_says(&t, "PersistentDrift", &["ConfigMap", "/contested", "/data/value", "stubborn"]);

    t.target.patch_as("stubborn", "ConfigMap", "contested", "data: {value: theirs}");
    t.target.patch("ConfigMap", "calm", "data: {value: edited}");
    t.target.holds("calm", "1");

    let ignored = "drift: {ignore: [{target: {name: contested}, paths: [/data/value]}]}";
    t.deploy_with("web", [config_map("contested", "1"), config_map("calm", "1")], ignored);
    assert_eq!(*condition(&t.ready("web"), "PersistentDrift"), Value::Null);
}

#[test]
fn a_finished_job_that_its_ttl_removes_is_not_run_again() {
    let t = Test::start();
    let deploy = |value| {
        t.deploy("web", [with(job("once", "a"), "spec: {ttlSecondsAfterFinished: 0}"), config_map("web", value)])
    };
    deploy("1");
    finish(&t.target, "once", true);
    t.target.gone("Job", "once");
    t.ready("web");
    t.controller.start();
    deploy("2");
    t.ready("web");
    assert_eq!(t.target.writes().iter().filter(|write| write.resource == "jobs").count(), 1);
}

#[test]
fn a_finished_job_stays_ready_while_it_is_being_removed() {
    let t = Test::start();
    t.deploy("web", job("once", "a"));
    finish(&t.target, "once", true);
    let status = t.ready("web")["status"].clone();
    hold(&t.target, "Job", "once", true);
    assert_edit_is_left_alone(&t, || t.target.delete("Job", "once"));
    assert_eq!(t.hub.get("App", "web")["status"], status);
}

#[test]
fn a_job_that_is_deleted_before_it_ends_is_run_again() {
    let t = Test::start();
    t.deploy("web", job("once", "a"));
    says(&t, "web", "Progressing", &["Job"]);
    t.target.delete("Job", "once");
    t.target.present("Job", "once");
}

#[test]
fn a_deleted_crd_or_namespace_comes_back_with_all_that_it_held() {
    let t = Test::start();
    t.deploy(
        "web",
        [widget_crd(), widget("w", 1), namespace("$ID-made"), in_namespace(config_map("web", "1"), "$ID-made")],
    );
    t.ready("web");
    let made = t.target.within("$ID-made");
    let before = [uid(&t.target, WIDGET, "w"), uid(&made, "ConfigMap", "web")];
    t.target.delete(CRD, WIDGET_CRD);
    t.target.delete("Namespace", "$ID-made");
    made.wait("ConfigMap", "web", |found| found["metadata"]["uid"] != before[1]);
    let widgets = || t.target.kubectl(&["get", "--raw=/apis/$ID.example.com/v1/namespaces/$ID/widgets/w"], "");
    until("a new Widget", || widgets().and_then(|found| if found.contains(&before[0]) { Err(found) } else { Ok(()) }));
    t.ready("web");
}
