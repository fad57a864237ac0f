//! Picks the highest version in a range, as Carvel does for tags and Helm does for charts.

use std::cmp::Ordering;

use semver::{BuildMetadata, Prerelease, Version};

use super::{failed, invalid};
use crate::{api::fetch::VersionSelection, error::Result};

#[derive(Clone)]
pub struct Range {
    text: String,
    /// A version is in the range if it passes all comparisons of any one alternative.
    alternatives: Vec<Vec<Comparison>>,
    dialect: Dialect,
}

#[derive(Clone)]
enum Dialect {
    /// Whole versions only, build metadata counts, and prereleases need these identifiers (any, if empty).
    Carvel { prereleases: Option<Vec<String>> },
    /// `1.2` is a version, build metadata does not count, and prereleases need a range that names one.
    Helm,
}

/// Holds for versions between the bounds or, if `negated`, for the rest. A bound's flag says that it is included.
#[derive(Clone)]
struct Comparison {
    low: Option<(Version, bool)>,
    high: Option<(Version, bool)>,
    negated: bool,
    names_prerelease: bool,
}

impl Range {
    /// Parses a `refSelection` or `tagSelection`.
    pub fn of_tags(selection: &VersionSelection) -> Result<Self> {
        let prereleases = selection.semver.prereleases.as_ref().map(|wanted| wanted.identifiers.clone());
        Self::parse(selection.semver.constraints.as_deref().unwrap_or_default(), Dialect::Carvel { prereleases })
    }

    pub fn of_charts(version: &str) -> Result<Self> {
        Self::parse(version, Dialect::Helm)
    }

    fn parse(text: &str, dialect: Dialect) -> Result<Self> {
        let alternative = |part| comparisons(part).filter(|all| !all.is_empty() || text.trim().is_empty());
        let malformed = || invalid(format!("{text:?} is not a version range such as 1.2.3, 1.x or \">=1.2.0 <2.0.0\""));
        let alternatives = text.split("||").map(alternative).collect::<Option<_>>().ok_or_else(malformed)?;
        Ok(Self { text: text.to_owned(), alternatives, dialect })
    }

    pub fn highest<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<&'a str> {
        let mut versions = Vec::new();
        for name in names {
            let version = match self.dialect {
                // Helm prefers a version that equals the text exactly to reading the text as a range.
                Dialect::Helm if name == self.text => return Ok(name),
                Dialect::Helm => {
                    let numbers = name.split(['-', '+']).next().unwrap_or(name);
                    partial(name).filter(|_| !numbers.contains(['x', 'X', '*'])).map(|(version, _)| version)
                }
                Dialect::Carvel { .. } => name.strip_prefix('v').unwrap_or(name).parse().ok(),
            };
            versions.extend(version.map(|version| (version, name)));
        }
        versions.sort_unstable_by(|a, b| b.cmp(a));
        versions.iter().find(|(version, _)| self.admits(version)).map(|(_, name)| *name).ok_or_else(|| {
            let highest: Vec<_> = versions.iter().take(5).map(|(_, name)| *name).collect();
            let found = match highest.is_empty() {
                true => "none is a semantic version".to_owned(),
                false => format!("the highest are {}", highest.join(", ")),
            };
            failed(format!("no version matches {:?}; {found}", self.text))
        })
    }

    fn admits(&self, version: &Version) -> bool {
        self.alternatives.iter().any(|all| {
            let (order, prerelease_wanted): (fn(&Version, &Version) -> Ordering, _) = match &self.dialect {
                Dialect::Helm => (Version::cmp_precedence, all.iter().any(|one| one.names_prerelease)),
                Dialect::Carvel { prereleases } => {
                    let identifiers = || version.pre.split('.').filter(|part| part.parse::<u64>().is_err());
                    let wanted =
                        |names: &Vec<String>| names.is_empty() || identifiers().any(|it| names.contains(&it.into()));
                    (Version::cmp, prereleases.as_ref().is_some_and(wanted))
                }
            };
            let clears = |bound: &Option<(Version, bool)>, side: Ordering| {
                bound.as_ref().is_none_or(|(bound, included)| {
                    let found = order(version, bound);
                    found == side || (*included && found.is_eq())
                })
            };
            let is_between =
                |one: &Comparison| clears(&one.low, Ordering::Greater) && clears(&one.high, Ordering::Less);
            (version.pre.is_empty() || prerelease_wanted) && all.iter().all(|one| is_between(one) != one.negated)
        })
    }
}

/// Parses comparisons that are separated by spaces or commas.
fn comparisons(text: &str) -> Option<Vec<Comparison>> {
    let mut words = text.split([' ', ',', '\t']).filter(|word| !word.is_empty()).peekable();
    let mut all = Vec::new();
    while let Some(word) = words.next() {
        let version = word.trim_start_matches(['<', '>', '=', '!', '~', '^']);
        let operator = &word[..word.len() - version.len()];
        let version = if version.is_empty() { words.next()? } else { version };
        if operator.is_empty() && words.next_if_eq(&"-").is_some() {
            all.extend([comparison(">=", version)?, comparison("<=", words.next()?)?]);
        } else {
            all.push(comparison(operator, version)?);
        }
    }
    Some(all)
}

fn comparison(operator: &str, text: &str) -> Option<Comparison> {
    let (version, given) = partial(text)?;
    // The lowest version that no longer starts with the first `parts` numbers.
    let past = |parts: usize| {
        let mut next = [version.major, version.minor, version.patch];
        let raised = next[..parts].iter().rposition(|&number| number < u64::MAX)?;
        next[raised] += 1;
        next[raised + 1..].fill(0);
        Some((Version { pre: Prerelease::new("0").ok()?, ..Version::new(next[0], next[1], next[2]) }, false))
    };
    let first = (given > 0).then(|| (version.clone(), true));
    let last = if given == 3 { first.clone() } else { past(given) };
    let significant = [version.major, version.minor].iter().take_while(|&&number| number == 0).count() + 1;
    let (low, high, negated) = match operator {
        "" | "=" | "==" => (first, last, false),
        "!" | "!=" => (first, last, true),
        ">=" | "=>" => (first, None, false),
        "<" => (first, None, true),
        "<=" | "=<" => (None, last, false),
        ">" => (None, last, true),
        "~" | "~>" => (first, past(given.min(2)), false),
        "^" => (first, past(given.min(significant)), false),
        _ => return None,
    };
    Some(Comparison { low, high, negated, names_prerelease: !version.pre.is_empty() })
}

/// Parses a version whose last numbers may be missing or wildcards. Also returns how many numbers are given.
fn partial(text: &str) -> Option<(Version, usize)> {
    let text = text.strip_prefix('v').unwrap_or(text);
    let (text, build) = suffix(text, '+')?;
    let (text, pre) = suffix(text, '-')?;
    let (mut numbers, mut given) = ([0; 3], 0);
    for (index, part) in text.split('.').enumerate() {
        match part {
            "x" | "X" | "*" if index < 3 => {}
            _ if index == given => {
                *numbers.get_mut(index)? = part.parse().ok()?;
                given += 1;
            }
            _ => return None,
        }
    }
    let [major, minor, patch] = numbers;
    let (pre, build) = (Prerelease::new(pre).ok()?, BuildMetadata::new(build).ok()?);
    Some((Version { major, minor, patch, pre, build }, given))
}

/// Splits `text` at `separator`, if it has one. Returns `None` if nothing follows the separator.
fn suffix(text: &str, separator: char) -> Option<(&str, &str)> {
    text.split_once(separator).map_or(Some((text, "")), |(head, tail)| (!tail.is_empty()).then_some((head, tail)))
}

/// Whether Helm would take the chart `version` for `range`.
pub fn is_in_chart_range(version: &str, range: &str) -> bool {
    Range::of_charts(range).is_ok_and(|range| range.highest([version]).is_ok())
}

/// Whether `text` is one whole version rather than a range.
pub fn is_exact(text: &str) -> bool {
    matches!(partial(text), Some((_, 3)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const NAMES: &str = "latest 0.2.1 0.2.9 0.3.0 1.0.0 1.0.0+1 1.0.0+2 v1.2.0 1.2.7 1.10.0 2.0.0-beta.1 2.0.0-rc.1 \
                         2.0.0-zeta 2.1 1.2.3.4";

    #[test]
    fn tags_are_selected_as_carvel_does() {
        for (semver, expected) in [
            (json!({}), "1.10.0"),
            (json!({"constraints": "1.2.x"}), "1.2.7"),
            (json!({"constraints": "1.2.0"}), "v1.2.0"),
            (json!({"constraints": ">=1.0.0 <1.2.0"}), "1.0.0+2"),
            (json!({"constraints": "==1.0.0"}), "1.0.0"),
            (json!({"constraints": "<= 1.0.0+1"}), "1.0.0+1"),
            (json!({"constraints": "1.x !1.10.0 !=1.2.7"}), "v1.2.0"),
            (json!({"constraints": "0.2.x || >5.0.0"}), "0.2.9"),
            (json!({"prereleases": {}}), "2.0.0-zeta"),
            (json!({"prereleases": {"identifiers": ["beta", "1"]}}), "2.0.0-beta.1"),
            (json!({"constraints": "<2.0.0", "prereleases": {"identifiers": ["rc"]}}), "2.0.0-rc.1"),
            (json!({"constraints": "1.x", "prereleases": {}}), "1.10.0"),
        ] {
            let range = Range::of_tags(&serde_json::from_value(json!({"semver": semver})).unwrap()).unwrap();
            assert_eq!(range.highest(NAMES.split(' ')).unwrap(), expected, "{semver}");
        }
    }

    #[test]
    fn charts_are_selected_as_helm_does() {
        for (version, expected) in [
            ("", "2.1"),
            ("*", "2.1"),
            ("1.0.0", "1.0.0"),
            ("1.2", "1.2.7"),
            ("^1.2", "1.10.0"),
            ("^0.2.1", "0.2.9"),
            ("~1.2.0", "1.2.7"),
            ("~1", "1.10.0"),
            (">= 1.0, < 1.10", "1.2.7"),
            ("0.1 - 1.2", "1.2.7"),
            (">1.2 <2", "1.10.0"),
            (">=2.0.0-0 <2.0.0-s", "2.0.0-rc.1"),
            ("latest", ""),
        ] {
            let found = Range::of_charts(version).and_then(|range| range.highest(NAMES.split(' ')));
            assert_eq!(found.unwrap_or_default(), expected, "{version}");
        }
    }

    #[test]
    fn what_only_looks_like_a_version_is_no_candidate() {
        let tags = Range::of_tags(&serde_json::from_value(json!({"semver": {}})).unwrap()).unwrap();
        assert_eq!(tags.highest(["1.0.0", "2.0.0+", "2.0.0-", "2024.01.15"]), Ok("1.0.0"));
        assert_eq!(Range::of_charts("").unwrap().highest(["1.01+x", "2.1+", "2.1-", "3.x"]), Ok("1.01+x"));
    }

    #[test]
    fn the_largest_number_is_inside_its_own_range() {
        let (max, next) = (format!("1.{}.3", u64::MAX), "2.0.0");
        assert_eq!(Range::of_charts(&format!("~{max}")).unwrap().highest([max.as_str(), next]), Ok(max.as_str()));
    }

    #[test]
    fn bad_ranges_and_empty_ones_are_named() {
        for text in [">=", "1.x.2", "one", "1.0 ||", "<>1.0.0", "1.2.3.4", "--help", "1 -"] {
            assert!(Range::of_charts(text).err().unwrap().message.contains("not a version range"), "{text}");
        }
        let failure = Range::of_charts("3.x").unwrap().highest(["1.0.0", "2.0.0"]).unwrap_err();
        assert_eq!(failure.message, r#"no version matches "3.x"; the highest are 2.0.0, 1.0.0"#);
    }
}
