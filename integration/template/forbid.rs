//! The `forbid` step.

use hubcap::api::Reason::{InvalidSpec, TemplateFailed};
use serde_json::json;

use super::case::Case;
use crate::harness::config_map;

#[test]
fn a_forbidden_file_or_kind_fails_the_render_and_anything_else_passes() {
    let widget = json!({"apiVersion": "a.test/v1", "kind": "Widget", "metadata": {"name": "listed"}});
    let case = Case::new()
        .file("app/map.yaml", config_map("map", ""))
        .file("app/list.yaml", json!({"apiVersion": "v1", "kind": "List", "items": [widget]}))
        .file("app/.own-1.yaml", "");
    let spec = |step: &str| format!("template: [{{expand: {{}}}}, {{forbid: {step}}}]");
    assert_eq!(case.names(spec("{paths: [ap, app/.own, '.own*'], kinds: [{kind: Widget}]}")), ["listed", "map"]);
    for (step, reason, words) in [
        ("{paths: ['app/.own*'], message: move it}", TemplateFailed, "the fetched files have app/.own-1.yaml: move it"),
        ("{paths: [./app/]}", TemplateFailed, "template[1].forbid: the fetched files have app/"),
        ("{kinds: [{kind: ConfigMap}]}", TemplateFailed, "the render has ConfigMap map"),
        ("{kinds: [{group: a.test, kind: Widget}]}", TemplateFailed, "the render has Widget listed"),
        ("{paths: ['*.yaml']}", InvalidSpec, "not at its end"),
        ("{}", InvalidSpec, "set paths or kinds"),
    ] {
        case.refuses(spec(step), reason, words);
    }
    case.refuses("template: [{forbid: {paths: [a]}}]", InvalidSpec, "after a step that gives output");
}

#[test]
fn an_unrelated_file_does_not_make_a_chart_render_again() {
    let digest = |case: Case| {
        let case = case.file("chart/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}");
        case.plan("template: [{helmTemplate: {path: chart}}, {forbid: {paths: [a]}}]").unwrap().digest()
    };
    assert_eq!(digest(Case::new()), digest(Case::new().file("other", "")));
}
