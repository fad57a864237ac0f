//! Telling an App whose record was deleted from one that is not installed. Install hooks must not run a second time.

use super::{CRD, DeployPlan, DeployTarget, NAMESPACE, Planned, REQUESTS_PER_APP, Record, Role, join_limited};
use crate::api::Reason;
use crate::cluster::Tolerate;
use crate::error::Result;
use crate::model::{Kind, Metadata};

/// Each first deploy of a chart pays for these reads, so a chart that has no hook to run twice gets few.
const READS_WITHOUT_HOOKS: usize = 2;

/// Whether a chart that is about to be installed as `plan` is installed already, and has only lost its `record`.
pub(super) async fn is_lost(target: &DeployTarget, record: &Record, plan: &DeployPlan) -> Result<bool> {
    let is_blank = record.uid.is_none() && !record.history.installed && record.history.revisions.is_empty();
    let reads = if plan.hooks.is_empty() { READS_WITHOUT_HOOKS } else { REQUESTS_PER_APP };
    Ok(is_blank && plan.revision.contents.helm && has_one_of(target, plan.objects.iter().collect(), reads).await?)
}

/// Whether an App whose record has just gone still has its `objects`.
pub(super) async fn is_installed(target: &DeployTarget, objects: Vec<&Planned>) -> Result<bool> {
    has_one_of(target, objects, REQUESTS_PER_APP).await
}

/// Whether the target has one of `objects` as this App has deployed it. At most `limit` are read.
///
/// If the record has gone with its namespace, the App is to be installed again, although its objects elsewhere remain.
/// So only the objects that are nearest to the record are asked for.
async fn has_one_of(target: &DeployTarget, mut objects: Vec<&Planned>, limit: usize) -> Result<bool> {
    objects.retain(|it| it.summary().kapp.role == Role::Owned && !it.is(CRD) && !it.is(NAMESPACE));
    let distance = |it: &Planned| (it.key.namespace != target.namespace, it.key.namespace.is_empty());
    let nearest = objects.iter().map(|it| distance(it)).min();
    objects.retain(|it| Some(distance(it)) == nearest);
    objects.truncate(limit);
    let mut reads = Vec::new();
    for planned in objects {
        reads.push(is_deployed(target, planned));
    }
    Ok(join_limited(reads).await.into_iter().collect::<Result<Vec<_>>>()?.contains(&true))
}

async fn is_deployed(target: &DeployTarget, planned: &Planned) -> Result<bool> {
    let (Some(resource), key) = (&planned.resource, &planned.key) else { return Ok(false) };
    let live = match target.api.get(resource, &key.namespace, &key.name).await {
        // The kind is not served yet, or the apply reports the refusal.
        Err(error) if error.is(403) || error.is(404) => None,
        read => read.map_err(|error| error.failure(Reason::ApplyFailed, format!("reading {key}")))?,
    };
    let ours = live.filter(|live| !live.is_terminating()).and_then(|live| target.owner.annotation_on(&live));
    if !ours.is_some_and(|ours| !ours.claim && ours.run.is_empty() && ours.member == target.member()) {
        return Ok(false);
    } else if key.namespace.is_empty() {
        return Ok(true);
    }
    // A namespace that is being deleted may have lost the record before the object.
    let namespace = target.api.get(&Kind::Namespace.resource(), "", &key.namespace).await.tolerate(403);
    let namespace =
        namespace.map_err(|error| error.failure(Reason::ApplyFailed, format!("{key}: reading its namespace")))?;
    Ok(namespace.is_none_or(|found| found.is_some_and(|namespace| !namespace.is_terminating())))
}
