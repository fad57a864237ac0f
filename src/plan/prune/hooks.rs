//! What becomes of an object that has the name of a hook, and whether an uninstall runs its delete hooks.

use crate::model::ObjectKey;

/// What an object is that has the name of a hook which is about to run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Existing {
    /// The App has made it as a hook, for another event or revision.
    OwnHook,
    /// A hook that Helm, Argo CD or an earlier installation has left.
    LeftHook,
    /// The App has deployed it as an ordinary object, or has kept it for the sake of data.
    OwnObject,
    /// kapp has deployed every hook as an ordinary object, which counts as the run of an install hook.
    InstalledByKapp,
    Foreign,
}

#[derive(Debug, PartialEq)]
pub enum Preparation {
    /// The hook is applied over the object.
    Update,
    /// The object is deleted first, unless [`super::recreate`] protects it.
    Recreate,
    Refuse,
}

impl Existing {
    /// Whether the object was a hook before. No delete policy applies to any other.
    pub fn is_hook(self) -> bool {
        !matches!(self, Self::OwnObject | Self::Foreign)
    }

    /// A Job, Pod or Workflow `is_process`. It runs only by being created, and an earlier one's outcome says nothing of this run.
    pub fn preparation(self, is_process: bool, deletes_before_creation: bool) -> Preparation {
        match self {
            Self::InstalledByKapp => Preparation::Update,
            Self::Foreign if is_process => Preparation::Refuse,
            _ if is_process => Preparation::Recreate,
            Self::OwnHook | Self::LeftHook if deletes_before_creation => Preparation::Recreate,
            _ => Preparation::Update,
        }
    }
}

/// Whether an App's software goes on running under another App, so that a delete hook would tear it down.
///
/// `objects` is those that exist, each with whether another App has it. The workloads decide if there are any, since a
/// successor may lack one of the other objects.
pub fn is_taken_over(objects: &[(&ObjectKey, bool)]) -> bool {
    let is_workload =
        |key: &ObjectKey| matches!(key.group_kind(), ("apps", "Deployment" | "StatefulSet" | "DaemonSet"));
    let has_workload = objects.iter().any(|(key, _)| is_workload(key));
    !objects.is_empty() && objects.iter().all(|(key, is_held)| *is_held || (has_workload && !is_workload(key)))
}

#[cfg(test)]
mod tests {
    use super::{Existing::*, Preparation::*, *};

    #[test]
    fn only_a_hook_or_an_own_process_is_deleted_to_make_way() {
        for (existing, process, by_default, by_other_policy) in [
            (OwnHook, Recreate, Recreate, Update),
            (LeftHook, Recreate, Recreate, Update),
            (OwnObject, Recreate, Update, Update),
            (InstalledByKapp, Update, Update, Update),
            (Foreign, Refuse, Update, Update),
        ] {
            let found = [(true, false), (false, true), (false, false)].map(|(a, b)| existing.preparation(a, b));
            assert_eq!(found, [process, by_default, by_other_policy], "{existing:?}");
        }
    }

    #[test]
    fn delete_hooks_are_skipped_if_another_app_has_the_workloads_or_else_everything() {
        let (web, config) = (ObjectKey::new("apps", "Deployment", "a", "web"), ObjectKey::new("", "Secret", "a", "b"));
        for (objects, expected) in [
            (vec![], false),
            (vec![(&config, true)], true),
            (vec![(&config, true), (&config, false)], false),
            (vec![(&web, true), (&config, false)], true),
            (vec![(&web, false), (&config, true)], false),
            (vec![(&web, true), (&web, false)], false),
        ] {
            assert_eq!(is_taken_over(&objects), expected, "{objects:?}");
        }
    }
}
