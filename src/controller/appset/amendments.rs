//! Changes to the pins of kept revisions that make no new revision: spare pins, and the images that Apps report.

use std::{collections::HashSet, sync::Arc};

use super::AppSetReconciler;
use crate::api::Reason;
use crate::model::{Meta, StoredApp};
use crate::pipeline::image_report;
use crate::plan::ClusterKey;
use crate::plan::appset::{AppSetRevision, AppSetState, AppSummary, AppsByCluster, InputRef, Pins, Resolved};

impl AppSetReconciler {
    /// Applies `change` to the pins of each kept revision that `concerns` accepts, by its number and pins.
    pub(super) fn amend(
        &mut self,
        set: &Meta,
        state: &mut AppSetState,
        concerns: impl Fn(u32, &Pins) -> bool,
        change: impl Fn(&mut Pins),
    ) {
        for entry in &mut state.history.entries {
            let old = &self.revisions[&entry.secret];
            if concerns(entry.number, &old.pins) {
                let mut revision = AppSetRevision::clone(old);
                change(&mut revision.pins);
                (entry.source, entry.secret) = (revision.describe(), self.cache_revision(set, &state.seed, revision));
            }
        }
    }

    /// Tells each kept revision that has the files of an input where those are now. While no App `is_pinned`, the
    /// revisions move there at once.
    pub(super) fn note_contents(
        &mut self,
        set: &Meta,
        state: &mut AppSetState,
        inputs: &[(&InputRef, Option<Resolved>)],
        is_pinned: bool,
    ) {
        let found = || inputs.iter().filter_map(|(input, found)| Some((*input, found.as_ref()?)));
        let note = |pins: &mut Pins| {
            for (input, found) in found() {
                pins.note(input, found);
                if !is_pinned {
                    pins.take_spare(input);
                }
            }
        };
        self.amend(set, state, |_, pins| found().any(|(input, found)| pins.is_news(input, found)), note);
    }

    /// Gives the inputs of the Apps that cannot fetch their spare pins. `active` are the wanted and the good revision.
    ///
    /// Pins move no sooner, because rewriting every App for each commit to a shared repository would restart each soak.
    pub(super) fn take_spares(&mut self, set: &Meta, state: &mut AppSetState, active: &[u32], apps: &AppsByCluster) {
        let mut lost = Vec::<(Arc<InputRef>, String)>::new();
        for revision in active.iter().filter_map(|number| self.kept(state, *number)) {
            let failing = each(apps).filter(|(_, app)| cannot_fetch(app));
            let inputs = failing.filter_map(|(key, app)| self.summary_in(revision, key, app)).flat_map(|it| &it.inputs);
            let inputs = inputs.filter(|input| revision.pins.spare(input).is_some());
            lost.extend(inputs.filter_map(|input| Some((input.clone(), revision.pins.get(input)?.to_owned()))));
        }
        lost.sort();
        lost.dedup();
        // Revisions with the same files move together, or an App that both leave alone would change between them.
        let is_lost = |pins: &Pins, input: &InputRef, pin: &str| pins.get(input) == Some(pin);
        let take = |pins: &mut Pins| {
            for (input, pin) in &lost {
                if is_lost(pins, input, pin) {
                    pins.take_spare(input);
                }
            }
        };
        self.amend(set, state, |_, pins| lost.iter().any(|(input, pin)| is_lost(pins, input, pin)), take);
    }

    /// Pins the images that Apps have reported, in each `active` revision that gives the App as it is.
    pub(super) fn pin_images(&mut self, set: &Meta, state: &mut AppSetState, active: &[u32], apps: &AppsByCluster) {
        // A paused App keeps its last status, which may be about another revision.
        let waiting = each(apps).filter(|(_, app)| app.has_reason(Reason::Progressing));
        let reports = waiting.filter_map(|(key, app)| {
            Some((key, app, image_report::open(app.status.unpinned_images.as_ref()?, &app.meta, &self.hub.key)?))
        });
        let reports: Vec<_> = reports.collect();
        if reports.is_empty() {
            return;
        }
        let names: HashSet<_> = each(apps).map(|(_, app)| app.meta.name.as_str()).collect();
        for number in active {
            let Some(revision) = self.kept(state, *number) else { continue };
            let own = reports.iter().filter(|(key, app, _)| self.summary_in(revision, key, app).is_some());
            let own: Vec<_> = own.collect();
            let add = |pins: &mut Pins| {
                pins.images.retain_apps(|app| names.contains(app));
                own.iter().for_each(|(_, app, images)| pins.images.add(&app.meta.name, images));
            };
            self.amend(set, state, |kept, _| kept == *number && !own.is_empty(), add);
        }
    }

    fn kept(&self, state: &AppSetState, number: u32) -> Option<&AppSetRevision> {
        Some(&*self.revisions[&state.history.entry(number)?.secret])
    }

    /// What `app` depends on, if `revision` gives the App as it is.
    fn summary_in(&self, revision: &AppSetRevision, cluster: &ClusterKey, app: &StoredApp) -> Option<&AppSummary> {
        let summary = self.clusters.summary(revision.template.digest, cluster, &app.meta.name)?;
        (summary.digest(Some(&revision.pins)).ok()? == app.member.as_ref()?.digest).then_some(summary)
    }
}

fn each(apps: &AppsByCluster) -> impl Iterator<Item = (&ClusterKey, &StoredApp)> {
    apps.iter().flat_map(|(key, apps)| apps.iter().map(move |app| (key, &**app)))
}

/// Such an App is still ready if its target stores the revision.
fn cannot_fetch(app: &StoredApp) -> bool {
    app.status.fetch.as_ref().is_some_and(|fetch| fetch.error.is_some())
        && app.ready_reason().is_some_and(|reason| reason != Reason::Paused)
}
