//! Turns files into requests: request files in JSON or YAML, `kubectl`'s output, the replies of
//! YARN's ResourceManager, and lists of jobs in CSV.

mod document;
pub mod jobs;
pub mod kubernetes;
pub mod yarn;

use std::io::Read;

use schedpolicy_api::EvaluateRequest;
use serde::de::DeserializeOwned;

use document::Text;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// The file is of another kind.
    #[error("expected {expected}, but found {found}")]
    Unexpected { expected: &'static str, found: String },
    #[error("{0}")]
    Content(String),
}

impl Error {
    /// Names what the error is in.
    fn of(self, what: String) -> Self {
        Self::Content(format!("{what}: {self}"))
    }
}

/// A cluster as a request, which has only the fields that `Evaluate` and `Plan` share.
#[derive(Debug, PartialEq)]
pub struct Import {
    pub request: EvaluateRequest,
    /// What was left out or assumed, for the user to read.
    pub notes: Vec<String>,
}

/// Reads one request from JSON or YAML.
pub fn read_request<T: DeserializeOwned>(file: impl Read) -> Result<T, Error> {
    const EXPECTED: &str = "one request in JSON or YAML";
    let mut request = None;
    Text::open(file)?.each(EXPECTED, document::Origin::Person, |document: T| {
        match request.replace(document) {
            None => Ok(()),
            Some(_) => Err(Error::Unexpected { expected: EXPECTED, found: "several".into() }),
        }
    })?;
    request.ok_or_else(|| document::nothing(EXPECTED))
}

#[derive(Default)]
struct Notes(Vec<String>);

impl Notes {
    /// No note if there are no names.
    fn about<T: AsRef<str>>(&mut self, what: &str, names: impl IntoIterator<Item = T>) {
        let names = some_of(names);
        self.0.extend((!names.is_empty()).then(|| format!("{what}: {names}")));
    }
}

/// "a, b, c and 7 more".
fn some_of<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 10;
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(SHOWN).map(|name| name.as_ref().to_owned()).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
