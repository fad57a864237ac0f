//! Objects that were there before the App and hold more than the App renders. Such an object loses only the App's
//! fields.

use std::collections::HashMap;

use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::action::{LiveObject, PruneContext};
use crate::cluster::{ApiError, Tolerate};
use crate::deploy::apply::{controller_fields, preconditions};
use crate::deploy::{DeployTarget, managed_fields, owner, text};
use crate::model::{ApiResource, Metadata, ObjectKey};
use crate::plan::prune::preexisting::needs;

/// The field managers that are not hubcap's, apart from those of status and scale.
pub(super) fn foreign(live: &Value) -> impl Iterator<Item = &Value> {
    managed_fields::managers(live).filter(|it| it["subresource"].is_null() && !owner::is_owner(text(&it["manager"])))
}

/// Whether `merged`, which is an object with the render applied, has content of others that `alone` lacks.
///
/// `alone` is what the server makes of the render by itself. `None` means that the render is no whole object.
pub(crate) fn holds_more(merged: &Value, alone: Option<&Value>) -> bool {
    let is_content = |path: &&String| !path.starts_with("/metadata/") && !controller_fields::is_assigned(merged, path);
    let is_foreign = |pointer: &String| foreign(merged).any(|entry| managed_fields::holds(entry, merged, pointer));
    alone.is_none_or(|alone| managed_fields::differences(merged, alone).iter().filter(is_content).any(is_foreign))
}

/// What the server would store for `object` if it were new. `None` if that is not valid.
pub(crate) async fn dry_run_as_new(
    target: &DeployTarget,
    resource: &ApiResource,
    key: &ObjectKey,
    mut object: Value,
) -> Result<Option<Value>, ApiError> {
    // Under the object's own name the answer is "already exists", which shows no defaults.
    let (path, name) = (format!("{}?dryRun=All", resource.collection(&key.namespace)), &key.name);
    let labels = object["metadata"]["labels"].take();
    for name in [format!("hubcap-{:08x}", fastrand::u32(..)), name.clone()] {
        object["metadata"] = json!({"name": name, "labels": labels});
        match target.api.create(&path, &object).await {
            Ok(stored) => return Ok(Some(stored)),
            // Some kinds prescribe their names. The object is valid, and its defaults are not known.
            Err(error) if error.is(409) => return Ok(Some(object)),
            Err(error) if matches!(error.code(), Some(400 | 403 | 405 | 422)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}

/// The workloads that outlive the App, because the App has not taken them over whole, each with its `spec`.
///
/// Each namespace is listed only once, so the lists must not be kept while workloads are pruned.
pub(super) type Workloads = Mutex<HashMap<String, Vec<(ObjectKey, Value)>>>;

impl PruneContext<'_> {
    /// A workload that outlives the App and needs `live`.
    pub(super) async fn remaining_user(&self, key: &ObjectKey, live: &Value) -> Result<Option<ObjectKey>, ApiError> {
        if !matches!(key.group_kind(), ("", "ConfigMap" | "Secret" | "Service" | "ServiceAccount")) {
            return Ok(None);
        }
        let mut known = self.workloads.lock().await;
        if !known.contains_key(&key.namespace) {
            known.insert(key.namespace.clone(), remaining_workloads(self.target, &key.namespace).await?);
        }
        Ok(known[&key.namespace].iter().rfind(|(_, spec)| needs(spec, key, live)).map(|(user, _)| user.clone()))
    }
}

async fn remaining_workloads(target: &DeployTarget, namespace: &str) -> Result<Vec<(ObjectKey, Value)>, ApiError> {
    let mut remaining = Vec::new();
    for kind in ["Deployment", "StatefulSet", "DaemonSet"] {
        let resource = ApiResource::known("apps/v1", kind, &format!("{}s", kind.to_lowercase()), true);
        let visit = |mut workload: Value| {
            if !workload.is_terminating() && target.owner.annotation_on(&workload).is_none_or(|ours| ours.adopted) {
                remaining.push((resource.key(namespace, workload.name()), workload["spec"].take()));
            }
            true
        };
        target.api.list(&resource, namespace, "", visit).await.tolerate(403)?;
    }
    Ok(remaining)
}

/// The fields that the App has applied to `live`, as an object.
pub(crate) fn own_part(target: &DeployTarget, live: &Value) -> Value {
    let applied = managed_fields::applied_by(live, &target.owner.manager());
    let mut part = applied.map_or_else(|| json!({}), |entry| managed_fields::extract(live, &entry["fieldsV1"]));
    (part["apiVersion"], part["kind"]) = (live["apiVersion"].clone(), live["kind"].clone());
    part
}

/// Removes the App's fields from `live`, including its owner annotation. Fields that another manager holds too stay.
pub(super) async fn remove_fields(target: &DeployTarget, found: &LiveObject, dry_run: bool) -> Result<(), ApiError> {
    let LiveObject { key, resource, live } = found;
    let mut empty = json!({"apiVersion": live["apiVersion"], "kind": live["kind"], "metadata": preconditions(live)});
    empty["metadata"]["name"] = live.name().into();
    let query = format!("fieldManager={}{}", target.owner.manager(), if dry_run { "&dryRun=All" } else { "" });
    target.api.apply(&resource.path(&key.namespace, &key.name), &query, &empty).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_content_that_others_hold_and_the_server_would_not_default_counts() {
        let held = |set: Value| json!([{"manager": "helm", "operation": "Update", "fieldsV1": set}]);
        let alone = json!({"kind": "PersistentVolumeClaim", "metadata": {"name": "other"}, "type": "Opaque", "data": {"ours": "a"}});
        for (theirs, set, expected) in [
            (json!({}), json!({"f:type": {}, "f:data": {".": {}}}), false),
            (json!({"data": {"ours": "a", "theirs": "b"}}), json!({"f:data": {"f:theirs": {}}}), true),
            (json!({"type": "example.com/token"}), json!({"f:type": {}}), true),
            (json!({"spec": {"clusterIP": "10.0.0.1"}}), json!({"f:type": {}}), false),
            (json!({"spec": {"volumeName": "pv"}}), json!({"f:spec": {"f:volumeName": {}}}), false),
        ] {
            let mut merged = alone.clone();
            merged.as_object_mut().unwrap().extend(theirs.as_object().unwrap().clone());
            merged["metadata"] = json!({"name": "a", "labels": {"made-by": "helm"}, "managedFields": held(set)});
            assert_eq!(holds_more(&merged, Some(&alone)), expected, "{theirs}");
            assert!(holds_more(&merged, None));
        }
    }
}
