//! The stream of documents that passes from step to step, and the inputs that a step's `paths` select.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value, json};

use super::{Setup, failed, invalid, run::files_under};
use crate::api::Reason;
use crate::error::{Failure, Result};
use crate::fetch::{Files, confine};
use crate::manifest::{self, Budget, Dialect, MAX_DOCUMENTS, Manifest};

pub(super) const YTT_HINT: &str = "if it holds values, it lacks `#@data/values` and `---` above it";

/// A document that need not be a Kubernetes object yet.
#[derive(Clone)]
pub(super) struct Document {
    pub origin: Arc<str>,
    pub value: Value,
    /// Whether the document came out of a ytt step, which decides the hint in an error.
    pub through_ytt: bool,
}

impl Document {
    pub fn new(origin: impl Into<Arc<str>>, value: Value) -> Self {
        Self { origin: origin.into(), value, through_ytt: false }
    }

    /// Whether the document configures a Carvel tool. Such documents need no name.
    pub fn is_tool_config(&self) -> bool {
        let group = self.value["apiVersion"].as_str().and_then(|version| version.split('/').next());
        matches!(group, Some("kapp.k14s.io" | "kbld.k14s.io" | "imgpkg.carvel.dev"))
    }

    pub fn looks_like_values(&self) -> bool {
        self.value.is_object() && self.value["apiVersion"].is_null() && self.value["kind"].is_null()
    }

    pub fn into_manifests(mut self) -> Result<Vec<Manifest>> {
        let refuse = |problem: &str| Err(Failure::new(Reason::InvalidManifest, problem).at(&self.origin));
        if self.value["sops"]["mac"].is_string() {
            return refuse("the document is still encrypted: name its file *.sops.yml and put a `sops` step first");
        }
        if self.is_tool_config() {
            if self.value["apiVersion"] != "kapp.k14s.io/v1alpha1" {
                return refuse("the document configures kbld: add a `kbld` step, or leave its file out with `paths`");
            }
            if self.value["metadata"]["name"].is_null() {
                self.value["metadata"] = json!({"name": "config"});
            }
        }
        let like_values = self.looks_like_values();
        Manifest::from_document(self.origin, self.value).map_err(|mut failure| {
            if like_values && self.through_ytt {
                failure.message += &format!("; {YTT_HINT}");
            } else if like_values {
                failure.message += "; if it holds values, leave its file out with `paths`";
            }
            failure
        })
    }
}

pub(super) fn into_manifests(documents: Vec<Document>) -> Result<Vec<Manifest>> {
    let mut manifests = Vec::with_capacity(documents.len());
    for document in documents {
        manifests.extend(document.into_manifests()?);
        if manifests.len() > MAX_DOCUMENTS {
            return Err(Failure::new(Reason::InvalidManifest, format!("there are more than {MAX_DOCUMENTS} objects")));
        }
    }
    Ok(manifests)
}

/// The documents of a file, each traced to its line.
pub(super) fn parse(bytes: &[u8], file: &str, dialect: Dialect, budget: &mut Budget) -> Result<Vec<Document>> {
    let documents = manifest::documents_within(bytes, file, dialect, budget)?.into_iter();
    Ok(documents.map(|(line, value)| Document::new(format!("{file}, line {line}"), value)).collect())
}

pub(super) fn parse_output(bytes: &[u8], tool: &str) -> Result<Vec<Document>> {
    let documents = manifest::documents(bytes, &format!("{tool}'s output"))?.into_iter().zip(1..);
    Ok(documents.map(|((_, value), n)| Document::new(format!("{tool}'s output, document {n}"), value)).collect())
}

pub(super) fn to_yaml<'a>(values: impl IntoIterator<Item = &'a Value>) -> Bytes {
    values.into_iter().map(|value| format!("---\n{}", manifest::to_yaml(value))).collect::<String>().into()
}

/// One entry of a step's `paths`.
#[derive(Clone, Debug)]
pub(super) enum Input {
    Stream,
    Path(String),
}

impl Input {
    /// A step's `paths`, or their default.
    pub fn list(paths: &[String], setup: &mut Setup) -> Result<Vec<Self>> {
        if paths.iter().filter(|path| *path == "-").count() > 1 {
            return Err(invalid("paths lists `-` twice"));
        }
        let default = [if setup.after_output { "-" } else { "" }.to_owned()];
        let paths = if paths.is_empty() { &default } else { paths };
        setup.dependencies.reads_any_file |= paths.iter().any(|path| path != "-");
        paths.iter().map(|path| Self::new(path, setup.after_output)).collect()
    }

    pub fn new(path: &str, after_output: bool) -> Result<Self> {
        match path {
            "-" if after_output => Ok(Self::Stream),
            "-" => Err(invalid("`-` is the previous step's output, and no earlier step gives any")),
            path => confine(path).map(Self::Path),
        }
    }
}

/// Fails unless `path` is among the files, and everything below it can be read.
pub(super) fn require(files: &Files, path: &str) -> Result<()> {
    require_read(files, path, |_| true)
}

/// As [`require`], for a step that reads only the files whose name below `path` passes `is_read`.
pub(super) fn require_read(files: &Files, path: &str, is_read: impl Fn(&str) -> bool) -> Result<()> {
    check_links(files, path, is_read)?;
    if path.is_empty() || files_under(files, path).next().is_some() {
        return Ok(());
    }
    Err(failed(format!("{path} is not among the fetched files")))
}

/// Skipping a broken symlink would prune the objects that it stood for.
pub(super) fn check_links(files: &Files, path: &str, is_read: impl Fn(&str) -> bool) -> Result<()> {
    let is_read = |link: &str| link.len() <= path.len() || is_read(link[path.len()..].trim_start_matches('/'));
    files.broken_links(path).find(|(link, _)| is_read(link)).map_or(Ok(()), |(_, why)| Err(failed(why)))
}

pub(super) fn is_hidden(relative: &str) -> bool {
    relative.split('/').any(|part| part.starts_with('.'))
}

/// The file at `path`, or the YAML and JSON files in that folder that are not hidden.
pub(super) fn manifest_files<'a>(files: &'a Files, path: &'a str) -> impl Iterator<Item = (&'a str, &'a Bytes)> {
    files_under(files, path).filter_map(move |(name, relative, content)| {
        let manifest = [".yml", ".yaml", ".json"].iter().any(|extension| name.ends_with(extension));
        (name == path || manifest && !is_hidden(relative)).then_some((name, content))
    })
}

pub(super) fn read(inputs: &[Input], files: &Files, mut stream: Vec<Document>) -> Result<Vec<Document>> {
    let (mut documents, mut budget) = (Vec::new(), Budget::default());
    for input in inputs {
        match input {
            Input::Stream => documents.append(&mut stream),
            Input::Path(path) => {
                require_read(files, path, |name| !is_hidden(name))?;
                for (name, content) in manifest_files(files, path) {
                    documents.extend(parse(content, name, Dialect::Kubectl, &mut budget)?);
                }
            }
        }
    }
    Ok(documents)
}
