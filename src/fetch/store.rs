//! The caches that all Apps share: the last check of each mutable source, sources on disk, and selected files in memory.

use std::{sync::Arc, time::Duration};

use futures::TryFutureExt;

use super::chart::{ChartVersion, Index};
use super::limits::{self, MIB};
use super::memory;
use super::{Cache, Files, Freshness, Tree, blocking, failed, git::Refs, revalidation::Revalidated};
use crate::util::Digest;
use crate::{api::Reason, error::Result};

const CHECKS: u64 = 16 * MIB;
const DISK: u64 = 1024 * MIB;
/// The minimum weight of a source on disk, which bounds the number of sources.
const DISK_BLOCK: u64 = 128 * 1024;
const MEMORY: u64 = 16 * MIB;

#[derive(Clone)]
pub struct EntryFiles {
    pub files: Files,
    /// The commit, digest or version.
    pub revision: String,
}

/// A key identifies both the content and the credentials that fetched it.
#[derive(Clone)]
pub struct Store {
    pub git_refs: Cache<Arc<Refs>>,
    /// The sha256 of each `http` source, and of each archive in a chart repository.
    pub checksums: Cache<Revalidated<String>>,
    pub chart_indexes: Cache<Revalidated<Arc<Index>>>,
    pub oci_tags: Cache<Arc<Vec<String>>>,
    pub oci_digests: Cache<String>,
    trees: Cache<Arc<Tree>>,
    files: Cache<EntryFiles>,
}

impl Store {
    pub fn new() -> Self {
        let name = "fetch";
        Self {
            git_refs: Cache::new(name, CHECKS, |refs| refs.iter().map(|(name, id)| weight(name, id)).sum()),
            checksums: Cache::new(name, CHECKS, |_| 256),
            chart_indexes: Cache::new(name, CHECKS, |it| it.value.values().flatten().map(ChartVersion::weight).sum()),
            oci_tags: Cache::new(name, CHECKS, |tags| tags.iter().map(|tag| tag.len() as u64 + 40).sum()),
            oci_digests: Cache::new(name, CHECKS, |_| 0),
            trees: Cache::new(name, DISK, |tree| DISK_BLOCK + tree.weight()),
            files: Cache::new(name, MEMORY, |entry| entry.files.iter().map(|(path, file)| weight(path, file)).sum()),
        }
    }

    /// The source with this `key`. `download` is called unless the source is cached.
    pub async fn tree<F>(&self, key: Digest, freshness: Freshness, download: impl Fn() -> F) -> Result<Arc<Tree>>
    where
        F: Future<Output = Result<Tree>> + Send + 'static,
    {
        let work = |_| within(limits::DOWNLOAD_TIME, download()).map_ok(Arc::new);
        Ok(self.trees.get(key, freshness.immutable(), work).await?.0)
    }

    /// The files below `sub_path` of the source named by `key`.
    pub async fn part<F>(
        &self,
        key: Digest,
        sub_path: &str,
        freshness: Freshness,
        download: impl Fn() -> F + Clone + Send + Sync + 'static,
    ) -> Result<EntryFiles>
    where
        F: Future<Output = Result<Tree>> + Send + 'static,
    {
        let work = |_| {
            let (store, download, sub_path) = (self.clone(), download.clone(), sub_path.to_owned());
            async move {
                let tree = store.tree(key, freshness, download).await?;
                let (selection, tree) = blocking(move || Ok((tree.list(&sub_path)?, tree))).await?;
                let permit = memory::reserve(selection.size(), || store.files.evict_above(memory::SMALL)).await?;
                let revision = tree.revision.clone();
                let read = move || Ok(EntryFiles { files: tree.read_selected(selection, Some(permit))?, revision });
                let selected = blocking(read).await;
                // The tree's scratch file may be gone, so the next attempt downloads the source again.
                if selected.as_ref().is_err_and(|failure| failure.reason == Reason::InternalError) {
                    store.trees.forget(key);
                }
                selected
            }
        };
        let selection = Digest::of([key.as_ref(), sub_path.as_bytes()]);
        Ok(self.files.get(selection, freshness.immutable(), work).await?.0)
    }
}

/// An estimate of the memory that one entry of a map takes.
fn weight(key: &str, value: impl AsRef<[u8]>) -> u64 {
    (key.len() + value.as_ref().len() + 96) as u64
}

pub async fn within<T>(deadline: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| failed(format!("the source did not finish answering within {deadline:?}"));
    tokio::time::timeout(deadline, work).await.map_err(late)?
}
