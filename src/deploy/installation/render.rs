//! Adding a render to an installation's history.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;

use super::Installation;
use crate::deploy::{DeployPlan, Options, Revision, SetRevision, helm_release, lost_record};
use crate::plan::helm_release::render::ReleaseFacts;
use crate::{error::Result, references::Suppliers};

#[derive(Clone)]
pub struct RenderResult {
    /// A keyed digest of the render's inputs.
    pub inputs: String,
    /// What the sources resolved to.
    pub source: String,
    /// The render. `None` if the inputs are those of [`Installation::known_inputs`].
    pub revision: Option<Arc<Revision>>,
    /// For an AppSet's App, the revision of the set that was rendered.
    pub set_revision: Option<SetRevision>,
    /// The Secrets and ConfigMaps that supplied the values and files.
    pub suppliers: Suppliers,
}

impl Installation {
    /// The inputs of the latest revision, unless that revision has to be rendered again.
    pub fn known_inputs(&self, options: &Options) -> Option<&str> {
        let history = &self.record.history;
        let latest = history.revisions.last()?;
        (latest.parts > 0 || self.in_memory(&latest.content).is_some() || history.rejected(options).is_some())
            .then_some(&latest.inputs)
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
        let content = render.revision.as_ref().map(|revision| revision.content.clone());
        let known = history.revisions.last().filter(|latest| latest.inputs == render.inputs);
        if let Some(content) = content.or_else(|| known.map(|latest| latest.content.clone())) {
            history.add(&render.inputs, &content, &render.source, now);
        }
        if let Some((latest, revision)) = history.revisions.last_mut().zip(render.revision.as_ref()) {
            latest.helm_revision = Some(revision.helm_revision).filter(|number| *number != 1);
        }
        history.suppliers = render.suppliers;
        let pair = render.set_revision.as_ref().zip(history.set_revision.as_ref());
        if pair.is_none_or(|(new, old)| new.is_newer_than(old).is_some()) {
            history.set_revision =
                render.set_revision.map(|new| SetRevision { time: now.as_millisecond(), ..new }.into());
        }
        Ok(())
    }
}
