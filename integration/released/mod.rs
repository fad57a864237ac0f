//! What a released hubcap has stored, and that the current build goes on from it.

mod capture;
mod fixture;
mod upgrade;
