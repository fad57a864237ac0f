//! `hubcap history` and `rollback`.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::resources::{ResourceArgs, WaitArgs, WaitTask, WaitUntil, view};
use super::terminal::{Format, Line, Terminal, Tone, some_of, table};
use crate::api::{Outcome, RevisionStatus, Switch};
use crate::status_view::OwnerChain;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  hubcap history appset/web
  hubcap history app web -o json")]
pub(super) struct HistoryArgs {
    #[command(flatten)]
    resources: ResourceArgs,
    /// Print it in this format
    #[arg(long, short = 'o', value_name = "FORMAT")]
    output: Option<Format>,
}

pub(super) async fn history(args: HistoryArgs) -> Result<ExitCode> {
    let (_, chains) = args.resources.resolve().await?;
    let (mut data, mut tables) = (Vec::new(), Vec::new());
    for chain in &chains {
        let (title, leaf) = (chain.named().title(), chain.app_or_appset("list the revisions of")?);
        let (revisions, current, pinned) = (leaf.history(), leaf.revision(), leaf.switch(Switch::Pin).is_some());
        let sources = leaf.spec()["template"]["spec"]["fetch"].as_array();
        let is_inline = sources.is_some_and(|sources| sources.iter().all(|source| source["inline"].is_object()));
        let row = |revision: &RevisionStatus| {
            // An AppSet's revision names no inline source, and no source that could not be fetched.
            let unnamed = if is_inline || revision.outcome == Outcome::Healthy { "inline" } else { "-" };
            let suffix =
                Some(if pinned { " (pinned)" } else { " (current)" }).filter(|_| current == Some(revision.number));
            let tone = match revision.outcome {
                Outcome::Healthy => Tone::Good,
                Outcome::Failed => Tone::Bad,
                Outcome::Pending => Tone::Plain,
            };
            vec![
                Line::plain(revision.number).with(Tone::Bold, suffix.unwrap_or_default()),
                Line::new(tone, format!("{:?}", revision.outcome)),
                Line::plain(view::age(&revision.time)),
                Line::plain(if revision.source.is_empty() { unnamed } else { &revision.source }),
            ]
        };
        let mut lines = Vec::from_iter((chains.len() > 1).then(|| Line::new(Tone::Bold, &title)));
        match &revisions[..] {
            [] => lines.push(Line::plain(format!("{title} has no revision"))),
            _ => lines.extend(table(&["REVISION", "OUTCOME", "AGE", "SOURCE"], revisions.iter().map(row).collect())),
        }
        tables.push(lines);
        let namespace = chain.named().namespace();
        data.push(json!({
            "resource": title, "namespace": namespace, "revision": current, "pinned": pinned, "history": revisions,
        }));
    }
    match args.output {
        Some(format) => format.print_items(&data)?,
        None => Terminal::stdout().print(&tables.join(&Line::default()))?,
    }
    Ok(ExitCode::SUCCESS)
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  hubcap rollback appset/web             # every target, to the last healthy revision before the current one
  hubcap rollback app/web --to 3
  hubcap rollback app/web --unpin        # follow the sources again")]
pub(super) struct RollbackArgs {
    #[command(flatten)]
    resources: ResourceArgs,
    /// The revision, as `hubcap history` lists it [default: the last healthy one before the current one]
    #[arg(long, alias = "to-revision", value_name = "REVISION")]
    to: Option<u32>,
    /// End a rollback, and follow the sources again
    #[arg(long, conflicts_with = "to")]
    unpin: bool,
    #[command(flatten)]
    wait: WaitArgs,
}

pub(super) async fn rollback(args: RollbackArgs) -> Result<ExitCode> {
    let (client, chains) = args.resources.resolve().await?;
    let mut numbers = Vec::new();
    for chain in &chains {
        chain.app_or_appset("roll back")?;
        if !args.unpin {
            client.require_active(chain)?;
        }
        numbers.push((!args.unpin).then(|| choose(chain, args.to)).transpose()?);
    }
    for (chain, number) in chains.iter().zip(numbers) {
        let done = match number {
            Some(number) => {
                client.set(chain.leaf(), Switch::Pin, number.into()).await?;
                format!("pinned to revision {number}")
            }
            None if client.clear(chain, Switch::Pin).await? => "unpinned".into(),
            None => "is not pinned".into(),
        };
        args.wait.terminal().say(format!("{} {done}", chain.named().title()))?;
    }
    args.wait.follow(&client, chains.into_iter().map(|chain| WaitTask::new(chain, WaitUntil::Settled)).collect()).await
}

fn choose(chain: &OwnerChain, wanted: Option<u32>) -> Result<u32> {
    let (title, history, current) = (chain.named().title(), chain.leaf().history(), chain.leaf().revision());
    ensure!(!history.is_empty(), "{title} has no revision to go back to");
    let fits = |revision: &&RevisionStatus| match wanted {
        Some(number) => revision.number == number,
        None => revision.outcome == Outcome::Healthy && Some(revision.number) < current,
    };
    let kept = some_of(history.iter().map(|one| format!("{} ({:?})", one.number, one.outcome)), 50);
    history.iter().rfind(fits).map(|revision| revision.number).with_context(|| match wanted {
        Some(number) => format!("{title} has no revision {number}; it keeps {kept}"),
        None => format!("{title} has no healthy revision before the current one; it keeps {kept}; name one with --to"),
    })
}
