//! Telling from a chart's live objects that Helm has installed them, although no release was found where the App says.
//!
//! Flux stores a release in the namespace of its HelmRelease, an identity may not be allowed to list Secrets, and the
//! App may name another release. An install would then run the install hooks over a running system.

use serde_json::{Value, json};

use super::{conflict, secrets::list};
use crate::api::Reason;
use crate::cluster::{ApiError, ClusterClient};
use crate::deploy::{Options, owner, text};
use crate::error::{Failure, Result};
use crate::manifest::{Manifest, has_hook_annotation};
use crate::model::{CRD, Metadata, NAMESPACE};
use crate::plan::helm_release::{NAME_ANNOTATION, NAMESPACE_ANNOTATION, ReleaseId, current};

const FLUX_NAMESPACE_LABEL: &str = "helm.toolkit.fluxcd.io/namespace";
/// Each first install of a chart pays a request for each object that is probed.
const PROBED: usize = 2;

/// The kind and metadata of those of a render's objects that tell most of who has installed them.
pub fn probed(manifests: &[Manifest]) -> Vec<Value> {
    let is_telling =
        |object: &&Value| !has_hook_annotation(object) && ![CRD.1, NAMESPACE.1].contains(&text(&object["kind"]));
    let mut objects: Vec<_> = manifests.iter().map(|manifest| &manifest.object).filter(is_telling).collect();
    objects.sort_by_key(|object| object["apiVersion"] != "apps/v1");
    let head = |it: &Value| json!({"apiVersion": it["apiVersion"], "kind": it["kind"], "metadata": it["metadata"]});
    objects.into_iter().take(PROBED).map(head).collect()
}

/// The namespace in which Flux has stored the release `id`, if an install's [`probed`] objects are already that release's.
/// Fails if they are another release's. `unlisted` is the refusal to list the Secrets of `id`, if there was one.
pub async fn find_elsewhere(
    api: &ClusterClient,
    id: &ReleaseId,
    unlisted: Option<Failure>,
    probed: &[Value],
    options: &Options,
    namespace: &str,
) -> Result<Option<String>> {
    for object in probed {
        let placed = options.placement.place(object.namespace(), namespace).unwrap_or_default();
        let Some((key, live)) = read(api, object, placed).await? else { continue };
        let marks = live.annotation(NAME_ANNOTATION).zip(live.annotation(NAMESPACE_ANNOTATION));
        let Some((name, namespace)) = marks.filter(|_| owner::annotations(&live).next().is_none()) else { continue };
        let flux = live.label(FLUX_NAMESPACE_LABEL);
        let found =
            ReleaseId { name: name.into(), namespace: namespace.into(), storage: flux.unwrap_or(namespace).into() };
        let is_named = id.has_marked(&live);
        let listed = match &unlisted {
            Some(refusal) if found == *id => Err(refusal.clone()),
            _ => list(api, &found).await,
        };
        return match listed.map(|secrets| current(&secrets).is_some()) {
            Ok(true) if is_named => Ok(Some(found.storage).filter(|storage| *storage != id.storage)),
            Ok(true) => Err(conflict(format!(
                "{key} belongs to {found}; to take that over, give helmTemplate its name and namespace"
            ))),
            Ok(false) if is_named && flux.is_some() => Err(conflict(format!(
                "Flux has deployed {key} as {found}, whose Secrets are not in namespace {}; set helmTemplate's storageNamespace",
                found.storage
            ))),
            Err(failure) if is_named => {
                Err(failure.at(format_args!("{key} belongs to {found}, which cannot be taken over")))
            }
            Err(failure) if failure.is_outage() => Err(failure),
            Ok(false) | Err(_) => Ok(None),
        };
    }
    Ok(None)
}

/// The name and the metadata of the live object. Only an outage is an error, since the apply reports any other.
async fn read(api: &ClusterClient, object: &Value, namespace: &str) -> Result<Option<(String, Value)>> {
    let read = async {
        let Some(resource) = api.resource(text(&object["apiVersion"]), text(&object["kind"])).await? else {
            return Ok(None);
        };
        let metadata = api.metadata(&resource, namespace, object.name()).await?;
        Ok(Some((resource.key(namespace, object.name()).to_string(), json!({"metadata": metadata}))))
    };
    read.await.or_else(|error: ApiError| {
        let failure = error.failure(Reason::RecordFailed, "looking for Helm's objects");
        if failure.is_outage() { Err(failure) } else { Ok(None) }
    })
}
