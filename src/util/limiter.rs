//! Limits concurrency in a way that slow work cannot block.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::fair_semaphore::FairSemaphore;
use crate::metrics::METRICS;

/// After this long the next run may start, so that a looping template or a silent server delays no other App.
pub const SLOW_AFTER: Duration = Duration::from_secs(2);

tokio::task_local! {
    static NAMESPACE: Arc<str>;
}

/// Runs `work` in the turns of a hub namespace. A task that `work` spawns does not inherit them.
pub fn in_namespace<F: Future>(namespace: Arc<str>, work: F) -> impl Future<Output = F::Output> {
    NAMESPACE.scope(namespace, work)
}

/// The hub namespace that this task works for. It is empty in a command, and for the hub's own work.
pub fn current_namespace() -> Arc<str> {
    NAMESPACE.try_with(Arc::clone).unwrap_or_default()
}

/// Has one limit for runs that have just started, and a higher limit for all runs. Hub namespaces take turns.
pub struct Limiter {
    /// The `queue` label of the metric that counts the waiters.
    queue: &'static str,
    starting: FairSemaphore,
    all: FairSemaphore,
}

impl Limiter {
    pub fn new(queue: &'static str, starting: usize, all: usize) -> Self {
        Self { queue, starting: FairSemaphore::new(starting), all: FairSemaphore::leaving_room(all) }
    }

    pub async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        let queued = METRICS.queued(self.queue);
        let _permit = self.all.acquire(current_namespace(), 1).await;
        let starting = self.starting.acquire(current_namespace(), 1).await;
        drop(queued);
        let mut work = std::pin::pin!(work);
        if let Ok(done) = tokio::time::timeout(SLOW_AFTER, &mut work).await {
            return done;
        }
        drop(starting);
        work.await
    }
}

/// A `T` for each server, for as long as it is in use.
pub struct PerServer<T>(Mutex<BTreeMap<String, Arc<T>>>);

impl<T> PerServer<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub fn get(&self, server: String, make: impl FnOnce() -> T) -> Arc<T> {
        let mut servers = self.0.lock();
        servers.retain(|_, share| Arc::strong_count(share) > 1);
        servers.entry(server).or_insert_with(|| Arc::new(make())).clone()
    }
}

/// Acquires a permit, and counts the wait in the metric of `queue`.
pub async fn acquire<'a>(queue: &str, semaphore: &'a Semaphore) -> SemaphorePermit<'a> {
    let _queued = METRICS.queued(queue);
    semaphore.acquire().await.expect("the semaphore is never closed")
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn slow_runs_let_others_start_up_to_the_total_limit() {
        let (limiter, start) = (Limiter::new("tools", 1, 2), Instant::now());
        let run = |seconds| {
            limiter.run(async move {
                let started = start.elapsed().as_secs();
                sleep(Duration::from_secs(seconds)).await;
                started
            })
        };
        assert_eq!(futures::future::join_all([60, 1, 60, 1].map(run)).await, [0, 2, 3, 60]);
    }
}
