//! Tables of what the AppSet `web` decides about its Apps on the cluster `eu`.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::counts::{TargetCounts, TargetState};
use super::rollout::DesiredRevision;
use super::*;
use crate::api::{AppSetStatus, Reason, TargetFailure, keys};
use crate::error::Failure;
use crate::model::{
    Cached, ClusterPhase, Kind, Meta, ReconcileState, Store, StoredApp, StoredAppSet, deletion_token, hand_over_token,
    summarize,
};
use crate::plan::ClusterPresence::{self, Gone, Terminating, Unselected};
use crate::plan::StaleReason::{self, *};
use crate::plan::{Cluster, ClusterKey, RemovalAction::*};

const MINUTE: i64 = 60_000;
const NOW: i64 = 1000 * MINUTE;

fn minutes_ago(minutes: i64) -> Option<Timestamp> {
    Timestamp::from_millisecond(NOW - minutes * MINUTE).ok()
}

fn app(namespace: &str) -> StoredApp {
    let mut app = StoredApp::of(&json!({
        "metadata": {"name": namespace, "uid": namespace, "labels": {keys::NAMESPACE_LABEL: namespace}},
        "spec": {"cluster": {"kubeconfigSecretRef": {"name": "eu"}}, "fetch": []},
    }));
    app.locations = serde_json::from_value(json!([{"cluster": {"server": "eu"}, "namespace": namespace}])).unwrap();
    app
}

fn with_external_object(app: &mut StoredApp) {
    let role = json!([{"kind": "ClusterRole", "apiVersion": "v1", "name": "shared"}]);
    app.locations[0].external_objects = serde_json::from_value(role).unwrap();
}

fn uninstall(app: &mut StoredApp) {
    app.meta.deleted = minutes_ago(0);
    app.meta.annotations.insert(keys::APPROVE_ANNOTATION.into(), deletion_token(&app.meta.uid));
}

fn fail(app: &mut StoredApp, reason: Reason) {
    let state = ReconcileState::Failed(Failure::new(reason, "why"));
    app.status.summary = summarize(&app.status.summary, 0, &state, &[]);
}

/// The AppSet wants the namespace `new`, which has no App yet, and `stale` is its only App.
fn observed(spec: Value, stale: StoredApp, presence: ClusterPresence) -> Observed {
    let mut base = json!({"namespaces": {"names": ["new"]}, "template": {"spec": {"fetch": []}}});
    json_patch::merge(&mut base, &spec);
    let set = Arc::new(StoredAppSet::of(&json!({"spec": base})));
    let (spec, stale, key) =
        (set.spec.clone().unwrap(), Arc::new(stale), ClusterKey { secret: "eu".into(), key: String::new() });
    let template = Arc::new(PreparedTemplate::from(SetTemplate::new(&spec, Vec::new()).unwrap()));
    let facts = Cluster { secret: stale.secret().cloned(), ..Cluster::default() };
    let keys = target_keys(&Set::new(&set.meta, &spec), &template.content, &facts, None, 9).unwrap();
    let wanted =
        Some(Ok(Arc::new(Set::new(&set.meta, &spec).expand(&template.content, &facts, keys, Default::default()))));
    let (phase, reachable, freshness, good) = (ClusterPhase::Running, Ok(true), Freshness::Current, wanted.clone());
    let namespaces = Some(NamespaceSnapshot::default());
    let cluster = ObservedCluster { facts, phase, reachable, is_usable: true, namespaces, freshness, wanted, good };
    let revision = Arc::new(AppSetRevision { template: template.clone(), pins: Pins::default() });
    let wanted = ActiveRevision::new(&template, spec.rollout.as_ref().map(|_| (1, revision)), 0);
    let (state, input_errors, cluster_api, unconfirmed, successors, inputs, is_arriving) = Default::default();
    Observed {
        rules: Rules::new(spec.rollout.as_ref()).unwrap(),
        revisions: ActiveRevisions { wanted, mode: Mode::Newest, good: None, recorded: None, inputs },
        clusters: [(key.clone(), cluster)].into(),
        apps: [(key, vec![stale.clone()])].into(),
        stale: vec![(stale, presence)],
        set,
        spec,
        state,
        input_errors,
        emptied_inputs: Default::default(),
        deselected: Default::default(),
        cluster_api,
        unconfirmed,
        successors,
        is_arriving,
    }
}

fn decide_once(observed: &Observed) -> Decision<'_> {
    decide(observed, &mut Memory::new(&observed.set), NOW)
}

#[test]
fn a_stale_app_is_deselected_only_if_nothing_else_explains_it() {
    type Case = (fn(&mut StoredApp), ClusterPresence, fn(&mut ObservedCluster), StaleReason);
    let by_label: fn(&mut StoredApp) = |app| app.member.get_or_insert_default().selected = true;
    let cases: [Case; 11] = [
        (|_| (), Unselected, |_| (), Deselected),
        (|_| (), Terminating, |_| (), NothingToUninstall),
        (|_| (), ClusterPresence::Unknown, |_| (), Unknown),
        (|_| (), Gone, |cluster| cluster.is_usable = false, ClusterMissing),
        (|_| (), Unselected, |cluster| cluster.freshness = Freshness::Listing, Unknown),
        (|_| (), Unselected, |cluster| cluster.good = None, Unknown),
        // The new target has no App while its cluster is connecting, and may be the stale App's new name.
        (|_| (), Unselected, |cluster| cluster.reachable = Ok(false), Unknown),
        (|app| drop(app.meta.annotations.insert(keys::MOVING_ANNOTATION.into(), "".into())), Gone, |_| (), Unknown),
        (uninstall, Unselected, |_| (), NamespaceDeleted),
        (by_label, Unselected, |_| (), NamespaceDeleted),
        (with_external_object, Unselected, |_| (), Shared),
    ];
    for (index, (edit_app, presence, edit_cluster, expected)) in cases.into_iter().enumerate() {
        let mut stale = app("old");
        edit_app(&mut stale);
        let mut observed = observed(json!({}), stale, presence);
        observed.clusters.values_mut().for_each(edit_cluster);
        assert_eq!(decide_once(&observed).stale.apps[0].reason, expected, "case {index}");
    }
}

#[test]
fn a_removal_waits_for_the_rollout_of_what_may_replace_it() {
    let (failing, gated) =
        (json!({"a": "${{ cluster.labels.typo }}"}), json!({"stages": [{"name": "a", "approval": true}]}));
    let excluded = json!({"exclude": ["new"]});
    for (spec, desired, action, reason) in [
        (json!({}), Some(DesiredRevision::Wanted), Keep, "Progressing"),
        (json!({"rollout": gated}), None, Keep, "AwaitingApproval"),
        (json!({"values": failing}), None, AwaitApproval, "TargetsFailed"),
        (json!({"namespaces": excluded, "removal": {"after": "0s"}}), None, Uninstall, "Progressing"),
        (json!({"namespaces": excluded, "removal": {"after": "1s"}}), None, Keep, "Progressing"),
        (json!({"namespaces": excluded, "removal": {"limit": 0}}), None, AwaitApproval, "RemovalHeld"),
    ] {
        let observed = observed(spec.clone(), app("old"), Unselected);
        let decision = decide_once(&observed);
        let status = Report::of_decision(&observed, &decision).status(&AppSetStatus::default(), 0);
        let found = (decision.rows.first().and_then(|row| row.desired), decision.stale.apps[0].action);
        assert_eq!((found, status.summary.conditions[0].reason.as_str()), ((desired, action), reason), "{spec}");
    }
}

/// Windows that are open, or closed, at [`NOW`].
fn windows(is_open: bool, when: &str) -> Value {
    let schedule = if is_open { "0 16 * * *" } else { "0 20 * * *" };
    json!([{"kind": "Allow", "schedule": schedule, "duration": "2h", "when": when}])
}

#[test]
fn an_uninstall_begins_only_while_a_cluster_with_windows_is_open_and_answers() {
    for (windows, answers, action, words) in [
        (windows(true, "true"), true, Uninstall, ""),
        (windows(false, "true"), true, Keep, "the next opens at 1970-01-01T20:00:00Z"),
        (windows(true, "true"), false, Keep, "the cluster does not answer"),
        (windows(false, "false"), false, Uninstall, ""),
    ] {
        let mut stale = app("old");
        if !answers {
            fail(&mut stale, Reason::ClusterUnreachable);
        }
        let spec = json!({"namespaces": {"exclude": ["new"]}, "removal": {"after": "0s"}, "windows": windows});
        let observed = observed(spec, stale, Unselected);
        let decision = decide_once(&observed);
        let status = Report::of_decision(&observed, &decision).status(&AppSetStatus::default(), 0);
        assert_eq!(decision.stale.apps[0].action, action, "{windows} {answers}");
        assert!(status.summary.conditions[0].message.contains(words), "{status:?}");
    }
}

#[test]
fn a_closed_target_that_has_missed_the_good_revision_is_rolled_back_and_not_forward() {
    for (has, desired, closed) in [(2, Some(DesiredRevision::Wanted), None), (0, None, Some(1))] {
        let spec = json!({"rollout": {"maxFailures": 0}, "windows": windows(false, "true")});
        let mut observed = observed(spec, app("old"), Unselected);
        let mut deployed = app("new");
        deployed.meta.name = decide_once(&observed).rows[0].name.into();
        deployed.member.get_or_insert_default().revision = Some(has);
        *observed.apps.values_mut().next().unwrap() = vec![Arc::new(deployed)];
        (observed.stale, observed.revisions.mode, observed.state.history.good) = (Vec::new(), Mode::Pinned, Some(3));
        let decision = decide_once(&observed);
        let found = (decision.rows[0].desired, Report::of_decision(&observed, &decision).status.closed);
        assert_eq!(found, (desired, closed), "from revision {has} to 1");
    }
}

#[test]
fn a_deleted_app_set_uninstalls_unless_a_cluster_has_gone() {
    let mut deployed = app("old");
    deployed.meta.finalizers.push(keys::UNINSTALL_FINALIZER.into());
    let deployed = Arc::new(deployed);
    let cases = [(ClusterPresence::Unknown, Deselected), (Gone, ClusterMissing), (Terminating, NothingToUninstall)];
    for (presence, reason) in cases {
        let stale = StaleApp::of_deleted_set(&deployed, presence, &Successors::default(), NOW);
        assert_eq!(stale.reason, reason);
    }
}

#[test]
fn only_an_uninstall_gives_an_app_a_token() {
    for (reason, action, expected) in [
        (Deselected, AwaitApproval, None),
        (Deselected, Uninstall, Some((false, Some(deletion_token("old"))))),
        (Replaced, Uninstall, Some((false, Some(hand_over_token("old"))))),
        (ClusterMissing, Orphan, Some((true, None))),
    ] {
        let stale = StaleApp {
            app: app("old").into(),
            reason,
            request: None,
            blocked_by: None,
            action,
            waits_for_window: false,
        };
        assert_eq!(stale.writes(&Meta::default()).map(|it| (it.set_noop_delete, it.approval)), expected, "{reason:?}");
    }
}

#[test]
fn another_owners_app_is_a_successor_only_for_a_while() {
    type Case = (Option<i64>, i64, &'static str, fn(&mut StoredApp, &mut StoredApp), Option<Succession>);
    let stalled = |why: &str| Some(Succession::Stalled(format!("App other: {why}")));
    // How many minutes ago the owner was deleted and the other App was created, and the other App's namespace.
    let cases: &[Case] = &[
        (Some(0), 10, "a", |_, _| (), Some(Succession::Starting)),
        (Some(0), 11, "a", |_, _| (), stalled("it has not deployed in ten minutes")),
        (Some(5), 65, "a", |_, other| fail(other, Reason::FetchFailed), stalled("why")),
        (Some(5), 66, "a", |_, other| fail(other, Reason::FetchFailed), None),
        (None, 10, "a", |_, _| (), Some(Succession::Starting)),
        (None, 11, "a", |_, _| (), None),
        (None, 0, "a", |_, other| fail(other, Reason::FetchFailed), None),
        (None, 99, "a", |_, other| other.status.objects_digest = Some("same".into()), Some(Succession::Complete)),
        (Some(0), 0, "a", |_, other| other.status.objects_digest = Some("different".into()), None),
        (Some(0), 0, "b", |_, _| (), None),
        (Some(0), 0, "b", |stale, _| with_external_object(stale), Some(Succession::Starting)),
        (None, 0, "b", |stale, _| with_external_object(stale), None),
    ];
    for (index, (deleted, created, namespace, edit, expected)) in cases.iter().enumerate() {
        let (mut stale, mut other) = (app("a"), app(namespace));
        (stale.meta.deleted, stale.status.objects_digest) = (deleted.and_then(minutes_ago), Some("same".into()));
        (other.meta.name, other.meta.uid, other.meta.created) = ("other".into(), "other".into(), minutes_ago(*created));
        edit(&mut stale, &mut other);
        let (apps, sets) = (Store::of(Kind::App, &[]), Store::of(Kind::AppSet, &[]));
        apps.set("", "other", Some(other.into()));
        let successors = Successors::new(&stale.meta, (&apps, &sets), &HashMap::new(), |_| true);
        assert_eq!(successors.find(&stale, NOW), *expected, "case {index}");
    }
}

#[test]
fn the_cause_of_a_rollback_is_filtered_if_an_earlier_release_has_stored_it() {
    let mut observed = observed(json!({"rollout": {}}), app("old"), Unselected);
    let message = |observed: &Observed| format!("{:?}", Report::of_decision(observed, &decide_once(observed)).state);
    let cause = "Invalid value: aHVudGVyMg";
    let entry =
        json!({"number": 2, "secret": "", "source": "", "time": 0, "since": 0, "outcome": "Failed", "cause": cause});
    observed.state = serde_json::from_value(json!({"history": {"entries": [entry]}})).unwrap();
    observed.revisions.mode = Mode::RolledBack(2);
    assert!(message(&observed).contains("Invalid value: ***"), "{}", message(&observed));
    observed.state.history.conclude(2, crate::api::Outcome::Failed, "cluster eu: refused".into());
    assert!(message(&observed).contains("cluster eu: refused"));
}

#[test]
fn failures_are_bounded_and_not_hidden_by_unreachable_clusters() {
    let mut counts = TargetCounts::default();
    let mut add = |state, cluster: &str| {
        counts.add_target(&state, || TargetFailure { cluster: cluster.into(), ..Default::default() })
    };
    (0..10_000)
        .for_each(|_| add(TargetState::Failed(Failure::new(Reason::ClusterUnreachable, "x".repeat(9000))), "down"));
    add(TargetState::Failed(Failure::new(Reason::ApplyFailed, "refused")), "bad");
    add(TargetState::Ready, "good");
    let failure = counts.first_failure(&counts.describe()).unwrap();
    assert_eq!(failure.message, "1 of 10002 targets are ready, 1 failed, 10000 unreachable; cluster bad: refused");
    assert!(serde_json::to_string(&counts.status).unwrap().len() < 8 << 10);
}

#[test]
fn status_stays_under_16_kib_at_10_000_targets() {
    let mut observed = observed(json!({"rollout": {}}), app("old"), Unselected);
    observed.clusters.values_mut().for_each(|cluster| cluster.facts.secret.as_mut().unwrap().name = "c".repeat(253));
    let (mut decision, name) = (decide_once(&observed), "n".repeat(63));
    let state = TargetState::Failed(Failure::new(Reason::ApplyFailed, "\"é".repeat(5000)));
    let first = || observed.target_table().rows.remove(0);
    let row = |_| targets::TargetRow { namespace: Some(&name), state: state.clone(), ..first() };
    decision.rows = (0..10_000).map(row).collect();
    (0..21).for_each(|_| decision.state.history.push(String::new(), "s".repeat(160), 0));
    (decision.phase, decision.stale.held) =
        (rollout::RolloutState::Halted(0, 10_000), Some(("token".into(), "h".repeat(1500))));
    let status = Report::of_decision(&observed, &decision).status(&AppSetStatus::default(), 1);
    assert_eq!((status.failed, status.history.len()), (10_000, 21));
    assert!(!status.failures.is_empty() && serde_json::to_vec(&status).unwrap().len() < 16 << 10);
}

#[test]
fn one_approval_covers_one_change_of_crds_on_every_target_until_the_revision_ends() {
    let mut observed = observed(json!({}), app("old"), Unselected);
    let (key, cluster) = observed.clusters.first_key_value().unwrap();
    let (key, name) = (key.clone(), cluster.wanted.clone().unwrap().unwrap().targets.keys().next().unwrap().clone());
    observed.stale.clear();
    // Lets the only target ask for `id` at `commit`, and returns the token that waits and the Apps that are released.
    let ask = |observed: &mut Observed, id: &str, commit: &str, approval: &str| {
        let mut asking = app("new");
        let state = ReconcileState::Working(Reason::RemovalHeld, String::new());
        asking.status.summary = summarize(&asking.status.summary, 0, &state, &[]);
        asking.status.pending_removal = Some(crate::api::PendingRemoval { id: id.into(), action: "drop".into() });
        (asking.meta.name, asking.meta.controller) = (name.clone(), Some(Box::default()));
        let revision = json!([{"number": 1, "source": commit, "time": "2026-01-01T00:00:00Z", "outcome": "Pending"}]);
        asking.status.history = serde_json::from_value(revision).unwrap();
        // The App follows commits that bring the same files.
        asking.status.sources = vec![format!("{commit} {id} {approval}")];
        observed.apps.insert(key.clone(), vec![Arc::new(asking)]);
        let annotations = &mut Arc::get_mut(&mut observed.set).unwrap().meta.annotations;
        annotations.insert(keys::APPROVE_ANNOTATION.into(), approval.into());
        let Decision { state, crds, stale, .. } = decide_once(observed);
        assert!(stale.apps.is_empty(), "the removal limit must not decide on it");
        let outcome = (crds.held.map(|(token, _)| token), crds.approved.len());
        observed.state = state;
        outcome
    };
    let (Some(token), 0) = ask(&mut observed, "crd-a-1", "c1", "") else { panic!("one target is not held") };
    assert!(ask(&mut observed, "crd-b-1", "c1", &token).0.is_some());
    assert_eq!(ask(&mut observed, "crd-a-1", "c1", &token), (None, 1));
    assert_eq!(ask(&mut observed, "crd-a-2", "c1", "another"), (None, 1));
    assert!(ask(&mut observed, "crd-a-2", "c2", &token).0.is_some());

    let spec = json!({"values": {"a": 1}});
    observed.revisions = self::observed(spec, app("old"), Unselected).revisions;
    assert!(ask(&mut observed, "crd-a-3", "c1", &token).0.is_some_and(|next| next != token));
}
