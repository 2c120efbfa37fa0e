//! Encoded requests: screening them before they are decoded, and answering them.

mod encode;
mod schema;
mod screen;

use prost::Message;
use schedpolicy_api as api;
use tracing::info_span;

use crate::call::{Call, RESERVATION_STEP, Supervisor};
use crate::error::{Error, Result};
use crate::evaluate::Parts;
use crate::{Limit, Limits, evaluate, plan, rank};

/// A method of `PolicyService`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Evaluate,
    Rank,
    Plan,
}

impl Method {
    pub const ALL: [Self; 3] = [Self::Evaluate, Self::Rank, Self::Plan];

    /// Its gRPC path.
    pub const fn path(self) -> &'static str {
        match self {
            Self::Evaluate => "/schedpolicy.v1.PolicyService/Evaluate",
            Self::Rank => "/schedpolicy.v1.PolicyService/Rank",
            Self::Plan => "/schedpolicy.v1.PolicyService/Plan",
        }
    }
}

/// No larger request [is quick](Screened::is_quick).
pub const LARGEST_QUICK_REQUEST: usize = 16 << 10;

/// A call's decoded messages. Freeing them takes a while, and can wait until the response is on its way.
pub type Garbage = Box<dyn Send>;

/// An encoded request that has no unknown field and is within the limits on lists and strings.
pub struct Screened<B> {
    method: Method,
    request: B,
    census: screen::Census,
}

impl<B: AsRef<[u8]>> Screened<B> {
    pub(crate) fn new(method: Method, request: B, call: &Call) -> Result<Self> {
        call.limits.check(Limit::RequestBytes, request.as_ref().len(), "")?;
        let census = screen::screen(method, request.as_ref(), call)?;
        Ok(Self { method, request, census })
    }

    /// The memory that answering takes, apart from what is asked of the [`Supervisor`].
    pub fn memory_bytes(&self) -> usize {
        self.census.memory_bytes + RESERVATION_STEP
    }

    /// Whether answering is certain to take no more than a millisecond or so. The work of a `Plan`, and
    /// of dividing a cluster among queues, is not bounded by the size of the request.
    pub fn is_quick(&self) -> bool {
        let bytes = self.request.as_ref().len();
        match self.method {
            Method::Rank => bytes <= LARGEST_QUICK_REQUEST,
            Method::Evaluate => bytes <= LARGEST_QUICK_REQUEST / 4 && self.census.queues == 0,
            Method::Plan => false,
        }
    }

    /// Decodes and answers the request, and appends the encoded response to `output`.
    pub fn answer(
        self,
        limits: &Limits,
        supervisor: &dyn Supervisor,
        output: &mut Vec<u8>,
    ) -> Result<Garbage> {
        let call = &Call::new(limits, supervisor);
        let candidates = || Vec::with_capacity(self.census.candidates);
        match self.method {
            Method::Evaluate => {
                let empty =
                    || api::EvaluateRequest { candidates: candidates(), ..Default::default() };
                let request =
                    self.decode_with_cluster(empty, |request| &mut request.cluster, call)?;
                call.check_cancelled()?;
                let Parts { default, dominant, rest } =
                    evaluate::in_parts(&request, call, encode::ordering)?;
                let orderings = [default, dominant];
                encode::response(&orderings, &rest, call, output)?;
                let messages = orderings.map(|ordering| ordering.map(|ordering| ordering.message));
                Ok(Box::new((request, messages, rest)))
            }
            Method::Rank => {
                let request = info_span!("decode")
                    .in_scope(|| decode(api::RankRequest::default(), self.request.as_ref()))?;
                finish(request, rank::rank, call, output)
            }
            Method::Plan => {
                let empty = || api::PlanRequest { candidates: candidates(), ..Default::default() };
                let request =
                    self.decode_with_cluster(empty, |request| &mut request.cluster, call)?;
                finish(request, plan::plan, call, output)
            }
        }
    }

    fn decode_with_cluster<Request: Message + Default>(
        &self,
        empty: impl Fn() -> Request,
        cluster: fn(&mut Request) -> &mut Option<api::ClusterSnapshot>,
        call: &Call,
    ) -> Result<Request> {
        let _phase = info_span!("decode").entered();
        let (head, tail) = self.request.as_ref().split_at(self.census.leading_cluster_bytes);
        if head.is_empty() {
            return decode(empty(), tail);
        }
        let screen::Census { nodes, applications, running, candidates, .. } = self.census;
        let only_cluster = || {
            let mut request = Request::default();
            *cluster(&mut request) = Some(api::ClusterSnapshot {
                nodes: Vec::with_capacity(nodes),
                applications: Vec::with_capacity(applications),
                containers: Vec::with_capacity(running),
                ..Default::default()
            });
            decode(request, head)
        };
        let items = candidates.min(nodes + applications);
        let (request, with_cluster) = call.join(items, || decode(empty(), tail), only_cluster);
        let mut with_cluster = with_cluster?;
        let mut request = request?;
        *cluster(&mut request) = cluster(&mut with_cluster).take();
        Ok(request)
    }
}

fn decode<Request: Message>(mut request: Request, bytes: &[u8]) -> Result<Request> {
    request.merge(bytes).map_err(|error| Error::invalid("", error))?;
    Ok(request)
}

fn finish<Request: Message + 'static, Response: Message + 'static>(
    request: Request,
    decide: fn(&Request, &Call) -> Result<Response>,
    call: &Call,
    output: &mut Vec<u8>,
) -> Result<Garbage> {
    call.check_cancelled()?;
    let response = decide(&request, call)?;
    encode::response(&[], &response, call, output)?;
    Ok(Box::new((request, response)))
}
