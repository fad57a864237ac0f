//! Downloads the files of an image, a bundle or a chart, given its manifest's digest.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{bundle, reference::is_digest, registry::Registry};
use crate::error::{Result, ResultExt};
use crate::fetch::{ArchiveKind, Tree, archive, blocking, chart, failed};

const MAX_LAYERS: usize = 128;
const BUNDLE_LABEL: &str = "/config/Labels/dev.carvel.imgpkg.bundle";
const CHART_LAYERS: [&str; 2] = ["application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip"];
const TITLE: &str = "org.opencontainers.image.title";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Artifact {
    Image,
    Bundle,
    Chart,
}

/// A manifest or an index.
#[derive(Deserialize)]
struct Manifest {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    #[serde(default)]
    media_type: String,
    digest: String,
    annotations: Option<BTreeMap<String, String>>,
    #[serde(default)]
    platform: Value,
}

pub async fn download(mut registry: Registry, digest: String, artifact: Artifact) -> Result<Tree> {
    let name = format!("{}@{digest}", registry.reference);
    let manifest = single_image(&mut registry, &digest, &name).await?;
    let mut layers = manifest.layers.unwrap_or_default();
    if layers.len() > MAX_LAYERS {
        return Err(failed(format!("{name} has more than the limit of {MAX_LAYERS} layers")));
    }
    if artifact == Artifact::Chart {
        layers.retain(|layer| CHART_LAYERS.contains(&layer.media_type.as_str()));
        let layer = layers.first().ok_or_else(|| failed(format!("{name} is not a Helm chart")))?;
        return chart::unpack(registry.layer(&layer.digest).await?.into(), digest).await.at(name);
    }
    if artifact == Artifact::Bundle {
        let config = match &manifest.config {
            Some(config) => registry.config(&config.digest).await?,
            None => Value::Null,
        };
        if config.pointer(BUNDLE_LABEL).is_none() {
            return Err(failed(format!("{name} is not an imgpkg bundle; fetch a plain image with `image`")));
        }
    }

    let mut tree = Tree::new()?;
    for layer in layers {
        let saved = registry.layer(&layer.digest).await?;
        let unpack = move || {
            if !archive::unpack(&saved.file, ArchiveKind::Layer, &mut tree)? {
                // ORAS pushes each file as a layer that carries its name.
                let title = layer.annotations.as_ref().and_then(|annotations| annotations.get(TITLE));
                let why = || failed(format!("a layer of type {:?} is not a tar or gzipped tar", layer.media_type));
                tree.copy_file(title.ok_or_else(why)?, &saved.file)?;
            }
            Ok(tree)
        };
        tree = blocking(unpack).await.at(&name)?;
    }
    if artifact == Artifact::Bundle {
        bundle::relocate(&mut registry, &mut tree).await.at(&name)?;
    }
    tree.revision = digest;
    Ok(tree)
}

/// The entrypoint and the default arguments. The images of an index are assumed to agree on them.
pub async fn command(mut registry: Registry) -> Result<[Vec<String>; 2]> {
    let (reference, name) = (registry.reference.clone(), registry.reference.to_string());
    let version = reference.digest.as_deref().unwrap_or(reference.tag_or_latest());
    let mut manifest = read_manifest(&mut registry, version, &name).await?;
    if let Some(linux) = manifest.manifests.iter().flatten().find(|entry| entry.platform["os"] == "linux") {
        manifest = read_manifest(&mut registry, &linux.digest, &name).await?;
    }
    let config = manifest.config.ok_or_else(|| failed(format!("{name} is not an image for Linux")))?;
    let config = registry.config(&config.digest).await?;
    Ok(["Entrypoint", "Cmd"].map(|field| Vec::deserialize(&config["config"][field]).unwrap_or_default()))
}

/// Gets the manifest `digest`. An index of one image is accepted, since `docker build` adds attestations beside it.
async fn single_image(registry: &mut Registry, digest: &str, name: &str) -> Result<Manifest> {
    let manifest = read_manifest(registry, digest, name).await?;
    let Some(entries) = &manifest.manifests else { return Ok(manifest) };
    match entries.iter().filter(|entry| entry.platform["os"] != "unknown").collect::<Vec<_>>()[..] {
        [only] => read_manifest(registry, &only.digest, name).await,
        ref all => Err(failed(format!("{name} is an index of {} images; name one of them by its digest", all.len()))),
    }
}

async fn read_manifest(registry: &mut Registry, version: &str, name: &str) -> Result<Manifest> {
    let is_sound = |manifest: &Manifest| {
        let listed = [&manifest.manifests, &manifest.layers].into_iter().flatten().flatten();
        listed.chain(&manifest.config).all(|descriptor| is_digest(&descriptor.digest))
    };
    let manifest = serde_json::from_slice(&registry.manifest(version).await?).ok().filter(is_sound);
    manifest.ok_or_else(|| failed(format!("{name} is not an OCI or Docker manifest with sha256 digests")))
}
