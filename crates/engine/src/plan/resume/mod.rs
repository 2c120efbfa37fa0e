//! Takes up where the last round left off.

mod moves;
mod promises;
mod sent_back;

pub use moves::moved_requests;
pub use promises::{keep_promises, start_promises};
pub use sent_back::{Progress, SentBack};
