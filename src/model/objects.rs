//! The hub's resources, decoded once and cut down to what is used.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta, OwnerReference};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned, de::IgnoredAny};
use serde_json::{Value, value::RawValue};
use tokio::{sync::OnceCell, time::Instant};

use super::approval::{deletion_token, hand_over_token};
use super::notifier::{ClusterIndexKey, Topic};
use super::store::{Body, Cached};
use super::{location::Location, projection::Snapshot};
use crate::api::{
    AppDefinitionSpec, AppDefinitionStatus, AppSetSpec, AppSetStatus, AppSpec, AppStatus, ClusterConnectionSpec,
    ClusterConnectionStatus, KubeconfigRef, Member, Reason, SecretSetSpec, SecretSetStatus, Values, decode, keys,
};
use crate::error::{Failure, Result};
use crate::references::{Data, DataKind};
use crate::util::truncate_middle;

#[derive(Clone, Debug, Default)]
pub struct Meta {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: u64,
    pub generation: i64,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub finalizers: Vec<String>,
    pub controller: Option<Box<OwnerReference>>,
    pub created: Option<Timestamp>,
    pub deleted: Option<Timestamp>,
    /// It is being deleted with `--cascade=orphan`. The garbage collector soon removes the finalizer that says so, and
    /// the cache remembers it.
    pub orphan_dependents: bool,
}

impl Meta {
    /// What names the object, without what may change.
    pub fn identity(&self) -> Self {
        let Self { namespace, name, uid, .. } = self;
        Self { namespace: namespace.clone(), name: name.clone(), uid: uid.clone(), ..Self::default() }
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|listed| listed == finalizer)
    }

    pub fn is_controlled_by(&self, owner: &Self) -> bool {
        self.controller.as_ref().is_some_and(|controller| controller.uid == owner.uid)
    }

    pub fn approval(&self) -> Option<&str> {
        self.annotations.get(keys::APPROVE_ANNOTATION).map(|token| token.trim())
    }

    /// The name of the AppDefinition that holds its removal.
    pub fn held_by(&self) -> Option<&str> {
        self.approval()?.strip_prefix(keys::HELD_BY)
    }

    pub fn has_annotation(&self, key: &str) -> bool {
        self.annotations.contains_key(key)
    }

    /// Whether its uninstall has been approved: by a person, by its owner, or for a generated App by its AppSet.
    pub fn is_deletion_approved(&self) -> bool {
        self.approval() == Some(&deletion_token(&self.uid)) || self.is_handed_over()
    }

    /// Whether its AppSet has told it to go and leave its objects to another App.
    pub fn is_handed_over(&self) -> bool {
        self.approval() == Some(&hand_over_token(&self.uid))
    }

    /// Whether it is being deleted with `hubcap delete --delete-data`.
    pub fn deletes_data(&self) -> bool {
        self.deleted.is_some()
            && self.annotations.get(keys::DELETE_DATA_ANNOTATION).is_some_and(|value| value == "true")
    }

    /// When it was created on this hub or last told to take over, in milliseconds since 1970.
    pub fn held_since(&self) -> i64 {
        self.created.max(self.told_to_take_over()).map_or(0, |time| time.as_millisecond())
    }

    pub fn told_to_take_over(&self) -> Option<Timestamp> {
        self.annotations.get(keys::TAKE_OVER_ANNOTATION)?.trim().parse().ok()
    }

    /// Whether `clusterctl move` has copied it to another hub, and is about to delete it here.
    pub fn is_moving(&self) -> bool {
        self.annotations.contains_key(keys::MOVING_ANNOTATION)
    }
}

impl From<ObjectMeta> for Meta {
    fn from(meta: ObjectMeta) -> Self {
        let mut annotations = meta.annotations.unwrap_or_default();
        // On a Secret it holds the data, which expressions must not see.
        annotations.retain(|key, _| {
            !["kubectl.kubernetes.io/last-applied-configuration", "kapp.k14s.io/original"].contains(&key.as_str())
        });
        let (finalizers, owners) = (meta.finalizers.unwrap_or_default(), meta.owner_references.unwrap_or_default());
        Self {
            orphan_dependents: meta.deletion_timestamp.is_some() && finalizers.iter().any(|listed| listed == "orphan"),
            namespace: meta.namespace.unwrap_or_default(),
            name: meta.name.unwrap_or_default(),
            uid: meta.uid.unwrap_or_default(),
            resource_version: meta.resource_version.and_then(|version| version.parse().ok()).unwrap_or_default(),
            generation: meta.generation.unwrap_or_default(),
            labels: meta.labels.unwrap_or_default(),
            annotations,
            finalizers,
            controller: owners.into_iter().find(|owner| owner.controller == Some(true)).map(Box::new),
            created: meta.creation_timestamp.map(|time| time.0),
            deleted: meta.deletion_timestamp.map(|time| time.0),
        }
    }
}

pub fn lenient<T: DeserializeOwned>(raw: Option<&RawValue>) -> Option<T> {
    serde_json::from_str(raw?.get()).ok()
}

pub fn strict<T: DeserializeOwned>(raw: Option<&RawValue>) -> Result<Arc<T>> {
    let spec = decode(&mut serde_json::Deserializer::from_str(raw.map_or("{}", RawValue::get)), "spec");
    spec.map(Arc::new).map_err(|cause| Failure::new(Reason::InvalidSpec, truncate_middle(&cause, 1000)))
}

/// A Secret, ConfigMap, ServiceAccount or Namespace.
pub struct MetadataOnly {
    pub meta: Meta,
    pub data: OnceCell<Option<Arc<Data>>>,
}

impl Cached for MetadataOnly {
    fn decode(meta: Meta, _: Body, _: Option<&Self>) -> Self {
        Self { meta, data: OnceCell::new() }
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn topics(&self) -> Vec<Topic> {
        let set = self.meta.labels.get(keys::STATE_LABEL);
        Vec::from_iter(set.map(|set| Topic::State(self.meta.namespace.clone(), set.clone())))
    }
}

/// The fields that work even when the rest of a spec cannot be decoded.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ControlFlags {
    pub paused: bool,
    pub canceled: bool,
    pub noop_delete: bool,
}

pub struct StoredApp {
    pub meta: Meta,
    pub spec: Result<Arc<AppSpec>>,
    pub flags: ControlFlags,
    pub status: AppStatus,
    /// Its AppSet, if it is generated.
    pub member: Option<Member>,
    /// Where it has deployed.
    pub locations: Vec<Location>,
    /// The token of the last request to sync.
    pub sync: Option<String>,
    /// When this generation, or that request, was first seen.
    pub seen: Instant,
}

impl Cached for StoredApp {
    fn decode(mut meta: Meta, Body { spec, status, .. }: Body, old: Option<&Self>) -> Self {
        let old = old.filter(|old| old.meta.generation == meta.generation);
        let [sync, member, locations] = [keys::SYNC_ANNOTATION, keys::MEMBER_ANNOTATION, keys::DEPLOYED_ANNOTATION]
            .map(|key| meta.annotations.remove(key));
        if meta.annotations.is_empty() {
            // An emptied map keeps its allocation.
            meta.annotations = BTreeMap::new();
        }
        let locations = locations.and_then(|text| Location::decode(&text)).unwrap_or_default();
        Self {
            // Cloning drops the spare capacity of its vectors, which is most of a decoded spec's memory.
            spec: old.map_or_else(|| strict(spec).map(|spec| Arc::new(AppSpec::clone(&spec))), |old| old.spec.clone()),
            flags: old.map_or_else(|| lenient(spec).unwrap_or_default(), |old| old.flags),
            seen: old.filter(|old| old.sync == sync).map_or_else(Instant::now, |old| old.seen),
            sync,
            status: lenient(status).unwrap_or_default(),
            member: member.and_then(|text| serde_json::from_str(&text).ok()),
            locations: locations.into_boxed_slice().into(),
            meta,
        }
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn topics(&self) -> Vec<Topic> {
        let namespace = &self.meta.namespace;
        let on = |app_set: &String, address| Topic::MembersOn(namespace.clone(), app_set.clone(), address);
        let dependencies = self.spec.iter().flat_map(|spec| &spec.depends_on);
        let mut topics: Vec<_> =
            dependencies.map(|needed| Topic::Dependents(namespace.clone(), needed.name.clone())).collect();
        topics.extend(self.instance_crd().map(|crd| Topic::InstanceApps(crd.into())));
        if let Some(Member { app_set, .. }) = &self.member {
            topics.extend([Topic::Members(namespace.clone(), app_set.clone()), on(app_set, self.address())]);
        }
        for location in &self.locations {
            let Some(app_set) = &location.app_set else { continue };
            topics.extend(location.cluster.addresses().map(|address| on(app_set, address)));
        }
        topics
    }
}

impl StoredApp {
    /// The name of a chart's release, unless its step gives one.
    pub fn release_name(&self) -> &str {
        self.member.as_ref().map_or(&self.meta.name, |member| member.release.as_ref().unwrap_or(&member.app_set))
    }

    /// The kubeconfig Secret that its spec names.
    pub fn secret(&self) -> Option<&KubeconfigRef> {
        Some(&self.spec.as_ref().ok()?.cluster.as_ref()?.kubeconfig_secret_ref)
    }

    /// The AppSet that decides on its removals: the one that controls it.
    pub fn app_set(&self) -> Option<&OwnerReference> {
        self.meta.controller.as_deref().filter(|owner| owner.api_version == keys::API_VERSION && owner.kind == "AppSet")
    }

    /// The name of the CRD of the instance that owns it, if an instance does.
    pub fn instance_crd(&self) -> Option<&str> {
        self.spec.as_ref().ok().filter(|spec| !spec.instance.is_empty() && self.app_set().is_none())?;
        self.meta.annotations.get(keys::OWNER_ANNOTATION)?.split('/').next()
    }

    /// Whether it stands for a Carvel App that kapp-controller has deployed.
    pub fn is_inherited(&self) -> bool {
        self.meta.annotations.contains_key(keys::INHERITED_ANNOTATION)
    }

    /// Its `Ready` condition, if that is about its current spec and the revision that its AppSet has last assigned.
    pub fn ready_condition(&self) -> Option<&Condition> {
        let is_current = self.status.observed_digest.as_ref() == self.member.as_ref().map(|member| &member.digest);
        self.status.summary.ready_at(Some(self.meta.generation)).filter(|_| is_current)
    }

    pub fn has_reason(&self, reason: Reason) -> bool {
        self.ready_reason() == Some(reason)
    }

    pub fn ready_reason(&self) -> Option<Reason> {
        Reason::parse(&self.ready_condition()?.reason)
    }

    pub fn was_healthy(&self) -> bool {
        self.status.history.iter().any(|revision| revision.outcome == crate::api::Outcome::Healthy)
    }

    /// A generated App's namespace on its cluster.
    pub fn namespace_label(&self) -> Option<&str> {
        self.meta.labels.get(keys::NAMESPACE_LABEL).map(String::as_str)
    }

    pub fn address(&self) -> ClusterIndexKey {
        let key = |secret: &KubeconfigRef| (secret.namespace_from(&self.meta.namespace).into(), secret.name.clone());
        ClusterIndexKey::Secret(self.secret().map(key))
    }

    /// The namespace and name of the Cluster API Cluster that selected it.
    pub fn cluster_object(&self) -> Option<(&str, &str)> {
        Some((self.secret()?.namespace_from(&self.meta.namespace), self.member.as_ref()?.cluster.as_deref()?))
    }
}

pub struct StoredAppSet {
    pub meta: Meta,
    pub spec: Result<Arc<AppSetSpec>>,
    /// Whether it has `windows`, which must count even when the rest of its spec cannot be decoded.
    pub has_windows: bool,
    pub status: AppSetStatus,
    /// The token of the last request to sync.
    pub sync: Option<String>,
    /// When this generation, or that request, was first seen.
    pub seen: Instant,
}

impl StoredAppSet {
    /// The name of the CRD of the instance that owns it, if an instance does.
    pub fn instance_crd(&self) -> Option<&str> {
        self.spec.as_ref().ok().filter(|spec| !spec.instance.is_empty())?;
        self.meta.annotations.get(keys::OWNER_ANNOTATION)?.split('/').next()
    }

    /// Whether deleting the AppSet leaves its targets as they are.
    pub fn is_noop_delete(&self) -> bool {
        self.spec.as_ref().is_ok_and(|spec| spec.template.spec.get("noopDelete") == Some(&true.into()))
    }
}

impl Cached for StoredAppSet {
    fn decode(meta: Meta, Body { spec, status, .. }: Body, old: Option<&Self>) -> Self {
        let sync = meta.annotations.get(keys::SYNC_ANNOTATION).cloned();
        let lists_windows =
            || lenient::<BTreeMap<String, IgnoredAny>>(spec).is_some_and(|it| it.contains_key("windows"));
        let (spec, seen) = match old.filter(|old| old.meta.generation == meta.generation && old.sync == sync) {
            Some(old) => (old.spec.clone(), old.seen),
            None => (strict::<AppSetSpec>(spec), Instant::now()),
        };
        let has_windows = spec.as_ref().map_or_else(|_| lists_windows(), |spec| !spec.windows.is_empty());
        Self { meta, spec, has_windows, sync, seen, status: lenient(status).unwrap_or_default() }
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn topics(&self) -> Vec<Topic> {
        Vec::from_iter(self.instance_crd().map(|crd| Topic::InstanceApps(crd.into())))
    }
}

pub struct StoredSecretSet {
    pub meta: Meta,
    pub spec: Result<Arc<SecretSetSpec>>,
    pub flags: ControlFlags,
    pub status: SecretSetStatus,
}

impl Cached for StoredSecretSet {
    fn decode(meta: Meta, Body { spec, status, .. }: Body, _: Option<&Self>) -> Self {
        let (flags, status) = (lenient(spec).unwrap_or_default(), lenient(status).unwrap_or_default());
        Self { meta, spec: strict(spec), flags, status }
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

pub struct StoredConnection {
    pub meta: Meta,
    pub spec: Option<ClusterConnectionSpec>,
    pub status: Option<ClusterConnectionStatus>,
    /// The namespaces in its status, decoded when an AppSet first asks.
    pub namespaces: OnceLock<Snapshot>,
}

impl Cached for StoredConnection {
    fn decode(meta: Meta, Body { spec, status, .. }: Body, _: Option<&Self>) -> Self {
        Self { meta, spec: lenient(spec), status: lenient(status), namespaces: OnceLock::new() }
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

pub struct StoredDefinition {
    pub meta: Meta,
    pub spec: Result<Arc<AppDefinitionSpec>>,
    pub status: AppDefinitionStatus,
}

impl Cached for StoredDefinition {
    fn decode(meta: Meta, Body { spec, status, .. }: Body, _: Option<&Self>) -> Self {
        Self { meta, spec: strict(spec), status: lenient(status).unwrap_or_default() }
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

/// An instance or a Carvel resource, which owns an App or an AppSet and mirrors its status.
pub struct StoredOwner {
    pub meta: Meta,
    pub spec: Result<Arc<Values>>,
    pub status: Value,
}

impl Cached for StoredOwner {
    fn decode(meta: Meta, Body { spec, status, .. }: Body, _: Option<&Self>) -> Self {
        Self { meta, spec: strict(spec), status: lenient(status).unwrap_or_default() }
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

/// The keys of a Secret or ConfigMap as the API server gives it.
pub fn decode_data(kind: DataKind, object: &Value) -> Data {
    let entries = |field: &'static str, encoded: bool| {
        object[field].as_object().into_iter().flatten().map(move |(key, value)| {
            let text = value.as_str().unwrap_or_default();
            (key.clone(), if encoded { BASE64_STANDARD.decode(text).unwrap_or_default() } else { text.into() })
        })
    };
    entries("data", kind == DataKind::Secret).chain(entries("binaryData", true)).collect()
}
