//! What a caller says about where a unit may go.

use crate::snapshot::{Locality, NodeId};
use crate::state::{Allocation, Status, View};

#[derive(Clone, Copy)]
pub struct Site<'s> {
    pub view: View,
    pub among: Among<'s>,
    pub goal: Goal,
    pub delay: LocalityDelay,
    /// A gang's search gives up after looking at so many nodes, and some more for each container.
    pub(super) most_looks: usize,
}

#[derive(Clone, Copy)]
pub enum Among<'s> {
    /// The best locality first.
    AllNodes,
    AtLocality(Locality),
    Node(NodeId),
    /// Each container has its node already, and keeps its devices if they have room.
    OwnNodes(&'s [Allocation]),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    /// By Pack or Spread.
    Best,
    /// Proof that there is room: on the node given, or else on the least preferred, where it lasts
    /// longest.
    Any(Option<NodeId>),
    /// For a reservation: where the most of the container is free now.
    LeastMissing,
}

#[derive(Clone, Copy, PartialEq)]
pub enum LocalityDelay {
    Obey,
    /// As if nobody waited for locality, and so nobody were held back either.
    Ignore,
}

impl<'s> Site<'s> {
    pub fn best(view: View) -> Self {
        Self {
            view,
            among: Among::AllNodes,
            goal: Goal::Best,
            delay: LocalityDelay::Obey,
            most_looks: 4096,
        }
    }

    pub fn any(view: View) -> Self {
        Self { goal: Goal::Any(None), ..Self::best(view) }
    }

    pub fn least_missing() -> Self {
        Self { goal: Goal::LeastMissing, ..Self::best(View::LastingUnreserved).without_delay() }
    }

    pub fn in_view(self, view: View) -> Self {
        Self { view, ..self }
    }

    pub fn among(self, among: Among<'s>) -> Self {
        Self { among, ..self }
    }

    pub fn near(self, hint: Option<NodeId>) -> Self {
        Self { goal: Goal::Any(hint), ..self }
    }

    /// For one of many tries.
    pub fn briefly(self) -> Self {
        Self { most_looks: 128, ..self }
    }

    pub fn without_delay(self) -> Self {
        Self { delay: LocalityDelay::Ignore, ..self }
    }

    /// Only a grant is held back by a candidate that waits for locality.
    pub(super) fn obeys_waiters(self) -> bool {
        self.view == View::Now && self.delay == LocalityDelay::Obey
    }

    /// How a container that has found a node holds it while the rest of its unit is placed.
    pub(super) fn trial_status(self) -> Status {
        match self.view {
            View::Now | View::Later | View::LaterUnreserved => Status::Trial,
            View::LastingUnreserved => Status::Reserved,
            View::Lasting | View::Emptied => Status::Supposed,
        }
    }
}
