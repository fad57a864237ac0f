//! Waits until each resource has an outcome, and shows its progress meanwhile.

use std::{cell::RefCell, collections::HashMap, process::ExitCode, sync::Arc, time::Duration};

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::{sync::Notify, time::Instant};

use super::progress::{Progress, ProgressPrinter};
use super::{HubClient, generated_apps_selector, view};
use crate::api::GoDuration;
use crate::cli::terminal::{Format, Line, Terminal, Tone};
use crate::cluster::{Filter, Reflector};
use crate::model::{Metadata, Projection, deletion_token};
use crate::status_view::{HubObject, OwnerChain, ResourceState, StatusReport, hubcap_kind};

/// A failure counts once it has lasted this long: the hub tries again after a second, as a new CRD or role may need.
const FAILURE_GRACE_PERIOD: Duration = Duration::from_secs(3);
const WARN_UNOBSERVED_AFTER: Duration = Duration::from_secs(15);
const MAX_UNOBSERVED: Duration = Duration::from_secs(600);
const MIN_READ_INTERVAL: Duration = Duration::from_millis(100);
/// The longest time between reads. Watches miss the passing of time and new owned resources, and a user may lack the
/// right to watch.
const MAX_READ_INTERVAL: Duration = Duration::from_secs(1);

type Printer = RefCell<ProgressPrinter>;

/// A command's exit status, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::cli) enum Exit {
    Done,
    /// A resource is paused, pinned, or waits for approval or a window.
    Held,
    /// A resource is still in progress.
    Unfinished,
    Failed,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Done => 0,
            Exit::Failed => 1,
            Exit::Held => 3,
            Exit::Unfinished => 4,
        })
    }
}

impl From<ResourceState> for Exit {
    fn from(state: ResourceState) -> Self {
        match state {
            ResourceState::Ready => Self::Done,
            ResourceState::Waiting | ResourceState::Paused => Self::Held,
            ResourceState::Progressing | ResourceState::Deleting => Self::Unfinished,
            ResourceState::Failed | ResourceState::Unreachable => Self::Failed,
        }
    }
}

/// What a command waits for.
#[derive(Clone, PartialEq)]
pub(in crate::cli) enum WaitUntil {
    /// The hub has observed the last edit.
    Observed,
    /// Nothing more happens without a user's action.
    Settled,
    /// As `Settled`, but a pin that keeps the newest revision out gives [`Exit::Held`].
    Newest,
    /// As `Settled`, once this token no longer waits for approval.
    Approved(String),
    /// The resource no longer exists. With `orphan`, a failure to uninstall cannot prevent that.
    Deleted { orphan: bool },
}

pub(in crate::cli) struct WaitTask {
    chain: OwnerChain,
    until: WaitUntil,
    /// The revision from before the command.
    previous: Option<u32>,
    /// The task's position in the output, which [`WaitArgs::follow`] sets.
    position: usize,
    watches: Watches,
}

impl WaitTask {
    /// `chain` is as it was before the command changed anything.
    pub fn new(chain: OwnerChain, until: WaitUntil) -> Self {
        Self { previous: chain.leaf().revision(), chain, until, position: 0, watches: Watches::default() }
    }

    /// A task that also shows what the current revision has changed.
    pub fn with_current_changes(chain: OwnerChain) -> Self {
        Self { previous: None, ..Self::new(chain, WaitUntil::Settled) }
    }

    /// The exit status, if the wait is over.
    fn exit_status(&self, report: &StatusReport) -> Option<Exit> {
        let (assessment, pending) = (&report.assessment, report.pending_approval.as_ref());
        match &self.until {
            WaitUntil::Observed => assessment.is_observed.then_some(Exit::Done),
            WaitUntil::Deleted { orphan: true } => None,
            // The hub has yet to see that the deletion is approved.
            WaitUntil::Deleted { .. } if pending == Some(&deletion_token(self.chain.leaf().uid())) => None,
            WaitUntil::Approved(token) if pending == Some(token) && !report.paused => None,
            WaitUntil::Newest if report.pinned && assessment.state == ResourceState::Ready => Some(Exit::Held),
            _ => assessment.is_settled.then(|| assessment.state.into()),
        }
    }
}

/// How a command waits for its outcome, and prints it.
#[derive(Debug, clap::Args)]
pub(in crate::cli) struct WaitArgs {
    /// Stop waiting after this long, such as 5m. The hub goes on [default: no limit]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<GoDuration>,
    /// With --wait=false, return as soon as the hub has the request
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_value = "true")]
    #[arg(default_missing_value = "true", action = clap::ArgAction::Set, hide_possible_values = true)]
    wait: bool,
    /// Print the outcome in this format, and progress on standard error
    #[arg(long, short = 'o', value_name = "FORMAT")]
    pub output: Option<Format>,
}

/// The resourceVersion of a watched resource, which is enough to notice a change.
#[derive(PartialEq)]
struct ResourceVersion(String);

impl Projection for ResourceVersion {
    fn of(object: &Value) -> Self {
        Self(object.resource_version().into())
    }
}

impl WaitArgs {
    /// The stream for progress messages, which must stay out of `-o` output.
    pub fn terminal(&self) -> Terminal {
        if self.output.is_some() { Terminal::stderr() } else { Terminal::stdout() }
    }

    /// Shows the progress of all tasks, and returns the worst exit status.
    pub async fn follow(&self, client: &HubClient, tasks: Vec<WaitTask>) -> Result<ExitCode> {
        let printer = RefCell::new(ProgressPrinter::new(self.terminal()));
        let tasks = tasks.into_iter().enumerate().map(|(position, task)| WaitTask { position, ..task });
        let each = tasks.map(|task| self.follow_one(client, &printer, task));
        let (exits, reports): (Vec<_>, Vec<_>) = try_join_all(each).await?.into_iter().unzip();
        if let Some(format) = self.output {
            format.print_items(&reports)?;
        }
        Ok(exits.into_iter().max().unwrap_or(Exit::Done).into())
    }

    async fn follow_one(&self, client: &HubClient, printer: &Printer, mut task: WaitTask) -> Result<(Exit, Value)> {
        let Some(exit) = self.wait_for(client, printer, &mut task).await? else {
            return report_deleted(printer, &task);
        };
        let apps = match exit {
            Exit::Unfinished => {
                task.watches.follow(client, &task.chain).into_iter().map(Arc::unwrap_or_clone).collect()
            }
            _ => client.generated_apps(task.chain.leaf()).await?,
        };
        let report = StatusReport::new(&task.chain, &apps);
        let mut lines =
            if self.wait { view::outcome(client, &report, view::DEFAULT_LIMIT) } else { view::hints(client, &report) };
        if exit == Exit::Unfinished {
            let command = client.command("watch", &report.resource, &report.namespace);
            lines.push(Line::plain("  Stopped waiting; the hub goes on. To follow it: ").with(Tone::Bold, command));
        }
        printer.borrow_mut().close(task.position, report.assessment.is_settled, &lines)?;
        Ok((exit, json!(report)))
    }

    /// Shows the task's progress until it has an outcome or time is up. `None` if the resource no longer exists.
    async fn wait_for(&self, client: &HubClient, printer: &Printer, task: &mut WaitTask) -> Result<Option<Exit>> {
        let (title, bars) = (task.chain.named().title(), printer.borrow().terminal.is_live);
        let deadline = self.timeout.filter(|limit| !limit.0.is_zero()).map(|limit| Instant::now() + limit.0);
        let (mut last_observed, mut failing_since, mut token) = (Instant::now(), None, None);
        loop {
            let now = Instant::now();
            // A request that hangs must not outlast the deadline, but every read gets some time.
            let limit = deadline.unwrap_or(now + MAX_UNOBSERVED).max(now + FAILURE_GRACE_PERIOD);
            let read_error = match tokio::time::timeout_at(limit, client.refresh(&task.chain)).await {
                Ok(Ok(Some(chain))) => {
                    task.chain = chain;
                    None
                }
                Ok(Ok(None)) => return Ok(None),
                Ok(Err(error)) if error.code().is_some_and(|code| code < 500 && code != 429) => {
                    return Err(anyhow::Error::from(error).context(format!("reading {title}")));
                }
                Ok(Err(error)) => Some(error.to_string()),
                Err(_) => Some("no answer".into()),
            };
            if !self.wait {
                return Ok(Some(Exit::Done));
            }
            let apps = task.watches.follow(client, &task.chain);
            let report = StatusReport::new(&task.chain, apps.iter().map(Arc::as_ref));
            let (mut progress, exit) = match read_error {
                Some(_) => (Progress::default(), None),
                None => (Progress::of(&report, task.chain.leaf(), task.previous, bars), task.exit_status(&report)),
            };
            if let Some(error) = read_error {
                progress.live.push(Line::new(Tone::Warning, format!("the hub cannot be asked: {error}")));
            } else if report.assessment.is_observed {
                last_observed = now;
            } else if last_observed.elapsed() > WARN_UNOBSERVED_AFTER {
                let advice = "no answer yet; check that `hubcap run` serves this namespace";
                progress.live.push(Line::new(Tone::Warning, advice));
            }
            printer.borrow_mut().show(task.position, &title, progress)?;

            // The first status after an edit still counts a set's Apps, or a definition's instances, as they were.
            let has_paused_apps = report.assessment.state == ResourceState::Paused && !report.paused;
            let is_of_others = has_paused_apps || task.chain.leaf().is("AppDefinition");
            let may_be_stale = exit == Some(Exit::Failed) || (exit == Some(Exit::Held) && is_of_others);
            let is_same = std::mem::replace(&mut token, report.pending_approval.clone()) == report.pending_approval;
            failing_since = may_be_stale.then(|| failing_since.filter(|_| is_same).unwrap_or(now));
            if deadline.map_or(last_observed.elapsed() > MAX_UNOBSERVED, |deadline| deadline <= Instant::now()) {
                return Ok(exit.or(Some(Exit::Unfinished)));
            }
            if exit.is_some() && failing_since.is_none_or(|since| now >= since + FAILURE_GRACE_PERIOD) {
                return Ok(exit);
            }
            let next = deadline.into_iter().fold(now + MAX_READ_INTERVAL, Instant::min);
            drop(tokio::time::timeout_at(next, task.watches.wake.notified()).await);
            // A large set takes longer to count, so it is counted less often.
            tokio::time::sleep(MIN_READ_INTERVAL + Duration::from_micros(200) * apps.len() as u32).await;
        }
    }
}

fn report_deleted(printer: &Printer, task: &WaitTask) -> Result<(Exit, Value)> {
    let named = task.chain.named();
    let is_wanted = matches!(task.until, WaitUntil::Deleted { .. })
        || (matches!(task.until, WaitUntil::Settled | WaitUntil::Approved(_)) && named.is_terminating());
    printer.borrow_mut().close(task.position, false, &[Line::plain(format!("{} deleted", named.title()))])?;
    let report = json!({
        "resource": named.title(), "kind": named.resource.kind, "namespace": named.namespace(), "name": named.name(),
        "state": "Deleted",
    });
    Ok((if is_wanted { Exit::Done } else { Exit::Failed }, report))
}

/// The watches that wake one task.
#[derive(Default)]
struct Watches {
    wake: Arc<Notify>,
    /// The watches of the chain's resources, by UID.
    objects: HashMap<String, Reflector<ResourceVersion>>,
    apps: Option<Reflector<HubObject>>,
}

impl Watches {
    /// Watches each resource of `chain`, and returns the Apps of its AppSet as far as they are known.
    fn follow(&mut self, client: &HubClient, chain: &OwnerChain) -> Vec<Arc<HubObject>> {
        for object in chain.objects() {
            let filter =
                Filter { namespace: object.namespace().into(), name: object.name().into(), ..Filter::default() };
            let watch = || client.api.reflector(object.resource.clone(), filter, &self.wake);
            self.objects.entry(object.uid().into()).or_insert_with(watch);
        }
        let Some(labels) = generated_apps_selector(chain.leaf()) else { return Vec::new() };
        let filter = Filter { namespace: chain.leaf().namespace().into(), labels, ..Filter::default() };
        let apps = self.apps.get_or_insert_with(|| client.api.reflector(hubcap_kind("App"), filter, &self.wake));
        apps.snapshot().and_then(Result::ok).map(|apps| apps.values().cloned().collect()).unwrap_or_default()
    }
}
