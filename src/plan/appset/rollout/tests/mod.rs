//! Tables of single steps of a rollout.

mod properties;

use serde_json::{Value, json};

use super::{CurrentRevision::*, TargetHealth::*, *};

const MINUTE: i64 = 60_000;

fn rules(rollout: Value) -> Rules {
    Rules::new(Some(&serde_json::from_value(rollout).unwrap())).unwrap()
}

fn target(stage: usize, has: CurrentRevision, health: TargetHealth) -> RolloutTarget {
    RolloutTarget { stage, has, health, can_have_wanted: true, can_have_good: true, ..RolloutTarget::default() }
}

#[test]
fn the_first_step_gives_each_target_its_revision() {
    let [wanted, good] = [DesiredRevision::Wanted, DesiredRevision::Good].map(Some);
    let (down, later) = (target(0, Good, Unavailable), target(1, Good, Ready));
    let newcomer = |stage, has, health| RolloutTarget { newcomer: true, ..target(stage, has, health) };
    let newcomers = [newcomer(0, Wanted, Failed), newcomer(1, Nothing, Progressing), target(0, Wanted, Progressing)];
    let untouched = RolloutTarget { unaffected: true, ..target(0, Wanted, Failed) };
    let (plain, gated) = (json!({"name": "a"}), json!({"name": "a", "soak": "1h", "approval": true}));
    let cases: [(_, &[_], _, &[_]); 5] = [
        // An unreachable target is skipped, unless it leaves its stage unverified.
        (&plain, &[down, later], RolloutState::Unverified(0), &[good, good]),
        (&plain, &[down, later, target(0, Wanted, Ready)], RolloutState::Progressing(1), &[good, wanted, wanted]),
        // A newcomer gets the good revision, and its failure does not count.
        (&plain, &newcomers, RolloutState::Progressing(0), &[wanted, good, wanted]),
        // A stage that a change does not touch needs no soak or approval.
        (&gated, &[untouched, later], RolloutState::Progressing(1), &[good, wanted]),
        // Without targets, a revision does not become good.
        (&plain, &[], RolloutState::Progressing(0), &[]),
    ];
    for (stage, targets, phase, desired) in cases {
        let inputs = RolloutInputs::default();
        let plan = rules(json!({"stages": [stage]})).step(&mut RolloutProgress::default(), targets, &inputs);
        assert_eq!((plan.phase, plan.desired.as_slice()), (phase, desired), "{targets:?}");
    }
}

#[test]
fn without_stages_only_a_first_app_waits_for_its_cluster_to_answer_or_fail() {
    let targets = [(Nothing, Pending), (Nothing, Unavailable), (NewerThanGood, Pending)];
    let plan = Rules::all_at_once(&targets.map(|(has, health)| target(0, has, health)));
    assert_eq!(plan.desired, [None, Some(DesiredRevision::Wanted), Some(DesiredRevision::Wanted)]);
}

#[test]
fn two_stages_of_one_name_are_refused() {
    let rollout = serde_json::from_value(json!({"stages": [{"name": "a"}, {"name": "a"}]})).unwrap();
    assert_eq!(Rules::new(Some(&rollout)).err().unwrap().message, "rollout.stages: two are named a");
}

/// Runs one step at `now`, and returns the state and the indices of the targets that are given the wanted revision.
fn step(
    rules: &Rules,
    progress: &mut RolloutProgress,
    targets: &[RolloutTarget],
    (now, approval): (i64, Option<&str>),
) -> (RolloutState, Vec<usize>) {
    let targets: Vec<_> = targets.iter().zip(1..).map(|(target, id)| RolloutTarget { id, ..*target }).collect();
    let plan = rules.step(progress, &targets, &RolloutInputs { now, approval, has_good: true, ..Default::default() });
    let is_given =
        |index: &usize| targets[*index].has != Wanted && plan.desired[*index] == Some(DesiredRevision::Wanted);
    (plan.phase.clone(), (0..targets.len()).filter(is_given).collect())
}

fn silent(stage: usize, has: CurrentRevision) -> RolloutTarget {
    RolloutTarget { contact: Contact::Silent(MINUTE), ..target(stage, has, Unavailable) }
}

#[test]
fn a_lost_target_keeps_its_place_and_then_pauses_the_rollout_until_it_returns_goes_or_is_approved_past() {
    let rules = rules(json!({"stages": [{"name": "a", "maxConcurrent": 1}], "onFailure": "Rollback"}));
    let (lost, next, mut progress) = (silent(0, Wanted), target(0, Good, Ready), RolloutProgress::default());
    let dialled = RolloutTarget { contact: Contact::Unknown, ..target(0, Wanted, Pending) };
    let (waits, goes_on) = ((RolloutState::Progressing(0), vec![]), (RolloutState::Progressing(0), vec![1]));
    assert_eq!(step(&rules, &mut progress.clone(), &[silent(0, Good), next], (0, None)), goes_on);
    assert_eq!(step(&rules, &mut progress, &[lost, next], (0, None)), waits);
    assert_eq!(progress.next_deadline(0), Some(MINUTE));
    assert_eq!(step(&rules, &mut progress, &[dialled, next], (MINUTE - 1, None)), waits);
    let (RolloutState::Lost(0, token), given) = step(&rules, &mut progress, &[lost, next], (MINUTE, None)) else {
        panic!("{progress:?}")
    };
    assert!(given.is_empty());

    let (returned, removed) = (target(0, Wanted, Ready), target(0, Wanted, Unavailable));
    for first in [returned, removed] {
        assert_eq!(step(&rules, &mut progress.clone(), &[first, next], (MINUTE, None)), goes_on);
    }
    assert_eq!(step(&rules, &mut progress, &[lost, next], (MINUTE, Some(&token))), goes_on);
    assert_eq!(step(&rules, &mut progress, &[lost, next], (9 * MINUTE, None)), goes_on);

    // The approval is for that one loss.
    step(&rules, &mut progress, &[returned, next], (9 * MINUTE, Some(&token)));
    assert_eq!(step(&rules, &mut progress, &[lost, next], (9 * MINUTE, Some(&token))), waits);
    let (phase, _) = step(&rules, &mut progress, &[lost, next], (10 * MINUTE, Some(&token)));
    assert!(matches!(phase, RolloutState::Lost(0, other) if other != token));
}

#[test]
fn a_lost_target_holds_back_the_next_revision_too_unless_that_is_a_revert() {
    let rules = rules(json!({"stages": [{"name": "a", "maxConcurrent": 1}]}));
    let (next, mut earlier) = (target(0, Good, Ready), RolloutProgress::default());
    step(&rules, &mut earlier, &[silent(0, Wanted), next], (0, None));
    let (lost, mut progress) = (silent(0, NewerThanGood), earlier.next(3));
    assert_eq!(step(&rules, &mut progress, &[lost, next], (1, None)), (RolloutState::Progressing(0), vec![]));
    let (RolloutState::Lost(0, token), _) = step(&rules, &mut progress, &[lost, next], (MINUTE, None)) else {
        panic!("{progress:?}")
    };
    assert_eq!(step(&rules, &mut progress, &[lost, next], (MINUTE, Some(&token))).1, [1]);
    assert_eq!(step(&rules, &mut progress.next(4), &[lost, next], (MINUTE, None)).1, [1]);

    let reverted = RolloutTarget { unaffected: true, ..lost };
    assert_eq!(step(&rules, &mut earlier.next(3), &[reverted, next], (MINUTE, None)).1, [1]);

    // A rollback gives its App the good revision, which reaches the target only if it answers.
    for (meanwhile, given) in [(silent(0, Good), vec![]), (target(0, Good, Ready), vec![1])] {
        let mut pinned = earlier.next(1);
        pinned.forget_returned(&[RolloutTarget { id: 1, ..meanwhile }]);
        assert_eq!(step(&rules, &mut pinned.next(2), &[silent(0, Good), next], (1, None)).1, given);
    }
}

#[test]
fn a_lost_target_counts_with_the_failures_and_only_until_its_stage_has_passed() {
    let rules = rules(json!({"stages": [{"name": "a"}], "maxFailures": 1}));
    let (lost, ready, later) = (silent(0, Wanted), target(0, Wanted, Ready), target(1, Good, Ready));
    let mut progress = RolloutProgress::default();
    assert_eq!(step(&rules, &mut progress, &[lost, ready, later], (0, None)).0, RolloutState::Progressing(0));
    assert_eq!(step(&rules, &mut progress, &[lost, ready, later], (MINUTE, None)).1, [2]);
    let failed = target(1, Wanted, Failed);
    assert!(matches!(step(&rules, &mut progress, &[lost, ready, failed], (MINUTE, None)).0, RolloutState::Lost(1, _)));

    // The stage has no other target.
    let mut progress = RolloutProgress::default();
    step(&rules, &mut progress, &[lost, later], (0, None));
    let (RolloutState::Lost(0, token), _) = step(&rules, &mut progress, &[lost, later], (MINUTE, None)) else {
        panic!()
    };
    assert_eq!(step(&rules, &mut progress, &[lost, later], (MINUTE, Some(&token))).1, [1]);

    let mut progress = RolloutProgress::default();
    step(&rules, &mut progress, &[ready, ready, later], (0, None));
    for now in [0, 9 * MINUTE] {
        assert_eq!(step(&rules, &mut progress, &[lost, lost, later], (now, None)).1, [2]);
    }
}

#[test]
fn an_upgrade_that_waits_for_a_dependency_keeps_its_place_until_its_timeout() {
    let rules = rules(json!({"stages": [{"name": "a", "maxConcurrent": 1}]}));
    let targets = [RolloutTarget { blocked_until: Some(MINUTE), ..target(0, Wanted, Idle) }, target(0, Good, Ready)];
    for (now, given) in [(MINUTE - 1, vec![]), (MINUTE, vec![1])] {
        assert_eq!(step(&rules, &mut RolloutProgress::default(), &targets, (now, None)).1, given);
    }
}

#[test]
fn a_stage_that_matches_no_target_waits_for_approval_if_it_guards_any() {
    let (plain, optional) = (json!({"name": "a"}), json!({"name": "a", "optional": true}));
    let (later, untouched) = (target(1, Good, Ready), RolloutTarget { unaffected: true, ..target(0, Wanted, Ready) });
    let cases: [(_, &[_], _, _); 5] = [
        (&plain, &[later], true, true),
        (&plain, &[later], false, false),
        (&optional, &[later], true, false),
        (&plain, &[untouched, later], true, false),
        (&plain, &[RolloutTarget { stage: 1, ..untouched }], true, false),
    ];
    for (index, (stage, targets, has_good, waits)) in cases.into_iter().enumerate() {
        let inputs = RolloutInputs { has_good, ..Default::default() };
        let plan = rules(json!({"stages": [stage]})).step(&mut RolloutProgress::default(), targets, &inputs);
        assert_eq!(matches!(plan.phase, RolloutState::AwaitingApproval(0, _)), waits, "case {index}");
    }

    // The `cover` of the first stage has taken the only target that the second matches.
    let rules = rules(json!({"stages": [{"name": "a"}, {"name": "b"}]}));
    let targets = [RolloutTarget { other_stage: Some(1), ..target(0, Wanted, Ready) }, target(2, Good, Ready)];
    assert_eq!(step(&rules, &mut RolloutProgress::default(), &targets, (0, None)).1, [1]);
}

#[test]
fn a_stage_waits_for_its_closed_windows_and_its_checks() {
    let rules = rules(json!({"stages": [{"name": "a", "maxConcurrent": 1}]}));
    let closed = |has| RolloutTarget { is_closed: true, ..target(0, has, Ready) };
    let checked = |checks| RolloutTarget { checks, ..target(0, Wanted, Ready) };
    let (open, later, under_way) = (target(0, Good, Ready), target(1, Good, Ready), RolloutState::Progressing(0));
    let cases: [(&[_], _, &[usize]); 7] = [
        (&[closed(Good), open, later], under_way.clone(), &[1]),
        (&[closed(Good), checked(Verdict::Passed), later], under_way.clone(), &[]),
        (&[closed(Nothing), later], under_way.clone(), &[0]),
        (&[checked(Verdict::Pending), open], under_way, &[]),
        (&[checked(Verdict::Pending), later], RolloutState::Checking(0), &[]),
        (&[checked(Verdict::Failed), later], RolloutState::Halted(0, 1), &[]),
        (&[checked(Verdict::Passed), later], RolloutState::Progressing(1), &[1]),
    ];
    for (targets, phase, given) in cases {
        assert_eq!(
            step(&rules, &mut RolloutProgress::default(), targets, (0, None)),
            (phase, given.to_vec()),
            "{targets:?}"
        );
    }

    let rolled_back = RolloutTarget { is_rolled_back: true, ..closed(OlderThanGood) };
    let plan = Rules::all_at_once(&[rolled_back, closed(NewerThanGood), closed(OlderThanGood)]);
    assert_eq!(plan.desired.iter().map(Option::is_some).collect::<Vec<_>>(), [true, true, false]);
}
