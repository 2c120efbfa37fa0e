//! Reads the JSON or YAML documents of a file, as a stream.

use std::fmt::Display;
use std::io::{BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeOwned;
use serde_saphyr::UserMessageFormatter;

use crate::Error;

const HEAD_BYTES: u64 = 4096;
const BUFFER_BYTES: usize = 64 << 10;

/// Who has written a file, which decides what its YAML aliases may expand to.
#[derive(Clone, Copy)]
pub enum Origin {
    /// A request, which is kept whole. Aliases are usual, and its expanded size is limited.
    Person,
    /// A dump, most of which is skipped. It may have any size, but few aliases.
    Cluster,
}

/// Calls `take` on each document. `expected` says what the file should be.
pub fn read_each<T: DeserializeOwned>(
    file: impl Read,
    expected: &'static str,
    origin: Origin,
    mut take: impl FnMut(T) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut text = as_utf8(file);
    let mut head = Vec::new();
    text.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    let mut visible = head.iter().filter(|byte| !byte.is_ascii_whitespace());
    let start = [visible.next().copied(), visible.next().copied()];
    let unexpected = |found: &str| Err(Error::Unexpected { expected, found: found.into() });
    if head.contains(&0) {
        return unexpected("binary data, or UTF-16 with no byte order mark");
    }
    let mut text = BufReader::with_capacity(BUFFER_BYTES, Cursor::new(head).chain(text));
    match start {
        [Some(b'<'), _] => unexpected("HTML or XML, such as a login or error page"),
        // JSON is YAML too, but its own parser is several times as fast.
        [Some(b'{'), Some(b'"' | b'}')] => serde_json::Deserializer::from_reader(text)
            .into_iter()
            .try_for_each(|document| take(document.map_err(|error| misread(error, expected))?)),
        _ => serde_saphyr::read_with_options(&mut text, yaml_options(origin)).try_for_each(
            |document| {
                take(document.map_err(|error| {
                    misread(error.render_with_formatter(&UserMessageFormatter), expected)
                })?)
            },
        ),
    }
}

pub fn as_utf8(file: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file)
}

pub fn nothing(expected: &'static str) -> Error {
    Error::Unexpected { expected, found: "an empty file".into() }
}

/// `docs/limits.md` lists these.
fn yaml_options(origin: Origin) -> serde_saphyr::Options {
    let (text_bytes, anchored_bytes, expanded_events) = match origin {
        Origin::Person => (256 << 20, 64 << 20, 4_000_000),
        Origin::Cluster => (usize::MAX, 8 << 10, 32_768),
    };
    serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_total_scalar_bytes: text_bytes,
            max_recorded_anchor_bytes: anchored_bytes,
            max_reader_input_bytes: None,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_documents: usize::MAX,
            max_aliases: usize::MAX,
            max_anchors: 1_000_000,
            max_merge_keys: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: expanded_events },
    }
}

/// A file of another kind often ends up here, since nearly any text starts out as YAML.
fn misread(problem: impl Display, expected: &str) -> Error {
    Error::Content(format!("{problem}\nexpected {expected}"))
}
