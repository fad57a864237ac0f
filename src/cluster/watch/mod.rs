//! Label-filtered watches that the Apps of a connection share.
//!
//! Nothing is cached here. An event goes to the inboxes that subscribed to its object, and other events are dropped.

mod reflector;
mod stream;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, OnceLock, Weak};

use http::HeaderValue;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

pub(super) use self::reflector::Reflectors;
pub use self::reflector::{Filter, Reflector};
use self::stream::{Reader, Stream};
use super::{ApiError, ClusterClient};
use crate::api::keys::MANAGED_LABEL;
use crate::model::{ApiResource, Metadata, ObjectKey};
use crate::util::Packed;

/// With more namespaces than this for each session on the cluster, one watch on the whole cluster is cheaper.
const WIDEN_ABOVE: usize = 8;

/// The latest watch event of one object. It is packed, since a busy App may leave many unread.
#[derive(Clone)]
pub enum Observation {
    Seen {
        version: Arc<str>,
        object: Packed,
    },
    /// The watch has lost the object, which was deleted, lost the label, or cannot be listed. Only a read can tell
    /// which. The value is the object's last state, where known.
    Lost(Option<Packed>),
}

/// The latest unread event of each subscribed object.
pub struct Inbox {
    unread: Mutex<HashMap<ObjectKey, Observation>>,
    wake: Arc<Notify>,
}

impl Inbox {
    pub fn new(wake: Arc<Notify>) -> Arc<Self> {
        Arc::new(Self { unread: Mutex::default(), wake })
    }

    pub fn take(&self) -> HashMap<ObjectKey, Observation> {
        std::mem::take(&mut self.unread.lock())
    }

    fn put(&self, key: ObjectKey, observation: Observation) {
        self.unread.lock().insert(key, observation);
        self.wake.notify_one();
    }
}

/// The watches of one session, for each kind and identity.
#[derive(Default)]
pub(super) struct Watches {
    kinds: Mutex<HashMap<KindWatchId, KindWatch>>,
    /// Set when the first watch starts.
    cluster: OnceLock<Arc<()>>,
}

/// A token that the sessions that watch one cluster share, so that its strong count is their number.
fn cluster_token(cluster: &str) -> Arc<()> {
    static TOKENS: Mutex<BTreeMap<String, Weak<()>>> = Mutex::new(BTreeMap::new());
    let mut tokens = TOKENS.lock();
    tokens.retain(|_, token| token.strong_count() > 0);
    let token = tokens.get(cluster).and_then(Weak::upgrade).unwrap_or_default();
    tokens.insert(cluster.into(), Arc::downgrade(&token));
    token
}

type KindWatchId = (Option<HeaderValue>, Arc<ApiResource>);

#[derive(Default)]
struct KindWatch {
    /// Inboxes by namespace and name.
    readers: HashMap<String, HashMap<String, Vec<Arc<Inbox>>>>,
    /// Streams by namespace. The stream under the empty name covers the cluster.
    streams: HashMap<String, AbortOnDropHandle<()>>,
    coverage: Coverage,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Coverage {
    #[default]
    PerNamespace,
    ClusterWide,
    ClusterWideForbidden,
}

impl KindWatch {
    /// Starts a stream for `namespace` if none covers it. Every reader there knows its object up to resourceVersion
    /// `since`.
    fn cover(&mut self, api: &ClusterClient, resource: &Arc<ApiResource>, namespace: &str, since: Option<u64>) {
        if self.coverage == Coverage::ClusterWide {
            return;
        }
        // A cluster-wide watch also delivers the objects of all other sessions.
        let token = api.session.watches.cluster.get_or_init(|| cluster_token(api.session.identity()));
        let sessions = Arc::strong_count(token);
        let widen = self.coverage == Coverage::PerNamespace && self.readers.len() > WIDEN_ABOVE * sessions;
        for (scope, since) in [(namespace, since)].into_iter().chain(widen.then_some(("", None))) {
            if !self.streams.contains_key(scope) {
                let scope = WatchScope { api: api.clone(), resource: resource.clone(), namespace: scope.to_owned() };
                let namespace = scope.namespace.clone();
                self.streams.insert(namespace, AbortOnDropHandle::new(tokio::spawn(scope.follow(since))));
            }
        }
    }
}

/// A subscription to one object's events. Dropping the last subscription in a stream's scope ends that stream.
pub struct Subscription {
    scope: WatchScope,
    name: String,
    inbox: Arc<Inbox>,
}

impl ClusterClient {
    /// Sends an object's events to `inbox`: at once if a stream covers the object, else from [`Subscription::follow`]
    /// on.
    pub fn subscribe(&self, resource: &Arc<ApiResource>, key: &ObjectKey, inbox: &Arc<Inbox>) -> Subscription {
        let scope = WatchScope { api: self.clone(), resource: resource.clone(), namespace: key.namespace.clone() };
        let mut kinds = self.session.watches.kinds.lock();
        let readers = kinds.entry(scope.watch_id()).or_default().readers.entry(key.namespace.clone()).or_default();
        readers.entry(key.name.clone()).or_default().push(inbox.clone());
        Subscription { scope, name: key.name.clone(), inbox: inbox.clone() }
    }
}

impl Subscription {
    /// Makes sure that a stream covers the object. A new stream lists first, so it misses nothing.
    pub fn follow(&self) {
        let WatchScope { api, resource, namespace } = &self.scope;
        self.scope.with_watch(|watch| watch.cover(api, resource, namespace, None));
    }

    /// As [`Self::follow`] for each subscription, with the resourceVersion of each object that has just been written.
    ///
    /// A new stream that covers only such objects starts at the earliest of their versions, and needs no list.
    pub fn follow_all<'a>(subscriptions: impl IntoIterator<Item = (&'a Self, Option<u64>)>) {
        let mut scopes: HashMap<_, (&WatchScope, Vec<Option<u64>>)> = HashMap::new();
        for (Self { scope, .. }, written) in subscriptions {
            scopes.entry((&scope.resource, &scope.namespace)).or_insert((scope, Vec::new())).1.push(written);
        }
        for (scope, versions) in scopes.into_values() {
            scope.with_watch(|watch| {
                let readers = watch.readers.get(&scope.namespace).into_iter().flat_map(HashMap::values).flatten();
                let since = versions.iter().copied().min().flatten().filter(|_| readers.count() == versions.len());
                watch.cover(&scope.api, &scope.resource, &scope.namespace, since);
            });
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let (id, namespace) = (self.scope.watch_id(), &self.scope.namespace);
        let mut kinds = self.scope.api.session.watches.kinds.lock();
        let Some(watch) = kinds.get_mut(&id) else { return };
        let Some(names) = watch.readers.get_mut(namespace) else { return };
        let Some(inboxes) = names.get_mut(&self.name) else { return };
        if let Some(position) = inboxes.iter().position(|inbox| Arc::ptr_eq(inbox, &self.inbox)) {
            inboxes.swap_remove(position);
        }
        if inboxes.is_empty() {
            names.remove(&self.name);
        }
        if names.is_empty() {
            watch.readers.remove(namespace);
            watch.streams.remove(namespace);
        }
        if watch.readers.is_empty() {
            kinds.remove(&id);
        }
    }
}

/// What one stream covers.
struct WatchScope {
    api: ClusterClient,
    resource: Arc<ApiResource>,
    namespace: String,
}

impl WatchScope {
    fn watch_id(&self) -> KindWatchId {
        (self.api.user.clone(), self.resource.clone())
    }

    fn with_watch(&self, act: impl FnOnce(&mut KindWatch)) {
        self.api.session.watches.kinds.lock().get_mut(&self.watch_id()).map(act);
    }

    fn is_cluster_wide(&self) -> bool {
        self.resource.namespaced && self.namespace.is_empty()
    }

    async fn follow(self, since: Option<u64>) {
        let Self { api, resource, namespace } = &self;
        let stream = Stream { api, resource, namespace, selector: MANAGED_LABEL, name: "", reader: &self };
        stream.follow(since.map(|version| version.to_string())).await;
    }
}

impl Reader for WatchScope {
    fn deliver(&self, object: Value, deleted: bool) -> ObjectKey {
        let key = self.resource.key(object.namespace(), object.name());
        let mut inboxes = Vec::new();
        self.with_watch(|watch| {
            let readers = watch.readers.get(&key.namespace).and_then(|names| names.get(&key.name));
            inboxes.extend(readers.into_iter().flatten().cloned());
        });
        if !inboxes.is_empty() {
            let observation = match Packed::briefly(&object) {
                last if deleted => Observation::Lost(Some(last)),
                packed => Observation::Seen { version: object.resource_version().into(), object: packed },
            };
            inboxes.iter().for_each(|inbox| inbox.put(key.clone(), observation.clone()));
        }
        key
    }

    /// Tells the readers of every object in scope that a list did not show.
    fn deliver_losses(&self, listed: &HashSet<ObjectKey>) {
        self.with_watch(|watch| {
            let in_scope = |namespace: &str| self.is_cluster_wide() || namespace == self.namespace;
            for (namespace, names) in watch.readers.iter().filter(|(namespace, _)| in_scope(namespace)) {
                for (name, inboxes) in names {
                    let key = self.resource.key(namespace, name);
                    if !listed.contains(&key) {
                        inboxes.iter().for_each(|inbox| inbox.put(key.clone(), Observation::Lost(None)));
                    }
                }
            }
        });
    }

    /// Objects count as lost when their kind has gone, or may not be listed.
    fn list_failed(&self, error: &ApiError) {
        if error.is(404) || (!self.is_cluster_wide() && (error.is(403) || error.is(405))) {
            self.deliver_losses(&HashSet::new());
        }
    }

    /// Once the cluster-wide stream is running, the streams of single namespaces can end.
    fn watching(&self) {
        if self.is_cluster_wide() {
            self.with_watch(|watch| {
                watch.coverage = Coverage::ClusterWide;
                watch.streams.retain(|namespace, _| namespace.is_empty());
            });
        }
    }

    /// Where the cluster-wide stream is forbidden, each namespace needs its own.
    fn gives_up(&self) -> bool {
        if self.is_cluster_wide() {
            self.with_watch(|watch| {
                watch.coverage = Coverage::ClusterWideForbidden;
                for namespace in watch.readers.keys().cloned().collect::<Vec<_>>() {
                    watch.cover(&self.api, &self.resource, &namespace, None);
                }
            });
        }
        self.is_cluster_wide()
    }
}
