//! Fetches images, imgpkg bundles and Helm charts from OCI registries.

mod artifact;
mod bundle;
mod credentials;
mod reference;
mod registry;

use std::sync::Arc;

use self::registry::Registry;
pub(super) use self::{
    artifact::Artifact,
    credentials::SECRET_KEYS,
    reference::{Reference, registry_name},
};
use super::{Access, EntryFiles, FetchRequest, Network, Range, invalid, limits, sub_path, versions::is_exact, within};
use crate::api::fetch::{Image, ImgpkgBundle};
use crate::error::{Result, ResultExt};
use crate::references::Data;

/// Resolves `reference` to `registry/repository@sha256:…`. `credentials` has the keys of an image's Secret.
pub async fn resolve_image(reference: &str, credentials: Option<&Data>, network: &Network) -> Result<String> {
    let reference = Reference::parse(reference)?;
    if let Some(digest) = &reference.digest {
        return Ok(format!("{reference}@{digest}"));
    }
    let mut registry = connect(reference.clone(), credentials, network)?;
    let digest = within(limits::CHECK_TIME, registry.digest_of(reference.tag_or_latest())).await?;
    Ok(format!("{reference}@{digest}"))
}

pub fn check_image(reference: &str) -> Result<()> {
    Reference::parse(reference).map(drop)
}

/// The image's entrypoint and its default arguments.
pub async fn image_command(image: &str, credentials: Option<&Data>, network: &Network) -> Result<[Vec<String>; 2]> {
    within(limits::CHECK_TIME, artifact::command(connect(Reference::parse(image)?, credentials, network)?)).await
}

fn connect(reference: Reference, credentials: Option<&Data>, network: &Network) -> Result<Registry> {
    Registry::new(reference, &Access::new(Arc::new(credentials.cloned().unwrap_or_default()), SECRET_KEYS, network)?)
}

pub(super) async fn bundle(spec: &ImgpkgBundle, request: &FetchRequest<'_>) -> Result<EntryFiles> {
    let ImgpkgBundle { image: reference, url, tag_selection, sub_path, secret_ref } = spec.clone();
    let url = reference.xor(url).ok_or_else(|| invalid("set exactly one of image and url"))?;
    image(Artifact::Bundle, &Image { url, tag_selection, sub_path, secret_ref }, request).await
}

pub(super) async fn image(artifact: Artifact, spec: &Image, request: &FetchRequest<'_>) -> Result<EntryFiles> {
    let mut reference = Reference::parse(&spec.url)?;
    let range = spec.tag_selection.as_ref().map(Range::of_tags).transpose()?;
    if range.is_some() && (reference.tag.is_some() || reference.digest.is_some()) {
        return Err(invalid("with tagSelection, the reference must have no tag or digest"));
    }
    let sub_path = sub_path(spec.sub_path.as_deref())?;
    let access = Access::read(spec.secret_ref.as_ref(), SECRET_KEYS, request).await?;
    if let Some(range) = &range {
        let tags = tags(&reference, &access, request).await?;
        reference.tag = Some(range.highest(tags.iter().map(String::as_str)).at(&reference)?.to_owned());
    }
    let mut part = pull(artifact, &reference, &access, &sub_path, request).await?;
    part.revision.extend(range.map(|_| format!(" ({})", reference.tag_or_latest())));
    Ok(part)
}

/// Pulls a chart from the repository `reference`. `version` is an exact version, or a range whose highest match is taken.
pub(super) async fn chart(
    mut reference: Reference,
    version: &str,
    access: Access,
    request: &FetchRequest<'_>,
) -> Result<EntryFiles> {
    // A tag cannot hold "+", so Helm writes it as "_".
    if is_exact(version) {
        reference.tag = Some(version.replace('+', "_"));
    } else if reference.tag.is_none() && reference.digest.is_none() {
        let (range, tags) = (Range::of_charts(version)?, tags(&reference, &access, request).await?);
        let versions: Vec<_> = tags.iter().map(|tag| tag.replace('_', "+")).collect();
        reference.tag = Some(range.highest(versions.iter().map(String::as_str)).at(&reference)?.replace('+', "_"));
    }
    let part = pull(Artifact::Chart, &reference, &access, "", request).await?;
    Ok(EntryFiles { revision: format!("{} ({})", reference.tag_or_latest().replace('_', "+"), part.revision), ..part })
}

async fn tags(reference: &Reference, access: &Access, request: &FetchRequest<'_>) -> Result<Arc<Vec<String>>> {
    let registry = Registry::new(reference.clone(), access)?;
    let list = |_| within(limits::CHECK_TIME, registry.clone().tags());
    request.check(&request.store.oci_tags, access.key("oci", &reference.to_string()).finish(), list).await
}

async fn pull(
    artifact: Artifact,
    reference: &Reference,
    access: &Access,
    sub_path: &str,
    request: &FetchRequest<'_>,
) -> Result<EntryFiles> {
    let (mut key, tag) = (access.key("oci", &reference.to_string()), reference.tag_or_latest());
    let registry = Registry::new(reference.clone(), access)?;
    let ask = |_| {
        let (mut registry, tag) = (registry.clone(), tag.to_owned());
        within(limits::CHECK_TIME, async move { registry.digest_of(&tag).await })
    };
    let digest = match &reference.digest {
        Some(digest) => digest.clone(),
        None => request.check(&request.store.oci_digests, key.clone().add(tag).finish(), ask).await?,
    };
    key.add(&digest).add([artifact as u8]);
    let download = move || artifact::download(registry.clone(), digest.clone(), artifact);
    request.store.part(key.finish(), sub_path, request.freshness, download).await
}
