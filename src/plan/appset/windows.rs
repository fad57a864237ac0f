//! What an AppSet's windows hold back: the revisions that its rollout hands out, and its uninstalls.
//!
//! Each App checks the same windows again before it deploys. That is all that holds an App which follows its sources.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::rollout::{CurrentRevision, DesiredRevision, RolloutState, TargetHealth};
use super::{Mode, Observed, Report, StaleApp, counts::TargetState, targets::TargetRow};
use crate::api::{Reason, RemovalPolicy, keys};
use crate::model::{ReconcileState, StoredApp};
use crate::plan::windows::{Closed, Windows, Zones, is_sync_now};
use crate::plan::{ClusterKey, RemovalAction, StaleReason};
use crate::util::count;

/// What an AppSet stores about its windows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WindowState {
    /// The windows that each cluster had when it was last selected. The label that a `when` reads is often the very
    /// one whose removal deselects the cluster.
    clusters: BTreeMap<String, Zones>,
    /// What each request of `sync --now` has let through, by its token.
    requests: BTreeMap<String, Request>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    revision: Option<u32>,
    /// Whether the request was made of the AppSet, and not of one App.
    is_for_all: bool,
    /// The UIDs of the stale Apps.
    uninstalls: BTreeSet<String>,
}

impl WindowState {
    pub fn is_empty(&self) -> bool {
        self.clusters.is_empty() && self.requests.is_empty()
    }

    /// Finds the closed clusters, among those that are selected and those that have stale Apps.
    fn close(&mut self, observed: &Observed, now: i64) -> BTreeMap<ClusterKey, Closed> {
        let (earlier, mut closed) = (std::mem::take(&mut self.clusters), BTreeMap::new());
        if observed.spec.windows.is_empty() {
            return closed;
        }
        let kept = observed.apps.keys().filter_map(|key| earlier.get_key_value(&name(key)));
        self.clusters.extend(kept.map(|(name, zones)| (name.clone(), zones.clone())));

        let (windows, none, mut judged) = (Windows::new(&observed.spec.windows), Zones::new(), HashMap::new());
        let usable = observed.clusters.iter().filter(|(_, cluster)| cluster.is_usable);
        let selected = usable.map(|(key, cluster)| (key, &cluster.facts, &none));
        let deselected =
            observed.deselected.iter().map(|(key, facts)| (key, facts, earlier.get(&name(key)).unwrap_or(&none)));
        for (key, facts, known) in selected.chain(deselected) {
            let state = windows.as_ref().map_err(Clone::clone).and_then(|windows| {
                let zones = windows.zones(facts, &observed.set.meta.namespace, &observed.spec.instance, known)?;
                self.clusters.insert(name(key), zones.clone());
                Ok(judged.entry(zones).or_insert_with_key(|zones| windows.closed(zones, now)).clone())
            });
            let state = state.unwrap_or_else(|failure| Some(Closed::Unknown(failure.message)));
            closed.extend(state.map(|state| (key.clone(), state)));
        }
        closed
    }

    /// Ties each new request to what waits at that moment, so that it lets no later change through.
    fn record_requests(&mut self, observed: &Observed, now: i64) {
        let (set, revision) = (&observed.set, observed.revisions.wanted.number());
        // The request has the sources checked, and is meant for the revision that comes of that.
        if observed.revisions.inputs.resolving {
            return;
        }
        let of_set = set.sync.iter().filter(|_| set.sync != set.status.observed_sync).map(|token| (token, true));
        let of_apps = observed.apps.values().flatten().filter(|app| app.sync != set.sync);
        for (token, is_for_all) in of_set.chain(of_apps.filter_map(|app| Some((app.sync.as_ref()?, false)))) {
            if is_sync_now(token, now) && !self.requests.contains_key(token) {
                let stale = observed.stale.iter().filter(|(app, _)| is_for_all || app.sync.as_ref() == Some(token));
                let uninstalls = stale.map(|(app, _)| app.meta.uid.clone()).collect();
                self.requests.retain(|earlier, _| !is_for_all || is_sync_now(earlier, now));
                self.requests.insert(token.clone(), Request { revision, is_for_all, uninstalls });
            }
        }
        self.requests.retain(|token, request| {
            request.uninstalls.retain(|uid| observed.stale.iter().any(|(app, _)| app.meta.uid == *uid));
            is_sync_now(token, now)
                || !request.uninstalls.is_empty()
                || (revision.is_some() && request.revision == revision)
        });
    }
}

/// The windows of an AppSet at one reconcile.
pub struct SetWindows {
    closed: BTreeMap<ClusterKey, Closed>,
    /// The stale Apps, by UID, whose cluster has windows and does not answer. An uninstall would be carried out
    /// whenever that cluster returns, so it is closed to them.
    unreachable: BTreeMap<String, Closed>,
    requests: BTreeMap<String, Request>,
    wanted: Option<u32>,
}

impl SetWindows {
    /// Marks the closed targets among `rows`.
    pub(super) fn new(observed: &Observed, rows: &mut [TargetRow], state: &mut WindowState, now: i64) -> Self {
        state.record_requests(observed, now);
        let (closed, wanted) = (state.close(observed, now), observed.revisions.wanted.number());
        let is_unreachable = |app: &StoredApp| {
            matches!(TargetState::of(app), TargetState::Failed(failure) if failure.is_outage())
                && state.clusters.get(&name(&key_of(app))).is_some_and(|zones| zones.values().any(Option::is_some))
        };
        let unreachable = observed.stale.iter().filter(|(app, _)| is_unreachable(app));
        let until_it_answers = || Closed::Unknown("the cluster does not answer".into());
        let unreachable = unreachable.map(|(app, _)| (app.meta.uid.clone(), until_it_answers())).collect();
        let windows = Self { closed, unreachable, requests: state.requests.clone(), wanted };
        for row in rows {
            // An App that has deployed nothing is still to be installed.
            let Some(app) = row.app.filter(|app| !app.locations.is_empty()) else { continue };
            let goes_back = observed.revisions.mode != Mode::Newest
                && app.member.as_ref().is_some_and(|member| member.revision > wanted);
            row.rollout.is_closed = windows.closed.contains_key(row.key) && !(goes_back || windows.is_released(app));
            // An App that has yet to begin its revision reports the health of the earlier one.
            if is_held(app) && app.status.set_revision != app.member.as_ref().and_then(|member| member.revision) {
                row.updated = false;
                if row.rollout.health == TargetHealth::Failed {
                    row.rollout.health = TargetHealth::Progressing;
                }
            }
        }
        windows
    }

    /// Whether `sync --now` has let the wanted revision through for this App.
    pub fn is_released(&self, app: &StoredApp) -> bool {
        self.requests.iter().any(|(token, request)| {
            (request.is_for_all || app.sync.as_ref() == Some(token))
                && self.wanted.is_some()
                && request.revision == self.wanted
        })
    }

    /// Why the uninstall of a stale App may not begin.
    fn closed_to(&self, app: &StoredApp) -> Option<&Closed> {
        self.closed.get(&key_of(app)).or_else(|| self.unreachable.get(&app.meta.uid))
    }

    /// Keeps the stale Apps of closed clusters. What the removal limit has allowed stays allowed meanwhile.
    pub(super) fn hold_uninstalls(&self, observed: &Observed, stale: &mut [StaleApp]) {
        if observed.spec.removal.as_ref().is_some_and(|rules| rules.policy == Some(RemovalPolicy::Orphan)) {
            return;
        }
        for stale in stale.iter_mut().filter(|stale| stale.request.is_none()) {
            let app = &stale.app;
            let uninstalls = match stale.reason {
                StaleReason::Deselected => matches!(stale.action, RemovalAction::Keep | RemovalAction::Uninstall),
                StaleReason::NeverMatchedHere | StaleReason::Blocked => stale.action == RemovalAction::Uninstall,
                _ => false,
            };
            // A revision that has been let through, or is a rollback, takes along the removal of the variants it lacks.
            let lacks_variant =
                |variant: &String| !observed.revisions.wanted.template.content.variants.contains_key(variant);
            let goes_with_revision = app.member.as_ref().is_some_and(|member| lacks_variant(&member.variant))
                && (observed.revisions.mode != Mode::Newest || self.is_released(app));
            let is_released = self.requests.values().any(|request| request.uninstalls.contains(&app.meta.uid));
            let is_deployed = app.meta.deleted.is_none() && !app.locations.is_empty();
            if uninstalls && is_deployed && self.closed_to(app).is_some() && !(goes_with_revision || is_released) {
                (stale.action, stale.waits_for_window) = (RemovalAction::Keep, true);
            }
        }
    }

    /// When a window opens that an update or an uninstall may wait for. Otherwise an opening wakes nothing.
    pub(super) fn requeue_at(&self, rows: &[TargetRow], stale: &[StaleApp]) -> Option<i64> {
        let behind = rows.iter().filter(|row| row.rollout.is_closed && row.rollout.has != CurrentRevision::Wanted);
        let updates = behind.filter_map(|row| self.closed.get(row.key));
        updates.chain(self.uninstalls(stale).map(|(closed, _)| closed)).filter_map(Closed::recheck_at).min()
    }

    fn uninstalls<'a>(&'a self, stale: &'a [StaleApp]) -> impl Iterator<Item = (&'a Closed, &'a str)> {
        stale.iter().filter(|stale| stale.waits_for_window).filter_map(|StaleApp { app, .. }| {
            let cluster = app.meta.labels.get(keys::CLUSTER_LABEL).map_or("", String::as_str);
            Some((self.closed_to(app)?, cluster))
        })
    }

    /// Whether the window is what keeps this target from its update.
    fn holds(&self, row: &TargetRow, phase: &RolloutState) -> bool {
        let target = &row.rollout;
        let is_due = match phase {
            RolloutState::Progressing(stage) | RolloutState::Unverified(stage) => target.stage <= *stage,
            RolloutState::Soaking(stage, _) | RolloutState::Checking(stage) => target.stage <= *stage,
            RolloutState::AwaitingApproval(stage, _) => target.stage < *stage,
            RolloutState::Halted(..) | RolloutState::Lost(..) => false,
            RolloutState::Complete => self.wanted.is_some(),
        };
        let is_behind = target.is_closed
            && target.can_have_wanted
            && target.has != CurrentRevision::Wanted
            && row.desired != Some(DesiredRevision::Wanted);
        matches!(row.state, TargetState::Progressing | TargetState::Failed(_))
            && target.can_be_updated()
            && self.closed.contains_key(row.key)
            && ((is_due && is_behind) || row.app.is_some_and(|app| is_held(app)))
    }

    /// Adds what waits for a window to `report`. The reason is `WindowClosed` only once nothing else is under way.
    pub(super) fn report(&self, observed: &Observed, decision: &super::Decision, report: &mut Report) {
        let (status, stale) = (&mut report.status, &decision.stale.apps);
        status.warnings.extend(self.describe_unknown(observed));
        let (held, others): (Vec<_>, Vec<_>) = decision.rows.iter().partition(|row| self.holds(row, &decision.phase));
        let mut waiting = Vec::from_iter(self.uninstalls(stale));
        let uninstalls = waiting.len();
        waiting.extend(held.iter().map(|row| (&self.closed[row.key], row.cluster.name())));
        let Some(&(first, cluster)) = waiting.iter().min() else { return };

        (status.closed, status.next_window) = (Some(waiting.len() as u32), first.opens_at());
        status.pending += uninstalls as u32;
        for row in &held {
            let stage = status.stages.iter_mut().find(|stage| stage.name == observed.rules.name(row.rollout.stage));
            stage.into_iter().for_each(|stage| *stage.closed.get_or_insert_default() += 1);
        }

        let is_updating = |row: &&TargetRow| {
            let is_deploying = matches!(row.rollout.health, TargetHealth::Progressing | TargetHealth::Pending);
            row.state == TargetState::Progressing && (is_deploying || row.desired == Some(DesiredRevision::Wanted))
        };
        let is_going = |stale: &StaleApp| !stale.waits_for_window && stale.reason != StaleReason::Unknown;
        let is_busy = observed.revisions.inputs.resolving
            || matches!(decision.phase, RolloutState::Soaking(..) | RolloutState::Checking(_))
            || others.iter().any(is_updating)
            || stale.iter().any(is_going);
        let counts = [(held.len(), "update"), (uninstalls, "uninstall")];
        let what =
            Vec::from_iter(counts.iter().filter(|(count, _)| *count > 0).map(|&(number, what)| count(number, what)));
        let wait = if held.len() + uninstalls == 1 { "waits" } else { "wait" };
        if let ReconcileState::Ready(message) | ReconcileState::Working(Reason::Progressing, message) = &report.state {
            let message =
                format!("{message}; {} {wait} for a window; on cluster {cluster}, {first}", what.join(" and "));
            report.state =
                ReconcileState::Working(if is_busy { Reason::Progressing } else { Reason::WindowClosed }, message);
        }
    }

    /// The clusters that a mistake keeps closed, whether or not anything waits there yet.
    fn describe_unknown(&self, observed: &Observed) -> Option<String> {
        let answers = |key: &ClusterKey| observed.clusters.get(key).filter(|cluster| cluster.reachable == Ok(true));
        let unknown = self.closed.iter().filter_map(|(key, closed)| match closed {
            Closed::Unknown(cause) => Some((answers(key)?.facts.name(), cause)),
            _ => None,
        });
        let unknown = Vec::from_iter(unknown);
        let ((cluster, cause), count) = (unknown.first()?, unknown.len());
        Some(format!("{count} clusters stay closed because their windows are not known, such as {cluster}: {cause}"))
    }
}

/// A cluster's name in [`WindowState`].
fn name(key: &ClusterKey) -> String {
    format!("{}:{}", key.secret, key.key)
}

fn key_of(app: &StoredApp) -> ClusterKey {
    ClusterKey::of(&app.meta.namespace, app.secret())
}

/// Whether the App says that it holds a change back, and has not been asked to sync since.
fn is_held(app: &StoredApp) -> bool {
    app.ready_condition().is_some()
        && app.sync == app.status.observed_sync
        && app.status.summary.condition(keys::WINDOW_CLOSED_CONDITION).is_some()
}
