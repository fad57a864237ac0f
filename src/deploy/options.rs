//! An App's spec as the engine needs it, checked once.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::kapp::raw_options::{self, Command, Flags};
use super::{apply::managed_fields::segments, health::Check};
use crate::api::{AppSpec, DriftIgnore, DriftMode, Kapp, Reason};
use crate::error::{Failure, Result};
use crate::model::ObjectKey;
use crate::util::{Digest, Hasher};

/// A failure is retried at least this often, and at least once in each `syncPeriod`.
pub const MAX_RETRY: Duration = Duration::from_secs(120);

pub struct Options {
    pub(super) placement: Placement,
    pub(super) flags: Flags,
    pub(super) wait: bool,
    /// Whether the spec has `deploy[].kapp`, as every Carvel App has.
    pub(super) as_kapp: bool,
    /// The flags that have no effect.
    pub(super) warnings: Vec<String>,
    /// How long applying and becoming ready may take.
    pub timeout: Duration,
    /// The longest delay before a refused object is tried again.
    pub(super) max_retry: Duration,
    pub(super) drift: DriftMode,
    ignore: Vec<DriftIgnore>,
    pub(super) checks: Vec<Check>,
    pub(super) on_failure: bool,
    pub(super) history: usize,
    /// The revision that `rollback.to` pins.
    pub pinned: Option<u32>,
    /// A digest of the settings that decide whether a revision counts as failed.
    pub(super) settings_digest: String,
    /// A digest of the settings that decide how a live object is judged.
    pub(super) checks_digest: Digest,
}

/// Which namespace objects go to. The placement is part of a revision, so that a rollback restores it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Placement {
    pub default_namespace: Option<String>,
    pub into_namespace: Option<String>,
    pub map_namespaces: BTreeMap<String, String>,
}

impl Placement {
    /// The namespace for an object whose manifest names `given`.
    pub(super) fn place<'a>(&'a self, given: &'a str, record_namespace: &'a str) -> Result<&'a str, String> {
        let default = self.default_namespace.as_deref().unwrap_or(record_namespace);
        let namespace = self.into_namespace.as_deref().unwrap_or(if given.is_empty() { default } else { given });
        if self.map_namespaces.is_empty() {
            return Ok(namespace);
        }
        let mapped = self.map_namespaces.get(namespace).map(String::as_str);
        mapped.ok_or_else(|| format!("mapNs does not map its namespace {namespace}"))
    }

    fn map_namespace(&mut self, pair: &str) -> Result<()> {
        let parts = pair.split_once('=').filter(|(from, to)| !from.is_empty() && !to.is_empty());
        let (from, to) = parts.ok_or_else(|| invalid(format!("mapNs: {pair:?} is not of the form from=to")))?;
        self.map_namespaces.insert(from.into(), to.into());
        Ok(())
    }
}

impl Options {
    /// Checks what admission cannot, or did not.
    pub fn new(spec: &AppSpec) -> Result<Self> {
        let drift = spec.drift.clone().unwrap_or_default();
        let rollback = spec.rollback.clone().unwrap_or_default();
        if spec.deploy.len() > 1 {
            return Err(invalid("deploy has more than one entry"));
        }
        if let Some(path) = drift.ignore.iter().flat_map(|rule| &rule.paths).find(|path| !path.starts_with('/')) {
            return Err(invalid(format!("drift.ignore: {path:?} is not a JSON pointer such as /spec/replicas")));
        }
        crate::plan::windows::Windows::new(&spec.windows)?;
        let compile =
            |(index, check)| Check::compile(check).map_err(|error| invalid(format!("healthChecks[{index}]: {error}")));
        let settings =
            (&spec.health_checks, spec.timeout, spec.wait, &spec.deploy, &spec.cluster, &spec.service_account_name);
        let mut options = Self {
            placement: Placement { default_namespace: spec.default_namespace.clone(), ..Placement::default() },
            flags: Flags::default(),
            warnings: Vec::new(),
            wait: spec.wait.unwrap_or(true),
            as_kapp: !spec.deploy.is_empty(),
            timeout: spec.timeout(),
            max_retry: spec.sync_period().min(MAX_RETRY),
            drift: drift.mode.unwrap_or_default(),
            ignore: drift.ignore,
            checks: spec.health_checks.iter().enumerate().map(compile).collect::<Result<_>>()?,
            on_failure: rollback.on_failure,
            history: rollback.history.unwrap_or(3).max(1) as usize,
            pinned: rollback.to,
            settings_digest: Hasher::default().add_json(&settings).finish().short(16),
            checks_digest: Hasher::default().add_json(&(&spec.health_checks, &spec.drift)).finish(),
        };
        for deploy in &spec.deploy {
            options.take_kapp(&deploy.kapp).map_err(|error| error.at("deploy[0].kapp"))?;
        }
        Ok(options)
    }

    fn take_kapp(&mut self, kapp: &Kapp) -> Result<()> {
        kapp.map_ns.iter().try_for_each(|pair| self.placement.map_namespace(pair))?;
        self.flags = raw_options::parse(Command::Deploy, kapp, &mut self.warnings)?;
        self.flags.map_namespaces.iter().try_for_each(|pair| self.placement.map_namespace(pair))?;
        let into_ns = kapp.into_ns.clone().filter(|namespace| !namespace.is_empty());
        self.placement.into_namespace = self.flags.into_namespace.clone().or(into_ns);
        (self.wait, self.timeout) = (self.flags.wait.unwrap_or(self.wait), self.flags.timeout.unwrap_or(self.timeout));
        raw_options::parse(Command::Inspect, kapp, &mut self.warnings)?;
        raw_options::parse(Command::Delete, kapp, &mut self.warnings).map(drop)
    }

    /// Refuses an uninstall that would delete more than its options ask for.
    pub fn check_delete(spec: &AppSpec) -> Result<()> {
        let check = |kapp| raw_options::parse(Command::Delete, kapp, &mut Vec::new()).map(drop);
        spec.deploy.iter().try_for_each(|deploy| check(&deploy.kapp)).map_err(|error| error.at("deploy[0].kapp"))
    }

    pub fn delete_timeout(spec: &AppSpec) -> Duration {
        let timeout = |kapp| raw_options::parse(Command::Delete, kapp, &mut Vec::new()).ok()?.timeout;
        spec.deploy.iter().filter_map(|deploy| timeout(&deploy.kapp)).max().unwrap_or_else(|| spec.timeout())
    }

    /// Adds the settings that belong to a revision to the digest of its inputs.
    pub fn add_to(&self, inputs: &mut Hasher) {
        inputs.add_json(&(&self.placement, self.flags.allow_empty, self.flags.patch, &self.flags.update_strategy));
    }

    /// The paths of this object that `drift.ignore` leaves at their live values.
    pub(super) fn ignored(&self, key: &ObjectKey) -> Vec<Vec<String>> {
        let is = |wanted: &Option<String>, actual: &str| wanted.as_ref().is_none_or(|wanted| wanted == actual);
        let applies = |rule: &&DriftIgnore| {
            let Some(target) = &rule.target else { return true };
            let is_kind = is(&target.group, &key.group) && is(&target.kind, &key.kind);
            is_kind && is(&target.namespace, &key.namespace) && is(&target.name, &key.name)
        };
        self.ignore.iter().filter(applies).flat_map(|rule| &rule.paths).map(|path| segments(path).collect()).collect()
    }
}

fn invalid(message: impl Into<String>) -> Failure {
    Failure::new(Reason::InvalidSpec, message)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn spec(kapp: serde_json::Value) -> AppSpec {
        serde_json::from_value(json!({"fetch": [], "defaultNamespace": "d", "deploy": [{"kapp": kapp}]})).unwrap()
    }

    #[test]
    fn default_namespace_applies_before_into_ns_and_map_ns() {
        let place = |kapp, given| Options::new(&spec(kapp)).unwrap().placement.place(given, "a").map(str::to_owned);
        assert_eq!(place(json!({}), ""), Ok("d".into()));
        assert_eq!(place(json!({}), "own"), Ok("own".into()));
        assert_eq!(place(json!({"intoNs": "i"}), "own"), Ok("i".into()));
        assert_eq!(place(json!({"intoNs": "i", "rawOptions": ["--map-ns=i=m"]}), ""), Ok("m".into()));
        assert_eq!(place(json!({"mapNs": ["a=b"]}), "own"), Err("mapNs does not map its namespace own".into()));
    }

    #[test]
    fn the_uninstall_has_its_own_timeout() {
        let kapp = json!({"rawOptions": ["--wait-timeout=9m"], "delete": {"rawOptions": ["--wait-timeout=2m"]}});
        assert_eq!(Options::delete_timeout(&spec(kapp)), Duration::from_secs(120));
    }

    #[test]
    fn raw_options_take_effect_or_are_refused() {
        let options = |raw: &[&str]| Options::new(&spec(json!({"rawOptions": raw})));
        let taken = options(&["--wait=false", "--wait-timeout=9m", "--apply-timeout=1m"]).unwrap();
        assert_eq!((taken.wait, taken.timeout), (false, Duration::from_secs(540)));
        let refused = [("--diff-run=true", "not supported"), ("--wait=no", "true or false"), ("--map-ns=a", "from=to")];
        for (option, named) in refused {
            assert!(options(&[option]).err().unwrap().message.contains(named));
        }
    }
}
