//! What each side has done, from its cluster's audit log, and how the two differ.
//!
//! Each exception here is one of the differences that `docs/reference/template.md` lists.

use std::collections::{BTreeMap, BTreeSet};

use http::Method;
use serde_json::Value;

use super::generate::STEP_MAP;
use super::release::{HELM_USER, Release};
use crate::harness::{Kube, Request, text};

/// The fields that differ between any two clusters. `*` is any key or index.
const SET_BY_THE_SERVER: [&str; 15] = [
    "/metadata/uid",
    "/metadata/resourceVersion",
    "/metadata/generation",
    "/metadata/creationTimestamp",
    "/metadata/managedFields",
    "/status",
    "/spec/clusterIP",
    "/spec/clusterIPs",
    "/spec/healthCheckNodePort",
    "/spec/ports/*/nodePort",
    "/metadata/annotations/deprecated.daemonset.template.generation",
    // A Pod's token volume has a random name.
    "/spec/volumes/*/name",
    "/spec/containers/*/volumeMounts/*/name",
    // The token of a ServiceAccount's Secret.
    "/data/token",
    "/data/ca.crt",
];

/// Parts of the labels and annotations by which each tool, and the server for a Job, tells what it owns.
const OWNERSHIP_KEYS: [&str; 4] =
    ["hubcap.dev", "meta.helm.sh", "controller-uid", "/metadata/labels/app.kubernetes.io~1managed-by"];

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Everything,
    /// No ordinary object has to change. Helm 4 writes them all the same.
    Unchanged,
    /// Only which hooks have run.
    Hooks,
    /// With `deleteData` hubcap deletes the hooks, which Helm leaves. It leaves the CRDs that have resources.
    Uninstalled,
}

/// Each field of an object that is not itself a map or a list, by its JSON pointer.
type Fields = BTreeMap<String, Value>;

/// A kind, and a name or the `generateName` that it starts with.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Hook {
    kind: String,
    name: String,
    is_generated: bool,
}

pub struct Comparison<'a> {
    release: &'a Release,
    hooks: BTreeSet<Hook>,
    /// The kind, name and pointer of each field that two renders of the chart differ in.
    generated: BTreeSet<(String, String, String)>,
    /// How many of each side's requests belong to earlier steps.
    seen: [usize; 2],
}

impl<'a> Comparison<'a> {
    pub fn new(release: &'a Release) -> Self {
        Self { release, hooks: BTreeSet::new(), generated: BTreeSet::new(), seen: [0, 0] }
    }

    /// Finds the passwords and certificates that the chart makes up, which are compared only for presence.
    pub fn mask_generated_values(&mut self) {
        let [first, second] = [(); 2].map(|()| documents(&self.release.rendered()));
        for (first, second) in first.iter().zip(&second) {
            let other = fields(second);
            for (pointer, _) in fields(first).into_iter().filter(|(pointer, value)| other.get(pointer) != Some(value)) {
                self.generated.insert(field_id(first, &pointer.replace("/stringData/", "/data/")));
            }
        }
    }

    pub fn note_hooks(&mut self) {
        for hook in documents(&self.release.hooks()) {
            let (name, prefix) = (hook["metadata"]["name"].as_str(), text(&hook["metadata"]["generateName"]));
            let kind = text(&hook["kind"]).to_lowercase();
            self.hooks.insert(Hook { kind, name: name.unwrap_or(prefix).into(), is_generated: name.is_none() });
        }
    }

    fn hook_of(&self, request: &Request) -> Option<&Hook> {
        // The audit log has no name for an object that the server has named.
        let has_name = |hook: &Hook| match hook.is_generated {
            true => request.name.is_empty() || request.name.starts_with(&hook.name),
            false => request.name == hook.name,
        };
        let has_kind = |hook: &Hook| {
            let ending = request.resource.strip_prefix(hook.kind.trim_end_matches('y'));
            ending.is_some_and(|ending| ["s", "es", "ies"].contains(&ending))
        };
        self.hooks.iter().find(|hook| has_kind(hook) && has_name(hook))
    }

    /// How the two sides differ after a step.
    pub fn differences(&mut self, scope: Scope) -> Vec<String> {
        let t = &self.release.t;
        let writes = [t.other.requests_of(HELM_USER), t.target.requests()].map(|requests| {
            let has_succeeded = |request: &Request| request.code.is_some_and(|code| code < 300);
            Vec::from_iter(requests.into_iter().filter(|it| it.is_write() && has_succeeded(it) && !is_bookkeeping(it)))
        });
        let [of_helm, of_hubcap] = [0, 1].map(|side| self.order(&writes[side][self.seen[side]..], scope));
        self.seen = [writes[0].len(), writes[1].len()];
        let mut found = Vec::new();
        if of_helm != of_hubcap {
            found.push(format!("Helm's order is {of_helm:?}, and hubcap's {of_hubcap:?}"));
        }

        let is_compared = |request: &&Request| match (scope, self.hook_of(request)) {
            (Scope::Hooks, _) | (Scope::Uninstalled, Some(_)) => false,
            (Scope::Uninstalled, None) => request.resource != "customresourcedefinitions",
            (Scope::Everything | Scope::Unchanged, hook) => hook.is_none_or(|hook| !hook.is_generated),
        };
        for path in BTreeSet::from_iter(writes.iter().flatten().filter(is_compared).map(path_of)) {
            match [&t.other, &t.target].map(|cluster| read(cluster, &path)) {
                [Some(of_helm), Some(of_hubcap)] => {
                    found.extend(self.differing_fields(&of_helm, &of_hubcap).iter().map(|it| format!("{path}: {it}")))
                }
                [None, None] => {}
                [Some(_), None] => found.push(format!("{path} exists only under Helm")),
                [None, Some(_)] => found.push(format!("{path} exists only under hubcap")),
            }
        }
        found
    }

    /// The hooks that `writes` create, and where among them the ordinary objects are written.
    fn order(&self, writes: &[Request], scope: Scope) -> Vec<String> {
        let (mut order, has_objects) = (Vec::new(), !matches!(scope, Scope::Hooks | Scope::Unchanged));
        for request in writes {
            match self.hook_of(request) {
                Some(hook) if request.code == Some(201) => order.push(format!("{}/{}", hook.kind, hook.name)),
                None if request.name == STEP_MAP && has_objects && !order.contains(&"objects".into()) => {
                    order.push("objects".into())
                }
                _ => {}
            }
        }
        order
    }

    fn differing_fields(&self, of_helm: &Value, of_hubcap: &Value) -> Vec<String> {
        let sides = [fields(of_helm), fields(of_hubcap)];
        let difference = |pointer: &String| {
            let [first, second] = [&sides[0], &sides[1]].map(|fields| fields.get(pointer));
            let is_generated =
                first.is_some() && second.is_some() && self.generated.contains(&field_id(of_helm, pointer));
            let show =
                |value: Option<&Value>| value.map_or("nothing".into(), |value| format!("{:.200}", value.to_string()));
            (first != second && !is_generated && !is_incidental(pointer))
                .then(|| format!("{pointer}: Helm has {}, and hubcap {}", show(first), show(second)))
        };
        BTreeSet::from_iter(sides.iter().flat_map(Fields::keys)).into_iter().filter_map(difference).collect()
    }
}

/// Helm's releases, and hubcap's records.
fn is_bookkeeping(request: &Request) -> bool {
    ["sh.helm.release.v1.", "hubcap-web-"].iter().any(|prefix| request.name.starts_with(prefix))
}

fn is_incidental(pointer: &str) -> bool {
    let is_under = |pattern: &&str| {
        let mut parts = pointer.split('/');
        pattern.split('/').all(|wanted| parts.next().is_some_and(|part| wanted == "*" || wanted == part))
    };
    SET_BY_THE_SERVER.iter().any(is_under) || OWNERSHIP_KEYS.iter().any(|key| pointer.contains(key))
}

fn path_of(request: &Request) -> String {
    let path = request.uri.split('?').next().unwrap();
    let collection = if request.verb == "create" { path } else { path.rsplit_once('/').unwrap().0 };
    format!("{collection}/{}", request.name)
}

/// An object that is being deleted counts as gone, since Helm does not wait for that.
fn read(cluster: &Kube, path: &str) -> Option<Value> {
    let reply = cluster.send(Method::GET, path, None);
    (reply.code != 404).then(|| reply.success().unwrap()).filter(|it| it["metadata"]["deletionTimestamp"].is_null())
}

/// The documents that this test's stricter parser accepts.
fn documents(stream: &str) -> Vec<Value> {
    let parsed = stream.split("\n---\n").filter_map(|document| serde_saphyr::from_str::<Value>(document).ok());
    parsed.filter(Value::is_object).collect()
}

fn field_id(object: &Value, pointer: &str) -> (String, String, String) {
    (text(&object["kind"]).into(), text(&object["metadata"]["name"]).into(), pointer.into())
}

fn fields(object: &Value) -> Fields {
    let (mut fields, mut open) = (Fields::new(), vec![(String::new(), object)]);
    while let Some((pointer, value)) = open.pop() {
        match value {
            Value::Object(map) if !map.is_empty() => {
                open.extend(map.iter().map(|(key, value)| (format!("{pointer}/{}", key.replace('/', "~1")), value)))
            }
            Value::Array(items) if !items.is_empty() => {
                open.extend(items.iter().enumerate().map(|(index, value)| (format!("{pointer}/{index}"), value)))
            }
            // hubcap drops the nulls of a custom resource.
            Value::Null => {}
            _ => drop(fields.insert(pointer, value.clone())),
        }
    }
    fields
}
