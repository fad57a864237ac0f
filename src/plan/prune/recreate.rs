//! Whether an object that the revision still has may be deleted, to be created again: by a replacement, or as a hook.

use super::policy::{APP_LABEL, Policy};
use crate::api::keys::KAPP_APP_ANNOTATION;
use crate::model::{CRD, JOB, NAMESPACE, POD};

/// The kind of Argo Workflows, which has a phase and no `Ready` condition.
pub const WORKFLOW: (&str, &str) = ("argoproj.io", "Workflow");

#[derive(Debug, PartialEq)]
pub enum Deletion {
    Allowed,
    /// Allowed unless the object counts as data, which takes requests to find out.
    UnlessData,
    Refused(String),
}

pub struct RecreateInputs<'a> {
    pub kind: (&'a str, &'a str),
    pub policy: Policy,
    pub is_shared: bool,
    pub is_adopted: bool,
}

impl RecreateInputs<'_> {
    /// For an object that cannot be updated. `is_kapps` says that it has kapp's label and no owner annotation.
    pub fn replacement(&self, is_kapps: bool) -> Deletion {
        Deletion::Refused(match (self.kind, self.protection(self.is_adopted)) {
            _ if is_kapps => format!(
                "kapp deployed it: name that app in the App's annotation {KAPP_APP_ANNOTATION}, or remove the label {APP_LABEL}"
            ),
            (CRD | NAMESPACE, _) => "this kind is never replaced, as that deletes all that it holds".into(),
            (kind, _) if !self.policy.replace.unwrap_or(kind == JOB) => {
                "to have it recreated, annotate it hubcap.dev/replace: enabled".into()
            }
            (_, Some(why)) => format!("it is not replaced, since {why}"),
            _ if self.policy.delete_data => return Deletion::Allowed,
            _ => return Deletion::UnlessData,
        })
    }

    /// For a hook. A delete policy that a Helm hook names may delete data. Helm's default and Argo CD's may not.
    pub fn hook(&self, names_delete_policy: bool) -> Deletion {
        match (self.kind, self.protection(self.is_adopted && !is_process(self.kind))) {
            (CRD | NAMESPACE, _) => Deletion::Refused("that deletes all that it holds".into()),
            (_, Some(why)) => Deletion::Refused(why.into()),
            // A Workflow may own claims, so it is checked as any other kind is.
            _ if names_delete_policy || matches!(self.kind, JOB | POD) => Deletion::Allowed,
            _ => Deletion::UnlessData,
        }
    }

    fn protection(&self, is_adopted: bool) -> Option<&'static str> {
        (self.policy.keep.then_some("it is marked never to be deleted"))
            .or(self.is_shared.then_some("another App shares it"))
            .or(is_adopted.then_some("it was there before and holds more than the App renders"))
    }
}

/// Whether a hook of this kind runs only by being created.
pub fn is_process(kind: (&str, &str)) -> bool {
    matches!(kind, JOB | POD | WORKFLOW)
}
