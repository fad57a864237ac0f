//! The `ytt` step.

use std::{fs, time::Duration};

use hubcap::{
    api::Reason::{InvalidManifest, InvalidSpec, TemplateFailed},
    testing::{Renderer, manifest},
};
use serde_json::json;

use super::{
    case::{Case, YTT_ECHO},
    random_yaml::Generator,
    server::{command, output},
    yaml::seed,
};
use crate::harness::config_map;

const YTT: &str = "template: [{ytt: {}}]";

#[test]
fn plain_yaml_gives_what_the_real_ytt_gives() {
    let head = |name: &str| format!("apiVersion: v1\nkind: Sample\nmetadata: {{name: {name}}}\nspec:\n");
    let mut files: Vec<_> = [
        ("a.b/c.yaml", head("nested") + "  a: |\n    #@ text, not a comment\n    no line break at the end"),
        (
            "a/.hidden.yml",
            format!("#! a ytt comment\n# another\n{}  a: 'x #@ y'\n---\n{{}}\n---\n[]\n---\n", head("hidden")),
        ),
        ("a-first.yml", head("crlf").replace('\n', "\r\n") + "  a: |\r\n    x\r\n"),
        ("empty.yml", String::new()),
        ("skipped.json", config_map("json", "").to_string()),
        ("skipped.lib.yml", head("library")),
        ("skipped.txt", head("text")),
        ("skipped.YAML", head("capitals")),
        ("_ytt_lib/x/skipped.yml", head("private")),
        ("a/_ytt_lib/skipped.yml", head("private")),
    ]
    .map(|(name, text)| (name.to_owned(), text))
    .into();
    let mut generator = Generator::new(seed());
    (generator.faults, generator.for_ytt) = (false, true);
    // ytt drops the quotes of '<<', and then kubectl cannot read its output.
    let bodies =
        Generator::every_scalar().into_iter().chain((0..400).map(|_| generator.entries().replace("'<<'", "d")));
    // ytt writes this key as -0, which kubectl then takes for the integer.
    let bodies = bodies.filter(|body| body != "  -0.0: a\n");
    let texts = bodies.enumerate().map(|(n, body)| (format!("random/{n}.yml"), head(&format!("r{n}")) + &body));
    files.extend(texts.filter(|(name, text)| manifest::objects(text.as_bytes(), name).is_ok()));

    let (folder, mut case) = (tempfile::tempdir().unwrap(), Case::new());
    for (name, text) in &files {
        fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        fs::write(folder.path().join(name), text).unwrap();
        case = case.bytes(name, text.clone());
    }
    let printed = output(command("ytt", folder.path()).arg("--file=."), "");
    let theirs = manifest::objects(printed.as_bytes(), "ytt").unwrap();
    let ours = case.render_with(&Renderer::default(), "{values: {unused: 1}, template: [{ytt: {}}]}").unwrap();
    for (ours, theirs) in ours.iter().zip(&theirs) {
        let file = files.iter().find(|(name, _)| ours.origin.starts_with(&format!("{name}, line ")));
        let (_, text) = file.expect("only a read in process knows the line of a good object");
        assert_eq!(ours.object, theirs.object, "seed {}:\n{text}", seed());
    }
    assert!(ours.len() == theirs.len() && ours.len() > 600, "{} and {}", ours.len(), theirs.len());
}

#[test]
fn paths_optional_paths_and_inline_files_are_read_in_order() {
    let overlay = |value: &str| {
        format!(
            "#@ load('@ytt:overlay', 'overlay')\n#@overlay/match by=overlay.all\n---\ndata:\n  #@overlay/replace via=lambda a, _: a + '{value}'\n  value:\n"
        )
    };
    let case = Case::new()
        .file("base/app.yml", config_map("app", "base"))
        .file("a=b/one.yml", overlay(" path"))
        .file("extra/two.yml", overlay(" optional"))
        .file("unlisted.yml", config_map("unlisted", ""))
        .secret("more", &[("z.yml", &overlay(" secret"))]);
    let step = json!({
        "paths": ["base", "./a=b/one.yml"],
        "optionalPaths": ["absent", "extra"],
        "inline": {"paths": {"y.yml": overlay(" inline")}, "pathsFrom": [{"secretRef": {"name": "more"}}]},
    });
    let objects = case.objects(json!({"template": [{"ytt": step}]}));
    assert_eq!(objects, json!({"app": config_map("app", "base path optional inline secret")}));
    let covered = case.objects("template: [{ytt: {paths: [base, extra], optionalPaths: [extra/two.yml]}}]");
    assert_eq!(covered["app"], config_map("app", "base optional"));
    case.refuses(
        "template: [{ytt: {paths: [bas]}}]",
        TemplateFailed,
        "template[0].ytt: bas is not among the fetched files",
    );
}

#[test]
fn inline_values_are_a_map_or_text() {
    let case = Case::new().file("echo.yml", YTT_ECHO);
    for values in [json!({"a": {"b": 2}}), json!("a:\n  b: 2 # plain")] {
        let spec = json!({"values": {"a": {"b": 1, "c": 1}}, "template": [{"ytt": {"inline": {"values": values}}}]});
        assert_eq!(case.objects(spec)["values"]["data"], json!({"a": {"b": 2, "c": 1}}));
    }
    case.refuses("template: [{ytt: {inline: {values: [1]}}}]", InvalidSpec, "inline.values must be a map");
}

#[test]
fn marks_strictness_and_unknown_comments_reach_ytt() {
    let case = Case::new()
        .file("a.yml", "{apiVersion: v1, kind: A, metadata: {name: a}, flag: yes}")
        .file("b.json", config_map("b", ""));
    assert_eq!(
        case.names("template: [{ytt: {fileMarks: ['a.yml:exclude=true', 'b.json:type=yaml-template']}}]"),
        ["b"]
    );
    case.refuses("template: [{ytt: {strict: true}}]", TemplateFailed, "Strict parsing");

    let commented = Case::new().file("echo.yml", format!("{YTT_ECHO}# a note\nmore: 1\n"));
    commented.refuses(YTT, TemplateFailed, "echo.yml");
    assert_eq!(commented.names("template: [{ytt: {ignoreUnknownComments: true}}]"), ["values"]);
}

#[test]
fn a_values_file_without_its_annotation_is_traced_and_explained() {
    let plain =
        Case::new().file("config/app.yml", config_map("app", "")).file("config/values.yml", "---\nreplicas: 2\n");
    let templated = plain.clone().file("config/echo.yml", YTT_ECHO);
    let twice = "template: [{ytt: {paths: [config]}}, {ytt: {paths: ['-', config/echo.yml], fileMarks: ['echo.yml:exclude=true']}}]";
    for (case, spec) in [(&plain, YTT), (&templated, "template: [{ytt: {paths: [config]}}]"), (&templated, twice)] {
        let message = case.refuses(spec, InvalidManifest, "it lacks `#@data/values`");
        assert!(message.starts_with("config/values.yml, line 2: "), "{message}");
    }
    let reading = plain.clone().file("config/echo.yml", YTT_ECHO.replace("data.values", "data.values.replicas"));
    let message = reading.refuses(YTT, TemplateFailed, "it lacks `#@data/values`");
    assert!(message.contains("has no .replicas") && message.contains("config/values.yml, line 2: "), "{message}");

    let computed = templated.file("config/values.yml", "replicas: #@ {'a': 1 + 1}");
    for spec in ["template: [{ytt: {paths: [config]}}]", twice] {
        computed.refuses(spec, InvalidManifest, "config/values.yml, document 1: the document is not");
    }
}

#[test]
fn a_template_that_loops_or_eats_memory_is_stopped() {
    let looping = Case::new()
        .file("a.yml", "#@ for a in range(1000000000):\n#@ for b in range(1000000000):\n#@ c = b\n#@ end\n#@ end\n");
    let failure = looping.render_with(&Renderer::with_deadline(Duration::from_secs(1)), YTT).unwrap_err();
    assert_eq!(failure.message, "template[0].ytt: ytt did not finish within 1s and was stopped");
    let greedy = Case::new().file("a.yml", "#@ a = [0] * 500000000\n");
    greedy.refuses(YTT, TemplateFailed, "ytt was stopped, because it needed more memory than 1152 MiB");
}
