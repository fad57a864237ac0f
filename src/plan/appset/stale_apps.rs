//! What an AppSet would lose: the Apps that none of its targets has, and those that ask to move or to prune.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::successors::{Succession, Successors};
use super::{counts::TargetState, observed::Observed, status, targets::TargetRow};
use crate::api::{PendingRemoval, Reason, Removal, keys};
use crate::model::{Kind, Location, Meta, StoredApp, deletion_token, hand_over_token};
use crate::plan::{
    ClusterKey, ClusterPresence, RemovalAction, RemovalInputs, RemovalLimiter, Removals, StaleReason, StaleTarget,
};
use crate::{plan::set_status::describe_definition_hold, util::Digest};

/// How much longer than its `syncPeriod` an App may take to find what its siblings have found, in milliseconds.
const SYNC_SLACK: i64 = 10_000;

/// An App that would be uninstalled, or that would lose much of what it has.
pub struct StaleApp {
    pub app: Arc<StoredApp>,
    pub reason: StaleReason,
    /// The move or prune that the App asks for. Such an App stays.
    pub request: Option<PendingRemoval>,
    /// For [`StaleReason::Blocked`], why the successor is not deployed.
    pub blocked_by: Option<String>,
    pub action: RemovalAction,
    /// Whether the App is kept until its cluster's window opens.
    pub waits_for_window: bool,
}

/// The stale Apps, each with the action that `removal.limit` allows.
pub struct StaleApps {
    pub apps: Vec<StaleApp>,
    pub rules: Removal,
    /// The token and the message of a held removal.
    pub held: Option<(String, String)>,
    /// What the AppSet of an instance asks its AppDefinition for.
    pub request: Option<PendingRemoval>,
    pub requeue_at: Option<i64>,
}

/// The writes to one App that carry out its action, in this order.
#[derive(Debug, PartialEq)]
pub struct RemovalWrites {
    pub set_noop_delete: bool,
    pub delete: bool,
    /// The approval comes after the deletion, so that it cannot be left on an App that is wanted again.
    pub approval: Option<String>,
}

impl StaleApp {
    fn new(app: &Arc<StoredApp>, reason: StaleReason) -> Self {
        Self {
            app: app.clone(),
            reason,
            request: None,
            blocked_by: None,
            action: RemovalAction::Keep,
            waits_for_window: false,
        }
    }

    fn succeeded_by(app: &Arc<StoredApp>, succession: Option<Succession>) -> Self {
        match succession {
            None => Self::new(app, StaleReason::Deselected),
            Some(Succession::Starting) => Self::new(app, StaleReason::Shared),
            Some(Succession::Stalled(why)) => Self { blocked_by: Some(why), ..Self::new(app, StaleReason::Blocked) },
            Some(Succession::Complete) => Self::new(app, StaleReason::Replaced),
        }
    }

    pub fn of_deleted_set(app: &Arc<StoredApp>, presence: ClusterPresence, successors: &Successors, now: i64) -> Self {
        match presence {
            ClusterPresence::Terminating => Self::new(app, StaleReason::NothingToUninstall),
            ClusterPresence::Gone => Self::new(app, StaleReason::ClusterMissing),
            // An App without the finalizer has never deployed.
            _ if is_uninstalling(app) || !app.meta.has_finalizer(keys::UNINSTALL_FINALIZER) => {
                Self::new(app, StaleReason::NamespaceDeleted)
            }
            ClusterPresence::Unknown | ClusterPresence::Unselected => {
                Self::succeeded_by(app, successors.find(app, now))
            }
        }
    }

    /// `None` if there is nothing to do, or the App shows that it has been done.
    pub fn writes(&self, set: &Meta) -> Option<RemovalWrites> {
        let meta = &self.app.meta;
        let token = match (self.action, &self.request) {
            (RemovalAction::Keep | RemovalAction::AwaitApproval, _) => return None,
            (RemovalAction::Uninstall, Some(request)) => Some(request.id.clone()),
            (RemovalAction::Orphan, Some(request)) => Some(request.orphan_token()),
            (RemovalAction::Uninstall, None) if self.reason == StaleReason::Replaced || meta.is_handed_over() => {
                Some(hand_over_token(&meta.uid))
            }
            (RemovalAction::Uninstall, None) => Some(deletion_token(&meta.uid)),
            (RemovalAction::Orphan, None) => None,
        };
        let writes = RemovalWrites {
            set_noop_delete: token.is_none() && !self.app.flags.noop_delete,
            delete: self.request.is_none() && meta.deleted.is_none(),
            approval: token.filter(|it| meta.approval() != Some(it) || (set.deletes_data() && !meta.deletes_data())),
        };
        (writes.set_noop_delete || writes.delete || writes.approval.is_some()).then_some(writes)
    }
}

impl StaleApps {
    pub(super) fn limit(
        mut apps: Vec<StaleApp>,
        set: &Meta,
        rules: Removal,
        limiter: &mut RemovalLimiter,
        removals: &mut Removals,
        inputs: &RemovalInputs,
    ) -> Self {
        apps.sort_by(|a, b| a.app.meta.name.cmp(&b.app.meta.name));
        let target = |StaleApp { app, reason, request, .. }: &StaleApp| {
            let part = request.as_ref().map(|request| format!("/{}", request.id)).unwrap_or_default();
            let id = stale_id(app) + &part;
            StaleTarget { id, cluster: format!("{:?}", app.address()), reason: *reason }
        };
        let decision = limiter.decide(&rules, removals, &apps.iter().map(target).collect::<Vec<_>>(), inputs);
        apps.iter_mut().zip(decision.actions).for_each(|(app, action)| app.action = action);
        let held = decision.token.zip(decision.hold);
        let held = held.map(|(token, hold)| (token.clone(), status::describe_hold(set, &rules, &apps, hold, &token)));
        let first = apps.iter().find_map(|app| app.request.as_ref().filter(|_| app.action == RemovalAction::Keep));
        let action = first.map_or("uninstall from targets that no longer match", |first| &first.action);
        let request = decision.request.map(|id| PendingRemoval { id, action: action.into() });
        let by_definition =
            |it: &PendingRemoval| Some((it.id.clone(), describe_definition_hold(Kind::AppSet, set, it)?));
        let held = held.or_else(|| request.as_ref().and_then(by_definition));
        Self { apps, rules, held, request, requeue_at: decision.due }
    }

    /// Whether an App waits for a successor. Nothing wakes the AppSet when another owner's App has deployed.
    pub fn awaits_successor(&self) -> bool {
        self.apps.iter().any(|app| app.reason == StaleReason::Shared)
    }
}

/// The App's [`StaleTarget::id`].
pub(super) fn stale_id(app: &StoredApp) -> String {
    Digest::of([&app.meta.uid]).short(12)
}

/// Says why each stale App of an AppSet is stale, and adds the Apps that ask to move or to prune.
pub(super) fn find(observed: &Observed, rows: &[TargetRow], now: i64) -> Vec<StaleApp> {
    let requests = rows.iter().filter_map(|row| row.app).filter_map(|app| {
        let request =
            app.status.pending_removal.clone().filter(|it| app.ready_condition().is_some() && !it.is_crd_change())?;
        (app.meta.deleted.is_none() && app.meta.is_controlled_by(&observed.set.meta))
            .then(|| StaleApp { request: Some(request), ..StaleApp::new(app, StaleReason::Deselected) })
    });
    let targets = WantedTargets::new(if observed.stale.is_empty() { &[] } else { rows });
    let stale = observed.stale.iter().map(|(app, presence)| classify(observed, &targets, app, *presence, now));
    stale.chain(requests).collect()
}

fn classify(
    observed: &Observed,
    targets: &WantedTargets,
    app: &Arc<StoredApp>,
    presence: ClusterPresence,
    now: i64,
) -> StaleApp {
    let key = ClusterKey::of(&app.meta.namespace, app.secret());
    let cluster = observed.clusters.get(&key);
    let namespaces = cluster.and_then(|cluster| cluster.namespaces.as_ref());
    let is_namespace_deleted = is_selected_by_label(app)
        && namespaces.zip(app.namespace_label()).is_some_and(|(listed, name)| listed.namespace(name).is_none());
    let reason = match (presence, targets.possible_new_name(&key, app)) {
        _ if app.spec.is_err() || app.meta.is_moving() => StaleReason::Unknown,
        (ClusterPresence::Terminating, _) => StaleReason::NothingToUninstall,
        _ if targets.have_all_locations_of(app) => StaleReason::NothingToUninstall,
        (ClusterPresence::Unknown, _) => StaleReason::Unknown,
        (ClusterPresence::Gone, _) if !cluster.is_some_and(|it| it.is_usable) => StaleReason::ClusterMissing,
        _ if cluster.is_some_and(|cluster| !cluster.is_certain()) => StaleReason::Unknown,
        // The App acted as a ServiceAccount of that namespace, whose rights have gone too.
        _ if is_uninstalling(app) && app.has_reason(Reason::Forbidden) && is_namespace_deleted => {
            StaleReason::NothingToUninstall
        }
        _ if is_uninstalling(app) => StaleReason::NamespaceDeleted,
        (_, Some(row)) if matches!(row.state, TargetState::Failed(_)) => {
            return StaleApp::succeeded_by(app, Some(Succession::of(row)));
        }
        (_, Some(_)) => StaleReason::Unknown,
        (_, None) => match targets.sharing_with(&key, app).or_else(|| observed.successors.find(app, now)) {
            None if is_namespace_deleted => StaleReason::NamespaceDeleted,
            succession => return StaleApp::succeeded_by(app, succession),
        },
    };
    StaleApp::new(app, reason)
}

/// A cluster and one of its namespaces. `None` stands for any namespace.
type ClusterNamespace<'a> = (&'a ClusterKey, Option<&'a str>);

/// The AppSet's own targets, indexed by how they may take over from a stale App.
#[derive(Default)]
struct WantedTargets<'a> {
    /// The locations that wanted Apps have recorded, by namespace.
    locations: HashMap<&'a str, Vec<&'a Location>>,
    namespaces: HashSet<ClusterNamespace<'a>>,
    /// The first target of each cluster that cannot have its App yet.
    without_app: HashMap<&'a ClusterKey, &'a TargetRow<'a>>,
    delayed: HashMap<ClusterNamespace<'a>, &'a TargetRow<'a>>,
}

impl<'a> WantedTargets<'a> {
    fn new(rows: &'a [TargetRow<'a>]) -> Self {
        let mut index = Self::default();
        for row in rows {
            let location = row.app.filter(|app| app.meta.deleted.is_none()).and_then(|app| app.locations.last());
            if let Some(location) = location.filter(|_| row.wanted.is_some()) {
                index.locations.entry(&location.namespace).or_default().push(location);
            }
            index.namespaces.insert((row.key, row.namespace));
            if row.app.is_none() && row.desired.is_none() {
                index.without_app.entry(row.key).or_insert(row);
            }
            if location.is_none() && is_on_its_way(row) {
                index.delayed.extend([((row.key, None), row), ((row.key, row.namespace), row)]);
            }
        }
        index
    }

    fn have_all_locations_of(&self, app: &StoredApp) -> bool {
        let is_taken = |own: &Location| self.locations.get(&*own.namespace).into_iter().flatten().any(|it| it.is(own));
        !app.locations.is_empty() && app.locations.iter().all(is_taken)
    }

    /// A target without an App that `app` may have been renamed to. A namespace that has lost its label is no rename.
    fn possible_new_name(&self, key: &ClusterKey, app: &StoredApp) -> Option<&'a TargetRow<'a>> {
        let is_deselected = is_selected_by_label(app) && !self.namespaces.contains(&(key, app.namespace_label()));
        self.without_app.get(key).copied().filter(|_| !is_deselected)
    }

    /// A target that has yet to record its objects. What `app` shares with it would be deleted, and then created again.
    fn sharing_with(&self, key: &ClusterKey, app: &StoredApp) -> Option<Succession> {
        app.locations.iter().find_map(|location| {
            let scope = location.external_objects.is_empty().then_some(location.namespace.as_str());
            self.delayed.get(&(key, scope)).map(|row| Succession::of(row))
        })
    }
}

/// Whether a target is deploying, or is kept from that by what may be a transient fault.
fn is_on_its_way(row: &TargetRow) -> bool {
    use Reason::*;
    match &row.state {
        TargetState::Progressing => row.app.is_some() || row.desired.is_some(),
        TargetState::Failed(failure) => {
            failure.is_outage() || matches!(failure.reason, HubError | FetchFailed | ApplyFailed | RecordFailed)
        }
        _ => false,
    }
}

fn is_selected_by_label(app: &StoredApp) -> bool {
    app.member.as_ref().is_some_and(|member| member.selected)
}

/// Whether the AppSet has deleted the App and told it to uninstall.
pub(super) fn is_uninstalling(app: &StoredApp) -> bool {
    app.meta.deleted.is_some() && app.meta.is_deletion_approved()
}

/// For how long more of `apps` may ask for the prune that those in `asking` ask for, in milliseconds.
///
/// Without a rollout, each App finds a new commit by itself. Judged one by one, the first few would pass the limit.
pub fn batch_window_of<'a>(
    apps: impl Iterator<Item = &'a Arc<StoredApp>>,
    asking: impl Iterator<Item = &'a Arc<StoredApp>>,
) -> i64 {
    let Some(first) = asking.min_by_key(|app| &app.meta.name) else { return 0 };
    let may_follow = |app: &&Arc<StoredApp>| match app.ready_reason() {
        None => true,
        Some(_) if app.status.pending_removal.is_some() => false,
        Some(Reason::Succeeded) => {
            app.status.sources != first.status.sources && app.member.as_ref().is_none_or(|it| it.revision.is_none())
        }
        Some(reason) => reason == Reason::Progressing,
    };
    let periods =
        apps.filter(may_follow).filter_map(|app| Some(app.spec.as_ref().ok()?.sync_period().as_millis() as i64));
    periods.max().map_or(0, |period| period.saturating_add(SYNC_SLACK))
}

/// The Apps that were deleted and are wanted, apart from those whose uninstall has begun and can finish.
pub(super) fn deleted_and_wanted<'a>(rows: &[TargetRow<'a>]) -> Vec<&'a Arc<StoredApp>> {
    // The Apps that depend on a wanted App will never go.
    let is_stuck = |app: &StoredApp| {
        app.ready_condition().is_some() && app.status.summary.condition(keys::AWAITING_DEPENDENTS_CONDITION).is_some()
    };
    let wanted = rows.iter().filter(|row| row.wanted.is_some()).filter_map(|row| row.app);
    let deleted = wanted.filter(|app| app.meta.deleted.is_some() && !app.flags.noop_delete);
    deleted.filter(|app| !is_uninstalling(app) || is_stuck(app)).collect()
}
