//! Tests of the files in `examples/fleet`.

use k8s_openapi::jiff::{Timestamp, civil::Weekday, tz::TimeZone};
use serde_json::json;

use super::{
    cluster_api::{initialize, install, provision},
    prometheus::Prometheus,
    sets::*,
};
use crate::{
    cli::user::User,
    deploy::objects::roll_out,
    harness::{Kube, Test, text},
    hub::examples::read,
};

#[test]
fn cluster_api_add_ons() {
    let t = Test::start();
    install(&t.hub, "v1beta2");
    t.hub
        .kubectl(
            &["apply", "--filename=-"],
            &read("fleet/cluster-api.yaml").replace("kube-system", "$ID").replace("[monitoring]", "[$ID-monitoring]"),
        )
        .unwrap();
    provision(&t.hub, "v1beta2", "paris", &t.target.kubeconfig("$ID"), "cni: example");
    initialize(&t.hub, "paris");

    let settings = t.target.present("ConfigMap", "cni");
    assert_eq!(settings["data"], json!({"podCIDR": "10.7.0.0/16", "apiServer": "paris.example.com:6443"}));
    t.target.present("Deployment", "cni");
    t.hub.wait("AppSet", "metrics", |set| set["status"]["targets"] == 1);
    t.all_reconciled();
    let monitoring = t.target.within("$ID-monitoring");
    assert_eq!(monitoring.find("ConfigMap", "metrics"), None);
    roll_out(&t.target, "cni", true);
    assert_eq!(monitoring.present("ConfigMap", "metrics")["data"]["cluster"], "paris");
    t.hub.ready("AppSet", "metrics");
}

#[test]
fn agent_rollout() {
    let t = Test::start();
    t.register("cluster-1", &t.target, "env: dev");
    t.register("cluster-2", &t.other, "env: prod");
    let example = read("fleet/rollout.yaml").replace("[agent]", "[$ID]").replace("soak: 30s", "soak: 1s");
    t.hub.kubectl(&["apply", "--filename=-"], &example).unwrap();
    approve(&t, "agent", &token(&t.hub.reason("AppSet", "agent", "AwaitingApproval")));
    t.hub.ready("AppSet", "agent");

    t.hub.patch("AppSet", "agent", "spec: {values: {version: '2.0', port: 0}}");
    let set = t.hub.reason("AppSet", "agent", "RolledBack");
    assert!(text(&set["status"]["usefulErrorMessage"]).contains("cluster cluster-1"));
    t.hub.wait("AppSet", "agent", |set| set["status"]["ready"] == 2);
    for cluster in [&t.target, &t.other] {
        assert_eq!(cluster.get("ConfigMap", "agent")["data"]["version"], "1.0");
    }
}

/// Waits for this version of the CNI, and reports its Pods as ready.
#[track_caller]
fn runs_cni(cluster: &Kube, version: &str) {
    let has_version = |found: &serde_json::Value| {
        text(&found["spec"]["template"]["spec"]["containers"][0]["image"]).ends_with(version)
    };
    let generation = cluster.wait("DaemonSet", "cni", has_version)["metadata"]["generation"].clone();
    let mut status = json!({"observedGeneration": generation, "numberMisscheduled": 0});
    for count in
        ["desiredNumberScheduled", "currentNumberScheduled", "updatedNumberScheduled", "numberReady", "numberAvailable"]
    {
        status[count] = 1.into();
    }
    cluster.patch("DaemonSet", "cni/status", json!({"status": status}));
}

#[test]
fn cni_upgrade() {
    let t = Test::start();
    let (prometheus, user) = (Prometheus::start(&t), User::of(&t));
    let drops = |ratio| prometheus.export("cni_dropped_packets_ratio", "cluster", &[("dev", ratio)]);
    t.register("dev", &t.target, "{env: dev, region: eu}");
    t.register("prod", &t.other, "{env: prod, region: eu}");
    // It is early on Saturday twelve hours east of UTC on UTC's Friday, and twelve hours west on its Saturday.
    let is_friday = Timestamp::now().to_zoned(TimeZone::UTC).weekday() == Weekday::Friday;
    let closed_zone = if is_friday { "Etc/GMT+12" } else { "Etc/GMT-12" };
    t.hub.patch("Secret", "prod", json!({"metadata": {"annotations": {"example.com/time-zone": closed_zone}}}));
    let example = read("fleet/cni.yaml").replace("kube-system", "$ID").replace("soak: 10m", "soak: 1s");
    let example = example.replace("https://metrics.example.com", &prometheus.url());
    let example = example.replace("pass: result", "interval: 1s\n            pass: result");
    drops("0");
    t.hub.kubectl(&["apply", "--filename=-"], &example).unwrap();
    runs_cni(&t.target, "1.16");
    let waiting = t.hub.reason("AppSet", "network", "AwaitingApproval");
    assert_eq!(waiting["status"]["stages"][0]["cover"], "1 cluster covers all 1");
    approve(&t, "network", &token(&waiting));
    runs_cni(&t.other, "1.16");
    t.hub.ready("AppSet", "network");

    t.hub.patch("AppSet", "network", "spec: {values: {version: '1.17'}}");
    runs_cni(&t.target, "1.17");
    approve(&t, "network", &token(&t.hub.reason("AppSet", "network", "AwaitingApproval")));
    says(&t, "AppSet", "network", "window");
    runs_cni(&t.other, "1.16");
    user.ok("sync appset/network --now --wait=false");
    runs_cni(&t.other, "1.17");
    t.hub.ready("AppSet", "network");

    drops("0.4");
    t.hub.patch("AppSet", "network", "spec: {values: {version: '1.18'}}");
    prometheus.wait_for("cni_dropped_packets_ratio > 0");
    runs_cni(&t.target, "1.18");
    says(&t, "AppSet", "network", "check drops: the result is 0.4");
    runs_cni(&t.target, "1.17");
    t.hub.reason("AppSet", "network", "RolledBack");
}
