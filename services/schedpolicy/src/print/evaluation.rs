//! An answer to `Evaluate`, with its orderings side by side.

use std::collections::{BTreeMap, HashMap};

use schedpolicy_api::{EvaluateResponse, Ordering, Rule, Share, Step};

use super::{bar, section, sections, short, words};

/// `owners` gives each candidate's application.
pub fn evaluation(response: &EvaluateResponse, owners: &HashMap<String, String>) -> String {
    let named =
        [("Default", &response.default_ordering), ("Dominant", &response.dominant_ordering)];
    let orderings: Vec<_> =
        named.into_iter().filter_map(|(name, ordering)| Some((name, ordering.as_ref()?))).collect();
    let counts = orderings.iter().map(|(name, ordering)| {
        format!(
            "{name}: {} eligible, {} rejected",
            ordering.eligible_count, ordering.rejected_count
        )
    });
    let mut text = counts.collect::<Vec<_>>().join(". ") + ".\n";

    let mut header = vec![""];
    let mut rows: Vec<Vec<String>> = Vec::new();
    for (name, ordering) in &orderings {
        for (index, cells) in cells(ordering, owners).into_iter().enumerate() {
            if index == rows.len() {
                rows.push(vec![(index + 1).to_string()]);
            }
            rows[index].resize(header.len(), String::new());
            rows[index].extend(cells);
        }
        header.extend([name, "share", "behind by"]);
    }
    text += &section(
        "Order (the share is the application's, or else the candidate's own)",
        &header,
        rows,
    );

    let mut rejections: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for (column, (_, ordering)) in orderings.iter().enumerate() {
        for rejection in &ordering.rejections {
            let id = &rejection.candidate_id;
            let row = rejections
                .entry(id)
                .or_insert_with(|| [vec![id.clone()], vec!["-".into(); orderings.len()]].concat());
            row[column + 1] = sections::reason(rejection.reason, &rejection.subject);
        }
    }
    let header: Vec<_> =
        ["candidate"].into_iter().chain(orderings.iter().map(|(name, _)| *name)).collect();
    text += &section("Rejected", &header, rejections.into_values());
    for (name, ordering) in &orderings {
        text += &sections::queues(&format!("Queues under {name}"), &ordering.queues);
    }
    text + &sections::blacklists(&response.blacklists) + &sections::warnings(&response.warnings)
}

/// For each candidate: its id, its share, and the rule that put it there.
fn cells(ordering: &Ordering, owners: &HashMap<String, String>) -> Vec<[String; 3]> {
    let Some(explanation) = &ordering.explanation else { return Vec::new() };
    let held: HashMap<_, _> = explanation
        .applications
        .iter()
        .map(|standing| (&standing.name, &standing.shares))
        .collect();
    let largest_share = |step: &Step| {
        let shares = owners
            .get(&step.candidate_id)
            .and_then(|owner| held.get(owner))
            .copied()
            .unwrap_or(&step.shares);
        shares.first().map(|share| (value(share), share.resource.clone())).unwrap_or_default()
    };
    // Bars are relative to the longest, since shares of a large cluster are all small.
    let longest = explanation
        .steps
        .iter()
        .map(|step| largest_share(step).0)
        .fold(f64::MIN_POSITIVE, f64::max);
    let row = |step: &Step| {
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
            words(step.rule().as_str_name())
        };
        [step.candidate_id.clone(), format!("{} {percent}{resource}", bar(share / longest)), rule]
    };
    explanation.steps.iter().map(row).collect()
}

fn value(share: &Share) -> f64 {
    share.numerator.parse().unwrap_or(0.0) / share.denominator.parse().unwrap_or(1.0)
}
