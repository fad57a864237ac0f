//! The JSON document in which Helm 3 and 4 describe one revision of a release. No I/O.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use super::StoredChart;
use crate::deploy::{DeployPlan, Planned, Role};
use crate::manifest::{self, HELM_HOOK, Manifest};
use crate::model::Metadata;
use crate::plan::helm_release::{NAME_ANNOTATION, NAMESPACE_ANNOTATION, ReleaseId, Status};
use crate::util::gzip::{Compression, deflate, inflate};

/// The users of the release's namespace can write its Secrets, so what one may cost to read is bounded.
const MAX_SIZE: usize = 32 << 20;
const MAX_INFO: usize = 1 << 20;

/// Each field stays text until it is needed, and fields that hubcap does not know survive a change of status.
pub(super) struct Document(BTreeMap<String, Box<RawValue>>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Chart {
    metadata: Named,
}

impl Document {
    /// The revision `version` that deploys `plan`. It has no status yet.
    pub(super) fn new(id: &ReleaseId, version: u32, stored: &StoredChart, plan: &DeployPlan) -> Self {
        let is_owned = |planned: &&Planned| planned.summary().kapp.role == Role::Owned;
        // Helm creates the objects of a rollback in the order of the manifest.
        let mut order: Vec<_> = (0..plan.objects.len()).collect();
        order.sort_by_key(|index| plan.graph.stage(*index));
        let objects = order.into_iter().map(|index| &plan.objects[index]).filter(is_owned);
        let manifest: String = objects.filter_map(|planned| manifest_entry(id, planned)).collect();
        let hooks: Vec<_> = plan.hooks.iter().filter_map(hook).collect();
        let mut document = Self([("chart".into(), stored.chart.raw()), ("config".into(), stored.config.raw())].into());
        let now = Timestamp::now().to_string();
        document.set("info", &json!({"first_deployed": now, "last_deployed": now}));
        document.set("name", &id.name);
        document.set("namespace", &id.namespace);
        document.set("version", &version);
        document.set("manifest", &manifest);
        document.set("hooks", &hooks);
        document
    }

    /// Reads the `release` of a Secret's `data`. `None` if it is damaged or too large.
    pub(super) fn decode(data: &str) -> Option<Self> {
        let mut bytes = BASE64_STANDARD.decode(BASE64_STANDARD.decode(data).ok()?).ok()?;
        if bytes.starts_with(&[0x1f, 0x8b]) {
            bytes = inflate(&bytes, MAX_SIZE as u64)?;
        }
        serde_json::from_slice(&bytes).ok().map(Self)
    }

    pub(super) fn encode(&self) -> String {
        let packed = deflate(&serde_json::to_vec(&self.0).expect("the fields are plain JSON"), Compression::default());
        BASE64_STANDARD.encode(BASE64_STANDARD.encode(packed))
    }

    /// Also makes Helm 4 apply client-side from or back to this revision. Its server-side apply would conflict with
    /// every field that the App has applied.
    pub(super) fn with_status(mut self, status: Status, description: Option<String>) -> Self {
        let mut info = self.info();
        info.insert("status".into(), json!(status));
        info.extend(description.map(|text| ("description".into(), text.into())));
        self.set("info", &info);
        self.set("apply_method", &"csa");
        self
    }

    /// Takes the time of the first deploy from an `earlier` revision.
    pub(super) fn follow(&mut self, earlier: &Self) {
        let is_time = |(_, time): &(String, Value)| time.as_str().is_some_and(|it| it.parse::<Timestamp>().is_ok());
        let mut info = self.info();
        info.extend(earlier.info().remove_entry("first_deployed").filter(is_time));
        self.set("info", &info);
    }

    pub(super) fn namespace(&self) -> Option<String> {
        self.get("namespace")
    }

    pub(super) fn chart_name(&self) -> Option<String> {
        chart_name(self.0.get("chart")?)
    }

    /// The objects of the manifest, which has neither hooks nor `crds/`. `None` if it does not parse.
    pub(super) fn objects(&self) -> Option<Vec<Value>> {
        let documents = manifest::documents(self.get::<String>("manifest").unwrap_or_default().as_bytes(), "").ok()?;
        let manifests = documents.into_iter().filter_map(|(_, it)| Manifest::from_document("".into(), it).ok());
        Some(manifests.flatten().map(|manifest| manifest.object).collect())
    }

    fn info(&self) -> Map<String, Value> {
        let info = self.0.get("info").filter(|info| info.get().len() <= MAX_INFO);
        info.and_then(|info| serde_json::from_str(info.get()).ok()).unwrap_or_default()
    }

    fn get<'a, T: Deserialize<'a>>(&'a self, field: &str) -> Option<T> {
        serde_json::from_str(self.0.get(field)?.get()).ok()
    }

    fn set(&mut self, field: &str, value: &impl Serialize) {
        self.0.insert(field.into(), to_raw_value(value).expect("the fields are plain JSON"));
    }
}

pub(super) fn chart_name(chart: &RawValue) -> Option<String> {
    Some(serde_json::from_str::<Chart>(chart.get()).ok()?.metadata.name)
}

/// The template that an object came from, on one line.
fn source(planned: &Planned) -> String {
    let origin = planned.origin();
    origin.split_once(", ").map_or(origin, |(file, _)| file).replace(|c: char| !c.is_ascii_graphic(), "_")
}

/// `None` for an object from `crds/`, which `helm uninstall` must not delete.
fn manifest_entry(id: &ReleaseId, planned: &Planned) -> Option<String> {
    let mut object = Some(planned.object()).filter(|object| id.has_marked(object))?;
    let metadata = object["metadata"].as_object_mut()?;
    let annotations = metadata.get_mut("annotations")?.as_object_mut()?;
    annotations.retain(|key, _| key != NAME_ANNOTATION && key != NAMESPACE_ANNOTATION);
    if annotations.is_empty() {
        metadata.remove("annotations");
    }
    Some(format!("---\n# Source: {}\n{}", source(planned), manifest::to_yaml(&object)))
}

fn hook(planned: &Planned) -> Option<Value> {
    let mut object = planned.object();
    if planned.has_generated_name() {
        object["metadata"].as_object_mut()?.remove("name");
    }
    let list = |text: &str| Vec::from_iter(text.split(',').map(|word| word.trim().to_lowercase()));
    Some(json!({
        "name": object.name(),
        "kind": planned.key.kind,
        "path": source(planned),
        "manifest": manifest::to_yaml(&object),
        "events": list(object.annotation(HELM_HOOK)?),
        "weight": planned.hook().weight,
        "delete_policies": object.annotation("helm.sh/hook-delete-policy").map(list),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn data(bytes: &[u8]) -> String {
        BASE64_STANDARD.encode(BASE64_STANDARD.encode(bytes))
    }

    #[test]
    fn a_change_of_status_keeps_every_other_field() {
        let release = json!({"info": {"status": "deployed", "notes": "n"}, "future": [1], "apply_method": "ssa"});
        let changed =
            Document::decode(&data(release.to_string().as_bytes())).unwrap().with_status(Status::Superseded, None);
        let expected = json!({"info": {"status": "superseded", "notes": "n"}, "future": [1], "apply_method": "csa"});
        assert_eq!(json!(Document::decode(&changed.encode()).unwrap().0), expected);
    }

    #[test]
    fn a_damaged_or_huge_release_does_not_decode() {
        let whole = deflate(b"{}", Compression::fast());
        let huge = deflate(&[b"{\"a\":\"".as_slice(), &vec![b' '; MAX_SIZE], b"\"}"].concat(), Compression::fast());
        for damaged in ["".into(), "not base64".into(), data(b"[]"), data(&whole[..whole.len() / 2]), data(&huge)] {
            assert!(Document::decode(&damaged).is_none());
        }
        assert!(Document::decode(&data(&whole)).is_some());
    }
}
