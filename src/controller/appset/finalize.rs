//! The deletion of an AppSet.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

use super::AppSetReconciler;
use crate::model::{Kind, StoredAppSet};
use crate::plan::appset::{Report, StaleApp, decide_deletion};
use crate::runtime::{finalizer, is_crd_terminating, is_terminating, should_skip_uninstall};
use crate::util::instant_of;
use crate::{api::keys, controller::successors::SUCCESSOR_CHECK, error::Result};

/// How often a deletion that waits checks its namespace and the other AppSets.
const RECHECK: Duration = Duration::from_secs(5);

impl AppSetReconciler {
    /// Deletes the Apps as far as `removal.limit` allows, and removes the finalizer once they have gone.
    pub(super) async fn delete_apps(&mut self, set: &StoredAppSet) -> Result<Option<Report>> {
        let (hub, meta, apps) = (self.hub.clone(), &set.meta, self.apps(set));
        self.resolver.stop_unused();
        self.checks.stop(&mut self.memory.measurements);
        if !meta.has_finalizer(keys::UNINSTALL_FINALIZER) {
            return Ok(None);
        }
        self.writer.propagate_class(meta, &apps).await?;
        let owned = self.with_presence(set, &apps, |_, _| true);
        // The garbage collector orphans only the Apps that it has seen by the time it sees the deletion.
        if meta.orphan_dependents {
            self.writer.orphan(meta, &apps).await?;
        }
        let apps_stay = meta.orphan_dependents
            || should_skip_uninstall(&hub, meta).await?
            || is_crd_terminating(&hub, Kind::AppSet, meta).await?;
        let mut state = if apps_stay { Default::default() } else { self.store.load_or_default().await? };
        // An App that was about to be created again must be uninstalled too. A terminating namespace takes no new App.
        if !state.deleted_apps.is_empty() && !set.is_noop_delete() && !is_terminating(&hub, &meta.namespace).await {
            let placeholders = state.deleted_apps.update(meta, &apps, |_, _| true);
            self.store.save(&state).await?;
            if !placeholders.is_empty() {
                return self.writer.create_placeholders(meta, &placeholders).await.map(|()| None);
            }
        }
        if apps_stay || (owned.is_empty() && !self.writer.is_cache_behind(&meta.namespace)) {
            // Apps that stay need the copies that they refer to.
            if !apps_stay && apps.is_empty() {
                self.store.clear().await?;
            }
            return finalizer::remove(&hub.api(), Kind::AppSet, meta, keys::UNINSTALL_FINALIZER).await.map(|()| None);
        }

        let with_namespace = is_terminating(&hub, &meta.namespace).await;
        let (successors, now) = (self.unserved.successors(&hub, meta), Timestamp::now().as_millisecond());
        let stale = owned.iter().map(|(app, presence)| StaleApp::of_deleted_set(app, *presence, &successors, now));
        let removals = self.deletion_removals.get_or_insert(state.removals);
        let stale = decide_deletion(set, stale.collect(), with_namespace, &mut self.memory, removals, now);
        self.writer.remove(meta, &stale.apps).await?;
        self.requeue_by(Some(Instant::now() + if stale.awaits_successor() { SUCCESSOR_CHECK } else { RECHECK }));
        self.requeue_by(stale.requeue_at.map(|time| instant_of(time, now)));
        Ok(Some(Report::of_deletion(&stale)))
    }
}
