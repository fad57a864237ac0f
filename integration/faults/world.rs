//! Clusters, sources and a hub process, and the writes that make them as the model says.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
};

use hubcap::sandbox::{FLEET_NAMESPACE as FLEET, Options, Port, Sandbox, kubeconfig_secret};
use serde_json::{Value, json};

use super::{
    admin::{Admin, Key},
    front::Front,
    model::{HOMES, ITEMS, Located, Model, Namespaces, REPOSITORIES, Set, Source, Target, holding},
};
use crate::harness::{Controller, GitRepo, block_on, text};

/// A namespace of each target that nothing selects.
pub const BYSTANDER: &str = "bystander";
/// An AppSet whose cluster never answers, and that cluster's Secret.
pub const STRANDED: &str = "stranded";
/// An AppSet that never renders, and its Secret, which leads to the first target.
pub const BROKEN: &str = "broken";

/// A cluster, as the campaign reaches it and as the hub does.
pub struct Site {
    pub admin: Admin,
    pub front: Front,
    /// That of `kube-system`.
    pub uid: String,
}

pub struct World {
    pub model: Model,
    pub controller: Controller,
    pub hub: Site,
    pub targets: Vec<Site>,
    /// The `--lease-duration` of the hub's next start, if that is with leader election.
    pub lease: Option<&'static str>,
    /// AppSets that wait for an earlier one of their name to go.
    unborn: BTreeSet<String>,
    serial: u32,
    repositories: Vec<GitRepo>,
    closed: Port,
    pub sandbox: Sandbox,
}

pub fn on_hub(kind: &'static str, name: &str) -> Key {
    Key::new(kind, FLEET, name)
}

pub fn source_name(index: usize) -> String {
    format!("source-{index}")
}

impl World {
    /// The hub has yet to be started.
    pub fn new(targets: usize) -> Self {
        let sandbox = block_on(Sandbox::start(targets, Options::default())).unwrap();
        let site = |cluster| {
            let (front, admin) = (Front::start(cluster), Admin(cluster.clone()));
            let system = admin.find(&Key::new("Namespace", "", "kube-system")).unwrap();
            Site { front, admin, uid: text(&system["metadata"]["uid"]).into() }
        };
        let target = |name: &str| Target { secret: name.into(), env: "dev", teams: BTreeMap::new() };
        let source = Source { items: BTreeSet::new(), version: 0, commit: String::new() };
        let mut world = Self {
            model: Model {
                targets: sandbox.targets.iter().map(|cluster| target(cluster.name())).collect(),
                sources: vec![source; REPOSITORIES + 1],
                ..Model::default()
            },
            controller: Controller::new(&sandbox.folder.path().join("controller"), Value::Null, FLEET),
            hub: site(&sandbox.hub),
            targets: sandbox.targets.iter().map(site).collect(),
            lease: None,
            unborn: BTreeSet::new(),
            serial: 0,
            repositories: (0..REPOSITORIES).map(|_| GitRepo::serve()).collect(),
            closed: Port::reserve().unwrap(),
            sandbox,
        };
        if let Some(program) = env::var_os("HUBCAP") {
            world.controller.program(program);
        }
        for index in 0..targets {
            world.targets[index].admin.apply(&Key::new("Namespace", "", BYSTANDER), json!({}));
            world.plant((index, Key::new("ClusterRole", "", "foreign")), json!({}));
        }
        world.add_hopeless_sets();
        world.populate();
        world
    }

    /// Kills the hub if it runs. Every other start is with leader election.
    pub fn start_hub(&mut self) {
        self.controller.clear_args().kubeconfig(self.hub.front.kubeconfig(FLEET));
        self.controller
            .arg(self.lease.map_or("--leader-elect=false".into(), |time| format!("--lease-duration={time}")));
        self.controller.arg("--probe-interval=2s").arg("--probe-timeout=3s").spawn();
        self.lease = self.lease.xor(Some("6s"));
    }

    pub fn fronts(&self) -> impl Iterator<Item = &Front> {
        self.targets.iter().chain([&self.hub]).map(|site| &site.front)
    }

    /// A number that has not been used.
    pub fn serial(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    /// Replaces the AppSets and the labelled namespaces with ones of new names, always of the same shape.
    pub fn populate(&mut self) {
        self.delete_sets();
        for index in 0..self.model.sources.len() {
            self.write_source(index, (0..ITEMS.len()).filter(|item| item % 4 != index + 1).collect());
        }
        for index in 0..self.targets.len() {
            self.model.targets[index].env = ["dev", "prod"][index % 2];
            self.write_secret(index);
            for namespace in self.model.targets[index].teams.clone().keys() {
                self.delete_namespace(index, namespace);
            }
            for team in ["red", "blue"] {
                self.add_namespace(index, team);
            }
        }
        for (source, envs, namespaces, rollout) in [
            (0, &["dev", "prod"][..], Namespaces::OfTeams(&["red"]), true),
            (1, &["dev"], Namespaces::Named(&HOMES), false),
            (2, &["dev", "prod"], Namespaces::OfTeams(&["red", "blue"]), false),
        ] {
            let birth = self.serial();
            self.make_set(&format!("set{birth}"), Set { birth, envs, namespaces, source, value: 0, rollout });
        }
    }

    /// They keep status from being true by always saying yes.
    fn add_hopeless_sets(&self) {
        let mut nowhere = self.targets[0].front.kubeconfig("default");
        nowhere["clusters"][0]["cluster"]["server"] = format!("https://{}", self.closed.address()).into();
        let direct = self.sandbox.targets[0].admin_kubeconfig(Some("default"));
        for (name, kubeconfig) in [(STRANDED, nowhere), (BROKEN, direct)] {
            self.hub.admin.apply(&on_hub("Secret", name), kubeconfig_secret(name, &kubeconfig));
            let manifest = Key::new("ConfigMap", "", name).manifest(holding("ConfigMap", "${{ values.missing }}"));
            let spec = json!({
                "clusters": [{"secretRef": {"name": name}}],
                "namespaces": {"names": [HOMES[0]]},
                "template": {"spec": {"fetch": [{"inline": {"paths": {"app.yml": manifest.to_string()}}}]}},
            });
            self.hub.admin.apply(&on_hub("AppSet", name), json!({"spec": spec}));
        }
    }

    pub fn write_source(&mut self, index: usize, items: BTreeSet<usize>) {
        let version = self.serial();
        let source = &mut self.model.sources[index];
        (source.items, source.version) = (items, version);
        match self.repositories.get(index) {
            Some(repository) => source.commit = repository.commit(&[("app.yml", &source.text())]),
            None => {
                let key = on_hub("ConfigMap", &source_name(index));
                self.hub.admin.apply(&key, json!({"data": {"app.yml": source.text()}}));
            }
        }
        self.model.release_unwanted();
    }

    /// Writes a target's kubeconfig Secret, with its current token.
    pub fn write_secret(&mut self, index: usize) {
        let Target { secret, env, .. } = &self.model.targets[index];
        let mut body = kubeconfig_secret(secret, &self.targets[index].front.kubeconfig("default"));
        body["metadata"]["labels"] = json!({"env": env});
        self.hub.admin.apply(&on_hub("Secret", secret), body);
        self.model.release_unwanted();
    }

    pub fn add_namespace(&mut self, index: usize, team: &'static str) -> String {
        let name = format!("ns{}", self.serial());
        self.label_namespace(index, &name, team);
        name
    }

    pub fn label_namespace(&mut self, index: usize, name: &str, team: &'static str) {
        let labelled = json!({"metadata": {"labels": {"team": team}}});
        self.targets[index].admin.apply(&Key::new("Namespace", "", name), labelled);
        self.model.targets[index].teams.insert(name.into(), team);
        self.model.release_unwanted();
    }

    pub fn delete_namespace(&mut self, index: usize, name: &str) {
        self.targets[index].admin.delete(&Key::new("Namespace", "", name));
        self.model.targets[index].teams.remove(name);
        self.model.foreign.retain(|(target, key), _| (*target, key.namespace.as_str()) != (index, name));
        self.model.release_unwanted();
    }

    /// The AppSet is written as soon as no earlier one has its name.
    pub fn make_set(&mut self, name: &str, set: Set) {
        self.model.sets.insert(name.into(), set);
        self.unborn.insert(name.into());
        self.bear_sets();
    }

    pub fn bear_sets(&mut self) {
        for name in self.unborn.clone() {
            if self.hub.admin.find(&on_hub("AppSet", &name)).is_none() {
                self.unborn.remove(&name);
                self.write_set(&name);
            }
        }
    }

    pub fn write_set(&mut self, name: &str) {
        let set = &self.model.sets[name];
        let fetch = match self.repositories.get(set.source) {
            Some(repository) => json!({"git": {"url": repository.url(), "ref": "origin/main"}}),
            None => json!({"inline": {"pathsFrom": [{"configMapRef": {"name": source_name(set.source)}}]}}),
        };
        if !self.unborn.contains(name) {
            self.hub.admin.apply(&on_hub("AppSet", name), json!({"spec": set.spec(name, fetch)}));
        }
        self.model.release_unwanted();
    }

    pub fn delete_set(&mut self, name: &str) {
        if !self.unborn.remove(name) {
            self.hub.admin.delete(&on_hub("AppSet", name));
        }
        self.model.sets.remove(name);
        self.model.release_unwanted();
    }

    pub fn delete_sets(&mut self) {
        self.model.sets.clone().keys().for_each(|name| self.delete_set(name));
    }

    /// Makes a foreign object, unless it has been made before.
    pub fn plant(&mut self, at: Located, metadata: Value) {
        if !self.model.foreign.contains_key(&at) {
            let mut body = holding(at.1.kind, "foreign");
            body["metadata"] = metadata;
            let stored = self.targets[at.0].admin.apply(&at.1, body);
            self.model.foreign.insert(at, text(&stored["metadata"]["resourceVersion"]).into());
        }
    }
}
