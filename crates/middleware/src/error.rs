//! Why a call fails, and what the caller is told.

use std::collections::HashMap;
use std::convert::Infallible;
use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

const ERROR_DOMAIN: &str = "schedpolicy";
const OVERLOAD_RETRY_DELAY: Duration = Duration::from_millis(250);
/// Details travel in headers, of which clients allow 8 KiB. The text is there up to three times:
/// percent-encoded in the message, and in base64 in the status and its details.
const MAX_TEXT_BYTES: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error("{}{problem}", if field.is_empty() { String::new() } else { format!("{field}: ") })]
    Invalid { field: String, problem: String },
    /// No retry can succeed.
    #[error("{message}")]
    OverLimit { limit: &'static str, message: String },
    /// Not even an idle server has so much memory.
    #[error(
        "the call needs at least {} MiB, and this server can give it {} MiB (memory_limit)",
        needed_bytes.div_ceil(1 << 20),
        allowed_bytes >> 20
    )]
    TooLarge { needed_bytes: usize, allowed_bytes: usize },
    #[error("over the rate limit of {per_second} calls a second; retry in {} ms", whole_millis(*retry_after))]
    RateLimited { per_second: u32, retry_after: Duration },
    #[error("the server is short of memory; retry in {OVERLOAD_RETRY_DELAY:?}")]
    NoMemory,
    #[error("the server is short of cores; retry in {OVERLOAD_RETRY_DELAY:?}")]
    NoCores,
    #[error("the deadline has passed")]
    DeadlineExceeded,
    #[error("nothing more of the request arrived for {0:?} (transfer_timeout)")]
    UploadStalled(Duration),
    /// Nobody is told, since the connection is closed.
    #[error("the answer was not read")]
    DownloadStalled,
    /// The request breaks gRPC's own protocol.
    #[error("{0}")]
    Protocol(String),
    #[error("the method takes exactly one request message")]
    NotOneMessage,
    #[error("the call was cancelled")]
    Cancelled,
    #[error("unsupported grpc-encoding: use gzip, zstd or none")]
    UnsupportedEncoding,
    #[error("internal error")]
    Internal,
}

impl From<Infallible> for CallError {
    fn from(never: Infallible) -> Self {
        match never {}
    }
}

impl CallError {
    /// Every value of [`Self::refusal`].
    pub(crate) const REFUSALS: [&str; 6] =
        ["RATE_LIMITED", "NO_MEMORY", "NO_CORES", "OVER_LIMIT", "SLOW_UPLOAD", "SLOW_DOWNLOAD"];

    pub(crate) fn protocol(problem: impl ToString) -> Self {
        Self::Protocol(problem.to_string())
    }

    /// The error that a status was made of.
    pub(crate) fn behind(status: &Status) -> Option<&Self> {
        status.source()?.downcast_ref()
    }

    pub(crate) fn too_many_bytes(maximum: usize) -> Self {
        let limit = "max_request_bytes";
        Self::OverLimit {
            limit,
            message: format!("request: over the limit of {maximum} ({limit})"),
        }
    }

    pub fn code(&self) -> Code {
        match self {
            Self::Invalid { .. } => Code::InvalidArgument,
            Self::OverLimit { .. }
            | Self::TooLarge { .. }
            | Self::RateLimited { .. }
            | Self::NoMemory
            | Self::NoCores => Code::ResourceExhausted,
            Self::DeadlineExceeded | Self::UploadStalled(_) | Self::DownloadStalled => {
                Code::DeadlineExceeded
            }
            Self::Cancelled => Code::Cancelled,
            Self::UnsupportedEncoding | Self::NotOneMessage => Code::Unimplemented,
            Self::Protocol(_) | Self::Internal => Code::Internal,
        }
    }

    /// The `ErrorInfo` reason, when the server turned the call away.
    pub(crate) fn refusal(&self) -> Option<&'static str> {
        let index = match self {
            Self::RateLimited { .. } => 0,
            Self::NoMemory => 1,
            Self::NoCores => 2,
            Self::OverLimit { .. } | Self::TooLarge { .. } => 3,
            Self::UploadStalled(_) => 4,
            Self::DownloadStalled => 5,
            _ => return None,
        };
        Some(Self::REFUSALS[index])
    }
}

impl From<CallError> for Status {
    fn from(error: CallError) -> Self {
        let mut details = ErrorDetails::new();
        if let CallError::Invalid { field, problem } = &error {
            details.add_bad_request_violation(shortened(field), shortened(problem));
        }
        let (limit, retry_after) = match error {
            CallError::OverLimit { limit, .. } => (Some(limit), None),
            CallError::TooLarge { .. } => (Some("memory_limit"), None),
            CallError::RateLimited { retry_after, .. } => (None, Some(whole_millis(retry_after))),
            CallError::NoMemory | CallError::NoCores => {
                (None, Some(whole_millis(OVERLOAD_RETRY_DELAY)))
            }
            _ => (None, None),
        };
        if let Some(reason) = error.refusal() {
            let metadata = limit.map(|limit| ("limit".to_owned(), limit.to_owned()));
            details.set_error_info(reason, ERROR_DOMAIN, HashMap::from_iter(metadata));
        }
        if let Some(millis) = retry_after {
            details.set_retry_info(Some(Duration::from_millis(millis)));
        }
        let mut status =
            Status::with_error_details(error.code(), shortened(&error.to_string()), details);
        if error.code() == Code::ResourceExhausted {
            // A negative pushback tells gRPC's own retry logic never to try again.
            let pushback = retry_after.map_or(-1, |millis| millis as i64);
            status.metadata_mut().insert("grpc-retry-pushback-ms", pushback.into());
        }
        status.set_source(Arc::new(error));
        status
    }
}

fn whole_millis(delay: Duration) -> u64 {
    delay.as_nanos().div_ceil(1_000_000).max(1) as u64
}

fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_still_fits_in_the_headers() {
        let error = CallError::Invalid { field: "é".repeat(5000), problem: "é".repeat(5000) };
        let mut headers = http::HeaderMap::new();
        Status::from(error).add_header(&mut headers).unwrap();
        assert!(
            headers
                .iter()
                .map(|(name, value)| name.as_str().len() + value.len() + 32)
                .sum::<usize>()
                < 4096
        );
    }

    #[test]
    fn later_and_never_can_be_told_apart() {
        let hints = |error: CallError| {
            let status = Status::from(error);
            let pushback = status
                .metadata()
                .get("grpc-retry-pushback-ms")
                .unwrap()
                .to_str()
                .unwrap()
                .to_owned();
            (
                pushback,
                status.get_details_retry_info().and_then(|info| info.retry_delay),
                status.get_details_error_info().unwrap().reason,
            )
        };
        let limited =
            CallError::RateLimited { per_second: 1, retry_after: Duration::from_micros(1500) };
        assert_eq!(
            hints(limited),
            ("2".into(), Some(Duration::from_millis(2)), "RATE_LIMITED".into())
        );
        assert_eq!(hints(CallError::too_many_bytes(1)), ("-1".into(), None, "OVER_LIMIT".into()));
    }
}
