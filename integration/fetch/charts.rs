//! Charts that the real helm has packaged, indexed and pushed.

use std::{fs, path::Path};

use hubcap::testing::Digest;
use serde_json::{Value, json};

use super::{
    servers::{Answer, LOGIN, ReceivedRequest, Registry, Web, answer, command, package_chart, run},
    tenant::Tenant,
};

fn chart(url: &str, version: &str) -> Value {
    json!({"helmChart": {"name": "web", "version": version, "repository": {"url": url, "secretRef": {"name": "auth"}}}})
}

/// The version in the fetched `Chart.yaml`, which status must show too.
#[track_caller]
fn version_of(tenant: &Tenant, entry: &Value) -> String {
    let fetched = tenant.fetch(entry);
    assert!(fetched.files.get("templates/map.yaml").is_some(), "{fetched:?}");
    let chart: Value = serde_saphyr::from_slice(fetched.files.get("Chart.yaml").unwrap()).unwrap();
    let version = chart["version"].as_str().unwrap();
    assert!(fetched.sources[0].starts_with(&format!("helmChart {version} (sha256:")), "{fetched:?}");
    version.to_owned()
}

/// Serves the files of `folder` under any path, with ETags.
pub fn file_in(folder: &Path, request: &ReceivedRequest) -> Answer {
    let Ok(content) = fs::read(folder.join(request.path.rsplit('/').next().unwrap())) else {
        return answer(404, &[], "");
    };
    match format!("\"{}\"", Digest::of([&content])) {
        tag if request.header("if-none-match") == tag => answer(304, &[], ""),
        tag => answer(200, &[("etag", &tag)], content),
    }
}

pub fn publish(folder: &Path, versions: &[&str], options: &[&str]) {
    versions.iter().for_each(|version| package_chart(folder, "web", version));
    run(command("helm", folder).args(["repo", "index", "."]).args(options));
}

#[test]
fn a_repositorys_index_is_searched_by_range_and_checked_cheaply() {
    let folder = tempfile::tempdir().unwrap();
    publish(folder.path(), &["1.2.0", "1.10.0", "2.0.0", "3.0.0-rc.1"], &[]);
    let root = folder.path().to_owned();
    let web = Web::https(move |request| request.behind_login(|| file_in(&root, request)));
    let (tenant, url) = (Tenant::new().auth(&web.secret()), web.url("/stable/"));

    assert!(tenant.fetch_concurrently(&chart(&url, "^1")).iter().all(Result::is_ok));
    assert_eq!(version_of(&tenant, &chart(&url, "^1")), "1.10.0");
    let expected = ["GET /stable/index.yaml 200", "GET /stable/web-1.10.0.tgz 200", "GET /stable/index.yaml 304"];
    assert_eq!(web.take_log(), expected);
    for (wanted, found) in [("", "2.0.0"), ("1.2.0", "1.2.0"), ("~1.2", "1.2.0"), (">=2.0.0-0", "3.0.0-rc.1")] {
        assert_eq!(version_of(&tenant, &chart(&url, wanted)), found);
    }
    publish(folder.path(), &["1.11.0"], &["--json"]);
    assert_eq!(version_of(&tenant, &chart(&url, "^1")), "1.11.0");

    tenant.refused(&chart(&url, "4.x"), r#"no version matches "4.x""#);
    tenant.auth(&[("ca.crt", &web.ca)]).refused(&chart(&url, "^1"), "401");
    let mut other = chart(&url, "");
    other["helmChart"]["name"] = "db".into();
    tenant.refused(&other, r#"there is no chart "db" in https://localhost"#);
}

#[test]
fn an_archive_that_differs_from_the_index_is_used_with_a_warning_until_it_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    publish(folder.path(), &["1.0.0", "2.0.0"], &[]);
    let root = folder.path().to_owned();
    let web = Web::http(move |request| file_in(&root, request));
    let (tenant, entry) = (Tenant::new().auth(&[]), chart(&web.url(""), "2.0.0"));
    let archive = folder.path().join("web-2.0.0.tgz");
    let listed = fs::read(&archive).unwrap();
    fs::copy(folder.path().join("web-1.0.0.tgz"), &archive).unwrap();
    let stale = tenant.fetch(&entry);
    assert!(stale.warnings[0].contains("although the index says"), "{stale:?}");

    fs::write(&archive, listed).unwrap();
    assert_eq!((version_of(&tenant, &entry), tenant.fetch(&entry).warnings), ("2.0.0".into(), Vec::new()));
    let mut pinned = entry;
    pinned["helmChart"]["sha256"] = stale.sources[0].rsplit(':').next().unwrap().trim_end_matches(')').into();
    assert_eq!(tenant.fetch(&pinned).sources, stale.sources);
    Tenant::new().auth(&[]).refused(&pinned, "not the expected");
}

#[test]
fn an_index_may_point_elsewhere_but_its_login_does_not_go_there() {
    let folder = tempfile::tempdir().unwrap();
    let (root, copy) = (folder.path().to_owned(), folder.path().to_owned());
    let (mirror, registry) = (Web::http(move |request| file_in(&copy, request)), Registry::start());
    let web = Web::https(move |request| request.behind_login(|| file_in(&root, request)));
    let (tenant, entry) = (Tenant::new().auth(&web.secret()), chart(&web.url(""), ""));
    publish(folder.path(), &["1.0.0"], &["--url", &mirror.url("")]);
    assert_eq!(version_of(&tenant, &entry), "1.0.0");
    mirror.assert_saw_no_credentials();

    registry.push_chart("web", "2.0.0");
    let guarded = registry.behind_tokens();
    let list = |host: String| {
        let release = json!({"version": "2.0.0", "urls": [format!("oci://{host}charts/web:2.0.0")]});
        fs::write(folder.path().join("index.yaml"), json!({"entries": {"web": [release]}}).to_string()).unwrap();
    };
    list(registry.at(""));
    assert_eq!(version_of(&tenant, &entry), "2.0.0");
    list(guarded.host() + "/");
    tenant.config(&[("caCerts", &guarded.ca)]).refused(&entry, "401");
    guarded.assert_saw_no_credentials();
}

#[test]
fn a_registry_serves_charts_by_version_or_range() {
    let registry = Registry::start();
    for version in ["1.0.0", "1.1.0+build.7", "2.0.0"] {
        registry.push_chart("web", version);
    }
    let web = registry.behind_tokens();
    let (tenant, url) = (Tenant::new().auth(&web.secret()), format!("oci://{}/charts", web.host()));
    for (wanted, found) in
        [("1.0.0", "1.0.0"), ("1.1.0+build.7", "1.1.0+build.7"), ("1.x", "1.1.0+build.7"), ("", "2.0.0")]
    {
        assert_eq!(version_of(&tenant, &chart(&url, wanted)), found);
    }
    tenant.auth(&[("ca.crt", &web.ca), LOGIN[0], ("password", "guess")]).refused(&chart(&url, "1.0.0"), "401");
    registry.push("charts/web:9.0.0", &[&[("a", "1")]]);
    tenant.refused(&chart(&url, "9.0.0"), "is not a Helm chart");
}
