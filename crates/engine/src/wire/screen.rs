//! One pass over an encoded request that allocates nothing. It counts, because a megabyte of empty
//! messages decodes into a hundred; and it refuses unknown fields, so that an older replica never
//! ignores a newer constraint.

use super::Method;
use super::schema::{Field, Kind, MAX_LISTS, Message, SCHEMA, Schema};
use crate::error::{Error, Result};
use crate::{Limit, Limits};

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const LENGTH_DELIMITED: u64 = 2;
const FIXED_32: u64 = 5;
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
    running: usize,
    entries: usize,
    cluster_pieces: usize,
    /// The length of the first field, if that is the snapshot's only piece.
    pub leading_cluster_bytes: usize,
}

/// A small `Result` keeps the loop in registers.
type Outcome<T = ()> = Result<T, Box<Error>>;

pub fn screen(method: Method, request: &[u8], limits: &Limits) -> Result<Census> {
    let mut screen = Screen { schema: &SCHEMA, limits, census: Census::default() };
    screen.message(screen.schema.request(method), request).map_err(|error| *error)?;
    if let ([CLUSTER_KEY, rest @ ..], 1) = (request, screen.census.cluster_pieces) {
        let mut rest = rest;
        let length = varint(&mut rest).unwrap_or(0) as usize;
        screen.census.leading_cluster_bytes = request.len() - rest.len() + length;
    }
    Ok(screen.census)
}

struct Screen<'a> {
    schema: &'a Schema,
    limits: &'a Limits,
    census: Census,
}

impl Screen<'_> {
    fn message(&mut self, message: &Message, mut bytes: &[u8]) -> Outcome {
        self.census.cluster_pieces += usize::from(message.is_cluster);
        let mut counts = [0_u32; MAX_LISTS];
        let mut has_name = false;
        while !bytes.is_empty() {
            let key = varint(&mut bytes).ok_or_else(|| malformed(""))?;
            let number = (key >> 3) as usize;
            let Some(Some(field)) = message.fields.get(number) else { return Err(unknown(number)) };
            let count = &mut counts[field.list.map_or(0, |(_, position)| position)];
            let is_whole = match (key & 7, field.kind) {
                (VARINT, Kind::Number) => {
                    self.count(field, count, 1).map(|_| skip_varint(&mut bytes))?
                }
                (FIXED_64, Kind::Fixed(size @ 8)) | (FIXED_32, Kind::Fixed(size @ 4)) => {
                    self.count(field, count, 1).map(|_| bytes.split_off(..size).map(drop))?
                }
                (LENGTH_DELIMITED, _) => {
                    let payload =
                        varint(&mut bytes).and_then(|length| bytes.split_off(..length as usize));
                    has_name |= number == 1 && payload.is_some_and(|payload| !payload.is_empty());
                    payload.map(|payload| self.payload(field, count, payload)).transpose()?
                }
                _ => None,
            };
            is_whole.ok_or_else(|| malformed(&field.name))?;
        }
        match message.fields.get(1) {
            Some(Some(name)) if message.needs_name && !has_name => {
                Err(Error::empty(&name.name).into())
            }
            _ => Ok(()),
        }
    }

    #[inline(always)]
    fn payload(&mut self, field: &Field, count: &mut u32, payload: &[u8]) -> Outcome {
        match field.kind {
            Kind::Text => {
                self.census.memory_bytes += payload.len();
                let so_far = self.count(field, count, 1)?;
                self.limits
                    .check(Limit::StringBytes, payload.len(), "")
                    .map_err(|error| inside(field, so_far, error))
            }
            Kind::Message(nested) => {
                let so_far = self.count(field, count, 1)?;
                self.message(&self.schema.messages[nested], payload)
                    .map_err(|error| inside(field, so_far, *error))
            }
            _ if field.list.is_none() => Err(malformed(&field.name)),
            Kind::Number => self.count(field, count, packed_numbers(payload)).map(drop),
            Kind::Fixed(size) => self.count(field, count, payload.len() / size).map(drop),
        }
    }

    /// Counts new values of a field, of which its message has had `count`. Returns the list's length.
    #[inline(always)]
    fn count(&mut self, field: &Field, count: &mut u32, new: usize) -> Outcome<usize> {
        let census = &mut self.census;
        census.memory_bytes += new * field.memory_bytes;
        let Some((limit, _)) = field.list else { return Ok(0) };
        if *count == 0 {
            census.memory_bytes += field.first_memory_bytes;
        }
        *count = count.saturating_add(new as u32);
        let length = match (limit, field.kind) {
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
        self.limits.check(limit, length, &field.name)?;
        Ok(length)
    }
}

fn bump(counter: &mut usize) -> usize {
    *counter += 1;
    *counter
}

/// Each ends in the one byte that has no top bit.
#[inline(never)]
fn packed_numbers(payload: &[u8]) -> usize {
    let ends = |chunk: &[u8]| {
        usize::from(chunk.iter().fold(0_u8, |ends, byte| ends.wrapping_add(!byte >> 7)))
    };
    payload.chunks(128).map(ends).sum()
}

#[inline(always)]
fn varint(bytes: &mut &[u8]) -> Option<u64> {
    match **bytes {
        [byte @ ..0x80, ref rest @ ..] => {
            *bytes = rest;
            Some(byte.into())
        }
        _ => prost::encoding::decode_varint(bytes).ok(),
    }
}

#[inline(always)]
fn skip_varint(bytes: &mut &[u8]) -> Option<()> {
    *bytes = &bytes[bytes.iter().position(|&byte| byte < 0x80)? + 1..];
    Some(())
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
