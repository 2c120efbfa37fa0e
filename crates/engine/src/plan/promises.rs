//! Promises: room that preemption has found for a unit, and that is still being vacated. A promised
//! unit counts as running, and is granted as soon as it fits.

use schedpolicy_api::Reason;

use super::gang::Attempt;
use super::placer::LocalityDelay;
use super::round::Round;
use super::sent_back::Places;
use crate::error::Result;
use crate::ledger::{BYTES_PER_NODE, Grant, Grants, Ledger};
use crate::rules::Rules;

impl Round<'_> {
    /// Keeps the promises that are for whole units, and that will fit once terminating containers are gone.
    pub fn resume_promises(&mut self, mut sent: Places) -> Result<()> {
        if sent.is_empty() {
            return Ok(());
        }
        let (rules, budget) = (self.cluster.rules, self.cluster.budget);
        budget.call.reserve(rules.snapshot.nodes.resources.len() * BYTES_PER_NODE)?;
        let mut later = self.cluster.ledger.settled();
        sent.values_mut().for_each(|places| places.reverse());
        while let Some(&id) = sent.keys().next() {
            let unit = self.gangs.unit(&id);
            while self.cluster.remaining[id] > 0 {
                let next = |&candidate| {
                    let (node, devices) = sent.get_mut(&candidate)?.pop()?;
                    Some(Grant { candidate, node, devices })
                };
                let Some(promised) = unit.iter().map(next).collect::<Option<Grants>>() else {
                    break;
                };
                budget.spend(16 * promised.len())?;
                if let Some(promised) = apply_in_place(rules, &mut later, &promised) {
                    promised.iter().try_for_each(|&grant| self.cluster.promise(grant))?;
                    self.promises.push(promised);
                }
            }
            unit.iter().for_each(|member| drop(sent.remove(member)));
        }
        Ok(())
    }

    /// Grants the promises that fit now: on their own nodes, or else wherever they can.
    pub fn grant_promises(&mut self) -> Result<()> {
        for promised in std::mem::take(&mut self.promises) {
            self.grant_or_keep(promised, true)?;
        }
        Ok(())
    }

    pub fn grant_or_keep(&mut self, promised: Grants, may_go_elsewhere: bool) -> Result<()> {
        let (cluster, id) = (&mut self.cluster, promised[0].candidate);
        promised.iter().try_for_each(|&grant| cluster.withdraw_promise(grant))?;
        if let Some(grants) = apply_in_place(cluster.rules, &mut cluster.ledger, &promised) {
            grants.iter().for_each(|&grant| cluster.ledger.undo(grant));
            grants.iter().for_each(|&grant| cluster.apply(grant));
        } else if may_go_elsewhere
            && let Attempt::Fits(fallback) =
                self.gangs.attempt(cluster, id, LocalityDelay::Obey, None)?
        {
            let locality = cluster
                .rules
                .candidate(id)
                .locality(fallback[0].node, &cluster.rules.snapshot.nodes);
            self.gangs.place(cluster, id, locality, &fallback)?;
        } else {
            promised.iter().try_for_each(|&grant| cluster.promise(grant))?;
            self.promises.push(promised);
        }
        cluster.commit()
    }
}

/// Applies all the containers on their nodes, and on their devices if those have room; or else none.
fn apply_in_place(rules: &Rules, ledger: &mut Ledger, promised: &[Grant]) -> Option<Grants> {
    let mut applied = Grants::new();
    for &Grant { candidate, node, devices } in promised {
        let request = rules.candidate(candidate);
        let refusal =
            rules.check(ledger, candidate, Some(node)).err().map(|refusal| refusal.reason);
        if refusal.is_some_and(|reason| reason != Reason::WaitingForLocality)
            || request.proposed_node().is_some_and(|proposed| proposed != node)
        {
            applied.into_iter().for_each(|grant| ledger.undo(grant));
            return None;
        }
        let devices = ledger.devices_for(&request.resources, node, devices);
        applied.push(Grant { candidate, node, devices });
        ledger.apply(Grant { candidate, node, devices });
    }
    Some(applied)
}
