//! All inputs of a render but its `Immediate` values. While a window holds a newer revision, the deployed one is
//! rendered again from these, so that a credential passes and takes nothing else along.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::BoxFuture;
use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Environment, RenderRequest};
use crate::api::{AppSpec, keys};
use crate::deploy::{Options, SealingKey, SplitInputs};
use crate::model::{Cached, Meta, StoredApp};
use crate::plan::appset::{pin_source, referenced_data, take_immediate};
use crate::references::{Containers, Data, DataKind, Namespace};
use crate::{error::Result, fetch::Fetched, template, util::Hasher};

type Texts = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
pub struct StagedInputs {
    /// [`SplitInputs::staged`] of the render.
    pub digest: String,
    /// The App, with its sources pinned.
    app: Value,
    /// The labels and annotations of its cluster, and its Cluster.
    cluster: (Texts, Texts, Option<Arc<Value>>),
    namespace: String,
    /// The digests that `kbld` steps have given to tags.
    images: Texts,
    /// The content of the Secrets and ConfigMaps that are not `Immediate`, by [`title`].
    data: BTreeMap<String, BTreeMap<String, ByteString>>,
}

fn title(kind: DataKind, name: &str) -> String {
    format!("{kind:?}/{name}")
}

/// The inputs of a render, split before it runs.
pub(super) struct Split {
    immediate: Hasher,
    staged: Hasher,
    inputs: StagedInputs,
}

impl Split {
    /// Adds the images, which may be known only after the render.
    pub fn finish(mut self, images: BTreeMap<String, String>, key: &SealingKey) -> (SplitInputs, Arc<StagedInputs>) {
        let staged = key.sign([self.staged.add_json(&images).finish()]);
        let inputs = Arc::new(StagedInputs { digest: staged.clone(), images, ..self.inputs });
        (SplitInputs { immediate: key.sign([self.immediate.finish()]), staged }, inputs)
    }
}

/// `None` if the App has no `Immediate` value, or the render is going to fail.
pub(super) async fn split(env: &Environment<'_>, request: &RenderRequest, fetched: &Fetched) -> Option<Split> {
    let spec = &request.spec;
    if take_immediate(&mut json!({"valuesFrom": spec.values_from, "template": spec.template})).is_empty() {
        return None;
    }
    let mut rest = json!(spec);
    let entries = json!({"valuesFrom": take_immediate(&mut rest)});
    let context = request.template_context(env.references.clone(), env.network.clone());
    let without = AppSpec::deserialize(&rest).ok()?;
    let mut plan = template::prepare(&without, fetched.files.clone(), context).await.ok()?;
    request.app.member.iter().for_each(|member| plan.pin_images(&member.images));
    let (mut staged, mut immediate) = (Hasher::default(), Hasher::default());
    request.options.add_to(staged.add(plan.digest()).add_json(&entries));
    drop(plan);

    let mut data = BTreeMap::new();
    for (kind, name, _) in referenced_data(&rest) {
        let found = env.references.supplier(kind, &name, true).await.ok()?;
        data.insert(title(kind, &name), found.iter().map(|(key, it)| (key.clone(), ByteString(it.clone()))).collect());
    }
    for (kind, name, _) in referenced_data(&entries) {
        let found = env.references.supplier(kind, &name, true).await.ok()?;
        immediate.add_json(&*found);
        data.remove(&title(kind, &name));
    }

    let mut pinned = json!(AppSpec { pinned_dependencies: fetched.dependencies.clone(), ..AppSpec::clone(spec) });
    for (entry, source) in pinned["fetch"].as_array_mut().into_iter().flatten().zip(&fetched.sources) {
        pin_source(entry, source);
    }
    let Meta { name, namespace, uid, labels, annotations, .. } = &request.app.meta;
    let mut metadata =
        json!({"name": name, "namespace": namespace, "uid": uid, "labels": labels, "annotations": annotations});
    if let Some(member) = &request.app.member {
        metadata["annotations"][keys::MEMBER_ANNOTATION] = json!(member).to_string().into();
    }
    let cluster = &request.cluster;
    let inputs = StagedInputs {
        digest: String::new(),
        images: BTreeMap::new(),
        app: json!({"metadata": metadata, "spec": pinned}),
        cluster: (cluster.labels.clone(), cluster.annotations.clone(), cluster.object.clone()),
        namespace: request.namespace.clone(),
        data,
    };
    Some(Split { immediate, staged, inputs })
}

impl StagedInputs {
    /// The App as it was rendered.
    pub fn app(&self) -> StoredApp {
        StoredApp::of(&self.app)
    }

    /// Turns a request for the App as it is now into one for `app`, which is from [`Self::app`].
    pub fn restore(&self, app: &Arc<StoredApp>, mut request: RenderRequest) -> Result<RenderRequest> {
        let spec = app.spec.clone()?;
        (request.cluster.labels, request.cluster.annotations, request.cluster.object) = self.cluster.clone();
        let (options, namespace) = (Arc::new(Options::new(&spec)?), self.namespace.clone());
        Ok(RenderRequest { app: app.clone(), spec, options, namespace, images: self.images.clone(), ..request })
    }

    /// `live`, with the Secrets and ConfigMaps of these inputs as they were.
    pub fn over(self: Arc<Self>, live: Arc<dyn Namespace>) -> Arc<dyn Namespace> {
        Arc::new(Overlay { inputs: self, live })
    }
}

struct Overlay {
    inputs: Arc<StagedInputs>,
    live: Arc<dyn Namespace>,
}

impl Namespace for Overlay {
    fn read<'a>(&'a self, kind: DataKind, name: &'a str) -> BoxFuture<'a, Result<Option<Arc<Data>>>> {
        let Some(kept) = self.inputs.data.get(&title(kind, name)) else { return self.live.read(kind, name) };
        let data: Data = kept.iter().map(|(key, value)| (key.clone(), value.0.clone())).collect();
        Box::pin(async move { Ok(Some(Arc::new(data))) })
    }

    fn token<'a>(&'a self, name: &'a str, audience: &'a str) -> BoxFuture<'a, Result<String>> {
        self.live.token(name, audience)
    }

    fn containers(&self) -> Option<&dyn Containers> {
        self.live.containers()
    }
}
