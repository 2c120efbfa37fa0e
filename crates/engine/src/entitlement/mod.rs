//! What each queue would hold if the emptied cluster were divided afresh.

mod demand;
mod division;

use schedpolicy_api as api;

use crate::Limit;
use crate::call::Call;
use crate::error::{Error, Result};
use crate::resources::Resources;
use crate::rules::Rules;
use crate::snapshot::{QueueId, Snapshot};
use crate::state::Ledger;

pub enum Entitlements {
    /// By queue.
    Divided(Vec<Resources>),
    /// They decide nothing, so a call that cannot afford them is answered without them.
    LeftOut { warning: String },
}

pub fn entitlements(rules: &Rules, call: &Call) -> Result<Entitlements> {
    if !rules.snapshot.has_queues() {
        return Ok(Entitlements::Divided(Vec::new()));
    }
    let divided =
        demand::gather(rules, call).and_then(|demands| division::divide(rules, demands, call));
    let cause = match divided {
        Ok(divided) => return Ok(Entitlements::Divided(divided)),
        Err(Error::OverLimit { limit: limit @ Limit::ResourceMixes, maximum, .. }) => {
            format!(
                "more than {maximum} sets of resources are asked for or held ({})",
                limit.name()
            )
        }
        Err(Error::TooLarge { .. }) => "they need more memory than a call can have".to_owned(),
        Err(error) => return Err(error),
    };
    Ok(Entitlements::LeftOut {
        warning: format!("cluster.queues: entitlements are left out: {cause}"),
    })
}

impl Entitlements {
    fn of(&self, queue: QueueId) -> Option<&Resources> {
        match self {
            Self::Divided(divided) => Some(&divided[queue]),
            Self::LeftOut { .. } => None,
        }
    }

    /// If they are left out, says so once among the sorted `warnings`.
    pub fn add_warning(&self, warnings: &mut Vec<String>, call: &Call) -> Result<()> {
        if let Self::LeftOut { warning } = self
            && let Err(index) = warnings.binary_search(warning)
        {
            call.reserve_strings([warning.as_str()])?;
            warnings.insert(index, warning.clone());
        }
        Ok(())
    }
}

/// By queue name.
pub fn report(
    snapshot: &Snapshot,
    ledger: &Ledger,
    entitlements: &Entitlements,
    call: &Call,
) -> Result<Vec<api::QueueEntitlement>> {
    let mut report = Vec::with_capacity(snapshot.queues.len());
    for (id, queue) in snapshot.queues.iter().enumerate().skip(1) {
        let held = ledger.held_by_queue(id);
        let entitled = entitlements.of(id);
        let ids = held.ids().chain(entitled.into_iter().flat_map(Resources::ids));
        let resources = ids.map(|id| snapshot.names.name(id));
        call.reserve_strings(resources.chain([queue.name]))?;
        report.push(api::QueueEntitlement {
            queue: queue.name.to_owned(),
            allocated: Some(snapshot.names.write(held)),
            entitled: entitled.map(|entitled| snapshot.names.write(entitled)),
            guaranteed: (!queue.sized_for.is_zero())
                .then(|| snapshot.names.write(&queue.guaranteed)),
        });
    }
    report.sort_unstable_by(|a, b| a.queue.cmp(&b.queue));
    Ok(report)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::{Engine, Limits, Supervisor};

    /// Three mixes: nothing, which is what is held; memory; and memory with a GPU.
    fn request() -> Value {
        json!({
            "cluster": {
                "nodes": [{"name": "n", "capacity": {"memory_bytes": 10, "extended": {"gpu": 1}}}],
                "queues": [{"name": "q"}],
                "applications": [{"id": "a", "queue": "q"}],
            },
            "candidates": [
                {"id": "1", "application": "a", "resources": {"memory_bytes": 1}},
                {"id": "2", "application": "a", "resources": {"memory_bytes": 1, "extended": {"gpu": 1}}},
            ],
        })
    }

    #[test]
    fn past_the_limit_on_mixes_a_call_is_answered_without_entitlements() {
        for max_resource_mixes in [2, 3] {
            let is_over = max_resource_mixes == 2;
            let engine = Engine { limits: Limits { max_resource_mixes, ..Limits::default() } };
            let plan = engine.plan(&from_value(request()).unwrap()).unwrap();
            let evaluation = engine.evaluate(&from_value(request()).unwrap()).unwrap();
            let default = evaluation.default_ordering.unwrap();
            let dominant = evaluation.dominant_ordering.unwrap();

            assert_eq!(plan.grants.len(), 2);
            assert_eq!(dominant.candidate_ids, ["1", "2"]);
            for queues in [plan.queues, default.queues, dominant.queues] {
                assert!(queues[0].allocated.is_some());
                assert_eq!(queues[0].entitled.is_none(), is_over);
            }
            for warnings in [plan.warnings, evaluation.warnings] {
                assert_eq!(warnings.len(), usize::from(is_over));
                assert!(warnings.iter().all(|warning| warning.contains("max_resource_mixes")));
            }
        }
    }

    /// It grants no memory beyond a call's first step.
    struct Miser;

    impl Supervisor for Miser {
        fn is_cancelled(&self) -> bool {
            false
        }

        fn reserve(&self, bytes: usize) -> Result<()> {
            Err(Error::TooLarge { needed_bytes: bytes, allowed_bytes: 0 })
        }
    }

    #[test]
    fn entitlements_that_need_too_much_memory_are_left_out() {
        // The shares of so many queues fit in that step once, for the order, but not twice.
        let mut request: api::EvaluateRequest = from_value(request()).unwrap();
        request.set_calculator(api::Calculator::Dominant);
        let idle = |index| api::Queue { name: format!("idle-{index}"), ..Default::default() };
        request.cluster.as_mut().unwrap().queues.extend((0..100).map(idle));

        let limits = Limits::default();
        let response = crate::evaluate::evaluate(&request, &Call::new(&limits, &Miser)).unwrap();
        let ordering = response.dominant_ordering.unwrap();
        assert_eq!(ordering.candidate_ids, ["1", "2"]);
        assert_eq!(ordering.queues[0].entitled, None);
        assert!(response.warnings[0].contains("memory"));
    }
}
