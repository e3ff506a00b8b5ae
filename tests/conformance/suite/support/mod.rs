//! What tests in several files need.

use std::fmt::{Debug, Display};

mod cases;
mod parts;
mod program;
mod ranks;

pub use cases::*;
pub use parts::run_together;
pub use program::*;
pub use ranks::*;

#[track_caller]
pub fn fails_with<T: Debug, E: Display>(outcome: Result<T, E>, words: &str) {
    let error = outcome.map_err(|error| format!("{error:#}")).expect_err(words);
    assert!(error.contains(words), "`{error}` lacks `{words}`");
}
