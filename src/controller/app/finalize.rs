//! An App in the state `Finalizing`: whether and when its deletion uninstalls it.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

use super::{resources::AppResources, status::AppOutcome};
use crate::api::{AppSpec, GoDuration, Reason, keys};
use crate::controller::successors::SUCCESSOR_CHECK;
use crate::deploy::{Options, StepResult};
use crate::error::{Failure, Result};
use crate::model::{Kind, Location, ReconcileState, StoredApp};
use crate::plan::app::{DeletionStep, deletion_step, is_deleted_for, is_orphaned, is_uninstall_stuck};
use crate::plan::appset::Succession;
use crate::runtime::{NAMESPACE_CHECK, cascade, is_crd_terminating, is_terminating, should_skip_uninstall};

#[derive(Default)]
pub struct Finalizing {
    /// Whether the deletion must leave the targets as they are, once that is known.
    skips_uninstall: Option<bool>,
    /// Whether the deletion has waited for the decision of the App's AppSet.
    has_awaited_set: bool,
    /// Which Apps must be uninstalled first, in words.
    dependents: Option<String>,
}

impl Finalizing {
    pub async fn finalize(&mut self, resources: &mut AppResources, app: &StoredApp) -> Option<AppOutcome> {
        resources.installation.iter_mut().for_each(|(_, installation)| installation.stop());
        // An App gets the finalizer before its first write, so without one it has nothing anywhere.
        if !app.meta.has_finalizer(keys::UNINSTALL_FINALIZER) {
            return None;
        }
        let remaining = self.uninstall_all(resources, app).await;
        let state = match remaining.unwrap_or_else(|failure| Some(ReconcileState::DeleteFailed(failure))) {
            Some(state) if !resources.blocks_its_namespace(app, &state).await => state,
            _ => {
                resources.lock = None;
                let released = cascade::remove_finalizer(&resources.hub, Kind::App, &app.meta).await;
                return released.err().map(|failure| resources.fail(failure));
            }
        };
        resources.requeue_by(Some(Instant::now() + NAMESPACE_CHECK));
        // An AppSet decides within moments, so the wait for it is not worth a status write.
        let interim =
            matches!(state, ReconcileState::Deleting(_)) && app.app_set().is_some() && !app.meta.is_deletion_approved();
        Some(AppOutcome { interim, dependents: self.dependents.take(), ..AppOutcome::new(state) })
    }

    /// `None` once nothing is left.
    async fn uninstall_all(&mut self, resources: &mut AppResources, app: &StoredApp) -> Result<Option<ReconcileState>> {
        let (hub, meta) = (resources.hub.clone(), &app.meta);
        let set = app.app_set().filter(|_| !meta.is_deletion_approved());
        let is_cached =
            |uid: &str, name| hub.cache.app_sets.get(&meta.namespace, name).is_some_and(|set| set.meta.uid == uid);
        if set.is_some_and(|set| is_cached(&set.uid, &set.name)) && !meta.orphan_dependents {
            self.skips_uninstall = None;
        } else if self.skips_uninstall.is_none() || set.is_some() {
            let skips = is_orphaned(meta, self.has_awaited_set)
                || (meta.controller.is_none() && cascade::is_orphaned(&hub, Kind::App, meta).await?)
                || should_skip_uninstall(&hub, meta).await?
                || is_crd_terminating(&hub, Kind::App, meta).await?;
            self.skips_uninstall = Some(skips);
        }
        self.has_awaited_set |= set.is_some();
        if self.skips_uninstall == Some(true) {
            return Ok(None);
        }
        let cluster = resources.cluster_object(app);
        let waiting = match deletion_step(app, &cluster, || resources.has_starting_successor(app), Timestamp::now()) {
            DeletionStep::Skip => return Ok(None),
            DeletionStep::Orphan if !resources.hand_back(app).await => {
                Some("waiting for the connection to the cluster".into())
            }
            DeletionStep::Orphan => return resources.delete_child_set(app).await,
            DeletionStep::Canceled => return Ok(Some(ReconcileState::Paused)),
            DeletionStep::AwaitUnpausedCluster => Some("waiting for its Cluster, which is paused".into()),
            DeletionStep::AwaitClusterList => Some("looking up its Cluster".into()),
            DeletionStep::AwaitAppSet => {
                let name = set.map_or("", |set| &set.name);
                Some(format!("waiting for AppSet {name}, which decides whether it is uninstalled"))
            }
            DeletionStep::AwaitSuccessor => {
                resources.requeue_by(Some(Instant::now() + SUCCESSOR_CHECK));
                Some("waiting for a new App that may take over its objects".into())
            }
            DeletionStep::Uninstall => {
                self.dependents = resources.dependencies.dependents(&hub, app);
                self.dependents.clone()
            }
        };
        if let Some(why) = waiting {
            return Ok(Some(ReconcileState::Deleting(why)));
        }
        let child_set = resources.delete_child_set(app).await?;
        Ok(resources.uninstall_locations(app).await.or(child_set))
    }
}

impl AppResources {
    /// An uninstall that has begun waits for no successor.
    fn has_starting_successor(&self, app: &StoredApp) -> bool {
        let successors = || self.locations.context.unserved.successors(&self.hub, &app.meta);
        self.uninstalls.is_empty()
            && successors().find(app, Timestamp::now().as_millisecond()) == Some(Succession::Starting)
    }

    async fn uninstall_locations(&mut self, app: &StoredApp) -> Option<ReconcileState> {
        let (mut failures, mut waits) = (Vec::new(), Vec::new());
        let pending = match self.locations_to_uninstall(app) {
            Ok(Some(pending)) => pending,
            unknown => {
                waits.push("waiting for the connection to the cluster".to_owned());
                failures.extend(unknown.err());
                Vec::new()
            }
        };
        for location in &pending {
            match self.uninstall_from(app, location, false).await {
                // With one location the finalizer goes next, which spares a write.
                StepResult::Done if pending.len() > 1 => failures.extend(self.locations.forget(location).await.err()),
                StepResult::Done => {}
                StepResult::Waiting(why) => waits.push(format!("waiting for {why}")),
                StepResult::Failed(failure) => failures.push(failure),
            }
        }
        let advice = "to delete the App and leave its objects, run `hubcap delete --orphan` or set noopDelete";
        let failed =
            |reason, message: &str| ReconcileState::DeleteFailed(Failure::new(reason, format!("{message}; {advice}")));
        match (failures.first(), waits.first()) {
            (Some(failure), _) => Some(failed(failure.reason, &failure.message)),
            (None, Some(wait)) if is_overdue(app) => {
                Some(failed(Reason::Timeout, &format!("timed out after {} {wait}", GoDuration(timeout(app)))))
            }
            (None, wait) => wait.cloned().map(ReconcileState::Deleting),
        }
    }

    /// `None` while connecting.
    fn locations_to_uninstall(&self, app: &StoredApp) -> Result<Option<Vec<Location>>> {
        let mut pending = self.locations.recorded();
        let Ok(spec) = &app.spec else { return Ok(Some(pending)) };
        if pending.is_empty() && app.is_inherited() && spec.context.is_empty() {
            let connection = self.connections.get(&app.secret().cloned());
            let Some(session) = connection.map_or(Ok(None), |connection| connection.session(true))? else {
                return Ok(None);
            };
            pending.push(Location::wanted(app, spec, &session));
        }
        if !pending.is_empty() {
            Options::check_delete(spec)?;
        }
        Ok(Some(pending))
    }

    /// Whether the App's namespace is being deleted, which has taken or will take what the uninstall needs.
    async fn blocks_its_namespace(&self, app: &StoredApp, state: &ReconcileState) -> bool {
        let failure = if let ReconcileState::DeleteFailed(failure) = state { Some(failure) } else { None };
        if !is_uninstall_stuck(failure, is_overdue(app)) {
            return false;
        }
        let terminating = is_terminating(&self.hub, &app.meta.namespace).await;
        if terminating {
            let cause = failure.map_or("it is taking too long", |failure| &failure.message);
            let message = format!("its namespace is being deleted, and the uninstall cannot finish: {cause}");
            self.locations.warn("UninstallAbandoned", &message);
        }
        terminating
    }
}

fn timeout(app: &StoredApp) -> Duration {
    app.spec.as_ref().map_or_else(|_| AppSpec::default().timeout(), |spec| Options::delete_timeout(spec))
}

fn is_overdue(app: &StoredApp) -> bool {
    is_deleted_for(&app.meta, timeout(app), Timestamp::now())
}
