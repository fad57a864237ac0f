//! Tests of the real binary against real API servers and real programs.

mod appset;
mod cli;
mod definitions;
mod deploy;
mod differential;
mod faults;
mod fetch;
mod harness;
mod helm_release;
mod hub;
mod kapp;
mod layers;
mod local;
mod package;
mod plot;
mod released;
mod replicas;
mod secretset;
mod template;
mod ui;
