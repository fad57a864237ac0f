//! Tests of the commands that deploy, show and control resources.

mod clusters;
mod deploying;
mod fleets;
mod import;
mod owners;
mod shortcuts;
mod terminal;
mod usage;
pub mod user;
