//! Dry-runs the deploy of each target that a resource would have, and the uninstall of each that it would lose.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{Change, Presence, TargetDiff, text};
use crate::deploy::{Difference, DryRun, DryRunResult, Effect, SealingKey};
use crate::error::Result;
use crate::local::apps::{CHECK_ONCE, ValidApp};
use crate::local::{Standalone, TargetName, clusters::SelectedCluster, reporter::Reporter};
use crate::manifest::Manifest;
use crate::model::{Location, Metadata, ObjectKey, StoredApp};
use crate::pipeline::{RenderDetails, TargetCluster};
use crate::plan::cluster::ClusterKey;
use crate::plan::prune::hooks::is_taken_over;
use crate::plan::removal_preview::{Losses, reason_to_keep};
use crate::{api::AppSpec, api::Reason, cluster::ClusterClient, plan::windows};

/// An App that the hub has now, at one of its locations. It has no location if it has never deployed.
pub(super) struct ExistingApp {
    pub app: Arc<StoredApp>,
    pub location: Option<Location>,
}

impl ExistingApp {
    /// Whether this is the App of `target`, and at `location` as far as both locations are known.
    fn is(&self, target: &TargetName, location: Option<&Location>) -> bool {
        target.app.as_ref() == Some(&self.app.meta.name)
            && self.location.as_ref().zip(location).is_none_or(|(old, new)| old.is(new))
    }
}

/// What the hub has of one resource, and what the dry runs have found that it would have.
#[derive(Default)]
pub(super) struct HubState {
    pub existing: HashMap<ClusterKey, Vec<ExistingApp>>,
    pub selected: HashSet<ClusterKey>,
    /// The sealing keys that may be the hub's.
    pub keys: Vec<Arc<SealingKey>>,
    pub desired_locations: Mutex<Vec<Location>>,
    /// The Apps that the resource would have, by name, each with its `deleteData`.
    pub desired_apps: Mutex<HashMap<String, bool>>,
    /// The objects that would be rendered, by cluster identity. An App does not prune what its sibling renders.
    pub desired_objects: Mutex<HashSet<(String, ObjectKey)>>,
    pub losses: Mutex<Losses>,
}

pub(super) struct DiffRun<'a> {
    pub standalone: &'a Standalone,
    /// By the resource's title.
    pub states: HashMap<&'a str, HubState>,
    /// The sealing key for a target whose record none of the hub's keys opens.
    pub throwaway_key: Arc<SealingKey>,
    /// Limits how many targets are compared at once.
    pub permits: Semaphore,
    /// The distinct diffs so far. Most targets have the same, so they share the text.
    pub texts: Mutex<HashSet<Arc<str>>>,
}

/// The part of a [`DiffRun`] that concerns one cluster of one resource.
struct ClusterDiff<'a> {
    run: &'a DiffRun<'a>,
    selected: &'a SelectedCluster<'a>,
    state: &'a HubState,
    existing: &'a [ExistingApp],
}

impl DiffRun<'_> {
    /// The deploys of all clusters come first, because a new target may take over what a removed target has.
    pub async fn diff_clusters(&self, batch: &[SelectedCluster<'_>]) -> Vec<TargetDiff> {
        let clusters = Vec::from_iter(batch.iter().map(|selected| {
            let state = &self.states[selected.resource.title.as_str()];
            let existing = state.existing.get(&selected.key).map_or(&[][..], Vec::as_slice);
            ClusterDiff { run: self, selected, state, existing }
        }));
        let deploys = join_all(clusters.iter().map(ClusterDiff::diff_deploys)).await;
        let diffs = clusters.iter().zip(deploys).map(async |(cluster, deploys)| match deploys {
            Ok(deploys) => cluster.add_uninstalls(deploys).await,
            // Where the targets are not known, the hub removes none.
            Err(failure) => vec![TargetDiff::failed(cluster.selected.target(), failure)],
        });
        join_all(diffs).await.into_iter().flatten().collect()
    }
}

impl ClusterDiff<'_> {
    /// The targets that the resource would have on the cluster, each with its location if that is known.
    async fn diff_deploys(&self) -> Result<Vec<(TargetDiff, Option<Location>)>> {
        if !self.state.selected.contains(&self.selected.key) {
            return Ok(Vec::new());
        }
        let api = self.selected.api()?;
        let diffs = self.run.standalone.desired_apps(self.selected).await?.into_iter().map(async |(target, app)| {
            let _permit = self.run.permits.acquire().await;
            match app.and_then(ValidApp::new) {
                Ok(valid) => {
                    let location = Location::wanted(&valid.app, &valid.spec, api.session());
                    (Box::pin(self.diff_deploy(target, valid, &location)).await, Some(location))
                }
                Err(failure) => (TargetDiff::failed(target, failure), None),
            }
        });
        Ok(join_all(diffs).await)
    }

    async fn add_uninstalls(&self, deploys: Vec<(TargetDiff, Option<Location>)>) -> Vec<TargetDiff> {
        let stays = |old: &ExistingApp| deploys.iter().any(|(new, location)| old.is(&new.target, location.as_ref()));
        let uninstalls = self.existing.iter().filter(|old| !stays(old)).map(async |old| {
            let _permit = self.run.permits.acquire().await;
            Box::pin(self.diff_uninstall(old)).await
        });
        let uninstalls = join_all(uninstalls).await;
        let mut diffs: Vec<_> = deploys.into_iter().map(|(diff, _)| diff).chain(uninstalls).collect();
        diffs.sort_by(|a, b| a.target.cmp(&b.target));
        if let Some(Ok(session)) = &self.selected.session {
            let desired = self.state.desired_objects.lock();
            let is_desired = |key: &ObjectKey| desired.contains(&(session.identity().to_owned(), key.clone()));
            for diff in &mut diffs {
                let leaving = diff.changes.iter().filter(|change| change.effect >= Effect::Delete);
                let leaving: Vec<_> = leaving.map(|change| (&change.key, is_desired(&change.key))).collect();
                if diff.presence == Presence::Removed && is_taken_over(&leaving) {
                    diff.changes.retain(|change| change.effect != Effect::Hook);
                }
                diff.changes.retain(|change| change.effect < Effect::Delete || !is_desired(&change.key));
            }
        }
        diffs
    }

    async fn diff_deploy(&self, target: TargetName, mut valid: ValidApp, location: &Location) -> TargetDiff {
        let (state, mut diff) = (self.state, TargetDiff { target, ..TargetDiff::default() });
        state.losses.lock().add_target(!self.existing.is_empty());
        state.desired_locations.lock().push(location.clone());
        state.desired_apps.lock().insert(valid.app.meta.name.clone(), valid.spec.delete_data);
        let old = self.existing.iter().find(|old| old.is(&diff.target, Some(location)));
        match old {
            Some(old) => Arc::get_mut(&mut valid.app).expect("not shared yet").meta.uid.clone_from(&old.app.meta.uid),
            None => diff.presence = Presence::Added,
        }
        let flags = [Some(valid.app.flags), old.filter(|old| old.app.member.is_some()).map(|old| old.app.flags)];
        if flags.into_iter().flatten().any(|flags| flags.paused || flags.canceled) {
            diff.notes.push("it is paused, so this happens only once it is resumed".into());
        }
        let pin = self.selected.resource.set_spec().and_then(|set| set.rollback.as_ref()?.to);
        if valid.spec.is_pinned() || pin.is_some() {
            diff.notes.push("rollback.to pins a stored revision, so this happens only once it is unpinned".into());
        }
        let external_objects = old.and_then(|old| Some(old.location.as_ref()?.external_objects.clone()));
        let location = Location { external_objects: external_objects.unwrap_or_default(), ..location.clone() };
        if let Err(failure) = self.dry_run_deploy(&valid, &location, &mut diff).await {
            diff.errors.push(failure.message);
        }
        if old.is_some() && !diff.changes.is_empty() {
            diff.notes.extend(self.window_note(&valid.spec));
        }
        diff
    }

    /// Says so if the cluster is closed to the App of this spec.
    fn window_note(&self, spec: &AppSpec) -> Option<String> {
        let resource = self.selected.resource;
        let list = resource.set_spec().map_or(&spec.windows, |set| &set.windows);
        let now = k8s_openapi::jiff::Timestamp::now().as_millisecond();
        let closed = windows::closed(list, &self.selected.cluster, (resource.namespace(), &spec.instance), now)?;
        Some(format!("unless only an Immediate value changes, this waits for a window; {closed}"))
    }

    async fn open(&self, app: &StoredApp, location: &Location) -> Result<(DryRun, ClusterClient)> {
        let (api, key) =
            (location.identity(self.selected.api()?, &app.meta.namespace)?, self.run.throwaway_key.clone());
        let target = location.deploy_target(&app.meta, Some(app), api.clone(), key, Arc::<Reporter>::default());
        Ok((DryRun::open(target, &self.state.keys, &location.external_objects).await?, api))
    }

    async fn dry_run_deploy(&self, valid: &ValidApp, location: &Location, diff: &mut TargetDiff) -> Result<()> {
        let (mut dry_run, api) = self.open(&valid.app, location).await?;
        let (rendered, details) = loop {
            // No inputs count as known, because only a render finds out which parts of secret fields may be shown.
            let mut request =
                valid.request(&self.selected.cluster, TargetCluster::Live(api.clone()), &location.namespace);
            (request.suppliers, request.upgrade) = (dry_run.suppliers().clone(), dry_run.is_installed());
            request.release = dry_run.release_facts();
            let mut details = RenderDetails::default();
            let rendered = self.run.standalone.run_pipeline(request, dry_run.key(), CHECK_ONCE, &mut details).await?;
            if !dry_run.finds_installed(rendered.revision.as_ref().expect("unknown inputs are rendered")).await? {
                break (rendered, details);
            }
        };
        let revision = dry_run.stored(&rendered.inputs).await?.map(Arc::new).or(rendered.revision);
        let lacks_key = dry_run.is_sealed();
        let result = dry_run.deploy(&revision.expect("unknown inputs are rendered"), &valid.options).await?;
        if details.uses_helm && lacks_key && !result.differences.is_empty() {
            diff.notes.push("the hub's sealing key was not found (see --hub-namespace), so what a chart makes up at random shows as changed".into());
        }
        let (state, identity) = (self.state, api.session().identity());
        state.desired_objects.lock().extend(result.wanted.iter().map(|key| (identity.to_owned(), key.clone())));
        if result.is_mass_prune {
            state.losses.lock().add_removal(&valid.app, self.selected.cluster.name());
        }
        self.add_changes(result, &details.manifests, diff);
        Ok(())
    }

    async fn diff_uninstall(&self, old: &ExistingApp) -> TargetDiff {
        let (state, app, target) = (self.state, &old.app, self.selected.target_of(&old.app));
        let mut diff = TargetDiff { target, presence: Presence::Removed, ..TargetDiff::default() };
        let Some(location) = &old.location else { return diff };
        let has_successor = state.desired_locations.lock().iter().any(|desired| desired.is(location));
        let lacks_secret = self.selected.api().is_err_and(|failure| failure.reason == Reason::ReferenceNotFound);
        if let Some(why) = reason_to_keep(app, &self.selected.resource.removal_rules(), has_successor, lacks_secret) {
            return TargetDiff { notes: vec![format!("{why}, so its objects stay")], ..diff };
        }
        state.losses.lock().add_removal(app, self.selected.cluster.name());
        // The hub remembers which windows a cluster had while it was selected, and the files do not say.
        if self.selected.resource.set_spec().is_some_and(|set| !set.windows.is_empty()) {
            diff.notes.push("the uninstall waits while this cluster's windows are closed".into());
        }
        let delete_data = state.desired_apps.lock().get(&app.meta.name).copied();
        let predict = async {
            let (dry_run, _) = self.open(app, location).await?;
            // The files delete no standalone App, so such an App can only move.
            match delete_data.is_some() || app.member.is_none() {
                true => dry_run.uninstall_after_move(delete_data).await,
                false => dry_run.uninstall().await,
            }
        };
        match predict.await {
            Ok(result) => self.add_changes(result, &[], &mut diff),
            Err(failure) => diff.errors.push(failure.message),
        }
        diff
    }

    fn add_changes(&self, result: DryRunResult, manifests: &[Manifest], diff: &mut TargetDiff) {
        diff.notes.extend(result.notes);
        diff.errors.extend(result.failures.into_iter().map(|failure| failure.message));
        for Difference { key, effect, before, after, secrets, note } in result.differences {
            let rendered = manifests.iter().filter(|it| it.object["kind"] == *key.kind && it.object.name() == key.name);
            let text = text::between(&key, before, after, &text::Secrets::new(secrets, rendered));
            let mut texts = self.run.texts.lock();
            let shared = texts.get(text.as_str()).cloned().unwrap_or_else(|| text.into());
            texts.insert(shared.clone());
            diff.changes.push(Change { effect, key, diff: shared, note });
        }
    }
}
