//! Evaluates CEL: `${{ }}` expressions in documents, and conditions. `docs/reference/expressions.md` has the rules.

mod convert;
mod meter;
mod parts;
mod program;
mod reads;
mod syntax;
mod variables;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fmt, sync::Arc};

use cel::Context;
use serde_json::{Map, Value};

pub use self::parts::{Part, check_variables_in, parts};
use self::program::{EvalError, Program};
pub use self::reads::Reads;
use self::syntax::Piece;
pub use self::variables::Variable;
use crate::api::Reason;
use crate::error::{Failure, Result};
use crate::manifest::{Weight, describe};
use crate::util::{Segment, budget, truncate_middle};

/// The most memory for the results of the expressions in a resource, such as an AppSet, for one target.
const MAX_RESULTS: usize = 32 << 20;

pub struct Scope {
    context: Context<'static, 'static>,
    /// The memory of all results so far.
    results: AtomicUsize,
    max_results: usize,
}

impl Scope {
    pub fn new(variables: &Map<String, Value>) -> Self {
        let mut context = program::ROOT.new_inner_scope();
        for (name, value) in variables {
            context.add_variable_as_val(name, convert::to_cel(value));
        }
        Self { context, results: AtomicUsize::new(0), max_results: MAX_RESULTS }
    }

    /// A scope whose results may take as much memory as the render that they are part of.
    pub fn for_render(variables: &Map<String, Value>) -> Self {
        Self { max_results: usize::MAX, ..Self::new(variables) }
    }

    fn charge(&self, result: &Value) -> Result<(), String> {
        let memory = Weight::of(result).memory;
        if self.results.fetch_add(memory, Ordering::Relaxed) + memory > self.max_results {
            return Err(format!(
                "the results of the expressions take more than the limit of {} MiB",
                MAX_RESULTS >> 20
            ));
        }
        budget::charge(memory)
    }

    /// Evaluates each `${{ }}` in the strings and keys of `document`. Results are never evaluated again.
    pub fn expand(&self, document: &Value) -> Result<Value> {
        let mut expansion = Expansion { scope: self, path: Vec::new(), allowance: meter::ALLOWANCE };
        expansion.value(document).map_err(|error| expansion.explain(document, error))
    }
}

#[derive(Clone, Debug)]
pub struct Condition {
    source: Arc<str>,
    program: Arc<Program>,
}

impl Condition {
    /// Parses `source`, which is bare CEL.
    pub fn compile(source: &str) -> Result<Self> {
        let program = Program::compile(source).map_err(|problem| failed(source, problem))?;
        Ok(Self { source: source.into(), program })
    }

    /// Fails if the expression names a variable, or a field of one, that is not `known`.
    pub fn check_variables(&self, known: &[Variable]) -> Result<()> {
        variables::first_unknown(&self.program.uses, known).map_or(Ok(()), |problem| Err(failed(&self.source, problem)))
    }

    /// Fails if the expression reads a key of `variable` that is not among `keys`, and is one slip away from one that is.
    ///
    /// Any other key may be meant to be absent for now. So may one that differs in a digit.
    pub fn check_keys(&self, variable: &str, keys: &[&str]) -> Result<()> {
        let letters = |key: &str| key.replace(|it: char| it.is_ascii_digit(), "");
        let read = self.program.uses.iter().filter(|(name, _)| name == variable).filter_map(|(_, key)| key.as_deref());
        for key in read.filter(|key| key.len() > 3 && !keys.contains(key)) {
            let is_near = |meant: &&&str| strsim::osa_distance(key, meant) == 1 && letters(key) != letters(meant);
            if let Some(meant) = keys.iter().find(is_near) {
                return Err(failed(
                    &self.source,
                    format_args!("nothing sets `{variable}.{key}`; did you mean `{meant}`?"),
                ));
            }
        }
        Ok(())
    }

    /// Evaluates the condition. A condition that reads a missing key is false.
    pub fn test(&self, scope: &Scope) -> Result<bool> {
        match self.value(scope)? {
            Some(Value::Bool(truth)) => Ok(truth),
            Some(other) => Err(failed(&self.source, format_args!("it gives {}, not true or false", describe(&other)))),
            None => Ok(false),
        }
    }

    /// The expression's value, or `None` if it reads a missing key.
    pub fn value(&self, scope: &Scope) -> Result<Option<Value>> {
        match self.program.run(&scope.context, &mut { meter::ALLOWANCE }) {
            Ok(value) => Ok(Some(value)),
            Err(EvalError::MissingKey(_)) => Ok(None),
            Err(problem) => Err(failed(&self.source, problem)),
        }
    }
}

fn failed(source: &str, problem: impl fmt::Display) -> Failure {
    Failure::new(Reason::ExpressionFailed, format!("expression `{}`: {problem}", truncate_middle(source.trim(), 200)))
}

enum ExpandError {
    /// An expression's source, and why it has no value.
    Expression(String, EvalError),
    /// A mistake whose message quotes nothing of the document.
    Malformed(&'static str),
}

/// One walk over a document, whose expressions share one cost allowance.
struct Expansion<'a> {
    scope: &'a Scope,
    /// The field that is being expanded. After an error, it is the field that failed.
    path: Vec<Segment<'a>>,
    allowance: usize,
}

impl<'a> Expansion<'a> {
    fn value(&mut self, value: &'a Value) -> Result<Value, ExpandError> {
        match value {
            Value::String(text) => match syntax::split(text).map_err(ExpandError::Malformed)?.as_slice() {
                [Piece::Expression(source)] => self.evaluate(source),
                pieces => self.join(pieces).map(Value::String),
            },
            Value::Array(items) => {
                let mut expanded = Vec::with_capacity(items.len());
                for (index, item) in items.iter().enumerate() {
                    self.path.push(Segment::Index(index));
                    expanded.push(self.value(item)?);
                    self.path.pop();
                }
                Ok(expanded.into())
            }
            Value::Object(map) => {
                let mut expanded = Map::new();
                for (key, item) in map {
                    self.path.push(Segment::Key(key));
                    let key = self.join(&syntax::split(key).map_err(ExpandError::Malformed)?)?;
                    if expanded.insert(key, self.value(item)?).is_some() {
                        return Err(ExpandError::Malformed("two keys expand to the same text"));
                    }
                    self.path.pop();
                }
                Ok(expanded.into())
            }
            scalar => Ok(scalar.clone()),
        }
    }

    fn join(&mut self, pieces: &[Piece]) -> Result<String, ExpandError> {
        let mut joined = String::new();
        for piece in pieces {
            match *piece {
                Piece::Text(text) => joined += text,
                Piece::Expression(source) => match self.evaluate(source)? {
                    Value::String(text) => joined += &text,
                    scalar @ (Value::Bool(_) | Value::Number(_)) => joined += &scalar.to_string(),
                    other => {
                        let problem = format!("it gives {}, which cannot be part of a text", describe(&other));
                        return Err(ExpandError::Expression(source.into(), EvalError::Other(problem)));
                    }
                },
            }
        }
        Ok(joined)
    }

    fn evaluate(&mut self, source: &str) -> Result<Value, ExpandError> {
        let result = Program::compile(source).and_then(|program| program.run(&self.scope.context, &mut self.allowance));
        let result = result.and_then(|value| self.scope.charge(&value).map(|()| value).map_err(EvalError::Other));
        result.map_err(|problem| ExpandError::Expression(source.into(), problem))
    }

    /// The message for `error`, which names the field that failed. It quotes nothing of a Secret's data.
    fn explain(&self, document: &Value, error: ExpandError) -> Failure {
        let secret = self.enclosing_secret(document);
        let mut failure = match error {
            ExpandError::Malformed(message) => Failure::new(Reason::ExpressionFailed, message),
            ExpandError::Expression(_, problem) if secret.is_some() => {
                let cause = problem.without_quotes();
                let hint = "it is not shown, because it may be secret; write `$${{` for the text `${{`";
                Failure::new(Reason::ExpressionFailed, format!("an expression {cause}; {hint}"))
            }
            // A key that the expression does not spell out was computed from a value, which may be secret.
            ExpandError::Expression(source, EvalError::MissingKey(key)) if !source.contains(&key) => {
                failed(&source, "a map lacks the computed key")
            }
            ExpandError::Expression(source, problem) => failed(&source, problem),
        };
        let shown = self.path.iter().take(secret.map_or(usize::MAX, |(_, segments)| segments));
        let path = String::from_iter(shown.map(|segment| match segment {
            Segment::Key(key) => format!(".{}", truncate_middle(key, 100)),
            Segment::Index(index) => format!("[{index}]"),
        }));
        if !path.is_empty() {
            failure = failure.at(path.strip_prefix('.').unwrap_or(&path));
        }
        match secret {
            Some((name, _)) => failure.at(format_args!("Secret {}", truncate_middle(name, 253))),
            None => failure,
        }
    }

    /// If the path leads into a Secret's data: the Secret's name, and how many segments lead up to the data's value.
    fn enclosing_secret<'d>(&self, document: &'d Value) -> Option<(&'d str, usize)> {
        use Segment::{Index, Key};
        // An exported Secret repeats its `stringData` in this annotation.
        const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
        let (mut value, mut is_in_secret_list) = (document, false);
        for (depth, segment) in self.path.iter().enumerate() {
            let segments = match self.path[depth..] {
                [Key("data" | "stringData"), ..] => Some(depth + 2),
                [Key("metadata"), Key("annotations"), Key(LAST_APPLIED), ..] => Some(depth + 3),
                _ => None,
            };
            if let Some(segments) = segments.filter(|_| is_in_secret_list || value["kind"] == "Secret") {
                return Some((value["metadata"]["name"].as_str().unwrap_or("without a name"), segments));
            }
            // The items of a typed list need not state their kind.
            is_in_secret_list |= value["kind"] == "SecretList";
            value = match *segment {
                Key(key) => &value[key],
                Index(index) => &value[index],
            };
        }
        None
    }
}

#[cfg(test)]
pub(crate) mod fuzz;
#[cfg(test)]
mod tests;
