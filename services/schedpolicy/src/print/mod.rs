//! What the commands write. Every string of the user's passes through `plain` or a serializer.

mod comparison;
mod editable;
mod evaluation;
mod plan;
mod report;
mod sections;
mod simulation;

use std::borrow::Cow;
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use comfy_table::{ContentArrangement, Table, presets};
use schedpolicy_api::{CPU, MEMORY, Resources};
use serde::Serialize;

pub use comparison::comparison;
pub use editable::editable;
pub use evaluation::evaluation;
pub use plan::{plan, why_pending};
pub use report::report;
pub use simulation::simulation;

const BAR_CELLS: usize = 10;

pub fn text(text: &str) -> Result<()> {
    Ok(io::stdout().lock().write_all(text.as_bytes())?)
}

/// A line for the user beside the output.
pub fn note(text: &str) {
    remark("note:", text);
}

/// If standard error is closed, there is nobody to tell.
pub fn remark(label: &str, text: &str) {
    _ = writeln!(io::stderr(), "{label} {}", plain(text));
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
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A titled table, or nothing if it has no rows.
fn section(title: &str, header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_header(header);
    table.add_rows(
        rows.into_iter()
            .map(|row| row.iter().map(|cell| plain(cell).into_owned()).collect::<Vec<_>>()),
    );
    if table.is_empty() { String::new() } else { format!("\n{title}\n{}\n", table.trim_fmt()) }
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

fn cores(millis: i64) -> String {
    if millis < 1000 && millis != 0 { format!("{millis}m") } else { short(millis as f64 / 1000.0) }
}

/// "1.5Gi" of memory, "2" of cpu, rounded for reading.
fn amount(name: &str, amount: i64) -> String {
    match name {
        MEMORY => {
            let power = amount.max(1).ilog2() / 10;
            let suffix = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][power as usize];
            format!("{}{suffix}", short(amount as f64 / (1_u64 << (10 * power)) as f64))
        }
        CPU => cores(amount),
        _ => amount.to_string(),
    }
}

/// "memory 1.5Gi, cpu 2".
fn resources(resources: &Resources) -> String {
    let held = resources.amounts().filter(|&(_, held)| held != 0);
    let amounts: Vec<_> =
        held.map(|(name, held)| format!("{name} {}", amount(name, held))).collect();
    if amounts.is_empty() { "-".into() } else { amounts.join(", ") }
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

/// `REASON_DOES_NOT_FIT` as "does not fit".
pub fn words(enum_name: &str) -> String {
    enum_name.split('_').skip(1).collect::<Vec<_>>().join(" ").to_lowercase()
}
