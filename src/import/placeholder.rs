//! Placeholders for what differs from cluster to cluster.
//!
//! While a resource is converted, an expression is a plain word inside a string. So it passes unchanged through YAML
//! and through every conversion, and is never confused with a `${{` in the user's own text.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

const MARK: &str = "zzhubcapzz";
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| Regex::new(&format!("{MARK}([0-4])([0-9a-f]+)z")).unwrap());

/// What is known of an expression's result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// A name or an address, which YAML reads as a string.
    Name,
    /// One entry of [`Kind::Labels`], which a cluster may lack.
    Label,
    /// Any string.
    Text,
    /// A cluster's labels or annotations.
    Labels,
    /// A value of any type.
    Any,
}

const KINDS: [Kind; 5] = [Kind::Name, Kind::Label, Kind::Text, Kind::Labels, Kind::Any];

pub(super) enum Piece<'a> {
    Text(&'a str),
    Expression(Kind, String),
}

/// The placeholder for the CEL expression `cel`.
pub(super) fn new(kind: Kind, cel: &str) -> String {
    format!("{MARK}{}{}z", kind as usize, hex::encode(cel))
}

pub(super) fn is_in(text: &str) -> bool {
    text.contains(MARK)
}

pub(super) fn pieces(text: &str) -> Vec<Piece<'_>> {
    let (mut pieces, mut end) = (Vec::new(), 0);
    for found in PLACEHOLDER.captures_iter(text) {
        let (place, kind) = (found.get_match(), KINDS[usize::from(found[1].as_bytes()[0] - b'0')]);
        let cel = String::from_utf8_lossy(&hex::decode(&found[2]).unwrap_or_default()).into_owned();
        pieces.extend([Piece::Text(&text[end..place.start()]), Piece::Expression(kind, cel)]);
        end = place.end();
    }
    pieces.push(Piece::Text(&text[end..]));
    pieces.retain(|piece| !matches!(piece, Piece::Text("")));
    pieces
}

/// The expression that is all of `text`.
pub(super) fn whole(text: &str) -> Option<(Kind, String)> {
    match pieces(text).as_slice() {
        [Piece::Expression(kind, cel)] => Some((*kind, cel.clone())),
        _ => None,
    }
}

/// Whether every expression in `text` is a [`Kind::Name`].
pub(super) fn has_only_names(text: &str) -> bool {
    pieces(text).iter().all(|piece| matches!(piece, Piece::Text(_) | Piece::Expression(Kind::Name, _)))
}

/// Replaces each placeholder by what `replace` makes of its expression.
pub(super) fn replace(text: &str, replace: impl Fn(Kind, &str) -> String) -> String {
    let piece = |piece| match piece {
        Piece::Text(text) => text.to_owned(),
        Piece::Expression(kind, cel) => replace(kind, &cel),
    };
    pieces(text).into_iter().map(piece).collect()
}

/// `text` as an AppSet must write it: placeholders become `${{ }}`, and everything else stays text.
pub(super) fn to_expressions(text: &str) -> String {
    let mut written = String::new();
    for piece in pieces(text) {
        match piece {
            Piece::Text(text) => written += &text.replace("${{", "$${{"),
            Piece::Expression(_, cel) => {
                // A dollar sign directly before the expression would escape it.
                let dollars = written.split_off(written.trim_end_matches('$').len());
                if !dollars.is_empty() {
                    written += &format!("${{{{ '{dollars}' }}}}");
                }
                written += &format!("${{{{ {cel} }}}}");
            }
        }
    }
    written
}

/// Applies `change` to every string and every key of `value`.
pub(super) fn map_texts<E>(value: &Value, change: &impl Fn(&str) -> Result<String, E>) -> Result<Value, E> {
    match value {
        Value::String(text) => change(text).map(Value::from),
        Value::Array(items) => items.iter().map(|item| map_texts(item, change)).collect(),
        Value::Object(map) => map.iter().map(|(key, item)| Ok((change(key)?, map_texts(item, change)?))).collect(),
        other => Ok(other.clone()),
    }
}

/// [`to_expressions`] for every string and key of `value`.
pub(super) fn all_to_expressions(value: &Value) -> Value {
    let Ok(written) = map_texts(value, &|text| Ok::<_, std::convert::Infallible>(to_expressions(text)));
    written
}

/// CEL for the string `text`. A method can be called on it.
pub(super) fn text_as_cel(text: &str) -> String {
    let piece = |piece| match piece {
        Piece::Text(text) => quoted(text),
        Piece::Expression(Kind::Any, cel) => format!("string({cel})"),
        Piece::Expression(_, cel) => cel,
    };
    match Vec::from_iter(pieces(text).into_iter().map(piece)).as_slice() {
        [] => "''".into(),
        [one] => one.clone(),
        several => format!("({})", several.join(" + ")),
    }
}

/// CEL for `value`.
pub(super) fn value_as_cel(value: &Value) -> String {
    match value {
        Value::String(text) => whole(text).map_or_else(|| text_as_cel(text), |(_, cel)| cel),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(value_as_cel)).join(", ")),
        Value::Object(map) => {
            let entries = map.iter().map(|(key, item)| format!("{}: {}", text_as_cel(key), value_as_cel(item)));
            format!("{{{}}}", Vec::from_iter(entries).join(", "))
        }
        other => other.to_string(),
    }
}

/// A CEL string. JSON's escapes are all valid in CEL.
pub(super) fn quoted(text: &str) -> String {
    let needs_escapes = text.contains(|character: char| character.is_control() || matches!(character, '\'' | '\\'));
    if needs_escapes { Value::from(text).to_string() } else { format!("'{text}'") }
}

/// The entry `key` of the map `cel`, which is of `kind`.
pub(super) fn select(kind: Kind, cel: &str, key: &str) -> Option<String> {
    // CEL reserves some words, so only a Cluster's own fields are written with a dot.
    let is_word = key.bytes().all(|byte| byte.is_ascii_alphabetic()) && !["", "namespace", "package"].contains(&key);
    match kind {
        Kind::Labels => Some(new(Kind::Label, &format!("{cel}[{}]", quoted(key)))),
        Kind::Any if is_word => Some(new(Kind::Any, &format!("{cel}.{key}"))),
        Kind::Any => Some(new(Kind::Any, &format!("{cel}[{}]", quoted(key)))),
        _ => None,
    }
}

/// `text`, in which a label that a cluster lacks is now empty instead of an error.
pub(super) fn with_optional_labels(text: &str) -> String {
    replace(text, |kind, cel| match kind {
        Kind::Label => new(Kind::Text, &format!("{}.orValue('')", cel.replacen('[', "[?", 1))),
        _ => new(kind, cel),
    })
}
