//! Hands an answer to the connection piece by piece, which shows whether the caller is reading.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::Frame;
use tonic::Status;
use tonic::body::Body;

use crate::layer::{Middleware, Next, Request, Response};
use crate::peer::OpenCall;
use crate::{CallError, Lease, Peer};

const SMALLEST_PIECE_BYTES: usize = 16 << 10;
/// So a caller cannot keep a large answer in memory for days by reading a trickle.
const MOST_PIECES: usize = 256;

/// An `Arc<Lease>` in a response's extensions is kept until the answer has been written.
pub struct Download;

impl Middleware for Download {
    async fn handle(&self, request: Request, next: impl Next) -> Result<Response, CallError> {
        let call = Peer::of(request.extensions())?.open_call();
        let mut response = next.run(request).await;
        let Some(_lease) = response.extensions_mut().remove() else { return Ok(response) };
        let sending = Arc::new(Sending { call, _lease });
        Ok(response
            .map(|body| Body::new(Pieces { body, sending, unsent: Bytes::new(), piece_bytes: 0 })))
    }
}

struct Sending {
    call: OpenCall,
    _lease: Arc<Lease>,
}

/// HTTP/2 can keep a piece long after the body has ended.
struct Message {
    bytes: Bytes,
    _sending: Arc<Sending>,
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

struct Pieces {
    body: Body,
    sending: Arc<Sending>,
    unsent: Bytes,
    piece_bytes: usize,
}

impl http_body::Body for Pieces {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if self.unsent.is_empty() {
            let bytes = match ready!(Pin::new(&mut self.body).poll_frame(context)) {
                Some(Ok(frame)) if frame.is_data() => frame.into_data().unwrap_or_default(),
                other => return Poll::Ready(other),
            };
            self.piece_bytes = (bytes.len() / MOST_PIECES).max(SMALLEST_PIECE_BYTES);
            self.unsent = Bytes::from_owner(Message { bytes, _sending: self.sending.clone() });
        }
        self.sending.call.note_progress();
        let length = self.piece_bytes.min(self.unsent.len());
        Poll::Ready(Some(Ok(Frame::data(self.unsent.split_to(length)))))
    }
}
