//! Judges a server's answer by a check's `pass`.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::Response;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Reading;
use crate::api::Check;
use crate::error::{Result, ResultExt};
use crate::expr::{Condition, Scope};

const MAX_SERIES: usize = 1000;
/// Some versions of Prometheus list such hints among their warnings. A hint says nothing against the data.
const HINT: &str = "PromQL info:";

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum QueryAnswer {
    Success { data: QueryResult, warnings: Option<Vec<String>> },
    Error { error: String },
}

#[derive(Deserialize)]
struct QueryResult {
    #[serde(rename = "resultType")]
    kind: String,
    #[serde(default)]
    result: Value,
}

/// `variables` are the target's. The text of the result may quote the server, but never the body of an HTTP check.
pub fn judge_answer(check: &Check, variables: Map<String, Value>, answer: &Response<Bytes>) -> Reading {
    let judge = if check.prometheus.is_some() { judge_query } else { judge_response };
    let judged = Condition::compile(&check.pass).and_then(|pass| judge(&pass, check.pass.trim(), variables, answer));
    judged.at("pass").unwrap_or_else(|failure| Reading::Unknown(failure.message))
}

fn judge_response(
    pass: &Condition,
    source: &str,
    mut variables: Map<String, Value>,
    answer: &Response<Bytes>,
) -> Result<Reading> {
    let (status, body) = (answer.status().as_u16(), answer.body());
    let headers = answer.headers().iter().map(|(name, text)| (name.as_str(), String::from_utf8_lossy(text.as_bytes())));
    let mut response =
        json!({"status": status, "headers": BTreeMap::from_iter(headers), "body": String::from_utf8_lossy(body)});
    if let Ok(parsed) = serde_json::from_slice::<Value>(body) {
        response["json"] = parsed;
    }
    variables.insert("response".into(), response);
    Ok(match pass.test_strictly(&Scope::new(&variables))? {
        true => Reading::Passed(format!("the answer is HTTP {status}")),
        false => Reading::Failed(format!("the answer is HTTP {status}, and `{source}` is false")),
    })
}

/// One series that fails decides, whatever the others are. A pass needs every series, and the server's word that none is missing.
fn judge_query(
    pass: &Condition,
    source: &str,
    mut variables: Map<String, Value>,
    answer: &Response<Bytes>,
) -> Result<Reading> {
    let (series, warning) = match series_of(answer) {
        Ok(found) => found,
        Err(why) => return Ok(Reading::Unknown(why)),
    };
    let (mut unknown, mut range) = (None, (f64::INFINITY, f64::NEG_INFINITY));
    for (labels, text) in &series {
        let names = labels.iter().map(|(name, value)| format!("{name}=\"{}\"", value.as_str().unwrap_or_default()));
        let of =
            || if labels.is_empty() { String::new() } else { format!(" for {{{}}}", Vec::from_iter(names).join(", ")) };
        let Some(number) = text.parse::<f64>().ok().filter(|number| number.is_finite()) else {
            unknown.get_or_insert_with(|| Ok(format!("the result is {text}{}", of())));
            continue;
        };
        range = (range.0.min(number), range.1.max(number));
        variables.extend([("result".into(), number.into()), ("labels".into(), labels.clone().into())]);
        match pass.test_strictly(&Scope::new(&variables)) {
            Ok(true) => {}
            Ok(false) => return Ok(Reading::Failed(format!("the result is {text}{}, and `{source}` is false", of()))),
            Err(failure) => drop(unknown.get_or_insert(Err(failure))),
        }
    }
    Ok(match (unknown.transpose()?, warning, series.as_slice()) {
        (Some(why), ..) => Reading::Unknown(why),
        (_, Some(warning), _) => Reading::Unknown(format!("the data may be incomplete: {warning}")),
        (.., []) => Reading::Unknown("the query gives no data".into()),
        (.., [(_, text)]) => Reading::Passed(format!("the result is {text}")),
        (.., all) => Reading::Passed(format!("the {} results are from {} to {}", all.len(), range.0, range.1)),
    })
}

/// The labels of a series, and its value as the server writes it.
type Series = (Map<String, Value>, String);

/// The series and the first warning, or why the answer has none.
fn series_of(answer: &Response<Bytes>) -> Result<(Vec<Series>, Option<String>), String> {
    let status = answer.status();
    let (data, warnings) = match serde_json::from_slice(answer.body()) {
        Ok(QueryAnswer::Success { data, warnings }) if status.is_success() => (data, warnings),
        Ok(QueryAnswer::Error { error }) => return Err(format!("Prometheus refuses the query: {error}")),
        _ if status.as_u16() == 404 => {
            return Err("the answer is HTTP 404; hubcap adds /api/v1/query to the address".into());
        }
        _ => return Err(format!("the answer is HTTP {}, and not the result of a query", status.as_u16())),
    };
    let sample = |labels: &Value, value: &Value| match value[1].as_str() {
        Some(text) => Ok((labels.as_object().cloned().unwrap_or_default(), text.to_owned())),
        None => Err("a series is no number; reduce a histogram with histogram_quantile".to_owned()),
    };
    let series = match (data.kind.as_str(), data.result.as_array().map_or(&[][..], Vec::as_slice)) {
        ("scalar", _) => vec![sample(&Value::Null, &data.result)?],
        ("vector", all) if all.len() > MAX_SERIES => {
            return Err(format!("the query gives more than {MAX_SERIES} series; aggregate them"));
        }
        ("vector", all) => all.iter().map(|it| sample(&it["metric"], &it["value"])).collect::<Result<_, _>>()?,
        _ => return Err("the query gives neither an instant vector nor a scalar".into()),
    };
    Ok((series, warnings.into_iter().flatten().find(|warning| !warning.starts_with(HINT))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judged(kind: Value, pass: &str, status: u16, body: &Value) -> String {
        let mut check = json!({"name": "a", "pass": pass});
        json_patch::merge(&mut check, &kind);
        let body = body.as_str().map_or_else(|| body.to_string(), str::to_owned);
        let answer = Response::builder().status(status).header("X-Version", "2").body(body.into()).unwrap();
        let variables = Map::from_iter([("vars".to_owned(), json!({"limit": 1}))]);
        match judge_answer(&serde_json::from_value(check).unwrap(), variables, &answer) {
            Reading::Passed(text) => format!("pass: {text}"),
            Reading::Failed(text) => format!("fail: {text}"),
            Reading::Unknown(text) => format!("unknown: {text}"),
            Reading::Forbidden => "forbidden".into(),
        }
    }

    fn vector(values: &[&str]) -> Value {
        let series =
            values.iter().enumerate().map(|(pod, it)| json!({"metric": {"pod": format!("p{pod}")}, "value": [1, it]}));
        json!({"status": "success", "data": {"resultType": "vector", "result": Vec::from_iter(series)}})
    }

    #[test]
    fn a_query_passes_only_if_every_series_is_a_number_that_passes() {
        let warned = |values: &[&str], warning: &str| {
            let mut answer = vector(values);
            answer["warnings"] = json!([warning]);
            answer
        };
        let data =
            |kind: &str, result: Value| json!({"status": "success", "data": {"resultType": kind, "result": result}});
        for (pass, status, body, expected) in [
            ("result < vars.limit", 200, vector(&["0.5"]), "pass: the result is 0.5"),
            ("result == 1 && result / 2.0 == 0.5", 200, data("scalar", json!([1, "1"])), "pass: the result is 1"),
            ("result < 1", 200, vector(&["0", "0.25"]), "pass: the 2 results are from 0 to 0.25"),
            ("result < 1 || labels.pod == 'p1'", 200, vector(&["0", "7"]), "pass:"),
            (
                "result < 1",
                200,
                vector(&["NaN", "7"]),
                "fail: the result is 7 for {pod=\"p1\"}, and `result < 1` is false",
            ),
            ("!(result > 1)", 200, vector(&["0", "NaN"]), "unknown: the result is NaN for {pod=\"p1\"}"),
            ("result > 1", 200, vector(&["+Inf"]), "unknown: the result is +Inf"),
            ("result < 1", 200, vector(&["-Inf"]), "unknown: the result is -Inf"),
            ("result < 1", 200, vector(&[]), "unknown: the query gives no data"),
            ("result < 1", 200, vector(&["0"; 1001]), "unknown: the query gives more than 1000 series"),
            ("result < vars.limt", 200, vector(&["0"]), "unknown: pass: expression `result < vars.limt`: no such key"),
            ("result", 200, vector(&["0"]), "unknown: pass:"),
            ("result < 1", 200, warned(&["0"], "a store is down"), "unknown: the data may be incomplete: a store"),
            ("result < 1", 200, warned(&["7"], "a store is down"), "fail:"),
            ("result < 1", 200, warned(&["0"], "PromQL info: metric might not be a counter"), "pass:"),
            ("result < 1", 200, data("vector", json!([{"histogram": [1, {}]}])), "unknown: a series is no number"),
            ("result < 1", 200, data("matrix", json!([])), "unknown: the query gives neither"),
            (
                "result < 1",
                422,
                json!({"status": "error", "error": "why"}),
                "unknown: Prometheus refuses the query: why",
            ),
            ("result < 1", 503, vector(&["0"]), "unknown: the answer is HTTP 503"),
            ("result < 1", 200, json!("<html>"), "unknown: the answer is HTTP 200, and not"),
        ] {
            let found = judged(json!({"prometheus": {"query": "up"}}), pass, status, &body);
            assert!(found.starts_with(expected), "{pass}: {found}");
        }
    }

    #[test]
    fn a_response_is_judged_and_its_body_is_never_shown() {
        for (pass, status, body, expected) in [
            ("response.status == 200 && response.json.ok", 200, json!({"ok": true}), "pass: the answer is HTTP 200"),
            ("response.status == 200 && response.json.ok", 503, json!("hunter2"), "fail: the answer is HTTP 503, and"),
            ("response.body == 'up' && response.headers['x-version'] == '2'", 200, json!("up"), "pass:"),
            ("response.json.ok", 200, json!("hunter2"), "unknown: pass: expression `response.json.ok`: no such key"),
            ("vars[response.body] == 1", 200, json!("hunter2"), "unknown: pass:"),
            ("int(response.body) < 1", 200, json!("hunter2"), "unknown: pass:"),
        ] {
            let found = judged(json!({"http": {}}), pass, status, &body);
            assert!(found.starts_with(expected) && !found.contains("hunter2"), "{pass}: {found}");
        }
    }
}
