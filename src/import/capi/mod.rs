//! The resources of Cluster API's add-on providers.

mod chart_proxy;
mod resource_set;

pub(super) use self::{chart_proxy::helm_chart_proxy, resource_set::cluster_resource_set};
use super::{Context, Draft};

pub(super) const GROUP: &str = "addons.cluster.x-k8s.io";
const PAUSED: &str = "cluster.x-k8s.io/paused";

/// A draft for the Clusters that `selector` selects.
fn draft(context: Context, selector: serde_json::Value, namespace: &str) -> Draft {
    let mut draft = Draft::new(&context.resource.id.name, namespace);
    draft.clusters.push(serde_json::json!({"clusterSelector": selector}));
    draft.is_paused = context.resource.annotation(PAUSED).is_some();
    if draft.is_paused {
        context
            .report
            .note("metadata.annotations", "the resource is paused, so the AppSet is too, until `hubcap resume`");
    }
    draft
}
