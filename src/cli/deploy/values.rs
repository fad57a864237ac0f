//! Values from the command line, as Helm takes them.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::api::Values;
use crate::template::{Destination, read_values};
use crate::util::merge;

#[derive(Debug, clap::Args)]
pub(super) struct ValueArgs {
    /// A YAML file of values. Repeatable; later wins
    #[arg(long, value_name = "FILE")]
    values: Vec<PathBuf>,
    /// A value, over those of the files: image.tag=v2,replicas=3 or hosts={a,b}. Repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// As --set, but always text
    #[arg(long, value_name = "KEY=VALUE")]
    set_string: Vec<String>,
}

impl ValueArgs {
    pub fn read(&self) -> Result<Values> {
        let mut values = Values::new();
        for file in &self.values {
            let name = file.display().to_string();
            let bytes = fs::read(file).with_context(|| format!("reading {name}"))?;
            merge(&mut values, &read_values(&bytes, &name, None)?);
        }
        for (flag, given, is_typed) in [("--set", &self.set, true), ("--set-string", &self.set_string, false)] {
            for assignment in given.iter().flat_map(|text| split(text)) {
                merge(&mut values, &assign(&assignment, is_typed).context(flag)?);
            }
        }
        Ok(values)
    }

    /// Lists the integers of `--set` in the `helmTemplate` steps of an App's or AppSet's `spec`. In `values` alone, a
    /// chart would see them as floats.
    pub fn mark_integers(&self, spec: &mut Value) {
        let is_integer =
            |value: &Value| value.is_i64() || value.as_array().is_some_and(|items| items.iter().any(Value::is_i64));
        let assignments: Vec<_> = self.set.iter().flat_map(|text| split(text)).collect();
        let pairs = assignments.iter().filter_map(|assignment| assignment.split_once('='));
        let paths: Vec<_> =
            pairs.filter(|(_, text)| is_integer(&parse(text, true))).map(|(path, _)| Value::from(path)).collect();
        let pointer = if spec["template"].is_object() { "/template/spec/template" } else { "/template" };
        let steps = spec.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten();
        for helm in steps.filter_map(|step| step.get_mut("helmTemplate")?.as_object_mut()) {
            for path in &paths {
                let listed = helm.entry("integerValues").or_insert(Value::Array(Vec::new())).as_array_mut();
                listed.filter(|listed| !listed.contains(path)).into_iter().for_each(|listed| listed.push(path.clone()));
            }
        }
    }
}

/// Splits at each comma that is outside braces and has no backslash before it.
fn split(text: &str) -> Vec<String> {
    let (mut parts, mut part, mut depth) = (Vec::new(), String::new(), 0_u32);
    for character in text.chars() {
        match character {
            ',' if depth == 0 && !part.ends_with('\\') => {
                parts.push(std::mem::take(&mut part));
                continue;
            }
            '{' => depth += 1,
            '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        part.push(character);
    }
    parts.into_iter().chain([part]).collect()
}

/// Parses `KEY=VALUE`. No error quotes the value, which may be a password.
fn assign(assignment: &str, is_typed: bool) -> Result<Values> {
    let (key, text) = assignment.split_once('=').context("write KEY=VALUE, and a comma within a value as \\,")?;
    ensure!(!key.contains('['), "{key}: a list is set whole, as in hosts={{a,b}}, or with --values");
    Ok(Destination::parse(key)?.holding(parse(text, is_typed)))
}

fn parse(text: &str, is_typed: bool) -> Value {
    let scalar = |text: &str| match text.replace("\\,", ",") {
        text if !is_typed => Value::from(text),
        text if ["true", "false", "null"].contains(&text.to_lowercase().as_str()) => {
            text.to_lowercase().parse().unwrap_or_default()
        }
        // As in Helm, 1.10 and 007 stay text.
        text => {
            text.parse::<i64>().ok().filter(|_| text == "0" || !text.starts_with('0')).map_or(text.into(), Value::from)
        }
    };
    match text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
        Some("") => Value::Array(Vec::new()),
        Some(items) => split(items).iter().map(|item| scalar(item)).collect(),
        None => scalar(text),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(set: &str, set_string: &str) -> Result<Value> {
        let args = ValueArgs { values: Vec::new(), set: vec![set.into()], set_string: vec![set_string.into()] };
        args.read().map(Value::from)
    }

    #[test]
    fn assignments_mean_what_they_do_to_helm() {
        let set = r"a.b=3,a.c\.d=1.10,on=true,zip=007,list={x,2,y\,z},text=p\,q=r,none=,cel=${{ max(a, b) }}";
        let expected = json!({
            "a": {"b": "4", "c.d": "1.10"}, "on": true, "zip": "007", "list": ["x", 2, "y,z"], "text": "p,q=r", "none": "",
            "cel": "${{ max(a, b) }}",
        });
        assert_eq!(read(set, "a.b=4").unwrap(), expected);
    }

    #[test]
    fn mistakes_are_named_without_their_values() {
        for (set, named) in [("a=s3,cret", "KEY=VALUE"), ("a[0]=cret", "a list is set whole"), ("a..b=cret", "a..b")] {
            let error = format!("{:#}", read(set, "a=b").unwrap_err());
            assert!(error.contains(named) && !error.contains("cret"), "{error}");
        }
    }
}
