//! Tests of a revision that cuts its clusters off, as a bad CNI does.

use serde_json::Value;

use super::sets::*;
use crate::harness::{Kube, Proxy, Test, text};

const ONE_AT_A_TIME: &str = "
    rollout: {stages: [{name: all, maxConcurrent: 1}], onFailure: Rollback}
    removal: {after: 1s}
    template: {spec: {timeout: 8s}}";

/// Waits until the cluster has the revision, and then lets it stop answering.
fn cut_off((location, proxy): &(Kube, Proxy)) {
    location.holds("web", "slow");
    proxy.refuse();
}

#[test]
fn a_revision_that_cuts_clusters_off_stops_at_the_first_until_it_is_approved_past_is_removed_or_returns() {
    let t = Test::prepare();
    t.controller.arg("--probe-interval=1s").start();
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| join_through_proxy(&t, name, "prod"));
    let fleet = || values([&a.0, &b.0, &c.0, &d.0]);
    release(&t, "1", ONE_AT_A_TIME);
    t.hub.ready("AppSet", "web");

    release(&t, "slow", ONE_AT_A_TIME);
    cut_off(&a);
    says(&t, "AppSet", "web", "is in stage all, where 1 target stopped answering after getting the revision (a)");
    t.controller.start();
    let paused = t.hub.reason("AppSet", "web", "RolloutPaused");
    let message = text(&paused["status"]["usefulErrorMessage"]);
    assert!(message.contains("(a)") && message.contains(&format!("--token {}", token(&paused))), "{message}");
    assert_eq!(paused["status"]["history"][1]["outcome"], "Pending");
    assert_eq!(fleet(), ["slow", "1", "1", "1"]);

    approve(&t, "web", &token(&paused));
    cut_off(&b);
    says(&t, "AppSet", "web", "1 target stopped answering after getting the revision (b)");
    assert_eq!(fleet(), ["slow", "slow", "1", "1"]);

    t.hub.delete("Secret", "b");
    cut_off(&c);
    says(&t, "AppSet", "web", "1 target stopped answering after getting the revision (c)");
    assert_eq!(fleet(), ["slow", "slow", "slow", "1"]);

    finish(&c.0, "slow");
    c.1.forward();
    finish(&d.0, "slow");
    assert_eq!(rollout(&t, "{revision: 2, phase: Complete}")["status"]["pendingApproval"], Value::Null);
}
