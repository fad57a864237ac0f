//! Running a tool: a clean environment, its own folder, a deadline, caps on memory and output, and Landlock.

mod child;
mod confinement;
mod scratch;
mod slots;
mod tool;
mod versions;

pub use confinement::require_confinement;
pub use scratch::{scratch, scratch_file};
pub use tool::{Tool, keep_ends, shorten};
pub use versions::{ToolVersion, versions};
