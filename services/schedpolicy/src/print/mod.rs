//! What the commands write. Every string of the user's passes through `plain` or a serializer.

mod comparison;
mod editable;
mod evaluation;
mod page;
mod plan;
mod report;
mod sections;
mod shares;
mod simulation;
mod view;
mod why;

use std::borrow::Cow;
use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::Result;
use serde::Serialize;

pub use comparison::{comparison, what_if};
pub use editable::editable;
pub use evaluation::evaluation;
pub use page::Page;
pub use plan::plan;
pub use report::report;
pub use shares::shares;
pub use simulation::simulation;
pub use view::{Filter, Scope, View};
pub use why::why;

const SHOWN_NOTES: usize = 15;
const BAR_CELLS: usize = 10;

pub fn text(text: &str) -> Result<()> {
    Ok(io::stdout().lock().write_all(text.as_bytes())?)
}

/// Lines for the user beside the output.
pub fn notes(notes: impl IntoIterator<Item = String>) {
    let mut notes = notes.into_iter();
    notes.by_ref().take(SHOWN_NOTES).for_each(|note| remark("note:", &note));
    match notes.count() {
        0 => {}
        more => remark("note:", &format!("and {more} more")),
    }
}

/// If standard error is closed, there is nobody to tell.
pub fn remark(label: &str, text: &str) {
    let width = if io::stderr().is_terminal() { page::width() } else { usize::MAX };
    _ = writeln!(
        io::stderr(),
        "{}",
        page::wrap(&format!("{label} {}", plain(text)), width, "      ")
    );
}

pub fn json(value: &impl Serialize) -> Result<()> {
    let mut output = BufWriter::new(JsonEscapes(io::stdout().lock()));
    serde_json::to_writer_pretty(&mut output, value).map_err(io::Error::from)?;
    writeln!(output)?;
    Ok(output.flush()?)
}

/// Escapes what JSON lets through but a terminal would obey. Such characters occur only inside
/// strings, and the serializer never splits one between two writes.
struct JsonEscapes<W>(W);

impl<W: Write> Write for JsonEscapes<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let text = str::from_utf8(bytes).map_err(io::Error::other)?;
        self.0.write_all(escaped(text, |c| c != '\n' && steers_terminal(c)).as_bytes())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Control characters, and those that reorder or break a line.
fn steers_terminal(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaped(text: &str, needs_escape: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(&needs_escape) {
        return text.into();
    }
    text.chars()
        .map(|c| if needs_escape(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() })
        .collect()
}

/// Text that a terminal shows and does not obey.
pub fn plain(text: &str) -> Cow<'_, str> {
    escaped(text, steers_terminal)
}

/// "1 node", "2 nodes".
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Whatever is not zero shows.
fn bar(fraction: f64) -> String {
    let filled = (fraction.clamp(0.0, 1.0) * BAR_CELLS as f64)
        .round()
        .max(f64::from(fraction > 0.0)) as usize;
    "█".repeat(filled) + &"·".repeat(BAR_CELLS - filled)
}

/// To two decimals, without trailing zeros.
fn short(number: f64) -> String {
    format!("{number:.2}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// "45s", "12m", "3.5h".
pub fn time(seconds: u64) -> String {
    match seconds {
        ..120 => format!("{seconds}s"),
        120..7170 => format!("{}m", (seconds + 30) / 60),
        _ => format!("{}h", short((seconds as f64 / 360.0).round() / 10.0)),
    }
}

fn percent(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
}
