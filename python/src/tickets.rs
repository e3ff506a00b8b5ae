//! Operations on their way. The threads that do them never take the GIL.

use std::sync::mpsc::{Receiver, Sender, channel};

use anyccl::framework;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::errors::to_python;
use crate::group::Group;
use crate::waiting::{limit, wait};

#[pyclass(frozen, module = "anyccl._anyccl")]
pub struct Ticket {
    ticket: framework::Ticket,
    group: Py<Group>,
}

impl Ticket {
    pub fn new(group: &Bound<'_, Group>, ticket: framework::Ticket) -> Self {
        Self { ticket, group: group.clone().unbind() }
    }
}

#[pymethods]
impl Ticket {
    /// Whoever asks wants it to be. PyTorch's futures begin so too.
    fn is_over(&self, py: Python<'_>) -> bool {
        self.group.get().group.peek(py).inspect(|group| group.hurry(&self.ticket));
        self.ticket.is_over()
    }

    /// Returns the sender, for a receive. When the time is up it raises, and aborts the group if it `is_final`.
    fn wait(&self, py: Python<'_>, timeout: f64, is_final: bool) -> PyResult<Option<usize>> {
        if let Some(outcome) = self.ticket.outcome() {
            return outcome.map_err(to_python);
        }
        let group = &*self.group.get().group.get(py)?;
        wait(py, limit(Some(timeout))?, move |patience| {
            if !is_final {
                group.watch(&self.ticket, patience)?;
            }
            group.wait(&self.ticket, patience)
        })
    }
}

/// Hands objects to a Python thread as their tickets end.
#[pyclass(frozen, module = "anyccl._anyccl")]
pub struct Completions {
    sender: Sender<Py<PyAny>>,
    receiver: Mutex<Receiver<Py<PyAny>>>,
}

#[pymethods]
impl Completions {
    #[new]
    fn new() -> Self {
        let (sender, receiver) = channel();
        Self { sender, receiver: Mutex::new(receiver) }
    }

    /// Without a ticket, at once.
    fn put(&self, object: Py<PyAny>, after: Option<&Ticket>) {
        let sender = self.sender.clone();
        let put = move || _ = sender.send(object);
        match after {
            Some(after) => after.ticket.when_over(put),
            None => put(),
        }
    }

    fn get(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        py.detach(|| self.receiver.lock().recv().ok())
    }
}
