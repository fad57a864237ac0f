//! Fetches an App's sources (git, HTTP, OCI, Helm repositories and inline files) into files in memory.
//!
//! ```text
//! entry ─▶ check ───────────▶ download ─────────▶ select ──────────▶ Files
//!          which commit,      once per revision   subPath and links,
//!          digest or version  into a Tree on disk into memory
//! ```
//!
//! Each arrow is a cache that concurrent callers share, keyed by the source and its credentials.

mod access;
mod archive;
pub mod aws;
mod cache;
mod chart;
mod dependency;
mod fetcher;
mod files;
#[cfg(test)]
pub(crate) mod fuzz;
mod git;
mod http;
mod inline;
mod limits;
mod memory;
mod network;
mod oci;
mod revalidation;
mod single_request;
mod store;
mod tree;
mod versions;

use self::access::{Access, Login};
pub use self::cache::{Cache, ENTRY_WEIGHT, Freshness};
pub use self::dependency::{Dependency, DependencyFetcher, Download, Missing};
use self::fetcher::{FetchRequest, sha256, sub_path};
pub use self::fetcher::{Fetched, Fetcher};
pub use self::files::{Files, confine, is_within, join};
pub use self::inline::inline_files;
pub use self::memory::as_one_app;
use self::network::{DownloadedFile, blocked_addresses, display_url, shares_credentials};
pub use self::network::{Http, Network};
pub use self::oci::{check_image, image_command, resolve_image};
pub use self::single_request::SingleRequest;
use self::store::{EntryFiles, within};
use self::tree::{Node, Span, Tree};
pub use self::versions::is_in_chart_range;
use self::{archive::ArchiveKind, revalidation::Resource, versions::Range};
use crate::api::Reason;
use crate::error::{Failure, Result};

/// A failure, with its cause if that is one that callers act on.
#[derive(Debug)]
pub struct Caused<C> {
    cause: Option<C>,
    failure: Failure,
}

impl<C> From<Failure> for Caused<C> {
    fn from(failure: Failure) -> Self {
        Self { cause: None, failure }
    }
}

impl<C> From<Caused<C>> for Failure {
    fn from(error: Caused<C>) -> Self {
        error.failure
    }
}

fn failed(message: impl Into<String>) -> Failure {
    Failure::new(Reason::FetchFailed, message)
}

fn invalid(message: impl Into<String>) -> Failure {
    Failure::new(Reason::InvalidSpec, message)
}

fn disk_failure(error: std::io::Error) -> Failure {
    Failure::new(Reason::InternalError, format!("cannot use the hub's scratch space: {error}"))
}

/// Runs disk or CPU work off the async threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let crashed = |error| Failure::new(Reason::InternalError, format!("reading the source failed: {error}"));
    tokio::task::spawn_blocking(work).await.map_err(crashed)?
}
