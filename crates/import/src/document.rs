//! Reads the JSON or YAML documents of a file, as a stream.

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Cursor, Read};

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

/// A file as UTF-8, whose start has been looked at.
pub struct Text<'a> {
    head: Vec<u8>,
    whole: Box<dyn Read + 'a>,
}

impl<'a> Text<'a> {
    pub fn open(file: impl Read + 'a) -> Result<Self, Error> {
        let (mut head, mut rest) = (Vec::new(), as_utf8(file));
        rest.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
        Ok(Self { whole: Box::new(Cursor::new(head.clone()).chain(rest)), head })
    }

    fn start(&self) -> [Option<u8>; 3] {
        let mut visible = self.head.iter().copied().filter(|byte| !byte.is_ascii_whitespace());
        [visible.next(), visible.next(), visible.next()]
    }

    pub fn is_markup(&self) -> bool {
        self.start()[0] == Some(b'<')
    }

    /// Drops each line that starts with `first`, and those that follow until one holds `last`.
    pub fn without_lines_between(self, first: &'static str, last: &'static str) -> Self {
        let (text, piece) = (BufReader::with_capacity(BUFFER_BYTES, self.whole), Cursor::default());
        let filter = LineFilter { text, piece, first, last, is_dropping: false };
        Self { head: self.head, whole: Box::new(filter) }
    }

    pub fn into_string(self, largest_bytes: u64) -> Result<String, Error> {
        let mut bytes = Vec::new();
        if self.whole.take(largest_bytes + 1).read_to_end(&mut bytes)? as u64 > largest_bytes {
            return Err(Error::Content(format!("it has more than {} MiB", largest_bytes >> 20)));
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Calls `take` on each document, of which there must be some. `expected` says what the file
    /// should be.
    pub fn each<T: DeserializeOwned>(
        self,
        expected: &'static str,
        origin: Origin,
        mut take: impl FnMut(T) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if self.head.contains(&0) {
            let found = "binary data, or UTF-16 with no byte order mark".into();
            return Err(Error::Unexpected { expected, found });
        } else if self.is_markup() {
            return Err(markup(expected));
        }
        let (start, mut is_empty) = (self.start(), true);
        let mut text = BufReader::with_capacity(BUFFER_BYTES, self.whole);
        let mut take = |document: Result<T, String>| {
            is_empty = false;
            take(document.map_err(|error| misread(error, expected))?)
        };
        match start {
            // JSON is YAML too, but its own parser is several times as fast.
            [Some(b'{'), Some(b'"' | b'}'), _] | [Some(b'['), Some(b'{'), Some(b'"')] => {
                serde_json::Deserializer::from_reader(text)
                    .into_iter()
                    .try_for_each(|document| take(document.map_err(|error| error.to_string())))
            }
            _ => serde_saphyr::read_with_options(&mut text, yaml_options(origin)).try_for_each(
                |document| {
                    take(
                        document
                            .map_err(|error| error.render_with_formatter(&UserMessageFormatter)),
                    )
                },
            ),
        }?;
        if is_empty { Err(nothing(expected)) } else { Ok(()) }
    }
}

struct LineFilter<R> {
    text: BufReader<R>,
    /// A line, or a piece of a long one.
    piece: Cursor<Vec<u8>>,
    first: &'static str,
    last: &'static str,
    is_dropping: bool,
}

impl<R: Read> Read for LineFilter<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.fill_buf()?.is_empty() {
            self.piece.set_position(0);
            let line = self.piece.get_mut();
            line.clear();
            if self.text.by_ref().take(BUFFER_BYTES as u64).read_until(b'\n', line)? == 0 {
                break;
            } else if self.is_dropping || line.starts_with(self.first.as_bytes()) {
                self.is_dropping =
                    !line.windows(self.last.len()).any(|part| part == self.last.as_bytes());
                line.clear();
            }
        }
        self.piece.read(buffer)
    }
}

pub fn markup(expected: &'static str) -> Error {
    Error::Unexpected { expected, found: "HTML or XML, such as a login or error page".into() }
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
