//! The memory budget of the process, and the pools that work reserves its bytes from.
//!
//! Work waits for a pool only while it holds nothing of that pool, and nothing of a pool that is listed after it here.
//! So reservations cannot deadlock.

use std::sync::{Arc, LazyLock, OnceLock};

use super::fair_semaphore::{FairSemaphore, Permit};
use super::limiter::current_namespace;
use crate::metrics::METRICS;

const MIB: usize = 1 << 20;
/// The budget of a process that has neither a flag nor a cgroup's limit.
const DEFAULT_LIMIT: usize = 4096 * MIB;

static LIMIT: OnceLock<usize> = OnceLock::new();

/// Objects while they are parsed, computed or checked. Hub namespaces take turns.
pub static RENDERS: Pool = Pool::new("renders", || share(4));
/// Objects while they are written to a cluster. Servers take turns.
pub static DEPLOYS: Pool = Pool::new("deploys", || share(1));
/// What has held bytes of [`DEPLOYS`] for long. Nobody waits for this pool.
pub static STALLED_DEPLOYS: Pool = Pool::new("stalled deploys", || share(2));

fn share(sixteenths: usize) -> FairSemaphore {
    FairSemaphore::leaving_room(*LIMIT.get_or_init(|| DEFAULT_LIMIT) / 16 * sixteenths)
}

/// A part of the budget.
pub struct Pool {
    name: &'static str,
    bytes: LazyLock<FairSemaphore>,
}

impl Pool {
    const fn new(name: &'static str, bytes: fn() -> FairSemaphore) -> Self {
        Self { name, bytes: LazyLock::new(bytes) }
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
}
