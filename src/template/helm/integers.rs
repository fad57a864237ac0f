//! `integerValues`. Helm reads every number in a values file as a float, and gets an integer only from `--set`.

use serde_json::Value;

use crate::error::{Result, ResultExt};
use crate::template::Destination;

#[derive(Clone)]
pub(super) struct IntegerValues(Vec<Destination>);

impl IntegerValues {
    pub fn new(paths: &[String]) -> Result<Self> {
        paths.iter().map(|path| Destination::parse(path)).collect::<Result<_>>().map(Self).at("integerValues")
    }

    /// A `--set` for each whole number that the merged `values` have at one of the paths, or in a list there.
    pub fn flags(&self, values: &Value) -> Vec<String> {
        let mut flags = Vec::new();
        for keys in self.0.iter().map(Destination::keys) {
            let value = keys.iter().fold(values, |value, key| &value[key]);
            let path = keys.iter().map(|key| escape(key)).collect::<Vec<_>>().join(".");
            flags.extend(value.as_i64().map(|number| format!("--set={path}={number}")));
            let items = value.as_array().into_iter().flatten().enumerate();
            flags.extend(items.filter_map(|(index, item)| Some(format!("--set={path}[{index}]={}", item.as_i64()?))));
        }
        flags
    }
}

fn escape(key: &str) -> String {
    key.chars()
        .flat_map(|character| r"\.,=[".contains(character).then_some('\\').into_iter().chain([character]))
        .collect()
}
