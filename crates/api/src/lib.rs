//! The messages of `schedpolicy.v1`, generated from the contract in `proto/`.
//!
//! Every message reads and writes proto3 JSON through serde. The `grpc` feature adds the tonic
//! stubs, `policy_service_client` and `policy_service_server`.

mod display;
#[cfg(feature = "grpc")]
#[doc(hidden)]
#[allow(clippy::all)]
pub mod encoded;
mod json;
mod quantity;
mod resources_json;
mod time_json;

pub use display::{display_amount, enum_words};
pub use generated::google::protobuf::{Duration, Timestamp};
pub use generated::schedpolicy::v1::*;
pub use quantity::{Amount, QuantityError, parse_quantity};

/// The encoded `FileDescriptorSet` of the contract and its imports.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// What answers and messages call `memory_bytes`.
pub const MEMORY: &str = "memory";
/// What answers and messages call `cpu_millis`.
pub const CPU: &str = "cpu";

#[allow(clippy::all)]
mod generated {
    pub mod google {
        pub mod protobuf {
            include!(concat!(env!("OUT_DIR"), "/google.protobuf.rs"));
        }
    }
    pub mod schedpolicy {
        pub mod v1 {
            include!(concat!(env!("OUT_DIR"), "/schedpolicy.v1.rs"));
            include!(concat!(env!("OUT_DIR"), "/schedpolicy.v1.serde.rs"));
        }
    }
}

impl Resources {
    /// Memory, cpu, then the extended resources by name.
    pub fn amounts(&self) -> impl Iterator<Item = (&str, i64)> {
        let extended = self.extended.iter().map(|(name, amount)| (name.as_str(), *amount));
        [(MEMORY, self.memory_bytes), (CPU, self.cpu_millis)].into_iter().chain(extended)
    }

    /// The amount that goes by `name` in [`Self::amounts`].
    pub fn amount(&self, name: &str) -> i64 {
        match name {
            MEMORY => self.memory_bytes,
            CPU => self.cpu_millis,
            _ => self.extended.get(name).copied().unwrap_or(0),
        }
    }

    /// Replaces each amount that `amounts` names by `operation(old, given)`.
    pub fn combine<'a>(
        &mut self,
        amounts: impl IntoIterator<Item = (&'a str, i64)>,
        operation: impl Fn(i64, i64) -> i64,
    ) {
        for (name, given) in amounts {
            match (name, operation(self.amount(name), given)) {
                (MEMORY, amount) => self.memory_bytes = amount,
                (CPU, amount) => self.cpu_millis = amount,
                (_, 0) => drop(self.extended.remove(name)),
                (_, amount) => drop(self.extended.insert(name.to_owned(), amount)),
            }
        }
    }
}

impl ResourceCaps {
    /// The cap on what goes by `name` in [`Resources::amounts`], if there is one.
    pub fn amount(&self, name: &str) -> Option<i64> {
        match name {
            MEMORY => self.memory_bytes,
            CPU => self.cpu_millis,
            _ => self.extended.get(name).copied(),
        }
    }
}

impl<'a> FromIterator<(&'a str, i64)> for Resources {
    /// The inverse of [`Resources::amounts`]. Amounts of one name add up.
    fn from_iter<I: IntoIterator<Item = (&'a str, i64)>>(amounts: I) -> Self {
        let mut resources = Self::default();
        resources.combine(amounts, i64::saturating_add);
        resources
    }
}

impl<'a> FromIterator<(&'a str, i64)> for ResourceCaps {
    /// Caps what is named, also at zero.
    fn from_iter<I: IntoIterator<Item = (&'a str, i64)>>(caps: I) -> Self {
        let mut extended: std::collections::BTreeMap<_, _> =
            caps.into_iter().map(|(name, cap)| (name.to_owned(), cap)).collect();
        Self { memory_bytes: extended.remove(MEMORY), cpu_millis: extended.remove(CPU), extended }
    }
}

impl label_requirement::Operator {
    /// Whether a requirement with these `values` holds of a label's value, or of its absence.
    pub fn holds(self, label: Option<&str>, values: &[String]) -> bool {
        let listed = || values.iter().any(|value| Some(value.as_str()) == label);
        match self {
            Self::Unspecified | Self::In => listed(),
            Self::NotIn => !listed(),
            Self::Exists => label.is_some(),
            Self::DoesNotExist => label.is_none(),
        }
    }
}
