//! Parses and runs one expression, with limits that keep either step from crashing the hub.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};
use std::{collections::HashMap, fmt};

use cel::{Context, Env, ExecutionError, IdedExpr, extensions};
use parking_lot::Mutex;
use serde_json::Value;

use super::{convert::to_json, meter, reads, variables};
use crate::util::{budget, truncate_middle};

const MAX_LENGTH: usize = 4096;
const MAX_DEPTH: usize = 100;
/// The interpreter's stack frames are large, so a deeper tree runs on a thread with a larger stack.
const MAX_INLINE_DEPTH: usize = 10;
const DEEP_STACK: usize = 256 << 20;
const CACHED_PROGRAMS: usize = 1024;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    for extension in [extensions::strings, extensions::lists, extensions::math, extensions::encoders] {
        env.add_extension(extension).expect("the crate's own extensions do not clash");
    }
    Arc::new(env)
});

/// The context that all scopes inherit from. It has the functions and no variables.
pub(super) static ROOT: LazyLock<Context<'static, 'static>> = LazyLock::new(|| {
    let mut context = Context::with_env(ENV.clone());
    meter::install(&mut context);
    context
});

/// An AppSet evaluates the same few expressions for every target, and parsing costs more than running.
static CACHE: LazyLock<Mutex<HashMap<String, Arc<Program>>>> = LazyLock::new(Mutex::default);

pub(super) enum EvalError {
    Syntax(String),
    MissingKey(String),
    Other(String),
}

impl EvalError {
    /// What the expression does wrong, in words that quote nothing of its text.
    pub fn without_quotes(&self) -> &'static str {
        match self {
            Self::Syntax(_) => "does not parse",
            Self::MissingKey(_) => "reads a key that does not exist",
            Self::Other(_) => "cannot be evaluated",
        }
    }
}

#[derive(Debug)]
pub(super) struct Program {
    tree: IdedExpr,
    depth: usize,
    /// The paths of the variables that the expression reads, such as `cluster.labels.env`.
    pub paths: Vec<Vec<String>>,
    pub uses: Vec<variables::Use>,
    pub compared_with_text: Vec<variables::Use>,
}

impl Program {
    pub fn compile(source: &str) -> Result<Arc<Self>, EvalError> {
        if source.len() > MAX_LENGTH {
            return Err(EvalError::Other(format!("it is longer than {MAX_LENGTH} bytes")));
        }
        if let Some(program) = CACHE.lock().get(source) {
            return Ok(program.clone());
        }
        let program = Arc::new(on_deep_stack(|| Self::parse(source))??);
        let mut cache = CACHE.lock();
        if cache.len() == CACHED_PROGRAMS {
            cache.clear();
        }
        cache.insert(source.to_owned(), program.clone());
        Ok(program)
    }

    fn parse(source: &str) -> Result<Self, EvalError> {
        let parser = ENV.parser().max_recursion_depth(MAX_DEPTH as u16).error_recovery_limit(1);
        let mut tree = parser.parse(source.trim()).map_err(|errors| {
            let first = errors.errors.first().map(|error| truncate_middle(&error.msg, 160));
            EvalError::Syntax(first.unwrap_or_default())
        })?;
        let depth = depth(&mut tree);
        if depth > MAX_DEPTH {
            return Err(EvalError::Other(format!("its operations are nested more than {MAX_DEPTH} deep")));
        }
        if let Some(name) = meter::hidden_library(&mut tree) {
            return Err(EvalError::Other(format!("`{name}` names a library: call the loop's variable something else")));
        }
        let (mut paths, mut uses, mut compared_with_text) = (Vec::new(), Vec::new(), Vec::new());
        variables::collect_compared_with_text(&mut tree, &mut compared_with_text);
        variables::collect(&mut tree, &mut Vec::new(), &mut uses);
        reads::collect(&mut tree, &mut paths);
        meter::instrument(&mut tree);
        Ok(Self { tree, depth, paths, uses, compared_with_text })
    }

    /// Evaluates the expression and deducts its cost from `allowance`.
    pub fn run(&self, context: &Context, allowance: &mut usize) -> Result<Value, EvalError> {
        let mut evaluate = || match meter::within(allowance, || context.resolve(&self.tree)) {
            Some(result) => to_json(&result?),
            None => {
                let too_much = || "it computes too much: its loops or values are too large".into();
                Err(EvalError::Other(budget::charge(0).err().unwrap_or_else(too_much)))
            }
        };
        if self.depth > MAX_INLINE_DEPTH {
            on_deep_stack(budget::inherit(evaluate))?
        } else {
            catch_unwind(AssertUnwindSafe(&mut evaluate)).map_err(|_| interpreter_panicked())?
        }
    }
}

fn depth(tree: &mut IdedExpr) -> usize {
    1 + meter::children(tree).into_iter().map(depth).max().unwrap_or(0)
}

/// Runs `work` on a thread with a large stack, which takes only address space until it is used.
fn on_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, EvalError> {
    std::thread::scope(|threads| {
        let thread = std::thread::Builder::new().name("cel".into()).stack_size(DEEP_STACK).spawn_scoped(threads, work);
        let thread = thread.map_err(|error| EvalError::Other(format!("no thread to run it: {error}")))?;
        thread.join().map_err(|_| interpreter_panicked())
    })
}

fn interpreter_panicked() -> EvalError {
    EvalError::Other("the interpreter cannot handle it".into())
}

/// The interpreter's own messages quote operands, which may be secret, so most of them are reworded.
impl From<ExecutionError> for EvalError {
    fn from(error: ExecutionError) -> Self {
        use ExecutionError as E;
        Self::Other(match error {
            E::NoSuchKey(key) => return Self::MissingKey(key.to_string()),
            E::UndeclaredReference(name) => format!("there is no variable or function `{name}`"),
            E::NoSuchOverload(_) | E::UnexpectedType { .. } | E::InvalidArgumentCount { .. } => error.to_string(),
            E::FunctionError { function, .. } => format!("`{function}` cannot take this value"),
            E::UnsupportedBinaryOperator(operator, left, right) => {
                format!("`{operator}` does not apply to {} and {}", left.type_of(), right.type_of())
            }
            E::ValuesNotComparable(a, b) => format!("cannot compare {} with {}", a.type_of(), b.type_of()),
            E::DivisionByZero(_) | E::RemainderByZero(_) => "division by zero".into(),
            E::Overflow(operator, ..) => format!("`{operator}` overflows"),
            E::IndexOutOfBounds(_) => "an index is past the end of its list".into(),
            E::DuplicateKey(_) => "a map has one key twice".into(),
            _ => "a value has the wrong type for what is done with it".into(),
        })
    }
}

impl fmt::Display for EvalError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Syntax(error) => write!(f, "it does not parse: {error}"),
            Self::MissingKey(key) => write!(f, "no such key: {}", truncate_middle(key, 100)),
            Self::Other(problem) => f.write_str(problem),
        }
    }
}
