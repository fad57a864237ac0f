//! Templates through a real hub.

mod confinement;
mod examples;
mod helm;
mod hooks;
mod identity;
mod scalars;
mod secrets;
mod tools;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::harness::{Document, text};

/// An App's spec for an inline chart.
fn chart(templates: impl Document, values: Value) -> Value {
    let files =
        json!({"Chart.yaml": "{apiVersion: v2, name: demo, version: 1.0.0}", "templates/all.yaml": templates.source()});
    json!({"fetch": [{"inline": {"paths": files}}], "template": [{"helmTemplate": {}}], "values": values})
}

/// The text of one key of a Secret.
fn decoded(secret: &Value, key: &str) -> String {
    String::from_utf8(BASE64_STANDARD.decode(text(&secret["data"][key])).unwrap()).unwrap()
}
