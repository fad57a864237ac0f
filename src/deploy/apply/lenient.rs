//! Applying an object that has an unknown field, or a list item twice.
//!
//! Helm 3 and kapp deploy such an object, and server-side apply refuses it. So where hubcap stands in for them, it
//! takes out what the server names, applies the rest, and warns.

use std::{borrow::Cow, collections::BTreeSet};

use serde_json::{Map, Value};

use super::managed_fields::{extend, item_matcher, segments};
use super::{Applier, Result, duplicates};
use crate::cluster::{ApiError, SchemaFault, Tolerate};
use crate::deploy::KappApp;
use crate::redaction::{Redactor, SecretFields};
use crate::util::truncate_middle;

/// The server names only one unknown field of each map at a time, so an object may take several attempts.
const MAX_ATTEMPTS: usize = 32;

/// What the user should know about the write of one object.
pub(crate) type Warnings = parking_lot::Mutex<BTreeSet<String>>;

impl Applier<'_> {
    pub(super) fn is_lenient(&self) -> bool {
        self.planned.is_from_chart()
            || self.planned.summary().policy.unvalidated
            || self.as_kapp
            || matches!(self.target.kapp, Some(KappApp::Named(_)))
    }

    /// Applies `object`, without what the schema does not allow if [`Self::is_lenient`].
    pub(super) async fn apply(&self, options: &str, object: &Value) -> Result<Value, ApiError> {
        let (path, query) = (self.path(), format!("fieldManager={}&{options}", self.target.owner.manager()));
        let (mut sent, mut attempts) = (Cow::Borrowed(object), 1);
        loop {
            let error = match self.target.api.apply(&path, &query, &sent).await {
                Err(error) if self.is_lenient() && attempts < MAX_ATTEMPTS => error,
                answer => return answer,
            };
            let mut is_mended = false;
            for (fault, field) in error.schema_faults() {
                if self.mend(sent.to_mut(), fault, &field) {
                    self.warn_of(fault, &field, object);
                    is_mended = true;
                }
            }
            if !is_mended {
                return Err(error);
            }
            attempts += 1;
        }
    }

    /// After the `refusal` of duplicates that cannot be reduced, such as one port under two names: the live object,
    /// which is created with them if need be. The apply that follows leaves them as they are.
    pub(super) async fn read_or_create(&self, refusal: &ApiError) -> Result<Option<Value>> {
        match self.read().await? {
            None if self.is_lenient() => {
                let (collection, manager) =
                    (self.resource.collection(&self.planned.key.namespace), duplicates::MANAGER);
                let path = format!("{collection}?fieldManager={manager}&fieldValidation=Ignore");
                let created = self.target.api.create(&path, &self.desired(None)).await.tolerate(409);
                created.map_err(|error| self.classify(&error, None))
            }
            None => Err(self.classify(refusal, None)),
            live => Ok(live),
        }
    }

    /// Takes the fault at `field` out of `object`. Returns whether that was possible.
    fn mend(&self, object: &mut Value, fault: SchemaFault, field: &str) -> bool {
        let mut is_mended = false;
        for (parent, last) in resolve(object, field, "") {
            // The server takes a moment to use a CRD that has just been applied.
            let is_declared = self.planned.schema().is_some_and(|schema| declares(&schema, &extend(&parent, &last)));
            match (fault, object.pointer_mut(&parent)) {
                (SchemaFault::UnknownField, Some(Value::Object(fields))) if !is_declared => {
                    is_mended |= fields.remove(&last).is_some();
                }
                (SchemaFault::DuplicateItem, Some(Value::Array(items))) => {
                    let name = parent.rsplit('/').next().unwrap_or_default();
                    if let Some(reduced) = duplicates::reduce(name, items, &last) {
                        (*items, is_mended) = (reduced, true);
                    }
                }
                _ => {}
            }
        }
        is_mended
    }

    pub(super) fn warn_of(&self, fault: SchemaFault, field: &str, object: &Value) {
        let mut field = truncate_middle(field, 200);
        if SecretFields::of(object).may_be_in(object) {
            field = Redactor::about([object]).message(&field);
        }
        self.warn(match fault {
            SchemaFault::UnknownField => format!("the unknown field {field} is left out"),
            SchemaFault::DuplicateItem => format!("{field} is rendered more than once"),
        });
    }

    /// A hook has no place in status, so its warning is an Event.
    pub(super) fn warn(&self, warning: String) {
        match self.warnings {
            Some(warnings) => drop(warnings.lock().insert(warning)),
            None => self.target.host.event("FieldIgnored", format!("{}: {warning}", self.planned.key)),
        }
    }
}

/// Where a path in the server's notation, such as `.ports[port=80].name`, leads from `value`, which is at the pointer
/// `at`. Each result is the parent's pointer, and a field's name or an item's key in a field set.
///
/// A name may hold dots and brackets, so the path is matched against the names that the object has.
fn resolve(value: &Value, path: &str, at: &str) -> Vec<(String, String)> {
    let mut found = Vec::new();
    if let (Some(path), Some(fields)) = (path.strip_prefix('.'), value.as_object()) {
        for (name, field) in fields {
            match path.strip_prefix(name.as_str()) {
                Some("") => found.push((at.to_owned(), name.clone())),
                Some(rest) => found.extend(resolve(field, rest, &extend(at, name))),
                None => {}
            }
        }
    } else if let (Some((key, rest)), Some(items)) = (split_item(path), value.as_array()) {
        if rest.is_empty() {
            return vec![(at.to_owned(), key)];
        }
        let is_named = item_matcher(&key);
        for (index, item) in items.iter().enumerate() {
            if key == index.to_string() || is_named(item) {
                found.extend(resolve(item, rest, &format!("{at}/{index}")));
            }
        }
    }
    found
}

/// Splits `[0]`, `[="a"]` or `[name="a",port=80]` off `path`, as an index or as a key of a field set.
fn split_item(path: &str) -> Option<(String, &str)> {
    let mut rest = path.strip_prefix('[')?;
    if let Some((index, rest)) = rest.split_once(']').filter(|(index, _)| index.parse::<usize>().is_ok()) {
        return Some((index.into(), rest));
    }
    let mut keys = Map::new();
    loop {
        let (name, after) = rest.split_once('=')?;
        let mut values = serde_json::Deserializer::from_str(after).into_iter::<Value>();
        keys.insert(name.into(), values.next()?.ok()?);
        let after = &after[values.byte_offset()..];
        if let Some(rest) = after.strip_prefix(']') {
            return Some((
                keys.remove("").map_or_else(|| format!("k:{}", Value::from(keys)), |it| format!("v:{it}")),
                rest,
            ));
        }
        rest = after.strip_prefix(',')?;
    }
}

/// Whether a custom resource's `schema` allows the field at `pointer`.
fn declares(mut schema: &Value, pointer: &str) -> bool {
    if pointer.starts_with("/metadata/") {
        return false;
    }
    for segment in segments(pointer) {
        let children = [&schema["properties"][&segment], &schema["items"], &schema["additionalProperties"]];
        match children.into_iter().find(|child| child.is_object()) {
            Some(child) => schema = child,
            None => return schema["x-kubernetes-preserve-unknown-fields"] == true,
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_servers_path_leads_to_its_field() {
        let object = json!({"a": {"b.c/d": 1, "b": {}, "ports": [{"port": 1}, {"port": 2, "name": "x]", "e": 1}]}});
        for (path, expected) in [
            (".a.b.c/d", Some(("/a", "b.c/d"))),
            (".a.ports[1].e", Some(("/a/ports/1", "e"))),
            (r#".a.ports[port=2,protocol="TCP"].e"#, Some(("/a/ports/1", "e"))),
            (r#".a.ports[name="x]"]"#, Some(("/a/ports", r#"k:{"name":"x]"}"#))),
            (r#".a.ports[="x"]"#, Some(("/a/ports", r#"v:"x""#))),
            (".a.ports[port=1].e", None),
            (".a.ports[port=", None),
        ] {
            let expected = expected.map(|(parent, last)| (parent.to_owned(), last.to_owned()));
            assert_eq!(resolve(&object, path, ""), Vec::from_iter(expected), "{path}");
        }
    }

    #[test]
    fn a_schema_declares_its_properties_and_what_it_preserves() {
        let open = json!({"x-kubernetes-preserve-unknown-fields": true});
        let schema = json!({"properties": {"open": open, "list": {"items": {"properties": {"a": {}}}}}});
        let declared = ["/open/any", "/list/0/a", "/list/0/b", "/other"].map(|pointer| declares(&schema, pointer));
        assert_eq!(declared, [true, true, false, false]);
    }
}
