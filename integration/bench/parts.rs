//! The parts that measure an AppSet: what each runs, and the figures that it reports.

use std::time::Duration;

use anyhow::Result;

use crate::{
    Args,
    audit::Request,
    fleet::{Fleet, Shape},
    goals::Goals,
    plot::Point,
    report::{Cost, Idle, Table, Traffic, mebibytes, print_traffic, writes},
    workload::{Engine, Workload},
};

/// The largest fleet has this many times the usual number of targets.
const LARGE: usize = 10;
const NAMESPACES_PER_TARGET: usize = 10;
const ROUND_TRIP: Duration = Duration::from_millis(100);

struct Deploy {
    floor: Duration,
    cost: Cost,
    fetches: usize,
}

/// The medians of a deploy that goals and the plot are about.
struct Figures {
    point: Point,
    times_floor: f64,
    cpu_times_floor: f64,
    requests: f64,
    hub_writes: f64,
}

/// One fleet: its deploy, drift, an idle time and a small change.
pub async fn app_set(args: &Args, engine: Engine, goals: &mut Goals) -> Result<Point> {
    let shape = Shape::new(Workload::Service(engine), args.targets.into());
    let title = format!("{engine:?}: {} targets of 10 objects", shape.targets);
    let runs = args.repeat(&title, async || {
        let (fleet, deploy) = deploy(shape).await?;
        let repair = fleet.repair().await?;
        let is_watched = engine == Engine::Ytt && args.idle > 0;
        let idle = if is_watched { Some(fleet.idle(Duration::from_secs(args.idle)).await?) } else { None };
        Ok((deploy, repair, fleet.change().await?, idle))
    });
    let runs = runs.await?;
    let table = Table::new(&title, &runs);
    let figures = deploy_rows(&table, shape, |run| &run.0);
    table.row("edit to repair (median), ms", 1, |run| run.1.as_secs_f64() * 1000.0);
    let repair = table.row("edit to repair, times the floor", 3, |run| run.1.div_duration_f64(run.0.floor));
    let per_target = |change: &Traffic, of_record: bool| {
        let counts = |request: &&Request| request.is_write() && request.name.starts_with("hubcap-") == of_record;
        change.targets.iter().filter(counts).count() as f64 / shape.targets as f64
    };
    let changed = table.row("one object changed: object writes per target", 2, |run| per_target(&run.2, false));
    table.row("  and writes of the record", 2, |run| per_target(&run.2, true));
    print_traffic("the last run's deploy", runs.last().map(|run| &run.0.cost.traffic));
    if engine != Engine::Ytt {
        return Ok(figures.point);
    }
    goals.add("all ready, times the floor", figures.times_floor, 4.0, 2.0);
    goals.add("CPU with children, times the floor", figures.cpu_times_floor, 1.7, 1.0);
    goals.add("peak memory with children, MiB", figures.point.mebibytes, 80.0, 50.0);
    goals.add("requests per target", figures.requests, 30.0, 27.0);
    goals.add("writes to the hub per target", figures.hub_writes, 5.0, 4.0);
    goals.add("edit to repair, times the floor", repair, 0.2, 0.05);
    goals.add("one object changed: object writes per target", changed, 1.0, 1.0);
    idle_rows(&runs.iter().filter_map(|run| run.3.as_ref()).collect::<Vec<_>>(), goals);
    Ok(figures.point)
}

fn idle_rows(runs: &[&Idle], goals: &mut Goals) {
    let Some(last) = runs.last() else { return };
    let table = Table::new(&format!("Idle for {} s", last.time.as_secs()), runs);
    let cpu = table.row("CPU per minute, s", 2, |idle| idle.cpu.div_duration_f64(idle.time) * 60.0);
    table.row("memory, MiB", 0, |idle| mebibytes(idle.resident));
    let written = table.row("writes to the hub, Leases aside", 0, |idle| {
        idle.traffic.hub.iter().filter(|request| request.is_write() && request.resource != "leases").count() as f64
    });
    table.row("requests to targets", 0, |idle| idle.traffic.targets.len() as f64);
    table.row("git checks", 0, |idle| idle.checks as f64);
    table.row("git fetches", 0, |idle| idle.fetches as f64);
    print_traffic("the last run", Some(&last.traffic));
    goals.add("idle: CPU per minute, s", cpu, 0.4, 0.1);
    goals.add("idle: writes to the hub, Leases aside", written, 0.0, 0.0);
}

/// The same fleet alone, beside as many silent targets, and far away.
pub async fn network(args: &Args, goals: &mut Goals) -> Result<()> {
    let alone = Shape::new(Workload::Service(Engine::Ytt), args.targets.into());
    let title = format!("{} targets on a bad network", alone.targets);
    let runs = args.repeat(&title, async || {
        let mut times = Vec::new();
        for shape in [alone, Shape { silent: alone.targets, ..alone }, Shape { round_trip: ROUND_TRIP, ..alone }] {
            times.push(Fleet::start(shape).await?.deploy().await?.time.as_secs_f64());
        }
        Ok(times)
    });
    let runs = runs.await?;
    let table = Table::new(&title, &runs);
    let alone = table.row("all ready, s", 2, |times| times[0]);
    let silent = table.row("beside as many silent ones, s", 2, |times| times[1]);
    let distant = table.row("at 100 ms round trip, s", 2, |times| times[2]);
    goals.add("beside silent targets, times the time alone", silent / alone, 1.2, 1.05);
    goals.add("at 100 ms round trip, times the time without", distant / alone, 2.0, 1.3);
    Ok(())
}

/// Larger fleets, and a restart of the hub.
pub async fn scale(args: &Args, goals: &mut Goals) -> Result<Vec<Point>> {
    let mut points = Vec::new();
    for factor in [3, LARGE] {
        let shape = Shape::new(Workload::Service(Engine::Ytt), usize::from(args.targets) * factor);
        let title = format!("Ytt: {} targets of 10 objects", shape.targets);
        let runs = args.repeat(&title, async || {
            let (mut fleet, deploy) = deploy(shape).await?;
            Ok((deploy, if factor == LARGE { Some(fleet.restart().await?) } else { None }))
        });
        let runs = runs.await?;
        let Figures { point, times_floor, .. } = deploy_rows(&Table::new(&title, &runs), shape, |run| &run.0);
        points.push(point);
        let restarts: Vec<_> = runs.iter().filter_map(|run| run.1.as_ref()).collect();
        let Some(last) = restarts.last() else { continue };
        print_traffic("the last run's deploy", runs.last().map(|run| &run.0.cost.traffic));
        let table = Table::new("A restart of that hub", &restarts);
        table.row("until every object is watched, s", 0, |cost| cost.time.as_secs_f64());
        table.row("CPU, s", 1, |cost| cost.cpu.as_secs_f64());
        table.row("peak memory, MiB", 0, |cost| mebibytes(cost.peak));
        let written = table.row("writes to targets", 0, |cost| writes(&cost.traffic.targets) as f64);
        print_traffic("the last run", Some(&last.traffic));
        goals.add(format!("{} targets: all ready, times the floor", shape.targets), times_floor, 4.0, 2.0);
        goals.add(format!("{} targets: peak memory, MiB", shape.targets), point.mebibytes, 300.0, 200.0);
        goals.add(format!("{} targets: writes to them after a restart", shape.targets), written, 0.0, 0.0);
    }
    Ok(points)
}

/// Many small Apps, and ten times as many.
pub async fn apps(args: &Args, goals: &mut Goals) -> Result<()> {
    let mut smaller = None;
    for factor in [1, LARGE] {
        let targets = usize::from(args.targets) * factor;
        let shape = Shape { namespaces: NAMESPACES_PER_TARGET, ..Shape::new(Workload::Settings, targets) };
        let title = format!("{} Apps of 2 objects, on {targets} targets", shape.apps());
        let runs = args.repeat(&title, async || Fleet::start(shape).await?.deploy().await).await?;
        let table = Table::new(&title, &runs);
        table.row("all ready, s", 1, |cost| cost.time.as_secs_f64());
        let each = table.row("time per App, ms", 1, |cost| cost.time.as_secs_f64() * 1000.0 / shape.apps() as f64);
        table.row("hub CPU with children, s", 1, |cost| cost.cpu.as_secs_f64());
        let peak = table.row("peak memory with children (sampled), MiB", 0, |cost| mebibytes(cost.peak));
        print_traffic("the last run's deploy", runs.last().map(|cost| &cost.traffic));
        if let Some(smaller) = smaller.replace(each) {
            goals.add(format!("{} Apps: time per App, times that of a tenth", shape.apps()), each / smaller, 1.5, 1.5);
            goals.add(format!("{} Apps: peak memory, MiB", shape.apps()), peak, 600.0, 400.0);
        }
    }
    Ok(())
}

/// The heavy App on a small and on a large fleet.
pub async fn heavy(args: &Args, [few, all]: [usize; 2], goals: &mut Goals) -> Result<()> {
    let small = heavy_fleet(args, Engine::Expand, few).await?;
    goals.add(format!("heavy App, {few} targets: peak memory, MiB"), small.peak, 200.0, 120.0);
    let large = heavy_fleet(args, Engine::Expand, all).await?;
    goals.add(format!("heavy App, {all} targets: peak memory, MiB"), large.peak, 300.0, 200.0);
    if let Some(idle) = large.idle {
        goals.add(format!("heavy App, {all} targets: idle memory, MiB"), idle, 150.0, 100.0);
    }
    goals.add(format!("heavy App, {all} targets: all ready, times the floor"), large.times_floor, 3.0, 2.0);
    Ok(())
}

/// The medians of a heavy deploy that goals are about. Memory is in MiB.
pub struct HeavyFigures {
    peak: f64,
    idle: Option<f64>,
    times_floor: f64,
}

/// One fleet of the heavy App: its deploy, and an idle time.
pub async fn heavy_fleet(args: &Args, engine: Engine, targets: usize) -> Result<HeavyFigures> {
    let shape = Shape::new(Workload::Heavy(engine), targets);
    let title = format!("{engine:?}: {targets} targets of the heavy App");
    let runs = args.repeat(&title, async || {
        let (fleet, deploy) = deploy(shape).await?;
        let idle = if args.idle > 0 { fleet.idle(Duration::from_secs(args.idle)).await?.resident } else { 0 };
        Ok((deploy, idle, fleet.floor_with_sharing().await?))
    });
    let runs = runs.await?;
    let table = Table::new(&title, &runs);
    let figures = deploy_rows(&table, shape, |run| &run.0);
    table.row("floor with each CRD once per server, s", 2, |run| run.2.as_secs_f64());
    table.row("  all ready, times that", 2, |run| run.0.cost.time.div_duration_f64(run.2));
    table.row("writes of CRDs", 0, |run| {
        let is_of_crd = |request: &&Request| request.is_write() && request.resource == "customresourcedefinitions";
        run.0.cost.traffic.targets.iter().filter(is_of_crd).count() as f64
    });
    let idle = (args.idle > 0).then(|| table.row("memory when idle, MiB", 0, |run| mebibytes(run.1)));
    print_traffic("the last run's deploy", runs.last().map(|run| &run.0.cost.traffic));
    Ok(HeavyFigures { peak: figures.point.mebibytes, idle, times_floor: figures.times_floor })
}

async fn deploy(shape: Shape) -> Result<(Fleet, Deploy)> {
    let fleet = Fleet::start(shape).await?;
    let (floor, cost) = (fleet.floor().await?, fleet.deploy().await?);
    let fetches = fleet.fetches();
    Ok((fleet, Deploy { floor, cost, fetches }))
}

fn deploy_rows<R>(table: &Table<R>, shape: Shape, deploy: fn(&R) -> &Deploy) -> Figures {
    let row =
        |label, decimals, measure: &dyn Fn(&Deploy) -> f64| table.row(label, decimals, |run| measure(deploy(run)));
    let each = |count: usize| count as f64 / shape.targets as f64;
    let floor = row("floor, s", 2, &|run| run.floor.as_secs_f64());
    let seconds = row("all ready, s", 2, &|run| run.cost.time.as_secs_f64());
    let times_floor = row("  times the floor", 2, &|run| run.cost.time.div_duration_f64(run.floor));
    row("hub CPU with children, s", 2, &|run| run.cost.cpu.as_secs_f64());
    let cpu_times_floor = row("  times the floor", 2, &|run| run.cost.cpu.div_duration_f64(run.floor));
    let peak = row("peak memory with children (sampled), MiB", 0, &|run| mebibytes(run.cost.peak));
    row("peak memory of the hub alone, MiB", 0, &|run| mebibytes(run.cost.own_peak));
    row("git fetches", 0, &|run| run.fetches as f64);
    let requests = row("requests per target", 2, &|run| each(run.cost.traffic.targets.len()));
    row("  of which writes", 2, &|run| each(writes(&run.cost.traffic.targets)));
    row("requests to the hub cluster per target", 2, &|run| each(run.cost.traffic.hub.len()));
    let hub_writes = row("  of which writes", 2, &|run| each(writes(&run.cost.traffic.hub)));
    let point = Point { targets: shape.targets, floor, seconds, mebibytes: peak };
    Figures { point, times_floor, cpu_times_floor, requests, hub_writes }
}
