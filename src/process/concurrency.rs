//! Limits how many tools run at once.

use std::sync::LazyLock;

use crate::metrics::METRICS;
use crate::util::{FairSemaphore, Limiter, PerServer, limiter::current_namespace};

const QUEUE: &str = "tools";

/// Limits the tools that mostly compute.
static LOCAL: LazyLock<Limiter> = LazyLock::new(|| Limiter::new(QUEUE, cores(), cores() + 6));
/// Limits the tools that mostly wait for a server.
static REMOTE: LazyLock<Limiter> = LazyLock::new(|| Limiter::new(QUEUE, 4, 32));

/// How many `REMOTE` permits one server may hold, so that a dead server leaves room for others. sshd refuses more than
/// ten connections at once.
const PER_SERVER: usize = 8;

/// Runs `work` once it has a permit. `server` is the server that it mostly waits for, if any.
pub(super) async fn with_permit<T>(server: Option<String>, work: impl Future<Output = T>) -> T {
    static SERVERS: PerServer<FairSemaphore> = PerServer::new();
    let Some(server) = server else { return LOCAL.run(work).await };
    let share = SERVERS.get(server, || FairSemaphore::new(PER_SERVER));
    let queued = METRICS.queued(QUEUE);
    let _permit = share.acquire(current_namespace(), 1).await;
    drop(queued);
    REMOTE.run(work).await
}

/// The cores that tools may keep busy.
pub(super) fn cores() -> usize {
    std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 8)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::limiter::SLOW_AFTER;

    #[tokio::test(start_paused = true)]
    async fn a_dead_server_with_many_sources_leaves_room_for_others() {
        let dead = (0..100).map(|_| with_permit(Some("dead".to_owned()), std::future::pending::<()>()));
        let mut dead = std::pin::pin!(futures::future::join_all(dead));
        assert!(tokio::time::timeout(10 * SLOW_AFTER, &mut dead).await.is_err());
        let healthy = with_permit(Some("healthy".to_owned()), async {});
        assert!(tokio::time::timeout(SLOW_AFTER, healthy).await.is_ok());
    }
}
