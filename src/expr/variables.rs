//! Finds misspelt variables without evaluating anything. A condition would take them for "no", or never reach them.

use cel::IdedExpr;
use cel::common::ast::{Expr, LiteralValue};

use super::meter::{LIBRARIES, children};

/// CEL's names of types, as in `type(x) == string`.
const TYPES: [&str; 12] =
    ["bool", "bytes", "double", "google", "int", "list", "map", "null_type", "optional_type", "string", "type", "uint"];

/// A variable, and its fields. A variable without listed fields may have any.
pub type Variable = (&'static str, &'static [&'static str]);

/// A variable that an expression reads, and the field of it if the expression spells that out.
pub(super) type Use = (String, Option<String>);

/// Adds what `tree` reads, other than the variables of the `loops` that it is in.
pub(super) fn collect(tree: &mut IdedExpr, loops: &mut Vec<String>, uses: &mut Vec<Use>) {
    if let Some(used) = use_of(tree) {
        let name = used.0.as_str();
        let is_variable = !(loops.contains(&used.0) || LIBRARIES.contains(&name) || TYPES.contains(&name));
        return uses.extend(is_variable.then_some(used));
    }
    let outer = loops.len();
    if let Expr::Comprehension(it) = &tree.expr {
        loops.extend([&it.iter_var, &it.accu_var].into_iter().chain(&it.iter_var2).cloned());
    }
    children(tree).into_iter().for_each(|child| collect(child, loops, uses));
    loops.truncate(outer);
}

/// Adds what `tree` tests for being equal to a text, or to one of a list of texts.
pub(super) fn collect_compared_with_text(tree: &mut IdedExpr, uses: &mut Vec<Use>) {
    if let Expr::Call(call) = &tree.expr
        && ["_==_", "_!=_", "@in"].contains(&call.func_name.as_str())
        && let [left, right] = &call.args[..]
    {
        let sides = [(left, right), (right, left)].into_iter();
        uses.extend(sides.filter(|(_, other)| is_text(other)).filter_map(|(own, _)| use_of(own)));
    }
    children(tree).into_iter().for_each(|child| collect_compared_with_text(child, uses));
}

fn is_text(tree: &IdedExpr) -> bool {
    match &tree.expr {
        Expr::List(list) => list.elements.iter().any(is_text),
        other => matches!(other, Expr::Literal(LiteralValue::String(_))),
    }
}

fn use_of(tree: &IdedExpr) -> Option<Use> {
    let (operand, field) = match &tree.expr {
        Expr::Select(select) => (&*select.operand, Some(select.field.clone())),
        Expr::Call(call) if ["_[_]", "_[?_]", "_?._"].contains(&call.func_name.as_str()) => match &call.args[..] {
            [operand, IdedExpr { expr: Expr::Literal(LiteralValue::String(key)), .. }] => {
                (operand, Some(key.inner().to_owned()))
            }
            _ => return None,
        },
        _ => (tree, None),
    };
    if let Expr::Ident(name) = &operand.expr { Some((name.clone(), field)) } else { None }
}

/// What is wrong with the first of `uses` that is not `known`.
pub(super) fn first_unknown(uses: &[Use], known: &[Variable]) -> Option<String> {
    uses.iter().find_map(|(name, field)| match (known.iter().find(|(variable, _)| variable == name), field) {
        (None, _) => {
            let names: Vec<_> = known.iter().map(|(name, _)| *name).collect();
            Some(format!("there is no variable `{name}`; the variables are {}", names.join(", ")))
        }
        (Some((_, fields)), Some(field)) if !fields.is_empty() && !fields.contains(&field.as_str()) => {
            Some(format!("`{name}` has no field `{}`; its fields are {}", field.escape_debug(), fields.join(", ")))
        }
        _ => None,
    })
}
