//! Running a command in a Pod, as `kubectl exec` does.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures::{SinkExt, Stream, StreamExt};
use http::{HeaderValue, Method, StatusCode, header};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::{self, Message, protocol::Role};

use super::answer::read_short;
use super::session::{send, transport, within};
use super::{ApiError, ClusterClient};
use crate::{model::escape, process::keep_ends};

/// Each message starts with the number of its channel. This version cannot close stdin, but every server has it.
const PROTOCOL: &str = "v4.channel.k8s.io";
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const MESSAGE_SIZE: usize = 32 << 10;
const SMALL_OUTPUT: usize = 2 << 20;
const UPGRADE_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct ExecOutput {
    /// If the output is longer than was allowed, the rest was not waited for.
    pub stdout: Vec<u8>,
    /// The start and the end of the command's standard error.
    pub stderr: Vec<u8>,
    /// What the node says went wrong, if anything.
    pub problem: String,
}

impl ClusterClient {
    /// Runs `command` in a container of the Pod at `path`. The command can read `stdin`, but never sees its end.
    ///
    /// Output beyond 2 MiB is read only with a permit of `large`, which bounds the memory of many commands together.
    pub async fn exec(
        &self,
        path: &str,
        container: &str,
        command: &[&str],
        stdin: Bytes,
        max_output: usize,
        large: &Semaphore,
    ) -> Result<ExecOutput, ApiError> {
        let words: String = command.iter().map(|word| format!("&command={}", escape(word))).collect();
        let path = format!("{path}/exec?container={container}&stdin=true&stdout=true&stderr=true{words}");
        let upgraded = TokioIo::new(within(UPGRADE_DEADLINE, self.upgrade(&path)).await?);
        let (mut sink, messages) = WebSocketStream::from_raw_socket(upgraded, Role::Client, None).await.split();

        let feed = async {
            for chunk in stdin.chunks(MESSAGE_SIZE) {
                // A command may stop reading. Its output tells whether that is a failure.
                if sink.send(Message::binary([&[STDIN], chunk].concat())).await.is_err() {
                    break;
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            output = collect(messages, max_output, large) => output,
            never = feed => never,
        }
    }

    async fn upgrade(&self, path: &str) -> Result<hyper::upgrade::Upgraded, ApiError> {
        let key = BASE64_STANDARD.encode(fastrand::u128(..).to_le_bytes());
        let mut request = self.request(&Method::GET, path, Bytes::new())?;
        // The kubelet refuses a request that accepts only JSON.
        request.headers_mut().insert(header::ACCEPT, HeaderValue::from_static("*/*"));
        request.headers_mut().extend([
            (header::CONNECTION, HeaderValue::from_static("Upgrade")),
            (header::UPGRADE, HeaderValue::from_static("websocket")),
            (header::SEC_WEBSOCKET_VERSION, HeaderValue::from_static("13")),
            (header::SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(PROTOCOL)),
            (header::SEC_WEBSOCKET_KEY, HeaderValue::try_from(key).map_err(transport)?),
        ]);
        let response = send(&self.session.upgradable_client()?, request).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            let (code, body) = read_short(self.session.server(), response).await?;
            return Err(ApiError::from_response(code, &body));
        }
        hyper::upgrade::on(response).await.map_err(transport)
    }
}

async fn collect(
    mut messages: impl Stream<Item = Result<Message, tungstenite::Error>> + Unpin,
    max_output: usize,
    large: &Semaphore,
) -> Result<ExecOutput, ApiError> {
    let (mut output, mut permit) = (ExecOutput::default(), None);
    while output.stdout.len() <= max_output
        && let Some(message) = messages.next().await
    {
        if output.stdout.len() > SMALL_OUTPUT && permit.is_none() {
            permit = Some(large.acquire().await);
        }
        let Message::Binary(message) = message.map_err(transport)? else { continue };
        match message.split_first() {
            Some((&STDOUT, bytes)) => output.stdout.extend(bytes),
            Some((&STDERR, bytes)) => {
                output.stderr.extend(bytes);
                keep_ends(&mut output.stderr);
            }
            Some((&STATUS, status)) if !status.is_empty() => {
                let status: Value = serde_json::from_slice(status).unwrap_or_default();
                output.problem = status["message"].as_str().unwrap_or_default().into();
                break;
            }
            _ => {}
        }
    }
    Ok(output)
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, stream};

    use super::*;

    #[test]
    fn only_large_output_waits_for_a_permit() {
        let megabytes = |count| stream::iter((0..count).map(|_| Ok(Message::binary(vec![STDOUT; 1 + (1 << 20)]))));
        let read = |count, permits| {
            let output = collect(megabytes(count), usize::MAX, &Semaphore::new(permits)).now_or_never()?;
            Some(output.ok()?.stdout.len() >> 20)
        };
        assert_eq!([read(2, 0), read(9, 0), read(9, 1)], [Some(2), None, Some(9)]);
    }
}
