//! The `ytt` step. If no file uses ytt's syntax, the files are read in process and ytt is not run.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use serde_json::Value;

use super::run::{WrittenFile, files_under, folder_with, read_folder};
use super::{Document, Input, Layers, Run, Setup, blocking, invalid, stream, values};
use crate::api::{Reason, fetch::Inline, template};
use crate::error::{Failure, Result, ResultExt};
use crate::fetch::{Files, confine, inline_files};
use crate::manifest::{self, Budget, Dialect};

const STDIN: &str = "stdin.yml";

#[derive(Clone)]
pub(super) struct Ytt {
    inputs: Vec<Input>,
    optional: Vec<String>,
    inline: Files,
    values: Layers,
    flags: Vec<String>,
    /// Whether a flag can change the output for plain YAML, so that ytt must run.
    needs_tool: bool,
}

struct YttFile {
    /// The index of the `--file` flag that passes the file.
    group: usize,
    /// The file's name in ytt's messages and output.
    name: String,
    /// The file's path among the fetched files.
    origin: String,
    content: Bytes,
}

impl Ytt {
    pub async fn prepare(spec: &template::Ytt, setup: &mut Setup<'_>) -> Result<Self> {
        let inputs = Input::list(&spec.paths, setup)?;
        let optional = spec.optional_paths.iter().map(|path| confine(path)).collect::<Result<_>>()?;
        setup.dependencies.reads_any_file |= !spec.optional_paths.is_empty();
        let template::YttInline { paths, paths_from, values } = spec.inline.clone().unwrap_or_default();
        let inline = inline_files(&Inline { paths, paths_from }, &setup.context.references).await?;
        setup.dependencies.digest.add(inline.digest());
        let values = match values {
            None => None,
            Some(Value::Object(values)) => Some(values),
            Some(Value::String(text)) => Some(values::read(text.as_bytes(), "inline.values", None)?),
            Some(_) => return Err(invalid("inline.values must be a map, or a string of YAML")),
        };
        let values = Layers::of_step(values, &spec.values_from, setup).await?;

        // ytt may be asked to write each file under its marked path.
        for mark in &spec.file_marks {
            let path = mark.split_once(':').and_then(|(_, setting)| setting.strip_prefix("path="));
            path.map(confine).transpose().at("fileMarks")?;
        }
        let mut flags: Vec<_> = spec.file_marks.iter().map(|mark| format!("--file-mark={mark}")).collect();
        flags.extend(spec.strict.then(|| "--strict".to_owned()));
        let needs_tool = !flags.is_empty();
        flags.extend(spec.ignore_unknown_comments.then(|| "--ignore-unknown-comments".to_owned()));
        Ok(Self { inputs, optional, inline, values, flags, needs_tool })
    }

    pub async fn run(self, run: &mut Run) -> Result<Vec<Document>> {
        let values = Value::from(self.values.resolve(run).await?);
        let (files, stream) = (run.files.clone(), run.take_stream());
        let (step, sources, stream, plain) = blocking(move || {
            let sources = self.sources(&files, &stream)?;
            let plain = !self.needs_tool && sources.iter().all(YttFile::is_plain);
            Ok((self, sources, stream, plain))
        })
        .await?;
        let mut documents = match plain {
            true => blocking(move || read_plain(&sources, stream)).await?,
            false => step.run_tool(run, sources, &values, stream).await?,
        };
        documents.iter_mut().for_each(|document| document.through_ytt = true);
        Ok(documents)
    }

    fn sources(&self, files: &Files, stream: &[Document]) -> Result<Vec<YttFile>> {
        let mut sources = Vec::new();
        for (group, input) in self.inputs.iter().enumerate() {
            match input {
                Input::Stream => {
                    let content = stream::to_yaml(stream.iter().map(|document| &document.value));
                    sources.push(YttFile { group, name: STDIN.into(), origin: "-".into(), content });
                }
                Input::Path(path) => {
                    stream::require(files, path).map(|()| sources.extend(under(files, path, group)))?
                }
            }
        }
        // An overlay that is read twice would apply twice.
        let mut read: HashSet<_> = sources.iter().map(|source| source.origin.clone()).collect();
        for (path, group) in self.optional.iter().zip(self.inputs.len()..) {
            stream::check_links(files, path, |_| true)?;
            sources.extend(under(files, path, group).filter(|source| read.insert(source.origin.clone())));
        }
        sources.extend(under(&self.inline, "", self.inputs.len() + self.optional.len()));
        Ok(sources)
    }

    async fn run_tool(
        &self,
        run: &Run,
        sources: Vec<YttFile>,
        values: &Value,
        stream: Vec<Document>,
    ) -> Result<Vec<Document>> {
        // ytt gives `=` and `http://` in a path a special meaning, so it is passed only numbered folders.
        let mut files: Vec<_> =
            sources.iter().map(|it| (format!("{}/{}", it.group, it.name), it.content.clone())).collect();
        let mut arguments: Vec<_> = sources.iter().map(|source| format!("--file={}", source.group)).collect();
        arguments.dedup();
        if values.as_object().is_some_and(|values| !values.is_empty()) {
            files.push(("values.yml".into(), manifest::to_yaml(values).into()));
            arguments.push("--data-values-file=values.yml".into());
        }
        let folder = folder_with(files).await?;
        let ytt = || run.offline_tool("ytt", folder.path()).args(&arguments).args(&self.flags);

        let output = match ytt().run(Reason::TemplateFailed).await {
            Ok(output) => output,
            Err(failure) => return blocking(move || Err(add_values_hint(failure, &sources))).await,
        };
        let mut documents = blocking(move || stream::parse_output(&output, "ytt")).await?;
        if !documents.iter().any(is_not_an_object) {
            return Ok(documents);
        }
        // Output by file costs a second run, so only a render that is likely to fail asks for it. That run fails if two
        // files have the same name, and then origins are taken from the inputs alone.
        let by_file = ytt().arg("--output-files=output").run(Reason::TemplateFailed).await.is_ok();
        blocking(move || {
            let written = if by_file { read_folder(&folder.path().join("output"))? } else { Vec::new() };
            restore_origins(&mut documents, &sources, stream, &written);
            Ok(documents)
        })
        .await
    }
}

fn under<'a>(files: &'a Files, path: &'a str, group: usize) -> impl Iterator<Item = YttFile> {
    let found = files_under(files, path).map(|(origin, name, content)| (origin.into(), name.into(), content.clone()));
    found.map(move |(origin, name, content)| YttFile { group, name, origin, content })
}

impl YttFile {
    fn is_yaml(&self) -> bool {
        self.name.ends_with(".yml") || self.name.ends_with(".yaml")
    }

    /// Whether the file is a library, which reaches the output only through `load`.
    fn is_library(&self) -> bool {
        let mut parts = self.name.rsplit('/');
        let file = parts.next().unwrap_or_default();
        file.ends_with(".lib.yml") || file.ends_with(".lib.yaml") || parts.any(|folder| folder == "_ytt_lib")
    }

    fn is_plain(&self) -> bool {
        match self.name.rsplit('.').next() {
            Some("star") => false,
            Some("txt") => !self.content.windows(2).any(|pair| pair == b"(@"),
            _ => !self.is_yaml() || !manifest::has_ytt_annotation(&self.content),
        }
    }
}

fn read_plain(sources: &[YttFile], mut stream: Vec<Document>) -> Result<Vec<Document>> {
    let (mut documents, mut budget) = (Vec::new(), Budget::default());
    for source in sources.iter().filter(|source| source.is_yaml() && !source.is_library()) {
        match source.origin.as_str() {
            "-" => documents.append(&mut stream),
            origin => documents.extend(stream::parse(&source.content, origin, Dialect::Ytt, &mut budget)?),
        }
    }
    Ok(documents)
}

/// Adds a hint if ytt's text suggests a values file without its annotation. Only this function reads ytt's text.
fn add_values_hint(mut failure: Failure, sources: &[YttFile]) -> Failure {
    if ["has no .", "data.values"].iter().any(|sign| failure.message.contains(sign)) {
        let templates = sources.iter().filter(|source| !source.is_library());
        let suspect = plain_documents(templates, &mut Budget::default()).find(Document::looks_like_values);
        if let Some(Document { origin, .. }) = suspect {
            failure.message += &format!("\n{origin}: the document is not a Kubernetes object; {}", stream::YTT_HINT);
        }
    }
    failure
}

/// The documents of the files that are plain YAML and parse.
fn plain_documents<'a>(all: impl Iterator<Item = &'a YttFile>, budget: &mut Budget) -> impl Iterator<Item = Document> {
    let plain = all.filter(|source| source.is_yaml() && source.origin != "-" && source.is_plain());
    plain.flat_map(|source| stream::parse(&source.content, &source.origin, Dialect::Ytt, budget).unwrap_or_default())
}

fn is_not_an_object(document: &Document) -> bool {
    let value = &document.value;
    let named = value["metadata"]["name"].is_string() || value["items"].is_array() || document.is_tool_config();
    !(value["apiVersion"].is_string() && value["kind"].is_string() && named)
}

/// Gives each invalid document the origin of an equal document: an input, or the output that ytt has `written` for a file.
fn restore_origins(documents: &mut [Document], sources: &[YttFile], stream: Vec<Document>, written: &[WrittenFile]) {
    let mut candidates = Vec::new();
    let mut budget = Budget::default();
    for (name, content) in written {
        let source = sources.iter().find(|source| source.name == *name).map_or(name, |source| &source.origin);
        let outputs = stream::parse(content, name, Dialect::Ytt, &mut budget).unwrap_or_default();
        let kept_in_order = source == "-" && outputs.len() == stream.len();
        candidates.extend(outputs.into_iter().enumerate().map(|(index, output)| match kept_in_order {
            true => Document::new(stream[index].origin.clone(), output.value),
            false => Document::new(format!("{source}, document {}", index + 1), output.value),
        }));
    }
    candidates.extend(stream);
    candidates.extend(plain_documents(sources.iter(), &mut budget));
    // Later candidates win, because their origins have line numbers.
    let wrong = candidates.into_iter().filter(is_not_an_object);
    let origins: HashMap<_, _> = wrong.map(|candidate| (candidate.value, candidate.origin)).collect();
    for document in documents {
        if let Some(origin) = origins.get(&document.value) {
            document.origin = origin.clone();
        }
    }
}
