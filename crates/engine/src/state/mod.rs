//! Who holds what. `Evaluate` reads a [`Ledger`]; `Plan` changes one, and only through a
//! [`Transaction`].

mod claims;
mod ledger;
mod standings;
mod transaction;

pub use claims::View;
pub use ledger::{Account, Ledger};
pub use standings::{LessUrgent, Urgency};
pub use transaction::{Allocation, Checkpoint, EntryId, Status, Transaction};
