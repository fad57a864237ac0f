//! From an instance to the App or AppSet that it owns.
//!
//! Each expression is evaluated once, at the last stage that reads it: here, in the AppSet or in the `expand` step.
//! The later stages get the variable `instance` as data, in the spec field of that name.

use serde::Deserialize;
use serde_json::{Value, json};

use super::is_expression;
use crate::api::{AppDefinitionSpec, Reason, TemplateKind, Values, template::Template};
use crate::error::{Failure, Result};
use crate::expr::Scope;
use crate::plan::{appset, as_map};
use crate::util::{Digest, merge};

/// The name is also Helm's release name, which may be no longer.
const MAX_NAME: usize = 53;
const HASH_LENGTH: usize = 10;

/// The fields of an AppSet that it evaluates itself, or that are bare CEL. `*` is any index.
const EVALUATED_BY_APPSET: [&str; 17] = [
    "template",
    "values",
    "vars",
    "overrides",
    "namespaces/names",
    "variants/*/values",
    "variants/*/vars",
    "rollout/stages/*/when",
    "rollout/stages/*/cover",
    "rollout/stages/*/checks/*/pass",
    "rollout/stages/*/checks/*/prometheus/url",
    "rollout/stages/*/checks/*/prometheus/service",
    "rollout/stages/*/checks/*/prometheus/query",
    "rollout/stages/*/checks/*/http/url",
    "rollout/stages/*/checks/*/http/service",
    "windows/*/when",
    "windows/*/timeZone",
];

/// The name of the App or AppSet that the instance `namespace/name` owns.
pub fn owned_name(definition: &AppDefinitionSpec, namespace: &str, name: &str) -> String {
    let short = format!("{name}-{}", definition.crd.name.to_lowercase());
    let readable = match definition.run_namespace {
        None if short.len() <= MAX_NAME => return short,
        None => short,
        Some(_) => format!("{namespace}-{short}"),
    };
    let readable: String = readable.chars().take(MAX_NAME - HASH_LENGTH - 1).collect();
    let hash = Digest::of([&definition.crd.crd_name(), namespace, name]).short(HASH_LENGTH);
    format!("{}-{hash}", readable.trim_end_matches(['-', '.']))
}

/// The kind and spec of the App or AppSet that the instance `namespace/name` owns. `given` is the instance's spec.
pub fn owned_spec(
    definition: &AppDefinitionSpec,
    namespace: &str,
    name: &str,
    given: &Values,
) -> Result<(TemplateKind, Value)> {
    let mut merged = without_expressions(&definition.defaults);
    merge(&mut merged, given);
    let variables =
        Values::from_iter([("instance".into(), json!({"name": name, "namespace": namespace, "spec": merged}))]);
    let mut template = definition.template.spec.clone();

    let (kind, mut spec) = match (definition.template.kind, template.get_mut("context")) {
        (Some(TemplateKind::AppSet), _) => (TemplateKind::AppSet, app_set(template, definition, given, &variables)?),
        // An App would refuse the expressions that are meant for the AppSet behind it.
        (_, Some(context)) => {
            *context =
                escape(&Scope::new(&variables).expand(context).map_err(|failure| failure.at("template.spec.context"))?);
            (TemplateKind::AppSet, app_set(appset::context_set(template)?, definition, given, &variables)?)
        }
        (_, None) => (TemplateKind::App, app(template, definition, given, variables.clone())?),
    };
    let steps = if kind == TemplateKind::App { &spec["template"] } else { &spec["template"]["spec"]["template"] };
    if expands_output(steps) && json!(given).to_string().contains("${{") {
        let why = "its values hold `${{`, which would be evaluated: the definition has an `expand` step that reads another step's output";
        return Err(Failure::new(Reason::Invalid, why));
    }
    spec["instance"] = variables["instance"].clone();
    Ok((kind, spec))
}

/// Whether a failure of an instance's App, or of one of its targets, is caused by the instance's values.
pub fn is_values_error(reason: &str, message: &str) -> bool {
    // Status has only the tool's text. These come from ytt's schemas and validations, and a chart's `values.schema.json`.
    let phrases = [
        "data values were invalid",
        "Validating final data values",
        "Overlaying data values",
        "specifications of the schema",
    ];
    [Reason::InvalidSpec, Reason::ExpressionFailed].iter().any(|known| known.to_string() == reason)
        || (reason == Reason::TemplateFailed.to_string() && phrases.iter().any(|phrase| message.contains(phrase)))
}

fn app(mut template: Values, definition: &AppDefinitionSpec, given: &Values, mut variables: Values) -> Result<Value> {
    let scope = Scope::new(&variables);
    let layer = |field: &str, layer: Value| as_map(scope.expand(&layer).map_err(|failure| failure.at(field))?, field);
    let mut values = layer("defaults", without(&definition.defaults, given).into())?;
    merge(&mut values, given);
    merge(&mut values, &layer("template.spec.values", template.remove("values").unwrap_or_default())?);

    variables.insert("values".into(), values.clone().into());
    // The App evaluates its windows itself, since it knows its cluster.
    let (mut template, paths) = (Value::Object(template), ["when", "timeZone"].map(|field| ["windows", "*", field]));
    paths.iter().for_each(|path| escape_at(&mut template, path));
    let written = json!({"windows": template["windows"]});
    let mut spec =
        appset::expand_spec(template, &Scope::new(&variables)).map_err(|failure| failure.at("template.spec"))?;
    paths.iter().for_each(|path| escape_results_at(&written, &mut spec, path));
    spec["values"] = values.into();
    Ok(spec)
}

fn app_set(mut template: Values, definition: &AppDefinitionSpec, given: &Values, variables: &Values) -> Result<Value> {
    let mut values = definition.defaults.clone();
    merge(&mut values, &as_map(escape(&given.clone().into()), "spec")?);
    // An AppSet's own values win over those of its template, which are the definition's too.
    if let Some(inner) = template.get("template").and_then(|inner| inner["spec"]["values"].as_object()) {
        values = without(&values, inner);
    }
    merge(&mut values, &as_map(template.remove("values").unwrap_or_default(), "template.spec.values")?);
    template.insert("values".into(), values.into());

    let mut spec = Value::Object(template);
    let paths = EVALUATED_BY_APPSET.map(|path| path.split('/').collect::<Vec<_>>());
    paths.iter().for_each(|path| escape_at(&mut spec, path));
    let mut expanded = Scope::new(variables).expand(&spec).map_err(|failure| failure.at("template.spec"))?;
    paths.iter().for_each(|path| escape_results_at(&spec, &mut expanded, path));
    Ok(expanded)
}

/// Escapes each `${{`, so that one evaluation gives `value` back.
fn escape(value: &Value) -> Value {
    let text = |text: &str| text.replace("${{", "$${{");
    match value {
        Value::String(string) => text(string).into(),
        Value::Array(items) => items.iter().map(escape).collect(),
        Value::Object(map) => map.iter().map(|(key, item)| (text(key), escape(item))).collect(),
        _ => value.clone(),
    }
}

/// Escapes the field at `path`, so that one evaluation leaves it unchanged.
fn escape_at(value: &mut Value, path: &[&str]) {
    match (path, value) {
        ([], value) => *value = escape(value),
        (["*", rest @ ..], Value::Array(items)) => items.iter_mut().for_each(|item| escape_at(item, rest)),
        ([key, rest @ ..], value) => value.get_mut(key).into_iter().for_each(|field| escape_at(field, rest)),
    }
}

/// Escapes the field at `path` if an expression above it, as in `variants: ${{ instance.spec.sites }}`, has produced it.
fn escape_results_at(written: &Value, expanded: &mut Value, path: &[&str]) {
    match (path, written, expanded) {
        ([], ..) => {}
        (_, Value::String(_), expanded) => escape_at(expanded, path),
        (["*", rest @ ..], Value::Array(written), Value::Array(items)) => {
            written.iter().zip(items).for_each(|(written, item)| escape_results_at(written, item, rest))
        }
        ([key, rest @ ..], written, expanded) => {
            expanded.get_mut(key).into_iter().for_each(|field| escape_results_at(&written[key], field, rest))
        }
    }
}

/// The part of `base` that merging `over` would leave.
fn without(base: &Values, over: &Values) -> Values {
    let rest = |(key, value): (&String, &Value)| match (value, over.get(key)) {
        (_, None) => Some((key.clone(), value.clone())),
        (Value::Object(base), Some(Value::Object(over))) => Some((key.clone(), without(base, over).into())),
        _ => None,
    };
    base.iter().filter_map(rest).collect()
}

/// The defaults that are known before anything is evaluated.
fn without_expressions(defaults: &Values) -> Values {
    let known = |(key, value): (&String, &Value)| match value {
        Value::Object(inner) => Some((key.clone(), without_expressions(inner).into())),
        _ => (!is_expression(&value.to_string().into())).then(|| (key.clone(), value.clone())),
    };
    defaults.iter().filter_map(known).collect()
}

/// Whether an `expand` step reads the output of a step that takes values.
fn expands_output(steps: &Value) -> bool {
    // A step that cannot be decoded before its expressions are evaluated may be any step.
    let takes_values = |step: &Value| Template::deserialize(step).ok().is_none_or(|step| step.takes_values());
    let steps = steps.as_array().into_iter().flatten();
    steps.skip_while(|step| !takes_values(step)).skip(1).any(|step| step.get("expand").is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn definition(rest: Value) -> AppDefinitionSpec {
        let mut spec = json!({"crd": {"apiGroup": "a.b", "version": "v1", "name": "Shop"}, "template": {"spec": {}}});
        merge(spec.as_object_mut().unwrap(), rest.as_object().unwrap());
        serde_json::from_value(spec).unwrap()
    }

    fn owned(rest: Value, given: Value) -> Result<Value> {
        owned_spec(&definition(rest), "team", "web", given.as_object().unwrap()).map(|(_, spec)| spec)
    }

    #[test]
    fn names_are_stable_distinct_and_fit_a_helm_release() {
        let (near, away) = (definition(json!({})), definition(json!({"runNamespace": "platform"})));
        assert_eq!(owned_name(&near, "team", "web"), "web-shop");
        assert_eq!(owned_name(&away, "team", "web"), "team-web-shop-fdf9c6f511");
        assert_ne!(owned_name(&away, "a-b", "c"), owned_name(&away, "a", "b-c"));
        let [a, b] = ["a", "b"].map(|end| owned_name(&near, "team", &format!("{}.{end}", "x".repeat(200))));
        assert!(a != b && a.len() == MAX_NAME);
    }

    #[test]
    fn escaped_text_evaluates_to_itself() {
        let text = json!({"${{ a }}": ["${{", "$${{ a }}", "$$${{${{ }}", "$", 1]});
        assert_eq!(Scope::new(&Values::new()).expand(&escape(&text)), Ok(text));
    }

    #[test]
    fn expressions_for_the_app_set_are_not_evaluated() {
        let own = "${{ cluster.name }}";
        let set = json!({
            "clusters": [{"secretRef": {"name": "${{ instance.spec.env }}"}}],
            "namespaces": {"names": [own], "exclude": ["${{ instance.namespace }}"]},
            "variants": [{"name": "${{ instance.name }}", "vars": {"a": own}}],
            "template": {"spec": {"values": {"tls": {"on": true}}, "timeout": own}},
        });
        let rest = json!({"defaults": {"env": "dev", "zone": own}, "template": {"kind": "AppSet", "spec": set}});
        let given = json!({"note": own, "tls": {"on": false, "port": 1}});
        let expected = json!({
            "clusters": [{"secretRef": {"name": "dev"}}],
            "namespaces": {"names": [own], "exclude": ["team"]},
            "variants": [{"name": "web", "vars": {"a": own}}],
            "template": set["template"],
            "values": {"env": "dev", "zone": own, "note": "$${{ cluster.name }}", "tls": {"port": 1}},
            "instance": {"name": "web", "namespace": "team", "spec": {"env": "dev", "note": own, "tls": given["tls"]}},
        });
        assert_eq!(owned(rest, given), Ok(expected));
    }

    #[test]
    fn windows_are_evaluated_where_the_cluster_is_known() {
        let window = |schedule: &str, zone: &str| json!([{"schedule": schedule, "timeZone": zone}]);
        let zone = "${{ cluster.annotations.zone }}";
        let given = json!({"at": "@daily", "own": window("@daily", zone)});
        for (kind, context) in [("AppSet", None), ("App", None), ("App", Some(json!([{"name": "a"}])))] {
            for (written, expected) in [
                (window("${{ instance.spec.at }}", zone), window("@daily", zone)),
                (json!("${{ instance.spec.own }}"), window("@daily", &format!("${zone}"))),
            ] {
                let mut spec = json!({"windows": written});
                context.iter().for_each(|context| spec["context"] = context.clone());
                let spec = owned(json!({"template": {"kind": kind, "spec": spec}}), given.clone()).unwrap();
                assert_eq!(spec["windows"], expected, "{kind} {context:?}");
            }
        }
    }

    #[test]
    fn variants_and_namespaces_from_an_instance_are_escaped() {
        let set = json!({"variants": "${{ instance.spec.sites }}", "namespaces": "${{ instance.spec.paths }}"});
        let given = |text: &str| json!({"sites": [{"name": "a", "values": {"a": text}}], "paths": {"names": [text]}});
        let spec = owned(json!({"template": {"kind": "AppSet", "spec": set}}), given("${{ cluster.server }}")).unwrap();
        assert_eq!(json!({"sites": spec["variants"], "paths": spec["namespaces"]}), given("$${{ cluster.server }}"));
    }

    #[test]
    fn text_that_a_later_step_would_evaluate_is_refused() {
        let steps = |first: Value| json!({"template": {"spec": {"template": [first, {"expand": {}}]}}});
        for first in [json!({"ytt": {}}), json!({"container": {"image": "a"}}), json!({"docker": {"image": "a"}})] {
            assert_eq!(owned(steps(first), json!({"a": "${{ values }}"})).unwrap_err().reason, Reason::Invalid);
        }
        assert!(owned(steps(json!({"ytt": {}})), json!({"a": "plain"})).is_ok());
        assert!(owned(steps(json!({"sops": {}})), json!({"a": "${{ values }}"})).is_ok());
    }
}
