//! Which revisions must wait while the App's window is closed. No I/O.

use serde::{Deserialize, Serialize};

use super::{Installation, RenderResult};
use crate::api::Outcome;
use crate::deploy::{Options, record::history::RevisionEntry};

/// Keyed digests of the two parts of a render's inputs, for an App that has values with `rollout: Immediate`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SplitInputs {
    /// Those values.
    pub immediate: String,
    /// All other inputs.
    pub staged: String,
}

/// Whether inputs differ from those of `deployed` in nothing but `Immediate` values.
fn has_same_staged(deployed: &RevisionEntry, split: Option<&SplitInputs>) -> bool {
    deployed.split.as_ref().zip(split).is_some_and(|(old, new)| old.staged == new.staged)
}

impl Installation {
    /// While the window is closed, a revision that has not begun stays where it is in the history.
    pub fn set_closed(&mut self, is_closed: bool) {
        self.is_closed = is_closed;
    }

    /// The revision that a window protects. There is none before the first install.
    fn protected(&self) -> Option<&RevisionEntry> {
        self.record.history.deployed().filter(|_| self.is_installed())
    }

    /// Whether the deployed revision was rendered from this template of the App's AppSet.
    pub fn has_set_template(&self, template: &str) -> bool {
        self.record.history.deployed_set_revision().is_some_and(|deployed| deployed.template == template)
    }

    /// Whether `render` is a new revision that a closed window holds. Such a render is kept out of the history, where
    /// the changes of a long wait would push out the revisions to roll back to.
    pub fn needs_window(&self, render: &RenderResult) -> bool {
        let Some((deployed, latest)) = self.protected().zip(self.record.history.revisions.last()) else { return false };
        let is_latest =
            latest.inputs == render.inputs || render.revision.as_ref().is_some_and(|it| it.content == latest.content);
        let is_rollback =
            render.set_revision.as_ref().is_some_and(|it| it.rollback && !self.has_set_template(&it.template));
        render.is_upgrade() && !(is_latest || is_rollback || has_same_staged(deployed, render.split.as_ref()))
    }

    /// Whether the closed window holds a revision that the history has already, as after an unpin or an approval.
    pub fn waits_for_window(&self, options: &Options) -> bool {
        let history = &self.record.history;
        let Some((deployed, latest)) = self.protected().zip(history.revisions.last()) else { return false };
        self.is_closed
            && latest.inputs != deployed.inputs
            && !(history.is_rolling_back(options) || has_same_staged(deployed, latest.split.as_ref()))
    }

    /// The inputs of the deployed revision, if it has `Immediate` values.
    pub fn deployed_split(&self) -> Option<(&str, &SplitInputs)> {
        let deployed = self.record.history.deployed()?;
        Some((deployed.inputs.as_str(), deployed.split.as_ref()?))
    }

    /// [`SplitInputs::staged`] of the deployed revision, and of the one that a failure would go back to.
    pub fn staged_in_use(&self) -> Vec<String> {
        let history = &self.record.history;
        let healthy = history.revisions.iter().rfind(|entry| entry.outcome == Outcome::Healthy);
        let entries = history.deployed().into_iter().chain(healthy);
        let mut digests = Vec::from_iter(entries.filter_map(|entry| Some(entry.split.as_ref()?.staged.clone())));
        digests.dedup();
        digests
    }
}
