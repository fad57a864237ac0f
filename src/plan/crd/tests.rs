//! Tables of what a write of a CRD loses, and of what is done about that.

use serde_json::{Value, json};

use super::*;

fn version(name: &str, flags: &str, spec: &Value) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    json!({"name": name, "served": flags.contains("served"), "storage": flags.contains("storage"), "schema": schema})
}

fn only(spec: &Value) -> Value {
    json!({"versions": [version("v1", "served storage", spec)]})
}

fn fields(names: &str) -> Value {
    json!({"properties": Value::from_iter(names.split_whitespace().map(|name| (name, json!({"type": "string"}))))})
}

fn crd(spec: Value, stored: &[&str]) -> Value {
    let status = json!({"acceptedNames": {"kind": "Db"}, "storedVersions": stored});
    json!({"metadata": {"name": "dbs.a.io", "uid": "1", "generation": 1}, "spec": spec, "status": status})
}

fn resource(name: &str, written_in: &str, spec: Value) -> Value {
    let managed = json!([{"apiVersion": format!("a.io/{written_in}")}]);
    json!({"kind": "Db", "metadata": {"namespace": "n", "name": name, "managedFields": managed}, "spec": spec})
}

fn usage(loss: &Loss, resources: &[Value]) -> Usage {
    let mut usage = Usage::default();
    for version in loss.versions_to_list().unwrap() {
        resources.iter().for_each(|resource| loss.count(version, resource, &mut usage));
    }
    usage
}

/// What `new` lacks, and after `|` what of that `resource` uses. Empty if nothing needs to be listed.
fn outcome(crd: &Value, new: &Value, resource: Value) -> String {
    let describe =
        |loss: Loss| format!("{} | {}", loss.describe(), Vec::from_iter(usage(&loss, &[resource]).names()).join(", "));
    Loss::between(crd, new).map(describe).unwrap_or_default()
}

#[test]
fn a_field_counts_if_the_server_would_prune_it_and_it_holds_more_than_its_default() {
    let (a, ab) = (fields("a"), fields("a b"));
    let open = json!({"x-kubernetes-preserve-unknown-fields": true});
    let with = |name: &str, schema: &Value| json!({"properties": {name: schema}});
    let map = |schema: &Value| json!({"additionalProperties": schema});
    let array = |schema: &Value| json!({"items": schema});
    let defaulted = with("b", &json!({"default": 1}));
    let nested = with("b", &json!({"default": {}, "properties": {"c": {"default": 1}}}));
    let open_array = json!({"x-kubernetes-preserve-unknown-fields": true, "items": a});
    let embedded = json!({"x-kubernetes-embedded-resource": true, "properties": a["properties"]});
    for (old, new, spec, expected) in [
        (&ab, &ab, json!({"b": "x"}), ""),
        (&a, &ab, json!({"a": "x"}), ""),
        (&ab, &open, json!({"b": "x"}), ""),
        (&ab, &map(&json!({"type": "string"})), json!({"b": "x"}), ""),
        (&a, &with("a", &json!({"type": "string", "maxLength": 0})), json!({"a": "x"}), ""),
        (&ab, &a, json!({"a": "x"}), "spec.b | "),
        (&ab, &a, json!({"b": null}), "spec.b | "),
        (&ab, &a, json!({"b": ""}), "spec.b | spec.b"),
        (&defaulted, &a, json!({"b": 1}), "spec.b | "),
        (&defaulted, &a, json!({"b": 2}), "spec.b | spec.b"),
        (&nested, &a, json!({"b": {"c": 1}}), "spec.b | "),
        (&nested, &a, json!({"b": {"c": 2}}), "spec.b | spec.b"),
        // An empty object may select a mode, as `selfSigned: {}` does.
        (&with("b", &a), &a, json!({"b": {}}), "spec.b | spec.b"),
        (&open, &a, json!({"a": "x"}), "spec.*, spec.a.* | "),
        (&open, &a, json!({"z": 1}), "spec.*, spec.a.* | spec.z"),
        (&array(&ab), &array(&a), json!([{"a": "x"}, {"b": "x"}]), "spec[].b | spec[].b"),
        (&array(&ab), &open_array, json!([{"b": "x"}]), ""),
        (&map(&ab), &map(&a), json!({"private": {"b": "x"}}), "spec.*.b | spec.*.b"),
        (&map(&ab), &map(&json!(true)), json!({"private": {"b": "x"}}), "spec.*.a, spec.*.b | spec.*.b"),
        (&embedded, &a, json!({"kind": "Pod"}), "spec.apiVersion, spec.kind, spec.metadata | spec.kind"),
    ] {
        let found = outcome(&crd(only(old), &["v1"]), &only(new), resource("x", "v1", spec));
        assert_eq!(found, expected, "{old} to {new}");
    }
}

#[test]
fn a_version_counts_if_resources_may_be_stored_in_it_or_were_written_through_it() {
    let (a, ab) = (fields("a"), fields("a b"));
    let spec = |versions: &[(&str, &str, &Value)]| json!({"versions": Vec::from_iter(versions.iter().map(|(name, flags, spec)| version(name, flags, spec)))});
    let with_webhook = |mut spec: Value| {
        spec["conversion"] = json!({"strategy": "Webhook"});
        spec
    };
    let both = spec(&[("v1", "served", &ab), ("v2", "served storage", &ab)]);
    let second = spec(&[("v2", "served storage", &ab)]);
    let unserved = spec(&[("v1", "", &ab), ("v2", "served storage", &ab)]);
    let narrower = spec(&[("v1", "served", &ab), ("v2", "served storage", &a)]);
    let mut legacy = only(&a);
    legacy["preserveUnknownFields"] = true.into();
    for (old, stored, new, written_in, expected) in [
        (&only(&ab), &["v1"][..], &both, "v1", ""),
        (&only(&ab), &["v1"], &json!({}), "v1", ""),
        (&both, &["v2"], &second, "v2", "version v1 | "),
        (&both, &["v2"], &second, "v1", "version v1 | version v1"),
        (&both, &["v1", "v2"], &second, "v2", "version v1 | version v1"),
        (&both, &["v2"], &unserved, "v1", "version v1 | version v1"),
        (&unserved, &["v2"], &second, "v1", ""),
        (&unserved, &["v1", "v2"], &second, "v2", "version v1 | version v1"),
        (&both, &["v2"], &narrower, "v2", "spec.b of v2 | spec.b of v2"),
        (&only(&ab), &["v1"], &narrower, "v1", "spec.b | spec.b"),
        (&only(&ab), &["v1"], &with_webhook(narrower.clone()), "v1", ""),
        (&with_webhook(narrower.clone()), &["v1", "v2"], &narrower, "v1", "spec.b of v1 | spec.b of v1"),
        (&legacy, &["v1"], &legacy, "v1", ""),
        (&legacy, &["v1"], &only(&a), "v1", "*, spec.*, spec.a.* | spec.b"),
    ] {
        let found = outcome(&crd(old.clone(), stored), new, resource("x", written_in, json!({"b": "x"})));
        assert_eq!(found, expected, "{old} with {stored:?} to {new}");
    }
}

#[test]
fn an_upgrade_waits_and_anything_else_keeps_the_newer_crd() {
    use WriteCause::*;
    let (live, new) = (crd(only(&fields("a b")), &["v1"]), only(&fields("a")));
    let renamed = json!({"versions": [version("v0", "served storage", &fields("a b"))]});
    let (field, stored_version) = (Loss::between(&live, &new).unwrap(), Loss::between(&live, &renamed).unwrap());
    let used = StoredResources::Listed(usage(&field, &[resource("x", "v1", json!({"b": "hunter2"}))]));
    let (unused, unknown) = (StoredResources::Listed(Usage::default()), StoredResources::Unknown("HTTP 500".into()));
    for (cause, loss, stored, verdict, words) in [
        (Upgrade, &field, &unused, "Write", ""),
        (Restore, &field, &unused, "Write", ""),
        (Upgrade, &field, &used, "Hold", "dbs.a.io: spec.b (used by n/x)"),
        (Restore, &field, &used, "Keep", "lacks spec.b (used by n/x)"),
        (Upgrade, &field, &StoredResources::Forbidden, "WriteAndWarn", "loses spec.b"),
        (Restore, &field, &StoredResources::Forbidden, "Keep", "cannot be listed"),
        (Upgrade, &field, &unknown, "Hold", "(HTTP 500): spec.b"),
        (Restore, &field, &unknown, "Keep", "cannot be listed"),
        (Upgrade, &stored_version, &unused, "Write", ""),
        (Restore, &stored_version, &unused, "Keep", "status.storedVersions (version v1)"),
    ] {
        let found = format!("{:?}", decide(cause, loss, stored));
        assert_eq!(found.split('(').next(), Some(verdict), "{cause:?} {stored:?}");
        assert!(found.contains(words) && !found.contains("hunter2"), "{found}");
    }
}

#[test]
fn a_request_names_the_same_change_on_every_cluster_and_is_good_for_one_state_of_the_crd() {
    let ask = |generation: i64, name: &str, spec: Value| {
        let (mut live, new) = (crd(only(&fields("a b c")), &["v1"]), only(&fields("a")));
        live["metadata"]["generation"] = generation.into();
        let loss = Loss::between(&live, &new).unwrap();
        let stored = StoredResources::Listed(usage(&loss, &[resource(name, "v1", spec)]));
        let Verdict::Hold(held) = decide(WriteCause::Upgrade, &loss, &stored) else { panic!("it is not held") };
        request(&[held])
    };
    let (first, later) = (ask(1, "x", json!({"b": "1"})), ask(3, "y", json!({"b": "2"})));
    assert!(first.id != later.id && change_of(&first) == change_of(&later));
    assert_eq!(first.id, ask(1, "y", json!({"b": "2"})).id);
    assert_ne!(change_of(&first), change_of(&ask(1, "x", json!({"b": "1", "c": "1"}))));
}

#[test]
fn a_setting_that_the_manifest_lacks_is_lost_only_if_the_write_may_remove_it() {
    let (rendered, mut spec) = (only(&fields("a")), only(&fields("a")));
    spec["preserveUnknownFields"] = true.into();
    let live = crd(spec, &["v1"]);
    for may_remove in [false, true] {
        let after = spec_after_apply(rendered.clone(), &live["spec"], |_| may_remove);
        assert_eq!(Loss::between(&live, &after).is_some(), may_remove);
    }
}

#[test]
fn few_fields_and_resources_are_remembered() {
    let live = crd(only(&json!({"x-kubernetes-preserve-unknown-fields": true})), &["v1"]);
    let (new, own) =
        (only(&fields("")), |n: usize| resource(&n.to_string(), "v1", json!({"a": 1, format!("z{n}"): 1})));
    let usage = usage(&Loss::between(&live, &new).unwrap(), &Vec::from_iter((0..1000).map(own)));
    let text = usage.describe();
    assert!(text.starts_with("spec.a (used by n/0, n/1, n/2 and 997 more)") && text.ends_with("and more"), "{text}");
    assert_eq!(usage.names().count(), 20);
}

#[test]
fn a_charts_copy_replaces_only_what_its_app_has_written_or_what_loses_nothing_by_that() {
    for (author, is_upgrade, drops, expected) in [
        (Author::App, true, true, true),
        (Author::Another, false, true, false),
        (Author::Another, false, false, false),
        (Author::Another, true, true, false),
        (Author::Another, true, false, true),
        (Author::Nobody, false, true, false),
        (Author::Nobody, false, false, true),
    ] {
        assert_eq!(may_replace_from_chart(author, is_upgrade, drops), expected, "{author:?} {is_upgrade} {drops}");
    }
}
