//! Looks at the Pods of an App's workloads for containers that keep restarting. It only reads.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{DeployTarget, Record, join_limited, text};
use crate::api::{LabelSelector, Reason};
use crate::cluster::{ApiError, ClusterClient, Tolerate};
use crate::error::Result;
use crate::model::{ApiResource, ObjectKey, POD};
use crate::plan::restarts::{controller_of, is_current_replica_set, is_pod_of, restarting_container, workload_plural};

/// Describes a container that has kept restarting after `since`. The record says which workloads are the App's.
///
/// A workload that cannot be read does not hide what another shows. `Forbidden` is returned only if nothing else has failed.
pub async fn find_restarts(target: &DeployTarget, since: i64) -> Result<Option<String>> {
    let record = Record::read(target).await?;
    let mut looks = Vec::new();
    for key in record.inventory.wanted() {
        looks.extend(workload_plural(key).map(|plural| look(&target.api, key, plural, since)));
    }
    let results = join_limited(looks).await;
    let rank = |result: &Result<Option<String>>| match result {
        Ok(Some(_)) => 0,
        Err(failure) if failure.reason != Reason::Forbidden => 1,
        Err(_) => 2,
        Ok(None) => 3,
    };
    results.into_iter().min_by_key(rank).unwrap_or(Ok(None))
}

async fn look(api: &ClusterClient, key: &ObjectKey, plural: &str, since: i64) -> Result<Option<String>> {
    find_in_workload(api, key, plural, since).await.map_err(|error| {
        let reason = if error.is(403) { Reason::Forbidden } else { Reason::Unhealthy };
        error.failure(reason, format_args!("reading the Pods of {key}"))
    })
}

async fn find_in_workload(
    api: &ClusterClient,
    key: &ObjectKey,
    plural: &str,
    since: i64,
) -> Result<Option<String>, ApiError> {
    let is_pod = key.group_kind() == POD;
    let resource = ApiResource::known(if is_pod { "v1" } else { "apps/v1" }, &key.kind, plural, true);
    let Some(workload) = api.get(&resource, &key.namespace, &key.name).await? else { return Ok(None) };
    if is_pod {
        return Ok(restarting_container(&workload, since));
    }
    let selector: LabelSelector = serde_json::from_value(workload["spec"]["selector"].clone()).unwrap_or_default();
    // One finding for each controller of Pods.
    let mut found = BTreeMap::new();
    let visit = |pod: Value| {
        if let Some(finding) = restarting_container(&pod, since).filter(|_| is_pod_of(&workload, &pod)) {
            found.entry(text(&controller_of(&pod)["name"]).to_owned()).or_insert(finding);
        }
        true
    };
    api.list(&ApiResource::known("v1", "Pod", "pods", true), &key.namespace, &selector.to_string(), visit).await?;
    if key.kind != "Deployment" {
        return Ok(found.into_values().next());
    }
    let replica_sets = ApiResource::known("apps/v1", "ReplicaSet", "replicasets", true);
    for (name, finding) in found {
        // Without the right to read it, a ReplicaSet counts as current: a Deployment that is ready has no other Pods.
        let replica_set = api.get(&replica_sets, &key.namespace, &name).await.tolerate(403)?;
        if replica_set.is_none_or(|read| read.is_some_and(|it| is_current_replica_set(&workload, &it))) {
            return Ok(Some(finding));
        }
    }
    Ok(None)
}
