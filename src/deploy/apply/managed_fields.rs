//! Field ownership in server-side apply: who holds a field, a digest of our fields, and differences between states.
//!
//! A field set is the server's `fieldsV1`: a tree whose keys are `f:NAME` for a field, `k:JSON` for the list item with
//! those keys, `v:JSON` for the item with that value, and `.` for the node itself.

use serde_json::{Map, Value};

use crate::api::keys::{KEPT_ANNOTATION, MANAGED_LABEL, MARK_PREFIX};
use crate::deploy::{Policy, owner, text};
use crate::util::{Digest, Hasher};

/// Paths as segments. `*` matches any segment.
pub(crate) type Paths = [Vec<String>];

pub(crate) fn managers(object: &Value) -> impl Iterator<Item = &Value> {
    object["metadata"]["managedFields"].as_array().into_iter().flatten()
}

/// Whether an entry of `managedFields` holds what `manager` applied.
pub(crate) fn is_applied_by(entry: &Value, manager: &str) -> bool {
    entry["manager"] == manager && entry["operation"] == "Apply"
}

/// The entry of `managedFields` that holds what `manager` applied.
pub(crate) fn applied_by<'a>(object: &'a Value, manager: &str) -> Option<&'a Value> {
    managers(object).find(|entry| is_applied_by(entry, manager))
}

/// The entries of `managedFields` that hold `key` among the `labels` or `annotations`, as `section` says.
pub(crate) fn metadata_holders<'a>(object: &'a Value, section: &str, key: &str) -> Vec<&'a Value> {
    let (section, key) = (format!("f:{section}"), format!("f:{key}"));
    managers(object).filter(|entry| entry["fieldsV1"]["f:metadata"][&section][&key].is_object()).collect()
}

/// Where a set's key points within `value`: a field's name or an item's index.
fn locate(key: &str, value: &Value) -> Option<String> {
    if let Some(name) = key.strip_prefix("f:") {
        return Some(name.to_owned());
    }
    value.as_array()?.iter().position(item_matcher(key)).map(|index| index.to_string())
}

/// Tells whether a list item is one that a set's key names.
pub(crate) fn item_matcher(key: &str) -> impl Fn(&Value) -> bool {
    let (kind, rest) = key.split_once(':').unwrap_or_default();
    let wanted: Option<Value> = serde_json::from_str(rest).ok();
    move |item: &Value| match (kind, &wanted) {
        // A manifest may leave a key to its default, as with a port's protocol.
        ("k", Some(Value::Object(keys))) => {
            keys.iter().all(|(name, key)| item.get(name).is_none_or(|own| own == key))
                && keys.keys().any(|name| item.get(name).is_some())
        }
        _ => wanted.as_ref() == Some(item),
    }
}

/// What a set's key names within `value`.
pub(crate) fn member<'a>(key: &str, value: &'a Value) -> Option<&'a Value> {
    child(value, &locate(key, value)?)
}

fn child<'a>(value: &'a Value, segment: &str) -> Option<&'a Value> {
    match value {
        Value::Array(items) => items.get(segment.parse::<usize>().ok()?),
        _ => value.get(segment),
    }
}

fn child_mut<'a>(value: &'a mut Value, segment: &str) -> Option<&'a mut Value> {
    match value {
        Value::Array(items) => items.get_mut(segment.parse::<usize>().ok()?),
        _ => value.get_mut(segment),
    }
}

fn below<'a>(paths: &[&'a [String]], segment: &str) -> Vec<&'a [String]> {
    let split = paths.iter().filter_map(|path| path.split_first());
    split.filter(|(first, _)| *first == "*" || *first == segment).map(|(_, rest)| rest).collect()
}

/// A digest of the fields that `manager` holds in `live`, with the owner annotations and the policy.
///
/// A manager that changes one of our fields takes the field out of our set, which changes the digest. Defaults, status
/// and what others add are not in the set, and change nothing.
pub(crate) fn digest(live: &Value, manager: &str, ignored: &Paths) -> Digest {
    let mut hasher = Hasher::default();
    hasher.add_json(&live["metadata"]["uid"]);
    for (key, text) in owner::annotations(live) {
        hasher.add(key).add(text);
    }
    let policy = Policy::of(live);
    hasher.add([u8::from(policy.drift_disabled), u8::from(policy.if_absent)]);
    if let Some(entry) = applied_by(live, manager) {
        let status = ["status".to_owned()];
        let ignored: Vec<_> = ignored.iter().map(Vec::as_slice).chain([status.as_slice()]).collect();
        digest_set(&mut hasher, &mut Vec::new(), &entry["fieldsV1"], live, &ignored);
    }
    hasher.finish()
}

fn digest_set<'a>(hasher: &mut Hasher, trail: &mut Vec<&'a str>, set: &'a Value, value: &Value, ignored: &[&[String]]) {
    for (key, subset) in set.as_object().into_iter().flatten() {
        let Some(segment) = locate(key, value) else { continue };
        let (ignored, value) = (below(ignored, &segment), child(value, &segment).unwrap_or(&Value::Null));
        if ignored.iter().any(|rest| rest.is_empty()) {
            continue;
        }
        trail.push(key);
        if !is_leaf(subset) {
            digest_set(hasher, trail, subset, value, &ignored);
        } else if value.is_object() {
            // The value may be a map that we applied empty, which others are free to fill.
            hasher.add_json(trail);
        } else {
            hasher.add_json(trail).add_json(value);
        }
        trail.pop();
    }
}

/// Whether a set names a node as a whole.
pub(crate) fn is_leaf(set: &Value) -> bool {
    set.as_object().is_none_or(Map::is_empty)
}

/// Gives the `ignored` fields of `desired` their live values, and adds those that an apply by `manager` would remove.
pub(crate) fn keep_ignored(desired: &mut Value, live: &Value, ignored: &Paths, manager: &str) {
    keep_live(desired, live, ignored, manager, true);
}

/// As [`keep_ignored`], but a field that `live` lacks stays as rendered.
pub(crate) fn keep_rebased(desired: &mut Value, live: &Value, rebased: &Paths, manager: &str) {
    keep_live(desired, live, rebased, manager, false);
}

fn keep_live(desired: &mut Value, live: &Value, paths: &Paths, manager: &str, keep_absence: bool) {
    type AtRisk<'a> = &'a dyn Fn(&str) -> bool;
    fn keep(desired: &mut Value, live: &Value, at: &str, paths: &[&[String]], at_risk: AtRisk, keep_absence: bool) {
        let ends = |paths: &[&[String]]| paths.iter().any(|rest| rest.is_empty());
        let segments: Vec<String> = match &*desired {
            _ if paths.is_empty() => return,
            Value::Object(map) => map.keys().cloned().collect(),
            Value::Array(items) => (0..items.len()).map(|index| index.to_string()).collect(),
            _ => return,
        };
        for segment in segments {
            let paths = below(paths, &segment);
            let Some(own) = child_mut(desired, &segment) else { continue };
            let counterpart = match live.as_array() {
                // Webhooks insert items, so an item that has a name is found by that name.
                Some(items) if own["name"].is_string() => {
                    items.iter().position(|item| item["name"] == own["name"]).map(|index| index.to_string())
                }
                _ => Some(segment.clone()),
            };
            match counterpart.and_then(|found| Some((child(live, &found)?, extend(at, &found)))) {
                Some((live, _)) if ends(&paths) => *own = live.clone(),
                Some((live, at)) => keep(own, live, &at, &paths, at_risk, keep_absence),
                None if keep_absence && ends(&paths) => drop(desired.as_object_mut().map(|map| map.remove(&segment))),
                None => {}
            }
        }
        let (Some(desired), Some(live)) = (desired.as_object_mut(), live.as_object()) else { return };
        for (key, value) in live {
            let (paths, at) = (below(paths, key), extend(at, key));
            if desired.contains_key(key) || paths.is_empty() || !at_risk(&at) {
                continue;
            }
            // The render may lack the field's parent too.
            let mut kept = if ends(&paths) { value.clone() } else { Value::Object(Map::new()) };
            if !ends(&paths) {
                keep(&mut kept, value, &at, &paths, at_risk, keep_absence);
            }
            if ends(&paths) || !is_leaf(&kept) {
                desired.insert(key.clone(), kept);
            }
        }
    }
    // An apply removes a field that we held, or that is part of a value that is only ever replaced whole.
    let at_risk = |pointer: &str| {
        managers(live).any(|entry| follow(entry, live, pointer).map_or_else(is_leaf, |_| is_applied_by(entry, manager)))
    };
    keep(desired, live, "", &paths.iter().map(Vec::as_slice).collect::<Vec<_>>(), &at_risk, keep_absence);
}

pub(crate) fn segments(pointer: &str) -> impl Iterator<Item = String> {
    pointer.split('/').skip(1).map(|part| part.replace("~1", "/").replace("~0", "~"))
}

pub(crate) fn extend(pointer: &str, segment: &str) -> String {
    format!("{pointer}/{}", segment.replace('~', "~0").replace('/', "~1"))
}

/// Gives the fields of `desired` that are in another manager's `set` their live values.
pub(crate) fn keep_held(desired: &mut Value, live: &Value, set: &Value) {
    for (key, subset) in set.as_object().into_iter().flatten() {
        let live = member(key, live);
        let own = locate(key, desired).and_then(|segment| child_mut(desired, &segment));
        match (own, live) {
            (Some(own), Some(live)) if is_leaf(subset) => *own = live.clone(),
            (Some(own), Some(live)) => keep_held(own, live, subset),
            _ => {}
        }
    }
}

/// The parts of `value` that are in `set`.
pub(crate) fn extract(value: &Value, set: &Value) -> Value {
    let part = |(key, subset): (&String, _)| Some((locate(key, value)?, extract(member(key, value)?, subset)));
    let parts = set.as_object().into_iter().flatten().filter_map(part);
    match value {
        _ if is_leaf(set) => value.clone(),
        Value::Array(_) => parts.map(|(_, item)| item).collect(),
        _ => Value::Object(parts.collect()),
    }
}

pub(crate) fn unite(set: &mut Value, other: &Value) {
    let (Some(set), Some(other)) = (set.as_object_mut(), other.as_object()) else { return };
    for (key, theirs) in other {
        let Some(ours) = set.get_mut(key) else {
            set.insert(key.clone(), theirs.clone());
            continue;
        };
        if is_leaf(ours) != is_leaf(theirs) {
            ours["."] = Value::Object(Map::new());
        }
        unite(ours, theirs);
    }
}

/// Takes the members of `other` out of `set`.
pub(crate) fn subtract(set: &mut Value, other: &Value) {
    let Some(set) = set.as_object_mut() else { return };
    set.retain(|key, ours| match other.get(key) {
        None => true,
        Some(theirs) if is_leaf(ours) => !is_leaf(theirs) && theirs.get(".").is_none(),
        Some(theirs) => {
            if is_leaf(theirs) {
                ours.as_object_mut().map(|ours| ours.remove("."));
            }
            subtract(ours, theirs);
            !is_leaf(ours)
        }
    });
}

/// The JSON pointers at which two states of one object differ, bookkeeping and status aside.
pub(crate) fn differences(before: &Value, after: &Value) -> Vec<String> {
    fn compare(path: &str, before: &Value, after: &Value, found: &mut Vec<String>) {
        let mut descend = |segment: &str, before: Option<&Value>, after: Option<&Value>| {
            let bookkeeping = match path {
                "" => segment == "status",
                "/metadata" => ["managedFields", "resourceVersion", "generation"].contains(&segment),
                "/metadata/annotations" => segment.starts_with(MARK_PREFIX) || segment == KEPT_ANNOTATION,
                "/metadata/labels" => segment == MANAGED_LABEL,
                _ => false,
            };
            if !bookkeeping {
                let path = extend(path, segment);
                compare(&path, before.unwrap_or(&Value::Null), after.unwrap_or(&Value::Null), found);
            }
        };
        match (before, after) {
            _ if before == after => {}
            (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
                (0..old.len()).for_each(|index| descend(&index.to_string(), old.get(index), new.get(index)));
            }
            (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) => {
                let keys = [before, after].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
                let keys: std::collections::BTreeSet<_> = keys.collect();
                keys.into_iter().for_each(|key| descend(key, before.get(key), after.get(key)));
            }
            _ => found.push(path.to_owned()),
        }
    }
    let mut found = Vec::new();
    compare("", before, after, &mut found);
    found
}

/// Whether an entry of `managedFields` holds the field at `pointer` in `live`.
pub(crate) fn holds(entry: &Value, live: &Value, pointer: &str) -> bool {
    follow(entry, live, pointer).map_or_else(is_leaf, |_| true)
}

/// The part of an entry's set at `pointer` in `live`, or else the part where that path leaves the set.
fn follow<'a>(entry: &'a Value, live: &Value, pointer: &str) -> Result<&'a Value, &'a Value> {
    let (mut set, mut value) = (&entry["fieldsV1"], live);
    for segment in segments(pointer) {
        let mut subsets = set.as_object().into_iter().flatten();
        let subset = subsets.find(|(key, _)| locate(key, value).as_ref() == Some(&segment));
        match (subset, child(value, &segment)) {
            (Some((_, subset)), Some(next)) => (set, value) = (subset, next),
            _ => return Err(set),
        }
    }
    Ok(set)
}

/// The manager, other than hubcap's, that holds the field at `pointer` in `live`, else the last to write.
pub(crate) fn holder<'a>(live: &'a Value, pointer: &str) -> Option<&'a str> {
    let foreign = managers(live).filter(|entry| entry["subresource"] != "status");
    let foreign = foreign.filter(|entry| !owner::is_owner(text(&entry["manager"])));
    foreign.max_by_key(|entry| (holds(entry, live, pointer), entry["time"].as_str()))?["manager"].as_str()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn live(spec: Value, set: Value) -> Value {
        json!({"metadata": {"managedFields": [{"manager": "m", "operation": "Apply", "fieldsV1": {"f:spec": set}}]}, "spec": spec})
    }

    #[test]
    fn the_digest_follows_our_fields_alone() {
        let set = json!({"f:replicas": {}, "f:empty": {}, "f:items": {"k:{\"name\":\"a\"}": {".": {}, "f:image": {}}}});
        let of = |spec| digest(&live(spec, set.clone()), "m", &[]);
        let base = of(json!({"replicas": 1, "empty": {}, "items": [{"name": "a", "image": "x"}]}));
        let items = json!([{"name": "b"}, {"name": "a", "image": "x", "more": 1}]);
        assert_eq!(base, of(json!({"replicas": 1, "more": 1, "empty": {"a": 1}, "items": items})));
        assert_ne!(base, of(json!({"replicas": 1, "empty": {}, "items": [{"name": "a", "image": "y"}]})));
    }

    #[test]
    fn an_ignored_field_may_change_hands() {
        let ignored = [segments("/spec/replicas").collect()];
        let ours = live(json!({"replicas": 1, "a": 1}), json!({"f:replicas": {}, "f:a": {}}));
        let scaled = live(json!({"replicas": 5, "a": 1}), json!({"f:a": {}}));
        assert_eq!(digest(&ours, "m", &ignored), digest(&scaled, "m", &ignored));
        assert_ne!(digest(&ours, "m", &[]), digest(&scaled, "m", &[]));
    }

    #[test]
    fn ignored_fields_take_their_live_value_or_absence() {
        let mut desired = json!({"a": 1, "b": 1, "list": [{"name": "x", "v": 1, "w": 1}, {"name": "new", "v": 1}]});
        let live = json!({"a": 2, "list": [{"name": "injected", "v": 9}, {"name": "x", "v": 2, "w": 2}]});
        keep_ignored(&mut desired, &live, &["/a", "/b", "/list/*/v"].map(|path| segments(path).collect()), "m");
        assert_eq!(desired, json!({"a": 2, "list": [{"name": "x", "v": 2, "w": 1}, {"name": "new", "v": 1}]}));
    }

    #[test]
    fn held_fields_take_their_live_value() {
        let mut desired = json!({"selector": {"app": "a"}, "ports": [{"port": 80, "name": "n", "targetPort": 1}]});
        let live =
            json!({"selector": {"app": "b"}, "ports": [{"port": 80, "protocol": "TCP", "name": "o", "targetPort": 2}]});
        let set = json!({"f:selector": {}, "f:ports": {"k:{\"port\":80,\"protocol\":\"TCP\"}": {"f:targetPort": {}}}});
        keep_held(&mut desired, &live, &set);
        assert_eq!(desired, json!({"selector": {"app": "b"}, "ports": [{"port": 80, "name": "n", "targetPort": 2}]}));
    }

    #[test]
    fn sets_unite_and_subtract() {
        let mut set = json!({"f:data": {".": {}, "f:a": {}, "f:b": {}}, "f:x": {"f:y": {}}});
        subtract(&mut set, &json!({"f:data": {"f:a": {}}, "f:x": {"f:y": {}}}));
        assert_eq!(set, json!({"f:data": {".": {}, "f:b": {}}}));
        unite(&mut set, &json!({"f:data": {"f:c": {}}, "f:z": {}}));
        assert_eq!(set, json!({"f:data": {".": {}, "f:b": {}, "f:c": {}}, "f:z": {}}));
    }

    #[test]
    fn differences_leave_out_bookkeeping() {
        let before = json!({"metadata": {"resourceVersion": "1"}, "data": {"a/b": "1", "c": [1]}, "status": 1});
        let after = json!({"metadata": {"resourceVersion": "2", "annotations": {"owner.hubcap.dev/1": "x"}}, "data": {"c": [1, 2]}, "status": 2});
        assert_eq!(differences(&before, &after), ["/data/a~1b", "/data/c"]);
    }
}
