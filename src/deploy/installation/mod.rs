//! One App on one deploy target: which revision the App should have, and how far that deploy has come.

mod held;
mod progress;
mod render;
mod window;

use std::{collections::HashSet, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use tokio::{sync::Notify, time::Instant};

use self::held::HeldRevision;
pub use self::{progress::Progress, render::RenderResult, window::SplitInputs};
use super::object_set::{ObjectSet, StepEnd};
use super::record::history::{History, Rejection, Run};
use super::uninstall::{POST_DELETE, PRE_DELETE};
use super::{AdoptedKappApp, DeployPlan, DeployTarget, Options, Record, Revision, StepResult, hooks, secret_overwrite};
use super::{helm_release, kapp::takeover, phases::ActiveDeploy, record::storage};
use super::{hooks::Hooks, lost_record, other_owners};
use crate::api::{GoDuration, Outcome, Reason};
use crate::cluster::{Inbox, Session};
use crate::error::{Failure, Result};
use crate::model::ObjectRef;
use crate::util::{Digest, truncate_middle};

/// An App's record and objects on one cluster, for as long as one session lasts.
pub struct Installation {
    pub(super) target: DeployTarget,
    pub(super) record: Record,
    inbox: Arc<Inbox>,
    kept_inbox: Arc<Inbox>,
    in_memory: Vec<Arc<Revision>>,
    active: Option<ActiveDeploy>,
    held: Option<HeldRevision>,
    /// Whether the App's window is closed.
    is_closed: bool,
    /// The plan of the active revision must be made again.
    outdated: bool,
    unready_since: Option<Instant>,
    /// The revision had already failed when it was found on the target.
    overdue: bool,
    checks_digest: Option<Digest>,
    /// The last step was dropped, or failed, halfway.
    interrupted: bool,
}

impl Installation {
    /// Reads the record and claims it for this hub. `recorded` is the objects that the App's recorded location lists,
    /// and `earlier` is the App's installation on the previous session.
    pub async fn open(
        target: DeployTarget,
        recorded: &[ObjectRef],
        wake: Arc<Notify>,
        earlier: Option<&Self>,
    ) -> Result<Self> {
        let mut record = Record::claim(&target).await?;
        record.damage.drain(..).for_each(|damage| target.host.event("RecordDamaged", damage));
        record.inventory.add(recorded.iter().cloned());
        // The previous writer may have stored a revision, and stopped before it wrote the index.
        record.has_orphan_parts |= record.uid.is_some();
        helm_release::resume(&target, &mut record).await?;
        if let Some(earlier) = earlier.filter(|earlier| record.uid.is_none() && earlier.shares_cluster_with(&target)) {
            // The objects outlive a move of the record, and kapp's own record stays behind.
            let inherit = |app: &AdoptedKappApp| Arc::new(AdoptedKappApp { record: None, ..app.clone() });
            record.history.adopted_kapp = earlier.record.history.adopted_kapp.as_deref().map(inherit);
        }
        let earlier = earlier.filter(|earlier| record.uid.is_some() && earlier.record.uid == record.uid);
        Ok(Self {
            inbox: Inbox::new(wake.clone()),
            kept_inbox: Inbox::new(wake),
            in_memory: earlier.map(|earlier| earlier.in_memory.clone()).unwrap_or_default(),
            unready_since: earlier.and_then(|earlier| earlier.unready_since),
            active: None,
            held: None,
            is_closed: false,
            outdated: false,
            overdue: false,
            checks_digest: None,
            interrupted: false,
            target,
            record,
        })
    }

    /// Says that the App has written here before, so that an interrupted write may have left parts of the record.
    pub fn resume(&mut self) {
        self.record.has_orphan_parts = true;
    }

    pub fn is_recorded(&self) -> bool {
        self.record.uid.is_some()
    }

    /// Has the host record this location, if the target has a record there.
    pub async fn record_location(&self) -> Result<()> {
        if self.is_recorded() { self.record.record_location(&self.target).await } else { Ok(()) }
    }

    /// Adds the data that stays where the App has moved from. The next step stores and reports that data.
    pub fn add_kept_elsewhere(&mut self, kept: Vec<String>) {
        self.record.history.kept_elsewhere.extend(kept);
    }

    /// Whether this installation is at `target`, over the same session and as the same identity.
    pub fn is_at(&self, target: &DeployTarget) -> bool {
        let own = &self.target;
        own.api.same_as(&target.api)
            && (&own.owner, &own.namespace, &own.slot, &own.kapp, own.delete_data)
                == (&target.owner, &target.namespace, &target.slot, &target.kapp, target.delete_data)
    }

    /// Whether the next revision is an upgrade.
    pub fn is_installed(&self) -> bool {
        self.record.history.installed
    }

    pub fn uses(&self, session: &Arc<Session>) -> bool {
        Arc::ptr_eq(self.target.api.session(), session)
    }

    /// Ends the watches and stops the clock of `timeout`. The next step reads every object anew.
    pub fn stop(&mut self) {
        (self.active, self.unready_since) = (None, None);
    }

    /// Makes the next step retry whatever has failed.
    pub fn reset_backoff(&mut self) {
        self.active.iter_mut().for_each(|active| active.reset_backoff(false));
        self.held.iter_mut().for_each(|held| held.recheck_at = Instant::now());
    }

    /// Does all that can be done now. `None` means that there is no revision to deploy yet.
    pub async fn step(&mut self, options: &Options) -> Result<Option<Progress>> {
        let checks_changed =
            self.checks_digest.replace(options.checks_digest).is_some_and(|old| old != options.checks_digest);
        if let Some(active) = &mut self.active {
            if checks_changed {
                active.reset_backoff(true);
            }
            if self.interrupted {
                active.objects.follow_settled();
            }
        }
        (self.interrupted, self.record.is_verified) = (true, false);
        let result = loop {
            let refusal = self.select(options).await?;
            let Some(active) = &mut self.active else { break refusal.map(StepResult::Failed) };
            let revision = active.revision.clone();
            helm_release::sync(&self.target, &mut self.record, &revision, None).await?;
            match active.step(&self.target, options, &mut self.record).await? {
                (StepEnd::Replan, _) => self.outdated = true,
                (StepEnd::RecordGone, _) => Box::pin(self.start_over()).await?,
                (StepEnd::Idle, result) => {
                    let concluded = self.conclude(result, options).await?;
                    let failure = match &concluded {
                        Some(StepResult::Failed(failure)) => Some(failure.message.clone()),
                        Some(_) => None,
                        None => self.record.history.rejected(options).map(|(_, rejection)| rejection.error()),
                    };
                    helm_release::sync(&self.target, &mut self.record, &revision, failure.as_deref()).await?;
                    if let Some(result) = concluded {
                        break Some(refusal.map_or(result, StepResult::Failed));
                    }
                }
            }
        };
        if self.active.is_some() {
            self.trim(options).await?;
            self.record.save(&self.target).await?;
        }
        self.interrupted = false;
        let result = result.or_else(|| self.unapproved_crds().map(|_| StepResult::Waiting(String::new())));
        Ok(result.map(|result| self.progress(result, options)))
    }

    /// Activates the revision that should be deployed. If that is held, or `rollback.to` is not stored, the deployed
    /// revision stays active. The result is the failure to report instead of that revision's state.
    async fn select(&mut self, options: &Options) -> Result<Option<Failure>> {
        let chosen = self.record.history.choose(options).ok().flatten();
        let waits_for_window = self.waits_for_window(options);
        let mut earlier =
            self.held.take_if(|held| waits_for_window || Some(held.number) != chosen || held.is_due(&self.target));
        let mut not_stored = None;
        loop {
            let history = &self.record.history;
            let deployed = history.run.map(|run| run.revision);
            let stays = waits_for_window || self.held.is_some() || not_stored.is_some();
            let chosen = if stays { Ok(deployed) } else { history.choose(options) };
            let number = match chosen {
                Ok(Some(number)) => number,
                Ok(None) => break,
                Err(failure) => {
                    not_stored = Some(failure);
                    continue;
                }
            };
            if self.active.as_ref().is_some_and(|active| active.number == number) && !self.outdated {
                break;
            }
            let was_stored = history.get(number).is_some_and(|entry| entry.parts > 0);
            match self.load(number).await? {
                Some(revision) => {
                    if Box::pin(self.holds_for_crds((number, &revision), earlier.take(), options)).await? {
                        continue;
                    }
                    let Some(failure) = self.activate(number, revision, options).await? else { break };
                    // An automatic rollback has no healthy revision to stay at. A conflict is reported with the
                    // App's objects even in a first deploy, since a rename waits for that.
                    let is_conflict = failure.reason == Reason::OwnershipConflict;
                    if (deployed.is_none() && !is_conflict) || self.record.history.rejected(options).is_some() {
                        return Err(failure);
                    }
                    self.held = Some(HeldRevision::refused(number, failure));
                }
                // `load` has marked the revision as not stored, which may change the choice.
                None if was_stored => {}
                None if options.pinned.is_some() && !stays => not_stored = Some(self.record.history.not_stored(number)),
                None => break,
            }
        }
        Ok(not_stored.or_else(|| self.held.as_ref()?.refusal()))
    }

    async fn load(&mut self, number: u32) -> Result<Option<Arc<Revision>>> {
        let Some(entry) = self.record.history.get(number) else { return Ok(None) };
        let (content, parts) = (entry.content.clone(), entry.parts);
        if self.in_memory(&content).is_none() && parts > 0 {
            let stored = storage::load_revision(&self.target, number, parts).await?;
            if let Some(revision) = stored.filter(|revision| revision.content == content) {
                self.in_memory.push(Arc::new(revision));
            } else {
                let message = format!("stored revision {number} is missing or was edited, so it is not used");
                self.target.host.event("RecordDamaged", message);
                self.record.history.get_mut(number).into_iter().for_each(|entry| entry.parts = 0);
            }
        }
        Ok(self.in_memory(&content))
    }

    /// Records every object that the revision may create, before any is created. `Some` is why the revision is refused.
    async fn activate(&mut self, number: u32, revision: Arc<Revision>, options: &Options) -> Result<Option<Failure>> {
        let (target, record) = (&self.target, &mut self.record);
        let mut plan = DeployPlan::new(&revision, target).await?;
        record.verify(target).await?;
        if revision.contents.helm && record.awaits_its_key(target) {
            secret_overwrite::check_lost_key(target, &plan).await?;
        }
        // From here on the record describes this revision, so the earlier revision must not be stepped again.
        self.outdated = true;
        takeover::run(target, record, Some(&plan), &[]).await?;
        plan.resume(target, record).await?;
        // A run that has begun has passed this check, and the claims that exist by now may be its own.
        if record.history.run.is_none_or(|run| run.revision != number) {
            match Box::pin(secret_overwrite::check_kept(target, &plan, record, options)).await {
                Err(failure) if !failure.is_outage() => return Ok(Some(failure)),
                checked => checked?,
            }
            if let Some(conflict) = Box::pin(other_owners::check(target, record, &plan, options)).await? {
                return Ok(Some(conflict));
            }
            if let Some(refusal) = helm_release::begin(target, record, number, &plan).await? {
                return Ok(Some(refusal));
            }
        }
        self.begin_crd_writes(number, options);
        let run = self.begin_run(number);
        let (target, record) = (&self.target, &mut self.record);
        plan.name_hooks(run.id, target);
        let hooks = Hooks::of_run(&plan.hooks, run, target)?;
        let has_hooks = |event: &&str| !hooks::of_event(&plan.hooks, event).is_empty();
        record.history.pending_delete_hooks =
            [PRE_DELETE, POST_DELETE].into_iter().filter(has_hooks).map(str::to_owned).collect();
        record.inventory.set_desired(plan.all());
        record.record_location(target).await?;
        if let Some(entry) = record.history.get_mut(number).filter(|entry| entry.parts == 0) {
            entry.parts = storage::store_revision(target, number, &revision).await?;
        }
        let shares = target.owner.is_set()
            && !record.is_saved()
            && plan.all().any(|planned| planned.key.namespace != target.namespace);
        // The lock lets a sibling that is deleting a shared object finish first. The next sibling sees our record.
        let lock = if shares { Some(target.host.sibling_lock().lock_owned().await) } else { None };
        record.save(target).await?;
        drop(lock);

        let previous = self.active.take().map(|active| active.objects);
        let objects = ObjectSet::new(plan.objects, plan.graph, target, &self.inbox, record, previous);
        self.active =
            Some(ActiveDeploy::new(number, revision, objects, plan.hooks, hooks, plan.retained, plan.warnings));
        self.outdated = false;
        Ok(None)
    }

    /// Starts or resumes the run of a revision, with the clock of its timeout.
    fn begin_run(&mut self, number: u32) -> Run {
        let (earlier, record) = (self.record.history.run, &mut self.record);
        let run = record.history.begin(number, Timestamp::now());
        if earlier != Some(run) {
            self.unready_since = None;
            // If the previous revision's prune was held, this revision is measured against the same objects.
            let deployed = Some(record.inventory.deployed()).filter(|count| *count > 0);
            record.history.objects_before = record.history.objects_before.or(deployed);
        }
        self.overdue = earlier == Some(run)
            && self.active.is_none()
            && record.history.get(number).is_some_and(|entry| entry.outcome == Outcome::Failed);
        run
    }

    /// Applies the timeout, records the outcome and prunes. `None` means that the revision has just been rejected.
    async fn conclude(&mut self, result: StepResult, options: &Options) -> Result<Option<StepResult>> {
        let Some(active) = &mut self.active else { return Ok(Some(result)) };
        // The API server takes a moment to use a CRD or role that was just applied, so one refusal proves nothing.
        let (number, is_first_refusal) = (active.number, active.objects.attempts() == 1);
        if (active.held.is_some() && !active.objects.is_applied()) || self.target.crds.held().is_some() {
            // The time that a person takes to approve does not count towards the timeout.
            self.unready_since = None;
        }
        let late = self.overdue || self.unready_since.is_some_and(|since| since.elapsed() >= options.timeout);
        let timed_out = |why| format!("timed out after {} waiting for {why}", GoDuration(options.timeout));
        let timed = |result| match result {
            StepResult::Waiting(why) if late => StepResult::Failed(Failure::new(Reason::Timeout, timed_out(why))),
            result => result,
        };
        let result = timed(result);
        let is_final = |failure: &Failure| late || !(is_first_refusal || failure.reason == Reason::OwnershipConflict);
        let has_failed = matches!(&result, StepResult::Failed(failure) if is_final(failure));
        active.handle_failure(has_failed, &self.target, options, &mut self.record).await?;
        let may_reject = has_failed && !active.is_handling_failure();

        let history = &mut self.record.history;
        let may_roll_back = history.may_roll_back(options);
        let (is_latest, applied) =
            (history.revisions.last().is_some_and(|it| it.number == number), history.is_applied());
        let Some(entry) = history.get_mut(number) else { return Ok(Some(result)) };
        match &result {
            StepResult::Done => entry.outcome = Outcome::Healthy,
            // Two Apps that upgrade a shared object are in conflict until both have the new content.
            StepResult::Failed(failure)
                if entry.outcome != Outcome::Healthy && (late || failure.reason != Reason::OwnershipConflict) =>
            {
                entry.outcome = Outcome::Failed;
                if may_roll_back && is_latest && may_reject {
                    entry.rejection = Some(Rejection::new(options, truncate_middle(&failure.message, 1500)));
                    return Ok(None);
                }
            }
            _ => {}
        }

        // A rollback cannot bring back what pruning took, such as a volume.
        let may_prune = applied && (!may_roll_back || entry.outcome == Outcome::Healthy) && !history.is_unproven();
        let is_conflict = matches!(&result, StepResult::Failed(it) if it.reason == Reason::OwnershipConflict);
        let pruned = match &mut self.active {
            // A prune would take back the claims of the revision that is held.
            _ if self.held.as_ref().is_some_and(HeldRevision::has_claims) => StepResult::Done,
            Some(active) if may_prune && active.objects.is_applied() => {
                timed(active.prune(&self.target, options, &mut self.record, &self.kept_inbox).await?)
            }
            Some(active) if is_conflict => {
                active.hand_over(&self.target, &mut self.record).await?;
                StepResult::Done
            }
            _ => StepResult::Done,
        };
        let result = match (result, pruned) {
            (StepResult::Done, pruned) | (StepResult::Waiting(_), pruned @ StepResult::Failed(_)) => pruned,
            (result, _) => result,
        };
        if result == StepResult::Done {
            (self.unready_since, self.overdue) = (None, false);
        } else {
            self.unready_since.get_or_insert_with(Instant::now);
        }
        Ok(Some(result))
    }

    /// Starts a new record after the old one has gone. The inventory stays, since objects in other namespaces may
    /// remain. If only the record has gone, the App is still installed, and its run goes on.
    async fn start_over(&mut self) -> Result<()> {
        let is_installed = match self.active.as_ref().filter(|_| self.is_installed()) {
            Some(active) => lost_record::is_installed(&self.target, active.objects.planned().collect()).await?,
            None => false,
        };
        let old = std::mem::take(&mut self.record);
        let (run, hooks) = (old.history.run, old.history.hooks.clone());
        self.record.inventory.add(old.inventory.refs(|_, _| true));
        self.record.has_orphan_parts = true;
        let History { mut revisions, last, set_revision, kapp_lookup, adopted_kapp, suppliers, helm, .. } = old.history;
        revisions.retain(|entry| self.in_memory(&entry.content).is_some());
        revisions.iter_mut().for_each(|entry| entry.parts = 0);
        self.record.history =
            History { revisions, last, set_revision, kapp_lookup, adopted_kapp, suppliers, helm, ..History::default() };
        if is_installed {
            let history = &mut self.record.history;
            (history.installed, history.run, history.hooks) = (true, run, hooks);
        }
        self.stop();
        Ok(())
    }

    async fn trim(&mut self, options: &Options) -> Result<()> {
        for (number, parts) in self.record.history.beyond_limit(options.history) {
            // A write that has failed may have landed.
            self.record.has_orphan_parts |= parts == 0;
            self.record.verify(&self.target).await?;
            storage::delete_revision(&self.target, number, parts).await?;
            self.record.history.revisions.retain(|entry| entry.number != number);
        }
        self.record.delete_orphan_parts(&self.target).await?;
        let latest = self.record.history.revisions.last().filter(|it| it.parts == 0).map(|it| &it.content);
        let active = self.active.as_ref().map(|active| &active.revision.content);
        self.in_memory.retain(|revision| [latest, active].contains(&Some(&revision.content)));
        Ok(())
    }

    /// Whether `target` is known to be on the same cluster.
    pub(super) fn shares_cluster_with(&self, target: &DeployTarget) -> bool {
        let (own, other) = (self.target.api.session(), target.api.session());
        own.uid().zip(other.uid()).map_or(own.server() == other.server(), |(own, other)| own == other)
    }

    pub(super) fn in_memory(&self, content: &str) -> Option<Arc<Revision>> {
        self.in_memory.iter().find(|revision| revision.content == content).cloned()
    }

    pub(super) fn uids(&self) -> HashSet<String> {
        self.active.as_ref().map(|active| active.objects.uids()).unwrap_or_default()
    }
}
