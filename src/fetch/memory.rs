//! Reserves the memory of fetched files. An App waits only for its first large source, since it then holds that one.

use std::{sync::Arc, time::Duration};

use tokio::sync::OnceCell;

use super::{failed, limits};
use crate::error::{Failure, Result};
use crate::util::{Permit, budget::SOURCES};

/// A source up to this size neither waits nor fails.
pub(super) const SMALL: u64 = limits::MIB;
/// An App that waits may hold files that it found in the cache, so its wait must end.
const WAIT_SECONDS: u32 = 90;

tokio::task_local! {
    /// Set once the App has the memory of a large source.
    static ADMITTED: Arc<OnceCell<()>>;
}

/// Runs `work`, which fetches all sources of one App.
pub fn as_one_app<F: Future>(work: F) -> impl Future<Output = F::Output> {
    ADMITTED.scope(Arc::default(), work)
}

/// The memory for `size` bytes of files. `evict` makes the cache give up its large sources.
pub(super) async fn reserve(size: u64, evict: impl Fn()) -> Result<Permit> {
    let (bytes, mut permit) = (size as usize, SOURCES.reserve(0).await);
    if size <= SMALL {
        permit.try_resize(bytes);
        return Ok(permit);
    }
    if bytes > SOURCES.largest() {
        return Err(failed(format!("its files are larger than {}; take fewer with subPath", SOURCES.limit())));
    }
    let admitted = ADMITTED.try_with(Arc::clone).unwrap_or_default();
    admitted.get_or_try_init(|| wait(&mut permit, size, &evict)).await?;
    if !permit.try_resize(bytes) {
        evict();
    }
    if permit.try_overdraw(bytes) { Ok(permit) } else { Err(no_room(size)) }
}

async fn wait(permit: &mut Permit, size: u64, evict: impl Fn()) -> Result<()> {
    let _queued = crate::metrics::METRICS.queued("memory");
    let keep_evicting = async {
        for _ in 0..WAIT_SECONDS {
            evict();
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::select! {
        biased;
        () = permit.request(size as usize) => Ok(()),
        () = keep_evicting => Err(no_room(size)),
    }
}

fn no_room(size: u64) -> Failure {
    let (size, pool) = (limits::size(size), limits::size(SOURCES.capacity() as u64));
    failed(format!(
        "its {size} of files do not fit beside the other sources of this App and of others, which have {pool} of the \
         memory budget (--memory-budget)"
    ))
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::util::limiter::in_namespace;

    #[tokio::test]
    async fn only_the_first_large_source_of_an_app_waits() {
        let large = SOURCES.capacity() as u64 * 2 / 5;
        let at_once = |size| reserve(size, || ()).now_or_never();
        let app = async {
            let held = [large, large, large, SMALL].map(|size| at_once(size).unwrap());
            assert_eq!(held.each_ref().map(Result::is_ok), [true, true, false, true]);
            assert!(as_one_app(async { at_once(large).is_none() }).await);
        };
        in_namespace("sources".into(), as_one_app(app)).await;
    }
}
