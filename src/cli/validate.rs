//! Finds mistyped kinds, fields and values in input files, by the schemas of the CRDs.

use std::{collections::BTreeMap, sync::LazyLock};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Value, json};

use crate::api::{self, AppDefinitionSpec, keys};
use crate::manifest::describe;
use crate::plan::appset::{check_when, checks::validate_check};
use crate::plan::definition::{custom_resource_definition, mismatch, spec_schema};
use crate::{status_view::text, util::truncate_middle};

/// The known schemas, by API version and kind.
static SCHEMAS: LazyLock<BTreeMap<(String, String), Value>> = LazyLock::new(|| {
    let mut schemas = BTreeMap::new();
    for crd in api::crds().into_iter().chain(api::kappctrl::crds()) {
        let (spec, version) = (&crd["spec"], &crd["spec"]["versions"][0]);
        let mut schema = version["schema"]["openAPIV3Schema"].clone();
        for name in ["apiVersion", "kind", "status"] {
            schema["properties"][name] = json!({});
        }
        schema["properties"]["metadata"] = schema_of::<ObjectMeta>();
        let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
        schemas.insert((api_version, text(&spec["names"]["kind"]).to_owned()), schema);
    }
    schemas.insert(("v1".into(), "Secret".into()), schema_of::<Secret>());
    schemas.insert(("v1".into(), "ConfigMap".into()), schema_of::<ConfigMap>());
    schemas
});

/// A problem, and the keys and indices that lead to it.
pub(super) struct ValidationError {
    pub path: Vec<String>,
    pub problem: String,
}

/// Checks one object, and removes the nulls that stand for absent fields. Unknown kinds are left to the API server.
pub(super) fn find(object: &mut Value) -> Vec<ValidationError> {
    let mut validator = Validator::default();
    let [api_version, kind] = ["apiVersion", "kind"].map(|field| text(&object[field]).to_owned());
    if !object.is_object() {
        validator.report(format!("the document is {}, not a Kubernetes object", describe(object)));
    } else if api_version.is_empty() || kind.is_empty() {
        let lacking = if api_version.is_empty() { "apiVersion" } else { "kind" };
        validator.report(format!("the document is not a Kubernetes object: it lacks {lacking}"));
    } else if let Some(schema) = SCHEMAS.get(&(api_version.clone(), kind.clone())) {
        validator.value(schema, object);
        validator.embedded_specs(&kind, object);
        validator.windows(&kind, object);
        validator.checks(object);
        validator.conditions(object);
    } else {
        validator.unknown_type(&api_version, &kind);
    }
    validator.found
}

/// Checks `object` if it is an instance of `definition`.
pub(super) fn find_in_instance(definition: &AppDefinitionSpec, object: &Value) -> Vec<ValidationError> {
    let mut validator = Validator::default();
    if definition.crd.describes(object) && !object["spec"].is_null() {
        let crd = custom_resource_definition("", definition, None);
        validator.at(&["spec"], spec_schema(&crd), &mut object["spec"].clone());
    }
    validator.found
}

#[derive(Default)]
struct Validator {
    path: Vec<String>,
    /// The path as people write it.
    shown: String,
    found: Vec<ValidationError>,
}

impl Validator {
    fn report(&mut self, problem: String) {
        self.found.push(ValidationError { path: self.path.clone(), problem });
    }

    fn within(&mut self, step: &str, is_index: bool, visit: impl FnOnce(&mut Self)) {
        let (length, name) = (self.shown.len(), truncate_middle(step, 100).escape_debug().to_string());
        self.shown += &match (is_index, length) {
            (true, _) => format!("[{name}]"),
            (false, 0) => name,
            (false, _) => format!(".{name}"),
        };
        self.path.push(step.into());
        visit(self);
        self.path.pop();
        self.shown.truncate(length);
    }

    fn unknown_type(&mut self, api_version: &str, kind: &str) {
        let miscased = SCHEMAS.keys().find(|known| known.0 == api_version && known.1.eq_ignore_ascii_case(kind));
        if let Some((_, meant)) = miscased {
            let problem = format!("{api_version} has no kind {kind}; did you mean {meant}?");
            return self.within("kind", false, |validator| validator.report(problem));
        }
        let group = |version: &str| version.split('/').next().unwrap_or_default().to_owned();
        let is_near = |own: &&str| strsim::damerau_levenshtein(&group(own), &group(api_version)) <= 2;
        let Some(own) = [keys::API_VERSION, api::kappctrl::API_VERSION].into_iter().find(is_near) else { return };
        let kinds = SCHEMAS.keys().filter(|(version, _)| version == own).map(|(_, kind)| kind.as_str());
        if api_version == own {
            let problem = format!("{own} has no kind {}{}", kind.escape_debug(), suggest(kind, kinds));
            self.within("kind", false, |validator| validator.report(problem));
        } else if SCHEMAS.contains_key(&(own.into(), kind.into())) {
            let problem = format!("{kind} is not in {}; did you mean {own}?", api_version.escape_debug());
            self.within("apiVersion", false, |validator| validator.report(problem));
        }
    }

    fn value(&mut self, schema: &Value, value: &mut Value) {
        // The result of an expression is checked when it has been evaluated.
        if text(value).contains("${{") || (value.is_null() && schema["nullable"] == true) {
            return;
        }
        if let Some(expected) = mismatch(schema, value) {
            let is_bare = expected == "a string" && (value.is_number() || value.is_boolean());
            let advice = if is_bare { ": put it in quotes" } else { "" };
            let expected = match expected {
                "an object" => "a map",
                "an array" => "a list",
                other => other,
            };
            return self.report(format!("{} must be {expected}, not {}{advice}", self.shown, describe(value)));
        }
        match value {
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.within(&index.to_string(), true, |validator| validator.value(&schema["items"], item));
                }
            }
            Value::Object(fields) => fields.retain(|name, field| self.field(schema, name, field)),
            Value::String(given) if !given.is_empty() => {
                if let Some(allowed) = schema["enum"].as_array().filter(|all| all.iter().all(|one| one != &**given)) {
                    let advice = suggest(given, allowed.iter().filter_map(Value::as_str));
                    let given = truncate_middle(given, 100);
                    self.report(format!("{} cannot be {}{advice}", self.shown, given.escape_debug()));
                }
            }
            _ => {}
        }
    }

    /// Checks one field, and returns whether to keep it.
    fn field(&mut self, parent: &Value, name: &str, field: &mut Value) -> bool {
        let (known, rest) = (parent["properties"].as_object(), &parent["additionalProperties"]);
        let is_open = *rest == true || parent["x-kubernetes-preserve-unknown-fields"] == true;
        match (known.and_then(|known| known.get(name)).or(rest.is_object().then_some(rest)), known) {
            (Some(schema), _) if field.is_null() => return schema["nullable"] == true,
            (Some(schema), _) => self.within(name, false, |validator| validator.value(schema, field)),
            (None, Some(known)) if !is_open && !name.contains("${{") => self.within(name, false, |validator| {
                let advice = suggest(name, known.keys().map(String::as_str));
                validator.report(format!("unknown field {}{advice}", validator.shown));
            }),
            (None, _) => {}
        }
        true
    }

    /// Checks the specs that the CRDs leave free-form: a definition's template, and the patches of overrides.
    fn embedded_specs(&mut self, kind: &str, object: &Value) {
        let spec_of = |kind: &str| &SCHEMAS[&(keys::API_VERSION.into(), kind.into())]["properties"]["spec"];
        let mut check = |pointer: &str, schema: &Value| {
            if let Some(part) = object.pointer(pointer).filter(|part| part.is_object()) {
                self.at(&pointer.split('/').skip(1).collect::<Vec<_>>(), schema, &mut part.clone());
            }
        };
        let set = match (kind, object["spec"]["template"]["kind"] == "AppSet") {
            ("AppSet", _) => "/spec",
            ("AppDefinition", true) => {
                check("/spec/template/spec", spec_of("AppSet"));
                "/spec/template/spec"
            }
            ("AppDefinition", false) => return check("/spec/template/spec", spec_of("App")),
            _ => return,
        };
        for index in 0..object.pointer(set).and_then(|spec| spec["overrides"].as_array()).map_or(0, Vec::len) {
            check(&format!("{set}/overrides/{index}/patch"), spec_of("App"));
        }
    }

    /// Finds the mistakes of an AppSet's checks that the schema cannot tell.
    fn checks(&mut self, object: &Value) {
        let stages = object["spec"]["rollout"]["stages"].as_array().filter(|_| object["kind"] == "AppSet");
        for (position, stage) in stages.into_iter().flatten().enumerate() {
            let checks: Vec<api::Check> = serde_json::from_value(stage["checks"].clone()).unwrap_or_default();
            for (index, check) in checks.iter().enumerate() {
                let Err(failure) = validate_check(check, &checks[..index]) else { continue };
                let path = format!("spec rollout stages {position} checks {index}");
                let problem = format!("spec.rollout.stages[{position}].checks[{index}]: {failure}");
                self.found.push(ValidationError { path: path.split(' ').map(str::to_owned).collect(), problem });
            }
        }
    }

    /// Finds the misspelt variables in the `when` and `cover` of an AppSet's stages and overrides.
    fn conditions(&mut self, object: &Value) {
        let indices = |list: &Value| 0..list.as_array().filter(|_| object["kind"] == "AppSet").map_or(0, Vec::len);
        let (stages, overrides) = (&object["spec"]["rollout"]["stages"], &object["spec"]["overrides"]);
        let mut fields = Vec::from_iter(indices(overrides).map(|index| format!("spec.overrides[{index}].when")));
        for index in indices(stages) {
            let stage = format!("spec.rollout.stages[{index}]");
            fields.push(format!("{stage}.when"));
            fields.extend(indices(&stages[index]["cover"]).map(|entry| format!("{stage}.cover[{entry}]")));
        }
        for field in fields {
            let path = Vec::from_iter(field.replace(']', "").split(['.', '[']).map(str::to_owned));
            let source = object.pointer(&format!("/{}", path.join("/"))).and_then(Value::as_str);
            if let Some(Err(failure)) = source.map(check_when) {
                self.found.push(ValidationError { path, problem: format!("{field}: {failure}") });
            }
        }
    }

    /// Checks the schedules, time zones and conditions of windows. The schema has checked their shape.
    fn windows(&mut self, kind: &str, object: &Value) {
        let is_definition = kind == "AppDefinition";
        let path = if is_definition { &["spec", "template", "spec", "windows"][..] } else { &["spec", "windows"] };
        let list = path.iter().fold(object, |parent, key| &parent[key]);
        for (index, window) in list.as_array().into_iter().flatten().enumerate() {
            let Ok(window) = serde_json::from_value::<api::Window>(window.clone()) else { continue };
            if !(is_definition && window.schedule.contains("${{"))
                && let Err(failure) = crate::plan::windows::check(&window)
            {
                let problem = format!("{}[{index}].{failure}", path.join("."));
                let path = path.iter().map(|key| (*key).to_owned()).chain([index.to_string()]).collect();
                self.found.push(ValidationError { path, problem });
            }
        }
    }

    fn at(&mut self, path: &[&str], schema: &Value, value: &mut Value) {
        let [step, rest @ ..] = path else { return self.value(schema, value) };
        self.within(step, step.parse::<usize>().is_ok(), |validator| validator.at(rest, schema, value));
    }
}

/// The end of an error message: the name most like `given`, or all `names` if none is similar.
fn suggest<'a>(given: &str, names: impl Iterator<Item = &'a str>) -> String {
    let (names, given): (Vec<_>, _) = (names.collect(), truncate_middle(given, 100).to_lowercase());
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        strsim::normalized_damerau_levenshtein(&given, &name).max(strsim::jaro_winkler(&given, &name) - 0.25)
    };
    match names.iter().map(|name| (likeness(name), name)).max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((likeness, name)) if likeness >= 0.55 => format!("; did you mean {name}?"),
        Some(_) => format!("; expected one of {}", names.join(", ")),
        None => String::new(),
    }
}

fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_variable_is_reported_at_its_field() {
        let stage =
            json!({"name": "a", "when": "clustr.name == 'a'", "cover": ["cluster.version", "cluster.lables.a"]});
        let spec = json!({"overrides": [{"when": "true"}, {"when": "var.a"}], "rollout": {"stages": [stage]}});
        let mut validator = Validator::default();
        validator.conditions(&json!({"kind": "AppSet", "spec": spec}));
        let paths = Vec::from_iter(validator.found.iter().map(|found| found.path.join(" ")));
        assert_eq!(paths, ["spec overrides 1 when", "spec rollout stages 0 when", "spec rollout stages 0 cover 1"]);
    }

    #[test]
    fn a_known_kind_in_the_wrong_case_is_refused() {
        let problems = |api_version: &str, kind: &str| -> Vec<_> {
            find(&mut json!({"apiVersion": api_version, "kind": kind})).into_iter().map(|found| found.problem).collect()
        };
        assert_eq!(problems("v1", "SECRET"), ["v1 has no kind SECRET; did you mean Secret?"]);
        assert_eq!(problems("v1", "Configmap"), ["v1 has no kind Configmap; did you mean ConfigMap?"]);
        assert!(problems("v1", "Service").is_empty() && problems("example.com/v1", "SECRET").is_empty());
    }
}
