//! Tests that the removal limit covers the Apps and AppSets of a definition's instances together.

use hubcap::api::keys::{HUB_NAMESPACE_ANNOTATION, INSTANCE_EDIT_ANNOTATION};
use serde_json::{Value, json};

use super::shop::*;
use crate::{
    cli::user::User,
    deploy::objects::{stream, workload},
    harness::{GitRepo, Kube, Test, condition, config_map, text},
};

/// Two more than the limit allows.
const INSTANCES: [&str; 7] = ["a", "b", "c", "d", "e", "f", "g"];

/// The ConfigMaps `INSTANCE-0`, `INSTANCE-1` and so on.
fn maps(count: usize, value: &str) -> String {
    stream((0..count).map(|index| config_map(&format!("${{{{ instance.name }}}}-{index}"), value)))
}

/// A definition that deploys one folder of `repo`. Its Apps find a new commit only when they are told to sync.
fn from_git(repo: &GitRepo, folder: &str) -> Value {
    let fetch = json!([{"git": {"url": repo.url(), "ref": "origin/main", "subPath": folder}}]);
    definition(json!({"template": {"spec": {"fetch": fetch, "syncPeriod": "1h"}}}))
}

#[track_caller]
fn apply_instances(t: &Test, names: &[&str], spec: &str) {
    names.iter().for_each(|name| drop(t.hub.apply(shop(name, spec))));
    names.iter().for_each(|name| drop(t.hub.ready(SHOP, name)));
}

/// How many instances have their ConfigMap with this index in `location`.
fn count(location: &Kube, index: usize) -> usize {
    INSTANCES.iter().filter(|name| location.find("ConfigMap", &format!("{name}-{index}")).is_some()).count()
}

/// Waits until the definition holds a removal with `words` in the message, and returns the token.
#[track_caller]
fn held(t: &Test, words: &str) -> String {
    let found =
        t.hub.wait(DEFINITION, "$ID", |found| text(&condition(found, "RemovalHeld")["message"]).contains(words));
    text(&found["status"]["pendingApproval"]).into()
}

#[test]
fn a_wrong_sub_path_is_held_until_it_is_corrected_or_approved() {
    let t = Test::start();
    let (repo, user) = (GitRepo::serve(), User::of(&t));
    repo.commit(&[("right/all.yaml", &maps(6, "right")), ("wrong/one.yaml", &maps(1, "wrong"))]);
    define(&t, from_git(&repo, "right"));
    apply_instances(&t, &INSTANCES, "{}");

    user.write("wrong.yaml", from_git(&repo, "wrong"));
    user.run("diff -f wrong.yaml").exits(1).has(&["the removals in 7 instances would wait for approval"]);
    t.hub.apply(from_git(&repo, "wrong"));
    let token = held(&t, "7 instances would prune 5 of 6 objects");
    user.ok("status").has(&[&format!("approve appdefinition/{}", t.id)]);
    for name in INSTANCES {
        fails(&t.hub, SHOP, name, "RemovalHeld", &format!("hubcap approve appdefinition/{}", t.id));
        t.target.holds(&format!("{name}-0"), "wrong");
    }
    t.controller.start();
    INSTANCES.iter().for_each(|name| drop(t.hub.synced("App", &format!("{name}-shop"))));
    assert_eq!((held(&t, "7 instances"), count(&t.target, 5)), (token.clone(), 7));

    user.write("right.yaml", from_git(&repo, "right"));
    user.ok("deploy -f right.yaml").omits(&["approve"]);
    apply_instances(&t, &INSTANCES, "{}");
    assert_eq!(count(&t.target, 5), 7);

    // Neither an old token nor a tenant's edit releases a hold. A deletion, or the approval of one App, takes only that.
    t.hub.apply(from_git(&repo, "wrong"));
    assert_ne!(held(&t, "7 instances"), token);
    t.hub.reason(SHOP, "a", "RemovalHeld");
    t.hub.apply(shop("a", "host: edited"));
    t.hub.reason(SHOP, "a", "RemovalHeld");
    delete_instance(&t.hub, "g");
    t.hub.reason("App", "f-shop", "RemovalHeld");
    user.ok("approve app/f-shop --yes");
    let token = held(&t, "5 instances");
    assert_eq!(count(&t.target, 5), 5);

    user.ok(&format!("approve appdefinition/{} --token {token} --yes", t.id)).has(&["removal approved"]);
    INSTANCES[..6].iter().for_each(|name| drop(t.hub.ready(SHOP, name)));
    assert_eq!((count(&t.target, 0), count(&t.target, 5)), (6, 0));
}

#[test]
fn a_commit_that_the_apps_find_one_by_one_is_judged_as_a_whole_and_so_is_its_revert() {
    let (t, repo) = (Test::start(), GitRepo::serve());
    repo.commit(&[("app/all.yaml", &maps(6, "1"))]);
    define(&t, from_git(&repo, "app"));
    apply_instances(&t, &INSTANCES, "{}");
    let sync = |names: &[&str]| names.iter().for_each(|name| drop(t.hub.synced("App", &format!("{name}-shop"))));

    repo.commit(&[("app/all.yaml", &maps(1, "2"))]);
    sync(&INSTANCES[..2]);
    fails(&t.hub, SHOP, "b", "Progressing", "its AppDefinition has yet to decide");
    sync(&INSTANCES[2..]);
    held(&t, "7 instances");

    repo.commit(&[("app/all.yaml", &maps(6, "3"))]);
    sync(&INSTANCES[..5]);
    held(&t, "2 instances");
    sync(&INSTANCES[5..]);
    t.hub.ready(DEFINITION, "$ID");
    INSTANCES.iter().for_each(|name| drop(t.target.holds(&format!("{name}-5"), "3")));
    assert!(t.target.writes().iter().all(|write| write.verb != "delete"));
}

#[test]
fn five_instances_move_by_themselves_and_a_tenants_own_edit_is_never_held() {
    let t = Test::start();
    let in_namespace = |suffix: &str| {
        let cluster = json!({"namespace": format!("${{{{ values.?namespace.orValue('$ID-{suffix}') }}}}")});
        definition(json!({"template": {"spec": {"cluster": cluster, "fetch": inline(maps(1, "1"))}}}))
    };
    let [first, second, third, own] = ["1", "2", "3", "own"].map(|suffix| t.target.within(&format!("$ID-{suffix}")));
    define(&t, in_namespace("1"));
    apply_instances(&t, &INSTANCES, "{}");
    apply_instances(&t, &INSTANCES[5..], "namespace: $ID-own");

    t.hub.apply(in_namespace("2"));
    INSTANCES.iter().for_each(|name| first.gone("ConfigMap", &format!("{name}-0")));
    apply_instances(&t, &INSTANCES[..5], "{}");

    // The five have used up the limit. A tenant is not bound by it, and a restart does not forget it.
    apply_instances(&t, &["f"], "{}");
    t.controller.start();
    t.hub.apply(in_namespace("3"));
    held(&t, "6 instances would uninstall from");
    apply_instances(&t, &["g"], "{}");
    assert_eq!([&second, &third, &own].map(|location| count(location, 0)), [6, 7, 0]);
}

#[test]
fn an_app_whose_definition_this_hub_no_longer_serves_does_not_wait_for_it() {
    let (t, repo) = (Test::start(), GitRepo::serve());
    repo.commit(&[("app/all.yaml", &maps(6, "1"))]);
    define(&t, from_git(&repo, "app"));
    create_instance(&t.hub, "a", "{}");
    t.hub.patch(DEFINITION, "$ID", json!({"metadata": {"annotations": {HUB_NAMESPACE_ANNOTATION: "$ID-other"}}}));
    repo.commit(&[("app/all.yaml", &maps(1, "2"))]);
    t.hub.synced("App", "a-shop");
    t.target.gone("ConfigMap", "a-5");
}

/// A definition whose instances each have an AppSet with one target, in the namespace `$ID-SUFFIX`.
fn sets_in(suffix: &str, maps: String) -> Value {
    let (clusters, names) = (json!([{"secretRef": {"name": "target"}}]), [format!("$ID-{suffix}")]);
    let template = json!({"spec": {"fetch": inline(maps)}});
    definition_of("AppSet", json!({"clusters": clusters, "namespaces": {"names": names}, "template": template}))
}

#[test]
fn the_prunes_and_deselections_of_the_instances_app_sets_are_held_together() {
    let t = Test::start();
    let (first, user) = (t.target.within("$ID-1"), User::of(&t));
    define(&t, sets_in("1", maps(6, "1")));
    apply_instances(&t, &INSTANCES, "{}");

    t.hub.apply(sets_in("1", maps(1, "2")));
    held(&t, "7 instances would prune 5 of 6 objects");
    INSTANCES.iter().for_each(|name| drop(fails(&t.hub, SHOP, name, "RemovalHeld", "hubcap approve appdefinition/")));
    user.ok("approve appset/g-shop --yes");
    first.gone("ConfigMap", "g-5");
    held(&t, "6 instances");
    assert_eq!(count(&first, 5), 6);
    t.hub.apply(sets_in("1", maps(6, "3")));
    INSTANCES.iter().for_each(|name| drop(first.holds(&format!("{name}-5"), "3")));
    t.hub.ready(DEFINITION, "$ID");

    user.write("moved.yaml", sets_in("2", maps(6, "3")));
    user.run("deploy -f moved.yaml").has(&["uninstalls it from", "an AppDefinition allows 5 in ten minutes"]);
    t.hub.apply(sets_in("2", maps(6, "3")));
    let token = held(&t, "7 instances would uninstall from targets");
    assert_eq!(count(&first, 0), 7);
    user.ok(&format!("approve appdefinition/{} --token {token} --yes", t.id));
    INSTANCES.iter().for_each(|name| first.gone("ConfigMap", &format!("{name}-0")));
}

#[test]
fn a_change_of_kind_is_held_unless_the_same_objects_are_taken_over() {
    let t = Test::start();
    let (first, user) = (t.target.within("$ID-1"), User::of(&t));
    let apps_in = |suffix: &str| {
        let spec = json!({"cluster": {"namespace": format!("$ID-{suffix}")}, "fetch": inline(maps(1, "1"))});
        definition(json!({"template": {"spec": spec}}))
    };
    let gone = |kind: &str| INSTANCES.iter().for_each(|name| t.hub.gone(kind, &format!("{name}-shop")));
    define(&t, sets_in("1", maps(1, "1")));
    apply_instances(&t, &INSTANCES, "{}");
    let deployed = uid(&first, "ConfigMap", "a-0");
    t.hub.apply(apps_in("1"));
    gone("AppSet");
    apply_instances(&t, &INSTANCES, "{}");

    t.hub.apply(sets_in("2", maps(1, "1")));
    let token = held(&t, "7 instances would uninstall a former App");
    fails(&t.hub, SHOP, "a", "RemovalHeld", "after a change of kind");
    assert_eq!((count(&first, 0), uid(&first, "ConfigMap", "a-0")), (7, deployed));
    user.ok(&format!("approve appdefinition/{} --token {token} --yes", t.id));
    gone("App");
    assert_eq!((count(&first, 0), count(&t.target.within("$ID-2"), 0)), (0, 7));
}

#[test]
fn an_edit_of_an_instance_ends_once_it_is_applied_though_the_app_never_gets_ready() {
    let t = Test::start();
    let fetch = inline(workload("Deployment", "${{ values.host }}", json!({"name": "web", "image": "web"})));
    define(&t, definition(json!({"template": {"spec": {"fetch": fetch, "wait": "${{ values.host == 'edited' }}"}}})));
    create_instance(&t.hub, "a", "{}");
    t.hub.apply(shop("a", "host: edited"));
    t.target.present("Deployment", "edited");
    t.hub.wait("App", "a-shop", |app| app["metadata"]["annotations"][INSTANCE_EDIT_ANNOTATION].is_null());
    fails(&t.hub, "App", "a-shop", "Progressing", "Deployment");
}
