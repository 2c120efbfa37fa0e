//! The requests' fields, read from the contract's descriptors, each with its limit and its cost.

use std::sync::LazyLock;

use prost::Message as _;
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, FileDescriptorSet};
use schedpolicy_api as api;

use super::Method;
use crate::Limit;

/// One small array counts the entries of a message's lists. Further lists would share a count.
pub const MAX_LISTS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Number,
    /// A number of so many bytes.
    Fixed(usize),
    Text,
    /// An index into [`Schema::messages`].
    Message(usize),
}

pub struct Field {
    pub name: String,
    pub kind: Kind,
    /// Set for a list or a map.
    pub list: Option<List>,
}

pub struct List {
    pub limit: Limit,
    /// Among its message's lists.
    pub position: usize,
    /// What one entry of a list takes, decoded and in the engine, without a string's own bytes.
    pub memory_bytes: usize,
    /// What the first entry takes on top: a map's first node, or a list's spare capacity.
    pub first_memory_bytes: usize,
}

#[derive(Default)]
pub struct Message {
    /// By number.
    pub fields: Vec<Option<Field>>,
    /// Field 1 is an id or a name. Refusing it here when it is missing spares decoding a million
    /// empty messages only to refuse the first.
    pub needs_name: bool,
    pub is_cluster: bool,
}

pub struct Schema {
    pub messages: Vec<Message>,
    /// By method.
    requests: [usize; 3],
}

impl Schema {
    pub fn request(&self, method: Method) -> &Message {
        &self.messages[self.requests[method as usize]]
    }
}

pub static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let files = FileDescriptorSet::decode(api::FILE_DESCRIPTOR_SET).unwrap_or_default().file;
    let mut named = Vec::new();
    for file in &files {
        collect(&format!(".{}", file.package()), &file.message_type, &mut named);
    }
    let index = |name: &str| named.iter().position(|(other, _)| other == name).unwrap_or_default();
    Schema {
        messages: named.iter().map(|(_, descriptor)| message(descriptor, index)).collect(),
        requests: Method::ALL.map(|method| index(&format!(".schedpolicy.v1.{method:?}Request"))),
    }
});

fn collect<'a>(
    scope: &str,
    descriptors: &'a [DescriptorProto],
    named: &mut Vec<(String, &'a DescriptorProto)>,
) {
    for descriptor in descriptors {
        let name = format!("{scope}.{}", descriptor.name());
        collect(&name, &descriptor.nested_type, named);
        named.push((name, descriptor));
    }
}

fn message(descriptor: &DescriptorProto, index: impl Fn(&str) -> usize) -> Message {
    let named = [
        "Node",
        "Queue",
        "Application",
        "Candidate",
        "LabelRequirement",
        "NodeFailure",
        "Taint",
        "DisruptionBudget",
    ];
    let mut message = Message {
        needs_name: named.contains(&descriptor.name()),
        is_cluster: descriptor.name() == "ClusterSnapshot",
        ..Message::default()
    };
    let mut lists = 0;
    for field in &descriptor.field {
        let kind = match field.r#type() {
            Type::Message => Kind::Message(index(field.type_name())),
            Type::String | Type::Bytes => Kind::Text,
            Type::Double | Type::Fixed64 | Type::Sfixed64 => Kind::Fixed(8),
            Type::Float | Type::Fixed32 | Type::Sfixed32 => Kind::Fixed(4),
            _ => Kind::Number,
        };
        let name = field.name().to_owned();
        let number = field.number() as usize;
        let mut list = None;
        if field.label() == Label::Repeated {
            list = Some(describe_list(descriptor.name(), &name, lists % MAX_LISTS));
            lists += 1;
        }
        message.fields.resize_with(message.fields.len().max(number + 1), || None);
        message.fields[number] = Some(Field { name, kind, list });
    }
    message
}

/// A list's limit, the memory for each entry, and the extra for the first. The memory is what
/// `tests/memory.rs` measures, rounded up.
fn describe_list(message: &str, field: &str, position: usize) -> List {
    let (limit, memory_bytes, first_memory_bytes) = match (message, field) {
        ("ClusterSnapshot", "nodes") => (Limit::Nodes, 1200, 0),
        ("ClusterSnapshot", "applications") => (Limit::Applications, 1300, 0),
        ("ClusterSnapshot", "queues") => (Limit::Queues, 2500, 0),
        ("ClusterSnapshot", "containers") => (Limit::RunningContainers, 1300, 0),
        (_, "reservations") => (Limit::Containers, 520, 0),
        (_, "moves") => (Limit::RunningContainers, 600, 450),
        (_, "devices" | "device_allocated") => (Limit::ListEntries, 24, 160),
        (_, "candidates") => (Limit::Candidates, 800, 0),
        ("RankRequest", "extended") => (Limit::ResourceNames, 128, 0),
        ("RankRequest" | "ExtendedColumn", _) => (Limit::Candidates, 20, 0),
        (_, "extended") => (Limit::ResourceNames, 160, 280),
        (_, "labels") => (Limit::ListEntries, 120, 520),
        (_, "taints" | "tolerations" | "node_requirements") => (Limit::Constraints, 160, 200),
        _ => (Limit::ListEntries, 128, 200),
    };
    List { limit, position, memory_bytes, first_memory_bytes }
}
