//! Formats status reports as lines of text.

use std::collections::BTreeSet;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};

use super::HubClient;
use crate::api::{CheckStatus, RolloutPhase, StageCounts};
use crate::cli::terminal::{Line, Tone, paragraph, some_of, table};
use crate::status_view::{FailureGroup, ReadyCounts, ResourceState, StatusReport, TargetRef};
use crate::util::{count, truncate_middle};

const BAR_WIDTH: u32 = 20;
/// How many targets, objects or causes are shown, unless all are asked for.
pub(in crate::cli) const DEFAULT_LIMIT: usize = 20;

pub(in crate::cli) fn state(state: ResourceState) -> Line {
    let tone = match state {
        ResourceState::Ready => Tone::Good,
        ResourceState::Progressing | ResourceState::Deleting => Tone::Busy,
        ResourceState::Waiting | ResourceState::Paused | ResourceState::Unreachable => Tone::Warning,
        ResourceState::Failed => Tone::Bad,
    };
    Line::new(tone, format!("{state:?}"))
}

/// The time since `time`, as kubectl writes it.
pub(in crate::cli) fn age(time: &Time) -> String {
    match (Timestamp::now().as_second() - time.0.as_second()).max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// A progress bar. One failure among thousands still shows, and the bar is full only if all targets are ready.
fn bar(ReadyCounts { targets, ready, failed, unreachable }: ReadyCounts) -> Line {
    let (total, mut left) = (targets.max(1), BAR_WIDTH);
    let mut take = |cells: u32| {
        let cells = cells.min(left);
        left -= cells;
        cells as usize
    };
    let share = |part: u32| (part * BAR_WIDTH / total).max(part.min(1));
    let (failed, unreachable, ready) = (take(share(failed)), take(share(unreachable)), take(ready * BAR_WIDTH / total));
    Line::new(Tone::Good, "█".repeat(ready))
        .with(Tone::Bad, "x".repeat(failed))
        .with(Tone::Warning, "?".repeat(unreachable))
        .with(Tone::Dim, "░".repeat(left as usize))
}

/// `3/4`, after a bar on a terminal.
pub(in crate::cli) fn fraction(counts: ReadyCounts, bars: bool) -> Line {
    let lead = if bars { bar(counts).with(Tone::Plain, " ") } else { Line::default() };
    lead.with(Tone::Plain, format!("{}/{}", counts.ready, counts.targets))
}

fn counts_line(counts: ReadyCounts, bars: bool) -> Line {
    let parts = [(counts.failed, Tone::Bad, "failed"), (counts.unreachable, Tone::Warning, "unreachable")];
    let add = |line: Line, (number, tone, word)| line.with(Tone::Plain, ", ").with(tone, format!("{number} {word}"));
    parts.into_iter().filter(|part| part.0 > 0).fold(fraction(counts, bars).with(Tone::Plain, " ready"), add)
}

/// A line for each stage of a set's rollout, or one for all its targets.
pub(in crate::cli) fn progress(report: &StatusReport, bars: bool) -> Vec<Line> {
    let Some(counts) = report.counts else { return Vec::new() };
    if report.stages.is_empty() {
        return vec![counts_line(counts, bars)];
    }
    let row = |stage: &StageCounts| {
        let current = report.rollout.as_ref().filter(|rollout| rollout.stage.as_ref() == Some(&stage.name));
        let note = match current.map(|rollout| (rollout.phase, &rollout.soak_until)) {
            Some((_, Some(until))) => format!(", soaking until {}", until.0),
            Some((RolloutPhase::AwaitingApproval, _)) => ", waiting for approval".into(),
            Some((RolloutPhase::Paused, _)) => ", stopped".into(),
            _ => String::new(),
        };
        let note =
            note + stage.closed.map(|closed| format!(", {closed} waiting for a window")).unwrap_or_default().as_str();
        let cover = stage.cover.as_ref().map(|cover| format!(" ({cover})")).unwrap_or_default();
        let StageCounts { targets, ready, failed, unreachable, .. } = *stage;
        let counts = counts_line(ReadyCounts { targets, ready, failed, unreachable }, bars);
        vec![Line::plain(format!("stage {}", stage.name)), counts.with(Tone::Warning, note).with(Tone::Dim, cover)]
    };
    table(&[], report.stages.iter().map(row).chain(report.checks.iter().map(check_row)).collect())
}

/// A check's counts, and what was measured on the target that stands worst.
fn check_row(check: &CheckStatus) -> Vec<Line> {
    let parts = [(check.waiting, Tone::Warning, "waiting"), (check.failed, Tone::Bad, "failed")];
    let add = |line: Line, (number, tone, word)| line.with(Tone::Plain, ", ").with(tone, format!("{number} {word}"));
    let counts = parts.into_iter().filter(|part| part.0 > 0).fold(Line::plain(format!("{} passed", check.passed)), add);
    let target = location(&Some(check.cluster.clone()), &check.namespace);
    let measured = format!("; {target}: {}", check.message.lines().next().unwrap_or_default());
    vec![Line::plain(format!("check {}", check.name)), counts.with(Tone::Dim, measured)]
}

fn location(cluster: &Option<String>, namespace: &Option<String>) -> String {
    [cluster, namespace].into_iter().flatten().cloned().collect::<Vec<_>>().join("/")
}

/// `3 targets: a/web, b/web and 1 more`.
pub(in crate::cli) fn locations(targets: &[TargetRef], max_shown: usize) -> String {
    let located: Vec<_> = targets.iter().filter(|target| target.cluster.is_some()).collect();
    let names = some_of(located.iter().map(|target| location(&target.cluster, &target.namespace)), max_shown);
    match located.len() {
        0 | 1 => names,
        number => format!("{}: {names}", count(number, "target")),
    }
}

/// Each failure with the targets that have it, and with `owners` their resources too.
pub(in crate::cli) fn failures(groups: &[FailureGroup], owners: bool, max_shown: usize) -> Vec<Line> {
    let mut lines = Vec::new();
    for group in groups.iter().take(max_shown) {
        let mut heading = Line::new(Tone::Bad, if group.reason.is_empty() { "Failed" } else { &group.reason });
        if owners {
            let resources: BTreeSet<_> = group.targets.iter().map(|target| &target.resource).collect();
            heading = heading.with(Tone::Plain, format!(" in {}", some_of(resources, max_shown / 4)));
        }
        let locations = locations(&group.targets, max_shown / 4);
        let on = if locations.is_empty() { locations } else { format!(" on {locations}") };
        lines.push(heading.with(Tone::Plain, on));
        let limit = if owners { max_shown.saturating_mul(30).min(1 << 20) } else { 1 << 20 };
        lines.extend(paragraph(Line::plain("  "), "  ", &truncate_middle(&group.message, limit)));
    }
    lines.extend(more(groups.len(), max_shown, "more causes"));
    lines
}

pub(in crate::cli) fn more(total: usize, max_shown: usize, what: &str) -> Option<Line> {
    (total > max_shown)
        .then(|| Line::new(Tone::Dim, format!("and {} {what}; `hubcap status -o wide` shows all", total - max_shown)))
}

/// The resource's state in a few words. The failures' messages are shown separately.
pub(in crate::cli) fn summary(report: &StatusReport) -> String {
    let assessment = &report.assessment;
    match report.counts.filter(|_| report.only_summarizes_targets()) {
        Some(_) => assessment.message.split("; cluster ").next().unwrap_or_default().into(),
        None if assessment.state.is_failure() => assessment.reason.clone(),
        // The command is given as a hint.
        None => assessment.message.split(": hubcap approve ").next().unwrap_or_default().into(),
    }
}

/// The resource's name and state, then its failures and warnings, then what the user can do next.
pub(in crate::cli) fn outcome(client: &HubClient, report: &StatusReport, max_shown: usize) -> Vec<Line> {
    let heading = Line::new(Tone::Bold, &report.resource).with(Tone::Plain, "  ").then(state(report.assessment.state));
    let summary = Some(summary(report)).filter(|_| report.counts.is_some() || !report.assessment.state.is_failure());
    let heading = heading.with(Tone::Plain, summary.map(|text| format!(": {text}")).unwrap_or_default());
    let warnings = report.warnings.iter().map(|text| Line::new(Tone::Warning, "warning: ").with(Tone::Plain, text));
    let details = failures(&report.failures, false, max_shown).into_iter().chain(warnings).chain(hints(client, report));
    [heading].into_iter().chain(details.map(|line| line.after("  "))).collect()
}

/// The commands that would unblock the resource.
pub(in crate::cli) fn hints(client: &HubClient, report: &StatusReport) -> Vec<Line> {
    let command = |verb| client.command(verb, &report.resource, &report.namespace);
    let is_blocked = report.deleting && report.assessment.state.is_failure();
    let opens = report.next_window.as_ref().map(|time| format!(" at {}", time.0)).unwrap_or_default();
    let window = format!("To go ahead before a window opens{opens}");
    let hints = [
        (report.closed.is_some() && !report.paused).then(|| (window.as_str(), command("sync") + " --now")),
        report.pending_approval.as_ref().map(|token| ("To approve", format!("{} --token {token}", command("approve")))),
        (report.paused && !report.deleting).then(|| ("To resume", command("resume"))),
        (report.pinned && !report.deleting)
            .then(|| ("It is pinned, and ignores changes. To unpin", command("rollback") + " --unpin")),
        is_blocked.then(|| ("To delete it and leave what remains", command("delete") + " --orphan")),
    ];
    let line = |(what, command)| Line::plain(format!("{what}: ")).with(Tone::Bold, command);
    hints.into_iter().flatten().map(line).collect()
}

/// One resource, down to its objects.
pub(in crate::cli) fn tree(client: &HubClient, report: &StatusReport, bars: bool, max_shown: usize) -> Vec<Line> {
    let mut lines = outcome(client, report, max_shown);
    let facts = [
        ("runs as", report.runs_as.clone()),
        ("target", report.cluster.is_some().then(|| location(&report.cluster, &report.target_namespace))),
        ("revision", report.revision.map(|number| number.to_string())),
        ("sources", Some(report.sources.join(", ")).filter(|text| !text.is_empty())),
    ];
    let facts = facts.into_iter().filter_map(|(name, fact)| Some(vec![Line::new(Tone::Dim, name), Line::plain(fact?)]));
    lines.extend(table(&[], facts.collect()).into_iter().chain(progress(report, bars)).map(|line| line.after("  ")));

    let target = |app: &StatusReport| {
        let heading = Line::new(Tone::Bold, location(&app.cluster, &app.target_namespace)).with(Tone::Plain, "  ");
        let heading = heading.then(state(app.assessment.state)).with(Tone::Plain, format!(": {}", summary(app)));
        let warnings = app.warnings.iter().map(|text| vec![Line::new(Tone::Warning, format!("warning: {text}"))]);
        let below = branches(warnings.chain(objects(app, max_shown)).collect());
        [heading.with(Tone::Dim, format!("  {}", app.resource))].into_iter().chain(below).collect()
    };
    let targets = report.targets.iter().take(max_shown).map(target);
    let rest = more(report.targets.len(), max_shown, "more targets").map(|line| vec![line]);
    lines.extend(branches(targets.chain(rest).chain(objects(report, max_shown)).collect()));
    lines
}

fn objects(app: &StatusReport, max_shown: usize) -> Vec<Vec<Line>> {
    let shown = &app.objects[..app.objects.len().min(max_shown)];
    let rows = shown.iter().map(|object| vec![Line::plain(&object.name), state(object.state)]);
    let unshown = app.object_count.unwrap_or_default().saturating_sub(shown.len());
    let rest = (unshown > 0).then(|| Line::new(Tone::Dim, format!("and {unshown} more objects")));
    table(&[], rows.collect()).into_iter().chain(rest).map(|line| vec![line]).collect()
}

/// Draws each group of lines as a branch of a tree.
fn branches(groups: Vec<Vec<Line>>) -> Vec<Line> {
    let last = groups.len().saturating_sub(1);
    let branch = |(index, lines): (usize, Vec<Line>)| {
        let leads = if index == last { ["└─ ", "   "] } else { ["├─ ", "│  "] };
        lines.into_iter().enumerate().map(move |(row, line)| Line::new(Tone::Dim, leads[row.min(1)]).then(line))
    };
    groups.into_iter().enumerate().flat_map(branch).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bar_hides_no_failure_and_is_full_only_when_all_are_ready() {
        let bar = |targets, ready, failed| bar(ReadyCounts { targets, ready, failed, unreachable: 0 });
        let good = |cells| Line::new(Tone::Good, "█".repeat(cells));
        assert_eq!(bar(1000, 1000, 0), good(20));
        assert_eq!(bar(1000, 999, 0), good(19).with(Tone::Dim, "░"));
        assert_eq!(bar(1000, 999, 1), good(19).with(Tone::Bad, "x"));
        assert_eq!(bar(0, 0, 3), Line::new(Tone::Bad, "x".repeat(20)));
    }
}
