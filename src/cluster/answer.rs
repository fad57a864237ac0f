//! Reads and parses what an API server sends, within the memory budget. A kubeconfig may point at any server.

use std::{collections::HashMap, time::Duration};

use bytes::Bytes;
use http::Response;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio::time::Instant;

use super::{ApiError, session::transport};
use crate::manifest::Weight;
use crate::model::Metadata;
use crate::util::budget::{self, ANSWERS, Reservation, Reserved, Shortage};

const MIB: usize = 1 << 20;
/// An answer up to this size never waits for memory.
const UNRESERVED: usize = 128 << 10;
/// What a write's answer or a watch's event may take while the pool is full, since neither can be asked for again.
pub(super) const UNREPEATABLE: usize = 2 * MIB;
/// The most text of one object or one page. etcd stores at most 1.5 MiB by default.
pub(super) const MAX_TEXT: usize = 16 * MIB;
/// Shorter text cannot parse into more than a few mebibytes.
const UNMEASURED: usize = 32 << 10;
/// What a page counts as at least, so that a list of empty pages ends too.
const MIN_PAGE: usize = 64 << 10;
/// An estimate of what a reader keeps of each listed object, besides its name.
const KEPT_PER_OBJECT: usize = 128;

/// How long a read whose answer was too large is not sent again.
const OVERSIZED_PAUSE: Duration = Duration::from_secs(60);

/// The text of one answer or event while it arrives.
pub(super) struct Buffer<'a> {
    server: &'a str,
    text: Vec<u8>,
    reservation: Option<Reservation>,
    limit: usize,
    /// How much is read although the pool has no room for it.
    tolerated: usize,
}

impl<'a> Buffer<'a> {
    pub fn new(server: &'a str, limit: usize, tolerated: usize) -> Self {
        Self { server, text: Vec::new(), reservation: None, limit, tolerated }
    }

    /// Never waits, because a stream that is not read stalls the others on its HTTP/2 connection.
    pub fn push(&mut self, data: &[u8]) -> Result<(), ApiError> {
        let length = self.text.len() + data.len();
        if length > UNRESERVED {
            let limit = self.limit.min(ANSWERS.largest());
            let reservation = self.reservation.get_or_insert_with(|| ANSWERS.open(self.server));
            match if length > limit { Err(Shortage::Exceeded) } else { reservation.resize(length) } {
                Err(Shortage::Exceeded) if limit < ANSWERS.largest() => {
                    return Err(ApiError::TooLarge(format!(
                        "the answer is larger than the limit of {} MiB",
                        limit / MIB
                    )));
                }
                Err(Shortage::Exceeded) => {
                    return Err(ApiError::TooLarge(format!("the answer is larger than {}", ANSWERS.limit())));
                }
                Err(Shortage::Busy) if length > self.tolerated => return Err(ApiError::NoMemory),
                _ => {}
            }
        }
        self.text.extend_from_slice(data);
        Ok(())
    }

    /// Empties the buffer.
    pub fn take(&mut self) -> Bytes {
        Bytes::from_owner(Reserved { bytes: std::mem::take(&mut self.text), _held: self.reservation.take() })
    }

    pub async fn read(&mut self, response: Response<Incoming>) -> Result<(u16, Bytes), ApiError> {
        let (code, mut body) = (response.status().as_u16(), response.into_body());
        while let Some(frame) = body.frame().await {
            self.push(&frame.map_err(transport)?.into_data().unwrap_or_default())?;
        }
        Ok((code, self.take()))
    }

    /// After [`ApiError::NoMemory`], drops what has been read and waits for room for more.
    pub async fn wait_for_more(&mut self) {
        self.text = Vec::new();
        if let Some(reservation) = &mut self.reservation {
            reservation.wait_for_more().await;
        }
    }
}

/// Reads a probe's answer or a refusal, which never waits for memory.
pub(super) async fn read_short(server: &str, response: Response<Incoming>) -> Result<(u16, Bytes), ApiError> {
    Buffer::new(server, UNREPEATABLE, UNREPEATABLE).read(response).await
}

/// Fails if `json` would take more memory than `pool` allows once it is parsed. That can be 150 times its length.
pub(super) fn check_parsed_size(json: &[u8], pool: &budget::Pool) -> Result<(), ApiError> {
    match json.len() > UNMEASURED && Weight::of_json(json).memory > pool.largest() {
        true => Err(ApiError::TooLarge(format!("the parsed answer needs more memory than {}", pool.limit()))),
        false => Ok(()),
    }
}

/// The JSON of an answer whose status is `code`.
pub(super) fn parse_json(code: u16, json: &[u8]) -> Result<Value, ApiError> {
    check_parsed_size(json, &ANSWERS)?;
    serde_json::from_slice(json).map_err(|_| ApiError::NotKubernetes { code })
}

/// The object in a successful answer.
pub(super) fn parse(code: u16, body: &[u8]) -> Result<Value, ApiError> {
    if !(200..300).contains(&code) {
        return Err(ApiError::from_response(code, body));
    }
    Some(parse_json(code, body)?).filter(Value::is_object).ok_or(ApiError::NotKubernetes { code })
}

/// A page of a list. Its items stay text, so that only one at a time is a tree.
#[derive(Deserialize)]
pub(super) struct Page<'a> {
    pub metadata: Option<PageMetadata>,
    #[serde(borrow)]
    pub items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PageMetadata {
    pub resource_version: Option<String>,
    #[serde(rename = "continue")]
    pub next: Option<String>,
}

impl<'a> Page<'a> {
    pub fn parse(code: u16, body: &'a [u8]) -> Result<Self, ApiError> {
        if !(200..300).contains(&code) {
            return Err(ApiError::from_response(code, body));
        }
        // Each item takes 16 bytes here, and as few as two in the text.
        if body.len() > MIB && Weight::of_json(body).values > ANSWERS.largest() / 16 {
            return Err(ApiError::TooLarge(format!("the parsed answer needs more memory than {}", ANSWERS.limit())));
        }
        // serde would also take a list for the struct.
        let is_object = body.trim_ascii_start().starts_with(b"{");
        serde_json::from_slice(body).ok().filter(|_| is_object).ok_or(ApiError::NotKubernetes { code })
    }
}

/// How much of one list has been read.
#[derive(Default)]
pub(super) struct ListSize {
    text: usize,
    kept: usize,
}

impl ListSize {
    pub fn add_page(&mut self, length: usize) -> Result<(), ApiError> {
        self.text += length.max(MIN_PAGE);
        Self::check(self.text, budget::total() / 4, "the list's pages do not end within")
    }

    pub fn add_object(&mut self, object: &Value) -> Result<(), ApiError> {
        self.kept += KEPT_PER_OBJECT + object.namespace().len() + object.name().len();
        Self::check(self.kept, ANSWERS.largest(), "the names of the list's objects need more memory than")
    }

    fn check(size: usize, limit: usize, problem: &str) -> Result<(), ApiError> {
        if size > limit {
            Err(ApiError::TooLarge(format!("{problem} {}", budget::describe_limit(limit, "list"))))
        } else {
            Ok(())
        }
    }
}

/// The reads of one session whose answers were too large. Each retry of an App would read as much again.
#[derive(Default)]
pub(super) struct Oversized(Mutex<HashMap<String, (Instant, ApiError)>>);

impl Oversized {
    /// Fails as the read with this `key` has, if that was lately.
    pub fn check(&self, key: &str) -> Result<(), ApiError> {
        let reads = self.0.lock();
        reads.get(key).filter(|(at, _)| at.elapsed() < OVERSIZED_PAUSE).map_or(Ok(()), |(_, error)| Err(error.clone()))
    }

    pub fn record<T>(&self, key: &str, outcome: &Result<T, ApiError>) {
        if let Err(error @ ApiError::TooLarge(_)) = outcome {
            let mut reads = self.0.lock();
            reads.retain(|_, (at, _)| at.elapsed() < OVERSIZED_PAUSE);
            reads.insert(key.into(), (Instant::now(), error.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_empty_pages_ends() {
        let mut size = ListSize::default();
        let refusal = (0..100_000).find_map(|_| size.add_page(0).err()).unwrap().to_string();
        assert!(
            refusal.starts_with("the list's pages do not end within 1024 MiB, the limit for one list"),
            "{refusal}"
        );
    }

    #[test]
    fn short_text_that_parses_into_a_large_tree_is_refused_unparsed() {
        let json = format!("{{\"items\":[{}0]}}", "{\"\":{\"\":{\"\":0}}},".repeat(110_000));
        for code in [200, 500] {
            let refusal = parse(code, json.as_bytes()).unwrap_err().to_string();
            assert!(refusal.starts_with("the parsed answer needs more memory than 192 MiB"), "{refusal}");
        }
    }
}
