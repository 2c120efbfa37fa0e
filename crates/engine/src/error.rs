use std::fmt;

use crate::{Limit, Limits};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a request got no answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// `field` is a path such as `candidates[3].resources.memory_bytes`.
    #[error("{}: {problem}", or_request(field))]
    Invalid { field: String, problem: String },
    /// The same request will always be refused.
    #[error("{}: over the limit of {maximum} ({})", or_request(field), limit.name())]
    OverLimit { field: String, limit: Limit, maximum: usize },
    /// The [`Supervisor`](crate::Supervisor) stopped the work.
    #[error("the call was cancelled")]
    Cancelled,
    /// The [`Supervisor`](crate::Supervisor) had no memory to give.
    #[error("no memory is free for the answer")]
    NoMemory,
    /// It never will have so much.
    #[error("the call needs at least {needed_bytes} bytes of memory, and can have {allowed_bytes}")]
    TooLarge { needed_bytes: usize, allowed_bytes: usize },
}

fn or_request(field: &str) -> &str {
    if field.is_empty() { "request" } else { field }
}

impl Error {
    #[cold]
    pub(crate) fn invalid(field: impl fmt::Display, problem: impl fmt::Display) -> Self {
        Self::Invalid { field: field.to_string(), problem: problem.to_string() }
    }

    pub(crate) fn empty(field: impl fmt::Display) -> Self {
        Self::invalid(field, "must not be empty")
    }

    pub(crate) fn repeated(field: &str, name: &str) -> Self {
        Self::invalid(field, format_args!("{} is repeated", quoted(name)))
    }

    /// Puts `parent` in front of the path.
    #[cold]
    pub(crate) fn under(mut self, parent: impl fmt::Display) -> Self {
        if let Self::Invalid { field, .. } | Self::OverLimit { field, .. } = &mut self {
            let dot = if field.is_empty() { "" } else { "." };
            *field = format!("{parent}{dot}{field}");
        }
        self
    }
}

impl Limits {
    /// Refuses a `count` of `field` that is over a limit.
    pub(crate) fn check(&self, limit: Limit, count: usize, field: &str) -> Result<()> {
        let maximum = self.maximum(limit);
        if count > maximum {
            return Err(over_limit(field, limit, maximum));
        }
        Ok(())
    }
}

#[cold]
fn over_limit(field: &str, limit: Limit, maximum: usize) -> Error {
    Error::OverLimit { field: field.to_owned(), limit, maximum }
}

/// Builds an error's path on its way out, so that valid requests pay nothing for paths.
pub(crate) trait Path {
    fn under(self, parent: &str) -> Self;
    fn at(self, list: &str, index: usize) -> Self;
}

impl<T> Path for Result<T> {
    fn under(self, parent: &str) -> Self {
        self.map_err(|error| error.under(parent))
    }

    fn at(self, list: &str, index: usize) -> Self {
        self.map_err(|error| error.under(format_args!("{list}[{index}]")))
    }
}

/// A caller's string inside a message: escaped, and short enough to travel in a header.
pub(crate) fn quoted(text: &str) -> String {
    const SHOWN_BYTES: usize = 64;
    let shown = &text[..text.floor_char_boundary(SHOWN_BYTES)];
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}

pub(crate) fn known_enum<E: TryFrom<i32>>(field: &str, value: i32) -> Result<E> {
    E::try_from(value)
        .map_err(|_| Error::invalid(field, format_args!("unknown enum value {value}")))
}
