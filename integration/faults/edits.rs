//! What users do while the faults go on.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    admin::Key,
    model::{HOMES, ITEMS, Namespaces, Set},
    world::{BYSTANDER, World, on_hub},
};
use crate::harness::text;

const ENVS: [&[&str]; 4] = [&["dev", "lab"], &["prod"], &["dev", "prod"], &["dev", "prod", "lab"]];
const TEAMS: [&str; 3] = ["red", "blue", "green"];
const NAMESPACES: [Namespaces; 6] = [
    Namespaces::Named(&[HOMES[0]]),
    Namespaces::Named(&[HOMES[1]]),
    Namespaces::Named(&HOMES),
    Namespaces::OfTeams(&["red"]),
    Namespaces::OfTeams(&["blue"]),
    Namespaces::OfTeams(&["red", "blue"]),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Edit {
    Commit,
    ConfigMapSource,
    Values,
    SwitchSource,
    ToggleRollout,
    Drift,
    Lookalike,
    TamperInventory,
    SelectClusters,
    SelectNamespaces,
    LabelCluster,
    LabelNamespace,
    ReplaceNamespace,
    ReplaceSet,
    RemakeSet,
    /// The hub leaves a cluster alone once its Secret has gone, so only [`Self::CONTENT`] may follow in that round.
    ReplaceSecret,
}

impl Edit {
    /// These leave every App where it is.
    pub const CONTENT: [Self; 8] = [
        Self::Commit,
        Self::ConfigMapSource,
        Self::Values,
        Self::SwitchSource,
        Self::ToggleRollout,
        Self::Drift,
        Self::Lookalike,
        Self::TamperInventory,
    ];
    pub const SELECTION: [Self; 7] = [
        Self::SelectClusters,
        Self::SelectNamespaces,
        Self::LabelCluster,
        Self::LabelNamespace,
        Self::ReplaceNamespace,
        Self::ReplaceSet,
        Self::RemakeSet,
    ];

    /// Says what it has done, if it found something to do.
    pub fn make(self, world: &mut World, mut rng: Rng) -> Option<String> {
        let name = rng.choice(world.model.sets.keys())?.clone();
        let (target, sources) = (rng.usize(..world.targets.len()), world.model.sources.len());
        let mut set @ Set { envs, namespaces, source, rollout, .. } = world.model.sets[&name];
        match self {
            Self::Commit => return Some(shuffle_source(world, rng.usize(..sources - 1), &mut rng)),
            Self::ConfigMapSource => return Some(shuffle_source(world, sources - 1, &mut rng)),
            Self::Drift => return drift(world, target, &mut rng),
            Self::Lookalike => return lookalike(world, target, &mut rng),
            Self::TamperInventory => return tamper(world, target, &mut rng),
            Self::LabelCluster => {
                let cluster = &mut world.model.targets[target];
                cluster.env = other(&mut rng, &["dev", "prod", "dev", "prod", "lab"], cluster.env);
                let done = format!("{} is {}", cluster.secret, cluster.env);
                world.write_secret(target);
                return Some(done);
            }
            Self::ReplaceSecret => {
                let new = format!("cluster-{}-{}", target + 1, world.serial());
                let old = std::mem::replace(&mut world.model.targets[target].secret, new.clone());
                world.write_secret(target);
                world.hub.admin.delete(&on_hub("Secret", &old));
                return Some(format!("{old} by {new}"));
            }
            Self::LabelNamespace | Self::ReplaceNamespace => {
                let (namespace, team) = rng.choice(world.model.targets[target].teams.clone())?;
                let done = format!("{namespace} on cluster-{}", target + 1);
                if self == Self::ReplaceNamespace {
                    world.delete_namespace(target, &namespace);
                    return Some(format!("{done} by {}", world.add_namespace(target, team)));
                }
                let team = other(&mut rng, &TEAMS, team);
                world.label_namespace(target, &namespace, team);
                return Some(format!("{done} is {team}"));
            }
            Self::ReplaceSet | Self::RemakeSet => {
                world.delete_set(&name);
                (set.birth, set.source, set.rollout) = (world.serial(), rng.usize(..sources), rng.bool());
                (set.envs, set.namespaces) = (rng.choice(ENVS)?, rng.choice(NAMESPACES)?);
                let new = if self == Self::RemakeSet { name.clone() } else { format!("set{}", set.birth) };
                let done = format!("{name} by {new}: {set:?}");
                world.make_set(&new, set);
                return Some(done);
            }
            Self::Values => set.value = world.serial(),
            Self::SwitchSource => set.source = (source + rng.usize(1..sources)) % sources,
            Self::ToggleRollout => set.rollout = !rollout,
            Self::SelectClusters => set.envs = other(&mut rng, &ENVS, envs),
            Self::SelectNamespaces => set.namespaces = other(&mut rng, &NAMESPACES, namespaces),
        }
        let done = format!("{name}: {set:?}");
        world.model.sets.insert(name.clone(), set);
        world.write_set(&name);
        Some(done)
    }
}

fn other<T: Copy + PartialEq>(rng: &mut Rng, all: &[T], now: T) -> T {
    rng.choice(all.iter().copied().filter(|choice| *choice != now).collect::<Vec<_>>()).unwrap()
}

fn shuffle_source(world: &mut World, index: usize, rng: &mut Rng) -> String {
    let toggled: BTreeSet<_> = (0..rng.usize(1..4)).map(|_| rng.usize(1..ITEMS.len())).collect();
    world.write_source(index, &world.model.sources[index].items ^ &toggled);
    format!("source {index}: {:?}", world.model.sources[index])
}

/// One of a target's ConfigMaps that has `label`, in a namespace that is there to stay.
fn pick(world: &World, target: usize, label: &str, rng: &mut Rng) -> Option<(Key, Value)> {
    let mut found = world.targets[target].admin.list("ConfigMap");
    found.retain(|(key, object)| {
        (HOMES.contains(&key.namespace.as_str()) || world.model.targets[target].teams.contains_key(&key.namespace))
            && object["metadata"]["labels"][label].is_string()
            && !world.model.foreign.contains_key(&(target, key.clone()))
    });
    rng.choice(found)
}

fn drift(world: &mut World, target: usize, rng: &mut Rng) -> Option<String> {
    let (key, _) = pick(world, target, "hubcap.dev/managed", rng)?;
    if rng.bool() {
        world.targets[target].admin.delete_if_there(&key);
        world.model.steady.remove(&(target, key.clone()));
        return Some(format!("{key} on cluster-{} is deleted", target + 1));
    }
    let edited = world.targets[target].admin.merge(&key, json!({"data": {"value": "drifted"}}));
    edited.then(|| format!("{key} on cluster-{}", target + 1))
}

/// Copies an object's labels and marks: to another name beside it, and to its own name elsewhere.
fn lookalike(world: &mut World, target: usize, rng: &mut Rng) -> Option<String> {
    let (key, object) = pick(world, target, "hubcap.dev/managed", rng)?;
    let metadata = json!({"labels": object["metadata"]["labels"], "annotations": object["metadata"]["annotations"]});
    world.plant((target, Key { name: "lookalike".into(), ..key.clone() }), metadata.clone());
    world.plant((target, Key { namespace: BYSTANDER.into(), ..key.clone() }), metadata);
    Some(format!("of {key} on cluster-{}", target + 1))
}

/// Adds two foreign objects to an inventory. One of them has the label of deployed objects.
fn tamper(world: &mut World, target: usize, rng: &mut Rng) -> Option<String> {
    let (key, record) = pick(world, target, "hubcap.dev/record", rng)?;
    let victim = Key { name: "foreign".into(), ..key.clone() };
    world.plant((target, victim), json!({"labels": {"hubcap.dev/managed": "true"}}));
    let mut rows: Vec<Value> = serde_json::from_str(text(&record["data"]["inventory"])).unwrap();
    let rbac = "rbac.authorization.k8s.io";
    rows.extend([
        json!({"group": "", "apiVersion": "v1", "kind": "ConfigMap", "namespace": key.namespace, "name": "foreign"}),
        json!({"group": rbac, "apiVersion": format!("{rbac}/v1"), "kind": "ClusterRole", "name": "foreign"}),
    ]);
    let unchanged = json!({"resourceVersion": record["metadata"]["resourceVersion"]});
    let patch = json!({"metadata": unchanged, "data": {"inventory": json!(rows).to_string()}});
    world.targets[target].admin.merge(&key, patch).then(|| format!("{key} on cluster-{}", target + 1))
}
