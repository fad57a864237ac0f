//! Limits concurrency in a way that slow work cannot block.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::fair_semaphore::FairSemaphore;
use crate::metrics::METRICS;

/// After this long the next run may start, so that a looping template or a silent server delays no other App.
pub const SLOW_AFTER: Duration = Duration::from_secs(2);

tokio::task_local! {
    static NAMESPACE: Arc<str>;
}

/// Runs `work` in the turns of a hub namespace. A task inherits them only through [`spawn`].
pub fn in_namespace<F: Future>(namespace: Arc<str>, work: F) -> impl Future<Output = F::Output> {
    NAMESPACE.scope(namespace, work)
}

/// Spawns a task that works for the same hub namespace as this one.
pub fn spawn<F: Future<Output: Send> + Send + 'static>(work: F) -> tokio::task::JoinHandle<F::Output> {
    tokio::spawn(in_namespace(current_namespace(), work))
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
    /// The limits are those of one hub namespace. A third as many permits again are left for the others.
    pub fn new(queue: &'static str, starting: usize, all: usize) -> Self {
        let [starting, all] = [starting, all].map(|limit| FairSemaphore::leaving_room(limit + limit.div_ceil(3)));
        Self { queue, starting, all }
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

    #[tokio::test(start_paused = true)]
    async fn runs_that_never_end_delay_no_other_namespace() {
        let limiter = Limiter::new("tools", 2, 8);
        let endless = (0..30).map(|_| limiter.run(std::future::pending::<()>()));
        let mut endless = std::pin::pin!(in_namespace("a".into(), futures::future::join_all(endless)));
        for wait in [Duration::ZERO, SLOW_AFTER * 10] {
            assert!(tokio::time::timeout(wait, &mut endless).await.is_err());
            assert!(futures::FutureExt::now_or_never(in_namespace("b".into(), limiter.run(async {}))).is_some());
        }
    }
}
