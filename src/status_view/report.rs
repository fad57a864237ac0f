//! The status report of one resource. `-o json` prints it, so its fields are a contract.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Serialize;
use serde_json::Value;

use super::{FailureGroup, HubObject, OwnerChain, ResourceState, TargetRef, hubcap_kind, state::Assessment, text};
use crate::api::{CheckStatus, Reason, RolloutStatus, StageCounts, Switch, TargetFailure, keys};

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusReport {
    /// The name as commands take it, such as `appset/web`.
    pub resource: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    #[serde(flatten)]
    pub assessment: Assessment,
    /// The App or AppSet that the resource delegates to, if any.
    pub runs_as: Option<String>,
    pub cluster: Option<String>,
    pub target_namespace: Option<String>,
    pub revision: Option<u32>,
    pub deleting: bool,
    pub paused: bool,
    pub pinned: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<String>,
    pub counts: Option<ReadyCounts>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<StageCounts>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CheckStatus>,
    pub rollout: Option<RolloutStatus>,
    pub pending_approval: Option<String>,
    /// How many targets have a change that waits for a window.
    pub closed: Option<u32>,
    pub next_window: Option<Time>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    pub failures: Vec<FailureGroup>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub objects: Vec<DeployedObject>,
    /// The total number of objects. The status lists only the first of them.
    pub object_count: Option<usize>,
    /// An AppSet's Apps, the worst state first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub targets: Vec<StatusReport>,
}

/// The counts of an AppSet's targets, or of a SecretSet's copies.
#[derive(Clone, Copy, Default, Serialize)]
pub struct ReadyCounts {
    pub targets: u32,
    pub ready: u32,
    pub failed: u32,
    pub unreachable: u32,
}

#[derive(Serialize)]
pub struct DeployedObject {
    pub name: String,
    pub state: ResourceState,
}

impl StatusReport {
    /// `apps` are the Apps of the chain's AppSet, if it has one.
    pub fn new<'a>(chain: &OwnerChain, apps: impl IntoIterator<Item = &'a HubObject>) -> Self {
        let mut report = Self::of(chain.named(), chain.leaf(), chain.assessment());
        report.targets = apps.into_iter().map(|app| Self::of(app, app, app.assessment())).collect();
        let order = |app: &Self| (app.assessment.state, app.cluster.clone(), app.target_namespace.clone());
        report.targets.sort_by_cached_key(order);

        let has_failed = report.assessment.state.is_failure();
        let of_apps = report.targets.iter().filter(|app| app.assessment.state.is_failure());
        let mut failures: Vec<_> = of_apps.clone().map(|app| app.as_group(&report.resource)).collect();
        // The AppSet also lists failures that no App reports, such as an expression that fails.
        for listed in chain.leaf().field::<Vec<TargetFailure>>("failures") {
            if has_failed && !of_apps.clone().any(|app| Some(&app.name) == listed.app.as_ref()) {
                let TargetFailure { cluster, namespace, reason, message, .. } = listed;
                let targets = vec![TargetRef { resource: report.resource.clone(), cluster: Some(cluster), namespace }];
                failures.push(FailureGroup { reason, message, targets });
            }
        }
        if has_failed && (failures.is_empty() || !report.only_summarizes_targets()) {
            failures.push(report.as_group(&report.resource));
        }
        Self { failures: FailureGroup::merge(failures), ..report }
    }

    pub fn of(named: &HubObject, leaf: &HubObject, assessment: Assessment) -> Self {
        let count = |name| leaf.field::<u32>(name);
        let (failed, unreachable) = (count("failed") + count("conflicting"), count("unreachable"));
        let counts = |targets, ready| ReadyCounts { targets: count(targets), ready: count(ready), failed, unreachable };
        let counts = match () {
            () if leaf.is("AppSet") => Some(counts("targets", "ready")),
            () => leaf.is("SecretSet").then(|| counts("wanted", "synced")),
        };
        let drift = keys::DRIFT_CONDITIONS.map(|kind| (kind, leaf.condition(kind)["message"].as_str()));
        let drift = drift.into_iter().filter_map(|(kind, message)| Some(format!("{kind}: {}", message?)));
        let inspection = text(&leaf.status()["inspect"]["stdout"]);
        let app = Some(leaf).filter(|leaf| leaf.is("App") && leaf.spec()["context"].is_null());
        Self {
            resource: named.title(),
            kind: named.resource.kind.clone(),
            namespace: named.namespace().into(),
            name: named.name().into(),
            assessment,
            runs_as: (named.uid() != leaf.uid()).then(|| leaf.title()),
            cluster: app.map(|app| app.cluster().into()),
            target_namespace: app.and_then(HubObject::target_namespace).map(str::to_owned),
            revision: leaf.revision(),
            deleting: named.is_terminating(),
            paused: leaf.switch(Switch::Paused).or(named.switch(Switch::Paused)).is_some(),
            pinned: leaf.switch(Switch::Pin).is_some(),
            sources: leaf.field("sources"),
            counts,
            stages: leaf.field("stages"),
            checks: leaf.field("checks"),
            rollout: leaf.field("rollout"),
            pending_approval: leaf.field("pendingApproval"),
            closed: if leaf.condition(keys::WINDOW_CLOSED_CONDITION).is_null() {
                leaf.field("closed")
            } else {
                Some(1)
            },
            next_window: leaf.field("nextWindow"),
            warnings: leaf.field::<Vec<String>>("warnings").into_iter().chain(drift).collect(),
            failures: Vec::new(),
            objects: inspection.lines().filter_map(parse_inspect_line).collect(),
            object_count: inspection.lines().last().and_then(|last| last.strip_suffix(" resources")?.parse().ok()),
            targets: Vec::new(),
        }
    }

    /// Whether the resource's message only repeats the counts and the first failure of its targets.
    pub fn only_summarizes_targets(&self) -> bool {
        let reason = Reason::parse(&self.assessment.reason);
        self.counts.is_some() && matches!(reason, Some(Reason::TargetsFailed | Reason::ClusterUnreachable))
    }

    /// This report's reason and message, as a group with one target that belongs to `resource`.
    pub fn as_group(&self, resource: &str) -> FailureGroup {
        let (cluster, namespace) = (self.cluster.clone(), self.target_namespace.clone());
        let Assessment { reason, message, .. } = self.assessment.clone();
        FailureGroup { reason, message, targets: vec![TargetRef { resource: resource.into(), cluster, namespace }] }
    }
}

fn parse_inspect_line(line: &str) -> Option<DeployedObject> {
    let (state, name) = line.split_once("  ")?;
    let state = match state {
        "ok" => ResourceState::Ready,
        "ongoing" => ResourceState::Progressing,
        "fail" => ResourceState::Failed,
        _ => return None,
    };
    Some(DeployedObject { name: name.trim().into(), state })
}

/// What `hubcap status -o json` prints for one of hubcap's resources, without reading the resources that it owns.
pub fn describe(kind: &str, object: &Value) -> Value {
    let object = HubObject::new(&hubcap_kind(kind), object.clone());
    serde_json::json!(StatusReport::of(&object, &object, object.assessment()))
}
