mod commands;
mod files;
mod print;
mod questions;
mod serve;
mod simulation;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Decoding a request is mostly small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Who goes first on a cluster, under YARN's Default and Dominant resource calculators.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve PolicyService over gRPC
    Serve(serve::Flags),
    /// Order the candidates of a request under both calculators
    Eval(commands::Eval),
    /// Decide a whole scheduling round
    Plan(commands::Plan),
    /// Say why a pod or an application waits, who is ahead of it, and whether waiting can help
    Why(commands::Why),
    /// Show what each queue and application holds against its guarantee or share
    Shares(commands::Shares),
    /// Drain or add nodes, and show what would fit
    WhatIf(commands::WhatIf),
    /// Plan one request under both calculators, or two requests, and show who gains
    Compare(commands::Compare),
    /// Replay jobs over time, and show how each queue fares
    Simulate(commands::Simulate),
    /// Turn a cluster's own output into a request
    #[command(subcommand)]
    Import(commands::Import),
    /// Check that a server answers a request as this binary does
    Verify(commands::Verify),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Serve(flags) => serve::run(flags),
        Command::Eval(flags) => flags.run(),
        Command::Plan(flags) => flags.run(),
        Command::Why(flags) => flags.run(),
        Command::Shares(flags) => flags.run(),
        Command::WhatIf(flags) => flags.run(),
        Command::Compare(flags) => flags.run(),
        Command::Simulate(flags) => flags.run(),
        Command::Import(flags) => flags.run(),
        Command::Verify(flags) => flags.run(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // The reader, such as `head`, has seen enough.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            for (index, line) in format!("{error:#}").lines().enumerate() {
                print::remark(if index == 0 { "error:" } else { "      " }, line);
            }
            ExitCode::FAILURE
        }
    }
}
