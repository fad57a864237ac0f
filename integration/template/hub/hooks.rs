//! Helm's hooks. No node runs them, so the tests end each Pod as its kubelet would.

use serde_json::{Value, json};

use super::chart;
use crate::deploy::checks::{first_write, record, says};
use crate::deploy::objects::{
    WIDGET, annotated, claim, deployment, finish, job, object, uid, widget, widget_crd, with,
};
use crate::harness::{Test, config_map, text};

const MAIN: &str =
    "{apiVersion: v1, kind: ConfigMap, metadata: {name: main}, data: {version: '{{ .Values.version }}'}}";

fn hook(name: &str, events: &str, weight: i32, delete_policy: &str) -> String {
    let mut annotations = json!({"helm.sh/hook": events, "helm.sh/hook-weight": weight.to_string()});
    if !delete_policy.is_empty() {
        annotations["helm.sh/hook-delete-policy"] = json!(delete_policy);
    }
    let metadata = json!({"name": name, "labels": {"hook": "yes"}, "annotations": annotations});
    let spec = json!({"restartPolicy": "Never", "containers": [{"name": "hook", "image": "hook"}]});
    format!("{:#}", json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
}

fn on(object: Value, events: &str) -> Value {
    annotated(object, "helm.sh/hook", events)
}

fn until_succeeded(hook: Value) -> Value {
    annotated(hook, "helm.sh/hook-delete-policy", "hook-succeeded")
}

/// How often the hub has created an object whose name starts with `prefix`.
fn creations(t: &Test, prefix: &str) -> usize {
    t.target.writes().iter().filter(|write| write.name.starts_with(prefix) && write.code == Some(201)).count()
}

fn deploy(t: &Test, hooks: &[String], version: u8) {
    t.target.present("ServiceAccount", "default");
    t.app("web", chart([hooks.join("\n---\n"), MAIN.to_owned()], json!({"version": version})));
}

/// Waits until `name` is the one hook that runs, checks the version of the ordinary object, and ends the hook.
#[track_caller]
fn end(t: &Test, name: &str, version: Option<&str>, phase: &str) {
    let is_running = |pod: &Value| pod["status"]["phase"] == "Pending";
    t.target.wait("Pod", name, is_running);
    let pods = t.target.list("Pod", "hook");
    assert_eq!(
        pods.iter().filter(|pod| is_running(pod)).map(|pod| text(&pod["metadata"]["name"])).collect::<Vec<_>>(),
        [name]
    );
    assert_eq!(
        t.target.find("ConfigMap", "main").as_ref().map(|main| text(&main["data"]["version"])),
        version,
        "during {name}"
    );
    t.target.patch_status("Pod", name, json!({"phase": phase}));
}

#[test]
fn hooks_run_in_their_phase_by_weight_and_test_hooks_never() {
    let t = Test::start();
    let hooks = [
        hook("a-ten", "pre-install,pre-upgrade", 10, ""),
        hook("b-two", "pre-install", 2, ""),
        hook("c-negative", "pre-install", -1, ""),
        hook("installed", "post-install", 0, ""),
        hook("upgraded", "post-upgrade", 0, ""),
        hook("deleting", "pre-delete", 0, "hook-succeeded"),
        hook("deleted", "post-delete", 0, "hook-succeeded"),
        hook("test", "test", 0, ""),
    ];
    deploy(&t, &hooks, 1);
    for name in ["c-negative", "b-two", "a-ten"] {
        end(&t, name, None, "Succeeded");
    }
    end(&t, "installed", Some("1"), "Succeeded");
    t.ready("web");

    // A restart is no upgrade.
    t.controller.start();
    t.hub.reconciled("App", "web");
    assert_eq!(t.target.get("Pod", "a-ten")["status"]["phase"], "Succeeded");

    deploy(&t, &hooks, 2);
    end(&t, "a-ten", Some("1"), "Succeeded");
    end(&t, "upgraded", Some("2"), "Succeeded");
    t.ready("web");

    t.hub.delete("App", "web");
    end(&t, "deleting", Some("2"), "Succeeded");
    end(&t, "deleted", None, "Succeeded");
    t.hub.gone("App", "web");
    assert_eq!(["deleting", "deleted"].map(|name| t.target.find("Pod", name)), [None, None]);
    assert!(t.target.writes().iter().all(|request| request.name != "test"));
}

#[test]
fn delete_policies_decide_what_stays_and_a_failed_hook_stops_the_upgrade() {
    let t = Test::start();
    let hooks = [
        hook("tidy", "pre-install", 1, "hook-succeeded"),
        hook("stays", "pre-install", 2, "hook-failed"),
        hook("migrate", "pre-upgrade", 1, "hook-failed"),
    ];
    deploy(&t, &hooks, 1);
    end(&t, "tidy", None, "Succeeded");
    end(&t, "stays", None, "Succeeded");
    t.ready("web");
    assert_eq!(["tidy", "stays"].map(|name| t.target.find("Pod", name).is_some()), [false, true]);

    deploy(&t, &hooks, 2);
    let failed = t.target.present("Pod", "migrate")["metadata"]["uid"].clone();
    end(&t, "migrate", Some("1"), "Failed");
    let message = t.reason("web", "HookFailed");
    assert!(message.contains("pre-upgrade") && message.contains("migrate"), "{message}");
    assert!(t.target.find("Pod", "migrate").is_none_or(|pod| pod["metadata"]["uid"] != failed));
    assert_eq!(t.target.get("ConfigMap", "main")["data"]["version"], "1");
}

#[test]
fn a_job_without_time_to_live_counts_by_its_outcome_even_if_the_hub_is_down() {
    let t = Test::start();
    let migrate = with(job("migrate", "a"), "spec: {ttlSecondsAfterFinished: 0}");
    let hooks = [migrate, object("v1", "ServiceAccount", "migrate")];
    let hooks = hooks.map(|hook| until_succeeded(on(hook, "pre-upgrade")).to_string());
    deploy(&t, &hooks, 1);
    t.ready("web");

    deploy(&t, &hooks, 2);
    says(&t, "web", "Progressing", &["pre-upgrade hook Job $ID/migrate"]);
    t.controller.kill();
    finish(&t.target, "migrate", false);
    t.controller.start();
    says(&t, "web", "HookFailed", &["Job $ID/migrate", "Failed is True"]);
    t.target.gone("Job", "migrate");
    assert_eq!(t.target.find("ServiceAccount", "migrate"), None, "hook-succeeded applies when a later hook fails");

    // A sync retries at once, and the Job has its account again.
    t.hub.synced("App", "web");
    says(&t, "web", "Progressing", &["pre-upgrade hook Job $ID/migrate"]);
    t.target.get("ServiceAccount", "migrate");
    t.target.delete("Job", "migrate");
    says(&t, "web", "HookFailed", &["deleted before it was seen to succeed"]);
    assert_eq!(t.target.get("ConfigMap", "main")["data"]["version"], "1");

    t.hub.synced("App", "web");
    finish(&t.target, "migrate", true);
    t.ready("web");
    t.target.gone("Job", "migrate");
    let jobs = t.target.writes().into_iter().filter(|write| write.resource == "jobs" && write.code == Some(201));
    assert_eq!(jobs.count(), 3);
}

#[test]
fn install_hooks_follow_the_crds_run_once_and_outlast_an_upgrade_a_lost_record_and_the_uninstall() {
    let t = Test::start();
    let mut generated = on(config_map("", "1"), "pre-install,pre-upgrade");
    generated["metadata"]["name"].take();
    generated["metadata"]["generateName"] = json!("note-");
    let templates = [
        r#"{{ if not (lookup "v1" "Secret" .Release.Namespace "login") }}"#.to_owned(),
        on(object("v1", "Secret", "login"), "pre-install").to_string(),
        "{{ end }}".to_owned(),
        annotated(on(claim("data"), "pre-install"), "helm.sh/hook-delete-policy", "before-hook-creation").to_string(),
        annotated(on(widget("first", 1), "pre-install,test"), "helm.sh/hook-weight", "soon").to_string(),
        generated.to_string(),
        config_map("upgrade", "{{ .Release.IsUpgrade }}").to_string(),
        MAIN.to_owned(),
    ];
    let deploy = |version: u8| {
        let mut spec = chart(templates.join("\n---\n"), json!({"version": version}));
        spec["fetch"][0]["inline"]["paths"]["crds/widget.yaml"] = json!(widget_crd().to_string());
        t.app("web", spec);
        t.ready("web")
    };
    let warnings = deploy(1)["status"]["warnings"].to_string();
    assert!(warnings.contains("Widget first") && warnings.contains("hook-weight"), "{warnings}");
    assert!(
        first_write(&t, "patch", "customresourcedefinitions", "widgets.$ID.example.com")
            < first_write(&t, "patch", "secrets", "login")
    );
    let uids = || {
        [("Secret", "login"), ("PersistentVolumeClaim", "data"), (WIDGET, "first")]
            .map(|(kind, name)| uid(&t.target, kind, name))
    };
    let installed = uids();

    let lose_record = || {
        for kind in ["ConfigMap", "Secret"] {
            record(&t.target, kind).iter().for_each(|name| t.target.delete(kind, name));
        }
    };
    lose_record();
    t.target.delete("ConfigMap", "main");
    t.target.present("ConfigMap", "main");
    t.hub.reconciled("App", "web");
    assert_eq!((uids(), creations(&t, "note-")), (installed.clone(), 1));

    deploy(2);
    assert_eq!((uids(), creations(&t, "note-")), (installed.clone(), 2));

    t.controller.kill();
    lose_record();
    t.target.delete("ConfigMap", "upgrade");
    t.controller.start();
    assert_eq!(t.target.present("ConfigMap", "upgrade")["data"]["value"], "true");
    t.hub.reconciled("App", "web");
    t.uninstall("web");
    assert_eq!((uids(), t.target.find("ConfigMap", "main")), (installed, None));
}

#[test]
fn a_job_that_helm_has_left_runs_again_and_the_hook_that_waits_for_pods_is_named() {
    let t = Test::start();
    let setup = on(job("setup", "a"), "post-install");
    let left = t.target.apply(&setup)["metadata"]["uid"].clone();
    finish(&t.target, "setup", true);
    let spec = |more: &str| with(chart([setup.clone(), deployment("web", "a")], json!({})), more);
    t.app("web", spec("timeout: 1s"));
    says(&t, "web", "Timeout", &["Deployment $ID/web", "post-install hook Job $ID/setup", "wait: false"]);

    t.app("web", spec("wait: false"));
    t.target.wait("Job", "setup", |job| job["metadata"]["uid"] != left);
    finish(&t.target, "setup", true);
    t.ready("web");
}

#[test]
fn no_delete_hook_runs_while_another_app_has_the_workloads() {
    let t = Test::start();
    let (web, teardown) = (deployment("web", "a"), on(config_map("teardown", "1"), "pre-delete"));
    t.app("old", with(chart([web.clone(), teardown.clone(), config_map("old", "1")], json!({})), "wait: false"));
    t.ready("old");
    t.app("new", with(chart([web, teardown], json!({})), "wait: false"));
    t.ready("new");
    t.uninstall("old");
    assert_eq!(["teardown", "old"].map(|name| t.target.find("ConfigMap", name)), [None, None]);
    t.uninstall("new");
    t.target.get("ConfigMap", "teardown");
}

#[test]
fn the_revision_after_a_failed_install_is_an_upgrade_and_no_policy_deletes_what_was_no_hook() {
    let t = Test::start();
    let theirs = t.target.apply(claim("data"))["metadata"]["uid"].clone();
    let hooks = [
        on(object("v1", "Secret", "login"), "pre-install"),
        until_succeeded(on(claim("data"), "pre-install,pre-upgrade")),
    ];
    let spec = |last: Value| chart([hooks[0].clone(), hooks[1].clone(), last], json!({}));
    t.app("web", spec(with(config_map("main", "1"), "data: {not a key: a}")));
    t.reason("web", "ApplyFailed");
    let login = uid(&t.target, "Secret", "login");

    t.app("web", spec(config_map("main", "{{ .Release.IsUpgrade }}")));
    t.ready("web");
    t.target.holds("main", "true");
    assert_eq!(uid(&t.target, "Secret", "login"), login);
    let data = t.target.get("PersistentVolumeClaim", "data");
    assert_eq!((&data["metadata"]["uid"], &data["metadata"]["deletionTimestamp"]), (&theirs, &Value::Null));
}

#[test]
fn a_hook_that_helm_drops_for_its_event_is_named_even_after_a_restart() {
    for major in [3, 4] {
        let t = Test::with_helm(major);
        let deploy = |events: &str| {
            t.app("web", chart([on(config_map("typo", "1"), events).to_string(), MAIN.to_owned()], json!({})));
            t.ready("web")["status"]["warnings"].to_string()
        };
        assert!(deploy("pre-instal").contains("pre-instal"));
        t.controller.start();
        assert!(t.hub.reconciled("App", "web")["status"]["warnings"].to_string().contains("unknown event"));
        // The revision stays the same, since a test hook is not deployed either.
        assert_eq!(deploy("test"), "null");
    }
}
