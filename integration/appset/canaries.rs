//! Tests of which targets a stage takes, and of what status says about those that fail.

use serde_json::{Value, json};

use super::sets::*;
use crate::harness::{Kube, Test, text};

fn join_in(t: &Test, name: &str, region: &str, os: &str) -> Kube {
    let location = t.target.create_namespace(&format!("$ID-{name}"));
    t.register(name, &location, json!({"env": "prod", "region": region, "os": os}));
    location
}

#[test]
fn a_canary_that_matches_no_target_waits_for_approval_and_a_misspelt_variable_is_an_error() {
    let t = Test::start();
    let prod = join(&t, "prod", "prod");
    let spec = |when: &str, optional: bool| json!({"rollout": {"stages": [{"name": "canary", "when": when, "optional": optional}]}});
    let typo = "cluster.labels.enviroment == 'prod'";
    release(&t, "1", spec(typo, false));
    t.hub.ready("AppSet", "web");

    release(&t, "2", spec(typo, false));
    let waiting = says(&t, "AppSet", "web", "approval of stage canary, which matches no target and is not optional");
    assert_eq!(values([&prod]), ["1"]);
    approve(&t, "web", &token(&waiting));
    prod.holds("web", "2");
    release(&t, "3", spec(typo, true));
    prod.holds("web", "3");

    release(&t, "4", spec("cluster.lables.env == 'prod'", true));
    says(
        &t,
        "AppSet",
        "web",
        "rollout.stages[0].when: expression `cluster.lables.env == 'prod'`: `cluster` has no field",
    );
    release(&t, "4", "overrides: [{when: 'false && clustr.name == 1', values: {v: x}}]");
    says(
        &t,
        "AppSet",
        "web",
        "overrides[0].when: expression `false && clustr.name == 1`: there is no variable `clustr`",
    );
    assert_eq!(values([&prod]), ["3"]);
}

#[test]
fn a_cover_takes_the_same_few_clusters_each_time_and_failures_are_told_apart_from_the_ready() {
    let t = Test::start();
    let kinds = [("eu", "linux"), ("eu", "talos"), ("ap", "linux"), ("ap", "talos"), ("eu", "linux"), ("ap", "talos")];
    let fleet: [Kube; 6] =
        std::array::from_fn(|index| join_in(&t, &format!("c{index}"), kinds[index].0, kinds[index].1));
    let spec = |rest: Value| {
        let canary =
            json!({"name": "canary", "cover": ["cluster.version", "cluster.labels.region", "cluster.labels.os"]});
        json!({"rollout": {"stages": [canary, rest]}})
    };
    let gated = spec(json!({"name": "rest", "approval": true}));
    let having = |value: &str| Vec::from_iter((0..6).filter(|index| values([&fleet[*index]]) == [value]));
    t.all_reconciled();

    release(&t, "1", &gated);
    let waiting = rollout(&t, "{revision: 1, phase: AwaitingApproval}");
    assert_eq!(waiting["status"]["stages"][0]["cover"], "2 clusters cover all 6");
    let canaries = having("1");
    let [first, second] = <[usize; 2]>::try_from(canaries.clone()).unwrap().map(|index| kinds[index]);
    assert!(first.0 != second.0 && first.1 != second.1, "{canaries:?}");

    // The canary stage has passed, so a cluster with a new value waits with the rest.
    let late = join_in(&t, "late", "us", "linux");
    t.hub.wait("AppSet", "web", |set| set["status"]["stages"][0]["cover"] == "2 clusters cover 6 of 7");
    assert_eq!(values([&late]), [""]);
    t.controller.start();
    release(&t, "2", &gated);
    let waiting = rollout(&t, "{revision: 2, phase: AwaitingApproval}");
    assert_eq!(waiting["status"]["stages"][0]["cover"], "3 clusters cover all 7");
    assert_eq!(values([&late]), ["2"]);
    assert!(having("2").iter().all(|index| canaries.contains(index)) && having("2").len() == 2);

    let bad =
        "overrides: [{when: \"cluster.labels.region == 'ap' && cluster.labels.os == 'talos'\", values: {v: bad}}]";
    release(&t, "3", bad);
    says(&t, "AppSet", "web", "all 2 failures have overrides[0]; 0 of 5 ready targets do");
    release(&t, "${{ cluster.labels.region == 'ap' ? 'bad' : '4' }}", "{}");
    let failed = says(&t, "AppSet", "web", "all 3 failures have region=ap; 0 of 4 ready targets do");
    assert!(text(&failed["status"]["usefulErrorMessage"]).contains("; cluster c2"), "{failed}");
}

#[test]
fn an_app_set_counts_the_targets_whose_drift_persists() {
    let t = Test::start();
    let (contested, _calm) = (join(&t, "a", "prod"), join(&t, "b", "prod"));
    release(&t, "1", "{}");
    assert_eq!(t.hub.ready("AppSet", "web")["status"]["drifted"], Value::Null);
    for _ in 0..7 {
        contested.patch_as("stubborn", "ConfigMap", "web", "data: {value: theirs}");
        contested.holds("web", "1");
    }
    let set = says(&t, "AppSet", "web", "2 of 2 targets are ready, 1 drifted");
    let warning = text(&set["status"]["warnings"][0]);
    assert!(set["status"]["drifted"] == 1 && warning.contains("on cluster a: PersistentDrift: "), "{set}");
}
