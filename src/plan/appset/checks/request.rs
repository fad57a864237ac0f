//! The request that a check sends for one target, and the mistakes that a check has whatever the target.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Map, Value};
use url::{Position, Url};

use super::{RESTARTS, address, address::Address, invalid, promql, quoted};
use crate::api::{Check, Rollout, Scheme, ServiceRef};
use crate::error::{Result, ResultExt};
use crate::expr::{Condition, Part, Scope, Variable, check_variables_in, parts};
use crate::plan::appset::{names::is_namespace, when::VARIABLES};

#[derive(Debug)]
pub enum Request {
    Url(Address),
    /// A path and query on the target's API server.
    Service(String),
}

impl Request {
    /// Without a `scope`, every expression has a value that is valid in its place.
    pub fn new(check: &Check, scope: Option<&Scope>) -> Result<Self> {
        let (kind, url, query) = match (&check.prometheus, &check.http) {
            (Some(prometheus), None) => ("prometheus", &prometheus.url, Some(&prometheus.query)),
            (None, Some(http)) => ("http", &http.url, None),
            _ => return Err(invalid("set exactly one of prometheus and http")),
        };
        let query = query.map(|query| promql::write(&parts(query, scope)?)).transpose().at("prometheus.query")?;
        match (url, check.service(), check.secret_ref()) {
            (Some(_), None, Some(secret)) if secret.name.contains("${{") => {
                Err(invalid("it takes no expression, so that no cluster can choose a Secret"))
                    .at(format!("{kind}.secretRef.name"))
            }
            (Some(url), None, _) => {
                let mut address = url_of(url, scope).at(format!("{kind}.url"))?;
                add_query(&mut address.url, query.as_deref());
                Ok(Self::Url(address))
            }
            (None, Some(service), None) => {
                proxy_path(service, query.as_deref(), scope).map(Self::Service).at(format!("{kind}.service"))
            }
            (None, Some(_), Some(_)) => {
                Err(invalid("secretRef needs url: an API server passes no credentials on to a Service").at(kind))
            }
            _ => Err(invalid("set exactly one of url and service").at(kind)),
        }
    }
}

fn url_of(text: &str, scope: Option<&Scope>) -> Result<Address> {
    let mut parts = parts(text, scope)?;
    if scope.is_some() {
        return address::write(&parts);
    }
    if let Some(Part::Value(base)) = parts.first_mut() {
        *base = "https://example.com".into();
    }
    // A number fits a port and an IP address. The last label of a host's name needs a letter.
    address::write(&parts).or_else(|_| {
        for index in 1..parts.len() {
            let is_port = matches!(parts[index - 1], Part::Text(text) if text.ends_with(':'));
            if let (Part::Value(value), false) = (&mut parts[index], is_port) {
                *value = "a".into();
            }
        }
        address::write(&parts)
    })
}

fn add_query(url: &mut Url, query: Option<&str>) {
    if let Some(query) = query {
        let path = format!("{}/api/v1/query", url.path().trim_end_matches('/'));
        url.set_path(&path);
        url.query_pairs_mut().append_pair("query", query);
    }
}

fn proxy_path(service: &ServiceRef, query: Option<&str>, scope: Option<&Scope>) -> Result<String> {
    let label = |text: &str| {
        let text_of = |part: Part| match part {
            Part::Text(text) => text.to_owned(),
            Part::Value(value) => value,
        };
        let name: String = parts(text, scope)?.into_iter().map(text_of).collect();
        if is_namespace(&name) { Ok(name) } else { Err(invalid(format!("{} is not a valid name", quoted(&name)))) }
    };
    let namespace = label(service.namespace.as_deref().unwrap_or("${{ ns.name }}")).at("namespace")?;
    let name = label(&service.name).at("name")?;
    let port = match &service.port {
        IntOrString::Int(number @ 1..=65535) => number.to_string(),
        IntOrString::String(name) if is_namespace(name) => name.clone(),
        _ => return Err(invalid("port: it must be the number or the name of a port")),
    };
    let path = service.path.as_deref().unwrap_or("/");
    if !path.starts_with('/') {
        return Err(invalid("path: it must start with /"));
    }
    // Parsing the path on its own resolves any `..` before the proxy's prefix is added.
    let whole = [vec![Part::Text("http://service")], parts(path, scope).at("path")?].concat();
    let mut url = address::write(&whole).at("path")?.url;
    add_query(&mut url, query);
    let scheme = if service.scheme == Some(Scheme::Https) { "https" } else { "http" };
    Ok(format!("/api/v1/namespaces/{namespace}/services/{scheme}:{name}:{port}/proxy{}", &url[Position::BeforePath..]))
}

/// Fails if `check` cannot work on any target. `earlier` are the checks before it in its stage.
pub fn validate_check(check: &Check, earlier: &[Check]) -> Result<()> {
    if check.name == RESTARTS {
        return Err(invalid(format!("name: {RESTARTS} is the name of the built-in check of containers")));
    } else if earlier.iter().any(|other| other.name == check.name) {
        return Err(invalid(format!("name: the stage already has a check named {}", check.name)));
    } else if check.interval() < Duration::from_secs(1) {
        return Err(invalid("interval: it must be at least 1s"));
    }
    Request::new(check, None)?;
    validate_expressions(check)?;
    validate_pass(check).at("pass")
}

fn validate_expressions(check: &Check) -> Result<()> {
    let (kind, url, query) = match &check.prometheus {
        Some(prometheus) => ("prometheus", prometheus.url.as_ref(), Some(&prometheus.query)),
        None => ("http", check.http.as_ref().and_then(|http| http.url.as_ref()), None),
    };
    let service = check.service();
    let fields = [
        ("url", url),
        ("query", query),
        ("service.namespace", service.and_then(|it| it.namespace.as_ref())),
        ("service.name", service.map(|it| &it.name)),
        ("service.path", service.and_then(|it| it.path.as_ref())),
    ];
    for (field, text) in fields {
        check_variables_in(text.map_or("", String::as_str), &VARIABLES).at(format!("{kind}.{field}"))?;
    }
    Ok(())
}

fn validate_pass(check: &Check) -> Result<()> {
    let measured: &[Variable] = match check.prometheus {
        Some(_) => &[("result", &[]), ("labels", &[])],
        None => &[("response", &["status", "headers", "body", "json"])],
    };
    let field = check.prometheus.is_none().then_some("status");
    let (pass, name) = (Condition::compile(&check.pass)?, measured[0].0);
    let known = [measured, &VARIABLES[..]].concat();
    pass.check_variables(&known)?;
    if !pass.mentions(name) {
        return Err(invalid(format!("it does not read `{name}`")));
    } else if pass.compares_with_text(name, field) {
        // CEL finds a number and a text unequal, so `==` would fail every revision and `!=` would pass every one.
        let number = field.map_or(name.to_owned(), |field| format!("{name}.{field}"));
        return Err(invalid(format!("`{number}` is a number, and equals no text; leave out the quotes")));
    }
    // A condition over `result` alone can be tried without a target.
    if check.prometheus.is_some() && !known[1..].iter().any(|(other, _)| pass.mentions(other)) {
        let sample = Map::from_iter([(name.to_owned(), Value::from(7.5))]);
        let advice = "`result` is the value of one series, as in `result < 0.01`";
        pass.test_strictly(&Scope::new(&sample)).map_err(|it| invalid(format!("{}; {advice}", it.message)))?;
    }
    Ok(())
}

pub fn validate_checks(rollout: Option<&Rollout>) -> Result<()> {
    for (position, stage) in rollout.iter().flat_map(|rollout| &rollout.stages).enumerate() {
        for (index, check) in stage.checks.iter().enumerate() {
            validate_check(check, &stage.checks[..index])
                .at(format_args!("rollout.stages[{position}].checks[{index}]"))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(fields: &Value) -> Check {
        let pass = if fields["prometheus"].is_null() { "response.status == 200" } else { "result < 1" };
        let mut check = json!({"name": "a", "pass": pass});
        json_patch::merge(&mut check, fields);
        serde_json::from_value(check).unwrap()
    }

    #[test]
    fn a_request_goes_to_its_url_or_through_the_proxy_of_its_service() {
        let variables = json!({"cluster": {"name": "eu", "labels": {"odd": "a/../b"}}, "ns": {"name": "web"}});
        let scope = Scope::new(variables.as_object().unwrap());
        let query = r#"up{a="${{ cluster.name }}"}"#;
        let service = |fields: Value| json!({"http": {"service": fields}});
        for (fields, expected) in [
            (
                json!({"prometheus": {"url": "https://a.test/prom/?dedup=true", "query": query}}),
                "https://a.test/prom/api/v1/query?dedup=true&query=up%7Ba%3D%22eu%22%7D",
            ),
            (
                json!({"prometheus": {"service": {"namespace": "mon", "name": "p", "port": 9090}, "query": "up"}}),
                "/api/v1/namespaces/mon/services/http:p:9090/proxy/api/v1/query?query=up",
            ),
            (
                service(
                    json!({"name": "a-${{ cluster.name }}", "port": "web", "scheme": "https", "path": "/../../x?y"}),
                ),
                "/api/v1/namespaces/web/services/https:a-eu:web/proxy/x?y",
            ),
            (
                service(json!({"name": "${{ cluster.labels.odd }}", "port": 80})),
                r#"http.service: name: "a/../b" is not a valid name"#,
            ),
            (
                json!({"http": {"url": "https://a.test/${{ cluster.labels.typo }}"}}),
                "http.url: expression `cluster.labels.typo`: no such key: typo",
            ),
        ] {
            assert_eq!(validate_check(&check(&fields), &[]), Ok(()));
            let found = match Request::new(&check(&fields), Some(&scope)) {
                Ok(Request::Url(address)) => address.url.to_string(),
                Ok(Request::Service(path)) => path,
                Err(failure) => failure.message,
            };
            assert_eq!(found, expected);
        }
    }

    #[test]
    fn mistakes_are_found_without_a_target() {
        let (http, service) = (json!({"url": "https://a.test"}), json!({"name": "a", "port": 80}));
        let url = |url: &str| json!({"http": {"url": url}});
        let query = |query: &str, pass: &str| json!({"prometheus": {"service": service, "query": query}, "pass": pass});
        for (fields, expected) in [
            (url("${{ vars.base }}/health"), ""),
            (url("https://api.${{ vars.domain }}:${{ vars.port }}/"), ""),
            (url("http://10.0.0.${{ vars.host }}/"), ""),
            (url("a.test"), "http.url: it must start with https://"),
            (url("https://me:pw@a.test"), "http.url: it may not hold a login"),
            (url("https://${{ a b }}"), "http.url: expression `a b`: it does not parse"),
            (url("https://${{ cluster.nme }}.test"), "http.url: expression `cluster.nme`: `cluster` has no field"),
            (query("up{a='${{ clustr }}'}", "result < 1"), "prometheus.query: expression `clustr`: there is no"),
            (query("up{a=${{ cluster.name }}}", "result < 1"), "prometheus.query: in a label matcher"),
            (query("up", "result"), "pass: expression `result`: it gives"),
            (query("up", "result[0] < 1"), "pass: expression `result[0] < 1`"),
            (query("up", "result != '0'"), "pass: `result` is a number"),
            (query("up", "result < vars.limits[0] || labels.a == 'b'"), ""),
            (json!({"http": http, "pass": "response.status == '200'"}), "pass: `response.status` is a number"),
            (json!({"http": http, "pass": "!(response.status in ['503'])"}), "pass: `response.status` is a number"),
            (json!({"http": http, "pass": "response.status in [200] && response.json.status == 'up'"}), ""),
            (json!({}), "set exactly one of prometheus and http"),
            (json!({"http": {}}), "http: set exactly one of url and service"),
            (json!({"http": {"service": service, "secretRef": {"name": "s"}}}), "http: secretRef needs url"),
            (json!({"http": {"url": "https://a.test", "secretRef": {"name": "${{ a }}"}}}), "http.secretRef.name:"),
            (json!({"http": {"service": {"name": "a", "port": 0}}}), "http.service: port:"),
            (json!({"http": {"service": {"name": "a", "port": 1, "path": "x"}}}), "http.service: path:"),
            (json!({"prometheus": {"service": service, "query": "up{a=\"b}"}}), "prometheus.query: a string has no"),
            (json!({"http": http, "pass": "true"}), "pass: it does not read `response`"),
            (json!({"http": http, "pass": "result < 1"}), "pass: expression `result < 1`: there is no variable"),
            (
                json!({"http": http, "pass": "response.code"}),
                "pass: expression `response.code`: `response` has no field",
            ),
            (json!({"http": http, "pass": "response <"}), "pass: expression"),
            (json!({"http": http, "interval": "10ms"}), "interval:"),
            (json!({"http": http, "name": "restarts"}), "name: restarts is"),
            (json!({"http": http, "name": "taken"}), "name: the stage already has"),
        ] {
            let found = validate_check(&check(&fields), &[check(&json!({"name": "taken"}))]).err();
            let found = found.map(|failure| failure.message).unwrap_or_default();
            assert!(found.starts_with(expected) && found.is_empty() == expected.is_empty(), "{fields}: {found}");
        }
    }
}
