//! The tools' pinned and installed versions.

use std::io::{BufRead, BufReader};
use std::{fs::File, path::PathBuf, time::Duration};

use super::{Tool, scratch};
use crate::api::Reason;

/// Each tool, the version that the tests run, and the command that prints the installed one.
const TOOLS: &[(&str, &str, &[&str])] = &[
    ("git", "2.56.0", &["git", "--version"]),
    // ssh prints its version on stderr.
    ("ssh", "10.5p1", &["sh", "-c", "ssh -V 2>&1"]),
    ("gpg", "2.5.18", &["gpg", "--version"]),
    ("ytt", "0.52.0", &["ytt", "version"]),
    ("helm", "3.19.0", &["helm", "version", "--short"]),
    ("kustomize", "5.8.1", &["kustomize", "version"]),
    ("sops", "3.13.1", &["sops", "--disable-version-check", "--version"]),
    ("cue", "0.16.1", &["cue", "version"]),
    ("jsonnet", "0.22.0", &["jsonnet", "--version"]),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolVersion {
    pub name: &'static str,
    /// The version that hubcap is tested with.
    pub pinned: &'static str,
    /// The installed version, `unknown` if the program does not tell, or `None` if it is not installed.
    pub found: Option<String>,
}

/// Every program that hubcap may run.
pub async fn versions() -> Vec<ToolVersion> {
    let ask = |&(name, pinned, command): &(&'static str, &'static str, &'static [&'static str])| async move {
        let found = match Tool::require(name) {
            Ok(program) => Some(match printed(command).await {
                Some(version) => version,
                None => built_from(program).await.unwrap_or_else(|| "unknown".to_owned()),
            }),
            Err(_) => None,
        };
        ToolVersion { name, pinned, found }
    };
    futures::future::join_all(TOOLS.iter().map(ask)).await
}

async fn printed(command: &[&str]) -> Option<String> {
    let folder = scratch().ok()?;
    let tool = Tool::new(command[0], folder.path()).args(&command[1..]).deadline(Duration::from_secs(20));
    number(&String::from_utf8_lossy(&tool.run(Reason::ToolMissing).await.ok()?))
}

/// The module version that Go records in a program. A program built by `go install` may print no version.
async fn built_from(program: PathBuf) -> Option<String> {
    let search = move || {
        let mut lines = BufReader::new(File::open(program).ok()?).split(b'\n').map_while(Result::ok);
        lines.find_map(|line| number(str::from_utf8(line.strip_prefix(b"mod\t")?).ok()?.split('\t').nth(1)?))
    };
    tokio::task::spawn_blocking(search).await.ok()?
}

/// The first version number on the first line, or on the line that a cue built from source has instead.
fn number(text: &str) -> Option<String> {
    let lines = text.lines().take(1).chain(text.lines().filter(|line| line.contains("language version")));
    let mut words =
        lines.flat_map(|line| line.split([' ', '_', ',', '+', '/'])).map(|word| word.trim_start_matches('v'));
    words.find(|word| word.starts_with(|c: char| c.is_ascii_digit()) && word.contains('.')).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_number_is_found_in_each_tools_wording() {
        for (text, expected) in [
            ("git version 2.39.5\n", Some("2.39.5")),
            ("OpenSSH_9.2p1 Debian-2, OpenSSL 3.0.17", Some("9.2p1")),
            ("v3.19.0+g3d8990f", Some("3.19.0")),
            ("cue version (devel)\n\ngo version go1.25.1", None),
            ("cue version (devel)\n\nCUE language version v0.16.1", Some("0.16.1")),
        ] {
            assert_eq!(number(text).as_deref(), expected);
        }
    }
}
