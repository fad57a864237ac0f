//! What charts and kustomizations name besides their own files. The real helm and kustomize say what is right.

use std::{fs, os::unix::fs::symlink, path::Path};

use hubcap::{api::Reason::TemplateFailed, testing::manifest};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::case::{Case, by_name};
use crate::{
    fetch::{
        charts::{file_in, publish},
        servers::{Registry, Web, answer, command, folder_of, run},
    },
    harness::{GitRepo, config_map},
};

/// A template whose ConfigMap is named after its chart or that chart's alias.
const PROBE: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: '{{ .Chart.Name }}'}, data: {files: '{{ range $name, $_ := .Files }}{{ $name }} {{ end }}'}}";

/// A repository with these versions of the chart `web`.
fn chart_repository(versions: &[&str]) -> (TempDir, Web) {
    let folder = tempfile::tempdir().unwrap();
    publish(folder.path(), versions, &[]);
    let root = folder.path().to_owned();
    (folder, Web::http(move |request| file_in(&root, request)))
}

fn chart(name: &str, dependencies: Value) -> String {
    json!({"apiVersion": "v2", "name": name, "version": "1.0.0", "dependencies": dependencies}).to_string()
}

fn from_git(repo: &GitRepo, step: Value) -> Value {
    json!({"fetch": [{"git": {"url": repo.url(), "ref": "main"}}], "template": [step]})
}

fn inline(file: &str, content: impl ToString, step: Value) -> Value {
    json!({"fetch": [{"inline": {"paths": {file: content.to_string()}}}], "template": [step]})
}

/// The objects that a program prints, by name.
fn printed(folder: &Path, line: &str) -> Value {
    let (program, arguments) = line.split_once(' ').unwrap();
    by_name(manifest::objects(run(command(program, folder).args(arguments.split(' '))).as_bytes(), program).unwrap())
}

#[track_caller]
fn assert_refused(case: &Case, spec: &Value, words: &str) -> String {
    let message = case.fetch_and_render(spec).unwrap_err().message;
    assert!(message.contains(words), "wanted {words:?}: {message}");
    message
}

#[test]
fn a_charts_dependencies_are_built_as_helm_builds_them() {
    let (repo, registry, (charts, web)) =
        (GitRepo::serve(), Registry::start(), chart_repository(&["1.0.0", "1.1.0", "2.0.0"]));
    registry.push_chart("cache", "3.1.0");
    let app = chart(
        "app",
        json!([
            {"name": "web", "version": "^1", "repository": web.url("/stable")},
            {"name": "cache", "version": "3.x", "repository": format!("oci://{}", registry.at("charts"))},
            {"name": "part", "version": "1.x", "repository": "file://../part", "alias": "one"},
            {"name": "part", "version": "1.x", "repository": "file://../part", "alias": "two", "condition": "two.enabled"},
        ]),
    );
    let part = chart("part", json!([{"name": "base", "version": "1.0.0", "repository": "file://../base"}]));
    let files = [
        ("app/Chart.yaml", app.as_str()),
        ("app/values.yaml", "two: {enabled: false}"),
        ("part/Chart.yaml", &part),
        ("part/.helmignore", "*.md"),
        ("part/kept.txt", ""),
        ("part/ignored.md", ""),
        ("part/templates/probe.yaml", PROBE),
        ("base/Chart.yaml", &chart("base", json!([]))),
        ("base/templates/probe.yaml", PROBE),
    ];
    repo.commit(&files);
    let copy = folder_of(&files);
    for chart in ["part", "app"] {
        run(command("helm", copy.path()).args(["dependency", "update", "--plain-http", chart]));
    }
    let expected = printed(copy.path(), "helm template web app");
    assert_eq!(expected.as_object().unwrap().keys().collect::<Vec<_>>(), ["base", "cache", "one", "web"]);
    let (case, spec) = (Case::new(), from_git(&repo, json!({"helmTemplate": {"path": "app"}})));
    assert_eq!(case.fetch_and_render(&spec).unwrap(), expected);

    publish(charts.path(), &["1.2.0"], &[]);
    assert_eq!(case.fetch_and_render(&spec).unwrap()["web"]["data"]["value"], "1.2.0");
    repo.commit(&[("app/Chart.lock", &fs::read_to_string(copy.path().join("app/Chart.lock")).unwrap())]);
    assert_eq!(case.fetch_and_render(&spec).unwrap(), expected);
    drop(web);
    assert_refused(&case, &spec, "app/Chart.yaml: http://localhost");
}

#[test]
fn a_dependency_gets_only_the_credentials_that_are_for_its_server() {
    let (charts, open) = chart_repository(&["1.0.0"]);
    let root = charts.path().to_owned();
    let private = Web::https(move |request| request.behind_login(|| file_in(&root, request)));
    let case = Case::new().secret("login", &private.secret());
    let step = json!({"helmTemplate": {"path": "app", "repositories": [{"name": "ours", "url": private.url("/ours"), "secretRef": {"name": "login"}}]}});
    let spec = |repository: &str| {
        inline(
            "app/Chart.yaml",
            chart("app", json!([{"name": "web", "version": "1.x", "repository": repository}])),
            step.clone(),
        )
    };
    for repository in ["@ours", &private.url("/ours/stable"), &open.url("/ours")] {
        assert_eq!(case.fetch_and_render(spec(repository)).unwrap()["web"]["data"]["value"], "1.0.0");
    }
    assert_refused(&case, &spec("@theirs"), r#"has none named "theirs""#);
    assert_refused(&case, &spec(&private.url("/theirs")), "unknown authority");

    let entry = json!({"http": {"url": private.url("/index.yaml"), "secretRef": {"name": "login"}}});
    for repository in [private.url("/theirs"), open.url("")] {
        let mut spec = spec(&repository);
        spec["fetch"].as_array_mut().unwrap().push(entry.clone());
        spec["template"][0]["helmTemplate"]["path"] = "0/app".into();
        assert_eq!(case.fetch_and_render(spec).unwrap()["web"]["data"]["value"], "1.0.0");
    }
    open.assert_saw_no_credentials();
}

#[test]
fn remote_bases_files_and_charts_are_built_as_kustomize_builds_them() {
    let (remote, (_charts, repository)) = (GitRepo::serve(), chart_repository(&["1.0.0", "2.0.0"]));
    remote.commit(&[
        ("config/default/kustomization.yaml", "{resources: [../base], namePrefix: remote-}"),
        ("config/base/kustomization.yaml", "resources: [map.yaml]"),
        ("config/base/map.yaml", &config_map("base", "tagged").to_string()),
    ]);
    remote.git(&["tag", "v1"]);
    remote.commit(&[("config/base/map.yaml", &config_map("base", "newest").to_string())]);
    let web = Web::http(|request| match request.path.as_str() {
        "/a/b/file.yaml" | "/a/b/latest" => answer(200, &[], config_map(&request.path[5..9], "1").to_string()),
        _ => answer(404, &[], ""),
    });
    let kustomization = json!({
        "namespace": "shop",
        "resources": [
            remote.url() + "//config/default?ref=v1",
            remote.url() + "//config/base",
            web.url("/a/b/file.yaml"),
            web.url("/a/b/latest"),
        ],
        "configMapGenerator": [{"name": "generated", "files": [format!("key={}", web.url("/a/b/file.yaml"))]}],
        "helmCharts": [
            {"name": "web", "repo": repository.url(""), "version": "1.0.0", "valuesFile": "values.yaml"},
            {"name": "own", "releaseName": "mine", "namespace": "shop", "valuesInline": {"b": "inline"}},
        ],
    });
    let own = "{apiVersion: v1, kind: ConfigMap, metadata: {name: '{{ .Release.Name }}'}, data: {value: '{{ .Values.a }} {{ .Values.b }}'}}";
    let files = [
        ("kustomization.yaml", &*kustomization.to_string()),
        ("values.yaml", "{}"),
        ("charts/own/Chart.yaml", &chart("own", json!([]))),
        ("charts/own/values.yaml", "{a: chart, b: chart}"),
        ("charts/own/templates/map.yaml", own),
    ];
    let expected = printed(folder_of(&files).path(), "kustomize build --enable-helm");
    assert_eq!(
        [&expected["remote-base"], &expected["base"], &expected["mine"]].map(|it| &it["data"]["value"]),
        ["tagged", "newest", "chart inline"]
    );

    repository.take_log();
    let paths: serde_json::Map<_, _> = files.iter().map(|(name, content)| (name.to_string(), json!(content))).collect();
    let spec = json!({"fetch": [{"inline": {"paths": paths}}], "template": [{"kustomize": {}}]});
    let fetches = remote.fetches();
    assert_eq!(Case::new().fetch_and_render(spec).unwrap(), expected);
    // The programs have downloaded nothing themselves.
    assert_eq!(repository.take_log(), ["GET /index.yaml 200", "GET /web-1.0.0.tgz 200"]);
    assert_eq!(remote.fetches() - fetches, 2);
}

#[test]
fn a_component_that_the_step_adds_may_have_remote_files() {
    let web = Web::http(|_| answer(200, &[], config_map("remote", "").to_string()));
    let component = json!({"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component", "resources": [web.url("/a.yaml")]});
    let paths = json!({
        "extra/kustomization.yaml": component.to_string(),
        "app/kustomization.yaml": "resources: [map.yaml]",
        "app/map.yaml": config_map("own", "").to_string(),
    });
    for template in [
        json!([{"kustomize": {"path": "app", "edit": {"components": ["../extra"]}}}]),
        json!([{"expand": {"paths": ["app/map.yaml"]}}, {"kustomize": {"edit": {"components": ["extra"]}}}]),
    ] {
        let objects =
            Case::new().fetch_and_render(json!({"fetch": [{"inline": {"paths": paths}}], "template": template}));
        assert_eq!(objects.unwrap(), json!({"own": config_map("own", ""), "remote": config_map("remote", "")}));
    }
}

#[test]
fn a_kustomization_with_a_cycle_too_many_sources_or_options_for_helm_is_refused() {
    let (case, remote, web) = (Case::new(), GitRepo::serve(), Web::http(|_| answer(200, &[], "a: b")));
    let base = |folder: &str| json!({"resources": [format!("{}//{folder}", remote.url())]});
    remote.commit(&[
        ("a/kustomization.yaml", &base("b").to_string()),
        ("b/kustomization.yaml", "resources: [../a]"),
        ("up/kustomization.yaml", "resources: [../../../source]"),
    ]);
    let many: Vec<_> = (0..300).map(|index| web.url(&format!("/{index}.yaml"))).collect();
    for (kustomization, words) in [
        (base("a"), "a/kustomization.yaml: the kustomization includes itself"),
        (base("up"), "../../../source, which is not among the fetched files"),
        (base("absent"), r#"subPath "absent" does not exist"#),
        (json!({"resources": many}), "more than the limit of 256 dependencies"),
        (json!({"resources": [web.url("/a/page").replace("//", "//me:hunter2@")]}), "/a/page HEAD: git: "),
        (json!({"helmCharts": [{"name": "a", "releaseName": "--help"}]}), "releaseName looks like an option"),
        (json!({"helmCharts": [{"name": "a", "nameTemplate": "b"}]}), "helmCharts[0]: nameTemplate is not supported"),
        (
            json!({"helmCharts": [{"name": "a", "additionalValuesFiles": ["a,/b/../../kustomization.yaml"]}]}),
            "a path holds a comma",
        ),
        (json!({"helmCharts": [{"name": "a"}]}), "it has no repo, and charts/a is not among"),
    ] {
        let message =
            assert_refused(&case, &inline("kustomization.yaml", kustomization, json!({"kustomize": {}})), words);
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[test]
fn a_plugin_of_kustomize_reaches_no_server() {
    let web = Web::http(|_| answer(200, &[], "a=b"));
    let url = web.url("/file").replace("localhost", "127.0.0.1");
    let plugin = |kind: &str, field: &str, value: Value| {
        json!({"apiVersion": "builtin", "kind": kind, "metadata": {"name": "a"}, field: value}).to_string()
    };
    // A kustomization builds this plugin's configuration, so no file need show the URL in its place.
    let patch = json!([{"op": "replace", "path": "/path", "value": url}]).to_string();
    let built = json!({"resources": ["plugin.yaml"], "patches": [{"target": {"name": "a"}, "patch": patch}]});
    let case = Case::new()
        .file("built/kustomization.yaml", built)
        .file("built/plugin.yaml", plugin("PatchTransformer", "path", json!("local.yaml")))
        .file("replace.yaml", plugin("ReplacementTransformer", "replacements", json!([{"path": url}])));
    for kustomization in [
        json!({"generators": [plugin("ConfigMapGenerator", "envs", json!([url]))]}),
        json!({"validators": ["replace.yaml"]}),
        json!({"transformers": ["built"]}),
    ] {
        let case = case.clone().file("kustomization.yaml", kustomization);
        case.refuses("template: [{kustomize: {}}]", TemplateFailed, "network is unreachable");
    }
    assert_eq!(web.take_log(), [""; 0]);
}

#[test]
fn a_folder_without_a_kustomization_is_built_as_flux_builds_it() {
    let resource = "{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: flux}}";
    let case = Case::new()
        .file("prod/loose.yaml", config_map("loose", ""))
        .file("prod/sync/kustomization.yaml", resource)
        .file("prod/web/kustomization.yaml", "{resources: [inner], namePrefix: web-}")
        .file("prod/web/unlisted.yaml", config_map("unlisted", ""))
        .file("prod/web/inner/kustomization.yaml", "resources: [map.yaml]")
        .file("prod/web/inner/map.yaml", config_map("inner", ""))
        .file("prod/web-2/kustomization.yaml", "resources: [../web/inner/map.yaml]");
    assert_eq!(case.names("template: [{kustomize: {path: prod}}]"), ["flux", "inner", "loose", "web-inner"]);
    // The paths in a plugin's configuration are checked by kustomize alone.
    let plugin = "{apiVersion: builtin, kind: PatchTransformer, metadata: {name: a}, path: ../loose.yaml}";
    let with_plugin = json!({"resources": ["../web/inner/map.yaml"], "transformers": [plugin]});
    case.file("prod/web-2/kustomization.yaml", with_plugin).refuses(
        "template: [{kustomize: {path: prod}}]",
        TemplateFailed,
        "is not in or below",
    );
}

#[test]
fn a_broken_symlink_fails_only_a_step_that_would_read_it() {
    let (repo, case) = (GitRepo::serve(), Case::new());
    let map = config_map("web", "").to_string();
    repo.commit(&[
        ("good/map.yaml", &map),
        ("good/kustomization.yaml", "resources: [map.yaml]"),
        ("bad/map.yaml", &map),
    ]);
    repo.commit(&[("bad/Chart.yaml", &chart("bad", json!([])))]);
    for (link, target) in [("bad/link.yaml", "../gone.yaml"), ("outside", "../elsewhere"), ("loop", ".")] {
        symlink(target, repo.path().join(link)).unwrap();
    }
    repo.commit(&[]);
    for step in [json!({"ytt": {"paths": ["good/map.yaml"]}}), json!({"kustomize": {"path": "good"}})] {
        assert_eq!(case.fetch_and_render(from_git(&repo, step)).unwrap(), json!({"web": config_map("web", "")}));
    }
    for step in [
        json!({"expand": {}}),
        json!({"ytt": {"paths": ["good/map.yaml"], "optionalPaths": ["bad"]}}),
        json!({"expand": {"paths": ["good/map.yaml"], "valuesFrom": [{"path": "bad/link.yaml", "optional": true}]}}),
        json!({"kustomize": {"path": "bad"}}),
        json!({"helmTemplate": {"path": "bad"}}),
    ] {
        assert_refused(
            &case,
            &from_git(&repo, step),
            r#"symlink "bad/link.yaml" leads to "gone.yaml", which does not exist"#,
        );
    }
}
