use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{CurrentRevision::*, TargetHealth::*, *};
use crate::api::Outcome;
use crate::plan::appset::{AppSetState, Mode};

const MINUTE: i64 = 60_000;

fn rules(rollout: Value) -> Rules {
    Rules::new(Some(&serde_json::from_value(rollout).unwrap())).unwrap()
}

fn target(stage: usize, has: CurrentRevision, health: TargetHealth) -> RolloutTarget {
    RolloutTarget { stage, has, health, can_have_wanted: true, can_have_good: true, ..RolloutTarget::default() }
}

#[test]
fn the_first_step_gives_each_target_its_revision() {
    let [wanted, good] = [DesiredRevision::Wanted, DesiredRevision::Good].map(Some);
    let (down, later) = (target(0, Good, Unavailable), target(1, Good, Ready));
    let newcomer = |stage, has, health| RolloutTarget { newcomer: true, ..target(stage, has, health) };
    let newcomers = [newcomer(0, Wanted, Failed), newcomer(1, Nothing, Progressing), target(0, Wanted, Progressing)];
    let untouched = RolloutTarget { unaffected: true, ..target(0, Wanted, Failed) };
    let (plain, gated) = (json!({"name": "a"}), json!({"name": "a", "soak": "1h", "approval": true}));
    let cases: [(_, &[_], _, &[_]); 5] = [
        // An unreachable target is skipped, unless it leaves its stage unverified.
        (&plain, &[down, later], RolloutState::Unverified(0), &[good, good]),
        (&plain, &[down, later, target(0, Wanted, Ready)], RolloutState::Progressing(1), &[good, wanted, wanted]),
        // A newcomer gets the good revision, and its failure does not count.
        (&plain, &newcomers, RolloutState::Progressing(0), &[wanted, good, wanted]),
        // A stage that a change does not touch needs no soak or approval.
        (&gated, &[untouched, later], RolloutState::Progressing(1), &[good, wanted]),
        // Without targets, a revision does not become good.
        (&plain, &[], RolloutState::Progressing(0), &[]),
    ];
    for (stage, targets, phase, desired) in cases {
        let inputs = RolloutInputs { now: 0, seed: "", approval: None, is_good: false, is_partial: false };
        let plan = rules(json!({"stages": [stage]})).step(&mut RolloutProgress::default(), targets, &inputs);
        assert_eq!((plan.phase, plan.desired.as_slice()), (phase, desired), "{targets:?}");
    }
}

#[test]
fn without_stages_only_a_first_app_waits_for_its_cluster_to_answer_or_fail() {
    let targets = [(Nothing, Pending), (Nothing, Unavailable), (NewerThanGood, Pending)];
    let plan = Rules::all_at_once(&targets.map(|(has, health)| target(0, has, health)));
    assert_eq!(plan.desired, [None, Some(DesiredRevision::Wanted), Some(DesiredRevision::Wanted)]);
}

#[test]
fn two_stages_of_one_name_are_refused() {
    let rollout = serde_json::from_value(json!({"stages": [{"name": "a"}, {"name": "a"}]})).unwrap();
    assert_eq!(Rules::new(Some(&rollout)).err().unwrap().message, "rollout.stages: two are named a");
}

/// A target in a simulated fleet.
#[derive(Clone, Debug)]
struct Node {
    id: u64,
    stage: usize,
    /// The revision that it was given last, and how that has gone.
    app: Option<(u32, TargetHealth)>,
    newcomer: bool,
    outage: Option<TargetHealth>,
}

/// A fleet and its AppSet, with what the test has observed of the current rollout.
struct Simulation {
    random: fastrand::Rng,
    rules: Rules,
    state: AppSetState,
    nodes: Vec<Node>,
    bad: BTreeSet<u32>,
    now: i64,
    approval: Option<String>,
    /// Each token that has been shown, with the rollout and stage that it was for.
    tokens: Vec<(String, u64, usize)>,
    /// By rollout and stage: since when a target has been ready at the wanted revision, or the stage has been without one.
    proofs: BTreeMap<(u64, usize), i64>,
    approved: BTreeSet<(u64, usize)>,
    seen: BTreeSet<&'static str>,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let stage = |index: usize| {
            let max = random.choice([json!(1), json!(2), json!("30%"), json!(null)]);
            json!({"name": index.to_string(), "maxConcurrent": max, "soak": format!("{}m", random.u8(0..3)), "approval": random.u8(0..3) == 0})
        };
        let stages: Vec<_> = (0..3).map(stage).collect();
        let on_failure = random.choice(["Pause", "Rollback"]);
        let rules = rules(json!({"stages": stages, "maxFailures": random.u8(0..2), "onFailure": on_failure}));
        let nodes = (0..random.usize(3..14)).map(|_| Node::new(&mut random)).collect();
        let mut state = AppSetState::default();
        state.history.push(String::new(), String::new(), 0);
        let (bad, tokens, proofs, approved, seen) = Default::default();
        Self { random, rules, state, nodes, bad, now: 0, approval: None, tokens, proofs, approved, seen }
    }

    fn disturb(&mut self) {
        let (random, count) = (&mut self.random, self.nodes.len());
        let node = &mut self.nodes[random.usize(..count)];
        match random.u8(0..100) {
            0..2 => {
                self.state.history.push(String::new(), String::new(), self.now);
                self.bad.extend(random.bool().then_some(self.state.history.count));
            }
            2..4 => self.nodes.push(Node::new(random)),
            4..7 => node.outage = random.choice([Unavailable, Pending]),
            7..20 => node.outage = None,
            20..22 => {
                self.state = serde_json::from_value(json!(self.state)).unwrap();
                self.nodes.iter_mut().for_each(|node| node.outage = random.choice([Some(Pending), None]).unwrap());
            }
            22 if count > 3 => drop(self.nodes.swap_remove(random.usize(..count))),
            25..35 => self.approval = random.choice(self.tokens.iter().rev().take(3)).map(|(token, ..)| token.clone()),
            35..50 => self.now += random.i64(0..2 * MINUTE),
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
        RolloutTarget { id: node.id, can_have_good, unaffected, newcomer, ..target(node.stage, has, health) }
    }

    fn reconcile(&mut self) {
        let (wanted, mode) = self.state.choose(None, self.now).unwrap().unwrap();
        let (good, attempt) = (self.state.history.good, self.state.progress.attempt);
        let before: Vec<_> = self.nodes.iter().map(|node| self.view(node, wanted)).collect();
        for stage in 0..4 {
            let own = || before.iter().filter(|target| target.stage == stage);
            if own().count() == 0 {
                self.proofs.insert((attempt, stage), i64::MIN / 2);
            } else if own().any(|target| target.has == Wanted && target.health == Ready) {
                self.proofs.entry((attempt, stage)).or_insert(self.now);
            }
        }
        let approved = self.tokens.iter().filter(|(token, ..)| Some(token) == self.approval.as_ref());
        self.approved.extend(approved.map(|(_, attempt, stage)| (*attempt, *stage)));

        let (now, approval, is_good) = (self.now, self.approval.as_deref(), good == Some(wanted));
        let inputs = RolloutInputs { now, seed: "seed", approval, is_good, is_partial: false };
        let plan = match mode {
            Mode::Newest => self.rules.step(&mut self.state.progress, &before, &inputs),
            _ => Rules::all_at_once(&before),
        };
        match plan.phase {
            RolloutState::Complete if good != Some(wanted) => {
                let was_ready = self.proofs.iter().any(|((of, _), since)| *of == attempt && *since >= 0);
                assert!(was_ready, "good, and never ready");
                self.seen.insert("complete");
                return self.state.history.conclude(wanted, Outcome::Healthy, String::new());
            }
            RolloutState::Halted(..) if self.rules.rolls_back && good.is_some() => {
                self.seen.insert("rolled back");
                return self.state.history.conclude(wanted, Outcome::Failed, String::new());
            }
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
            (node.app, node.newcomer) = (Some((number, Progressing)), before[index].newcomer);
            if number == wanted && good != Some(wanted) {
                self.check_update(before[index].stage, wanted);
            }
        }
    }

    /// A target of `stage` has just been given a revision that is not known to be good.
    fn check_update(&mut self, stage: usize, wanted: u32) {
        let (attempt, rules) = (self.state.progress.attempt, &self.rules.stages[stage]);
        let own = || self.nodes.iter().filter(|node| node.stage == stage);
        let in_flight =
            own().filter(|it| it.app == Some((wanted, Progressing)) && it.outage != Some(Unavailable)).count();
        let max = rules.max_concurrent.map_or(usize::MAX, |max| max.of(own().count()));
        assert!(in_flight <= max, "{in_flight} in flight");

        let failures = self.nodes.iter().filter(|node| node.app == Some((wanted, Failed)) && !node.newcomer);
        assert!(failures.count() <= self.rules.max_failures.of(self.nodes.len()), "updated past maxFailures");
        assert!(!rules.approval || self.approved.contains(&(attempt, stage)), "stage {stage} opened unapproved");
        for (earlier, rules) in self.rules.stages[..stage].iter().enumerate() {
            let soaked = self.proofs.get(&(attempt, earlier)).map(|since| self.now - since);
            let soak = rules.soak.map(|soak| soak.0.as_millis() as i64);
            assert!(soaked >= soak, "stage {stage} opened before {earlier} had passed");
        }
        self.seen.extend((rules.approval && stage > 0).then_some("approved"));
    }
}

impl Node {
    fn new(random: &mut fastrand::Rng) -> Self {
        Self { id: random.u64(..), stage: random.usize(0..4), app: None, newcomer: false, outage: None }
    }

    fn finish(&mut self, bad: &BTreeSet<u32>) {
        if let (None, Some((number, health))) = (self.outage, &mut self.app) {
            *health = if bad.contains(number) { Failed } else { Ready };
            self.newcomer &= *health != Ready;
        }
    }
}

#[test]
fn no_history_has_too_many_in_flight_or_opens_a_stage_early_and_each_can_end_well() {
    let mut seen = BTreeMap::<_, u32>::new();
    for seed in 0..400 {
        println!("seed {seed}");
        let mut simulation = Simulation::new(seed);
        for _ in 0..500 {
            simulation.disturb();
            simulation.reconcile();
        }
        simulation.seen.iter().for_each(|what| *seen.entry(*what).or_default() += 1);

        simulation.state.history.push(String::new(), String::new(), simulation.now);
        simulation.nodes.iter_mut().for_each(|node| node.outage = None);
        for _ in 0..2 * simulation.nodes.len() + 20 {
            simulation.reconcile();
            simulation.nodes.iter_mut().for_each(|node| node.finish(&simulation.bad));
            (simulation.now, simulation.approval) =
                (simulation.now + MINUTE, simulation.tokens.last().map(|(token, ..)| token.clone()));
        }
        let newest = simulation.state.history.count;
        assert_eq!(simulation.state.history.good, Some(newest));
        assert!(simulation.nodes.iter().all(|node| node.app == Some((newest, Ready))), "{:?}", simulation.nodes);
    }
    assert!(seen.len() == 3 && seen.values().all(|count| *count > 20), "each outcome must occur: {seen:?}");
}
