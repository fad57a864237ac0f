//! `hubcap deploy --local`: deploys Apps to the user's current cluster, with the hub's engine and record.

mod uninstall;

use std::sync::atomic::{AtomicBool, Ordering};
use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::future::join_all;
use serde_json::json;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::reporter::{DeployEvent, EventSink, Reporter};
use super::resources::{Spec, invalid};
use super::{Standalone, apps::ValidApp};
use crate::api::{PendingRemoval, Reason};
use crate::cluster::{ClusterClient, InFlightWrites};
use crate::deploy::{DeployTarget, Holder, Installation, Progress, RenderResult, SealingKey, StepResult};
use crate::error::{Failure, Result};
use crate::model::{Cached, Kind, Location, Meta, MetadataOnly, StoredApp};
use crate::pipeline::{RenderDetails, TargetCluster, sealing_key};
use crate::plan::windows::{self, Closed};
use crate::plan::{cluster::Cluster, set_status::describe_kept};
use crate::util::{Backoff, earliest, wait};

/// How often `--watch` checks the sources of an App that sets no `syncPeriod`.
const WATCH_PERIOD: Duration = Duration::from_secs(5);

/// The Apps of the files, each after those that it depends on.
pub struct LocalApps<'a>(Vec<LocalApp<'a>>);

struct LocalApp<'a> {
    standalone: &'a Standalone,
    valid: ValidApp,
    location: Location,
    /// A client with the user's own identity.
    api: ClusterClient,
    reporter: Arc<Reporter>,
    /// The indices of the Apps that this App depends on.
    dependencies: Vec<usize>,
    /// `None` until the App has succeeded or failed.
    succeeded: watch::Sender<Option<bool>>,
    /// Whether the App has not succeeded because it waits for approval or a window.
    is_held: AtomicBool,
    ignores_windows: bool,
}

impl Standalone {
    /// Connects to the current cluster. `writes` tracks the Apps' requests, which outlast a cancelled deploy.
    pub async fn local_apps(
        &self,
        writes: &InFlightWrites,
        sink: EventSink,
        holder: &Holder,
        approvals: &[String],
    ) -> Result<LocalApps<'_>> {
        let mut unsorted = Vec::new();
        for resource in self.required_resources(false).await? {
            let valid = resource.spec.and_then(|spec| match spec {
                Spec::App(_) => ValidApp::new(StoredApp::of(&resource.object)),
                Spec::Set(_) => Err(invalid("it selects clusters, which needs a hub; --local takes Apps")),
            });
            unsorted.push(valid.map_err(|failure| failure.at(&resource.title))?);
        }
        let api = ClusterClient::new(self.lookup.session().await?, writes.clone());
        let depends = |valid: &ValidApp, on: &ValidApp| {
            valid.app.meta.namespace == on.app.meta.namespace
                && valid.spec.depends_on.iter().any(|needed| needed.name == on.app.meta.name)
        };
        let mut apps = Vec::<LocalApp>::new();
        while let Some(index) = unsorted.iter().position(|valid| !unsorted.iter().any(|other| depends(valid, other))) {
            let valid = unsorted.remove(index);
            let (meta, spec) = (&valid.app.meta, &valid.spec);
            let mut location = Location::wanted(&valid.app, spec, api.session());
            // No kubeconfig Secret gives a default namespace here, and no hub requires a ServiceAccount.
            location.namespace =
                spec.cluster.as_ref().and_then(|target| target.namespace.clone()).unwrap_or(meta.namespace.clone());
            location.account.take_if(|_| spec.cluster.is_none() && spec.service_account_name.is_none());
            let dependencies: Vec<_> = (0..apps.len()).filter(|index| depends(&valid, &apps[*index].valid)).collect();
            let (app, sink, holder) = (meta.name.clone(), Some(sink), holder.clone());
            let reporter = Arc::new(Reporter { app, sink, holder, approvals: approvals.into(), ..Reporter::default() });
            if dependencies.len() < spec.depends_on.len() {
                let warning = "dependsOn names an App that is not in the files, which is not waited for";
                reporter.report(DeployEvent::Warning, warning);
            }
            let (api, succeeded, is_held) = (api.clone(), watch::Sender::new(None), AtomicBool::new(false));
            apps.push(LocalApp {
                standalone: self,
                valid,
                location,
                api,
                reporter,
                dependencies,
                succeeded,
                is_held,
                ignores_windows: false,
            });
        }
        let names: Vec<_> = unsorted.iter().map(|valid| valid.app.meta.name.as_str()).collect();
        if !names.is_empty() {
            return Err(invalid(format!("dependsOn has a cycle among {}", names.join(", "))));
        }
        Ok(LocalApps(apps))
    }
}

impl LocalApps<'_> {
    pub fn ignore_windows(&mut self, ignores: bool) {
        self.0.iter_mut().for_each(|app| app.ignores_windows = ignores);
    }

    /// Each App's name, and where it is deployed.
    pub fn locations(&self) -> impl Iterator<Item = (&str, String)> {
        self.0.iter().map(|app| (app.meta().name.as_str(), app.describe_location()))
    }

    /// Returns whether all Apps have become ready. With `watch` it keeps them deployed as a hub would, until it is dropped.
    pub async fn deploy(&self, watch: bool) -> Result<bool> {
        let mut keys = HashMap::new();
        for app in &self.0 {
            let namespace = &app.meta().namespace;
            if !keys.contains_key(namespace) {
                keys.insert(namespace, Arc::new(ensure_sealing_key(&app.api, namespace).await?));
            }
        }
        join_all(self.0.iter().map(|app| app.deploy(&self.0, &keys[&app.meta().namespace], watch))).await;
        if watch {
            std::future::pending::<()>().await;
        }
        Ok(self.all_succeeded())
    }

    /// Whether every App that has not succeeded waits for approval or a window.
    pub fn are_only_held(&self) -> bool {
        self.0.iter().all(|app| *app.succeeded.borrow() == Some(true) || app.is_held.load(Ordering::Relaxed))
    }

    fn all_succeeded(&self) -> bool {
        self.0.iter().all(|app| *app.succeeded.borrow() == Some(true))
    }
}

impl LocalApp<'_> {
    fn meta(&self) -> &Meta {
        &self.valid.app.meta
    }

    fn deploy_target(&self, key: Arc<SealingKey>) -> Result<DeployTarget> {
        let api = match &self.location.account {
            Some(_) => self.location.identity(self.api.clone(), &self.meta().namespace)?,
            None => self.api.clone(),
        };
        Ok(self.location.deploy_target(self.meta(), Some(&self.valid.app), api, key, self.reporter.clone()))
    }

    fn describe_location(&self) -> String {
        format!("namespace {} of {}", self.location.namespace, self.api.session().server())
    }

    fn finish(&self, result: Result<String>) {
        match &result {
            Ok(done) => self.reporter.report(DeployEvent::Done, done),
            Err(failure) => self.reporter.report(DeployEvent::Failed, &failure.message),
        }
        self.succeeded.send_replace(Some(result.is_ok()));
    }

    /// Waits for the App's dependencies among `all`, and then deploys it. With `watch` a failure is retried.
    async fn deploy(&self, all: &[Self], key: &Arc<SealingKey>, watch: bool) {
        if self.valid.spec.paused || self.valid.spec.canceled {
            return self.finish(Ok("it is paused, so nothing is done".into()));
        }
        for dependency in self.dependencies.iter().map(|index| &all[*index]) {
            let (name, mut succeeded) = (&dependency.meta().name, dependency.succeeded.subscribe());
            self.reporter.report(DeployEvent::Waiting, &format!("App {name}"));
            let settled = succeeded.wait_for(|succeeded| succeeded.is_some_and(|is_ready| is_ready || !watch)).await;
            if !settled.is_ok_and(|succeeded| *succeeded == Some(true)) {
                let is_held = dependency.is_held.load(Ordering::Relaxed);
                self.is_held.store(is_held, Ordering::Relaxed);
                let message =
                    format!("App {name}, which it depends on, {}", if is_held { "is held" } else { "has failed" });
                return self.finish(Err(Failure::new(Reason::DependencyNotReady, message)));
            }
        }
        let mut backoff = Backoff::new(Duration::from_secs(1), WATCH_PERIOD);
        while let Err(failure) = self.reconcile(key, watch).await {
            self.finish(Err(failure));
            if !watch {
                return;
            }
            tokio::time::sleep(backoff.delay()).await;
        }
    }

    async fn reconcile(&self, key: &Arc<SealingKey>, watch: bool) -> Result<()> {
        let ValidApp { spec, options, .. } = &self.valid;
        let (target, wake) = (self.deploy_target(key.clone())?, Arc::new(Notify::new()));
        let mut installation = Installation::open(target.clone(), &[], wake.clone(), None).await?;
        let period = if spec.sync_period.is_some() { spec.sync_period() } else { WATCH_PERIOD };
        let (mut due, mut last_inputs) = (options.pinned.is_none().then(Instant::now), None);
        let mut holds_render = false;
        loop {
            let (mut has_rendered, closed) = (false, self.closed());
            installation.set_closed(closed.is_some());
            if due.take_if(|due| *due <= Instant::now()).is_some() {
                let rendered = self.render(&target, &installation).await?;
                let started = format!("deploying to {}, from {}", self.describe_location(), rendered.source);
                holds_render = closed.is_some() && installation.needs_window(&rendered);
                if !holds_render {
                    let is_new = last_inputs.replace(rendered.inputs.clone()).as_ref() != Some(&rendered.inputs);
                    has_rendered = true;
                    installation.add_revision(rendered).await?;
                    if is_new {
                        self.reporter.report(DeployEvent::Started, &started);
                    }
                }
                due = watch.then(|| Instant::now() + period);
            }
            let progress = installation.step(options).await?;
            if has_rendered && installation.known_inputs(options).is_none() {
                // The stored revision could not be decrypted, or the render was dropped, so the App is rendered again.
                due = Some(Instant::now());
                continue;
            }
            if let Some(closed) = closed.filter(|_| holds_render || installation.waits_for_window(options)) {
                self.is_held.store(true, Ordering::Relaxed);
                let message =
                    format!("a new revision waits for a window; {closed}. To deploy it, run again with --now");
                self.finish(Err(Failure::new(Reason::WindowClosed, message)));
                if !watch {
                    return Ok(());
                }
                wait(&wake, earliest(progress.and_then(|progress| progress.requeue_at), due)).await;
                continue;
            }
            let progress =
                progress.ok_or_else(|| Failure::new(Reason::RevisionNotFound, "there is no revision to deploy"))?;
            if self.report_progress(&progress) && !watch {
                return Ok(());
            }
            wait(&wake, earliest(progress.requeue_at, due)).await;
        }
    }

    fn closed(&self) -> Option<Closed> {
        let spec = Some(&self.valid.spec).filter(|spec| !(self.ignores_windows || spec.windows.is_empty()))?;
        let now = k8s_openapi::jiff::Timestamp::now().as_millisecond();
        windows::closed(&spec.windows, &self.cluster(), (self.meta().namespace.as_str(), &spec.instance), now)
    }

    fn cluster(&self) -> Cluster {
        let (lookup, session, secret) = (&self.standalone.lookup, self.api.session(), self.location.secret.clone());
        let in_files = secret.as_ref().and_then(|secret| {
            lookup.in_files(Kind::Secret, secret.namespace_from(&self.meta().namespace), &secret.name)
        });
        let Meta { labels, annotations, .. } = in_files.map(|it| MetadataOnly::of(&it).meta).unwrap_or_default();
        let (server, version) = (Some(session.server().into()), Some(session.version().into()));
        Cluster { secret, labels, annotations, server, version, ..Cluster::default() }
    }

    async fn render(&self, target: &DeployTarget, installation: &Installation) -> Result<RenderResult> {
        let (lookup, cluster) = (&self.standalone.lookup, self.cluster());
        let mut request = self.valid.request(&cluster, TargetCluster::Live(target.api.clone()), &target.namespace);
        request.known = installation.known_inputs(&self.valid.options).map(str::to_owned);
        (request.suppliers, request.upgrade) = (installation.suppliers().clone(), installation.is_installed());
        request.release = installation.release_facts();
        lookup.clear_cache();
        self.standalone.run_pipeline(request, &target.key, Duration::ZERO, &mut RenderDetails::default()).await
    }

    /// Returns whether the deploy has ended.
    fn report_progress(&self, progress: &Progress) -> bool {
        let kept = describe_kept(&progress.kept);
        progress.warnings.iter().chain(&kept).for_each(|warning| self.reporter.report(DeployEvent::Warning, warning));
        if let Some(PendingRemoval { id, action }) = &progress.held {
            self.is_held.store(true, Ordering::Relaxed);
            let message = format!("it would {action}. Correct the mistake, or run again with --approve {id}");
            self.finish(Err(Failure::new(Reason::RemovalHeld, message)));
            return true;
        }
        match &progress.result {
            StepResult::Done => self.finish(Ok(format!("revision {} is deployed", progress.revision.unwrap_or(0)))),
            StepResult::Failed(failure) if progress.is_settled => self.finish(Err(failure.clone())),
            StepResult::Failed(_) => return false,
            StepResult::Waiting(why) => {
                self.reporter.report(DeployEvent::Waiting, why);
                return false;
            }
        }
        true
    }
}

/// Keeps the sealing key in `namespace`, where a hub that is later started for that namespace finds it.
async fn ensure_sealing_key(api: &ClusterClient, namespace: &str) -> Result<SealingKey> {
    let namespaces = Kind::Namespace.resource();
    if api.get(&namespaces, "", namespace).await.is_ok_and(|found| found.is_none())
        && let Err(error) = api.create(&namespaces.collection(""), &json!({"metadata": {"name": namespace}})).await
        && !error.is(409)
    {
        return Err(error.failure(Reason::RecordFailed, format!("creating Namespace {namespace}")));
    }
    sealing_key::load_or_make(api, namespace).await
}
