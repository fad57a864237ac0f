//! Every template engine, with its real program.

mod admission;
mod case;
mod chains;
mod dependencies;
mod forbid;
mod helm;
mod hub;
mod jsonnet;
mod random_yaml;
pub mod server;
mod sharing;
mod sops;
mod values;
mod vault;
mod yaml;
mod ytt;
