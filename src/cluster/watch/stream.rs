//! One stream: list, watch, renew, and poll where watching is forbidden.

use std::{collections::HashSet, convert::Infallible, time::Duration};

use bytes::Bytes;
use http::Method;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::cluster::answer::{Buffer, MAX_TEXT, UNREPEATABLE, parse_json, read_short};
use crate::cluster::session::{send, transport, within};
use crate::cluster::{ApiError, ClusterClient, api::JSON, transport::Client};
use crate::model::{ApiResource, ObjectKey, escape};
use crate::util::Backoff;

/// A watch that the server has not ended this long after its own timeout is dead.
const GRACE: Duration = Duration::from_secs(15);
/// The most polls that pass before watching is tried again. A server that is starting forbids it for a moment.
const POLLS_PER_TRY: u32 = 20;

/// Receives what a stream lists and watches.
pub(super) trait Reader: Sync {
    /// Takes an object, and returns its key.
    fn deliver(&self, object: Value, deleted: bool) -> ObjectKey;

    /// A list has come to its end, and has shown only `listed`.
    fn deliver_losses(&self, listed: &HashSet<ObjectKey>);

    fn list_failed(&self, error: &ApiError);

    /// The server has accepted the watch.
    fn watching(&self) {}

    /// The stream is forbidden. Returns whether the stream should end, rather than poll.
    fn gives_up(&self) -> bool {
        false
    }
}

/// The objects of one kind that a label selector matches.
pub(super) struct Stream<'a> {
    pub api: &'a ClusterClient,
    pub resource: &'a ApiResource,
    /// Empty for the whole cluster.
    pub namespace: &'a str,
    pub selector: &'a str,
    /// Empty for any name.
    pub name: &'a str,
    pub reader: &'a dyn Reader,
}

impl Stream<'_> {
    /// `since` is a resourceVersion up to which the reader is current, so that the first watch needs no list.
    pub(super) async fn follow(self, since: Option<String>) {
        // Boxed, or the wrapper would hold a second copy of the future.
        self.api.session.closed.run_until_cancelled(Box::pin(self.follow_for_ever(since))).await;
    }

    async fn follow_for_ever(&self, mut since: Option<String>) {
        let session = &self.api.session;
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(60));
        let mut polls = 0;
        loop {
            let started = Instant::now();
            let Err(error) = self.list_and_watch(since.take()).await;
            tracing::debug!(kind = self.resource.kind, namespace = self.namespace, %error, "a watch ended");
            if error.is(403) || error.is(405) {
                if self.reader.gives_up() {
                    return;
                }
                polls = if started.elapsed() > GRACE { 1 } else { (polls * 2).clamp(1, POLLS_PER_TRY) };
                for _ in 0..polls {
                    sleep(session.settings.probe_interval).await;
                    drop(Box::pin(self.list()).await);
                }
                continue;
            }
            if error.code().is_none() || error.is(401) {
                session.probe_now.notify_one();
            }
            sleep(backoff.delay_after(started.elapsed())).await;
        }
    }

    async fn list_and_watch(&self, since: Option<String>) -> Result<Infallible, ApiError> {
        let mut version = match since {
            Some(version) => version,
            None => Box::pin(self.list()).await?,
        };
        loop {
            self.watch(&mut version).await?;
        }
    }

    fn selectors(&self) -> String {
        let labels = format!("labelSelector={}", escape(self.selector));
        match self.name {
            "" => labels,
            name => format!("{labels}&fieldSelector={}", escape(&format!("metadata.name={name}"))),
        }
    }

    /// Whether the stream follows just one object, which a GET can show where a list is forbidden.
    fn is_single(&self) -> bool {
        !self.name.is_empty() && self.selector.is_empty() && self.resource.namespaced != self.namespace.is_empty()
    }

    async fn list(&self) -> Result<String, ApiError> {
        let mut listed = HashSet::new();
        let mut visit = |object| {
            listed.insert(self.reader.deliver(object, false));
            true
        };
        let mut version = self.api.pages(self.resource, self.namespace, &self.selectors(), JSON, &mut visit).await;
        if self.is_single() && version.as_ref().is_err_and(|error| error.is(403)) {
            version = self.api.get(self.resource, self.namespace, self.name).await.map(|found| {
                found.map(visit);
                String::new()
            });
        }
        match &version {
            Ok(_) => self.reader.deliver_losses(&listed),
            Err(error) => self.reader.list_failed(error),
        }
        version
    }

    /// Watches from `version` until the server's timeout. Any other end is an error.
    async fn watch(&self, version: &mut String) -> Result<(), ApiError> {
        let timeout = Duration::from_secs(fastrand::u64(300..600));
        let path = format!(
            "{}?watch=true&allowWatchBookmarks=true&{}&resourceVersion={}&timeoutSeconds={}",
            self.resource.collection(self.namespace),
            self.selectors(),
            escape(version),
            timeout.as_secs(),
        );
        let (client, _stream) = self.api.session.watch_client()?;
        let started = Instant::now();
        // Boxed, because a watch lasts for minutes and would hold this future's memory all along.
        let mut body = Box::pin(self.open(&client, path)).await?;
        self.reader.watching();

        let events = async {
            let mut line = Buffer::new(self.api.session.server(), MAX_TEXT, UNREPEATABLE);
            while let Some(frame) = body.frame().await {
                let data = frame.map_err(transport)?.into_data().unwrap_or_default();
                for piece in data.split_inclusive(|byte| *byte == b'\n') {
                    line.push(piece)?;
                    if piece.ends_with(b"\n") {
                        self.handle(&line.take(), version)?;
                    }
                }
            }
            Ok(())
        };
        within(timeout + GRACE, Box::pin(events)).await?;
        if started.elapsed() + GRACE < timeout {
            // A server that shuts down ends its watches cleanly, and may come back as another cluster.
            return Err(ApiError::Transport("the watch ended early".into()));
        }
        Ok(())
    }

    async fn open(&self, client: &Client, path: String) -> Result<Incoming, ApiError> {
        let response = within(GRACE * 2, send(client, self.api.request(&Method::GET, &path, Bytes::new())?)).await?;
        if response.status().is_success() {
            return Ok(response.into_body());
        }
        let (code, body) = within(GRACE, read_short(self.api.session.server(), response)).await?;
        Err(ApiError::from_response(code, &body))
    }

    fn handle(&self, line: &[u8], version: &mut String) -> Result<(), ApiError> {
        let mut event = parse_json(200, line)?;
        let object = event.get_mut("object").map(Value::take).unwrap_or_default();
        if let Some(seen) = object["metadata"]["resourceVersion"].as_str() {
            seen.clone_into(version);
        }
        match event["type"].as_str() {
            Some("ERROR") => {
                let code = object["code"].as_u64().and_then(|code| code.try_into().ok());
                return Err(ApiError::from_status(code.unwrap_or(500), object));
            }
            Some("BOOKMARK") | None => {}
            Some(change) => drop(self.reader.deliver(object, change == "DELETED")),
        }
        Ok(())
    }
}
