//! What becomes of one object that leaves its App, by a prune or an uninstall.
//!
//! The caller passes only objects that have the App's owner annotation. Such an object is deleted only if no other
//! owner has it, its annotations allow that, and nothing else would be lost with it.

pub mod contents;
pub mod data;
pub mod hooks;
pub mod mass_prune;
pub mod policy;
pub mod preexisting;
pub mod recreate;
pub mod sync_options;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use self::contents::Contents;
use crate::model::{CRD, ObjectKey, ObjectRef};

const UNCONFIRMED: &str = "its sync options ask for a confirmation";

/// How to have the objects deleted that [`PruneAction::KeepData`] has kept. Each of `kept` has one object's reason.
pub fn how_to_delete(kept: &[impl AsRef<str>]) -> String {
    let unconfirmed = kept.iter().filter(|text| text.as_ref().contains(UNCONFIRMED)).count();
    let data = "to have data deleted, set deleteData or annotate the object hubcap.dev/prune: enabled";
    let confirm =
        "to confirm a deletion, annotate the object hubcap.dev/prune: enabled while its App is installed there";
    let advice = [(unconfirmed < kept.len(), data), (unconfirmed > 0, confirm)];
    Vec::from_iter(advice.into_iter().filter_map(|(applies, text)| applies.then_some(text))).join("; ")
}

/// Why objects leave their App.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum PruneCause {
    /// The revision no longer has them.
    #[default]
    Prune,
    /// A prune under `removal.policy: Orphan`, which deletes nothing.
    Orphan,
    Uninstall,
    /// The uninstall of a location that the App has moved from.
    Move,
    /// The App is deleted, and another App renders the same objects. Nothing is deleted.
    HandOver,
}

#[derive(Debug, PartialEq)]
pub enum PruneAction {
    Delete,
    /// This other owner has the object too, so only our owner annotation goes.
    Shared(String),
    /// The object was there before the App, so only the App's fields go.
    RemoveFields,
    /// The object stays for this reason, and our owner annotation goes.
    Orphan(String),
    /// The object stays for this reason, as a rule for the sake of data, and may be deleted later on request.
    KeepData(String),
}

impl PruneAction {
    /// Why the object stays, or `None` if it is deleted.
    pub fn reason(&self) -> Option<String> {
        match self {
            Self::Delete => None,
            Self::Shared(other) => Some(format!("{other} has it too")),
            Self::RemoveFields => Some("it was there before, so only the App's fields go".into()),
            Self::Orphan(why) | Self::KeepData(why) => Some(why.clone()),
        }
    }
}

/// What the live object and the inventory say, which takes no further request.
#[derive(Clone, Copy, Debug, Default)]
pub struct PruneInputs<'a> {
    pub cause: PruneCause,
    pub is_namespace: bool,
    /// The object is a CRD from a chart's `crds/`. Other releases may rely on it without a trace, so Helm never deletes it.
    pub is_chart_crd: bool,
    /// The owner annotation says that the object was there before, and is a Namespace or holds more than the render.
    pub is_adopted: bool,
    pub other_owner: Option<&'a str>,
    /// One of the owners has only claimed the object, and waits to take over its fields.
    pub is_claimed: bool,
    /// The object is annotated not to be deleted for this cause.
    pub keep: bool,
    /// The object is annotated to be deleted for this cause only once somebody confirms that.
    pub needs_confirmation: bool,
    /// The object is annotated to be deleted even if it is data.
    pub delete_data: bool,
    /// The App has `deleteData`, or its uninstall was asked to delete data.
    pub app_deletes_data: bool,
    /// The object was last written as one of Helm's hooks.
    pub is_helm_hook: bool,
    /// For a Secret, why data needs it.
    pub needed_by_data: Option<&'a str>,
    /// The object was created before the App's record.
    pub is_older: bool,
    /// Another tool gave the object its content before the record existed, whatever the owner annotation says.
    pub may_be_adopted: bool,
}

/// A question that takes requests to answer. Each has its field in [`Lookups`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lookup {
    Data,
    ValidWithoutApp,
    AppFields,
    User,
    Contents,
}

/// The answers so far. A field is `None` until it has been looked up.
#[derive(Clone, Debug, Default)]
pub struct Lookups {
    /// Why the object counts as data, if it does.
    pub data: Option<Option<String>>,
    /// Whether the server accepts the object without the App's fields.
    pub valid_without_app: Option<bool>,
    pub app_fields: Option<AppFields>,
    /// A workload that outlives the App and needs the object.
    pub user: Option<Option<ObjectKey>>,
    pub contents: Option<Contents>,
}

/// What the fields that the App has applied amount to by themselves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AppFields {
    /// They are all of the object's content.
    Whole,
    /// They are a valid object, to which others have added content.
    Extended,
    /// They are not a valid object.
    Invalid,
}

/// Which of `unwanted`, the inventory's objects that the revision lacks, are pruned. `undiscovered` is the revision's
/// objects whose kind the cluster does not serve now. They are still wanted, whatever their scope turns out to be.
pub fn stale<'a>(
    mut unwanted: Vec<ObjectRef>,
    undiscovered: impl Iterator<Item = &'a ObjectKey>,
    is_chart: bool,
    is_patch: bool,
) -> Vec<ObjectRef> {
    let undiscovered: HashSet<_> = undiscovered.map(|key| (key.group_kind(), &key.name)).collect();
    // A chart may render a CRD only while it is absent, so a chart's CRDs go only with the App.
    let is_spared = |key: &ObjectKey| is_patch || (is_chart && key.group_kind() == CRD);
    unwanted.retain(|ObjectRef { key, .. }| !is_spared(key) && !undiscovered.contains(&(key.group_kind(), &key.name)));
    unwanted
}

/// Decides on one object, or names the lookup that the decision needs next. So no needless request is made.
pub fn decide(object: &PruneInputs, lookups: &Lookups) -> Result<PruneAction, Lookup> {
    let is_valid_without_app = || lookups.valid_without_app.ok_or(Lookup::ValidWithoutApp);
    let app_fields = || lookups.app_fields.ok_or(Lookup::AppFields);
    let is_partial = object.is_adopted && !object.is_namespace && !object.is_chart_crd;
    let may_delete = matches!(object.cause, PruneCause::Prune | PruneCause::Uninstall | PruneCause::Move);

    if let Some(other) = object.other_owner {
        let removes_fields = may_delete && is_partial && !object.keep && !object.is_claimed && is_valid_without_app()?;
        return Ok(if removes_fields { PruneAction::RemoveFields } else { PruneAction::Shared(other.into()) });
    }
    match (object.cause, object.needed_by_data) {
        (PruneCause::Orphan, _) => return Ok(PruneAction::Orphan("removal.policy is Orphan".into())),
        (PruneCause::HandOver, _) => return Ok(PruneAction::Orphan("another App is taking it over".into())),
        (_, Some(why)) if object.keep || !object.delete_data => return Ok(PruneAction::KeepData(why.into())),
        _ if object.is_chart_crd => return Ok(PruneAction::Orphan("it comes from a chart's crds/".into())),
        _ if object.keep => return Ok(PruneAction::Orphan("it is marked never to be deleted".into())),
        _ if object.needs_confirmation && !object.delete_data => return Ok(PruneAction::KeepData(UNCONFIRMED.into())),
        _ => {}
    }
    if let Some(why) = lookups.data.clone().ok_or(Lookup::Data)? {
        return Ok(PruneAction::KeepData(why));
    }
    // Charts rely on it: one may render a password's Secret only while `lookup` finds none.
    if object.is_helm_hook && !object.delete_data && !(object.app_deletes_data && object.cause != PruneCause::Prune) {
        return Ok(PruneAction::Orphan("it is a Helm hook, which only its delete policy removes".into()));
    }
    if is_partial || (object.may_be_adopted && !object.is_namespace && app_fields()? != AppFields::Whole) {
        if is_valid_without_app()? {
            return Ok(PruneAction::RemoveFields);
        }
        // If the App's fields are a valid object, what others have added is no object by itself, and goes with them.
        if app_fields()? == AppFields::Invalid {
            return Ok(PruneAction::Orphan("it was there before, and is not valid without the App's fields".into()));
        }
    }
    if object.is_older
        && let Some(user) = lookups.user.as_ref().ok_or(Lookup::User)?
    {
        return Ok(PruneAction::Orphan(format!("it was there before, and {user} still needs it")));
    }
    if object.is_namespace && object.is_adopted {
        return Ok(PruneAction::Orphan("it existed before".into()));
    }
    Ok(match lookups.contents.as_ref().ok_or(Lookup::Contents)? {
        Contents::Empty => PruneAction::Delete,
        Contents::Holds(held) => PruneAction::Orphan(format!("it holds {held}")),
        Contents::Unknown(why) => PruneAction::Orphan(format!("what it holds cannot be seen: {why}")),
    })
}
