//! Keeps the [`StagedInputs`] of an App's deployed revision. Under windows they are sealed in a Secret on the hub too,
//! since a revision may be held for longer than a hub runs.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;
use tokio::time::Instant;

use crate::cluster::error::hub_error;
use crate::error::{Failure, Result};
use crate::model::{Kind, Meta, Topic};
use crate::plan::appset::{label_value, state_name};
use crate::util::gzip::{Compression, deflate, inflate};
use crate::{api::keys, pipeline::StagedInputs, references::DataKind, runtime::HubContext};

const KEY: &str = "sealed";
const MAX_UNPACKED: u64 = 64 << 20;
const RETRY_DELAY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct StagedStore {
    known: Vec<Arc<StagedInputs>>,
    /// The digests that have been stored. `None` until the Secrets have been looked at.
    stored: Option<Vec<String>>,
    /// Why the last write has failed, and when to try again.
    failed: Option<Box<(Failure, Instant)>>,
}

fn secret_name(app: &Meta, digest: &str) -> String {
    state_name(&app.name, "inputs", format!("{}/{digest}", app.uid).as_bytes())
}

impl StagedStore {
    pub async fn get(&mut self, hub: &HubContext, app: &Meta, digest: &str) -> Result<Option<Arc<StagedInputs>>> {
        if let Some(known) = self.known.iter().find(|known| known.digest == digest) {
            return Ok(Some(known.clone()));
        }
        let name = secret_name(app, digest);
        if hub.cache.secrets.get(&app.namespace, &name).is_none() {
            return Ok(None);
        }
        let data = hub.cache.data(DataKind::Secret, &app.namespace, &name).await?;
        let plain = data.and_then(|data| inflate(&hub.key.open(&name, data.get(KEY)?.clone())?, MAX_UNPACKED));
        let inputs = plain.and_then(|plain| serde_json::from_slice::<StagedInputs>(&plain).ok()).map(Arc::new);
        self.known.extend(inputs.clone());
        Ok(inputs)
    }

    /// Keeps the inputs whose digests are `in_use`, of which the last render's may be one. Returns a warning.
    pub async fn keep(
        &mut self,
        hub: &HubContext,
        app: &Meta,
        rendered: Option<&Arc<StagedInputs>>,
        mut in_use: Vec<String>,
        has_windows: bool,
    ) -> Option<String> {
        let new = rendered.filter(|new| self.known.iter().all(|known| known.digest != new.digest));
        let new = new.filter(|new| in_use.contains(&new.digest));
        if let Some(new) = new {
            self.known.push(new.clone());
            self.stored = None;
        }
        self.known.retain(|known| in_use.contains(&known.digest));
        in_use.retain(|_| has_windows);
        let is_due = self.failed.as_ref().is_none_or(|failed| failed.1 <= Instant::now());
        if is_due && self.stored.as_ref() != Some(&in_use) {
            let written = Box::pin(self.write(hub, app, &in_use)).await;
            self.stored = written.is_ok().then_some(in_use);
            self.failed = written.err().map(|failure| Box::new((failure, Instant::now() + RETRY_DELAY)));
        }
        let failure = &self.failed.as_ref()?.0;
        Some(format!("after a restart of the hub, an Immediate value may have to wait for a window: {failure}"))
    }

    async fn write(&self, hub: &HubContext, app: &Meta, digests: &[String]) -> Result<()> {
        let label = label_value(&format!("Inputs_{}", app.name));
        let existing = hub.cache.secrets.by_index(&Topic::State(app.namespace.clone(), label.clone()));
        for inputs in self.known.iter().filter(|known| digests.contains(&known.digest)) {
            let name = secret_name(app, &inputs.digest);
            if existing.iter().any(|secret| secret.meta.name == name) {
                continue;
            }
            let sealed = hub.key.seal(&name, deflate(json!(inputs).to_string().as_bytes(), Compression::default()));
            let owner = json!({"apiVersion": keys::API_VERSION, "kind": "App", "name": app.name, "uid": app.uid});
            let metadata = json!({"name": name, "labels": {keys::STATE_LABEL: label}, "ownerReferences": [owner]});
            let secret =
                json!({"metadata": metadata, "immutable": true, "data": {KEY: BASE64_STANDARD.encode(sealed)}});
            match hub.api().create(&Kind::Secret.resource().collection(&app.namespace), &secret).await {
                Err(error) if !error.is(409) => return Err(hub_error(format!("creating Secret {name}"), &error)),
                _ => {}
            }
        }
        for name in existing.iter().map(|secret| &secret.meta.name) {
            if digests.iter().all(|digest| secret_name(app, digest) != *name) {
                let deleted = hub.api().delete(&Kind::Secret.path(&app.namespace, name), &json!({})).await;
                deleted.map_err(|error| hub_error(format!("deleting Secret {name}"), &error))?;
            }
        }
        Ok(())
    }
}
