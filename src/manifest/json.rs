//! Reads a stream of JSON documents.

use serde_json::{Deserializer, Value, value::RawValue};

use super::scalar::{float, unsigned};
use super::{Budget, Documents, ParseError, Weight, limits::check_depth};
use crate::util::walk_mut;

/// The documents of `text`, or `None` if it is not JSON throughout.
pub(super) fn read(text: &str, budget: &mut Budget) -> Result<Option<Documents>, ParseError> {
    let mut spent = budget.clone();
    let documents = read_all(text, &mut spent)?;
    match documents {
        Some(_) => *budget = spent,
        None => spent.abandon(budget),
    }
    Ok(documents)
}

fn read_all(text: &str, spent: &mut Budget) -> Result<Option<Documents>, ParseError> {
    let mut documents = Vec::new();
    let mut stream = Deserializer::from_str(text).into_iter::<&RawValue>();
    let (mut line, mut counted) = (1, 0);
    while let Some(raw) = stream.next() {
        let Ok(raw) = raw else { return Ok(None) };
        let start = stream.byte_offset() - raw.get().len();
        line += text[counted..start].matches('\n').count();
        counted = start;

        let Weight { values, depth, memory, .. } = Weight::of_json(raw.get().as_bytes());
        check_depth(depth)
            .and_then(|()| spent.spend_document())
            .and_then(|()| spent.spend_values(values))
            .and_then(|()| spent.spend_memory(memory))
            .map_err(|problem| ParseError { problem, position: Some((line, 1)) })?;
        let Ok(mut document) = serde_json::from_str::<Value>(raw.get()) else { return Ok(None) };
        walk_mut(&mut document, &mut normalise_number);
        if !document.is_null() {
            documents.push((line, document));
        }
    }
    Ok(Some(documents))
}

fn normalise_number(value: &mut Value) {
    if let Some(whole) = value.as_u64() {
        *value = unsigned(whole);
    } else if let Some(real) = value.as_f64().filter(|_| value.is_f64()) {
        *value = float(real);
    }
}
