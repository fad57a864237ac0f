//! Validates an App's template steps, reads their inputs, and runs them in order.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};

use super::{Context, Document, Layers, Run, blocking, invalid, limits::RenderKey, output::PackedManifests, stream};
use super::{container::Container, cue::Cue, expand::Expand, helm::Helm, kbld::Kbld, kustomize::Kustomize};
use super::{forbid::Forbid, helm::describe_dropped_hook, jsonnet::Jsonnet, secrets::Provenance};
use super::{sops::Sops, vault::Vault, ytt::Ytt};
use crate::api::{AppSpec, keys::SYNC_ANNOTATION, template::Template};
use crate::error::{Result, ResultExt};
use crate::fetch::{Files, confine};
use crate::manifest::{Manifest, Weight};
use crate::model::{CRD, Metadata};
use crate::plan::appset::ResolvedImages;
use crate::plan::helm_release::{ChartDescription, render::ReleaseView};
use crate::util::{Digest, Hasher, budget, limiter};

const MAX_WARNINGS: usize = 5;

/// Everything that a render needs.
#[derive(Clone)]
pub struct RenderPlan {
    /// Each step with its path in the spec, such as `template[0].ytt`.
    steps: Vec<(String, Step)>,
    /// The App's steps and inline values, which are not secret.
    spec: Value,
    files: Files,
    context: Context,
    dependencies: Dependencies,
    release: ReleaseView,
}

#[derive(Clone, Debug)]
pub struct RenderOutput {
    pub manifests: PackedManifests,
    /// The chart, if its release is stored.
    pub chart: Option<ChartDescription>,
    /// The tags that `kbld` steps have replaced.
    pub images: ResolvedImages,
    /// What the tools have left out.
    pub warnings: Vec<String>,
}

/// The state that the steps read and update while they are prepared.
pub(super) struct Setup<'a> {
    pub files: &'a Files,
    pub context: &'a Context,
    /// The App's own values.
    pub values: Layers,
    /// The App's ServiceAccount on the hub.
    pub account: &'a str,
    pub after_output: bool,
    /// Whether an earlier step changes the files.
    pub after_decryption: bool,
    pub dependencies: Dependencies,
}

/// What the output depends on. Each step adds its own inputs while it is prepared.
#[derive(Clone, Default)]
pub(super) struct Dependencies {
    /// The inputs whose change requires a new render. It already has the step's spec.
    pub digest: Hasher,
    /// Whether all fetched files belong in the digest.
    pub reads_any_file: bool,
    /// Further inputs that must be equal for two Apps to share a render.
    pub sharing_key: Hasher,
    /// Whether the target's APIs belong in the sharing key.
    pub reads_apis: bool,
    /// Whether `.Release.Revision` does.
    pub reads_revision: bool,
    pub is_never_shared: bool,
}

#[derive(Clone)]
enum Step {
    Expand(Expand),
    Ytt(Ytt),
    Helm(Helm),
    Kustomize(Kustomize),
    Cue(Cue),
    Jsonnet(Jsonnet),
    Kbld(Kbld),
    Container(Container),
    Sops(Sops),
    Vault(Box<Vault>),
    Forbid(Forbid),
}

/// Checks the App's steps and reads every Secret and ConfigMap that they need. It runs no tool.
pub async fn prepare(spec: &AppSpec, files: Files, context: Context) -> Result<RenderPlan> {
    let references = context.references.clone();
    RenderPlan::new(spec, files, context).await.map_err(|failure| references.redact_failure(failure))
}

impl RenderPlan {
    async fn new(spec: &AppSpec, files: Files, context: Context) -> Result<Self> {
        let default = [Template { expand: Some(Default::default()), ..Template::default() }];
        let templates = if spec.template.is_empty() { &default } else { spec.template.as_slice() };
        let mut setup = Setup {
            files: &files,
            context: &context,
            values: Layers::of_app(spec, &context).await?,
            account: spec.hub_account(),
            after_output: false,
            after_decryption: false,
            dependencies: Dependencies::default(),
        };
        let mut steps = Vec::new();
        for (index, template) in templates.iter().enumerate() {
            let name = engine_name(template).at(format_args!("template[{index}]"))?;
            let path = format!("template[{index}].{name}");
            setup.dependencies.digest.add_json(template);
            let step = Step::prepare(template, &mut setup).await.at(&path)?;
            setup.after_output |= !step.decrypts();
            setup.after_decryption |= step.decrypts();
            steps.push((path, step));
        }
        let Setup { after_output: true, mut dependencies, .. } = setup else {
            let problem = "sops and vault only decrypt files; add a step after them, such as `expand: {}`";
            return Err(invalid(problem).at("template"));
        };
        if dependencies.reads_any_file {
            dependencies.digest.add(files.digest());
        }
        let (spec, release) = (json!([spec.template, spec.values, spec.values_from]), ReleaseView::default());
        Ok(Self { steps, spec, files, context, dependencies, release })
    }

    /// Sets what a chart sees as `.Release`. That is not part of the [digest](Self::digest).
    pub fn set_release(&mut self, release: ReleaseView) {
        (self.context.upgrade, self.release) = (release.is_upgrade, release);
    }

    /// Has `kbld` steps use `digests`, which are from [`Member::images`](crate::api::Member::images), for those tags.
    pub fn pin_images(&mut self, digests: &BTreeMap<String, String>) {
        let steps =
            self.steps.iter_mut().filter_map(|(_, step)| if let Step::Kbld(kbld) = step { Some(kbld) } else { None });
        for (position, kbld) in steps.enumerate() {
            (kbld.pins.step, kbld.pins.digests) = (position, digests.clone());
        }
        if !digests.is_empty() {
            self.dependencies.digest.add_json(digests);
        }
    }

    /// A digest of the inputs whose change requires a new render. It is the same after a restart.
    ///
    /// The digest leaves out credentials, objects read from the target, and variables that no step reads.
    pub fn digest(&self) -> Digest {
        self.dependencies.digest.finish()
    }

    /// The size of the files that the steps may read, with archives as if they were unpacked.
    pub fn input_size(&self) -> usize {
        const ARCHIVE_FACTOR: usize = 8;
        let dependencies = self.files.dependencies().values().flat_map(|it| it.files.iter());
        let size = |name: &str, length: usize| if name.ends_with(".tgz") { length * ARCHIVE_FACTOR } else { length };
        self.files.iter().chain(dependencies).map(|(name, content)| size(name, content.len())).sum()
    }

    /// Whether a step renders a Helm chart.
    pub fn uses_helm(&self) -> bool {
        self.steps.iter().any(|(_, step)| match step {
            Step::Kustomize(kustomize) => kustomize.has_charts(),
            step => matches!(step, Step::Helm(_)),
        })
    }

    /// A key that is equal for plans with equal output, or `None` if the output must not be shared.
    pub(super) async fn sharing_key(&self) -> Result<Option<Digest>> {
        if self.dependencies.is_never_shared {
            return Ok(None);
        }
        let mut key = self.dependencies.sharing_key.clone();
        key.add(self.digest()).add_json(&self.context.metadata["namespace"]);
        if self.uses_helm() {
            let revision = self.dependencies.reads_revision.then_some(self.release.revision);
            key.add_json(&(self.context.upgrade, self.release.is_stored, revision));
        }
        // The same values are secret if they come from a Secret, and not if they come from a ConfigMap.
        let secrets: BTreeSet<_> =
            self.context.references.inputs().secret.iter().map(|(text, _)| Digest::of([text]).to_string()).collect();
        key.add_json(&secrets);
        if self.dependencies.reads_apis {
            key.add_json(&super::run::sorted_apis(&self.context).await?);
        }
        Ok(Some(key.finish()))
    }

    /// What a failure at a limit is remembered by. A request to sync makes a new key, and so a new try.
    pub(super) fn key(&self) -> RenderKey {
        let (metadata, dependencies) = (&self.context.metadata, &self.dependencies);
        let template = (limiter::current_namespace(), &metadata["annotations"][SYNC_ANNOTATION], &self.spec[0]);
        // What a step reads from its target is in no digest.
        let app = (dependencies.is_never_shared || dependencies.reads_apis).then_some(&metadata["name"]);
        RenderKey {
            template: Hasher::default().add(self.files.digest()).add_json(&template).finish(),
            input: dependencies.sharing_key.clone().add(self.digest()).add_json(&app).finish(),
        }
    }

    pub(super) async fn run(self, deadline: Duration) -> Result<RenderOutput> {
        let Context { references, variables, metadata, release_name, namespace, kubernetes_version, .. } =
            &self.context;
        let spec =
            json!([self.spec, variables, metadata, release_name, namespace, kubernetes_version, self.release.revision]);
        let (references, files) = (references.clone(), self.files.clone());
        let mut run = Run {
            files: self.files,
            stream: Vec::new(),
            context: self.context,
            deadline,
            release: self.release,
            chart: None,
            images: ResolvedImages::new(),
            dropped_hook_events: BTreeSet::new(),
            chart_crds: Default::default(),
        };
        let mut outcome = Ok(());
        for (path, step) in self.steps {
            budget::settle(run.stream.iter().map(|document| Weight::of(&document.value).memory).sum());
            let decrypts = step.decrypts();
            match step.run(&mut run).await.map_err(|failure| references.redact_failure(failure)) {
                Ok(stream) => run.stream = stream,
                // A step that decrypts is given credentials and ciphertext, and no secret value.
                Err(failure) if decrypts => return Err(failure.at(path)),
                Err(failure) => {
                    outcome = Err((failure, path));
                    break;
                }
            }
        }
        let provenance = Provenance { spec, files, inputs: references.inputs().clone() };
        blocking(move || {
            outcome.map_err(|(failure, path)| provenance.redact(failure).at(path))?;
            let mut manifests = stream::into_manifests(run.stream).map_err(|failure| provenance.redact(failure))?;
            for Manifest { object, is_chart_crd, .. } in &mut manifests {
                *is_chart_crd = object["kind"] == CRD.1 && run.chart_crds.contains(object.name());
            }
            provenance.classify(&mut manifests)?;
            let events = run.dropped_hook_events.into_iter().take(MAX_WARNINGS);
            let warnings = events.map(|events| describe_dropped_hook(&provenance.redact_quote(events))).collect();
            Ok(RenderOutput {
                manifests: PackedManifests::new(manifests),
                chart: run.chart,
                images: run.images,
                warnings,
            })
        })
        .await
    }
}

fn engine_name(template: &Template) -> Result<&'static str> {
    super::values::exactly_one(&[
        ("expand", template.expand.is_some()),
        ("ytt", template.ytt.is_some()),
        ("helmTemplate", template.helm_template.is_some()),
        ("kustomize", template.kustomize.is_some()),
        ("cue", template.cue.is_some()),
        ("jsonnet", template.jsonnet.is_some()),
        ("kbld", template.kbld.is_some()),
        ("container", template.container.is_some()),
        ("docker", template.docker.is_some()),
        ("sops", template.sops.is_some()),
        ("vault", template.vault.is_some()),
        ("forbid", template.forbid.is_some()),
    ])
}

impl Step {
    async fn prepare(template: &Template, setup: &mut Setup<'_>) -> Result<Self> {
        Ok(match template {
            Template { ytt: Some(spec), .. } => Self::Ytt(Ytt::prepare(spec, setup).await?),
            Template { helm_template: Some(spec), .. } => Self::Helm(Helm::prepare(spec, setup).await?),
            Template { kustomize: Some(spec), .. } => Self::Kustomize(Kustomize::prepare(spec, setup).await?),
            Template { cue: Some(spec), .. } => Self::Cue(Cue::prepare(spec, setup).await?),
            Template { jsonnet: Some(spec), .. } => Self::Jsonnet(Jsonnet::prepare(spec, setup).await?),
            Template { kbld: Some(spec), .. } => Self::Kbld(Kbld::prepare(spec, setup).await?),
            Template { container: Some(spec), .. } | Template { docker: Some(spec), .. } => {
                Self::Container(Container::prepare(spec, setup).await?)
            }
            Template { sops: Some(spec), .. } => Self::Sops(Sops::prepare(spec, setup).await?),
            Template { vault: Some(spec), .. } => Self::Vault(Vault::prepare(spec, setup).await?.into()),
            Template { forbid: Some(spec), .. } => Self::Forbid(Forbid::prepare(spec, setup)?),
            Template { expand, .. } => Self::Expand(Expand::prepare(&expand.clone().unwrap_or_default(), setup).await?),
        })
    }

    /// Returns the step's output. A step that decrypts has no output, and replaces the files instead.
    async fn run(self, run: &mut Run) -> Result<Vec<Document>> {
        match self {
            Self::Expand(step) => step.run(run).await,
            Self::Ytt(step) => step.run(run).await,
            Self::Helm(step) => step.run(run).await,
            Self::Kustomize(step) => step.run(run).await,
            Self::Cue(step) => step.run(run).await,
            Self::Jsonnet(step) => step.run(run).await,
            Self::Kbld(step) => step.run(run).await,
            Self::Container(step) => step.run(run).await,
            Self::Forbid(step) => step.run(run),
            Self::Sops(step) => step.run(run).await.map(|()| Vec::new()),
            Self::Vault(step) => step.run(run).await.map(|()| Vec::new()),
        }
    }

    fn decrypts(&self) -> bool {
        matches!(self, Self::Sops(_) | Self::Vault(_))
    }
}

impl Setup<'_> {
    /// The confined `paths` of a step that reads only files. Fails if that step would drop an earlier step's output.
    pub fn file_paths(&mut self, paths: &[String]) -> Result<Vec<String>> {
        if self.after_output {
            return Err(invalid("it reads files, so it must come before any step that gives output"));
        }
        self.dependencies.reads_any_file = true;
        if paths.is_empty() { Ok(vec![String::new()]) } else { paths.iter().map(|path| confine(path)).collect() }
    }
}
