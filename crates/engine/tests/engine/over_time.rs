//! The laws of reservations and preemption, on answers that are fed back.

use std::collections::{BTreeMap, BTreeSet};

use rand::seq::SliceRandom;
use schedpolicy_api::*;

use crate::against_model::assert_plans_alike;
use crate::engine;
use crate::generate::{Generator, seeds};
use crate::judge::{Outcome, Verdict};
use crate::laws::{change_units, change_units_of, scale_by_hand, shuffle};
use crate::scheduler::Scheduler;

/// Shows `look` the rounds of clusters that come to rest, and of fleets in motion, small and large.
fn each_round(count: u64, mut look: impl FnMut(u64, &PlanRequest, &PlanResponse)) {
    for seed in seeds(count) {
        let look = |request: &PlanRequest, answer: &PlanResponse| look(seed, request, answer);
        match seed % 50 {
            0 => Scheduler::fleet(seed, 8 + seed as u32 / 50 * 7 % 30).run_in_motion(10, look),
            1..15 => Scheduler::fleet(seed, 2 + seed as u32 % 3).run_in_motion(12, look),
            _ => _ = Scheduler::contended(seed).run_to_rest(look),
        }
    }
}

/// Fails with the smallest round that breaks the law.
fn audit(count: u64, mut law: impl FnMut(&Outcome) -> Verdict) {
    let mut faults = Vec::new();
    each_round(count, |seed, request, answer| {
        let outcome = Outcome::new(request, answer);
        if let Err(fault) = law(&outcome) {
            faults.push((seed, format!("{fault}{}", outcome.describe())));
        }
    });
    let seeds: BTreeSet<_> = faults.iter().map(|(seed, _)| seed).collect();
    if let Some((seed, fault)) = faults.iter().min_by_key(|(_, fault)| fault.len()) {
        panic!("{} rounds fail, of the seeds {seeds:?}. Seed {seed}: {fault}", faults.len());
    }
}

#[test]
fn answers_fed_back_come_to_rest() {
    let mut evictions = BTreeMap::<_, usize>::new();
    for seed in seeds(4000) {
        let mut scheduler = Scheduler::contended(seed);
        if seed % 4 == 0 {
            scheduler = Scheduler::fleet(seed, 2 + seed as u32 / 4 % 6);
            scheduler.run_time = None;
            scheduler.run_in_motion(4, |_, _| ());
        }
        let is_at_rest = scheduler.run_to_rest(|_, answer| {
            answer.evictions.iter().for_each(|e| *evictions.entry(e.ground()).or_default() += 1);
        });
        assert!(is_at_rest, "seed {seed}: {}", serde_json::json!(scheduler.request));
    }
    println!("evictions: {evictions:?}");
    assert!(evictions.len() == 4 && evictions.values().all(|&count| count > 20), "too few tested");
}

#[test]
fn units_go_whole_and_all_that_is_promised_fits() {
    let mut moves = 0;
    audit(1000, |outcome| {
        moves += outcome.victims.iter().flat_map(|victim| &victim.new_room).count();
        outcome.units_go_whole().and_then(|()| outcome.all_fits())
    });
    assert!(moves > 20, "{moves} moves test too little");
}

#[test]
fn every_victim_is_lawful_for_its_taker() {
    let mut with_several_takers = 0;
    audit(1000, |outcome| {
        with_several_takers += usize::from(outcome.takers.len() > 1 && !outcome.victims.is_empty());
        outcome.victims_are_lawful()
    });
    println!("{with_several_takers} answers have victims and several takers");
    assert!(with_several_takers > 100, "too few tested");
}

#[test]
fn no_victim_can_be_spared() {
    let mut victims = 0;
    audit(1000, |outcome| {
        victims += outcome.victims.len();
        outcome.no_victim_can_be_spared()
    });
    println!("{victims} victims");
    assert!(victims > 1000, "too few tested");
}

#[test]
fn a_lone_taker_has_the_best_victims() {
    let mut compared = 0;
    audit(1500, |outcome| {
        compared += usize::from(outcome.lone_taker().is_some());
        outcome.victims_are_the_best()
    });
    println!("{compared} choices compared with every other");
    assert!(compared > 300, "too few tested");
}

#[test]
fn nothing_that_fits_is_left_waiting() {
    audit(1000, |outcome| outcome.nothing_that_fits_waits());
}

#[test]
fn whoever_cannot_preempt_gives_a_true_cause() {
    let mut causes = BTreeMap::<_, usize>::new();
    audit(600, |outcome| {
        for cause in outcome.waiting.iter().filter_map(|unit| outcome.cause(unit)) {
            *causes.entry(cause.to_owned()).or_default() += 1;
        }
        outcome.causes_are_true()
    });
    println!("{causes:#?}");
    assert!(causes.len() >= 11, "too few tested");
}

#[test]
fn reservations_that_are_sent_back_fare_as_in_the_model() {
    each_round(300, |seed, request, _| {
        let has_moves = request.reservations.iter().any(|promise| !promise.moves.is_empty());
        if !has_moves && request.cluster.as_ref().unwrap().nodes.len() < 8 {
            assert_plans_alike(&PlanRequest { preemption: None, ..request.clone() }, seed);
        }
    });
}

#[test]
fn neither_order_nor_units_change_an_eviction() {
    let decisions = |mut answer: PlanResponse| {
        let moves = answer.reservations.iter_mut().flat_map(|promise| &mut promise.moves);
        moves.for_each(|room| room.resources = None);
        PlanResponse { queues: vec![], warnings: vec![], ..answer }
    };
    each_round(400, |seed, request, answer| {
        let about = || format!("seed {seed}: {}", serde_json::json!(request));
        let mut generator = Generator::new(seed);
        let mut request = request.clone();
        shuffle(&mut request.cluster, &mut request.candidates, &mut generator);
        request.reservations.shuffle(&mut generator.random);
        assert_eq!(&engine().plan(&request).unwrap(), answer, "{}", about());

        scale_by_hand(&mut request.cluster, &request.policy);
        change_units(&mut request.cluster, &mut request.candidates);
        let moves = request.reservations.iter_mut().flat_map(|promise| &mut promise.moves);
        moves.flat_map(|room| &mut room.resources).for_each(change_units_of);
        let changed = engine().plan(&request).unwrap();
        assert_eq!(decisions(changed), decisions(answer.clone()), "{}", about());
    });
}
