//! Whether a cluster's maintenance windows are closed, and when they open. Times are milliseconds since 1970.

mod schedule;
#[cfg(test)]
mod tests;

use std::{cell::LazyCell, collections::BTreeMap, fmt};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde_json::Value;

use self::schedule::{Schedule, time_zone};
use super::appset::{CLUSTER_FACTS, check_cluster_when, instance_variable};
use super::{Cluster, invalid};
use crate::api::{Values, Window, WindowKind, keys};
use crate::error::{Result, ResultExt};
use crate::expr::{Condition, Scope};
use crate::util::Hasher;

/// How far ahead the next opening is looked for, in seconds and in changes of any window.
const HORIZON: i64 = 400 * 86_400;
const MAX_STEPS: usize = 3000;
/// For how long a request of `sync --now` counts. Its annotation stays, and a restore must not repeat the request.
const REQUEST_LIFETIME: u64 = 3600;

/// The time zone of each window that applies to a cluster, and `None` for the others. The key stands for the window's
/// `when` and `timeZone`.
pub type Zones = BTreeMap<String, Option<String>>;

/// Why no change may begin on a cluster. What is known best comes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Closed {
    Until(i64),
    /// No window opens before this time, where the search has ended.
    Beyond(i64),
    /// The windows cannot be worked out for this cluster, for this cause.
    Unknown(String),
}

impl Closed {
    /// When to look again, if the passing of time can change anything.
    pub fn recheck_at(&self) -> Option<i64> {
        match self {
            Self::Until(time) | Self::Beyond(time) => Some(*time),
            Self::Unknown(_) => None,
        }
    }

    pub fn opens_at(&self) -> Option<Time> {
        let Self::Until(time) = self else { return None };
        Timestamp::from_millisecond(*time).ok().map(Time)
    }
}

/// Words that follow "waits for a window".
impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.opens_at()) {
            (Self::Unknown(cause), _) => write!(f, "none opens until this is resolved: {cause}"),
            (_, Some(time)) => write!(f, "the next opens at {}", time.0),
            (_, None) => f.write_str("no opening is in sight"),
        }
    }
}

/// A list of windows, checked.
pub struct Windows(Vec<Rule>);

struct Rule {
    window: Window,
    schedule: Schedule,
    when: Option<Condition>,
    /// For [`Zones`].
    key: String,
}

/// Fails if the window has a mistake that does not depend on a cluster. The message begins with the field.
pub fn check(window: &Window) -> Result<()> {
    Rule::new(window).map(drop)
}

impl Rule {
    fn new(window: &Window) -> Result<Self> {
        let schedule = Schedule::new(&window.schedule, window.duration)?;
        let compile = |source: &str| check_cluster_when(source).and_then(|()| Condition::compile(source));
        let when = window.when.as_deref().map(compile).transpose().at("when")?;
        let zone = window.time_zone.as_deref().unwrap_or("UTC");
        match zone.strip_prefix("${{").and_then(|rest| rest.strip_suffix("}}")) {
            Some(source) if !source.contains("${{") => check_cluster_when(source).at("timeZone")?,
            _ if zone.contains("${{") => {}
            _ => time_zone(zone).map(drop).at("timeZone")?,
        }
        let key = Hasher::default().add_json(&(&window.when, zone)).finish().short(12);
        Ok(Self { window: window.clone(), schedule, when, key })
    }

    /// The window's time zone on `cluster`, if the window applies there.
    fn zone<'a>(&self, cluster: &Cluster, scope: impl Fn() -> &'a Scope) -> Result<Option<String>> {
        // A condition would take a fact that is not known for "no", and so might open the cluster.
        let require_facts = |source: &str| {
            let mut facts = CLUSTER_FACTS.into_iter().zip([&cluster.server, &cluster.version]);
            let unknown = facts.find(|(fact, value)| value.is_none() && source.contains(*fact));
            unknown.map_or(Ok(()), |(fact, _)| Err(invalid(format!("{fact} is not known"))))
        };
        if let Some((when, source)) = self.when.as_ref().zip(self.window.when.as_deref())
            && !require_facts(source).and_then(|()| when.test(scope())).at("when")?
        {
            return Ok(None);
        }
        let zone = self.window.time_zone.as_deref().unwrap_or("UTC");
        if !zone.contains("${{") {
            return Ok(Some(zone.into()));
        }
        match require_facts(zone).and_then(|()| scope().expand(&zone.into())).at("timeZone")? {
            Value::String(name) => time_zone(name.trim()).map(|_| Some(name.trim().to_owned())).at("timeZone"),
            _ => Err(invalid("timeZone: its expression gives no text")),
        }
    }
}

fn in_window<T>(index: usize, result: Result<T>) -> Result<T> {
    result.map_err(|mut failure| {
        failure.message = format!("windows[{index}].{}", failure.message);
        failure
    })
}

impl Windows {
    pub fn new<'a>(windows: impl IntoIterator<Item = &'a Window>) -> Result<Self> {
        let rules = windows.into_iter().enumerate().map(|(index, window)| in_window(index, Rule::new(window)));
        rules.collect::<Result<_>>().map(Self)
    }

    /// Which windows apply to `cluster`, for a resource in `hub_namespace`. What `known` has is not evaluated again.
    pub fn zones(&self, cluster: &Cluster, hub_namespace: &str, instance: &Values, known: &Zones) -> Result<Zones> {
        let scope = LazyCell::new(|| {
            let mut variables = cluster.variables(hub_namespace, None, None);
            variables.retain(|name, _| name == "cluster");
            variables.extend(instance_variable(instance));
            Scope::new(&variables)
        });
        let mut zones = Zones::new();
        for (index, rule) in self.0.iter().enumerate() {
            let zone = match known.get(&rule.key) {
                Some(zone) => zone.clone(),
                None => in_window(index, rule.zone(cluster, || &*scope))?,
            };
            zones.insert(rule.key.clone(), zone);
        }
        Ok(zones)
    }

    /// `None` if a cluster with these `zones` is open.
    pub fn closed(&self, zones: &Zones, now: i64) -> Option<Closed> {
        let mut rules = Vec::new();
        for rule in &self.0 {
            let Some(Some(name)) = zones.get(&rule.key) else { continue };
            match time_zone(name) {
                Ok(zone) => rules.push((rule, zone)),
                Err(failure) => return Some(Closed::Unknown(failure.message)),
            }
        }
        let start = now.div_euclid(1000);
        let mut time = start;
        for _ in 0..MAX_STEPS {
            let spans = |kind: WindowKind| {
                let of_kind = rules.iter().filter(|(rule, _)| rule.window.kind == kind);
                Vec::from_iter(of_kind.map(|(rule, zone)| rule.schedule.at(zone, time)))
            };
            let (allows, denies) = (spans(WindowKind::Allow), spans(WindowKind::Deny));
            let denied = denies.iter().filter(|span| span.is_active).map(|span| span.until).max();
            let is_allowed = allows.iter().any(|span| span.is_active);
            let not_allowed = allows.iter().map(|span| span.until).min().filter(|_| !is_allowed);
            match denied.max(not_allowed) {
                None => return (time > start).then_some(Closed::Until(time * 1000)),
                Some(until) if until > start + HORIZON => return Some(Closed::Beyond((start + HORIZON) * 1000)),
                Some(until) => time = until,
            }
        }
        Some(Closed::Beyond(time * 1000))
    }
}

/// Whether `windows` are closed on `cluster`, for a resource in `hub_namespace`. A mistake in them closes the cluster.
pub fn closed<'a>(
    windows: impl IntoIterator<Item = &'a Window>,
    cluster: &Cluster,
    (hub_namespace, instance): (&str, &Values),
    now: i64,
) -> Option<Closed> {
    let judge = |windows: Windows| {
        windows.zones(cluster, hub_namespace, instance, &Zones::new()).map(|zones| windows.closed(&zones, now))
    };
    Windows::new(windows).and_then(judge).unwrap_or_else(|failure| Some(Closed::Unknown(failure.message)))
}

/// Whether `token` is that of a recent `sync --now`.
pub fn is_sync_now(token: &str, now: i64) -> bool {
    let time = token.strip_prefix(keys::SYNC_NOW_PREFIX).and_then(|rest| rest.split('-').next()?.parse::<i64>().ok());
    time.is_some_and(|time| time.abs_diff(now / 1000) < REQUEST_LIFETIME)
}
