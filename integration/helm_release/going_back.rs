//! Helm carries on after an App was deleted with `--orphan`.

use serde_json::json;

use super::fixture::{Helm, deploy, orphan, release_secrets, spec, values};
use crate::cli::user::User;
use crate::harness::Test;

/// With `noopDelete` the hub does not touch the target, so the stored release alone must be enough.
fn carries_on_from_the_stored_release(major: u8) {
    let t = Test::start();
    let helm = Helm::new(&t, &t.target, major);
    helm.run("install web chart --set=value=first");
    let mut spec = spec("{value: second, old: true, image: 'web:2'}", "{}");
    spec["noopDelete"] = true.into();
    t.app("web", spec);
    t.ready("web");
    t.uninstall("web");

    helm.run("upgrade web chart --set=value=third,image=web:3");
    assert_eq!(t.target.get("ConfigMap", "main")["data"], json!({"value": "third", "release": "false true 3"}));
    assert_eq!(t.target.find("ConfigMap", "dropped"), None);
    // Helm 3 cannot roll back to an object that it has kept, whoever wrote the revision.
    t.target.delete("ConfigMap", "kept");
    helm.run("rollback web 2");
    assert_eq!(values(&t.target, ["main", "pre-rollback"]), ["second", "2"]);
    helm.run("rollback web 1");
    assert_eq!(values(&t.target, ["main"]), ["first"]);
    helm.run("uninstall web");
    assert!(t.target.find("Deployment", "web").is_none() && release_secrets(&t.target).is_empty());
}

#[test]
fn helm_3_carries_on_from_the_stored_release() {
    carries_on_from_the_stored_release(3);
}

#[test]
fn helm_4_carries_on_from_the_stored_release() {
    carries_on_from_the_stored_release(4);
}

#[test]
fn helm_4_installs_over_an_orphaned_app_that_stored_no_release_and_the_app_can_return() {
    let t = Test::start();
    let helm = Helm::new(&t, &t.target, 4);
    deploy(&t, "{value: first, old: true}", "{}");
    let uid = t.target.get("ConfigMap", "main")["metadata"]["uid"].take();

    // An App that returns before Helm has run has its fields again.
    orphan(&t);
    deploy(&t, "value: second", "{}");
    assert_eq!(t.target.get("ConfigMap", "main")["data"], json!({"value": "second", "release": "false true 2"}));

    orphan(&t);
    helm.run("upgrade --install web chart --set=value=third,image=web:3,old=true");
    assert_eq!(t.target.holds("main", "third")["metadata"]["uid"], uid);

    // One that returns later upgrades Helm's release, although its own inputs have not changed.
    deploy(&t, "value: second", "{}");
    assert_eq!(t.target.get("ConfigMap", "main")["data"], json!({"value": "second", "release": "false true 3"}));
    assert_eq!((t.target.find("ConfigMap", "dropped"), helm.history()), (None, "1 superseded, 3 deployed".into()));
}

#[test]
fn helm_4_applies_server_side_after_an_app_set_is_orphaned() {
    let t = Test::start();
    let helm = Helm::new(&t, &t.target, 4);
    helm.run("install web chart");
    t.register("target", &t.target, "env: prod");
    let clusters = json!([{"secretSelector": {"matchLabels": {"env": "prod"}}}]);
    let spec = json!({"clusters": clusters, "template": {"spec": spec("value: second", "{}")}});
    t.hub.apply(
        json!({"apiVersion": "hubcap.dev/v1alpha1", "kind": "AppSet", "metadata": {"name": "web"}, "spec": spec}),
    );
    t.hub.ready("AppSet", "web");
    User::of(&t).ok("delete appset/web --orphan --yes");
    helm.run("upgrade web chart --set=value=third,image=web:3 --server-side=true");
    assert_eq!(values(&t.target, ["main", "pre-install", "pre-upgrade"]), ["third", "1", "3"]);
    assert_eq!(helm.history(), "1 superseded, 2 superseded, 3 deployed");
}
