//! Fetches Helm charts from a repository's index or an OCI registry, without running helm.

mod index;
#[cfg(test)]
mod tests;

use std::{fs::File, sync::Arc, time::Duration};

use url::Url;

pub use self::index::{ChartVersion, Index};
use super::oci::{self, Reference};
use super::{Access, ArchiveKind, DownloadedFile, EntryFiles, FetchRequest, Http, Range, Resource, Tree, archive};
use super::{
    Freshness, blocking, disk_failure, display_url, failed, revalidation::Revalidated, sha256, shares_credentials,
};
use crate::api::fetch::HelmChart;
use crate::error::{Result, ResultExt};
use crate::util::Hasher;

const OCI: &str = "oci://";

pub async fn fetch(spec: &HelmChart, request: &FetchRequest<'_>) -> Result<EntryFiles> {
    let (url, secret) = (&spec.repository.url, spec.repository.secret_ref.as_ref());
    let version = spec.version.as_deref().unwrap_or_default().trim();
    let required = sha256(spec.sha256.as_deref())?;
    let at_digest = |reference: Reference| Reference {
        digest: required.as_ref().map(|sum| format!("sha256:{sum}")).or(reference.digest),
        ..reference
    };
    if let Some(path) = url.strip_prefix(OCI) {
        let reference = at_digest(Reference::parse(&format!("{}/{}", path.trim_end_matches('/'), spec.name))?);
        let access = Access::read(secret, oci::SECRET_KEYS, request).await?;
        return oci::chart(reference, version, access, request).await;
    }

    let range = Range::of_charts(version)?;
    let access = Access::read(secret, &["username", "password"], request).await?;
    let mut key = access.key("helmChart", url);
    let mut repository = Resource::new(url, access)?;
    repository.url.set_path(&format!("{}/index.yaml", repository.url.path().trim_end_matches('/')));
    let check = |last| repository.clone().revalidate(last, read_index);
    let index = request.check(&request.store.chart_indexes, key.finish(), check).await?.value;

    let location = format!("chart {:?} in {}", spec.name, display_url(&repository.url));
    let releases = index.get(&spec.name).ok_or_else(|| failed(format!("there is no {location}")))?;
    let version = range.highest(releases.iter().map(|release| &*release.version)).at(&location)?;
    let release = releases.iter().find(|release| release.version == version).cloned().unwrap_or_default();

    if let Some(reference) = release.url.strip_prefix(OCI) {
        let reference = at_digest(Reference::parse(reference).at(&location)?);
        let mut access = repository.access;
        if !shares_credentials(&repository.url, &Http::url(&format!("https://{}", reference.registry))?) {
            access = access.anonymous();
        }
        return oci::chart(reference, version, access, request).await;
    }
    key.add(&release.url).add(&release.version);
    let url = archive_url(&repository.url, &release.url).at(&location)?;
    let login = repository.login.filter(|_| shares_credentials(&repository.url, &url));
    let archive = Resource { url, login, access: repository.access };
    fetch_archive(archive, release, required, key, request).await
}

/// Fetches the archive that an index lists. `key` identifies the release and the credentials.
async fn fetch_archive(
    archive: Resource,
    release: ChartVersion,
    required: Option<String>,
    key: Hasher,
    request: &FetchRequest<'_>,
) -> Result<EntryFiles> {
    let listed = sha256(Some(release.digest.trim_start_matches("sha256:"))).ok().flatten();
    // An archive that matches the index is final. Any other may yet be replaced, so it is checked like an `http` source.
    let check = |last: Option<Revalidated<String>>| {
        let (store, archive, mut key) = (request.store.clone(), archive.clone(), key.clone());
        let is_final = last.as_ref().is_some_and(|last| listed.as_ref().is_none_or(|listed| *listed == last.value));
        let version = release.version.clone();
        async move {
            if is_final && let Some(last) = last {
                return Ok(last);
            }
            let keep = |saved: DownloadedFile, url: Url| async move {
                let saved = Arc::new(saved);
                let unpack = || unpack_release(saved.clone(), url.clone(), version.clone());
                store.tree(key.add(&saved.sha256).finish(), Freshness::within(Duration::ZERO), unpack).await?;
                Ok(saved.sha256.clone())
            };
            archive.revalidate(last, keep).await
        }
    };
    let (check_key, is_checked) = (key.clone().add(&release.digest).finish(), required.is_none());
    let sum = match required {
        Some(sum) => sum,
        None => request.check(&request.store.checksums, check_key, check).await?.value,
    };
    if let Some(listed) = listed.filter(|listed| *listed != sum) {
        let location = display_url(&archive.url);
        request.warnings.lock().push(format!("{location} is used with sha256 {sum}, although the index says {listed}"));
    }
    let key = key.clone().add(&sum).finish();
    let download = move || download(archive.clone(), release.version.clone(), sum.clone());
    let part = request.store.part(key, "", request.freshness, download).await;
    // The archive may have been replaced since its copy was evicted, so the next attempt asks for its digest again.
    if part.is_err() && is_checked {
        request.store.checksums.forget(check_key);
    }
    part
}

async fn read_index(saved: DownloadedFile, url: Url) -> Result<Arc<Index>> {
    let index = blocking(move || index::read(File::open(&saved.file).map_err(disk_failure)?)).await;
    index.map(Arc::new).at(display_url(&url))
}

/// A relative URL keeps the repository's query, which may hold an access token.
fn archive_url(index: &Url, listed: &str) -> Result<Url> {
    let mut url = index.join(listed).map_err(|error| failed(format!("its URL is malformed: {error}")))?;
    if url.query().is_none() && Url::parse(listed).is_err() && shares_credentials(index, &url) {
        url.set_query(index.query());
    }
    Ok(url)
}

async fn download(archive: Resource, version: String, expected: String) -> Result<Tree> {
    let saved = archive.download().await?;
    if saved.sha256 != expected {
        let (url, found) = (display_url(&archive.url), &saved.sha256);
        return Err(failed(format!("{url} has sha256 {found}, not the expected {expected}")));
    }
    unpack_release(Arc::new(saved), archive.url, version).await
}

async fn unpack_release(saved: Arc<DownloadedFile>, url: Url, version: String) -> Result<Tree> {
    let revision = format!("{version} (sha256:{})", saved.sha256);
    unpack(saved, revision).await.at(display_url(&url))
}

/// Unpacks a packaged chart, without its top folder.
pub async fn unpack(saved: Arc<DownloadedFile>, revision: String) -> Result<Tree> {
    blocking(move || {
        let mut tree = Tree::new()?;
        archive::unpack(&saved.file, ArchiveKind::Plain, &mut tree)?;
        let top = tree.below("").filter_map(|(path, _)| path.strip_suffix("/Chart.yaml")).find(|it| !it.contains('/'));
        let top = top.ok_or_else(|| failed("it is not a packaged chart: it has no NAME/Chart.yaml"))?.to_owned();
        tree.reroot(&top);
        tree.revision = revision;
        Ok(tree)
    })
    .await
}
