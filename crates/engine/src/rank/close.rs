//! Puts a run of close rows in exact order.
//!
//! A long run is taken term by term. Each row's term is estimated by its *difference* from one of
//! them. The difference is worked out exactly before it is rounded, so it is zero only for a true
//! tie, and it tells apart shares that agree in their first hundred bits.

use std::ops::Range;

use super::estimate::EstimateSorter;
use super::table::Table;
use crate::call::Call;
use crate::error::Result;
use crate::rules::calculator::{
    Calculator, Fraction, TWO_TO_THE_64, Term, WeightedTerms, product, to_float,
};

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

/// Some places of `order`, whose rows tie in all the terms before `term`.
struct Unsorted {
    places: Range<usize>,
    term: usize,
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

    /// Fills `terms`.
    fn load(&mut self, rows: &[u32]) -> Result<()> {
        let width = self.table.columns.len();
        let more = (rows.len() * width).saturating_sub(self.terms.len());
        if more > 0 {
            self.call.reserve(more * 2 * size_of::<Term>() + more / width * BYTES_PER_ROW)?;
            self.terms.resize(rows.len() * width, Term::default());
        }
        for (&row, terms) in rows.iter().zip(self.terms.chunks_exact_mut(width.max(1))) {
            self.table.copy_row(row, terms);
            self.calculator.sort_terms(terms);
        }
        Ok(())
    }

    fn sort_exactly(&mut self, rows: &mut [u32], wanted: usize) -> Result<()> {
        self.load(rows)?;
        self.order.clear();
        self.order.extend(0..rows.len() as u32);

        let calculator = self.calculator;
        let width = self.table.columns.len();
        let mut unsorted = vec![Unsorted { places: 0..rows.len(), term: 0 }];
        while let Some(Unsorted { places, term }) = unsorted.pop() {
            let start = places.start;
            let run = &mut self.order[places.clone()];
            let row = |position: u32| rows[position as usize];
            let rest = |position: u32| WeightedTerms {
                terms: &self.terms[position as usize * width..][term..width],
                weight: self.table.weight(row(position)),
            };
            if run.len() <= MOST_FOR_COMPARISONS || term == width || calculator.empty_cluster {
                run.sort_unstable_by(|&a, &b| {
                    calculator.compare_terms(rest(a), rest(b)).then_with(|| row(a).cmp(&row(b)))
                });
                continue;
            }
            self.call.check_cancelled()?;
            let share = |position: u32| {
                let WeightedTerms { terms, weight } = rest(position);
                calculator.share(terms[0], weight)
            };
            let pivot = share(run[0]);
            self.differences.clear();
            self.differences.extend(run.iter().map(|&position| difference(share(position), pivot)));
            if self.differences.iter().all(|&difference| difference == 0.0) {
                unsorted.push(Unsorted { places, term: term + 1 });
                continue;
            }
            self.sorter.sort(run, &self.differences, wanted - start);
            for close in self.sorter.close_runs(wanted - start) {
                unsorted.push(Unsorted { places: start + close.start..start + close.end, term });
            }
        }
        for position in &mut self.order {
            *position = rows[*position as usize];
        }
        rows.copy_from_slice(&self.order);
        Ok(())
    }
}

/// `share - pivot`, times the pivot's denominator, with a relative error of a few 2^-53.
fn difference(share: Fraction, pivot: Fraction) -> f64 {
    let (own_high, own) = product(share.numerator, pivot.denominator).into_words();
    let (other_high, other) = product(pivot.numerator, share.denominator).into_words();
    // In two's complement, then as a magnitude, without a branch on the sign.
    let (low, borrowed) = own.overflowing_sub(other);
    let high = own_high as i64 - other_high as i64 - i64::from(borrowed);
    let negative = high >> 63;
    let magnitude = (high ^ negative) as f64 * TWO_TO_THE_64 * TWO_TO_THE_64
        + to_float(low ^ negative as u128)
        - negative as f64;
    (negative | 1) as f64 * magnitude / to_float(share.denominator)
}
