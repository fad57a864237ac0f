//! Which hooks run at each stage of a deploy or an uninstall, in which order, and after which objects. No I/O.

use std::collections::HashSet;

use super::Hook;
use crate::deploy::object_set::Turn;
use crate::deploy::record::history::Operation;
use crate::deploy::{NAMESPACE, Planned};
use crate::model::ObjectKey;

/// The order of kinds in Helm 3 and Argo CD. Other kinds follow.
const KINDS: &str = "PriorityClass Namespace NetworkPolicy ResourceQuota LimitRange PodSecurityPolicy \
    PodDisruptionBudget ServiceAccount Secret ConfigMap StorageClass PersistentVolume PersistentVolumeClaim \
    CustomResourceDefinition ClusterRole ClusterRoleBinding Role RoleBinding Service DaemonSet Pod \
    ReplicationController ReplicaSet Deployment HorizontalPodAutoscaler StatefulSet Job CronJob IngressClass Ingress \
    APIService";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    /// Before the objects are applied.
    First,
    /// Among the objects of this sync wave.
    Wave(i64),
    /// When the objects are ready.
    Last,
    /// When the deploy has failed.
    Failure,
    PreDelete,
    PostDelete,
}

impl Operation {
    /// The events of a deploy that succeeds, in order.
    pub(crate) fn events(self) -> [&'static str; 3] {
        match self {
            Self::Install => ["pre-install", "Sync", "post-install"],
            Self::Upgrade => ["pre-upgrade", "Sync", "post-upgrade"],
            Self::Rollback => ["pre-rollback", "Sync", "post-rollback"],
        }
    }
}

impl Hook {
    /// When the hook runs for `event`, and what the hook's own tool calls that event. `event` is Helm's name, where
    /// Helm has one.
    pub(crate) fn stage(&self, event: &str) -> Option<(Stage, &'static str)> {
        let (stage, in_argo) = match event {
            "pre-install" | "pre-upgrade" | "pre-rollback" => (Stage::First, "PreSync"),
            "post-install" | "post-upgrade" | "post-rollback" => (Stage::Last, "PostSync"),
            "pre-delete" => (Stage::PreDelete, "PreDelete"),
            "post-delete" => (Stage::PostDelete, "PostDelete"),
            "Sync" => (Stage::Wave(self.weight), event),
            "SyncFail" => (Stage::Failure, event),
            _ => return None,
        };
        self.events.iter().find(|own| **own == event || **own == in_argo).map(|own| (stage, *own))
    }

    /// Helm sorts by weight, name and kind, and Argo CD by wave, kind and name. Helm's hooks come first in a weight.
    fn position(&self, key: &ObjectKey) -> impl Ord + use<> {
        let kind = KINDS.split(' ').position(|kind| kind == key.kind).unwrap_or(usize::MAX);
        let name = if self.name_prefix.is_some() { String::new() } else { key.name.clone() };
        (self.weight, (!self.is_helm).then_some(kind), name, kind, key.kind.clone())
    }
}

/// The hooks among `all` that run for `event`, in the order in which they start.
pub(crate) fn of_event(all: &[Planned], event: &str) -> Vec<Planned> {
    let mut hooks: Vec<_> = all.iter().filter(|it| it.hook().stage(event).is_some()).cloned().collect();
    hooks.sort_by_cached_key(|it| it.hook().position(&it.key));
    // Argo CD's hooks of one wave run together, so two of one name would keep replacing each other.
    let mut seen = HashSet::new();
    hooks.retain(|it| it.hook().is_helm || it.hook().name_prefix.is_some() || seen.insert(it.key.clone()));
    hooks
}

/// The hooks among `all` that run for `events`, in order, each with its event.
pub(crate) fn predict(all: &[Planned], events: &[&str]) -> Vec<(ObjectKey, &'static str)> {
    let hooks = events.iter().flat_map(|event| of_event(all, event).into_iter().map(move |it| (it, event)));
    hooks.filter_map(|(it, event)| Some((it.key.clone(), it.hook().stage(event)?.1))).collect()
}

/// When each of `objects` is applied, by its wave, relative to `hooks`, which are those of `stage`.
pub(super) fn turns(stage: Stage, is_install: bool, hooks: &[&Planned], objects: &[(&Planned, i64)]) -> Vec<Turn> {
    let namespaces: HashSet<_> = hooks.iter().map(|planned| &planned.key.namespace).collect();
    let kinds: HashSet<_> = hooks.iter().map(|planned| planned.key.group_kind()).collect();
    let is_needed = |planned: &Planned| match &planned.summary().rules.defines {
        // Helm installs `crds/` before any hook, so a hook's Pod may rely on those CRDs too.
        Some((group, kind)) => {
            kinds.contains(&(group.as_str(), kind.as_str())) || (is_install && planned.is_chart_crd())
        }
        None => planned.is(NAMESPACE) && namespaces.contains(&planned.key.name),
    };
    let turn = |&(planned, own): &(&Planned, i64)| match stage {
        Stage::Wave(wave) if own < wave => Turn::Before,
        Stage::Wave(wave) if own == wave => Turn::Now,
        _ if is_needed(planned) => Turn::Early,
        _ => Turn::Held,
    };
    objects.iter().map(turn).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each hook is `WEIGHT/KIND/NAME`. A name that ends in a dash is a `generateName`.
    fn sorted(is_helm: bool, hooks: &str) -> String {
        let mut hooks: Vec<_> = hooks.split(' ').collect();
        hooks.sort_by_key(|text| {
            let [weight, kind, name] = text.split('/').collect::<Vec<_>>()[..] else { panic!("{text}") };
            let name_prefix = name.ends_with('-').then(|| name.to_owned());
            let hook = Hook { is_helm, weight: weight.parse().unwrap(), name_prefix, ..Hook::default() };
            hook.position(&ObjectKey::new("", kind, "", name))
        });
        hooks.join(" ")
    }

    #[test]
    fn helm_sorts_by_name_before_kind_and_argo_cd_by_kind_before_name() {
        for (is_helm, hooks, expected) in [
            (true, "10/Job/a 2/Job/b -1/Job/c", "-1/Job/c 2/Job/b 10/Job/a"),
            (true, "0/Secret/b 0/Job/a", "0/Job/a 0/Secret/b"),
            (true, "0/Job/a 0/RoleBinding/a 0/Role/a", "0/Role/a 0/RoleBinding/a 0/Job/a"),
            (true, "0/Widget/a 0/Db/a 0/Ingress/a", "0/Ingress/a 0/Db/a 0/Widget/a"),
            (true, "0/Secret/a 0/Job/z- 0/Job/y-", "0/Job/z- 0/Job/y- 0/Secret/a"),
            (false, "0/Job/a 0/Secret/c 0/Secret/b -1/Job/d", "-1/Job/d 0/Secret/b 0/Secret/c 0/Job/a"),
        ] {
            assert_eq!(sorted(is_helm, hooks), expected);
        }
    }
}
