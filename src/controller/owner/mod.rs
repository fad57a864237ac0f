//! An owner keeps one of hubcap's resources and mirrors its status.
//!
//! ```text
//! App with context ─────────────────┐
//! instance, Carvel's kinds ─▶ front ─┴─▶ Delegate ─writes─▶ App, AppSet or AppDefinition
//! ```
//!
//! An annotation says whose a resource is, since an owner reference neither crosses namespaces nor survives a restore.

mod delegate;
mod front;
mod owned;

pub(super) use self::{
    delegate::{Delegate, Dismissal, Wanted},
    front::{Front, serve},
    owned::Owned,
};
