use std::time::Duration;

use crate::{Error, Result};

/// For each communicator of a process of this user: which call each of its ranks is in, as text. The process has
/// `limit` for each answer.
pub fn status_of_process(process: u32, limit: Duration) -> Result<Vec<String>> {
    anyccl_net::status::ask(process, limit).map_err(|error| match error {
        anyccl_net::Error::Invalid(cause) => Error::Connection(cause),
        other => other.into(),
    })
}
