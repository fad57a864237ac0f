//! The revisions of one installation, and which of them should be deployed. No I/O.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::{Deserialize, Serialize};

use super::origin::Origin;
use crate::api::{Outcome, Reason, RevisionStatus};
use crate::deploy::{AdoptedKappApp, Options, SplitInputs, change_set::Changes, hooks::HookState};
use crate::error::{Failure, Result};
use crate::plan::helm_release::HelmHistory;
use crate::{redaction::Redactor, references::Suppliers, util::whole_seconds};

/// Which revision of its AppSet an App is at, so that siblings can tell whose render is newer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SetRevision {
    /// A digest of the AppSet's template and values.
    pub template: String,
    /// The AppSet's generation when this App got that template.
    pub generation: i64,
    /// A keyed digest of the inputs that siblings share: files, references and the cluster's labels.
    pub inputs: String,
    /// When these inputs were first seen, in milliseconds since 1970.
    pub time: i64,
    /// Whether the AppSet has gone back to this revision.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rollback: bool,
}

impl SetRevision {
    /// Whether this is a newer revision than `other`. `None` if they are the same one.
    pub(crate) fn is_newer_than(&self, other: &Self) -> Option<bool> {
        if self.template != other.template {
            Some((self.generation, self.time) > (other.generation, other.time))
        } else {
            (self.inputs != other.inputs).then_some(self.time > other.time)
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RevisionEntry {
    pub number: u32,
    pub source: String,
    pub time: Time,
    pub outcome: Outcome,
    /// A keyed digest of the render's inputs.
    pub inputs: String,
    /// A keyed digest of the objects.
    pub content: String,
    /// How many Secrets hold the revision. 0 where Secrets are forbidden.
    pub parts: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rejection: Option<Rejection>,
    /// What [`History::set_revision`] was until a later revision came.
    #[serde(default, rename = "setRevision", skip_serializing_if = "Option::is_none")]
    pub set_revision: Option<Arc<SetRevision>>,
    /// The `.Release.Revision` that a chart was rendered with, unless that was 1.
    #[serde(default, rename = "helmRevision", skip_serializing_if = "Option::is_none")]
    pub helm_revision: Option<u32>,
    /// Tells a change of `Immediate` values, which passes a closed window, from any other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub split: Option<SplitInputs>,
    /// For a generated App, what has been rendered to these objects, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub origins: Vec<Origin>,
    /// Whether the revision has last become the latest because the AppSet went back.
    #[serde(default, rename = "rollback", skip_serializing_if = "std::ops::Not::not")]
    pub is_rollback: bool,
    /// Whether the AppSet keeps a revision that this one stands for.
    #[serde(default, rename = "keptForSet", skip_serializing_if = "std::ops::Not::not")]
    pub is_kept_for_set: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rejection {
    /// The settings under which the revision failed. With other settings, it is tried again.
    #[serde(rename = "judgement")]
    pub settings_digest: String,
    error: String,
    /// Whether `error` shows only words that are known to be public. Earlier releases only searched it for known secrets.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    redacted: bool,
}

impl Rejection {
    pub fn new(options: &Options, error: String) -> Self {
        Self { settings_digest: options.settings_digest.clone(), error, redacted: true }
    }

    pub fn error(&self) -> String {
        if self.redacted { self.error.clone() } else { Redactor::default().message(&self.error) }
    }
}

/// Why a revision is being deployed, which decides Helm's hooks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Operation {
    Install,
    Upgrade,
    Rollback,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(crate) enum Phase {
    /// Early deletions and the hooks that come first.
    Preparing,
    Applying,
    /// Everything has been applied once, so a difference from now on is drift.
    Applied,
    /// The last hooks have run.
    Finished,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Run {
    /// When the run began, in milliseconds since 1970. The id tells this run's hooks from those of earlier runs.
    pub id: i64,
    pub revision: u32,
    #[serde(rename = "occasion")]
    pub operation: Operation,
    pub phase: Phase,
    /// False for a run that an earlier release began, which has deployed Argo CD's hooks as ordinary objects.
    #[serde(default, rename = "argoHooks", skip_serializing_if = "std::ops::Not::not")]
    pub has_argo_hooks: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct History {
    /// The latest is last. That is by number, unless an AppSet has gone back to a revision.
    pub revisions: Vec<RevisionEntry>,
    /// The highest number ever given out.
    pub last: u32,
    pub run: Option<Run>,
    /// What `run` has changed.
    #[serde(default)]
    pub changes: Changes,
    /// Until a run has pruned, how many objects the App had before.
    #[serde(default, rename = "objectsBefore", skip_serializing_if = "Option::is_none")]
    pub objects_before: Option<usize>,
    /// The data that was kept where the App has moved from, until the next run.
    #[serde(default, rename = "keptElsewhere", skip_serializing_if = "Vec::is_empty")]
    pub kept_elsewhere: Vec<String>,
    /// The CRDs whose upgrade was approved for `run`. A later approval replaces the annotation that said so.
    #[serde(default, rename = "approvedCrds", skip_serializing_if = "Vec::is_empty")]
    pub approved_crds: Vec<String>,
    /// Whether any run has come past its first hooks. As under Helm, the next one is then an upgrade even if it failed.
    pub installed: bool,
    /// Which of the deployed revision's delete hooks have yet to run.
    #[serde(default, rename = "farewells", skip_serializing_if = "Vec::is_empty")]
    pub pending_delete_hooks: Vec<String>,
    /// How far each hook of an unfinished run or uninstall has come, by its event and its position in the revision.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub hooks: BTreeMap<String, HookState>,
    #[serde(default, rename = "stamp", skip_serializing_if = "Option::is_none")]
    pub set_revision: Option<Arc<SetRevision>>,
    /// Set once kapp's record has been looked for: the name that the App gave for it, or empty.
    #[serde(default, rename = "sought", skip_serializing_if = "Option::is_none")]
    pub kapp_lookup: Option<String>,
    #[serde(default, rename = "heritage", skip_serializing_if = "Option::is_none")]
    pub adopted_kapp: Option<Arc<AdoptedKappApp>>,
    #[serde(default, skip_serializing_if = "HelmHistory::is_empty")]
    pub helm: HelmHistory,
    /// What the tools have left out of the latest render. A render without it may well be the same revision.
    #[serde(default, rename = "renderWarnings", skip_serializing_if = "Vec::is_empty")]
    pub render_warnings: Vec<String>,
    /// What supplied the values and files of the latest render.
    #[serde(default, skip_serializing_if = "Suppliers::is_empty")]
    pub suppliers: Suppliers,
}

impl History {
    pub(crate) fn get(&self, number: u32) -> Option<&RevisionEntry> {
        self.revisions.iter().find(|entry| entry.number == number)
    }

    pub(crate) fn get_mut(&mut self, number: u32) -> Option<&mut RevisionEntry> {
        self.revisions.iter_mut().find(|entry| entry.number == number)
    }

    pub(super) fn position(&self, number: u32) -> Option<usize> {
        self.revisions.iter().position(|entry| entry.number == number)
    }

    /// The revision that is deployed, or being deployed.
    pub(crate) fn deployed(&self) -> Option<&RevisionEntry> {
        self.get(self.run?.revision)
    }

    /// The AppSet's revision that the deployed revision was rendered from.
    pub(crate) fn deployed_set_revision(&self) -> Option<Arc<SetRevision>> {
        self.deployed().and_then(|entry| entry.set_revision.clone()).or(self.set_revision.clone())
    }

    /// Whether the current run has applied every object once.
    pub(crate) fn is_applied(&self) -> bool {
        self.run.is_some_and(|run| run.phase >= Phase::Applied)
    }

    /// Whether a failure of the latest revision leads to a rollback.
    pub(crate) fn may_roll_back(&self, options: &Options) -> bool {
        options.on_failure && options.pinned.is_none() && self.fallback().is_some()
    }

    /// Adds a render and returns its number. The same objects from other inputs are the same revision.
    pub(crate) fn add(&mut self, inputs: &str, content: &str, source: &str, now: Timestamp) -> u32 {
        if let Some(latest) = self.revisions.last_mut().filter(|latest| latest.content == content) {
            if latest.inputs != inputs {
                (latest.inputs, latest.source, latest.rejection) = (inputs.into(), source.into(), None);
            }
            return latest.number;
        }
        if let Some(latest) = self.revisions.last_mut() {
            latest.set_revision = self.set_revision.clone();
        }
        self.last = self.last.saturating_add(1);
        self.revisions.reserve_exact(1);
        self.revisions.push(RevisionEntry {
            number: self.last,
            source: source.into(),
            time: whole_seconds(now),
            outcome: Outcome::Pending,
            inputs: inputs.into(),
            content: content.into(),
            parts: 0,
            rejection: None,
            set_revision: None,
            helm_revision: None,
            split: None,
            origins: Vec::new(),
            is_rollback: false,
            is_kept_for_set: false,
        });
        self.last
    }

    /// The newest stored revision before the latest that was healthy.
    fn fallback(&self) -> Option<&RevisionEntry> {
        self.revisions.iter().rev().skip(1).find(|entry| entry.outcome == Outcome::Healthy && entry.parts > 0)
    }

    /// The latest revision and why it was rolled back, while the rollback is in force.
    pub(crate) fn rejected(&self, options: &Options) -> Option<(u32, &Rejection)> {
        let latest = self.revisions.last().filter(|_| self.may_roll_back(options))?;
        let rejection = latest.rejection.as_ref()?;
        (rejection.settings_digest == options.settings_digest).then_some((latest.number, rejection))
    }

    /// Whether the App, or its AppSet, has gone back to the revision that [`Self::choose`] gives.
    pub(crate) fn is_rolling_back(&self, options: &Options) -> bool {
        options.pinned.is_some()
            || self.rejected(options).is_some()
            || self.set_revision.as_ref().is_some_and(|revision| revision.rollback)
    }

    /// The revision that should be deployed, if there is any yet.
    pub(crate) fn choose(&self, options: &Options) -> Result<Option<u32>> {
        match options.pinned {
            Some(number) if self.get(number).is_some() => Ok(Some(number)),
            Some(number) => Err(self.not_stored(number)),
            None if self.rejected(options).is_some() => Ok(self.fallback().map(|entry| entry.number)),
            None => Ok(self.revisions.last().map(|entry| entry.number)),
        }
    }

    pub(crate) fn not_stored(&self, number: u32) -> Failure {
        let stored = self.revisions.iter().filter(|entry| entry.parts > 0).map(|entry| entry.number.to_string());
        let stored = stored.collect::<Vec<_>>().join(", ");
        let message = format!("rollback.to: revision {number} is not stored on the target; stored are [{stored}]");
        Failure::new(Reason::RevisionNotFound, message)
    }

    /// Whether a run of this revision, after that of the deployed one, is a rollback.
    pub(crate) fn goes_back(&self, number: u32) -> bool {
        let Some(deployed) = self.run.map(|run| run.revision).filter(|it| *it != number) else { return false };
        match self.position(deployed).zip(self.position(number)) {
            Some((from, to)) => to < from || self.revisions[to].is_rollback,
            None => number < deployed,
        }
    }

    /// Starts a run of this revision, unless the current run is of this revision.
    pub(crate) fn begin(&mut self, revision: u32, now: Timestamp) -> Run {
        let operation = match self.run {
            Some(run) if run.revision == revision => return run,
            _ if !self.installed => Operation::Install,
            _ if self.goes_back(revision) => Operation::Rollback,
            _ => Operation::Upgrade,
        };
        let id = now.as_millisecond().max(self.run.map_or(0, |run| run.id + 1));
        (self.changes, self.kept_elsewhere) = (Changes::default(), Vec::new());
        self.hooks.clear();
        *self.run.insert(Run { id, revision, operation, phase: Phase::Preparing, has_argo_hooks: true })
    }

    /// Moves the run on to `phase`.
    pub(crate) fn enter(&mut self, phase: Phase) {
        self.run.iter_mut().for_each(|run| run.phase = phase);
        self.update_installed();
    }

    /// A stored history may lag behind its run, since earlier releases set `installed` only when a run had finished.
    pub(crate) fn update_installed(&mut self) {
        self.installed |= self.run.is_some_and(|run| run.phase > Phase::Preparing);
    }

    /// The revisions beyond the newest `keep`, except the deployed one, the last healthy one and those of the AppSet.
    pub(crate) fn beyond_limit(&self, keep: usize) -> Vec<(u32, u32)> {
        let healthy = self.revisions.iter().rfind(|entry| entry.outcome == Outcome::Healthy).map(|entry| entry.number);
        let needed = [healthy, self.run.map(|run| run.revision)];
        let old = self.revisions.iter().rev().skip(keep).filter(|entry| !entry.is_kept_for_set);
        old.filter(|entry| !needed.contains(&Some(entry.number))).map(|entry| (entry.number, entry.parts)).collect()
    }

    pub(crate) fn status(&self) -> Vec<RevisionStatus> {
        let status =
            |RevisionEntry { number, source, time, outcome, .. }| RevisionStatus { number, source, time, outcome };
        let mut all: Vec<_> = self.revisions.iter().cloned().map(status).collect();
        all.sort_by_key(|entry| entry.number);
        all
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn options(mut spec: serde_json::Value) -> Options {
        spec["fetch"] = json!([]);
        Options::new(&serde_json::from_value(spec).unwrap()).unwrap()
    }

    fn history(outcomes: &[Outcome]) -> History {
        let mut history = History::default();
        for (index, outcome) in outcomes.iter().enumerate() {
            let number = history.add(&index.to_string(), &index.to_string(), "", Timestamp::UNIX_EPOCH);
            let entry = history.get_mut(number).unwrap();
            (entry.outcome, entry.parts) = (*outcome, 1);
        }
        history
    }

    #[test]
    fn a_rejection_is_filtered_if_an_earlier_release_has_stored_it() {
        let stored = json!({"judgement": "", "error": "Invalid value: aHVudGVyMg"});
        assert_eq!(Rejection::deserialize(stored).unwrap().error(), "Invalid value: ***");
        let current = json!(Rejection::new(&options(json!({})), "ConfigMap xq7/zk9 is invalid".into()));
        assert_eq!(Rejection::deserialize(current).unwrap().error(), "ConfigMap xq7/zk9 is invalid");
    }

    #[test]
    fn a_rejected_revision_waits_for_other_inputs_or_settings() {
        let on_failure = options(json!({"rollback": {"onFailure": true}}));
        let mut history = history(&[Outcome::Healthy, Outcome::Failed, Outcome::Failed]);
        history.revisions[2].rejection = Some(Rejection::new(&on_failure, String::new()));
        assert_eq!(history.choose(&on_failure), Ok(Some(1)));
        assert_eq!(history.choose(&options(json!({}))), Ok(Some(3)));
        assert_eq!(history.choose(&options(json!({"timeout": "9m", "rollback": {"onFailure": true}}))), Ok(Some(3)));

        assert_eq!(history.add("2", "2", "", Timestamp::UNIX_EPOCH), 3);
        assert_eq!(history.choose(&on_failure), Ok(Some(1)));
        assert_eq!(history.add("other", "2", "", Timestamp::UNIX_EPOCH), 3);
        assert_eq!(history.choose(&on_failure), Ok(Some(3)));
    }

    #[test]
    fn only_an_install_that_has_not_come_past_its_first_hooks_is_repeated() {
        for (phase, expected) in [(Phase::Preparing, Operation::Install), (Phase::Applying, Operation::Upgrade)] {
            let mut history = history(&[Outcome::Failed, Outcome::Pending]);
            history.begin(1, Timestamp::UNIX_EPOCH);
            history.enter(phase);
            assert_eq!(history.begin(2, Timestamp::UNIX_EPOCH).operation, expected);
        }
    }

    #[test]
    fn a_run_that_an_earlier_release_began_has_no_argo_hooks() {
        let stored = json!({"id": 1, "revision": 1, "occasion": "Install", "phase": "Applied"});
        let mut history = History { run: Run::deserialize(&stored).ok(), ..History::default() };
        history.update_installed();
        assert_eq!((json!(history.begin(1, Timestamp::UNIX_EPOCH)), history.installed), (stored, true));
        assert!(history.begin(2, Timestamp::UNIX_EPOCH).has_argo_hooks);
    }

    #[test]
    fn the_last_healthy_revision_outlives_the_limit() {
        let history = history(&[Outcome::Healthy, Outcome::Healthy, Outcome::Failed, Outcome::Failed, Outcome::Failed]);
        assert_eq!(history.beyond_limit(2), [(3, 1), (1, 1)]);
        let missing = history.choose(&options(json!({"rollback": {"to": 9}}))).unwrap_err();
        assert!(missing.message.ends_with("stored are [1, 2, 3, 4, 5]"));
    }

    #[test]
    fn a_deployed_revision_keeps_its_set_revision_while_a_later_one_waits() {
        let at = |generation| Some(Arc::new(SetRevision { generation, ..SetRevision::default() }));
        let mut history = History { set_revision: at(1), ..history(&[Outcome::Healthy]) };
        history.begin(1, Timestamp::UNIX_EPOCH);
        history.add("b", "b", "", Timestamp::UNIX_EPOCH);
        history.set_revision = at(2);
        assert_eq!(history.deployed_set_revision(), at(1));
        history.begin(2, Timestamp::UNIX_EPOCH);
        assert_eq!(history.deployed_set_revision(), at(2));
    }

    #[test]
    fn a_newer_template_beats_newer_inputs() {
        let at = |template: &str, generation, inputs: &str, time| {
            let (template, inputs) = (template.into(), inputs.into());
            SetRevision { template, generation, inputs, time, rollback: false }
        };
        assert_eq!(at("a", 2, "x", 2).is_newer_than(&at("a", 1, "x", 1)), None);
        assert_eq!(at("a", 1, "y", 2).is_newer_than(&at("a", 2, "x", 1)), Some(true));
        assert_eq!(at("a", 1, "y", 2).is_newer_than(&at("b", 2, "x", 1)), Some(false));
    }
}
