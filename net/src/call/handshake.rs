//! Both ends prove that they hold the secret, each over a number that the other has just drawn.
//!
//! 1. The caller sends a [`Header`], its nonce and a *knock*, a proof over both. A knock can be replayed, so it opens
//!    nothing; it only spares a stranger the sight of a proof to guess the secret from.
//! 2. The callee sends its nonce and its proof, or a refusal.
//! 3. The caller sends its proof, and its first message with it.

use serde::{Deserialize, Serialize};

use super::wire::{decode, encode};
use crate::id::{PREAMBLE, after_preamble};
use crate::secret::{Proof, Purpose, Secret, random};
use crate::{Error, Result};

/// The longest frame from a stranger.
pub const MAX_GREETING: usize = 256;

/// Who calls whom. Every proof covers it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Header {
    /// Of the unique id.
    pub name: u128,
    /// Tells the callee from whatever else has had its port.
    pub instance: u64,
    pub from: usize,
    pub to: usize,
}

#[derive(Serialize, Deserialize)]
struct Hello {
    header: Header,
    nonce: u128,
    knock: Proof,
}

#[derive(Serialize, Deserialize)]
enum Answer {
    Challenge { nonce: u128, proof: Proof },
    NotHere,
    WrongSecret,
    NoDescriptors,
}

fn with_preamble(message: &impl Serialize) -> Vec<u8> {
    [&PREAMBLE[..], &encode(message)].concat()
}

/// For a caller that there is no room for.
pub fn apology() -> Vec<u8> {
    with_preamble(&Answer::NoDescriptors)
}

/// The caller's side.
pub struct Greeting {
    secret: Secret,
    header: Header,
    nonce: u128,
}

impl Greeting {
    /// With the frame to send.
    pub fn new(secret: Secret, header: Header) -> Result<(Self, Vec<u8>)> {
        let nonce = random()?;
        let knock = secret.prove(Purpose::Knock, &encode(&(header, nonce)));
        Ok((Self { secret, header, nonce }, with_preamble(&Hello { header, nonce, knock })))
    }

    /// The proof to send back. `None` if somebody else has answered.
    pub fn conclude(&self, answer: &[u8]) -> Result<Option<Proof>> {
        match after_preamble(answer).and_then(decode) {
            Ok(Answer::Challenge { nonce, proof }) => {
                let subject = encode(&(self.header, self.nonce, nonce));
                let is_genuine = self.secret.accepts(Purpose::Callee, &subject, &proof);
                Ok(is_genuine.then(|| self.secret.prove(Purpose::Caller, &subject)))
            }
            Ok(Answer::WrongSecret) => Err(Error::WrongSecret),
            Ok(Answer::NoDescriptors) => {
                Err(Error::Failed { rank: self.header.to, cause: "it has no room for another file descriptor".into() })
            }
            Err(version @ Error::Version { .. }) => Err(version),
            Ok(Answer::NotHere) | Err(_) => Ok(None),
        }
    }
}

/// The callee's side.
pub struct Challenge {
    secret: Secret,
    pub header: Header,
    subject: Vec<u8>,
}

impl Challenge {
    /// The frame to send, and a challenge unless that is a refusal. `secret_for` gives `None` for a call that is meant
    /// for somebody else.
    pub fn new(hello: &[u8], secret_for: &dyn Fn(&Header) -> Option<Secret>) -> Result<(Vec<u8>, Option<Self>)> {
        let refuse = |answer| Ok((with_preamble(&answer), None));
        let Hello { header, nonce: theirs, knock } = match after_preamble(hello) {
            // The preamble tells the caller of the conflict.
            Err(Error::Version { .. }) => return refuse(Answer::NotHere),
            other => decode(other?)?,
        };
        let Some(secret) = secret_for(&header) else { return refuse(Answer::NotHere) };
        if !secret.accepts(Purpose::Knock, &encode(&(header, theirs)), &knock) {
            return refuse(Answer::WrongSecret);
        }
        let nonce = random()?;
        let subject = encode(&(header, theirs, nonce));
        let answer = Answer::Challenge { nonce, proof: secret.prove(Purpose::Callee, &subject) };
        Ok((with_preamble(&answer), Some(Self { secret, header, subject })))
    }

    pub fn is_met_by(&self, proof: &[u8]) -> bool {
        self.secret.accepts(Purpose::Caller, &self.subject, proof)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: Header = Header { name: 1, instance: 2, from: 3, to: 4 };

    #[test]
    fn proofs_are_neither_replayed_nor_reflected() {
        let secret = Secret::random().unwrap();
        let (greeting, hello) = Greeting::new(secret, HEADER).unwrap();
        let (answer, challenge) = Challenge::new(&hello, &|_| Some(secret)).unwrap();
        let (challenge, proof) = (challenge.unwrap(), greeting.conclude(&answer).unwrap().unwrap());
        assert!(challenge.is_met_by(&proof));

        assert!(!challenge.is_met_by(answer.last_chunk::<32>().unwrap()));
        assert!(!challenge.is_met_by(hello.last_chunk::<32>().unwrap()));
        assert!(!Challenge::new(&hello, &|_| Some(secret)).unwrap().1.unwrap().is_met_by(&proof));
        assert!(Greeting::new(secret, HEADER).unwrap().0.conclude(&answer).unwrap().is_none());
        assert!(greeting.conclude(&hello).unwrap().is_none());
        let key = encode(&secret);
        assert!([hello, answer, proof.to_vec()].concat().windows(key.len()).all(|bytes| bytes != key));
    }

    #[test]
    fn no_bit_of_a_greeting_can_be_changed() {
        let secret = Secret::random().unwrap();
        let (greeting, hello) = Greeting::new(secret, HEADER).unwrap();
        let (answer, _) = Challenge::new(&hello, &|_| Some(secret)).unwrap();
        let flips = |frame: Vec<u8>| {
            (0..frame.len() * 8).map(move |bit| {
                let mut changed = frame.clone();
                changed[bit / 8] ^= 1 << (bit % 8);
                changed
            })
        };
        assert!(flips(hello).all(|hello| !matches!(Challenge::new(&hello, &|_| Some(secret)), Ok((_, Some(_))))));
        assert!(flips(answer).all(|answer| !matches!(greeting.conclude(&answer), Ok(Some(_)))));
    }

    #[test]
    fn refusals_say_why() {
        let (greeting, hello) = Greeting::new(Secret::random().unwrap(), HEADER).unwrap();
        let (mut answer, _) = Challenge::new(&hello, &|_| Secret::random().ok()).unwrap();
        assert!(matches!(greeting.conclude(&answer), Err(Error::WrongSecret)));
        answer[7] = 200;
        assert!(matches!(greeting.conclude(&answer), Err(Error::Version { theirs: 200 })));
        assert!(matches!(greeting.conclude(&Challenge::new(&hello, &|_| None).unwrap().0), Ok(None)));
    }
}
