//! Mutants of every message that this crate reads. None of the addresses in them is ever called.

use std::time::Duration;

use anyccl_fuzz::{excess_in_process, fuzz};
use serde::Serialize;

use crate::call::handshake::{Challenge, Greeting, Header};
use crate::call::wire::{MAX_FRAME, Wire, decode, encode};
use crate::control::link::{Link, Role};
use crate::control::message::{Cause, Gathered, Item, Note, Opening};
use crate::control::table::Table;
use crate::patience::Patience;
use crate::private::PrivateSocket;
use crate::rendezvous::door::{Admission, Verdict};
use crate::seat::Contact;
use crate::secret::Secret;
use crate::{Departure, Mesh, Options, UniqueId};

pub const PATIENT: Duration = Duration::from_secs(60);

pub fn loopback() -> Options {
    Options { interfaces: "=lo".parse().ok(), secret: Some("a test's secret".into()), ..Options::default() }
}

pub fn encode_all<T: Serialize>(messages: impl IntoIterator<Item = T>) -> Vec<Vec<u8>> {
    messages.into_iter().map(|message| encode(&message)).collect()
}

fn contact() -> Contact {
    Contact {
        instance: 1,
        host: 2,
        stack: 3,
        addresses: ["127.0.0.1:4", "[::1]:5"].map(|it| it.parse().unwrap()).into(),
    }
}

#[test]
fn unique_ids() {
    let ids = [UniqueId::new(&loopback()), UniqueId::at("localhost:1", &loopback())];
    fuzz(&ids.map(|id| id.unwrap().to_bytes().to_vec()), 5000, |bytes| {
        let mut bytes = bytes.to_vec();
        bytes.resize(UniqueId::BYTES, 0);
        UniqueId::from_bytes(&bytes).is_ok()
    });
}

#[test]
fn only_the_true_handshake_passes() {
    let secret = Secret::random().unwrap();
    let (greeting, hello) = Greeting::new(secret, Header { name: 1, instance: 2, from: 3, to: 4 }).unwrap();
    let (answer, challenge) = Challenge::new(&hello, &|_| Some(secret)).unwrap();
    let proof = greeting.conclude(&answer).unwrap().unwrap();
    // A number has several encodings, and a message may be mutated into another.
    let meaning = |bytes: &[u8]| bytes.last_chunk::<32>().copied();
    let originals = [hello, answer, proof.to_vec()];
    fuzz(&originals, 5000, |bytes| {
        let passes = [
            matches!(Challenge::new(bytes, &|_| Some(secret)), Ok((_, Some(_)))),
            matches!(greeting.conclude(bytes), Ok(Some(_))),
            challenge.as_ref().unwrap().is_met_by(bytes),
        ];
        assert!(passes.iter().zip(&originals).all(|(passes, original)| !passes || meaning(bytes) == meaning(original)));
        passes.contains(&true)
    });
}

#[test]
fn frames() {
    let frame = |body: &[u8]| [&(body.len() as u32).to_le_bytes(), body].concat();
    fuzz(&[[frame(b"one"), frame(b""), frame(&[9; 300])].concat()], 2000, |bytes| {
        let (near, mut far) = std::os::unix::net::UnixStream::pair().unwrap();
        std::io::Write::write_all(&mut far, bytes).unwrap();
        drop(far);
        let mut wire = Wire::new(PrivateSocket::new(|| Ok(near.into())).unwrap(), true);
        let frames = std::iter::from_fn(|| wire.try_receive(MAX_FRAME).ok().flatten());
        let read: Vec<u8> = frames.flat_map(|body| frame(&body)).collect();
        assert!(bytes.starts_with(&read));
        read == bytes
    });
}

#[test]
fn verdicts_and_tables() {
    let admission = Admission { position: 1, parent: (0, contact()), ring: vec![(0, contact())] };
    let verdicts = encode_all([Verdict::Admitted(admission), Verdict::RankTaken, Verdict::OtherSize(3)]);
    fuzz(&verdicts, 5000, |bytes| decode::<Verdict>(bytes).is_ok());
    fuzz(&[encode(&[1, 0, 2].map(|position| Table::entry(position, &contact())).to_vec())], 5000, |bytes| {
        let table = decode::<Gathered<'_>>(bytes).and_then(|entries| Table::new(&entries));
        table.inspect(|table| assert!(table.rows.iter().all(|row| row.position < table.order.len()))).is_ok()
    });
}

/// Each few inputs get new ranks, since the old ones soon believe that all have left.
fn fuzz_ranks(originals: &[Vec<u8>], cases: u64, feed: impl Fn(&[Mesh], &[u8]) -> bool) {
    let (mut ranks, mut fed) = (Vec::new(), 0);
    fuzz(originals, cases, |bytes| {
        if fed % 50 == 0 {
            let id = UniqueId::new(&loopback()).unwrap();
            let join = |rank| std::thread::spawn(move || Mesh::join(id, rank, 3, &loopback(), PATIENT, &|| false));
            ranks = [0, 1, 2].map(join).map(|thread| thread.join().unwrap().unwrap()).into();
        }
        fed += 1;
        let is_accepted = feed(&ranks, bytes);
        assert!(
            call(&ranks, &encode(&Opening::Question(b""))).receive(patience()).is_ok(),
            "the control thread has ended"
        );
        assert_eq!(excess_in_process(), None);
        is_accepted
    });
}

fn patience() -> Patience<'static> {
    Patience::new(PATIENT, &|| false)
}

/// From rank 1 to rank 0.
fn call(ranks: &[Mesh], opening: &[u8]) -> Wire {
    let mut line = ranks[1].shared().seat.call(0, &ranks[0].shared().seat.contact, patience()).unwrap();
    line.tell(opening, None, patience()).unwrap();
    line.wire
}

#[test]
fn openings_of_calls() {
    let openings = [
        Opening::Arrival { ranks: 3, contact: contact() },
        Opening::Child,
        Opening::Neighbour,
        Opening::Socket { tag: 7 },
        Opening::Question(b"body"),
        Opening::Regroup(b"body"),
    ];
    fuzz_ranks(&encode_all(openings), 1000, |ranks, bytes| {
        // With no handler here, it would be held, and enough of them would close the gate.
        if !matches!(decode(bytes), Ok(Opening::Request(_))) {
            call(ranks, bytes);
        }
        decode::<Opening<'_>>(bytes).is_ok()
    });
}

#[test]
fn notes_on_links() {
    let waited = Duration::from_secs(1);
    let item = |rank, departure| Item { rank, departure, version: 1, bulletin: b"news" };
    let causes = [
        Cause::Died(1),
        Cause::Timeout { missing: vec![1, 2], waited },
        Cause::OtherSize { peer: 1, theirs: 2 },
        Cause::Failed { rank: 2, cause: "why".into() },
    ];
    let notes = [
        Note::Values { round: 1, values: vec![(1, b"one"), (2, b"two"), (0, b"")] },
        Note::Outcome(&[1, 0]),
        Note::Received,
        Note::Overdue { round: 1, waited },
        Note::News(vec![item(2, None), item(1, Some(Departure::Withdrew)), item(2, Some(Departure::Silent(waited)))]),
        Note::Whisper(b"body"),
        Note::Ping,
        Note::Farewell,
        Note::LeftBehind(vec![0, 2]),
    ];
    let notes = encode_all(notes.into_iter().chain(causes.map(|cause| Note::Broken { round: 1, cause })));
    fuzz_ranks(&notes, 1000, |ranks, bytes| {
        let role = if bytes.len() % 4 == 0 { Role::Neighbour } else { Role::Parent };
        let mut link =
            Link::open(&ranks[1].shared().seat, 0, &ranks[0].shared().seat.contact, role, patience()).unwrap();
        link.wire.post(bytes);
        // Either way, the link ends once the note has been read.
        link.wire.post(&[0xff]);
        while link.wire.receive(patience()).is_ok() {}
        decode::<Note<'_>>(bytes).is_ok()
    });
}
