//! Changes a kustomization before it is built, as Flux and Argo CD do with their settings.
//!
//! A kustomization on top of it would not do: an image that it has renamed no longer matches, and prefixes add up.

use serde_json::{Map, Value, json};

use super::{FILE_NAMES, SOURCE, references::fold};
use crate::api::template::KustomizeEdit;
use crate::error::Result;
use crate::fetch::{Files, confine, join};
use crate::manifest::{self, to_yaml};
use crate::template::Input;

/// What the step builds.
pub(super) struct Prepared {
    pub source: Files,
    /// The folders of the components that `top` names.
    pub components: Vec<String>,
    /// The kustomization that the step puts above its input, as yet without resources.
    pub top: Value,
}

/// Applies `edit` to the input's own kustomization or, if it has none, to the one above it.
pub(super) fn prepare(source: &Files, input: &Input, edit: Option<&KustomizeEdit>) -> Result<Prepared> {
    let mut prepared = Prepared { source: source.clone(), components: Vec::new(), top: json!({}) };
    let Some(edit) = edit else { return Ok(prepared) };
    let mut folder = "";
    if let Input::Path(path) = input {
        folder = path.as_str();
        if let Some(source) = in_folder(source, path, edit)? {
            return Ok(Prepared { source, ..prepared });
        }
    }
    let components = edit.components.iter().flatten().map(|component| confine(&format!("./{folder}/{component}")));
    prepared.components = components.collect::<Result<_>>()?;
    let components = Some(prepared.components.iter().map(|folder| format!("../{SOURCE}/{folder}")).collect());
    apply(&mut prepared.top, &KustomizeEdit { components, ..edit.clone() });
    Ok(prepared)
}

/// `files`, with `edit` applied to the kustomization in `folder`. `None` if there is none.
fn in_folder(files: &Files, folder: &str, edit: &KustomizeEdit) -> Result<Option<Files>> {
    let mut names = FILE_NAMES.iter().map(|name| join(folder, name));
    let Some((content, name)) = names.find_map(|name| Some((files.get(&name)?, name))) else { return Ok(None) };
    let mut kustomization = manifest::documents(content, &name)?.into_iter().next().unwrap_or((0, json!({}))).1;
    apply(&mut kustomization, edit);
    let all = files.iter().map(|(name, content)| (name.to_owned(), content.clone()));
    Ok(Some(files.with_contents(all.chain([(name, to_yaml(&kustomization).into())]))))
}

pub(super) fn apply(kustomization: &mut Value, edit: &KustomizeEdit) {
    let (Value::Object(fields), Value::Object(changes)) = (kustomization, json!(edit)) else { return };
    for (name, change) in changes {
        // kustomize ignores the case of fields.
        let key = fields.keys().find(|key| fold(key) == fold(&name)).unwrap_or(&name).clone();
        let field = fields.entry(key).or_insert(Value::Null);
        *field = match (field.take(), change) {
            (Value::Object(mut own), Value::Object(more)) => {
                own.extend(more);
                own.into()
            }
            (own, Value::Array(more)) => {
                let mut items = if let Value::Array(items) = own { items } else { Vec::new() };
                more.into_iter().for_each(|item| add(&mut items, item));
                items.into()
            }
            (_, change) => change,
        };
    }
}

/// Appends `item`, unless it changes the entry of `images` or `replicas` that has its name.
fn add(items: &mut Vec<Value>, item: Value) {
    let is_same = |own: &Value| {
        if item["name"].is_string() { own["name"] == item["name"] } else { item.is_string() && *own == item }
    };
    let Some(index) = items.iter().position(is_same) else { return items.push(item) };
    if let (Value::Object(own), Value::Object(change)) = (&mut items[index], &item) {
        change_entry(own, change);
    }
}

fn change_entry(own: &mut Map<String, Value>, change: &Map<String, Value>) {
    // A digest that stayed beside a new tag would win over it.
    const VERSION: [&str; 2] = ["newTag", "digest"];
    if VERSION.iter().any(|key| change.contains_key(*key)) {
        own.retain(|key, _| !VERSION.contains(&key.as_str()));
    }
    own.extend(change.clone());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_are_replaced_maps_merged_and_lists_extended_or_changed_by_name() {
        let mut kustomization = json!({
            "nameprefix": "old-",
            "commonLabels": {"a": "1", "b": "1"},
            "components": ["../a"],
            "images": [{"name": "web", "newName": "mirror/web", "digest": "sha256:1"}, {"name": "db", "newTag": "1"}],
        });
        let edit = json!({
            "namePrefix": "new-",
            "commonLabels": {"b": "2"},
            "components": ["../a", "../b"],
            "images": [{"name": "web", "newTag": "2"}, {"name": "db", "newName": "mirror/db"}, {"name": "cache", "newTag": "3"}],
            "replicas": [{"name": "web", "count": 0}],
        });
        apply(&mut kustomization, &serde_json::from_value(edit).unwrap());
        let images = json!([
            {"name": "web", "newName": "mirror/web", "newTag": "2"},
            {"name": "db", "newName": "mirror/db", "newTag": "1"},
            {"name": "cache", "newTag": "3"},
        ]);
        let expected = json!({
            "nameprefix": "new-",
            "commonLabels": {"a": "1", "b": "2"},
            "components": ["../a", "../b"],
            "images": images,
            "replicas": [{"name": "web", "count": 0}],
        });
        assert_eq!(kustomization, expected);
    }
}
