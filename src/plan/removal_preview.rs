//! Predicts what an edit would remove, and whether the hub would hold that for approval. `deploy` and `diff` show it.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::appset::{self, NamespaceSnapshot};
use super::cluster::{Cluster, ClusterKey};
use super::removal::{RemovalInputs, RemovalLimiter, Removals, StaleReason, StaleTarget};
use crate::api::{AppSpec, Namespaces, Removal, RemovalPolicy};
use crate::error::Result;
use crate::model::{Kind, Location, StoredApp};

/// Whether two specs of an App, AppSet or SecretSet differ in a field that decides where it deploys.
pub fn is_placement_edited(old: &Value, new: &Value) -> bool {
    let of_app = ["cluster", "context", "defaultNamespace", "instance"];
    let of_set = ["name", "clusters", "namespaces", "variants", "vars", "overrides"];
    let of_template = ["template/spec/cluster", "template/spec/defaultNamespace"];
    let mut pointers = of_app.iter().chain(&of_set).chain(&of_template).map(|field| format!("/{field}"));
    pointers.any(|pointer| old.pointer(&pointer) != new.pointer(&pointer))
}

pub fn uninstalls(rules: &Removal) -> bool {
    rules.policy != Some(RemovalPolicy::Orphan)
}

/// Why an App that loses its target would leave its objects there, if it would.
pub fn reason_to_keep(app: &StoredApp, rules: &Removal, is_replaced: bool, lacks_secret: bool) -> Option<&'static str> {
    let is_orphaned = app.member.is_some() && (app.flags.noop_delete || !uninstalls(rules));
    match () {
        () if is_replaced => Some("another Secret reaches the same place"),
        () if is_orphaned => Some("it is orphaned"),
        () => lacks_secret.then_some("its Secret has gone"),
    }
}

/// The Apps that a resource would have after the edit.
#[derive(Default)]
pub struct DesiredApps<'a> {
    pub apps: Vec<(&'a Cluster, StoredApp)>,
    /// The names of the Apps that could not be generated. The hub leaves those as they are.
    pub failed: HashSet<String>,
    pub selected: HashSet<ClusterKey>,
    /// The clusters whose targets are not known. The hub removes nothing there.
    pub unknown: HashSet<ClusterKey>,
    pub missing_secrets: HashSet<ClusterKey>,
}

/// How an edit changes a SecretSet's copies on one cluster.
pub enum CopyChange {
    /// The copies stay, as far as is known.
    None,
    Deselected,
    Namespaces {
        old: BTreeSet<String>,
        new: BTreeSet<String>,
    },
}

/// What a set would lose, and what it would keep.
#[derive(Default)]
pub struct Losses {
    /// The cluster of each removal.
    pub clusters: Vec<String>,
    /// How many targets the set has now.
    pub existing: usize,
    /// Whether any App, generated or not, would be uninstalled somewhere or prune most of its objects.
    pub has_removal: bool,
    has_target: bool,
    /// Whether the set would have a target on a cluster that it has already deployed to.
    keeps_a_cluster: bool,
}

impl Losses {
    pub fn of_apps(existing: &[StoredApp], desired: &DesiredApps) -> Self {
        let mut losses = Self { existing: existing.len(), has_target: !desired.apps.is_empty(), ..Self::default() };
        for old in existing.iter().filter(|app| !desired.failed.contains(&app.meta.name)) {
            let Some(location) = old.locations.last() else { continue };
            let key = ClusterKey::of(&old.meta.namespace, location.secret.as_ref());
            losses.keeps_a_cluster |= desired.selected.contains(&key);
            let has_successor = desired.apps.iter().any(|(cluster, new)| is_successor(cluster, new, old, location));
            let kept = reason_to_keep(old, &Removal::default(), has_successor, desired.missing_secrets.contains(&key));
            if kept.is_none() && !desired.unknown.contains(&key) {
                losses.clusters.push(old.cluster_object().map_or(location.cluster_name(), |(_, name)| name).into());
            }
        }
        losses
    }

    /// `changes` has an entry for each cluster with copies. Renaming the Secret removes the old copies from all of them.
    pub fn of_copies(changes: &[(&str, CopyChange)], has_target: bool, is_renamed: bool) -> Self {
        let mut losses = Self { existing: changes.len(), has_target, ..Self::default() };
        for (cluster, change) in changes {
            losses.keeps_a_cluster |= !matches!(change, CopyChange::Deselected);
            losses.has_target |= matches!(change, CopyChange::Namespaces { new, .. } if !new.is_empty());
            let loses_copies = match change {
                CopyChange::None => false,
                CopyChange::Deselected => true,
                CopyChange::Namespaces { old, new } => !old.is_subset(new),
            };
            losses.clusters.extend((loses_copies || is_renamed).then(|| cluster.to_string()));
        }
        losses
    }

    /// `kinds` has the kind of each instance with a removal. Gives how many of each kind would be held, and why.
    pub fn holds_of_instances<K: Ord>(kinds: Vec<K>, now: Timestamp) -> BTreeMap<K, (usize, String)> {
        let (mut counts, rules) = (BTreeMap::new(), Removal::default());
        kinds.into_iter().for_each(|kind| *counts.entry(kind).or_default() += 1);
        let hold = |(kind, count)| {
            let losses = Self { clusters: vec![String::new(); count], existing: count, ..Self::default() };
            losses.hold(Kind::AppDefinition, &rules, Removals::default(), false, now)?;
            Some((kind, (count, format!("an AppDefinition allows {} in ten minutes", rules.limit()))))
        };
        counts.into_iter().filter_map(hold).collect()
    }

    pub fn add_target(&mut self, is_on_used_cluster: bool) {
        self.has_target = true;
        self.keeps_a_cluster |= is_on_used_cluster;
    }

    /// Counts an uninstall or a mass prune. An AppSet limits those of its Apps.
    pub fn add_removal(&mut self, app: &StoredApp, cluster: &str) {
        self.has_removal = true;
        self.clusters.extend(app.member.is_some().then(|| cluster.to_owned()));
    }

    /// Why the hub's removal limiter would wait for approval, if it would.
    pub fn hold(
        &self,
        kind: Kind,
        rules: &Removal,
        mut state: Removals,
        is_edited: bool,
        now: Timestamp,
    ) -> Option<String> {
        let stale = |(index, cluster): (usize, &String)| StaleTarget {
            id: index.to_string(),
            cluster: cluster.clone(),
            reason: StaleReason::Deselected,
        };
        let stale: Vec<_> = self.clusters.iter().enumerate().map(stale).collect();
        let (now, existing, is_empty) = (now.as_millisecond(), self.existing, !self.has_target);
        let has_only_new_clusters = self.has_target && !self.keeps_a_cluster;
        let inputs =
            RemovalInputs { now, existing, is_empty, has_only_new_clusters, is_edited, ..RemovalInputs::default() };
        let decision = RemovalLimiter::default().decide(rules, &mut state, &stale, &inputs);
        decision.hold.map(|hold| hold.describe(&kind.to_string(), rules))
    }
}

/// Whether `new`, which is desired on `cluster`, takes over the objects that `old` has at `location`.
fn is_successor(cluster: &Cluster, new: &StoredApp, old: &StoredApp, location: &Location) -> bool {
    let (Ok(new_spec), Ok(old_spec)) = (&new.spec, &old.spec) else { return true };
    let key = |secret| ClusterKey::of(&new.meta.namespace, secret);
    let is_same_cluster = key(cluster.secret.as_ref()) == key(location.secret.as_ref())
        || cluster.server.as_ref() == Some(&location.cluster.server);
    let record_namespace = match &new_spec.cluster {
        Some(target) => target.namespace.as_ref().or(cluster.default_namespace.as_ref()),
        None => Some(&new.meta.namespace),
    };
    let objects_in = |spec: &AppSpec| spec.default_namespace.clone().unwrap_or_else(|| location.namespace.clone());
    is_same_cluster
        && record_namespace.is_none_or(|namespace| *namespace == location.namespace)
        && objects_in(new_spec) == objects_in(old_spec)
        && new.member.as_ref().zip(old.member.as_ref()).is_none_or(|(new, old)| new.variant == old.variant)
}

/// The namespaces of a cluster that get a SecretSet's copy under `rules`.
pub fn copy_namespaces(
    rules: &Namespaces,
    snapshot: &NamespaceSnapshot,
    cluster: &Cluster,
    hub_namespace: &str,
) -> Result<BTreeSet<String>> {
    let mut names: BTreeSet<_> = appset::selected(rules, snapshot).into_keys().map(str::to_owned).collect();
    if let Some(listed) = &rules.names {
        let variables = cluster.variables(hub_namespace, None, None);
        names.extend(appset::namespace_names(&json!(listed), &variables, "namespaces.names", true)?);
    }
    let accepts_copy = |name: &str| snapshot.namespace(name).is_some_and(|found| !appset::opts_out(found, "secrets"));
    names.retain(|name| accepts_copy(name) && !appset::is_excluded(rules, name));
    Ok(names)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::api::{Member, keys};
    use crate::model::{Cached, LabelsOnly, Projection};
    use crate::util::merge;

    fn decode<T: serde::de::DeserializeOwned>(value: Value) -> T {
        serde_json::from_value(value).unwrap()
    }

    /// A generated App that has deployed to `paris/web`. `patch` is merged over its spec.
    fn app(variant: &str, patch: Value) -> StoredApp {
        let mut spec =
            decode(json!({"fetch": [], "cluster": {"kubeconfigSecretRef": {"name": "paris"}, "namespace": "web"}}));
        merge(&mut spec, &decode(patch));
        let deployed =
            json!([{"secret": {"name": "paris"}, "cluster": {"server": "https://paris"}, "namespace": "web"}]);
        let metadata = json!({"name": "web", "annotations": {keys::DEPLOYED_ANNOTATION: deployed.to_string()}});
        let member = Member { variant: variant.into(), ..Member::default() };
        StoredApp { member: Some(member), ..StoredApp::of(&json!({"metadata": metadata, "spec": spec})) }
    }

    fn cluster(name: &str, server: &str) -> Cluster {
        let server = Some(format!("https://{server}"));
        Cluster { secret: decode(json!({"name": name})), server, ..Cluster::default() }
    }

    #[test]
    fn an_app_is_lost_unless_it_has_a_successor_or_the_hub_leaves_it_alone() {
        let (paris, alias, rome) = (cluster("paris", "moved"), cluster("alias", "paris"), cluster("rome", "rome"));
        let only =
            |cluster, variant, patch| DesiredApps { apps: vec![(cluster, app(variant, patch))], ..Default::default() };
        let key = || HashSet::from([ClusterKey::of("", paris.secret.as_ref())]);
        for (case, desired, is_lost) in [
            ("deselected", DesiredApps::default(), true),
            ("same Secret", only(&paris, "a", json!({})), false),
            ("same server", only(&alias, "a", json!({})), false),
            ("other cluster", only(&rome, "a", json!({})), true),
            ("other variant", only(&paris, "b", json!({})), true),
            ("other namespace", only(&paris, "a", json!({"cluster": {"namespace": "db"}})), true),
            ("other default namespace", only(&paris, "a", json!({"defaultNamespace": "db"})), true),
            ("invalid spec", only(&rome, "a", json!({"fetch": 1})), false),
            ("failed expression", DesiredApps { failed: ["web".into()].into(), ..Default::default() }, false),
            ("unknown targets", DesiredApps { unknown: key(), ..Default::default() }, false),
            ("missing Secret", DesiredApps { missing_secrets: key(), ..Default::default() }, false),
        ] {
            let lost = Losses::of_apps(&[app("a", json!({}))], &desired).clusters;
            assert_eq!(lost, Vec::from_iter(is_lost.then_some("paris")), "{case}");
        }
    }

    #[test]
    fn only_a_generated_app_is_orphaned() {
        for (is_generated, noop_delete, policy, is_kept) in [
            (true, false, None, false),
            (true, true, None, true),
            (true, false, Some(RemovalPolicy::Orphan), true),
            (false, true, Some(RemovalPolicy::Orphan), false),
        ] {
            let mut app = app("a", json!({"noopDelete": noop_delete}));
            app.member.take_if(|_| !is_generated);
            let rules = Removal { policy, ..Removal::default() };
            assert_eq!(reason_to_keep(&app, &rules, false, false).is_some(), is_kept);
        }
    }

    #[test]
    fn copies_are_lost_with_their_cluster_namespace_or_name_and_the_limiter_decides_the_hold() {
        let names = |text: &str| text.split_whitespace().map(String::from).collect();
        let moved = |old, new| CopyChange::Namespaces { old: names(old), new: names(new) };
        for (changes, has_target, is_renamed, lost, hold) in [
            ([CopyChange::None, moved("a", "a b")], false, false, "", ""),
            ([CopyChange::Deselected, moved("a b", "a")], false, false, "paris rome", ""),
            ([CopyChange::None, CopyChange::None], true, true, "paris rome", ""),
            ([CopyChange::None, moved("a", "")], false, false, "rome", "no target"),
            ([CopyChange::Deselected, CopyChange::Deselected], true, false, "paris rome", "all of"),
        ] {
            let changes: Vec<_> = ["paris", "rome"].into_iter().zip(changes).collect();
            let losses = Losses::of_copies(&changes, has_target, is_renamed);
            let held =
                losses.hold(Kind::SecretSet, &Removal::default(), Removals::default(), true, Timestamp::UNIX_EPOCH);
            assert_eq!(losses.clusters.join(" "), lost);
            assert!(held.as_ref().map_or(hold.is_empty(), |why| !hold.is_empty() && why.contains(hold)), "{held:?}");
        }
    }

    #[test]
    fn a_copy_goes_to_each_existing_namespace_that_is_chosen_and_accepts_it() {
        let namespace = |(name, labels): (&str, Value)| {
            ((String::new(), name.to_owned()), Arc::new(LabelsOnly::of(&json!({"metadata": {"labels": labels}}))))
        };
        let listed = [("paris", json!({})), ("web", json!({})), ("out", json!({keys::IGNORE_LABEL: "secrets"}))];
        let snapshot = NamespaceSnapshot { namespaces: Arc::new(listed.map(namespace).into()), ..Default::default() };
        for (rules, expected) in [
            (json!({"selector": {}}), &["paris", "web"][..]),
            (json!({"selector": {}, "exclude": ["p*"]}), &["web"]),
            (json!({"names": ["${{ cluster.name }}", "out", "missing"]}), &["paris"]),
        ] {
            let names = copy_namespaces(&decode(rules), &snapshot, &cluster("paris", "paris"), "").unwrap();
            assert_eq!(Vec::from_iter(names), expected);
        }
    }

    #[test]
    fn only_fields_that_choose_targets_count_as_placement() {
        for (new, expected) in [
            (json!({"clusters": []}), true),
            (json!({"template": {"spec": {"defaultNamespace": "a"}}}), true),
            (json!({"values": {"a": 1}, "template": {"spec": {"fetch": []}}}), false),
        ] {
            assert_eq!(is_placement_edited(&json!({}), &new), expected, "{new}");
        }
    }
}
