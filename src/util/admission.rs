//! Admits renders and deploys by the memory that they are expected to take.
//!
//! The [budget](super::budget) is a ceiling. These limits are far below it: more work at once than the cores or one
//! server can do would only take memory.

use std::{pin::pin, sync::LazyLock};

use tokio::time::timeout;

use super::budget::{DEPLOYS, STALLED_DEPLOYS};
use super::fair_semaphore::FairSemaphore;
use super::limiter::{PerServer, SLOW_AFTER, current_namespace};
use crate::metrics::METRICS;

const MIB: usize = 1 << 20;
/// About how many times the memory of their text large objects take as parsed trees.
pub const TREE_FACTOR: usize = 8;
/// Smaller work never waits, so that a correction of drift does not queue behind a deploy of large objects.
const MIN_ADMITTED: usize = MIB / 2;
/// A render is judged by all its fetched files, of which it may read few. So none counts for more than this.
const RENDERS_PER_CORE: usize = 32 * MIB;
const PER_SERVER: usize = 48 * MIB;

static RENDERS: LazyLock<FairSemaphore> = LazyLock::new(|| {
    FairSemaphore::new(std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 8) * RENDERS_PER_CORE)
});

/// Runs a render that takes about `bytes`. One that is slow lets the next start, and is then bound by the budget alone.
pub async fn render<T>(bytes: usize, work: impl Future<Output = T>) -> T {
    if bytes < MIN_ADMITTED {
        return work.await;
    }
    let queued = METRICS.queued("memory");
    let permit = RENDERS.acquire(current_namespace(), bytes.min(RENDERS_PER_CORE)).await;
    drop(queued);
    let mut work = pin!(work);
    if let Ok(done) = timeout(SLOW_AFTER, &mut work).await {
        return done;
    }
    drop(permit);
    work.await
}

/// Runs `work`, which holds about `bytes` while it waits for `server`. It must not ask for admission itself.
///
/// Slow work moves to a pool that no new work waits for, as soon as that has room. So it delays only the work for its
/// own server, until slow servers have filled both pools.
pub async fn on_server<T>(server: &str, bytes: usize, work: impl Future<Output = T>) -> T {
    static SERVERS: PerServer<FairSemaphore> = PerServer::new();
    if bytes < MIN_ADMITTED {
        return work.await;
    }
    let (share, queued) = (SERVERS.get(server.into(), || FairSemaphore::new(PER_SERVER)), METRICS.queued("memory"));
    let _share = share.acquire(current_namespace(), bytes).await;
    drop(queued);
    let permit = DEPLOYS.reserve_for(server, bytes).await;
    let mut work = pin!(work);
    if let Ok(done) = timeout(SLOW_AFTER, &mut work).await {
        return done;
    }
    let _stalled = tokio::select! {
        done = &mut work => return done,
        stalled = STALLED_DEPLOYS.reserve_for(server, bytes) => stalled,
    };
    drop(permit);
    work.await
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures::{FutureExt, future::join_all};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_full_server_delays_only_its_own_large_work() {
        let mut stalled = pin!(join_all((0..100).map(|_| on_server("stalled", PER_SERVER / 3, pending::<()>()))));
        assert!(timeout(2 * SLOW_AFTER, &mut stalled).await.is_err());
        let starts = |server, bytes| on_server(server, bytes, async {}).now_or_never().is_some();
        assert!(!starts("stalled", MIN_ADMITTED));
        assert!(starts("stalled", MIN_ADMITTED - 1) && starts("healthy", PER_SERVER));
    }
}
