//! Credential plugins that the operator has allowed.
//!
//! kube would run them with the hub's environment and without a deadline, so they run as tools.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::kubeconfig::{invalid, set_credentials, text};
use crate::process::{self, Tool};
use crate::{api::Reason, error::Result};

const DEADLINE: Duration = Duration::from_secs(30);

/// Prefixes of variables that make an allowed command load other code.
const LOADER_VARIABLES: [&str; 15] = [
    "PATH",
    "LD_",
    "DYLD_",
    "GCONV_",
    "BASH",
    "ENV",
    "SHELLOPTS",
    "PS4",
    "PYTHON",
    "CLOUDSDK_PYTHON",
    "NODE_",
    "PERL",
    "RUBY",
    "JAVA_",
    "_JAVA_",
];

/// A kubeconfig's `exec` section.
#[derive(Clone)]
pub(super) struct Exec {
    command: String,
    args: Vec<String>,
    env: Vec<(String, String)>,
}

impl Exec {
    pub(super) fn parse(exec: &Value, cluster: &Value, allowed: &[String]) -> Result<Self> {
        let command = text(exec, "command")?.unwrap_or_default().to_owned();
        if !allowed.contains(&command) {
            return Err(invalid(format!(
                "the kubeconfig's exec is refused, as it would run a program on the hub; \
                 use a token or client certificate, or start the hub with --allow-exec={command}"
            )));
        }
        let args: Option<Vec<String>> = serde_json::from_value(exec["args"].clone())
            .map_err(|_| invalid("the kubeconfig's exec.args must be a list of strings"))?;

        let mut env = Vec::new();
        for variable in exec["env"].as_array().into_iter().flatten() {
            let name = text(variable, "name")?.unwrap_or_default();
            if name.contains('=') || LOADER_VARIABLES.iter().any(|prefix| name.starts_with(prefix)) {
                return Err(invalid(format!("the kubeconfig's exec.env may not set {name}")));
            }
            env.push((name.to_owned(), text(variable, "value")?.unwrap_or_default().to_owned()));
        }
        let mut info =
            json!({"apiVersion": exec["apiVersion"], "kind": "ExecCredential", "spec": {"interactive": false}});
        if exec["provideClusterInfo"] == true {
            info["spec"]["cluster"] = cluster.clone();
        }
        env.push(("KUBERNETES_EXEC_INFO".into(), info.to_string()));
        Ok(Self { command, args: args.unwrap_or_default(), env })
    }

    /// Runs the plugin, puts its credentials into `auth`, and returns how long they last.
    pub(super) async fn log_in(&self, auth: &mut kube::config::AuthInfo) -> Result<Option<Duration>> {
        let folder = process::scratch()?;
        let tool = Tool::new(&self.command, folder.path()).args(&self.args).envs(self.env.clone()).deadline(DEADLINE);
        let output =
            tool.repeatable().run(Reason::Unauthorized).await.map_err(|error| error.at("the kubeconfig's exec"))?;

        let credential: Value = serde_json::from_slice(&output).unwrap_or_default();
        let field = |name: &str| credential["status"][name].as_str().filter(|text| !text.is_empty());
        let (certificate, key) = (field("clientCertificateData"), field("clientKeyData"));
        if field("token").or(certificate).is_none() {
            return Err(invalid(format!("{} printed no ExecCredential with a token or certificate", self.command)));
        }
        set_credentials(auth, field("token"), certificate.map(str::as_bytes), key.map(str::as_bytes))?;
        let expiry = field("expirationTimestamp").and_then(|time| time.parse::<Timestamp>().ok());
        Ok(expiry.map(|expiry| expiry.duration_since(Timestamp::now()).try_into().unwrap_or_default()))
    }
}
