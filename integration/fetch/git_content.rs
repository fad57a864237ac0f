//! What a commit's files become: links, submodules and LFS.

use std::{fs, os::unix::fs::symlink};

use serde_json::{Value, json};

use super::{
    servers::{LfsServer, Sshd, Web, answer, command, run},
    tenant::Tenant,
};
use crate::harness::GitRepo;

fn folder(url: &str, sub_path: &str) -> Value {
    json!({"git": {"url": url, "ref": "main", "subPath": sub_path, "secretRef": {"name": "auth"}}})
}

/// Commits a submodule at `path`, as `git submodule add` would.
fn add_submodule(repo: &GitRepo, path: &str, url: &str, commit: &str) -> String {
    for (key, value) in [("path", path), ("url", url)] {
        repo.git(&["config", "--file=.gitmodules", &format!("submodule.{path}.{key}"), value]);
    }
    fs::create_dir_all(repo.path().join(path)).unwrap();
    repo.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},{path}")]);
    repo.commit(&[])
}

#[test]
fn links_are_resolved_within_the_repository_and_not_followed_beyond_it() {
    let (repo, tenant) = (GitRepo::serve(), Tenant::new().auth(&[]));
    repo.commit(&[("base/a", "1"), ("good/empty", ""), ("good/é 'x'\n", "2"), ("up/a", ""), ("absolute/a", "")]);
    for (link, target) in [("good/base", "../base"), ("up/link", "../../outside"), ("absolute/link", "/etc/hostname")] {
        symlink(target, repo.path().join(link)).unwrap();
    }
    repo.commit(&[]);
    assert_eq!(tenant.files(&folder(&repo.url(), "./good/")), ["base/a=1", "empty=", "é 'x'\n=2"]);
    for name in ["up", "absolute"] {
        let files = tenant.fetch(&folder(&repo.url(), name)).files;
        let why = format!(r#"symlink "{name}/link" leaves its folder"#);
        assert_eq!((files.get("link"), files.broken_links("").collect()), (None, vec![("link", why.as_str())]));
    }
    tenant.refused(&folder(&repo.url(), "nope"), r#"subPath "nope" does not exist"#);
    assert_eq!(repo.fetches(), 1);
}

#[test]
fn submodules_nest_and_get_the_login_only_on_its_host() {
    let [top, sibling, foreign] = [(); 3].map(|()| GitRepo::serve());
    let pinned = foreign.commit(&[("c", "pinned")]);
    foreign.commit(&[("c", "newer")]);
    let upstream = foreign.url();
    let other_host = Web::http(move |request| request.forward(&upstream, 0));
    sibling.commit(&[("b", "sibling")]);
    let middle = add_submodule(&sibling, "deep", &other_host.url(""), &pinned);
    top.commit(&[("a", "top")]);
    let commit = add_submodule(&top, "vendor/lib", "../sibling.git", &middle);

    let urls = [top.url(), sibling.url()];
    let web = Web::https(move |request| {
        request.behind_login(|| request.forward(&urls[usize::from(request.path.starts_with("/sibling.git"))], 1))
    });
    let (tenant, mut entry) = (Tenant::new().auth(&web.secret()), folder(&web.url("/top.git"), ""));
    entry["git"]["forceHTTPBasicAuth"] = true.into();
    let fetched = tenant.fetch(&entry);
    assert_eq!(fetched.sources, [format!("git {commit}")]);
    for (path, content) in [("a", "top"), ("vendor/lib/b", "sibling"), ("vendor/lib/deep/c", "pinned")] {
        assert_eq!(fetched.files.get(path).unwrap(), content);
    }
    other_host.assert_saw_no_credentials();
}

#[test]
fn a_submodule_that_cannot_be_fetched_fails_the_whole_source() {
    let (repo, local, tenant) = (GitRepo::serve(), GitRepo::serve(), Tenant::new().auth(&[]));
    let (commit, gone) = (local.commit(&[("private", "1")]), Web::http(|_| answer(404, &[], "")));
    for (url, words) in [
        (local.path().display().to_string(), "submodule lib: file:// URLs and local paths are refused"),
        (format!("file://{}", local.path().display()), "submodule lib: file:// URLs and local paths are refused"),
        (gone.url("/lib"), "submodule lib: http://localhost"),
    ] {
        add_submodule(&repo, "lib", &url, &commit);
        tenant.refused(&folder(&repo.url(), ""), words);
    }
    repo.git(&["config", "--file=.gitmodules", "submodule.lib.update", "none"]);
    repo.commit(&[]);
    assert_eq!(tenant.fetch(&folder(&repo.url(), "")).files.iter().count(), 1);
}

#[test]
fn lfs_files_come_from_the_server_that_git_lfs_pushed_them_to() {
    let (repo, lfs, sshd) = (GitRepo::serve(), LfsServer::start(), Sshd::start());
    let api = format!("{}/team/app.git/info/lfs", lfs.url());
    repo.git(&["lfs", "install", "--local"]);
    repo.git(&["lfs", "track", "*.big"]);
    repo.git(&["config", "lfs.url", &api]);
    repo.git(&["remote", "add", "origin", &repo.url()]);
    repo.commit(&[("data/a.big", "large"), ("data/copy.big", "large"), ("data/small", "1")]);
    run(command("git", &repo.path()).args(["lfs", "push", "--all", "origin"]));
    let expected = ["a.big=large", "copy.big=large", "small=1"];

    // Beside the repository, behind its login. The links that the server hands out lead to the server itself.
    let (git, server) = (repo.url(), lfs.url());
    let web = Web::https(move |request| {
        let mut inner = request.clone();
        inner.headers.remove("host");
        inner.headers.remove("authorization");
        let is_lfs = request.path.contains("/info/lfs/");
        request.behind_login(|| if is_lfs { inner.forward(&server, 0) } else { inner.forward(&git, 2) })
    });
    let (tenant, mut entry) = (Tenant::new().auth(&web.secret()), folder(&web.url("/team/app"), "data"));
    assert_eq!(tenant.files(&entry), expected);
    entry["git"]["lfsSkipSmudge"] = true.into();
    assert!(tenant.files(&entry)[0].starts_with("a.big=version https://git-lfs.github.com/spec/v1"));

    sshd.add_command("git-lfs-authenticate", &json!({"href": api, "header": {"X-Session": "1"}}).to_string());
    assert_eq!(tenant.auth(&sshd.secret()).files(&folder(&sshd.url(&repo.path()), "data")), expected);

    let (tenant, entry) = (tenant.auth(&[]), folder(&repo.url(), "data"));
    repo.commit(&[(".lfsconfig", &format!("[lfs]\nurl = {api}\n"))]);
    assert_eq!(tenant.files(&entry), expected);
    repo.commit(&[("data/unpushed.big", "lost")]);
    tenant.refused(&entry, "LFS: the server does not have data/unpushed.big");
}

#[test]
fn an_lfs_file_that_does_not_match_its_pointer_is_refused() {
    let (repo, oid) = (GitRepo::serve(), "0".repeat(64));
    let pointer = format!("version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize 5\n");
    let liar = Web::http(move |request| {
        let download = json!({"href": format!("http://{}/object", request.header("host"))});
        let batch = json!({"objects": [{"oid": oid, "actions": {"download": download}}]});
        answer(200, &[], if request.path == "/object" { "wrong".to_owned() } else { batch.to_string() })
    });
    let config = format!("[lfs]\nurl = {}\n", liar.url(""));
    repo.commit(&[(".gitattributes", "a filter=lfs"), (".lfsconfig", &config), ("a", &pointer)]);
    Tenant::new().auth(&[]).refused(&folder(&repo.url(), ""), "content for a does not match its pointer");
}
