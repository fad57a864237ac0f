//! The status of Apps and AppSets.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::RolloutStatus;

/// The status fields that Apps, AppSets, SecretSets and AppDefinitions share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    /// `Ready`, and whichever is true of `Reconciling`, `ReconcileSucceeded`, `ReconcileFailed`, `Deleting` and `DeleteFailed`. An App may add `Drifted` and `PersistentDrift`, and any kind `RemovalHeld`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The state in one line.
    pub friendly_description: Option<String>,
    /// The current error, if there is one. A set's error is cut to 1,500 characters.
    pub useful_error_message: Option<String>,
}

impl Summary {
    /// The condition of this type.
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == kind)
    }

    /// The `Ready` condition, if it describes `generation`.
    pub fn ready_at(&self, generation: Option<i64>) -> Option<&Condition> {
        self.condition("Ready").filter(|_| self.observed_generation == generation)
    }
}

/// What an App's last run did, and how its objects are now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AppStatus {
    /// Conditions and messages.
    #[serde(flatten)]
    pub summary: Summary,
    /// For a generated App, the digest of the AppSet's output that this status describes.
    pub observed_digest: Option<String>,
    /// The last value of the annotation `hubcap.dev/sync` that has been handled: the sources were checked, or the App has failed or is held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_sync: Option<String>,
    /// How many attempts in a row have failed.
    pub consecutive_reconcile_failures: Option<u32>,
    /// The fetch stage, if it ran.
    pub fetch: Option<StageStatus>,
    /// The template stage, if it ran.
    pub template: Option<StageStatus>,
    /// The deploy stage, or the uninstall, if it ran.
    pub deploy: Option<StageStatus>,
    /// The deployed objects and their state.
    pub inspect: Option<StageStatus>,
    /// What each `fetch` entry, and then each dependency of a chart or kustomization, resolved to: a commit, digest or version.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<String>,
    /// The number of the revision that is deployed, or being deployed.
    pub revision: Option<u32>,
    /// Under an AppSet's `rollout` or `rollback.to`, the revision of the AppSet that the target has, or has a part of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set_revision: Option<u32>,
    /// The revisions that the target keeps, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<RevisionStatus>,
    /// What the user should know although nothing has failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The objects that the App no longer renders and keeps to protect data, each with the reason. At most 20.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept: Vec<String>,
    /// A prune, a move or a change of CRDs that is held. A generated App holds it until its AppSet allows it, and an instance's App until its AppDefinition does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending_removal: Option<PendingRemoval>,
    /// The token that approves a held change of CRDs or, for an App without an AppSet, its held prune or move.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending_approval: Option<String>,
    /// While a change waits for a window, when the next one opens, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_window: Option<Time>,
    /// A digest of the names of the App's objects. Two Apps with the same digest deploy the same objects.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub objects_digest: Option<String>,
    /// The images of `kbld` steps that a generated App waits for its AppSet to pin. They are encrypted, because a reference may hold a secret value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unpinned_images: Option<String>,
    /// Under `hubcap run --shards`, the shard that reconciles the App. If it is absent, the leader does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<u32>,
}

/// A removal that counts towards an AppSet's `removal.limit`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PendingRemoval {
    /// Identifies this removal among the App's removals.
    pub id: String,
    /// What would be done.
    pub action: String,
}

impl PendingRemoval {
    /// The prefix of a move's `id`. The rest identifies the location that is left, so a later move may have the same `id`.
    pub const MOVE: &str = "move-";
    /// The prefix of the `id` of a prune of many Apps. Such a prune needs approval even in an App without an AppSet.
    pub const APPS: &str = "prune-apps-";
    /// The prefix of the `id` of what an instance's AppSet asks for. A later request may have the same `id`.
    pub const TARGETS: &str = "targets-";
    /// The prefix of the `id` of a write of CRDs that drops what stored resources use, and of an AppSet's token for such writes.
    pub const CRD: &str = "crd-";
    /// The `id` of the uninstall of an App or AppSet that has [`super::keys::REPLACED_ANNOTATION`].
    pub const REPLACED: &str = "replaced";

    /// Whether this is a write of CRDs, which no removal limit allows.
    pub fn is_crd_change(&self) -> bool {
        self.id.starts_with(Self::CRD)
    }

    /// Whether this needs approval even in an App that is the only target.
    pub fn always_needs_approval(&self) -> bool {
        self.is_crd_change() || self.id.starts_with(Self::APPS)
    }

    /// The value of the App's approval annotation that orphans the objects. With the plain `id`, they are deleted.
    pub fn orphan_token(&self) -> String {
        format!("orphan-{}", self.id)
    }
}

/// One stage of a run. An unchanged result keeps its times.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StageStatus {
    /// When the work that gave this result began. For `template`, that is when the fetch began.
    pub started_at: Option<Time>,
    /// When this result was produced.
    pub updated_at: Option<Time>,
    /// 0 for success, 1 for failure. Absent while a deploy is under way.
    pub exit_code: Option<i32>,
    /// Why the stage failed.
    pub error: Option<String>,
    /// For `deploy`, what deploying the revision has changed. For `inspect`, the objects.
    pub stdout: Option<String>,
}

/// A stored revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RevisionStatus {
    /// The number, for `rollback.to`.
    pub number: u32,
    /// The commits, digests or versions that the revision's sources resolved to.
    pub source: String,
    /// When the revision was rendered.
    pub time: Time,
    /// `Pending`, `Healthy` or `Failed`.
    pub outcome: Outcome,
}

/// How the deploy of a revision ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Outcome {
    /// The deploy has not ended, or a newer revision replaced it.
    Pending,
    /// Every object was applied and ready.
    Healthy,
    /// An object was refused, failed or timed out.
    Failed,
}

/// Counts over an AppSet's targets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AppSetStatus {
    /// Conditions and messages.
    #[serde(flatten)]
    pub summary: Summary,
    /// How many targets there are: clusters times namespaces times variants.
    #[serde(default)]
    pub targets: u32,
    /// Targets whose App is ready with the current template.
    #[serde(default)]
    pub ready: u32,
    /// Targets that have the current template applied, ready or not.
    #[serde(default)]
    pub updated: u32,
    /// Targets that have failed, other than by being unreachable.
    #[serde(default)]
    pub failed: u32,
    /// Targets whose cluster cannot be reached.
    #[serde(default)]
    pub unreachable: u32,
    /// Targets that are being deployed or uninstalled, or that wait for the rollout to reach them.
    #[serde(default)]
    pub pending: u32,
    /// Targets that are paused, or pinned by hand.
    #[serde(default)]
    pub paused: u32,
    /// Targets whose App has the condition `Drifted` or `PersistentDrift`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drifted: Option<u32>,
    /// Targets whose update or uninstall waits for a window.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub closed: Option<u32>,
    /// When the first of their windows opens, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_window: Option<Time>,
    /// The counts of each stage that has targets, under `rollout`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<StageCounts>,
    /// The checks of the current stage, and those that a target has failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<super::CheckStatus>,
    /// The sources are being checked, so there may be a newer revision in a moment.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub resolving: bool,
    /// The last value of the annotation `hubcap.dev/sync` for which the sources of every target have been checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_sync: Option<String>,
    /// The first ten failed or unreachable targets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<TargetFailure>,
    /// What the user should know although nothing has failed, such as data that targets keep.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The progress of the rollout, under `rollout` or `rollback.to`.
    pub rollout: Option<RolloutStatus>,
    /// The revisions that are kept, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<RevisionStatus>,
    /// The token of a stage or removal that awaits approval. `hubcap approve`, or the annotation `hubcap.dev/approve: TOKEN`, approves only that stage or removal.
    pub pending_approval: Option<String>,
    /// For an instance's AppSet, the removals that wait until its AppDefinition allows them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending_removal: Option<PendingRemoval>,
}

/// Counts over the targets of one stage of a rollout.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StageCounts {
    /// The stage's name.
    pub name: String,
    /// How many targets the stage has.
    pub targets: u32,
    /// Targets that are ready with the revision that is being rolled out.
    pub ready: u32,
    /// Targets that are being updated, or that wait for the rollout to reach them.
    pub pending: u32,
    /// Targets that have failed, other than by being unreachable.
    pub failed: u32,
    /// Targets whose cluster cannot be reached.
    pub unreachable: u32,
    /// Targets whose update waits for a window.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub closed: Option<u32>,
    /// For a stage with `cover`, how many of the matching targets its own targets stand for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cover: Option<String>,
}

/// A failed or unreachable target.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TargetFailure {
    /// The cluster: its Cluster's or Secret's name, or `hub`.
    pub cluster: String,
    /// The namespace on the cluster, if it is known.
    pub namespace: Option<String>,
    /// The App, where one exists.
    pub app: Option<String>,
    /// The cause, as a stable CamelCase reason.
    pub reason: String,
    /// The cause, as a short message. The App's status has the whole message.
    pub message: String,
}

impl AsRef<Summary> for AppStatus {
    fn as_ref(&self) -> &Summary {
        &self.summary
    }
}

impl AsRef<Summary> for AppSetStatus {
    fn as_ref(&self) -> &Summary {
        &self.summary
    }
}
