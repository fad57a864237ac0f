//! Decisions, as functions of what is desired, what is observed and the time. No I/O.

pub mod app;
pub mod appset;
pub mod carvel;
pub mod cluster;
pub mod crd;
pub mod definition;
pub mod helm_release;
pub mod owner;
pub mod prune;
pub mod removal;
pub mod removal_preview;
pub mod restarts;
mod schema;
pub mod secretset;
pub mod selection;
pub mod set_status;
pub mod windows;

use serde_json::Value;

pub use self::cluster::{Cluster, ClusterKey};
pub use self::removal::{
    Deletion, Edits, RemovalAction, RemovalInputs, RemovalLimiter, Removals, StaleReason, StaleTarget,
};
pub use self::selection::{Candidates, ClusterPresence, Found};
use crate::api::{Reason, Values};
use crate::error::{Failure, Result};

fn invalid(message: impl Into<String>) -> Failure {
    Failure::new(Reason::InvalidSpec, message)
}

fn as_map(value: Value, field: &str) -> Result<Values> {
    match value {
        Value::Object(map) => Ok(map),
        Value::Null => Ok(Values::new()),
        _ => Err(invalid(format!("{field} must be a map"))),
    }
}
