//! `hubcap deploy`: applies resources from files or flags to the hub, and waits for their outcome.

mod apply;
mod removal_preview;
mod secrets;
mod shortcuts;
mod values;

use std::{io::Write, process::ExitCode};

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use self::{apply::ApplyItem, shortcuts::Shortcuts, values::ValueArgs};
use super::resources::{HubClient, WaitArgs, WaitTask, WaitUntil, if_visible};
use super::terminal::{ConfirmArgs, Format};
use super::{budget::BudgetArgs, files::FileArgs, hub::HubArgs, local};
use crate::api::{Switch, kappctrl, keys};
use crate::status_view::{HubObject, text};
use crate::{local::Document, manifest, model::Metadata};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  hubcap deploy -f fleet/ -R
  hubcap deploy -f app.yaml --local --watch
  hubcap deploy -a cert-manager --helm https://charts.example.com/cert-manager --set crds.enabled=true --clusters env=prod
  hubcap deploy -a web --git git.example.com/team/web --ytt-path config --values prod.yaml --cluster paris
  hubcap deploy -a web --helm myrepo/web --clusters env=dev --dry-run -o yaml > web.yaml")]
pub(super) struct Args {
    #[command(flatten)]
    files: FileArgs,
    #[command(flatten)]
    pub(super) budget: BudgetArgs,
    /// The name of the App or AppSet. With -f, it replaces that of the one in the files
    #[arg(long, short = 'a', value_name = "NAME")]
    app: Option<String>,
    /// Change nothing. With `server`, the hub checks the resources
    #[arg(long, value_name = "WHERE", num_args = 0..=1, require_equals = true, default_missing_value = "client")]
    dry_run: Option<DryRun>,
    /// With --dry-run and -o, print the values of Secrets
    #[arg(long, requires = "dry_run")]
    show_secrets: bool,
    /// Deploy Apps straight to the current cluster, which needs no hub and no CRDs
    #[arg(long, conflicts_with_all = ["dry_run", "clusters", "cluster", "output", "timeout", "wait"])]
    local: bool,
    /// With --local, go on until Ctrl-C, and deploy each change of the files or of the sources
    #[arg(long, requires = "local")]
    watch: bool,
    /// With --local, deploy even an App that a hub runs. That hub then leaves it alone
    #[arg(long, requires = "local")]
    take_over: bool,
    /// With --local, allow the change of CRDs that an earlier run has shown this token for. May be repeated
    #[arg(long, value_name = "TOKEN", requires = "local")]
    approve: Vec<String>,
    /// With --local, deploy even while the App's windows are closed
    #[arg(long, requires = "local")]
    now: bool,
    #[command(flatten)]
    confirm: ConfirmArgs,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    hub: HubArgs,
    #[command(flatten, next_help_heading = "Without YAML")]
    shortcuts: Shortcuts,
    #[command(flatten, next_help_heading = "Values")]
    values: ValueArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum DryRun {
    Client,
    Server,
}

pub(super) async fn run(args: Args) -> Result<ExitCode> {
    if args.local {
        return local::run(&args.hub, args.watch, args.take_over, args.now, &args.approve, || args.documents()).await;
    }
    let documents = args.documents()?;
    if args.dry_run == Some(DryRun::Client) {
        return args.show(documents.into_iter().map(|document| (document.value, "(dry run)".into())).collect());
    }
    let client = HubClient::connect(&args.hub).await?;
    let items = ApplyItem::prepare(&client, documents).await?;
    if args.dry_run.is_some() {
        return args.show(items.into_iter().map(ApplyItem::into_dry_run).collect());
    }
    args.confirm.ask(&removal_preview::describe(&args.hub, &items).await?)?;

    let (mut applied, mut inputs_changed) = (Vec::new(), false);
    for item in &items {
        let (object, change) = item.apply(&client).await?;
        args.wait.terminal().say(format!("{} {change}", object.title()))?;
        match client.kind_of(&object.value).await? {
            Some(_) => applied.push((object, item)),
            None => inputs_changed |= change != apply::UNCHANGED,
        }
    }
    let mut tasks = Vec::new();
    for (object, item) in applied {
        tasks.push(wait_task(&client, object, item, inputs_changed).await?);
    }
    args.wait.follow(&client, tasks).await
}

/// What to wait for after applying `item`. Requests a sync if the hub would not otherwise check the sources now.
async fn wait_task(client: &HubClient, object: HubObject, item: &ApplyItem, inputs_changed: bool) -> Result<WaitTask> {
    let asks = |switch: Switch| switch.get(&object.resource.kind, &item.document.value["spec"]).is_some();
    let until = match () {
        () if object.is_instance() => WaitUntil::Newest,
        () if asks(Switch::Paused) => WaitUntil::Observed,
        () if asks(Switch::Pin) => WaitUntil::Settled,
        () => WaitUntil::Newest,
    };
    let Some(before) = item.before.clone() else { return Ok(WaitTask::new(client.chain(object).await?, until)) };
    // Without a new generation the old status would be taken for the outcome, although the sources may have changed.
    let is_same = before.named().value.generation() == object.value.generation();
    if (is_same || inputs_changed) && before.app_or_appset("").is_ok() && client.require_active(&before).is_ok() {
        if_visible(client.request_sync(before.leaf(), false).await)?;
    }
    Ok(WaitTask::new(before, until))
}

impl Args {
    fn documents(&self) -> Result<Vec<Document>> {
        let mut documents = self.files.read()?;
        if documents.is_empty() {
            let value = self.shortcuts.resource()?;
            ensure!(self.app.is_some(), "name it with -a NAME");
            documents.push(Document { file: "the flags".into(), line: 0, value });
        }
        let values = self.values.read()?;
        if self.app.is_some() || !values.is_empty() {
            let app = only_app(&mut documents)?;
            self.app.iter().for_each(|name| app["metadata"]["name"] = name.as_str().into());
            if !values.is_empty() {
                let mut merged = app["spec"]["values"].as_object().cloned().unwrap_or_default();
                crate::util::merge(&mut merged, &values);
                app["spec"]["values"] = merged.into();
                if app["apiVersion"] == keys::API_VERSION {
                    self.values.mark_integers(&mut app["spec"]);
                }
            }
        }
        for document in &documents {
            let (kind, name) = (text(&document.value["kind"]), document.value.name());
            ensure!(!name.is_empty(), "{}: the {kind} has no metadata.name", document.origin());
        }
        Ok(documents)
    }

    /// Prints the objects of a dry run with `-o`, and otherwise what would happen to each.
    fn show(&self, mut objects: Vec<(Value, String)>) -> Result<ExitCode> {
        for (object, change) in &mut objects {
            let is_ours = is_served(object) && object["kind"] != "AppDefinition";
            if is_ours && object["metadata"]["namespace"].is_null() {
                self.hub.namespace.iter().for_each(|name| object["metadata"]["namespace"] = name.as_str().into());
            }
            if !self.show_secrets {
                secrets::mask(object);
            }
            let (kind, name) = (text(&object["kind"]).to_lowercase(), object.name());
            if self.wait.output.is_none() {
                self.wait.terminal().say(format!("{kind}/{name} {change}"))?;
            }
        }
        let objects: Vec<_> = objects.into_iter().map(|(object, _)| object).collect();
        match (self.wait.output, &objects[..]) {
            (None, _) => {}
            (Some(format), [one]) => format.print(one)?,
            (Some(Format::Json), _) => {
                Format::Json.print(&json!({"apiVersion": "v1", "kind": "List", "items": objects}))?
            }
            (Some(Format::Yaml), _) => {
                let stream: Vec<_> = objects.iter().map(manifest::to_yaml).collect();
                std::io::stdout().write_all(stream.join("---\n").as_bytes())?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn is_served(object: &Value) -> bool {
    [keys::API_VERSION, kappctrl::API_VERSION].contains(&text(&object["apiVersion"]))
}

/// The one App or AppSet among `documents`.
fn only_app(documents: &mut [Document]) -> Result<&mut Value> {
    let is_app = |object: &&mut Value| is_served(object) && ["App", "AppSet"].contains(&text(&object["kind"]));
    let mut apps: Vec<_> = documents.iter_mut().map(|document| &mut document.value).filter(is_app).collect();
    let is_map = |field: &Value| field.is_object() || field.is_null();
    match apps.len() {
        1 if is_map(&apps[0]["metadata"]) && is_map(&apps[0]["spec"]) => Ok(apps.remove(0)),
        1 => bail!("the App's metadata and spec must be maps"),
        number => bail!("-a, --values and --set need exactly one App or AppSet in the files, and there are {number}"),
    }
}
