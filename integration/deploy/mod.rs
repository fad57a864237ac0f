//! The deploy engine: order, health, drift, ownership, deletion and rollback.

mod applying;
mod argo_hooks;
pub mod checks;
mod clashes;
mod controller_fields;
pub mod crds;
mod data;
mod dependencies;
mod drift;
mod gitops_annotations;
mod gitops_takeover;
mod health;
mod identity;
mod interruptions;
pub mod objects;
mod order;
mod ownership;
mod pruning;
mod record;
mod replacing;
mod rollback;
mod scale;
mod schemas;
mod siblings;
mod uninstalling;
mod watches;
mod webhook;
