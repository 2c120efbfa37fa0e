//! The rules of preemption cannot loop, whatever choices the engine makes within them.

mod search;

use rand::seq::SliceRandom;
use schedpolicy_api::*;
use serde_json::{Value, json};

use crate::generate::{Generator, seeds};
use crate::message;
use crate::scheduler::Scheduler;
use search::Search;

/// One or two nodes and a few units, in three leaves of which two may share a parent.
fn tiny(g: &mut Generator) -> PlanRequest {
    let has_gpus = g.below(3) > 0;
    let resources =
        |memory: u32, gpu: u32| json!({"memory": memory, "gpu": if has_gpus { gpu } else { 0 }});
    let node_count = 1 + g.below(3).min(1);
    let node = |index| json!({"name": format!("n{index}"), "capacity": resources(4 + g.below(5), 4 + g.below(5))});
    let nodes: Value = (0..node_count).map(node).collect();
    let parent = g.pick(&["", "p"]);
    let queue = |(name, parent): (&str, &str)| {
        let states = u32::from(g.below(10) < if name == "p" { 4 } else { 7 });
        json!({
            "name": name, "parent": parent, "weight": 1 + g.below(2), "priority": i32::from(g.below(7) == 0),
            "guaranteed": resources(states * g.below(7), states * g.below(7)),
        })
    };
    let queues = [("a", &*parent), ("b", &*parent), ("c", ""), ("p", "")].map(queue);
    let unit_count = 4 + g.below(3);
    let unit = |index| {
        json!({
            "id": format!("u{index}"), "gang": format!("u{index}"), "count": if g.below(5) == 0 { 2 } else { 1 },
            "application": g.pick(&["a", "b", "c"]), "priority": g.below(3),
            "resources": resources(1 + g.below(4), g.below(5)),
            "node": if g.below(4) == 0 { format!("n{}", g.below(node_count)) } else { String::new() },
        })
    };
    request(nodes, queues.into(), (0..unit_count).map(unit).collect())
}

/// With every ground, and an application for each leaf.
fn request(nodes: Value, queues: Value, units: Value) -> PlanRequest {
    let applications = ["a", "b", "c"].map(|leaf| json!({"id": leaf, "queue": leaf}));
    message!({
        "cluster": {"nodes": nodes, "queues": queues, "applications": applications},
        "candidates": units,
        "preemption": {"grounds": ["GROUND_GUARANTEE", "GROUND_PRIORITY", "GROUND_SHARE", "GROUND_MOVE"]},
    })
}

#[test]
fn no_state_of_a_tiny_cluster_is_reached_twice() {
    let mut states = 0;
    let mut moves = 0;
    for seed in seeds(4000) {
        let mut request = tiny(&mut Generator::new(seed));
        if seed % 2 == 0 {
            let grounds = &mut request.preemption.as_mut().unwrap().grounds;
            grounds.retain(|&ground| ground != Ground::Share as i32);
        }
        let mut search = Search::new(&request, true);
        if let Some(states) = search.find_loop() {
            panic!("seed {seed}: {}\n{states:?}", json!(request));
        }
        states += search.states();
        moves += search.moves;
    }
    println!("{states} states searched, with {moves} moves between them");
    assert!(moves > 1000, "too few tested");
}

/// Clusters like these are a few in a million, so a search of random ones would not meet them.
fn prone_to_loop() -> Vec<PlanRequest> {
    let node =
        |name, memory, gpu| json!({"name": name, "capacity": {"memory": memory, "gpu": gpu}});
    let unit = |id, leaf, priority, count, memory, gpu| {
        let resources = json!({"memory": memory, "gpu": gpu});
        json!({"id": id, "gang": id, "application": leaf, "priority": priority, "count": count, "resources": resources})
    };
    vec![
        request(
            json!([node("n0", 7, 5)]),
            json!([
                {"name": "p", "guaranteed": {"memory": 2, "gpu": 2}},
                {"name": "a", "parent": "p", "guaranteed": {"gpu": 3}},
                {"name": "b", "parent": "p", "priority": 1},
                {"name": "c"},
            ]),
            json!([
                unit("u0", "b", 1, 1, 3, 1),
                unit("u1", "a", 2, 1, 4, 0),
                unit("u2", "a", 0, 1, 2, 1),
                unit("u3", "a", 0, 1, 1, 4)
            ]),
        ),
        request(
            json!([node("n0", 7, 6)]),
            json!([
                {"name": "p", "weight": 2, "guaranteed": {"gpu": 4}},
                {"name": "a", "parent": "p", "weight": 2, "guaranteed": {"memory": 1, "gpu": 2}},
                {"name": "b", "parent": "p"},
                {"name": "c", "weight": 2},
            ]),
            json!([
                unit("u0", "c", 2, 1, 4, 3),
                unit("u1", "b", 2, 1, 2, 0),
                unit("u2", "b", 1, 1, 1, 3),
                unit("u3", "c", 0, 1, 3, 0),
                unit("u4", "c", 1, 1, 1, 0),
                unit("u5", "a", 2, 1, 1, 2),
                unit("u6", "b", 1, 1, 3, 1),
            ]),
        ),
        request(
            json!([node("n0", 6, 7)]),
            json!([
                {"name": "p"},
                {"name": "a", "parent": "p", "weight": 2},
                {"name": "b", "parent": "p", "weight": 2, "guaranteed": {"gpu": 2}},
                {"name": "c", "weight": 2, "priority": 1},
            ]),
            json!([
                unit("u0", "b", 1, 1, 2, 3),
                unit("u1", "b", 2, 1, 1, 0),
                unit("u2", "c", 0, 1, 1, 2),
                unit("u3", "b", 0, 1, 1, 1),
                unit("u4", "a", 2, 1, 1, 1),
                unit("u5", "c", 2, 1, 3, 1),
            ]),
        ),
    ]
}

#[test]
fn counting_evictions_ends_the_loops_that_the_other_rules_allow() {
    for (index, request) in prone_to_loop().iter().enumerate() {
        assert!(
            Search::new(request, false).find_loop().is_some(),
            "cluster {index} has no loop to end"
        );
        let mut search = Search::new(request, true);
        assert_eq!(search.find_loop(), None, "cluster {index}");
        println!("cluster {index}: {} states searched", search.states());
    }
}

#[test]
fn the_engine_comes_to_rest_where_the_other_rules_allow_a_loop() {
    for seed in seeds(50) {
        for mut request in prone_to_loop() {
            let mut generator = Generator::new(seed);
            request.cluster.as_mut().unwrap().now = Some(Timestamp::default());
            let mut arrivals = std::mem::take(&mut request.candidates);
            arrivals.shuffle(&mut generator.random);
            let mut scheduler = Scheduler::new(request, generator);
            scheduler.marks_containers = false;
            for unit in arrivals {
                scheduler.request.candidates.push(unit);
                scheduler.obey(&scheduler.plan());
            }
            assert!(scheduler.run_to_rest(|_, _| ()), "seed {seed}: {}", json!(scheduler.request));
        }
    }
}
