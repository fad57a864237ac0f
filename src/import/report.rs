//! What a conversion has to tell the user. It may name fields and objects, and never quotes a value.

use std::{cell::RefCell, fmt::Display};

/// Something that the user has to do.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub text: String,
    /// Lines for a POSIX shell.
    pub commands: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// What was not carried over, and may change what is deployed or where.
    pub gaps: Vec<String>,
    /// What else was not carried over, or works differently.
    pub notes: Vec<String>,
    /// Differences that hold for many resources alike, and are shown once.
    pub caveats: Vec<String>,
    /// What to do before the AppSets are deployed.
    pub before: Vec<Step>,
    /// What to do once they are ready.
    pub after: Vec<Step>,
}

/// Collects the findings of one resource, each only once.
#[derive(Default)]
pub(super) struct Report(RefCell<Findings>);

impl Report {
    pub fn gap(&self, field: &str, why: impl Display) {
        add(&mut self.0.borrow_mut().gaps, format!("{field}: {why}"));
    }

    pub fn note(&self, field: &str, what: impl Display) {
        add(&mut self.0.borrow_mut().notes, format!("{field}: {what}"));
    }

    pub fn caveat(&self, text: &str) {
        add(&mut self.0.borrow_mut().caveats, text.to_owned());
    }

    pub fn before(&self, text: impl Display, commands: impl Into<Vec<String>>) {
        add(&mut self.0.borrow_mut().before, Step { text: text.to_string(), commands: commands.into() });
    }

    pub fn after(&self, text: impl Display, commands: impl Into<Vec<String>>) {
        add(&mut self.0.borrow_mut().after, Step { text: text.to_string(), commands: commands.into() });
    }

    pub fn has_gaps(&self) -> bool {
        !self.0.borrow().gaps.is_empty()
    }

    pub fn findings(&self) -> Findings {
        self.0.borrow().clone()
    }
}

fn add<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}
