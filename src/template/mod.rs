//! Renders files and values into Kubernetes objects. `docs/reference/template.md` describes the steps.
//!
//! ```text
//! spec, files, context ─ prepare ─▶ RenderPlan ─ Renderer::render ─▶ step ─▶ step ─▶ manifests
//! ```
//!
//! [`prepare`] reads and checks every input of the steps and runs no tool, so the hub can ask on every sync whether
//! anything has changed.

mod container;
mod cue;
mod dependencies;
mod downward;
mod encrypted;
mod expand;
mod forbid;
mod helm;
mod jsonnet;
mod kbld;
mod kustomize;
mod limits;
mod memo;
mod output;
mod renderer;
mod run;
mod secrets;
mod sops;
mod steps;
mod stream;
mod values;
mod vault;
mod ytt;

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use serde_json::{Map, Value};

pub use self::dependencies::missing_dependencies;
pub use self::helm::declared_releases;
pub use self::kbld::{ANNOTATION as KBLD_ANNOTATION, pins_of as kbld_pins};
pub use self::renderer::Renderer;
pub use self::steps::{RenderOutput, RenderPlan, prepare};
use self::stream::{Document, Input};
pub use self::values::{Destination, read as read_values};
use self::values::{Layers, exactly_one};
use self::{run::Run, steps::Setup};
use crate::api::Reason;
use crate::error::{Failure, Result};
use crate::{fetch::Network, references::References};

/// Read access to the target cluster, with the App's identity.
pub trait ClusterReader: Send + Sync {
    /// The APIs that the cluster serves, in the forms `apps/v1` and `apps/v1/Deployment`.
    fn api_versions(&self) -> BoxFuture<'_, Result<Vec<String>>>;

    /// The status and the plain JSON body of a GET.
    fn get<'a>(&'a self, path_and_query: &'a str) -> BoxFuture<'a, Result<(u16, Bytes)>>;
}

/// What templates may learn about the App and its target.
#[derive(Clone)]
pub struct Context {
    /// The App's namespace on the hub.
    pub references: References,
    /// Proxies and CAs, for the steps that decrypt or resolve images.
    pub network: Network,
    /// The target cluster.
    pub target: Arc<dyn ClusterReader>,
    /// `cluster`, `ns` and `variant`, for expressions.
    pub variables: Map<String, Value>,
    /// The App's `name`, `namespace`, `uid`, `labels` and `annotations`.
    pub metadata: Value,
    /// Helm's default release name.
    pub release_name: String,
    /// Helm's default namespace.
    pub namespace: String,
    /// The version that the target reports, such as `v1.34.3`.
    pub kubernetes_version: String,
    /// Whether the App is already installed.
    pub upgrade: bool,
}

fn invalid(message: impl Into<String>) -> Failure {
    Failure::new(Reason::InvalidSpec, message)
}

fn failed(message: impl Into<String>) -> Failure {
    Failure::new(Reason::TemplateFailed, message)
}

/// Runs heavy `work` off the async threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let done = crate::util::budget::blocking(work).await;
    done.map_err(|_| Failure::new(Reason::InternalError, "the work on the templates was cut short"))?
}
