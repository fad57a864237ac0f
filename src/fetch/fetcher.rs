//! Fetches all entries of an App's `fetch` into one set of files.

use std::{collections::BTreeMap, time::Duration};

use futures::{FutureExt, future::join_all};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::oci::{self, Artifact};
use super::store::Store;
use super::{Cache, EntryFiles, Files, Freshness, Network, chart, confine, failed, git, http};
use super::{inline_files, invalid, is_within};
use crate::api::fetch::Fetch;
use crate::error::{Result, ResultExt};
use crate::{process, references::References, util::Digest};

/// Fetches for every App of a hub, so that they share checks and downloads.
pub struct Fetcher(Store);

/// The current content of an App's `fetch` entries.
#[derive(Clone, Debug)]
pub struct Fetched {
    /// Each entry's files in its folder.
    pub files: Files,
    /// For each entry, its kind and the commit, digest or version.
    pub sources: Vec<String>,
    /// For each entry, the digest of its files.
    pub contents: Vec<Digest>,
    /// What each dependency has resolved to, in the form of an App's `pinnedDependencies`.
    pub dependencies: BTreeMap<String, String>,
    /// The oldest check among the entries and their dependencies.
    pub checked: Instant,
    /// What the user should know although the fetch has succeeded.
    pub warnings: Vec<String>,
}

/// The arguments that every kind of source needs to fetch one entry.
pub(super) struct FetchRequest<'a> {
    pub store: &'a Store,
    pub references: &'a References,
    pub network: &'a Network,
    pub freshness: Freshness,
    pub oldest_check: Mutex<Instant>,
    pub warnings: Mutex<Vec<String>>,
}

impl FetchRequest<'_> {
    /// Checks a mutable source with `work`, unless `cache` has a result that is fresh enough.
    pub async fn check<V, F>(&self, cache: &Cache<V>, key: Digest, work: impl Fn(Option<V>) -> F) -> Result<V>
    where
        V: Clone + Send + Sync + 'static,
        F: Future<Output = Result<V>> + Send + 'static,
    {
        let (value, checked) = cache.get(key, self.freshness, work).await?;
        let mut oldest = self.oldest_check.lock();
        *oldest = checked.min(*oldest);
        Ok(value)
    }
}

impl Fetcher {
    /// Creates an empty cache. Fails if the hub has no scratch space, and clears what a killed hub has left there.
    pub fn new() -> Result<Self> {
        process::scratch()?;
        Ok(Self(Store::new()))
    }

    /// Fetches `entries`. A mutable source that was checked within `max_age` is not checked again. With zero, the
    /// check starts after this call does. A failure is shared too, for seconds at first and at most `max_age`.
    pub async fn fetch(
        &self,
        entries: &[Fetch],
        references: &References,
        network: &Network,
        max_age: Duration,
    ) -> Result<Fetched> {
        let folders = folders(entries)?;
        let request = self.request(references, network, max_age);
        let results = join_all(entries.iter().map(|entry| fetch_entry(entry, &request))).await;

        let (mut parts, mut sources) = (Vec::new(), Vec::new());
        for (index, (result, folder)) in results.into_iter().zip(folders).enumerate() {
            let (kind, part) = result.map_err(|why| references.redact_failure(why).at(format!("fetch[{index}]")))?;
            sources.push(format!("{kind} {}", part.revision));
            parts.push((folder, part.files));
        }
        let contents = parts.iter().map(|(_, files)| files.digest()).collect();
        let files = match parts.as_slice() {
            [(folder, files)] if folder.is_empty() => files.clone(),
            parts => Files::side_by_side(parts),
        };
        let (checked, mut warnings) = (request.oldest_check.into_inner(), request.warnings.into_inner());
        warnings.sort();
        Ok(Fetched { files, sources, contents, dependencies: BTreeMap::new(), checked, warnings })
    }

    pub(super) fn request<'a>(
        &'a self,
        references: &'a References,
        network: &'a Network,
        max_age: Duration,
    ) -> FetchRequest<'a> {
        let (oldest_check, freshness) = (Mutex::new(Instant::now()), Freshness::within(max_age));
        FetchRequest { store: &self.0, references, network, freshness, oldest_check, warnings: Mutex::default() }
    }
}

pub(super) async fn fetch_entry(entry: &Fetch, request: &FetchRequest<'_>) -> Result<(&'static str, EntryFiles)> {
    let inline = |inline| async move {
        let files = inline_files(inline, request.references).await?;
        Ok(EntryFiles { revision: format!("sha256:{}", files.digest()), files })
    };
    let sources = [
        entry.inline.as_ref().map(|spec| ("inline", inline(spec).boxed())),
        entry.git.as_ref().map(|spec| ("git", git::fetch(spec, request).boxed())),
        entry.http.as_ref().map(|spec| ("http", http::fetch(spec, request).boxed())),
        entry.image.as_ref().map(|spec| ("image", oci::image(Artifact::Image, spec, request).boxed())),
        entry.imgpkg_bundle.as_ref().map(|spec| ("imgpkgBundle", oci::bundle(spec, request).boxed())),
        entry.helm_chart.as_ref().map(|spec| ("helmChart", chart::fetch(spec, request).boxed())),
    ];
    let mut sources = sources.into_iter().flatten();
    let (Some((kind, work)), None) = (sources.next(), sources.next()) else {
        return Err(invalid("set exactly one of inline, git, http, image, imgpkgBundle and helmChart"));
    };
    let part = work.await.at(kind)?;
    if part.files.is_empty() { Err(failed("the source holds no files").at(kind)) } else { Ok((kind, part)) }
}

/// A source's `sha256`, in lower case.
pub(super) fn sha256(given: Option<&str>) -> Result<Option<String>> {
    match given.filter(|sum| !sum.is_empty()) {
        Some(sum) if sum.len() != 64 || hex::decode(sum).is_err() => {
            Err(invalid("sha256 must be 64 hexadecimal digits"))
        }
        sum => Ok(sum.map(str::to_ascii_lowercase)),
    }
}

/// The confined form of a `subPath`. A leading slash means the top of the source.
pub(super) fn sub_path(path: Option<&str>) -> Result<String> {
    confine(path.unwrap_or_default().trim_start_matches('/')).at("subPath")
}

fn folders(entries: &[Fetch]) -> Result<Vec<String>> {
    let mut folders: Vec<String> = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        let location = format!("fetch[{index}]");
        let folder = match entry.path.as_deref() {
            None | Some("") if entries.len() == 1 => String::new(),
            None | Some("") => index.to_string(),
            Some(path) => Some(confine(path).at(&location)?)
                .filter(|folder| !folder.is_empty())
                .ok_or_else(|| invalid(format!("{location}: path {path:?} must name a folder below the root")))?,
        };
        if let Some(other) = folders.iter().position(|other| is_within(other, &folder) || is_within(&folder, other)) {
            let problem = format!("path {folder:?} overlaps {:?}, the folder of fetch[{other}]", folders[other]);
            return Err(invalid(problem).at(location));
        }
        folders.push(folder);
    }
    if folders.is_empty() { Err(invalid("fetch needs at least one entry")) } else { Ok(folders) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(paths: &[Option<&str>]) -> Result<Vec<String>> {
        let entry = |path: &Option<&str>| Fetch { path: path.map(str::to_owned), ..Fetch::default() };
        folders(&paths.iter().map(entry).collect::<Vec<_>>())
    }

    #[test]
    fn entries_land_at_the_root_their_position_or_their_path() {
        assert_eq!(layout(&[None]).unwrap(), [""]);
        assert_eq!(layout(&[Some("./a/")]).unwrap(), ["a"]);
        assert_eq!(layout(&[None, Some("a"), None, Some("ab")]).unwrap(), ["0", "a", "2", "ab"]);
    }

    #[test]
    fn folders_that_overlap_or_leave_are_refused() {
        for (paths, why) in [
            (&[][..], "at least one"),
            (&[Some("a"), Some("a/b")], r#"fetch[1]: path "a/b" overlaps "a""#),
            (&[Some("1"), None], "overlaps"),
            (&[Some(".")], "below the root"),
            (&[Some("..")], "leaves its folder"),
            (&[Some("/")], "leaves its folder"),
        ] {
            assert!(layout(paths).unwrap_err().message.contains(why), "{paths:?}");
        }
    }
}
