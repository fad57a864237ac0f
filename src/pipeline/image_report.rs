//! The images that an App asks its AppSet to pin. A reference may hold a secret value, so status has them sealed.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{deploy::SealingKey, model::Meta, plan::appset::ResolvedImages};

fn context(app: &Meta) -> String {
    format!("images of {}/{}", app.namespace, app.name)
}

pub(super) fn seal(images: &ResolvedImages, app: &Meta, key: &SealingKey) -> String {
    BASE64_STANDARD.encode(key.seal(&context(app), serde_json::to_vec(images).expect("images are plain JSON")))
}

/// `None` unless `app` has written `report`, on a hub with this key.
pub fn open(report: &str, app: &Meta, key: &SealingKey) -> Option<ResolvedImages> {
    serde_json::from_slice(&key.open(&context(app), BASE64_STANDARD.decode(report).ok()?)?).ok()
}
