//! Sends answers that are ready together in one write. h2 flushes after each, and for a small call
//! that system call, with the caller's wake-up, costs about as much as the decision.

use std::io::{IoSlice, Result};
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};

/// Larger writes go straight to the socket.
const BATCH_BYTES: usize = 16 << 10;

/// A stream that only [`Self::poll_send`] and shutting down flush.
pub struct Batched<S> {
    stream: Arc<Mutex<BufWriter<S>>>,
    /// The batch's size at the last attempt to send it.
    bytes_seen: usize,
}

impl<S: AsyncWrite + Unpin> Batched<S> {
    /// Two handles to one stream: one to write with, and one to send with.
    pub fn pair(stream: S) -> [Self; 2] {
        let stream = Arc::new(Mutex::new(BufWriter::with_capacity(BATCH_BYTES, stream)));
        [stream.clone(), stream].map(|stream| Self { stream, bytes_seen: 0 })
    }

    /// To be called after each poll of the writer, on the same task. While the batch grows and more may
    /// come, it lets other tasks that are ready run first. It never waits for one that is not.
    pub fn poll_send(
        &mut self,
        context: &mut Context,
        may_grow: impl Fn() -> bool,
    ) -> Poll<Result<()>> {
        let bytes = self.stream().buffer().len();
        if bytes > std::mem::replace(&mut self.bytes_seen, bytes) && may_grow() {
            ready!(pin!(tokio::task::yield_now()).poll(context));
        }
        let sent = ready!(Pin::new(&mut *self.stream()).poll_flush(context));
        self.bytes_seen = 0;
        Poll::Ready(sent)
    }

    fn stream(&self) -> MutexGuard<'_, BufWriter<S>> {
        self.stream.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Batched<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<Result<()>> {
        Pin::new(&mut *self.stream()).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Batched<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<Result<usize>> {
        Pin::new(&mut *self.stream()).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<()>> {
        Pin::new(&mut *self.stream()).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn what_is_written_in_successive_polls_arrives_in_one_piece_when_the_writer_pauses() {
        let (near, mut far) = duplex(BATCH_BYTES);
        let [mut stream, mut written] = Batched::pair(near);
        let mut writer = Box::pin(async move {
            for answer in ["a", "b", "c"] {
                stream.write_all(answer.as_bytes()).await.unwrap();
                stream.flush().await.unwrap();
                tokio::task::yield_now().await;
            }
            std::future::pending::<()>().await
        });
        tokio::spawn(poll_fn(move |context| {
            let polled = writer.as_mut().poll(context);
            _ = written.poll_send(context, || true);
            polled
        }));
        let mut piece = Vec::new();
        far.read_buf(&mut piece).await.unwrap();
        assert_eq!(piece, b"abc");
    }
}
