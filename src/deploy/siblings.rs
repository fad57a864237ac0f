//! Objects that several Apps of one AppSet (siblings) render, such as a chart's CRD.
//!
//! Siblings share one owner annotation and one field manager, so the server sees no conflict between them. Their
//! records decide instead.

use std::collections::HashSet;

use super::{Applier, DeployTarget, Record, Sibling, target::member};
use crate::api::Reason;
use crate::error::{Failure, Result};
use crate::model::ObjectKey;

async fn record_of(target: &DeployTarget, sibling: &Sibling) -> Result<Record> {
    let Sibling { api, namespace, slot, .. } = sibling;
    let theirs = DeployTarget { api: api.clone(), namespace: namespace.clone(), slot: slot.clone(), ..target.clone() };
    Record::read(&theirs).await.map_err(|error| error.at("checking what the AppSet's other Apps still need"))
}

/// Whether our content should replace the content that the sibling `writer` has applied.
pub(super) async fn may_overwrite(applier: &Applier<'_>, writer: &str) -> Result<bool> {
    let Applier { target, planned, set_revision, .. } = *applier;
    let is_writer = |it: &Sibling| !it.is_uninstalling && member(&it.namespace, &it.slot) == writer;
    let Some(sibling) = target.host.siblings().into_iter().find(is_writer) else { return Ok(true) };
    let record = record_of(target, &sibling).await?;
    let wanted = record.inventory.0.get(&planned.key).and_then(|entry| entry.wanted.as_ref());
    let (Some(ours), Some(theirs)) = (set_revision, &record.history.deployed_set_revision()) else { return Ok(true) };
    if wanted.is_none_or(|wanted| *wanted == planned.summary().content) {
        return Ok(true);
    }
    ours.is_newer_than(theirs).ok_or_else(|| {
        let (key, owner, namespace) = (&planned.key, &target.owner, &sibling.namespace);
        let advice = "give each its own name, or render it the same in all";
        let message = format!("{key}: {owner} renders it differently for namespace {namespace}; {advice}");
        Failure::new(Reason::OwnershipConflict, message)
    })
}

/// The siblings whose records could list one of `pruned`.
pub(super) fn concerned(target: &DeployTarget, pruned: &HashSet<ObjectKey>) -> Vec<Sibling> {
    let mut siblings = if target.owner.is_set() && !pruned.is_empty() { target.host.siblings() } else { Vec::new() };
    let reaches_outside = pruned.iter().any(|key| key.namespace != target.namespace);
    // A sibling's objects in our namespace are outside its own, so its recorded location lists them.
    let lists_one = |sibling: &Sibling| sibling.external_objects.iter().any(|object| pruned.contains(&object.key));
    siblings.retain(|sibling| reaches_outside || sibling.namespace == target.namespace || lists_one(sibling));
    siblings
}

/// The objects of `pruned` that a sibling lists. This fails unless every record that could list one has been read.
pub(super) async fn still_listed(target: &DeployTarget, pruned: &HashSet<ObjectKey>) -> Result<HashSet<ObjectKey>> {
    let mut listed = HashSet::new();
    // One record that lists an object settles it. The recorded locations say where such a record is likely to be, so
    // only the last sibling to prune an object reads them all.
    let mut siblings = concerned(target, pruned);
    siblings.sort_by_cached_key(|sibling| !sibling.external_objects.iter().any(|it| pruned.contains(&it.key)));
    for sibling in &siblings {
        let could_list = |key: &ObjectKey| {
            key.namespace != target.namespace
                || key.namespace == sibling.namespace
                || sibling.external_objects.iter().any(|recorded| recorded.key == *key)
        };
        let open: Vec<_> = pruned.iter().filter(|key| !listed.contains(*key) && could_list(key)).collect();
        if open.is_empty() {
            continue;
        }
        let mut record = record_of(target, sibling).await?;
        // The recorded location stands in for a missing or damaged record, unless an uninstall has removed the record.
        if !sibling.is_uninstalling && !record.is_whole() {
            record.inventory.add(sibling.external_objects.iter().cloned());
        }
        listed.extend(open.into_iter().filter(|key| record.inventory.0.contains_key(key)).cloned());
    }
    Ok(listed)
}
