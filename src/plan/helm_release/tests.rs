use k8s_openapi::jiff::SignedDuration;

use super::Status::*;
use super::render::{DeclaredRelease, ReleaseFacts, check_idle};
use super::*;

const OWN: &str = "ns/record";

fn id(name: &str) -> ReleaseId {
    ReleaseId { name: name.into(), namespace: "ns".into(), storage: "ns".into() }
}

/// Revisions 1 and up, whose UID is their number.
fn secrets(statuses: &[Status], writer: Option<&str>) -> Vec<ReleaseSecret> {
    let secret = |(status, version): (&Status, u32)| ReleaseSecret {
        version,
        status: *status,
        uid: version.to_string(),
        writer: writer.map(str::to_owned),
        modified: Timestamp::UNIX_EPOCH,
    };
    statuses.iter().zip(1..).map(secret).collect()
}

fn known(newest: &str) -> KnownRelease {
    KnownRelease { id: id("web"), newest: newest.into(), status: None }
}

#[test]
fn a_chart_sees_what_helm_would_show_it() {
    let new = ReleaseFacts { writer: OWN.into(), ..ReleaseFacts::default() };
    let deployed = ReleaseFacts { last: 2, latest: Some(("old".into(), 2)), ..new.clone() };
    let history = HelmHistory { revision: 2, taken_over: true, release: Some(known("2")), ..HelmHistory::default() };
    let storing = ReleaseFacts { history, ..deployed.clone() };
    let keyless = ReleaseFacts { last: 2, history: HelmHistory { revision: 2, ..Default::default() }, ..new.clone() };
    let of_helm = |statuses: &[Status]| secrets(statuses, None);
    let (two, three) = (of_helm(&[Superseded, Deployed]), of_helm(&[Superseded, Deployed, Failed]));
    let own = secrets(&[Superseded, Deployed], Some(OWN));
    // The expected values are IsUpgrade, Revision, whether the release is stored, and whether it is taken over.
    for (case, facts, is_installed, store, inputs, secrets, expected) in [
        ("a first install", &new, false, None, "new", vec![], (false, 1, false, false)),
        ("a stored install", &new, false, Some(true), "new", vec![], (false, 1, true, false)),
        ("a takeover", &new, false, None, "new", two.clone(), (true, 3, true, true)),
        ("an unstored takeover", &new, false, Some(false), "new", two.clone(), (true, 3, false, true)),
        ("a failed upgrade", &new, false, None, "new", three.clone(), (true, 4, true, true)),
        ("a failed install", &new, false, None, "new", of_helm(&[Failed]), (true, 2, true, true)),
        ("kept history", &new, false, None, "new", of_helm(&[Superseded, Uninstalled]), (false, 1, false, false)),
        ("an upgrade", &deployed, true, None, "new", vec![], (true, 3, false, false)),
        ("the same inputs", &deployed, true, None, "old", vec![], (true, 2, false, false)),
        ("installed beside a release", &deployed, true, None, "new", three.clone(), (true, 3, false, false)),
        ("and asked to store", &deployed, true, Some(true), "new", three.clone(), (true, 4, true, true)),
        ("a stored upgrade", &storing, true, None, "new", two, (true, 3, true, false)),
        ("helm has run since", &storing, true, None, "new", three, (true, 4, true, true)),
        ("a lost history", &keyless, true, None, "new", vec![], (true, 2, false, false)),
        ("and a stored release", &keyless, true, None, "new", own, (true, 3, true, true)),
    ] {
        let view = facts.view(&DeclaredRelease { store, ..Default::default() }, is_installed, inputs, &secrets);
        assert_eq!((view.is_upgrade, view.revision, view.is_stored, view.takes_over), expected, "{case}");
    }
    assert!(!deployed.needs_secrets(&DeclaredRelease::default(), true));
}

#[test]
fn helm_is_waited_for_until_it_has_been_silent_for_long() {
    for (status, writer, minutes, is_idle) in [
        (Failed, None, 0, true),
        (PendingUpgrade, None, 14, false),
        (PendingInstall, None, 15, true),
        (PendingUpgrade, Some("ns/renamed"), 0, true),
        (Uninstalling, None, 999, false),
    ] {
        let now = Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minutes);
        assert_eq!(check_idle(&id("web"), &secrets(&[status], writer)[0], now).is_ok(), is_idle, "{status:?}");
    }
}

#[test]
fn objects_come_from_the_deployed_revision_and_the_failed_ones_after_it() {
    for (statuses, expected) in [
        (vec![Superseded, Deployed], vec![2]),
        (vec![Failed, Deployed, Failed, PendingUpgrade], vec![2, 3, 4]),
        (vec![Superseded, Superseded, Failed], vec![2, 3]),
        (vec![Superseded, Uninstalled, Failed], vec![3]),
        (vec![Superseded, Uninstalled], vec![]),
    ] {
        let secrets = secrets(&statuses, None);
        assert_eq!(Vec::from_iter(applied(&secrets).iter().map(|secret| secret.version)), expected, "{statuses:?}");
    }
}

#[test]
fn history_is_bounded_and_keeps_the_deployed_revision() {
    let of = |secrets: &[ReleaseSecret], status| -> Vec<_> {
        changes(secrets, status).into_iter().map(|(secret, change)| (secret.version, change)).collect()
    };
    let failing = secrets(&[[Deployed].as_slice(), &[Failed; 9], &[PendingUpgrade]].concat(), Some(OWN));
    let abandoned = || (11, Change::Write(Failed));
    assert_eq!(of(&failing, PendingUpgrade), [(2, Change::Delete), (3, Change::Delete), abandoned()]);
    assert_eq!(of(&failing, Deployed), [(1, Change::Delete), (2, Change::Delete), abandoned()]);
    assert_eq!(of(&secrets(&[Superseded, Deployed], Some(OWN)), Deployed), [(2, Change::Write(Superseded))]);
    assert_eq!(of(&secrets(&[Deployed], Some(OWN)), Failed), []);
    assert_eq!(of(&secrets(&[Deployed], None), Failed), [(1, Change::Write(Deployed))]);
}

#[test]
fn a_release_is_deleted_only_by_the_app_that_wrote_it_last() {
    for (writer, expected) in [(None, true), (Some(OWN), true), (Some("ns/renamed"), false)] {
        assert_eq!(may_delete(&secrets(&[Deployed], writer), OWN), expected, "{writer:?}");
    }
    let mut history = HelmHistory::default();
    for name in ["a", "b", "a"] {
        history.store(Some(&id(name)));
    }
    assert_eq!(history.obsolete, [id("b")]);
    history.store(None);
    assert_eq!((history.release, history.obsolete), (None, vec![id("b"), id("a")]));
}

#[test]
fn only_a_revision_that_helm_has_deployed_replaces_the_apps() {
    for (statuses, writer, expected) in [
        (vec![Deployed], None, false),
        (vec![Deployed, Failed], None, false),
        (vec![Superseded, Deployed], None, true),
        (vec![Superseded, Deployed, Failed], None, true),
        (vec![Superseded, Deployed], Some("ns/renamed"), false),
        (vec![Superseded, Uninstalled], None, false),
    ] {
        assert_eq!(has_helm_deployed(&known("1"), &secrets(&statuses, writer)), expected, "{statuses:?}");
    }
}

#[test]
fn an_app_that_leaves_a_release_to_another_takes_only_its_failed_attempts() {
    for (first_writer, statuses, expected) in [
        (Some("ns/other"), vec![Deployed, Failed, PendingUpgrade], Some(vec![2, 3])),
        (Some("ns/other"), vec![Superseded, Failed, Deployed], Some(vec![])),
        (Some("ns/other"), vec![Failed], Some(vec![])),
        (None, vec![Deployed, Failed], None),
    ] {
        let mut secrets = secrets(&statuses, Some(OWN));
        secrets[0].writer = first_writer.map(str::to_owned);
        let versions = withdrawn(&secrets, OWN).map(|secrets| Vec::from_iter(secrets.iter().map(|it| it.version)));
        assert_eq!(versions, expected, "{statuses:?}");
    }
}
