//! kustomize, cue and kbld, and steps that feed each other.

use hubcap::api::Reason::{InvalidManifest, InvalidSpec, TemplateFailed};
use serde_json::{Value, json};

use super::{
    case::{Case, YTT_ECHO},
    server::{Server, command, output},
};
use crate::harness::{config_map, text};

#[test]
fn kustomize_builds_a_folder_with_its_bases_and_patches() {
    let case = Case::new()
        .file("base/kustomization.yaml", "resources: [app.yml]")
        .file("base/app.yml", config_map("app", "base"))
        .file("prod/kustomization.yml", "{bases: [../base], namePrefix: prod-}")
        .file("plain/a.yml", config_map("plain", "on"));
    assert_eq!(
        case.objects("template: [{kustomize: {path: prod}}]"),
        json!({"prod-app": config_map("prod-app", "base")})
    );
    let patches = json!([{"target": {"kind": "ConfigMap"}, "patch": "- {op: add, path: /data/more, value: patched}"}]);
    for (path, name, value) in [("prod", "prod-app", "base"), ("plain", "plain", "on")] {
        let objects = case.objects(json!({"template": [{"kustomize": {"path": path, "patches": patches}}]}));
        assert_eq!(objects[name]["data"], json!({"value": value, "more": "patched"}));
    }
    case.refuses(
        "template: [{expand: {}}, {kustomize: {path: prod}}]",
        InvalidSpec,
        "would drop the previous step's output",
    );
}

#[test]
fn kustomize_patches_a_hook_that_has_only_generate_name() {
    let metadata = json!({"generateName": "migrate-", "annotations": {"helm.sh/hook": "pre-install"}});
    let case = Case::new().file("a.yml", json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
    let patch = json!({"target": {"name": "migrate-.*"}, "patch": "- {op: add, path: /data, value: {a: b}}"});
    let spec = json!({"template": [{"kustomize": {"patches": [patch]}}]});
    let hook = case.render_with(&Default::default(), spec).unwrap().remove(0).object;
    assert_eq!([&hook["metadata"], &hook["data"]], [&metadata, &json!({"a": "b"})]);
}

#[test]
fn kustomize_reads_only_fetched_files() {
    for entry in [
        "resources: ['file://user:hunter2@127.0.0.1:0/a.yml']",
        "Resources: [../../outside]",
        "components: [/etc]",
        "configMapGenerator: [{name: a, files: ['{ ://=http://127.0.0.1:0/a']}]",
        "configMapGenerator: [{name: a, envs: ['../../a=kustomization.yaml']}]",
        "patches: [{path: '{/../../../a.yml'}]",
        "patches: [{Path: ../../a.yml}]",
        "configMapGenerator: [{name: a, files: ['a=../../a']}]",
    ] {
        let case = Case::new().file("kustomization.yaml", "resources: [base]").file("base/kustomization.yaml", entry);
        let message =
            case.refuses("template: [{kustomize: {}}]", TemplateFailed, "which is not among the fetched files");
        assert!(message.contains("base/kustomization.yaml: ") && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn cue_exports_an_object_or_a_list_and_checks_its_values() {
    let source = r#"
        package app
        config: count: int & <3 | *1
        objects: [for n in [1, 2] if n <= config.count {apiVersion: "v1", kind: "ConfigMap", metadata: name: "c\(n)"}]
        "#;
    let case = Case::new().file("app/app.cue", source);
    let spec = |values: Value, output: &str| json!({"values": values, "template": [{"cue": {"paths": ["app"], "inputExpression": "config:", "outputExpression": output}}]});
    assert_eq!(case.names(spec(json!({}), "objects[0]")), ["c1"]);
    assert_eq!(case.names(spec(json!({"count": 2}), "objects")), ["c1", "c2"]);
    case.refuses(spec(json!({"count": 5}), "objects"), TemplateFailed, "config.count");
    case.refuses(spec(json!({}), "config"), InvalidManifest, "cue's output, document 1");
}

#[test]
fn a_cue_package_that_eats_memory_is_stopped() {
    let case = Case::new().file(
        "a.cue",
        "package app\nimport \"strings\"\nn: len(strings.Repeat(strings.Repeat(\"x\", 50000), 40000))\n",
    );
    case.refuses(
        "template: [{cue: {}}]",
        TemplateFailed,
        "cue was stopped, because it needed more memory than 1152 MiB",
    );
}

#[test]
fn each_step_gets_the_output_of_the_one_before() {
    let overlay = "#@ load('@ytt:overlay', 'overlay')\n#@overlay/match by=overlay.all\n---\ndata:\n  #@overlay/match missing_ok=True\n  ytt: ${{ cluster.name }}\n";
    let case = Case::new().chart("helm: {{ quote .Values.a }} # a plain comment");
    let objects = case.objects(json!({"values": {"a": "on"}, "template": [
        {"helmTemplate": {}},
        {"ytt": {"inline": {"paths": {"overlay.yml": overlay}}}},
        {"kustomize": {"patches": [{"patch": "{apiVersion: v1, kind: ConfigMap, metadata: {name: probe}, data: {kustomize: k}}"}]}},
        {"expand": {}},
        {"ytt": {}},
        {"kbld": {}},
    ]}));
    assert_eq!(objects["probe"]["data"], json!({"helm": "on", "ytt": "prod", "kustomize": "k"}));

    let case = case.file("computed.yml", "a: #@ 6 * 7").file("echo.yml", YTT_ECHO);
    let as_values = "template: [{ytt: {paths: [computed.yml]}}, {helmTemplate: {valuesFrom: [{path: '-'}]}}]";
    assert_eq!(case.objects(as_values)["probe"]["data"]["helm"], "42");
    assert_eq!(case.names("template: [{helmTemplate: {}}, {ytt: {paths: ['-', echo.yml]}}]"), ["probe", "values"]);
}

fn pod(images: &[&str]) -> Value {
    let containers: Vec<_> = images.iter().map(|image| json!({"image": image})).collect();
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": {"containers": containers}})
}

#[test]
fn kbld_applies_locks_overrides_and_search_rules() {
    let pinned = |name: &str| format!("registry.test/{name}@sha256:{}", "a".repeat(64));
    let lock = json!({"apiVersion": "imgpkg.carvel.dev/v1alpha1", "kind": "ImagesLock", "images": [
        {"image": pinned("web"), "annotations": {"kbld.carvel.dev/id": "web"}},
    ]});
    let config = json!({
        "apiVersion": "kbld.k14s.io/v1alpha1",
        "kind": "Config",
        "overrides": [
            {"imageRepo": "host:5000/db", "newImage": pinned("db")},
            {"image": "tool", "newImage": "tool:2", "preresolved": true},
        ],
        "searchRules": [
            {"keyMatcher": {"path": ["spec", "containers", {"index": 4}, "image"]}, "updateStrategy": {"none": {}}},
            {"valueMatcher": {"image": "web"}},
            {"keyMatcher": {"name": "yaml"}, "updateStrategy": {"yaml": {"searchRules": [{"keyMatcher": {"name": "run"}}]}}},
        ],
    });
    let data = json!({"value": "web", "yaml": "run: tool", "image": {"not": "a reference"}});
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "map"}, "data": data});
    let case = Case::new()
        .file("config/app.yml", [pod(&["web", "host:5000/db:15", "tool", &pinned("fixed"), "left"]), map, config])
        .file(".imgpkg/images.yml", lock);

    let objects = case.objects("template: [{ytt: {paths: [config]}}, {kbld: {paths: ['-', .imgpkg/images.yml]}}]");
    assert_eq!(
        objects["pod"]["spec"],
        pod(&[&pinned("web"), &pinned("db"), "tool:2", &pinned("fixed"), "left"])["spec"]
    );
    assert_eq!(
        objects["map"]["data"],
        json!({"value": pinned("web"), "yaml": "run: tool:2\n", "image": data["image"]})
    );
    let origins = text(&objects["pod"]["metadata"]["annotations"]["kbld.k14s.io/images"]);
    assert!(origins.ends_with("- origins:\n  - preresolved:\n      url: tool:2\n  url: tool:2\n"), "{origins}");
    case.refuses("template: [{ytt: {paths: [config]}}]", InvalidManifest, "add a `kbld` step");
}

#[test]
fn kbld_spells_a_digest_reference_in_full_and_without_its_tag() {
    let digest = format!("@sha256:{}", "a".repeat(64));
    let case = Case::new().file("a.yml", pod(&[&format!("web:1.2{digest}")]));
    let expected = pod(&[&format!("index.docker.io/library/web{digest}")]);
    assert_eq!(case.objects("template: [{kbld: {}}]")["pod"]["spec"], expected["spec"]);
}

#[test]
fn kbld_refuses_what_it_cannot_do() {
    for (config, words) in [
        ("sources: [{image: web, path: .}]", "image web: kbld's `sources` would build it"),
        ("overrides: [{image: web, newImage: a, tagSelection: {}}]", "unknown field `tagSelection`"),
        ("overrides: [{image: web}]", "an override needs newImage"),
    ] {
        let config = format!("apiVersion: kbld.k14s.io/v1alpha1\nkind: Config\n{config}");
        Case::new().file("a.yml", pod(&["web"])).file("b.yml", config).refuses(
            "template: [{kbld: {}}]",
            TemplateFailed,
            words,
        );
    }
}

#[test]
fn kbld_resolves_tags_in_the_registry() {
    let registry = Server::start("crane registry serve --address=127.0.0.1:PORT", "/v2/");
    let (folder, repository) = (registry.folder.path(), format!("{}/web", registry.url.trim_start_matches("http://")));
    output(command("tar", folder).args(["--create", "--file=layer.tar", "log"]), "");
    let tagged = format!("{repository}:1");
    let pinned = output(
        command("crane", folder).args(["append", "--oci-empty-base", "--new_layer=layer.tar", "--new_tag", &tagged]),
        "",
    );
    assert!(pinned.starts_with(&format!("{repository}@sha256:")), "{pinned}");

    let objects = Case::new().file("a.yml", pod(&[&tagged])).objects("template: [{kbld: {}}]");
    assert_eq!(objects["pod"]["spec"], pod(&[pinned.trim()])["spec"]);
    let origins = text(&objects["pod"]["metadata"]["annotations"]["kbld.k14s.io/images"]);
    assert!(origins.contains(&format!("resolved:\n      tag: \"1\"\n      url: \"{tagged}\"")), "{origins}");

    let absent = Case::new().file("a.yml", pod(&[&format!("{repository}:2")]));
    absent.refuses("template: [{kbld: {}}]", TemplateFailed, &format!("image {repository}:2: "));
    // The Secret's keys are checked as those of an image source.
    let with_secret = "template: [{kbld: {secretRef: {name: registry}}}]";
    absent.secret("registry", &[("pasword", "")]).refuses(with_secret, TemplateFailed, "pasword");
}

#[test]
fn a_container_step_needs_a_hub() {
    let case = Case::new().file("a.yml", config_map("a", "1"));
    for step in ["container", "docker"] {
        let said = case.refuses(json!({"template": [{step: {"image": "engine:1"}}]}), TemplateFailed, "only a hub can");
        assert!(said.starts_with(&format!("template[0].{step}: ")), "{said}");
    }
}
