//! JSON that is kept as compressed text, of which the process holds each distinct part once.
//!
//! A parsed tree takes many times the memory of its text. The text is cut into chunks around `metadata`, and at places
//! that depend on its content. So two objects that differ in one label or one value share every chunk but one.

use std::{fmt, sync::Arc};

use fastcdc::v2020::FastCDC;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, value::RawValue};

use super::gzip::{Compression, deflate, inflate};
use super::{Digest, Interned, Interner};

/// A shorter text takes less memory than its entry in the interner would save.
const MIN_INTERNED: usize = 512;
/// A shorter text is not worth the time to compress it, if it is about to be read and dropped.
const MIN_INTERNED_BRIEFLY: usize = 16 << 10;
const AVERAGE_CHUNK: usize = 32 << 10;

/// Compressed chunks, by the digest of their text.
static CHUNKS: Interner<Box<[u8]>> = Interner::new();

/// One JSON value. It is cheap to clone, and is serialized as that value.
#[derive(Clone)]
pub struct Packed {
    size: usize,
    chunks: Arc<[Chunk]>,
}

enum Chunk {
    Own(Box<[u8]>),
    Shared(Arc<Interned<Box<[u8]>>>),
}

impl Packed {
    pub fn of(value: &Value) -> Self {
        Self::new(&text_of(value), MIN_INTERNED)
    }

    /// As [`Self::of`], for a value that is held only until it has been read.
    pub fn briefly(value: &Value) -> Self {
        Self::new(&text_of(value), MIN_INTERNED_BRIEFLY)
    }

    fn new(json: &str, min_interned: usize) -> Self {
        let parts = if json.len() < min_interned { [json, "", ""] } else { split_at_metadata(json) };
        let mut chunks = Vec::new();
        for part in parts.map(str::as_bytes).into_iter().filter(|part| !part.is_empty()) {
            if part.len() < min_interned {
                chunks.push(Chunk::Own(part.into()));
                continue;
            }
            for cut in FastCDC::new(part, AVERAGE_CHUNK / 4, AVERAGE_CHUNK, AVERAGE_CHUNK * 4) {
                let text = &part[cut.offset..cut.offset + cut.length];
                let compress = || deflate(text, Compression::fast()).as_slice().into();
                chunks.push(Chunk::Shared(CHUNKS.get(Digest::of([text]), compress)));
            }
        }
        Self { size: json.len(), chunks: chunks.into() }
    }

    /// The length of the text.
    pub fn size(&self) -> usize {
        self.size
    }

    fn text(&self) -> String {
        let mut bytes = Vec::with_capacity(self.size);
        for chunk in self.chunks.iter() {
            match chunk {
                Chunk::Own(text) => bytes.extend_from_slice(text),
                Chunk::Shared(packed) => bytes.extend(inflate(packed, u64::MAX).expect("it was compressed here")),
            }
        }
        String::from_utf8(bytes).expect("the chunks were cut from a string")
    }

    /// Null if the value is nested deeper than `serde_json` reads.
    pub fn value(&self) -> Value {
        serde_json::from_str(&self.text()).unwrap_or_default()
    }

    pub fn raw(&self) -> Box<RawValue> {
        RawValue::from_string(self.text()).expect("only JSON is packed")
    }
}

/// Shows no content, which may be secret.
impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of JSON", self.size())
    }
}

/// The text before an object's `metadata`, the metadata, and the rest. Targets mostly differ in the metadata alone.
fn split_at_metadata(json: &str) -> [&str; 3] {
    #[derive(Deserialize)]
    struct Object<'a> {
        #[serde(borrow)]
        metadata: &'a RawValue,
    }
    let Ok(Object { metadata }) = serde_json::from_str(json) else { return [json, "", ""] };
    let (before, rest) = json.split_at(metadata.get().as_ptr().addr() - json.as_ptr().addr());
    let (metadata, after) = rest.split_at(metadata.get().len());
    [before, metadata, after]
}

fn text_of(value: &Value) -> String {
    serde_json::to_string(value).expect("a value is plain JSON")
}

impl Serialize for Packed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.raw().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Packed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Box::<RawValue>::deserialize(deserializer).map(|raw| Self::new(raw.get(), MIN_INTERNED))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(label: &str, value: &str, fields: usize) -> Value {
        let mut spec: Vec<_> = (0..fields).map(|index| format!("é {}", Digest::of([index.to_string()]))).collect();
        spec.insert(0, value.into());
        json!({"kind": "A", "metadata": {"labels": {"tenant": label}}, "spec": spec})
    }

    fn shared(packed: &Packed) -> Vec<*const Interned<Box<[u8]>>> {
        let address = |chunk: &Chunk| if let Chunk::Shared(chunk) = chunk { Some(Arc::as_ptr(chunk)) } else { None };
        packed.chunks.iter().filter_map(address).collect()
    }

    #[test]
    fn a_value_and_its_text_come_back_unchanged() {
        let objects = [1, 20, 5000].map(|fields| object("a", "a", fields));
        for value in objects.into_iter().chain([Value::Null, json!(0.1), json!(["x".repeat(1000)])]) {
            let read: Packed = serde_json::from_str(&value.to_string()).unwrap();
            for packed in [Packed::of(&value), Packed::briefly(&value), read] {
                assert_eq!((packed.value(), packed.size()), (value.clone(), value.to_string().len()));
                assert_eq!(serde_json::to_string(&packed).unwrap(), value.to_string());
            }
        }
    }

    #[test]
    fn objects_hold_only_their_difference_apart() {
        for (label, value, fields, expected) in
            [("a", "a", 10_000, 0), ("other", "a", 20, 0), ("a", "other", 10_000, 1)]
        {
            let [first, second] = [object("a", "a", fields), object(label, value, fields)].map(|it| Packed::of(&it));
            let (known, chunks) = (shared(&first), shared(&second));
            assert!(chunks.len() > 5 * expected);
            assert_eq!(chunks.iter().filter(|chunk| !known.contains(chunk)).count(), expected, "{label} {value}");
        }
    }
}
