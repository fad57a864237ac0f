//! Reads a list of conditions, and judges a custom resource that has no rule of its own by the usual ones.

use serde_json::Value;

use super::{Health, items};
use crate::deploy::text;
use crate::model::Metadata;
use crate::redaction::{Redactor, SecretFields};
use crate::util::truncate_middle;

/// The conditions that say that a resource works. The first that a resource has is its summary.
const USUAL: [&str; 4] = ["Ready", "Available", "Reconciled", "Synced"];
/// Conditions that say that a resource works, and that it does not. Beside a summary they often are about a detail or
/// about the past, so they count only where there is none.
const ALSO_GOOD: [&str; 3] = ["Healthy", "Accepted", "Programmed"];
const ALSO_BAD: [&str; 2] = ["NotReady", "Failed"];

/// The conditions of an object, or of one of its parts.
#[derive(Clone, Copy)]
pub(super) struct Conditions<'a> {
    object: &'a Value,
    list: &'a [Value],
}

impl<'a> Conditions<'a> {
    pub(super) fn of(object: &'a Value) -> Self {
        Self::of_part(object, &object["status"])
    }

    /// `part` is the object's status, or an entry in it that has its own `conditions`.
    pub(super) fn of_part(object: &'a Value, part: &'a Value) -> Self {
        Self { object, list: items(&part["conditions"]) }
    }

    pub(super) fn get(self, kind: &str) -> Option<&'a Value> {
        self.list.iter().find(|condition| condition["type"] == kind)
    }

    /// The condition, unless it is about an older generation.
    pub(super) fn current(self, kind: &str) -> Option<&'a Value> {
        self.get(kind).filter(|found| !is_behind(found, self.object))
    }

    pub(super) fn has_reason(self, kind: &str, reasons: &[&str]) -> bool {
        self.current(kind).is_some_and(|found| reasons.contains(&text(&found["reason"])))
    }

    /// The condition in words, if it has this status for the current generation.
    pub(super) fn having(self, kind: &str, status: &str) -> Option<String> {
        self.current(kind).filter(|found| found["status"] == status).map(|found| describe(self.object, found))
    }

    pub(super) fn failed_if(self, kinds: &[&str]) -> Option<Health> {
        kinds.iter().find_map(|kind| self.having(kind, "True")).map(Health::Failed)
    }

    /// Ready if each of the conditions is there, and true of the current generation.
    pub(super) fn all_true(self, kinds: &[&str]) -> Health {
        Health::of_all(kinds.iter().map(|kind| match self.get(kind) {
            Some(found) if is_behind(found, self.object) => {
                Health::Waiting(format!("{kind} is for an older generation"))
            }
            Some(found) if found["status"] == "True" => Health::Ready,
            Some(found) => Health::Waiting(describe(self.object, found)),
            None => Health::Waiting(format!("it has no {kind} condition yet")),
        }))
    }

    /// Ready unless one of the conditions has `status`. None of them needs to be there.
    pub(super) fn none_is(self, status: &str, kinds: &[&str]) -> Health {
        kinds.iter().find_map(|kind| self.having(kind, status)).map_or(Health::Ready, Health::Waiting)
    }

    /// Controllers report these conditions as false while they start and retry, so only `Stalled` is a failure.
    pub(super) fn by_convention(self) -> Health {
        if let Some(failed) = self.failed_if(&["Stalled"]) {
            return failed;
        }
        // Crossplane's composite resources are in any group. One that is paused reports nothing else again.
        if self.has_reason("Synced", &["ReconcilePaused"]) {
            return Health::Ready;
        }
        let summary = USUAL.into_iter().find(|kind| self.get(kind).is_some());
        let reconciling = (summary != Some("Ready")).then_some("Reconciling");
        let without_summary = || self.none_is("False", &ALSO_GOOD).and(|| self.none_is("True", &ALSO_BAD));
        summary
            .map_or_else(without_summary, |summary| self.all_true(&[summary]))
            .and(|| self.none_is("False", &USUAL))
            .and(|| self.none_is("True", &["Degraded"]))
            .and(|| self.none_is("True", reconciling.as_slice()))
    }
}

/// Whether `report`, which is the status or one of its conditions, is about an older generation.
pub(super) fn is_behind(report: &Value, object: &Value) -> bool {
    let observed = &report["observedGeneration"];
    let observed = observed.as_i64().or_else(|| observed.as_str()?.parse().ok());
    observed.is_some_and(|observed| Some(observed) < object.generation())
}

pub(in crate::deploy) fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    Conditions::of(object).get(kind)
}

/// `message` without any value that may be secret. A controller may also quote another object of the same render.
pub(super) fn redact(object: &Value, message: &str, public: &[&str]) -> String {
    let fields = SecretFields::of(object);
    if fields == SecretFields::None && !fields.may_be_in(object) {
        return message.to_owned();
    }
    let mut redactor = Redactor::about([object]);
    public.iter().for_each(|text| redactor.allow(text));
    redactor.message(message)
}

pub(in crate::deploy) fn describe(object: &Value, condition: &Value) -> String {
    let state = format!("{} is {}", text(&condition["type"]), text(&condition["status"]));
    let parts = [text(&condition["reason"]), text(&condition["message"])];
    // By convention a reason is a constant in camel case.
    let constant = Some(parts[0]).filter(|reason| reason.bytes().all(|byte| byte.is_ascii_alphabetic()));
    let cause: String = parts.iter().filter(|part| !part.is_empty()).map(|part| format!(": {part}")).collect();
    truncate_middle(&(state + &redact(object, &truncate_middle(&cause, 4000), constant.as_slice())), 600)
}
