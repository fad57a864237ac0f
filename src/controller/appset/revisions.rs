//! Turns changes of an AppSet's template and inputs into revisions, and stores and loads those.

use std::collections::{BTreeSet, HashSet};
use std::{borrow::Cow, sync::Arc};

use k8s_openapi::jiff::Timestamp;

use super::AppSetReconciler;
use crate::model::{Kind, Meta, StoredAppSet};
use crate::plan::appset::{
    ActiveRevision, ActiveRevisions, AppSetHistory, AppSetRevision, AppSetState, AppsByCluster, Input, InputStatus,
    Mode, Pins, PreparedTemplate, Set, state_name,
};
use crate::references::{DataKind, lost_keys};
use crate::{api::AppSetSpec, error::Result};
use crate::{runtime::pack, util::Hasher};

/// A changed input leaves the specs of the Apps that follow it as they are. So for this many milliseconds, their status
/// may describe the old input.
const TIME_TO_NOTICE: i64 = 5000;

fn history_length(spec: &AppSetSpec) -> usize {
    spec.rollback.as_ref().and_then(|rollback| rollback.history).unwrap_or(3) as usize
}

impl AppSetReconciler {
    /// Reads the history's revisions, and drops any that is missing. While they may be arriving, it returns false instead.
    pub async fn load_revisions(&mut self, set: &Meta, history: &mut AppSetHistory, is_arriving: bool) -> Result<bool> {
        for entry in history.entries.clone() {
            if self.revisions.contains_key(&entry.secret) {
                continue;
            }
            match self.store.read(&entry.secret).await? {
                Some(revision) => drop(self.revisions.insert(entry.secret, revision)),
                None if is_arriving => return Ok(false),
                None => {
                    let message =
                        format!("revision {} is lost: its Secret {} has been deleted", entry.number, entry.secret);
                    self.hub.events.record(Kind::AppSet, set, true, "RevisionLost", &message);
                    history.entries.retain(|other| other.number != entry.number);
                    history.good.take_if(|good| *good == entry.number);
                }
            }
        }
        Ok(true)
    }

    /// For an AppSet whose Apps are given revisions. `None` until the first revision has been created.
    pub async fn pinned_revisions(
        &mut self,
        set: &StoredAppSet,
        spec: &AppSetSpec,
        template: &Arc<PreparedTemplate>,
        apps: &AppsByCluster,
        state: &mut AppSetState,
    ) -> Result<Option<ActiveRevisions>> {
        let pinned = spec.rollback.as_ref().and_then(|rollback| rollback.to);
        let inputs = match pinned {
            None => self.create_if_changed(set, spec, template, state).await?,
            Some(_) => InputStatus::default(),
        };
        let Some((number, mode)) = state.choose(pinned, Timestamp::now().as_millisecond())? else { return Ok(None) };
        let good = state.history.good.filter(|good| *good != number);
        let active = Vec::from_iter([number].into_iter().chain(good));
        for number in &active {
            self.activate(set, spec, state, *number).await?;
        }
        self.take_spares(&set.meta, state, &active, apps);
        self.pin_images(&set.meta, state, &active, apps);
        let (wanted, good) = (self.active(state, number), good.and_then(|good| self.active(state, good)));
        state.history.trim(history_length(spec));
        Ok(wanted.map(|wanted| ActiveRevisions { wanted, mode, good, recorded: None, inputs }))
    }

    /// For an AppSet whose Apps follow their inputs themselves. Its changes are only recorded in `state`, so that it can
    /// roll back later. `state` is `None` while the stored one may still arrive from another hub.
    pub async fn unpinned_revision(
        &mut self,
        set: &StoredAppSet,
        spec: &AppSetSpec,
        template: &Arc<PreparedTemplate>,
        state: Option<&mut AppSetState>,
    ) -> Result<ActiveRevisions> {
        self.clusters.expand(&Set::new(&set.meta, spec), template, self.hub.max_apps_per_set).await?;
        let recorded = match state {
            Some(state) => self.record(set, spec, template, state).await?,
            None => None,
        };
        self.unpinned_since.take_if(|(digest, _)| *digest != template.digest);
        let (_, since) = *self.unpinned_since.get_or_insert((template.digest, Timestamp::now().as_millisecond()));
        let wanted = ActiveRevision::new(template, None, since);
        Ok(ActiveRevisions { wanted, mode: Mode::Newest, good: None, recorded, inputs: InputStatus::default() })
    }

    /// Returns [`ActiveRevisions::recorded`].
    async fn record(
        &mut self,
        set: &StoredAppSet,
        spec: &AppSetSpec,
        template: &Arc<PreparedTemplate>,
        state: &mut AppSetState,
    ) -> Result<Option<(u32, i64)>> {
        if history_length(spec) == 0 {
            (state.history.entries, state.history.good) = (Vec::new(), None);
            return Ok(None);
        }
        // These Apps resolve their images themselves, so digests from a former `rollout` no longer say what they have.
        let newest = state.history.entries.last().map(|entry| entry.number);
        let has_images = |number: u32, pins: &Pins| Some(number) == newest && !pins.images.is_empty();
        self.amend(&set.meta, state, has_images, |pins| pins.images = Default::default());
        let inputs = self.create_if_changed(set, spec, template, state).await?;
        state.history.trim(history_length(spec));
        let mut entries = state.history.entries.iter().rev();
        let Some(latest) = entries.next().filter(|_| !inputs.resolving).cloned() else { return Ok(None) };
        let is_same_template =
            entries.next().is_some_and(|it| self.revisions[&it.secret].template.digest == template.digest);
        self.activate(set, spec, state, latest.number).await?;
        Ok(Some((latest.number, if is_same_template { latest.time + TIME_TO_NOTICE } else { 0 })))
    }

    /// Adds a revision if the template or the content of an input has changed.
    async fn create_if_changed(
        &mut self,
        set: &StoredAppSet,
        spec: &AppSetSpec,
        template: &Arc<PreparedTemplate>,
        state: &mut AppSetState,
    ) -> Result<InputStatus> {
        let mut inputs = self.clusters.expand(&Set::new(&set.meta, spec), template, self.hub.max_apps_per_set).await?;
        let latest = state.history.entries.last().map(|entry| self.revisions[&entry.secret].clone());
        let latest = latest.as_deref();
        if let Some(images) = latest.map(|latest| &latest.pins.images).filter(|images| !images.is_empty()) {
            let steps = self.clusters.summaries(template.digest).filter_map(|summary| summary.kbld.as_deref());
            inputs.extend(images.inputs(steps).into_iter().map(Arc::new));
        }
        self.resolver.resolve(set, &state.seed, &inputs).await?;
        let (mut status, mut pins, mut sources) = (InputStatus::default(), Vec::new(), Pins::default());
        for input in &inputs {
            let old = latest.and_then(|latest| latest.pins.get(input));
            let pin = match self.resolver.emptied(input, old) {
                // Each App that follows its inputs notices this too, but a new App would take it for a placeholder.
                // So the set stops, unless the name comes from an expression and so concerns only some targets.
                Some((kind, name)) if !spec.pins_inputs() && template.content.mentions(&format!("\"{name}\"")) => {
                    return Err(lost_keys(kind, name));
                }
                Some((kind, name)) => Some(Err(lost_keys(kind, name))),
                None if input.is_dependencies() => match input.with_sources(&sources) {
                    Some(pinned) => self.resolver.dependencies(set, input, pinned),
                    None => continue,
                },
                None => self.resolver.get(input),
            };
            // An input that cannot be read keeps its old pin.
            let readable = pin.as_ref().and_then(|found| found.as_ref().ok().map(|found| found.pin.as_str()).or(old));
            readable.into_iter().for_each(|pin| sources.insert(input, pin));
            status.resolving |= pin.is_none();
            status.error = status.error.or_else(|| pin.clone()?.err());
            let mut found = pin.and_then(Result::ok);
            // A deleted copy can be made again only while its original has not changed in any key.
            if let (Input::Data { kind, .. }, Some(old), Some(found)) = (&input.input, old, &mut found) {
                found.content.take_if(|_| old != found.pin && self.store.lacks(*kind, old));
            }
            pins.push((&**input, found));
        }
        self.note_contents(&set.meta, state, &pins, spec.pins_inputs());
        let kept: Vec<_> = state.history.entries.iter().rev().map(|entry| &*self.revisions[&entry.secret]).collect();
        if let Some(revision) = AppSetRevision::after(&kept, template, &pins).filter(|_| !status.resolving) {
            let (source, secret) = (revision.describe(), self.cache_revision(&set.meta, &state.seed, revision));
            state.history.push(secret, source, Timestamp::now().as_millisecond());
        }
        Ok(status)
    }

    /// Expands a revision, and pins the inputs of the targets that have joined since it was created.
    async fn activate(
        &mut self,
        set: &StoredAppSet,
        spec: &AppSetSpec,
        state: &mut AppSetState,
        number: u32,
    ) -> Result<()> {
        let Some(entry) = state.history.entry_mut(number) else { return Ok(()) };
        let old = self.revisions[&entry.secret].clone();
        let mut inputs =
            self.clusters.expand(&Set::new(&set.meta, spec), &old.template, self.hub.max_apps_per_set).await?;
        inputs.retain(|input| old.pins.get(input).is_none());
        self.resolver.resolve(set, &state.seed, &inputs).await?;
        let mut revision = Cow::Borrowed(&*old);
        for input in &inputs {
            let pin = match input.with_sources(&revision.pins) {
                Some(pinned) => self.resolver.dependencies(set, input, pinned),
                None => self.resolver.get(input),
            };
            pin.into_iter().flatten().for_each(|found| revision.to_mut().pins.add(input, &found));
        }
        if let Cow::Owned(revision) = revision {
            (entry.source, entry.secret) = (revision.describe(), self.cache_revision(&set.meta, &state.seed, revision));
        }
        Ok(())
    }

    fn active(&self, state: &AppSetState, number: u32) -> Option<ActiveRevision> {
        let entry = state.history.entry(number)?;
        let revision = &self.revisions[&entry.secret];
        Some(ActiveRevision::new(&revision.template, Some((number, revision.clone())), entry.since))
    }

    /// Returns the name of the revision's Secret.
    pub(super) fn cache_revision(&mut self, set: &Meta, seed: &str, revision: AppSetRevision) -> String {
        let name = state_name(&set.name, "revision", Hasher::default().add(seed).add_json(&revision).finish().as_ref());
        self.revisions.insert(name.clone(), Arc::new(revision));
        name
    }

    /// Stores `state`, after all the objects that it refers to. Returns the names of those objects.
    pub async fn save_state(&mut self, state: &AppSetState) -> Result<HashSet<String>> {
        let mut used: HashSet<_> = state.history.entries.iter().map(|entry| entry.secret.clone()).collect();
        let mut missing = Vec::new();
        for (name, revision) in state.history.entries.iter().filter_map(|it| self.revisions.get_key_value(&it.secret)) {
            used.extend(revision.pins.copies().map(str::to_owned));
            if self.store.lacks(DataKind::Secret, name) {
                missing.push((DataKind::Secret, name.clone(), Arc::new(pack(revision))));
            }
        }
        // Inputs that read different keys of one object have the same copy.
        let mut seen = BTreeSet::new();
        let mut is_missing =
            |kind, name: &String| used.contains(name) && self.store.lacks(kind, name) && seen.insert(name.clone());
        missing.extend(self.resolver.copies().filter(|(kind, name, _)| is_missing(*kind, name)));
        self.store.create(missing).await?;
        self.store.save(state).await?;
        self.revisions.retain(|name, _| used.contains(name));
        Ok(used)
    }
}
