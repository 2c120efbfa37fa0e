//! Puts the keys and the decisions of a finished sort into the answer.

use ethnum::U256;
use schedpolicy_api::{self as api, Rule};

use super::sort::Sorted;
use crate::call::Call;
use crate::error::Result;
use crate::rules::Rules;
use crate::rules::calculator::{Amount, ShareKey, Term};
use crate::rules::leaf_order::Ask;
use crate::rules::order::{ApplicationKey, Precedence};
use crate::rules::queue_shares::FRACTION_BITS;
use crate::snapshot::{Candidate, sorted_set};
use crate::state::Ledger;

pub fn explain(
    rules: &Rules,
    ledger: &Ledger,
    sorted: &Sorted,
    call: &Call,
) -> Result<api::Explanation> {
    let snapshot = rules.snapshot;
    let writer = Writer { rules, ledger, sorted, call };
    call.reserve(sorted.asks().len() * size_of::<api::Step>())?;
    let mut steps = Vec::with_capacity(sorted.asks().len());
    let mut before = None;
    for ask in sorted.asks() {
        steps.push(writer.step(before, ask)?);
        before = Some(ask);
    }

    let shown = sorted_set(sorted.asks().map(|ask| rules.candidate(ask.candidate).application));
    let queues =
        sorted_set(shown.iter().flat_map(|&id| snapshot.path(snapshot.applications[id].queue)));
    let applications = (shown.into_iter().filter(|&id| !snapshot.applications[id].id.is_empty()))
        .map(|id| writer.standing(snapshot.applications[id].id, sorted.leaves.share(id), 0));
    let queues = (queues.into_iter()).map(|id| {
        writer.standing(snapshot.queues[id].name, sorted.queues.shares.of(id), FRACTION_BITS)
    });
    Ok(api::Explanation { steps, applications: by_name(applications)?, queues: by_name(queues)? })
}

fn by_name(standings: impl Iterator<Item = Result<api::Standing>>) -> Result<Vec<api::Standing>> {
    let mut standings = standings.collect::<Result<Vec<_>>>()?;
    standings.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(standings)
}

struct Writer<'a> {
    rules: &'a Rules<'a>,
    ledger: &'a Ledger<'a>,
    sorted: &'a Sorted<'a>,
    call: &'a Call<'a>,
}

impl Writer<'_> {
    /// Says why `ask` comes after the one before it.
    fn step(&self, before: Option<Ask>, ask: Ask) -> Result<api::Step> {
        let candidate = self.rules.candidate(ask.candidate);
        let size = self.standing(candidate.id, &self.rules.size_of(candidate), 0)?;
        let mut step = api::Step {
            candidate_id: size.name,
            shares: size.shares,
            dominant_resource: size.dominant_resource,
            ..Default::default()
        };
        if let Some(before) = before {
            let earlier = self.rules.candidate(before.candidate);
            match self.sorted.queues.compare_where_they_part(self.ledger, earlier, candidate) {
                None => step.set_rule(self.rule_in_leaf(before, ask)),
                Some((decision, key)) => {
                    step.set_rule(decision.rule);
                    step.queue = self.rules.snapshot.queues[key.queue].name.to_owned();
                    if let Some(ratio) = key.within
                        && decision.rule == Rule::QueueGuaranteeRatio
                    {
                        let share =
                            self.share(ratio.resource, ratio.used.into(), ratio.guaranteed.into())?;
                        step.guarantee_ratio = Some(share);
                    }
                }
            }
        }
        self.call.reserve_strings([step.queue.as_str()])?;
        Ok(step)
    }

    /// The rule that decides between two asks of one leaf.
    fn rule_in_leaf(&self, a: Ask, b: Ask) -> Rule {
        let rules = self.rules;
        let a_candidate = rules.candidate(a.candidate);
        let b_candidate = rules.candidate(b.candidate);
        if a_candidate.application == b_candidate.application {
            let key = |ask: Ask| rules.candidate_key(ask.candidate, ask.locality, false);
            return rules.compare_candidates(&key(a), &key(b)).rule;
        }
        let key = |candidate: &Candidate| ApplicationKey {
            application: candidate.application,
            precedence: Precedence::of(candidate, false),
            share: self.sorted.leaves.share(candidate.application),
        };
        rules.compare_applications(&key(a_candidate), &key(b_candidate)).rule
    }

    /// The key's amounts are in units of 2^-`fraction_bits`.
    fn standing<A: Amount>(
        &self,
        name: &str,
        key: &ShareKey<A>,
        fraction_bits: u32,
    ) -> Result<api::Standing> {
        let dominant =
            key.terms.first().map_or("", |term| self.rules.snapshot.names.name(term.resource));
        self.call.reserve_strings([name, dominant])?;
        let mut shares = Vec::with_capacity(key.terms.len());
        for &Term { resource, amount } in &key.terms {
            let denominator =
                U256::new(self.rules.calculator.denominator(resource, key.weight)) << fraction_bits;
            shares.push(self.share(resource, U256::new(amount.into()), denominator)?);
        }
        Ok(api::Standing {
            name: name.to_owned(),
            shares,
            dominant_resource: dominant.to_owned(),
            weight: key.weight,
        })
    }

    fn share(&self, resource: u32, numerator: U256, denominator: U256) -> Result<api::Share> {
        let divisor = greatest_common_divisor(denominator, numerator);
        let share = api::Share {
            resource: self.rules.snapshot.names.name(resource).to_owned(),
            numerator: (numerator / divisor).to_string(),
            denominator: (denominator / divisor).to_string(),
        };
        self.call.reserve_strings([
            share.resource.as_str(),
            &share.numerator,
            &share.denominator,
        ])?;
        Ok(share)
    }
}

fn greatest_common_divisor(a: U256, b: U256) -> U256 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
