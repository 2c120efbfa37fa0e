//! The flags that choose what a table shows. They never change what is decided, or the JSON.

use anyhow::{Result, bail};

use crate::questions::workloads::{Index, Workload};

/// A row names nodes, or other things, until they take this many bytes. Then it counts the rest.
const NAMES_WIDTH: usize = 20;

#[derive(clap::Args)]
pub struct View {
    /// Show every row, and every replica on a row of its own
    #[arg(long, env = "SCHEDPOLICY_ALL")]
    pub all: bool,
    /// Show this many rows of each table, instead of what fits 100 lines. For eval, it also cuts the JSON
    #[arg(long, env = "SCHEDPOLICY_LIMIT", value_name = "N")]
    pub limit: Option<u32>,
    #[arg(skip)]
    pub has_filters: bool,
}

#[derive(clap::Args)]
pub struct Filter {
    /// Show only what is in this queue, or below it
    #[arg(long, env = "SCHEDPOLICY_QUEUE", value_name = "QUEUE")]
    queue: Option<String>,
    /// Show only this application or namespace
    #[arg(long, env = "SCHEDPOLICY_APPLICATION", value_name = "ID", visible_alias = "namespace")]
    application: Option<String>,
    /// Show only names that hold this text
    #[arg(long, env = "SCHEDPOLICY_NAME", value_name = "TEXT")]
    name: Option<String>,
}

impl View {
    /// In each table. `None`: as many as fit.
    pub fn rows(&self) -> Option<usize> {
        match self.limit {
            Some(0) => Some(usize::MAX),
            Some(rows) => Some(rows as usize),
            None => self.all.then_some(usize::MAX),
        }
    }

    pub fn how_to_see_the_rest(&self) -> &'static str {
        match self.has_filters {
            true => {
                "For the rest: --all or --limit N. To narrow it: --queue, --application, --name."
            }
            false => "For the rest: --all or --limit N.",
        }
    }

    /// "a, b, c and 7 more".
    pub fn some_of(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
        let (mut names, mut shown, mut width) = (names.into_iter(), Vec::new(), 0);
        while let Some(name) = (self.all || width < NAMES_WIDTH).then(|| names.next()).flatten() {
            width += name.as_ref().len() + 2;
            shown.push(name.as_ref().to_owned());
        }
        match names.count() {
            0 => shown.join(", "),
            more => format!("{} and {more} more", shown.join(", ")),
        }
    }
}

/// What a command's tables are drawn from.
pub struct Scope<'a> {
    pub index: Index<'a>,
    pub view: &'a View,
    filter: &'a Filter,
}

impl Filter {
    pub fn is_set(&self) -> bool {
        self.queue.is_some() || self.application.is_some() || self.name.is_some()
    }

    pub fn scope<'a>(&'a self, index: Index<'a>, view: &'a View) -> Result<Scope<'a>> {
        if let Some(queue) = self.queue.as_ref().filter(|queue| !index.is_queue(queue)) {
            bail!("--queue: the request has no queue {queue:?}");
        } else if let Some(id) = self.application.as_ref().filter(|id| !index.is_application(id)) {
            bail!("--application: the request has no application {id:?}");
        }
        Ok(Scope { index, view, filter: self })
    }
}

impl<'a> Scope<'a> {
    pub fn is_filtered(&self) -> bool {
        self.filter.is_set()
    }

    fn is_named(&self, name: &str) -> bool {
        self.filter.name.as_ref().is_none_or(|text| name.contains(text.trim_end_matches('*')))
    }

    fn is_in_queue(&self, queue: &str) -> bool {
        self.filter
            .queue
            .as_ref()
            .is_none_or(|wanted| self.index.path(queue).any(|above| above == wanted))
    }

    fn is_of_application(&self, id: &str) -> bool {
        self.filter.application.as_ref().is_none_or(|wanted| wanted == id)
            && self.is_in_queue(self.index.queue_of(id))
    }

    pub fn shows_queue(&self, name: &str) -> bool {
        let holds =
            |id: &String| self.index.path(self.index.queue_of(id)).any(|queue| queue == name);
        self.is_in_queue(name)
            && self.is_named(name)
            && self.filter.application.as_ref().is_none_or(holds)
    }

    pub fn shows_application(&self, id: &str) -> bool {
        self.is_of_application(id) && self.is_named(id)
    }

    pub fn shows_candidate(&self, id: &str) -> bool {
        self.is_named(id)
            && self
                .index
                .candidate(id)
                .is_some_and(|candidate| self.is_of_application(&candidate.application))
    }

    /// The items that are shown, by workload, or with `--all` by candidate.
    pub fn workloads<T>(
        &self,
        items: impl IntoIterator<Item = (&'a str, T)>,
        detail: impl Fn(&T) -> String,
    ) -> Vec<Workload<'a, T>> {
        let shown = items.into_iter().filter(|(id, _)| self.shows_candidate(id));
        self.index.group(shown, |id, item| (detail(item), self.view.all.then(|| id.to_owned())))
    }
}
