//! Every limit on a request, with its default. `docs/limits.md` is checked against this file.

macro_rules! limits {
    ($($(#[doc = $doc:literal])+ $variant:ident $field:ident $variable:literal = $default:expr,)+) => {
        /// What a request may hold or cost. Past a limit it is refused whole, unless that says otherwise.
        #[derive(Clone, Debug)]
        #[cfg_attr(feature = "clap", derive(clap::Args), command(about = None, long_about = None))]
        #[non_exhaustive]
        pub struct Limits {
            $(
                $(#[doc = $doc])+
                #[cfg_attr(feature = "clap", arg(
                    long, env = $variable, value_name = "N", default_value_t = $default,
                    help_heading = "Request limits", hide_short_help = true
                ))]
                pub $field: usize,
            )+
        }

        impl Default for Limits {
            fn default() -> Self {
                Self { $($field: $default),+ }
            }
        }

        /// One of the [`Limits`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Limit {
            $($variant),+
        }

        impl Limit {
            /// The name of its field in [`Limits`].
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($field)),+
                }
            }
        }

        impl Limits {
            pub(crate) fn maximum(&self, limit: Limit) -> usize {
                match limit {
                    $(Limit::$variant => self.$field),+
                }
            }
        }
    };
}

limits! {
    /// Bytes in a request, also after decompression
    RequestBytes max_request_bytes "SCHEDPOLICY_MAX_REQUEST_BYTES" = 64 << 20,
    /// Bytes in a response
    ResponseBytes max_response_bytes "SCHEDPOLICY_MAX_RESPONSE_BYTES" = 128 << 20,
    /// Nodes in a snapshot
    Nodes max_nodes "SCHEDPOLICY_MAX_NODES" = 100_000,
    /// Applications in a snapshot
    Applications max_applications "SCHEDPOLICY_MAX_APPLICATIONS" = 100_000,
    /// Candidates in a request, or rows in Rank
    Candidates max_candidates "SCHEDPOLICY_MAX_CANDIDATES" = 1_000_000,
    /// Running containers listed in a snapshot
    RunningContainers max_running_containers "SCHEDPOLICY_MAX_RUNNING_CONTAINERS" = 1_000_000,
    /// Distinct extended resource names in a request
    ResourceNames max_resource_names "SCHEDPOLICY_MAX_RESOURCE_NAMES" = 256,
    /// Queues in a snapshot
    Queues max_queues "SCHEDPOLICY_MAX_QUEUES" = 10_000,
    /// Levels of queues below the root
    QueueDepth max_queue_depth "SCHEDPOLICY_MAX_QUEUE_DEPTH" = 16,
    /// With queues: distinct sets of resources that are asked for or held. Past it, answers have no entitlements
    ResourceMixes max_resource_mixes "SCHEDPOLICY_MAX_RESOURCE_MIXES" = 1_024,
    /// Entries in any one other list or map, such as a blacklist
    ListEntries max_list_entries "SCHEDPOLICY_MAX_LIST_ENTRIES" = 100_000,
    /// Taints on a node, and tolerations or label requirements on a candidate
    Constraints max_constraints "SCHEDPOLICY_MAX_CONSTRAINTS" = 128,
    /// Entries in all maps and nested lists together
    TotalEntries max_total_entries "SCHEDPOLICY_MAX_TOTAL_ENTRIES" = 4_000_000,
    /// Bytes in an id, a name or any other string
    StringBytes max_string_bytes "SCHEDPOLICY_MAX_STRING_BYTES" = 1_024,
    /// Containers asked for in a Plan: the sum of the counts. Also reservations sent back
    Containers max_containers "SCHEDPOLICY_MAX_CONTAINERS" = 1_000_000,
    /// Nodes, constraints and queues that each search of a call may look at. Past it, a Plan answers with what it has decided
    SearchSteps max_search_steps "SCHEDPOLICY_MAX_SEARCH_STEPS" = 500_000_000,
}
