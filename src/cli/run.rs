//! `hubcap run`.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::{Context, Result};
use futures::StreamExt;
use tokio_util::sync::CancellationToken;

use super::budget::BudgetArgs;
use super::log;
use crate::api::GoDuration;
use crate::cluster::{Fence, Settings};
use crate::controller;
use crate::runtime::{Config, election::Election, template_pod::ContainerSettings};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The hub's kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the Pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long)]
    context: Option<String>,
    /// Serve only the resources of this hub namespace; may be repeated [default: all]
    #[arg(long = "namespace", short = 'n', value_name = "NAMESPACE")]
    namespaces: Vec<String>,
    /// Serve only the resources whose annotation hubcap.dev/class has this value [default: those without one]
    #[arg(long, value_name = "NAME", value_parser = class)]
    class: Option<String>,
    /// Let the resources of this hub namespace use the clusters of all others; may be repeated
    #[arg(long = "admin-namespace", value_name = "NAMESPACE", value_delimiter = ',')]
    admin_namespaces: Vec<String>,
    /// Refuse an AppSet that would have more Apps than this
    #[arg(long, value_name = "N", default_value_t = 50_000)]
    max_apps_per_set: usize,
    /// Also serve the App, AppSet and AppDefinition of kappctrl.k14s.io; stop kapp-controller first
    #[arg(long)]
    serve_kappctrl: bool,
    /// Work only while holding a Lease, so that several replicas may run
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    #[arg(num_args = 0..=1, default_missing_value = "true", overrides_with = "leader_elect")]
    leader_elect: bool,
    /// How long the other replicas wait for one that has fallen silent
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = lease_duration)]
    lease_duration: GoDuration,
    /// Split the clusters into this many shards, which the replicas share out
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=64))]
    shards: u32,
    /// Serve /healthz, /readyz and /metrics on this address, such as 127.0.0.1:8080 or :8080
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<SocketAddr>,
    /// How to write the log, which RUST_LOG filters
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: log::Format,
    /// Let kubeconfigs in Secrets run this credential plugin, with any arguments; may be repeated
    #[arg(long, value_name = "COMMAND", value_delimiter = ',')]
    allow_exec: Vec<String>,
    /// Let `container` template steps run the images that match, where * is any text that does not change the host; may be repeated
    #[arg(long, value_name = "PATTERN", value_delimiter = ',', requires = "busybox_image")]
    allow_image: Vec<String>,
    /// An image with a static /bin/busybox, such as hubcap's own, which the Pods of those steps need
    #[arg(long, value_name = "IMAGE", requires = "allow_image")]
    busybox_image: Option<String>,
    /// The time between probes of a cluster that answers
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = positive)]
    probe_interval: GoDuration,
    /// How long a probe may take before the cluster counts as unreachable
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = positive)]
    probe_timeout: GoDuration,
    /// The most requests under way to one cluster, watches aside
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u32).range(1..=1000))]
    max_requests_per_cluster: u32,
    /// In a Pod on a kernel without Landlock, run git, helm and the other tools although they can read the hub's token
    #[arg(long, env = "HUBCAP_ALLOW_UNCONFINED_TOOLS")]
    allow_unconfined_tools: bool,
    #[command(flatten)]
    pub(super) budget: BudgetArgs,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    // `[::]` accepts IPv4 too, and a Pod may have only IPv6.
    let any = if tokio::net::TcpSocket::new_v6().is_ok() { "[::]" } else { "0.0.0.0" };
    let full = if text.starts_with(':') { format!("{any}{text}") } else { text.replace("localhost:", "127.0.0.1:") };
    full.parse().map_err(|_| "expected an IP address and a port, such as 127.0.0.1:8080 or :8080".into())
}

pub(super) fn positive(text: &str) -> Result<GoDuration, String> {
    let duration: GoDuration = text.parse()?;
    if duration.0.is_zero() { Err("it must be more than zero".into()) } else { Ok(duration) }
}

fn class(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Ok(String::new()) } else { super::hub::dns_label(text) }
}

fn lease_duration(text: &str) -> Result<GoDuration, String> {
    let duration: GoDuration = text.parse()?;
    let is_valid = duration.0.subsec_nanos() == 0 && (3..=3600).contains(&duration.0.as_secs());
    if is_valid { Ok(duration) } else { Err("it must be whole seconds, from 3s to 1h".into()) }
}

/// The Pod's or machine's name, made unique: a restarted container must not be taken for the previous Lease holder.
fn identity() -> String {
    let named =
        ["POD_NAME", "HOSTNAME"].into_iter().filter_map(|key| std::env::var(key).ok()).find(|name| !name.is_empty());
    format!("{}_{:012x}", named.as_deref().unwrap_or("hubcap"), fastrand::u64(..1 << 48))
}

/// Runs the hub until SIGTERM or SIGINT.
pub(super) async fn run(args: Args) -> Result<()> {
    let can_shard = args.leader_elect || args.shards == 1;
    anyhow::ensure!(can_shard, "--shards needs Leases, so it cannot go with --leader-elect=false");
    // A hub outside a Pod runs with the files of the user who started it, as the other commands do.
    if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() && !args.allow_unconfined_tools {
        crate::process::require_confinement();
    }
    log::start(args.log_format);
    raise_open_file_limit();

    let kubeconfig = super::kubeconfig::load(args.kubeconfig.as_deref(), args.context.as_deref()).await;
    let allowed = args.allow_image;
    let config = Config {
        kubeconfig: kubeconfig.context("reading the hub's kubeconfig")?,
        namespaces: args.namespaces,
        class: args.class.filter(|class| !class.is_empty()),
        admin_namespaces: args.admin_namespaces,
        shards: args.shards,
        max_apps_per_set: args.max_apps_per_set,
        containers: args.busybox_image.map(|busybox_image| ContainerSettings { allowed, busybox_image }),
        serve_kappctrl: args.serve_kappctrl,
        listen: args.listen,
        connections: Settings {
            probe_interval: args.probe_interval.0,
            probe_timeout: args.probe_timeout.0,
            max_requests: args.max_requests_per_cluster,
            allow_exec: args.allow_exec,
            fence: Fence::default(),
        },
    };
    let election = args.leader_elect.then(|| Election { identity: identity(), lease_duration: args.lease_duration.0 });
    let shutdown = CancellationToken::new();
    // The first signal starts a graceful shutdown, and a second signal exits at once.
    let signals = super::stop_signals()?.take(2).for_each(async |()| shutdown.cancel());
    tokio::select! {
        ended = controller::run(config, election, shutdown.clone()) => ended,
        () = signals => Ok(()),
        never = release_free_memory() => match never {},
    }
}

/// Without this, an idle hub would keep the memory of its busiest moment.
async fn release_free_memory() -> std::convert::Infallible {
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(20)).await;
        crate::process::release_free_memory();
    }
}

/// Raises the limit on open files, because each cluster takes a socket and the usual soft limit is 1,024.
pub(super) fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    // On macOS the hard limit may be unlimited while the soft limit may not. Its `OPEN_MAX` is always allowed.
    let current = limit.maximum.or(limit.current.map(|current| current.max(10_240)));
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, ..limit }) {
        tracing::debug!(%error, "the limit on open files stays as it is");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_port_is_on_every_address_of_each_family() {
        let found = address(":8080").unwrap();
        assert!(found.ip().is_unspecified() && found.port() == 8080);
        assert!(found.is_ipv6() || std::net::TcpListener::bind("[::1]:0").is_err());
        assert_eq!(address("localhost:80").unwrap().to_string(), "127.0.0.1:80");
    }
}
