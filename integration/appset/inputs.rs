//! Tests that changes of sources and values, which do not edit the AppSet, also go through the rollout's stages.

use hubcap::api::keys::STATE_LABEL;
use serde_json::{Value, json};

use super::sets::*;
use crate::{
    deploy::objects::secret,
    fetch::{
        charts::{file_in, publish},
        servers::{Registry, Web, package_chart},
    },
    harness::{GitRepo, Kube, Test, config_map, eventually, text},
};

/// A canary, and a cluster that gets a revision only once it is approved.
pub struct Gated<'a> {
    t: &'a Test,
    pub dev: Kube,
    pub prod: Kube,
}

impl<'a> Gated<'a> {
    /// Applies `web` with this App spec, and takes its first revision through.
    pub fn start(t: &'a Test, app: Value, first: &str) -> Self {
        let gated = Self { t, dev: join(t, "dev", "dev"), prod: join(t, "prod", "prod") };
        let stages =
            json!([{"name": "canary", "when": "cluster.labels.env == 'dev'"}, {"name": "prod", "approval": true}]);
        release(t, "", json!({"rollout": {"stages": stages}, "template": {"spec": with(app, "syncPeriod: 1s")}}));
        gated.roll_out(1, "", first);
        gated
    }

    /// Checks that `new` reaches only the canary, approves the revision, and waits until the other cluster has it.
    #[track_caller]
    fn roll_out(&self, revision: u32, old: &str, new: &str) {
        let waiting = rollout(self.t, json!({"revision": revision, "phase": "AwaitingApproval"}));
        // A restarted App looks at its sources afresh.
        self.t.controller.start();
        self.t.all_reconciled();
        assert_eq!(values([&self.dev, &self.prod]), [new, old]);
        approve(self.t, "web", &token(&waiting));
        self.prod.holds("web", new);
        rollout(self.t, json!({"revision": revision, "phase": "Complete"}));
    }
}

pub fn manifest(value: &str) -> String {
    config_map("web", value).to_string()
}

#[test]
fn a_new_commit_on_the_branch_goes_through_the_stages() {
    let (t, repo) = (Test::start(), GitRepo::serve());
    repo.commit(&[("web.yml", &manifest("1"))]);
    let gated = Gated::start(&t, json!({"fetch": [{"git": {"url": repo.url(), "ref": "origin/main"}}]}), "1");
    assert_eq!(repo.fetches(), 2, "one for the AppSet and its Apps, and one after the restart");
    let commit = repo.commit(&[("web.yml", &manifest("2"))]);
    gated.roll_out(2, "1", "2");
    assert_eq!(app_for(&t, "prod")["spec"]["fetch"][0]["git"]["ref"], commit);
    assert_eq!(t.hub.get("AppSet", "web")["status"]["history"][1]["source"], format!("git {commit}"));

    drop(repo);
    says(&t, "AppSet", "web", "no newer revision can be made: git: ");
    counts(&t, [2, 2, 2, 0, 0]);
}

#[test]
fn a_moved_git_tag_goes_through_the_stages() {
    let (t, repo) = (Test::start(), GitRepo::serve());
    let tag = |value| {
        repo.commit(&[("web.yml", &manifest(value))]);
        repo.git(&["tag", "--force", "--annotate", "--message=Release", "stable"]);
    };
    tag("1");
    let gated = Gated::start(&t, json!({"fetch": [{"git": {"url": repo.url(), "ref": "stable"}}]}), "1");
    tag("2");
    gated.roll_out(2, "1", "2");
}

#[test]
fn a_moved_image_tag_goes_through_the_stages() {
    let (t, registry) = (Test::start(), Registry::start());
    let push = |value| registry.push("config:stable", &[&[("web.yml", &manifest(value))]]);
    push("1");
    let gated = Gated::start(&t, json!({"fetch": [{"image": {"url": registry.at("config:stable")}}]}), "1");
    push("2");
    gated.roll_out(2, "1", "2");
}

pub fn chart(url: String) -> Value {
    json!({"fetch": [{"helmChart": {"name": "web", "version": "^1", "repository": {"url": url}}}], "template": [{"helmTemplate": {}}]})
}

#[test]
fn a_new_chart_version_in_an_index_goes_through_the_stages() {
    let (t, folder) = (Test::start(), tempfile::tempdir().unwrap());
    publish(folder.path(), &["1.0.0"], &[]);
    let root = folder.path().to_owned();
    let web = Web::http(move |request| file_in(&root, request));
    let gated = Gated::start(&t, chart(web.url("/")), "1.0.0");
    publish(folder.path(), &["1.1.0"], &[]);
    gated.roll_out(2, "1.0.0", "1.1.0");
}

#[test]
fn a_new_chart_version_in_a_registry_goes_through_the_stages() {
    let (t, registry) = (Test::start(), Registry::start());
    registry.push_chart("web", "1.0.0");
    let gated = Gated::start(&t, chart(format!("oci://{}", registry.at("charts"))), "1.0.0");
    registry.push_chart("web", "1.1.0");
    gated.roll_out(2, "1.0.0", "1.1.0");
}

#[test]
fn a_new_version_of_a_charts_dependency_goes_through_the_stages() {
    let (t, repo, folder) = (Test::start(), GitRepo::serve(), tempfile::tempdir().unwrap());
    publish(folder.path(), &["1.0.0", "2.0.0"], &[]);
    let root = folder.path().to_owned();
    let web = Web::http(move |request| file_in(&root, request));
    let require = |version: &str| {
        let dependencies = json!([{"name": "web", "version": version, "repository": web.url("")}]);
        repo.commit(&[(
            "Chart.yaml",
            &json!({"apiVersion": "v2", "name": "app", "version": "1.0.0", "dependencies": dependencies}).to_string(),
        )])
    };
    require("^1");
    let app = json!({"fetch": [{"git": {"url": repo.url(), "ref": "main"}}], "template": [{"helmTemplate": {}}]});
    let gated = Gated::start(&t, app, "1.0.0");
    publish(folder.path(), &["1.1.0"], &[]);
    gated.roll_out(2, "1.0.0", "1.1.0");

    // A commit and the dependency that it asks for make one revision. The index does not have this archive's digest.
    package_chart(folder.path(), "web", "2.0.0");
    require("^2");
    gated.roll_out(3, "1.1.0", "2.0.0");
    let app = t.hub.wait("App", name(&app_for(&t, "prod")), |app| app["status"]["warnings"].is_array());
    let (pin, warning) =
        (text(&app["spec"]["pinnedDependencies"][web.url("/web ^2")]), text(&app["status"]["warnings"][0]));
    let digest = pin.strip_prefix("helmChart 2.0.0 (sha256:").unwrap().trim_end_matches(')');
    assert!(warning.contains(&format!("is used with sha256 {digest}, although the index says")), "{warning}");
}

#[test]
fn a_new_commit_of_a_remote_base_goes_through_the_stages() {
    let (t, repo) = (Test::start(), GitRepo::serve());
    repo.commit(&[("base/kustomization.yaml", "resources: [web.yml]"), ("base/web.yml", &manifest("1"))]);
    let files = json!({"kustomization.yaml": format!("resources: ['{}//base?ref=main']", repo.url())});
    let gated =
        Gated::start(&t, json!({"fetch": [{"inline": {"paths": files}}], "template": [{"kustomize": {}}]}), "1");
    let commit = repo.commit(&[("base/web.yml", &manifest("2"))]);
    gated.roll_out(2, "1", "2");
    assert_eq!(t.hub.get("AppSet", "web")["status"]["history"][1]["source"], format!("git {commit}"));
}

#[test]
fn changed_values_are_staged_as_copies_and_an_immediate_token_is_not() {
    let t = Test::start();
    let set_secret = |name: &str, value: &str| t.hub.apply(secret(name, json!({"value": value})));
    set_secret("password", "hunter2");
    t.hub.apply(config_map("size", "small"));
    ["dev-token", "prod-token"].iter().for_each(|name| drop(set_secret(name, "first")));
    let from = |kind: &str, name: &str, path: &str| json!({kind: {"name": name}, "key": "value", "targetPath": path});
    let app = json!({
        "fetch": [{"inline": {"paths": {"app.yml": manifest("${{ values.password }} ${{ values.size }} ${{ values.token }}")}}}],
        "valuesFrom": [
            from("secretRef", "password", "password"),
            from("configMapRef", "size", "size"),
            with(from("configMapRef", "${{ cluster.name }}-size", "size"), "optional: true"),
            with(from("secretRef", "${{ cluster.name }}-token", "token"), "rollout: Immediate"),
        ],
    });
    let gated = Gated::start(&t, app, "hunter2 small first");

    set_secret("password", "swordfish");
    rollout(&t, "{revision: 2, phase: AwaitingApproval}");
    ["dev-token", "prod-token"].iter().for_each(|name| drop(set_secret(name, "second")));
    gated.prod.holds("web", "hunter2 small second");
    gated.roll_out(2, "hunter2 small second", "swordfish small second");
    t.hub.apply(config_map("size", "large"));
    gated.roll_out(3, "swordfish small second", "swordfish large second");

    t.hub.apply(config_map("prod-size", "huge"));
    let waiting = rollout(&t, "{revision: 4, phase: AwaitingApproval}");
    assert_eq!(values([&gated.prod]), ["swordfish large second"]);
    approve(&t, "web", &token(&waiting));
    gated.prod.holds("web", "swordfish huge second");

    let resources = json!([t.hub.list("App", ""), t.hub.ready("AppSet", "web")]).to_string();
    assert!(["swordfish", "hunter2", "c3dvcmRmaXNo"].iter().all(|value| !resources.contains(value)), "{resources}");
    let copies = || {
        t.hub
            .list("Secret", STATE_LABEL)
            .into_iter()
            .filter(|copy| copy["data"]["value"].is_string())
            .collect::<Vec<_>>()
    };
    let kept = eventually("the first password to go with its revision", copies, |copies| copies.len() == 1);
    assert_eq!((&kept[0]["data"]["value"], &kept[0]["immutable"]), (&json!("c3dvcmRmaXNo"), &json!(true)));

    t.hub.delete("Secret", "password");
    says(&t, "AppSet", "web", "Secret password does not exist");
    counts(&t, [2, 2, 2, 0, 0]);
}
