//! What the failed targets have in common, and the ready ones lack.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::rollout::{CurrentRevision, RolloutProgress};
use super::{counts::TargetState, targets::TargetRow};
use crate::{api::Reason, util::truncate_middle};

/// A pattern holds for at least this share of the failures, so that one with another cause does not hide it.
const MIN_FAILED_PERCENT: usize = 80;
/// A pattern holds for at most this share of the ready targets.
const MAX_READY_PERCENT: usize = 10;
const MAX_PROPERTIES: usize = 3;

/// Of properties that fit equally well, the one that comes first here is named first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Property<'a> {
    Cluster(&'a str),
    Override(usize),
    Variant(&'a str),
    Label(&'a str, &'a str),
    MinorVersion(&'a str),
    Version(&'a str),
    Namespace(&'a str),
}

type Properties<'a> = BTreeSet<Property<'a>>;

impl fmt::Display for Property<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster(name) => write!(f, "the cluster {}", truncate_middle(name, 80)),
            Self::Override(index) => write!(f, "overrides[{index}]"),
            Self::Variant(name) => write!(f, "the variant {}", truncate_middle(name, 80)),
            Self::Label(key, value) => write!(f, "{}={value}", truncate_middle(key, 80)),
            Self::MinorVersion(version) | Self::Version(version) => f.write_str(&truncate_middle(version, 40)),
            Self::Namespace(name) => write!(f, "the namespace {name}"),
        }
    }
}

/// Such as "all 5 failures have region=ap and v1.31; 0 of 60 ready targets do". Lost targets count as failures.
pub(super) fn describe(rows: &[TargetRow], progress: &RolloutProgress) -> Option<String> {
    let has_failed = |row: &&TargetRow| {
        // A target that waits for its turn may have failed at another revision than the ready ones have.
        let is_waiting = row.wanted.is_some() && row.rollout.has != CurrentRevision::Wanted;
        matches!(&row.state, TargetState::Failed(failure) if failure.reason != Reason::ClusterUnreachable && !is_waiting)
            || progress.lost_deadline(&row.rollout).is_some()
    };
    let failed: Vec<_> = rows.iter().filter(has_failed).map(properties).collect();
    let ready = rows.iter().filter(|row| row.state == TargetState::Ready);
    // One failure differs from the others in many ways, and none of them is a pattern.
    (failed.len() > 1).then(|| find(&failed, &ready.map(properties).collect::<Vec<_>>())).flatten()
}

fn properties<'a>(row: &'a TargetRow) -> Properties<'a> {
    let mut all: Properties = row.cluster.labels.iter().map(|(key, value)| Property::Label(key, value)).collect();
    all.insert(Property::Cluster(row.cluster.name()));
    all.extend(row.namespace.map(Property::Namespace));
    if let Some(version) = &row.cluster.version {
        let minor = version.match_indices('.').nth(1).map(|(end, _)| Property::MinorVersion(&version[..end]));
        all.extend(minor.into_iter().chain([Property::Version(version)]));
    }
    if let Some(target) = row.target {
        all.insert(Property::Variant(&target.key.variant));
        all.extend(target.overrides.iter().copied().map(Property::Override));
    }
    all
}

fn find(failed: &[Properties], ready: &[Properties]) -> Option<String> {
    let count = |targets: &[Properties], pattern: &[Property]| {
        targets.iter().filter(|target| pattern.iter().all(|property| target.contains(property))).count()
    };
    let mut shared = BTreeMap::<Property, usize>::new();
    failed.iter().flatten().for_each(|property| *shared.entry(*property).or_default() += 1);
    let is_pattern = |pattern: &[Property]| {
        let in_ready = count(ready, pattern);
        !ready.is_empty() && in_ready * 100 <= ready.len() * MAX_READY_PERCENT && in_ready < count(failed, pattern)
    };

    // A pattern of all the failures is better than one of most.
    let mut pattern =
        [failed.len(), (failed.len() * MIN_FAILED_PERCENT).div_ceil(100)].into_iter().find_map(|least| {
            let common: Vec<_> = shared.iter().filter(|(_, count)| **count >= least).map(|(it, _)| *it).collect();
            let mut pattern = Vec::new();
            while pattern.len() < MAX_PROPERTIES {
                let longer = common.iter().map(|property| [&pattern[..], &[*property]].concat());
                let best = longer.filter(|it| count(failed, it) >= least).min_by_key(|it| count(ready, it));
                match best.filter(|best| count(ready, best) < count(ready, &pattern)) {
                    Some(best) => pattern = best,
                    None => break,
                }
            }
            is_pattern(&pattern).then_some(pattern)
        })?;

    // Where several properties tell the targets apart equally well, any of them may be the cause.
    let (in_failed, in_ready) = (count(failed, &pattern), count(ready, &pattern));
    for property in shared.iter().filter(|(_, count)| **count >= in_failed).map(|(it, _)| *it) {
        let says_more = |named: &Property| match (named, property) {
            (Property::Cluster(_), _) | (Property::MinorVersion(_), Property::Version(_)) => false,
            _ => *named != property,
        };
        let longer = [&pattern[..], &[property]].concat();
        let fits = count(ready, &[property]) == in_ready
            && (count(failed, &longer), count(ready, &longer)) == (in_failed, in_ready);
        if pattern.len() < MAX_PROPERTIES && pattern.iter().all(says_more) && fits {
            pattern = longer;
        }
    }
    pattern.sort();
    let names = pattern.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and ");
    let share = if in_failed == failed.len() { "all".into() } else { format!("{in_failed} of") };
    Some(format!("{share} {} failures have {names}; {in_ready} of {} ready targets do", failed.len(), ready.len()))
}

#[cfg(test)]
mod tests {
    use super::{Property::*, *};

    /// For each group: how many targets it has, and their region and minor version.
    fn targets(groups: &[(usize, &'static str, &'static str)]) -> Vec<Properties<'static>> {
        let one =
            |region, version| Properties::from([Label("region", region), Label("env", "prod"), MinorVersion(version)]);
        groups.iter().flat_map(|(count, region, version)| vec![one(*region, *version); *count]).collect()
    }

    #[test]
    fn a_pattern_is_named_with_its_counts_and_only_if_it_tells_failed_from_ready() {
        let mixed = [(20, "ap", "v1.30"), (20, "eu", "v1.31"), (20, "eu", "v1.30")];
        let cases: [(&[_], &[_], _); 9] = [
            (&[(5, "ap", "v1.31")], &mixed, Some("all 5 failures have region=ap and v1.31; 0 of 60 ready targets do")),
            (
                &[(2, "us", "v1.30"), (1, "us", "v1.31")],
                &mixed,
                Some("all 3 failures have region=us; 0 of 60 ready targets do"),
            ),
            (&[(2, "us", "v1.31")], &mixed, Some("all 2 failures have region=us; 0 of 60 ready targets do")),
            (&[(2, "us", "v1.29")], &mixed, Some("all 2 failures have region=us and v1.29; 0 of 60 ready targets do")),
            (
                &[(9, "us", "v1.30"), (1, "eu", "v1.31")],
                &mixed,
                Some("9 of 10 failures have region=us; 0 of 60 ready targets do"),
            ),
            (
                &[(5, "ap", "v1.30")],
                &[(1, "ap", "v1.30"), (30, "eu", "v1.30")],
                Some("all 5 failures have region=ap; 1 of 31 ready targets do"),
            ),
            (&[(5, "ap", "v1.30")], &mixed, None),
            (&[(2, "us", "v1.30"), (2, "eu", "v1.31")], &mixed, None),
            (&[(5, "ap", "v1.31")], &[], None),
        ];
        for (failed, ready, expected) in cases {
            assert_eq!(find(&targets(failed), &targets(ready)).as_deref(), expected, "{failed:?}");
        }
    }

    #[test]
    fn the_labels_of_a_single_cluster_are_no_pattern() {
        let on = |cluster, region| Properties::from([Cluster(cluster), Label("region", region)]);
        let found = find(&[on("a", "ap"), on("a", "ap")], &[on("b", "eu"), on("c", "eu")]);
        assert_eq!(found.unwrap(), "all 2 failures have the cluster a; 0 of 2 ready targets do");
    }

    #[test]
    fn failures_at_random_seldom_look_like_a_pattern() {
        let has_pattern = |seed: &u64| {
            let mut random = fastrand::Rng::with_seed(*seed);
            let mut target = |_| {
                let mut label = |key, values: &[&'static str]| Label(key, values[random.usize(..values.len())]);
                let values = ["a", "b", "c", "d", "e"];
                Properties::from([label("region", &values), label("tier", &values[..3]), label("os", &values[..2])])
            };
            let all: Vec<_> = (0..65).map(&mut target).collect();
            find(&all[..4], &all[4..]).is_some()
        };
        assert!((0..500).filter(has_pattern).count() < 5);
    }
}
