//! Memoizes the results of parsing fetched files, so that a sync without a change parses nothing.

use std::{sync::LazyLock, time::Duration};

use super::blocking;
use crate::error::Result;
use crate::fetch::{Cache, ENTRY_WEIGHT, Freshness};
use crate::util::{Digest, budget};

const CAPACITY: u64 = 4096;

/// Small results, keyed by the digest of the input that they were computed from.
pub(super) struct Memo<T>(LazyLock<Cache<T>>);

impl<T: Clone + Send + Sync + 'static> Memo<T> {
    pub const fn new() -> Self {
        Self(LazyLock::new(|| Cache::new("parse", CAPACITY * ENTRY_WEIGHT, |_| 0)))
    }

    pub async fn get(&self, key: Digest, compute: impl Fn() -> Result<T> + Clone + Send + 'static) -> Result<T> {
        let work = |_| {
            let compute = compute.clone();
            // A file that is too large to parse fails the render, which parses it too.
            async move { budget::metered(move || blocking(compute.clone())).await.output }
        };
        Ok(self.0.get(key, Freshness::within(Duration::ZERO).immutable(), work).await?.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn idle_entries_are_evicted() {
        let memo = Memo::new();
        for commit in 0..20 {
            assert_eq!(memo.get(Digest::of(["steady"]), move || Ok(commit)).await, Ok(0));
            memo.get(Digest::of([commit.to_string()]), move || Ok(commit)).await.unwrap();
            tokio::time::advance(Duration::from_secs(151)).await;
        }
        assert_eq!(memo.get(Digest::of(["17"]), || Ok(20)).await, Ok(20));
    }
}
