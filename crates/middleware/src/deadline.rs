//! Ends a call with DEADLINE_EXCEEDED. Dropping the inner future is what stops its work.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tower::ServiceExt;

use crate::{CallError, Outcome, Request, Stack};

/// `longest` applies when the caller sets no deadline, or a later one.
pub async fn enforce_deadline(longest: Duration, request: Request, next: Stack) -> Outcome {
    let timeout = request.headers().get("grpc-timeout").map_or(Some(longest), parse_timeout);
    let timeout =
        timeout.ok_or_else(|| CallError::protocol("the grpc-timeout header is malformed"))?;
    let deadline = Instant::now() + timeout.min(longest);
    match timeout_at(deadline, next.oneshot(request)).await {
        // A call that never yields finishes whatever the timer says.
        Ok(Ok(response)) if Instant::now() < deadline => Ok(response),
        _ => Err(CallError::DeadlineExceeded),
    }
}

fn parse_timeout(header: &http::HeaderValue) -> Option<Duration> {
    let text = header.to_str().ok()?;
    let (digits, unit) = text.split_at(text.len().checked_sub(1)?);
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(digits.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{request, working_for};

    /// The outcome of a call that works for `seconds`, and how many seconds passed.
    async fn call(timeout: Option<&str>, seconds: u64) -> (Result<(), CallError>, u64) {
        let request = timeout
            .into_iter()
            .fold(request(1), |request, timeout| request.header("grpc-timeout", timeout));
        let (start, request) = (Instant::now(), request.body(Default::default()).unwrap());
        let outcome =
            enforce_deadline(Duration::from_secs(30), request, working_for(seconds)).await;
        (outcome.map(drop), start.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn the_earlier_of_the_callers_and_the_servers_deadline_holds() {
        assert_eq!(call(Some("2000m"), 1).await, (Ok(()), 1));
        assert_eq!(call(Some("2S"), 5).await, (Err(CallError::DeadlineExceeded), 2));
        assert_eq!(call(Some("99999999H"), 50).await, (Err(CallError::DeadlineExceeded), 30));
        assert_eq!(call(None, 50).await, (Err(CallError::DeadlineExceeded), 30));
        assert_eq!(call(Some("0n"), 0).await, (Err(CallError::DeadlineExceeded), 0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_malformed_timeout_breaks_the_protocol() {
        for timeout in ["", "S", "5", "-1S", "1.5S"] {
            assert!(
                matches!(call(Some(timeout), 0).await.0, Err(CallError::Protocol(_))),
                "{timeout}"
            );
        }
    }
}
