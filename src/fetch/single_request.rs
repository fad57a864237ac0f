//! One GET request of a rollout's check, under the same guards as a source. Nothing is cached, and no redirect is followed.

use ::http::Response;
use bytes::Bytes;
use reqwest::{Method, RequestBuilder};
use url::{Position, Url};

use super::{Access, Http, Login, Network, invalid};
use crate::api::NameRef;
use crate::error::{Result, ResultExt};
use crate::references::References;

const KEYS: [&str; 4] = ["token", "username", "password", HOSTS];
/// The key that lists the hosts that a Secret's credentials are for.
const HOSTS: &str = "hosts";

pub struct SingleRequest<'a> {
    pub url: Url,
    /// Whether a cluster's labels or other variables have chosen the host.
    pub has_computed_host: bool,
    pub secret: Option<&'a NameRef>,
    /// The most bytes that the body may have.
    pub limit: usize,
}

impl SingleRequest<'_> {
    /// Any status is an answer. The credentials are registered with `references`.
    pub async fn send(self, network: &Network, references: &References) -> Result<Response<Bytes>> {
        let place = format!("Secret {}", self.secret.map_or("", |secret| secret.name.as_str()));
        let secret = references.optional_credentials(self.secret).await?.unwrap_or_default();
        let access = Access::new(secret, &KEYS, network).at(&place)?;
        let http = access.http()?;
        let request = self.sign(http.request(Method::GET, self.url.clone()), &access, references).at(&place)?;
        let response = http.send_once(request).await?;
        let (status, headers) = (response.status(), response.headers().clone());
        let mut answer = Response::new(Http::body(response, self.limit as u64).await?);
        (*answer.status_mut(), *answer.headers_mut()) = (status, headers);
        Ok(answer)
    }

    fn sign(&self, request: RequestBuilder, access: &Access, references: &References) -> Result<RequestBuilder> {
        let request = match (access.line("token")?, access.login()?) {
            (None, None) => return Ok(request),
            (Some(_), Some(_)) => return Err(invalid("it may have a token or a login, not both")),
            (Some(token), None) => request.bearer_auth(token),
            (None, Some(login)) => {
                references.register_credential(&format!("{}:{}", login.username, login.password));
                Login::sign(Some(&login), request)
            }
        };
        let origin = &self.url[..Position::AfterPort];
        match access.secret.get(HOSTS).map(|hosts| String::from_utf8_lossy(hosts)) {
            Some(hosts) if !lists(&hosts, origin) => Err(invalid(format!("its key {HOSTS} does not list {origin}"))),
            None if self.has_computed_host => Err(invalid(format!(
                "an expression chooses the URL's host, so the Secret needs the key {HOSTS}, which lists the hosts that may get its credentials"
            ))),
            _ => Ok(request),
        }
    }
}

/// Whether `patterns` has `origin`. `*.` stands for subdomains. A pattern without a scheme is for HTTPS, so that an
/// expression cannot have the credentials sent in the clear.
fn lists(patterns: &str, origin: &str) -> bool {
    let Some((scheme, host)) = origin.split_once("://") else { return false };
    let is_match = |pattern: &str| {
        let (allowed, pattern) = pattern.split_once("://").unwrap_or(("https", pattern));
        let is_subdomain = |domain: &str| domain.starts_with('.') && host.ends_with(domain);
        allowed == scheme && pattern.strip_prefix('*').map_or(pattern == host, is_subdomain)
    };
    patterns.to_ascii_lowercase().split(|it: char| it == ',' || it.is_whitespace()).any(is_match)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_its_host_or_subdomains_on_one_port() {
        for (host, expected) in [
            ("https://a.test", true),
            ("https://eu.b.test", true),
            ("https://x.eu.b.test", true),
            ("https://c.test:9090", true),
            ("http://e.test", true),
            ("http://a.test", false),
            ("https://a.test:8443", false),
            ("https://x.a.test", false),
            ("https://b.test", false),
            ("https://evilb.test", false),
            ("https://eu.b.test.evil.test", false),
            ("https://c.test", false),
            ("https://evild.test", false),
        ] {
            assert_eq!(lists("A.test, *.b.test\nc.test:9090 *d.test http://e.test *\n", host), expected, "{host}");
        }
    }
}
