//! The Apps whose CRDs would drop what stored resources use. No limit lets them go ahead: only an approval does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::targets::{TargetRow, is_written_from};
use super::{observed::Observed, rollout::DesiredRevision};
use crate::api::{PendingRemoval, Reason};
use crate::model::{Kind, StoredApp, token};
use crate::plan::{crd::change_of, set_status::describe_hold};
use crate::util::{Digest, list_first, truncate_middle};

const CHANGES_NAMED: usize = 3;

/// The changes that have been approved. They also cover the targets that come to the same change later.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CrdApprovals {
    /// The revision of the AppSet that `changes` were approved for.
    revision: String,
    changes: BTreeSet<String>,
    /// Counts approvals, so that a token that is left in the annotation approves nothing more.
    count: u64,
}

#[derive(Default)]
pub struct CrdChanges<'a> {
    /// The Apps that may go ahead, each with the value for its approval annotation.
    pub approved: Vec<(&'a Arc<StoredApp>, &'a str)>,
    /// The token and the message, while any App waits.
    pub held: Option<(String, String)>,
}

/// One App's request.
struct Request<'a> {
    app: &'a Arc<StoredApp>,
    removal: &'a PendingRemoval,
    target: String,
}

impl CrdApprovals {
    pub fn is_unused(&self) -> bool {
        self.count == 0
    }

    /// Takes in the AppSet's approval annotation. `self` must be stored before the result is carried out.
    pub(super) fn decide<'a>(&mut self, observed: &Observed, rows: &[TargetRow<'a>]) -> CrdChanges<'a> {
        let (set, revision) = (&observed.set.meta, observed.revisions.wanted.as_template());
        if self.revision != revision.id {
            self.changes.clear();
        }
        let mut requests = BTreeMap::<String, Vec<Request>>::new();
        // An App that is being given another spec still shows what the previous one asked for.
        let is_replaced = |row: &TargetRow| {
            let member = row.app.and_then(|app| app.member.as_ref());
            row.desired == Some(DesiredRevision::Wanted) && member.is_some_and(|it| !is_written_from(it, &row.wanted))
        };
        for row in rows.iter().filter(|row| !is_replaced(row)) {
            let Some((app, removal)) = row.app.and_then(|app| Some((app, open_request(app)?))) else { continue };
            let Some(change) = change_of(removal).filter(|_| app.meta.is_controlled_by(set)) else { continue };
            // Apps that follow their sources themselves get a new commit within one revision of the AppSet.
            // The source of an App's own revision stays the same when a commit brings the same files.
            let sources =
                app.status.history.last().filter(|_| revision.revision.is_none()).map(|it| it.source.as_str());
            let described = row.describe();
            let target = Vec::from_iter([described.cluster].into_iter().chain(described.namespace)).join("/");
            let key = Digest::of([change].into_iter().chain(sources)).short(12);
            requests.entry(key).or_default().push(Request { app, removal, target });
        }

        let waiting = Vec::from_iter(requests.iter().filter(|(change, _)| !self.changes.contains(*change)));
        let mut held = None;
        if !waiting.is_empty() {
            let (count, changes) = (self.count.to_string(), waiting.iter().map(|(change, _)| change.as_str()));
            let token = token(&observed.state.seed, ["crd", count.as_str()].into_iter().chain(changes.clone()));
            let token = format!("{}{token}", PendingRemoval::CRD);
            if set.approval() == Some(&token) {
                self.changes.extend(changes.map(str::to_owned));
                (self.revision, self.count) = (revision.id.into(), self.count + 1);
            } else {
                let loss = |apps: &Vec<Request>| format!("{} targets would {}", apps.len(), apps[0].removal.action);
                let losses = Vec::from_iter(waiting.iter().map(|(_, apps)| loss(apps)));
                let loss = truncate_middle(&list_first(&losses, CHANGES_NAMED, ", and "), 1000);
                let targets = Vec::from_iter(waiting.iter().flat_map(|(_, apps)| *apps).map(|it| it.target.clone()));
                let message = describe_hold(Kind::AppSet, set, "that needs approval", &loss, &targets, &token);
                held = Some((token, message));
            }
        }
        let approved =
            requests.into_iter().filter(|(change, _)| self.changes.contains(change)).flat_map(|(_, apps)| apps);
        CrdChanges { approved: approved.map(|it| (it.app, it.removal.id.as_str())).collect(), held }
    }
}

/// What `app` waits with under its current spec, unless that is approved already.
fn open_request(app: &StoredApp) -> Option<&PendingRemoval> {
    let is_active = app.meta.deleted.is_none() && app.ready_reason().is_some_and(|reason| reason != Reason::Paused);
    app.status.pending_removal.as_ref().filter(|removal| is_active && app.meta.approval() != Some(&removal.id))
}
