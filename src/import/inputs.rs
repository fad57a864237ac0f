//! The objects of the files, and the metadata that all conversions treat alike.

use std::{cell::Cell, fmt};

use serde_json::Value;

use super::field::{self, Field};
use super::{Options, Report, argo, placeholder};
use crate::model::Metadata;
use crate::plan::appset::names::is_namespace;

/// What the API server and the tool's own controller write.
const WRITTEN_BY_SERVER: [&str; 7] =
    ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink", "finalizers"];
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Id {
    pub group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl Id {
    pub fn new(group: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self { group: group.into(), kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

pub(super) struct Resource<'a> {
    pub id: Id,
    pub value: &'a Value,
    /// Neither the object nor a flag names its namespace.
    pub is_namespace_assumed: bool,
    /// The files have the object again with another spec, as a kustomize base and its patch do.
    is_ambiguous: bool,
    is_used: Cell<bool>,
}

pub(super) struct Inputs<'a>(Vec<Resource<'a>>);

impl<'a> Inputs<'a> {
    pub fn new(objects: &'a [Value], options: &Options) -> Self {
        let mut resources = Vec::<Resource>::new();
        for value in objects {
            let text = |value: &'a Value| value.as_str().filter(|text| !text.is_empty());
            let group = text(&value["apiVersion"]).and_then(|version| version.split_once('/')).unwrap_or_default().0;
            let namespace = text(&value["metadata"]["namespace"]).or(options.namespace.as_deref());
            let is_argo = group == argo::GROUP || value["metadata"]["labels"][argo::SECRET_TYPE_LABEL].is_string();
            let usual = if is_argo { "argocd" } else { "default" };
            let id = Id::new(group, text(&value["kind"]).unwrap_or_default(), namespace.unwrap_or(usual), value.name());
            match resources.iter_mut().find(|earlier| earlier.id == id) {
                Some(earlier) => {
                    earlier.is_ambiguous |= ["spec", "data"].iter().any(|key| earlier.value[key] != value[key])
                }
                None => {
                    let is_namespace_assumed = namespace.is_none();
                    resources.push(Resource {
                        id,
                        value,
                        is_namespace_assumed,
                        is_ambiguous: false,
                        is_used: false.into(),
                    });
                }
            }
        }
        Self(resources)
    }

    pub fn all(&self) -> &[Resource<'a>] {
        &self.0
    }

    pub fn find(&self, id: &Id) -> Option<&Resource<'a>> {
        self.0.iter().find(|resource| resource.id == *id).inspect(|resource| resource.is_used.set(true))
    }

    /// Every object of a kind, all of which then count as used.
    pub fn of_kind(&self, group: &str, kind: &str) -> Vec<&Resource<'a>> {
        let found = self.0.iter().filter(|resource| resource.id.group == group && resource.id.kind == kind);
        found.inspect(|resource| resource.is_used.set(true)).collect()
    }

    pub fn unused(&self) -> Vec<String> {
        let unused = self.0.iter().filter(|resource| !resource.is_used.get());
        unused.map(|resource| format!("{} {}", resource.id.kind, resource.id.name).trim().to_owned()).collect()
    }
}

impl Resource<'_> {
    /// As [`field::read`], with the type, the metadata and the status already read. `prefix` begins each field's name.
    pub fn read<T>(&self, prefix: &str, report: &Report, convert: impl FnOnce(&Field) -> Option<T>) -> Option<T> {
        self.is_used.set(true);
        field::read(self.value, prefix, report, |object| {
            object.accept(&["apiVersion", "kind", "status"]);
            let (metadata, spec) = (object.get("metadata"), object.get("spec"));
            if self.is_ambiguous {
                return spec.refuse(
                    "the files have this object twice, with different specs. If one patches the other, import the \
                     output of `kustomize build` or `kubectl get`",
                );
            }
            if placeholder::is_in(&spec.peek().to_string()) {
                return spec.refuse("it holds a word that import uses for its own purposes");
            }
            self.read_metadata(&metadata, prefix.is_empty())?;
            convert(object)
        })
    }

    fn read_metadata(&self, metadata: &Field, is_converted: bool) -> Option<()> {
        // Names become part of shell commands, so nothing else may pass for one.
        let (name, namespace) = (metadata.get("name"), metadata.get("namespace"));
        if !is_name(name.required()?) {
            return name.refuse("it is not the name of a Kubernetes object");
        }
        namespace.text();
        if !is_namespace(&self.id.namespace) {
            return namespace.refuse("it is not the name of a namespace");
        }
        metadata.accept(&WRITTEN_BY_SERVER);
        if !is_converted {
            metadata.accept(&["labels", "annotations", "ownerReferences"]);
            return Some(());
        }
        if self.is_namespace_assumed {
            namespace.note(format!("it is missing, and taken to be {}; -n names another", self.id.namespace));
        }
        for map in [metadata.get("labels"), metadata.get("annotations")] {
            let keys =
                Vec::from_iter(map.free_form().into_iter().map(|(key, _)| key).filter(|key| key != LAST_APPLIED));
            if !keys.is_empty() {
                map.note(format!("not copied to the AppSet: {}", keys.join(", ")));
            }
        }
        let owners = metadata.get("ownerReferences");
        owners.take();
        for (kind, name) in self.owners() {
            owners.note(format!("{kind} {name} owns the resource, and may restore it"));
        }
        Some(())
    }

    /// The kind and name of each owner.
    pub fn owners(&self) -> impl Iterator<Item = (&str, &str)> {
        let owners = self.value["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        owners.filter_map(|owner| owner["kind"].as_str().zip(owner["name"].as_str()))
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.value["metadata"]["annotations"][key].as_str()
    }

    /// The keys of a Secret or ConfigMap.
    pub fn data_keys(&self) -> Vec<&str> {
        let maps = ["data", "stringData"].into_iter().filter_map(|field| self.value[field].as_object());
        let keys: std::collections::BTreeSet<_> = maps.flat_map(|map| map.keys().map(String::as_str)).collect();
        keys.into_iter().collect()
    }

    /// One value of a Secret or ConfigMap. It is for comparisons, and must not be printed.
    pub fn data(&self, key: &str) -> Option<String> {
        use base64::{Engine, prelude::BASE64_STANDARD};
        match (self.value["stringData"][key].as_str(), self.value["data"][key].as_str()) {
            (None, Some(encoded)) if self.id.kind == "Secret" => {
                String::from_utf8(BASE64_STANDARD.decode(encoded.replace(['\n', '\r'], "")).ok()?).ok()
            }
            (plain, data) => plain.or(data).map(str::to_owned),
        }
    }
}

/// Whether `text` is a DNS subdomain, as the names of most objects are.
pub fn is_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|part| !part.is_empty() && is_label(part))
}

fn is_label(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    text.bytes().all(is_allowed) && !text.starts_with('-') && !text.ends_with('-')
}
