//! The finalizer that protects a hub ServiceAccount from deletion while Apps or SecretSets act as it.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tokio::{sync::Notify, time::Instant};

use crate::api::{Reason, keys::IN_USE_FINALIZER};
use crate::cluster::error::hub_error;
use crate::error::{Failure, Result};
use crate::model::{Cached, Kind, Location, MetadataOnly, StoredApp, StoredSecretSet, Topic};
use crate::runtime::{HubContext, finalizer};
use crate::util::wait;

/// Checks that the ServiceAccount exists, and adds the finalizer to it.
pub(super) async fn ensure_finalizer(hub: &HubContext, namespace: &str, name: &str) -> Result<()> {
    let meta = match hub.cache.accounts.get(namespace, name) {
        Some(account) => Some(account.meta.clone()),
        // The watch may lag.
        None => {
            let account = hub.api().get(&Kind::ServiceAccount.resource(), namespace, name).await;
            let account = account.map_err(|error| hub_error(format!("reading ServiceAccount {name}"), &error))?;
            account.map(|account| MetadataOnly::of(&account).meta)
        }
    };
    let missing = || format!("ServiceAccount {name} does not exist in this namespace of the hub");
    match meta {
        Some(meta) if meta.has_finalizer(IN_USE_FINALIZER) => Ok(()),
        Some(meta) if meta.deleted.is_none() => {
            finalizer::add(&hub.api(), Kind::ServiceAccount, &meta, IN_USE_FINALIZER, json!({})).await.map(drop)
        }
        _ => Err(Failure::new(Reason::ReferenceNotFound, missing())),
    }
}

/// Removes the finalizer from each ServiceAccount once nothing uses it.
pub(super) async fn remove_unused_finalizers(hub: Arc<HubContext>) {
    let (wake, api) = (Arc::new(Notify::new()), hub.api());
    let _listeners = [Kind::App, Kind::SecretSet, Kind::ServiceAccount]
        .map(|kind| hub.cache.notifier.subscribe(Topic::Any(kind), &wake));
    loop {
        let mut retry = None;
        for account in hub.cache.accounts.all().iter().filter(|account| account.meta.has_finalizer(IN_USE_FINALIZER)) {
            let meta = &account.meta;
            // An App with `noopDelete` has no uninstall to keep a deleted account for.
            let needs_it =
                |app: &StoredApp| uses(app, &meta.name) && !(meta.deleted.is_some() && app.flags.noop_delete);
            if hub.cache.apps.find(&meta.namespace, needs_it).is_empty()
                && hub.cache.secret_sets.find(&meta.namespace, |set| acts_as(set, &meta.name)).is_empty()
                && let Err(failure) = finalizer::remove(&api, Kind::ServiceAccount, meta, IN_USE_FINALIZER).await
            {
                tracing::warn!(namespace = meta.namespace, "{failure}");
                retry = Some(Instant::now() + Duration::from_secs(5));
            }
        }
        wait(&wake, retry).await;
        // Apps change in bursts, and each round reads all of them.
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

fn acts_as(set: &StoredSecretSet, account: &str) -> bool {
    set.spec.as_ref().is_ok_and(|spec| spec.clusters.is_none() && spec.hub_account() == account)
}

fn uses(app: &StoredApp, account: &str) -> bool {
    let has_deployed_as =
        |location: &Location| location.secret.is_none() && location.account.as_deref() == Some(account);
    app.spec.as_ref().is_ok_and(|spec| spec.cluster.is_none() && spec.hub_account() == account)
        || app.locations.iter().any(has_deployed_as)
}
