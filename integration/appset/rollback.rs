//! An AppSet's rollback, which is that of each of its Apps, and when a target prunes.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::sets::*;
use crate::cli::user::User;
use crate::deploy::objects::{secret, stream, uid};
use crate::fetch::servers::{Web, answer};
use crate::harness::{GitRepo, Test, config_map, items, text};

fn canary_first(soak: &str) -> Value {
    let canary = json!({"name": "canary", "when": "cluster.labels.env == 'dev'", "soak": soak});
    json!({"rollout": {"stages": [canary], "onFailure": "Rollback"}})
}

#[test]
fn a_target_prunes_only_once_it_is_healthy_and_before_its_soak() {
    let t = Test::start();
    let dev = join(&t, "dev", "dev");
    let deploy = |value: &str, other: &str, soak: &str| {
        let paths = json!({"app.yml": stream([config_map("web", value), config_map(other, "1")])});
        let spec = json!({"fetch": [{"inline": {"paths": paths}}], "rollback": {"history": 1}});
        release(&t, value, with(canary_first(soak), json!({"template": {"spec": spec}})));
    };
    deploy("1", "old", "0s");
    t.hub.ready("AppSet", "web");
    let old = uid(&dev, "ConfigMap", "old");

    deploy("bad", "new", "1h");
    says(&t, "AppSet", "web", "not pruned until the revision is healthy: ConfigMap");
    t.hub.reason("AppSet", "web", "RolledBack");
    counts(&t, [1, 1, 1, 0, 0]);
    assert_eq!((uid(&dev, "ConfigMap", "old"), dev.find("ConfigMap", "new")), (old.clone(), None));

    deploy("slow", "new", "1h");
    t.hub.wait("App", name(&app_for(&t, "dev")), |app| app["status"]["setRevision"] == 3);
    assert_eq!(uid(&dev, "ConfigMap", "old"), old);
    finish(&dev, "slow");
    rollout(&t, "{revision: 3, phase: Soaking}");
    assert_eq!(dev.find("ConfigMap", "old"), None);

    // The App keeps one revision, and has had two healthy ones since the good one.
    deploy("4", "new", "1h");
    rollout(&t, "{revision: 4, phase: Soaking}");
    deploy("bad again", "new", "1h");
    rollout(&t, "{revision: 1, phase: RolledBack}");
    assert_eq!((values([&dev]), &app_for(&t, "dev")["status"]["revision"]), (["1".to_owned()], &json!(1)));
}

/// Each ConfigMap holds the chart's version and the token.
const TEMPLATES: &str = r#"
{{- range list "pre-upgrade" "pre-rollback" "web" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ . }}
  {{- if ne . "web" }}
  annotations: {helm.sh/hook: {{ . }} }
  {{- end }}
data: {value: "{{ $.Chart.AppVersion }} {{ $.Values.token }}"}
{{- end }}
---
{apiVersion: v1, kind: Secret, metadata: {name: password}, stringData: {password: {{ randAlphaNum 20 | quote }} } }
"#;

fn goes_back_to_the_stored_revision_and_forward_again(rules: &str) {
    let (t, repo) = (Test::start(), GitRepo::serve());
    let (dev, user) = (join(&t, "dev", "dev"), User::of(&t));
    let commit = |version: &str| {
        let chart = format!("{{apiVersion: v2, name: web, version: 1.0.0, appVersion: '{version}'}}");
        repo.commit(&[("Chart.yaml", &chart), ("templates/all.yaml", TEMPLATES)]);
    };
    let rotate = |token: &str| t.hub.apply(secret("token", json!({"values.yml": format!("token: {token}")})));
    let password = || dev.get("Secret", "password")["data"].take();
    let shown = || {
        let value = |name| Some(text(&dev.find("ConfigMap", name)?["data"]["value"]).to_owned());
        ["web", "pre-upgrade", "pre-rollback"].map(|name| value(name).unwrap_or_default())
    };
    let has_revisions = |count: usize| {
        t.hub.wait("AppSet", "web", |set| {
            let history = items(&set["status"]["history"]);
            history.len() == count && history[0]["outcome"] == "Healthy"
        })
    };
    commit("1");
    rotate("a");
    t.hub.apply(secret("values", json!({"values.yml": "unused: true"})));
    let app = json!({
        "fetch": [{"git": {"url": repo.url(), "ref": "origin/main"}}],
        "valuesFrom": [{"secretRef": {"name": "token"}, "rollout": "Immediate"}],
        "template": [{"helmTemplate": {"storeRelease": true, "valuesFrom": [{"secretRef": {"name": "values"}}]}}],
        "syncPeriod": "1h",
        "rollback": {"history": 1},
    });
    t.app_set("web", "", with(with(yaml(FLEET), rules), json!({"template": {"spec": app}})));
    has_revisions(1);
    let first = password();
    commit("2");
    user.ok("sync appset/web");
    dev.holds("web", "2 a");
    has_revisions(2);
    let second = password();
    assert_ne!(first, second);

    user.ok("rollback appset/web");
    assert_eq!((shown(), password()), (["1 a", "2 a", "1 a"].map(String::from), first.clone()));
    let releases = dev.list("Secret", "owner=helm");
    let statuses = Vec::from_iter(releases.iter().map(|release| text(&release["metadata"]["labels"]["status"])));
    assert_eq!(statuses, ["superseded", "superseded", "deployed"]);
    let traffic = || (repo.checks() + repo.fetches(), t.target.writes().len());
    let before = traffic();
    t.controller.start();
    user.run("sync appset/web").exits(3).has(&["It is pinned"]);
    assert_eq!((traffic(), password()), (before, first));

    user.ok("rollback appset/web --unpin");
    assert_eq!((shown(), password()), (["2 a", "2 a", "1 a"].map(String::from), second));

    // The stored revision would bring the old token back.
    rotate("b");
    dev.holds("web", "2 b");
    user.ok("rollback appset/web --to 1");
    assert_eq!(shown(), ["1 b", "2 b", "1 b"]);
}

#[test]
fn a_set_with_a_rollout_goes_back_to_the_stored_revision_and_forward_again() {
    goes_back_to_the_stored_revision_and_forward_again("rollout: {stages: [{name: all}]}");
}

#[test]
fn a_set_without_a_rollout_goes_back_to_the_stored_revision_and_forward_again() {
    goes_back_to_the_stored_revision_and_forward_again("{}");
}

#[test]
fn a_rollback_needs_no_source_and_says_which_targets_are_not_back() {
    let t = Test::prepare();
    t.controller.arg("--probe-interval=1s").start();
    let (dev, (far, to_far)) = (join(&t, "dev", "dev"), join_through_proxy(&t, "far", "dev"));
    let (prod, served) = (join(&t, "prod", "prod"), Arc::new(Mutex::new("1")));
    let value = served.clone();
    let web = Web::http(move |_| answer(200, &[], config_map("web", *value.lock().unwrap()).to_string()));
    let app = json!({"fetch": [{"http": {"url": web.url("/web.yml")}}], "syncPeriod": "1s"});
    release(&t, "", with(canary_first("0s"), json!({"template": {"spec": app}})));
    t.hub.ready("AppSet", "web");

    *served.lock().unwrap() = "slow";
    far.holds("web", "slow");
    dev.holds("web", "slow");
    let far_app = name(&app_for(&t, "far")).to_owned();
    t.hub.wait("App", &far_app, |app| app["status"]["setRevision"] == 2);
    to_far.refuse();
    t.controller.start();
    let words = "revision 1 is back on 2 of 3 targets; 1 is unreachable and still has revision 2";
    User::of(&t).run("rollback appset/web").exits(1).has(&[words]);
    rollout(&t, "{revision: 1, phase: RollingBack}");
    assert_eq!(values([&dev, &far, &prod]), ["1", "slow", "1"]);
    to_far.forward();
    rollout(&t, "{revision: 1, phase: Pinned}");
    counts(&t, [3, 3, 3, 0, 0]);
    assert_eq!(values([&far]), ["1"]);

    // The files might read the new label, and only the source could tell.
    t.controller.kill();
    *served.lock().unwrap() = "bad";
    t.hub.patch("AppSet", "web", "spec: {rollback: {to: null}}");
    t.hub.patch("Secret", "far", "metadata: {labels: {region: ap}}");
    t.controller.start();
    t.hub.reason("AppSet", "web", "RolledBack");
    says(&t, "App", &far_app, "the stored revision is deployed without the later changes");
    says(&t, "AppSet", "web", "revision 1 is back on 3 of 3 targets; 2 of 3 targets are ready, 1 failed");
    assert_eq!(values([&dev, &far, &prod]), ["1"; 3]);
}
