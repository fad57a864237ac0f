//! The files in `examples/template`, each run by the commands in its opening comment.

use std::{fs, path::Path};

use super::decoded;
use crate::{
    harness::{HUBCAP, Test, text},
    template::{
        server::{command, output},
        vault::{ROOT_TOKEN, Vault},
    },
};

fn run(name: &str, vault: Option<&Vault>) -> Test {
    let t = Test::start();
    t.register("cluster-1", &t.target, "{}");
    let file = format!("examples/template/{name}.yaml");
    let mut example = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(&file)).unwrap();
    let home = t.folder.join("home");
    let mut shell = command("sh", &home);
    if let Some(Vault(server)) = vault {
        let (before, after) = example.split_once("http://127.0.0.1:8200").unwrap();
        example = format!("{before}{}{after}", server.url);
        shell.env("VAULT_ADDR", &server.url).env("VAULT_TOKEN", ROOT_TOKEN);
    }
    fs::create_dir_all(home.join("examples/template")).unwrap();
    fs::write(home.join(&file), &example).unwrap();
    fs::write(home.join("kubeconfig"), t.hub.cluster.admin_kubeconfig(Some(&t.id)).to_string()).unwrap();
    let script: Vec<_> = example.lines().filter_map(|line| line.strip_prefix("#   ")).collect();
    let script = format!("hubcap() {{ \"$HUBCAP\" \"$@\" --timeout 2m; }}\n{}", script.join("\n"));
    output(shell.env("KUBECONFIG", home.join("kubeconfig")).env("HUBCAP", HUBCAP).args(["-ec", &script]), "");
    t.ready(name);
    t
}

#[test]
fn expand() {
    let secret = run("expand", None).target.get("Secret", "expand");
    assert_eq!([decoded(&secret, "header"), decoded(&secret, "workers")], ["Bearer s3cr3t", "8"]);
}

#[test]
fn ytt() {
    assert_eq!(run("ytt", None).target.get("ConfigMap", "team-blue")["data"]["owner"], "ytt");
}

#[test]
fn helm() {
    let t = run("helm", None);
    let password = decoded(&t.target.get("Secret", "database"), "password");
    assert_eq!(password.len(), 24);
    t.hub.patch("App", "helm", "spec: {values: {user: other}}");
    let upgraded = t.target.wait("Secret", "database", |secret| decoded(secret, "user") == "other");
    assert_eq!(decoded(&upgraded, "password"), password);
}

#[test]
fn kustomize() {
    assert_eq!(run("kustomize", None).target.get("ConfigMap", "prod-settings")["data"]["logLevel"], "warn");
}

#[test]
fn cue() {
    assert_eq!(run("cue", None).target.get("ResourceQuota", "cue")["spec"]["hard"]["pods"], "20");
}

#[test]
fn jsonnet() {
    assert_eq!(run("jsonnet", None).target.get("ConfigMap", "jsonnet-blue")["data"]["team"], "blue");
}

#[test]
fn kbld() {
    let pods = run("kbld", None).target.get("PodTemplate", "web");
    assert!(text(&pods["template"]["spec"]["containers"][0]["image"]).starts_with("registry.example.com/web@sha256:"));
}

#[test]
fn sops() {
    let t = run("sops", None);
    assert_eq!(decoded(&t.target.get("Secret", "sops"), "password"), "hunter2");
    // Neither the plain text nor the key stays in the hub's folders or its log.
    let mut grep = command("grep", &t.folder);
    let found = grep.args(["-rlE", "hunter2|AGE-SECRET-KEY", "hub"]).output().unwrap();
    assert_eq!((found.status.code(), String::from_utf8_lossy(&found.stdout)), (Some(1), "".into()));
}

#[test]
fn vault() {
    assert_eq!(decoded(&run("vault", Some(&Vault::start())).target.get("Secret", "vault"), "password"), "hunter2");
}
