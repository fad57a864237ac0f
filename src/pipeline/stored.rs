//! Finds the stored revision that a generated App deploys in place of a render, as in a rollback of its AppSet.

use std::collections::BTreeMap;

use serde_json::json;
use tokio::time::Instant;

use super::{Environment, RenderDetails, RenderRequest};
use crate::api::{Member, Outcome, Reason};
use crate::deploy::{DeployTarget, Origin, RenderResult, SetRender, StoredRevisions};
use crate::error::{Failure, Result};
use crate::plan::{Cluster, appset::referenced_data};
use crate::template::{KBLD_ANNOTATION, kbld_pins};
use crate::util::{Digest, Hasher};
use crate::{fetch::Fetched, model::StoredAppSet};

/// What the target of a generated App stores, and what its AppSet may go back to.
pub struct SetFacts {
    target: DeployTarget,
    stored: StoredRevisions,
    /// For [`SetRender::kept`].
    kept: Option<Vec<u32>>,
    /// The newest revision that has been good, or 0.
    good: u32,
    pins_inputs: bool,
}

impl SetFacts {
    pub fn new(target: DeployTarget, stored: StoredRevisions, set: Option<&StoredAppSet>) -> Self {
        let history = set.map_or(&[][..], |set| &set.status.history);
        let good = history.iter().rfind(|entry| entry.outcome == Outcome::Healthy).map_or(0, |entry| entry.number);
        // A restored AppSet has no status at first.
        let keeps_none = set.and_then(|set| set.spec.as_ref().ok()?.rollback.as_ref()?.history) == Some(0);
        let kept = (keeps_none || !history.is_empty()).then(|| history.iter().map(|entry| entry.number).collect());
        let pins_inputs = set.is_some_and(|set| set.spec.as_ref().is_ok_and(|spec| spec.pins_inputs()));
        Self { target, stored, kept, good, pins_inputs }
    }
}

/// One render's search among the stored revisions.
pub(super) struct Search<'a> {
    env: &'a Environment<'a>,
    request: &'a RenderRequest,
    member: &'a Member,
    facts: &'a SetFacts,
    /// The content of the Secrets and ConfigMaps that supply values and files. A copy has that of its original.
    data: Digest,
    /// For [`Origin::target`].
    target: String,
}

impl<'a> Search<'a> {
    /// `None` unless the App is a generated one on the hub.
    pub async fn new(env: &'a Environment<'a>, request: &'a RenderRequest) -> Result<Option<Self>> {
        let Some((member, facts)) = request.app.member.as_ref().zip(request.set.as_ref()) else { return Ok(None) };
        let (spec, mut data) = (&request.spec, Hasher::default());
        let objects = referenced_data(&json!(spec));
        for (kind, name, only) in objects {
            // An object that is missing is reported by the step that needs it.
            let found = env.references.supplier(kind, &name, true).await?;
            let read = || found.iter().filter(|(key, _)| only.as_ref().is_none_or(|only| only == *key));
            if read().next().is_some() {
                data.add(Digest::of(read().flat_map(|(key, value)| [key.as_bytes(), value.as_slice()])));
            }
        }

        let mut target = Hasher::default();
        request.options.add_to(target.add_json(&spec.values));
        if spec.template.is_empty() || spec.template.iter().any(|step| step.expand.is_some()) {
            // A Cluster's status changes all the time.
            let wanted = request.cluster.object.as_ref().map(|object| &object["spec"]);
            target.add_json(&(Cluster { object: None, ..request.cluster.clone() }.variables("", None, None), wanted));
        }
        Ok(Some(Self { env, request, member, facts, data: data.finish(), target: env.key.sign([target.finish()]) }))
    }

    /// In a rollback, the revision that the target had then, unless what it was rendered from has changed since.
    pub fn rollback(&self, details: &mut RenderDetails) -> Result<Option<RenderResult>> {
        if self.member.rollback { self.stored(None, details) } else { Ok(None) }
    }

    /// The stored revision to deploy now that the App could not be rendered. Without one, this gives `failure`.
    pub fn after_failure(&self, failure: Failure, details: &mut RenderDetails) -> Result<RenderResult> {
        if failure.is_outage() {
            return Err(failure);
        } else if self.member.rollback {
            let lead = "the stored revision is deployed without the later changes of this target's labels and values";
            return self.stored(Some(failure.clone().at(lead)), details)?.ok_or_else(|| self.explain(failure, details));
        }
        // What a pinned source would give is known, so a target that stores the result does not depend on the source.
        let needs_no_source = self.member.revision.is_some() && details.sources.is_none();
        let stored = if needs_no_source { self.stored(None, details)? } else { None };
        if stored.is_some() {
            details.warnings = vec![format!("the stored revision is used, since its source is unavailable: {failure}")];
            (details.checked, details.unavailable) = (Some(Instant::now()), Some(failure.clone()));
        }
        stored.ok_or_else(|| self.explain(failure, details))
    }

    /// Says why a source is needed although the target stores the revision.
    fn explain(&self, failure: Failure, details: &RenderDetails) -> Failure {
        let (stored, pinned, followed) = (&self.facts.stored, self.pinned(), self.before_pinning());
        let has_other_values = stored.before_any_change(&pinned, followed.as_ref()).is_some()
            && stored.before_target_changed(&pinned, followed.as_ref()).is_none();
        if !(has_other_values && failure.reason == Reason::FetchFailed && details.sources.is_none()) {
            return failure;
        }
        failure.at("an Immediate value has changed, so the target needs this revision's source or a new revision")
    }

    /// What a render of `fetched` means for the AppSet.
    pub fn fetched(&self, fetched: &Fetched) -> Box<SetRender> {
        let entries = self.request.spec.fetch.iter().zip(&fetched.contents);
        let sources = entries.filter(|(entry, _)| entry.inline.is_none()).map(|(_, content)| *content);
        let sources = Vec::from_iter(sources.chain(fetched.files.dependencies_digest()).map(|it| it.to_string()));
        self.render(match self.member.revision {
            Some(_) => self.pinned(),
            None => self.followed(&self.member.digest, &sources),
        })
    }

    /// The stored revision to use for these inputs, which are not those of the latest.
    pub fn with_inputs(&self, inputs: &str) -> Option<u32> {
        self.facts.stored.with_inputs(inputs, self.member.rollback).map(|entry| entry.number)
    }

    /// The digests of the `kbld` images that the target has had at this revision of its AppSet, if the App has no pins
    /// for them. It was then deployed before its AppSet pinned images, and a tag that has moved has passed no stage.
    pub async fn unpinned_images(&self) -> Result<BTreeMap<String, String>> {
        let steps = self.request.spec.template.iter().filter(|step| step.kbld.is_some()).count();
        if steps == 0 || !self.facts.pins_inputs || !self.member.images.is_empty() {
            return Ok(BTreeMap::new());
        }
        // An App that has no source to pin is not written again when `rollout` is added.
        let unchanged = self.member.revision.is_none().then(|| self.followed(&self.member.digest, &[]));
        let found = self.facts.stored.before_any_change(&self.pinned(), unchanged.or(self.before_pinning()).as_ref());
        let Some(entry) = found.filter(|entry| entry.parts > 0) else { return Ok(BTreeMap::new()) };
        Ok(kbld_pins(&self.facts.target.stored_annotations(entry.number, entry.parts, KBLD_ANNOTATION).await?, steps))
    }

    /// With `outdated`, the revision may be from before a change of the target.
    fn stored(&self, outdated: Option<Failure>, details: &mut RenderDetails) -> Result<Option<RenderResult>> {
        let (Self { env, request, facts, .. }, pinned, followed) = (self, self.pinned(), self.before_pinning());
        let found = match outdated {
            Some(_) => facts.stored.before_target_changed(&pinned, followed.as_ref()),
            None => facts.stored.with_origin(&pinned, followed.as_ref()),
        };
        let Some(entry) = found else { return Ok(None) };
        let suppliers = env.references.suppliers(&request.suppliers)?;
        if outdated.is_none() {
            details.sources = Some(entry.source.split(", ").map(str::to_owned).collect());
        }
        let mut set = self.render(pinned);
        (set.stored, set.outdated) = (Some(entry.number), outdated);
        let set_revision = env.reference_versions.and_then(|read| request.set_revision(self.data, read(), env.key));
        let (inputs, source) = (entry.inputs.clone(), entry.source.clone());
        Ok(Some(RenderResult { inputs, source, revision: None, set_revision, suppliers, set: Some(set), split: None }))
    }

    fn render(&self, origin: Origin) -> Box<SetRender> {
        let (kept, is_rollback) = (self.facts.kept.clone(), self.member.rollback);
        Box::new(SetRender { origin, kept, is_rollback, ..SetRender::default() })
    }

    fn pinned(&self) -> Origin {
        let revision = self.member.revision.unwrap_or_default();
        Origin { revision, ..self.origin(&self.member.digest) }
    }

    /// In a rollback, the origin that the App had at this revision while it followed its sources.
    fn before_pinning(&self) -> Option<Origin> {
        Some(self.followed(self.member.unpinned.as_ref()?, &self.member.sources))
    }

    fn followed(&self, app: &str, sources: &[String]) -> Origin {
        let (sources, revision) = (self.env.key.sign(sources), self.facts.good.saturating_add(1));
        Origin { sources, revision, ..self.origin(app) }
    }

    fn origin(&self, app: &str) -> Origin {
        let key = self.env.key;
        Origin { app: key.sign([app]), values: key.sign([self.data]), target: self.target.clone(), ..Origin::default() }
    }
}
