//! Adding a render to an installation's history.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;

use super::{Installation, SplitInputs};
use crate::deploy::{
    DeployPlan, Options, Revision, SetRender, SetRevision, StoredRevisions, helm_release, lost_record,
};
use crate::error::{Failure, Result};
use crate::plan::helm_release::render::ReleaseFacts;
use crate::{api::Reason, references::Suppliers};

#[derive(Clone)]
pub struct RenderResult {
    /// A keyed digest of the render's inputs.
    pub inputs: String,
    /// What the sources resolved to.
    pub source: String,
    /// The render. `None` if the inputs are those of [`Installation::known_inputs`], or of [`SetRender::stored`].
    pub revision: Option<Arc<Revision>>,
    /// For an AppSet's App, the revision of the set that was rendered.
    pub set_revision: Option<SetRevision>,
    /// The Secrets and ConfigMaps that supplied the values and files.
    pub suppliers: Suppliers,
    /// Set for a generated App on the hub.
    pub set: Option<Box<SetRender>>,
    /// Set if the App has `Immediate` values. It may be missing if `revision` is.
    pub split: Option<SplitInputs>,
}

impl RenderResult {
    /// Whether the result may change what is deployed, other than by going back to a stored revision.
    pub fn is_upgrade(&self) -> bool {
        self.revision.is_some() || self.set.as_ref().is_some_and(|set| set.stored.is_some() && !set.is_rollback)
    }
}

impl Installation {
    /// The inputs of the latest revision, unless that revision has to be rendered again.
    pub fn known_inputs(&self, options: &Options) -> Option<&str> {
        let history = &self.record.history;
        let latest = history.revisions.last()?;
        (latest.parts > 0 || self.in_memory(&latest.content).is_some() || history.rejected(options).is_some())
            .then_some(&latest.inputs)
    }

    pub fn stored_revisions(&self) -> StoredRevisions {
        StoredRevisions::new(&self.record.history, |entry| entry.parts > 0 || self.in_memory(&entry.content).is_some())
    }

    /// For [`crate::api::AppStatus::set_revision`], whose last value is `previous`.
    pub fn set_revision(&self, previous: Option<u32>) -> Option<u32> {
        self.record.history.set_revision_number(previous)
    }

    /// What supplied the values and files of the latest render.
    pub fn suppliers(&self) -> &Suppliers {
        &self.record.history.suppliers
    }

    pub fn release_facts(&self) -> ReleaseFacts {
        helm_release::facts(&self.target, &self.record)
    }

    /// Makes a render the latest revision, unless the render contradicts itself. Nothing is written.
    ///
    /// A chart that was rendered for an install is dropped if the App turns out to be installed. There are then no
    /// [`Self::known_inputs`], so the caller renders again.
    pub async fn add_revision(&mut self, render: RenderResult) -> Result<()> {
        if let Some(revision) = render.revision.as_ref().filter(|new| self.in_memory(&new.content).is_none()) {
            let plan = DeployPlan::new(revision, &self.target).await?;
            helm_release::check(&self.target, &self.record, &plan).await?;
            if lost_record::is_lost(&self.target, &self.record, &plan).await? {
                self.record.history.installed = true;
                return Ok(());
            }
            self.in_memory.push(revision.clone());
        }
        let (history, now) = (&mut self.record.history, Timestamp::now());
        let stored = render.set.as_ref().and_then(|set| set.stored);
        if let Some(number) = stored
            && !history.restore(number)
        {
            return Err(Failure::new(Reason::RevisionNotFound, format!("revision {number} is no longer stored")));
        }
        let content = render.revision.as_ref().map(|revision| revision.content.clone());
        let known = history.revisions.last().filter(|latest| latest.inputs == render.inputs);
        if let Some(content) = content.or_else(|| known.map(|latest| latest.content.clone())) {
            history.add(&render.inputs, &content, &render.source, now);
        }
        if let Some((latest, revision)) = history.revisions.last_mut().zip(render.revision.as_ref()) {
            latest.helm_revision = Some(revision.helm_revision).filter(|number| *number != 1);
            history.render_warnings.clone_from(&revision.render_warnings);
        }
        if let Some(latest) = history.revisions.last_mut().filter(|latest| latest.inputs == render.inputs) {
            latest.split = render.split.or(latest.split.take().filter(|_| render.revision.is_none()));
        }
        history.suppliers = render.suppliers;
        let is_same = |(new, old): (&SetRevision, &Arc<SetRevision>)| match stored {
            // Without the sources, the inputs that siblings share are not known.
            Some(_) => (&new.template, new.generation, new.rollback) == (&old.template, old.generation, old.rollback),
            None => new.is_newer_than(old).is_none(),
        };
        let has_changed = !render.set_revision.as_ref().zip(history.set_revision.as_ref()).is_some_and(is_same);
        if has_changed {
            history.set_revision =
                render.set_revision.map(|new| SetRevision { time: now.as_millisecond(), ..new }.into());
        }
        if let Some(set) = &render.set {
            history.add_origin(set);
        }
        Ok(())
    }
}
