//! Holds a revision back before any of it is applied. The deployed revision stays active meanwhile.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::Installation;
use crate::api::{PendingRemoval, Reason};
use crate::deploy::crd_check::{self, CrdCheck};
use crate::deploy::{CRD, DeployPlan, DeployTarget, Options, Revision, apply::crd::is_approved};
use crate::error::{Failure, Result};
use crate::plan::crd::{self, HeldCrd, WriteCause};
use crate::util::Backoff;

/// How long a revision is refused before it is checked again.
const REFUSAL_DELAY: Duration = Duration::from_secs(10);

/// A revision that must not start yet.
pub(super) struct HeldRevision {
    pub number: u32,
    cause: Cause,
    /// When to look again whether the cause remains.
    pub recheck_at: Instant,
}

enum Cause {
    /// The revision would overwrite a kept Secret, must leave its Helm release alone, or has another App's objects.
    Refused(Failure),
    /// The revision's CRDs would drop what stored resources use, and wait for approval.
    Crds(Vec<HeldCrd>, Backoff),
}

impl HeldRevision {
    pub(super) fn refused(number: u32, failure: Failure) -> Self {
        Self { number, cause: Cause::Refused(failure), recheck_at: Instant::now() + REFUSAL_DELAY }
    }

    pub(super) fn refusal(&self) -> Option<Failure> {
        match &self.cause {
            Cause::Refused(failure) => Some(failure.clone()),
            Cause::Crds(..) => None,
        }
    }

    /// Whether the revision has claimed objects that another App holds.
    pub(super) fn has_claims(&self) -> bool {
        matches!(&self.cause, Cause::Refused(failure) if failure.reason == Reason::OwnershipConflict)
    }

    fn crds(&self) -> Option<&[HeldCrd]> {
        match &self.cause {
            Cause::Refused(_) => None,
            Cause::Crds(crds, _) => Some(crds),
        }
    }

    /// Whether the revision is to be judged again.
    pub(super) fn is_due(&self, target: &DeployTarget) -> bool {
        self.recheck_at <= Instant::now() || self.crds().is_some_and(|crds| is_approved(target, crds))
    }
}

impl Installation {
    /// Holds the revision if its CRDs need an approval, and says whether it has. `earlier` is the hold that has just
    /// become due.
    pub(super) async fn holds_for_crds(
        &mut self,
        (number, revision): (u32, &Arc<Revision>),
        earlier: Option<HeldRevision>,
        options: &Options,
    ) -> Result<bool> {
        let (target, record) = (&self.target, &self.record);
        if record.history.run.is_some_and(|run| run.revision == number) {
            return Ok(false);
        }
        let earlier = earlier.filter(|earlier| earlier.number == number);
        let mut held = Vec::new();
        if !record.history.is_rolling_back(options) && revision.summaries.iter().any(|object| object.kind == CRD.1) {
            let check = CrdCheck { target, record, options, adopted_kapp: &|_| None };
            let mut crds = check.crds(&DeployPlan::new(revision, target).await?);
            crds.retain(|planned| !check.was_applied(planned));
            held = crd_check::held(&check.verdicts(&crds).await?);
        }

        // A sibling may have written some of the approved CRDs by now.
        let covers = |approved: &[HeldCrd]| {
            is_approved(target, approved) && held.iter().all(|crd| approved.iter().any(|it| it.change == crd.change))
        };
        if held.is_empty() || covers(&held) || earlier.as_ref().and_then(HeldRevision::crds).is_some_and(covers) {
            self.record.history.approved_crds = held.into_iter().map(|crd| crd.name).collect();
            return Ok(false);
        }
        let mut backoff = match earlier.map(|earlier| earlier.cause) {
            Some(Cause::Crds(_, backoff)) => backoff,
            _ => Backoff::new(Duration::from_secs(1), options.max_retry),
        };
        let recheck_at = Instant::now() + backoff.delay();
        self.held = Some(HeldRevision { number, cause: Cause::Crds(held, backoff), recheck_at });
        Ok(true)
    }

    /// The CRDs for whose approval a revision waits to start.
    pub(super) fn unapproved_crds(&self) -> Option<&[HeldCrd]> {
        self.held.as_ref()?.crds()
    }

    /// Tells the writes of CRDs which revision they belong to. This comes before the revision's run begins.
    pub(super) fn begin_crd_writes(&self, number: u32, options: &Options) {
        let history = &self.record.history;
        let cause = if history.is_rolling_back(options) { WriteCause::Restore } else { WriteCause::Upgrade };
        self.target.crds.begin(cause, &history.approved_crds, history.run.is_none_or(|run| run.revision != number));
    }

    /// The change of CRDs that waits for approval: that of a revision that has not started, else of the active one.
    pub(super) fn held_crds(&self) -> Option<PendingRemoval> {
        let before = self.unapproved_crds().map(crd::request);
        before.or_else(|| self.target.crds.held().map(|held| crd::request(&[held])))
    }
}
