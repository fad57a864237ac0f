//! The AppSet that an App's `context` is shorthand for.

use serde_json::{Value, json};

use super::invalid;
use crate::api::{AppSpec, Context, Values, decode, keys};
use crate::{error::Result, model::Meta};

/// The spec of the AppSet that the App spec `app` stands for.
pub fn context_set(mut app: Values) -> Result<Values> {
    let cluster = |(index, entry): (usize, Context)| {
        let inner = entry.secret_ref.unwrap_or_default();
        let name = inner.name.or(entry.name).filter(|name| !name.is_empty());
        let key = inner.sub_path.or(entry.sub_path).filter(|key| !key.is_empty());
        match (name, inner.match_labels.or(entry.match_labels).filter(|labels| !labels.is_empty())) {
            (Some(name), None) => Ok(json!({"secretRef": {"name": name}, "key": key})),
            (None, Some(labels)) => Ok(json!({"secretSelector": {"matchLabels": labels}, "key": key})),
            _ => Err(invalid(format!("context[{index}]: set exactly one of name and matchLabels"))),
        }
    };
    let context: Vec<Context> = decode(app.remove("context").unwrap_or_default(), "context").map_err(invalid)?;
    let clusters: Value = context.into_iter().enumerate().map(cluster).collect::<Result<_>>()?;
    let mut set = Values::from_iter(["instance", "windows"].into_iter().filter_map(|field| app.remove_entry(field)));
    set.extend([("clusters".into(), clusters), ("template".into(), json!({"spec": app}))]);
    Ok(set)
}

/// The spec of the AppSet that an App with `context` stands for.
pub fn set_of(app: &Meta, spec: &AppSpec) -> Result<Value> {
    let mut set = Value::from(context_set(json!(spec).as_object().cloned().unwrap_or_default())?);
    for key in [keys::KAPP_APP_ANNOTATION, keys::METADATA_ANNOTATION] {
        if let Some(text) = app.annotations.get(key) {
            set["template"]["metadata"]["annotations"][key] = text.replace("${{", "$${{").into();
        }
    }
    Ok(set)
}
