//! Real rows mostly repeat. Then only the distinct ones are compared, and the rest are counted into place.

use foldhash::{HashMap, HashMapExt};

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
        let (mut known, mut firsts, mut kinds) = (HashMap::new(), Vec::new(), Vec::new());
        for row in 0..table.rows as u32 {
            let mix = |hash: u64, amount: i64| {
                (hash.rotate_left(29) ^ amount as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
            };
            let hash = table
                .columns
                .iter()
                .map(|(_, amounts)| amounts[row as usize])
                .fold(mix(0, table.weight(row).into()), mix);
            let kind = *known.entry(hash).or_insert_with(|| {
                firsts.push(row);
                firsts.len() as u32 - 1
            });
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
        let amounts = |row| {
            table.columns.iter().map(move |&(id, amounts)| (id, amounts[row as usize] as u64))
        };
        let mut keys: Vec<_> = self
            .firsts
            .iter()
            .map(|&row| calculator.key(amounts(row), table.weight(row)))
            .enumerate()
            .collect();
        keys.sort_unstable_by(|a, b| calculator.compare(&a.1, &b.1));
        // Kinds that tie share a rank, so that their rows stay in row order.
        let (mut ranks, mut starts) = (vec![0; keys.len()], vec![0; keys.len()]);
        for (rank, tied) in keys.chunk_by(|a, b| calculator.compare(&a.1, &b.1).is_eq()).enumerate()
        {
            tied.iter().for_each(|&(kind, _)| ranks[kind] = rank);
        }
        self.kinds.iter().for_each(|&kind| starts[ranks[kind as usize]] += 1);
        starts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        let mut order = vec![0; self.kinds.len()];
        for (row, &kind) in (0..).zip(&self.kinds) {
            let next = &mut starts[ranks[kind as usize]];
            order[*next] = row;
            *next += 1;
        }
        order
    }
}
