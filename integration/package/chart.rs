//! What the chart renders.

use std::fs;

use serde_json::{Value, json};

use super::helm::{flags, in_source, render};
use crate::harness::{Document, Test, text};

fn only<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    let found: Vec<_> = objects.iter().filter(|object| object["kind"] == kind).collect();
    assert_eq!(found.len(), 1, "objects of kind {kind}");
    found[0]
}

#[test]
fn the_chart_has_this_version_and_its_crds() {
    let objects = render("hub", "{}").unwrap();
    let image = &only(&objects, "Deployment")["spec"]["template"]["spec"]["containers"][0]["image"];
    assert_eq!(image, concat!("hubcap:", env!("CARGO_PKG_VERSION")));
    assert_eq!(objects.iter().filter(|object| object["kind"] == "CustomResourceDefinition").count(), 5);
    for wanted in hubcap::api::crds() {
        let found = objects.iter().find(|object| object["metadata"]["name"] == wanted["metadata"]["name"]).unwrap();
        assert_eq!(found["metadata"]["labels"], wanted["metadata"]["labels"]);
        assert_eq!(found["metadata"]["annotations"]["helm.sh/resource-policy"], "keep");
        assert_eq!(found["spec"]["names"], wanted["spec"]["names"]);
    }
}

#[test]
fn mistaken_values_are_refused_by_name() {
    for (values, name) in [
        ("replicaCount: 2", "replicaCount"),
        ("shards: 0", "shards"),
        ("namespaces: fleet", "namespaces"),
        ("namespaces: [Fleet]", "namespaces"),
        ("log: {format: xml}", "format"),
        ("caCerts: ca.crt", "caCerts"),
        ("appDefinitions: {apiGroups: ['*']}", "apiGroups"),
        ("containerTemplates: {allowedImages: ['']}", "allowedImages"),
    ] {
        let refusal = render("hub", values).unwrap_err();
        assert!(refusal.contains("schema") && refusal.contains(name), "{values}: {refusal}");
    }
}

#[test]
fn every_value_reaches_an_object_that_the_server_accepts() {
    let (t, digest) = (Test::prepare(), format!("sha256:{}", "0".repeat(64)));
    let values = json!({
        "image": {"repository": "example.com/hubcap", "digest": digest, "pullPolicy": "Never", "pullSecrets": ["1"]},
        "replicas": 3, "shards": 4, "namespaces": [t.id], "class": "edge", "adminNamespaces": ["007"],
        "containerTemplates": {"allowedImages": ["*"]}, "crds": {"install": false}, "serveKappctrl": true,
        "allowUnconfinedTools": true,
        "proxy": {"http": "http://a:b@c", "noProxy": "*"}, "log": {"format": "json", "filter": "hubcap=debug"},
        "extraArgs": ["--probe-interval=1s"], "extraEnv": [{"name": "A", "value": "1"}],
        "extraVolumes": [{"name": "more", "emptyDir": {}}], "extraVolumeMounts": [{"name": "more", "mountPath": "/more"}],
        "scratch": {"medium": "Memory"}, "podAnnotations": {"a": "1"}, "podLabels": {"b": "true"},
        "podSecurityContext": {"runAsUser": null, "runAsGroup": null}, "priorityClassName": "high",
        "nodeSelector": {"pool": "hub"}, "tolerations": [{"operator": "Exists"}], "affinity": {"nodeAffinity": {}},
        "disruptionBudget": {"maxUnavailable": "50%"}, "userRoles": {"create": false},
    });
    let objects = render(&t.id, values).unwrap();
    t.hub.patch("Namespace", "$ID", "metadata: {labels: {pod-security.kubernetes.io/enforce: restricted}}");
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    t.hub.kubectl(&["create", "--dry-run=server", "--warnings-as-errors", "--filename=-"], &list.to_string()).unwrap();

    let deployment = only(&objects, "Deployment");
    let wanted = format!(
        "--listen=:8080 --log-format=json --admin-namespace=007 --allow-image=* --class=edge --namespace={} \
         --busybox-image=example.com/hubcap@{digest} --shards=4 --serve-kappctrl --probe-interval=1s",
        t.id
    );
    assert_eq!(flags(deployment).join(" "), wanted);
    for (pointer, wanted) in [
        ("/replicas", json!(3)),
        ("/template/metadata/annotations/a", json!("1")),
        ("/template/metadata/labels/b", json!("true")),
        ("/template/spec/affinity", json!({"nodeAffinity": {}})),
        ("/template/spec/containers/0/env/1", json!({"name": "RUST_LOG", "value": "hubcap=debug"})),
        ("/template/spec/containers/0/env/2", json!({"name": "HUBCAP_ALLOW_UNCONFINED_TOOLS", "value": "true"})),
        ("/template/spec/containers/0/env/3/name", json!("A")),
        ("/template/spec/containers/0/imagePullPolicy", json!("Never")),
        ("/template/spec/containers/0/livenessProbe/httpGet/path", json!("/healthz")),
        ("/template/spec/containers/0/readinessProbe/httpGet/path", json!("/readyz")),
        ("/template/spec/containers/0/securityContext/readOnlyRootFilesystem", json!(true)),
        ("/template/spec/containers/0/volumeMounts/1/mountPath", json!("/more")),
        ("/template/spec/imagePullSecrets", json!([{"name": "1"}])),
        ("/template/spec/nodeSelector/pool", json!("hub")),
        ("/template/spec/priorityClassName", json!("high")),
        ("/template/spec/securityContext", json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}})),
        ("/template/spec/tolerations/0/operator", json!("Exists")),
        ("/template/spec/volumes/0/emptyDir/medium", json!("Memory")),
    ] {
        assert_eq!(deployment["spec"].pointer(pointer), Some(&wanted), "{pointer}");
    }
    assert_eq!(only(&objects, "Secret")["data"], json!({"httpProxy": "aHR0cDovL2E6YkBj", "noProxy": "Kg=="}));
    assert_eq!(only(&objects, "PodDisruptionBudget")["spec"]["maxUnavailable"], "50%");
    assert!(!objects.iter().any(|object| object["metadata"]["name"] == "hubcap-edit"));
}

#[test]
fn monitoring_carries_the_alerts_and_the_dashboard_unchanged() {
    let on = json!({"enabled": true, "labels": {"release": "watcher"}});
    let objects = render("hub", json!({"monitoring": {"serviceMonitor": on, "prometheusRule": on, "dashboard": on}}));
    let objects = objects.unwrap();
    let file = |name: &str| fs::read_to_string(in_source("charts/hubcap/files").join(name)).unwrap();
    assert_eq!(only(&objects, "PrometheusRule")["spec"], file("alerts.yaml").parse_one(""));
    assert_eq!(text(&only(&objects, "ConfigMap")["data"]["hubcap.json"]), file("dashboard.json"));
    for kind in ["ServiceMonitor", "PrometheusRule", "ConfigMap"] {
        assert_eq!(only(&objects, kind)["metadata"]["labels"]["release"], "watcher");
    }

    let (monitor, service) = (&only(&objects, "ServiceMonitor")["spec"], only(&objects, "Service"));
    assert_eq!(monitor["endpoints"][0]["port"], service["spec"]["ports"][0]["name"]);
    for (key, value) in monitor["selector"]["matchLabels"].as_object().unwrap() {
        assert_eq!(service["metadata"]["labels"][key], *value);
    }
}
