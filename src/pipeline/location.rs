//! Works out an App's [`Location`] on a cluster, and the deploy engine's target for a location.

use std::sync::Arc;

use crate::api::{AppSpec, keys};
use crate::cluster::{ClusterClient, Session};
use crate::deploy::{DeployTarget, Host, KappApp, Owner, SealingKey};
use crate::error::Result;
use crate::model::{ClusterId, Location, Meta, StoredApp};

impl ClusterId {
    pub fn of(session: &Session) -> Self {
        Self { server: session.server().into(), uid: session.uid().map(str::to_owned) }
    }
}

impl Location {
    /// The location that `spec` asks for on the cluster of `session`.
    pub fn wanted(app: &StoredApp, spec: &AppSpec, session: &Session) -> Self {
        let mut slot = app.member.as_ref().map(|member| member.variant.clone()).unwrap_or_default();
        let (secret, namespace, account) = match &spec.cluster {
            Some(target) => {
                let namespace = target.namespace.as_deref().unwrap_or(session.namespace());
                (Some(target.kubeconfig_secret_ref.clone()), namespace, target.service_account_name.clone())
            }
            None => {
                // On the hub, all of an AppSet's records are in its own namespace.
                if app.member.is_some() {
                    slot = format!("{slot}/{}", spec.default_namespace.as_ref().unwrap_or(&app.meta.namespace));
                }
                (None, app.meta.namespace.as_str(), Some(spec.hub_account().to_owned()))
            }
        };
        let app_set = app.member.as_ref().map(|member| member.app_set.clone());
        let (cluster, namespace) = (ClusterId::of(session), namespace.into());
        Self { secret, cluster, namespace, account, app_set, slot, external_objects: Arc::default(), superseded: None }
    }

    pub fn owner(&self, hub_namespace: &str, app: &str) -> Owner {
        let Some(app_set) = &self.app_set else { return Owner::app(hub_namespace, app) };
        Owner::app_set(hub_namespace, app_set)
    }

    /// Makes `api` act as the identity that an App of `hub_namespace` has at this location.
    pub fn identity(&self, api: ClusterClient, hub_namespace: &str) -> Result<ClusterClient> {
        match (&self.secret, &self.account) {
            (Some(_), None) => Ok(api),
            (Some(_), Some(account)) => api.impersonate(&self.namespace, account),
            // The App's author can edit a recorded location, so on the hub it can neither choose the namespace nor omit the account.
            (None, account) => api.impersonate(hub_namespace, account.as_deref().unwrap_or("default")),
        }
    }

    /// `id` names the App. `app` is `None` once that App no longer exists.
    pub fn deploy_target(
        &self,
        id: &Meta,
        app: Option<&StoredApp>,
        api: ClusterClient,
        key: Arc<SealingKey>,
        host: Arc<dyn Host>,
    ) -> DeployTarget {
        let named = app.and_then(|app| app.meta.annotations.get(keys::KAPP_APP_ANNOTATION).cloned());
        // A generated App's name ends in a hash, so kapp cannot have used it.
        let guessed = || self.app_set.is_none().then(|| KappApp::Guessed(id.name.clone()));
        DeployTarget {
            kapp: named.filter(|name| !name.is_empty()).map(KappApp::Named).or_else(guessed),
            owner: self.owner(&id.namespace, &id.name),
            namespace: self.namespace.clone(),
            slot: self.slot.clone(),
            create_namespace: self.account.is_none()
                && !app.is_some_and(|app| app.member.as_ref().is_some_and(|member| member.selected)),
            delete_data: app
                .is_some_and(|app| app.meta.deletes_data() || app.spec.as_ref().is_ok_and(|spec| spec.delete_data)),
            api,
            key,
            host,
            crds: Arc::default(),
        }
    }
}
