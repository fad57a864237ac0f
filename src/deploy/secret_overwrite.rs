//! Checks, made before a deploy writes anything, that it overwrites no Secret value that cannot be brought back.
//!
//! A chart that generates a password generates another at each render. That locks a database out if the hub has lost
//! the stored revision, or if an App takes up a Secret that was kept with the database's volume.

use serde_json::Value;

use super::{Applier, DeployPlan, DeployTarget, Options, Planned, Record, Role, SECRET};
use super::{apply::adopt, hooks, join_limited, managed_fields, owner, prune::data};
use crate::api::Reason;
use crate::cluster::{ApiError, Tolerate};
use crate::error::{Failure, Result};

/// Fails if deploying `plan` would lose a value of a Secret that was kept for data that still exists.
pub async fn check_kept(target: &DeployTarget, plan: &DeployPlan, record: &Record, options: &Options) -> Result<()> {
    let events: &[_] = match record.history.installed {
        true => &["pre-upgrade", "post-upgrade", "pre-rollback", "post-rollback", "Sync", "SyncFail"],
        false => &["pre-install", "post-install", "Sync", "SyncFail"],
    };
    let hooks: Vec<_> = events.iter().flat_map(|event| hooks::of_event(&plan.hooks, event)).collect();
    let is_deployed = |key| record.inventory.0.get(key).is_some_and(|it| it.wanted.is_some() && it.applied.is_some());
    let secrets = plan.objects.iter().chain(&hooks).filter(|planned| {
        planned.is(SECRET) && planned.summary().kapp.role == Role::Owned && !is_deployed(&planned.key)
    });
    let checks = secrets.map(|planned| check_kept_secret(target, planned, options)).collect();
    join_limited(checks).await.into_iter().collect()
}

async fn check_kept_secret(target: &DeployTarget, planned: &Planned, options: &Options) -> Result<()> {
    let key = &planned.key;
    let failed = |error: ApiError| error.failure(Reason::ApplyFailed, format!("{key}: checking for data"));
    let resource = planned.discover(target).await?;
    // An existing object is never written without a read, so the apply reports a 403.
    let live = target.api.get(&resource, &key.namespace, &key.name).await.tolerate(403).map_err(failed)?.flatten();
    let Some((kept, live)) = live.and_then(|live| Some((owner::kept_annotation(&live)?, live))) else { return Ok(()) };
    let applier = Applier { ignored: &options.ignored(key), first: true, ..Applier::new(target, planned, &resource) };
    let lost = lost_keys(&applier, &live).join(", ");
    if lost.is_empty() {
        return Ok(());
    }
    let Some(data) = data::remaining(target, &key.namespace, &kept.used_with).await.map_err(failed)? else {
        return Ok(());
    };
    let message = format!(
        "{key} was kept for {data}, and this revision would lose its value of {lost}, so nothing is applied; \
         give the render the kept value, or delete the Secret to accept the new one"
    );
    Err(Failure::new(Reason::ApplyFailed, message))
}

/// The keys of the Secret `live` whose value the apply would change or remove.
fn lost_keys<'a>(applier: &Applier<'_>, live: &'a Value) -> Vec<&'a str> {
    let (policy, desired) = (applier.policy(live), applier.desired(Some(live)));
    let is_replaced = policy.replace == Some(true)
        && (live["immutable"] == true || desired.get("type").is_some_and(|kind| *kind != live["type"]));
    let is_lost = |(name, old): &(&String, &Value)| match desired["data"].get(name) {
        Some(new) => new != *old,
        // A key that the render lacks stays, unless adoption takes it over from `kubectl apply`.
        None => {
            let holds = |entry| managed_fields::holds(entry, live, &format!("/data/{name}"));
            is_replaced || managed_fields::managers(live).filter(|entry| adopt::is_predecessor(entry)).any(holds)
        }
    };
    let values = live["data"].as_object().filter(|_| !policy.if_absent).into_iter().flatten();
    values.filter(is_lost).map(|(name, _)| name.as_str()).collect()
}

/// For a chart whose stored revisions do not open: fails if deploying `plan` would change a Secret or run a hook.
pub(super) async fn check_lost_key(target: &DeployTarget, plan: &DeployPlan) -> Result<()> {
    let hook =
        ["pre-upgrade", "Sync", "post-upgrade"].iter().find_map(|event| hooks::of_event(&plan.hooks, event).pop());
    let mut harm = hook.map(|hook| format!("run the hook {}", hook.key));
    for planned in plan.objects.iter().filter(|planned| planned.is(SECRET)) {
        let (Some(resource), key) = (&planned.resource, &planned.key) else { continue };
        let failed = |error: ApiError| error.failure(Reason::ApplyFailed, format!("reading {key}"));
        let live = target.api.get(resource, &key.namespace, &key.name).await.map_err(failed)?.unwrap_or_default();
        let object = planned.object();
        let mut rendered = object["data"].as_object().into_iter().flatten();
        if rendered.any(|(name, value)| live["data"].get(name).is_some_and(|old| old != value)) {
            harm = Some(format!("change {key}"));
        }
    }
    let Some(harm) = harm else { return Ok(()) };
    let message = format!(
        "the record was sealed with another key, or was edited, and rendering the chart again would {harm}; \
         restore the Secret hubcap-sealing-key and restart the hub, or go on with `hubcap sync --take-over`"
    );
    Err(Failure::new(Reason::RecordFailed, message))
}
