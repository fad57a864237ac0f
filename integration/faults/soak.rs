//! One hub process under churn, whose use of resources must not grow.

use std::{collections::BTreeMap, fs, time::Duration};

use super::{
    campaign::{Campaign, setting},
    edits::Edit,
    injection::Fault,
    world::{Start, World},
};
use crate::harness::text;

type Sample = BTreeMap<&'static str, f64>;

/// Each figure, and by what share it may rise. Caches hold the last few minutes' work, so they follow its pace.
const ALLOWED: [(&str, f64); 9] = [
    ("resident KiB", 0.05),
    ("sockets", 0.1),
    ("open files", 0.1),
    ("tasks", 0.1),
    ("hub objects", 0.1),
    ("disk KiB", 0.25),
    ("fetch entries", 0.25),
    ("render entries", 0.25),
    ("parse entries", 0.25),
];

fn sample(world: &World) -> Sample {
    let process = format!("/proc/{}", world.controller.id());
    let status = fs::read_to_string(format!("{process}/status")).unwrap();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB")).unwrap();
    let files = fs::read_dir(format!("{process}/fd")).unwrap().flatten();
    let files: Vec<_> = files.filter_map(|file| fs::read_link(file.path()).ok()).collect();
    let scratch = walkdir::WalkDir::new(world.sandbox.folder.path().join("controller/tmp")).into_iter().flatten();
    let blocks: u64 = scratch.filter_map(|entry| entry.metadata().ok()).map(|file| file.len().div_ceil(4096)).sum();
    let metrics = world.controller.get("/metrics").unwrap().body;
    let metric = |series: &str| {
        let lines = text(&metrics).lines().filter(|line| line.starts_with(series));
        lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).reduce(|a, b| a + b).expect(series)
    };
    Sample::from([
        ("resident KiB", resident.parse().unwrap()),
        ("sockets", files.iter().filter(|file| file.to_string_lossy().starts_with("socket:")).count() as f64),
        ("open files", files.len() as f64),
        ("tasks", metric("hubcap_tasks")),
        ("hub objects", metric("hubcap_cache_objects")),
        ("disk KiB", blocks as f64 * 4.0),
        ("fetch entries", metric(r#"hubcap_cache_entries{cache="fetch"}"#)),
        ("render entries", metric(r#"hubcap_cache_entries{cache="render"}"#)),
        ("parse entries", metric(r#"hubcap_cache_entries{cache="parse"}"#)),
    ])
}

/// The medians of the middle third and of the last. The first is for warming up.
fn medians(values: &[f64]) -> [f64; 2] {
    assert!(values.len() >= 6, "{} samples are too few to judge", values.len());
    [1, 2].map(|third| {
        let mut part = values[values.len() * third / 3..values.len() * (third + 1) / 3].to_vec();
        part.sort_by(f64::total_cmp);
        part[part.len() / 2]
    })
}

/// Small counts may rise by two.
fn is_flat([middle, last]: [f64; 2], allowed: f64) -> bool {
    last <= middle + (middle * allowed).max(2.0)
}

#[test]
fn steady_growth_is_not_flat_and_warming_up_is() {
    let judge = |value: fn(f64) -> f64| is_flat(medians(&Vec::from_iter((0..30).map(f64::from).map(value))), 0.25);
    assert!(!judge(|time| time * 4.0));
    assert!(judge(|time| time.min(10.0) * 4.0 + time % 3.0));
}

#[test]
#[ignore = "scripts/faults --soak runs it"]
fn long() {
    let mut world = World::new(2);
    (world.starts, world.lease_duration) = (vec![Start::Elected], "15s");
    let mut campaign = Campaign::start(setting("SEED", 1), world);
    let end = campaign.journal.elapsed() + Duration::from_secs(setting("MINUTES", 20) * 60);
    let mut samples = Vec::new();
    while campaign.journal.elapsed() < end {
        let mut faults = campaign.draw(Fault::is_of_connections);
        faults.truncate(faults.len() / 2);
        campaign.round(faults, samples.len() % 2 * Edit::SELECTION.len());
        // Every sample is of the same load.
        campaign.world.populate();
        campaign.settle();
        samples.push(sample(&campaign.world));
        println!("{:?}", samples[samples.len() - 1]);
    }
    let mut growing = Vec::new();
    for (figure, allowed) in ALLOWED {
        let medians = medians(&Vec::from_iter(samples.iter().map(|sample| sample[figure])));
        println!("{figure}: {} in the middle third, {} in the last", medians[0], medians[1]);
        growing.extend((!is_flat(medians, allowed)).then_some(figure));
    }
    campaign.finish();
    assert!(growing.is_empty(), "these grow: {growing:?}");
}
