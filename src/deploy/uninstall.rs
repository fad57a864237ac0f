//! Removing all that an App has on one deploy target: its delete hooks run, its objects go, and last its record.

use std::{collections::HashSet, sync::Arc};

use tokio::time::Instant;

use super::hooks::{self, Hooks, Stage};
use super::{DeployPlan, DeployTarget, Installation, Planned, Record, StepResult, join_limited};
use super::{helm_release, kapp::takeover, prune::Pruner, prune::action::find, record::storage};
use crate::model::{Metadata, ObjectKey, ObjectRef};
use crate::plan::prune::{self, PruneCause};
use crate::{api::AppSpec, error::Result, util::earliest};

pub(super) const PRE_DELETE: &str = "pre-delete";
pub(super) const POST_DELETE: &str = "post-delete";

/// An uninstall under way. After an error, open a new one.
pub struct Uninstall {
    target: DeployTarget,
    record: Record,
    redeployed: HashSet<String>,
    hooks: Hooks,
    pruner: Option<Pruner>,
    /// Whether every object has been decided on, so that the objects that are still listed as kept do stay.
    is_pruned: bool,
    cause: PruneCause,
}

impl Uninstall {
    /// Reads the record at `target`. `recorded` is the objects that the App's recorded location lists, and `last` is
    /// the App's latest installation, wherever that is.
    ///
    /// With `moved`, the App lives on as `last`, whose objects are not touched. `None` means that `target` and `last`
    /// have the same record.
    pub async fn open(
        mut target: DeployTarget,
        recorded: &[ObjectRef],
        last: Option<&Installation>,
        moved: bool,
    ) -> Result<Option<Self>> {
        target.create_namespace = false;
        let mut record = Record::read(&target).await?;
        record.own_holder(&target)?;
        let same = last.filter(|last| record.uid.is_some() && last.record.uid == record.uid);
        if moved && same.is_some() {
            return Ok(None);
        }
        record.damage.drain(..).for_each(|damage| target.host.event("RecordDamaged", damage));
        record.inventory.add(recorded.iter().cloned());
        let wanted = record.inventory.refs(|_, entry| entry.wanted.is_some());
        let (mut redeployed, deployed) = (HashSet::new(), deployed_objects(&record));
        match last {
            // Under another owner the objects have two owner annotations, and the old one goes as from any shared
            // object.
            Some(last) if moved && last.target.owner == target.owner => {
                redeployed = last.uids();
                // The UIDs miss hooks, and objects that could not be read a moment ago.
                if last.shares_cluster_with(&target) {
                    record.inventory.0.retain(|key, _| !last.record.inventory.0.contains_key(key));
                }
            }
            Some(last) if same.is_some() || (record.uid.is_none() && last.is_at(&target)) => {
                record.inventory.add(last.record.inventory.refs(|_, _| true));
            }
            _ => {}
        }

        if !record.history.pending_delete_hooks.is_empty() && is_taken_over(&target, &deployed, &redeployed).await? {
            // The software goes on running under its other owner, and a delete hook would tear the software down.
            record.history.pending_delete_hooks.clear();
            record.save(&target).await?;
        }
        // An App that has named another App's release by mistake has applied none of the objects that it wants.
        if record.history.helm.releases().count() > 0 && is_taken_over(&target, &wanted, &redeployed).await? {
            Box::pin(helm_release::leave_to_other_app(&target, &mut record, &wanted)).await?;
        }
        let cause = if moved { PruneCause::Move } else { PruneCause::Uninstall };
        let (all_hooks, run) = (deployed_hooks(&target, &record, same).await?, run_id(&record));
        let hooks = Hooks::new(&all_hooks, &[PRE_DELETE, POST_DELETE], run, &target)?;
        Ok(Some(Self { target, record, redeployed, hooks, pruner: None, is_pruned: false, cause }))
    }

    /// Makes the uninstall only remove owner annotations and run no delete hook, since another App renders the same
    /// objects.
    pub fn hand_over(&mut self) {
        self.cause = PruneCause::HandOver;
        self.record.history.pending_delete_hooks.clear();
    }

    pub fn deletes_data(&self) -> bool {
        self.target.delete_data
    }

    /// The data that stays, each object with the reason.
    pub fn kept(&self) -> Vec<String> {
        self.record.inventory.kept().collect()
    }

    /// Adds the objects that kapp has deployed for the App, unless a deploy has taken them over. This needs no render.
    pub async fn inherit(&mut self, spec: &AppSpec) -> Result<()> {
        let into = spec.deploy.iter().filter_map(|deploy| deploy.kapp.into_ns.as_ref());
        let namespaces: Vec<_> = into.chain(&spec.default_namespace).filter(|name| !name.is_empty()).cloned().collect();
        takeover::run(&self.target, &mut self.record, None, &namespaces).await
    }

    /// Does all that can be done now.
    pub async fn step(&mut self) -> Result<StepResult> {
        let result = self.advance().await;
        self.record.is_verified = false;
        result
    }

    async fn advance(&mut self) -> Result<StepResult> {
        for (event, stage) in [(PRE_DELETE, Stage::PreDelete), (POST_DELETE, Stage::PostDelete)] {
            if self.is_pending(event) {
                match self.run_hooks(stage).await? {
                    StepResult::Done => self.record.history.pending_delete_hooks.retain(|pending| pending != event),
                    result => return Ok(result),
                }
                self.record.history.hooks.clear();
                self.record.save(&self.target).await?;
            }
            // Once the post-delete hooks have begun, the objects are gone and the inventory holds only those hooks.
            let has_begun = self.is_pending(POST_DELETE) && self.hooks.has_begun(Stage::PostDelete, &self.record);
            let due = self.record.inventory.refs(|_, entry| entry.kept.is_none() || !self.is_pruned);
            if !has_begun && !due.is_empty() {
                let pruner = self.pruner.get_or_insert_with(|| Pruner::new(self.cause, due, self.redeployed.clone()));
                match pruner.step(&self.target, &mut self.record).await? {
                    StepResult::Done => (self.pruner, self.is_pruned) = (None, true),
                    result => return Ok(result),
                }
            }
        }
        if let Some(adopted_kapp) = &self.record.history.adopted_kapp {
            takeover::delete_record(&self.target, adopted_kapp).await?;
        }
        if self.cause != PruneCause::HandOver {
            helm_release::delete_all(&self.target, &mut self.record).await?;
        }
        self.record.delete(&self.target).await?;
        Ok(StepResult::Done)
    }

    pub fn requeue_at(&self) -> Option<Instant> {
        earliest(self.hooks.requeue_at(), self.pruner.as_ref().and_then(|pruner| pruner.requeue_at))
    }

    fn is_pending(&self, event: &str) -> bool {
        self.record.history.pending_delete_hooks.iter().any(|pending| pending == event)
    }

    async fn run_hooks(&mut self, stage: Stage) -> Result<StepResult> {
        self.hooks.begin(stage, &mut self.record);
        self.record.save(&self.target).await?;
        let result = self.hooks.step(stage, &self.target, &[], &mut self.record).await?;
        if result != StepResult::Done {
            self.record.save(&self.target).await?;
        }
        Ok(result)
    }
}

/// The hooks that an uninstall would run now, in order, each with its event.
pub(super) async fn predict_hooks(target: &DeployTarget, record: &Record) -> Result<Vec<(ObjectKey, &'static str)>> {
    let pending = &record.history.pending_delete_hooks;
    if pending.is_empty() || is_taken_over(target, &deployed_objects(record), &HashSet::new()).await? {
        return Ok(Vec::new());
    }
    let all = deployed_hooks(target, record, None).await?;
    Ok(hooks::predict(&all, &pending.iter().map(String::as_str).collect::<Vec<_>>()))
}

fn run_id(record: &Record) -> i64 {
    record.history.run.map_or(0, |run| run.id)
}

fn deployed_objects(record: &Record) -> Vec<ObjectRef> {
    record.inventory.refs(|_, entry| entry.wanted.is_some() && entry.applied.is_some())
}

/// Whether the `deployed` objects go on running: under another owner, as after a rename, or `redeployed` after a move.
async fn is_taken_over(target: &DeployTarget, deployed: &[ObjectRef], redeployed: &HashSet<String>) -> Result<bool> {
    let mut existing = Vec::new();
    for (object, found) in deployed.iter().zip(join_limited(deployed.iter().map(|it| find(target, it)).collect()).await)
    {
        if let Some(found) = found? {
            let is_held = redeployed.contains(found.live.uid()) || !target.owner.others_on(&found.live).is_empty();
            existing.push((&object.key, is_held));
        }
    }
    Ok(prune::hooks::is_taken_over(&existing))
}

/// The hooks of the deployed revision, if delete hooks have yet to run. `same` may have that revision in memory.
async fn deployed_hooks(target: &DeployTarget, record: &Record, same: Option<&Installation>) -> Result<Vec<Planned>> {
    if record.history.pending_delete_hooks.is_empty() {
        return Ok(Vec::new());
    }
    let entry = record.history.deployed();
    let mut revision = entry.and_then(|entry| same?.in_memory(&entry.content));
    if let (None, Some(entry)) = (&revision, entry) {
        revision = storage::load_revision(target, entry.number, entry.parts).await?.map(Arc::new);
    }
    let Some(revision) = revision else {
        target.host.event("HooksSkipped", "the deployed revision is not stored, so its delete hooks cannot run".into());
        return Ok(Vec::new());
    };
    let mut plan = DeployPlan::new(&revision, target).await?;
    plan.resume(target, record).await?;
    plan.name_hooks(run_id(record), target);
    Ok(plan.hooks)
}
