//! What an AppSet changes on its Apps outside of any revision, and so also on those that a rollout holds back.

use std::sync::Arc;

use futures::future::try_join_all;
use serde_json::json;

use super::app_writer::AppWriter;
use crate::api::{PendingRemoval, keys};
use crate::error::Result;
use crate::model::{Meta, StoredApp, StoredAppSet};
use crate::plan::appset::AppsByCluster;

impl AppWriter {
    pub async fn propagate_class(&self, set: &Meta, apps: &AppsByCluster) -> Result<()> {
        let due = select(apps, |app| app.meta.is_controlled_by(set) && !self.hub.has_class(&app.meta));
        self.patch_each(due, json!({"metadata": {"annotations": {keys::CLASS_ANNOTATION: self.hub.scope.class}}})).await
    }

    /// Pauses the Apps, or resumes those that the AppSet has paused. Returns whether the cache shows that to be done.
    ///
    /// This edits their specs, so that an earlier status is not taken for the current one.
    pub async fn propagate_pause(&self, paused: bool, apps: &AppsByCluster) -> Result<bool> {
        let is_due = |app: &StoredApp| match paused {
            true => !app.flags.paused,
            false => app.meta.annotations.contains_key(keys::PAUSED_WITH_ANNOTATION),
        };
        let due = select(apps, |app| is_live(app) && is_due(app));
        let (is_done, annotations) = (due.is_empty(), json!({keys::PAUSED_WITH_ANNOTATION: paused.then_some("true")}));
        let patch = json!({"metadata": {"annotations": annotations}, "spec": {"paused": paused.then_some(true)}});
        self.patch_each(due, patch).await.map(|()| is_done)
    }

    /// Passes on a request to sync that is still open. Returns its token once every App has answered it.
    pub async fn propagate_sync(&self, set: &StoredAppSet, apps: &AppsByCluster) -> Result<Option<String>> {
        let Some(token) = set.sync.as_ref().filter(|_| set.sync != set.status.observed_sync) else { return Ok(None) };
        let due = select(apps, |app| is_live(app) && app.sync != set.sync);
        self.patch_each(due, json!({"metadata": {"annotations": {keys::SYNC_ANNOTATION: token}}})).await?;
        Ok(select(apps, |app| is_live(app) && app.status.observed_sync != set.sync).is_empty().then(|| token.clone()))
    }

    /// Passes the approval of a change of CRDs on to each App that waits for it, as that App's own token.
    pub async fn propagate_crd_approvals(&self, approved: &[(&Arc<StoredApp>, &str)]) -> Result<()> {
        let mut writes = Vec::new();
        for (app, token) in approved {
            writes.push(
                self.patch_each(vec![*app], json!({"metadata": {"annotations": {keys::APPROVE_ANNOTATION: token}}})),
            );
        }
        try_join_all(writes).await.map(drop)
    }

    /// Removes the approval of a move from each App that has finished it, so that it cannot release a later move.
    pub async fn remove_used_approvals(&self, set: &Meta, apps: &AppsByCluster) -> Result<()> {
        let due = select(apps, |app| {
            app.meta.approval().is_some_and(|token| token.contains(PendingRemoval::MOVE))
                && app.locations.len() == 1
                && app.status.pending_removal.is_none()
                && app.meta.is_controlled_by(set)
        });
        self.patch_each(due, json!({"metadata": {"annotations": {keys::APPROVE_ANNOTATION: null}}})).await
    }
}

fn select(apps: &AppsByCluster, filter: impl Fn(&StoredApp) -> bool) -> Vec<&Arc<StoredApp>> {
    apps.values().flatten().filter(|app| filter(app)).collect()
}

pub fn is_live(app: &StoredApp) -> bool {
    app.meta.deleted.is_none() && !app.meta.is_moving()
}
