//! The dashboard, in headless Chromium.

mod browser;
pub mod dashboard;
mod page;
mod server;
