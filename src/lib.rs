//! hubcap keeps software deployed on many Kubernetes clusters from one hub.
//!
//! `docs/architecture.md` explains the layers of modules, and `integration/layers.rs` checks that imports point down them.

// libFuzzer brings its own `main`.
#![cfg_attr(all(test, feature = "libfuzzer"), no_main)]

pub mod api;
pub mod cli;
mod cluster;
mod controller;
mod deploy;
mod error;
mod expr;
mod fetch;
#[cfg(test)]
mod fuzz;
mod import;
mod local;
mod manifest;
mod metrics;
mod model;
mod pipeline;
mod plan;
mod process;
mod redaction;
mod references;
mod runtime;
#[cfg(all(target_os = "linux", not(feature = "portable")))]
mod sandbox;
mod status_view;
mod template;
#[doc(hidden)]
pub mod testing;
mod ui;
mod util;
