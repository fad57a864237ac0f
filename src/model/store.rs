//! The objects of one kind, by namespace and name.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Weak};

use kube::core::ObjectMeta;
use parking_lot::{Mutex, RwLock};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::notifier::{Notifier, Topic};
use super::{kind::Kind, objects::Meta};
use crate::api::keys::{RECORD_LABEL, STATE_LABEL};

/// What an object has besides its metadata, still as text.
pub struct Body<'a> {
    pub api_version: &'a str,
    pub spec: Option<&'a RawValue>,
    pub status: Option<&'a RawValue>,
}

/// An object as the cache holds it.
pub trait Cached: Send + Sync + Sized + 'static {
    /// Decoding never fails: an object that makes no sense must fail alone, and say so in its status.
    fn decode(meta: Meta, body: Body, old: Option<&Self>) -> Self;

    fn meta(&self) -> &Meta;

    /// Decodes a whole object that has come from no watch.
    fn of(object: &Value) -> Self {
        let metadata = ObjectMeta::deserialize(&object["metadata"]).unwrap_or_default();
        let [spec, status] = ["spec", "status"].map(|part| to_raw_value(object.get(part)?).ok());
        let api_version = object["apiVersion"].as_str().unwrap_or_default();
        Self::decode(metadata.into(), Body { api_version, spec: spec.as_deref(), status: status.as_deref() }, None)
    }

    /// Further topics that a change to it concerns, and that [`Store::by_index`] finds it by.
    fn topics(&self) -> Vec<Topic> {
        Vec::new()
    }
}

pub struct Store<T> {
    kind: Kind,
    notifier: Notifier,
    objects: RwLock<HashMap<String, BTreeMap<String, Arc<T>>>>,
    by_topic: RwLock<HashMap<Topic, BTreeMap<String, Arc<T>>>>,
    readers: Mutex<Vec<Weak<Changes>>>,
}

/// The namespaces and names of the objects that have come, changed or gone since their reader last took them.
pub type Changes = Mutex<HashSet<(String, String)>>;

impl<T: Cached> Store<T> {
    pub fn new(kind: Kind, notifier: &Notifier) -> Arc<Self> {
        let (objects, by_topic, readers) = Default::default();
        Arc::new(Self { kind, notifier: notifier.clone(), objects, by_topic, readers })
    }

    /// A store of just `objects`, which no watch keeps current.
    pub fn of(kind: Kind, objects: &[Arc<Value>]) -> Arc<Self> {
        let store = Self::new(kind, &Notifier::default());
        for object in objects.iter().map(|object| Arc::new(T::of(object))) {
            store.set(&object.meta().namespace, &object.meta().name, Some(object.clone()));
        }
        store
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The object with the name and UID of `id`.
    pub fn current(&self, id: &Meta) -> Option<Arc<T>> {
        self.get(&id.namespace, &id.name).filter(|object| object.meta().uid == id.uid)
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.objects.read().get(namespace)?.get(name).cloned()
    }

    /// The objects of one namespace that `keep` accepts, by name.
    pub fn find(&self, namespace: &str, keep: impl Fn(&T) -> bool) -> Vec<Arc<T>> {
        let objects = self.objects.read();
        let in_namespace = objects.get(namespace).into_iter().flat_map(BTreeMap::values);
        in_namespace.filter(|object| keep(object)).cloned().collect()
    }

    /// The objects that have `topic` among their [`Cached::topics`], by name.
    pub fn by_index(&self, topic: &Topic) -> Vec<Arc<T>> {
        self.by_topic.read().get(topic).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }

    pub fn count(&self) -> usize {
        self.objects.read().values().map(BTreeMap::len).sum()
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.objects.read().values().flat_map(BTreeMap::values).cloned().collect()
    }

    /// Collects changes from now on. At first, every object counts as changed.
    pub fn changes(&self) -> Arc<Changes> {
        let changes = Arc::new(Changes::default());
        self.readers.lock().push(Arc::downgrade(&changes));
        let all = self.all();
        changes.lock().extend(all.iter().map(|object| (object.meta().namespace.clone(), object.meta().name.clone())));
        changes
    }

    /// Inserts or removes one object, and notifies its subscribers.
    pub fn set(&self, namespace: &str, name: &str, new: Option<Arc<T>>) {
        let mut objects = self.objects.write();
        let names = objects.entry(namespace.into()).or_default();
        let old = match &new {
            Some(new) => names.insert(name.into(), new.clone()),
            None => names.remove(name),
        };
        if names.is_empty() {
            objects.remove(namespace);
        }
        let [were, are] = [&old, &new].map(|object| object.as_ref().map(|object| object.topics()).unwrap_or_default());
        let mut by_topic = self.by_topic.write();
        for topic in were.iter().filter(|topic| !are.contains(topic)) {
            if by_topic.get_mut(topic).is_some_and(|names| names.remove(name).is_some() && names.is_empty()) {
                by_topic.remove(topic);
            }
        }
        for (topic, new) in are.iter().zip(new.iter().cycle()) {
            by_topic.entry(topic.clone()).or_default().insert(name.into(), new.clone());
        }
        drop((objects, by_topic));

        let insert = |changes: Arc<Changes>| changes.lock().insert((namespace.into(), name.into()));
        self.readers.lock().retain(|reader| reader.upgrade().map(insert).is_some());
        // No selector takes what hubcap stores. If each set's write woke every set, their number would count twice.
        let is_ours = |object: &Arc<T>| {
            let is_labelled = [STATE_LABEL, RECORD_LABEL].iter().any(|key| object.meta().labels.contains_key(*key));
            is_labelled && matches!(self.kind, Kind::Secret | Kind::ConfigMap)
        };
        let mut own = vec![Topic::Object(self.kind, namespace.into(), name.into())];
        if !old.iter().chain(&new).all(is_ours) {
            own.extend([Topic::Namespace(self.kind, namespace.into()), Topic::Any(self.kind)]);
        }
        let generation = |object: &Arc<T>| (object.meta().uid.clone(), object.meta().generation);
        let edited = old.as_ref().map(generation) != new.as_ref().map(generation);
        let spec = edited.then(|| Topic::Spec(self.kind, namespace.into(), name.into()));
        own.into_iter().chain(spec).chain(were).chain(are).for_each(|topic| self.notifier.notify(&topic));
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use serde_json::json;
    use tokio::sync::Notify;

    use super::*;
    use crate::model::MetadataOnly;

    #[test]
    fn stored_state_wakes_only_its_own_set() {
        let notifier = Notifier::default();
        let store = Store::<MetadataOnly>::new(Kind::Secret, &notifier);
        let state = |set: &str| Topic::State("fleet".into(), set.into());
        let topics =
            [state("web"), state("db"), Topic::Namespace(Kind::Secret, "fleet".into()), Topic::Any(Kind::Secret)];
        let listeners = topics.map(|topic| {
            let wake = Arc::new(Notify::new());
            (notifier.subscribe(topic, &wake), wake)
        });
        for (labels, expected) in [
            (Some(json!({STATE_LABEL: "web"})), [true, false, false, false]),
            (None, [true, false, false, false]),
            (Some(json!({RECORD_LABEL: "web"})), [false; 4]),
            (Some(json!({})), [false, false, true, true]),
            (Some(json!({STATE_LABEL: "db"})), [false, true, true, true]),
        ] {
            let secret =
                labels.map(|labels| json!({"metadata": {"namespace": "fleet", "name": "a", "labels": labels}}));
            store.set("fleet", "a", secret.as_ref().map(|secret| Arc::new(MetadataOnly::of(secret))));
            let woken = listeners.each_ref().map(|(_, wake)| wake.notified().now_or_never().is_some());
            assert_eq!(woken, expected, "{secret:?}");
        }
    }
}
