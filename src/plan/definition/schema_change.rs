//! What a change of schema would do to the instances that are stored.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;
use serde_json::{Map, Value};

use crate::api::Reason;
use crate::error::{Failure, Result};
use crate::expr::{Condition, Scope};
use crate::util::{list_first, truncate_middle};
use crate::{model::Metadata, plan::schema::SchemaNode};

const FIELDS_NAMED: usize = 20;
const INSTANCES_NAMED: usize = 3;

/// Collects the stored fields that a new schema of `spec` would invalidate or drop.
pub struct SchemaChange<'a> {
    old: &'a Value,
    new: &'a Value,
    /// The instances that have each violation.
    instances: BTreeMap<String, Vec<String>>,
}

impl<'a> SchemaChange<'a> {
    pub fn new(old: &'a Value, new: &'a Value) -> Self {
        Self { old, new, instances: BTreeMap::new() }
    }

    /// A violation that the instance has under the old schema too does not count.
    pub fn check(&mut self, instance: &Value) {
        let empty = Value::Object(Map::new());
        let (spec, name) =
            (instance.get("spec").unwrap_or(&empty), format!("{}/{}", instance.namespace(), instance.name()));
        for violation in Validator::run(self.new, spec, true).difference(&Validator::run(self.old, spec, true)) {
            self.instances.entry(violation.clone()).or_default().push(name.clone());
        }
    }

    /// Fails if any instance would suffer. The message names fields and instances, and never a value.
    pub fn result(&self) -> Result<()> {
        let line =
            |(violation, names): (_, &Vec<_>)| format!("{violation} ({})", list_first(names, INSTANCES_NAMED, ", "));
        let lines = list_first(&Vec::from_iter(self.instances.iter().map(line)), FIELDS_NAMED, "; ");
        let message = format!("the edit waits until the stored instances fit the new schema: {lines}");
        if lines.is_empty() { Ok(()) } else { Err(Failure::new(Reason::SchemaRefused, message)) }
    }
}

/// Validation and pruning, as the API server does them.
struct Validator {
    found: BTreeSet<String>,
    /// False in a branch of `allOf`, `anyOf`, `oneOf` or `not`, which only validates.
    prunes: bool,
}

impl Validator {
    fn run(schema: &Value, spec: &Value, prunes: bool) -> BTreeSet<String> {
        let mut validator = Self { found: BTreeSet::new(), prunes };
        validator.value(schema, spec, "spec");
        validator.found
    }

    fn value(&mut self, schema: &Value, value: &Value, path: &str) {
        if value.is_null() && schema["nullable"] == true {
            return;
        }
        if let Some(expected) = mismatch(schema, value) {
            self.found.insert(format!("{path} would have to be {expected}"));
            return;
        }
        self.found.extend(broken_rules(schema, value).into_iter().map(|rule| format!("{path} would break `{rule}`")));
        match value {
            Value::Array(items) => items.iter().for_each(|item| {
                schema.get("items").into_iter().for_each(|schema| self.value(schema, item, &format!("{path}[]")));
            }),
            Value::Object(fields) => self.fields(schema, fields, path),
            _ => {}
        }
    }

    fn fields(&mut self, schema: &Value, fields: &Map<String, Value>, path: &str) {
        let known = &schema["properties"];
        for name in list(&schema["required"]).iter().filter_map(Value::as_str) {
            if !fields.contains_key(name) && known[name].get("default").is_none() {
                self.found.insert(format!("{path}.{name} would be required"));
            }
        }
        for (name, value) in fields {
            let path = format!("{path}.{}", truncate_middle(name, 100));
            match SchemaNode::new(schema).field(name).map(|field| field.schema) {
                Some(schema) if !schema.is_object() => {}
                Some(schema) if !value.is_null() || schema["nullable"] == true => self.value(schema, value, &path),
                None if !self.prunes => {}
                _ => drop(self.found.insert(format!("{path} would be dropped"))),
            }
        }
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The type that `schema` requires, if `value` has another.
pub fn mismatch(schema: &Value, value: &Value) -> Option<&'static str> {
    let is_whole = value.as_f64().is_some_and(|number| number.fract() == 0.0);
    let (fits, expected) = match schema["type"].as_str() {
        _ if schema["x-kubernetes-int-or-string"] == true => (is_whole || value.is_string(), "an integer or a string"),
        Some("object") => (value.is_object(), "an object"),
        Some("array") => (value.is_array(), "an array"),
        Some("string") => (value.is_string(), "a string"),
        Some("boolean") => (value.is_boolean(), "a boolean"),
        Some("integer") => (is_whole, "an integer"),
        Some("number") => (value.is_number(), "a number"),
        _ => return None,
    };
    (!fits).then_some(expected)
}

/// The keywords and CEL rules of `schema` itself that `value` does not meet.
fn broken_rules(schema: &Value, value: &Value) -> Vec<String> {
    let passes = |branch: &&Value| Validator::run(branch, value, false).is_empty();
    let size = |keyword: &str| match (&keyword[3..], value) {
        ("Length", Value::String(text)) => Some(text.chars().count() as f64),
        ("Items", Value::Array(items)) => Some(items.len() as f64),
        ("Properties", Value::Object(fields)) => Some(fields.len() as f64),
        ("imum", _) => value.as_f64(),
        _ => None,
    };
    let breaks = |keyword: &str, rule: &Value| match keyword {
        "enum" => !list(rule).iter().any(|one| one == value || (one.is_number() && one.as_f64() == value.as_f64())),
        "pattern" => (rule.as_str().and_then(|pattern| Regex::new(pattern).ok()).zip(value.as_str()))
            .is_some_and(|(pattern, text)| !pattern.is_match(text)),
        "minimum" | "minLength" | "minItems" | "minProperties" => (size(keyword).zip(rule.as_f64()))
            .is_some_and(|(size, min)| size < min || (size == min && schema["exclusiveMinimum"] == true)),
        "maximum" | "maxLength" | "maxItems" | "maxProperties" => (size(keyword).zip(rule.as_f64()))
            .is_some_and(|(size, max)| size > max || (size == max && schema["exclusiveMaximum"] == true)),
        "multipleOf" => (value.as_f64().zip(rule.as_f64()))
            .is_some_and(|(number, step)| (number / step - (number / step).round()).abs() > 1e-9),
        "allOf" => !list(rule).iter().all(|branch| passes(&branch)),
        "anyOf" => !list(rule).iter().any(|branch| passes(&branch)),
        "oneOf" => list(rule).iter().filter(passes).count() != 1,
        "not" => passes(&rule),
        "x-kubernetes-list-type" => {
            rule != "atomic" && has_duplicates(list(value), &schema["x-kubernetes-list-map-keys"])
        }
        _ => false,
    };
    let keywords = schema.as_object().into_iter().flatten().filter(|(keyword, rule)| breaks(keyword, rule));
    let mut broken: Vec<_> =
        keywords.map(|(keyword, rule)| format!("{keyword}: {}", truncate_middle(&rule.to_string(), 100))).collect();

    for rule in list(&schema["x-kubernetes-validations"]).iter().filter_map(|entry| entry["rule"].as_str()) {
        let scope = Scope::new(&Map::from_iter([("self".into(), with_defaults(schema, value))]));
        // A rule about a change, or with a function that only Kubernetes has, cannot be evaluated here.
        if !rule.contains("oldSelf") && Condition::compile(rule).and_then(|rule| rule.test(&scope)) == Ok(false) {
            broken.push(truncate_middle(rule, 100));
        }
    }
    broken
}

fn has_duplicates(items: &[Value], keys: &Value) -> bool {
    let identity = |item: &Value| match keys.as_array() {
        Some(keys) => keys.iter().filter_map(Value::as_str).map(|key| item[key].clone()).collect::<Value>().to_string(),
        None => item.to_string(),
    };
    items.iter().map(identity).collect::<BTreeSet<_>>().len() < items.len()
}

/// `value` with the defaults of `schema`, as the API server stores it and a CEL rule sees it.
pub fn with_defaults(schema: &Value, value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| with_defaults(&schema["items"], item)).collect(),
        Value::Object(fields) => {
            let mut fields = fields.clone();
            for (name, schema) in schema["properties"].as_object().into_iter().flatten() {
                if let Some(field) = fields.get(name).or(schema.get("default")) {
                    fields.insert(name.clone(), with_defaults(schema, field));
                }
            }
            fields.into()
        }
        _ => value.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_of_rule_is_checked() {
        let required = json!({"required": ["a", "b"], "properties": {"a": {}, "b": {"default": 1}}});
        let one_of = json!({"additionalProperties": true, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]});
        let cel = json!({"properties": {"a": {"default": 2}}, "x-kubernetes-validations": [{"rule": "self.a > 1"}]});
        for (schema, good, bad, violation) in [
            (json!({"type": "integer"}), json!(1), json!(1.5), "spec would have to be an integer"),
            (json!({"x-kubernetes-int-or-string": true}), json!("a"), json!(true), "an integer or a string"),
            (json!({"properties": {"a": {}}}), json!({"a": 1}), json!({"b": 1}), "spec.b would be dropped"),
            (json!({"properties": {"a": {}}}), json!({}), json!({"a": null}), "spec.a would be dropped"),
            (json!({"items": {"type": "object"}}), json!([{}]), json!([{"a": 1}]), "spec[].a would be dropped"),
            (json!({"additionalProperties": {"type": "string"}}), json!({"a": ""}), json!({"a": 1}), "a would have"),
            (required, json!({"a": 1}), json!({}), "spec.a would be required"),
            (json!({"enum": ["a"]}), json!("a"), json!("b"), "enum"),
            (json!({"pattern": "^a"}), json!("ab"), json!("b"), "pattern"),
            (json!({"maximum": 3, "exclusiveMaximum": true}), json!(2), json!(3), "maximum: 3"),
            (json!({"minLength": 2}), json!("ab"), json!("é"), "minLength"),
            (json!({"multipleOf": 0.1}), json!(0.3), json!(0.35), "multipleOf"),
            (json!({"x-kubernetes-list-type": "set"}), json!([1, 2]), json!([1, 1]), "list-type"),
            (one_of, json!({"a": 1}), json!({"a": 1, "b": 1}), "oneOf"),
            (cel, json!({}), json!({"a": 1}), "self.a > 1"),
        ] {
            assert_eq!(Validator::run(&schema, &good, true), BTreeSet::new(), "{schema}");
            let found = Vec::from_iter(Validator::run(&schema, &bad, true));
            assert!(found.len() == 1 && found[0].contains(violation), "{schema}: {found:?}");
        }
    }

    #[test]
    fn only_new_violations_count_and_few_instances_are_named() {
        let (old, new) =
            (json!({"properties": {"a": {"maximum": 1}, "b": {}}}), json!({"properties": {"a": {"maximum": 1}}}));
        let mut change = SchemaChange::new(&old, &new);
        let instance =
            |name: usize, spec| json!({"metadata": {"namespace": "n", "name": name.to_string()}, "spec": spec});
        change.check(&instance(0, json!({"a": 2})));
        assert_eq!(change.result(), Ok(()));
        (1..=5).for_each(|name| change.check(&instance(name, json!({"b": "secret"}))));
        assert!(change.result().unwrap_err().message.ends_with(": spec.b would be dropped (n/1, n/2, n/3 and 2 more)"));
    }
}
