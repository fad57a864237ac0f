//! Holds a revision back while its CRDs would drop what stored resources use. The deployed revision stays active.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::Installation;
use crate::api::PendingRemoval;
use crate::deploy::crd_check::{self, CrdCheck};
use crate::deploy::{CRD, DeployPlan, Options, Revision, apply::crd::is_approved};
use crate::plan::crd::{self, HeldCrd, WriteCause};
use crate::{error::Result, util::Backoff};

/// A revision that waits for approval, and of which nothing has been written.
pub(super) struct CrdHold {
    revision: u32,
    crds: Vec<HeldCrd>,
    backoff: Backoff,
    /// When to look again whether the resources still use what would be dropped.
    pub recheck_at: Instant,
}

impl Installation {
    /// Whether the revision must not start yet. `earlier` is the hold of the previous step, which this takes.
    pub(super) async fn holds_for_crds(
        &mut self,
        (number, revision): (u32, &Arc<Revision>),
        earlier: &mut Option<CrdHold>,
        options: &Options,
    ) -> Result<bool> {
        let (target, record) = (&self.target, &self.record);
        if record.history.run.is_some_and(|run| run.revision == number) {
            return Ok(false);
        }
        let earlier = earlier.take().filter(|hold| hold.revision == number);
        let mut held = Vec::new();
        if !record.history.is_rolling_back(options) && revision.summaries.iter().any(|object| object.kind == CRD.1) {
            if earlier.as_ref().is_some_and(|hold| Instant::now() < hold.recheck_at && !is_approved(target, &hold.crds))
            {
                self.crd_hold = earlier;
                return Ok(true);
            }
            let check = CrdCheck { target, record, options, adopted_kapp: &|_| None };
            let mut crds = check.crds(&DeployPlan::new(revision, target).await?);
            crds.retain(|planned| !check.was_applied(planned));
            held = crd_check::held(&check.verdicts(&crds).await?);
        }

        // A sibling may have written some of the approved CRDs by now.
        let covers = |approved: &[HeldCrd]| {
            is_approved(target, approved) && held.iter().all(|crd| approved.iter().any(|it| it.change == crd.change))
        };
        if held.is_empty() || covers(&held) || earlier.as_ref().is_some_and(|hold| covers(&hold.crds)) {
            self.record.history.approved_crds = held.into_iter().map(|crd| crd.name).collect();
            return Ok(false);
        }
        let first = || Backoff::new(Duration::from_secs(1), options.max_retry);
        let mut backoff = earlier.map_or_else(first, |hold| hold.backoff);
        let recheck_at = Instant::now() + backoff.delay();
        self.crd_hold = Some(CrdHold { revision: number, crds: held, backoff, recheck_at });
        Ok(true)
    }

    /// Tells the writes of CRDs which revision they belong to. This comes before the revision's run begins.
    pub(super) fn begin_crd_writes(&self, number: u32, options: &Options) {
        let history = &self.record.history;
        let cause = if history.is_rolling_back(options) { WriteCause::Restore } else { WriteCause::Upgrade };
        self.target.crds.begin(cause, &history.approved_crds, history.run.is_none_or(|run| run.revision != number));
    }

    /// The change of CRDs that waits for approval: that of a revision that has not started, else of the active one.
    pub(super) fn held_crds(&self) -> Option<PendingRemoval> {
        let before = self.crd_hold.as_ref().map(|hold| crd::request(&hold.crds));
        before.or_else(|| self.target.crds.held().map(|held| crd::request(&[held])))
    }
}
