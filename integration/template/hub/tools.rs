//! A hub without the programs, and one whose template breaks.

use serde_json::json;

use super::chart;
use crate::{
    harness::{HUBCAP, Test, config_map},
    template::{
        case::YTT_ECHO,
        server::{command, output},
    },
};

#[test]
fn a_missing_tool_fails_only_the_apps_that_need_it() {
    let t = Test::prepare();
    t.controller.env("PATH", t.folder.join("no-programs")).start();
    t.deploy_with("plain", config_map("plain", "a"), "template: [{ytt: {}}, {expand: {}}, {kbld: {}}]");
    t.deploy_with("ytt", YTT_ECHO, "template: [{ytt: {}}]");
    t.deploy_with("kustomize", config_map("a", "a"), "template: [{kustomize: {}}]");
    t.deploy_with("cue", "", "template: [{cue: {}}]");
    t.app("helm", chart("", json!({})));
    for tool in ["ytt", "kustomize", "cue", "helm"] {
        let message = t.reason(tool, "ToolMissing");
        assert!(message.contains(&format!("{tool} is not installed")), "{message}");
    }
    t.ready("plain");
    assert_eq!(t.target.get("ConfigMap", "plain")["data"]["value"], "a");
}

#[test]
fn what_is_deployed_stays_while_the_template_is_bad() {
    let t = Test::start();
    t.deploy("web", config_map("settings", "a"));
    t.ready("web");
    let deployed = t.target.get("ConfigMap", "settings");
    for (manifests, spec, reason) in [
        ("#@ a = [0] * 500000000", "template: [{ytt: {}}]", "TemplateFailed"),
        ("a: ${{ lists.range(9000000000) }}", "{}", "ExpressionFailed"),
        ("replicas: 2", "template: [{ytt: {}}]", "InvalidManifest"),
        ("", "valuesFrom: [{path: ../values.yml}]", "InvalidSpec"),
        ("", "valuesFrom: [{secretRef: {name: absent}}]", "ReferenceNotFound"),
    ] {
        t.deploy_with("web", manifests, spec);
        t.reason("web", reason);
        assert_eq!(t.target.get("ConfigMap", "settings"), deployed);
    }
}

#[test]
fn version_lists_the_pinned_and_the_found_version_of_each_tool() {
    let folder = tempfile::tempdir().unwrap();
    let installed = output(command(HUBCAP, folder.path()).arg("version"), "");
    let bare = output(command(HUBCAP, folder.path()).arg("version").env("PATH", folder.path()), "");
    for tool in ["git", "ssh", "gpg", "ytt", "helm", "kustomize", "sops", "cue", "jsonnet"] {
        let [installed, bare] = [&installed, &bare].map(|listing| {
            let mut rows = listing.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
            rows.find(|row| row.first() == Some(&tool)).unwrap()
        });
        let pinned = installed[1];
        assert_eq!(installed, [tool, pinned, pinned]);
        assert_eq!(bare, [tool, pinned, "not", "found"]);
    }
}
