use std::cmp::Reverse;
use std::collections::BTreeMap;

use schedpolicy_api::*;

use super::{Round, schedulable};

impl Round<'_> {
    /// Only promises are still in the world.
    pub fn pending(&self, reservations: &[Reservation]) -> Vec<Pending> {
        let mut candidates: Vec<_> = self.request.candidates.iter().collect();
        candidates.sort_by_key(|candidate| &candidate.id);
        let explain = |candidate: &Candidate| {
            let own: Vec<_> =
                reservations.iter().filter(|r| r.candidate_id == candidate.id).collect();
            let count =
                self.remaining(candidate) + own.iter().filter(|r| r.promised).count() as u32;
            let reserved = Pending {
                candidate_id: candidate.id.clone(),
                count,
                reason: Reason::Reserved.into(),
                never_fits: own.iter().all(|r| !r.promised)
                    && !self.could_ever_fit(&self.unit(candidate)),
                ..Default::default()
            };
            (count > 0).then(|| if own.is_empty() { self.explain(candidate) } else { reserved })
        };
        candidates.into_iter().filter_map(explain).collect()
    }

    fn explain(&self, candidate: &Candidate) -> Pending {
        let (unit, nodes) = (self.unit(candidate), &self.world.cluster.nodes);
        let own = match (nodes.is_empty(), candidate.node.as_str()) {
            (true, _) => self.refusal(candidate, ""),
            (_, "") => self.world.refusal_alone(candidate, ""),
            (_, node) => self.refusal(candidate, node),
        };
        let (reason, subject) = own.unwrap_or_else(|| match self.place(&unit) {
            Some(_) => (Reason::LineHeld, String::new()),
            None if candidate.gang.is_empty() => (Reason::NoEligibleNode, String::new()),
            None => (Reason::GangIncomplete, candidate.gang.clone()),
        });

        let mut counts: BTreeMap<_, u32> = BTreeMap::new();
        for node in nodes.iter().filter(|_| reason == Reason::NoEligibleNode) {
            let (reason, subject) = self.refusal(candidate, &node.name).unwrap();
            let named = [Reason::DoesNotFit, Reason::LabelMismatch, Reason::UntoleratedTaint];
            let subject = if named.contains(&reason) { subject } else { String::new() };
            *counts.entry((reason as i32, subject)).or_default() += 1;
        }
        let mut counts: Vec<_> = (counts.into_iter())
            .map(|((reason, subject), count)| NodeCount { reason, subject, count })
            .collect();
        counts.sort_by_key(|nodes| Reverse(nodes.count));
        Pending {
            candidate_id: candidate.id.clone(),
            count: self.remaining(candidate),
            reason: reason.into(),
            subject,
            nodes: counts,
            never_fits: !self.could_ever_fit(&unit),
            ..Default::default()
        }
    }

    /// Where nodes were left out, only the totals can rule a unit out.
    fn could_ever_fit(&self, unit: &[&Candidate]) -> bool {
        let nodes = &self.world.cluster.nodes;
        let sent = nodes.iter().filter(|node| schedulable(node)).count();
        if self.world.node_count() as usize == sent {
            return self.fits_emptied(unit);
        }
        let mut pool = self.clone();
        pool.world.cluster.nodes.clear();
        let anywhere: Vec<_> =
            unit.iter().map(|&c| Candidate { node: String::new(), ..c.clone() }).collect();
        pool.fits_emptied(&anywhere.iter().collect::<Vec<_>>())
    }
}
