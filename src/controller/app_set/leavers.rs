//! The Apps of an AppSet that none of its targets has: what is known of each, and how it counts. No I/O.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{
    fleet::Fleet,
    members::standing,
    survey::{Existing, Row, Survey},
};
use crate::{
    api::{Reason, Removal, TargetFailure, keys},
    controller::{
        app::{AWAITING_DEPENDENTS, Place},
        cache::{Meta, StoredApp},
        hub::{Hub, Kind},
        selection::Whereabouts,
        sets,
    },
    digest::Digest,
    fanout::{
        ClusterKey, HUB_CLUSTER, Standing, Tally,
        removal::{Fate, Knowledge},
        rollout::Give,
    },
};

pub(super) type Leaver<'a> = (&'a Arc<StoredApp>, Knowledge);

/// The Apps of `set` that `survey` does not keep. `gives` is what its rows are given now.
pub(super) fn find<'a>(
    hub: &Hub,
    set: &Meta,
    fleet: &Fleet,
    existing: &'a Existing,
    survey: &Survey,
    gives: &[Option<Give>],
) -> Vec<Leaver<'a>> {
    let all = existing.iter().flat_map(|(key, apps)| apps.iter().map(move |app| (key, app)));
    let leaving: Vec<_> = all
        .filter(|(_, app)| app.meta.is_controlled_by(set) && !survey.kept.contains(app.meta.name.as_str()))
        .collect();
    let mut heirs: HashMap<_, Vec<&Place>> = HashMap::new();
    let staying =
        survey.rows.iter().filter(|row| !leaving.is_empty() && row.wanted.is_some()).filter_map(|row| row.app);
    for place in staying.filter(|app| app.meta.deleted.is_none()).filter_map(|app| app.places.last()) {
        heirs.entry((&place.namespace, &place.slot)).or_default().push(place);
    }
    let has_heir =
        |place: &Place| heirs.get(&(&place.namespace, &place.slot)).into_iter().flatten().any(|other| other.is(place));

    // A target that cannot have its App yet may be what a leaver has been renamed to.
    let unserved = survey.rows.iter().zip(gives).filter(|(row, give)| row.app.is_none() && give.is_none());
    let unserved: HashSet<_> = unserved.map(|(row, _)| row.key).collect();
    let places: HashSet<_> =
        survey.rows.iter().filter(|row| unserved.contains(row.key)).map(|row| (row.key, row.namespace)).collect();
    let awaits_successor = |key: &ClusterKey, app: &StoredApp| {
        let is_deselected = app.member.as_ref().is_some_and(|member| member.selected)
            && !places.contains(&(key, namespace(app).map(String::as_str)));
        unserved.contains(key) && !is_deselected
    };

    // What a leaver shares with such a target would be deleted, and then made again.
    let delayed = survey.rows.iter().zip(gives).filter(|(row, give)| !leaving.is_empty() && is_delayed(row, **give));
    let delayed: HashSet<_> = delayed.flat_map(|(row, _)| [(row.key, None), (row.key, row.namespace)]).collect();
    let may_share = |key: &ClusterKey, app: &StoredApp| {
        let scope = |place: &Place| place.outside.is_empty().then(|| place.namespace.clone());
        app.meta.deleted.is_none() && app.places.iter().any(|place| delayed.contains(&(key, scope(place).as_deref())))
    };

    let judge = |key: &ClusterKey, app: &StoredApp| {
        let is_selected = fleet.sites.contains_key(key);
        match whereabouts(hub, fleet, app) {
            _ if app.spec.is_err() || app.meta.is_moving() => Knowledge::Unknown,
            Whereabouts::Dying => Knowledge::Released,
            _ if !app.places.is_empty() && app.places.iter().all(has_heir) => Knowledge::Released,
            Whereabouts::Unknown => Knowledge::Unknown,
            Whereabouts::Gone if !is_selected => Knowledge::Gone,
            _ if is_selected && (!survey.certain.contains(key) || awaits_successor(key, app)) => Knowledge::Unknown,
            _ if !is_selected && fleet.selection.clusters.contains_key(key) => Knowledge::Unknown,
            _ if may_share(key, app) => Knowledge::Shared,
            _ if !has_vanished(fleet, key, app) => Knowledge::Unwanted,
            // It acted as an account of that namespace, whose rights have gone too.
            _ if app.meta.deleted.is_some() && app.has_reason(Reason::Forbidden) => Knowledge::Released,
            _ => Knowledge::Vanished,
        }
    };
    let mut leavers: Vec<_> = leaving.into_iter().map(|(key, app)| (app, judge(key, app))).collect();
    leavers.sort_by_key(|(app, _)| &app.meta.name);
    leavers
}

/// Whether a target is on its way to noting its place, or is kept from that by what may be a passing fault.
fn is_delayed(row: &Row, give: Option<Give>) -> bool {
    use Reason::*;
    let passing = [ClusterUnreachable, Unauthorized, HubError, FetchFailed, ApplyFailed, RecordFailed];
    let has_place = row.app.is_some_and(|app| app.meta.deleted.is_none() && !app.places.is_empty());
    !has_place
        && match &row.standing {
            Standing::Progressing => row.app.is_some() || give.is_some(),
            Standing::Failed(reason, _) => passing.iter().any(|passing| passing.to_string() == *reason),
            _ => false,
        }
}

/// Apps that were deleted and are wanted after all, and whose uninstall waits for dependents that will never go.
pub(super) fn stuck<'a>(survey: &Survey<'a>) -> impl Iterator<Item = (&'a Arc<StoredApp>, Fate)> {
    let waits =
        |app: &&Arc<StoredApp>| app.verdict().is_some_and(|ready| ready.message.starts_with(AWAITING_DEPENDENTS));
    let wanted = survey.rows.iter().filter(|row| row.wanted.is_some()).filter_map(|row| row.app);
    wanted.filter(|app| app.meta.deleted.is_some()).filter(waits).map(|app| (app, Fate::Forget))
}

/// Every App of an AppSet that is being deleted.
pub(super) fn all<'a>(hub: &Hub, set: &Meta, fleet: &Fleet, existing: &'a Existing) -> Vec<Leaver<'a>> {
    let knowledge = |app: &StoredApp| match whereabouts(hub, fleet, app) {
        Whereabouts::Dying => Knowledge::Released,
        Whereabouts::Gone => Knowledge::Gone,
        Whereabouts::Unknown | Whereabouts::Unselected => Knowledge::Unknown,
    };
    let mut leavers: Vec<_> = existing
        .values()
        .flatten()
        .filter(|app| app.meta.is_controlled_by(set))
        .map(|app| (app, knowledge(app)))
        .collect();
    leavers.sort_by_key(|(app, _)| &app.meta.name);
    leavers
}

fn whereabouts(hub: &Hub, fleet: &Fleet, app: &StoredApp) -> Whereabouts {
    fleet.selection.whereabouts(hub, app.secret(), app.cluster_object().map(|(_, name)| name))
}

fn namespace(app: &StoredApp) -> Option<&String> {
    app.meta.labels.get(keys::NAMESPACE_LABEL)
}

fn has_vanished(fleet: &Fleet, key: &ClusterKey, app: &StoredApp) -> bool {
    let seen = fleet.sites.get(key).and_then(|site| site.seen.as_ref());
    app.member.as_ref().is_some_and(|member| member.selected)
        && seen.zip(namespace(app)).is_some_and(|(seen, name)| seen.namespace(name).is_none())
}

/// The leavers as the guard takes them. One that is already being uninstalled is past its say.
pub(super) fn for_guard(leavers: &[Leaver]) -> Vec<(String, Knowledge)> {
    let entry = |(app, knowledge): &Leaver| {
        let is_past = app.meta.deleted.is_some() && matches!(knowledge, Knowledge::Unwanted | Knowledge::Suspect);
        (Digest::of([&app.meta.uid]).short(12), if is_past { Knowledge::Vanished } else { *knowledge })
    };
    leavers.iter().map(entry).collect()
}

fn place(app: &StoredApp) -> TargetFailure {
    let cluster = app.cluster_object().map(|(_, name)| name).or(app.secret().map(|secret| secret.name.as_str()));
    TargetFailure {
        cluster: cluster.unwrap_or(HUB_CLUSTER).into(),
        namespace: namespace(app).cloned(),
        app: Some(app.meta.name.clone()),
        ..TargetFailure::default()
    }
}

/// Adds the leavers to `tally`.
pub(super) fn count(tally: &mut Tally, rules: &Removal, leavers: &[Leaver], fates: &[Fate]) {
    for ((app, knowledge), fate) in leavers.iter().zip(fates) {
        match (knowledge, fate) {
            (_, Fate::Held) => {}
            (_, Fate::Forget) => tally.leaving(Standing::Progressing, || place(app)),
            _ if app.meta.deleted.is_some() => tally.leaving(standing(app).0, || place(app)),
            (Knowledge::Gone, Fate::Keep) => {
                let message = sets::describe_gone(rules, app.cluster_object().is_some());
                tally.target(Standing::Failed(Reason::ReferenceNotFound.to_string(), message), false, || place(app));
            }
            (Knowledge::Unknown, Fate::Keep) => {}
            _ => tally.leaving(Standing::Progressing, || place(app)),
        }
    }
}

/// What a held removal would take, and how to let it.
pub(super) fn describe_hold(set: &Meta, rules: &Removal, leavers: &[Leaver], fates: &[Fate], token: &str) -> String {
    let name = |app: &StoredApp| {
        let TargetFailure { cluster, namespace, .. } = place(app);
        let variant =
            app.member.as_ref().filter(|member| member.release.is_some()).map(|member| member.variant.clone());
        [Some(cluster), namespace, variant].into_iter().flatten().collect::<Vec<_>>().join("/")
    };
    let held = leavers.iter().zip(fates).filter(|(_, fate)| **fate == Fate::Held);
    let clusters = held.clone().map(|((app, _), _)| place(app).cluster).collect::<HashSet<_>>().len();
    let held: Vec<_> = held.map(|((app, knowledge), _)| (name(app), *knowledge)).collect();
    sets::describe_hold(
        Kind::AppSet,
        set,
        rules,
        &held,
        &format!("targets would be uninstalled from {clusters} clusters"),
        token,
    )
}
