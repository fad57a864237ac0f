//! The files of an App, in memory, and the rule that keeps paths inside their folder.

use std::{collections::BTreeMap, fmt, fs, io, path::Path, sync::Arc};

use bytes::Bytes;

use super::{Dependency, Download, invalid};
use crate::api::Reason;
use crate::error::{Failure, Result};
use crate::util::{Digest, Hasher, truncate_middle};

const MAX_PATH: usize = 2048;
const MAX_NAME: usize = 255;

/// Relative paths and their contents. Immutable, and cheap to clone.
#[derive(Clone)]
pub struct Files {
    contents: Arc<BTreeMap<String, Bytes>>,
    /// The symlinks that lead to no file of their source, each with the reason. A step that would read one must fail.
    broken_links: Arc<BTreeMap<String, String>>,
    /// What the charts and kustomizations among the files refer to. Other steps do not see it.
    dependencies: Arc<BTreeMap<Dependency, Download>>,
    digest: Digest,
}

impl Files {
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// Every file, sorted by path.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Bytes)> {
        self.contents.iter().map(|(path, content)| (path.as_str(), content))
    }

    /// The file at `path`, which must be normalised as by [`confine`].
    pub fn get(&self, path: &str) -> Option<&Bytes> {
        self.contents.get(path)
    }

    pub fn is_empty(&self) -> bool {
        self.contents.is_empty()
    }

    /// The broken symlinks at, below or on the way to `path`, each with the reason.
    pub fn broken_links<'a>(&'a self, path: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let links = self.broken_links.iter().map(|(link, why)| (link.as_str(), why.as_str()));
        links.filter(move |(link, _)| is_within(link, path) || is_within(path, link))
    }

    pub(super) fn with_broken_links(self, links: BTreeMap<String, String>) -> Self {
        let digest =
            if links.is_empty() { self.digest } else { Hasher::default().add(self.digest).add_json(&links).finish() };
        Self { broken_links: Arc::new(links), digest, ..self }
    }

    pub fn dependencies(&self) -> &BTreeMap<Dependency, Download> {
        &self.dependencies
    }

    /// A digest of the dependencies and their files, wherever those came from. `None` if there are none.
    pub fn dependencies_digest(&self) -> Option<Digest> {
        let mut hasher = None::<Hasher>;
        for (dependency, Download { files, is_file }) in self.dependencies.iter() {
            hasher.get_or_insert_default().add_json(dependency).add([u8::from(*is_file)]).add(files.digest);
        }
        hasher.map(|hasher| hasher.finish())
    }

    pub(super) fn add_dependency(&mut self, dependency: Dependency, download: Download) {
        let mut hasher = Hasher::default();
        hasher.add(self.digest).add_json(&dependency).add([u8::from(download.is_file)]);
        self.digest = hasher.add(download.files.digest).finish();
        Arc::make_mut(&mut self.dependencies).insert(dependency, download);
    }

    /// Other files with the same broken symlinks and dependencies.
    pub fn with_contents(&self, contents: impl IntoIterator<Item = (String, Bytes)>) -> Self {
        let Self { contents, digest, .. } = contents.into_iter().collect();
        Self { contents, digest: Digest::of([self.digest, digest]), ..self.clone() }
    }

    /// Writes the files below `folder`, which is created if missing. This blocks.
    pub fn write_to(&self, folder: &Path) -> Result<()> {
        let failed = |path: &str, error: io::Error| {
            Failure::new(Reason::InternalError, format!("cannot write {path} to the hub's scratch space: {error}"))
        };
        fs::create_dir_all(folder).map_err(|error| failed("a folder", error))?;
        for (path, content) in self.iter() {
            let file = folder.join(confine(path)?);
            let parent = file.parent().unwrap_or(folder);
            fs::create_dir_all(parent).and_then(|()| fs::write(&file, content)).map_err(|error| failed(path, error))?;
        }
        Ok(())
    }

    /// Combines several sets of files, each in its folder, without copying or hashing their contents again.
    pub(super) fn side_by_side(parts: &[(String, Files)]) -> Self {
        let (mut contents, mut links, mut hasher) = (BTreeMap::new(), BTreeMap::new(), Hasher::default());
        for (folder, files) in parts {
            hasher.add(folder).add(files.digest);
            contents.extend(files.iter().map(|(path, content)| (join(folder, path), content.clone())));
            links.extend(files.broken_links("").map(|(link, why)| (join(folder, link), why.to_owned())));
        }
        let digest = hasher.add("folders").finish();
        Self { contents: Arc::new(contents), broken_links: Arc::new(links), dependencies: Arc::default(), digest }
    }

    /// Fails if a name is used for both a file and a folder.
    pub(super) fn check_folders(&self) -> Result<()> {
        let mut folders = self.contents.keys().flat_map(|path| path.match_indices('/').map(|(end, _)| &path[..end]));
        match folders.find(|folder| self.contents.contains_key(*folder)) {
            Some(name) => Err(Failure::new(Reason::FetchFailed, format!("{name:?} is both a file and a folder"))),
            None => Ok(()),
        }
    }
}

impl FromIterator<(String, Bytes)> for Files {
    fn from_iter<I: IntoIterator<Item = (String, Bytes)>>(files: I) -> Self {
        let mut contents = BTreeMap::new();
        contents.extend(files);
        let digest = Digest::of(contents.iter().flat_map(|(path, content)| [path.as_bytes(), content]));
        Self { contents: Arc::new(contents), broken_links: Arc::default(), dependencies: Arc::default(), digest }
    }
}

/// Shows only the names, because contents may be secret.
impl fmt::Debug for Files {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.contents.keys()).finish()
    }
}

/// Resolves `.`, `..` and extra slashes, so the folder itself is the empty path. Fails if `path` leaves its folder.
pub fn confine(path: &str) -> Result<String> {
    let refuse = |why: &str| Err(invalid(format!("path {:?} {why}", truncate_middle(path, 200))));
    if path.starts_with('/') {
        return refuse("leaves its folder: it must be relative");
    }
    if path.contains('\0') {
        return refuse("holds a NUL character");
    }
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            _ if part.len() > MAX_NAME || path.len() > MAX_PATH => return refuse("is too long"),
            "" | "." => {}
            ".." if parts.pop().is_none() => return refuse("leaves its folder"),
            ".." => {}
            name => parts.push(name),
        }
    }
    Ok(parts.join("/"))
}

/// Joins two confined paths, either of which may be empty.
pub fn join(folder: &str, path: &str) -> String {
    if folder.is_empty() || path.is_empty() { format!("{folder}{path}") } else { format!("{folder}/{path}") }
}

/// Whether the confined `path` is `folder` or is below it.
pub fn is_within(path: &str, folder: &str) -> bool {
    folder.is_empty() || path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_normalised_or_refused() {
        for (path, normal) in [("", ""), (".", ""), ("./a//b/", "a/b"), ("a/../b", "b"), ("..a/b..", "..a/b..")] {
            assert_eq!(confine(path).unwrap(), normal);
        }
        for path in ["..", "/", "/etc/passwd", "a/../../b", "../a/b", "a\0b", &"x".repeat(256), &"x/".repeat(2000)] {
            assert_eq!(confine(path).unwrap_err().reason, Reason::InvalidSpec, "{path}");
        }
    }

    #[test]
    fn files_that_would_leave_the_folder_are_not_written() {
        let folder = tempfile::tempdir().unwrap();
        let files = Files::from_iter([("../out".to_owned(), Bytes::new())]);
        assert!(files.write_to(&folder.path().join("in")).is_err());
        assert!(!folder.path().join("out").exists());
    }
}
