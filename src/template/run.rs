//! The state of one render, and the folders that its tools work in.

use std::collections::{BTreeSet, HashSet};
use std::{fs, io, path::Path, time::Duration};

use bytes::Bytes;
use tempfile::TempDir;
use walkdir::WalkDir;

use super::{Context, Document, blocking, failed};
use crate::plan::appset::ResolvedImages;
use crate::plan::helm_release::{ChartDescription, render::ReleaseView};
use crate::process::{self, Tool};
use crate::{error::Result, fetch::Files, manifest::MAX_BYTES, util::budget};

/// A proxy address that always fails, because nothing can listen on port 0. It stops the downloads of a tool that
/// the kernel does not keep offline, except those from loopback.
const DEAD_PROXY: &str = "http://127.0.0.1:0";

pub(super) type FileList = Vec<(String, Bytes)>;

/// The name and content of a file that a tool has written.
pub(super) type WrittenFile = (String, Vec<u8>);

pub(super) struct Run {
    pub files: Files,
    /// The latest step's output.
    pub stream: Vec<Document>,
    /// The names of the CRDs in the charts' `crds/`. Later steps keep a CRD's name, and lose where it came from.
    pub chart_crds: HashSet<String>,
    pub context: Context,
    pub deadline: Duration,
    pub release: ReleaseView,
    /// Set by a `helmTemplate` step whose release is stored.
    pub chart: Option<ChartDescription>,
    /// The tags that `kbld` steps have replaced.
    pub images: ResolvedImages,
    /// The values of `helm.sh/hook` for which helm has left an object out. They are not redacted yet.
    pub dropped_hook_events: BTreeSet<String>,
}

impl Run {
    pub fn take_stream(&mut self) -> Vec<Document> {
        std::mem::take(&mut self.stream)
    }

    /// A tool whose downloads fail. Sources must come through `fetch`, which checks addresses, sizes and signatures.
    pub fn offline_tool(&self, program: &str, folder: &Path) -> Tool {
        let tool = Tool::new(program, folder).deadline(self.deadline).offline(true).repeatable();
        tool.env("HTTP_PROXY", DEAD_PROXY).env("HTTPS_PROXY", DEAD_PROXY)
    }
}

/// Creates a private scratch folder that holds `files`.
pub(super) async fn folder_with(files: FileList) -> Result<TempDir> {
    blocking(|| {
        let folder = process::scratch()?;
        Files::from_iter(files).write_to(folder.path())?;
        Ok(folder)
    })
    .await
}

/// The files that a tool has written below `folder`, by name. This blocks.
pub(super) fn read_folder(folder: &Path) -> Result<Vec<WrittenFile>> {
    let (mut files, mut bytes_left) = (Vec::new(), MAX_BYTES as u64);
    if !folder.exists() {
        return Ok(files);
    }
    let unreadable = |error: io::Error| failed(format!("cannot read the output: {error}"));
    for entry in WalkDir::new(folder).sort_by_file_name() {
        let entry = entry.map_err(|error| unreadable(error.into()))?;
        if entry.file_type().is_file() {
            let size = entry.metadata().map_err(|error| unreadable(error.into()))?.len();
            let too_large = || failed(format!("the output is larger than {} MiB", MAX_BYTES >> 20));
            bytes_left = bytes_left.checked_sub(size).ok_or_else(too_large)?;
            budget::charge(size as usize).map_err(failed)?;
            let name = entry.path().strip_prefix(folder).unwrap_or(entry.path()).to_string_lossy().into_owned();
            files.push((name, fs::read(entry.path()).map_err(unreadable)?));
        }
    }
    Ok(files)
}

pub(super) fn placed_in(prefix: &str, files: &Files) -> FileList {
    files.iter().map(|(name, content)| (format!("{prefix}/{name}"), content.clone())).collect()
}

/// The files at or under `path`, each as its full name, its name relative to `path`, and its content.
pub(super) fn files_under<'a>(files: &'a Files, path: &'a str) -> impl Iterator<Item = (&'a str, &'a str, &'a Bytes)> {
    files.iter().filter_map(move |(name, content)| {
        let relative = match name.strip_prefix(path)? {
            rest if path.is_empty() => rest,
            "" => name.rsplit('/').next()?,
            rest => rest.strip_prefix('/')?,
        };
        Some((name, relative, content))
    })
}

pub(super) async fn sorted_apis(context: &Context) -> Result<Vec<String>> {
    let mut apis = context.target.api_versions().await?;
    apis.sort();
    apis.dedup();
    Ok(apis)
}
