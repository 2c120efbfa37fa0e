//! The laws of `docs/rules.md` that need no model.

use prost::Message;
use rand::seq::SliceRandom;
use schedpolicy_api::*;
use schedpolicy_engine::Method;

use crate::engine;
use crate::generate::{Generator, seeds};
use crate::model::World;

pub fn shuffle(
    cluster: &mut Option<ClusterSnapshot>,
    candidates: &mut [Candidate],
    generator: &mut Generator,
) {
    let cluster = cluster.as_mut().unwrap();
    cluster.nodes.shuffle(&mut generator.random);
    cluster.queues.shuffle(&mut generator.random);
    cluster.applications.shuffle(&mut generator.random);
    cluster.budgets.shuffle(&mut generator.random);
    cluster.containers.shuffle(&mut generator.random);
    candidates.shuffle(&mut generator.random);
}

#[test]
fn shuffling_changes_nothing() {
    for seed in seeds(1500) {
        let mut generator = Generator::new(seed);
        let mut request = EvaluateRequest { explain: true, ..generator.evaluate() };
        let before = engine().evaluate(&request).unwrap();
        shuffle(&mut request.cluster, &mut request.candidates, &mut generator);
        assert_eq!(engine().evaluate(&request).unwrap(), before, "seed {seed}");

        let mut request = generator.plan();
        let before = engine().plan(&request).unwrap();
        shuffle(&mut request.cluster, &mut request.candidates, &mut generator);
        assert_eq!(engine().plan(&request).unwrap(), before, "seed {seed}");
    }
}

#[test]
fn an_encoded_request_gets_the_encoding_of_the_same_answer() {
    for seed in seeds(300) {
        let mut generator = Generator::new(seed);
        let mut request = EvaluateRequest { explain: seed % 2 == 0, ..generator.evaluate() };
        request.calculator = (seed % 3) as i32;
        // Lengths from 128 take a second byte.
        request.candidates.iter_mut().for_each(|c| c.id += &"x".repeat(seed as usize % 200));
        let expected = engine().evaluate(&request).map(|response| response.encode_to_vec());
        assert_eq!(
            engine().answer(Method::Evaluate, &request.encode_to_vec()),
            expected,
            "seed {seed}"
        );

        let request = generator.plan();
        let expected = engine().plan(&request).map(|response| response.encode_to_vec());
        assert_eq!(
            engine().answer(Method::Plan, &request.encode_to_vec()),
            expected,
            "seed {seed}"
        );
    }
}

/// `sized_for` rounds down to a whole unit, so law 1 holds only of the settings that it comes to.
pub fn scale_by_hand(cluster: &mut Option<ClusterSnapshot>, policy: &Option<Policy>) {
    let scaled = World::new(cluster, policy, true).cluster.queues;
    cluster.as_mut().unwrap().queues = scaled;
}

fn factor(name: &str) -> i64 {
    if name == "memory" { 1 << 30 } else { 997 + name.len() as i64 }
}

pub fn change_units_of(resources: &mut Resources) {
    *resources = resources.amounts().map(|(name, amount)| (name, amount * factor(name))).collect();
}

pub fn change_units(cluster: &mut Option<ClusterSnapshot>, candidates: &mut [Candidate]) {
    let cluster = cluster.as_mut().unwrap();
    let all_caps = cluster.queues.iter_mut().flat_map(|queue| {
        let of_users = queue.user_limits.iter_mut().map(|limit| &mut limit.maximum);
        of_users.chain([&mut queue.maximum, &mut queue.master_maximum])
    });
    for caps in all_caps.flatten() {
        caps.memory_bytes = caps.memory_bytes.map(|cap| cap * factor("memory"));
        caps.cpu_millis = caps.cpu_millis.map(|cap| cap * factor("cpu"));
        caps.extended.iter_mut().for_each(|(name, cap)| *cap *= factor(name));
    }
    cluster
        .nodes
        .iter_mut()
        .flat_map(|node| &mut node.device_allocated)
        .for_each(|held| *held *= factor("gpu"));
    let all = (cluster.totals.iter_mut().map(|totals| &mut totals.capacity))
        .chain(cluster.nodes.iter_mut().flat_map(|node| [&mut node.capacity, &mut node.allocated]))
        .chain(
            cluster
                .applications
                .iter_mut()
                .flat_map(|a| [&mut a.allocated, &mut a.master_allocated]),
        )
        .chain(cluster.queues.iter_mut().flat_map(|q| {
            [&mut q.guaranteed, &mut q.other_allocated, &mut q.other_master_allocated]
        }))
        .chain(cluster.containers.iter_mut().flat_map(|c| &mut c.request).map(|c| &mut c.resources))
        .chain(candidates.iter_mut().map(|candidate| &mut candidate.resources));
    all.flatten().for_each(change_units_of);
}

#[test]
fn changing_units_changes_no_decision() {
    // Every fourth seed has amounts too large to multiply.
    for seed in seeds(1500).filter(|seed| seed % 4 != 0) {
        let decisions = |request: &EvaluateRequest| {
            let response = engine().evaluate(request).unwrap();
            [response.default_ordering, response.dominant_ordering]
                .map(|o| Ordering { queues: vec![], ..o.unwrap() })
        };
        let mut request = Generator::new(seed).evaluate();
        let before = decisions(&request);
        scale_by_hand(&mut request.cluster, &request.policy);
        change_units(&mut request.cluster, &mut request.candidates);
        assert_eq!(decisions(&request), before, "seed {seed}");

        let decisions = |request: &PlanRequest| PlanResponse {
            queues: vec![],
            warnings: vec![],
            ..engine().plan(request).unwrap()
        };
        let mut request = Generator::new(seed).plan();
        let before = decisions(&request);
        scale_by_hand(&mut request.cluster, &request.policy);
        change_units(&mut request.cluster, &mut request.candidates);
        assert_eq!(decisions(&request), before, "seed {seed}");
    }
}

#[test]
fn a_limit_gives_a_prefix() {
    for seed in seeds(1000) {
        let request = Generator::new(seed).evaluate();
        let limit = 1 + seed as usize % 5;
        let mut expected = engine().evaluate(&request).unwrap();
        for ordering in expected.default_ordering.iter_mut().chain(&mut expected.dominant_ordering)
        {
            ordering.candidate_ids.truncate(limit);
            ordering.rejections.truncate(limit);
        }
        assert_eq!(
            engine().evaluate(&EvaluateRequest { limit: limit as u32, ..request }).unwrap(),
            expected,
            "seed {seed}"
        );
    }
}

/// With no queues and no waiting, a candidate's place depends on no third one. So the order is total
/// exactly if every pair, asked about alone, comes in the order of the whole list.
#[test]
fn every_pair_agrees_with_the_whole_order() {
    for seed in seeds(300) {
        let mut request = Generator::new(seed).evaluate();
        let cluster = request.cluster.as_mut().unwrap();
        cluster.queues.clear();
        cluster.applications.iter_mut().for_each(|application| application.queue.clear());
        let order = |request: &EvaluateRequest| {
            engine().evaluate(request).unwrap().dominant_ordering.unwrap().candidate_ids
        };
        let whole = order(&request);
        for (index, first) in whole.iter().enumerate() {
            for second in &whole[index + 1..] {
                let mut pair = request.clone();
                pair.candidates.retain(|candidate| [first, second].contains(&&candidate.id));
                assert_eq!(order(&pair), [first.clone(), second.clone()], "seed {seed}");
            }
        }
    }
}

#[test]
fn one_calculator_gives_its_half_of_the_answer() {
    let request = Generator::new(5).evaluate();
    let both = engine().evaluate(&request).unwrap();
    let only = |calculator: Calculator| {
        engine()
            .evaluate(&EvaluateRequest { calculator: calculator.into(), ..request.clone() })
            .unwrap()
    };
    assert_eq!(
        only(Calculator::Default),
        EvaluateResponse { dominant_ordering: None, ..both.clone() }
    );
    assert_eq!(only(Calculator::Dominant), EvaluateResponse { default_ordering: None, ..both });
}
