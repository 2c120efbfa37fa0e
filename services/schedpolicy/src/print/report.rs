//! A replay as one self-contained page. The template escapes every name.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::simulation::{headlines, label, queue_in, queue_names, tables};
use super::{percent, plain, time};
use crate::simulation::{Outcome, QueueOutcome, STEPS};
use schedpolicy_api::display_amount as amount;

/// The plot inside a chart, and the margin to its left.
const WIDTH: f64 = 440.0;
const HEIGHT: f64 = 96.0;
const LEFT: f64 = 56.0;

pub fn report(outcomes: &[Outcome]) -> String {
    let names = queue_names(outcomes);
    let waits =
        outcomes.iter().flat_map(|outcome| &outcome.queues).filter_map(|queue| queue.wait_seconds);
    let longest = waits.map(|waits| waits.longest).fold(1, u64::max);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "schedpolicy simulate" }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body {
                h1 { "Queues over time" }
                @for line in headlines(outcomes) { p { (plain(&line)) } }
                p.legend {
                    span.held {} "held" span.guarantee {} "guaranteed"
                    span.owed {} "owed: a job waits that would be within the guarantee"
                }
                div.charts {
                    @for name in &names {
                        @for (outcome, side) in outcomes.iter().zip([", before", ", after"]) {
                            section {
                                h2 { (plain(label(name))) @if outcomes.len() > 1 { small { (side) } } }
                                @match queue_in(outcome, name) {
                                    Some(queue) => (figures(outcomes, outcome, queue, longest)),
                                    None => p { "This cluster has no such queue." },
                                }
                            }
                        }
                    }
                }
                @for (title, header, rows) in tables(outcomes).into_iter().filter(|table| !table.2.is_empty()) {
                    h2.table { (title) }
                    table {
                        tr { @for cell in header { th { (cell) } } }
                        @for row in rows { tr { @for cell in row { td { (plain(&cell)) } } } }
                    }
                }
            }
        }
    };
    page.into_string()
}

fn figures(all: &[Outcome], outcome: &Outcome, queue: &QueueOutcome, longest_wait: u64) -> Markup {
    html! {
        @for used in &queue.resources {
            // Side by side, a queue's charts share their scale.
            @let alike = all.iter().filter_map(|other| queue_in(other, &queue.name)).flat_map(|other| &other.resources);
            @let alike = alike.filter(|other| other.resource == used.resource);
            @let top = alike.flat_map(|other| other.over_time.iter().copied().chain([other.guaranteed as f64]));
            (chart(outcome, queue, (&used.resource, used.guaranteed), &used.over_time, top.fold(1.0, f64::max)))
        }
        @if let Some(waits) = queue.wait_seconds {
            div.waits {
                @for (name, seconds) in [("longest", waits.longest), ("p95", waits.p95), ("median", waits.median)] {
                    div class=(name) style={ "width:" (percent(seconds as f64 / longest_wait as f64)) } {}
                }
            }
            p.figures {
                "Waits: median " b { (time(waits.median)) } ", p95 " b { (time(waits.p95)) }
                ", longest " b { (time(waits.longest)) } "."
                @if let Some(owed) = queue.owed { " Owed " b { (percent(owed)) } " of the time." }
                @if queue.evictions > 0 { " Evictions: " b { (queue.evictions) } "." }
            }
        }
    }
}

fn chart(
    outcome: &Outcome,
    queue: &QueueOutcome,
    (resource, guaranteed): (&str, i64),
    held: &[f64],
    top: f64,
) -> Markup {
    let (from, until) = (outcome.from_seconds, outcome.until_seconds);
    let round = |number: f64| (number * 10.0).round() / 10.0;
    let x = |at: u64| round((at.clamp(from, until) - from) as f64 / (until - from) as f64 * WIDTH);
    let y = |amount: f64| round(HEIGHT * (1.0 - amount / top));
    let steps = (1..).zip(held).map(|(step, &mean)| {
        format!("V{}H{}", y(mean), round(WIDTH * f64::from(step) / STEPS as f64))
    });
    let owed = queue
        .owed_times
        .iter()
        .map(|time| format!("M{} 0V{HEIGHT}H{}V0Z", x(time.start), x(time.end)));
    let usual = [1, 10, 60, 300, 900, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 86_400, 7 * 86_400];
    let tick =
        usual.into_iter().find(|tick| (until - from) / tick <= 8).unwrap_or((until - from) / 4);
    let line = y(guaranteed as f64);
    html! {
        svg viewBox={ (-LEFT) " -18 " (LEFT + WIDTH + 16.0) " " (HEIGHT + 36.0) } role="img"
            aria-label={ (plain(resource)) " held by " (plain(label(&queue.name))) " over time" } {
            path.owed d=(owed.collect::<String>()) {}
            path.held d={ "M0 " (HEIGHT) (steps.collect::<String>()) "V" (HEIGHT) "Z" } {}
            path.axis d={ "M0 0V" (HEIGHT) "H" (WIDTH) } {}
            text y="-7" { (plain(resource)) }
            text.amount x="-6" y=(HEIGHT + 4.0) { "0" }
            @if guaranteed > 0 {
                path.guarantee d={ "M0 " (line) "H" (WIDTH) } {}
                @if line < HEIGHT - 10.0 { text.amount x="-6" y=(line + 4.0) { (amount(resource, guaranteed)) } }
            }
            @if guaranteed == 0 || line > 12.0 { text.amount x="-6" y="4" { (amount(resource, top.round() as i64)) } }
            @for at in (from.next_multiple_of(tick)..=until).step_by(tick as usize) {
                text.time x=(x(at)) y=(HEIGHT + 14.0) { (if at > 0 && at % 3600 == 0 { format!("{}h", at / 3600) } else { time(at) }) }
            }
        }
    }
}
