use std::array::from_fn;
use std::iter::Sum;
use std::ops::{Add, Index, Sub};

use schedpolicy_api::Resources;

use crate::generate::RESOURCES;
use crate::model;

/// Positions in `RESOURCES`. The tests' devices are always GPUs.
pub const CPU: usize = 1;
pub const GPU: usize = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amounts([i64; RESOURCES.len()]);

impl Amounts {
    pub fn of(resources: &Option<Resources>) -> Self {
        Self(RESOURCES.map(|name| resources.as_ref().map_or(0, |all| all.amount(name))))
    }

    /// Those of which there is any.
    pub fn resources(self) -> impl Iterator<Item = usize> {
        (0..RESOURCES.len()).filter(move |&resource| self[resource] > 0)
    }

    pub fn is_empty(self) -> bool {
        self.resources().next().is_none()
    }

    pub fn least(self, other: Self) -> Self {
        Self(from_fn(|resource| self[resource].min(other[resource])))
    }
}

impl From<&model::Amounts> for Amounts {
    fn from(amounts: &model::Amounts) -> Self {
        Self(RESOURCES.map(|name| model::get(amounts, name).try_into().unwrap()))
    }
}

impl Index<usize> for Amounts {
    type Output = i64;

    fn index(&self, resource: usize) -> &i64 {
        &self.0[resource]
    }
}

impl Add for Amounts {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        for resource in 0..RESOURCES.len() {
            self.0[resource] += other[resource];
        }
        self
    }
}

impl Sub for Amounts {
    type Output = Self;

    fn sub(mut self, other: Self) -> Self {
        for resource in 0..RESOURCES.len() {
            self.0[resource] -= other[resource];
        }
        self
    }
}

impl Sum for Amounts {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}
