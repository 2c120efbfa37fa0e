//! Gangs against brute force, and what their pending entries say.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use schedpolicy_api::*;
use serde_json::{Value, json};

use crate::generate::seeds;
use crate::{engine, message};

/// Memory, cpu, and whether it has or needs the label.
type Item = (i64, i64, bool);

fn can_place(containers: &[Item], nodes: &mut [Item]) -> bool {
    let Some((&(memory, cpu, needs_label), rest)) = containers.split_first() else { return true };
    (0..nodes.len()).any(|index| {
        let before = nodes[index];
        nodes[index] = (before.0 - memory, before.1 - cpu, before.2);
        let fits = nodes[index].0 >= 0 && nodes[index].1 >= 0 && (before.2 || !needs_label);
        let is_placed = fits && can_place(rest, nodes);
        nodes[index] = before;
        is_placed
    })
}

#[test]
fn a_gang_that_fits_is_found_and_one_that_does_not_is_refused() {
    let (mut feasible, mut missed) = (0, 0);
    for seed in seeds(3000) {
        let mut random = StdRng::seed_from_u64(seed);
        let mut item = |least, most, labelled| {
            (
                random.random_range(least..=most),
                random.random_range(least..=most),
                random.random_bool(labelled),
            )
        };
        let mut nodes: Vec<_> = (0..2 + seed % 5).map(|_| item(6, 16, 0.4)).collect();
        let members: Vec<_> =
            (0..2 + seed % 3).map(|_| (item(1, 8, 0.2), item(1, 3, 0.0).0)).collect();
        let node = |(index, &(memory, cpu, labelled)): (usize, &Item)| json!({"name": format!("n{index}"), "capacity": {"memory": memory, "cpu": cpu}, "labels": {"head": labelled.to_string()}});
        let member = |(index, &((memory, cpu, needs_label), count)): (usize, &(Item, i64))| {
            let requirements =
                Vec::from_iter(needs_label.then(|| json!({"key": "head", "values": ["true"]})));
            json!({"id": format!("m{index}"), "gang": "g", "count": count, "resources": {"memory": memory, "cpu": cpu}, "nodeRequirements": requirements})
        };
        let response = engine()
            .plan(&message!({
                "placement": 1 + seed % 2,
                "cluster": {"nodes": nodes.iter().enumerate().map(node).collect::<Value>()},
                "candidates": members.iter().enumerate().map(member).collect::<Value>(),
            }))
            .unwrap();

        let mut containers: Vec<_> =
            members.iter().flat_map(|&(item, count)| vec![item; count as usize]).collect();
        containers.sort_by_key(|&(memory, cpu, needs_label)| (!needs_label, -memory - cpu));
        let (fits, is_granted) = (can_place(&containers, &mut nodes), !response.grants.is_empty());
        assert!(!is_granted || (fits && response.grants.len() == containers.len()), "seed {seed}");
        if fits && !is_granted {
            assert!(response.pending[0].summary.ends_with("gave up"), "seed {seed}");
            assert!(!response.pending[0].never_fits, "seed {seed}");
        }
        feasible += usize::from(fits);
        missed += usize::from(fits && !is_granted);
    }
    println!("{missed} of {feasible} feasible gangs missed");
    assert!(feasible > 1000 && missed * 200 < feasible, "{missed} of {feasible} missed");
}

fn pending(nodes: Value, maximum: Value, members: Value) -> Pending {
    let mut members = members;
    for (index, member) in members.as_array_mut().unwrap().iter_mut().enumerate() {
        (member["id"], member["application"], member["gang"]) =
            (format!("m{index}").into(), "a".into(), "g".into());
    }
    let cluster = json!({"nodes": nodes, "queues": [{"name": "q", "maximum": maximum}], "applications": [{"id": "a", "queue": "q"}]});
    engine().plan(&message!({"cluster": cluster, "candidates": members})).unwrap().pending.remove(0)
}

#[test]
fn a_pending_gang_says_how_far_it_got_and_what_stopped_it() {
    let nodes = json!([{"name": "a", "capacity": {"gpu": 8}}, {"name": "b", "capacity": {"gpu": 8}, "allocated": {"gpu": 6}}]);
    let workers = |count| json!([{"resources": {"gpu": 4}, "count": count}]);
    let says = |pending: Pending| (pending.reason(), pending.never_fits, pending.summary);
    let waiting = "2 of 3 containers found a node; the next, of m0, has 0 of 2 nodes: 2 lack gpu";
    assert_eq!(
        says(pending(nodes.clone(), json!({}), workers(3))),
        (Reason::GangIncomplete, false, waiting.into())
    );
    let over = "1 of 2 containers found a node; the next, of m0, would be over the maximum of queue q; the gang would not fit even the emptied cluster";
    assert_eq!(
        says(pending(nodes.clone(), json!({"gpu": 7}), workers(2))),
        (Reason::GangIncomplete, true, over.into())
    );
    let never = "2 of 5 containers found a node; the next, of m0, has 0 of 2 nodes: 2 lack gpu; the gang would not fit even the emptied cluster";
    assert_eq!(
        says(pending(nodes, json!({}), workers(5))),
        (Reason::GangIncomplete, true, never.into())
    );
}

/// Each node has room for any one member and for no two, which only trying them all would show.
#[test]
fn a_search_that_gives_up_says_so_and_claims_nothing() {
    let nodes: Value = (0..12)
        .map(|index| json!({"name": format!("n{index}"), "capacity": {"memory": 180 + index}}))
        .collect();
    let members: Value =
        (0..13).map(|index| json!({"resources": {"memory": 100 + index}})).collect();
    let pending = pending(nodes, json!({}), members);
    assert!(
        pending.summary.starts_with("12 of 13 containers") && pending.summary.ends_with("gave up"),
        "{}",
        pending.summary
    );
    assert!(!pending.never_fits);
}
