//! Reads what `plan::crd` needs to decide on a write of a CRD. Every write of an object passes through here.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde_json::Value;

use super::{Applier, Result, adopt, managed_fields};
use crate::api::Reason;
use crate::deploy::revision::served_versions;
use crate::deploy::{CRD, DeployTarget, RemovalDecision, kapp::labels::APP_LABEL, owner, siblings};
use crate::model::Metadata;
use crate::plan::crd::{self, Author, HeldCrd, Loss, StoredResources, Usage, Verdict, WriteCause};
use crate::redaction::Redactor;

/// What the writes of CRDs share during the deploy of one revision, whether they are hooks or not.
#[derive(Default)]
pub struct CrdWrites(Mutex<State>);

#[derive(Default)]
struct State {
    cause: WriteCause,
    /// The CRDs whose upgrade was approved before the deploy began.
    approved: Vec<String>,
    /// The latest verdict on each CRD, by name.
    verdicts: BTreeMap<String, Verdict>,
}

impl CrdWrites {
    /// Starts or, if it is not `is_new`, resumes the deploy of a revision.
    pub(crate) fn begin(&self, cause: WriteCause, approved: &[String], is_new: bool) {
        let mut state = self.0.lock();
        (state.cause, state.approved) = (cause, approved.into());
        if is_new {
            state.verdicts.clear();
        }
    }

    /// A sibling has written the CRD, so it is neither held nor kept as it was any longer.
    pub(super) fn mark_written(&self, name: &str) {
        self.0.lock().verdicts.retain(|crd, verdict| crd != name || matches!(verdict, Verdict::WriteAndWarn(_)));
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        self.0.lock().verdicts.values().filter_map(warning).map(str::to_owned).collect()
    }

    /// A CRD that has come to need approval after the deploy began.
    pub(crate) fn held(&self) -> Option<HeldCrd> {
        self.0.lock().verdicts.values().find_map(|verdict| match verdict {
            Verdict::Hold(held) => Some(held.clone()),
            _ => None,
        })
    }
}

pub(crate) fn warning(verdict: &Verdict) -> Option<&str> {
    match verdict {
        Verdict::WriteAndWarn(text) | Verdict::Keep(Some(text)) => Some(text),
        Verdict::Write | Verdict::Keep(None) | Verdict::Hold(_) => None,
    }
}

pub(crate) fn is_approved(target: &DeployTarget, held: &[HeldCrd]) -> bool {
    target.host.removal_decision(&crd::request(held)) == RemovalDecision::Delete
}

impl Applier<'_> {
    /// Whether the object is a CRD that must stay as `live` is. A write that waits for approval is a transient error.
    pub(super) async fn keeps_crd(&self, live: Option<&Value>) -> Result<bool> {
        let (target, name) = (self.target, &self.planned.key.name);
        if !self.planned.is(CRD) {
            return Ok(false);
        }
        let (cause, was_approved) = {
            let state = target.crds.0.lock();
            (state.cause, state.approved.contains(name))
        };
        let verdict = match live {
            Some(live) => Box::pin(self.judge_crd(live, cause)).await?,
            None => Verdict::Write,
        };
        let verdict = match verdict {
            Verdict::Hold(held) if was_approved || is_approved(target, std::slice::from_ref(&held)) => Verdict::Write,
            verdict => verdict,
        };
        let earlier = target.crds.0.lock().verdicts.get(name).cloned();
        match (&verdict, &earlier) {
            // The loss is no longer seen once it has been written, as when a write is repeated after a conflict.
            (Verdict::Write, Some(Verdict::WriteAndWarn(_))) => return Ok(false),
            // The warning in status ends with the hub's process, and the write is not made again.
            (Verdict::WriteAndWarn(text), _) if earlier.as_ref() != Some(&verdict) => {
                target.host.event("CrdNotChecked", text.clone());
            }
            _ => {}
        }
        target.crds.0.lock().verdicts.insert(name.clone(), verdict.clone());
        match verdict {
            Verdict::Hold(_) => Err(self.transient("its change waits for approval")),
            verdict => Ok(matches!(verdict, Verdict::Keep(_))),
        }
    }

    /// Decides on a write of the CRD over `live`. This writes nothing, and lists resources only if the schema loses something.
    pub(crate) async fn judge_crd(&self, live: &Value, cause: WriteCause) -> Result<Verdict> {
        let (target, content) = (self.target, &self.planned.summary().content);
        if self.policy(live).if_absent || self.policy(live).suspended {
            return Ok(Verdict::Write);
        }
        let mine = target.owner.annotation_on(live);
        let new_spec = self.crd_spec_over(live);
        let loss = Loss::between(live, &new_spec);
        let is_upgrade = mine.as_ref().is_some_and(|mine| !mine.claim && mine.content != *content);
        if self.planned.is_chart_crd()
            && !crd::may_replace_from_chart(self.crd_author(live), is_upgrade, loss.is_some())
            && (loss.is_some() || self.changes_crd_spec(live).await?)
        {
            return Ok(crd::leave_to_another(&self.planned.key.name));
        }
        let Some(loss) = loss else { return Ok(Verdict::Write) };

        if let Some(mine) = mine.as_ref().filter(|mine| mine.member != target.member() && mine.content != *content)
            && !siblings::may_overwrite(self, &mine.member).await?
        {
            return Ok(Verdict::Keep(None));
        }
        // The apply ends in an ownership conflict, which no approval would resolve.
        let is_contested = target.owner.others_on(live).iter().any(|(key, other)| {
            !other.claim && other.content != *content && applies(live, &owner::manager_of(key), "versions")
        });
        if is_contested && live["spec"]["versions"] != new_spec["versions"] {
            return Ok(Verdict::Write);
        }
        let is_unchanged = self.was_applied || mine.is_some_and(|mine| !mine.claim && mine.content == *content);
        let cause = if is_unchanged { WriteCause::Restore } else { cause };
        let stored = self.stored_resources(&loss).await?;
        Ok(crd::decide(cause, &loss, &stored))
    }

    /// The spec that the CRD would have, as far as it decides what is stored.
    fn crd_spec_over(&self, live: &Value) -> Value {
        let (owner, policy) = (&self.target.owner, self.policy(live));
        // An adoption, a takeover, `Replace=true` and `ssa: Override` may make any manager's fields ours first.
        let may_take_fields = owner.annotation_on(live).is_none_or(|mine| mine.claim)
            || policy.replaces_fields
            || policy.overrides_kubectl;
        let may_remove = |field: &str| may_take_fields || applies(live, &owner.manager(), field);
        crd::spec_after_apply(self.desired(Some(live))["spec"].take(), &live["spec"], may_remove)
    }

    fn crd_author(&self, live: &Value) -> Author {
        let manager = self.target.owner.manager();
        let is_inherited =
            self.planned.adopted_kapp.as_ref().is_some_and(|app| live.label(APP_LABEL) == Some(&app.label));
        let is_ours = |entry| managed_fields::is_applied_by(entry, &manager) || (is_inherited && adopt::is_kapp(entry));
        let authors = Vec::from_iter(managed_fields::managers(live).filter(|entry| holds(entry, "versions")));
        match () {
            () if authors.is_empty() => Author::Nobody,
            () if authors.into_iter().any(is_ours) => Author::App,
            () => Author::Another,
        }
    }

    /// The server normalises a schema, so only a dry run tells. A copy that it refuses counts as a change.
    async fn changes_crd_spec(&self, live: &Value) -> Result<bool> {
        match self.differences(live).await {
            Ok(fields) => Ok(fields.iter().any(|pointer| pointer.starts_with("/spec"))),
            Err(error) if error.is_refusal() => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// Reads the resources of every namespace, one page at a time.
    async fn stored_resources(&self, loss: &Loss<'_>) -> Result<StoredResources> {
        let Some(versions) = loss.versions_to_list() else {
            return Ok(StoredResources::Unknown("it serves no version".into()));
        };
        let mut usage = Usage::default();
        let served = Vec::from_iter(served_versions(loss.crd));
        for (version, resource) in served {
            let Some(version) = version["name"].as_str().filter(|name| versions.contains(name)) else { continue };
            let count = |stored: Value| {
                loss.count(version, &stored, &mut usage);
                true
            };
            let Err(error) = self.target.api.list(&resource, "", "", count).await else { continue };
            // A conversion webhook's error may quote a resource, of which nothing is known to be public.
            let shown = error.redacted(Redactor::default());
            let failure = shown.failure(Reason::ApplyFailed, format!("listing {}", resource.api_version));
            return match () {
                () if failure.is_outage() => Err(failure.into()),
                () if error.is(403) => Ok(StoredResources::Forbidden),
                () => Ok(StoredResources::Unknown(failure.message)),
            };
        }
        Ok(StoredResources::Listed(usage))
    }
}

/// Whether an entry of a CRD's `managedFields` holds this field of the spec.
fn holds(entry: &Value, field: &str) -> bool {
    entry["fieldsV1"]["f:spec"][format!("f:{field}")].is_object()
}

fn applies(live: &Value, manager: &str, field: &str) -> bool {
    managed_fields::applied_by(live, manager).is_some_and(|entry| holds(entry, field))
}
