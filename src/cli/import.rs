//! `hubcap import`.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::files::FileArgs;
use super::hub::dns_label;
use super::terminal::{Line, Terminal, Tone, some_of};
use crate::api::{ClusterSource, KubeconfigRef, LabelSelector};
use crate::import::{self, Conversion, Import, Options, Step};
use crate::manifest::to_yaml;
use crate::model::Metadata;
use crate::util::count;

#[derive(Debug, clap::Args)]
#[command(
    mut_arg("files", |arg| arg.required(true)),
    after_help = "Examples:
  # Argo CD, with the Secrets that say where its clusters are
  kubectl -n argocd get applications,applicationsets,secrets -o yaml | hubcap import -f - > appsets.yaml

  # Flux on the cluster that the hub knows as paris
  kubectl --context paris get -A helmreleases,helmrepositories,ocirepositories -o yaml |
    hubcap import -f - --cluster paris --into-namespace fleet > appsets.yaml

It contacts no cluster and prints no Secret's value. Standard error says what was not carried over, and how to make the
old tool let go. It exits with 1 if a resource has no AppSet."
)]
pub(super) struct Args {
    #[command(flatten)]
    files: FileArgs,
    /// The namespace of the resources that name none [default: argocd for Argo CD's, else default]
    #[arg(long, short = 'n', value_parser = dns_label)]
    namespace: Option<String>,
    /// The kubeconfig Secret of the cluster that Argo CD or Flux runs in [default: that cluster is the hub]
    #[arg(long, value_name = "NAME", conflicts_with = "clusters", value_parser = object_name)]
    cluster: Option<String>,
    /// As --cluster, for all clusters with these labels, if each runs the same resources
    #[arg(long, value_name = "SELECTOR")]
    clusters: Option<LabelSelector>,
    /// The ServiceAccount that deploys to the hub itself [default: default]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["cluster", "clusters"], value_parser = object_name)]
    service_account: Option<String>,
    /// Put the AppSets for Argo CD's and Flux's resources into this namespace [default: each resource's own]
    #[arg(long, value_name = "NAMESPACE", value_parser = dns_label)]
    into_namespace: Option<String>,
    /// Also print the AppSets that may deploy something else than the old tool, paused, for you to complete
    #[arg(long)]
    allow_incomplete: bool,
}

fn object_name(text: &str) -> Result<String, &'static str> {
    import::is_name(text).then(|| text.into()).ok_or("it must be the name of a Kubernetes object")
}

impl Args {
    fn options(&self) -> Options {
        let secret_ref = self.cluster.clone().map(|name| KubeconfigRef { name, ..KubeconfigRef::default() });
        let source = ClusterSource { secret_ref, secret_selector: self.clusters.clone(), ..ClusterSource::default() };
        Options {
            namespace: self.namespace.clone(),
            own_cluster: Some(source).filter(|source| *source != ClusterSource::default()),
            service_account: self.service_account.clone(),
            into_namespace: self.into_namespace.clone(),
        }
    }
}

pub(super) fn run(args: &Args) -> Result<ExitCode> {
    let (objects, others): (Vec<_>, Vec<_>) =
        args.files.read_unchecked()?.into_iter().partition(|document| document.value["kind"].is_string());
    let objects = Vec::from_iter(objects.into_iter().map(|document| document.value));
    let Import { conversions, mut unused } = import::import(&objects, &args.options());
    unused.extend(others.iter().map(|document| document.origin()));
    ensure!(
        !conversions.is_empty(),
        "the files hold no Application or ApplicationSet of Argo CD, no HelmRelease or Kustomization of Flux, and no \
         HelmChartProxy or ClusterResourceSet{}",
        if unused.is_empty() { String::new() } else { format!("; they hold {}", some_of(&unused, 10)) },
    );

    let (mut report, mut caveats, mut imported) = (Vec::new(), BTreeSet::new(), 0);
    for conversion in &conversions {
        let is_printed =
            !conversion.app_sets.is_empty() && (args.allow_incomplete || conversion.findings.gaps.is_empty());
        if is_printed {
            conversion.app_sets.iter().try_for_each(|app_set| print(conversion, app_set))?;
            caveats.extend(conversion.findings.caveats.iter().cloned());
            imported += 1;
        }
        report.extend(describe(conversion, is_printed));
    }
    let is_kustomization =
        |object: &Value| object["apiVersion"].as_str().is_some_and(|it| it.starts_with("kustomize.config."));
    if objects.iter().any(is_kustomization) {
        let advice = "If it changes these resources, import the output of `kustomize build`.";
        caveats.insert(format!("The files have a kustomization.yaml, which import does not build. {advice}"));
    }
    if !unused.is_empty() {
        caveats.insert(format!("Neither converted nor used: {}.", some_of(&unused, 20)));
    }
    report.extend(caveats.iter().map(|caveat| Line::new(Tone::Warning, "note: ").with(Tone::Plain, caveat)));
    let has_drafts = !args.allow_incomplete
        && conversions.iter().any(|one| !one.app_sets.is_empty() && !one.findings.gaps.is_empty());
    report.push(Line::plain(format!(
        "Imported {imported} of {}.{}{}",
        count(conversions.len(), "resource"),
        if imported > 0 { " Run `hubcap diff` on the AppSets before you stop the old tool." } else { "" },
        if has_drafts { " --allow-incomplete prints what there is of the others." } else { "" },
    )));
    Terminal::stderr().print(&report)?;
    Ok(if imported == conversions.len() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print(conversion: &Conversion, app_set: &Value) -> io::Result<()> {
    let gaps = conversion.findings.gaps.iter().map(|gap| format!("# Incomplete: {gap}"));
    let comments = ["---".to_owned(), format!("# From {}", conversion.resource)].into_iter().chain(gaps);
    Terminal::stdout().print(&Vec::from_iter(comments.map(|comment| Line::new(Tone::Dim, comment))))?;
    io::stdout().write_all(to_yaml(app_set).as_bytes())
}

/// The report on one resource. Without an AppSet it has no commands, so that nobody stops the old tool too early.
fn describe(Conversion { resource, app_sets, findings }: &Conversion, is_printed: bool) -> Vec<Line> {
    let names = app_sets.iter().map(|app_set| format!("AppSet {}/{}", app_set.namespace(), app_set.name()));
    let (title, names) = (Line::new(Tone::Bold, format!("{resource}: ")), some_of(names, usize::MAX));
    let mut lines = vec![match (is_printed, findings.gaps.is_empty()) {
        (false, _) => title.with(Tone::Bad, "not imported"),
        (true, false) => title.with(Tone::Warning, format!("{names}, incomplete and paused")),
        (true, true) => title.with(Tone::Good, names),
    }];
    let mut section = |tone: Tone, heading: &str, content: Vec<String>| {
        lines.extend((!content.is_empty()).then(|| Line::new(tone, heading).after("  ")));
        lines.extend(content.iter().map(|text| Line::plain(text).after("    ")));
    };
    section(Tone::Bad, "Not carried over, so the AppSet might deploy something else:", findings.gaps.clone());
    section(Tone::Warning, "Not carried over, or different in hubcap:", findings.notes.clone());
    if is_printed {
        let step = |step: &Step| {
            let commands = step.commands.iter().map(|command| format!("  {command}"));
            Vec::from_iter([step.text.clone()].into_iter().chain(commands))
        };
        section(Tone::Plain, "Before you deploy:", findings.before.iter().flat_map(step).collect());
        section(Tone::Plain, "When the AppSet is ready:", findings.after.iter().flat_map(step).collect());
    }
    lines.push(Line::default());
    lines
}
