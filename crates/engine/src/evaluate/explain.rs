//! Puts the keys and the decisions of a finished sort into the answer.

use ethnum::U256;
use schedpolicy_api::{self as api, Rule};

use super::sort::Sorted;
use crate::call::Call;
use crate::error::Result;
use crate::rules::Rules;
use crate::rules::calculator::{Amount, ShareKey};
use crate::rules::order::{ApplicationKey, Precedence};
use crate::rules::queue_shares::FRACTION_BITS;
use crate::snapshot::sorted_set;
use crate::state::Ledger;

pub fn explain(
    rules: &Rules,
    ledger: &Ledger,
    sorted: &Sorted,
    call: &Call,
) -> Result<api::Explanation> {
    let (writer, snapshot) = (Writer { rules, call }, rules.snapshot);
    call.reserve(sorted.asks().len() * size_of::<api::Step>())?;
    let mut steps = Vec::with_capacity(sorted.asks().len());
    for asks in sorted.asks().take(1).chain(sorted.asks()).zip(sorted.asks()).map(<[_; 2]>::from) {
        let pair @ [before, candidate] = asks.map(|ask| rules.candidate(ask.candidate));
        let keys = asks.map(|ask| rules.candidate_key(ask.candidate, ask.locality, false));
        let by_queue = sorted.queues.compare_where_they_part(ledger, pair);
        let rule = match &by_queue {
            _ if steps.is_empty() => Rule::Unspecified,
            Some((decision, _)) => decision.rule,
            None if before.application == candidate.application => {
                rules.compare_candidates(&keys[0], &keys[1]).rule
            }
            None => {
                let [a, b] = pair.map(|of| ApplicationKey {
                    application: of.application,
                    precedence: Precedence::of(of, false),
                    share: sorted.leaves.share(of.application),
                });
                rules.compare_applications(&a, &b).rule
            }
        };
        let queue = by_queue.as_ref().map_or("", |(_, key)| snapshot.queues[key.queue].name);
        call.reserve_strings([queue])?;
        let ratio = (by_queue
            .and_then(|(_, key)| key.within)
            .filter(|_| rule == Rule::QueueGuaranteeRatio))
        .map(|ratio| writer.share(ratio.resource, ratio.used.into(), ratio.guaranteed.into()));
        let size = writer.standing(candidate.id, &keys[1].size, 0)?;
        steps.push(api::Step {
            candidate_id: size.name,
            rule: rule.into(),
            queue: queue.to_owned(),
            shares: size.shares,
            dominant_resource: size.dominant_resource,
            guarantee_ratio: ratio.transpose()?,
        });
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
    call: &'a Call<'a>,
}

impl Writer<'_> {
    /// The key's amounts are in units of 2^-`fraction_bits`.
    fn standing<A: Amount>(
        &self,
        name: &str,
        key: &ShareKey<A>,
        fraction_bits: u32,
    ) -> Result<api::Standing> {
        let dominant = key.terms.first().map_or("", |&(id, _)| self.rules.snapshot.names.name(id));
        self.call.reserve_strings([name, dominant])?;
        let mut shares = Vec::with_capacity(key.terms.len());
        for &(id, amount) in &key.terms {
            let denominator =
                U256::new(self.rules.calculator.denominator(id, key.weight)) << fraction_bits;
            shares.push(self.share(id, U256::new(amount.into()), denominator)?);
        }
        Ok(api::Standing {
            name: name.to_owned(),
            shares,
            dominant_resource: dominant.to_owned(),
            weight: key.weight,
        })
    }

    fn share(&self, resource: u32, numerator: U256, denominator: U256) -> Result<api::Share> {
        let (mut divisor, mut rest) = (denominator, numerator);
        while rest != 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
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
