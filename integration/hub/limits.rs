//! Input that is too large for the memory budget fails alone, and hub namespaces take turns.

use serde_json::json;

use crate::harness::{Test, condition, config_map, eventually};

const YTT: &str = "template: [{ytt: {}}]";
const BUDGET: &str = "at a memory budget of 256 MiB (--memory-budget)";

/// Apps of one ytt template whose values differ, so that they share no render.
fn deploy_many(t: &Test, count: usize, template: &str) -> Vec<String> {
    let names: Vec<_> = (0..count).map(|index| format!("many-{index}")).collect();
    for name in &names {
        t.deploy_with(name, template, json!({"template": [{"ytt": {}}], "values": {"name": name}}));
    }
    names
}

#[test]
fn what_needs_more_than_the_budget_allows_fails_alone_and_names_the_limit() {
    let t = Test::prepare();
    t.controller.arg("--memory-budget=256Mi").start();
    let computed = "---\nlist: \"${{ lists.range(20000).map(i, {'a': {'b': i}}) }}\"\n".repeat(60);
    t.deploy("computed", computed.as_str());
    t.deploy("parsed", format!("list: [{}]", "{a: 1},".repeat(80_000)).as_str());
    let hungry = deploy_many(&t, 5, "#@ a = [0] * 40000000");
    t.deploy_with("modest", format!("#@ a = 1\n---\n{}", config_map("modest", "1")).as_str(), YTT);

    for (app, reason) in [("computed", "ExpressionFailed"), ("parsed", "InvalidManifest")] {
        let message = t.reason(app, reason);
        assert!(message.contains(&format!("48 MiB, the limit for one render {BUDGET}")), "{message}");
    }
    for app in hungry {
        let message = t.reason(&app, "TemplateFailed");
        assert!(message.contains(&format!("72 MiB, the limit for one tool {BUDGET}")), "{message}");
    }
    t.ready("modest");
    assert_eq!(t.controller.metric(r#"hubcap_memory_pool_bytes{pool="tools"}"#), Some(f64::from(96 << 20)));
    for pool in ["renders", "tools"] {
        let reserved = || t.controller.metric(&format!(r#"hubcap_memory_reserved_bytes{{pool="{pool}"}}"#));
        eventually("the pool to be given back", reserved, |bytes| *bytes == Some(0.0));
    }
}

#[test]
fn a_chart_is_deployed_while_the_templates_of_another_namespace_loop() {
    let t = Test::prepare();
    let other = t.hub.create_namespace("$ID-other");
    let endless = "#@ for a in range(1000000000):\n#@ for b in range(1000000000):\n#@ c = b\n#@ end\n#@ end";
    let looping = deploy_many(&t, 30, endless);
    // The hub starts last, because the loops would slow down the rest of the setup.
    t.controller.arg(format!("--namespace={}-other", t.id)).start();
    let queued = || t.controller.metric(r#"hubcap_queue_depth{queue="tools"}"#).unwrap();
    eventually("a queue of tools", queued, |depth| *depth >= 15.0);

    let mut secret = t.hub.get("Secret", "target");
    secret["metadata"] = json!({"name": "target"});
    other.apply(secret);
    let chart = json!({
        "Chart.yaml": "{apiVersion: v2, name: web, version: 1.0.0}",
        "templates/web.yaml": config_map("web", "1").to_string(),
    });
    other.apply(json!({"apiVersion": "hubcap.dev/v1alpha1", "kind": "App", "metadata": {"name": "chart"}, "spec": {
        "cluster": {"kubeconfigSecretRef": {"name": "target"}},
        "fetch": [{"inline": {"paths": chart}}],
        "template": [{"helmTemplate": {}}],
    }}));
    other.ready("App", "chart");

    // In order of arrival, the chart would have had its turn only after some of these had failed at their deadline.
    for app in t.hub.list("App", "") {
        assert_ne!(condition(&app, "Ready")["reason"], "TemplateFailed");
    }
    assert!(queued() >= 15.0 && t.hub.list("App", "").len() == looping.len());
}
