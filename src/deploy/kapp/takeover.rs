//! Finding kapp's record, and taking over the objects of its app.
//!
//! kapp has no inventory: its record names a label, and an object is the app's if it has that label and an `identity`
//! that names itself. The users of the record's namespace can write any label into the record. So the label is checked
//! against what they cannot change: the other records on the cluster, or else the objects that this App renders.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::labels::{APP_LABEL, AdoptedKappApp, IDENTITY, spell};
use super::{annotations::Role, versions};
use crate::api::Reason;
use crate::cluster::{ApiError, Tolerate};
use crate::deploy::apply::{adopt, claim, claim::Transfer};
use crate::deploy::{DeployPlan, DeployTarget, KappApp, NAMESPACE, Planned};
use crate::deploy::{REQUESTS_PER_APP, Record};
use crate::deploy::{managed_fields, record::storage::config_maps, text};
use crate::error::{Failure, Result};
use crate::model::{ApiResource, Metadata, ObjectKey, ObjectRef};
use crate::util::truncate_middle;

const RECORD_LABEL: &str = "kapp.k14s.io/is-app";
const CHANGE_LABEL: &str = "kapp.k14s.io/app-change-app-label";
/// The namespace's users can write the record's list of namespaces, so its cost is bounded.
const MAX_NAMESPACES: usize = 100;

/// The takeover of the app that one of kapp's records describes.
struct Takeover<'a> {
    target: &'a DeployTarget,
    found: KappRecord,
    rendered: Vec<&'a Planned>,
    /// The namespaces that the spec names.
    named: &'a [String],
    is_deploy: bool,
}

struct KappRecord {
    name: String,
    label: String,
    spec: Value,
}

/// An object that has the app's label and its own identity.
struct KappObject {
    resource: Arc<ApiResource>,
    /// Only the object's `metadata`.
    live: Value,
    narrowed: bool,
}

impl KappApp {
    /// The names that the app's record may have, in the order in which they are tried.
    fn record_names(&self) -> Vec<String> {
        let (Self::Named(name) | Self::Guessed(name)) = self;
        let app = name.strip_suffix(".app").filter(|_| matches!(self, Self::Named(_))).unwrap_or(name);
        let mut names = [format!("{app}.app"), format!("{app}-ctrl"), name.clone()];
        if matches!(self, Self::Named(_)) {
            names.rotate_right(1);
        }
        names.into_iter().flat_map(|name| [format!("{name}.apps.k14s.io"), name]).collect()
    }
}

/// Looks for kapp's record, unless that has been done, and puts its app's objects into the inventory.
///
/// An uninstall has no `plan`, only the namespaces that the spec has `named`.
pub(crate) async fn run(
    target: &DeployTarget,
    record: &mut Record,
    plan: Option<&DeployPlan>,
    named: &[String],
) -> Result<()> {
    let Some(app) = &target.kapp else { return Ok(()) };
    let (KappApp::Named(name) | KappApp::Guessed(name)) = app;
    let is_new_name =
        |searched| matches!(app, KappApp::Named(_)) && searched != name && record.history.adopted_kapp.is_none();
    if !record.history.kapp_lookup.as_ref().is_none_or(is_new_name) {
        return Ok(());
    }
    if let Some(found) = find(target, app).await.map_err(|error| failed(&error, "looking for kapp's record"))? {
        let rendered = plan.map_or(Vec::new(), |plan| plan.all().collect());
        Box::pin(take_over(&Takeover { target, found, rendered, named, is_deploy: plan.is_some() }, record)).await?;
    }
    record.history.kapp_lookup = Some(if matches!(app, KappApp::Named(_)) { name.clone() } else { String::new() });
    Ok(())
}

fn parse(config_map: &Value) -> Option<KappRecord> {
    config_map.label(RECORD_LABEL)?;
    let spec: Value = serde_json::from_str(config_map["data"]["spec"].as_str()?).ok()?;
    // The label becomes part of a label selector.
    let is_plain = |label: &&str| (1..=63).contains(&label.len()) && label.chars().all(|c| c.is_ascii_alphanumeric());
    let label = spec["labelValue"].as_str().filter(is_plain).filter(|_| spec["labelKey"] == APP_LABEL)?.to_owned();
    Some(KappRecord { name: config_map.name().into(), label, spec })
}

/// Finds kapp's record with one request, or two for an identity that may not list.
async fn find(target: &DeployTarget, app: &KappApp) -> Result<Option<KappRecord>, ApiError> {
    let (names, resource, mut records) = (app.record_names(), config_maps(), Vec::new());
    let collect = |config_map: Value| {
        records.extend(names.iter().position(|name| config_map.name() == name).map(|rank| (rank, config_map)));
        true
    };
    let config_map = match target.api.list(&resource, &target.namespace, RECORD_LABEL, collect).await.tolerate(403)? {
        Some(_) => records.into_iter().min_by_key(|(rank, _)| *rank).map(|(_, config_map)| config_map),
        None => target.api.get(&resource, &target.namespace, &names[1]).await.tolerate(403)?.flatten(),
    };
    let Some(config_map) = config_map else { return Ok(None) };
    let (found, name) = (parse(&config_map), &config_map["metadata"]["name"]);
    if found.is_none() {
        let message = format!("ConfigMap {name} is not a record as kapp writes it, so it is not used");
        target.host.event("NotAdopted", message);
    }
    Ok(found)
}

async fn take_over(takeover: &Takeover<'_>, record: &mut Record) -> Result<()> {
    let Takeover { target, found, rendered, named, is_deploy } = takeover;
    let mut members = members(takeover).await.map_err(|error| failed(&error, "listing kapp's objects"))?;
    let (conflicting_record, seen_all) =
        conflicting_record(found, target).await.map_err(|error| failed(&error, "listing kapp's records"))?;

    let roles: BTreeMap<_, _> = rendered.iter().map(|planned| (&planned.key, &planned.summary().kapp)).collect();
    let is_rendered = |key: &ObjectKey| {
        roles.contains_key(key)
            || versions::split(key)
                .is_some_and(|(plain, _)| roles.get(&plain).is_some_and(|kapp| kapp.versioning.is_some()))
    };
    members.retain(|key, _| roles.get(key).is_none_or(|kapp| kapp.role == Role::Owned));
    let common = members.keys().filter(|key| is_rendered(key));
    let trusted: HashSet<_> = common.clone().map(|key| &key.namespace).chain(*named).cloned().collect();
    // Unrelated apps render the same Namespace, and on one cluster of a fleet a name may mean another app.
    let is_recognised = common.clone().any(|key| key.group_kind() != NAMESPACE);
    let is_named =
        conflicting_record.is_none() && matches!(target.kapp, Some(KappApp::Named(_))) && !target.owner.is_set();
    let title = format!("kapp's app {}", found.name);
    if !is_recognised && !is_named {
        target.host.event("NotAdopted", format!("{title} has none of this App's objects, so it is left alone"));
        return Ok(());
    }

    let narrowed = members.iter().filter(|(_, member)| member.narrowed).map(|(key, _)| key.clone()).collect();
    let mut left: BTreeMap<_, Vec<_>> = BTreeMap::new();
    members.retain(|key, member| {
        let is_near = key.namespace == target.namespace || trusted.contains(&key.namespace) || trusted.contains("");
        let reason = match &conflicting_record {
            // The apply decides who owns a rendered object.
            _ if is_rendered(key) => return target.owner.others_on(&member.live).is_empty(),
            _ if !target.owner.others_on(&member.live).is_empty() => "another App has them".into(),
            Some(conflicting_record) => format!("{conflicting_record} claims the same label"),
            None if !seen_all && !is_near => "this identity cannot check whether another app has the same label".into(),
            None if !is_written_by_kapp(target, &member.live) => "it was not kapp that labelled them".into(),
            None => return true,
        };
        left.entry(reason).or_default().push(key.to_string());
        false
    });
    // kapp needs its record to find what stays.
    let kapp_record = (conflicting_record.is_none() && left.is_empty()).then(|| found.name.clone());
    for (reason, objects) in left {
        let objects = truncate_middle(&objects.join(", "), 700);
        let message = format!("these have the label of {title}, but stay, since {reason}: {objects}");
        target.host.event("NotAdopted", message);
    }

    let adopted_kapp = AdoptedKappApp { label: found.label.clone(), record: kapp_record, narrowed };
    let history = &mut record.history;
    // Until `kapp_lookup` is stored, an interrupted takeover is repeated. The run starts anew with these objects.
    (history.adopted_kapp, history.kapp_lookup, history.run) = (Some(Arc::new(adopted_kapp)), None, None);
    for (key, KappObject { resource, .. }) in &members {
        record.inventory.add([ObjectRef { key: key.clone(), api_version: resource.api_version.clone() }]);
        record.inventory.0.entry(key.clone()).and_modify(|entry| entry.applied = None);
    }
    // An interrupted uninstall finds the objects again through kapp's record, which is deleted last.
    if *is_deploy {
        record.save(target).await?;
    }

    let count = members.len();
    let claims: Vec<_> = members.into_iter().map(|(key, member)| claim(takeover, key, member)).collect();
    stream::iter(claims).buffer_unordered(REQUESTS_PER_APP).try_collect::<()>().await?;
    target.host.event("Adopted", format!("{count} objects of {title} are taken over"));
    Ok(())
}

fn is_member(key: &ObjectKey, live: &Value, label: &str) -> bool {
    let identity = live.annotation(IDENTITY).and_then(|text| text.strip_prefix("v1;")?.rsplit_once(';'));
    live.label(APP_LABEL) == Some(label) && identity.is_some_and(|(named, _)| named == spell(key))
}

/// Whether kapp set the label, as far as `managedFields` tell, which may be empty.
fn is_written_by_kapp(target: &DeployTarget, live: &Value) -> bool {
    let holders = managed_fields::metadata_holders(live, "labels", APP_LABEL);
    target.owner.annotation_on(live).is_some() || holders.is_empty() || holders.into_iter().any(adopt::is_kapp)
}

/// Searches as kapp does: each kind that the app has used, across namespaces, or one by one where that is forbidden.
async fn members(takeover: &Takeover<'_>) -> Result<BTreeMap<ObjectKey, KappObject>, ApiError> {
    let Takeover { target, found, rendered, named, .. } = takeover;
    let used: Option<HashSet<_>> = found.spec["usedGKs"].as_array().map(|used| {
        let used = used.iter().map(|kind| (text(&kind["Group"]), text(&kind["Kind"])));
        used.chain(rendered.iter().map(|planned| planned.key.group_kind())).collect()
    });
    let recorded = found.spec["lastChange"]["namespaces"].as_array().into_iter().flatten().take(MAX_NAMESPACES);
    let rendered = rendered.iter().map(|planned| &planned.key.namespace).chain(*named).map(String::as_str);
    let mut namespaces: BTreeSet<_> = recorded.map(text).chain(rendered).chain([target.namespace.as_str()]).collect();
    namespaces.retain(|namespace| !["", "(cluster)"].contains(namespace));

    let mut resources = BTreeMap::new();
    for (api_version, served) in target.api.catalogue().await? {
        let group = ApiResource::group_of(&api_version);
        let served = match (served, &used) {
            (Ok(served), _) => served,
            (Err(error), Some(used)) if used.iter().any(|(used, _)| *used == group) => return Err(error),
            (Err(_), Some(_)) => continue,
            (Err(error), None) => {
                target.host.event("NotAdopted", format!("{api_version} is not searched for kapp's objects: {error}"));
                continue;
            }
        };
        let is_used = |kind: &str| used.as_ref().is_none_or(|used| used.contains(&(group, kind)));
        for resource in served.iter().filter(|resource| resource.stored && is_used(&resource.kind)) {
            resources.entry((group.to_owned(), resource.kind.clone())).or_insert_with(|| resource.clone());
        }
    }
    let is_known = used.is_some();
    let searches: Vec<_> =
        resources.values().map(|resource| search(target, resource, &found.label, &namespaces, is_known)).collect();
    let found: Vec<_> = stream::iter(searches).buffer_unordered(REQUESTS_PER_APP).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

/// The app's objects of one kind. `is_used` says that the app is known to have had that kind.
async fn search(
    target: &DeployTarget,
    resource: &Arc<ApiResource>,
    label: &str,
    namespaces: &BTreeSet<&str>,
    is_used: bool,
) -> Result<Vec<(ObjectKey, KappObject)>, ApiError> {
    let (selector, mut members, mut scopes) = (format!("{APP_LABEL}={label}"), Vec::new(), vec![String::new()]);
    while let Some(scope) = scopes.pop() {
        let collect = |object: Value| {
            let key = resource.key(object.namespace(), object.name());
            if is_member(&key, &object, label) {
                let narrowed = key.group_kind() == ("", "Service") && object["spec"]["selector"][APP_LABEL] == label;
                let live = json!({"metadata": object["metadata"]});
                members.push((key, KappObject { resource: resource.clone(), live, narrowed }));
            }
            true
        };
        match target.api.list(resource, &scope, &selector, collect).await {
            Err(error) if !error.is(403) => return Err(error),
            Err(_) if scope.is_empty() && resource.namespaced => scopes.extend(namespaces.iter().map(|&it| it.into())),
            Err(error) if is_used => {
                target.host.event("NotAdopted", format!("kapp's objects cannot all be found: {error}"))
            }
            _ => {}
        }
    }
    Ok(members)
}

/// Another record that has the same label, and whether the whole cluster could be searched for one.
async fn conflicting_record(found: &KappRecord, target: &DeployTarget) -> Result<(Option<ObjectKey>, bool), ApiError> {
    let resource = config_maps();
    let own = resource.key(&target.namespace, &found.name);
    for scope in ["", target.namespace.as_str()] {
        let mut conflict = None;
        let compare = |config_map: Value| {
            let alike = parse(&config_map).filter(|other| other.label == found.label);
            conflict = alike.map(|other| resource.key(config_map.namespace(), &other.name)).filter(|key| *key != own);
            conflict.is_none()
        };
        if target.api.list(&resource, scope, RECORD_LABEL, compare).await.tolerate(403)?.is_some() {
            return Ok((conflict, scope.is_empty()));
        }
    }
    Ok((None, false))
}

/// Annotates an object and gives kapp's fields to our manager, so that the next apply removes what the render lacks.
async fn claim(takeover: &Takeover<'_>, key: ObjectKey, member: KappObject) -> Result<()> {
    let KappObject { resource, live, .. } = member;
    let (target, label, manager) = (takeover.target, &takeover.found.label, takeover.target.owner.manager());
    let decide = |live: &Value| {
        let mut patch = claim::patch_of(live, adopt::from_kapp(live, &key, &manager));
        let annotation = target.owner.annotation_on(live).unwrap_or_else(|| claim::annotation(target, &key));
        target.owner.annotate(&mut patch, &annotation);
        (is_member(&key, live, label) && target.owner.others_on(live).is_empty()).then_some(patch)
    };
    let transfer =
        Transfer { target, resource: &resource, key: &key, manager: &manager, may_be_refused: takeover.is_deploy };
    transfer.run(live, &decide).await
}

/// Deletes kapp's record and its history, as kapp does with an app.
pub(crate) async fn delete_record(target: &DeployTarget, adopted_kapp: &AdoptedKappApp) -> Result<()> {
    let Some(name) = &adopted_kapp.record else { return Ok(()) };
    let resource = config_maps();
    let delete = async {
        let Some(index) = target.api.get(&resource, &target.namespace, name).await? else { return Ok(()) };
        let Some(found) = parse(&index).filter(|found| found.label == adopted_kapp.label) else { return Ok(()) };
        let mut changes = Vec::new();
        let collect = |mut change: Value| {
            changes.extend(change.name().contains("-change-").then(|| change["metadata"].take()));
            true
        };
        target.api.list(&resource, &target.namespace, &format!("{CHANGE_LABEL}={}", found.label), collect).await?;
        for metadata in changes.iter().chain([&index["metadata"]]) {
            target.api.delete(&resource.path(&target.namespace, text(&metadata["name"])), metadata).await?;
        }
        Ok::<_, ApiError>(())
    };
    match delete.await {
        Err(error) if error.is(403) => {
            target.host.event("Kept", format!("kapp's record {name} stays: {error}"));
            Ok(())
        }
        deleted => deleted.map_err(|error| failed(&error, "deleting kapp's record")),
    }
}

fn failed(error: &ApiError, action: &str) -> Failure {
    error.failure(Reason::RecordFailed, action)
}
