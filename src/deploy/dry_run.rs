//! Predicts a deploy or an uninstall by reads and server-side dry runs. Nothing is written.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::crd_check::{self, CrdCheck};
use super::helm_release::{self, Takeover};
use super::prune::action::{PruneContext, find};
use super::{AdoptedKappApp, Applier, ApplyError, CRD, DataCheck, DeployPlan, DeployTarget, InventoryEntry, JOB};
use super::{MAX_CONFLICT_RETRIES, NAMESPACE, Options, Planned, Record, Revision, Role, SealingKey};
use super::{apply::Warnings, apply::crd::warning, record::storage, secret_overwrite};
use super::{hooks, join_limited, kapp::labels::APP_LABEL, managed_fields, owner, phases, prune::passwords};
use super::{lost_record, record::history::Operation, uninstall};
use crate::api::{DriftMode, keys::MANAGED_LABEL};
use crate::cluster::ApiError;
use crate::error::{Failure, Result};
use crate::model::{Metadata, ObjectKey, ObjectRef};
use crate::plan::crd::{self, Verdict};
use crate::plan::helm_release::render::ReleaseFacts;
use crate::plan::prune::{PruneAction, PruneCause, data, how_to_delete};
use crate::{redaction::SecretFields, references::Suppliers};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    Create,
    Update,
    Replace,
    Hook,
    Delete,
    /// The object leaves the App, and stays on the cluster.
    Orphan,
}

/// One object that would not stay as it is.
pub struct Difference {
    pub key: ObjectKey,
    pub effect: Effect,
    /// The live object, without bookkeeping and status. Null unless it is updated or replaced.
    pub before: Value,
    /// The object afterwards. An object that is created is as it was rendered.
    pub after: Value,
    /// The keys and values of `before` and `after` that may be secret.
    pub secrets: BTreeSet<String>,
    pub note: Option<String>,
}

impl Difference {
    fn noting(self, warnings: &Warnings) -> Self {
        let notes: Vec<_> = self.note.iter().chain(warnings.lock().iter()).cloned().collect();
        Self { note: (!notes.is_empty()).then(|| notes.join("; ")), ..self }
    }
}

#[derive(Default)]
pub struct DryRunResult {
    /// In the order of the render, followed by the objects that leave the App.
    pub differences: Vec<Difference>,
    /// The objects that would be refused.
    pub failures: Vec<Failure>,
    pub wanted: Vec<ObjectKey>,
    /// Whether the revision prunes so much that it counts towards an AppSet's `removal.limit`.
    pub is_mass_prune: bool,
    /// What else would happen, in words.
    pub notes: Vec<String>,
}

/// An App's record on one cluster, open for reading.
pub struct DryRun {
    target: DeployTarget,
    record: Record,
    /// Whether the key opens the record's revisions.
    has_key: bool,
    takeover: Option<Takeover>,
}

struct DryRunContext<'a> {
    options: &'a Options,
    /// Whether this revision is the deployed one. `None` if the record cannot tell.
    is_deployed: Option<bool>,
    /// The namespaces that would be created first.
    namespaces: HashSet<String>,
    /// The kinds whose CRD would be created or changed first.
    redefined: HashSet<(String, String)>,
}

impl DryRun {
    /// Reads the record with the first of `keys` that has signed it, else with the target's key. `recorded` is the
    /// objects that the App's recorded location lists.
    pub async fn open(target: DeployTarget, keys: &[Arc<SealingKey>], recorded: &[ObjectRef]) -> Result<Self> {
        let mut keys = keys.iter().peekable();
        loop {
            let target = DeployTarget { key: keys.next().unwrap_or(&target.key).clone(), ..target.clone() };
            let mut record = Record::read(&target).await?;
            if keys.peek().is_none() || record.uid.is_none() || record.history.run.is_some() {
                record.inventory.add(recorded.iter().cloned());
                let has_key = record.history.run.is_some();
                helm_release::catch_up(&target, &mut record).await?;
                return Ok(Self { target, record, has_key, takeover: None });
            }
        }
    }

    /// The key that a revision must be made with.
    pub fn key(&self) -> &Arc<SealingKey> {
        &self.target.key
    }

    pub fn exists(&self) -> bool {
        self.record.uid.is_some()
    }

    /// Whether the target has a record whose revisions the key does not open.
    pub fn is_sealed(&self) -> bool {
        self.exists() && !self.has_key
    }

    /// Whether the next revision is an upgrade.
    pub fn is_installed(&self) -> bool {
        self.record.history.installed
    }

    /// Whether `revision`, a render for an install, shows that the App is installed and has only lost its record. The
    /// App then counts as installed.
    pub async fn finds_installed(&mut self, revision: &Arc<Revision>) -> Result<bool> {
        let plan = DeployPlan::new(revision, &self.target).await?;
        let is_lost = lost_record::is_lost(&self.target, &self.record, &plan).await?;
        self.record.history.installed |= is_lost;
        Ok(is_lost)
    }

    /// What supplied the values and files of the latest render.
    pub fn suppliers(&self) -> &Suppliers {
        &self.record.history.suppliers
    }

    pub fn release_facts(&self) -> ReleaseFacts {
        helm_release::facts(&self.target, &self.record)
    }

    /// The latest revision, if it was rendered from `inputs`. The hub would keep it, with any values that a chart
    /// generated.
    pub async fn stored(&self, inputs: &str) -> Result<Option<Revision>> {
        match self.record.history.revisions.last().filter(|latest| latest.inputs == inputs && latest.parts > 0) {
            Some(latest) => storage::load_revision(&self.target, latest.number, latest.parts).await,
            None => Ok(None),
        }
    }

    pub async fn deploy(mut self, revision: &Arc<Revision>, options: &Options) -> Result<DryRunResult> {
        let mut plan = DeployPlan::new(revision, &self.target).await?;
        plan.resume(&self.target, &self.record).await?;
        if self.record.history.deployed().is_none_or(|deployed| deployed.content != revision.content) {
            self.takeover = Box::pin(Takeover::find(&self.target, &self.record, &plan)).await?;
            self.takeover.iter().for_each(|takeover| takeover.enter(&mut self.record));
        }
        let is_deployed = self.record.history.deployed().map(|deployed| deployed.content == revision.content);
        if let Some(run) = self.record.history.run.filter(|_| is_deployed == Some(true)) {
            plan.name_hooks(run.id, &self.target);
        }
        let before = self.record.history.objects_before.unwrap_or(self.record.inventory.deployed());
        let kept_secrets = secret_overwrite::check_kept(&self.target, &plan, &self.record, options).await;
        self.record.inventory.set_desired(plan.all());
        let rendered = plan.objects.iter().filter(|planned| planned.is(NAMESPACE));
        let record_namespace = self.target.create_namespace.then(|| self.target.namespace.clone());
        let mut context = DryRunContext {
            options,
            is_deployed,
            namespaces: rendered.map(|planned| planned.key.name.clone()).chain(record_namespace).collect(),
            redefined: HashSet::new(),
        };

        let wanted = plan.all().map(|planned| planned.key.clone()).collect();
        let mut prediction = DryRunResult { wanted, ..DryRunResult::default() };
        prediction.notes.extend(self.takeover.iter().flat_map(|takeover| takeover.notes(&self.target)));
        prediction.take(kept_secrets.map(|()| None))?;
        let kept_crds = self.check_crds(&plan, options, &mut prediction).await?;
        let written = plan.objects.iter().filter(|planned| !kept_crds.contains(&planned.key));
        let (crds, others): (Vec<_>, Vec<_>) = written.partition(|planned| planned.is(CRD));
        for batch in [crds, others] {
            let results = join_limited(batch.iter().map(|planned| self.object(planned, &context)).collect()).await;
            for (planned, result) in batch.iter().zip(results) {
                if matches!(result, Ok(Some(_))) {
                    context.redefined.extend(planned.summary().rules.defines.clone());
                }
                prediction.take(result)?;
            }
        }
        let stale = phases::stale(revision, &plan.retained, plan.all(), &self.record);
        prediction.is_mass_prune = self.record.inventory.mass_prune(&stale, before).is_some();
        self.prune(PruneCause::Prune, stale, &mut prediction).await?;

        if !context
            .is_deployed
            .unwrap_or(self.exists() && prediction.differences.is_empty() && prediction.notes.is_empty())
        {
            let operation = if self.is_installed() { Operation::Upgrade } else { Operation::Install };
            prediction.add_hooks(hooks::predict(&plan.hooks, &operation.events()));
        }
        Ok(prediction)
    }

    /// Notes what would become of the revision's CRDs, and returns those that would stay as they are.
    async fn check_crds(
        &self,
        plan: &DeployPlan,
        options: &Options,
        prediction: &mut DryRunResult,
    ) -> Result<Vec<ObjectKey>> {
        let adopted_kapp = |live: &Value| self.adopted_kapp(live);
        let check = CrdCheck { target: &self.target, record: &self.record, options, adopted_kapp: &adopted_kapp };
        let crds = check.crds(plan);
        let verdicts = check.verdicts(&crds).await?;
        let held = crd_check::held(&verdicts);
        if !held.is_empty() {
            prediction.notes.push(format!("it waits for approval, since it would {}", crd::request(&held).action));
        }
        prediction.notes.extend(verdicts.iter().filter_map(warning).map(str::to_owned));
        let kept = crds.into_iter().zip(verdicts).filter(|(_, verdict)| matches!(verdict, Verdict::Keep(_)));
        Ok(kept.map(|(planned, _)| planned.key).collect())
    }

    pub async fn uninstall(self) -> Result<DryRunResult> {
        self.remove_all(PruneCause::Uninstall).await
    }

    /// The uninstall of a location that the App moves from. `delete_data` is that of the App as it will be, if known.
    pub async fn uninstall_after_move(mut self, delete_data: Option<bool>) -> Result<DryRunResult> {
        self.target.delete_data = delete_data.unwrap_or(self.target.delete_data);
        self.remove_all(PruneCause::Move).await
    }

    async fn remove_all(mut self, cause: PruneCause) -> Result<DryRunResult> {
        let mut prediction = DryRunResult::default();
        prediction.add_hooks(uninstall::predict_hooks(&self.target, &self.record).await?);
        self.prune(cause, self.record.inventory.refs(|_, _| true), &mut prediction).await?;
        Ok(prediction)
    }

    async fn prune(&mut self, cause: PruneCause, refs: Vec<ObjectRef>, prediction: &mut DryRunResult) -> Result<()> {
        let (target, data, mut leaving) = (&self.target, DataCheck::default(), Vec::new());
        for found in join_limited(refs.iter().map(|object_ref| find(target, object_ref)).collect()).await {
            match found {
                Ok(None) => {}
                Ok(Some(mut found)) => {
                    self.takeover.iter().for_each(|takeover| _ = takeover.pretend(target, &found.key, &mut found.live));
                    leaving.extend(target.owner.annotation_or_kept_on(&found.live).zip(Some(found)));
                }
                Err(failure) => prediction.take(Err(failure))?,
            }
        }
        let objects = leaving.iter().map(|(_, found)| (&found.key, &found.live)).collect();
        let keys = refs.iter().map(|object_ref| &object_ref.key).collect();
        passwords::record_needed(target, &data, &keys, &objects, &mut self.record.inventory).await?;

        // What a Namespace or a CRD still holds depends on what becomes of the others.
        leaving.sort_by_key(|(_, found)| matches!(found.key.group_kind(), NAMESPACE | CRD));
        let mut context = PruneContext::new(target, cause, &data, self.record.created.as_deref());
        for (annotation, found) in leaving {
            let (key, live, entry) = (&found.key, &found.live, &self.record.inventory.0[&found.key]);
            let stays = |note| Some(without_content(key, Effect::Orphan, note));
            let difference = context.decide(&found, &annotation, entry).await.map(|action| match action {
                PruneAction::KeepData(_) if entry.kept.is_some() && cause == PruneCause::Prune => None,
                PruneAction::KeepData(why) => stays(Some(format!("{why}; {}", how_to_delete(&[&why])))),
                PruneAction::Delete => Some(without_content(key, Effect::Delete, data::describe_own_claims(live))),
                action => stays(action.reason()),
            });
            if matches!(&difference, Ok(Some(Difference { effect: Effect::Delete, .. }))) {
                context.going.insert(key.clone());
            }
            prediction.take(difference)?;
        }
        Ok(())
    }

    async fn object(&self, planned: &Planned, context: &DryRunContext<'_>) -> Result<Option<Difference>> {
        let (target, key) = (&self.target, &planned.key);
        if planned.summary().kapp.role != Role::Owned {
            return Ok(None);
        }
        let resource = match planned.resolve(target).await {
            Err(failure) if planned.summary().policy.awaits_kind && !failure.is_outage() => {
                let (after, note) = (planned.object(), "not checked by the server: its kind is not served yet".into());
                let secrets = planned.secrets().secrets_in(&after);
                return Ok(Some(Difference { after, secrets, ..without_content(key, Effect::Create, Some(note)) }));
            }
            resource => resource?,
        };
        let (ignored, mut planned) = (context.options.ignored(key), planned.clone());
        let entry = self.record.inventory.0.get(key).cloned().unwrap_or_default();
        let (mut conflicts, warnings) = (0, Warnings::default());
        loop {
            let live = match target.api.get(&resource, &key.namespace, &key.name).await {
                Err(error) if error.is(404) && context.redefines(key) => Ok(None),
                read => read,
            };
            if let Ok(Some(live)) = &live {
                planned.adopted_kapp = planned.adopted_kapp.take().or_else(|| self.adopted_kapp(live));
            }
            let mut applier = Applier {
                ignored: &ignored,
                first: entry.applied.is_none(),
                adopted: entry.adopted,
                as_kapp: context.options.as_kapp,
                warnings: Some(&warnings),
                ..Applier::new(target, &planned, &resource)
            };
            let mut live = live.map_err(|error| applier.classify(&error, None).failure)?;
            let is_claimed =
                self.takeover.as_ref().zip(live.as_mut()).is_some_and(|(it, live)| it.pretend(target, key, live));
            if let Some(live) = &live {
                // The dry run below meets the same error, and explains it.
                applier = applier.adopting(live).await.unwrap_or(applier);
            }
            if context.leaves_alone(&applier, &entry, live.as_ref()) {
                return Ok(None);
            }
            let answer = match &live {
                Some(live) if is_claimed => applier.predict_transferred(live).await,
                live => applier.predict(live.as_ref()).await,
            };
            match answer {
                Err(error) if error.is(409) && conflicts < MAX_CONFLICT_RETRIES => conflicts += 1,
                answer => return Ok(context.interpret(&applier, live, answer).await?.map(|it| it.noting(&warnings))),
            }
        }
    }

    /// What a takeover would inherit from kapp, if kapp has deployed `live`.
    fn adopted_kapp(&self, live: &Value) -> Option<Arc<AdoptedKappApp>> {
        let is_searched = self.target.kapp.is_some() && self.record.history.kapp_lookup.is_none();
        let label = live.label(APP_LABEL).filter(|_| is_searched)?;
        Some(Arc::new(AdoptedKappApp { label: label.into(), record: None, narrowed: Default::default() }))
    }
}

impl DryRunContext<'_> {
    fn redefines(&self, key: &ObjectKey) -> bool {
        self.redefined.contains(&(key.group.clone(), key.kind.clone()))
    }

    fn leaves_alone(&self, applier: &Applier<'_>, entry: &InventoryEntry, live: Option<&Value>) -> bool {
        let (planned, summary) = (applier.planned, applier.planned.summary());
        let was_applied = entry.applied.as_ref() == Some(&summary.content);
        let policy = live.map_or(summary.policy, |live| applier.policy(live));
        let keeps_drift =
            self.is_deployed == Some(true) && (self.options.drift != DriftMode::Correct || policy.drift_disabled);
        let has_run = planned.is(JOB) && (entry.succeeded == Some(true) || summary.expires);
        match live {
            Some(live) if applier.untracked(live).is_some() => false,
            Some(_) => policy.if_absent || (was_applied && (keeps_drift || policy.drift_disabled)),
            None => was_applied && (keeps_drift || has_run),
        }
    }

    /// What the server's `answer` to a dry run over `live` means.
    async fn interpret(
        &self,
        applier: &Applier<'_>,
        live: Option<Value>,
        answer: Result<Value, ApiError>,
    ) -> Result<Option<Difference>> {
        let (key, rendered) = (&applier.planned.key, applier.planned.object());
        let (mut effect, mut note) = (if live.is_some() { Effect::Update } else { Effect::Create }, None);
        let after = match (answer, &live) {
            (Ok(_), None) => rendered,
            (Ok(after), Some(live)) => {
                let others = applier.target.owner.others_on(live);
                let owner = others.iter().find(|(_, other)| !other.claim).map(|(_, other)| &other.owner);
                note = owner.map(|other| format!("{other} holds it too, so this fails unless that changes likewise"));
                // An adoption updates the object in place.
                let is_ours = applier.target.owner.annotation_on(live).is_some_and(|mine| !mine.claim);
                if applier.policy(live).always_replace
                    && is_ours
                    && !managed_fields::differences(live, &after).is_empty()
                {
                    applier.check_replaceable(live, None).await?;
                    effect = Effect::Replace;
                }
                after
            }
            (Err(error), Some(live)) if error.is_immutable() => {
                applier.check_replaceable(live, Some(&error)).await?;
                applier.dry_run_create(live).await.map_err(|error| applier.classify(&error, None).failure)?;
                (effect, note) = (Effect::Replace, Some("an immutable field changes".into()));
                applier.estimate(live)
            }
            (Err(error), live) => {
                note = Some(self.explain_unchecked(applier, live.as_ref(), &error)?);
                live.as_ref().map_or(rendered, |live| applier.estimate(live))
            }
        };
        if live.as_ref().is_some_and(|live| managed_fields::differences(live, &after).is_empty()) {
            return Ok(None);
        }
        let fields = applier.planned.secrets();
        let mut secrets = fields.secrets_in(&after);
        secrets.extend(live.iter().flat_map(|live| SecretFields::of(live).union(fields).secrets_in(live)));
        let [before, after] = [live.unwrap_or_default(), after].map(without_bookkeeping);
        Ok(Some(Difference { key: key.clone(), effect, before, after, secrets, note }))
    }

    /// Why a real deploy would get past `error`, although a dry run cannot. Fails if a deploy would not.
    fn explain_unchecked(&self, applier: &Applier<'_>, live: Option<&Value>, error: &ApiError) -> Result<String> {
        let (key, classified) = (&applier.planned.key, applier.classify(error, live));
        let is_about_schema = matches!(error.code(), Some(400 | 404 | 422 | 500));
        let why = match classified {
            _ if error.lacks("namespaces") && self.namespaces.contains(&key.namespace) => "its namespace is new".into(),
            _ if self.redefines(key) && is_about_schema => "its CRD comes first".into(),
            _ if live.is_some() && error.is_clash() => "fields that others have set make way first".into(),
            ApplyError { is_version_mismatch: true, .. } => "its field managers move to this API version first".into(),
            ApplyError { failure, is_transient: true, .. } => failure.message,
            ApplyError { failure, .. } => return Err(failure),
        };
        Ok(format!("not checked by the server: {why}"))
    }
}

impl DryRunResult {
    fn add_hooks(&mut self, hooks: Vec<(ObjectKey, &str)>) {
        let runs = hooks.into_iter().map(|(key, event)| without_content(&key, Effect::Hook, Some(event.into())));
        self.differences.extend(runs);
    }

    /// An outage ends the dry run, since nothing more can be known.
    fn take(&mut self, result: Result<Option<Difference>>) -> Result<()> {
        match result {
            Ok(difference) => self.differences.extend(difference),
            Err(failure) if failure.is_outage() => return Err(failure),
            Err(failure) => self.failures.push(failure),
        }
        Ok(())
    }
}

fn without_content(key: &ObjectKey, effect: Effect, note: Option<String>) -> Difference {
    Difference { key: key.clone(), effect, before: Value::Null, after: Value::Null, secrets: BTreeSet::new(), note }
}

/// `object` without what the server, hubcap and other tools keep on it. Other tools' annotations may hold secret
/// values.
fn without_bookkeeping(mut object: Value) -> Value {
    owner::strip_annotations(&mut object);
    let mut remove = |pointer: &str, fields: &[&str]| {
        if let Some(Value::Object(map)) = object.pointer_mut(pointer) {
            map.retain(|field, value| {
                let is_empty = pointer == "/metadata" && value.as_object().is_some_and(serde_json::Map::is_empty);
                !fields.contains(&field.as_str()) && !is_empty
            });
        }
    };
    remove("", &["status"]);
    remove("/metadata/labels", &[MANAGED_LABEL]);
    remove("/metadata/annotations", &["kubectl.kubernetes.io/last-applied-configuration", "kapp.k14s.io/original"]);
    remove("/metadata", &["namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"]);
    object
}
