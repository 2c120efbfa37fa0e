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

/// The encoded ordering, and its messages, which can be freed later.
pub type Ordering = (Vec<u8>, api::Ordering);

pub fn ordering(ids: &[&str], rest: api::Ordering) -> Ordering {
    let id_bytes: usize = ids.iter().map(|id| HEAD_BYTES + id.len()).sum();
    let mut bytes = Vec::with_capacity(id_bytes + rest.encoded_len());
    ids.iter().for_each(|id| append_field(CANDIDATE_IDS_FIELD, id.as_bytes(), &mut bytes));
    rest.encode_raw(&mut bytes);
    (bytes, rest)
}

/// Appends `Evaluate`'s orderings, if any, and then the rest of a response.
pub fn response(
    orderings: &mut [Option<Ordering>],
    rest: &impl Message,
    call: &Call,
    output: &mut Vec<u8>,
) -> Result<()> {
    let _phase = info_span!("encode").entered();
    let field_bytes =
        |(bytes, _): &Ordering| 1 + prost::length_delimiter_len(bytes.len()) + bytes.len();
    let length = orderings.iter().flatten().map(field_bytes).sum::<usize>() + rest.encoded_len();
    call.limits.check(Limit::ResponseBytes, length, "response")?;
    output.reserve_exact(length);
    for (field, ordering) in ORDERING_FIELDS.into_iter().zip(orderings) {
        if let Some((bytes, _)) = ordering {
            append_field(field, &std::mem::take(bytes), output);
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
