//! Looks up what `plan::prune` needs to decide on one object, and carries the decision out.

use std::{collections::HashSet, sync::Arc};

use serde_json::{Value, json};

use super::data::DataCheck;
use super::preexisting::{self, Workloads};
use crate::api::Reason;
use crate::api::keys::{KEPT_ANNOTATION, MANAGED_LABEL};
use crate::cluster::{ApiError, despite_stale_discovery};
use crate::deploy::resolve::is_addressable;
use crate::deploy::{DeployTarget, InventoryEntry, NAMESPACE, OwnerAnnotation, Policy, managed_fields};
use crate::deploy::{apply::preconditions, hooks::is_argo_run, kapp::labels::APP_LABEL};
use crate::error::Result;
use crate::manifest::HELM_HOOK;
use crate::model::{ApiResource, Metadata, ObjectKey, ObjectRef};
use crate::plan::prune::{self, AppFields, Lookup, Lookups, PruneAction, PruneCause, PruneInputs};
use crate::plan::prune::{
    policy::DELETE_STRATEGY, preexisting::is_older, preexisting::predates, sync_options::Retention,
};

pub(crate) struct LiveObject {
    pub key: ObjectKey,
    pub resource: Arc<ApiResource>,
    pub live: Value,
}

pub(crate) struct PruneContext<'a> {
    pub target: &'a DeployTarget,
    cause: PruneCause,
    data: &'a DataCheck,
    pub(super) workloads: Workloads,
    /// The objects that count as gone although they still exist.
    pub going: HashSet<ObjectKey>,
    /// When the record was created, as the server writes times.
    record_created: Option<&'a str>,
}

impl<'a> PruneContext<'a> {
    pub fn new(target: &'a DeployTarget, cause: PruneCause, data: &'a DataCheck, created: Option<&'a str>) -> Self {
        Self { target, cause, data, workloads: Workloads::default(), going: HashSet::new(), record_created: created }
    }

    /// Decides on an object that has our `annotation`. `entry` is what the inventory says of the object.
    pub(crate) async fn decide(
        &self,
        found: &LiveObject,
        annotation: &OwnerAnnotation,
        entry: &InventoryEntry,
    ) -> Result<PruneAction> {
        let (owner, live, policy) = (&self.target.owner, &found.live, Policy::of(&found.live));
        let others = owner.others_on(live);
        // A hook may have the name of an ordinary object. A kept annotation does not say how the object was written.
        let is_ordinary = entry.wanted.is_some() && entry.applied == entry.wanted;
        let has_run = !annotation.run.is_empty() || owner.annotation_on(live).is_none();
        let inputs = PruneInputs {
            cause: self.cause,
            is_namespace: found.key.group_kind() == NAMESPACE,
            is_chart_crd: entry.chart_crd || annotation.chart_crd,
            is_adopted: annotation.adopted,
            other_owner: others.first().map(|(_, other)| other.owner.as_str()),
            is_claimed: annotation.claim || others.iter().any(|(_, other)| other.claim),
            keep: entry.keep || policy.retention(self.cause) == Retention::Always,
            needs_confirmation: policy.retention(self.cause) == Retention::UntilConfirmed,
            delete_data: policy.delete_data,
            app_deletes_data: self.target.delete_data,
            is_helm_hook: has_run
                && !is_ordinary
                && live.annotation(HELM_HOOK).is_some()
                && !is_argo_run(&annotation.run),
            needed_by_data: entry.needed.as_deref(),
            is_older: is_older(live, self.record_created),
            may_be_adopted: predates(live, preexisting::foreign(live), self.record_created)
                && owner.annotation_on(live).is_some(),
        };
        let mut lookups = Lookups::default();
        loop {
            match prune::decide(&inputs, &lookups) {
                Ok(action) => return Ok(action),
                Err(lookup) => self.look_up(lookup, found, &mut lookups).await?,
            }
        }
    }

    async fn look_up(&self, lookup: Lookup, found: &LiveObject, lookups: &mut Lookups) -> Result<()> {
        let (target, LiveObject { key, resource, live }) = (self.target, found);
        let failed = |error: ApiError| {
            error.without_secrets_of([live]).failure(Reason::DeleteFailed, format!("{key}: checking what it holds"))
        };
        match lookup {
            Lookup::Data => lookups.data = Some(self.data.reason_to_keep(target, key, live).await?),
            Lookup::Contents => lookups.contents = Some(self.contents(key, live).await?),
            Lookup::User => lookups.user = Some(self.remaining_user(key, live).await.map_err(failed)?),
            Lookup::AppFields => {
                let alone = preexisting::dry_run_as_new(target, resource, key, preexisting::own_part(target, live));
                lookups.app_fields = Some(match alone.await.map_err(failed)? {
                    None => AppFields::Invalid,
                    Some(alone) if preexisting::holds_more(live, Some(&alone)) => AppFields::Extended,
                    Some(_) => AppFields::Whole,
                });
            }
            Lookup::ValidWithoutApp => {
                lookups.valid_without_app = Some(match preexisting::remove_fields(target, found, true).await {
                    Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => false,
                    // A 409 means that the object has changed, which the real write finds out too.
                    Err(error) if !error.is(409) => return Err(failed(error)),
                    _ => true,
                });
            }
        }
        Ok(())
    }

    /// Returns whether the object is done with, as opposed to terminating.
    pub(super) async fn carry_out(
        &self,
        action: &PruneAction,
        found: &LiveObject,
        annotation: &OwnerAnnotation,
        entry: &InventoryEntry,
    ) -> Result<bool, ApiError> {
        let (target, LiveObject { key, resource, live }) = (self.target, found);
        let path = resource.path(&key.namespace, &key.name);
        let mut patch = disown_patch(target, live, matches!(action, PruneAction::Shared(_)));
        match action {
            PruneAction::Delete => return target.api.delete(&path, &live["metadata"]).await,
            // An owner annotation that was not applied is still there afterwards, so the object is read again.
            PruneAction::RemoveFields if managed_fields::applied_by(live, &target.owner.manager()).is_some() => {
                return preexisting::remove_fields(target, found, false).await.map(|()| false);
            }
            PruneAction::KeepData(_) => {
                // While its App exists, kept data has the label, so that it is watched.
                let watched = self.cause == PruneCause::Prune;
                let is_labelled = live.label(MANAGED_LABEL).is_some();
                if target.owner.annotation_on(live).is_none() && (watched || !is_labelled) {
                    return Ok(true);
                }
                let claims = entry.used_with.keys().filter(|_| !entry.used_by_data_owner).cloned().collect();
                patch["metadata"]["annotations"][KEPT_ANNOTATION] = annotation.to_kept(claims).into();
                patch["metadata"]["labels"][MANAGED_LABEL] = json!(watched.then_some("true"));
            }
            PruneAction::Shared(_) | PruneAction::RemoveFields | PruneAction::Orphan(_) => {
                patch["metadata"]["annotations"][KEPT_ANNOTATION] = Value::Null;
            }
        }
        target.api.merge(&format!("{path}?fieldManager={}", target.owner.manager()), &patch).await.map(|_| true)
    }
}

/// The live object. `None` only when the cluster says that it, or its whole kind, does not exist.
pub(crate) async fn find(target: &DeployTarget, object: &ObjectRef) -> Result<Option<LiveObject>> {
    let ObjectRef { key, api_version } = object;
    let look = || async {
        let Some(resource) = target.api.resource_in_group(api_version, &key.kind).await? else { return Ok(None) };
        // An edited inventory could name one object under another's key, to slip past the guards.
        if resource.key(&key.namespace, &key.name) != *key
            || !resource.stored
            || !is_addressable(key)
            || (resource.namespaced && key.namespace.is_empty())
        {
            return Ok(None);
        }
        let live = target.api.get(&resource, &key.namespace, &key.name).await;
        let live = live.inspect_err(|_| target.api.forget(&resource.api_version))?;
        Ok(live.map(|live| LiveObject { key: key.clone(), resource, live }))
    };
    let found = despite_stale_discovery(look).await;
    found.map_err(|error| error.failure(Reason::DeleteFailed, format!("looking for {key}")))
}

/// The patch that takes our owner annotation and our field manager off an object and leaves its content.
fn disown_patch(target: &DeployTarget, live: &Value, shared: bool) -> Value {
    let manager = target.owner.manager();
    let mut entries: Vec<_> =
        managed_fields::managers(live).filter(|entry| entry["manager"] != manager.as_str()).cloned().collect();
    if entries.is_empty() {
        // An empty list would mean "no change".
        entries.push(json!({}));
    }
    let mut metadata = preconditions(live);
    metadata["managedFields"] = entries.into();
    metadata["annotations"][target.owner.annotation_key()] = Value::Null;
    if !shared {
        metadata["labels"][MANAGED_LABEL] = Value::Null;
        if live.label(APP_LABEL).is_some() && live.annotation(DELETE_STRATEGY) == Some("orphan") {
            metadata["labels"][APP_LABEL] = Value::Null;
            metadata["labels"]["kapp.k14s.io/orphaned"] = "".into();
        }
    }
    json!({"metadata": metadata})
}
