//! The `kustomize` step, which builds a kustomization or patches the previous step's output.
//!
//! kustomize downloads nothing. It gets a folder that holds the fetched files and their dependencies, in which each
//! kustomization names the local copies.

mod charts;
mod edit;
mod references;
mod remote;
mod workspace;

use serde_json::{Map, Value, json};

use self::workspace::{SOURCE, Workspace};
use super::helm::ChartInputs;
use super::run::{FileList, files_under, folder_with, sorted_apis};
use super::{Document, Input, Run, Setup, blocking, invalid, jsonnet::Jsonnet, memo::Memo, stream};
use crate::api::{Reason, template};
use crate::error::{Result, ResultExt};
use crate::fetch::{Files, Missing, is_within, join};
use crate::manifest::{self, Budget, Dialect, to_yaml};
use crate::{model::Metadata, process::Tool, references::References, util::Hasher};

const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// kustomize refuses a hook that has only `generateName`, so it sees such a hook under a name with this in it.
const UNNAMED: &str = "hubcap-unnamed-";

static NEEDS: Memo<Needs> = Memo::new();

#[derive(Clone)]
pub(super) struct Kustomize {
    input: Input,
    recurses: bool,
    jsonnet: Option<Jsonnet>,
    edit: Option<Box<template::KustomizeEdit>>,
    patches: Vec<template::Patch>,
    charts: Option<ChartInputs>,
}

/// What the kustomizations of one folder need besides the fetched files.
#[derive(Clone, Default)]
pub(super) struct Needs {
    pub missing: Vec<Missing>,
    /// What their `helmCharts` use, if they have any.
    charts: Option<ChartInputs>,
}

/// The folder that kustomize gets.
struct Layout {
    files: FileList,
    /// Carvel tools' configuration documents are not Kubernetes objects, so they bypass kustomize.
    configs: Vec<Document>,
    flags: Vec<&'static str>,
}

impl Needs {
    pub async fn of(files: &Files, input: &Input, spec: &template::Kustomize) -> Result<Self> {
        let path = if let Input::Path(path) = input { Some(path) } else { None };
        let (recurses, edit) = (spec.recurse != Some(false), spec.edit_of_components());
        let key = Hasher::default().add(files.digest()).add_json(&(path, recurses, &edit)).finish();
        let (files, input) = (files.clone(), input.clone());
        let find = move || {
            // The render reports an edit that cannot be made.
            let Ok(edit::Prepared { source, components, .. }) = edit::prepare(&files, &input, edit.as_deref()) else {
                return Ok(Self::default());
            };
            let workspace =
                Workspace::new(&source, &[bases_of(&files, &input, recurses), components].concat(), Map::new());
            Ok(Self { missing: workspace.missing, charts: workspace.charts })
        };
        NEEDS.get(key, find).await
    }
}

impl Kustomize {
    pub async fn prepare(spec: &template::Kustomize, setup: &mut Setup<'_>) -> Result<Self> {
        let input = Input::list(spec.path.as_slice(), setup)?.remove(0);
        if setup.after_output && matches!(input, Input::Path(_)) {
            return Err(invalid("with a path it would drop the previous step's output; leave path out to patch that"));
        }
        let mut jsonnet = None;
        if let Some(template::KustomizeJsonnet { libraries }) = spec.jsonnet.clone() {
            let step = template::Jsonnet { path: spec.path.clone(), libraries, values_from: Vec::new() };
            jsonnet = Some(Jsonnet::prepare(&step, setup).await.at("jsonnet")?);
        }
        setup.dependencies.reads_any_file |= spec.edit_of_components().is_some();
        let charts = Needs::of(setup.files, &input, spec).await?.charts;
        if let Some(inputs) = charts {
            let (dependencies, version) = (&mut setup.dependencies, &setup.context.kubernetes_version);
            if inputs.reads_version {
                dependencies.digest.add(version);
            }
            dependencies.sharing_key.add(version);
            dependencies.reads_apis |= inputs.reads_capabilities;
            // Clusters must not share a generated password.
            dependencies.is_never_shared |= inputs.is_random;
        }
        Ok(Self {
            input,
            recurses: spec.recurse != Some(false),
            jsonnet,
            edit: spec.edit.clone(),
            patches: spec.patches.clone(),
            charts,
        })
    }

    pub fn has_charts(&self) -> bool {
        self.charts.is_some()
    }

    pub async fn run(self, run: &mut Run) -> Result<Vec<Document>> {
        let (files, references) = (run.files.clone(), run.context.references.clone());
        let stream = match (&self.jsonnet, &self.input) {
            (Some(jsonnet), Input::Path(path)) => {
                let (files, path, recurses) = (files.clone(), path.clone(), self.recurses);
                let found = blocking(move || Ok(jsonnet_files(&files, &path, recurses))).await?;
                jsonnet.run_files(run, found).await?
            }
            _ => run.take_stream(),
        };
        self.has_charts().then(|| Tool::require("helm")).transpose()?;
        let mut target = Map::from_iter([("kubeVersion".to_owned(), json!(run.context.kubernetes_version))]);
        if self.charts.is_some_and(|inputs| inputs.reads_capabilities) {
            let apis = sorted_apis(&run.context).await?;
            references.record_public(apis.join(" "));
            target.insert("apiVersions".into(), apis.into());
        }
        let Layout { files, configs, flags } =
            blocking(move || self.lay_out(&files, stream, target, &references)).await?;
        let folder = folder_with(files).await?;
        let kustomize = run.offline_tool("kustomize", folder.path()).args(["build", "patched"]);
        let output = kustomize.args(flags).run(Reason::TemplateFailed).await?;
        blocking(move || {
            let mut documents = stream::parse_output(&output, "kustomize")?;
            for document in documents.iter_mut().filter(|document| document.value.name().contains(UNNAMED)) {
                document.value["metadata"].as_object_mut().map(|metadata| metadata.remove("name"));
            }
            Ok(documents.into_iter().chain(configs).collect())
        })
        .await
    }

    /// `documents` are the previous step's output, or that of the folder's Jsonnet. `target` has the defaults for each entry of `helmCharts`.
    fn lay_out(
        self,
        source: &Files,
        mut documents: Vec<Document>,
        target: Map<String, Value>,
        references: &References,
    ) -> Result<Layout> {
        let bases = bases_of(source, &self.input, self.recurses);
        if let Input::Path(path) = &self.input {
            documents.extend(other_documents(source, path, &bases, self.recurses)?);
        }
        let edit::Prepared { source, components, mut top } = edit::prepare(source, &self.input, self.edit.as_deref())?;
        let workspace = Workspace::new(&source, &[bases.clone(), components].concat(), target).complete()?;
        let flags = workspace.flags();
        references.inputs().unpacked.extend(workspace.chart_texts);
        references.inputs().has_unknown_secrets |= workspace.charts.is_some_and(|inputs| inputs.is_random);
        let mut files = FileList::from_iter(workspace.files);
        let mut resources: Vec<_> = bases.iter().map(|base| format!("../{SOURCE}/{base}")).collect();

        let (configs, objects) = documents.into_iter().partition(Document::is_tool_config);
        let mut objects = stream::into_manifests(objects)?;
        for (index, hook) in objects.iter_mut().filter(|it| it.object.name().is_empty()).enumerate() {
            let prefix = hook.object["metadata"]["generateName"].as_str().unwrap_or_default();
            hook.object["metadata"]["name"] = format!("{prefix}{UNNAMED}{index}").into();
        }
        if bases.is_empty() || !objects.is_empty() {
            files
                .push(("patched/objects.yml".into(), stream::to_yaml(objects.iter().map(|manifest| &manifest.object))));
            resources.push("objects.yml".into());
        }
        top["resources"] = resources.into();
        edit::apply(&mut top, &template::KustomizeEdit { patches: Some(self.patches), ..Default::default() });
        files.push(("patched/kustomization.yaml".into(), to_yaml(&top).into()));
        Ok(Layout { files, configs, flags })
    }
}

/// The input's folder if it has a kustomization. Otherwise, as in Flux, the outermost folders below it that have one.
fn bases_of(files: &Files, input: &Input, recurses: bool) -> Vec<String> {
    let Input::Path(path) = input else { return Vec::new() };
    if FILE_NAMES.iter().any(|name| files.get(&join(path, name)).is_some()) {
        return vec![path.to_owned()];
    } else if !recurses {
        return Vec::new();
    }
    // Flux's own Kustomization resource may be in a file of the same name.
    let is_resource = |content: &[u8]| {
        let is_other = |version: &str| !version.starts_with("kustomize.config.k8s.io/");
        manifest::documents(content, "").iter().flatten().any(|(_, it)| it["apiVersion"].as_str().is_some_and(is_other))
    };
    let folders = files_under(files, path).filter_map(|(_, relative, content)| {
        let (folder, name) = relative.rsplit_once('/')?;
        (FILE_NAMES.contains(&name) && !stream::is_hidden(folder) && !is_resource(content)).then(|| join(path, folder))
    });
    let mut folders: Vec<_> = folders.collect();
    folders.sort_by(|a, b| a.split('/').cmp(b.split('/')));
    folders.dedup_by(|folder, outer| is_within(folder, outer));
    folders
}

/// Whether the file `name` below `path` is read by itself, since it is in none of `bases`.
fn is_loose(name: &str, path: &str, bases: &[String], recurses: bool) -> bool {
    let is_nested = name.get(path.len()..).is_some_and(|rest| rest.trim_start_matches('/').contains('/'));
    (recurses || !is_nested) && !bases.iter().any(|base| is_within(name, base))
}

/// The Jsonnet programs below `path` that no kustomization covers.
fn jsonnet_files(files: &Files, path: &str, recurses: bool) -> Vec<String> {
    let bases = bases_of(files, &Input::Path(path.to_owned()), recurses);
    let programs = files_under(files, path).filter(|(name, relative, _)| {
        name.ends_with(".jsonnet") && !stream::is_hidden(relative) && is_loose(name, path, &bases, recurses)
    });
    programs.map(|(name, ..)| name.to_owned()).collect()
}

/// The documents below `path` that are in none of `bases`.
fn other_documents(files: &Files, path: &str, bases: &[String], recurses: bool) -> Result<Vec<Document>> {
    let is_other = |name: &str| is_loose(name, path, bases, recurses);
    stream::require_read(files, path, |name| !stream::is_hidden(name) && is_other(&join(path, name)))?;
    let (mut documents, mut budget) = (Vec::new(), Budget::default());
    for (name, content) in stream::manifest_files(files, path).filter(|(name, _)| is_other(name)) {
        documents.extend(stream::parse(content, name, Dialect::Kubectl, &mut budget)?);
    }
    Ok(documents)
}
