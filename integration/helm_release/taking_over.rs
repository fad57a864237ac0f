//! The first deploy of an App that is pointed at a release.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::Method;
use serde_json::{Value, json};

use super::fixture::{Helm, app, deploy, release_secrets, spec, values};
use crate::cli::user::User;
use crate::deploy::{checks::says, crds, objects::annotated};
use crate::faults::{FaultProxy, FaultRule, Hit, Outcome};
use crate::harness::{Test, config_map, eventually, items, text};

const HOOKS: [&str; 4] = ["pre-install", "post-install", "pre-upgrade", "post-upgrade"];

/// What must be the same after a takeover.
fn lasting(t: &Test) -> Value {
    let [main, web, password] = [("ConfigMap", "main"), ("Deployment", "web"), ("Secret", "password")]
        .map(|(kind, name)| t.target.get(kind, name));
    json!([main["metadata"]["uid"], web["metadata"]["uid"], web["spec"], password["metadata"]["uid"], password["data"]])
}

fn is_exactly_an_upgrade(major: u8, flag: &str) {
    let t = Test::start();
    let (helm, user) = (Helm::new(&t, &t.target, major), User::of(&t));
    // Under a client-side helm, the Pods keep the pull policy that was the default for the first image.
    helm.run(&format!("install web chart --set=old=true,image=web {flag}"));
    helm.run("upgrade web chart --set=old=true");
    let (before, hook) = (lasting(&t), t.target.get("ConfigMap", "pre-upgrade"));

    user.write("app.yaml", app(spec("value: new", "{}")));
    let id = &t.id;
    let preview = user.run("diff -f app.yaml").exits(1).omits(&["pre-install", "post-install", "Deployment"]);
    preview.has(&[
        "web is taken over after revision 2",
        "pre-upgrade",
        &format!("{id}/dropped"),
        &format!("{id}/data"),
        "-  dropped:",
    ]);
    assert!(t.target.writes().is_empty());

    deploy(&t, "value: new", "{}");
    assert_eq!(t.target.get("ConfigMap", "main")["data"], json!({"value": "new", "release": "false true 3"}));
    assert_eq!(values(&t.target, HOOKS), ["1", "1", "3", "3"]);
    assert_ne!(t.target.get("ConfigMap", "pre-upgrade")["metadata"]["uid"], hook["metadata"]["uid"]);
    assert_eq!(lasting(&t), before);
    assert!(t.target.find("ConfigMap", "dropped").is_none() && t.target.find("ConfigMap", "kept").is_some());
    assert!(t.target.get("PersistentVolumeClaim", "data")["metadata"]["deletionTimestamp"].is_null());
    assert_eq!(helm.history(), "1 superseded, 2 superseded, 3 deployed");
    user.ok("diff -f app.yaml");

    t.uninstall("web");
    assert!(t.target.find("ConfigMap", "main").is_none() && t.target.find("Deployment", "web").is_none());
    assert_eq!(release_secrets(&t.target).len(), 0);
}

#[test]
fn the_first_deploy_upgrades_a_release_of_helm_3() {
    is_exactly_an_upgrade(3, "--wait=false");
}

#[test]
fn the_first_deploy_upgrades_a_server_side_release_of_helm_4() {
    is_exactly_an_upgrade(4, "--server-side=true");
}

#[test]
fn a_local_deploy_upgrades_a_client_side_release_of_helm_4_and_removes_it_if_it_is_not_stored() {
    let t = Test::prepare();
    let (helm, user) = (Helm::new(&t, &t.target, 4), User::with(&t, "person", &t.target.kubeconfig("person-$ID")));
    helm.run("install web chart --set=old=true --server-side=false");
    helm.try_run("upgrade web chart --set=old=true,broken=true").unwrap_err();
    let before = lasting(&t);
    user.write("app.yaml", app(spec("value: new", "storeRelease: false")));
    user.ok("deploy --local -f app.yaml").has(&["are taken over after revision 2"]);
    let main = t.target.get("ConfigMap", "main");
    assert_eq!(main["data"], json!({"value": "new", "release": "false true 3"}));
    assert!(main["metadata"]["annotations"]["meta.helm.sh/release-name"].is_null());
    assert_eq!((lasting(&t), t.target.find("ConfigMap", "dropped")), (before, None));
    assert!(helm.try_run("uninstall web").unwrap_err().contains("not found"));

    user.write("app.yaml", app(spec("value: newer", "storeRelease: false")));
    user.ok("deploy --local -f app.yaml");
    assert_eq!(values(&t.target, HOOKS), ["1", "1", "4", "4"]);
}

#[test]
fn a_release_of_flux_is_found_in_the_namespace_of_its_helm_release() {
    let t = Test::start();
    let (helm, flux) = (Helm::embedded(&t, "helm-controller"), t.target.create_namespace("$ID-flux"));
    helm.run(&format!(
        r"install web chart --set=old=true,labels.helm\.toolkit\.fluxcd\.io/namespace={}",
        flux.namespace
    ));
    let mut secret = release_secrets(&t.target).remove(0);
    secret["metadata"] = json!({"name": secret["metadata"]["name"], "labels": secret["metadata"]["labels"]});
    (secret["apiVersion"], secret["kind"]) = (json!("v1"), json!("Secret"));
    t.target.delete("Secret", "sh.helm.release.v1.web.v1");
    t.app("web", spec("{}", "{}"));
    assert!(t.reason("web", "ReleaseConflict").contains("set helmTemplate's storageNamespace"));

    flux.apply(secret);
    for (value, revision) in [("a", "2"), ("b", "3")] {
        deploy(&t, json!({"value": value}), "{}");
        assert_eq!(values(&t.target, HOOKS), ["1", "1", revision, revision]);
    }
    assert!(t.target.get("ConfigMap", "main")["data"]["dropped"].is_null());
    assert!(t.target.get("Deployment", "web")["metadata"]["labels"]["helm.toolkit.fluxcd.io/namespace"].is_null());
    assert_eq!(Helm::new(&t, &flux, 3).history(), "1 superseded, 2 superseded, 3 deployed");
    assert_eq!(release_secrets(&t.target).len(), 0);
}

#[test]
fn a_pending_revision_is_waited_for_and_a_damaged_one_deletes_nothing() {
    let t = Test::start();
    let (helm, name) = (Helm::new(&t, &t.target, 3), "sh.helm.release.v1.web.v1");
    helm.run("install web chart --set=old=true");
    let damaged = json!({"release": BASE64_STANDARD.encode("damaged")});
    t.target.patch("Secret", name, json!({"metadata": {"labels": {"status": "pending-install"}}, "data": damaged}));
    t.app("web", spec("{}", "{}"));
    assert!(t.reason("web", "ReleaseConflict").contains("is pending"));
    assert!(t.target.writes().is_empty());

    t.target.patch("Secret", name, "metadata: {labels: {modifiedAt: '1'}}");
    t.hub.synced("App", "web");
    t.ready("web");
    t.hub.event("App", "web", "sh.helm.release.v1.web.v1 is damaged");
    assert_eq!(values(&t.target, HOOKS), ["1", "1", "2", "2"]);
    assert!(t.target.find("ConfigMap", "dropped").is_some());
    assert_eq!(t.target.get("Secret", name)["metadata"]["labels"]["status"], "failed");
    assert_eq!(helm.history(), "2 deployed");
}

#[test]
fn an_uninstalled_release_is_installed_again() {
    let t = Test::start();
    let helm = Helm::new(&t, &t.target, 3);
    helm.run("install web chart");
    helm.run("uninstall web --keep-history");
    deploy(&t, "{}", "storeRelease: true");
    assert_eq!(t.target.get("ConfigMap", "main")["data"]["release"], "true false 1");
    assert_eq!(helm.history(), "1 uninstalled, 2 deployed");
}

#[test]
fn a_release_that_is_not_the_apps_or_cannot_be_seen_is_left_alone() {
    let t = Test::start();
    Helm::new(&t, &t.target, 3).run("install web chart --set=old=true");
    t.app("other", spec("{}", "{}"));
    assert!(t.reason("other", "ReleaseConflict").contains(&format!("belongs to Helm release {}/web", t.id)));

    let mut unrelated = spec("{}", "name: web");
    unrelated["fetch"][0]["inline"]["paths"] = json!({"Chart.yaml": "{apiVersion: v2, name: else, version: 1.0.0}", "templates/a.yaml": format!("{:#}", config_map("else", "1"))});
    t.app("other", unrelated);
    assert!(t.reason("other", "ReleaseConflict").contains("has none of this App's objects"));

    let mut moving = spec("{}", "{name: web, namespace: $ID}");
    moving["defaultNamespace"] = "$ID-else".into();
    t.app("other", moving);
    assert!(t.reason("other", "ReleaseConflict").contains("set defaultNamespace"));

    t.target.service_account("viewer", "view");
    let mut blind = spec("{}", "name: web");
    blind["cluster"] = json!({"serviceAccountName": "viewer"});
    t.app("other", blind);
    let message = t.reason("other", "Forbidden");
    assert!(message.contains("cannot be taken over") && message.contains("cannot list resource"), "{message}");
    assert!(t.target.writes().is_empty());
}

#[test]
fn an_app_that_was_installed_beside_a_release_takes_it_over_only_on_request() {
    let t = Test::start();
    let helm = Helm::new(&t, &t.target, 3);
    deploy(&t, "{}", "{}");
    helm.run("install web chart --set=old=true --take-ownership");
    let release = release_secrets(&t.target);
    t.controller.start();
    deploy(&t, "value: new", "{}");
    assert_eq!(release_secrets(&t.target), release);
    assert!(t.target.find("ConfigMap", "dropped").is_some());

    // A takeover that is rolled back leaves the release and what only that has.
    let store = |values: &str| {
        let mut spec = spec(values, "storeRelease: true");
        spec["rollback"] = json!({"onFailure": true});
        t.app("web", spec);
    };
    store("broken: true");
    t.hub.wait("App", "web", |app| text(&app["status"]["usefulErrorMessage"]).contains("is deployed instead"));
    assert_eq!(helm.history(), "1 superseded, 3 failed");
    assert!(t.target.find("ConfigMap", "dropped").is_some());

    store("value: new");
    t.ready("web");
    assert_eq!(t.target.get("ConfigMap", "main")["data"], json!({"value": "new", "release": "false true 5"}));
    assert_eq!(
        (t.target.find("ConfigMap", "dropped"), helm.history()),
        (None, "1 superseded, 3 failed, 5 deployed".into())
    );
    let managers = t.target.get("ConfigMap", "main")["metadata"]["managedFields"].take();
    assert!(items(&managers).iter().all(|entry| text(&entry["manager"]) != "helm"));
}

#[test]
fn a_takeover_is_one_upgrade_although_the_hub_is_killed_at_each_stage() {
    let t = Test::prepare();
    let (helm, proxy) = (Helm::new(&t, &t.target, 3), FaultProxy::start(&t.target.cluster));
    t.register_kubeconfig("target", &proxy.kubeconfig(&t.id), "{}");
    helm.run("install web chart --set=old=true");
    let before = lasting(&t);
    t.app("web", spec("value: new", "{}"));
    // The hub is killed after it has claimed an object, added the release's revision, and applied an object.
    let stages: [fn(&Method, &str) -> bool; 3] = [
        |method, path| method == Method::PATCH && path.contains("/configmaps/dropped"),
        |method, path| method == Method::POST && path.ends_with("/secrets?fieldManager=hubcap"),
        |method, path| method == Method::PATCH && path.contains("/configmaps/main") && path.ends_with("force=true"),
    ];
    for matches in stages {
        let (outcome, hit) = (Outcome::Withheld, Hit::default());
        proxy.add_rule(FaultRule { outcome, after_forwarding: true, matches, occurrences: 0..1, hit: hit.clone() });
        t.controller.start();
        eventually("the hub to wait for its answer", || hit.has_occurred(), |has_occurred| *has_occurred);
        t.controller.kill();
    }
    let hook = t.target.get("ConfigMap", "pre-upgrade");
    t.controller.start();
    t.ready("web");
    assert_eq!(t.target.get("ConfigMap", "main")["data"], json!({"value": "new", "release": "false true 2"}));
    assert_eq!(values(&t.target, HOOKS), ["1", "1", "2", "2"]);
    assert_eq!((lasting(&t), t.target.get("ConfigMap", "pre-upgrade")), (before, hook));
    assert_eq!((t.target.find("ConfigMap", "dropped"), helm.history()), (None, "1 superseded, 2 deployed".into()));
}

#[test]
fn a_takeover_waits_for_approval_if_an_upgrade_hook_would_drop_a_stored_field() {
    let t = Test::start();
    let helm = Helm::new(&t, &t.target, 3);
    let hook =
        |fields, events| format!("{:#}", annotated(crds::crd(fields), "helm.sh/hook", events)).replace("$ID", &t.id);
    helm.write("templates/crd.yaml", &hook("a b", "pre-install"));
    helm.run("install web chart");
    crds::store(&t.target, "user", "b");

    let mut spec = spec("value: new", "{}");
    spec["fetch"][0]["inline"]["paths"]["templates/crd.yaml"] = hook("a", "pre-upgrade").into();
    t.app("web", spec);
    says(&t, "web", "RemovalHeld", &["spec.b (used by $ID/user)"]);
    assert_eq!(t.target.writes(), []);
    User::of(&t).ok("approve app/web --yes");
    t.ready("web");
    assert_eq!((crds::fields(&t.target), helm.history()), ("a".into(), "1 superseded, 2 deployed".into()));
}
