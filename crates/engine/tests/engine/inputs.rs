//! The requests in `tests/inputs/plan`, each of which is easy to answer wrongly.

use schedpolicy_api::*;

use crate::engine;
use crate::judge::Outcome;

/// Every law holds of the answer.
fn audited(name: &str) -> PlanResponse {
    let path = format!("{}/../../tests/inputs/plan/{name}.json", env!("CARGO_MANIFEST_DIR"));
    let request = serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
    let answer = engine().plan(&request).unwrap();
    let outcome = Outcome::new(&request, &answer);
    assert_eq!(outcome.broken_laws(), [], "{}", outcome.describe());
    answer
}

#[test]
fn nobody_is_evicted_for_a_taker_that_ends_on_a_node_where_it_fits() {
    let evictions = audited("needless").evictions;
    assert!(!evictions.iter().any(|e| e.container_id == "kj2/0" && e.candidate_id == "j4"));
}

#[test]
fn the_line_is_not_held_where_nothing_is_reserved() {
    let answer = audited("idle");
    assert!(answer.pending.iter().all(|pending| pending.reason() != Reason::LineHeld));
}

#[test]
fn on_an_empty_cluster_no_room_is_held_by_work_that_cannot_be_preempted() {
    let answer = audited("false-cause");
    assert!(answer.pending.iter().all(|pending| !pending.summary.contains("non_preemptible")));
}
