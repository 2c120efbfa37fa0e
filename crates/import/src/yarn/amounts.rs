//! Sums and parts of resources, as YARN's limits need them.

use schedpolicy_api::{Calculator, MEMORY, ResourceCaps, Resources};

/// Fractions are read to a millionth, which drops the noise in 30.000002%.
pub const MILLION: f64 = 1e6;

/// Rounded down.
pub fn part(whole: &Resources, fraction: f64) -> Resources {
    let millionths = (fraction * MILLION).round() as i128;
    whole
        .amounts()
        .map(|(name, amount)| (name, scale(amount, millionths, MILLION as i128)))
        .collect()
}

fn scale(amount: i64, numerator: i128, denominator: i128) -> i64 {
    let scaled = i128::from(amount).saturating_mul(numerator) / denominator.max(1);
    scaled.clamp(0, i64::MAX.into()) as i64
}

/// `operation` on the amounts of each resource that either names.
pub fn each(one: &Resources, other: &Resources, operation: impl Fn(i64, i64) -> i64) -> Resources {
    let only_in_other = other.extended.keys().filter(|name| !one.extended.contains_key(*name));
    let names = one.amounts().map(|(name, _)| name).chain(only_in_other.map(String::as_str));
    names.map(|name| (name, operation(one.amount(name), other.amount(name)))).collect()
}

pub fn plus(one: &Resources, other: &Resources) -> Resources {
    each(one, other, i64::saturating_add)
}

/// Stops at zero.
pub fn minus(one: &Resources, other: &Resources) -> Resources {
    each(one, other, |one, other| one.saturating_sub(other).max(0))
}

/// Default looks at memory alone.
pub fn fits(amounts: &Resources, limit: &Resources, calculator: Calculator) -> bool {
    let mut checked = amounts.amounts().filter(|&(name, _)| counts(name, calculator));
    checked.all(|(name, amount)| amount <= limit.amount(name))
}

fn counts(name: &str, calculator: Calculator) -> bool {
    name == MEMORY || calculator == Calculator::Dominant
}

/// The largest part of the capacity that the calculator sees in `amounts`.
pub fn share(amounts: &Resources, capacity: &Resources, calculator: Calculator) -> f64 {
    let counted = capacity.amounts().filter(|&(name, all)| all > 0 && counts(name, calculator));
    counted.map(|(name, all)| amounts.amount(name) as f64 / all as f64).fold(0.0, f64::max)
}

/// That same part of every resource.
pub fn in_every_resource(
    limit: &Resources,
    capacity: &Resources,
    calculator: Calculator,
) -> Resources {
    let counted = capacity.amounts().filter(|&(name, all)| all > 0 && counts(name, calculator));
    counted.fold(limit.clone(), |widened, (from, all)| {
        let alike = capacity
            .amounts()
            .map(|(to, whole)| (to, scale(whole, limit.amount(from).into(), all.into())));
        each(&widened, &alike.collect(), i64::max)
    })
}

/// The parts of a limit that are below the capacity. `None` if it limits nothing.
pub fn caps(limit: &Resources, capacity: &Resources) -> Option<ResourceCaps> {
    let below = capacity.amounts().filter(|&(name, all)| limit.amount(name) < all);
    let caps: ResourceCaps = below.map(|(name, _)| (name, limit.amount(name).max(0))).collect();
    Some(caps).filter(|caps| *caps != ResourceCaps::default())
}
