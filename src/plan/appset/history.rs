//! An AppSet's revisions, and all else that it must remember when status is lost.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::checks::CheckState;
use super::{
    Input, InputRef, Pins, Resolved, recreate::DeletedApps, rollout::RolloutProgress, template::PreparedTemplate,
};
use super::{cover::Covers, crd_changes::CrdApprovals, windows::WindowState};
use crate::api::{Outcome, Reason};
use crate::error::{Failure, Result};
use crate::{plan::Removals, redaction::Redactor, references::Suppliers, util::truncate_middle};

/// What an AppSet stores. `docs/reference/record.md` has the format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AppSetState {
    /// Random. It keys the names of copies, and makes this state's tokens its own.
    pub seed: String,
    pub history: AppSetHistory,
    #[serde(rename = "position")]
    pub progress: RolloutProgress,
    /// The uninstalls of the last minutes, and those that wait.
    pub removals: Removals,
    /// The variants' ConfigMaps that had keys when they were last read.
    #[serde(skip_serializing_if = "Suppliers::is_empty")]
    pub suppliers: Suppliers,
    /// Of the Secrets and ConfigMaps that Apps read themselves, the [`InputRef::key`] of those that have had keys.
    #[serde(rename = "inputsWithKeys", skip_serializing_if = "BTreeSet::is_empty")]
    pub inputs_with_keys: BTreeSet<String>,
    #[serde(rename = "deletedApps", skip_serializing_if = "DeletedApps::is_empty")]
    pub deleted_apps: DeletedApps,
    #[serde(rename = "crdApprovals", skip_serializing_if = "CrdApprovals::is_unused")]
    pub crd_approvals: CrdApprovals,
    #[serde(skip_serializing_if = "WindowState::is_empty")]
    pub windows: WindowState,
    #[serde(skip_serializing_if = "Covers::is_empty")]
    pub covers: Covers,
    #[serde(skip_serializing_if = "CheckState::is_empty")]
    pub checks: CheckState,
}

/// All that a set's Apps are made from, apart from their clusters.
#[derive(Clone, Serialize, Deserialize)]
pub struct AppSetRevision {
    #[serde(rename = "recipe")]
    pub template: Arc<PreparedTemplate>,
    pub pins: Pins,
}

impl AppSetRevision {
    /// The next revision, if the template or the content of an input has changed. `kept` has the newest first.
    ///
    /// An input that cannot be read keeps its pin.
    pub fn after(
        kept: &[&Self],
        template: &Arc<PreparedTemplate>,
        inputs: &[(&InputRef, Option<Resolved>)],
    ) -> Option<Self> {
        let latest = kept.first().map(|latest| &latest.pins);
        let mut has_changed = kept.first().is_none_or(|latest| latest.template.content != template.content);
        let differs = |(input, found): &&(&InputRef, Option<Resolved>)| {
            latest.zip(found.as_ref()).is_some_and(|(latest, found)| !latest.has(input, found))
        };
        let changed: BTreeSet<_> = inputs.iter().filter(differs).map(|(input, _)| &input.key).collect();
        let (mut pins, mut images) = (Pins::default(), BTreeMap::new());
        for (input, found) in inputs {
            if let Input::Image { .. } = input.input {
                images.extend(found.as_ref().map(|found| (input.key.as_str(), found.pin.as_str())));
                continue;
            }
            // The dependencies of one source say nothing about those of a source with other files.
            let has_same_sources = |old: &Pins| input.sources().iter().all(|it| old.identity(it) == pins.identity(it));
            let old = latest.filter(|old| old.get(input).is_some() && has_same_sources(old));
            let is_changed = changed.contains(&input.key);
            has_changed |= old.is_some() && is_changed;
            // Files that a kept revision has keep their pin, so that going back to them changes no App that has them.
            let same = match found {
                None => old,
                Some(_) if input.is_data() => old.filter(|_| !is_changed),
                Some(found) => kept.iter().map(|kept| &kept.pins).find(|kept| kept.has(input, found)),
            };
            match (same, found) {
                (Some(same), _) => pins.copy_from(same, input),
                (None, Some(found)) => pins.add(input, found),
                (None, None) => {}
            }
        }
        has_changed |= latest.is_some_and(|it| images.iter().any(|(id, digest)| it.images.has_moved(id, digest)));
        has_changed.then(|| {
            pins.images = latest.map(|latest| latest.images.next(&images)).unwrap_or_default();
            Self { template: template.clone(), pins }
        })
    }

    pub fn describe(&self) -> String {
        let images = self.pins.images.all_digests().map(|digest| format!("kbld {digest}"));
        let resolved = self.pins.sources().map(str::to_owned).chain(self.pins.dependencies()).chain(images);
        truncate_middle(&resolved.take(4).collect::<Vec<_>>().join(", "), 130)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub number: u32,
    /// The Secret that holds its [`Revision`].
    pub secret: String,
    /// What its sources resolved to.
    pub source: String,
    pub time: i64,
    /// When Apps last began to be given the revision.
    pub since: i64,
    /// `Healthy` once it has been good, and `Failed` if it was rolled back.
    pub outcome: Outcome,
    /// Why it was rolled back.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    cause: String,
    /// Whether `cause` shows only words that are known to be public. Earlier releases only searched it for known secrets.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    redacted: bool,
}

impl Entry {
    pub fn cause(&self) -> String {
        if self.redacted { self.cause.clone() } else { Redactor::default().message(&self.cause) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AppSetHistory {
    /// Oldest first.
    pub entries: Vec<Entry>,
    /// The last one that passed every stage, or was pinned.
    pub good: Option<u32>,
    /// The highest number so far.
    pub count: u32,
}

/// Why a revision is the wanted one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Newest,
    /// The newest, which has this number, has failed.
    RolledBack(u32),
    /// `rollback.to` names it.
    Pinned,
}

impl AppSetHistory {
    pub fn entry(&self, number: u32) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.number == number)
    }

    pub fn entry_mut(&mut self, number: u32) -> Option<&mut Entry> {
        self.entries.iter_mut().find(|entry| entry.number == number)
    }

    pub fn push(&mut self, secret: String, source: String, now: i64) {
        self.count += 1;
        let (number, outcome, cause) = (self.count, Outcome::Pending, String::new());
        self.entries.push(Entry { number, secret, source, time: now, since: now, outcome, cause, redacted: false });
    }

    /// Keeps the newest `count`, and the good one.
    pub fn trim(&mut self, count: usize) {
        let oldest = self.entries.iter().rev().nth(count.max(1) - 1).map_or(0, |entry| entry.number);
        self.entries.retain(|entry| entry.number >= oldest || Some(entry.number) == self.good);
    }

    /// Records how the rollout of a revision has ended.
    pub fn conclude(&mut self, number: u32, outcome: Outcome, cause: String) {
        if let Some(entry) = self.entry_mut(number) {
            (entry.outcome, entry.redacted, entry.cause) = (outcome, !cause.is_empty(), cause);
        }
        if outcome == Outcome::Healthy {
            self.good = Some(number);
        }
    }
}

impl AppSetState {
    /// The wanted revision, given `rollback.to`. When that changes, the rollout starts from the beginning.
    pub fn choose(&mut self, pinned: Option<u32>, now: i64) -> Result<Option<(u32, Mode)>> {
        let history = &mut self.history;
        let (number, mode) = match (pinned, history.entries.last(), history.good) {
            (Some(number), ..) if history.entry(number).is_some() => {
                history.good = Some(number);
                (number, Mode::Pinned)
            }
            (Some(number), ..) => {
                let kept: Vec<_> = history.entries.iter().map(|entry| entry.number.to_string()).collect();
                let message =
                    format!("rollback.to: there is no revision {number}; those kept are [{}]", kept.join(", "));
                return Err(Failure::new(Reason::RevisionNotFound, message));
            }
            (None, None, _) => return Ok(None),
            (None, Some(newest), Some(good)) if newest.outcome == Outcome::Failed && newest.number != good => {
                (good, Mode::RolledBack(newest.number))
            }
            (None, Some(newest), _) => (newest.number, Mode::Newest),
        };
        if self.progress.revision != number {
            self.progress = self.progress.next(number);
            // Siblings tell the newer render by this time, so it must rise even where the clock does not.
            let since = history.entries.iter().map(|entry| entry.since + 1).fold(now, i64::max);
            history.entry_mut(number).into_iter().for_each(|entry| entry.since = since);
        }
        Ok(Some((number, mode)))
    }
}
