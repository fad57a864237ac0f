//! An AppSet while it is being converted.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::placeholder::{self, Kind};
use super::sources::set_any;
use super::{Context, Id};
use crate::api::Values;
use crate::manifest::drop_nulls;

/// kapp's option by which nothing is pruned. The uninstall still deletes everything.
pub(super) const NO_PRUNE: &str = "--patch=true";

/// Its strings are plain text with placeholders.
#[derive(Clone, Debug, Default)]
pub(super) struct Draft {
    pub name: String,
    /// The entries of `clusters`. With none, the target is the cluster that the old tool runs in.
    pub clusters: Vec<Value>,
    /// The namespace of objects that name none.
    pub namespace: String,
    /// The ServiceAccount to act as on the target, which is in the namespace of the converted resource.
    pub account: Option<String>,
    /// The App's spec. The bodies of its inline files are final.
    pub app: Value,
    pub vars: Values,
    /// The vars of single clusters, by the cluster's name.
    pub cluster_vars: Vec<(String, Values)>,
    pub is_paused: bool,
    /// Whether the objects stay when a target is removed.
    pub is_orphaned: bool,
    pub depends_on: Vec<Id>,
}

impl Draft {
    pub fn new(name: &str, namespace: &str) -> Self {
        Self { name: name.into(), namespace: namespace.into(), app: json!({}), ..Self::default() }
    }

    /// Sets a field of the App's spec, unless `value` is null or empty.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        set_any(&mut self.app, key, value.into());
    }

    /// Appends a `forbid` step. It refuses at the render what `import` cannot see, since that reads no source.
    pub fn forbid(&mut self, step: Value) {
        if let Some(steps) = self.app["template"].as_array_mut() {
            steps.push(json!({"forbid": step}));
        }
    }

    pub fn set_deploy_options(&mut self, options: &[&str]) {
        if !options.is_empty() {
            self.set("deploy", json!([{"kapp": {"rawOptions": options}}]));
        }
    }

    pub fn set_drift(&mut self, mode: &str, ignore: Vec<Value>) {
        let mut drift = if mode == "Correct" { json!({}) } else { json!({"mode": mode}) };
        set_any(&mut drift, "ignore", ignore.into());
        self.set("drift", drift);
    }

    /// The AppSet's spec, without `dependsOn`.
    pub fn to_spec(&self, context: Context) -> Value {
        let mut app = self.app.clone();
        let mut spec = self.targets(&mut app, context);
        if app["values"].is_object() {
            spec["values"] = app.as_object_mut().and_then(|app| app.remove("values")).unwrap_or_default();
        }
        set_any(&mut spec, "vars", self.vars.clone().into());
        let changes = self.cluster_vars.iter().map(
            |(name, vars)| json!({"when": format!("cluster.name == {}", placeholder::quoted(name)), "vars": vars}),
        );
        set_any(&mut spec, "overrides", changes.collect());
        set_any(&mut spec, "paused", self.is_paused.then_some(true).into());
        set_any(&mut spec, "removal", self.is_orphaned.then(|| json!({"policy": "Orphan"})).into());
        spec["template"] = json!({"spec": app});

        let mut written = placeholder::all_to_expressions(&spec);
        // An AppSet evaluates nothing in the bodies of inline files.
        for index in 0..app["fetch"].as_array().map_or(0, Vec::len) {
            let pointer = format!("/template/spec/fetch/{index}/inline/paths");
            if let Some((field, bodies)) = written.pointer_mut(&pointer).zip(spec.pointer(&pointer)) {
                *field = bodies.clone();
            }
        }
        written
    }

    /// `clusters` and `namespaces`. The identity goes into `app`.
    fn targets(&self, app: &mut Value, context: Context) -> Value {
        let mut clusters = self.clusters.clone();
        if clusters.is_empty() {
            clusters.extend(context.options.own_cluster.iter().map(|cluster| json!(cluster)));
        }
        let (home, hub) = (context.resource.id.namespace.as_str(), context.hub_namespace());
        let mut namespace = self.namespace.as_str();
        match &self.account {
            Some(account) if !clusters.is_empty() => {
                // An App finds its ServiceAccount in the namespace of its record.
                app["cluster"] = json!({"serviceAccountName": account});
                set_any(app, "defaultNamespace", (namespace != home).then_some(namespace).into());
                namespace = home;
            }
            Some(_) if home != hub => context.report.gap(
                "spec.serviceAccountName",
                format!("an App on the hub can act only as a ServiceAccount of its own namespace, and that is {hub}"),
            ),
            Some(account) => app["serviceAccountName"] = account.as_str().into(),
            None if clusters.is_empty() => {
                let account = context.options.service_account.as_deref();
                set_any(app, "serviceAccountName", account.into());
                let account = account.unwrap_or("default");
                context.report.before(
                    format!("Give the hub's ServiceAccount {hub}/{account} the permissions to deploy this."),
                    [],
                );
            }
            None => {}
        }
        if clusters.is_empty() {
            context.report.caveat(
                "An AppSet without `clusters` deploys to the hub itself, into a namespace that must exist. If the old \
                 tool runs on another cluster, import again with --cluster or --clusters.",
            );
        }
        let mut spec = json!({"namespaces": {"names": [namespace]}});
        set_any(&mut spec, "clusters", clusters.into());
        drop_nulls(&mut spec);
        spec
    }
}

/// One draft for `drafts`, if each is for another cluster. What differs between them becomes vars.
pub(super) fn combine(drafts: &[Draft]) -> Option<Draft> {
    let cluster = |draft: &Draft| match draft.clusters.as_slice() {
        [cluster] => cluster["secretRef"]["name"].as_str().map(str::to_owned),
        _ => None,
    };
    let names: Vec<_> = drafts.iter().map(cluster).collect::<Option<_>>()?;
    let first = drafts.first()?;
    let is_alike = |draft: &Draft| {
        (draft.is_paused, draft.is_orphaned) == (first.is_paused, first.is_orphaned)
            && has_same_shape(&draft.app, &first.app)
    };
    if BTreeSet::from_iter(&names).len() < names.len() || !drafts.iter().all(is_alike) {
        return None;
    }
    let mut vars = vec![Values::new(); drafts.len()];
    let both = Vec::from_iter(drafts.iter().map(|draft| json!({"targetNamespace": draft.namespace, "app": draft.app})));
    let mut common = factor(&Vec::from_iter(&both), "", &mut vars);
    Some(Draft {
        clusters: drafts.iter().flat_map(|draft| draft.clusters.clone()).collect(),
        namespace: common["targetNamespace"].as_str()?.to_owned(),
        app: common["app"].take(),
        cluster_vars: names.into_iter().zip(vars).filter(|(_, vars)| !vars.is_empty()).collect(),
        ..first.clone()
    })
}

fn has_same_shape(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Object(one), Value::Object(other)) => one.keys().eq(other.keys()),
        (Value::Array(one), Value::Array(other)) => one.len() == other.len(),
        _ => false,
    }
}

/// What `values` have in common, with a var for each part that differs. `key` is the field that holds them.
fn factor(values: &[&Value], key: &str, vars: &mut [Values]) -> Value {
    let first = values[0];
    // The bodies of inline files cannot be expressions, but the source that holds them can.
    let can_descend = key != "inline" && values.iter().all(|value| has_same_shape(value, first));
    match first {
        _ if values.iter().all(|value| *value == first) => first.clone(),
        Value::Object(map) if can_descend => {
            let mut entry = |key: &String| factor(&Vec::from_iter(values.iter().map(|value| &value[key])), key, vars);
            map.keys().map(|key| (key.clone(), entry(key))).collect()
        }
        Value::Array(items) if can_descend => {
            let item = |index: usize| factor(&Vec::from_iter(values.iter().map(|value| &value[index])), key, vars);
            (0..items.len()).map(item).collect()
        }
        _ => {
            let stem = String::from_iter(key.chars().filter(char::is_ascii_alphabetic));
            // The number keeps the name apart from the other vars and from CEL's reserved words.
            let name = format!("{}{}", if stem.is_empty() { "value" } else { &stem }, vars[0].len() + 1);
            for (vars, value) in vars.iter_mut().zip(values) {
                vars.insert(name.clone(), (*value).clone());
            }
            placeholder::new(Kind::Any, &format!("vars.{name}")).into()
        }
    }
}
