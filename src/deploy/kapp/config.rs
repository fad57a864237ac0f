//! `kapp.k14s.io/v1alpha1` Config documents, and what they do to a plan.

use std::collections::{BTreeMap, BTreeSet};
use std::{iter::repeat, sync::Arc};

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::select::{Matcher, Step, expand, matches};
use super::wait::{ConditionMatcher, WaitRule};
use super::{annotations::has, labels};
use crate::api::{Reason, decode};
use crate::deploy::order::{Change, GROUP_ANNOTATION, Graph, Node, RULE_ANNOTATION, Rules};
use crate::deploy::{Planned, SealingKey};
use crate::error::{Failure, Result};
use crate::{deploy::apply::controller_fields, manifest, model::ObjectKey, util::Digest};

const KAPP_VERSION: semver::Version = semver::Version::new(0, 63, 2);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Document {
    minimum_required_version: Option<String>,
    rebase_rules: Vec<RebaseRule>,
    wait_rules: Vec<WaitEntry>,
    template_rules: Vec<TemplateRule>,
    change_group_bindings: Vec<GroupBinding>,
    change_rule_bindings: Vec<RuleBinding>,
    additional_labels: BTreeMap<String, String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct RebaseRule {
    resource_matchers: Vec<Matcher>,
    path: Option<Vec<Step>>,
    paths: Vec<Vec<Step>>,
    #[serde(rename = "type")]
    kind: String,
    sources: Vec<RebaseSource>,
    ytt: Option<Value>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
enum RebaseSource {
    New,
    Existing,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct WaitEntry {
    resource_matchers: Vec<Matcher>,
    supports_observed_generation: bool,
    condition_matchers: Vec<ConditionMatcher>,
    ytt: Option<Value>,
}

/// Further fields that refer to the versioned objects that the rule selects.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct TemplateRule {
    resource_matchers: Vec<Matcher>,
    affected_resources: Affected,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Affected {
    object_references: Vec<Reference>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Reference {
    pub resource_matchers: Vec<Matcher>,
    pub path: Vec<Step>,
    pub name_key: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct GroupBinding {
    resource_matchers: Vec<Matcher>,
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct RuleBinding {
    resource_matchers: Vec<Matcher>,
    rules: Vec<String>,
    #[serde(default)]
    ignore_if_cyclical: bool,
}

#[derive(Default, PartialEq)]
pub(crate) struct ObjectRules {
    /// The paths that keep their live value, if they have one.
    pub rebased: Vec<Vec<String>>,
    pub wait: Option<WaitRule>,
}

/// All the Configs of a render.
#[derive(Default)]
pub(crate) struct Config(Vec<Document>);

/// The Configs that a rendered object is, carries, or gets from kapp by default.
pub(crate) fn documents(object: &Value) -> Result<Vec<Value>, String> {
    if manifest::is_kapp_config(object) {
        return Ok(vec![object.clone()]);
    }
    if let Some((path, annotation)) = controller_fields::rebased(object)
        && !has(object, "disable-default-secretgen-rebase-rules")
    {
        let annotated = |key: &str| json!({"hasAnnotationMatcher": {"keys": [key]}});
        let exempt = annotated("kapp.k14s.io/disable-default-secretgen-rebase-rules");
        return Ok(vec![json!({"rebaseRules": [{
            "path": path,
            "type": "copy",
            "sources": ["existing", "new"],
            "resourceMatchers": [{"andMatcher": {"matchers": [annotated(annotation), {"notMatcher": {"matcher": exempt}}]}}],
        }]})]);
    }
    if object["kind"] != "ConfigMap" || object["metadata"]["labels"].get("kapp.k14s.io/config").is_none() {
        return Ok(Vec::new());
    }
    let text = object["data"]["config.yml"].as_str().unwrap_or_default();
    let found = manifest::objects(text.as_bytes(), "config.yml").map_err(|failure| failure.message)?;
    if found.is_empty() || !found.iter().all(|found| manifest::is_kapp_config(&found.object)) {
        return Err("it has the label kapp.k14s.io/config, so its key config.yml must hold a kapp Config".into());
    }
    Ok(found.into_iter().map(|found| found.object).collect())
}

impl Config {
    /// Adds a document, and returns those of its parts that have no effect.
    pub(crate) fn add(&mut self, document: &Value) -> Result<BTreeSet<String>, String> {
        let mut document: Document = decode(document, "Config")?;
        // No diff is ever shown, so there is nothing to mask.
        let is_known = |key: &str| ["apiVersion", "kind", "metadata", "diffMaskRules"].contains(&key);
        let mut unsupported: BTreeSet<_> = document.rest.keys().filter(|key| !is_known(key)).cloned().collect();
        if let Some(wanted) = &document.minimum_required_version
            && !semver::Version::parse(wanted).is_ok_and(|wanted| wanted <= KAPP_VERSION)
        {
            unsupported.insert(format!("minimumRequiredVersion {wanted} (hubcap follows kapp {KAPP_VERSION})"));
        }
        for (index, rule) in document.rebase_rules.iter_mut().enumerate() {
            rule.paths.extend(rule.path.take());
            let is_whole = !rule.sources.is_empty() && !rule.paths.is_empty() && !rule.paths.iter().any(Vec::is_empty);
            match rule.kind.as_str() {
                _ if rule.ytt.is_some() => _ = unsupported.insert(format!("rebaseRules[{index}] (ytt)")),
                "remove" => _ = unsupported.insert(format!("rebaseRules[{index}] (type remove)")),
                "copy" if is_whole => {}
                _ => return Err(format!("rebaseRules[{index}] needs type: copy, sources, and path or paths")),
            }
        }
        for (index, rule) in document.wait_rules.iter().enumerate() {
            unsupported.extend(rule.ytt.is_some().then(|| format!("waitRules[{index}] (ytt)")));
            let has_timeout = rule.condition_matchers.iter().any(|matcher| matcher.timeout.is_some());
            unsupported.extend(has_timeout.then(|| format!("the timeout in waitRules[{index}]")));
        }
        document.rebase_rules.retain(|rule| rule.ytt.is_none() && rule.kind == "copy");
        document.wait_rules.retain(|rule| rule.ytt.is_none());
        self.0.push(document);
        Ok(unsupported)
    }

    /// Each field that a template rule names, after the matchers of the versioned objects that it may refer to.
    pub(super) fn references(&self) -> impl Iterator<Item = (&Vec<Matcher>, &Reference)> {
        let rules = self.0.iter().flat_map(|document| &document.template_rules);
        rules.flat_map(|rule| repeat(&rule.resource_matchers).zip(&rule.affected_resources.object_references))
    }

    /// Gives each object its labels, bindings and rules. Returns warnings.
    pub(crate) fn apply(&self, objects: &mut [Planned], key: &SealingKey) -> Result<Vec<String>> {
        if self.0.is_empty() {
            return Ok(Vec::new());
        }
        let mut bodies: Vec<_> = objects.iter().map(|planned| (planned.key.clone(), planned.object())).collect();
        let warnings = self.bind(&mut bodies);
        for (planned, (_, mut object)) in objects.iter_mut().zip(bodies) {
            for (name, value) in self.0.iter().flat_map(|document| &document.additional_labels) {
                labels::add_everywhere(&mut object, &planned.key, name, value);
            }
            planned.kapp_rules = Some(Arc::new(self.kapp_rules(&planned.key, &object)));
            let invalid = |error| Failure::new(Reason::InvalidManifest, format!("from a kapp Config: {error}"));
            planned.edit(object, key).map_err(|error| invalid(error).at(&planned.key))?;
        }
        Ok(warnings)
    }

    /// Bindings become annotations, so that they still order the deletion when the Config has gone.
    fn bind(&self, objects: &mut [(ObjectKey, Value)]) -> Vec<String> {
        let annotate = |objects: &mut [(ObjectKey, Value)], matchers: &[Matcher], prefix: &str, text: &str| {
            let name = format!("{prefix}.config-{}", Digest::of([text]).short(10));
            for (key, object) in objects {
                if matches(matchers, key, object) {
                    object["metadata"]["annotations"][&name] = text.into();
                }
            }
        };
        for binding in self.0.iter().flat_map(|document| &document.change_group_bindings) {
            annotate(objects, &binding.resource_matchers, GROUP_ANNOTATION, &binding.name);
        }
        let mut bindings: Vec<_> = self.0.iter().flat_map(|document| &document.change_rule_bindings).collect();
        bindings.sort_by_key(|binding| binding.ignore_if_cyclical);
        let mut warnings = Vec::new();
        for binding in bindings {
            for rule in &binding.rules {
                let before = binding.ignore_if_cyclical.then(|| objects.to_vec());
                annotate(objects, &binding.resource_matchers, RULE_ANNOTATION, rule);
                if let Some(before) = before.filter(|_| has_cycle(objects)) {
                    objects.clone_from_slice(&before);
                    warnings.push(format!("the bound change rule `{rule}` is left out, as it would form a cycle"));
                }
            }
        }
        warnings
    }

    fn kapp_rules(&self, key: &ObjectKey, object: &Value) -> ObjectRules {
        let mut rebased = Vec::new();
        let rules = self.0.iter().flat_map(|document| &document.rebase_rules);
        let reads_live = rules.filter(|rule| rule.sources.contains(&RebaseSource::Existing));
        for rule in reads_live.filter(|rule| matches(&rule.resource_matchers, key, object)) {
            let fields = rule.paths.iter().flat_map(|path| expand(path, object));
            let live_wins = rule.sources[0] == RebaseSource::Existing;
            rebased.extend(fields.filter(|(_, rendered)| live_wins || rendered.is_none()).map(|(path, _)| path));
        }
        let is_carvel = matches!(key.group.as_str(), "kappctrl.k14s.io" | "packaging.carvel.dev");
        let mut rules = self.0.iter().flat_map(|document| &document.wait_rules);
        let wait = rules.find(|rule| !is_carvel && matches(&rule.resource_matchers, key, object)).map(|rule| {
            WaitRule { by_generation: rule.supports_observed_generation, conditions: rule.condition_matchers.clone() }
        });
        ObjectRules { rebased, wait }
    }
}

fn has_cycle(objects: &[(ObjectKey, Value)]) -> bool {
    let rules: Vec<_> = objects.iter().map(|(_, object)| Rules::of(object).unwrap_or_default()).collect();
    let nodes: Vec<_> = objects.iter().zip(&rules).map(|((key, _), rules)| Node(key, rules)).collect();
    [Change::Upsert, Change::Delete].into_iter().any(|change| Graph::new(&nodes, change).is_err())
}
