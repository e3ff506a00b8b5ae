//! How a program asks a process of its own user how that one's communicators are doing.
//!
//! Each rank listens on an abstract Unix socket, and answers any caller with one text.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::time::Duration;

use rustix::net::{self, AddressFamily, SocketAddrUnix, sockopt};

use crate::call::listener::{is_same_user, socket, unix_names};
use crate::call::wire::Wire;
use crate::patience::Patience;
use crate::{Error, Result};

/// A visitor that does not read its answer holds up the rank's other duties for this long.
const SEND_LIMIT: Duration = Duration::from_millis(100);

fn prefix(process: u32) -> String {
    format!("anyccl/status/{process}/")
}

fn address(name: &str) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(name.as_bytes())?)
}

pub(crate) fn address_of(communicator: u128, rank: usize) -> io::Result<SocketAddrUnix> {
    address(&format!("{}{communicator:032x}/{rank}", prefix(std::process::id())))
}

/// A caller that waits for its answer.
pub struct Visitor(pub(crate) Wire);

impl Visitor {
    pub fn answer(mut self, text: &str) {
        // It may have stopped waiting.
        let _ = self.0.send(text.as_bytes(), None, Patience::new(SEND_LIMIT, &|| false));
    }
}

/// One text for each communicator of `process`, which has `limit` for each answer.
pub fn ask(process: u32, limit: Duration) -> Result<Vec<String>> {
    let mut by_communicator = BTreeMap::new();
    for name in unix_names(&prefix(process))? {
        let Some((communicator, _rank)) = name.split_once('/') else { continue };
        if by_communicator.contains_key(communicator) {
            continue;
        }
        let socket = socket(AddressFamily::UNIX)?;
        // It has been destroyed meanwhile.
        if net::connect(&socket, &address(&(prefix(process) + &name))?).is_err() {
            continue;
        }
        // Anyone can take an abstract name.
        if sockopt::socket_peercred(&socket)?.pid.as_raw_nonzero().get() as u32 != process {
            continue;
        }
        if !is_same_user(&socket) {
            return Err(Error::Invalid(format!("process {process} belongs to another user")));
        }
        by_communicator.insert(communicator.to_owned(), Wire::new(socket, true));
    }
    let mut texts = Vec::new();
    for mut wire in by_communicator.into_values() {
        match wire.receive(Patience::new(limit, &|| false)) {
            Ok(text) => texts.push(String::from_utf8_lossy(&text).into_owned()),
            Err(Error::Io(cause)) if cause.kind() == ErrorKind::TimedOut => {
                return Err(Error::Invalid(format!(
                    "process {process} has not answered for {limit:?}; is it stopped?"
                )));
            }
            // Likewise.
            Err(_) => {}
        }
    }
    Ok(texts)
}
