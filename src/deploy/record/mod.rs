//! The record on the target: an index ConfigMap, and sealed revisions in Secrets. `docs/reference/record.md` has the format.

pub(crate) mod history;
pub(crate) mod holder;
pub(crate) mod inventory;
pub(crate) mod origin;
pub(crate) mod seal;
pub(crate) mod storage;

use serde_json::{Value, json};

use self::inventory::{Inventory, InventoryEntry};
use self::storage::{PART_SIZE, Storage, delete_revision};
use self::{history::History, seal::SealContext};
use super::{DeployTarget, Holder, MAX_CONFLICT_RETRIES, apply::ONLY_IF_ABSENT, text};
use crate::api::Reason;
use crate::error::{Failure, Result};
use crate::util::gzip::{Compression, deflate, inflate};
use crate::{model::ObjectKey, util::Digest};

const FORMAT: &str = "1";
/// A larger inventory is compressed, and kept apart from the index.
const MAX_PLAIN_INVENTORY: usize = 256 << 10;
/// The inventory is not sealed, so what it may cost to read is bounded.
const MAX_INVENTORY: u64 = 128 << 20;
const MAX_INVENTORY_PARTS: u32 = 64;

#[derive(Default)]
pub(super) struct Record {
    pub inventory: Inventory,
    pub history: History,
    pub uid: Option<String>,
    /// When the index was created, as the server writes times.
    pub created: Option<String>,
    /// Whether the index has been read or written since the caller last waited, so that its holder is known.
    pub is_verified: bool,
    version: Option<String>,
    holder: Option<Holder>,
    /// The history is not signed with this key, so it was dropped, and it has not been written anew.
    is_unsigned: bool,
    /// The parts of the record that could not be read, in words.
    pub damage: Vec<String>,
    /// The target may hold revisions that nothing lists, because the history was dropped or a write was interrupted.
    pub has_orphan_parts: bool,
    /// What the target has, to tell whether a write is needed.
    stored: Option<(Vec<(ObjectKey, InventoryEntry)>, History)>,
    /// The name and number of the inventory's parts.
    parts: (String, u32),
}

impl Record {
    /// Reads the record. A missing record is empty.
    pub(super) async fn read(target: &DeployTarget) -> Result<Self> {
        let storage = Storage::config_maps(target);
        let Some(index) = storage.get(&storage.index).await? else { return Ok(Self::default()) };
        let format = text(&index["data"]["format"]);
        if format.parse::<u32>().is_ok_and(|format| format > 1) {
            let message = format!("it has format {format}, and this hubcap reads format {FORMAT}; upgrade the hub");
            return Err(at_index(Failure::new(Reason::RecordFailed, message), target));
        }
        let (id, count) = inventory_parts(&index["data"]);
        let packed = storage.read_parts(&id, count).await?;
        let mut record = Self::decode(&index["data"], packed.as_deref(), &SealContext::of(target));
        record.observe(&index);
        record.history.update_installed();
        Ok(record)
    }

    fn observe(&mut self, index: &Value) {
        [self.uid, self.version, self.created] = ["uid", "resourceVersion", "creationTimestamp"]
            .map(|field| index["metadata"][field].as_str().map(str::to_owned));
        self.holder = index["data"]["holder"].as_str().and_then(|text| serde_json::from_str(text).ok());
        self.is_verified = true;
    }

    /// The holder to write. Fails if the record is another hub's.
    pub(super) fn own_holder(&self, target: &DeployTarget) -> Result<Holder> {
        let own = target.host.holder();
        // A record that names no holder is a hub's if the command line's key has not signed it.
        let holder = match self.is_unsigned && self.holder.is_none() && own == Holder::local(0) {
            true => Err(own.refusal("it was written with another key, as by a hub")),
            false => own.claim(self.holder.as_ref()),
        };
        holder.map_err(|failure| at_index(failure, target))
    }

    /// Whether an installed App's revisions are sealed with another key, and nobody has said to go on without them.
    pub(super) fn awaits_its_key(&self, target: &DeployTarget) -> bool {
        let is_adopted = self.holder.as_ref().is_some_and(Holder::follows_local);
        self.is_unsigned && self.history.installed && !is_adopted && !target.host.holder().is_take_over
    }

    /// Reads the record, and makes this hub its holder if it exists. Fails if the record is another hub's.
    pub(super) async fn claim(target: &DeployTarget) -> Result<Self> {
        for _ in 0..MAX_CONFLICT_RETRIES {
            let mut record = Self::read(target).await?;
            let holder = record.own_holder(target)?;
            if record.uid.is_none() || record.holder.as_ref() == Some(&holder) {
                return Ok(record);
            }
            let data = json!({"holder": json!(holder).to_string()});
            let patch = json!({"metadata": {"resourceVersion": record.version}, "data": data});
            let storage = Storage::config_maps(target);
            match storage.patch_index(&patch).await {
                Ok(index) => record.observe(&index),
                Err(error) if error.is(409) || error.is_not_found() => continue,
                Err(error) => return Err(storage.failed(&error, "writing", &storage.index)),
            }
            return Ok(record);
        }
        Err(keeps_changing(target))
    }

    /// Fails if another hub has taken the record. Call this before each batch of writes to the target.
    pub(super) async fn verify(&mut self, target: &DeployTarget) -> Result<()> {
        if self.uid.is_some() && !self.is_verified {
            self.still_exists(target).await?;
        }
        Ok(())
    }

    /// What an index's `data` says. `packed` is the inventory's parts, joined, unless one is missing.
    pub(super) fn decode(data: &Value, packed: Option<&[u8]>, context: &SealContext) -> Self {
        let (name, field) = (&context.name, |key: &str| text(&data[key]));
        let mut record = Self { parts: inventory_parts(data), ..Self::default() };
        let inventory = match record.parts {
            (_, 0) => Inventory::parse(field("inventory").as_bytes()),
            _ => packed.and_then(|packed| Inventory::parse(&inflate(packed, MAX_INVENTORY)?)),
        };
        match inventory {
            Some(inventory) => record.inventory = inventory,
            None => record.damage.push(format!(
                "the inventory in ConfigMap {name} cannot be read, so objects that only it listed are not pruned"
            )),
        }

        let history = serde_json::from_str::<History>(field("history")).ok();
        let genuine = field("historySignature") == context.sign(field("history"));
        match history {
            Some(history) if genuine => record.history = history,
            unproven => {
                // None of these can bring an object onto the cluster.
                let History { last, installed, kapp_lookup, adopted_kapp, helm, .. } = unproven.unwrap_or_default();
                record.history =
                    History { last: last.min(1 << 30), installed, kapp_lookup, adopted_kapp, ..History::default() };
                record.history.helm.revision = helm.revision.min(1 << 30);
                (record.has_orphan_parts, record.is_unsigned) = (true, true);
                record.damage.push(format!("the history in ConfigMap {name} was edited or signed with another key, so earlier revisions are dropped"));
            }
        }
        if record.damage.is_empty() {
            record.mark_stored();
        }
        record
    }

    /// The index's `data` without its owner, and the inventory with its name if it goes into parts.
    pub(super) fn encode(&self, context: &SealContext) -> (Value, Option<(String, Vec<u8>)>) {
        let (mut text, mut parts, mut packed) = (self.inventory.to_text(), String::new(), None);
        if text.len() > MAX_PLAIN_INVENTORY {
            let id = Digest::of([&text]).short(10);
            let bytes = deflate(std::mem::take(&mut text).as_bytes(), Compression::fast());
            parts = format!("{id}/{}", bytes.len().div_ceil(PART_SIZE));
            packed = Some((format!("i{id}"), bytes));
        }
        let history = json!(self.history).to_string();
        let data = json!({
            "format": FORMAT,
            "inventory": text,
            "inventoryParts": parts,
            "historySignature": context.sign(&history),
            "history": history,
        });
        (data, packed)
    }

    /// Remembers the state on the target. The entries are kept as a list, which is a fraction of a small map's size.
    fn mark_stored(&mut self) {
        let mut list = Vec::with_capacity(self.inventory.0.len());
        list.extend(self.inventory.0.iter().map(|(key, entry)| (key.clone(), entry.clone())));
        self.stored = Some((list, self.history.clone()));
    }

    /// Whether the record exists and was read without loss.
    pub(super) fn is_whole(&self) -> bool {
        self.stored.is_some()
    }

    /// Whether the target has the record as it is in memory.
    pub(super) fn is_saved(&self) -> bool {
        let Some((inventory, history)) = &self.stored else { return false };
        inventory.iter().map(|(key, entry)| (key, entry)).eq(&self.inventory.0) && *history == self.history
    }

    /// Whether the index that was read or written is still there. Fails if another hub has taken the record.
    pub(super) async fn still_exists(&mut self, target: &DeployTarget) -> Result<bool> {
        let storage = Storage::config_maps(target);
        let Some(index) = storage.get(&storage.index).await? else {
            self.is_verified = true;
            return Ok(false);
        };
        let mut found = Self::default();
        found.observe(&index);
        found.own_holder(target)?;
        (self.version, self.holder, self.is_verified) = (found.version, found.holder, true);
        Ok(found.uid == self.uid)
    }

    /// Has the host record the location, with the objects outside the record's namespace.
    pub(super) async fn record_location(&self, target: &DeployTarget) -> Result<()> {
        target.host.record_location(self.inventory.refs(|key, _| key.namespace != target.namespace)).await
    }

    /// Writes the record if it has changed. The location is recorded first, and the parts are written before the index.
    pub(super) async fn save(&mut self, target: &DeployTarget) -> Result<()> {
        if self.is_saved() {
            return Ok(());
        }
        self.record_location(target).await?;
        // If the write is dropped halfway, the target may have either state.
        self.stored = None;
        let (mut data, packed) = self.encode(&SealContext::of(target));
        data["owner"] = target.owner.to_string().into();
        let (storage, mut parts) = (Storage::config_maps(target), (String::new(), 0));
        if let Some((id, packed)) = packed {
            let count = storage.write_parts(&id, &packed).await.map_err(|error| error.failure)?;
            parts = (id, count);
        }
        self.write_index(target, data).await?;
        self.is_unsigned = false;
        self.mark_stored();

        let old = std::mem::replace(&mut self.parts, parts);
        if old != self.parts {
            storage.delete_parts(&old.0, old.1).await?;
        }
        Ok(())
    }

    /// Writes the index, but only over a state whose holder is known.
    async fn write_index(&mut self, target: &DeployTarget, mut data: Value) -> Result<()> {
        for _ in 0..MAX_CONFLICT_RETRIES {
            let mut holder = target.host.holder().claim(self.holder.as_ref())?;
            // From now on this writer's key signs the record, so a signature by another key means a lost key.
            if holder.follows_local() {
                holder.former.clear();
            }
            data["holder"] = json!(holder).to_string().into();
            let version = self.version.as_deref().unwrap_or(ONLY_IF_ABSENT);
            let index = json!({"metadata": {"resourceVersion": version}, "data": data});
            let storage = Storage::config_maps(target);
            if let Some(index) = storage.put(&storage.index, index).await.map_err(|error| error.failure)? {
                self.observe(&index);
                return Ok(());
            }
            self.still_exists(target).await?;
        }
        Err(keeps_changing(target))
    }

    /// Deletes the revisions that the history does not list. Where that is forbidden, they stay until the uninstall.
    pub(super) async fn delete_orphan_parts(&mut self, target: &DeployTarget) -> Result<()> {
        if !self.has_orphan_parts {
            return Ok(());
        }
        let secrets = Storage::secrets(target);
        let prefixes: Vec<_> =
            self.history.revisions.iter().map(|it| format!("{}.r{}.", secrets.index, it.number)).collect();
        let found = secrets.list_parts().await?.unwrap_or_default();
        for part in found.iter().filter(|part| !prefixes.iter().any(|prefix| part.starts_with(prefix))) {
            match secrets.remove(part).await {
                Err(failure) if failure.reason == Reason::Forbidden => break,
                removed => removed?,
            }
        }
        self.has_orphan_parts = false;
        Ok(())
    }

    /// Deletes the record, the index last.
    pub(super) async fn delete(&mut self, target: &DeployTarget) -> Result<()> {
        self.verify(target).await?;
        let (secrets, config_maps) = (Storage::secrets(target), Storage::config_maps(target));
        // A list also finds the parts of a write that was cut short.
        if !secrets.delete_listed_parts().await? {
            for entry in &self.history.revisions {
                delete_revision(target, entry.number, entry.parts).await?;
            }
        }
        if !config_maps.delete_listed_parts().await? {
            config_maps.delete_parts(&self.parts.0, self.parts.1).await?;
        }
        if self.uid.is_none() {
            return Ok(());
        } else if !self.own_holder(target)?.follows_a_hub() {
            return config_maps.remove(&config_maps.index).await;
        }
        // Without an index that names its holder, the earlier hub would deploy the App again if it returned.
        let mut data = Self::default().encode(&SealContext::of(target)).0;
        data["holder"] = json!(self.own_holder(target)?).to_string().into();
        match config_maps.patch_index(&json!({"data": data})).await {
            Err(error) if !error.is_not_found() => Err(config_maps.failed(&error, "emptying", &config_maps.index)),
            _ => Ok(()),
        }
    }
}

/// The name and number of the inventory's parts.
fn inventory_parts(data: &Value) -> (String, u32) {
    let parts = data["inventoryParts"].as_str().and_then(|parts| parts.split_once('/'));
    let parts = parts.and_then(|(id, count)| Some((format!("i{id}"), count.parse().ok()?)));
    parts.filter(|(_, count)| *count <= MAX_INVENTORY_PARTS).unwrap_or_default()
}

fn keeps_changing(target: &DeployTarget) -> Failure {
    at_index(Failure::new(Reason::RecordFailed, "it keeps changing"), target)
}

fn at_index(failure: Failure, target: &DeployTarget) -> Failure {
    let storage = Storage::config_maps(target);
    failure.at(storage.describe(&storage.index))
}
