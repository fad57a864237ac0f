//! Fields of other managers that an apply is to remove: those of Argo CD's or Flux's manifest in a takeover, and those
//! that `Replace=true` or `ssa: Override` ask to remove.
//!
//! An apply removes only what its own manager alone holds. So the fields are made ours first, which changes no content,
//! and the object then changes in one step.

use serde_json::{Value, json};

use super::field_set::{self, cut, single, union};
use super::managed_fields::{is_applied_by, is_leaf, managers, subtract, unite};
use super::{Applier, Result, controller_fields, duplicates, gitops, inherited_annotations};
use crate::cluster::patch::{self, PatchOperation};
use crate::cluster::{ApiError, SchemaFault, Tolerate};
use crate::deploy::hooks::IN_PLACE;
use crate::deploy::{DataCheck, NAMESPACE, OwnerAnnotation, SECRET, owner, text};
use crate::model::Metadata;
use crate::plan::prune::{data::is_data_kind, policy::PROTECTING};

impl Applier<'_> {
    /// This applier, with the decisions on how `live` is adopted and whether others' fields may be removed from it.
    pub(crate) async fn adopting(&self, live: &Value) -> Result<Self> {
        let applier = if self.takes_over || self.may_take_over(live).await? {
            Self { takes_over: true, ..*self }
        } else {
            let is_new_to_us = self.first && inherited_annotations(self.target, live).is_empty();
            let stays_with_tool = is_new_to_us && managers(live).any(gitops::is_tool);
            Self { adopted: stays_with_tool || self.adopts_in_part(live).await?, ..*self }
        };
        let overwriting = Self { may_overwrite: true, ..applier };
        if is_leaf(&overwriting.overwritten_set(live, self.target.owner.annotation_on(live).as_ref())) {
            return Ok(applier);
        }
        // What an operator has added to a database's resource may be all that ties it to its data.
        let data = DataCheck::default().reason_to_keep(self.target, &self.planned.key, live).await?;
        Ok(if data.is_none() { overwriting } else { applier })
    }

    /// Whether the render takes the place of the manifest that Argo CD or Flux has applied to `live`.
    async fn may_take_over(&self, live: &Value) -> Result<bool> {
        let (owner, policy) = (&self.target.owner, self.policy(live));
        let is_new_to_us = owner.annotation_on(live).is_none_or(|mine| mine.claim)
            && owner.others_on(live).is_empty()
            && owner::kept_annotation(live).is_none();
        if !is_new_to_us || self.run == IN_PLACE || policy.suspended || self.is_partial(live) {
            return Ok(false);
        }
        let is_overridden = |entry: &Value| policy.overrides_kubectl && gitops::is_kubectl(entry);
        if !managers(live).any(|entry| gitops::is_tool(entry) || is_overridden(entry)) {
            return Ok(self.first
                && owner.annotation_on(live).is_none()
                && gitops::is_half_taken(live, &owner.manager()));
        }
        let mut held = gitops::manifest_set(live);
        unite(&mut held, &union(managers(live).filter(|entry| is_overridden(entry))));
        if gitops::only_adds(&self.planned.object(), &held) {
            return Ok(false);
        }
        // A render that is no valid object by itself is a patch.
        match self.dry_run_create(live).await {
            Err(error) if error.code().is_none() => Err(self.classify(&error, None)),
            answer => Ok(!answer.is_err_and(|error| error.is(422))),
        }
    }

    /// Whether `live` was there before and holds more than the render, so that its other managers keep their fields.
    pub(super) fn is_partial(&self, live: &Value) -> bool {
        self.annotation(Some(live)).adopted && !self.planned.is(NAMESPACE)
    }

    /// Applies over `live`, which no other owner has.
    pub(super) async fn take_and_send(&self, live: &Value) -> Result<Value, ApiError> {
        let desired = self.desired(Some(live));
        for keys in duplicates::leave(&mut self.planned.object(), live) {
            self.warn_of(SchemaFault::DuplicateItem, &spell(&keys), &desired);
        }
        let Some(entries) = self.transferred(live) else { return self.send(&desired, true).await };
        let live = self.patch_metadata(live, "managedFields", entries.into()).await?;
        self.send(&self.desired(Some(&live)), true).await
    }

    /// The `managedFields` that `live` must have before the apply, if they differ from its own.
    fn transferred(&self, live: &Value) -> Option<Vec<Value>> {
        let (manager, mine) = (self.target.owner.manager(), self.target.owner.annotation_on(live));
        if !self.target.owner.others_on(live).is_empty() {
            return None;
        }
        let mut entries: Vec<_> = managers(live).cloned().collect();
        let mut taken = self.overwritten_set(live, mine.as_ref());
        if self.takes_over {
            let predecessors = gitops::predecessors(live);
            entries.retain(|entry| !predecessors.contains(&entry));
            unite(&mut taken, &gitops::manifest_set(live));
        }
        if !is_leaf(&taken) {
            cut(&mut taken, &controller_fields::assigned_set(live));
            cut(&mut taken, &single(&["f:status"]));
        }
        let is_adoption = mine.as_ref().is_none_or(|mine| mine.claim) && !managers(live).any(gitops::is_tool);
        let is_untracked =
            self.takes_over || mine.is_some_and(|mine| mine.took_over) || (is_adoption && !self.is_partial(live));
        let tracking = if is_untracked { gitops::tracking_set(live) } else { json!({}) };

        let mut left = json!({});
        duplicates::leave(&mut self.planned.object(), live).iter().for_each(|keys| unite(&mut left, &single(keys)));
        unite(&mut taken, &union(entries.iter().filter(|entry| entry["manager"] == duplicates::MANAGER)));
        cut(&mut taken, &left);

        for entry in &mut entries {
            // A manager that applies a field still wants it. One that has updated a field may have gone long ago.
            let gives_way = entry["operation"] == "Update" || entry["manager"] == duplicates::MANAGER;
            if entry["subresource"].is_null() && (gives_way || self.is_overwritten(entry, live)) {
                subtract(&mut entry["fieldsV1"], &taken);
            }
            if !is_applied_by(entry, &manager) {
                cut(&mut entry["fieldsV1"], &tracking);
            }
            if entry["manager"] != duplicates::MANAGER {
                cut(&mut entry["fieldsV1"], &left);
            }
        }
        unite(&mut taken, &tracking);
        for (manager, set) in [(manager.as_str(), taken), (duplicates::MANAGER, left)] {
            if !is_leaf(&set) {
                field_set::assign(&mut entries, manager, &set, &live["apiVersion"]);
            }
        }
        // An empty list would mean "no change".
        (managers(live).ne(&entries) && !entries.is_empty()).then_some(entries)
    }

    /// Whether `Replace=true` or `ssa: Override` asks for the removal of what `entry` holds in `live`.
    fn is_overwritten(&self, entry: &Value, live: &Value) -> bool {
        let (policy, manager) = (self.policy(live), text(&entry["manager"]));
        let is_upgrade = |mine: OwnerAnnotation| !mine.claim && mine.content != self.planned.summary().content;
        let is_replaced = policy.replaces_fields
            && entry["subresource"].is_null()
            && !owner::is_owner(manager)
            && self.target.owner.annotation_on(live).is_some_and(is_upgrade);
        (is_replaced || (policy.overrides_kubectl && gitops::is_kubectl(entry)))
            && self.may_overwrite
            && !is_data_kind(&self.planned.key)
            && !policy.drift_disabled
            && !self.is_partial(live)
    }

    /// What [`Self::is_overwritten`] entries hold, apart from what protects the object or belongs to a controller.
    fn overwritten_set(&self, live: &Value, mine: Option<&OwnerAnnotation>) -> Value {
        let mut set = union(managers(live).filter(|entry| self.is_overwritten(entry, live)));
        if !is_leaf(&set) {
            cut(&mut set, &json!({"f:metadata": {"f:finalizers": {}, "f:ownerReferences": {}}}));
            if self.planned.is(SECRET) {
                // A value that somebody has generated cannot be brought back.
                cut(&mut set, &single(&["f:data"]));
            }
            cut(&mut set, &controller_fields::leave(&mut self.planned.object(), live, self.is_changed(mine)));
            for (section, key) in PROTECTING.iter().flat_map(|key| [("annotations", key), ("labels", key)]) {
                cut(&mut set, &single(&gitops::metadata_key(section, key)));
            }
        }
        set
    }

    /// For an object that is never updated, the state in which Argo CD or Flux no longer deletes it, if that is new.
    pub(crate) fn untracked(&self, live: &Value) -> Option<Value> {
        let is_due = self.takes_over && self.first && self.policy(live).if_absent;
        is_due.then(|| gitops::untracked(live)).filter(|untracked| untracked != live)
    }

    /// The UID and resourceVersion in `untracked` are preconditions.
    pub(super) async fn untrack(&self, untracked: &Value) -> Result<Value, ApiError> {
        let path = format!("{}?fieldManager={}", self.path(), self.target.owner.manager());
        self.target.api.patch(&path, &[patch::add(&["metadata"], &untracked["metadata"])]).await
    }

    /// What the server would store after a write over `live`.
    pub(crate) async fn predict(&self, live: Option<&Value>) -> Result<Value, ApiError> {
        if let Some(untracked) = live.and_then(|live| self.untracked(live)) {
            return Ok(untracked);
        }
        let Some(live) = live.and_then(|live| self.after_transfer(live)) else { return self.dry_run(live).await };
        self.predict_transferred(&live).await
    }

    /// As [`Self::predict`], where `live` has the `managedFields` of a transfer that the server has not seen.
    pub(crate) async fn predict_transferred(&self, live: &Value) -> Result<Value, ApiError> {
        // A dry run cannot follow another, so the transferred fields are removed here. The server then adds defaults.
        let mut after = self.dry_run(Some(live)).await?;
        field_set::remove_dropped(&mut after, live, &self.desired(Some(live)), &self.target.owner.manager());
        let path = format!("{}?fieldManager={}&dryRun=All", self.path(), self.target.owner.manager());
        self.target.api.patch(&path, &rewrite(live, &after)).await
    }

    /// What a write would make of `live`, as far as can be told without the server.
    pub(crate) fn estimate(&self, live: &Value) -> Value {
        let mut whole = self.after_transfer(live).unwrap_or_else(|| live.clone());
        let (live, desired) = (whole.clone(), self.desired(Some(&whole)));
        field_set::remove_dropped(&mut whole, &live, &desired, &self.target.owner.manager());
        json_patch::merge(&mut whole, &desired);
        whole
    }

    fn after_transfer(&self, live: &Value) -> Option<Value> {
        let (entries, mut live) = (self.transferred(live)?, live.clone());
        live["metadata"]["managedFields"] = entries.into();
        Some(live)
    }

    /// Records every manager's fields under the API version of the render. Returns whether any had another version.
    ///
    /// The server checks the object against each manager's version, which may lack a field that the new one defaults.
    pub(super) async fn move_managers(&self, live: &Value) -> Result<bool> {
        let mut entries: Vec<_> = managers(live).cloned().collect();
        entries.iter_mut().for_each(|entry| entry["apiVersion"] = live["apiVersion"].clone());
        if managers(live).eq(&entries) {
            return Ok(false);
        }
        // The server tells apart the updates of one manager only by their version.
        let mut merged: Vec<Value> = Vec::new();
        for entry in entries {
            let is_same =
                |other: &&mut Value| ["manager", "operation", "subresource"].iter().all(|it| other[it] == entry[it]);
            match merged.iter_mut().find(is_same) {
                Some(other) => unite(&mut other["fieldsV1"], &entry["fieldsV1"]),
                None => merged.push(entry),
            }
        }
        let patched = self.patch_metadata(live, "managedFields", merged.into()).await.tolerate(409);
        patched.map(|_| true).map_err(|error| self.classify(&error, Some(live)))
    }
}

/// What the digest of our fields misses and still counts as drift: the old tool's tracking keys if they come back after
/// a takeover, and what kubectl adds under `ssa: Override`.
pub(super) fn watched_additions(live: &Value, mine: &OwnerAnnotation) -> Option<String> {
    let mut set = union(managers(live).filter(|entry| mine.overrides && gitops::is_kubectl(entry)));
    if mine.took_over {
        unite(&mut set, &gitops::tracking_set(live));
    }
    (!is_leaf(&set)).then(|| set.to_string())
}

/// The patch that turns `live` into `after`, if `live` is unchanged.
fn rewrite(live: &Value, after: &Value) -> Vec<PatchOperation> {
    let gone = live.as_object().into_iter().flatten().filter(|(name, _)| after.get(name).is_none());
    let set = after.as_object().into_iter().flatten().map(|(name, value)| patch::add(&[name], value));
    let version = patch::add(&["metadata", "resourceVersion"], live.resource_version());
    gone.map(|(name, _)| patch::remove(&[name])).chain(set).chain([version]).collect()
}

/// The keys of a field set as the server writes a path.
fn spell(keys: &[String]) -> String {
    let step = |key: &String| match (key.strip_prefix("f:"), serde_json::from_str(key.get(2..).unwrap_or_default())) {
        (Some(name), _) => format!(".{name}"),
        (_, Ok(Value::Object(keys))) => {
            format!("[{}]", keys.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(","))
        }
        _ => format!("[={}]", key.get(2..).unwrap_or_default()),
    };
    keys.iter().map(step).collect()
}
