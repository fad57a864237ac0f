//! A revision placed on one cluster: each object's resource, namespace and position in the order.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use futures::future::join_all;
use serde_json::Value;

use super::hooks::Hook;
use super::order::{Change, Graph, Node};
use super::revision::{ObjectSummary, served_versions, summarize};
use super::{AdoptedKappApp, DeployTarget, Record, Revision, SealingKey, kapp::config::ObjectRules, kapp::versions};
use crate::api::Reason;
use crate::error::{Failure, Result};
use crate::model::{ApiResource, CRD, ObjectKey, ObjectRef};
use crate::plan::helm_release::ReleaseId;
use crate::redaction::SecretFields;
use crate::util::{Digest, Packed};

/// As the API server, hubcap cuts a `generateName` so that the name is also a valid label value.
const MAX_NAME_PREFIX: usize = 58;
const NAME_SUFFIX: usize = 5;

#[derive(Clone)]
pub(super) struct Planned {
    revision: Arc<Revision>,
    index: usize,
    pub key: ObjectKey,
    /// `None` while the cluster does not serve the kind. The key's namespace is then a guess.
    pub resource: Option<Arc<ApiResource>>,
    /// The object, if a kapp Config or versioning has changed it from the render.
    edited: Option<Arc<(ObjectSummary, Packed)>>,
    pub kapp_rules: Option<Arc<ObjectRules>>,
    pub adopted_kapp: Option<Arc<AdoptedKappApp>>,
}

impl Planned {
    fn new(revision: &Arc<Revision>, index: usize, key: ObjectKey, resource: Option<Arc<ApiResource>>) -> Self {
        Self { revision: revision.clone(), index, key, resource, edited: None, kapp_rules: None, adopted_kapp: None }
    }

    pub(super) fn summary(&self) -> &ObjectSummary {
        self.edited.as_ref().map_or(&self.revision.summaries[self.index], |edited| &edited.0)
    }

    pub(super) fn is(&self, group_kind: (&str, &str)) -> bool {
        self.key.group_kind() == group_kind
    }

    pub(super) fn object_ref(&self) -> ObjectRef {
        ObjectRef { key: self.key.clone(), api_version: self.summary().api_version.clone() }
    }

    /// The Helm release that the revision takes over or stores.
    pub(super) fn release(&self) -> Option<&ReleaseId> {
        self.revision.contents.release.as_ref().map(|release| release.id())
    }

    /// The position in the revision.
    pub(super) fn index(&self) -> usize {
        self.index
    }

    pub(super) fn hook(&self) -> &Hook {
        self.revision.summaries[self.index].hook.as_deref().expect("only hooks are run as hooks")
    }

    /// Whether this is a hook that gets a new name in each run. Until then, its key has the `generateName`.
    pub(super) fn has_generated_name(&self) -> bool {
        self.revision.summaries[self.index].name.is_empty()
    }

    /// Whether the object is a CRD from a chart's `crds/`.
    pub(super) fn is_chart_crd(&self) -> bool {
        self.is(CRD) && self.revision.contents.chart_crds.contains(&self.key.name)
    }

    /// Deploys `object` in place of what was rendered.
    pub(super) fn edit(&mut self, object: Value, key: &SealingKey) -> Result<(), String> {
        if object != self.object() {
            let packed = Packed::of(&object);
            self.edited = Some(Arc::new((summarize(object, self.revision.contents.helm, key)?, packed)));
        }
        Ok(())
    }

    /// The paths whose live value a kapp Config keeps.
    pub(super) fn rebased(&self) -> &[Vec<String>] {
        self.kapp_rules.as_ref().map_or(&[], |kapp_rules| &kapp_rules.rebased)
    }

    pub(super) fn is_from_chart(&self) -> bool {
        self.revision.contents.helm
    }

    /// The object's schema, if the revision has its CRD.
    pub(super) fn schema(&self) -> Option<Value> {
        let is_own = |it: &ApiResource| it.api_version == self.summary().api_version && it.kind == self.key.kind;
        let index = self.revision.summaries.iter().position(|summary| summary.serves.iter().any(|it| is_own(it)))?;
        let crd = self.revision.object(index);
        let (version, _) = served_versions(&crd).find(|(_, resource)| is_own(resource))?;
        Some(version["schema"]["openAPIV3Schema"].clone())
    }

    pub(super) fn origin(&self) -> &str {
        self.revision.origin(self.index)
    }

    pub(super) fn secrets(&self) -> &SecretFields {
        self.revision.secrets(self.index)
    }

    pub(super) fn node(&self) -> Node<'_> {
        Node(&self.key, &self.summary().rules)
    }

    /// The object in its namespace.
    pub(super) fn object(&self) -> Value {
        let mut object =
            self.edited.as_ref().map_or_else(|| self.revision.object(self.index), |edited| edited.1.value());
        if let Some(metadata) = object["metadata"].as_object_mut() {
            match self.key.namespace.as_str() {
                "" => metadata.remove("namespace"),
                namespace => metadata.insert("namespace".into(), namespace.into()),
            };
            if self.has_generated_name() {
                metadata.insert("name".into(), self.key.name.as_str().into());
            }
        }
        object
    }

    /// The kind as it was planned, else as the cluster serves it now.
    pub(super) async fn resolve(&self, target: &DeployTarget) -> Result<Arc<ApiResource>> {
        if let Some(resource) = &self.resource { Ok(resource.clone()) } else { self.discover(target).await }
    }

    /// The kind as the cluster serves it now.
    pub(super) async fn discover(&self, target: &DeployTarget) -> Result<Arc<ApiResource>> {
        let ObjectSummary { api_version, kind, .. } = self.summary();
        let action = format!("{}: discovering {api_version}", self.key);
        let found = target.api.resource(api_version, kind).await;
        found.map_err(|error| error.failure(Reason::ApplyFailed, action))?.ok_or_else(|| {
            let cause =
                format!("the cluster does not serve {kind} in {api_version}; check the spelling, or install its CRD");
            Failure::new(Reason::ApplyFailed, format!("{} ({}): {cause}", self.key, self.origin()))
        })
    }
}

/// The objects of a revision, with its hooks apart.
pub(super) struct DeployPlan {
    pub revision: Arc<Revision>,
    pub objects: Vec<Planned>,
    pub hooks: Vec<Planned>,
    pub graph: Graph,
    /// The versions of versioned objects, and the generated names of hooks, that are not to be pruned.
    pub retained: HashSet<ObjectKey>,
    pub warnings: Vec<String>,
}

impl DeployPlan {
    /// Fails if the revision contradicts itself. A kind that is not served fails only its own objects, later.
    pub(super) async fn new(revision: &Arc<Revision>, target: &DeployTarget) -> Result<Self> {
        let resources = resources(revision, target).await?;
        let (mut objects, mut hooks, mut seen) = (Vec::new(), Vec::new(), HashMap::new());
        for (index, summary) in revision.summaries.iter().enumerate() {
            let ObjectSummary { api_version, kind, name, .. } = summary;
            let name = summary.hook.as_ref().and_then(|hook| hook.name_prefix.as_ref()).unwrap_or(name);
            let origin = revision.origin(index);
            let invalid = |cause| Failure::new(Reason::InvalidManifest, format!("{origin}: {kind} {name}: {cause}"));
            let resource = resources.get(&(api_version.as_str(), kind.as_str())).cloned();
            if resource.as_ref().is_some_and(|resource| !resource.stored) {
                return Err(invalid("the cluster does not store this kind, so it cannot be deployed".into()));
            }
            let placed = revision.contents.placement.place(&summary.namespace, &target.namespace);
            let namespace = match &resource {
                Some(resource) if !resource.namespaced => "",
                Some(_) => placed.map_err(invalid)?,
                None => placed.unwrap_or_default(),
            };
            let key = ObjectKey::new(ApiResource::group_of(api_version), kind, namespace, name);
            if !is_addressable(&key) {
                return Err(invalid("a name or namespace may not be `.` or `..`, nor contain `/` or `%`".into()));
            }
            // Charts give one name to hooks of different phases, and to a hook and an ordinary object.
            let first = if summary.hook.is_some() { index } else { *seen.entry(key.clone()).or_insert(index) };
            if first == index {
                let list = if summary.hook.is_some() { &mut hooks } else { &mut objects };
                list.push(Planned::new(revision, index, key, resource));
            } else if revision.summaries[first].content != summary.content {
                return Err(invalid(format!("it is also at {}, with other content", revision.origin(first))));
            }
        }
        let warnings = [revision.warnings.clone(), revision.config.apply(&mut objects, &target.key)?].concat();
        revision.config.apply(&mut hooks, &target.key)?;
        let (revision, graph) = (revision.clone(), Self::order(&objects)?);
        Ok(Self { revision, graph, objects, hooks, retained: HashSet::new(), warnings })
    }

    /// Adds what depends on the App's earlier deploys here: the numbers of versioned objects, and kapp's labels.
    pub(super) async fn resume(&mut self, target: &DeployTarget, record: &Record) -> Result<()> {
        for planned in self.objects.iter_mut().chain(&mut self.hooks) {
            planned.adopted_kapp.clone_from(&record.history.adopted_kapp);
        }
        Box::pin(versions::number(self, target, record)).await
    }

    /// Names the hooks that have only a `generateName`. The server does not choose the names, so that the record can
    /// list them first, and a restarted hub finds them again.
    pub(super) fn name_hooks(&mut self, run: i64, target: &DeployTarget) {
        for planned in self.hooks.iter_mut().filter(|planned| planned.has_generated_name()) {
            let unique = [target.owner.to_string(), target.member(), run.to_string(), planned.index.to_string()];
            let prefix: String = planned.key.name.chars().take(MAX_NAME_PREFIX).collect();
            planned.key.name = prefix + &Digest::of(unique).short(NAME_SUFFIX);
            self.retained.insert(planned.key.clone());
        }
    }

    pub(super) fn order(objects: &[Planned]) -> Result<Graph> {
        let nodes: Vec<_> = objects.iter().map(Planned::node).collect();
        // A cycle among the delete rules would otherwise show only when the cycle blocks the uninstall.
        Graph::new(&nodes, Change::Delete)?;
        Graph::new(&nodes, Change::Upsert)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Planned> {
        self.objects.iter().chain(&self.hooks)
    }
}

/// Whether an API server could be asked for this object at all.
pub(super) fn is_addressable(key: &ObjectKey) -> bool {
    let is_segment = |text: &str| !matches!(text, "." | "..") && !text.contains(['/', '%']);
    !key.name.is_empty() && is_segment(&key.name) && is_segment(&key.namespace)
}

/// The resource of each API version and kind.
type Resources<'a> = HashMap<(&'a str, &'a str), Arc<ApiResource>>;

/// Takes each resource from the revision's own CRDs, else from discovery.
async fn resources<'a>(revision: &'a Revision, target: &DeployTarget) -> Result<Resources<'a>> {
    let defined = revision.summaries.iter().flat_map(|summary| &summary.serves);
    let mut resources: Resources =
        defined.map(|resource| ((resource.api_version.as_str(), resource.kind.as_str()), resource.clone())).collect();
    let used = revision.summaries.iter().map(|summary| (summary.api_version.as_str(), summary.kind.as_str()));
    let unknown: BTreeSet<_> = used.filter(|kind| !resources.contains_key(kind)).collect();
    let found = join_all(unknown.iter().map(|(api_version, kind)| target.api.resource(api_version, kind))).await;
    for (kind, found) in unknown.into_iter().zip(found) {
        match found.map_err(|error| error.failure(Reason::ApplyFailed, format!("discovering {}", kind.0))) {
            Ok(Some(resource)) => drop(resources.insert(kind, resource)),
            Err(failure) if failure.is_outage() => return Err(failure),
            Ok(None) | Err(_) => {}
        }
    }
    Ok(resources)
}
