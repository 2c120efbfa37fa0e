//! An answer to `Evaluate`.

use std::collections::HashMap;

use schedpolicy_api::{
    EvaluateRequest, EvaluateResponse, Ordering, Reason, Rejection, Rule, Share, Step, enum_words,
};

use super::view::Scope;
use super::{Page, bar, counted, short};

pub fn evaluation(request: &EvaluateRequest, response: &EvaluateResponse, scope: &Scope) -> Page {
    let named =
        [("Default", &response.default_ordering), ("Dominant", &response.dominant_ordering)];
    let orderings: Vec<_> =
        named.into_iter().filter_map(|(name, ordering)| Some((name, ordering.as_ref()?))).collect();
    let mut page = Page::default();
    let counts = orderings.iter().map(|(name, ordering)| {
        format!(
            "{name}: {} in line, {} rejected.",
            ordering.eligible_count, ordering.rejected_count
        )
    });
    page.line(counts.collect::<Vec<_>>().join(" "));
    let unchecked = request.candidates.iter().filter(|candidate| candidate.node.is_empty()).count();
    if unchecked > 0 {
        page.line(format!("Nodes were not checked for {} with no `node`, which may fit nowhere. `plan` checks them.", counted(unchecked, "candidate")));
    }

    // Mostly the same under both, so they stand once.
    let mut rejections: Vec<(&str, &Rejection)> = Vec::new();
    let mut positions: HashMap<_, usize> = HashMap::new();
    for &(name, ordering) in &orderings {
        for rejection in &ordering.rejections {
            match *positions
                .entry((&rejection.candidate_id, rejection.reason, &rejection.subject))
                .or_insert(rejections.len())
            {
                new if new == rejections.len() => rejections.push((name, rejection)),
                earlier => rejections[earlier].0 = "both",
            }
        }
    }
    let reason = |rejection: &Rejection| Reason::describe(rejection.reason, &rejection.subject);
    let by_id = rejections
        .into_iter()
        .map(|(under, rejection)| (rejection.candidate_id.as_str(), (under, rejection)));
    let mut rejected =
        scope.workloads(by_id, |(under, rejection)| format!("{under} {}", reason(rejection)));
    rejected.sort_by_key(|workload| std::cmp::Reverse(workload.items.len()));
    if rejected.iter().any(|workload| !workload.is_one) || rejected.len() > 5 {
        page.causes(
            "Rejected, by cause",
            rejected
                .iter()
                .map(|workload| (reason(workload.items[0].1), workload.items.len() as u64)),
        );
    }
    for (name, ordering) in &orderings {
        order(&mut page, name, ordering, scope);
    }
    page.workloads("Rejected", &["count", "under", "why"], &rejected, |workload| {
        let (under, rejection) = workload.items[0];
        vec![workload.items.len().to_string(), under.into(), reason(rejection)]
    });
    for (name, ordering) in &orderings {
        page.queues(name, &ordering.queues, &request.cluster, scope);
    }
    page.blacklists(&response.blacklists, scope);
    page.warnings(&response.warnings);
    page
}

/// A workload stands at the place of its first candidate.
fn order<'a>(page: &mut Page, calculator: &str, ordering: &'a Ordering, scope: &Scope<'a>) {
    let Some(explanation) = &ordering.explanation else { return };
    let held: HashMap<_, _> = explanation
        .applications
        .iter()
        .map(|standing| (&standing.name, &standing.shares))
        .collect();
    let largest_share = |step: &Step| {
        let application = scope
            .index
            .candidate(&step.candidate_id)
            .and_then(|candidate| held.get(&candidate.application));
        let shares = application.copied().unwrap_or(&step.shares);
        shares.first().map(|share| (value(share), share.resource.clone())).unwrap_or_default()
    };
    // Bars are relative to the longest, since shares of a large cluster are all small.
    let longest = explanation
        .steps
        .iter()
        .map(|step| largest_share(step).0)
        .fold(f64::MIN_POSITIVE, f64::max);
    let steps = explanation
        .steps
        .iter()
        .zip(1_usize..)
        .map(|(step, place)| (step.candidate_id.as_str(), (place, step)));
    let workloads = scope.workloads(steps, |_| String::new());
    let title =
        format!("Order under {calculator} (the share is the application's, or else its own)");
    page.workloads(&title, &["place", "share", "behind by"], &workloads, |workload| {
        let (place, step) = workload.items[0];
        let (share, resource) = largest_share(step);
        let percent = match share * 100.0 {
            0.0 => "0% ".into(),
            ..0.01 => "<0.01% ".into(),
            percent @ ..10_000.0 => format!("{}% ", short(percent)),
            // With no capacity to divide by, it is an amount and not a share.
            _ => String::new(),
        };
        let rule = if step.rule() == Rule::Unspecified {
            String::new()
        } else {
            enum_words(step.rule().as_str_name())
        };
        let place = if workload.is_one {
            place.to_string()
        } else {
            format!("{place} (×{})", workload.items.len())
        };
        vec![place, format!("{} {percent}{resource}", bar(share / longest)), rule]
    });
}

fn value(share: &Share) -> f64 {
    share.numerator.parse().unwrap_or(0.0) / share.denominator.parse().unwrap_or(1.0)
}
