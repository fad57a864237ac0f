//! Measurements, verdicts and the rollout's own rules, stepped together on a clock of seconds.

use serde_json::json;

use super::*;
use crate::api::Rollout;
use crate::expr::Part;
use crate::plan::appset::rollout::{RolloutInputs, RolloutState::*, Rules};

/// `template`, with `value` in place of each `@`.
pub(super) fn parts_of<'a>(template: &'a str, value: &str) -> Vec<Part<'a>> {
    let parts = template.split('@').flat_map(|text| [Part::Value(value.into()), Part::Text(text)]);
    parts.skip(1).filter(|part| *part != Part::Text("")).collect()
}

const PASS: fn() -> Reading = || Reading::Passed("good".into());
const FAIL: fn() -> Reading = || Reading::Failed("bad".into());
const ERROR: fn() -> Reading = || Reading::Unknown("down".into());

/// A hub with one canary that is ready at the wanted revision.
struct Hub {
    rollout: Value,
    sync: Option<&'static str>,
    health: TargetHealth,
    state: AppSetState,
    measurements: Measurements,
    /// The checks that the last step has found due, with their rounds.
    due: Vec<(CheckKey, u64)>,
    now: i64,
}

impl Hub {
    fn new(mut stage: Value) -> Self {
        stage["name"] = "canary".into();
        let state = AppSetState { progress: RolloutProgress::start(2, 1), ..AppSetState::default() };
        let (rollout, measurements) = (json!({"stages": [stage]}), Measurements::new());
        Self { rollout, sync: None, health: TargetHealth::Ready, state, measurements, due: Vec::new(), now: 0 }
    }

    fn checking(soak: &str, fields: Value) -> Self {
        let mut check = json!({"name": "a", "http": {"url": "https://a.test"}, "pass": "response.status == 200"});
        json_patch::merge(&mut check, &fields);
        Self::new(json!({"soak": soak, "ignoreRestarts": true, "checks": [check]}))
    }

    /// Decides at this second. Returns the phase, and the second at which the next measurement is due.
    fn step(&mut self, second: i64) -> (RolloutState, Option<i64>) {
        let (rollout, now): (Rollout, _) = (serde_json::from_value(self.rollout.clone()).unwrap(), second * 1000);
        let (has, health, state) = (CurrentRevision::Wanted, self.health, &mut self.state);
        let mut targets = [RolloutTarget { id: 7, has, health, can_have_wanted: true, ..RolloutTarget::default() }];
        let context = Context { stages: &rollout.stages, is_under_way: true, sync: self.sync, now };
        let mut checks = context.judge(targets.iter_mut(), &state.progress, &mut state.checks, &self.measurements);
        let inputs = RolloutInputs { now, ..RolloutInputs::default() };
        let phase = Rules::new(Some(&rollout)).unwrap().step(&mut state.progress, &targets, &inputs).phase;
        schedule(&mut checks, &rollout.stages, &phase, state, now);
        self.measurements.retain(|key, _| checks.iter().any(|check| check.key == *key && check.is_followed));
        let due = checks.iter().filter(|check| check.due.is_some_and(|due| due <= now));
        (self.due, self.now) = (due.map(|check| (check.key.clone(), check.round)).collect(), now);
        (phase, checks.iter().filter_map(|check| Some(check.due? / 1000)).min())
    }

    /// Decides at this second, makes the measurement that must then be due, and decides again.
    #[track_caller]
    fn measure(&mut self, second: i64, reading: fn() -> Reading) -> (RolloutState, Option<i64>) {
        self.step(second);
        let (key, round) = self.due.pop().expect("a measurement is due");
        self.measurements.insert(key, Measurement { round, started: self.now, reading: reading() });
        self.step(second)
    }

    fn restart(&mut self) {
        self.measurements.clear();
        self.state = serde_json::from_value(json!(self.state)).unwrap();
    }

    fn edit(&mut self, field: &str, value: impl Into<Value>) {
        self.rollout["stages"][0]["checks"][0][field] = value.into();
    }
}

#[test]
fn a_stage_needs_a_pass_from_the_end_of_its_soak_and_errors_only_hold_it() {
    let mut hub = Hub::checking("90s", json!({}));
    assert_eq!(hub.measure(0, PASS), (Soaking(0, 90_000), Some(60)));
    assert_eq!(hub.measure(60, PASS), (Soaking(0, 90_000), Some(90)));
    assert_eq!(hub.step(90), (Checking(0), Some(90)));
    for second in [90, 120, 150] {
        assert_eq!(hub.measure(second, ERROR), (Checking(0), Some(second + 30)));
    }
    assert_eq!(hub.measure(180, PASS), (Complete, None));
    assert_eq!(hub.state.checks, CheckState::default());
}

#[test]
fn without_a_soak_a_check_runs_once_when_the_target_is_ready() {
    let mut hub = Hub::checking("0s", json!({}));
    hub.health = TargetHealth::Progressing;
    assert_eq!(hub.step(0), (Progressing(0), None));
    hub.health = TargetHealth::Ready;
    assert_eq!(hub.step(1), (Checking(0), Some(1)));
    assert_eq!(hub.measure(1, PASS), (Complete, None));
}

#[test]
fn a_restart_keeps_the_failures_and_no_pass() {
    let mut hub = Hub::checking("1h", json!({"failureLimit": 1}));
    assert_eq!(hub.measure(0, FAIL), (Soaking(0, 3_600_000), Some(60)));
    // One measurement counts once, however often the AppSet decides.
    assert_eq!(hub.step(1).0, Soaking(0, 3_600_000));
    hub.measure(60, PASS);
    hub.restart();
    assert_eq!(hub.step(4000), (Checking(0), Some(4000)));
    assert_eq!(hub.measure(4000, FAIL), (Halted(0, 1), None));
    hub.restart();
    assert_eq!(hub.step(5000), (Halted(0, 1), None));
}

#[test]
fn a_failure_stands_until_a_retry_passes_or_the_spec_releases_it() {
    let retries: [fn(&mut Hub); 2] = [|hub| hub.sync = Some("now"), |hub| hub.edit("pass", "response.status < 500")];
    for retry in retries {
        for (reading, expected) in [(PASS, (Soaking(0, 140_000), Some(100))), (FAIL, (Halted(0, 1), None))] {
            let mut hub = Hub::checking("100s", json!({}));
            hub.measure(0, FAIL);
            hub.edit("interval", "60s");
            assert_eq!(hub.step(5), (Halted(0, 1), None));
            retry(&mut hub);
            assert_eq!(hub.measure(10, ERROR), (Halted(0, 1), Some(40)));
            assert_eq!(hub.measure(40, reading), expected);
        }
    }
    type Release = (fn(&mut Hub), RolloutState);
    let releases: [Release; 3] = [
        (|hub| hub.edit("failureLimit", 1), Checking(0)),
        (|hub| hub.state.progress = RolloutProgress::start(3, 2), Checking(0)),
        (|hub| hub.rollout["stages"][0]["checks"] = json!([]), Complete),
    ];
    for (release, expected) in releases {
        let mut hub = Hub::checking("0s", json!({}));
        hub.measure(0, FAIL);
        release(&mut hub);
        assert_eq!(hub.step(1).0, expected);
    }
}

#[test]
fn a_pass_does_not_outlast_an_edit_or_the_targets_readiness() {
    let changes: [fn(&mut Hub); 2] = [
        |hub| hub.edit("pass", "response.status == 204"),
        |hub| {
            hub.health = TargetHealth::Progressing;
            hub.step(1);
            hub.health = TargetHealth::Ready;
        },
    ];
    for change in changes {
        let mut hub = Hub::checking("1h", json!({}));
        hub.measure(0, PASS);
        change(&mut hub);
        assert_eq!(hub.step(2).1, Some(2));
    }
}

#[test]
fn containers_are_watched_only_from_the_start_of_a_soak_and_also_between_crashes() {
    for stage in [json!({}), json!({"soak": "1h", "ignoreRestarts": true})] {
        let mut hub = Hub::new(stage);
        assert_eq!((hub.step(0).1, hub.state.checks.is_empty()), (None, true));
    }
    let mut hub = Hub::new(json!({"soak": "1h"}));
    hub.health = TargetHealth::Progressing;
    assert_eq!(hub.step(0), (Progressing(0), None));
    hub.health = TargetHealth::Ready;
    assert_eq!(hub.measure(10, PASS), (Soaking(0, 3_610_000), Some(40)));
    hub.restart();
    hub.health = TargetHealth::Progressing;
    assert_eq!((hub.step(20), hub.state.checks.watched_since(7)), ((Progressing(0), Some(20)), Some(10_000)));
    assert_eq!(hub.measure(20, FAIL), (Halted(0, 1), None));
}

#[test]
fn pods_that_may_not_be_read_hold_no_stage_and_are_remembered() {
    let mut hub = Hub::new(json!({"soak": "10s"}));
    hub.measure(0, || Reading::Forbidden);
    assert_eq!(hub.measure(10, || Reading::Forbidden), (Complete, None));
    assert_eq!(Vec::from_iter(hub.state.checks.unwatched), [7]);
}
