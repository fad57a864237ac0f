//! Chooses the Secret for a dependency. Its URL comes from a fetched file, so the App decides where a Secret may go.

use url::Url;

use crate::api::{NameRef, fetch::Fetch, template::Repository};
use crate::fetch::oci::{Reference, registry_name};
use crate::fetch::{git, is_within};

/// The Secret of the closest of `repositories` that covers `url`, or else that of an entry for the same server.
pub fn secret_for<'a>(
    url: &str,
    is_git: bool,
    repositories: &'a [Repository],
    entries: &'a [Fetch],
) -> Option<&'a NameRef> {
    let url = parse(url)?;
    let on_server = |other: &str| parse(other).filter(|other| server(other) == server(&url));
    let covering = repositories.iter().filter_map(|repository| {
        let scope = on_server(&repository.url)?;
        is_within(path(&url), path(&scope)).then_some((path(&scope).len(), repository.secret_ref.as_ref()?))
    });
    let listed = covering.max_by_key(|(length, _)| *length).map(|(_, secret)| secret);
    // A git source's Secret has keys that other sources refuse.
    let alike = entries.iter().filter(|entry| entry.git.is_some() == is_git);
    listed.or_else(|| alike.filter_map(login).find(|(other, _)| on_server(other).is_some()).map(|(_, secret)| secret))
}

/// An entry's URL and its Secret.
fn login(entry: &Fetch) -> Option<(String, &NameRef)> {
    let image = |reference: &str| Some(format!("oci://{}", Reference::parse(reference).ok()?));
    let (url, secret) = match entry {
        Fetch { git: Some(git), .. } => (git.url.clone(), &git.secret_ref),
        Fetch { http: Some(http), .. } => (http.url.clone(), &http.secret_ref),
        Fetch { helm_chart: Some(chart), .. } => (chart.repository.url.clone(), &chart.repository.secret_ref),
        Fetch { image: Some(it), .. } => (image(&it.url)?, &it.secret_ref),
        Fetch { imgpkg_bundle: Some(it), .. } => (image(it.image.as_ref().or(it.url.as_ref())?)?, &it.secret_ref),
        _ => return None,
    };
    Some((url, secret.as_ref()?))
}

fn parse(url: &str) -> Option<Url> {
    let Some(rest) = url.strip_prefix("oci://") else { return git::parse_url(url).or_else(|| Url::parse(url).ok()) };
    let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
    Url::parse(&format!("oci://{}/{path}", registry_name(host))).ok()
}

fn server(url: &Url) -> (&str, Option<&str>, Option<u16>) {
    (url.scheme(), url.host_str(), url.port())
}

fn path(url: &Url) -> &str {
    url.path().trim_matches('/').trim_end_matches(".git")
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_secret_goes_only_to_the_server_that_the_app_names_for_it() {
        let secret = |name: &str| json!({"name": name});
        let repositories: Vec<Repository> = from_value(json!([
            {"url": "https://charts.test/team", "secretRef": secret("team")},
            {"url": "https://charts.test/team/inner/", "secretRef": secret("inner")},
            {"url": "oci://docker.io/team", "secretRef": secret("hub")},
            {"url": "git@other.test:team/base", "secretRef": secret("key")},
        ]))
        .unwrap();
        let entries: Vec<Fetch> = from_value(json!([
            {"git": {"url": "https://git.test/team/app.git", "secretRef": secret("git")}},
            {"image": {"url": "registry.test:5000/config:1", "secretRef": secret("registry")}},
        ]))
        .unwrap();
        for (url, is_git, expected) in [
            ("https://charts.test:443/team/", false, "team"),
            ("https://charts.test/team/inner/more", false, "inner"),
            ("https://charts.test/teams", false, ""),
            ("https://charts.test/team/../other", false, ""),
            ("http://charts.test/team", false, ""),
            ("https://charts.test:8443/team", false, ""),
            ("https://charts.test.other.test/team", false, ""),
            ("https://charts.test@other.test/team", false, ""),
            ("oci://registry-1.docker.io/team", false, "hub"),
            ("oci://registry.test:5000/charts", false, "registry"),
            ("oci://registry.test/charts", false, ""),
            ("https://git.test/other/base", true, "git"),
            ("https://git.test/other/a.yml", false, ""),
            ("ssh://git@other.test/team/base.git", true, "key"),
            ("https://other.test/team/base.git", true, ""),
        ] {
            let found = secret_for(url, is_git, &repositories, &entries);
            assert_eq!(found.map_or("", |secret| secret.name.as_str()), expected, "{url}");
        }
    }
}
