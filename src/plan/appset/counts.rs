//! The counts and the first failures in an AppSet's status.

use super::targets::TargetRow;
use crate::api::{AppSetStatus, Reason, TargetFailure};
use crate::{error::Failure, model::StoredApp, util::truncate_middle};

const MAX_LISTED_FAILURES: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub enum TargetState {
    Ready,
    Progressing,
    /// The App or its Cluster is paused.
    Paused,
    /// The Cluster has no control plane yet.
    Provisioning,
    /// The App waits for a dependency.
    Blocked,
    Failed(Failure),
}

impl TargetState {
    pub fn of(app: &StoredApp) -> Self {
        let Some((ready, reason)) = app.ready_condition().zip(app.ready_reason()) else { return Self::Progressing };
        let has_failed = app.status.summary.useful_error_message.is_some();
        match reason {
            _ if has_failed => Self::Failed(Failure::new(reason, &ready.message)),
            Reason::Succeeded => Self::Ready,
            Reason::Paused => Self::Paused,
            Reason::DependencyNotReady => Self::Blocked,
            _ => Self::Progressing,
        }
    }
}

#[derive(Default)]
pub struct TargetCounts {
    pub status: AppSetStatus,
    /// What the failed targets have in common.
    pub pattern: Option<String>,
    provisioning: u32,
    blocked: u32,
    stale: u32,
}

impl TargetCounts {
    pub fn add_row(&mut self, row: &TargetRow) {
        self.status.updated += u32::from(row.updated);
        if row.drift().is_some() {
            *self.status.drifted.get_or_insert_default() += 1;
        }
        self.add_target(&row.state, || row.describe());
    }

    /// `describe` names the target, and is called only for a listed failure.
    pub fn add_target(&mut self, state: &TargetState, describe: impl FnOnce() -> TargetFailure) {
        self.status.targets += 1;
        self.status.ready += u32::from(*state == TargetState::Ready);
        self.status.paused += u32::from(*state == TargetState::Paused);
        self.blocked += u32::from(*state == TargetState::Blocked);
        self.provisioning += u32::from(*state == TargetState::Provisioning);
        self.add_unready(state, describe);
    }

    /// Counts an App that is being uninstalled, or is about to be.
    pub fn add_stale(&mut self, state: &TargetState, describe: impl FnOnce() -> TargetFailure) {
        self.stale += 1;
        self.add_unready(state, describe);
    }

    fn add_unready(&mut self, state: &TargetState, describe: impl FnOnce() -> TargetFailure) {
        let is_pending = matches!(state, TargetState::Progressing | TargetState::Provisioning | TargetState::Blocked);
        self.status.pending += u32::from(is_pending);
        let TargetState::Failed(Failure { reason, message }) = state else { return };
        let AppSetStatus { failed, unreachable, failures, .. } = &mut self.status;
        // Unreachable clusters come last: ClusterConnections list them all, and they must not hide other failures.
        let is_unreachable = *reason == Reason::ClusterUnreachable;
        let (position, count) = if is_unreachable { (failures.len(), unreachable) } else { (*failed as usize, failed) };
        *count += 1;
        if position < MAX_LISTED_FAILURES {
            let (reason, message) = (reason.to_string(), truncate_middle(message, 600));
            failures.insert(position, TargetFailure { reason, message, ..describe() });
            failures.truncate(MAX_LISTED_FAILURES);
        }
    }

    /// Whether every target is ready and nothing is left to uninstall.
    pub fn is_ready(&self) -> bool {
        self.status.ready == self.status.targets && self.stale == 0
    }

    pub fn describe(&self) -> String {
        let AppSetStatus { targets, ready, failed, unreachable, paused, drifted, .. } = self.status;
        let first =
            if targets == 0 { "there is no target".into() } else { format!("{ready} of {targets} targets are ready") };
        let rest = [
            (failed, "failed"),
            (unreachable, "unreachable"),
            (paused, "paused"),
            (drifted.unwrap_or_default(), "drifted"),
            (self.provisioning, "waiting for a control plane"),
            (self.blocked, "waiting for a dependency"),
            (self.stale, "being uninstalled"),
        ];
        rest.iter().filter(|(count, _)| *count > 0).fold(first, |text, (count, what)| format!("{text}, {count} {what}"))
    }

    /// The first failure, with `lead` in front of its message.
    pub fn first_failure(&self, lead: &str) -> Option<Failure> {
        let TargetFailure { cluster, namespace, reason, message, .. } = self.status.failures.first()?;
        let namespace = namespace.as_ref().map(|namespace| format!(", namespace {namespace}")).unwrap_or_default();
        let reason = match Reason::parse(reason) {
            Some(Reason::Superseded) => Reason::Superseded,
            _ if self.status.failed > 0 => Reason::TargetsFailed,
            _ => Reason::ClusterUnreachable,
        };
        let message = message.strip_prefix(&format!("cluster {cluster}: ")).unwrap_or(message);
        let pattern = self.pattern.as_ref().map(|pattern| format!("; {pattern}")).unwrap_or_default();
        Some(Failure::new(reason, format!("{lead}{pattern}; cluster {cluster}{namespace}: {message}")))
    }
}
