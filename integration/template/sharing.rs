//! What calls for a new render, and which Apps share one.

use std::sync::Arc;

use hubcap::testing::{Context, Renderer};
use serde_json::json;

use super::case::{Case, Serving, YTT_ECHO, by_name};
use crate::harness::{block_on, config_map};

const HELM: &str = "template: [{helmTemplate: {}}]";
/// A template line whose value differs between any two runs of helm.
const STAMP: &str = "stamp: {{ now.UnixNano | quote }}";

type Change = (&'static str, fn(&mut Context));

const CHANGES: [Change; 9] = [
    ("cluster", |context| context.variables["cluster"]["name"] = json!("other")),
    ("label", |context| context.variables["cluster"]["labels"]["env"] = json!("test")),
    ("version", |context| context.kubernetes_version = "v1.35.0".into()),
    ("apis", |context| context.target = Arc::new(Serving(&["v1"]))),
    ("upgrade", |context| context.upgrade = true),
    ("release", |context| context.release_name = "other".into()),
    ("namespace", |context| context.namespace = "other".into()),
    ("team", |context| context.metadata["labels"]["team"] = json!("web")),
    ("tenant", |context| context.metadata["namespace"] = json!("other")),
];

fn changes_of_digest(case: &Case, spec: &str) -> Vec<&'static str> {
    let digest = case.plan(spec).unwrap().digest();
    let changed = CHANGES.iter().filter(|(_, change)| case.with(change).plan(spec).unwrap().digest() != digest);
    changed.map(|(name, _)| *name).collect()
}

fn changes_that_share(case: &Case) -> Vec<&'static str> {
    // Started together, so that no render is old enough to have been forgotten.
    let renderer = Renderer::default();
    let cases = [case.clone()].into_iter().chain(CHANGES.map(|(_, change)| case.with(change)));
    let renders: Vec<_> = cases.map(|case| renderer.render(case.plan(HELM).unwrap())).collect();
    let renders = block_on(futures::future::try_join_all(renders)).unwrap();
    let renders = Vec::from_iter(renders.iter().map(|render| render.manifests.unpack()));
    CHANGES.iter().zip(&renders[1..]).filter(|(_, render)| **render == renders[0]).map(|((name, _), _)| *name).collect()
}

#[test]
fn the_digest_covers_only_what_a_step_reads() {
    let none = [""; 0];
    assert_eq!(changes_of_digest(&Case::new().file("a.yml", config_map("a", "b")), "{}"), none);
    assert_eq!(
        changes_of_digest(&Case::new().file("a.yml", config_map("a", "${{ cluster.labels.env }}")), "{}"),
        ["label"]
    );
    let ytt = Case::new().file("a.yml", YTT_ECHO);
    assert_eq!(changes_of_digest(&ytt, "template: [{ytt: {}}]"), none);
    assert_eq!(changes_of_digest(&ytt, "template: [{ytt: {}}, {expand: {}}]"), ["cluster", "label"]);
    let items =
        "[{name: a, fieldPath: metadata.labels}, {name: b, kubernetesVersion: {}}, {name: c, kubernetesAPIs: {}}]";
    let downward = format!("template: [{{ytt: {{valuesFrom: [{{downwardAPI: {{items: {items}}}}}]}}}}]");
    assert_eq!(changes_of_digest(&ytt, &downward), ["version", "team"]);
    assert_eq!(changes_of_digest(&Case::new().chart("a: {{ randAlpha 8 }}"), HELM), ["release", "namespace"]);
    let versioned = Case::new().chart("a: {{ .Capabilities.KubeVersion }}");
    assert_eq!(changes_of_digest(&versioned, HELM), ["version", "release", "namespace"]);
}

#[test]
fn the_digest_follows_files_values_and_steps_but_not_credentials() {
    let spec = |more: &str| {
        let sops = "{sops: {age: {privateKeysSecretRef: {name: key}}}}";
        format!(
            "valuesFrom: [{{secretRef: {{name: v}}}}]\ntemplate: [{sops}, {{ytt: {{inline: {{pathsFrom: [{{configMapRef: {{name: c}}}}]}}}}}}{more}]\n"
        )
    };
    let case =
        Case::new().secret("v", &[("v", "a: 1")]).config_map("c", &[]).secret("key", &[("k", "AGE-SECRET-KEY-1")]);
    let digest = |case: Case, spec: String| case.plan(spec).unwrap().digest();
    let first = digest(case.clone(), spec(""));
    assert_eq!(digest(case.clone().secret("key", &[("k", "AGE-SECRET-KEY-2")]), spec("") + "syncPeriod: 1m"), first);
    assert_ne!(digest(case.clone().secret("v", &[("v", "a: 2")]), spec("")), first);
    assert_ne!(digest(case.clone().config_map("c", &[("a.yml", "")]), spec("")), first);
    assert_ne!(digest(case.clone().file("a.yml", ""), spec("")), first);
    assert_ne!(digest(case.clone(), spec("") + "values: {b: 1}"), first);
    assert_ne!(digest(case, spec(", {kbld: {}}")), first);
}

#[test]
fn clusters_share_a_charts_render_but_tenants_do_not() {
    assert_eq!(changes_that_share(&Case::new().chart(STAMP)), ["cluster", "label", "version", "apis", "team"]);
    let asking = Case::new().chart(&format!("{STAMP}\nall: {{{{ toJson .Capabilities | quote }}}}"));
    assert_eq!(changes_that_share(&asking), ["cluster", "label", "team"]);
}

#[test]
fn a_chart_that_looks_up_or_makes_secrets_is_rendered_for_each_app() {
    let renderer = Renderer::default();
    let twice = |case: Case, spec: &str| [(); 2].map(|()| by_name(case.render_with(&renderer, spec).unwrap()));
    let [one, other] = twice(Case::new().chart(STAMP), HELM);
    assert_eq!(one, other);
    for data in ["a: {{ randAlphaNum 20 }}", "{{ if false }}{{ lookup \"v1\" \"Pod\" \"\" \"\" }}{{ end }}"] {
        let [one, other] = twice(Case::new().chart(&format!("{STAMP}\n{data}")), HELM);
        assert_ne!(one, other);
    }
    let spec = "{values: {a: '{{ uuidv4 }}'}, template: [{helmTemplate: {}}]}";
    let [one, other] = twice(Case::new().chart("a: {{ tpl .Values.a . }}"), spec);
    assert_ne!(one, other);
}

#[test]
fn a_file_beside_a_chart_calls_for_a_render_only_if_a_step_may_read_it() {
    let case = Case::new().file("web/Chart.yaml", "{name: web}").file("prod.yml", "a: 1");
    let changes = |later: &str| {
        let values = "[{path: prod.yml}, {path: more.yml, optional: true}]";
        let spec = format!("template: [{{helmTemplate: {{path: web, valuesFrom: {values}}}}}, {later}]");
        let digest = case.plan(&spec).unwrap().digest();
        let changes = |name: &&str| case.clone().file(name, "a: 2").plan(&spec).unwrap().digest() != digest;
        ["web/values.yaml", "prod.yml", "more.yml", "website.yml"].into_iter().filter(changes).collect::<Vec<_>>()
    };
    for later in ["", "{ytt: {}}, {kustomize: {}}, {expand: {}}, {kbld: {}}"] {
        assert_eq!(changes(later), ["web/values.yaml", "prod.yml", "more.yml"], "{later}");
    }
    for later in
        ["{ytt: {optionalPaths: [.]}}", "{ytt: {paths: [.]}}", "{expand: {paths: [.]}}", "{kbld: {paths: [.]}}"]
    {
        assert!(changes(later).contains(&"website.yml"), "{later}");
    }
}
