//! Tests that a revision is its content: the same files from elsewhere are no new one, and other content is.

use std::{fs, path::Path};

use serde_json::{Value, json};

use super::inputs::{Gated, chart, manifest};
use super::sets::*;
use crate::{
    deploy::objects::secret,
    fetch::{
        charts::{file_in, publish},
        servers::{Registry, Web, command, folder_of, run, tgz},
    },
    harness::{GitRepo, Kube, Test, config_map, eventually, items, text},
};

fn revisions(resource: &Value) -> usize {
    items(&resource["status"]["history"]).len()
}

/// Has the AppSet check its sources, and returns it once it has decided on what it found.
fn looked(t: &Test) -> Value {
    t.hub.synced("AppSet", "web");
    t.hub.reconciled("AppSet", "web")
}

/// Replaces the branch's history by one commit of the same files, and leaves none of the old commits on the server.
fn squash(repo: &GitRepo, message: &str) -> String {
    let commit = repo.git(&["commit-tree", "HEAD^{tree}", "-m", message]);
    repo.git(&["update-ref", "refs/heads/main", &commit]);
    repo.git(&["reflog", "expire", "--expire=now", "--all"]);
    repo.git(&["gc", "--prune=now"]);
    commit
}

#[test]
fn the_same_files_from_another_commit_are_no_revision() {
    let (t, repo) = (Test::start(), GitRepo::serve());
    let push = |value: &str| repo.commit(&[("app/web.yml", &manifest(value))]);
    push("1");
    let source = json!({"git": {"url": repo.url(), "ref": "main", "subPath": "app"}});
    let gated = Gated::start(&t, json!({"fetch": [source]}), "1");
    t.hub.patch("AppSet", "web", "spec: {rollout: {onFailure: Rollback}}");

    push("2");
    let waiting = token(&rollout(&t, "{revision: 2, phase: AwaitingApproval}"));
    let (canary, deployed) = (app_for(&t, "dev"), gated.dev.get("ConfigMap", "web"));
    repo.commit(&[("README.md", "one")]);
    assert_eq!(revisions(&looked(&t)), 2);
    assert_eq!(app_for(&t, "dev")["metadata"]["generation"], canary["metadata"]["generation"]);

    // Only a restarted hub misses the old commit.
    let squashed = squash(&repo, "Squashed");
    t.controller.start();
    t.hub.wait("App", name(&canary), |app| app["status"]["sources"] == json!([format!("git {squashed}")]));
    assert_eq!(revisions(&t.ready(name(&canary))), revisions(&canary));
    assert_eq!(gated.dev.get("ConfigMap", "web"), deployed);
    assert_eq!(token(&rollout(&t, "{revision: 2, phase: AwaitingApproval}")), waiting);
    approve(&t, "web", &waiting);
    gated.prod.holds("web", "2");
    rollout(&t, "{revision: 2, phase: Complete}");

    push("bad");
    rollout(&t, "{revision: 2, phase: RolledBack}");
    let returned = gated.dev.holds("web", "2");
    repo.commit(&[("README.md", "two")]);
    assert_eq!(looked(&t)["status"]["history"][2]["outcome"], "Failed");
    rollout(&t, "{revision: 2, phase: RolledBack}");

    // A revert gives every target what it has, so it needs no approval.
    push("2");
    rollout(&t, "{revision: 4, phase: Complete}");
    assert_eq!(gated.dev.get("ConfigMap", "web"), returned);
}

/// Writes `web-1.0.0.tgz`, whose ConfigMap holds `value`.
fn package(folder: &Path, value: &str) {
    let files = [
        ("web/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}"),
        ("web/templates/map.yaml", &manifest(value)),
    ];
    run(command("helm", folder_of(&files).path()).args(["package", "web", "--destination"]).arg(folder));
}

/// Gives a gzipped archive another digest, by changing the time in its header.
fn repack(archive: &Path) {
    let mut bytes = fs::read(archive).unwrap();
    bytes[4] ^= 1;
    fs::write(archive, bytes).unwrap();
}

/// `upload` publishes the archive in `folder`. A new cluster has `meanwhile` while the new content awaits approval.
fn publish_a_chart_again(t: &Test, folder: &Path, url: String, upload: impl Fn(), meanwhile: &str) {
    package(folder, "1");
    upload();
    let gated = Gated::start(t, chart(url), "1");
    repack(&folder.join("web-1.0.0.tgz"));
    upload();
    assert_eq!(revisions(&looked(t)), 1);

    package(folder, "2");
    upload();
    rollout(t, "{revision: 2, phase: AwaitingApproval}");
    t.controller.start();
    let late = join(t, "late", "prod");
    let apps = || t.hub.list("App", "").len();
    eventually("the new cluster's App", apps, |count| *count == 3);
    match meanwhile {
        "" => drop(t.reason(name(&app_for(t, "late")), "FetchFailed")),
        value => drop(late.holds("web", value)),
    }
    t.all_reconciled();
    assert_eq!(values([&gated.dev, &gated.prod, &late]), ["2", "1", meanwhile]);

    approve(t, "web", &token(&rollout(t, "{revision: 2, phase: AwaitingApproval}")));
    [&gated.prod, &late].iter().for_each(|location| drop(location.holds("web", "2")));
}

#[test]
fn a_chart_that_is_published_again_in_an_index_goes_through_the_stages() {
    let (t, folder) = (Test::start(), tempfile::tempdir().unwrap());
    let root = folder.path().to_owned();
    let web = Web::http(move |request| file_in(&root, request));
    publish_a_chart_again(&t, folder.path(), web.url("/"), || publish(folder.path(), &[], &[]), "");
}

#[test]
fn a_chart_that_is_published_again_in_a_registry_goes_through_the_stages() {
    let (t, registry, folder) = (Test::start(), Registry::start(), tempfile::tempdir().unwrap());
    let url = format!("oci://{}", registry.at("charts"));
    let push = || drop(run(command("helm", folder.path()).args(["push", "--plain-http", "web-1.0.0.tgz", &url])));
    publish_a_chart_again(&t, folder.path(), url.clone(), push, "1");
}

#[test]
fn without_a_rollout_the_same_content_is_no_revision_either() {
    let (t, repo, folder) = (Test::start(), GitRepo::serve(), tempfile::tempdir().unwrap());
    let (archive, root) = (folder.path().join("app.tgz"), folder.path().to_owned());
    fs::write(&archive, tgz(&[("app.yml", &manifest("${{ values.v }}"))])).unwrap();
    let web = Web::http(move |request| file_in(&root, request));
    repo.commit(&[("app/plain.yml", &config_map("plain", "1").to_string())]);
    let set_secret = |read: &str, other: &str| t.hub.apply(secret("values", json!({"read": read, "other": other})));
    set_secret("1", "one");

    let dev = join(&t, "dev", "dev");
    let from = json!({"secretRef": {"name": "values"}, "key": "read", "targetPath": "v"});
    let app = json!({"fetch": [{"http": {"url": web.url("/app.tgz")}}], "valuesFrom": [from]});
    release(&t, "", json!({"template": {"spec": app}}));
    t.app("plain", json!({"fetch": [{"git": {"url": repo.url(), "ref": "main", "subPath": "app"}}]}));
    let deployed = || [dev.holds("web", "1"), t.target.holds("plain", "1")];
    t.ready("plain");
    t.hub.wait("AppSet", "web", |set| set["status"]["history"][0]["outcome"] == "Healthy");
    let before = deployed();

    repack(&archive);
    set_secret("1", "two");
    let commit = repo.commit(&[("README.md", "one")]);
    let plain = t.hub.synced("App", "plain");
    assert_eq!((&plain["status"]["sources"][0], revisions(&plain)), (&json!(format!("git {commit}")), 1));
    assert_eq!((revisions(&looked(&t)), revisions(&app_for(&t, "dev")), deployed()), (1, 1, before));

    set_secret("2", "two");
    t.hub.wait("AppSet", "web", |set| revisions(set) == 2);
}

#[test]
fn a_rollout_pins_kblds_images_and_a_tag_that_moves_goes_through_the_stages() {
    let (t, registry) = (Test::start(), Registry::start());
    let push = |tag: &str, content: &str| registry.push(tag, &[&[("file", content)]]);
    let runs = |location: &Kube, name: &str, digest: &str| {
        location.wait("ConfigMap", name, |map| text(&map["data"]["image"]).ends_with(&format!("@{digest}")))
    };
    let (first, _, _) = (push("agent:stable", "1"), push("tool:dev", "dev"), push("tool:prod", "prod"));
    let with_image =
        |name: &str, image: &str| with(config_map(name, "1"), json!({"data": {"image": registry.at(image)}}));
    let files = json!({
        "web.yml": with_image("web", "agent:stable").to_string(),
        "tool.yml": with_image("tool", "tool:${{ cluster.labels.env }}").to_string(),
    });
    let app = json!({"fetch": [{"inline": {"paths": files}}], "template": [{"expand": {}}, {"kbld": {}}]});
    let gated = Gated::start(&t, app, "1");
    let before = runs(&gated.prod, "web", &first);

    let second = push("agent:stable", "2");
    let waiting = token(&rollout(&t, "{revision: 2, phase: AwaitingApproval}"));
    runs(&gated.dev, "web", &second);
    t.controller.start();
    let late = join(&t, "late", "prod");
    runs(&late, "web", &first);
    t.all_reconciled();
    assert_eq!(gated.prod.get("ConfigMap", "web"), before);
    approve(&t, "web", &waiting);
    [&gated.prod, &late].iter().for_each(|location| drop(runs(location, "web", &second)));
    rollout(&t, "{revision: 2, phase: Complete}");
    assert_eq!([revisions(&app_for(&t, "prod")), revisions(&app_for(&t, "late"))], [2, 2]);

    // A tag that only the canary has needs no approval of the others.
    let tool = push("tool:dev", "newer");
    runs(&gated.dev, "tool", &tool);
    rollout(&t, "{revision: 3, phase: Complete}");

    // An image that does not exist fails the canary.
    let missing = json!({"web.yml": with_image("web", "agent:missing").to_string()});
    t.hub.patch("AppSet", "web", json!({"spec": {"template": {"spec": {"fetch": [{"inline": {"paths": missing}}]}}}}));
    rollout(&t, "{revision: 4, phase: Paused}");
}

#[test]
fn an_app_from_before_the_rollout_keeps_its_images_until_a_revision_changes_it() {
    let (t, registry) = (Test::start(), Registry::start());
    let push = |content: &str| registry.push("agent:stable", &[&[("file", content)]]);
    let rotate = |token: &str| t.hub.apply(secret("token", json!({"values.yml": format!("token: {token}")})));
    let (prod, first) = (join(&t, "prod", "prod"), push("1"));
    let runs = |value: &str, digest: &str| {
        let image = prod.holds("web", value)["data"]["image"].take();
        assert!(text(&image).ends_with(digest), "{image} with {value}");
    };
    let image = json!({"data": {"image": registry.at("agent:stable")}});
    let map = with(config_map("web", "${{ values.v }} ${{ values.token }}"), image);
    let unstaged = json!({"template": {"spec": {
        "fetch": [{"inline": {"paths": {"web.yml": map.to_string()}}}],
        "valuesFrom": [{"secretRef": {"name": "token"}, "rollout": "Immediate"}],
        "template": [{"expand": {}}, {"kbld": {}}],
    }}});
    let staged = with(unstaged.clone(), "rollout: {stages: [{name: all}]}");
    rotate("a");
    release(&t, "one", &unstaged);
    t.hub.wait("AppSet", "web", |set| set["status"]["history"][0]["outcome"] == "Healthy");
    release(&t, "one", &staged);
    rollout(&t, "{revision: 1, phase: Complete}");

    let second = push("2");
    rotate("b");
    runs("one b", &first);
    release(&t, "two", &staged);
    runs("two b", &second);

    // With another token, the rollback cannot use the stored objects.
    rotate("c");
    runs("two c", &second);
    t.hub.patch("AppSet", "web", "spec: {rollback: {to: 1}}");
    runs("one c", &first);
}
