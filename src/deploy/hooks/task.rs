//! One hook in one event: creating its object, seeing how it ends, and deleting it.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{HookState, Stage};
use crate::api::{Reason, keys};
use crate::cluster::{ApiError, Inbox, Observation, Subscription, Tolerate};
use crate::deploy::apply::{Applier, ApplyError, MAX_CONFLICT_RETRIES, Written};
use crate::deploy::health::{self, Check, Health};
use crate::deploy::{DataCheck, DeployTarget, Planned, Policy, Record, kapp::labels::APP_LABEL, owner, text};
use crate::error::{Failure, Result};
use crate::manifest::has_hook_annotation;
use crate::model::{ApiResource, CRD, JOB, Metadata, POD};
use crate::plan::prune::hooks::{Existing, Preparation};
use crate::plan::prune::recreate::{Deletion, RecreateInputs, WORKFLOW, is_process};

const TTL: &str = "ttlSecondsAfterFinished";
/// The least time to live that a Job has until its outcome is in the record, so that a hub that was down finds the Job.
/// A finalizer would do that too, but would block the deletion of the namespace if the hub never came back.
const TTL_UNTIL_SEEN: i64 = 24 * 60 * 60;

/// Takes the place of the run in the owner annotation of an object that was no hook before a hook was applied over it.
/// The object then belongs to no task, and so no task deletes it.
pub(crate) const IN_PLACE: &str = "in-place";

pub(super) struct Task {
    pub planned: Planned,
    pub stage: Stage,
    /// The event, as the hook's own tool spells it.
    pub event: &'static str,
    /// The key of the task's state in the record.
    id: String,
    /// Tells this task's object from one that another task or an earlier run has left.
    run: String,
    /// The time to live that the render gives, if the Job is created with a longer one.
    ttl: Option<i64>,
    watch: Option<Watch>,
    /// Whether [`Self::tidy`] has run since the state last changed.
    is_tidy: bool,
}

/// The watch of a running Job, Pod or Workflow. It shows how the object ended if something deletes the object between two reads.
struct Watch {
    _subscription: Subscription,
    inbox: Arc<Inbox>,
    uid: String,
    last: Option<Value>,
    /// A read has found the object gone. The watch's last event may arrive a moment after that.
    is_missed: bool,
}

impl Task {
    pub(super) fn new(
        mut planned: Planned,
        (stage, event): (Stage, &'static str),
        run: String,
        target: &DeployTarget,
    ) -> Result<Self> {
        let mut ttl = None;
        if planned.is(JOB) && planned.summary().expires {
            let mut object = planned.object();
            ttl = object["spec"][TTL].as_i64().filter(|ttl| (0..TTL_UNTIL_SEEN).contains(ttl));
            if ttl.is_some() {
                object["spec"][TTL] = TTL_UNTIL_SEEN.into();
                planned.edit(object, &target.key).map_err(|error| Failure::new(Reason::InvalidManifest, error))?;
            }
        }
        let id = format!("{event}/{}", planned.index());
        Ok(Self { planned, stage, event, id, run, ttl, watch: None, is_tidy: false })
    }

    pub(super) fn title(&self) -> String {
        format!("{} hook {}", self.event, self.planned.key)
    }

    pub(super) fn state(&self, record: &Record) -> Option<HookState> {
        record.history.hooks.get(&self.id).copied()
    }

    pub(super) fn set_state(&mut self, record: &mut Record, state: HookState) {
        self.is_tidy &= record.history.hooks.insert(self.id.clone(), state) == Some(state);
        if state != HookState::Started {
            self.watch = None;
        }
    }

    pub(super) fn is_process(&self) -> bool {
        is_process(self.planned.key.group_kind())
    }

    /// Argo CD deletes a failed delete hook whatever its policy, to run it again.
    fn is_deleted_on_failure(&self) -> bool {
        let hook = self.planned.hook();
        hook.deletes.on_failure || (!hook.is_helm && matches!(self.stage, Stage::PreDelete | Stage::PostDelete))
    }

    fn applier<'a>(&'a self, target: &'a DeployTarget, resource: &'a ApiResource) -> Applier<'a> {
        Applier { run: &self.run, ..Applier::new(target, &self.planned, resource) }
    }

    fn has_made(&self, target: &DeployTarget, live: &Value) -> bool {
        target.owner.annotation_on(live).is_some_and(|annotation| annotation.run == self.run)
    }

    pub(super) async fn read(&self, target: &DeployTarget) -> Result<Option<Value>, ApplyError> {
        let resource = self.planned.resolve(target).await?;
        self.applier(target, &resource).read().await
    }

    /// How far the hook has come, or `None` if it is yet to be created.
    pub(super) async fn observe(
        &mut self,
        live: Option<&Value>,
        target: &DeployTarget,
        checks: &[Check],
        record: &mut Record,
    ) -> Result<Option<Health>> {
        Ok(match live {
            Some(live) if self.has_made(target, live) => Some(self.follow(live, false, target, checks, record).await?),
            None if self.is_process() && self.state(record) == Some(HookState::Started) => Some(self.last_seen()),
            _ => None,
        })
    }

    /// Creates the hook. `live` is the object that has its name now.
    pub(super) async fn launch(
        &mut self,
        mut live: Option<Value>,
        target: &DeployTarget,
        checks: &[Check],
        record: &mut Record,
    ) -> Result<Health, ApplyError> {
        if let Some(old) = &live {
            match self.make_way(target, old).await? {
                Some(true) => live = None,
                Some(false) => return Ok(Health::Waiting("the one from an earlier run is being deleted".into())),
                None => {}
            }
        }
        let live = self.write(target, live).await?;
        Ok(self.follow(&live, true, target, checks, record).await?)
    }

    pub(super) async fn write(&self, target: &DeployTarget, mut live: Option<Value>) -> Result<Value, ApplyError> {
        let resource = self.planned.resolve(target).await?;
        let mut applier = self.applier(target, &resource);
        if live.as_ref().is_some_and(|old| !self.existing(target, old).is_hook()) {
            applier.run = IN_PLACE;
        }
        let (Written::Ours(live) | Written::Left(live)) = applier.write(&mut live).await?;
        Ok(live)
    }

    /// Deletes `old` if the hook is to be created anew, and says whether it is gone. `None` if it is updated in place.
    async fn make_way(&self, target: &DeployTarget, old: &Value) -> Result<Option<bool>, ApplyError> {
        let refuse = |why: &str| {
            let message = format!("{}: it cannot run while the object of that name exists, {why}", self.planned.key);
            Err(ApplyError::from(Failure::new(Reason::HookFailed, message)))
        };
        let (existing, deletes) = (self.existing(target, old), self.planned.hook().deletes);
        match existing.preparation(self.is_process(), deletes.before_creation) {
            Preparation::Update => return Ok(None),
            Preparation::Refuse => return refuse("which is not the App's and is no hook; delete or rename that one"),
            Preparation::Recreate => {}
        }
        match self.obstacle_to_deleting(target, old, deletes.covers_data && existing == Existing::OwnHook).await? {
            // A Job that another App shares has run for both.
            Some(why) if self.is_process() && target.owner.others_on(old).is_empty() => refuse(&format!("and {why}")),
            Some(_) => Ok(None),
            None if old.is_terminating() => Ok(Some(false)),
            None => {
                let resource = self.planned.resolve(target).await?;
                let applier = self.applier(target, &resource);
                let deleted = target.api.delete(&applier.path(), &old["metadata"]).await.tolerate(409);
                Ok(Some(deleted.map_err(|error| applier.classify(&error, Some(old)))? == Some(true)))
            }
        }
    }

    fn existing(&self, target: &DeployTarget, live: &Value) -> Existing {
        match target.owner.annotation_on(live) {
            Some(ours) if ours.claim && self.planned.adopted_kapp.is_some() && self.event.ends_with("install") => {
                Existing::InstalledByKapp
            }
            Some(ours) if ours.run == IN_PLACE => Existing::OwnObject,
            Some(ours) if !ours.run.is_empty() || (ours.claim && self.planned.adopted_kapp.is_some()) => {
                Existing::OwnHook
            }
            // An earlier release has deployed Argo CD's hooks as ordinary objects.
            Some(_) if has_hook_annotation(live) => Existing::LeftHook,
            Some(_) => Existing::OwnObject,
            None if owner::kept_annotation(live).is_some() => Existing::OwnObject,
            None if has_hook_annotation(live) && live.label(APP_LABEL).is_none() => Existing::LeftHook,
            None => Existing::Foreign,
        }
    }

    async fn obstacle_to_deleting(
        &self,
        target: &DeployTarget,
        live: &Value,
        covers_data: bool,
    ) -> Result<Option<String>> {
        let key = &self.planned.key;
        let inputs = RecreateInputs {
            kind: key.group_kind(),
            // Helm and Argo CD run a Job again even if their own annotations say to keep it.
            policy: Policy::from_keys(live, |_, key| !self.is_process() || key == keys::PRUNE),
            is_shared: !target.owner.others_on(live).is_empty(),
            is_adopted: target.owner.annotation_on(live).is_some_and(|annotation| annotation.adopted),
        };
        match inputs.hook(covers_data) {
            Deletion::Allowed => Ok(None),
            Deletion::UnlessData => DataCheck::default().reason_to_keep(target, key, live).await,
            Deletion::Refused(why) => Ok(Some(why)),
        }
    }

    /// Judges the hook's object, and watches it if it is a process that has not ended.
    async fn follow(
        &mut self,
        live: &Value,
        is_written: bool,
        target: &DeployTarget,
        checks: &[Check],
        record: &mut Record,
    ) -> Result<Health> {
        let health = outcome(&self.planned, live, checks);
        if let Health::Failed(why) = &health {
            let stays = !self.is_deleted_on_failure() && self.ttl != Some(0) && self.stage != Stage::Failure;
            return Ok(if stays { Health::Failed(format!("{why}; delete it to have it run again")) } else { health });
        } else if health == Health::Ready {
            return Ok(health);
        }
        self.set_state(record, HookState::Started);
        if self.is_process() && self.watch.as_ref().is_none_or(|watch| watch.uid != live.uid()) {
            self.watch = None;
            let (resource, inbox) = (self.planned.resolve(target).await?, Inbox::new(Arc::default()));
            let subscription = target.api.subscribe(&resource, &self.planned.key, &inbox);
            Subscription::follow_all([(&subscription, live.resource_version().parse().ok().filter(|_| is_written))]);
            let uid = live.uid().into();
            self.watch = Some(Watch { _subscription: subscription, inbox, uid, last: None, is_missed: false });
        }
        Ok(health)
    }

    /// How a process that is gone has ended. An outcome that was not seen is a failure.
    fn last_seen(&mut self) -> Health {
        let unseen = || Health::Failed("it was deleted before it was seen to succeed".into());
        let Some(watch) = &mut self.watch else { return unseen() };
        for observation in watch.inbox.take().into_values() {
            if let Observation::Seen { object: last, .. } | Observation::Lost(Some(last)) = observation
                && let last = last.value()
                && last.uid() == watch.uid
            {
                watch.last = Some(last);
            }
        }
        let was_missed = std::mem::replace(&mut watch.is_missed, true);
        match watch.last.as_ref().map(|last| outcome(&self.planned, last, &[])) {
            Some(ended @ (Health::Ready | Health::Failed(_))) => ended,
            _ if was_missed => unseen(),
            _ => Health::Waiting("it has been deleted".into()),
        }
    }

    fn is_to_be_deleted(&self, record: &Record) -> bool {
        match self.state(record) {
            Some(HookState::Removed | HookState::Undone) => true,
            state => state == Some(HookState::Failed) && self.is_deleted_on_failure(),
        }
    }

    pub(super) fn needs_tidying(&self, record: &Record) -> bool {
        let has_ended = matches!(self.state(record), Some(HookState::Succeeded | HookState::Failed));
        !self.is_tidy && (self.is_to_be_deleted(record) || (has_ended && self.ttl.is_some()))
    }

    /// Deletes the hook if its state says so, or else gives a Job its own time to live. The state must be stored first.
    pub(super) async fn tidy(&mut self, target: &DeployTarget, record: &Record) -> Result<()> {
        for _ in 0..MAX_CONFLICT_RETRIES {
            if self.try_to_tidy(target, self.is_to_be_deleted(record)).await? {
                self.is_tidy = true;
                return Ok(());
            }
        }
        Err(Failure::new(Reason::DeleteFailed, format!("cleaning up {}: it keeps changing", self.title())))
    }

    /// False if the object has changed since it was read.
    async fn try_to_tidy(&self, target: &DeployTarget, deletes: bool) -> Result<bool> {
        let (key, action) = (&self.planned.key, format!("cleaning up {}", self.title()));
        let failed = |error: ApiError| error.failure(Reason::HookFailed, &action);
        let resource = target.api.resource_in_group(&self.planned.summary().api_version, &key.kind).await;
        let Some(resource) = resource.map_err(failed)? else { return Ok(true) };
        let live = target.api.get(&resource, &key.namespace, &key.name).await.map_err(failed)?;
        let Some(live) = live.filter(|live| self.has_made(target, live) && !live.is_terminating()) else {
            return Ok(true);
        };
        let (path, covers_data) = (resource.path(&key.namespace, &key.name), self.planned.hook().deletes.covers_data);
        let written = if deletes && self.obstacle_to_deleting(target, &live, covers_data).await?.is_none() {
            target.api.delete(&path, &live["metadata"]).await.map(drop)
        } else if let Some(ttl) = self.ttl {
            let patch = json!({"metadata": {"resourceVersion": live.resource_version()}, "spec": {TTL: ttl}});
            target.api.merge(&format!("{path}?fieldManager={}", target.owner.manager()), &patch).await.map(drop)
        } else {
            Ok(())
        };
        match written {
            Err(error) if error.is(409) || error.is_not_found() => Ok(false),
            written => written.map(|()| true).map_err(|error| failed(error.without_secrets_of([&live]))),
        }
    }
}

/// Helm waits only for Jobs and Pods. Argo CD waits until a hook of any kind is healthy.
fn outcome(planned: &Planned, live: &Value, checks: &[Check]) -> Health {
    let (is_helm, phase) = (planned.hook().is_helm, text(&live["status"]["phase"]));
    let running = || Health::Waiting("it has not completed".into());
    match (planned.key.group_kind(), phase) {
        // A suspended Job counts as healthy, and has not run.
        (JOB, _) if health::job_result(live).is_none() => running(),
        (POD | WORKFLOW, "Succeeded") => Health::Ready,
        (POD | WORKFLOW, "Failed" | "Error") if !is_helm || planned.is(POD) => {
            Health::Failed(format!("its phase is {phase}"))
        }
        (POD, "Running" | "Unknown") => Health::Waiting("it is running".into()),
        (JOB | POD | CRD, _) => health::assess(live, &[]),
        _ if is_helm => Health::Ready,
        (WORKFLOW, _) => running(),
        _ => health::assess(live, checks),
    }
}
