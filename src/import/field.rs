//! Reads the fields of a resource, and reports those that nothing has read.

use std::{cell::RefCell, collections::HashMap, fmt::Display};

use serde_json::Value;

use super::{Report, placeholder};
use crate::api::{GoDuration, Values};
use crate::manifest::describe;

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    /// The conversion knows this map or list. Each field inside must be read by itself.
    Opened,
    /// The conversion has dealt with the field and all that it holds.
    Consumed,
}

/// One field, which may be absent. As in Go, null is the same as absent.
#[derive(Clone)]
pub(super) struct Field<'a> {
    value: &'a Value,
    pub path: String,
    marks: &'a RefCell<HashMap<String, Mark>>,
    report: &'a Report,
}

/// Runs `convert` on `value`. Unless that gives up, each field that it has not read becomes a gap.
pub(super) fn read<T>(
    value: &Value,
    path: &str,
    report: &Report,
    convert: impl FnOnce(&Field) -> Option<T>,
) -> Option<T> {
    let marks = RefCell::default();
    let root = Field { value, path: path.to_owned(), marks: &marks, report };
    root.mark(Mark::Opened);
    let converted = convert(&root)?;
    root.report_unread();
    Some(converted)
}

impl<'a> Field<'a> {
    /// The field at a dotted path. Asking for a field does not count as reading it.
    pub fn get(&self, path: &str) -> Self {
        path.split('.').fold(self.clone(), |parent, key| parent.key(key))
    }

    /// As [`Self::get`], for one key that may hold dots.
    pub fn key(&self, key: &str) -> Self {
        self.open(Value::is_object, "a map");
        let is_word = !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let path = match self.path.as_str() {
            parent if !is_word => format!("{parent}[{:?}]", placeholder::to_expressions(key)),
            parent if parent.is_empty() || parent.ends_with(' ') => format!("{parent}{key}"),
            parent => format!("{parent}.{key}"),
        };
        Self { value: &self.value[key], path, ..self.clone() }
    }

    pub fn items(&self) -> Vec<Self> {
        self.open(Value::is_array, "a list");
        let item = |(index, value): (usize, &'a Value)| Self {
            value,
            path: format!("{}[{index}]", self.path),
            ..self.clone()
        };
        self.value.as_array().into_iter().flatten().enumerate().map(item).collect()
    }

    pub fn entries(&self) -> Vec<(&'a str, Self)> {
        self.open(Value::is_object, "a map");
        self.value.as_object().into_iter().flatten().map(|(key, _)| (key.as_str(), self.key(key))).collect()
    }

    /// The value, which does not count as read.
    pub fn peek(&self) -> &'a Value {
        self.value
    }

    pub fn exists(&self) -> bool {
        !self.value.is_null()
    }

    /// The value, which counts as read with all that it holds.
    pub fn take(&self) -> &'a Value {
        self.mark(Mark::Consumed);
        self.value
    }

    /// The string, unless it is absent or empty.
    pub fn text(&self) -> Option<&'a str> {
        self.typed(Value::as_str, "a string").filter(|text| !text.is_empty())
    }

    pub fn required(&self) -> Option<&'a str> {
        let text = self.text();
        if text.is_none() && (self.value.is_null() || self.value.is_string()) {
            self.gap("it is missing");
        }
        text
    }

    pub fn texts(&self) -> Vec<&'a str> {
        self.items().iter().filter_map(Self::text).collect()
    }

    /// A map of strings, such as labels.
    pub fn text_map(&self) -> Values {
        let entry = |(key, field): (&str, Self)| (key.to_owned(), Value::from(field.text().unwrap_or_default()));
        self.entries().into_iter().map(entry).collect()
    }

    /// Those of the strings at `keys` that are set.
    pub fn pick(&self, keys: &[&str]) -> Values {
        keys.iter().filter_map(|key| Some(((*key).to_owned(), self.get(key).text()?.into()))).collect()
    }

    /// A map of any content, such as a chart's values.
    pub fn free_form(&self) -> Values {
        self.typed(Value::as_object, "a map").cloned().unwrap_or_default()
    }

    pub fn boolean(&self) -> Option<bool> {
        self.typed(Value::as_bool, "true or false")
    }

    pub fn is_true(&self) -> bool {
        self.boolean().unwrap_or_default()
    }

    pub fn integer(&self) -> Option<i64> {
        self.typed(Value::as_i64, "a whole number")
    }

    /// A duration of at least a second, as hubcap writes it.
    pub fn duration(&self) -> Option<String> {
        match self.text()?.parse::<GoDuration>() {
            Ok(duration) => (duration.0.as_secs() > 0).then(|| duration.to_string()),
            Err(_) => self.refuse("it is not a duration such as 30s or 5m"),
        }
    }

    /// One of `known`, or the first of them if the field is absent or has a gap.
    pub fn choice(&self, known: &[&'static str]) -> &'static str {
        let given = self.text().unwrap_or(known[0]);
        let found = known.iter().find(|name| **name == given);
        found
            .or_else(|| self.refuse(format!("only these can be carried over: {}", known.join(", "))))
            .unwrap_or(&known[0])
    }

    /// Reports that the AppSet may deploy something else because of this field.
    pub fn gap(&self, why: impl Display) {
        self.take();
        self.report.gap(&self.path, why);
    }

    /// As [`Self::gap`], for a function that then has no result.
    pub fn refuse<T>(&self, why: impl Display) -> Option<T> {
        self.gap(why);
        None
    }

    pub fn note(&self, what: impl Display) {
        self.report.note(&self.path, what);
    }

    /// Reads fields that do not decide what is deployed, with a note for each that is set.
    pub fn leave_out(&self, paths: &[&str], what: &str) {
        for field in paths.iter().map(|path| self.get(path)).filter(|field| !is_zero(field.take())) {
            field.note(what);
        }
    }

    /// Reads fields whose every value means what hubcap does anyway, or that only the server writes.
    pub fn accept(&self, paths: &[&str]) {
        paths.iter().for_each(|path| _ = self.get(path).take());
    }

    /// Reports a gap if the field is set.
    pub fn unsupported(&self, why: &str) {
        // An entry of a map counts even if its value is empty.
        fn has_entry(value: &Value) -> bool {
            value.as_object().is_some_and(|map| map.values().any(|item| item.is_string() || has_entry(item)))
        }
        if !is_zero(self.take()) || has_entry(self.value) {
            self.gap(why);
        }
    }

    fn typed<T>(&self, get: impl FnOnce(&'a Value) -> Option<T>, expected: &str) -> Option<T> {
        let found = get(self.take());
        if found.is_none() && self.exists() {
            let is_bare = expected == "a string" && (self.value.is_number() || self.value.is_boolean());
            let advice = if is_bare { ": put it in quotes" } else { "" };
            self.gap(format!("it must be {expected}, not {}{advice}", describe(self.value)));
        }
        found
    }

    fn open(&self, has_type: fn(&Value) -> bool, expected: &str) {
        if has_type(self.value) {
            self.mark(Mark::Opened);
        } else {
            self.typed(|_| None::<()>, expected);
        }
    }

    fn mark(&self, mark: Mark) {
        let mut marks = self.marks.borrow_mut();
        if marks.get(&self.path) != Some(&Mark::Consumed) {
            marks.insert(self.path.clone(), mark);
        }
    }

    fn report_unread(&self) {
        let mark = self.marks.borrow().get(&self.path).copied();
        match (mark, self.value) {
            (Some(Mark::Consumed), _) | (_, Value::Null) => {}
            (Some(Mark::Opened), Value::Array(_)) => self.items().iter().for_each(Self::report_unread),
            (Some(Mark::Opened), _) => self.entries().iter().for_each(|(_, field)| field.report_unread()),
            (None, _) => self.gap("import has no conversion for this field"),
        }
    }
}

/// Whether Go would leave the value out when it writes a resource.
pub(super) fn is_zero(value: &Value) -> bool {
    match value {
        Value::Object(map) => map.values().all(is_zero),
        Value::Array(items) => items.is_empty(),
        other => other.is_null() || *other == false || *other == 0 || *other == "",
    }
}
