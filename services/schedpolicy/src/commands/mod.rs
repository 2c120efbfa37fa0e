//! The commands other than `serve`.

mod ask;
mod compare;
mod import;
mod round_flags;
mod simulate;
mod verify;

pub use ask::{Eval, Plan};
pub use compare::Compare;
pub use import::Import;
pub use simulate::Simulate;
pub use verify::Verify;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    Table,
    Json,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Calculator {
    Default = schedpolicy_api::Calculator::Default as isize,
    Dominant = schedpolicy_api::Calculator::Dominant as isize,
}
