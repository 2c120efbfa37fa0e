//! Takes up where the last round left off.

mod promises;
mod sent_back;

pub use promises::{keep_promises, start_promises};
pub use sent_back::{Progress, SentBack};
