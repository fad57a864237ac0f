//! The deploy engine: it brings a revision's objects onto a target cluster, keeps them there, and removes them again.
//!
//! An [`Installation`] places a [`Revision`] on its cluster (`resolve`) and lists in the `record` every object that may
//! exist. It then goes through the `phases`: `hooks`, applying the `object_set` in `order`, and `prune`.
//!
//! The engine never waits. A step does all that can be done now, and says when to step again. Watches wake the caller
//! in between. Any step may be dropped halfway and resumed later.

mod apply;
mod change_set;
mod crd_check;
mod drift;
mod dry_run;
#[cfg(test)]
pub(crate) mod fuzz;
mod gitops_annotations;
mod health;
pub mod helm_release;
mod hooks;
mod installation;
mod kapp;
mod lost_record;
mod object_set;
mod options;
mod order;
mod other_owners;
mod owner;
mod phases;
mod prune;
mod record;
mod resolve;
mod restarts;
mod revision;
mod secret_overwrite;
mod siblings;
mod target;
mod uninstall;

use futures::{StreamExt, stream};
use serde_json::Value;

use self::apply::{Applier, ApplyError, MAX_CONFLICT_RETRIES, managed_fields};
use self::record::Record;
use self::record::inventory::{Inventory, InventoryEntry};
use self::resolve::{DeployPlan, Planned};
pub use self::{
    apply::adopt::managed_fields as adopted_fields,
    apply::crd::CrdWrites,
    change_set::Op,
    drift::DriftReport,
    dry_run::{Difference, DryRun, DryRunResult, Effect},
    installation::{Installation, Progress, RenderResult, SplitInputs},
    options::{MAX_RETRY, Options},
    owner::Owner,
    record::origin::{Origin, SetRender, StoredRevisions},
    record::{history::SetRevision, holder::Holder, seal::SealingKey},
    restarts::find_restarts,
    revision::Revision,
    target::{DeployTarget, Host, KappApp, RemovalDecision, Sibling},
    uninstall::Uninstall,
};
use self::{health::Health, kapp::annotations::Role, kapp::labels::AdoptedKappApp};
use self::{owner::OwnerAnnotation, prune::data::DataCheck};
use crate::model::{CRD, JOB, NAMESPACE, SECRET};
use crate::{error::Failure, plan::prune::policy::Policy, util::truncate_middle};

/// How many requests one App has in flight, so that a large App leaves room for the others.
const REQUESTS_PER_APP: usize = 12;

#[derive(Clone, Debug, PartialEq)]
pub enum StepResult {
    Done,
    /// The text says which object is awaited, and why.
    Waiting(String),
    /// A later step may still recover.
    Failed(Failure),
}

impl StepResult {
    /// The result for many objects. Several failures are joined into one, which has the reason of the first.
    fn of(failures: &[Failure], waits: impl Iterator<Item = String>) -> Self {
        const SHOWN: usize = 30;
        let (first, count) = match failures {
            [] => return list_waits(waits).map_or(Self::Done, Self::Waiting),
            [only] => return Self::Failed(only.clone()),
            [first, ..] => (first, failures.len()),
        };
        let mut lines = vec![format!("{count} objects failed:")];
        lines.extend(failures.iter().take(SHOWN).map(|it| truncate_middle(&it.message, (6000 / count).max(250))));
        lines.extend((count > SHOWN).then(|| format!("and {} more", count - SHOWN)));
        Self::Failed(Failure::new(first.reason, lines.join("\n")))
    }
}

/// Runs `requests`, [`REQUESTS_PER_APP`] at a time, and returns their results in order.
async fn join_limited<F: Future>(requests: Vec<F>) -> Vec<F::Output> {
    stream::iter(requests).buffered(REQUESTS_PER_APP).collect().await
}

/// A value that is not a string reads as empty.
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The first of several waits, and how many others there are.
fn list_waits(mut waits: impl Iterator<Item = String>) -> Option<String> {
    let first = waits.next()?;
    Some(match waits.count() {
        0 => first,
        others => format!("{first} (and {others} more)"),
    })
}
