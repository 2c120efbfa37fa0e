//! What each leaf would take: all that it holds and all that it asks for.

use foldhash::{HashMap, HashMapExt};

use crate::Limit;
use crate::call::Call;
use crate::error::Result;
use crate::resources::{MEMORY, ResourceId, Resources};
use crate::rules::Rules;
use crate::snapshot::QueueId;

/// A demand with its entries in the maps here and in the division's heaps.
const BYTES_PER_DEMAND: usize = 640;

/// A leaf's demand for one set of resources. It is served in proportion, and stops when any of them
/// runs out.
pub struct Demand {
    pub leaf: QueueId,
    pub total: Resources,
    /// The resource of which it is the largest share of the cluster. Progress is counted in its units.
    pub dominant: ResourceId,
    /// That share.
    pub size: f64,
    /// How many containers and holdings it is the sum of.
    pub pieces: u64,
    pub progress: u64,
    held: Resources,
    /// What it stands for in the queue order: an infinitely small container.
    pub one_of_each: Resources,
}

impl Demand {
    fn whole(&self) -> u64 {
        self.total.get(self.dominant)
    }

    pub fn is_met(&self) -> bool {
        self.progress == self.whole()
    }

    /// The furthest progress that takes at most `room` more of a resource.
    pub fn progress_within(&self, id: ResourceId, room: u64) -> u64 {
        match (self.held.get(id).saturating_add(room), self.total.get(id)) {
            (most, total) if most >= total => u64::MAX,
            (most, total) => {
                (u128::from(most) * u128::from(self.whole()) / u128::from(total)) as u64
            }
        }
    }

    /// Whether it needs more of a resource, and `room` is too little to go on.
    pub fn is_stopped_by(&self, id: ResourceId, room: u64) -> bool {
        let furthest = self.progress_within(id, room);
        furthest == self.progress || (room == 0 && furthest < u64::MAX)
    }

    /// After about `fraction` more of the whole. It goes in steps that are small beside the fraction
    /// `fair`: whole containers as in `Plan`, or else a round number, so that round shares come out so.
    pub fn progress_after(&self, fraction: f64, fair: f64) -> u64 {
        let units = |fraction: f64| (fraction * self.whole() as f64 + 0.5) as u64;
        let small = units(fair.min(1.0) / 1024.0).max(1);
        let step = match self.whole() / self.pieces {
            container
                if container * self.pieces == self.whole() && container <= units(fair / 8.0) =>
            {
                container
            }
            _ if self.dominant == MEMORY => 1 << small.ilog2(),
            _ => 10_u64.pow(small.ilog10()),
        };
        (self.progress.saturating_add(units(fraction).max(step)) / step * step).min(self.whole())
    }

    /// Returns what that adds. Rounding up keeps any part of it from being had for nothing.
    pub fn advance_to(&mut self, progress: u64) -> Resources {
        let (whole, mut added) = (self.whole().into(), Resources::default());
        for (id, total) in self.total.iter() {
            let part = match id == self.dominant {
                true => progress,
                false => (u128::from(total) * u128::from(progress)).div_ceil(whole) as u64,
            };
            added.set(id, part - self.held.get(id));
        }
        self.held.add(&added);
        self.progress = progress;
        added
    }
}

/// Sorted by leaf and resources, so that nothing depends on the order of the request.
pub fn gather(rules: &Rules, call: &Call) -> Result<Vec<Demand>> {
    let (snapshot, capacity) = (rules.snapshot, &rules.snapshot.nodes.capacity);
    // Each set of resources has a number, and each leaf a sum for each of its sets.
    let (mut mixes, mut mix) = (HashMap::<Vec<ResourceId>, usize>::new(), Vec::new());
    let (mut positions, mut sums) = (HashMap::with_capacity(2 * snapshot.queues.len()), Vec::new());
    // What is held of a resource that the cluster has lost must not stop the rest of the holding.
    let mut add = |leaf: QueueId, resources: &Resources, count: u32, is_held: bool| {
        let counts = |&id: &_| rules.calculator.checks(id) && (!is_held || capacity.get(id) > 0);
        mix.clear();
        resources.ids().filter(counts).for_each(|id| mix.push(id));
        let known = mixes.len();
        let number = mixes.get(&mix).copied().unwrap_or(known);
        if number == known {
            call.limits.check(Limit::ResourceMixes, known + 1, "")?;
            mixes.insert(mix.clone(), number);
        }
        let position = *positions.entry((leaf, number)).or_insert(sums.len());
        if position == sums.len() {
            call.reserve(BYTES_PER_DEMAND)?;
            sums.push((leaf, Resources::default(), 0));
        }
        let (_, total, pieces) = &mut sums[position];
        *pieces += u64::from(count) * u64::from(!resources.is_zero());
        total.combine(mix.iter().map(|&id| (id, resources.get(id))), |sum, amount| {
            sum.saturating_add(amount.saturating_mul(count.into()))
        });
        Ok(())
    };
    for (id, queue) in snapshot.queues.iter().enumerate().filter(|(_, queue)| queue.is_leaf()) {
        add(id, &queue.other_allocated, 1, true)?;
    }
    for application in &snapshot.applications {
        add(application.queue, &application.allocated, 1, true)?;
    }
    for candidate in snapshot.candidates.iter().filter(|candidate| !candidate.is_unmodelled) {
        add(snapshot.leaf_of(candidate), &candidate.resources, candidate.count, false)?;
    }

    sums.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| a.1.ids().cmp(b.1.ids())));
    let demand = |(leaf, total, pieces): (QueueId, Resources, u64)| {
        let shares = total.iter().map(|(id, amount)| (id, amount as f64 / capacity.get(id) as f64));
        let (dominant, size) = shares.max_by(|a, b| a.1.total_cmp(&b.1))?;
        let (held, one_of_each) = (Resources::default(), total.ids().map(|id| (id, 1)).collect());
        size.is_finite().then_some(Demand {
            leaf,
            total,
            dominant,
            size,
            pieces,
            progress: 0,
            held,
            one_of_each,
        })
    };
    Ok(sums.into_iter().filter_map(demand).collect())
}
