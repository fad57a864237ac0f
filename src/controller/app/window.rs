//! Holds an App's new revision while its windows, or those of its AppSet, are closed. `Immediate` values pass meanwhile.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;

use super::{render_task::RenderTask, resources::AppResources, status::AppOutcome};
use crate::api::{AppSpec, Reason, keys};
use crate::deploy::{Options, SplitInputs};
use crate::error::Result;
use crate::model::{ReconcileState, StoredApp};
use crate::pipeline::{RenderRequest, StagedInputs};
use crate::plan::windows::{self, Closed};
use crate::util::instant_of;

/// A revision that a rollout has given to the App in its window may still begin this much later. Otherwise the last
/// one before closing would keep its slot of `maxConcurrent` until the next window.
const START_GRACE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct WindowGate {
    has_windows: bool,
    pub closed: Option<Closed>,
    /// Whether the last render is one that needs a window. That holds on while the render is repeated.
    pub has_change: bool,
    /// Whether `sync --now` has let that change through, which may still have to wait for a dependency.
    is_released: bool,
    replay: Option<Box<Replay>>,
    /// Why a changed `Immediate` value has not been deployed.
    warning: Option<String>,
}

/// Renders the deployed revision with the current `Immediate` values.
struct Replay {
    app: Arc<StoredApp>,
    inputs: Arc<StagedInputs>,
    task: RenderTask,
}

impl WindowGate {
    pub fn holds_render(&self) -> bool {
        self.closed.is_some() && self.has_change
    }

    /// Whether a render is under way that may replace the revision which has waited in the history.
    pub fn awaits_render(&self, source: &RenderTask) -> bool {
        self.has_windows && source.is_busy() && (self.has_change || source.last.is_none())
    }

    /// Catches up with the windows and with the last render. An edit of the AppSet wakes the App through `dependsOn`.
    pub fn update(
        &mut self,
        resources: &mut AppResources,
        app: &StoredApp,
        spec: &AppSpec,
        options: &Options,
        source: &mut RenderTask,
    ) {
        let set = app
            .member
            .as_ref()
            .and_then(|member| resources.hub.cache.app_sets.get(&app.meta.namespace, &member.app_set));
        self.has_windows = !spec.windows.is_empty() || set.as_ref().is_some_and(|set| set.has_windows);
        let cluster = if self.has_windows { resources.cluster(app) } else { None };
        let Some((_, installation)) = &resources.installation else { return };
        if let Some(render) = &mut source.pending {
            // A change that has been taken back while it waited is no revision, whatever a chart makes up at random.
            render.revision.take_if(|_| installation.known_inputs(options) == Some(render.inputs.as_str()));
            self.has_change = installation.needs_window(render);
        } else if !source.is_busy() {
            self.has_change = false;
        }

        let now = Timestamp::now().as_millisecond();
        let closed_at = |time: i64| match (set.as_ref().map(|set| &set.spec), &cluster) {
            _ if !self.has_windows => None,
            (Some(Err(failure)), _) => Some(Closed::Unknown(format!("its AppSet cannot be read: {failure}"))),
            (_, None) => Some(Closed::Unknown("its cluster is not known".into())),
            (of_set, Some(cluster)) => {
                let all = of_set.into_iter().flatten().flat_map(|set| &set.windows).chain(&spec.windows);
                windows::closed(all, cluster, (app.meta.namespace.as_str(), &spec.instance), time)
            }
        };
        let is_asked =
            app.sync != app.status.observed_sync && app.sync.as_ref().is_some_and(|it| windows::is_sync_now(it, now));
        let is_released = self.has_change && (self.is_released || is_asked);
        let given =
            app.member.as_ref().filter(|it| it.revision.is_some() && !installation.has_set_template(&it.template));
        let is_let_through = given.is_some_and(|member| {
            let age = app.seen.elapsed();
            app.meta.annotations.get(keys::SYNC_NOW_ANNOTATION) == Some(&member.digest)
                || (age < START_GRACE && closed_at(now - age.as_millis() as i64).is_none())
        });
        let closed = if is_asked || is_released || is_let_through { None } else { closed_at(now) };
        resources.installation.iter_mut().for_each(|(_, installation)| installation.set_closed(closed.is_some()));
        (self.closed, self.is_released) = (closed, is_released);
    }

    /// Whether the deployed revision is to be rendered again, because the App's own render cannot bring it a changed
    /// `Immediate` value.
    pub fn needs_replay(&mut self, resources: &AppResources, options: &Options, source: &RenderTask) -> bool {
        let installation = resources.installation.as_ref().map(|(_, installation)| installation);
        let deployed = installation.and_then(|it| Some((it, it.deployed_split()?.1)));
        let is_needed = deployed.filter(|_| self.closed.is_some()).is_some_and(|(installation, deployed)| {
            let differs = |split: Option<&SplitInputs>| split.is_none_or(|split| split.immediate != deployed.immediate);
            let is_held = self.has_change || installation.waits_for_window(options);
            match &source.pending {
                Some(render) => is_held && differs(render.split.as_ref()),
                None if source.is_busy() => self.replay.is_some() || self.warning.is_some(),
                None => is_held || source.failures > 0,
            }
        });
        if !is_needed {
            (self.replay, self.warning) = (None, None);
        }
        is_needed
    }

    /// Adds the deployed revision with its new `Immediate` values, once that has been rendered. `request` is for the
    /// App as it is now. Returns whether a revision was added.
    pub async fn replay(
        &mut self,
        resources: &mut AppResources,
        app: &StoredApp,
        request: RenderRequest,
    ) -> Result<bool> {
        let AppResources { hub, installation: Some((_, installation)), staged, wake, .. } = &mut *resources else {
            return Ok(false);
        };
        let Some((known, deployed)) = installation.deployed_split().map(|(it, split)| (it.to_owned(), split.clone()))
        else {
            return Ok(false);
        };
        let lead = "a changed Immediate value is not deployed";
        self.replay.take_if(|replay| replay.inputs.digest != deployed.staged);
        if self.replay.is_none() {
            self.replay = staged.get(hub, &app.meta, &deployed.staged).await?.map(|inputs| {
                let task = RenderTask::replaying(wake, inputs.clone());
                Box::new(Replay { app: Arc::new(inputs.app()), inputs, task })
            });
        }
        let Some(Replay { app, inputs, task }) = self.replay.as_deref_mut() else {
            self.warning = Some(format!("{lead}, since the other inputs of the deployed revision are not stored"));
            return Ok(false);
        };
        let period = request.spec.sync_period();
        task.collect(period);
        task.start_if_due(hub, RenderRequest { known: Some(known), ..inputs.restore(app, request)? });

        let mut is_added = false;
        if let Some(mut render) = task.pending.clone() {
            let split = render.split.take().filter(|split| split.immediate != deployed.immediate);
            // The cluster's version may have changed since, but these still are the staged inputs that were deployed.
            render.split = split.map(|split| SplitInputs { staged: deployed.staged.clone(), ..split });
            is_added = render.split.is_some();
            let added = if is_added { installation.add_revision(render).await } else { Ok(()) };
            match added {
                Ok(()) => task.succeed(),
                Err(failure) if failure.is_outage() => return Err(failure),
                Err(failure) => {
                    is_added = false;
                    task.fail(failure, period);
                }
            }
        }
        let (failure, due) = (task.last.as_ref().and_then(|last| last.failure.as_ref()), task.due());
        self.warning = failure.map(|it| format!("{lead}, since the deployed revision cannot be rendered again: {it}"));
        resources.requeue_by(due);
        Ok(is_added)
    }

    /// Keeps what a replay needs, and adds the state of the window to `outcome`. `waits_to_move` says that the
    /// uninstall of an old location is held.
    pub async fn report(
        &self,
        resources: &mut AppResources,
        (app, options, source): (&StoredApp, &Options, &RenderTask),
        waits_to_move: bool,
        outcome: &mut AppOutcome,
    ) {
        let Some((_, installation)) = &resources.installation else { return };
        let has_revision = self.has_change || installation.waits_for_window(options);
        let in_use = installation.staged_in_use();
        let not_stored =
            resources.staged.keep(&resources.hub, &app.meta, source.staged.as_ref(), in_use, self.has_windows).await;
        outcome.warnings.extend(not_stored.into_iter().chain(self.warning.clone()));

        let Some(closed) = &self.closed else { return };
        if !(has_revision || waits_to_move) || source.last.is_none() {
            if let Closed::Unknown(cause) = closed {
                outcome.warnings.push(format!("it stays closed because its windows are not known: {cause}"));
            }
            return;
        }
        resources.requeue_by(closed.recheck_at().map(|time| instant_of(time, Timestamp::now().as_millisecond())));
        let what = if has_revision { "a new revision" } else { "the uninstall from its old location" };
        let message = format!("{what} waits for a window; {closed}");
        // Trouble with the deployed revision matters more than the wait.
        if outcome.interim
            || matches!(
                outcome.state,
                ReconcileState::Ready(_) | ReconcileState::Working(Reason::DependencyNotReady, _)
            )
        {
            outcome.state = ReconcileState::Working(Reason::WindowClosed, message.clone());
            (outcome.interim, outcome.deploying) = (false, false);
        }
        outcome.window = Some((message, closed.opens_at()));
    }
}
