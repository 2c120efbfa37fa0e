//! `Rank`, both orderings, against Hadoop's two sorts.

use std::path::Path;

use num_rational::BigRational;
use schedpolicy_api::RankRequest;
use schedpolicy_engine::Engine;
use tokio::runtime::Runtime;

use crate::hadoop::Hadoop;
use crate::support::Server;
use crate::{header, median, plot, race, time, workloads};

pub fn against_hadoop(runtime: &Runtime, openb: Option<&Path>, plots: Option<&Path>) {
    let (server, mut hadoop, engine) = (Server::start(&[]), Hadoop::start(), Engine::default());
    let mut client = runtime.block_on(server.client());
    let mut tables: Vec<_> = [100_000, 100, 1000, 10_000, 1_000_000]
        .map(|rows| ("random", workloads::random_rows(rows)))
        .into();
    tables.extend(openb.map(|folder| ("openb, repeated", workloads::openb_rows(folder, 100_000))));
    tables.push(("near-ties", workloads::near_ties(100_000)));

    header(&[
        "Rows",
        "Count",
        "Hadoop, ms",
        "Engine, ms",
        "Round trip, ms",
        "Hadoop / engine",
        "Hadoop / round trip",
        "Same order",
    ]);
    let mut points = Vec::new();
    for (kind, request) in tables {
        let rows = request.memory_bytes.len();
        hadoop.load(&request);
        let response = runtime.block_on(client.rank(request.clone())).unwrap().into_inner();
        assert_eq!(response, engine.rank(&request).unwrap());
        assert_exact(&request, &response.dominant_order);
        let [default, dominant] = hadoop.orders();
        assert!(default == response.default_order, "Default differs from Hadoop's");
        let same = dominant == response.dominant_order;
        assert!(same || kind == "near-ties", "Dominant differs from Hadoop's");

        let [theirs, in_process, round_trip] = race(
            (2_000_000 / rows).clamp(5, 1000),
            [&mut || hadoop.time(), &mut || time(|| engine.rank(&request)), &mut || {
                let request = request.clone();
                time(|| runtime.block_on(client.rank(request)).unwrap())
            }],
        )
        .map(median);
        let (alone, over_loopback) = (theirs / in_process, theirs / round_trip);
        let same = if same { "yes" } else { "no: Hadoop rounds" };
        println!(
            "| {kind} | {rows} | {theirs:.3} | {in_process:.3} | {round_trip:.3} | {alone:.1} | {over_loopback:.1} | {same} |"
        );
        points
            .extend((kind == "random").then_some((rows as f64, [theirs, round_trip, in_process])));
    }
    if let Some(folder) = plots {
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        plot::rank(&folder.join("performance.svg"), &points);
    }
}

/// Checks the first 100,000 neighbours in exact rationals, which near-ties need: Hadoop cannot judge them.
fn assert_exact(request: &RankRequest, order: &[u32]) {
    let key = |&row: &u32| {
        let columns = [&request.memory_bytes, &request.cpu_millis, &request.extended[0].amounts];
        let capacities = request.capacity.as_ref().unwrap().amounts();
        let share = |(column, (_, capacity)): (&Vec<i64>, (_, i64))| {
            BigRational::new_raw(column[row as usize].into(), capacity.into())
        };
        let mut shares: Vec<_> = columns.into_iter().zip(capacities).map(share).collect();
        shares.sort_by(|a, b| b.cmp(a));
        (shares, row)
    };
    assert!(order.iter().take(100_000).map(key).is_sorted(), "the order is not exact");
}

pub fn limit() {
    header(&["Rows", "Count", "`limit: 10`, ms", "No limit, ms", "Ratio"]);
    let engine = Engine::default();
    for (kind, make) in
        [("random", workloads::random_rows as fn(_) -> _), ("near-ties", workloads::near_ties)]
    {
        for rows in [100_000, 1_000_000] {
            let all = make(rows);
            let ten = RankRequest { limit: 10, ..all.clone() };
            assert_eq!(
                engine.rank(&ten).unwrap().dominant_order,
                engine.rank(&all).unwrap().dominant_order[..10]
            );
            let [limited, full] =
                race(11, [&mut || time(|| engine.rank(&ten)), &mut || time(|| engine.rank(&all))])
                    .map(median);
            println!("| {kind} | {rows} | {limited:.2} | {full:.2} | {:.2} |", limited / full);
        }
    }
}
