//! A reservation that gains nothing for long gives its room back for a while.

use schedpolicy_api::*;
use serde_json::json;

use crate::{engine, message};

const HOUR: i64 = 3600;

/// `large` needs all of a node that is half taken, and `small` would fit in the other half.
fn request(guaranteed_cpus: u32) -> PlanRequest {
    message!({
        "holdTheLine": true,
        "cluster": {
            "nodes": [{"name": "n", "capacity": {"cpu": 8}, "allocated": {"cpu": 4}}],
            "queues": [{"name": "q", "guaranteed": {"cpu": guaranteed_cpus}}],
            "applications": [{"id": "a", "queue": "q"}],
        },
        "candidates": [
            {"id": "large", "application": "a", "priority": 1, "resources": {"cpu": 8}},
            {"id": "small", "application": "a", "resources": {"cpu": 1}},
        ],
    })
}

fn time(seconds: i64) -> Option<Timestamp> {
    Some(Timestamp { seconds, nanos: 0 })
}

fn set_taken_cpus(request: &mut PlanRequest, cpus: u32) {
    request.cluster.as_mut().unwrap().nodes[0].allocated = message!({"cpu": cpus});
}

/// Plans at that time, sends the reservations back, and returns the progress of `large`.
fn round(request: &mut PlanRequest, seconds: i64) -> Progress {
    request.cluster.as_mut().unwrap().now = time(seconds);
    let answer = engine().plan(request).unwrap();
    let large = answer.reservations.iter().find(|r| r.candidate_id == "large").unwrap();
    let progress = large.progress.unwrap();
    let is_paused = progress.paused_until.is_some();
    assert_eq!(large.node, if is_paused { "" } else { "n" }, "{}", json!(answer));
    assert_eq!(answer.grants.len(), usize::from(is_paused), "only a pause lets `small` in");
    request.reservations = answer.reservations;
    progress
}

#[test]
fn a_new_reservation_notes_the_time_and_what_it_has_gathered() {
    let expected = Progress { since: time(HOUR), gathered: 512, ..Default::default() };
    assert_eq!(round(&mut request(0), HOUR), expected);
}

#[test]
fn without_the_time_nothing_pauses() {
    let mut request = request(0);
    round(&mut request, 0);
    assert!(round(&mut request, 5 * HOUR).paused_until.is_some());
    request.cluster.as_mut().unwrap().now = None;
    let answer = engine().plan(&request).unwrap();
    assert_eq!(answer.reservations, [message!({"candidateId": "large", "node": "n"})]);
}

#[test]
fn it_pauses_for_as_long_as_it_waited_and_each_pause_doubles_the_next_wait() {
    for (guaranteed_cpus, first_wait) in [(0, 4 * HOUR), (7, 4 * HOUR), (8, 24 * HOUR)] {
        let mut request = request(guaranteed_cpus);
        let mut since = 0;
        for wait in [first_wait, 2 * first_wait, 4 * first_wait] {
            let resumed = round(&mut request, since);
            assert_eq!((resumed.since, resumed.paused_until), (time(since), None));
            assert_eq!(round(&mut request, since + wait - 1), resumed);
            let end = since + 2 * wait;
            assert_eq!(round(&mut request, since + wait).paused_until, time(end));
            assert_eq!(round(&mut request, end - 1).paused_until, time(end));
            since = end;
        }
        assert_eq!(round(&mut request, since).pauses, 3);
    }
}

#[test]
fn a_gain_starts_the_wait_again_but_regaining_what_it_had_does_not() {
    let mut request = request(0);
    round(&mut request, 0);
    set_taken_cpus(&mut request, 2);
    let gained = round(&mut request, 3 * HOUR);
    assert_eq!(gained, Progress { since: time(3 * HOUR), gathered: 768, ..Default::default() });
    for (cpus, hours) in [(3, 5), (2, 6)] {
        set_taken_cpus(&mut request, cpus);
        assert_eq!(round(&mut request, hours * HOUR), gained);
    }
    assert_eq!(round(&mut request, 7 * HOUR).paused_until, time(11 * HOUR));
}

#[test]
fn a_paused_unit_is_granted_as_soon_as_it_fits() {
    let mut request = request(0);
    round(&mut request, 0);
    assert!(round(&mut request, 4 * HOUR).paused_until.is_some());
    set_taken_cpus(&mut request, 0);
    assert_eq!(engine().plan(&request).unwrap().grants[0].candidate_id, "large");
}

/// Whatever room is given back is at once taken for as long again.
#[test]
fn a_reservation_outlasts_any_work_that_ends() {
    for hours_per_task in [5, 30, 100] {
        let mut request = request(0);
        request.candidates[1].count = Some(8);
        let mut ends: Vec<i64> = (1..=8).map(|task| hours_per_task * task / 8 + 1).collect();
        let starts = (0..12 * hours_per_task).any(|hour| {
            ends.retain(|&end| end > hour);
            set_taken_cpus(&mut request, ends.len() as u32);
            request.cluster.as_mut().unwrap().now = time(hour * HOUR);
            let answer = engine().plan(&request).unwrap();
            ends.extend(answer.grants.iter().map(|_| hour + hours_per_task));
            request.reservations = answer.reservations;
            answer.grants.iter().any(|grant| grant.candidate_id == "large")
        });
        assert!(starts, "among tasks of {hours_per_task} hours");
    }
}
