//! `dependsOn` between the Apps of one namespace.

use std::{collections::HashSet, sync::Arc};

use tokio::sync::Notify;

use crate::api::{Reason, keys};
use crate::error::Failure;
use crate::model::{ClusterId, CopyIndex, Kind, Listener, StoredApp, Topic};
use crate::{runtime::HubContext, util::truncate_middle};

const AWAITING_DEPENDENTS: &str = "waiting for the Apps that depend on it to be deleted";

/// Why an App may not deploy a new revision yet.
pub enum UnmetDependency {
    /// Its dependencies can never be ready.
    Cycle(Failure),
    /// A dependency does not exist.
    Missing(String),
    /// A dependency is not ready.
    Unready(String),
    /// A SecretSet has no copy in the App's namespace.
    SecretNotCopied(String),
}

/// Checks one App's dependencies and dependents, and wakes that App when one of them changes.
pub struct Dependencies {
    pub copies: Arc<CopyIndex>,
    /// Whether a healthy dependency counts as unready while its new revision waits for a window. It does for an
    /// upgrade, and not for a first install or a credential.
    pub awaits_windows: bool,
    wake: Arc<Notify>,
    listeners: Vec<Listener>,
}

fn names(app: &StoredApp) -> Vec<String> {
    app.spec.iter().flat_map(|spec| &spec.depends_on).map(|dependency| dependency.name.clone()).collect()
}

/// A chain of dependencies that leads from one of `first` to `goal`.
pub fn path(first: Vec<String>, goal: &str, mut next: impl FnMut(&str) -> Vec<String>) -> Option<Vec<String>> {
    let mut visited = HashSet::new();
    let mut paths: Vec<_> = first.into_iter().map(|name| vec![name]).collect();
    while let Some(path) = paths.pop() {
        let last = path.last()?;
        if last == goal {
            return Some(path);
        }
        if visited.insert(last.clone()) {
            paths.extend(next(last).into_iter().map(|name| [path.clone(), vec![name]].concat()));
        }
    }
    None
}

/// Why the dependents of `app` must wait for it.
pub fn unready(app: &StoredApp, awaits_windows: bool) -> Option<String> {
    match app.ready_condition() {
        _ if app.meta.deleted.is_some() => Some("being deleted".into()),
        _ if !awaits_windows && app.has_reason(Reason::WindowClosed) => None,
        Some(ready) => (ready.status != "True").then(|| format!("not ready: {}", ready.reason)),
        None => Some("not ready yet".into()),
    }
}

impl Dependencies {
    pub fn new(copies: &Arc<CopyIndex>, wake: &Arc<Notify>) -> Self {
        Self { copies: copies.clone(), awaits_windows: false, wake: wake.clone(), listeners: Vec::new() }
    }

    pub fn follow(&mut self, hub: &HubContext, topic: Topic) {
        self.listeners.push(hub.cache.notifier.subscribe(topic, &self.wake));
    }

    fn look_up(&mut self, hub: &HubContext, namespace: &str, name: &str) -> Option<Arc<StoredApp>> {
        self.follow(hub, Topic::Object(Kind::App, namespace.into(), name.into()));
        hub.cache.apps.get(namespace, name)
    }

    /// A chain of dependencies that leads from `app` to the App `goal`, without `app` itself.
    fn path(&mut self, hub: &HubContext, app: &StoredApp, goal: &str) -> Option<Vec<String>> {
        path(names(app), goal, |name| {
            self.look_up(hub, &app.meta.namespace, name).map(|found| names(&found)).unwrap_or_default()
        })
    }

    pub fn unmet(
        &mut self,
        hub: &HubContext,
        app: &StoredApp,
        cluster: &ClusterId,
        namespace: &str,
    ) -> Option<UnmetDependency> {
        let _earlier = std::mem::take(&mut self.listeners);
        let own = &app.meta.name;
        if let Some(cycle) = self.path(hub, app, own) {
            let message = format!("dependsOn forms a cycle: {own} -> {}", cycle.join(" -> "));
            return Some(UnmetDependency::Cycle(Failure::new(Reason::DependencyCycle, message)));
        }
        let found: Vec<_> =
            names(app).into_iter().map(|name| (hub.cache.apps.get(&app.meta.namespace, &name), name)).collect();
        if let Some((_, name)) = found.iter().find(|(dependency, _)| dependency.is_none()) {
            return Some(UnmetDependency::Missing(format!("waiting for App {name}, which does not exist")));
        }
        let waiting = found.into_iter().find_map(|(dependency, name)| {
            Some(format!("waiting for App {name}, which is {}", unready(&*dependency?, self.awaits_windows)?))
        });
        let unmet = waiting.map(UnmetDependency::Unready).or_else(|| self.unmet_app_set(hub, app, cluster));
        unmet.or_else(|| self.unmet_secret_set(hub, app, cluster, namespace))
    }

    /// Which deployed Apps must be uninstalled before `app`, in words. Apps in a cycle with it are left out.
    pub fn dependents(&mut self, hub: &HubContext, app: &StoredApp) -> Option<String> {
        let _earlier = std::mem::take(&mut self.listeners);
        let mut waiting = self.set_dependents(hub, app);
        let topic = Topic::Dependents(app.meta.namespace.clone(), app.meta.name.clone());
        self.follow(hub, topic.clone());
        for other in hub.cache.apps.by_index(&topic) {
            if other.meta.has_finalizer(keys::UNINSTALL_FINALIZER) && self.path(hub, app, &other.meta.name).is_none() {
                waiting.push(other.meta.name.clone());
            }
        }
        (!waiting.is_empty()).then(|| format!("{AWAITING_DEPENDENTS}: {}", truncate_middle(&waiting.join(", "), 500)))
    }
}
