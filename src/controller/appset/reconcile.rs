//! One reconcile of an AppSet: observe, decide, persist, apply.

use std::{collections::HashSet, ops::ControlFlow, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tokio::time::Instant;

use super::{AppSetReconciler, observe::CLUSTER_WAIT};
use crate::api::keys;
use crate::controller::{definition::approve_without_definition, successors::SUCCESSOR_CHECK};
use crate::error::Result;
use crate::model::{Kind, ReconcileState, StoredApp, StoredAppSet};
use crate::plan::appset::checks::{TargetCheck, validate_checks};
use crate::plan::appset::{Decision, Observed, Report, Rules, TargetHealth, decide, referenced_objects, unserved};
use crate::{plan::owner::Child, runtime::is_terminating, util::instant_of};

/// How often an AppSet that waits for its AppDefinition checks that there still is one.
const DEFINITION_CHECK: Duration = Duration::from_secs(30);

type ObjectNames = HashSet<String>;

impl AppSetReconciler {
    /// `None` leaves the status as it is.
    pub(super) async fn reconcile_apps(&mut self, set: &Arc<StoredAppSet>) -> Result<Option<Report>> {
        if set.meta.is_moving() {
            return Ok(None);
        }
        let (spec, apps) = (set.spec.clone()?, self.apps(set));
        let rules = Rules::new(spec.rollout.as_ref())?;
        validate_checks(spec.rollout.as_ref())?;
        if !set.meta.has_finalizer(keys::UNINSTALL_FINALIZER) {
            self.writer.ensure_finalizer(&set.meta).await?;
        }
        self.writer.propagate_class(&set.meta, &apps).await?;
        if !self.writer.propagate_pause(spec.paused, &apps).await? {
            return Ok(None);
        } else if spec.paused {
            self.resolver.stop_unused();
            self.checks.stop(&mut self.memory.measurements);
            return Ok(Some(Report::keeping(ReconcileState::Paused, &set.status)));
        }

        let observed = match self.observe(set, spec, rules, apps).await? {
            ControlFlow::Continue(observed) => observed,
            ControlFlow::Break(report) => return Ok(report),
        };
        self.checks.collect(&mut self.memory.measurements);
        let now = Timestamp::now().as_millisecond();
        let mut decision = decide(&observed, &mut self.memory, now);
        self.unserved.0.lock().insert(self.uid.clone(), unserved(&decision.rows));
        let in_use = self.persist(&observed, &mut decision).await?;
        if decision.state.history != observed.state.history && observed.revisions.wanted.number().is_some() {
            // A revision has become good or been rolled back, which changes the revisions that Apps are given.
            self.requeue_by(Some(Instant::now()));
            return Ok(None);
        }
        self.apply(&observed, &decision, in_use).await?;
        self.checks.run(&observed, &decision, &mut self.memory.measurements, now).await?;
        self.requeue_by(decision.requeue_at.map(|time| instant_of(time, now)));
        self.report(&observed, &decision).await
    }

    /// Stores the decision. Returns the names of the objects that the stored state refers to, if they are known.
    async fn persist(&mut self, observed: &Observed, decision: &mut Decision<'_>) -> Result<Option<ObjectNames>> {
        let (old, new) = (&observed.state, &decision.state);
        let is_needed = observed.revisions.wanted.number().is_some()
            || new.removals != old.removals
            || new.crd_approvals != old.crd_approvals
            || new.deleted_apps != old.deleted_apps;
        match self.save_state(&decision.state).await {
            // A history that is only being recorded is not worth holding up a deploy for.
            Err(failure) if !is_needed => {
                self.hub.events.record(Kind::AppSet, &observed.set.meta, true, "RevisionNotStored", &failure.message);
                decision.state = self.store.load().await?;
                Ok(None)
            }
            saved => saved.map(Some),
        }
    }

    async fn apply(&mut self, observed: &Observed, decision: &Decision<'_>, in_use: Option<ObjectNames>) -> Result<()> {
        let meta = &observed.set.meta;
        let retry_at = self.writer.apply(observed, decision).await;
        self.requeue_by(retry_at);
        self.writer.remove(meta, &decision.stale.apps).await?;
        if let Some(request) = &decision.stale.request {
            approve_without_definition(&self.hub, &Child::AppSet(observed.set.clone()), request).await?;
            self.requeue_by(Some(Instant::now() + DEFINITION_CHECK));
        }
        self.writer.propagate_crd_approvals(&decision.crds.approved).await?;
        self.writer.remove_used_approvals(meta, &observed.apps).await?;
        // The deletion of its namespace reaches the AppSet in a moment, and is then judged as a whole.
        if !decision.recreate.is_empty() && !is_terminating(&self.hub, &meta.namespace).await {
            self.writer.release_for_recreation(meta, &decision.recreate).await?;
        }
        self.writer.create_placeholders(meta, &decision.placeholders).await?;
        self.requeue_by(decision.stale.awaits_successor().then(|| Instant::now() + SUCCESSOR_CHECK));

        let Some(in_use) = in_use.filter(|_| !self.writer.is_cache_behind(&meta.namespace)) else { return Ok(()) };
        // An App may still refer to the copies of a revision that has left the history.
        let referenced = || {
            let is_in_history = |app: &StoredApp| {
                app.member.as_ref().and_then(|member| decision.state.history.entry(member.revision?)).is_some()
            };
            let apps = observed.apps.values().flatten().filter(|app| !is_in_history(app));
            let specs = apps.filter_map(|app| app.spec.as_ref().ok()).map(|spec| json!(spec));
            specs.flat_map(|spec| referenced_objects(&spec).map(str::to_owned).collect::<Vec<_>>()).collect()
        };
        let collect_at = self.store.collect_garbage(in_use, referenced).await?;
        self.requeue_by(collect_at);
        Ok(())
    }

    async fn report(&mut self, observed: &Observed, decision: &Decision<'_>) -> Result<Option<Report>> {
        let resolving = observed.revisions.inputs.resolving;
        let observed_sync = self.writer.propagate_sync(&observed.set, &observed.apps).await?;
        let observed_sync =
            observed_sync.filter(|_| !resolving && !decision.checks.iter().any(TargetCheck::awaits_retry));
        // After a restart, the old status stands until the clusters and sources have answered, or have had their time.
        let is_waiting = resolving || decision.rows.iter().any(|row| row.rollout.health == TargetHealth::Pending);
        self.resumed_generation.take_if(|generation| *generation != observed.set.meta.generation || !is_waiting);
        if self.resumed_generation.is_some() && self.started.elapsed() < CLUSTER_WAIT {
            self.requeue_by(Some(self.started + CLUSTER_WAIT));
            return Ok(None);
        }
        let mut report = Report::of_decision(observed, decision);
        report.status.observed_sync = observed_sync;
        Ok(Some(report))
    }
}
