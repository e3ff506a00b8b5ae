//! The device code of anyccl, compiled for AMD GPUs.

include!(concat!(env!("OUT_DIR"), "/embedded.rs"));

/// The architectures that this build was compiled for.
pub fn targets() -> Vec<&'static str> {
    EMBEDDED.iter().filter_map(|(name, _)| name.strip_suffix(".hsaco")).collect()
}

/// The code object for an architecture such as `gfx942`. None runs on any other.
pub fn image_for(architecture: &str) -> Option<&'static [u8]> {
    EMBEDDED.iter().find(|(name, _)| name.strip_suffix(".hsaco") == Some(architecture)).map(|(_, image)| *image)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_targets_have_aligned_code_objects() {
        assert!(!targets().is_empty());
        for image in targets().into_iter().map(|target| image_for(target).unwrap()) {
            assert!(image.starts_with(b"\x7fELF") && image.as_ptr().cast::<u64>().is_aligned());
        }
        assert!(image_for("gfx9").is_none());
    }
}
