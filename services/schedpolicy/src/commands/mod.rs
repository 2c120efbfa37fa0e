//! The commands other than `serve`.

mod ask;
mod asking;
mod compare;
mod import;
mod questions;
mod round_flags;
mod simulate;
mod verify;

pub use ask::{Eval, Plan};
pub use compare::Compare;
pub use import::Import;
pub use questions::{Shares, WhatIf, Why};
pub use simulate::Simulate;
pub use verify::Verify;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Output {
    Table,
    Json,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Calculator {
    Default = schedpolicy_api::Calculator::Default as isize,
    Dominant = schedpolicy_api::Calculator::Dominant as isize,
}

impl From<Calculator> for schedpolicy_api::Calculator {
    fn from(calculator: Calculator) -> Self {
        match calculator {
            Calculator::Default => Self::Default,
            Calculator::Dominant => Self::Dominant,
        }
    }
}
