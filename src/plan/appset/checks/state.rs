//! What the checks of one rollout store: failures, and since when the containers of each target count.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{CheckKey, Measurement, RESTARTS, Reading};
use crate::{api::Check, util::Hasher};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CheckState {
    /// The `attempt` of the rollout that the rest is about. It is 0 while there is nothing else.
    attempt: u64,
    /// By target and check.
    failures: BTreeMap<u64, BTreeMap<String, Failures>>,
    /// By target, the time after which restarts count.
    watched_since: BTreeMap<u64, i64>,
    /// The targets whose Pods could not be read.
    pub(super) unwatched: BTreeSet<u64>,
}

/// The failed measurements of one check of one target. All but `count` describes the last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Failures {
    count: u32,
    definition: u64,
    round: u64,
    started: i64,
    message: String,
}

#[derive(Clone, Copy)]
pub(super) struct Version {
    /// A digest of what the check measures and how it judges that.
    definition: u64,
    pub round: u64,
}

impl Version {
    pub fn of(check: Option<&Check>, attempt: u64, sync: Option<&str>) -> Self {
        // 48 bits fit the numbers of any JSON reader.
        let number = |hasher: &Hasher| u64::from_str_radix(&hasher.finish().short(12), 16).unwrap_or_default();
        let mut hasher = Hasher::default();
        let definition = number(hasher.add_json(&check.map(|check| (&check.prometheus, &check.http, &check.pass))));
        Self { definition, round: number(hasher.add_json(&(attempt, sync))) }
    }
}

impl CheckState {
    pub fn is_empty(&self) -> bool {
        self.failures.is_empty() && self.watched_since.is_empty() && self.unwatched.is_empty()
    }

    pub fn watched_since(&self, target: u64) -> Option<i64> {
        self.watched_since.get(&target).copied()
    }

    /// Drops what is about another rollout.
    pub(super) fn begin(&mut self, attempt: u64) {
        if self.attempt != attempt {
            *self = Self::default();
        }
    }

    /// An empty state must equal the default, since it is not stored.
    pub(super) fn finish(&mut self, attempt: u64, is_complete: bool) {
        self.failures.retain(|_, checks| !checks.is_empty());
        if is_complete {
            self.watched_since.retain(|target, _| self.failures.contains_key(target));
        }
        self.attempt = if self.is_empty() { 0 } else { attempt };
    }

    pub(super) fn watch(&mut self, target: u64, now: i64) {
        self.watched_since.entry(target).or_insert(now);
    }

    pub(super) fn stop_watching(&mut self, (target, name): &CheckKey) {
        if name == RESTARTS {
            self.watched_since.remove(target);
        }
    }

    pub(super) fn retain_checks(&mut self, target: u64, exists: impl Fn(&str) -> bool) {
        self.failures.get_mut(&target).into_iter().for_each(|checks| checks.retain(|name, _| exists(name)));
        if !exists(RESTARTS) {
            self.watched_since.remove(&target);
            self.unwatched.remove(&target);
        }
    }

    /// Takes in the `last` measurement, which counts once however often it is given. If the target has failed the check,
    /// this returns the message and the round of that failure.
    pub(super) fn record(
        &mut self,
        (target, name): &CheckKey,
        version: Version,
        limit: u32,
        last: Option<&Measurement>,
    ) -> Option<(String, u64)> {
        let mut failures = self.failures.get_mut(target).and_then(|checks| checks.remove(name));
        // What an earlier definition has tolerated is forgotten. What it has failed stays until this one passes.
        failures.take_if(|it| it.definition != version.definition && it.count <= limit);
        if let Some(Measurement { started, reading, .. }) = last {
            match reading {
                Reading::Failed(message) if failures.as_ref().is_none_or(|it| it.started != *started) => {
                    let count = failures.as_ref().map_or(0, |it| it.count).saturating_add(1);
                    let Version { definition, round } = version;
                    failures = Some(Failures { count, definition, round, started: *started, message: message.clone() });
                    // A retry counts only the restarts that come after this failure.
                    self.watched_since.extend((name == RESTARTS).then_some((*target, *started)));
                }
                Reading::Passed(_) | Reading::Forbidden => {
                    failures.take_if(|it| it.count > limit && it.round != version.round);
                }
                Reading::Failed(_) | Reading::Unknown(_) => {}
            }
            match reading {
                Reading::Forbidden => drop(self.unwatched.insert(*target)),
                Reading::Passed(_) | Reading::Failed(_) if name == RESTARTS => drop(self.unwatched.remove(target)),
                _ => {}
            }
        }
        let failures = failures?;
        let failure = (failures.count > limit).then(|| match failures.count {
            count if count > 1 && limit > 0 => format!("{} ({count} failures)", failures.message),
            _ => failures.message.clone(),
        });
        let round = failures.round;
        self.failures.entry(*target).or_default().insert(name.clone(), failures);
        failure.map(|message| (message, round))
    }
}
