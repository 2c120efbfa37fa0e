//! A validated `RankRequest`.

use schedpolicy_api as api;

use crate::error::{Error, Path, Result};
use crate::resources::{CPU, MEMORY, ResourceId, Resources};
use crate::rules::calculator::{Calculator, CalculatorKind, Term};
use crate::snapshot::{ResourceNames, non_negative};
use crate::{Limit, Limits};

/// One resource's amounts, by row. None is negative.
#[derive(Clone, Copy)]
pub struct Column<'a> {
    pub resource: ResourceId,
    pub amounts: &'a [i64],
}

#[derive(Clone)]
pub struct Table<'a> {
    pub rows: usize,
    /// By resource, without the empty ones.
    pub columns: Vec<Column<'a>>,
    /// Empty: all 1.
    pub weights: &'a [u32],
    capacity: Resources,
    resource_count: usize,
}

impl<'a> Table<'a> {
    pub fn new(request: &'a api::RankRequest, limits: &Limits) -> Result<Self> {
        let with_capacity = request.capacity.iter().flat_map(|capacity| capacity.extended.keys());
        let names = ResourceNames::new(
            with_capacity.chain(request.extended.iter().map(|c| &c.name)).map(String::as_str),
            limits,
        )?;
        let mut table = Self {
            rows: 0,
            columns: Vec::new(),
            weights: &request.weights,
            capacity: names.read("capacity", &request.capacity)?,
            resource_count: names.count(),
        };
        table.push(MEMORY, "memory_bytes", &request.memory_bytes, limits)?;
        table.push(CPU, "cpu_millis", &request.cpu_millis, limits)?;
        for (index, api::ExtendedColumn { name, amounts }) in request.extended.iter().enumerate() {
            let id = names.id(name).under("name").at("extended", index)?;
            if table.columns.iter().any(|column| column.resource == id) {
                return Err(Error::repeated("name", name)).at("extended", index);
            }
            table.push(id, "amounts", amounts, limits).at("extended", index)?;
        }
        table.check_length("weights", request.weights.len(), limits)?;
        table.columns.retain(|column| !column.amounts.is_empty());
        table.columns.sort_unstable_by_key(|column| column.resource);
        Ok(table)
    }

    fn push(
        &mut self,
        id: ResourceId,
        field: &str,
        amounts: &'a [i64],
        limits: &Limits,
    ) -> Result<()> {
        self.check_length(field, amounts.len(), limits)?;
        // Looking for a sign bit first vectorises; the search for its place does not.
        if amounts.iter().fold(0, |bits, amount| bits | amount) < 0 {
            for (index, &amount) in amounts.iter().enumerate() {
                non_negative(amount).at(field, index)?;
            }
        }
        self.columns.push(Column { resource: id, amounts });
        Ok(())
    }

    fn check_length(&mut self, field: &str, length: usize, limits: &Limits) -> Result<()> {
        limits.check(Limit::Candidates, length, field)?;
        if length != 0 && self.rows != 0 && length != self.rows {
            let problem = format!("has {length} rows, and the columns before it {}", self.rows);
            return Err(Error::invalid(field, problem));
        }
        self.rows = self.rows.max(length);
        Ok(())
    }

    pub fn calculator(&self, kind: CalculatorKind) -> Calculator {
        Calculator::new(kind, &self.capacity, &vec![true; self.resource_count])
    }

    /// Without the columns that take no part in this calculator's shares.
    pub fn seen_by(&self, calculator: &Calculator) -> Self {
        let mut table = self.clone();
        table.columns.retain(|column| calculator.divisor(column.resource) != 0);
        table
    }

    pub fn weight(&self, row: u32) -> u32 {
        self.weights.get(row as usize).copied().unwrap_or(1)
    }

    /// Fills `terms`, which has a place for each column.
    pub fn copy_row(&self, row: u32, terms: &mut [Term]) {
        for (term, column) in terms.iter_mut().zip(&self.columns) {
            *term = Term { resource: column.resource, amount: column.amounts[row as usize] as u64 };
        }
    }

    #[inline(always)]
    pub fn are_identical(&self, rows: &[u32]) -> bool {
        fn all_equal<T: PartialEq>(column: &[T], rows: &[u32]) -> bool {
            column.is_empty()
                || rows[1..].iter().all(|&row| column[row as usize] == column[rows[0] as usize])
        }
        self.columns.iter().all(|column| all_equal(column.amounts, rows))
            && all_equal(self.weights, rows)
    }
}
