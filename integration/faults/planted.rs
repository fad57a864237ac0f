//! The checks, checked.

use serde_json::json;

use super::{
    admin::Key,
    campaign::Campaign,
    checks::{Violation, compare},
    model::{HOMES, holding},
    world::{BROKEN, STRANDED, World, on_hub},
};

#[test]
fn each_planted_violation_is_reported() {
    let campaign = Campaign::start(1, World::new(1));
    let world = &campaign.world;
    world.controller.kill();
    assert_eq!(compare(world).violations, []);

    let (hub, target) = (&world.hub.admin, &world.targets[0].admin);
    let mut wanted = world.model.wanted().into_keys().map(|at| at.1).filter(|key| key.name.ends_with("-main"));
    let [missing, outdated, recreated] = [(); 3].map(|()| wanted.next().unwrap());
    target.delete(&missing);
    target.merge(&outdated, holding("ConfigMap", "edited"));
    let copy = target.find(&recreated).unwrap();
    target.delete(&recreated);
    let marks = json!({"annotations": copy["metadata"]["annotations"]});
    target.apply(&recreated, json!({"metadata": marks, "data": copy["data"]}));
    let foreign = Key::new("ClusterRole", "", "foreign");
    target.merge(&foreign, json!({"metadata": {"labels": {"touched": "true"}}}));

    let (record, _) = target.list("ConfigMap").into_iter().find(|(key, _)| key.name.starts_with("hubcap-")).unwrap();
    let revision = Key::new("Secret", &record.namespace, &format!("{}.r99.0", record.name));
    let (object, state) = (Key::new("ConfigMap", HOMES[0], "set0-main"), on_hub("Secret", "hubcap-set0-ledger"));
    target.apply(&revision, json!({}));
    target.apply(&object, json!({}));
    hub.apply(&state, json!({"metadata": {"labels": {"hubcap.dev/state-of": "set0"}}}));

    let (app, _) = hub.list("App").into_iter().find(|(key, _)| key.name.starts_with("set")).unwrap();
    let (set, connection) = (on_hub("AppSet", BROKEN), on_hub("ClusterConnection", STRANDED));
    let status_of = |key: &Key| Key { name: format!("{}/status", key.name), ..key.clone() };
    hub.merge(&status_of(&app), json!({"status": {"conditions": []}}));
    hub.merge(&status_of(&set), json!({"status": {"failed": 0}}));
    hub.merge(&connection, json!({"status": {"reachable": true}}));

    let planted = [
        (Violation::Missing, missing),
        (Violation::Outdated, outdated),
        (Violation::Recreated, recreated),
        (Violation::ForeignTouched, foreign),
        (Violation::Leaked, revision),
        (Violation::Leaked, object),
        (Violation::Leaked, state),
        (Violation::FalseStatus, app),
        (Violation::FalseStatus, set),
        (Violation::FalseStatus, connection),
    ];
    let found = compare(world).violations;
    for (violation, key) in &planted {
        let reports = |(kind, what): &(Violation, String)| kind == violation && what.starts_with(&format!("{key} "));
        assert!(found.iter().any(reports), "{violation:?} of {key} is not among {found:#?}");
    }
    assert_eq!(found.len(), planted.len(), "{found:#?}");
}
