//! Giving a chart's objects to Helm when their App is deleted with `--orphan`, and taking them back if the App returns.
//!
//! Helm adopts only objects that have its annotations, and Helm 4's server-side apply refuses to change a field that
//! another manager holds.

use serde_json::Value;

use super::secrets::{self, StoredRevision};
use super::{facts, fields, fields::HELM, writer};
use crate::api::Reason;
use crate::deploy::apply::claim::{self, Transfer};
use crate::deploy::prune::action::{LiveObject, find};
use crate::deploy::{DeployTarget, Record, join_limited};
use crate::error::Result;
use crate::model::{Metadata, ObjectRef};
use crate::plan::helm_release::{KnownRelease, NAME_ANNOTATION, Status, render::DeclaredRelease};

type Decide<'a> = &'a (dyn Fn(&Value) -> Option<Value> + Sync);

/// Makes the App's objects those of the release `declared`. Their content and their owner annotations stay.
pub async fn hand_back(mut target: DeployTarget, declared: &DeclaredRelease) -> Result<()> {
    target.create_namespace = false;
    let (target, mut record) = (&target, Record::read(&target).await?);
    record.own_holder(target)?;
    if !record.is_whole() {
        return Ok(());
    }
    let stored = record.history.helm.release.as_ref().map(|known| known.id.clone());
    let id = stored.unwrap_or_else(|| facts(target, &record).id(declared));
    let newest = match secrets::list(&target.api, &id).await {
        Err(failure) if failure.reason == Reason::Forbidden => None,
        listed => listed?.pop(),
    };
    let uid = newest.as_ref().map(|newest| newest.uid.clone()).unwrap_or_default();
    record.history.helm.handed_back = Some(KnownRelease { id: id.clone(), newest: uid, status: None });
    record.save(target).await?;

    // Helm refuses to upgrade a release whose newest revision is pending.
    if let Some(pending) = newest.filter(|it| it.status.is_pending() && it.writer == Some(writer(target))) {
        let description = format!("{} was deleted before this revision had ended", target.owner);
        StoredRevision { target, id: &id, version: pending.version }
            .set_status(Status::Failed, Some(description))
            .await?;
    }
    let manager = target.owner.manager();
    let decide = |live: &Value| {
        let mut patch = claim::patch_of(live, Some(fields::renamed(live, &manager, HELM)?));
        if live.annotation(NAME_ANNOTATION).is_none() {
            id.mark(&mut patch);
        }
        Some(patch)
    };
    transfer_all(target, &record, HELM, &decide).await
}

/// Takes back the fields of objects that Helm has not deployed since [`hand_back`].
pub(super) async fn undo(target: &DeployTarget, record: &mut Record) -> Result<()> {
    let manager = target.owner.manager();
    let decide = |live: &Value| Some(claim::patch_of(live, Some(fields::renamed(live, HELM, &manager)?)));
    transfer_all(target, record, &manager, &decide).await?;
    record.history.helm.handed_back = None;
    Ok(())
}

async fn transfer_all(target: &DeployTarget, record: &Record, manager: &str, decide: Decide<'_>) -> Result<()> {
    let objects = record.inventory.refs(|_, entry| entry.wanted.is_some() && entry.kept.is_none());
    let transfers = objects.iter().map(|object| transfer(target, object, manager, decide)).collect();
    join_limited(transfers).await.into_iter().collect()
}

/// Leaves out hooks, and objects that are not wholly the App's.
async fn transfer(target: &DeployTarget, object: &ObjectRef, manager: &str, decide: Decide<'_>) -> Result<()> {
    let Some(LiveObject { key, resource, live }) = find(target, object).await? else { return Ok(()) };
    let decide = |live: &Value| {
        let is_whole = target.owner.annotation_on(live).is_some_and(|own| !own.adopted && own.run.is_empty());
        decide(live).filter(|_| is_whole && target.owner.others_on(live).is_empty())
    };
    Transfer { target, resource: &resource, key: &key, manager, may_be_refused: true }.run(live, &decide).await
}
