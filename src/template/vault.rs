//! The `vault` step, which decrypts files with Vault's transit engine.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Method};
use serde_json::{Value, json};
use url::Url;

use super::encrypted::{self, Encrypted, Search, secret_text};
use super::{Run, Setup, exactly_one, failed, invalid};
use crate::api::template;
use crate::error::{Result, ResultExt};
use crate::fetch::Http;
use crate::references::{References, SecretForm};
use crate::util::truncate_middle;

/// Vault's own default limit for a request.
const MAX_RESPONSE: u64 = 32 << 20;

#[derive(Clone)]
pub(super) struct Vault {
    search: Search,
    spec: template::Vault,
    address: Url,
    authority: Option<String>,
    /// Without a token, the step logs in as `account`.
    token: Option<String>,
    account: String,
}

struct Client<'a> {
    http: Http,
    step: &'a Vault,
    deadline: Duration,
}

impl Vault {
    pub async fn prepare(spec: &template::Vault, setup: &mut Setup<'_>) -> Result<Self> {
        let references = &setup.context.references;
        let search = Search::new(&spec.paths, setup)?;
        let address = Http::url(&spec.address).at("address")?;
        exactly_one(&[("tokenSecretRef", spec.token_secret_ref.is_some()), ("kubernetes", spec.kubernetes.is_some())])?;
        let token = match &spec.token_secret_ref {
            Some(secret) => Some(secret_text(references, secret, "token").await?),
            None => None,
        };
        let authority = match &spec.ca_secret_ref {
            Some(secret) => Some(secret_text(references, secret, "ca.crt").await?),
            None => None,
        };
        Ok(Self { search, spec: spec.clone(), address, authority, token, account: setup.account.to_owned() })
    }

    pub async fn run(self, run: &mut Run) -> Result<()> {
        let files = self.search.find(&run.files, plain_name)?;
        if files.is_empty() {
            return Ok(());
        }
        let references = run.context.references.clone();
        let http = run.context.network.http(self.authority.as_deref().map(str::as_bytes))?;
        let client = Client { http, step: &self, deadline: run.deadline };
        let decrypted = match &self.token {
            Some(token) => client.decrypt(files, token).await?,
            None => {
                let token = client.log_in(&references).await?;
                let decrypted = client.decrypt(files, &token).await;
                // A role may forbid this. The token then lasts until it expires.
                let _ = client.post("auth/token/revoke-self", Some(&token), json!({})).await;
                decrypted?
            }
        };
        for (file, plain) in &decrypted {
            references.record_secret(plain.clone(), SecretForm::of_file(&file.plain_name));
        }
        run.files = encrypted::replace(&run.files, decrypted);
        Ok(())
    }
}

impl Client<'_> {
    async fn log_in(&self, references: &References) -> Result<String> {
        let (account, login) = (&self.step.account, self.step.spec.kubernetes.clone().unwrap_or_default());
        // The App chooses the address. With that address as its audience, the token is useless for another Vault and
        // for the hub's API server.
        let audience = format!("vault:{}", self.step.spec.address.trim_end_matches('/'));
        let jwt = references.token(account, &audience).await?;
        let path = format!("auth/{}/login", login.mount.as_deref().unwrap_or("kubernetes"));
        let action = format!("logging in to role {} as ServiceAccount {account}, audience {audience}", login.role);
        let answer = self.post(&path, None, json!({"role": login.role, "jwt": jwt})).await.at(action)?;
        let token = answer["auth"]["client_token"].as_str().ok_or_else(|| failed("Vault's login gave no token"))?;
        references.register_credential(token);
        Ok(token.to_owned())
    }

    async fn decrypt(&self, files: Vec<Encrypted>, token: &str) -> Result<Vec<(Encrypted, Vec<u8>)>> {
        let spec = &self.step.spec;
        let path = format!("{}/decrypt/{}", spec.mount.as_deref().unwrap_or("transit"), spec.key);
        let mut decrypted = Vec::new();
        for file in files {
            let ciphertext: String = String::from_utf8_lossy(&file.content).split_whitespace().collect();
            if !ciphertext.starts_with("vault:v") {
                return Err(failed("it is not a transit ciphertext, which starts with `vault:v`").at(&file.name));
            }
            let answer = self.post(&path, Some(token), json!({"ciphertext": ciphertext})).await.at(&file.name)?;
            let plain = answer["data"]["plaintext"].as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
            let plain = plain.ok_or_else(|| failed("Vault's answer holds no plain text").at(&file.name))?;
            decrypted.push((file, plain));
        }
        Ok(decrypted)
    }

    async fn post(&self, path: &str, token: Option<&str>, body: Value) -> Result<Value> {
        let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
        let mut url = self.step.address.clone();
        match url.path_segments_mut() {
            Ok(mut segments) if !parts.contains(&"..") => drop(segments.pop_if_empty().push("v1").extend(parts)),
            _ => return Err(invalid(format!("{path} is not a path in Vault"))),
        }
        let mut request = self.http.request(Method::POST, url).timeout(self.deadline).json(&body);
        for (header, value) in [("X-Vault-Token", token), ("X-Vault-Namespace", self.step.spec.namespace.as_deref())] {
            let Some(value) = value.map(|value| HeaderValue::from_str(value.trim())) else { continue };
            let value = value.map_err(|_| invalid(format!("the {header} is not one line of text")))?;
            request = request.header(header, value);
        }
        let response = self.http.send(request).await.map_err(|failure| failed(failure.message))?;
        let status = response.status();
        let answer = Http::body(response, MAX_RESPONSE).await.map_err(|failure| failed(failure.message))?;
        let answer: Value = serde_json::from_slice(&answer).unwrap_or_default();
        if status.is_success() {
            return Ok(answer);
        }
        let errors = answer["errors"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let errors = errors.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ");
        Err(failed(format!("Vault answered {status} to {path}: {}", truncate_middle(&errors, 500))))
    }
}

/// Maps `a.vault.yml` and `a.yml.vault` to `a.yml`.
fn plain_name(file: &str) -> Option<String> {
    let plain = file.strip_suffix(".vault").map(str::to_owned).or_else(|| {
        let (rest, extension) = file.rsplit_once('.')?;
        Some(format!("{}.{extension}", rest.strip_suffix(".vault")?))
    });
    plain.filter(|name| !matches!(name.as_str(), "" | "." | ".."))
}
