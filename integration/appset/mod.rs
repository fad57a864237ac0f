//! AppSets over fleets: Cluster API, live namespaces, variants, dependencies, rollouts and removal.

pub mod basics;
mod canaries;
mod checks;
pub mod cluster_api;
mod content;
mod context;
mod dependencies;
mod empty_inputs;
mod examples;
mod inputs;
mod kubeconfig_formats;
mod lost_targets;
mod mass_removal;
mod moving;
mod name_clashes;
mod namespaces;
mod prometheus;
mod removal;
mod restarts;
mod rollback;
mod rollouts;
pub mod sets;
mod two_hubs;
mod variants;
mod windows;
