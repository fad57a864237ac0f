//! When the CRD of an AppDefinition is written, and when it is deleted.

use serde_json::Value;

use crate::api::{Reason, keys};
use crate::error::Failure;
use crate::model::{Meta, Metadata, ReconcileState};
use crate::util::list_first;

const INSTANCES_NAMED: usize = 5;

#[derive(Debug)]
pub enum CrdAction<'a> {
    AddFinalizer,
    /// Create or update the CRD.
    Apply,
    /// The CRD is not this definition's, and is left alone.
    Conflict(Failure),
    /// The CRD is being deleted. Its instances go with it, and are served until they have gone.
    Wait(ReconcileState),
    /// List the instances, and decide again.
    ListInstances(&'a Value),
    /// The definition is being deleted, and keeps its CRD current for the instances that this message names.
    AwaitInstances(String),
    /// The definition stays until the CRD has gone, to serve an instance that was created at the last moment.
    Delete(&'a Value),
    RemoveFinalizer,
}

/// `instances` names the instances of all namespaces, if they have been listed.
pub fn crd_action<'a>(definition: &Meta, crd: Option<&'a Value>, instances: Option<&[String]>) -> CrdAction<'a> {
    let is_deleted = definition.deleted.is_some();
    let creator = crd.and_then(|crd| crd.annotation(keys::DEFINITION_ANNOTATION));
    let is_own = creator == Some(&definition.name);
    match crd {
        _ if is_deleted && !is_own => CrdAction::RemoveFinalizer,
        Some(crd) if !is_own => {
            let whose = creator
                .map_or("was not made by an AppDefinition".into(), |other| format!("belongs to AppDefinition {other}"));
            let message = format!("the CRD {} exists and {whose}; choose another apiGroup or name", crd.name());
            CrdAction::Conflict(Failure::new(Reason::OwnershipConflict, message))
        }
        Some(crd) if crd.is_terminating() => {
            let message = format!("the CRD {} is being deleted", crd.name());
            CrdAction::Wait(match is_deleted {
                true => ReconcileState::Deleting(message),
                false => ReconcileState::Working(Reason::Progressing, message),
            })
        }
        Some(crd) if is_deleted => match instances {
            None => CrdAction::ListInstances(crd),
            Some([]) => CrdAction::Delete(crd),
            Some(names) => {
                let names = list_first(names, INSTANCES_NAMED, ", ");
                let message = format!("it stays, and serves its instances, until they are deleted: {names}");
                CrdAction::AwaitInstances(message)
            }
        },
        _ if definition.has_finalizer(keys::UNINSTALL_FINALIZER) => CrdAction::Apply,
        _ => CrdAction::AddFinalizer,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_crd_is_deleted_only_with_its_own_definition_and_after_its_last_instance() {
        let new = Meta { name: "shop".into(), ..Meta::default() };
        let live = Meta { finalizers: vec![keys::UNINSTALL_FINALIZER.into()], ..new.clone() };
        let deleted = Meta { deleted: Some(Default::default()), ..live.clone() };
        let crd = |creator: Option<&str>, deleted: Option<&str>| json!({"metadata": {"annotations": {keys::DEFINITION_ANNOTATION: creator}, "deletionTimestamp": deleted}});
        let (own, terminating) = (crd(Some("shop"), None), crd(Some("shop"), Some("now")));
        let (others, foreign) = (crd(Some("other"), None), crd(None, None));
        let names = ["a/b".to_owned()];
        let (none, one) = (Some(&names[..0]), Some(&names[..]));
        for (definition, crd, instances, expected) in [
            (&new, None, None, "AddFinalizer"),
            (&live, None, None, "Apply"),
            (&live, Some(&own), none, "Apply"),
            (&live, Some(&others), None, "Conflict"),
            (&new, Some(&foreign), None, "Conflict"),
            (&live, Some(&terminating), None, "Wait(Working"),
            (&deleted, Some(&own), None, "ListInstances"),
            (&deleted, Some(&own), one, "AwaitInstances"),
            (&deleted, Some(&own), none, "Delete"),
            (&deleted, Some(&terminating), none, "Wait(Deleting"),
            (&deleted, Some(&others), none, "RemoveFinalizer"),
            (&deleted, Some(&foreign), none, "RemoveFinalizer"),
            (&deleted, None, None, "RemoveFinalizer"),
        ] {
            let action = format!("{:?}", crd_action(definition, crd, instances));
            assert!(action.starts_with(expected), "{action}, for {definition:?} and {crd:?}");
        }
    }
}
