//! Whether a live object is ready.

mod add_ons;
mod built_in;
mod conditions;
mod gateway_api;
#[cfg(test)]
mod tests;

use serde_json::{Map, Value, json};

pub(super) use self::built_in::job_result;
use self::conditions::{Conditions, is_behind, redact};
pub(super) use self::conditions::{condition, describe};
use super::{JOB, kapp::wait::WaitRule, revision::ObjectSummary, text};
use crate::expr::{Condition, Scope};
use crate::model::{ApiResource, Metadata};
use crate::{api::HealthCheck, error::Result};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Health {
    Ready,
    Waiting(String),
    Failed(String),
}

impl Health {
    /// This health, unless it is ready: then that of `next`.
    fn and(self, next: impl FnOnce() -> Self) -> Self {
        if self == Self::Ready { next() } else { self }
    }

    /// The first that is not ready.
    fn of_all(all: impl IntoIterator<Item = Self>) -> Self {
        all.into_iter().find(|health| *health != Self::Ready).unwrap_or(Self::Ready)
    }

    /// Names the part of the object, such as a listener, that the message is about.
    fn at(self, part: &str) -> Self {
        match self {
            Self::Ready => Self::Ready,
            Self::Waiting(why) => Self::Waiting(format!("{part}: {why}")),
            Self::Failed(why) => Self::Failed(format!("{part}: {why}")),
        }
    }
}

/// A user's rule for one kind.
pub(super) struct Check {
    rule: HealthCheck,
    ready: Condition,
    failed: Option<Condition>,
}

impl Check {
    pub(super) fn compile(rule: &HealthCheck) -> Result<Self> {
        let failed = rule.failed.as_deref().map(Condition::compile).transpose()?;
        Ok(Self { ready: Condition::compile(&rule.ready)?, failed, rule: rule.clone() })
    }

    fn assess(&self, object: &Value) -> Result<Health> {
        let scope = Scope::new(&Map::from_iter([("self".to_owned(), object.clone())]));
        if let (Some(failed), Some(source)) = (&self.failed, &self.rule.failed)
            && failed.test(&scope)?
        {
            return Ok(Health::Failed(format!("`{source}` holds")));
        }
        Ok(require([(self.ready.test(&scope)?, format!("`{}` does not hold", self.rule.ready))]))
    }
}

/// As [`assess`], but a kapp wait rule comes before the built-in rules. Also says whether dependants may go ahead.
pub(super) fn assess_with(object: &Value, checks: &[Check], rule: Option<&WaitRule>) -> (Health, bool) {
    let is_checked = |it: &Check| object["apiVersion"] == *it.rule.api_version && object["kind"] == *it.rule.kind;
    match rule {
        Some(rule) if !object.is_terminating() && !checks.iter().any(is_checked) => rule.assess(object),
        _ => (assess(object, checks), false),
    }
}

/// Judges `object` by the first of `checks` for its kind, else by the built-in rules.
pub(super) fn assess(object: &Value, checks: &[Check]) -> Health {
    let (api_version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
    let group = ApiResource::group_of(api_version);
    // A Job keeps its result while its time to live removes it.
    let has_ended = (group, kind) == JOB && job_result(object).is_some();
    if object.is_terminating() && !has_ended {
        return Health::Waiting(terminating(object));
    }
    let always_observed = matches!(
        (group, kind),
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet")
            | ("hubcap.dev" | "kappctrl.k14s.io", "App" | "AppSet")
            | ("packaging.carvel.dev", "PackageInstall" | "PackageRepository")
    );
    let check = checks.iter().find(|check| check.rule.api_version == api_version && check.rule.kind == kind);
    let status = &object["status"];
    let is_outdated = (check.is_some() || always_observed || is_custom(group)) && is_behind(status, object);
    if is_outdated || (always_observed && check.is_none() && status["observedGeneration"].is_null()) {
        return Health::Waiting(format!("generation {} has not been observed yet", object["metadata"]["generation"]));
    }
    if let Some(check) = check {
        let rules = [check.rule.ready.as_str(), check.rule.failed.as_deref().unwrap_or_default()];
        let failed = |error| Health::Failed(redact(object, &format!("healthChecks: {error}"), &rules));
        return check.assess(object).unwrap_or_else(failed);
    }
    let conditions = Conditions::of(object);
    if always_observed && group != "apps" {
        conditions.failed_if(&["ReconcileFailed", "DeleteFailed"]).unwrap_or_else(|| conditions.by_convention())
    } else if is_custom(group) {
        add_ons::assess((group, kind), object).unwrap_or_else(|| conditions.by_convention())
    } else {
        built_in::assess((group, kind), object)
    }
}

/// The health of an object that was deleted and is not restored. If its kind is ready just by existing, it stays ready.
pub(super) fn of_missing(ObjectSummary { api_version, kind, .. }: &ObjectSummary, checks: &[Check]) -> Health {
    let blank = json!({"apiVersion": api_version, "kind": kind});
    let has_health = is_custom(ApiResource::group_of(api_version)) || assess(&blank, checks) != Health::Ready;
    require([(!has_health, "it was deleted, and drift is not corrected".to_owned())])
}

/// Whether a group is served by a CRD or an extension server, as far as its name tells.
pub(super) fn is_custom(group: &str) -> bool {
    const BUILT_IN: [&str; 14] = [
        "admissionregistration",
        "apiextensions",
        "apiregistration",
        "certificates",
        "coordination",
        "discovery",
        "events",
        "flowcontrol.apiserver",
        "networking",
        "node",
        "rbac.authorization",
        "resource",
        "scheduling",
        "storage",
    ];
    group.contains('.') && !group.strip_suffix(".k8s.io").is_some_and(|name| BUILT_IN.contains(&name))
}

/// What holds up an object that is being deleted.
pub(super) fn terminating(object: &Value) -> String {
    let finalizers: Vec<_> = object["metadata"]["finalizers"].as_array().into_iter().flatten().map(text).collect();
    match finalizers.as_slice() {
        [] => "it is terminating".into(),
        _ => format!("it is terminating, held by finalizer {}", finalizers.join(", ")),
    }
}

/// Ready if every requirement holds, else waiting with the message of the first that does not.
fn require(requirements: impl IntoIterator<Item = (bool, String)>) -> Health {
    let unmet = requirements.into_iter().find(|(holds, _)| !holds);
    unmet.map_or(Health::Ready, |(_, why)| Health::Waiting(why))
}

/// The items of a JSON array. Any other value has none.
fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
