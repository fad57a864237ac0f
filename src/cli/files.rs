//! Reading `-f`: files, folders and standard input.

use std::path::{Path, PathBuf};
use std::{cell::LazyCell, fs, io, sync::OnceLock};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use walkdir::{DirEntry, WalkDir};

use super::validate::{self, ValidationError};
use crate::local::{Document, definition_in};
use crate::manifest::{self, Lines};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
const MAX_ERRORS_SHOWN: usize = 20;

/// kubectl's flags for naming files.
#[derive(Clone, Debug, Default, clap::Args)]
pub(super) struct FileArgs {
    /// A file, a folder of .yaml, .yml and .json files, or - for standard input. Repeatable
    #[arg(long = "filename", short = 'f', value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Also read the folders within each folder
    #[arg(long, short = 'R', requires = "files")]
    pub recursive: bool,
}

impl FileArgs {
    /// The objects of all files, in order and with Lists flattened. Fails if an object has a mistyped field.
    pub(super) fn read(&self) -> Result<Vec<Document>> {
        let files: Vec<_> = self.paths()?.iter().map(|path| contents(path)).collect::<Result<_>>()?;
        let mut parsed = Vec::new();
        for (file, bytes) in &files {
            for (first, value) in manifest::documents(bytes, file)? {
                parsed.push((file, first, LazyCell::new(move || Lines::of(bytes, first)), items(Vec::new(), value)));
            }
        }
        let objects = parsed.iter().flat_map(|(.., items)| items);
        let definitions: Vec<_> = objects.filter_map(|(_, object)| definition_in(object)?.ok()).collect();

        let (mut documents, mut errors) = (Vec::new(), Vec::new());
        for (file, first, lines, items) in parsed {
            for (list_path, mut value) in items {
                let mut found = validate::find(&mut value);
                found.extend(definitions.iter().flat_map(|definition| validate::find_in_instance(definition, &value)));
                for ValidationError { path, problem } in found {
                    errors.push((file, lines.get(&[list_path.clone(), path].concat()), problem));
                }
                let line = if list_path.is_empty() { first } else { lines.get(&list_path) };
                documents.push(Document { file: file.clone(), line, value });
            }
        }
        errors.sort();
        let lines = errors.iter().map(|(file, line, problem)| format!("{file}, line {line}: {problem}"));
        let shown = lines.take(MAX_ERRORS_SHOWN).collect::<Vec<_>>().join("\n");
        ensure!(errors.len() <= 1, "the files have {} mistakes:\n{shown}", errors.len());
        ensure!(errors.is_empty(), shown);
        ensure!(self.files.is_empty() || !documents.is_empty(), "the files hold no objects");
        Ok(documents)
    }

    /// The documents of all files, with Lists flattened. They need not be valid, nor even objects.
    pub(super) fn read_unchecked(&self) -> Result<Vec<Document>> {
        let mut documents = Vec::new();
        for path in self.paths()? {
            let (file, bytes) = contents(&path)?;
            for (line, value) in manifest::documents(&bytes, &file)? {
                let each = items(Vec::new(), value).into_iter();
                documents.extend(each.map(|(_, value)| Document { file: file.clone(), line, value }));
            }
        }
        Ok(documents)
    }

    /// The files to read, without duplicates. Within a folder, hidden files and folders are left out.
    fn paths(&self) -> Result<Vec<PathBuf>> {
        let is_shown = |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
        let is_manifest = |path: &Path| {
            path.extension().is_some_and(|own| EXTENSIONS.iter().any(|known| own.eq_ignore_ascii_case(known)))
        };
        let mut paths = Vec::new();
        for given in &self.files {
            if !given.is_dir() {
                paths.push(given.clone());
                continue;
            }
            let (before, depth) = (paths.len(), if self.recursive { usize::MAX } else { 1 });
            for entry in WalkDir::new(given).max_depth(depth).sort_by_file_name().into_iter().filter_entry(is_shown) {
                let path = entry.with_context(|| format!("reading {}", given.display()))?.into_path();
                paths.extend((is_manifest(&path) && !path.is_dir()).then_some(path));
            }
            let advice = if self.recursive { "" } else { "; -R reads the folders within it" };
            ensure!(paths.len() > before, "{} has no .yaml, .yml or .json file{advice}", given.display());
        }
        let mut seen = std::collections::HashSet::new();
        paths.retain(|path| seen.insert(path.clone()));
        Ok(paths)
    }
}

/// A file's name and bytes. Standard input is kept, so that it can be read again.
fn contents(path: &Path) -> Result<(String, Vec<u8>)> {
    static STDIN: OnceLock<Vec<u8>> = OnceLock::new();
    let read = |source: &mut dyn io::Read| {
        // This reads one byte more than is allowed, so that the parser refuses an input that is too large.
        let (mut limited, mut bytes) = (io::Read::take(source, manifest::MAX_BYTES as u64 + 1), Vec::new());
        io::Read::read_to_end(&mut limited, &mut bytes).map(|_| bytes)
    };
    if path != Path::new("-") {
        let name = path.display().to_string();
        let bytes = fs::File::open(path).and_then(|mut file| read(&mut file));
        return bytes.with_context(|| format!("reading {name}")).map(|bytes| (name, bytes));
    }
    let bytes = match STDIN.get() {
        Some(bytes) => bytes.clone(),
        None => read(&mut io::stdin()).context("reading standard input")?,
    };
    Ok(("standard input".into(), STDIN.get_or_init(|| bytes).clone()))
}

/// A document, or the items of a List, each with its path. Nulls stay, as values and merge patches give them a meaning.
fn items(list_path: Vec<String>, mut value: Value) -> Vec<(Vec<String>, Value)> {
    let Some(kind) = value["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(str::to_owned) else {
        return vec![(list_path, value)];
    };
    let listed = match value.get_mut("items") {
        Some(Value::Array(listed)) => std::mem::take(listed),
        Some(Value::Null) => Vec::new(),
        _ => return vec![(list_path, value)],
    };
    let each = listed.into_iter().enumerate().flat_map(|(index, mut item)| {
        // The API server leaves the type out of the items of a typed list.
        if item.is_object() && !kind.is_empty() && item["kind"].is_null() && item["apiVersion"].is_null() {
            (item["kind"], item["apiVersion"]) = (kind.as_str().into(), value["apiVersion"].clone());
        }
        items([list_path.clone(), vec!["items".into(), index.to_string()]].concat(), item)
    });
    each.collect()
}
