//! The hub from end to end: connections, Apps, AppSets, the sandbox and installation.

mod accounts;
mod app;
pub mod bad_input;
mod connections;
pub mod examples;
mod install;
mod kubeconfig;
mod limits;
mod outages;
mod process;
mod sandbox;
mod sources;
