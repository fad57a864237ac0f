//! What a stage of a rollout measures on each of its targets.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{GoDuration, NameRef};

/// A Prometheus query or an HTTP request, and the condition that its answer must meet.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.prometheus) != has(self.http)", "message": "set exactly one of prometheus and http"},
]))]
pub struct Check {
    /// The check's name in status.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// An instant query. `pass` must hold for each series of its result.
    pub prometheus: Option<PrometheusCheck>,
    /// A GET request.
    pub http: Option<HttpCheck>,
    /// CEL over `result` and `labels` for a query, or `response` for a request. It also sees `cluster`, `ns`, `variant` and `vars`.
    pub pass: String,
    /// The time between two measurements of one target. Default: 1m. At least 1s.
    pub interval: Option<GoDuration>,
    /// How many measurements may fail before the target does. Errors and missing data do not count. Default: 0.
    pub failure_limit: Option<u32>,
}

impl Check {
    /// `interval`, or its default.
    pub fn interval(&self) -> Duration {
        self.interval.map_or(Duration::from_secs(60), |interval| interval.0)
    }

    /// The Secret with the credentials of either kind of check.
    pub fn secret_ref(&self) -> Option<&NameRef> {
        self.prometheus.as_ref().map_or_else(|| self.http.as_ref()?.secret_ref.as_ref(), |it| it.secret_ref.as_ref())
    }

    /// The Service of either kind of check.
    pub fn service(&self) -> Option<&ServiceRef> {
        self.prometheus.as_ref().map_or_else(|| self.http.as_ref()?.service.as_ref(), |it| it.service.as_ref())
    }
}

/// A query to Prometheus, or to a server with its API.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PrometheusCheck {
    /// The server's address, without `/api/v1/query`. It may hold `${{ }}` expressions.
    #[schemars(length(max = 2048))]
    pub url: Option<String>,
    /// Instead of `url`: a Service of the target cluster, reached through its API server.
    pub service: Option<ServiceRef>,
    /// With `url`: a Secret with `token`, or `username` and `password`, and optionally `ca.crt` and `hosts`.
    pub secret_ref: Option<NameRef>,
    /// PromQL. It may hold `${{ }}` expressions, whose values are escaped.
    #[schemars(length(min = 1, max = 8192))]
    pub query: String,
}

/// A GET request.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HttpCheck {
    /// The address. It may hold `${{ }}` expressions, whose values are escaped.
    #[schemars(length(max = 2048))]
    pub url: Option<String>,
    /// Instead of `url`: a Service of the target cluster, reached through its API server.
    pub service: Option<ServiceRef>,
    /// With `url`: a Secret with `token`, or `username` and `password`, and optionally `ca.crt` and `hosts`.
    pub secret_ref: Option<NameRef>,
}

/// A Service of the target cluster. The App's identity needs `get` on its `services/proxy`.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServiceRef {
    /// The Service's namespace. It may hold `${{ }}` expressions. Default: the target's namespace.
    pub namespace: Option<String>,
    /// The Service's name. It may hold `${{ }}` expressions.
    pub name: String,
    /// The number or the name of one of the Service's ports.
    pub port: IntOrString,
    /// `http` (the default) or `https`.
    pub scheme: Option<Scheme>,
    /// The path and query of a request, or the prefix of Prometheus' API. It may hold `${{ }}` expressions. Default: `/`.
    #[schemars(length(max = 2048))]
    pub path: Option<String>,
}

/// How the API server speaks to a Service.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    /// Without TLS.
    Http,
    /// With TLS.
    Https,
}

/// How one check stands over the targets that it measures.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckStatus {
    /// The check's name, or `restarts` for containers that keep restarting.
    pub name: String,
    /// Targets whose last measurement has passed.
    pub passed: u32,
    /// Targets without a measurement that passes: there is none yet, no data, an error, or a failure within `failureLimit`.
    pub waiting: u32,
    /// Targets that have failed the check.
    pub failed: u32,
    /// The cluster of the target that stands worst.
    pub cluster: String,
    /// The namespace of that target, if it is known.
    pub namespace: Option<String>,
    /// What was measured on that target, or why nothing was.
    pub message: String,
}
