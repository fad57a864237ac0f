//! Keeping a stored release true: each run of the App is one revision, whose status follows the run.

use std::{collections::HashSet, sync::Arc};

use super::secrets::{self, StoredRevision};
use super::{document::Document, writer};
use crate::api::Reason;
use crate::deploy::record::history::{Operation, Phase, Run};
use crate::deploy::{DeployPlan, DeployTarget, Record, Revision, join_limited, prune::action::find};
use crate::error::Result;
use crate::model::ObjectRef;
use crate::plan::helm_release::{self, Change, KnownRelease, ReleaseId, Status};
use crate::util::truncate_middle;

/// Writes what has changed about the run of `revision`, which has met `failure`, if any. Else it sends no request.
pub(crate) async fn sync(
    target: &DeployTarget,
    record: &mut Record,
    revision: &Arc<Revision>,
    failure: Option<&str>,
) -> Result<()> {
    let Some(run) = record.history.run else { return Ok(()) };
    if let Some(known) = record.history.helm.release.clone() {
        let status = match (run.operation, known.status) {
            _ if run.phase == Phase::Finished => Status::Deployed,
            _ if failure.is_some() => Status::Failed,
            (_, Some(written)) => written,
            (Operation::Install, None) => Status::PendingInstall,
            (Operation::Upgrade, None) => Status::PendingUpgrade,
            (Operation::Rollback, None) => Status::PendingRollback,
        };
        if known.status != Some(status) {
            let description = describe(target, run, status, failure);
            let write = Box::pin(write(target, record, revision, known.id, status, description));
            target.with_text_of(revision, write).await?;
        }
    }
    let is_before_takeover = run.operation == Operation::Rollback && revision.contents.release.is_none();
    let is_due = run.phase == Phase::Finished && !is_before_takeover;
    while let Some(id) = record.history.helm.obsolete.last().filter(|_| is_due).cloned() {
        record.verify(target).await?;
        Box::pin(delete(target, &id)).await?;
        record.history.helm.obsolete.pop();
    }
    Ok(())
}

/// The text that `helm history` shows.
fn describe(target: &DeployTarget, run: Run, status: Status, failure: Option<&str>) -> String {
    let operation = match run.operation {
        Operation::Install => "Install".into(),
        Operation::Upgrade => "Upgrade".into(),
        Operation::Rollback => format!("Rollback to the App's revision {}", run.revision),
    };
    match (status, failure) {
        (Status::Deployed, _) => format!("{operation} complete, by {}", target.owner),
        (_, Some(failure)) => format!("{operation} failed: {}", truncate_middle(failure, 500)),
        (_, None) => format!("{operation} under way, by {}", target.owner),
    }
}

async fn write(
    target: &DeployTarget,
    record: &mut Record,
    revision: &Arc<Revision>,
    id: ReleaseId,
    status: Status,
    description: String,
) -> Result<()> {
    record.verify(target).await?;
    let mut earlier = secrets::list(&target.api, &id).await?;
    let (helm, at) = (&record.history.helm, |version| StoredRevision { target, id: &id, version });
    let Some(stored) = revision.contents.release.as_ref().and_then(|release| release.stored.as_ref()) else {
        // The App has rolled back to a revision whose values it does not have, so no revision of the release is true.
        let own = earlier.iter().filter(|secret| secret.writer == Some(writer(target)));
        for (version, status) in Vec::from_iter(own.filter_map(|it| Some((it.version, it.status.when_replaced()?)))) {
            at(version).set_status(status, None).await?;
        }
        record.history.helm.release.iter_mut().for_each(|known| known.status = Some(status));
        return Ok(());
    };
    let own = earlier.pop_if(|newest| newest.version == helm.revision && helm.knows(newest, &writer(target)));
    let (version, newest) = match own {
        Some(own) => {
            if own.status != status {
                at(own.version).set_status(status, Some(description)).await?;
            }
            (own.version, own.uid)
        }
        None => {
            let last = earlier.last().map(|last| last.version);
            let version = helm.revision.max(last.unwrap_or(0).saturating_add(1));
            let mut plan = DeployPlan::new(revision, target).await?;
            plan.resume(target, record).await?;
            let mut document = Document::new(&id, version, stored, &plan).with_status(status, Some(description));
            if let Some(last) = last.filter(|_| helm_release::current(&earlier).is_some()) {
                at(last).read().await?.into_iter().for_each(|earlier| document.follow(&earlier));
            }
            let Some(uid) = at(version).create(document, status, false).await? else { return Ok(()) };
            (version, uid)
        }
    };
    record.history.helm.revision = version;
    for (secret, change) in helm_release::changes(&earlier, status) {
        match change {
            Change::Delete => at(secret.version).delete(&secret.uid).await?,
            Change::Write(status) => {
                let description =
                    secret.status.is_pending().then(|| format!("Replaced by revision {version} before it had ended"));
                at(secret.version).set_status(status, description).await?;
            }
        }
    }
    record.history.helm.release = Some(KnownRelease { id, newest, status: Some(status) });
    Ok(())
}

/// For an App whose `objects` go on running under another App: gives up each release that another App has written too,
/// or has claimed with one of those objects.
pub(crate) async fn leave_to_other_app(
    target: &DeployTarget,
    record: &mut Record,
    objects: &[ObjectRef],
) -> Result<()> {
    let mut claimed = HashSet::new();
    for found in join_limited(objects.iter().map(|object| find(target, object)).collect()).await {
        let Some(found) = found? else { continue };
        claimed.extend(target.owner.others_on(&found.live).into_iter().map(|(_, other)| other.release));
    }
    for id in Vec::from_iter(record.history.helm.releases().cloned()) {
        let secrets = match secrets::list(&target.api, &id).await {
            Err(failure) if failure.reason == Reason::Forbidden => continue,
            listed => listed?,
        };
        let withdrawn = helm_release::withdrawn(&secrets, &writer(target));
        if withdrawn.is_none() && !claimed.contains(&id.key()) {
            continue;
        }
        for secret in withdrawn.unwrap_or_default() {
            StoredRevision { target, id: &id, version: secret.version }.delete(&secret.uid).await?;
        }
        record.history.helm.release.take_if(|known| known.id == id);
        record.history.helm.obsolete.retain(|obsolete| *obsolete != id);
        record.save(target).await?;
    }
    Ok(())
}

/// Deletes the releases of an App whose objects are gone, as `helm uninstall` does.
pub(crate) async fn delete_all(target: &DeployTarget, record: &mut Record) -> Result<()> {
    for id in Vec::from_iter(record.history.helm.releases().cloned()) {
        record.verify(target).await?;
        Box::pin(delete(target, &id)).await?;
    }
    Ok(())
}

/// The newest revision goes last, so that Helm never takes an older one for the current one.
async fn delete(target: &DeployTarget, id: &ReleaseId) -> Result<()> {
    let delete = async {
        let secrets = secrets::list(&target.api, id).await?;
        if helm_release::may_delete(&secrets, &writer(target)) {
            for secret in &secrets {
                StoredRevision { target, id, version: secret.version }.delete(&secret.uid).await?;
            }
        }
        Result::<()>::Ok(())
    };
    match delete.await {
        Err(failure) if failure.reason == Reason::Forbidden => {
            target.host.event("Kept", format!("{id} is out of date and stays; delete its Secrets: {failure}"));
            Ok(())
        }
        deleted => deleted,
    }
}
