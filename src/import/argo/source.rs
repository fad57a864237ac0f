//! An Application's sources, as `fetch` and `template`.

use serde_json::{Value, json};

use super::application::Application;
use super::environment::substituted;
use super::{helm, secrets};
use crate::import::sources::{self, join, set_any, step_at, tag_range};
use crate::import::{Context, Draft, Field, kustomize, placeholder};

/// Copies of `common`, one for each source that renders objects.
pub(super) fn convert(context: Context, application: &Application, common: &Draft) -> Option<Vec<Draft>> {
    let (single, mut all) = (application.spec.get("source"), application.spec.get("sources").items());
    let is_single = all.is_empty();
    if is_single {
        all.push(single);
    } else {
        single.leave_out(&["repoURL"], "Argo CD ignores `source` beside `sources`");
        single.take();
    }
    context.report.caveat(
        "hubcap reads nothing of Argo CD's own settings, such as its exclusions, plugins and build options for kustomize.",
    );
    let mut drafts = Vec::new();
    for (index, source) in all.iter().enumerate() {
        source.accept(&["name", "ref"]);
        if !is_single
            && source.get("ref").exists()
            && source.get("path").text().or(source.get("chart").text()).is_none()
        {
            // It only supplies values files.
            fetch(context, source, false)?;
            continue;
        }
        let detected =
            if is_single { &application.status["sourceType"] } else { &application.status["sourceTypes"][index] };
        let mut draft = common.clone();
        match tool(source, detected)? {
            "Helm" => helm::convert(context, application, source, &all, &mut draft)?,
            "Directory" => directory(context, application, source, &mut draft)?,
            tool => {
                let mut step = step_at(&join(&[source.get("path").text().unwrap_or_default()]));
                if tool.is_empty() {
                    step["recurse"] = false.into();
                    step["jsonnet"] = json!({});
                    context.report.caveat(
                        "Where neither an Application nor its status names a tool, the AppSet builds the folder's \
                         kustomization, or reads its manifests. It fails on a chart: \
                         give such a source `helm: {}`, or import from `kubectl get`.",
                    );
                }
                set_any(&mut step, "edit", kustomize_edit(application, source));
                draft.set("fetch", json!([fetch(context, source, false)?]));
                draft.set("template", json!([{"kustomize": step}]));
            }
        }
        forbid_overrides(source, &mut draft);
        drafts.push(draft);
    }
    match drafts.len() {
        0 => return application.spec.get("sources").refuse("no source has a path or a chart"),
        1 => {}
        _ => application
            .spec
            .get("sources")
            .note("each source has an AppSet of its own, so no two may render one object differently"),
    }
    Some(drafts)
}

/// Argo CD merges the files `.argocd-source.yaml` and `.argocd-source-NAME.yaml` over a source, and its Image Updater
/// writes them. Without them the AppSet would go back to older images.
fn forbid_overrides(source: &Field, draft: &mut Draft) {
    let entry = &draft.app["fetch"][0];
    if entry["helmChart"].is_null() {
        let [root, folder] = [entry["path"].as_str(), source.get("path").text()].map(Option::unwrap_or_default);
        let path = join(&[root, folder, ".argocd-source*"]);
        let message = "copy that file's settings into the AppSet, and remove this step";
        draft.forbid(json!({"paths": [path], "message": message}));
    }
}

/// Argo CD's name for the tool that renders `source`. It is empty if only the repository could tell.
fn tool<'a>(source: &Field, detected: &'a Value) -> Option<&'a str> {
    let is_set = |key: &str| source.get(key).exists();
    Some(match detected.as_str().unwrap_or_default() {
        tool if tool == "Plugin" || is_set("plugin") => {
            return source
                .get("plugin")
                .refuse("hubcap runs no plugin of Argo CD; a `container` step can run its image");
        }
        _ if is_set("helm") || source.get("chart").text().is_some() => "Helm",
        _ if is_set("kustomize") => "Kustomize",
        _ if is_set("directory") => "Directory",
        tool => tool,
    })
}

/// The entry of `fetch` for all of the source's repository.
pub(super) fn fetch(context: Context, source: &Field, is_chart: bool) -> Option<Value> {
    let (url, revision) = (sources::url(&source.get("repoURL"))?, source.get("targetRevision").text());
    let login = secrets::login(context, &source.get("repoURL"), url);
    let range = revision.filter(|revision| {
        let has_wildcard =
            revision.starts_with(|first: char| first.is_ascii_digit() || first == 'v') && revision.ends_with(".x");
        revision.contains(['*', '^', '~', '<', '>', '=', '|']) || revision.contains(" - ") || has_wildcard
    });
    let (kind, mut fields) = match (url.strip_prefix("oci://"), source.get("chart").text()) {
        (Some(_), Some(_)) => {
            return source.get("chart").refuse("with `chart`, repoURL names a registry without oci://");
        }
        (None, Some(chart)) => {
            let url = if url.contains("://") || placeholder::whole(url).is_some() {
                url.to_owned()
            } else {
                format!("oci://{url}")
            };
            return Some(sources::chart(&url, chart, revision, login));
        }
        (Some(_), None) if is_chart => {
            let (repository, chart) = url.trim_end_matches('/').rsplit_once('/')?;
            return Some(sources::chart(repository, chart, revision, login));
        }
        (Some(image), None) => match (range, revision.unwrap_or("latest")) {
            (Some(range), _) => ("image", json!({"url": image, "tagSelection": tag_range(range)})),
            (None, digest) if digest.contains(':') => ("image", json!({"url": format!("{image}@{digest}")})),
            (None, tag) => ("image", json!({"url": format!("{image}:{tag}")})),
        },
        (None, None) => match range {
            Some(range) => ("git", json!({"url": url, "refSelection": tag_range(range)})),
            None => ("git", json!({"url": url, "ref": revision.unwrap_or("HEAD")})),
        },
    };
    set_any(&mut fields, "secretRef", login.into());
    Some(json!({kind: fields}))
}

/// Plain manifests and Jsonnet. The `kustomize` step reads manifests as they are, while `expand` would evaluate a `${{`.
fn directory(context: Context, application: &Application, source: &Field, draft: &mut Draft) -> Option<()> {
    let (settings, folder) = (source.get("directory"), source.get("path").text().unwrap_or_default());
    let (entry, recurses) = (fetch(context, source, false)?, settings.get("recurse").is_true());
    let patterns = "hubcap selects no files by pattern; list them in a kustomization.yaml";
    settings.get("exclude").unsupported(patterns);
    let file = settings.get("include").text().and_then(|file| match file.contains(['*', '?', '[', '{']) {
        true => settings.get("include").refuse(patterns),
        false => Some(file),
    });
    let path = join(&[folder, file.unwrap_or_default()]);
    let step = match file {
        Some(file) if file.ends_with(".jsonnet") => {
            let mut step = jsonnet(application, source, draft);
            step["path"] = path.into();
            json!({"jsonnet": step})
        }
        Some(_) => {
            settings.accept(&["jsonnet"]);
            json!({"kustomize": step_at(&path)})
        }
        None => {
            let mut step = step_at(&path);
            set_any(&mut step, "recurse", (!recurses).then_some(false).into());
            step["jsonnet"] = jsonnet(application, source, draft);
            context.report.caveat(
                "Of an Application's plain folder, the AppSet reads no hidden file. It reads a file that is marked \
                 +argocd:skip-file-rendering.",
            );
            json!({"kustomize": step})
        }
    };
    draft.set("fetch", json!([entry]));
    draft.set("template", json!([step]));
    Some(())
}

/// The settings for Jsonnet. A step gives each top-level value to the parameter of its name, as Argo CD does with `tlas`.
fn jsonnet(application: &Application, source: &Field, draft: &mut Draft) -> Value {
    let settings = source.get("directory.jsonnet");
    settings.get("extVars").unsupported("hubcap gives Jsonnet no external variables; make them top-level arguments");
    let argument = |argument: &Field| {
        let (name, text) = (argument.get("name").required()?, substituted(application, source, &argument.get("value")));
        let value =
            if argument.get("code").is_true() { serde_json::from_str(&text).ok() } else { Some(Value::from(text)) };
        let value = value.filter(|_| name != "values");
        Some((
            name.to_owned(),
            value.or_else(|| argument.refuse("it must be a string or JSON, and have another name than `values`"))?,
        ))
    };
    draft.set("values", Value::from_iter(settings.get("tlas").items().iter().filter_map(argument)));
    let mut step = json!({});
    set_any(&mut step, "libraries", settings.get("libs").texts().into_iter().map(|library| join(&[library])).collect());
    step
}

fn kustomize_edit(application: &Application, source: &Field) -> Value {
    let settings = source.get("kustomize");
    let mut edit = kustomize::edit(&settings);
    set_any(&mut edit, "namespace", settings.get("namespace").text().into());
    let images = settings.get("images").items();
    set_any(
        &mut edit,
        "images",
        images.iter().filter_map(|field| image(field, &substituted(application, source, field))).collect(),
    );
    let replicas = |entry: &Field| {
        let count = entry.get("count").take();
        let count = count.as_u64().or_else(|| count.as_str()?.parse().ok());
        let count = count.or_else(|| entry.get("count").refuse("it must be the same whole number on every cluster"))?;
        Some(json!({"name": entry.get("name").required()?, "count": count}))
    };
    set_any(&mut edit, "replicas", settings.get("replicas").items().iter().filter_map(replicas).collect());

    let pairs = |key: &str, substitutes: bool| -> Value {
        let value = |field: &Field| match substitutes {
            true => substituted(application, source, field),
            false => field.text().unwrap_or_default().to_owned(),
        };
        settings.get(key).entries().iter().map(|(name, field)| (*name, value(field))).collect()
    };
    set_any(
        &mut edit,
        "commonAnnotations",
        pairs("commonAnnotations", settings.get("commonAnnotationsEnvsubst").is_true()),
    );
    let labels = pairs("commonLabels", true);
    let [without_selector, with_templates] =
        ["labelWithoutSelector", "labelIncludeTemplates"].map(|key| settings.get(key).is_true());
    if !without_selector {
        set_any(&mut edit, "commonLabels", labels);
    } else if labels != json!({}) {
        edit["labels"] = json!([{"pairs": labels, "includeTemplates": with_templates}]);
    }
    settings.accept(&["forceCommonLabels", "forceCommonAnnotations"]);
    settings.leave_out(&["version"], "the hub has one version of kustomize");
    edit
}

/// An argument of `kustomize edit set image`. That replaces the whole entry of the name, except for a part that is `*`.
fn image(field: &Field, text: &str) -> Option<Value> {
    let (name, new) = text.split_once('=').map_or((None, text), |(name, new)| (Some(name), new));
    if placeholder::whole(new).is_some() {
        return field
            .refuse("the image's name and tag cannot be told apart, since they differ from cluster to cluster");
    }
    let (new, digest) = new.split_once('@').map_or((new, None), |(new, digest)| (new, Some(digest)));
    let tagged = new.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let (new_name, tag) = tagged.map_or((new, None), |(name, tag)| (name, Some(tag)));
    let mut image = json!({"name": name.unwrap_or(new_name)});
    set_any(&mut image, "newName", (new_name != "*").then_some(new_name).into());
    if tag != Some("*") && digest != Some("*") {
        set_any(&mut image, "newTag", tag.or(digest.is_none().then_some("")).into());
        set_any(&mut image, "digest", digest.into());
    }
    Some(image)
}
