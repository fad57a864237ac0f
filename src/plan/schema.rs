//! Which fields of a custom resource the API server stores under a schema. It prunes the others.

use serde_json::Value;

/// The fields that a resource keeps whatever its schema says.
const RESOURCE_FIELDS: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// One position in a CRD's schema.
#[derive(Clone, Copy, PartialEq)]
pub struct SchemaNode<'a> {
    pub schema: &'a Value,
    keeps_unknown: bool,
    is_resource: bool,
}

impl<'a> SchemaNode<'a> {
    /// A position below which nothing is pruned.
    pub const ANY: Self = Self { schema: &Value::Null, keeps_unknown: true, is_resource: false };

    pub fn new(schema: &'a Value) -> Self {
        let says = |keyword: &str| schema[keyword] == true;
        let keeps_unknown = says("x-kubernetes-preserve-unknown-fields");
        Self { schema, keeps_unknown, is_resource: says("x-kubernetes-embedded-resource") }
    }

    /// The top of a version's schema.
    pub fn root(schema: &'a Value) -> Self {
        Self { is_resource: true, ..Self::new(schema) }
    }

    /// The fields that are stored by name.
    pub fn names(self) -> impl Iterator<Item = &'a str> {
        let properties = self.schema["properties"].as_object().into_iter().flatten().map(|(name, _)| name.as_str());
        let fixed: &[&'a str] = if self.is_resource { &RESOURCE_FIELDS } else { &[] };
        properties.chain(fixed.iter().copied())
    }

    /// `None` if the field is pruned.
    pub fn field(self, name: &str) -> Option<Self> {
        match self.schema["properties"].get(name) {
            _ if self.is_resource && RESOURCE_FIELDS.contains(&name) => Some(Self::ANY),
            Some(schema) => Some(Self::new(schema)),
            None => self.other_fields(),
        }
    }

    /// As [`Self::field`], for every name that the schema does not list.
    pub fn other_fields(self) -> Option<Self> {
        match &self.schema["additionalProperties"] {
            schema @ (Value::Object(_) | Value::Bool(true)) => Some(Self::new(schema)),
            _ => self.keeps_unknown.then_some(Self::ANY),
        }
    }

    /// The items of an array, which keep unknown fields if the array does.
    pub fn items(self) -> Self {
        let items = Self::new(&self.schema["items"]);
        Self { keeps_unknown: self.keeps_unknown || items.keeps_unknown, ..items }
    }
}
