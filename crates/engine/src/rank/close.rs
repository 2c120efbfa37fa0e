//! Puts a run of close rows in exact order.
//!
//! A long run is taken term by term. Each row's term is estimated by its *difference* from one of
//! them. The difference is worked out exactly before it is rounded, so it is zero only for a true
//! tie, and it tells apart shares that agree in their first hundred bits.

use super::estimate::EstimateSorter;
use super::table::Table;
use crate::call::Call;
use crate::error::Result;
use crate::rules::calculator::{Calculator, TWO_TO_THE_64, Term, product, to_float};

const MOST_FOR_COMPARISONS: usize = 16;
/// A row's places in `order`, `differences` and the sorter's two buffers.
const BYTES_PER_ROW: usize = 48;

pub struct CloseSorter<'a> {
    table: &'a Table<'a>,
    calculator: &'a Calculator,
    call: &'a Call<'a>,
    sorter: EstimateSorter,
    /// The run's rows, one after the other, each with its terms sorted.
    terms: Vec<Term>,
    /// Positions in the run.
    order: Vec<u32>,
    differences: Vec<f64>,
}

impl<'a> CloseSorter<'a> {
    pub fn new(table: &'a Table, calculator: &'a Calculator, call: &'a Call) -> Self {
        let sorter = EstimateSorter::default();
        Self {
            table,
            calculator,
            call,
            sorter,
            terms: Vec::new(),
            order: Vec::new(),
            differences: Vec::new(),
        }
    }

    /// Only the `wanted` first rows are defined afterwards.
    pub fn sort(&mut self, rows: &mut [u32], wanted: usize) -> Result<()> {
        // Identical rows had one estimate, so they are still in row order.
        if self.table.are_identical(rows) { Ok(()) } else { self.sort_exactly(rows, wanted) }
    }

    fn sort_exactly(&mut self, rows: &mut [u32], wanted: usize) -> Result<()> {
        let (table, calculator, width) = (self.table, self.calculator, self.table.columns.len());
        if let Some(more) =
            (rows.len() * width).checked_sub(self.terms.len()).filter(|&more| more > 0)
        {
            self.call.reserve(more * 2 * size_of::<Term>() + more / width * BYTES_PER_ROW)?;
            self.terms.resize(rows.len() * width, Term::default());
        }
        for (&row, terms) in rows.iter().zip(self.terms.chunks_exact_mut(width.max(1))) {
            table.copy_row(row, terms);
            calculator.sort_terms(terms);
        }
        self.order.clear();
        self.order.extend(0..rows.len() as u32);

        let mut open = Vec::new();
        let mut next = Some((0..rows.len(), 0));
        while let Some((range, term)) = next.take().or_else(|| open.pop()) {
            let (start, run) = (range.start, &mut self.order[range.clone()]);
            let row = |position: u32| rows[position as usize];
            let rest = |position: u32| {
                (&self.terms[position as usize * width..][term..width], table.weight(row(position)))
            };
            if run.len() <= MOST_FOR_COMPARISONS || term == width || calculator.empty_cluster {
                run.sort_unstable_by(|&a, &b| {
                    calculator.compare_lists(rest(a), rest(b)).then_with(|| row(a).cmp(&row(b)))
                });
                continue;
            }
            self.call.check_cancelled()?;
            let fraction = |position: u32| {
                let (terms, weight) = rest(position);
                (terms[0].1, calculator.denominator(terms[0].0, weight))
            };
            let pivot = fraction(run[0]);
            self.differences.clear();
            self.differences
                .extend(run.iter().map(|&position| difference(fraction(position), pivot)));
            if self.differences.iter().all(|&difference| difference == 0.0) {
                next = Some((range, term + 1));
            } else {
                self.sorter.sort(run, &self.differences, wanted - start);
                open.extend(
                    self.sorter
                        .close_runs(wanted - start)
                        .map(|run| (start + run.start..start + run.end, term)),
                );
            }
        }
        self.order.iter_mut().for_each(|position| *position = rows[*position as usize]);
        rows.copy_from_slice(&self.order);
        Ok(())
    }
}

/// A numerator and a denominator.
type Fraction = (u64, u128);

/// `share - pivot`, times the pivot's denominator, with a relative error of a few 2^-53.
fn difference((amount, denominator): Fraction, (pivot, pivot_denominator): Fraction) -> f64 {
    let (own_high, own) = product(amount.into(), pivot_denominator).into_words();
    let (other_high, other) = product(pivot.into(), denominator).into_words();
    // In two's complement, then as a magnitude, without a branch on the sign.
    let (low, borrowed) = own.overflowing_sub(other);
    let high = own_high as i64 - other_high as i64 - i64::from(borrowed);
    let negative = high >> 63;
    let magnitude = (high ^ negative) as f64 * TWO_TO_THE_64 * TWO_TO_THE_64
        + to_float(low ^ negative as u128)
        - negative as f64;
    (negative | 1) as f64 * magnitude / to_float(denominator)
}
