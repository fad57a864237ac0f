//! Argo CD's sync waves and sync options, and Flux's apply policies.

use serde_json::{Value, json};

use super::{checks::*, objects::*};
use crate::harness::{Test, config_map};

fn in_wave(object: Value, wave: i32) -> Value {
    annotated(object, "argocd.argoproj.io/sync-wave", &wave.to_string())
}

fn options(object: Value, options: &str) -> Value {
    annotated(object, "argocd.argoproj.io/sync-options", options)
}

fn flux(object: Value, key: &str, value: &str) -> Value {
    annotated(object, &format!("kustomize.toolkit.fluxcd.io/{key}"), value)
}

#[test]
fn a_wave_waits_for_the_health_of_the_one_before_and_pruning_runs_backwards() {
    let t = Test::start();
    let last = options(in_wave(config_map("last", "1"), 9), "PruneLast=true");
    t.deploy(
        "web",
        [in_wave(deployment("db", "a"), -1), config_map("middle", "1"), in_wave(config_map("late", "1"), 1), last],
    );
    says(&t, "web", "Progressing", &["Deployment $ID/db"]);
    t.hub.reconciled("App", "web");
    assert_eq!(t.target.find("ConfigMap", "middle"), None);
    roll_out(&t.target, "db", true);
    t.ready("web");
    assert!(first_write(&t, "patch", "configmaps", "middle") < first_write(&t, "patch", "configmaps", "late"));

    hold(&t.target, "ConfigMap", "late", true);
    t.deploy("web", deployment("new", "a"));
    t.target.wait("ConfigMap", "late", |found| found["metadata"]["deletionTimestamp"].is_string());
    t.hub.reconciled("App", "web");
    assert_stays(&t.target, "ConfigMap", "middle");
    hold(&t.target, "ConfigMap", "late", false);
    t.target.gone("Deployment", "db");
    assert!(first_write(&t, "delete", "configmaps", "middle") < first_write(&t, "delete", "deployments", "db"));
    t.hub.reconciled("App", "web");
    assert_stays(&t.target, "ConfigMap", "last");
    roll_out(&t.target, "new", true);
    t.target.gone("ConfigMap", "last");
}

#[test]
fn prune_and_delete_each_keep_for_their_own_cause_and_confirm_waits() {
    let t = Test::start();
    let marked = |name, value| options(config_map(name, "1"), value);
    let staying = [marked("a", "Prune=false"), marked("b", "Delete=false,CreateNamespace=true")];
    let leaving = [marked("c", "Prune=false"), marked("d", "Delete=false"), marked("e", "Prune=confirm")];
    t.deploy("web", stream(staying.clone().into_iter().chain(leaving)));
    let warnings = t.ready("web")["status"]["warnings"].to_string();
    assert_names(&warnings, &["sync-options: CreateNamespace=true is not supported", "ConfigMap b"]);
    t.deploy("web", &staying);
    let status = t.ready("web")["status"].take();
    assert_names(&status["kept"].to_string(), &["/e", "confirmation"]);
    let advice = status["warnings"].to_string();
    assert!(advice.contains("hubcap.dev/prune: enabled") && !advice.contains("deleteData"), "{advice}");
    t.target.patch("ConfigMap", "e", annotated(json!({}), "hubcap.dev/prune", "enabled"));
    t.target.gone("ConfigMap", "e");
    t.uninstall("web");
    assert_eq!(["a", "b", "c", "d"].map(|name| t.target.find("ConfigMap", name).is_some()), [false, true, true, false]);
}

#[test]
fn replace_drops_added_fields_and_force_recreates_anything_but_data() {
    let t = Test::start();
    let deploy = |value: &str, mode: &str| {
        let frozen = |name| with(config_map(name, value), "immutable: true");
        let objects = [
            options(config_map("replaced", value), "Replace=true"),
            options(frozen("argo"), "Force=true"),
            flux(frozen("flux"), "force", "Enabled"),
            options(job("again", "a"), "Force=true,Replace=true"),
            flux(with(claim("data"), json!({"spec": {"accessModes": [mode]}})), "force", "enabled"),
        ];
        t.deploy_with("web", objects, "wait: false");
    };
    deploy("1", "ReadWriteOnce");
    t.ready("web");
    let uids = || {
        [
            ("ConfigMap", "replaced"),
            ("ConfigMap", "argo"),
            ("ConfigMap", "flux"),
            ("Job", "again"),
            ("PersistentVolumeClaim", "data"),
        ]
        .map(|(kind, name)| uid(&t.target, kind, name))
    };
    let before = uids();
    assert_edit_is_left_alone(&t, || t.target.patch("ConfigMap", "replaced", "data: {added: a}"));
    deploy("2", "ReadWriteOnce");
    t.ready("web");
    assert_eq!(t.target.get("ConfigMap", "replaced")["data"], json!({"value": "2"}));
    let after = uids();
    assert_eq!([0, 1, 2, 3, 4].map(|index| before[index] == after[index]), [true, false, false, false, true]);
    deploy("2", "ReadWriteMany");
    says(&t, "web", "ApplyFailed", &["PersistentVolumeClaim $ID/data", "it is not replaced"]);
    assert_stays(&t.target, "PersistentVolumeClaim", "data");
}

#[test]
fn replace_and_override_take_nothing_from_a_secret_or_an_owner_of_data() {
    let t = Test::start();
    let deploy = |value| {
        let objects = [config_map("db", value), secret("login", json!({"value": value}))];
        t.deploy("web", objects.map(|object| flux(options(object, "Replace=true"), "ssa", "Override")));
        t.ready("web");
    };
    deploy("1");
    let owner =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "db", "uid": uid(&t.target, "ConfigMap", "db")});
    t.target.apply(with(claim("data"), json!({"metadata": {"ownerReferences": [owner]}})));
    let objects = [("ConfigMap", "db"), ("Secret", "login")];
    for (kind, name) in objects {
        t.target.patch_as("kubectl-edit", kind, name, "data: {added: YQ==}");
    }
    deploy("2");
    assert_eq!(objects.map(|(kind, name)| t.target.get(kind, name)["data"]["added"].take()), ["YQ==", "YQ=="]);
}

#[test]
fn a_missing_kind_is_waited_for_on_request() {
    let t = Test::start();
    t.deploy("web", options(widget("w", 1), "SkipDryRunOnMissingResource=true"));
    says(&t, "web", "Progressing", &["Widget"]);
    t.target.apply(widget_crd());
    t.ready("web");
}

#[test]
fn fluxs_policies_merge_override_or_leave_an_object() {
    let t = Test::start();
    let policies = [("merge", "Merge"), ("override", "Override"), ("once", "IfNotPresent"), ("ignored", "Ignore")];
    let deploy = |value| {
        let objects = policies.map(|(name, policy)| flux(config_map(name, value), "ssa", policy));
        t.deploy("web", stream(objects.into_iter().chain(["paused", "left"].map(|name| config_map(name, value)))));
        t.ready("web")
    };
    deploy("1");
    assert_eq!(t.target.find("ConfigMap", "ignored"), None);
    t.target.patch_as("operator", "ConfigMap", "override", "data: {theirs: a}");
    for name in ["merge", "override"] {
        t.target.patch_as("kubectl-edit", "ConfigMap", name, "data: {edited: a}");
    }
    t.target.wait("ConfigMap", "override", |found| found["data"] == json!({"value": "1", "theirs": "a"}));
    for name in ["paused", "left"] {
        t.target.patch("ConfigMap", name, flux(json!({}), "reconcile", "disabled"));
    }

    assert_names(&deploy("2")["status"]["warnings"].to_string(), &["/paused: it is not updated"]);
    assert_eq!(t.target.get("ConfigMap", "merge")["data"], json!({"value": "2", "edited": "a"}));
    for name in ["once", "paused"] {
        t.target.holds(name, "1");
    }
    t.target.patch("ConfigMap", "paused", "metadata: {annotations: {kustomize.toolkit.fluxcd.io/reconcile: null}}");
    t.target.holds("paused", "2");
    t.uninstall("web");
    assert_eq!(["once", "paused", "left"].map(|name| t.target.find("ConfigMap", name).is_some()), [false, false, true]);
}
