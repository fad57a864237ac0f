//! Maintenance windows: what they hold, what passes, and how the wait is shown and ended.

use hubcap::api::keys::STATE_LABEL;
use k8s_openapi::jiff::{Timestamp, tz::TimeZone};
use serde_json::{Value, json};

use super::sets::*;
use crate::cli::user::User;
use crate::deploy::objects::annotated;
use crate::harness::{GitRepo, Kube, Test, condition, config_map, eventually, text};

/// A window that closes the clusters for which `when` holds, from now until `end`.
fn closed_until(end: Timestamp, when: &str) -> Value {
    let start = Timestamp::from_second(Timestamp::now().as_second() / 60 * 60).unwrap();
    let schedule = start.to_zoned(TimeZone::UTC).strftime("%-M %-H * * *").to_string();
    let duration = format!("{}s", end.as_second() - start.as_second());
    json!({"windows": [{"kind": "Deny", "schedule": schedule, "duration": duration, "when": when}]})
}

fn in_seconds(seconds: i64) -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second() + seconds).unwrap()
}

fn closed(when: &str) -> Value {
    closed_until(in_seconds(3600), when)
}

fn secret(t: &Test, name: &str, value: &str) {
    let data = json!({"values.yaml": format!("{name}: '{value}'")});
    t.hub.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}));
}

const TOKEN: &str = "{secretRef: {name: token}, rollout: Immediate}";

#[test]
fn an_app_holds_a_new_revision_until_its_window_opens_and_holds_nothing_else() {
    let (t, end) = (Test::start(), in_seconds(3600));
    let user = User::of(&t);
    let deploy =
        |value, windows: &Value| t.deploy_with("web", config_map("web", value), with(yaml("syncPeriod: 1h"), windows));
    let windows = closed_until(end, "true");
    deploy("1", &windows);
    t.ready("web");

    deploy("2", &windows);
    let held = t.hub.reason("App", "web", "WindowClosed");
    assert_eq!((&held["status"]["nextWindow"], &held["status"]["revision"]), (&json!(end.to_string()), &json!(1)));
    t.controller.start();
    assert_eq!(t.hub.reconciled("App", "web")["status"], held["status"]);
    t.target.patch("ConfigMap", "web", "data: {value: edited}");
    t.target.holds("web", "1");

    // A dependency's wait holds up no first install.
    t.deploy_with("other", config_map("other", "1"), "dependsOn: [{name: web}]");
    t.ready("other");
    t.uninstall("other");

    let spec = t.hub.get("App", "web")["spec"].take();
    let file = json!({"apiVersion": held["apiVersion"], "kind": "App", "metadata": {"name": "web"}, "spec": spec});
    user.pipe(file, "diff -f -").says(&["this waits for a window"]);
    user.run("sync app/web").exits(3).says(&["Waiting", &format!("the next opens at {end}"), "--now"]);
    user.ok("sync app/web --now");
    assert_eq!(values([&t.target]), ["2"]);
    user.ok("rollback app/web");
    assert_eq!(values([&t.target]), ["1"]);
    user.run("rollback app/web --unpin").exits(3).says(&["waits for a window"]);
    deploy("3", &windows);
    t.reason("web", "WindowClosed");
    assert_eq!(values([&t.target]), ["1"]);

    let soon = in_seconds(3);
    deploy("3", &closed_until(soon, "true"));
    t.target.holds("web", "3");
    assert!(Timestamp::now() >= soon);
    assert_eq!(t.ready("web")["status"]["nextWindow"], Value::Null);

    deploy("4", &windows);
    t.reason("web", "WindowClosed");
    t.uninstall("web");
    assert_eq!(values([&t.target]), [""]);
}

#[test]
fn a_deploy_that_has_begun_finishes_or_rolls_back_and_a_move_keeps_its_old_location() {
    let t = Test::start();
    let deploy = |value: &str, spec: Value| {
        let ready = "self.metadata.name == 'late' || self.data.value == '1' || self.data.finished == self.data.value";
        let check =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "ready": ready, "failed": "self.data.finished == 'badly'"});
        let late = annotated(config_map("late", value), "argocd.argoproj.io/sync-wave", "1");
        let spec = with(json!({"healthChecks": [check], "rollback": {"onFailure": true}}), spec);
        t.deploy_with("web", [config_map("web", value), late], spec);
    };
    let begin_and_close = |value: &str| {
        deploy(value, json!({}));
        t.target.holds("web", value);
        deploy(value, closed("true"));
        t.hub.reconciled("App", "web");
    };
    deploy("1", json!({}));
    t.ready("web");

    begin_and_close("2");
    t.target.patch("ConfigMap", "web", "data: {finished: badly}");
    t.target.holds("web", "1");
    t.target.patch("ConfigMap", "web", "data: {finished: null}");
    begin_and_close("3");
    finish(&t.target, "3");
    t.target.holds("late", "3");
    t.ready("web");

    let moved = t.target.create_namespace("$ID-moved");
    deploy("1", with(closed("true"), "cluster: {namespace: $ID-moved}"));
    assert!(t.reason("web", "WindowClosed").contains("the uninstall from its old location"));
    assert_eq!(values([&t.target, &moved]), ["3", "1"]);
    deploy("1", yaml("cluster: {namespace: $ID-moved}"));
    t.target.gone("ConfigMap", "web");
}

#[test]
fn a_credential_passes_and_takes_no_held_commit_value_or_edit_along() {
    let (t, repo) = (Test::start(), GitRepo::serve());
    let commit = |commit: &str| {
        let value = commit.to_owned() + " ${{ values.inline }} ${{ values.staged }} ${{ values.token }}";
        repo.commit(&[("app.yml", &config_map("web", &value).to_string())]);
    };
    let deploy = |inline: &str, windows: Value| {
        let sources = format!("valuesFrom: [{{secretRef: {{name: staged}}}}, {TOKEN}]");
        let spec = json!({"fetch": [{"git": {"url": repo.url(), "ref": "main"}}], "values": {"inline": inline}});
        t.app("web", with(with(spec, sources), windows));
    };
    commit("c1");
    secret(&t, "staged", "s1");
    secret(&t, "token", "t1");
    deploy("i1", closed("true"));
    t.ready("web");
    secret(&t, "token", "t2");
    t.target.holds("web", "c1 i1 s1 t2");
    t.ready("web");

    commit("c2");
    secret(&t, "staged", "s2");
    deploy("i2", closed("true"));
    t.reason("web", "WindowClosed");
    t.controller.start();
    secret(&t, "token", "t3");
    t.target.holds("web", "c1 i1 s1 t3");
    t.hub.wait("App", "web", |app| {
        app["status"]["revision"] == 3 && condition(app, "Ready")["reason"] == "WindowClosed"
    });

    repo.commit(&[("app.yml", "{")]);
    t.hub.synced("App", "web");
    secret(&t, "token", "t4");
    t.target.holds("web", "c1 i1 s1 t4");

    let stored = || t.hub.list("Secret", &format!("{STATE_LABEL}=Inputs_web")).len();
    assert_eq!(stored(), 1);
    commit("c3");
    deploy("i2", json!({}));
    t.target.holds("web", "c3 i2 s2 t4");
    eventually("the stored inputs to go", stored, |count| *count == 0);
}

#[test]
fn open_clusters_of_a_stage_go_ahead_and_the_stage_passes_after_its_closed_ones() {
    let t = Test::start();
    let user = User::of(&t);
    let [a, b, prod] = [("a", "dev"), ("b", "dev"), ("prod", "prod")].map(|(name, env)| join(&t, name, env));
    let stages = "rollout: {stages: [{name: canary, when: \"cluster.labels.env == 'dev'\", maxConcurrent: 1}]}";
    let spec = |windows: Value| with(yaml(stages), windows);
    release(&t, "1", spec(closed("cluster.name == 'a'")));
    t.hub.ready("AppSet", "web");

    let end = in_seconds(3600);
    release(&t, "2", spec(closed_until(end, "cluster.name == 'a'")));
    user.run("watch appset/web")
        .exits(3)
        .says(&["1 waiting for a window", &format!("on cluster a, the next opens at {end}")]);
    let status = t.hub.reason("AppSet", "web", "WindowClosed")["status"].take();
    assert_eq!((&status["closed"], &status["nextWindow"]), (&json!(1), &json!(end.to_string())));
    assert_eq!(values([&a, &b, &prod]), ["1", "2", "1"]);

    release(&t, "2", spec(closed_until(in_seconds(3), "cluster.name == 'a'")));
    rollout(&t, "{revision: 2, phase: Complete}");

    // The request lasts for every stage of one revision.
    release(&t, "3", spec(closed("true")));
    t.hub.reason("AppSet", "web", "WindowClosed");
    user.ok("sync appset/web --now");
    assert_eq!(values([&a, &b, &prod]), ["3"; 3]);
    release(&t, "4", spec(closed("true")));
    t.hub.reason("AppSet", "web", "WindowClosed");
    assert_eq!(values([&a, &b, &prod]), ["3"; 3]);

    user.ok(&format!("sync app/{} --now", text(&app_for(&t, "b")["metadata"]["name"])));
    b.holds("web", "4");
    user.ok("rollback appset/web --to 2");
    assert_eq!(values([&a, &b, &prod]), ["2"; 3]);
}

#[test]
fn a_target_that_returns_after_its_window_keeps_its_revision_and_gets_its_credential() {
    let t = Test::start();
    let (shop, proxy) = join_through_proxy(&t, "shop", "prod");
    let deploy = |value: &str, windows: Value| {
        let spec = format!("{{rollout: {{maxFailures: 0}}, template: {{spec: {{valuesFrom: [{TOKEN}]}}}}}}");
        let map = config_map("web", &(value.to_owned() + " ${{ values.token }}"));
        t.app_set("web", map, with(with(yaml(FLEET), spec), windows));
    };
    secret(&t, "token", "t1");
    deploy("1", json!({}));
    t.hub.ready("AppSet", "web");

    // The App gets the revision, and none of its requests arrives.
    proxy.stall();
    let app = text(&app_for(&t, "shop")["metadata"]["name"]).to_owned();
    deploy("2", json!({}));
    t.hub.wait("App", &app, |app| app["metadata"]["generation"] == 2);
    deploy("2", closed("true"));
    t.controller.kill();
    proxy.refuse();
    proxy.forward();
    t.controller.start();
    t.reason(&app, "WindowClosed");
    assert_eq!(t.hub.reason("AppSet", "web", "WindowClosed")["status"]["rollout"]["phase"], "Progressing");
    assert_eq!(values([&shop]), ["1 t1"]);

    deploy("2", json!({}));
    shop.holds("web", "2 t1");
    t.hub.ready("AppSet", "web");
    deploy("3", closed("true"));
    t.hub.reason("AppSet", "web", "WindowClosed");
    secret(&t, "token", "t2");
    shop.holds("web", "2 t2");
}

#[test]
fn without_a_rollout_each_cluster_follows_its_own_time_zone_and_a_bad_one_closes_only_itself() {
    let t = Test::start();
    let user = User::of(&t);
    let set_zone = |name, zone: &str| t.hub.patch("Secret", name, json!({"metadata": {"annotations": {"zone": zone}}}));
    let [east, west, typo] = [("east", "Etc/GMT-6"), ("west", "Etc/GMT+6"), ("typo", "Mars")].map(|(name, zone)| {
        let location = join(&t, name, "prod");
        set_zone(name, zone);
        location
    });
    let schedule = format!("0 {} * * *", (Timestamp::now().as_second() / 3600 + 6) % 24);
    let window =
        json!({"kind": "Allow", "schedule": schedule, "duration": "2h", "timeZone": "${{ cluster.annotations.zone }}"});
    let deploy = |value| {
        let context = json!({"cluster": null, "context": [{"matchLabels": {"env": "prod"}}], "windows": [window]});
        t.deploy_with("web", config_map("web", value), context);
    };
    deploy("1");
    t.ready("web");
    user.ok("status app/web").says(&["typo: windows[0].timeZone: \"Mars\" is not a time zone"]);

    deploy("2");
    user.run("watch app/web").exits(3).says(&["2 updates wait for a window; on cluster west"]);
    assert_eq!(values([&east, &west, &typo]), ["2", "1", "1"]);
    set_zone("typo", "Asia/Dhaka");
    typo.holds("web", "2");
    user.ok("sync app/web --now");
    assert_eq!(values([&west]), ["2"]);
}

#[test]
fn an_uninstall_waits_for_the_window_that_its_cluster_had_and_a_deletion_does_not() {
    let t = Test::start();
    let user = User::of(&t);
    let [a, b, c] = ["a", "b", "c"].map(|name| join(&t, name, "prod"));
    let prod = "cluster.labels.env == 'prod'";
    let deploy = |windows: Value| release(&t, "1", with(yaml("removal: {after: 0s}"), windows));
    let deselect = |name, location: &Kube| {
        t.hub.patch("Secret", name, "metadata: {labels: {env: null}}");
        says(&t, "AppSet", "web", &format!("1 uninstall waits for a window; on cluster {name}"));
        t.controller.start();
        t.hub.reconciled("AppSet", "web");
        assert_eq!(values([location]), ["1"]);
    };
    deploy(closed(prod));
    t.hub.ready("AppSet", "web");

    deselect("a", &a);
    user.ok("sync appset/web --now");
    assert_eq!(values([&a]), [""]);

    deselect("b", &b);
    deploy(closed_until(in_seconds(3), prod));
    b.gone("ConfigMap", "web");

    deploy(closed(prod));
    t.delete_approved("AppSet", "web");
    c.gone("ConfigMap", "web");
}

#[test]
fn the_commands_check_windows_and_a_local_deploy_obeys_them() {
    let t = Test::prepare();
    let user = User::with(&t, "person", &t.target.kubeconfig("person-$ID"));
    let write = |value, windows: Value| {
        let spec = json!({"fetch": [{"inline": {"paths": {"app.yml": config_map("web", value).to_string()}}}]});
        let spec = with(spec, windows);
        user.write(
            "app.yaml",
            json!({"apiVersion": "hubcap.dev/v1alpha1", "kind": "App", "metadata": {"name": "web"}, "spec": spec}),
        );
    };
    write("1", yaml("windows: [{kind: Allow, schedule: '0 2 * * SAMEDI', duration: 1h}]"));
    user.run("render -f app.yaml").exits(1).says(&["app.yaml, line", "spec.windows[0].schedule"]);

    write("1", closed("true"));
    user.ok("deploy --local -f app.yaml");
    write("2", closed("true"));
    user.run("deploy --local -f app.yaml").exits(3).says(&["waits for a window", "--now"]);
    assert_eq!(values([&t.target]), ["1"]);
    user.ok("deploy --local -f app.yaml --now");
    assert_eq!(values([&t.target]), ["2"]);
}
