//! What makes an App the size of a real add-on: six large CRDs, and many small objects.

use serde_json::{Map, Value, json};

const CRDS: usize = 6;
/// With the ten objects of a service and the CRDs, that makes 150.
const CONFIG_MAPS: usize = 134;
/// Real schemas repeat their descriptions too, which decides how well they compress.
const DESCRIPTIONS: u64 = 150;
const WORDS: &str = "the name of a volume that each container in this pod must mount when its selector matches any \
                     label key or value which defaults to an empty list and cannot be updated after creation unless \
                     optional field specifies whether secret data is projected into namespace by controller policy";

/// CRDs of about 0.8 MiB each, in an API group that begins with `prefix`.
pub fn crds(prefix: &str) -> Vec<Value> {
    let crd = |index: usize| {
        let (group, plural) = (format!("{prefix}.example.com"), format!("addon{index}s"));
        let mut random = fastrand::Rng::with_seed(index as u64);
        let schema = json!({"type": "object", "properties": {"spec": schema(&[7, 8, 8, 8], &mut random)}});
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": format!("Addon{index}"), "plural": plural},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
            },
        })
    };
    (0..CRDS).map(crd).collect()
}

/// `widths` is the number of fields at each level.
fn schema(widths: &[usize], random: &mut fastrand::Rng) -> Value {
    let description = sentence(random.u64(..DESCRIPTIONS), 28);
    let Some((width, deeper)) = widths.split_first() else {
        return json!({"type": "string", "description": description});
    };
    let fields: Map<String, Value> =
        (0..*width).map(|index| (format!("field{index}"), schema(deeper, random))).collect();
    json!({"type": "object", "description": description, "properties": fields})
}

fn sentence(seed: u64, length: usize) -> String {
    let (words, mut random) = (Vec::from_iter(WORDS.split(' ')), fastrand::Rng::with_seed(seed));
    Vec::from_iter((0..length).map(|_| words[random.usize(..words.len())])).join(" ")
}

/// ConfigMaps of about 2.5 KiB each, which differ between targets in one label.
pub fn config_maps(tenant: &str) -> Vec<Value> {
    let config_map = |index: usize| {
        json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": format!("rules-{index}"), "labels": {"app": "web", "tenant": tenant}},
            "data": {"rules": sentence(index as u64, 400)},
        })
    };
    (0..CONFIG_MAPS).map(config_map).collect()
}
