//! Rounds of edits and faults, each followed by calm and a check.

use std::{
    env, fs,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;

use super::{
    checks::{self, Findings},
    edits::Edit,
    injection::{Fault, Side, linger},
    journal::{Act, Journal},
    world::World,
};
use crate::harness::{text, until};

const FAULTS_PER_STEP: usize = 4;
pub const FAULTS_PER_ROUND: usize = 48;
/// The clusters must agree with the model for this long, since a hub may yet act on an edit that was taken back.
const AGREEMENT: Duration = Duration::from_millis(1200);

pub struct Campaign {
    pub world: World,
    pub journal: Journal,
    seed: u64,
    rng: Rng,
    /// Edits are dealt like cards, so that each kind comes soon.
    deck: Vec<Edit>,
}

/// A setting of `scripts/faults`.
pub fn setting(name: &str, default: u64) -> u64 {
    env::var(format!("HUBCAP_FAULTS_{name}")).map_or(default, |text| text.parse().expect("a number"))
}

impl Campaign {
    pub fn start(seed: u64, targets: usize) -> Self {
        let (journal, rng) = (Journal::new(), Rng::with_seed(seed));
        let mut campaign = Self { world: World::start(targets), journal, seed, rng, deck: Vec::new() };
        campaign.settle();
        campaign
    }

    /// Faults by their weights.
    pub fn draw(&mut self, allowed: impl Fn(Fault, Side) -> bool) -> Vec<(Fault, Side)> {
        let copies = |(fault, side, weight)| vec![(fault, side); if allowed(fault, side) { weight } else { 0 }];
        let all: Vec<_> = weights().flat_map(copies).collect();
        (0..FAULTS_PER_ROUND).map(|_| all[self.rng.usize(..all.len())]).collect()
    }

    pub fn round(&mut self, mut faults: Vec<(Fault, Side)>, replaces_secret: bool) {
        self.rng.shuffle(&mut faults);
        let mut hits = Vec::new();
        for (step, faults) in faults.chunks(FAULTS_PER_STEP).enumerate() {
            let mut sequels = Vec::new();
            for (fault, side) in faults {
                let hit = self.journal.open(Act::Fault(*fault, *side));
                sequels.extend(fault.inject(*side, &mut self.world, self.rng.fork(), hit.clone()));
                hits.push(hit);
            }
            if replaces_secret && step == 0 {
                self.edit(Edit::ReplaceSecret);
            }
            for _ in 0..2 {
                let edit = if replaces_secret { self.rng.choice(Edit::CONTENT).unwrap() } else { self.deal() };
                self.edit(edit);
                // The pace of the edits, which decides what they interrupt.
                thread::sleep(Duration::from_millis(self.rng.u64(..700)));
                self.world.bear_sets();
            }
            sequels.into_iter().for_each(|sequel| sequel(&mut self.world));
        }
        linger(Duration::from_secs(2), || hits.iter().all(|hit| hit.has_landed()));
        self.world.targets.iter().chain([&self.world.hub]).for_each(|site| site.front.disarm(|_| true));
        self.settle();
    }

    fn deal(&mut self) -> Edit {
        if self.deck.is_empty() {
            self.deck.extend(Edit::CONTENT.iter().chain(&Edit::SELECTION));
            self.rng.shuffle(&mut self.deck);
        }
        self.deck.pop().unwrap()
    }

    fn edit(&mut self, edit: Edit) {
        let hit = self.journal.open(Act::Edit(edit));
        edit.make(&mut self.world, self.rng.fork()).into_iter().for_each(|done| hit.note(done));
    }

    /// Waits until a working hub leaves the clusters as the model says, and notes the UIDs.
    pub fn settle(&mut self) {
        let (world, calm, mut since) = (&mut self.world, Instant::now(), None);
        let uids = until("the clusters to be as the model says", || {
            world.bear_sets();
            let metrics = world.controller.get("/metrics");
            let leads = metrics.is_ok_and(|reply| text(&reply.body).contains("\nhubcap_leader 1\n"));
            let Findings { violations, uids } = checks::compare(world);
            let report: String =
                violations.iter().map(|(violation, what)| format!("{violation:?}: {what}\n")).collect();
            assert!(!violations.iter().any(|(violation, _)| violation.is_final()), "{report}");
            if !leads || !violations.is_empty() {
                since = None;
                return Err(if leads { report } else { format!("the hub does not lead\n{report}") });
            }
            (since.get_or_insert_with(Instant::now).elapsed() >= AGREEMENT).then_some(uids).ok_or("just now".into())
        });
        world.controller.assert_sound();
        let mut wanted = world.model.wanted();
        let done = format!("{} objects are right after {:.1?}", uids.len(), calm.elapsed());
        world.model.steady =
            uids.into_iter().map(|(at, uid)| (at.clone(), (uid, wanted.remove(&at).unwrap().owners))).collect();
        println!("{:.0?}, {} faults: {done}", self.journal.elapsed(), self.journal.faults());
        self.journal.open(Act::Check).note(done);
    }

    /// Deletes every AppSet, after which nothing may be left.
    pub fn finish(mut self) {
        self.world.delete_sets();
        self.settle();
        self.journal.counts().iter().for_each(|(act, count)| println!("{count:6} {act:?}"));
        println!("seed {}: {} faults in {:.0?}", self.seed, self.journal.faults(), self.journal.elapsed());
    }

    fn has_hit(&self, act: Act) -> bool {
        self.journal.counts().contains_key(&act)
    }
}

impl Drop for Campaign {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = self.world.controller.log();
            println!("journal:\n{}", self.journal);
            match env::var_os("HUBCAP_FAULTS_LOG") {
                Some(file) => println!("log of the hub: {:?}", fs::write(&file, log).map(|()| Path::new(&file))),
                None => println!("log of the hub:\n{}", hubcap::failure::abridge(&log, 12_000)),
            }
            println!("seed {0} has failed; to repeat it: scripts/faults --seed {0}", self.seed);
        }
    }
}

fn weights() -> impl Iterator<Item = (Fault, Side, usize)> {
    Fault::WEIGHTS.into_iter().flat_map(|(fault, hub, target)| [(fault, Side::Hub, hub), (fault, Side::Target, target)])
}

/// Runs until each kind of fault has hit on each side, and each kind of edit, and then until `faults` have in all.
fn run(seed: u64, faults: usize) {
    let mut campaign = Campaign::start(seed, 2);
    let edits: Vec<_> = Edit::CONTENT.into_iter().chain(Edit::SELECTION).chain([Edit::ReplaceSecret]).collect();
    let acts = || weights().map(|(fault, side, _)| Act::Fault(fault, side)).chain(edits.iter().copied().map(Act::Edit));
    for round in 0.. {
        let idle: Vec<_> = acts().filter(|act| !campaign.has_hit(*act)).collect();
        if idle.is_empty() {
            break;
        }
        assert!(round < 20, "these never hit anything: {idle:?}");
        // What costs seconds waits for a round of its own, so that the other faults find the hub at work.
        let mut due: Vec<_> = weights()
            .map(|(fault, side, _)| (fault, side))
            .filter(|(fault, side)| idle.contains(&Act::Fault(*fault, *side)))
            .filter(|(fault, side)| round > 0 || fault.is_of_connections(*side))
            .collect();
        let filling = if round == 0 { FAULTS_PER_STEP * 8 } else { FAULTS_PER_STEP * 2 }.saturating_sub(due.len());
        due.extend(campaign.draw(Fault::is_of_connections).into_iter().take(filling));
        campaign.round(due, round == 1);
    }
    for round in 1.. {
        if campaign.journal.faults() >= faults {
            break;
        }
        let drawn = campaign.draw(|_, _| true);
        campaign.round(drawn, round % 5 == 0);
    }
    campaign.finish();
}

#[test]
fn every_kind_of_fault_and_edit_leaves_the_clusters_as_the_model_says() {
    run(1, 0);
}

#[test]
#[ignore = "scripts/faults runs it"]
fn long() {
    run(setting("SEED", 1), setting("COUNT", 2000) as usize);
}
