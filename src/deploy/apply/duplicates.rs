//! List items that have the same key, such as one `env` name twice. The server stores them, but refuses to apply them.

use serde_json::Value;

use super::field_set::{member_mut, remove_member, union};
use super::managed_fields::{item_matcher, managers, member};
use crate::deploy::text;

/// The field manager of the duplicates that [`leave`] leaves, so that an apply without them does not remove them.
pub(super) const MANAGER: &str = "hubcap-duplicates";

/// The fields that the server defaults in such items.
const DEFAULTED: [&str; 3] = ["protocol", "apiVersion", "divisor"];

/// Removes from `desired` the duplicates that `live` has just so, since reducing them to one would restart Pods.
/// Returns the keys of each in a field set.
pub(super) fn leave(desired: &mut Value, live: &Value) -> Vec<Vec<String>> {
    fn walk(own: &mut Value, live: &Value, set: &Value, keys: &mut Vec<String>, left: &mut Vec<Vec<String>>) {
        for (key, subset) in set.as_object().into_iter().flatten() {
            keys.push(key.clone());
            let (ours, theirs) = (items(key, own), items(key, live));
            if ours.len() > 1 && ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| is_same(a, b)) {
                remove_member(key, own);
                left.push(keys.clone());
            } else if let (Some(own), Some(live)) = (member_mut(key, own), member(key, live)) {
                walk(own, live, subset, keys, left);
            }
            keys.pop();
        }
    }
    let mut left = Vec::new();
    walk(desired, live, &union(managers(live)), &mut Vec::new(), &mut left);
    left
}

fn items<'a>(key: &str, list: &'a Value) -> Vec<&'a Value> {
    let Some(list) = list.as_array() else { return Vec::new() };
    let is_named = item_matcher(key);
    list.iter().filter(|item| is_named(item)).collect()
}

/// Whether the server has stored `own` as `live`.
fn is_same(own: &Value, live: &Value) -> bool {
    let (Some(ours), Some(theirs)) = (own.as_object(), live.as_object()) else {
        return own == live || (own == "" && live.is_null());
    };
    ours.iter().all(|(name, own)| is_same(own, &live[name]))
        && theirs.keys().all(|name| ours.contains_key(name) || DEFAULTED.contains(&name.as_str()))
}

/// The list `name` with only one of the items that `key` names. `None` if that list would mean something else.
pub(super) fn reduce(name: &str, list: &[Value], key: &str) -> Option<Vec<Value>> {
    let is_named = item_matcher(key);
    let found: Vec<_> = (0..list.len()).filter(|index| is_named(&list[*index])).collect();
    let (last, mut list) = (*found.get(1..)?.last()?, list.to_vec());
    let kept = if name == "env" {
        // The last value counts, but a variable before it sees the value that was set up to there.
        for pair in found.windows(2) {
            let earlier = list[pair[0]].clone();
            list[pair[0] + 1..=pair[1]].iter_mut().try_for_each(|variable| expand(variable, &earlier))?;
        }
        last
    } else {
        let includes = |whole: &Value, part: &Value| {
            part.as_object().map_or(whole == part, |fields| fields.iter().all(|(name, value)| whole[name] == *value))
        };
        *found.iter().find(|whole| found.iter().all(|part| includes(&list[**whole], &list[*part])))?
    };
    let is_kept = |(index, _): &(usize, Value)| *index == kept || !found.contains(index);
    Some(list.into_iter().enumerate().filter(is_kept).map(|(_, item)| item).collect())
}

/// Writes out the references of `variable` to `earlier`. `None` if only the kubelet can tell their value.
fn expand(variable: &mut Value, earlier: &Value) -> Option<()> {
    let (reference, value) = (format!("$({})", text(&earlier["name"])), text(&earlier["value"]));
    let own = text(&variable["value"]);
    if own.contains(&reference) {
        if earlier["valueFrom"].is_object() || value.contains('$') || own.contains("$$") {
            return None;
        }
        variable["value"] = own.replace(&reference, value).into();
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const KEY: &str = r#"k:{"name":"A"}"#;

    fn env(text: &str) -> Vec<Value> {
        let variable = |(name, value)| match value {
            "?" => json!({"name": name, "valueFrom": {}}),
            value => json!({"name": name, "value": value}),
        };
        text.split(' ').filter_map(|pair| pair.split_once('=')).map(variable).collect()
    }

    #[test]
    fn a_reduced_list_gives_the_container_the_same_environment() {
        for (given, expected) in [
            ("A=1 B=2 A=3", Some("B=2 A=3")),
            ("A=? A=1 A=?", Some("A=?")),
            ("A=1 B=$(A) A=$(A):2 C=$(A)", Some("B=1 A=1:2 C=$(A)")),
            ("A=? B=$(A) A=2", None),
            ("A=1 B=2", None),
        ] {
            assert_eq!(reduce("env", &env(given), KEY), expected.map(env), "{given}");
        }
    }

    #[test]
    fn other_items_are_reduced_only_to_one_that_says_all() {
        let (bare, a, b) = (json!({"port": 1}), json!({"port": 1, "name": "a"}), json!({"port": 1, "name": "b"}));
        let key = r#"k:{"port":1,"protocol":"TCP"}"#;
        assert_eq!(reduce("ports", &[bare, a.clone()], key), Some(vec![a.clone()]));
        assert_eq!(reduce("ports", &[a, b], key), None);
    }

    #[test]
    fn duplicates_are_left_only_if_the_live_object_has_the_same() {
        let entries = json!([{"fieldsV1": {"f:env": {KEY: {}}}}]);
        let live = json!({"metadata": {"managedFields": entries}, "env": env("A=1 B=2 A=3")});
        for (given, expected) in [("A=1 B=9 A=3", "B=9"), ("A=1 B=2 A=4", "A=1 B=2 A=4"), ("A=3", "A=3")] {
            let mut desired = json!({"env": env(given)});
            assert_eq!(leave(&mut desired, &live).len(), usize::from(given != expected));
            assert_eq!(desired, json!({"env": env(expected)}));
        }
    }
}
