//! What the integration tests and the benchmark use of the private modules. Any release may change it.

pub use crate::error::{Failure, Result};
pub use crate::fetch::{Fetched, Fetcher, Network, resolve_image};
pub use crate::model::{ApiResource, deletion_token};
pub use crate::pipeline::fetch_sources;
pub use crate::plan::appset::dependent_name;
pub use crate::references::{Data, DataKind, References};
pub use crate::template::{ClusterReader, Context, RenderPlan, Renderer, prepare};
pub use crate::util::{Digest, truncate_middle};

pub mod manifest {
    pub use crate::manifest::{Manifest, documents, objects, to_yaml};
}

pub mod process {
    pub use crate::process::{Tool, ToolVersion, scratch, versions};
}

#[cfg(all(target_os = "linux", not(feature = "portable")))]
pub mod sandbox {
    pub use crate::sandbox::*;
}
