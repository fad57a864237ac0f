//! Has a released program deploy one of everything, and saves what it has stored.

use std::{env, fs};

use serde_json::json;

use super::fixture::{CHARTS_NAMESPACE, NAMESPACE, REPOSITORY, folder, prepare, save, serve_repository, targets};
use crate::{
    appset::sets::{FLEET, approve, release, rollout, token},
    deploy::objects::{annotated, secret, with, yaml},
    fetch::servers::{command, folder_of, run},
    harness::{Test, config_map, dedent},
    secretset::sets as copies,
};

const CHART: &str = r#"
    {apiVersion: v1, kind: ConfigMap, metadata: {name: shop}, data: {value: "{{ .Values.version }}"}}
    ---
    {apiVersion: v1, kind: Secret, metadata: {name: shop}, stringData: {password: "{{ randAlphaNum 12 }}"}}
    ---
    apiVersion: v1
    kind: Pod
    metadata: {name: migrate, annotations: {helm.sh/hook: "pre-install,pre-upgrade"}}
    spec: {restartPolicy: Never, automountServiceAccountToken: false, containers: [{name: migrate, image: migrate}]}
    ---
    apiVersion: v1
    kind: ConfigMap
    metadata: {name: backup, annotations: {helm.sh/hook: pre-delete, helm.sh/hook-delete-policy: hook-succeeded}}
"#;

const DATABASE: &str = "
    {apiVersion: v1, kind: ConfigMap, metadata: {name: database}, data: {value: '1'}}
    ---
    {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: released}}
    ---
    apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: {name: database}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
";

/// `shop` has two revisions and Helm hooks. `database` has a claim and a cluster-scoped object.
fn lone_apps(t: &Test) {
    let cluster = json!({"kubeconfigSecretRef": {"name": "dev"}});
    let files =
        json!({"Chart.yaml": "{apiVersion: v2, name: shop, version: 1.0.0}", "templates/all.yaml": dedent(CHART)});
    t.target.present("ServiceAccount", "default");
    for version in [1, 2] {
        let (fetch, values) = (json!([{"inline": {"paths": files}}]), json!({"version": version}));
        t.app(
            "shop",
            json!({"cluster": cluster, "fetch": fetch, "template": [{"helmTemplate": {}}], "values": values}),
        );
        t.target.wait("Pod", "migrate", |pod| pod["status"]["phase"] == "Pending");
        t.target.patch_status("Pod", "migrate", "phase: Succeeded");
        t.ready("shop");
    }
    t.deploy_with("database", DATABASE, json!({"cluster": cluster, "wait": false}));
    t.ready("database");
}

/// Revision 2 of `web` awaits approval for `prod`. The removal of `agent` from `prod` is held.
fn app_sets(t: &Test) {
    t.hub.apply([secret("values", "values.yml: 'password: one'"), config_map("values", "size: small")]);
    let spec = "
        rollout: {stages: [{name: canary, when: \"cluster.labels.env == 'dev'\"}, {name: prod, approval: true}]}
        template: {spec: {valuesFrom: [{secretRef: {name: values}}, {configMapRef: {name: values}}]}}
    ";
    release(t, "1", spec);
    approve(t, "web", &token(&rollout(t, "phase: AwaitingApproval")));
    t.hub.ready("AppSet", "web");
    release(t, "2", spec);
    rollout(t, "{revision: 2, phase: AwaitingApproval}");

    t.app_set("agent", config_map("agent", "1"), FLEET);
    t.hub.ready("AppSet", "agent");
    let narrowed = "{clusters: [{secretSelector: {matchLabels: {env: dev}}}], removal: {limit: 0, after: 0s}}";
    t.app_set("agent", config_map("agent", "1"), narrowed);
    t.hub.reason("AppSet", "agent", "RemovalHeld");
}

#[test]
#[ignore = "needs a released program in HUBCAP_RELEASED, and its name in HUBCAP_RELEASE"]
fn what_a_release_stores() {
    let (t, release) = (prepare(NAMESPACE), env::var("HUBCAP_RELEASE").expect("HUBCAP_RELEASE"));
    t.controller.program(env::var_os("HUBCAP_RELEASED").expect("HUBCAP_RELEASED")).start();
    targets(&t).iter().for_each(|(name, target)| t.register(name, target, json!({"env": name})));
    lone_apps(&t);
    app_sets(&t);
    copies::source(&t, "one");
    let clusters = json!([{"secretRef": {"name": "dev"}}, {"secretRef": {"name": "prod"}}]);
    copies::share(&t, json!({"clusters": clusters, "namespaces": {"names": [NAMESPACE]}}));
    copies::counts(&t, "{wanted: 2, synced: 2}");
    t.all_reconciled();
    t.hub.reconciled(copies::SET, copies::NAME);
    assert!(t.controller.terminate().success());
    save(&t, &release);
}

/// `chart` and `overlay` have passed every stage. A new render of the chart would change its password and run its hook.
#[test]
#[ignore = "needs a released program in HUBCAP_RELEASED, and its name in HUBCAP_RELEASE"]
fn what_a_release_stores_of_charts_and_kustomizations() {
    let (t, release) = (prepare(CHARTS_NAMESPACE), env::var("HUBCAP_RELEASE").expect("HUBCAP_RELEASE") + "-charts");
    let templates = r#"
        {apiVersion: v1, kind: Secret, metadata: {name: shop}, stringData: {password: "{{ randAlphaNum 12 }}"}}
        ---
        {apiVersion: v1, kind: ConfigMap, metadata: {name: migrate, annotations: {helm.sh/hook: "pre-install,pre-upgrade"}}}
    "#;
    let (metadata, repository) = ("{apiVersion: v2, name: shop, version: 1.0.0}", folder(&release));
    let source = folder_of(&[("shop/Chart.yaml", metadata), ("shop/templates/all.yaml", &dedent(templates))]);
    fs::create_dir_all(&repository).unwrap();
    run(command("helm", source.path()).args(["package", "shop", "--destination"]).arg(&repository));
    run(command("helm", source.path()).args(["repo", "index"]).arg(&repository));
    let _proxy = serve_repository(&t, &release);
    t.controller.program(env::var_os("HUBCAP_RELEASED").expect("HUBCAP_RELEASED")).start();
    targets(&t).iter().for_each(|(name, target)| t.register(name, target, json!({"env": name})));

    let chart = json!({"helmChart": {"name": "shop", "version": "^1", "repository": {"url": REPOSITORY}}});
    // Outside a chart, a release may have deployed this hook as an ordinary object.
    let seed = annotated(config_map("seed", "1"), "helm.sh/hook", "pre-upgrade").to_string();
    let overlay =
        json!({"inline": {"paths": {"kustomization.yaml": "{resources: [a.yaml], namePrefix: my-}", "a.yaml": seed}}});
    let stages = json!([{"name": "canary", "when": "cluster.labels.env == 'dev'"}, {"name": "prod"}]);
    for (name, source, engine) in [("chart", chart, "helmTemplate"), ("overlay", overlay, "kustomize")] {
        let app = json!({"fetch": [source], "template": [{engine: {}}]});
        t.app_set(name, "", with(yaml(FLEET), json!({"rollout": {"stages": stages}, "template": {"spec": app}})));
        t.hub.ready("AppSet", name);
    }
    t.all_reconciled();
    assert!(t.controller.terminate().success());
    save(&t, &release);
}
