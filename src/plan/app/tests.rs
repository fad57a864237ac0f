use std::sync::Arc;

use serde_json::{Value, json};

use super::{DeletionStep::*, *};
use crate::model::{Cached, StoredCluster, deletion_token};
use crate::util::merge;

fn at(time: &str) -> Timestamp {
    format!("2030-01-01T{time}Z").parse().unwrap()
}

/// An App that was created at 10:00 and deleted at 12:00, with `changes`.
fn app(changes: &[&Value]) -> StoredApp {
    let times = json!({"uid": "u", "creationTimestamp": at("10:00:00"), "deletionTimestamp": at("12:00:00")});
    let mut object = json!({"metadata": times});
    changes.iter().for_each(|change| merge(object.as_object_mut().unwrap(), change.as_object().unwrap()));
    StoredApp::of(&object)
}

fn annotated(key: &str, value: impl ToString) -> Value {
    json!({"metadata": {"annotations": {key: value.to_string()}}})
}

fn generated() -> Value {
    let owner = json!({"apiVersion": keys::API_VERSION, "kind": "AppSet", "name": "s", "uid": "s", "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

#[test]
fn a_deleted_app_is_uninstalled_only_when_nothing_speaks_against_it() {
    let cluster = |object| ClusterObject::Found(Arc::new(StoredCluster::of(&object)));
    let paused = cluster(json!({"spec": {"paused": true}}));
    let deleting = cluster(json!({"metadata": {"deletionTimestamp": at("11:00:00")}}));
    let (generated, approved) = (generated(), annotated(keys::APPROVE_ANNOTATION, deletion_token("u")));
    let (unused, restored) = (ClusterObject::Unused, annotated(keys::APPROVE_ANNOTATION, deletion_token("former")));
    let cases = [
        (app(&[]), &unused, false, "12:00:00", Uninstall),
        (app(&[]), &unused, true, "12:00:59", AwaitSuccessor),
        (app(&[]), &unused, true, "12:01:00", Uninstall),
        (app(&[&annotated(keys::MOVING_ANNOTATION, "")]), &unused, false, "12:00:00", Skip),
        (app(&[&json!({"spec": {"noopDelete": true, "canceled": true}})]), &paused, false, "12:00:00", Orphan),
        (app(&[&json!({"spec": {"canceled": true}})]), &unused, false, "12:00:00", Canceled),
        (app(&[&generated]), &unused, false, "23:00:00", AwaitAppSet),
        (app(&[&generated, &restored]), &unused, false, "12:00:00", AwaitAppSet),
        (app(&[&generated, &approved]), &unused, false, "12:00:00", Uninstall),
        (app(&[&generated, &approved]), &deleting, false, "12:00:00", Skip),
        (app(&[&generated, &approved]), &paused, false, "12:00:00", AwaitUnpausedCluster),
        (app(&[&generated, &approved]), &ClusterObject::Pending, false, "12:00:00", AwaitClusterList),
    ];
    for (index, (app, cluster, has_successor, now, step)) in cases.into_iter().enumerate() {
        assert_eq!(deletion_step(&app, cluster, || has_successor, at(now)), step, "case {index}");
    }
}

#[test]
fn a_removal_that_counts_waits_for_its_own_token() {
    use RemovalDecision::*;
    let [moves, apps, crds] = [PendingRemoval::MOVE, PendingRemoval::APPS, PendingRemoval::CRD]
        .map(|prefix| PendingRemoval { id: format!("{prefix}1"), action: String::new() });
    let (generated, token) = (generated(), |token: &str| annotated(keys::APPROVE_ANNOTATION, token));
    let instance = json!({"metadata": {"annotations": {keys::OWNER_ANNOTATION: "shops.a.b/n/a"}}, "spec": {"fetch": [], "instance": {"name": "a"}}});
    let edited = annotated(keys::INSTANCE_EDIT_ANNOTATION, true);
    for (app, removal, decision) in [
        (app(&[&instance]), &moves, Wait),
        (app(&[&instance, &token("held-by-shop")]), &moves, Wait),
        (app(&[&instance, &token(&moves.id)]), &moves, Delete),
        (app(&[&instance, &edited]), &moves, Delete),
        (app(&[&instance, &edited]), &apps, Wait),
        (app(&[]), &moves, Delete),
        (app(&[]), &apps, Wait),
        (app(&[&token(&apps.id)]), &apps, Delete),
        (app(&[]), &crds, Wait),
        (app(&[&instance, &edited]), &crds, Wait),
        (app(&[&instance, &token(&crds.id)]), &crds, Delete),
        (app(&[&generated]), &moves, Wait),
        (app(&[&generated, &token(&apps.id)]), &moves, Wait),
        (app(&[&generated, &token(&moves.id)]), &moves, Delete),
        (app(&[&generated, &token(&moves.orphan_token())]), &moves, Orphan),
    ] {
        assert_eq!(removal_decision(&app, removal), decision, "{:?} for {}", app.meta, removal.id);
    }
}

#[test]
fn a_deletion_that_nobody_asked_of_the_app_uninstalls_nothing() {
    let (standalone, generated) = (app(&[]).meta, app(&[&generated()]).meta);
    let cascade = app(&[&json!({"metadata": {"finalizers": ["orphan"]}})]).meta;
    let cases = [(&standalone, false), (&standalone, true), (&generated, true), (&cascade, false)];
    assert_eq!(cases.map(|(app, has_awaited)| is_orphaned(app, has_awaited)), [false, true, false, true]);

    let moving = json!({"metadata": {"uid": "s", "annotations": {keys::MOVING_ANNOTATION: ""}}});
    let owners = [json!({"metadata": {"uid": "s"}}), json!({"metadata": {"uid": "other"}}), moving];
    assert_eq!(owners.map(|owner| has_owner_left(&owner, "s")), [false, true, true]);

    let installed = ["09:00:00", "11:00:00", "12:00:00"];
    assert_eq!(installed.map(|time| was_deleted_before(&standalone, Some(at(time)))), [false, false, true]);

    let failures = [Reason::Forbidden, Reason::ReferenceNotFound, Reason::ClusterUnreachable];
    assert_eq!(failures.map(|reason| is_uninstall_stuck(Some(&Failure::new(reason, "")), false)), [true, true, false]);
    assert!(is_uninstall_stuck(None, true));
}

#[test]
fn only_two_uids_prove_another_cluster() {
    let id = |server: &str, uid: Option<&str>| ClusterId { server: server.into(), uid: uid.map(str::to_owned) };
    let reached = [id("a", Some("2")), id("b", Some("1")), id("b", None)];
    assert_eq!(reached.map(|reached| is_another_cluster(&reached, &id("a", Some("1")))), [true, false, false]);
}

#[test]
fn a_take_over_consents_for_an_hour_and_only_on_the_hub_where_it_was_given() {
    let cases = [("11:00:00", "11:59:59", true), ("11:00:00", "12:00:00", false), ("09:59:00", "10:01:00", false)];
    for (told, now, consents) in cases {
        let app = app(&[&annotated(keys::TAKE_OVER_ANNOTATION, at(told))]);
        assert_eq!(has_take_over_consent(&app.meta, at(now)), consents, "told at {told}, asked at {now}");
    }
}

#[test]
fn a_generated_app_is_as_old_as_its_app_set_unless_told_to_take_over() {
    let (set, told) = (Meta { created: Some(at("08:00:00")), ..Meta::default() }, at("11:00:00"));
    assert_eq!(held_since(&app(&[]), None), at("10:00:00").as_millisecond());
    assert_eq!(held_since(&app(&[&generated()]), None), 0);
    assert_eq!(held_since(&app(&[&generated()]), Some(&set)), at("08:00:00").as_millisecond());
    let app = app(&[&generated(), &annotated(keys::TAKE_OVER_ANNOTATION, told)]);
    assert_eq!(held_since(&app, Some(&set)), told.as_millisecond());
}
