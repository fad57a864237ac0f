//! The HTTP client for every URL that an App names. It refuses blocked addresses, checks redirects and limits body sizes.

use std::{sync::Arc, time::Duration};

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;
use reqwest::{Client, Method, Proxy, Request, RequestBuilder, Response, StatusCode, header, redirect::Policy};
use tempfile::TempPath;
use tokio::io::AsyncWriteExt;
use url::Url;

use super::{NetworkError, blocked_addresses, proxies::Proxies};
use crate::error::{Result, ResultExt, chain};
use crate::fetch::{disk_failure, failed, invalid, limits};
use crate::{process::scratch_file, util::truncate_middle};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 10;
/// The only headers that follow a redirect to another host.
const CROSS_HOST_HEADERS: [&str; 4] = ["accept", "git-protocol", "if-modified-since", "if-none-match"];

/// An HTTP client that refuses link-local addresses and gives credentials only to the host that they are for.
#[derive(Clone)]
pub struct Http {
    client: Client,
    proxies: Arc<Proxies>,
}

pub struct DownloadedFile {
    pub file: TempPath,
    pub size: u64,
    /// The body's digest, in hexadecimal.
    pub sha256: String,
}

impl Http {
    pub(super) fn new(tls: rustls::ClientConfig, proxies: Arc<Proxies>) -> Result<Self> {
        let chooser = proxies.clone();
        let client = Client::builder()
            .tls_backend_preconfigured(tls)
            .proxy(Proxy::custom(move |url| chooser.choose(url).cloned()))
            .dns_resolver(blocked_addresses::Resolver)
            .redirect(Policy::none())
            .user_agent(concat!("hubcap/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .timeout(limits::DOWNLOAD_TIME)
            .pool_max_idle_per_host(2)
            .build()
            .map_err(|error| failed(format!("cannot set up an HTTP client: {}", chain(&error))))?;
        Ok(Self { client, proxies })
    }

    /// Parses a URL that a user wrote.
    pub fn url(text: &str) -> Result<Url> {
        let url = Url::parse(text).map_err(|error| match error {
            url::ParseError::RelativeUrlWithoutBase => {
                invalid("the URL must start with https:// or http://; local paths are refused as sources")
            }
            error => invalid(format!("the URL is malformed: {error}")),
        })?;
        blocked_addresses::admit_url(&url).map(|()| url)
    }

    /// Starts a request, to be given to [`Self::send`].
    pub fn request(&self, method: Method, url: Url) -> RequestBuilder {
        self.client.request(method, url)
    }

    pub fn post_form(&self, url: Url, fields: &[(&str, &str)]) -> RequestBuilder {
        let form = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        self.client.post(url).header(header::CONTENT_TYPE, "application/x-www-form-urlencoded").body(form)
    }

    /// Sends a request and follows redirects. An error status is not an error here.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        Ok(self.try_send(request).await?)
    }

    /// As [`Self::send`], for a caller that acts on the cause of an error.
    pub(in crate::fetch) async fn try_send(&self, request: RequestBuilder) -> Result<Response, NetworkError> {
        let mut request = request.build().map_err(|error| invalid(chain(&error.without_url())))?;
        let first = display_url(request.url());
        for _ in 0..=MAX_REDIRECTS {
            let url = request.url().clone();
            let again = request.try_clone();
            let response = self.execute(request).await?;
            let location = response.headers().get(header::LOCATION).map(|to| String::from_utf8_lossy(to.as_bytes()));
            match (response.status().as_u16(), location, again) {
                (301..=303 | 307 | 308, Some(location), Some(again)) => {
                    request = redirect(again, &location).at(format_args!("{} redirects", display_url(&url)))?;
                }
                _ => return Ok(response),
            }
        }
        Err(failed(format!("{first} redirects more than {MAX_REDIRECTS} times")).into())
    }

    /// As [`Self::send`], but a redirect is the answer.
    pub(in crate::fetch) async fn send_once(&self, request: RequestBuilder) -> Result<Response> {
        Ok(self.execute(request.build().map_err(|error| invalid(chain(&error.without_url())))?).await?)
    }

    async fn execute(&self, request: Request) -> Result<Response, NetworkError> {
        let url = request.url().clone();
        blocked_addresses::admit_url(&url)?;
        if self.proxies.choose(&url).is_some() {
            blocked_addresses::admit_behind_proxy(url.host_str().unwrap_or_default()).await?;
        }
        self.client.execute(request).await.map_err(|why| NetworkError::from_client(&url, why))
    }

    pub fn expect_ok(response: Response) -> Result<Response> {
        let hint = match response.status() {
            StatusCode::OK => return Ok(response),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "; check the credentials in secretRef",
            _ => "",
        };
        Err(failed(format!("{} answered {}{hint}", display_url(response.url()), response.status())))
    }

    pub async fn body(mut response: Response, limit: u64) -> Result<Bytes> {
        let mut body = Vec::new();
        while let Some(chunk) = next_chunk(&mut response, body.len() as u64, limit).await? {
            body.extend_from_slice(&chunk);
        }
        Ok(body.into())
    }

    pub(in crate::fetch) async fn save(mut response: Response) -> Result<DownloadedFile> {
        let (file, path) = scratch_file()?.into_parts();
        let (mut file, mut size, mut hash) = (tokio::fs::File::from_std(file), 0, Context::new(&SHA256));
        while let Some(chunk) = next_chunk(&mut response, size, limits::DOWNLOAD).await? {
            size += chunk.len() as u64;
            hash.update(&chunk);
            file.write_all(&chunk).await.map_err(disk_failure)?;
        }
        file.flush().await.map_err(disk_failure)?;
        Ok(DownloadedFile { file: path, size, sha256: hex::encode(hash.finish()) })
    }
}

async fn next_chunk(response: &mut Response, read: u64, limit: u64) -> Result<Option<Bytes>> {
    let chunk = response.chunk().await.map_err(|error| NetworkError::from_client(response.url(), error))?;
    // The bytes that the server has announced and not sent yet count too.
    let size = read + chunk.as_ref().map_or(0, |chunk| chunk.len() as u64);
    if size.saturating_add(response.content_length().unwrap_or(0)) > limit {
        let (url, limit) = (display_url(response.url()), limits::size(limit));
        return Err(failed(format!("{url} is larger than the limit of {limit}")));
    }
    Ok(chunk)
}

fn redirect(mut request: Request, location: &str) -> Result<Request> {
    let mut to = request.url().join(location).map_err(|error| failed(format!("the new URL is malformed: {error}")))?;
    blocked_addresses::admit_url(&to)?;
    if request.url().scheme() == "https" && to.scheme() != "https" {
        return Err(failed(format!("{} is not HTTPS", display_url(&to))));
    }
    if !shares_credentials(request.url(), &to) {
        if request.body().is_some() {
            return Err(failed(format!("{} is another host, which is not sent the request's body", display_url(&to))));
        }
        let headers = std::mem::take(request.headers_mut());
        let kept = headers.iter().filter(|(name, _)| CROSS_HOST_HEADERS.contains(&name.as_str()));
        request.headers_mut().extend(kept.map(|(name, value)| (name.clone(), value.clone())));
    }
    to.set_fragment(None);
    *request.url_mut() = to;
    Ok(request)
}

/// Whether credentials for `origin` may go to `other`: the same host and port, or that host's upgrade to HTTPS.
pub fn shares_credentials(origin: &Url, other: &Url) -> bool {
    let upgrade = other.scheme() == "https" && origin.port().is_none() && other.port().is_none();
    origin.origin() == other.origin() || (upgrade && origin.host() == other.host())
}

/// A URL for messages, without the parts that may hold credentials.
pub fn display_url(url: &Url) -> String {
    let rest = &url[url::Position::BeforeHost..url::Position::AfterPath];
    truncate_middle(&format!("{}://{rest}", url.scheme()), 300)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_is_checked_and_takes_credentials_only_to_the_same_host() {
        let headers = ["accept", "authorization", "x-vault-token"];
        for (from, location, expected) in [
            ("https://a.test/x", "/y", Ok(3)),
            ("http://a.test/", "https://a.test/", Ok(3)),
            ("https://a.test/", "https://b.test/", Ok(1)),
            ("https://a.test/", "https://sub.a.test/", Ok(1)),
            ("https://a.test/", "https://a.test:8443/", Ok(1)),
            ("http://a.test/", "http://169.254.169.254/latest", Err("link-local")),
            ("https://a.test/", "//[fe80::1]/", Err("link-local")),
            ("http://a.test/", "http://0xa9fea9fe/", Err("link-local")),
            ("http://a.test/", "file:///etc/passwd", Err("file://")),
            ("https://a.test/", "http://a.test/", Err("not HTTPS")),
        ] {
            let mut request = Request::new(Method::GET, from.parse().unwrap());
            request.headers_mut().extend(headers.map(|name| (header::HeaderName::from_static(name), 1.into())));
            match (redirect(request, location), expected) {
                (Ok(next), Ok(kept)) => assert_eq!(Vec::from_iter(next.headers().keys()), headers[..kept]),
                (Err(failure), Err(why)) => assert!(failure.message.contains(why), "{location}: {failure}"),
                (found, _) => panic!("{location}: {found:?}"),
            }
        }
    }

    #[test]
    fn messages_leave_out_passwords_and_queries() {
        assert_eq!(display_url(&"https://me:hunter2@a.test:8443/x?token=1".parse().unwrap()), "https://a.test:8443/x");
    }
}
