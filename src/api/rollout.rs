//! How an AppSet rolls out changes, and how it removes targets.

use std::{borrow::Cow, fmt, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Check, GoDuration};

/// A number of targets, or a percentage of them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub enum Amount {
    /// An absolute number.
    Count(u32),
    /// A percentage, rounded up.
    Percent(u32),
}

impl Amount {
    /// The number of targets out of `total`.
    pub fn of(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(percent) => (total * percent as usize).div_ceil(100),
        }
    }
}

impl TryFrom<Value> for Amount {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let count = value.as_u64().and_then(|count| count.try_into().ok()).map(Self::Count);
        let percent = value.as_str().and_then(|text| text.strip_suffix('%')?.parse().ok());
        let amount = count.or(percent.filter(|percent| *percent <= 100).map(Self::Percent));
        amount.ok_or_else(|| format!("{value} is not a number such as 5, or a percentage such as \"10%\""))
    }
}

impl From<Amount> for Value {
    fn from(amount: Amount) -> Self {
        match amount {
            Amount::Count(count) => count.into(),
            Amount::Percent(_) => amount.to_string().into(),
        }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

impl JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "pattern": "^(100|[0-9]{1,2})%$", "minimum": 0})
    }
}

/// Rolls out each change in stages.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Rollout {
    /// A target joins the first stage that matches it. The others form a last stage, `rest`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub stages: Vec<Stage>,
    /// How many targets may fail at a new revision: a number, or a percentage of all targets. Default: 0.
    pub max_failures: Option<Amount>,
    /// Past `maxFailures`, `Pause` (the default) updates no further target, and `Rollback` returns all to the last good revision.
    pub on_failure: Option<OnFailure>,
}

/// What a failed rollout does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    /// Update no further target.
    Pause,
    /// Return every target to the last good revision.
    Rollback,
}

/// Targets that get a change together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Stage {
    /// The stage's name.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// CEL over `cluster`, `ns`, `variant` and `vars`. A missing key means no match. Omitted: every remaining target.
    pub when: Option<String>,
    /// CEL over the same variables. Of the targets that match, the stage takes only enough to have every value of each expression.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub cover: Vec<String>,
    /// The stage may match no target. Otherwise such a stage waits for approval, once there is a last good revision.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
    /// How many of the stage's targets may be updating at once: a number, or a percentage of the stage. Default: all.
    pub max_concurrent: Option<Amount>,
    /// How long all of the stage's targets must stay ready before the next stage starts.
    pub soak: Option<GoDuration>,
    /// What is measured on each of the stage's targets, from when it is ready until the soak ends, and at least once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 10))]
    pub checks: Vec<Check>,
    /// Containers that keep restarting during the soak do not fail their target.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignore_restarts: bool,
    /// The stage starts only when the AppSet's annotation `hubcap.dev/approve` has the token in `status.pendingApproval`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub approval: bool,
}

impl Stage {
    /// `soak` in milliseconds, or 0.
    pub fn soak_millis(&self) -> i64 {
        self.soak.map_or(0, |soak| soak.0.as_millis() as i64)
    }
}

/// Revisions of the whole set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetRollback {
    /// How many revisions are kept. Default: 3. The last good revision is always kept, unless this is 0 and there is no `rollout`.
    #[schemars(range(max = 20))]
    pub history: Option<u32>,
    /// Deploy this revision to every target at once. `status.history` lists the numbers.
    #[schemars(range(min = 1))]
    pub to: Option<u32>,
}

/// What happens to targets that are no longer selected.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Removal {
    /// For a target that stops matching, `Delete` (the default) uninstalls, and `Orphan` leaves its objects.
    pub policy: Option<RemovalPolicy>,
    /// How long to wait for more targets to stop matching, so that a burst of changes is judged as one. Default: 10s.
    pub after: Option<GoDuration>,
    /// More uninstalls than this within ten minutes wait for approval: a number, or a percentage of the targets. Default: 5.
    pub limit: Option<Amount>,
    /// How long the Apps or copies of a cluster stay after its kubeconfig Secret is deleted. They are then dropped and the cluster is left untouched. Default: 10m.
    pub forget_after: Option<GoDuration>,
}

impl Removal {
    /// `after`, or its default.
    pub fn after(&self) -> Duration {
        self.after.map_or(Duration::from_secs(10), |after| after.0)
    }

    /// `limit`, or its default.
    pub fn limit(&self) -> Amount {
        self.limit.unwrap_or(Amount::Count(5))
    }

    /// `forgetAfter`, or its default.
    pub fn forget_after(&self) -> Duration {
        self.forget_after.map_or(Duration::from_secs(600), |after| after.0)
    }
}

/// What becomes of a target that stops matching.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum RemovalPolicy {
    /// The target is uninstalled.
    Delete,
    /// The target's App is deleted, and its objects stay.
    Orphan,
}

/// The progress of a rollout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RolloutStatus {
    /// The revision that is being rolled out.
    pub revision: u32,
    /// `Progressing`, `Soaking`, `AwaitingApproval`, `Paused`, `RollingBack`, `RolledBack`, `Pinned` or `Complete`.
    pub phase: RolloutPhase,
    /// The current stage, while the rollout is under way.
    pub stage: Option<String>,
    /// When the stage's soak ends.
    #[serde(rename = "soakUntil")]
    pub soak_until: Option<Time>,
}

/// What a rollout is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutPhase {
    /// A stage's targets are being updated.
    Progressing,
    /// A stage is ready, and must stay so for a while.
    Soaking,
    /// The next stage needs approval.
    AwaitingApproval,
    /// Too many targets have failed, or are lost.
    Paused,
    /// The AppSet has gone back, after a failure or by `rollback.to`, and a target may still have another revision.
    RollingBack,
    /// The newest revision has failed, and every target has the last good one.
    RolledBack,
    /// `rollback.to` is set, and every target has that revision.
    Pinned,
    /// Every stage has passed. The targets that were skipped may still have another revision.
    Complete,
}
