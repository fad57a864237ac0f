//! The part of an AppSet that its Apps are made from, and that a rollout holds back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{instance_variable, invalid, names::DEFAULT_VARIANT};
use crate::api::{AppSetSpec, AppTemplate, LabelSelector, Override, Reason, Values, keys};
use crate::error::{Failure, Result};
use crate::expr::{Condition, Scope};
use crate::util::{Digest, Hasher, merge};
use crate::{model::Meta, references::Data};

/// What an expression must say for a namespace's labels to be looked up.
pub const NAMESPACE_LABELS: &str = "ns.labels";
/// What is known of a cluster only once its kubeconfig has parsed, or it has answered. A `when` would take its absence for "no".
pub const CLUSTER_FACTS: [&str; 2] = ["cluster.server", "cluster.version"];

/// A template with the properties that are costly to compute. It is stored as its `content` alone.
#[derive(Deserialize)]
#[serde(from = "SetTemplate")]
pub struct PreparedTemplate {
    pub content: SetTemplate,
    pub digest: Digest,
    pub reads_namespace_labels: bool,
    /// Those of [`CLUSTER_FACTS`] that it reads.
    pub facts: Vec<&'static str>,
}

impl From<SetTemplate> for PreparedTemplate {
    fn from(content: SetTemplate) -> Self {
        let facts = CLUSTER_FACTS.into_iter().filter(|fact| content.mentions(fact)).collect();
        let digest = Hasher::default().add_json(&content).finish();
        Self { digest, reads_namespace_labels: content.mentions(NAMESPACE_LABELS), facts, content }
    }
}

impl Serialize for PreparedTemplate {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.content.serialize(serializer)
    }
}

/// The App template, and all that fills it in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SetTemplate {
    pub template: AppTemplate,
    vars: Values,
    pub values: Values,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub instance: Values,
    overrides: Vec<Override>,
    pub variants: BTreeMap<String, Variant>,
    /// Whether there are, or may come to be, several variants.
    pub several: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    vars: Values,
    pub values: Values,
    /// Its ConfigMap's keys, which are never evaluated.
    pub text: Values,
}

impl SetTemplate {
    /// `config_maps` has the names and keys of what each entry of `variants` selects.
    pub fn new(spec: &AppSetSpec, config_maps: Vec<Vec<(String, Values)>>) -> Result<Self> {
        super::when::check_all(spec)?;
        crate::plan::windows::Windows::new(&spec.windows)?;
        let (mut variants, mut several) = (BTreeMap::new(), false);
        let mut config_maps = config_maps.into_iter();
        for (index, source) in spec.variants.iter().flatten().enumerate() {
            let found = match (&source.name, &source.config_map_selector, config_maps.next()) {
                (Some(name), None, _) => vec![(name.clone(), Values::new())],
                (None, Some(_), selected) => selected.unwrap_or_default(),
                _ => return Err(invalid(format!("variants[{index}]: set exactly one of name and configMapSelector"))),
            };
            several |= index > 0 || source.name.is_none();
            for (name, text) in found {
                let variant = Variant { vars: source.vars.clone(), values: source.values.clone(), text };
                if variants.insert(name.clone(), variant.clone()).is_some_and(|earlier| earlier != variant) {
                    return Err(invalid(format!("variants[{index}]: there is already a variant named {name}")));
                }
            }
        }
        if spec.variants.is_none() {
            variants.insert(DEFAULT_VARIANT.into(), Variant::default());
        }
        let AppSetSpec { template, vars, values, instance, overrides, .. } = spec.clone();
        Ok(Self { template, vars, values, instance, overrides, variants, several })
    }

    /// Whether `words` occur anywhere in the template.
    pub fn mentions(&self, words: &str) -> bool {
        serde_json::to_string(self).is_ok_and(|text| text.contains(words))
    }

    /// Adds `vars` and `instance` to `variables`, and returns the overrides that match, with their positions.
    ///
    /// With `partial` there is no namespace yet, and the vars that need one are left out.
    pub fn add_vars(
        &self,
        variant: &Variant,
        variables: &mut Map<String, Value>,
        partial: bool,
    ) -> Result<Vec<(usize, &Override)>> {
        variables.insert("vars".into(), Values::new().into());
        variables.extend(instance_variable(&self.instance));
        let add = |variables: &mut Map<String, Value>, layer: &Values, field: &str| -> Result<()> {
            if layer.is_empty() {
                return Ok(());
            }
            let scope = Scope::new(variables);
            for (key, value) in layer {
                let one = scope.expand(&Values::from_iter([(key.clone(), value.clone())]).into());
                match (one, &mut variables["vars"]) {
                    (Ok(Value::Object(one)), Value::Object(vars)) => merge(vars, &one),
                    (Err(failure), _) if !partial => return Err(failure.at(field)),
                    _ => {}
                }
            }
            Ok(())
        };
        add(variables, &self.vars, "vars")?;
        add(variables, &variant.vars, "the variant's vars")?;

        let (mut matched, mut scope) = (Vec::new(), None);
        for (index, change) in self.overrides.iter().enumerate() {
            let seen = scope.get_or_insert_with(|| Scope::new(variables));
            let holds = Condition::compile(&change.when).and_then(|when| when.test(seen));
            if holds.map_err(|failure| failure.at(format!("overrides[{index}].when")))? {
                add(variables, &change.vars, &format!("overrides[{index}].vars"))?;
                scope.take_if(|_| !change.vars.is_empty());
                matched.push((index, change));
            }
        }
        Ok(matched)
    }
}

/// Whether `selector` makes a variant of this ConfigMap. hubcap's own never count.
pub fn is_variant(selector: &LabelSelector, map: &Meta) -> bool {
    selector.matches(&map.labels)
        && ![keys::RECORD_LABEL, keys::STATE_LABEL].iter().any(|key| map.labels.contains_key(*key))
}

pub fn variant_of(name: &str, data: &Data) -> Result<(String, Values)> {
    let text = |(key, value): (&String, &Vec<u8>)| match str::from_utf8(value) {
        Ok(text) => Ok((key.clone(), text.into())),
        Err(_) => Err(Failure::new(Reason::InvalidSpec, format!("variant ConfigMap {name}: key {key} is not text"))),
    };
    Ok((name.into(), data.iter().map(text).collect::<Result<_>>()?))
}
