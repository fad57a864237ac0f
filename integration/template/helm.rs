//! The `helmTemplate` step, without a hub.

use std::{net::TcpListener, sync::Arc, time::Duration};

use flate2::{Compression, write::GzEncoder};
use hubcap::{
    api::Reason::{ClusterUnreachable, InvalidManifest, InvalidSpec, TemplateFailed},
    testing::Renderer,
};
use serde_json::{Value, json};

use super::case::{Case, Serving};
use crate::harness::config_map;

const HELM: &str = "template: [{helmTemplate: {}}]";

fn helm(step: Value) -> Value {
    json!({"template": [{"helmTemplate": step}]})
}

fn hook(name: &str, events: &str) -> String {
    format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n  annotations:\n    \"helm.sh/hook\": {events}\n    helm.sh/hook-weight: '1'\n"
    )
}

fn packed(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(content.len() as u64);
        header.set_cksum();
        archive.append(&header, *content).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

#[test]
fn name_namespace_values_and_raw_options_reach_the_chart() {
    let case = Case::new()
        .chart("seen: {{ list .Release.Name .Release.Namespace .Release.IsUpgrade .Values.a .Values.b | join \" \" }}")
        .file("values.yaml", "{a: chart, b: chart}")
        .file("prod.yaml", "a: file");
    let seen = |case: &Case, step| case.objects(helm(step))["probe"]["data"]["seen"].clone();
    assert_eq!(seen(&case, json!({})), "web apps false chart chart");
    let fields = json!({"name": "n1", "namespace": "n2", "valuesFrom": [{"fileRef": {"name": "prod.yaml"}}]});
    assert_eq!(seen(&case.with(|context| context.upgrade = true), fields), "n1 n2 true file chart");
    let raw = json!({"namespace": "n2", "rawOptions": ["--namespace x", "--set b=raw"]});
    assert_eq!(seen(&case, raw), "web x false chart raw");
    case.refuses(helm(json!({"rawOptions": ["--post-renderer sh"]})), InvalidSpec, "--post-renderer is not allowed");
    case.refuses(helm(json!({"name": "--help"})), TemplateFailed, "invalid release name");
}

#[test]
fn the_crds_folder_is_included_unless_turned_off() {
    let case = Case::new().chart("a: b").file("crds/a.yaml", config_map("definition", ""));
    assert_eq!(case.names(HELM), ["definition", "probe"]);
    assert_eq!(case.names(helm(json!({"includeCRDs": false}))), ["probe"]);
    assert_eq!(
        case.names(helm(json!({"includeCRDs": false, "rawOptions": ["--include-crds"]}))),
        ["definition", "probe"]
    );
}

#[test]
fn capabilities_have_the_apis_of_the_crds_that_are_deployed() {
    let versions = json!([{"name": "v1", "served": true}, {"name": "v0", "served": false}]);
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "as.b.test"},
        "spec": {"group": "b.test", "names": {"kind": "A"}, "versions": versions},
    });
    let seen = r#"seen: "{{ range list "b.test/v1" "b.test/v1/A" "b.test/v0" }}{{ $.Capabilities.APIVersions.Has . }} {{ end }}""#;
    let case = Case::new().chart(seen).file("crds/a.yaml", crd);
    let seen = |step| case.objects(helm(step))["probe"]["data"]["seen"].clone();
    assert_eq!(seen(json!({})), "true true false ");
    assert_eq!(seen(json!({"includeCRDs": false})), "false false false ");
}

#[test]
fn capabilities_are_the_targets_and_nothing_more() {
    let case = Case::new().chart(
        "
        version: {{ with .Capabilities.KubeVersion }}{{ .Version }} {{ .Major }} {{ .Minor }}{{ end }}
        apis: {{ .Capabilities.APIVersions | toStrings | sortAlpha | join \" \" }}
        ",
    );
    let case = case.with(|context| context.target = Arc::new(Serving(&["v1", "v1/Pod", "a.io/v2", "a.io/v2/Db"])));
    // Its kind is unknown to the target, as a chart's own kinds are at first.
    let case = case.file("templates/custom.yaml", "{apiVersion: b.io/v1, kind: New, metadata: {name: custom}}");
    let seen = |step| case.objects(helm(step))["probe"]["data"].clone();
    assert_eq!(seen(json!({})), json!({"version": "v1.34.3-eks-1 1 34", "apis": "a.io/v2 a.io/v2/Db v1 v1/Pod"}));
    let given = json!({
        "kubernetesVersion": {"version": "1.20"},
        "kubernetesAPIs": {"groupVersions": ["c.io/v1"]},
        "rawOptions": ["--api-versions d.io/v1"],
    });
    assert_eq!(seen(given), json!({"version": "v1.20.0 1 20", "apis": "c.io/v1 d.io/v1 v1"}));

    let picky = Case::new()
        .chart("a: b")
        .file("Chart.yaml", "{apiVersion: v2, name: a, version: 1.0.0, kubeVersion: '>=1.35.0-0'}");
    picky.refuses(HELM, TemplateFailed, "incompatible with Kubernetes v1.34.3");
}

#[test]
fn a_lookup_that_gets_no_answer_fails_the_render() {
    let case = Case::new().chart("a: {{ lookup \"v1\" \"Secret\" \"a\" \"b\" | len | quote }}");
    case.refuses(HELM, ClusterUnreachable, "lookup: the cluster does not answer");
}

#[test]
fn test_hooks_go_and_other_hooks_keep_their_annotations() {
    let hooks = [("a", "test"), ("b", "test-success"), ("c", "test-failure"), ("migrate", "pre-install,pre-upgrade")];
    let case = Case::new().chart("a: b").file("templates/hooks.yaml", hooks.map(|(name, events)| hook(name, events)));
    assert_eq!(case.names(HELM), ["migrate", "probe"]);
    let annotations = json!({"helm.sh/hook": "pre-install,pre-upgrade", "helm.sh/hook-weight": "1"});
    assert_eq!(case.objects(HELM)["migrate"]["metadata"]["annotations"], annotations);
    assert_eq!(case.names(helm(json!({"rawOptions": ["--no-hooks"]}))), ["probe"]);
}

/// The files of a chart for Helm 2, with a packed subchart.
pub fn helm_2_chart() -> Vec<(&'static str, Vec<u8>)> {
    let subchart = packed(&[
        ("sub/Chart.yaml", b"{name: sub, version: 1.0.0}"),
        ("sub/templates/crd.yaml", hook("packed", "crd-install").as_bytes()),
    ]);
    let probe = "{{ semverCompare \">=2.9\" $.Capabilities.TillerVersion.SemVer }} {{ gt .Release.Time.Seconds 0 }}";
    vec![
        ("Chart.yaml", "{name: old, version: 1.0.0, engine: gotpl, tillerVersion: '>=2.9'}".into()),
        ("requirements.yaml", "dependencies: [{name: sub, version: 1.0.0, condition: sub.enabled}]".into()),
        ("charts/sub-1.0.0.tgz", subchart),
        ("crds/both.yaml", hook("both", "crd-install").into()),
        ("templates/both.yaml", "{{ .Files.Get \"crds/both.yaml\" }}".into()),
        ("templates/crd.yaml", hook("hooked", "\"crd-install,pre-upgrade\"").into()),
        (
            "templates/probe.yaml",
            format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: probe}}\ndata:\n  a: {probe}").into(),
        ),
    ]
}

#[test]
fn a_chart_for_helm_2_works_and_its_crd_hooks_become_ordinary_objects() {
    let case = helm_2_chart().into_iter().fold(Case::new(), |case, (name, content)| case.bytes(name, content));
    let objects = case.objects(HELM);
    assert_eq!(objects["probe"]["data"]["a"], "true true");
    for name in ["both", "hooked", "packed"] {
        assert_eq!(objects[name]["metadata"]["annotations"], json!({}), "{name}");
    }
    assert_eq!(
        case.names("{values: {sub: {enabled: false}}, template: [{helmTemplate: {}}]}"),
        ["both", "hooked", "probe"]
    );
}

#[test]
fn a_chart_may_be_an_archive_that_stays_in_its_folder_and_limit() {
    let chart = |name: &str, content: &[u8]| {
        let archive = packed(&[("a/Chart.yaml", b"{apiVersion: v2, name: a, version: 1.0.0}"), (name, content)]);
        Case::new().bytes("a.tgz", archive)
    };
    let spec = helm(json!({"path": "a.tgz"}));
    assert_eq!(chart("a/templates/a.yaml", config_map("a", "").to_string().as_bytes()).names(&spec), ["a"]);
    chart("a/../../b", b"").refuses(&spec, TemplateFailed, "leaves its folder");
    chart("a/large", &vec![0; 101 << 20]).refuses(&spec, TemplateFailed, "unpacks to more than 100 MiB");
    chart("a/charts/b.tgz", b"text").refuses(&spec, TemplateFailed, "charts/b.tgz: it is not a packed chart");
}

#[test]
fn errors_name_the_template() {
    let nested = Case::new().file("web/Chart.yaml", "{apiVersion: v2, name: demo, version: 1.0.0}");
    nested.refuses(HELM, TemplateFailed, "there is one for `path: web`");
    let with = |text: &str| nested.clone().file("web/templates/a.yaml", text);
    let spec = helm(json!({"path": "web"}));
    with("{{ required \"set a host\" .Values.host }}").refuses(
        &spec,
        TemplateFailed,
        "templates/a.yaml:1:3): set a host",
    );
    with("replicas: 1").refuses(&spec, InvalidManifest, "web/templates/a.yaml, document 1: the document is not");
    assert_eq!(with("").names(&spec), [""; 0]);
}

#[test]
fn a_schema_cannot_make_helm_download() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}/a.json", listener.local_addr().unwrap());
    let properties = json!({"a": {"$ref": url}, "b": {"$ref": "b.json"}, "c": {"$ref": "#/$defs/number"}});
    let schema = json!({"$schema": url, "$id": url.replace("a.json", "id"), "$defs": {"number": {"type": "number"}}, "properties": properties});
    let case = Case::new().chart("a: b").file("values.schema.json", schema);
    assert_eq!(case.names("{values: {a: 1, b: 1, c: 1}, template: [{helmTemplate: {}}]}"), ["probe"]);
    assert!(listener.accept().is_err());
    case.refuses("{values: {c: text}, template: [{helmTemplate: {}}]}", TemplateFailed, "want number");
    assert_eq!(case.names(helm(json!({"rawOptions": ["--set c=text", "--skip-schema-validation"]}))), ["probe"]);
}

#[test]
fn helmignore_does_not_reach_into_an_archive() {
    let manifest = |name: &str| config_map(name, "").to_string();
    let reader: &[u8] = b"{{ .Files.Get \"extra/a.txt\" }}";
    let inner = packed(&[
        ("inner/Chart.yaml", b"{apiVersion: v2, name: inner, version: 1.0.0}"),
        ("inner/templates/a.yaml", reader),
        ("inner/extra/a.txt", manifest("inner").as_bytes()),
    ]);
    let outer = packed(&[
        ("outer/.helmignore", b"*.tgz"),
        ("outer/Chart.yaml", b"{apiVersion: v2, name: outer, version: 1.0.0}"),
        ("outer/templates/a.yaml", reader),
        ("outer/extra/a.txt", manifest("outer").as_bytes()),
        ("outer/charts/inner.tgz", &inner),
    ]);
    let case = Case::new().chart("a: b").file(".helmignore", "extra/").bytes("charts/outer.tgz", outer);
    let case = case.bytes("templates/a.yaml", reader).file("extra/a.txt", manifest("ignored"));
    assert_eq!(case.names(HELM), ["inner", "outer", "probe"]);
    assert_eq!(case.names(helm(json!({"path": "charts/outer.tgz"}))), ["inner", "outer"]);
}

#[test]
fn a_chart_that_loops_or_eats_memory_is_stopped() {
    let looping = Case::new()
        .chart("a: b{{ $n := until 100000 }}{{ range $n }}{{ range $n }}{{ range $n }}{{ end }}{{ end }}{{ end }}");
    let failure = looping.render_with(&Renderer::with_deadline(Duration::from_secs(1)), HELM).unwrap_err();
    assert_eq!(failure.message, "template[0].helmTemplate: helm did not finish within 1s and was stopped");
    let greedy = Case::new().chart("a: {{ repeat 2000000000 \"x\" | len }}");
    greedy.refuses(HELM, TemplateFailed, "helm was stopped, because it needed more memory than 1152 MiB");
}
