use std::cmp::Reverse;

use num_rational::BigRational;
use num_traits::Zero;
use schedpolicy_api::*;

use super::placement::in_one_gang;
use super::{Amounts, World, amounts, get, key, nanos, rational, rationals, sum};

/// Has weight 0, and the list that the calculator compares.
pub type Size = (bool, Vec<BigRational>);
/// Not within its guarantee, priority and no reservation, ratio, share, name.
type Level = (bool, (Reverse<i32>, bool), Option<BigRational>, Size, String);
/// A candidate's place in its leaf. The first part is its priority, no started gang, and no reservation.
pub type Place =
    ((Reverse<i32>, bool, bool), (Size, i128, String), (bool, [i32; 2], i128, Size, String));

#[derive(Clone)]
pub struct Contender<'a> {
    pub candidate: &'a Candidate,
    pub locality: u8,
    /// By one container, or by its whole gang.
    pub asked: Amounts,
    pub has_reservation: bool,
}

fn submitted(time: &Option<Timestamp>) -> i128 {
    time.as_ref().map_or(i128::MAX, nanos)
}

fn round_down(share: BigRational) -> BigRational {
    (share * rational(1 << 64)).floor() / rational(1 << 64)
}

impl World {
    pub fn is_shared(&self, resource: &str) -> bool {
        !self.policy.unshared_resources.iter().any(|name| name == resource)
    }

    fn has_share(&self, resource: &str) -> bool {
        self.is_shared(resource) && get(&self.capacity, resource) > 0
    }

    fn is_empty(&self) -> bool {
        !self.capacity.keys().any(|(_, name)| self.has_share(name))
    }

    pub fn size(&self, held: &Amounts<BigRational>, weight: Option<u32>) -> Size {
        let amount = |name: &str| {
            held.get(&key(name)).cloned().unwrap_or_default()
                / rational(weight.unwrap_or(1).max(1).into())
        };
        let list = if !self.dominant {
            vec![amount("memory")]
        } else if self.is_empty() {
            crate::generate::RESOURCES
                .into_iter()
                .filter(|name| self.is_shared(name))
                .map(amount)
                .collect()
        } else {
            let names =
                self.capacity.keys().map(|(_, name)| name).filter(|name| self.has_share(name));
            let mut shares: Vec<_> =
                names.map(|name| amount(name) / rational(get(&self.capacity, name))).collect();
            shares.sort_by(|a, b| b.cmp(a));
            shares
        };
        (weight == Some(0), list)
    }

    /// Who represents a queue. The empty name is the whole cluster.
    pub fn first<'a>(
        &self,
        queue: &str,
        contenders: &[Contender<'a>],
        servable: &[&Candidate],
    ) -> Option<Contender<'a>> {
        let children = self.children(queue);
        if children.is_empty() {
            let here = contenders.iter().filter(|c| self.leaf_of(c.candidate) == queue);
            return here.min_by_key(|c| self.place(c)).cloned();
        }
        let firsts = children.into_iter().filter_map(|child| {
            let first = self.first(&child.name, contenders, servable)?;
            Some((self.level(child, &first, servable), first))
        });
        firsts.min_by(|a, b| a.0.cmp(&b.0)).map(|(_, first)| first)
    }

    pub fn leaf_of(&self, candidate: &Candidate) -> String {
        self.application(&candidate.application).queue
    }

    /// From the top down.
    pub fn levels(&self, contender: &Contender, servable: &[&Candidate]) -> Vec<Level> {
        let path = self.path(&self.leaf_of(contender.candidate));
        path.into_iter().map(|queue| self.level(queue, contender, servable)).collect()
    }

    pub fn place(&self, contender: &Contender) -> Place {
        let Contender { candidate, locality, has_reservation, .. } = *contender;
        let mut running =
            self.cluster.containers.iter().filter(|c| !c.terminating).flat_map(|c| &c.request);
        let has_started = running.any(|other| in_one_gang(other, candidate));
        let application = self.application(&candidate.application);
        let path = self.path(&application.queue);
        let fifo =
            path.last().is_some_and(|leaf| leaf.application_order() == ApplicationOrder::Fifo);
        let share = if fifo {
            Size::default()
        } else {
            self.size(&rationals(&self.held(&application.id)), application.weight)
        };
        let (rank, locality) = (candidate.priority_rank, locality.into());
        (
            (Reverse(self.priority(candidate)), !has_started, !has_reservation),
            (share, submitted(&application.submitted_at), application.id),
            (
                !candidate.application_master,
                if application.prefer_locality { [locality, rank] } else { [rank, locality] },
                submitted(&candidate.submitted_at),
                self.size(&rationals(&amounts(&candidate.resources)), None),
                candidate.id.clone(),
            ),
        )
    }

    fn level(&self, queue: &Queue, contender: &Contender, servable: &[&Candidate]) -> Level {
        let ratio = self.within(queue, contender.candidate, &contender.asked);
        let share = self.size(&self.counted(queue, servable), queue.weight);
        let standing = (Reverse(queue.priority), !contender.has_reservation);
        (ratio.is_none(), standing, ratio, share, queue.name.clone())
    }

    pub fn priority(&self, candidate: &Candidate) -> i32 {
        candidate.priority.unwrap_or(self.application(&candidate.application).priority)
    }

    /// For a queue on the candidate's path.
    pub fn within(
        &self,
        queue: &Queue,
        candidate: &Candidate,
        asked: &Amounts,
    ) -> Option<BigRational> {
        let mut downwards = self
            .path(&self.leaf_of(candidate))
            .into_iter()
            .skip_while(|other| other.name != queue.name);
        self.ratio_within(downwards.find(|queue| !self.guarantee(queue).is_empty())?, asked)
    }

    pub fn guarantee(&self, queue: &Queue) -> Amounts {
        let mut guaranteed = amounts(&queue.guaranteed);
        guaranteed.retain(|name, _| self.dominant || name.1 == "memory");
        guaranteed
    }

    fn ratio_within(&self, queue: &Queue, asked: &Amounts) -> Option<BigRational> {
        let used = self.used(&queue.name);
        let mut ratios = Vec::new();
        for ((_, name), guaranteed) in self.guarantee(queue) {
            if get(asked, &name) > 0 {
                if get(&used, &name) + get(asked, &name) > guaranteed {
                    return None;
                }
                ratios.push(rational(get(&used, &name)) / rational(guaranteed));
            }
        }
        ratios.into_iter().max()
    }

    /// The part of what a queue holds that guarantees cover.
    fn covered(&self, queue: &Queue) -> Amounts {
        let (guaranteed, used) = (self.guarantee(queue), self.used(&queue.name));
        if guaranteed.is_empty() {
            return sum(self.children(&queue.name).into_iter().map(|child| self.covered(child)));
        }
        let covered =
            |(name, amount): ((u8, String), i128)| (name.clone(), amount.min(get(&used, &name.1)));
        guaranteed.into_iter().map(covered).collect()
    }

    fn children(&self, parent: &str) -> Vec<&Queue> {
        self.cluster.queues.iter().filter(|queue| queue.parent == parent).collect()
    }

    /// What a queue is compared by among its siblings.
    fn counted(&self, queue: &Queue, servable: &[&Candidate]) -> Amounts<BigRational> {
        let mut held = self.rescaled(queue, servable);
        let wanted = |name: &str| {
            self.has_share(name) && servable.iter().any(|c| get(&amounts(&c.resources), name) > 0)
        };
        let any_parent = self
            .children(&queue.parent)
            .iter()
            .any(|sibling| !self.children(&sibling.name).is_empty());
        if self.dominant && any_parent && self.capacity.keys().any(|(_, name)| wanted(name)) {
            held.retain(|(_, name), _| wanted(name));
        }
        held
    }

    fn rescaled(&self, queue: &Queue, servable: &[&Candidate]) -> Amounts<BigRational> {
        let children = self.children(&queue.name);
        if children.is_empty() || !self.dominant || self.is_empty() {
            return rationals(&self.used(&queue.name));
        }
        let below = |child: &Queue| -> Vec<&Candidate> {
            let is_below = |c: &&Candidate| {
                self.path(&self.application(&c.application).queue).contains(&child)
            };
            servable.iter().copied().filter(is_below).collect()
        };
        let next = (children.iter().filter(|child| !below(child).is_empty())).map(|child| {
            (Reverse(child.priority), self.size(&self.counted(child, servable), child.weight))
        });
        let next_level = next.min().map(|(_, size)| size.1[0].clone());

        let (mut sum, mut per_level) =
            (Amounts::<BigRational>::new(), Amounts::<BigRational>::new());
        for child in children {
            let counted = self.counted(child, servable);
            let level = self.size(&counted, child.weight).1[0].clone();
            if below(child).is_empty() || next_level.as_ref().is_none_or(|next| level <= *next) {
                self.rescaled(child, servable)
                    .into_iter()
                    .for_each(|(name, amount)| *sum.entry(name).or_default() += amount);
                continue;
            }
            let covered = self.covered(child);
            for (name, amount) in rationals(&covered) {
                *sum.entry(name).or_default() += amount;
            }
            let weight = rational(child.weight.unwrap_or(1).max(1).into());
            for (name, amount) in counted
                .into_iter()
                .filter(|(name, amount)| self.has_share(&name.1) && !amount.is_zero())
            {
                let amount = amount - rational(get(&covered, &name.1));
                let of_dominant =
                    amount / rational(get(&self.capacity, &name.1)) / (&level * &weight);
                *per_level.entry(name).or_default() += round_down(of_dominant) * &weight;
            }
        }
        for (name, per_level) in per_level {
            let scaled = round_down(per_level * next_level.as_ref().unwrap())
                * rational(get(&self.capacity, &name.1));
            *sum.entry(name).or_default() += scaled;
        }
        for (name, covered) in rationals(&self.covered(queue)) {
            let amount = sum.entry(name).or_default();
            *amount = covered.max(amount.clone());
        }
        sum
    }
}
