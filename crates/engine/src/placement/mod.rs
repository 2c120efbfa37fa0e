//! Where containers go. [`Placer::place`] is the one routine that finds nodes for a unit, be it for a
//! grant, a promise, a reservation or a taker. Its callers differ only in the [`Site`] that they give.

mod backtracking;
mod classes;
mod devices;
mod held_back;
mod least_missing;
mod node_groups;
pub mod node_index;
mod node_search;
pub mod node_sets;
mod out_of_room;
mod placer;
mod preference;
mod site;
mod units;

pub use classes::Classes;
pub use held_back::Blocker;
pub use least_missing::{FormerNodes, gathered, parts_of};
pub use node_groups::{EVERY_NODE, FEW_NODES};
pub use placer::{Allocations, Attempt, Placer};
pub use site::{Among, Site};
pub use units::Units;
