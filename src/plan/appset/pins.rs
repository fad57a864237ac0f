//! The inputs of an App that can change while its spec does not, and what a revision pins them to.

use std::{borrow::Cow, cmp::Ordering, collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{ImagePins, ImageTag, content::Content};
use crate::api::template::{Template, steps_with_dependencies};
use crate::api::{AppSpec, NameRef, Reason, fetch::Fetch};
use crate::{error::Failure, references::DataKind, util::Digest};

/// The ends of the names of the files that can name a dependency.
const DECLARATIONS: [&str; 7] = [
    "Chart.yaml",
    "Chart.lock",
    "requirements.yaml",
    "requirements.lock",
    "kustomization.yaml",
    "kustomization.yml",
    "Kustomization",
];

/// A source, a Secret or ConfigMap of values or files, all that the sources depend on, or an image's tag.
#[derive(Clone, Debug)]
pub enum Input {
    /// An entry of `fetch`, and how often to check it. Its pin is what the fetcher says that it resolves to.
    Source(Box<Fetch>, Duration),
    /// Its pin is the name of an immutable copy, or empty if it is optional and absent. `only` is the one key that is read.
    Data { kind: DataKind, name: String, optional: bool, only: Option<String> },
    /// The part of a spec that decides its dependencies, and how often to check them. Its pin is the spec's
    /// `pinnedDependencies` as JSON, or empty if there are none.
    Dependencies(Box<AppSpec>, Duration),
    /// A tag that a `kbld` step resolves, with the step's credentials. Its pin is a digest, which [`ImagePins`] keeps.
    Image { tag: ImageTag, secret: Option<NameRef>, period: Duration },
}

#[derive(Clone, Debug)]
pub struct InputRef {
    pub key: String,
    pub input: Input,
}

impl InputRef {
    fn source(entry: &Value, period: Duration) -> Option<Self> {
        let fetch = Fetch { path: None, ..Fetch::deserialize(entry).ok().filter(|fetch| fetch.inline.is_none())? };
        let key = format!("s{}", Digest::of([serde_json::to_vec(&fetch).ok()?]).short(16));
        Some(Self { key, input: Input::Source(Box::new(fetch), period) })
    }

    fn data(entry: &Value) -> Option<(Self, &'static str)> {
        let fields = [(DataKind::Secret, "secretRef"), (DataKind::ConfigMap, "configMapRef")];
        let (kind, field) = fields.into_iter().find(|(_, field)| entry[field].is_object())?;
        let (name, optional) = (entry[field]["name"].as_str()?.to_owned(), entry["optional"] == true);
        let prefix = if entry["rollout"] == "Immediate" { 'i' } else { 'd' };
        let key = format!("{prefix}{}", Digest::of([field, &name, if optional { "optional" } else { "" }]).short(16));
        let only = entry["key"].as_str().map(str::to_owned);
        Some((Self { key, input: Input::Data { kind, name, optional, only } }, field))
    }

    /// Its key sorts after all others, because it is resolved from their pins.
    fn dependencies(spec: &Value, period: Duration) -> Option<Self> {
        let steps = Vec::<Template>::deserialize(&spec["template"]).ok()?;
        let mut fetch = Vec::<Fetch>::deserialize(&spec["fetch"]).ok()?;
        let template = Some(steps_with_dependencies(&fetch, &steps)).filter(|steps| !steps.is_empty())?;
        // Each cluster keeps its inputs in memory, so other inline files keep only their names.
        let files = fetch.iter_mut().filter_map(|entry| entry.inline.as_mut()).flat_map(|inline| &mut inline.paths);
        files
            .filter(|(name, _)| !DECLARATIONS.iter().any(|end| name.ends_with(end)))
            .for_each(|(_, body)| *body = String::new());
        let pinned_dependencies = BTreeMap::deserialize(&spec["pinnedDependencies"]).unwrap_or_default();
        let key = format!("v{}", Digest::of([json!([fetch, template, pinned_dependencies]).to_string()]).short(16));
        let spec = AppSpec { fetch, template, pinned_dependencies, ..AppSpec::default() };
        Some(Self { key, input: Input::Dependencies(Box::new(spec), period) })
    }

    pub fn is_dependencies(&self) -> bool {
        matches!(self.input, Input::Dependencies(..))
    }

    pub(super) fn is_data(&self) -> bool {
        matches!(self.input, Input::Data { .. })
    }

    fn only_key(&self) -> Option<&str> {
        if let Input::Data { only, .. } = &self.input { only.as_deref() } else { None }
    }

    /// Entries that read different keys of one Secret or ConfigMap share its pin, and each has a content of its own.
    pub(super) fn content_key(&self) -> Cow<'_, str> {
        self.only_key().map_or(Cow::Borrowed(self.key.as_str()), |only| format!("{}/{only}", self.key).into())
    }

    /// For dependencies, the inputs in whose files they are named.
    pub(super) fn sources(&self) -> Vec<Self> {
        let Input::Dependencies(spec, period) = &self.input else { return Vec::new() };
        inputs(&json!({"fetch": spec.fetch}), *period)
    }

    /// For dependencies, the input that finds them in the sources as `pins` has those. `None` if a source has no pin.
    pub fn with_sources(&self, pins: &Pins) -> Option<Self> {
        let Input::Dependencies(spec, period) = &self.input else { return None };
        let (mut sources, mut newest) = (json!({"fetch": spec.fetch}), Pins::default());
        let mut parts = vec![self.key.as_str()];
        for input in self.sources() {
            let pin = pins.newest(&input)?;
            newest.insert(&input, pin);
            parts.push(pin);
        }
        // The copies of Secrets and ConfigMaps are not stored yet, so their pins only go into the key.
        newest.apply_to_sources(&mut sources);
        let spec = AppSpec { fetch: Vec::deserialize(&sources["fetch"]).ok()?, ..AppSpec::clone(spec) };
        Some(Self {
            key: format!("v{}", Digest::of(parts).short(16)),
            input: Input::Dependencies(Box::new(spec), *period),
        })
    }

    /// No revision pins an input with `rollout: Immediate`.
    pub fn can_be_pinned(&self) -> bool {
        !self.key.starts_with('i')
    }

    pub(super) fn unresolved(&self) -> Failure {
        Failure::new(Reason::InternalError, "an App was generated before its inputs were resolved")
    }
}

impl Ord for InputRef {
    fn cmp(&self, other: &Self) -> Ordering {
        (&self.key, self.only_key()).cmp(&(&other.key, other.only_key()))
    }
}

impl PartialOrd for InputRef {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for InputRef {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for InputRef {}

/// What a revision pins its inputs to. It grows as targets with inputs of their own join.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pins {
    /// By [`InputRef::key`].
    #[serde(flatten)]
    pins: BTreeMap<String, String>,
    /// By [`InputRef::content_key`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) contents: BTreeMap<String, Content>,
    #[serde(default, skip_serializing_if = "ImagePins::is_empty")]
    pub images: ImagePins,
}

impl Pins {
    pub fn get(&self, input: &InputRef) -> Option<&str> {
        self.pins.get(&input.key).map(String::as_str)
    }

    pub fn insert(&mut self, input: &InputRef, pin: &str) {
        self.pins.insert(input.key.clone(), pin.into());
    }

    /// What the sources have resolved to.
    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.with_prefix('s')
    }

    /// The names of the copies of Secrets and ConfigMaps.
    pub fn copies(&self) -> impl Iterator<Item = &str> {
        self.with_prefix('d')
    }

    fn with_prefix(&self, prefix: char) -> impl Iterator<Item = &str> {
        self.pins
            .iter()
            .filter(move |(key, pin)| key.starts_with(prefix) && !pin.is_empty())
            .map(|(_, pin)| pin.as_str())
    }

    /// What the dependencies have resolved to.
    pub fn dependencies(&self) -> impl Iterator<Item = String> {
        let pinned = self.with_prefix('v').filter_map(|pin| serde_json::from_str::<BTreeMap<String, String>>(pin).ok());
        pinned.flat_map(BTreeMap::into_values)
    }

    fn apply_to_sources(&self, spec: &mut Value) {
        for entry in list(spec, "/fetch").into_iter().flatten() {
            if let Some(pin) = InputRef::source(entry, Duration::ZERO).and_then(|input| self.get(&input)) {
                pin_source(entry, pin);
            }
        }
    }

    /// Points an App's spec at what is pinned.
    pub(super) fn apply(&self, spec: &mut Value) {
        let dependencies = InputRef::dependencies(spec, Duration::ZERO).and_then(|input| self.get(&input));
        if let Some(pinned) = dependencies.and_then(|pin| serde_json::from_str(pin).ok()) {
            spec["pinnedDependencies"] = pinned;
        }
        self.apply_to_sources(spec);
        for pointer in reference_lists(spec) {
            let Some(entries) = list(spec, &pointer) else { continue };
            entries.retain_mut(|entry| {
                let Some((input, field)) = InputRef::data(entry) else { return true };
                let Some(pin) = self.get(&input) else { return true };
                entry[field]["name"] = pin.into();
                !pin.is_empty()
            });
        }
    }
}

pub(super) fn inputs(spec: &Value, period: Duration) -> Vec<InputRef> {
    let sources = spec["fetch"].as_array().into_iter().flatten().filter_map(|entry| InputRef::source(entry, period));
    let data = references(spec).filter_map(InputRef::data).map(|(input, _)| input);
    sources.chain(data).chain(InputRef::dependencies(spec, period)).collect()
}

/// The names of the Secrets and ConfigMaps that an App's spec takes values and files from.
pub fn referenced_objects(spec: &Value) -> impl Iterator<Item = &str> {
    references(spec).filter_map(|entry| entry["secretRef"]["name"].as_str().or(entry["configMapRef"]["name"].as_str()))
}

/// The same objects in the order of their entries, each with its kind, and the key if only one is read.
pub fn referenced_data(spec: &Value) -> Vec<(DataKind, String, Option<String>)> {
    let object = |entry: &Value| match InputRef::data(entry)?.0.input {
        Input::Data { kind, name, .. } => Some((kind, name, entry["key"].as_str().map(str::to_owned))),
        _ => None,
    };
    references(spec).filter_map(object).collect()
}

/// Takes the entries with `rollout: Immediate` out of a spec.
pub fn take_immediate(spec: &mut Value) -> Vec<Value> {
    let mut taken = Vec::new();
    for pointer in reference_lists(spec) {
        if let Some(entries) = list(spec, &pointer) {
            taken.extend(entries.extract_if(.., |entry| entry["rollout"] == "Immediate"));
        }
    }
    taken
}

fn references(spec: &Value) -> impl Iterator<Item = &Value> {
    reference_lists(spec).into_iter().filter_map(|pointer| spec.pointer(&pointer)?.as_array()).flatten()
}

/// Pointers to where a spec may have a `valuesFrom` or `pathsFrom`.
fn reference_lists(spec: &Value) -> Vec<String> {
    let entries = |field: &str| spec[field].as_array().into_iter().flatten().enumerate();
    let mut pointers = vec!["/valuesFrom".to_owned()];
    pointers.extend(entries("fetch").map(|(index, _)| format!("/fetch/{index}/inline/pathsFrom")));
    for (index, step) in entries("template") {
        for engine in step.as_object().into_iter().flat_map(Map::keys) {
            pointers
                .extend(["valuesFrom", "inline/pathsFrom"].map(|field| format!("/template/{index}/{engine}/{field}")));
        }
    }
    pointers
}

fn list<'a>(spec: &'a mut Value, pointer: &str) -> Option<&'a mut Vec<Value>> {
    spec.pointer_mut(pointer)?.as_array_mut()
}

/// `pin` has the form that revisions store: `git COMMIT (TAG)`, `image sha256:…` or `helmChart VERSION (sha256:…)`.
pub fn pin_source(entry: &mut Value, pin: &str) {
    let mut words = pin.split(' ').map(|word| word.trim_matches(['(', ')']));
    let (Some(kind), Some(revision), detail) = (words.next(), words.next(), words.next()) else { return };
    let Some(source) = entry.get_mut(kind).and_then(Value::as_object_mut) else { return };
    // The signature was checked when the commit was resolved, and may have been the tag's.
    source.retain(|field, _| !["refSelection", "tagSelection", "verification"].contains(&field.as_str()));
    let url = source.get("repository").and_then(|repository| repository["url"].as_str());
    let is_oci = url.is_some_and(|url| url.starts_with("oci://"));
    let mut at_digest = |field: &str, digest: &str| {
        if let Some(Value::String(reference)) = source.get_mut(field) {
            *reference = format!("{}@{digest}", reference.split('@').next().unwrap_or_default());
        }
    };
    let (field, value) = match kind {
        "git" => ("ref", revision),
        "http" => ("sha256", revision.trim_start_matches("sha256:")),
        "helmChart" => {
            match detail {
                Some(digest) if is_oci => at_digest("name", digest),
                Some(digest) => drop(source.insert("sha256".into(), digest.trim_start_matches("sha256:").into())),
                None => {}
            }
            ("version", revision)
        }
        _ => return ["url", "image"].into_iter().for_each(|field| at_digest(field, revision)),
    };
    source.insert(field.into(), value.into());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_input_is_pinned_but_credentials_and_immediate_values() {
        let (secret, range) = (json!({"name": "login"}), json!({"semver": {}}));
        let mut spec = json!({
            "fetch": [
                {"git": {"url": "u", "refSelection": range, "secretRef": secret, "verification": {"publicKeysSecretRef": secret}}, "path": "a"},
                {"http": {"url": "u"}},
                {"image": {"url": "r/i:latest@sha256:0"}},
                {"imgpkgBundle": {"image": "r/b", "tagSelection": range}},
                {"helmChart": {"name": "c", "version": "^1", "repository": {"url": "https://r"}}},
                {"helmChart": {"name": "c", "repository": {"url": "oci://r"}}},
                {"inline": {"pathsFrom": [{"configMapRef": {"name": "files", "directoryPath": "d"}}]}},
            ],
            "valuesFrom": [{"secretRef": {"name": "absent"}, "optional": true}, {"secretRef": secret, "rollout": "Immediate"}],
            "template": [{"ytt": {"valuesFrom": [{"path": "v.yml"}, {"secretRef": secret}], "inline": {"pathsFrom": [{"secretRef": secret}]}}}],
        });
        let resolved = [
            "git abc (v1.0.0)",
            "http sha256:1",
            "image sha256:2",
            "imgpkgBundle sha256:3 (1.0.0)",
            "helmChart 1.2.0 (sha256:4)",
            "helmChart 2.0.0 (sha256:5)",
            "",
            "files-copy",
            "login-copy",
            "login-copy",
        ];
        let (mut inputs, mut pins) = (inputs(&spec, Duration::ZERO), Pins::default());
        inputs.retain(InputRef::can_be_pinned);
        assert_eq!(inputs.len(), resolved.len());
        inputs.iter().zip(resolved).for_each(|(input, pin)| pins.insert(input, pin));
        pins.apply(&mut spec);
        let copy = json!({"secretRef": {"name": "login-copy"}});
        let expected = json!({
            "fetch": [
                {"git": {"url": "u", "ref": "abc", "secretRef": secret}, "path": "a"},
                {"http": {"url": "u", "sha256": "1"}},
                {"image": {"url": "r/i:latest@sha256:2"}},
                {"imgpkgBundle": {"image": "r/b@sha256:3"}},
                {"helmChart": {"name": "c", "version": "1.2.0", "sha256": "4", "repository": {"url": "https://r"}}},
                {"helmChart": {"name": "c@sha256:5", "version": "2.0.0", "repository": {"url": "oci://r"}}},
                {"inline": {"pathsFrom": [{"configMapRef": {"name": "files-copy", "directoryPath": "d"}}]}},
            ],
            "valuesFrom": [{"secretRef": secret, "rollout": "Immediate"}],
            "template": [{"ytt": {"valuesFrom": [{"path": "v.yml"}, copy], "inline": {"pathsFrom": [copy]}}}],
        });
        assert_eq!(spec, expected);
        assert_eq!((pins.sources().count(), pins.copies().count()), (6, 2));
    }

    #[test]
    fn only_steps_that_build_fetched_charts_or_kustomizations_have_dependencies() {
        let (git, chart) =
            (json!({"git": {"url": "u"}}), json!({"helmChart": {"name": "c", "repository": {"url": "u"}}}));
        for (entry, template, expected) in [
            (&git, json!([{"helmTemplate": {}}]), true),
            (&git, json!([{"sops": {}}, {"kustomize": {}}]), true),
            (&git, json!([{"ytt": {}}, {"kustomize": {}}]), false),
            (&git, json!(null), false),
            (&chart, json!([{"helmTemplate": {}}, {"kustomize": {}}]), false),
        ] {
            let found = inputs(&json!({"fetch": [entry], "template": template}), Duration::ZERO);
            assert_eq!(found.iter().any(InputRef::is_dependencies), expected, "{template}");
        }
    }

    #[test]
    fn dependencies_are_looked_for_in_the_pinned_sources() {
        let spec = json!({"fetch": [{"git": {"url": "u", "ref": "main"}}], "template": [{"kustomize": {}}]});
        let [source, dependencies] = <[_; 2]>::try_from(inputs(&spec, Duration::ZERO)).unwrap();
        let mut pins = Pins::default();
        assert!(source < dependencies && dependencies.with_sources(&pins).is_none());
        pins.insert(&source, "git abc");
        let Input::Dependencies(pinned, _) = dependencies.with_sources(&pins).unwrap().input else { panic!() };
        assert_eq!(json!(pinned.fetch), json!([{"git": {"url": "u", "ref": "abc"}}]));
        for (pin, expected) in [("", json!(null)), (r#"{"base": "git def"}"#, json!({"base": "git def"}))] {
            let mut spec = spec.clone();
            pins.insert(&dependencies, pin);
            pins.apply(&mut spec);
            assert_eq!(spec["pinnedDependencies"], expected);
        }
    }
}
