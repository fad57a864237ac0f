//! The removal limit for the children of one definition's instances, which are Apps or AppSets.
//!
//! Each child may be within its own limit, but an edit of the definition or a commit in its source reaches all of them.
//! So, like a generated App, each asks before a removal, and the definition answers in the child's approval annotation.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{Amount, AppDefinitionStatus, InstanceRemovals, PendingRemoval, Reason, Removal, keys};
use crate::model::{Kind, Meta, Store, StoredApp, StoredDefinition};
use crate::plan::{
    RemovalAction, RemovalInputs, RemovalLimiter, Removals, StaleReason, StaleTarget, appset::batch_window_of,
    owner::Child, set_status::describe_hold,
};
use crate::util::Digest;

/// The longest wait for other instances to find the same commit, in milliseconds. They may have other sources, and a
/// tenant may choose the `syncPeriod`.
const MAX_BATCH_WINDOW: i64 = 3 * 60 * 1000;

/// The name of the CRD whose AppDefinition decides on `removal`, if one does.
pub fn limiting_crd<'a>(app: &'a StoredApp, removal: &PendingRemoval) -> Option<&'a str> {
    app.instance_crd().filter(|_| counts(&app.meta, removal))
}

/// A prune of many Apps, and a change of CRDs, always need an approval of their own.
fn counts(child: &Meta, removal: &PendingRemoval) -> bool {
    !child.has_annotation(keys::INSTANCE_EDIT_ANNOTATION) && !removal.always_needs_approval()
}

/// The name of the CRD whose AppDefinition has yet to answer `removal`. If no definition [`decides_for`] that CRD, the
/// child goes ahead as if it had no owner. A removal that is held already still needs approval.
pub fn awaited_crd<'a>(child: &'a Child, removal: &PendingRemoval) -> Option<&'a str> {
    child.instance_crd().filter(|_| counts(child.meta(), removal) && child.meta().held_by().is_none())
}

/// Whether `definition` answers the requests of the instances of `crd`. `is_served` is whether this hub reconciles it.
pub fn decides_for(StoredDefinition { spec, status, .. }: &StoredDefinition, is_served: bool, crd: &str) -> bool {
    // A restored definition has no status at first.
    let unseen = spec.as_ref().ok().filter(|_| status.summary.observed_generation.is_none());
    is_served && status.accepted.as_ref().or(unseen).is_some_and(|spec| spec.crd.crd_name() == crd)
}

/// Whether `child`, once it has the spec `desired`, has nothing to deploy but edits of its own instance.
///
/// `before` is the spec that the current definition gives for the instance as it was before an edit. An App ends an edit
/// sooner by itself, once it has applied the edit's revision.
pub fn is_instance_edit(child: &Child, desired: &Value, before: Option<&Value>) -> bool {
    let is_deploying_edit = child.meta().has_annotation(keys::INSTANCE_EDIT_ANNOTATION)
        && matches!(child.ready_reason(), None | Some(Reason::Progressing));
    if child.has_spec(desired) {
        return is_deploying_edit;
    }
    let is_ready = child.ready_reason() == Some(Reason::Succeeded);
    child.instance_crd().is_some() && before.is_some_and(|old| child.has_spec(old)) && (is_ready || is_deploying_edit)
}

pub struct RemovalPlan<'a> {
    /// What to keep in the definition's status.
    pub removals: InstanceRemovals,
    /// The new values of approval annotations. `None` removes one.
    pub approvals: Vec<(&'a Child, Option<String>)>,
    /// When to decide again.
    pub due: Option<i64>,
}

/// Decides on the requests of `children`, by the default rules. `stored` is from the definition's status.
pub fn decide_removals<'a>(
    limiter: &mut RemovalLimiter,
    definition: &Meta,
    stored: &InstanceRemovals,
    (children, all_apps): (&'a [Child], &Store<StoredApp>),
    now: i64,
) -> RemovalPlan<'a> {
    let before = Removals::deserialize(&stored.state).unwrap_or_default();
    let asking: Vec<_> = children.iter().filter_map(|child| Some((child, request(child)?))).collect();
    let target = |(child, request): &(&Child, PendingRemoval)| {
        // A hold that the status has lost, or that a tenant has made up, keeps only that child waiting.
        let is_held_alone = child.meta().held_by().is_some() && !before.is_held();
        let reason = if is_held_alone { StaleReason::Blocked } else { StaleReason::Deselected };
        let id = format!("{}/{}", Digest::of([&child.meta().uid]).short(12), request.id);
        StaleTarget { id, cluster: String::new(), reason }
    };
    // Apps find a correction one by one. The last few must not pass for a removal within the limit.
    let rules = Removal { limit: before.is_held().then_some(Amount::Count(0)), ..Removal::default() };
    let (seed, approval, existing) = (&definition.uid, definition.approval(), children.len());
    let mut inputs = RemovalInputs { now, seed, approval, existing, ..RemovalInputs::default() };
    if !asking.is_empty() && existing > rules.limit().of(existing) {
        let apps: Vec<_> = children.iter().flat_map(|child| child.apps(all_apps)).collect();
        let asking: Vec<_> = asking.iter().flat_map(|(child, _)| child.apps(all_apps)).collect();
        inputs.batch_window = batch_window_of(apps.iter(), asking.iter()).min(MAX_BATCH_WINDOW);
    }
    let mut state = before.clone();
    let decision = limiter.decide(&rules, &mut state, &Vec::from_iter(asking.iter().map(target)), &inputs);

    let mut approvals = Vec::from_iter(children.iter().filter(|it| has_stale_approval(it)).map(|child| (child, None)));
    let mut held = Vec::new();
    for ((child, request), action) in asking.iter().zip(decision.actions) {
        match action {
            // A child is released only once that decision is stored, so that a restart cannot forget to count it.
            RemovalAction::Uninstall if state == before => approvals.push((child, Some(request.id.clone()))),
            RemovalAction::AwaitApproval => {
                let (meta, annotation) = (child.meta(), format!("{}{}", keys::HELD_BY, definition.name));
                approvals.extend(meta.held_by().is_none().then_some((*child, Some(annotation))));
                held.push(format!("{}/{}", meta.namespace, meta.name));
            }
            _ => {}
        }
    }
    let message = decision.token.as_ref().zip(asking.first()).map(|(token, (_, request))| {
        let loss = format!("{} instances would {}", held.len(), request.action);
        let why =
            format!("an AppDefinition allows {} in ten minutes, earlier ones included", Removal::default().limit());
        let why = if state.is_held() { &why } else { "they are annotated as held" };
        describe_hold(Kind::AppDefinition, definition, why, &loss, &held, token)
    });
    let state = if state == before { stored.state.clone() } else { json!(state) };
    RemovalPlan { removals: InstanceRemovals { state, token: decision.token, message }, approvals, due: decision.due }
}

/// The removal that `child` asks for under its current spec, unless that is approved already.
fn request(child: &Child) -> Option<PendingRemoval> {
    let (meta, request) = (child.meta(), child.pending_removal()?);
    let is_active = counts(meta, &request) && child.ready_reason().is_some_and(|reason| reason != Reason::Paused);
    // The owner deletes a replaced child whatever its state.
    let is_due = meta.deleted.is_none() && (is_active || request.id == PendingRemoval::REPLACED);
    (is_due && meta.approval() != Some(&request.id)).then_some(request)
}

/// Whether the child's hold is over, or it has finished with an approval that could release a later removal.
fn has_stale_approval(child: &Child) -> bool {
    let is_moving = matches!(child, Child::App(app) if app.locations.len() != 1);
    let prefixes = [keys::HELD_BY, PendingRemoval::MOVE, PendingRemoval::TARGETS, PendingRemoval::REPLACED];
    let is_reusable = child.meta().approval().is_some_and(|id| prefixes.iter().any(|prefix| id.starts_with(prefix)));
    is_reusable && !is_moving && child.ready_reason() == Some(Reason::Succeeded) && child.pending_removal().is_none()
}

/// Stops showing another hub's hold once it is approved, since that hub may have gone. Its state stays, and from that a
/// running hub works out the same token again.
pub fn forget_approved(entries: &mut BTreeMap<String, InstanceRemovals>, definition: &Meta) {
    for entry in entries.values_mut().filter(|entry| entry.token.as_deref() == definition.approval()) {
        (entry.token, entry.message) = (None, None);
    }
}

/// The token and message of the one hold that the definition shows.
///
/// A new hold comes first, so that one of a hub that has gone cannot hide it. Then the one that is shown stays, or two
/// hubs would overwrite each other for ever. Then comes that of the hub that `serves` the entry's namespace.
pub fn shown_hold(
    entries: &BTreeMap<String, InstanceRemovals>,
    previous: &AppDefinitionStatus,
    serves: impl Fn(&str) -> bool,
) -> Option<(String, String)> {
    let held = entries.iter().filter(|(_, entry)| entry.token.is_some());
    let (_, entry) = held.max_by_key(|(namespace, entry)| {
        let is_new = previous.removals.values().all(|old| old.token != entry.token);
        (is_new, entry.token == previous.pending_approval, serves(namespace))
    })?;
    entry.token.clone().zip(entry.message.clone())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::api::AppSetStatus;
    use crate::model::{Cached, StoredAppSet};

    fn spec(name: &str) -> Value {
        json!({"fetch": [], "syncPeriod": "24h", "instance": {"name": name}})
    }

    /// An instance's child. In capitals it is ready, and else it asks to prune. `h` is held, `e` deploys an edit of its
    /// instance, `f` has failed to, `p` is paused, `O` has yet to find the commit that the others have, `K` is replaced
    /// by another kind, and `s` is an AppSet.
    fn child((index, letter): (usize, char)) -> Child {
        let mut annotations = json!({keys::OWNER_ANNOTATION: "shops.a.b/n/a"});
        annotations[keys::DEPLOYED_ANNOTATION] = r#"[{"cluster": {"server": "a"}, "namespace": "a"}]"#.into();
        match letter {
            'h' | 'H' => annotations[keys::APPROVE_ANNOTATION] = "held-by-shop".into(),
            'e' | 'E' | 'f' => annotations[keys::INSTANCE_EDIT_ANNOTATION] = "true".into(),
            'K' => annotations[keys::REPLACED_ANNOTATION] = "true".into(),
            _ => {}
        }
        let reason = match letter {
            'p' => "Paused",
            'f' => "Timeout",
            'a'..='z' => "Progressing",
            _ => "Succeeded",
        };
        let mut status = json!({"observedGeneration": 1, "sources": [if letter == 'O' { "old" } else { "new" }]});
        status["conditions"] =
            json!([{"type": "Ready", "reason": reason, "lastTransitionTime": "2030-01-01T00:00:00Z"}]);
        status["pendingRemoval"] = json!(letter.is_lowercase().then(|| json!({"id": "prune-1", "action": "prune"})));
        let metadata = json!({"uid": index.to_string(), "generation": 1, "annotations": annotations});
        let object = json!({"metadata": metadata, "spec": spec("a"), "status": status});
        if letter != 's' {
            return Child::App(Arc::new(Cached::of(&object)));
        }
        let summary = StoredApp::of(&object).status;
        let status =
            AppSetStatus { summary: summary.summary, pending_removal: summary.pending_removal, ..Default::default() };
        Child::AppSet(Arc::new(StoredAppSet { status, ..Cached::of(&object) }))
    }

    #[test]
    fn instances_are_limited_together() {
        let approval = |token: String| [(keys::APPROVE_ANNOTATION.into(), token)].into();
        // Each step has the second, the Apps, an event, and how many annotations are set to release, hold or nothing.
        for steps in [
            &[(0, "aaaaaRR", "", [0, 0, 0]), (10, "aaaaaRR", "", [0, 0, 0]), (10, "aaaaaRR", "", [5, 0, 0])][..],
            &[(0, "aaaaaa", "", [0, 6, 0]), (900, "hhhhhh", "restart", [0, 0, 0]), (999, "hhhhhh", "", [0, 0, 0])],
            &[(0, "aaaaaa", "", [0, 6, 0]), (1, "hhhhhh", "approve", [0, 0, 0]), (1, "hhhhhh", "", [6, 0, 0])],
            &[(0, "aaaaaa", "", [0, 6, 0]), (60, "hHHHHH", "", [0, 0, 5]), (99, "hRRRRR", "", [0, 0, 0])],
            &[(0, "ha", "", [0, 0, 0]), (10, "ha", "", [0, 0, 0]), (10, "ha", "", [1, 0, 0])],
            &[(0, "sssss", "", [0, 0, 0]), (10, "sssss", "", [0, 0, 0]), (10, "sssss", "", [5, 0, 0])],
            &[(0, "ssKKaa", "", [0, 6, 0])],
            &[(0, "aOOOOO", "", [0; 3]), (180, "aOOOOO", "", [0; 3]), (180, "aOOOOO", "", [1, 0, 0])],
            &[(0, "aaaaaR", "", [0, 0, 0]), (10, "aaaaaR", "", [0, 0, 0]), (99, "RRRRRa", "restart", [0, 1, 0])],
            &[
                (0, "aaOOOO", "", [0; 3]),
                (20, "aaOOOO", "", [0; 3]),
                (21, "aaOOOO", "", [0; 3]),
                (30, "aaaaaa", "", [0, 6, 0]),
            ],
            &[(0, "aaaaaep", "", [0, 0, 0]), (10, "aaaaaep", "", [0, 0, 0]), (10, "aaaaaep", "", [5, 0, 0])],
        ] {
            let (mut limiter, mut definition, mut stored) = <(RemovalLimiter, Meta, InstanceRemovals)>::default();
            for (second, letters, event, expected) in steps {
                match *event {
                    "restart" => limiter = RemovalLimiter::default(),
                    "approve" => definition.annotations = approval(stored.token.clone().unwrap()),
                    _ => {}
                }
                let apps: Vec<_> = letters.chars().enumerate().map(child).collect();
                let store = Store::of(Kind::App, &[]);
                let plan = decide_removals(&mut limiter, &definition, &stored, (&apps, &store), *second * 1000);
                let count = |value| plan.approvals.iter().filter(|(_, new)| new.as_deref() == value).count();
                let counts = [Some("prune-1"), Some(keys::HELD_BY), None].map(count);
                assert_eq!(counts, *expected, "at {second} of {steps:?}");
                let is_held = expected[1] > 0 || (letters.contains('h') && definition.approval().is_none());
                assert_eq!(plan.removals.token.is_some(), is_held, "at {second} of {steps:?}");
                stored = plan.removals;
            }
        }
    }

    #[test]
    fn only_an_edit_of_the_instance_alone_escapes_the_limit() {
        // The App has the spec `a`.
        for (letter, desired, before, expected) in [
            ('R', "b", Some("a"), true),
            ('R', "b", Some("edited definition"), false),
            ('R', "b", None, false),
            ('h', "b", Some("a"), false),
            ('e', "b", Some("a"), true),
            ('e', "b", None, false),
            ('e', "a", None, true),
            ('E', "a", None, false),
            ('f', "a", None, false),
            ('f', "b", Some("a"), false),
        ] {
            let actual = is_instance_edit(&child((0, letter)), &spec(desired), before.map(spec).as_ref());
            assert_eq!(actual, expected, "{letter}, {desired}, {before:?}");
        }
    }

    #[test]
    fn a_child_goes_ahead_alone_only_if_it_is_not_held_and_no_definition_decides() {
        let removal = child((0, 'a')).pending_removal().unwrap();
        assert_eq!(['a', 'h', 'e'].map(|it| awaited_crd(&child((0, it)), &removal).is_some()), [true, false, false]);
        let spec = json!({"crd": {"apiGroup": "a.b", "version": "v1", "name": "Shop"}, "template": {"spec": {}}});
        for (status, is_served, crd, expected) in [
            (json!({"observedGeneration": 1, "accepted": spec}), true, "shops.a.b", true),
            (json!({"observedGeneration": 1, "accepted": spec}), false, "shops.a.b", false),
            (json!({"observedGeneration": 1, "accepted": spec}), true, "others.a.b", false),
            (json!({"observedGeneration": 1}), true, "shops.a.b", false),
            (json!({}), true, "shops.a.b", true),
        ] {
            let definition = StoredDefinition::of(&json!({"spec": spec, "status": status}));
            assert_eq!(decides_for(&definition, is_served, crd), expected, "{status}, {is_served}, {crd}");
        }
    }

    #[test]
    fn the_hold_of_a_hub_that_has_gone_hides_no_other() {
        // Each letter is the namespace and the token of one hub's hold. This hub serves `b`.
        let entry = |id: String| {
            (id.clone(), InstanceRemovals { token: Some(id.clone()), message: Some(id), ..Default::default() })
        };
        let entries = |ids: &str| BTreeMap::from_iter(ids.chars().map(String::from).map(entry));
        for (before, shown, approved, expected) in
            [("ac", "a", "", "b"), ("abc", "a", "", "a"), ("abc", "a", "a", "b"), ("abcd", "d", "", "b")]
        {
            let previous = AppDefinitionStatus {
                removals: entries(before),
                pending_approval: Some(shown.into()),
                ..Default::default()
            };
            let (mut entries, annotations) =
                (entries("abc"), [(keys::APPROVE_ANNOTATION.into(), approved.into())].into());
            forget_approved(&mut entries, &Meta { annotations, ..Meta::default() });
            assert_eq!(shown_hold(&entries, &previous, |it| it == "b").unwrap().0, expected, "{before}, {shown}");
        }
    }
}
