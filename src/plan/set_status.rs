//! The parts of status that AppSets and SecretSets share.

use serde::Serialize;

use crate::api::{AppSetStatus, GoDuration, PendingRemoval, Reason, Removal, SecretSetStatus, Summary};
use crate::error::Failure;
use crate::model::{Kind, Meta, ReconcileState, summarize};
use crate::util::truncate_middle;

pub const NO_CLUSTER_API: &str = "waiting for Cluster API: the hub has no kind Cluster in cluster.x-k8s.io";
const MAX_STATUS: usize = 15 << 10;
const MAX_NAMES: usize = 10;

pub trait SetStatus: Clone + Serialize + AsRef<Summary> {
    fn with(self, summary: Summary) -> Self;

    /// Drops the last of the listed failures. Returns whether there was one.
    fn shorten(&mut self) -> bool;
}

impl SetStatus for AppSetStatus {
    fn with(self, summary: Summary) -> Self {
        Self { summary, ..self }
    }

    fn shorten(&mut self) -> bool {
        self.failures.pop().is_some()
    }
}

impl SetStatus for SecretSetStatus {
    fn with(self, summary: Summary) -> Self {
        Self { summary, ..self }
    }

    fn shorten(&mut self) -> bool {
        self.failures.pop().is_some()
    }
}

pub struct Report<S> {
    pub state: ReconcileState,
    /// All but the summary.
    pub status: S,
    /// The message of `RemovalHeld`.
    pub held: Option<String>,
}

impl<S: SetStatus> Report<S> {
    /// A state that says nothing of the targets, so all else stays as in `previous`.
    pub fn keeping(state: ReconcileState, previous: &S) -> Self {
        let held = previous.as_ref().condition(&Reason::RemovalHeld.to_string()).map(|held| held.message.clone());
        Self { state, status: previous.clone(), held }
    }

    pub fn status(self, previous: &S, generation: i64) -> S {
        let short = |failure: Failure| Failure::new(failure.reason, truncate_middle(&failure.message, 1500));
        let state = match self.state {
            ReconcileState::Failed(failure) => ReconcileState::Failed(short(failure)),
            ReconcileState::DeleteFailed(failure) => ReconcileState::DeleteFailed(short(failure)),
            other => other,
        };
        let kind = Reason::RemovalHeld.to_string();
        let extra: Vec<_> = self.held.map(|message| (kind.as_str(), message)).into_iter().collect();
        let mut status = self.status.with(summarize(previous.as_ref(), generation, &state, &extra));
        while serde_json::to_vec(&status).is_ok_and(|json| json.len() > MAX_STATUS) && status.shorten() {}
        status
    }
}

pub fn approval_command(kind: Kind, set: &Meta, token: &str) -> String {
    let namespace = if set.namespace.is_empty() { String::new() } else { format!(" -n {}", set.namespace) };
    format!("hubcap approve {}/{}{namespace} --token {token}", kind.to_string().to_lowercase(), set.name)
}

/// The message of a held removal. `loss` says what would go, and `names` where.
pub fn describe_hold(kind: Kind, set: &Meta, why: &str, loss: &str, names: &[String], token: &str) -> String {
    let more = names.len().checked_sub(MAX_NAMES + 1).map(|more| format!(" and {} more", more + 1));
    let names = truncate_middle(&names[..names.len().min(MAX_NAMES)].join(", "), 600) + &more.unwrap_or_default();
    let other_way = match set.deleted {
        Some(_) => "Leave them running with `hubcap delete --orphan`",
        None => "Correct the mistake",
    };
    format!("{loss}, but {why}: {names}. {other_way}, or approve: {}", approval_command(kind, set, token))
}

/// The message of an instance's App or AppSet, if its AppDefinition holds `removal`.
pub fn describe_definition_hold(kind: Kind, child: &Meta, removal: &PendingRemoval) -> Option<String> {
    let (definition, PendingRemoval { id, action }) = (child.held_by()?, removal);
    let only_this =
        (id != PendingRemoval::REPLACED).then(|| format!("; or only this one: {}", approval_command(kind, child, id)));
    Some(format!(
        "it would {action}, but AppDefinition {definition} is past its removal limit. Correct the mistake, \
         or approve all of its instances: hubcap approve appdefinition/{definition}{}",
        only_this.unwrap_or_default()
    ))
}

/// The message for a cluster whose Secret has gone, or its Cluster if it `had_object`.
pub fn describe_gone(rules: &Removal, had_object: bool) -> String {
    let what = if had_object { "Cluster or Secret" } else { "Secret" };
    format!("its {what} has gone; it is left untouched, and dropped after {}", GoDuration(rules.forget_after()))
}

/// What is kept for the sake of data, and how to remove it.
pub fn describe_kept(kept: &[String]) -> Option<String> {
    let (objects, advice) = (truncate_middle(&kept.join(", "), 650), super::prune::how_to_delete(kept));
    (!kept.is_empty()).then(|| format!("kept {objects}; to remove one, delete it with kubectl; {advice}"))
}
