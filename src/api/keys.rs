//! The labels, annotations and finalizers that hubcap reads and writes.

/// The API group and version of hubcap's resources.
pub const API_VERSION: &str = "hubcap.dev/v1alpha1";

/// Finalizer on an App that has deployed something, and on an AppSet, an AppDefinition and an instance.
pub const UNINSTALL_FINALIZER: &str = "hubcap.dev/uninstall";
/// Finalizer on a hub ServiceAccount that an App deploys as.
pub const IN_USE_FINALIZER: &str = "hubcap.dev/in-use";

/// Label on a generated App: its AppSet.
pub const APPSET_LABEL: &str = "hubcap.dev/appset";
/// Label on a generated App: its cluster.
pub const CLUSTER_LABEL: &str = "hubcap.dev/cluster";
/// Label on a generated App: its namespace on the target.
pub const NAMESPACE_LABEL: &str = "hubcap.dev/namespace";
/// Label on a generated App: its variant.
pub const VARIANT_LABEL: &str = "hubcap.dev/variant";
/// Annotation on a generated App: a [`super::Member`] as JSON.
pub const MEMBER_ANNOTATION: &str = "hubcap.dev/member";
/// Annotation on an App: the name of the kapp app whose objects it takes over.
pub const KAPP_APP_ANNOTATION: &str = "hubcap.dev/kapp-app";
/// Annotation on an App: where it has deployed.
pub const DEPLOYED_ANNOTATION: &str = "hubcap.dev/deployed-to";

/// Annotation on a set: the token of the stage or removal to approve. On a generated App, the AppSet's decision about a
/// pending removal.
pub const APPROVE_ANNOTATION: &str = "hubcap.dev/approve";
/// Annotation on an App or AppSet: with `true`, its uninstall deletes data objects too.
pub const DELETE_DATA_ANNOTATION: &str = "hubcap.dev/delete-data";
/// Annotation on an App or AppSet: with `true`, a deletion that uninstalls nothing gives a chart's objects to Helm.
pub const HAND_BACK_ANNOTATION: &str = "hubcap.dev/hand-back";
/// Annotation on the Secret of a Helm release: the record of the first App that wrote it, as `namespace/name`.
pub const RELEASE_WRITER_ANNOTATION: &str = "hubcap.dev/written-by";
/// Annotation on an App or a set: the time, as RFC 3339, at which a take-over from another hub was requested.
pub const TAKE_OVER_ANNOTATION: &str = "hubcap.dev/take-over";
/// Annotation on an App or AppSet: a new value requests a check of the sources now. `status.observedSync` acknowledges it.
pub const SYNC_ANNOTATION: &str = "hubcap.dev/sync";
/// Prefix of a value of [`SYNC_ANNOTATION`] that lets one change through a closed window. The Unix time follows.
pub const SYNC_NOW_PREFIX: &str = "now-";
/// Annotation on a generated App: the [`super::Member::digest`] that its AppSet has let through a closed window.
pub const SYNC_NOW_ANNOTATION: &str = "hubcap.dev/sync-now";
/// Annotation on a generated App: its AppSet has paused it, and will resume it.
pub const PAUSED_WITH_ANNOTATION: &str = "hubcap.dev/paused-with-set";
/// Annotation on an owned resource: with `true`, the owner keeps `paused` set.
pub const PAUSED_ANNOTATION: &str = "hubcap.dev/paused";
/// Annotation on an owned resource: the owner keeps `rollback.to` set to this revision.
pub const PIN_ANNOTATION: &str = "hubcap.dev/rollback-to";
/// Annotation on an owned resource: with `true`, the owner keeps `noopDelete` set.
pub const NOOP_DELETE_ANNOTATION: &str = "hubcap.dev/noop-delete";
/// Annotation on a kubeconfig Secret: the ServiceAccount and ClusterRoleBinding that `hubcap cluster add` has made for it.
pub const ACCOUNT_ANNOTATION: &str = "hubcap.dev/account";
/// Category of the kinds that AppDefinitions offer.
pub const INSTANCE_CATEGORY: &str = "hubcap-instances";
/// Label on the hub's Secrets and ConfigMaps that hold an AppSet's state and revisions. Its value names the AppSet.
pub const STATE_LABEL: &str = "hubcap.dev/state-of";
/// Annotation on an owned resource: its owner, as `plural.group/namespace/name`.
pub const OWNER_ANNOTATION: &str = "hubcap.dev/owned-by";
/// Annotation on an owned resource: its owner still exists, and has deleted it on purpose.
pub const DISMISSED_ANNOTATION: &str = "hubcap.dev/dismissed";
/// Annotation on an App: the metadata, as JSON, that `downwardAPI` reads in place of the App's own.
pub const METADATA_ANNOTATION: &str = "hubcap.dev/downward-metadata";
/// Annotation on a Carvel App: the hubcap App that it owns is now responsible for everything that its finalizer protects.
pub const TAKEN_OVER_ANNOTATION: &str = "hubcap.dev/taken-over";
/// Annotation on an App: kapp has deployed its objects, so deleting the App uninstalls them even before its first deploy.
pub const INHERITED_ANNOTATION: &str = "hubcap.dev/inherited";
/// Annotation on an instance's App or AppSet: it is deploying an edit of the instance, which no removal limit applies to.
pub const INSTANCE_EDIT_ANNOTATION: &str = "hubcap.dev/instance-edit";
/// Annotation on an instance's App or AppSet: one of the other kind replaces it, once the AppDefinition allows that.
pub const REPLACED_ANNOTATION: &str = "hubcap.dev/replaced";
/// In [`APPROVE_ANNOTATION`] on an instance's App or AppSet, the prefix of the name of the AppDefinition that holds it.
pub const HELD_BY: &str = "held-by-";
/// Annotation on a CRD: the AppDefinition that created the CRD.
pub const DEFINITION_ANNOTATION: &str = "hubcap.dev/definition";
/// Annotation on an AppDefinition: only a hub that serves this namespace reconciles it.
pub const HUB_NAMESPACE_ANNOTATION: &str = "hubcap.dev/hub-namespace";
/// Annotation on a resource: only the hub with this `--class` serves it.
pub const CLASS_ANNOTATION: &str = "hubcap.dev/class";
/// Annotation on a hub's Leases: the scope that the hub serves, as JSON.
pub const SCOPE_ANNOTATION: &str = "hubcap.dev/scope";
/// Label, always `true`, on a hub's Leases. Hubs in other namespaces find the Leases by this label.
pub const ELECTION_LABEL: &str = "hubcap.dev/election";
/// Annotation on a hub's Leases: an HMAC of the scope, under the hub's sealing key.
pub const SCOPE_SIGNATURE_ANNOTATION: &str = "hubcap.dev/scope-signature";
/// Annotation on a hub's Leases while it has deployed Apps: a fingerprint of its sealing key.
pub const SEALED_WITH_ANNOTATION: &str = "hubcap.dev/sealed-with";
/// Labels on a CRD that make `clusterctl move` move its objects, with everything that they own.
pub const MOVED_KIND_LABELS: [&str; 2] = ["clusterctl.cluster.x-k8s.io", "clusterctl.cluster.x-k8s.io/move-hierarchy"];
/// Label that makes `clusterctl move` move an object.
pub const MOVE_LABEL: &str = "clusterctl.cluster.x-k8s.io/move";
/// Label on a namespace: `true` or `apps` keeps selectors of AppSets from matching it, and `true` or `secrets` keeps SecretSets out.
pub const IGNORE_LABEL: &str = "hubcap.dev/ignore";
/// Annotation that `clusterctl move` puts on what it is about to delete from the old hub.
pub const MOVING_ANNOTATION: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";

/// Label, always `true`, on every deployed object. Watches filter on it.
pub const MANAGED_LABEL: &str = "hubcap.dev/managed";
/// Prefix of the annotation that each owner puts on a deployed object.
pub const MARK_PREFIX: &str = "owner.hubcap.dev/";
/// Annotation on an object that has left its App and is kept to protect data. It replaces the owner annotation.
pub const KEPT_ANNOTATION: &str = "hubcap.dev/kept";
/// Label on the ConfigMaps and Secrets of a record. Its value is the record's id.
pub const RECORD_LABEL: &str = "hubcap.dev/record";

/// Label on a SecretSet's copy: the SecretSet's name. An orphaned copy has none.
pub const SECRETSET_LABEL: &str = "hubcap.dev/secretset";
/// Annotation on a copy: its SecretSet and its destination, as `fleet/regcred to web/regcred`.
pub const COPY_ANNOTATION: &str = "hubcap.dev/copy";
/// Annotation on a copy: which hub's SecretSet has written it, as JSON.
pub const COPY_HOLDER_ANNOTATION: &str = "hubcap.dev/copy-holder";
/// Prefix of the annotation in which a SecretSet lists what it has added to a ServiceAccount's `imagePullSecrets`.
pub const PULL_SECRET_PREFIX: &str = "pull-secret.hubcap.dev/";

/// Label, always `true`, on the Pod of a `container` template step.
pub const TEMPLATE_LABEL: &str = "hubcap.dev/template";

/// Annotation on a deployed object: with `disabled`, drift is not corrected.
pub const DRIFT: &str = "hubcap.dev/drift";
/// Annotation on a deployed object: with `disabled` it is never deleted, and with `enabled` even a data object is.
pub const PRUNE: &str = "hubcap.dev/prune";
/// Annotation on a deployed object: with `IfAbsent`, it is created and never updated.
pub const APPLY: &str = "hubcap.dev/apply";
/// Annotation on a deployed object: `enabled` or `disabled` says whether a change to an immutable field recreates it.
pub const REPLACE: &str = "hubcap.dev/replace";
/// On a Job that runs again at every revision: a keyed digest of the render.
pub const RENDER_ANNOTATION: &str = "hubcap.dev/render";

/// Condition on an App with a change that waits for a window.
pub const WINDOW_CLOSED_CONDITION: &str = "WindowClosed";
/// Condition on a deleted App whose uninstall waits for the Apps that depend on it.
pub const AWAITING_DEPENDENTS_CONDITION: &str = "AwaitingDependents";
/// Conditions on an App whose objects differ from its revision, the more serious one last.
pub const DRIFT_CONDITIONS: [&str; 2] = ["Drifted", "PersistentDrift"];
/// The reason of the Event that lists the objects that an uninstall has kept to protect data.
pub const DATA_KEPT_EVENT: &str = "DataKept";

/// The Secret keys in which Cluster API, Flux, Gardener, vcluster and Kamaji put a kubeconfig.
pub const USUAL_KEYS: [&str; 5] = ["value", "value.yaml", "kubeconfig", "config", "admin.conf"];
