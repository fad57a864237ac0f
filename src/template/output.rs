//! The objects of a render, packed, so that a render that waits or is cached holds no parsed tree.

use std::sync::Arc;

use serde_json::Value;

use crate::manifest::{Manifest, Weight};
use crate::util::Packed;

#[derive(Clone, Debug)]
pub struct PackedManifests {
    /// Each manifest without its object, and that object.
    objects: Arc<[(Manifest, Packed)]>,
    /// The memory that the objects take once they are unpacked.
    pub memory: usize,
}

impl PackedManifests {
    pub(super) fn new(manifests: Vec<Manifest>) -> Self {
        let pack = |mut manifest: Manifest| {
            let packed = Packed::of(&Value::take(&mut manifest.object));
            (manifest, packed)
        };
        let memory = manifests.iter().map(|manifest| Weight::of(&manifest.object).memory).sum();
        Self { objects: manifests.into_iter().map(pack).collect(), memory }
    }

    /// The length of the objects as JSON.
    pub fn size(&self) -> usize {
        self.objects.iter().map(|(_, packed)| packed.size()).sum()
    }

    /// Parses the objects. This blocks.
    pub fn unpack(&self) -> Vec<Manifest> {
        self.objects.iter().map(|(manifest, packed)| Manifest { object: packed.value(), ..manifest.clone() }).collect()
    }
}
