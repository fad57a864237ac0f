//! A session: the client of one cluster, for as long as the cluster answers to one set of credentials.

use std::{sync::Arc, time::Duration};

use http::{Request, Response};
use hyper::body::Incoming;
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::answer::{Oversized, parse, read_short};
use super::transport::{Client, Transport};
use super::watch::{Reflectors, Watches};
use super::{ApiError, Kubeconfig, Settings, discovery::Discovery};
use crate::api::Reason;
use crate::error::{Failure, Result, chain};

/// A server allows 100 streams on a socket. The first socket keeps room for requests and probes.
const WATCHES_BESIDE_REQUESTS: usize = 60;
const WATCHES_ALONE: usize = 95;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct ProbeResult {
    version: String,
    uid: Option<String>,
    protocol: String,
}

/// A working client, with the discovery cache and the watches that its users share.
pub struct Session {
    probed: ProbeResult,
    server: String,
    transport: Transport,
    pub(super) client: Arc<Client>,
    watch_clients: Mutex<Vec<(Arc<Client>, Arc<Semaphore>)>>,
    pub(super) settings: Arc<Settings>,
    pub(super) requests: Semaphore,
    pub(super) discovery: Discovery,
    pub(super) oversized: Oversized,
    pub(super) watches: Watches,
    pub(super) reflectors: Reflectors,
    /// Ends every request and watch once the connection has given this session up.
    pub(super) closed: CancellationToken,
    pub(super) probe_now: Notify,
    pub(super) renew_at: Option<Instant>,
}

impl Session {
    /// Builds a client and probes once, so that later requests share its one socket.
    pub async fn open(kubeconfig: &Kubeconfig, settings: Arc<Settings>) -> Result<Arc<Self>> {
        let mut config = kubeconfig.config.clone();
        let mut lifetime = None;
        if let Some(exec) = &kubeconfig.exec {
            lifetime = exec.log_in(&mut Arc::make_mut(&mut config).auth_info).await?;
        }
        let transport = Transport::new(config, settings.fence.clone())?;
        let client = Arc::new(transport.client(true)?);
        let mut session = Self {
            probed: ProbeResult::default(),
            server: kubeconfig.server(),
            watch_clients: Mutex::new(vec![(client.clone(), Arc::new(Semaphore::new(WATCHES_BESIDE_REQUESTS)))]),
            transport,
            client,
            requests: Semaphore::new(settings.max_requests as usize),
            settings,
            discovery: Discovery::default(),
            oversized: Oversized::default(),
            watches: Watches::default(),
            reflectors: Reflectors::default(),
            closed: CancellationToken::new(),
            probe_now: Notify::new(),
            renew_at: lifetime.map(|left| Instant::now() + left.mul_f64(0.8).max(Duration::from_secs(5))),
        };
        session.probed = session.first_probe().await?;
        Ok(Arc::new(session))
    }

    /// The Kubernetes version, such as `v1.34.3`.
    pub fn version(&self) -> &str {
        &self.probed.version
    }

    /// The UID of `kube-system`, where the credentials may read it.
    pub fn uid(&self) -> Option<&str> {
        self.probed.uid.as_deref()
    }

    /// What tells the cluster from others: its UID, else its address.
    pub fn identity(&self) -> &str {
        self.uid().unwrap_or(self.server())
    }

    /// The HTTP version in use.
    pub fn protocol(&self) -> &str {
        &self.probed.protocol
    }

    pub fn server(&self) -> &str {
        &self.server
    }

    pub fn namespace(&self) -> &str {
        &self.transport.config.default_namespace
    }

    /// Whether the connection has given this session up.
    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    /// kube's client over this session's socket.
    pub fn client(&self) -> kube::Client {
        kube::Client::new(Client::clone(&self.client), self.namespace())
    }

    /// Probes, and says whether the cluster is still the same one at the same version.
    pub(super) async fn is_unchanged(&self, ask_version: bool) -> Result<bool> {
        match within(self.settings.probe_timeout, self.probe(ask_version)).await {
            // A server that throttles is up, and dialling it again would only add to its load.
            Err(error) if error.is(429) => Ok(true),
            probed => Ok(probed.map_err(|error| self.failure(&error))? == self.probed),
        }
    }

    /// The first probe waits out throttling: without its answer, a known cluster would seem to have no UID.
    async fn first_probe(&self) -> Result<ProbeResult> {
        let (limit, start) = (self.settings.probe_timeout, Instant::now());
        let attempts = async {
            loop {
                let (probed, pause) = (self.probe(true).await, limit.mul_f64(0.05 + fastrand::f64() / 10.0));
                if !probed.as_ref().is_err_and(|error| error.is(429)) || start.elapsed() + 2 * pause > limit {
                    return probed;
                }
                tokio::time::sleep(pause).await;
            }
        };
        within(limit, attempts).await.map_err(|error| self.failure(&error))
    }

    fn failure(&self, error: &ApiError) -> Failure {
        let reason = if error.is(401) || error.is(403) { Reason::Unauthorized } else { Reason::ClusterUnreachable };
        Failure::new(reason, format!("connecting to {}: {error}", self.server))
    }

    async fn probe(&self, ask_version: bool) -> Result<ProbeResult, ApiError> {
        let mut probed = self.probed.clone();
        if ask_version {
            let (protocol, answer) = self.ask("/version").await?;
            let version = answer["gitVersion"].as_str().filter(|version| version.len() < 100);
            probed.version = version.ok_or(ApiError::NotKubernetes { code: 200 })?.to_owned();
            probed.protocol = protocol;
        }
        match self.ask("/api/v1/namespaces/kube-system").await {
            Ok((_, namespace)) => probed.uid = namespace["metadata"]["uid"].as_str().map(str::to_owned),
            // The server is up and accepts the credentials, but does not reveal the cluster's UID.
            Err(ApiError::Status { code: 403 | 404, .. }) => {}
            Err(error) if error.is(429) && probed.uid.is_some() => {}
            Err(error) => return Err(error),
        }
        Ok(probed)
    }

    /// Sends a GET that does not queue behind other requests.
    async fn ask(&self, path: &str) -> Result<(String, Value), ApiError> {
        let request = Request::get(path).body(Body::empty()).map_err(transport)?;
        let response = send(&self.client, request).await?;
        let protocol = format!("{:?}", response.version());
        let (code, body) = read_short(&self.server, response).await?;
        Ok((protocol, parse(code, &body)?))
    }

    /// A client whose requests may turn into WebSockets.
    pub(super) fn upgradable_client(&self) -> Result<Client, ApiError> {
        self.transport.client(false).map_err(transport)
    }

    /// A client with a free stream for one watch. Many watches open further sockets.
    pub(super) fn watch_client(&self) -> Result<(Arc<Client>, OwnedSemaphorePermit), ApiError> {
        let mut clients = self.watch_clients.lock();
        loop {
            for (client, streams) in clients.iter() {
                if let Ok(stream) = streams.clone().try_acquire_owned() {
                    return Ok((client.clone(), stream));
                }
            }
            let client = self.transport.client(true).map_err(transport)?;
            clients.push((Arc::new(client), Arc::new(Semaphore::new(WATCHES_ALONE))));
        }
    }
}

pub(super) fn transport(error: impl std::error::Error + 'static) -> ApiError {
    ApiError::Transport(chain(&error))
}

pub(super) async fn send(client: &Client, request: Request<Body>) -> Result<Response<Incoming>, ApiError> {
    // The outer layer says only "client error (Connect)".
    client.clone().oneshot(request).await.map_err(|error| ApiError::Transport(chain(error.source().unwrap_or(&*error))))
}

pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    let late = |_| ApiError::Transport(format!("no answer within {}", crate::api::GoDuration(limit)));
    tokio::time::timeout(limit, work).await.map_err(late)?
}
