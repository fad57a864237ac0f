//! Secrets that have been used with data. Data without its password is lost, so such a Secret stays while the data
//! does.
//!
//! The inventory remembers each such use, since the revision that drops a Secret usually drops its use too.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::Value;

use super::data::{DataCheck, is_asked_for};
use crate::deploy::{DeployTarget, Inventory, InventoryEntry, Planned, Policy, SECRET, text};
use crate::error::Result;
use crate::model::{ApiResource, Metadata, ObjectKey};
use crate::plan::prune::data::{self, CLAIM, Uses};
use crate::{api::Reason, cluster::Tolerate};

fn beside(key: &ObjectKey, group: &str, kind: &str, name: &str) -> ObjectKey {
    ObjectKey::new(group, kind, &key.namespace, name)
}

/// Records the claims that the workloads among `wanted` use together with the inventory's Secrets.
pub(crate) fn record_rendered_uses(inventory: &mut Inventory, wanted: &[&Planned]) {
    if inventory.0.keys().any(|key| key.group_kind() == SECRET) {
        let is_workload = |key: &ObjectKey| ["apps", "batch"].contains(&key.group.as_str()) || key.kind == "Pod";
        for planned in wanted.iter().filter(|planned| is_workload(&planned.key)) {
            record_use(inventory, &planned.key, &Uses::of(&planned.key, &planned.object()));
        }
    }
}

fn record_use(inventory: &mut Inventory, user: &ObjectKey, uses: &Uses) {
    for name in &uses.secrets {
        if let Some(entry) = inventory.0.get_mut(&beside(user, SECRET.0, SECRET.1, name)) {
            entry.used_with.extend(uses.claims.iter().map(|claim| (claim.clone(), user.to_string())));
        }
    }
}

/// Records in the inventory which Secrets among `leaving` must stay, and returns whether the inventory has changed.
/// `found` is the live objects of `leaving`.
pub(crate) async fn record_needed(
    target: &DeployTarget,
    data: &DataCheck,
    leaving: &HashSet<&ObjectKey>,
    found: &HashMap<&ObjectKey, &Value>,
    inventory: &mut Inventory,
) -> Result<bool> {
    let entries = |inventory: &Inventory| -> Vec<(ObjectKey, InventoryEntry)> {
        let secrets = inventory.0.iter().filter(|(key, _)| key.group_kind() == SECRET && leaving.contains(key));
        secrets.map(|(key, entry)| (key.clone(), entry.clone())).collect()
    };
    let before = entries(inventory);
    if before.is_empty() {
        return Ok(false);
    }
    let mut owners = HashMap::new();
    for (&key, &live) in found {
        let uses = Uses::of(key, live);
        record_use(inventory, key, &uses);
        let secrets = uses.secrets.iter().map(|name| beside(key, SECRET.0, SECRET.1, name));
        let secrets: Vec<_> = secrets.filter(|secret| leaving.contains(secret)).collect();
        if !secrets.is_empty() && data.reason_to_keep(target, key, live).await?.is_some() {
            owners.extend(secrets.into_iter().map(|secret| (secret, format!("{key} used it with data that stays"))));
        }
    }
    let mut staying = HashMap::new();
    for (key, entry) in entries(inventory) {
        let mut need = owners.remove(&key);
        let by_owner = entry.used_by_data_owner || need.is_some();
        if need.is_none() && !entry.used_with.is_empty() && !data::has_newer_version(&key, inventory.wanted()) {
            if !staying.contains_key(&key.namespace) {
                staying.insert(key.namespace.clone(), staying_claims(target, &key, leaving, inventory).await?);
            }
            let is_deleted = |claim: &str| target.delete_data && leaving.contains(&beside(&key, "", CLAIM, claim));
            need = data::needed_by_claim(&key, &entry.used_with, staying[&key.namespace].as_ref(), is_deleted);
        }
        // The owner of the data may no longer be listed, so a need ends only when data is to be deleted.
        let need = need.or(entry.needed.filter(|_| !target.delete_data));
        inventory.0.entry(key).and_modify(|entry| (entry.needed, entry.used_by_data_owner) = (need, by_owner));
    }
    Ok(entries(inventory) != before)
}

/// The claims in the namespace of `secret` that outlast the removal. `None` if the App may not list them.
async fn staying_claims(
    target: &DeployTarget,
    secret: &ObjectKey,
    leaving: &HashSet<&ObjectKey>,
    inventory: &Inventory,
) -> Result<Option<BTreeSet<String>>> {
    let goes = |group: &str, kind: &str, name: &str| {
        let key = beside(secret, group, kind, name);
        leaving.contains(&key) && inventory.0.get(&key).is_none_or(|entry| !entry.keep && !entry.adopted)
    };
    let mut names = BTreeSet::new();
    let visit = |claim: Value| {
        let is_deleted = goes("", CLAIM, claim.name())
            && is_asked_for(target, &claim)
            && !Policy::of(&claim).may_be_kept()
            && target.owner.annotation_or_kept_on(&claim).is_some()
            && target.owner.others_on(&claim).is_empty();
        let is_collected = data::references(&claim)
            .any(|owner| owner["kind"] == "StatefulSet" && goes("apps", "StatefulSet", text(&owner["name"])));
        if !is_deleted && !is_collected && !claim.is_terminating() {
            names.insert(claim.name().to_owned());
        }
        true
    };
    let claims = ApiResource::known("v1", CLAIM, "persistentvolumeclaims", true);
    let listed = target.api.list_metadata(&claims, &secret.namespace, "", visit).await.tolerate(403);
    let listed = listed.map_err(|error| error.failure(Reason::DeleteFailed, format!("{secret}: checking for data")))?;
    Ok(listed.map(|()| names))
}
