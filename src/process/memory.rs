//! Keeps a tool's reservation in the memory budget in step with what the tool uses.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::util::budget::{Reservation, Shortage, TOOLS};
use crate::util::limiter::current_namespace;

/// What a repeatable tool waits for at least.
const FIRST_RESERVATION: usize = 32 << 20;
/// What any other tool may use when the pool has no room even for an overdraft.
const UNRESERVED: usize = 32 << 20;
const MAX_PEAKS: usize = 4096;

/// A hub namespace and a program.
type Key = (Arc<str>, String);

/// What the last run has needed. The next run is likely to be for another target of the same AppSet.
static PEAKS: Mutex<BTreeMap<Key, usize>> = Mutex::new(BTreeMap::new());

pub(super) struct ToolMemory {
    reservation: Reservation,
    /// The tool's own limit.
    limit: usize,
    /// `None` for a tool that cannot start again.
    key: Option<Key>,
}

impl ToolMemory {
    pub async fn reserve(program: &str, limit: usize, is_repeatable: bool) -> Self {
        let mut reservation = TOOLS.open(current_namespace());
        let key = is_repeatable.then(|| (current_namespace(), program.to_owned()));
        if let Some(key) = &key {
            let last = PEAKS.lock().get(key).copied().unwrap_or(0);
            reservation.wait_for((last + last / 4).max(FIRST_RESERVATION).min(limit)).await;
        }
        Self { reservation, limit, key }
    }

    /// An error means that the tool must be stopped.
    pub fn follow(&mut self, used: usize) -> Result<(), Shortage> {
        let resized = self.reservation.resize(used);
        match resized {
            _ if used > self.limit => Err(Shortage::Exceeded),
            Err(Shortage::Busy) if self.key.is_none() && (self.reservation.overdraw(used) || used <= UNRESERVED) => {
                Ok(())
            }
            _ => resized,
        }
    }

    pub async fn wait_for_more(&mut self) {
        self.reservation.wait_for_more().await;
    }

    /// Records the end of a run. One that was cancelled, or past its limit, says nothing of what the next will need.
    pub fn finish(self) {
        let Some(key) = self.key.filter(|_| self.reservation.peak() <= self.limit) else { return };
        let mut peaks = PEAKS.lock();
        if peaks.len() >= MAX_PEAKS {
            peaks.clear();
        }
        peaks.insert(key, self.reservation.peak());
    }
}
