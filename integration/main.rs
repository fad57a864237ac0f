//! Tests of the real binary against real API servers and real programs.

mod cli;
mod definitions;
mod engine;
mod faults;
mod fetch;
mod fleet;
mod harness;
mod hub;
mod kapp;
mod package;
mod plot;
mod preview;
mod released;
mod replicas;
mod secret_sets;
mod template;
mod ui;
