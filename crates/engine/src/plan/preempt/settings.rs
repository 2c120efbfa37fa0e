//! A request's `preemption`.

use schedpolicy_api::{self as api, Ground};

use crate::error::{Error, Path, Result, known_enum};
use crate::snapshot::Snapshot;
use crate::snapshot::time::{self, NEVER, Nanos};

/// A taker keeps a bit for each.
pub const MOST_LEVELS: usize = u64::BITS as usize;

pub struct Settings {
    grounds: Vec<Ground>,
    /// Containers that started after this are within their minimum run time.
    pub latest_start: Nanos,
}

impl Settings {
    pub fn read(request: &api::PlanRequest, snapshot: &Snapshot) -> Result<Option<Self>> {
        let Some(api::Preemption { grounds: numbers, min_runtime }) = &request.preemption else {
            return Ok(None);
        };
        let mut grounds = Vec::new();
        for (index, &number) in numbers.iter().enumerate() {
            let ground = read_ground(number).at("preemption.grounds", index)?;
            if !grounds.contains(&ground) {
                grounds.push(ground);
            }
        }
        if grounds.is_empty() {
            grounds = vec![Ground::Guarantee, Ground::Priority];
        }
        let least = min_runtime.map(|least| time::read_duration("preemption.min_runtime", least));
        let now = request.cluster.as_ref().and_then(|cluster| cluster.now);
        let latest_start = match (least.transpose()?, time::read("cluster.now", &now)?) {
            (None | Some(0), _) => NEVER,
            (Some(least), Some(now)) => now - least,
            (Some(_), None) => {
                return Err(Error::invalid("cluster.now", "is required with a min_runtime"));
            }
        };
        if snapshot.queues.last().is_some_and(|queue| queue.depth > MOST_LEVELS) {
            let problem = format!("works on at most {MOST_LEVELS} levels of queues");
            return Err(Error::invalid("preemption", problem));
        }
        Ok(Some(Self { grounds, latest_start }))
    }

    pub fn allows(&self, ground: Ground) -> bool {
        self.grounds.contains(&ground)
    }

    pub fn may_move(&self) -> bool {
        self.allows(Ground::Move)
    }
}

fn read_ground(number: i32) -> Result<Ground> {
    match known_enum("", number)? {
        Ground::Unspecified => Err(Error::invalid("", "names no ground")),
        ground => Ok(ground),
    }
}
