//! The nodes on which an application has failed too often of late.

use std::cmp::Reverse;

use schedpolicy_api as api;

use super::check_percent;
use super::time::{self, Nanos, SECOND};
use crate::error::{Error, Path, Result};

const DEFAULT_MAX_FAILURES: u32 = 3;
const DEFAULT_WINDOW: Nanos = 3600 * SECOND;
const DEFAULT_IGNORE_AT_PERCENT: u32 = 33;

pub struct FailurePolicy {
    now: Nanos,
    max_failures: usize,
    window: Nanos,
    ignore_at_percent: u64,
}

impl FailurePolicy {
    pub fn new(cluster: &api::ClusterSnapshot, policy: &api::Policy) -> Result<Self> {
        let now = time::read("cluster.now", &cluster.now)?;
        let mut blacklists = cluster.applications.iter().flat_map(|a| &a.blacklist);
        if now.is_none() && blacklists.any(|blacklist| !blacklist.failures.is_empty()) {
            return Err(Error::invalid(
                "cluster.now",
                "is required when an application reports failures",
            ));
        }
        let api::FailurePolicy { max_failures, window, ignore_at_percent } =
            policy.failures.unwrap_or_default();
        if max_failures == Some(0) {
            return Err(Error::invalid("policy.failures.max_failures", "must be at least 1"));
        }
        let window = match window {
            Some(window) => time::read_duration("policy.failures.window", window)?,
            None => DEFAULT_WINDOW,
        };
        let percent = ignore_at_percent.unwrap_or(DEFAULT_IGNORE_AT_PERCENT);
        Ok(Self {
            now: now.unwrap_or_default(),
            max_failures: max_failures.unwrap_or(DEFAULT_MAX_FAILURES) as usize,
            window,
            ignore_at_percent: check_percent("policy.failures.ignore_at_percent", percent)?.into(),
        })
    }

    /// Sorted by name.
    pub fn failing_nodes<'a>(
        &self,
        failures: &'a [api::NodeFailure],
    ) -> Result<Vec<FailingNode<'a>>> {
        let mut recent = Vec::new();
        for (index, message) in failures.iter().enumerate() {
            let failure = Failure::read(message).at("failures", index)?;
            if self.now - failure.at < self.window {
                recent.push(failure);
            }
        }
        recent.sort_unstable_by_key(|failure| (failure.node, Reverse(failure.at)));
        let mut failing = Vec::new();
        for of_one_node in recent.chunk_by(|a, b| a.node == b.node) {
            // The node stops failing when this one expires.
            if let Some(failure) = of_one_node.get(self.max_failures - 1) {
                failing.push(FailingNode { name: failure.node, until: failure.at + self.window });
            }
        }
        Ok(failing)
    }

    /// MapReduce's rule: when many nodes fail, the application is probably at fault.
    pub fn ignores(&self, failing: u64, pool: u64) -> bool {
        let one_of_several = failing == 1 && pool > 1;
        failing > 0 && pool > 0 && !one_of_several && failing * 100 >= self.ignore_at_percent * pool
    }
}

pub struct FailingNode<'a> {
    pub name: &'a str,
    pub until: Nanos,
}

struct Failure<'a> {
    node: &'a str,
    at: Nanos,
}

impl<'a> Failure<'a> {
    fn read(message: &'a api::NodeFailure) -> Result<Self> {
        if message.node.is_empty() {
            return Err(Error::empty("node"));
        }
        let at =
            time::read("at", &message.at)?.ok_or_else(|| Error::invalid("at", "is required"))?;
        Ok(Self { node: &message.node, at })
    }
}
