//! Turns an AWS identity into environment variables for sops.
//!
//! The hub assumes a role itself, because sops's SDK would send the token to AWS's own address whatever `endpoint` says.

use std::{sync::LazyLock, time::Duration};

use http::Method;
use regex::bytes::Regex;

use crate::api::{Reason, template::SopsAws};
use crate::fetch::aws::{self, KEY_NAMES};
use crate::template::{Context, Setup, encrypted::Encrypted, exactly_one, failed};
use crate::{error::Result, fetch::Http};

const DEADLINE: Duration = Duration::from_secs(30);

static REGION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"arn:aws[a-z-]*:kms:([a-z]+(?:-[a-z]+)+-[0-9]+):").expect("the pattern is valid"));

#[derive(Clone)]
pub(super) struct Aws {
    identity: Identity,
    endpoint: Option<String>,
}

#[derive(Clone)]
enum Identity {
    Keys(Vec<(String, String)>),
    Role { arn: String, account: String },
}

impl Aws {
    pub async fn read(spec: &SopsAws, setup: &Setup<'_>) -> Result<Self> {
        let references = &setup.context.references;
        let has_keys = spec.credentials_secret_ref.is_some();
        exactly_one(&[("aws.credentialsSecretRef", has_keys), ("aws.roleArn", spec.role_arn.is_some())])?;
        let identity = match &spec.credentials_secret_ref {
            Some(secret) => {
                let has_session = references.credentials(&secret.name).await?.contains_key(KEY_NAMES[2]);
                let mut keys = Vec::new();
                for key in &KEY_NAMES[..2 + usize::from(has_session)] {
                    keys.push(super::credentials::variable(key, secret, references).await?);
                }
                Identity::Keys(keys)
            }
            None => Identity::Role { arn: spec.role_arn.clone().unwrap_or_default(), account: setup.account.into() },
        };
        Ok(Self { identity, endpoint: spec.endpoint.clone() })
    }

    /// The variables with which sops can decrypt `files`.
    pub async fn environment(&self, files: &[Encrypted], context: &Context) -> Result<Vec<(String, String)>> {
        let http = context.network.http(None)?;
        let mut environment = Vec::new();
        if let Some(endpoint) = &self.endpoint {
            // The hub's own client refuses a link-local address, also behind a name or a redirect. sops would not.
            let probe = async { http.send(http.request(Method::HEAD, Http::url(endpoint)?).timeout(DEADLINE)).await };
            probe.await.map_err(|failure| failed(failure.message).at("aws.endpoint"))?;
            environment.push(("AWS_ENDPOINT_URL".into(), endpoint.clone()));
        }
        match &self.identity {
            Identity::Keys(keys) => environment.extend_from_slice(keys),
            Identity::Role { arn, account } => {
                let url =
                    self.endpoint.clone().unwrap_or_else(|| regional_sts_url(files.iter().map(|it| &*it.content)));
                let keys = match aws::assume(&http, &url, arn, account, &context.references).await {
                    Err(failure) if !matches!(failure.reason, Reason::ReferenceNotFound | Reason::HubError) => {
                        return Err(failed(failure.message));
                    }
                    keys => keys?,
                };
                environment.extend(keys.variables());
            }
        }
        Ok(environment)
    }
}

/// The URL of STS in the region of the first KMS key that `files` name.
fn regional_sts_url<'a>(mut files: impl Iterator<Item = &'a [u8]>) -> String {
    match files.find_map(|file| REGION.captures(file)).map(|found| String::from_utf8_lossy(&found[1]).into_owned()) {
        Some(region) => aws::address("sts", &region),
        None => "https://sts.amazonaws.com".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_chooses_a_region_and_nothing_else() {
        for (file, host) in [
            ("arn: arn:aws:kms:eu-west-1:1:key/a", "sts.eu-west-1.amazonaws.com"),
            ("arn: arn:aws-cn:kms:cn-north-1:1:key/a", "sts.cn-north-1.amazonaws.com.cn"),
            ("arn: arn:aws:kms:example.com/eu-west-1:1:key/a", "sts.amazonaws.com"),
        ] {
            assert_eq!(regional_sts_url([file.as_bytes()].into_iter()), format!("https://{host}"));
        }
    }
}
