//! One task for each object of a kind, from its arrival to its departure.

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::{sync::Notify, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::context::HubContext;
use crate::model::{Cached, Meta, Store, Topic};
use crate::util::limiter;
use crate::util::{Backoff, truncate_middle};
use crate::{api::Reason, error::Failure};

/// The failure to report after a panic, and when to reconcile again.
pub type Panic = (Failure, Instant);

/// Keeps a task of `work` running for each object in `store` that `is_ours` accepts.
///
/// After a panic, `work` starts again and is given the failure.
pub async fn supervise<T: Cached, F: Future<Output = ()> + Send + 'static>(
    hub: &HubContext,
    store: &Store<T>,
    is_ours: impl Fn(&T) -> bool,
    work: impl Fn(Meta, Option<Panic>) -> F + Clone + Send + 'static,
) {
    let wake = Arc::new(Notify::new());
    let _listener = hub.cache.notifier.subscribe(Topic::Any(store.kind()), &wake);
    let changes = store.changes();
    let mut tasks: HashMap<_, (String, AbortOnDropHandle<()>)> = HashMap::new();
    loop {
        let changed = std::mem::take(&mut *changes.lock());
        for key in changed {
            let Some(object) = store.get(&key.0, &key.1).filter(|object| is_ours(object)) else {
                tasks.remove(&key);
                continue;
            };
            if tasks.get(&key).is_none_or(|(uid, _)| *uid != object.meta().uid) {
                let span = tracing::error_span!("resource", kind = %store.kind(), resource = %title(object.meta()));
                let (meta, work) = (object.meta().identity(), work.clone());
                let run = outlive_panics(move |panic| work(meta.clone(), panic)).instrument(span);
                let task = tokio::spawn(limiter::in_namespace(object.meta().namespace.as_str().into(), run));
                tasks.insert(key, (object.meta().uid.clone(), AbortOnDropHandle::new(task)));
            }
        }
        wake.notified().await;
    }
}

/// What the log calls a resource.
pub fn title(meta: &Meta) -> String {
    if meta.namespace.is_empty() { meta.name.clone() } else { format!("{}/{}", meta.namespace, meta.name) }
}

async fn outlive_panics<F: Future<Output = ()>>(work: impl Fn(Option<Panic>) -> F) {
    let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));
    let mut last = None;
    while let Err(panic) = AssertUnwindSafe(Box::pin(work(last.take()))).catch_unwind().await {
        // Only a literal is shown: a formatted message may quote a value.
        let cause = panic.downcast_ref::<&str>().copied().unwrap_or("see the hub's log");
        let message = format!("hubcap has a fault; please report it: {}", truncate_middle(cause, 300));
        let delay = backoff.delay();
        tokio::time::sleep(delay / 10).await;
        last = Some((Failure::new(Reason::InternalError, message), Instant::now() + delay));
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_panic_is_reported_to_the_next_run_and_ends_nothing_else() {
        let reports = Mutex::new(Vec::new());
        outlive_panics(|last| async {
            reports.lock().push(last.map(|(failure, _)| failure.reason));
            assert!(reports.lock().len() > 2, "the first two runs panic");
        })
        .await;
        assert_eq!(*reports.lock(), [None, Some(Reason::InternalError), Some(Reason::InternalError)]);
    }
}
