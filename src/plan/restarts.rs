//! Which Pods belong to a workload's current template, and which of their containers keep restarting.

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use crate::model::{Metadata, ObjectKey, POD};
use crate::util::truncate_middle;

const DEPLOYMENT_REVISION: &str = "deployment.kubernetes.io/revision";
const DAEMON_SET_GENERATION: &str = "deprecated.daemonset.template.generation";

/// The plural of a kind that is a Pod, or keeps Pods running.
pub fn workload_plural(key: &ObjectKey) -> Option<&'static str> {
    match key.group_kind() {
        POD => Some("pods"),
        ("apps", "Deployment") => Some("deployments"),
        ("apps", "StatefulSet") => Some("statefulsets"),
        ("apps", "DaemonSet") => Some("daemonsets"),
        ("apps", "ReplicaSet") => Some("replicasets"),
        _ => None,
    }
}

pub fn controller_of(object: &Value) -> &Value {
    let mut owners = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    owners.find(|owner| owner["controller"] == true).unwrap_or(&Value::Null)
}

/// Whether `workload` has made `pod` from its current template. For a Deployment, only the name of the Pod's
/// ReplicaSet is looked at, and [`is_current_replica_set`] tells the rest.
pub fn is_pod_of(workload: &Value, pod: &Value) -> bool {
    let owner = controller_of(pod);
    let agrees = |label: &str, current: Option<&str>| pod.label(label).zip(current).is_none_or(|(own, now)| own == now);
    match workload["kind"].as_str().unwrap_or_default() {
        "Deployment" => {
            // A long name is cut to make room for the hash.
            let hash = pod.label("pod-template-hash").unwrap_or_default();
            let name = owner["name"].as_str().and_then(|name| name.strip_suffix(hash)?.strip_suffix('-'));
            let is_named =
                |name: &str| name == workload.name() || (name.len() > 240 && workload.name().starts_with(name));
            owner["kind"] == "ReplicaSet" && name.is_some_and(is_named)
        }
        _ if owner["uid"] != workload.uid() => false,
        "StatefulSet" => agrees("controller-revision-hash", workload["status"]["updateRevision"].as_str()),
        "DaemonSet" => agrees("pod-template-generation", workload.annotation(DAEMON_SET_GENERATION)),
        _ => true,
    }
}

pub fn is_current_replica_set(deployment: &Value, replica_set: &Value) -> bool {
    controller_of(replica_set)["uid"] == deployment.uid()
        && replica_set.annotation(DEPLOYMENT_REVISION) == deployment.annotation(DEPLOYMENT_REVISION)
}

/// Describes the first container of `pod` that has restarted twice after `since`, or is in a crash loop now.
///
/// The status has only the last run that has ended. If that run was itself a restart and began after `since`, the
/// restart that follows it is the second. So no count needs to be remembered.
pub fn restarting_container(pod: &Value, since: i64) -> Option<String> {
    let status = &pod["status"];
    if pod.is_terminating() || status["phase"] == "Succeeded" || status["phase"] == "Failed" {
        return None;
    }
    let listed = |field: &str| status[field].as_array().map_or(&[][..], Vec::as_slice);
    let unfinished = listed("initContainerStatuses").iter().filter(|it| it["state"]["terminated"]["exitCode"] != 0);
    unfinished.chain(listed("containerStatuses")).find_map(|container| {
        let (count, last) = (container["restartCount"].as_u64()?, &container["lastState"]["terminated"]);
        let started = last["startedAt"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
        let is_recent = started.is_some_and(|started| started.as_millisecond() > since);
        (count >= 2 && (is_recent || container["state"]["waiting"]["reason"] == "CrashLoopBackOff")).then(|| {
            let (name, namespace) = (container["name"].as_str().unwrap_or_default(), pod.namespace());
            // The termination message is left out: it is the program's own output, and may hold a secret.
            let reason = last["reason"].as_str().map(|reason| format!(" ({})", truncate_middle(reason, 40)));
            let end = last["exitCode"].as_i64().map(|code| format!(", last with exit code {code}"));
            let how = end.unwrap_or_default() + &reason.unwrap_or_default();
            format!("container {name} of Pod {namespace}/{} has restarted {count} times{how}", pod.name())
        })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_repeated_restarts_after_the_start_of_the_watch_count() {
        const SINCE: i64 = 60_000;
        let (before, after) = ("1970-01-01T00:00:59Z", "1970-01-01T00:01:01Z");
        let [running, looping, done] = [
            json!({"running": {}}),
            json!({"waiting": {"reason": "CrashLoopBackOff"}}),
            json!({"terminated": {"exitCode": 0}}),
        ];
        let (main, init) = ("containerStatuses", "initContainerStatuses");
        let pod = |field: &str, count: u32, started: &str, state: &Value| {
            let last =
                json!({"terminated": {"startedAt": started, "exitCode": 137, "reason": "OOMKilled", "message": "pw"}});
            let container = json!({"name": "agent", "restartCount": count, "state": state, "lastState": last});
            json!({"metadata": {"namespace": "web", "name": "a"}, "status": {field: [container]}})
        };
        for (field, count, started, state, expected) in [
            (main, 2, after, &running, true),
            (main, 1, after, &running, false),
            (main, 50, before, &running, false),
            (main, 2, before, &looping, true),
            (main, 1, after, &looping, false),
            (init, 2, after, &running, true),
            (init, 2, after, &done, false),
        ] {
            let pod = pod(field, count, started, state);
            assert_eq!(restarting_container(&pod, SINCE).is_some(), expected, "{pod}");
        }
        let mut pod = pod(main, 3, after, &running);
        let message = "container agent of Pod web/a has restarted 3 times, last with exit code 137 (OOMKilled)";
        assert_eq!(restarting_container(&pod, SINCE).unwrap(), message);
        pod["metadata"]["deletionTimestamp"] = after.into();
        assert_eq!(restarting_container(&pod, SINCE), None);
    }

    #[test]
    fn a_pod_of_another_workload_or_an_earlier_template_is_not_the_workloads() {
        for (kind, owner, uid, (label, value), expected) in [
            ("Deployment", "web-abc", "rs", ("pod-template-hash", "abc"), true),
            ("Deployment", "web-api-abc", "rs", ("pod-template-hash", "abc"), false),
            ("StatefulSet", "web", "own", ("controller-revision-hash", "new"), true),
            ("StatefulSet", "web", "own", ("controller-revision-hash", "old"), false),
            ("StatefulSet", "web", "other", ("controller-revision-hash", "new"), false),
            ("DaemonSet", "web", "own", ("pod-template-generation", "2"), true),
            ("DaemonSet", "web", "own", ("pod-template-generation", "1"), false),
            ("ReplicaSet", "web", "own", ("a", "b"), true),
        ] {
            let metadata = json!({"name": "web", "uid": "own", "annotations": {DAEMON_SET_GENERATION: "2"}});
            let workload = json!({"kind": kind, "metadata": metadata, "status": {"updateRevision": "new"}});
            let owners = json!([{"controller": true, "kind": "ReplicaSet", "name": owner, "uid": uid}]);
            let pod = json!({"metadata": {"labels": {label: value}, "ownerReferences": owners}});
            assert_eq!(is_pod_of(&workload, &pod), expected, "{kind} {pod}");
        }
    }
}
