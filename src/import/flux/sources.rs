//! Flux's sources, as entries of `fetch`.

use serde_json::{Value, json};

use crate::import::commands::DataRef;
use crate::import::sources::{self, join, set_any, tag_range};
use crate::import::{Context, Field, Id};

const GROUP: &str = "source.toolkit.fluxcd.io";
const GENERATOR_GROUP: &str = "source.extensions.fluxcd.io";
const CHART_LAYER: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";

#[derive(Default)]
pub(super) struct Source {
    pub fetch: Vec<Value>,
    pub interval: Option<String>,
    pub is_suspended: bool,
}

/// A chart and where it comes from.
#[derive(Default)]
pub(super) struct Chart {
    pub source: Source,
    /// The chart's folder among the fetched files.
    pub path: String,
    /// Entries of `valuesFrom` that come before all other values.
    pub values_files: Vec<Value>,
}

/// The files of a Kustomization's `sourceRef`.
pub(super) fn files(context: Context, reference: &Field) -> Option<Source> {
    let id = id_of(reference, &context.resource.id.namespace)?;
    if id.kind == "ExternalArtifact" { generated(context, reference, &id) } else { repository(context, reference, &id) }
}

/// The chart of a HelmRelease's spec.
pub(super) fn chart(context: Context, spec: &Field) -> Option<Chart> {
    let (reference, namespace) = (spec.get("chartRef"), &context.resource.id.namespace);
    if !reference.exists() {
        spec.get("chart").accept(&["metadata"]);
        return chart_of(context, &spec.get("chart.spec"), namespace);
    }
    let id = id_of(&reference, namespace)?;
    match id.kind.as_str() {
        "HelmChart" => follow(context, &reference, &id, |spec| chart_of(context, spec, &id.namespace)),
        "OCIRepository" => {
            context.report.caveat(
                "Flux adds the digest of an OCIRepository to its chart's version, and hubcap does not. Pods whose \
                 template has that version, as in the label helm.sh/chart, restart once.",
            );
            let source = follow(context, &reference, &id, |spec| oci_chart(context, spec, &id.namespace))?;
            Some(Chart { source, ..Chart::default() })
        }
        _ => reference.get("kind").refuse("only HelmChart and OCIRepository can be carried over"),
    }
}

fn id_of(reference: &Field, namespace: &str) -> Option<Id> {
    reference.accept(&["apiVersion"]);
    let namespace = reference.get("namespace").text().unwrap_or(namespace);
    Some(Id::new(GROUP, reference.get("kind").required()?, namespace, reference.get("name").required()?))
}

/// Converts the spec of the source `id`, whose unread fields are gaps of the resource that refers to it.
fn follow<T>(context: Context, reference: &Field, id: &Id, convert: impl FnOnce(&Field) -> Option<T>) -> Option<T> {
    let Some(source) = context.inputs.find(id) else { return reference.refuse(format!("{id} is not in the files")) };
    source.read(&format!("{id}, "), context.report, |object| convert(&object.get("spec")))
}

fn repository(context: Context, reference: &Field, id: &Id) -> Option<Source> {
    match id.kind.as_str() {
        "GitRepository" => follow(context, reference, id, |spec| git(context, spec, &id.namespace)),
        "OCIRepository" => follow(context, reference, id, |spec| oci(context, spec, &id.namespace)),
        kind => reference.refuse(format!("hubcap has no source like {kind}")),
    }
}

/// The fields that every source has.
fn source(spec: &Field, fetch: Value) -> Source {
    spec.accept(&["accessFrom", "timeout"]);
    if spec.get("provider").text().is_some_and(|provider| provider != "generic") {
        spec.get("provider").gap("the hub does not log in with its cloud identity; give the source a `secretRef`");
    }
    Source {
        fetch: vec![fetch],
        interval: spec.get("interval").duration(),
        is_suspended: spec.get("suspend").is_true(),
    }
}

fn secret<'a>(reference: &Field<'a>, namespace: &'a str) -> Option<DataRef<'a>> {
    reference.exists().then(|| DataRef::read("Secret", namespace, &reference.get("name")))?
}

fn git(context: Context, spec: &Field, namespace: &str) -> Option<Source> {
    let url = sources::url(&spec.get("url"))?;
    let mut git = json!({"url": url});
    match ["commit", "name", "semver", "tag", "branch"].map(|key| spec.get("ref").get(key).text()) {
        [Some(name), ..] | [None, Some(name), ..] => git["ref"] = name.into(),
        [None, None, Some(range), ..] => git["refSelection"] = tag_range(range),
        [None, None, None, Some(tag), _] => git["ref"] = format!("refs/tags/{tag}").into(),
        [None, None, None, None, branch] => git["ref"] = format!("origin/{}", branch.unwrap_or("master")).into(),
    }
    let login = secret(&spec.get("secretRef"), namespace).map(|secret| match url.starts_with("ssh://") {
        true => context.reach_renamed(secret, &[("identity", "ssh-privatekey"), ("known_hosts", "ssh-knownhosts")]),
        false => context.reach(secret),
    });
    set_any(&mut git, "secretRef", login.into());
    let verify = spec.get("verify");
    if verify.exists() {
        git["verification"] =
            json!({"publicKeysSecretRef": context.reach(secret(&verify.get("secretRef"), namespace)?)});
        verify.leave_out(&["mode"], "hubcap checks the tag's signature if it has one, and otherwise the commit's");
    }
    spec.accept(&["recurseSubmodules", "gitImplementation"]);
    context.report.caveat(
        "hubcap reads JSON manifests and submodules, and no .sourceignore. A folder without a kustomization.yaml, or a \
         chart in git, can therefore have more files than under Flux.",
    );
    Some(source(spec, json!({"git": git})))
}

/// An OCIRepository's URL without its scheme, and its login.
fn registry<'a>(context: Context, spec: &Field<'a>, namespace: &str) -> Option<(&'a str, Option<Value>)> {
    spec.leave_out(&["insecure"], "hubcap uses a registry without TLS only on loopback or at a private address");
    let url = sources::url(&spec.get("url"))?;
    let login = secret(&spec.get("secretRef"), namespace).map(|secret| context.reach(secret));
    Some((url.trim_start_matches("oci://").trim_end_matches('/'), login))
}

fn oci(context: Context, spec: &Field, namespace: &str) -> Option<Source> {
    let (url, login) = registry(context, spec, namespace)?;
    let mut image = match ["digest", "semver", "tag"].map(|key| spec.get("ref").get(key).text()) {
        [Some(digest), ..] => json!({"url": format!("{url}@{digest}")}),
        [None, Some(range), _] => json!({"url": url, "tagSelection": tag_range(range)}),
        [None, None, tag] => json!({"url": format!("{url}:{}", tag.unwrap_or("latest"))}),
    };
    set_any(&mut image, "secretRef", login.into());
    Some(source(spec, json!({"image": image})))
}

fn oci_chart(context: Context, spec: &Field, namespace: &str) -> Option<Source> {
    let (url, login) = registry(context, spec, namespace)?;
    let (repository, name) = url.rsplit_once('/').or_else(|| spec.get("url").refuse("it names no chart"))?;
    spec.get("layerSelector.mediaType").choice(&[CHART_LAYER]);
    spec.get("layerSelector.operation").choice(&["extract", "copy"]);
    let version = match ["digest", "semver", "tag"].map(|key| spec.get("ref").get(key).text()) {
        [None, Some(range), _] => Some(range.to_owned()),
        // A registry has `_` for the `+` of a version.
        [None, None, Some(tag)] if semver::Version::parse(&tag.trim_start_matches('v').replace('_', "+")).is_ok() => {
            Some(tag.replace('_', "+"))
        }
        _ => spec.get("ref").refuse("hubcap selects a chart by its version, not by a digest or another tag"),
    };
    Some(source(spec, sources::chart(&format!("oci://{repository}"), name, version.as_deref(), login)))
}

/// `spec` is that of a HelmChart, or a HelmRelease's template for one.
fn chart_of(context: Context, spec: &Field, namespace: &str) -> Option<Chart> {
    let (name, version) = (spec.get("chart").required()?, spec.get("version").text());
    let (reference, strategy) = (spec.get("sourceRef"), spec.get("reconcileStrategy"));
    let (id, is_by_version) =
        (id_of(&reference, namespace)?, strategy.choice(&["ChartVersion", "Revision"]) == "ChartVersion");
    let (mut source, path) = if id.kind == "HelmRepository" {
        let convert = |spec: &Field| {
            spec.accept(&["type"]);
            spec.leave_out(&["passCredentials"], "the login is sent only to the repository's own host");
            spec.leave_out(
                &["insecure"],
                "hubcap uses a registry without TLS only on loopback or at a private address",
            );
            let login = secret(&spec.get("secretRef"), &id.namespace).map(|secret| context.reach(secret));
            Some(source(spec, sources::chart(sources::url(&spec.get("url"))?, name, version, login)))
        };
        (follow(context, &reference, &id, convert)?, String::new())
    } else {
        context.report.caveat(sources::DEPENDENCY_LOGINS);
        strategy.note(match is_by_version {
            true => "hubcap deploys every change to the chart, and not only a new version in its Chart.yaml",
            false => {
                "hubcap adds no commit to the chart's version, so Pods whose template has that version restart once"
            }
        });
        (repository(context, &reference, &id)?, join(&[name]))
    };
    let interval = spec.get("interval").duration();
    source.interval = source.interval.or(interval);
    source.is_suspended |= spec.get("suspend").is_true();

    // Flux's files replace the chart's own values, while hubcap's are merged over them.
    let (files, is_optional) = (spec.get("valuesFiles").texts(), spec.get("ignoreMissingValuesFiles").is_true());
    let mut files = files.into_iter().map(|file| join(&[file])).peekable();
    if files.next_if_eq(&join(&[&path, "values.yaml"])).is_none() && files.peek().is_some() {
        spec.get("valuesFiles")
            .gap("hubcap always reads the chart's values.yaml first, and the list does not begin with it");
    }
    let entry =
        |file: String| if is_optional { json!({"path": file, "optional": true}) } else { json!({"path": file}) };
    Some(Chart { source, values_files: files.map(entry).collect(), path })
}

/// An ExternalArtifact that an ArtifactGenerator of the files puts together from whole folders.
fn generated(context: Context, reference: &Field, id: &Id) -> Option<Source> {
    let is_wanted = |artifact: &Value| artifact["name"] == id.name.as_str();
    let generator = context.inputs.of_kind(GENERATOR_GROUP, "ArtifactGenerator").into_iter().find(|generator| {
        let artifacts = generator.value["spec"]["artifacts"].as_array();
        generator.id.namespace == id.namespace && artifacts.is_some_and(|artifacts| artifacts.iter().any(is_wanted))
    });
    let Some(generator) = generator else {
        return reference.refuse(format!("the files have no ArtifactGenerator that makes {id}"));
    };
    context.inputs.find(id);
    generator.read(&format!("{}, ", generator.id), context.report, |object| {
        let (aliases, artifacts) = (object.get("spec.sources"), object.get("spec.artifacts").items());
        aliases.take();
        artifacts.iter().filter(|other| !is_wanted(other.peek())).for_each(|other| _ = other.take());
        let artifact = artifacts.iter().find(|artifact| is_wanted(artifact.peek()))?;
        artifact.accept(&["name", "revision", "originRevision"]);
        let mut whole = Source::default();
        for copy in artifact.get("copy").items() {
            let from = copy
                .get("from")
                .required()?
                .strip_prefix('@')
                .and_then(|from| from.strip_suffix("**")?.split_once('/'));
            let is_folder = |(_, folder): &(&str, &str)| {
                !folder.contains(['*', '?', '[', '{']) && (folder.is_empty() || folder.ends_with('/'))
            };
            let to = copy.get("to").required()?.strip_prefix("@artifact/");
            let Some(((alias, folder), to)) = from.filter(is_folder).zip(to) else {
                return copy.refuse("only a whole folder can be carried over, as in `@repo/apps/**`");
            };
            let found = aliases.items().into_iter().find(|source| source.peek()["alias"] == alias);
            let found = found.or_else(|| copy.refuse("its source is not listed"))?;
            let mut part = repository(context, &found, &id_of(&found, &id.namespace)?)?;
            let (mut entry, folder, to) = (part.fetch.remove(0), join(&[folder]), join(&[to]));
            let kind = if entry["git"].is_object() { "git" } else { "image" };
            set_any(&mut entry[kind], "subPath", (!folder.is_empty()).then_some(folder).into());
            let holds =
                |outer: &str, inner: &str| outer.is_empty() || format!("{inner}/").starts_with(&format!("{outer}/"));
            let mut taken = whole.fetch.iter().map(|earlier| earlier["path"].as_str().unwrap_or_default());
            if taken.any(|earlier| holds(earlier, &to) || holds(&to, earlier)) {
                copy.gap("the folders of an App's sources may not overlap");
            }
            set_any(&mut entry, "path", (!to.is_empty()).then_some(to).into());
            whole.fetch.push(entry);
            whole.interval = whole.interval.take().or(part.interval);
            whole.is_suspended |= part.is_suspended;
        }
        Some(whole)
    })
}
