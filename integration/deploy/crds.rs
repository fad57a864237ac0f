//! Writes of a CRD that would drop what stored resources use, and the CRDs of a chart's `crds/`.

use serde_json::{Value, json};

use super::{checks::*, objects::*};
use crate::cli::user::User;
use crate::harness::{Kube, Test, condition, config_map, items, text, until};

/// The Widget CRD, whose spec has these fields. `level` has a default.
pub fn crd(fields: &str) -> Value {
    let schema =
        |name| if name == "level" { json!({"type": "integer", "default": 1}) } else { json!({"type": "string"}) };
    let properties = Value::from_iter(fields.split(' ').map(|name| (name, schema(name))));
    let mut crd = widget_crd();
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": {"spec": {"type": "object", "properties": properties}}});
    crd
}

/// The fields of the live CRD, in the form that [`crd`] takes.
pub fn fields(cluster: &Kube) -> String {
    let crd = cluster.get(CRD, WIDGET_CRD);
    let properties = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"];
    let mut names = Vec::from_iter(properties.as_object().unwrap().keys().map(String::as_str));
    names.sort_unstable();
    names.join(" ")
}

/// Stores a Widget that has only this field. The server takes a moment to use a new schema.
pub fn store(cluster: &Kube, name: &str, field: &str) {
    let widget = with(object("$ID.example.com/v1", "Widget", name), json!({"spec": {field: "hunter2"}}));
    until("the Widget to be stored", || cluster.try_apply(&widget));
}

/// An App's spec for an inline chart with `in_crds` in its `crds/`.
fn chart(in_crds: &Value, templates: &[Value]) -> Value {
    let files = json!({
        "Chart.yaml": "{apiVersion: v2, name: web, version: 1.0.0}",
        "crds/widget.yaml": in_crds.to_string(),
        "templates/all.yaml": stream(templates.to_vec()),
    });
    json!({"fetch": [{"inline": {"paths": files}}], "template": [{"helmTemplate": {}}]})
}

fn hook(object: Value) -> Value {
    annotated(object, "helm.sh/hook", "pre-install,pre-upgrade")
}

/// Waits for a warning of the App or AppSet that has `words`.
#[track_caller]
fn warns(t: &Test, kind: &str, name: &str, words: &str) {
    t.hub.wait(kind, name, |found| items(&found["status"]["warnings"]).iter().any(|it| text(it).contains(words)));
}

#[test]
fn an_upgrade_that_drops_a_field_in_use_waits_for_approval_and_applies_nothing() {
    let t = Test::start();
    let deploy = |fields: &str, value: &str| t.deploy("web", [crd(fields), config_map("web", value)]);
    let lists = || t.target.requests().iter().filter(|it| it.verb == "list" && it.resource == "widgets").count();
    deploy("a b level", "1");
    t.ready("web");
    // The Widget that uses the field is on the second page of a list.
    (0..101).for_each(|number| store(&t.target, &format!("a{number}"), "a"));
    store(&t.target, "last", "b");
    deploy("a b c level", "1");
    t.ready("web");
    assert_eq!(lists(), 0);
    deploy("a b", "1");
    t.ready("web");
    assert_eq!(fields(&t.target), "a b");

    deploy("a", "2");
    let held = says(&t, "web", "RemovalHeld", &["widgets.$ID.example.com: spec.b (used by $ID/last)"]);
    assert!(!held["status"].to_string().contains("hunter2") && held["status"]["revision"] == 3, "{held}");
    t.target.delete("ConfigMap", "web");
    t.target.holds("web", "1");
    assert_eq!(t.target.get(WIDGET, "last")["spec"]["b"], "hunter2");
    User::of(&t).ok("approve app/web --yes").has(&["change of CRDs approved"]);
    t.target.holds("web", "2");
    assert_eq!(fields(&t.target), "a");

    // The approval is still in the annotation, and does not cover the same change at a later time.
    deploy("a b", "3");
    t.ready("web");
    store(&t.target, "last", "b");
    deploy("a", "4");
    t.reason("web", "RemovalHeld");
    t.target.delete(WIDGET, "last");
    t.target.holds("web", "4");
}

#[test]
fn a_field_that_comes_into_use_during_a_deploy_holds_the_write() {
    let t = Test::start();
    let deploy = |templates: &[Value]| t.app("web", chart(&config_map("other", "1"), templates));
    deploy(&[crd("a b")]);
    t.ready("web");
    deploy(&[crd("a"), hook(job("migrate", "a"))]);
    t.target.present("Job", "migrate");
    store(&t.target, "late", "b");
    finish(&t.target, "migrate", true);
    let token = says(&t, "web", "RemovalHeld", &["spec.b (used by $ID/late)"])["status"]["pendingApproval"].take();
    assert_eq!(fields(&t.target), "a b");
    t.hub.patch("App", "web", json!({"metadata": {"annotations": {"hubcap.dev/approve": token}}}));
    t.ready("web");
    assert_eq!(fields(&t.target), "a");
}

#[test]
fn a_rollback_keeps_a_newer_crd_that_resources_need() {
    let t = Test::start();
    let deploy = |crd: &Value, objects: &[Value]| {
        t.app("web", with(chart(crd, objects), "rollback: {onFailure: true, history: 5}"));
    };
    deploy(&crd("a"), &[config_map("web", "1")]);
    t.ready("web");
    deploy(&crd("a b"), &[config_map("web", "2"), job("migrate", "a")]);
    t.target.holds("web", "2");
    store(&t.target, "user", "b");
    finish(&t.target, "migrate", false);
    says(&t, "web", "RolledBack", &["revision 1 is deployed instead"]);
    warns(&t, "App", "web", "is left as it is, since the App's copy lacks spec.b");
    t.target.holds("web", "1");
    assert_no_writes(&t, || t.controller.start());
    assert_eq!(t.target.get(WIDGET, "user")["spec"]["b"], "hunter2");

    let mut two_versions = crd("a b");
    let version = two_versions["spec"]["versions"][0].clone();
    two_versions["spec"]["versions"] = json!([with(version.clone(), "storage: false"), with(version, "name: v2")]);
    deploy(&two_versions, &[config_map("web", "3")]);
    t.ready("web");
    t.target.delete(WIDGET, "user");
    t.hub.patch("App", "web", "spec: {rollback: {to: 1}}");
    t.ready("web");
    warns(&t, "App", "web", "status.storedVersions");
    t.target.holds("web", "1");

    t.uninstall("web");
    assert_stays(&t.target, CRD, WIDGET_CRD);
}

#[test]
fn drift_is_corrected_only_if_that_drops_nothing_in_use() {
    let t = Test::start();
    t.deploy("web", crd("a"));
    t.ready("web");
    let edit = || t.target.patch(CRD, WIDGET_CRD, json!({"spec": crd("a b")["spec"]}));
    edit();
    t.hub.event("App", "web", "DriftCorrected");
    assert_eq!(fields(&t.target), "a");

    t.controller.kill();
    edit();
    store(&t.target, "user", "b");
    t.controller.start();
    warns(&t, "App", "web", "lacks spec.b");
    t.deploy("web", [crd("a"), config_map("web", "1")]);
    t.ready("web");
    assert_eq!(t.target.get(WIDGET, "user")["spec"]["b"], "hunter2");
}

#[test]
fn a_crd_that_another_has_installed_is_left_alone_by_a_charts_copy_and_never_deleted() {
    let t = Test::start();
    t.target.apply(crd("a b"));
    let deploy = |fields: &str| {
        // A later step does not hide where the CRD comes from.
        let steps = json!({"template": [{"helmTemplate": {}}, {"kustomize": {}}]});
        t.app("web", with(chart(&crd(fields), &[config_map("web", fields)]), steps));
        t.ready("web");
    };
    for copy in ["a", "a b c"] {
        deploy(copy);
        warns(&t, "App", "web", "something else has written it");
    }
    t.uninstall("web");
    assert_eq!((fields(&t.target).as_str(), owner_count(&t.target.get(CRD, WIDGET_CRD))), ("a b", 0));

    // An equal copy is taken over, as after `helm install`, and upgraded from then on.
    deploy("a b");
    deploy("a b c");
    assert_eq!(fields(&t.target), "a b c");
    let description = "/spec/versions/0/schema/openAPIV3Schema/description";
    t.target.patch(CRD, WIDGET_CRD, json!([{"op": "add", "path": description, "value": "newer"}]));
    warns(&t, "App", "web", "something else has written it");
    deploy("a b c d");
    assert_eq!(fields(&t.target), "a b c d");
    t.app("older", chart(&crd("a"), &[]));
    t.ready("older");
    ["older", "web"].into_iter().for_each(|app| t.uninstall(app));
    assert_stays(&t.target, CRD, WIDGET_CRD);
    deploy("a b c d e");
    assert_eq!(fields(&t.target), "a b c d e");
}

#[test]
fn without_the_right_to_list_an_upgrade_warns_and_a_rollback_keeps_the_crd() {
    let t = Test::start();
    t.register_kubeconfig("target", &t.target.unprivileged_kubeconfig("$ID-limited"), "{}");
    grant(&t.target, "$ID-limited", "[{apiGroups: ['', $ID.example.com], resources: ['*'], verbs: ['*']}]");
    let rbac = |kind| object("rbac.authorization.k8s.io/v1", kind, "$ID");
    t.target.apply(with(
        rbac("ClusterRole"),
        "rules: [{apiGroups: [apiextensions.k8s.io], resources: ['*'], verbs: ['*']}]",
    ));
    let binding = "{roleRef: {kind: ClusterRole, name: $ID}, subjects: [{kind: User, name: $ID-limited}]}";
    t.target.apply(with(rbac("ClusterRoleBinding"), binding));
    for copy in ["a b", "a c"] {
        t.deploy("web", crd(copy));
        t.ready("web");
    }
    warns(&t, "App", "web", "loses spec.b; the App may not list");
    t.hub.patch("App", "web", "spec: {rollback: {to: 1}}");
    warns(&t, "App", "web", "lacks spec.c, and its resources cannot be listed");
    assert_eq!(fields(&t.target), "a c");
}

#[test]
fn one_approval_releases_an_app_sets_targets_and_its_rollback_keeps_the_newer_crd() {
    let (t, clusters) = (Test::start(), "[{secretSelector: {matchLabels: {env: prod}}}]");
    let user = User::of(&t);
    t.register("a", &t.target, "{env: prod}");
    t.register("b", &t.other, "{env: prod}");
    let spec = json!({"clusters": yaml(clusters), "rollout": {"stages": [{"name": "all", "maxConcurrent": 1}]}});
    let deploy = |fields: &str| t.app_set("web", [crd(fields), config_map("web", fields)], &spec);
    deploy("a b");
    t.hub.ready("AppSet", "web");
    [&t.target, &t.other].into_iter().for_each(|cluster| store(cluster, "user", "b"));

    deploy("a c");
    user.run("watch appset/web").exits(3).has(&["1 targets would drop", "spec.b", "To approve"]);
    assert_eq!([&t.target, &t.other].map(fields), ["a b"; 2]);
    user.ok("approve appset/web --yes");
    assert_eq!([&t.target, &t.other].map(fields), ["a c"; 2]);

    store(&t.other, "new", "c");
    t.hub.patch("AppSet", "web", "spec: {rollback: {to: 1}}");
    [&t.target, &t.other].into_iter().for_each(|cluster| drop(cluster.holds("web", "a b")));
    assert!(condition(&t.hub.ready("AppSet", "web"), "RemovalHeld").is_null());
    warns(&t, "AppSet", "web", "lacks spec.c");
    assert_eq!([&t.target, &t.other].map(fields), ["a b", "a c"]);
}

#[test]
fn siblings_that_share_a_crd_all_wait_and_go_ahead_together() {
    let t = Test::start();
    let spec = "{clusters: [{secretRef: {name: target}}], namespaces: {names: [$ID-a, $ID-b, $ID-c]}}";
    let deploy = |fields: &str| t.app_set("web", [crd(fields), config_map("web", fields)], spec);
    let value = |name: &str| t.target.within(name).get("ConfigMap", "web")["data"]["value"].take();
    deploy("a b");
    t.hub.ready("AppSet", "web");
    store(&t.target, "user", "b");
    deploy("a");
    t.hub.wait("AppSet", "web", |set| text(&condition(set, "RemovalHeld")["message"]).contains("3 targets would drop"));
    // Each App now judges the CRD with the records that its held siblings have stored.
    t.hub.synced("AppSet", "web");
    assert_eq!(["$ID-a", "$ID-b", "$ID-c"].map(value), ["a b"; 3]);
    User::of(&t).ok("approve appset/web --yes");
    assert_eq!(["$ID-a", "$ID-b", "$ID-c"].map(value), ["a"; 3]);
}

#[test]
fn diff_and_a_local_deploy_name_what_a_crd_hook_would_drop() {
    let t = Test::prepare();
    let app = |fields: &str| {
        let mut spec = chart(&config_map("other", "1"), &[hook(crd(fields)), config_map("web", fields)]);
        spec["cluster"] = json!({"kubeconfigSecretRef": {"name": "target"}});
        with(object("hubcap.dev/v1alpha1", "App", "web"), json!({"spec": spec}))
    };
    let (local, on_hub) = (User::with(&t, "local", &t.target.kubeconfig("local-$ID")), User::of(&t));
    local.write("app.yaml", app("a b"));
    local.ok("deploy --local -f app.yaml");
    store(&t.target, "user", "b");

    [&local, &on_hub].into_iter().for_each(|user| user.write("app.yaml", app("a")));
    on_hub.run("diff -f app.yaml").exits(1).has(&["it waits for approval", "spec.b"]);
    let held = local.run("deploy --local -f app.yaml --yes").exits(3).has(&["spec.b"]).omits(&["hunter2"]);
    assert_eq!((fields(&t.target).as_str(), text(&t.target.get("ConfigMap", "web")["data"]["value"])), ("a b", "a b"));
    let token = held.err.split_whitespace().find(|word| word.starts_with("crd-")).unwrap();
    local.ok(&format!("deploy --local -f app.yaml --approve {token}"));
    assert_eq!(fields(&t.target), "a");
}
