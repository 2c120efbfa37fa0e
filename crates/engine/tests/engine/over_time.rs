//! The laws of reservations and preemption, on answers that are fed back.

use std::collections::BTreeSet;

use rand::seq::SliceRandom;
use schedpolicy_api::*;

use crate::against_model::assert_plans_alike;
use crate::contended::Scheduler;
use crate::engine;
use crate::generate::{Generator, seeds};
use crate::laws::{change_units, shuffle};
use crate::model::Audit;

/// Shows `look` each round until the cluster is at rest.
fn run(seed: u64, mut look: impl FnMut(&PlanRequest, &PlanResponse)) {
    let mut scheduler = Scheduler::new(seed);
    for _ in 0..200 {
        let answer = engine().plan(&scheduler.request).unwrap();
        look(&scheduler.request, &answer);
        if scheduler.is_at_rest(&answer) {
            return;
        }
        scheduler.obey(&answer);
    }
    panic!("seed {seed} does not come to rest: {}", serde_json::json!(scheduler.request));
}

#[test]
fn answers_fed_back_come_to_rest() {
    let (mut evictions, mut grounds) = (0, BTreeSet::new());
    for seed in seeds(4000) {
        run(seed, |_, answer| {
            evictions += answer.evictions.len();
            grounds.extend(answer.evictions.iter().map(|eviction| eviction.ground));
        });
    }
    assert!(
        evictions > 1000 && grounds.len() == 4,
        "{evictions} evictions on {grounds:?} test too little"
    );
}

#[test]
fn evictions_obey_the_model_and_few_are_missed() {
    let (mut fully_checked, mut found, mut missed) = (0, 0, Vec::new());
    for seed in seeds(500) {
        let mut last = None;
        run(seed, |request, answer| {
            if last.replace(answer.clone()).as_ref() == Some(answer) {
                return;
            }
            let before =
                assert_plans_alike(&PlanRequest { preemption: None, ..request.clone() }, seed);
            let has_acted =
                (&answer.grants, &answer.reservations) != (&before.grants, &before.reservations);
            let audit = Audit::new(request, before);
            let about = format!(
                "seed {seed}: {}\n{}",
                serde_json::json!(request),
                serde_json::json!(answer)
            );
            fully_checked += usize::from(audit.check(answer, &about));
            found += usize::from(!answer.evictions.is_empty());
            missed.extend((!has_acted && audit.could_preempt()).then_some(seed));
        });
    }
    println!(
        "{found} answers evict, {fully_checked} with one taker; missed in the seeds {missed:?}"
    );
    assert!(fully_checked > 50, "{fully_checked} answers test too little");
    assert!(
        missed.len() * 50 <= found,
        "{found} answers evict, and these seeds miss a chance: {missed:?}"
    );
}

#[test]
fn neither_order_nor_units_change_an_eviction() {
    let decisions =
        |answer: PlanResponse| PlanResponse { queues: vec![], warnings: vec![], ..answer };
    for seed in seeds(400) {
        let mut generator = Generator::new(seed);
        run(seed, |request, answer| {
            let mut request = request.clone();
            shuffle(&mut request.cluster, &mut request.candidates, &mut generator);
            request.reservations.shuffle(&mut generator.random);
            assert_eq!(&engine().plan(&request).unwrap(), answer, "seed {seed}");
            change_units(&mut request.cluster, &mut request.candidates);
            assert_eq!(
                decisions(engine().plan(&request).unwrap()),
                decisions(answer.clone()),
                "seed {seed}"
            );
        });
    }
}

#[test]
fn whoever_lacks_room_says_why_it_could_not_preempt() {
    let mut causes = BTreeSet::new();
    for seed in seeds(1000) {
        run(seed, |request, answer| {
            let before =
                engine().plan(&PlanRequest { preemption: None, ..request.clone() }).unwrap();
            let is_quiet =
                (&answer.grants, &answer.reservations) == (&before.grants, &before.reservations);
            for pending in answer.pending.iter().filter(|pending| is_quiet && !pending.never_fits) {
                let cause = pending
                    .summary
                    .split_once("cannot preempt: ")
                    .map(|(_, cause)| cause.to_owned());
                let lacks_only_room = pending.reason() == Reason::NoEligibleNode
                    && pending.nodes.iter().all(|nodes| nodes.reason() == Reason::DoesNotFit);
                assert!(cause.is_some() || !lacks_only_room, "seed {seed}: {pending:?}");
                causes.extend(cause);
            }
        });
    }
    assert!(causes.len() >= 7, "{causes:#?}");
}
