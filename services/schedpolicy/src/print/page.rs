//! Lines and tables that fit one screen, and never break a word.

use std::io::IsTerminal;

use comfy_table::{Table, presets};
use textwrap::core::display_width;
use textwrap::{Options, WordSeparator, WordSplitter};

use super::plain;
use super::view::View;

const SCREEN_LINES: usize = 100;
/// Of a table: the blank line, the title, the header, and the line on what is left out.
const TABLE_LINES: usize = 4;
/// A column of sentences is hard to read when it is narrower.
const NARROWEST_SENTENCES: usize = 20;

/// `$COLUMNS`, or the terminal's. Output that goes elsewhere is not wrapped.
pub fn width() -> usize {
    let of_terminal = || terminal_size::terminal_size().map(|(width, _)| usize::from(width.0));
    let stated = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    stated.or_else(of_terminal).filter(|&width| width >= 20).unwrap_or(usize::MAX)
}

pub fn wrap(text: &str, width: usize, indent: &str) -> String {
    let options = Options::new(width).break_words(false).word_separator(WordSeparator::AsciiSpace);
    textwrap::fill(
        text,
        options.word_splitter(WordSplitter::NoHyphenation).subsequent_indent(indent),
    )
}

enum Part {
    Line(String),
    Table { title: String, header: Vec<String>, rows: Vec<Vec<String>> },
}

#[derive(Default)]
pub struct Page {
    parts: Vec<Part>,
    /// Some row stands for several candidates.
    pub is_abridged: bool,
}

impl Page {
    pub fn line(&mut self, text: impl AsRef<str>) {
        self.parts.push(Part::Line(plain(text.as_ref()).into_owned()));
    }

    pub fn paragraph(&mut self, text: impl AsRef<str>) {
        self.line("");
        self.line(text);
    }

    /// With the top rows first. It is left out if it has none.
    pub fn table(
        &mut self,
        title: &str,
        header: &[&str],
        rows: impl IntoIterator<Item = Vec<String>>,
    ) {
        let cells = |row: Vec<String>| row.iter().map(|cell| plain(cell).into_owned()).collect();
        let rows: Vec<_> = rows.into_iter().map(cells).collect();
        if !rows.is_empty() {
            let header = header.iter().map(|&name| name.to_owned()).collect();
            self.parts.push(Part::Table { title: plain(title).into_owned(), header, rows });
        }
    }

    pub fn render(&self, view: &View) -> String {
        let is_wrapped = std::io::stdout().is_terminal() || std::env::var_os("COLUMNS").is_some();
        let width = if is_wrapped { width() } else { usize::MAX };
        if let Some(rows) = view.rows() {
            return self.with_rows(rows, width, view);
        }
        // Every table gets the same number of rows, so short ones leave their room to the long.
        let counts: Vec<_> = (1..=SCREEN_LINES - TABLE_LINES).collect();
        let fitting = counts.partition_point(|&rows| {
            self.with_rows(rows, width, view).lines().count() <= SCREEN_LINES
        });
        self.with_rows(fitting.max(1), width, view)
    }

    fn with_rows(&self, most: usize, width: usize, view: &View) -> String {
        let (mut lines, mut is_abridged) = (Vec::new(), self.is_abridged);
        for part in &self.parts {
            match part {
                Part::Line(text) => lines.push(wrap(text, width, "")),
                Part::Table { title, header, rows } => {
                    let (shown, rest) = rows.split_at(most.min(rows.len()));
                    lines.extend([
                        String::new(),
                        wrap(title, width, ""),
                        table(header, shown, width),
                    ]);
                    lines.extend((!rest.is_empty()).then(|| format!(" and {} more", rest.len())));
                    is_abridged |= !rest.is_empty()
                        || shown.iter().flatten().any(|cell| cell.ends_with(" more"));
                }
            }
        }
        if is_abridged && !view.all {
            lines.extend([String::new(), wrap(view.how_to_see_the_rest(), width, "")]);
        }
        lines.join("\n") + "\n"
    }
}

fn table(header: &[String], rows: &[Vec<String>], width: usize) -> String {
    let Some(widths) = column_widths(header, rows, width) else {
        return rows.iter().map(|row| stacked(header, row, width)).collect::<Vec<_>>().join("\n");
    };
    let wrapped = |row: &[String]| {
        row.iter().zip(&widths).map(|(cell, &width)| wrap(cell, width, "")).collect::<Vec<_>>()
    };
    let mut table = Table::new();
    table.load_style(presets::NOTHING).force_no_tty().set_header(wrapped(header));
    table.add_rows(rows.iter().map(|row| wrapped(row)));
    table.trim_fmt()
}

/// `None` if even their longest words do not fit side by side.
fn column_widths(header: &[String], rows: &[Vec<String>], width: usize) -> Option<Vec<usize>> {
    let cells = |column: usize| rows.iter().map(move |row| &row[column]).chain([&header[column]]);
    let longest_word = |column| {
        cells(column).flat_map(|cell| cell.split(' ')).map(display_width).max().unwrap_or(0)
    };
    let mut widths: Vec<_> = (0..header.len())
        .map(|column| cells(column).map(|cell| display_width(cell)).max().unwrap_or(0))
        .collect();
    let least: Vec<_> = widths
        .iter()
        .enumerate()
        .map(|(column, &whole)| longest_word(column).max(whole.min(NARROWEST_SENTENCES)))
        .collect();
    let room = (width.saturating_add(1)).saturating_sub(2 * header.len());
    widths.iter_mut().for_each(|own| *own = (*own).min(room));
    while widths.iter().sum::<usize>() > room {
        let widest = (0..widths.len())
            .filter(|&column| widths[column] > least[column])
            .max_by_key(|&column| widths[column])?;
        widths[widest] -= 1;
    }
    widths.iter().zip(least).all(|(&own, least)| own >= least).then_some(widths)
}

/// The first cell on a line of its own, and the others with their headings below it.
fn stacked(header: &[String], row: &[String], width: usize) -> String {
    let others =
        header.iter().zip(row).skip(1).filter(|(_, cell)| !["", "-"].contains(&cell.as_str()));
    let others: Vec<_> = others
        .map(|(name, cell)| if name.is_empty() { cell.clone() } else { format!("{name}: {cell}") })
        .collect();
    format!(
        "{}\n{}",
        wrap(&format!(" {}", row[0]), width, " "),
        wrap(&format!("   {}", others.join("; ")), width, "   ")
    )
}
