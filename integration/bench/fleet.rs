//! One run's fleet, and the measurements taken on it.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use http::{Method, header};
use hubcap::{
    api::keys::SYNC_ANNOTATION,
    testing::sandbox::{ADMINS, Api, Cluster, FLEET_NAMESPACE, kubeconfig_secret},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    control_plane::connect,
    git::GitRepo,
    network::Listener,
    report::{Cost, Idle, Traffic, median},
    testbed::{DEADLINE, FLOOR_CONNECTIONS, SETTLING, Testbed, USER, await_status, create_namespaces, poll},
    usage,
    workload::{self, TARGET, Workload},
};

const SERVERS: usize = 2;
const SYNC_PERIOD: Duration = Duration::from_secs(30);
const EDITS: usize = 21;
/// The targets whose objects warm the servers.
const WARM_UP: usize = 100;

/// What is deployed, and to where.
#[derive(Clone, Copy)]
pub struct Shape {
    pub workload: Workload,
    /// The number of targets. Each has its own kubeconfig Secret, connection and value.
    pub targets: usize,
    /// The number of namespaces in each target. There is an App for each.
    pub namespaces: usize,
    /// Further targets that never answer.
    pub silent: usize,
    /// The latency that a proxy before the targets adds. With zero there is no proxy.
    pub round_trip: Duration,
}

/// Where one App deploys.
struct Location<'a> {
    server: &'a Cluster,
    target: String,
    namespace: String,
}

pub struct Fleet {
    testbed: Testbed,
    repo: GitRepo,
    shape: Shape,
    _listeners: Vec<Listener>,
}

impl Shape {
    pub fn new(workload: Workload, targets: usize) -> Self {
        Self { workload, targets, namespaces: 1, silent: 0, round_trip: Duration::ZERO }
    }

    pub fn apps(&self) -> usize {
        self.targets * self.namespaces
    }
}

impl Fleet {
    /// Starts the clusters and an idle hub, registers the targets, and warms their servers with an untimed floor.
    pub async fn start(shape: Shape) -> Result<Self> {
        let testbed = Testbed::start(SERVERS).await?;
        let (servers, mut listeners) = (&testbed.sandbox.targets, vec![Listener::silent().await?]);
        let mut addresses: Vec<_> = servers.iter().map(|server| server.address()).collect();
        for address in addresses.iter_mut().filter(|_| !shape.round_trip.is_zero()) {
            let proxy = Listener::delaying(*address, shape.round_trip).await?;
            *address = proxy.address;
            listeners.push(proxy);
        }
        // By name, the silent targets alternate with the others.
        let healthy = (0..shape.targets).map(|index| (index, format!("target-{index}"), addresses[index % SERVERS]));
        let silent = (0..shape.silent).map(|index| (index, format!("target-{index}-silent"), listeners[0].address));
        for (index, name, address) in healthy.chain(silent) {
            let mut kubeconfig = servers[index % SERVERS].kubeconfig(USER, Some(ADMINS), Some(&format!("{name}-0")))?;
            kubeconfig["clusters"][0]["cluster"]["server"] = format!("https://{address}").into();
            let mut secret = kubeconfig_secret(&name, &kubeconfig);
            secret["metadata"]["labels"] = json!({"benchmark": "true"});
            let path = format!("/api/v1/namespaces/{FLEET_NAMESPACE}/secrets/{name}");
            testbed.sandbox.hub.api().apply(&path, &secret).await?;
        }

        let fleet = Self { testbed, repo: GitRepo::serve(), shape, _listeners: listeners };
        fleet.commit(false);
        with_namespaces(fleet.locations(TARGET)).await?;
        let warm_up = if matches!(shape.workload, Workload::Heavy(_)) { SERVERS } else { WARM_UP };
        fleet.apply_directly(fleet.locations("warm-up").take(warm_up), &[], 0).await?;
        Ok(fleet)
    }

    /// The time to apply every App's objects with no hub.
    pub async fn floor(&self) -> Result<Duration> {
        self.apply_directly(self.locations("floor"), &self.shape.workload.shared("floor"), usize::MAX).await
    }

    /// As [`Self::floor`], with the objects that the targets of a server share applied only once.
    pub async fn floor_with_sharing(&self) -> Result<Duration> {
        self.apply_directly(self.locations("sharing"), &self.shape.workload.shared("sharing"), 1).await
    }

    /// From creating the AppSet until its status says that every target that answers is ready.
    pub async fn deploy(&self) -> Result<Cost> {
        let Shape { workload, namespaces, .. } = self.shape;
        let mut set = json!({
            "apiVersion": "hubcap.dev/v1alpha1",
            "kind": "AppSet",
            "metadata": {"name": "web"},
            "spec": {
                "clusters": [{"secretSelector": {"matchLabels": {"benchmark": "true"}}}],
                "values": {"tenant": "${{ cluster.name }}"},
                "template": {"spec": {
                    "fetch": [{"git": {"url": self.repo.url(), "ref": "origin/main"}}],
                    "template": [workload.step()],
                }},
            },
        });
        if namespaces > 1 {
            let names: Vec<_> = (0..namespaces).map(|index| format!("${{{{ cluster.name }}}}-{index}")).collect();
            set["spec"]["namespaces"] = json!({"names": names});
        }
        let api = self.testbed.sandbox.hub.api();
        let cost = self.cost(async {
            api.apply(&set_path(), &set).await?;
            await_status(&api, "appsets", |status| status["ready"] == self.shape.apps()).await
        });
        let cost = cost.await?;
        self.verify(false).await?;
        Ok(cost)
    }

    pub fn fetches(&self) -> usize {
        self.repo.fetches()
    }

    /// The median time from sending an edit until the object reads as deployed again.
    pub async fn repair(&self) -> Result<Duration> {
        let mut times = Vec::new();
        // No object is edited twice, since the hub slows down when it has to fight.
        let edits = (0..5).flat_map(|index| self.locations(TARGET).map(move |location| (location, index)));
        for (Location { server, target, namespace }, index) in edits.take(EDITS) {
            let (api, path) = (server.api(), format!("/api/v1/namespaces/{namespace}/configmaps/web-{index}"));
            let edit = api.request(Method::PATCH, &path).header(header::CONTENT_TYPE, "application/merge-patch+json");
            let start = Instant::now();
            Api::send(edit.body(r#"{"data": {"tenant": "edited"}}"#)).await?.success()?;
            poll(&api, &path, Duration::from_millis(2), |live| live["data"]["tenant"] == target).await?;
            times.push(start.elapsed().as_secs_f64());
        }
        Ok(Duration::from_secs_f64(median(times)))
    }

    /// What the hub does while nothing changes.
    pub async fn idle(&self, time: Duration) -> Result<Idle> {
        sleep(SETTLING).await;
        let process = self.testbed.process();
        let (before, cpu, checks, fetches) =
            (self.testbed.request_counts()?, usage::cpu(process)?, self.repo.checks(), self.repo.fetches());
        sleep(time).await;
        Ok(Idle {
            time,
            cpu: usage::cpu(process)? - cpu,
            resident: usage::resident(process),
            traffic: self.testbed.traffic_since(&before)?,
            checks: self.repo.checks() - checks,
            fetches: self.repo.fetches() - fetches,
        })
    }

    /// The requests for a commit that changes one object. It asks for a sync, in place of waiting for the period.
    pub async fn change(&self) -> Result<Traffic> {
        let (api, before) = (self.testbed.sandbox.hub.api(), self.testbed.request_counts()?);
        self.commit(true);
        let request =
            api.request(Method::PATCH, &set_path()).header(header::CONTENT_TYPE, "application/merge-patch+json");
        Api::send(request.body(json!({"metadata": {"annotations": {SYNC_ANNOTATION: "1"}}}).to_string()))
            .await?
            .success()?;
        await_status(&api, "appsets", |status| status["observedSync"] == "1" && status["ready"] == self.shape.apps())
            .await?;
        self.verify(true).await?;
        self.testbed.traffic_since(&before)
    }

    /// From starting a new hub until it has read every object and watches every kind again. The requests of the
    /// next sync period count too.
    pub async fn restart(&mut self) -> Result<Cost> {
        self.testbed.stop_hub().await;
        let (before, start) = (self.testbed.request_counts()?, Instant::now());
        self.testbed.start_hub().await?;
        let wanted = self.shape.apps() * self.shape.workload.kinds();
        while self.testbed.traffic_since(&before)?.targets.iter().filter(|request| request.verb == "watch").count()
            < wanted
        {
            ensure!(start.elapsed() < DEADLINE, "the new hub does not watch its objects");
            sleep(Duration::from_secs(1)).await;
        }
        let (time, process) = (start.elapsed(), self.testbed.process());
        let cpu = usage::cpu(process)?;
        sleep(SYNC_PERIOD).await;
        await_status(&self.testbed.sandbox.hub.api(), "appsets", |status| status["ready"] == self.shape.apps()).await?;
        let peak = usage::own_peak(process);
        Ok(Cost { time, cpu, peak, own_peak: peak, traffic: self.testbed.traffic_since(&before)? })
    }

    async fn cost(&self, work: impl Future<Output = Result<()>>) -> Result<Cost> {
        let process = self.testbed.process();
        let (before, cpu) = (self.testbed.request_counts()?, usage::cpu(process)?);
        let timed = async {
            let start = Instant::now();
            work.await.map(|()| start.elapsed())
        };
        let (time, peak) = usage::peak_during(process, timed).await;
        let (time, cpu) = (time?, usage::cpu(process)? - cpu);
        // Events and watches may follow the last status.
        sleep(SETTLING / 3).await;
        Ok(Cost { time, cpu, peak, own_peak: usage::own_peak(process), traffic: self.testbed.traffic_since(&before)? })
    }

    fn commit(&self, changed: bool) {
        let files = self.shape.workload.files(changed);
        self.repo.commit(&files.iter().map(|(name, content)| (name.as_str(), content.as_str())).collect::<Vec<_>>());
    }

    /// Reads every object back.
    async fn verify(&self, changed: bool) -> Result<()> {
        for object in self.shape.workload.shared(TARGET) {
            let path = workload::path("", &object);
            for server in self.testbed.sandbox.targets.iter().take(self.shape.targets) {
                let live = server.api().get(&path).await?;
                ensure!(workload::covers(&live, &object), "the hub deployed something else at {path}");
            }
        }
        let check = async |Location { server, target, namespace }| {
            for object in self.shape.workload.objects(&target, changed) {
                let live = server.api().get(&workload::path(&namespace, &object)).await?;
                ensure!(workload::covers(&live, &object), "the hub deployed {live} for {object}");
            }
            Ok(())
        };
        stream::iter(self.locations(TARGET)).map(Ok).try_for_each_concurrent(FLOOR_CONNECTIONS, check).await
    }

    fn locations(&self, prefix: &str) -> impl Iterator<Item = Location<'_>> {
        (0..self.shape.apps()).map(move |app| {
            let (index, within) = (app % self.shape.targets, app / self.shape.targets);
            let target = format!("{prefix}-{index}");
            Location {
                server: &self.testbed.sandbox.targets[index % SERVERS],
                namespace: format!("{target}-{within}"),
                target,
            }
        })
    }

    /// Applies the objects of each location, and `shared` for the first `sharers` locations on each server.
    async fn apply_directly(
        &self,
        locations: impl Iterator<Item = Location<'_>>,
        shared: &[Value],
        sharers: usize,
    ) -> Result<Duration> {
        let (locations, mut lanes) = (with_namespaces(locations).await?, Vec::new());
        for server in &self.testbed.sandbox.targets {
            let own = locations.iter().filter(|location| location.server.name() == server.name());
            let mut objects: Vec<(String, Cow<Value>)> = Vec::new();
            for (index, location) in own.enumerate() {
                if index < sharers {
                    objects.extend(shared.iter().map(|object| (workload::path("", object), Cow::Borrowed(object))));
                }
                for object in self.shape.workload.objects(&location.target, false) {
                    objects.push((workload::path(&location.namespace, &object), Cow::Owned(object)));
                }
            }
            // Objects are assigned round-robin, so that every connection to a server has an equal share.
            let share = FLOOR_CONNECTIONS / SERVERS;
            for lane in 0..share {
                let dealt: Vec<_> = objects.iter().skip(lane).step_by(share).cloned().collect();
                lanes.push((connect(server, "benchmark-floor")?, dealt));
            }
        }
        let start = Instant::now();
        try_join_all(lanes.iter().map(|(api, objects)| async move {
            for (path, object) in objects {
                api.apply(path, object).await?;
            }
            anyhow::Ok(())
        }))
        .await?;
        Ok(start.elapsed())
    }
}

async fn with_namespaces<'a>(locations: impl Iterator<Item = Location<'a>>) -> Result<Vec<Location<'a>>> {
    let locations: Vec<_> = locations.collect();
    create_namespaces(
        &locations.iter().map(|location| (location.server, location.namespace.clone())).collect::<Vec<_>>(),
    )
    .await?;
    Ok(locations)
}

fn set_path() -> String {
    format!("/apis/hubcap.dev/v1alpha1/namespaces/{FLEET_NAMESPACE}/appsets/web")
}
