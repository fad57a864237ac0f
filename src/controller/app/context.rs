//! An App with `context`: it keeps the AppSet that it is shorthand for, and shows that one's state.

use super::{resources::AppResources, status::AppOutcome};
use crate::api::{AppSpec, Reason};
use crate::cluster::ClusterClient;
use crate::controller::owner::{ChildResource, DesiredChild};
use crate::error::Result;
use crate::model::{Kind, Meta, ReconcileState, StoredApp};
use crate::plan::{appset::set_of, owner::DeletionMode};

impl AppResources {
    /// The AppSet that has the App's name.
    fn app_set(&mut self, app: &Meta) -> &mut ChildResource {
        self.child_set.get_or_insert_with(|| {
            let api = ClusterClient::new(self.hub.session.clone(), self.locations.writes.clone());
            let child = (Kind::AppSet, app.namespace.as_str(), app.name.as_str());
            Box::new(ChildResource::new(&self.hub, api, Kind::App, child, &self.wake))
        })
    }

    /// Reconciles an App that has `context` and is not being deleted.
    pub async fn delegate(&mut self, app: &StoredApp, spec: &AppSpec) -> Result<AppOutcome> {
        let wanted = wanted(&app.meta, spec)?;
        self.locations.ensure_finalizer().await?;
        let set = match self.app_set(&app.meta).ensure(&app.meta, &wanted).await {
            Err(failure) if failure.reason == Reason::OwnershipConflict => {
                return Ok(AppOutcome::new(ReconcileState::Failed(failure.at("context"))));
            }
            kept => kept?,
        };
        let Some((state, set)) = set.and_then(|set| Some((set.state()?, set))) else {
            return Ok(AppOutcome::interim("waiting for its AppSet"));
        };
        // What the App deployed before it had a `context` is uninstalled once the AppSet's Apps have taken over theirs.
        let warnings = if set.has_taken_over() {
            self.uninstall_old_locations(app, None, false).await?.warnings
        } else {
            Vec::new()
        };
        let is_on_hold = app.flags.paused || app.flags.canceled;
        Ok(AppOutcome { warnings, ..AppOutcome::new(if is_on_hold { ReconcileState::Paused } else { state }) })
    }

    /// Deletes the AppSet that the App has stood for. `None` once there is none.
    pub async fn delete_child_set(&mut self, app: &StoredApp) -> Result<Option<ReconcileState>> {
        let meta = &app.meta;
        let spec = app.spec.as_ref().ok().filter(|spec| !spec.context.is_empty());
        let set = self.hub.cache.app_sets.get(&meta.namespace, &meta.name);
        if spec.is_none() && !set.is_some_and(|set| set.meta.is_controlled_by(meta)) {
            self.child_set = None;
            return Ok(None);
        }
        let wanted = spec.and_then(|spec| wanted(meta, spec).ok());
        self.app_set(meta).delete(meta, wanted.as_ref(), DeletionMode::for_context(app)).await
    }
}

fn wanted(app: &Meta, spec: &AppSpec) -> Result<DesiredChild> {
    Ok(DesiredChild { kind: Kind::AppSet, spec: set_of(app, spec)?, annotations: Vec::new() })
}
