//! What each queue would hold if the emptied cluster were divided afresh.

mod demand;
mod division;

use schedpolicy_api as api;

use crate::call::Call;
use crate::error::Result;
use crate::ledger::Ledger;
use crate::resources::Resources;
use crate::rules::Rules;
use crate::snapshot::Snapshot;

/// By queue.
pub fn entitlements(rules: &Rules, call: &Call) -> Result<Vec<Resources>> {
    match rules.snapshot.has_queues() {
        true => division::divide(rules, demand::gather(rules, call)?, call),
        false => Ok(Vec::new()),
    }
}

/// By queue name.
pub fn report(
    snapshot: &Snapshot,
    ledger: &Ledger,
    divided: &[Resources],
    call: &Call,
) -> Result<Vec<api::QueueEntitlement>> {
    let mut report = Vec::with_capacity(snapshot.queues.len());
    for (id, queue) in snapshot.queues.iter().enumerate().skip(1) {
        let held = ledger.held_by_queue(id);
        let entitled = &divided[id];
        let resources = held.ids().chain(entitled.ids()).map(|id| snapshot.names.name(id));
        call.reserve_strings(resources.chain([queue.name]))?;
        report.push(api::QueueEntitlement {
            queue: queue.name.to_owned(),
            allocated: Some(snapshot.names.write(held)),
            entitled: Some(snapshot.names.write(entitled)),
            guaranteed: (!queue.sized_for.is_zero())
                .then(|| snapshot.names.write(&queue.guaranteed)),
        });
    }
    report.sort_unstable_by(|a, b| a.queue.cmp(&b.queue));
    Ok(report)
}
