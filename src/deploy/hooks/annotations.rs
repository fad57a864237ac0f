//! What Helm's and Argo CD's annotations say about a hook. No I/O.
//!
//! Neither tool refuses a value that it does not know. Such a value has the effect that it has there, and a warning.

use serde_json::Value;

use crate::deploy::order;
use crate::manifest::{ARGO_HOOK, HELM_HOOK};
use crate::model::Metadata;

const HELM_WEIGHT: &str = "helm.sh/hook-weight";
const HELM_DELETE_POLICY: &str = "helm.sh/hook-delete-policy";
const ARGO_DELETE_POLICY: &str = "argocd.argoproj.io/hook-delete-policy";

const HELM_EVENTS: [&str; 10] = [
    "pre-install",
    "post-install",
    "pre-upgrade",
    "post-upgrade",
    "pre-rollback",
    "post-rollback",
    "pre-delete",
    "post-delete",
    "test",
    "test-success",
];
const ARGO_EVENTS: [&str; 7] = ["PreSync", "Sync", "PostSync", "SyncFail", "PreDelete", "PostDelete", "Skip"];
/// What Argo CD makes of Helm's events. It deploys no test hook.
const HELM_EVENTS_IN_ARGO: [(&str, &str); 8] = [
    ("pre-install", "PreSync"),
    ("pre-upgrade", "PreSync"),
    ("post-install", "PostSync"),
    ("post-upgrade", "PostSync"),
    ("pre-delete", "PreDelete"),
    ("post-delete", "PostDelete"),
    ("test", "Skip"),
    ("test-success", "Skip"),
];
/// Both lists are in the order of the fields of [`DeletePolicy`].
const HELM_POLICIES: [&str; 3] = ["before-hook-creation", "hook-succeeded", "hook-failed"];
const ARGO_POLICIES: [&str; 3] = ["BeforeHookCreation", "HookSucceeded", "HookFailed"];

#[derive(Clone, Debug, Default)]
pub(crate) struct Hook {
    /// False for a hook of Argo CD's.
    pub is_helm: bool,
    /// The events as the hook's own tool spells them.
    pub events: Vec<&'static str>,
    /// Helm's weight, or Argo CD's wave.
    pub weight: i64,
    pub deletes: DeletePolicy,
    /// `metadata.generateName`, if the hook has no name.
    pub name_prefix: Option<String>,
    /// The values that are not supported, in words.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct DeletePolicy {
    pub before_creation: bool,
    pub on_success: bool,
    pub on_failure: bool,
    /// The policy is one that a Helm hook names, which counts as asking for the deletion of data.
    pub covers_data: bool,
}

impl Hook {
    /// Outside a chart, Helm's annotations alone mean what they mean to Argo CD, since Helm never sees such an object.
    pub(crate) fn of(object: &Value, is_chart: bool) -> Option<Self> {
        let is_argo = object.annotation(ARGO_HOOK).is_some();
        let helm_events = object.annotation(HELM_HOOK).map(str::trim).filter(|events| !events.is_empty());
        let mut hook = Self { is_helm: helm_events.is_some() && (is_chart || is_argo), ..Self::default() };
        if hook.is_helm {
            hook.read_helm(object);
        } else if is_argo || helm_events.is_some_and(|events| events != "crd-install") {
            hook.read_argo(object);
        } else {
            return None;
        }
        let prefix = object["metadata"]["generateName"].as_str().filter(|_| object.name().is_empty());
        Some(Self { name_prefix: prefix.map(str::to_owned), ..hook })
    }

    fn read_helm(&mut self, object: &Value) {
        let events = self.list(object, HELM_HOOK, &HELM_EVENTS, "the object is not deployed");
        self.events = if self.warnings.is_empty() { events } else { Vec::new() };
        self.weight = self.number(object, HELM_WEIGHT).unwrap_or(0);
        let named = self.list(object, HELM_DELETE_POLICY, &HELM_POLICIES, "it has no effect");
        let is_named = object.annotation(HELM_DELETE_POLICY).is_some();
        self.deletes = DeletePolicy { covers_data: !named.is_empty(), ..DeletePolicy::of(&named, !is_named) };
    }

    /// Argo CD also reads Helm's weight and delete policy.
    fn read_argo(&mut self, object: &Value) {
        let effect = "the object is not deployed for it";
        self.events = if object.annotation(ARGO_HOOK).is_some() {
            self.list(object, ARGO_HOOK, &ARGO_EVENTS, effect)
        } else {
            let named = self.list(object, HELM_HOOK, &HELM_EVENTS_IN_ARGO.map(|(in_helm, _)| in_helm), effect);
            let mapped = HELM_EVENTS_IN_ARGO.into_iter().filter(|(in_helm, _)| named.contains(in_helm));
            mapped.map(|(_, in_argo)| in_argo).collect()
        };
        self.weight = order::wave(object).map(i64::from).or_else(|| self.number(object, HELM_WEIGHT)).unwrap_or(0);
        let mut named = self.list(object, ARGO_DELETE_POLICY, &ARGO_POLICIES, "it has no effect");
        named.extend(self.list(object, HELM_DELETE_POLICY, &HELM_POLICIES, "it has no effect"));
        self.deletes = DeletePolicy::of(&named, named.is_empty());
    }

    /// The `known` words of a comma-separated annotation. Helm ignores case, and Argo CD does not.
    fn list(&mut self, object: &Value, key: &str, known: &[&'static str], effect: &str) -> Vec<&'static str> {
        let mut found = Vec::new();
        for word in object.annotation(key).into_iter().flat_map(|text| text.split(',')).map(str::trim) {
            match known.iter().find(|it| **it == word || (self.is_helm && it.eq_ignore_ascii_case(word))) {
                Some(known) => found.push(*known),
                None => self.warnings.push(format!("annotation {key}: {word:?} is not supported, so {effect}")),
            }
        }
        found
    }

    fn number(&mut self, object: &Value, key: &str) -> Option<i64> {
        let text = object.annotation(key)?;
        let number = text.parse().ok();
        if number.is_none() {
            self.warnings.push(format!("annotation {key}: {text:?} is not an integer, so it has no effect"));
        }
        number
    }
}

/// Whether the `run` of an owner annotation is that of a hook of Argo CD's. A run begins with its event.
pub(crate) fn is_argo_run(run: &str) -> bool {
    run.split('-').next().is_some_and(|event| ARGO_EVENTS.contains(&event))
}

impl DeletePolicy {
    fn of(named: &[&str], is_default: bool) -> Self {
        let has = |index: usize| named.contains(&HELM_POLICIES[index]) || named.contains(&ARGO_POLICIES[index]);
        Self { before_creation: is_default || has(0), on_success: has(1), on_failure: has(2), covers_data: false }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The tool, events, weight, delete policy and number of warnings.
    fn read(annotations: &Value, is_chart: bool) -> String {
        let object = json!({"metadata": {"name": "a", "annotations": annotations}});
        let Some(hook) = Hook::of(&object, is_chart) else { return "ordinary".into() };
        let DeletePolicy { before_creation, on_success, on_failure, covers_data } = hook.deletes;
        let flags =
            [(before_creation, "before"), (on_success, "success"), (on_failure, "failure"), (covers_data, "data")];
        let flags: Vec<_> = flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, word)| word).collect();
        let tool = if hook.is_helm { "helm" } else { "argo" };
        format!("{tool} [{}] {} [{}] {}", hook.events.join(" "), hook.weight, flags.join(" "), hook.warnings.len())
    }

    #[test]
    fn each_value_means_what_it_means_to_its_tool_and_an_unknown_one_is_named() {
        let helm = |key: &str, value: &str| json!({HELM_HOOK: "pre-install", key: value});
        let argo = |key: &str, value: &str| json!({ARGO_HOOK: "Sync", key: value});
        for (annotations, expected) in [
            (json!({HELM_WEIGHT: "1", order::WAVE_ANNOTATION: "1"}), "ordinary"),
            (json!({HELM_HOOK: " Pre-Install , test"}), "helm [pre-install test] 0 [before] 0"),
            (json!({HELM_HOOK: "pre-install,later"}), "helm [] 0 [before] 1"),
            (helm(HELM_WEIGHT, "-5"), "helm [pre-install] -5 [before] 0"),
            (helm(HELM_WEIGHT, "+05"), "helm [pre-install] 5 [before] 0"),
            (helm(HELM_WEIGHT, " 5"), "helm [pre-install] 0 [before] 1"),
            (helm(HELM_WEIGHT, "1.5"), "helm [pre-install] 0 [before] 1"),
            (helm(HELM_DELETE_POLICY, "hook-failed, Hook-Succeeded"), "helm [pre-install] 0 [success failure data] 0"),
            (helm(HELM_DELETE_POLICY, "never"), "helm [pre-install] 0 [] 1"),
            (helm(ARGO_HOOK, "Skip"), "helm [pre-install] 0 [before] 0"),
            (helm(order::WAVE_ANNOTATION, "3"), "helm [pre-install] 0 [before] 0"),
            (json!({ARGO_HOOK: "PreSync, PostDelete"}), "argo [PreSync PostDelete] 0 [before] 0"),
            (json!({ARGO_HOOK: "presync,SyncFail"}), "argo [SyncFail] 0 [before] 1"),
            (argo(order::WAVE_ANNOTATION, "-1"), "argo [Sync] -1 [before] 0"),
            (argo(HELM_WEIGHT, "2"), "argo [Sync] 2 [before] 0"),
            (argo(ARGO_DELETE_POLICY, "HookSucceeded,HookFailed"), "argo [Sync] 0 [success failure] 0"),
            (argo(ARGO_DELETE_POLICY, "Never"), "argo [Sync] 0 [before] 1"),
            (argo(HELM_DELETE_POLICY, "hook-succeeded"), "argo [Sync] 0 [success] 0"),
        ] {
            assert_eq!(read(&annotations, true), expected, "{annotations}");
        }
    }

    #[test]
    fn outside_a_chart_helms_annotations_mean_what_they_mean_to_argo_cd() {
        for (annotations, expected) in [
            (json!({HELM_HOOK: "pre-install", HELM_WEIGHT: "1"}), "argo [PreSync] 1 [before] 0"),
            (json!({HELM_HOOK: "post-upgrade", HELM_DELETE_POLICY: "hook-failed"}), "argo [PostSync] 0 [failure] 0"),
            (json!({HELM_HOOK: "pre-delete, pre-rollback"}), "argo [PreDelete] 0 [before] 1"),
            (json!({HELM_HOOK: "test"}), "argo [Skip] 0 [before] 0"),
            (json!({HELM_HOOK: "crd-install"}), "ordinary"),
            (json!({HELM_HOOK: ""}), "ordinary"),
            (json!({HELM_HOOK: "pre-install", ARGO_HOOK: "Sync"}), "helm [pre-install] 0 [before] 0"),
        ] {
            assert_eq!(read(&annotations, false), expected, "{annotations}");
        }
    }
}
