//! `values`, `valuesFrom` and `expand`.

use hubcap::api::Reason::{ExpressionFailed, InvalidManifest, InvalidSpec, ReferenceNotFound, TemplateFailed};
use serde_json::json;

use super::case::{Case, YTT_ECHO};
use crate::harness::config_map;

fn echo() -> Case {
    Case::new().file("echo.yml", "{apiVersion: v1, kind: Echo, metadata: {name: values}, data: '${{ values }}'}")
}

#[test]
fn later_sources_win() {
    let case = echo()
        .file("env/prod.yml", "{d: file, list: [3]}")
        .file("env/motd.txt", "a: b\n")
        .secret("s", &[("2.yml", "{b: second, c: secret}"), ("1.yml", "{a: first, b: first}")])
        .secret("token", &[("token", "0400"), ("other", "ignored")])
        .config_map("c", &[("v", "{c: map, d: map}")]);
    let objects = case.objects(
        r"
        values: {a: app, list: [1, 2], auth: {user: u}}
        valuesFrom:
        - secretRef: {name: s}
        - {secretRef: {name: token}, key: token, targetPath: auth.to\.ken}
        - {secretRef: {name: absent}, optional: true}
        - {secretRef: {name: token}, key: absent, optional: true}
        template:
        - expand:
            paths: [echo.yml]
            valuesFrom:
            - configMapRef: {name: c}
            - path: env/prod.yml
            - {fileRef: {name: env/motd.txt}, targetPath: motd}
            - {path: env/absent.yml, optional: true}
        ",
    );
    let auth = json!({"user": "u", "to.ken": "0400"});
    let expected =
        json!({"a": "first", "b": "second", "c": "map", "d": "file", "list": [3], "auth": auth, "motd": "a: b\n"});
    assert_eq!(objects["values"]["data"], expected);
}

#[test]
fn the_downward_api_tells_of_the_app_and_its_target() {
    let objects = echo().objects(
        "
        valuesFrom:
        - downwardAPI:
            items:
            - {name: app.team, fieldPath: metadata.labels.team}
            - {name: live, kubernetesVersion: {}}
            - {name: given, kubernetesVersion: {version: 1.2.3}}
            - {name: hub, kappControllerVersion: {}}
            - {name: apis, kubernetesAPIs: {}}
            - {name: some, kubernetesAPIs: {groupVersions: [a/v1]}}
        ",
    );
    let expected = json!({
        "app": {"team": "sre"}, "live": "1.34.3", "given": "1.2.3", "hub": env!("CARGO_PKG_VERSION"),
        "apis": ["apps/v1", "v1"], "some": ["a/v1"],
    });
    assert_eq!(objects["values"]["data"], expected);
}

#[test]
fn values_reach_every_engine_as_data() {
    let texts = [
        "#@ fail('x')",
        "a\n#@ fail('x')\n---\nb: c\n",
        "(@= 1 @)",
        "{{ fail 1 }}",
        "${{ 1 }}",
        "\\(1)",
        "on",
        "0400",
        "1:30",
        "\"'\\\u{7f}\u{2028}",
    ];
    let values = json!({"texts": texts, "on": {"#@ key": [null]}, "number": 12_345_678, "real": 0.5});
    let jsonnet = "function(values) {apiVersion: 'v1', kind: 'Echo', metadata: {name: 'values'}, data: values}";
    let cue = "package a\nv: _\nout: {apiVersion: \"v1\", kind: \"Echo\", metadata: name: \"values\", data: v}";
    for (case, step) in [
        (echo(), json!({"expand": {}})),
        (Case::new().file("echo.yml", YTT_ECHO), json!({"ytt": {}})),
        (Case::new().file("a.cue", cue), json!({"cue": {"inputExpression": "v:", "outputExpression": "out"}})),
        (Case::new().file("main.jsonnet", jsonnet), json!({"jsonnet": {}})),
    ] {
        assert_eq!(case.objects(json!({"values": values, "template": [step]}))["values"]["data"], values, "{step}");
    }
    let chart = Case::new().chart("{{- range $i, $text := .Values.texts }}\nt{{ $i }}: {{ quote $text }}\n{{- end }}");
    let data = &chart.objects(json!({"values": values, "template": [{"helmTemplate": {}}]}))["probe"]["data"];
    assert_eq!(data.as_object().unwrap().values().collect::<Vec<_>>(), texts);
}

#[test]
fn no_error_holds_a_value_from_a_secret() {
    let spec = "{valuesFrom: [{secretRef: {name: s}}], template: [{ytt: {}}]}";
    let telling =
        Case::new().file("a.yml", "#@ load('@ytt:data', 'data')\n#@ fail('got ' + data.values.db.password)\n");
    telling.clone().secret("s", &[("v", "{db: {password: hunter2}}")]).refuses(spec, TemplateFailed, "got ***");
    for broken in ["password: [hunter2", "hunter2"] {
        let message =
            telling.clone().secret("s", &[("v", broken)]).refuses(spec, TemplateFailed, "Secret s, key v, line ");
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[test]
fn bad_specs_are_refused_by_name() {
    let case = echo().secret("s", &[]);
    for (spec, reason, words) in [
        ("template: [{}]", InvalidSpec, "template[0]: set exactly one of expand, ytt"),
        ("template: [{ytt: {}, expand: {}}]", InvalidSpec, "template[0]: set exactly one"),
        ("valuesFrom: [{}]", InvalidSpec, "valuesFrom[0]: set exactly one"),
        ("valuesFrom: [{path: a, key: b}]", InvalidSpec, "key needs"),
        ("valuesFrom: [{secretRef: {name: s}, targetPath: a}]", InvalidSpec, "targetPath needs"),
        ("valuesFrom: [{secretRef: {name: t}}]", ReferenceNotFound, "valuesFrom[0]: Secret t does not exist"),
        ("valuesFrom: [{secretRef: {name: s}, key: k}]", ReferenceNotFound, "Secret s has no key k"),
        ("valuesFrom: [{path: absent.yml}]", TemplateFailed, "absent.yml is not among"),
        ("valuesFrom: [{path: ../a.yml}]", InvalidSpec, "leaves its folder"),
        ("template: [{ytt: {paths: ['-']}}]", InvalidSpec, "no earlier step"),
        ("template: [{ytt: {paths: [/etc]}}]", InvalidSpec, "leaves its folder"),
        ("template: [{ytt: {optionalPaths: [a/../..]}}]", InvalidSpec, "leaves its folder"),
        ("template: [{ytt: {inline: {paths: {../a.yml: ''}}}}]", InvalidSpec, "leaves its folder"),
        ("template: [{ytt: {fileMarks: ['a.yml:path=../b.yml']}}]", InvalidSpec, "leaves its folder"),
        ("template: [{helmTemplate: {path: ..}}]", InvalidSpec, "leaves its folder"),
        ("template: [{kustomize: {path: ..}}]", InvalidSpec, "leaves its folder"),
        ("template: [{cue: {paths: [..]}}]", InvalidSpec, "leaves its folder"),
        ("template: [{cue: {paths: [--help]}}]", TemplateFailed, "--help is not among"),
        ("template: [{expand: {}}, {cue: {}}]", InvalidSpec, "template[1].cue: it reads files"),
        ("template: [{sops: {}}, {expand: {}}]", InvalidSpec, "set at least one of age"),
    ] {
        case.refuses(spec, reason, words);
    }
}

#[test]
fn expand_reads_manifests_and_names_what_is_wrong() {
    let case = Case::new()
        .file("a.json", config_map("${{ cluster.name }}", "${{ ns.name }}-$${{ x }}"))
        .file("b.yml", json!("${{ cluster.labels.env == 'test' ? {'kind': 'Never'} : null }}"))
        .file(".github/workflows/ci.yml", "run: ${{ secrets.TOKEN }}")
        .file("README.md", "# ${{");
    assert_eq!(case.objects("{}"), json!({"prod": config_map("prod", "apps-${{ x }}")}));
    let with = |text: &str| case.clone().file("c/d.yaml", text);
    let words = "template[0].expand: c/d.yaml, line 2: data.a: expression `values.nope`: no such key: nope";
    with("---\ndata: {a: '${{ values.nope }}'}").refuses("{}", ExpressionFailed, words);
    with("---\n{apiVersion: v1, metadata: {name: a}}").refuses(
        "{}",
        InvalidManifest,
        "c/d.yaml, line 2: the document is not a Kubernetes object: it lacks kind",
    );
    with("a: [").refuses("{}", InvalidManifest, "c/d.yaml, line ");
}
