//! Reads and merges `values` and `valuesFrom`, so that each tool gets one file of plain data.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;

use super::{Context, Input, Run, Setup, downward, failed, invalid, run::sorted_apis, stream};
use crate::api::{AppSpec, Reason, Values, template::ValuesFrom};
use crate::error::{Failure, Result, ResultExt};
use crate::manifest::{self, MAX_DEPTH, Weight, describe};
use crate::references::{DataKind, SecretForm};
use crate::util::{Digest, Hasher, budget, merge};

/// The most memory for the values that one step has from Secrets, ConfigMaps and the spec.
const MAX_KNOWN: usize = 32 << 20;

/// The parsed keys of Secrets and ConfigMaps that plans hold now. The Apps of an AppSet read the same ones.
static PARSED: Mutex<BTreeMap<Digest, Weak<Values>>> = Mutex::new(BTreeMap::new());

/// Sources of values. A later source overrides an earlier one.
#[derive(Clone, Default, Serialize)]
pub(super) struct Layers(pub Vec<Layer>);

/// One source of values. Every variant except `Known` is read when the step runs, because files may be decrypted by then.
#[derive(Clone, Serialize)]
pub(super) enum Layer {
    Known(Arc<Values>),
    File { path: String, at: Option<Destination>, optional: bool },
    Stream,
    Apis(Destination),
}

impl Layers {
    pub async fn of_app(spec: &AppSpec, context: &Context) -> Result<Self> {
        let mut layers = Self(vec![Layer::Known(spec.values.clone().into())]);
        layers.add(&spec.values_from, context, false).await?;
        Ok(layers)
    }

    /// The App's values, then `inline`, then the step's `entries`. All of them are added to the plan's digest.
    pub async fn of_step(inline: Option<Values>, entries: &[ValuesFrom], setup: &mut Setup<'_>) -> Result<Self> {
        let mut layers = setup.values.clone();
        layers.0.extend(inline.map(|values| Layer::Known(values.into())));
        layers.add(entries, setup.context, setup.after_output).await?;
        setup.dependencies.digest.add_json(&layers);
        for layer in &layers.0 {
            match layer {
                Layer::File { path, .. } => _ = setup.dependencies.digest.add(Digest::of(setup.files.get(path))),
                Layer::Apis(_) => setup.dependencies.reads_apis = true,
                Layer::Known(_) | Layer::Stream => {}
            }
        }
        Ok(layers)
    }

    async fn add(&mut self, entries: &[ValuesFrom], context: &Context, after_output: bool) -> Result<()> {
        for (index, entry) in entries.iter().enumerate() {
            let layers = layers_of(entry, context, after_output).await;
            self.0.extend(layers.at(format_args!("valuesFrom[{index}]"))?);
            check_size(&self.0).at(format_args!("valuesFrom[{index}]"))?;
        }
        Ok(())
    }

    pub async fn resolve(&self, run: &Run) -> Result<Values> {
        budget::charge(memory_of(&self.0)).map_err(failed)?;
        let mut values = Values::new();
        for layer in &self.0 {
            match layer {
                Layer::Known(known) => merge(&mut values, known),
                Layer::File { path, at, optional } => match run.files.get(path).cloned() {
                    Some(content) => {
                        let (path, at) = (path.clone(), at.clone());
                        merge(&mut values, &super::blocking(move || read(&content, &path, at.as_ref())).await?);
                    }
                    None if *optional => stream::check_links(&run.files, path, |_| true)?,
                    None => return Err(failed(format!("the values file {path} is not among the fetched files"))),
                },
                Layer::Stream => {
                    for document in &run.stream {
                        merge(&mut values, as_map(&document.value).at(&document.origin)?);
                    }
                }
                Layer::Apis(at) => {
                    let mut apis = sorted_apis(&run.context).await?;
                    apis.retain(|api| super::helm::split_api(api).1.is_none());
                    merge(&mut values, &at.holding(apis.into()));
                }
            }
        }
        Ok(values)
    }
}

async fn layers_of(entry: &ValuesFrom, context: &Context, after_output: bool) -> Result<Vec<Layer>> {
    exactly_one(&[
        ("secretRef", entry.secret_ref.is_some()),
        ("configMapRef", entry.config_map_ref.is_some()),
        ("path", entry.path.is_some()),
        ("fileRef", entry.file_ref.is_some()),
        ("downwardAPI", entry.downward_api.is_some()),
    ])?;
    let secret = entry.secret_ref.as_ref().map(|secret| (DataKind::Secret, &secret.name));
    let object = secret.or(entry.config_map_ref.as_ref().map(|map| (DataKind::ConfigMap, &map.name)));
    let file = entry.path.as_ref().or(entry.file_ref.as_ref().map(|file| &file.name));
    if entry.key.is_some() && object.is_none() {
        return Err(invalid("key needs secretRef or configMapRef"));
    }
    if entry.target_path.is_some() && entry.key.is_none() && file.is_none_or(|file| file == "-") {
        return Err(invalid("targetPath needs a key or a file"));
    }
    let at = entry.target_path.as_deref().map(Destination::parse).transpose()?;

    if let Some((kind, name)) = object {
        return object_layers(kind, name, entry, at.as_ref(), context).await;
    }
    if let Some(file) = file {
        return Ok(vec![match Input::new(file, after_output)? {
            Input::Stream => Layer::Stream,
            Input::Path(path) => Layer::File { path, at, optional: entry.optional },
        }]);
    }
    entry.downward_api.iter().flat_map(|api| &api.items).map(|item| downward::layer(item, context)).collect()
}

async fn object_layers(
    kind: DataKind,
    name: &str,
    entry: &ValuesFrom,
    at: Option<&Destination>,
    context: &Context,
) -> Result<Vec<Layer>> {
    let references = &context.references;
    let data = references.supplier(kind, name, entry.optional).await?;
    if let Some(key) = entry.key.as_ref().filter(|key| !entry.optional && !data.contains_key(*key)) {
        return Err(Failure::new(Reason::ReferenceNotFound, format!("{kind:?} {name} has no key {key}")));
    }
    let mut layers = Vec::new();
    for (key, content) in data.iter().filter(|(key, _)| entry.key.as_ref().is_none_or(|wanted| wanted == *key)) {
        let values = read_shared(content, &format!("{kind:?} {name}, key {key}"), at)?;
        match (kind, at) {
            (DataKind::Secret, Some(_)) => references.record_secret(content.clone(), SecretForm::Text),
            (DataKind::Secret, None) => references.record_secret(content.clone(), SecretForm::Documents),
            (DataKind::ConfigMap, _) => references.record_public(content.clone()),
        }
        layers.push(Layer::Known(values));
        check_size(&layers)?;
    }
    Ok(layers)
}

fn read_shared(content: &[u8], file: &str, at: Option<&Destination>) -> Result<Arc<Values>> {
    let key = Hasher::default().add(content).add_json(&at).finish();
    if let Some(values) = PARSED.lock().get(&key).and_then(Weak::upgrade) {
        return Ok(values);
    }
    let values = Arc::new(read(content, file, at)?);
    let mut parsed = PARSED.lock();
    parsed.retain(|_, values| values.strong_count() > 0);
    parsed.insert(key, Arc::downgrade(&values));
    Ok(values)
}

fn memory_of(layers: &[Layer]) -> usize {
    let known = layers.iter().filter_map(|layer| if let Layer::Known(values) = layer { Some(values) } else { None });
    known.flat_map(|values| values.iter()).map(|(key, value)| 128 + key.len() + Weight::of(value).memory).sum()
}

fn check_size(layers: &[Layer]) -> Result<()> {
    match memory_of(layers) > MAX_KNOWN {
        true => Err(failed(format!("the parsed values take more than the limit of {} MiB", MAX_KNOWN >> 20))),
        false => Ok(()),
    }
}

/// Parses a values file. With `at`, the content is instead one string at that path.
pub fn read(content: &[u8], file: &str, at: Option<&Destination>) -> Result<Values> {
    if let Some(at) = at {
        let text = str::from_utf8(content).map_err(|_| failed("it is not UTF-8 text").at(file))?;
        return Ok(at.holding(text.into()));
    }
    let mut values = Values::new();
    for (line, document) in manifest::documents(content, file).map_err(|failure| failed(failure.message))? {
        merge(&mut values, as_map(&document).at(format_args!("{file}, line {line}"))?);
    }
    Ok(values)
}

fn as_map(document: &Value) -> Result<&Values> {
    let message =
        || format!("values must be a map, and this is {}; for one string, set targetPath", describe(document));
    document.as_object().ok_or_else(|| failed(message()))
}

/// The name of the one field that is set.
pub(super) fn exactly_one(fields: &[(&'static str, bool)]) -> Result<&'static str> {
    if let [(name, _)] = fields.iter().filter(|(_, set)| *set).collect::<Vec<_>>()[..] {
        return Ok(name);
    }
    Err(invalid(format!("set exactly one of {}", fields.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", "))))
}

/// A path of keys in the values, such as a `targetPath`.
#[derive(Clone, Serialize)]
pub struct Destination(Vec<String>);

impl Destination {
    /// Splits at each dot that has no backslash before it.
    pub fn parse(dotted: &str) -> Result<Self> {
        let mut keys = Vec::<String>::new();
        for part in dotted.split('.') {
            match keys.last_mut().filter(|key| key.ends_with('\\')) {
                Some(key) => key.replace_range(key.len() - 1.., &format!(".{part}")),
                None => keys.push(part.to_owned()),
            }
        }
        if keys.iter().any(String::is_empty) || keys.len() > MAX_DEPTH {
            return Err(invalid(format!("`{dotted}` is not a dotted path of 1 to {MAX_DEPTH} keys")));
        }
        Ok(Self(keys))
    }

    pub fn keys(&self) -> &[String] {
        &self.0
    }

    /// Builds values that hold only `value`, at this path.
    pub fn holding(&self, value: Value) -> Values {
        let nest = |value, key: &String| Values::from_iter([(key.clone(), value)]);
        nest(self.0[1..].iter().rfold(value, |value, key| nest(value, key).into()), &self.0[0])
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn maps_merge_and_the_rest_is_replaced() {
        let values = read(b"{a: {b: 1, c: [1, 2]}, d: {e: 1}, f: 1}\n---\n{a: {c: [3]}, d: null, f: {g: 2}}", "", None);
        assert_eq!(json!(values.unwrap()), json!({"a": {"b": 1, "c": [3]}, "d": null, "f": {"g": 2}}));
    }

    #[test]
    fn dots_nest_unless_escaped() {
        assert_eq!(json!(Destination::parse(r"a.b\.c.d").unwrap().holding(1.into())), json!({"a": {"b.c": {"d": 1}}}));
        for bad in ["", "a..b", ".a", "a.", &["a"; 101].join(".")] {
            assert!(Destination::parse(bad).is_err(), "{bad}");
        }
    }
}
