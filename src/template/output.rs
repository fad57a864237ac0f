//! The objects of a render, packed, so that a render that waits or is cached holds no parsed tree.

use std::sync::Arc;

use serde_json::Value;

use crate::{manifest::Manifest, util::Packed};

/// Each manifest without its object, and that object.
#[derive(Clone, Debug)]
pub struct PackedManifests(Arc<[(Manifest, Packed)]>);

impl PackedManifests {
    pub(super) fn new(manifests: Vec<Manifest>) -> Self {
        let pack = |mut manifest: Manifest| {
            let packed = Packed::of(&Value::take(&mut manifest.object));
            (manifest, packed)
        };
        Self(manifests.into_iter().map(pack).collect())
    }

    /// The length of the objects as JSON.
    pub fn size(&self) -> usize {
        self.0.iter().map(|(_, packed)| packed.size()).sum()
    }

    /// Parses the objects. This blocks.
    pub fn unpack(&self) -> Vec<Manifest> {
        self.0.iter().map(|(manifest, packed)| Manifest { object: packed.value(), ..manifest.clone() }).collect()
    }
}
