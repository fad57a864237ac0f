//! `hubcap watch`, `sync`, `pause`, `resume` and `approve`. Each checks all of its resources before it changes any.

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::resources::{ResourceArgs, WaitArgs, WaitTask, WaitUntil};
use super::terminal::ConfirmArgs;
use crate::api::{PendingRemoval, Reason, Switch, keys};
use crate::status_view::{OwnerChain, text};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    resources: ResourceArgs,
    #[command(flatten)]
    wait: WaitArgs,
}

pub(super) const WATCH: &str = "Examples:
  hubcap watch appset/web                  # a bar for each stage of the rollout
  hubcap watch -f fleet/ --timeout 10m     # in a pipeline, after `kubectl apply`";

pub(super) async fn watch(args: Args) -> Result<ExitCode> {
    let (client, chains) = args.resources.resolve().await?;
    args.wait.follow(&client, chains.into_iter().map(WaitTask::with_current_changes).collect()).await
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  git push && hubcap sync appset/web
  hubcap sync apps -l hubcap.dev/cluster=paris
  hubcap sync appset/web --now           # a fix that cannot wait for the window
  hubcap sync appset/web --take-over     # on the hub that is to run it again")]
pub(super) struct SyncArgs {
    #[command(flatten)]
    common: Args,
    /// Run it from this hub, even if another hub or `deploy --local` has taken it over
    #[arg(long)]
    take_over: bool,
    /// Let what waits for a maintenance window through. Later changes wait again
    #[arg(long)]
    now: bool,
}

pub(super) async fn sync(SyncArgs { common: args, take_over, now }: SyncArgs) -> Result<ExitCode> {
    let (client, chains) = args.resources.resolve().await?;
    for chain in &chains {
        if !(take_over && chain.leaf().is("SecretSet")) {
            chain.app_or_appset("sync")?;
        }
        client.require_active(chain)?;
    }
    for chain in &chains {
        let title = chain.named().title();
        if take_over {
            let patch =
                json!({"metadata": {"annotations": {keys::TAKE_OVER_ANNOTATION: Timestamp::now().to_string()}}});
            client.patch(chain.leaf(), patch).await.with_context(|| format!("writing {title}"))?;
        }
        client.request_sync(chain.leaf(), now).await.with_context(|| format!("writing {title}"))?;
        args.wait.terminal().say(format!("{title} sync requested"))?;
    }
    args.wait.follow(&client, chains.into_iter().map(|chain| WaitTask::new(chain, WaitUntil::Newest)).collect()).await
}

pub(super) const PAUSE: &str = "Examples:
  hubcap pause appset/web                           # its rollout, and all its Apps
  hubcap pause apps -l hubcap.dev/cluster=paris     # every generated App of one cluster";

pub(super) async fn pause(args: Args) -> Result<ExitCode> {
    let (client, chains) = args.resources.resolve().await?;
    chains.iter().try_for_each(|chain| chain.app_or_appset("pause").map(drop))?;
    for chain in &chains {
        client.set(chain.leaf(), Switch::Paused, true.into()).await?;
        args.wait.terminal().say(format!("{} paused", chain.named().title()))?;
    }
    args.wait.follow(&client, chains.into_iter().map(|chain| WaitTask::new(chain, WaitUntil::Observed)).collect()).await
}

pub(super) const RESUME: &str = "Examples:
  hubcap resume appset/web
  hubcap resume app web --wait=false";

pub(super) async fn resume(args: Args) -> Result<ExitCode> {
    let (client, chains) = args.resources.resolve().await?;
    for chain in &chains {
        let leaf = chain.app_or_appset("resume")?;
        if let Some(set) = leaf.annotation(keys::PAUSED_WITH_ANNOTATION).and(leaf.label(keys::APPSET_LABEL)) {
            let command = client.command("resume", &format!("appset/{set}"), leaf.namespace());
            bail!("{} is paused with its AppSet; to resume that: {command}", leaf.title());
        }
    }
    for chain in &chains {
        let done = if client.clear(chain, Switch::Paused).await? { "resumed" } else { "is not paused" };
        args.wait.terminal().say(format!("{} {done}", chain.named().title()))?;
    }
    args.wait.follow(&client, chains.into_iter().map(|chain| WaitTask::new(chain, WaitUntil::Settled)).collect()).await
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  hubcap approve appset/web                         # whatever waits now
  hubcap approve appset/web --token t0123456789a    # only what that token was shown for")]
pub(super) struct ApproveArgs {
    #[command(flatten)]
    common: Args,
    /// Fail unless it is this token that waits
    #[arg(long)]
    token: Option<String>,
    #[command(flatten)]
    confirm: ConfirmArgs,
}

pub(super) async fn approve(ApproveArgs { common, token, confirm }: ApproveArgs) -> Result<ExitCode> {
    let (client, chains) = common.resources.resolve().await?;
    let pending = |chain: &OwnerChain| text(&chain.leaf().status()["pendingApproval"]).to_owned();
    let mut removals = Vec::new();
    for chain in &chains {
        let (title, waiting) = (chain.named().title(), pending(chain));
        ensure!(!waiting.is_empty(), "nothing of {title} waits for approval");
        let command = client.command("status", &title, chain.named().namespace());
        let is_meant = token.as_ref().is_none_or(|token| *token == waiting);
        ensure!(is_meant, "something else of {title} waits for approval by now; see it with: {command}");
        if !chain.leaf().is_terminating() {
            client.require_active(chain)?;
        }
        if let Some(held) = chain.leaf().condition(&Reason::RemovalHeld.to_string())["message"].as_str() {
            removals.push(format!("{title}: {}.", held.rsplit_once(". ").map_or(held, |(loss, _)| loss)));
        }
    }
    confirm.ask(&removals)?;

    let mut tasks = Vec::new();
    for chain in chains {
        let (title, set, token) = (chain.named().title(), chain.leaf(), pending(&chain));
        let patch = json!({"metadata": {"annotations": {keys::APPROVE_ANNOTATION: token}}});
        client.patch(set, patch).await.with_context(|| format!("writing {}", set.title()))?;
        let rollout = &set.status()["rollout"];
        let what = match set.condition(&Reason::RemovalHeld.to_string()).is_null() {
            true if rollout["phase"] == "Paused" => {
                format!("revision {} without its lost targets", rollout["revision"])
            }
            true => format!("stage {} of revision {}", text(&rollout["stage"]), rollout["revision"]),
            false if token.starts_with(PendingRemoval::CRD) => "change of CRDs".into(),
            false => "removal".into(),
        };
        common.wait.terminal().say(format!("{title} {what} approved"))?;
        tasks.push(WaitTask::new(chain, WaitUntil::Approved(token)));
    }
    common.wait.follow(&client, tasks).await
}
