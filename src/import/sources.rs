//! Pieces of an App's `fetch`, and selectors, that several tools write alike.

use serde_json::{Value, json};

use super::field::Field;
use super::placeholder;
use crate::util::url_holds_credentials;

/// The caveat for a chart that is not packaged.
pub(super) const DEPENDENCY_LOGINS: &str =
    "If a chart in git depends on charts of a private repository, add that login to its step's `repositories`.";

/// A source's URL. One with credentials is refused, so that they are not printed.
pub(super) fn url<'a>(field: &Field<'a>) -> Option<&'a str> {
    let url = field.required()?;
    if url_holds_credentials(url) {
        return field
            .refuse("the URL holds a login, a token or a query. Remove that, and give the source a `secretRef`");
    }
    Some(url)
}

/// A range of tags. As in Flux and Argo CD, prereleases count only if the range names one.
pub(super) fn tag_range(range: &str) -> Value {
    let mut semver = json!({"constraints": range});
    if range.as_bytes().windows(2).any(|pair| pair[0].is_ascii_digit() && pair[1] == b'-') {
        semver["prereleases"] = json!({});
    }
    json!({"semver": semver})
}

/// A `helmChart` source.
pub(super) fn chart(repository: &str, name: &str, version: Option<&str>, secret: Option<Value>) -> Value {
    let mut chart = json!({"name": name, "repository": {"url": repository}});
    version.filter(|version| *version != "*").into_iter().for_each(|version| chart["version"] = version.into());
    secret.into_iter().for_each(|secret| chart["repository"]["secretRef"] = secret);
    json!({"helmChart": chart})
}

/// Joins paths. The root is the empty string.
pub(super) fn join(parts: &[&str]) -> String {
    let mut joined = Vec::<&str>::new();
    for part in parts.iter().flat_map(|part| part.split('/')) {
        match part {
            "" | "." => {}
            // A placeholder may stand for several folders.
            ".." if joined.last().is_some_and(|last| *last != ".." && !placeholder::is_in(last)) => _ = joined.pop(),
            part => joined.push(part),
        }
    }
    joined.join("/")
}

/// A step's fields, beginning with its `path` unless that is the root.
pub(super) fn step_at(path: &str) -> Value {
    if path.is_empty() { json!({}) } else { json!({"path": path}) }
}

/// A label selector, without its empty parts.
pub(super) fn selector(field: &Field) -> Value {
    let requirement = |requirement: &Field| {
        let operator = requirement.get("operator").choice(&["In", "NotIn", "Exists", "DoesNotExist"]);
        let mut converted = json!({"key": requirement.get("key").required(), "operator": operator});
        let values = requirement.get("values").items();
        set_any(&mut converted, "values", values.iter().map(|value| value.text().unwrap_or_default()).collect());
        converted
    };
    let mut selector = json!({});
    set_any(&mut selector, "matchLabels", field.get("matchLabels").text_map().into());
    set_any(&mut selector, "matchExpressions", field.get("matchExpressions").items().iter().map(requirement).collect());
    selector
}

/// Sets `key`, unless `value` is null or empty.
pub(super) fn set_any(map: &mut Value, key: &str, value: Value) {
    if !value.is_null() && value != json!({}) && value != json!([]) {
        map[key] = value;
    }
}
