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
        let order = |kind| {
            if !is_wanted(kind) {
                return Vec::new();
            }
            let mut order = repeats.order(&table, &table.calculator(kind));
            order.truncate(limit);
            order
        };
        return Ok(api::RankResponse {
            default_order: order(CalculatorKind::Default),
            dominant_order: order(CalculatorKind::Dominant),
        });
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
        let estimates = largest_shares(&table, &calculator);
        let mut order = Self { table, calculator, rows: Vec::new(), close_runs: Vec::new() };
        let all_rows = 0..order.table.rows as u32;
        if !order.table.weights.contains(&0) {
            order.append(all_rows.collect(), &estimates, limit);
            return order;
        }
        // Weight 0 goes after every positive weight.
        let (weighted, weightless): (Vec<u32>, Vec<u32>) =
            all_rows.partition(|&row| order.table.weight(row) > 0);
        for rows in [weighted, weightless] {
            let estimates: Vec<f64> = rows.iter().map(|&row| estimates[row as usize]).collect();
            order.append(rows, &estimates, limit);
        }
        order
    }

    /// Sorts some rows by their estimates, and puts them last.
    fn append(&mut self, mut rows: Vec<u32>, estimates: &[f64], limit: usize) {
        let start = self.rows.len();
        let wanted = limit.saturating_sub(start);
        let mut sorter = EstimateSorter::default();
        sorter.sort(&mut rows, estimates, wanted);
        self.close_runs
            .extend(sorter.close_runs(wanted).map(|run| start + run.start..start + run.end));
        if start == 0 {
            self.rows = rows;
        } else {
            self.rows.extend(rows);
        }
    }

    /// The runs are independent, so they go in two halves of about equally many rows.
    fn exactly(mut self, limit: usize, call: &Call) -> Result<Vec<u32>> {
        let half = self.close_runs.iter().map(Range::len).sum::<usize>() / 2;
        let (early_runs, late_runs) = split_after_rows(&self.close_runs, half);
        let middle = early_runs.last().map_or(0, |run| run.end);
        let sort = |rows: &mut [u32], runs: &[Range<usize>], start: usize| {
            let mut sorter = CloseSorter::new(&self.table, &self.calculator, call);
            for run in runs {
                sorter.sort(&mut rows[run.start - start..run.end - start], limit - run.start)?;
            }
            Ok(())
        };
        let (early_rows, late_rows) = self.rows.split_at_mut(middle);
        let (early, late) = call.join(
            half / ROWS_PER_ITEM,
            || sort(early_rows, early_runs, 0),
            || sort(late_rows, late_runs, middle),
        );
        early?;
        late?;
        self.rows.truncate(limit);
        Ok(self.rows)
    }
}

/// The first part has about so many rows.
fn split_after_rows(runs: &[Range<usize>], rows: usize) -> (&[Range<usize>], &[Range<usize>]) {
    let mut counted = 0;
    for (index, run) in runs.iter().enumerate() {
        if counted + run.len().div_ceil(2) > rows {
            return runs.split_at(index);
        }
        counted += run.len();
    }
    (runs, &[])
}

/// By row, its first term as a float. The loops go column by column so that they vectorise.
fn largest_shares(table: &Table, calculator: &Calculator) -> Vec<f64> {
    let mut estimates = vec![0.0; table.rows];
    for column in &table.columns {
        // An empty cluster goes by memory first, whatever else is larger.
        if calculator.empty_cluster && column.resource != MEMORY {
            continue;
        }
        let scale = 1.0 / calculator.divisor(column.resource) as f64;
        for (estimate, &amount) in estimates.iter_mut().zip(column.amounts) {
            let share = amount as f64 * scale;
            *estimate = if share > *estimate { share } else { *estimate };
        }
    }
    for (estimate, &weight) in estimates.iter_mut().zip(table.weights) {
        *estimate /= f64::from(weight.max(1));
    }
    estimates
}
