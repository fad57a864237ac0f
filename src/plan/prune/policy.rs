//! The annotations by which an object opts out of drift correction, pruning and updates.

use serde_json::Value;

use super::PruneCause;
use super::sync_options::{Retention, SYNC_OPTIONS, SyncOptions};
use crate::api::keys;
use crate::model::{CRD, Metadata, NAMESPACE};

pub const UPDATE_STRATEGY: &str = "kapp.k14s.io/update-strategy";
pub const DELETE_STRATEGY: &str = "kapp.k14s.io/delete-strategy";
pub const APP_LABEL: &str = "kapp.k14s.io/app";
pub const FLUX_SSA: &str = "kustomize.toolkit.fluxcd.io/ssa";
pub const FLUX_FORCE: &str = "kustomize.toolkit.fluxcd.io/force";
pub const FLUX_PRUNE: &str = "kustomize.toolkit.fluxcd.io/prune";
pub const FLUX_RECONCILE: &str = "kustomize.toolkit.fluxcd.io/reconcile";
const HELM_POLICY: &str = "helm.sh/resource-policy";

/// The keys by which somebody may protect a live object from deletion.
pub const PROTECTING: [&str; 6] = [keys::PRUNE, keys::REPLACE, HELM_POLICY, DELETE_STRATEGY, FLUX_PRUNE, SYNC_OPTIONS];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// Drift is not corrected, and an upgrade takes back no field.
    pub drift_disabled: bool,
    /// Never deleted.
    pub keep: bool,
    /// Deleted even if the object holds data.
    pub delete_data: bool,
    /// Created, never updated.
    pub if_absent: bool,
    /// Whether the object is recreated when an immutable field changes. `None` if no annotation says.
    pub replace: Option<bool>,
    /// Recreated whenever its content changes.
    pub always_replace: bool,
    /// Neither written nor deleted.
    pub suspended: bool,
    /// What Argo CD's `Prune` and `Delete` ask for. Either alone does not make [`Self::keep`] true.
    pub on_prune: Retention,
    pub on_uninstall: Retention,
    /// An upgrade removes the fields that others have added.
    pub replaces_fields: bool,
    /// The fields that kubectl has added are removed.
    pub overrides_kubectl: bool,
    /// Adoption leaves the fields that kubectl has applied.
    pub merges: bool,
    /// An unknown field does not fail the object.
    pub unvalidated: bool,
    /// A kind that is not served yet is waited for.
    pub awaits_kind: bool,
}

impl Policy {
    pub fn of(object: &Value) -> Self {
        Self::from_keys(object, |_, _| true)
    }

    /// The policy by the keys that `counts` accepts. It is given `annotations` or `labels`, and the key.
    pub fn from_keys(object: &Value, counts: impl Fn(&str, &str) -> bool) -> Self {
        let values = |key: &str| {
            let value = |section: &str| object["metadata"][section][key].as_str().filter(|_| counts(section, key));
            [value("annotations"), value("labels")].into_iter().flatten()
        };
        let says = |key: &str, wanted: &str| values(key).any(|value| value.trim().eq_ignore_ascii_case(wanted));
        let argo = SyncOptions::parse(values(SYNC_OPTIONS));
        let suspended = says(FLUX_RECONCILE, "disabled") || says(FLUX_SSA, "Ignore");
        // Argo CD updates these kinds in place, whatever the options.
        let is_container = object["kind"] == CRD.1 || object["kind"] == NAMESPACE.1;
        let always_replace = says(UPDATE_STRATEGY, "always-replace") || (argo.force && argo.replace && !is_container);
        let may_replace = always_replace
            || argo.force
            || says(keys::REPLACE, "enabled")
            || says(UPDATE_STRATEGY, "fallback-on-replace")
            || says(FLUX_FORCE, "enabled");
        let is_never_replaced = says(keys::REPLACE, "disabled") || (says(FLUX_FORCE, "disabled") && !may_replace);
        Self {
            drift_disabled: suspended
                || says(keys::DRIFT, "disabled")
                || says("helm.toolkit.fluxcd.io/driftDetection", "disabled"),
            keep: suspended
                || says(keys::PRUNE, "disabled")
                || says(HELM_POLICY, "keep")
                || says(DELETE_STRATEGY, "orphan")
                || says(FLUX_PRUNE, "disabled")
                || argo.on_prune.min(argo.on_uninstall) == Retention::Always,
            delete_data: says(keys::PRUNE, "enabled"),
            if_absent: suspended
                || says(keys::APPLY, "IfAbsent")
                || says(UPDATE_STRATEGY, "skip")
                || says(FLUX_SSA, "IfNotPresent"),
            always_replace,
            replace: if is_never_replaced { Some(false) } else { may_replace.then_some(true) },
            suspended,
            on_prune: argo.on_prune,
            on_uninstall: argo.on_uninstall,
            replaces_fields: argo.replace,
            overrides_kubectl: says(FLUX_SSA, "Override"),
            merges: says(FLUX_SSA, "Merge"),
            unvalidated: argo.unvalidated,
            awaits_kind: argo.awaits_kind,
        }
    }

    /// Whether the object may be deleted for this cause. A move counts as a prune and as an uninstall.
    pub fn retention(self, cause: PruneCause) -> Retention {
        match cause {
            _ if self.keep => Retention::Always,
            PruneCause::Prune => self.on_prune,
            PruneCause::Uninstall => self.on_uninstall,
            _ => self.on_prune.max(self.on_uninstall),
        }
    }

    /// Whether there is a cause for which the object is not deleted.
    pub fn may_be_kept(self) -> bool {
        self.retention(PruneCause::Move) != Retention::None
    }

    /// For a rendered object, whether it is kept whatever the live one says. One that is never updated may lack the
    /// render's annotations.
    pub fn is_kept_by_render(self) -> bool {
        self.keep || (self.if_absent && self.may_be_kept())
    }

    /// What the rendered object and the live one ask for together.
    pub fn with(self, live: Self) -> Self {
        Self {
            drift_disabled: self.drift_disabled || live.drift_disabled,
            keep: self.keep || live.keep,
            delete_data: self.delete_data || live.delete_data,
            if_absent: self.if_absent || live.if_absent,
            replace: self.replace.or(live.replace),
            always_replace: self.always_replace || live.always_replace,
            suspended: self.suspended || live.suspended,
            on_prune: self.on_prune.max(live.on_prune),
            on_uninstall: self.on_uninstall.max(live.on_uninstall),
            replaces_fields: self.replaces_fields || live.replaces_fields,
            merges: self.merges || live.merges,
            ..self
        }
    }

    /// Refuses a misspelt value, which would otherwise leave an object unprotected without a warning.
    pub fn check(object: &Value) -> Result<(), String> {
        let switch = ["enabled", "disabled"].as_slice();
        let known =
            [(keys::DRIFT, switch), (keys::PRUNE, switch), (keys::REPLACE, switch), (keys::APPLY, &["IfAbsent"])];
        for (key, allowed) in known {
            let Some(value) = object.annotation(key) else { continue };
            if !allowed.iter().any(|allowed| value.trim().eq_ignore_ascii_case(allowed)) {
                return Err(format!("annotation {key} is {value:?}; it must be {}", allowed.join(" or ")));
            }
        }
        Ok(())
    }
}
