//! What an answer with evictions must satisfy. It says nothing of how victims are searched for.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use schedpolicy_api::*;

use super::placement::{in_one_gang, may_be_on};
use super::{Amounts, Placed, Round, World, amounts, get, nanos, rationals, sum};

/// One container, or all that a gang has.
#[derive(Clone, Debug, PartialEq)]
struct Holder {
    /// Each with the container that it is, unless it is only granted or promised.
    members: Vec<(Placed, Option<Container>)>,
}

impl Holder {
    fn requests(&self) -> Vec<&Candidate> {
        self.members.iter().map(|(placed, _)| &placed.request).collect()
    }

    fn containers(&self) -> impl Iterator<Item = &Container> {
        self.members.iter().flat_map(|(_, container)| container)
    }

    fn has_master(&self) -> bool {
        self.requests().iter().any(|request| request.application_master)
    }

    fn started(&self) -> i128 {
        let started = self.containers().map(|c| c.started_at.as_ref().map_or(i128::MIN, nanos));
        started.min().unwrap_or(i128::MAX)
    }
}

fn asked(unit: &[&Candidate]) -> Amounts {
    sum(unit.iter().map(|member| amounts(&member.resources)))
}

pub struct Audit<'a> {
    /// Its world has nothing listed, granted or promised.
    round: Round<'a>,
    /// The answer without preemption, and what holds room after it.
    before: PlanResponse,
    holders: Vec<Holder>,
    grounds: Vec<Ground>,
}

impl<'a> Audit<'a> {
    pub fn new(request: &'a PlanRequest, before: PlanResponse) -> Self {
        let mut round = Round::new(request);
        let mut running = round.world.cluster.containers.clone();
        running.retain(|container| !container.terminating);
        running.sort_by_key(|container| container.request.clone().unwrap().id);
        let unlisted = request
            .cluster
            .clone()
            .map(|cluster| ClusterSnapshot { containers: vec![], ..cluster });
        let capacity = round.world.capacity.clone();
        round.world =
            World { capacity, ..World::new(&unlisted, &request.policy, round.world.dominant) };

        let mut grounds: Vec<_> = request.preemption.iter().flat_map(Preemption::grounds).collect();
        if grounds.is_empty() {
            grounds = vec![Ground::Guarantee, Ground::Priority];
        }
        let mut audit = Self { round, before, holders: Vec::new(), grounds };
        let running =
            running.into_iter().map(|container| (Placed::from(&container), Some(container)));
        for member in
            running.chain(audit.placed(&audit.before).into_iter().map(|placed| (placed, None)))
        {
            match audit
                .holders
                .iter_mut()
                .find(|holder| in_one_gang(holder.requests()[0], &member.0.request))
            {
                Some(holder) => holder.members.push(member),
                None => audit.holders.push(Holder { members: vec![member] }),
            }
        }
        audit
    }

    fn candidate(&self, id: &str) -> &'a Candidate {
        self.round.request.candidates.iter().find(|candidate| candidate.id == id).unwrap()
    }

    /// An answer's promises, then its grants.
    fn placed(&self, answer: &PlanResponse) -> Vec<Placed> {
        let promises = answer
            .reservations
            .iter()
            .filter(|r| r.promised)
            .map(|r| (&r.candidate_id, &r.node, &r.devices));
        let all =
            promises.chain(answer.grants.iter().map(|g| (&g.candidate_id, &g.node, &g.devices)));
        let placed = |(id, node, devices): (&String, &String, &Vec<u32>)| Placed {
            request: self.candidate(id).clone(),
            node: Some(node.clone()),
            devices: devices.clone(),
        };
        all.map(placed).collect()
    }

    fn world_with<'h>(&self, holders: impl IntoIterator<Item = &'h Holder>) -> World {
        let mut world = self.round.world.clone();
        for (Placed { request, node, devices }, container) in
            holders.into_iter().flat_map(|holder| &holder.members)
        {
            // A listed container counts as its sums do, so a master that holds nothing does not show.
            if container.is_none() || !asked(&[request]).is_empty() {
                world.grant(request, node.as_ref().unwrap(), devices);
            }
        }
        world
    }

    fn world_without(&self, victims: &[&Holder]) -> World {
        self.world_with(
            self.holders
                .iter()
                .filter(|holder| !victims.iter().any(|victim| std::ptr::eq(*victim, *holder))),
        )
    }

    fn priority(&self, unit: &[&Candidate]) -> i32 {
        unit.iter().map(|member| self.round.world.priority(member)).max().unwrap()
    }

    /// The holders that the replay has not reached when it comes to the taker, if all other takers are skipped.
    fn behind(&self, taker: &[&Candidate]) -> Vec<&Holder> {
        let is_fixed =
            |holder: &&Holder| holder.containers().any(|container| container.non_preemptible);
        let (mut safe, mut left): (Vec<_>, Vec<_>) = self.holders.iter().partition(is_fixed);
        loop {
            let world = self.world_with(safe.iter().copied());
            let key = |unit: &[&Candidate]| {
                let level = |queue: &Queue| {
                    let share = world.size(&rationals(&world.used(&queue.name)), queue.weight);
                    (
                        world.within(queue, unit[0], &asked(unit)).is_none(),
                        Reverse(queue.priority),
                        share,
                        queue.name.clone(),
                    )
                };
                let path = world.path(&world.leaf_of(unit[0]));
                let beyond: Vec<_> = path.into_iter().map(level).collect();
                (beyond, Reverse(self.priority(unit)))
            };
            let size = |node: &Node| {
                let share = |((_, name), amount): ((u8, String), i128)| {
                    (amount << 40) / get(&world.capacity, &name).max(amount)
                };
                amounts(&node.capacity).into_iter().map(share).sum::<i128>()
            };
            let in_leaf = |holder: &Holder| {
                let sent = holder
                    .members
                    .iter()
                    .filter_map(|(placed, _)| world.node(placed.node.as_ref()?));
                let node = sent.map(|node| (size(node), node.name.clone())).min();
                (!holder.has_master(), node.is_none(), node, holder.started())
            };
            let first = left
                .iter()
                .enumerate()
                .min_by_key(|(_, holder)| (key(&holder.requests()), in_leaf(holder)));
            match first.filter(|(_, first)| key(&first.requests()) <= key(taker)) {
                Some((position, _)) => safe.push(left.remove(position)),
                None => return left,
            }
        }
    }

    /// The grounds other than MOVE that apply, in a world that the victims have left.
    fn grounds_against(
        &self,
        world: &World,
        taker: &[&Candidate],
        victim: &[&Candidate],
    ) -> Vec<Ground> {
        let [own, other] = [taker, victim].map(|unit| world.path(&world.leaf_of(unit[0])));
        let applies = |ground: &Ground| {
            let Some(level) = own.iter().zip(&other).position(|(own, other)| own != other) else {
                return *ground == Ground::Priority && self.priority(taker) > self.priority(victim);
            };
            let share = |queue: &Queue, more| {
                world.size(&rationals(&sum([world.used(&queue.name), more])), queue.weight)
            };
            other[level..]
                .iter()
                .all(|queue| world.within(queue, victim[0], &asked(victim)).is_none())
                && match ground {
                    Ground::Guarantee => {
                        world.within(own[level], taker[0], &asked(taker)).is_some()
                    }
                    Ground::Priority => own[level].priority > other[level].priority,
                    Ground::Share => {
                        share(own[level], asked(taker)) <= share(other[level], Amounts::new())
                    }
                    _ => false,
                }
        };
        self.grounds.iter().copied().filter(applies).collect()
    }

    /// Why these holders may not all be evicted, whoever gains.
    fn forbids(&self, victims: &[&Holder]) -> Option<&'static str> {
        let (request, world) = (self.round.request, &self.round.world);
        let least = request
            .preemption
            .as_ref()?
            .min_runtime
            .map_or(0, |least| i128::from(least.seconds) * 1_000_000_000);
        let latest = world.cluster.now.as_ref().map_or(0, nanos) - least;
        let containers = || victims.iter().flat_map(|victim| victim.containers());
        let is_overspent = |budget: &DisruptionBudget| {
            containers().filter(|c| c.budgets.contains(&budget.name)).count()
                > budget.evictions_allowed as usize
        };
        let leaves_others = |master: &&Holder| {
            let application = &master.requests()[0].application;
            let mut others =
                self.holders.iter().filter(|other| other.requests()[0].application == *application);
            !world.held(application).is_empty()
                || others.any(|other| other.containers().count() > 0 && !victims.contains(&other))
        };
        [
            (containers().any(|container| container.non_preemptible), "non_preemptible"),
            (
                least > 0
                    && containers().any(|c| c.started_at.is_some_and(|at| nanos(&at) > latest)),
                "min_runtime",
            ),
            (world.cluster.budgets.iter().any(is_overspent), "a budget"),
            (victims.iter().filter(|victim| victim.has_master()).any(leaves_others), "a master"),
        ]
        .into_iter()
        .find_map(|(applies, what)| applies.then_some(what))
    }

    /// Whether all that the answer grants and promises fits beside the running containers but the victims.
    fn fits_without(
        &self,
        victims: &[&Holder],
        answer: &PlanResponse,
        keeps_devices: bool,
    ) -> bool {
        let running = |holder: &Holder| Holder {
            members: holder.members.iter().filter(|member| member.1.is_some()).cloned().collect(),
        };
        let staying: Vec<_> =
            self.holders.iter().filter(|holder| !victims.contains(holder)).map(running).collect();
        let mut placed = self.placed(answer);
        // Only the first master may pass the master limit.
        placed.sort_by_key(|placed| {
            Reverse(self.before.grants.iter().any(|grant| grant.candidate_id == placed.request.id))
        });
        let world = self.round.in_place(self.world_with(&staying), &placed);
        world.is_some_and(|world| {
            let devices = &world.granted_devices[world.granted.len() - placed.len()..];
            !keeps_devices || devices.iter().eq(placed.iter().map(|placed| &placed.devices))
        })
    }

    /// Panics unless the answer obeys the laws. Returns whether its grounds and the replay could be checked too.
    pub fn check(&self, answer: &PlanResponse, about: &str) -> bool {
        let eviction_of = |container: &Container| {
            answer
                .evictions
                .iter()
                .find(|eviction| eviction.container_id == container.request.as_ref().unwrap().id)
        };
        let victims: Vec<_> = self
            .holders
            .iter()
            .filter(|holder| holder.containers().any(|c| eviction_of(c).is_some()))
            .collect();
        let whole: usize = victims.iter().map(|victim| victim.containers().count()).sum();
        assert_eq!(answer.evictions.len(), whole, "gangs go whole, and nobody goes twice: {about}");
        assert_eq!(self.forbids(&victims), None, "{about}");
        assert!(
            self.fits_without(&victims, answer, true),
            "what is promised does not fit: {about}"
        );

        let mut gained = BTreeMap::<_, i32>::new();
        for (answer, sign) in [(answer, 1), (&self.before, -1)] {
            self.placed(answer)
                .into_iter()
                .for_each(|placed| *gained.entry(placed.request.id).or_default() += sign);
        }
        for reservation in &answer.reservations {
            let unit = self.round.unit(self.candidate(&reservation.candidate_id));
            let members = answer
                .reservations
                .iter()
                .filter(|other| unit.iter().any(|member| member.id == other.candidate_id));
            assert!(
                unit[0].gang.is_empty() || members.count() == unit.len(),
                "part of a gang is reserved: {about}"
            );
        }
        for eviction in &answer.evictions {
            let is_promised =
                |r: &Reservation| r.promised && r.candidate_id == eviction.candidate_id;
            assert!(answer.reservations.iter().any(is_promised), "nobody gains: {about}");
            assert!(self.grounds.contains(&eviction.ground()), "{about}");
        }

        let ground_of =
            |victim: &Holder| eviction_of(victim.containers().next().unwrap()).unwrap().ground();
        let (moved, evicted): (Vec<&Holder>, Vec<&Holder>) =
            victims.iter().partition(|victim| ground_of(victim) == Ground::Move);
        let has_withdrawn =
            self.placed(&self.before).iter().any(|placed| !self.placed(answer).contains(placed));
        // The room of a withdrawn unit that is to be moved does not show in the answer.
        let may_hide_room = has_withdrawn && self.grounds.contains(&Ground::Move);
        assert!(self.have_room(&victims, &moved, answer), "moved victims have no room: {about}");
        for &spared in victims.iter().filter(|_| moved.is_empty() && !may_hide_room) {
            let others: Vec<_> =
                victims.iter().copied().filter(|victim| *victim != spared).collect();
            let has_master = |victim: &&Holder| {
                victim.has_master()
                    && victim.requests()[0].application == spared.requests()[0].application
            };
            let is_part_withdrawn =
                has_withdrawn && spared.members.len() > spared.containers().count();
            let could_stay = !is_part_withdrawn && !others.iter().any(has_master);
            assert!(
                !(could_stay && self.fits_without(&others, answer, true)),
                "{spared:?} could be spared: {about}"
            );
        }

        let Some(first) = answer.evictions.first() else { return false };
        let taker = self.round.unit(self.candidate(&first.candidate_id));
        let is_as_asked = |(id, &count): (&String, &i32)| {
            count as usize == taker.iter().filter(|member| member.id == *id).count()
        };
        if has_withdrawn || !gained.iter().all(is_as_asked) {
            return false;
        }
        let (behind, world) = (self.behind(&taker), self.world_without(&evicted));
        for victim in victims {
            assert!(behind.contains(&victim), "{victim:?} is ahead in the replay: {about}");
            let path = world.path(&world.leaf_of(taker[0]));
            assert!(
                match ground_of(victim) {
                    Ground::Move => path
                        .iter()
                        .any(|queue| world.within(queue, taker[0], &asked(&taker)).is_some()),
                    ground =>
                        self.grounds_against(&world, &taker, &victim.requests()).contains(&ground),
                },
                "no ground against {victim:?}: {about}"
            );
        }
        true
    }

    fn have_room(&self, victims: &[&Holder], moved: &[&Holder], answer: &PlanResponse) -> bool {
        fn search(world: &World, left: &[&Candidate]) -> bool {
            let Some((&next, rest)) = left.split_first() else { return true };
            let mut nodes = world.cluster.nodes.iter().filter(|node| {
                super::schedulable(node) && world.refusal_by_node(next, node).is_none()
            });
            nodes.any(|node| {
                world.ways(next, &node.name).iter().any(|devices| {
                    let mut world = world.clone();
                    world.grant(next, &node.name, devices);
                    search(&world, rest)
                })
            })
        }
        let running = self
            .holders
            .iter()
            .filter(|holder| !victims.contains(holder))
            .flat_map(|holder| &holder.members);
        let placed = self.placed(answer).into_iter().map(|placed| (placed, None));
        let members = running.filter(|member| member.1.is_some()).cloned().chain(placed).collect();
        search(
            &self.world_with(&[Holder { members }]),
            &moved.iter().flat_map(|victim| victim.requests()).collect::<Vec<_>>(),
        )
    }

    /// Whether some waiting container lacks room, and would have it if one or two holders were rightly evicted.
    pub fn could_preempt(&self) -> bool {
        let waiting = self
            .before
            .pending
            .iter()
            .filter(|pending| !pending.never_fits)
            .map(|pending| self.candidate(&pending.candidate_id));
        let fits = |world: World, taker: &Candidate| {
            let round = Round { world, ..self.round.clone() };
            let names = round
                .world
                .cluster
                .nodes
                .iter()
                .map(|node| node.name.as_str())
                .filter(|node| may_be_on(taker, node));
            let mut names = names.chain(round.world.cluster.nodes.is_empty().then_some(""));
            names.any(|node| round.refusal(taker, node).is_none())
        };
        let is_promised = |taker: &Candidate| {
            self.before.reservations.iter().any(|r| r.promised && r.candidate_id == taker.id)
        };
        waiting
            .filter(|taker| {
                taker.gang.is_empty() && taker.locality.is_none() && !is_promised(taker)
            })
            .any(|taker| {
                let behind = self.behind(&[taker]);
                let mut pairs = behind
                    .iter()
                    .enumerate()
                    .flat_map(|(at, &a)| behind[at..].iter().map(move |&b| vec![a, b]));
                !fits(self.world_without(&[]), taker)
                    && pairs.any(|mut victims| {
                        victims.dedup_by(|a, b| std::ptr::eq(*a, *b));
                        let world = self.world_without(&victims);
                        victims.iter().all(|victim| {
                            !victim.has_master()
                                && !self
                                    .grounds_against(&world, &[taker], &victim.requests())
                                    .is_empty()
                        }) && self.forbids(&victims).is_none()
                            && fits(world, taker)
                    })
            })
    }
}
