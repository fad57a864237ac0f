//! The current build, started on what [`super::capture`] has saved.

use hubcap::api::keys::{RECORD_LABEL, STATE_LABEL};
use serde_json::Value;

use super::fixture::{CHARTS_NAMESPACE, NAMESPACE, prepare, restore, serve_repository, targets, written};
use crate::{
    appset::sets::{approve, name, rollout, token},
    harness::{Test, eventually, items},
    secretset::sets as copies,
};

fn is_index(object: &Value) -> bool {
    object["metadata"]["labels"][RECORD_LABEL] == object["metadata"]["name"]
}

fn on_targets(t: &Test) -> Vec<Value> {
    targets(t).iter().flat_map(|(_, target)| written(target)).collect()
}

/// The stored status says that all is well, so only an answer to a new request shows that the hub has looked.
fn await_reconciles(t: &Test) {
    for app in t.hub.list("App", "") {
        t.hub.synced("App", name(&app));
        t.ready(name(&app));
    }
    t.all_reconciled();
}

/// Starts the hub, and waits for `settle`. Fails if the hub has written an object, run a hook or replaced an App. A
/// record's index may gain fields.
fn start_without_effect(t: &Test, settle: impl FnOnce()) {
    let apps = || Vec::from_iter(t.hub.list("App", "").iter().map(|app| app["metadata"]["uid"].clone()));
    let (stored_apps, (indexes, objects)): (_, (Vec<_>, Vec<_>)) =
        (apps(), on_targets(t).into_iter().partition(is_index));
    t.controller.start();
    settle();
    await_reconciles(t);
    assert_eq!(Vec::from_iter(on_targets(t).into_iter().filter(|object| !is_index(object))), objects);
    let mut writes = [t.target.writes(), t.other.writes()].concat();
    writes.retain(|write| write.verb != "patch" || indexes.iter().all(|index| name(index) != write.name));
    assert_eq!((writes, apps()), (Vec::new(), stored_apps));
}

#[test]
fn charts_and_kustomizations_that_2085e08_has_rolled_out_start_no_rollout() {
    let t = prepare(CHARTS_NAMESPACE);
    let _proxy = serve_repository(&t, "2085e08-charts");
    restore(&t, "2085e08-charts");
    let sets = ["chart", "overlay"];
    start_without_effect(&t, || {
        for set in sets {
            t.hub.synced("AppSet", set);
            t.hub.ready("AppSet", set);
        }
    });
    for status in sets.map(|set| t.hub.ready("AppSet", set)["status"].take()) {
        assert!(items(&status["history"]).len() == 1 && status["rollout"]["revision"] == 1, "{status}");
    }
}

#[test]
fn the_current_build_goes_on_from_what_2085e08_has_stored() {
    let t = prepare(NAMESPACE);
    restore(&t, "2085e08");
    let [stage, removal] = ["web", "agent"].map(|set| token(&t.hub.get("AppSet", set)));
    start_without_effect(&t, || {
        t.hub.reconciled(copies::SET, copies::NAME);
        copies::counts(&t, "{wanted: 2, synced: 2}");
    });

    // The stored tokens release the stage and the removal.
    assert_eq!(token(&rollout(&t, "{revision: 2, phase: AwaitingApproval}")), stage);
    t.other.holds("web", "1");
    approve(&t, "web", &stage);
    t.other.holds("web", "2");
    assert_eq!(token(&t.hub.reason("AppSet", "agent", "RemovalHeld")), removal);
    approve(&t, "agent", &removal);
    t.other.gone("ConfigMap", "agent");

    // Both specs render version 2, so version 1 can only come from a stored revision.
    t.hub.patch("App", "shop", "spec: {rollback: {to: 1}}");
    t.target.holds("shop", "1");
    t.hub.patch("AppSet", "web", "spec: {rollback: {to: 1}}");
    copies::source(&t, "two");
    for (_, target) in targets(&t) {
        target.holds("web", "1");
        copies::holds(target, "two");
    }
    t.hub.ready("AppSet", "web");
    let deployed = t.hub.list("App", "hubcap.dev/appset=web").into_iter().map(|app| app["status"]["revision"].clone());
    assert_eq!(Vec::from_iter(deployed), [1, 1], "the AppSet's targets go back to what they store");

    let sets = [("AppSet", "web"), ("AppSet", "agent"), (copies::SET, copies::NAME)];
    sets.iter().for_each(|(kind, name)| drop(t.hub.patch(kind, name, "spec: {removal: {limit: 100}}")));
    let all = || sets.into_iter().chain([("App", "shop"), ("App", "database")]);
    all().for_each(|(kind, name)| t.hub.delete(kind, name));
    all().for_each(|(kind, name)| t.hub.gone(kind, name));
    assert!(t.target.writes().iter().any(|write| write.name == "backup"), "the stored pre-delete hook runs");
    let claims = t.target.list("PersistentVolumeClaim", "");
    assert!(claims.len() == 1 && claims[0]["metadata"]["deletionTimestamp"].is_null(), "the claim stays");
    // As with Helm, a hook without a delete policy may stay.
    let is_left = |object: &&Value| !["PersistentVolumeClaim", "Pod"].iter().any(|kind| object["kind"] == *kind);
    let left = || Vec::from_iter(on_targets(&t).iter().filter(is_left).map(|object| name(object).to_owned()));
    eventually("the uninstalls", left, Vec::is_empty);
    let state = || [t.hub.list("Secret", STATE_LABEL), t.hub.list("ConfigMap", STATE_LABEL)].concat();
    eventually("the stored states, revisions and copies to go", state, Vec::is_empty);
}
