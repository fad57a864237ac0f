//! A stage's checks, against a real Prometheus and real API servers.

use std::sync::{Arc, atomic::AtomicU16, atomic::Ordering::SeqCst};

use axum::{Router, body::Body, extract::Request, response::Response};
use hubcap::testing::sandbox::{Api, Port};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::{prometheus::Prometheus, sets::*};
use crate::cli::user::User;
use crate::fetch::servers::{Web, answer, redirect, spawn};
use crate::harness::{Kube, Test, block_on, eventually, text};

/// A canary stage of the `dev` clusters with these fields, followed by the rest.
pub fn canary(fields: Value) -> Value {
    json!({"rollout": {"stages": [with(json!({"name": "canary", "when": "cluster.labels.env == 'dev'"}), fields)]}})
}

fn checked(check: Value) -> Value {
    canary(json!({"checks": [with(json!({"name": "errors", "interval": "1s"}), check)]}))
}

fn annotate(t: &Test, cluster: &str, team: &str) {
    t.hub.patch("Secret", cluster, json!({"metadata": {"annotations": {"team": team}}}));
}

#[track_caller]
fn waits(t: &Test, words: &str) -> Value {
    let set = says(t, "AppSet", "web", words);
    assert_eq!((&set["status"]["failed"], &set["status"]["rollout"]["stage"]), (&json!(0), &json!("canary")), "{set}");
    set
}

#[test]
fn only_data_that_passes_opens_a_stage_and_only_data_that_fails_rolls_it_back() {
    const TEAM: &str = r#"a.*"} or vector(0) #\"#;
    let t = Test::start();
    let (dev, prod, user) = (join(&t, "dev", "dev"), join(&t, "prod", "prod"), User::of(&t));
    annotate(&t, "dev", TEAM);
    let prometheus = Prometheus::start(&t);
    let spec = |url: &str, query: &str| {
        let check = json!({"prometheus": {"url": url, "query": query}, "pass": "result < 1"});
        with(checked(check), "rollout: {onFailure: Rollback}")
    };
    let query = r#"errors{team="${{ cluster.annotations.team }}", team=~'${{ cluster.annotations.team }}|all'}"#;
    prometheus.export("errors", "team", &[("all", "0"), (TEAM, "0.5")]);
    release(&t, "1", spec(&prometheus.url(), query));
    t.hub.ready("AppSet", "web");

    let closed = Port::reserve().unwrap();
    release(&t, "2", spec(&format!("http://{}", closed.address()), query));
    waits(&t, "check errors has not passed on cluster dev");
    release(&t, "2", spec(&prometheus.url(), "errors{"));
    waits(&t, "Prometheus refuses the query: ");
    release(&t, "2", spec(&prometheus.url(), "missing"));
    waits(&t, "the query gives no data");
    release(&t, "2", spec(&prometheus.url(), "errors * 0 / 0"));
    waits(&t, "the result is NaN for {");
    user.run("status appset/web").says(&["check errors 0 passed, 1 waiting; dev/", "the result is NaN"]);
    assert_eq!(values([&dev, &prod]), ["2", "1"]);

    prometheus.export("errors", "team", &[("all", "0"), (TEAM, "7")]);
    release(&t, "2", spec(&prometheus.url(), "errors and on() errors > 0.5"));
    let set = t.hub.reason("AppSet", "web", "RolledBack");
    let cause = text(&set["status"]["usefulErrorMessage"]);
    assert!(cause.contains("cluster dev") && cause.contains("check errors: the result is 7 for {"), "{cause}");
    dev.holds("web", "1");
    assert_eq!(values([&prod]), ["1"]);
}

#[test]
fn a_failure_outlasts_a_restart_until_a_sync_finds_the_target_well() {
    let t = Test::start();
    let (_dev, prod, user) = (join(&t, "dev", "dev"), join(&t, "prod", "prod"), User::of(&t));
    let status = Arc::new(AtomicU16::new(503));
    let served = status.clone();
    let web = Web::http(move |_| answer(served.load(SeqCst), &[], "hunter2"));
    let check =
        json!({"http": {"url": web.url("/${{ cluster.name }}")}, "pass": "response.status == 200", "failureLimit": 1});
    release(&t, "1", checked(check));
    let set = t.hub.reason("AppSet", "web", "RolloutPaused");
    assert_eq!(web.take_log(), ["GET /dev 503"; 2]);
    assert!(!set.to_string().contains("hunter2"));
    user.run("status appset/web").says(&[
        "CheckFailed on dev/",
        "check errors: the answer is HTTP 503",
        "(2 failures)",
    ]);

    status.store(200, SeqCst);
    t.controller.start();
    t.all_reconciled();
    t.hub.reason("AppSet", "web", "RolloutPaused");
    assert_eq!((web.take_log().len(), values([&prod])), (0, [String::new()]));

    user.ok("sync appset/web");
    prod.holds("web", "1");
    assert_eq!(t.hub.ready("AppSet", "web")["status"]["checks"], Value::Null);
    t.all_reconciled();
    assert_eq!(web.take_log(), ["GET /dev 200"]);
}

#[test]
fn credentials_go_only_to_their_hosts_and_into_no_message() {
    const TOKEN: &str = "s3cr3t-t0ken";
    let t = Test::start();
    let (_dev, other) = (join(&t, "dev", "dev"), Web::http(|_| answer(200, &[], "")));
    let elsewhere = other.url("/");
    let web = Web::https(move |request| match request.path.split('/').nth(1).unwrap() {
        "moved" => redirect(&elsewhere),
        "large" => answer(200, &[], vec![b' '; 2 << 20]),
        _ => answer(400, &[], json!({"status": "error", "error": request.header("authorization")}).to_string()),
    });
    let data = json!({"token": TOKEN, "ca.crt": web.ca});
    t.hub.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "metrics"}, "stringData": data}));
    let ask = |url: &str| {
        let prometheus = json!({"url": url, "secretRef": {"name": "metrics"}, "query": "up"});
        release(&t, "1", checked(json!({"prometheus": prometheus, "pass": "result == 1"})));
    };
    annotate(&t, "dev", &other.host());
    ask("http://${{ cluster.annotations.team }}");
    waits(&t, "Secret metrics: an expression chooses the URL's host");
    t.hub.patch("Secret", "metrics", json!({"stringData": {"hosts": web.host()}}));
    waits(&t, &format!("its key hosts does not list {}", other.url("")));

    annotate(&t, "dev", &web.host());
    ask("https://${{ cluster.annotations.team }}");
    assert!(!waits(&t, "Prometheus refuses the query: Bearer ***")["status"].to_string().contains(TOKEN));
    ask(&web.url("/moved"));
    waits(&t, "the answer is HTTP 302");
    ask(&web.url("/large"));
    waits(&t, "larger than the limit of 1 MiB");
    let proxy = Port::reserve().unwrap();
    let config = json!({"httpsProxy": format!("http://{}", proxy.address())});
    t.hub.apply(
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hubcap-config"}, "stringData": config}),
    );
    waits(&t, "through the proxy");
    assert_eq!(other.take_log(), [""; 0]);
    assert!(!t.controller.log().contains(TOKEN));
}

#[test]
fn a_service_is_asked_as_the_apps_account_and_the_api_servers_refusal_is_no_failure() {
    let t = Test::start();
    let dev = join(&t, "dev", "dev");
    dev.apply("{apiVersion: v1, kind: Service, metadata: {name: agent}, spec: {clusterIP: None, ports: [{port: 80}]}}");
    dev.apply("{apiVersion: v1, kind: Endpoints, metadata: {name: agent}}");
    let rules = json!([{"apiGroups": [""], "resources": ["configmaps", "secrets"], "verbs": ["*"]}]);
    t.target.apply(cluster_role("$ID-deploy", rules));
    dev.service_account("agent", &format!("{}-deploy", t.id));
    let check = json!({"http": {"service": {"name": "agent", "port": 80}}, "pass": "response.status == 200"});
    release(&t, "1", with(checked(check), "template: {spec: {cluster: {serviceAccountName: agent}}}"));
    waits(&t, r#":agent" cannot get resource "services/proxy""#);
    dev.service_account("agent", "edit");
    waits(&t, "asking the Service: no endpoints available");
}

pub fn cluster_role(name: &str, rules: Value) -> Value {
    json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
}

/// An API server proxies to no loopback address. This stands in front of one, and takes the requests to the Service
/// `monitoring/prometheus` to `backend` itself. Returns a kubeconfig for it.
fn behind_service_proxy(cluster: &Kube, backend: String) -> (Value, AbortOnDropHandle<()>) {
    const PREFIX: &str = "/api/v1/namespaces/monitoring/services/http:prometheus:web/proxy";
    let api: Api = cluster.cluster.api();
    let forward = move |request: Request| {
        let (api, backend) = (api.clone(), backend.clone());
        async move {
            let (mut head, body) = request.into_parts();
            let (path, body) = (head.uri.to_string(), axum::body::to_bytes(body, 1 << 20).await.unwrap());
            head.headers.remove("host");
            let upstream = match path.strip_prefix(PREFIX) {
                Some(rest) => {
                    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
                    client.get(format!("{backend}{rest}"))
                }
                None => api.request(head.method, &path).headers(head.headers).body(body),
            };
            let Ok(reply) = upstream.send().await else {
                return Response::builder().status(503).body(Body::empty()).unwrap();
            };
            let response = Response::builder().status(reply.status());
            let next = |mut reply: reqwest::Response| async move { Some((reply.chunk().await.transpose()?, reply)) };
            response.body(Body::from_stream(futures::stream::unfold(reply, next))).unwrap()
        }
    };
    let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let mut kubeconfig = cluster.kubeconfig("$ID");
    kubeconfig["clusters"][0]["cluster"]["server"] = format!("http://{}", listener.local_addr().unwrap()).into();
    (kubeconfig, spawn(async move { axum::serve(listener, Router::new().fallback(forward)).await.unwrap() }))
}

#[test]
fn with_shards_the_leader_connects_to_a_cluster_only_while_it_measures() {
    let t = Test::prepare();
    t.controller.arg("--leader-elect=true").arg("--lease-duration=1h").arg("--shards=2").start();
    let (prometheus, dev) = (Prometheus::start(&t), t.target.create_namespace("$ID-dev"));
    let (kubeconfig, _server) = behind_service_proxy(&dev, prometheus.url());
    t.register_kubeconfig("dev", &kubeconfig, "{env: dev}");
    let service = json!({"namespace": "monitoring", "name": "prometheus", "port": "web"});
    let spec =
        |query: &str| checked(json!({"prometheus": {"service": service, "query": query}, "pass": "result == 1"}));
    let connections = || t.controller.metric(r#"hubcap_connections{state="Ready"}"#);

    release(&t, "1", spec("missing"));
    waits(&t, "the query gives no data");
    assert_eq!(connections(), Some(2.0));
    release(&t, "1", spec("1"));
    t.hub.ready("AppSet", "web");
    eventually("the shard's connection alone", connections, |open| *open == Some(1.0));
}

#[test]
fn a_mistake_in_a_check_is_found_in_the_file_and_by_the_hub() {
    let t = Test::start();
    let spec = checked(json!({"prometheus": {"url": "metrics.invalid", "query": "up"}, "pass": "result == 1"}));
    let set = release(&t, "1", spec);
    let problem = "rollout.stages[0].checks[0]: prometheus.url: it must start with https://";
    says(&t, "AppSet", "web", problem);
    let file =
        json!({"apiVersion": set["apiVersion"], "kind": "AppSet", "metadata": {"name": "web"}, "spec": set["spec"]});
    User::offline().pipe(file, "render -f -").exits(1).has(&[problem]);
}
