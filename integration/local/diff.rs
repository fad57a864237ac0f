//! Tests of `hubcap diff`.

use serde_json::{Value, json};

use super::samples::{Running, USER, chart, resource, secret};
use crate::{
    cli::user::{CommandOutput, User},
    deploy::objects::{annotated, claim, with, workload},
    harness::{Document, Proxy, Test, config_map, items, text},
};

const PROD: &str = "clusters: [{secretSelector: {matchLabels: {env: prod}}}]";
const ON_TARGET: &str = "cluster: {kubeconfigSecretRef: {name: target}}";

/// Each target's changes, as `cluster: effect name`.
fn changes(result: &CommandOutput) -> Vec<String> {
    let lines = |target: &Value| -> Vec<_> {
        let line = |change: &Value| {
            format!("{}: {} {}", text(&target["cluster"]), text(&change["effect"]), text(&change["name"]))
        };
        items(&target["changes"]).iter().map(line).collect()
    };
    items(&result.json()["targets"]).iter().flat_map(lines).collect()
}

fn settings(release: &str) -> Value {
    let data = json!({"cluster": "${{ cluster.name }}", "release": release, "url": "db://${{ values.token }}@db"});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": data})
}

#[test]
fn a_change_to_a_fleet_is_grouped_and_masked_and_nothing_is_written() {
    let t = Test::start();
    let (user, id) = (User::of(&t), &t.id);
    t.register("paris", &t.target, "{env: prod}");
    t.register("rome", &t.other, "{env: prod}");
    let spec = format!(
        "{PROD}\ntemplate: {{spec: {{valuesFrom: [{{secretRef: {{name: token}}, key: token, targetPath: token}}]}}}}"
    );
    let login = |password: &str| secret("login", json!({}), json!({"password": password}));
    let token = |token: &str| secret("token", json!({}), json!({"token": token}));
    let first = [
        token("old-token"),
        resource("AppSet", "web", [settings("v1"), login("old-password"), config_map("old", "1")], &spec),
    ];
    user.write("set.yaml", &first);
    user.run("diff -f set.yaml").exits(1).omits(&["old-token", "old-password", "b2xkLXBhc3N3b3Jk"]).has(&[
        &format!("+ target paris/{id}\n+ target rome/{id}\n"),
        &format!("create ConfigMap {id}/old, the same on 2 clusters: paris/{id}, rome/{id}\n+apiVersion: v1\n"),
        &format!("create ConfigMap {id}/settings on rome/{id}\n"),
        "Targets: 2 added. Objects: 6 to create.",
    ]);
    assert!(t.target.writes().is_empty() && t.other.writes().is_empty());

    t.hub.apply(&first);
    t.hub.ready("AppSet", "web");
    assert_eq!(user.ok("diff -f set.yaml").has(&["Targets: 2 unchanged."]).out, "");
    t.controller.kill();
    let writes = || [t.target.writes().len(), t.other.writes().len()];
    let before = writes();

    let second = resource("AppSet", "web", [settings("v2"), login("new-password"), config_map("new", "1")], &spec);
    user.write("set.yaml", [token("new-token"), second.clone()]);
    let secrets = ["old-token", "new-token", "-password", "LXBhc3N3b3Jk"];
    user.run("diff -f set.yaml").exits(1).omits(&secrets).omits(&["+ target", "cluster: "]).has(&[
        &format!("update ConfigMap {id}/settings, the same on 2 clusters"),
        " data:\n-  release: v1\n-  url: \"db://*** (before)\"\n+  release: v2\n+  url: \"db://***@db\"\n",
        "-  password: \"*** (before)\"\n+  password: \"*** (after)\"\n",
        &format!("delete ConfigMap {id}/old, the same on 2 clusters"),
    ]);
    let result = user.run("diff -f set.yaml --cluster rome -o json").exits(1).omits(&secrets);
    assert_eq!(
        changes(&result),
        ["rome: update settings", "rome: update login", "rome: create new", "rome: delete old"]
    );
    assert_eq!(user.run("diff -f set.yaml --cluster rome -o yaml").exits(1).out.parse_one(""), result.json());

    let mut narrowed = first[1].clone();
    narrowed["spec"]["clusters"] = json!([{"secretRef": {"name": "paris"}}]);
    user.write("set.yaml", &narrowed);
    user.run("diff -f set.yaml")
        .exits(1)
        .has(&[&format!("- target rome/{id}\n"), "1 removed, 1 unchanged. Objects: 3 to delete."]);
    narrowed["spec"]["removal"] = json!({"policy": "Orphan"});
    user.write("set.yaml", &narrowed);
    user.run("diff -f set.yaml").exits(1).has(&["- target rome", "its objects stay"]).omits(&["delete"]);
    // A target whose expression fails keeps its App.
    narrowed["spec"]["namespaces"] = json!({"names": ["${{ cluster.labels.missing }}"]});
    user.write("set.yaml", &narrowed);
    user.run("diff -f set.yaml").exits(2).has(&["on paris: namespaces.names"]).omits(&["- target paris"]);

    assert_eq!(writes(), before);
    assert!(t.hub.requests_of(USER).iter().all(|request| !request.is_write()));
}

#[test]
fn a_cluster_that_never_answers_is_reported_and_holds_up_no_other() {
    let t = Test::prepare();
    let (user, silent) = (User::of(&t), Proxy::silent());
    t.register_kubeconfig("dead", &silent.reroute(t.other.kubeconfig("$ID")), "{env: prod}");
    t.register("paris", &t.target, "{env: prod}");
    user.write("set.yaml", resource("AppSet", "web", config_map("a", "1"), PROD));
    let mut waiting = Running::start(&user, "diff -f set.yaml --connect-timeout 1h");
    waiting.prints("+  value: \"1\"");
    waiting.process.check().unwrap();

    silent.refuse();
    user.run("diff -f set.yaml").exits(2).has(&["+ target paris", "web on dead: connecting to", "1 added, 1 failed"]);
}

#[test]
fn the_engines_rules_and_the_servers_refusals_show_beforehand() {
    let t = Test::start();
    let (user, id) = (User::of(&t), &t.id);
    let marked = |name: &str, value: &str, key: &str, setting: &str| {
        let mut object = config_map(name, value);
        (object["metadata"]["annotations"], object["immutable"]) = (json!({key: setting}), true.into());
        object
    };
    let quota =
        "{apiVersion: v1, kind: ResourceQuota, metadata: {name: quota}, spec: {hard: {cpu: 0.5}}}".parse_one("");
    let inner = "{apiVersion: v1, kind: ConfigMap, metadata: {name: inner, namespace: own-$ID}}".parse_one(id);
    let namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: own-$ID}}".parse_one(id);
    let both = |value| {
        [
            marked("once", value, "hubcap.dev/apply", "IfAbsent"),
            marked("fresh", value, "hubcap.dev/replace", "enabled"),
            quota.clone(),
        ]
    };
    let kept = marked("kept", "1", "hubcap.dev/prune", "disabled");
    let first = resource("App", "web", [both("1").source(), [kept, namespace, inner].source()], ON_TARGET);
    user.write("app.yaml", &first);
    user.run("diff -f app.yaml").exits(1).has(&["not checked by the server: its namespace is new"]);
    t.hub.apply(&first);
    t.ready("web");
    user.ok("diff -f app.yaml");

    let kind = "
        apiVersion: apiextensions.k8s.io/v1
        kind: CustomResourceDefinition
        metadata: {name: toys.$ID.example.com}
        spec:
          group: $ID.example.com
          scope: Namespaced
          names: {kind: Toy, plural: toys}
          versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
        ---
        {apiVersion: $ID.example.com/v1, kind: Toy, metadata: {name: ball}}";
    user.write("app.yaml", resource("App", "web", [both("2").source(), kind.source()], ON_TARGET));
    let expected = [
        &format!("create toys.{id}.example.com"),
        "replace fresh",
        "create ball",
        "delete inner",
        "orphan kept",
        &format!("delete own-{id}"),
    ];
    assert_eq!(
        changes(&user.run("diff -f app.yaml -o json").exits(1)),
        expected.map(|change| format!("target: {change}"))
    );

    let refused = [marked("kept", "2", "a", "b"), config_map("Bad_Name", "1"), config_map("good", "1")];
    user.write("app.yaml", resource("App", "web", refused, ON_TARGET));
    user.run("diff -f app.yaml").exits(2).has(&[
        "to have it recreated",
        "Bad_Name",
        &format!("create ConfigMap {id}/good"),
    ]);
    user.write("app.yaml", resource("App", "web", config_map("a", "1"), format!("{ON_TARGET}\nsyncPeriod: 1ms")));
    user.run("diff -f app.yaml").exits(2).has(&["the hub would refuse it", "syncPeriod must be at least 1s"]);
    let elsewhere = "cluster: {kubeconfigSecretRef: {name: target}, namespace: new-$ID}";
    user.write("app.yaml", resource("App", "web", &quota, elsewhere));
    user.run("diff -f app.yaml")
        .exits(1)
        .has(&[&format!("+ target target/new-{id}\n- target target/{id}\n"), "delete ResourceQuota"]);
}

#[test]
fn a_chart_that_makes_up_a_password_differs_only_when_the_hub_would_render_it_again() {
    let t = Test::start();
    let user = User::of(&t);
    let manifests = r#"
        {apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: "{{ randAlphaNum 12 }}"}}
        ---
        {apiVersion: v1, kind: ConfigMap, metadata: {name: migrate, annotations: {helm.sh/hook: pre-upgrade}}}"#;
    let app = |size: &str| chart("web", manifests, format!("{ON_TARGET}\nvalues: {{size: {size}}}"));
    t.hub.apply(app("small"));
    t.ready("web");
    user.write("app.yaml", app("small"));
    user.ok("diff -f app.yaml");
    user.write("other.yaml", app("large"));
    assert_eq!(
        changes(&user.run("diff -f other.yaml -o json").exits(1)),
        ["target: update login", "target: hook migrate"]
    );
    t.hub.delete("Secret", "hubcap-sealing-key");
    user.run("diff -f app.yaml").exits(1).has(&["sealing key was not found"]);
}

#[test]
fn the_hooks_of_a_deploy_and_of_an_uninstall_are_listed() {
    let t = Test::start();
    let user = User::of(&t);
    let hook = |name: &str, events: &str| {
        let annotations = json!({"argocd.argoproj.io/hook": events});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": name, "annotations": annotations}})
    };
    let set = |value: &str, namespace: &str| {
        let hooks = [("post-", "PostSync"), ("pre-", "PreSync"), ("fail-", "SyncFail"), ("bye-", "PreDelete")];
        let [post, pre, fail, bye] = hooks.map(|(name, events)| hook(name, events));
        let spec = json!({"clusters": [{"secretRef": {"name": "target"}}], "namespaces": {"names": [namespace]}});
        resource("AppSet", "web", [config_map("web", value), post, pre, fail, bye], spec)
    };
    t.hub.apply(set("1", "$ID"));
    t.hub.ready("AppSet", "web");
    user.write("set.yaml", set("1", "$ID"));
    user.ok("diff -f set.yaml");

    let hooks = |set: Value| {
        user.write("set.yaml", set);
        let changes = changes(&user.run("diff -f set.yaml -o json").exits(1));
        let names = changes.iter().filter_map(|change| change.strip_prefix("target: hook ")?.split('-').next());
        names.collect::<Vec<_>>().join(" ")
    };
    assert_eq!(hooks(set("2", "$ID")), "pre post");
    assert_eq!(hooks(set("1", "$ID-new")), "bye pre post");
}

#[test]
fn a_changed_definition_shows_on_the_hubs_instances_and_a_shared_object_stays() {
    let t = Test::start();
    let user = User::of(&t);
    let definition = |size: &str, namespaces: Value| {
        let shared = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: shared-$ID}}"
            .parse_one(&t.id);
        let spec = json!({"clusters": [{"secretRef": {"name": "target"}}], "namespaces": {"names": namespaces}});
        let set = resource("AppSet", "", [config_map("a", "${{ values.size }}"), shared], spec);
        json!({
            "apiVersion": "hubcap.dev/v1alpha1",
            "kind": "AppDefinition",
            "metadata": {"name": "$ID", "annotations": {"hubcap.dev/hub-namespace": "$ID"}},
            "spec": {
                "crd": {"apiGroup": "$ID.example.com", "version": "v1", "name": "Shop"},
                "defaults": {"size": size},
                "template": {"kind": "AppSet", "spec": set["spec"]},
            },
        })
    };
    let instance = |spec: Value| json!({"apiVersion": "$ID.example.com/v1", "kind": "Shop", "metadata": {"name": "toys"}, "spec": spec});
    t.hub.apply(definition("small", json!(["$ID", "second-$ID"])));
    t.hub.ready("AppDefinition", "$ID");
    t.hub.apply(instance(json!({})));
    t.hub.present("AppSet", "toys-shop");
    t.hub.ready("AppSet", "toys-shop");

    user.write("instance.yaml", instance(json!({"size": "large"})));
    user.run("diff -f instance.yaml")
        .exits(1)
        .has(&["update ConfigMap a, the same on 2 targets in 1 cluster", "+  value: large"]);
    user.write("definition.yaml", definition("huge", json!(["$ID"])));
    let result = user.run("diff -f definition.yaml -o json").exits(1).has(&["/toys\"", "value: huge"]);
    assert_eq!(changes(&result), ["target: delete a", "target: update a"]);
}

#[test]
fn a_stateful_set_that_would_be_pruned_is_shown_with_what_happens_to_its_claims() {
    let t = Test::start();
    let user = User::of(&t);
    user.write("app.yaml", resource("App", "db", config_map("stays", "1"), ON_TARGET));
    let (stay, go) = ("its claims stay", "its claims are deleted with it");
    for (when_deleted, shown, omitted) in [("Retain", stay, go), ("Delete", go, stay)] {
        let spec = json!({
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim("data")["spec"]}],
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": when_deleted},
        });
        let database = with(workload("StatefulSet", "db", json!({"name": "db", "image": "db"})), json!({"spec": spec}));
        t.deploy_with("db", [database, config_map("stays", "1")], "wait: false");
        t.ready("db");
        user.run("diff -f app.yaml").exits(1).says(&["delete StatefulSet", shown]).omits(&[omitted]);
    }
}

#[test]
fn a_move_is_predicted_by_the_rules_of_a_move_and_with_the_new_delete_data() {
    let t = Test::start();
    let (user, new) = (User::of(&t), t.target.create_namespace("$ID-new"));
    let app = |namespace: &str, delete_data: bool| {
        let marked = annotated(config_map("marked", "1"), "argocd.argoproj.io/sync-options", "Prune=false");
        let cluster = json!({"kubeconfigSecretRef": {"name": "target"}, "namespace": namespace});
        let spec = json!({"cluster": cluster, "wait": false, "deleteData": delete_data});
        resource("App", "web", [config_map("plain", "1"), marked, claim("data")], spec)
    };
    t.hub.apply(app(&t.id, false));
    t.ready("web");
    let moved = app(&new.namespace, true);
    user.write("app.yaml", &moved);
    let mut leaving = changes(&user.run("diff -f app.yaml -o json").exits(1));
    leaving.retain(|change| !change.contains("create"));
    leaving.sort();
    assert_eq!(leaving, ["target: delete data", "target: delete plain", "target: orphan marked"]);

    t.hub.apply(moved);
    t.target.gone("ConfigMap", "plain");
    t.target.gone("PersistentVolumeClaim", "data");
    t.target.wait("ConfigMap", "marked", |found| found["metadata"]["labels"]["hubcap.dev/managed"].is_null());
}
