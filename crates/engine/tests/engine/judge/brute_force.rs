//! Every set of victims, with every placement.

use schedpolicy_api::Ground;

use super::unit::members;
use super::{Judge, Member, Unit};

/// The cluster that a taker meets, once the terminating containers have left.
#[derive(Clone, Default)]
pub struct Scene<'a> {
    /// Running, granted or promised.
    pub held: Vec<&'a Unit>,
    /// Reserved for others, and not promised.
    pub reserved: Vec<&'a Member>,
    /// The victims of the round's other takers.
    pub earlier_victims: Vec<&'a Unit>,
}

impl<'a> Scene<'a> {
    pub fn without(&self, victims: &[&Unit]) -> Vec<&'a Unit> {
        self.held.iter().copied().filter(|unit| !unit.is_among(victims)).collect()
    }
}

/// The empty one first, and each after all of its own subsets.
pub fn subsets<T: Copy>(all: &[T]) -> impl Iterator<Item = Vec<T>> {
    let chosen = |set: u64| (0..all.len()).filter(move |at| set >> at & 1 == 1);
    (0..1_u64 << all.len()).map(move |set| chosen(set).map(|at| all[at]).collect())
}

pub fn all_but<'a>(units: &[&'a Unit], spared: &Unit) -> Vec<&'a Unit> {
    units.iter().copied().filter(|unit| !unit.is_among(&[spared])).collect()
}

impl Judge {
    /// Whatever the rules say of them.
    pub fn makes_room(&self, scene: &Scene, taker: &Unit, victims: &[&Unit]) -> bool {
        self.fit_somewhere(&members(&scene.without(victims)), &members(&[taker]))
    }

    /// Whether the rules allow these victims, with those of them moved.
    fn is_lawful(&self, scene: &Scene, taker: &Unit, victims: &[&Unit], moved: &[&Unit]) -> bool {
        let held = [&scene.without(victims), moved].concat();
        let has_ground = |victim: &&Unit| match victim.is_among(moved) {
            true => self.allows(Ground::Move, &held, taker, victim),
            false => self.may_evict(&held, taker, victim),
        };
        victims.iter().all(has_ground)
            && self.protections(&held, taker, victims, &scene.earlier_victims).is_empty()
    }

    /// Whether the rules allow these victims, and `accept` then takes some placement of the taker's
    /// containers, followed by those of the moved victims.
    pub fn any_way(
        &self,
        scene: &Scene,
        taker: &Unit,
        victims: &[&Unit],
        may_move: bool,
        accept: &mut dyn FnMut(&[Member]) -> bool,
    ) -> bool {
        let staying = scene.without(victims);
        let may_move = may_move
            && self.grounds.contains(&Ground::Move)
            && self.is_within_a_guarantee(&staying, taker)
            && self.makes_room(scene, taker, victims);
        subsets(if may_move { victims } else { &[] }).any(|moved| {
            self.is_lawful(scene, taker, victims, &moved)
                && self.any_room(scene, taker, victims, &moved, accept)
        })
    }

    fn any_room(
        &self,
        scene: &Scene,
        taker: &Unit,
        victims: &[&Unit],
        moved: &[&Unit],
        accept: &mut dyn FnMut(&[Member]) -> bool,
    ) -> bool {
        // Reserved room is the taker's on a node where it evicts.
        let reserved = scene.reserved.iter().map(|&member| {
            let evicts_there = victims.iter().any(|victim| victim.is_on(member.node));
            if evicts_there && moved.is_empty() { member.at(None, &[]) } else { member.clone() }
        });
        let reserved: Vec<_> = reserved.collect();
        let mut held = members(&scene.without(victims));
        held.extend(&reserved);
        let new = members(&[&[taker], moved].concat());
        // No victim goes only to earn the taker a ground, or a right to reserved room.
        let is_needed = |victim: &&Unit| {
            let mut staying = members(&scene.without(&all_but(victims, victim)));
            staying.extend(&reserved);
            let new = members(&[&[taker], &all_but(moved, victim)[..]].concat());
            victim.goes_with_a_master(victims) || !self.fit_somewhere(&staying, &new)
        };
        victims.iter().all(is_needed) && self.any_placement(&held, &new, accept)
    }

    pub fn would_do(&self, scene: &Scene, taker: &Unit, victims: &[&Unit], may_move: bool) -> bool {
        self.any_way(scene, taker, victims, may_move, &mut |_| true)
    }

    /// The sets that would do, and from which none can be spared.
    pub fn minimal_sets<'a>(
        &self,
        scene: &Scene,
        taker: &Unit,
        pool: &[&'a Unit],
        may_move: bool,
    ) -> Vec<Vec<&'a Unit>> {
        let would_do = |victims: &[&Unit]| self.would_do(scene, taker, victims, may_move);
        let is_minimal =
            |victims: &[&Unit]| victims.iter().all(|spared| !would_do(&all_but(victims, spared)));
        subsets(pool).filter(|victims| would_do(victims) && is_minimal(victims)).collect()
    }
}
