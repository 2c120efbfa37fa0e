//! Reads a list of jobs from CSV.

mod cells;
mod table;

use std::collections::HashMap;
use std::io::Read;

use schedpolicy_api::{self as api, CPU, MEMORY};

use crate::{Error, some_of};
use cells::Cell;

/// The column that stands for whatever the cluster calls its GPUs.
pub const GPU: &str = "gpu";
/// With the resources that have a domain, such as `nvidia.com/gpu`.
const COLUMNS: [&str; 13] = [
    "id",
    "queue",
    "application",
    "submitted",
    "duration",
    "gang_size",
    "priority",
    "requires",
    "never_preempts",
    "open_ended",
    MEMORY,
    CPU,
    GPU,
];
const LARGEST_GANG: u32 = 100_000;
/// Later seconds than this, in 2001, are taken to count from 1970 and not from the start.
const EARLIEST_DATE: u64 = 1_000_000_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    /// As a spreadsheet counts them.
    pub row: u64,
    pub id: String,
    pub queue: String,
    /// Empty: it is an application of its own.
    pub application: String,
    /// In seconds from the start.
    pub submitted: u64,
    /// Only an open-ended job may have none, and then it never ends.
    pub duration: Option<u64>,
    pub gang_size: u32,
    pub priority: Option<i32>,
    pub never_preempts: bool,
    /// The scheduler is told that it will not end by itself.
    pub is_open_ended: bool,
    /// Of each container.
    pub resources: api::Resources,
    pub requirements: Vec<api::LabelRequirement>,
}

/// Returns the jobs in the order of their submission, and notes for the user.
pub fn read(file: impl Read) -> Result<(Vec<Job>, Vec<String>), Error> {
    let table = table::read(file)?;
    let is_resource = |name: &str| [MEMORY, CPU, GPU].contains(&name) || name.contains('/');
    let is_known = |name: &&String| COLUMNS.contains(&name.as_str()) || is_resource(name);
    let count = |name: &str| table.header.iter().filter(|other| *other == name).count();
    let problem = if let Some(name) =
        ["submitted", "duration"].into_iter().find(|name| count(name) == 0)
    {
        Some(format!("has no column {name}"))
    } else if let Some(name) = table.header.iter().filter(is_known).find(|name| count(name) > 1) {
        Some(format!("has the column {name} twice"))
    } else {
        let has_resource = table.header.iter().any(|name| is_resource(name));
        (!has_resource).then(|| "has none of the columns memory, cpu and gpu".into())
    };
    if let Some(problem) = problem {
        return Err(Error::Content(format!(
            "the header {problem}; it has {}",
            some_of(&table.header)
        )));
    }

    let (mut jobs, mut rows_by_id) = (Vec::with_capacity(table.rows.len()), HashMap::new());
    for (row, cells) in &table.rows {
        let job = read_job(&table, *row, cells)?;
        if let Some(earlier) = rows_by_id.insert(job.id.clone(), *row) {
            return Err(Error::Content(format!(
                "row {row}, column id: {:?} is in row {earlier} too",
                job.id
            )));
        }
        jobs.push(job);
    }
    jobs.sort_by_key(|job| job.submitted);
    let Some((first, last)) = jobs.first().zip(jobs.last()) else {
        return Err(Error::Content("has a header, but no jobs".into()));
    };
    if first.submitted >= EARLIEST_DATE {
        let start = first.submitted;
        jobs.iter_mut().for_each(|job| job.submitted -= start);
    } else if last.submitted >= EARLIEST_DATE {
        let problem = format!("is a date, and in row {} a time from the start", first.row);
        return Err(Error::Content(format!("row {}, column submitted: {problem}", last.row)));
    }
    let unknown: Vec<_> =
        table.header.iter().filter(|name| !name.is_empty() && !is_known(name)).collect();
    let note =
        format!("ignored the columns {}; known ones are {}", some_of(&unknown), COLUMNS.join(", "));
    Ok((jobs, Vec::from_iter((!unknown.is_empty()).then_some(note))))
}

fn read_job(table: &table::Table, row: u64, cells: &[String]) -> Result<Job, Error> {
    if cells.iter().skip(table.header.len()).any(|cell| !cell.is_empty()) {
        let problem = format!("has {} cells, and the header {}", cells.len(), table.header.len());
        return Err(Error::Content(format!(
            "row {row} {problem}; put a cell with a separator in quotes"
        )));
    }
    let mut job = Job { row, id: format!("row {row}"), gang_size: 1, ..Job::default() };
    for (position, column) in table.header.iter().enumerate() {
        let text = cells.get(position).map_or("", String::as_str);
        let cell = Cell { text, may_have_decimal_comma: table.may_have_decimal_commas };
        read_cell(&mut job, column, &cell).map_err(|problem| {
            let shown: String = text.chars().take(64).collect();
            Error::Content(format!("row {row}, column {column}: {shown:?} {problem}"))
        })?;
    }
    if job.duration.is_none() && !job.is_open_ended {
        return Err(Error::Content(format!("row {row}, column duration: \"\" is empty")));
    }
    Ok(job)
}

fn read_cell(job: &mut Job, column: &str, cell: &Cell) -> Result<(), String> {
    let mut set = |amount| job.resources.combine([(column, amount)], |_, given| given);
    match (column, cell.text) {
        ("submitted", "") => return Err("is empty".into()),
        (_, "") => {}
        ("id", text) => job.id = text.into(),
        ("queue", text) => job.queue = text.into(),
        ("application", text) => job.application = text.into(),
        ("submitted", text) => {
            job.submitted = match api::Timestamp::parse(text) {
                Some(date) => date.seconds.try_into().map_err(|_| "is before 1970")?,
                None => cell.seconds().map_err(|problem| match problem.starts_with("is not") {
                    true => problem + ", or a date such as 2026-01-31 12:00:00",
                    false => problem,
                })?,
            }
        }
        ("duration", _) => job.duration = Some(cell.seconds()?),
        ("gang_size", _) => match cell.whole()? {
            size @ 1..=LARGEST_GANG => job.gang_size = size,
            _ => return Err(format!("is not between 1 and {LARGEST_GANG}")),
        },
        ("priority", _) => job.priority = Some(cell.whole()?),
        ("requires", _) => job.requirements = cell.requirements()?,
        ("never_preempts", _) => job.never_preempts = cell.yes_or_no()?,
        ("open_ended", _) => job.is_open_ended = cell.yes_or_no()?,
        (MEMORY, _) => set(cell.bytes()?),
        (CPU, _) => set(cell.amount(3)?),
        _ if column == GPU || column.contains('/') => set(cell.amount(0)?),
        _ => {}
    }
    Ok(())
}
