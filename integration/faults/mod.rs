//! Random edits under random faults, checked against a model. `docs/faults.md` describes it.

mod admin;
mod campaign;
mod checks;
mod edits;
mod front;
mod injection;
mod journal;
mod model;
mod planted;
mod soak;
mod world;

pub use front::{Front, Outcome, Trap};
pub use journal::Hit;
