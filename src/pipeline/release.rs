//! The Helm release of one render: what the target has of it, and so what the chart is rendered as.

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::{RenderRequest, TargetCluster};
use crate::api::Reason;
use crate::deploy::helm_release::{self, RenderedRelease};
use crate::error::{Failure, Result};
use crate::manifest::Manifest;
use crate::plan::helm_release::render::{DeclaredRelease, ReleaseView, check_idle};
use crate::plan::helm_release::{ChartDescription, ReleaseId, current};
use crate::template;

#[derive(Clone)]
pub(super) struct ChartRelease {
    id: ReleaseId,
    pub view: ReleaseView,
    /// The refusal to list the release's Secrets.
    unlisted: Option<Failure>,
    /// Whether the render is a first install, and nothing says yet that no release exists elsewhere.
    must_probe: bool,
}

impl ChartRelease {
    /// `None` for an App without a chart. `inputs` is the digest of the render's inputs.
    pub async fn find(request: &RenderRequest, inputs: &str) -> Result<Option<Self>> {
        let declared = template::declared_releases(&request.spec, request.app.release_name(), &request.namespace)?;
        let mut found = None;
        for step in &declared {
            let release = Self::of_step(request, step, inputs).await?;
            if declared.len() > 1 && (release.view.takes_over || release.view.is_stored) {
                let message =
                    format!("{} can be taken over or stored only by an App that has one helmTemplate step", release.id);
                return Err(Failure::new(Reason::ReleaseConflict, message));
            }
            found = Some(Self { must_probe: release.must_probe && declared.len() == 1, ..release });
        }
        Ok(found)
    }

    async fn of_step(request: &RenderRequest, declared: &DeclaredRelease, inputs: &str) -> Result<Self> {
        let (facts, is_installed) = (&request.release, request.upgrade);
        let id = facts.id(declared);
        let listed = match &request.target {
            TargetCluster::Live(api) if facts.needs_secrets(declared, is_installed) => {
                helm_release::list(api, &id).await
            }
            _ => Ok(Vec::new()),
        };
        let view = facts.view(declared, is_installed, inputs, listed.as_deref().unwrap_or_default());
        let is_located = declared.storage.is_some() || facts.found_in.is_some();
        let unlisted = match listed {
            Err(failure) if view.is_stored || is_located || failure.reason != Reason::Forbidden => return Err(failure),
            Err(failure) => Some(failure),
            Ok(secrets) => {
                current(&secrets)
                    .filter(|_| view.takes_over)
                    .map_or(Ok(()), |it| check_idle(&id, it, Timestamp::now()))?;
                None
            }
        };
        Ok(Self { id, view, unlisted, must_probe: !view.is_upgrade && facts.last == 0 && !is_located })
    }

    /// The namespace in which Flux has stored the release after all. The chart must then be rendered again.
    pub async fn find_elsewhere(&self, request: &RenderRequest, probed: &[Value]) -> Result<Option<String>> {
        let (TargetCluster::Live(api), true) = (&request.target, self.must_probe) else { return Ok(None) };
        let unlisted = self.unlisted.clone();
        helm_release::find_elsewhere(api, &self.id, unlisted, probed, &request.options, &request.namespace).await
    }

    /// What the revision needs of the release, if it takes the release over or stores it.
    pub fn into_rendered(self, chart: Option<ChartDescription>, manifests: &mut [Manifest]) -> Option<RenderedRelease> {
        (self.view.takes_over || self.view.is_stored)
            .then(|| RenderedRelease::new(self.id, self.view.takes_over, chart, manifests))
    }
}
