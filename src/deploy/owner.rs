//! Owners, and the owner annotation that each leaves on its objects.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::keys::{KEPT_ANNOTATION, MANAGED_LABEL, MARK_PREFIX};
use crate::{model::Metadata, redaction::SecretFields, util::Digest};

const MANAGER_PREFIX: &str = "hubcap-";

/// An App that no AppSet has generated, or an AppSet with all its Apps.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    title: String,
    name: String,
    id: String,
    is_set: bool,
}

impl Owner {
    pub fn app(namespace: &str, name: &str) -> Self {
        Self::new("App", namespace, name)
    }

    pub fn app_set(namespace: &str, name: &str) -> Self {
        Self::new("AppSet", namespace, name)
    }

    fn new(kind: &str, namespace: &str, name: &str) -> Self {
        let title = format!("{kind} {namespace}/{name}");
        Self { id: Digest::of([&title]).short(20), title, name: name.into(), is_set: kind == "AppSet" }
    }

    /// Whether several Apps act as this owner.
    pub fn is_set(&self) -> bool {
        self.is_set
    }

    /// The name of the ConfigMap of the owner's record. `slot` tells apart the records of one namespace.
    pub fn record_name(&self, slot: &str) -> String {
        let readable: String = self.name.chars().take(35).collect();
        format!("hubcap-{}-{}", readable.trim_end_matches(['.', '-']), Digest::of([&self.title, slot]).short(20))
    }

    pub(super) fn manager(&self) -> String {
        format!("{MANAGER_PREFIX}{}", self.id)
    }

    pub(super) fn annotation_key(&self) -> String {
        format!("{MARK_PREFIX}{}", self.id)
    }

    pub(super) fn annotation_on(&self, object: &Value) -> Option<OwnerAnnotation> {
        object.annotation(&self.annotation_key()).map(OwnerAnnotation::parse)
    }

    /// This owner's annotation on `object`, or the kept annotation if this owner has kept `object` for its data.
    pub(super) fn annotation_or_kept_on(&self, object: &Value) -> Option<OwnerAnnotation> {
        self.annotation_on(object).or_else(|| kept_annotation(object).filter(|kept| kept.owner == self.title))
    }

    /// The other owners' annotations on `object`, with their keys.
    pub(super) fn others_on<'a>(&self, object: &'a Value) -> Vec<(&'a str, OwnerAnnotation)> {
        let others = annotations(object).filter(|(key, _)| *key != self.annotation_key());
        others.map(|(key, text)| (key, OwnerAnnotation::parse(text))).collect()
    }

    /// Puts the managed label and `annotation` on `object`, in place of any owner annotations that it has.
    pub(super) fn annotate(&self, object: &mut Value, annotation: &OwnerAnnotation) {
        strip_annotations(object);
        let metadata = &mut object["metadata"];
        metadata["labels"][MANAGED_LABEL] = "true".into();
        metadata["annotations"][self.annotation_key()] = serde_json::json!(annotation).to_string().into();
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.title)
    }
}

/// The value of an owner annotation, or of [`KEPT_ANNOTATION`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct OwnerAnnotation {
    /// The owner's kind, namespace and name.
    pub owner: String,
    /// A keyed digest of the content that the owner wants.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub content: String,
    /// Which of an AppSet's Apps wrote the object.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub member: String,
    /// The owner wants the object, but another owner holds it with other content.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub claim: bool,
    /// For a claim, the Helm release that the owner is to take over with the object.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub release: String,
    /// The object existed before, and is a Namespace or holds more than the owner renders.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
    /// The owner has taken the object over from Argo CD or Flux, whose tracking keys count as drift if they come back.
    #[serde(rename = "tookOver", skip_serializing_if = "std::ops::Not::not")]
    pub took_over: bool,
    /// The object was applied under `ssa: Override`, so what kubectl adds counts as drift.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub overrides: bool,
    /// The object is a CRD from a chart's `crds/`. The inventory says so too, but may be lost.
    #[serde(rename = "chartCrd", skip_serializing_if = "std::ops::Not::not")]
    pub chart_crd: bool,
    /// The run that a hook belongs to.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub run: String,
    #[serde(skip_serializing_if = "SecretFields::is_unknown")]
    pub secrets: SecretFields,
    /// For a kept Secret, the claims that it was used with. Empty if they are not all known.
    #[serde(rename = "usedWith", skip_serializing_if = "Vec::is_empty")]
    pub used_with: Vec<String>,
}

impl OwnerAnnotation {
    /// The value of [`KEPT_ANNOTATION`] that takes this annotation's place.
    pub(super) fn to_kept(&self, used_with: Vec<String>) -> String {
        let kept = Self { owner: self.owner.clone(), adopted: self.adopted, used_with, ..Self::default() };
        serde_json::json!(kept).to_string()
    }

    /// An annotation that does not parse still counts as an owner, and errs towards keeping the object.
    fn parse(text: &str) -> Self {
        let unknown = |_| Self { owner: "an unknown owner".into(), adopted: true, ..Self::default() };
        serde_json::from_str(text).unwrap_or_else(unknown)
    }
}

/// Every owner annotation on `object`, as key and text.
pub(super) fn annotations(object: &Value) -> impl Iterator<Item = (&str, &str)> {
    let all = object["metadata"]["annotations"].as_object().into_iter().flatten();
    all.filter(|(key, _)| key.starts_with(MARK_PREFIX)).filter_map(|(key, text)| Some((key.as_str(), text.as_str()?)))
}

/// The kept annotation of `object`, unless an owner has taken the object up since.
pub(super) fn kept_annotation(object: &Value) -> Option<OwnerAnnotation> {
    object.annotation(KEPT_ANNOTATION).filter(|_| annotations(object).next().is_none()).map(OwnerAnnotation::parse)
}

/// The field manager of the owner whose annotation has this key.
pub(super) fn manager_of(annotation_key: &str) -> String {
    format!("{MANAGER_PREFIX}{}", annotation_key.trim_start_matches(MARK_PREFIX))
}

/// Removes the owner and kept annotations, which a manifest has when it was exported from a cluster.
pub(super) fn strip_annotations(object: &mut Value) {
    if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
        annotations.retain(|key, _| !key.starts_with(MARK_PREFIX) && key != KEPT_ANNOTATION);
    }
}

pub(super) fn is_owner(manager: &str) -> bool {
    let id = manager.strip_prefix(MANAGER_PREFIX).unwrap_or_default();
    id.len() == 20 && id.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn owners_differ_by_kind_namespace_and_name() {
        let owners = [Owner::app("a", "x"), Owner::app_set("a", "x"), Owner::app("b", "x"), Owner::app("a", "y")];
        let names: std::collections::BTreeSet<_> =
            owners.iter().flat_map(|owner| [owner.annotation_key(), owner.manager(), owner.record_name("")]).collect();
        assert_eq!(names.len(), 12);
        assert!(is_owner(&owners[0].manager()) && !is_owner("hubcap-tests"));
        assert_eq!(Owner::app("a", &"x".repeat(253)).record_name("").len(), 63);
    }
}
