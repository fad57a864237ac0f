//! An AppSet that is being deleted.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tokio::time::Instant;

use super::{Worker, leavers, report::Report};
use crate::{
    api::keys,
    controller::{
        cache::StoredAppSet,
        finalizer,
        hub::Kind,
        ownership::{is_left_behind, loses_its_crd},
        status::State,
    },
    failure::Result,
    fanout::{Tally, removal::Fate},
};

impl Worker {
    /// Deletes its Apps, and lets it go after them.
    pub(super) async fn uninstall(&mut self, stored: &StoredAppSet) -> Result<Option<Report>> {
        let (hub, meta, existing) = (self.hub.clone(), &stored.meta, self.existing(stored));
        self.resolver.sweep();
        if !meta.has_finalizer(keys::UNINSTALL_FINALIZER) {
            return Ok(None);
        }
        self.members.claim(meta, &existing).await?;
        let leaving = leavers::all(&hub, meta, &self.fleet, &existing);
        // The garbage collector frees only the Apps that it has seen by the time it sees the deletion.
        if meta.orphans && !leaving.is_empty() {
            let apps: Vec<_> = leaving.iter().map(|(app, _)| *app).collect();
            return self
                .members
                .patch_each(&apps, &json!({"metadata": {"ownerReferences": null}}))
                .await
                .map(|()| None);
        }
        // Apps that stay need the copies that they refer to.
        let stays = meta.orphans || is_left_behind(&hub, meta).await? || loses_its_crd(&hub, Kind::AppSet).await?;
        if stays || (leaving.is_empty() && !self.members.is_lagging(&meta.namespace)) {
            if !stays && existing.is_empty() {
                self.archive.clear().await?;
            }
            return finalizer::remove(&hub.api(), Kind::AppSet, meta, keys::UNINSTALL_FINALIZER).await.map(|()| None);
        }

        let spec = stored.spec.as_ref().ok();
        let rules = spec.and_then(|spec| spec.removal.clone()).unwrap_or_default();
        let abandon = spec.is_some_and(|spec| spec.template.spec.get("noopDelete") == Some(&true.into()));
        let now = Timestamp::now().as_millisecond();
        let decision = self.guard.dissolve(&rules, &leavers::for_guard(&leaving), now);
        let fates: Vec<_> = decision.fates.iter().map(|fate| if abandon { Fate::Forget } else { *fate }).collect();
        self.members.remove(meta, leaving.iter().map(|(app, _)| *app).zip(fates.iter().copied()).collect()).await?;
        self.wake_at(Some(
            Instant::now() + Duration::from_millis(decision.due.map_or(5000, |due| (due - now).clamp(0, 5000)) as u64),
        ));

        let mut tally = Tally::default();
        leavers::count(&mut tally, &rules, &leaving, &fates);
        let lead = format!("{} targets are not uninstalled yet", tally.uninstalling());
        let state = tally.first_failure(&lead).map_or(State::Deleting(lead), State::DeleteFailed);
        Ok(Some(Report { state, status: tally.status, held: None }))
    }
}
