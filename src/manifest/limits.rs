//! Limits on the size of one render's manifests.

use serde_json::Value;

use crate::util::budget::{self, RENDERS};

/// The most text, counting what aliases repeat.
pub const MAX_BYTES: usize = 128 << 20;
/// The most documents, and the most objects.
pub const MAX_DOCUMENTS: usize = 50_000;
/// The most scalars, lists and maps.
pub const MAX_VALUES: usize = 8_000_000;
/// The deepest nesting. It leaves room for an envelope under the 128 levels that `serde_json` reads back.
pub const MAX_DEPTH: usize = 100;
/// The most values that anchors and aliases may copy.
pub const MAX_COPIES: usize = 1_000_000;

/// The render is charged for parsed values in steps of this size.
const CHARGE_STEP: usize = 64 << 10;

/// Tracks how much of each limit has been used. A method's error is the message for the user.
#[derive(Clone, Debug, Default)]
pub struct Budget {
    bytes: usize,
    documents: usize,
    values: usize,
    copies: usize,
    memory: usize,
    /// The part of `memory` that the render has been charged.
    charged: usize,
}

impl Budget {
    /// Counts a document that was computed rather than parsed. Whatever computed it has charged its memory.
    pub fn admit(&mut self, document: &Value) -> Result<(), String> {
        let weight = Weight::of(document);
        check_depth(weight.depth)?;
        self.spend_document()?;
        self.spend_values(weight.values)?;
        self.spend_bytes(weight.bytes)
    }

    pub(super) fn spend_bytes(&mut self, bytes: usize) -> Result<(), String> {
        spend(&mut self.bytes, bytes, MAX_BYTES, || format!("the manifests are larger than {} MiB", MAX_BYTES >> 20))
    }

    pub(super) fn spend_document(&mut self) -> Result<(), String> {
        spend(&mut self.documents, 1, MAX_DOCUMENTS, || format!("there are more than {MAX_DOCUMENTS} documents"))
    }

    pub(super) fn spend_values(&mut self, values: usize) -> Result<(), String> {
        spend(&mut self.values, values, MAX_VALUES, || format!("the manifests hold more than {MAX_VALUES} values"))
    }

    pub(super) fn spend_copy(&mut self, weight: Weight) -> Result<(), String> {
        let refusal = || format!("anchors and aliases expand to more than {MAX_COPIES} values");
        spend(&mut self.copies, weight.values, MAX_COPIES, refusal)?;
        self.spend_bytes(weight.bytes)?;
        self.spend_memory(weight.memory)
    }

    pub(super) fn spend_memory(&mut self, bytes: usize) -> Result<(), String> {
        self.memory = self.memory.saturating_add(bytes);
        if self.memory - self.charged < CHARGE_STEP {
            return Ok(());
        }
        budget::charge(self.memory - std::mem::replace(&mut self.charged, self.memory))?;
        // Outside a render nothing is charged, and the same limit applies.
        match self.memory > RENDERS.largest() {
            true => Err(format!("the documents need more memory than {}", RENDERS.limit())),
            false => Ok(()),
        }
    }

    /// Refunds what this copy of `original` has spent on values that were thrown away.
    pub(super) fn abandon(self, original: &Self) {
        budget::refund(self.charged - original.charged);
    }
}

fn spend(used: &mut usize, amount: usize, limit: usize, refusal: impl Fn() -> String) -> Result<(), String> {
    *used = used.saturating_add(amount);
    if *used > limit { Err(refusal()) } else { Ok(()) }
}

pub(super) fn check_depth(depth: usize) -> Result<(), String> {
    if depth > MAX_DEPTH { Err(too_deep()) } else { Ok(()) }
}

pub(super) fn too_deep() -> String {
    format!("lists and maps are nested more than {MAX_DEPTH} deep")
}

/// An estimate of the heap memory of a key or a string.
pub(super) fn text_memory(length: usize) -> usize {
    length + 24
}

/// An estimate of what a list grows by with the item at `index`.
pub(super) fn item_memory(index: usize) -> usize {
    if index == 0 { 144 } else { 48 }
}

/// An estimate of what a map grows by with the entry at `index`. A B-tree's first node has room for eleven entries,
/// so a map with one key takes a hundred times its text. Later nodes are about half full.
pub(super) fn entry_memory(index: usize) -> usize {
    match index {
        0 => 640,
        1..11 => 0,
        11 => 1400,
        _ => 112,
    }
}

/// The size of a value, in the units of the limits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weight {
    /// Scalars, lists and maps.
    pub values: usize,
    /// The total length of the keys and strings.
    pub bytes: usize,
    /// Levels of lists and maps.
    pub depth: usize,
    /// An estimate of the heap memory of the parsed value.
    pub memory: usize,
}

impl Weight {
    pub fn of(value: &Value) -> Self {
        let holding = |total: Self, (key, slot, child): (usize, usize, &Value)| {
            let child = Self::of(child);
            Self {
                values: total.values + child.values,
                bytes: total.bytes + key + child.bytes,
                depth: total.depth.max(child.depth + 1),
                memory: total.memory + slot + child.memory,
            }
        };
        let empty = Self { values: 1, bytes: 0, depth: 1, memory: 0 };
        match value {
            Value::Array(items) => {
                items.iter().enumerate().map(|(index, item)| (0, item_memory(index), item)).fold(empty, holding)
            }
            Value::Object(map) => {
                let entries = map.iter().enumerate();
                entries
                    .map(|(index, (key, item))| (key.len(), entry_memory(index) + text_memory(key.len()), item))
                    .fold(empty, holding)
            }
            scalar => Self::of_scalar(scalar.as_str()),
        }
    }

    /// `text` is `None` for a scalar that is no string.
    pub(super) fn of_scalar(text: Option<&str>) -> Self {
        let length = text.map(str::len);
        Self { values: 1, bytes: length.unwrap_or(0), depth: 0, memory: length.map_or(0, text_memory) }
    }

    /// The weight that JSON text would have, found without parsing it. Text that is not JSON gets some weight too.
    pub fn of_json(json: &[u8]) -> Self {
        let mut weight = Self::of_scalar(None);
        // For each collection that has not ended, whether it is a map, and how many members it has.
        let mut open: Vec<(bool, usize)> = Vec::new();
        let (mut at, mut is_before_member) = (0, false);
        // `serde_json` gives up at this depth.
        while at < json.len() && open.len() <= 128 {
            let byte = json[at];
            at += 1;
            if byte <= b' ' {
                continue;
            }
            if is_before_member
                && !matches!(byte, b']' | b'}')
                && let Some((is_map, members)) = open.last_mut()
            {
                weight.values += 1;
                weight.memory += if *is_map { entry_memory(*members) } else { item_memory(*members) };
                *members += 1;
            }
            is_before_member = matches!(byte, b'[' | b'{' | b',');
            match byte {
                b'[' | b'{' => {
                    open.push((byte == b'{', 0));
                    weight.depth = weight.depth.max(open.len());
                }
                b']' | b'}' => _ = open.pop(),
                b'"' => {
                    let start = at;
                    while at < json.len() && json[at] != b'"' {
                        at += if json[at] == b'\\' { 2 } else { 1 };
                    }
                    weight.bytes += at - start;
                    weight.memory += text_memory(at - start);
                    at += 1;
                }
                _ => {}
            }
        }
        weight
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::{Dialect, documents_within, to_yaml};

    #[test]
    fn text_weighs_what_its_parsed_value_does() {
        let wide: Vec<_> = (0..30).map(|key| format!("\"k{key}\": [ ]")).collect();
        let json = format!(r#"{{"a": [1, "x]", {{}}, {{"b": {{"c": null}}}}], "wide": {{{}}}}}"#, wide.join(", "));
        let value: Value = serde_json::from_str(&json).unwrap();
        assert_eq!(Weight::of_json(json.as_bytes()), Weight::of(&value));
        for text in [json, to_yaml(&value)] {
            let mut budget = Budget::default();
            documents_within(text.as_bytes(), "", Dialect::Kubectl, &mut budget).unwrap();
            assert_eq!(budget.memory, Weight::of(&value).memory, "{text}");
        }
    }
}
