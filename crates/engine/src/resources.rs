//! Amounts of resources.

/// Memory, cpu, then a request's extended resources in the order of their names.
pub type ResourceId = u32;
pub const MEMORY: ResourceId = 0;
pub const CPU: ResourceId = 1;

/// So many resources have a fixed slot. Few requests name more.
const DENSE: usize = 6;

/// An amount of every resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    dense: [u64; DENSE],
    /// Sorted by id.
    sparse: Vec<(ResourceId, u64)>,
}

impl Resources {
    pub fn get(&self, id: ResourceId) -> u64 {
        match self.dense.get(id as usize) {
            Some(&amount) => amount,
            None => self.position(id).map_or(0, |index| self.sparse[index].1),
        }
    }

    pub fn set(&mut self, id: ResourceId, amount: u64) {
        self.combine([(id, amount)], |_, given| given);
    }

    /// The amounts that are not zero, by id.
    pub fn iter(&self) -> impl Iterator<Item = (ResourceId, u64)> + Clone {
        // A bit for each slot that is not zero spares a branch on each, which would be hard to predict.
        let mut present = 0_u32;
        for (id, &amount) in self.dense.iter().enumerate() {
            present |= u32::from(amount != 0) << id;
        }
        let mut sparse = self.sparse.iter().copied();
        std::iter::from_fn(move || {
            if present == 0 {
                return sparse.find(|&(_, amount)| amount != 0);
            }
            let id = present.trailing_zeros();
            present &= present - 1;
            Some((id, self.dense[id as usize]))
        })
    }

    pub fn ids(&self) -> impl Iterator<Item = ResourceId> + Clone {
        self.iter().map(|(id, _)| id)
    }

    pub fn is_zero(&self) -> bool {
        self.iter().next().is_none()
    }

    /// Whether it has at least as much of every resource.
    pub fn covers(&self, other: &Self) -> bool {
        self.dense.iter().zip(&other.dense).fold(true, |all, (own, asked)| all & (own >= asked))
            && other.sparse.iter().all(|&(id, asked)| self.get(id) >= asked)
    }

    /// Replaces each amount that `amounts` names by `operation(old, given)`.
    pub fn combine(
        &mut self,
        amounts: impl IntoIterator<Item = (ResourceId, u64)>,
        mut operation: impl FnMut(u64, u64) -> u64,
    ) {
        for (id, given) in amounts {
            let amount = if (id as usize) < DENSE {
                &mut self.dense[id as usize]
            } else {
                self.sparse_slot(id)
            };
            *amount = operation(*amount, given);
        }
    }

    /// The same for every resource. The operation must leave an amount alone when it is given zero.
    pub fn merge(&mut self, other: &Self, mut operation: impl FnMut(u64, u64) -> u64) {
        for (own, given) in self.dense.iter_mut().zip(other.dense) {
            *own = operation(*own, given);
        }
        if !other.sparse.is_empty() {
            self.merge_sparse(other, operation);
        }
    }

    #[cold]
    fn merge_sparse(&mut self, other: &Self, operation: impl FnMut(u64, u64) -> u64) {
        self.combine(other.sparse.iter().copied(), operation);
    }

    fn sparse_slot(&mut self, id: ResourceId) -> &mut u64 {
        let index = match self.position(id) {
            Ok(index) => index,
            Err(index) => {
                self.sparse.insert(index, (id, 0));
                index
            }
        };
        &mut self.sparse[index].1
    }

    fn position(&self, id: ResourceId) -> Result<usize, usize> {
        self.sparse.binary_search_by_key(&id, |&(id, _)| id)
    }

    /// Validation keeps holdings plus grants below 2^64. Only demand, and cpu under Default, which
    /// is neither checked nor compared, can saturate.
    pub fn add(&mut self, other: &Self) {
        self.merge(other, u64::saturating_add);
    }

    pub fn add_times(&mut self, other: &Self, count: u32) {
        self.merge(other, |sum, amount| sum.saturating_add(amount.saturating_mul(count.into())));
    }

    /// Stops at zero: allocation above capacity leaves nothing free. A sum that has saturated stays so.
    pub fn subtract(&mut self, other: &Self) {
        self.merge(
            other,
            |sum, amount| if sum == u64::MAX { sum } else { sum.saturating_sub(amount) },
        );
    }

    pub fn minus(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        rest.subtract(other);
        rest
    }
}

impl FromIterator<(ResourceId, u64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (ResourceId, u64)>>(amounts: I) -> Self {
        let mut resources = Self::default();
        resources.combine(amounts, |_, given| given);
        resources
    }
}

/// Upper limits, sorted by resource. What is absent is unlimited.
#[derive(Default)]
pub struct Caps(pub Vec<(ResourceId, u64)>);

impl Caps {
    pub fn get(&self, id: ResourceId) -> Option<u64> {
        let index = self.0.binary_search_by_key(&id, |&(id, _)| id).ok()?;
        Some(self.0[index].1)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
