//! Tests of sources through a running hub.

use std::{fs, io::Read, net::TcpListener, os::unix::fs::symlink, time::Duration};

use serde_json::{Value, json};

use super::servers::{HttpProxy, Web, answer};
use crate::harness::{GitRepo, Test, config_map, eventually};

fn following(url: &str) -> Value {
    json!({"fetch": [{"git": {"url": url, "ref": "origin/main"}}], "syncPeriod": "1s"})
}

fn commit(repo: &GitRepo, value: &str) -> String {
    repo.commit(&[("web.yml", &config_map("web", value).to_string())])
}

fn configure(t: &Test, keys: Value) {
    let data: Value = keys.as_object().unwrap().iter().map(|(key, value)| (key.clone(), encode(value))).collect();
    t.hub.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hubcap-config"}, "data": data}));
}

fn encode(text: &Value) -> String {
    base64::Engine::encode(&base64::prelude::BASE64_STANDARD, text.as_str().unwrap())
}

#[track_caller]
fn fails_with(t: &Test, words: &str) {
    t.hub.wait("App", "web", |app| app["status"]["usefulErrorMessage"].as_str().is_some_and(|m| m.contains(words)));
}

#[test]
fn admission_refuses_an_entry_without_exactly_one_source() {
    let t = Test::prepare();
    let (inline, http) = (json!({"paths": {"a": "b"}}), json!({"url": "http://127.0.0.1:1"}));
    let admit = |entry: &Value| {
        let spec = json!({"paused": true, "fetch": [entry]});
        t.hub.try_apply(
            json!({"apiVersion": "hubcap.dev/v1alpha1", "kind": "App", "metadata": {"name": "a"}, "spec": spec}),
        )
    };
    for (entry, words) in [
        (json!({"path": "a"}), "set exactly one of inline, git"),
        (json!({"inline": inline, "http": http}), "set exactly one of inline, git"),
        (json!({"inline": {"pathsFrom": [{}]}}), "set exactly one of secretRef and configMapRef"),
        (json!({"git": http}), "set ref or refSelection"),
        (json!({"imgpkgBundle": {"image": "a", "url": "a"}}), "set exactly one of image and url"),
        (json!({"http": {"url": "http://127.0.0.1:1", "sha256": "abc"}}), "sha256"),
    ] {
        let refusal = admit(&entry).unwrap_err();
        assert!(refusal.contains(words), "{entry}: {refusal}");
    }
    admit(&json!({"inline": inline})).unwrap();
}

#[test]
fn a_bad_commit_leaves_what_is_deployed_and_status_follows_the_good_ones() {
    let (t, repo) = (Test::start(), GitRepo::serve());
    let first = commit(&repo, "1");
    t.app("web", following(&repo.url()));
    assert_eq!(t.ready("web")["status"]["sources"], json!([format!("git {first}")]));
    let before = t.target.get("ConfigMap", "web");

    symlink("../outside.yml", repo.path().join("link.yml")).unwrap();
    commit(&repo, "2");
    assert!(t.reason("web", "TemplateFailed").contains(r#"symlink "link.yml" leaves its folder"#));
    t.app("web", following("file:///nowhere"));
    assert!(t.reason("web", "InvalidSpec").contains("local paths are refused"));
    assert_eq!(t.target.get("ConfigMap", "web"), before);

    fs::remove_file(repo.path().join("link.yml")).unwrap();
    let third = commit(&repo, "3");
    t.app("web", following(&repo.url()));
    assert_eq!(t.ready("web")["status"]["sources"], json!([format!("git {third}")]));
    assert_eq!(t.target.get("ConfigMap", "web")["data"]["value"], "3");
}

#[test]
fn drift_is_repaired_while_the_source_is_down_even_after_a_restart() {
    let (t, repo) = (Test::start(), GitRepo::serve());
    commit(&repo, "1");
    t.app("web", following(&repo.url()));
    t.ready("web");
    fs::rename(repo.path(), repo.path().with_extension("gone")).unwrap();
    t.reason("web", "FetchFailed");

    t.target.patch("ConfigMap", "web", "data: {value: edited}");
    t.target.wait("ConfigMap", "web", |found| found["data"]["value"] == "1");
    t.controller.start();
    t.target.delete("ConfigMap", "web");
    t.target.present("ConfigMap", "web");
}

fn serve_manifest(t: &Test) -> Web {
    let web = Web::https(|_| answer(200, &[], config_map("web", "1").to_string()));
    t.app("web", json!({"fetch": [{"http": {"url": web.url("/web.yml")}}], "syncPeriod": "1s"}));
    web
}

#[test]
fn the_config_secret_reloads_live() {
    let (t, proxy) = (Test::start(), HttpProxy::start());
    let web = serve_manifest(&t);
    fails_with(&t, "unknown authority");
    configure(&t, json!({"caCerts": web.ca, "httpsProxy": proxy.url()}));
    t.ready("web");
    configure(&t, json!({"caCerts": web.ca, "httpsProxy": proxy.refusing_url()}));
    fails_with(&t, "through the proxy");
    configure(&t, json!({"caCerts": "nonsense"}));
    fails_with(&t, "the hub's config Secret: caCerts must hold PEM certificates");
    configure(&t, json!({"caCerts": web.ca, "httpsProxy": proxy.refusing_url(), "noProxy": "localhost"}));
    t.ready("web");
    t.hub.delete("Secret", "hubcap-config");
    fails_with(&t, "unknown authority");
}

#[test]
fn the_environments_proxy_serves_until_the_config_secret_names_another() {
    let (t, proxy) = (Test::prepare(), HttpProxy::start());
    // The hub's own API server is exempt, and the source, which goes by `localhost`, is not.
    t.controller.env("https_proxy", proxy.refusing_url()).env("NO_PROXY", "127.0.0.1").spawn();
    let web = serve_manifest(&t);
    fails_with(&t, "through the proxy");
    configure(&t, json!({"caCerts": web.ca, "httpsProxy": proxy.url()}));
    t.ready("web");
}

#[test]
fn a_missing_git_fails_only_the_apps_that_need_it() {
    let (t, repo) = (Test::prepare(), GitRepo::serve());
    commit(&repo, "1");
    t.controller.env("PATH", t.folder.join("empty")).start();
    t.app("web", following(&repo.url()));
    t.deploy("plain", config_map("plain", "1"));
    assert!(t.reason("web", "ToolMissing").contains("git is not installed"));
    t.ready("plain");
}

#[test]
fn a_killed_hub_leaves_no_process_and_the_next_clears_its_folders() {
    let (t, silent) = (Test::prepare(), TcpListener::bind("127.0.0.1:0").unwrap());
    let temporary = t.folder.join("tmp");
    fs::create_dir(&temporary).unwrap();
    let roots = || fs::read_dir(&temporary).unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>();
    t.controller.env("TMPDIR", &temporary).start();

    // ssh is git's child, and so the hub's grandchild. It keeps its connection for as long as it lives.
    t.hub.apply(
        "{apiVersion: v1, kind: Secret, metadata: {name: ssh}, stringData: {ssh-privatekey: a, ssh-knownhosts: b}}",
    );
    let mut spec = following(&format!("ssh://{}/repo", silent.local_addr().unwrap()));
    spec["fetch"][0]["git"]["secretRef"] = json!({"name": "ssh"});
    t.app("web", spec);
    silent.set_nonblocking(true).unwrap();
    let (mut connection, _) = eventually("ssh to connect", || silent.accept(), Result::is_ok).unwrap();
    let abandoned = roots();
    t.controller.kill();
    // This is shorter than ssh's own timeout, so that only the end of ssh closes the connection.
    connection.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    connection.read_to_end(&mut Vec::new()).unwrap();

    t.controller.start();
    eventually("the old folder to go", roots, |now| now.len() == 1 && *now != abandoned);
}
