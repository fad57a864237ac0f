//! A bounded cache in which concurrent callers share one computation of a value.
//!
//! Each caller polls the same shared future, and the cache holds that future only weakly. So the work continues when
//! one caller is cancelled, and stops when the last caller is.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared, WeakShared};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::error::Result;
use crate::metrics::{Counted, METRICS};
use crate::util::Digest;

/// A failure is cached this long at first, and twice as long each time it repeats.
const FIRST_FAILURE_TTL: Duration = Duration::from_secs(2);
const MAX_FAILURE_TTL: Duration = Duration::from_secs(60);
/// An entry is kept this long after its users were due to request it again.
const IDLE: Duration = Duration::from_secs(300);
/// Keeps sums of times from overflowing.
const MAX_PERIOD: Duration = Duration::from_secs(365 * 86_400);
/// The minimum weight of an entry, which bounds the number of entries.
pub const ENTRY_WEIGHT: u64 = 1024;

/// How old a cached result may be for a caller.
#[derive(Clone, Copy)]
pub struct Freshness {
    requested_at: Instant,
    max_age: Duration,
    immutable: bool,
}

impl Freshness {
    /// Accepts work that began at most `max_age` before now.
    pub fn within(max_age: Duration) -> Self {
        Self { requested_at: Instant::now(), max_age, immutable: false }
    }

    /// Accepts a success of any age. Failures still expire as before.
    pub fn immutable(self) -> Self {
        Self { immutable: true, ..self }
    }

    /// When an unused entry may be evicted, given that its caller returns after about `max_age`.
    fn expiry(&self) -> Instant {
        Instant::now() + IDLE + self.max_age.min(MAX_PERIOD) * 2
    }

    fn accepts<V>(&self, outcome: &Outcome<V>) -> bool {
        let age = |instant| self.requested_at.saturating_duration_since(instant);
        let recent = |instant| instant >= self.requested_at || age(instant) < self.max_age;
        match outcome.result {
            Ok(_) => self.immutable || recent(outcome.started),
            Err(_) if self.max_age.is_zero() => recent(outcome.started),
            // A failure's age counts from its end. Otherwise a server that takes longer than `max_age` to fail would be
            // retried without pause.
            Err(_) => recent(outcome.ended) && age(outcome.ended) < outcome.failure_ttl,
        }
    }
}

#[derive(Clone)]
struct Outcome<V> {
    result: Result<V>,
    started: Instant,
    ended: Instant,
    failure_ttl: Duration,
}

type Work<V> = BoxFuture<'static, Outcome<V>>;
/// A cached outcome, or else the work to wait for.
type Found<V> = Result<Outcome<V>, Shared<Work<V>>>;

struct Entry<V> {
    outcome: Outcome<V>,
    weight: u64,
    used: Instant,
    /// When the entry counts as idle, unless it is used again.
    expires: Instant,
    _counted: Counted,
}

struct CacheState<V> {
    done: HashMap<Digest, Entry<V>>,
    running: HashMap<Digest, WeakShared<Work<V>>>,
}

/// Values by key. When their total weight passes the budget, the least recently used are evicted, but never the newest.
/// Idle entries are evicted when another entry is stored.
#[derive(Clone)]
pub struct Cache<V> {
    /// The `cache` label of the metrics.
    name: &'static str,
    state: Arc<Mutex<CacheState<V>>>,
    budget: u64,
    weigh: fn(&V) -> u64,
}

impl<V: Clone + Send + Sync + 'static> Cache<V> {
    pub fn new(name: &'static str, budget: u64, weigh: fn(&V) -> u64) -> Self {
        let state = CacheState { done: HashMap::new(), running: HashMap::new() };
        Self { name, state: Arc::new(Mutex::new(state)), budget, weigh }
    }

    /// The value for `key` and when the work on it began. `work` is given the last value, if there is one.
    pub async fn get<F>(&self, key: Digest, freshness: Freshness, work: impl Fn(Option<V>) -> F) -> Result<(V, Instant)>
    where
        F: Future<Output = Result<V>> + Send + 'static,
    {
        loop {
            let outcome = match self.find_or_start(key, freshness, &work) {
                Ok(outcome) => outcome,
                Err(running) => running.await,
            };
            // Work that was already running may have begun too early.
            if freshness.accepts(&outcome) {
                return outcome.result.map(|value| (value, outcome.started));
            }
        }
    }

    pub fn forget(&self, key: Digest) {
        self.state.lock().done.remove(&key);
    }

    pub fn evict_above(&self, weight: u64) {
        self.state.lock().done.retain(|_, entry| entry.weight <= weight);
    }

    fn find_or_start<F>(&self, key: Digest, freshness: Freshness, work: impl Fn(Option<V>) -> F) -> Found<V>
    where
        F: Future<Output = Result<V>> + Send + 'static,
    {
        let mut state = self.state.lock();
        let (mut last, mut failure_ttl) = (None, FIRST_FAILURE_TTL);
        if let Some(entry) = state.done.get_mut(&key) {
            (entry.used, entry.expires) = (Instant::now(), entry.expires.max(freshness.expiry()));
            match &entry.outcome.result {
                _ if freshness.accepts(&entry.outcome) => {
                    METRICS.looked_up(self.name, true);
                    return Ok(entry.outcome.clone());
                }
                Ok(value) => last = Some(value.clone()),
                Err(_) => failure_ttl = (entry.outcome.failure_ttl * 2).min(MAX_FAILURE_TTL),
            }
        }
        let running = state.running.get(&key).and_then(WeakShared::upgrade);
        METRICS.looked_up(self.name, running.is_some());
        if let Some(running) = running {
            return Err(running);
        }
        let (cache, work) = (self.clone(), work(last));
        let running = async move {
            let started = Instant::now();
            let outcome = Outcome { result: work.await, started, ended: Instant::now(), failure_ttl };
            cache.store(key, outcome.clone(), freshness.expiry());
            outcome
        };
        let running = running.boxed().shared();
        if state.running.len() == state.running.capacity() {
            state.running.retain(|_, abandoned| abandoned.upgrade().is_some());
        }
        state.running.extend(running.downgrade().map(|weak| (key, weak)));
        Err(running)
    }

    fn store(&self, key: Digest, outcome: Outcome<V>, expires: Instant) {
        let weight = ENTRY_WEIGHT + outcome.result.as_ref().map_or_else(|why| why.message.len() as u64, self.weigh);
        // Declared before the lock, so that the evicted entries' files are deleted after the lock is released.
        let mut evicted = Vec::new();
        let state = &mut *self.state.lock();
        state.running.remove(&key);
        let now = Instant::now();
        let expires = state.done.get(&key).map_or(expires, |old| old.expires.max(expires));
        evicted.extend(state.done.extract_if(|other, entry| *other == key || entry.expires < now).map(|(_, old)| old));
        let mut total = weight + state.done.values().map(|entry| entry.weight).sum::<u64>();
        while total > self.budget
            && let Some((&oldest, _)) = state.done.iter().min_by_key(|(_, entry)| entry.used)
        {
            evicted.extend(state.done.remove(&oldest).inspect(|old| total -= old.weight));
        }
        state.done.insert(key, Entry { outcome, weight, used: now, expires, _counted: METRICS.cached(self.name) });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

    use futures::future::join_all;
    use tokio::time::{sleep, timeout};

    use super::*;
    use crate::fetch::failed;

    const SECOND: Duration = Duration::from_secs(1);

    /// Work that takes a second and returns how often it has been started. For the key `down` it fails.
    struct Counter(Cache<u64>, AtomicU64);

    impl Counter {
        fn new(entries: u64) -> Self {
            Self(Cache::new("fetch", entries * (ENTRY_WEIGHT + 10), |_| 10), AtomicU64::new(0))
        }

        async fn get(&self, key: &'static str, max_age: u32) -> u64 {
            let work = |_| {
                let run = self.1.fetch_add(1, SeqCst) + 1;
                sleep(SECOND).map(move |()| if key == "down" { Err(failed(run.to_string())) } else { Ok(run) })
            };
            match self.0.get(Digest::of([key]), Freshness::within(SECOND * max_age), work).await {
                Ok((run, _)) => run,
                Err(failure) => failure.message.parse().unwrap(),
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn callers_share_work_until_it_is_too_old() {
        let counter = Counter::new(9);
        assert_eq!(join_all((0..100).map(|_| counter.get("a", 30))).await, [1; 100]);
        sleep(SECOND * 28).await;
        assert_eq!(counter.get("a", 30).await, 1);
        sleep(SECOND).await;
        assert_eq!(counter.get("a", 30).await, 2);
    }

    #[tokio::test(start_paused = true)]
    async fn with_no_age_allowed_late_callers_share_the_next_run() {
        let counter = Counter::new(9);
        let late = |millis| sleep(Duration::from_millis(millis)).then(|()| counter.get("a", 0));
        assert_eq!(join_all([0, 100, 200, 900].map(late)).await, [1, 2, 2, 2]);
    }

    #[tokio::test(start_paused = true)]
    async fn work_outlives_the_caller_that_began_it_but_not_the_last() {
        let counter = Counter::new(9);
        let (first, second) = tokio::join!(biased; timeout(SECOND / 2, counter.get("a", 30)), counter.get("a", 30));
        assert_eq!((first.ok(), second), (None, 1));
        assert!(timeout(SECOND / 2, counter.get("b", 30)).await.is_err());
        assert_eq!(counter.get("b", 30).await, 3);
    }

    #[tokio::test(start_paused = true)]
    async fn idle_entries_are_evicted_even_below_the_budget() {
        let counter = Counter::new(9);
        for (key, period) in [("abandoned", 30), ("hourly", 3600), ("busy", 30)] {
            counter.get(key, period).await;
        }
        for _ in 0..20 {
            sleep(SECOND * 30).await;
            counter.get("busy", 30).await;
        }
        assert_eq!(counter.0.state.lock().done.len(), 2);
        assert_eq!(counter.get("hourly", 3600).await, 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_is_shared_for_a_time_that_grows_and_the_least_recently_used_goes_first() {
        let failing = (&["down"; 8][..], &[1, 1, 2, 2, 2, 2, 3, 3][..]);
        for (keys, runs) in [failing, (&["a", "b", "a", "c", "a", "b"], &[1, 2, 1, 3, 1, 4])] {
            let counter = Counter::new(2);
            for (key, run) in keys.iter().zip(runs) {
                assert_eq!(counter.get(key, 600).await, *run, "{keys:?}");
                sleep(SECOND).await;
            }
        }
    }
}
