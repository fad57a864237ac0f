//! Checks the objects and records on one target against the model.

use serde_json::Value;

use super::{Findings, Objects, Violation, read, take};
use crate::{
    faults::{
        admin::Key,
        model::{CLAIM, Content, Wanted, content},
        world::World,
    },
    harness::{items, text},
};

/// How many revisions an App keeps by default.
const HISTORY: usize = 3;

impl Findings {
    /// Each check removes the objects that it expects from `live`. Whatever remains has leaked.
    pub(super) fn target(&mut self, world: &World, index: usize) {
        let (model, admin) = (&world.model, &world.targets[index].admin);
        let cluster = admin.0.name();
        let mut live = read(admin, &["ConfigMap", "Secret", "ClusterRole", CLAIM]);
        for ((_, key), uid) in model.claims.iter().filter(|(at, _)| at.0 == index) {
            let metadata = live.get(key).map(|claim| &claim["metadata"]);
            if metadata.is_none_or(|metadata| metadata["uid"] != *uid || metadata["deletionTimestamp"].is_string()) {
                self.add(Violation::DataLost, format!("{key} on {cluster}"));
            }
        }
        for (at, wanted) in model.wanted().into_iter().filter(|(at, _)| at.0 == index) {
            let key = &at.1;
            let Some(object) = live.remove(key) else {
                let violation =
                    if wanted.content == Content::Held { Violation::Unapproved } else { Violation::Missing };
                self.add(violation, format!("{key} on {cluster}"));
                continue;
            };
            let uid = text(&object["metadata"]["uid"]);
            if model.steady.get(&at).is_some_and(|(known, _)| known != uid) {
                let at = &object["metadata"]["creationTimestamp"];
                self.add(Violation::Recreated, format!("{key} on {cluster}, at {at}"));
            }
            self.object(key, cluster, &object, &wanted);
            self.uids.insert(at, uid.into());
        }
        for ((_, key), version) in model.foreign.iter().filter(|(at, _)| at.0 == index) {
            if live.remove(key).is_none_or(|object| object["metadata"]["resourceVersion"] != *version) {
                self.add(Violation::ForeignTouched, format!("{key} on {cluster}"));
            }
        }
        for (name, _, expected) in model.expected() {
            for (_, namespace) in expected.records.iter().filter(|location| location.0 == index) {
                self.record(&mut live, cluster, namespace, name);
            }
        }
        for (key, object) in live.iter().filter(|(key, object)| !is_kept(key, object)) {
            self.add(
                Violation::Leaked,
                format!("{key} on {cluster}, with the owner annotations {:?}", owner_annotations(object)),
            );
        }
        for (key, _) in admin.list("Namespace").iter().filter(|(key, _)| model.is_deleted(index, &key.name)) {
            self.add(Violation::Leaked, format!("{key} on {cluster}"));
        }
    }

    fn object(&mut self, key: &Key, cluster: &str, object: &Value, wanted: &Wanted) {
        let found = content(key.kind, object);
        if let Content::Is(right) = &wanted.content
            && found != *right
        {
            self.add(Violation::Outdated, format!("{key} on {cluster} holds {found:?}, not {right:?}"));
        }
        let (owner_annotations, owners) =
            (owner_annotations(object), if wanted.is_copy { 0 } else { wanted.owners.len() });
        if owner_annotations.len() != owners {
            let violation = if owner_annotations.len() > owners { Violation::Leaked } else { Violation::Missing };
            self.add(violation, format!("an owner annotation of {key} on {cluster}, which has {owner_annotations:?}"));
        }
    }

    fn record(&mut self, live: &mut Objects, cluster: &str, namespace: &str, set: &str) {
        let owner = format!("AppSet fleet/{set}");
        let found = take(live, |key, object| key.namespace == namespace && object["data"]["owner"] == owner);
        let Some((key, record)) = found else {
            return self.add(Violation::Missing, format!("the record of {set} in {namespace} on {cluster}"));
        };
        let history: Value = serde_json::from_str(text(&record["data"]["history"])).unwrap_or_default();
        let newest_first = || items(&history["revisions"]).iter().rev();
        // An AppSet keeps as many revisions as an App, and its last good one.
        let for_set = newest_first().filter(|revision| revision["keptForSet"] == true).take(HISTORY + 1);
        let older = for_set.filter(|revision| newest_first().take(HISTORY).all(|new| new != *revision));
        for revision in newest_first().take(HISTORY).chain(older) {
            let part = Key::new("Secret", namespace, &format!("{}.r{}.0", key.name, revision["number"]));
            if live.remove(&part).is_none() && revision["parts"] != 0 {
                self.add(Violation::Missing, format!("{part} on {cluster}"));
            }
        }
    }
}

fn owner_annotations(object: &Value) -> Vec<&str> {
    let annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
    annotations.filter(|(name, _)| name.starts_with("owner.hubcap.dev/")).map(|(_, owner)| text(owner)).collect()
}

/// Whether the object is a claim that has left its App and is annotated as kept.
fn is_kept(key: &Key, object: &Value) -> bool {
    key.kind == CLAIM
        && owner_annotations(object).is_empty()
        && object["metadata"]["annotations"]["hubcap.dev/kept"].is_string()
}
