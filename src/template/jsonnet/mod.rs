//! The `jsonnet` step, which evaluates files with the values as their top-level argument.

mod imports;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use self::imports::Program;
use super::run::{files_under, folder_with};
use super::{Document, Layers, Run, Setup, blocking, failed, stream};
use crate::api::{Reason, Values, template};
use crate::error::{Failure, Result, ResultExt};
use crate::fetch::{Files, confine, join};
use crate::manifest::{self, Budget, Dialect};

const ARGUMENT: &str = "values";
/// How often a file is run again because its function has refused an argument.
const MAX_REFUSALS: usize = 64;
/// How many files a folder may stand for. Each is a run with a deadline of its own.
const MAX_FILES: usize = 32;

#[derive(Clone)]
pub(super) struct Jsonnet {
    path: String,
    libraries: Vec<String>,
    values: Layers,
}

impl Jsonnet {
    pub async fn prepare(spec: &template::Jsonnet, setup: &mut Setup<'_>) -> Result<Self> {
        let path = setup.file_paths(spec.path.as_slice())?.remove(0);
        let libraries = spec.libraries.iter().map(|folder| confine(folder)).collect::<Result<_>>().at("libraries")?;
        Ok(Self { path, libraries, values: Layers::of_step(None, &spec.values_from, setup).await? })
    }

    pub async fn run(self, run: &mut Run) -> Result<Vec<Document>> {
        self.run_files(run, entry_files(&run.files, &self.path)?).await
    }

    /// The objects of `files`, whatever the step's own `path` is.
    pub async fn run_files(&self, run: &Run, files: Vec<String>) -> Result<Vec<Document>> {
        if files.len() > MAX_FILES {
            return Err(failed(format!(
                "there are more than {MAX_FILES} *.jsonnet files in {}; have a `jsonnet` step import them from a main.jsonnet",
                location(&self.path)
            )));
        }
        let values = self.values.resolve(run).await?;
        let (mut documents, mut budget) = (Vec::new(), Budget::default());
        for file in files {
            // An array is read as JSON only inside a map.
            let output = [b"{\"output\":", &self.evaluate(run, &file, &values).await?[..], b"}"].concat();
            let read = move || {
                let mut parsed = manifest::documents_within(
                    &output,
                    &format!("the output of {file}"),
                    Dialect::Kubectl,
                    &mut budget,
                )?;
                let output = parsed.pop().map(|(_, mut wrapper)| wrapper["output"].take()).unwrap_or_default();
                let mut objects = Vec::new();
                flatten(output, "output", &mut objects).at(&file)?;
                documents.extend(
                    objects.into_iter().zip(1..).map(|(object, n)| Document::new(format!("{file}, item {n}"), object)),
                );
                Ok((documents, budget))
            };
            (documents, budget) = blocking(read).await?;
        }
        Ok(documents)
    }

    /// A function that has no parameter `values` gets each value that one of its parameters is named after.
    async fn evaluate(&self, run: &Run, file: &str, values: &Values) -> Result<Vec<u8>> {
        let (source, entry, libraries) = (run.files.clone(), file.to_owned(), self.libraries.clone());
        let Program { files, identifiers } = blocking(move || Program::load(&source, &entry, &libraries)).await?;
        let mut arguments: BTreeMap<_, _> = values
            .iter()
            .filter(|(key, _)| identifiers.contains(*key))
            .map(|(key, value)| (key.as_str(), value.to_string()))
            .collect();
        arguments.insert(ARGUMENT, Value::from(values.clone()).to_string());
        let mut named: BTreeSet<_> = arguments.keys().copied().filter(|name| *name != ARGUMENT).collect();

        let files = files.into_iter().map(|(name, content)| (format!("source/{name}"), content));
        let arguments = arguments.into_iter().map(|(name, json)| (format!("arguments/{name}"), json.into()));
        let folder = folder_with(files.chain(arguments).collect()).await?;
        let mut passed = BTreeSet::from([ARGUMENT]);
        for _ in 0..MAX_REFUSALS {
            let jsonnet = run
                .offline_tool("jsonnet", &folder.path().join("source"))
                .readable(folder.path())
                .args(self.libraries.iter().flat_map(|folder| ["--jpath".to_owned(), format!("./{folder}")]))
                .args(
                    passed
                        .iter()
                        .flat_map(|name| ["--tla-code-file".to_owned(), format!("{name}=../arguments/{name}")]),
                );
            let result = jsonnet.arg(format!("./{file}")).run(Reason::TemplateFailed).await;
            match result.as_ref().err().and_then(refused_argument) {
                Some(name) if passed.remove(name) => passed.append(&mut named),
                _ => return result,
            }
        }
        Err(failed(format!("the function has no parameter for more than {MAX_REFUSALS} of the values; give it the parameter `{ARGUMENT}`")).at(file))
    }
}

/// The argument that the top-level function has no parameter for. Jsonnet has no other way to tell.
fn refused_argument(failure: &Failure) -> Option<&str> {
    let (_, rest) = failure.message.split_once("RUNTIME ERROR: function has no parameter ")?;
    // The same mistake in a call inside the file has more frames in its trace.
    let (name, trace) = rest.split_once('\n')?;
    (trace.trim() == "Top-level function call").then_some(name)
}

/// The files that `path` stands for.
fn entry_files(files: &Files, path: &str) -> Result<Vec<String>> {
    if let Some(file) = [path.to_owned(), join(path, "main.jsonnet")].into_iter().find(|file| files.get(file).is_some())
    {
        return Ok(vec![file]);
    }
    let is_entry = |name: &str| name.ends_with(".jsonnet") && !name.contains('/') && !stream::is_hidden(name);
    stream::require_read(files, path, is_entry)?;
    let found: Vec<_> =
        files_under(files, path).filter(|(_, name, _)| is_entry(name)).map(|(file, ..)| file.to_owned()).collect();
    if found.is_empty() {
        return Err(failed(format!("there is no *.jsonnet file in {}; set `path`", location(path))));
    }
    Ok(found)
}

fn location(path: &str) -> &str {
    if path.is_empty() { "the root of the fetched files" } else { path }
}

/// Collects the objects in arrays and maps of any depth. A null stands for none, as an `if` without `else` gives it.
fn flatten(value: Value, path: &str, objects: &mut Vec<Value>) -> Result<()> {
    match value {
        Value::Null => {}
        Value::Object(_) if value["apiVersion"].is_string() || value["kind"].is_string() => objects.push(value),
        Value::Object(map) => {
            map.into_iter().try_for_each(|(key, item)| flatten(item, &format!("{path}.{key}"), objects))?
        }
        Value::Array(items) => items
            .into_iter()
            .enumerate()
            .try_for_each(|(index, item)| flatten(item, &format!("{path}[{index}]"), objects))?,
        other => {
            let problem = format!(
                "{path} is {}, and is not part of an object with apiVersion and kind",
                manifest::describe(&other)
            );
            return Err(Failure::new(Reason::InvalidManifest, problem));
        }
    }
    Ok(())
}
