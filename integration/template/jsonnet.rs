//! The `jsonnet` step.

use hubcap::api::Reason::{InvalidManifest, InvalidSpec, TemplateFailed};
use serde_json::json;

use super::case::Case;
use crate::harness::config_map;

const JSONNET: &str = "{values: {name: given, other: 1}, template: [{jsonnet: {libraries: [old, vendor]}}]}";

fn program(code: &str) -> Case {
    let library = "function(name) {apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: name}}";
    Case::new()
        .file("old/map.libsonnet", "error 'the later library wins'")
        .file("vendor/map.libsonnet", library)
        .file("main.jsonnet", format!("local map = import 'map.libsonnet';\n{code}"))
}

#[test]
fn values_reach_a_function_whole_or_by_the_names_of_its_parameters() {
    for (code, expected) in [
        ("function(values) map(values.name)", "given"),
        ("function(name='default', values={}) map(name + '-' + values.name)", "default-given"),
        ("function(name='default', suffix='x') local other = '-'; map(name + other + suffix)", "given-x"),
        ("function() map('none')", "none"),
        ("map('plain')", "plain"),
    ] {
        assert_eq!(program(code).names(JSONNET), [expected], "{code}");
    }
    program("function(values={}) if values == {} then map('default') else map(values=1)").refuses(
        JSONNET,
        TemplateFailed,
        "has no parameter values",
    );
    program("function(absent) map(absent)").refuses(JSONNET, TemplateFailed, "absent");
}

#[test]
fn objects_are_found_in_arrays_maps_and_lists() {
    let code = "{a: [map('a'), [map('b')], if false then map('x')], b: {c: {d: map('c')}}, e: {apiVersion: 'v1', kind: 'List', items: [map('d')]}}";
    assert_eq!(program(code).names(JSONNET), ["a", "b", "c", "d"]);
    program("[{a: {replicas: 1}}]").refuses(JSONNET, InvalidManifest, "main.jsonnet: output[0].a.replicas is a number");
    program("[map('a'), {kind: 'Pod'}]").refuses(JSONNET, InvalidManifest, "main.jsonnet, item 2: ");

    let object = |name: &str| format!("(import '../vendor/map.libsonnet')('{name}')");
    let folder = program("map('main')").file("all/a.jsonnet", object("a")).file("all/b.jsonnet", object("b"));
    assert_eq!(folder.names("template: [{jsonnet: {path: all}}]"), ["a", "b"]);
    assert_eq!(folder.names("template: [{jsonnet: {path: all/b.jsonnet}}]"), ["b"]);
    folder.refuses("template: [{jsonnet: {path: vendor}}]", TemplateFailed, "there is no *.jsonnet file in vendor");
    let many = (0..33).fold(Case::new(), |case, index| case.file(&format!("{index}.jsonnet"), "[]"));
    many.refuses("template: [{jsonnet: {}}]", TemplateFailed, "more than 32 *.jsonnet files");
}

#[test]
fn a_kustomize_step_evaluates_the_files_that_no_kustomization_covers() {
    let object = |name: &str| format!("(import 'map.libsonnet')('{name}')");
    let case = program("map('outside')")
        .file("app/main.jsonnet", object("main"))
        .file("app/other.jsonnet", "function(name='default') (import 'map.libsonnet')(name)")
        .file("app/.hidden.jsonnet", object("hidden"))
        .file("app/plain.yaml", config_map("plain", ""))
        .file("app/below/a.jsonnet", object("below"))
        .file("app/built/kustomization.yaml", "resources: [map.yaml]")
        .file("app/built/map.yaml", config_map("built", ""))
        .file("app/built/a.jsonnet", object("covered"));
    for (step, expected) in [
        ("path: app, jsonnet: {libraries: [vendor]}", "below built given main plain"),
        ("path: app, jsonnet: {libraries: [vendor]}, recurse: false", "given main plain"),
        ("path: app/built, jsonnet: {}", "built"),
        ("path: app", "built plain"),
    ] {
        let spec = format!("{{values: {{name: given}}, template: [{{kustomize: {{{step}}}}}]}}");
        assert_eq!(case.names(spec).join(" "), expected, "{step}");
    }
    case.refuses("template: [{expand: {}}, {kustomize: {jsonnet: {}}}]", InvalidSpec, "must come before");
}

#[test]
fn imports_stay_inside_the_fetched_files() {
    let outside = tempfile::NamedTempFile::new().unwrap();
    for path in [outside.path().to_str().unwrap(), "../../arguments/values"] {
        let case =
            program("import 'lib/a.libsonnet'").file("lib/a.libsonnet", format!("map(importstr {})", json!(path)));
        case.refuses(
            JSONNET,
            TemplateFailed,
            &format!("lib/a.libsonnet: the import {path:?} leaves the fetched files"),
        );
    }
    assert_eq!(program("map(importstr 'lib/name.txt')").bytes("lib/name.txt", "text").names(JSONNET), ["text"]);
    program("import 'absent.libsonnet'").refuses(JSONNET, TemplateFailed, "absent.libsonnet");
}
