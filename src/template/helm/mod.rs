//! The `helmTemplate` step.
//!
//! On its own, `helm template` tells a chart that every API it was compiled with exists. So a chart that asks about the
//! cluster is rendered against an [`ApiProxy`] for the target. helm writes the objects to files, which leaves it
//! nothing to validate against the proxy.

mod api_proxy;
mod chart;
mod chart_inputs;
mod discovery;
mod ignore;
mod integers;
mod nulls;
mod options;
mod output;
mod release;
mod schema;
mod subcharts;

use std::{path::Path, sync::Arc};

use serde_json::Value;
use tokio::sync::OnceCell;

pub(super) use self::output::describe_dropped_hook;
pub use self::release::declared_releases;
use self::{api_proxy::ApiProxy, integers::IntegerValues, options::HelmOptions};
pub(super) use self::{chart::Chart, chart_inputs::ChartInputs, discovery::split_api, subcharts::Subcharts};
use super::run::{files_under, folder_with, sorted_apis};
use super::{Document, Layers, Run, Setup, blocking, memo::Memo, values::Layer};
use crate::api::{Reason, template::HelmTemplate};
use crate::{error::Result, fetch::confine, manifest::to_yaml, util::Digest};

/// The inputs that each chart uses, and the digest of its files.
static CHARTS: Memo<(ChartInputs, Digest)> = Memo::new();
static IS_HELM_3: OnceCell<bool> = OnceCell::const_new();

#[derive(Clone)]
pub(super) struct Helm {
    path: String,
    options: HelmOptions,
    values: Layers,
    integers: IntegerValues,
    /// The inputs that are known before the earlier steps have run.
    inputs: ChartInputs,
}

impl Helm {
    pub async fn prepare(spec: &HelmTemplate, setup: &mut Setup<'_>) -> Result<Self> {
        let path = confine(spec.path.as_deref().unwrap_or_default())?;
        let options = HelmOptions::new(spec, setup.context)?;
        let values = Layers::of_step(None, &spec.values_from, setup).await?;

        let key = Digest::of([setup.files.digest().as_ref(), path.as_bytes()]);
        let (files, chart) = (setup.files.clone(), path.clone());
        let scan = move || {
            // A chart that does not load may still be encrypted. If it is broken, the render reports that.
            let inputs = Chart::load(&files, &chart).map(|it| it.inputs(ChartInputs::default())).unwrap_or_default();
            let built = Subcharts::find(&files, &chart).unwrap_or_default().files;
            let own = files_under(&files, &chart).flat_map(|(name, _, content)| [name.as_bytes(), &content[..]]);
            let built = built.iter().flat_map(|(name, content)| [name.as_bytes(), &content[..]]);
            Ok((inputs, Digest::of(own.chain(built))))
        };
        let (mut inputs, chart) = CHARTS.get(key, scan).await?;
        // A chart may pass values to `tpl`.
        options.flags.iter().for_each(|flag| inputs.scan(flag.as_bytes()));
        for layer in &values.0 {
            match layer {
                Layer::Known(known) => known.values().for_each(|value| inputs.scan_value(value)),
                Layer::File { path, .. } => setup.files.get(path).into_iter().for_each(|file| inputs.scan(file)),
                Layer::Stream => setup.dependencies.is_never_shared = true,
                Layer::Apis(_) => {}
            }
        }

        let dependencies = &mut setup.dependencies;
        // Only the chart's own files are added, so that an unrelated commit does not rotate generated passwords.
        dependencies.digest.add(chart).add(&options.name).add(&options.namespace);
        if inputs.reads_version {
            dependencies.digest.add(&options.version);
        }
        // Clusters must not share a generated password or the result of a `lookup`.
        dependencies.is_never_shared |= inputs.looks_up || inputs.is_random;
        dependencies.reads_apis |= inputs.reads_capabilities && options.apis.is_none();
        dependencies.sharing_key.add_json(&inputs.limits_version.then_some(&options.version));
        dependencies.reads_revision |= inputs.reads_revision;
        Ok(Self { path, options, values, integers: IntegerValues::new(&spec.integer_values)?, inputs })
    }

    pub async fn run(mut self, run: &mut Run) -> Result<Vec<Document>> {
        let (documents, unseen) = self.render(run).await?;
        if unseen.is_empty() {
            return Ok(documents);
        }
        // Helm creates the CRDs of `crds/` before it renders. Only helm can tell which subcharts' those are.
        drop(documents);
        self.options.more_apis.extend(unseen);
        Ok(self.render(run).await?.0)
    }

    /// Also returns the APIs of the chart's `crds/` that its `.Capabilities` have lacked.
    async fn render(&self, run: &mut Run) -> Result<(Vec<Document>, Vec<String>)> {
        let values = Value::from(self.values.resolve(run).await?);
        let integers = self.integers.flags(&values);
        let (source, path, known) = (run.files.clone(), self.path.clone(), self.inputs);
        let references = run.context.references.clone();
        let (mut files, inputs) = blocking(move || {
            let chart = Chart::load(&source, &path)?;
            let mut inputs = chart.inputs(known);
            inputs.scan_value(&values);
            references.inputs().unpacked.extend(chart.texts());
            references.inputs().has_unknown_secrets |= inputs.is_random;
            let mut files = chart.into_files("chart")?;
            files.push(("values.yaml".into(), to_yaml(&values).into()));
            Ok((files, inputs))
        })
        .await?;

        let apis = self.apis(run, inputs).await?;
        let api_proxy = match inputs.reads_capabilities || inputs.looks_up {
            true => Some(self.api_proxy(run, inputs, &apis).await?),
            false => None,
        };
        files.extend(api_proxy.as_ref().map(|api_proxy| ("kubeconfig".into(), api_proxy.kubeconfig().into())));
        files.extend(release::revision_template(run.release.revision));
        let folder = folder_with(files).await?;

        let HelmOptions { name, namespace, version, flags, .. } = &self.options;
        let mut helm = run
            .offline_tool("helm", folder.path())
            .args(["template", "--output-dir=output", "--values=values.yaml"])
            .arg(format!("--namespace={namespace}"))
            .args(run.context.upgrade.then_some("--is-upgrade"))
            .args(self.options.include_crds.then_some("--include-crds"))
            .args(integers)
            .args(flags);
        helm = match api_proxy {
            Some(_) => {
                // Helm 3 takes capabilities from the server only with `--validate`, which Helm 4 refuses here.
                let validate = is_helm_3(run, folder.path()).await?.then_some("--validate");
                // The API proxy listens on loopback.
                helm.offline(false)
                    .args(["--dry-run=server", "--kubeconfig=kubeconfig", "--disable-openapi-validation"])
                    .args(validate)
            }
            None => helm.args(inputs.limits_version.then(|| format!("--kube-version={version}"))),
        };
        let finished = helm.args(["--", name, "./chart"]).run_with_stderr(Reason::TemplateFailed).await;
        if let Some(failure) = api_proxy.and_then(ApiProxy::failure) {
            return Err(failure.at("lookup"));
        }
        run.dropped_hook_events.extend(output::dropped_hook_events(&finished?.1));
        let (written, path) = (folder.path().join("output"), self.path.clone());
        let documents = blocking(move || output::read(&written, &path)).await?;
        run.chart_crds.extend(release::crds(&self.path, &documents).into_iter().map(|(_, name)| name));
        if run.release.is_stored {
            run.chart = Some(release::describe(run, folder.path(), &self.path, flags, &documents).await?);
        }
        let mut unseen = release::apis_of_crds(&self.path, &documents);
        unseen.retain(|api| inputs.reads_capabilities && self.options.apis.is_none() && !apis.contains(api));
        // Removing the folder blocks.
        blocking(move || Ok(folder.close())).await.map(|_| (documents, unseen))
    }

    async fn apis(&self, run: &Run, inputs: ChartInputs) -> Result<Vec<String>> {
        let mut apis = match &self.options.apis {
            Some(given) => given.clone(),
            None if inputs.reads_capabilities => sorted_apis(&run.context).await?,
            None => Vec::new(),
        };
        apis.extend_from_slice(&self.options.more_apis);
        Ok(apis)
    }

    async fn api_proxy(&self, run: &Run, inputs: ChartInputs, apis: &[String]) -> Result<ApiProxy> {
        run.context.references.record_public(apis.join(" "));
        let target = inputs.looks_up.then(|| Arc::clone(&run.context.target));
        ApiProxy::start(discovery::Discovery::new(&self.options.version, apis), target, &run.context.references).await
    }
}

async fn is_helm_3(run: &Run, folder: &Path) -> Result<bool> {
    let ask = || async {
        let version = run.offline_tool("helm", folder).args(["version", "--short"]).run(Reason::TemplateFailed).await?;
        Ok(version.starts_with(b"v3."))
    };
    IS_HELM_3.get_or_try_init(ask).await.copied()
}
