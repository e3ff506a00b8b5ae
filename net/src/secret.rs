//! The key that the ranks of a job share, and where it comes from.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use hmac::{Hmac, KeyInit, Mac};
use rustix::rand::{GetRandomFlags, getrandom};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Error, Options, Result};

pub type Proof = [u8; 32];

pub fn random() -> Result<u128> {
    let mut bytes = [0; 16];
    rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))?;
    Ok(u128::from_le_bytes(bytes))
}

/// A hash that is the same on every machine.
pub fn digest(parts: &[&[u8]]) -> u128 {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    u128::from_le_bytes(first_half(hash.finalize().into()))
}

fn first_half(hash: [u8; 32]) -> [u8; 16] {
    std::array::from_fn(|index| hash[index])
}

/// What a proof is for. One made for one purpose is worthless for another.
#[derive(Clone, Copy)]
pub enum Purpose {
    Derivation,
    Knock,
    Callee,
    Caller,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret([u8; 16]);

impl Secret {
    pub fn random() -> Result<Self> {
        Ok(Self(random()?.to_le_bytes()))
    }

    /// The one that a user's ranks have without passing anything round.
    pub fn of_user(options: &Options) -> Result<Self> {
        let text = match &options.secret {
            Some(text) => text.clone(),
            None => read_from_home()?,
        };
        // An editor may have added the mark on one machine only.
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err(Error::Invalid("the secret is empty; see ANYCCL_SECRET and ~/.anyccl/secret".into())),
            text => Ok(Self(digest(&[b"anyccl secret", text.as_bytes()]).to_le_bytes())),
        }
    }

    /// The secret of the id called `name`. It tells nothing of this one.
    pub fn derive(&self, name: u128) -> Self {
        Self(first_half(self.prove(Purpose::Derivation, &name.to_le_bytes())))
    }

    pub fn prove(&self, purpose: Purpose, subject: &[u8]) -> Proof {
        self.mac(purpose, subject).finalize().into_bytes().into()
    }

    /// Takes the same time wherever a proof is wrong.
    pub fn accepts(&self, purpose: Purpose, subject: &[u8], proof: &[u8]) -> bool {
        self.mac(purpose, subject).verify_slice(proof).is_ok()
    }

    fn mac(&self, purpose: Purpose, subject: &[u8]) -> Hmac<Sha256> {
        let mac = Hmac::<Sha256>::new_from_slice(&self.0).expect("HMAC takes a key of any length");
        mac.chain_update([purpose as u8]).chain_update(subject)
    }
}

fn read_from_home() -> Result<String> {
    let home = std::env::home_dir().ok_or_else(|| Error::Invalid("there is no home; set ANYCCL_SECRET".into()))?;
    let path = home.join(".anyccl/secret");
    let text = match read_private(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => create(&path).and_then(|()| read_private(&path)),
        other => other,
    };
    text.map_err(|error| Error::Invalid(format!("cannot use {}: {error}; or set ANYCCL_SECRET", path.display())))
}

fn read_private(path: &Path) -> io::Result<String> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    if metadata.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::Error::other("it belongs to another user"));
    }
    if metadata.mode() & 0o077 != 0 {
        return Err(io::Error::other("others have access to it, so delete it"));
    }
    io::read_to_string(file.take(4096))
}

/// A link appears whole and never replaces a file, over NFS too. So ranks that race all read the winner's secret.
fn create(path: &Path) -> io::Result<()> {
    let random = || random().map_err(io::Error::other);
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    let draft = path.with_extension(format!("{:032x}", random()?));
    let text = format!("{:032x}\n", random()?);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
    let linked =
        file.write_all(text.as_bytes()).and_then(|()| file.sync_all()).and_then(|()| fs::hard_link(&draft, path));
    fs::remove_file(&draft)?;
    match linked {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_the_same_however_it_was_saved() {
        let of = |text: &str| Secret::of_user(&Options { secret: Some(text.into()), ..Options::default() }).unwrap();
        assert!(of("\u{feff}sesame\r\n") == of("sesame") && of("Sesame") != of("sesame"));
    }

    #[test]
    fn a_proof_holds_for_one_secret_purpose_and_subject() {
        let secret = Secret([1; 16]);
        let proof = secret.prove(Purpose::Callee, b"call");
        assert!(secret.accepts(Purpose::Callee, b"call", &proof));
        assert!(!secret.accepts(Purpose::Caller, b"call", &proof));
        assert!(!secret.accepts(Purpose::Callee, b"another call", &proof));
        assert!(!secret.accepts(Purpose::Callee, b"call", &proof[..1]));
        assert!(!secret.derive(0).accepts(Purpose::Callee, b"call", &proof));
    }
}
