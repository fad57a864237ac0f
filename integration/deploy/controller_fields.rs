//! Fields that a controller or the server fills in.

use serde_json::{Value, json};

use super::{checks::*, objects::*};
use crate::harness::{Test, config_map};

const WEBHOOKS: &str = "ValidatingWebhookConfiguration";

#[test]
fn what_istiod_aks_and_an_operator_set_stays_through_drift_correction_and_upgrades() {
    let t = Test::start();
    let deploy = |seconds: u8| {
        let webhook = yaml(
            "{name: a.example.com, admissionReviewVersions: [v1], sideEffects: None, failurePolicy: Ignore, \
              clientConfig: {service: {namespace: $ID, name: none}}, \
              namespaceSelector: {matchExpressions: [{key: own, operator: Exists}]}}",
        );
        let webhooks = json!({"webhooks": [with(webhook, json!({"timeoutSeconds": seconds}))]});
        let tls = json!({"type": "kubernetes.io/tls", "metadata": {"labels": {"v": seconds.to_string()}}});
        let tls = with(secret("tls", "{tls.crt: '', tls.key: ''}"), tls);
        t.deploy("web", [with(object("admissionregistration.k8s.io/v1", WEBHOOKS, "$ID"), webhooks), tls]);
        t.ready("web");
    };
    let set = |manager, field: &str, value: Value| {
        t.target.patch_as(
            manager,
            WEBHOOKS,
            "$ID",
            json!([{"op": "add", "path": format!("/webhooks/0/{field}"), "value": value}]),
        )
    };
    deploy(1);
    t.target.patch_as("operator", "Secret", "tls", "data: {tls.crt: YQ==, tls.key: Yg==}");
    set("pilot-discovery", "failurePolicy", json!("Fail"));
    let exemption = yaml("{key: kubernetes.azure.com/managedby, operator: NotIn, values: [aks]}");
    let before = set("admissionsenforcer", "namespaceSelector/matchExpressions/-", exemption)["webhooks"][0].take();
    set("editor", "timeoutSeconds", json!(9));
    t.target.wait(WEBHOOKS, "$ID", |found| found["webhooks"][0] == before);
    deploy(2);
    assert_eq!(t.target.get(WEBHOOKS, "$ID")["webhooks"][0], with(before, "timeoutSeconds: 2"));
    assert_eq!(t.target.get("Secret", "tls")["data"], json!({"tls.crt": "YQ==", "tls.key": "Yg=="}));
    assert_edit_is_left_alone(&t, || t.target.patch_as("operator", "Secret", "tls", "data: {tls.crt: Yw==}"));
    t.uninstall("web");
}

#[test]
fn a_service_account_name_that_leaves_the_render_goes_in_one_rollout() {
    let t = Test::start();
    let named = with(deployment("web", "a"), "spec: {template: {spec: {serviceAccountName: web}}}");
    t.deploy_with("web", [named, object("v1", "ServiceAccount", "web")], "wait: false");
    t.ready("web");
    for replicas in [1, 2] {
        let scaled = with(deployment("web", "a"), json!({"spec": {"replicas": replicas}}));
        t.deploy_with("web", [scaled, config_map("web", "1")], "wait: false");
        t.ready("web");
        let found = t.target.get("Deployment", "web");
        assert!(!found["spec"].to_string().contains("serviceAccount"), "{found}");
        assert_eq!(found["metadata"]["generation"], replicas + 1);
    }
    assert_eq!(t.target.find("ServiceAccount", "web"), None);
}

#[test]
fn a_service_is_replaced_with_its_own_node_port_but_not_for_anothers() {
    let t = Test::start();
    let balancer = |name, class: &str, port: &Value| {
        let spec =
            json!({"type": "LoadBalancer", "loadBalancerClass": class, "ports": [{"port": 80, "nodePort": port}]});
        annotated(with(service(name, 80), json!({"spec": spec})), "hubcap.dev/replace", "enabled")
    };
    let [own, anothers] = ["web", "other"]
        .map(|name| t.target.apply(balancer(name, "a", &json!(0)))["spec"]["ports"][0]["nodePort"].take());
    t.deploy_with("web", balancer("web", "a", &own), "wait: false");
    t.ready("web");
    let before = uid(&t.target, "Service", "web");
    t.deploy_with("web", balancer("web", "b", &anothers), "wait: false");
    says(&t, "web", "ApplyFailed", &["already allocated"]);
    assert_eq!(uid(&t.target, "Service", "web"), before);
    t.deploy_with("web", balancer("web", "b", &own), "wait: false");
    t.ready("web");
    let spec = t.target.get("Service", "web")["spec"].take();
    assert_eq!((&spec["loadBalancerClass"], &spec["ports"][0]["nodePort"]), (&json!("b"), &own));
}
