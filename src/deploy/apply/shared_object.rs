//! Writes an object that sibling Apps share once for all of them.
//!
//! The siblings on one cluster run in one process, so each can learn the baseline of another's write. An object that
//! still has that baseline needs no write, just as for the App that wrote it. Nothing is stored: an App that knows of no
//! such write makes its own.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::timeout;

use super::{Applier, Result, sync_object::Fingerprint};
use crate::deploy::{CRD, DeployTarget, Planned};
use crate::util::{Digest, Hasher, Interned, Interner};

/// How long an App waits for a sibling's write, which may be stalled on another connection, before it writes too.
const MAX_WAIT: Duration = Duration::from_secs(10);

static OBJECTS: Interner<Writes> = Interner::new();

/// One object of one AppSet on one cluster.
#[derive(Clone)]
pub(crate) struct SharedObject(Arc<Interned<Writes>>);

#[derive(Default)]
struct Writes {
    turn: tokio::sync::Mutex<()>,
    last: Mutex<Option<Arc<Write>>>,
}

struct Write {
    /// All that decides what an App sends.
    terms: Digest,
    baseline: String,
    warnings: BTreeSet<String>,
}

/// A sync of a shared object, and the last write that was known before the sync read the object.
pub(super) struct SharedSync<'a> {
    writes: &'a Writes,
    known: Option<Arc<Write>>,
}

impl SharedObject {
    /// `None` for an object in the App's own namespace, which is applied without a read.
    pub(crate) fn of(target: &DeployTarget, Planned { key, .. }: &Planned) -> Option<Self> {
        (target.owner.is_set() && key.namespace != target.namespace).then(|| {
            let id = Hasher::default()
                .add(target.api.session().identity())
                .add(target.owner.manager())
                .add_json(key)
                .finish();
            Self(OBJECTS.get(id, Writes::default))
        })
    }

    pub(super) fn before_read(&self) -> SharedSync<'_> {
        let writes: &Writes = &self.0;
        SharedSync { writes, known: writes.last() }
    }
}

impl Writes {
    fn last(&self) -> Option<Arc<Write>> {
        self.last.lock().clone()
    }
}

impl SharedSync<'_> {
    /// As [`Applier::write_with_baseline`], unless the object is as the same write has left it.
    pub(super) async fn write(
        self,
        applier: &Applier<'_>,
        live: &mut Option<Value>,
        fingerprint: Fingerprint<'_>,
    ) -> Result<(Option<String>, Value)> {
        let terms = terms(applier);
        let written = |live: &Option<Value>| {
            let (last, live) = (self.writes.last().filter(|last| last.terms == terms)?, live.as_ref()?);
            (last.baseline == fingerprint(live)).then(|| accept(applier, &last, live))
        };
        if let Some(written) = written(live) {
            return Ok(written);
        }
        let mut turn = timeout(MAX_WAIT, self.writes.turn.lock()).await.ok();
        let is_new = |last: Arc<Write>| self.known.as_ref().is_none_or(|known| !Arc::ptr_eq(known, &last));
        if self.writes.last().is_some_and(is_new) {
            // The siblings that have waited read the object at the same time.
            turn = None;
            *live = applier.read().await?;
            if let Some(written) = written(live) {
                return Ok(written);
            }
        }
        let (baseline, after) = applier.write_with_baseline(live, fingerprint).await?;
        if let Some(baseline) = baseline.clone() {
            let warnings = applier.warnings.map(|warnings| warnings.lock().clone()).unwrap_or_default();
            *self.writes.last.lock() = Some(Arc::new(Write { terms, baseline, warnings }));
        }
        drop(turn);
        Ok((baseline, after))
    }
}

fn terms(applier: &Applier<'_>) -> Digest {
    let Applier { planned, ignored, .. } = *applier;
    let kapp = planned.adopted_kapp.as_ref().map(|app| &app.label);
    let terms =
        (&planned.summary().content, ignored, planned.rebased(), kapp, planned.is_chart_crd(), applier.is_lenient());
    Hasher::default().add_json(&terms).finish()
}

/// Takes a sibling's `write` for the App's own.
fn accept(applier: &Applier<'_>, write: &Write, live: &Value) -> (Option<String>, Value) {
    write.warnings.iter().cloned().for_each(|warning| applier.warn(warning));
    if applier.planned.is(CRD) {
        applier.target.crds.mark_written(&applier.planned.key.name);
    }
    (Some(write.baseline.clone()), live.clone())
}
