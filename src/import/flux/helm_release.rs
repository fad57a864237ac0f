//! A Flux HelmRelease.

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::{common_metadata, draft, ignored_fields, images, sources};
use crate::api::Values;
use crate::import::commands::DataRef;
use crate::import::sources::{set_any, step_at};
use crate::import::{Context, Draft, Field, Id, kustomize};
use crate::manifest::to_yaml;

const MAX_RELEASE_NAME: usize = 53;

pub(in crate::import) fn helm_release(context: Context, object: &Field) -> Option<Vec<Draft>> {
    let (spec, id) = (object.get("spec"), &context.resource.id);
    let chart = sources::chart(context, &spec)?;
    if context.resource.is_namespace_assumed {
        object
            .get("metadata.namespace")
            .gap("the release's namespace depends on it. Pass -n, or import from `kubectl get`");
    }
    let target = spec.get("targetNamespace").text();
    let namespace = target.unwrap_or(&id.namespace);
    let mut draft = draft(context, &spec, namespace, &chart.source);

    let mut helm = step_at(&chart.path);
    helm["name"] = release_name(spec.get("releaseName").text(), target, &id.name).into();
    helm["storeRelease"] = true.into();
    let storage = spec.get("storageNamespace").text().unwrap_or(&id.namespace);
    set_any(&mut helm, "storageNamespace", (storage != namespace).then_some(storage).into());

    let (mut fetch, mut values_from) = (chart.source.fetch, chart.values_files);
    let values = spec.get("values").free_form();
    values_from.extend(spec.get("valuesFrom").items().iter().filter_map(|entry| values_entry(context, entry, &values)));
    if values_from.is_empty() {
        draft.set("values", values);
    } else if !values.is_empty() {
        // Flux's inline values win over `valuesFrom`, and an App's lose. So they become the last values file.
        move_below("chart", &mut fetch[0], &mut helm, &mut values_from);
        fetch.push(json!({"path": "values", "inline": {"paths": {"values.yaml": to_yaml(&values.into())}}}));
        values_from.push(json!({"path": "values/values.yaml"}));
    }
    set_any(&mut helm, "valuesFrom", values_from.into());
    draft.set("fetch", fetch);
    actions(context, &spec, &mut helm, &mut draft);
    draft.set("template", Vec::from_iter([json!({"helmTemplate": helm})].into_iter().chain(post_renderers(&spec))));

    let mode = match spec.get("driftDetection.mode").choice(&["disabled", "warn", "enabled"]) {
        "enabled" => "Correct",
        "warn" => "Warn",
        _ => "Ignore",
    };
    draft.set_drift(mode, ignored_fields(&spec.get("driftDetection.ignore")));
    Some(vec![draft])
}

fn release_name(given: Option<&str>, target_namespace: Option<&str>, own: &str) -> String {
    let name = match (given, target_namespace) {
        (Some(given), _) => given.to_owned(),
        (None, Some(namespace)) => format!("{namespace}-{own}"),
        (None, None) => own.to_owned(),
    };
    if name.len() <= MAX_RELEASE_NAME {
        return name;
    }
    format!("{}-{}", &name[..name.floor_char_boundary(40)], &hex::encode(digest(&SHA256, name.as_bytes()))[..12])
}

/// Puts the chart's source into `folder`, and corrects the paths that lead into it.
fn move_below(folder: &str, source: &mut Value, helm: &mut Value, values_from: &mut [Value]) {
    let files = values_from.iter_mut().filter(|entry| entry["path"].is_string());
    for holder in files.chain([source, helm]) {
        holder["path"] = crate::import::sources::join(&[folder, holder["path"].as_str().unwrap_or_default()]).into();
    }
}

fn values_entry(context: Context, entry: &Field, inline: &Values) -> Option<Value> {
    let kind = entry.get("kind").choice(&["ConfigMap", "Secret"]);
    let object = DataRef::read(kind, &context.resource.id.namespace, &entry.get("name"))?;
    context.require_one_cluster(&entry.get("name"));
    let key = entry.get("valuesKey").text().unwrap_or("values.yaml");
    let mut converted = json!({object.field(): context.reach(object), "key": key});
    set_any(&mut converted, "optional", entry.get("optional").is_true().then_some(true).into());
    let given =
        context.inputs.find(&Id::new("", kind, object.namespace, object.name)).and_then(|found| found.data(key));
    let (field, is_literal) = (entry.get("targetPath"), entry.get("literal").is_true());
    let Some(path) = field.text() else { return Some(converted) };
    converted["targetPath"] = path.into();

    let keys = path.replace(r"\.", "\0");
    let mut keys = keys.split('.').map(|key| key.replace('\0', "."));
    let first = inline.get(&keys.next().unwrap_or_default());
    if path.contains('[') {
        field.gap("a `targetPath` of hubcap cannot lead into a list");
    } else if first.and_then(|first| keys.try_fold(first, |value, key| value.get(key))).is_some() {
        field.gap("spec.values sets the same value, and which of the two wins in Flux depends on the other entries");
    } else if !is_literal {
        match given {
            Some(value) if is_text_to_set(&value) => {}
            Some(_) => field.gap("Flux reads this value as `--set` does, which does not leave it the string that hubcap reads"),
            None => field.note("hubcap reads the value as one string, while Flux converts a number, a boolean or a list and removes quotes"),
        }
    }
    Some(converted)
}

/// Whether Helm's `--set` gives `value` as the same string.
fn is_text_to_set(value: &str) -> bool {
    let is_number = value == "0" || (!value.starts_with('0') && value.parse::<i64>().is_ok());
    let is_word = ["true", "false", "null"].iter().any(|word| value.eq_ignore_ascii_case(word));
    !is_number && !is_word && !value.contains([',', '\\']) && !value.starts_with(['{', '"', '\''])
}

/// The settings of Helm's install, upgrade, rollback, test and uninstall.
fn actions(context: Context, spec: &Field, helm: &mut Value, draft: &mut Draft) {
    let (install, upgrade) = (spec.get("install"), spec.get("upgrade"));
    let both = |key: &str| [install.get(key).is_true(), upgrade.get(key).is_true()];
    let mut options = Vec::new();
    match both("disableHooks") {
        [true, true] => options.push("--no-hooks"),
        [false, false] => {}
        _ => install.get("disableHooks").gap("hubcap cannot turn hooks off for only one of install and upgrade"),
    }
    if options.is_empty() {
        for action in ["rollback", "uninstall"] {
            spec.get(action).get("disableHooks").unsupported("hubcap cannot turn hooks off for only one action");
        }
    }
    options.extend(both("disableSchemaValidation").contains(&true).then_some("--skip-schema-validation"));
    set_any(helm, "rawOptions", options.into());
    if both("disableWait").contains(&true) {
        draft.set("wait", false);
    }
    let timeouts = [upgrade.get("timeout").duration(), install.get("timeout").duration()];
    draft.set("timeout", timeouts.into_iter().flatten().next());

    let is_skipped = install.get("crds").choice(&["Create", "CreateReplace", "Skip"]) == "Skip";
    match (
        install.get("skipCRDs").is_true() || is_skipped,
        upgrade.get("crds").choice(&["Skip", "Create", "CreateReplace"]),
    ) {
        (true, "Skip") => helm["includeCRDs"] = false.into(),
        (_, "CreateReplace") => {}
        _ => context
            .report
            .caveat("hubcap upgrades the CRDs in a chart's crds/ folder, which Flux by default only creates."),
    }
    upgrade
        .get("preserveValues")
        .unsupported("hubcap does not reuse a release's values; add those of `helm get values`");

    let remediation = upgrade.get("remediation");
    let (retries, last) = (remediation.get("retries").integer(), remediation.get("remediateLastFailure").boolean());
    let remediates = retries.is_some_and(|retries| retries != 0) || last == Some(true);
    let is_retried = upgrade.get("strategy.name").choice(&["RemediateOnFailure", "RetryOnFailure"]) == "RetryOnFailure";
    if remediation.get("strategy").choice(&["rollback", "uninstall"]) == "uninstall" {
        remediation.get("strategy").note("hubcap never uninstalls a release because it has failed");
    } else if remediates && !is_retried {
        draft.set("rollback", json!({"onFailure": true}));
    }
    install.accept(&["createNamespace", "replace", "strategy.name"]);
    for action in [&install, &upgrade] {
        action.accept(&["serverSideApply", "disableOpenAPIValidation"]);
        action.leave_out(&["strategy.retryInterval"], "hubcap retries with a backoff of its own");
        action.leave_out(&["disableWaitForJobs"], "hubcap waits for Jobs as for other objects");
        action.leave_out(&["disableTakeOwnership"], "hubcap adopts an object that exists");
    }
    install.leave_out(&["remediation"], "hubcap retries a failed install without uninstalling it");
    upgrade.leave_out(&["force"], "an object is recreated only if it is annotated `hubcap.dev/replace: enabled`");
    upgrade.leave_out(
        &["cleanupOnFail", "chartNameChangeStrategy"],
        "hubcap upgrades in place, and prunes what is no longer rendered",
    );
    spec.leave_out(&["test", "upgrade.remediation.ignoreTestFailures"], "hubcap runs no test hook");
    spec.leave_out(&["rollback", "uninstall"], "hubcap rolls back and uninstalls with the settings of a deploy");
    spec.leave_out(&["maxHistory"], "hubcap keeps its own number of revisions");
    spec.leave_out(&["waitStrategy"], "hubcap has its own rules for health");
    spec.accept(&["persistentClient"]);
}

fn post_renderers(spec: &Field) -> Vec<Value> {
    let step = |renderer: &Field| {
        let mut edit = json!({});
        set_any(&mut edit, "patches", kustomize::patches(&renderer.get("kustomize.patches")));
        set_any(&mut edit, "images", images(&renderer.get("kustomize.images")));
        (edit != json!({})).then(|| json!({"kustomize": {"edit": edit}}))
    };
    let mut steps = Vec::from_iter(spec.get("postRenderers").items().iter().filter_map(step));
    let patches = common_metadata(&spec.get("commonMetadata"));
    steps.extend(patches.is_array().then(|| json!({"kustomize": {"patches": patches}})));
    if spec.get("postRenderStrategy").text() != Some("combined") && !steps.is_empty() {
        spec.get("postRenderers")
            .note("hubcap's `kustomize` step also changes the chart's hooks and the CRDs of crds/");
    }
    steps
}
