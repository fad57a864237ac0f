//! Checks the expressions that choose among an AppSet's targets, before any is evaluated.

use crate::api::AppSetSpec;
use crate::error::Result;
use crate::expr::{Condition, Variable};

/// `vars` may have any key, since an override can set one for only some targets.
pub(super) const VARIABLES: [Variable; 5] = [
    ("cluster", &["name", "namespace", "labels", "annotations", "server", "version", "object"]),
    ("ns", &["name", "labels"]),
    ("variant", &["name"]),
    ("vars", &[]),
    ("instance", &["name", "namespace", "spec"]),
];

/// Fails if `source` does not parse, or has a misspelt variable.
pub fn check_when(source: &str) -> Result<()> {
    Condition::compile(source)?.check_variables(&VARIABLES)
}

/// As [`check_when`], for an expression that is about a cluster as a whole.
pub fn check_cluster_when(source: &str) -> Result<()> {
    let known = Vec::from_iter(VARIABLES.into_iter().filter(|(name, _)| ["cluster", "instance"].contains(name)));
    Condition::compile(source)?.check_variables(&known)
}

/// Checks each `when` and `cover` of the stages and overrides.
pub(super) fn check_all(spec: &AppSetSpec) -> Result<()> {
    let of_variants = spec.variants.iter().flatten().map(|variant| &variant.vars);
    let layers = of_variants.chain(spec.overrides.iter().map(|change| &change.vars)).chain([&spec.vars]);
    let vars: Vec<_> = layers.flat_map(|layer| layer.keys()).map(String::as_str).collect();
    let check = |source: &str, field: String| {
        let checked = check_when(source).and_then(|()| Condition::compile(source)?.check_keys("vars", &vars));
        checked.map_err(|failure| failure.at(field))
    };
    for (index, stage) in spec.rollout.iter().flat_map(|rollout| &rollout.stages).enumerate() {
        stage.when.iter().try_for_each(|when| check(when, format!("rollout.stages[{index}].when")))?;
        let mut cover = stage.cover.iter().enumerate();
        cover.try_for_each(|(entry, source)| check(source, format!("rollout.stages[{index}].cover[{entry}]")))?;
    }
    let mut overrides = spec.overrides.iter().enumerate();
    overrides.try_for_each(|(index, change)| check(&change.when, format!("overrides[{index}].when")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_variable_is_an_error_wherever_it_stands() {
        for (source, words) in [
            ("clustr.labels.env == 'dev'", "no variable `clustr`"),
            ("false && value.x", "no variable `value`"),
            ("cluster.labels.env == dev", "no variable `dev`"),
            ("cluster.lables.env == 'dev'", "`cluster` has no field `lables`; its fields are name, namespace, labels"),
            ("has(cluster.label)", "no field `label`"),
            ("cluster['lables'].env == 'dev'", "no field `lables`"),
            ("cluster.?verison.hasValue()", "no field `verison`"),
            ("['a'].exists(name, name == ns.nmae)", "`ns` has no field `nmae`"),
            ("['a'].exists(name, true) && name == 'a'", "no variable `name`"),
            ("cluster.name ==", "does not parse"),
        ] {
            let message = check_when(source).expect_err(source).message;
            assert!(message.contains(words), "{source}: {message}");
        }
    }

    #[test]
    fn a_key_of_vars_is_misspelt_if_nothing_sets_it_and_it_is_near_one_that_is_set() {
        let check = |when: &str| {
            let overrides = serde_json::json!([{"when": when, "vars": {"ring1": true}}]);
            let spec = serde_json::json!({"vars": {"tier": 1}, "overrides": overrides, "template": {"spec": {}}});
            check_all(&serde_json::from_value(spec).unwrap()).map_err(|failure| failure.message)
        };
        let message = "overrides[0].when: expression `vars.teir == 1`: nothing sets `vars.teir`; did you mean `tier`?";
        assert_eq!(check("vars.teir == 1"), Err(message.into()));
        assert_eq!(check("vars.tier == 1 || vars.ring1 || vars.ring2 || vars.broken"), Ok(()));
    }

    #[test]
    fn labels_vars_loops_types_and_libraries_are_no_mistakes() {
        for source in [
            "cluster.labels.absent == 'x' || cluster.labels['a/b'] == 'x' || vars.any",
            "cluster.object.spec.x == instance.spec.?y.orValue('') && variant.name == ns.name",
            "cluster.labels.exists(key, key.startsWith('a') && cluster.labels[key] == 'b')",
            "[{'a': 1}].map(cluster, cluster.a).sortBy(x, x).filter(x, x > 0).size() == 1",
            "type(vars.a) == string && math.greatest(1, 2) == 2 && lists.range(2).size() == 2",
            "cluster[vars.field] == 'a' && cluster.size() > 0",
        ] {
            assert_eq!(check_when(source), Ok(()), "{source}");
        }
    }
}
