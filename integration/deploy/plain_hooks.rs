//! Helm's hooks among plain manifests, as repositories for Argo CD have them.

use serde_json::json;

use super::{checks::*, objects::*};
use crate::harness::{Test, config_map, text};

#[test]
fn a_hook_may_have_a_generated_name_and_a_post_install_hook_waits_for_a_replica_set() {
    let t = Test::start();
    let mut first = annotated(config_map("", "1"), "helm.sh/hook", "pre-install");
    first["metadata"]["generateName"] = json!("first-");
    let pods = workload("ReplicaSet", "pods", json!({"name": "main", "image": "a"}));
    // A weight alone makes no hook.
    let weighted = annotated(config_map("weighted", "1"), "helm.sh/hook-weight", "2");
    t.deploy("web", [annotated(config_map("last", "1"), "helm.sh/hook", "post-install"), weighted, pods, first]);
    says(&t, "web", "Progressing", &["ReplicaSet $ID/pods"]);
    t.target.holds("weighted", "1");
    assert!(t.target.list("ConfigMap", "").iter().any(|map| text(&map["metadata"]["name"]).starts_with("first-")));
    assert_eq!(t.target.find("ConfigMap", "last"), None);

    let status =
        "{observedGeneration: 1, replicas: 1, fullyLabeledReplicas: 1, readyReplicas: 1, availableReplicas: 1}";
    t.target.patch_status("ReplicaSet", "pods", yaml(status));
    t.ready("web");
    t.target.holds("last", "1");
}
