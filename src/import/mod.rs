//! Converts the resources of Argo CD, Flux and Cluster API's add-on providers into AppSets. No I/O.
//!
//! A conversion reads its resource through [`field::Field`], which remembers what was read. Every other field becomes a
//! gap in the resource's [`Report`], so a field that a later version of a tool adds is never dropped unseen.

mod argo;
mod capi;
mod commands;
mod draft;
mod field;
mod flux;
mod go_template;
mod inputs;
mod kustomize;
mod placeholder;
mod report;
mod sources;
mod values;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use self::draft::Draft;
use self::field::Field;
pub use self::inputs::is_name;
use self::inputs::{Id, Inputs, Resource};
use self::report::Report;
pub use self::report::{Findings, Step};
use crate::api::{AppSetSpec, ClusterSource, decode, keys};
use crate::plan::appset::names::label_value;
use crate::util::Digest;

/// What the files cannot say.
#[derive(Debug, Default)]
pub struct Options {
    /// The namespace of resources that name none.
    pub namespace: Option<String>,
    /// What stands for the cluster that Argo CD or Flux runs in. `None` is the hub.
    pub own_cluster: Option<ClusterSource>,
    /// The ServiceAccount that deploys to the hub.
    pub service_account: Option<String>,
    /// The namespace of the AppSets, if it is not that of each resource.
    pub into_namespace: Option<String>,
}

/// The result for one resource.
#[derive(Debug)]
pub struct Conversion {
    /// Such as `HelmRelease web/podinfo`.
    pub resource: String,
    /// If the findings have gaps, these are incomplete, and paused.
    pub app_sets: Vec<Value>,
    pub findings: Findings,
}

/// The result for all files.
#[derive(Debug)]
pub struct Import {
    pub conversions: Vec<Conversion>,
    /// The objects that were neither converted nor referred to.
    pub unused: Vec<String>,
}

/// What the conversion of one resource works with.
#[derive(Clone, Copy)]
struct Context<'a> {
    inputs: &'a Inputs<'a>,
    options: &'a Options,
    resource: &'a Resource<'a>,
    report: &'a Report,
}

impl Context<'_> {
    /// Whether the old tool runs on another cluster than the hub. Cluster API's Clusters are always on the hub.
    fn is_tool_remote(&self) -> bool {
        self.options.own_cluster.is_some() && self.resource.id.group != capi::GROUP
    }

    /// The end of the names that are made for some clusters' resources, since other clusters may have the same ones.
    fn cluster_suffix(&self) -> String {
        match self.options.own_cluster.as_ref().filter(|_| self.is_tool_remote()) {
            Some(ClusterSource { secret_ref: Some(secret), .. }) => format!("-{}", secret.name),
            Some(ClusterSource { secret_selector: Some(selector), .. }) => {
                format!("-{}", Digest::of([selector.to_string()]).short(6))
            }
            _ => String::new(),
        }
    }

    /// Reports a gap if the resource stands for those of several clusters, each of which has its own `field`.
    fn require_one_cluster(&self, field: &Field) {
        if self.options.own_cluster.as_ref().is_some_and(|cluster| cluster.secret_selector.is_some()) {
            field.gap(
                "each cluster has its own object of that name, and with --clusters all would get one's. Use --cluster",
            );
        }
    }

    /// The namespace of the resource's AppSets. An AppSet must stay beside the Clusters that it selects.
    fn hub_namespace(&self) -> &str {
        let moved = self.options.into_namespace.as_deref().filter(|_| self.resource.id.group != capi::GROUP);
        moved.unwrap_or(&self.resource.id.namespace)
    }
}

/// `None` means that the report says why there is not even an incomplete AppSet.
type Convert = fn(Context, &Field) -> Option<Vec<Draft>>;

fn converter(id: &Id) -> Option<Convert> {
    Some(match (id.group.as_str(), id.kind.as_str()) {
        (argo::GROUP, "Application") => argo::application,
        (argo::GROUP, "ApplicationSet") => argo::application_set,
        (flux::HELM_GROUP, "HelmRelease") => flux::helm_release,
        (flux::KUSTOMIZE_GROUP, "Kustomization") => flux::kustomization,
        (capi::GROUP, "HelmChartProxy") => capi::helm_chart_proxy,
        (capi::GROUP, "ClusterResourceSet") => capi::cluster_resource_set,
        _ => return None,
    })
}

/// Converts every object that has a conversion. The others are looked up where those refer to them.
pub fn import(objects: &[Value], options: &Options) -> Import {
    let inputs = Inputs::new(objects, options);
    let mut converted = Vec::new();
    for resource in inputs.all() {
        let Some(convert) = converter(&resource.id) else { continue };
        let report = Report::default();
        let context = Context { inputs: &inputs, options, resource, report: &report };
        let mut drafts = resource.read("", &report, |object| convert(context, object)).unwrap_or_default();
        // A later import into the same namespace must not replace these AppSets.
        for draft in &mut drafts {
            if resource.id.namespace != context.hub_namespace() {
                draft.name = format!("{}-{}", draft.name, resource.id.namespace);
            }
            if draft.clusters.is_empty() {
                draft.name.push_str(&context.cluster_suffix());
            }
        }
        let specs = Vec::from_iter(drafts.into_iter().map(|draft| (draft.to_spec(context), draft)));
        converted.push(Converted { resource, namespace: context.hub_namespace().to_owned(), specs, report });
    }
    // An ApplicationSet that was converted stands for the Applications that it has generated.
    let complete = Vec::from_iter(converted.iter().filter(|one| one.is_complete()).map(|one| one.resource));
    converted.retain(|one| !complete.iter().any(|owner| argo::is_generated_by(one.resource, owner)));
    name_uniquely(&mut converted);
    let conversions = converted.iter().map(|one| one.finish(&converted)).collect();
    Import { conversions, unused: inputs.unused() }
}

/// A resource whose AppSets lack only their final names and their dependencies.
struct Converted<'a> {
    resource: &'a Resource<'a>,
    namespace: String,
    specs: Vec<(Value, Draft)>,
    report: Report,
}

impl Converted<'_> {
    fn is_complete(&self) -> bool {
        !self.report.has_gaps()
    }

    fn finish(&self, all: &[Converted]) -> Conversion {
        let app_set = |(spec, draft): &(Value, Draft)| {
            let mut spec = spec.clone();
            let names = draft.depends_on.iter().filter_map(|id| self.dependency(id, &spec, all));
            let depends_on = Vec::from_iter(names.map(|name| json!({"name": name})));
            if !depends_on.is_empty() {
                spec["dependsOn"] = depends_on.into();
            }
            if let Err(problem) = decode::<AppSetSpec>(&spec, "spec") {
                self.report.gap("the AppSet is not valid", problem);
            }
            let metadata = json!({"name": draft.name, "namespace": self.namespace});
            json!({"apiVersion": keys::API_VERSION, "kind": "AppSet", "metadata": metadata, "spec": spec})
        };
        let mut app_sets = Vec::from_iter(self.specs.iter().map(app_set));
        if !self.is_complete() {
            app_sets.iter_mut().for_each(|app_set| app_set["spec"]["paused"] = true.into());
        }
        Conversion { resource: self.resource.id.to_string(), app_sets, findings: self.report.findings() }
    }

    /// The AppSet that stands for `id`, unless waiting for it would never end.
    fn dependency(&self, id: &Id, spec: &Value, all: &[Converted]) -> Option<String> {
        let found = all.iter().find(|other| other.resource.id == *id && other.is_complete());
        let why = match found.and_then(|other| Some((other, other.specs.first()?))) {
            None => "it has no complete AppSet in this import",
            Some((other, _)) if other.namespace != self.namespace => {
                "its AppSet is in another namespace; --into-namespace puts both in one"
            }
            Some((_, (other, _))) if other["clusters"] != spec["clusters"] => "it deploys to another cluster",
            Some((_, (_, draft))) => return Some(draft.name.clone()),
        };
        self.report.note("spec.dependsOn", format!("the AppSet does not wait for {id}, because {why}"));
        None
    }
}

/// AppSets that would share a name get their resource's kind, and then a number.
fn name_uniquely(converted: &mut [Converted]) {
    for round in 0..2 {
        let mut users = BTreeMap::<_, Vec<_>>::new();
        for (index, one) in converted.iter().enumerate() {
            for (position, (_, draft)) in one.specs.iter().enumerate() {
                users.entry((one.namespace.clone(), draft.name.clone())).or_default().push((index, position));
            }
        }
        for sharing in users.values().filter(|sharing| sharing.len() > 1) {
            let ids = Vec::from_iter(sharing.iter().map(|(index, _)| converted[*index].resource.id.clone()));
            for (number, (&(index, position), id)) in sharing.iter().zip(&ids).enumerate() {
                let name = &mut converted[index].specs[position].1.name;
                match round {
                    0 if ids.iter().any(|other| other.kind != id.kind) => {
                        *name += &format!("-{}", id.kind.to_lowercase())
                    }
                    1 => *name += &format!("-{}", number + 1),
                    _ => {}
                }
            }
        }
    }
    for (_, draft) in converted.iter_mut().flat_map(|one| &mut one.specs) {
        draft.name = label_value(&draft.name);
    }
}

#[cfg(test)]
mod tests;
