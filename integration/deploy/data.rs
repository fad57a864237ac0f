//! Data objects, and objects that were there before the App: what no prune, uninstall, move or replacement deletes.

use hubcap::api::keys::{DELETE_DATA_ANNOTATION, KEPT_ANNOTATION, PRUNE};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::objects::*;
use crate::{
    cli::user::User,
    harness::{Kube, Test, config_map, eventually, items, text},
    local::samples::resource,
};

const CLAIM: &str = "PersistentVolumeClaim";

/// A workload that reads the Secret `NAME-password`, with `spec` merged into its own.
fn database(kind: &str, name: &str, spec: Value) -> Value {
    let password = json!({"secretRef": {"name": format!("{name}-password")}});
    with(workload(kind, name, json!({"name": "db", "image": "db", "envFrom": [password]})), json!({"spec": spec}))
}

fn mounting(claim: &str) -> Value {
    json!({"template": {"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}}})
}

/// Creates `object` as a dependent of an existing one.
fn create_under(place: &Kube, owner: (&str, &str), object: Value) {
    let owner = place.get(owner.0, owner.1);
    let [uid, name] = ["uid", "name"].map(|field| &owner["metadata"][field]);
    let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid});
    place.apply(with(object, json!({"metadata": {"ownerReferences": [reference]}})));
}

fn is_alive(place: &Kube, kind: &str, name: &str) -> bool {
    place.find(kind, name).is_some_and(|found| found["metadata"]["deletionTimestamp"].is_null())
}

fn kept(t: &Test, app: &str, count: usize) -> Value {
    t.hub.wait("App", app, |app| items(&app["status"]["kept"]).len() == count)["status"].take()
}

#[test]
fn a_pruned_claim_stays_is_reported_and_is_taken_up_again_or_deleted_on_request() {
    let t = Test::start();
    let (user, names) = (User::of(&t), ["again", "annotated", "by-hand", "last"]);
    t.deploy("db", stream(names.map(claim).into_iter().chain([config_map("a", "1")])));
    t.ready("db");
    let before = uid(&t.target, CLAIM, "again");

    user.write(
        "app.yaml",
        resource("App", "db", config_map("a", "1"), "cluster: {kubeconfigSecretRef: {name: target}}"),
    );
    user.run("diff -f app.yaml").exits(1).says(&["orphan PersistentVolumeClaim", "it holds data", "set deleteData"]);
    t.deploy("db", config_map("a", "1"));
    let status = kept(&t, "db", 4);
    assert_eq!(status["kept"][0], format!("{CLAIM} {}/again (it holds data)", t.id));
    user.ok("status app/db").says(&["Ready", "kept PersistentVolumeClaim", "delete it with kubectl"]);
    let writes = t.target.writes().len();
    t.controller.start();
    t.hub.reconciled("App", "db");
    assert_eq!((kept(&t, "db", 4)["kept"].clone(), t.target.writes().len()), (status["kept"].clone(), writes));

    t.target.delete(CLAIM, "by-hand");
    t.target.patch(CLAIM, "annotated", json!({"metadata": {"annotations": {PRUNE: "enabled"}}}));
    t.target.gone(CLAIM, "annotated");
    t.deploy("db", [config_map("a", "1"), claim("again")]);
    kept(&t, "db", 1);
    t.ready("db");
    let again = t.target.get(CLAIM, "again")["metadata"].take();
    assert_eq!((text(&again["uid"]), &again["annotations"][KEPT_ANNOTATION]), (before.as_str(), &Value::Null));

    t.deploy_with("db", [config_map("a", "1"), claim("again")], "deleteData: true");
    t.target.gone(CLAIM, "last");
    t.uninstall("db");
    assert_eq!(t.target.find(CLAIM, "again"), None);
}

#[test]
fn an_uninstall_keeps_data_with_the_secrets_that_it_needs_and_says_so() {
    let t = Test::start();
    let user = User::of(&t);
    let templates = |policy: &str| {
        let template = json!({"metadata": {"name": "data"}, "spec": claim("data")["spec"]});
        json!({"volumeClaimTemplates": [template], "persistentVolumeClaimRetentionPolicy": {"whenDeleted": policy}})
    };
    let workloads = [
        database("Deployment", "mounted", mounting("data")),
        database("StatefulSet", "retained", templates("Retain")),
        database("StatefulSet", "dropped", templates("Delete")),
        database("Deployment", "stateless", json!({})),
    ];
    let secrets = ["mounted", "retained", "dropped", "stateless"].map(|name| format!("{name}-password"));
    let manifests =
        stream(workloads.into_iter().chain(secrets.iter().map(|name| secret(name, "a: b"))).chain([claim("data")]));
    t.deploy_with("db", &manifests, "wait: false");
    t.ready("db");
    create_under(&t.target, ("StatefulSet", "dropped"), claim("data-dropped-0"));
    t.target.apply(claim("data-retained-0"));
    let uids = || [uid(&t.target, CLAIM, "data"), uid(&t.target, "Secret", "mounted-password")];
    let before = uids();

    user.ok("delete app/db --yes").has(&[
        &format!("{CLAIM} {}/data (it holds data)", t.id),
        &format!("Secret {0}/mounted-password (Deployment {0}/mounted used it", t.id),
        "delete it with kubectl",
    ]);
    assert_eq!(secrets.each_ref().map(|name| is_alive(&t.target, "Secret", name)), [true, true, false, false]);
    assert_eq!(t.target.list("StatefulSet", "").len() + t.target.list("Deployment", "").len(), 0);
    t.target.gone(CLAIM, "data-dropped-0");

    t.deploy_with("other", &manifests, "wait: false");
    t.ready("other");
    assert_eq!(uids(), before);
    let kept = format!("StatefulSet {0}/retained used it with {CLAIM} {0}/data-retained-0, which stays", t.id);
    user.ok("delete app/other --delete-data --yes").has(&[&kept]);
    assert_eq!(secrets.each_ref().map(|name| is_alive(&t.target, "Secret", name)), [false, true, false, false]);
    assert_eq!(["data", "data-retained-0"].map(|name| is_alive(&t.target, CLAIM, name)), [false, true]);
}

#[test]
fn a_password_stays_with_its_data_after_the_workload_has_stopped_using_either() {
    let t = Test::start();
    let deploy = |objects: &[Value]| {
        t.deploy_with("db", stream(objects.to_vec()), "wait: false");
        t.ready("db");
    };
    let (password, mounted) = (secret("db-password", "a: b"), database("Deployment", "db", mounting("data")));
    let whole = [mounted, password.clone(), claim("data")];
    deploy(&whole);
    let before = uid(&t.target, "Secret", "db-password");

    deploy(&[with(deployment("db", "db"), json!({"spec": mounting("data")})), claim("data")]);
    assert!(text(&kept(&t, "db", 1)["kept"][0]).ends_with("/data, which stays)"));
    deploy(&whole);
    deploy(&[database("Deployment", "db", json!({})), password]);
    t.uninstall("db");
    assert_eq!(uid(&t.target, "Secret", "db-password"), before);
}

#[test]
fn a_kept_secret_is_not_overwritten_while_its_data_exists() {
    let t = Test::start();
    let manifests = |values: &str| {
        stream([database("Deployment", "db", mounting("data")), secret("db-password", values), claim("data")])
    };
    let deploy = |values: &str| t.deploy_with("db", manifests(values), "wait: false");
    let holds = |encoded: &str| {
        t.target.wait("Secret", "db-password", |found| found["data"]["password"] == encoded);
        t.ready("db");
    };
    t.target.apply(claim("unrelated"));
    deploy("{password: first, user: db}");
    holds("Zmlyc3Q=");
    t.uninstall("db");

    let (user, writes) = (User::of(&t), t.target.writes().len());
    let changed = "{password: second, user: db}";
    let cause = format!("Secret {0}/db-password was kept for {CLAIM} {0}/data", t.id);
    deploy(changed);
    let message = t.reason("db", "ApplyFailed");
    assert!(message.contains(&cause) && message.contains("value of password, so"), "{message}");
    assert!(!message.contains("first") && !message.contains("Zmlyc3Q"), "{message}");
    assert_eq!(t.target.writes().len(), writes);
    user.write("app.yaml", resource("App", "db", manifests(changed), "cluster: {kubeconfigSecretRef: {name: target}}"));
    user.run("diff -f app.yaml").says(&["was kept for", "delete the Secret"]);

    deploy("{password: first, added: key}");
    t.ready("db");
    assert_eq!(t.target.get("Secret", "db-password")["data"]["user"], "ZGI=");

    for (kind, name, values, encoded) in
        [("Secret", "db-password", changed, "c2Vjb25k"), (CLAIM, "data", "password: third", "dGhpcmQ=")]
    {
        t.uninstall("db");
        deploy(values);
        t.reason("db", "ApplyFailed");
        t.target.delete(kind, name);
        t.target.wait("Deployment", "db", |_| true);
        holds(encoded);
    }
}

#[test]
fn drift_is_corrected_while_a_revision_is_refused_over_a_kept_secret() {
    let t = Test::start();
    let deploy = |value: &str, password: Option<&str>| {
        let database = password.map(|password| {
            let secret = secret("db-password", format!("password: {password}"));
            [database("Deployment", "db", mounting("data")), secret, claim("data")]
        });
        t.deploy_with("db", stream(database.into_iter().flatten().chain([config_map("web", value)])), "wait: false");
    };
    for (value, password) in [("1", Some("first")), ("2", None)] {
        deploy(value, password);
        t.ready("db");
    }
    deploy("3", Some("second"));
    assert!(t.reason("db", "ApplyFailed").contains("was kept for"));
    t.target.delete("ConfigMap", "web");
    t.target.holds("web", "2");
    assert_eq!(t.target.get("Secret", "db-password")["data"]["password"], "Zmlyc3Q=");

    t.target.delete("Secret", "db-password");
    t.target.holds("web", "3");
    t.ready("db");
}

#[test]
fn a_request_to_delete_data_does_not_hold_for_a_later_deletion() {
    let t = Test::start();
    t.deploy("db", claim("data"));
    t.ready("db");
    t.hub.patch("App", "db", json!({"metadata": {"annotations": {DELETE_DATA_ANNOTATION: "true"}}}));
    User::of(&t).ok("delete app/db --yes");
    assert!(is_alive(&t.target, CLAIM, "data"));
}

#[test]
fn whatever_owns_a_claim_stays_unless_that_is_an_ephemeral_volume() {
    let t = Test::start();
    let pod = with(object("v1", "Pod", "scratch"), "spec: {containers: [{name: main, image: main}]}");
    let cluster = with(widget("cluster", 1), "spec: {auth: {name: login}}");
    let rest = [pod, cluster, widget("empty", 1), secret("login", "a: b"), cluster_role("$ID", "get")];
    t.target.present("ServiceAccount", "default");
    t.deploy_with("db", stream([widget_crd()].into_iter().chain(rest)), "wait: false");
    t.ready("db");
    create_under(&t.target, (WIDGET, "cluster"), config_map("between", "1"));
    create_under(&t.target, ("ConfigMap", "between"), claim("deep"));
    create_under(&t.target, ("Pod", "scratch"), claim("ephemeral"));
    create_under(&t.target, ("ClusterRole", "$ID"), claim("far"));

    t.uninstall("db");
    t.hub.event("App", "db", &format!("Widget {0}/cluster (it owns {CLAIM} {0}/deep)", t.id));
    t.target.gone(CLAIM, "ephemeral");
    for (kind, name) in [(WIDGET, "cluster"), (CRD, WIDGET_CRD), ("Secret", "login"), ("ClusterRole", "$ID")] {
        assert!(is_alive(&t.target, kind, name), "{kind}");
    }
    assert_eq!(t.target.find(WIDGET, "empty"), None);
}

#[test]
fn a_custom_resource_stays_where_claims_cannot_be_listed() {
    let t = Test::start();
    t.target.apply(widget_crd());
    let verbs = ["get", "list", "watch", "create", "patch", "delete"];
    let rules = json!([{"apiGroups": ["", "$ID.example.com"], "resources": ["configmaps", "widgets"], "verbs": verbs}]);
    grant(&t.target, "limited-$ID", rules);
    t.register_kubeconfig("target", &t.target.unprivileged_kubeconfig("limited-$ID"), "{}");
    t.deploy("db", [widget("cluster", 1), config_map("a", "1")]);
    t.ready("db");
    t.uninstall("db");
    t.hub.event("App", "db", "it may own data, and the App may not list PersistentVolumeClaims");
    assert_eq!(
        [(WIDGET, "cluster"), ("ConfigMap", "a")].map(|(kind, name)| is_alive(&t.target, kind, name)),
        [true, false]
    );
}

#[test]
fn a_claim_is_not_replaced_or_lost_in_a_move_or_as_a_hook() {
    let t = Test::start();
    let of_class = |class: &str| {
        annotated(with(claim("data"), json!({"spec": {"storageClassName": class}})), "hubcap.dev/replace", "enabled")
    };
    t.deploy("db", of_class("slow"));
    t.ready("db");
    let before = uid(&t.target, CLAIM, "data");
    t.deploy("db", of_class("fast"));
    assert!(
        t.reason("db", "ApplyFailed")
            .contains("it is not replaced, since it holds data; to allow that, set deleteData")
    );

    t.deploy_with("db", of_class("fast"), "cluster: {namespace: $ID-new}");
    assert!(text(&kept(&t, "db", 1)["kept"][0]).ends_with("/data (it holds data) on cluster target"));
    assert_eq!(uid(&t.target, CLAIM, "data"), before);
    t.deploy_with("db", of_class("fast"), "deleteData: true");
    t.target.wait(CLAIM, "data", |found| found["spec"]["storageClassName"] == "fast");

    let hook = |name| annotated(claim(name), "helm.sh/hook", "pre-install,pre-upgrade");
    let hooks = [hook("plain"), annotated(hook("asked"), "helm.sh/hook-delete-policy", "before-hook-creation")];
    let upgrade = |value| {
        let all = stream(hooks.iter().cloned().chain([config_map("a", value)]));
        let files = json!({"Chart.yaml": "{apiVersion: v2, name: db, version: 1.0.0}", "templates/all.yaml": all});
        t.app("chart", json!({"fetch": [{"inline": {"paths": files}}], "template": [{"helmTemplate": {}}]}));
        t.ready("chart");
        ["plain", "asked"].map(|name| uid(&t.target, CLAIM, name))
    };
    let (first, second) = (upgrade("1"), upgrade("2"));
    assert!(first[0] == second[0] && first[1] != second[1], "{first:?} {second:?}");
}

#[test]
fn the_marks_by_which_argo_cd_and_flux_keep_an_object_are_honoured() {
    let t = Test::start();
    let options = "argocd.argoproj.io/sync-options";
    let marked = [
        annotated(config_map("a", "1"), options, "Prune=false,Delete=false"),
        annotated(config_map("b", "1"), options, "ServerSideApply=true, Delete=confirm"),
        annotated(config_map("c", "1"), "kustomize.toolkit.fluxcd.io/prune", "disabled"),
        annotated(config_map("d", "1"), options, "PruneLast=true"),
    ];
    t.deploy("web", &marked);
    t.ready("web");
    t.deploy("web", [&marked[1], &marked[3]]);
    t.ready("web");
    t.uninstall("web");
    assert_eq!(["a", "b", "c", "d"].map(|name| is_alive(&t.target, "ConfigMap", name)), [true, true, true, false]);
}

#[test]
fn an_object_that_was_there_before_loses_only_the_apps_fields() {
    let t = Test::start();
    let create = |object: Value| t.target.kubectl(&["create", "-f", "-"], &object.to_string()).unwrap();
    let map = |name: &str, data: &str| with(object("v1", "ConfigMap", name), format!("data: {data}"));
    create(map("shared", "{theirs: a, both: b}"));
    create(map("whole", "{ours: old}"));
    t.target.kubectl(&["apply", "-f", "-"], &map("applied", "{theirs: a, two: old}").to_string()).unwrap();
    create(deployment("whole", "old"));
    create(deployment("theirs", "old"));
    let image = "spec: {template: {spec: {containers: [{name: main, image: new}]}}}";
    let patch = with(object("apps/v1", "Deployment", "theirs"), image);
    let manifests =
        [map("shared", "{one: '1', both: b}"), map("whole", "{ours: new}"), deployment("whole", "new"), patch];
    t.deploy_with("one", manifests, "wait: false");
    t.ready("one");
    t.deploy("two", [map("shared", "{two: '2'}"), map("applied", "{two: '2'}")]);
    t.ready("two");

    t.uninstall("one");
    assert_eq!(t.target.get("ConfigMap", "shared")["data"], json!({"theirs": "a", "both": "b", "two": "2"}));
    assert_eq!((t.target.find("ConfigMap", "whole"), t.target.find("Deployment", "whole")), (None, None));
    assert_eq!(container(&t.target.get("Deployment", "theirs"))["image"], "new");
    t.uninstall("two");
    assert_eq!(t.target.get("ConfigMap", "applied")["data"], json!({"theirs": "a"}));
    let left = t.target.get("ConfigMap", "shared");
    assert_eq!(left["data"], json!({"theirs": "a", "both": "b"}));
    assert_eq!((&left["metadata"]["labels"], &left["metadata"]["annotations"]), (&Value::Null, &Value::Null));
}

#[test]
fn what_was_there_before_stays_while_a_workload_that_was_there_before_needs_it() {
    let t = Test::start();
    let from_map = json!({"name": "main", "image": "web", "envFrom": [{"configMapRef": {"name": "settings"}}]});
    let web = workload("Deployment", "web", from_map);
    let (needed, unneeded) = (config_map("settings", "1"), config_map("unneeded", "1"));
    let theirs = stream([needed.clone(), unneeded.clone(), with(web.clone(), "spec: {minReadySeconds: 7}")]);
    t.target.kubectl(&["create", "-f", "-"], &theirs).unwrap();
    let created: Timestamp = text(&t.target.get("Deployment", "web")["metadata"]["creationTimestamp"]).parse().unwrap();
    eventually("the next second", Timestamp::now, |now| now.as_second() > created.as_second());
    t.deploy_with("web", [web, needed, unneeded], "wait: false");
    t.ready("web");
    t.uninstall("web");
    let objects = [("Deployment", "web"), ("ConfigMap", "settings"), ("ConfigMap", "unneeded")];
    assert_eq!(objects.map(|(kind, name)| is_alive(&t.target, kind, name)), [true, true, false]);
}
