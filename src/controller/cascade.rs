//! Telling that a resource was deleted with `--cascade=orphan` while no hub was watching.
//!
//! The garbage collector removes the finalizer that says so within moments. But it also takes the owner reference off
//! each dependent, and that lasts. So a resource that has no dependents of its own gets an empty ConfigMap as one.

use serde_json::json;

use super::{
    cache::Meta,
    hub::{Hub, Kind, hub_error},
};
use crate::{
    api::keys,
    failure::Result,
    fanout::{label_value, state_name},
};

/// Holds the owner's UID, since the ConfigMap of an earlier or restored resource says nothing of this one.
const OWNER_UID: &str = "hubcap.dev/owner-uid";

fn name(kind: Kind, owner: &Meta) -> String {
    state_name(&owner.name, "dependent", kind.to_string().as_bytes())
}

/// Makes sure that `owner` has its dependent. Where ConfigMaps are refused, as by a quota, it does without.
pub(super) async fn add_dependent(hub: &Hub, kind: Kind, owner: &Meta) -> Result<()> {
    let name = name(kind, owner);
    let cached = hub.cache.config_maps.get(&owner.namespace, &name);
    if cached.is_some_and(|found| found.meta.annotations.get(OWNER_UID) == Some(&owner.uid)) {
        return Ok(());
    }
    let reference =
        json!({"apiVersion": keys::API_VERSION, "kind": kind.to_string(), "name": owner.name, "uid": owner.uid});
    let metadata = json!({
        "name": name,
        "labels": {keys::STATE_LABEL: label_value(&format!("Dependent_{}", owner.name))},
        "annotations": {OWNER_UID: owner.uid},
        "ownerReferences": [reference],
    });
    let (path, object) = (
        Kind::ConfigMap.path(&owner.namespace, &name),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}),
    );
    match hub.api().apply(&path, "fieldManager=hubcap&force=true", &object).await {
        Err(error) if !matches!(error.code(), Some(400 | 403 | 422)) => {
            Err(hub_error(format!("writing ConfigMap {name}"), &error))
        }
        _ => Ok(()),
    }
}

/// Whether `owner`, which is being deleted, was deleted with `--cascade=orphan`.
pub(super) async fn is_orphaned(hub: &Hub, kind: Kind, owner: &Meta) -> Result<bool> {
    if owner.orphans {
        return Ok(true);
    }
    let name = name(kind, owner);
    let found = hub.api().get(&Kind::ConfigMap.resource(), &owner.namespace, &name).await;
    let found = found.map_err(|error| hub_error(format!("reading ConfigMap {name}"), &error))?.unwrap_or_default();
    let metadata = &found["metadata"];
    let is_owned = metadata["ownerReferences"].as_array().is_some_and(|owners| !owners.is_empty());
    Ok(metadata["annotations"][OWNER_UID] == owner.uid.as_str() && !is_owned)
}

/// Deletes the dependent of an owner that has gone. The garbage collector does that only if it was not orphaned.
pub(super) async fn remove_dependent(hub: &Hub, kind: Kind, owner: &Meta) {
    let cached = hub.cache.config_maps.get(&owner.namespace, &name(kind, owner));
    if let Some(found) = cached.filter(|found| found.meta.annotations.get(OWNER_UID) == Some(&owner.uid)) {
        let (path, state) = (Kind::ConfigMap.path(&owner.namespace, &found.meta.name), json!({"uid": found.meta.uid}));
        if let Err(error) = hub.api().delete(&path, &state).await {
            tracing::debug!(%error, "a dependent was not deleted");
        }
    }
}
