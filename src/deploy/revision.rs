//! A render, checked and packed: what is deployed, stored and rolled back to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::helm_release::RenderedRelease;
use super::kapp::annotations::KappAnnotations;
use super::kapp::config::{self, Config};
use super::{Options, Policy, Role, SealingKey, apply::controller_fields, gitops_annotations, owner, text};
use super::{hooks::Hook, kapp::raw_options::Flags, options::Placement, order::Rules};
use crate::api::Reason;
use crate::error::{Failure, Result};
use crate::manifest::{Manifest, Weight, is_kapp_config};
use crate::model::{ApiResource, Metadata};
use crate::plan::prune::policy::UPDATE_STRATEGY;
use crate::redaction::{Classification, Redactor, SecretFields};
use crate::util::{Packed, truncate_middle};

const MAX_WARNINGS: usize = 15;

/// The stored form.
#[derive(Serialize, Deserialize)]
pub(super) struct Contents {
    pub placement: Placement,
    /// Whether Helm took part in the render, so that its hooks run and CRDs are not pruned.
    pub helm: bool,
    /// Whether the revision only adds to what is deployed.
    pub patch: bool,
    /// Where each of kapp's Configs came from, and the document.
    configs: Vec<(Arc<str>, Value)>,
    /// Where each object came from, and its JSON.
    objects: Vec<(Arc<str>, Packed)>,
    /// Each object's secret fields. Nothing is known of an object that has no entry.
    #[serde(default)]
    secrets: Vec<SecretFields>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<RenderedRelease>,
    /// The names of the CRDs that come from a chart's `crds/`. They are no part of the revision's digest.
    #[serde(default, rename = "chartCrds", skip_serializing_if = "BTreeSet::is_empty")]
    pub chart_crds: BTreeSet<String>,
}

/// What planning needs of an object, so that the object itself can stay packed.
pub(super) struct ObjectSummary {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// A keyed digest of the object, its namespace aside.
    pub content: String,
    pub policy: Policy,
    pub rules: Rules,
    pub kapp: KappAnnotations,
    pub hook: Option<Box<Hook>>,
    /// For a CRD, its kind under each version.
    pub serves: Vec<Arc<ApiResource>>,
    /// Whether the object is a Job that is removed some time after it ends.
    pub expires: bool,
    /// The memory that the object takes while it is parsed.
    pub memory: usize,
}

/// The objects of one render.
pub struct Revision {
    pub(super) contents: Contents,
    pub(super) summaries: Vec<ObjectSummary>,
    /// A keyed digest of all that is deployed.
    pub(super) content: String,
    pub(super) config: Config,
    /// The annotations and kapp Config rules that have no effect, in words.
    pub(super) warnings: Vec<String>,
    /// The `.Release.Revision` of a new render. The history stores it.
    pub(super) helm_revision: u32,
    /// What the tools of a new render have left out. The history stores that too.
    pub(super) render_warnings: Vec<String>,
}

impl Revision {
    /// Checks and packs a render. This is CPU work in proportion to its size.
    pub fn new(mut manifests: Vec<Manifest>, helm: bool, options: &Options, key: &SealingKey) -> Result<Self> {
        gitops_annotations::mark_reruns(&mut manifests, key);
        let (mut objects, mut summaries, mut configs, mut secrets) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let Flags { allow_empty, patch, ref update_strategy, .. } = options.flags;
        let chart_crds = manifests.iter().filter(|it| it.is_chart_crd).map(|it| it.object.name().to_owned()).collect();
        for Manifest { origin, mut object, secrets: Classification { fields, .. }, .. } in manifests {
            let name = format!("{} {}", text(&object["kind"]), object.name());
            let redactor = fields.names_any().then(|| {
                let mut redactor = Redactor::default();
                redactor.learn(&object, &fields);
                redactor
            });
            let invalid = |error: String| {
                let error = redactor.as_ref().map(|redactor| redactor.message(&error)).unwrap_or(error);
                Failure::new(Reason::InvalidManifest, format!("{origin}: {name}: {error}"))
            };
            for mut found in config::documents(&object).map_err(invalid)? {
                drop_nulls(&mut found, 0).map_err(invalid)?;
                configs.push((origin.clone(), found));
            }
            if is_kapp_config(&object) {
                continue;
            }
            normalize(&mut object).and_then(|()| Policy::check(&object)).map_err(invalid)?;
            if !update_strategy.is_empty() && object.annotation(UPDATE_STRATEGY).is_none() {
                object["metadata"]["annotations"][UPDATE_STRATEGY] = update_strategy.as_str().into();
            }
            let packed = Packed::of(&object);
            let summary = summarize(object, helm, key).map_err(invalid)?;
            if summary.name.is_empty() && summary.hook.is_none() {
                return Err(invalid("it lacks metadata.name, and generateName is enough only for a hook".into()));
            }
            summaries.push(summary);
            objects.push((origin, packed));
            secrets.push(fields);
        }
        if summaries.is_empty() && !allow_empty {
            let message = "the render holds no objects, so nothing is changed; to remove everything, \
                           add --dangerous-allow-empty-list-of-resources=true to deploy[0].kapp.rawOptions";
            return Err(Failure::new(Reason::EmptyRender, message));
        }
        let contents = Contents {
            placement: options.placement.clone(),
            helm,
            patch,
            configs,
            objects,
            secrets,
            release: None,
            chart_crds,
        };
        Self::assemble(contents, summaries, key)
    }

    /// Adds what a chart was rendered as. A release is part of the content, so that new values alone are stored too.
    pub fn of_chart(mut self, helm_revision: u32, release: Option<RenderedRelease>, key: &SealingKey) -> Result<Self> {
        if release.is_some() {
            self = Self::assemble(Contents { release, ..self.contents }, self.summaries, key)?;
        }
        Ok(Self { helm_revision, ..self })
    }

    pub fn with_render_warnings(self, render_warnings: Vec<String>) -> Self {
        Self { render_warnings, ..self }
    }

    fn assemble(mut contents: Contents, mut summaries: Vec<ObjectSummary>, key: &SealingKey) -> Result<Self> {
        contents.objects.shrink_to_fit();
        summaries.shrink_to_fit();
        for (index, summary) in summaries.iter_mut().enumerate().filter(|(_, it)| !it.kapp.unsupported.is_empty()) {
            let object = contents.objects[index].1.value();
            gitops_annotations::redact(&mut summary.kapp.unsupported, &object, contents.secrets.get(index));
        }
        let (mut config, mut warnings) = (Config::default(), unsupported_annotations(&summaries));
        warnings.extend(unsupported_hook_values(&contents, &summaries));
        for (origin, document) in &contents.configs {
            let invalid = |error| Failure::new(Reason::InvalidManifest, error).at(origin);
            let unsupported = config.add(document).map_err(invalid)?;
            if !unsupported.is_empty() {
                let what = "these parts of the kapp Config are not supported and have no effect";
                warnings.push(format!("{origin}: {what}: {}", Vec::from_iter(unsupported).join(", ")));
            }
        }
        if warnings.len() > MAX_WARNINGS {
            let rest = warnings.split_off(MAX_WARNINGS - 1).join("; ");
            warnings.push(rest);
        }
        let warnings = warnings.iter().map(|warning| truncate_middle(warning, 1000)).collect();

        let documents: Vec<_> = contents.configs.iter().map(|(_, document)| document).collect();
        let settings = serde_json::json!([contents.placement, contents.helm, contents.patch, documents]).to_string();
        let objects = summaries.iter().flat_map(|summary| [&summary.namespace, &summary.content]);
        let release = contents.release.as_ref().map(|it| serde_json::to_string(it).expect("a release is plain JSON"));
        let content = key.sign([&settings].into_iter().chain(objects).chain(&release));
        Ok(Self { content, contents, summaries, config, warnings, helm_revision: 1, render_warnings: Vec::new() })
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(&self.contents).expect("a revision is plain JSON")
    }

    pub(super) fn from_bytes(bytes: &[u8], key: &SealingKey) -> Option<Self> {
        let contents: Contents = serde_json::from_slice(bytes).ok()?;
        let read = |packed: &Packed| summarize(Some(packed.value()).filter(Value::is_object)?, contents.helm, key).ok();
        let summaries = contents.objects.iter().map(|(_, packed)| read(packed)).collect::<Option<_>>()?;
        Self::assemble(contents, summaries, key).ok()
    }

    pub(super) fn origin(&self, index: usize) -> &str {
        &self.contents.objects[index].0
    }

    pub(super) fn secrets(&self, index: usize) -> &SecretFields {
        self.contents.secrets.get(index).unwrap_or(&SecretFields::Unknown)
    }

    pub(super) fn object(&self, index: usize) -> Value {
        self.contents.objects[index].1.value()
    }

    /// The length of the objects as JSON.
    pub(super) fn size(&self) -> usize {
        self.contents.objects.iter().map(|(_, packed)| packed.size()).sum()
    }
}

/// A warning for each annotation that has no effect, with the first object that has it.
fn unsupported_annotations(summaries: &[ObjectSummary]) -> Vec<String> {
    let mut users: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for summary in summaries {
        summary.kapp.unsupported.iter().for_each(|key| users.entry(key).or_default().push(summary));
    }
    let warning = |(key, users): (&String, Vec<&ObjectSummary>)| {
        let others = if users.len() > 1 { format!(" and {} more", users.len() - 1) } else { String::new() };
        format!("annotation {key} is not supported and has no effect, on {} {}{others}", users[0].kind, users[0].name)
    };
    users.into_iter().map(warning).collect()
}

/// A warning for each value of a hook's annotations that is not supported.
fn unsupported_hook_values(contents: &Contents, summaries: &[ObjectSummary]) -> Vec<String> {
    let mut warnings = Vec::new();
    for (index, summary) in summaries.iter().enumerate() {
        let Some(hook) = summary.hook.as_ref().filter(|hook| !hook.warnings.is_empty()) else { continue };
        let mut text = hook.warnings.join("; ");
        if let Some(fields) = contents.secrets.get(index).filter(|fields| fields.names_any()) {
            let mut redactor = Redactor::default();
            redactor.learn(&contents.objects[index].1.value(), fields);
            text = redactor.message(&text);
        }
        warnings.push(format!("{} {}: {text}", summary.kind, hook.name_prefix.as_ref().unwrap_or(&summary.name)));
    }
    warnings
}

/// Each version that `crd` serves, and its kind under that version.
pub(super) fn served_versions(crd: &Value) -> impl Iterator<Item = (&Value, ApiResource)> {
    let (spec, names) = (&crd["spec"], &crd["spec"]["names"]);
    let versions = spec["versions"].as_array().into_iter().flatten().filter(|version| version["served"] == true);
    versions.filter_map(|version| {
        let api_version = format!("{}/{}", spec["group"].as_str()?, version["name"].as_str()?);
        let (kind, plural) = (names["kind"].as_str()?, names["plural"].as_str()?);
        Some((version, ApiResource::known(&api_version, kind, plural, spec["scope"] == "Namespaced")))
    })
}

pub(super) fn summarize(mut object: Value, helm: bool, key: &SealingKey) -> Result<ObjectSummary, String> {
    let namespace = object["metadata"].as_object_mut().and_then(|metadata| metadata.remove("namespace"));
    let (rules, mut kapp) = (Rules::of(&object)?, KappAnnotations::of(&object)?);
    gitops_annotations::add_to(&mut kapp, &object);
    let (mut policy, is_owned) = (Policy::of(&object), kapp.role == Role::Owned);
    // An earlier revision may have deployed the object.
    policy.keep |= !is_owned;
    let served = served_versions(&object).filter(|_| rules.defines.is_some());
    Ok(ObjectSummary {
        api_version: text(&object["apiVersion"]).into(),
        kind: text(&object["kind"]).into(),
        namespace: text(&namespace.unwrap_or_default()).into(),
        name: object.name().into(),
        content: key.sign([object.to_string()]),
        policy,
        hook: if is_owned && kapp.versioning.is_none() { Hook::of(&object, helm).map(Box::new) } else { None },
        serves: served.map(|(_, resource)| Arc::new(resource)).collect(),
        expires: object["spec"]["ttlSecondsAfterFinished"].is_number(),
        memory: Weight::of(&object).memory,
        rules,
        kapp,
    })
}

/// Makes a server-side apply store what `kubectl apply` would, now and after a later edit.
fn normalize(object: &mut Value) -> Result<(), String> {
    drop_nulls(object, 0)?;
    owner::strip_annotations(object);
    let metadata = object.get_mut("metadata").and_then(Value::as_object_mut).ok_or("metadata must be a map")?;
    // An exported object carries these, and the server would take them as preconditions or refuse them.
    for field in
        ["uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "selfLink", "managedFields"]
    {
        metadata.remove(field);
    }
    if metadata.get("namespace").is_some_and(|namespace| !namespace.is_string()) {
        return Err("metadata.namespace must be a string; quote it".into());
    }
    for field in ["labels", "annotations"] {
        strings(metadata.get(field), &format!("metadata.{field}"))?;
    }
    controller_fields::drop_placeholders(object);
    if object["apiVersion"] == "v1" && object["kind"] == "Secret" {
        // The server would quote a value of the wrong type in its error.
        strings(object.get("data"), "data")?;
        strings(object.get("stringData"), "stringData")?;
        // The server moves `stringData` into `data` unowned, where a removed key would stay.
        if let Some(Value::Object(plain)) = object.as_object_mut().and_then(|object| object.remove("stringData")) {
            for (key, value) in plain {
                object["data"][key] = BASE64_STANDARD.encode(text(&value)).into();
            }
        }
    }
    Ok(())
}

fn strings(map: Option<&Value>, field: &str) -> Result<(), String> {
    let Some(map) = map else { return Ok(()) };
    let map = map.as_object().ok_or_else(|| format!("{field} must be a map"))?;
    match map.iter().find(|(_, value)| !value.is_string()) {
        Some((key, _)) => Err(format!("{field}.{key} must be a string; quote it")),
        None => Ok(()),
    }
}

fn drop_nulls(value: &mut Value, depth: usize) -> Result<(), String> {
    // serde_json reads 128 levels, and the server's answers wrap an object in a few more.
    if depth > 110 {
        return Err("it is nested more than 110 levels deep".into());
    }
    match value {
        Value::Object(map) => {
            map.retain(|_, value| !value.is_null());
            map.values_mut().try_for_each(|value| drop_nulls(value, depth + 1))
        }
        Value::Array(items) => items.iter_mut().try_for_each(|item| drop_nulls(item, depth + 1)),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::AppSpec;

    fn revision(object: Value) -> Result<Revision> {
        let manifests =
            vec![Manifest { origin: "a.yml, line 1".into(), object, secrets: Default::default(), is_chart_crd: false }];
        Revision::new(manifests, false, &Options::new(&AppSpec::default()).unwrap(), &SealingKey::new(&[0; 32]))
    }

    #[test]
    fn a_revision_survives_storage_with_its_digest() {
        let metadata = json!({"name": "s", "uid": "x", "labels": null, "annotations": {"owner.hubcap.dev/1": "{}"}});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"a": "b"}});
        let made = revision(secret).unwrap();
        let read = Revision::from_bytes(&made.to_bytes(), &SealingKey::new(&[0; 32])).unwrap();
        let expected = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "annotations": {}}, "data": {"a": "Yg=="}});
        assert_eq!((read.object(0), read.content), (expected, made.content));
    }

    #[test]
    fn mistakes_name_file_object_and_field_but_no_value() {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"pin": 1}});
        let message = revision(secret).err().unwrap().message;
        assert_eq!(message, "a.yml, line 1: Secret s: stringData.pin must be a string; quote it");
        let misspelt = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "annotations": {"hubcap.dev/prune": "false"}}});
        assert!(revision(misspelt).err().unwrap().message.contains("must be enabled or disabled"));
    }
}
