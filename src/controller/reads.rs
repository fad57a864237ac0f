//! What a render may read: its App's namespace on the hub, and its target.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;

use crate::{
    api::Reason,
    cluster::Api,
    controller::{
        bulletin::{Interest, Topic},
        hub::{Hub, Kind, hub_error},
    },
    digest::{Digest, Hasher},
    failure::{Failure, Result},
    fetch::Network,
    references::{ContainerRun, Containers, Data, DataKind, Namespace},
    template,
};

pub(super) const CONFIG_SECRET: &str = "hubcap-config";
/// The shortest that the API server grants.
const TOKEN_SECONDS: u32 = 600;

/// A kind, namespace and name.
type Reference = (DataKind, String, String);
/// Its resourceVersion, if it existed.
type Seen = (Option<u64>, Box<Interest>);

/// The Secrets and ConfigMaps that one render has read. A change to any of them wakes the App.
pub(super) struct Reads {
    hub: Arc<Hub>,
    namespace: String,
    wake: Arc<Notify>,
    seen: Mutex<HashMap<Reference, Seen>>,
}

impl Reads {
    pub(super) fn new(hub: &Arc<Hub>, namespace: &str, wake: &Arc<Notify>) -> Arc<Self> {
        Arc::new(Self { hub: hub.clone(), namespace: namespace.into(), wake: wake.clone(), seen: Mutex::default() })
    }

    fn version(&self, kind: DataKind, namespace: &str, name: &str) -> Option<u64> {
        self.hub.cache.store_of(kind).get(namespace, name).map(|object| object.meta.version)
    }

    fn track(&self, kind: DataKind, namespace: &str, name: &str) -> Option<u64> {
        let topic = Topic::Object(self.hub.cache.store_of(kind).kind(), namespace.into(), name.into());
        let interest = self.hub.cache.bulletin.subscribe(topic, &self.wake);
        let version = self.version(kind, namespace, name);
        self.seen.lock().entry((kind, namespace.into(), name.into())).or_insert((version, Box::new(interest)));
        version
    }

    /// Whether something has changed since it was read.
    pub(super) fn are_stale(&self) -> bool {
        self.seen
            .lock()
            .iter()
            .any(|((kind, namespace, name), (version, _))| self.version(*kind, namespace, name) != *version)
    }

    /// A digest of which versions were read.
    pub(super) fn digest(&self) -> Digest {
        let mut versions: Vec<_> = self.seen.lock().values().map(|(version, _)| *version).collect();
        versions.sort();
        Hasher::default().add_json(&versions).finish()
    }

    /// The hub's proxies and CAs.
    pub(super) async fn network(&self) -> Result<Network> {
        let namespace = self.hub.session.namespace();
        let config = match self.track(DataKind::Secret, namespace, CONFIG_SECRET) {
            Some(_) => self.hub.cache.data(DataKind::Secret, namespace, CONFIG_SECRET).await?,
            None => None,
        };
        Network::new(config.as_deref())
    }
}

impl Namespace for Reads {
    fn read<'a>(&'a self, kind: DataKind, name: &'a str) -> BoxFuture<'a, Result<Option<Arc<Data>>>> {
        self.track(kind, &self.namespace, name);
        Box::pin(self.hub.cache.data(kind, &self.namespace, name))
    }

    fn token<'a>(&'a self, name: &'a str, audience: &'a str) -> BoxFuture<'a, Result<String>> {
        Box::pin(async move { token_of(&self.hub.api(), &self.namespace, name, audience).await })
    }

    fn containers(&self) -> Option<&dyn Containers> {
        Some(self)
    }
}

/// A short-lived token of a ServiceAccount on the hub that only `audience` accepts.
pub(super) async fn token_of(api: &Api, namespace: &str, name: &str, audience: &str) -> Result<String> {
    let path = format!("{}/token", Kind::ServiceAccount.path(namespace, name));
    let request = json!({"spec": {"audiences": [audience], "expirationSeconds": TOKEN_SECONDS}});
    match api.create(&path, &request).await {
        Ok(granted) => Ok(granted["status"]["token"].as_str().unwrap_or_default().to_owned()),
        Err(error) if error.is_absence() => Err(Failure::new(
            Reason::ReferenceNotFound,
            format!("ServiceAccount {name} does not exist in this namespace of the hub"),
        )),
        Err(error) => Err(hub_error(format!("getting a token of ServiceAccount {name}"), &error)),
    }
}

impl Containers for Reads {
    fn namespace(&self) -> &str {
        &self.namespace
    }

    fn admit(&self, image: &str) -> Result<()> {
        self.hub.containers.admit(image).map(drop)
    }

    fn run(&self, run: ContainerRun) -> BoxFuture<'_, Result<Vec<u8>>> {
        Box::pin(self.hub.containers.run(&self.namespace, run))
    }
}

/// The target, for templates that ask it.
pub(super) struct Target(pub Api);

impl template::Target for Target {
    fn api_versions(&self) -> BoxFuture<'_, Result<Vec<String>>> {
        Box::pin(async {
            let catalogue = self
                .0
                .catalogue()
                .await
                .map_err(|error| error.failure(Reason::TemplateFailed, "listing the cluster's APIs"))?;
            let mut names = Vec::new();
            // A version whose server is down still counts, or a chart would drop its objects and have them pruned.
            for (version, served) in catalogue {
                match served {
                    Ok(served) => names.extend(served.iter().map(|resource| format!("{version}/{}", resource.kind))),
                    Err(error) if error.is(503) || error.is(403) => {}
                    Err(error) => return Err(error.failure(Reason::TemplateFailed, format!("discovering {version}"))),
                }
                names.push(version);
            }
            Ok(names)
        })
    }

    fn get<'a>(&'a self, path_and_query: &'a str) -> BoxFuture<'a, Result<(u16, Bytes)>> {
        Box::pin(async move {
            self.0
                .get_raw(path_and_query)
                .await
                .map_err(|error| error.failure(Reason::TemplateFailed, "reading from the cluster"))
        })
    }
}
