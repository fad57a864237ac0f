//! The objects that may exist on the target.
//!
//! The target's users can edit the inventory, so pruning also checks the owner annotation.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::deploy::{Planned, prune::passwords};
use crate::model::{ObjectKey, ObjectRef};
use crate::plan::prune::mass_prune;
use crate::util::{Digest, truncate_middle};

/// What is known of one object. The digests are keyed.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct InventoryEntry {
    pub api_version: String,
    /// The content that the current revision has.
    pub wanted: Option<String>,
    /// The content last applied.
    pub applied: Option<String>,
    /// A digest of our fields as the server returned them after that apply.
    pub baseline: Option<String>,
    /// For a Job that has ended, whether it succeeded.
    pub succeeded: Option<bool>,
    /// The object was last rendered as never to be deleted. The live object may lack that annotation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keep: bool,
    /// The object is a CRD that was last rendered from a chart's `crds/`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub chart_crd: bool,
    /// The object was there before, and holds more than the render. The owner annotation says so too, but may be
    /// removed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
    /// Why the object stays for the sake of data, once it has left the render.
    pub kept: Option<String>,
    /// For a Secret, each claim that a workload has used together with it, and that workload.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub used_with: BTreeMap<String, String>,
    /// For a Secret, whether an object that owns data has used it too. `used_with` lacks the claims of that object.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub used_by_data_owner: bool,
    /// For a Secret that has left the render, why data needs it.
    pub needed: Option<String>,
    /// What the last write has left out, and why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Row {
    #[serde(flatten)]
    key: ObjectKey,
    #[serde(flatten)]
    entry: InventoryEntry,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Inventory(pub BTreeMap<ObjectKey, InventoryEntry>);

impl Inventory {
    /// Makes `wanted` the current revision's objects. Everything else stays listed until it is known to be gone.
    pub(crate) fn set_desired<'a>(&mut self, wanted: impl Iterator<Item = &'a Planned>) {
        let (known, unknown): (Vec<_>, Vec<_>) = wanted.partition(|planned| planned.resource.is_some());
        // Discovery may only have failed, which must not change what the record says of an object.
        let unknown: HashSet<_> =
            unknown.iter().map(|it| (it.key.group_kind(), &it.key.name, &it.summary().content)).collect();
        for (key, entry) in &mut self.0 {
            entry.wanted.take_if(|content| !unknown.contains(&(key.group_kind(), &key.name, &*content)));
        }
        for planned in &known {
            let entry = self.0.entry(planned.key.clone()).or_default();
            entry.api_version.clone_from(&planned.summary().api_version);
            (entry.keep, entry.kept, entry.needed) = (planned.summary().policy.is_kept_by_render(), None, None);
            entry.chart_crd = planned.is_chart_crd();
            // Two Apps that render the same objects must want the same names.
            if !planned.has_generated_name() {
                entry.wanted.get_or_insert_with(|| planned.summary().content.clone());
            }
        }
        passwords::record_rendered_uses(self, &known);
    }

    /// Lists the objects that are not listed yet.
    pub(crate) fn add(&mut self, object_refs: impl IntoIterator<Item = ObjectRef>) {
        for ObjectRef { key, api_version } in object_refs {
            self.0.entry(key).or_insert(InventoryEntry { api_version, ..InventoryEntry::default() });
        }
    }

    pub(crate) fn refs(&self, keep: impl Fn(&ObjectKey, &InventoryEntry) -> bool) -> Vec<ObjectRef> {
        let chosen = self.0.iter().filter(|(key, entry)| keep(key, entry));
        chosen.map(|(key, entry)| ObjectRef { key: key.clone(), api_version: entry.api_version.clone() }).collect()
    }

    pub(crate) fn wanted(&self) -> impl Iterator<Item = &ObjectKey> {
        self.0.iter().filter(|(_, entry)| entry.wanted.is_some()).map(|(key, _)| key)
    }

    /// How many objects the current revision has deployed.
    pub(crate) fn deployed(&self) -> usize {
        self.0.values().filter(|entry| entry.wanted.is_some() && entry.applied.is_some()).count()
    }

    /// [`mass_prune::check`] for an App that had `before` objects.
    pub(crate) fn mass_prune(&self, stale: &[ObjectRef], before: usize) -> Option<(&'static str, String)> {
        let is_deployed = |key: &ObjectKey| self.0.get(key).is_some_and(|entry| entry.applied.is_some());
        mass_prune::check(stale, is_deployed, self.wanted(), before)
    }

    /// Each object that stays for the sake of data, and why.
    pub(crate) fn kept(&self) -> impl Iterator<Item = String> {
        let kept = self.0.iter().filter_map(|(key, entry)| Some((key, entry.kept.as_ref()?)));
        kept.map(|(key, why)| truncate_middle(&format!("{key} ({why})"), 400))
    }

    /// A line for each of the first wanted objects that have warnings.
    pub(crate) fn warnings(&self) -> Vec<String> {
        const SHOWN: usize = 10;
        let mut warned = self.0.iter().filter(|(_, entry)| entry.wanted.is_some() && !entry.warnings.is_empty());
        let line =
            |(key, entry): (_, &InventoryEntry)| truncate_middle(&format!("{key}: {}", entry.warnings.join("; ")), 600);
        let mut lines: Vec<_> = warned.by_ref().take(SHOWN).map(line).collect();
        let others = warned.count();
        lines.extend((others > 0).then(|| format!("{others} more objects have such warnings")));
        lines
    }

    /// A digest of the names of the current revision's objects, and of the `stale` ones that it has yet to prune.
    pub(crate) fn names_digest(&self, stale: &[ObjectRef]) -> String {
        let keys = self.wanted().chain(stale.iter().map(|object| &object.key));
        Digest::of(keys.flat_map(|key| [&key.group, &key.kind, &key.namespace, &key.name])).short(16)
    }

    /// A JSON list with one object on each line.
    pub(crate) fn to_text(&self) -> String {
        let row = |(key, entry): (&ObjectKey, &InventoryEntry)| {
            serde_json::json!(Row { key: key.clone(), entry: entry.clone() }).to_string()
        };
        format!("[\n{}\n]\n", self.0.iter().map(row).collect::<Vec<_>>().join(",\n"))
    }

    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        let rows: Vec<Row> = serde_json::from_slice(text).ok()?;
        Some(Self(rows.into_iter().map(|row| (row.key, row.entry)).collect()))
    }
}
