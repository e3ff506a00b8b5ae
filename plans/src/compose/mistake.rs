//! What can be wrong with a collective as it was written.

use std::fmt::{self, Debug, Display, Formatter};
use std::panic::Location;

use crate::Flaw;

/// The first mistake, with the line of the author's code that made it.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{at}: {cause}")]
pub struct Mistake {
    pub at: &'static Location<'static>,
    pub cause: Cause,
}

/// `main` and `unwrap` print this form.
impl Debug for Mistake {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    #[error("wrong shape: {0}")]
    Shape(String),
    #[error("out of range: {0}")]
    OutOfRange(String),
    #[error("unwritten: it reads {0}, which nothing has written")]
    Unwritten(String),
    #[error("stale: it reads {chunk} through a handle from before {writer} overwrote that")]
    Stale { chunk: String, writer: &'static Location<'static> },
    #[error("wrong result: {chunk} ends up as {found}, not {expected}")]
    WrongResult { chunk: String, found: String, expected: String },
    /// It passes a [limit](crate::limits) of the checker.
    #[error("the checker refuses the compiled plan: {0}")]
    Refused(Box<Flaw>),
}

impl From<Mistake> for anyccl_core::Error {
    fn from(mistake: Mistake) -> Self {
        Self::InvalidArgument(mistake.to_string())
    }
}
