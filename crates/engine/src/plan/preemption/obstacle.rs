//! Why a taker found no room.

use crate::snapshot::Snapshot;

/// Of several that a search meets, the last in this list is reported: it came closest to success.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    NotPreemptible,
    Ahead,
    NoGround,
    Master,
    NoRoomToMove,
    MinRuntime,
    /// By its position in the snapshot.
    Budget(usize),
    Reserved,
    OwnEvicted,
    GaveUp,
}

impl Obstacle {
    pub fn describe(self, snapshot: &Snapshot) -> String {
        let cause = match self {
            Self::NotPreemptible => {
                "its room is held by work that is non_preemptible or not listed"
            }
            Self::Ahead => "its room is held by work that is ahead of it in the queues",
            Self::NoGround => "no enabled ground applies to enough of the running work",
            Self::Master => "a master would have to go without the rest of its application",
            Self::NoRoomToMove => "the work that it could move has no room elsewhere",
            Self::MinRuntime => "its victims are within their minimum run time",
            Self::Budget(id) => {
                &format!("budget {} allows too few evictions", snapshot.budgets[id].name)
            }
            Self::Reserved => "there is room, but it is reserved",
            Self::OwnEvicted => "its own gang or master is being evicted",
            Self::GaveUp => "the search for victims gave up",
        };
        format!("cannot preempt: {cause}")
    }
}
