//! A second server stub, whose messages stay encoded. Its handler can count what a request holds before
//! decoding it, and can decode and encode away from the runtime's threads.

use prost::bytes::{Buf, BufMut, Bytes};
use tonic::Status;
use tonic::codec::{self, BufferSettings, DecodeBuf, EncodeBuf};

pub type EvaluateRequest = Bytes;
pub type EvaluateResponse = Bytes;
pub type RankRequest = Bytes;
pub type RankResponse = Bytes;
pub type PlanRequest = Bytes;
pub type PlanResponse = Bytes;

include!(concat!(env!("OUT_DIR"), "/encoded/schedpolicy.v1.rs"));

#[derive(Default)]
pub struct Codec;

/// Each message comes whole, so a buffer is best allocated once its size is known.
fn no_buffer() -> BufferSettings {
    BufferSettings::new(8, 0)
}

impl codec::Codec for Codec {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl codec::Encoder for Codec {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, buffer: &mut EncodeBuf) -> Result<(), Status> {
        buffer.put_slice(&message);
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        no_buffer()
    }
}

impl codec::Decoder for Codec {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }

    fn buffer_settings(&self) -> BufferSettings {
        no_buffer()
    }
}
