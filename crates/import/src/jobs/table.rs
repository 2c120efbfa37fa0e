//! A table as spreadsheets save it: with commas, semicolons or tabs, and perhaps a title above it.

use std::io::Read;

use crate::{Error, document};

const EXPECTED: &str = "a CSV file with the columns submitted and duration";
/// Titles and empty rows may come first.
const MOST_ROWS_ABOVE_HEADER: usize = 20;

pub struct Table {
    pub header: Vec<String>,
    /// Each with its line in the file. None is empty.
    pub rows: Vec<(u64, Vec<String>)>,
    /// The separator is not a comma, so a comma may be a decimal point.
    pub may_have_decimal_commas: bool,
}

/// "Gang Size" is `gang_size`. A resource's name with a domain stays as it is.
fn column_name(cell: &str) -> String {
    let cell = cell.trim();
    if cell.contains('/') { cell.to_owned() } else { cell.to_lowercase().replace([' ', '-'], "_") }
}

pub fn read(file: impl Read) -> Result<Table, Error> {
    let mut bytes = Vec::new();
    document::as_utf8(file).read_to_end(&mut bytes)?;
    let unexpected = |found: &str| Error::Unexpected { expected: EXPECTED, found: found.into() };
    if bytes.contains(&0) {
        return Err(unexpected("binary data, such as a workbook; save it as CSV UTF-8"));
    }
    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = 1 + bytes[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
        Error::Content(format!("row {line} is not UTF-8; save the file as CSV UTF-8"))
    })?;
    if text.trim().is_empty() {
        return Err(document::nothing(EXPECTED));
    }
    // The parser skips blank lines without counting them, and a row's number must be the spreadsheet's.
    let lines = text.split("\r\n").flat_map(|part| part.split(['\r', '\n']));
    let text: String =
        lines.flat_map(|line| [if line.is_empty() { " " } else { line }, "\n"]).collect();

    for separator in *b",;\t|" {
        let mut reader = csv::ReaderBuilder::new();
        let reader = reader.delimiter(separator).has_headers(false).flexible(true);
        let mut rows = (1..).zip(reader.from_reader(text.as_bytes()).into_records().flatten());
        let names =
            |(_, row): (u64, csv::StringRecord)| row.iter().map(column_name).collect::<Vec<_>>();
        let is_header = |names: &Vec<String>| {
            names.len() > 1 && names.iter().any(|name| name == "submitted" || name == "duration")
        };
        if let Some(header) = rows.by_ref().take(MOST_ROWS_ABOVE_HEADER).map(names).find(is_header)
        {
            let cells = |row: csv::StringRecord| {
                row.iter().map(|cell| cell.trim().to_owned()).collect::<Vec<_>>()
            };
            let rows = rows.map(|(number, row)| (number, cells(row)));
            let rows =
                rows.filter(|(_, cells)| cells.iter().any(|cell| !cell.is_empty())).collect();
            return Ok(Table { header, rows, may_have_decimal_commas: separator != b',' });
        }
    }
    let first: String = text.trim().lines().next().unwrap_or_default().chars().take(80).collect();
    Err(unexpected(&format!("no such header in a file that starts with {first:?}")))
}
