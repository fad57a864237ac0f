//! Reads a chart's values from YAML text that may hold placeholders.

use serde_json::Value;

use super::placeholder::{self, Kind, text_as_cel, value_as_cel};
use crate::api::Values;
use crate::manifest::{self, describe};

/// How YAML reads the unquoted text `v`, as long as that is a scalar.
const AS_YAML: &str = "v == '' ? null : v.matches('^-?(0|[1-9][0-9]*)([.][0-9]+)?$') ? double(v) : \
                       v.lowerAscii() in ['true', 'yes', 'on', 'y'] ? true : \
                       v.lowerAscii() in ['false', 'no', 'off', 'n'] ? false : v";

/// The error says why, and quotes nothing of `text`.
pub(super) fn parse(text: &str) -> Result<Values, String> {
    let mut values = document(text)?;
    if placeholder::is_in(text) {
        // The old tool pastes text into YAML, where the quotes around it decide its type. Pasting a number shows them.
        values = with_types(values, &document(&with_numbers(text))?);
    }
    match values {
        Value::Object(values) => Ok(values),
        Value::Null => Ok(Values::new()),
        other => Err(format!("the values must be a map, not {}", describe(&other))),
    }
}

fn document(text: &str) -> Result<Value, String> {
    let mut documents = manifest::documents(text.as_bytes(), "the values").map_err(|failure| failure.message)?;
    if documents.len() > 1 {
        return Err("the values have several YAML documents".into());
    }
    Ok(documents.pop().unwrap_or_default().1)
}

fn with_numbers(text: &str) -> String {
    placeholder::replace(text, |_, _| "1".into())
}

/// `probe` is `value` with a number in the place of each placeholder.
fn with_types(value: Value, probe: &Value) -> Value {
    match value {
        Value::Array(items) => {
            items.into_iter().enumerate().map(|(index, item)| with_types(item, &probe[index])).collect()
        }
        Value::Object(map) => {
            let entry = |(key, item): (String, Value)| {
                let item = with_types(item, &probe[with_numbers(&key)]);
                (key, item)
            };
            map.into_iter().map(entry).collect()
        }
        Value::String(text) => match (placeholder::whole(&text), probe.is_number()) {
            (Some((Kind::Any, _)), false) => placeholder::new(Kind::Text, &text_as_cel(&text)),
            (Some((Kind::Any, _)), true) | (_, false) => text,
            _ if placeholder::has_only_names(&text) => text,
            _ => placeholder::new(Kind::Any, &format!("[{}].map(v, {AS_YAML})[0]", text_as_cel(&text))),
        }
        .into(),
        other => other,
    }
}

/// A Go template's `range` over a list of the cluster's. Its body was written twice, once for each of `variables`.
pub(super) struct Loop {
    pub list: String,
    pub variables: [String; 2],
}

impl Loop {
    /// Replaces each list of exactly those two items by an expression. The loop may not have written anything else.
    pub fn fold(&self, values: &mut Value) -> Result<(), String> {
        let [first, second] = &self.variables;
        crate::util::walk_mut(values, &mut |value| {
            let Some([one, other]) = value.as_array().map(Vec::as_slice) else { return };
            let (one, other) = (value_as_cel(one), value_as_cel(other));
            if one.contains(first) && one.replace(first, second) == other {
                *value =
                    placeholder::new(Kind::Any, &format!("{}.map(item, {})", self.list, one.replace(first, "item")))
                        .into();
            }
        });
        let rest = value_as_cel(values);
        if rest.contains(first) || rest.contains(second) {
            return Err("a `range` over a cluster's list must write exactly the items of one YAML list".into());
        }
        Ok(())
    }
}
