//! One pass over an encoded request that allocates nothing. It counts, because a megabyte of empty
//! messages decodes into a hundred; and it refuses unknown fields, so that an older replica never
//! ignores a newer constraint.

use super::Method;
use super::schema::{Field, Kind, List, MAX_LISTS, Message, SCHEMA, Schema};
use crate::call::Call;
use crate::error::{Error, Result};
use crate::{Limit, Limits};

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const LENGTH_DELIMITED: u64 = 2;
const FIXED_32: u64 = 5;
/// What the allocator adds to a string's bytes.
const STRING_BYTES: usize = 16;
/// So many bytes take about as long to screen as a candidate does to validate.
const BYTES_PER_ITEM: usize = 128;
/// Field 1, length-delimited.
const CLUSTER_KEY: u8 = 0x0a;

/// The long lists are counted over the whole request, because a message may come in pieces that merge.
#[derive(Default)]
pub struct Census {
    pub memory_bytes: usize,
    pub candidates: usize,
    pub nodes: usize,
    pub applications: usize,
    pub queues: usize,
    pub running: usize,
    entries: usize,
    has_cluster: bool,
    /// The length of the first field, if that is the snapshot's only piece.
    pub leading_cluster_bytes: usize,
}

/// A small `Result` keeps the loop in registers.
type Outcome<T = ()> = Result<T, Box<Error>>;

/// Encoders put the snapshot first and in one piece. It can then be read beside the rest.
pub fn screen(method: Method, request: &[u8], call: &Call) -> Result<Census> {
    let count = |bytes| {
        let mut screen = Screen { schema: &SCHEMA, limits: call.limits, census: Census::default() };
        screen.message(screen.schema.request(method), bytes).map_err(|error| *error)?;
        Ok(screen.census)
    };
    if let ([CLUSTER_KEY, rest @ ..], Method::Evaluate | Method::Plan) = (request, method)
        && let Some((_, tail)) = length_delimited(rest)
    {
        let head = &request[..request.len() - tail.len()];
        let items = head.len().min(tail.len()) / BYTES_PER_ITEM;
        let (cluster, rest) = call.join(items, || count(head), || count(tail));
        let cluster = cluster?;
        let rest = rest?;
        if !rest.has_cluster && cluster.entries + rest.entries <= call.limits.max_total_entries {
            return Ok(Census {
                memory_bytes: cluster.memory_bytes + rest.memory_bytes,
                candidates: rest.candidates,
                leading_cluster_bytes: head.len(),
                ..cluster
            });
        }
    }
    count(request)
}

struct Screen<'a> {
    schema: &'a Schema,
    limits: &'a Limits,
    census: Census,
}

impl Screen<'_> {
    fn message(&mut self, message: &Message, mut bytes: &[u8]) -> Outcome {
        self.census.has_cluster |= message.is_cluster;
        let mut counts = [0_u32; MAX_LISTS];
        let mut lacks_name = message.needs_name;
        while !bytes.is_empty() {
            let (key, rest) = varint(bytes).ok_or_else(|| malformed(""))?;
            let number = (key >> 3) as usize;
            let Some(Some(field)) = message.fields.get(number) else { return Err(unknown(number)) };
            let mut count = |screen: &mut Self, new| match &field.list {
                Some(list) => screen.count(field, list, &mut counts[list.position], new),
                None => Ok(0),
            };
            let rest = match (key & 7, field.kind) {
                (VARINT, Kind::Number) => {
                    count(self, 1)?;
                    skip_varint(rest)
                }
                (LENGTH_DELIMITED, kind) => {
                    let (payload, rest) =
                        length_delimited(rest).ok_or_else(|| malformed(&field.name))?;
                    match kind {
                        Kind::Text => {
                            if number == 1 && !payload.is_empty() {
                                lacks_name = false;
                            }
                            self.census.memory_bytes += payload.len() + STRING_BYTES;
                            let so_far = count(self, 1)?;
                            (self.limits.check(Limit::StringBytes, payload.len(), ""))
                                .map_err(|error| inside(field, so_far, error))?;
                        }
                        Kind::Message(nested) => {
                            let so_far = count(self, 1)?;
                            self.message(&self.schema.messages[nested], payload)
                                .map_err(|error| inside(field, so_far, *error))?;
                        }
                        _ if field.list.is_none() => return Err(malformed(&field.name)),
                        Kind::Number => {
                            count(self, packed_numbers(payload))?;
                        }
                        Kind::Fixed(size) => {
                            count(self, payload.len() / size)?;
                        }
                    }
                    Some(rest)
                }
                (FIXED_64, Kind::Fixed(size @ 8)) | (FIXED_32, Kind::Fixed(size @ 4)) => {
                    count(self, 1)?;
                    rest.get(size..)
                }
                _ => None,
            };
            bytes = rest.ok_or_else(|| malformed(&field.name))?;
        }
        match message.fields.get(1).filter(|_| lacks_name) {
            Some(Some(name)) => Err(Error::empty(&name.name).into()),
            _ => Ok(()),
        }
    }

    /// Counts new entries of a list, of which its message has had `count`. Returns the list's length.
    fn count(&mut self, field: &Field, list: &List, count: &mut u32, new: usize) -> Outcome<usize> {
        let census = &mut self.census;
        census.memory_bytes += new * list.memory_bytes;
        if *count == 0 {
            census.memory_bytes += list.first_memory_bytes;
        }
        *count = count.saturating_add(new as u32);
        let length = match (list.limit, field.kind) {
            (Limit::Nodes, _) => bump(&mut census.nodes),
            (Limit::Applications, _) => bump(&mut census.applications),
            (Limit::RunningContainers, _) => bump(&mut census.running),
            (Limit::Queues, _) => bump(&mut census.queues),
            (Limit::Candidates, Kind::Message(_)) => bump(&mut census.candidates),
            (Limit::Candidates, _) => *count as usize,
            _ => {
                census.entries += new;
                self.limits.check(Limit::TotalEntries, census.entries, &field.name)?;
                *count as usize
            }
        };
        self.limits.check(list.limit, length, &field.name)?;
        Ok(length)
    }
}

fn bump(counter: &mut usize) -> usize {
    *counter += 1;
    *counter
}

/// Each ends in the one byte that has no top bit.
fn packed_numbers(payload: &[u8]) -> usize {
    let ends = |chunk: &[u8]| {
        usize::from(chunk.iter().fold(0_u8, |ends, byte| ends.wrapping_add(!byte >> 7)))
    };
    payload.chunks(128).map(ends).sum()
}

/// The number, and the bytes after it.
#[inline(always)]
fn varint(bytes: &[u8]) -> Option<(u64, &[u8])> {
    match *bytes {
        [byte @ ..0x80, ref rest @ ..] => Some((byte.into(), rest)),
        _ => {
            let mut rest = bytes;
            Some((prost::encoding::decode_varint(&mut rest).ok()?, rest))
        }
    }
}

#[inline(always)]
fn length_delimited(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    varint(bytes).and_then(|(length, rest)| rest.split_at_checked(length as usize))
}

fn skip_varint(bytes: &[u8]) -> Option<&[u8]> {
    bytes.get(bytes.iter().position(|&byte| byte < 0x80)? + 1..)
}

/// An error in the last value of a field that has had `so_far`.
#[cold]
fn inside(field: &Field, so_far: usize, error: Error) -> Box<Error> {
    Box::new(match so_far {
        0 => error.under(&field.name),
        _ => error.under(format_args!("{}[{}]", field.name, so_far - 1)),
    })
}

#[cold]
fn malformed(field: &str) -> Box<Error> {
    Error::invalid(field, "cannot be decoded as protobuf").into()
}

#[cold]
fn unknown(number: usize) -> Box<Error> {
    Error::invalid(
        "",
        format_args!("unknown field number {number}: not a request that this version understands"),
    )
    .into()
}
