//! Moving an object between another tool and an App by a patch of its metadata, which leaves its content alone.

use serde_json::{Value, json};

use super::{MAX_CONFLICT_RETRIES, preconditions};
use crate::api::Reason;
use crate::cluster::ApiError;
use crate::deploy::{DeployTarget, NAMESPACE, OwnerAnnotation};
use crate::error::{Failure, Result};
use crate::model::{ApiResource, ObjectKey};

const SYSTEM_NAMESPACES: [&str; 4] = ["default", "kube-system", "kube-public", "kube-node-lease"];

/// The owner annotation of an object that the App has taken over and not applied yet.
pub(crate) fn annotation(target: &DeployTarget, key: &ObjectKey) -> OwnerAnnotation {
    OwnerAnnotation {
        owner: target.owner.to_string(),
        member: target.member(),
        claim: true,
        adopted: key.group_kind() == NAMESPACE && SYSTEM_NAMESPACES.contains(&key.name.as_str()),
        ..OwnerAnnotation::default()
    }
}

/// A patch that applies only to this state of `live`, and gives it these `managedFields`.
pub(crate) fn patch_of(live: &Value, managed_fields: Option<Vec<Value>>) -> Value {
    let mut patch = json!({"metadata": preconditions(live)});
    if let Some(entries) = managed_fields {
        patch["metadata"]["managedFields"] = entries.into();
    }
    patch
}

pub(crate) struct Transfer<'a> {
    pub target: &'a DeployTarget,
    pub resource: &'a ApiResource,
    pub key: &'a ObjectKey,
    /// The field manager of what the patch adds.
    pub manager: &'a str,
    /// Whether an object that may not be changed is only reported. An apply reports it too, if it is rendered.
    pub may_be_refused: bool,
}

impl Transfer<'_> {
    /// Sends the patch that `decide` makes for `live`, and decides again if the object has changed. `None` leaves it.
    pub(crate) async fn run(&self, mut live: Value, decide: &(dyn Fn(&Value) -> Option<Value> + Sync)) -> Result<()> {
        let Self { target, resource, key, manager, may_be_refused } = *self;
        let path = format!("{}?fieldManager={manager}", resource.path(&key.namespace, &key.name));
        let refused = |error: &ApiError| error.failure(Reason::RecordFailed, format!("taking over {key}"));
        for _ in 0..MAX_CONFLICT_RETRIES {
            let Some(patch) = decide(&live) else { return Ok(()) };
            match target.api.merge(&path, &patch).await {
                Err(error) if error.is(409) || error.is_not_found() => {}
                Err(error) if may_be_refused && matches!(error.code(), Some(400 | 403 | 422)) => {
                    target.host.event("NotAdopted", format!("{key} may not be changed, so it is not taken over"));
                    return Ok(());
                }
                patched => return patched.map(drop).map_err(|error| refused(&error.without_secrets_of([&live]))),
            }
            match target.api.get(resource, &key.namespace, &key.name).await.map_err(|error| refused(&error))? {
                Some(read) => live = read,
                None => return Ok(()),
            }
        }
        Err(Failure::new(Reason::ApplyFailed, format!("taking over {key}: it keeps changing")))
    }
}
