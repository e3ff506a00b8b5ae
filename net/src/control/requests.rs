//! Peers' requests, each answered on a thread of its own.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle, ThreadId};
use std::time::Duration;

use super::message::Reply;
use super::shared::{Event, Shared};
use crate::call::wire::{MAX_FRAME, Wire, encode};
use crate::patience::Patience;

/// What a rank does for its peers once it is set up.
pub trait Handler: Send + Sync + 'static {
    /// `peer` has left, or its process has ended. It must neither block nor use the mesh.
    fn departed(&self, peer: usize);
    /// Runs on a thread of its own, and so may block. Files pass only between local ranks.
    fn request(&self, peer: usize, body: &[u8], file: Option<OwnedFd>) -> (Vec<u8>, Option<OwnedFd>);
}

pub struct Request {
    pub peer: usize,
    pub body: Vec<u8>,
    pub wire: Wire,
}

impl Request {
    fn answer(mut self, handler: &dyn Handler, patience: Patience<'_>) {
        let answer = self.wire.take_file().map_err(|_| "it has no room for another file descriptor").and_then(|file| {
            let ask = AssertUnwindSafe(|| handler.request(self.peer, &self.body, file));
            catch_unwind(ask).map_err(|_| "its handler has panicked")
        });
        let (reply, file): (Reply<'_>, _) = match &answer {
            Ok((body, _)) if body.len() > MAX_FRAME / 2 => (Err("its answer is too long"), None),
            Ok((body, file)) => (Ok(body), file.as_ref().map(AsFd::as_fd)),
            Err(cause) => (Err(cause), None),
        };
        // If the answer cannot be sent, the caller sees the connection close.
        let _ = self.wire.send(&encode(&reply), file, patience);
    }
}

#[derive(Default)]
pub struct Requests {
    /// Until there is a handler.
    held: Vec<Request>,
    running: HashMap<ThreadId, JoinHandle<()>>,
}

impl Requests {
    pub fn count(&self) -> usize {
        self.held.len() + self.running.len()
    }

    pub fn add(&mut self, request: Request, shared: &Arc<Shared>) {
        self.held.push(request);
        self.start(shared);
    }

    pub fn start(&mut self, shared: &Arc<Shared>) {
        let Some(handler) = shared.mail.lock().handler.clone() else { return };
        for mut request in self.held.drain(..) {
            // The request stays here until there is a thread, so that the lack of one can be answered.
            let ((sender, receiver), handler, shared) =
                (mpsc::sync_channel::<Request>(1), handler.clone(), shared.clone());
            let job = move || {
                if let Ok(request) = receiver.recv() {
                    request.answer(&*handler, Patience::new(Duration::MAX, &|| shared.is_closing.load(Relaxed)));
                }
                shared.tell(Event::Answered(thread::current().id()));
            };
            match thread::Builder::new().name("anyccl-request".into()).spawn(job) {
                Ok(thread) => {
                    let _ = sender.send(request);
                    self.running.insert(thread.thread().id(), thread);
                }
                Err(_) => request.wire.post(&encode(&Reply::Err("it cannot start a thread"))),
            }
        }
    }

    pub fn reap(&mut self, thread: ThreadId) {
        self.running.remove(&thread).map(JoinHandle::join);
    }

    pub fn finish(&mut self) {
        self.running.drain().for_each(|(_, thread)| drop(thread.join()));
    }
}
