//! The process's Prometheus counters and histograms. `docs/reference/metrics.md` lists every metric that is served.
//!
//! Every label has a fixed set of values, so the number of series does not grow with the fleet.

use std::sync::LazyLock;

use prometheus::core::{Collector, MetricVec, MetricVecBuilder};
use prometheus::{HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry};

const SECONDS: [f64; 11] = [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0];
const KINDS: [&str; 5] = ["App", "AppSet", "SecretSet", "AppDefinition", "Instance"];
const LOOKUP_CACHES: [&str; 2] = ["fetch", "render"];

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics::new().expect("the names are valid and distinct"));

pub struct Metrics {
    pub registry: Registry,
    pub reconciles: IntCounterVec,
    pub reconcile_seconds: HistogramVec,
    pub stage_seconds: HistogramVec,
    queue_depth: IntGaugeVec,
    pub connection_failures: IntCounter,
    pub drift: IntCounterVec,
    cache_requests: IntCounterVec,
    cache_entries: IntGaugeVec,
    pub lease_losses: IntCounter,
}

impl Metrics {
    /// Creates every series at the start, so that Prometheus sees its first increase as an increase.
    fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let counters = |name: &str, help: &str, labels: &[&str]| {
            register(&registry, IntCounterVec::new(Opts::new(name, help), labels)?)
        };
        let counter = |name: &str, help: &str| register(&registry, IntCounter::new(name, help)?);
        let times = |name: &str, help: &str, label: &str| {
            register(&registry, HistogramVec::new(HistogramOpts::new(name, help).buckets(SECONDS.into()), &[label])?)
        };
        let gauges = |name, help, label| register(&registry, IntGaugeVec::new(Opts::new(name, help), &[label])?);
        let metrics = Self {
            reconciles: counters("hubcap_reconciles_total", "Passes over a resource.", &["kind", "result"])?,
            reconcile_seconds: times("hubcap_reconcile_duration_seconds", "How long a pass takes.", "kind")?,
            stage_seconds: times("hubcap_stage_duration_seconds", "How long a stage of an App takes.", "stage")?,
            queue_depth: gauges("hubcap_queue_depth", "Work that waits for its turn.", "queue")?,
            connection_failures: counter("hubcap_connection_failures_total", "Probes of clusters that have failed.")?,
            drift: counters("hubcap_drift_total", "Objects that were found changed or deleted.", &["action"])?,
            cache_requests: counters("hubcap_cache_requests_total", "Look-ups in a cache.", &["cache", "result"])?,
            cache_entries: gauges("hubcap_cache_entries", "What a cache holds.", "cache")?,
            lease_losses: counter("hubcap_lease_losses_total", "Leases that were lost instead of released.")?,
            registry: registry.clone(),
        };
        create_series(&metrics.reconciles, &KINDS, &["success", "failure"]);
        create_series(&metrics.reconcile_seconds, &KINDS, &[]);
        create_series(&metrics.stage_seconds, &["fetch", "template", "deploy"], &[]);
        create_series(&metrics.queue_depth, &["tools", "requests", "events", "apps", "checks", "memory"], &[]);
        create_series(&metrics.drift, &["corrected", "reported"], &[]);
        create_series(&metrics.cache_requests, &LOOKUP_CACHES, &["hit", "miss"]);
        create_series(&metrics.cache_entries, &["fetch", "render", "parse"], &[]);
        Ok(metrics)
    }

    /// Runs one stage of an App, and records its duration unless it is cancelled.
    pub async fn stage<T>(&self, stage: &str, work: impl Future<Output = T>) -> T {
        let started = std::time::Instant::now();
        let done = work.await;
        self.stage_seconds.with_label_values(&[stage]).observe(started.elapsed().as_secs_f64());
        done
    }

    /// Counts one waiter in `queue` until the result is dropped.
    pub fn queued(&self, queue: &str) -> Counted {
        Counted::new(self.queue_depth.with_label_values(&[queue]))
    }

    /// Counts an entry of `cache` until the result is dropped.
    pub fn cached(&self, cache: &str) -> Counted {
        Counted::new(self.cache_entries.with_label_values(&[cache]))
    }

    /// Counts a look-up. Joining work that is under way is a hit.
    pub fn looked_up(&self, cache: &str, is_hit: bool) {
        if LOOKUP_CACHES.contains(&cache) {
            self.cache_requests.with_label_values(&[cache, if is_hit { "hit" } else { "miss" }]).inc();
        }
    }
}

/// Creates a series for each value of the first label, combined with each value of the second if there is one.
fn create_series(metric: &MetricVec<impl MetricVecBuilder>, first: &[&str], second: &[&str]) {
    for value in first {
        match second {
            [] => drop(metric.with_label_values(&[value])),
            _ => second.iter().for_each(|other| drop(metric.with_label_values(&[value, other]))),
        }
    }
}

pub fn register<C: Collector + Clone + 'static>(registry: &Registry, metric: C) -> prometheus::Result<C> {
    registry.register(Box::new(metric.clone())).map(|()| metric)
}

/// Adds one to a gauge until it is dropped.
pub struct Counted(IntGauge);

impl Counted {
    fn new(gauge: IntGauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}
