//! `Rank`: the calculators alone, over columns.
//!
//! Unless they repeat, rows are sorted by a floating-point estimate of their largest share. An estimate only ever
//! separates rows that are far apart; each run of close rows is then put in order exactly.

mod close;
mod estimate;
mod repeats;
mod table;

use std::ops::Range;

use schedpolicy_api as api;
use tracing::info_span;

use crate::call::Call;
use crate::error::Result;
use crate::resources::MEMORY;
use crate::rules::calculator::{Calculator, CalculatorKind};
use close::CloseSorter;
use estimate::EstimateSorter;
use repeats::Repeats;
use table::Table;

/// A row number below 2^21, as a varint.
const WIRE_BYTES_PER_ROW: usize = 3;
/// A row's estimate, its number, its places in the sorter's two buffers, and its part of a run.
const BYTES_PER_ROW: usize = 56;
/// So many rows take about as long as one candidate of `Evaluate`.
const ROWS_PER_ITEM: usize = 8;

pub fn rank(request: &api::RankRequest, call: &Call) -> Result<api::RankResponse> {
    let requested = CalculatorKind::requested(request.calculator)?;
    let table = info_span!("validate").in_scope(|| Table::new(request, call.limits))?;
    let _phase = info_span!("decide").entered();
    let limit =
        if request.limit == 0 { table.rows } else { table.rows.min(request.limit as usize) };
    let is_wanted = |kind| requested.is_none_or(|requested| requested == kind);
    let orders = if requested.is_some() { 1 } else { 2 };
    call.reserve_answer(orders * limit * WIRE_BYTES_PER_ROW, orders * table.rows * BYTES_PER_ROW)?;
    if let Some(repeats) = Repeats::find(&table) {
        let [default_order, dominant_order] = [CalculatorKind::Default, CalculatorKind::Dominant]
            .map(|kind| {
                let mut order =
                    is_wanted(kind).then(|| repeats.order(&table, &table.calculator(kind)));
                order.iter_mut().for_each(|order| order.truncate(limit));
                order.unwrap_or_default()
            });
        return Ok(api::RankResponse { default_order, dominant_order });
    }
    let roughly = |kind| Ok(is_wanted(kind).then(|| Order::roughly(&table, kind, limit)));
    let (dominant, default) = call.join(
        table.rows / ROWS_PER_ITEM,
        || roughly(CalculatorKind::Dominant),
        || roughly(CalculatorKind::Default),
    );
    let exactly =
        |order: Option<Order>| order.map_or(Ok(Vec::new()), |order| order.exactly(limit, call));
    Ok(api::RankResponse { default_order: exactly(default?)?, dominant_order: exactly(dominant?)? })
}

/// Rows in the order of their estimates.
struct Order<'a> {
    table: Table<'a>,
    calculator: Calculator,
    rows: Vec<u32>,
    /// The parts of `rows` whose order is still open.
    close_runs: Vec<Range<usize>>,
}

impl<'a> Order<'a> {
    fn roughly(table: &Table<'a>, kind: CalculatorKind, limit: usize) -> Self {
        let calculator = table.calculator(kind);
        let table = table.seen_by(&calculator);
        let (mut sorter, mut close_runs) = (EstimateSorter::default(), Vec::new());
        let mut sort = |mut rows: Vec<u32>, estimates: &[f64], start: usize| {
            let wanted = limit.saturating_sub(start);
            sorter.sort(&mut rows, estimates, wanted);
            close_runs
                .extend(sorter.close_runs(wanted).map(|run| start + run.start..start + run.end));
            rows
        };

        let (all, estimates) = (0..table.rows as u32, largest_shares(&table, &calculator));
        let mut rows = Vec::new();
        if table.weights.contains(&0) {
            for is_weightless in [false, true] {
                let part = all
                    .clone()
                    .zip(&estimates)
                    .filter(|&(row, _)| (table.weight(row) == 0) == is_weightless);
                let (part, estimates): (Vec<u32>, Vec<f64>) = part.unzip();
                rows.extend(sort(part, &estimates, rows.len()));
            }
        } else {
            rows = sort(all.collect(), &estimates, 0);
        }
        Self { table, calculator, rows, close_runs }
    }

    /// The runs are independent, so they go in two halves of about equally many rows.
    fn exactly(mut self, limit: usize, call: &Call) -> Result<Vec<u32>> {
        let half = self.close_runs.iter().map(Range::len).sum::<usize>() / 2;
        let mut counted = 0;
        let is_early = |run: &&Range<usize>| {
            counted += run.len();
            counted - run.len() / 2 <= half
        };
        let (early, late) =
            self.close_runs.split_at(self.close_runs.iter().take_while(is_early).count());
        let middle = early.last().map_or(0, |run| run.end);
        let sort = |rows: &mut [u32], runs: &[Range<usize>], start: usize| {
            let mut sorter = CloseSorter::new(&self.table, &self.calculator, call);
            runs.iter().try_for_each(|run| {
                sorter.sort(&mut rows[run.start - start..run.end - start], limit - run.start)
            })
        };
        let (first, second) = self.rows.split_at_mut(middle);
        let (first, second) = call.join(
            half / ROWS_PER_ITEM,
            || sort(first, early, 0),
            || sort(second, late, middle),
        );
        self.rows.truncate(limit);
        first.and(second).map(|()| self.rows)
    }
}

/// By row, its first term as a float. The loops go column by column so that they vectorise.
fn largest_shares(table: &Table, calculator: &Calculator) -> Vec<f64> {
    let mut estimates = vec![0.0; table.rows];
    // An empty cluster goes by memory first, whatever else is larger.
    for &(id, amounts) in
        table.columns.iter().filter(|(id, _)| !calculator.empty_cluster || *id == MEMORY)
    {
        let scale = 1.0 / calculator.divisor(id) as f64;
        for (estimate, &amount) in estimates.iter_mut().zip(amounts) {
            let share = amount as f64 * scale;
            *estimate = if share > *estimate { share } else { *estimate };
        }
    }
    for (estimate, &weight) in estimates.iter_mut().zip(table.weights) {
        *estimate /= f64::from(weight.max(1));
    }
    estimates
}
