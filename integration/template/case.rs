//! A fixture that renders templates without a hub.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::BoxFuture;
use hubcap::{
    api::{AppSpec, Reason},
    testing::{
        ClusterReader, Context, Data, DataKind, Failure, Fetcher, References, RenderPlan, Renderer, Result,
        fetch_sources, manifest::Manifest, prepare,
    },
};
use serde_json::{Value, json};

use crate::harness::{Document, block_on, dedent};

/// A ytt template that shows its values in the object `values`.
pub const YTT_ECHO: &str =
    "#@ load('@ytt:data', 'data')\n---\napiVersion: v1\nkind: Echo\nmetadata: {name: values}\ndata: #@ data.values\n";

/// Fetched files, the App's namespace, and what is known of the target.
#[derive(Clone)]
pub struct Case {
    files: BTreeMap<String, Bytes>,
    objects: BTreeMap<(DataKind, String), Arc<Data>>,
    pub context: Context,
}

/// A target that has told its APIs and then stopped answering.
pub struct Serving(pub &'static [&'static str]);

impl ClusterReader for Serving {
    fn api_versions(&self) -> BoxFuture<'_, Result<Vec<String>>> {
        Box::pin(async { Ok(self.0.iter().map(|api| (*api).to_owned()).collect()) })
    }

    fn get<'a>(&'a self, _: &'a str) -> BoxFuture<'a, Result<(u16, Bytes)>> {
        Box::pin(async { Err(Failure::new(Reason::ClusterUnreachable, "the cluster does not answer")) })
    }
}

impl Case {
    pub fn new() -> Self {
        let variables = json!({"cluster": {"name": "prod", "labels": {"env": "live"}}, "ns": {"name": "apps"}});
        let context = Context {
            references: References::new(Arc::new(BTreeMap::new())),
            network: Default::default(),
            target: Arc::new(Serving(&["v1", "v1/ConfigMap", "apps/v1", "apps/v1/Deployment"])),
            variables: variables.as_object().unwrap().clone(),
            metadata: json!({"name": "web", "namespace": "fleet", "uid": "u", "labels": {"team": "sre"}}),
            release_name: "web".into(),
            namespace: "apps".into(),
            kubernetes_version: "v1.34.3-eks-1".into(),
            upgrade: false,
        };
        Self { files: BTreeMap::new(), objects: BTreeMap::new(), context }
    }

    pub fn file(self, name: &str, content: impl Document) -> Self {
        self.bytes(name, content.source())
    }

    pub fn bytes(mut self, name: &str, content: impl Into<Bytes>) -> Self {
        self.files.insert(name.to_owned(), content.into());
        self
    }

    /// A chart at the root, with one template that makes the object `probe` from `data`.
    pub fn chart(self, data: &str) -> Self {
        let indented: String = dedent(data).lines().map(|line| format!("  {line}\n")).collect();
        let template = format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: probe}}\ndata:\n{indented}");
        self.file("Chart.yaml", "{apiVersion: v2, name: demo, version: 1.0.0}").file("templates/probe.yaml", template)
    }

    pub fn secret(self, name: &str, keys: &[(&str, &str)]) -> Self {
        self.object(DataKind::Secret, name, keys)
    }

    pub fn config_map(self, name: &str, keys: &[(&str, &str)]) -> Self {
        self.object(DataKind::ConfigMap, name, keys)
    }

    fn object(mut self, kind: DataKind, name: &str, keys: &[(&str, &str)]) -> Self {
        let data = keys.iter().map(|(key, value)| ((*key).to_owned(), value.as_bytes().to_vec())).collect();
        self.objects.insert((kind, name.to_owned()), Arc::new(data));
        self
    }

    /// A copy with another context.
    pub fn with(&self, change: impl FnOnce(&mut Context)) -> Self {
        let mut case = self.clone();
        change(&mut case.context);
        case
    }

    /// `spec` is an App's, without `fetch`.
    #[track_caller]
    pub fn plan(&self, spec: impl Document) -> Result<RenderPlan> {
        let mut spec = spec.parse_one("");
        spec["fetch"] = json!([]);
        let spec: AppSpec = serde_json::from_value(spec).unwrap();
        let context = Context { references: References::new(Arc::new(self.objects.clone())), ..self.context.clone() };
        block_on(prepare(&spec, self.files.clone().into_iter().collect(), context))
    }

    #[track_caller]
    pub fn render_with(&self, renderer: &Renderer, spec: impl Document) -> Result<Vec<Manifest>> {
        block_on(renderer.render(self.plan(spec)?)).map(|output| output.manifests.unpack())
    }

    /// The objects by name, for a whole App's `spec`. The files come from its `fetch`.
    #[track_caller]
    pub fn fetch_and_render(&self, spec: impl Document) -> Result<Value> {
        let spec: AppSpec = serde_json::from_value(spec.parse_one("")).unwrap();
        let context = Context { references: References::new(Arc::new(self.objects.clone())), ..self.context.clone() };
        let render = async {
            let fetched =
                fetch_sources(&Fetcher::new()?, &spec, &context.references, &context.network, Duration::ZERO).await?;
            Renderer::default().render(prepare(&spec, fetched.files, context).await?).await
        };
        block_on(render).map(|output| by_name(output.manifests.unpack()))
    }

    /// The objects by name.
    #[track_caller]
    pub fn objects(&self, spec: impl Document) -> Value {
        by_name(self.render_with(&Renderer::default(), spec).unwrap())
    }

    #[track_caller]
    pub fn names(&self, spec: impl Document) -> Vec<String> {
        self.objects(spec).as_object().unwrap().keys().cloned().collect()
    }

    /// Asserts that the render fails for `reason`, saying `words`. Returns the message.
    #[track_caller]
    pub fn refuses(&self, spec: impl Document, reason: Reason, words: &str) -> String {
        let failure = self.render_with(&Renderer::default(), spec).unwrap_err();
        assert!(failure.reason == reason && failure.message.contains(words), "wanted {reason}, {words:?}: {failure:?}");
        failure.message
    }
}

#[track_caller]
pub fn by_name(manifests: Vec<Manifest>) -> Value {
    let mut objects = serde_json::Map::new();
    for Manifest { object, origin, .. } in manifests {
        let name = object["metadata"]["name"].as_str().unwrap().to_owned();
        assert!(objects.insert(name, object).is_none(), "the name in {origin} is there twice");
    }
    objects.into()
}
