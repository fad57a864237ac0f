//! A source that Argo CD renders with Helm.
//!
//! Later values win in this order: `valueFiles`, `valuesObject` or else `values`, `parameters`, `fileParameters`.

use serde_json::{Value, json};

use super::application::Application;
use super::environment::{substitute, substituted};
use super::source::fetch;
use crate::import::placeholder::{self, Kind};
use crate::import::sources::{DEPENDENCY_LOGINS, join, set_any, step_at};
use crate::import::{Context, Draft, Field, values};
use crate::manifest::to_yaml;

/// A fetched file, in the source of this `ref` or else in the chart's own source.
struct File<'a> {
    reference: Option<&'a str>,
    path: String,
}

/// `all` are the Application's sources, in which values files may be.
pub(super) fn convert(
    context: Context,
    application: &Application,
    source: &Field,
    all: &[Field],
    draft: &mut Draft,
) -> Option<()> {
    let (settings, mut own) = (source.get("helm"), fetch(context, source, true)?);
    let folder = source.get("path").text().filter(|_| own["helmChart"].is_null()).unwrap_or_default();
    let inline = inline_values(&settings);
    if own["git"].is_object() {
        context.report.caveat(DEPENDENCY_LOGINS);
    }

    let mut files = Vec::new();
    let is_optional = settings.get("ignoreMissingValueFiles").is_true();
    for field in settings.get("valueFiles").items() {
        let options = if is_optional { json!({"optional": true}) } else { json!({}) };
        files.extend(file(application, source, all, folder, &field).map(|file| (file, options)));
    }
    // An App's own values lose to values files, and Argo CD's win. So beside such files they become a file too.
    let (inline_position, is_inline_a_file) = (files.len(), !files.is_empty() && inline != json!({}));
    let (parameters, mut options) = parameters(application, source);
    for parameter in settings.get("fileParameters").items() {
        let name = parameter.get("name").required()?;
        if name.contains('[') || parameters.contains(&name) {
            parameter.get("name").gap("a file cannot set an item of a list, or override a parameter");
        }
        let found = file(application, source, all, folder, &parameter.get("path"));
        files.extend(found.map(|file| (file, json!({"targetPath": name}))));
    }

    let mut others = Vec::new();
    for other in all {
        let name = other.get("ref").text().filter(|name| files.iter().any(|(file, _)| file.reference == Some(*name)));
        if let Some(name) = name {
            let mut entry = fetch(context, other, false)?;
            entry["path"] = format!("refs/{name}").into();
            others.push(entry);
        }
    }
    let root = if others.is_empty() && !is_inline_a_file { "" } else { "chart" };
    set_any(&mut own, "path", (!root.is_empty()).then_some(root).into());
    let mut values_from = Vec::from_iter(files.into_iter().map(|(File { reference, path }, mut entry)| {
        entry["path"] = reference.map_or_else(|| join(&[root, &path]), |name| join(&["refs", name, &path])).into();
        entry
    }));
    let mut steps = Vec::new();
    if is_inline_a_file {
        const FILE: &str = "values/values.yaml";
        // Only a step can evaluate the expressions in a file.
        let has_expressions = placeholder::is_in(&inline.to_string());
        let body = to_yaml(&if has_expressions { placeholder::all_to_expressions(&inline) } else { inline });
        others.push(json!({"path": "values", "inline": {"paths": {"values.yaml": body}}}));
        steps.extend(has_expressions.then(|| json!({"expand": {"paths": [FILE]}})));
        values_from.insert(inline_position, json!({"path": if has_expressions { "-" } else { FILE }}));
    } else {
        draft.set("values", inline);
    }

    let mut helm = step_at(&join(&[root, folder]));
    set_any(&mut helm, "valuesFrom", values_from.into());
    options.extend(settings.get("skipSchemaValidation").is_true().then(|| "--skip-schema-validation".to_owned()));
    // Argo CD renders every sync as an install.
    options.push("--is-upgrade=false".into());
    helm["rawOptions"] = options.into();
    release(application, &settings, &mut helm);
    context.report.caveat(
        "Under Argo CD a chart's `lookup` finds nothing and `.Release.Revision` is 1. hubcap gives it the real ones.",
    );
    steps.push(json!({"helmTemplate": helm}));
    draft.set("fetch", Vec::from_iter([own].into_iter().chain(others)));
    draft.set("template", steps);
    Some(())
}

/// What the chart sees as `.Release` and `.Capabilities`.
fn release(application: &Application, settings: &Field, helm: &mut Value) {
    helm["name"] = settings.get("releaseName").text().unwrap_or(application.name).into();
    let (namespace, destination) = (settings.get("namespace").text(), application.spec.get("destination.namespace"));
    if namespace.or(destination.text()).is_none() {
        destination.gap("it is missing, so the chart's `.Release.Namespace` depends on how Argo CD is installed");
    }
    set_any(helm, "namespace", namespace.into());
    set_any(helm, "includeCRDs", settings.get("skipCrds").is_true().then_some(false).into());
    set_any(
        helm,
        "kubernetesVersion",
        settings.get("kubeVersion").text().map(|version| json!({"version": version})).into(),
    );
    let apis = settings.get("apiVersions").texts();
    if let Some(options) = helm["rawOptions"].as_array_mut() {
        options.extend(apis.iter().map(|api| Value::from(format!("--api-versions={api}"))));
    }
    if !apis.is_empty() {
        settings.get("apiVersions").note("the chart sees the target's APIs as well as these");
    }
    settings.get("version").choice(&["v3", "v4"]);
    settings.accept(&["skipTests"]);
    settings.leave_out(&["passCredentials"], "the login is sent only to the repository's own host");
}

fn inline_values(settings: &Field) -> Value {
    let (object, text) = (settings.get("valuesObject"), settings.get("values"));
    if object.exists() {
        settings.leave_out(&["values"], "Argo CD ignores it beside valuesObject, and so does the AppSet");
        return object.free_form().into();
    }
    values::parse(text.text().unwrap_or_default()).unwrap_or_else(|why| text.refuse(why).unwrap_or_default()).into()
}

/// The names of the parameters, and their flags.
fn parameters<'a>(application: &Application, source: &Field<'a>) -> (Vec<&'a str>, Vec<String>) {
    let (mut names, mut flags) = (Vec::new(), Vec::new());
    for parameter in source.get("helm.parameters").items() {
        let Some(name) = parameter.get("name").required() else { continue };
        let flag = if parameter.get("forceString").is_true() { "--set-string" } else { "--set" };
        let mut value = substituted(application, source, &parameter.get("value"));
        // Argo CD escapes the commas of a value that is not a list.
        if !(value.starts_with('{') && value.ends_with('}')) {
            value = placeholder::replace(&value.replace(r"\,", ",").replace(',', r"\,"), |kind, cel| match kind {
                Kind::Name => placeholder::new(kind, cel),
                _ => placeholder::new(Kind::Text, &format!(r"{cel}.replace(',', r'\,')")),
            });
        }
        names.push(name);
        flags.push(format!("{flag}={name}={value}"));
    }
    (names, flags)
}

fn file<'a>(
    application: &Application,
    source: &Field,
    all: &[Field<'a>],
    folder: &str,
    field: &Field,
) -> Option<File<'a>> {
    let text = field.required()?;
    let (first, rest) = text.split_once('/').unwrap_or((text, ""));
    let reference =
        all.iter().filter_map(|other| other.get("ref").text()).find(|name| first.strip_prefix('$') == Some(*name));
    let path = substitute(application, source, field, if reference.is_some() { rest } else { text });
    if path.contains("://") || path.contains(['*', '?', '[', '{']) {
        return field.refuse("only a file of a source can be carried over, not a URL or a pattern");
    }
    let is_from_root = reference.is_some() || path.starts_with('/');
    Some(File { reference, path: join(&[if is_from_root { "" } else { folder }, &path]) })
}
