//! `hubcap diff`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::budget::BudgetArgs;
use super::preview::{PreviewArgs, print_error, print_notes};
use super::terminal::{Format, Line, Terminal, Tone, paragraph, some_of};
use crate::deploy::Effect;
use crate::local::{Change, LookupMode, Presence, TargetDiff, TargetName};
use crate::model::ObjectKey;
use crate::util::count;

const MAX_TARGETS_NAMED: usize = 8;
/// The exit code for an error, since 1 means that there are differences.
const ERROR_EXIT_CODE: u8 = 2;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  # What would applying this change, on which clusters?
  hubcap diff -f appset.yaml

  # A folder, on one cluster, for a program
  hubcap diff -R -f fleet/ --cluster paris -o json

It writes nothing. It exits with 0 if nothing would change, with 1 if something would,
and with 2 if there is an error, such as a cluster that does not answer.")]
pub(super) struct Args {
    #[command(flatten)]
    preview: PreviewArgs,
    /// Where the hub runs. Its sealing key opens the stored revisions, if you may read it
    #[arg(long, value_name = "NAMESPACE", default_value = "hubcap-system")]
    hub_namespace: String,
    /// List every target with its changes, ungrouped
    #[arg(long, short = 'o', value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    pub(super) budget: BudgetArgs,
}

pub(super) async fn run(args: Args) -> Result<ExitCode> {
    diff(args).await.or_else(|error| print_error(&format!("{error:#}")).map(|()| ExitCode::from(ERROR_EXIT_CODE)))
}

async fn diff(args: Args) -> Result<ExitCode> {
    let (standalone, mut all) = (args.preview.open(LookupMode::Hub).await?, Vec::new());
    let emit = |batch: Vec<TargetDiff>| {
        print_notes(&standalone)?;
        for targets in batch.chunk_by(|a, b| a.target.resource == b.target.resource) {
            if args.output.is_none() {
                Terminal::stdout().print(&describe(targets))?;
            }
            for (error, locations) in targets_by_text(targets, |target| &target.errors) {
                let on = if locations.is_empty() { locations } else { format!(" on {locations}") };
                print_error(&format!("{}{on}: {error}", targets[0].target.resource))?;
            }
        }
        all.extend(batch);
        Ok(())
    };
    let ended = standalone.diff(&args.preview.clusters, &args.hub_namespace, emit).await;
    print_notes(&standalone)?;
    ended?;
    match args.output {
        Some(format) => format.print(&json!({"targets": all}))?,
        None => Terminal::stderr().say(summary(&all))?,
    }
    let has_errors = all.iter().any(|target| !target.errors.is_empty());
    Ok(ExitCode::from(if has_errors { ERROR_EXIT_CODE } else { all.iter().any(differs).into() }))
}

fn differs(target: &TargetDiff) -> bool {
    target.presence != Presence::Kept || !target.changes.is_empty()
}

/// Each distinct text, and the targets that have it.
fn targets_by_text(targets: &[TargetDiff], texts: fn(&TargetDiff) -> &[String]) -> Vec<(&String, String)> {
    let mut found: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for target in targets {
        texts(target).iter().for_each(|text| found.entry(text).or_default().push(target.target.location()));
    }
    found.into_iter().map(|(text, locations)| (text, some_of(locations, MAX_TARGETS_NAMED))).collect()
}

/// The differences on the targets of one resource.
fn describe(targets: &[TargetDiff]) -> Vec<Line> {
    let Some(first) = targets.iter().find(|target| differs(target)) else { return Vec::new() };
    let mut lines = vec![Line::new(Tone::Bold, &first.target.resource)];
    for (presence, tone, sign) in [(Presence::Added, Tone::Good, "+"), (Presence::Removed, Tone::Bad, "-")] {
        let found = targets.iter().filter(|target| target.presence == presence);
        lines.extend(found.map(|found| Line::new(tone, format!("{sign} target {}", found.target.location()))));
    }
    for (note, locations) in targets_by_text(targets, |target| &target.notes) {
        lines.extend(paragraph(Line::new(Tone::Warning, "note: "), "  ", &format!("{locations}: {note}")));
    }
    for members in groups(targets) {
        let (change, (word, tone)) = (members[0].1, verb(members[0].1.effect));
        let is_one_namespace = members.iter().all(|(_, other)| other.key.namespace == change.key.namespace);
        let namespace = if is_one_namespace { change.key.namespace.clone() } else { String::new() };
        let title =
            Line::new(tone, word).with(Tone::Bold, format!(" {}", ObjectKey { namespace, ..change.key.clone() }));
        lines.extend([Line::default(), title.with(Tone::Plain, describe_targets(&members))]);
        lines.extend(change.note.iter().flat_map(|note| paragraph(Line::new(Tone::Warning, "note: "), "  ", note)));
        lines.extend(change.diff.lines().map(|line| match line.as_bytes().first() {
            Some(b'+') => Line::new(Tone::Good, line),
            Some(b'-') => Line::new(Tone::Bad, line),
            _ => Line::plain(line),
        }));
    }
    lines.push(Line::default());
    lines
}

/// Groups equal changes across targets. An object in its target's own namespace counts as the same object on each.
fn groups(targets: &[TargetDiff]) -> Vec<Vec<(&TargetName, &Change)>> {
    let (mut groups, mut positions) = (Vec::<Vec<_>>::new(), HashMap::new());
    for TargetDiff { target, changes, .. } in targets {
        for change @ Change { effect, key, diff, note } in changes {
            let elsewhere = Some(&key.namespace).filter(|namespace| target.namespace.as_ref() != Some(namespace));
            let group = (effect, key.group_kind(), elsewhere, &key.name, diff, note);
            match *positions.entry(group).or_insert(groups.len()) {
                new if new == groups.len() => groups.push(vec![(target, change)]),
                position => groups[position].push((target, change)),
            }
        }
    }
    groups.sort_by_key(|members| {
        let Change { effect, key, .. } = members[0].1;
        (effect, &key.kind, &key.name, std::cmp::Reverse(members.len()))
    });
    groups
}

fn describe_targets(members: &[(&TargetName, &Change)]) -> String {
    let clusters = members.iter().map(|(target, _)| &target.cluster).collect::<BTreeSet<_>>().len();
    let locations = some_of(members.iter().map(|(target, _)| target.location()), MAX_TARGETS_NAMED);
    match members.len() {
        1 => format!(" on {locations}"),
        targets if targets == clusters => format!(", the same on {clusters} clusters: {locations}"),
        targets => format!(", the same on {targets} targets in {}: {locations}", count(clusters, "cluster")),
    }
}

fn verb(effect: Effect) -> (&'static str, Tone) {
    match effect {
        Effect::Create => ("create", Tone::Good),
        Effect::Update => ("update", Tone::Warning),
        Effect::Replace => ("replace", Tone::Bad),
        Effect::Hook => ("run", Tone::Busy),
        Effect::Delete => ("delete", Tone::Bad),
        Effect::Orphan => ("orphan", Tone::Warning),
    }
}

fn summary(targets: &[TargetDiff]) -> String {
    let state = |target: &TargetDiff| match target.presence {
        _ if !target.errors.is_empty() => "failed",
        Presence::Added => "added",
        Presence::Removed => "removed",
        Presence::Kept if target.changes.is_empty() => "unchanged",
        Presence::Kept => "changed",
    };
    let number = |word| targets.iter().filter(|target| state(target) == word).count();
    let states = ["added", "changed", "removed", "unchanged", "failed"].into_iter().filter(|word| number(*word) > 0);
    let mut text = format!("Targets: {}.", some_of(states.map(|word| format!("{} {word}", number(word))), usize::MAX));
    let mut effects: BTreeMap<_, usize> = BTreeMap::new();
    for change in targets.iter().flat_map(|target| &target.changes) {
        *effects.entry(change.effect).or_default() += 1;
    }
    if !effects.is_empty() {
        let effects = effects.into_iter().map(|(effect, number)| format!("{number} to {}", verb(effect).0));
        text += &format!(" Objects: {}.", some_of(effects, usize::MAX));
    }
    if targets.is_empty() { "There are no targets.".into() } else { text }
}
