//! Describes what a deploy would uninstall, for the confirmation prompt.

use std::collections::BTreeSet;

use anyhow::Result;

use super::apply::ApplyItem;
use crate::api::kappctrl;
use crate::cli::hub::{HubArgs, settings};
use crate::cli::preview::open;
use crate::cli::terminal::some_of;
use crate::local::{LookupMode, RemovalPreview};
use crate::model::Metadata;
use crate::status_view::{has_context, text};
use crate::util::count;

/// A sentence for each resource that would lose something if `items` were applied.
pub(super) async fn describe(hub: &HubArgs, items: &[ApplyItem]) -> Result<Vec<String>> {
    let reselects = items.iter().any(ApplyItem::may_reselect);
    if !reselects && !items.iter().any(ApplyItem::changes_spec) {
        return Ok(Vec::new());
    }
    let standalone = open(hub, items.iter().map(ApplyItem::as_stored).collect(), settings(), LookupMode::Hub).await?;
    match standalone.preview_removals(reselects).await {
        Ok(previews) => Ok(previews.iter().flat_map(sentences).collect()),
        // A tenant may read nothing but the instance.
        Err(_) if items.iter().flat_map(|item| &item.before).all(|chain| chain.leaf().is_instance()) => Ok(Vec::new()),
        Err(failure) => Ok(vec![format!("What this uninstalls cannot be told: {failure}.")]),
    }
}

fn sentences(preview: &RemovalPreview) -> impl Iterator<Item = String> {
    let RemovalPreview { resource, clusters, hold, incomplete, .. } = preview;
    let group = if resource["apiVersion"] == kappctrl::API_VERSION { ".kappctrl.k14s.io" } else { "" };
    let kind = text(&resource["kind"]);
    let title = format!("{}{group}/{}", kind.to_lowercase(), resource.name());
    let names: BTreeSet<_> = clusters.iter().collect();
    let from = format!("{}: {}", count(names.len(), "cluster"), some_of(&names, 10));
    let loss = match kind {
        "SecretSet" => format!("This edit of {title} removes its copies from {from}."),
        "App" if clusters.len() == 1 && !has_context(&resource["spec"]) => {
            format!("{title} gets another target, which uninstalls it from {from}.")
        }
        _ => format!("{title} no longer selects {}, which uninstalls it from {from}.", count(clusters.len(), "target")),
    };
    let hold = hold.as_ref().map(|why| format!(" The hub holds that for `hubcap approve`, since {why}."));
    let incomplete = incomplete.as_ref().map(|why| format!("What {title} uninstalls cannot be told in full: {why}."));
    (!clusters.is_empty()).then(|| loss + &hold.unwrap_or_default()).into_iter().chain(incomplete)
}
