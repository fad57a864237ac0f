//! The command line.

mod actions;
mod arguments;
mod budget;
mod clusters;
mod delete;
mod deploy;
mod diff;
mod files;
mod hub;
mod import;
mod kubeconfig;
mod local;
mod log;
mod preview;
mod render;
mod resources;
mod revisions;
mod run;
#[cfg_attr(any(not(target_os = "linux"), feature = "portable"), path = "sandbox_unsupported.rs")]
mod sandbox;
mod status;
mod terminal;
mod ui;
mod validate;

use std::io::{ErrorKind, Write};
use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use clap::{CommandFactory, Parser};
use futures::{Stream, stream};
use tokio::signal::unix::{SignalKind, signal};

use self::terminal::{Line, Terminal, Tone};
use crate::{api, manifest, process};

/// Keeps software deployed on many Kubernetes clusters from one hub.
#[derive(Debug, Parser)]
#[command(
    name = "hubcap",
    version,
    args_override_self = true,
    after_help = "Examples:
  hubcap cluster add paris --context paris --label env=prod
  hubcap deploy -f web.yaml
  hubcap -n fleet status

As with kubectl, --kubeconfig, --context, -n, -A, -l and -o may stand before the command.

Exit codes: 0 done, 1 failed, 2 wrong usage, 3 paused or waiting for approval or a window, 4 still under way."
)]
enum Command {
    /// Apply resources to the hub, and show their progress until they are ready or have failed
    Deploy(Box<deploy::Args>),
    /// Print the manifests that each target would get
    Render(render::Args),
    /// Show what applying files would change on every cluster
    Diff(diff::Args),
    /// Print AppSets for the resources of Argo CD, Flux and Cluster API's add-on providers
    Import(import::Args),
    /// Show what is deployed, and what is wrong
    Status(status::Args),
    /// Follow a deploy, a rollout or an uninstall to its end
    #[command(after_help = actions::WATCH)]
    Watch(actions::Args),
    /// Check the sources now, try again what has failed, and wait for the outcome
    Sync(actions::SyncArgs),
    /// Stop deploying changes and correcting drift
    #[command(after_help = actions::PAUSE)]
    Pause(actions::Args),
    /// End a pause, and wait for the outcome
    #[command(after_help = actions::RESUME)]
    Resume(actions::Args),
    /// List the revisions that are kept
    History(revisions::HistoryArgs),
    /// Pin an App or a whole AppSet to an earlier revision, and wait for the outcome
    Rollback(revisions::RollbackArgs),
    /// Release a stage or a removal that waits for approval
    Approve(actions::ApproveArgs),
    /// Delete resources, and uninstall what they have deployed
    Delete(delete::Args),
    /// Register, list and remove target clusters
    #[command(subcommand, visible_alias = "clusters")]
    Cluster(clusters::Command),
    /// Run the controller against the hub cluster
    Run(Box<run::Args>),
    /// Print the CustomResourceDefinitions, for `kubectl apply --server-side -f -`
    Crds {
        /// Only this one
        #[arg(value_parser = ["app", "appdefinition", "appset", "clusterconnection", "secretset"])]
        name: Option<String>,
        /// Those of kappctrl.k14s.io instead, for `hubcap run --serve-kappctrl`
        #[arg(long)]
        kappctrl: bool,
    },
    /// Run a hub and target clusters on this machine
    Sandbox(sandbox::Args),
    /// Serve a read-only dashboard on this machine
    Ui(ui::Args),
    /// Show hubcap's version, and the pinned and the found version of each tool
    Version,
    /// Print a script that completes commands and flags in your shell
    #[command(after_help = "Examples:
  source <(hubcap completions bash)
  hubcap completions zsh > \"${fpath[1]}/_hubcap\"
  hubcap completions fish > ~/.config/fish/completions/hubcap.fish")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let arguments = arguments::reorder(&Command::command(), std::env::args_os().collect());
    let is_clean = arguments.iter().all(|word| !word.to_string_lossy().contains(terminal::is_unsafe_character));
    let is_closed_pipe = |error: &std::io::Error| error.kind() == ErrorKind::BrokenPipe;
    let (message, code) = match Command::try_parse_from(arguments).map(execute) {
        Ok(Ok(code)) => return code,
        Ok(Err(error)) if error.downcast_ref().is_some_and(is_closed_pipe) => return ExitCode::SUCCESS,
        Ok(Err(error)) => (format!("{error:#}"), ExitCode::FAILURE),
        Err(usage) if is_clean || !usage.use_stderr() => usage.exit(),
        // clap would print the arguments with their control characters.
        Err(usage) => (usage.to_string().trim_start_matches("error: ").to_owned(), ExitCode::from(2)),
    };
    drop(Terminal::stderr().print(&terminal::paragraph(Line::new(Tone::Bad, "error: "), "", &message)));
    code
}

fn execute(command: Command) -> Result<ExitCode> {
    process::limit_malloc_arenas();
    budget::set(match &command {
        Command::Deploy(args) => Some(&args.budget),
        Command::Render(args) => Some(&args.budget),
        Command::Diff(args) => Some(&args.budget),
        Command::Run(args) => Some(&args.budget),
        _ => None,
    });
    let runtime = tokio::runtime::Runtime::new()?;
    let done = |outcome: Result<()>| outcome.map(|()| ExitCode::SUCCESS);
    let outcome = match command {
        Command::Deploy(args) => runtime.block_on(deploy::run(*args)),
        Command::Render(args) => runtime.block_on(render::run(args)),
        Command::Diff(args) => runtime.block_on(diff::run(args)),
        Command::Import(args) => import::run(&args),
        Command::Status(args) => runtime.block_on(status::run(args)),
        Command::Watch(args) => runtime.block_on(actions::watch(args)),
        Command::Sync(args) => runtime.block_on(actions::sync(args)),
        Command::Pause(args) => runtime.block_on(actions::pause(args)),
        Command::Resume(args) => runtime.block_on(actions::resume(args)),
        Command::History(args) => runtime.block_on(revisions::history(args)),
        Command::Rollback(args) => runtime.block_on(revisions::rollback(args)),
        Command::Approve(args) => runtime.block_on(actions::approve(args)),
        Command::Delete(args) => runtime.block_on(delete::run(args)),
        Command::Cluster(command) => runtime.block_on(clusters::run(command)),
        Command::Run(args) => done(runtime.block_on(run::run(*args))),
        Command::Crds { name, kappctrl } => done(crds(name.as_deref(), kappctrl)),
        Command::Sandbox(args) => done(runtime.block_on(sandbox::run(args))),
        Command::Version => done(runtime.block_on(version())),
        Command::Completions { shell } => done(completions(shell)),
        Command::Ui(args) => done(runtime.block_on(ui::run(args))),
    };
    // Shutting down drops the tasks, which kills their tools. A name lookup that hangs must not hold up the exit.
    runtime.shutdown_timeout(Duration::from_secs(2));
    outcome
}

/// Yields an item for each SIGTERM and SIGINT, which from now on no longer end the process.
fn stop_signals() -> Result<impl Stream<Item = ()>> {
    let listen = |kind| signal(kind).map(|mut signal| stream::poll_fn(move |context| signal.poll_recv(context)));
    Ok(stream::select(listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?))
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "hubcap", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

fn crds(name: Option<&str>, kappctrl: bool) -> Result<()> {
    let mut crds = if kappctrl { api::kappctrl::crds() } else { api::crds() };
    crds.retain(|crd| name.is_none_or(|name| crd["spec"]["names"]["singular"] == name));
    anyhow::ensure!(!crds.is_empty(), "kappctrl.k14s.io has only app, appset and appdefinition");
    for crd in &crds {
        write!(std::io::stdout(), "---\n{}", manifest::to_yaml(crd))?;
    }
    Ok(())
}

async fn version() -> Result<()> {
    let mut text = format!("hubcap {}\n\n{:<12}{:<12}FOUND\n", env!("CARGO_PKG_VERSION"), "TOOL", "PINNED");
    for tool in process::versions().await {
        text += &format!("{:<12}{:<12}{}\n", tool.name, tool.pinned, tool.found.as_deref().unwrap_or("not found"));
    }
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}
