//! Tests of commands on AppSets and SecretSets.

use serde_json::{Value, json};

use super::{deploying::app, user::User};
use crate::{
    appset::sets::{FLEET, app_for, join, join_through_proxy, name, release, token, values, yaml},
    deploy::objects::{object, with},
    harness::{GitRepo, Test, config_map, items},
    secretset::sets::{has_copy, secret_set, source, team},
};

#[test]
fn a_rollout_is_followed_approved_and_rolled_back() {
    let t = Test::start();
    let user = User::of(&t);
    let (dev, prod) = (join(&t, "dev", "dev"), join(&t, "prod", "prod"));
    let stages =
        "rollout: {stages: [{name: canary, when: \"cluster.labels.env == 'dev'\"}, {name: prod, approval: true}]}";
    release(&t, "1", stages);
    let waiting = user
        .run("watch appset/web")
        .exits(3)
        .says(&["stage canary 1/1 ready", "stage prod 0/1 ready, waiting for approval"]);
    let command = waiting.out.split_once("To approve: hubcap ").unwrap().1.trim();
    user.run("approve aset web --token stale").exits(1).says(&["something else"]);
    user.ok(command).says(&["stage prod of revision 1 approved", "Ready: 2 of 2"]);
    assert_eq!(values([&dev, &prod]), ["1", "1"]);
    user.run("approve appset/web").exits(1).says(&["nothing of appset/web waits"]);

    release(&t, "bad", stages);
    user.run("watch web").exits(1).says(&["1 failed, stopped", "Unhealthy on dev/", "RolloutPaused"]);
    user.ok("rollback appset/web").says(&["pinned to revision 1", "Ready: 2 of 2", "--unpin"]);
    assert_eq!(values([&dev, &prod]), ["1", "1"]);
    user.ok("history appset/web").says(&["1 (pinned) Healthy", "inline", "2 Pending", "inline"]);

    release(&t, "3", stages);
    user.run("rollback appset/web --unpin").exits(3).says(&["revision 3 waits for approval"]);
    assert_eq!(values([&dev, &prod]), ["3", "1"]);
}

#[test]
fn a_set_is_synced_with_one_fetch_and_paused_without_a_revision() {
    let (t, repo) = (Test::start(), GitRepo::serve());
    let user = User::of(&t);
    let (a, b) = (join(&t, "a", "prod"), join(&t, "b", "prod"));
    let commit = |value| repo.commit(&[("app.yml", &config_map("web", value).to_string())]);
    let source = json!({"syncPeriod": "1h", "fetch": [{"git": {"url": repo.url(), "ref": "main"}}]});
    commit("1");
    t.app_set("web", "", with(yaml(FLEET), json!({"template": {"spec": source}})));
    t.hub.ready("AppSet", "web");
    let fetches = repo.fetches();
    commit("2");
    user.ok("sync appset/web");
    assert_eq!((values([&a, &b]), repo.fetches() - fetches), (["2", "2"].map(String::from), 1));

    t.hub.patch("AppSet", "web", "spec: {rollout: {}}");
    user.ok("watch appset/web");
    commit("3");
    assert_eq!(user.ok("sync appset/web -o json").json()["revision"], 3);
    assert_eq!(values([&a, &b]), ["3", "3"]);

    user.ok("pause apps -l hubcap.dev/cluster=b");
    user.ok("pause appset/web").says(&["appset/web Paused"]);
    let paused = t.hub.reason("App", name(&app_for(&t, "a")), "Paused");
    user.run(&format!("resume app/{}", name(&paused))).exits(1).says(&["paused with its AppSet"]);
    let c = join(&t, "c", "prod");
    a.patch("ConfigMap", "web", "data: {value: edited}");
    t.all_reconciled();
    assert_eq!(values([&a, &b, &c]), ["edited", "3", ""]);
    // The App that was paused by hand stays so.
    let report = user.run("resume appset/web -o json").exits(3).json();
    assert_eq!((&report["revision"], &report["counts"]["ready"]), (&json!(3), &json!(2)));
    assert_eq!(values([&a, &b, &c]), ["3", "3", "3"]);
    assert_eq!(app_for(&t, "b")["spec"]["paused"], true);
}

#[test]
fn status_groups_failures_by_cause() {
    let t = Test::prepare();
    t.controller.arg("--probe-interval=1s").start();
    let user = User::of(&t);
    let down = ["x", "y"].map(|name| join_through_proxy(&t, name, "prod"));
    down.iter().for_each(|(_, proxy)| proxy.refuse());
    for (name, env) in [("a", "bad"), ("b", "bad"), ("c", "prod")] {
        join(&t, name, env);
    }
    release(&t, "${{ cluster.labels.env }}", "{}");
    source(&t, "s3cret");
    team(&t.target, "team");
    t.hub.apply(secret_set("regcred", "{}"));
    user.run("watch appsets,ssets --all").exits(1);
    // `watch` ends at the first failure.
    t.hub.wait("AppSet", "web", |set| {
        ["ready", "failed", "unreachable"].map(|count| &set["status"][count]) == [1, 2, 2]
    });
    for name in ["c", "x", "y"] {
        t.hub.present("ClusterConnection", name);
    }
    t.hub.ready("SecretSet", "regcred");

    let screen = user.ok("-n $ID status").says(&[
        "appset/web Failed 1/5",
        "secretset/regcred Ready 1/1",
        "c Reachable",
        "y Unreachable",
        "Unhealthy in appset/web on 2 targets: a/",
        "ClusterUnreachable in appset/web on 2 targets: x/",
    ]);
    assert!(!screen.out.contains("app/web-") && !screen.out.contains("s3cret"), "{screen:?}");
    let data = user.ok("status -o json").json();
    assert_eq!((items(&data["items"]).len(), items(&data["failures"]).len()), (2, 2));
    assert_eq!(yaml(user.ok("status -o yaml").out)["failures"], data["failures"]);
    user.ok("status appset web").says(&[
        "1/5 ready, 2 failed, 2 unreachable",
        "├─ a/",
        "ConfigMap",
        "Failed",
        "└─ c/",
        "Ready",
    ]);
    user.ok("-A status appsets").says(&["NAMESPACE", &format!("{} appset/web", t.id)]);
    user.run("status cluster/x --exit-code").exits(1).says(&["x Unreachable"]);
    user.ok("status secretset/regcred --exit-code");
    user.run("pause secretset/regcred").exits(1).says(&["cannot pause"]);
}

#[test]
fn whatever_uninstalls_says_from_how_many_clusters() {
    let t = Test::start();
    let user = User::of(&t);
    let (a, b, c) = (join(&t, "a", "prod"), join(&t, "b", "dev"), join(&t, "c", "dev"));
    let copy = team(&t.target, "team");
    source(&t, "one");
    user.pipe(secret_set("regcred", "{}"), "deploy -f -").exits(0).says(&["secretset/regcred Ready"]);
    user.pipe(secret_set("regcred", "clusters: [{secretRef: {name: a}}]"), "deploy -f -")
        .exits(1)
        .says(&["removes its copies from 1 cluster: target", "--yes"]);
    release(&t, "1", "removal: {after: 0s, limit: 1}");
    t.hub.ready("AppSet", "web");

    t.hub.patch("AppSet", "web", "spec: {clusters: [{secretRef: {name: a}}]}");
    let held = t.hub.reason("AppSet", "web", "RemovalHeld");
    user.ok("status").says(&["appset/web Waiting", &format!("--token {}", token(&held))]);
    user.run("approve appset/web").exits(1).says(&["2 targets would be uninstalled from 2 clusters", "--yes"]);
    user.ok("approve appset/web --yes").says(&["removal approved", "Ready: 1 of 1"]);
    assert_eq!(values([&a, &b, &c]), ["1", "", ""]);

    user.ok("delete appset/web secretset/regcred -y")
        .says(&["appset/web uninstalls it from 1 cluster: a.", "regcred removes its copies from 1 cluster."]);
    assert!(a.find("ConfigMap", "web").is_none() && !has_copy(&copy));
}

#[test]
fn deploy_asks_when_a_field_that_is_left_out_or_added_uninstalls() {
    let t = Test::start();
    let user = User::of(&t);
    join(&t, "a", "prod");
    join(&t, "b", "prod");
    let resource =
        |kind: &str, name: &str, spec: Value| with(object("hubcap.dev/v1alpha1", kind, name), json!({"spec": spec}));
    let fetch = |name: &str| app(name, config_map(name, "1"), "{}")["spec"]["fetch"].clone();
    let on = |cluster: &str| json!({"secretRef": {"name": cluster}});
    let set = |spec: &str| {
        let base = json!({"clusters": [on("a")], "template": {"spec": {"fetch": fetch("set")}}});
        resource("AppSet", "set", with(base, spec))
    };
    let lone = |name: &str| app(name, config_map(name, "1"), "cluster: {kubeconfigSecretRef: {name: a}}");
    let several = |name: &str, context: Value| resource("App", name, json!({"context": context, "fetch": fetch(name)}));
    let whole = set("{namespaces: {names: [$ID-named]}, variants: [{name: one}]}");
    user.pipe([whole, lone("lone"), several("both", json!([on("a"), on("b")]))], "deploy -f -").exits(0);

    for (edit, cluster) in [
        (set("variants: [{name: one}]"), "a"),
        (set("namespaces: {names: [$ID-named]}"), "a"),
        (set("{variants: [{name: one}], template: {spec: {cluster: {namespace: other}}}}"), "a"),
        (several("lone", json!([on("b")])), "a"),
        (lone("both"), "b"),
    ] {
        user.pipe(edit, "deploy -f -").exits(1).says(&[&format!("uninstalls it from 1 cluster: {cluster}."), "--yes"]);
    }
    user.pipe(several("lone", json!([on("a"), on("b")])), "deploy -f - --wait=false").exits(0);
}
