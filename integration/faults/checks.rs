//! How the clusters differ from the model.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{
    admin::{Admin, Key},
    model::{HOMES, Located, REPOSITORIES},
    world::{BROKEN, STRANDED, World, on_hub, source_name},
};
use crate::harness::{condition, items, text};

/// How many revisions an App keeps by default.
const HISTORY: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    Missing,
    Outdated,
    Leaked,
    Recreated,
    ForeignTouched,
    FalseStatus,
}

impl Violation {
    /// Whether no waiting can undo it.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Recreated | Self::ForeignTouched)
    }
}

#[derive(Default)]
pub struct Findings {
    pub violations: Vec<(Violation, String)>,
    /// Those of the wanted objects.
    pub uids: BTreeMap<Located, String>,
}

type Objects = BTreeMap<Key, Value>;

/// An App that must exist.
struct Member<'a> {
    set: &'a str,
    secret: &'a str,
    namespace: &'a str,
    reason: &'a str,
    commit: &'a str,
}

pub fn compare(world: &World) -> Findings {
    let mut findings = Findings::default();
    findings.hub(world);
    (0..world.targets.len()).for_each(|index| findings.target(world, index));
    findings
}

impl Findings {
    fn add(&mut self, violation: Violation, what: String) {
        self.violations.push((violation, what));
    }

    /// Each object is taken out of `live` by what accounts for it. The rest has leaked.
    fn target(&mut self, world: &World, index: usize) {
        let (model, admin) = (&world.model, &world.targets[index].admin);
        let cluster = admin.0.name();
        let mut live = read(admin, &["ConfigMap", "Secret", "ClusterRole"]);
        for (at, wanted) in model.wanted().into_iter().filter(|(at, _)| at.0 == index) {
            let (key, steady) = (&at.1, model.steady.get(&at));
            let Some(object) = live.remove(key) else {
                self.add(Violation::Missing, format!("{key} on {cluster}"));
                continue;
            };
            let (uid, found) = (text(&object["metadata"]["uid"]), content(key, &object));
            if steady.is_some_and(|(known, _)| known != uid) {
                let at = &object["metadata"]["creationTimestamp"];
                self.add(Violation::Recreated, format!("{key} on {cluster}, at {at}"));
            }
            if found != wanted.content {
                self.add(Violation::Outdated, format!("{key} on {cluster} holds {found:?}, not {:?}", wanted.content));
            }
            let marks = object["metadata"]["annotations"].as_object().into_iter().flatten();
            let marks: Vec<_> = marks.filter(|(name, _)| name.starts_with("owner.hubcap.dev/")).collect();
            if marks.len() != wanted.owners.len() {
                let violation = if marks.len() > wanted.owners.len() { Violation::Leaked } else { Violation::Missing };
                self.add(violation, format!("a mark of {key} on {cluster}, which has {marks:?}"));
            }
            self.uids.insert(at, uid.into());
        }
        for ((_, key), version) in model.foreign.iter().filter(|(at, _)| at.0 == index) {
            if live.remove(key).is_none_or(|object| object["metadata"]["resourceVersion"] != *version) {
                self.add(Violation::ForeignTouched, format!("{key} on {cluster}"));
            }
        }
        for (name, set) in &model.sets {
            for (_, namespace) in model.places(set).into_iter().filter(|place| place.0 == index) {
                self.record(&mut live, cluster, namespace, name);
            }
        }
        live.keys().for_each(|key| self.add(Violation::Leaked, format!("{key} on {cluster}")));
        for (key, _) in admin.list("Namespace") {
            if key.name.starts_with("ns") && !model.targets[index].teams.contains_key(&key.name) {
                self.add(Violation::Leaked, format!("{key} on {cluster}"));
            }
        }
    }

    fn record(&mut self, live: &mut Objects, cluster: &str, namespace: &str, set: &str) {
        let owner = format!("AppSet fleet/{set}");
        let found = take(live, |key, object| key.namespace == namespace && object["data"]["owner"] == owner);
        let Some((key, record)) = found else {
            return self.add(Violation::Missing, format!("the record of {set} in {namespace} on {cluster}"));
        };
        let history: Value = serde_json::from_str(text(&record["data"]["history"])).unwrap_or_default();
        for revision in items(&history["revisions"]).iter().rev().take(HISTORY) {
            let part = Key::new("Secret", namespace, &format!("{}.r{}.0", key.name, revision["number"]));
            if live.remove(&part).is_none() && revision["parts"] != 0 {
                self.add(Violation::Missing, format!("{part} on {cluster}"));
            }
        }
    }

    fn hub(&mut self, world: &World) {
        let model = &world.model;
        let mut live = read(&world.hub.admin, &["App", "AppSet", "ClusterConnection", "Secret", "ConfigMap", "Lease"]);
        let hopeless = |set, reason| Member { set, secret: set, namespace: HOMES[0], reason, commit: "" };
        let mut members = vec![hopeless(STRANDED, "ClusterUnreachable"), hopeless(BROKEN, "ExpressionFailed")];
        for (name, set) in &model.sets {
            members.extend(model.places(set).into_iter().map(|(target, namespace)| Member {
                set: name,
                secret: &model.targets[target].secret,
                namespace,
                reason: "Succeeded",
                commit: &model.sources[set.source].commit,
            }));
        }
        members.iter().for_each(|member| self.app(&mut live, member));
        let sets: BTreeSet<_> = model.sets.keys().map(String::as_str).chain([STRANDED, BROKEN]).collect();
        sets.iter().for_each(|name| self.set(&mut live, name, &members));

        let mut connections = vec![(STRANDED, None), (BROKEN, Some(&world.targets[0].uid))];
        for (target, site) in model.targets.iter().zip(&world.targets) {
            if model.sets.values().any(|set| set.envs.contains(&target.env)) {
                connections.push((&target.secret, Some(&site.uid)));
            }
        }
        for (secret, uid) in connections {
            let key = on_hub("ClusterConnection", secret);
            let truth = json!({"reachable": uid.is_some(), "clusterUID": uid});
            match live.remove(&key) {
                Some(connection) => self.status(&key, &connection, &truth, true),
                None => self.add(Violation::Missing, format!("{key} on the hub")),
            }
        }

        let secrets = model.targets.iter().map(|target| target.secret.as_str()).chain([STRANDED, BROKEN]);
        let sources = (REPOSITORIES..model.sources.len()).map(|index| on_hub("ConfigMap", &source_name(index)));
        for key in secrets.map(|name| on_hub("Secret", name)).chain(sources) {
            if live.remove(&key).is_none() {
                self.add(Violation::ForeignTouched, format!("{key} on the hub"));
            }
        }
        for (key, object) in live {
            let is_state = sets.contains(text(&object["metadata"]["labels"]["hubcap.dev/state-of"]));
            if !is_state && key != on_hub("Secret", "hubcap-sealing-key") && key != on_hub("Lease", "hubcap") {
                self.add(Violation::Leaked, format!("{key} on the hub: {}", object["status"]["conditions"]));
            }
        }
    }

    fn app(&mut self, live: &mut Objects, Member { set, secret, namespace, reason, commit }: &Member) {
        let is_it = |key: &Key, app: &Value| {
            let label = |name: &str| text(&app["metadata"]["labels"][format!("hubcap.dev/{name}")]).to_owned();
            key.kind == "App" && ["appset", "cluster", "namespace"].map(label) == [*set, *secret, *namespace]
        };
        let Some((key, app)) = take(live, is_it) else {
            return self.add(Violation::Missing, format!("the App of {set} for {secret}/{namespace}"));
        };
        let ready = condition(&app, "Ready");
        let holds = ready["reason"] == *reason
            && (ready["status"] == "True") == (*reason == "Succeeded")
            && text(&app["status"]["sources"][0]).contains(commit)
            && app["metadata"]["deletionTimestamp"].is_null();
        let mut truth = json!({"observedGeneration": app["metadata"]["generation"]});
        if *reason == "Succeeded" {
            truth["usefulErrorMessage"] = Value::Null;
            truth["consecutiveReconcileFailures"] = Value::Null;
            truth["warnings"] = Value::Null;
        }
        self.status(&key, &app, &truth, holds);
    }

    fn set(&mut self, live: &mut Objects, name: &str, members: &[Member]) {
        let key = on_hub("AppSet", name);
        let Some(set) = live.remove(&key) else { return self.add(Violation::Missing, format!("{key} on the hub")) };
        let own: Vec<_> = members.iter().filter(|member| member.set == name).collect();
        let count = |reason| own.iter().filter(|member| member.reason == reason).count();
        let ready = count("Succeeded");
        let truth = json!({
            "observedGeneration": set["metadata"]["generation"],
            "targets": own.len(),
            "ready": ready,
            "updated": ready,
            "failed": count("ExpressionFailed"),
            "unreachable": count("ClusterUnreachable"),
            "pending": 0,
        });
        let holds = (condition(&set, "Ready")["status"] == "True") == (ready == own.len())
            && set["metadata"]["deletionTimestamp"].is_null();
        self.status(&key, &set, &truth, holds);
    }

    /// A count of zero may be left out.
    fn status(&mut self, key: &Key, object: &Value, truth: &Value, holds: bool) {
        let mut status = object["status"].clone();
        let agrees =
            |(field, value): (&String, &Value)| status[field] == *value || (*value == 0 && status[field].is_null());
        if !(holds && truth.as_object().into_iter().flatten().all(agrees)) {
            status.as_object_mut().into_iter().for_each(|status| drop(status.remove("inspect")));
            self.add(Violation::FalseStatus, format!("{key} should have {truth}, and has {status}"));
        }
    }
}

fn read(admin: &Admin, kinds: &[&'static str]) -> Objects {
    kinds.iter().flat_map(|kind| admin.list(kind)).collect()
}

fn take(live: &mut Objects, is_it: impl Fn(&Key, &Value) -> bool) -> Option<(Key, Value)> {
    live.extract_if(.., |key, object| is_it(key, object)).next()
}

fn content(key: &Key, object: &Value) -> String {
    let value = text(&object["data"]["value"]);
    match key.kind {
        "ClusterRole" => text(&object["rules"][0]["resourceNames"][0]).into(),
        "Secret" => String::from_utf8_lossy(&BASE64_STANDARD.decode(value).unwrap_or_default()).into(),
        _ => value.into(),
    }
}
