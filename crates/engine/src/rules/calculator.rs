//! The Default and Dominant calculators: the one definition of "holds less".

use std::cmp::Ordering;

use ethnum::U256;
use schedpolicy_api as api;
use smallvec::SmallVec;

use crate::error::{Result, known_enum};
use crate::resources::{CPU, MEMORY, ResourceId, Resources};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CalculatorKind {
    Default,
    Dominant,
}

impl CalculatorKind {
    /// The calculator that a request names, if any.
    pub fn requested(calculator: i32) -> Result<Option<Self>> {
        Ok(match known_enum("calculator", calculator)? {
            api::Calculator::Unspecified => None,
            api::Calculator::Default => Some(Self::Default),
            api::Calculator::Dominant => Some(Self::Dominant),
        })
    }
}

/// An amount of a resource that takes part in shares.
pub type Term<A = u64> = (ResourceId, A);

/// Whole amounts are `u64`. A queue's have fractional bits, and are `u128`.
pub trait Amount: Copy + Ord + Into<u128> {}
impl Amount for u64 {}
impl Amount for u128 {}

/// A holding, ready to be compared.
#[derive(Clone, Debug, Default)]
pub struct ShareKey<A = u64> {
    pub weight: u32,
    /// The first term over its denominator, within a few 2^-53. It only ever tells apart keys that
    /// are far apart.
    estimate: f64,
    /// Those that are not zero, in the order in which they count.
    pub terms: SmallVec<[Term<A>; 3]>,
}

/// A numerator and a denominator, compared exactly.
#[derive(Clone, Copy, Eq)]
pub struct Fraction(pub u128, pub u128);

impl Fraction {
    pub const ZERO: Self = Self(0, 1);
}

impl Ord for Fraction {
    fn cmp(&self, other: &Self) -> Ordering {
        match self.1 == other.1 {
            true => self.0.cmp(&other.0),
            false => product(self.0, other.1).cmp(&product(other.0, self.1)),
        }
    }
}

impl PartialOrd for Fraction {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Fraction {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

pub struct Calculator {
    pub kind: CalculatorKind,
    /// By resource, what an amount is divided by. 0: it takes no part.
    divisors: Vec<u64>,
    /// Dominant with no capacity to divide by, which goes resource by resource (YARN-3733).
    pub empty_cluster: bool,
    pub checks_cpu: bool,
}

impl Calculator {
    /// `shared` says, by resource, whether it takes part in shares.
    pub fn new(kind: CalculatorKind, capacity: &Resources, shared: &[bool]) -> Self {
        let divisor = |(id, &shared): (ResourceId, &bool)| match kind {
            // Dividing all by one number changes no order, and makes explanations shares.
            CalculatorKind::Default if id == MEMORY => capacity.get(id).max(1),
            CalculatorKind::Dominant if shared => capacity.get(id),
            _ => 0,
        };
        let mut divisors: Vec<u64> = (0..).zip(shared).map(divisor).collect();
        let empty_cluster = divisors.iter().all(|&divisor| divisor == 0);
        if empty_cluster {
            divisors = shared.iter().map(|&shared| shared.into()).collect();
        }
        Self { kind, divisors, empty_cluster, checks_cpu: kind == CalculatorKind::Dominant }
    }

    pub fn divisor(&self, id: ResourceId) -> u64 {
        self.divisors[id as usize]
    }

    /// What a term of a holder with this weight is divided by. It fits in 95 bits.
    pub fn denominator(&self, id: ResourceId, weight: u32) -> u128 {
        u128::from(self.divisor(id)) * u128::from(weight.max(1))
    }

    /// Whether this resource must fit. As in YARN, Default never checks cpu.
    pub fn checks(&self, id: ResourceId) -> bool {
        id != CPU || self.checks_cpu
    }

    /// Whether a guarantee of this resource counts.
    pub fn honours_guarantee(&self, id: ResourceId) -> bool {
        id == MEMORY || self.kind == CalculatorKind::Dominant
    }

    /// `amounts` come in the order of their ids.
    pub fn key<A: Amount>(
        &self,
        amounts: impl Iterator<Item = Term<A>>,
        weight: u32,
    ) -> ShareKey<A> {
        let mut key = ShareKey { weight, estimate: 0.0, terms: SmallVec::new() };
        self.set_key(&mut key, amounts, weight);
        key
    }

    /// The same in place, which spares a copy.
    pub fn set_key<A: Amount>(
        &self,
        key: &mut ShareKey<A>,
        amounts: impl Iterator<Item = Term<A>>,
        weight: u32,
    ) {
        key.terms.clear();
        amounts.for_each(|(id, amount)| {
            if amount.into() != 0 && self.divisor(id) != 0 {
                key.terms.push((id, amount));
            }
        });
        self.sort_terms(&mut key.terms);
        let first = key.terms.first().filter(|_| !self.empty_cluster);
        key.weight = weight;
        key.estimate = first.map_or(0.0, |&(id, amount)| {
            to_float(amount.into()) / (self.divisor(id) as f64 * f64::from(weight.max(1)))
        });
    }

    /// Puts one holder's terms, which come in the order of their ids, in the order in which they count.
    pub fn sort_terms<A: Amount>(&self, terms: &mut [Term<A>]) {
        if !self.empty_cluster {
            terms.sort_by(|&a, &b| self.compare_terms((b, 1), (a, 1)));
        }
    }

    /// 1. Weight 0 goes after every positive weight.
    /// 2. The terms.
    pub fn compare<A: Amount>(&self, a: &ShareKey<A>, b: &ShareKey<A>) -> Ordering {
        (a.weight == 0).cmp(&(b.weight == 0)).then_with(|| {
            match are_far_apart(a.estimate, b.estimate) {
                true => a.estimate.to_bits().cmp(&b.estimate.to_bits()),
                false => self.compare_lists((&a.terms, a.weight), (&b.terms, b.weight)),
            }
        })
    }

    /// Two holders' sorted terms, one by one. A missing term is zero.
    pub fn compare_lists<A: Amount>(
        &self,
        (a, a_weight): (&[Term<A>], u32),
        (b, b_weight): (&[Term<A>], u32),
    ) -> Ordering {
        (a.iter().zip(b))
            .map(|(&x, &y)| self.compare_terms((x, a_weight), (y, b_weight)))
            .find(|order| order.is_ne())
            .unwrap_or_else(|| a.len().cmp(&b.len()))
    }

    /// Compares two terms, each with its holder's weight.
    #[inline(always)]
    pub fn compare_terms<A: Amount>(
        &self,
        ((a_id, a), a_weight): (Term<A>, u32),
        ((b_id, b), b_weight): (Term<A>, u32),
    ) -> Ordering {
        let cross = |a_denominator, b_denominator| {
            product(a.into(), b_denominator).cmp(&product(b.into(), a_denominator))
        };
        if self.empty_cluster && a_id != b_id {
            // The side with the later resource holds none of the earlier one.
            b_id.cmp(&a_id)
        } else if a_weight == b_weight {
            cross(self.divisor(a_id).into(), self.divisor(b_id).into())
        } else {
            cross(self.denominator(a_id, a_weight), self.denominator(b_id, b_weight))
        }
    }
}

/// Whether two estimates, which are not negative, differ by more than their rounding can explain.
fn are_far_apart(a: f64, b: f64) -> bool {
    a.to_bits().abs_diff(b.to_bits()) > 1 << 12
}

pub const TWO_TO_THE_64: f64 = (1_u128 << 64) as f64;

/// Much faster than `as f64`, which is a library call, and within two roundings of it.
pub fn to_float(number: u128) -> f64 {
    (number >> 64) as u64 as f64 * TWO_TO_THE_64 + number as u64 as f64
}

pub fn product(a: u128, b: u128) -> U256 {
    let (low, high) = a.carrying_mul(b, 0);
    U256::from_words(high, low)
}
