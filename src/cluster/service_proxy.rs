//! A request to a Service of the cluster, through its API server's proxy.

use bytes::Bytes;
use http::{HeaderValue, Method, Response, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};

use super::{ApiError, ClusterClient, session::send};
use crate::error::chain;

impl ClusterClient {
    /// The Service's answer, whatever its status. It is an error if the API server answers instead.
    ///
    /// The caller sets the deadline. A slow Service is no sign of a slow cluster, so this causes no probe, and takes
    /// none of the connection's permits from the Apps.
    pub async fn get_from_service(&self, path: &str, limit: usize) -> Result<Response<Bytes>, ApiError> {
        let mut request = self.request(&Method::GET, path, Bytes::new())?;
        request.headers_mut().insert(header::ACCEPT, HeaderValue::from_static("*/*"));
        let (head, body) = send(&self.session.client, request).await?.into_parts();
        let body = Limited::new(body, limit).collect().await.map_err(|error| {
            ApiError::Transport(match error.is::<LengthLimitError>() {
                true => format!("the answer is larger than the limit of {} MiB", limit >> 20),
                false => chain(&*error),
            })
        })?;
        let (body, code) = (body.to_bytes(), head.status.as_u16());
        // Flow control refuses a request in plain text.
        match (code >= 400).then(|| ApiError::from_response(code, &body)) {
            Some(refusal) if code == 429 || matches!(refusal, ApiError::Status { .. }) => Err(refusal),
            _ => Ok(Response::from_parts(head, body)),
        }
    }
}
