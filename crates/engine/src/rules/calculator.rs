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
#[derive(Clone, Copy, Debug, Default)]
pub struct Term<A = u64> {
    pub resource: ResourceId,
    pub amount: A,
}

/// A holder's weight, and its terms in the order in which they count.
#[derive(Clone, Copy)]
pub struct WeightedTerms<'t, A> {
    pub terms: &'t [Term<A>],
    pub weight: u32,
}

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

impl<A> ShareKey<A> {
    /// The order of two first terms, unless rounding could explain the difference between them.
    /// It spares most exact comparisons.
    pub fn compare_if_far_apart(&self, other: &Self) -> Option<Ordering> {
        // Floats that are not negative are in the order of their bits.
        let own = self.estimate.to_bits();
        let other = other.estimate.to_bits();
        (own.abs_diff(other) > 1 << 12).then(|| own.cmp(&other))
    }

    fn weighted_terms(&self) -> WeightedTerms<'_, A> {
        WeightedTerms { terms: &self.terms, weight: self.weight }
    }
}

/// It is compared exactly.
#[derive(Clone, Copy, Eq)]
pub struct Fraction {
    pub numerator: u128,
    pub denominator: u128,
}

impl Fraction {
    pub const ZERO: Self = Self { numerator: 0, denominator: 1 };
}

impl Ord for Fraction {
    fn cmp(&self, other: &Self) -> Ordering {
        if self.denominator == other.denominator {
            return self.numerator.cmp(&other.numerator);
        }
        product(self.numerator, other.denominator).cmp(&product(other.numerator, self.denominator))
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
        let divisor = |id: ResourceId| match kind {
            // Dividing all by one number changes no order, and makes explanations shares.
            CalculatorKind::Default if id == MEMORY => capacity.get(id).max(1),
            CalculatorKind::Dominant if shared[id as usize] => capacity.get(id),
            _ => 0,
        };
        let mut divisors: Vec<u64> = (0..shared.len() as ResourceId).map(divisor).collect();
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

    /// A term as a share of the cluster, over its holder's weight.
    pub fn share<A: Amount>(&self, term: Term<A>, weight: u32) -> Fraction {
        Fraction {
            numerator: term.amount.into(),
            denominator: self.denominator(term.resource, weight),
        }
    }

    /// `amounts` come in the order of their ids.
    pub fn key<A: Amount>(
        &self,
        amounts: impl Iterator<Item = (ResourceId, A)>,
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
        amounts: impl Iterator<Item = (ResourceId, A)>,
        weight: u32,
    ) {
        key.terms.clear();
        for (resource, amount) in amounts {
            if amount.into() != 0 && self.divisor(resource) != 0 {
                key.terms.push(Term { resource, amount });
            }
        }
        self.sort_terms(&mut key.terms);
        key.weight = weight;
        key.estimate = match key.terms.first() {
            Some(first) if !self.empty_cluster => {
                let denominator = self.divisor(first.resource) as f64 * f64::from(weight.max(1));
                to_float(first.amount.into()) / denominator
            }
            _ => 0.0,
        };
    }

    /// Puts one holder's terms, which come in the order of their ids, in the order in which they count.
    pub fn sort_terms<A: Amount>(&self, terms: &mut [Term<A>]) {
        if self.empty_cluster {
            return;
        }
        let cross =
            |a: &Term<A>, b: &Term<A>| product(a.amount.into(), self.divisor(b.resource).into());
        terms.sort_by(|a, b| cross(b, a).cmp(&cross(a, b)));
    }

    /// 1. Weight 0 goes after every positive weight.
    /// 2. The terms.
    #[inline(always)]
    pub fn compare<A: Amount>(&self, a: &ShareKey<A>, b: &ShareKey<A>) -> Ordering {
        (a.weight == 0).cmp(&(b.weight == 0)).then_with(|| {
            a.compare_if_far_apart(b)
                .unwrap_or_else(|| self.compare_terms(a.weighted_terms(), b.weighted_terms()))
        })
    }

    /// Two holders' terms, one by one. A missing term is zero.
    #[inline(never)]
    pub fn compare_terms<A: Amount>(&self, a: WeightedTerms<A>, b: WeightedTerms<A>) -> Ordering {
        for (&a_term, &b_term) in a.terms.iter().zip(b.terms) {
            let is_same_resource = a_term.resource == b_term.resource;
            let order = if is_same_resource && a.weight == b.weight {
                a_term.amount.cmp(&b_term.amount)
            } else if self.empty_cluster && !is_same_resource {
                // The side with the later resource holds none of the earlier one.
                b_term.resource.cmp(&a_term.resource)
            } else {
                self.share(a_term, a.weight).cmp(&self.share(b_term, b.weight))
            };
            if order.is_ne() {
                return order;
            }
        }
        a.terms.len().cmp(&b.terms.len())
    }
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
