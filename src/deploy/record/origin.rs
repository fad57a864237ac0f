//! Which revision of its AppSet each revision of an App stands for, so that the AppSet can go back to it. No I/O.

use serde::{Deserialize, Serialize};

use super::history::{History, Operation, Phase, RevisionEntry};
use crate::{api::Outcome, error::Failure};

/// What a generated App was rendered from. It can be told without a source. Each text is a keyed digest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// The App as its AppSet has generated it.
    pub app: String,
    /// The files of the sources and their dependencies. Empty if the AppSet has pinned them, since `app` then covers them.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub sources: String,
    /// The content of the Secrets and ConfigMaps that supply values and files.
    pub values: String,
    /// What else the templates can see of the App and its cluster.
    pub target: String,
    /// The AppSet's revision. An App that follows its sources is not told, and takes the one after the last good one.
    pub revision: u32,
}

impl Origin {
    fn follows_sources(&self) -> bool {
        !self.sources.is_empty()
    }
}

/// What a render means for the AppSet of a generated App.
#[derive(Clone, Default)]
pub struct SetRender {
    pub origin: Origin,
    /// The revisions that the AppSet keeps, if they are known.
    pub kept: Option<Vec<u32>>,
    pub is_rollback: bool,
    /// The stored revision that is used in place of a new one.
    pub stored: Option<u32>,
    /// Why the App could not be rendered, if `stored` lacks changes that the target has had since.
    pub outdated: Option<Failure>,
}

/// The revisions that an App can deploy without a render.
#[derive(Clone, Default)]
pub struct StoredRevisions {
    entries: Vec<RevisionEntry>,
    /// Whether the latest revision has come with a rollback of the AppSet.
    follows_rollback: bool,
}

impl StoredRevisions {
    pub(in crate::deploy) fn new(history: &History, is_stored: impl Fn(&RevisionEntry) -> bool) -> Self {
        let entries = history.revisions.iter().filter(|entry| is_stored(entry)).cloned().collect();
        Self { entries, follows_rollback: history.revisions.last().is_some_and(|latest| latest.is_rollback) }
    }

    /// The revision that was rendered from `pinned`, or from `followed`: the same App before its AppSet pinned it.
    pub(crate) fn with_origin(&self, pinned: &Origin, followed: Option<&Origin>) -> Option<&RevisionEntry> {
        self.find(pinned, |origin| origin.target == pinned.target && is_same_app(origin, pinned, followed))
    }

    /// As [`Self::with_origin`], whatever has changed about the target since.
    pub(crate) fn before_target_changed(&self, pinned: &Origin, followed: Option<&Origin>) -> Option<&RevisionEntry> {
        self.find(pinned, |origin| is_same_revision(origin, pinned, followed))
    }

    /// As [`Self::before_target_changed`], whatever its values were.
    pub(crate) fn before_any_change(&self, pinned: &Origin, followed: Option<&Origin>) -> Option<&RevisionEntry> {
        self.entries.iter().rfind(|entry| entry.origins.iter().any(|origin| is_same_revision(origin, pinned, followed)))
    }

    fn find(&self, pinned: &Origin, fits: impl Fn(&Origin) -> bool) -> Option<&RevisionEntry> {
        let fits = |origin: &Origin| origin.values == pinned.values && fits(origin);
        self.entries.iter().rfind(|entry| entry.origins.iter().any(&fits))
    }

    /// The revision with these inputs, for a rollback or the change after one. Any other change is rendered.
    pub(crate) fn with_inputs(&self, inputs: &str, is_rollback: bool) -> Option<&RevisionEntry> {
        self.entries.iter().rfind(|entry| entry.inputs == inputs).filter(|_| is_rollback || self.follows_rollback)
    }
}

fn is_same_revision(origin: &Origin, pinned: &Origin, followed: Option<&Origin>) -> bool {
    (!origin.follows_sources() && origin.revision == pinned.revision) || is_same_app(origin, pinned, followed)
}

fn is_same_app(origin: &Origin, pinned: &Origin, followed: Option<&Origin>) -> bool {
    [Some(pinned), followed].into_iter().flatten().any(|it| it.app == origin.app && it.sources == origin.sources)
}

impl History {
    /// Makes a revision the latest again. Returns whether the history has it.
    pub(crate) fn restore(&mut self, number: u32) -> bool {
        let Some(position) = self.position(number) else { return false };
        if position + 1 < self.revisions.len() {
            let entry = self.revisions.remove(position);
            if let Some(latest) = self.revisions.last_mut() {
                latest.set_revision = self.set_revision.clone();
            }
            self.revisions.push(RevisionEntry { rejection: None, set_revision: None, ..entry });
        }
        true
    }

    /// Notes what the latest revision stands for.
    pub(crate) fn add_origin(&mut self, render: &SetRender) {
        let (deployed, mut origin) = (self.deployed(), render.origin.clone());
        let is_later = |left: &Origin| left.follows_sources() || left.revision > origin.revision;
        let goes_back = render.is_rollback && deployed.is_some_and(|it| it.origins.last().is_none_or(is_later));
        let deployed = deployed.map(|entry| entry.number);
        // What an App has when it first reports is the last good revision, as far as anyone can tell.
        if origin.follows_sources() && self.revisions.iter().all(|entry| entry.origins.is_empty()) {
            origin.revision = origin.revision.saturating_sub(1);
        }

        let Some(latest) = self.revisions.last_mut() else { return };
        let replaces_deployed = deployed != Some(latest.number);
        if replaces_deployed {
            latest.is_rollback = goes_back;
        }
        // The last good revision moves on while an App that follows its sources stays the same.
        let is_known = |last: &Origin| {
            let revision = if origin.follows_sources() { last.revision } else { origin.revision };
            *last == Origin { revision, ..origin.clone() }
        };
        let is_new = render.outdated.is_none() && !latest.origins.last().is_some_and(is_known);
        if is_new {
            latest.origins.retain(|other| *other != origin);
            latest.origins.push(origin);
        }
        // The marks change only when the record is written anyway, so that an idle App writes nothing.
        if let Some(kept) = render.kept.as_ref().filter(|_| is_new || replaces_deployed) {
            self.keep_for(kept);
        }
    }

    /// Marks what the target had at each of the AppSet's revisions `kept`, and forgets the origins that none needs.
    ///
    /// A revision that changes nothing for a target is not given to its App, so the target had an earlier one.
    fn keep_for(&mut self, kept: &[u32]) {
        let mut known = Vec::new();
        for (position, entry) in self.revisions.iter().enumerate() {
            // An entry without an origin is older than all that have one.
            known.extend(entry.origins.is_empty().then_some((0, position, 0)));
            known.extend(entry.origins.iter().enumerate().map(|(index, origin)| (origin.revision, position, index)));
        }
        let newest_at = |number: &u32| known.iter().filter(|(revision, ..)| revision <= number).max();
        let needed: Vec<_> = kept.iter().filter_map(newest_at).map(|&(_, position, index)| (position, index)).collect();
        for (position, entry) in self.revisions.iter_mut().enumerate() {
            entry.is_kept_for_set = needed.iter().any(|(at, _)| *at == position);
            let (count, origins) = (entry.origins.len(), std::mem::take(&mut entry.origins).into_iter().enumerate());
            let stays = |index: usize| index + 1 == count || needed.contains(&(position, index));
            entry.origins = origins.filter(|(index, _)| stays(*index)).map(|(_, origin)| origin).collect();
        }
    }

    /// The revision of its AppSet that the target has, or has a part of. Until a rollback has applied every object,
    /// that is still `previous`.
    pub(crate) fn set_revision_number(&self, previous: Option<u32>) -> Option<u32> {
        if self.run.is_some_and(|run| run.operation == Operation::Rollback) && !self.is_applied() {
            return previous;
        }
        self.pinned_origin().map(|origin| origin.revision)
    }

    /// Whether the deployed revision is part of a rollout, which may go back to a healthy one, and is not healthy yet.
    pub(crate) fn is_unproven(&self) -> bool {
        let Some(run) = self.run.filter(|run| run.operation == Operation::Upgrade) else { return false };
        let mut healthy = self.revisions.iter().filter(|entry| entry.outcome == Outcome::Healthy);
        let is_proven = run.phase == Phase::Finished && healthy.clone().any(|entry| entry.number == run.revision);
        self.pinned_origin().is_some() && !is_proven && healthy.any(|entry| entry.number != run.revision)
    }

    fn pinned_origin(&self) -> Option<&Origin> {
        self.deployed()?.origins.last().filter(|origin| !origin.follows_sources())
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;

    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn pinned(revision: u32) -> Origin {
        Origin { app: format!("app {revision}"), revision, ..Origin::default() }
    }

    fn followed(sources: &str, revision: u32) -> Origin {
        Origin { app: "unpinned".into(), sources: sources.into(), revision, ..Origin::default() }
    }

    /// Deploys `content` until it is healthy, or else the stored revision of that number.
    fn deploy(history: &mut History, content: Result<&str, u32>, render: SetRender) -> Operation {
        match content {
            Ok(content) => _ = history.add(content, content, "", NOW),
            Err(number) => assert!(history.restore(number)),
        }
        history.add_origin(&render);
        let latest = history.revisions.last_mut().unwrap();
        (latest.outcome, latest.parts) = (Outcome::Healthy, 1);
        let number = latest.number;
        let operation = history.begin(number, NOW).operation;
        history.enter(Phase::Finished);
        operation
    }

    fn forward(origin: Origin, kept: &[u32]) -> SetRender {
        SetRender { origin, kept: Some(kept.into()), ..SetRender::default() }
    }

    fn back(origin: Origin) -> SetRender {
        SetRender { origin, is_rollback: true, ..SetRender::default() }
    }

    fn stored(history: &History) -> StoredRevisions {
        StoredRevisions::new(history, |entry| entry.parts > 0)
    }

    #[test]
    fn a_run_is_a_rollback_only_if_the_app_set_has_gone_back() {
        let mut history = History::default();
        let rotated = Origin { values: "rotated".into(), ..pinned(1) };
        for (content, render, expected) in [
            (Ok("a"), back(pinned(1)), Operation::Install),
            (Ok("b"), forward(pinned(2), &[1]), Operation::Upgrade),
            (Err(1), back(pinned(1)), Operation::Rollback),
            (Err(2), forward(pinned(2), &[1, 2]), Operation::Upgrade),
            (Ok("a, rendered again"), back(pinned(1)), Operation::Rollback),
            (Ok("a, with another token"), back(rotated), Operation::Upgrade),
            (Err(2), back(pinned(2)), Operation::Upgrade),
        ] {
            assert_eq!(deploy(&mut history, content, render), expected, "{content:?}");
        }
        assert_eq!(Vec::from_iter(history.status().iter().map(|entry| entry.number)), [1, 2, 3, 4]);
    }

    #[test]
    fn the_good_revision_outlives_any_number_of_others_and_the_limit() {
        let modes: [fn(u32) -> Origin; 2] = [pinned, |number| followed(&number.to_string(), number.min(3))];
        for origin in modes {
            let mut history = History::default();
            deploy(&mut history, Ok("1"), forward(origin(1), &[]));
            for number in 2..30 {
                let kept = [2.min(number - 1), number - 1];
                deploy(&mut history, Ok(&number.to_string()), forward(origin(number), &kept));
                let gone = history.beyond_limit(1);
                history.revisions.retain(|entry| !gone.contains(&(entry.number, 1)));
            }
            assert!(history.get(2).is_some() && history.revisions.len() <= 3, "{history:?}");
        }
    }

    #[test]
    fn the_revision_that_a_rollback_leaves_stays_for_going_forward() {
        let mut history = History::default();
        deploy(&mut history, Ok("a"), forward(pinned(1), &[]));
        deploy(&mut history, Ok("b"), forward(pinned(2), &[1]));
        deploy(&mut history, Err(1), SetRender { kept: Some(vec![1, 2]), ..back(pinned(1)) });
        assert!(history.beyond_limit(1).is_empty());
    }

    #[test]
    fn revisions_that_change_no_object_leave_few_origins() {
        let mut history = History::default();
        for number in 1..30 {
            deploy(&mut history, Ok("same"), forward(pinned(number), &[1, number - 1]));
        }
        assert_eq!(history.revisions[0].origins, [1, 28, 29].map(pinned));
    }

    #[test]
    fn a_revision_from_an_earlier_release_is_kept_and_found_by_its_inputs() {
        let mut history = History::default();
        history.add("old", "old", "", NOW);
        history.revisions[0].parts = 1;
        for number in 2..6 {
            deploy(&mut history, Ok(&number.to_string()), forward(pinned(number), &[1]));
        }
        assert!(history.beyond_limit(1).iter().all(|(number, _)| *number != 1));
        let found = |is_rollback| stored(&history).with_inputs("old", is_rollback).map(|entry| entry.number);
        assert_eq!([found(true), found(false)], [Some(1), None]);
    }

    #[test]
    fn a_stored_revision_is_found_only_with_the_same_values() {
        let mut history = History::default();
        deploy(&mut history, Ok("a"), forward(followed("a", 1), &[]));
        deploy(&mut history, Ok("b"), forward(pinned(2), &[1]));
        let (stored, other) = (stored(&history), || "other".to_owned());
        for (wanted, before, expected) in [
            (pinned(2), None, (Some(2), Some(2))),
            (pinned(1), Some(followed("a", 0)), (Some(1), Some(1))),
            (pinned(1), Some(followed("z", 0)), (None, None)),
            (Origin { target: other(), ..pinned(2) }, None, (None, Some(2))),
            (Origin { app: other(), ..pinned(2) }, None, (None, Some(2))),
            (Origin { values: other(), ..pinned(2) }, None, (None, None)),
        ] {
            let exact = stored.with_origin(&wanted, before.as_ref()).map(|entry| entry.number);
            let nearest = stored.before_target_changed(&wanted, before.as_ref()).map(|entry| entry.number);
            assert_eq!((exact, nearest), expected, "{wanted:?} {before:?}");
        }
    }

    #[test]
    fn only_an_upgrade_in_a_rollout_that_can_go_back_is_unproven() {
        for (first, origin, expected) in [
            (Outcome::Healthy, pinned(2), true),
            (Outcome::Failed, pinned(2), false),
            (Outcome::Healthy, followed("b", 2), false),
        ] {
            let mut history = History::default();
            deploy(&mut history, Ok("a"), forward(pinned(1), &[]));
            deploy(&mut history, Ok("b"), forward(origin, &[1]));
            history.revisions[0].outcome = first;
            assert!(!history.is_unproven());
            history.enter(Phase::Applied);
            assert_eq!(history.is_unproven(), expected);

            deploy(&mut history, Err(1), back(pinned(1)));
            history.enter(Phase::Applying);
            assert_eq!((history.is_unproven(), history.set_revision_number(Some(2))), (false, Some(2)));
            history.enter(Phase::Applied);
            assert_eq!(history.set_revision_number(Some(2)), Some(1));
        }
    }
}
