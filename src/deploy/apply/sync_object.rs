//! Syncing one object: whether it needs a write at all, and whether its drift may be corrected.

use serde_json::Value;

use super::shared_object::SharedObject;
use super::{Applier, ApplyError, Result, Warnings, Written, managed_fields, transfer};
use crate::api::DriftMode;
use crate::deploy::{DeployTarget, InventoryEntry, JOB, Op, Options, OwnerAnnotation, Planned, Policy, Role};
use crate::deploy::{SetRevision, drift::name_fields, health};
use crate::model::{Metadata, ObjectKey};

/// How many warnings the record keeps for one object.
const MAX_WARNINGS: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Task {
    /// Apply the revision's content.
    Deploy,
    /// Check a deployed object for drift.
    Check,
}

pub(crate) struct ObjectSync {
    pub task: Task,
    pub planned: Planned,
    pub entry: InventoryEntry,
    /// The live object's policy when last seen, which still counts once the object has been deleted.
    pub remembered: Policy,
    /// The object is a Job that was seen to go before it had ended.
    pub interrupted: bool,
    /// Drift corrections are backing off.
    pub throttled: bool,
    pub shared: Option<SharedObject>,
}

pub(crate) enum SyncOutcome {
    /// The object needed nothing, or is to be left as it is.
    Settled,
    /// The object is a Job that has run and has been removed.
    JobFinished,
    /// The object was applied as part of a deploy, with this effect, if any.
    Deployed(Option<Op>),
    /// Drift was corrected. The text says what had changed, unless only the bookkeeping had.
    Corrected(Option<String>),
    /// The object has drifted, and the mode is `Warn`.
    Drifted(String),
    /// The object has drifted, and its correction is backing off.
    Deferred,
    /// Something else manages the object, which exists or need not exist.
    Foreign,
    /// The object's kind has appeared since the plan was made.
    Discovered,
}

pub(crate) struct Synced {
    pub outcome: SyncOutcome,
    pub live: Option<Value>,
    pub entry: InventoryEntry,
}

/// The digest that drift is judged by.
pub(crate) fn fingerprint(target: &DeployTarget, options: &Options, planned: &Planned, live: &Value) -> String {
    let mut ignored = options.ignored(&planned.key);
    ignored.extend_from_slice(planned.rebased());
    let digest = target.key.sign([managed_fields::digest(live, &target.owner.manager(), &ignored)]);
    match target.owner.annotation_on(live).and_then(|mine| transfer::watched_additions(live, &mine)) {
        Some(additions) => target.key.sign([digest, additions]),
        None => digest,
    }
}

/// Gives the [`fingerprint`] of a state of one object.
pub(super) type Fingerprint<'a> = &'a (dyn Fn(&Value) -> String + Sync);

impl Applier<'_> {
    /// As [`Self::write`]. Returns the baseline, if the object has our content, and the object's new state.
    pub(super) async fn write_with_baseline(
        &self,
        live: &mut Option<Value>,
        fingerprint: Fingerprint<'_>,
    ) -> Result<(Option<String>, Value)> {
        Ok(match self.write(live).await? {
            Written::Ours(after) => (Some(fingerprint(&after)), after),
            Written::Left(after) => (None, after),
        })
    }
}

impl ObjectSync {
    pub async fn run(self, target: &DeployTarget, options: &Options, set: Option<&SetRevision>) -> Result<Synced> {
        let Self { task, planned, entry, .. } = &self;
        let (key, summary) = (&planned.key, planned.summary());
        let unchanged = |outcome, live| Ok(Synced { outcome, live, entry: entry.clone() });
        let role = summary.kapp.role;
        if role == Role::Ignored {
            return unchanged(SyncOutcome::Foreign, None);
        }
        let Some(resource) = &planned.resource else {
            let is_transient = role == Role::Expected || summary.policy.awaits_kind;
            let failed = |failure| ApplyError { is_transient, ..ApplyError::from(failure) };
            planned.discover(target).await.map_err(failed)?;
            return unchanged(SyncOutcome::Discovered, None);
        };
        let ignored = options.ignored(key);
        let (first, adopted) = (entry.applied.is_none(), entry.adopted);
        let was_applied = entry.applied.as_ref() == Some(&summary.content);
        let warnings = Warnings::default();
        let applier = Applier {
            ignored: &ignored,
            set_revision: set,
            first,
            adopted,
            was_applied,
            as_kapp: options.as_kapp,
            warnings: Some(&warnings),
            ..Applier::new(target, planned, resource)
        };
        if role == Role::Expected {
            let missing = || applier.transient("it is to be created by something else, and does not exist yet");
            applier.read().await?.ok_or_else(missing)?;
            return unchanged(SyncOutcome::Foreign, None);
        }
        let shared = self.shared.as_ref().map(SharedObject::before_read);
        let mut live = if applier.needs_read() { applier.read().await? } else { None };

        let checking = *task == Task::Check;
        // A write of other content may have landed without being recorded.
        let annotation = live.as_ref().and_then(|live| target.owner.annotation_on(live));
        let superseded = annotation.is_some_and(|annotation| annotation.content != summary.content);
        if was_applied && (checking || !(superseded || live.as_ref().is_some_and(Value::is_terminating))) {
            let policy = summary.policy.with(live.as_ref().map_or(self.remembered, Policy::of));
            let settled = match &live {
                Some(live) => {
                    policy.drift_disabled
                        || policy.if_absent
                        || entry.baseline == Some(fingerprint(target, options, planned, live))
                }
                None if self.is_finished_job() => return unchanged(SyncOutcome::JobFinished, None),
                None => checking && policy.drift_disabled,
            };
            match options.drift {
                _ if settled => return unchanged(SyncOutcome::Settled, live),
                _ if !checking => {}
                DriftMode::Ignore => return unchanged(SyncOutcome::Settled, live),
                DriftMode::Warn => return unchanged(warning(&applier, live.as_ref()).await?, live),
                DriftMode::Correct if self.throttled => return unchanged(SyncOutcome::Deferred, live),
                DriftMode::Correct => {}
            }
        }

        let fingerprint_of = |live: &Value| fingerprint(target, options, planned, live);
        let write = match shared {
            Some(shared) => Box::pin(shared.write(&applier, &mut live, &fingerprint_of)).await,
            None => applier.write_with_baseline(&mut live, &fingerprint_of).await,
        };
        let (baseline, after) = write?;
        if !checking && after.is_terminating() {
            // Only drift correction would bring the object back, and that may be off.
            return Err(applier.transient(&health::terminating(&after)));
        }
        let outcome = match &live {
            _ if *task == Task::Deploy => SyncOutcome::Deployed(self.operation(target, live.as_ref(), &after)),
            None => SyncOutcome::Corrected(Some(format!("{key} was deleted"))),
            Some(before) if before.resource_version() == after.resource_version() => SyncOutcome::Settled,
            Some(before) => SyncOutcome::Corrected(describe_change(key, before, &after)),
        };
        let adopted = target.owner.annotation_on(&after).is_some_and(|annotation| annotation.adopted);
        let applied = Some(summary.content.clone());
        let warnings = warnings.lock().iter().take(MAX_WARNINGS).cloned().collect();
        let entry = InventoryEntry { applied, baseline, succeeded: None, adopted, warnings, ..entry.clone() };
        Ok(Synced { outcome, live: Some(after), entry })
    }

    /// What this revision has done to the object, in this attempt or an earlier one that was dropped after its write.
    fn operation(&self, target: &DeployTarget, before: Option<&Value>, after: &Value) -> Option<Op> {
        let Some(before) = before else { return Some(Op::Create) };
        let content = &self.planned.summary().content;
        let is_written = |annotation: &OwnerAnnotation| {
            !annotation.claim && annotation.content == *content && annotation.member == target.member()
        };
        match (target.owner.annotation_on(before).filter(is_written), &self.entry.applied) {
            (Some(annotation), None) if !annotation.adopted => Some(Op::Create),
            (Some(_), applied) if applied.as_ref() != Some(content) => Some(Op::Update),
            _ => (before.resource_version() != after.resource_version()).then_some(Op::Update),
        }
    }

    /// Whether a missing object is a Job that has run. Deleting a failed Job asks for another run.
    fn is_finished_job(&self) -> bool {
        let expired = self.planned.summary().expires && !self.interrupted;
        self.planned.is(JOB) && (self.entry.succeeded == Some(true) || expired)
    }
}

async fn warning(applier: &Applier<'_>, live: Option<&Value>) -> Result<SyncOutcome> {
    let key = &applier.planned.key;
    let Some(live) = live else { return Ok(SyncOutcome::Drifted(format!("{key} was deleted"))) };
    Ok(match applier.adopting(live).await?.differences(live).await {
        Ok(fields) if fields.is_empty() => SyncOutcome::Settled,
        Ok(fields) => SyncOutcome::Drifted(format!("{key} differs in {}", name_fields(&fields))),
        Err(error) if error.is_refusal() => {
            SyncOutcome::Drifted(format!("{key} was changed and cannot be compared: {}", error.failure))
        }
        Err(error) => return Err(error),
    })
}

fn describe_change(key: &ObjectKey, before: &Value, after: &Value) -> Option<String> {
    let changed = managed_fields::differences(before, after);
    let by = managed_fields::holder(before, changed.first()?).map_or(String::new(), |name| format!(" by {name}"));
    Some(format!("{key} was changed in {}{by}", name_fields(&changed)))
}
