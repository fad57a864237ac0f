//! The part of Go's templates that has an equivalent in expressions.
//!
//! The data is JSON, in which what differs from cluster to cluster is a placeholder. Anything that this module does not
//! know is an error, which quotes only the names of fields and functions.

use std::{iter::Peekable, slice, sync::LazyLock, vec};

use regex::Regex;
use serde_json::Value;

use super::placeholder::{self, Kind, quoted, text_as_cel};
use super::values::Loop;
use crate::manifest::describe;

type Result<T> = std::result::Result<T, String>;

const MAX_DEPTH: usize = 32;
const MAX_OUTPUT: usize = 1 << 20;
const STRING: &str = r#""(?:\\.|[^"\\])*"|`[^`]*`"#;
static ACTION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!(r#"(?s)\{{\{{(-\s)?(/\*.*?\*/|(?:{STRING}|[^"`])*?)(\s-)?\}}\}}"#)).unwrap());
static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(&format!(r"{STRING}|\)[.\w]*|:=|[$.\w-]+|\S")).unwrap());

enum Node<'a> {
    Text(&'a str),
    Action(Vec<&'a str>),
    Block { words: Vec<&'a str>, body: Vec<Node<'a>>, otherwise: Vec<Node<'a>> },
}

/// The text that `template` writes, and the loops that the caller must fold.
pub(super) fn render(template: &str, data: &Value) -> Result<(String, Vec<Loop>)> {
    let (nodes, end) = nest(&mut split(template)?.into_iter(), 0)?;
    if end.is_some() {
        return Err("the template has an `end` or `else` too many".into());
    }
    let is_partial = placeholder::is_in(&data.to_string());
    let mut run = Run { variables: vec![("$", data.clone())], is_partial, output: String::new(), loops: Vec::new() };
    run.nodes(&nodes, data)?;
    Ok((run.output, run.loops))
}

fn split(template: &str) -> Result<Vec<Node<'_>>> {
    let (mut nodes, mut end) = (Vec::new(), 0);
    for action in ACTION.captures_iter(template) {
        let place = action.get_match();
        let before = &template[end.min(place.start())..place.start()];
        nodes.push(Node::Text(if action.get(1).is_some() { before.trim_ascii_end() } else { before }));
        let content = action.get(2).map_or("", |content| content.as_str());
        if !content.starts_with("/*") {
            nodes.push(Node::Action(WORD.find_iter(content).map(|word| word.as_str()).collect()));
        }
        let after = &template[place.end()..];
        end = template.len() - if action.get(3).is_some() { after.trim_ascii_start().len() } else { after.len() };
    }
    nodes.push(Node::Text(&template[end..]));
    if nodes.iter().any(|node| matches!(node, Node::Text(text) if text.contains("{{"))) {
        return Err("a `{{` has no `}}`".into());
    }
    Ok(nodes)
}

/// The nodes up to the next `end` or `else`, and the words of that action.
fn nest<'a>(flat: &mut vec::IntoIter<Node<'a>>, depth: usize) -> Result<(Vec<Node<'a>>, Option<Vec<&'a str>>)> {
    let mut nodes = Vec::new();
    while let Some(node) = flat.next() {
        match node {
            Node::Action(words) if matches!(words[..], ["end" | "else", ..]) => return Ok((nodes, Some(words))),
            Node::Action(words) if matches!(words[..], ["if" | "with" | "range", ..]) => {
                nodes.push(block(words, flat, depth)?)
            }
            other => nodes.push(other),
        }
    }
    Ok((nodes, None))
}

fn block<'a>(words: Vec<&'a str>, flat: &mut vec::IntoIter<Node<'a>>, depth: usize) -> Result<Node<'a>> {
    if depth == MAX_DEPTH {
        return Err("the template is nested too deeply".into());
    }
    let unclosed = || format!("a `{}` has no `end`", words[0]);
    let (body, end) = nest(flat, depth + 1)?;
    let otherwise = match end.as_deref() {
        Some(["end"]) => Vec::new(),
        Some(["else"]) => match nest(flat, depth + 1)? {
            (otherwise, Some(end)) if end == ["end"] => otherwise,
            _ => return Err(unclosed()),
        },
        Some(["else", chained @ ..]) => vec![block(chained.to_vec(), flat, depth + 1)?],
        _ => return Err(unclosed()),
    };
    Ok(Node::Block { words, body, otherwise })
}

struct Run<'a> {
    /// A later entry hides an earlier one of its name.
    variables: Vec<(&'a str, Value)>,
    /// The data has only the fields that expressions can read, so a missing field may well exist for the old tool.
    is_partial: bool,
    output: String,
    loops: Vec<Loop>,
}

type Words<'w, 'a> = Peekable<std::iter::Copied<slice::Iter<'w, &'a str>>>;

impl<'a> Run<'a> {
    fn nodes(&mut self, nodes: &[Node<'a>], dot: &Value) -> Result<()> {
        let scope = self.variables.len();
        for node in nodes {
            match node {
                Node::Text(text) => self.output += text,
                Node::Action(words) => match words.as_slice() {
                    [name, ":=", rest @ ..] => {
                        let value = self.evaluate(rest, dot)?;
                        self.variables.push((*name, value));
                    }
                    words => {
                        let text = printed(&self.evaluate(words, dot)?)?;
                        self.output += &text;
                    }
                },
                Node::Block { words, body, otherwise } if words[0] == "range" => {
                    self.range(&words[1..], body, otherwise, dot)?
                }
                Node::Block { words, body, otherwise } => {
                    let value = self.evaluate(&words[1..], dot)?;
                    match is_true(&value)? {
                        true => self.nodes(body, if words[0] == "with" { &value } else { dot })?,
                        false => self.nodes(otherwise, dot)?,
                    }
                }
            }
            if self.output.len() > MAX_OUTPUT {
                return Err("the template writes more than 1 MiB".into());
            }
        }
        self.variables.truncate(scope);
        Ok(())
    }

    fn range(&mut self, words: &[&'a str], body: &[Node<'a>], otherwise: &[Node<'a>], dot: &Value) -> Result<()> {
        let (key_name, item_name, pipeline) = match words {
            [key, ",", item, ":=", rest @ ..] => (*key, *item, rest),
            [item, ":=", rest @ ..] => ("", *item, rest),
            rest => ("", "", rest),
        };
        let list = self.evaluate(pipeline, dot)?;
        let mut is_symbolic = false;
        let entries: Vec<(Value, Value)> = match (&list, list.as_str().and_then(placeholder::whole)) {
            (Value::Null, _) => Vec::new(),
            (Value::Array(items), _) => {
                items.iter().enumerate().map(|(index, item)| (index.into(), item.clone())).collect()
            }
            (Value::Object(map), _) if !self.is_partial => {
                map.iter().map(|(key, item)| (key.as_str().into(), item.clone())).collect()
            }
            (_, Some((Kind::Any, list))) if otherwise.is_empty() && !list.contains("zzitem") => {
                is_symbolic = true;
                let variables = ["a", "b"].map(|pass| format!("zzitem{}{pass}", self.loops.len()));
                let entries =
                    variables.iter().map(|name| (Value::Null, placeholder::new(Kind::Any, name).into())).collect();
                self.loops.push(Loop { list, variables });
                entries
            }
            _ => return Err("this `range` has no equivalent".into()),
        };
        if entries.is_empty() {
            return self.nodes(otherwise, dot);
        }
        let (scope, loops, mut written) = (self.variables.len(), self.loops.len(), Vec::new());
        for (key, item) in entries {
            // An index has no equivalent, so it stays undefined.
            self.variables.extend((!is_symbolic).then_some((key_name, key)));
            self.variables.push((item_name, item.clone()));
            let start = self.output.len();
            self.nodes(body, &item)?;
            written.push(start..self.output.len());
            self.variables.truncate(scope);
        }
        if is_symbolic
            && (self.loops.len() > loops || self.output[written[0].clone()] == self.output[written[1].clone()])
        {
            return Err("a `range` over a cluster's list must use its item, and hold no other such `range`".into());
        }
        Ok(())
    }

    fn evaluate(&self, words: &[&'a str], dot: &Value) -> Result<Value> {
        let mut words = words.iter().copied().peekable();
        let value = self.pipeline(&mut words, dot, 0)?;
        if words.next().is_some() { Err("a `)` has no `(`".into()) } else { Ok(value) }
    }

    fn pipeline(&self, words: &mut Words<'_, 'a>, dot: &Value, depth: usize) -> Result<Value> {
        let mut piped = None;
        loop {
            let is_function = |word: &&str| word.starts_with(char::is_alphabetic) && !["true", "false"].contains(word);
            let (function, mut arguments) = (words.next_if(is_function), Vec::new());
            while let Some(word) = words.next_if(|word| *word != "|" && !word.starts_with(')')) {
                arguments.push(self.operand(word, words, dot, depth)?);
            }
            arguments.extend(piped);
            let value = match function {
                Some(name) => self.call(name, &arguments)?,
                None if arguments.len() == 1 => arguments.remove(0),
                None => return Err("an action is malformed".into()),
            };
            if words.next_if_eq(&"|").is_none() {
                return Ok(value);
            }
            piped = Some(value);
        }
    }

    fn operand(&self, word: &str, words: &mut Words<'_, 'a>, dot: &Value, depth: usize) -> Result<Value> {
        let (start, fields) = match word.chars().next() {
            Some('(') if depth < MAX_DEPTH => {
                let value = self.pipeline(words, dot, depth + 1)?;
                (value, words.next().and_then(|close| close.strip_prefix(')')).ok_or("a `(` has no `)`")?)
            }
            Some('.') => (dot.clone(), word),
            Some('$') => {
                let (name, fields) = word.split_once('.').unwrap_or((word, ""));
                let found = self.variables.iter().rfind(|(known, _)| *known == name);
                (found.ok_or_else(|| format!("the variable {name} has no equivalent"))?.1.clone(), fields)
            }
            Some('`') => return Ok(word.trim_matches('`').into()),
            _ => return serde_json::from_str(word).map_err(|_| "an argument has no equivalent".to_owned()),
        };
        fields.split('.').filter(|key| !key.is_empty()).try_fold(start, |value, key| self.select(&value, &key.into()))
    }

    fn select(&self, value: &Value, key: &Value) -> Result<Value> {
        let found = match (value.as_str().and_then(placeholder::whole), key) {
            (_, Value::String(key)) if placeholder::is_in(key) => {
                return Err("a key differs from cluster to cluster".into());
            }
            (Some((kind, cel)), Value::String(key)) => placeholder::select(kind, &cel, key).map(Value::from),
            (Some((Kind::Any, cel)), Value::Number(index)) => {
                Some(placeholder::new(Kind::Any, &format!("{cel}[{index}]")).into())
            }
            (None, Value::String(key)) => value.get(key).cloned().or((!self.is_partial).then_some(Value::Null)),
            (None, index) => index.as_u64().and_then(|index| value.get(index as usize)).cloned(),
            _ => None,
        };
        found.ok_or_else(|| format!("expressions have no equivalent of the field {key}"))
    }

    fn call(&self, name: &str, arguments: &[Value]) -> Result<Value> {
        let text = |index: usize| printed(&arguments[index]);
        let is_known = arguments.iter().all(|argument| !placeholder::is_in(&argument.to_string()));
        let method = |subject: String, call: &str| {
            let kind = if placeholder::has_only_names(&subject) { Kind::Name } else { Kind::Text };
            Value::from(placeholder::new(kind, &format!("{}.{call}", text_as_cel(&subject))))
        };
        Ok(match (name, arguments) {
            ("index", [value, keys @ ..]) => {
                match keys.iter().try_fold(value.clone(), |value, key| self.select(&value, key))? {
                    // Unlike a field, `index` gives a missing label as the empty string.
                    Value::String(text) => placeholder::with_optional_labels(&text).into(),
                    other => other,
                }
            }
            ("default", [_, Value::String(given)]) if placeholder::is_in(given) => {
                if matches!(placeholder::whole(given), Some((Kind::Any | Kind::Labels, _))) {
                    return Err("`default` is carried over only for text, such as a label".into());
                }
                let given = text_as_cel(&placeholder::with_optional_labels(given));
                placeholder::new(Kind::Text, &format!("({given} == '' ? {} : {given})", text_as_cel(&text(0)?))).into()
            }
            ("default", [fallback, given]) => if is_true(given)? { given } else { fallback }.clone(),
            ("toString", [_]) => text(0)?.into(),
            ("quote", [_]) => Value::from(text(0)?).to_string().into(),
            ("lower", [_]) if is_known => text(0)?.to_lowercase().into(),
            ("upper", [_]) if is_known => text(0)?.to_uppercase().into(),
            ("lower", [_]) => method(text(0)?, "lowerAscii()"),
            ("upper", [_]) => method(text(0)?, "upperAscii()"),
            ("replace", [_, _, _]) if is_known => text(2)?.replace(&text(0)?, &text(1)?).into(),
            ("replace", [_, _, _]) => {
                method(text(2)?, &format!("replace({}, {})", text_as_cel(&text(0)?), text_as_cel(&text(1)?)))
            }
            ("join", [_, Value::Array(items)]) => {
                items.iter().map(printed).collect::<Result<Vec<_>>>()?.join(&text(0)?).into()
            }
            ("join", [Value::String(separator), Value::String(list)]) if !placeholder::is_in(separator) => {
                let Some((Kind::Any, list)) = placeholder::whole(list) else {
                    return Err("`join` needs a list".into());
                };
                let kind = if list.ends_with(".cidrBlocks") { Kind::Name } else { Kind::Text };
                placeholder::new(kind, &format!("{list}.join({})", quoted(separator))).into()
            }
            ("eq", [first, others @ ..]) if is_known => others.contains(first).into(),
            ("ne", [first, second]) if is_known => (first != second).into(),
            ("not", [value]) => (!is_true(value)?).into(),
            _ if is_known => return Err(format!("the function `{name}` has no equivalent")),
            _ => {
                return Err(format!(
                    "the function `{name}` has no equivalent for what differs from cluster to cluster"
                ));
            }
        })
    }
}

fn is_true(value: &Value) -> Result<bool> {
    match value {
        Value::String(text) if placeholder::is_in(text) => {
            Err("a condition differs from cluster to cluster; write it as an entry of the AppSet's `overrides`".into())
        }
        Value::Object(map) => Ok(!map.is_empty()),
        other => Ok(!super::field::is_zero(other)),
    }
}

fn printed(value: &Value) -> Result<String> {
    match value {
        Value::String(text) if !matches!(placeholder::whole(text), Some((Kind::Labels, _))) => Ok(text.clone()),
        Value::Bool(truth) => Ok(truth.to_string()),
        // Go writes larger and smaller numbers from JSON with an exponent.
        Value::Number(number)
            if number.as_f64().is_some_and(|number| number == 0.0 || (1e-4..1e6).contains(&number.abs())) =>
        {
            Ok(number.to_string())
        }
        Value::Null => Err("the template writes a parameter that is not set".into()),
        Value::String(_) => Err("the template writes a whole map".into()),
        other => Err(format!("the template writes {} in Go's own notation", describe(other))),
    }
}
