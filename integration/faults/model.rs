//! What has been asked for, and what must therefore exist. It uses nothing of hubcap's.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::admin::Key;

/// The namespaces that AppSets name, and that the hub creates.
pub const HOMES: [&str; 2] = ["home-0", "home-1"];
/// The first sources are git repositories, and the others ConfigMaps.
pub const REPOSITORIES: usize = 2;
/// What a source may hold. It always has the first.
pub const ITEMS: [Item; 9] = [
    Item { kind: "ConfigMap", namespace: None, suffix: Some("main") },
    Item { kind: "ConfigMap", namespace: None, suffix: Some("a") },
    Item { kind: "ConfigMap", namespace: None, suffix: Some("b") },
    Item { kind: "ConfigMap", namespace: None, suffix: Some("c") },
    Item { kind: "Secret", namespace: None, suffix: Some("login") },
    Item { kind: "ConfigMap", namespace: Some("default"), suffix: Some("far") },
    Item { kind: "ClusterRole", namespace: Some(""), suffix: Some("role") },
    Item { kind: "ConfigMap", namespace: None, suffix: None },
    Item { kind: "ClusterRole", namespace: Some(""), suffix: None },
];
const COMMON: &str = "common";

/// An object on the target of that number.
pub type Located = (usize, Key);

/// One manifest of a source.
pub struct Item {
    kind: &'static str,
    /// With one, the Apps that an AppSet has on a cluster share the object.
    namespace: Option<&'static str>,
    /// What follows the AppSet's name in its own. Without one, all AppSets share the object.
    suffix: Option<&'static str>,
}

impl Item {
    fn render(&self, set: &str, namespace: &str, content: String) -> (Key, String) {
        let (name, content) =
            self.suffix.map_or((COMMON.into(), COMMON.into()), |suffix| (format!("{set}-{suffix}"), content));
        (Key::new(self.kind, self.namespace.unwrap_or(namespace), &name), content)
    }
}

#[derive(Clone, Debug)]
pub struct Source {
    /// Positions in [`ITEMS`].
    pub items: BTreeSet<usize>,
    pub version: u32,
    /// Empty for a ConfigMap.
    pub commit: String,
}

impl Source {
    pub fn text(&self) -> String {
        let manifest = |index: &usize| {
            let content = format!("v{} ${{{{ values.value }}}} ${{{{ cluster.labels.env }}}}", self.version);
            let (key, content) = ITEMS[*index].render("${{ values.set }}", "", content);
            key.manifest(holding(key.kind, &content)).to_string()
        };
        self.items.iter().map(manifest).collect::<Vec<_>>().join("\n---\n")
    }
}

/// The body of an object that holds `content`.
pub fn holding(kind: &str, content: &str) -> Value {
    match kind {
        "ClusterRole" => {
            json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"], "resourceNames": [content]}]})
        }
        "Secret" => json!({"stringData": {"value": content}}),
        _ => json!({"data": {"value": content}}),
    }
}

#[derive(Clone, Debug)]
pub struct Target {
    /// The name of its kubeconfig Secret.
    pub secret: String,
    /// That Secret's label.
    pub env: &'static str,
    /// The namespaces that selectors may match, with their label `team`.
    pub teams: BTreeMap<String, &'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Namespaces {
    Named(&'static [&'static str]),
    OfTeams(&'static [&'static str]),
}

#[derive(Clone, Copy, Debug)]
pub struct Set {
    /// Tells it from an earlier AppSet of its name.
    pub birth: u32,
    pub envs: &'static [&'static str],
    pub namespaces: Namespaces,
    pub source: usize,
    pub value: u32,
    pub rollout: bool,
}

impl Set {
    pub fn spec(&self, name: &str, fetch: Value) -> Value {
        let among = |key, values| json!({"matchExpressions": [{"key": key, "operator": "In", "values": values}]});
        let mut spec = json!({
            "clusters": [{"secretSelector": among("env", self.envs)}],
            "namespaces": match self.namespaces {
                Namespaces::Named(names) => json!({"names": names}),
                Namespaces::OfTeams(teams) => json!({"selector": among("team", teams)}),
            },
            "values": {"set": name, "value": format!("x{}", self.value)},
            "template": {"spec": {"fetch": [fetch], "syncPeriod": "3s"}},
            "removal": {"after": "1s", "limit": 1000},
        });
        if self.rollout {
            let canary = json!({"name": "canary", "when": "cluster.labels.env == 'dev'"});
            spec["rollout"] = json!({"stages": [canary, {"name": "others", "maxConcurrent": 2}]});
        }
        spec
    }
}

pub struct Wanted {
    pub content: String,
    /// The births of the AppSets that want it.
    pub owners: BTreeSet<u32>,
}

#[derive(Default)]
pub struct Model {
    pub targets: Vec<Target>,
    pub sources: Vec<Source>,
    pub sets: BTreeMap<String, Set>,
    /// What is not the hub's, with its resourceVersion.
    pub foreign: BTreeMap<Located, String>,
    /// The UIDs at the last check, each with the AppSets that have wanted the object ever since.
    pub steady: BTreeMap<Located, (String, BTreeSet<u32>)>,
}

impl Model {
    /// The targets and namespaces in which `set` has an App.
    pub fn places(&self, set: &Set) -> Vec<(usize, &str)> {
        let mut places = Vec::new();
        for (index, target) in self.targets.iter().enumerate().filter(|(_, target)| set.envs.contains(&target.env)) {
            match set.namespaces {
                Namespaces::Named(names) => places.extend(names.iter().map(|name| (index, *name))),
                Namespaces::OfTeams(teams) => {
                    let matching = target.teams.iter().filter(|(_, team)| teams.contains(team));
                    places.extend(matching.map(|(name, _)| (index, name.as_str())));
                }
            }
        }
        places
    }

    pub fn wanted(&self) -> BTreeMap<Located, Wanted> {
        let mut wanted = BTreeMap::new();
        for (name, set) in &self.sets {
            let source = &self.sources[set.source];
            for (target, namespace) in self.places(set) {
                for index in &source.items {
                    let content = format!("v{} x{} {}", source.version, set.value, self.targets[target].env);
                    let (key, content) = ITEMS[*index].render(name, namespace, content);
                    let entry = wanted.entry((target, key)).or_insert(Wanted { content, owners: BTreeSet::new() });
                    entry.owners.insert(set.birth);
                }
            }
        }
        wanted
    }

    /// To be called after each edit.
    pub fn release_unwanted(&mut self) {
        let wanted = self.wanted();
        self.steady.retain(|at, (_, owners)| {
            owners.retain(|owner| wanted.get(at).is_some_and(|wanted| wanted.owners.contains(owner)));
            !owners.is_empty()
        });
    }
}
