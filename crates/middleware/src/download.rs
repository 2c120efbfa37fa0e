//! Hands an answer to the connection piece by piece, which shows whether the caller is reading.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::Frame;
use tonic::body::Body;
use tonic::{Code, Status};

use crate::telemetry::OpenCall;
use crate::{Lease, Response};

const SMALLEST_PIECE_BYTES: usize = 16 << 10;
/// So a caller cannot keep a large answer in memory for days by reading a trickle.
const MOST_PIECES: usize = 256;

/// An `Arc<Lease>` in the response's extensions is for the message and for tonic's copy of it.
pub fn in_pieces(mut response: Response, call: OpenCall) -> Response {
    let (memory, call) = (response.extensions_mut().remove(), Arc::new(call));
    response
        .map(|body| Body::new(Pieces { body, call, memory, unsent: Bytes::new(), piece_bytes: 0 }))
}

struct Pieces {
    body: Body,
    call: Arc<OpenCall>,
    memory: Option<Arc<Lease>>,
    unsent: Bytes,
    piece_bytes: usize,
}

/// tonic's copy. HTTP/2 can keep a piece of it long after the body has ended.
struct Message {
    bytes: Bytes,
    _memory: Option<Lease>,
    _call: Arc<OpenCall>,
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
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
                end => {
                    let trailers = end.iter().flatten().find_map(Frame::trailers_ref);
                    if let Some(status) = trailers.and_then(|all| all.get(Status::GRPC_STATUS)) {
                        self.call.end_with(Code::from_bytes(status.as_bytes()), None);
                    }
                    return Poll::Ready(end);
                }
            };
            let _memory = self.memory.take().map(|both| both.split_off(bytes.len()));
            self.piece_bytes = (bytes.len() / MOST_PIECES).max(SMALLEST_PIECE_BYTES);
            self.unsent = Bytes::from_owner(Message { bytes, _memory, _call: self.call.clone() });
        }
        self.call.note_progress();
        let length = self.piece_bytes.min(self.unsent.len());
        Poll::Ready(Some(Ok(Frame::data(self.unsent.split_to(length)))))
    }
}
