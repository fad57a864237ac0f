//! Tests of deploying to the hub cluster with one ServiceAccount's rights.

use serde_json::json;

use crate::harness::{Test, config_map};

const AS_DEPLOYER: &str = "{cluster: null, serviceAccountName: deployer}";

#[test]
fn an_app_deploys_to_the_hub_and_uninstalls_as_its_service_account() {
    let t = Test::start();
    t.deploy_with("web", config_map("web", "1"), AS_DEPLOYER);
    assert!(t.reason("web", "ReferenceNotFound").contains("deployer"));

    t.hub.service_account("deployer", "admin");
    t.ready("web");
    t.hub.delete("ConfigMap", "web");
    t.hub.holds("web", "1");
    t.uninstall("web");
    assert_eq!(t.hub.find("ConfigMap", "web"), None);

    let account = format!("system:serviceaccount:{}:deployer", t.id);
    let own = hubcap::testing::dependent_name("App", "web");
    let writes: Vec<_> =
        t.hub.writes().into_iter().filter(|write| write.resource == "configmaps" && write.name != own).collect();
    assert!(!writes.is_empty() && writes.iter().all(|write| write.acting_as.as_ref() == Some(&account)), "{writes:#?}");
}

#[test]
fn an_app_gets_none_of_the_hubs_own_rights() {
    let t = Test::start();
    t.hub.service_account("deployer", "admin");
    let elsewhere = t.hub.create_namespace("$ID-elsewhere");
    let mut trespasser = config_map("trespasser", "1");
    trespasser["metadata"]["namespace"] = json!(elsewhere.namespace);
    let cluster_role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $ID}}";
    t.deploy_with("trespasser", trespasser, AS_DEPLOYER);
    t.deploy_with("cluster-wide", cluster_role, AS_DEPLOYER);

    assert!(t.reason("trespasser", "Forbidden").contains(&elsewhere.namespace));
    assert!(t.reason("cluster-wide", "Forbidden").to_lowercase().contains("clusterrole"));
    assert_eq!(elsewhere.find("ConfigMap", "trespasser"), None);
    assert_eq!(t.hub.find("ClusterRole", "$ID"), None);
}

#[test]
fn an_app_that_names_no_target_acts_as_the_default_account() {
    let t = Test::start();
    t.hub.present("ServiceAccount", "default");
    t.deploy_with("web", config_map("web", "1"), "cluster: null");
    t.reason("web", "Forbidden");
    assert_eq!(t.hub.find("ConfigMap", "web"), None);

    t.hub.service_account("default", "admin");
    t.ready("web");
    t.hub.holds("web", "1");
}

#[test]
fn an_app_set_without_clusters_deploys_to_the_hub() {
    let t = Test::start();
    t.hub.service_account("deployer", "admin");
    t.app_set("web", config_map("web", "${{ ns.name }}"), "template: {spec: {serviceAccountName: deployer}}");
    assert_eq!(t.hub.ready("AppSet", "web")["status"]["targets"], 1);
    t.hub.holds("web", "$ID");
}

#[test]
fn a_deleted_account_stays_only_for_apps_that_will_uninstall() {
    let t = Test::start();
    t.hub.service_account("deployer", "admin");
    t.deploy_with("kept", config_map("kept", "1"), "{cluster: null, serviceAccountName: deployer, noopDelete: true}");
    t.deploy_with("web", config_map("web", "1"), AS_DEPLOYER);
    t.ready("kept");
    t.ready("web");
    t.hub.delete("ServiceAccount", "deployer");
    t.all_reconciled();
    t.hub.get("ServiceAccount", "deployer");

    t.uninstall("web");
    t.hub.gone("ServiceAccount", "deployer");
    t.reason("kept", "ReferenceNotFound");
    t.uninstall("kept");
    assert_eq!(["kept", "web"].map(|name| t.hub.find("ConfigMap", name).is_some()), [true, false]);
}
