//! Kubernetes' objects in the request's terms. The importer and the controller both read objects
//! into a [`Cluster`], and differ only in which pods they ask about.

mod cluster;
mod constraints;
mod fields;
mod gangs;
mod importer;
mod item;
mod list;
mod pod;
mod queue;
mod requests;
mod selectors;
mod volumes;
mod workloads;

pub use cluster::{Cluster, Mapping};
pub use gangs::Membership;
pub use importer::Importer;
pub use item::Item;
pub use pod::{Owner, Pod, Release};
pub use queue::{Queue, QueueSpec};
pub use requests::PODS;
pub use selectors::Selector;

/// The namespace label that names a queue, and the scheduling gate.
pub const QUEUE: &str = "schedpolicy.io/queue";
/// The queue of pods outside the Queues, none of which could have this name.
pub const NO_QUEUE: &str = "(none)";
/// The annotation with the node that a released pod was planned for.
pub const PLANNED_NODE: &str = "schedpolicy.io/planned-node";
pub const RELEASED_AT: &str = "schedpolicy.io/released-at";
