//! Judges all of a revision's CRDs before any of its objects is written, for a deploy or a dry run.

use std::sync::Arc;

use serde_json::Value;

use super::record::history::Operation;
use super::{
    AdoptedKappApp, Applier, CRD, DeployPlan, DeployTarget, Options, Planned, Record, Role, hooks, join_limited,
};
use crate::error::Result;
use crate::plan::crd::{HeldCrd, Verdict, WriteCause};

/// What a takeover would inherit from kapp, given a live object.
type KappLookup<'a> = &'a (dyn Fn(&Value) -> Option<Arc<AdoptedKappApp>> + Sync);

pub(super) struct CrdCheck<'a> {
    pub target: &'a DeployTarget,
    pub record: &'a Record,
    pub options: &'a Options,
    pub adopted_kapp: KappLookup<'a>,
}

impl CrdCheck<'_> {
    /// The CRDs that an install or upgrade to `plan` writes, as objects or as hooks.
    pub(super) fn crds(&self, plan: &DeployPlan) -> Vec<Planned> {
        let takes_over = plan.revision.contents.release.as_ref().is_some_and(|release| release.takes_over);
        let operation =
            if self.record.history.installed || takes_over { Operation::Upgrade } else { Operation::Install };
        let hooks = operation.events().map(|event| hooks::of_event(&plan.hooks, event)).concat();
        let is_written = |planned: &&Planned| planned.is(CRD) && planned.summary().kapp.role == Role::Owned;
        plan.objects.iter().chain(&hooks).filter(is_written).cloned().collect()
    }

    pub(super) fn was_applied(&self, planned: &Planned) -> bool {
        let entry = self.record.inventory.0.get(&planned.key);
        entry.is_some_and(|entry| entry.applied.as_ref() == Some(&planned.summary().content))
    }

    /// The verdict on each of `crds`. Only an outage is an error, since the write itself reports any other.
    pub(super) async fn verdicts(&self, crds: &[Planned]) -> Result<Vec<Verdict>> {
        let verdicts = Vec::from_iter(
            crds.iter().map(|crd| self.target.with_object(crd.summary().memory, Box::pin(self.verdict(crd)))),
        );
        let verdicts = join_limited(verdicts).await;
        let tolerate = |verdict: Result<Verdict>| match verdict {
            Err(failure) if !failure.is_outage() => Ok(Verdict::Write),
            verdict => verdict,
        };
        verdicts.into_iter().map(tolerate).collect()
    }

    async fn verdict(&self, planned: &Planned) -> Result<Verdict> {
        let (target, mut planned) = (self.target, planned.clone());
        let resource = planned.resolve(target).await?;
        let live = Applier::new(target, &planned, &resource).read().await.map_err(|error| error.failure)?;
        let Some(live) = live else { return Ok(Verdict::Write) };
        planned.adopted_kapp = self.record.history.adopted_kapp.clone().or_else(|| (self.adopted_kapp)(&live));
        let applier = Applier {
            ignored: &self.options.ignored(&planned.key),
            set_revision: self.record.history.set_revision.as_deref(),
            was_applied: self.was_applied(&planned),
            ..Applier::new(target, &planned, &resource)
        };
        applier.judge_crd(&live, WriteCause::Upgrade).await.map_err(|error| error.failure)
    }
}

/// The writes among `verdicts` that wait for approval, in an order that is the same on every target.
pub(super) fn held(verdicts: &[Verdict]) -> Vec<HeldCrd> {
    let mut held = Vec::from_iter(verdicts.iter().filter_map(|verdict| match verdict {
        Verdict::Hold(held) => Some(held.clone()),
        _ => None,
    }));
    held.sort_by(|a, b| a.name.cmp(&b.name));
    held.dedup();
    held
}
