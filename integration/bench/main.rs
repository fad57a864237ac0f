//! The benchmark: an AppSet gives many targets the same objects, each with its own value, from one git repository.
//! Then a SecretSet fills many namespaces.
//!
//! Times are stated against the floor: the same objects applied over eight bare connections in the same run.

#[path = "../harness/audit.rs"]
pub mod audit;
#[path = "../harness/control_plane.rs"]
pub mod control_plane;
mod copies;
mod fleet;
#[path = "../harness/git.rs"]
pub mod git;
mod goals;
mod heavy;
mod network;
mod parts;
mod plot;
mod report;
#[path = "../harness/runtime.rs"]
mod runtime;
mod testbed;
mod usage;
mod workload;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{goals::Goals, workload::Engine};

/// Deploys to many targets on two real API servers, and reports time, CPU, memory and requests.
#[derive(Parser)]
#[command(bin_name = "scripts/bench")]
struct Args {
    /// How many targets, each with its own kubeconfig Secret. `scale` and `apps` go up to ten times as many
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..))]
    targets: u16,
    /// How many runs, each on new clusters. The report gives medians
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// The template engines to measure
    #[arg(long, value_delimiter = ',', default_value = "ytt,helm")]
    engine: Vec<Engine>,
    /// How many namespaces the SecretSet fills
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = clap::value_parser!(u16).range(1..))]
    namespaces: u16,
    /// Measure only these parts
    #[arg(long, value_name = "PART", value_delimiter = ',')]
    only: Vec<Part>,
    /// How long to watch an idle hub. 0 skips that
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    idle: u64,
    /// Draw the time and memory of `appset` and `scale` in this SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Measure this build of hubcap, such as an earlier one
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
    /// `cargo bench` passes this flag.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "lower")]
enum Part {
    /// A deploy, drift, an idle time and a small change
    AppSet,
    /// Beside silent targets, and at 100 ms round trip
    Network,
    /// Three and ten times the targets, and a restart
    Scale,
    /// Ten Apps of two objects on each target
    Apps,
    /// An App of 5 MiB through `expand`, on three tenths of the targets and on all
    Heavy,
    /// The same App as a chart through helm, on three tenths of the targets
    Chart,
    /// One Secret in many namespaces
    SecretSet,
}

impl Args {
    fn wants(&self, part: Part) -> bool {
        self.only.is_empty() || self.only.contains(&part)
    }

    async fn repeat<R>(&self, title: &str, mut run: impl AsyncFnMut() -> Result<R>) -> Result<Vec<R>> {
        let mut runs = Vec::new();
        for number in 1..=self.runs {
            eprintln!("{title}: run {number} of {}", self.runs);
            runs.push(run().await?);
        }
        Ok(runs)
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    ensure!(
        Path::new("/proc/thread-self/children").exists(),
        "this kernel does not list children, so their memory cannot be measured"
    );
    if let Some(program) = &args.program {
        let program = program.canonicalize().with_context(|| format!("--program {}", program.display()))?;
        testbed::PROGRAM.get_or_init(|| program);
    }
    // The delaying proxy takes two sockets for each target.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    report::machine();
    let mut goals = Goals::default();
    let outcome = runtime::RUNTIME.block_on(measure(&args, &mut goals));
    goals.print();
    outcome
}

async fn measure(args: &Args, goals: &mut Goals) -> Result<()> {
    let mut points = Vec::new();
    for &engine in args.engine.iter().filter(|_| args.wants(Part::AppSet)) {
        let point = parts::app_set(args, engine, goals).await?;
        points.extend((engine == Engine::Ytt).then_some(point));
    }
    if args.wants(Part::Network) {
        parts::network(args, goals).await?;
    }
    if args.wants(Part::Scale) {
        points.extend(parts::scale(args, goals).await?);
    }
    if let Some(path) = &args.plot {
        ensure!(!points.is_empty(), "--plot needs the part `scale`, or `appset` with ytt");
        plot::write(path, &points).with_context(|| format!("writing {}", path.display()))?;
    }
    if args.wants(Part::Apps) {
        parts::apps(args, goals).await?;
    }
    let (all, few) = (usize::from(args.targets), (usize::from(args.targets) * 3).div_ceil(10));
    if args.wants(Part::Heavy) {
        parts::heavy(args, [few, all], goals).await?;
    }
    if args.wants(Part::Chart) {
        parts::heavy_fleet(args, Engine::Helm, few).await?;
    }
    if args.wants(Part::SecretSet) {
        copies::measure(args).await?;
    }
    Ok(())
}
