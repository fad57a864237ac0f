//! Requests to one cluster as one identity.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, header};
use json_patch::PatchOperation;
use kube::client::Body;
use serde_json::{Value, json};
use tokio::sync::RwLock;

use super::answer::{self, Buffer, ListSize, MAX_TEXT, Page, UNREPEATABLE, parse, parse_json};
use super::session::{send, transport, within};
use super::{ApiError, Session, transport::ActAs};
use crate::api::Reason;
use crate::error::{self, Failure};
use crate::metrics::METRICS;
use crate::model::{ApiResource, Metadata, escape};
use crate::redaction::Redactor;
use crate::util::budget::RENDERS;

/// The API server gives up after 60 s, and its answer says more than a timeout here would.
const DEADLINE: Duration = Duration::from_secs(65);
const THROTTLED_RETRIES: u32 = 5;
/// The objects in a page, and the most text. A list goes on with small pages once a page has been too large.
const PAGE: (usize, usize) = (100, MAX_TEXT);
const SMALL_PAGE: (usize, usize) = (10, usize::MAX);
pub(super) const JSON: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

type Result<T> = std::result::Result<T, ApiError>;

/// The writes of one reconciler that are still in flight.
///
/// A request cannot be taken back: dropped halfway, it may land after the next reconcile has read the object. So a
/// write always runs to its end, and the next reconcile waits for it.
#[derive(Clone, Default)]
pub struct InFlightWrites(Arc<RwLock<()>>);

impl InFlightWrites {
    /// Waits until every write that was started has been answered.
    pub async fn settled(&self) {
        drop(self.0.write().await);
    }
}

/// A cluster as one identity sees it. Every call has a deadline and counts against the connection's cap.
#[derive(Clone)]
pub struct ClusterClient {
    pub(super) session: Arc<Session>,
    pub(super) user: Option<HeaderValue>,
    writes: InFlightWrites,
}

impl ClusterClient {
    /// Acts as the kubeconfig's user.
    pub fn new(session: Arc<Session>, writes: InFlightWrites) -> Self {
        Self { session, user: None, writes }
    }

    /// Acts as a ServiceAccount, with that account's rights alone.
    pub fn impersonate(mut self, namespace: &str, account: &str) -> error::Result<Self> {
        let valid = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
        let user = HeaderValue::try_from(format!("system:serviceaccount:{namespace}:{account}")).ok();
        self.user = user.filter(|_| valid(namespace) && valid(account));
        if self.user.is_none() {
            return Err(Failure::new(Reason::InvalidSpec, format!("{account:?} is not a ServiceAccount's name")));
        }
        Ok(self)
    }

    pub fn session(&self) -> &Arc<Session> {
        &self.session
    }

    /// Whether both clients use one session as one identity.
    pub fn same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.session, &other.session) && self.user == other.user
    }

    /// The answer as text, which is small enough for a render to parse. It may be a list without pages.
    pub async fn get_raw(&self, path: &str) -> Result<(u16, Bytes)> {
        let (code, body) = self.exchange(&Method::GET, path, JSON, Bytes::new(), usize::MAX).await?;
        answer::check_parsed_size(&body, &RENDERS).map(|()| (code, body))
    }

    pub async fn get_json(&self, path: &str) -> Result<Value> {
        self.get_as(path, JSON).await
    }

    async fn get_as(&self, path: &str, media_type: &'static str) -> Result<Value> {
        let (code, body) = self.exchange(&Method::GET, path, media_type, Bytes::new(), MAX_TEXT).await?;
        parse(code, &body)
    }

    /// One object, or `None` when the API server itself says that it does not exist.
    pub async fn get(&self, resource: &ApiResource, namespace: &str, name: &str) -> Result<Option<Value>> {
        match self.get_json(&resource.path(namespace, name)).await {
            Err(error) if error.is_not_found() => Ok(None),
            answer => answer.map(Some),
        }
    }

    /// The metadata of one object. Its content is not transferred.
    pub async fn metadata(&self, resource: &ApiResource, namespace: &str, name: &str) -> Result<Value> {
        Ok(self.get_as(&resource.path(namespace, name), METADATA).await?["metadata"].take())
    }

    /// Shows `visit` each object that `selector` matches until it returns false. Returns the list's version.
    pub async fn list(
        &self,
        resource: &ApiResource,
        namespace: &str,
        selector: &str,
        visit: impl FnMut(Value) -> bool,
    ) -> Result<String> {
        self.pages(resource, namespace, &format!("labelSelector={}", escape(selector)), JSON, visit).await
    }

    /// All objects that `selector` matches, without their `managedFields`.
    pub async fn list_all(&self, resource: &ApiResource, namespace: &str, selector: &str) -> Result<Vec<Value>> {
        let mut objects = Vec::new();
        let collect = |mut object: Value| {
            object["metadata"].as_object_mut().map(|metadata| metadata.remove("managedFields"));
            objects.push(object);
            true
        };
        self.list(resource, namespace, selector, collect).await?;
        Ok(objects)
    }

    /// As [`Self::list`], but only the metadata of the objects is transferred.
    pub async fn list_metadata(
        &self,
        resource: &ApiResource,
        namespace: &str,
        selector: &str,
        visit: impl FnMut(Value) -> bool,
    ) -> Result<()> {
        let selectors = format!("labelSelector={}", escape(selector));
        self.pages(resource, namespace, &selectors, METADATA_LIST, visit).await.map(drop)
    }

    /// As [`Self::list`], with the selectors as a query.
    pub(super) async fn pages(
        &self,
        resource: &ApiResource,
        namespace: &str,
        selectors: &str,
        media_type: &'static str,
        visit: impl FnMut(Value) -> bool,
    ) -> Result<String> {
        let key = format!("{media_type} {}?{selectors}", resource.collection(namespace));
        self.session.oversized.check(&key)?;
        let version = self.read_pages(resource, namespace, selectors, media_type, visit).await;
        self.session.oversized.record(&key, &version);
        version
    }

    async fn read_pages(
        &self,
        resource: &ApiResource,
        namespace: &str,
        selectors: &str,
        media_type: &'static str,
        mut visit: impl FnMut(Value) -> bool,
    ) -> Result<String> {
        let (collection, mut size) = (resource.collection(namespace), ListSize::default());
        let (mut next, mut page) = (String::new(), PAGE);
        loop {
            let path = format!("{collection}?limit={}&{selectors}&continue={}", page.0, escape(&next));
            let (code, body) = match self.exchange(&Method::GET, &path, media_type, Bytes::new(), page.1).await {
                Err(ApiError::TooLarge(_)) if page == PAGE => {
                    page = SMALL_PAGE;
                    continue;
                }
                answer => answer?,
            };
            size.add_page(body.len())?;
            let Page { metadata, items } = Page::parse(code, &body)?;
            let metadata = metadata.unwrap_or_default();
            let version = metadata.resource_version.unwrap_or_default();
            next = metadata.next.unwrap_or_default();
            for text in items.into_iter().flatten().map(|item| item.get()).filter(|text| text.starts_with('{')) {
                let mut item = parse_json(code, text.as_bytes())?;
                size.add_object(&item)?;
                // Built-in kinds leave these out of list items.
                item["apiVersion"] = resource.api_version.as_str().into();
                item["kind"] = resource.kind.as_str().into();
                if !visit(item) {
                    return Ok(version);
                }
            }
            if next.is_empty() {
                return Ok(version);
            }
        }
    }

    /// Applies server-side. `query` holds the field manager and any other options.
    pub async fn apply(&self, path: &str, query: &str, object: &Value) -> Result<Value> {
        self.write(Method::PATCH, format!("{path}?{query}"), "application/apply-patch+yaml", object).await
    }

    /// Sends a JSON merge patch. A UID or resourceVersion in it is a precondition.
    pub async fn merge(&self, path: &str, patch: &Value) -> Result<Value> {
        self.write(Method::PATCH, path.into(), "application/merge-patch+json", patch).await
    }

    pub async fn patch(&self, path: &str, operations: &[PatchOperation]) -> Result<Value> {
        self.write(Method::PATCH, path.into(), "application/json-patch+json", &json!(operations)).await
    }

    pub async fn create(&self, path: &str, object: &Value) -> Result<Value> {
        self.write(Method::POST, path.into(), JSON, object).await
    }

    pub async fn replace(&self, path: &str, object: &Value) -> Result<Value> {
        self.write(Method::PUT, path.into(), JSON, object).await
    }

    /// Deletes the object at `path`, if it has the UID and resourceVersion that `metadata` gives.
    ///
    /// Returns whether it is gone, as opposed to terminating.
    pub async fn delete(&self, path: &str, metadata: &Value) -> Result<bool> {
        let options = json!({
            "apiVersion": "v1",
            "kind": "DeleteOptions",
            "propagationPolicy": "Background",
            "preconditions": {"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]},
        });
        match self.write(Method::DELETE, path.into(), JSON, &options).await {
            Err(error) if error.is_not_found() => Ok(true),
            answer => Ok(!answer?.is_terminating()),
        }
    }

    async fn write(&self, method: Method, path: String, content_type: &'static str, sent: &Value) -> Result<Value> {
        let body = Bytes::from(to_json(sent));
        let secret = path.split('?').next().filter(|path| is_of_secrets(path)).map(str::to_owned);
        let in_flight = self.writes.0.clone().read_owned().await;
        let api = self.clone();
        let task = tokio::spawn(async move {
            let _in_flight = in_flight;
            api.exchange(&method, &path, content_type, body, MAX_TEXT).await
        });
        let (code, body) = task.await.map_err(transport)??;
        parse(code, &body).map_err(|error| match secret {
            Some(path) => error.redacted(redactor_for_secret(&path, sent)),
            None => error,
        })
    }

    /// `media` is the media type of `body`, or for a GET that of the answer. `limit` caps the answer's length.
    async fn exchange(
        &self,
        method: &Method,
        path: &str,
        media: &'static str,
        body: Bytes,
        limit: usize,
    ) -> Result<(u16, Bytes)> {
        let session = &self.session;
        // The same path may be small as metadata, or fit a higher limit.
        let read = (method == Method::GET).then(|| format!("{media} {limit} {path}"));
        read.iter().try_for_each(|key| session.oversized.check(key))?;
        let attempts = async {
            let queued = METRICS.queued("requests");
            let _permit = session.requests.acquire().await;
            drop(queued);
            let tolerated = if method == Method::GET { 0 } else { UNREPEATABLE + 2 * body.len() };
            let (mut buffer, mut throttled) = (Buffer::new(session.server(), limit, tolerated), 0);
            loop {
                let _admitted = if method == Method::GET { None } else { session.settings.fence.admit()? };
                let mut request = self.request(method, path, body.clone())?;
                let field = if method == Method::GET { header::ACCEPT } else { header::CONTENT_TYPE };
                request.headers_mut().insert(field, HeaderValue::from_static(media));
                let answer = within(DEADLINE, async { buffer.read(send(&session.client, request).await?).await }).await;
                match answer {
                    Err(ApiError::NoMemory) if method == Method::GET => {
                        buffer.wait_for_more().await;
                        continue;
                    }
                    Ok((429, _)) if throttled < THROTTLED_RETRIES => drop(answer),
                    _ => return answer,
                }
                throttled += 1;
                // The permit is kept, so a throttled server sees fewer requests.
                tokio::time::sleep(Duration::from_millis(u64::from(throttled) * fastrand::u64(500..1500))).await;
            }
        };
        let answer = session.closed.run_until_cancelled(Box::pin(attempts)).await;
        let answer = answer.unwrap_or_else(|| Err(ApiError::Transport("the connection was closed".into())));
        read.iter().for_each(|key| session.oversized.record(key, &answer));
        if matches!(answer, Err(ApiError::Transport(_)) | Ok((401 | 502 | 504, _))) {
            session.probe_now.notify_one();
        }
        answer
    }

    pub(super) fn request(&self, method: &Method, path: &str, body: Bytes) -> Result<Request<Body>> {
        let mut request = Request::builder().method(method).uri(path).header(header::ACCEPT, JSON);
        if let Some(user) = &self.user {
            request = request.extension(ActAs(user.clone()));
        }
        request.body(Body::from(body)).map_err(transport)
    }
}

fn is_of_secrets(path: &str) -> bool {
    matches!(*path.split('/').collect::<Vec<_>>(), ["", "api", "v1", "namespaces", _, "secrets", ..])
}

/// The redactor for the refusal of any write to a Secret. Admission may quote what was sent, and also the live Secret.
fn redactor_for_secret(path: &str, sent: &Value) -> Redactor {
    let mut secret = sent.as_object().cloned().unwrap_or_default();
    secret.extend([("apiVersion".into(), "v1".into()), ("kind".into(), "Secret".into())]);
    let mut redactor = Redactor::about([&Value::from(secret)]);
    redactor.allow(path);
    redactor
}

/// JSON that also reads the same as YAML, which is how the server parses an apply.
///
/// YAML refuses DEL and the C1 controls, and takes NEL and the Unicode separators for line breaks.
fn to_json(value: &Value) -> String {
    let text = value.to_string();
    let special =
        |c: char| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    if (text.is_ascii() && !text.as_bytes().contains(&0x7f)) || !text.contains(special) {
        return text;
    }
    text.chars().map(|c| if special(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn characters_that_yaml_would_change_are_escaped() {
        assert_eq!(to_json(&json!("é\u{85}\u{7f}\u{2028}")), r#""é\u0085\u007f\u2028""#);
    }
}
