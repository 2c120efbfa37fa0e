//! A node's equal devices, such as GPUs. A container takes part of one, or several wholly free ones.

use smallvec::SmallVec;

/// One bit for each device of a node.
pub type DeviceSet = u64;
pub const MOST_DEVICES: usize = DeviceSet::BITS as usize;

pub fn numbers(mut set: DeviceSet) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let number = (set != 0).then(|| set.trailing_zeros());
        set &= set.wrapping_sub(1);
        number
    })
}

/// Leaves out the numbers that no device can have.
pub fn from_numbers(numbers: &[u32]) -> DeviceSet {
    let bits = numbers.iter().map(|&number| DeviceSet::checked_shl(1, number).unwrap_or(0));
    bits.fold(0, |set, bit| set | bit)
}

/// Why a node that has enough free in all still cannot take an amount.
#[derive(Clone, Copy, PartialEq)]
pub enum Misfit {
    NoSingleDevice,
    TooFewFreeDevices,
    NotWholeDevices,
}

impl Misfit {
    /// Each follows the resource's name in a refusal's subject.
    pub const WORDS: [&str; 3] = [
        "on any single device",
        "in wholly free devices",
        "in this amount, which is neither part of one device nor whole devices",
    ];

    /// How devices of this size refuse an amount, if they do.
    pub fn of(amount: u64, size: u64) -> Self {
        match amount {
            _ if amount < size => Self::NoSingleDevice,
            _ if amount.is_multiple_of(size) => Self::TooFewFreeDevices,
            _ => Self::NotWholeDevices,
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Devices {
    /// Of one device. Never 0.
    pub size: u64,
    /// By device. It may be more than `size`.
    pub held: SmallVec<[u64; 8]>,
}

impl Devices {
    pub fn free(&self) -> impl Iterator<Item = u64> + Clone {
        self.held.iter().map(|&held| self.size.saturating_sub(held))
    }

    /// The most that one container could take. Any smaller amount that divides rightly fits too.
    pub fn largest_request(&self) -> u64 {
        let whole = self.held.iter().filter(|&&held| held == 0).count() as u64;
        self.free().fold(whole * self.size, u64::max)
    }

    /// For a part, the fullest device with room for it; else the first wholly free ones. Where there
    /// is no room, the emptiest.
    pub fn tightest(&self, amount: u64) -> DeviceSet {
        self.tightest_among(DeviceSet::MAX, amount)
    }

    pub fn tightest_among(&self, allowed: DeviceSet, amount: u64) -> DeviceSet {
        let mut devices: SmallVec<[_; 8]> =
            self.held.iter().zip(0..).filter(|(_, number)| allowed >> number & 1 == 1).collect();
        let each = amount.min(self.size);
        devices.sort_by_key(|&(&held, _)| (self.size - each).checked_sub(held).ok_or(held));
        devices
            .iter()
            .take(amount.div_ceil(self.size) as usize)
            .fold(0, |set, (_, number)| set | 1 << number)
    }

    /// Those that have room for their part of the amount.
    pub fn with_room(&self, amount: u64) -> DeviceSet {
        let has_room = |&(_, &held): &(usize, &u64)| held <= self.size - amount.min(self.size);
        self.held.iter().enumerate().filter(has_room).fold(0, |set, (number, _)| set | 1 << number)
    }

    pub fn have_room(&self, set: DeviceSet, amount: u64) -> bool {
        set & !self.with_room(amount) == 0
    }

    /// Spreads an amount evenly over some devices.
    pub fn change(&mut self, set: DeviceSet, amount: u64, change: impl Fn(u64, u64) -> u64) {
        let each = amount.div_ceil(set.count_ones().max(1).into());
        for number in numbers(set) {
            self.held[number as usize] = change(self.held[number as usize], each);
        }
    }
}
