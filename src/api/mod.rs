//! The resources of `hubcap.dev/v1alpha1` and their schemas. No I/O.

mod app;
mod appset;
mod check;
mod connection;
pub(crate) mod crds;
pub(crate) mod decode;
mod definition;
mod deploy;
mod duration;
pub mod fetch;
#[cfg(test)]
pub(crate) mod fuzz;
pub mod kappctrl;
pub mod keys;
mod reason;
mod rollout;
mod secretset;
mod selector;
mod status;
mod switch;
pub mod template;
mod window;

pub use self::{
    app::*, appset::*, check::*, connection::*, crds::crds, decode::decode, definition::*, deploy::*,
    duration::GoDuration, reason::Reason, rollout::*, secretset::*, selector::*, status::*, switch::Switch, window::*,
};
