//! Uninstalling an App from one location, after its deletion or a move.

use std::sync::Arc;

use super::resources::{AppResources, RetryState};
use crate::api::{PendingRemoval, Reason, keys};
use crate::cluster::Session;
use crate::deploy::{RemovalDecision, StepResult, Uninstall};
use crate::error::Result;
use crate::model::{ClusterId, Kind, Location, Meta, StoredApp};
use crate::plan::{app::is_another_cluster, set_status::describe_kept};
use crate::util::Digest;

/// What remains to be done at the locations that an App has moved from.
#[derive(Default)]
pub(super) struct OldLocations {
    pub warnings: Vec<String>,
    /// An uninstall that waits for the AppSet.
    pub held: Option<PendingRemoval>,
    pub waits_for_window: bool,
}

pub(super) struct PendingUninstall {
    location: Location,
    uninstall: Option<(Arc<Session>, Uninstall)>,
    retry: Option<RetryState>,
}

impl PendingUninstall {
    /// Starts afresh at the next reconcile.
    pub(super) fn reset_backoff(&mut self) {
        (self.uninstall, self.retry) = (None, None);
    }
}

impl AppResources {
    /// Uninstalls from every location but `current`. A generated App needs its AppSet's approval for each.
    pub(super) async fn uninstall_old_locations(
        &mut self,
        app: &StoredApp,
        current: Option<&Location>,
        is_closed: bool,
    ) -> Result<OldLocations> {
        let (mut warnings, mut held, mut waits_for_window) = (Vec::new(), None, false);
        let mut old = self.locations.recorded();
        old.retain(|location| current.is_none_or(|current| !location.is(current)));
        self.uninstalls.retain(|pending| old.iter().any(|location| location.is(&pending.location)));
        for location in &old {
            let digest = Digest::of([&location.cluster.server, &location.namespace, &location.slot]).short(12);
            let id = format!("{}{digest}", PendingRemoval::MOVE);
            let request =
                PendingRemoval { id, action: format!("uninstall from {}, after a move", location.describe()) };
            // If the Secret is gone or now points at another cluster, nothing can be uninstalled.
            let is_out_of_reach = match self.session_for(app, location, true) {
                Ok(session) => session.is_some_and(|it| is_another_cluster(&ClusterId::of(&it), &location.cluster)),
                Err(failure) => failure.reason == Reason::ReferenceNotFound,
            };
            let has_started = self.uninstalls.iter().any(|pending| pending.location.is(location));
            // An uninstall that the App has asked for in its window has begun.
            let has_asked = app.status.pending_removal.as_ref() == Some(&request);
            match self.locations.removal_decision(&request) {
                _ if is_out_of_reach || has_started || self.has_successor(location) => {}
                _ if is_closed && !has_asked => {
                    waits_for_window = true;
                    continue;
                }
                RemovalDecision::Delete => {}
                RemovalDecision::Wait => {
                    held = held.or(Some(request));
                    continue;
                }
                RemovalDecision::Orphan => {
                    self.warn_left_behind(location, "removal.policy is Orphan");
                    self.locations.forget(location).await?;
                    continue;
                }
            }
            match self.uninstall_from(app, location, true).await {
                StepResult::Done => self.locations.forget(location).await?,
                StepResult::Failed(failure) if failure.reason == Reason::ReferenceNotFound => {
                    self.warn_left_behind(location, &failure.to_string());
                    self.locations.forget(location).await?;
                }
                StepResult::Failed(failure) => {
                    let warning = format!("the old location, {}, is not cleaned yet: {failure}", location.describe());
                    self.locations.warn("NotCleaned", &warning);
                    warnings.push(warning);
                }
                StepResult::Waiting(why) => warnings
                    .push(format!("the old location, {}, is being cleaned: waiting for {why}", location.describe())),
            }
        }
        Ok(OldLocations { warnings, held, waits_for_window })
    }

    /// One step of the uninstall at `location`. With `moved`, the App lives on elsewhere.
    pub async fn uninstall_from(&mut self, app: &StoredApp, location: &Location, moved: bool) -> StepResult {
        if self.has_successor(location) {
            return StepResult::Done;
        } else if location.is_superseded(self.locations.holder().since) {
            return self.leave_to_other_hub(location);
        }
        let session = match self.session_for(app, location, moved) {
            Ok(Some(session)) => session,
            Ok(None) => return StepResult::Waiting("the connection to the cluster".into()),
            Err(failure) => return StepResult::Failed(failure),
        };
        let reached = ClusterId::of(&session);
        if is_another_cluster(&reached, &location.cluster) {
            if reached.server != location.cluster.server {
                let old = format!("{} at {}", location.describe(), location.cluster.server);
                let message = format!("what was deployed to {old} stays there: its Secret now names another cluster");
                self.locations.warn("LeftBehind", &message);
            }
            return StepResult::Done;
        }
        if !moved && let Some(conflicting_app) = self.conflicting_app(location) {
            return StepResult::Waiting(format!("App {conflicting_app}, which has the same target"));
        }

        let position = self.uninstalls.iter().position(|pending| pending.location.is(location));
        let new = || PendingUninstall { location: location.clone(), uninstall: None, retry: None };
        let mut pending = position.map_or_else(new, |index| self.uninstalls.swap_remove(index));
        let result = match pending.retry.as_ref().filter(|retry| retry.is_backing_off()) {
            Some(retry) => StepResult::Failed(retry.failure.clone()),
            None => match self.step_uninstall(&mut pending, location, &session, moved).await {
                Ok(result) => {
                    pending.retry = None;
                    result
                }
                Err(failure) if failure.reason == Reason::Superseded => return self.leave_to_other_hub(location),
                Err(failure) => {
                    pending.uninstall = None;
                    pending.retry = Some(RetryState::after(pending.retry.take(), failure.clone(), Some(app)));
                    StepResult::Failed(failure)
                }
            },
        };
        if result != StepResult::Done {
            self.requeue_by(pending.retry.as_ref().map(|retry| retry.until));
            self.requeue_by(pending.uninstall.as_ref().and_then(|(_, uninstall)| uninstall.requeue_at()));
            self.uninstalls.push(pending);
        } else if let Some((_, uninstall)) = &pending.uninstall {
            self.report_kept(app, location, uninstall.kept(), moved).await;
        }
        result
    }

    fn warn_left_behind(&self, location: &Location, why: &str) {
        self.locations.warn("LeftBehind", &format!("what was deployed to {} stays there: {why}", location.describe()));
    }

    fn leave_to_other_hub(&self, location: &Location) -> StepResult {
        let message =
            format!("what was deployed to {} stays there: another hub has taken it over", location.describe());
        self.locations.warn(&Reason::Superseded.to_string(), &message);
        StepResult::Done
    }

    /// Says what an uninstall has kept: in an Event, which outlives the App, and after a move also in status.
    async fn report_kept(&mut self, app: &StoredApp, location: &Location, kept: Vec<String>, moved: bool) {
        let Some(description) = describe_kept(&kept) else { return };
        let set = app.app_set().map(|set| Meta { name: set.name.clone(), uid: set.uid.clone(), ..app.meta.identity() });
        let (kind, subject) = set.as_ref().map_or((Kind::App, &app.meta), |set| (Kind::AppSet, set));
        let message = format!("cluster {}: {description}", location.cluster_name());
        self.hub.events.record_now(&self.hub.api(), kind, subject, keys::DATA_KEPT_EVENT, &message).await;
        if let Some((_, installation)) = self.installation.as_mut().filter(|_| moved) {
            let located = |object| format!("{object} on cluster {}", location.cluster_name());
            installation.add_kept_elsewhere(kept.into_iter().map(located).collect());
            self.wake.notify_one();
        }
    }

    async fn step_uninstall(
        &self,
        pending: &mut PendingUninstall,
        location: &Location,
        session: &Arc<Session>,
        moved: bool,
    ) -> Result<StepResult> {
        let target = self.locations.deploy_target(location, session)?;
        let is_current =
            |(used, open): &(_, Uninstall)| Arc::ptr_eq(used, session) && open.deletes_data() == target.delete_data;
        if !pending.uninstall.as_ref().is_some_and(is_current) {
            let last = self.installation.as_ref().map(|(_, installation)| installation);
            let mut opened = Uninstall::open(target, &location.external_objects, last, moved).await?;
            let inherited = self.app.as_ref().filter(|app| app.is_inherited() && !moved);
            if let (Some(uninstall), Some(Ok(spec))) = (&mut opened, inherited.map(|app| &app.spec)) {
                uninstall.inherit(spec).await?;
            }
            if self.app.as_ref().is_some_and(|app| app.meta.is_handed_over()) {
                opened.iter_mut().for_each(Uninstall::hand_over);
            }
            pending.uninstall = opened.map(|uninstall| (session.clone(), uninstall));
        }
        match &mut pending.uninstall {
            Some((_, uninstall)) => uninstall.step().await,
            None => Ok(StepResult::Done),
        }
    }

    /// Whether a sibling that stays has the same location, through another Secret.
    fn has_successor(&self, location: &Location) -> bool {
        let has_secret = |app: &StoredApp| {
            app.secret().is_none_or(|secret| self.hub.cache.secret(&app.meta.namespace, secret).is_some())
        };
        let is_there = |app: &StoredApp| app.locations.last().is_some_and(|other| other.is(location));
        let siblings = self.locations.siblings(location);
        siblings.iter().any(|app| app.meta.deleted.is_none() && has_secret(app) && is_there(app))
    }

    /// A session on the cluster of `location`: through its own Secret, else through the spec's if that leads there too.
    pub(super) fn session_for(
        &self,
        app: &StoredApp,
        location: &Location,
        moved: bool,
    ) -> Result<Option<Arc<Session>>> {
        let own = self.connections.get(&location.secret).map_or(Ok(None), |connection| connection.session(!moved));
        own.or_else(|failure| {
            // The App's author can edit a recorded location, so one must never lead to the hub's own connection.
            let secret = app.secret().filter(|_| location.secret.is_some());
            let connection = secret.and_then(|secret| self.connections.get(&Some(secret.clone())));
            let session = connection.and_then(|connection| connection.session(!moved).ok().flatten());
            session.filter(|session| ClusterId::of(session).is(&location.cluster)).map(Some).ok_or(failure)
        })
    }
}
