//! No node runs the hooks, so this writes the status that a kubelet and the Job controller would.

use http::Method;
use serde_json::json;

use crate::harness::{Kube, items, text};

/// A hook with this annotation fails, and every other succeeds.
pub const FAILS: &str = "example.com/fails";

/// Ends each Job and Pod in the cluster's namespace that is a hook and has not ended.
pub fn end_running_hooks(cluster: &Kube) {
    for (root, plural) in [("/apis/batch/v1", "jobs"), ("/api/v1", "pods")] {
        let path = format!("{root}/namespaces/{}/{plural}", cluster.namespace);
        for hook in items(&cluster.send(Method::GET, &path, None).success().unwrap()["items"]) {
            let (metadata, status) = (&hook["metadata"], &hook["status"]);
            if metadata["annotations"]["helm.sh/hook"].is_null() || status["startTime"].is_string() {
                continue;
            }
            let (succeeds, time) = (metadata["annotations"][FAILS].is_null(), &metadata["creationTimestamp"]);
            let kinds = if succeeds { ["SuccessCriteriaMet", "Complete"] } else { ["FailureTarget", "Failed"] };
            let conditions = kinds.map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": time}));
            let status = match plural {
                "jobs" => {
                    json!({"startTime": time, "completionTime": succeeds.then_some(time), "conditions": conditions})
                }
                _ => json!({"startTime": time, "phase": if succeeds { "Succeeded" } else { "Failed" }}),
            };
            let patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status});
            let reply =
                cluster.send(Method::PATCH, &format!("{path}/{}/status", text(&metadata["name"])), Some(&patch));
            // The hook may have been changed or deleted since the list.
            assert!([200, 404, 409].contains(&reply.code), "{}", reply.body);
        }
    }
}
