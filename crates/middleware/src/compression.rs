//! Decompression that stops at a limit and pays for its output as it goes.

use std::io::Read;

use crate::{CallError, Ticket};

/// 8 MiB, the window that RFC 8878 asks every decoder to support.
const ZSTD_WINDOW_LOG: u32 = 23;
const FIRST_STEP_BYTES: usize = 32 << 10;

#[derive(Clone, Copy)]
pub enum Encoding {
    Gzip,
    Zstd,
}

impl Encoding {
    pub fn of(headers: &http::HeaderMap) -> Result<Option<Self>, CallError> {
        match headers.get("grpc-encoding").map(http::HeaderValue::as_bytes) {
            None | Some(b"identity") => Ok(None),
            Some(b"gzip") => Ok(Some(Self::Gzip)),
            Some(b"zstd") => Ok(Some(Self::Zstd)),
            Some(_) => Err(CallError::UnsupportedEncoding),
        }
    }

    pub fn decompress(
        self,
        compressed: &[u8],
        limit: usize,
        ticket: &Ticket,
    ) -> Result<Vec<u8>, CallError> {
        let corrupt = |error| {
            CallError::protocol(format_args!("the request cannot be decompressed: {error}"))
        };
        let mut decoder: Box<dyn Read> = match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(compressed)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(compressed).map_err(corrupt)?;
                decoder.window_log_max(ZSTD_WINDOW_LOG).map_err(corrupt)?;
                Box::new(decoder)
            }
        };
        let mut output = Vec::new();
        loop {
            if ticket.is_cancelled() {
                return Err(CallError::Cancelled);
            }
            let step = output.len().max(FIRST_STEP_BYTES).min(limit - output.len()).max(1);
            // Twice, for the copy when the buffer grows and for the decoder's window.
            ticket.memory.grow(2 * step)?;
            if output.len() == limit {
                let has_ended = decoder.read(&mut [0]).map_err(corrupt)? == 0;
                return if has_ended { Ok(output) } else { Err(CallError::too_many_bytes(limit)) };
            }
            output.reserve_exact(step);
            if decoder.by_ref().take(step as u64).read_to_end(&mut output).map_err(corrupt)? < step
            {
                return Ok(output);
            }
        }
    }
}
