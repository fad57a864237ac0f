//! Fields of a live object that cannot stand beside ours.
//!
//! An apply only adds. So it is refused where the object has what excludes the render: a port that was renumbered
//! under our name, another source in a volume, the defaults of another strategy. An apply does remove a field that
//! only its manager holds, so such fields are made ours first, and the object then changes in one step.

use serde_json::{Map, Value, json};

use super::{field_set, managed_fields};
use crate::cluster::{ApiError, FieldClash};

/// The `managedFields` under which an apply of `desired` removes what it clashes with, if `live` has any such thing.
pub(crate) fn managed_fields(live: &Value, desired: &Value, manager: &str, refusal: &ApiError) -> Option<Vec<Value>> {
    let (known, mut taken) = (field_set::union(managed_fields::managers(live)), json!({}));
    for (clash, path) in refusal.clashes() {
        managed_fields::unite(&mut taken, &in_the_way(clash, &path, &known, live, desired).into());
    }
    if taken == json!({}) {
        return None;
    }
    let mut entries: Vec<_> = managed_fields::managers(live).cloned().collect();
    for entry in entries.iter_mut().filter(|entry| !managed_fields::is_applied_by(entry, manager)) {
        field_set::cut(&mut entry["fieldsV1"], &taken);
    }
    field_set::assign(&mut entries, manager, &taken, &live["apiVersion"]);
    managed_fields::managers(live).ne(&entries).then_some(entries)
}

/// The set of what `live` has at `path` and `desired` has not. `known` gives the keys of list items.
fn in_the_way(clash: FieldClash, path: &[&str], known: &Value, live: &Value, desired: &Value) -> Map<String, Value> {
    let whole = |key: String| (key, json!({}));
    let within = |key: String, set: Map<String, Value>| (!set.is_empty()).then(|| (key, set.into()));
    match (path, live, desired) {
        (_, Value::Array(_), Value::Array(ours)) => {
            let item = |(key, known): (&String, &Value)| {
                let theirs = managed_fields::member(key, live)?;
                let clashes = |field: &str| match clash {
                    FieldClash::Duplicate => ours.iter().any(|own| own.get(field) == Some(&theirs[field])),
                    clash => clash == FieldClash::Unnamed,
                };
                match (managed_fields::member(key, desired), path) {
                    (Some(own), _) => within(key.clone(), in_the_way(clash, path, known, theirs, own)),
                    (None, [field]) if clashes(field) => Some(whole(key.clone())),
                    (None, _) => None,
                }
            };
            known.as_object().into_iter().flatten().filter_map(item).collect()
        }
        ([field], Value::Object(theirs), Value::Object(ours)) if clash == FieldClash::Exclusive => {
            // The server names one of the two. If that is ours, the other is beside it.
            let is_extra = |key: &&String| !ours.contains_key(*key) && (key == field || ours.contains_key(*field));
            theirs.keys().filter(is_extra).map(|key| whole(format!("f:{key}"))).collect()
        }
        ([field, rest @ ..], Value::Object(_), Value::Object(_)) => {
            let key = format!("f:{field}");
            let set = in_the_way(clash, rest, &known[&key], &live[field], &desired[field]);
            within(key, set).into_iter().collect()
        }
        _ => Map::new(),
    }
}
