use serde_json::{Value, json};

use super::*;
use crate::api::{KubeconfigRef, Reason, Values};
use crate::model::LabelsOnly;
use crate::plan::appset::{NamespaceSnapshot, target_keys};

struct Case {
    spec: AppSetSpec,
    template: SetTemplate,
    cluster: Cluster,
}

impl Case {
    fn new(mut spec: Value, labels: Value) -> Self {
        spec.as_object_mut().unwrap().entry("template").or_insert(json!({"spec": {"fetch": []}}));
        let spec = serde_json::from_value(spec).unwrap();
        let cluster = Cluster {
            secret: Some(KubeconfigRef { name: "eu".into(), ..KubeconfigRef::default() }),
            labels: serde_json::from_value(labels).unwrap(),
            default_namespace: Some("home".into()),
            ..Cluster::default()
        };
        let tenant = ("tenant".to_owned(), Values::from_iter([("text".to_owned(), "${{ 1 }}".into())]));
        Self { template: SetTemplate::new(&spec, vec![vec![tenant]; 2]).unwrap(), spec, cluster }
    }

    fn set(&self) -> Set<'_> {
        Set { namespace: "fleet", name: "agent", uid: "u", spec: &self.spec }
    }

    fn expand(&self, listed: Option<&NamespaceSnapshot>, earlier: Expansion) -> Result<Expansion> {
        let keys = target_keys(&self.set(), &self.template, &self.cluster, listed, 1000)?;
        Ok(self.set().expand(&self.template, &self.cluster, keys, earlier))
    }

    fn apps(&self) -> Vec<Value> {
        let revision =
            TemplateRevision { template: &self.template, revision: None, id: "", since: 0, is_rollback: false };
        let targets = self.expand(None, Expansion::default()).unwrap().targets;
        let generate = |name, target| self.set().generate(revision, &self.cluster, name, target, false).unwrap();
        targets.iter().map(|(name, target)| generate(name, target).object).collect()
    }
}

#[test]
fn expressions_run_once_and_spare_inline_files() {
    let fetch = json!([{"inline": {"paths": {"f.yml": "${{ values.note }}"}}}]);
    let spec = json!({
        "namespaces": {"names": ["a", "${{ cluster.labels.team }}", "a"]},
        "values": {"note": "${{ cluster.labels.note }}", "deep": {"b": "${{ ns.name }}"}},
        "template": {"spec": {"values": {"deep": {"a": 1, "b": 1}}, "paused": false, "wait": "${{ values.deep.b == 'a' }}", "fetch": fetch}},
    });
    let apps = Case::new(spec, json!({"team": "b", "note": "${{ 1 + 1 }}"})).apps();
    assert_eq!(apps.len(), 2);
    let cluster = json!({"kubeconfigSecretRef": {"name": "eu"}, "namespace": "b"});
    let values = json!({"note": "${{ 1 + 1 }}", "deep": {"a": 1, "b": "b"}});
    assert_eq!(apps[1]["spec"], json!({"cluster": cluster, "values": values, "wait": false, "fetch": fetch}));
}

#[test]
fn later_values_win_and_a_missing_key_is_no_match() {
    let spec = json!({
        "vars": {"branch": "main", "here": "${{ ns.name }}"},
        "namespaces": {"names": ["${{ vars.branch }}"]},
        "variants": [{"name": "next", "vars": {"branch": "next"}, "values": {"c": "variant", "d": "variant"}}, {"configMapSelector": {}}],
        "values": {"b": "set", "c": "set"},
        "overrides": [
            {"when": "cluster.labels.absent == 'x'", "values": {"a": "never"}},
            {"when": "vars.here == 'next'", "vars": {"slow": true}, "values": {"d": "first", "e": "first", "f": "first"}},
            {"when": "vars.slow", "values": {"e": "second"}, "patch": {"timeout": "9m", "wait": null, "values": {"f": null}}},
        ],
        "template": {"spec": {"values": {"a": "template", "b": "template"}, "wait": true, "fetch": [{"git": {"url": "u", "ref": "${{ vars.branch }}"}}]}},
    });
    let [tenant, next] = Case::new(spec, json!({})).apps().try_into().unwrap();
    let expected = json!({
        "cluster": {"kubeconfigSecretRef": {"name": "eu"}, "namespace": "next"},
        "values": {"a": "template", "b": "set", "c": "variant", "d": "first", "e": "second"},
        "timeout": "9m",
        "fetch": [{"git": {"url": "u", "ref": "next"}}],
    });
    assert_eq!(next["spec"], expected);
    assert_eq!(tenant["spec"]["values"], json!({"a": "template", "b": "set", "c": "set", "text": "${{ 1 }}"}));
    assert_eq!(tenant["metadata"]["labels"]["hubcap.dev/variant"], "tenant");
}

#[test]
fn a_failed_value_keeps_the_target_and_a_failed_name_knows_none() {
    let expand = |spec| Case::new(spec, json!({})).expand(None, Expansion::default());
    let (name, kept) =
        expand(json!({"values": {"a": "${{ cluster.labels.x }}"}})).unwrap().targets.pop_first().unwrap();
    assert_eq!(kept.summary.unwrap_err().reason, Reason::ExpressionFailed);
    assert!(expand(json!({})).unwrap().targets.contains_key(&name));
    for name in ["${{ cluster.labels.x }}", "Not_A_Name", "${{ [] }}"] {
        assert!(expand(json!({"namespaces": {"names": [name]}})).is_err(), "{name}");
    }
}

#[test]
fn any_history_of_namespaces_gives_the_targets_of_its_last_state() {
    let spec = json!({
        "namespaces": {"names": ["a"], "selector": {"matchLabels": {"team": "web"}}, "serviceAccountSelector": {}, "exclude": ["kube-*"]},
        "variants": [{"name": "b"}, {"name": "b-b"}],
        "values": {"team": "${{ ns.labels.team }}"},
    });
    let (case, names) = (Case::new(spec, json!({})), ["a", "a-b", "b", "c", "kube-system"]);
    let describe = |expansion: &Expansion| -> Vec<_> {
        let digest =
            |target: &ExpandedTarget| target.summary.as_ref().ok().map(|summary| summary.digest(None).unwrap());
        expansion.targets.iter().map(|(name, target)| (name.clone(), target.key.clone(), digest(target))).collect()
    };
    for seed in 0..20 {
        let (mut random, mut snapshot, mut expansion) =
            (fastrand::Rng::with_seed(seed), NamespaceSnapshot::default(), Expansion::default());
        for _ in 0..40 {
            let name = random.choice(names).unwrap().to_owned();
            let labels = json!({"team": random.choice(["web", "db"]), "hubcap.dev/ignore": random.choice(["true", "apps", "secrets", "no", "no"])});
            let listed =
                LabelsOnly { labels: serde_json::from_value(labels).unwrap(), terminating: random.u8(0..8) == 0 };
            let (objects, key) = if random.bool() {
                (&mut snapshot.namespaces, (String::new(), name))
            } else {
                (&mut snapshot.accounts, (name, "deployer".into()))
            };
            let objects = Arc::make_mut(objects);
            match random.u8(0..3) {
                0 => objects.remove(&key),
                _ => objects.insert(key, Arc::new(listed)),
            };

            expansion = case.expand(Some(&snapshot), expansion).unwrap();
            let fresh = case.expand(Some(&snapshot), Expansion::default()).unwrap();
            assert_eq!(describe(&expansion), describe(&fresh), "seed {seed}");
            for name in names {
                let account = snapshot.accounts.get(&(name.into(), "deployer".into()));
                let has_account = account.is_some_and(|account| !account.terminating);
                let matches = snapshot.namespace(name).is_some_and(|listed| {
                    !["true", "apps"].contains(&listed.labels["hubcap.dev/ignore"].as_str())
                        && (has_account || listed.labels["team"] == "web")
                });
                let own: Vec<_> =
                    expansion.targets.values().filter(|target| target.key.namespace.as_deref() == Some(name)).collect();
                let is_target = name == "a" || (matches && name != "kube-system");
                assert_eq!(own.len(), if is_target { 2 } else { 0 }, "seed {seed}: {name}");
                let uses_account = matches && has_account;
                assert!(own.iter().all(|target| target.key.account.is_some() == uses_account), "seed {seed}: {name}");
            }
        }
    }
}
