//! The targets of one template on one cluster. Only digests are kept: an App is generated again when it is written.

use std::collections::{BTreeMap, BTreeSet};
use std::{cell::LazyCell, sync::Arc};

use super::names::{self, DEFAULT_VARIANT};
use super::{
    Generated, InputRef, KbldSteps, Pins, SetTemplate, TargetKey, TemplateRevision, generate::Generator, pins,
};
use crate::api::{AppSetSpec, Member, Stage};
use crate::error::{Failure, Result};
use crate::expr::{Condition, Scope};
use crate::model::Meta;
use crate::plan::{Cluster, ClusterKey};
use crate::util::{Digest, Hasher};

pub struct Set<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
    /// What a [`SetTemplate`] holds is not read from here, since a rollout may hold that back.
    pub spec: &'a AppSetSpec,
}

/// The targets on one cluster.
#[derive(Default)]
pub struct Expansion {
    /// By the name of their App.
    pub targets: BTreeMap<String, ExpandedTarget>,
    pub inputs: BTreeSet<Arc<InputRef>>,
}

/// One namespace and variant of one cluster.
#[derive(Clone, Debug)]
pub struct ExpandedTarget {
    pub key: TargetKey,
    /// The index of its stage, unless a `cover` takes it. The implicit last stage comes after those that are listed.
    pub stage: usize,
    /// The earlier stages with a `cover` that it matches, each with the target's values of that `cover`.
    pub covers: Box<[(usize, CoverValues)]>,
    /// The indices of the overrides that match it.
    pub overrides: Box<[usize]>,
    /// Its App, or why there can be none now.
    pub summary: Result<AppSummary>,
}

/// For each expression of a `cover`, a digest of its value. `None` if the expression reads a missing key.
pub type CoverValues = Box<[Option<Digest>]>;

/// What an App depends on.
#[derive(Clone, Debug)]
pub struct AppSummary {
    unpinned: Digest,
    pub inputs: Box<[Arc<InputRef>]>,
    /// Whether the template itself sets `rollback.to`.
    pub pins_app: bool,
    pub kbld: Option<Box<KbldSteps>>,
}

impl AppSummary {
    /// The [`Member::digest`] of the App with `pins`, or the input that they lack.
    pub fn digest(&self, pins: Option<&Pins>) -> Result<String, &InputRef> {
        let Some(pins) = pins else { return Ok(self.unpinned.short(16)) };
        let mut hasher = None::<Hasher>;
        for input in self.inputs.iter().filter(|input| input.can_be_pinned()) {
            let pin = pins.identity(input).ok_or(&**input)?;
            // Sources without dependencies leave the App as it is.
            if !(input.is_dependencies() && pin.is_empty()) {
                hasher.get_or_insert_default().add(pin);
            }
        }
        for (tag, digest) in self.images(pins) {
            hasher.get_or_insert_default().add(tag).add(digest);
        }
        Ok(hasher.map_or(self.unpinned, |mut hasher| hasher.add(self.unpinned).finish()).short(16))
    }

    /// A digest of the spare pins that the App's inputs have taken, which change its spec and not [`Self::digest`].
    pub fn moved_pins(&self, pins: Option<&Pins>) -> Option<Digest> {
        let pins = pins?;
        let moved = self.inputs.iter().filter(|input| pins.identity(input) != pins.get(input));
        let moved: Vec<_> = moved.filter_map(|input| pins.get(input)).collect();
        (!moved.is_empty()).then(|| Digest::of(moved))
    }

    fn images(&self, pins: &Pins) -> BTreeMap<String, String> {
        self.kbld.as_ref().map(|steps| pins.images.digests(steps)).unwrap_or_default()
    }
}

impl<'a> Set<'a> {
    pub fn new(meta: &'a Meta, spec: &'a AppSetSpec) -> Self {
        Self { namespace: &meta.namespace, name: &meta.name, uid: &meta.uid, spec }
    }

    fn stages(&self) -> &[Stage] {
        self.spec.rollout.as_ref().map_or(&[], |rollout| &rollout.stages)
    }

    /// The stage of a cluster whose targets are not known, as far as the cluster alone decides it.
    pub fn stage_of(&self, cluster: &Cluster) -> usize {
        let mut variables = cluster.variables(self.namespace, None, None);
        variables.insert("vars".into(), serde_json::json!({}));
        variables.extend(super::instance_variable(&self.spec.instance));
        self.stage(&variables, &mut Vec::new()).unwrap_or(self.stages().len())
    }

    /// The first stage without a `cover` that matches. Adds those with one that come before it to `covers`.
    fn stage(
        &self,
        variables: &serde_json::Map<String, serde_json::Value>,
        covers: &mut Vec<(usize, CoverValues)>,
    ) -> Result<usize> {
        let scope = LazyCell::new(|| Scope::new(variables));
        for (index, stage) in self.stages().iter().enumerate() {
            let at = |field| move |failure: Failure| failure.at(format!("rollout.stages[{index}].{field}"));
            let test = |when: &str| Condition::compile(when)?.test(&scope);
            if !stage.when.as_deref().map_or(Ok(true), test).map_err(at("when"))? {
                continue;
            } else if stage.cover.is_empty() {
                return Ok(index);
            }
            let value = |source: &String| -> Result<_> {
                let value = Condition::compile(source)?.value(&scope)?;
                Ok(value.map(|value| Hasher::default().add_json(&value).finish()))
            };
            covers.push((index, stage.cover.iter().map(value).collect::<Result<_>>().map_err(at("cover"))?));
        }
        Ok(self.stages().len())
    }

    fn app_name(&self, cluster: &Cluster, key: &TargetKey) -> String {
        let ClusterKey { secret, key: secret_key } = ClusterKey::of(self.namespace, cluster.secret.as_ref());
        let (namespace, variant) = (key.namespace.as_deref().unwrap_or_default(), key.variant.as_str());
        let shown = if variant == DEFAULT_VARIANT { "" } else { variant };
        let readable = [self.name, cluster.name(), namespace, shown];
        names::app_name(&readable, &[self.name, &secret, &secret_key, namespace, variant])
    }

    /// `earlier` is an expansion of the same template and cluster. The targets that it has are not evaluated again.
    pub fn expand(
        &self,
        template: &SetTemplate,
        cluster: &Cluster,
        keys: Vec<TargetKey>,
        mut earlier: Expansion,
    ) -> Expansion {
        let mut expansion = Expansion::default();
        for key in keys {
            let name = self.app_name(cluster, &key);
            let kept = earlier.targets.remove(&name).filter(|target| target.key == key);
            let mut target = kept.unwrap_or_else(|| self.target(template, cluster, key));
            for input in target.summary.iter_mut().flat_map(|summary| &mut summary.inputs) {
                match expansion.inputs.get(input) {
                    Some(shared) => *input = shared.clone(),
                    None => drop(expansion.inputs.insert(input.clone())),
                }
            }
            expansion.targets.insert(name, target);
        }
        expansion
    }

    fn target(&self, template: &SetTemplate, cluster: &Cluster, key: TargetKey) -> ExpandedTarget {
        let generator = Generator::new(self, template, cluster, &key);
        let (mut covers, overrides) = (Vec::new(), generator.matched_overrides());
        let stage = self.stage(&generator.variables, &mut covers);
        let summary = generator.unpinned_app().and_then(|app| {
            stage.clone()?;
            let spec = app.typed()?;
            let (period, pins_app) = (spec.sync_period(), spec.is_pinned());
            let inputs = pins::inputs(&app.spec, period).into_iter().map(Arc::new).collect();
            let kbld = KbldSteps::of(&spec, || self.app_name(cluster, &key));
            Ok(AppSummary { unpinned: Hasher::default().add_json(&app).finish(), inputs, kbld, pins_app })
        });
        ExpandedTarget { key, stage: stage.unwrap_or(self.stages().len()), covers: covers.into(), overrides, summary }
    }

    pub fn generate(
        &self,
        revision: TemplateRevision,
        cluster: &Cluster,
        name: &str,
        target: &ExpandedTarget,
        newcomer: bool,
    ) -> Result<Generated> {
        let pins = revision.revision.map(|(_, pins)| pins);
        let summary = target.summary.clone()?;
        let digest = summary.digest(pins).map_err(InputRef::unresolved)?;
        let complete = |member: &mut Member| {
            (member.template, member.generation, member.digest) = (revision.id.into(), revision.since, digest);
            (member.revision, member.newcomer) = (revision.revision.map(|(number, _)| number), newcomer);
            member.rollback = revision.is_rollback;
            member.images = pins.map(|pins| summary.images(pins)).unwrap_or_default();
            if let Some((summary, pins)) = target.summary.as_ref().ok().zip(pins).filter(|_| revision.is_rollback) {
                let sources = summary.inputs.iter().filter(|it| !it.is_data());
                member.sources = sources.filter_map(|source| Some(pins.content_digest(source)?.to_owned())).collect();
                member.unpinned = summary.digest(None).ok();
            }
            member.stage = self.stages().get(target.stage).map(|stage| stage.name.clone());
        };
        Generator::new(self, revision.template, cluster, &target.key).unpinned_app()?.finish(self, name, pins, complete)
    }
}

#[cfg(test)]
mod tests;
