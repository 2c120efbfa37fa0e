//! How many nodes refuse a container for each reason, worked out on sets of nodes and not one by one.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use schedpolicy_api::{self as api, Reason};

use crate::constraints::Refusal;
use crate::devices::Misfit;
use crate::error::Result;
use crate::placement::node_sets::{NodeSet, Sieve, bits};
use crate::plan::round::Round;
use crate::resources::ResourceId;
use crate::snapshot::{CandidateId, Locality, NodeId};
use crate::state::View;

/// How many sets [`NodesByRoom`] keeps.
const CUTS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Room {
    Free(ResourceId),
    /// What one container could take of it on a node's devices.
    OnDevices(ResourceId),
}

/// The nodes, sorted by one kind of room.
struct NodesByRoom {
    sorted: Vec<(u64, NodeId)>,
    stride: usize,
    /// The nodes from every `stride`th position on.
    tails: Vec<FixedBitSet>,
}

impl NodesByRoom {
    fn new(count: usize, room: impl Fn(NodeId) -> u64) -> Self {
        let mut sorted: Vec<_> = (0..count).map(|node| (room(node), node)).collect();
        sorted.sort_unstable();
        let stride = count / CUTS + 8;
        let mut tail = bits(0..count, count);
        let mut tails = vec![tail.clone()];
        for part in sorted.chunks(stride) {
            for &(_, node) in part {
                tail.remove(node);
            }
            tails.push(tail.clone());
        }
        Self { sorted, stride, tails }
    }

    fn keep_those_with(&self, amount: u64, nodes: &mut FixedBitSet) {
        let first = self.sorted.partition_point(|&(room, _)| room < amount);
        nodes.intersect_with(&self.tails[first / self.stride]);
        for &(_, node) in &self.sorted[first - first % self.stride..first] {
            nodes.remove(node);
        }
    }
}

/// For a cluster that no longer changes.
#[derive(Default)]
pub struct NodeCounter<'a> {
    by_room: HashMap<Room, NodesByRoom>,
    /// The nodes with devices, by their size.
    by_device_size: Option<BTreeMap<u64, NodeSet>>,
    /// For the candidate last asked about.
    sifted: Option<(CandidateId, Sieve<'a>)>,
}

impl<'a> NodeCounter<'a> {
    /// For a container that is within its limits and that no node takes. `known` has nodes whose
    /// refusals the ledger does not show. Commonest first.
    pub fn count(
        &mut self,
        round: &Round<'a>,
        id: CandidateId,
        known: &[(NodeId, Refusal<'a>)],
    ) -> Result<Vec<api::NodeCount>> {
        let Round { rules, classes, .. } = *round;
        let candidate = rules.candidate(id);
        let sets = &classes.groups.sets;
        let count = rules.snapshot.nodes.all.len();
        let mut sieve = self.sift(round, id)?;
        for &(node, Refusal { reason, subject }) in known {
            if sieve.nodes.contains(node) {
                sieve.nodes.remove(node);
                sieve.left -= 1;
                let subject = if reason == Reason::DoesNotFit { subject } else { "" };
                sieve.refused.push((Refusal { reason, subject }, 1));
            }
        }
        let preference = candidate.preference.as_deref();
        if let Some(strict) = preference.filter(|preference| preference.strict) {
            sieve
                .apply(Reason::LocalityRequired, "", |set| *set &= bits(sets.named(strict), count));
        }
        for (resource, amount) in rules.checked(&candidate.resources) {
            let by_room = self.by_room(round, Room::Free(resource))?;
            let name = rules.snapshot.names.name(resource);
            sieve.apply(Reason::DoesNotFit, name, |set| by_room.keep_those_with(amount, set));
        }
        self.sift_by_devices(round, id, &mut sieve)?;
        if let Some(waiting) = preference.filter(|_| candidate.waits_at(Locality::Elsewhere)) {
            let accepted = || bits(sets.accepted_now(waiting), count);
            sieve.apply(Reason::WaitingForLocality, "", |set| *set &= accepted());
        }
        sieve.apply(Reason::BehindPriority, "", FixedBitSet::clear);

        sieve.refused.sort_unstable();
        let total = |same: &[(Refusal, u32)]| {
            let (Refusal { reason, subject }, _) = same[0];
            let count = same.iter().map(|(_, count)| count).sum();
            api::NodeCount { reason: reason.into(), subject: subject.to_owned(), count }
        };
        let mut counts: Vec<_> = sieve.refused.chunk_by(|a, b| a.0 == b.0).map(total).collect();
        counts.sort_by_key(|nodes| Reverse(nodes.count));
        Ok(counts)
    }

    fn sift(&mut self, round: &Round<'a>, id: CandidateId) -> Result<Sieve<'a>> {
        let classes = round.classes;
        if let Some((other, sieve)) = &self.sifted
            && classes.of(*other).sifting == classes.of(id).sifting
        {
            return Ok(sieve.clone());
        }
        let sieve = classes.groups.sets.sift(round.constraints, id, round.budget)?;
        self.sifted = Some((id, sieve.clone()));
        Ok(sieve)
    }

    fn by_room(&mut self, round: &Round, kind: Room) -> Result<&NodesByRoom> {
        let snapshot = round.rules.snapshot;
        let count = snapshot.nodes.all.len();
        round.budget.spend(8 + count / 128)?;
        if !self.by_room.contains_key(&kind) {
            round.budget.call.reserve(count * (size_of::<(u64, NodeId)>() + CUTS / 8) + 4096)?;
        }
        let room = |node| {
            let node = round.transaction.ledger().node(View::Now, node);
            match kind {
                Room::Free(id) => node.free(id),
                Room::OnDevices(id) => node.headroom(id, &snapshot.names),
            }
        };
        Ok(self.by_room.entry(kind).or_insert_with(|| NodesByRoom::new(count, room)))
    }

    fn sift_by_devices(
        &mut self,
        round: &Round<'a>,
        id: CandidateId,
        sieve: &mut Sieve<'a>,
    ) -> Result<()> {
        let snapshot = round.rules.snapshot;
        let count = snapshot.nodes.resources.len();
        let amount = snapshot.names.device_amount(&round.rules.candidate(id).resources);
        let Some(resource) = snapshot.names.device.filter(|_| amount > 0 && sieve.left > 0) else {
            return Ok(());
        };
        let mut with_room = sieve.nodes.clone();
        self.by_room(round, Room::OnDevices(resource))?.keep_those_with(amount, &mut with_room);
        for (&size, of_that_size) in
            self.by_device_size.get_or_insert_with(|| by_device_size(round)).iter()
        {
            round.budget.spend(8 + count / 128)?;
            let misfit = Misfit::of(amount, size);
            let mut refusing = FixedBitSet::with_capacity(count);
            of_that_size.add_to(&mut refusing);
            if misfit != Misfit::NotWholeDevices {
                refusing.difference_with(&with_room);
            }
            let subject = &snapshot.names.misfits[misfit as usize];
            sieve.apply(Reason::DoesNotFit, subject, |set| set.difference_with(&refusing));
        }
        Ok(())
    }
}

fn by_device_size(round: &Round) -> BTreeMap<u64, NodeSet> {
    let nodes = &round.rules.snapshot.nodes.resources;
    let mut by_size = BTreeMap::<_, Vec<_>>::new();
    for (id, node) in nodes.iter().enumerate() {
        if let Some(devices) = &node.devices {
            by_size.entry(devices.size).or_default().push(id);
        }
    }
    by_size.into_iter().map(|(size, ids)| (size, NodeSet::new(ids, nodes.len()))).collect()
}
