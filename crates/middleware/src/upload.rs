//! Gathers a request's one message before tonic sees it, and charges memory as its bytes arrive.
//! tonic alone would reserve the length that a caller announces, and decompress on the runtime.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use tokio::time::{Instant, timeout_at};
use tonic::body::Body;
use tower::ServiceExt;
use tracing::{Instrument, info_span};

use crate::compression::Encoding;
use crate::{Admission, CallError, Lease, Metrics, Outcome, Peer, Request, Stack, Ticket};

/// A gRPC message starts with a compression flag and a big-endian length.
const HEADER_BYTES: usize = 5;
/// A call's headers, task and stream, while it waits.
const CALL_BYTES: usize = 8 << 10;

pub struct Upload {
    pub admission: Arc<Admission>,
    pub metrics: Arc<Metrics>,
    /// How long a request may make no progress.
    pub patience: Duration,
}

/// In the extensions of the request, whose message is passed on still compressed.
#[derive(Clone)]
pub struct Received {
    encoding: Option<Encoding>,
    max_bytes: usize,
    _memory: Arc<Lease>,
}

impl Received {
    pub fn is_compressed(&self) -> bool {
        self.encoding.is_some()
    }

    pub fn decompress(&self, message: Bytes, ticket: &Ticket) -> Result<Bytes, CallError> {
        match self.encoding {
            None => Ok(message),
            Some(encoding) => Ok(encoding.decompress(&message, self.max_bytes, ticket)?.into()),
        }
    }
}

impl Upload {
    pub async fn handle(self: Arc<Self>, request: Request, next: Stack) -> Outcome {
        let (mut head, body) = request.into_parts();
        let (declared, max_bytes) =
            (Encoding::of(&head.headers)?, self.admission.settings.max_request_bytes);
        let memory = self.admission.uploads.empty_lease(&Peer::of(&head.extensions)?.caller);
        let mut frame = self.receive(body, &memory).instrument(info_span!("receive")).await?;
        self.metrics.observe_request(head.uri.path(), frame.len() - HEADER_BYTES);
        let encoding = match (std::mem::take(&mut frame[0]), declared) {
            (0, _) => None,
            (1, Some(encoding)) => Some(encoding),
            _ => {
                return Err(CallError::protocol(
                    "the message's compression flag does not match grpc-encoding",
                ));
            }
        };
        head.headers.remove("grpc-encoding");
        head.extensions.insert(Received { encoding, max_bytes, _memory: Arc::new(memory) });
        let body = Body::new(Full::new(Bytes::from(frame)));
        Ok(next.oneshot(Request::from_parts(head, body)).await?)
    }

    /// The message with its header.
    async fn receive(&self, mut body: Body, memory: &Lease) -> Result<Vec<u8>, CallError> {
        let (mut frame, mut announced, mut last_progress) = (Vec::new(), None, Instant::now());
        loop {
            let data = match timeout_at(last_progress + self.patience, body.frame()).await {
                Err(_) => return Err(CallError::UploadStalled(self.patience)),
                Ok(Some(Err(_))) => return Err(CallError::Cancelled),
                Ok(Some(Ok(piece))) => piece.into_data().unwrap_or_default(),
                Ok(None) if announced == Some(frame.len()) => return Ok(frame),
                Ok(None) if frame.is_empty() => return Err(CallError::NotOneMessage),
                Ok(None) => {
                    return Err(CallError::protocol("the request ends before its message does"));
                }
            };
            let needed = frame.len() + data.len();
            if announced.is_none() && needed >= HEADER_BYTES {
                let header = frame.iter().chain(&data).take(HEADER_BYTES);
                let length =
                    header.skip(1).fold(0, |length, &byte| length << 8 | usize::from(byte));
                let maximum = self.admission.settings.max_request_bytes;
                if length > maximum {
                    return Err(CallError::too_many_bytes(maximum));
                }
                memory.could_grow(length + CALL_BYTES)?;
                announced = Some(HEADER_BYTES + length);
            }
            match announced {
                Some(announced) if needed > announced => return Err(CallError::NotOneMessage),
                Some(announced) if needed > frame.capacity() || memory.bytes() == 0 => {
                    let capacity = announced.min(4 * needed);
                    memory.grow(capacity + CALL_BYTES - memory.bytes())?;
                    frame.reserve_exact(capacity - frame.len());
                }
                _ => {}
            }
            frame.extend_from_slice(&data);
            last_progress = if data.is_empty() { last_progress } else { Instant::now() };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::io::Write;

    use http_body_util::channel::{Channel, Sender};
    use tokio::task::JoinHandle;

    use super::*;
    use crate::Response;
    use crate::admission::tests::admission;
    use crate::tests::{peer, request};

    const PATIENCE: Duration = Duration::from_secs(10);

    type Sending = (Sender<Bytes, Infallible>, JoinHandle<Result<Bytes, CallError>>);

    fn header(flag: u8, length: usize) -> Vec<u8> {
        [&[flag][..], &(length as u32).to_be_bytes()].concat()
    }

    /// Sends the chunks and leaves the request open. The outcome is the message, decompressed.
    async fn start(
        admission: &Arc<Admission>,
        host: u8,
        encoding: &str,
        chunks: &[&[u8]],
    ) -> Sending {
        let (mut sender, body) = Channel::new(16);
        let request =
            request(host).header("grpc-encoding", encoding).body(Body::new(body)).unwrap();
        for chunk in chunks {
            sender.send_data(Bytes::copy_from_slice(chunk)).await.unwrap();
        }
        let metrics = Arc::new(Metrics::new(&mut Default::default(), &[]));
        let upload = Arc::new(Upload { admission: admission.clone(), metrics, patience: PATIENCE });
        let echo = tower::service_fn(|request: Request| async {
            let (head, body) = request.into_parts();
            let mut response = Response::new(body);
            *response.extensions_mut() = head.extensions;
            Ok(response)
        });
        let call = async move {
            let (head, body) = upload.clone().handle(request, Stack::new(echo)).await?.into_parts();
            let frame = body.collect().await.unwrap().to_bytes();
            assert_eq!(frame[0], 0);
            let received: &Received = head.extensions.get().unwrap();
            upload.admission.run_here(&peer(host).caller, |ticket| {
                received.decompress(frame.slice(HEADER_BYTES..), ticket)
            })
        };
        (sender, tokio::spawn(call))
    }

    async fn send(encoding: &str, chunks: &[&[u8]]) -> Result<Vec<u8>, CallError> {
        let (_, call) = start(&admission(), 1, encoding, chunks).await;
        call.await.unwrap().map(Vec::from)
    }

    fn compress(encoding: &str, message: &[u8]) -> Vec<u8> {
        if encoding == "zstd" {
            return zstd::encode_all(message, 1).unwrap();
        }
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(message).unwrap();
        encoder.finish().unwrap()
    }

    #[tokio::test]
    async fn a_message_may_arrive_in_any_pieces() {
        assert_eq!(
            send("identity", &[&[0, 0], &[0, 0], &[3, 7], &[], &[8, 9]]).await,
            Ok(vec![7, 8, 9])
        );
        assert_eq!(send("gzip", &[&header(0, 0)]).await, Ok(vec![]));
    }

    #[tokio::test]
    async fn broken_framing_gets_the_status_that_the_protocol_names() {
        use tonic::Code::{Internal, Unimplemented};
        let cases: [(&[u8], _); 6] = [
            (&[], Unimplemented),
            (&[0; 10], Unimplemented),
            (&[0, 0, 0], Internal),
            (&[0, 0, 0, 0, 2, 7], Internal),
            (&[1, 0, 0, 0, 0], Internal),
            (&[2, 0, 0, 0, 0], Internal),
        ];
        for (frame, code) in cases {
            assert_eq!(send("identity", &[frame]).await.unwrap_err().code(), code, "{frame:?}");
        }
        assert_eq!(send("zstd", &[&header(1, 3), b"bad"]).await.unwrap_err().code(), Internal);
        assert_eq!(send("br", &[&header(0, 0)]).await, Err(CallError::UnsupportedEncoding));
    }

    #[tokio::test]
    async fn the_size_limit_holds_before_and_after_decompression() {
        const LIMIT: usize = 8 << 20;
        assert_eq!(
            send("identity", &[&header(0, LIMIT + 1)]).await,
            Err(CallError::too_many_bytes(LIMIT))
        );
        for encoding in ["gzip", "zstd"] {
            for (length, expected) in [
                (100, Ok(100)),
                (LIMIT, Ok(LIMIT)),
                (LIMIT + 1, Err(CallError::too_many_bytes(LIMIT))),
            ] {
                let compressed = compress(encoding, &vec![0; length]);
                let message = send(encoding, &[&header(1, compressed.len()), &compressed]).await;
                assert_eq!(message.map(|message| message.len()), expected, "{encoding}");
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_upload_times_out_only_when_it_makes_no_progress() {
        let (mut sender, call) = start(&admission(), 1, "identity", &[&header(0, 5)]).await;
        for _ in 0..5 {
            tokio::time::sleep(PATIENCE / 2).await;
            sender.send_data(Bytes::from_static(&[7])).await.unwrap();
        }
        drop(sender);
        assert_eq!(call.await.unwrap().unwrap(), [7; 5][..]);

        let (mut sender, call) = start(&admission(), 1, "identity", &[&header(0, 5)]).await;
        while sender.send_data(Bytes::new()).await.is_ok() {
            tokio::time::sleep(PATIENCE / 3).await;
        }
        assert_eq!(call.await.unwrap(), Err(CallError::UploadStalled(PATIENCE)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_whose_uploads_stall_leaves_room_for_others() {
        let (admission, mut stalled) = (admission(), Vec::new());
        for _ in 0..100 {
            stalled.push(
                start(&admission, 1, "identity", &[&header(0, 8 << 20), &[0; 100_000]]).await,
            );
        }
        tokio::time::sleep(PATIENCE / 2).await;
        let (_, other) =
            start(&admission, 2, "identity", &[&header(0, 1 << 20), &vec![0; 1 << 20]]).await;
        assert!(other.await.unwrap().is_ok());

        let mut refused = 0;
        for (_sender, call) in stalled {
            match call.await.unwrap().unwrap_err() {
                CallError::NoMemory => refused += 1,
                other => assert_eq!(other, CallError::UploadStalled(PATIENCE)),
            }
        }
        assert!(refused > 0 && admission.admitted_bytes() == 0);
    }
}
