use std::collections::BTreeSet;

use schedpolicy_api::*;

use crate::generate::{Generator, seeds};
use crate::model::{Contender, World, amounts};
use crate::{engine, message};

#[test]
fn shares_are_exact_fractions_in_lowest_terms() {
    let request = message!({
        "explain": true,
        "cluster": {
            "totals": {"capacity": {"memory": "18Gi", "cpu": 9, "gpu": 4}},
            "queues": [{"name": "q", "weight": 2, "guaranteed": {"cpu": 9}}, {"name": "r", "guaranteed": {"cpu": 9}}],
            "applications": [
                {"id": "a", "queue": "q", "weight": 3, "allocated": {"memory": "4Gi", "cpu": 6}},
                {"id": "b", "queue": "r"},
            ],
        },
        "candidates": [
            {"id": "a1", "application": "a", "resources": {"cpu": 1, "gpu": 2}},
            {"id": "b1", "application": "b", "resources": {"cpu": 3}},
        ],
    });
    let share = |resource, numerator, denominator| serde_json::json!({"resource": resource, "numerator": numerator, "denominator": denominator});
    let expected: Explanation = message!({
        "steps": [
            {"candidateId": "b1", "shares": [share("cpu", "1", "3")], "dominantResource": "cpu"},
            {
                "candidateId": "a1", "rule": "RULE_QUEUE_GUARANTEE_RATIO", "queue": "q", "guaranteeRatio": share("cpu", "2", "3"),
                "shares": [share("gpu", "1", "2"), share("cpu", "1", "9")], "dominantResource": "gpu",
            },
        ],
        "applications": [
            {"name": "a", "weight": 3, "shares": [share("cpu", "2", "9"), share("memory", "2", "27")], "dominantResource": "cpu"},
            {"name": "b", "weight": 1},
        ],
        "queues": [
            {"name": "q", "weight": 2, "shares": [share("cpu", "1", "3"), share("memory", "1", "9")], "dominantResource": "cpu"},
            {"name": "r", "weight": 1},
        ],
    });
    assert_eq!(
        engine().evaluate(&request).unwrap().dominant_ordering.unwrap().explanation,
        Some(expected)
    );
}

#[test]
fn the_rule_is_the_first_criterion_on_which_the_model_differs() {
    let mut seen = BTreeSet::new();
    for seed in seeds(800) {
        let request = EvaluateRequest { explain: true, ..Generator::new(seed).evaluate() };
        let ordering = engine().evaluate(&request).unwrap().dominant_ordering.unwrap();
        let world = World::new(&request.cluster, &request.policy, true);
        let find =
            |id: &String| request.candidates.iter().find(|candidate| candidate.id == *id).unwrap();
        let eligible: Vec<_> = ordering.candidate_ids.iter().map(find).collect();
        let servable = world.servable(&eligible);
        let place = |&candidate: &&Candidate| {
            let locality = world.locality(candidate, &candidate.node);
            let contender = Contender {
                candidate,
                locality,
                asked: amounts(&candidate.resources),
                has_reservation: false,
            };
            let (priority, application, own) = world.place(&contender);
            (world.levels(&contender, &servable), priority, application, own)
        };
        let places: Vec<_> = eligible.iter().map(place).collect();

        let steps = ordering.explanation.unwrap().steps;
        assert_eq!(
            steps.iter().map(|step| &step.candidate_id).collect::<Vec<_>>(),
            ordering.candidate_ids.iter().collect::<Vec<_>>()
        );
        for (index, step) in steps.iter().enumerate().skip(1) {
            let (a, b) = (&places[index - 1], &places[index]);
            let by_queue = a.0.iter().zip(&b.0).filter(|(a, b)| a.4 != b.4).flat_map(|(a, b)| {
                let differs = [a.0 != b.0, a.1 != b.1, a.2 != b.2, a.3 != b.3, a.4 != b.4];
                (1..).zip(differs).map(|(rule, differs)| (rule, differs, b.4.as_str()))
            });
            let mut middle = [Rule::PriorityRank as i32, Rule::Locality as i32];
            if world
                .cluster
                .applications
                .iter()
                .any(|other| other.id == a.2.2 && other.prefer_locality)
            {
                middle.reverse();
            }
            let rest = [
                (Rule::Priority as i32, a.1.0 != b.1.0),
                (Rule::StartedGang as i32, a.1.1 != b.1.1),
                (Rule::ApplicationShare as i32, a.2.0 != b.2.0),
                (Rule::ApplicationSubmitted as i32, a.2.1 != b.2.1),
                (Rule::ApplicationId as i32, a.2.2 != b.2.2),
                (Rule::ApplicationMaster as i32, a.3.0 != b.3.0),
                (middle[0], a.3.1[0] != b.3.1[0]),
                (middle[1], a.3.1[1] != b.3.1[1]),
                (Rule::Submitted as i32, a.3.2 != b.3.2),
                (Rule::Size as i32, a.3.3 != b.3.3),
                (Rule::Id as i32, true),
            ];
            let (rule, _, queue) = by_queue
                .chain(rest.map(|(rule, differs)| (rule, differs, "")))
                .find(|found| found.1)
                .unwrap();
            assert_eq!(
                (step.rule, step.queue.as_str()),
                (rule, queue),
                "seed {seed}, step {index}"
            );
            seen.insert(rule);
        }
    }
    assert_eq!(seen, (1..=Rule::StartedGang as i32).collect(), "every rule must come up");
}
