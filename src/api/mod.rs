//! The resources of `hubcap.dev/v1alpha1` and their schemas. No I/O.

mod app;
mod appset;
mod connection;
mod crds;
mod decode;
mod definition;
mod deploy;
mod duration;
pub mod fetch;
pub mod kappctrl;
pub mod keys;
#[cfg(test)]
pub(crate) mod properties;
mod reason;
mod rollout;
mod secretset;
mod selector;
mod status;
mod switch;
pub mod template;

pub use app::*;
pub use appset::*;
pub use connection::*;
pub use crds::crds;
pub use decode::decode;
pub use definition::*;
pub use deploy::*;
pub use duration::GoDuration;
pub use reason::Reason;
pub use rollout::*;
pub use secretset::*;
pub use selector::*;
pub use status::*;
pub use switch::Switch;
