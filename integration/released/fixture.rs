//! The objects of three clusters as YAML files, and how they get back onto clusters.
//!
//! Drift is judged by a keyed digest that covers an object's UID, so objects are put straight into etcd, which keeps
//! UIDs, owner references, `managedFields` and status. Seals are bound to a namespace, so namespaces keep their names.

use std::{
    fs,
    io::{Read, Write},
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use hubcap::testing::manifest::{documents, to_yaml};
use serde_json::{Value, json};

use crate::fetch::{charts::file_in, servers::Web};
use crate::harness::{Kube, Test, block_on, text};

/// The namespace on each of the three clusters.
pub const NAMESPACE: &str = "released";
/// The same for the capture of AppSets that render a chart and a kustomization.
pub const CHARTS_NAMESPACE: &str = "released-charts";
/// A capture cannot name the port of a later test. So it names one that nothing can listen on, and a proxy answers.
pub const REPOSITORY: &str = "http://127.0.0.1:0";
const ON_HUB: [&str; 6] = ["Secret", "ConfigMap", "AppSet", "App", "SecretSet", "ClusterConnection"];
const ON_TARGET: [&str; 5] = ["Secret", "ConfigMap", "Pod", "PersistentVolumeClaim", "ClusterRole"];

/// A test whose hub, `target` (`dev`) and `other` (`prod`) are seen from `namespace`. Its hub has yet to start.
pub fn prepare(namespace: &str) -> Test {
    let mut t = Test::prepare();
    [t.hub, t.target, t.other] = [&t.hub, &t.target, &t.other].map(|cluster| cluster.create_namespace(namespace));
    t.controller.kubeconfig(t.hub.kubeconfig("$ID")).clear_args();
    t.controller.arg(format!("--namespace={namespace}")).arg("--leader-elect=false");
    t
}

/// Has the hub find the files of the capture `release` at [`REPOSITORY`].
pub fn serve_repository(t: &Test, release: &str) -> Web {
    let folder = folder(release);
    let proxy = Web::http(move |request| file_in(&folder, request));
    t.controller.env("HTTP_PROXY", proxy.url(""));
    proxy
}

pub fn targets(t: &Test) -> [(&'static str, &Kube); 2] {
    [("dev", &t.target), ("prod", &t.other)]
}

/// What hubcap has written on a target: deployed objects, copies and records.
pub fn written(target: &Kube) -> Vec<Value> {
    let mut objects = list(target, &ON_TARGET);
    objects.retain(|object| object["kind"] != "ClusterRole" || object["metadata"]["name"] == target.namespace);
    objects
}

fn list(cluster: &Kube, kinds: &[&str]) -> Vec<Value> {
    let mut objects = Vec::new();
    for kind in kinds {
        let selector = if *kind == "ClusterRole" { "hubcap.dev/managed" } else { "" };
        for mut object in cluster.list(kind, selector) {
            // A list of a built-in kind leaves these out.
            let version = if *kind == "ClusterRole" { "rbac.authorization.k8s.io/v1" } else { "v1" };
            object.as_object_mut().unwrap().entry("apiVersion").or_insert(json!(version));
            object["kind"] = json!(kind);
            objects.push(object);
        }
    }
    objects.retain(|object| object["metadata"]["name"] != "kube-root-ca.crt");
    objects
}

pub fn folder(release: &str) -> PathBuf {
    let root = std::env::var("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    Path::new(&root).join("integration/released").join(release)
}

/// What differs between runs: each placeholder in the files, and what it stands for here.
fn placeholders(t: &Test) -> Vec<(String, String)> {
    let of = |(name, target): (&str, &Kube)| {
        let uid = text(&target.get("Namespace", "kube-system")["metadata"]["uid"]).to_owned();
        let kubeconfig = BASE64_STANDARD.encode(target.kubeconfig("$ID").to_string());
        [("SERVER", target.cluster.url()), ("UID", uid), ("KUBECONFIG", kubeconfig)]
            .map(|(what, value)| (format!("${}_{what}", name.to_uppercase()), value))
    };
    targets(t).into_iter().flat_map(of).collect()
}

/// Applies `replace` to the text of an object, and to the compressed state of a set in that object.
fn map(object: &Value, replace: impl Fn(&str) -> String) -> Value {
    let mut object: Value = serde_json::from_str(&replace(&object.to_string())).unwrap();
    if let Some(Value::String(packed)) = object.pointer_mut("/data/json.gz") {
        let mut plain = String::new();
        GzDecoder::new(&*BASE64_STANDARD.decode(&packed).unwrap()).read_to_string(&mut plain).unwrap();
        if replace(&plain) != plain {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
            encoder.write_all(replace(&plain).as_bytes()).unwrap();
            *packed = BASE64_STANDARD.encode(encoder.finish().unwrap());
        }
    }
    object
}

/// Writes `hub.yaml`, `dev.yaml` and `prod.yaml`.
pub fn save(t: &Test, release: &str) {
    let (placeholders, mut on_hub) = (placeholders(t), list(&t.hub, &ON_HUB));
    for (name, _) in targets(t) {
        let secret = on_hub.iter_mut().find(|object| object["metadata"]["name"] == name).unwrap();
        secret["data"]["value"] = json!(format!("${}_KUBECONFIG", name.to_uppercase()));
    }
    let hide = |text: &str| placeholders.iter().fold(text.to_owned(), |text, (name, value)| text.replace(value, name));
    fs::create_dir_all(folder(release)).unwrap();
    for (name, objects) in targets(t).map(|(name, target)| (name, written(target))).into_iter().chain([("hub", on_hub)])
    {
        let document = |object: &Value| {
            let mut object = map(object, hide);
            object["metadata"].as_object_mut().unwrap().remove("resourceVersion");
            to_yaml(&object)
        };
        let stream: Vec<_> = objects.iter().map(document).collect();
        fs::write(folder(release).join(format!("{name}.yaml")), stream.join("---\n")).unwrap();
    }
}

/// Puts the objects of the files on the clusters. Owners come before their dependents there.
pub fn restore(t: &Test, release: &str) {
    let placeholders = placeholders(t);
    let fill = |text: &str| placeholders.iter().fold(text.to_owned(), |text, (name, value)| text.replace(name, value));
    for (name, cluster) in targets(t).into_iter().chain([("hub", &t.hub)]) {
        let file = fs::read(folder(release).join(format!("{name}.yaml"))).unwrap();
        for (_, object) in documents(&file, name).unwrap() {
            let (kind, metadata) = (text(&object["kind"]), &object["metadata"]);
            let group = if text(&object["apiVersion"]).starts_with("hubcap.dev/") { "hubcap.dev" } else { "" };
            let plural = format!("{}s", kind.to_lowercase());
            let mut key = vec!["/registry", group, &plural, text(&metadata["namespace"]), text(&metadata["name"])];
            key.retain(|part| !part.is_empty());
            block_on(crate::harness::restore(&cluster.cluster, &key.join("/"), &map(&object, fill))).unwrap();
            assert_eq!(cluster.get(kind, text(&metadata["name"]))["metadata"]["uid"], metadata["uid"]);
        }
    }
}
