//! The fields and versions that a CRD would lose by a write, and the stored resources that use them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::model::Metadata;
use crate::plan::{definition::with_defaults, schema::SchemaNode};
use crate::util::{list_first, truncate_middle};

/// How many fields and versions are remembered and named.
const MAX_NAMED: usize = 20;
const RESOURCES_NAMED: usize = 3;

/// What a new spec lacks of a live CRD.
pub struct Loss<'a> {
    /// The live CRD.
    pub crd: &'a Value,
    pub(super) new_spec: &'a Value,
    checks: Vec<Check<'a>>,
    /// The fields and versions, whether or not a resource uses them.
    names: BTreeSet<String>,
    /// The new spec lacks a version of `status.storedVersions`, so the API server refuses it.
    pub(super) is_refused: bool,
}

/// One way in which the resources of one live version may suffer.
struct Check<'a> {
    version: &'a str,
    /// The version to list the resources in. `None` if the CRD serves none.
    listed_as: Option<&'a str>,
    harm: Harm<'a>,
}

enum Harm<'a> {
    /// The version goes, or is no longer served.
    Version { is_stored: bool },
    /// Resources of the first schema are pruned by the second.
    Fields(SchemaNode<'a>, SchemaNode<'a>),
}

impl<'a> Loss<'a> {
    /// `None` if `new_spec` keeps every field and version of `crd`, so that no resource needs to be read.
    pub fn between(crd: &'a Value, new_spec: &'a Value) -> Option<Self> {
        let (old_spec, stored) = (&crd["spec"], list(&crd["status"]["storedVersions"]));
        let (old_versions, new_versions) = (list(&old_spec["versions"]), list(&new_spec["versions"]));
        // A manifest without versions only adds to the CRD, and a CRD whose names were never accepted holds nothing.
        if new_versions.is_empty() || crd["status"]["acceptedNames"]["kind"].as_str().is_none_or(str::is_empty) {
            return None;
        }
        let is_served = |version: &Value| version["served"] == true;
        let converts = |spec: &Value| spec["conversion"]["strategy"] == "Webhook";
        // The storage version is read without a conversion webhook.
        let readable = old_versions.iter().filter(|old| is_served(old)).max_by_key(|old| old["storage"] == true);
        let new_storage = new_versions.iter().find(|new| new["storage"] == true);

        let mut loss = Self { crd, new_spec, checks: Vec::new(), names: BTreeSet::new(), is_refused: false };
        for old in old_versions.iter().filter(|old| is_served(old) || stored.contains(&old["name"])) {
            let (version, is_stored) = (name(old), stored.contains(&old["name"]));
            let new = new_versions.iter().find(|new| name(new) == version);
            if new.is_none_or(|new| is_served(old) && !is_served(new)) {
                loss.is_refused |= is_stored && new.is_none();
                loss.names.insert(format!("version {version}"));
                loss.checks.push(Check { version, listed_as: readable.map(name), harm: Harm::Version { is_stored } });
            }
            // Without a webhook, a resource is stored as it is, less what the storage version's schema lacks.
            let is_stored_anew = !converts(new_spec) && (old["storage"] == true || (is_stored && converts(old_spec)));
            let storage = new_storage.filter(|storage| is_stored_anew && name(storage) != version);
            for new in new.into_iter().chain(storage) {
                let (from, to, mut fields) = (root(old_spec, old), root(new_spec, new), BTreeSet::new());
                dropped_fields(from, to, "", &mut fields);
                if !fields.is_empty() {
                    let listed_as = if is_served(old) { Some(version) } else { readable.map(name) };
                    loss.checks.push(Check { version, listed_as, harm: Harm::Fields(from, to) });
                    let fields = Vec::from_iter(fields.iter().map(|path| loss.field_name(path, version)));
                    loss.names.extend(fields);
                }
            }
        }
        (!loss.checks.is_empty()).then_some(loss)
    }

    /// The versions to list the resources in. `None` if the CRD serves none.
    pub fn versions_to_list(&self) -> Option<BTreeSet<&'a str>> {
        self.checks.iter().map(|check| check.listed_as).collect()
    }

    /// Adds to `usage` what `resource`, as listed in version `listed_as`, would lose.
    pub fn count(&self, listed_as: &str, resource: &Value, usage: &mut Usage) {
        let mut lost = BTreeSet::new();
        for Check { version, harm, .. } in self.checks.iter().filter(|check| check.listed_as == Some(listed_as)) {
            match harm {
                // The API does not tell in which of the stored versions one resource is.
                Harm::Version { is_stored } if *is_stored || is_written_in(resource, version) => {
                    lost.insert(format!("version {version}"));
                }
                Harm::Version { .. } => {}
                Harm::Fields(old, new) => {
                    let mut fields = BTreeSet::new();
                    dropped_values(*old, *new, resource, "", &mut fields);
                    lost.extend(fields.iter().map(|path| self.field_name(path, version)));
                }
            }
        }
        lost.into_iter().for_each(|what| usage.add(what, resource));
    }

    /// What the spec lacks, in words.
    pub(super) fn describe(&self) -> String {
        truncate_middle(&list_first(&Vec::from_iter(self.names.iter().cloned()), MAX_NAMED, ", "), 600)
    }

    fn field_name(&self, path: &str, version: &str) -> String {
        let path = path.strip_prefix('.').unwrap_or(path);
        if list(&self.crd["spec"]["versions"]).len() > 1 { format!("{path} of {version}") } else { path.into() }
    }
}

/// The stored resources that use each field or version. Its size does not depend on how many resources there are.
#[derive(Debug, Default)]
pub struct Usage {
    /// How many resources use it, and the first of them.
    users: BTreeMap<String, (usize, Vec<String>)>,
    has_more: bool,
}

impl Usage {
    fn add(&mut self, what: String, resource: &Value) {
        let (count, first) = self.users.entry(what).or_default();
        *count += 1;
        if first.len() < RESOURCES_NAMED {
            first.push(format!("{}/{}", resource.namespace(), resource.name()).trim_start_matches('/').into());
        }
        if self.users.len() > MAX_NAMED {
            self.users.pop_last();
            self.has_more = true;
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.users.is_empty()
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.users.keys().map(String::as_str)
    }

    /// Names fields, versions and resources, and never a value.
    pub(super) fn describe(&self) -> String {
        let describe = |(what, (count, first)): (&String, &(usize, Vec<String>))| {
            let more = if *count > first.len() { format!(" and {} more", count - first.len()) } else { String::new() };
            format!("{what} (used by {}{more})", first.join(", "))
        };
        let parts = self.users.iter().map(describe).chain(self.has_more.then(|| "and more".into()));
        truncate_middle(&Vec::from_iter(parts).join(", "), 800)
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn name(version: &Value) -> &str {
    version["name"].as_str().unwrap_or_default()
}

/// A CRD that was made through `v1beta1` may have no schema, or prune nothing.
fn root<'a>(spec: &Value, version: &'a Value) -> SchemaNode<'a> {
    let schema = &version["schema"]["openAPIV3Schema"];
    if schema.is_object() && spec["preserveUnknownFields"] != true { SchemaNode::root(schema) } else { SchemaNode::ANY }
}

/// Whether a client has written `resource` through `version`.
fn is_written_in(resource: &Value, version: &str) -> bool {
    let mut written = list(&resource["metadata"]["managedFields"]).iter().filter_map(|it| it["apiVersion"].as_str());
    written.any(|api_version| api_version.rsplit('/').next() == Some(version))
}

/// Finds the paths that `old` stores and `new` prunes. `*` stands for the names that a schema does not list.
fn dropped_fields(old: SchemaNode, new: SchemaNode, path: &str, found: &mut BTreeSet<String>) {
    if new == SchemaNode::ANY || old == new {
        return;
    }
    let names: BTreeSet<_> = old.names().chain(new.names()).collect();
    let named = names.into_iter().map(|name| (name, old.field(name), new.field(name)));
    for (name, old, new) in named.chain([("*", old.other_fields(), new.other_fields())]) {
        match (old, new) {
            (Some(old), Some(new)) => dropped_fields(old, new, &format!("{path}.{name}"), found),
            (Some(_), None) => drop(found.insert(format!("{path}.{name}"))),
            (None, _) => {}
        }
    }
    if old.schema["items"].is_object() || new.schema["items"].is_object() {
        dropped_fields(old.items(), new.items(), &format!("{path}[]"), found);
    }
}

/// Finds the paths at which `value` holds something that `new` prunes, other than the default of `old`.
fn dropped_values(old: SchemaNode, new: SchemaNode, value: &Value, path: &str, found: &mut BTreeSet<String>) {
    match value {
        _ if new == SchemaNode::ANY => {}
        Value::Array(items) => {
            let path = format!("{path}[]");
            items.iter().for_each(|item| dropped_values(old.items(), new.items(), item, &path, found));
        }
        Value::Object(fields) => {
            for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
                let Some(field) = old.field(name) else { continue };
                // The keys of a map are the resource's own data, and differ from one resource to the next.
                let is_key = old.schema["additionalProperties"].is_object() && old.names().all(|known| known != name);
                let path = format!("{path}.{}", if is_key { "*".into() } else { truncate_middle(name, 100) });
                let is_default = |default| with_defaults(field.schema, default) == *value;
                match new.field(name) {
                    Some(kept) => dropped_values(field, kept, value, &path, found),
                    None if field.schema.get("default").is_some_and(is_default) => {}
                    None => drop(found.insert(path)),
                }
            }
        }
        _ => {}
    }
}
