//! Fetches an archive or a single file from a URL.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use url::Url;

use super::{Access, ArchiveKind, DownloadedFile, EntryFiles, FetchRequest, Freshness, Resource, Tree, archive};
use super::{blocking, display_url, failed, sha256, sub_path};
use crate::api::fetch;
use crate::error::{Result, ResultExt};

pub async fn fetch(spec: &fetch::Http, request: &FetchRequest<'_>) -> Result<EntryFiles> {
    let sub_path = sub_path(spec.sub_path.as_deref())?;
    let access = Access::read(spec.secret_ref.as_ref(), &["username", "password"], request).await?;
    let source = access.key("http", &spec.url);
    let resource = Resource::new(&spec.url, access)?;

    // Only a download reveals a URL's content, so the check stores what it downloads.
    let check = |last| {
        let (store, mut source) = (request.store.clone(), source.clone());
        resource.clone().revalidate(last, |saved, url| async move {
            let saved = Arc::new(saved);
            let unpack = || unpack(saved.clone(), url.clone());
            store.tree(source.add(&saved.sha256).finish(), Freshness::within(Default::default()), unpack).await?;
            Ok(saved.sha256.clone())
        })
    };
    let sha256 = match sha256(spec.sha256.as_deref())? {
        Some(sum) => sum,
        None => request.check(&request.store.checksums, source.finish(), check).await?.value,
    };
    let key = source.clone().add(&sha256).finish();
    request.store.part(key, &sub_path, request.freshness, move || download(resource.clone(), sha256.clone())).await
}

async fn download(resource: Resource, expected: String) -> Result<Tree> {
    let saved = resource.download().await?;
    if saved.sha256 != expected {
        let (url, found) = (display_url(&resource.url), &saved.sha256);
        return Err(failed(format!("{url} has sha256 {found}, not the expected {expected}")));
    }
    unpack(Arc::new(saved), resource.url).await
}

async fn unpack(saved: Arc<DownloadedFile>, url: Url) -> Result<Tree> {
    let location = display_url(&url);
    let work = move || {
        let mut tree = Tree::new()?;
        if !archive::unpack(&saved.file, ArchiveKind::Plain, &mut tree)? {
            tree.copy_file(&file_name(&url), &saved.file)?;
        }
        tree.revision = format!("sha256:{}", saved.sha256);
        Ok(tree)
    };
    blocking(work).await.at(location)
}

fn file_name(url: &Url) -> String {
    let path = percent_decode_str(url.path()).decode_utf8_lossy();
    path.rsplit('/').next().filter(|name| !matches!(*name, "" | "." | "..")).unwrap_or("content").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_file_is_named_after_the_urls_last_part() {
        for (path, name) in [("/a/my%20app.yml?v=1", "my app.yml"), ("/a/", "content"), ("/a%2F..%2F..", "content")] {
            assert_eq!(file_name(&format!("https://example.com{path}").parse().unwrap()), name);
        }
    }
}
