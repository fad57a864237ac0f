//! `hubcap cluster remove`.

use anyhow::{Context, Result};

use super::{account::Account, apps_of, kubeconfig_in, owners};
use crate::api::keys;
use crate::cli::hub::{HubArgs, connect};
use crate::cli::resources::HubClient;
use crate::cli::terminal::{ConfirmArgs, Terminal};
use crate::model::Kind;
use crate::util::count;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  hubcap cluster remove paris
  hubcap cluster remove paris --keep-account --yes     # a copy of its Secret is still in use")]
pub(in crate::cli) struct Args {
    /// Its name on the hub
    name: String,
    /// Leave the hub's account on the cluster, and do not connect to it
    #[arg(long)]
    keep_account: bool,
    #[command(flatten)]
    confirm: ConfirmArgs,
    #[command(flatten)]
    hub: HubArgs,
}

pub(super) async fn run(args: Args) -> Result<()> {
    let (client, name) = (HubClient::connect(&args.hub).await?, &args.name);
    let secret = client.get(&Kind::Secret.resource(), &client.namespace, name).await.context("reading its Secret")?;
    let secret = secret.with_context(|| format!("there is no cluster {name:?} in namespace {}", client.namespace))?;
    let apps = apps_of(&client, name).await?;
    let kubeconfig = kubeconfig_in(&secret);
    anyhow::ensure!(kubeconfig.is_some() || !apps.is_empty(), "Secret {name} holds no kubeconfig, and is left alone");

    let account = secret.annotation(keys::ACCOUNT_ANNOTATION).and_then(Account::named).filter(|_| !args.keep_account);
    let also = account.as_ref().map(|account| format!(", and {} there", account.title())).unwrap_or_default();
    let mut consequences = vec![format!("Removing cluster {name} deletes its Secret{also}. It uninstalls nothing.")];
    let (number, owners) = (count(apps.len(), "App"), owners(&apps));
    consequences
        .extend((!apps.is_empty()).then(|| format!("The objects of {number} stay there, unmanaged: {owners}.")));
    args.confirm.ask(&consequences)?;

    let unchanged = &secret.value["metadata"];
    client.api.delete(&secret.path(), unchanged).await.context("deleting its Secret")?;
    Terminal::stdout().say(format!("cluster {name} removed"))?;
    if let (Some(account), Some(kubeconfig)) = (account, kubeconfig) {
        let revoke = async { account.revoke(&connect(&kubeconfig?).await?).await };
        let title = account.title();
        match revoke.await {
            Ok(()) => Terminal::stdout().say(format!("{title} deleted there"))?,
            Err(error) => Terminal::stderr().say(format!("warning: {title} stays: {error:#}; {}", account.advice()))?,
        }
    }
    Ok(())
}
