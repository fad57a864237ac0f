//! The order in which objects are applied and deleted.
//!
//! Stages are a preference: a stage starts once the earlier stages have been tried. Dependencies are a rule: an object
//! waits until what it needs is ready. Dependencies come from CRDs, Namespaces and kapp's annotations, and they pull an
//! object into a later stage where the two disagree. Argo CD's waves divide the objects before either: each wave has
//! its own stages, and depends on the wave before it.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::health::is_custom;
use crate::api::Reason;
use crate::error::{Failure, Result};
use crate::model::{CRD, Metadata, NAMESPACE, ObjectKey};
use crate::plan::prune::sync_options::{SYNC_OPTIONS, SyncOptions};

pub(super) const GROUP_ANNOTATION: &str = "kapp.k14s.io/change-group";
pub(super) const RULE_ANNOTATION: &str = "kapp.k14s.io/change-rule";
pub(super) const WAVE_ANNOTATION: &str = "argocd.argoproj.io/sync-wave";
const BUILT_IN: &str = "change-groups.kapp.k14s.io/";
const STAGES_PER_WAVE: usize = 6;

/// The sync wave of an object, if it names one.
pub(super) fn wave(object: &Value) -> Option<i32> {
    object.annotation(WAVE_ANNOTATION)?.trim().parse().ok()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    Upsert,
    Delete,
}

/// A kapp change rule: this object's `own` change comes before or after the `other` change of `group`.
#[derive(Clone, Debug, PartialEq)]
struct Rule {
    own: Change,
    before: bool,
    other: Change,
    group: String,
}

/// What an object's kind and annotations say about its position in the order.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Rules {
    groups: Vec<String>,
    rules: Vec<Rule>,
    pub defines: Option<(String, String)>,
    /// A ServiceAccount's token Secret is deleted unless the account exists.
    is_token: bool,
    wave: i32,
    /// A prune deletes the object after all others, and only once the App's objects are ready.
    pub prune_last: bool,
}

impl Rules {
    pub(super) fn of(object: &Value) -> Result<Self, String> {
        let defined = |pointer| object.pointer(pointer).and_then(Value::as_str).map(str::to_owned);
        let mut found = Self {
            defines: defined("/spec/group").zip(defined("/spec/names/kind")).filter(|_| object["kind"] == CRD.1),
            is_token: object["type"] == "kubernetes.io/service-account-token",
            wave: wave(object).unwrap_or(0),
            prune_last: SyncOptions::parse(object.annotation(SYNC_OPTIONS)).prune_last,
            ..Self::default()
        };
        for (key, value) in object["metadata"]["annotations"].as_object().into_iter().flatten() {
            let is = |name| key.strip_prefix(name).is_some_and(|suffix| suffix.is_empty() || suffix.starts_with('.'));
            let value = value.as_str().unwrap_or_default();
            if is(GROUP_ANNOTATION) {
                found.groups.push(value.trim().into());
            } else if is(RULE_ANNOTATION) {
                found.rules.push(Rule::parse(value).ok_or_else(|| {
                    format!("annotation {key} is {value:?}; it must be `upsert|delete before|after upserting|deleting GROUP`")
                })?);
            }
        }
        Ok(found)
    }
}

impl Rule {
    fn parse(text: &str) -> Option<Self> {
        let [own, when, other, group] = text.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        let pick = |word, first, second| (word == first || word == second).then_some(word == first);
        let change = |upsert| if upsert { Change::Upsert } else { Change::Delete };
        Some(Self {
            own: change(pick(own, "upsert", "delete")?),
            before: pick(when, "before", "after")?,
            other: change(pick(other, "upserting", "deleting")?),
            group: group.into(),
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Node<'a>(pub &'a ObjectKey, pub &'a Rules);

impl Node<'_> {
    fn fill(self, template: &str) -> String {
        let Self(key, rules) = self;
        let (crd_group, crd_kind) = rules.defines.clone().unwrap_or_default();
        let text = template.replace("{name}", &key.name).replace("{namespace}", &key.namespace);
        let text = text.replace("{kind}", &key.kind).replace("{api-group}", &key.group);
        text.replace("{crd-group}", &crd_group).replace("{crd-kind}", &crd_kind)
    }

    fn built_in_groups(self) -> &'static [&'static str] {
        match self.0.group_kind() {
            CRD => &["crds", "crds-{crd-group}-{crd-kind}"],
            NAMESPACE => &["namespaces", "namespaces-{name}"],
            ("rbac.authorization.k8s.io", "Role" | "ClusterRole") => &["rbac", "rbac-roles"],
            ("rbac.authorization.k8s.io", _) => &["rbac", "rbac-role-bindings"],
            ("", "PersistentVolume" | "PersistentVolumeClaim") => &["storage"],
            ("storage.k8s.io", "StorageClass") => &["storage-class"],
            ("", "ServiceAccount") => &["pod-related", "serviceaccount"],
            ("", "ConfigMap" | "Secret" | "ResourceQuota" | "LimitRange")
            | ("networking.k8s.io", "NetworkPolicy")
            | ("scheduling.k8s.io", "PriorityClass")
            | ("node.k8s.io", "RuntimeClass") => &["pod-related"],
            ("kappctrl.k14s.io", "App") => &["kapp-controller-app"],
            ("packaging.carvel.dev", "PackageInstall") => &["kapp-controller-packageinstall"],
            _ => &[],
        }
    }

    fn groups(self) -> BTreeSet<String> {
        let built_in = self.built_in_groups().iter().map(|name| format!("{BUILT_IN}{name}"));
        built_in.chain(self.1.groups.iter().cloned()).map(|group| self.fill(&group)).collect()
    }

    /// The groups that this object's `own` change comes before, or after, the `other` change of.
    fn named(self, own: Change, before: bool, other: Change) -> impl Iterator<Item = String> {
        let rules = self.1.rules.iter().filter(move |rule| (rule.own, rule.before, rule.other) == (own, before, other));
        rules.map(move |rule| self.fill(&rule.group))
    }

    fn stage(self, change: Change) -> usize {
        let (group, kind) = self.0.group_kind();
        let (upsert, delete) = match (group, kind) {
            CRD | NAMESPACE => (0, 5),
            _ if self.1.is_token || self.built_in_groups().contains(&"rbac-role-bindings") => (2, 3),
            ("", "Service") | ("networking.k8s.io", "IngressClass") | ("storage.k8s.io", _) => (1, 4),
            // The finalizers of custom resources need the operator, which is among the workloads.
            _ if is_custom(group) => (3, 1),
            _ if !self.built_in_groups().is_empty() => (1, 4),
            ("admissionregistration.k8s.io", _) => (4, 0),
            // An APIService must serve until its resources are gone.
            ("apiregistration.k8s.io", _) => (4, 2),
            _ => (3, 2),
        };
        if change == Change::Upsert { upsert } else { delete }
    }
}

/// For each of `stale`, whether a rule puts its deletion `before`, or else after, the apply of one of `wanted`.
pub(super) fn tied(wanted: &[Node], stale: &[Node], before: bool) -> Vec<bool> {
    let upserted: BTreeSet<_> = wanted.iter().flat_map(|node| node.groups()).collect();
    let named: BTreeSet<_> =
        wanted.iter().flat_map(|node| node.named(Change::Upsert, !before, Change::Delete)).collect();
    let is_tied = |node: &Node| {
        !node.groups().is_disjoint(&named)
            || node.named(Change::Delete, before, Change::Upsert).any(|group| upserted.contains(&group))
    };
    stale.iter().map(is_tied).collect()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Gate {
    /// Not tried yet, which holds back later stages.
    Pending,
    /// Changed but not ready, which holds back the object's dependants.
    Settling,
    /// Tried and failed. The object's dependants are held back, but do not hold back later stages.
    Stuck,
    Passed,
}

/// The dependencies and stages of a set of objects.
pub(super) struct Graph {
    /// What each node needs. After the objects come junction nodes, so that a rule between groups needs no edge per
    /// pair.
    needs: Vec<Vec<usize>>,
    stages: Vec<usize>,
    waves: Vec<i64>,
    sorted: Vec<usize>,
}

impl Graph {
    /// Fails if the rules form a cycle.
    pub(super) fn new(nodes: &[Node], change: Change) -> Result<Self> {
        let mut members: HashMap<String, Vec<usize>> = HashMap::new();
        for (index, node) in nodes.iter().enumerate() {
            node.groups().into_iter().for_each(|group| members.entry(group).or_default().push(index));
        }
        let mut needs = vec![Vec::new(); nodes.len()];
        let mut junctions = HashMap::new();
        for (index, node @ Node(key, _)) in nodes.iter().enumerate() {
            let containers = [format!("crds-{}-{}", key.group, key.kind), format!("namespaces-{}", key.namespace)];
            let containers = containers.map(|group| (format!("{BUILT_IN}{group}"), change == Change::Delete));
            let named = |before| node.named(change, before, change).map(move |group| (group, before));
            for (group, before) in containers.into_iter().chain(named(true)).chain(named(false)) {
                let Some(others) = members.get(&group) else { continue };
                let link = |needs: &mut Vec<Vec<usize>>, own: usize, other: usize| {
                    if before { needs[other].push(own) } else { needs[own].push(other) }
                };
                if others.binary_search(&index).is_ok() {
                    others.iter().filter(|other| **other != index).for_each(|other| link(&mut needs, index, *other));
                    continue;
                }
                let junction = *junctions.entry((group, before)).or_insert_with(|| {
                    needs.push(Vec::new());
                    let junction = needs.len() - 1;
                    others.iter().for_each(|other| link(&mut needs, junction, *other));
                    junction
                });
                link(&mut needs, index, junction);
            }
        }

        let cycle_failure = |cycle: Vec<usize>| {
            let objects: Vec<_> = cycle.into_iter().filter_map(|index| nodes.get(index)).collect();
            let names: Vec<_> = objects.iter().chain(objects.first()).map(|node| node.0.to_string()).collect();
            let message = format!("the change rules form a cycle: {}", names.join(" waits for "));
            Failure::new(Reason::InvalidManifest, message)
        };
        let sorted = sort(&needs).map_err(cycle_failure)?;
        let numbers = waves(nodes, &needs, &sorted, change);
        let distinct = Vec::from_iter(BTreeSet::from_iter(numbers.iter().copied()));
        let waves: Vec<_> = numbers.iter().map(|wave| distinct.partition_point(|earlier| earlier < wave)).collect();
        let stage = |(node, wave): (&Node, &usize)| wave * STAGES_PER_WAVE + node.stage(change);
        let mut stages: Vec<_> = nodes.iter().zip(&waves).map(stage).collect();
        stages.resize(needs.len(), 0);
        for &index in &sorted {
            stages[index] = needs[index].iter().map(|need| stages[*need]).fold(stages[index], usize::max);
        }

        // Each wave but the last gets a junction, which needs the wave's objects and the junction before it.
        let (first, last) = (needs.len(), waves.iter().copied().max().unwrap_or(0));
        needs.extend((0..last).map(|wave| Vec::from_iter(wave.checked_sub(1).map(|before| first + before))));
        for (index, &wave) in waves.iter().enumerate() {
            needs[index].extend(wave.checked_sub(1).map(|before| first + before));
            needs.get_mut(first + wave).into_iter().for_each(|junction| junction.push(index));
        }
        let sorted = if last == 0 { sorted } else { sort(&needs).map_err(cycle_failure)? };
        Ok(Self { needs, stages, waves: numbers, sorted })
    }

    pub(super) fn stage(&self, index: usize) -> usize {
        self.stages[index]
    }

    /// The wave in which the object is applied. That is earlier than its own if an earlier wave needs the object.
    pub(super) fn wave(&self, index: usize) -> i64 {
        self.waves[index]
    }

    /// For each object, whether it may be tried now.
    pub(super) fn open(&self, gates: &[Gate]) -> Vec<bool> {
        let count = self.needs.len();
        let (mut free, mut passed, mut blocked) = (vec![false; count], vec![false; count], vec![false; count]);
        for &index in &self.sorted {
            free[index] = self.needs[index].iter().all(|need| passed[*need]);
            passed[index] = gates.get(index).map_or(free[index], |gate| *gate == Gate::Passed);
            blocked[index] = !passed[index]
                && (gates.get(index) == Some(&Gate::Stuck) || self.needs[index].iter().any(|need| blocked[*need]));
        }
        let pending = (0..gates.len()).filter(|index| gates[*index] == Gate::Pending && !blocked[*index]);
        let stage = pending.map(|index| self.stages[index]).min().unwrap_or(usize::MAX);
        (0..gates.len()).map(|index| free[index] && self.stages[index] <= stage).collect()
    }
}

/// Each object's wave, as a number that rises in the order of `change`.
///
/// Dependencies win over waves, so the two form no cycle. As in Argo CD, a Namespace or CRD is applied in the first wave
/// that needs it. It is deleted in the last.
fn waves(nodes: &[Node], needs: &[Vec<usize>], sorted: &[usize], change: Change) -> Vec<i64> {
    let own = |Node(_, rules): &Node| match change {
        Change::Upsert => i64::from(rules.wave),
        Change::Delete if rules.prune_last => i64::MAX,
        Change::Delete => -i64::from(rules.wave),
    };
    let mut waves: Vec<_> = nodes.iter().map(own).collect();
    if change == Change::Upsert {
        waves.resize(needs.len(), i64::MAX);
        for &index in sorted.iter().rev() {
            needs[index].iter().for_each(|&need| waves[need] = waves[need].min(waves[index]));
        }
    } else {
        waves.resize(needs.len(), i64::MIN);
        for &index in sorted {
            waves[index] = needs[index].iter().map(|need| waves[*need]).fold(waves[index], i64::max);
        }
    }
    waves.truncate(nodes.len());
    waves
}

/// Sorts the nodes topologically. The error is a cycle.
fn sort(needs: &[Vec<usize>]) -> Result<Vec<usize>, Vec<usize>> {
    let (mut entered, mut placed) = (vec![false; needs.len()], vec![false; needs.len()]);
    let mut sorted = Vec::new();
    for root in 0..needs.len() {
        // An explicit stack, since users choose the depth.
        let mut path = vec![(root, 0)];
        while let Some((node, next)) = path.pop() {
            if placed[node] {
                continue;
            }
            entered[node] = true;
            match needs[node].get(next) {
                None => {
                    placed[node] = true;
                    sorted.push(node);
                }
                Some(&need) if entered[need] && !placed[need] => {
                    let cycle = path.iter().map(|(node, _)| *node).chain([node]).skip_while(|node| *node != need);
                    return Err(cycle.collect());
                }
                Some(&need) => path.extend([(node, next + 1), (need, 0)]),
            }
        }
    }
    Ok(sorted)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// `kind` is `group/Kind`. Each of `annotations` is a wave, a sync option, a change rule or a change group.
    fn object(kind: &str, name: &str, annotations: &[&str]) -> (ObjectKey, Rules) {
        let (group, kind) = kind.split_once('/').unwrap();
        let mut object = json!({"kind": kind, "spec": {"group": "example.com", "names": {"kind": "Db"}}});
        for (index, text) in annotations.iter().enumerate() {
            let prefix = if text.contains(' ') { RULE_ANNOTATION } else { GROUP_ANNOTATION };
            let key = match text.parse::<i32>() {
                Ok(_) => WAVE_ANNOTATION.into(),
                Err(_) if text.contains('=') => SYNC_OPTIONS.into(),
                Err(_) => format!("{prefix}.{index}"),
            };
            object["metadata"]["annotations"][key] = json!(text);
        }
        let namespace = if kind == "Namespace" || kind == CRD.1 { "" } else { "ns" };
        (ObjectKey::new(group, kind, namespace, name), Rules::of(&object).unwrap())
    }

    fn nodes(objects: &[(ObjectKey, Rules)]) -> Vec<Node<'_>> {
        objects.iter().map(|(key, rules)| Node(key, rules)).collect()
    }

    /// The names tried in each round. Those named `bad` fail.
    fn rounds(objects: &[(ObjectKey, Rules)], change: Change) -> Vec<String> {
        let graph = Graph::new(&nodes(objects), change).unwrap();
        let (mut gates, mut rounds) = (vec![Gate::Pending; objects.len()], Vec::new());
        loop {
            let open = graph.open(&gates);
            let round: Vec<_> = (0..objects.len()).filter(|&at| open[at] && gates[at] == Gate::Pending).collect();
            if round.is_empty() {
                return rounds;
            }
            for &index in &round {
                gates[index] = if objects[index].0.name == "bad" { Gate::Stuck } else { Gate::Passed };
            }
            rounds.push(round.iter().map(|index| objects[*index].0.name.as_str()).collect::<Vec<_>>().join(" "));
        }
    }

    #[test]
    fn stages_run_forwards_to_apply_and_backwards_to_delete() {
        let objects = [
            object("admissionregistration.k8s.io/ValidatingWebhookConfiguration", "hook", &[]),
            object("example.com/Db", "db", &[]),
            object("apps/Deployment", "web", &[]),
            object("rbac.authorization.k8s.io/RoleBinding", "binding", &[]),
            object("/ConfigMap", "config", &[]),
            object("/Namespace", "ns", &[]),
            object("apiextensions.k8s.io/CustomResourceDefinition", "crd", &[]),
        ];
        assert_eq!(rounds(&objects, Change::Upsert), ["ns crd", "config", "binding", "db web", "hook"]);
        assert_eq!(rounds(&objects, Change::Delete), ["hook", "db", "web", "binding", "config", "ns crd"]);
    }

    #[test]
    fn waves_run_forwards_to_apply_and_backwards_to_delete_each_with_its_stages() {
        let objects = [
            object("apps/Deployment", "web", &["10"]),
            object("/ConfigMap", "config", &["10"]),
            object("/Secret", "last", &["2", "PruneLast=true"]),
            object("/Service", "plain", &[]),
            object("example.com/Db", "db", &["-1"]),
            object("/Namespace", "ns", &["5"]),
            object("apiextensions.k8s.io/CustomResourceDefinition", "crd", &[]),
        ];
        assert_eq!(rounds(&objects, Change::Upsert), ["ns crd", "db", "plain", "last", "config", "web"]);
        assert_eq!(rounds(&objects, Change::Delete), ["web", "config", "plain", "db", "crd", "last", "ns"]);
    }

    #[test]
    fn a_wave_waits_until_all_earlier_ones_are_ready() {
        let objects = ["0", "1", "2"].map(|wave| object("/ConfigMap", wave, &[wave]));
        let graph = Graph::new(&nodes(&objects), Change::Upsert).unwrap();
        for (first, expected) in [(Gate::Settling, false), (Gate::Stuck, false), (Gate::Passed, true)] {
            assert_eq!(graph.open(&[first, Gate::Passed, Gate::Pending])[2], expected, "{first:?}");
        }
    }

    #[test]
    fn an_object_has_the_first_wave_that_needs_it() {
        let objects = [
            object("/ConfigMap", "needy", &["-1", "upsert after upserting g"]),
            object("/ConfigMap", "needed", &["5", "g"]),
            object("/ConfigMap", "late", &["5"]),
        ];
        let graph = Graph::new(&nodes(&objects), Change::Upsert).unwrap();
        assert_eq!([0, 1, 2].map(|index| graph.wave(index)), [-1, -1, 5]);
    }

    #[test]
    fn rules_override_stages() {
        let objects = [
            object("/ConfigMap", "after", &["upsert after upserting jobs-ns"]),
            object("batch/Job", "job", &["jobs-{namespace}", "upsert after upserting nothing"]),
            object("apps/Deployment", "before", &["jobs-ns", "upsert before upserting jobs-ns"]),
        ];
        assert_eq!(rounds(&objects, Change::Upsert), ["before", "job", "after"]);
    }

    #[test]
    fn carvels_kinds_have_their_groups_and_keep_their_stage() {
        let after = |group: &str| format!("upsert after upserting {BUILT_IN}kapp-controller-{group}");
        let objects = [
            object("/ConfigMap", "last", &[&after("packageinstall")]),
            object("packaging.carvel.dev/PackageInstall", "install", &[&after("app")]),
            object("kappctrl.k14s.io/App", "app", &[]),
            object("rbac.authorization.k8s.io/RoleBinding", "binding", &[]),
        ];
        assert_eq!(rounds(&objects, Change::Upsert), ["binding", "app", "install", "last"]);
        assert_eq!(rounds(&objects, Change::Delete), ["install app", "binding", "last"]);
    }

    #[test]
    fn a_failure_holds_back_only_what_needs_it() {
        let objects = [
            object("/ConfigMap", "bad", &["g"]),
            object("/ConfigMap", "needy", &["upsert after upserting g"]),
            object("apps/Deployment", "free", &[]),
        ];
        assert_eq!(rounds(&objects, Change::Upsert), ["bad", "free"]);
    }

    #[test]
    fn a_cycle_is_named() {
        let objects = [
            object("/ConfigMap", "outside", &["upsert after upserting a"]),
            object("/ConfigMap", "a", &["a", "upsert after upserting b"]),
            object("/ConfigMap", "b", &["b", "upsert after upserting a"]),
        ];
        let error = Graph::new(&nodes(&objects), Change::Upsert).err().unwrap();
        let cycle = "ConfigMap ns/a waits for ConfigMap ns/b waits for ConfigMap ns/a";
        assert_eq!(error.message, format!("the change rules form a cycle: {cycle}"));
    }

    #[test]
    fn only_rules_put_a_deletion_before_the_applies() {
        let wanted = [object("/Service", "new", &["new", "upsert after deleting old"])];
        let stale = [
            object("/Service", "a", &["old"]),
            object("/Service", "b", &["delete before upserting new"]),
            object("/Service", "c", &[]),
        ];
        assert_eq!(tied(&nodes(&wanted), &nodes(&stale), true), [true, true, false]);
    }
}
