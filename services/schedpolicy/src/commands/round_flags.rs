//! The flags of `plan` and `simulate` that override a request file's settings.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use schedpolicy_api as api;

#[derive(clap::Args)]
pub struct RoundFlags {
    /// Spread containers over the nodes instead of packing them
    #[arg(long, env = "SCHEDPOLICY_SPREAD")]
    spread: bool,
    /// Reserve room for candidates that lack only that: each queue's first, and all within its guarantee
    #[arg(long, env = "SCHEDPOLICY_HOLD_THE_LINE", visible_alias = "reservations")]
    hold_the_line: bool,
    /// Preempt on these grounds, with commas between them: guarantee, priority, share, move; or none
    #[arg(
        long,
        env = "SCHEDPOLICY_GROUNDS",
        value_name = "LIST",
        value_delimiter = ',',
        ignore_case = true,
        hide_possible_values = true
    )]
    grounds: Vec<Ground>,
    /// Evict no container that has run for less than this
    #[arg(long, env = "SCHEDPOLICY_MIN_RUNTIME", value_name = "DURATION", value_parser = duration)]
    min_runtime: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Ground {
    None,
    Guarantee = api::Ground::Guarantee as isize,
    Priority = api::Ground::Priority as isize,
    Share = api::Ground::Share as isize,
    Move = api::Ground::Move as isize,
}

/// `90m`, or a number of seconds.
pub fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text))
}

impl RoundFlags {
    pub fn apply_to(&self, request: &mut api::PlanRequest) -> Result<()> {
        request.hold_the_line |= self.hold_the_line;
        if self.spread {
            request.set_placement(api::Placement::Spread);
        }
        match self.grounds[..] {
            [] => {}
            [Ground::None] => request.preemption = None,
            _ if self.grounds.contains(&Ground::None) => {
                bail!("--grounds: none cannot stand beside others")
            }
            _ => {
                let grounds = self.grounds.iter().map(|&ground| ground as i32);
                request.preemption.get_or_insert_default().grounds = grounds.collect();
            }
        }
        if let Some(least) = self.min_runtime {
            let preemption =
                request.preemption.as_mut().context("--min-runtime needs --grounds")?;
            let (seconds, nanos) = (least.as_secs().try_into()?, least.subsec_nanos() as i32);
            preemption.min_runtime = Some(api::Duration { seconds, nanos });
        }
        Ok(())
    }
}
