//! Which targets really have the revision that all of them have been given, so that status claims no more than that.

use std::collections::BTreeMap;

use super::counts::TargetState;
use super::targets::{TargetRow, is_written_from};
use crate::{api::Reason, model::StoredApp};

/// Why a target may have another revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Delay {
    Failed,
    Unreachable,
    Paused,
    Progressing,
}

#[derive(Default)]
pub(super) struct Spread {
    targets: usize,
    /// The targets that have the revision, ready or not.
    reached: usize,
    /// How many targets may have another revision, by the cause and by that revision if it is known.
    behind: BTreeMap<(Delay, Option<u32>), usize>,
}

impl Spread {
    pub fn of(rows: &[TargetRow], wanted: u32) -> Self {
        let mut spread = Self::default();
        for row in rows {
            let member = row.app.and_then(|app| app.member.as_ref());
            // An App that a revision does not change keeps the number of an earlier one.
            let given = member.filter(|member| is_written_from(member, &row.wanted)).and_then(|member| member.revision);
            spread.add(&row.state, row.app.map(|app| &**app), [wanted, given.unwrap_or(wanted)]);
        }
        spread
    }

    /// `wanted` is the numbers under which the App may know the revision.
    fn add(&mut self, state: &TargetState, app: Option<&StoredApp>, wanted: [u32; 2]) {
        self.targets += 1;
        let delay = match state {
            TargetState::Ready => return self.reached += 1,
            TargetState::Failed(failure) if failure.reason == Reason::ClusterUnreachable => Delay::Unreachable,
            TargetState::Failed(_) => Delay::Failed,
            TargetState::Paused => Delay::Paused,
            _ => Delay::Progressing,
        };
        // An App that has deployed nothing, or leaves its target to another, has no revision there.
        let has_deployed = |app: &&StoredApp| !app.locations.is_empty() && !app.has_reason(Reason::DuplicateTarget);
        let Some(app) = app.filter(has_deployed) else { return };
        let other = app.status.set_revision.filter(|number| !wanted.contains(number));
        // A status that is behind the App's spec does not show what the App has begun since.
        if app.status.set_revision.is_some() && other.is_none() && app.ready_condition().is_some() {
            self.reached += 1;
        } else {
            *self.behind.entry((delay, other)).or_default() += 1;
        }
    }

    /// Whether no target can still have another revision.
    pub fn is_whole(&self) -> bool {
        self.behind.is_empty()
    }

    /// Words that follow "revision N".
    pub fn describe(&self, is_rollback: bool) -> String {
        let group = |(&(delay, other), &count): (&(Delay, Option<u32>), &usize)| {
            let (is, has) = if count == 1 { ("is", "has") } else { ("are", "have") };
            let state = match delay {
                Delay::Failed => format!("{has} failed"),
                Delay::Unreachable => format!("{is} unreachable"),
                Delay::Paused => format!("{is} paused"),
                Delay::Progressing => format!("{is} in progress"),
            };
            match other {
                Some(number) => format!("; {count} {state} and still {has} revision {number}"),
                None => format!("; {count} {state} and may still have another revision"),
            }
        };
        let (back, groups) = (if is_rollback { "back " } else { "" }, String::from_iter(self.behind.iter().map(group)));
        format!("is {back}on {} of {} targets{groups}", self.reached, self.targets)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::error::Failure;
    use crate::model::{Cached, ReconcileState, summarize};

    #[test]
    fn a_target_is_back_only_if_its_app_says_so() {
        let failed = |reason| TargetState::Failed(Failure::new(reason, ""));
        let (down, unknown) = (failed(Reason::ClusterUnreachable), "may still have another revision");
        for (state, has, is_current, expected) in [
            (TargetState::Ready, None, true, "1 of 1 targets".to_owned()),
            (failed(Reason::Unhealthy), Some(4), true, "1 of 1 targets".into()),
            (down.clone(), Some(3), true, "1 of 1 targets".into()),
            (down.clone(), Some(5), true, "0 of 1 targets; 1 is unreachable and still has revision 5".into()),
            (down, None, true, format!("0 of 1 targets; 1 is unreachable and {unknown}")),
            (
                failed(Reason::FetchFailed),
                Some(5),
                true,
                "0 of 1 targets; 1 has failed and still has revision 5".into(),
            ),
            (TargetState::Paused, Some(5), true, "0 of 1 targets; 1 is paused and still has revision 5".into()),
            (TargetState::Progressing, Some(4), false, format!("0 of 1 targets; 1 is in progress and {unknown}")),
        ] {
            let mut app = StoredApp::of(&json!({"spec": {"fetch": []}}));
            app.locations = serde_json::from_value(json!([{"cluster": {"server": "eu"}, "namespace": "a"}])).unwrap();
            app.status.summary = summarize(&app.status.summary, i64::from(!is_current), &ReconcileState::Paused, &[]);
            app.status.set_revision = has;
            let mut spread = Spread::default();
            spread.add(&state, Some(&app), [4, 3]);
            assert_eq!(spread.describe(true), format!("is back on {expected}"));
            assert_eq!(spread.is_whole(), expected.starts_with('1'), "{expected}");
        }

        let mut spread = Spread::default();
        spread.add(&failed(Reason::ClusterUnreachable), None, [4, 4]);
        assert_eq!((spread.is_whole(), spread.describe(false)), (true, "is on 0 of 1 targets".into()));
    }
}
