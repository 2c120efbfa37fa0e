//! The benchmark behind `docs/performance.md`: us, Hadoop and the floor in one run, with the answers
//! checked against each other.
//!
//!     cargo bench -- [--openb DIR] [--plots DIR] [--released BINARY] [SECTION...]

#![allow(clippy::unwrap_used, clippy::panic)]

mod floor;
mod hadoop;
mod hard_rounds;
mod openb;
mod packing;
mod plot;
mod preemption;
mod rank;
mod released;
mod rounds;
mod service;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../support/mod.rs"]
mod support;
mod workloads;

use std::path::PathBuf;
use std::time::Instant;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Flags {
    /// The sections to run; by default all
    #[arg(value_parser = ["rank", "limit", "evaluate", "small", "plan", "hard", "preemption", "scale", "packing", "released"])]
    sections: Vec<String>,
    /// The folder with the openb trace's CSV files, absolute or from the repository's root
    #[arg(long)]
    openb: Option<PathBuf>,
    /// Draw the plots into this folder
    #[arg(long)]
    plots: Option<PathBuf>,
    /// Another build of schedpolicy, to run side by side with this one
    #[arg(long)]
    released: Option<PathBuf>,
    /// Only the rows of `plan`, `hard`, `preemption`, `scale`, `packing` and `released` whose names hold this text
    #[arg(long, default_value = "")]
    rows: String,
    /// Be the floor's server, answering with the bytes of this file
    #[arg(long, hide = true)]
    floor: Option<PathBuf>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let flags = Flags::parse();
    if let Some(answer) = flags.floor {
        return floor::serve(&answer);
    }
    std::env::set_current_dir(support::ROOT).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let sections: [(&str, &dyn Fn()); 10] = [
        ("rank", &|| {
            rank::against_hadoop(&runtime, flags.openb.as_deref(), flags.plots.as_deref())
        }),
        ("limit", &rank::limit),
        ("evaluate", &|| service::evaluate(&runtime)),
        ("small", &|| service::small_calls(&runtime, flags.released.as_deref())),
        ("plan", &|| rounds::plan(&flags.rows)),
        ("hard", &|| hard_rounds::run(&flags.rows)),
        ("preemption", &|| preemption::run(&flags.rows)),
        ("scale", &|| rounds::scale(&flags.rows)),
        ("packing", &|| packing::run(&flags)),
        ("released", &|| released::side_by_side(&runtime, &flags)),
    ];
    for (name, run) in sections {
        if flags.sections.is_empty() || flags.sections.iter().any(|section| section == name) {
            println!("\n## {name}\n");
            run();
        }
    }
}

/// Milliseconds. What `work` returns is dropped after the clock has stopped.
fn time<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    let _result = std::hint::black_box(work());
    start.elapsed().as_secs_f64() * 1000.0
}

/// The sorted samples of each contender. They take turns, so that noise falls on all alike, and a
/// first third of the turns warms them up.
fn take_turns(turns: usize, contenders: &mut [impl FnMut() -> f64]) -> Vec<Vec<f64>> {
    let mut samples = vec![Vec::new(); contenders.len()];
    for turn in 0..turns + turns.div_ceil(2) {
        for (contender, samples) in contenders.iter_mut().zip(&mut samples) {
            samples.extend(Some(contender()).filter(|_| turn >= turns.div_ceil(2)));
        }
    }
    samples.iter_mut().for_each(|samples| samples.sort_by(f64::total_cmp));
    samples
}

fn race<const N: usize>(
    turns: usize,
    mut contenders: [&mut dyn FnMut() -> f64; N],
) -> [Vec<f64>; N] {
    take_turns(turns, &mut contenders).try_into().unwrap()
}

fn median(sorted: impl AsRef<[f64]>) -> f64 {
    sorted.as_ref()[sorted.as_ref().len() / 2]
}

fn header(columns: &[&str]) {
    println!("| {} |\n|{}", columns.join(" | "), " --- |".repeat(columns.len()));
}
