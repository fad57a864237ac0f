//! Argo CD's and Flux's annotations on a rendered object. Most take effect in `Policy`, and the waves in `order`.

use serde_json::Value;

use super::{Policy, Role, SealingKey, kapp::annotations::KappAnnotations, order};
use crate::api::keys::RENDER_ANNOTATION;
use crate::manifest::Manifest;
use crate::model::Metadata;
use crate::plan::prune::policy::{FLUX_FORCE, FLUX_PRUNE, FLUX_RECONCILE, FLUX_SSA};
use crate::plan::prune::sync_options::{SYNC_OPTIONS, SyncOptions};
use crate::redaction::{Redactor, SecretFields};

const SWITCH: &[&str] = &["enabled", "disabled"];

/// Each annotation that says how an object is deployed, and the values of it that are supported.
const SUPPORTED: [(&str, &[&str]); 8] = [
    (FLUX_SSA, &["Override", "Merge", "IfNotPresent", "Ignore"]),
    (FLUX_FORCE, SWITCH),
    (FLUX_PRUNE, SWITCH),
    (FLUX_RECONCILE, SWITCH),
    ("kustomize.toolkit.fluxcd.io/decrypt", &["enabled"]),
    (IGNORE_HEALTH, &["true", "false"]),
    ("argocd.argoproj.io/compare-options", &[]),
    ("argocd.argoproj.io/ignore-restart-policy", &[]),
];
const IGNORE_HEALTH: &str = "argocd.argoproj.io/ignore-healthcheck";

/// Adds the annotations that have a counterpart among kapp's, and those that are not supported.
pub(super) fn add_to(kapp: &mut KappAnnotations, object: &Value) {
    if Policy::of(object).suspended {
        (kapp.role, kapp.versioning) = (Role::Ignored, None);
    }
    kapp.unawaited |= object.annotation(IGNORE_HEALTH).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"));
    let mut name = |key: &str, value: &str| kapp.unsupported.push(format!("{key}: {value}"));
    for (key, supported) in SUPPORTED {
        let is_supported = |value: &&str| supported.iter().any(|known| value.trim().eq_ignore_ascii_case(known));
        object.annotation(key).filter(|value| !is_supported(value)).into_iter().for_each(|value| name(key, value));
    }
    if let Some(wave) = object.annotation(order::WAVE_ANNOTATION).filter(|_| order::wave(object).is_none()) {
        name(order::WAVE_ANNOTATION, wave);
    }
    for option in SyncOptions::parse(object.annotation(SYNC_OPTIONS)).unsupported {
        name(SYNC_OPTIONS, option);
    }
}

/// Hides the secret values in what [`add_to`] has named for `object`.
pub(super) fn redact(unsupported: &mut [String], object: &Value, secrets: Option<&SecretFields>) {
    let Some(secrets) = secrets.filter(|secrets| secrets.names_any()) else { return };
    let mut redactor = Redactor::default();
    redactor.learn(object, secrets);
    for named in unsupported {
        if let Some((key, value)) = named.split_once(": ") {
            *named = format!("{key}: {}", redactor.message(value));
        }
    }
}

/// Annotates each Job that has `Force=true,Replace=true` with a digest of the whole render. Argo CD runs such a Job at
/// every sync, and this makes every revision change it.
pub(super) fn mark_reruns(manifests: &mut [Manifest], key: &SealingKey) {
    let reruns = |object: &Value| {
        let options = SyncOptions::parse(object.annotation(SYNC_OPTIONS));
        object["apiVersion"] == "batch/v1" && object["kind"] == "Job" && options.force && options.replace
    };
    if manifests.iter().any(|manifest| reruns(&manifest.object)) {
        let digest = key.sign(manifests.iter().map(|manifest| manifest.object.to_string()));
        for manifest in manifests.iter_mut().filter(|manifest| reruns(&manifest.object)) {
            manifest.object["metadata"]["annotations"][RENDER_ANNOTATION] = digest.as_str().into();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_not_supported_is_named() {
        for (key, value, expected) in [
            (SYNC_OPTIONS, "Prune=false, ServerSideApply=true,SkipDryRunOnMissingResource=true,", None),
            (SYNC_OPTIONS, "Validate=false,ServerSideApply=false", Some("ServerSideApply=false")),
            (SYNC_OPTIONS, "Prune=no", Some("Prune=no")),
            (SYNC_OPTIONS, "CreateNamespace=true", Some("CreateNamespace=true")),
            (order::WAVE_ANNOTATION, "-1", None),
            (order::WAVE_ANNOTATION, "first", Some("first")),
            (FLUX_SSA, "merge", None),
            (FLUX_FORCE, "true", Some("true")),
            ("argocd.argoproj.io/compare-options", "IgnoreExtraneous", Some("IgnoreExtraneous")),
        ] {
            let mut kapp = KappAnnotations::default();
            add_to(&mut kapp, &json!({"metadata": {"annotations": {key: value}}}));
            assert_eq!(kapp.unsupported, Vec::from_iter(expected.map(|named| format!("{key}: {named}"))));
        }
    }
}
