//! What needs an eviction from the cache. `integration/fetch/charts.rs` has the other tests.

use std::collections::BTreeMap;

use axum::{Router, routing::get};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{net::TcpListener, time::Instant};

use super::*;
use crate::fetch::fuzz::packing::{Format, Item, pack};
use crate::fetch::{Network, store::Store};
use crate::references::{Data, DataKind, References};

fn archive(values: &str) -> Vec<u8> {
    let files = [("web/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}"), ("web/values.yaml", values)];
    pack(Format::Gzip, &files.map(|(name, content)| (name.to_owned(), Item::File(content.into())))).unwrap()
}

/// The chart's `values.yaml`. Any check that `store` holds is recent enough.
async fn values(store: &Store, spec: &HelmChart) -> Result<String> {
    let no_proxy: Data = ["httpProxy", "httpsProxy", "noProxy"].map(|key| (key.to_owned(), Vec::new())).into();
    let request = FetchRequest {
        store,
        references: &References::new(Arc::new(BTreeMap::<(DataKind, String), Arc<Data>>::new())),
        network: &Network::new(Some(&no_proxy)).unwrap(),
        freshness: Freshness::within(Duration::from_secs(3600)),
        oldest_check: Mutex::new(Instant::now()),
        warnings: Mutex::default(),
    };
    let fetched = fetch(spec, &request).await?;
    Ok(String::from_utf8_lossy(fetched.files.get("values.yaml").unwrap()).into_owned())
}

#[tokio::test]
async fn an_archive_that_was_replaced_after_its_eviction_is_fetched_at_the_next_attempt() {
    let served = Arc::new(Mutex::new(archive("old")));
    let content = served.clone();
    let routes = Router::new()
        .route("/index.yaml", get(async || "entries: {web: [{version: 1.0.0, urls: [web.tgz]}]}"))
        .route("/web.tgz", get(move || std::future::ready(content.lock().clone())));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    let spec: HelmChart = serde_json::from_value(json!({"name": "web", "repository": {"url": url}})).unwrap();

    let store = Store::new();
    assert_eq!(values(&store, &spec).await.unwrap(), "old");
    *served.lock() = archive("new");
    assert_eq!(values(&store, &spec).await.unwrap(), "old");

    // This store has the archive's digest, and no longer its files.
    let mut evicted = Store::new();
    evicted.checksums = store.checksums.clone();
    let failure = values(&evicted, &spec).await.unwrap_err();
    assert!(failure.message.contains("not the expected"), "{failure:?}");
    assert_eq!(values(&evicted, &spec).await.unwrap(), "new");
}
