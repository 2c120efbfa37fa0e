//! Why a taker found no room.

use crate::snapshot::Snapshot;

/// From this many evictions on, a candidate only takes its guarantee back from borrowers.
pub const OFTEN: u32 = 3;

/// A later one in this list is closer to success, and is the one to report.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    NotPreemptible,
    Promised,
    NoGround,
    Guaranteed,
    Master,
    NoRoomToMove,
    MinRuntime,
    /// By its position in the snapshot.
    Budget(usize),
    /// Besides victims, it needs room that is reserved.
    PartlyReserved,
    Reserved,
    OftenEvicted,
    NeverPreempts,
    OwnEvicted,
    GaveUp,
}

impl Obstacle {
    pub fn describe(self, snapshot: &Snapshot) -> String {
        let cause = match self {
            Self::NotPreemptible => {
                "its room is held by work that is non_preemptible or not listed"
            }
            Self::Promised => "its room is promised to work for which others are being evicted",
            Self::NoGround => "no enabled ground applies to enough of the running work",
            Self::Guaranteed => "its room is held by work that a guarantee protects",
            Self::Master => "a master would have to go without the rest of its application",
            Self::NoRoomToMove => "the work that it could move has no room elsewhere",
            Self::MinRuntime => "its victims are within their minimum run time",
            Self::Budget(id) => {
                &format!("budget {} allows too few evictions", snapshot.budgets[id].name)
            }
            Self::PartlyReserved => "some of the room that it needs is reserved",
            Self::Reserved => "there is room, but it is reserved",
            Self::OftenEvicted => {
                &format!("after {OFTEN} evictions it only takes back its guarantee from borrowers")
            }
            Self::NeverPreempts => "it is marked never_preempts",
            Self::OwnEvicted => "its own gang or master is being evicted",
            Self::GaveUp => "the search for victims gave up",
        };
        format!("cannot preempt: {cause}")
    }
}
