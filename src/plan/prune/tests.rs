//! Table tests of every rule that decides whether an object is deleted.

use serde_json::json;

use super::{contents::*, data::*, policy::Policy, preexisting::*, recreate::*, *};
use crate::model::{ApiResource, JOB, NAMESPACE, POD, SECRET};

fn key(group: &str, kind: &str, name: &str) -> ObjectKey {
    ObjectKey::new(group, kind, "db", name)
}

fn refs<'a>(keys: impl IntoIterator<Item = &'a ObjectKey>) -> Vec<ObjectRef> {
    keys.into_iter().map(|key| ObjectRef { key: key.clone(), api_version: String::new() }).collect()
}

/// The decision on an object that has these facts, and then the lookups that the decision has asked for.
fn decision(facts: &str) -> String {
    let has = |fact: &str| facts.split(' ').any(|word| word == fact);
    let causes =
        [("orphan", PruneCause::Orphan), ("hand-over", PruneCause::HandOver), ("uninstall", PruneCause::Uninstall)];
    let inputs = PruneInputs {
        cause: causes.into_iter().find(|(fact, _)| has(fact)).map_or(PruneCause::Prune, |(_, cause)| cause),
        is_namespace: has("namespace"),
        is_chart_crd: has("chart-crd"),
        is_adopted: has("adopted"),
        other_owner: has("shared").then_some("b"),
        is_claimed: has("claimed"),
        keep: has("keep"),
        needs_confirmation: has("confirm"),
        delete_data: has("delete-data"),
        app_deletes_data: has("app-deletes-data"),
        is_helm_hook: has("hook"),
        needed_by_data: has("needed").then_some("needed"),
        is_older: has("older"),
        may_be_adopted: has("predates"),
    };
    let (mut lookups, mut asked) = (Lookups::default(), Vec::new());
    loop {
        let lookup = match decide(&inputs, &lookups) {
            Ok(action) => return format!("{action:?} {asked:?}"),
            Err(lookup) => lookup,
        };
        asked.push(lookup);
        match lookup {
            Lookup::Data => lookups.data = Some(has("data").then(|| "data".into())),
            Lookup::ValidWithoutApp => lookups.valid_without_app = Some(has("valid-without")),
            Lookup::AppFields if has("fragment") => lookups.app_fields = Some(AppFields::Invalid),
            Lookup::AppFields if has("extended") => lookups.app_fields = Some(AppFields::Extended),
            Lookup::AppFields => lookups.app_fields = Some(AppFields::Whole),
            Lookup::User => lookups.user = Some(has("used").then(|| key("apps", "Deployment", "web"))),
            Lookup::Contents if has("contents") => lookups.contents = Some(Contents::Holds(key("", "Pod", "a"))),
            Lookup::Contents if has("unlisted") => lookups.contents = Some(Contents::Unknown("why".into())),
            Lookup::Contents => lookups.contents = Some(Contents::Empty),
        }
    }
}

#[test]
fn an_object_is_deleted_only_if_no_rule_keeps_it_and_only_needed_lookups_are_made() {
    for (facts, expected) in [
        ("", "Delete [Data, Contents]"),
        ("uninstall", "Delete [Data, Contents]"),
        ("orphan data", r#"Orphan("removal.policy is Orphan") []"#),
        ("hand-over needed", r#"Orphan("another App is taking it over") []"#),
        ("shared", r#"Shared("b") []"#),
        ("shared adopted", r#"Shared("b") [ValidWithoutApp]"#),
        ("shared adopted valid-without", "RemoveFields [ValidWithoutApp]"),
        ("shared adopted valid-without claimed", r#"Shared("b") []"#),
        ("shared adopted valid-without keep", r#"Shared("b") []"#),
        ("shared adopted valid-without namespace", r#"Shared("b") []"#),
        ("shared adopted valid-without orphan", r#"Shared("b") []"#),
        ("shared adopted valid-without hand-over", r#"Shared("b") []"#),
        ("chart-crd uninstall", r#"Orphan("it comes from a chart's crds/") []"#),
        ("chart-crd shared adopted valid-without", r#"Shared("b") []"#),
        ("needed", r#"KeepData("needed") []"#),
        ("needed delete-data", "Delete [Data, Contents]"),
        ("needed delete-data keep", r#"KeepData("needed") []"#),
        ("keep delete-data", r#"Orphan("it is marked never to be deleted") []"#),
        ("confirm", r#"ask for a confirmation") []"#),
        ("confirm delete-data", "Delete [Data, Contents]"),
        ("hook", r#"only its delete policy removes") [Data]"#),
        ("hook uninstall", r#"only its delete policy removes") [Data]"#),
        ("hook app-deletes-data", r#"only its delete policy removes") [Data]"#),
        ("hook app-deletes-data uninstall", "Delete [Data, Contents]"),
        ("hook delete-data", "Delete [Data, Contents]"),
        ("hook needed", r#"KeepData("needed") []"#),
        ("data adopted valid-without", r#"KeepData("data") [Data]"#),
        ("adopted valid-without", "RemoveFields [Data, ValidWithoutApp]"),
        ("adopted extended", "Delete [Data, ValidWithoutApp, AppFields, Contents]"),
        ("adopted fragment", r#"not valid without the App's fields") [Data, ValidWithoutApp, AppFields]"#),
        ("predates valid-without", "Delete [Data, AppFields, Contents]"),
        ("predates valid-without extended", "RemoveFields [Data, AppFields, ValidWithoutApp]"),
        ("predates fragment", r#"not valid without the App's fields") [Data, AppFields, ValidWithoutApp]"#),
        ("used", "Delete [Data, Contents]"),
        ("older", "Delete [Data, User, Contents]"),
        ("older used", r#"Orphan("it was there before, and Deployment db/web still needs it") [Data, User]"#),
        ("namespace predates extended", "Delete [Data, Contents]"),
        ("namespace adopted", r#"Orphan("it existed before") [Data]"#),
        ("namespace contents", r#"Orphan("it holds Pod db/a") [Data, Contents]"#),
        ("namespace unlisted", r#"Orphan("what it holds cannot be seen: why") [Data, Contents]"#),
    ] {
        assert!(decision(facts).ends_with(expected), "{facts}: {}", decision(facts));
    }
}

#[test]
fn more_than_half_and_at_least_five_or_a_move_is_a_mass_removal() {
    // Each character is a ConfigMap.
    let keys = |(namespace, names): (&str, &str)| -> Vec<_> {
        names.chars().map(|name| ObjectKey::new("", "ConfigMap", namespace, &name.to_string())).collect()
    };
    for (old, new, expected) in [
        (("a", "0123456789"), ("a", "0"), true),
        (("a", "0123456789"), ("a", "0123"), true),
        (("a", "0123456789"), ("a", "01234"), false),
        (("a", "01234"), ("a", "56789"), true),
        (("a", "01234"), ("a", "0"), false),
        (("a", "01"), ("b", "01"), true),
        (("a", "01"), ("b", "23"), false),
        (("a", ""), ("a", "0"), false),
    ] {
        let (before, after) = (keys(old), keys(new));
        let stale = refs(before.iter().filter(|key| !after.contains(key)));
        let found = mass_prune::check(&stale, |_| true, after.iter(), before.len());
        assert_eq!(found.is_some(), expected, "{old:?} to {new:?}");
    }
}

#[test]
fn a_mass_prune_names_what_is_deleted_before_what_is_kept() {
    let keys = ["PersistentVolumeClaim", "Secret", "ConfigMap", "Service", "Pod"].map(|kind| key("", kind, "a"));
    let (_, action) = mass_prune::check(&refs(&keys), |_| true, [].iter(), 5).unwrap();
    assert!(action.contains("Pod") && !action.contains("Claim") && !action.contains("Secret"), "{action}");
}

#[test]
fn pruning_many_apps_is_a_mass_removal() {
    for (group, count, expected) in [("hubcap.dev", 1, false), ("hubcap.dev", 50, true), ("example.com", 50, false)] {
        let found = mass_prune::check(&refs(vec![&key(group, "App", "a"); count]), |_| false, [].iter(), count);
        assert_eq!(found, expected.then(|| ("prune-apps-", "prune 50 Apps, which uninstalls them".into())), "{group}");
    }
}

#[test]
fn a_patch_a_charts_crd_and_an_undiscovered_object_are_not_pruned() {
    let unwanted = [key(CRD.0, CRD.1, "crd"), key("a.io", "Db", "a"), key("a.io", "Db", "b")];
    let undiscovered = [ObjectKey::new("a.io", "Db", "guessed", "b")];
    for (is_chart, is_patch, pruned) in [(false, false, 0..2), (true, false, 1..2), (false, true, 0..0)] {
        assert_eq!(stale(refs(&unwanted), undiscovered.iter(), is_chart, is_patch), refs(&unwanted[pruned]));
    }
}

#[test]
fn each_tools_annotation_or_label_keeps_an_object() {
    for (name, keeping, other) in [
        ("hubcap.dev/prune", " Disabled", "enabled"),
        ("helm.sh/resource-policy", "keep", ""),
        ("kapp.k14s.io/delete-strategy", "orphan", ""),
        ("kustomize.toolkit.fluxcd.io/prune", "disabled", "enabled"),
        ("kustomize.toolkit.fluxcd.io/reconcile", "disabled", "enabled"),
        ("kustomize.toolkit.fluxcd.io/ssa", "Ignore", "IfNotPresent"),
        ("argocd.argoproj.io/sync-options", "Delete=false, Prune=false", "Prune=true"),
    ] {
        let keeps = |section: &str, value: &str| Policy::of(&json!({"metadata": {section: {name: value}}})).keep;
        assert!(keeps("annotations", keeping) && keeps("labels", keeping) && !keeps("annotations", other), "{name}");
    }
}

#[test]
fn argo_cds_prune_and_delete_each_keep_an_object_for_their_own_cause() {
    use sync_options::Retention::{Always, None, UntilConfirmed};
    for (options, expected) in [
        ("Replace=true, Prune=false", [Always, None, Always]),
        ("Delete=false", [None, Always, Always]),
        ("Prune=confirm", [UntilConfirmed, None, UntilConfirmed]),
        ("Prune=false,Delete=confirm", [Always, UntilConfirmed, Always]),
        ("Prune=false,Delete=false,SetBy=hubcap", [None; 3]),
        ("Prune=false,Delete=false,SetBy=hubcap,Prune=false", [Always, None, Always]),
    ] {
        let policy = Policy::of(&json!({"metadata": {"annotations": {sync_options::SYNC_OPTIONS: options}}}));
        let causes = [PruneCause::Prune, PruneCause::Uninstall, PruneCause::Move];
        assert_eq!(causes.map(|cause| policy.retention(cause)), expected, "{options}");
    }
}

#[test]
fn force_allows_a_replacement_and_with_replace_demands_one() {
    for (kind, name, value, expected) in [
        ("Job", sync_options::SYNC_OPTIONS, "Replace=true", (None, false)),
        ("Job", sync_options::SYNC_OPTIONS, "Force=true", (Some(true), false)),
        ("Job", sync_options::SYNC_OPTIONS, "Force=true,Replace=true", (Some(true), true)),
        ("Namespace", sync_options::SYNC_OPTIONS, "Force=true,Replace=true", (Some(true), false)),
        ("Job", policy::FLUX_FORCE, "Enabled", (Some(true), false)),
        ("Job", policy::FLUX_FORCE, "Disabled", (Some(false), false)),
    ] {
        let policy = Policy::of(&json!({"kind": kind, "metadata": {"annotations": {name: value}}}));
        assert_eq!((policy.replace, policy.always_replace), expected, "{kind} {value}");
    }
}

#[test]
fn an_object_is_replaced_or_deleted_as_a_hook_only_if_nothing_protects_it() {
    for (kind, facts, replacement, hook) in [
        (JOB, "", "UnlessData", "Allowed"),
        (JOB, "no-replace", "to have it recreated", "Allowed"),
        (JOB, "kapp", "kapp deployed it", "Allowed"),
        (JOB, "keep delete-data", "never to be deleted", "Refused"),
        (JOB, "shared delete-data", "shares it", "Refused"),
        (POD, "replace adopted delete-data", "there before", "Allowed"),
        (SECRET, "adopted hook-policy", "to have it recreated", "Refused"),
        (SECRET, "replace", "UnlessData", "UnlessData"),
        (SECRET, "replace delete-data hook-policy", "Allowed", "Allowed"),
        (CRD, "replace hook-policy", "never replaced", "Refused"),
        (NAMESPACE, "replace hook-policy", "never replaced", "Refused"),
    ] {
        let has = |fact: &str| facts.split(' ').any(|word| word == fact);
        let replace = (has("replace") || has("no-replace")).then_some(has("replace"));
        let policy = Policy { keep: has("keep"), delete_data: has("delete-data"), replace, ..Policy::default() };
        let inputs = RecreateInputs { kind, policy, is_shared: has("shared"), is_adopted: has("adopted") };
        assert!(format!("{:?}", inputs.replacement(has("kapp"))).contains(replacement), "{kind:?} {facts}");
        assert!(format!("{:?}", inputs.hook(has("hook-policy"))).starts_with(hook), "{kind:?} {facts}");
    }
}

#[test]
fn a_namespaces_contents_are_neither_derived_nor_put_there_by_the_cluster() {
    let served = [("Pod", true), ("Pod", true), ("Event", true), ("Node", false)];
    let listed = kinds_to_list(served.map(|(kind, scoped)| ApiResource::known("v1", kind, "", scoped).into()).into());
    assert!(matches!(&listed[..], [only] if only.kind == "Pod"));
    for (name, owners, expected) in
        [("a", "", true), ("default", "", false), ("a", "Pod", false), ("a", "Pod Node", true), ("a", "Event", true)]
    {
        let owners: Vec<_> = owners.split_whitespace().map(|kind| json!({"apiVersion": "v1", "kind": kind})).collect();
        let object = json!({"kind": "ServiceAccount", "metadata": {"name": name, "ownerReferences": owners}});
        assert_eq!(is_content(&object, &listed), expected, "{object}");
    }
}

#[test]
fn an_object_predates_the_app_if_it_is_older_and_another_tool_made_its_content() {
    let (live, made) = (json!({"metadata": {"creationTimestamp": "2020"}}), json!({"f:data": {".": {}}}));
    let added = json!({"f:metadata": {".": {}}, "f:data": {"f:key": {}}});
    for (created, fields, expected) in
        [(Some("2021"), &made, true), (Some("2020"), &made, false), (None, &made, false), (Some("2021"), &added, false)]
    {
        assert_eq!(predates(&live, [json!({"fieldsV1": fields})].iter(), created), expected, "{created:?} {fields}");
    }
}

#[test]
fn a_workload_needs_what_it_names_and_the_services_that_select_it() {
    let spec = json!({"template": {"metadata": {"labels": {"app": "web"}}, "spec": [{"secretRef": {"name": "a"}}]}});
    for (kind, selector, expected) in [
        ("Secret", json!(null), true),
        ("ConfigMap", json!(null), false),
        ("Service", json!({"app": "web"}), true),
        ("Service", json!({"app": "web", "tier": "db"}), false),
        ("Service", json!({}), false),
    ] {
        assert_eq!(needs(&spec, &key("", kind, "a"), &json!({"spec": {"selector": selector}})), expected, "{kind}");
    }
}

#[test]
fn data_is_a_volume_a_snapshot_or_what_owns_or_may_own_one() {
    for (group, kind, uid, is_hidden, expected) in [
        ("", CLAIM, "", false, true),
        ("snapshot.storage.k8s.io", "VolumeSnapshot", "", false, true),
        ("example.com", CLAIM, "", false, false),
        ("", "ConfigMap", "owner", false, true),
        ("example.com", "Db", "", true, true),
        ("apps", "Deployment", "", true, false),
        ("networking.k8s.io", "Ingress", "", true, false),
        ("hubcap.dev", "App", "", true, false),
    ] {
        let owners =
            DataOwners { data: [("owner".into(), key("", CLAIM, "a"))].into(), hidden: is_hidden.then(String::new) };
        let key = key(group, kind, "a");
        assert_eq!(is_data_kind(&key) || owners.reason_to_keep(&key, uid).is_some(), expected, "{group} {kind}");
    }
}

#[test]
fn a_secret_is_needed_while_a_claim_that_it_was_used_with_stays() {
    for (used, staying, is_deleted, expected) in [
        ("data", Some("data"), false, true),
        ("data", Some("other"), false, false),
        ("data-db-*", Some("data-db-0"), true, true),
        ("data", None, false, true),
        ("data", None, true, false),
    ] {
        let (used_with, claims) = ([(used.into(), "user".into())].into(), staying.map(|name| [name.into()].into()));
        let need = needed_by_claim(&key("", "Secret", "a"), &used_with, claims.as_ref(), |_| is_deleted);
        assert_eq!(need.is_some(), expected, "{used} {staying:?} {is_deleted}");
    }
}

#[test]
fn only_a_hash_or_a_version_makes_a_secret_a_newer_version() {
    for (old, (kind, new), expected) in [
        ("db-7g2tk98h5m", ("Secret", "db-2222222222"), true),
        ("db-7g2tk98h5m", ("ConfigMap", "db-2222222222"), false),
        ("db-ver-12", ("Secret", "db-ver-13"), true),
        ("db-ver-12", ("Secret", "web-ver-13"), false),
        ("db-postgresql", ("Secret", "db-2222222222"), false),
        ("db-1", ("Secret", "db-2"), false),
    ] {
        assert_eq!(has_newer_version(&key("", "Secret", old), [key("", kind, new)].iter()), expected, "{old} {new}");
    }
}

#[test]
fn a_pods_claims_go_with_it_and_a_stateful_sets_only_if_it_asks_for_that() {
    for (templates, policy, expected) in [(0, "Delete", None), (1, "Retain", Some(true)), (1, "Delete", Some(false))] {
        let policy = json!({"whenDeleted": policy});
        let spec = json!({"volumeClaimTemplates": vec![0; templates], "persistentVolumeClaimRetentionPolicy": policy});
        let live = json!({"spec": spec});
        assert_eq!(describe_own_claims(&live).map(|text| text == "its claims stay"), expected);
        let go = [POD, ("apps", "StatefulSet"), ("a.io", "StatefulSet")].map(|kind| claims_go_with(kind, Some(&live)));
        assert_eq!(go, [true, policy["whenDeleted"] == "Delete", false]);
    }
}

#[test]
fn a_pod_template_uses_its_claims_and_every_secret_but_those_for_pulling() {
    let container = json!({
        "name": "db",
        "env": [{"name": "P", "valueFrom": {"secretKeyRef": {"name": "env", "key": "password"}}}],
        "envFrom": [{"secretRef": {"name": "env-from"}}, {"configMapRef": {"name": "settings"}}],
    });
    let volumes = json!([
        {"name": "a", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "b", "secret": {"secretName": "volume"}},
        {"name": "c", "projected": {"sources": [{"secret": {"name": "projected"}}]}},
    ]);
    let pod = json!({"containers": [container], "volumes": volumes, "imagePullSecrets": [{"name": "pull"}]});
    let live = json!({"spec": {"template": {"spec": pod}}});
    let mut uses = Uses::of(&key("apps", "Deployment", "db"), &live);
    uses.secrets.sort_unstable();
    let secrets = vec!["env", "env-from", "projected", "volume"];
    assert_eq!(uses, Uses { claims: vec!["data".into()], secrets });
}

#[test]
fn a_stateful_set_uses_the_claims_of_each_ordinal() {
    let live = json!({"spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}});
    let used = Uses::of(&key("apps", "StatefulSet", "db"), &live).claims.remove(0);
    assert_eq!(["data-db-0", "data-db-12", "data-db-read-0"].map(|name| is_named(&used, name)), [true, true, false]);
}

#[test]
fn delete_data_is_advised_only_where_it_helps() {
    let (data, unconfirmed) = ("Claim a (it holds data)".to_owned(), format!("ConfigMap b ({})", super::UNCONFIRMED));
    for (kept, expected) in
        [(vec![&data], [true, false]), (vec![&unconfirmed], [false, true]), (vec![&data, &unconfirmed], [true, true])]
    {
        let advice = super::how_to_delete(&kept);
        assert_eq!(["deleteData", "to confirm"].map(|words| advice.contains(words)), expected, "{advice}");
    }
}
