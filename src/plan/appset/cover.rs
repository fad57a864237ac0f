//! `cover`: a stage takes a few of the targets that match it, which between them have every value.
//!
//! The choice is stored, so a canary stays one while clusters come and go.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::rollout::{CurrentRevision, RolloutTarget, TargetHealth};
use super::{observed::Observed, targets::TargetRow};
use crate::api::Stage;
use crate::util::{Digest, truncate_middle};

/// The targets that each stage with a `cover` has taken.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Covers {
    /// The rollout at whose start the targets that were not needed were last dropped.
    attempt: u64,
    stages: BTreeMap<String, Members>,
}

/// By target, the rollout in which it was taken.
type Members = BTreeMap<u64, u64>;

/// The index of an expression, and a value of it. Lacking the key that the expression reads is one more value.
type CoverValue = (usize, Option<Digest>);

/// A target that matches the stage.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    target: RolloutTarget,
    values: &'a [Option<Digest>],
}

impl Candidate<'_> {
    fn values(&self) -> impl Iterator<Item = CoverValue> {
        self.values.iter().copied().enumerate()
    }

    fn is_testing(&self) -> bool {
        self.target.has == CurrentRevision::Wanted && !self.target.is_untouched()
    }

    /// Whether the target can show how the revision does. One that has it counts whatever has become of it since,
    /// or the stage would take one target after another.
    fn can_test(&self) -> bool {
        let can_be_given = match self.target.health {
            TargetHealth::Unavailable | TargetHealth::Idle => false,
            health => health == TargetHealth::Pending || self.target.can_have_wanted,
        };
        self.is_testing() || (can_be_given && !self.target.is_untouched())
    }
}

impl Covers {
    pub fn is_empty(&self) -> bool {
        self.stages.is_empty()
    }

    pub fn has_taken(&self, stage: &str, target: u64) -> bool {
        self.stages.get(stage).is_some_and(|members| members.contains_key(&target))
    }
}

impl Observed {
    /// Brings the stored choice up to date. The table of targets then has each in its stage.
    pub fn choose_covers(&mut self) {
        let stages = self.spec.rollout.iter().flat_map(|rollout| &rollout.stages).enumerate();
        let stages: Vec<_> = stages.filter(|(_, stage)| !stage.cover.is_empty()).collect();
        if stages.is_empty() {
            self.state.covers = Covers::default();
            return;
        }
        let (table, progress) = (self.target_table(), &self.state.progress);
        // A choice from the clusters that answer first would be larger, and would depend on chance.
        if self.is_partial(&table) {
            return;
        }
        let unknown = table.rows.iter().filter(|row| row.target.is_none()).map(|row| &row.rollout);
        // A target that was lost with an earlier revision needs no stand-in either, which might be cut off in its turn.
        let has = |it: &RolloutTarget| progress.lost_deadline(it).map_or(it.has, |_| CurrentRevision::Wanted);
        let unknown: HashMap<_, _> = unknown.chain(&table.departed).map(|target| (target.id, has(target))).collect();
        let (attempt, mut taken) = (progress.attempt, HashSet::new());
        let mut covers = Covers { attempt, stages: BTreeMap::new() };
        for (index, stage) in stages {
            let mut candidates = candidates(table.rows.iter(), index);
            candidates.retain(|id, _| !taken.contains(id));
            candidates.values_mut().for_each(|candidate| candidate.target.has = has(&candidate.target));
            let mut members = self.state.covers.stages.get(&stage.name).cloned().unwrap_or_default();
            members.retain(|id, _| candidates.contains_key(id) || unknown.contains_key(id));
            if self.state.covers.attempt != attempt {
                drop_needless(&mut members, &candidates, |candidate| !candidate.is_testing());
            }
            // A target that joined a stage that has passed would get the revision without its own stage's approval.
            let is_over = progress.has_passed(&stage.name) && self.state.history.good != Some(progress.revision);
            let has_unknown_values = members.keys().any(|id| unknown.get(id) == Some(&CurrentRevision::Wanted));
            if !is_over && !has_unknown_values {
                complete(&mut members, &candidates, attempt);
            }
            taken.extend(members.keys().copied());
            covers.stages.insert(stage.name.clone(), members);
        }
        self.state.covers = covers;
    }
}

fn candidates<'a>(rows: impl Iterator<Item = &'a TargetRow<'a>>, stage: usize) -> BTreeMap<u64, Candidate<'a>> {
    let candidate = |row: &'a TargetRow| {
        let (_, values) = row.target?.covers.iter().find(|(index, _)| *index == stage)?;
        Some((row.rollout.id, Candidate { target: row.rollout, values }))
    };
    rows.filter_map(candidate).collect()
}

/// Takes targets until the members have every value: first of those that can test the revision, then of all.
fn complete(members: &mut Members, candidates: &BTreeMap<u64, Candidate>, attempt: u64) {
    for must_test in [true, false] {
        let eligible = || candidates.iter().filter(|(_, candidate)| !must_test || candidate.can_test());
        let own = eligible().filter(|(id, _)| members.contains_key(id));
        let mut covered: HashSet<_> = own.flat_map(|(_, candidate)| candidate.values()).collect();
        let (earlier, expressions) = (members.clone(), eligible().next().map_or(0, |(_, first)| first.values.len()));
        // Those that add the most values come first. Ties go by ID, which is a hash of the target.
        for gain in (1..=expressions).rev() {
            for (id, candidate) in eligible() {
                if candidate.values().filter(|value| !covered.contains(value)).count() >= gain {
                    covered.extend(candidate.values());
                    members.insert(*id, attempt);
                }
            }
        }
        let eligible = eligible().map(|(id, candidate)| (*id, *candidate)).collect();
        drop_needless(members, &eligible, |candidate| !earlier.contains_key(&candidate.target.id));
    }
}

/// Drops each member whose values other members have too, the most recently taken first.
fn drop_needless(members: &mut Members, candidates: &BTreeMap<u64, Candidate>, may_go: impl Fn(&Candidate) -> bool) {
    let mut own: Vec<_> = members.iter().filter_map(|(id, since)| Some((*since, candidates.get(id)?))).collect();
    own.sort_by_key(|(since, _)| Reverse(*since));
    let mut holders = HashMap::<CoverValue, usize>::new();
    own.iter().flat_map(|(_, member)| member.values()).for_each(|value| *holders.entry(value).or_default() += 1);
    for (_, member) in own {
        if may_go(member) && member.values().all(|value| holders[&value] > 1) {
            member.values().for_each(|value| *holders.entry(value).or_default() -= 1);
            members.remove(&member.target.id);
        }
    }
}

/// Such as "7 clusters cover all 400". `None` if the stage at `index` has no `cover`, or has taken no target.
pub(super) fn describe(rows: &[TargetRow], index: usize, stage: &Stage) -> Option<String> {
    let matching = candidates(rows.iter().filter(|row| row.rollout.stage >= index), index);
    let members: Vec<_> = matching.values().filter(|candidate| candidate.target.stage == index).collect();
    let values: HashSet<_> = members.iter().flat_map(|member| member.values()).collect();
    let covered = matching.values().filter(|it| it.values().all(|value| values.contains(&value))).count();
    let clusters = rows.iter().filter(|row| matching.contains_key(&row.rollout.id)).map(|row| row.key);
    let noun = if clusters.collect::<HashSet<_>>().len() == matching.len() { "cluster" } else { "target" };
    let subject = match members.len() {
        0 => return None,
        1 => format!("1 {noun} covers"),
        count => format!("{count} {noun}s cover"),
    };
    let share = if covered == matching.len() { "all".into() } else { format!("{covered} of") };
    let is_absent = |(entry, _): &(usize, &String)| matching.values().all(|it| it.values[*entry].is_none());
    let absent = stage.cover.iter().enumerate().find(is_absent);
    let absent = absent.map(|(_, source)| format!(", but none has {}", truncate_middle(source.trim(), 80)));
    Some(format!("{subject} {share} {}{}", matching.len(), absent.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    type Fleet = Vec<(RolloutTarget, Vec<Option<Digest>>)>;

    fn fleet(random: &mut fastrand::Rng, size: usize, values: &[u8]) -> Fleet {
        let target = |_| {
            let (has, health) = (CurrentRevision::Good, TargetHealth::Ready);
            let target = RolloutTarget { id: random.u64(..), has, health, can_have_wanted: true, ..Default::default() };
            (target, values.iter().map(|count| Some(Digest::of([random.u8(..count).to_string()]))).collect())
        };
        (0..size).map(target).collect()
    }

    fn of(fleet: &Fleet) -> BTreeMap<u64, Candidate<'_>> {
        fleet.iter().map(|(target, values)| (target.id, Candidate { target: *target, values })).collect()
    }

    fn completed(members: &Members, fleet: &Fleet, attempt: u64) -> Members {
        let mut members = members.clone();
        complete(&mut members, &of(fleet), attempt);
        members
    }

    fn values_of(fleet: &Fleet, filter: impl Fn(&Candidate) -> bool) -> HashSet<CoverValue> {
        of(fleet).values().filter(|candidate| filter(candidate)).flat_map(Candidate::values).collect()
    }

    #[test]
    fn a_cover_has_every_value_with_few_targets_and_keeps_them_as_the_fleet_grows() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut all = fleet(&mut random, 400, &[4, 7, 2]);
            let members = completed(&Members::new(), &all, 1);
            assert_eq!(members.len(), 7, "seed {seed}");
            assert_eq!(values_of(&all, |it| members.contains_key(&it.target.id)), values_of(&all, |_| true));

            all.extend(fleet(&mut random, 100, &[4, 7, 2]));
            assert_eq!(completed(&members, &all, 2), members, "seed {seed}");
            all.extend(fleet(&mut random, 100, &[5, 7, 2]));
            let more = completed(&members, &all, 2);
            assert!(more.len() == 8 && members.keys().all(|id| more.contains_key(id)), "seed {seed}");
        }
    }

    #[test]
    fn another_target_stands_in_for_one_that_cannot_test_until_the_next_rollout() {
        type Change = fn(&mut RolloutTarget);
        let cases: [(Change, usize); 5] = [
            (|target| target.health = TargetHealth::Unavailable, 1),
            (|target| target.health = TargetHealth::Idle, 1),
            (|target| (target.has, target.unaffected) = (CurrentRevision::Wanted, true), 1),
            (|target| target.health = TargetHealth::Pending, 0),
            (|target| (target.has, target.health) = (CurrentRevision::Wanted, TargetHealth::Unavailable), 0),
        ];
        let healthy = fleet(&mut fastrand::Rng::with_seed(1), 40, &[3]);
        let members = completed(&Members::new(), &healthy, 1);
        for (index, (change, added)) in cases.into_iter().enumerate() {
            let mut all = healthy.clone();
            change(&mut all.iter_mut().find(|(target, _)| members.contains_key(&target.id)).unwrap().0);
            let mut more = completed(&members, &all, 2);
            assert_eq!(more.len(), 3 + added, "case {index}");
            drop_needless(&mut more, &of(&healthy), |_| true);
            assert_eq!(more, members, "case {index}");
        }
    }
}
