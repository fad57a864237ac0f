//! Reads a resource's owner chain from the hub, and sets switches such as `paused` along it.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{HubClient, if_visible};
use crate::api::{AppDefinitionSpec, OfferedKind, Switch, keys};
use crate::cluster::ApiError;
use crate::model::{ApiResource, Metadata};
use crate::plan::definition::owned_name;
use crate::status_view::{HubObject, OwnerChain, has_context, hubcap_kind};

impl HubClient {
    pub(in crate::cli) async fn chain(&self, named: HubObject) -> Result<OwnerChain, ApiError> {
        let mut chain = OwnerChain(vec![named]);
        while let Some(owned) = self.owned_by(chain.leaf()).await? {
            chain.0.push(owned);
        }
        Ok(chain)
    }

    /// Reads the chain again. `None` once the named resource is deleted, even if another has taken its name.
    pub(in crate::cli) async fn refresh(&self, chain: &OwnerChain) -> Result<Option<OwnerChain>, ApiError> {
        let named = chain.named();
        match self.api.get_json(&named.path()).await {
            Ok(now) if now.uid() == named.uid() => self.chain(HubObject::new(&named.resource, now)).await.map(Some),
            // The CRD of an instance may be deleted together with the instance.
            Err(error) if !(error.is_not_found() || (error.is(404) && named.is_instance())) => Err(error),
            _ => Ok(None),
        }
    }

    async fn owned_by(&self, owner: &HubObject) -> Result<Option<HubObject>, ApiError> {
        let (mut namespace, mut name) = (owner.namespace().to_owned(), owner.name().to_owned());
        let kinds = match () {
            () if owner.is_carvel() => vec![owner.resource.kind.as_str()],
            () if owner.is("App") && has_context(owner.spec()) => vec!["AppSet"],
            () if owner.is_instance() => {
                let definition = self.definition(&owner.resource).await?;
                name = owned_name(&definition, &namespace, &name);
                namespace = definition.run_namespace.unwrap_or(namespace);
                vec!["App", "AppSet"]
            }
            () => Vec::new(),
        };
        let ApiResource { plural, api_version, .. } = &owner.resource;
        let owner_annotation =
            format!("{plural}.{}/{}/{}", ApiResource::group_of(api_version), owner.namespace(), owner.name());
        for kind in kinds {
            let found = if_visible(self.get(&hubcap_kind(kind), &namespace, &name).await)?;
            if found.as_ref().is_some_and(|found| found.annotation(keys::OWNER_ANNOTATION) == Some(&owner_annotation)) {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// The definition of an offered kind. If it cannot be read, a definition without `runNamespace` is assumed.
    async fn definition(&self, kind: &ApiResource) -> Result<AppDefinitionSpec, ApiError> {
        let read = || async {
            let all = if_visible(self.list(&hubcap_kind("AppDefinition"), "", "").await)?;
            Ok(all.iter().filter_map(|one| AppDefinitionSpec::deserialize(one.spec()).ok()).collect())
        };
        let crd = OfferedKind {
            api_group: ApiResource::group_of(&kind.api_version).into(),
            name: kind.kind.clone(),
            plural: Some(kind.plural.clone()),
            ..OfferedKind::default()
        };
        let all: Result<&Vec<_>, ApiError> = self.definitions.get_or_try_init(read).await;
        let found = all?.iter().find(|definition| definition.crd.crd_name() == crd.crd_name()).cloned();
        Ok(found.unwrap_or(AppDefinitionSpec { crd, ..AppDefinitionSpec::default() }))
    }

    /// The resource that writes the spec of `object`, if it exists and the user may read it.
    pub(in crate::cli) async fn owner_of(&self, object: &HubObject) -> Result<Option<HubObject>, ApiError> {
        let owner_annotation: Vec<_> =
            object.annotation(keys::OWNER_ANNOTATION).unwrap_or_default().split('/').collect();
        let [kind, namespace, name] = owner_annotation[..] else { return Ok(None) };
        let Some(kind) = self.kind(kind).await? else { return Ok(None) };
        if_visible(self.get(&kind, namespace, name).await)
    }

    /// Sets a switch, or clears it with null. An owned resource also gets an annotation, so that its owner keeps the value.
    pub(in crate::cli) async fn set(&self, object: &HubObject, switch: Switch, value: Value) -> Result<()> {
        let mut patch = json!({});
        if object.annotation(keys::OWNER_ANNOTATION).is_some() {
            patch["metadata"]["annotations"][switch.annotation()] =
                json!((!value.is_null()).then(|| value.to_string()));
        }
        if switch == Switch::Paused && object.is_generated() {
            // Resuming the AppSet must no longer resume this App.
            patch["metadata"]["annotations"][keys::PAUSED_WITH_ANNOTATION] = Value::Null;
        }
        switch.set(&object.resource.kind, &mut patch["spec"], value);
        self.patch(object, patch).await.with_context(|| format!("writing {}", object.title()))
    }

    /// Clears a switch wherever it is set, the outermost owner first. Returns whether it was set anywhere.
    pub(in crate::cli) async fn clear(&self, chain: &OwnerChain, switch: Switch) -> Result<bool> {
        let mut objects = chain.0.clone();
        // The longest chain is Carvel's App, hubcap's, and an AppSet.
        for _ in 0..2 {
            objects.splice(..0, self.owner_of(&objects[0]).await?);
        }
        objects.retain(|object| object.switch(switch).is_some());
        for object in &objects {
            self.set(object, switch, Value::Null).await?;
        }
        Ok(!objects.is_empty())
    }

    /// Asks an App or AppSet to check its sources now.
    pub(in crate::cli) async fn request_sync(&self, object: &HubObject, ignores_windows: bool) -> Result<(), ApiError> {
        let now = k8s_openapi::jiff::Timestamp::now();
        let time =
            if ignores_windows { format!("{}{}", keys::SYNC_NOW_PREFIX, now.as_second()) } else { format!("{now:.0}") };
        let token = format!("{time}-{:04x}", fastrand::u16(..));
        self.patch(object, json!({"metadata": {"annotations": {keys::SYNC_ANNOTATION: token}}})).await
    }

    /// Fails if the resource is paused or terminating, so that the hub would not act on a request.
    pub(in crate::cli) fn require_active(&self, chain: &OwnerChain) -> Result<()> {
        let (named, title) = (chain.named(), chain.named().title());
        ensure!(!named.is_terminating(), "{title} is being deleted");
        let is_paused = chain.0.iter().any(|object| object.switch(Switch::Paused).is_some());
        ensure!(!is_paused, "{title} is paused; to resume it: {}", self.command("resume", &title, named.namespace()));
        Ok(())
    }
}
