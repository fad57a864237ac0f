//! Resolves an AppSet's inputs to pins. Each source is checked in a task of its own, so a slow one delays no rollout.

use std::collections::{BTreeMap, BTreeSet};
use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::api::{AppSpec, Reason};
use crate::error::{Failure, Result};
use crate::model::StoredAppSet;
use crate::pipeline::fetch_sources;
use crate::plan::appset::{Input, InputRef, state_name};
use crate::references::{Data, DataKind, References, has_content, lost_keys};
use crate::runtime::{HubContext, TrackedReferences};
use crate::util::{Backoff, Hasher, wait};

/// `None` until the first check has ended.
type Resolution = Arc<Mutex<Option<Result<String>>>>;

enum Tracked {
    Source {
        resolution: Resolution,
        /// The input that the targets have. Dependencies are tracked under another, which has their sources pinned.
        input: Arc<InputRef>,
        _task: AbortOnDropHandle<()>,
    },
    /// The original's resourceVersion, the pin, and what to store under it.
    Data { version: Option<u64>, pin: Result<String>, copy: Option<(DataKind, Arc<Data>)> },
}

pub struct InputResolver {
    hub: Arc<HubContext>,
    wake: Arc<Notify>,
    tracked: BTreeMap<Arc<InputRef>, Tracked>,
    used: BTreeSet<Arc<InputRef>>,
    /// The AppSet's last edit or request to sync, and its state's seed. When either changes, all inputs are read again.
    basis: (Option<Instant>, String),
}

impl InputResolver {
    pub fn new(hub: &Arc<HubContext>, wake: &Arc<Notify>) -> Self {
        let (tracked, used, basis) = Default::default();
        Self { hub: hub.clone(), wake: wake.clone(), tracked, used, basis }
    }

    /// Reads the Secrets and ConfigMaps among `inputs` that have changed, and starts checking the sources.
    pub async fn resolve(&mut self, set: &StoredAppSet, seed: &str, inputs: &BTreeSet<Arc<InputRef>>) -> Result<()> {
        let (hub, meta) = (&self.hub, &set.meta);
        // An edit asks for a fresh look, so that it and the commit that goes with it make one revision.
        if (self.basis.0, self.basis.1.as_str()) != (Some(set.seen), seed) {
            (self.basis, self.tracked) = ((Some(set.seen), seed.into()), BTreeMap::new());
        }
        let mut reads = Vec::new();
        for input in inputs {
            self.used.insert(input.clone());
            match (&input.input, self.tracked.get(input)) {
                (Input::Source(..), Some(_)) | (Input::Dependencies(..), _) => {}
                (Input::Source(entry, period), None) => {
                    let spec = AppSpec { fetch: vec![(**entry).clone()], ..AppSpec::default() };
                    let tracked = self.start_check(set, input, spec.into(), *period);
                    self.tracked.insert(input.clone(), tracked);
                }
                (Input::Data { kind, name, optional }, tracked) => {
                    let version =
                        hub.cache.store_of(*kind).get(&meta.namespace, name).map(|cached| cached.meta.resource_version);
                    if !matches!(tracked, Some(Tracked::Data { version: read, .. }) if *read == version) {
                        reads.push(async move {
                            let data = hub.cache.data(*kind, &meta.namespace, name).await?;
                            let missing = format!("{kind:?} {name} does not exist in the AppSet's namespace");
                            let pin = match &data {
                                Some(data) => Ok(copy_name(&meta.name, seed, *kind, name, data)),
                                None if *optional => Ok(String::new()),
                                None => Err(Failure::new(Reason::ReferenceNotFound, missing)),
                            };
                            Ok((input.clone(), Tracked::Data { version, pin, copy: data.map(|data| (*kind, data)) }))
                        });
                    }
                }
            }
        }
        let read: Vec<Result<_>> = stream::iter(reads).buffer_unordered(16).collect().await;
        read.into_iter().try_for_each(|read| read.map(|(input, tracked)| drop(self.tracked.insert(input, tracked))))
    }

    /// As [`Self::get`] for the dependencies `input`, whose check it starts. `pinned` is from [`InputRef::with_sources`].
    pub fn dependencies(
        &mut self,
        set: &StoredAppSet,
        input: &Arc<InputRef>,
        pinned: InputRef,
    ) -> Option<Result<String>> {
        let pinned = Arc::new(pinned);
        if let (Input::Dependencies(spec, period), None) = (&pinned.input, self.tracked.get(&pinned)) {
            let tracked = self.start_check(set, input, spec.clone(), *period);
            self.tracked.insert(pinned.clone(), tracked);
        }
        self.used.insert(pinned.clone());
        self.get(&pinned)
    }

    fn start_check(&self, set: &StoredAppSet, input: &Arc<InputRef>, spec: Box<AppSpec>, period: Duration) -> Tracked {
        let (hub, namespace, resolution) = (self.hub.clone(), set.meta.namespace.clone(), Resolution::default());
        let check = SourceCheck { hub, namespace, spec, period, is_for_dependencies: input.is_dependencies() };
        let repeat = Box::pin(check.repeat(set.seen, resolution.clone(), self.wake.clone()));
        let _task = AbortOnDropHandle::new(crate::util::limiter::spawn(repeat.in_current_span()));
        Tracked::Source { resolution, input: input.clone(), _task }
    }

    /// The pin that `input` would get now. `None` while that is being found out.
    pub fn get(&self, input: &InputRef) -> Option<Result<String>> {
        match self.tracked.get(input)? {
            Tracked::Source { resolution, .. } => resolution.lock().clone(),
            Tracked::Data { pin, .. } => Some(pin.clone()),
        }
    }

    pub fn errors(&self) -> BTreeMap<Arc<InputRef>, Failure> {
        let error = |(key, tracked): (&Arc<InputRef>, &Tracked)| match tracked {
            Tracked::Source { input, .. } => Some((input.clone(), self.get(key)?.err()?)),
            Tracked::Data { pin, .. } => Some((key.clone(), pin.clone().err()?)),
        };
        self.tracked.iter().filter_map(error).collect()
    }

    /// The Secret or ConfigMap of `input`, if it has no keys now and had some when it was `pinned`.
    pub fn emptied<'a>(&self, input: &'a InputRef, pinned: Option<&str>) -> Option<(DataKind, &'a str)> {
        match (&input.input, self.tracked.get(input)?) {
            // A copy's name stands for its content, so a copy of another name was not empty.
            (Input::Data { kind, name, .. }, Tracked::Data { pin: Ok(pin), copy: Some((_, data)), .. })
                if !has_content(data) && pinned.is_some_and(|pinned| !pinned.is_empty() && pinned != pin) =>
            {
                Some((*kind, name))
            }
            _ => None,
        }
    }

    /// Updates `had_keys` from the resolved `inputs`, and returns those that had keys and have none now.
    pub fn find_emptied(
        &self,
        inputs: &BTreeSet<Arc<InputRef>>,
        had_keys: &mut BTreeSet<String>,
    ) -> BTreeMap<Arc<InputRef>, Failure> {
        let mut emptied = BTreeMap::new();
        for input in inputs {
            let Input::Data { kind, name, .. } = &input.input else { continue };
            let Some(Tracked::Data { copy, .. }) = self.tracked.get(input) else { continue };
            match copy {
                None => _ = had_keys.remove(&input.key),
                Some((_, data)) if has_content(data) => _ = had_keys.insert(input.key.clone()),
                Some(_) if had_keys.contains(&input.key) => _ = emptied.insert(input.clone(), lost_keys(*kind, name)),
                Some(_) => {}
            }
        }
        emptied
    }

    /// The copies that the Secrets and ConfigMaps would have now, with their names.
    pub fn copies(&self) -> impl Iterator<Item = (DataKind, String, Arc<Data>)> {
        self.tracked.values().filter_map(|tracked| match tracked {
            Tracked::Data { pin: Ok(name), copy: Some((kind, data)), .. } => Some((*kind, name.clone(), data.clone())),
            _ => None,
        })
    }

    /// Stops tracking the inputs that have not been resolved since the last call.
    pub fn stop_unused(&mut self) {
        let used = std::mem::take(&mut self.used);
        self.tracked.retain(|input, _| used.contains(input));
    }
}

/// The seed keeps the name from confirming a guess at the content.
fn copy_name(set: &str, seed: &str, kind: DataKind, name: &str, data: &Data) -> String {
    let mut hasher = Hasher::default();
    hasher.add(seed).add(format!("{kind:?}"));
    for (key, value) in data {
        hasher.add(key).add(value);
    }
    state_name(set, name, hasher.finish().as_ref())
}

struct SourceCheck {
    hub: Arc<HubContext>,
    namespace: String,
    spec: Box<AppSpec>,
    period: Duration,
    is_for_dependencies: bool,
}

impl SourceCheck {
    async fn repeat(self, edited: Instant, resolution: Resolution, wake: Arc<Notify>) {
        let (changed, mut max_age) = (Arc::new(Notify::new()), self.period.min(edited.elapsed()));
        let mut backoff = Backoff::new(Duration::from_secs(1), self.period);
        loop {
            let reads = TrackedReferences::new(&self.hub, &self.namespace, &changed);
            let fetched = async {
                let (network, references) = (reads.network().await?, References::new(reads.clone()));
                fetch_sources(&self.hub.fetcher, &self.spec, &references, &network, max_age).await
            };
            let (found, due) = match fetched.await {
                Ok(fetched) => {
                    backoff.reset();
                    max_age = self.period;
                    let due = (fetched.checked + self.period).max(Instant::now() + self.period / 10);
                    let pin = match self.is_for_dependencies {
                        false => fetched.sources.concat(),
                        true if fetched.dependencies.is_empty() => String::new(),
                        true => serde_json::json!(fetched.dependencies).to_string(),
                    };
                    (Ok(pin), due)
                }
                Err(mut failure) => {
                    let delay = backoff.delay();
                    max_age = delay / 2;
                    // A source is fetched alone, so its index is always 0.
                    failure.message = failure.message.replacen("fetch[0]: ", "", 1);
                    (Err(failure), Instant::now() + delay)
                }
            };
            // Pinned sources that have no dependencies will never have any.
            let is_final = found.as_ref().is_ok_and(String::is_empty);
            if resolution.lock().replace(found.clone()) != Some(found) {
                wake.notify_one();
            }
            if is_final {
                return;
            }
            while Instant::now() < due && !reads.are_stale() {
                wait(&changed, Some(due)).await;
            }
        }
    }
}
