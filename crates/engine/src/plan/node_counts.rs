//! How many nodes refuse a container for each reason, worked out on sets of nodes and not one by one.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use schedpolicy_api::{self as api, Reason};

use super::node_sets::{NodeSet, Sieve, bits};
use super::placer::Placer;
use crate::devices::Misfit;
use crate::error::Result;
use crate::ledger::Account;
use crate::resources::ResourceId;
use crate::rules::eligibility::Refusal;
use crate::snapshot::{CandidateId, Locality, NodeId};

/// How many sets [`NodesByRoom`] keeps.
const CUTS: usize = 64;

/// The nodes, sorted by what they have free of one resource.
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
        let (stride, mut tail) = (count / CUTS + 8, bits(0..count, count));
        let mut tails = vec![tail.clone()];
        for part in sorted.chunks(stride) {
            part.iter().for_each(|&(_, node)| tail.remove(node));
            tails.push(tail.clone());
        }
        Self { sorted, stride, tails }
    }

    fn keep_those_with(&self, amount: u64, nodes: &mut FixedBitSet) {
        let first = self.sorted.partition_point(|&(room, _)| room < amount);
        nodes.intersect_with(&self.tails[first / self.stride]);
        self.sorted[first - first % self.stride..first]
            .iter()
            .for_each(|&(_, node)| nodes.remove(node));
    }
}

/// For a cluster that no longer changes.
#[derive(Default)]
pub struct NodeCounter<'a> {
    /// By resource, and whether it is what one container could take of it on devices.
    by_room: HashMap<(ResourceId, bool), NodesByRoom>,
    /// The nodes with devices, by their size.
    by_device_size: Option<Vec<(u64, NodeSet)>>,
    /// For the constraints last asked about.
    sifted: Option<(CandidateId, Sieve<'a>)>,
}

impl<'a> NodeCounter<'a> {
    /// For a container that is within its limits and that no node takes. `known` has nodes whose
    /// refusals the ledger does not show. Commonest first.
    pub fn count(
        &mut self,
        placer: &Placer<'a>,
        id: CandidateId,
        known: &[(NodeId, Refusal<'a>)],
    ) -> Result<Vec<api::NodeCount>> {
        let Placer { rules, shapes, budget, .. } = *placer;
        let (candidate, count) = (rules.candidate(id), rules.snapshot.nodes.all.len());
        let is_same = |other| shapes.constraints_of(other) == shapes.constraints_of(id);
        let mut sieve = match &self.sifted {
            Some((other, sieve)) if is_same(*other) => sieve.clone(),
            _ => self.sifted.insert((id, shapes.sets.sift(rules, id, budget)?)).1.clone(),
        };
        for &(node, Refusal { reason, subject }) in known.iter().filter(|(node, _)| *node < count) {
            if sieve.nodes.contains(node) {
                sieve.nodes.remove(node);
                sieve.left -= 1;
                sieve.refused.push((
                    Refusal {
                        reason,
                        subject: if reason == Reason::DoesNotFit { subject } else { "" },
                    },
                    1,
                ));
            }
        }
        let preference = candidate.preference.as_deref();
        if let Some(strict) = preference.filter(|preference| preference.strict) {
            sieve.apply(Reason::LocalityRequired, "", |set| {
                *set &= bits(shapes.sets.named(strict), count)
            });
        }
        for (resource, amount) in
            candidate.resources.iter().filter(|&(id, _)| rules.calculator.checks(id))
        {
            let by_room = self.by_room(placer, resource, false)?;
            let name = rules.snapshot.names.name(resource);
            sieve.apply(Reason::DoesNotFit, name, |set| by_room.keep_those_with(amount, set));
        }
        self.sift_by_devices(placer, id, &mut sieve)?;
        if let Some(waiting) = preference.filter(|_| candidate.waits_at(Locality::Elsewhere)) {
            sieve.apply(Reason::WaitingForLocality, "", |set| {
                *set &= bits(shapes.sets.accepted_now(waiting), count)
            });
        }
        sieve.apply(Reason::BehindPriority, "", FixedBitSet::clear);

        sieve.refused.sort_unstable();
        let total = |same: &[(Refusal, u32)]| api::NodeCount {
            reason: same[0].0.reason.into(),
            subject: same[0].0.subject.to_owned(),
            count: same.iter().map(|(_, count)| count).sum(),
        };
        let mut counts: Vec<_> = sieve.refused.chunk_by(|a, b| a.0 == b.0).map(total).collect();
        counts.sort_by_key(|nodes| Reverse(nodes.count));
        Ok(counts)
    }

    fn by_room(
        &mut self,
        placer: &Placer,
        id: ResourceId,
        on_devices: bool,
    ) -> Result<&NodesByRoom> {
        let (count, ledger) = (placer.rules.snapshot.nodes.all.len(), &placer.ledger);
        placer.budget.spend(8 + count / 128)?;
        if !self.by_room.contains_key(&(id, on_devices)) {
            placer.budget.call.reserve(count * (size_of::<(u64, NodeId)>() + CUTS / 8) + 4096)?;
        }
        let room = |node| {
            if on_devices {
                ledger.headroom(Account::Node(node), id)
            } else {
                ledger.node(node).free(id)
            }
        };
        Ok(self.by_room.entry((id, on_devices)).or_insert_with(|| NodesByRoom::new(count, room)))
    }

    fn sift_by_devices(
        &mut self,
        placer: &Placer<'a>,
        id: CandidateId,
        sieve: &mut Sieve<'a>,
    ) -> Result<()> {
        let (names, nodes) = (&placer.rules.snapshot.names, &placer.rules.snapshot.nodes.resources);
        let amount = names.device_amount(&placer.rules.candidate(id).resources);
        let Some(resource) = names.device.filter(|_| amount > 0 && sieve.left > 0) else {
            return Ok(());
        };
        let mut with_room = sieve.nodes.clone();
        self.by_room(placer, resource, true)?.keep_those_with(amount, &mut with_room);
        let by_size = self.by_device_size.get_or_insert_with(|| {
            let mut by_size = BTreeMap::<_, Vec<_>>::new();
            let sizes = nodes
                .iter()
                .enumerate()
                .filter_map(|(id, node)| Some((node.devices.as_ref()?.size, id)));
            sizes.for_each(|(size, id)| by_size.entry(size).or_default().push(id));
            by_size.into_iter().map(|(size, ids)| (size, NodeSet::new(ids, nodes.len()))).collect()
        });
        for &(size, ref of_that_size) in &*by_size {
            placer.budget.spend(8 + nodes.len() / 128)?;
            let (misfit, mut refusing) =
                (Misfit::of(amount, size), FixedBitSet::with_capacity(nodes.len()));
            of_that_size.add_to(&mut refusing);
            if misfit != Misfit::NotWholeDevices {
                refusing.difference_with(&with_room);
            }
            sieve.apply(Reason::DoesNotFit, &names.misfits[misfit as usize], |set| {
                set.difference_with(&refusing)
            });
        }
        Ok(())
    }
}
