//! The harness of the integration tests. Every call blocks, so a test is a plain `#[test]` that reads from top to
//! bottom.
//!
//! ```text
//! let t = Test::start();
//! t.deploy("web", "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {a: b}}");
//! t.ready("web");
//! t.target.patch("ConfigMap", "settings", "data: {a: edited}");
//! t.target.wait("ConfigMap", "settings", |found| found["data"]["a"] == "b");
//! ```
//!
//! All tests share one hub cluster and two targets. Each [`Test`] has a namespace on all three, a hub process and
//! users of its own, all named [`Test::id`]. In every document, `$ID` stands for that name: put it in the name of
//! whatever is cluster-scoped. What would disturb other tests belongs on a [`Test::private_cluster`].
//!
//! Waits fail after `HUBCAP_TEST_DEADLINE` seconds (120). A failed test prints its hub's log and its resources' status.

mod audit;
mod control_plane;
mod controller;
mod document;
mod git;
mod helm;
mod kube;
mod proxy;
mod runtime;
mod test;
mod wait;

pub use audit::{AUDITED, Request};
pub use control_plane::{connect, restore, send_signal};
pub use controller::{Controller, HUBCAP};
pub use document::{Document, config_map, dedent, items, text};
pub use git::GitRepo;
pub use helm::helm_program;
pub use kube::{Kube, condition, without_versions};
pub use proxy::Proxy;
pub use runtime::{RUNTIME, block_on};
pub use test::Test;
pub use wait::{eventually, until};
