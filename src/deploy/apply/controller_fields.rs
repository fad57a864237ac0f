//! The fields that a controller is meant to fill or change. Their live value is not drift, and an apply leaves it.

use serde_json::{Value, json};

use super::field_set::{contains, single};
use super::managed_fields::{managers, segments, unite};
use crate::deploy::{owner, text};
use crate::model::{ApiResource, CRD, Metadata};
use crate::util::matches_pattern;

#[derive(Clone, Copy)]
enum Rule {
    /// The cluster sets the field of an object whose manifest lacks it.
    Assigned,
    /// As `Assigned`, and these rendered values count as none.
    Placeholder(&'static [&'static str]),
    /// As `Assigned`, and the rendered value is left out if the object has this other field.
    DerivedFrom(&'static str),
    /// The field is applied empty, since the server may require it. A value that another manager puts there stays.
    FilledIfEmpty,
    /// This value stays, if one of these managers has set it.
    SetTo { by: &'static [&'static str], value: &'static str },
    /// A value that one of these managers has set stays until the render of the object changes.
    Injected { by: &'static [&'static str] },
    /// The expressions that one of these managers has added to a label selector stay. `keys` are those that it adds.
    Extended { by: &'static [&'static str], keys: &'static [&'static str] },
    /// In an object with this annotation, the live value stays as under a rebase rule of kapp's.
    Rebased { annotation: &'static str },
}

/// `Cg==` is a line break, which generators write where the field may not be empty.
const NO_BUNDLE: Rule = Rule::Placeholder(&["", "Cg=="]);
const INJECTED_BUNDLE: Rule =
    Rule::Injected { by: &["cert-manager-cainjector", "cainjector", "pilot-discovery", "service-ca-operator"] };
const WEBHOOKS: (&str, &str) = ("admissionregistration.k8s.io", "*");
const API_SERVICE: (&str, &str) = ("apiregistration.k8s.io", "*");

/// Group and kind, JSON pointer, and rule. `*` matches any text, or any item of a list whose items have names.
///
/// `Placeholder` and `DerivedFrom` change the stored render, so a new row with either changes digests.
const FIELDS: [((&str, &str), &str, Rule); 18] = [
    (WEBHOOKS, "/webhooks/*/clientConfig/caBundle", NO_BUNDLE),
    (WEBHOOKS, "/webhooks/*/clientConfig/caBundle", INJECTED_BUNDLE),
    (API_SERVICE, "/spec/caBundle", NO_BUNDLE),
    (API_SERVICE, "/spec/caBundle", INJECTED_BUNDLE),
    (CRD, "/spec/conversion/webhook/clientConfig/caBundle", NO_BUNDLE),
    (CRD, "/spec/conversion/webhook/clientConfig/caBundle", INJECTED_BUNDLE),
    // istiod and the certificate Job of many charts make a webhook mandatory once it answers.
    (
        WEBHOOKS,
        "/webhooks/*/failurePolicy",
        Rule::SetTo { by: &["pilot-discovery", "kube-webhook-certgen"], value: "Fail" },
    ),
    // AKS exempts its own namespaces from every webhook.
    (
        WEBHOOKS,
        "/webhooks/*/namespaceSelector",
        Rule::Extended { by: &["admissionsenforcer"], keys: &["control-plane", "kubernetes.azure.com/managedby"] },
    ),
    (WEBHOOKS, "/webhooks/*/rules", Rule::FilledIfEmpty),
    (("rbac.authorization.k8s.io", "ClusterRole"), "/rules", Rule::DerivedFrom("aggregationRule")),
    (("", "PersistentVolumeClaim"), "/spec/volumeName", Rule::Placeholder(&[""])),
    (("", "PersistentVolume"), "/spec/claimRef", Rule::Assigned),
    (("", "Pod"), "/spec/nodeName", Rule::Assigned),
    (("", "Secret"), "/data/*", Rule::FilledIfEmpty),
    (("", "Secret"), "/data/.dockerconfigjson", Rule::Rebased { annotation: "secretgen.carvel.dev/image-pull-secret" }),
    (("", "ConfigMap"), "/data/*.crt", Rule::FilledIfEmpty),
    (("", "ServiceAccount"), "/imagePullSecrets", Rule::FilledIfEmpty),
    (("*cluster.x-k8s.io", "*Cluster"), "/spec/controlPlaneEndpoint/*", Rule::FilledIfEmpty),
];

/// The path and rule of each row for the kind of `object`.
fn rows(object: &Value) -> Vec<(Vec<&'static str>, Rule)> {
    let (group, kind) = (ApiResource::group_of(text(&object["apiVersion"])), text(&object["kind"]));
    let rows = FIELDS.iter().filter(|(of, ..)| matches_pattern(of.0, group) && matches_pattern(of.1, kind));
    rows.map(|(_, pointer, rule)| (pointer.split('/').skip(1).collect(), *rule)).collect()
}

/// The paths of `object` that the cluster sets when the manifest lacks them.
fn assigned(object: &Value) -> impl Iterator<Item = Vec<&'static str>> {
    let is_assigned = |(_, rule): &(_, Rule)| match rule {
        Rule::DerivedFrom(field) => object[*field].is_object(),
        rule => matches!(rule, Rule::Assigned | Rule::Placeholder(_)),
    };
    rows(object).into_iter().filter(is_assigned).map(|(path, _)| path)
}

/// Whether the cluster sets the field at `pointer` on behalf of whoever owns `object`.
pub(crate) fn is_assigned(object: &Value, pointer: &str) -> bool {
    assigned(object).any(|path| {
        let mut segments = segments(pointer);
        path.iter().all(|pattern| segments.next().is_some_and(|segment| matches_pattern(pattern, &segment)))
    })
}

/// The set of the fields of `live` for which [`is_assigned`] holds.
pub(super) fn assigned_set(live: &Value) -> Value {
    let (mut copy, mut set) = (live.clone(), json!({}));
    for path in assigned(live) {
        remove_where(&mut copy, live, &path, &[], &mut |_, _, keys| {
            unite(&mut set, &single(keys));
            true
        });
    }
    set
}

/// Removes the placeholders from a rendered object. Once applied they would be ours, and filling them would be drift.
pub(crate) fn drop_placeholders(object: &mut Value) {
    for (path, rule) in rows(object) {
        let is_derived = matches!(rule, Rule::DerivedFrom(field) if object[field].is_object());
        remove_where(object, &Value::Null, &path, &[], &mut |own, _, _| {
            is_derived || matches!(rule, Rule::Placeholder(values) if values.iter().any(|value| own == value))
        });
    }
}

/// The path that a rendered object leaves to a controller by an annotation, and that annotation.
pub(crate) fn rebased(object: &Value) -> Option<(Vec<&'static str>, &'static str)> {
    rows(object).into_iter().find_map(|(path, rule)| match rule {
        Rule::Rebased { annotation } if object.annotation(annotation).is_some() => Some((path, annotation)),
        _ => None,
    })
}

/// Removes from `desired` the fields that a controller has changed in `live` as it is meant to, and returns their set.
/// `is_changed` says that the render of the object is not the one that was last applied.
pub(super) fn leave(desired: &mut Value, live: &Value, is_changed: bool) -> Value {
    let mut left = json!({});
    for (path, rule) in rows(desired) {
        remove_where(desired, live, &path, &[], &mut |own, theirs, keys| {
            let holders = managers(live).filter(|entry| contains(&entry["fieldsV1"], keys));
            let holders: Vec<_> = holders.map(|entry| text(&entry["manager"])).collect();
            let is_set_by = |names: &[&str]| holders.iter().any(|holder| names.contains(holder));
            let stays = !holders.iter().any(|holder| owner::is_owner(holder))
                && match rule {
                    Rule::FilledIfEmpty => is_empty(own) && !is_empty(theirs) && !holders.is_empty(),
                    Rule::SetTo { by, value } => is_set_by(by) && theirs == value,
                    Rule::Injected { by } => is_set_by(by) && !is_changed,
                    // After a change, an expression with another key may be one that the render has dropped.
                    Rule::Extended { by, keys } => {
                        is_set_by(by) && extends(theirs, own, |key| !is_changed || keys.contains(&key))
                    }
                    _ => false,
                };
            if stays {
                unite(&mut left, &single(keys));
            }
            stays
        });
    }
    left
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || value == "" || value == 0 || value.as_array().is_some_and(Vec::is_empty)
}

/// Whether the label selector `live` is `own` with further expressions, whose keys `may_add` accepts.
fn extends(live: &Value, own: &Value, may_add: impl Fn(&str) -> bool) -> bool {
    let labels = |selector: &Value| selector["matchLabels"].as_object().cloned().unwrap_or_default();
    let [theirs, ours] = [live, own].map(|it| it["matchExpressions"].as_array().map_or(&[][..], Vec::as_slice));
    labels(live) == labels(own)
        && ours.iter().all(|expression| theirs.contains(expression))
        && theirs.iter().all(|expression| ours.contains(expression) || may_add(text(&expression["key"])))
}

/// Is given a field's own and live value, and its keys in a field set.
type FieldTest<'a> = &'a mut dyn FnMut(&Value, &Value, &[String]) -> bool;

/// Removes the fields at `path` that pass `test`. `keys` lead to `own` in a field set.
fn remove_where(own: &mut Value, live: &Value, path: &[&str], keys: &[String], test: FieldTest) {
    let below = |key: String| [keys, &[key]].concat();
    match (own, path) {
        (Value::Object(fields), [last]) => fields
            .retain(|name, own| !(matches_pattern(last, name) && test(own, &live[name], &below(format!("f:{name}"))))),
        (Value::Object(fields), [name, rest @ ..]) => {
            if let Some(own) = fields.get_mut(*name) {
                remove_where(own, &live[*name], rest, &below(format!("f:{name}")), test);
            }
        }
        (Value::Array(items), ["*", rest @ ..]) => {
            for own in items {
                let live = live.as_array().into_iter().flatten().find(|item| item["name"] == own["name"]);
                let keys = below(format!("k:{}", json!({"name": own["name"]})));
                remove_where(own, live.unwrap_or(&Value::Null), rest, &keys, test);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn webhooks(field: &str, value: Value) -> Value {
        let webhooks = json!([{"name": "a", field: value}]);
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "webhooks": webhooks})
    }

    #[test]
    fn a_field_is_left_only_as_its_controller_is_meant_to_set_it() {
        let selector =
            |keys: &str| json!({"matchExpressions": Value::from_iter(keys.split(' ').map(|key| json!({"key": key})))});
        let (aks, istiod, owner) = ("admissionsenforcer", "pilot-discovery", "hubcap-0123456789abcdef0123");
        for (field, own, theirs, manager, is_changed, expected) in [
            ("failurePolicy", json!("Ignore"), json!("Fail"), istiod, true, true),
            ("failurePolicy", json!("Fail"), json!("Ignore"), istiod, false, false),
            ("failurePolicy", json!("Ignore"), json!("Fail"), "kubectl-edit", false, false),
            ("namespaceSelector", selector("a"), selector("a control-plane"), aks, true, true),
            ("namespaceSelector", json!({}), selector("control-plane"), aks, true, true),
            ("namespaceSelector", selector("a"), selector("a b"), aks, false, true),
            ("namespaceSelector", selector("a"), selector("a b control-plane"), aks, true, false),
            ("namespaceSelector", selector("a"), selector("control-plane"), aks, false, false),
            ("namespaceSelector", selector("a"), selector("a control-plane"), "kubectl-edit", false, false),
            ("rules", json!([]), json!([1]), "operator", true, true),
            ("rules", json!([2]), json!([1]), "operator", false, false),
            ("rules", json!([]), json!([1]), owner, true, false),
        ] {
            let set = single(&["f:webhooks", r#"k:{"name":"a"}"#, &format!("f:{field}")]);
            let (mut desired, mut live) = (webhooks(field, own), webhooks(field, theirs));
            live["metadata"]["managedFields"] = json!([{"manager": manager, "fieldsV1": set}]);
            let left = leave(&mut desired, &live, is_changed);
            assert_eq!((left == set, desired["webhooks"][0][field].is_null()), (expected, expected), "{live}");
        }
    }

    #[test]
    fn an_injected_bundle_stays_until_the_render_changes() {
        let service = |bundle| json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "spec": {"caBundle": bundle}});
        let (mut live, set) = (service("theirs"), single(&["f:spec", "f:caBundle"]));
        live["metadata"]["managedFields"] = json!([{"manager": "cainjector", "fieldsV1": set}]);
        assert_eq!([false, true].map(|is_changed| leave(&mut service("own"), &live, is_changed) == set), [true, false]);
        assert_eq!(assigned_set(&live), set);
    }

    #[test]
    fn only_placeholders_leave_the_render() {
        for (bundle, expected) in [("", json!({})), ("Cg==", json!({})), ("YQ==", json!({"caBundle": "YQ=="}))] {
            let mut object = webhooks("clientConfig", json!({"caBundle": bundle}));
            drop_placeholders(&mut object);
            assert_eq!(object, webhooks("clientConfig", expected));
        }
        for (field, is_aggregated) in [("aggregationRule", true), ("metadata", false)] {
            let mut role =
                json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", field: {}, "rules": []});
            drop_placeholders(&mut role);
            assert_eq!((role["rules"].is_null(), is_assigned(&role, "/rules/0")), (is_aggregated, is_aggregated));
        }
    }
}
