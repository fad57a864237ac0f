//! Follows every reference of a kustomization, and lays out the files so that kustomize finds all of them on disk.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use bytes::Bytes;
use serde_json::{Map, Value};

use super::references::{Reference, Role, fold, references};
use super::{FILE_NAMES, remote};
use crate::error::{Failure, Result, ResultExt};
use crate::fetch::{Dependency, Download, Files, Missing, confine, is_within, join};
use crate::manifest::{self, MAX_BYTES};
use crate::template::{failed, helm::ChartInputs, run::placed_in, stream};

/// The folder of the App's own files.
pub(super) const SOURCE: &str = "source";
const MAX_DEPTH: usize = 32;
/// What an empty file counts for, which bounds the number of copies.
const MIN_FILE_BYTES: usize = 1024;

pub(super) struct Workspace<'a> {
    source: &'a Files,
    /// The App's files below [`SOURCE`], and those of each remote repository below `remote/INDEX`.
    pub files: BTreeMap<String, Bytes>,
    pub missing: Vec<Missing>,
    /// What the entries of `helmCharts` use, if there are any.
    pub charts: Option<ChartInputs>,
    /// The names and contents of the charts' files, including those of packed subcharts.
    pub chart_texts: HashSet<Bytes>,
    /// The defaults for each entry of `helmCharts`.
    pub chart_defaults: Map<String, Value>,
    copied_bytes: usize,
    repositories: Vec<Repository>,
    /// The first mistake. The search goes on after it, since a file that is missing now may be decrypted later.
    problem: Option<Failure>,
    /// A kustomization that has `generators`.
    with_generators: Option<String>,
    /// Whether a kustomization names a file outside its own folder.
    names_outer_file: bool,
    /// Whether kustomize may read a path that has not been checked here, such as one in a plugin's configuration.
    has_unchecked_paths: bool,
    visited: BTreeSet<String>,
    parents: Vec<String>,
}

struct Repository {
    url: String,
    reference: String,
    /// The folders that are in the workspace.
    folders: Vec<String>,
}

/// A path in the App's own files, or in the remote repository with this index.
pub(super) struct Location {
    repository: Option<usize>,
    path: String,
}

impl Location {
    pub fn in_workspace(&self) -> String {
        join(&self.repository.map_or(SOURCE.to_owned(), |index| format!("remote/{index}")), &self.path)
    }

    /// `None` if `relative` leaves the App's files or the repository.
    pub fn join(&self, relative: &str) -> Option<Self> {
        let path = confine(&format!("./{}/{relative}", self.path)).ok();
        Some(Self { path: path.filter(|_| !relative.starts_with('/') && !relative.contains("://"))?, ..*self })
    }
}

impl<'a> Workspace<'a> {
    /// Lays out the kustomizations in the folders `bases` of `source`. This blocks.
    pub fn new(source: &'a Files, bases: &[String], chart_defaults: Map<String, Value>) -> Self {
        let mut workspace = Self {
            source,
            files: if bases.is_empty() { BTreeMap::new() } else { placed_in(SOURCE, source).into_iter().collect() },
            missing: Vec::new(),
            charts: None,
            chart_texts: HashSet::new(),
            chart_defaults,
            copied_bytes: 0,
            repositories: Vec::new(),
            problem: None,
            with_generators: None,
            names_outer_file: false,
            has_unchecked_paths: false,
            visited: BTreeSet::new(),
            parents: Vec::new(),
        };
        for path in bases {
            let visited = workspace.visit(&Location { repository: None, path: path.clone() });
            workspace.note(visited);
        }
        workspace
    }

    /// Fails unless kustomize can build the workspace without a download.
    pub fn complete(mut self) -> Result<Self> {
        if let Some(problem) = self.problem.take() {
            return Err(problem);
        }
        if let Some(Missing { origin, dependency }) = self.missing.first() {
            return Err(
                failed(format!("{dependency} has not been fetched: an encrypted file cannot name a source")).at(origin)
            );
        }
        // A generator can configure the Helm plugin too, and would then choose helm's arguments unchecked.
        match self.with_generators.as_ref().filter(|_| self.charts.is_some()) {
            Some(origin) => Err(failed("generators cannot be used in a build that has helmCharts").at(origin)),
            None => Ok(self),
        }
    }

    /// The flags that kustomize needs for this workspace.
    pub fn flags(&self) -> Vec<&'static str> {
        // Flux lets a kustomization name any file of its source.
        let is_unrestricted = self.names_outer_file && !self.has_unchecked_paths;
        let restrictor = is_unrestricted.then_some("--load-restrictor=LoadRestrictionsNone");
        restrictor.into_iter().chain(self.charts.map(|_| "--enable-helm")).collect()
    }

    /// The folder beside a kustomization for its remote files and charts. No fetched file can be in it or name it, since
    /// its name depends on them all.
    pub fn copies(&self) -> String {
        format!(".hubcap-{}", self.source.digest().short(32))
    }

    /// Adds a copy of a remote file or of a chart's file. Many entries may name the same one.
    pub fn add_copy(&mut self, name: String, content: Bytes) -> Result<()> {
        self.copied_bytes += content.len().max(MIN_FILE_BYTES);
        if self.copied_bytes > MAX_BYTES {
            return Err(failed(format!(
                "the remote files and charts are larger than {} MiB together",
                MAX_BYTES >> 20
            )));
        }
        self.files.insert(name, content);
        Ok(())
    }

    fn note(&mut self, result: Result<()>) {
        self.problem = self.problem.take().or(result.err());
    }

    fn visit(&mut self, folder: &Location) -> Result<()> {
        let full = folder.in_workspace();
        let Some(name) = FILE_NAMES.into_iter().find(|name| self.files.contains_key(&join(&full, name))) else {
            return Ok(());
        };
        let origin = match folder.repository.map(|index| &self.repositories[index]) {
            Some(repository) => format!("{}: {}", repository.at(""), join(&folder.path, name)),
            None => join(&folder.path, name),
        };
        if self.parents.contains(&full) {
            return Err(failed("the kustomization includes itself").at(origin));
        } else if self.parents.len() >= MAX_DEPTH {
            return Err(failed(format!("the kustomizations nest more than {MAX_DEPTH} deep")).at(origin));
        } else if !self.visited.insert(full.clone()) {
            return Ok(());
        }
        let file = join(&full, name);
        let written: Vec<_> = manifest::documents(&self.files[&file], &origin)?.into_iter().map(|(_, it)| it).collect();
        let mut documents = written.clone();
        self.parents.push(full);
        for document in &mut documents {
            for reference in references(document) {
                let resolved = self.resolve(folder, &origin, reference);
                self.note(resolved);
            }
            let charts = self.add_charts(folder, &origin, document).at(&origin);
            self.note(charts);
        }
        self.parents.pop();
        if documents != written {
            self.files.insert(file, stream::to_yaml(&documents));
        }
        Ok(())
    }

    /// Makes `reference` name something in the workspace, and visits that.
    fn resolve(&mut self, folder: &Location, origin: &str, Reference { field, role, entry }: Reference) -> Result<()> {
        let is_plugin = ["generators", "transformers", "validators"].contains(&fold(field).as_str());
        self.has_unchecked_paths |= is_plugin;
        if fold(field) == "generators" {
            self.with_generators = Some(origin.to_owned());
        }
        let key = entry
            .split_inclusive('=')
            .next()
            .filter(|key| role == Role::KeyedFile && key.ends_with('=') && !key.contains("://"));
        let key = key.unwrap_or_default().to_owned();
        let target = entry[key.len()..].to_owned();
        let local = folder.join(&target);
        let is_file = local.as_ref().is_some_and(|local| self.files.contains_key(&local.in_workspace()));
        let remote = if role == Role::Resource { remote::resource(&target) } else { remote::file(&target) };
        if let Some(dependency) = remote.filter(|_| !is_file) {
            if let Some(copy) = self.add_remote(folder, origin, dependency)? {
                *entry = key + &copy;
            }
            return Ok(());
        }
        let takes_documents = is_plugin || fold(field) == "patchesstrategicmerge";
        if target.is_empty() || (takes_documents && is_inline(&target)) {
            // kustomize tries a document that does not parse as a path.
            self.has_unchecked_paths |= target.contains("..");
            return Ok(());
        }
        let absent = || {
            // A URL may hold a password.
            let shown = target.rsplit('@').next().unwrap_or_default();
            failed(format!("{field} lists {shown}, which is not among the fetched files")).at(origin)
        };
        let local = local.ok_or_else(absent)?;
        self.names_outer_file |= is_file && !is_within(&local.path, &folder.path);
        // kustomize takes some names for the address of a repository, unless they start with a dot.
        if role == Role::Resource && (target.contains(['@', ':']) || fold(&target).starts_with("github.com")) {
            *entry = format!("./{target}");
        }
        match () {
            () if is_file => Ok(()),
            () if role == Role::Resource && !self.fetch_folder(&local, origin) => Ok(()),
            () if self.below(&local).next().is_some() => self.visit(&local),
            () if local.repository.is_none() => {
                stream::check_links(self.source, &local.path, |_| true).at(origin).and(Err(absent()))
            }
            () => Err(absent()),
        }
    }

    /// Returns the path from `folder` to the copy of `dependency`, once that has been fetched.
    fn add_remote(&mut self, folder: &Location, origin: &str, dependency: Dependency) -> Result<Option<String>> {
        let Some(download) = self.download(origin, &dependency) else { return Ok(None) };
        if let (Dependency::Git { url, reference, folder: path, .. }, false) = (&dependency, download.is_file) {
            let known = self.repositories.iter().position(|it| it.url == *url && it.reference == *reference);
            let index = known.unwrap_or_else(|| {
                self.repositories.push(Repository {
                    url: url.clone(),
                    reference: reference.clone(),
                    folders: Vec::new(),
                });
                self.repositories.len() - 1
            });
            let base = Location { repository: Some(index), path: path.clone() };
            self.place(index, &base, &download.files);
            self.visit(&base)?;
            return Ok(Some("../".repeat(folder.in_workspace().split('/').count()) + &base.in_workspace()));
        }
        let [(name, content)] = download.files.iter().collect::<Vec<_>>()[..] else {
            return Err(failed(format!("{dependency} is an archive, not a file")).at(origin));
        };
        let copy = format!("{}/{}/{name}", self.copies(), self.files.len());
        self.add_copy(join(&folder.in_workspace(), &copy), content.clone()).at(origin)?;
        Ok(Some(copy))
    }

    /// The files of `dependency`. If it has not been fetched, it is listed as missing.
    pub fn download(&mut self, origin: &str, dependency: &Dependency) -> Option<&'a Download> {
        let found = self.source.dependencies().get(dependency);
        if found.is_none() {
            self.missing.push(Missing { origin: origin.to_owned(), dependency: dependency.clone() });
        }
        found
    }

    /// Whether the workspace has all that there is in `folder`. A remote repository is fetched folder by folder, since
    /// the whole of it may be large.
    fn fetch_folder(&mut self, folder: &Location, origin: &str) -> bool {
        let Some(index) = folder.repository else { return true };
        let repository = &self.repositories[index];
        if repository.folders.iter().any(|fetched| is_within(&folder.path, fetched)) {
            return true;
        }
        let dependency = repository.at(&folder.path);
        self.download(origin, &dependency).map(|download| self.place(index, folder, &download.files)).is_some()
    }

    /// Leaves the files that are there already, which may have been rewritten.
    fn place(&mut self, repository: usize, folder: &Location, files: &Files) {
        self.repositories[repository].folders.push(folder.path.clone());
        for (name, content) in placed_in(&folder.in_workspace(), files) {
            self.files.entry(name).or_insert(content);
        }
    }

    /// The files below `folder`, with their names relative to it.
    pub fn below(&self, folder: &Location) -> impl Iterator<Item = (String, Bytes)> + use<'_> {
        let prefix = folder.in_workspace() + "/";
        let files = self.files.range(prefix.clone()..);
        files.map_while(move |(name, content)| Some((name.strip_prefix(&prefix)?.to_owned(), content.clone())))
    }

    /// The files of the chart in `folder`, if there is one.
    pub fn chart_in(&self, folder: &Location) -> Result<Option<Files>> {
        if folder.repository.is_none() {
            stream::check_links(self.source, &folder.path, |_| true)?;
        }
        Ok(Some(Files::from_iter(self.below(folder))).filter(|files| !files.is_empty()))
    }
}

impl Repository {
    fn at(&self, folder: &str) -> Dependency {
        Dependency::Git {
            url: self.url.clone(),
            reference: self.reference.clone(),
            folder: folder.to_owned(),
            or_file: None,
        }
    }
}

/// Whether an entry is a document. What starts like an address is none, whatever follows.
fn is_inline(entry: &str) -> bool {
    let start = entry.split(['\n', '{', ' ']).next().unwrap_or_default();
    entry.contains(['\n', '{']) && (start.starts_with('#') || !start.contains(['@', '/', '.']))
}
