//! `hubcap delete`.

use std::{collections::BTreeSet, process::ExitCode};

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::local;
use super::resources::{HubClient, ResourceArgs, WaitArgs, WaitTask, WaitUntil, view::DEFAULT_LIMIT};
use super::terminal::{ConfirmArgs, some_of};
use crate::api::{Switch, keys};
use crate::model::deletion_token;
use crate::status_view::{HubObject, OwnerChain};
use crate::util::count;

pub(super) const DATA_DELETION_WARNING: &str = " The claims, volumes and snapshots that it has deployed are deleted too, but not those that a StatefulSet has made.";

type Predicate = fn(&HubObject) -> bool;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  hubcap delete appset/web              # says from how many clusters, asks, and waits for the uninstall
  hubcap delete -f fleet/ --yes
  hubcap delete -f app.yaml --local
  hubcap delete app/db --delete-data    # with its PersistentVolumeClaims
  hubcap delete app/web --orphan        # its cluster is gone for good")]
pub(super) struct Args {
    #[command(flatten)]
    resources: ResourceArgs,
    /// Uninstall nothing. This also ends a deletion that waits for a cluster that is gone
    #[arg(long)]
    orphan: bool,
    /// Also delete claims, volumes, snapshots and whatever owns one. Without this they stay
    #[arg(long, conflicts_with = "orphan")]
    delete_data: bool,
    /// Uninstall what `deploy --local` has put on the current cluster
    #[arg(long, conflicts_with_all = ["orphan", "all", "selector", "all_namespaces", "output", "timeout", "wait"])]
    local: bool,
    #[command(flatten)]
    confirm: ConfirmArgs,
    #[command(flatten)]
    wait: WaitArgs,
}

pub(super) async fn run(mut args: Args) -> Result<ExitCode> {
    if args.local {
        return local::delete(&args.resources, &args.confirm, args.delete_data).await;
    }
    // An earlier run may have deleted some of the resources.
    args.resources.ignore_not_found = true;
    let (client, mut chains) = args.resources.resolve().await?;
    // A resource that another selected resource owns is deleted with its owner.
    let owned = OwnerChain::owned_uids(&chains);
    chains.retain(|chain| !owned.contains(chain.named().uid()));
    let mut consequences = Vec::new();
    for chain in &chains {
        check_deletable(&client, chain, &args).await?;
        let data = if args.delete_data { DATA_DELETION_WARNING } else { "" };
        consequences.push(consequence(&client, chain, args.orphan).await? + data);
    }
    args.confirm.ask(&consequences)?;

    // An earlier move may have kept data too, which must not be reported as kept by this deletion.
    let earlier = kept_data(&client, &chains, |object| !object.is_terminating()).await?;

    for chain in &chains {
        delete(&client, chain, &args).await?;
    }
    let until = WaitUntil::Deleted { orphan: args.orphan };
    let tasks = chains.iter().map(|chain| WaitTask::new(chain.clone(), until.clone())).collect();
    let code = args.wait.follow(&client, tasks).await?;
    let kept = &kept_data(&client, &chains, |_| true).await? - &earlier;
    let more =
        (kept.len() > DEFAULT_LIMIT).then(|| format!("and {} more targets keep data", kept.len() - DEFAULT_LIMIT));
    kept.into_iter().take(DEFAULT_LIMIT).chain(more).try_for_each(|line| args.wait.terminal().say(line))?;
    Ok(code)
}

async fn check_deletable(client: &HubClient, chain: &OwnerChain, args: &Args) -> Result<()> {
    let (named, title) = (chain.named(), chain.named().title());
    if let Some(owner) = client.owner_of(named).await?.filter(|owner| !owner.is_terminating()) {
        let command = client.command("delete", &owner.title(), owner.namespace());
        bail!("{title} belongs to {}, which would make it again; to delete that: {command}", owner.title());
    }
    if args.delete_data && named.is_generated() && has_owner_references(named) {
        bail!("{title} is its AppSet's to uninstall, so --delete-data would have no effect on it");
    }
    if args.orphan && chain.leaf().is_instance() {
        chain.app_or_appset("orphan")?;
    }
    if args.delete_data {
        chain.app_or_appset("delete the data of")?;
    }
    Ok(())
}

fn has_owner_references(object: &HubObject) -> bool {
    object.value["metadata"]["ownerReferences"].is_array()
}

async fn delete(client: &HubClient, chain: &OwnerChain, args: &Args) -> Result<()> {
    let has_switch =
        |object: &&HubObject| args.orphan && !object.is_instance() && object.resource.kind != "AppDefinition";
    for object in chain.apps_and_appsets().filter(|_| args.orphan) {
        annotate(client, object, keys::HAND_BACK_ANNOTATION, Some("true")).await?;
    }
    // The resource that uninstalls is patched first, as a terminating owner may release it at once.
    for object in chain.objects().iter().rev().filter(has_switch) {
        let set = client.set(object, Switch::NoopDelete, true.into()).await;
        if set.is_err() && client.refresh(&OwnerChain(vec![object.clone()])).await?.is_some() {
            set?;
        }
    }
    if args.delete_data {
        for object in chain.apps_and_appsets() {
            annotate(client, object, keys::DELETE_DATA_ANNOTATION, Some("true")).await?;
        }
    } else {
        cancel_data_deletion(client, chain, |object| object.annotation(keys::DELETE_DATA_ANNOTATION).is_some()).await?;
    }
    let (named, leaf) = (chain.named(), chain.leaf());
    let deleted = client.api.delete(&named.path(), &json!({"uid": named.uid()})).await;
    if deleted.is_err() && args.delete_data {
        cancel_data_deletion(client, chain, |_| true).await?;
    }
    deleted.with_context(|| format!("deleting {}", named.title()))?;
    // The approval follows the deletion, so that a refused deletion leaves no approval behind. An instance needs none.
    if (leaf.is("AppSet") || leaf.is("SecretSet")) && !named.is_instance() && !named.is_carvel() {
        annotate(client, leaf, keys::APPROVE_ANNOTATION, Some(&deletion_token(leaf.uid()))).await?;
    }
    Ok(())
}

/// The messages about kept data in the Events of the `chosen` Apps and AppSets.
async fn kept_data(client: &HubClient, chains: &[OwnerChain], chosen: Predicate) -> Result<BTreeSet<String>> {
    let mut kept = BTreeSet::new();
    for object in chains.iter().flat_map(OwnerChain::apps_and_appsets).filter(|object| chosen(object)) {
        kept.extend(client.events(object, keys::DATA_KEPT_EVENT).await?);
    }
    Ok(kept)
}

/// Removes the delete-data annotation where it `may_be_set`, so that a failed attempt does not delete data in a later one.
async fn cancel_data_deletion(client: &HubClient, chain: &OwnerChain, may_be_set: Predicate) -> Result<()> {
    for object in chain.apps_and_appsets().filter(|object| !object.is_terminating() && may_be_set(object)) {
        annotate(client, object, keys::DELETE_DATA_ANNOTATION, None).await?;
    }
    Ok(())
}

/// Sets or removes an annotation. A resource that no longer exists is not an error.
async fn annotate(client: &HubClient, object: &HubObject, key: &str, value: Option<&str>) -> Result<()> {
    match client.patch(object, json!({"metadata": {"annotations": {key: value}}})).await {
        Err(error) if !error.is_not_found() => Err(error).with_context(|| format!("writing {}", object.title())),
        _ => Ok(()),
    }
}

async fn consequence(client: &HubClient, chain: &OwnerChain, orphan: bool) -> Result<String> {
    let (named, leaf, title) = (chain.named(), chain.leaf(), chain.named().title());
    let apps = client.generated_apps(leaf).await?;
    if leaf.resource.kind == "AppDefinition" {
        return Ok(format!("Deleting {title} uninstalls nothing. It goes, with its kind, after its last instance."));
    }
    let are_clusters_hidden = chain.app_or_appset("").is_err() || (apps.is_empty() && leaf.field::<u32>("targets") > 0);
    let clusters = match () {
        () if leaf.is("SecretSet") => count(leaf.field("clusters"), "cluster"),
        () if are_clusters_hidden => "every cluster that has it".into(),
        () if leaf.is("AppSet") => clusters_of(&apps),
        () => clusters_of([leaf]),
    };
    if let Some(set) = named.label(keys::APPSET_LABEL).filter(|_| has_owner_references(named) && !orphan) {
        let why = format!("appset/{set} makes the App again while it selects that target");
        return Ok(format!("Deleting {title} uninstalls nothing: {why}."));
    }
    let keeps_objects = orphan
        || leaf.spec()["removal"]["policy"] == "Orphan"
        || chain.objects().iter().any(|object| object.switch(Switch::NoopDelete).is_some());
    let effect = match (keeps_objects, leaf.is("SecretSet")) {
        (true, _) => "leaves what it has deployed on",
        (false, true) => "removes its copies from",
        (false, false) => "uninstalls it from",
    };
    let set = named.label(keys::APPSET_LABEL).filter(|_| named.is_generated());
    let again = set.map(|set| format!(" While appset/{set} selects that target, it makes the App again."));
    Ok(format!("Deleting {title} {effect} {clusters}.{}", again.unwrap_or_default()))
}

/// `2 clusters: paris, rome`.
fn clusters_of<'a>(apps: impl IntoIterator<Item = &'a HubObject>) -> String {
    let secret_namespace = |app: &'a HubObject| app.spec()["cluster"]["kubeconfigSecretRef"]["namespace"].as_str();
    let clusters: BTreeSet<_> = apps.into_iter().map(|app| (app.cluster(), secret_namespace(app))).collect();
    match clusters.len() {
        0 => "0 clusters".into(),
        number => format!("{}: {}", count(number, "cluster"), some_of(clusters.iter().map(|(name, _)| name), 10)),
    }
}
