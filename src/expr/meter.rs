//! Limits the cost of evaluating CEL, because the interpreter has no limit of its own.
//!
//! Each node of the tree is wrapped in a call that charges for the size of its value. The names of those
//! functions start with `@`, which no expression can spell.

use std::cell::Cell;

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue};
use cel::common::types::{CelBytes, CelInt, CelList, CelMap, CelOptional, CelString};
use cel::common::value::{CowVal, Val};
use cel::{Context, ExecutionError, FunctionContext, IdedExpr};
use regex::RegexBuilder;

use crate::util::budget;

/// What the expressions of one document may cost together. A value costs 1, and 1 more for each 16 bytes.
pub(super) const ALLOWANCE: usize = 1_000_000;
const BYTES_PER_UNIT: usize = 16;
/// An estimate of the memory that the interpreter takes for each unit, until the expression has its result.
const MEMORY_PER_UNIT: usize = 64;
/// The render is charged for that memory after each so many units.
const CHARGE_STEP: usize = 8192;
const MAX_VALUE_DEPTH: usize = 128;
/// Pairs of a compiled regex's size and its cost. A short pattern such as `\w{100}` compiles to megabytes.
const PATTERN_COSTS: [(usize, usize); 2] = [(32 << 10, 200), (1 << 20, 10_000)];
const MAX_PATTERN_COST: usize = 100_000;
/// The methods whose work can far exceed the size of their operands.
const COSTLY: [&str; 6] = ["replace", "join", "indexOf", "lastIndexOf", "distinct", "matches"];
/// The namespaces of extension functions, such as `math` in `math.ceil(x)`.
pub(super) const LIBRARIES: [&str; 5] = ["base64", "lists", "math", "optional", "strings"];

type Outcome<'c, 'v> = Result<CowVal<'c, 'v>, ExecutionError>;
type Function = Box<dyn for<'c, 'v> Fn(&mut FunctionContext<'c, 'v>) -> Outcome<'c, 'v> + Send + Sync>;

thread_local! {
    /// The remaining allowance. Once overdrawn it stays `None`, because `||` and `exists` swallow errors.
    static LEFT: Cell<Option<usize>> = const { Cell::new(None) };
    /// The units of the running expression that the render has been charged for, and those since.
    static CHARGED: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

/// Runs `work` on this thread and deducts its cost from `allowance`. Returns `None` if that is not enough.
pub(super) fn within<T>(allowance: &mut usize, work: impl FnOnce() -> T) -> Option<T> {
    LEFT.set(Some(*allowance));
    CHARGED.set((0, 0));
    let result = work();
    budget::refund(CHARGED.get().0 * MEMORY_PER_UNIT);
    *allowance = LEFT.take()?;
    Some(result)
}

pub(super) fn install(context: &mut Context) {
    let mut add = |name, function: Function| context.add_function(name, function).expect("no other name starts with @");
    add("@value", Box::new(value));
    add("@range", Box::new(range));
    add("@count", Box::new(count));
    add("@costly", Box::new(costly));
}

pub(super) fn children(tree: &mut IdedExpr) -> Vec<&mut IdedExpr> {
    let entries = match &mut tree.expr {
        Expr::Call(call) => return call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
        Expr::Comprehension(it) => {
            return vec![&mut it.iter_range, &mut it.accu_init, &mut it.loop_cond, &mut it.loop_step, &mut it.result];
        }
        Expr::List(list) => return list.elements.iter_mut().collect(),
        Expr::Select(select) => return vec![&mut select.operand],
        Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => return Vec::new(),
        Expr::Map(map) => &mut map.entries,
        Expr::Struct(fields) => &mut fields.entries,
    };
    let parts = entries.iter_mut().flat_map(|entry| match &mut entry.expr {
        EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
        EntryExpr::StructField(field) => vec![&mut field.value],
    });
    parts.collect()
}

/// Finds a loop variable that is named like a library. Method calls on such a variable would escape the meter.
pub(super) fn hidden_library(tree: &mut IdedExpr) -> Option<String> {
    match &tree.expr {
        Expr::Comprehension(it) if LIBRARIES.contains(&it.iter_var.as_str()) => Some(it.iter_var.clone()),
        _ => children(tree).into_iter().find_map(hidden_library),
    }
}

pub(super) fn instrument(tree: &mut IdedExpr) {
    instrument_below(tree);
    wrap(tree, "@value");
}

fn instrument_below(tree: &mut IdedExpr) {
    match &mut tree.expr {
        // `a.b.c` copies nothing on the way, so only its final value is charged.
        Expr::Select(select) => instrument_below(&mut select.operand),
        Expr::Comprehension(it) => {
            instrument(&mut it.iter_range);
            wrap(&mut it.iter_range, "@range");
            instrument_step(&mut it.loop_step, &it.accu_var);
            instrument(&mut it.accu_init);
            instrument_step(&mut it.result, &it.accu_var);
        }
        Expr::Call(call) => {
            call.args.iter_mut().for_each(instrument);
            match call.target.as_deref_mut() {
                Some(IdedExpr { expr: Expr::Ident(name), .. }) if LIBRARIES.contains(&name.as_str()) => {
                    let lengths = call.args.iter_mut().filter(|_| call.func_name == "range");
                    lengths.for_each(|length| wrap(length, "@count"));
                }
                Some(target) => instrument(target),
                None => {}
            }
            if COSTLY.contains(&call.func_name.as_str()) {
                let name = std::mem::replace(&mut call.func_name, "@costly".into());
                let name = IdedExpr { id: 0, expr: Expr::Literal(LiteralValue::String(name.into())) };
                call.args.splice(0..0, [name].into_iter().chain(call.target.take().map(|target| *target)));
            }
        }
        _ => children(tree).into_iter().for_each(instrument),
    }
}

/// The interpreter recognises `exists`, `all` and `map` by the shape of their step and result, so that shape is kept.
fn instrument_step(step: &mut IdedExpr, accumulator: &str) {
    let is_accumulator = |tree: &IdedExpr| matches!(&tree.expr, Expr::Ident(name) if name == accumulator);
    match &mut step.expr {
        Expr::Ident(name) if name == accumulator => {}
        Expr::Call(call) if call.args.iter().any(is_accumulator) => {
            call.args.iter_mut().for_each(|part| instrument_step(part, accumulator));
        }
        Expr::List(list) => list.elements.iter_mut().for_each(instrument),
        _ => instrument(step),
    }
}

fn wrap(tree: &mut IdedExpr, function: &str) {
    let args = vec![std::mem::take(tree)];
    tree.expr = Expr::Call(CallExpr { func_name: function.into(), target: None, args });
}

fn charge(cost: usize) -> Result<(), ExecutionError> {
    LEFT.set(LEFT.get().and_then(|left| left.checked_sub(cost)));
    if LEFT.get().is_some() {
        let (charged, new) = CHARGED.get();
        let due = (new + cost) / CHARGE_STEP * CHARGE_STEP;
        CHARGED.set((charged + due, new + cost - due));
        if due > 0 && budget::charge(due * MEMORY_PER_UNIT).is_err() {
            LEFT.set(None);
        }
    }
    LEFT.get().map(drop).ok_or_else(|| ExecutionError::InternalError(String::new()))
}

fn charge_for(value: &dyn Val, depth: usize) -> Result<(), ExecutionError> {
    charge(if depth > MAX_VALUE_DEPTH { usize::MAX } else { 1 })?;
    if let Some(text) = value.downcast_ref::<CelString>() {
        charge(text.inner().len() / BYTES_PER_UNIT)
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().try_for_each(|item| charge_for(item.as_ref(), depth + 1))
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        let mut parts = map.inner().iter().flat_map(|(key, item)| [key.inner(), item.as_ref()]);
        parts.try_for_each(|part| charge_for(part, depth + 1))
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        charge(bytes.inner().len() / BYTES_PER_UNIT)
    } else if let Some(inner) = value.downcast_ref::<CelOptional>().and_then(CelOptional::inner) {
        charge_for(inner, depth + 1)
    } else {
        Ok(())
    }
}

fn operand<'c, 'v>(call: &mut FunctionContext<'c, 'v>) -> Outcome<'c, 'v> {
    call.args.pop().ok_or(ExecutionError::MissingArgumentOrTarget)
}

fn value<'c, 'v>(call: &mut FunctionContext<'c, 'v>) -> Outcome<'c, 'v> {
    let value = operand(call)?;
    charge_for(value.as_ref(), 0)?;
    Ok(value)
}

/// Returns the collection that a loop iterates over. A map's keys are sorted, so that equal inputs give equal lists.
fn range<'c, 'v>(call: &mut FunctionContext<'c, 'v>) -> Outcome<'c, 'v> {
    let value = operand(call)?;
    let Some(map) = value.downcast_ref::<CelMap>() else { return Ok(value) };
    let mut keys: Vec<_> = map.inner().keys().collect();
    keys.sort();
    Ok(CowVal::owned(CelList::from(keys.into_iter().map(|key| key.inner().clone_as_boxed()).collect::<Vec<_>>())))
}

/// Charges for the length of a list before `lists.range` allocates it.
fn count<'c, 'v>(call: &mut FunctionContext<'c, 'v>) -> Outcome<'c, 'v> {
    let value = operand(call)?;
    charge(value.downcast_ref::<CelInt>().and_then(|length| usize::try_from(*length.inner()).ok()).unwrap_or(0))?;
    Ok(value)
}

fn pattern_cost(pattern: &str) -> usize {
    let fits = |size| RegexBuilder::new(pattern).size_limit(size).build().is_ok();
    let mut costs = PATTERN_COSTS.into_iter().filter(|_| pattern.len() <= 4096);
    costs.find(|(size, _)| fits(*size)).map_or(MAX_PATTERN_COST.max(pattern.len().saturating_mul(10)), |(_, cost)| cost)
}

/// Charges for a [`COSTLY`] method, and then runs it. The operands are the method's name, target and arguments.
fn costly<'c, 'v>(call: &mut FunctionContext<'c, 'v>) -> Outcome<'c, 'v> {
    let text =
        |index: usize| call.args.get(index).and_then(|it| it.downcast_ref::<CelString>()).map_or("", |it| it.inner());
    let items = call.args.get(1).and_then(|it| it.downcast_ref::<CelList>()).map_or(0, |list| list.inner().len());
    let name = text(0).to_owned();
    charge(match name.as_str() {
        "replace" => text(1).matches(text(2)).count().saturating_mul(text(3).len()) / BYTES_PER_UNIT,
        "join" => items.saturating_mul(text(2).len()) / BYTES_PER_UNIT,
        "distinct" => items.saturating_mul(items) / 2,
        "matches" => pattern_cost(text(2)).saturating_mul(1 + text(1).len() / 4096),
        _ => text(1).len().saturating_mul(text(2).len()) / 1024,
    })?;

    let mut scope = call.ptx.new_inner_scope();
    let mut args = Vec::new();
    for (index, operand) in call.args.drain(..).enumerate().skip(1) {
        scope.add_variable_as_val(format!("@{index}"), operand.into_owned());
        args.push(IdedExpr { id: 0, expr: Expr::Ident(format!("@{index}")) });
    }
    let target = (!args.is_empty()).then(|| Box::new(args.remove(0)));
    let tree = IdedExpr { id: 0, expr: Expr::Call(CallExpr { func_name: name, target, args }) };
    Ok(CowVal::Owned(cel::Value::resolve_val(&tree, &scope)?.into_owned()))
}
