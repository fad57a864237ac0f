//! Resolves an AppSet's inputs to pins. Each source is checked in a task of its own, so a slow one delays no rollout.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, stream};
use tokio::{sync::Notify, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::source_check::{Resolution, SourceCheck};
use crate::api::Reason;
use crate::error::{Failure, Result};
use crate::model::StoredAppSet;
use crate::plan::appset::{Input, InputRef, Resolved, state_name};
use crate::references::{Data, DataKind, has_content, lost_keys};
use crate::runtime::HubContext;
use crate::util::{Digest, Hasher};

enum Tracked {
    Source {
        resolution: Resolution,
        /// The input that the targets have. Dependencies are tracked under another, which has their sources pinned.
        input: Arc<InputRef>,
        _task: AbortOnDropHandle<()>,
    },
    /// The original's resourceVersion, the pin, and what to store under it.
    Data { version: Option<u64>, pin: Result<Resolved>, copy: Option<(DataKind, Arc<Data>)> },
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
                (Input::Source(..) | Input::Image { .. }, Some(_)) | (Input::Dependencies(..), _) => {}
                (Input::Source(..) | Input::Image { .. }, None) => {
                    let tracked = self.start_check(set, input, &input.input);
                    self.tracked.insert(input.clone(), tracked);
                }
                (Input::Data { kind, name, optional, only }, tracked) => {
                    let version =
                        hub.cache.store_of(*kind).get(&meta.namespace, name).map(|cached| cached.meta.resource_version);
                    if !matches!(tracked, Some(Tracked::Data { version: read, .. }) if *read == version) {
                        reads.push(async move {
                            let data = hub.cache.data(*kind, &meta.namespace, name).await?;
                            let missing = format!("{kind:?} {name} does not exist in the AppSet's namespace");
                            let pin = match &data {
                                Some(data) => Ok(Resolved {
                                    pin: copy_name(&meta.name, seed, *kind, name, data),
                                    content: only.as_ref().map(|key| Digest::of(data.get(key)).to_string()),
                                }),
                                None if *optional => Ok(Resolved { pin: String::new(), content: None }),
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
    ) -> Option<Result<Resolved>> {
        let pinned = Arc::new(pinned);
        if !self.tracked.contains_key(&pinned) {
            let tracked = self.start_check(set, input, &pinned.input);
            self.tracked.insert(pinned.clone(), tracked);
        }
        self.used.insert(pinned.clone());
        self.get(&pinned)
    }

    fn start_check(&self, set: &StoredAppSet, input: &Arc<InputRef>, checked: &Input) -> Tracked {
        let (hub, namespace, resolution) = (self.hub.clone(), set.meta.namespace.clone(), Resolution::default());
        let check = SourceCheck { hub, namespace, input: checked.clone() };
        let repeat = Box::pin(check.repeat(set.seen, resolution.clone(), self.wake.clone()));
        let _task = AbortOnDropHandle::new(crate::util::limiter::spawn(repeat.in_current_span()));
        Tracked::Source { resolution, input: input.clone(), _task }
    }

    /// The pin that `input` would get now. `None` while that is being found out.
    pub fn get(&self, input: &InputRef) -> Option<Result<Resolved>> {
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
            (
                Input::Data { kind, name, .. },
                Tracked::Data { pin: Ok(Resolved { pin, .. }), copy: Some((_, data)), .. },
            ) if !has_content(data) && pinned.is_some_and(|pinned| !pinned.is_empty() && pinned != pin) => {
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
            Tracked::Data { pin: Ok(Resolved { pin: name, .. }), copy: Some((kind, data)), .. } => {
                Some((*kind, name.clone(), data.clone()))
            }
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
