//! Requests against a server that misbehaves as no healthy API server can be made to.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::model::ApiResource;

type Asked = Arc<Mutex<Vec<String>>>;

/// Never answers `/silent`, and throttles `/throttled` the first time. `/huge` and a full page of `large` have 192 MiB,
/// and the list of `endless` always has another page.
async fn answer(mut socket: BufReader<TcpStream>, asked: Asked) -> std::io::Result<()> {
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if socket.read_line(&mut head).await? == 0 {
                return Ok(());
            }
        }
        let path = head.split(' ').nth(1).unwrap().to_owned();
        let is_first = !asked.lock().contains(&path);
        asked.lock().push(path.clone());
        let code = match path.as_str() {
            "/silent" => continue,
            "/throttled" if is_first => 429,
            _ => 200,
        };
        if path == "/huge" || path.starts_with("/api/v1/large?limit=100&") {
            socket.write_all(format!("HTTP/1.1 200 \r\ncontent-length: {}\r\n\r\n", 192 << 20).as_bytes()).await?;
            let mebibyte = vec![b' '; 1 << 20];
            for _ in 0..192 {
                socket.write_all(&mebibyte).await?;
            }
            continue;
        }
        let page = |next: &str, name: &str| {
            format!(r#"{{"metadata":{{"continue":"{next}"}},"items":[{{"metadata":{{"name":"{name}"}}}}]}}"#)
        };
        let body = match path.split('?').next() {
            Some("/api/v1/endless") => page("more", &"x".repeat(1_000_000)),
            Some("/api/v1/large") => page("", "only"),
            _ => r#"{"gitVersion":"v1.34.3"}"#.into(),
        };
        let response = format!("HTTP/1.1 {code} \r\ncontent-length: {}\r\n\r\n{body}", body.len());
        socket.write_all(response.as_bytes()).await?;
    }
}

async fn connect(max_requests: u32) -> (ClusterClient, Asked) {
    let (listener, asked) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Asked::default());
    let config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
    let log = asked.clone();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(answer(BufReader::new(socket), log.clone()));
        }
    });
    let (minute, allow_exec, fence) = (Duration::from_secs(60), Vec::new(), Fence::default());
    let settings = Settings { probe_interval: minute, probe_timeout: minute, max_requests, allow_exec, fence };
    let session = Session::open(&config.into(), settings.into()).await.unwrap();
    asked.lock().clear();
    (ClusterClient::new(session, InFlightWrites::default()), asked)
}

#[tokio::test]
async fn a_throttled_request_is_sent_again() {
    let (api, asked) = connect(1).await;
    assert_eq!(api.get_raw("/throttled").await.unwrap().0, 200);
    assert_eq!(*asked.lock(), ["/throttled"; 2]);
}

#[tokio::test]
async fn an_unanswered_request_times_out_frees_its_permit_and_asks_for_a_probe() {
    let (api, _) = connect(1).await;
    tokio::time::pause();
    assert_eq!(api.get_raw("/silent").await.unwrap_err().to_string(), "no answer within 1m5s");
    assert!(futures::FutureExt::now_or_never(api.session.probe_now.notified()).is_some());
    tokio::time::resume();
    assert_eq!(api.get_raw("/other").await.unwrap().0, 200);
}

#[tokio::test]
async fn huge_answers_fail_by_their_limit_and_are_no_outage() {
    let ((api, asked), (neighbour, _)) = (connect(32).await, connect(1).await);
    let huge = futures::future::join_all((0..32).map(|_| api.get_json("/huge")));
    let (answers, other) = tokio::join!(huge, neighbour.get_json("/other"));
    for answer in answers {
        let failure = answer.unwrap_err().failure(crate::api::Reason::ApplyFailed, "reading");
        assert_eq!(failure.message, "reading: the answer is larger than the limit of 16 MiB");
        assert!(!failure.is_outage());
    }
    assert!(other.is_ok() && api.get_json("/other").await.is_ok());
    asked.lock().clear();
    assert!(api.get_json("/huge").await.is_err() && asked.lock().is_empty());
}

#[tokio::test]
async fn a_list_shortens_pages_that_are_too_large_and_ends_at_its_limit() {
    let (api, asked) = connect(1).await;
    let kind = |plural| ApiResource::known("v1", "Thing", plural, false);
    assert_eq!(api.list_all(&kind("large"), "", "").await.unwrap()[0]["metadata"]["name"], "only");
    let refusal = api.list(&kind("endless"), "", "", |_| true).await.unwrap_err().to_string();
    assert!(refusal.contains("192 MiB, the limit for one list"), "{refusal}");
    asked.lock().clear();
    assert!(api.list(&kind("endless"), "", "", |_| true).await.is_err() && asked.lock().is_empty());
}
