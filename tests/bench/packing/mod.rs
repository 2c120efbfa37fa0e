//! The experiment of Weng et al. (USENIX ATC 2023): how much of a cluster's GPUs a policy allocates.

mod baselines;
mod books;
mod experiment;

use std::path::Path;

use schedpolicy_engine::Engine;

use crate::openb::{self, Machine, Pod};
use crate::{Flags, header, median, plot, race, time};
use baselines::{Baseline, Rule};
use experiment::Experiment;

/// Each pod list, with the published percentages at 100% and 130% load for BestFit and for FGD.
const LISTS: [(&str, [[f64; 2]; 2]); 5] = [
    ("default", [[92.86, 93.08], [95.23, 95.39]]),
    ("cpu250", [[91.21, 91.45], [93.20, 93.41]]),
    ("gpushare100", [[84.62, 85.01], [86.64, 86.90]]),
    ("gpuspec33", [[80.39, 93.09], [87.84, 94.55]]),
    ("multigpu50", [[95.62, 95.74], [97.09, 97.18]]),
];

pub fn run(flags: &Flags) {
    let Some(folder) = &flags.openb else { return println!("Skipped: it needs --openb.") };
    let machines = openb::machines(folder);
    let machines: Vec<_> = machines.iter().filter(|machine| machine.gpus > 0).collect();
    let traces = LISTS.map(|(list, _)| openb::pods(folder, list));
    if "allocation".contains(&flags.rows) {
        allocation(&machines, &traces, flags.plots.as_deref());
    }
    if "departures".contains(&flags.rows) {
        departures(&machines, &traces);
    }
    if "time".contains(&flags.rows) {
        speed(&machines, &traces);
    }
}

/// The mean over the seeds, each on a thread of its own.
fn mean(seeds: std::ops::RangeInclusive<u64>, run: impl Fn(u64) -> Vec<f64> + Sync) -> Vec<f64> {
    let runs: Vec<_> = std::thread::scope(|scope| {
        let run = &run;
        let threads: Vec<_> = seeds.map(|seed| scope.spawn(move || run(seed))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    mean_of(&runs)
}

fn mean_of(runs: &[Vec<f64>]) -> Vec<f64> {
    (0..runs[0].len())
        .map(|at| runs.iter().map(|run| run[at]).sum::<f64>() / runs.len() as f64)
        .collect()
}

fn allocation(machines: &[&Machine], traces: &[Vec<Pod>], plots: Option<&Path>) {
    header(&[
        "Pod list",
        "BestFit, published",
        "BestFit, ours",
        "FGD, published",
        "FGD, ours",
        "Plan",
    ]);
    let print = |name: &str, [best_fit, fgd]: [[f64; 2]; 2], curves: &[Vec<f64>; 3]| {
        let ours = curves.each_ref().map(|curve| [curve[100], curve[130]]);
        let cells =
            [best_fit, ours[0], fgd, ours[1], ours[2]].map(|[a, b]| format!("{a:.2} / {b:.2}"));
        println!("| {name} | {} |", cells.join(" | "));
        let gaps =
            ours.iter().flatten().zip(best_fit.iter().chain(&fgd)).map(|(a, b)| (a - b).abs());
        assert!(gaps.fold(0.0, f64::max) < 0.5, "a baseline is far from its published figure");
    };
    let mut all = [const { Vec::new() }; 3];
    for ((list, published), trace) in LISTS.into_iter().zip(traces) {
        let rules: [fn(&[Pod]) -> _; 3] =
            [|_| Some(Rule::BestFit), |trace| Some(Rule::fgd(trace)), |_| None];
        let curves = rules.map(|rule| {
            mean(42..=51, |seed| {
                Experiment::new(machines, trace, seed)
                    .without_departures(rule(trace).map(Baseline::new))
            })
        });
        print(list, published, &curves);
        all.iter_mut().zip(curves).for_each(|(all, curve)| all.push(curve));
    }
    let published =
        |rule: usize, load: usize| LISTS.iter().map(|list| list.1[rule][load]).sum::<f64>() / 5.0;
    let curves = all.map(|curves| mean_of(&curves));
    print("mean", [0, 1].map(|rule| [0, 1].map(|load| published(rule, load))), &curves);
    plots.into_iter().for_each(|folder| plot::packing(&folder.join("packing.svg"), &curves));
}

fn departures(machines: &[&Machine], traces: &[Vec<Pod>]) {
    println!();
    header(&["Pod list, with departures", "Tightest fit", "FGD, ours", "Plan"]);
    for ((list, _), trace) in LISTS.into_iter().zip(traces) {
        let means = mean(42..=45, |seed| {
            let rules = [Some(Rule::Tightest), Some(Rule::fgd(trace)), None];
            rules
                .map(|rule| {
                    Experiment::new(machines, trace, seed).with_departures(rule.map(Baseline::new))
                })
                .into()
        });
        println!("| {list} | {:.2} | {:.2} | {:.2} |", means[0], means[1], means[2]);
    }
}

fn speed(machines: &[&Machine], traces: &[Vec<Pod>]) {
    println!();
    header(&[
        "One round at 130%",
        "Pods",
        "ms",
        "Of the same without devices",
        "Ten times the size, of this",
    ]);
    let engine = Engine::default();
    for ((list, _), trace) in LISTS.into_iter().zip(traces) {
        let [usual, tenfold] = [1, 10].map(|scale| {
            let machines = machines.repeat(scale);
            let mut experiment = Experiment::new(&machines, trace, 42);
            let pods = experiment.arrivals(130);
            experiment.request(&pods)
        });
        let mut plain = usual.clone();
        plain
            .cluster
            .iter_mut()
            .flat_map(|cluster| &mut cluster.nodes)
            .for_each(|node| node.device_count = 0);
        let [mut a, mut b, mut c] =
            [&usual, &plain, &tenfold].map(|request| || time(|| engine.plan(request).unwrap()));
        let [ms, plain, tenfold] = race(5, [&mut a, &mut b, &mut c]).map(median);
        println!(
            "| {list} | {} | {ms:.0} | {:.1} | {:.1} |",
            usual.candidates.len(),
            ms / plain,
            tenfold / ms
        );
    }
}
