//! Reads `.helmignore`, which decides what goes into the archive of a `file://` dependency.

use regex::Regex;

use crate::{error::Result, template::failed};

/// Helm adds this rule to every chart's own.
const DEFAULT: &str = "templates/.?*";

pub(super) struct Ignore(Vec<Rule>);

struct Rule {
    pattern: Regex,
    is_negated: bool,
    needs_folder: bool,
    /// Whether the pattern is for the whole path, and not for its last part.
    is_for_path: bool,
}

impl Ignore {
    pub fn parse(content: &[u8]) -> Result<Self> {
        let text = String::from_utf8_lossy(content);
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).chain([DEFAULT]).zip(1..);
        let rule = |(line, number): (&str, usize)| {
            Rule::parse(line).ok_or_else(|| failed(format!("line {number} is not a pattern that Helm takes")))
        };
        lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(rule).collect::<Result<_>>().map(Self)
    }

    /// Whether the file at `path`, or a folder that holds it, is ignored.
    pub fn covers(&self, path: &str) -> bool {
        let folders = path.match_indices('/').map(|(end, _)| (&path[..end], true));
        // In Helm, a negated rule ignores everything that it does not match.
        let is_ignored = |(path, is_folder)| self.0.iter().any(|rule| rule.matches(path, is_folder) != rule.is_negated);
        folders.chain([(path, false)]).any(is_ignored)
    }
}

impl Rule {
    fn parse(line: &str) -> Option<Self> {
        let (glob, is_negated) = line.strip_prefix('!').map_or((line, false), |rest| (rest, true));
        let (glob, needs_folder) = glob.strip_suffix('/').map_or((glob, false), |rest| (rest, true));
        let pattern = translate(glob.strip_prefix('/').unwrap_or(glob)).filter(|_| !glob.contains("**"))?;
        Some(Self { pattern, is_negated, needs_folder, is_for_path: glob.contains('/') })
    }

    fn matches(&self, path: &str, is_folder: bool) -> bool {
        let name = if self.is_for_path { path } else { path.rsplit('/').next().unwrap_or(path) };
        (is_folder || !self.needs_folder) && self.pattern.is_match(name)
    }
}

/// Translates a pattern of Go's `filepath.Match`.
fn translate(glob: &str) -> Option<Regex> {
    let (mut pattern, mut characters, mut in_class) = (String::new(), glob.chars(), false);
    while let Some(character) = characters.next() {
        match (character, in_class) {
            ('*', false) => pattern.push_str("[^/]*"),
            ('?', false) => pattern.push_str("[^/]"),
            ('[', false) | (']', true) => {
                in_class = !in_class;
                pattern.push(character);
            }
            ('^' | '-', true) => pattern.push(character),
            ('\\', _) => pattern.push_str(&regex::escape(&characters.next()?.to_string())),
            _ => pattern.push_str(&regex::escape(&character.to_string())),
        }
    }
    Regex::new(&format!("^{pattern}$")).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_mean_what_they_do_to_helm() {
        for (rule, path, expected) in [
            ("# *", "a", false),
            ("", "templates/.a.swp", true),
            ("*.md", "docs/a.md", true),
            ("/*.md", "docs/a.md", false),
            ("docs/*.md", "docs/a.md", true),
            ("docs/*.md", "more/docs/a.md", false),
            ("ci/", "more/ci/a", true),
            ("ci/", "ci", false),
            ("a[0-9].?xt", "a1.txt", true),
            ("a[^0-9]", "a1", false),
            ("!*.yaml", "a.txt", true),
        ] {
            assert_eq!(Ignore::parse(rule.as_bytes()).unwrap().covers(path), expected, "{rule} {path}");
        }
        assert!(["a/**/b", "a["].iter().all(|rule| Ignore::parse(rule.as_bytes()).is_err()));
    }
}
