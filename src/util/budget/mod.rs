//! The memory budget of the process, and the pools that work reserves its bytes from. `docs/reference/limits.md` has the rules.
//!
//! Work waits for a pool only while it holds nothing of that pool, and nothing of a pool that is listed after it here.
//! Work that finds no room to grow gives back what it holds, waits for more and starts again. So nothing deadlocks.

mod account;

use std::sync::{Arc, LazyLock, OnceLock};

pub use self::account::{Metered, blocking, charge, inherit, metered, note_limit, refund, settle};
use super::fair_semaphore::{FairSemaphore, Permit};
use super::limiter::current_namespace;
use crate::metrics::METRICS;

const MIB: usize = 1 << 20;
/// With less, a pool could not hold one large object.
pub const MIN_BUDGET: usize = 256 * MIB;
/// The budget of a process that has neither a flag nor a cgroup's limit.
const DEFAULT_BUDGET: usize = 4096 * MIB;

static BUDGET: OnceLock<usize> = OnceLock::new();

// The pools have fifteen sixteenths. The rest is for the program, its caches and its connections.
/// Fetched files, for as long as a render or the cache has them. Hub namespaces take turns.
pub static SOURCES: Pool = Pool::new("sources", "source", || share(2));
/// Objects while they are parsed, computed or checked. Hub namespaces take turns.
pub static RENDERS: Pool = Pool::new("renders", "render", || share(4));
/// Objects while they are written to a cluster. Servers take turns.
pub static DEPLOYS: Pool = Pool::new("deploys", "deploy", || share(1));
/// What has held bytes of [`DEPLOYS`] for long. No new work waits for this pool.
pub static STALLED_DEPLOYS: Pool = Pool::new("stalled_deploys", "deploy", || share(1));
/// The processes of tools. Hub namespaces take turns.
pub static TOOLS: Pool = Pool::new("tools", "tool", || share(6));
/// What API servers send, until it is parsed. Servers take turns.
pub static ANSWERS: Pool = Pool::new("answers", "answer", || share(1));

pub static POOLS: [&Pool; 6] = [&SOURCES, &RENDERS, &DEPLOYS, &STALLED_DEPLOYS, &TOOLS, &ANSWERS];

/// Sets the budget, in bytes. This has no effect once a pool has been used.
pub fn set(bytes: usize) {
    BUDGET.get_or_init(|| bytes.max(MIN_BUDGET));
}

pub fn total() -> usize {
    *BUDGET.get_or_init(|| DEFAULT_BUDGET)
}

/// Names a limit of `bytes` that follows from the budget, such as "96 MiB, the limit for one list at a memory budget of…".
pub fn describe_limit(bytes: usize, subject: &str) -> String {
    let (bytes, total) = (bytes / MIB, total() / MIB);
    format!("{bytes} MiB, the limit for one {subject} at a memory budget of {total} MiB (--memory-budget)")
}

fn share(sixteenths: usize) -> FairSemaphore {
    FairSemaphore::leaving_room(total() / 16 * sixteenths)
}

/// A part of the budget.
pub struct Pool {
    /// The `pool` label of the metrics.
    pub name: &'static str,
    /// What messages call one user of the pool.
    subject: &'static str,
    bytes: LazyLock<FairSemaphore>,
}

impl Pool {
    const fn new(name: &'static str, subject: &'static str, bytes: fn() -> FairSemaphore) -> Self {
        Self { name, subject, bytes: LazyLock::new(bytes) }
    }

    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    pub fn used(&self) -> usize {
        self.bytes.used()
    }

    /// The most that one piece of work, or one user, can hold.
    pub fn largest(&self) -> usize {
        self.bytes.largest()
    }

    /// Names [`Self::largest`] for a message.
    pub fn limit(&self) -> String {
        describe_limit(self.largest(), self.subject)
    }

    /// Waits for the turn of the current hub namespace, and for `bytes`. More than one user may hold is cut to that.
    pub async fn reserve(&self, bytes: usize) -> Permit {
        self.reserve_for(current_namespace(), bytes).await
    }

    /// As [`Self::reserve`], in the turn of `user`, such as a server.
    pub async fn reserve_for(&self, user: impl Into<Arc<str>>, bytes: usize) -> Permit {
        let _queued = METRICS.queued("memory");
        self.bytes.acquire(user.into(), bytes).await
    }

    /// An empty reservation of `user`, for work that learns its size as it goes.
    pub fn open(&self, user: impl Into<Arc<str>>) -> Reservation {
        Reservation { permit: self.bytes.empty_permit(user.into()), largest: self.largest(), floor: 0, peak: 0 }
    }
}

/// Why a reservation cannot grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    /// Other work holds the bytes now.
    Busy,
    /// No reservation may be so large.
    Exceeded,
}

/// Bytes of a pool that follow the size of one piece of work.
pub struct Reservation {
    permit: Permit,
    largest: usize,
    /// What has been waited for. It stays reserved while the work uses less.
    floor: usize,
    /// The most that the work has asked for.
    peak: usize,
}

impl Reservation {
    /// Follows the work to `bytes`, if that is possible without waiting.
    pub fn resize(&mut self, bytes: usize) -> Result<(), Shortage> {
        self.peak = self.peak.max(bytes);
        if bytes > self.largest {
            return Err(Shortage::Exceeded);
        }
        self.permit.try_resize(bytes.max(self.floor)).then_some(()).ok_or(Shortage::Busy)
    }

    /// After [`Shortage::Busy`], takes `bytes` as an overdraft, if the bound on those allows it.
    pub fn overdraw(&mut self, bytes: usize) -> bool {
        self.permit.try_overdraw(bytes)
    }

    pub fn peak(&self) -> usize {
        self.peak
    }

    /// Gives back what is held, and waits for `bytes`.
    pub fn wait_for(&mut self, bytes: usize) -> impl Future<Output = ()> + use<> {
        self.floor = bytes.min(self.largest);
        let (granted, queued) = (self.permit.request(self.floor), METRICS.queued("memory"));
        async move {
            granted.await;
            drop(queued);
        }
    }

    /// After [`Shortage::Busy`], waits for twice what was needed. So work starts again only a few times.
    pub fn wait_for_more(&mut self) -> impl Future<Output = ()> + use<> {
        self.wait_for(self.peak.saturating_mul(2).max(MIB))
    }
}

/// Bytes with the permit or reservation for them, for `Bytes::from_owner`.
pub struct Reserved<T> {
    pub bytes: Vec<u8>,
    pub _held: T,
}

impl<T> AsRef<[u8]> for Reserved<T> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
