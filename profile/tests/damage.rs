//! No file makes the reader panic or run away.

use std::os::unix::fs::FileExt;
use std::{fs, io};

use anyccl_profile::{Profile, Summary, Timeline, files_in};

fn stored() -> io::Result<(Vec<u8>, std::path::PathBuf)> {
    let files = files_in(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/version-1").as_ref())?;
    Ok((fs::read(&files[0])?, files[1].clone()))
}

#[test]
fn any_word_may_be_wrong() -> io::Result<()> {
    let ((bytes, other), file) = (stored()?, tempfile::NamedTempFile::new()?);
    fs::write(&file, &bytes)?;
    let used = bytes.chunks(8).enumerate().filter(|(_, word)| *word != [0; 8]);
    let (mut opened, mut refused) = (0, 0);
    for (at, word) in used {
        for value in [0, 1 << 40, 1 << 63, u64::MAX] {
            file.as_file().write_all_at(&value.to_le_bytes(), 8 * at as u64)?;
            let Ok(profile) = Profile::read(file.path()).inspect_err(|_| refused += 1) else { continue };
            let profiles = [profile, Profile::read(&other)?];
            assert!(Summary::of(&profiles).to_string().starts_with("API calls"));
            Timeline::new(&profiles).slices(&profiles[0])?;
            opened += 1;
        }
        file.as_file().write_all_at(word, 8 * at as u64)?;
    }
    assert!(opened > 100 && refused > 10, "{opened} opened and {refused} refused");
    Ok(())
}

#[test]
fn a_later_release_may_add_chunks_but_not_a_version() -> io::Result<()> {
    let ((mut bytes, _), file) = (stored()?, tempfile::NamedTempFile::new()?);
    let read = |bytes: &[u8]| fs::write(&file, bytes).and_then(|()| Profile::read(file.path()));
    let cut = read(&bytes[..bytes.len() - 1])?;
    assert!(cut.is_cut_short && cut.ranks.is_empty());
    bytes.extend([99u64, 3, 1, 0x61_6263, 7].map(u64::to_le_bytes).concat());
    let extended = read(&bytes)?;
    assert!(!extended.is_cut_short && extended.ranks.len() == 1);
    bytes[16] = 2;
    assert!(read(&bytes).is_err_and(|error| error.to_string().contains("version 2")));
    Ok(())
}
