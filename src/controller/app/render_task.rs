//! Decides when an App is rendered, and runs the pipeline in a task of its own, so that a slow source delays no repair.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::error::{Failure, Result};
use crate::pipeline::{self, Environment, RenderDetails, RenderRequest, StagedInputs};
use crate::references::{Namespace, References};
use crate::runtime::{HubContext, TrackedReferences};
use crate::util::limiter;
use crate::util::{Backoff, Digest, Hasher};
use crate::{api::Reason, deploy::RenderResult};

/// How a render has ended.
#[derive(Clone)]
pub(super) struct Attempt {
    pub started: Time,
    /// What the sources resolved to. `None` if the fetch failed.
    pub sources: Option<Vec<String>>,
    /// Why the fetch has failed, if a stored revision stands in for the sources.
    pub unavailable: Option<Failure>,
    pub warnings: Vec<String>,
    pub failure: Option<Failure>,
    /// Set if `failure` only says that the App waits for its AppSet to pin these images.
    pub unpinned_images: Option<String>,
}

struct RunningRender {
    started: Time,
    outcome: oneshot::Receiver<(RenderDetails, Result<RenderResult>)>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub(super) struct RenderTask {
    wake: Arc<Notify>,
    running: Option<RunningRender>,
    /// The Secrets and ConfigMaps that the last render has read.
    references: Option<Arc<TrackedReferences>>,
    /// A digest of the App's metadata and its cluster when the last render started.
    trigger: Option<Digest>,
    due: Option<Instant>,
    backoff: Option<Backoff>,
    retry_delay: Option<Duration>,
    /// Whether a dependency was unmet at the last reconcile.
    was_blocked: bool,
    pub failures: u32,
    /// `None` until a render has ended for the current spec.
    pub last: Option<Attempt>,
    /// A result that has not been added to the installation yet.
    pub pending: Option<RenderResult>,
    /// The inputs of the last render that has told them, if the App has `Immediate` values.
    pub staged: Option<Arc<StagedInputs>>,
    /// The inputs whose Secrets and ConfigMaps are read in place of the current ones.
    replayed: Option<Arc<StagedInputs>>,
}

impl RenderTask {
    pub(super) fn new(wake: &Arc<Notify>) -> Self {
        Self { wake: wake.clone(), ..Self::default() }
    }

    pub(super) fn replaying(wake: &Arc<Notify>, inputs: Arc<StagedInputs>) -> Self {
        Self { replayed: Some(inputs), ..Self::new(wake) }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.running.is_some()
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.due.filter(|_| !self.is_busy())
    }

    /// Cancels the running render and drops a pending result, so that [`Self::start_if_due`] starts anew.
    pub(super) fn restart(&mut self) {
        (self.running, self.pending, self.trigger, self.due) = (None, None, None, None);
    }

    /// Renders again when the dependencies become ready or the window opens, because a chart must see the target as it is.
    pub(super) fn set_blocked(&mut self, is_blocked: bool) {
        let is_undeployed = self.pending.is_some() || self.is_busy() || self.failures > 0;
        if std::mem::replace(&mut self.was_blocked, is_blocked) && !is_blocked && is_undeployed {
            self.restart();
            self.last = None;
        }
    }

    /// Takes the outcome of the running render, if that has ended.
    pub(super) fn collect(&mut self, period: Duration) {
        let Some(running) = &mut self.running else { return };
        let Ok((details, result)) = running.outcome.try_recv() else { return };
        let (started, sources, warnings) = (running.started.clone(), details.sources, details.warnings);
        let (unavailable, unpinned_images) = (details.unavailable, details.unpinned_images);
        let last =
            self.last.insert(Attempt { started, sources, unavailable, warnings, failure: None, unpinned_images });
        (self.running, self.staged) = (None, details.staged.or(self.staged.take()));
        // Apps share the check of a source. Counting from that check lets them share the next one too.
        self.due = details.checked.map(|checked| (checked + period).max(Instant::now() + period / 10));
        match result {
            Ok(result) => self.pending = Some(result),
            // The AppSet's answer starts the next render, so there is no early retry.
            Err(waiting) if last.unpinned_images.is_some() => last.failure = Some(waiting),
            Err(failure) => self.fail(failure, period),
        }
    }

    /// Records that the installation has accepted the pending result.
    pub(super) fn succeed(&mut self) {
        (self.pending, self.backoff, self.retry_delay, self.failures) = (None, None, None, 0);
    }

    pub(super) fn fail(&mut self, failure: Failure, period: Duration) {
        let delay = self.backoff.get_or_insert_with(|| Backoff::new(Duration::from_secs(1), period)).delay();
        (self.pending, self.due, self.retry_delay) = (None, Some(Instant::now() + delay), Some(delay));
        self.failures += 1;
        if let Some(last) = &mut self.last {
            last.failure = Some(failure);
        }
    }

    /// Starts a render if one is due, or if the App, its cluster or a reference has changed.
    pub(super) fn start_if_due(&mut self, hub: &Arc<HubContext>, mut request: RenderRequest) {
        let (app, cluster) = (&request.app, &request.cluster);
        let facts = (&app.meta.labels, &app.meta.annotations, &app.member, cluster.variables("", None, None));
        let trigger = Hasher::default().add_json(&facts).finish();
        if self.trigger != Some(trigger) || self.references.as_ref().is_some_and(|read| read.are_stale()) {
            (self.pending, self.backoff) = (None, None);
        } else if self.due().is_none_or(|due| due > Instant::now()) {
            return;
        }
        // A revision that waits for a dependency is kept, unless the inputs have changed.
        let waiting = self.pending.take().filter(|pending| pending.revision.is_some());
        if let Some(waiting) = &waiting {
            request.known = Some(waiting.inputs.clone());
        }

        // An edit or a request to sync needs a new check of the sources. The Apps of one AppSet share that check.
        let app_set =
            app.member.as_ref().and_then(|member| hub.cache.app_sets.get(&app.meta.namespace, &member.app_set));
        let edited = match app_set {
            Some(set) if app.sync == set.sync || app.sync == app.status.observed_sync => set.seen,
            Some(set) => set.seen.max(app.seen),
            None => app.seen,
        };
        let max_age = self.retry_delay.map_or(request.spec.sync_period(), |delay| delay / 2);

        let references = TrackedReferences::new(hub, &app.meta.namespace, &self.wake);
        (self.trigger, self.references) = (Some(trigger), Some(references.clone()));
        let live: Arc<dyn Namespace> = references.clone();
        let namespace = self.replayed.clone().map_or(live.clone(), |inputs| inputs.over(live));
        let ((sender, outcome), hub, wake) = (oneshot::channel(), hub.clone(), self.wake.clone());
        let task = async move {
            let mut details = RenderDetails::default();
            let render = async {
                let env = Environment {
                    max_age: max_age.min(edited.elapsed()),
                    network: references.network().await?,
                    fetcher: &hub.fetcher,
                    renderer: &hub.renderer,
                    key: &hub.key,
                    references: References::new(namespace),
                    reference_versions: Some(&|| references.digest()),
                    keep_manifests: false,
                };
                pipeline::render(env, request, &mut details).await
            };
            let mut result = AssertUnwindSafe(render).catch_unwind().await.unwrap_or_else(|_| {
                details = RenderDetails::default();
                let message = "hubcap has a fault in fetching or templating; please report it";
                Err(Failure::new(Reason::InternalError, message))
            });
            if let (Ok(result @ RenderResult { revision: None, .. }), Some(waiting)) = (&mut result, waiting)
                && result.inputs == waiting.inputs
            {
                (result.revision, result.split) = (waiting.revision, waiting.split);
            }
            drop(sender.send((details, result)));
            wake.notify_one();
        };
        let task = AbortOnDropHandle::new(limiter::spawn(Box::pin(task).in_current_span()));
        self.running = Some(RunningRender { started: crate::util::now(), outcome, _task: task });
    }
}
