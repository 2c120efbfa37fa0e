//! The laws of reservations and preemption, on answers that are fed back.

use std::collections::{BTreeMap, BTreeSet};

use rand::seq::SliceRandom;
use schedpolicy_api::*;

use crate::against_model::assert_plans_alike;
use crate::engine;
use crate::generate::{Generator, seeds};
use crate::judge::Outcome;
use crate::laws::{change_units, change_units_of, scale_by_hand, shuffle};
use crate::scheduler::Scheduler;

/// Shows `look` the rounds of clusters that come to rest, and of fleets in motion, small and large.
fn each_round(count: u64, mut look: impl FnMut(u64, &PlanRequest, &PlanResponse)) {
    for seed in seeds(count) {
        let look = |request: &PlanRequest, answer: &PlanResponse| look(seed, request, answer);
        match seed % 50 {
            0 if seed % 150 == 0 => {
                Scheduler::fleet(seed, 8 + seed as u32 / 150 * 7 % 30).run_in_motion(10, look)
            }
            1..15 => Scheduler::fleet(seed, 2 + seed as u32 % 3).run_in_motion(12, look),
            _ => _ = Scheduler::contended(seed).run_to_rest(look),
        }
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

/// The laws share one test because they share its rounds, which take most of the time.
#[test]
fn every_answer_passes_the_audit() {
    let mut faults = BTreeMap::<_, Vec<_>>::new();
    let mut seen = BTreeMap::<_, usize>::new();
    let mut causes = BTreeSet::new();
    each_round(1500, |seed, request, answer| {
        let outcome = Outcome::new(request, answer);
        for (law, fault) in outcome.broken_laws() {
            faults.entry(law).or_default().push((seed, format!("{fault}{}", outcome.describe())));
        }
        let victims = &outcome.victims;
        for (what, count) in [
            ("victims", victims.len()),
            ("moves", victims.iter().flat_map(|victim| &victim.new_room).count()),
            (
                "answers with several takers",
                usize::from(outcome.takers.len() > 1 && !victims.is_empty()),
            ),
            ("choices compared with every other", usize::from(outcome.lone_taker().is_some())),
        ] {
            *seen.entry(what).or_default() += count;
        }
        causes.extend(
            outcome.waiting.iter().filter_map(|unit| outcome.cause(unit)).map(String::from),
        );
    });
    println!("{seen:?}, and {} causes", causes.len());
    for (law, faults) in &faults {
        let seeds: BTreeSet<_> = faults.iter().map(|(seed, _)| seed).collect();
        let (seed, smallest) = faults.iter().min_by_key(|(_, fault)| fault.len()).unwrap();
        println!("\"{law}\" fails for the seeds {seeds:?}. Seed {seed}: {smallest}");
    }
    assert!(faults.is_empty(), "broken: {:?}", faults.keys());
    assert!(seen.values().all(|&count| count > 100) && causes.len() >= 11, "too few tested");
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
