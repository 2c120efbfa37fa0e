//! Timestamps and durations as integers.

use std::ops::RangeInclusive;

use schedpolicy_api as api;

use crate::error::{Error, Result};

pub type Nanos = i128;

/// Sorts after every real time.
pub const NEVER: Nanos = Nanos::MAX;
pub const SECOND: Nanos = 1_000_000_000;
/// The years 1 to 9999, as protobuf defines them.
const VALID_SECONDS: RangeInclusive<i64> = -62_135_596_800..=253_402_300_799;

pub fn read(field: &str, time: &Option<api::Timestamp>) -> Result<Option<Nanos>> {
    let Some(api::Timestamp { seconds, nanos }) = *time else { return Ok(None) };
    join(seconds, nanos, VALID_SECONDS)
        .map(Some)
        .ok_or_else(|| Error::invalid(field, "is not a time in the years 1 to 9999"))
}

pub fn read_duration(field: &str, duration: api::Duration) -> Result<Nanos> {
    join(duration.seconds, duration.nanos, 0..=i64::MAX)
        .ok_or_else(|| Error::invalid(field, "is negative or malformed"))
}

fn join(seconds: i64, nanos: i32, valid_seconds: RangeInclusive<i64>) -> Option<Nanos> {
    let valid = valid_seconds.contains(&seconds) && (0..SECOND).contains(&Nanos::from(nanos));
    valid.then(|| Nanos::from(seconds) * SECOND + Nanos::from(nanos))
}

/// A time past the year 9999 is reported as its last second.
pub fn write(time: Nanos) -> api::Timestamp {
    let seconds = time.div_euclid(SECOND).min((*VALID_SECONDS.end()).into());
    api::Timestamp { seconds: seconds as i64, nanos: time.rem_euclid(SECOND) as i32 }
}
