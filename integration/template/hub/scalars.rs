//! Nulls and numbers in a chart. The real helm installs the same chart beside the hub.

use std::fs;

use serde_json::{Value, json};

use super::chart;
use crate::{
    fetch::servers::{command, folder_of, run},
    harness::{HUBCAP, Kube, Test, dedent},
};

const TEMPLATES: &str = r#"
    apiVersion: v1
    kind: Secret
    metadata: {name: probe}
    data:
      password: {{ "" | b64enc }}
    stringData:
      token:
    ---
    apiVersion: v1
    kind: PodTemplate
    metadata: {name: probe}
    template:
      metadata: {labels: {a: null}, annotations: null}
      spec:
        nodeSelector: {a: null}
        containers:
          - {name: a, image: a, args: [null], env: [{name: A, value: null}], resources: {requests: {cpu: null}}}
    ---
    apiVersion: v1
    kind: ConfigMap
    metadata: {name: probe}
    data:
      empty:
    {{- range $key, $value := .Values }}
      {{ $key }}: {{ printf "%T %#v" $value $value | quote }}
      {{ $key }}-printed: "{{ $value }}"
    {{- end }}
    "#;
const VALUES: &str = "{file: 20260131, small: 3, whole: 1.0, real: 0.5, huge: 9007199254740993, tiny: 1.0e-7, tag: 1}";
const SET: &str = r"--set=tag=20260131,big=9007199254740993,a.b\.c=-7,list={1,x},text=1.10,zip=007,plus=+5,flag=TRUE";

fn contents(location: &Kube) -> [Value; 3] {
    [("Secret", "data"), ("ConfigMap", "data"), ("PodTemplate", "template")]
        .map(|(kind, field)| location.get(kind, "probe")[field].take())
}

#[test]
fn nulls_and_numbers_become_what_helm_makes_of_them() {
    let (t, templates) = (Test::start(), dedent(TEMPLATES));
    let metadata = "{apiVersion: v2, name: demo, version: 1.0.0}";
    let folder =
        folder_of(&[("demo/Chart.yaml", metadata), ("demo/templates/all.yaml", &templates), ("values.yaml", VALUES)]);
    let judge = t.target.create_namespace("$ID-helm");
    fs::write(folder.path().join("kubeconfig"), judge.kubeconfig("helm").to_string()).unwrap();
    run(command("helm", folder.path()).args([
        "install",
        "web",
        "demo",
        "--kubeconfig=kubeconfig",
        "--values=values.yaml",
        SET,
    ]));

    let app = json!({"apiVersion": "hubcap.dev/v1alpha1", "kind": "App", "metadata": {"name": "web"}, "spec": chart(templates, json!({}))});
    fs::write(folder.path().join("app.yaml"), app.to_string()).unwrap();
    let printed = run(command(HUBCAP, folder.path()).args([
        "deploy",
        "-f",
        "app.yaml",
        "--dry-run",
        "-o",
        "json",
        "--values=values.yaml",
        SET,
    ]));
    t.app("web", &serde_json::from_str::<Value>(&printed).unwrap()["spec"]);
    t.ready("web");

    let [secret, map, _] = contents(&t.target);
    assert_eq!([&secret["password"], &map["tag-printed"], &map["file-printed"]], ["", "20260131", "2.0260131e+07"]);
    assert_eq!(contents(&t.target), contents(&judge));
}
