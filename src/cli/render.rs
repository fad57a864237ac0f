//! `hubcap render`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::budget::BudgetArgs;
use super::preview::{PreviewArgs, print_error, print_notes};
use super::terminal::{Format, Line, Terminal, Tone};
use crate::local::{LookupMode, Rendered};
use crate::{manifest::to_yaml, pipeline::offline_cluster::OfflineCluster};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  # Every target's manifests, with the clusters and Secrets of the hub
  hubcap render -f appset.yaml

  # One cluster's, for a linter
  hubcap render -f appset.yaml --cluster paris | kubeconform

  # Without a hub: the Secrets and ConfigMaps are in the files
  hubcap render -f appset.yaml -f clusters.yaml --offline

The output holds the values of Secrets. It exits with 1 if any target fails.")]
pub(super) struct Args {
    #[command(flatten)]
    preview: PreviewArgs,
    /// Ask neither the hub nor any cluster. Sources are still fetched
    #[arg(long)]
    offline: bool,
    /// The Kubernetes version of a cluster that is not asked
    #[arg(long, value_name = "VERSION", default_value = "v1.34.0", value_parser = version)]
    kube_version: String,
    /// What such a cluster serves besides the built-in APIs, as GROUP/VERSION or GROUP/VERSION/KIND; may be repeated
    #[arg(long, value_name = "API", value_delimiter = ',')]
    api_versions: Vec<String>,
    /// yaml is a stream of manifests with a comment for each target; json lists the targets, each with its objects
    #[arg(long, short = 'o', value_name = "FORMAT", default_value = "yaml")]
    output: Format,
    #[command(flatten)]
    pub(super) budget: BudgetArgs,
}

fn version(text: &str) -> Result<String, String> {
    let bare = text.trim_start_matches('v');
    let whole = [bare.to_owned(), format!("{bare}.0")].into_iter().find(|whole| semver::Version::parse(whole).is_ok());
    whole.map(|whole| format!("v{whole}")).ok_or_else(|| "expected a version such as 1.34 or v1.34.3".into())
}

pub(super) async fn run(args: Args) -> Result<ExitCode> {
    let standalone = args.preview.open(if args.offline { LookupMode::Files } else { LookupMode::FilesFirst }).await?;
    let assumed = OfflineCluster { version: args.kube_version, apis: args.api_versions };
    let (mut targets, mut code) = (Vec::new(), ExitCode::SUCCESS);
    let emit = |rendered: Rendered| {
        print_notes(&standalone)?;
        let (resource, location) = (&rendered.target.resource, rendered.target.location());
        let title = if location.is_empty() { resource.clone() } else { format!("{resource} on {location}") };
        if let Some(error) = &rendered.error {
            code = ExitCode::FAILURE;
            print_error(&format!("{title}: {error}"))?;
        } else if args.output == Format::Yaml {
            for object in &rendered.objects {
                Terminal::stdout().print(&[Line::new(Tone::Dim, "---"), Line::new(Tone::Dim, format!("# {title}"))])?;
                io::stdout().write_all(to_yaml(object).as_bytes())?;
            }
        }
        targets.extend((args.output == Format::Json).then_some(rendered));
        Ok(())
    };
    let ended = standalone.render(&args.preview.clusters, &assumed, emit).await;
    print_notes(&standalone)?;
    ended?;
    if args.output == Format::Json {
        Format::Json.print(&json!({"targets": targets}))?;
    }
    Ok(code)
}
