//! The Leases that a hub has listed, and which of them are held. No I/O.
//!
//! A Lease of the hub's own namespace goes by its name, and any other by `NAMESPACE/NAME`.
//!
//! Replicas' clocks are never compared: a Lease has run out when this replica has seen it unchanged for its duration.

use std::collections::{BTreeMap, BTreeSet};
use std::{sync::Arc, time::Duration};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::HubScope;
use crate::api::keys::{ELECTION_LABEL, SCOPE_ANNOTATION, SCOPE_SIGNATURE_ANNOTATION, SEALED_WITH_ANNOTATION};
use crate::{deploy::SealingKey, model::Metadata, util::Digest};

/// Part of the name of the Lease by which a replica announces that it can take shards.
const PRESENCE: &str = ".replica-";

struct ObservedLease {
    lease: Value,
    /// `None` unless a hub has written the Lease.
    scope: Option<HubScope>,
    /// When this version of it was first seen.
    since: Instant,
    /// Deleting a Lease does not stop its holder, so it counts until it would have run out.
    deleted: bool,
}

impl ObservedLease {
    fn holder(&self) -> Option<&str> {
        self.lease["spec"]["holderIdentity"].as_str().filter(|holder| !holder.is_empty())
    }

    fn expiry(&self) -> Instant {
        self.since + Duration::from_secs(self.lease["spec"]["leaseDurationSeconds"].as_u64().unwrap_or_default())
    }

    fn is_held(&self, now: Instant) -> bool {
        self.holder().is_some() && now < self.expiry()
    }
}

/// A scope without `ownNamespace` belongs to the hub in the Lease's own namespace.
fn scope_of(lease: &Value) -> Option<HubScope> {
    let mut scope: HubScope = serde_json::from_str(lease.annotation(SCOPE_ANNOTATION)?).ok()?;
    if scope.own_namespace.is_empty() {
        scope.own_namespace = lease.namespace().into();
    }
    Some(scope)
}

pub(super) struct LeaseTable {
    pub scope: HubScope,
    /// This process.
    pub identity: String,
    pub duration: Duration,
    /// The hub's sealing key, once it has one.
    pub key: Option<Arc<SealingKey>>,
    /// Whether Apps are sealed with that key. `None` until this replica works, which leaves the annotation as it is.
    pub has_sealed: Option<bool>,
    seen: BTreeMap<String, ObservedLease>,
    /// When the last list was requested. Nothing is known of the time after that.
    listed_at: Instant,
}

impl LeaseTable {
    pub fn new(scope: HubScope, identity: String, duration: Duration) -> Self {
        let (seen, listed_at) = (BTreeMap::new(), Instant::now());
        Self { scope, identity, duration, key: None, has_sealed: None, seen, listed_at }
    }

    /// Takes the answer to a list that was sent at `listed_at`.
    pub fn update(&mut self, leases: Vec<Value>, listed_at: Instant) {
        let mut earlier = std::mem::take(&mut self.seen);
        for lease in leases {
            let name = self.name_of(lease.namespace(), lease.name());
            let same = earlier.remove(&name).filter(|old| old.lease["spec"] == lease["spec"]);
            let since = same.map_or_else(Instant::now, |old| old.since);
            self.seen.insert(name, ObservedLease { scope: scope_of(&lease), lease, since, deleted: false });
        }
        let vanished: Vec<_> =
            earlier.into_iter().filter(|(_, old)| old.is_held(listed_at) && self.trusts(old)).collect();
        self.seen.extend(vanished.into_iter().map(|(name, old)| (name, ObservedLease { deleted: true, ..old })));
        self.listed_at = listed_at;
    }

    fn name_of(&self, namespace: &str, name: &str) -> String {
        if namespace == self.scope.own_namespace { name.into() } else { format!("{namespace}/{name}") }
    }

    /// The namespace of a Lease, and its name there.
    pub fn locate<'a>(&'a self, name: &'a str) -> (&'a str, &'a str) {
        name.split_once('/').unwrap_or((&self.scope.own_namespace, name))
    }

    /// Whether a Lease can make this hub stand by. Tenants can write Leases, and must not be able to stop the hub for others.
    fn trusts(&self, seen: &ObservedLease) -> bool {
        if seen.lease.namespace() == self.scope.own_namespace {
            return true;
        }
        // A copy of this hub's own Lease is ignored, because the original is more exact.
        let Some(scope) = seen.scope.as_ref().filter(|scope| self.is_elsewhere(scope)) else { return false };
        // A hub without a key has never worked, so nothing depends on it yet.
        let Some(key) = &self.key else { return true };
        let is_signed = seen.lease.annotation(SCOPE_SIGNATURE_ANNOTATION) == Some(&sign(key, scope));
        // Whoever can write in all of those namespaces is this hub's only tenant, or an administrator.
        let is_in = |namespace| seen.lease.namespace() == namespace || self.has_lease_in(namespace, scope);
        is_signed || self.scope.lease_namespaces().into_iter().all(is_in)
    }

    fn is_elsewhere(&self, scope: &HubScope) -> bool {
        scope.own_namespace != self.scope.own_namespace
    }

    /// The Leases that exist and that a hub has written, with their scopes.
    fn hub_leases(&self) -> impl Iterator<Item = (&str, &ObservedLease, &HubScope)> {
        let existing = self.seen.iter().filter(|(_, seen)| !seen.deleted);
        existing.filter_map(|(name, seen)| Some((name.as_str(), seen, seen.scope.as_ref()?)))
    }

    fn has_lease_in(&self, namespace: &str, scope: &HubScope) -> bool {
        let prefix = self.name_of(namespace, "");
        let named = self.seen.range(prefix.clone()..).take_while(|(name, _)| name.starts_with(&prefix));
        let mut there = named.map(|(_, seen)| seen).filter(|seen| !seen.deleted && seen.lease.namespace() == namespace);
        there.any(|seen| seen.scope.as_ref() == Some(scope))
    }

    /// The held Leases of hubs that may be at work, with their scopes.
    fn working(&self) -> impl Iterator<Item = (&str, &HubScope)> {
        let held = self.seen.iter().filter(|(name, seen)| !name.contains(PRESENCE) && seen.is_held(self.listed_at));
        held.filter(|(_, seen)| self.trusts(seen))
            .filter_map(|(name, seen)| Some((name.as_str(), seen.scope.as_ref()?)))
    }

    fn stored(&self, name: &str) -> Option<&ObservedLease> {
        self.seen.get(name).filter(|seen| !seen.deleted)
    }

    /// Whether the Lease names this process. `None` if it does not exist.
    pub fn names_us(&self, name: &str) -> Option<bool> {
        self.stored(name).map(|seen| seen.holder() == Some(&self.identity))
    }

    pub fn other_holder(&self, name: &str) -> Option<&str> {
        let held = self.seen.get(name).filter(|seen| seen.is_held(self.listed_at));
        held?.holder().filter(|holder| *holder != self.identity)
    }

    /// When the first Lease of another hubcap process runs out, unless it is renewed.
    pub fn next_expiry(&self) -> Option<Instant> {
        let others = self.seen.iter().filter(|(name, seen)| self.other_holder(name).is_some() && seen.scope.is_some());
        others.filter(|(_, seen)| self.trusts(seen)).map(|(_, seen)| seen.expiry()).min()
    }

    /// A held Lease of a hub that must not work at the same time as this one.
    pub fn conflicting_lease(&self) -> Option<(&str, &HubScope)> {
        self.working().find(|(_, scope)| self.scope.conflicts_with(scope))
    }

    /// Whether work that has begun must stop, because a hub of another namespace has begun too.
    ///
    /// A hub of all namespaces goes on if the other is limited. That one takes its Lease before it can see ours.
    pub fn must_yield(&self) -> bool {
        let prevails = |scope: &HubScope| self.scope.is_limited() || !scope.is_limited();
        // A hub without a key has not begun, and releases its Lease once it sees ours.
        let has_key = |name: &str| self.seen[name].lease.annotation(SCOPE_SIGNATURE_ANNOTATION).is_some();
        let mut others = self.working().filter(|(name, scope)| self.is_elsewhere(scope) && has_key(name));
        others.any(|(_, scope)| self.scope.conflicts_with(scope) && prevails(scope))
    }

    /// The working hubs of any class that overlap this one, and have their Leases in another namespace.
    pub fn neighbours(&self) -> impl Iterator<Item = &HubScope> {
        let scopes = self.working().map(|(_, scope)| scope);
        scopes.filter(|scope| self.is_elsewhere(scope) && self.scope.overlaps(scope))
    }

    /// The Leases, held or not, by which a hub of another namespace says that it has sealed our Apps with another key.
    pub fn sealed_with_another_key(&self) -> Vec<(&str, &str)> {
        let ours = self.key.as_deref().map(fingerprint);
        let found = self.hub_leases().filter(|(_, seen, scope)| {
            let differs = seen.lease.annotation(SEALED_WITH_ANNOTATION).is_some_and(|key| Some(key) != ours.as_deref());
            differs && self.is_elsewhere(scope) && self.scope.conflicts_with(scope) && self.trusts(seen)
        });
        found.map(|(name, ..)| self.locate(name)).collect()
    }

    /// Whether another replica of this hub holds the leader's Lease or a shard's.
    pub fn has_working_peer(&self) -> bool {
        self.working().any(|(name, scope)| *scope == self.scope && self.other_holder(name).is_some())
    }

    /// The copies that this hub keeps of its Lease while it works.
    ///
    /// A limited hub may read only its own namespaces, so a hub of all namespaces adds a copy wherever it finds such a hub's Lease.
    pub fn copies(&self) -> Vec<String> {
        let own = &self.scope.own_namespace;
        let mut namespaces = BTreeSet::from_iter(self.scope.lease_namespaces());
        for (_, seen, scope) in self.hub_leases().filter(|_| !self.scope.is_limited()) {
            let served = scope.namespaces.iter().find(|served| *served == seen.lease.namespace());
            namespaces.extend(served.filter(|_| self.is_elsewhere(scope)).map(String::as_str));
        }
        namespaces.remove(own.as_str());
        let name = format!("{}.from-{own}", self.scope.lease_name());
        namespaces.into_iter().map(|namespace| self.name_of(namespace, &name)).collect()
    }

    /// Whether the Lease is held by any replica of this hub.
    pub fn is_held_by_us(&self, name: &str) -> bool {
        self.stored(name).is_some_and(|seen| seen.is_held(self.listed_at) && seen.scope.as_ref() == Some(&self.scope))
    }

    /// The served namespaces where this limited hub has no Lease yet, so that a hub of all namespaces cannot know of it.
    pub fn unannounced(&self) -> impl Iterator<Item = &String> {
        self.scope.namespaces.iter().filter(|namespace| !self.has_lease_in(namespace, &self.scope))
    }

    /// The name of the Lease that announces this process to the other replicas.
    pub fn presence_lease(&self) -> String {
        format!("{}{PRESENCE}{}", self.scope.lease_name(), Digest::of([&self.identity]).short(10))
    }

    /// This process's position among the replicas that are present, and their number.
    pub fn rank(&self) -> (usize, usize) {
        let peers = self.hub_leases().filter(|(_, seen, scope)| **scope == self.scope && self.trusts(seen));
        let others =
            Vec::from_iter(peers.filter(|(name, ..)| name.contains(PRESENCE)).filter_map(|it| self.other_holder(it.0)));
        (others.iter().filter(|other| **other < self.identity.as_str()).count(), others.len() + 1)
    }

    /// A Lease that a departed replica, or this hub with earlier flags, has left behind. The names in `used` stay.
    pub fn stale_lease(&self, used: &[&str]) -> Option<&Value> {
        let stale = self.hub_leases().find(|(name, seen, scope)| {
            let is_ours = !self.is_elsewhere(scope) && scope.class == self.scope.class && self.scope.overlaps(scope);
            let is_unused = !used.contains(name) && !seen.is_held(self.listed_at);
            is_ours && is_unused && seen.lease.namespace() == self.scope.own_namespace
        });
        stale.map(|(_, seen, _)| &seen.lease)
    }

    /// The Lease `name` as held by this process, or as released. It has the resourceVersion that was seen, if any.
    pub fn lease(&self, name: &str, held: bool) -> Value {
        let now = json!(MicroTime(Timestamp::now()));
        let (namespace, own_name) = self.locate(name);
        let metadata = json!({"namespace": namespace, "name": own_name});
        let new = || json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata});
        let mut lease = self.stored(name).map_or_else(new, |seen| seen.lease.clone());
        lease["metadata"]["labels"][ELECTION_LABEL] = "true".into();
        let annotations = &mut lease["metadata"]["annotations"];
        annotations[SCOPE_ANNOTATION] = json!(self.scope).to_string().into();
        if let Some(key) = &self.key {
            annotations[SCOPE_SIGNATURE_ANNOTATION] = sign(key, &self.scope).into();
            match self.has_sealed {
                Some(true) => annotations[SEALED_WITH_ANNOTATION] = fingerprint(key).into(),
                Some(false) => drop(annotations.as_object_mut().map(|all| all.remove(SEALED_WITH_ANNOTATION))),
                None => {}
            }
        }
        let spec = &mut lease["spec"];
        if self.names_us(name) != Some(true) {
            spec["acquireTime"] = now.clone();
            spec["leaseTransitions"] = spec["leaseTransitions"].as_u64().map_or(0, |count| count + 1).into();
        }
        spec["holderIdentity"] = json!(held.then_some(&self.identity));
        spec["leaseDurationSeconds"] = self.duration.as_secs().into();
        spec["renewTime"] = now;
        lease
    }
}

fn fingerprint(key: &SealingKey) -> String {
    key.sign(["fingerprint"])
}

fn sign(key: &SealingKey, scope: &HubScope) -> String {
    key.sign(["scope", &json!(scope).to_string()])
}

#[cfg(test)]
mod tests {
    use super::*;

    const DURATION: Duration = Duration::from_secs(15);

    fn replica(identity: &str, namespaces: &[&str]) -> LeaseTable {
        let namespaces = namespaces.iter().map(|name| name.to_string()).collect();
        let scope = HubScope { namespaces, own_namespace: "hub".into(), ..HubScope::default() };
        LeaseTable::new(scope, identity.into(), DURATION)
    }

    /// A hub whose own namespace is `own`. Its key is made of the byte `key`.
    fn hub(own: &str, namespaces: &[&str], key: Option<u8>) -> LeaseTable {
        let mut table = replica(own, namespaces);
        (table.scope.own_namespace, table.key) = (own.into(), key.map(|byte| SealingKey::new(&[byte; 32]).into()));
        table
    }

    fn leases(hub: &LeaseTable) -> Vec<Value> {
        hub.copies().into_iter().chain([hub.scope.lease_name()]).map(|name| hub.lease(&name, true)).collect()
    }

    #[tokio::test]
    async fn a_lease_elsewhere_counts_unless_a_tenant_could_have_written_it() {
        for (ours, theirs, key, conflicts) in [
            (&[][..], &[][..], Some(2), true),
            (&[], &["x"], Some(1), true),
            (&[], &["x"], Some(2), false),
            (&[], &["x"], None, true),
            (&["x"], &["x", "y"], Some(2), true),
            (&["x", "y"], &["x", "y"], Some(2), true),
            (&["x", "y"], &["y", "z"], Some(1), true),
            (&["x", "y"], &["y", "z"], Some(2), false),
            (&["x"], &["y"], Some(1), false),
        ] {
            let mut table = hub("a", ours, key);
            table.update(leases(&hub("b", theirs, Some(1))), Instant::now());
            assert_eq!(table.conflicting_lease().is_some(), conflicts, "{ours:?} with key {key:?} sees {theirs:?}");
        }
    }

    #[tokio::test]
    async fn a_hub_of_all_namespaces_answers_a_limited_one_which_then_yields() {
        let (mut wide, mut limited) = (hub("a", &[], Some(1)), hub("b", &["x"], Some(1)));
        assert_eq!(wide.copies(), ["kube-system/hubcap.from-a"]);
        wide.update(leases(&limited), Instant::now());
        assert_eq!(wide.copies(), ["kube-system/hubcap.from-a", "x/hubcap.from-a"]);
        limited.update(vec![wide.lease("x/hubcap.from-a", true)], Instant::now());
        assert_eq!((wide.must_yield(), limited.must_yield()), (false, true));
    }

    #[tokio::test]
    async fn a_hub_that_has_begun_does_not_yield_to_one_without_a_key() {
        for (key, yields) in [(None, false), (Some(2), true)] {
            let mut working = hub("a", &["x"], Some(1));
            working.update(leases(&hub("b", &["x"], key)), Instant::now());
            assert_eq!((working.conflicting_lease().is_some(), working.must_yield()), (true, yields));
        }
    }

    #[tokio::test]
    async fn a_lease_whose_scope_names_no_namespace_is_a_replicas() {
        let (mut ours, mut lease) = (replica("a", &[]), replica("b", &[]).lease("hubcap", true));
        lease["metadata"]["annotations"][SCOPE_ANNOTATION] = r#"{"namespaces":[],"class":null,"shards":0}"#.into();
        ours.update(vec![lease], Instant::now());
        assert_eq!((ours.conflicting_lease(), ours.has_working_peer()), (None, true));
    }

    #[tokio::test(start_paused = true)]
    async fn a_lease_runs_out_by_what_was_seen_of_it_even_if_it_is_deleted() {
        let (mut ours, lease) = (replica("a", &[]), replica("b", &[]).lease("hubcap", true));
        for listed in [vec![lease.clone()], Vec::new()] {
            ours.update(vec![replica("b", &[]).lease("hubcap", false)], Instant::now());
            assert_eq!(ours.other_holder("hubcap"), None);
            ours.update(vec![lease.clone()], Instant::now());
            tokio::time::advance(DURATION / 2).await;
            let asked = Instant::now();
            // The answer is slow, or this process is frozen.
            tokio::time::advance(DURATION).await;
            ours.update(listed.clone(), asked);
            assert_eq!(ours.other_holder("hubcap"), Some("b"));
            ours.update(listed, Instant::now());
            assert_eq!(ours.other_holder("hubcap"), None);
        }
    }

    #[tokio::test]
    async fn hubs_conflict_where_their_namespaces_overlap() {
        for (theirs, conflicts) in [(&["x", "y"][..], false), (&["z"], false), (&["y"], true), (&[], true)] {
            let (mut ours, theirs) = (replica("a", &["x", "y"]), replica("b", theirs));
            ours.update(vec![theirs.lease(&theirs.scope.lease_name(), true)], Instant::now());
            assert_eq!(ours.conflicting_lease().is_some(), conflicts, "{:?}", theirs.scope);
            assert_eq!(ours.scope.lease_name() == theirs.scope.lease_name(), ours.scope == theirs.scope);
        }
    }
}
