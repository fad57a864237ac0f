//! Shared by the steps that decrypt: finds the encrypted files, and replaces them with their plain text.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{Setup, failed, run::files_under, stream};
use crate::api::{NameRef, Reason};
use crate::error::{Failure, Result};
use crate::{fetch::Files, references::References};

#[derive(Clone)]
pub(super) struct Search(Vec<String>);

pub(super) struct Encrypted {
    pub name: String,
    pub plain_name: String,
    pub content: Bytes,
}

impl Search {
    pub fn new(paths: &[String], setup: &mut Setup) -> Result<Self> {
        // Plain text must never reach an App whose own keys could not decrypt it.
        setup.dependencies.is_never_shared = true;
        setup.file_paths(paths).map(Self)
    }

    /// Finds the files for which `plain_name` returns a name.
    pub fn find(&self, files: &Files, plain_name: fn(&str) -> Option<String>) -> Result<Vec<Encrypted>> {
        let mut found = BTreeMap::new();
        for path in &self.0 {
            let is_encrypted = |name: &str| name.rsplit('/').next().and_then(plain_name).is_some();
            stream::require_read(files, path, is_encrypted)?;
            for (name, _, content) in files_under(files, path) {
                let (folder, file) = name.split_at(name.rfind('/').map_or(0, |slash| slash + 1));
                let Some(plain) = plain_name(file) else { continue };
                let plain_name = format!("{folder}{plain}");
                if files_under(files, &plain_name).next().is_some() {
                    return Err(failed(format!("{name} would replace {plain_name}: remove one of them")));
                }
                found.insert(name, Encrypted { name: name.to_owned(), plain_name, content: content.clone() });
            }
        }
        Ok(found.into_values().collect())
    }
}

pub(super) fn replace(files: &Files, decrypted: Vec<(Encrypted, Vec<u8>)>) -> Files {
    let mut all: BTreeMap<_, _> = files.iter().map(|(name, content)| (name.to_owned(), content.clone())).collect();
    for (file, plain) in decrypted {
        all.remove(&file.name);
        all.insert(file.plain_name, plain.into());
    }
    files.with_contents(all)
}

/// One key of a Secret, without the line break that an editor or `echo` leaves.
pub(super) async fn secret_text(references: &References, secret: &NameRef, key: &str) -> Result<String> {
    let data = references.credentials(&secret.name).await?;
    let missing = || Failure::new(Reason::ReferenceNotFound, format!("Secret {} has no key {key}", secret.name));
    Ok(String::from_utf8_lossy(data.get(key).ok_or_else(missing)?).trim_end_matches(['\r', '\n']).to_owned())
}
