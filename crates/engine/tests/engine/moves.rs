//! A victim of MOVE gets the room that was kept for it, though others want it.

use schedpolicy_api::*;

use crate::generate::seeds;
use crate::scheduler::Scheduler;
use crate::{engine, message};

/// `small` has been told to leave `a` for `b`, and more urgent work has come that would fit there.
fn while_it_stops() -> PlanRequest {
    let mut request: PlanRequest = message!({
        "cluster": {
            "nodes": [
                {"name": "a", "capacity": {"gpu": 4}},
                {"name": "b", "capacity": {"gpu": 4}, "allocated": {"gpu": 3}},
            ],
            "queues": [
                {"name": "notebooks", "guaranteed": {"gpu": 1}},
                {"name": "rival", "priority": 1, "guaranteed": {"gpu": 3}},
                {"name": "train", "guaranteed": {"gpu": 4}},
            ],
            "applications": [
                {"id": "notebooks", "queue": "notebooks"},
                {"id": "rival", "queue": "rival"},
                {"id": "train", "queue": "train"},
            ],
            "containers": [{"request": {"id": "small", "application": "notebooks", "resources": {"gpu": 1}}, "node": "a"}],
        },
        "candidates": [{"id": "whole", "application": "train", "resources": {"gpu": 4}}],
        "preemption": {"grounds": ["GROUND_GUARANTEE", "GROUND_MOVE"]},
    });
    let answer = engine().plan(&request).unwrap();
    let eviction =
        message!({"containerId": "small", "candidateId": "whole", "ground": "GROUND_MOVE"});
    assert_eq!(answer.evictions, [eviction]);
    let promise = message!({
        "candidateId": "whole", "node": "a", "promised": true,
        "moves": [{"containerId": "small", "application": "notebooks", "resources": {"gpu": 1}, "node": "b"}],
    });
    assert_eq!(answer.reservations, [promise]);

    request.reservations = answer.reservations;
    request.cluster.as_mut().unwrap().containers[0].terminating = true;
    request
        .candidates
        .push(message!({"id": "rival", "application": "rival", "resources": {"gpu": 1}}));
    request
}

fn grants(request: &PlanRequest) -> Vec<String> {
    let grants = engine().plan(request).unwrap().grants;
    let mut grants: Vec<_> =
        grants.iter().map(|g| format!("{}@{}", g.candidate_id, g.node)).collect();
    grants.sort();
    grants
}

#[test]
fn the_new_room_is_kept_while_the_victim_stops() {
    let request = while_it_stops();
    let answer = engine().plan(&request).unwrap();
    assert_eq!((answer.grants, answer.evictions), (vec![], vec![]));
    assert_eq!(answer.reservations, request.reservations);
}

#[test]
fn the_new_room_is_kept_after_the_taker_has_started_elsewhere() {
    let mut request = while_it_stops();
    request.cluster.as_mut().unwrap().nodes.push(message!({"name": "c", "capacity": {"gpu": 4}}));
    assert!(grants(&request).contains(&"whole@c".into()));
    let moves = request.reservations[0].moves.clone();
    let kept = Reservation { promised: true, moves, ..Default::default() };
    assert!(engine().plan(&request).unwrap().reservations.contains(&kept));
}

#[test]
fn the_new_room_goes_to_the_victim_under_its_old_id_or_a_new_one() {
    for id in ["small", "replacement"] {
        let mut request = while_it_stops();
        let gone = request.cluster.as_mut().unwrap().containers.remove(0).request.unwrap();
        request.candidates.push(Candidate { id: id.into(), times_evicted: 1, ..gone });
        assert_eq!(grants(&request), [format!("{id}@b"), "whole@a".into()]);
    }
}

#[test]
fn of_two_alike_the_one_with_the_victims_id_gets_the_room() {
    let mut request = while_it_stops();
    let gone = request.cluster.as_mut().unwrap().containers.remove(0).request.unwrap();
    request.candidates.push(Candidate { id: "another".into(), priority: Some(1), ..gone.clone() });
    request.candidates.push(gone);
    assert_eq!(grants(&request), ["small@b", "whole@a"]);
}

/// Only a later taker may undo a move, so each round is looked at without preemption.
#[test]
fn a_moved_victim_keeps_its_room_until_it_is_asked_for_again_and_then_gets_it() {
    let mut returned = 0;
    for seed in seeds(1000) {
        Scheduler::fleet(seed, 2 + seed as u32 % 5).run_in_motion(12, |request, _| {
            let is_asked_for = |id: &String| request.candidates.iter().any(|c| c.id == *id);
            let promises = request
                .reservations
                .iter()
                .filter(|r| r.candidate_id.is_empty() || is_asked_for(&r.candidate_id));
            for room in promises.flat_map(|promise| &promise.moves) {
                let answer =
                    engine().plan(&PlanRequest { preemption: None, ..request.clone() }).unwrap();
                let id = &room.container_id;
                let is_kept =
                    answer.reservations.iter().any(|promise| promise.moves.contains(room));
                let has_room = |id: &String| {
                    answer.grants.iter().any(|grant| grant.candidate_id == *id)
                        || answer.reservations.iter().any(|r| r.promised && r.candidate_id == *id)
                };
                let is_served = has_room(id);
                let could_replace_it = |candidate: &Candidate| {
                    candidate.times_evicted > 0
                        && candidate.application == room.application
                        && candidate.resources == room.resources
                };
                let is_replaced = request
                    .candidates
                    .iter()
                    .filter(|c| could_replace_it(c))
                    .any(|c| has_room(&c.id));
                let is_honoured = if is_asked_for(id) { is_served } else { is_kept || is_replaced };
                assert!(is_honoured, "seed {seed}, {id}: {}", serde_json::json!(request));
                returned += usize::from(is_served);
            }
        });
    }
    assert!(returned > 50, "{returned} victims test too little");
}

/// The round after `small` has gone, in which `whole` starts and nobody has asked for `small` yet.
fn once_it_has_gone() -> (PlanRequest, Candidate) {
    let mut request = while_it_stops();
    let cluster = request.cluster.as_mut().unwrap();
    let gone = cluster.containers.remove(0).request.unwrap();
    cluster.now = Some(Timestamp::default());
    cluster.nodes[1].taints.push(message!({"key": "gpu"}));
    let tolerations = vec![Toleration::default()];
    request.candidates[1].tolerations.clone_from(&tolerations);
    assert_eq!(grants(&request), ["whole@a"]);

    request.reservations = engine().plan(&request).unwrap().reservations;
    request.cluster.as_mut().unwrap().nodes[0].allocated = request.candidates.remove(0).resources;
    (request, Candidate { tolerations, ..gone })
}

#[test]
fn the_new_room_waits_a_minute_for_a_victim_that_has_gone_also_on_a_tainted_node() {
    let (mut request, gone) = once_it_has_gone();
    request.cluster.as_mut().unwrap().now = Some(Timestamp { seconds: 60, nanos: 0 });
    assert_eq!(grants(&request), ["rival@b"]);
    request.cluster.as_mut().unwrap().now = Some(Timestamp { seconds: 59, nanos: 0 });
    assert!(grants(&request).is_empty());
    request.candidates.push(gone);
    assert_eq!(grants(&request), ["small@b"]);
}

#[test]
fn a_garbled_time_keeps_the_room_no_longer() {
    let (mut request, _) = once_it_has_gone();
    let answer = engine().plan(&request).unwrap();
    request.reservations[0].moves[0].kept_until = Some(Timestamp { seconds: 1 << 32, nanos: 0 });
    assert_eq!(engine().plan(&request).unwrap(), answer);
}

#[test]
fn the_new_room_passes_over_a_candidate_that_cannot_use_it() {
    let (mut request, gone) = once_it_has_gone();
    let intolerant = Candidate { id: "1".into(), tolerations: vec![], ..gone.clone() };
    let pinned = Candidate { id: "2".into(), node: "a".into(), ..gone.clone() };
    request.candidates.extend([intolerant, pinned, Candidate { id: "3".into(), ..gone }]);
    assert_eq!(grants(&request), ["3@b"]);
}

#[test]
fn a_replacement_gets_the_new_room_while_the_victim_still_stops_and_other_work_does_not() {
    for (times_evicted, expected) in [(1, vec!["new@b"]), (0, vec![])] {
        let mut request = while_it_stops();
        let stopping = request.cluster.as_ref().unwrap().containers[0].request.clone().unwrap();
        request.candidates.push(Candidate { id: "new".into(), times_evicted, ..stopping });
        assert_eq!(grants(&request), expected);
    }
}
