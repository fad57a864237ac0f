//! From a kubeconfig to a connection: client, probe, backoff, discovery and shared watches.
//!
//! The [`Registry`] has one connection for each kubeconfig, whose task dials, probes and backs off. While the cluster
//! answers there is a [`Session`]. A [`ClusterClient`] sends requests and watches over a session as one identity.
//!
//! Only the connection's task talks to a cluster that is down. All other code reads the connection's state.

mod answer;
mod api;
mod argo;
mod connection;
mod credential_plugin;
mod discovery;
pub(crate) mod error;
mod fence;
pub(crate) mod kubeconfig;
pub mod patch;
mod pod_exec;
mod registry;
mod service_proxy;
mod session;
#[cfg(test)]
mod tests;
mod tls;
mod transport;
mod verifier;
mod watch;

use std::time::Duration;

pub use self::api::{ClusterClient, InFlightWrites};
pub use self::argo::{ARGO_KEY, argo_kubeconfig};
pub use self::connection::{ConnectionGuard, ConnectionState, ConnectionStatus};
pub use self::error::{ApiError, FieldClash, SchemaFault, Tolerate};
pub use self::fence::{Deadline, Fence};
pub use self::kubeconfig::{Kubeconfig, kubeconfig_key};
pub use self::registry::{ConnectionId, Registry};
pub use self::verifier::{SYSTEM_CAS, Verifier};
pub use self::watch::{Filter, Inbox, Observation, Reflector, Subscription};
pub use self::{discovery::despite_stale_discovery, pod_exec::ExecOutput, session::Session};

/// What the operator sets for all connections.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The time between probes of a cluster that answers.
    pub probe_interval: Duration,
    pub probe_timeout: Duration,
    /// The most requests under way on one connection, watches aside.
    pub max_requests: u32,
    /// The commands that a kubeconfig's `exec` may name.
    pub allow_exec: Vec<String>,
    /// Stops all sending once this replica has lost its Lease.
    pub fence: Fence,
}
