//! `hubcap deploy --local` and `hubcap delete --local`, on a cluster that has no hub and no CRDs.

use rustix::process::Signal;
use serde_json::json;

use super::samples::{Running, USER, chart, resource, secret};
use crate::{
    cli::user::User,
    deploy::checks::record,
    harness::{GitRepo, Test, config_map, send_signal, until},
};

const DEPLOYMENT: &str = "
    apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web}
    spec:
      selector: {matchLabels: {app: web}}
      template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web}]}}";

#[test]
fn a_local_deploy_applies_prunes_and_leaves_a_record_that_a_hub_takes_over() {
    let t = Test::prepare();
    let (user, id) = (User::with(&t, "person", &t.target.kubeconfig(USER)), &t.id);
    t.target.apply(secret("live", json!({}), json!({"values.yaml": "a: from-the-cluster"})));
    let given = secret("given", json!({}), json!({"values.yaml": "b: from-the-files"}));
    let spec = "valuesFrom: [{secretRef: {name: live}}, {secretRef: {name: given}}]";
    let manifests = [config_map("a", "${{ values.a }} ${{ values.b }}"), config_map("b", "1")];
    user.write("app.yaml", [given, resource("App", "web", manifests, spec)]);
    user.ok("deploy --local -f app.yaml")
        .has(&[&format!("app/web: create ConfigMap {id}/a\n"), "done: revision 1 is deployed"]);
    let uid = t.target.holds("a", "from-the-cluster from-the-files")["metadata"]["uid"].take();
    assert_eq!(t.target.find("Secret", "given"), None);

    let writes = || t.target.requests_of(USER).iter().filter(|request| request.is_write()).count();
    let before = writes();
    user.ok("deploy --local -f app.yaml").omits(&["create", "update"]);
    assert_eq!(writes(), before);
    t.target.patch("ConfigMap", "b", "data: {value: edited}");
    user.ok("deploy --local -f app.yaml").has(&["has been restored"]);

    user.write("app.yaml", resource("App", "web", [config_map("a", "2"), config_map("c", "1")], "{}"));
    user.ok("deploy --local -f app.yaml")
        .has(&[&format!("update ConfigMap {id}/a"), &format!("delete ConfigMap {id}/b")]);
    assert_eq!(t.target.find("ConfigMap", "b"), None);

    t.controller.start();
    t.deploy("web", config_map("a", "3"));
    t.ready("web");
    assert_eq!(t.target.holds("a", "3")["metadata"]["uid"], uid);
    t.target.gone("ConfigMap", "c");
}

#[test]
fn apps_go_in_order_and_a_failure_says_why() {
    let t = Test::prepare();
    let user = User::with(&t, "person", &t.target.kubeconfig(USER));
    let second = resource("App", "second", config_map("second", "1"), "dependsOn: [{name: first}]");
    user.write("apps.yaml", [second.clone(), resource("App", "first", DEPLOYMENT, "timeout: 1s")]);
    let result = user.run("deploy --local -f apps.yaml").exits(1);
    result.has(&[
        "first: waiting for Deployment",
        "first: failed: timed out after 1s",
        "second: failed: App first, which it depends on",
    ]);
    assert_eq!(t.target.find("ConfigMap", "second"), None);

    user.write("apps.yaml", [second, resource("App", "first", config_map("first", "1"), "{}")]);
    user.ok("deploy --local -f apps.yaml");
    user.write("bad.yaml", resource("App", "first", config_map("Bad_Name", "1"), "rollback: {onFailure: true}"));
    user.run("deploy --local -f bad.yaml").exits(1).has(&["Bad_Name", "revision 2 is deployed instead"]);
    user.write("bad.yaml", resource("App", "first", config_map("first", "2"), "serviceAccountName: nobody"));
    user.run("deploy --local -f bad.yaml").exits(1).has(&["forbidden", ":nobody"]);
    user.write("bad.yaml", resource("AppSet", "first", config_map("first", "2"), "{}"));
    user.run("deploy --local -f bad.yaml").exits(1).has(&["needs a hub"]);

    user.run("delete --local -f apps.yaml").exits(1).has(&["App first will be uninstalled from 1 cluster", "--yes"]);
    t.target.holds("first", "1");
    let out = user.ok("delete --local -f apps.yaml --yes").out;
    assert!(out.find("second: done").unwrap() < out.find("first: delete").unwrap(), "{out}");
    assert_eq!(
        t.target.list("ConfigMap", "hubcap.dev/managed").len() + t.target.list("ConfigMap", "hubcap.dev/record").len(),
        0
    );
    user.run("delete --local app/first --yes").exits(1).has(&["has no record in namespace"]);
}

#[test]
fn a_watch_follows_the_files_and_the_sources_and_outlives_a_mistake() {
    let t = Test::prepare();
    let (user, repo) = (User::with(&t, "person", &t.target.kubeconfig(USER)), GitRepo::serve());
    let commit = |release: &str| {
        repo.commit(&[("a.yml", &config_map("a", &format!("{release} ${{{{ values.size }}}}")).to_string())])
    };
    let app = |size: &str| {
        let mut app = resource("App", "web", "", json!({"syncPeriod": "1s", "values": {"size": size}}));
        app["spec"]["fetch"] = json!([{"git": {"url": repo.url(), "ref": "origin/main"}}]);
        app
    };
    commit("v1");
    // An edit ends a deploy that would wait for long.
    user.write("app.yaml", resource("App", "web", DEPLOYMENT, "timeout: 1h"));
    let mut watch = Running::start(&user, "deploy --local --watch -f app.yaml");
    watch.prints("waiting for Deployment");
    user.write("app.yaml", app("small"));
    t.target.holds("a", "v1 small");
    t.target.gone("Deployment", "web");

    user.write("app.yaml", app("large").to_string().replace("syncPeriod", "syncPerod"));
    watch.prints("did you mean syncPeriod?");
    commit("v2");
    t.target.holds("a", "v2 small");
    user.write("app.yaml", app("large"));
    t.target.holds("a", "v2 large");
    t.target.delete("ConfigMap", "a");
    t.target.holds("a", "v2 large");

    send_signal(&mut watch.process, Signal::INT);
    assert!(until("the watch to end", || watch.process.exit_status().ok_or("it runs".into())).success());

    user.ok(&format!("deploy --local -a web --git {} --set size=huge", repo.url()));
    t.target.holds("a", "v2 huge");
    user.ok("delete --local app/web --yes");
    assert_eq!(t.target.find("ConfigMap", "a"), None);
}

#[test]
fn a_chart_that_has_lost_its_record_is_upgraded_as_diff_predicts() {
    let t = Test::prepare();
    let (local, on_hub) = (User::with(&t, "local", &t.target.kubeconfig(USER)), User::of(&t));
    let manifests = r#"
        {apiVersion: v1, kind: ConfigMap, metadata: {name: main}, data: {value: "{{ .Release.IsUpgrade }}"}}
        ---
        {apiVersion: v1, kind: ConfigMap, metadata: {name: seed, annotations: {helm.sh/hook: pre-install}}}
        ---
        {apiVersion: v1, kind: ConfigMap, metadata: {name: migrate, annotations: {helm.sh/hook: pre-upgrade}}}"#;
    let app = chart("web", manifests, "cluster: {kubeconfigSecretRef: {name: target}}");
    [&local, &on_hub].into_iter().for_each(|user| user.write("app.yaml", &app));
    local.ok("deploy --local -f app.yaml");
    let seed = t.target.get("ConfigMap", "seed");
    for kind in ["ConfigMap", "Secret"] {
        record(&t.target, kind).iter().for_each(|name| t.target.delete(kind, name));
    }

    on_hub.run("diff -f app.yaml").exits(1).has(&["/main", "/migrate"]).omits(&["/seed"]);
    local.ok("deploy --local -f app.yaml");
    assert_eq!(t.target.get("ConfigMap", "main")["data"]["value"], "true");
    assert_eq!((t.target.get("ConfigMap", "seed"), t.target.find("ConfigMap", "migrate").is_some()), (seed, true));
}
