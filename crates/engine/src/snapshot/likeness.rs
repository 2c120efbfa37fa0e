//! Which candidates are alike. Every shortcut that treats two as one starts from here.

use schedpolicy_api as api;

use super::{ApplicationId, Candidate, Target};
use crate::resources::Resources;

/// What a candidate asks of a node's labels and taints.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Selectors<'a> {
    pub requirements: &'a [api::LabelRequirement],
    pub tolerations: &'a [api::Toleration],
}

/// What decides whether an empty node would take a container, its application's lists aside.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Needs<'a> {
    pub resources: &'a Resources,
    pub selectors: Selectors<'a>,
    pub strict_locality: Option<&'a api::Locality>,
}

/// All that the checks of one container depend on.
pub struct Likeness<'a> {
    pub needs: Needs<'a>,
    /// It proposes no node, prefers none, and has no constraint that is not modelled.
    pub is_plain: bool,
    pub application: ApplicationId,
    pub rank: i32,
    pub master: bool,
}

impl Candidate<'_> {
    /// It names every field, so that a new one does not compile until it has been given a place.
    pub fn likeness(&self) -> Likeness<'_> {
        let api::Candidate {
            node_requirements,
            tolerations,
            locality,
            // The candidate has these in its own form.
            application: _,
            resources: _,
            priority_rank: _,
            node: _,
            application_master: _,
            unmodelled_constraint: _,
            // These say whose turn it is, and who starts together.
            id: _,
            count: _,
            gang: _,
            priority: _,
            submitted_at: _,
            // These say whom it may evict: see `Reach`.
            never_preempts: _,
            times_evicted: _,
            remark: _,
        } = self.message;
        // The message is read only where it has something to say, since it is rarely in the cache.
        let selectors = Selectors {
            requirements: if self.has_requirements { node_requirements } else { &[] },
            tolerations: if self.has_tolerations { tolerations } else { &[] },
        };
        Likeness {
            needs: Needs {
                resources: &self.resources,
                selectors,
                strict_locality: if self.is_strict() { locality.as_ref() } else { None },
            },
            is_plain: self.target == Target::Unset
                && self.preference.is_none()
                && !self.is_unmodelled,
            application: self.application,
            rank: self.rank,
            master: self.master,
        }
    }
}
