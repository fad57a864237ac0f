//! Shows progress while a command waits: lines that stay, and on a terminal live lines below them that are redrawn.

use std::{collections::BTreeMap, io};

use super::view;
use crate::cli::terminal::{Line, Terminal, Tone};
use crate::status_view::{FailureGroup, HubObject, ResourceState, StatusReport, text};

const MAX_LIVE_MESSAGES: usize = 3;

/// The progress of one resource at one moment.
#[derive(Default)]
pub(super) struct Progress {
    /// What has happened. Each line is printed once.
    pub events: Vec<Line>,
    /// The current state, which is redrawn.
    pub live: Vec<Line>,
}

impl Progress {
    /// `previous` is the revision from before the command, whose changes are not shown.
    pub fn of(report: &StatusReport, leaf: &HubObject, previous: Option<u32>, bars: bool) -> Self {
        let mut progress = Self::default();
        let assessment = &report.assessment;
        if assessment.is_observed && leaf.is("App") && !report.deleting && assessment.state != ResourceState::Paused {
            progress.events = pipeline_steps(report, leaf, previous);
        }
        if assessment.is_observed && !report.deleting {
            progress.live = view::progress(report, bars);
        }
        // In a pipe, a wait for the hub to observe the change is not worth a line.
        if progress.live.is_empty() && !assessment.is_settled && (assessment.is_observed || bars) {
            let activity = if assessment.message.is_empty() { "working" } else { &assessment.message };
            progress.live.push(Line::new(Tone::Busy, activity));
        }
        if assessment.is_observed && !assessment.is_settled {
            let failures = report.failures.iter().map(|group| (Tone::Bad, group.clone()));
            let is_waiting = |app: &&StatusReport| {
                app.assessment.is_observed && !app.assessment.is_settled && !app.assessment.message.is_empty()
            };
            let waits =
                FailureGroup::merge(report.targets.iter().filter(is_waiting).map(|app| app.as_group(&report.resource)));
            let groups = failures.chain(waits.into_iter().map(|group| (Tone::Busy, group))).take(MAX_LIVE_MESSAGES);
            let line = |(tone, group): (Tone, FailureGroup)| {
                let locations = view::locations(&group.targets, 2);
                // A failure of the set itself is on no target.
                let locations = if locations.is_empty() { locations } else { format!(" ({locations})") };
                Line::new(tone, group.message.lines().next().unwrap_or_default()).with(Tone::Dim, locations)
            };
            progress.live.extend(groups.map(line));
        }
        progress
    }
}

fn pipeline_steps(report: &StatusReport, app: &HubObject, previous: Option<u32>) -> Vec<Line> {
    let (status, mut lines) = (app.status(), Vec::new());
    let line = |tone, word: &str, rest: &str| Line::new(tone, format!("{word:<10}")).with(Tone::Plain, rest);
    if status["fetch"]["exitCode"] == 0 {
        lines.extend(report.sources.iter().map(|source| line(Tone::Dim, "fetch", source)));
    }
    if status["template"]["exitCode"] == 0 {
        lines.push(line(Tone::Dim, "template", "done"));
    }
    let Some(revision) = report.revision.filter(|_| status["deploy"].is_object()) else { return lines };
    if previous == Some(revision) {
        lines.push(line(Tone::Dim, "deploy", &format!("revision {revision} is unchanged")));
        return lines;
    }
    lines.push(line(Tone::Dim, "deploy", &format!("revision {revision}")));
    for change in text(&status["deploy"]["stdout"]).lines() {
        lines.push(match change.split_once("  ") {
            Some((word @ "create", object)) => line(Tone::Good, word, object),
            Some((word @ "delete", object)) => line(Tone::Bad, word, object),
            Some((word, object)) => line(Tone::Warning, word, object),
            None if report.assessment.is_settled => line(Tone::Dim, "total", change.trim_start_matches("Op: ")),
            None => continue,
        });
    }
    lines
}

/// Shows the progress of several resources.
pub(super) struct ProgressPrinter {
    pub terminal: Terminal,
    /// The last progress of each resource, by its position on the command line.
    latest: BTreeMap<usize, Progress>,
}

impl ProgressPrinter {
    pub fn new(terminal: Terminal) -> Self {
        Self { terminal, latest: BTreeMap::new() }
    }

    /// Prints what is new in `progress`. In a pipe, that includes each live line that has changed.
    pub fn show(&mut self, position: usize, title: &str, progress: Progress) -> io::Result<()> {
        let titled = |lines: Vec<Line>| -> Vec<Line> {
            lines.into_iter().map(|line| Line::new(Tone::Bold, title).with(Tone::Plain, "  ").then(line)).collect()
        };
        let mut progress = Progress { events: titled(progress.events), live: titled(progress.live) };
        if !self.terminal.is_live {
            progress.events.append(&mut progress.live);
        }
        let last = self.latest.remove(&position).unwrap_or_default();
        let new_events: Vec<_> = progress.events.iter().filter(|line| !last.events.contains(line)).cloned().collect();
        let is_same = new_events.is_empty() && progress.live == last.live;
        self.latest.insert(position, progress);
        if is_same { Ok(()) } else { self.draw(&new_events) }
    }

    /// Prints a resource's final lines. With `keep`, its live lines stay on the screen above them.
    pub fn close(&mut self, position: usize, keep: bool, lines: &[Line]) -> io::Result<()> {
        let live = self.latest.remove(&position).filter(|_| keep).unwrap_or_default().live;
        self.draw(&[&live[..], lines].concat())
    }

    fn draw(&mut self, lasting: &[Line]) -> io::Result<()> {
        let live: Vec<_> = self.latest.values().flat_map(|progress| &progress.live).cloned().collect();
        self.terminal.draw(lasting, &live)
    }
}
