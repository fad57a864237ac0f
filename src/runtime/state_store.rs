//! What a set stores in its own namespace: a Secret with its state, and the immutable objects that the state refers to.
//!
//! They have no owner references, which a restore would leave dangling for the garbage collector.

use std::collections::{HashMap, HashSet};
use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, stream};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{context::HubContext, finalizer};
use crate::api::{Reason, keys};
use crate::cluster::{ClusterClient, error::hub_error};
use crate::error::{Failure, Result};
use crate::model::{Kind, Topic, decode_data};
use crate::plan::appset::{AppSetState, label_value, state_name};
use crate::plan::secretset::SecretSetState;
use crate::references::{Data, DataKind};
use crate::util::gzip::{Compression, deflate, inflate};

const FORMAT: &str = "1";
const MAX_UNPACKED: u64 = 64 << 20;
/// What was written and has not shown in the cache after this long has been deleted since.
const MAX_LAG: Duration = Duration::from_secs(5);
/// In a restore, an object may arrive before the state that refers to it.
const UNREFERENCED_GRACE_PERIOD: Duration = Duration::from_secs(600);

/// The state of one kind of set. Sets of different kinds may have the same name.
pub trait PersistedState: Clone + PartialEq + Serialize + DeserializeOwned + Sync {
    const NAME_PART: &str;
    /// What precedes the set's name in the label of its objects. No name can begin with it.
    const LABEL_PREFIX: &str;

    /// An empty state.
    fn seeded(seed: String) -> Self;
}

impl PersistedState for AppSetState {
    const NAME_PART: &str = "ledger";
    const LABEL_PREFIX: &str = "";

    fn seeded(seed: String) -> Self {
        Self { seed, ..Self::default() }
    }
}

impl PersistedState for SecretSetState {
    const NAME_PART: &str = "copies";
    const LABEL_PREFIX: &str = "SecretSet_";

    fn seeded(seed: String) -> Self {
        Self { seed, ..Self::default() }
    }
}

pub struct StateStore<S = AppSetState> {
    hub: Arc<HubContext>,
    api: ClusterClient,
    namespace: String,
    name: String,
    /// The value of [`keys::STATE_LABEL`] on all of the set's objects.
    label: String,
    state: S,
    /// The stored state's resourceVersion, and when that was learnt.
    stored: Option<(u64, Instant)>,
    /// The stored state must be read before it is trusted again.
    needs_reload: bool,
    /// Someone has deleted the Secret.
    lost: bool,
    created: HashMap<(DataKind, String), Instant>,
    /// The objects that were in use at the last garbage collection.
    used: HashSet<String>,
    unreferenced: HashMap<String, Instant>,
}

impl<S: PersistedState> StateStore<S> {
    /// `set` tells the set from all others of its kind in `namespace`, and is readable.
    pub fn new(hub: &Arc<HubContext>, namespace: &str, set: &str) -> Self {
        let mut seed = [0; 16];
        aws_lc_rs::rand::fill(&mut seed).expect("the system gives random numbers");
        Self {
            hub: hub.clone(),
            api: hub.api(),
            namespace: namespace.into(),
            name: secret_name::<S>(set),
            label: label_value(&format!("{}{set}", S::LABEL_PREFIX)),
            state: S::seeded(hex::encode(seed)),
            stored: None,
            needs_reload: false,
            lost: false,
            created: HashMap::new(),
            used: HashSet::new(),
            unreferenced: HashMap::new(),
        }
    }

    /// The changes to all that the set stores.
    pub fn topic(&self) -> Topic {
        Topic::State(self.namespace.clone(), self.label.clone())
    }

    /// Whether the state's Secret exists.
    pub fn is_stored(&self) -> bool {
        self.stored.is_some()
    }

    /// The state as it is stored, or an empty state.
    pub async fn load(&mut self) -> Result<S> {
        let name = self.name.clone();
        let cached = self.hub.cache.secrets.get(&self.namespace, &name).map(|secret| secret.meta.resource_version);
        let has_changed = match (cached, self.stored) {
            (Some(version), stored) => stored.is_none_or(|(known, _)| version > known),
            (None, stored) => stored.is_some_and(|(_, at)| at.elapsed() > MAX_LAG),
        };
        if has_changed || self.needs_reload {
            let found = self.api.get(&Kind::Secret.resource(), &self.namespace, &name).await;
            match found.map_err(|error| hub_error(format!("reading Secret {name}"), &error))? {
                Some(secret) => {
                    self.state = unpack(&name, &decode_data(DataKind::Secret, &secret))?;
                    self.stored = Some((finalizer::version(Ok(secret)).unwrap_or_default(), Instant::now()));
                }
                None => self.lost |= self.stored.take().is_some(),
            }
            self.needs_reload = false;
        }
        Ok(self.state.clone())
    }

    /// As [`Self::load`], for a deletion, which a state that cannot be read must not block.
    pub async fn load_or_default(&mut self) -> Result<S> {
        match self.load().await {
            Err(failure) if failure.reason == Reason::RecordFailed => Ok(self.state.clone()),
            loaded => loaded,
        }
    }

    /// Stores the state if it has changed. It fails if someone else has written it since [`Self::load`].
    pub async fn save(&mut self, state: &S) -> Result<()> {
        if *state == self.state && !self.lost {
            return Ok(());
        }
        let (name, secrets) = (self.name.clone(), Kind::Secret.resource());
        let mut secret = self.object(DataKind::Secret, &name, &pack(state));
        self.needs_reload = true;
        let answer = match self.stored {
            Some((version, _)) => {
                secret["metadata"]["resourceVersion"] = version.to_string().into();
                self.api.replace(&secrets.path(&self.namespace, &name), &secret).await
            }
            None => self.api.create(&secrets.collection(&self.namespace), &secret).await,
        };
        let version =
            finalizer::version(answer).map_err(|error| hub_error(format!("writing Secret {name}"), &error))?;
        (self.state, self.stored) = (state.clone(), Some((version, Instant::now())));
        (self.needs_reload, self.lost) = (false, false);
        Ok(())
    }

    /// What [`pack`] made, from the Secret `name`.
    pub async fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let data = self.hub.cache.data(DataKind::Secret, &self.namespace, name).await?;
        data.map(|data| unpack(name, &data)).transpose()
    }

    /// Whether an immutable object has yet to be made, or has been deleted.
    pub fn lacks(&self, kind: DataKind, name: &str) -> bool {
        self.hub.cache.store_of(kind).get(&self.namespace, name).is_none()
            && self.created.get(&(kind, name.into())).is_none_or(|at| at.elapsed() > MAX_LAG)
    }

    /// Makes immutable objects. Their names stand for their content, so one that exists is as it should be.
    pub async fn create(&mut self, objects: Vec<(DataKind, String, Arc<Data>)>) -> Result<()> {
        let (this, mut creations) = (&*self, Vec::new());
        for (kind, name, data) in objects {
            creations.push(async move {
                let mut object = this.object(kind, &name, &data);
                object["immutable"] = true.into();
                let path = this.hub.cache.store_of(kind).kind().resource().collection(&this.namespace);
                match this.api.create(&path, &object).await {
                    Err(error) if !error.is(409) => Err(hub_error(format!("creating {kind:?} {name}"), &error)),
                    _ => Ok(((kind, name), Instant::now())),
                }
            });
        }
        let results: Vec<_> = stream::iter(creations).buffer_unordered(16).collect().await;
        self.created.retain(|_, at| at.elapsed() <= MAX_LAG);
        self.created.extend(results.iter().flatten().cloned());
        results.into_iter().try_for_each(|result| result.map(drop))
    }

    fn object(&self, kind: DataKind, name: &str, data: &Data) -> Value {
        let labels = json!({keys::STATE_LABEL: self.label, keys::MOVE_LABEL: ""});
        let mut object = json!({"metadata": {"name": name, "labels": labels}});
        for (key, value) in data {
            match (kind, str::from_utf8(value)) {
                (DataKind::ConfigMap, Ok(text)) => object["data"][key] = text.into(),
                (DataKind::ConfigMap, Err(_)) => object["binaryData"][key] = BASE64_STANDARD.encode(value).into(),
                (DataKind::Secret, _) => object["data"][key] = BASE64_STANDARD.encode(value).into(),
            }
        }
        object
    }

    /// Every object of the set, the state included.
    fn contents(&self) -> HashSet<(DataKind, String)> {
        let of = |kind| {
            let found = self.hub.cache.store_of(kind).by_index(&self.topic());
            found.into_iter().map(move |object| (kind, object.meta.name.clone()))
        };
        let state = self.stored.map(|_| (DataKind::Secret, self.name.clone()));
        of(DataKind::Secret).chain(of(DataKind::ConfigMap)).chain(self.created.keys().cloned()).chain(state).collect()
    }

    /// Deletes what is neither `used` by the stored state nor `referenced` by an App. Returns when to call again.
    pub async fn collect_garbage(
        &mut self,
        mut used: HashSet<String>,
        referenced: impl FnOnce() -> HashSet<String>,
    ) -> Result<Option<Instant>> {
        if self.stored.is_none() {
            return Ok(None);
        }
        used.insert(self.name.clone());
        let mut unused: Vec<_> = self.contents().into_iter().filter(|(_, name)| !used.contains(name)).collect();
        if !unused.is_empty() {
            used.extend(referenced());
        }
        unused.retain(|(_, name)| !used.contains(name));
        let (now, earlier) = (Instant::now(), std::mem::replace(&mut self.used, used));
        let grace_end = |name: &String| self.unreferenced.get(name).copied().unwrap_or(now + UNREFERENCED_GRACE_PERIOD);
        let due = |name: &String| if earlier.contains(name) { now } else { grace_end(name) };
        self.unreferenced = unused.iter().map(|(_, name)| (name.clone(), due(name))).collect();
        unused.retain(|(_, name)| self.unreferenced[name] <= now);
        self.delete(unused).await?;
        Ok(self.unreferenced.values().copied().filter(|due| *due > now).min())
    }

    pub async fn clear(&mut self) -> Result<()> {
        self.delete(self.contents().into_iter().collect()).await
    }

    async fn delete(&mut self, objects: Vec<(DataKind, String)>) -> Result<()> {
        for (kind, name) in objects {
            let path = self.hub.cache.store_of(kind).kind().path(&self.namespace, &name);
            let deleted = self.api.delete(&path, &json!({})).await;
            deleted.map_err(|error| hub_error(format!("deleting {kind:?} {name}"), &error))?;
            self.created.remove(&(kind, name));
        }
        Ok(())
    }
}

/// The name of the Secret that holds the state of `set`.
pub fn secret_name<S: PersistedState>(set: &str) -> String {
    state_name(set, S::NAME_PART, b"")
}

/// A Secret's data that holds `content`.
pub fn pack(content: &impl Serialize) -> Data {
    let packed = deflate(json!(content).to_string().as_bytes(), Compression::default());
    Data::from([("format".into(), FORMAT.into()), ("json.gz".into(), packed)])
}

pub fn unpack<T: DeserializeOwned>(name: &str, data: &Data) -> Result<T> {
    let fail = |why: &str| Failure::new(Reason::RecordFailed, format!("Secret {name} {why}, so nothing is changed"));
    if data.get("format").is_some_and(|format| format != FORMAT.as_bytes()) {
        return Err(fail("was written by a newer hubcap"));
    }
    data.get("json.gz")
        .and_then(|packed| inflate(packed, MAX_UNPACKED))
        .and_then(|plain| serde_json::from_slice(&plain).ok())
        .ok_or_else(|| fail("is damaged; restore or delete it. Until then it cannot be read"))
}
