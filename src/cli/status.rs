//! `hubcap status`.

use std::{collections::HashMap, process::ExitCode};

use anyhow::Result;
use clap::{ValueEnum, builder::PossibleValuesParser};
use futures::future::try_join_all;
use serde_json::json;

use super::clusters::{self, ClusterSummary};
use super::resources::{Exit, HubClient, ResourceArgs, ScopeArgs, carvel_kind, if_visible, unreadable, view};
use super::terminal::{Format, Line, Terminal, Tone, table};
use crate::status_view::{FailureGroup, HubObject, OwnerChain, StatusReport, hubcap_kind};
use crate::util::count;
use crate::{api::keys, plan::appset::label_value};

/// The words that users type for clusters, which have no kind of their own.
const CLUSTERS: [&str; 5] = ["cluster", "clusters", "clusterconnection", "clusterconnections", "conn"];

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  hubcap status                     # this namespace, with failures grouped by cause
  hubcap status -A                  # every namespace
  hubcap status appset/web          # its targets and their objects
  hubcap status apps -l hubcap.dev/cluster=paris
  hubcap status -o json | jq .failures")]
pub(super) struct Args {
    #[command(flatten)]
    resources: ResourceArgs,
    /// wide leaves no target, cluster or cause out
    #[arg(long, short = 'o', value_name = "FORMAT", value_parser = PossibleValuesParser::new(["json", "yaml", "wide"]))]
    output: Option<String>,
    /// Exit with 1 if anything shown has failed, 4 if it is under way, and 3 if it is paused or waits for approval
    #[arg(long)]
    exit_code: bool,
}

pub(super) async fn run(args: Args) -> Result<ExitCode> {
    let (resources, scope) = (&args.resources, &args.resources.scope);
    let format = args.output.as_ref().and_then(|output| Format::from_str(output, false).ok());
    let max_shown = if args.output.is_some() { usize::MAX } else { view::DEFAULT_LIMIT };
    let client = HubClient::connect(&scope.hub).await?;
    let mut terminal = Terminal::stdout();
    let bars = terminal.is_live;

    let words: Vec<_> = resources.words.iter().flat_map(|word| word.split('/')).collect();
    let (mut reports, mut clusters, mut are_named) = (Vec::new(), Vec::new(), false);
    let is_overview = words.is_empty() && resources.files.files.is_empty();
    if is_overview {
        (reports, clusters) = tokio::try_join!(overview(&client, scope), clusters::in_use(&client, scope))?;
    } else if words.first().is_some_and(|first| CLUSTERS.contains(&first.to_lowercase().as_str())) {
        let names: Vec<_> = words.iter().copied().filter(|word| *word != words[0]).collect();
        clusters = clusters::registered(&client, scope, &names).await?;
    } else {
        let chains;
        (chains, are_named) = resources.find(&client).await?;
        let apps = try_join_all(chains.iter().map(|chain| client.generated_apps(chain.leaf()))).await?;
        reports = chains.iter().zip(&apps).map(|(chain, apps)| StatusReport::new(chain, apps)).collect();
    }

    let states = reports.iter().map(|report| Exit::from(report.assessment.state));
    let worst = states.chain(clusters.iter().any(ClusterSummary::is_down).then_some(Exit::Failed)).max();
    let failures = FailureGroup::merge(reports.iter().flat_map(|report| {
        let mut groups = report.failures.clone();
        let targets = groups.iter_mut().flat_map(|group| &mut group.targets).filter(|_| scope.all_namespaces);
        targets.for_each(|target| target.resource = format!("{} ({})", target.resource, report.namespace));
        groups
    }));
    match format {
        Some(format) if are_named => format.print_items(&reports)?,
        Some(format) => {
            reports.iter_mut().for_each(|report| report.targets.clear());
            format.print(&json!({"items": reports, "clusters": clusters, "failures": failures}))?;
        }
        None if are_named => {
            let trees: Vec<_> = reports.iter().map(|report| view::tree(&client, report, bars, max_shown)).collect();
            terminal.print(&trees.join(&Line::default()))?;
        }
        None if reports.is_empty() && clusters.is_empty() => {
            Terminal::stderr().say(format!("There is nothing {}.", scope.describe(&client)))?;
        }
        None => {
            let max_clusters = if is_overview { max_shown / 2 } else { usize::MAX };
            let mut sections = vec![
                listing(&reports, scope.all_namespaces, bars),
                cluster_section(&mut clusters, scope.all_namespaces, max_clusters),
                view::failures(&failures, true, max_shown),
                reports.iter().flat_map(|report| view::hints(&client, report)).collect(),
            ];
            sections.retain(|section| !section.is_empty());
            terminal.print(&sections.join(&Line::default()))?;
        }
    }
    Ok(worst.filter(|_| args.exit_code).unwrap_or(Exit::Done).into())
}

/// Reports on every resource that a user has written, leaving out the resources that the hub has created for them.
async fn overview(client: &HubClient, scope: &ScopeArgs) -> Result<Vec<StatusReport>> {
    let (namespace, selector) = (scope.namespace(client), scope.selector.as_deref().unwrap_or_default());
    let apps = hubcap_kind("App");
    let (generated, offered) = tokio::join!(client.list(&apps, namespace, keys::APPSET_LABEL), client.offered_kinds());
    let generated = match generated {
        Err(error) if error.is(403) => Vec::new(),
        listed => listed.map_err(|error| unreadable(client, &apps, error))?,
    };
    let mut by_set = HashMap::<_, Vec<&HubObject>>::new();
    for app in &generated {
        by_set.entry((app.namespace(), app.label(keys::APPSET_LABEL).map(str::to_owned))).or_default().push(app);
    }

    let kinds = ["AppSet", "SecretSet", "App", "AppDefinition"].map(hubcap_kind);
    let kinds: Vec<_> = kinds.into_iter().chain(offered?).chain(["AppSet", "App"].map(carvel_kind)).collect();
    let not_generated = format!("!{},{selector}", keys::APPSET_LABEL);
    let lists = kinds.iter().map(|kind| client.list(kind, namespace, not_generated.trim_end_matches(',')));
    let lists = futures::future::join_all(lists).await;
    // A user who may read nothing must not be told that there is nothing.
    if let Some(Err(error)) = lists.first().filter(|_| lists.iter().all(Result::is_err)) {
        return Err(unreadable(client, &kinds[0], error.clone()));
    }
    let lists: Vec<Vec<HubObject>> = lists.into_iter().map(if_visible).collect::<Result<_, _>>()?;
    let mut chains = try_join_all(lists.into_iter().flatten().map(|object| client.chain(object))).await?;

    let owned = OwnerChain::owned_uids(&chains);
    let is_shown = |chain: &OwnerChain| match chain.named() {
        // A Carvel resource that owns no App of hubcap's may be kapp-controller's.
        named if named.is_carvel() => chain.objects().len() > 1,
        named if named.is("AppDefinition") => scope.all_namespaces || named.status()["pendingApproval"].is_string(),
        named => !owned.contains(named.uid()),
    };
    chains.retain(is_shown);
    let report = |chain: &OwnerChain| {
        let set = Some(chain.leaf()).filter(|leaf| leaf.is("AppSet"));
        let apps = set.and_then(|set| by_set.get(&(set.namespace(), Some(label_value(set.name())))));
        StatusReport::new(chain, apps.into_iter().flatten().copied())
    };
    Ok(chains.iter().map(report).collect())
}

fn listing(reports: &[StatusReport], namespaces: bool, bars: bool) -> Vec<Line> {
    let row = |report: &StatusReport| {
        let pin = if report.pinned { " (pinned)" } else { "" };
        let cells = [
            Line::plain(&report.namespace),
            Line::plain(&report.resource),
            view::state(report.assessment.state),
            report.counts.map_or(Line::plain("-"), |counts| view::fraction(counts, bars)),
            Line::plain(report.revision.map_or("-".into(), |number| format!("{number}{pin}"))),
            Line::plain(crate::util::truncate_middle(&view::summary(report), 120)),
        ];
        cells.into_iter().skip(usize::from(!namespaces)).collect()
    };
    let headings = ["NAMESPACE", "NAME", "STATE", "READY", "REVISION", "MESSAGE"];
    table(&headings[usize::from(!namespaces)..], reports.iter().map(row).collect())
}

/// Lists every cluster if there are few. Otherwise gives a count, and lists the clusters that are down.
fn cluster_section(clusters: &mut [ClusterSummary], namespaces: bool, max_shown: usize) -> Vec<Line> {
    if clusters.len() <= max_shown {
        return clusters::listing(clusters, namespaces, false);
    }
    clusters.sort_by_key(|cluster| !cluster.is_down());
    let down = clusters.partition_point(ClusterSummary::is_down);
    let counts = Line::new(Tone::Bold, count(clusters.len(), "cluster"))
        .with(Tone::Plain, format!(", {} reachable", clusters.len() - down));
    let listed = clusters::listing(&clusters[..down.min(max_shown)], namespaces, false);
    [counts].into_iter().chain(listed).chain(view::more(down, max_shown, "more that are down")).collect()
}
