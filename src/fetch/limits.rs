//! The limits on sources. `docs/reference/fetch.md` lists them.

use std::time::Duration;

use super::failed;
use crate::error::Failure;

pub const MIB: u64 = 1 << 20;

/// The size of one download: a file, a layer, a chart, an index or a git pack.
pub const DOWNLOAD: u64 = 256 * MIB;
/// The size of one source, unpacked on disk.
pub const UNPACKED: u64 = 512 * MIB;
/// The number of files and links in one source.
pub const ENTRIES: usize = 100_000;
/// The size of the files that an entry selects from a source, which are held in memory.
pub const SELECTED: u64 = 128 * MIB;
/// The number of charts, files and folders of repositories that one App's files may name.
pub const DEPENDENCIES: usize = 256;
/// The size of a manifest, a token, or a list of tags or refs.
pub const METADATA: u64 = 32 * MIB;

pub const CHECK_TIME: Duration = Duration::from_secs(60);
/// The deadline for downloading one source, with its submodules or layers.
pub const DOWNLOAD_TIME: Duration = Duration::from_secs(600);

pub fn too_many_files() -> Failure {
    failed(format!("it holds more than the limit of {ENTRIES} files"))
}

pub fn size(bytes: u64) -> String {
    if bytes >= MIB { format!("{} MiB", bytes / MIB) } else { format!("{bytes} bytes") }
}
