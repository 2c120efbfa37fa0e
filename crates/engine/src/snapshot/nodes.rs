//! Nodes and racks, and the capacity that they add up to.

use foldhash::{HashMap, HashMapExt};
use schedpolicy_api::{self as api, NodeState};

use super::{Numbering, ResourceNames, accumulate, check_closable, check_name, non_negative};
use crate::call::Call;
use crate::devices::{DeviceSet, Devices, MOST_DEVICES};
use crate::error::{Error, Path, Result, known_enum};
use crate::resources::{ResourceId, Resources};

/// In all the ledgers and states of a call.
const BYTES_PER_DEVICE: usize = 48;

pub type NodeId = usize;
/// A snapshot with no nodes is one pool, which goes by this id.
pub const POOL: NodeId = 0;
/// Nodes and racks share one set of names, because a list's entry can mean either.
pub type LocationId = u32;

pub struct Node<'a> {
    pub message: &'a api::Node,
    pub location: LocationId,
    pub rack: Option<LocationId>,
    pub schedulable: bool,
    pub is_tainted: bool,
    /// The entry of `excluded` that closes it.
    pub excluded_by: Option<LocationId>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct NodeResources {
    pub capacity: Resources,
    pub held: Resources,
    /// None where the device resource is one amount.
    pub devices: Option<Box<Devices>>,
}

impl NodeResources {
    pub fn free(&self, id: ResourceId) -> u64 {
        self.capacity.get(id).saturating_sub(self.held.get(id))
    }

    /// The most of a resource that one container could take.
    pub fn headroom(&self, id: ResourceId, names: &ResourceNames) -> u64 {
        let devices = self.devices.as_ref().filter(|_| names.device == Some(id));
        devices.map_or(u64::MAX, |devices| devices.largest_request()).min(self.free(id))
    }

    /// The `wished` devices if they can take the container, or else the tightest.
    pub fn devices_for(
        &self,
        asked: &Resources,
        wished: DeviceSet,
        names: &ResourceNames,
    ) -> DeviceSet {
        let amount = names.device_amount(asked);
        let Some(devices) = self.devices.as_ref().filter(|_| amount > 0) else { return 0 };
        let are_enough = u64::from(wished.count_ones()) == amount.div_ceil(devices.size);
        if are_enough && devices.have_room(wished, amount) {
            wished
        } else {
            devices.tightest(amount)
        }
    }

    pub fn add(&mut self, asked: &Resources, set: DeviceSet, names: &ResourceNames) {
        self.held.add(asked);
        if let Some(devices) = &mut self.devices {
            devices.change(set, names.device_amount(asked), u64::saturating_add);
        }
    }

    pub fn subtract(&mut self, asked: &Resources, set: DeviceSet, names: &ResourceNames) {
        self.held.subtract(asked);
        if let Some(devices) = &mut self.devices {
            devices.change(set, names.device_amount(asked), u64::saturating_sub);
        }
    }
}

impl Node<'_> {
    /// Schedulable and not excluded.
    pub fn is_open(&self) -> bool {
        self.schedulable && self.excluded_by.is_none()
    }

    /// The entry that names this node, or else its rack.
    pub fn entry_in(&self, sorted: &[LocationId]) -> Option<LocationId> {
        let listed = |location: &LocationId| sorted.binary_search(location).is_ok();
        Some(self.location).filter(listed).or(self.rack.filter(listed))
    }
}

/// A node or a rack, or both.
pub struct Location<'a> {
    pub name: &'a str,
    /// The node of this name.
    pub node: Option<NodeId>,
    /// The open nodes in the rack of this name.
    pub open_members: u32,
}

pub struct Nodes<'a> {
    pub all: Vec<Node<'a>>,
    /// By node. With no nodes, the one pool of the whole cluster.
    pub resources: Vec<NodeResources>,
    pub locations: Vec<Location<'a>>,
    location_ids: HashMap<&'a str, LocationId>,
    /// Sorted.
    pub excluded: Vec<&'a str>,
    /// The snapshot has totals, so there may be nodes that were not sent.
    pub partial: bool,
    /// The totals count more schedulable nodes than were sent.
    pub some_not_sent: bool,
    pub capacity: Resources,
    /// Schedulable nodes in the whole cluster.
    pub cluster_size: u32,
    pub open_count: u32,
}

impl<'a> Nodes<'a> {
    pub(super) fn new(
        cluster: &'a api::ClusterSnapshot,
        names: &ResourceNames,
        numbering: Numbering,
        call: &Call,
    ) -> Result<Self> {
        let count = cluster.nodes.len();
        let mut nodes = Self {
            all: Vec::with_capacity(count),
            resources: Vec::with_capacity(count),
            locations: Vec::with_capacity(count + count / 8),
            location_ids: HashMap::with_capacity(count + count / 8),
            excluded: cluster.excluded.iter().map(String::as_str).collect(),
            partial: cluster.totals.is_some(),
            some_not_sent: false,
            capacity: Resources::default(),
            cluster_size: 0,
            open_count: 0,
        };
        for (index, message) in numbering.apply(&cluster.nodes, |node| &node.name) {
            call.tick(index)?;
            nodes.push(message, names).at("nodes", index)?;
            if message.device_count > 0 {
                call.reserve(BYTES_PER_DEVICE * (8 + message.device_count as usize))?;
            }
        }
        check_closable("excluded", &cluster.excluded)?;
        nodes.exclude();
        if let Some(totals) = &cluster.totals {
            nodes.capacity = names.read("totals.capacity", &totals.capacity)?;
            if totals.node_count < nodes.cluster_size {
                let problem = format!("is below the {} schedulable nodes sent", nodes.cluster_size);
                return Err(Error::invalid("totals.node_count", problem));
            }
            nodes.some_not_sent = totals.node_count > nodes.cluster_size;
            nodes.cluster_size = totals.node_count;
        }
        Ok(nodes)
    }

    /// Adds up the capacity, once the nodes hold their listed containers. Returns what is free on
    /// the schedulable ones.
    pub(super) fn add_up(
        &mut self,
        cluster: &api::ClusterSnapshot,
        names: &ResourceNames,
    ) -> Result<Resources> {
        let mut capacity = Resources::default();
        let mut all_free = Resources::default();
        for (node, resources) in self.all.iter().zip(&self.resources) {
            let free = resources.capacity.minus(&resources.held);
            let added = if node.schedulable {
                all_free.add(&free);
                accumulate(&mut capacity, &resources.capacity, names, "capacity")
            } else if node.message.state() == NodeState::Draining {
                accumulate(&mut capacity, &resources.capacity.minus(&free), names, "allocated")
            } else {
                Ok(())
            };
            if added.is_err() {
                let index = cluster.nodes.element_offset(node.message).unwrap_or_default();
                added.at("nodes", index)?;
            }
        }
        if !self.partial {
            self.capacity = capacity;
        }
        Ok(all_free)
    }

    fn push(&mut self, message: &'a api::Node, names: &ResourceNames) -> Result<()> {
        let location = self.intern(&message.name);
        let named = &mut self.locations[location as usize];
        check_name("name", &message.name, named.node.is_none())?;
        named.node = Some(self.all.len());
        let rack = if message.rack.is_empty() { None } else { Some(self.intern(&message.rack)) };
        if let Some(index) = message.taints.iter().position(|taint| taint.key.is_empty()) {
            return Err(Error::empty("key")).at("taints", index);
        }
        let capacity = names.read("capacity", &message.capacity)?;
        let allocated = names.read("allocated", &message.allocated)?;
        let devices =
            read_devices(message, names.device_amount(&capacity), names.device_amount(&allocated))?;
        let state = known_enum("state", message.state)?;
        let schedulable = matches!(state, NodeState::Unspecified | NodeState::Schedulable);
        self.cluster_size += u32::from(schedulable);
        self.all.push(Node {
            message,
            location,
            rack,
            schedulable,
            is_tainted: !message.taints.is_empty(),
            excluded_by: None,
        });
        self.resources.push(NodeResources { capacity, held: allocated, devices });
        Ok(())
    }

    fn intern(&mut self, name: &'a str) -> LocationId {
        *self.location_ids.entry(name).or_insert_with(|| {
            self.locations.push(Location { name, node: None, open_members: 0 });
            (self.locations.len() - 1) as LocationId
        })
    }

    fn exclude(&mut self) {
        self.excluded.sort_unstable();
        let excluded = self.known_locations(self.excluded.iter().copied());
        for node in &mut self.all {
            node.excluded_by = node.entry_in(&excluded);
            self.open_count += u32::from(node.is_open());
            if let Some(rack) = node.rack {
                self.locations[rack as usize].open_members += u32::from(node.is_open());
            }
        }
    }

    pub fn location(&self, name: &str) -> Option<LocationId> {
        self.location_ids.get(name).copied()
    }

    pub fn location_name(&self, location: LocationId) -> &'a str {
        self.locations[location as usize].name
    }

    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.locations[self.location(name)? as usize].node
    }

    /// With no nodes, every name is the pool's.
    pub fn find_or_pool(&self, name: &str) -> Option<NodeId> {
        if self.all.is_empty() { Some(POOL) } else { self.find(name) }
    }

    /// Empty for the pool.
    pub fn name(&self, node: NodeId) -> &'a str {
        self.all.get(node).map_or("", |node| &node.message.name)
    }

    /// Those of `names` that are a node or a rack, sorted, each once.
    pub fn known_locations<'n>(&self, names: impl Iterator<Item = &'n str>) -> Vec<LocationId> {
        sorted_set(names.filter_map(|name| self.location(name)))
    }
}

/// `capacity` and `allocated` are of the device resource.
fn read_devices(
    message: &api::Node,
    capacity: u64,
    allocated: u64,
) -> Result<Option<Box<Devices>>> {
    let count = message.device_count as usize;
    let listed = message.device_allocated.len();
    if count == 0 && listed == 0 {
        return Ok(None);
    }
    let refuse = |field, problem: String| Err(Error::invalid(field, problem));
    if listed != 0 && listed != count {
        return refuse(
            "device_allocated",
            format!("has {listed} amounts, and device_count is {count}"),
        );
    } else if count > MOST_DEVICES {
        return refuse("device_count", format!("{count} is over the limit of {MOST_DEVICES}"));
    } else if capacity == 0 {
        return refuse(
            "device_count",
            "needs policy.device_resource to name a resource that the node has".into(),
        );
    } else if !capacity.is_multiple_of(count as u64) {
        return refuse("device_count", format!("{count} does not divide the capacity, {capacity}"));
    }
    let mut devices =
        Devices { size: capacity / count as u64, held: smallvec::smallvec![0; count] };
    for (index, &amount) in message.device_allocated.iter().enumerate() {
        devices.held[index] = non_negative(amount).at("device_allocated", index)?;
    }
    let sum: u128 = devices.held.iter().map(|&held| u128::from(held)).sum();
    if sum != u128::from(allocated) {
        return refuse(
            "device_allocated",
            format!("adds up to {sum}, and allocated has {allocated}"),
        );
    }
    Ok(Some(Box::new(devices)))
}

pub fn sorted_set<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.collect();
    items.sort_unstable();
    items.dedup();
    items
}
