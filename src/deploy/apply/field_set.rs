//! Changing which manager holds a field, and working out what an apply then removes. `managed_fields` has the format.

use serde_json::{Map, Value, json};

use super::managed_fields::{is_applied_by, is_leaf, item_matcher, managers, member, unite};

/// The set whose only member is at `keys`.
pub(super) fn single(keys: &[impl AsRef<str>]) -> Value {
    keys.iter().rfold(json!({}), |set, key| json!({key.as_ref(): set}))
}

/// Whether `set` has a member at or below `keys`.
pub(super) fn contains(set: &Value, keys: &[impl AsRef<str>]) -> bool {
    keys.iter().try_fold(set, |set, key| set.get(key.as_ref())).is_some()
}

/// All that these entries of `managedFields` hold.
pub(super) fn union<'a>(entries: impl Iterator<Item = &'a Value>) -> Value {
    let mut set = json!({});
    entries.for_each(|entry| unite(&mut set, &entry["fieldsV1"]));
    set
}

/// Takes the leaves of `taken` out of `set`, with all that lies below them.
pub(super) fn cut(set: &mut Value, taken: &Value) {
    let Some(set) = set.as_object_mut() else { return };
    set.retain(|key, subset| match taken.get(key) {
        Some(taken) if is_leaf(taken) => false,
        Some(taken) if !is_leaf(subset) => {
            cut(subset, taken);
            !is_leaf(subset)
        }
        _ => true,
    });
}

/// The members of `set` that `manifest` has.
pub(crate) fn narrow(set: &Value, manifest: &Value) -> Value {
    let part = |(key, subset): (&String, &Value)| {
        if key == "." {
            return Some((key.clone(), subset.clone()));
        }
        let narrowed = narrow(subset, member(key, manifest).filter(|value| !value.is_null())?);
        (is_leaf(subset) || !is_leaf(&narrowed)).then(|| (key.clone(), narrowed))
    };
    set.as_object().into_iter().flatten().filter_map(part).collect::<Map<_, _>>().into()
}

/// Adds `set` to what `manager` has applied among these `managedFields`. If it has applied nothing yet, its new entry
/// has `api_version`.
pub(super) fn assign(entries: &mut Vec<Value>, manager: &str, set: &Value, api_version: &Value) {
    match entries.iter_mut().find(|entry| is_applied_by(entry, manager)) {
        Some(entry) => unite(&mut entry["fieldsV1"], set),
        None => entries.push(json!({
            "manager": manager, "operation": "Apply", "apiVersion": api_version, "fieldsType": "FieldsV1", "fieldsV1": set,
        })),
    }
}

/// The `managedFields` of `live` without the entries that are `from`, and with `set` [assigned](assign) to `manager`.
/// `None` if no entry is `from`.
pub(crate) fn reassign(live: &Value, from: impl Fn(&Value) -> bool, set: &Value, manager: &str) -> Option<Vec<Value>> {
    let newest = managers(live).filter(|entry| from(entry)).max_by_key(|entry| entry["time"].as_str())?;
    let mut entries = managers(live).filter(|entry| !from(entry)).cloned().collect();
    assign(&mut entries, manager, set, &newest["apiVersion"]);
    Some(entries)
}

/// Removes what a set's key names within `value`.
pub(super) fn remove_member(key: &str, value: &mut Value) {
    let is_named = item_matcher(key);
    match (key.strip_prefix("f:"), value) {
        (Some(name), Value::Object(fields)) => drop(fields.remove(name)),
        (None, Value::Array(items)) => items.retain(|item| !is_named(item)),
        _ => {}
    }
}

pub(super) fn member_mut<'a>(key: &str, value: &'a mut Value) -> Option<&'a mut Value> {
    match key.strip_prefix("f:") {
        Some(name) => value.get_mut(name),
        None => {
            let index = value.as_array()?.iter().position(item_matcher(key))?;
            value.get_mut(index)
        }
    }
}

/// Removes from `object` what the server removes from `live` when `manager` applies `desired`: the fields that only
/// that manager holds, and that `desired` lacks.
pub(crate) fn remove_dropped(object: &mut Value, live: &Value, desired: &Value, manager: &str) {
    fn remove(value: &mut Value, ours: &Value, theirs: &Value, desired: &Value) {
        for (key, ours) in ours.as_object().into_iter().flatten().filter(|(key, _)| *key != ".") {
            let (theirs, desired) = (&theirs[key], member(key, desired));
            // A map stays for any field of another manager's. A list item stays only if that manager holds the item.
            let is_held = theirs.is_object() && (key.starts_with("f:") || is_leaf(theirs) || theirs["."].is_object());
            if desired.is_none() && !is_held {
                remove_member(key, value);
            } else if let Some(value) = member_mut(key, value) {
                remove(value, ours, theirs, desired.unwrap_or(&Value::Null));
            }
        }
    }
    let [ours, theirs] = [true, false].map(|own| union(managers(live).filter(|it| is_applied_by(it, manager) == own)));
    remove(object, &ours, &theirs, desired);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_is_narrowed_to_a_manifest() {
        let port = r#"k:{"port":80,"protocol":"TCP"}"#;
        let set =
            json!({"f:type": {}, "f:a": {"f:b": {}}, "f:ports": {port: {".": {}, "f:port": {}, "f:protocol": {}}}});
        let narrowed = narrow(&set, &json!({"type": null, "a": {}, "ports": [{"port": 80}]}));
        assert_eq!(narrowed, json!({"f:ports": {port: {".": {}, "f:port": {}}}}));
    }

    #[test]
    fn an_apply_removes_what_no_other_manager_holds() {
        let (a, b) = (r#"k:{"name":"a"}"#, r#"k:{"name":"b"}"#);
        let ours = json!({"f:kept": {}, "f:both": {}, "f:map": {"f:ours": {}}, "f:list": {a: {".": {}}, b: {".": {}}}});
        let theirs = json!({"f:both": {}, "f:map": {"f:theirs": {}}, "f:list": {a: {"f:x": {}}, b: {".": {}}}});
        let entries = json!([{"manager": "m", "operation": "Apply", "fieldsV1": ours}, {"fieldsV1": theirs}]);
        let mut object =
            json!({"kept": 1, "both": 1, "map": {"ours": 1, "theirs": 1}, "list": [{"name": "a"}, {"name": "b"}]});
        remove_dropped(&mut object, &json!({"metadata": {"managedFields": entries}}), &json!({"kept": 2}), "m");
        assert_eq!(object, json!({"kept": 1, "both": 1, "map": {"theirs": 1}, "list": [{"name": "b"}]}));
    }
}
