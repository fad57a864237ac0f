//! The App for one target: expressions evaluated, and then its inputs pinned.

use serde_json::{Map, Value, json};

use super::{Pins, Set, SetTemplate, TargetKey, invalid, names};
use crate::api::{AppSpec, Member, Override, Values, decode, keys};
use crate::plan::{Cluster, as_map};
use crate::util::merge;
use crate::{error::Result, expr::Scope};

/// Where the bodies of inline files are, below an entry of `fetch` or `template`.
const FILE_BODIES: [(&str, &str); 2] = [("fetch", "inline/paths"), ("template", "ytt/inline/paths")];

/// An App before its inputs are pinned.
#[derive(serde::Serialize)]
pub(super) struct UnpinnedApp {
    metadata: Value,
    pub spec: Value,
    member: Member,
}

/// One revision of a set, as Apps are generated from it.
#[derive(Clone, Copy)]
pub struct TemplateRevision<'a> {
    pub template: &'a SetTemplate,
    /// Its number and pins, where the set keeps revisions.
    pub revision: Option<(u32, &'a Pins)>,
    /// For [`Member::template`].
    pub id: &'a str,
    /// For [`Member::generation`].
    pub since: i64,
    /// For [`Member::rollback`].
    pub is_rollback: bool,
}

/// An App as its AppSet wants it.
#[derive(Clone, Debug)]
pub struct Generated {
    pub object: Value,
    pub spec: Box<AppSpec>,
}

/// One target's variables, and the overrides that match it.
pub(super) struct Generator<'a> {
    set: &'a Set<'a>,
    template: &'a SetTemplate,
    cluster: &'a Cluster,
    target: &'a TargetKey,
    pub variables: Map<String, Value>,
    overrides: Result<Vec<(usize, &'a Override)>>,
}

impl<'a> Generator<'a> {
    pub fn new(set: &'a Set, template: &'a SetTemplate, cluster: &'a Cluster, target: &'a TargetKey) -> Self {
        let namespace = target.namespace.as_deref().or(cluster.default_namespace.as_deref());
        let mut variables = cluster.variables(set.namespace, namespace, Some(&target.variant));
        target.listed.iter().for_each(|listed| variables["ns"]["labels"] = json!(listed.labels));
        let overrides = template.add_vars(&template.variants[&target.variant], &mut variables, false);
        Self { set, template, cluster, target, variables, overrides }
    }

    pub fn matched_overrides(&self) -> Box<[usize]> {
        self.overrides.iter().flatten().map(|(index, _)| *index).collect()
    }

    pub fn unpinned_app(self) -> Result<UnpinnedApp> {
        let Self { set, template, cluster, target, mut variables, overrides } = self;
        let (overrides, mut spec) = (overrides?, Value::Object(template.template.spec.clone()));
        let take_values = |spec: &mut Value| spec.as_object_mut().and_then(|spec| spec.remove("values"));

        let (scope, variant) = (Scope::new(&variables), &template.variants[&target.variant]);
        let layer = |path: &str, layer: Value| as_map(scope.expand(&layer).map_err(|error| error.at(path))?, path);
        let mut values = layer("template.spec.values", take_values(&mut spec).unwrap_or_default())?;
        merge(&mut values, &layer("values", json!(template.values))?);
        merge(&mut values, &layer("the variant's values", json!(variant.values))?);
        merge(&mut values, &variant.text);
        for (index, change) in overrides {
            merge(&mut values, &layer(&format!("overrides[{index}].values"), json!(change.values))?);
            let mut patch = json!(change.patch);
            let field = if cluster.secret.is_some() { "/cluster/namespace" } else { "/defaultNamespace" };
            if target.namespace.is_some() && patch.pointer(field).is_some() {
                let why = "cannot change the target's namespace; use an expression in namespaces.names";
                return Err(invalid(format!("overrides[{index}].patch {why}")));
            }
            match take_values(&mut patch) {
                Some(Value::Null) => values.clear(),
                Some(own) => {
                    let (mut patched, own) = (values.into(), layer(&format!("overrides[{index}].patch.values"), own)?);
                    json_patch::merge(&mut patched, &own.into());
                    values = if let Value::Object(patched) = patched { patched } else { Values::new() };
                }
                None => {}
            }
            json_patch::merge(&mut spec, &patch);
        }

        variables.insert("values".into(), Value::Object(values.clone()));
        let scope = Scope::new(&variables);
        let metadata =
            scope.expand(&json!(template.template.metadata)).map_err(|error| error.at("template.metadata"))?;
        let mut spec = expand_spec(spec, &scope).map_err(|error| error.at("template.spec"))?;
        if !values.is_empty() {
            spec["values"] = Value::Object(values);
        }
        if !template.instance.is_empty() {
            spec["instance"] = template.instance.clone().into();
        }
        set_target(&mut spec, cluster, target)?;
        let member = Member {
            app_set: set.name.into(),
            variant: target.variant.clone(),
            release: template.several.then(|| format!("{}-{}", set.name, target.variant)),
            cluster: cluster.object_name().map(str::to_owned),
            selected: target.selected,
            labels: target.listed.as_ref().map(|listed| listed.labels.clone()),
            vars: variables["vars"].as_object().cloned().unwrap_or_default(),
            ..Member::default()
        };
        Ok(UnpinnedApp { metadata: label(metadata, set, cluster, target), spec, member })
    }
}

impl UnpinnedApp {
    pub fn typed(&self) -> Result<Box<AppSpec>> {
        decode(&self.spec, "template.spec").map_err(invalid)
    }

    /// The App named `name`. `complete` adds the revision and the stage to its [`Member`].
    pub fn finish(
        mut self,
        set: &Set,
        name: &str,
        pins: Option<&Pins>,
        complete: impl FnOnce(&mut Member),
    ) -> Result<Generated> {
        pins.into_iter().for_each(|pins| pins.apply(&mut self.spec));
        let spec = self.typed()?;
        complete(&mut self.member);
        let mut metadata = self.metadata;
        metadata["name"] = name.into();
        metadata["ownerReferences"] = owner_references(set.name, set.uid);
        metadata["annotations"][keys::MEMBER_ANNOTATION] = json!(self.member).to_string().into();
        let object = json!({"apiVersion": keys::API_VERSION, "kind": "App", "metadata": metadata, "spec": self.spec});
        Ok(Generated { object, spec })
    }
}

pub(super) fn owner_references(set: &str, uid: &str) -> Value {
    json!([{"apiVersion": keys::API_VERSION, "kind": "AppSet", "name": set, "uid": uid, "controller": true, "blockOwnerDeletion": true}])
}

/// Adds hubcap's labels to the template's metadata.
fn label(mut metadata: Value, set: &Set, cluster: &Cluster, target: &TargetKey) -> Value {
    for (_, field) in metadata.as_object_mut().into_iter().flatten() {
        // An expression that gives a number or a boolean means its text here.
        for value in field.as_object_mut().into_iter().flat_map(Map::values_mut).filter(|value| !value.is_string()) {
            *value = value.to_string().into();
        }
    }
    let namespace = target.namespace.as_deref().or(cluster.default_namespace.as_deref());
    let namespace = namespace.filter(|name| names::is_namespace(name)).map(|name| (keys::NAMESPACE_LABEL, name));
    let own =
        [(keys::APPSET_LABEL, set.name), (keys::CLUSTER_LABEL, cluster.name()), (keys::VARIANT_LABEL, &target.variant)];
    for (label, value) in own.into_iter().chain(namespace) {
        metadata["labels"][label] = names::label_value(value).into();
    }
    metadata
}

/// Evaluates all but the bodies of inline files, which the App's own steps evaluate.
pub fn expand_spec(mut spec: Value, scope: &Scope) -> Result<Value> {
    let mut bodies = Vec::new();
    for (list, path) in FILE_BODIES {
        for index in 0..spec.get(list).and_then(Value::as_array).map_or(0, Vec::len) {
            let pointer = format!("/{list}/{index}/{path}");
            bodies.extend(spec.pointer_mut(&pointer).map(Value::take).map(|files| (pointer, files)));
        }
    }
    let mut spec = scope.expand(&spec)?;
    for (pointer, files) in bodies {
        if let Some(field) = spec.pointer_mut(&pointer) {
            *field = files;
        }
    }
    Ok(spec)
}

fn set_target(spec: &mut Value, cluster: &Cluster, target: &TargetKey) -> Result<()> {
    let (given, namespace) = (spec.get("cluster").unwrap_or(&Value::Null), target.namespace.as_deref());
    let refuse = |why: &str| Err(invalid(why));
    match &cluster.secret {
        _ if spec.get("context").is_some() => refuse("a generated App has no context; `clusters` names the Secrets")?,
        _ if spec.get("windows").is_some() => {
            refuse("a generated App has no windows of its own; set the AppSet's `windows`")?
        }
        None if !given.is_null() => refuse("template.spec.cluster needs `clusters`; without, the target is the hub")?,
        None => namespace.into_iter().for_each(|namespace| spec["defaultNamespace"] = namespace.into()),
        Some(_) if !(given.is_null() || given.is_object()) || !given["kubeconfigSecretRef"].is_null() => refuse(
            "template.spec.cluster may hold only namespace and serviceAccountName; `clusters` names the Secrets",
        )?,
        Some(_) if spec.get("serviceAccountName").is_some() => {
            refuse("template.spec.serviceAccountName is for the hub; on `clusters`, use cluster.serviceAccountName")?
        }
        Some(secret) => {
            spec["cluster"]["kubeconfigSecretRef"] = json!(secret);
            namespace.into_iter().for_each(|namespace| spec["cluster"]["namespace"] = namespace.into());
            target.account.iter().for_each(|account| spec["cluster"]["serviceAccountName"] = account.as_str().into());
        }
    }
    // A flag that is left out can be set on one App by hand, and stays.
    if let Some(spec) = spec.as_object_mut() {
        spec.retain(|key, value| !(["paused", "canceled", "noopDelete"].contains(&key.as_str()) && *value == false));
    }
    Ok(())
}
