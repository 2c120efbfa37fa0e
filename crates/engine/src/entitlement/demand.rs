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
    /// The same for the average of the containers and holdings that it is the sum of.
    pub piece_size: f64,
    /// That average in units of progress, if it is whole.
    container: Option<u64>,
    pub progress: u64,
    held: Resources,
    /// What it stands for in the queue order: an infinitely small container.
    pub one_of_each: Resources,
}

impl Demand {
    /// None if it is empty, or has a resource that the cluster lacks.
    fn new(sum: Sum, capacity: &Resources) -> Option<Self> {
        let Sum { leaf, total, pieces } = sum;
        let share = |id| total.get(id) as f64 / capacity.get(id) as f64;
        let dominant = total.ids().max_by(|&a, &b| share(a).total_cmp(&share(b)))?;
        let size = share(dominant);
        if size.is_infinite() {
            return None;
        }
        let one_of_each = total.ids().map(|id| (id, 1)).collect();
        let held = Resources::default();
        let piece_size = size / pieces as f64;
        let whole = total.get(dominant);
        let container = whole.is_multiple_of(pieces).then_some(whole / pieces);
        Some(Self {
            leaf,
            total,
            dominant,
            size,
            piece_size,
            container,
            progress: 0,
            held,
            one_of_each,
        })
    }

    fn whole(&self) -> u64 {
        self.total.get(self.dominant)
    }

    pub fn is_met(&self) -> bool {
        self.progress == self.whole()
    }

    /// The furthest progress that takes at most `room` more of a resource.
    pub fn progress_within(&self, id: ResourceId, room: u64) -> u64 {
        let most = self.held.get(id).saturating_add(room);
        let total = self.total.get(id);
        if most >= total {
            return u64::MAX;
        }
        if id == self.dominant {
            return most;
        }
        (u128::from(most) * u128::from(self.whole()) / u128::from(total)) as u64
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
        let small = || units(fair.min(1.0) / 1024.0).max(1);
        let step = match self.container {
            Some(container) if container <= units(fair / 8.0) => container,
            _ if self.dominant == MEMORY => 1 << small().ilog2(),
            _ => 10_u64.pow(small().ilog10()),
        };
        (self.progress.saturating_add(units(fraction).max(step)) / step * step).min(self.whole())
    }

    /// Returns what that adds. Rounding up keeps any part of it from being had for nothing.
    pub fn advance_to(&mut self, progress: u64) -> Resources {
        let whole = u128::from(self.whole());
        let mut added = Resources::default();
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
    let snapshot = rules.snapshot;
    let capacity = &snapshot.nodes.capacity;
    let is_checked = |id| rules.calculator.checks(id);
    // What is held of a resource that the cluster has lost must not stop the rest of the holding.
    let is_checked_and_present = |id| is_checked(id) && capacity.get(id) > 0;

    let mut tally = Tally {
        call,
        mixes: HashMap::new(),
        positions: HashMap::with_capacity(2 * snapshot.queues.len()),
        sums: Vec::new(),
        mix: Vec::new(),
    };
    for (id, queue) in snapshot.queues.iter().enumerate().filter(|(_, queue)| queue.is_leaf()) {
        tally.add(id, &queue.other_allocated, 1, is_checked_and_present)?;
    }
    for application in &snapshot.applications {
        tally.add(application.queue, &application.allocated, 1, is_checked_and_present)?;
    }
    for candidate in snapshot.candidates.iter().filter(|candidate| !candidate.is_unmodelled) {
        tally.add(
            snapshot.leaf_of(candidate),
            &candidate.resources,
            candidate.count,
            is_checked,
        )?;
    }

    let mut sums = tally.sums;
    sums.sort_unstable_by(|a, b| {
        a.leaf.cmp(&b.leaf).then_with(|| a.total.ids().cmp(b.total.ids()))
    });
    Ok(sums.into_iter().filter_map(|sum| Demand::new(sum, capacity)).collect())
}

/// All that one leaf holds and asks for of one *mix*: a set of resources.
struct Sum {
    leaf: QueueId,
    total: Resources,
    /// How many containers and holdings it is the sum of.
    pieces: u64,
}

#[derive(PartialEq, Eq, Hash)]
struct SumKey {
    leaf: QueueId,
    mix: usize,
}

struct Tally<'a> {
    call: &'a Call<'a>,
    /// The number of each mix.
    mixes: HashMap<Vec<ResourceId>, usize>,
    /// In `sums`.
    positions: HashMap<SumKey, usize>,
    sums: Vec<Sum>,
    /// The mix that is being added. Keeping it spares an allocation for each candidate.
    mix: Vec<ResourceId>,
}

impl Tally<'_> {
    /// Adds `count` times those of `resources` that take part.
    fn add(
        &mut self,
        leaf: QueueId,
        resources: &Resources,
        count: u32,
        takes_part: impl Fn(ResourceId) -> bool,
    ) -> Result<()> {
        self.mix.clear();
        self.mix.extend(resources.ids().filter(|&id| takes_part(id)));
        let key = SumKey { leaf, mix: self.number_mix()? };
        let position = *self.positions.entry(key).or_insert(self.sums.len());
        if position == self.sums.len() {
            self.call.reserve(BYTES_PER_DEMAND)?;
            self.sums.push(Sum { leaf, total: Resources::default(), pieces: 0 });
        }
        let sum = &mut self.sums[position];
        if !resources.is_zero() {
            sum.pieces += u64::from(count);
        }
        let amounts =
            self.mix.iter().map(|&id| (id, resources.get(id).saturating_mul(count.into())));
        sum.total.combine(amounts, u64::saturating_add);
        Ok(())
    }

    fn number_mix(&mut self) -> Result<usize> {
        if let Some(&number) = self.mixes.get(&self.mix) {
            return Ok(number);
        }
        let number = self.mixes.len();
        self.call.limits.check(Limit::ResourceMixes, number + 1, "")?;
        self.mixes.insert(self.mix.clone(), number);
        Ok(number)
    }
}
