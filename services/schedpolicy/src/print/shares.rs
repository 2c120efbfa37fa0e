//! Who is over their share.

use schedpolicy_api::display_amount;

use super::sections::whole_percent;
use super::view::Scope;
use super::{Page, bar};
use crate::questions::shares::{Holder, Shares};

pub fn shares(shares: &Shares, scope: &Scope) -> Page {
    let mut page = Page::default();
    let (noun, holders) = if shares.queues.is_empty() {
        ("applications", &shares.applications)
    } else {
        ("queues", &shares.queues)
    };
    let is_over = |holder: &&Holder| holder.held > holder.due;
    page.line(format!(
        "{}: {} of {} {noun} are over their guarantee or share.",
        shares.calculator,
        holders.iter().filter(is_over).count(),
        holders.len()
    ));
    if let Some(Holder { name, ratio: Some(ratio), is_guaranteed, .. }) =
        holders.first().filter(is_over)
    {
        page.line(format!(
            "{name} holds {} of its {}.",
            whole_percent(*ratio),
            if *is_guaranteed { "guarantee" } else { "share" }
        ));
    }
    let header = |noun| [noun, "holds", "of", "", "waiting"];
    page.table(
        "Queues",
        &header("queue"),
        shares.queues.iter().filter(|queue| scope.shows_queue(&queue.name)).map(row),
    );
    page.table(
        "Applications",
        &header("application"),
        shares.applications.iter().filter(|one| scope.shows_application(&one.name)).map(row),
    );
    page.paragraph("A full bar is 200%. A share is the part by weight, among those that hold or ask for something.");
    page
}

fn row(holder: &Holder) -> Vec<String> {
    let amount = |amount| display_amount(&holder.resource, amount);
    vec![
        holder.name.clone(),
        format!("{} {}", holder.resource, amount(holder.held)),
        format!(
            "{} {}",
            if holder.is_guaranteed { "guarantee" } else { "share" },
            amount(holder.due)
        ),
        holder
            .ratio
            .map_or("-".into(), |ratio| format!("{} {}", bar(ratio / 2.0), whole_percent(ratio))),
        holder.waiting.to_string(),
    ]
}
