//! Runs render plans, once for all the Apps that would get the same result.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::OnceCell, time::Instant};

use super::{RenderOutput, RenderPlan, limits::RenderLimits};
use crate::error::Result;
use crate::manifest::Weight;
use crate::metrics::{Counted, METRICS};
use crate::util::Digest;

const STEP_DEADLINE: Duration = Duration::from_secs(60);
/// How long a render is reused: long enough for all Apps of an AppSet, and short because an image's tag may move.
const KEPT_FOR: Duration = Duration::from_secs(60);
const KEPT_BYTES: usize = 32 << 20;
const KEPT_RENDERS: usize = 16;
/// An estimate of the memory that a value takes besides its text.
const BYTES_PER_VALUE: usize = 200;

/// Runs and caches the renders of all Apps of a hub.
pub struct Renderer {
    deadline: Duration,
    limits: RenderLimits,
    renders: Mutex<HashMap<Digest, Arc<OnceCell<Finished>>>>,
}

struct Finished {
    result: Result<RenderOutput>,
    at: Instant,
    bytes: usize,
    _counted: Counted,
}

impl Default for Renderer {
    fn default() -> Self {
        Self::with_deadline(STEP_DEADLINE)
    }
}

impl Renderer {
    /// Gives each run of a tool `deadline`.
    pub fn with_deadline(deadline: Duration) -> Self {
        Self { deadline, limits: RenderLimits::default(), renders: Mutex::default() }
    }

    /// Renders `plan`. Plans of one hub namespace with the same inputs share a running or recent render.
    pub async fn render(&self, plan: RenderPlan) -> Result<RenderOutput> {
        let Some(key) = plan.sharing_key().await? else {
            METRICS.looked_up("render", false);
            return Box::pin(self.limits.run(plan, self.deadline)).await;
        };
        self.evict();
        let cell = {
            let mut renders = self.renders.lock();
            METRICS.looked_up("render", renders.contains_key(&key));
            renders.entry(key).or_default().clone()
        };
        // If the caller that renders is cancelled, the next waiting caller runs its own plan.
        let finished =
            cell.get_or_init(|| async { Finished::new(Box::pin(self.limits.run(plan, self.deadline)).await) }).await;
        let result = finished.result.clone();
        self.evict();
        result
    }

    /// Keeps running renders, and the newest successes that fit. A failure reaches only callers that were waiting.
    fn evict(&self) {
        let mut renders = self.renders.lock();
        renders.retain(|_, cell| match cell.get() {
            Some(done) => done.result.is_ok() && done.at.elapsed() < KEPT_FOR && done.bytes <= KEPT_BYTES,
            None => Arc::strong_count(cell) > 1,
        });
        let mut finished: Vec<_> =
            renders.iter().filter_map(|(key, cell)| cell.get().map(|done| (done.at, done.bytes, *key))).collect();
        finished.sort_unstable();
        let mut total = 0;
        for (index, (_, bytes, key)) in finished.into_iter().rev().enumerate() {
            total += bytes;
            if total > KEPT_BYTES || index >= KEPT_RENDERS {
                renders.remove(&key);
            }
        }
    }
}

impl Finished {
    fn new(result: Result<RenderOutput>) -> Self {
        let objects = result.iter().map(|output| output.manifests.size());
        let charts = result.iter().flat_map(|output| &output.chart).flat_map(|it| [&it.chart, &it.config]);
        let charts = charts.map(Weight::of).map(|weight| weight.bytes + weight.values * BYTES_PER_VALUE);
        let bytes = objects.chain(charts).sum();
        Self { result, at: Instant::now(), bytes, _counted: METRICS.cached("render") }
    }
}
