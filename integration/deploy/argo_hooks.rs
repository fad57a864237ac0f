//! Argo CD's hooks. No node runs them, so the tests end each Job as its controller would.

use serde_json::{Value, json};

use super::{checks::*, objects::*};
use crate::harness::{Test, config_map, text, until};

fn on(object: Value, events: &str) -> Value {
    annotated(object, "argocd.argoproj.io/hook", events)
}

fn in_wave(object: Value, wave: i32) -> Value {
    annotated(object, "argocd.argoproj.io/sync-wave", &wave.to_string())
}

fn deleted_on(hook: Value, policy: &str) -> Value {
    annotated(hook, "argocd.argoproj.io/hook-delete-policy", policy)
}

/// Waits until the App waits for the Job `name`, and returns the names of the Jobs and of the test's ConfigMaps.
#[track_caller]
fn existing_during(t: &Test, reason: &str, name: &str) -> String {
    says(t, "web", reason, &[&format!("hook Job $ID/{name}")]);
    let objects =
        [t.target.list("Job", ""), t.target.list("ConfigMap", "hubcap.dev/managed,!hubcap.dev/record")].concat();
    objects.iter().map(|object| text(&object["metadata"]["name"])).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_hook_runs_in_its_phase_and_wave_and_no_delete_policy_deletes_data() {
    let t = Test::start();
    let passing = |hook| deleted_on(hook, "HookSucceeded");
    let objects = [
        passing(on(job("pre-a", "a"), "PreSync")),
        passing(on(job("pre-b", "a"), "PreSync")),
        passing(on(claim("data"), "PreSync")),
        in_namespace(on(config_map("inside", "1"), "PreSync"), "$ID-made"),
        namespace("$ID-made"),
        deployment("early", "a"),
        in_wave(passing(on(job("sync", "a"), "Sync")), 1),
        in_wave(config_map("beside", "1"), 1),
        in_wave(config_map("late", "1"), 2),
        passing(on(job("post", "a"), "PostSync")),
        on(job("leaving", "a"), "PreDelete"),
        on(job("left", "a"), "PostDelete"),
        on(job("failure", "a"), "SyncFail"),
        on(config_map("skipped", "1"), "Skip"),
        on(config_map("unknown", "1"), "Later"),
    ];
    t.deploy("web", objects);
    assert_eq!(existing_during(&t, "Progressing", "pre-a"), "pre-a pre-b");
    assert_eq!(t.target.find("Deployment", "early"), None);
    ["pre-a", "pre-b"].iter().for_each(|name| finish(&t.target, name, true));
    says(&t, "web", "Progressing", &["Deployment $ID/early"]);
    assert_eq!(t.target.find("Job", "sync"), None);
    roll_out(&t.target, "early", true);
    assert_eq!(existing_during(&t, "Progressing", "sync"), "pre-a pre-b sync beside");
    finish(&t.target, "sync", true);
    assert_eq!(existing_during(&t, "Progressing", "post"), "post pre-a pre-b sync beside late");
    finish(&t.target, "post", true);
    let warnings = t.ready("web")["status"]["warnings"].to_string();
    assert_names(&warnings, &["ConfigMap unknown", "Later"]);

    t.hub.delete("App", "web");
    assert_eq!(existing_during(&t, "Deleting", "leaving"), "leaving beside late");
    finish(&t.target, "leaving", true);
    assert_eq!(existing_during(&t, "Deleting", "left"), "left");
    let running = uid(&t.target, "Job", "left");
    t.controller.start();
    t.hub.reconciled("App", "web");
    assert_eq!(uid(&t.target, "Job", "left"), running);
    finish(&t.target, "left", true);
    t.hub.gone("App", "web");
    assert_stays(&t.target, "PersistentVolumeClaim", "data");
    assert!(t.target.writes().iter().all(|write| !["failure", "skipped", "unknown"].contains(&write.name.as_str())));
}

#[test]
fn a_sync_fail_hook_runs_before_the_rollback() {
    let t = Test::start();
    let mut report = on(job("", "a"), "SyncFail");
    report["metadata"]["generateName"] = json!("report-");
    t.deploy_with("web", [config_map("web", "1"), report.clone()], "rollback: {onFailure: true}");
    t.ready("web");

    let check = deleted_on(on(job("check", "a"), "PostSync"), "HookFailed");
    t.deploy_with("web", [config_map("web", "2"), report, check], "rollback: {onFailure: true}");
    finish(&t.target, "check", false);
    let name = until("the SyncFail hook", || {
        let names = t.target.list("Job", "").into_iter().map(|job| text(&job["metadata"]["name"]).to_owned());
        match &names.collect::<Vec<_>>()[..] {
            [only] if only.starts_with("report-") => Ok(only.clone()),
            names => Err(names.join(" ")),
        }
    });
    says(&t, "web", "HookFailed", &["PostSync hook Job $ID/check"]);
    t.target.holds("web", "2");
    finish(&t.target, &name, true);
    says(&t, "web", "RolledBack", &["PostSync hook Job $ID/check"]);
    t.target.holds("web", "1");
}

#[test]
fn helms_hooks_in_plain_manifests_run_as_under_argo_cd() {
    let t = Test::start();
    let deploy = |value| {
        let hooks = [("seed", "pre-install"), ("bye", "pre-delete"), ("probe", "test"), ("undo", "pre-rollback")];
        let hooks = hooks.map(|(name, event)| annotated(config_map(name, value), "helm.sh/hook", event));
        t.deploy("web", stream(hooks.into_iter().chain([config_map("web", value)])));
        t.ready("web")["status"]["warnings"].to_string()
    };
    assert_names(&deploy("1"), &["ConfigMap undo", "pre-rollback"]);
    assert!(first_write(&t, "patch", "configmaps", "seed") < first_write(&t, "patch", "configmaps", "web"));
    deploy("2");
    assert_eq!(t.target.get("ConfigMap", "seed")["data"]["value"], "2");
    let was_written = || ["bye", "probe", "undo"].map(|name| t.target.writes().iter().any(|write| write.name == name));
    assert_eq!(was_written(), [false; 3]);
    t.uninstall("web");
    assert_eq!((was_written(), t.target.find("ConfigMap", "seed")), ([true, false, false], None));
}

#[test]
fn a_workflow_counts_only_by_the_outcome_of_its_own_run() {
    const WORKFLOW: &str = "Workflow.argoproj.io";
    let t = Test::start();
    let names = "{metadata: {name: workflows.argoproj.io}, spec: {group: argoproj.io, names: {kind: Workflow, plural: workflows}}}";
    t.target.apply(with(widget_crd(), names));
    // The apply waits until the kind is served.
    t.target.apply(object("argoproj.io/v1", "Workflow", "other"));
    let deploy = |value| {
        let hook = deleted_on(on(object("argoproj.io/v1", "Workflow", "migrate"), "PreSync"), "HookFailed");
        t.deploy("web", [hook, config_map("web", value)]);
        says(&t, "web", "Progressing", &["PreSync hook Workflow", "has not completed"]);
    };
    deploy("1");
    t.target.patch_status(WORKFLOW, "migrate", "phase: Succeeded");
    t.ready("web");

    // The policy leaves the Workflow that has succeeded, which says nothing of the next revision.
    deploy("2");
    t.target.patch_status(WORKFLOW, "migrate", "phase: Error");
    says(&t, "web", "HookFailed", &["its phase is Error"]);
    t.target.gone(WORKFLOW, "migrate");

    t.hub.synced("App", "web");
    says(&t, "web", "Progressing", &["has not completed"]);
    t.target.delete(WORKFLOW, "migrate");
    says(&t, "web", "HookFailed", &["deleted before it was seen to succeed"]);
    assert_eq!(t.target.get("ConfigMap", "web")["data"]["value"], "1");
}
