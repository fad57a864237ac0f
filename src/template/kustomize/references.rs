//! Finds the places where a kustomization names a file, a folder or a URL.

use serde_json::Value;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// A file, or a folder with another kustomization.
    Resource,
    File,
    /// A file, which may follow `KEY=`.
    KeyedFile,
}

pub(super) struct Reference<'a> {
    pub field: &'a str,
    pub role: Role,
    pub entry: &'a mut String,
}

pub(super) fn references(kustomization: &mut Value) -> Vec<Reference<'_>> {
    let mut found = Vec::new();
    for (field, value) in kustomization.as_object_mut().into_iter().flatten() {
        let (role, inner): (_, &[&str]) = match fold(field).as_str() {
            "resources" | "bases" | "components" | "generators" | "transformers" | "validators" => {
                (Role::Resource, &[])
            }
            "crds" | "configurations" | "patchesstrategicmerge" => (Role::File, &[]),
            "patches" | "patchesjson6902" | "replacements" | "openapi" => (Role::File, &["path"]),
            "helmcharts" => (Role::File, &["valuesfile", "additionalvaluesfiles"]),
            "configmapgenerator" | "secretgenerator" => (Role::File, &["files", "envs", "env"]),
            _ => continue,
        };
        let mut entries = vec![(role, value)];
        if !inner.is_empty() {
            let fields = entries.into_iter().flat_map(|(_, it)| items(it)).filter_map(Value::as_object_mut).flatten();
            let named = fields.map(|(name, it)| (fold(name), it)).filter(|(name, _)| inner.contains(&name.as_str()));
            entries = named.map(|(name, it)| (if name == "files" { Role::KeyedFile } else { role }, it)).collect();
        }
        for (role, value) in entries {
            for entry in items(value) {
                if let Value::String(entry) = entry {
                    found.push(Reference { field, role, entry });
                }
            }
        }
    }
    found
}

/// The items of a list, or else the value itself.
pub(super) fn items(value: &mut Value) -> &mut [Value] {
    match value {
        Value::Array(items) => items,
        other => std::slice::from_mut(other),
    }
}

/// The name of a field in lower case. kustomize ignores case, by Unicode's rules.
pub(super) fn fold(field: &str) -> String {
    field.to_uppercase().to_lowercase()
}
