//! Subscriptions to changes of the hub's objects.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::kind::Kind;

/// Something that can change.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    /// One object, by namespace and name.
    Object(Kind, String, String),
    /// One object's spec, its creation and its deletion.
    Spec(Kind, String, String),
    /// Any object of a kind in one namespace, apart from the stored state and the records that hubcap writes.
    Namespace(Kind, String),
    /// The same in every namespace.
    Any(Kind),
    /// The Secrets and ConfigMaps that hold one set's stored state, by their namespace and the value of their label.
    State(String, String),
    /// The Apps that depend on one, by its namespace and name.
    Dependents(String, String),
    /// The Apps of one AppSet, by its namespace and name.
    Members(String, String),
    /// The Apps of one AppSet on one cluster.
    MembersOn(String, String, ClusterIndexKey),
    /// The Apps and AppSets of the instances of one CRD, by its name. They span namespaces, so this indexes no store.
    InstanceApps(String),
    /// The copies of a SecretSet, by its namespace and name, in the namespaces of one name on any cluster.
    Copy(String, String, String),
}

/// One of the keys by which the App store indexes a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ClusterIndexKey {
    /// Its Secret's namespace and name. `None` for the hub.
    Secret(Option<(String, String)>),
    Uid(String),
    Server(String),
}

#[derive(Clone, Default)]
pub struct Notifier(Arc<Mutex<Subscribers>>);

#[derive(Default)]
struct Subscribers {
    by_topic: HashMap<Topic, HashMap<u64, Arc<Notify>>>,
    next_id: u64,
}

impl Notifier {
    /// Wakes `wake` at each change of `topic`, until the listener is dropped. Subscribe first, then read.
    pub fn subscribe(&self, topic: Topic, wake: &Arc<Notify>) -> Listener {
        let mut subscribers = self.0.lock();
        subscribers.next_id += 1;
        let id = subscribers.next_id;
        subscribers.by_topic.entry(topic.clone()).or_default().insert(id, wake.clone());
        Listener { notifier: self.clone(), topic, id }
    }

    pub fn notify(&self, topic: &Topic) {
        self.0.lock().by_topic.get(topic).into_iter().flat_map(HashMap::values).for_each(|wake| wake.notify_one());
    }
}

pub struct Listener {
    notifier: Notifier,
    topic: Topic,
    id: u64,
}

impl Drop for Listener {
    fn drop(&mut self) {
        let topics = &mut self.notifier.0.lock().by_topic;
        let Some(subscribers) = topics.get_mut(&self.topic) else { return };
        if subscribers.remove(&self.id).is_some() && subscribers.is_empty() {
            topics.remove(&self.topic);
        }
    }
}
