//! Real rows mostly repeat. Then only the distinct ones are compared, and the rest are counted into place.

use foldhash::{HashMap, HashMapExt};

use super::estimate::counts_to_starts;
use super::table::Table;
use crate::rules::calculator::Calculator;

/// A look at so many rows tells whether they repeat.
const SAMPLE: usize = 512;

pub struct Repeats {
    /// The first row of each kind.
    firsts: Vec<u32>,
    /// By row: its kind.
    kinds: Vec<u32>,
}

impl Repeats {
    /// Gives up where more than one row in 16 is new.
    pub fn find(table: &Table) -> Option<Self> {
        let mut kinds_by_hash = HashMap::new();
        let mut firsts = Vec::new();
        let mut kinds = Vec::new();
        for row in 0..table.rows as u32 {
            let new_kind = firsts.len() as u32;
            let kind = *kinds_by_hash.entry(hash(table, row)).or_insert(new_kind);
            if kind == new_kind {
                firsts.push(row);
            }
            let has_no_repeats = row as usize == SAMPLE && firsts.len() > SAMPLE - 8;
            if has_no_repeats
                || firsts.len() > table.rows / 16
                || !table.are_identical(&[firsts[kind as usize], row])
            {
                return None;
            }
            kinds.push(kind);
        }
        Some(Self { firsts, kinds })
    }

    pub fn order(&self, table: &Table, calculator: &Calculator) -> Vec<u32> {
        let key = |&row: &u32| {
            let amounts = table
                .columns
                .iter()
                .map(|column| (column.resource, column.amounts[row as usize] as u64));
            calculator.key(amounts, table.weight(row))
        };
        let keys: Vec<_> = self.firsts.iter().map(key).collect();
        let compare = |a: &usize, b: &usize| calculator.compare(&keys[*a], &keys[*b]);
        let mut sorted_kinds: Vec<usize> = (0..keys.len()).collect();
        sorted_kinds.sort_unstable_by(compare);
        // Kinds that tie share a rank, so that their rows stay in row order.
        let mut ranks = vec![0; keys.len()];
        for (rank, tied) in sorted_kinds.chunk_by(|a, b| compare(a, b).is_eq()).enumerate() {
            for &kind in tied {
                ranks[kind] = rank;
            }
        }
        let mut places = vec![0; keys.len()];
        for &kind in &self.kinds {
            places[ranks[kind as usize]] += 1;
        }
        counts_to_starts(&mut places);
        let mut order = vec![0; self.kinds.len()];
        for (row, &kind) in (0..).zip(&self.kinds) {
            let place = &mut places[ranks[kind as usize]];
            order[*place as usize] = row;
            *place += 1;
        }
        order
    }
}

fn hash(table: &Table, row: u32) -> u64 {
    let mix = |hash: u64, amount: i64| {
        (hash.rotate_left(29) ^ amount as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    };
    let amounts = table.columns.iter().map(|column| column.amounts[row as usize]);
    amounts.fold(mix(0, table.weight(row).into()), mix)
}
