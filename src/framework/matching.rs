//! Which receive gets which message: the first that has its tag, and names its sender or none.

use std::collections::VecDeque;

use super::letter::Letter;

struct Receive {
    /// Any, if none.
    sender: Option<usize>,
    letter: Letter,
}

impl Receive {
    fn hears(&self, sender: usize) -> bool {
        self.sender.is_none_or(|wanted| wanted == sender)
    }

    fn wants(&self, sender: usize, tag: i64) -> bool {
        self.letter.tag == tag && self.hears(sender)
    }
}

#[derive(Default)]
pub struct Matching {
    receives: VecDeque<Receive>,
    /// Senders, tags and messages.
    set_aside: VecDeque<(usize, i64, Vec<u8>)>,
}

impl Matching {
    /// False if its message was there already.
    pub fn expect(&mut self, sender: Option<usize>, letter: Letter) -> bool {
        let receive = Receive { sender, letter };
        let at = self.set_aside.iter().position(|&(sender, tag, _)| receive.wants(sender, tag));
        match at.and_then(|at| self.set_aside.remove(at)) {
            Some((sender, _, message)) => receive.letter.fill(sender, &message),
            None => self.receives.push_back(receive),
        }
        at.is_none()
    }

    pub fn deliver(&mut self, sender: usize, tag: i64, message: Vec<u8>) {
        match self.take(self.position(sender, tag)) {
            Some(letter) => letter.fill(sender, &message),
            None => self.set_aside.push_back((sender, tag, message)),
        }
    }

    /// The receive that a message is for, if that has its size.
    pub fn take_fitting(&mut self, sender: usize, tag: i64, bytes: usize) -> Option<Letter> {
        self.take(self.position(sender, tag).filter(|&at| self.receives[at].letter.array.bytes() == bytes))
    }

    /// A receive that only this sender could serve.
    pub fn take_needing(&mut self, sender: usize, is_only_peer: bool) -> Option<Letter> {
        self.take(self.receives.iter().position(|it| it.sender.map_or(is_only_peer, |wanted| wanted == sender)))
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = Letter> {
        self.receives.drain(..).map(|receive| receive.letter)
    }

    pub fn has_receives(&self) -> bool {
        !self.receives.is_empty()
    }

    pub fn hears(&self, sender: usize) -> bool {
        self.receives.iter().any(|receive| receive.hears(sender))
    }

    fn position(&self, sender: usize, tag: i64) -> Option<usize> {
        self.receives.iter().position(|receive| receive.wants(sender, tag))
    }

    fn take(&mut self, position: Option<usize>) -> Option<Letter> {
        Some(self.receives.remove(position?)?.letter)
    }
}
