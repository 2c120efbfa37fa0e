//! Whether an ask takes part in the order now.

use crate::constraints::Demand;
use crate::error::Result;
use crate::placement::{Allocations, Among, Attempt, Blocker, Site};
use crate::plan::reserve::Reservations;
use crate::plan::round::Round;
use crate::rules::leaf_order::Ask;
use crate::snapshot::NodeId;
use crate::state::{Account, View};

pub enum Readiness {
    /// Its unit could be granted so.
    Grantable(Allocations),
    /// It lacks only room, and would reserve it at its turn.
    Reserves,
    /// That can change only when a blocker stops waiting, or when `room_it_waits_out` is taken.
    NotNow { blockers: Vec<Blocker>, room_it_waits_out: Allocations },
    /// Room only shrinks while granting, so neither it nor its gang needs another look.
    Never,
}

/// It has nothing left to be granted or to reserve.
pub fn is_met(round: &Round, reservations: &Reservations, ask: Ask) -> bool {
    round.transaction.remaining(ask.candidate) <= reservations.settled(ask.candidate)
        || (ask.precedence.has_reservation && !reservations.had_reservation(ask.candidate))
}

/// `hint` is a node that may well take it.
pub fn readiness(
    round: &mut Round,
    reservations: &mut Reservations,
    ask: Ask,
    hint: Option<NodeId>,
) -> Result<Readiness> {
    let Round { rules, units, .. } = *round;
    let id = ask.candidate;
    if round.stopped_for(id).is_some() {
        return Ok(Readiness::Never);
    }
    let unit = units.of(id);
    let now = Site::any(View::Now);
    let at_its_locality = now.near(hint).among(Among::AtLocality(ask.locality));
    let one = round.place(units.one_container(id), at_its_locality)?;
    let mut blockers = round.placer.take_blockers();
    if let Attempt::Fits(allocations) = one {
        if !rules.candidate(id).in_gang {
            return Ok(Readiness::Grantable(allocations));
        }
        if let Attempt::Fits(allocations) = round.place(unit, now)? {
            return Ok(Readiness::Grantable(allocations));
        }
        blockers.append(&mut round.placer.take_blockers());
        if blockers.is_empty() && !reservations.is_open_to(round, id) {
            return Ok(Readiness::Never);
        }
    }

    let is_its_worst_locality = rules.localities(id).last() == Some(&ask.locality);
    if !is_its_worst_locality || !reservations.is_open_to(round, id) {
        return Ok(Readiness::NotNow { blockers, room_it_waits_out: Allocations::new() });
    }
    if !is_within_own_limits(round, unit) {
        return Ok(Readiness::Never);
    }
    if let Attempt::Fits(room_it_waits_out) = round.place(unit, now.without_delay())? {
        return Ok(Readiness::NotNow { blockers, room_it_waits_out });
    }
    match reservations.is_worth_waiting_for(round, unit)? {
        true => Ok(Readiness::Reserves),
        false => Ok(Readiness::Never),
    }
}

/// Room gathers under a queue's maximum, but not under a master or user limit.
fn is_within_own_limits(round: &Round, unit: Demand) -> bool {
    let ledger = round.transaction.ledger();
    round.constraints.limits_of(ledger, unit).all(|limit| {
        matches!(limit, Account::Queue(_))
            || round.constraints.admits(ledger, View::Now, limit, unit)
    })
}
