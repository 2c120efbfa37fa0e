//! Fractions in fixed point, which no choice of unit changes.

const BITS: u32 = 40;

/// `part / whole`, at most 1, rounded down to a multiple of 2^-40.
pub fn fraction(part: u64, whole: u64) -> u64 {
    let whole = whole.max(part).max(1);
    ((u128::from(part) << BITS) / u128::from(whole)) as u64
}
