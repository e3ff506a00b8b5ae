//! The thread that plays a rank's far peers: it moves messages between pinned FIFOs and pipes, and calls no driver.
//!
//! A kernel cannot wake a thread, so the proxy polls from when a launch is announced until its blocks have ended.
//! Otherwise it sleeps.

mod announcer;
mod bell;
mod fifos;
mod link;
mod worker;

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

pub use announcer::{Announcement, Announcer};
use anyccl_core::{Error, Peers, Result};
pub use bell::Bell;
pub use fifos::{Fifos, Slots};
pub use link::Link;
use worker::{Request, Worker};

use crate::control::GpuControl;

/// Dropping it flushes.
pub struct Proxy {
    /// Nobody takes them after a fault.
    requests: mpsc::Sender<Request>,
    bell: Arc<Bell>,
    thread: Option<JoinHandle<()>>,
}

impl Proxy {
    pub fn start(peers: Arc<Peers>, control: Arc<GpuControl>, bell: Arc<Bell>) -> Result<Self> {
        let (requests, inbox) = mpsc::channel();
        let worker = Worker::new(peers, control, bell.clone(), inbox);
        let thread = thread::Builder::new().name("anyccl-proxy".into()).spawn(move || worker.run());
        Ok(Self { requests, bell, thread: Some(thread.map_err(Error::system("start the proxy thread"))?) })
    }

    pub fn adopt(&self, link: Link) {
        self.ask(Request::Adopt(link));
    }

    pub fn flush(&self) {
        let (unfinished, finished) = mpsc::channel();
        self.ask(Request::Flush(unfinished));
        let Err(mpsc::RecvError) = finished.recv();
    }

    fn ask(&self, request: Request) {
        let _ = self.requests.send(request);
        self.bell.ring();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.flush();
        self.ask(Request::Stop);
        // A panic there has been reported.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
