//! Tests of `dependsOn` between AppSets.

use serde_json::json;

use super::sets::*;
use crate::harness::{Test, config_map, eventually};

fn waits(t: &Test, cluster: &str, words: &str) {
    let selector = format!("hubcap.dev/appset=addon,hubcap.dev/cluster={cluster}");
    let app = eventually("the App", || t.hub.list("App", &selector), |apps| apps.len() == 1).remove(0);
    says(t, "App", name(&app), words);
}

#[test]
fn each_cluster_waits_for_its_own_dependency_and_uninstalls_in_reverse() {
    let t = Test::start();
    t.register("eu", &t.target, "env: prod");
    t.register("us", &t.other, "env: prod");
    t.app_set("addon", config_map("addon", "1"), with(yaml(FLEET), "dependsOn: [{name: web}]"));
    waits(&t, "eu", "waiting for AppSet web, which does not exist");

    // The dependency may reach the same cluster through another Secret.
    t.register("eu-again", &t.target, "{}");
    release(&t, "slow", "clusters: [{secretRef: {name: eu-again}}]");
    waits(&t, "us", "waiting for AppSet web, which has no App on this cluster");
    release(&t, "slow", "clusters: [{secretRef: {name: eu-again}}, {secretRef: {name: us}}]");
    finish(&t.target, "slow");
    t.target.holds("addon", "1");
    waits(&t, "us", "whose App web-us-");
    assert_eq!(t.other.find("ConfigMap", "addon"), None);
    finish(&t.other, "slow");
    t.hub.ready("AppSet", "addon");

    // An App that is deleted by hand is wanted again, and cannot be uninstalled first.
    let (app, deployed) = (app_for(&t, "eu-again"), t.target.get("ConfigMap", "web"));
    t.hub.delete("App", name(&app));
    t.hub.wait("App", name(&app), |new| new["metadata"]["uid"] != app["metadata"]["uid"]);
    t.ready(name(&app));
    assert_eq!(t.target.get("ConfigMap", "web"), deployed);

    t.delete_approved("AppSet", "web");
    says(&t, "App", name(&app_for(&t, "eu-again")), "waiting for the Apps that depend on it to be deleted: addon-eu-");
    assert_eq!(values([&t.target, &t.other]), ["slow"; 2]);
    t.delete_approved("AppSet", "addon");
    t.hub.gone("AppSet", "web");
    assert_eq!(values([&t.target, &t.other]), [""; 2]);
}

#[test]
fn a_cluster_that_lacks_its_dependency_holds_up_no_rollout() {
    let t = Test::start();
    t.register("eu", &t.target, "env: prod");
    t.register("us", &t.other, "env: prod");
    t.app_set("cni", config_map("cni", "1"), "clusters: [{secretRef: {name: us}}]");
    release(&t, "1", "{dependsOn: [{name: cni}], rollout: {stages: [{name: all, maxConcurrent: 1}]}}");
    t.other.holds("web", "1");
    says(&t, "AppSet", "web", "1 of 2 targets are ready, 1 waiting for a dependency");
}

#[test]
fn upgrades_that_wait_for_a_dependency_stay_within_max_concurrent() {
    let t = Test::start();
    t.register("eu", &t.target, "env: prod");
    t.register("us", &t.other, "env: prod");
    let health = json!({"apiVersion": "v1", "kind": "ConfigMap", "ready": "self.data.value == 'up'"});
    let cni = |value: &str| {
        let spec = with(yaml(FLEET), json!({"template": {"spec": {"healthChecks": [health]}}}));
        t.app_set("cni", config_map("cni", value), spec);
    };
    let spec = "{dependsOn: [{name: cni}], rollout: {stages: [{name: all, maxConcurrent: 1}]}}";
    cni("up");
    release(&t, "1", spec);
    t.hub.ready("AppSet", "web");

    cni("upgrading");
    t.hub.wait("AppSet", "cni", |set| set["status"]["ready"] == 0 && set["status"]["updated"] == 2);
    release(&t, "slow", spec);
    says(&t, "AppSet", "web", "1 waiting for a dependency");
    cni("up");
    t.target.holds("web", "slow");
    t.hub.ready("AppSet", "cni");
    let apps = t.hub.list("App", "");
    assert_eq!(apps.iter().filter(|app| app["spec"]["values"]["v"] == "slow").count(), 1);
}

#[test]
fn a_cycle_is_named_and_blocks_no_deletion() {
    let t = Test::start();
    t.register("eu", &t.target, "env: prod");
    for (set, other) in [("a", "b"), ("b", "a")] {
        t.app_set(
            set,
            config_map(set, "1"),
            with(yaml(FLEET), json!({"dependsOn": [{"name": other, "kind": "AppSet"}]})),
        );
    }
    says(&t, "AppSet", "a", "cycle of AppSets: a -> b -> a");
    t.hub.delete("AppSet", "a");
    t.hub.gone("AppSet", "a");
}
