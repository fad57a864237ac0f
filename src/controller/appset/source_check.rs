//! Checks one of an AppSet's sources, its dependencies or an image's tag, again and again.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::api::{AppSpec, NameRef};
use crate::error::{Failure, Result};
use crate::fetch::{Fetched, Network, resolve_image};
use crate::plan::appset::{ImageTag, Input, Resolved};
use crate::runtime::{HubContext, TrackedReferences};
use crate::util::{Backoff, wait};
use crate::{pipeline::fetch_sources, redaction::Redactor, references::References};

/// `None` until the first check has ended.
pub type Resolution = Arc<Mutex<Option<Result<Resolved>>>>;

pub struct SourceCheck {
    pub hub: Arc<HubContext>,
    pub namespace: String,
    pub input: Input,
}

impl SourceCheck {
    pub async fn repeat(self, edited: Instant, resolution: Resolution, wake: Arc<Notify>) {
        let (Input::Source(_, period) | Input::Dependencies(_, period) | Input::Image { period, .. }) = self.input
        else {
            return;
        };
        let (changed, mut max_age) = (Arc::new(Notify::new()), period.min(edited.elapsed()));
        let mut backoff = Backoff::new(Duration::from_secs(1), period);
        loop {
            let reads = TrackedReferences::new(&self.hub, &self.namespace, &changed);
            let (found, due) = match self.check(&reads, max_age).await {
                Ok((found, checked)) => {
                    backoff.reset();
                    max_age = period;
                    (Ok(found), (checked + period).max(Instant::now() + period / 10))
                }
                Err(mut failure) => {
                    let delay = backoff.delay();
                    max_age = delay / 2;
                    // A source is fetched alone, so its index is always 0.
                    failure.message = failure.message.replacen("fetch[0]: ", "", 1);
                    (Err(failure), Instant::now() + delay)
                }
            };
            // Pinned sources that have no dependencies will never have any.
            let is_final = found.as_ref().is_ok_and(|found| found.pin.is_empty());
            if resolution.lock().replace(found.clone()) != Some(found) {
                wake.notify_one();
            }
            if is_final {
                return;
            }
            while Instant::now() < due && !reads.are_stale() {
                wait(&changed, Some(due)).await;
            }
        }
    }

    /// Also returns when the source was asked.
    async fn check(&self, reads: &Arc<TrackedReferences>, max_age: Duration) -> Result<(Resolved, Instant)> {
        let (network, references) = (reads.network().await?, References::new(reads.clone()));
        match &self.input {
            Input::Source(entry, _) => {
                let spec = AppSpec { fetch: vec![(**entry).clone()], ..AppSpec::default() };
                let fetched = fetch_sources(&self.hub.fetcher, &spec, &references, &network, max_age).await?;
                let content = Some(fetched.files.digest().to_string());
                Ok((Resolved { pin: fetched.sources.concat(), content }, fetched.checked))
            }
            Input::Dependencies(spec, _) => {
                let fetched = fetch_sources(&self.hub.fetcher, spec, &references, &network, max_age).await?;
                Ok((of_dependencies(&fetched), fetched.checked))
            }
            Input::Image { tag, secret, .. } => {
                let pin = digest_of(tag, secret.as_ref(), &references, &network).await?;
                Ok((Resolved { pin, content: None }, Instant::now()))
            }
            Input::Data { .. } => unreachable!("Secrets and ConfigMaps are watched, and `repeat` has returned"),
        }
    }
}

fn of_dependencies(fetched: &Fetched) -> Resolved {
    let content = fetched.files.dependencies_digest().map(|digest| digest.to_string());
    let pin = content.as_ref().map(|_| serde_json::json!(fetched.dependencies).to_string());
    Resolved { pin: pin.unwrap_or_default(), content }
}

async fn digest_of(
    tag: &ImageTag,
    secret: Option<&NameRef>,
    references: &References,
    network: &Network,
) -> Result<String> {
    let credentials = references.optional_credentials(secret).await.map_err(|failure| failure.at("kbld"))?;
    match resolve_image(&tag.reference, credentials.as_deref(), network).await {
        Ok(url) => Ok(url.rsplit('@').next().unwrap_or_default().into()),
        Err(failure) => {
            let Failure { reason, message } = references.redact_failure(failure).at(format!("image {}", tag.reference));
            let message = if tag.may_be_secret { Redactor::default().message(&message) } else { message };
            Err(Failure::new(reason, message).at("kbld"))
        }
    }
}
