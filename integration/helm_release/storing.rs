//! What helm's commands show of an App with `storeRelease`.

use std::collections::BTreeSet;

use serde_json::json;

use super::fixture::{Helm, deploy, release_secrets, spec, values, with_crd};
use crate::deploy::checks::owner_count;
use crate::harness::{Test, config_map, items, text};

#[test]
fn helms_commands_stay_true_through_upgrades_failures_and_rollbacks() {
    let t = Test::start();
    let [helm, helm_4] = [3, 4].map(|major| Helm::new(&t, &t.target, major));
    let step = "{storeRelease: true, rawOptions: ['--set=set.a[0]=7']}";
    let app = |values: &str| {
        let mut spec = with_crd(spec(values, step));
        spec["rollback"] = json!({"onFailure": true});
        t.app("web", spec);
    };
    app("value: first");
    t.ready("web");
    for helm in [&helm, &helm_4] {
        let listed = helm.json("list")[0].take();
        let shown = ["name", "revision", "status", "chart", "app_version"].map(|field| text(&listed[field]));
        assert_eq!(shown, ["web", "1", "deployed", "demo-1.0.0", "2.5"]);
        assert_eq!(helm.json("get values web"), json!({"value": "first", "set": {"a": [7]}}));
        assert_eq!(helm.json("get values web --all")["image"], "web:1");
        let manifest = helm.run("get manifest web");
        assert!(manifest.contains("first") && !manifest.contains("hook") && !manifest.contains("Widget"), "{manifest}");
        assert!(helm.run("get hooks web").contains("pre-rollback"));
    }

    app("{value: second, broken: true}");
    t.hub.wait("App", "web", |app| text(&app["status"]["usefulErrorMessage"]).contains("is deployed instead"));
    assert_eq!(helm.history(), "1 superseded, 2 failed, 3 deployed");
    assert_eq!(helm.json("get values web")["value"], "first");
    assert!(text(&helm.json("history web")[1]["description"]).contains("ConfigMap"));

    app("value: third");
    t.ready("web");
    assert_eq!(values(&t.target, ["main", "pre-upgrade"]), ["third", "4"]);
    let writes = t.target.writes().len();
    t.controller.start();
    t.hub.synced("App", "web");
    t.hub.reconciled("App", "web");
    assert_eq!(t.target.writes().len(), writes);

    for number in 5..=11 {
        app(&format!("unused: {number}"));
        t.ready("web");
    }
    let history = helm_4.json("history web");
    assert_eq!(
        (items(&history).len(), &history[0]["revision"], &history[9]["status"]),
        (10, &json!(2), &json!("deployed"))
    );

    deploy(&t, "value: last", "storeRelease: false");
    assert_eq!(release_secrets(&t.target).len(), 0);
    assert!(t.target.get("ConfigMap", "main")["metadata"]["annotations"]["meta.helm.sh/release-name"].is_null());
}

#[test]
fn a_release_too_large_for_a_secret_changes_nothing() {
    let t = Test::start();
    let mut spec = spec("{}", "storeRelease: true");
    spec["fetch"][0]["inline"]["paths"]["templates/large.yaml"] = r#"
{{- range until 2 }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: "large-{{ . }}"}, data: {a: {{ randBytes 450000 | quote }} }}
{{- end }}"#
        .into();
    t.app("web", spec);
    assert!(t.reason("web", "RecordFailed").contains("set storeRelease: false"));
    assert!(t.target.writes().is_empty());
}

/// Waits until the App reports the conflict, and returns the hub's writes since the first `seen` that are no bookkeeping.
#[track_caller]
fn written_until_conflict(t: &Test, app: &str, seen: usize) -> BTreeSet<String> {
    assert!(t.reason(app, "OwnershipConflict").contains("no hook has run"));
    t.hub.reconciled("App", app);
    t.target
        .writes()
        .into_iter()
        .skip(seen)
        .map(|write| write.name)
        .filter(|name| !name.starts_with("hubcap-"))
        .collect()
}

#[test]
fn a_renamed_app_keeps_the_release_and_runs_its_hooks_once_the_old_app_has_gone() {
    let t = Test::start();
    let helm = Helm::new(&t, &t.target, 3);
    deploy(&t, "{}", "storeRelease: true");
    let uid = t.target.get("Deployment", "web")["metadata"]["uid"].take();
    t.app("renamed", spec("{}", "name: web"));
    t.reason("renamed", "OwnershipConflict");
    t.uninstall("web");
    t.hub.synced("App", "renamed");
    t.ready("renamed");
    assert_eq!(t.target.get("Deployment", "web")["metadata"]["uid"], uid);
    assert_eq!(values(&t.target, ["pre-install", "pre-upgrade"]), ["1", "2"]);
    assert_eq!(helm.history(), "1 superseded, 2 deployed");
}

#[test]
fn an_app_that_names_the_release_of_another_app_runs_no_hook_and_only_claims_its_objects() {
    for step in ["storeRelease: true", "{}"] {
        let t = Test::start();
        deploy(&t, "value: theirs", step);
        let (release, claimed) = (release_secrets(&t.target), BTreeSet::from(["main".into(), "web".into()]));
        let owners = || owner_count(&t.target.get("ConfigMap", "main"));

        // The mistake is in the App's first revision.
        let seen = t.target.writes().len();
        t.app("mistaken", spec("value: ours", "name: web"));
        assert_eq!((written_until_conflict(&t, "mistaken", seen), owners()), (claimed.clone(), 2));

        // The corrected App is still to be installed, and gives up its claims.
        let mut own = spec("value: ours", "{}");
        own["fetch"][0]["inline"]["paths"]["templates/all.yaml"] =
            format!("{:#}", config_map("own", "{{ .Release.IsInstall }}")).into();
        t.app("mistaken", own);
        t.ready("mistaken");
        assert_eq!((values(&t.target, ["own"]), owners()), (["true".to_owned()], 1));

        // The mistake is in a later revision.
        let seen = t.target.writes().len();
        t.app("mistaken", spec("value: ours", "name: web"));
        assert_eq!((written_until_conflict(&t, "mistaken", seen), owners()), (claimed, 2));
        t.uninstall("mistaken");
        assert_eq!((values(&t.target, ["main", "pre-upgrade"]), owners()), (["theirs", "-"].map(String::from), 1));
        assert_eq!(release_secrets(&t.target), release);
    }
}
