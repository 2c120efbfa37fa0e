//! Pack where nodes have devices.

mod mix;
mod packing;

pub use packing::DevicePacking;
