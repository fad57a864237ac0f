use super::*;

fn state(api_version: &str, kind: &str, spec: Value, status: Value, checks: &[Check]) -> &'static str {
    let object =
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"generation": 2}, "spec": spec, "status": status});
    match assess(&object, checks) {
        Health::Ready => "ready",
        Health::Waiting(_) => "waiting",
        Health::Failed(_) => "failed",
    }
}

#[test]
fn built_in_kinds_are_judged_by_their_own_rules() {
    let is =
        |kind: &str, status: &str| json!({"observedGeneration": 2, "conditions": [{"type": kind, "status": status}]});
    let replicas = |seen: i64, total: i64, updated: i64, ready: i64| json!({"observedGeneration": seen, "replicas": total, "updatedReplicas": updated, "readyReplicas": ready});
    let (two, none) = (json!({"replicas": 2}), json!({}));
    let partitioned = json!({"replicas": 2, "updateStrategy": {"rollingUpdate": {"partition": 1}}});
    let daemons =
        |updated: i64| json!({"observedGeneration": 2, "desiredNumberScheduled": 2, "updatedNumberScheduled": updated});
    let outdated = json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]});
    for (api_version, kind, spec, status, expected) in [
        ("apps/v1", "Deployment", &two, replicas(2, 2, 2, 2), "ready"),
        ("apps/v1", "Deployment", &two, replicas(1, 2, 2, 2), "waiting"),
        ("apps/v1", "Deployment", &two, replicas(2, 2, 0, 2), "waiting"),
        ("apps/v1", "Deployment", &two, replicas(2, 3, 2, 3), "waiting"),
        ("apps/v1", "Deployment", &json!({"replicas": 0}), json!({}), "waiting"),
        ("apps/v1", "Deployment", &two, is("Progressing", "False"), "failed"),
        ("apps/v1", "StatefulSet", &partitioned, replicas(2, 2, 1, 2), "ready"),
        ("apps/v1", "StatefulSet", &two, replicas(2, 2, 1, 2), "waiting"),
        ("apps/v1", "StatefulSet", &two, replicas(2, 3, 2, 2), "waiting"),
        ("apps/v1", "DaemonSet", &none, daemons(2), "ready"),
        ("apps/v1", "DaemonSet", &none, daemons(1), "waiting"),
        ("apps/v1", "ReplicaSet", &two, json!({"observedGeneration": 2, "availableReplicas": 2}), "ready"),
        ("apps/v1", "ReplicaSet", &two, json!({"observedGeneration": 1, "availableReplicas": 2}), "waiting"),
        ("v1", "ReplicationController", &two, json!({"availableReplicas": 1}), "waiting"),
        ("batch/v1", "Job", &none, json!({}), "waiting"),
        ("batch/v1", "Job", &none, is("Complete", "True"), "ready"),
        ("batch/v1", "Job", &none, is("Failed", "True"), "failed"),
        ("v1", "Pod", &none, json!({"phase": "Succeeded"}), "ready"),
        ("v1", "Pod", &none, json!({"phase": "Running"}), "waiting"),
        ("v1", "Pod", &none, json!({"phase": "Unknown"}), "failed"),
        ("v1", "Service", &json!({"type": "ExternalName"}), json!({}), "ready"),
        ("v1", "Service", &json!({"type": "LoadBalancer", "clusterIP": "10.0.0.1"}), json!({}), "waiting"),
        ("v1", "PersistentVolumeClaim", &none, json!({"phase": "Pending"}), "ready"),
        ("policy/v1", "PodDisruptionBudget", &none, json!({"observedGeneration": 0}), "ready"),
        ("apiregistration.k8s.io/v1", "APIService", &none, is("Available", "False"), "waiting"),
        ("kappctrl.k14s.io/v1alpha1", "App", &none, is("ReconcileFailed", "True"), "failed"),
        ("kappctrl.k14s.io/v1alpha1", "App", &none, is("Reconciling", "True"), "waiting"),
        ("example.com/v1", "Db", &none, json!({}), "ready"),
        ("example.com/v1", "Db", &none, is("Ready", "False"), "waiting"),
        ("example.com/v1", "Db", &none, is("Stalled", "True"), "failed"),
        ("example.com/v1", "Db", &none, outdated, "waiting"),
    ] {
        assert_eq!(state(api_version, kind, spec.clone(), status.clone(), &[]), expected, "{kind} {spec} {status}");
    }
}

#[test]
fn a_health_check_replaces_the_built_in_rule() {
    let rule = json!({"apiVersion": "example.com/v1", "kind": "Db", "ready": "self.status.phase == 'Up'", "failed": "self.status.phase == 'Lost'"});
    let checks = [Check::compile(&serde_json::from_value(rule).unwrap()).unwrap()];
    for (status, expected) in [
        (json!({}), "waiting"),
        (json!({"phase": "Up"}), "ready"),
        (json!({"phase": "Up", "observedGeneration": 1}), "waiting"),
        (json!({"phase": "Lost"}), "failed"),
    ] {
        assert_eq!(state("example.com/v1", "Db", json!({}), status, &checks), expected);
    }
}

/// A `conditions` field from words like `Ready=False`, `Ready=False:Reason`, and `Ready=True@1` for an older generation.
fn is(words: &str) -> Value {
    let condition = |word: &str| {
        let (word, generation) = word.split_once('@').unwrap_or((word, "2"));
        let (word, reason) = word.split_once(':').unwrap_or((word, ""));
        let (kind, status) = word.split_once('=').unwrap();
        json!({"type": kind, "status": status, "reason": reason, "observedGeneration": generation.parse::<i64>().unwrap()})
    };
    json!({"conditions": words.split_whitespace().map(condition).collect::<Value>()})
}

fn with(mut status: Value, field: &str, value: Value) -> Value {
    status[field] = value;
    status
}

/// Each row has a kind, its spec, its status, and the health that is expected.
fn check<const N: usize>(group: &str, rows: [(&str, &Value, Value, &str); N]) {
    for (kind, spec, status, expected) in rows {
        let found = state(&format!("{group}/v1"), kind, spec.clone(), status.clone(), &[]);
        assert_eq!(found, expected, "{group} {kind} {spec} {status}");
    }
}

const NONE: &Value = &Value::Null;

#[test]
fn any_custom_resource_is_judged_by_the_usual_conditions() {
    for (conditions, expected) in [
        ("Available=False", "waiting"),
        ("Available=Unknown", "waiting"),
        ("Available=True", "ready"),
        ("Available=True@1", "waiting"),
        ("Available=True Progressing=True Degraded=False", "ready"),
        ("Available=True Degraded=True", "waiting"),
        ("Available=True Degraded=True@1", "ready"),
        ("Available=True Reconciled=False", "waiting"),
        ("Available=True Reconciled=True@1", "ready"),
        ("Available=True Reconciling=True", "waiting"),
        ("Reconciled=False", "waiting"),
        ("Synced=True", "ready"),
        ("Degraded=True", "waiting"),
        ("Ready=True Reconciling=True", "ready"),
        ("Ready=True Synced=False:ReconcileError", "waiting"),
        ("Ready=True@1 Synced=False:ReconcilePaused", "ready"),
        ("Ready=True Stalled=True", "failed"),
        ("Healthy=False", "waiting"),
        ("Accepted=True Programmed=False", "waiting"),
        ("Accepted=True Programmed=True Failed=False", "ready"),
        ("NotReady=True", "waiting"),
        ("Failed=True", "waiting"),
        ("Failed=True@1", "ready"),
        ("Available=True Healthy=False Failed=True", "ready"),
        ("Other=False", "ready"),
    ] {
        check("example.com", [("Db", NONE, is(conditions), expected)]);
    }
    check("example.com", [("Db", NONE, json!({"conditions": "none"}), "ready"), ("Db", NONE, json!([1]), "ready")]);
}

#[test]
fn cert_manager() {
    check(
        "cert-manager.io",
        [
            ("Certificate", NONE, json!(null), "waiting"),
            ("Certificate", NONE, is("Ready=False:DoesNotExist Issuing=True"), "waiting"),
            ("Certificate", NONE, is("Ready=False:DoesNotExist Issuing=False:Issued"), "waiting"),
            ("Certificate", NONE, is("Ready=False:DoesNotExist Issuing=False:Failed"), "failed"),
            ("Certificate", NONE, is("Ready=False@1 Issuing=False:Failed@1"), "waiting"),
            ("Certificate", NONE, is("Ready=True@1"), "waiting"),
            ("Certificate", NONE, is("Ready=True Issuing=True:Renewing"), "ready"),
            ("Certificate", NONE, is("Ready=True Issuing=False:Failed"), "ready"),
            ("CertificateRequest", NONE, is("Ready=False:Pending"), "waiting"),
            ("CertificateRequest", NONE, is("Ready=False:Denied"), "failed"),
            ("ClusterIssuer", NONE, json!(null), "waiting"),
            ("Issuer", NONE, is("Ready=True"), "ready"),
        ],
    );
}

#[test]
fn prometheus_operator() {
    let bound = |conditions| json!({"bindings": [is(conditions)]});
    let daemons = &json!({"mode": "DaemonSet"});
    check(
        "monitoring.coreos.com",
        [
            ("Prometheus", NONE, json!(null), "waiting"),
            ("Prometheus", NONE, is("Available=False:NoPodReady Reconciled=True"), "waiting"),
            ("Alertmanager", NONE, is("Available=Degraded:SomePodsNotReady Reconciled=True"), "waiting"),
            ("ThanosRuler", NONE, is("Available=True Reconciled=False"), "waiting"),
            ("PrometheusAgent", NONE, is("Available=True@1 Reconciled=True@1"), "waiting"),
            ("Prometheus", NONE, is("Available=True Reconciled=True"), "ready"),
            ("Prometheus", &json!({"paused": true}), is("Available=False@1"), "ready"),
            ("PrometheusAgent", daemons, is("Available=False:StatefulSetNotFound Reconciled=True"), "ready"),
            ("PrometheusAgent", daemons, is("Available=False:StatefulSetNotFound Reconciled=False"), "waiting"),
            ("PrometheusAgent", NONE, is("Available=False:StatefulSetNotFound Reconciled=True"), "waiting"),
            ("PrometheusRule", NONE, json!(null), "ready"),
            ("ServiceMonitor", NONE, bound("Accepted=True"), "ready"),
            ("ServiceMonitor", NONE, bound("Accepted=False"), "waiting"),
        ],
    );
}

#[test]
fn external_secrets() {
    let synced = |version: &str| with(is("Ready=True"), "syncedResourceVersion", version.into());
    check(
        "external-secrets.io",
        [
            ("ExternalSecret", NONE, json!(null), "waiting"),
            ("ExternalSecret", NONE, is("Ready=False:SecretSyncedError"), "waiting"),
            ("ExternalSecret", NONE, synced("2-ab"), "ready"),
            ("ExternalSecret", NONE, synced("1-ab"), "waiting"),
            ("ExternalSecret", &json!({"refreshPolicy": "CreatedOnce"}), synced("1-ab"), "ready"),
            ("ExternalSecret", &json!({"refreshInterval": "0s"}), synced("1-ab"), "ready"),
            (
                "ExternalSecret",
                &json!({"refreshInterval": "0", "refreshPolicy": "OnChange"}),
                synced("1-ab"),
                "waiting",
            ),
            ("ClusterSecretStore", NONE, json!(null), "waiting"),
            ("SecretStore", NONE, is("Ready=True:ValidationUnknown"), "ready"),
            ("PushSecret", NONE, is("Ready=False:Errored"), "waiting"),
        ],
    );
    check("generators.external-secrets.io", [("Password", NONE, json!(null), "ready")]);
}

#[test]
fn gateway_api() {
    let listening = |conditions| with(is("Accepted=True Programmed=True"), "listeners", json!([is(conditions)]));
    let parents = |entries: &[(&str, &str)]| {
        let entry = |(name, conditions): &(&str, &str)| with(is(conditions), "parentRef", json!({"name": name}));
        json!({"parents": entries.iter().map(entry).collect::<Value>()})
    };
    let two = &json!({"parentRefs": [{"kind": "Gateway", "name": "a", "sectionName": "https"}, {"name": "b"}]});
    let elsewhere = &json!({"parentRefs": [{"name": "a", "namespace": "other"}]});
    check(
        "gateway.networking.k8s.io",
        [
            ("GatewayClass", NONE, is("Accepted=Unknown:Pending"), "waiting"),
            ("GatewayClass", NONE, is("Accepted=True SupportedVersion=False"), "ready"),
            ("Gateway", NONE, is("Accepted=True Programmed=False:AddressNotAssigned"), "waiting"),
            ("Gateway", NONE, is("Accepted=True@1 Programmed=True@1"), "waiting"),
            ("Gateway", NONE, listening("Accepted=True Conflicted=False"), "ready"),
            ("Gateway", NONE, listening("Accepted=True ResolvedRefs=False:InvalidCertificateRef"), "waiting"),
            ("ListenerSet", NONE, listening("Conflicted=True"), "waiting"),
            ("HTTPRoute", two, json!(null), "waiting"),
            ("HTTPRoute", two, parents(&[("a", "Accepted=True ResolvedRefs=True")]), "ready"),
            ("HTTPRoute", two, parents(&[("a", "Accepted=True"), ("b", "Accepted=False")]), "waiting"),
            ("HTTPRoute", two, parents(&[("a", "Accepted=True"), ("b", "Accepted=True@1")]), "waiting"),
            ("HTTPRoute", two, parents(&[("a", "Accepted=False@1"), ("a", "Accepted=True")]), "ready"),
            ("HTTPRoute", two, parents(&[("a", "Accepted=True"), ("former", "Accepted=False@1")]), "ready"),
            ("GRPCRoute", two, parents(&[("a", "Accepted=True ResolvedRefs=False:BackendNotFound")]), "waiting"),
            ("TLSRoute", two, parents(&[("a", "Accepted=True PartiallyInvalid=True")]), "waiting"),
            ("HTTPRoute", elsewhere, parents(&[("a", "Accepted=True")]), "waiting"),
            ("HTTPRoute", &json!({"parentRefs": [{"kind": "Service", "name": "a"}]}), json!(null), "ready"),
            ("HTTPRoute", NONE, json!(null), "ready"),
            ("BackendTLSPolicy", NONE, json!(null), "ready"),
            ("BackendTLSPolicy", NONE, json!({"ancestors": [is("Accepted=False:Conflicted")]}), "waiting"),
            ("ReferenceGrant", NONE, json!(null), "ready"),
        ],
    );
}

#[test]
fn kyverno() {
    let rules = &json!({"rules": [{}]});
    check(
        "kyverno.io",
        [
            ("ClusterPolicy", rules, json!(null), "waiting"),
            ("ClusterPolicy", rules, is("Ready=False"), "waiting"),
            ("Policy", rules, is("Ready=True"), "ready"),
            ("Policy", rules, json!({"ready": true}), "ready"),
            ("Policy", &json!({"rules": [{}], "admission": false}), is("Ready=False"), "ready"),
            ("ClusterPolicy", rules, json!({"validatingadmissionpolicy": {"generated": true}}), "ready"),
            ("PolicyException", NONE, json!(null), "ready"),
            ("CleanupPolicy", NONE, json!(null), "ready"),
        ],
    );
    let reported = |conditions| json!({"conditionStatus": is(conditions)});
    check(
        "policies.kyverno.io",
        [
            ("ValidatingPolicy", NONE, json!(null), "waiting"),
            ("NamespacedMutatingPolicy", NONE, reported("WebhookConfigured=False"), "waiting"),
            ("ValidatingPolicy", NONE, reported("WebhookConfigured=True RBACPermissionsGranted=False"), "ready"),
            ("ValidatingPolicy", NONE, with(reported("WebhookConfigured=False"), "generated", true.into()), "ready"),
            ("ValidatingPolicy", &json!({"evaluation": {"mode": "JSON"}}), json!(null), "ready"),
            ("DeletingPolicy", NONE, json!(null), "ready"),
        ],
    );
}

#[test]
fn cluster_api() {
    check(
        "cluster.x-k8s.io",
        [
            ("Cluster", NONE, json!(null), "waiting"),
            ("Cluster", NONE, is("Ready=True"), "ready"),
            ("Cluster", NONE, is("Available=False"), "waiting"),
            ("Cluster", NONE, is("Available=True ScalingUp=True RollingOut=False Paused=False"), "ready"),
            ("Cluster", NONE, json!({"phase": "Failed"}), "failed"),
            ("Cluster", &json!({"paused": true}), json!(null), "ready"),
            ("MachineDeployment", NONE, is("Available=True RollingOut=True"), "waiting"),
            ("MachineDeployment", NONE, is("Available=False@1 Paused=True"), "ready"),
            ("MachinePool", NONE, json!({"phase": "Provisioning"}), "waiting"),
            ("MachinePool", NONE, json!({"phase": "Scaling"}), "ready"),
            ("MachineHealthCheck", NONE, is("RemediationAllowed=False"), "ready"),
            ("ClusterClass", NONE, json!(null), "ready"),
        ],
    );
    check(
        "controlplane.cluster.x-k8s.io",
        [
            ("KubeadmControlPlane", NONE, json!(null), "waiting"),
            ("KubeadmControlPlaneTemplate", NONE, json!(null), "ready"),
        ],
    );
    check(
        "addons.cluster.x-k8s.io",
        [
            ("ClusterResourceSet", NONE, json!(null), "ready"),
            ("ClusterResourceSet", NONE, is("ResourcesApplied=False"), "waiting"),
        ],
    );
}

#[test]
fn crossplane() {
    let inactive = || is("Installed=False:InactivePackageRevision");
    check(
        "pkg.crossplane.io",
        [
            ("Provider", NONE, json!(null), "waiting"),
            ("Function", NONE, is("Installed=True Healthy=Unknown"), "waiting"),
            ("Configuration", NONE, is("Installed=True Healthy=True"), "ready"),
            ("Provider", NONE, inactive(), "waiting"),
            ("Provider", &json!({"revisionActivationPolicy": "Manual"}), inactive(), "ready"),
            ("DeploymentRuntimeConfig", NONE, json!(null), "ready"),
        ],
    );
    check(
        "apiextensions.crossplane.io",
        [
            ("CompositeResourceDefinition", NONE, is("Established=True"), "ready"),
            ("CompositeResourceDefinition", &json!({"claimNames": {}}), is("Established=True"), "waiting"),
            ("Composition", NONE, json!(null), "ready"),
        ],
    );
    let managed = &json!({"forProvider": {}});
    check(
        "s3.aws.upbound.io",
        [
            ("Bucket", managed, json!(null), "waiting"),
            ("Bucket", managed, is("Synced=True"), "waiting"),
            ("Bucket", managed, is("Synced=True Ready=True"), "ready"),
            ("Bucket", managed, is("Synced=False:ReconcileError Ready=True"), "waiting"),
            ("Bucket", managed, is("Synced=True Ready=True LastAsyncOperation=False"), "waiting"),
            ("Bucket", managed, is("Synced=False:ReconcilePaused Ready=True"), "ready"),
            ("Bucket", managed, is("Synced=False:ReconcilePaused@1 Ready=True"), "waiting"),
            ("ProviderConfig", NONE, json!({"users": 1}), "ready"),
        ],
    );
    check("notcrossplane.io", [("Bucket", managed, json!(null), "ready")]);
}
