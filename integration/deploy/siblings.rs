//! Objects that several Apps of one AppSet render.

use serde_json::{Value, json};

use super::{checks::*, objects::*};
use crate::harness::{Test, config_map, eventually, text};

fn start() -> Test {
    let t = Test::start();
    for name in ["$ID-a", "$ID-b", "$ID-c"] {
        t.target.create_namespace(name);
    }
    t
}

fn spread(t: &Test, namespaces: &[&str], objects: impl IntoIterator<Item = Value>) {
    let names: Vec<_> = namespaces.iter().map(|name| format!("$ID-{name}")).collect();
    t.app_set(
        "web",
        stream(objects),
        json!({"clusters": [{"secretRef": {"name": "target"}}], "namespaces": {"names": names}}),
    );
}

fn chart(verb: &str, size: u32) -> [Value; 3] {
    [annotated(widget_crd(), "version", verb), cluster_role("$ID", verb), widget("w", size)]
}

fn app_in(t: &Test, namespace: &str) -> String {
    text(&t.hub.list("App", &format!("hubcap.dev/namespace=$ID-{namespace}"))[0]["metadata"]["name"]).to_owned()
}

fn verb(t: &Test) -> Value {
    t.target.get("ClusterRole", "$ID")["rules"][0]["verbs"][0].clone()
}

#[test]
fn siblings_upgrade_shared_objects_which_go_only_with_the_last_of_them() {
    let t = start();
    let uids = || [uid(&t.target, CRD, WIDGET_CRD), uid(&t.target, "ClusterRole", "$ID")];
    spread(&t, &["a", "b", "c"], chart("get", 1));
    t.hub.ready("AppSet", "web");
    let before = uids();
    spread(&t, &["a", "b", "c"], chart("list", 2));
    assert_eq!(t.hub.ready("AppSet", "web")["status"]["ready"], 3);
    assert_eq!(verb(&t), "list");
    assert_no_writes(&t, || t.controller.start());

    spread(&t, &["b", "c"], chart("list", 2));
    eventually("one App to go", || t.hub.list("App", "hubcap.dev/appset").len(), |count| *count == 2);
    assert_eq!(["a", "b"].map(|name| t.target.within(&format!("$ID-{name}")).list(WIDGET, "").len()), [0, 1]);
    assert_eq!(uids(), before);
    t.target.patch("ClusterRole", "$ID", "rules: null");
    eventually("the repair", || verb(&t), |verb| verb == "list");

    spread(&t, &["b", "c"], [config_map("web", "1")]);
    t.hub.ready("AppSet", "web");
    assert_eq!((t.target.find(CRD, WIDGET_CRD), t.target.find("ClusterRole", "$ID")), (None, None));
}

#[test]
fn siblings_that_are_deleted_at_once_leave_nothing() {
    let t = start();
    spread(&t, &["a", "b", "c"], chart("get", 1));
    t.hub.ready("AppSet", "web");
    t.hub.delete("AppSet", "web");
    t.hub.gone("AppSet", "web");
    assert_eq!((t.target.find(CRD, WIDGET_CRD), t.target.find("ClusterRole", "$ID")), (None, None));
}

#[test]
fn shared_objects_outlast_a_sibling_whose_resource_is_slow_to_go() {
    let t = start();
    spread(&t, &["a", "b"], chart("get", 1));
    t.hub.ready("AppSet", "web");
    let (slow, location) = (app_in(&t, "a"), t.target.within("$ID-a"));
    hold(&location, WIDGET, "w", true);
    spread(&t, &["b"], chart("get", 1));
    says(&t, &slow, "Deleting", &["example.com/hold"]);
    let quick = app_in(&t, "b");
    t.hub.delete("AppSet", "web");
    t.hub.gone("App", &quick);
    assert_stays(&t.target, "ClusterRole", "$ID");

    hold(&location, WIDGET, "w", false);
    t.hub.gone("AppSet", "web");
    assert_eq!((t.target.find(CRD, WIDGET_CRD), t.target.find("ClusterRole", "$ID")), (None, None));
}

#[test]
fn the_newest_revision_wins_over_a_sibling_that_lags() {
    let t = start();
    let source = |verb| [cluster_role("$ID", verb), config_map("web", "1")];
    spread(&t, &["a", "b"], source("get"));
    t.hub.ready("AppSet", "web");
    let lagging = app_in(&t, "a");
    t.hub.patch("App", &lagging, "spec: {paused: true}");
    t.reason(&lagging, "Paused");
    spread(&t, &["a", "b"], source("list"));
    eventually("the upgrade", || verb(&t), |verb| verb == "list");
    let version = t.target.get("ClusterRole", "$ID")["metadata"]["resourceVersion"].clone();
    t.hub.patch("App", &lagging, "spec: {paused: false}");
    t.ready(&lagging);
    assert_eq!(t.target.get("ClusterRole", "$ID")["metadata"]["resourceVersion"], version);
}

#[test]
fn differing_renders_of_one_revision_are_an_error_and_no_fight() {
    let t = start();
    spread(&t, &["a", "b", "c"], [cluster_role("$ID", "${{ ns.name }}")]);
    let set = t.hub.wait("AppSet", "web", |set| set["status"]["failed"] == 2 && set["status"]["ready"] == 1);
    let loser = text(&set["status"]["failures"][0]["app"]);
    says(&t, loser, "OwnershipConflict", &["ClusterRole $ID", "differently", text(&verb(&t))]);
    assert_no_writes(&t, || ());
    spread(&t, &["a", "b", "c"], [cluster_role("$ID", "get")]);
    t.hub.ready("AppSet", "web");
    assert_eq!(verb(&t), "get");
}

#[test]
fn a_shared_object_is_written_once_for_all_siblings() {
    let t = start();
    let writes = || {
        t.all_reconciled();
        let writes = t.target.writes();
        ["customresourcedefinitions", "clusterroles"].map(|kind| writes.iter().filter(|it| it.resource == kind).count())
    };
    spread(&t, &["a", "b"], chart("get", 1));
    t.hub.ready("AppSet", "web");
    assert_eq!(writes(), [1, 1]);
    spread(&t, &["a", "b", "c"], chart("get", 1));
    t.hub.wait("AppSet", "web", |set| set["status"]["ready"] == 3);
    assert_eq!(writes(), [1, 1]);
    spread(&t, &["a", "b", "c"], chart("list", 1));
    t.hub.ready("AppSet", "web");
    assert_eq!(writes(), [2, 2]);
    t.target.patch("ClusterRole", "$ID", "rules: null");
    eventually("the repair", || verb(&t), |verb| verb == "list");
    assert_eq!(writes(), [2, 3]);
}

#[test]
fn a_new_sibling_writes_a_shared_object_that_has_drifted_since() {
    let t = start();
    spread(&t, &["a"], [cluster_role("$ID", "get")]);
    t.hub.ready("AppSet", "web");
    t.hub.patch("AppSet", "web", "spec: {template: {spec: {drift: {mode: Ignore}}}}");
    t.hub.ready("AppSet", "web");
    assert_edit_is_left_alone(&t, || t.target.patch("ClusterRole", "$ID", "rules: null"));
    t.hub.patch("AppSet", "web", "spec: {namespaces: {names: [$ID-a, $ID-b]}}");
    t.hub.wait("AppSet", "web", |set| set["status"]["ready"] == 2);
    assert_eq!(verb(&t), "get");
}
