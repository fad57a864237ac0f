//! Whether an App may write a CRD that exists. `docs/reference/crds.md` has the rules.
//!
//! The API server prunes from every stored resource the fields that a new schema lacks, so such a write deletes data.

mod loss;
#[cfg(test)]
mod tests;

use serde_json::Value;

pub use self::loss::{Loss, Usage};
use crate::api::PendingRemoval;
use crate::model::{CRD, Metadata};
use crate::util::{Digest, list_first, truncate_middle};

const CRDS_NAMED: usize = 5;

/// Why a CRD is written.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum WriteCause {
    /// A new revision changes the CRD.
    Upgrade,
    /// A rollback, a correction of drift or a delete hook puts an earlier copy back. Nobody is asked about those.
    #[default]
    Restore,
}

/// What listing a CRD's resources has found.
#[derive(Debug)]
pub enum StoredResources {
    Listed(Usage),
    /// The App's identity may not list them across the cluster.
    Forbidden,
    /// The list has failed for this other reason, such as a conversion webhook that does not answer.
    Unknown(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Write,
    WriteAndWarn(String),
    /// The CRD stays as it is, with this warning if there is something to say.
    Keep(Option<String>),
    Hold(HeldCrd),
}

/// A write of one CRD that waits for approval.
#[derive(Clone, Debug, PartialEq)]
pub struct HeldCrd {
    pub name: String,
    /// Equal on every target where the same new versions would drop the same fields and versions in use.
    pub change: Digest,
    /// Identifies the live CRD's spec, so that an approval cannot release the same change at a later time.
    live: String,
    description: String,
}

/// The spec that a CRD would have once `rendered` is applied over `live`, as far as it decides what is stored.
///
/// A field that the manifest lacks stays, unless the write `may_remove` it.
pub fn spec_after_apply(mut rendered: Value, live: &Value, may_remove: impl Fn(&str) -> bool) -> Value {
    for field in ["conversion", "preserveUnknownFields"] {
        if rendered.is_object() && rendered[field].is_null() && !may_remove(field) {
            rendered[field] = live[field].clone();
        }
    }
    rendered
}

/// Decides on a write that would cause `loss`.
pub fn decide(cause: WriteCause, loss: &Loss, stored: &StoredResources) -> Verdict {
    let (name, all) = (loss.crd.name(), loss.describe());
    let title = format!("{} {name}", CRD.1);
    let keep = |lacks| Verdict::Keep(Some(format!("{title} is left as it is, since the App's copy lacks {lacks}")));
    let hold = |description: String, used: Vec<&str>| {
        let versions = loss.new_spec["versions"].to_string();
        Verdict::Hold(HeldCrd {
            name: name.into(),
            change: Digest::of([name, versions.as_str()].into_iter().chain(used)),
            live: format!("{}/{}", loss.crd.uid(), loss.crd.generation().unwrap_or_default()),
            description,
        })
    };
    match (cause, stored) {
        (WriteCause::Restore, StoredResources::Listed(usage)) if !usage.is_empty() => keep(usage.describe()),
        (WriteCause::Restore, StoredResources::Listed(_)) if loss.is_refused => {
            keep(format!("a version in status.storedVersions ({all})"))
        }
        (WriteCause::Restore, StoredResources::Forbidden | StoredResources::Unknown(_)) => {
            keep(format!("{all}, and its resources cannot be listed"))
        }
        (WriteCause::Upgrade, StoredResources::Listed(usage)) if !usage.is_empty() => {
            hold(format!("from {title}: {}", usage.describe()), usage.names().collect())
        }
        (_, StoredResources::Listed(_)) => Verdict::Write,
        (WriteCause::Upgrade, StoredResources::Forbidden) => Verdict::WriteAndWarn(format!(
            "{title} loses {all}; the App may not list {name} in all namespaces, so it has not checked who uses that"
        )),
        (WriteCause::Upgrade, StoredResources::Unknown(why)) => {
            let why = truncate_middle(why, 300);
            hold(format!("from {title}, whose resources cannot be listed ({why}): {all}"), Vec::new())
        }
    }
}

/// The one request that approves all of `held`. Its `id` is `crd-CHANGE-LIVE`.
pub fn request(held: &[HeldCrd]) -> PendingRemoval {
    let change = Digest::of(held.iter().map(|crd| &crd.change)).short(12);
    let live = Digest::of(held.iter().map(|crd| &crd.live)).short(6);
    let descriptions = Vec::from_iter(held.iter().map(|crd| crd.description.clone()));
    let action = truncate_middle(&format!("drop {}", list_first(&descriptions, CRDS_NAMED, "; ")), 1500);
    PendingRemoval { id: format!("{}{change}-{live}", PendingRemoval::CRD), action }
}

/// The part of a [`request`] that is equal on all targets that wait for the same change. `None` for another removal.
pub fn change_of(request: &PendingRemoval) -> Option<&str> {
    request.id.strip_prefix(PendingRemoval::CRD)?.split('-').next()
}

/// Who has written the versions and schemas that a live CRD has now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Author {
    App,
    /// No field manager holds them, as after the uninstall of the App that wrote them.
    Nobody,
    Another,
}

/// Whether the copy in a chart's `crds/` may replace a live CRD that differs from it.
///
/// Many charts carry a copy of a CRD that belongs to something else, and a CRD has no version number that would tell
/// the newer copy. So another's edit is not drift. `is_upgrade` is whether the App has written the CRD before, from a
/// different copy, and `drops` whether this copy has a [`Loss`].
pub fn may_replace_from_chart(author: Author, is_upgrade: bool, drops: bool) -> bool {
    match author {
        Author::App => true,
        Author::Nobody => !drops,
        Author::Another => is_upgrade && !drops,
    }
}

/// The verdict on a CRD that a chart's `crds/` may not replace.
pub fn leave_to_another(name: &str) -> Verdict {
    Verdict::Keep(Some(format!(
        "{} {name} is left as it is, since something else has written it and the copy in the chart's crds/ differs; \
         to have the App manage it, apply that copy once with kubectl",
        CRD.1
    )))
}

/// Whether one of an App's warnings is the text of a [`Verdict`]. This only chooses what an AppSet shows.
pub fn is_warning(warning: &str) -> bool {
    warning.starts_with(CRD.1)
}
