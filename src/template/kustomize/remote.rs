//! Reads the URLs of remote files and bases by kustomize's rules.

use std::sync::LazyLock;

use regex::Regex;

use crate::fetch::Dependency;

/// A server and the path that follows it: as a URL, as `user@host:path`, or on GitHub without a scheme.
static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
    let server = r"(?<url>(?:https?|ssh)://[^/]+)/|(?<ssh>[a-z][a-z0-9-]*@[^/:]+)[/:]|github\.com[/:]";
    Regex::new(&format!("^(?i:git::)?(?i:{server})(?<path>.+)$")).expect("the pattern is valid")
});

/// The dependency for an entry that can name only a file. `None` if the entry is not remote.
pub(super) fn file(entry: &str) -> Option<Dependency> {
    let (scheme, _) = entry.split_once("://")?;
    ["http", "https"].contains(&scheme.to_lowercase().as_str()).then(|| Dependency::File { url: entry.to_owned() })
}

/// The dependency for an entry that names a file or a base. `None` if the entry is not remote.
pub(super) fn resource(entry: &str) -> Option<Dependency> {
    let (address, query) = entry.split_once('?').unwrap_or((entry, ""));
    let is_manifest = [".yaml", ".yml", ".json"].iter().any(|extension| address.ends_with(extension));
    let Some((url, folder)) = repository(address).filter(|_| !is_manifest) else { return file(entry) };
    let parameter =
        |name| url::form_urlencoded::parse(query.as_bytes()).find(|(key, value)| key == name && !value.is_empty());
    let reference = parameter("ref").or_else(|| parameter("version")).map_or("HEAD".into(), |(_, value)| value.into());
    Some(Dependency::Git { url, reference, folder, or_file: file(entry).map(|_| entry.to_owned()) })
}

/// Splits an address into the URL of a repository and a folder in it.
fn repository(address: &str) -> Option<(String, String)> {
    let found = ADDRESS.captures(address)?;
    let path = found.name("path")?.as_str();
    let parts: Vec<_> = path.split('/').collect();
    let length = (parts.iter().position(|part| *part == "_git").map(|index| index + 2))
        .or_else(|| path.find("//").map(|end| path[..end].split('/').count()))
        .or_else(|| parts.iter().position(|part| part.ends_with(".git")).map(|index| index + 1))
        .unwrap_or(2);
    let (name, folder) = parts.split_at_checked(length)?;
    let (name, folder) = (name.join("/"), folder.join("/"));
    let url = match (found.name("url"), found.name("ssh")) {
        (Some(server), _) => format!("{}/{name}", server.as_str()),
        (_, Some(server)) => format!("{}:{name}", server.as_str()),
        _ => format!("https://github.com/{name}"),
    };
    Some((url, crate::fetch::confine(folder.trim_start_matches('/')).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_split_where_kustomize_splits_it() {
        for (entry, expected) in [
            ("https://a.test/team/repo/config/base?ref=v1", "https://a.test/team/repo v1 config/base"),
            (
                "https://a.test/group/team/repo//base/?version=v%2F1&timeout=9",
                "https://a.test/group/team/repo v/1 base",
            ),
            ("git::https://a.test/repo.git/base", "https://a.test/repo.git HEAD base"),
            ("https://a.test/org/project/_git/repo/base", "https://a.test/org/project/_git/repo HEAD base"),
            ("ssh://git@a.test:2222/team/repo", "ssh://git@a.test:2222/team/repo HEAD "),
            ("git@a.test:team/repo.git//base?ref=main", "git@a.test:team/repo.git main base"),
            ("github.com/team/repo/base", "https://github.com/team/repo HEAD base"),
            ("https://a.test/team/repo/v1/install.yaml?token=1", "file"),
            ("https://a.test/install", "file"),
            ("../base", "local"),
            ("a.test/team/repo", "local"),
            ("file:///srv/repo", "local"),
        ] {
            let found = match resource(entry) {
                Some(Dependency::Git { url, reference, folder, .. }) => format!("{url} {reference} {folder}"),
                Some(_) => "file".into(),
                None => "local".into(),
            };
            assert_eq!(found, expected, "{entry}");
        }
    }
}
