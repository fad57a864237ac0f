//! The deploy engine: from rendered objects to a target that holds them, and back to nothing.
//!
//! ```text
//! Revision ─▶ plan ─▶ Installation ─┬─▶ record     what may exist, and the revisions
//!                                   ├─▶ hooks      Helm's, one at a time
//!                                   ├─▶ Release    order ─▶ apply ─▶ health, drift
//!                                   └─▶ Removal    prune and uninstall
//! ```
//!
//! Nothing here waits. A step does all that can be done now, and says when to step again.
//! Watches wake the caller in between. Any step may be dropped halfway and taken up later.

mod adopt;
mod apply;
mod data;
mod displace;
mod drift;
mod fate;
mod fields;
mod flags;
mod forecast;
mod guard;
mod health;
mod history;
mod holder;
mod hooks;
mod installation;
mod inventory;
mod kapp;
mod lost_key;
mod mass_prune;
mod options;
mod order;
mod output;
mod owner;
mod passwords;
mod plan;
mod policy;
mod preexisting;
#[cfg(test)]
pub(crate) mod properties;
mod record;
mod release;
mod removal;
mod revision;
mod run;
mod seal;
mod siblings;
mod site;
mod sync;
mod uninstall;

use tokio::time::Instant;

pub use adopt::managed_fields as adopted_fields;
pub use drift::DriftReport;
pub use forecast::{Difference, Effect, Forecast, Outlook};
pub use history::Stamp;
pub use holder::Holder;
pub use installation::{Installation, Offer, Progress};
pub use inventory::Nominee;
pub use options::{LONGEST_RETRY, Options};
pub use output::Op;
pub use owner::Owner;
pub use revision::Revision;
pub use seal::SealingKey;
pub use site::{Clearance, Hub, KappApp, Sibling, Site};
pub use uninstall::Uninstall;

use crate::failure::Failure;

/// How many requests one App has under way, so that a large one leaves room for the others.
const REQUESTS_PER_APP: usize = 12;

/// Where a piece of work stands after a step.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// It is finished.
    Done,
    /// It waits: on which object, and why.
    Waiting(String),
    /// It has failed. It may still recover.
    Failed(Failure),
}

/// The earlier of two optional times.
pub fn earliest(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    a.into_iter().chain(b).min()
}

/// One failure that lists many, under the first one's reason.
fn list_failures<'a>(failures: impl IntoIterator<Item = &'a Failure>) -> Option<Failure> {
    const SHOWN: usize = 30;
    let failures: Vec<_> = failures.into_iter().collect();
    let (first, count) = (*failures.first()?, failures.len());
    if count == 1 {
        return Some(first.clone());
    }
    let mut message = format!("{count} objects failed:");
    for failure in failures.iter().take(SHOWN) {
        message += "\n";
        message += &crate::failure::abridge(&failure.message, (6000 / count).max(250));
    }
    if count > SHOWN {
        message += &format!("\nand {} more", count - SHOWN);
    }
    Some(Failure::new(first.reason, message))
}

/// The first of several waits, and how many others there are.
fn list_waits(mut waits: impl Iterator<Item = String>) -> Option<String> {
    let first = waits.next()?;
    Some(match waits.count() {
        0 => first,
        others => format!("{first} (and {others} more)"),
    })
}
