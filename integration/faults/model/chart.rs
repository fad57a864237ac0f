//! The AppSet of a Helm chart with hooks, which is upgraded and rolled back.

use serde_json::{Value, json};

use super::{CLAIM, Content, Expected, FIXED, Member, Model, NO_LIMIT, among, fixed_secret, holding};
use crate::faults::admin::Key;

const NAMESPACE: &str = "chart";
/// The hooks that stay after their run, with their events. Each holds the value of the revision that it has run for.
pub const HOOKS: [(&str, &str); 2] =
    [("chart-pre", "pre-install,pre-upgrade,pre-rollback"), ("chart-post", "post-install,post-upgrade,post-rollback")];
/// What only the revisions of an even value have.
const OPTIONAL: [(&str, &str); 2] = [("ConfigMap", "chart-extra"), (CLAIM, "chart-data")];

/// Which revision the spec makes the AppSet hand out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setting {
    Newest,
    /// The newest has this value and an object that the server refuses, and `onFailure` is `Rollback`.
    Broken(u32),
    /// `rollback.to` has this number, and the newest revision has this value.
    Pinned {
        number: u64,
        newest: u32,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Chart {
    pub set_id: u32,
    /// The value of the revision that must be deployed.
    pub value: u32,
    pub setting: Setting,
    /// The number and value of a revision that an earlier check has found deployed.
    pub earlier: Option<(u64, u32)>,
}

impl Chart {
    pub(super) fn spec(&self) -> Value {
        let (value, is_broken) = match self.setting {
            Setting::Newest => (self.value, false),
            Setting::Broken(value) => (value, true),
            Setting::Pinned { newest, .. } => (newest, false),
        };
        let files =
            json!({"Chart.yaml": "{apiVersion: v2, name: chart, version: 1.0.0}", "templates/all.yaml": templates()});
        let mut spec = json!({
            "clusters": [{"secretSelector": among("env", &[FIXED])}],
            "namespaces": {"names": [NAMESPACE]},
            "values": {"value": format!("x{value}"), "optional": value.is_multiple_of(2), "broken": is_broken},
            "template": {"spec": {"fetch": [{"inline": {"paths": files}}], "template": [{"helmTemplate": {}}]}},
            // Faults can fail a sound revision too, so only a broken one is rolled back.
            "rollout": {
                "stages": [{"name": "all", "maxConcurrent": 1}],
                "onFailure": if is_broken { "Rollback" } else { "Pause" },
            },
            "rollback": {"history": 10},
            "removal": {"after": "1s", "limit": NO_LIMIT},
        });
        if let Setting::Pinned { number, .. } = self.setting {
            spec["rollback"]["to"] = number.into();
        }
        spec
    }

    pub(super) fn expected(&self, model: &Model) -> Expected {
        let mut names = vec![("ConfigMap", "chart-main")];
        names.extend(HOOKS.map(|(name, _)| ("ConfigMap", name)));
        names.extend(OPTIONAL.into_iter().filter(|_| self.value.is_multiple_of(2)));
        let (mut apps, mut objects) = (Vec::new(), Vec::new());
        for target in 0..model.targets.len() {
            apps.push(Member::ready(target, fixed_secret(target), NAMESPACE, ""));
            let located = names.iter().map(|(kind, name)| (target, Key::new(kind, NAMESPACE, name)));
            objects.extend(located.map(|at| (at, Content::Is(format!("x{}", self.value)))));
        }
        let mut expected = Expected::ready(apps, objects);
        expected.status["rollout"] = match self.setting {
            Setting::Newest => json!({"phase": "Complete"}),
            Setting::Broken(_) => json!({"phase": "RolledBack"}),
            Setting::Pinned { number, .. } => json!({"phase": "Pinned", "revision": number}),
        };
        if matches!(self.setting, Setting::Broken(_)) {
            expected.reason = "RolledBack";
        }
        expected
    }
}

fn templates() -> String {
    let object = |kind, name| Key::new(kind, "", name).manifest(holding(kind, "{{ .Values.value }}"));
    let hook = |name, annotations| {
        let mut hook = object("ConfigMap", name);
        hook["metadata"]["annotations"] = annotations;
        hook
    };
    let events = format!("{},post-upgrade,pre-delete,post-delete", HOOKS[0].1);
    let passing =
        hook("chart-passing", json!({"helm.sh/hook": events, "helm.sh/hook-delete-policy": "hook-succeeded"}));
    // Without the second annotation, an uninstall leaves these hooks, as Helm does.
    let lasting =
        HOOKS.map(|(name, events)| hook(name, json!({"helm.sh/hook": events, "hubcap.dev/prune": "enabled"})));
    let refused = Key::new("ConfigMap", "", "chart-refused").manifest(json!({"data": {"not a key": ""}}));
    let stream = |objects: &[Value]| objects.iter().map(|it| format!("---\n{it}\n")).collect::<String>();
    [
        stream(&[object("ConfigMap", "chart-main"), passing]),
        stream(&lasting),
        format!(
            "{{{{ if .Values.optional }}}}\n{}{{{{ end }}}}\n",
            stream(&OPTIONAL.map(|(kind, name)| object(kind, name)))
        ),
        format!("{{{{ if .Values.broken }}}}\n{}{{{{ end }}}}\n", stream(&[refused])),
    ]
    .concat()
}
