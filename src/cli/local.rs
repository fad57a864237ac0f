//! `hubcap deploy --local` and `hubcap delete --local`: Apps on the current cluster, with no hub.

use std::{process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use futures::StreamExt;
use serde_json::json;

use super::hub::{HubArgs, settings};
use super::preview::{open, print_error, print_notes};
use super::resources::{Exit, ResourceArgs};
use super::terminal::{ConfirmArgs, Line, Terminal, Tone, paragraph};
use crate::deploy::{Holder, Op};
use crate::local::{DeployEvent, Document, LookupMode};
use crate::{api::keys::API_VERSION, cluster::InFlightWrites};

/// How often `--watch` reads the files.
const POLL_INTERVAL: Duration = Duration::from_millis(300);
/// How long `--watch` waits after a deploy could not even start.
const RETRY_DELAY: Duration = Duration::from_secs(5);
/// The exit code that a shell reports for Ctrl-C.
const INTERRUPTED: u8 = 130;

/// Deploys the Apps that `read` gives. With `watch` it keeps them deployed, as the files and sources change, until Ctrl-C.
pub(super) async fn run(
    hub: &HubArgs,
    watch: bool,
    take_over: bool,
    ignores_windows: bool,
    approvals: &[String],
    read: impl Fn() -> Result<Vec<Document>>,
) -> Result<ExitCode> {
    let (writes, mut documents) = (InFlightWrites::default(), read()?);
    let holder = Holder::local(if take_over { k8s_openapi::jiff::Timestamp::now().as_millisecond() } else { 0 });
    let deploy = async |documents: Vec<Document>| {
        let standalone = open(hub, documents, settings(), LookupMode::Hub).await?;
        let mut apps = standalone.local_apps(&writes, print_event, &holder, approvals).await?;
        apps.ignore_windows(ignores_windows);
        print_notes(&standalone)?;
        Ok(match apps.deploy(watch).await? {
            true => Exit::Done,
            false if apps.are_only_held() => Exit::Held,
            false => Exit::Failed,
        })
    };
    if !watch {
        return until_stopped(deploy(documents), INTERRUPTED).await;
    }
    let follow = async {
        let mut shown = String::new();
        loop {
            let attempts = async {
                while let Err(error) = deploy(documents.clone()).await {
                    print_if_new(&error, &mut shown)?;
                    tokio::time::sleep(RETRY_DELAY).await;
                }
                anyhow::Ok(Exit::Done)
            };
            documents = tokio::select! {
                ended = attempts => return ended,
                edited = next_edit(&read, &documents) => edited?,
            };
            shown.clear();
            writes.settled().await;
            Terminal::stdout().print(&[Line::new(Tone::Dim, "The files have changed.")])?;
        }
    };
    until_stopped(follow, 0).await
}

/// Uninstalls Apps that [`run`] has deployed: the Apps in the files, and the Apps that the arguments name.
pub(super) async fn delete(resources: &ResourceArgs, confirm: &ConfirmArgs, delete_data: bool) -> Result<ExitCode> {
    let (hub, words, mut documents) = (&resources.scope.hub, &resources.words, resources.files.read()?);
    for word in words.strip_prefix(&["app".to_owned()]).filter(|names| !names.is_empty()).unwrap_or(words) {
        let name = word.strip_prefix("app/").unwrap_or(word);
        ensure!(!name.contains('/'), "--local takes Apps, such as app/web, and not {word}");
        let value =
            json!({"apiVersion": API_VERSION, "kind": "App", "metadata": {"name": name}, "spec": {"fetch": []}});
        documents.push(Document { file: "the arguments".into(), line: 0, value });
    }
    ensure!(!documents.is_empty(), "name an App, such as app/web, or give its file with -f");
    let standalone = open(hub, documents, settings(), LookupMode::Hub).await?;
    let apps = standalone.local_apps(&InFlightWrites::default(), print_event, &Holder::local(0), &[]).await?;
    print_notes(&standalone)?;
    let data = if delete_data { super::delete::DATA_DELETION_WARNING } else { "" };
    let consequence = |(app, location)| format!("App {app} will be uninstalled from 1 cluster: {location}.{data}");
    confirm.ask(&apps.locations().map(consequence).collect::<Vec<_>>())?;
    until_stopped(async { Ok(if apps.uninstall(delete_data).await { Exit::Done } else { Exit::Failed }) }, INTERRUPTED)
        .await
}

/// Drops `work` on a signal, which ends the tools that it runs.
async fn until_stopped(work: impl Future<Output = Result<Exit>>, code: u8) -> Result<ExitCode> {
    let mut signals = super::stop_signals()?;
    tokio::select! {
        exit = work => Ok(exit?.into()),
        _ = signals.next() => Ok(code.into()),
    }
}

/// Waits until the documents differ from `current`. Two reads must agree, since a file may be half written.
async fn next_edit(read: &impl Fn() -> Result<Vec<Document>>, current: &[Document]) -> Result<Vec<Document>> {
    let (mut last, mut shown) = (None, String::new());
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let now = read().map_err(|error| format!("{error:#}"));
        match now {
            _ if last.as_ref() != Some(&now) => last = Some(now),
            Ok(now) if now.iter().map(|new| &new.value).ne(current.iter().map(|old| &old.value)) => return Ok(now),
            Ok(_) => shown.clear(),
            Err(error) => print_if_new(&anyhow::anyhow!(error), &mut shown)?,
        }
    }
}

fn print_if_new(error: &anyhow::Error, shown: &mut String) -> Result<()> {
    let message = format!("{error:#}");
    if std::mem::replace(shown, message) == *shown { Ok(()) } else { print_error(shown) }
}

fn print_event(app: &str, event: DeployEvent, text: &str) {
    let (tone, word) = match event {
        DeployEvent::Started => (Tone::Plain, ""),
        DeployEvent::Changed(Op::Create) => (Tone::Good, "create "),
        DeployEvent::Changed(Op::Update) => (Tone::Warning, "update "),
        DeployEvent::Changed(Op::Delete) => (Tone::Bad, "delete "),
        DeployEvent::Changed(Op::Orphan) => (Tone::Warning, "orphan "),
        DeployEvent::Waiting => (Tone::Busy, "waiting for "),
        DeployEvent::Warning => (Tone::Warning, "warning: "),
        DeployEvent::Done => (Tone::Good, "done: "),
        DeployEvent::Failed => (Tone::Bad, "failed: "),
    };
    let mut terminal = if event == DeployEvent::Failed { Terminal::stderr() } else { Terminal::stdout() };
    // Output that cannot be written is no reason to leave a deploy half done.
    drop(terminal.print(&paragraph(Line::new(Tone::Bold, format!("app/{app}: ")).with(tone, word), "  ", text)));
}
