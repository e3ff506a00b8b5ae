//! Mutants of what a rank's peers ask of it, and tell it as they join.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anyccl_fuzz::fuzz;
use anyccl_net::Handler;
use parking_lot::Mutex;

use crate::agent::{Agent, Answer, Inboxes, Request};
use crate::device::{Card, Control, Device, Executor, Export, Located, Mapping, Placement, Row};
use crate::model::Figures;
use crate::schedule::Plan;
use crate::{Config, Fault, Member, Peers, Result, SharedMemory, Tuning};

const INBOX_BYTES: usize = 4096;

macro_rules! unused {
    ($($name:ident $parameters:tt -> $result:ty;)*) => {$(
        fn $name $parameters -> $result {
            unreachable!()
        }
    )*};
}

/// It maps memory as the CPU does. An agent needs no more.
#[derive(Clone)]
struct Mapper;

impl Device for Mapper {
    type Executor = Self;

    const CONNECTS_ON_FIRST_USE: bool = true;

    fn import(&self, export: Export) -> Result<Arc<dyn Mapping>> {
        Ok(Arc::new(SharedMemory::import(&export, export.bytes as usize)?))
    }

    unused! {
        card(&self) -> Card;
        figures(&self) -> Figures;
        hardware(&self) -> String;
        placements(&self) -> &'static [Placement];
        executor(&self, _: &Arc<Peers>, _: Placement) -> Result<(Self, Export)>;
        locate(&self, _: usize, _: usize) -> Result<Located>;
        export(&self, _: usize, _: usize) -> Result<Option<Export>>;
    }
}

impl Executor for Mapper {
    type Control = Self;

    unused! {
        tuning(&self) -> Tuning;
        agree(&mut self, _: &Tuning) -> ();
        control(&self) -> Arc<Self>;
        load(&mut self, _: &Plan, _: bool) -> Result<usize>;
    }

    unsafe fn launch(_: &mut [Row<'_, Self>]) -> Result<()> {
        unreachable!()
    }
}

impl Control for Mapper {
    unused! {
        abort(&self) -> ();
        raise(&self, _: Fault) -> ();
        journal(&self) -> &[AtomicU64];
        peer_departed(&self, _: usize) -> ();
        fault(&self) -> Option<Fault>;
        set_translation(&self, _: u16, _: &[u64]) -> Result<()>;
    }
}

#[test]
fn requests_of_peers() {
    let memory = || SharedMemory::new(INBOX_BYTES).unwrap().1;
    let inboxes = Inboxes { own: Some(memory()), ..Inboxes::default() };
    let agent = Agent::new(Mapper, Arc::new(Mapper), Arc::new(Mutex::new(inboxes)));
    let export = || Export { address: 1 << 40, token: vec![1, 2], ..memory() };
    let requests = [
        Request::Map { table: 1, export: export() },
        Request::Unmap { table: 1 },
        Request::Inbox,
        Request::SwapInboxes(export()),
    ];
    fuzz(&requests.map(|request| postcard::to_stdvec(&request).unwrap()), 3000, |body| {
        let (answer, _) = agent.request(1, body, memory().file.filter(|_| body.len() % 4 > 0));
        postcard::from_bytes::<Answer>(&answer).unwrap().is_ok()
    });
}

#[test]
fn answers_and_introductions_of_peers() {
    let answers: [Answer; 2] = [Ok(Export { token: vec![1, 2], ..Export::default() }), Err("why".into())];
    let answers = answers.map(|answer| postcard::to_stdvec(&answer).unwrap());
    fuzz(&answers, 3000, |bytes| postcard::from_bytes::<Answer>(bytes).is_ok());
    let card = Card { backend: "host".into(), architecture: None, identity: [0; 16], bus: None, processors: vec![3] };
    let (placements, terms) = (vec![Placement::Host], Config::default().terms());
    let member = Member { card, machine: None, process: 7, placements, terms, has_plans: false, has_tuning_file: true };
    fuzz(&[postcard::to_stdvec(&member).unwrap()], 3000, |bytes| postcard::from_bytes::<Member>(bytes).is_ok());
}
