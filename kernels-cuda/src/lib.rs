//! The device code of anyccl, compiled for NVIDIA GPUs.

use std::cmp::Reverse;

include!(concat!(env!("OUT_DIR"), "/embedded.rs"));

/// A file name such as `sm_90.cubin`, and that file's contents.
pub type Image = (&'static str, &'static [u8]);

/// The architectures that this build was compiled for.
pub fn targets() -> Vec<&'static str> {
    let mut targets: Vec<_> = EMBEDDED.iter().filter_map(|(name, _)| Some(name.split_once('.')?.0)).collect();
    targets.dedup();
    targets
}

/// The images that can run on a compute capability (90 for 9.0), best first.
pub fn images_for(capability: u32) -> Vec<Image> {
    choose(EMBEDDED, capability)
}

fn choose(images: &[Image], capability: u32) -> Vec<Image> {
    let preference = |name: &str| {
        let (target, format) = name.strip_prefix("sm_")?.split_once('.')?;
        let (target, is_ptx) = (target.parse::<u32>().ok()?, format == "ptx");
        // A cubin runs within its major version; the driver compiles PTX for anything later.
        (target <= capability && (is_ptx || target / 10 == capability / 10)).then_some((is_ptx, Reverse(target)))
    };
    let mut fitting: Vec<_> = images.iter().copied().filter(|(name, _)| preference(name).is_some()).collect();
    fitting.sort_by_key(|(name, _)| preference(name));
    fitting
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    #[test]
    fn cubins_of_the_same_major_version_come_before_the_newest_ptx() {
        let images = ["sm_80.cubin", "sm_80.ptx", "sm_90.cubin", "sm_90.ptx", "sm_100.ptx"].map(|name| (name, &[][..]));
        let chosen = |capability| choose(&images, capability).iter().map(|(name, _)| *name).collect::<Vec<_>>();
        assert_eq!(chosen(75), [""; 0]);
        assert_eq!(chosen(89), ["sm_80.cubin", "sm_80.ptx"]);
        assert_eq!(chosen(90), ["sm_90.cubin", "sm_90.ptx", "sm_80.ptx"]);
        assert_eq!(chosen(121), ["sm_100.ptx", "sm_90.ptx", "sm_80.ptx"]);
    }

    #[test]
    fn every_target_can_fall_back_on_terminated_ptx() {
        assert!(!targets().is_empty());
        for target in targets() {
            let (name, ptx) = *images_for(target[3..].parse().unwrap()).last().unwrap();
            let directive = format!(".target {}", name.strip_suffix(".ptx").unwrap());
            assert!(CStr::from_bytes_with_nul(ptx).unwrap().to_str().unwrap().contains(&directive));
        }
    }
}
