//! One measurement of one target. Whatever it reads on the cluster, it reads as the target's App.

use std::sync::Arc;

use futures::future::BoxFuture;
use serde_json::{Map, Value};

use crate::api::{Check, PendingRemoval, Reason};
use crate::cluster::{ClusterClient, Session};
use crate::deploy::{DeployTarget, Holder, Host, RemovalDecision, SealingKey, Sibling, find_restarts};
use crate::error::{Failure, Result};
use crate::expr::Scope;
use crate::fetch::{Network, SingleRequest};
use crate::model::{Location, ObjectRef, StoredApp};
use crate::plan::appset::checks::{Reading, Request, judge_answer};
use crate::{references::References, runtime::TrackedReferences, util::truncate_middle};

const MAX_BODY: usize = 1 << 20;
const MAX_MESSAGE: usize = 400;

pub enum Subject {
    /// A check, and the target's variables.
    Check(Box<Check>, Map<String, Value>),
    /// The containers that have kept restarting after this time.
    Restarts(i64),
}

pub struct Job {
    pub subject: Subject,
    pub app: Arc<StoredApp>,
    /// `None` if the subject needs no cluster.
    pub session: Option<Result<Arc<Session>>>,
    pub key: Arc<SealingKey>,
    pub references: Arc<TrackedReferences>,
    pub network: Result<Network>,
}

impl Job {
    pub async fn measure(self) -> Reading {
        let references = References::new(self.references.clone());
        let reading = match &self.subject {
            Subject::Check(check, variables) => self.ask(check, variables, &references).await,
            Subject::Restarts(since) => self.look_at_pods(*since).await,
        };
        // A server may quote the credentials. They are hidden first, since a shortened one would not be found.
        let shown = |text: String| truncate_middle(&references.redact(&text), MAX_MESSAGE);
        match reading {
            Ok(Reading::Passed(text)) => Reading::Passed(shown(text)),
            Ok(Reading::Failed(text)) => Reading::Failed(shown(text)),
            Ok(Reading::Unknown(text)) | Err(Failure { message: text, .. }) => Reading::Unknown(shown(text)),
            Ok(Reading::Forbidden) => Reading::Forbidden,
        }
    }

    async fn ask(&self, check: &Check, variables: &Map<String, Value>, references: &References) -> Result<Reading> {
        let request = Request::new(check, Some(&Scope::new(variables)))?;
        let answer = match request {
            Request::Url(address) => {
                let (url, has_computed_host, network) = (address.url, address.has_computed_host, self.network.clone()?);
                let request = SingleRequest { url, has_computed_host, secret: check.secret_ref(), limit: MAX_BODY };
                request.send(&network, references).await?
            }
            Request::Service(path) => {
                let api = self.target()?.api;
                let answer = api.get_from_service(&path, MAX_BODY).await;
                answer.map_err(|error| error.failure(Reason::CheckFailed, "asking the Service"))?
            }
        };
        Ok(judge_answer(check, variables.clone(), &answer))
    }

    async fn look_at_pods(&self, since: i64) -> Result<Reading> {
        let target = self.target()?;
        match find_restarts(&target, since).await {
            Ok(Some(finding)) => Ok(Reading::Failed(finding)),
            Ok(None) => Ok(Reading::Passed("no container keeps restarting".into())),
            Err(failure) if failure.reason == Reason::Forbidden => Ok(Reading::Forbidden),
            Err(failure) => Err(failure),
        }
    }

    fn target(&self) -> Result<DeployTarget> {
        let unconnected = || Err(Failure::new(Reason::InternalError, "there is no connection to the cluster"));
        let (app, session) = (&*self.app, self.session.clone().unwrap_or_else(unconnected)?);
        let location = Location::wanted(app, &*app.spec.clone()?, &session);
        let api = location.identity(ClusterClient::new(session, Default::default()), &app.meta.namespace)?;
        Ok(location.deploy_target(&app.meta, Some(app), api, self.key.clone(), Arc::new(Reader)))
    }
}

/// The [`Host`] of a target that is only read.
struct Reader;

impl Host for Reader {
    fn holder(&self) -> Holder {
        Holder::default()
    }

    fn removal_decision(&self, _: &PendingRemoval) -> RemovalDecision {
        RemovalDecision::Wait
    }

    fn record_location(&self, _: Vec<ObjectRef>) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Err(Failure::new(Reason::InternalError, "a check may not write to its target")) })
    }

    fn siblings(&self) -> Vec<Sibling> {
        Vec::new()
    }

    fn sibling_lock(&self) -> Arc<tokio::sync::Mutex<()>> {
        Arc::default()
    }

    fn event(&self, _: &'static str, _: String) {}
}
