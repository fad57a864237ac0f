//! Taking over the objects of a release, so that the App's next run is Helm's upgrade.
//!
//! The users of the release's namespace can write any manifest into its Secrets. So an object counts as the release's
//! only if it also has Helm's annotations for that release, and no other owner.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::document::{Document, chart_name};
use super::secrets::{self, StoredRevision};
use super::{RenderedRelease, conflict, fields, writer};
use crate::api::Reason;
use crate::deploy::apply::claim::{self, Transfer};
use crate::deploy::prune::action::{LiveObject, find};
use crate::deploy::record::storage::compute;
use crate::deploy::{DeployPlan, DeployTarget, NAMESPACE, OwnerAnnotation, Planned, Record, Role};
use crate::deploy::{join_limited, owner, text};
use crate::error::Result;
use crate::model::{ApiResource, Metadata, ObjectKey, ObjectRef};
use crate::plan::helm_release::{self, ReleaseId, ReleaseSecret, Status, render::check_idle};
use crate::util::truncate_middle;

/// How many failed revisions are read besides the deployed one.
const MAX_FAILED: usize = 9;
/// Stands for Helm's content in the inventory.
pub(crate) const BY_HELM: &str = "helm";

pub(crate) struct Takeover {
    id: ReleaseId,
    pub(super) newest: ReleaseSecret,
    is_stored: bool,
    members: BTreeMap<ObjectKey, Member>,
    /// What is not taken over, and why.
    left: Vec<String>,
}

/// A live object of the release.
struct Member {
    resource: Arc<ApiResource>,
    /// Only the object's `metadata`.
    live: Value,
    /// The object as each revision has it.
    manifests: Vec<Value>,
    is_rendered: bool,
}

/// What the revisions that may have objects say.
#[derive(Default)]
struct Manifests {
    objects: BTreeMap<ObjectKey, Vec<Value>>,
    chart: Option<String>,
    damaged: Vec<String>,
}

impl Takeover {
    /// What deploying `plan` would take over, if anything. Fails if its release must be left alone.
    pub(crate) async fn find(target: &DeployTarget, record: &Record, plan: &DeployPlan) -> Result<Option<Self>> {
        let Some(release) = &plan.revision.contents.release else { return Ok(None) };
        let (id, secrets) = (&release.id, secrets::list(&target.api, &release.id).await?);
        let is_new = |newest: &&ReleaseSecret| !record.history.helm.knows(newest, &writer(target));
        let newest = helm_release::current(&secrets).filter(is_new);
        // A release that cannot be stored is refused before anything changes.
        if let Some(stored) = &release.stored {
            let version = secrets.last().map_or(1, |newest| newest.version.saturating_add(1));
            let document = Document::new(id, version, stored, plan);
            StoredRevision { target, id, version }.create(document, Status::PendingUpgrade, true).await?;
        }
        let Some(newest) = newest.cloned() else { return Ok(None) };
        check_idle(id, &newest, Timestamp::now())?;

        let manifests = Manifests::read(target, id, helm_release::applied(&secrets)).await?;
        let (is_stored, members, left) = (release.stored.is_some(), BTreeMap::new(), manifests.damaged.clone());
        let mut takeover = Self { id: id.clone(), newest, is_stored, members, left };
        takeover.add_members(target, plan, &manifests).await?;
        takeover.check(target, release, plan, &manifests)?;
        Ok(Some(takeover))
    }

    async fn add_members(&mut self, target: &DeployTarget, plan: &DeployPlan, manifests: &Manifests) -> Result<()> {
        let objects: HashMap<_, _> = plan.all().map(|planned| (&planned.key, planned)).collect();
        let listed = manifests.objects.iter().map(|(key, manifests)| (key, text(&manifests[0]["apiVersion"])));
        let rendered = plan.objects.iter().map(|planned| (&planned.key, planned.summary().api_version.as_str()));
        let candidates: BTreeMap<_, _> = listed.chain(rendered).collect();
        let refs: Vec<_> =
            candidates.into_iter().map(|(key, it)| ObjectRef { key: key.clone(), api_version: it.into() }).collect();
        let found = join_limited(refs.iter().map(|object| find(target, object)).collect()).await;

        let mut unmarked = Vec::new();
        for (ObjectRef { key, .. }, found) in refs.iter().zip(found) {
            let LiveObject { resource, live, .. } = match found {
                Ok(Some(found)) => found,
                Ok(None) => continue,
                Err(failure) if failure.reason == Reason::Forbidden => {
                    self.left.push(format!("{key} may not be read, so it is not taken over"));
                    continue;
                }
                Err(failure) => return Err(failure),
            };
            let (planned, is_marked) = (objects.get(key), self.id.has_marked(&live));
            let is_member = match planned {
                _ if !target.owner.others_on(&live).is_empty() => false,
                Some(planned) if planned.summary().kapp.role != Role::Owned => false,
                // An object that has our annotation and is not in our inventory is a sibling's.
                None if owner::annotations(&live).next().is_some() => false,
                None if !is_marked => {
                    unmarked.push(key.to_string());
                    false
                }
                _ => is_marked,
            };
            if is_member {
                let mut marks = json!({});
                self.id.mark(&mut marks);
                let manifests = manifests.objects.get(key).into_iter().flatten().cloned().chain([marks]).collect();
                let live = json!({"metadata": live["metadata"]});
                self.members.insert(key.clone(), Member { resource, live, manifests, is_rendered: planned.is_some() });
            }
        }
        if !unmarked.is_empty() {
            let (id, objects) = (&self.id, truncate_middle(&unmarked.join(", "), 700));
            self.left.push(format!("these are in {id}, but stay, since they lack its annotations: {objects}"));
        }
        Ok(())
    }

    /// Fails if the release only happens to have the App's name, or if its objects would move to another namespace.
    fn check(
        &self,
        target: &DeployTarget,
        release: &RenderedRelease,
        plan: &DeployPlan,
        manifests: &Manifests,
    ) -> Result<()> {
        let id = &self.id;
        for Planned { key, .. } in plan.objects.iter().filter(|planned| planned.summary().namespace.is_empty()) {
            let before = ObjectKey { namespace: id.namespace.clone(), ..key.clone() };
            if self.members.get(&before).is_some_and(|member| !member.is_rendered) {
                let advice = format!("set defaultNamespace: {}", id.namespace);
                return Err(conflict(format!("{id} has {before}, which this App would replace with {key}; {advice}")));
            }
        }
        let is_shared = |key: &ObjectKey| manifests.objects.contains_key(key) || self.members.contains_key(key);
        let shares = plan.objects.iter().any(|planned| !planned.is(NAMESPACE) && is_shared(&planned.key));
        let chart = release.stored.as_ref().and_then(|stored| chart_name(&stored.chart.raw()));
        let is_recognised = match &self.newest.writer {
            Some(last) => *last == writer(target),
            None => chart.is_some() && chart == manifests.chart,
        };
        if shares || is_recognised {
            return Ok(());
        }
        let advice = "give helmTemplate another name, or uninstall that release";
        Err(conflict(format!("{id} has none of this App's objects, so nothing is changed; {advice}")))
    }

    /// Lists the objects in the inventory, and makes the App count as installed. Nothing is written.
    pub(crate) fn enter(&self, record: &mut Record) {
        for (key, member) in &self.members {
            record.inventory.add([ObjectRef { key: key.clone(), api_version: member.resource.api_version.clone() }]);
            // A rendered object is applied anew. A dropped one counts towards a mass prune.
            let applied = (!member.is_rendered).then(|| BY_HELM.to_owned());
            record.inventory.0.entry(key.clone()).and_modify(|entry| (entry.applied, entry.adopted) = (applied, false));
        }
        let history = &mut record.history;
        history.objects_before = history.objects_before.max(Some(self.members.len()));
        (history.installed, history.helm.taken_over) = (true, true);
        history.helm.store(Some(&self.id));
    }

    /// Annotates the objects and gives Helm's fields to our manager, so that the next apply removes what the render lacks.
    pub(super) async fn run(&self, target: &DeployTarget, record: &mut Record) -> Result<()> {
        self.enter(record);
        record.save(target).await?;
        let claims = self.members.iter().map(|(key, member)| self.claim(target, key, member)).collect();
        join_limited(claims).await.into_iter().collect::<Result<()>>()?;
        // Until this is stored, an interrupted takeover is repeated.
        record.history.helm.release.iter_mut().for_each(|known| known.newest.clone_from(&self.newest.uid));
        self.left.iter().for_each(|why| target.host.event("NotAdopted", why.clone()));
        let (count, version) = (self.members.len(), self.newest.version);
        target.host.event("Adopted", format!("{count} objects of {} are taken over after revision {version}", self.id));
        Ok(())
    }

    async fn claim(&self, target: &DeployTarget, key: &ObjectKey, member: &Member) -> Result<()> {
        let manager = target.owner.manager();
        let decide = |live: &Value| self.patch(target, key, live);
        let transfer = Transfer { target, resource: &member.resource, key, manager: &manager, may_be_refused: true };
        transfer.run(member.live.clone(), &decide).await
    }

    fn patch(&self, target: &DeployTarget, key: &ObjectKey, live: &Value) -> Option<Value> {
        let member = self.members.get(key).filter(|member| member.live.uid() == live.uid())?;
        let mut patch = claim::patch_of(live, fields::from_helm(live, &member.manifests, &target.owner.manager()));
        let new = claim::annotation(target, key);
        let old = target.owner.annotation_on(live).unwrap_or_else(|| new.clone());
        target.owner.annotate(&mut patch, &OwnerAnnotation { adopted: new.adopted, ..old });
        target.owner.others_on(live).is_empty().then_some(patch)
    }

    /// For a dry run, gives `live` the metadata that the takeover would. Returns whether it is taken over.
    pub(crate) fn pretend(&self, target: &DeployTarget, key: &ObjectKey, live: &mut Value) -> bool {
        self.patch(target, key, live).map(|patch| json_patch::merge(live, &patch)).is_some()
    }

    /// What a preview says of the takeover.
    pub(crate) fn notes(&self, target: &DeployTarget) -> Vec<String> {
        let fate = if self.is_stored { "" } else { ", and its Secrets are deleted" };
        let note = format!("{} is taken over after revision {}{fate}", self.id, self.newest.version);
        let is_own = self.newest.writer == Some(writer(target));
        (!is_own).then_some(note).into_iter().chain(self.left.iter().cloned()).collect()
    }
}

impl Manifests {
    async fn read(target: &DeployTarget, id: &ReleaseId, applied: &[ReleaseSecret]) -> Result<Self> {
        let mut read = Self::default();
        let failed = applied.iter().skip(1).rev().take(MAX_FAILED);
        for version in Vec::from_iter(applied.first().into_iter().chain(failed).map(|secret| secret.version)) {
            let document = StoredRevision { target, id, version }.read().await?;
            let parse = move || document.and_then(|it| Some((it.namespace(), it.chart_name(), it.objects()?)));
            let Some((namespace, chart, objects)) = compute(parse).await? else {
                let secret = format!("Secret {}/{}", id.storage, secrets::name(id, version));
                read.damaged.push(format!("{secret} is damaged or too large, so what only that revision has stays"));
                continue;
            };
            if namespace.is_some_and(|namespace| namespace != id.namespace) {
                let found = format!("the release {} that is stored in namespace {}", id.name, id.storage);
                return Err(conflict(format!(
                    "{found} deploys to another namespace than {}; give helmTemplate that namespace, or another name",
                    id.namespace
                )));
            }
            read.chart = read.chart.or(chart);
            for object in objects {
                let resource = target.api.resource_in_group(text(&object["apiVersion"]), text(&object["kind"])).await;
                let resource = resource
                    .map_err(|error| error.failure(Reason::RecordFailed, format!("discovering the kinds of {id}")))?;
                let namespace = Some(object.namespace()).filter(|it| !it.is_empty()).unwrap_or(&id.namespace);
                if let Some(key) = resource.map(|resource| resource.key(namespace, object.name())) {
                    read.objects.entry(key).or_default().push(object);
                }
            }
        }
        Ok(read)
    }
}
