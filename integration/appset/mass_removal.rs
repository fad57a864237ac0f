//! Tests that `removal.limit` covers every way, besides deselection, in which many targets can lose their objects.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::sets::*;
use crate::{
    cli::user::User,
    deploy::objects::{CRD, annotated, claim, cluster_role, object, stream, uid},
    harness::{Document, GitRepo, Kube, Test, condition, config_map, eventually, items, text},
    local::samples::resource,
};

const CLAIM: &str = "PersistentVolumeClaim";

/// Waits until the set holds a removal, with `words` in the message.
#[track_caller]
fn held(t: &Test, set: &str, words: &str) -> Value {
    t.hub.wait("AppSet", set, |set| text(&condition(set, "RemovalHeld")["message"]).contains(words))
}

/// Returns `count` namespaces of the cluster `target`, and the AppSet spec that names them.
fn namespaces(t: &Test, count: usize) -> (Vec<Kube>, Value) {
    let names: Vec<_> = (0..count).map(|index| format!("$ID-{index}")).collect();
    let locations = names.iter().map(|name| t.target.within(name)).collect();
    (locations, json!({"clusters": [{"secretRef": {"name": "target"}}], "namespaces": {"names": names}}))
}

fn uids(locations: &[Kube], kind: &str, name: &str) -> Vec<String> {
    locations.iter().map(|location| uid(location, kind, name)).collect()
}

fn maps(count: usize) -> impl Iterator<Item = Value> {
    (0..count).map(|index| config_map(&format!("m{index}"), "1"))
}

#[test]
fn a_wrong_sub_path_keeps_the_claims_and_holds_the_other_prunes() {
    let t = Test::start();
    let (repo, user, (locations, spec)) = (GitRepo::serve(), User::of(&t), namespaces(&t, 8));
    repo.commit(&[("right/all.yaml", &stream(maps(9).chain([claim("data")]))), ("wrong/one.yaml", &stream(maps(1)))]);
    let write = |folder: &str| {
        let fetch = json!([{"git": {"url": repo.url(), "ref": "origin/main", "subPath": folder}}]);
        let spec = with(spec.clone(), json!({"removal": {"after": "0s"}, "template": {"spec": {"fetch": fetch}}}));
        user.write("set.yaml", with(object("hubcap.dev/v1alpha1", "AppSet", "web"), json!({"spec": spec})));
    };
    write("right");
    user.ok("deploy -f set.yaml");
    let before = (uids(&locations, CLAIM, "data"), uids(&locations, "ConfigMap", "m8"));

    write("wrong");
    user.run("diff -f set.yaml").exits(1).has(&["the removals on 8 targets would wait for approval"]);
    user.run("deploy -f set.yaml").exits(3).has(&["8 targets would prune 9 of 10 objects (ConfigMap"]);
    user.ok("rollback appset/web --to 1").omits(&["approve"]);
    user.run("rollback appset/web --unpin").exits(3).has(&["8 targets would prune"]);
    let token = token(&t.hub.reason("AppSet", "web", "RemovalHeld"));
    t.controller.start();
    t.all_reconciled();
    assert_eq!((uids(&locations, CLAIM, "data"), uids(&locations, "ConfigMap", "m8")), before);

    user.ok(&format!("approve appset/web --token {token} --yes")).has(&["8 targets keep data"]);
    assert!(locations.iter().all(|location| location.find("ConfigMap", "m8").is_none()));
    assert_eq!(uids(&locations, CLAIM, "data"), before.0);
}

#[test]
fn a_rename_neither_carries_out_a_held_prune_nor_leaves_its_objects_behind() {
    let t = Test::start();
    let (locations, spec) = namespaces(&t, 2);
    let spec = with(spec, json!({"removal": {"after": "0s", "limit": 0}}));
    t.app_set("old", stream(maps(6)), spec.clone());
    t.hub.ready("AppSet", "old");
    let before = (uids(&locations, "ConfigMap", "m0"), uids(&locations, "ConfigMap", "m5"));
    t.app_set("old", stream(maps(1)), spec.clone());
    t.hub.wait("AppSet", "old", |set| set["status"].to_string().contains("2 targets would prune"));
    t.app_set("new", stream(maps(1)), spec);
    t.hub.ready("AppSet", "new");

    t.hub.delete("AppSet", "old");
    t.hub.wait("AppSet", "old", |set| set["status"].to_string().contains("2 targets would be uninstalled"));
    assert_eq!(uids(&locations, "ConfigMap", "m5"), before.1);
    User::of(&t).ok("approve appset/old --yes");
    assert!(locations.iter().all(|location| location.find("ConfigMap", "m5").is_none()));
    assert_eq!(uids(&locations, "ConfigMap", "m0"), before.0);
}

#[test]
fn a_mass_prune_within_the_limit_goes_ahead_and_orphan_leaves_its_objects() {
    let t = Test::start();
    let (locations, spec) = namespaces(&t, 2);
    for (policy, remains) in [("Delete", false), ("Orphan", true)] {
        for count in [6, 1] {
            t.app_set(
                "web",
                stream(maps(count)),
                with(spec.clone(), json!({"removal": {"after": "0s", "policy": policy}})),
            );
            t.hub.ready("AppSet", "web");
        }
        assert!(locations.iter().all(|location| location.find("ConfigMap", "m5").is_some() == remains), "{policy}");
    }
}

#[test]
fn deleted_apps_that_are_still_wanted_are_made_again_and_touch_nothing() {
    let t = Test::start();
    let (_, spec) = namespaces(&t, 3);
    t.app_set("web", [claim("data"), config_map("a", "1"), cluster_role("$ID", "get")], spec);
    t.hub.ready("AppSet", "web");
    let (writes, old) = (t.target.writes().len(), t.hub.list("App", ""));
    t.hub.kubectl(&["delete", "apps", "-l", "hubcap.dev/appset=web"], "").unwrap();
    for app in &old {
        t.hub.wait("App", name(app), |new| new["metadata"]["uid"] != app["metadata"]["uid"]);
        t.ready(name(app));
    }
    assert_eq!(t.target.writes()[writes..], []);
}

#[test]
fn an_app_that_is_made_again_uninstalls_even_if_it_has_never_reached_its_cluster() {
    let t = Test::start();
    let (location, proxy) = join_through_proxy(&t, "a", "prod");
    release(&t, "1", "removal: {after: 0s}");
    counts(&t, [1, 1, 1, 0, 0]);
    let old = t.hub.list("App", "").remove(0);
    proxy.refuse();
    t.hub.delete("App", name(&old));
    t.hub.wait("App", name(&old), |new| new["metadata"]["uid"] != old["metadata"]["uid"]);

    release(&t, "2", "removal: {after: 0s}");
    t.hub.wait("App", name(&old), |app| {
        app["status"]["observedGeneration"] == 2 && app["metadata"]["finalizers"].is_array()
    });
    t.hub.delete("AppSet", "web");
    t.hub.wait("App", name(&old), |app| app["metadata"]["deletionTimestamp"].is_string());
    proxy.forward();
    location.gone("ConfigMap", "web");
}

/// Deletes an App by hand, and does `meanwhile` after that App has gone and before it can be created again.
fn an_app_that_has_gone_is_still_uninstalled(meanwhile: fn(&Test)) {
    let t = Test::start();
    let location = join(&t, "a", "prod");
    release(&t, "1", "removal: {after: 0s}");
    counts(&t, [1, 1, 1, 0, 0]);
    let app = app_for(&t, "a");
    t.hub.patch("App", name(&app), "metadata: {finalizers: [hubcap.dev/uninstall, example.com/slow]}");
    t.hub.delete("App", name(&app));
    t.hub.wait("App", name(&app), |app| app["metadata"]["finalizers"] == json!(["example.com/slow"]));
    t.controller.kill();
    t.hub.patch("App", name(&app), "metadata: {finalizers: []}");
    t.hub.gone("App", name(&app));
    assert_eq!(values([&location]), ["1"]);

    meanwhile(&t);
    t.controller.start();
    location.gone("ConfigMap", "web");
    t.hub.gone("App", name(&app));
}

#[test]
fn a_recreated_app_owns_its_finalizer_and_locations_so_that_the_next_revision_keeps_them() {
    let t = Test::start();
    join(&t, "a", "prod");
    release(&t, "1", "{}");
    counts(&t, [1, 1, 1, 0, 0]);
    let old = app_for(&t, "a");
    t.hub.delete("App", name(&old));
    t.hub.wait("App", name(&old), |app| app["metadata"]["uid"] != old["metadata"]["uid"]);
    let app = t.ready(name(&old));
    let is_own = |entry: &&Value| entry["manager"] == "hubcap" && entry["operation"] == "Apply";
    let own = items(&app["metadata"]["managedFields"]).iter().find(is_own).unwrap()["fieldsV1"].to_string();
    assert!(own.contains("hubcap.dev/uninstall") && own.contains("hubcap.dev/deployed-to"), "{own}");
}

#[test]
fn a_target_that_stops_matching_before_its_app_is_made_again_is_uninstalled() {
    an_app_that_has_gone_is_still_uninstalled(|t| drop(t.hub.patch("Secret", "a", "metadata: {labels: {env: null}}")));
}

#[test]
fn an_app_set_that_is_deleted_before_its_app_is_made_again_uninstalls_it() {
    an_app_that_has_gone_is_still_uninstalled(|t| t.hub.delete("AppSet", "web"));
}

#[test]
fn an_edit_that_leaves_no_target_and_the_loss_of_all_clusters_are_held() {
    let t = Test::start();
    let a = join(&t, "a", "prod");
    select(&t, "prod");
    counts(&t, [1, 1, 1, 0, 0]);
    select(&t, "prdo");
    let first = held(&t, "web", "an edit has left the AppSet with no target");
    t.controller.start();
    t.all_reconciled();
    assert_eq!(token(&t.hub.get("AppSet", "web")), token(&first));

    let b = join(&t, "b", "prod");
    select(&t, "prod");
    counts(&t, [2, 2, 2, 0, 0]);
    t.controller.kill();
    t.hub.kubectl(&["label", "secret", "a", "b", "env-"], "").unwrap();
    t.controller.start();
    held(&t, "web", "2 targets would be uninstalled from 2 clusters, but those are all of the AppSet's clusters");
    assert_eq!(values([&a, &b]), ["1", "1"]);

    t.hub.patch("Secret", "b", "metadata: {labels: {env: prod}}");
    a.gone("ConfigMap", "web");
    t.hub.patch("Secret", "b", "metadata: {labels: {env: null}}");
    b.gone("ConfigMap", "web");
}

#[test]
fn deleting_an_app_set_is_held_until_it_is_approved_or_orphaned() {
    let t = Test::start();
    let (user, locations) = (User::of(&t), ["a", "b"].map(|name| join(&t, name, "prod")));
    let ways = [
        ("--cascade=background", "approve appset/web --yes", ""),
        ("--cascade=foreground", "delete appset/web --yes", ""),
        ("--cascade=background", "delete appset/web --orphan --yes", "1"),
    ];
    for (cascade, release_it, remains) in ways {
        release(&t, "1", "{}");
        counts(&t, [2, 2, 2, 0, 0]);
        t.hub.kubectl(&["delete", "appset", "web", "--wait=false", cascade], "").unwrap();
        t.hub.reason("AppSet", "web", "RemovalHeld");
        t.hub.reconciled("AppSet", "web");
        if cascade == "--cascade=foreground" {
            // The garbage collector deletes the Apps, and each App must refuse to uninstall without approval.
            for app in t.hub.list("App", "") {
                says(&t, "App", name(&app), "waiting for AppSet web");
            }
        }
        assert_eq!(values(locations.each_ref()), ["1", "1"]);
        user.run("status appset/web --exit-code").exits(3).says(&["2 targets would be uninstalled", "--orphan"]);
        user.ok(release_it).has(&["appset/web deleted"]);
        assert_eq!(values(locations.each_ref()), [remains; 2], "{release_it}");
    }
    release(&t, "1", "removal: {policy: Orphan}");
    counts(&t, [2, 2, 2, 0, 0]);
    user.ok("delete appset/web --yes");
    assert_eq!(values(locations.each_ref()), ["1", "1"]);
}

#[test]
fn a_deleted_hub_namespace_goes_and_leaves_what_is_past_the_limit_running() {
    let t = Test::start();
    let (locations, spec) = namespaces(&t, 3);
    let sets = [
        ("limited", json!({"limit": 0})),
        ("orphaned", json!({"policy": "Orphan"})),
        ("small", json!({"after": "0s"})),
    ];
    for (set, removal) in &sets {
        t.app_set(set, config_map(set, "1"), with(spec.clone(), json!({"removal": removal})));
        t.hub.ready("AppSet", set);
    }
    t.hub.delete("Namespace", "$ID");
    t.hub.gone("Namespace", "$ID");
    let count = |set: &str| locations.iter().filter(|location| location.find("ConfigMap", set).is_some()).count();
    assert_eq!(sets.map(|(set, _)| count(set)), [3, 3, 0]);
}

#[test]
fn a_renamed_app_set_keeps_every_uid_even_while_the_new_one_waits_for_approval() {
    let t = Test::start();
    let (user, (locations, spec)) = (User::of(&t), namespaces(&t, 6));
    let make = |set: &str, more: &str| t.app_set(set, config_map("a", "1"), with(spec.clone(), more));
    make("first", "{}");
    t.hub.ready("AppSet", "first");
    let before = uids(&locations, "ConfigMap", "a");

    make("second", "{}");
    t.hub.delete("AppSet", "first");
    t.hub.gone("AppSet", "first");
    make("third", "rollout: {stages: [{name: prod, approval: true}]}");
    user.run("delete appset/second --yes").exits(3).has(&["AppSet third: its rollout has not reached that target"]);
    assert_eq!(uids(&locations, "ConfigMap", "a"), before);
    user.ok("approve appset/third");
    t.hub.gone("AppSet", "second");
    assert_eq!(uids(&locations, "ConfigMap", "a"), before);
}

#[test]
fn a_renamed_app_set_leaves_what_the_new_one_does_not_own_yet() {
    let t = Test::start();
    let (locations, spec) = namespaces(&t, 1);
    let make = |set: &str, value: &str| {
        let first = annotated(config_map("first", value), "kapp.k14s.io/change-group", "first");
        let second = annotated(config_map("second", "1"), "kapp.k14s.io/change-rule", "upsert after upserting first");
        t.app_set(set, stream([first, second]), spec.clone());
    };
    make("old", "1");
    t.hub.ready("AppSet", "old");
    let before = (uids(&locations, "ConfigMap", "first"), uids(&locations, "ConfigMap", "second"));
    make("new", "2");
    t.hub.reason("AppSet", "new", "TargetsFailed");
    t.hub.delete("AppSet", "old");
    t.hub.gone("AppSet", "old");
    t.hub.ready("AppSet", "new");
    assert_eq!((uids(&locations, "ConfigMap", "first"), uids(&locations, "ConfigMap", "second")), before);
}

#[test]
fn a_renamed_app_set_keeps_a_shared_object_for_a_new_one_that_has_other_namespaces() {
    let t = Test::start();
    let make = |set: &str, manifest: Value, more: &str| {
        let spec =
            json!({"clusters": [{"secretRef": {"name": "target"}}], "namespaces": {"names": [format!("$ID-{set}")]}});
        t.app_set(set, manifest, with(spec, more));
    };
    make("old", cluster_role("$ID", "get"), "removal: {after: 0s}");
    t.hub.ready("AppSet", "old");
    let before = uid(&t.target, "ClusterRole", "$ID");
    make("new", cluster_role("$ID", "get"), "dependsOn: [{name: gate}]");
    says(&t, "AppSet", "new", "1 waiting for a dependency");
    t.hub.delete("AppSet", "old");
    held(&t, "old", "what may take over their objects is not deployed yet (App new-");

    make("gate", config_map("gate", "1"), "{}");
    t.hub.gone("AppSet", "old");
    t.hub.ready("AppSet", "new");
    assert_eq!(uid(&t.target, "ClusterRole", "$ID"), before);
}

#[test]
fn a_selector_that_trades_all_clusters_for_another_is_held() {
    let t = Test::start();
    let (old, new) = ([join(&t, "a", "prod"), join(&t, "b", "prod")], join(&t, "c", "lab"));
    select(&t, "prod");
    counts(&t, [2, 2, 2, 0, 0]);
    select(&t, "lab");
    new.holds("web", "1");
    held(&t, "web", "all of the AppSet's clusters");
    t.all_reconciled();
    assert_eq!(values([&old[0], &old[1]]), ["1", "1"]);
}

#[test]
fn a_parent_app_that_would_prune_many_apps_waits_for_approval() {
    let t = Test::start();
    t.hub.service_account("parent", "cluster-admin");
    let deploy = |count: usize| {
        let child = |map: Value| {
            let name = text(&map["metadata"]["name"]).to_owned();
            resource("App", &name, map, "cluster: {kubeconfigSecretRef: {name: target}}")
        };
        t.deploy_with("parent", stream(maps(count).map(child)), "{cluster: null, serviceAccountName: parent}");
    };
    deploy(7);
    t.ready("parent");
    deploy(1);
    t.hub.reason("App", "parent", "RemovalHeld");
    let user = User::of(&t);
    user.run("status app/parent").has(&["would prune 6 Apps", "hubcap approve app/parent"]);
    t.target.holds("m6", "1");
    user.ok("approve app/parent --yes");
    t.target.gone("ConfigMap", "m6");
}

#[test]
fn a_parent_app_and_a_lone_app_can_be_renamed_too() {
    let t = Test::start();
    t.hub.service_account("parent", "cluster-admin");
    let (locations, spec) = namespaces(&t, 1);
    let rename = |to: &str| {
        let lone = resource("App", to, config_map("lone", "1"), "cluster: {kubeconfigSecretRef: {name: target}}");
        let children = [resource("AppSet", to, config_map("a", "1"), spec.clone()), lone];
        t.deploy_with("parent", children, "{cluster: null, serviceAccountName: parent}");
        t.ready("parent");
        [uid(&locations[0], "ConfigMap", "a"), uid(&t.target, "ConfigMap", "lone")]
    };
    assert_eq!(rename("old"), rename("new"));
    assert_eq!((t.hub.find("AppSet", "old"), t.hub.find("App", "old")), (None, None));
}

#[test]
fn a_move_by_the_kubeconfigs_namespace_waits_for_approval_and_deploy_asks() {
    let t = Test::start();
    let (user, old) = (User::of(&t), join(&t, "a", "prod"));
    release(&t, "1", "removal: {limit: 0}");
    counts(&t, [1, 1, 1, 0, 0]);
    let (new, secret) = (t.target.create_namespace("$ID-new"), |data: Value, labels: &str| {
        let labels = json!({"metadata": {"labels": labels.parse_one("")}});
        with(hubcap::testing::sandbox::kubeconfig_secret("a", &data), labels)
    });
    user.write("moved.yaml", secret(new.kubeconfig("$ID"), "env: prod"));
    user.run("deploy -f moved.yaml").exits(1).says(&[
        "appset/web no longer selects 1 target",
        "removal.limit allows 0",
        "--yes",
    ]);
    user.ok("deploy -f moved.yaml --yes");

    new.holds("web", "1");
    let set =
        held(&t, "web", &format!("1 targets would uninstall from namespace {}-a of cluster a, after a move", t.id));
    assert_eq!(values([&old]), ["1"]);
    approve(&t, "web", &token(&set));
    old.gone("ConfigMap", "web");
    t.hub.ready("AppSet", "web");
}

#[test]
fn the_approval_of_a_move_does_not_release_a_later_move_from_the_same_location() {
    let t = Test::start();
    let (first, second) = (join(&t, "a", "prod"), t.target.create_namespace("$ID-second"));
    release(&t, "1", "removal: {limit: 0}");
    counts(&t, [1, 1, 1, 0, 0]);
    let move_between = |from: &Kube, to: &Kube| {
        t.register("a", to, "env: prod");
        held(&t, "web", &format!("would uninstall from namespace {} of", from.namespace))
    };
    approve(&t, "web", &token(&move_between(&first, &second)));
    first.gone("ConfigMap", "web");
    t.hub.ready("AppSet", "web");

    move_between(&second, &first);
    move_between(&first, &second);
    assert_eq!(values([&first, &second]), ["1", "1"]);
}

#[test]
fn deploy_asks_about_what_labels_selectors_and_expressions_drop() {
    let t = Test::start();
    let user = User::of(&t);
    t.register("lab", &t.target, "env: prod");
    t.target.create_namespace("$ID-x");
    t.target.patch("Namespace", "$ID-x", "metadata: {labels: {team: $ID}}");
    let set = |team: &str, suffix: &str| {
        let namespaces = json!({"selector": {"matchLabels": {"team": team}}, "names": ["$ID-${{ vars.suffix }}"]});
        let spec = with(yaml(FLEET), json!({"namespaces": namespaces, "vars": {"suffix": suffix}}));
        resource("AppSet", "web", config_map("a", "1"), spec)
    };
    user.pipe(set("$ID", "y"), "deploy -f -").exits(0);
    for edit in [set("typo", "y"), set("$ID", "z")] {
        user.pipe(edit, "deploy -f -").exits(1).has(&["no longer selects 1 target"]).omits(&["holds that"]);
    }
    t.hub.patch("Secret", "lab", "metadata: {labels: {env: null}}");
    user.pipe(with(object("v1", "Secret", "lab"), "metadata: {labels: {env: prod}}"), "deploy -f -").exits(0);
    user.pipe(object("v1", "Secret", "lab"), "deploy -f -").exits(1).has(&["appset/web no longer selects 2 targets"]);
}

#[test]
fn a_stale_app_says_which_new_target_it_waits_for_and_can_be_released() {
    let t = Test::start();
    let repo = GitRepo::serve();
    repo.commit(&[("all.yaml", &stream([cluster_role(&t.id, "get")]))]);
    let deploy = |namespace: &str, url: String| {
        let spec = "{clusters: [{secretRef: {name: target}}], removal: {after: 0s}}";
        let more = json!({"namespaces": {"names": [namespace]}, "template": {"spec": {"fetch": [{"git": {"url": url, "ref": "origin/main"}}]}}});
        t.app_set("web", "", with(yaml(spec), more));
    };
    deploy("$ID-old", repo.url());
    t.hub.ready("AppSet", "web");
    deploy("$ID-new", format!("{}-missing", repo.url()));
    let set = held(&t, "web", &format!("is not deployed yet (target target/{}-new: ", t.id));
    t.target.get("ClusterRole", "$ID");
    approve(&t, "web", &token(&set));
    t.target.gone("ClusterRole", "$ID");
}

#[test]
fn a_deletion_that_is_older_than_its_crd_uninstalls_nothing() {
    let mut t = Test::prepare();
    t.move_to_private_hub();
    t.controller.start();
    let location = join(&t, "a", "prod");
    release(&t, "1", "{}");
    t.deploy("lone", config_map("lone", "1"));
    t.ready("lone");
    counts(&t, [1, 1, 1, 0, 0]);
    let created = t.hub.get("App", "lone")["metadata"]["creationTimestamp"].take();

    t.controller.signal(Signal::STOP);
    for (crd, kind, name) in [("appsets.hubcap.dev", "AppSet", "web"), ("apps.hubcap.dev", "App", "lone")] {
        t.hub.delete(CRD, crd);
        t.hub.wait(kind, name, |found| found["metadata"]["deletionTimestamp"].is_string());
        t.hub.patch(CRD, crd, "metadata: {finalizers: []}");
        t.hub.gone(CRD, crd);
    }
    t.controller.kill();
    // Times have whole seconds, and nobody installs, deploys and reinstalls within one.
    let now =
        || t.hub.apply(config_map(&format!("at-{}", fastrand::u32(..)), ""))["metadata"]["creationTimestamp"].take();
    eventually("the next second", now, |now| text(now) > text(&created));
    t.hub.install_crds();
    assert!(!items(&t.hub.get("App", "lone")["metadata"]["finalizers"]).is_empty());
    t.controller.start();
    eventually("no App", || t.hub.list("App", ""), Vec::is_empty);
    assert_eq!(values([&location]), ["1"]);
    t.target.get("ConfigMap", "lone");
}
