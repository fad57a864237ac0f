//! For text with a syntax of its own, such as a URL or a query, whose writer escapes each value for the place it is in.

use serde_json::Value;

use super::program::{EvalError, Program};
use super::syntax::{Piece, split};
use super::{Condition, Scope, Variable, describe, failed, meter};
use crate::api::Reason;
use crate::error::{Failure, Result};

#[derive(Clone, Debug, PartialEq)]
pub enum Part<'a> {
    /// What the author has written.
    Text(&'a str),
    /// The result of an expression.
    Value(String),
}

/// The parts of `text`. Without a `scope`, expressions are only parsed, and each has the value `1`.
pub fn parts<'a>(text: &'a str, scope: Option<&Scope>) -> Result<Vec<Part<'a>>> {
    let value = |source: &str| {
        let Some(scope) = scope else {
            return Program::compile(source).map(|_| "1".to_owned()).map_err(|problem| failed(source, problem));
        };
        match scope.expand(&["${{", source, "}}"].concat().into())? {
            Value::String(text) => Ok(text),
            scalar @ (Value::Bool(_) | Value::Number(_)) => Ok(scalar.to_string()),
            other => Err(failed(source, format_args!("it gives {}, which cannot be part of a text", describe(&other)))),
        }
    };
    let part = |piece| match piece {
        Piece::Text(text) => Ok(Part::Text(text)),
        Piece::Expression(source) => value(source).map(Part::Value),
    };
    split(text).map_err(|message| Failure::new(Reason::ExpressionFailed, message))?.into_iter().map(part).collect()
}

/// As [`Condition::check_variables`], for each expression in `text`.
pub fn check_variables_in(text: &str, known: &[Variable]) -> Result<()> {
    split(text).into_iter().flatten().try_for_each(|piece| match piece {
        Piece::Text(_) => Ok(()),
        Piece::Expression(source) => Condition::compile(source)?.check_variables(known),
    })
}

impl Condition {
    /// Whether the condition tests a variable, or this field of it, for being equal to a text.
    pub fn compares_with_text(&self, variable: &str, field: Option<&str>) -> bool {
        self.program.compared_with_text.iter().any(|(name, own)| name == variable && own.as_deref() == field)
    }

    /// As [`Self::test`], but a missing key is an error.
    pub fn test_strictly(&self, scope: &Scope) -> Result<bool> {
        match self.program.run(&scope.context, &mut { meter::ALLOWANCE }) {
            Ok(Value::Bool(truth)) => Ok(truth),
            Ok(other) => Err(failed(&self.source, format_args!("it gives {}, not true or false", describe(&other)))),
            // A key that the condition does not spell out was computed from a value, which may be secret.
            Err(EvalError::MissingKey(key)) if !self.source.contains(&key) => {
                Err(failed(&self.source, "a map lacks the computed key"))
            }
            Err(problem) => Err(failed(&self.source, problem)),
        }
    }

    pub fn mentions(&self, variable: &str) -> bool {
        self.program.uses.iter().any(|(name, _)| name == variable)
    }
}
