//! The stable reasons of conditions and Events.

use std::fmt;

/// The reason of a condition or an Event. `docs/reference/status.md` says what to do about each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Reason {
    /// Everything is deployed and ready.
    Succeeded,
    /// Work is under way, or an object is not ready yet.
    Progressing,
    /// The App is paused or canceled.
    Paused,
    /// The uninstall is under way.
    Deleting,
    /// The spec cannot be used.
    InvalidSpec,
    /// A Secret, ConfigMap or ServiceAccount that the spec names does not exist.
    ReferenceNotFound,
    /// The kubeconfig does not parse, or asks for what the hub refuses.
    InvalidKubeconfig,
    /// The cluster does not answer.
    ClusterUnreachable,
    /// The cluster rejects the credentials.
    Unauthorized,
    /// The identity lacks a permission.
    Forbidden,
    /// A request to the hub's own API server failed.
    HubError,
    /// A source could not be fetched.
    FetchFailed,
    /// A commit or tag is not signed by a trusted key.
    VerificationFailed,
    /// A program that the App needs is not installed.
    ToolMissing,
    /// A template step failed.
    TemplateFailed,
    /// An expression failed.
    ExpressionFailed,
    /// The output is not a usable set of Kubernetes objects.
    InvalidManifest,
    /// The output holds no objects.
    EmptyRender,
    /// The target refused an object.
    ApplyFailed,
    /// Another App holds an object with other content.
    OwnershipConflict,
    /// A Helm release is in the way, or cannot be taken over now.
    ReleaseConflict,
    /// Another App of the same AppSet already deploys to this cluster and namespace.
    DuplicateTarget,
    /// An object reports that it has failed.
    Unhealthy,
    /// An object did not become ready in time.
    Timeout,
    /// A Helm hook failed.
    HookFailed,
    /// An object could not be deleted.
    DeleteFailed,
    /// The record on the target cannot be read or written.
    RecordFailed,
    /// Another hub has taken over what this resource deployed.
    Superseded,
    /// The newest revision failed and an earlier one is deployed.
    RolledBack,
    /// An AppSet's newest revision failed, and a target may still have it.
    RollingBack,
    /// `rollback.to` names a revision that is not stored.
    RevisionNotFound,
    /// An App in `dependsOn` is missing or not ready.
    DependencyNotReady,
    /// Apps depend on each other.
    DependencyCycle,
    /// Some of an AppSet's targets have failed.
    TargetsFailed,
    /// A stage waits for approval.
    AwaitingApproval,
    /// A new revision or an uninstall waits for a maintenance window.
    WindowClosed,
    /// More targets have failed at a new revision than `maxFailures` allows.
    RolloutPaused,
    /// A target has failed a check of its stage.
    CheckFailed,
    /// A target's containers have kept restarting during a soak.
    ContainersRestarting,
    /// A removal waits for approval.
    RemovalHeld,
    /// The AppSet would have more Apps than the hub allows.
    TooManyApps,
    /// An instance's values cannot be used.
    Invalid,
    /// A definition's new schema would invalidate or drop stored fields.
    SchemaRefused,
    /// A SecretSet's registry token could not be obtained or renewed.
    RenewalFailed,
    /// A fault in hubcap.
    InternalError,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl Reason {
    /// Parses a condition's reason. Returns `None` for a reason that this release does not know.
    pub fn parse(text: &str) -> Option<Self> {
        serde::Deserialize::deserialize(serde::de::value::StrDeserializer::<serde::de::value::Error>::new(text)).ok()
    }
}
