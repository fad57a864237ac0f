//! Seeded histories of a fleet, in which targets fail, are lost, close their windows, join and leave, and the hub restarts.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::*;
use crate::api::Outcome;
use crate::plan::appset::{AppSetState, Mode};

const TIMEOUT: i64 = 2 * MINUTE;

/// What a revision does to a target.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Fails,
    FailsItsChecks,
    CutsOff,
}

/// A target in a simulated fleet.
#[derive(Clone, Copy, Debug, Default)]
struct Node {
    id: u64,
    stage: usize,
    /// The revision that it was given last, and how that has gone.
    app: Option<(u32, TargetHealth)>,
    newcomer: bool,
    outage: Option<TargetHealth>,
    is_closed: bool,
    checks: Verdict,
    /// The last rollout in which it was lost, since when, and whether that has been approved past.
    lost: Option<(u64, i64, bool)>,
}

/// A fleet and its AppSet, with what the test has observed of the current rollout.
struct Simulation {
    random: fastrand::Rng,
    rules: Rules,
    state: AppSetState,
    nodes: Vec<Node>,
    bad: BTreeMap<u32, Fault>,
    now: i64,
    approval: Option<String>,
    /// Each token that has been shown, with the rollout and stage that it was for.
    tokens: Vec<(String, u64, usize)>,
    /// By rollout and stage: since when a target has been ready at the wanted revision, or the stage has been without one.
    proofs: BTreeMap<(u64, usize), i64>,
    approved: BTreeSet<(u64, usize)>,
    /// The stages that have had a target, by rollout.
    matched: BTreeSet<(u64, usize)>,
    /// The rollouts in which a target has been ready at the wanted revision.
    verified: BTreeSet<u64>,
    /// The tokens that have been shown for lost targets.
    lost_tokens: Vec<String>,
    seen: BTreeSet<&'static str>,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let stage = |index: usize| {
            let max = random.choice([json!(1), json!(2), json!("30%"), json!(null)]);
            json!({"name": index.to_string(), "maxConcurrent": max, "soak": format!("{}m", random.u8(0..3)), "approval": random.u8(0..3) == 0, "optional": random.bool()})
        };
        let stages: Vec<_> = (0..3).map(stage).collect();
        let on_failure = random.choice(["Pause", "Rollback"]);
        let rules = rules(json!({"stages": stages, "maxFailures": random.u8(0..2), "onFailure": on_failure}));
        let nodes = (0..random.usize(3..14)).map(|_| Node::new(&mut random)).collect();
        let mut state = AppSetState::default();
        state.history.push(String::new(), String::new(), 0);
        let (bad, now, approval, tokens, proofs, approved, matched, verified, lost_tokens, seen) = Default::default();
        Self {
            random,
            rules,
            state,
            nodes,
            bad,
            now,
            approval,
            tokens,
            proofs,
            approved,
            matched,
            verified,
            lost_tokens,
            seen,
        }
    }

    fn disturb(&mut self) {
        let (random, count) = (&mut self.random, self.nodes.len());
        let node = &mut self.nodes[random.usize(..count)];
        match random.u8(0..100) {
            0..2 => {
                self.state.history.push(String::new(), String::new(), self.now);
                let fault =
                    random.choice([Fault::Fails, Fault::FailsItsChecks, Fault::CutsOff]).filter(|_| random.bool());
                self.bad.extend(fault.map(|fault| (self.state.history.count, fault)));
            }
            2..4 => self.nodes.push(Node::new(random)),
            4..7 => node.outage = random.choice([Unavailable, Pending]),
            7..20 => node.outage = None,
            20..22 => {
                self.state = serde_json::from_value(json!(self.state)).unwrap();
                self.nodes.iter_mut().for_each(|node| node.outage = random.choice([Some(Pending), None]).unwrap());
            }
            22 if count > 3 => drop(self.nodes.swap_remove(random.usize(..count))),
            23..25 => self.approval = self.lost_tokens.last().cloned(),
            50..56 => node.is_closed = random.u8(0..3) == 0,
            25..35 => self.approval = random.choice(self.tokens.iter().rev().take(3)).map(|(token, ..)| token.clone()),
            35..50 => self.now += random.i64(0..2 * MINUTE),
            80.. => self.nodes.iter_mut().for_each(|node| node.finish(&self.bad)),
            _ => node.finish(&self.bad),
        }
    }

    fn view(&self, node: &Node, wanted: u32) -> RolloutTarget {
        let good = self.state.history.good;
        let has = match node.app {
            None => Nothing,
            Some((number, _)) if number == wanted => Wanted,
            Some((number, _)) if Some(number) == good => Good,
            Some((number, _)) if Some(number) > good => NewerThanGood,
            Some(_) => OlderThanGood,
        };
        let health = node.outage.or(node.app.map(|(_, health)| health)).unwrap_or(Progressing);
        let newcomer = if node.app.is_some() { node.newcomer } else { good.is_some() };
        let (can_have_good, unaffected) = (good.is_some(), good == Some(wanted));
        let contact = match node.outage {
            None => Contact::Fine,
            Some(Pending) => Contact::Unknown,
            Some(_) => Contact::Silent(TIMEOUT),
        };
        let (Node { id, is_closed, checks, .. }, base) = (*node, target(node.stage, has, health));
        RolloutTarget { id, can_have_good, unaffected, newcomer, contact, is_closed, checks, ..base }
    }

    /// Notes which targets are lost, by the rule as the guide states it.
    fn note_losses(&mut self, wanted: u32, mode: Mode) {
        let (progress, good) = (&self.state.progress, self.state.history.good);
        for node in &mut self.nodes {
            let has = node.app.map(|(number, _)| number);
            let has_ended = node.outage.is_none() || (mode == Mode::Newest && good == Some(wanted));
            node.lost.take_if(|(attempt, _, is_approved)| has_ended || (*is_approved && *attempt != progress.attempt));
            node.lost.iter_mut().for_each(|(attempt, ..)| *attempt = progress.attempt);
            if has == Some(wanted)
                && has != good
                && !node.has_failed(wanted)
                && node.outage == Some(Unavailable)
                && !progress.has_passed(&self.rules.stages[node.stage].name)
            {
                node.lost.get_or_insert((progress.attempt, self.now, false));
            }
        }
    }

    fn reconcile(&mut self) {
        let (wanted, mode) = self.state.choose(None, self.now).unwrap().unwrap();
        let (good, attempt) = (self.state.history.good, self.state.progress.attempt);
        let before: Vec<_> = self.nodes.iter().map(|node| self.view(node, wanted)).collect();
        self.note_losses(wanted, mode);
        self.matched.extend(before.iter().map(|target| (attempt, target.stage)));
        for stage in 0..4 {
            let own = || before.iter().filter(|target| target.stage == stage);
            if own().count() == 0 {
                self.proofs.insert((attempt, stage), i64::MIN / 2);
            } else if own().any(|target| target.has == Wanted && target.health == Ready) {
                self.verified.insert(attempt);
                self.proofs.entry((attempt, stage)).or_insert(self.now);
            }
        }
        let approved = self.tokens.iter().filter(|(token, ..)| Some(token) == self.approval.as_ref());
        self.approved.extend(approved.map(|(_, attempt, stage)| (*attempt, *stage)));

        let (now, approval, is_good) = (self.now, self.approval.as_deref(), good == Some(wanted));
        let inputs =
            RolloutInputs { now, seed: "seed", approval, is_good, has_good: good.is_some(), is_partial: false };
        let plan = match mode {
            Mode::Newest => self.rules.step(&mut self.state.progress, &before, &inputs),
            _ => {
                self.state.progress.forget_returned(&before);
                Rules::all_at_once(&before)
            }
        };
        for node in self.nodes.iter_mut().filter(|node| self.state.progress.skipped.contains(&node.id)) {
            let (_, since, is_approved) = node.lost.as_mut().expect("only a lost target is approved past");
            let is_asked = self.approval.as_ref().is_some_and(|token| self.lost_tokens.contains(token));
            assert!(*is_approved || (is_asked && now >= *since + TIMEOUT), "skipped unasked");
            *is_approved = true;
            self.proofs.insert((attempt, node.stage), i64::MIN / 2);
            self.seen.insert("approved past");
        }
        match plan.phase {
            RolloutState::Complete if good != Some(wanted) => {
                assert!(self.verified.contains(&attempt), "good, and never ready");
                self.seen.insert("complete");
                self.nodes.iter_mut().for_each(|node| node.lost = None);
                return self.state.history.conclude(wanted, Outcome::Healthy, String::new());
            }
            RolloutState::Halted(..) if self.rules.rolls_back && good.is_some() => {
                let failures = self.nodes.iter().filter(|node| node.has_failed(wanted)).count();
                assert!(failures > self.rules.max_failures.of(self.nodes.len()), "rolled back for silence");
                self.seen.insert("rolled back");
                return self.state.history.conclude(wanted, Outcome::Failed, String::new());
            }
            RolloutState::Lost(_, token) => self.lost_tokens.push(token),
            RolloutState::AwaitingApproval(stage, token)
                if self.tokens.last().is_none_or(|(last, ..)| *last != token) =>
            {
                let mut same = self.tokens.iter().filter(|(old, ..)| *old == token);
                assert!(same.all(|(_, of, at)| (*of, *at) == (attempt, stage)), "a token came back");
                self.tokens.push((token, attempt, stage));
            }
            _ => {}
        }

        for (index, desired) in plan.desired.into_iter().enumerate() {
            let number = desired.and_then(|it| if it == DesiredRevision::Wanted { Some(wanted) } else { good });
            let node = &mut self.nodes[index];
            let Some(number) = number.filter(|number| node.app.is_none_or(|(old, _)| old != *number)) else { continue };
            assert!(!node.is_closed || node.app.is_none_or(|(old, _)| old > number), "updated in a closed window");
            (node.app, node.newcomer) = (Some((number, Progressing)), before[index].newcomer);
            node.checks = Verdict::Pending;
            if number == wanted && good != Some(wanted) {
                self.check_update(&before[index], wanted);
            }
        }
    }

    /// `target` has just been given a revision that is not known to be good.
    fn check_update(&mut self, target: &RolloutTarget, wanted: u32) {
        let (stage, progress) = (target.stage, &self.state.progress);
        let (attempt, rules) = (progress.attempt, &self.rules.stages[stage]);
        let lost_for = |node: &Node| node.lost.filter(|lost| !lost.2).map(|(_, since, _)| self.now - since);
        let is_open = !progress.has_passed(&rules.name);
        let is_at_risk = |node: &&Node| match node.outage {
            Some(Unavailable) => is_open && lost_for(node).is_some_and(|time| time < TIMEOUT),
            _ if node.app == Some((wanted, Ready)) => is_open && node.checks == Verdict::Pending,
            _ => node.app == Some((wanted, Progressing)),
        };
        let own = || self.nodes.iter().filter(|node| node.stage == stage);
        let (at_risk, max) = (own().filter(is_at_risk).count(), rules.max_concurrent.map(|max| max.of(own().count())));
        assert!(max.is_none_or(|max| at_risk <= max), "{at_risk} at risk");

        let counts = |node: &&Node| node.has_failed(wanted) || lost_for(node).is_some_and(|time| time >= TIMEOUT);
        let failures = self.nodes.iter().filter(counts).count();
        assert!(failures <= self.rules.max_failures.of(self.nodes.len()), "updated past maxFailures");
        assert!(!rules.approval || self.approved.contains(&(attempt, stage)), "stage {stage} opened unapproved");
        for (earlier, rules) in self.rules.stages[..stage].iter().enumerate() {
            let soaked = self.proofs.get(&(attempt, earlier)).map(|since| self.now - since);
            let soak = rules.soak.map(|soak| soak.0.as_millis() as i64);
            assert!(soaked >= soak, "stage {stage} opened before {earlier} had passed");
            if self.state.history.good.is_some() && !target.newcomer && !self.matched.contains(&(attempt, earlier)) {
                assert!(
                    rules.optional || self.approved.contains(&(attempt, earlier)),
                    "stage {earlier} matched nothing"
                );
                self.seen.extend((!rules.optional).then_some("approved without targets"));
            }
        }
        self.seen.extend((rules.approval && stage > 0).then_some("approved"));
    }
}

impl Node {
    fn new(random: &mut fastrand::Rng) -> Self {
        Self { id: random.u64(..), stage: random.usize(0..4), ..Self::default() }
    }

    fn has_failed(&self, revision: u32) -> bool {
        (self.app == Some((revision, Failed)) && !self.newcomer)
            || (self.app == Some((revision, Ready)) && self.checks == Verdict::Failed)
    }

    /// Ends its deploy, or else its checks.
    fn finish(&mut self, bad: &BTreeMap<u32, Fault>) {
        let (None, Some((number, health))) = (self.outage, &mut self.app) else { return };
        match (*health, bad.get(number)) {
            (_, Some(Fault::Fails)) => *health = Failed,
            (_, Some(Fault::CutsOff)) => self.outage = Some(Unavailable),
            (Ready, Some(Fault::FailsItsChecks)) => self.checks = Verdict::Failed,
            (Ready, None) => self.checks = Verdict::Passed,
            _ => (*health, self.newcomer) = (Ready, false),
        }
    }
}

#[test]
fn no_history_has_too_many_at_risk_or_opens_a_stage_early_and_each_can_end_well() {
    let mut seen = BTreeMap::<_, u32>::new();
    for seed in 0..400 {
        println!("seed {seed}");
        let mut simulation = Simulation::new(seed);
        for _ in 0..700 {
            simulation.disturb();
            simulation.reconcile();
        }
        simulation.seen.iter().for_each(|what| *seen.entry(*what).or_default() += 1);

        simulation.state.history.push(String::new(), String::new(), simulation.now);
        simulation.bad.clear();
        simulation.nodes.iter_mut().for_each(|node| (node.outage, node.is_closed) = (None, false));
        for _ in 0..3 * simulation.nodes.len() + 20 {
            simulation.reconcile();
            simulation.nodes.iter_mut().for_each(|node| node.finish(&simulation.bad));
            (simulation.now, simulation.approval) =
                (simulation.now + MINUTE, simulation.tokens.last().map(|(token, ..)| token.clone()));
        }
        let newest = simulation.state.history.count;
        assert_eq!(simulation.state.history.good, Some(newest));
        assert!(simulation.nodes.iter().all(|node| node.app == Some((newest, Ready))), "{:?}", simulation.nodes);
    }
    assert!(seen.len() == 5 && seen.values().all(|count| *count > 2), "each outcome must occur: {seen:?}");
}
