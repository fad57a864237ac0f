//! Why an object could not be applied, and whether that should clear up by itself.

use serde_json::Value;

use super::Applier;
use crate::{api::Reason, cluster::ApiError, error::Failure};

#[derive(Clone, Debug)]
pub(crate) struct ApplyError {
    pub failure: Failure,
    /// The error should clear up without anybody's help, so it fails the App only at the timeout.
    pub is_transient: bool,
    /// The write lacks another object, which may be the namespace.
    pub is_missing_object: bool,
    /// The object does not fit the API version under which one of its field managers is recorded.
    pub is_version_mismatch: bool,
}

impl From<Failure> for ApplyError {
    fn from(failure: Failure) -> Self {
        Self { failure, is_transient: false, is_missing_object: false, is_version_mismatch: false }
    }
}

impl ApplyError {
    /// Whether the server is up and refuses this object for good.
    pub(crate) fn is_refusal(&self) -> bool {
        !self.is_transient && !self.failure.is_outage()
    }
}

impl Applier<'_> {
    pub(crate) fn transient(&self, why: &str) -> ApplyError {
        let failure = Failure::new(Reason::ApplyFailed, format!("{}: {why}", self.planned.key));
        ApplyError { is_transient: true, ..failure.into() }
    }

    /// Classifies the server's `error`, and removes from its message the secret values of the render and of `live`.
    pub(crate) fn classify(&self, error: &ApiError, live: Option<&Value>) -> ApplyError {
        let (key, api_version) = (&self.planned.key, &self.resource.api_version);
        if error.is(404) && !error.is_not_found() {
            self.target.api.forget(api_version);
            return self.transient(&format!("the cluster does not serve {} in {api_version} yet", key.kind));
        }
        let shown = error.without_secrets_of([&self.desired(None)].into_iter().chain(live));
        let failure = shown.failure(Reason::ApplyFailed, format!("{key} ({})", self.planned.origin()));
        ApplyError {
            failure,
            is_transient: error.is_transient(),
            is_missing_object: error.is_missing_object(),
            is_version_mismatch: error.is_version_mismatch(),
        }
    }
}
