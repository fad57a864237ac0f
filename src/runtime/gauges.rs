//! The text of `/metrics`: what has been counted, and gauges of how things stand now.
//!
//! A replica counts only the resources that it serves, so a sum over replicas counts each once.

use prometheus::{GaugeVec, Opts, Registry, Result, TextEncoder};

use super::context::{HubContext, Replica};
use crate::api::{Reason, Summary, keys::DRIFT_CONDITIONS};
use crate::cluster::ConnectionState;
use crate::metrics::{METRICS, register};
use crate::model::{Cached, Store};
use crate::util::budget;

const PHASES: [&str; 8] =
    ["Progressing", "Soaking", "AwaitingApproval", "Paused", "RollingBack", "RolledBack", "Pinned", "Complete"];

/// The gauges of one scrape.
struct Gauges(Registry);

impl Gauges {
    /// A gauge that has the `usual` values of its label even when they are zero.
    fn by(&self, name: &str, help: &str, label: &str, usual: &[&str]) -> Result<impl Fn(&str, f64) + use<>> {
        let gauge = register(&self.0, GaugeVec::new(Opts::new(name, help), &[label])?)?;
        let add = move |value: &str, amount: f64| gauge.with_label_values(&[value]).add(amount);
        usual.iter().for_each(|value| add(value, 0.0));
        Ok(add)
    }

    fn one(&self, name: &str, help: &str, value: f64) -> Result<()> {
        register(&self.0, prometheus::Gauge::new(name, help)?).map(|gauge| gauge.set(value))
    }

    fn by_reason(&self, name: &str, kind: &str) -> Result<impl Fn(&Summary) + use<>> {
        let add =
            self.by(name, &format!("{kind}s by the reason of their Ready condition."), "reason", &["Succeeded"])?;
        Ok(move |summary: &Summary| {
            // Anyone who may write status could put anything there.
            let known = summary.condition("Ready").and_then(|ready| Reason::parse(&ready.reason));
            add(&known.unwrap_or(Reason::Progressing).to_string(), 1.0);
        })
    }

    fn apps(&self, hubs: &[&HubContext]) -> Result<()> {
        let count = self.by_reason("hubcap_apps", "App")?;
        let drifting =
            self.by("hubcap_apps_drifting", "Apps with a condition about drift.", "condition", &DRIFT_CONDITIONS)?;
        let mut retrying = 0;
        for hub in hubs {
            for app in hub.cache.apps.all().iter().filter(|app| hub.runs(app)) {
                let summary = &app.status.summary;
                count(summary);
                let conditions = DRIFT_CONDITIONS.iter().filter(|kind| summary.condition(kind).is_some());
                conditions.for_each(|kind| drifting(kind, 1.0));
                retrying += u32::from(app.status.consecutive_reconcile_failures.is_some());
            }
        }
        self.one("hubcap_apps_backing_off", "Apps whose last attempt has failed.", retrying.into())
    }

    fn sets(&self, leader: Option<&HubContext>) -> Result<()> {
        let (app_sets, secret_sets) =
            (self.by_reason("hubcap_appsets", "AppSet")?, self.by_reason("hubcap_secretsets", "SecretSet")?);
        let rollouts = self.by("hubcap_rollouts", "AppSets by the phase of their rollout.", "phase", &PHASES)?;
        let states = ["wanted", "updated", "ready", "failed", "unreachable"];
        let targets = self.by("hubcap_appset_targets", "The counts in the status of all AppSets.", "state", &states)?;
        let Some(hub) = leader else { return Ok(()) };
        for set in hub.cache.app_sets.all().iter().filter(|set| hub.has_class(&set.meta)) {
            let status = &set.status;
            app_sets(&status.summary);
            status.rollout.iter().for_each(|rollout| rollouts(&format!("{:?}", rollout.phase), 1.0));
            let counts = [status.targets, status.updated, status.ready, status.failed, status.unreachable];
            states.iter().zip(counts).for_each(|(state, count)| targets(state, count.into()));
        }
        for set in hub.cache.secret_sets.all().iter().filter(|set| hub.has_class(&set.meta)) {
            secret_sets(&set.status.summary);
        }
        Ok(())
    }

    fn connections(&self, hubs: &[&HubContext]) -> Result<()> {
        let count =
            self.by("hubcap_connections", "Connections by state.", "state", &["Connecting", "Ready", "BackingOff"])?;
        let statuses: Vec<_> = hubs.iter().flat_map(|hub| hub.registry.statuses()).map(|(_, status)| status).collect();
        for status in &statuses {
            let state = match status.state {
                ConnectionState::Connecting => "Connecting",
                ConnectionState::Ready(_) => "Ready",
                ConnectionState::BackingOff(_) => "BackingOff",
            };
            count(state, 1.0);
        }
        let longest = statuses.iter().filter_map(|status| status.retry_delay).max().unwrap_or_default();
        let help = "The longest delay between attempts to connect.";
        self.one("hubcap_connection_backoff_seconds", help, longest.as_secs_f64())
    }

    fn memory(&self) -> Result<()> {
        let size = self.by("hubcap_memory_pool_bytes", "Each pool's part of the memory budget.", "pool", &[])?;
        let reserved = self.by("hubcap_memory_reserved_bytes", "What work holds of each pool.", "pool", &[])?;
        for pool in budget::POOLS {
            size(pool.name, pool.capacity() as f64);
            reserved(pool.name, pool.used() as f64);
        }
        Ok(())
    }

    fn caches(&self, replica: &Replica) -> Result<()> {
        fn size<T: Cached>(store: &Store<T>) -> (String, usize) {
            (store.kind().to_string(), store.count())
        }
        let (add, cache) =
            (self.by("hubcap_cache_objects", "Objects of the hub cluster in memory.", "kind", &[])?, &replica.cache);
        let own = [size(&cache.apps), size(&cache.app_sets), size(&cache.secret_sets), size(&cache.connections)];
        let others = [&cache.secrets, &cache.config_maps, &cache.accounts, &cache.namespaces].map(|store| size(store));
        let optional = [size(&cache.definitions), size(&cache.cluster_api.clusters)];
        own.into_iter().chain(others).chain(optional).for_each(|(kind, count)| add(&kind, count as f64));
        Ok(())
    }
}

pub fn metrics(replica: &Replica) -> Result<String> {
    let (gauges, held) = (Gauges(Registry::new()), replica.hubs());
    let hubs: Vec<&HubContext> = held.iter().map(AsRef::as_ref).collect();
    let leader = hubs.iter().find(|hub| hub.shard.is_none()).copied();
    gauges.by("hubcap_build_info", "Always 1.", "version", &[])?(env!("CARGO_PKG_VERSION"), 1.0);
    gauges.one("hubcap_leader", "1 on the replica that leads.", u8::from(leader.is_some()).into())?;
    let held = hubs.iter().filter(|hub| hub.shard.is_some() == replica.is_sharded()).count();
    gauges.one("hubcap_shards", "How many shards there are.", replica.scope.shards.into())?;
    gauges.one("hubcap_shards_held", "The shards that this replica serves.", held as f64)?;
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    gauges.one("hubcap_tasks", "The tasks of the process.", tasks as f64)?;
    gauges.apps(&hubs)?;
    gauges.sets(leader)?;
    gauges.connections(&hubs)?;
    gauges.caches(replica)?;
    gauges.memory()?;
    TextEncoder::new().encode_to_string(&[gauges.0.gather(), METRICS.registry.gather()].concat())
}
