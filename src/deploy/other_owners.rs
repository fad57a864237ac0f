//! Finds that a revision's objects are another App's, before the revision runs a hook or writes a Helm release.
//!
//! The apply would find that too, but by then a migration has run against the other App's database. The objects are
//! still claimed, since nothing tells a mistake from a rename, whose old App deletes what nobody has claimed.

use serde_json::Value;

use super::apply::{Warnings, claim::Transfer};
use super::{Applier, CRD, DeployPlan, DeployTarget, Options, Planned, Record, Role, hooks, join_limited};
use crate::error::{Failure, Result};

/// The events whose hooks may run before an object is applied.
const EARLY_EVENTS: [&str; 3] = ["pre-install", "pre-upgrade", "Sync"];

/// An object of the revision that another owner has too.
struct Shared<'a> {
    planned: &'a Planned,
    live: Value,
    conflict: Option<Failure>,
}

/// The ownership conflict that deploying `plan` would end in. The objects that others have are then recorded and claimed.
pub(super) async fn check(
    target: &DeployTarget,
    record: &mut Record,
    plan: &DeployPlan,
    options: &Options,
) -> Result<Option<Failure>> {
    let release = plan.revision.contents.release.as_ref().map(|release| release.id());
    let mut objects: Vec<_> = plan.objects.iter().collect();
    objects.retain(|planned| planned.summary().kapp.role == Role::Owned && !planned.is_chart_crd());
    let count = objects.len();
    objects.retain(|planned| record.inventory.0.get(&planned.key).is_none_or(|entry| entry.applied.is_none()));
    // Two Apps that swap a few objects must both begin their revisions, or neither would let go.
    let is_mostly_new = objects.len() * 2 > count;
    let has_early_hook = EARLY_EVENTS.iter().any(|event| !hooks::of_event(&plan.hooks, event).is_empty());
    if !is_mostly_new || !(has_early_hook || release.is_some()) {
        return Ok(None);
    }

    let found = join_limited(objects.iter().map(|planned| read(target, planned, options)).collect()).await;
    let shared: Vec<_> = found.into_iter().filter_map(Result::transpose).collect::<Result<_>>()?;
    let Some(mut conflict) = shared.iter().find_map(|it| it.conflict.clone()) else { return Ok(None) };
    match record.history.run {
        // The App that is being replaced compares the names of the wanted objects with its own.
        None => record.inventory.set_desired(plan.all().filter(|planned| !planned.has_generated_name())),
        Some(_) => record.inventory.add(shared.iter().map(|it| it.planned.object_ref())),
    }
    record.verify(target).await?;
    record.save(target).await?;
    let claims = join_limited(shared.iter().map(|it| claim(target, it)).collect()).await;
    claims.into_iter().collect::<Result<()>>()?;

    conflict.message.push_str("; nothing is applied and no hook has run");
    if let Some(id) = release {
        conflict.message.push_str(&format!("; if {id} is not meant, give helmTemplate another name"));
    }
    Ok(Some(conflict))
}

/// Only an outage is an error, since the apply reports any other.
async fn read<'a>(target: &DeployTarget, planned: &'a Planned, options: &Options) -> Result<Option<Shared<'a>>> {
    let Some(resource) = &planned.resource else { return Ok(None) };
    let (ignored, warnings) = (options.ignored(&planned.key), Warnings::default());
    let applier = Applier {
        ignored: &ignored,
        as_kapp: options.as_kapp,
        warnings: Some(&warnings),
        ..Applier::new(target, planned, resource)
    };
    let live = match applier.read().await {
        Err(error) if error.failure.is_outage() => return Err(error.failure),
        read => read.ok().flatten(),
    };
    let Some(live) = live.filter(|live| !target.owner.others_on(live).is_empty()) else { return Ok(None) };
    // A CRD may be left as it is, which is no conflict.
    let conflict =
        if planned.is(CRD) { None } else { applier.predict_conflict(&live).await.map_err(|it| it.failure)? };
    Ok(Some(Shared { planned, live, conflict }))
}

async fn claim(target: &DeployTarget, shared: &Shared<'_>) -> Result<()> {
    let Shared { planned, live, .. } = shared;
    let (resource, manager) = (planned.resolve(target).await?, target.owner.manager());
    let decide = |live: &Value| Applier::new(target, planned, &resource).claim_patch(live);
    let transfer = Transfer { target, resource: &resource, key: &planned.key, manager: &manager, may_be_refused: true };
    transfer.run(live.clone(), &decide).await
}
