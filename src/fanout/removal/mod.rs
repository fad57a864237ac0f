//! What becomes of what a set has deployed and no longer generates.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::history::token;
use crate::api::{Removal, RemovalPolicy};

/// The time that `limit` counts uninstalls in.
const WINDOW: i64 = 10 * 60 * 1000;
/// A burst is judged after this many times `after`, even if it goes on.
const LONGEST_BURST: i64 = 6;

/// What is known of something that is deployed, and is not among the set's targets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Knowledge {
    /// Its cluster's targets could not be worked out, or the cluster must be left alone.
    Unknown,
    /// It has stopped matching.
    Unwanted,
    /// It has stopped matching, and may share objects with a new target that has yet to deploy.
    Shared,
    /// It does not match, and has not since the set came to this hub. What it stems from may not have come along.
    Suspect,
    /// The namespace that a selector matched has been deleted.
    Vanished,
    /// Its Secret or Cluster does not exist.
    Gone,
    /// There is nothing to uninstall: its cluster is being deleted, or another App has taken its place.
    Released,
}

/// What to do with it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// Leave it as it is.
    Keep,
    /// Leave it as it is until its uninstall is approved.
    Held,
    /// Uninstall it.
    Uninstall,
    /// Drop it, and leave its cluster untouched.
    Forget,
}

/// The part of removal that survives a restart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Removals {
    /// When uninstalls were let through without approval, and how many.
    recent: Vec<(i64, usize)>,
    /// Of those, the wholes that have lost a part, and when they were counted.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    wholes: BTreeMap<String, i64>,
    /// Those that have been let through, and are still there.
    cleared: BTreeSet<String>,
    held: bool,
    /// The hold is for what may not have come along to this hub, however few that is.
    suspected: bool,
    /// Counts holds, so that a later one of the same targets has another token.
    holds: u64,
}

/// What a decision goes by, besides the leavers.
pub struct Moment<'a> {
    /// The time.
    pub now: i64,
    /// The ledger's seed.
    pub seed: &'a str,
    /// The set's approval annotation.
    pub approval: Option<&'a str>,
    /// How many there are in all, wanted or not.
    pub existing: usize,
    /// New Apps are starting, which may take over what the leavers have.
    pub settling: bool,
}

/// What to do now.
#[derive(Debug, Default)]
pub struct Decision {
    /// For each leaver.
    pub fates: Vec<Fate>,
    /// The token that releases those that are held.
    pub token: Option<String>,
    /// When to decide again.
    pub due: Option<i64>,
}

/// Since when each leaver has been in its state. A restart begins these times again, which only delays.
#[derive(Default)]
pub struct Guard(BTreeMap<String, (Knowledge, i64)>);

impl Guard {
    /// Decides on `leavers`, each with an id that nothing else has had. `state` must be stored before that is carried out.
    ///
    /// An id `WHOLE/PART` stands for a part. Its whole counts towards the limit once, however many parts follow it.
    pub fn decide(
        &mut self,
        rules: &Removal,
        state: &mut Removals,
        leavers: &[(String, Knowledge)],
        moment: &Moment,
    ) -> Decision {
        let (now, millis) = (moment.now, |duration: Duration| duration.as_millis() as i64);
        let since = |id: &String, knowledge| {
            self.0.get(id).filter(|(old, _)| *old == knowledge).map_or(now, |(_, since)| *since)
        };
        self.0 = leavers.iter().map(|(id, knowledge)| (id.clone(), (*knowledge, since(id, *knowledge)))).collect();
        let is_unwanted = |knowledge: &Knowledge| matches!(knowledge, Knowledge::Unwanted | Knowledge::Suspect);
        state.cleared.retain(|id| self.0.contains_key(id));
        let waiting: Vec<_> = self
            .0
            .iter()
            .filter(|(id, (knowledge, _))| is_unwanted(knowledge) && !state.cleared.contains(*id))
            .collect();

        // What is held stays held, however long ago the uninstalls before it were.
        let counts = |at: &i64| state.held || now - at < WINDOW;
        let recent: usize = state.recent.iter().filter(|(at, _)| counts(at)).map(|(_, count)| count).sum();
        let is_counted = |id: &str| whole_of(id).and_then(|whole| state.wholes.get(whole)).is_some_and(counts);
        let further = waiting.iter().filter(|(id, _)| !is_counted(id)).count();
        let uninstalls = rules.policy != Some(RemovalPolicy::Orphan);
        let is_suspect = waiting.iter().any(|(_, (knowledge, _))| state.suspected || *knowledge == Knowledge::Suspect);
        let too_many = !waiting.is_empty() && recent + further > rules.limit().of(moment.existing + recent);
        let ids = || waiting.iter().map(|(id, _)| id.as_str());
        let mut decision = Decision::default();

        if uninstalls && (too_many || is_suspect) {
            (state.held, state.suspected) = (true, is_suspect);
            let count = state.holds.to_string();
            let token = token(moment.seed, ["removal", &count].into_iter().chain(ids()));
            if moment.approval == Some(&token) {
                state.cleared.extend(ids().map(str::to_owned));
            } else {
                decision.token = Some(token);
            }
        } else if !waiting.is_empty() {
            let (times, after) = (|| waiting.iter().map(|(_, (_, since))| *since), millis(rules.after()));
            let quiet = times().max().unwrap_or(now).saturating_add(after);
            let at = quiet.min(times().min().unwrap_or(now).saturating_add(after.saturating_mul(LONGEST_BURST)));
            if now < at {
                decision.due = Some(at);
            } else if !moment.settling {
                state.recent.retain(|(at, _)| now - at < WINDOW);
                state.recent.extend((uninstalls && further > 0).then_some((now, further)));
                state.wholes.retain(|_, at| now - *at < WINDOW);
                for whole in ids().filter_map(whole_of).filter(|_| uninstalls) {
                    state.wholes.entry(whole.into()).or_insert(now);
                }
                state.cleared.extend(ids().map(str::to_owned));
            }
        }
        // A restart that has yet to find the held targets again must not change their token.
        if state.held && decision.token.is_none() && !(waiting.is_empty() && moment.settling) {
            (state.held, state.suspected, state.holds) = (false, false, state.holds + 1);
        }

        let removal = if uninstalls { Fate::Uninstall } else { Fate::Forget };
        for (id, knowledge) in leavers {
            let forget_at = self.0[id].1.saturating_add(millis(rules.forget_after()));
            decision.fates.push(match knowledge {
                Knowledge::Unwanted | Knowledge::Suspect if !state.cleared.contains(id) && decision.token.is_some() => {
                    Fate::Held
                }
                Knowledge::Unwanted | Knowledge::Suspect if state.cleared.contains(id) && !moment.settling => removal,
                Knowledge::Vanished => removal,
                Knowledge::Released => Fate::Forget,
                Knowledge::Gone if forget_at <= now => Fate::Forget,
                Knowledge::Gone => {
                    decision.due = Some(decision.due.map_or(forget_at, |due| due.min(forget_at)));
                    Fate::Keep
                }
                Knowledge::Unwanted | Knowledge::Suspect | Knowledge::Shared | Knowledge::Unknown => Fate::Keep,
            });
        }
        decision
    }

    /// For a set that is being deleted: whatever cannot be forgotten is uninstalled.
    ///
    /// That goes for a cluster whose Secret has gone too. Its connection lingers, for when both are deleted together.
    pub fn dissolve(&mut self, rules: &Removal, leavers: &[(String, Knowledge)], now: i64) -> Decision {
        let moment = Moment { now, seed: "", approval: None, existing: 0, settling: false };
        let mut decision = self.decide(rules, &mut Removals::default(), leavers, &moment);
        decision.fates.iter_mut().filter(|fate| **fate != Fate::Forget).for_each(|fate| *fate = Fate::Uninstall);
        decision
    }
}

fn whole_of(id: &str) -> Option<&str> {
    id.split_once('/').map(|(whole, _)| whole)
}

#[cfg(test)]
mod tests;
