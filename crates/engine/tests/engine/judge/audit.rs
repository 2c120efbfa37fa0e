//! What every answer must satisfy. Each check says what is wrong, if anything is.

use std::collections::BTreeSet;

use schedpolicy_api::*;

use super::brute_force::all_but;
use super::outcome::Victim;
use super::unit::members;
use super::{Member, Outcome, Unit, subsets};

pub type Verdict = Result<(), String>;

/// Above this many units, their sets are too many to try.
pub const SMALL: usize = 9;

pub fn require(holds: bool, complaint: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(complaint()) }
}

fn running<'a>(victims: &[&'a Unit]) -> Vec<&'a Unit> {
    victims.iter().copied().filter(|victim| victim.listed().count() > 0).collect()
}

impl Outcome<'_> {
    /// Each with what is wrong.
    pub fn broken_laws(&self) -> Vec<(&'static str, String)> {
        let verdicts = [
            ("units go whole", self.units_go_whole()),
            ("all that is promised fits", self.all_fits()),
            ("every victim is lawful", self.victims_are_lawful()),
            ("no victim can be spared", self.no_victim_can_be_spared()),
            ("a lone taker has the best victims", self.victims_are_the_best()),
            ("nothing that fits waits", self.nothing_that_fits_waits()),
            ("causes are true", self.causes_are_true()),
        ];
        verdicts.into_iter().filter_map(|(law, verdict)| Some((law, verdict.err()?))).collect()
    }

    pub fn is_small(&self) -> bool {
        self.held.len() <= SMALL
    }

    fn units_go_whole(&self) -> Verdict {
        let evictions = &self.answer.evictions;
        let victims = self.victim_units();
        let listed = victims.iter().flat_map(|victim| victim.listed());
        let mut whole: Vec<_> = listed.map(|c| &c.request.as_ref().unwrap().id).collect();
        let mut named: Vec<_> = evictions.iter().map(|eviction| &eviction.container_id).collect();
        whole.sort();
        named.sort();
        require(named == whole, || format!("{named:?} go, and their units are {whole:?}"))?;

        for victim in &self.victims {
            let unit = &self.held[victim.at];
            let is_moved = victim.eviction.as_ref().is_some_and(|e| e.ground() == Ground::Move);
            let rooms = victim.new_room.as_ref().map_or(0, |room| room.members.len());
            let expected = if is_moved { unit.listed().count() } else { 0 };
            require(rooms == expected, || format!("{unit:?} has {rooms} moves"))?;
        }
        let after = self.takers.iter().chain(self.survivors());
        for unit in after.filter(|unit| unit.listed().count() < unit.members.len()) {
            let is_split = self.waiting.iter().any(|rest| unit.is_gang_of(rest.first()));
            require(!is_split, || format!("{unit:?} is part of a gang"))?;
        }
        Ok(())
    }

    /// All that the answer grants, promises or keeps for moved victims, were only these to go.
    fn new_work<'a>(&'a self, victims: &[&'a Victim]) -> Vec<&'a Member> {
        let kept = members(&self.survivors()).into_iter().filter(|m| m.work.listed.is_none());
        let moved = victims.iter().flat_map(|victim| &victim.new_room);
        let others = self.earlier_moves.iter().chain(&self.takers).chain(moved);
        kept.chain(others.flat_map(|unit| &unit.members)).collect()
    }

    fn running_but(&self, victims: &[&Victim]) -> Vec<&Member> {
        let staying =
            (0..self.held.len()).filter(|&at| victims.iter().all(|victim| victim.at != at));
        let all = staying.flat_map(|at| &self.held[at].members);
        all.filter(|member| member.work.listed.is_some()).collect()
    }

    pub fn all_fits(&self) -> Verdict {
        let mut now = self.running_but(&[]);
        now.extend(self.terminating.iter().flat_map(|unit| &unit.members));
        let grants_fit = self.judge.fit_where_they_are(&now, &Vec::from_iter(&self.grants));
        require(grants_fit, || "the grants do not fit now".into())?;

        let victims = Vec::from_iter(&self.victims);
        let promises_fit =
            self.judge.fit_where_they_are(&self.running_but(&victims), &self.new_work(&victims));
        require(promises_fit, || "the grants, promises and moves do not fit later".into())
    }

    fn victims_are_lawful(&self) -> Verdict {
        let is_justified =
            self.is_justified(&Vec::from_iter(&self.takers), &Vec::from_iter(&self.victims));
        require(is_justified || self.is_justified_by_a_hidden_taker(), || {
            format!("no order of {:?} justifies {:?}", self.takers, self.victim_units())
        })
    }

    /// A unit that withdraws grants, and is then withdrawn itself, does not show in the answer.
    fn is_justified_by_a_hidden_taker(&self) -> bool {
        let withdrawn: Vec<_> =
            self.victims.iter().filter(|victim| victim.eviction.is_none()).collect();
        subsets(&withdrawn).skip(1).take(1 << 8).any(|hidden| {
            let units: Vec<_> = hidden.iter().map(|victim| &self.held[victim.at]).collect();
            let could_take =
                |unit: &Unit| self.judge.would_do(&self.scene_before(unit), unit, &units, false);
            let rest: Vec<_> = self
                .victims
                .iter()
                .filter(|victim| !self.held[victim.at].is_among(&units))
                .collect();
            let held =
                self.held.iter().chain(&self.earlier_moves).filter(|unit| !unit.is_among(&units));
            self.waiting.iter().any(could_take)
                && self.has_lawful_turns(
                    &Vec::from_iter(held),
                    &Vec::from_iter(&self.takers),
                    &rest,
                    &[],
                    &mut BTreeSet::new(),
                )
        })
    }

    /// Whether the takers can have their turns in some order, each with lawful victims of its own.
    fn is_justified(&self, takers: &[&Unit], victims: &[&Victim]) -> bool {
        let held: Vec<_> = self.held.iter().chain(&self.earlier_moves).collect();
        self.has_lawful_turns(&held, takers, victims, &[], &mut BTreeSet::new())
    }

    fn has_lawful_turns(
        &self,
        held: &[&Unit],
        takers: &[&Unit],
        victims: &[&Victim],
        earlier: &[&Unit],
        dead_ends: &mut BTreeSet<(Vec<*const Unit>, Vec<usize>)>,
    ) -> bool {
        if victims.is_empty() {
            return true;
        }
        let takers_left = takers.iter().map(|&taker| std::ptr::from_ref(taker)).collect();
        let victims_left = victims.iter().map(|victim| victim.at).collect();
        if !dead_ends.insert((takers_left, victims_left)) || dead_ends.len() > 20_000 {
            return false;
        }
        takers.iter().any(|&taker| {
            let later = all_but(takers, taker);
            let may_go_for = |victim: &Victim, taker: &Unit| {
                victim.eviction.as_ref().is_none_or(|eviction| taker.has(&eviction.candidate_id))
            };
            let own = victims.iter().copied().filter(|victim| may_go_for(victim, taker));
            let (mut optional, certain): (Vec<_>, Vec<_>) =
                own.partition(|victim| later.iter().any(|other| may_go_for(victim, other)));
            // Those on its own nodes are the likeliest, and so are tried first.
            optional.sort_by_key(|victim| {
                !taker.members.iter().any(|m| self.held[victim.at].is_on(m.node))
            });
            subsets(&optional).take(1 << 12).any(|chosen| {
                let chosen = [&certain[..], &chosen].concat();
                let Some(held) = self.after_turn(held, taker, &chosen, earlier) else {
                    return false;
                };
                let mut rest = victims.to_vec();
                rest.retain(|victim| chosen.iter().all(|other| other.at != victim.at));
                let gone = chosen.iter().map(|victim| &self.held[victim.at]);
                let earlier: Vec<_> = gone.chain(earlier.iter().copied()).collect();
                self.has_lawful_turns(&held, &later, &rest, &earlier, dead_ends)
            })
        })
    }

    /// What is held after one taker's turn, or None if the rules forbid that turn. Later turns may move
    /// its promise, so the answer does not say where it was then.
    fn after_turn<'a>(
        &'a self,
        held: &[&'a Unit],
        taker: &'a Unit,
        victims: &[&'a Victim],
        earlier: &[&Unit],
    ) -> Option<Vec<&'a Unit>> {
        let judge = &self.judge;
        let units: Vec<_> = victims.iter().map(|victim| &self.held[victim.at]).collect();
        let staying: Vec<_> = held.iter().copied().filter(|unit| !unit.is_among(&units)).collect();
        let moved: Vec<_> = victims.iter().flat_map(|victim| &victim.new_room).collect();
        // The answer does not say whether a withdrawn unit that has room again was moved.
        let has_room_again = |unit: &&Unit| {
            unit.listed().count() == 0
                && self.takers.iter().any(|other| other.has(&unit.first().id))
        };
        let placed_again: Vec<_> = units.iter().copied().filter(has_room_again).collect();
        let all_have_grounds = subsets(&placed_again).any(|also_moved| {
            let counted = [&staying[..], &moved, &also_moved].concat();
            victims.iter().zip(&units).all(|(victim, unit)| match &victim.eviction {
                Some(eviction) => judge.allows(eviction.ground(), &counted, taker, unit),
                None if unit.is_among(&also_moved) => {
                    judge.allows(Ground::Move, &counted, taker, unit)
                }
                None => judge.may_evict(&counted, taker, unit),
            })
        });
        let placed = [&[taker], &moved[..]].concat();
        let is_lawful = all_have_grounds
            && judge
                .protections(&[&staying[..], &moved].concat(), taker, &units, earlier)
                .is_empty();
        is_lawful.then(|| [staying, placed].concat())
    }

    /// With a victim back, its taker would have no room where it is, and no lawful room elsewhere.
    fn no_victim_can_be_spared(&self) -> Verdict {
        for spared in &self.victims {
            let Some(eviction) = &spared.eviction else { continue };
            let unit = &self.held[spared.at];
            let others: Vec<_> =
                self.victims.iter().filter(|other| other.at != spared.at).collect();
            let mut staying = self.running_but(&others);
            staying.extend(unit.members.iter().filter(|member| member.work.listed.is_none()));
            let new_work = self.new_work(&others);
            let takers = Vec::from_iter(&self.takers);
            let is_needless = self.judge.fit_where_they_are(&staying, &new_work)
                && !unit.goes_with_a_master(&self.victim_units());
            require(!is_needless, || format!("{unit:?} could be spared"))?;

            let own_takers = self.takers.iter().filter(|taker| taker.has(&eviction.candidate_id));
            for taker in own_takers.filter(|_| !self.has_delays()) {
                let is_takers =
                    |member: &&Member| taker.members.iter().any(|own| std::ptr::eq(own, *member));
                let rest: Vec<_> =
                    new_work.iter().copied().filter(|member| !is_takers(member)).collect();
                if !self.judge.fit_where_they_are(&staying, &rest) {
                    continue;
                }
                let held = [&staying[..], &rest, &self.scene_before(taker).reserved].concat();
                let mut placements = 0;
                let mut is_needless = false;
                self.judge.any_placement(&held, &members(&[taker]), &mut |placed| {
                    let elsewhere = Unit { members: placed.to_vec() };
                    let mut takers = all_but(&takers, taker);
                    takers.push(&elsewhere);
                    is_needless = self.is_justified(&takers, &others);
                    placements += 1;
                    is_needless || placements == 16
                });
                require(!is_needless, || {
                    format!("{unit:?} could be spared, with {taker:?} elsewhere")
                })?;
            }
        }
        Ok(())
    }

    /// The one taker, where there is only one and every other choice of victims can be tried.
    pub fn lone_taker(&self) -> Option<&Unit> {
        let [taker] = &self.takers[..] else { return None };
        let is_plain =
            self.is_small() && !self.has_delays() && self.scene_before(taker).reserved.is_empty();
        (is_plain && !self.victims.is_empty()).then_some(taker)
    }

    fn victims_are_the_best(&self) -> Verdict {
        let Some(taker) = self.lone_taker() else { return Ok(()) };
        let scene = self.scene_before(taker);
        let sets = self.judge.minimal_sets(&scene, taker, &Vec::from_iter(&self.held), false);
        if self.victims.iter().any(|victim| victim.new_room.is_some()) {
            return require(sets.is_empty(), || {
                format!("it moves work, though {:?} would do", sets[0])
            });
        }
        let chosen = self.judge.harm(&scene, taker, &self.victim_units());
        for victims in sets {
            require(!victims.is_empty(), || format!("{taker:?} needs no victims"))?;
            let harm = self.judge.harm(&scene, taker, &victims);
            // A gang is served container by container, so which grants it withdraws may differ.
            let is_gangs_tie = taker.members.len() > 1
                && chosen.differs_only_in_history(&harm)
                && running(&victims) == running(&self.victim_units());
            // A gang lacks whatever it lacks on any node, so it may pass over sets that go under at all.
            let staying = scene.without(&victims);
            let goes_under =
                |victim: &&Unit| !self.judge.taken_under(&staying, taker, victim).is_empty();
            let is_passed_over = taker.members.len() > 1
                && !harm.goes_under_in_what_is_lacking
                && victims.iter().any(goes_under);
            require(chosen <= harm || is_gangs_tie || is_passed_over, || {
                format!("{victims:?} is better:\n{harm:?}\n{chosen:?}")
            })?;
        }
        Ok(())
    }
}
