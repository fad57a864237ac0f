//! The health of Gateway API's resources, which report for each listener, parent and ancestor.

use serde_json::Value;

use super::{Conditions, Health, items};
use crate::deploy::text;
use crate::model::Metadata;

pub(super) const GROUP: &str = "gateway.networking.k8s.io";

pub(super) fn assess(kind: &str, object: &Value) -> Option<Health> {
    Some(match kind {
        "GatewayClass" => Conditions::of(object).all_true(&["Accepted"]),
        "Gateway" | "ListenerSet" => gateway(object),
        "HTTPRoute" | "GRPCRoute" | "TLSRoute" | "TCPRoute" | "UDPRoute" => route(object),
        "BackendTLSPolicy" => policy(object),
        _ => return None,
    })
}

fn gateway(object: &Value) -> Health {
    let listener = |listener: &Value| {
        let conditions = Conditions::of_part(object, listener);
        let health = conditions.none_is("False", &["Accepted", "ResolvedRefs", "Programmed"]);
        health.and(|| conditions.none_is("True", &["Conflicted"])).at(&format!("listener {}", text(&listener["name"])))
    };
    let listeners = items(&object["status"]["listeners"]).iter().map(listener);
    Conditions::of(object).all_true(&["Accepted", "Programmed"]).and(|| Health::of_all(listeners))
}

/// A parent that does not exist gets no entry in the status, and an entry may outlive its parent or its controller.
fn route(object: &Value) -> Health {
    let (parents, entries) = (items(&object["spec"]["parentRefs"]), items(&object["status"]["parents"]));
    let of_parent = |parent: &Value| {
        let own = entries.iter().filter(|entry| identity(&entry["parentRef"], object) == identity(parent, object));
        let mut own: Vec<_> = own.map(|entry| Conditions::of_part(object, entry)).collect();
        let is_current = |entry: &Conditions| entry.current("Accepted").is_some();
        if own.iter().any(is_current) {
            own.retain(is_current);
        }
        let health = |entry: &Conditions| {
            let accepted = entry.all_true(&["Accepted"]).and(|| entry.none_is("False", &["ResolvedRefs"]));
            accepted.and(|| entry.none_is("True", &["PartiallyInvalid"]))
        };
        let name = format!("parent {}", text(&parent["name"]));
        (!own.is_empty()).then(|| Health::of_all(own.iter().map(health)).at(&name))
    };
    let reported: Vec<_> = parents.iter().filter_map(of_parent).collect();
    // Not every service mesh reports on a route whose parent is a Service.
    if reported.is_empty() && parents.iter().any(|parent| parent["kind"] != "Service") {
        return Health::Waiting("none of its parents has accepted it yet".into());
    }
    Health::of_all(reported)
}

/// The kind, namespace and name of a parent. Controllers differ in whether they repeat its section and port.
fn identity<'a>(parent: &'a Value, route: &'a Value) -> [&'a str; 3] {
    let field = |name: &str, default| parent[name].as_str().unwrap_or(default);
    [field("kind", "Gateway"), field("namespace", route.namespace()), field("name", "")]
}

/// A policy has no ancestor until a route uses its target.
fn policy(object: &Value) -> Health {
    Health::of_all(items(&object["status"]["ancestors"]).iter().map(|ancestor| {
        let health = Conditions::of_part(object, ancestor).none_is("False", &["Accepted", "ResolvedRefs"]);
        health.at(&format!("ancestor {}", text(&ancestor["ancestorRef"]["name"])))
    }))
}
