//! Reads Kubernetes YAML and JSON as kubectl does. `docs/reference/yaml.md` has the rules.

mod emit;
mod hints;
mod json;
mod limits;
mod lines;
mod scalar;
mod text;
mod yaml;
mod yaml11;

use std::sync::Arc;

use serde_json::{Value, json};

pub use self::limits::{Budget, MAX_BYTES, MAX_DEPTH, MAX_DOCUMENTS, Weight};
pub use self::{emit::to_yaml, lines::Lines, scalar::float};
use crate::api::Reason;
use crate::error::{Failure, Result};
use crate::{redaction::Classification, util::walk_mut};

/// The annotation that makes an object one of Helm's hooks.
pub const HELM_HOOK: &str = "helm.sh/hook";
/// The annotation that makes an object one of Argo CD's hooks.
pub const ARGO_HOOK: &str = "argocd.argoproj.io/hook";

/// One Kubernetes object, with a string `apiVersion`, `kind` and `metadata.name`. A hook may have only `generateName`.
#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    /// Where the object was written, such as `config/web.yml, line 12`.
    pub origin: Arc<str>,
    /// The object.
    pub object: Value,
    /// The object's secret fields. They are unknown until the render has classified the object.
    pub secrets: Classification,
    /// Whether the object is a CRD from a chart's `crds/`.
    pub is_chart_crd: bool,
}

impl Manifest {
    /// The objects of one document: the document itself, or the items of a List.
    pub fn from_document(origin: Arc<str>, document: Value) -> Result<Vec<Self>> {
        let mut found = Vec::new();
        flatten(origin, document, &mut found)?;
        Ok(found)
    }
}

/// The tool whose interpretation of YAML is followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Kubectl,
    /// Read as ytt does: drop documents that are `{}` or `[]`, and add no line break to a block scalar that ends the file.
    Ytt,
}

/// Each document with its first line.
type Documents = Vec<(usize, Value)>;

/// The documents of a YAML or JSON file. Empty documents are left out.
///
/// Errors give a position and never quote the text.
pub fn documents(bytes: &[u8], file: &str) -> Result<Documents> {
    documents_within(bytes, file, Dialect::Kubectl, &mut Budget::default())
}

/// As [`documents`], for one of several files that share the limits.
pub fn documents_within(bytes: &[u8], file: &str, dialect: Dialect, budget: &mut Budget) -> Result<Documents> {
    let mut documents = read(bytes, dialect, budget).map_err(|ParseError { problem, position }| {
        let position = position.map(|(line, column)| format!(", line {line}, column {column}")).unwrap_or_default();
        Failure::new(Reason::InvalidManifest, problem).at(format_args!("{file}{position}"))
    })?;
    if dialect == Dialect::Ytt {
        documents.retain(|(_, document)| *document != json!({}) && *document != json!([]));
    }
    Ok(documents)
}

/// Whether a comment starts with `#@`. Text that holds `#@` and does not parse counts too.
pub fn has_ytt_annotation(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    text.contains("#@") && yaml::may_have_comment(&text, "@")
}

/// The objects of a YAML or JSON file.
pub fn objects(bytes: &[u8], file: &str) -> Result<Vec<Manifest>> {
    let mut found = Vec::new();
    for (line, document) in documents(bytes, file)? {
        flatten(format!("{file}, line {line}").into(), document, &mut found)?;
    }
    Ok(found)
}

fn read(bytes: &[u8], dialect: Dialect, budget: &mut Budget) -> Result<Documents, ParseError> {
    budget.spend_bytes(bytes.len())?;
    let text = text::decode(bytes)?;
    // Text that starts with a brace and is not JSON may still be YAML in flow style.
    if text.trim_start().starts_with('{')
        && let Some(documents) = json::read(&text, budget)?
    {
        return Ok(documents);
    }
    yaml::read(&text, dialect, budget)
}

fn flatten(origin: Arc<str>, mut object: Value, found: &mut Vec<Manifest>) -> Result<()> {
    let refuse = |problem: String| Err(Failure::new(Reason::InvalidManifest, problem).at(&origin));
    let refuse_with_hint =
        |problem: String, object: &Value| refuse(problem + &hints::for_invalid_object(object).unwrap_or_default());
    if !object.is_object() {
        return refuse_with_hint(format!("the document is {}, not a Kubernetes object", describe(&object)), &object);
    }
    let is_text = |value: &Value| value.as_str().is_some_and(|text| !text.is_empty());
    let lacking: Vec<_> = ["apiVersion", "kind"].into_iter().filter(|field| !is_text(&object[field])).collect();
    if !lacking.is_empty() {
        let lacking = lacking.join(" and ");
        return refuse_with_hint(format!("the document is not a Kubernetes object: it lacks {lacking}"), &object);
    }
    let kind = object["kind"].as_str().unwrap_or_default().to_owned();
    if let Some(item_kind) = kind.strip_suffix("List")
        && (item_kind.is_empty() || object.get("items").is_some())
    {
        let items = match object["items"].take() {
            Value::Array(items) => items,
            Value::Null => Vec::new(),
            other => return refuse(format!("the items of a {kind} are {}, not a list", describe(&other))),
        };
        for (index, mut item) in items.into_iter().enumerate() {
            // The API server leaves the type out of the items of a typed list.
            if item.is_object() && item["kind"].is_null() && item["apiVersion"].is_null() {
                item["kind"] = item_kind.into();
                item["apiVersion"] = object["apiVersion"].clone();
            }
            flatten(format!("{origin}, item {}", index + 1).into(), item, found)?;
        }
        return Ok(());
    }
    if is_kapp_config(&object) {
        object["metadata"] =
            json!({"name": object["metadata"]["name"].as_str().filter(|name| !name.is_empty()).unwrap_or("kapp")});
    }
    match &object["metadata"]["name"] {
        name if is_text(name) => {}
        Value::Null | Value::String(_)
            if is_text(&object["metadata"]["generateName"]) && has_hook_annotation(&object) => {}
        Value::Null | Value::String(_) => return refuse_with_hint(format!("the {kind} lacks metadata.name"), &object),
        other => return refuse(format!("metadata.name of the {kind} is {}: put it in quotes", describe(other))),
    }
    if found.len() == MAX_DOCUMENTS {
        return refuse(format!("there are more than {MAX_DOCUMENTS} objects"));
    }
    drop_nulls(&mut object);
    found.push(Manifest { origin, object, secrets: Classification::default(), is_chart_crd: false });
    Ok(())
}

/// Whether Helm or Argo CD takes `object` for a hook.
pub fn has_hook_annotation(object: &Value) -> bool {
    [HELM_HOOK, ARGO_HOOK].iter().any(|key| object["metadata"]["annotations"][*key].is_string())
}

/// Whether a document is kapp's Config, which configures the deploy and needs no name.
pub fn is_kapp_config(object: &Value) -> bool {
    object["kind"] == "Config" && object["apiVersion"] == "kapp.k14s.io/v1alpha1"
}

/// `kubectl apply` treats a null as an absent key. The server would store an empty string, or refuse the object.
pub fn drop_nulls(value: &mut Value) {
    walk_mut(value, &mut |node| node.as_object_mut().into_iter().for_each(|map| map.retain(|_, item| !item.is_null())));
}

/// Names the type of `value`, for messages that must not show the value.
pub fn describe(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    }
}

/// Why a file does not parse, with the line and column if they are known.
#[derive(Debug)]
struct ParseError {
    problem: String,
    position: Option<(usize, usize)>,
}

impl From<String> for ParseError {
    fn from(problem: String) -> Self {
        Self { problem, position: None }
    }
}

#[cfg(test)]
pub(crate) mod fuzz;
#[cfg(test)]
mod tests;
