//! `hubcap run --serve-kappctrl`: each of Carvel's resources owns the hubcap resource of the same kind and name.

use std::sync::Arc;

use futures::future::join_all;
use serde_json::{Value, json};

use super::{DesiredChild, OwnerKind};
use crate::api::{AppStatus, Summary, kappctrl, keys};
use crate::error::Result;
use crate::model::{ApiResource, Kind, Meta, Metadata, ReconcileState, StoredOwner, summarize};
use crate::plan::carvel::{ANNOTATIONS, convert, mirror, with_canceled_run};
use crate::{plan::owner::Child, runtime::HubContext};

/// Runs the loops of the three kinds, each from when its CRD exists.
pub async fn run_all(hub: Arc<HubContext>) {
    let run = |child: Kind| {
        let kind = Kind::served(ApiResource { api_version: kappctrl::API_VERSION.into(), ..child.resource() });
        let advice = "check the hub's rights, or install the CRD from `hubcap crds --kappctrl`";
        super::run_all(hub.clone(), kind, advice, Arc::new(Carvel(child)))
    };
    join_all([Kind::App, Kind::AppSet, Kind::AppDefinition].map(run)).await;
}

/// Carvel's kind with the same name as this kind of hubcap's.
struct Carvel(Kind);

impl OwnerKind for Carvel {
    fn child_kinds(&self) -> Vec<Kind> {
        vec![self.0]
    }

    fn child_name(&self, owner: &Meta) -> (String, String) {
        (owner.namespace.clone(), owner.name.clone())
    }

    fn is_served(&self, hub: &HubContext, owner: &Meta) -> bool {
        hub.has_class(owner)
    }

    fn finalizer(&self) -> &'static str {
        if self.0 == Kind::App { kappctrl::FINALIZER } else { keys::UNINSTALL_FINALIZER }
    }

    fn is_noop_delete(&self, owner: &StoredOwner) -> bool {
        let spec = owner.spec.as_ref().map(|spec| json!(spec)).unwrap_or_default();
        spec["noopDelete"] == true || (self.0 == Kind::AppSet && spec["template"]["spec"]["noopDelete"] == true)
    }

    fn desired_child(&self, _: &HubContext, owner: &StoredOwner) -> Result<Option<DesiredChild>> {
        let Meta { name, namespace, uid, labels, mut annotations, .. } = owner.meta.clone();
        annotations.remove(keys::TAKEN_OVER_ANNOTATION);
        let metadata =
            json!({"name": name, "namespace": namespace, "uid": uid, "labels": labels, "annotations": annotations});
        let mut child =
            convert(&json!({"kind": self.0.to_string(), "metadata": metadata, "spec": owner.spec.clone()?}))?;
        if self.0 == Kind::App && owner.meta.deleted.is_some() {
            // An App that is created only for the uninstall must not deploy.
            child["spec"]["paused"] = true.into();
        }
        let annotations = ANNOTATIONS.map(|key| (key, child.annotation(key).map(str::to_owned)));
        Ok(Some(DesiredChild { kind: self.0, spec: child["spec"].take(), annotations: annotations.into() }))
    }

    fn status(&self, previous: &Value, generation: i64, state: &ReconcileState, child: Option<&Child>) -> Value {
        let status = match child {
            Some(Child::App(app)) => {
                let inspects = app.spec.iter().flat_map(|spec| &spec.deploy).any(|step| step.kapp.inspect.is_some());
                let inspect = app.status.inspect.clone().filter(|_| inspects);
                Some(json!(AppStatus { inspect, ..app.status.clone() }))
            }
            Some(Child::AppSet(set)) => Some(json!(set.status)),
            Some(Child::Definition(_)) | None => None,
        };
        let status = mirror(self.0, &summarize(&Summary::default(), generation, state, &[]), status.as_ref(), previous);
        match (child, state) {
            (Some(Child::App(app)), ReconcileState::Paused) if app.flags.canceled => {
                with_canceled_run(status, &app.status)
            }
            _ => status,
        }
    }
}
