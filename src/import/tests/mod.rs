//! Tables of conversions, with a module for each tool. `integration/cli/import.rs` renders and deploys the results.

mod argo;
mod capi;
mod flux;

use serde_json::{Map, Value, json};

use self::argo::APPLICATION;
use self::capi::CHART_PROXY;
use self::flux::{HELM_RELEASE, KUSTOMIZATION};
use super::*;
use crate::expr::Scope;
use crate::manifest::documents;

/// What the resources of the tests may refer to. Every Secret holds `hunter2`.
const OTHERS: &str = "
{apiVersion: source.toolkit.fluxcd.io/v1, kind: HelmRepository, metadata: {name: charts, namespace: shop}, spec: {url: 'https://charts.test'}}
---
{apiVersion: source.toolkit.fluxcd.io/v1, kind: GitRepository, metadata: {name: repo, namespace: shop}, spec: {url: 'https://git.test/r', interval: 60s}}
---
{apiVersion: source.toolkit.fluxcd.io/v1, kind: GitRepository, metadata: {name: private, namespace: shop},
 spec: {url: 'ssh://git@git.test/r', secretRef: {name: key}, suspend: true, ref: {branch: main, semver: '>=1.0.0-0'}}}
---
{apiVersion: source.toolkit.fluxcd.io/v1, kind: GitRepository, metadata: {name: odd, namespace: shop}, spec: {url: 'https://git.test/r', ignore: /docs}}
---
{apiVersion: source.toolkit.fluxcd.io/v1, kind: OCIRepository, metadata: {name: oci, namespace: shop}, spec: {url: 'oci://registry.test/a/web', ref: {tag: 1.2.3_4}}}
---
{apiVersion: source.toolkit.fluxcd.io/v1, kind: HelmChart, metadata: {name: chart, namespace: shop},
 spec: {chart: ./charts/web, valuesFiles: [charts/web/values.yaml, env/prod.yaml], sourceRef: {kind: GitRepository, name: repo}}}
---
{apiVersion: source.extensions.fluxcd.io/v1beta1, kind: ArtifactGenerator, metadata: {name: parts, namespace: shop},
 spec: {sources: [{alias: r, kind: GitRepository, name: repo}], artifacts: [{name: part, copy: [{from: '@r/apps/base/**', to: '@artifact/base/'}]}]}}
---
{apiVersion: v1, kind: Secret, metadata: {name: login, namespace: shop}, stringData: {password: hunter2, port: '8080'}}
---
{apiVersion: v1, kind: Secret, metadata: {name: c1, namespace: argocd, labels: {argocd.argoproj.io/secret-type: cluster}},
 data: {name: cGFyaXM=}, stringData: {server: 'https://paris.test', config: hunter2}}
---
{apiVersion: v1, kind: Secret, metadata: {name: c2, namespace: argocd, labels: {argocd.argoproj.io/secret-type: cluster}},
 stringData: {name: rome, server: 'https://rome.test', config: hunter2}}
---
{apiVersion: v1, kind: Secret, metadata: {name: team, namespace: argocd, labels: {argocd.argoproj.io/secret-type: repo-creds}},
 stringData: {url: 'https://private.test/team', username: me, password: hunter2}}
";

fn all(text: &str) -> Vec<Value> {
    documents(text.as_bytes(), "test").unwrap().into_iter().map(|(_, value)| value).collect()
}

fn yaml(text: &str) -> Value {
    all(text).pop().unwrap_or_default()
}

/// `base` with `spec` as a merge patch on its spec.
fn with(base: &str, spec: &str) -> Value {
    let mut object = yaml(base);
    json_patch::merge(&mut object["spec"], &yaml(&format!("{{{spec}}}")));
    object
}

fn convert_all(objects: &[Value], options: &Options) -> Vec<Conversion> {
    let conversions = import(&[objects, &all(OTHERS)].concat(), options).conversions;
    let printed = format!("{conversions:?}");
    assert!(!printed.contains("hunter2") && !placeholder::is_in(&printed), "{printed}");
    conversions
}

fn convert(object: Value) -> Conversion {
    convert_all(&[object], &Options::default()).remove(0)
}

fn on_clusters(selector: &str) -> Options {
    let cluster = ClusterSource { secret_selector: Some(selector.parse().unwrap()), ..ClusterSource::default() };
    Options { own_cluster: Some(cluster), into_namespace: Some("fleet".into()), ..Options::default() }
}

/// Each row is a patch for `base`, a pointer below the AppSet's spec in which `app` is the App's spec, and what is there.
#[track_caller]
fn check(base: &str, rows: &[(&str, &str, &str)]) {
    for (patch, pointer, expected) in rows {
        let conversion = convert(with(base, patch));
        assert_eq!(conversion.findings.gaps, [""; 0], "{patch}");
        let pointer = format!("/spec/{}", pointer.replacen("app/", "template/spec/", 1));
        assert_eq!(conversion.app_sets[0].pointer(&pointer).unwrap_or(&Value::Null), &yaml(expected), "{patch}");
    }
}

/// Each row is a patch for `base`, and how the one gap that it causes starts.
#[track_caller]
fn check_gaps(base: &str, rows: &[(&str, &str)]) {
    for (patch, expected) in rows {
        let Conversion { app_sets, findings, .. } = convert(with(base, patch));
        assert!(findings.gaps.len() == 1 && findings.gaps[0].starts_with(expected), "{patch}: {:?}", findings.gaps);
        assert!(app_sets.iter().all(|app_set| app_set["spec"]["paused"] == true), "{patch}");
    }
}

/// Evaluates `value` as an AppSet would for one cluster.
fn evaluated(value: &Value) -> Value {
    let cluster = json!({
        "name": "eu",
        "server": "https://eu.test",
        "labels": {"env": "prod", "count": "3", "a.io/on": "true"},
        "annotations": {"hubcap.dev/argocd-name": "Paris_1", "hosts": "a,b"},
        "object": {"spec": {"clusterNetwork": {"apiServerPort": 6443, "pods": {"cidrBlocks": ["10.1.0.0/16", "fd00::/8"]}}}},
    });
    Scope::new(&Map::from_iter([("cluster".to_owned(), cluster)])).expand(value).unwrap()
}

#[test]
fn resources_of_one_import_get_distinct_names_and_wait_only_for_each_other() {
    let mut database = with(HELM_RELEASE, "");
    database["metadata"]["name"] = "db".into();
    let release = with(HELM_RELEASE, "dependsOn: [{name: db}, {name: none}]");
    let options = on_clusters("env=prod");
    let all = convert_all(&[release, database, yaml(KUSTOMIZATION), yaml(CHART_PROXY)], &options);
    let names = Vec::from_iter(all.iter().map(|one| one.app_sets[0]["metadata"].clone()));
    let hash = Digest::of(["env=prod"]).short(6);
    let expected =
        [format!("web-shop-{hash}-helmrelease"), format!("db-shop-{hash}"), format!("web-shop-{hash}-kustomization")];
    assert_eq!(names[..3], expected.map(|name| json!({"name": name, "namespace": "fleet"})));
    assert_eq!(names[3], json!({"name": "web", "namespace": "shop"}));
    assert_eq!(all[0].app_sets[0]["spec"]["clusters"], yaml("[{secretSelector: {matchLabels: {env: prod}}}]"));
    assert_eq!(all[0].app_sets[0]["spec"]["dependsOn"], json!([{"name": names[1]["name"]}]));
    assert!(all[0].findings.notes[0].contains("does not wait for HelmRelease shop/none"));

    let twice = convert_all(&[yaml(HELM_RELEASE), with(HELM_RELEASE, "values: {a: 1}")], &Options::default());
    assert!(twice.len() == 1 && twice[0].app_sets.is_empty());
}

#[test]
fn a_secret_is_copied_only_to_a_namespace_that_the_user_chose_and_only_for_its_own_cluster() {
    let gaps =
        |object: &Value, options: &Options| convert_all(std::slice::from_ref(object), options).remove(0).findings.gaps;
    let mut tenants = with(APPLICATION, "destination: {server: 'https://rome.test'}");
    tenants["metadata"]["namespace"] = "team".into();
    assert!(gaps(&tenants, &Options::default())[0].starts_with("Secret argocd/c2: the AppSet needs a copy"));
    assert!(gaps(&tenants, &Options { into_namespace: Some("fleet".into()), ..Options::default() }).is_empty());
    for patch in ["valuesFrom: [{kind: ConfigMap, name: a}]", "kubeConfig: {secretRef: {name: a}}"] {
        assert!(
            gaps(&with(HELM_RELEASE, patch), &on_clusters("env"))[0].contains("each cluster has its own"),
            "{patch}"
        );
    }
}

#[test]
fn a_resource_that_deploys_the_tools_own_resources_is_not_converted() {
    for (base, patch, is_nested) in [
        (APPLICATION, "status: {resources: [{group: argoproj.io, kind: Application}]}", true),
        (APPLICATION, "status: {resources: [{group: argoproj.io, kind: Rollout}]}", false),
        (KUSTOMIZATION, "status: {inventory: {entries: [{id: a_b_helm.toolkit.fluxcd.io_HelmRelease}]}}", true),
        (KUSTOMIZATION, "status: {inventory: {entries: [{id: a_b_apps_Deployment}]}}", false),
        (
            KUSTOMIZATION,
            "{metadata: {name: flux-system, namespace: flux-system}, spec: {sourceRef: {namespace: shop}}}",
            true,
        ),
    ] {
        let mut object = yaml(base);
        json_patch::merge(&mut object, &yaml(patch));
        let Conversion { app_sets, findings, .. } = convert(object);
        assert_eq!(findings.gaps.len(), usize::from(is_nested), "{patch}");
        assert!(!app_sets[0].to_string().contains("kinds"), "{patch}");
    }
    // Without a status, only the render can tell.
    for (base, pointer, kind) in [(APPLICATION, "2", "Application"), (KUSTOMIZATION, "1", "HelmRelease")] {
        check(base, &[("", &format!("app/template/{pointer}/forbid/kinds/0/kind"), kind)]);
    }
}
