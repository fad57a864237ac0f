//! Finds the secrets in a render's errors and objects, by comparing them with the render's inputs.

use std::collections::HashSet;

use serde_json::Value;

use crate::api::Reason;
use crate::error::{Failure, Result};
use crate::fetch::Files;
use crate::manifest::{self, Manifest};
use crate::model::Metadata;
use crate::redaction::{Redactor, SecretFields};
use crate::references::{Inputs, SecretForm};
use crate::util::truncate_middle;

/// The words that template engines add to objects besides their inputs.
const ENGINE_WORDS: &str = "Helm true false null nil no value";
const GZIP: [u8; 2] = [0x1f, 0x8b];

/// All inputs of one render.
pub(super) struct Provenance {
    /// The steps, the inline values and the facts of the target.
    pub spec: Value,
    /// The files as they were fetched, before any was decrypted.
    pub files: Files,
    pub inputs: Inputs,
}

impl Provenance {
    /// Masks everything in `failure` that may be secret. This blocks.
    pub fn redact(&self, failure: Failure) -> Failure {
        use Reason::{ExpressionFailed, InvalidManifest, InvalidSpec, TemplateFailed};
        let may_quote = matches!(failure.reason, TemplateFailed | ExpressionFailed | InvalidManifest | InvalidSpec);
        if !may_quote || !self.inputs.has_secrets() {
            return failure;
        }
        let mut subject = Redactor::default();
        subject.allow(&failure.message);
        Failure::new(failure.reason, self.redactor(&subject).message(&failure.message))
    }

    /// As [`Self::redact`], for what a warning quotes of a tool.
    pub fn redact_quote(&self, text: String) -> String {
        truncate_middle(&self.redact(Failure::new(Reason::TemplateFailed, text)).message, 300)
    }

    /// Records on each manifest which of its fields are secret. This blocks.
    pub fn classify(&self, manifests: &mut [Manifest]) -> Result<()> {
        if !self.inputs.has_secrets() {
            manifests.iter_mut().for_each(|manifest| manifest.secrets.fields = SecretFields::None);
            return Ok(());
        }
        let mut subject = Redactor::default();
        manifests.iter().for_each(|manifest| subject.learn(&manifest.object, &SecretFields::None));
        let mut redactor = self.redactor(&subject);
        manifests.iter().try_for_each(|manifest| check_names(manifest, &redactor))?;
        // Objects refer to each other by names that an engine has generated.
        manifests.iter().for_each(|manifest| redactor.allow(manifest.object.name()));
        manifests.iter_mut().for_each(|manifest| manifest.secrets = redactor.classify(&manifest.object));
        Ok(())
    }

    /// A redactor that knows every secret input, and those words of `subject` that a public input has.
    fn redactor(&self, subject: &Redactor) -> Redactor {
        let mut redactor = Redactor::default();
        redactor.allow(ENGINE_WORDS);
        redactor.learn(&self.spec, &SecretFields::None);
        for (content, form) in &self.inputs.secret {
            match (form, (*form == SecretForm::Documents).then(|| manifest::documents(content, ""))) {
                (SecretForm::Decrypted, _) => {}
                (_, Some(Ok(documents))) => {
                    documents.iter().for_each(|(_, document)| redactor.learn(document, &SecretFields::Unknown));
                }
                _ => redactor.deny(&String::from_utf8_lossy(content)),
            }
        }
        let secret: HashSet<_> = self.inputs.secret.iter().map(|(content, _)| content).collect();
        let has_secret_archive = secret.iter().any(|content| content.starts_with(&GZIP));
        let unpacked = self.inputs.unpacked.iter().filter(|_| !has_secret_archive);
        let files = || self.files.iter().chain(self.files.dependencies().values().flat_map(|it| it.files.iter()));
        let texts = files().map(|(_, content)| content).chain(&self.inputs.public).chain(unpacked);
        // Most of a chart's files are both fetched and unpacked.
        redactor.allow_for(subject, texts.filter(|text| !secret.contains(text)).collect::<HashSet<_>>());
        redactor.allow_for(subject, files().map(|(name, _)| name));
        redactor
    }
}

/// Names are never masked, so a secret that lands in one by mistake is caught here, before a server quotes it.
fn check_names(manifest: &Manifest, redactor: &Redactor) -> Result<()> {
    let object = &manifest.object;
    let group = object["apiVersion"].as_str().and_then(|version| version.split_once('/'));
    let takes_any_name = matches!(group, Some(("rbac.authorization.k8s.io" | "certificates.k8s.io", _)));
    let is_valid = |name: &str| name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.' | b':'));
    for field in ["namespace"].into_iter().chain((!takes_any_name).then_some("name")) {
        if object["metadata"][field].as_str().is_some_and(|name| !is_valid(name) && redactor.value(name) != name) {
            let kind = object["kind"].as_str().unwrap_or_default();
            let message = format!(
                "metadata.{field} of the {kind} holds a value that may be secret, and is not a valid name: \
                 it may have only lower-case letters, digits, `-` and `.`"
            );
            return Err(Failure::new(Reason::InvalidManifest, message).at(&manifest.origin));
        }
    }
    Ok(())
}
