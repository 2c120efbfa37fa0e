//! Whether what an answer says of those that wait is true.

use schedpolicy_api::*;

use super::audit::{Verdict, require};
use super::brute_force::all_but;
use super::rules::{EVICTIONS_THAT_RESTRICT, Protection};
use super::unit::members;
use super::{Outcome, Scene, Unit, subsets};

impl Outcome<'_> {
    fn pending(&self, unit: &Unit) -> &Pending {
        self.answer.pending.iter().find(|pending| pending.candidate_id == unit.first().id).unwrap()
    }

    /// Why it could not preempt, if its summary says.
    pub fn cause(&self, unit: &Unit) -> Option<&str> {
        self.pending(unit).summary.split_once("cannot preempt: ").map(|(_, cause)| cause)
    }

    /// A grant must fit now, and also later.
    fn could_be_granted(&self, unit: &Unit) -> bool {
        let judge = &self.judge;
        let listed = self.held.iter().chain(&self.terminating).flat_map(|unit| &unit.members);
        let now: Vec<_> = listed.filter(|m| m.work.listed.is_some()).chain(&self.grants).collect();
        let later =
            [members(&self.scene_after(unit).held), Vec::from_iter(&self.reserved)].concat();
        let both = judge.spaces_beside(&now).into_iter().zip(judge.spaces_beside(&later));
        let mut spaces: Vec<_> = both.map(|(now, later)| now.least(&later)).collect();
        let new = members(&[unit]);
        judge.over_limits(&now, &new).is_empty()
            && judge.over_limits(&later, &new).is_empty()
            && judge.any_placement_in(&mut spaces, &new, &mut |_| true)
    }

    pub fn nothing_that_fits_waits(&self) -> Verdict {
        for unit in self.waiting.iter().filter(|unit| !self.has_delays() && !self.is_doomed(unit)) {
            let has_reservation =
                self.answer.reservations.iter().any(|r| !r.promised && unit.has(&r.candidate_id));
            require(has_reservation || !self.could_be_granted(unit), || {
                format!("{unit:?} fits, and waits")
            })?;
        }
        for pending in self.answer.pending.iter().filter(|p| p.reason() == Reason::LineHeld) {
            let is_held =
                self.answer.reservations.iter().any(|r| r.candidate_id == pending.subject);
            require(is_held, || {
                format!("{} is held for one that has no reservation", pending.candidate_id)
            })?;
        }
        Ok(())
    }

    /// A cause may be as its unit's turn found things, or as the round leaves them.
    pub fn causes_are_true(&self) -> Verdict {
        for unit in self.waiting.iter().filter(|_| self.is_small() && !self.has_delays()) {
            let pending = self.pending(unit);
            let Some(cause) = self.cause(unit) else {
                let lacks_only_room = pending.reason() == Reason::NoEligibleNode
                    && !pending.never_fits
                    && pending.nodes.iter().all(|nodes| nodes.reason() == Reason::DoesNotFit);
                require(!lacks_only_room, || {
                    format!("{unit:?} does not say why it cannot preempt")
                })?;
                continue;
            };
            let scenes = [self.scene_after(unit), self.scene_before(unit)];
            let is_true = scenes.iter().any(|scene| self.is_true(cause, scene, unit));
            require(is_true, || format!("of {unit:?} it is false that {cause}"))?;
        }
        Ok(())
    }

    fn is_true(&self, cause: &str, scene: &Scene, taker: &Unit) -> bool {
        let judge = &self.judge;
        // What has been promised to a started gang goes only with the rest of it.
        let with_its_gang = |unit: &Unit| -> Vec<&Unit> {
            let is_part =
                |other: &&Unit| std::ptr::eq(*other, unit) || other.is_gang_of(unit.first());
            scene.held.iter().copied().filter(is_part).collect()
        };
        let is_preemptible = |unit: &&Unit| {
            with_its_gang(unit).iter().flat_map(|part| part.listed()).all(|c| !c.non_preemptible)
        };
        let preemptible: Vec<_> = scene.held.iter().copied().filter(is_preemptible).collect();
        let makes_room = |victims: &[&Unit]| judge.makes_room(scene, taker, victims);
        // Whether some set that would make room, with none to spare, meets this obstacle.
        let in_the_way = |is_obstacle: &dyn Fn(&[&Unit], &[&Unit]) -> bool| {
            subsets(&preemptible).any(|victims| {
                is_obstacle(&scene.without(&victims), &victims)
                    && makes_room(&victims)
                    && victims.iter().all(|spared| !makes_room(&all_but(&victims, spared)))
            })
        };
        let protects = |protection: Protection| {
            in_the_way(&|held, victims| {
                judge
                    .protections(held, taker, victims, &scene.earlier_victims)
                    .contains(&protection)
            })
        };
        let any_victim = |is_obstacle: &dyn Fn(&[&Unit], &Unit) -> bool| {
            in_the_way(&|held, victims| {
                victims.iter().any(|victim| {
                    !judge.may_evict(held, taker, victim) && is_obstacle(held, victim)
                })
            })
        };
        let budget = cause
            .strip_prefix("budget ")
            .and_then(|rest| rest.strip_suffix(" allows too few evictions"));
        match cause {
            "its room is held by work that is non_preemptible or not listed" => {
                !makes_room(&preemptible) && !self.pending(taker).never_fits
            }
            "its room is held by work that a guarantee protects" => any_victim(&|held, victim| {
                judge.is_safe(held, taker, victim)
                    || !judge.taken_under(held, taker, victim).is_empty()
            }),
            "no enabled ground applies to enough of the running work" => any_victim(&|_, _| true),
            "the work that it could move has no room elsewhere" => {
                any_victim(&|held, victim| judge.allows(Ground::Move, held, taker, victim))
            }
            "a master would have to go without the rest of its application" => {
                let leaves_others = |held: &[&Unit], master: &Unit| {
                    held.iter().any(|other| other.first().application == master.first().application)
                };
                protects(Protection::Master)
                    || in_the_way(&|held, victims| {
                        victims.iter().any(|it| it.has_master() && leaves_others(held, it))
                    })
            }
            "its victims are within their minimum run time" => protects(Protection::MinRuntime),
            "there is room, but it is reserved" => !scene.reserved.is_empty() && makes_room(&[]),
            "some of the room that it needs is reserved" => {
                let unreserved = Scene { reserved: Vec::new(), ..scene.clone() };
                !scene.reserved.is_empty()
                    && subsets(&preemptible)
                        .any(|victims| judge.would_do(&unreserved, taker, &victims, true))
            }
            "its own gang or master is being evicted" => self.is_doomed(taker),
            "it is marked never_preempts" => taker.never_preempts(),
            "after 3 evictions it only takes back its guarantee from borrowers" => {
                taker.times_evicted() >= EVICTIONS_THAT_RESTRICT
            }
            "its room is promised to work for which others are being evicted" => {
                let is_promised = |unit: &&Unit| {
                    unit.is_among(&Vec::from_iter(&self.earlier_moves))
                        || self
                            .victims
                            .iter()
                            .flat_map(|victim| &victim.new_room)
                            .any(|room| room == *unit)
                        || self
                            .answer
                            .reservations
                            .iter()
                            .any(|r| r.promised && unit.has(&r.candidate_id))
                };
                in_the_way(&|_, victims| {
                    victims.iter().any(|victim| with_its_gang(victim).iter().any(is_promised))
                })
            }
            // No search has reason to give up on so small a cluster.
            "the search for victims gave up" => false,
            _ => budget.is_some_and(|name| protects(Protection::Budget(name.into()))),
        }
    }
}
