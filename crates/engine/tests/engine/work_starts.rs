//! Work that has a right to room gets it, on clusters in motion.

use std::collections::BTreeMap;

use schedpolicy_api::*;
use serde_json::{Value, json};

use crate::generate::{Generator, seeds};
use crate::judge::{Outcome, Unit, subsets};
use crate::scheduler::Scheduler;
use crate::{engine, message};

/// The units that wait within a guarantee.
fn owed<'a>(outcome: &'a Outcome) -> impl Iterator<Item = &'a Unit> {
    outcome.waiting.iter().filter(|unit| {
        !outcome.is_doomed(unit)
            && outcome.judge.is_within_a_guarantee(&outcome.scene_after(unit).held, unit)
    })
}

/// Victims that would have done both before and after the other takers' turns, and so at its own.
fn overlooked<'a>(
    outcome: &Outcome,
    unit: &Unit,
    pool: &[&'a Unit],
    may_move: bool,
) -> Option<Vec<&'a Unit>> {
    let scenes = [outcome.scene_after(unit), outcome.scene_before(unit)];
    let is_preemptible = |other: &&Unit| other.listed().all(|container| !container.non_preemptible);
    let pool: Vec<_> = pool.iter().copied().filter(is_preemptible).collect();
    if !outcome.judge.makes_room(&scenes[0], unit, &pool) {
        return None;
    }
    let would_do = |victims: &Vec<&Unit>| {
        scenes.iter().all(|scene| outcome.judge.would_do(scene, unit, victims, may_move))
    };
    subsets(&pool).find(would_do)
}

/// The same request, with its nodes, queues, applications and containers in another order by name.
fn renamed(request: &PlanRequest, generator: &mut Generator) -> PlanRequest {
    fn replace(value: &mut Value, names: &BTreeMap<&String, String>) {
        match value {
            Value::String(text) => *text = names.get(text).unwrap_or(text).clone(),
            Value::Array(items) => items.iter_mut().for_each(|item| replace(item, names)),
            Value::Object(fields) => fields.values_mut().for_each(|field| replace(field, names)),
            _ => {}
        }
    }
    let cluster = request.cluster.as_ref().unwrap();
    let containers = cluster.containers.iter().flat_map(|c| &c.request).chain(&request.candidates);
    let names = (cluster.nodes.iter().map(|node| &node.name))
        .chain(cluster.queues.iter().map(|queue| &queue.name))
        .chain(cluster.applications.iter().map(|application| &application.id))
        .chain(containers.map(|container| &container.id));
    let names = names.map(|name| (name, format!("{}-{name}", generator.below(100)))).collect();
    let mut request = json!(request);
    replace(&mut request, &names);
    message!(request)
}

#[derive(Default)]
struct Tally {
    promised: usize,
    gangs_promised: usize,
    /// Each with whether it takes a move.
    misses: Vec<(bool, String)>,
}

impl Tally {
    fn add(&mut self, seed: u64, outcome: &Outcome) {
        if !outcome.is_small() {
            return;
        }
        let survivors = outcome.survivors();
        for taker in outcome.takers.iter().filter(|_| !outcome.victims.is_empty()) {
            let is_within = outcome.judge.is_within_a_guarantee(&survivors, taker);
            self.promised += usize::from(is_within);
            self.gangs_promised += usize::from(is_within && taker.members.len() > 1);
        }
        for unit in owed(outcome) {
            let Some(victims) = overlooked(outcome, unit, &survivors, true) else { continue };
            let takes_a_move = overlooked(outcome, unit, &survivors, false).is_none();
            let miss =
                format!("seed {seed}: {victims:?} would do for {unit:?}{}", outcome.describe());
            self.misses.push((takes_a_move, miss));
        }
    }
}

#[test]
fn a_unit_within_its_guarantee_is_promised_whenever_lawful_victims_would_place_it() {
    let mut tally = Tally::default();
    for seed in seeds(700) {
        let mut generator = Generator::new(seed);
        Scheduler::fleet(seed, 2 + seed as u32 % 3).run_in_motion(12, |request, answer| {
            tally.add(seed, &Outcome::new(request, answer));
            let request = renamed(request, &mut generator);
            tally.add(seed, &Outcome::new(&request, &engine().plan(&request).unwrap()));
        });
    }
    let Tally { promised, gangs_promised, misses } = tally;
    let with_moves = misses.iter().filter(|(takes_a_move, _)| *takes_a_move).count();
    let chances = promised + misses.len();
    println!(
        "{} of {chances} chances missed, of which {with_moves} take a move; {gangs_promised} gangs promised",
        misses.len()
    );
    let plainest = misses.iter().min_by_key(|(takes_a_move, miss)| (*takes_a_move, miss.len()));
    assert!(misses.len() * 1000 < chances, "{}", plainest.map_or("", |(_, miss)| miss));
    assert!(promised > 1000 && gangs_promised > 100, "too few tested");
}

#[test]
fn no_job_waits_within_its_guarantee_beside_a_node_that_lawful_victims_would_clear() {
    let mut waiting = 0;
    for seed in seeds(12) {
        let node_count = 8 + seed as u32 * 7 % 41;
        Scheduler::fleet(seed, node_count).run_in_motion(15, |request, answer| {
            let outcome = Outcome::new(request, answer);
            for unit in owed(&outcome).filter(|unit| unit.members.len() == 1) {
                waiting += 1;
                for &node in &unit.members[0].work.open_nodes {
                    let mut on_node = outcome.survivors();
                    on_node.retain(|other| other.is_on(Some(node)));
                    if let Some(victims) = overlooked(&outcome, unit, &on_node, false) {
                        panic!(
                            "seed {seed}: {victims:?} would do for {unit:?}{}",
                            outcome.describe()
                        );
                    }
                }
            }
        });
    }
    println!("{waiting} times a job waited within its guarantee, with no node to clear");
    assert!(waiting > 50, "too few tested");
}

/// A queue that goes before all others, with a guarantee that covers whatever it asks for.
fn add_first_queue(cluster: &mut ClusterSnapshot) {
    cluster.queues.push(message!({"name": "first", "priority": 9, "guaranteed": {"cpu": 1000}}));
    cluster.applications.push(message!({"id": "first", "queue": "first"}));
}

#[test]
fn a_reservation_starts_once_the_work_in_its_way_has_ended() {
    const LONGEST_RUN: u32 = 12;
    let mut waits = Vec::new();
    for seed in seeds(300) {
        let node_count = if seed % 10 == 0 { 30 } else { 2 + seed as u32 % 6 };
        let backlog = 4 * node_count as usize;
        let mut scheduler = Scheduler::fleet(seed, node_count);
        scheduler.request.hold_the_line = true;
        scheduler.run_time = Some([2, LONGEST_RUN]);
        scheduler.submit_jobs(backlog);
        scheduler.obey(&scheduler.plan());
        scheduler.marks_containers = false;

        add_first_queue(scheduler.cluster());
        let mut job = scheduler.generator.job("subject");
        for member in &mut job {
            member.application = "first".into();
            member.gang = "subject".into();
        }
        let mut drained = PlanRequest {
            candidates: job.clone(),
            reservations: vec![],
            ..scheduler.request.clone()
        };
        drained.cluster.as_mut().unwrap().containers.retain(|container| container.open_ended);
        if engine().plan(&drained).unwrap().grants.is_empty() {
            continue;
        }
        scheduler.request.candidates.extend(job);

        let mut places = Vec::new();
        let mut rounds_there = 0;
        for round in 0.. {
            scheduler.submit_jobs(backlog);
            let answer = scheduler.plan();
            if answer.grants.iter().any(|grant| grant.candidate_id == "subject") {
                waits.push(round);
                break;
            }
            let own = answer.reservations.iter().filter(|r| r.candidate_id.starts_with("subject"));
            let mut nodes: Vec<_> = own.map(|reservation| reservation.node.clone()).collect();
            nodes.sort();
            rounds_there = if nodes == places { rounds_there + 1 } else { 0 };
            places = nodes;
            assert!(
                !places.is_empty() && rounds_there < LONGEST_RUN && round < 4 * LONGEST_RUN,
                "seed {seed}, round {round}, {rounds_there} on {places:?}: {}",
                json!(scheduler.request)
            );
            scheduler.obey(&answer);
        }
    }
    waits.retain(|&rounds| rounds > 0);
    println!("{} units had to wait, for at most {:?} rounds", waits.len(), waits.iter().max());
    assert!(waits.len() > 100, "too few tested");
}

#[test]
fn eighty_half_node_containers_mostly_start_within_15_rounds_among_small_tasks() {
    let mut rounds_taken = Vec::new();
    for seed in seeds(3) {
        let node = |index| json!({"name": format!("n{index}"), "capacity": {"cpu": 8}});
        let request = message!({
            "holdTheLine": true,
            "cluster": {
                "nodes": (0..100).map(node).collect::<Value>(),
                "queues": [{"name": "large", "guaranteed": {"cpu": 400}}, {"name": "small", "guaranteed": {"cpu": 400}}],
                "applications": [{"id": "large", "queue": "large"}, {"id": "small", "queue": "small"}],
                "now": "2026-01-01T00:00:00Z",
            },
            "candidates": [{"id": "small", "application": "small", "resources": {"cpu": 1}, "count": 100_000}],
        });
        let mut scheduler = Scheduler::new(request, Generator::new(seed));
        scheduler.run_time = Some([2, 20]);
        scheduler.marks_containers = false;
        // Long enough for the tasks to be of all ages.
        (0..30).for_each(|_| scheduler.obey(&scheduler.plan()));

        let large =
            message!({"id": "large", "application": "large", "resources": {"cpu": 4}, "count": 80});
        scheduler.request.candidates.push(large);
        let mut rounds = 0;
        while scheduler.request.candidates.len() > 1 && rounds < 60 {
            scheduler.obey(&scheduler.plan());
            // They stay, so that none starts in the room of another.
            for container in &mut scheduler.cluster().containers {
                container.open_ended = container.request.as_ref().unwrap().application == "large";
            }
            rounds += 1;
        }
        rounds_taken.push(rounds);
    }
    println!("rounds until all 80 had started: {rounds_taken:?}");
    // The last waits for the longest task on any of 80 nodes, so single runs vary by chance.
    rounds_taken.sort();
    assert!(rounds_taken[rounds_taken.len() / 2] <= 15);
    assert!(rounds_taken.iter().all(|&rounds| rounds <= 21), "longer than any task runs");
}
