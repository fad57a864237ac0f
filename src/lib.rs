//! hubcap keeps software deployed on many Kubernetes clusters from one hub.
//!
//! Imports point down this list only. `docs/architecture.md` explains the whole.
//!
//! ```text
//! cli, ui, sandbox
//! controller
//! definition, kappctrl
//! fanout
//! fetch, template, deploy
//! cluster
//! manifest, expr, process
//! references, redaction, failure, digest, gzip, retry, metrics
//! api
//! ```

// libFuzzer brings its own `main`.
#![cfg_attr(all(test, feature = "libfuzzer"), no_main)]

pub mod api;
pub mod cli;
pub mod cluster;
pub mod controller;
pub mod definition;
pub mod deploy;
pub mod digest;
pub mod expr;
pub mod failure;
pub mod fanout;
pub mod fetch;
#[cfg(test)]
mod fuzz;
mod gzip;
pub mod kappctrl;
pub mod manifest;
pub mod metrics;
pub mod process;
pub mod redaction;
pub mod references;
pub mod retry;
pub mod sandbox;
mod slots;
pub mod template;
pub mod ui;
