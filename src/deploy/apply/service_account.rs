//! A Pod template's `serviceAccountName` and its deprecated twin `serviceAccount`.
//!
//! The server fills each from the other, so an apply that removes or changes only one of them has no effect.

use serde_json::Value;

use super::{field_set::contains, managed_fields};
use crate::deploy::{kapp::pod_template, text};

const FIELDS: [&str; 2] = ["serviceAccountName", "serviceAccount"];

/// Gives `desired` both fields, if the server would otherwise keep the account of `live`.
pub(super) fn align(desired: &mut Value, live: &Value, kind: (&str, &str), manager: &str) {
    let Some(template) = pod_template(kind) else { return };
    let path = [template, &["spec"]].concat();
    let pointer = format!("/{}", path.join("/"));
    let (Some(Value::Object(own)), Some(live_spec)) = (desired.pointer_mut(&pointer), live.pointer(&pointer)) else {
        return;
    };
    let is_held = |by_us: bool, field: &str| {
        let keys: Vec<_> = path.iter().chain([&field]).map(|name| format!("f:{name}")).collect();
        let mut holders = managed_fields::managers(live).filter(|entry| contains(&entry["fieldsV1"], &keys));
        holders.any(|entry| managed_fields::is_applied_by(entry, manager) == by_us)
    };
    let was_applied = FIELDS.iter().any(|field| is_held(true, field)) && !is_held(false, FIELDS[0]);
    let is_ours = was_applied || FIELDS.iter().any(|field| own.contains_key(*field));
    let [name, deprecated] = FIELDS.map(|field| own.get(field).map_or("", text).to_owned());
    if is_ours && name.is_empty() && deprecated != text(&live_spec[FIELDS[0]]) {
        own.extend(FIELDS.map(|field| (field.to_owned(), deprecated.as_str().into())));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::deploy::apply::field_set::single;

    #[test]
    fn both_fields_are_set_only_where_the_server_would_keep_an_account_of_ours() {
        let workload = |spec: &Value| json!({"spec": {"template": {"spec": spec}}});
        let both = |name: &str| json!({"serviceAccountName": name, "serviceAccount": name});
        for (holder, own, expected) in [
            ("us", json!({}), both("")),
            ("them", json!({}), json!({})),
            ("them", json!({"serviceAccountName": ""}), both("")),
            ("us", json!({"serviceAccount": "new"}), both("new")),
            ("us", json!({"serviceAccount": "old"}), json!({"serviceAccount": "old"})),
            ("us", json!({"serviceAccountName": "new"}), json!({"serviceAccountName": "new"})),
        ] {
            let (mut desired, mut live) = (workload(&own), workload(&both("old")));
            let set = single(&["f:spec", "f:template", "f:spec", "f:serviceAccountName"]);
            live["metadata"]["managedFields"] = json!([{"manager": holder, "operation": "Apply", "fieldsV1": set}]);
            align(&mut desired, &live, ("apps", "Deployment"), "us");
            assert_eq!(desired, workload(&expected), "{holder} {own}");
        }
    }
}
