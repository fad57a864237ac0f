//! Writing one object by server-side apply, under the rules of ownership, adoption and replacement.

pub(crate) mod adopt;
pub(crate) mod claim;
pub(crate) mod controller_fields;
pub(crate) mod crd;
mod duplicates;
mod error;
mod exclusive_fields;
pub(crate) mod field_set;
mod gitops;
mod lenient;
pub(crate) mod managed_fields;
mod replace;
mod service_account;
pub(crate) mod shared_object;
pub(crate) mod sync_object;
mod transfer;

use serde_json::{Value, json};

use self::managed_fields::Paths;
pub(super) use self::{error::ApplyError, lenient::Warnings};
use super::{DeployTarget, NAMESPACE, OwnerAnnotation, Planned, Policy, SetRevision, health, owner, siblings};
use super::{kapp::labels, prune::preexisting};
use crate::api::{Reason, keys::KEPT_ANNOTATION};
use crate::cluster::{ApiError, Tolerate};
use crate::error::Failure;
use crate::model::{ApiResource, Metadata};
use crate::redaction::SecretFields;

/// How often a write is decided again because the object changed after it was read.
pub(super) const MAX_CONFLICT_RETRIES: usize = 8;

/// A resourceVersion that no object has. An apply that names it creates the object, or gets 409 if the object exists.
pub(super) const ONLY_IF_ABSENT: &str = "1";

const KEEPS_CHANGING: &str = "it keeps changing while it is being applied";

type Result<T, E = ApplyError> = std::result::Result<T, E>;

pub(super) enum Written {
    /// The object has our content.
    Ours(Value),
    /// The object stays as it is, because it is never updated, a sibling has a newer revision, or it is a newer CRD.
    Left(Value),
}

#[derive(Clone, Copy)]
pub(super) struct Applier<'a> {
    pub target: &'a DeployTarget,
    pub planned: &'a Planned,
    pub resource: &'a ApiResource,
    pub ignored: &'a Paths,
    pub set_revision: Option<&'a SetRevision>,
    /// For a Helm hook, the run that the hook belongs to.
    pub run: &'a str,
    /// Whether this owner has not applied the object before.
    pub first: bool,
    /// Whether the object was there before and holds more than the render. Used if no owner annotation says.
    pub adopted: bool,
    /// Whether the render takes the place of Argo CD's or Flux's manifest. [`Self::adopting`] decides that.
    pub takes_over: bool,
    /// Whether `Replace=true` or `ssa: Override` may remove others' fields. [`Self::adopting`] decides that too.
    pub may_overwrite: bool,
    /// Whether the App has kapp's options, and so expects what kapp accepts.
    pub as_kapp: bool,
    pub warnings: Option<&'a Warnings>,
    /// Whether this very content has been deployed before, so that a write only restores it.
    pub was_applied: bool,
}

impl<'a> Applier<'a> {
    /// The applier of an object that is no hook, ignores no field, and has been applied before.
    pub(super) fn new(target: &'a DeployTarget, planned: &'a Planned, resource: &'a ApiResource) -> Self {
        Self {
            target,
            planned,
            resource,
            ignored: &[],
            set_revision: None,
            run: "",
            first: false,
            adopted: false,
            takes_over: false,
            may_overwrite: false,
            as_kapp: false,
            warnings: None,
            was_applied: false,
        }
    }

    pub(super) async fn read(&self) -> Result<Option<Value>> {
        let key = &self.planned.key;
        self.target.api.get(self.resource, &key.namespace, &key.name).await.map_err(|error| self.classify(&error, None))
    }

    /// Whether the object must be read before it can be applied without harm.
    pub(super) fn needs_read(&self) -> bool {
        let (key, policy) = (&self.planned.key, self.planned.summary().policy);
        !self.first
            || policy.if_absent
            || !self.ignored.is_empty()
            || !self.planned.rebased().is_empty()
            || self.planned.adopted_kapp.is_some()
            || key.group_kind() == NAMESPACE
            || (self.target.owner.is_set() && key.namespace != self.target.namespace)
    }

    /// Applies the object. `live` is its state if it was read and exists, and is left as the state just before the
    /// write.
    pub(super) async fn write(&self, live: &mut Option<Value>) -> Result<Written> {
        for _ in 0..MAX_CONFLICT_RETRIES {
            match self.write_over(live).await {
                Err(error) if error.is_version_mismatch => match self.read().await? {
                    Some(found) if self.move_managers(&found).await? => *live = self.read().await?,
                    _ => return Err(error),
                },
                written => return written,
            }
        }
        Err(self.transient(KEEPS_CHANGING))
    }

    async fn write_over(&self, live: &mut Option<Value>) -> Result<Written> {
        let mut takes_over = false;
        for _ in 0..MAX_CONFLICT_RETRIES {
            let is_kept = self.keeps_crd(live.as_ref()).await?;
            let attempt = match &*live {
                Some(live) if is_kept => Ok(Written::Left(live.clone())),
                None => {
                    let mut desired = self.desired(None);
                    desired["metadata"]["resourceVersion"] = ONLY_IF_ABSENT.into();
                    self.send(&desired, false).await.map(Written::Ours)
                }
                Some(live) => {
                    let applier = Self { takes_over, ..*self }.adopting(live).await?;
                    takes_over = applier.takes_over;
                    applier.update(live).await?
                }
            };
            match attempt {
                Ok(Written::Ours(applied)) if self.first && live.is_some() => match self.adopt(applied).await {
                    Err(error) if error.is(409) => {}
                    Err(error) => return Err(self.classify(&error, live.as_ref())),
                    Ok(adopted) => return Ok(Written::Ours(adopted)),
                },
                Ok(written) => return Ok(written),
                Err(error) if error.is(409) => {}
                Err(error) if error.is_immutable() || error.is_clash() => match &*live {
                    Some(live) if error.is_immutable() => return self.replace(live, Some(&error)).await,
                    Some(live) => self.take_exclusive_fields(live, &error).await?,
                    None => {
                        *live = Some(self.read().await?.ok_or_else(|| self.classify(&error, None))?);
                        continue;
                    }
                },
                Err(error) if live.is_none() && error.has_only_duplicates() => {
                    *live = self.read_or_create(&error).await?;
                    continue;
                }
                // The object that was read has been deleted, or recreated.
                Err(error) if live.is_some() && (error.is_not_found() || error.is_uid_mismatch()) => {}
                // The object was applied without a read, and the refusal may quote the live object.
                Err(error) if live.is_none() && !self.needs_read() && matches!(error.code(), Some(400 | 403 | 422)) => {
                    return Err(self.classify(&error, self.read().await.ok().flatten().as_ref()));
                }
                Err(error) => return Err(self.classify(&error, live.as_ref())),
            }
            *live = self.read().await?;
        }
        Err(self.transient(KEEPS_CHANGING))
    }

    /// Whether `live` was there before and holds more than the render, so that `live` must outlive the App.
    async fn adopts_in_part(&self, live: &Value) -> Result<bool> {
        let is_new_to_us = (self.first || !self.run.is_empty()) && inherited_annotations(self.target, live).is_empty();
        if !is_new_to_us || self.planned.is(NAMESPACE) || managed_fields::managers(live).any(adopt::is_kapp) {
            return Ok(self.adopted);
        }
        let merged = match self.dry_run(Some(live)).await {
            Ok(merged) => replace::without_allocations(merged, live),
            // The real write is refused likewise and handles the refusal. A replacement holds only the render.
            Err(error) if matches!(error.code(), Some(400..=428)) => return Ok(!error.is(422)),
            Err(error) => return Err(self.classify(&error, Some(live))),
        };
        let rendered = replace::without_allocations(self.desired(None), live);
        let alone = preexisting::dry_run_as_new(self.target, self.resource, &self.planned.key, rendered);
        Ok(preexisting::holds_more(&merged, alone.await.map_err(|error| self.classify(&error, None))?.as_ref()))
    }

    /// What the server would store after a forced apply over `live`.
    async fn dry_run(&self, live: Option<&Value>) -> Result<Value, ApiError> {
        self.apply("force=true&dryRun=All", &self.desired(live)).await
    }

    /// The fields that a forced apply would change.
    pub(super) async fn differences(&self, live: &Value) -> Result<Vec<String>> {
        match self.predict(Some(live)).await {
            Ok(result) => Ok(managed_fields::differences(live, &result)),
            Err(error) if error.is(409) => Err(self.transient("it keeps changing while it is being compared")),
            Err(error) => Err(self.classify(&error, Some(live))),
        }
    }

    /// Updates `live` as its owner annotations allow. The inner error is the server's answer to the write.
    async fn update(&self, live: &Value) -> Result<Result<Written, ApiError>> {
        let (target, content) = (self.target, &self.planned.summary().content);
        let (mine, others) = (target.owner.annotation_on(live), target.owner.others_on(live));
        if live.is_terminating() && mine.is_none() {
            return Err(self.transient(&health::terminating(live)));
        }
        if self.policy(live).suspended {
            self.warn("it is not updated while it has Flux's `reconcile: disabled` or `ssa: Ignore`".into());
            return Ok(Ok(Written::Left(live.clone())));
        }
        if let Some(untracked) = self.untracked(live) {
            return Ok(self.untrack(&untracked).await.map(Written::Left));
        }
        if self.policy(live).if_absent {
            // An object that was there before is not ours to delete, so it is claimed only to stop another owner.
            let claimed = if mine.is_none() && !others.is_empty() { self.claim(live).await } else { Ok(()) };
            return Ok(claimed.map(|()| Written::Left(live.clone())));
        }
        if let Some(mine) = mine.as_ref().filter(|mine| mine.member != target.member() && mine.content != *content)
            && !siblings::may_overwrite(self, &mine.member).await?
        {
            return Ok(Ok(Written::Left(live.clone())));
        }

        // The digest alone would also change with the hub's key.
        if self.policy(live).always_replace
            && self.run.is_empty()
            && mine.as_ref().is_some_and(|mine| !mine.claim && mine.content != *content)
            && self.differences(live).await.is_ok_and(|differences| !differences.is_empty())
        {
            return self.replace(live, None).await;
        }

        if others.is_empty() {
            return Ok(self.take_and_send(live).await.map(Written::Ours));
        }
        self.update_shared(live, mine).await
    }

    /// Updates an object that other owners have too. If they want other content, the object is only claimed.
    async fn update_shared(&self, live: &Value, mine: Option<OwnerAnnotation>) -> Result<Result<Written, ApiError>> {
        let others = self.target.owner.others_on(live);
        let (target, content, desired) = (self.target, &self.planned.summary().content, self.desired(Some(live)));
        match self.send(&desired, false).await {
            Err(error) if error.is_field_conflict() || error.is_immutable() => {}
            sent => return Ok(sent.map(Written::Ours)),
        }
        let differences = match self.differences(live).await {
            Err(error) if error.is_refusal() => None,
            differences => Some(differences?),
        };
        let applied_by = |key: &str| managed_fields::applied_by(live, &owner::manager_of(key));
        if differences.as_ref().is_some_and(Vec::is_empty) {
            // The server normalises values, so identical manifests conflict too. Applied as they are stored,
            // the fields are held jointly, and neither owner can change them alone.
            let mut stored = desired;
            for entry in others.iter().filter_map(|(key, _)| applied_by(key)) {
                managed_fields::keep_held(&mut stored, live, &entry["fieldsV1"]);
            }
            target.owner.annotate(&mut stored, &self.annotation(Some(live)));
            return Ok(self.send(&stored, true).await.map(Written::Ours));
        }
        // An owner whose content is unchanged repairs drift, but takes no field from another owner, which would take
        // the field back.
        let holding = mine.as_ref().is_some_and(|mine| !mine.claim && mine.content == *content);
        let contests = |key: &str| {
            let holds_one = |entry| differences.iter().flatten().any(|path| managed_fields::holds(entry, live, path));
            !holding || applied_by(key).is_some_and(holds_one)
        };
        match others.iter().find(|(key, other)| !other.claim && other.content != *content && contests(key)) {
            Some((key, conflicting_owner)) => {
                if let Err(error) = self.claim(live).await {
                    return Ok(Err(error));
                }
                Err(self.conflict_with(key, conflicting_owner).into())
            }
            None => Ok(self.send(&desired, true).await.map(Written::Ours)),
        }
    }

    /// For an object that this owner has not applied, the conflict that [`Self::update_shared`] would end in.
    pub(super) async fn predict_conflict(&self, live: &Value) -> Result<Option<Failure>> {
        let (others, content) = (self.target.owner.others_on(live), &self.planned.summary().content);
        let holder = others.iter().find(|(_, other)| !other.claim && other.content != *content);
        let Some((key, holder)) = holder.filter(|_| !self.policy(live).if_absent) else { return Ok(None) };
        // A change of the object's status must not hide the conflict.
        let mut desired = self.desired(Some(live));
        desired["metadata"].as_object_mut().map(|metadata| metadata.remove("resourceVersion"));
        let Err(error) = self.apply("force=false&dryRun=All", &desired).await else { return Ok(None) };
        if !error.is_field_conflict() && !error.is_immutable() {
            let error = self.classify(&error, Some(live));
            return if error.failure.is_outage() { Err(error) } else { Ok(None) };
        }
        let is_same = self.differences(live).await.is_ok_and(|differences| differences.is_empty());
        Ok((!is_same).then(|| self.conflict_with(key, holder)))
    }

    /// `key` is that of the `other` owner's annotation.
    fn conflict_with(&self, key: &str, other: &OwnerAnnotation) -> Failure {
        let message = format!(
            "{}: {} holds it with other content; make the two the same or remove it from one \
             (if that owner no longer exists, remove the annotation {key})",
            self.planned.key, other.owner
        );
        Failure::new(Reason::OwnershipConflict, message)
    }

    /// Annotates the object without touching its content, so that its owner hands it over instead of deleting it.
    async fn claim(&self, live: &Value) -> Result<(), ApiError> {
        let Some(patch) = self.claim_patch(live) else { return Ok(()) };
        self.merge(&patch).await.map(drop)
    }

    /// The patch of [`Self::claim`], unless `live` has that claim.
    pub(super) fn claim_patch(&self, live: &Value) -> Option<Value> {
        let mine = self.target.owner.annotation_on(live);
        let secrets = mine.as_ref().map_or_else(|| SecretFields::of(live), |mine| mine.secrets.clone());
        let release = self.planned.release().map(|id| id.key()).unwrap_or_default();
        let annotation = OwnerAnnotation { claim: true, release, secrets, ..self.annotation(Some(live)) };
        let mut patch = claim::patch_of(live, None);
        self.target.owner.annotate(&mut patch, &annotation);
        (mine != Some(annotation)).then_some(patch)
    }

    async fn adopt(&self, mut applied: Value) -> Result<Value, ApiError> {
        let manager = self.target.owner.manager();
        if applied.annotation(KEPT_ANNOTATION).is_some() {
            applied = self.patch_metadata(&applied, "annotations", json!({KEPT_ANNOTATION: null})).await?;
        }
        // The earlier managers of a partly adopted object keep their fields, so that those outlive the App.
        let takes_fields = !self.is_partial(&applied) && !Policy::of(&applied).drift_disabled;
        // Argo CD leaves what kubectl has added, and Flux has removed it unless it was told to merge.
        let replaces_kubectl = !self.annotation(Some(&applied)).took_over && !self.policy(&applied).merges;
        let entries = adopt::take_fields(&applied, &manager, replaces_kubectl).filter(|_| takes_fields);
        let Some(entries) = entries else { return Ok(applied) };
        let adopted = self.patch_metadata(&applied, "managedFields", entries.into()).await?;
        // The second apply removes what a predecessor's manifest had and ours has not.
        Ok(self.send(&self.desired(Some(&adopted)), false).await.tolerate(422)?.unwrap_or(adopted))
    }

    /// Takes over the fields of `live` that exclude ours, so that the next apply removes them.
    async fn take_exclusive_fields(&self, live: &Value, refusal: &ApiError) -> Result<()> {
        let manager = self.target.owner.manager();
        let is_ours_alone =
            !self.policy(live).drift_disabled && self.target.owner.others_on(live).iter().all(|(_, other)| other.claim);
        let entries = exclusive_fields::managed_fields(live, &self.desired(Some(live)), &manager, refusal);
        let entries = entries.filter(|_| is_ours_alone).ok_or_else(|| self.classify(refusal, Some(live)))?;
        match self.dry_run_create(live).await {
            Err(error) if error.is(422) || error.code().is_none() => return Err(self.classify(&error, None)),
            _ => {}
        }
        let patched = self.patch_metadata(live, "managedFields", entries.into()).await;
        patched.tolerate(409).map(drop).map_err(|error| self.classify(&error, Some(live)))
    }

    /// Merges `value` into one field of the metadata, if the object is still as `live`.
    async fn patch_metadata(&self, live: &Value, field: &str, value: Value) -> Result<Value, ApiError> {
        let mut metadata = preconditions(live);
        metadata[field] = value;
        self.merge(&json!({"metadata": metadata})).await
    }

    async fn merge(&self, patch: &Value) -> Result<Value, ApiError> {
        self.target.api.merge(&format!("{}?fieldManager={}", self.path(), self.target.owner.manager()), patch).await
    }

    pub(super) fn policy(&self, live: &Value) -> Policy {
        // Annotations that only this App holds do not count, since its render replaces them.
        let manager = self.target.owner.manager();
        self.planned.summary().policy.with(Policy::from_keys(live, |section, key| {
            let holders = managed_fields::metadata_holders(live, section, key);
            !matches!(holders[..], [only] if managed_fields::is_applied_by(only, &manager))
        }))
    }

    fn annotation(&self, live: Option<&Value>) -> OwnerAnnotation {
        let (owner, content) = (&self.target.owner, &self.planned.summary().content);
        let mine = live.and_then(|live| owner.annotation_on(live));
        let adopted = live.is_some_and(|live| match &inherited_annotations(self.target, live)[..] {
            [] => self.adopted || self.planned.is(NAMESPACE),
            annotations => annotations.iter().any(|annotation| annotation.adopted),
        });
        let secrets = match &mine {
            Some(mine) if mine.content == *content && !mine.claim => mine.secrets.clone(),
            Some(mine) => self.planned.secrets().replacing(&mine.secrets),
            None => self.planned.secrets().clone(),
        };
        let took_over = self.takes_over || mine.as_ref().is_some_and(|mine| mine.took_over);
        let overrides = self.planned.summary().policy.overrides_kubectl;
        // Siblings that agree leave the annotation alone, or each would undo the other's write.
        let member = mine.filter(|it| it.content == *content).map_or_else(|| self.target.member(), |it| it.member);
        let (owner, content, run) = (owner.to_string(), content.clone(), self.run.into());
        let chart_crd = self.planned.is_chart_crd();
        OwnerAnnotation {
            owner,
            content,
            member,
            adopted,
            chart_crd,
            took_over,
            overrides,
            run,
            secrets,
            ..Default::default()
        }
    }

    /// Whether the render differs from what was applied under the owner annotation `mine`.
    fn is_changed(&self, mine: Option<&OwnerAnnotation>) -> bool {
        mine.is_none_or(|mine| mine.claim || mine.content != self.planned.summary().content)
    }

    /// The object to send. With `live`, the apply succeeds only against that very state.
    pub(super) fn desired(&self, live: Option<&Value>) -> Value {
        let mut desired = self.planned.object();
        if let Some(live) = live {
            let (metadata, manager) = (desired["metadata"].clone(), self.target.owner.manager());
            let is_changed = self.is_changed(self.target.owner.annotation_on(live).as_ref());
            controller_fields::leave(&mut desired, live, is_changed);
            service_account::align(&mut desired, live, self.planned.key.group_kind(), &manager);
            managed_fields::keep_ignored(&mut desired, live, self.ignored, &manager);
            managed_fields::keep_rebased(&mut desired, live, self.planned.rebased(), &manager);
            if self.policy(live).drift_disabled {
                for entry in managed_fields::managers(live).filter(|entry| entry["manager"] != manager.as_str()) {
                    managed_fields::keep_held(&mut desired, live, &entry["fieldsV1"]);
                }
            }
            if desired["metadata"].get("managedFields").is_some() {
                desired["metadata"] = metadata;
            }
            duplicates::leave(&mut desired, live);
            gitops::forbid_deletion(&mut desired, live, self.takes_over);
            for field in ["uid", "resourceVersion"] {
                desired["metadata"][field] = live["metadata"][field].clone();
            }
        }
        labels::add_to(&mut desired, self.planned, live);
        self.target.owner.annotate(&mut desired, &self.annotation(live));
        desired
    }

    async fn send(&self, object: &Value, force: bool) -> Result<Value, ApiError> {
        self.apply(&format!("force={force}"), object).await
    }

    pub(super) fn path(&self) -> String {
        self.resource.path(&self.planned.key.namespace, &self.planned.key.name)
    }
}

/// The annotations that hubcap's owners, including this one, have left on `live`.
fn inherited_annotations(target: &DeployTarget, live: &Value) -> Vec<OwnerAnnotation> {
    let others = target.owner.others_on(live).into_iter().map(|(_, annotation)| annotation);
    others.chain(target.owner.annotation_on(live)).chain(owner::kept_annotation(live)).collect()
}

/// The metadata that makes a write apply only to this state of an object.
pub(super) fn preconditions(live: &Value) -> Value {
    json!({"uid": live["metadata"]["uid"], "resourceVersion": live["metadata"]["resourceVersion"]})
}
