//! Replacing an object that cannot be updated: it is deleted, and the next attempt creates it again.

use serde_json::Value;

use super::{Applier, ApplyError};
use crate::api::Reason;
use crate::cluster::{ApiError, Tolerate};
use crate::deploy::{DataCheck, Policy, kapp::labels::APP_LABEL, owner};
use crate::error::{Failure, Result};
use crate::model::Metadata;
use crate::plan::prune::recreate::{Deletion, RecreateInputs};

const HOW_TO_ALLOW: &str = "to allow that, set deleteData or annotate it hubcap.dev/prune: enabled";

impl Applier<'_> {
    /// Whether the server would accept the object as a new one, in place of `live`.
    pub(crate) async fn dry_run_create(&self, live: &Value) -> Result<(), ApiError> {
        let validation = if self.is_lenient() { "Ignore" } else { "Strict" };
        let path = format!(
            "{}?dryRun=All&fieldValidation={validation}",
            self.resource.collection(&self.planned.key.namespace)
        );
        // Validation comes before the check for existence, so "already exists" means that the object is valid.
        self.target.api.create(&path, &without_allocations(self.desired(None), live)).await.tolerate(409).map(drop)
    }

    /// Why an object is recreated although the server would update it.
    fn why_always_replaced(&self, live: &Value) -> &'static str {
        match self.policy(live).replaces_fields {
            true => "its sync options are Force=true and Replace=true",
            false => "its update strategy is always-replace",
        }
    }

    /// Deletes an object that cannot be updated or is `always-replace`, if that is allowed and the new object is valid.
    ///
    /// The result is an error even then: a transient one, so that the write is tried again.
    pub(super) async fn replace<T>(&self, live: &Value, refusal: Option<&ApiError>) -> Result<T, ApplyError> {
        self.check_replaceable(live, refusal).await?;
        if !live.is_terminating() {
            self.dry_run_create(live).await.map_err(|error| self.classify(&error, None))?;
            let deleted = self.target.api.delete(&self.path(), &live["metadata"]).await;
            if deleted.tolerate(409).map_err(|error| self.classify(&error, Some(live)))?.is_some() {
                let cause = refusal.map_or(self.why_always_replaced(live), |_| "an immutable field changed");
                self.target.host.event("Replaced", format!("{} is recreated, because {cause}", self.planned.key));
            }
        }
        Err(self.transient("it is being replaced"))
    }

    /// Fails unless `live` may be replaced. `refusal` is the answer to its update, or `None` for `always-replace`.
    pub(crate) async fn check_replaceable(&self, live: &Value, refusal: Option<&ApiError>) -> Result<()> {
        let Some(obstacle) = self.obstacle_to_replacing(live).await? else { return Ok(()) };
        let cause = match refusal {
            Some(refusal) => self.classify(refusal, Some(live)).failure,
            None => Failure::new(Reason::ApplyFailed, self.why_always_replaced(live)).at(&self.planned.key),
        };
        Err(Failure::new(cause.reason, format!("{cause}; {obstacle}")))
    }

    /// Why `live` may not be deleted and created again, or `None` if it may.
    async fn obstacle_to_replacing(&self, live: &Value) -> Result<Option<String>> {
        let (key, policy) = (&self.planned.key, self.policy(live));
        let inputs = RecreateInputs {
            kind: key.group_kind(),
            policy: Policy { keep: policy.keep || Policy::of(live).keep, ..policy },
            is_shared: self.target.owner.others_on(live).iter().any(|(_, other)| !other.claim),
            is_adopted: self.annotation(Some(live)).adopted,
        };
        Ok(match inputs.replacement(live.label(APP_LABEL).is_some() && owner::annotations(live).next().is_none()) {
            Deletion::Allowed => None,
            Deletion::Refused(why) => Some(why),
            Deletion::UnlessData => (DataCheck::default().reason_to_keep(self.target, key, live).await?)
                .map(|why| format!("it is not replaced, since {why}; {HOW_TO_ALLOW}")),
        })
    }
}

/// `object` without the addresses and node ports that the Service `live` holds, which the server gives to no other.
pub(super) fn without_allocations(mut object: Value, live: &Value) -> Value {
    let Some(Value::Object(spec)) =
        object.get_mut("spec").filter(|_| live["apiVersion"] == "v1" && live["kind"] == "Service")
    else {
        return object;
    };
    let held = &live["spec"];
    let ports = held["ports"].as_array().into_iter().flatten().map(|port| &port["nodePort"]);
    let ports: Vec<_> = ports.chain([&held["healthCheckNodePort"]]).collect();
    for port in spec.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten() {
        port.as_object_mut()
            .into_iter()
            .for_each(|port| port.retain(|name, it| name != "nodePort" || !ports.contains(&&*it)));
    }
    let address = spec.get("clusterIP").or_else(|| spec.get("clusterIPs")?.get(0));
    let has_address = address.is_some_and(|address| *address == held["clusterIP"] && address != "None");
    spec.retain(|name, value| match name.as_str() {
        "clusterIP" | "clusterIPs" => !has_address,
        "healthCheckNodePort" => !ports.contains(&&*value),
        _ => true,
    });
    object
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_the_live_service_holds_is_left_out() {
        let service = |spec| json!({"apiVersion": "v1", "kind": "Service", "spec": spec});
        let live = service(json!({"clusterIP": "a", "ports": [{"nodePort": 1}], "healthCheckNodePort": 2}));
        let same = json!({"clusterIPs": ["a"], "ports": [{"nodePort": 2}, {"nodePort": 3}], "healthCheckNodePort": 1});
        assert_eq!(without_allocations(service(same), &live), service(json!({"ports": [{}, {"nodePort": 3}]})));
        let other = service(json!({"clusterIP": "b"}));
        assert_eq!(without_allocations(other.clone(), &live), other);
    }
}
