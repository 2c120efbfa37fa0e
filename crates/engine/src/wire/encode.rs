//! Encodes responses. Most of `Evaluate`'s is ids, which go from the request straight into the bytes, on
//! the core that has sorted them.

use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use schedpolicy_api as api;
use tracing::info_span;

use crate::Limit;
use crate::call::Call;
use crate::error::Result;

/// In `EvaluateResponse`, and in `Ordering`.
const ORDERING_FIELDS: [u32; 2] = [1, 2];
const CANDIDATE_IDS_FIELD: u32 = 1;
/// The key of one of those fields, and a length below 2^28.
const HEAD_BYTES: usize = 5;

pub struct EncodedOrdering {
    pub bytes: Vec<u8>,
    /// What they were made from, which can be freed later.
    pub message: api::Ordering,
}

pub fn ordering(ids: &[&str], rest: api::Ordering) -> EncodedOrdering {
    let id_bytes: usize = ids.iter().map(|id| HEAD_BYTES + id.len()).sum();
    let mut bytes = Vec::with_capacity(id_bytes + rest.encoded_len());
    for id in ids {
        append_field(CANDIDATE_IDS_FIELD, id.as_bytes(), &mut bytes);
    }
    rest.encode_raw(&mut bytes);
    EncodedOrdering { bytes, message: rest }
}

/// Appends `Evaluate`'s orderings, if any, and then the rest of a response.
pub fn response(
    orderings: &[Option<EncodedOrdering>],
    rest: &impl Message,
    call: &Call,
    output: &mut Vec<u8>,
) -> Result<()> {
    let _phase = info_span!("encode").entered();
    let mut length = rest.encoded_len();
    for EncodedOrdering { bytes, .. } in orderings.iter().flatten() {
        length += 1 + prost::length_delimiter_len(bytes.len()) + bytes.len();
    }
    call.limits.check(Limit::ResponseBytes, length, "response")?;
    output.reserve_exact(length);
    for (field, ordering) in ORDERING_FIELDS.into_iter().zip(orderings) {
        if let Some(ordering) = ordering {
            append_field(field, &ordering.bytes, output);
        }
    }
    rest.encode_raw(output);
    Ok(())
}

fn append_field(field: u32, bytes: &[u8], output: &mut Vec<u8>) {
    encode_key(field, WireType::LengthDelimited, output);
    encode_varint(bytes.len() as u64, output);
    output.extend_from_slice(bytes);
}
