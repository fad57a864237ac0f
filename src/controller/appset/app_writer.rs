//! Creates, updates and deletes an AppSet's Apps, and remembers the writes that the cache does not show yet.

use std::collections::{HashMap, HashSet};
use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::propagate::is_live;
use crate::api::{Member, Reason, keys};
use crate::cluster::{ApiError, ClusterClient, error::hub_error};
use crate::error::{Failure, Result};
use crate::model::{Kind, Meta, Metadata, StoredApp};
use crate::plan::appset::{AppsByCluster, Decision, DesiredApp, Observed, RemovalWrites, StaleApp, TemplateRevision};
use crate::runtime::{HubContext, finalizer};
use crate::util::{Backoff, Digest};

const CONCURRENCY: usize = 16;
/// After this many Apps, the AppSet writes its status and decides again.
const MAX_WRITES_PER_RECONCILE: usize = 512;
/// An App that was written and has not shown in the cache after this long has been deleted since.
const MAX_LAG: Duration = Duration::from_secs(5);

/// The last write of one App, or the last comparison that found none needed.
struct Written {
    digest: String,
    /// See [`AppSummary::moved_pins`](crate::plan::appset::AppSummary::moved_pins).
    moved_pins: Option<Digest>,
    revision: Option<u32>,
    newcomer: bool,
    /// The App's resourceVersion and generation, or the error and the backoff.
    outcome: Result<(u64, i64), (Failure, Backoff)>,
    /// Until when the App is not written again: while the cache lags, or after an error.
    not_before: Option<Instant>,
}

impl Written {
    /// Whether this says more about the App than the cache does.
    fn is_ahead_of(&self, app: Option<&Arc<StoredApp>>) -> bool {
        match (&self.outcome, app) {
            (Ok((version, _)), Some(app)) => app.meta.resource_version < *version,
            (Ok(_), None) => self.is_waiting(),
            (Err(_), _) => true,
        }
    }

    fn is_waiting(&self) -> bool {
        self.not_before.is_some_and(|until| until > Instant::now())
    }
}

pub struct AppWriter {
    pub hub: Arc<HubContext>,
    api: ClusterClient,
    written: HashMap<String, Written>,
    /// The UID and resourceVersion of each App when it was deleted, so that it is deleted once.
    deleted: HashSet<(String, u64)>,
    /// The AppSet's resourceVersion after its finalizer was added.
    finalizer_version: u64,
}

impl AppWriter {
    pub fn new(hub: &Arc<HubContext>) -> Self {
        let (written, deleted) = Default::default();
        Self { hub: hub.clone(), api: hub.api(), written, deleted, finalizer_version: 0 }
    }

    /// Adds the finalizer that keeps the AppSet until its Apps have gone.
    pub async fn ensure_finalizer(&mut self, set: &Meta) -> Result<()> {
        if set.resource_version >= self.finalizer_version {
            self.finalizer_version =
                finalizer::add(&self.api, Kind::AppSet, set, keys::UNINSTALL_FINALIZER, json!({})).await?;
        }
        Ok(())
    }

    /// Patches each App unless it has changed since it was read.
    pub async fn patch_each(&self, apps: Vec<&Arc<StoredApp>>, patch: Value) -> Result<()> {
        let mut writes = Vec::new();
        for meta in apps.into_iter().map(|app| &app.meta) {
            let mut patch = patch.clone();
            patch["metadata"]["resourceVersion"] = meta.resource_version.to_string().into();
            writes.push(async move {
                let answer = self.api.merge(&Kind::App.path(&meta.namespace, &meta.name), &patch).await;
                ignore_conflict(answer.map(drop), "writing", meta)
            });
        }
        run_all(writes).await.into_iter().collect()
    }

    /// Takes the owner reference off the Apps of `set`, even where the cache does not show it yet.
    pub async fn orphan(&self, set: &Meta, apps: &AppsByCluster) -> Result<()> {
        let (patch, mut writes) = (&json!({"metadata": {"ownerReferences": null}}), Vec::new());
        for meta in apps.values().flatten().map(|app| &app.meta) {
            if meta.controller.is_none() || meta.is_controlled_by(set) {
                writes.push(async move {
                    let answer = self.api.merge(&Kind::App.path(&meta.namespace, &meta.name), patch).await;
                    ignore_conflict(answer.map(drop), "writing", meta)
                });
            }
        }
        run_all(writes).await.into_iter().collect()
    }

    pub fn is_cache_behind(&self, namespace: &str) -> bool {
        let cached = |name: &str| self.hub.cache.apps.get(namespace, name);
        self.written.iter().any(|(name, written)| written.outcome.is_ok() && written.is_ahead_of(cached(name).as_ref()))
    }

    /// See [`Observed::unconfirmed`].
    pub fn unconfirmed(&self, apps: &AppsByCluster) -> HashMap<String, (Member, Option<Failure>)> {
        let cached: HashMap<_, _> = apps.values().flatten().map(|app| (&app.meta.name, app)).collect();
        let ahead = self.written.iter().filter(|(name, written)| written.is_ahead_of(cached.get(name).copied()));
        let entry = |(name, Written { digest, revision, newcomer, outcome, .. }): (&String, &Written)| {
            let member =
                Member { digest: digest.clone(), revision: *revision, newcomer: *newcomer, ..Member::default() };
            (name.clone(), (member, outcome.as_ref().err().map(|(failure, _)| failure.clone())))
        };
        ahead.map(entry).collect()
    }

    /// Writes the Apps that are missing, out of date or edited. Returns when to call again if nothing changes.
    pub async fn apply(&mut self, observed: &Observed, decision: &Decision<'_>) -> Option<Instant> {
        let (now, mut earlier, mut writes) = (Instant::now(), std::mem::take(&mut self.written), Vec::new());
        let (hub, api, set, mut compared) = (&*self.hub, &self.api, &observed.set.meta, 0);
        for DesiredApp { row, revision, target, digest, newcomer, is_rollback } in decision.desired_apps(observed) {
            let (name, app, mut last) = (row.name.to_owned(), row.app, earlier.remove(row.name));
            let is_ahead = last.as_ref().is_some_and(|last| last.is_ahead_of(app));
            let with_digest = app.filter(|app| {
                app.member.as_ref().is_some_and(|member| member.digest == digest) && app.meta.is_controlled_by(set)
            });
            let pins = revision.revision.as_ref().map(|(_, revision)| &revision.pins);
            let moved_pins = target.summary.as_ref().ok().and_then(|summary| summary.moved_pins(pins));
            // What someone has added to an App stays, so one write for each generation is enough.
            let is_settled = match last.as_ref().filter(|last| last.digest == digest && last.moved_pins == moved_pins) {
                Some(last) if is_ahead => last.is_waiting(),
                Some(Written { outcome: Ok((_, generation)), .. }) => {
                    with_digest.is_some_and(|app| app.meta.generation == *generation)
                }
                _ => false,
            };
            let is_due = !is_settled && app.is_none_or(|app| is_live(app));
            compared += usize::from(is_due);
            if !is_due || compared > MAX_WRITES_PER_RECONCILE {
                last.iter_mut().filter(|_| !is_ahead).for_each(|last| last.not_before = None);
                self.written.extend(last.map(|last| (name, last)));
                continue;
            }

            let last = last.filter(|last| last.digest == digest);
            let template = TemplateRevision { is_rollback, ..revision.as_template() };
            let generated = observed.as_set().generate(template, row.cluster, &name, target, newcomer);
            let is_wanted = revision.number() == observed.revisions.wanted.number();
            let released = (is_wanted && app.is_some_and(|app| decision.windows.is_released(app))).then_some(digest);
            let (digest, revision) = (digest.to_owned(), revision.number());
            let written = move |outcome, not_before| {
                (name, Written { digest, moved_pins, revision, newcomer, outcome, not_before })
            };
            // While a write of another digest is under way, the cached spec proves nothing.
            let cached = with_digest.filter(|_| !is_ahead || last.is_some());
            if let Some(app) = cached.filter(|app| matches!((&app.spec, &generated), (Ok(a), Ok(b)) if **a == *b.spec))
            {
                self.written.extend([written(Ok((app.meta.resource_version, app.meta.generation)), None)]);
                continue;
            }
            let locations = decision.state.deleted_apps.locations(row.name);
            writes.push(async move {
                let outcome = async {
                    let mut object = generated?.object;
                    if let Some(digest) = released {
                        object["metadata"]["annotations"][keys::SYNC_NOW_ANNOTATION] = digest.into();
                    }
                    if let Some(locations) = locations {
                        object["metadata"]["annotations"][keys::DEPLOYED_ANNOTATION] = locations.into();
                        object["metadata"]["finalizers"] = json!([keys::UNINSTALL_FINALIZER]);
                    }
                    apply_app(hub, api, set, object).await
                };
                match outcome.await {
                    Ok(versions) => written(Ok(versions), Some(Instant::now() + MAX_LAG)),
                    Err(failure) => {
                        let first = || Backoff::new(Duration::from_secs(1), Duration::from_secs(120));
                        let mut backoff = last.and_then(|last| last.outcome.err()).map_or_else(first, |(_, it)| it);
                        let not_before = Instant::now() + backoff.delay();
                        written(Err((failure, backoff)), Some(not_before))
                    }
                }
            });
        }
        self.written.extend(earlier.into_iter().filter(|(_, last)| last.outcome.is_ok() && last.is_waiting()));
        let is_unfinished = !writes.is_empty() || compared > MAX_WRITES_PER_RECONCILE;
        self.written.extend(run_all(writes).await);
        let waits = self.written.values().filter_map(|written| written.not_before).filter(|until| *until > now);
        if is_unfinished { Some(now) } else { waits.min() }
    }

    /// Lets Apps that someone has deleted go without an uninstall, so that they can be created again.
    pub async fn release_for_recreation(&self, set: &Meta, apps: &[&Arc<StoredApp>]) -> Result<()> {
        for app in apps {
            let message = format!("App {} was deleted and is still wanted, so it is made again", app.meta.name);
            self.hub.events.record(Kind::AppSet, set, true, "AppRecreated", &message);
        }
        self.patch_each(apps.to_vec(), json!({"spec": {"noopDelete": true}})).await
    }

    pub async fn create_placeholders(&self, set: &Meta, apps: &[Value]) -> Result<()> {
        let writes = apps.iter().map(|app| apply_app(&self.hub, &self.api, set, app.clone())).collect();
        run_all(writes).await.into_iter().try_for_each(|result| result.map(drop))
    }

    /// Carries out the action of each App, unless the App has changed since it was read.
    pub async fn remove(&mut self, set: &Meta, stale: &[StaleApp]) -> Result<()> {
        let (this, mut removals) = (&*self, Vec::new());
        for stale in stale {
            let (meta, Some(writes)) = (&stale.app.meta, stale.writes(set)) else { continue };
            removals.push(async move {
                let id = (meta.uid.clone(), meta.resource_version);
                if !this.deleted.contains(&id) {
                    ignore_conflict(this.remove_app(set, meta, writes).await, "removing", meta)?;
                }
                Ok(id)
            });
        }
        let results: Vec<Result<_>> = run_all(removals).await;
        self.deleted = results.iter().flatten().cloned().collect();
        results.into_iter().try_for_each(|result| result.map(drop))
    }

    async fn remove_app(&self, set: &Meta, app: &Meta, writes: RemovalWrites) -> Result<(), ApiError> {
        let path = Kind::App.path(&app.namespace, &app.name);
        let mut preconditions = json!({"uid": app.uid, "resourceVersion": app.resource_version.to_string()});
        if writes.set_noop_delete {
            let patch = json!({"metadata": preconditions, "spec": {"noopDelete": true}});
            preconditions = json!({"uid": self.api.merge(&path, &patch).await?.uid()});
            let message = format!("App {} is dropped; its cluster is left untouched", app.name);
            self.hub.events.record(Kind::AppSet, set, true, "TargetForgotten", &message);
        }
        let is_gone = writes.delete && self.api.delete(&path, &preconditions).await?;
        if let Some(token) = writes.approval.filter(|_| !is_gone) {
            let mut annotations = json!({keys::APPROVE_ANNOTATION: token});
            if set.deletes_data() {
                annotations[keys::DELETE_DATA_ANNOTATION] = "true".into();
            }
            self.api.merge(&path, &json!({"metadata": {"uid": app.uid, "annotations": annotations}})).await?;
        }
        Ok(())
    }
}

/// Returns the App's resourceVersion and generation after the write.
async fn apply_app(hub: &HubContext, api: &ClusterClient, set: &Meta, mut app: Value) -> Result<(u64, i64)> {
    hub.set_class(&mut app);
    let path = Kind::App.path(&set.namespace, app.name());
    let answer = api.apply(&path, "fieldManager=hubcap-appset&force=true", &app).await;
    let generation = answer.as_ref().ok().and_then(|app| app.generation()).unwrap_or_default();
    finalizer::version(answer).map(|version| (version, generation)).map_err(|error| {
        let failure = hub_error("writing its App", &error);
        if error.is(422) { Failure { reason: Reason::InvalidSpec, ..failure } } else { failure }
    })
}

/// An App that has changed or gone wakes the AppSet, which then decides again.
fn ignore_conflict(result: Result<(), ApiError>, verb: &str, app: &Meta) -> Result<()> {
    let error = result.err().filter(|error| !error.is(409) && !error.is_not_found());
    error.map_or(Ok(()), |error| Err(hub_error(format!("{verb} App {}", app.name), &error)))
}

async fn run_all<T>(writes: Vec<impl Future<Output = T>>) -> Vec<T> {
    stream::iter(writes).buffer_unordered(CONCURRENCY).collect().await
}
