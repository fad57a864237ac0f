//! The `kbld` step, which pins image references to digests. It runs in process, without the kbld program.

mod config;
mod search;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use self::config::Config;
use super::{Context, Document, Input, Run, Setup, blocking, failed, stream};
use crate::api::template;
use crate::error::{Result, ResultExt};
use crate::fetch::{Network, resolve_image};
use crate::manifest::{documents, to_yaml};
use crate::plan::appset::{ImageTag, ResolvedImage};
use crate::references::Data;

pub const ANNOTATION: &str = "kbld.k14s.io/images";
/// The words that the step itself writes, in references and in its annotation. They are public.
const KBLD_WORDS: &str = "index.docker.io/library kbld.k14s.io/images origins resolved preresolved tag latest url";
const CONCURRENT_LOOKUPS: usize = 5;

#[derive(Clone)]
pub(super) struct Kbld {
    inputs: Vec<Input>,
    credentials: Option<Arc<Data>>,
    pub pins: TagPins,
}

/// The digests that an AppSet's revision has for tags.
#[derive(Clone, Default)]
pub(super) struct TagPins {
    /// The step's position among the App's `kbld` steps.
    pub step: usize,
    /// By [`ImageTag::id`].
    pub digests: BTreeMap<String, String>,
}

/// The pinned form of an image reference, and the origins that kbld's annotation lists for it.
struct Pinned {
    url: String,
    origins: Vec<Value>,
    /// Set if the reference has a tag, and no digest.
    resolved: Option<ResolvedImage>,
}

impl Kbld {
    pub async fn prepare(spec: &template::Kbld, setup: &mut Setup<'_>) -> Result<Self> {
        let credentials = setup.context.references.optional_credentials(spec.secret_ref.as_ref()).await?;
        Ok(Self { inputs: Input::list(&spec.paths, setup)?, credentials, pins: TagPins::default() })
    }

    pub async fn run(self, run: &mut Run) -> Result<Vec<Document>> {
        let (files, stream, inputs) = (run.files.clone(), run.take_stream(), self.inputs);
        let (config, mut documents, images) = blocking(move || {
            let (config, mut documents) = Config::extract(stream::read(&inputs, &files, stream)?)?;
            let mut images = BTreeSet::new();
            for Document { origin, value, .. } in &mut documents {
                let mut collect = |image: &str| {
                    images.insert(image.to_owned());
                    None
                };
                search::rewrite(value, &config.rules, &mut collect).at(&origin)?;
            }
            Ok((config, documents, images))
        })
        .await?;

        let Context { network, references, .. } = &run.context;
        let lookups = images.into_iter().map(|image| async {
            match pin(&image, &config, &self.pins, self.credentials.as_deref(), network).await {
                Ok(pinned) => Ok((image, pinned)),
                Err(failure) => Err(failed(failure.message).at(format_args!("image {image}"))),
            }
        });
        let lookups: Vec<_> = lookups.collect();
        let pinned: BTreeMap<_, _> = futures::stream::iter(lookups).buffered(CONCURRENT_LOOKUPS).try_collect().await?;
        // A digest appears in no input, but it reveals no secret.
        for Pinned { url, .. } in pinned.values() {
            references.record_public(format!("{KBLD_WORDS} {}", url.rsplit('@').next().unwrap_or_default()));
        }

        let has_secrets = references.inputs().has_secrets();
        for mut image in pinned.values().filter_map(|pinned| pinned.resolved.clone()) {
            image.tag.may_be_secret = has_secrets;
            run.images.insert(image.tag.id(), image);
        }

        blocking(move || {
            documents.iter_mut().try_for_each(|document| apply(&mut document.value, &config, &pinned))?;
            Ok(documents)
        })
        .await
    }
}

async fn pin(
    image: &str,
    config: &Config,
    pins: &TagPins,
    credentials: Option<&Data>,
    network: &Network,
) -> Result<Pinned> {
    let replacement = config.override_for(image);
    let image = replacement.and_then(|replacement| replacement.new_image.as_deref()).unwrap_or(image);
    if let Some(replacement) = replacement.filter(|replacement| replacement.preresolved) {
        let origins = replacement.origins.iter().cloned().chain([json!({"preresolved": {"url": image}})]);
        return Ok(Pinned { url: image.to_owned(), origins: origins.collect(), resolved: None });
    }
    if config.builds(image) {
        return Err(failed("kbld's `sources` would build it, and the hub builds nothing"));
    }
    // A reference that already has a digest is still normalised as kbld does, or taking over from kapp would restart
    // its Pods.
    if image.contains('@') {
        return Ok(Pinned {
            url: resolve_image(image, credentials, network).await?,
            origins: Vec::new(),
            resolved: None,
        });
    }
    let tag = ImageTag { step: pins.step, reference: image.into(), may_be_secret: false };
    let wanted = pins.digests.get(&tag.id()).map_or_else(|| image.to_owned(), |digest| format!("{image}@{digest}"));
    let url = resolve_image(&wanted, credentials, network).await?;
    let resolved = Some(ResolvedImage { tag, digest: url.rsplit('@').next().unwrap_or_default().into() });
    let tag = image[config::repository(image).len()..].strip_prefix(':').unwrap_or("latest");
    Ok(Pinned { url, origins: vec![json!({"resolved": {"tag": tag, "url": image}})], resolved })
}

/// The pins that make `steps` steps resolve each tag as these values of [`ANNOTATION`] say that it once was.
pub fn pins_of(annotations: &[String], steps: usize) -> BTreeMap<String, String> {
    let mut pins = BTreeMap::new();
    let lists = annotations.iter().flat_map(|text| documents(text.as_bytes(), ANNOTATION).unwrap_or_default());
    for (_, list) in lists {
        for image in list.as_array().into_iter().flatten() {
            let reference = image["origins"][0]["resolved"]["url"].as_str();
            let digest = image["url"].as_str().and_then(|url| Some(url.rsplit_once('@')?.1));
            let Some((reference, digest)) = reference.zip(digest) else { continue };
            let tag = |step| ImageTag { step, reference: reference.into(), may_be_secret: false };
            pins.extend((0..steps).map(|step| (tag(step).id(), digest.to_owned())));
        }
    }
    pins
}

fn apply(object: &mut Value, config: &Config, pinned: &BTreeMap<String, Pinned>) -> Result<()> {
    if let Some(items) = search::list_items(object) {
        return items.iter_mut().try_for_each(|item| apply(item, config, pinned));
    }
    let mut used = BTreeMap::new();
    search::rewrite(object, &config.rules, &mut |image| {
        let Pinned { url, origins, .. } = pinned.get(image)?;
        if !origins.is_empty() {
            used.insert(url, json!({"origins": origins, "url": url}));
        }
        Some(url.clone())
    })?;
    if let Some(Value::Object(metadata)) = object.get_mut("metadata").filter(|_| !used.is_empty())
        && let annotations @ (Value::Null | Value::Object(_)) = metadata.entry("annotations").or_insert(Value::Null)
    {
        annotations[ANNOTATION] = to_yaml(&used.into_values().collect()).into();
    }
    Ok(())
}
