//! JSON that is kept as compressed text, of which the process holds each distinct part once.
//!
//! A parsed tree takes about ten times the memory of its text. The text is cut into chunks at places that depend on its
//! content, so two objects that differ in one label share every chunk but one.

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

type Chunk = Arc<Interned<Box<[u8]>>>;

/// Compressed chunks, by the digest of their text.
static CHUNKS: Interner<Box<[u8]>> = Interner::new();

/// One JSON value. It is cheap to clone, and is serialized as that value.
#[derive(Clone)]
pub struct Packed(Form);

#[derive(Clone)]
enum Form {
    Text(Arc<str>),
    Chunks { size: usize, chunks: Arc<[Chunk]> },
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
        if json.len() < min_interned {
            return Self(Form::Text(json.into()));
        }
        let cuts = FastCDC::new(json.as_bytes(), AVERAGE_CHUNK / 4, AVERAGE_CHUNK, AVERAGE_CHUNK * 4);
        let chunks = cuts.map(|cut| {
            let text = &json.as_bytes()[cut.offset..cut.offset + cut.length];
            CHUNKS.get(Digest::of([text]), || deflate(text, Compression::fast()).as_slice().into())
        });
        Self(Form::Chunks { size: json.len(), chunks: chunks.collect() })
    }

    /// The length of the text.
    pub fn size(&self) -> usize {
        match &self.0 {
            Form::Text(text) => text.len(),
            Form::Chunks { size, .. } => *size,
        }
    }

    fn text(&self) -> String {
        match &self.0 {
            Form::Text(text) => (**text).to_owned(),
            Form::Chunks { size, chunks } => {
                let mut bytes = Vec::with_capacity(*size);
                for chunk in chunks.iter() {
                    bytes.extend(inflate(chunk, u64::MAX).expect("the chunk was compressed here"));
                }
                String::from_utf8(bytes).expect("the chunks were cut from a string")
            }
        }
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

    fn object(tenant: &str, fields: usize) -> Value {
        let schema: Vec<_> = (0..fields).map(|index| format!("é {}", Digest::of([index.to_string()]))).collect();
        json!({"metadata": {"labels": {"tenant": tenant}}, "spec": schema})
    }

    fn chunks(packed: &Packed) -> &[Chunk] {
        match &packed.0 {
            Form::Text(_) => &[],
            Form::Chunks { chunks, .. } => chunks,
        }
    }

    #[test]
    fn a_value_and_its_text_come_back_unchanged() {
        for value in [Value::Null, json!(0.1), object("a", 1), object("a", 20), object("a", 5000)] {
            let read: Packed = serde_json::from_str(&value.to_string()).unwrap();
            for packed in [Packed::of(&value), Packed::briefly(&value), read] {
                assert_eq!((packed.value(), packed.size()), (value.clone(), value.to_string().len()));
                assert_eq!(serde_json::to_string(&packed).unwrap(), value.to_string());
            }
        }
    }

    #[test]
    fn objects_hold_only_their_difference_apart() {
        let [first, same, other] = ["a", "a", "a-longer-name"].map(|tenant| Packed::of(&object(tenant, 10_000)));
        let own = |packed: &Packed| {
            chunks(packed).iter().filter(|chunk| !chunks(&first).iter().any(|it| Arc::ptr_eq(it, chunk))).count()
        };
        assert!(chunks(&first).len() > 5);
        assert_eq!((own(&same), own(&other)), (0, 1));
    }
}
