//! Fetches git repositories.
//!
//! Over HTTP, the check for a change runs no process. A download is a shallow `git fetch` into a bare repository whose
//! objects are then read directly. There is no checkout, so no hook, filter or attribute of the repository takes
//! effect. hubcap fetches submodules and LFS files itself, so that their addresses are also checked against the blocked
//! addresses.

mod address;
mod error;
mod lfs;
mod refs;
mod remote;
mod repository;
mod signature;
mod snapshot;

use std::sync::Arc;

pub use self::refs::Refs;
use self::refs::{GitTarget, TAGS, WantedRef, is_object_id};
use self::{address::Address, remote::Remote, snapshot::DownloadOptions};
use super::{Access, EntryFiles, FetchRequest, access::digest_of, sub_path};
use crate::api::fetch::Git;
use crate::error::{Result, ResultExt};

const SECRET_KEYS: &[&str] = &["username", "password", "ssh-privatekey", "ssh-knownhosts"];

/// The URL that a repository's address stands for, also if it is written as `user@host:path`.
pub fn parse_url(address: &str) -> Option<url::Url> {
    Address::parse(address).ok().map(|address| address.url)
}

pub async fn fetch(spec: &Git, request: &FetchRequest<'_>) -> Result<EntryFiles> {
    let address = Address::parse(&spec.url)?;
    let wanted = WantedRef::new(spec)?;
    let sub_path = sub_path(spec.sub_path.as_deref())?;
    let access = Access::read(spec.secret_ref.as_ref(), SECRET_KEYS, request).await?;
    let keys = spec.verification.as_ref().map(|trusted| &trusted.public_keys_secret_ref);
    let keys = request.references.optional_credentials(keys).await?;
    let mut key = access.key("git", &spec.url);
    key.add([u8::from(spec.force_http_basic_auth)]);
    let remote = Remote::new(address, access, spec.force_http_basic_auth)?;

    let target = match &wanted {
        // A full object ID needs no request to the server.
        WantedRef::Named(id) if is_object_id(id) => GitTarget::commit(id),
        _ => {
            let prefixes = wanted.prefixes();
            let check = key.clone().add_json(&prefixes).finish();
            let list = |_| {
                let (remote, prefixes) = (remote.clone(), prefixes.clone());
                async move { remote.refs(&prefixes).await.map(Arc::new) }
            };
            wanted.find(&*request.check(&request.store.git_refs, check, list).await?).at(&remote.address)?
        }
    };

    let options = DownloadOptions { depth: spec.depth.unwrap_or(1), lfs: !spec.lfs_skip_smudge, keys };
    key.add(&target.object).add([u8::from(options.lfs)]).add(options.depth.to_be_bytes());
    if let Some(keys) = &options.keys {
        key.add(digest_of(keys));
    }
    let selected = target.name.clone().filter(|_| matches!(wanted, WantedRef::Highest(_)));
    let download = move || snapshot::download(remote.clone(), target.clone(), options.clone());
    let mut part = request.store.part(key.finish(), &sub_path, request.freshness, download).await?;
    part.revision.extend(selected.map(|name| format!(" ({})", &name[TAGS.len()..])));
    Ok(part)
}
