//! Formats the difference between two states of an object as lines of YAML, with secrets masked. No I/O.
//!
//! Fields that stay are left out, so that the same change reads the same on clusters that differ elsewhere.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use serde_json::{Map, Value};
use similar::TextDiff;

use crate::manifest::{Manifest, to_yaml};
use crate::model::ObjectKey;
use crate::redaction::{MASK, Sensitivity};

/// Lines of YAML that are shown around a change. It matters within long strings and lists.
const CONTEXT: usize = 8;
/// After this time the search for the shortest diff stops. The result is still correct.
const DIFF_TIMEOUT: Duration = Duration::from_secs(2);

/// The diff of `before` and `after`, either of which may be null.
pub(super) fn between(key: &ObjectKey, mut before: Value, mut after: Value, secrets: &Secrets) -> String {
    drop_common(&mut before, &mut after);
    if key.group_kind() == ("", "Secret") {
        for field in ["data", "stringData"] {
            mask_secret_values(&mut before, &after, field, "before");
            mask_secret_values(&mut after, &before, field, "after");
        }
    }
    secrets.mask(&mut before, " (before)");
    secrets.mask(&mut after, "");

    let [old, new] = [before, after].map(|object| if object.is_null() { String::new() } else { to_yaml(&object) });
    let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(&old, &new);
    let hunk = |operations: &Vec<similar::DiffOp>| -> String {
        let changes = operations.iter().flat_map(|operation| diff.iter_changes(operation));
        changes.map(|change| format!("{}{}", change.tag(), change.value())).collect()
    };
    diff.grouped_ops(CONTEXT).iter().map(hunk).collect::<Vec<_>>().join(" ...\n")
}

/// Masks the values under `field` of a Secret. A key that `other` has too has changed, and is marked with `side`.
fn mask_secret_values(secret: &mut Value, other: &Value, field: &str, side: &str) {
    for (key, value) in secret.get_mut(field).and_then(Value::as_object_mut).into_iter().flatten() {
        *value = if other[field][key].is_null() { MASK.into() } else { format!("{MASK} ({side})").into() };
    }
}

/// Removes from both values what they have in common, except the names that tell the items of a list apart.
fn drop_common(before: &mut Value, after: &mut Value) {
    match (before, after) {
        (Value::Object(old), Value::Object(new)) => drop_common_fields(old, new, false),
        (Value::Array(old), Value::Array(new)) if old.iter().chain(&*new).all(Value::is_object) => {
            let common: Vec<_> = old.iter().filter(|item| new.contains(item)).cloned().collect();
            let order =
                |items: &[Value]| items.iter().filter(|item| common.contains(item)).cloned().collect::<Vec<_>>();
            if order(old) != order(new) {
                return;
            }
            [&mut *old, &mut *new].into_iter().for_each(|items| items.retain(|item| !common.contains(item)));
            let by_position = old.len() == new.len();
            for (index, item) in old.iter_mut().enumerate() {
                let is_same = |(position, other): &(usize, &mut Value)| {
                    item["name"] == other["name"] && (!item["name"].is_null() || (by_position && *position == index))
                };
                let other = new.iter_mut().enumerate().find(is_same);
                if let (Value::Object(old), Some((_, Value::Object(new)))) = (item, other) {
                    drop_common_fields(old, new, true);
                }
            }
        }
        _ => {}
    }
}

fn drop_common_fields(old: &mut Map<String, Value>, new: &mut Map<String, Value>, keeps_name: bool) {
    old.retain(|field, value| match new.get_mut(field) {
        Some(other) if value == other && !(keeps_name && field == "name") => new.remove(field).is_none(),
        Some(other) => {
            drop_common(value, other);
            true
        }
        None => true,
    });
}

/// What may not be shown of one object.
pub(super) struct Secrets {
    /// The keys and values, old or new, that may be secret.
    texts: BTreeSet<String>,
    /// How each line of the new render may be shown. Any other line of `texts` is hidden.
    shown: HashMap<String, String>,
}

impl Secrets {
    /// `rendered` is the object as the files give it.
    pub fn new<'a>(texts: BTreeSet<String>, rendered: impl Iterator<Item = &'a Manifest>) -> Self {
        let mut shown = HashMap::new();
        for Manifest { object, secrets, .. } in rendered.filter(|_| !texts.is_empty()) {
            secrets.fields.visit(object, &mut |text, sensitivity| {
                let lines = text.split('\n').filter(|_| sensitivity == Sensitivity::Public);
                lines.for_each(|line| _ = shown.entry(line.to_owned()).or_insert_with(|| line.to_owned()));
            });
            shown.extend(secrets.masked.clone());
        }
        Self { texts, shown }
    }

    fn mask(&self, value: &mut Value, note: &str) {
        // An old line is masked from the column where the mask of a new line with the same prefix begins.
        let prefixes: BTreeSet<_> = self.shown.values().filter_map(|line| Some(line.split_once(MASK)?.0)).collect();
        let known_prefix = |line: &str| prefixes.iter().copied().rfind(|prefix| line.starts_with(prefix));
        let line = |line: &str| match self.shown.get(line) {
            Some(shown) => shown.clone(),
            None if line.is_empty() => String::new(),
            None => format!("{}{MASK}{note}", known_prefix(line).unwrap_or_default()),
        };
        rewrite(value, &|text| {
            let masked = self.texts.contains(text).then(|| text.split('\n').map(line).collect::<Vec<_>>().join("\n"));
            masked.filter(|masked| masked != text)
        });
    }
}

/// Replaces each key, string and number for which `masked` has an answer.
fn rewrite(value: &mut Value, masked: &impl Fn(&str) -> Option<String>) {
    match value {
        Value::Object(fields) => {
            for (key, mut field) in std::mem::take(fields) {
                rewrite(&mut field, masked);
                let mut key = masked(&key).unwrap_or(key);
                while fields.contains_key(&key) {
                    key.push('*');
                }
                fields.insert(key, field);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| rewrite(item, masked)),
        Value::String(text) => masked(text).into_iter().for_each(|masked| *text = masked),
        Value::Number(number) => masked(&number.to_string()).into_iter().for_each(|masked| *value = masked.into()),
        Value::Null | Value::Bool(_) => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::redaction::Redactor;

    /// The secret is `sword"fish`, and the earlier one was in the same fields.
    fn diff(kind: &str, before: Value, after: Value) -> String {
        let mut redactor = Redactor::default();
        redactor.allow("a b c v x z eu us web proxy user me password key");
        redactor.deny("sword\"fish");
        let rendered = Manifest {
            origin: "".into(),
            secrets: redactor.classify(&after),
            object: after.clone(),
            is_chart_crd: false,
        };
        let texts = [&before, &after].into_iter().flat_map(|object| rendered.secrets.fields.secrets_in(object));
        let key = ObjectKey { group: String::new(), kind: kind.into(), namespace: String::new(), name: "a".into() };
        between(&key, before.clone(), after.clone(), &Secrets::new(texts.collect(), [&rendered].into_iter()))
    }

    #[test]
    fn only_what_changes_is_shown_with_its_path() {
        let pod = |region: &str, image: &str| {
            let containers = json!([{"name": "proxy"}, {"name": "web", "image": image, "args": [region]}]);
            json!({"metadata": {"labels": {"region": region}}, "spec": {"containers": containers}})
        };
        for region in ["eu", "us"] {
            let expected = " spec:\n   containers:\n-  - image: web:1\n+  - image: web:2\n     name: web\n";
            assert_eq!(diff("Pod", pod(region, "web:1"), pod(region, "web:2")), expected);
        }
        let swapped =
            diff("Pod", json!({"a": [{"name": "x"}, {"name": "z"}]}), json!({"a": [{"name": "z"}, {"name": "x"}]}));
        assert!(swapped.contains("\n+- name") && swapped.contains("\n-- name"), "{swapped}");
    }

    #[test]
    fn a_secret_shows_its_keys_and_no_value() {
        let before = json!({"data": {"a": "b2xk", "b": "b2xk", "c": "c2FtZQ=="}});
        let after = json!({"data": {"a": "bmV3", "c": "c2FtZQ=="}});
        let expected = " data:\n-  a: \"*** (before)\"\n-  b: \"***\"\n+  a: \"*** (after)\"\n";
        assert_eq!(diff("Secret", before, after.clone()), expected);
        assert_eq!(diff("Secret", Value::Null, after), "+data:\n+  a: \"***\"\n+  c: \"***\"\n");
    }

    #[test]
    fn a_secret_in_another_kind_is_masked_and_so_is_the_one_that_it_replaces() {
        let object = |password: &str, more: &[&str]| {
            let args = json!([&[&*format!("--key={password}")], more].concat());
            json!({"file": format!("user=me\npassword={password}\n"), "env": [{"name": "KEY", "value": password}], "args": args})
        };
        let text = diff("Pod", object("hunter2", &[]), object("sword\"fish", &["-v"]));
        assert!(!text.contains("hunter2") && !text.contains("fish"), "{text}");
        let expected = "   user=me\n-  password=*** (before)\n+  password=***\n";
        assert!(text.contains(expected) && text.contains("-v"), "{text}");
    }
}
