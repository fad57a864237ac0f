//! Runs external tools, each with a clean environment, its own folder, a deadline, caps on memory and output, and Landlock.

#![allow(missing_docs, reason = "public only for the integration tests")]

mod child;
mod concurrency;
mod memory;
mod os;
pub(crate) mod scratch;
mod tool;
mod versions;

pub use self::child::require_confinement;
pub use self::os::{limit_malloc_arenas, memory_limit, release_free_memory, socket_path};
pub use self::scratch::{scratch, scratch_file};
pub use self::tool::{Tool, keep_ends, shorten};
pub use self::versions::{ToolVersion, versions};
