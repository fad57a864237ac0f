//! An App in the state `Deploying`: connect, fetch and template, deploy.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use tokio::sync::Notify;

use super::resources::{AppResources, RetryState};
use super::{appset_dependencies::create_namespace_for_copy, dependencies::UnmetDependency, render_task::RenderTask};
use super::{status::AppOutcome, window::WindowGate};
use crate::api::{AppSpec, Reason};
use crate::cluster::Session;
use crate::controller::definition::{approve_without_definition, end_instance_edit};
use crate::controller::{service_account, shards::is_own_cluster};
use crate::deploy::{DeployTarget, Installation, Options, Progress};
use crate::error::{Failure, Result};
use crate::metrics::METRICS;
use crate::model::{Kind, Listener, Location, ReconcileState, StoredApp, Topic};
use crate::pipeline::{RenderRequest, SetFacts, TargetCluster};
use crate::plan::owner::Child;

pub type Prepared = (Arc<AppSpec>, Arc<Options>, Arc<Session>);

pub struct Deploying {
    options: Option<Result<Arc<Options>>>,
    source: RenderTask,
    window: WindowGate,
    account_listener: Option<Listener>,
    /// Whether a deploy is under way, which `paused` lets finish.
    pub is_running: bool,
}

impl Deploying {
    pub fn new(wake: &Arc<Notify>) -> Self {
        Self {
            options: None,
            source: RenderTask::new(wake),
            window: WindowGate::default(),
            account_listener: None,
            is_running: false,
        }
    }

    pub async fn run(&mut self, resources: &mut AppResources, app: &Arc<StoredApp>, prepared: Prepared) -> AppOutcome {
        let (spec, options, session) = prepared;
        let is_new_session =
            resources.installation.as_ref().is_some_and(|(_, installation)| !installation.uses(&session));
        let must_wait = |retry: &RetryState| retry.is_backing_off() && !(is_new_session && retry.failure.is_outage());
        if resources.retry.as_ref().is_some_and(must_wait)
            && let Some(outcome) = resources.failure_outcome()
        {
            return AppOutcome { attempt: self.source.last.clone(), ..outcome };
        }

        let locations = resources.locations.clone();
        let is_resuming = !resources.has_started && !locations.recorded().is_empty();
        let converge = async {
            // A pause does not interrupt the wait for a permit, so it is checked here. The next reconcile reports it.
            if is_resuming
                && locations.app().is_none_or(|now| resources.paused_outcome(&now, self.is_running).is_some())
            {
                return None;
            }
            // The future is large, so it is allocated only once the App has its permit.
            Some(Box::pin(self.converge(resources, app, &spec, &options, &session)).await)
        };
        let outcome =
            if is_resuming { locations.context.startup.run(session.server(), converge).await } else { converge.await };
        let Some(outcome) = outcome else { return AppOutcome::interim("") };
        resources.has_started = true;
        match outcome {
            Ok(outcome) => {
                resources.retry = None;
                if app.flags.paused && !self.is_running {
                    resources.wake.notify_one();
                }
                outcome
            }
            Err(failure) => {
                self.is_running = false;
                if failure.reason == Reason::Superseded {
                    self.record_superseded(resources, app, &spec, &session).await;
                }
                // The connection has a new state, and has already asked for another reconcile.
                if session.is_closed() {
                    return AppOutcome::interim("connecting to the cluster");
                }
                AppOutcome { attempt: self.source.last.clone(), ..resources.fail(failure) }
            }
        }
    }

    /// Stores on the App that another hub has its record, so that this hub does not install again if that hub uninstalls.
    async fn record_superseded(
        &mut self,
        resources: &mut AppResources,
        app: &StoredApp,
        spec: &AppSpec,
        session: &Session,
    ) {
        resources.installation = None;
        self.source.restart();
        let (recorded, since) =
            (resources.locations.find(&Location::wanted(app, spec, session)), resources.locations.holder().since);
        if let Some(recorded) = recorded.filter(|recorded| !recorded.is_superseded(since)) {
            let superseded = Some(Timestamp::now().as_millisecond().max(since));
            if let Err(failure) = resources.locations.record(Location { superseded, ..recorded }).await {
                tracing::warn!("{failure}");
            }
        }
    }

    /// What a deploy needs first. `None` while connecting.
    pub fn prepare(&mut self, resources: &AppResources, app: &StoredApp) -> Result<Option<Prepared>> {
        let spec = app.spec.clone()?;
        if spec.cluster.is_some() && spec.service_account_name.is_some() {
            return Err(Failure::new(Reason::InvalidSpec, "set cluster or serviceAccountName, not both"));
        }
        let options = self.options.get_or_insert_with(|| Options::new(&spec).map(Arc::new)).clone()?;
        let connection = resources.connections.get(&app.secret().cloned());
        let session = connection.map_or(Ok(None), |connection| connection.session(false))?;
        let session = session.filter(|session| is_own_cluster(&resources.hub, app, session));
        Ok(session.map(|session| (spec, options, session)))
    }

    async fn converge(
        &mut self,
        resources: &mut AppResources,
        app: &Arc<StoredApp>,
        spec: &Arc<AppSpec>,
        options: &Arc<Options>,
        session: &Arc<Session>,
    ) -> Result<AppOutcome> {
        let (hub, locations) = (resources.hub.clone(), resources.locations.clone());
        let mut location = Location::wanted(app, spec, session);
        location.external_objects =
            locations.find(&location).map(|recorded| recorded.external_objects).unwrap_or_default();
        if let Some(failure) = self.acquire_location(resources, app, &location).await? {
            self.source.restart();
            return Ok(AppOutcome::new(ReconcileState::Failed(failure)));
        }
        let target = locations.deploy_target(&location, session)?;
        self.open(resources, &location, &target).await?;

        let period = spec.sync_period();
        self.source.collect(period);
        self.window.update(resources, app, spec, options, &mut self.source);
        if self.window.needs_replay(resources, options, &self.source)
            && let Some(request) = render_request(resources, app, spec, options, &target)
            && Box::pin(self.window.replay(resources, app, request)).await?
        {
            // The held render has counted on the revision before.
            self.source.restart();
        }
        resources.dependencies.awaits_windows = self.window.has_change;
        let namespace = spec.default_namespace.as_ref().unwrap_or(&target.namespace);
        let unmet = resources.dependencies.unmet(&hub, app, &location.cluster, namespace);
        if matches!(unmet, Some(UnmetDependency::SecretNotCopied(_))) && self.source.pending.is_some() {
            create_namespace_for_copy(&target.api, app, namespace).await?;
        }
        let is_blocked = unmet.is_some() || self.window.holds_render();
        self.source.set_blocked(is_blocked);
        self.start_source(resources, app, spec, options, &target);
        let Some((_, installation)) = &mut resources.installation else { return Ok(AppOutcome::interim("")) };
        // A dependency or a window holds back a new revision. The deployed revision is still watched and corrected.
        if let Some(render) = self.source.pending.clone().filter(|render| !(is_blocked && render.is_upgrade())) {
            let outdated = render.set.as_ref().and_then(|set| set.outdated.clone());
            match installation.add_revision(render).await.and(outdated.map_or(Ok(()), Err)) {
                Ok(()) => self.source.succeed(),
                Err(failure) if failure.is_outage() => return Err(failure),
                Err(failure) => self.source.fail(failure, period),
            }
        }
        if self.window.awaits_render(&self.source) {
            installation.set_closed(true);
        }
        let progress = METRICS.stage("deploy", Box::pin(installation.step(options))).await?;
        let is_rendered =
            self.source.pending.is_none() && self.source.last.as_ref().is_some_and(|last| last.failure.is_none());
        let is_idle = is_rendered && !self.source.is_busy();
        if is_idle && options.pinned.is_none() && installation.known_inputs(options).is_none() {
            // The stored revision could not be unsealed, so it is rendered again.
            self.source.restart();
            self.source.last = None;
            self.start_source(resources, app, spec, options, &target);
        }

        self.is_running = progress.as_ref().is_some_and(Progress::is_deploying) || self.source.is_busy();
        resources.requeue_by(progress.as_ref().and_then(|progress| progress.requeue_at));
        resources.requeue_by(self.source.due().filter(|_| !app.flags.paused));
        let mut outcome = self.outcome(options, unmet, progress.as_ref());
        let mut held = progress.as_ref().and_then(|progress| progress.held.clone());
        let mut waits_to_move = false;
        // An old location is uninstalled only once every object is applied at the new one.
        if (is_rendered || options.pinned.is_some()) && progress.as_ref().is_some_and(|progress| progress.applied) {
            let old = resources.uninstall_old_locations(app, Some(&location), self.window.closed.is_some()).await?;
            (outcome.warnings, held, waits_to_move) = (old.warnings, held.or(old.held), old.waits_for_window);
            end_instance_edit(&hub, &app.meta).await?;
        }
        // So is the AppSet of a former `context`. A conflict with that AppSet ends only when it is deleted.
        if is_rendered
            && (outcome.state.is_ownership_conflict() || progress.as_ref().is_some_and(|progress| progress.applied))
            && let Some(ReconcileState::Deleting(why)) = resources.delete_child_set(app).await?
        {
            outcome.warnings.push(format!("the AppSet of its former context is not uninstalled yet: {why}"));
        }
        if let Some(removal) = &held {
            approve_without_definition(&resources.hub, &Child::App(app.clone()), removal).await?;
        }
        self.window.report(resources, (app, options, &self.source), waits_to_move, &mut outcome).await;
        Ok(AppOutcome { progress, ..outcome.holding(app, held) })
    }

    /// Puts a finalizer on the ServiceAccount and locks the location. `Some` is a failure that a watch ends, with no retry.
    async fn acquire_location(
        &mut self,
        resources: &mut AppResources,
        app: &StoredApp,
        location: &Location,
    ) -> Result<Option<Failure>> {
        let (hub, meta) = (&resources.hub, &app.meta);
        self.account_listener = None;
        if let (None, Some(account)) = (&location.secret, &location.account) {
            let topic = Topic::Object(Kind::ServiceAccount, meta.namespace.clone(), account.clone());
            self.account_listener = Some(hub.cache.notifier.subscribe(topic, &resources.wake));
            match service_account::ensure_finalizer(hub, &meta.namespace, account).await {
                Err(failure) if failure.reason == Reason::ReferenceNotFound => return Ok(Some(failure)),
                held => held?,
            }
        }
        let Some(conflicting_app) = resources.conflicting_app(location) else { return Ok(None) };
        // The recorded location tells the other App to hand its objects over instead of uninstalling them.
        resources.locations.record(location.clone()).await?;
        resources.installation = None;
        let message = format!(
            "App {conflicting_app} already deploys to namespace {} of this cluster through another Secret, so this one stands by",
            location.namespace
        );
        Ok(Some(Failure::new(Reason::DuplicateTarget, message)))
    }

    async fn open(&mut self, resources: &mut AppResources, location: &Location, target: &DeployTarget) -> Result<()> {
        let earlier = resources.installation.as_ref();
        if earlier.is_none_or(|(at, installation)| !installation.is_at(target) || at.secret != location.secret) {
            let earlier = earlier.map(|(_, installation)| installation);
            let mut installation =
                Installation::open(target.clone(), &location.external_objects, resources.wake.clone(), earlier).await?;
            let recorded = resources.locations.find(location);
            if let Some(recorded) = &recorded {
                let holder = resources.locations.holder();
                if !installation.is_recorded() && recorded.is_superseded(holder.since) {
                    return Err(holder.refusal("another hub has taken it over and uninstalled it"));
                }
                installation.resume();
            }
            if recorded.is_none_or(|recorded| recorded.superseded.is_some()) {
                installation.record_location().await?;
            }
            resources.installation = Some((location.clone(), installation));
            self.source.restart();
        }
        Ok(())
    }

    fn start_source(
        &mut self,
        resources: &mut AppResources,
        app: &Arc<StoredApp>,
        spec: &Arc<AppSpec>,
        options: &Arc<Options>,
        target: &DeployTarget,
    ) {
        let Some(request) = render_request(resources, app, spec, options, target) else { return };
        self.source.start_if_due(&resources.hub, request);
    }

    /// The App is in the state of its first stage that has not succeeded.
    fn outcome(&self, options: &Options, unmet: Option<UnmetDependency>, progress: Option<&Progress>) -> AppOutcome {
        let attempt = self.source.last.clone();
        let failed = |failure| AppOutcome::new(ReconcileState::Failed(failure));
        let waiting = |message| AppOutcome::new(ReconcileState::Working(Reason::DependencyNotReady, message));
        let outcome = match (unmet, attempt.as_ref().map(|attempt| &attempt.failure), progress) {
            (_, _, Some(progress)) if options.pinned.is_some() => AppOutcome::deploying(progress),
            (Some(UnmetDependency::Cycle(failure)), ..) => failed(failure),
            (_, Some(Some(why)), _) if attempt.as_ref().is_some_and(|attempt| attempt.unpinned_images.is_some()) => {
                AppOutcome::new(ReconcileState::Working(Reason::Progressing, why.message.clone()))
            }
            (_, Some(Some(failure)), _) => AppOutcome { failures: self.source.failures, ..failed(failure.clone()) },
            (_, None, _) => AppOutcome::interim("fetching and templating"),
            (Some(UnmetDependency::Missing(message)), ..) => waiting(message),
            (Some(UnmetDependency::Unready(message) | UnmetDependency::SecretNotCopied(message)), ..)
                if self.source.pending.is_some() =>
            {
                waiting(message)
            }
            // The render task may be repeating a render whose result waits for a dependency.
            (Some(_), ..) if self.source.is_busy() => AppOutcome::interim("fetching and templating"),
            (_, _, Some(progress)) => AppOutcome::deploying(progress),
            (_, _, None) => AppOutcome::interim("fetching and templating"),
        };
        AppOutcome { attempt, ..outcome }
    }
}

/// `None` while the App does not follow its sources, or its cluster is not known.
fn render_request(
    resources: &mut AppResources,
    app: &Arc<StoredApp>,
    spec: &Arc<AppSpec>,
    options: &Arc<Options>,
    target: &DeployTarget,
) -> Option<RenderRequest> {
    let cluster = resources.cluster(app)?;
    let (_, installation) =
        resources.installation.as_ref().filter(|_| options.pinned.is_none() && !app.flags.paused)?;
    Some(RenderRequest {
        app: app.clone(),
        spec: spec.clone(),
        options: options.clone(),
        cluster,
        namespace: spec.default_namespace.clone().unwrap_or_else(|| target.namespace.clone()),
        target: TargetCluster::Live(target.api.clone()),
        known: installation.known_inputs(options).map(str::to_owned),
        suppliers: installation.suppliers().clone(),
        upgrade: installation.is_installed(),
        release: installation.release_facts(),
        images: Default::default(),
        set: app.member.as_ref().map(|member| {
            let set = resources.hub.cache.app_sets.get(&app.meta.namespace, &member.app_set);
            SetFacts::new(target.clone(), installation.stored_revisions(), set.as_deref())
        }),
    })
}
