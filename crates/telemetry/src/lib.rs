//! What the server and the controller share of being observed.

mod admin;
mod logs;
mod traces;

pub use admin::{Admin, Reading};
pub use logs::Logs;
pub use traces::Traces;
