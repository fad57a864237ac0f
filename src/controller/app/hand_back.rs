//! Giving a chart's objects to Helm when `hubcap delete --orphan` deletes their App.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use tokio::time::{Instant, timeout};

use super::resources::AppResources;
use crate::api::{Reason, keys};
use crate::deploy::helm_release;
use crate::error::Failure;
use crate::model::{ClusterId, Meta, StoredApp};
use crate::plan::app::{is_another_cluster, is_deleted_for};
use crate::template::declared_releases;

/// `--orphan` is also the way to delete an App whose cluster is gone, so these waits are short.
const CONNECTING: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_secs(20);

impl AppResources {
    /// Returns false while it waits for a connection. A failure is only reported.
    pub(super) async fn hand_back(&mut self, app: &StoredApp) -> bool {
        let asks = |meta: &Meta| meta.annotations.contains_key(keys::HAND_BACK_ANNOTATION);
        let is_asked = match &app.member {
            // An AppSet that stays makes the App again.
            Some(member) => {
                let set = self.hub.cache.app_sets.get(&app.meta.namespace, &member.app_set);
                set.is_some_and(|set| set.meta.deleted.is_some() && asks(&set.meta))
            }
            None => asks(&app.meta),
        };
        let (Ok(spec), Some(location), true) = (&app.spec, self.locations.recorded().pop(), is_asked) else {
            return true;
        };
        let namespace = spec.default_namespace.as_ref().unwrap_or(&location.namespace);
        let declared = declared_releases(spec, app.release_name(), namespace).unwrap_or_default();
        let [declared] = &declared[..] else { return true };
        let unreachable = || Failure::new(Reason::ClusterUnreachable, "the cluster did not answer in time");
        let target = match self.session_for(app, &location, false) {
            Ok(Some(session)) if is_another_cluster(&ClusterId::of(&session), &location.cluster) => return true,
            Ok(Some(session)) => self.locations.deploy_target(&location, &session),
            Ok(None) if !is_deleted_for(&app.meta, CONNECTING, Timestamp::now()) => {
                self.requeue_by(Some(Instant::now() + CONNECTING));
                return false;
            }
            Ok(None) => Err(unreachable()),
            Err(failure) => Err(failure),
        };
        let handed = timeout(DEADLINE, async { Box::pin(helm_release::hand_back(target?, declared)).await }).await;
        if let Err(failure) = handed.unwrap_or_else(|_| Err(unreachable())) {
            self.locations.warn("NotHandedBack", &format!("the objects stay, but are not given to Helm: {failure}"));
        }
        true
    }
}
