//! Runs Prometheus for the tests of checks.

use std::{fs, process::Command, sync::Arc};

use hubcap::testing::sandbox::{Port, Process, tools_folder};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::fetch::servers::{Web, answer};
use crate::harness::{Test, block_on, eventually};

/// A real Prometheus, and the metrics that it scrapes.
pub struct Prometheus {
    _process: Process,
    _exporter: Web,
    port: Port,
    metrics: Arc<Mutex<String>>,
}

impl Prometheus {
    pub fn start(t: &Test) -> Self {
        let metrics = Arc::<Mutex<String>>::default();
        let served = metrics.clone();
        let exporter = Web::http(move |_| answer(200, &[("content-type", "text/plain")], served.lock().clone()));
        let (config, port) = (t.folder.join("prometheus.json"), Port::reserve().unwrap());
        let job = json!({"job_name": "agent", "static_configs": [{"targets": [exporter.host()]}]});
        fs::write(&config, json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}).to_string()).unwrap();
        let mut command = Command::new(tools_folder().join("prometheus/bin/prometheus"));
        command.arg("--config.file").arg(config).arg(format!("--web.listen-address={}", port.address()));
        command.env_clear().current_dir(&t.folder);
        let process = Process::spawn(command, &t.folder.join("prometheus.log")).unwrap();
        Self { _process: process, _exporter: exporter, port, metrics }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.port.address())
    }

    /// Waits until `query` has a result.
    pub fn wait_for(&self, query: &str) {
        let url = reqwest::Url::parse_with_params(&format!("{}/api/v1/query", self.url()), [("query", query)]).unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let ask = || block_on(async { client.get(url.clone()).send().await.ok()?.json::<Value>().await.ok() });
        eventually(query, ask, |answer| answer.as_ref().is_some_and(|answer| answer["data"]["result"][0].is_object()));
    }

    /// Replaces the metrics with these series of `metric`: for each, the value of `label`, and its own.
    pub fn export(&self, metric: &str, label: &str, series: &[(&str, &str)]) {
        let lines = series.iter().map(|(name, value)| format!("{metric}{{{label}={name:?}}} {value}\n"));
        *self.metrics.lock() = String::from_iter(lines);
    }
}
